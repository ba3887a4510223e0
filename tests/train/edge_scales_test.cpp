// What a trainer makes of the edges' features: their scales, where those are kept, and which edges may count.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "support/numpy_files.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

/// A TestGraph whose edges' two features pass through `edit(source, target, column, value)`.
Graph import_edited_edges(const std::filesystem::path& path, const auto& edit, bool undirected = false) {
  const TestGraph data{{.nodes = 120, .degree = 3}};
  const auto [sources, targets] = data.edge_ends();
  std::vector<float> rows = edge_rows_of(sources, targets, 2);
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = edit(static_cast<NodeId>(sources[i / 2]), static_cast<NodeId>(targets[i / 2]), i % 2, rows[i]);
  import_graph(GraphSpans{.nodes = data.nodes,
                          .sources = sources,
                          .targets = targets,
                          .features = data.features,
                          .feature_width = data.width,
                          .labels = data.labels,
                          .edge_features = rows,
                          .edge_feature_width = 2},
               path, {.memory = 16_MiB, .undirected = undirected});
  return open(path);
}

auto first_column_as(float factor, float offset = 0) {
  return [=](NodeId, NodeId, std::size_t column, float value) { return column == 0 ? value * factor + offset : value; };
}

const AnyModel attention_to_edges = Stack<GatConv>{2, 8, 4, 0, Norm::none, false, {.heads = 2, .edge_features = true}};

TEST_CASE("the unit of an edge's feature changes no prediction, under any method") {
  const ScratchFolder folder;
  const Graph plain = import_edited_edges(folder / "plain", first_column_as(1));
  const Graph large = import_edited_edges(folder / "large", first_column_as(0x1p20F));
  for (const AnyMethod& method :
       {AnyMethod{}, AnyMethod{Clusters<AnyPartitioner>{}}, AnyMethod{Exact<AnyPartitioner>{}},
        AnyMethod{Delayed<AnyPartitioner, AnyLoadOrder>{}}}) {
    const auto predictions_on = [&](const Graph& graph, bool scales) {
      OutOfCoreTrainer trainer{graph,
                               AnyModel{Stack<GineConv>{2, 8, 4, 0}},
                               {.memory = 32_MiB, .capsules = 2, .scale_features = scales},
                               method};
      trainer.fit(scales ? 2 : 1);
      return predicted(trainer);
    };
    // The plan of these unscaled rows is cached, and must not be taken for that of the scaled ones.
    const std::vector<float> unscaled = predictions_on(large, false);
    const std::vector<float> expected = predictions_on(plain, true);
    CHECK(mismatch(predictions_on(large, true), expected) < 1e-5);
    CHECK(mismatch(unscaled, expected) > 0.01);
  }
}

TEST_CASE("the edges' scales go with a checkpoint, and into the weights where they can") {
  const ScratchFolder folder;
  const Options options{.memory = 32_MiB};
  for (const float offset : {0.0F, 2000.0F}) {
    CAPTURE(offset);
    const Graph graph = import_edited_edges(folder / std::to_string(offset), first_column_as(50, offset));
    OutOfCoreTrainer trainer{graph, attention_to_edges, options};
    trainer.fit(2);
    const std::vector<float> expected = predicted(trainer);
    const std::vector<NodeId> few{3, 77};
    std::vector<float> found(4 * few.size());
    trainer.predict(few, found);
    CHECK(mismatch(found, rows_of({graph.nodes(), 4, {expected.begin(), expected.end()}}, few)) < 1e-5);

    trainer.save(folder / "checkpoint");
    OutOfCoreTrainer loaded{graph, attention_to_edges, unscaled(options)};
    loaded.load(folder / "checkpoint");
    CHECK((predicted(loaded) == expected));

    trainer.export_weights(folder / "weights.safetensors");
    std::ifstream file{folder / "weights.safetensors"};
    CHECK(contains(std::string{std::istreambuf_iterator{file}, {}}, "edge_feature_offsets") == (offset != 0));
    OutOfCoreTrainer other{graph, attention_to_edges, offset == 0 ? unscaled(options) : options};
    if (offset == 0) {
      other.set_weights(trainer.weights());
      CHECK(mismatch(predicted(other), expected) < 1e-5);
    } else {
      CHECK(contains(error_of([&] { other.set_weights(trainer.weights()); }), "weights from elsewhere"));
    }
  }
}

TEST_CASE("no weight of a model of links depends on the features of a held-out edge") {
  const ScratchFolder folder;
  const detail::EdgeSplit split{0.05, 0.1, 0};
  const auto weights_with = [&](const std::string& name, Split changed) {
    const auto edit = [&](NodeId source, NodeId target, std::size_t, float value) {
      return name != "plain" && split.of(source, target) == changed ? 100 * value + 7 : value;
    };
    OutOfCoreTrainer trainer{import_edited_edges(folder / name, edit, true),
                             AnyModel{Stack<GineConv>{2, 4, 4, 0}},
                             {.memory = 16_MiB, .batch_size = 64, .validate = false, .task = TaskKind::link}};
    trainer.fit(2);
    return trainer.weights();
  };
  const std::vector<float> plain = weights_with("plain", Split::test);
  CHECK((weights_with("test", Split::test) == plain));
  CHECK((weights_with("val", Split::val) == plain));
  CHECK((weights_with("train", Split::train) != plain));
}

