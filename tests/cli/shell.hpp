// Runs the capsule command in a folder that holds a small store.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <sys/wait.h>

#include "support/errors.hpp"
#include "support/numpy_files.hpp"
#include "support/stores.hpp"

namespace capsule::test {

struct Outcome {
  int status;
  nlohmann::json report;
  std::string said;

  double operator[](const char* key) const { return report.at(key).get<double>(); }
};

struct Shell : Stored {
  using Stored::Stored;

  [[nodiscard]] std::string text_of(const std::filesystem::path& name) const { return contents_of(folder / name); }

  [[nodiscard]] Outcome run(const std::string& arguments, const std::string& launcher = "") const {
    const std::string line =
        fmt::format("cd '{}' && CUDA_VISIBLE_DEVICES= {} '{}' {} --json >stdout 2>stderr </dev/null",
                    folder.path().string(), launcher, CAPSULE_COMMAND, arguments);
    const int status = std::system(line.c_str());
    return {WEXITSTATUS(status), nlohmann::json::parse(text_of("stdout")), text_of("stderr")};
  }

  Outcome succeed(const std::string& arguments) const {
    Outcome outcome = run(arguments);
    REQUIRE_MESSAGE(outcome.status == 0, outcome.said);
    return outcome;
  }

  void check_refused(const std::string& arguments, int status, std::string_view words) const {
    const Outcome outcome = run(arguments);
    CAPTURE(outcome.said);
    CHECK(outcome.status == status);
    CHECK(contains(outcome.said, words));
    CHECK(contains(outcome.report.at("error").get<std::string>(), "; "));
  }

  [[nodiscard]] double mean_test_accuracy(const std::string& arguments, int seeds) const {
    double sum = 0;
    for (int seed = 0; seed < seeds; ++seed)
      sum += succeed(fmt::format("train {} --out run --seed {}", arguments, seed))["test"];
    return sum / seeds;
  }
};

}  // namespace capsule::test
