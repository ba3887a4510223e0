// Edge features in tiles: under the exact and delayed methods, and in exact inference. The oracle is one batch of the
// whole graph in double, which is given the edges' rows as they were imported.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"

namespace capsule::test {
namespace {

/// Weighted, with self loops and repeats. No two edges have the same row, and the hub's rows outgrow the least budgets.
struct StoreOfRepeats {
  static constexpr std::size_t edge_width = 128;

  explicit StoreOfRepeats(float unit = 1) {
    Dice dice{4};
    for (NodeId node = 0; node < data.nodes; ++node) {
      std::vector<NodeId>& list = data.neighbours[node];
      if (node % 5 == 0) list.insert(list.end(), 1 + node % 2, node);
      for (int i = 0; node == data.hub() && i < 3000; ++i) list.push_back(static_cast<NodeId>(dice.below(data.nodes)));
      std::ranges::sort(list);
    }
    const auto [sources, targets] = data.edge_ends();
    while (weights.size() < sources.size()) weights.push_back(static_cast<float>(0.1 + dice.uniform()));
    while (rows.size() < sources.size() * edge_width) rows.push_back(unit * static_cast<float>(2 * dice.uniform() - 1));
    const std::vector<std::int64_t> train{data.train.begin(), data.train.end()};
    import_graph(GraphSpans{.nodes = data.nodes,
                            .sources = sources,
                            .targets = targets,
                            .features = data.features,
                            .feature_width = data.width,
                            .labels = data.labels,
                            .train = train,
                            .weights = weights,
                            .edge_features = rows,
                            .edge_feature_width = edge_width},
                 folder / "store", {.memory = 16_MiB});
  }

  [[nodiscard]] Graph graph() const { return open(folder / "store"); }

  [[nodiscard]] InMemory in_memory(const AnyModel& model, const NamedWeights& parameters) const {
    return {data, model, parameters, edge_width, [&](Relation& edges) {
              edges.values = weights;
              edges.features = {rows.data(), weights.size(), edge_width};
            }};
  }