TEST_CASE("a series holds out time steps and no edge, so all of its edges set their scale") {
  const ScratchFolder folder;
  constexpr std::size_t nodes = 100;  // More than there are steps.
  std::string roads = "source,target,km\n";
  std::string speeds;
  for (std::size_t node = 0; node < nodes; ++node)
    roads += fmt::format("{},{},{}\n", (node + 1) % nodes, node, node >= 10 && node < 20 ? 9 : 1);
  for (std::size_t i = 0; i < 20 * nodes; ++i)
    speeds += fmt::format("{}.5{}", i % 7, (i + 1) % nodes == 0 ? '\n' : ',');
  import_graph(GraphFiles{.edges = {save(folder / "roads.csv", roads)}, .series = {save(folder / "speed.csv", speeds)}},
               folder / "store", {.memory = 16_MiB, .table = {.edge_feature_columns = {"km"}}});
  detail::Context context{{1_MiB, false}, 1};
  const detail::FeatureScales scales = detail::fit_edge_scales(open(folder / "store"), context);
  CHECK(scales.factors()[0] == doctest::Approx(1 / std::sqrt((90 + 10 * 81) / 100.0)));
}

TEST_CASE("the budget that a refusal names is enough to predict, and has no room for edge features that go unread") {
  const ScratchFolder folder;
  const auto least_for = [&](std::size_t width, const AnyModel& model) {
    const std::vector<std::int64_t> ends{0, 1, 2, 0};
    const std::vector<float> values(3 * std::max<std::size_t>(width, 1), 2);
    import_graph(GraphSpans{.nodes = 3,
                            .sources = std::span{ends}.first(3),
                            .targets = std::span{ends}.last(3),
                            .features = std::span{values}.first(3),
                            .feature_width = 1,
                            .labels = std::span{ends}.first(3),
                            .edge_features = std::span{values}.first(3 * width),
                            .edge_feature_width = width},
                 folder / "store", {.memory = 16_MiB, .force = true});
    const auto predict_in = [&](std::size_t memory) {
      OutOfCoreTrainer trainer{open(folder / "store"), model, {.memory = memory}};
      return predicted(trainer);
    };
    const std::size_t least = size_named_in(error_of([&] { return predict_in(1); }));
    CHECK(predict_in(least).size() == 9);
    return least;
  };
  CHECK(least_for(8000, SageConv{1, 3}) == least_for(0, SageConv{1, 3}));
  CHECK(least_for(8000, GineConv{1, 3}) > 4_MiB);
}

/// For each graph, the sum of its edges' features.
struct SumOfEdgeRows {
  static Value forward(Value x) {
    return linear(pool(to_nodes(edge_features(x), Reduce::sum), Reduce::sum), 1, {"head", false});
  }
};

TEST_CASE("batches of small graphs have each edge's own features, from memory and from disk") {
  const ScratchFolder folder;
  const Graph graphs = import_small_graphs(folder / "store", 200, 4, 3);
  const auto firsts = detail::read_column<std::uint64_t>(graphs, detail::stored::graph_offsets);
  const auto sources = detail::read_column<NodeId>(graphs, detail::stored::sources);  // Each node has one.
  const std::vector<float> weights{1, -2, 0.5};
  std::vector<double> expected(200);
  for (std::size_t graph = 0; graph < expected.size(); ++graph) {
    for (auto node = static_cast<NodeId>(firsts[graph]); node < firsts[graph + 1]; ++node) {
      for (std::size_t c = 0; c < 3; ++c) expected[graph] += weights[c] * edge_row_of(sources[node], node, 3)[c];
    }
  }
  const AnyModel model{SumOfEdgeRows{}};
  const Options roomy{.memory = 32_MiB, .batch_size = 32};
  for (const Options& options : {roomy, smallest_budgets(graphs, model, roomy)}) {
    OutOfCoreTrainer trainer{graphs, model, options};
    trainer.set_weights(weights);
    // Predictions are in the labels' unit, which is a straight line through the model's outputs.
    const std::vector<float> found = predicted(trainer);
    const double slope = (found[1] - found[0]) / (expected[1] - expected[0]);
    std::vector<double> in_unit = expected;
    for (double& sum : in_unit) sum = found[0] + slope * (sum - expected[0]);
    CHECK(slope > 0.1);
    CHECK(mismatch(found, in_unit) < 1e-4);
  }
}

}  // namespace
}  // namespace capsule::test
