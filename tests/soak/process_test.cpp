// What only a whole process shows: its resident size, and what a kill leaves.
#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "soak/soak.hpp"

namespace capsule::test {
namespace {

std::vector<std::string> soaked_methods() {
  std::vector<std::string> methods{
      "capsule --norm batch --batch-size 64",
      "capsule --task link --model lightgcn --decoder distmult --negatives 8 --held-out 0.01,0",
      "capsule --row-width 8 --batch-size 64",
      "delayed --norm batch --placement disk",
      "exact --norm batch --placement disk",
      "cluster --norm batch",
      "capsule --norm batch --task link"};
  methods.resize(soak_size(methods.size(), 3));
  return methods;
}

TEST_CASE("the resident size of random commands stays inside the smallest budget that they name") {
  const std::size_t count = soak_size(60, 1);
  double fullest = 0;
  for (std::size_t seed = 0; seed < count; ++seed) {
    const Watchdog watchdog;
    Dice dice{seed};
    const std::size_t nodes = 2000 + dice.below(soak_size(40000, 2000));
    const Shell shell{GraphRecipe{.nodes = nodes,
                                  .degree = 1 + dice.below(10),
                                  .width = one_of<std::size_t>(dice, {4, 50, 200}),
                                  .hub_degree = dice.chance(0.3) ? nodes / 2 : 0,
                                  .train = 0.2}};
    std::string train = "train store --out run --epochs 1 --layers 2";
    train += one_of(dice,
                    {" --method capsule", " --task link", " --method cluster", " --method exact", " --method delayed"});
    train += one_of(dice, {" --model sage", " --model gcn", " --model gat", " --model gin"});
    train += one_of(dice, {" --hidden 8", " --hidden 32 --norm batch", " --hidden 64 --keep-best"});
    train += one_of(dice, {" --storage auto", " --storage pread", " --storage mmap"});
    const std::size_t smallest =
        size_named_in(shell.run(train + " --memory 1MiB").report.at("error").get<std::string>());
    const std::size_t budget = smallest + one_of<std::size_t>(dice, {0, 0, 3_MiB, 20_MiB});
    INFO("seed ", seed, ": ", train, " --memory ", budget);
    for (const std::string& command : {train, std::string{"predict run --out out.npy --embeddings"}}) {
      const double peak = shell.succeed(fmt::format("{} --memory {}", command, budget))["peak_rss_bytes"];
      CHECK(peak <= static_cast<double>(budget));
      fullest = std::max(fullest, peak / static_cast<double>(budget));
    }
  }
  fmt::print("{} commands: the fullest took {:.1f}% of its budget\n", count, 100 * fullest);
}

TEST_CASE("a run that is killed up to 20 times and resumed ends with the weights of an unbroken one") {
  for (const std::string& method : soaked_methods()) {
    CAPTURE(method);
    const Watchdog watchdog;
    const Shell shell{GraphRecipe{.nodes = 1500}};
    const std::string train =
        "train store --hidden 16 --capsules 3 --epochs 100 --schedule cosine --keep-best "
        "--device cpu --checkpoint-seconds 0 --resume --method " +
        method + " --out ";
    const detail::Stopwatch watch;
    const Outcome whole = shell.succeed(train + "whole");
    const double seconds = watch.seconds();
    std::filesystem::remove_all(shell.folder / "store.cache");
    Dice dice{1};
    int resumed = 0;
    for (int trial = 0; trial < 20; ++trial) {
      const std::string line =
          fmt::format("cd '{}' && timeout --foreground -s KILL {:.4f} '{}' {} broken >stdout 2>stderr",
                      shell.folder.path().string(), 1e-3 + seconds / 10 * dice.uniform(), CAPSULE_COMMAND, train);
      const int status = WEXITSTATUS(std::system(line.c_str()));
      CHECK_MESSAGE((status == 0 || status == 137 || status == 124), shell.text_of("stderr"));
      resumed += status != 0 && contains(shell.text_of("stderr"), "resuming after epoch") ? 1 : 0;
    }
    CHECK(resumed > 0);
    fmt::print("{}: killed {} times after it had resumed\n", method, resumed);
    CHECK(shell.succeed(train + "broken").report.at("loss") == whole.report.at("loss"));
    CHECK((shell.text_of("broken/model.safetensors") == shell.text_of("whole/model.safetensors")));
    for (const char* const column : {"rows", "latest_rows", "row_state"}) {
      const std::filesystem::path file = std::filesystem::path{"checkpoint"} / column;
      if (std::filesystem::exists(shell.folder / "whole" / file))
        CHECK((shell.text_of("broken" / file) == shell.text_of("whole" / file)));
    }
    CHECK(std::ranges::count(shell.text_of("broken/metrics.jsonl"), '\n') == 100);
    CHECK(entries_in(shell.folder / "broken") == entries_in(shell.folder / "whole"));
  }
}

TEST_CASE("an update of a store with times that is killed at any moment leaves the old store or the new") {
  namespace fs = std::filesystem;
  const Watchdog watchdog;
  const Shell shell;
  Dice dice{1};
  for (std::size_t day = 0, time = 0; const std::size_t rows : {20'000UL, 3000UL, 3000UL}) {
    std::string table = "source,target,amount,at,fraud\n";
    for (const std::size_t end = time + rows; time < end; ++time) {
      const std::size_t accounts = 100 + time / 50;  // So that each day has new ones.
      table += fmt::format("a{},a{},{},{},{}\n", dice.below(accounts), dice.below(accounts), dice.below(1000), time,
                           dice.below(2));
    }
    save(shell.folder / fmt::format("day{}.csv", day++), table);
  }
  const auto fingerprint = [&](const std::string& command) {
    return shell.succeed(command).report.at("fingerprint").get<std::string>();
  };
  shell.succeed("import --edges day0.csv --edge-feature-columns amount --edge-label-column fraud --time-column at old");
  const std::string before = fingerprint("update old --edges day1.csv");
  const auto start_again = [&] {
    fs::remove_all(shell.folder / "grown");
    fs::copy(shell.folder / "old", shell.folder / "grown");
  };
  const std::string update = "update grown --edges day2.csv";
  start_again();
  const detail::Stopwatch watch;
  const std::string after = fingerprint(update);
  const double seconds = watch.seconds();
  REQUIRE(after != before);

  const std::size_t trials = soak_size(200, 10);
  std::size_t undone = 0;
  for (std::size_t trial = 0; trial < trials; ++trial) {
    start_again();
    const double moment = 1e-3 + 1.2 * seconds * static_cast<double>(trial) / static_cast<double>(trials);
    const std::string line = fmt::format("cd '{}' && timeout --foreground -s KILL {:.4f} '{}' {} >stdout 2>stderr",
                                         shell.folder.path().string(), moment, CAPSULE_COMMAND, update);
    const int status = WEXITSTATUS(std::system(line.c_str()));
    CHECK_MESSAGE((status == 0 || status == 137 || status == 124), shell.text_of("stderr"));
    shell.succeed("verify grown");
    if (fingerprint("info grown") == after) continue;
    ++undone;
    CHECK(status != 0);
    CHECK(fingerprint("info grown") == before);
    CHECK(fingerprint(update) == after);  // No lock or draft that it left is in the way.
  }
  CHECK(undone > 0);
  fmt::print("of {} updates, {} were killed before the new store was in place\n", trials, undone);
}

TEST_CASE("memory stays flat over 200 epochs") {
  const Shell shell{GraphRecipe{.nodes = soak_size(8000, 500), .width = 32}};
  for (const std::string& method : soaked_methods()) {
    CAPTURE(method);
    const Watchdog watchdog;
    shell.succeed(
        "train store --out run --hidden 16 --layers 2 --capsules 4 --epochs 200 --checkpoint-seconds 0.1 --memory "
        "48MiB --method " +
        method);
    std::vector<double> resident;
    std::istringstream lines{shell.text_of("run/metrics.jsonl")};
    for (std::string line; std::getline(lines, line);) resident.push_back(nlohmann::json::parse(line).at("rss_bytes"));
    REQUIRE(resident.size() == 200);
    const auto early = resident.begin() + 50;
    const double growth = *std::max_element(early, resident.end()) - *std::max_element(resident.begin(), early);
    CHECK(growth < 512 * 1024);
    fmt::print("{}: the peak of the last 150 epochs is {:.0f} KiB over that of the first 50\n", method, growth / 1024);
  }
}

}  // namespace
}  // namespace capsule::test