  ScratchFolder folder;
  TestGraph data{GraphRecipe{.nodes = 200, .degree = 3}};
  std::vector<float> weights;
  std::vector<float> rows;
};

/// It reads weights beside features, with and without added loops. Two of its hops read no node's row.
struct WeightsAndFeatures {
  static Value forward(Value x) {
    constexpr SelfLoops loops = SelfLoops::one_each;
    const Value sent = linear(concat(at_sources(x, loops), edge_features(x, loops)), 6, {"sent"});
    const Value heard = to_nodes(tanh(sent) * edge_weights(x, loops), Reduce::mean);
    const Value largest = linear(to_nodes(edge_features(x), Reduce::max), 6, {"largest"});
    const Value usual = to_nodes(tanh(linear(edge_features(x), 6, {"usual"})) * edge_weights(x), Reduce::mean);
    return linear(aggregate(tanh(heard + largest + usual), Reduce::mean) + usual, 4);
  }
};

AnyModel gat_on_edges() { return Stack<GatConv>{2, 8, 4, 0, Norm::none, false, {.heads = 2, .edge_features = true}}; }

TEST_CASE("edge features reach every tile and block, down to the smallest budgets" * doctest::test_suite("sweep")) {
  const StoreOfRepeats stored;
  const Graph graph = stored.graph();
  const AnyMethod exact = Exact<AnyPartitioner>{{}, Placement::disk};
  const AnyMethod delayed = Delayed<AnyPartitioner, AnyLoadOrder>{.options = {.step_each_part = false}};
  for (const AnyModel& model :
       {AnyModel{WeightsAndFeatures{}}, gat_on_edges(), AnyModel{Stack<GineConv>{2, 8, 4, 0, Norm::layer}}}) {
    for (const bool is_exact : {true, false}) {
      const AnyMethod& method = is_exact ? exact : delayed;
      const Options roomy = unscaled({.memory = 32_MiB, .capsules = 3, .validate = false});
      for (const Options& options : {roomy, smallest_budgets(graph, model, roomy, method)}) {
        CAPTURE(is_exact);
        CAPTURE(options.memory);
        Frozen run{graph, model, options, method};
        const InMemory expected = stored.in_memory(model, weights_of(run.trainer));
        CHECK(std::abs(run.trainer.fit(is_exact ? 1 : 3).back().loss - expected.loss) < 1e-5);
        CHECK(gradient_gap(run.gradients.back(), expected.gradient) < 5e-5);  // The hub sums 3,000 rows in float.
        CHECK(mismatch(predicted(run.trainer), expected.odds.values) < 1e-5);
        CHECK(run.trainer.plan().capsules >= 3);
        CHECK(run.trainer.usage().peak_bytes <= options.memory);
        if (options.device_memory == 0) continue;
        CHECK(run.trainer.usage().peak_device_bytes <= options.device_memory);
        if (is_exact) CHECK(options.memory < 4 * StoreOfRepeats::edge_width * stored.data.degree(stored.data.hub()));
      }
    }
  }
}

TEST_CASE("tiles have the edges' features as scaled") {
  const StoreOfRepeats stored{1000};
  std::vector<std::vector<float>> gradients;
  OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, GradientLog> trainer{
      stored.graph(), gat_on_edges(), {.memory = 32_MiB, .capsules = 2}, Exact<AnyPartitioner>{}, {&gradients}};
  const InMemory expected = stored.in_memory(gat_on_edges(), weights_of(trainer));  // They are for the raw values.
  CHECK(std::abs(trainer.fit(1).front().loss - expected.loss) < 1e-5);
  CHECK(mismatch(predicted(trainer), expected.odds.values) < 1e-5);
}

TEST_CASE("weights and features stay with their edges in every layout, and when a slab is rewritten" *
          doctest::test_suite("sweep")) {
  const StoreOfRepeats stored;
  Options options{.memory = 32_MiB, .capsules = 2, .validate = false, .layout_log = stored.folder / "log"};
  const auto run = [&] {
    Frozen frozen{stored.graph(), WeightsAndFeatures{}, options, Exact<AnyPartitioner>{{}, Placement::disk}};
    frozen.trainer.fit(2);
    return frozen.gradients;
  };
  const auto log = [&] {
    std::ifstream file{options.layout_log};
    return std::string{std::istreambuf_iterator<char>{file}, {}};
  };
  const auto gradients = run();
  for (const EdgeLayout layout : {EdgeLayout::coo, EdgeLayout::csr, EdgeLayout::tiled, EdgeLayout::delta}) {
    options.layout = layout;
    CHECK(run() == gradients);
  }
  const std::string script = log();
  const std::size_t first = script.find("\n0 0 ") + 5;
  options.layout_replay = stored.folder / "script";
  std::ofstream{options.layout_replay} << script << "1 0 " << std::string(script.find(' ', first) - first, 'c') << "\n";
  CHECK(run() == gradients);
  CHECK(contains(log(), "\n1 0 c"));
}

TEST_CASE("tiles read the features of no edge that the model does not ask for") {
  const StoreOfRepeats stored;
  const auto bytes_read = [&](const AnyModel& model, bool with_training) {
    Frozen run{stored.graph(), model, {.memory = 8_MiB, .validate = false}, Exact<AnyPartitioner>{}};
    if (with_training) run.trainer.fit(1);
    std::vector<NodeId> nodes(40);  // Too many to be scored one by one. The hub is not among them.
    std::iota(nodes.begin(), nodes.end(), 0U);
    std::vector<float> found(4 * nodes.size());
    const std::uint64_t before = with_training ? 0 : run.trainer.usage().traffic.bytes_read;
    run.trainer.predict(nodes, found);
    return run.trainer.usage().traffic.bytes_read - before;
  };
  const std::size_t column_bytes = 4 * stored.rows.size();
  CHECK(bytes_read(Stack<GinConv>{1, 8, 4}, true) < column_bytes / 2);
  CHECK(bytes_read(Stack<GineConv>{1, 8, 4}, true) > column_bytes);
  CHECK(bytes_read(Stack<GineConv>{1, 8, 4}, false) < column_bytes / 2);
}

}  // namespace
}  // namespace capsule::test
