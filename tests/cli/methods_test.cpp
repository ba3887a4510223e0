// The cluster, exact and delayed methods, through the command.
#include <string>

#include <doctest/doctest.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

TEST_CASE("each method trains from the command line, and its config.toml makes the same run") {
  const Shell shell{GraphRecipe{.nodes = 600}};
  for (const std::string method : {"cluster", "exact --placement recompute", "delayed --placement disk",
                                   "delayed --step sweep --separate-labelled"}) {
    CAPTURE(method);
    const Outcome first = shell.succeed(
        "train store --out run --hidden 8 --layers 2 --epochs 20 --lr 0.05 --capsules 4 --method " + method);
    CHECK(first["test"] > 0.85);
    CHECK(first["capsules"] == 4);
    CHECK((first["spill_bytes_written_per_epoch"] != 0) == contains(method, "--placement"));
    CHECK(shell.succeed("train store --out again --config run/config.toml").report.at("loss") ==
          first.report.at("loss"));
    CHECK(shell.succeed("predict run --out scores.csv")["rows"] == 600);
  }
}

TEST_CASE("an exact plan says where each table goes, and a flag of another method is refused") {
  const Shell shell;
  const Outcome plan = shell.succeed("plan store --hidden 8 --method exact --capsules 3 --placement ram");
  CHECK(plan["expected_epoch_seconds"] > 0);
  CHECK(plan.report.at("tables").size() > 3);
  for (const auto& table : plan.report.at("tables")) CHECK(contains(table.get<std::string>(), "in RAM"));

  shell.check_refused("plan store --placement ram", 1, "--placement");
  shell.check_refused("plan store --method exact --step sweep", 1, "--step");
  shell.check_refused("plan store --method delayed --batch-size 64", 1, "--batch-size");
}

TEST_CASE("turning off differences or overlap changes no loss") {
  const Shell shell{GraphRecipe{.nodes = 600, .width = 64}};
  const std::string command = "train store --out run --hidden 8 --epochs 2 --capsules 3 --no-validate ";
  const Outcome usual = shell.succeed(command);
  for (const char* const flag : {"--no-differences", "--no-overlap"})
    CHECK(shell.succeed(command + flag).report.at("loss") == usual.report.at("loss"));
  CHECK(shell.succeed("plan store --capsules 3 --no-differences")["bytes_per_epoch"] >
        shell.succeed("plan store --capsules 3")["bytes_per_epoch"]);
}

}  // namespace
}  // namespace capsule::test
