// train --from, on a store with no times.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// Members on a ring, who are known by the size of their fee.
struct ClubShell : Shell {
  ClubShell() {
    write_members("", 0, 200, "gold");
    write_members("new_", 200, 260, "gold");
    succeed("import --edges ties.csv --features members.csv club --undirected");
    succeed("train club --out first --model gcn --layers 2 --hidden 8 --lr 0.03 --epochs 8 --memory 128MiB");
  }

  void write_members(const std::string& prefix, int begin, int end, std::string_view top_class) const {
    Dice dice{static_cast<std::uint64_t>(begin)};
    std::ofstream members{folder / (prefix + "members.csv")};
    std::ofstream ties{folder / (prefix + "ties.csv")};
    members << "id,fee,age,label\n";
    ties << "source,target\n";
    for (int i = begin; i < end; ++i) {
      members << fmt::format("m{},{},{},{}\n", i, 500 + 100 * (i % 2 + dice.uniform()), dice.below(70 + 2 * begin),
                             i % 2 == 0 ? "basic" : top_class);
      ties << fmt::format("m{},m{}\n", i, (i + 2) % end);
    }
  }

  [[nodiscard]] std::string predictions_of(std::string_view run, std::string_view store = "club") const {
    succeed(fmt::format("predict {} --store {} --out out.npy", run, store));
    return text_of("out.npy");
  }

  [[nodiscard]] bool doubts(const std::string& arguments) const {
    const Outcome outcome = succeed("train --epochs 1 --memory 128MiB " + arguments);
    const bool is_said = contains(outcome.said, "the scores may be too good");
    CHECK(contains(outcome.report.value("warning", ""), "the scores may be too good") == is_said);
    return is_said;
  }
};

TEST_CASE("a run starts from an earlier model on a grown store, and leaves that model whole") {
  const ClubShell shell;
  shell.succeed("update club --edges new_ties.csv --features new_members.csv");
  const std::string before = shell.predictions_of("first");
  const Outcome still = shell.succeed("train club --out second --from first --lr 0 --epochs 2");
  CHECK(still.report.at("loss").size() == 2);
  CHECK(shell.predictions_of("second") == before);  // With scales of its own, the same weights would give others.
  CHECK(contains(shell.text_of("second/config.toml"), "model = \"gcn\""));
  shell.succeed("plan club --from first");

  const std::string in_place = "train club --out first --from first --resume --epochs ";
  shell.succeed(in_place + "2");
  CHECK(shell.predictions_of("first") != before);
  CHECK(shell.predictions_of("first/previous") == before);
  shell.check_refused("train club --out first --from first/previous", 1, "which it starts from");
  const Outcome whole = shell.succeed("train club --out second --from first/previous --epochs 3");
  CHECK(shell.succeed(in_place + "3").report.at("loss") == whole.report.at("loss"));

  for (const char* const name : {"model.safetensors", "report.html"})
    std::filesystem::remove(shell.folder / "first" / name);
  shell.check_refused("train club --out first --from first", 1, "would replace the unfinished first");
}

TEST_CASE("a run does not start from a model that its flags or its store do not suit") {
  const ClubShell shell;
  shell.check_refused("train club --out second --from first --hidden 16", 1, "was trained with --hidden 8");
  shell.check_refused("train club --out second --from first --no-scale", 1, "was trained with --no-scale false");
  shell.check_refused("train club --out second --from nowhere", 1, "nothing is there");
  shell.check_refused("train store --out second --from first", 1, "are not made as those");
  shell.write_members("", 0, 200, "amber");
  shell.succeed("import --edges ties.csv --features members.csv other --undirected");
  shell.check_refused("train other --out second --from first", 1, "has the label amber where first has basic");
  CHECK(!std::filesystem::exists(shell.folder / "second"));
}

TEST_CASE("a run warns unless the earlier ones cannot have been trained on what it is scored on") {
  const ClubShell shell;
  CHECK(!shell.doubts("club --out second --from first"));
  shell.succeed("import --edges ties.csv --features members.csv --like club --seed 1 drawn_again");
  CHECK(shell.doubts("drawn_again --out third --from first"));
  CHECK(shell.doubts("drawn_again --out third --from first --resume"));
  CHECK(shell.doubts("drawn_again --out fourth --from third"));

  shell.succeed("train club --out links --task link --hidden 8 --epochs 1 --seed 3 --held-out 0.2,0.2");
  CHECK(!shell.doubts("club --out more_links --from links"));
  shell.check_refused("train club --out more_links --from links --seed 4", 1, "was trained with --seed 3");
  shell.succeed("update club --edges new_ties.csv --features new_members.csv");
  CHECK(!shell.doubts("club --out third --from second"));
  CHECK(shell.doubts("club --out more_links --from links"));
}

}  // namespace
}  // namespace capsule::test
