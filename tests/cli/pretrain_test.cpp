// Networks on cells, and pre-training, through the command.
#include <algorithm>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// Of a CSV of predictions for every node.
double share_right(const std::string& csv, const TestGraph& graph, const std::vector<NodeId>& nodes) {
  const auto is_right = [&](NodeId node) { return contains(csv, fmt::format("\n{},{},", node, graph.labels[node])); };
  return static_cast<double>(std::ranges::count_if(nodes, is_right)) / static_cast<double>(nodes.size());
}

TEST_CASE("each network on cells trains on clusters, and predicts what it was scored on") {
  const Shell shell;
  for (const std::string model : {"unignn", "scn", "cwn --layers 1"}) {
    CAPTURE(model);
    const Outcome trained = shell.succeed(
        "train store --out run --hidden 8 --epochs 8 --lr 0.02 --dropout 0.1 --batch-size 40 --model " + model);
    CHECK(trained["capsules"] == 4);
    CHECK(trained["test"] > 0.7);
    shell.succeed("predict run --out found.csv");
    CHECK(share_right(shell.text_of("found.csv"), shell.data, shell.data.test) == doctest::Approx(trained["test"]));
  }
  TestGraph other = shell.data;
  other.train = {};
  static_cast<void>(other.import_to(shell.folder / "other"));
  const std::string before = shell.text_of("found.csv");
  shell.succeed("predict run --store other --out other.csv");
  CHECK((shell.text_of("other.csv") == before));  // Every cluster has a training node, so the batches are the same.
  shell.check_refused("plan store --model mdgmix --layers 5", 1, "takes no --layers");
  shell.check_refused("plan store --model scn --method exact", 1, "--method cluster");
  shell.check_refused("plan store --model cwn --task link", 1, "nodes of one graph");
}

TEST_CASE("an encoder is pre-trained, adapted and predicts; too few sources or labels are refused") {
  const Shell shell{GraphRecipe{.nodes = 100, .signal = 2}};
  for (const std::size_t width : {5UL, 60UL})
    static_cast<void>(TestGraph{{.nodes = 80, .width = width}}.import_to(shell.folder / std::to_string(width)));
  shell.check_refused("pretrain 5 --out run", 1, "only one source");
  shell.check_refused("pretrain 5 60 5 --out run", 1, "the same graph");
  shell.check_refused("adapt run store", 1, "holds no encoder");
  CHECK(shell.succeed("pretrain 5 60 --out run --hidden 16 --epochs 5")["epochs"] == 5);
  shell.check_refused("predict run --out found.csv", 1, "capsule adapt");
  shell.check_refused("adapt run store --shots 26", 1, "fewer than the 26 shots");

  CHECK(shell.succeed("adapt run store --shots 3 --steps 5 --draws 3")["accuracy"] > 0.6);
  save(shell.folder / "run/config.toml", "mine");
  shell.succeed("adapt run store --shots 3 --steps 5");
  CHECK(shell.text_of("run/config.toml") == "mine");
  CHECK(shell.succeed("predict run --out found.csv")["rows"] == 100);
  CHECK(share_right(shell.text_of("found.csv"), shell.data, shell.data.test) > 0.6);  // Chance is 0.25.
}

}  // namespace
}  // namespace capsule::test
