// Networks on cells, and pre-training, through the command.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/moments.hpp>
#include <capsule/pretrain/adapt.hpp>

#include "cli/shell.hpp"
#include "support/dense.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

/// Of a CSV of predictions for every node.
double share_right(const std::string& csv, const TestGraph& graph, const std::vector<NodeId>& nodes) {
  const auto is_right = [&](NodeId node) { return contains(csv, fmt::format("\n{},{},", node, graph.labels[node])); };
  return static_cast<double>(std::ranges::count_if(nodes, is_right)) / static_cast<double>(nodes.size());
}

/// The accuracy with no encoder and no prompt: the centred features, after two hops, go to the nearest by cosine of the
/// sums of `shots` nodes of each class. It is the mean of many draws.
double accuracy_of_prototypes(const TestGraph& graph, std::size_t shots) {
  Dense x = features_of(graph);
  for (std::size_t c = 0; c < x.columns; ++c) {
    double sum = 0;
    for (std::size_t row = 0; row < x.rows; ++row) sum += x(row, c);
    for (std::size_t row = 0; row < x.rows; ++row) x(row, c) -= sum / static_cast<double>(x.rows);
  }
  x = propagate(graph, propagate(graph, x, Aggregation::gcn), Aggregation::gcn);
  const auto dot = [&](const double* left, const double* right) {
    return std::inner_product(left, left + x.columns, right, 0.0);
  };

  Dice dice{1};
  detail::Moments right;
  for (int draw = 0; draw < 100; ++draw) {
    Dense sums{4, x.columns};
    std::vector<std::vector<std::size_t>> others(4);
    for (std::size_t node = 0; node < x.rows; ++node)
      others[static_cast<std::size_t>(graph.labels[node])].push_back(node);
    for (std::size_t shot = 0; shot < 4 * shots; ++shot) {
      std::vector<std::size_t>& own = others[shot % 4];
      std::swap(own[dice.below(own.size())], own.back());
      for (std::size_t c = 0; c < x.columns; ++c) sums(shot % 4, c) += x(own.back(), c);
      own.pop_back();
    }
    for (std::size_t label = 0; label < 4; ++label) {
      for (const std::size_t node : others[label]) {
        const auto cosine = [&](std::size_t to) {
          return dot(&x(node, 0), &sums(to, 0)) / std::sqrt(dot(&sums(to, 0), &sums(to, 0)));
        };
        right.add(std::ranges::max({0UL, 1UL, 2UL, 3UL}, {}, cosine) == label ? 1 : 0);
      }
    }
  }
  return right.mean;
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

  // Four classes differ along three principal axes. MDGMIX multiplies each axis by a sum of centres, all near zero, and
  // here that silences one. Two classes may then merge, which costs at most a quarter of the nodes.
  CHECK(shell.succeed("adapt run store --shots 3 --steps 5 --draws 20")["accuracy"] >
        0.75 * accuracy_of_prototypes(shell.data, 3));
  save(shell.folder / "run/config.toml", "mine");
  const double scored = shell.succeed("adapt run store --shots 3 --steps 5")["accuracy"];
  CHECK(shell.text_of("run/config.toml") == "mine");
  CHECK(shell.succeed("predict run --out found.csv")["rows"] == 100);
  // The library, which tests/pretrain holds to a dense formula, tells which nodes were drawn and so not scored.
  const Adaptation same = adapt(Encoder::load(shell.folder / "run/encoder"), shell.graph, {.shots = 3, .steps = 5});
  std::vector<NodeId> others(100);
  std::iota(others.begin(), others.end(), 0U);
  std::erase_if(others, [&](NodeId node) { return std::ranges::count(same.support, node) != 0; });
  CHECK(scored == doctest::Approx(same.scores.front().accuracy));
  CHECK(share_right(shell.text_of("found.csv"), shell.data, others) == doctest::Approx(scored));
}

}  // namespace
}  // namespace capsule::test
