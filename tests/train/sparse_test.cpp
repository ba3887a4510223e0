// Sparse features, against the same data stored dense.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/nn/program/sparse_first.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/subgraph.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/stores.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

using namespace detail;

std::vector<float> expanded_features(const Graph& graph) {
  Context context{{16_MiB, false}, 1};
  std::vector<float> values(graph.nodes() * graph.feature_width());
  Scanner{open_rows(graph, stored::features, context)}.read(std::span{values});
  return values;
}

struct BothLayouts {
  explicit BothLayouts(const GraphRecipe& recipe = {.width = 520})
      : data{with_sparse_features(TestGraph{recipe})},
        sparse{data.import_to(folder / "sparse")},
        dense{data.import_to(folder / "dense", FeatureType::float32, FeatureLayout::dense)} {
    REQUIRE(sparse.has_sparse_features());
    REQUIRE(!dense.has_sparse_features());
  }

  /// The steps are those of plain SGD, so the weights after them show the gradients.
  void check_alike(const AnyModel& model, Options options, const AnyMethod& method = {}) const {
    options.preaggregate = false;
    options.learning_rate = 0.05F;
    OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, Sgd> found{sparse, model, options, method};
    OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, Sgd> expected{dense, model, options, method};
    const std::vector<float> before = expected.weights();
    CHECK(found.fit(2).back().loss == doctest::Approx(expected.fit(2).back().loss).epsilon(1e-4));
    const auto moved = [&](std::vector<float> weights) {
      std::ranges::transform(weights, before, weights.begin(), [](float to, float from) { return 100 * (to - from); });
      return weights;
    };
    CHECK(mismatch(moved(found.weights()), moved(expected.weights())) < 1e-3);
    const PredictOptions wanted{.embeddings = options.task == TaskKind::link};
    CHECK(mismatch(predicted(found, wanted), predicted(expected, wanted)) < 1e-4);
  }

  ScratchFolder folder;
  TestGraph data;
  Graph sparse;
  Graph dense;
};

TEST_CASE("import stores features sparse if they are wide and mostly zero, and either way keeps every value") {
  const ScratchFolder folder;
  const auto is_sparse = [&](const TestGraph& data, FeatureLayout layout = FeatureLayout::automatic) {
    const Graph graph = data.import_to(folder / "store", FeatureType::float32, layout);
    CHECK(expanded_features(graph) == data.features);
    CHECK(std::filesystem::exists(folder / "store/features") != graph.has_sparse_features());
    CHECK(std::filesystem::exists(folder / "store/feature_values.sum") == graph.has_sparse_features());
    verify(graph);
    return graph.has_sparse_features();
  };
  TestGraph data{{.nodes = 100, .width = 512}};
  CHECK(!is_sparse(data));
  CHECK(is_sparse(data, FeatureLayout::sparse));
  std::ranges::fill(data.features, 0.0F);
  CHECK(is_sparse(data));
  for (std::size_t i = 0; i < data.features.size(); i += 20) data.features[i] = static_cast<float>(i + 1);
  CHECK(is_sparse(data));
  CHECK(open(folder / "store").bytes() < data.features.size() * sizeof(float) / 8);
  CHECK(!data.import_to(folder / "store", FeatureType::int8).has_sparse_features());
  CHECK(contains(error_of([&] { return data.import_to(folder / "store", FeatureType::int8, FeatureLayout::sparse); }),
                 "float32"));
  data.features.back() = 1;  // One too many, in the last row.
  CHECK(!is_sparse(data));
  CHECK(!is_sparse(with_sparse_features(TestGraph{{.width = 511}})));
}

TEST_CASE("models train and predict on sparse rows as on dense ones" * doctest::test_suite("sweep")) {
  const BothLayouts stores;
  const Options options{.memory = 64_MiB, .fanout = {4}, .batch_size = 64};
  const auto check = [&](const AnyModel& model, bool reads_sparse) {
    CHECK(sparse_first(record_model(model, 520)).has_value() == reads_sparse);
    stores.check_alike(model, options);
  };
  check(Stack<SageConv>{2, 20, 4}, true);
  check(Stack<GcnConv>{2, 8, 4}, true);
  check(Stack<GinConv>{2, 8, 4, 0, Norm::layer}, true);
  check(Stack<GatConv>{2, 8, 4, 0, Norm::none, true, {.heads = 2}}, true);
  check(Sequential{Dropout{0.4F}, SageConv{520, 8}, Relu{}, GcnConv{8, 4}}, true);
  check(Linear{520, 4}, true);
  check(Stack<SageConv>{2, 8, 4, 0, Norm::none, false, {.reduce = Reduce::max}}, false);
  check(Sequential{Tanh{}, GcnConv{520, 4}}, false);
}

TEST_CASE("so they do in several capsules, on links, and by the other methods" * doctest::test_suite("sweep")) {
  const BothLayouts stores;
  const Stack<SageConv> model{2, 8, 4};
  stores.check_alike(model, {.memory = 64_MiB, .fanout = {4}, .batch_size = 64, .capsules = 2});
  stores.check_alike(model, {.memory = 64_MiB, .fanout = {4}, .batch_size = 64, .task = TaskKind::link});
  stores.check_alike(model, {.memory = 64_MiB}, Exact<AnyPartitioner>{});
  stores.check_alike(model, {.memory = 64_MiB}, Clusters<AnyPartitioner>{});
}

TEST_CASE("a batch's entries may fill several chunks" * doctest::test_suite("slow")) {
  const BothLayouts stores{{.nodes = 2000, .degree = 2, .width = 2000, .train = 0.9, .val = 0.05}};
  REQUIRE(column_of(stores.sparse, stored::feature_values).rows > ops::SparseDense::chunk_entries(2000) * 3 / 2);
  stores.check_alike(Sequential{Dropout{0.2F}, SageConv{2000, 4}}, {.memory = 128_MiB, .batch_size = 2000});
}

TEST_CASE("in the smallest budgets, sparse rows travel in less than dense ones, and score exactly" *
          doctest::test_suite("sweep")) {
  const BothLayouts stores;
  const Stack<GcnConv> model{2, 8, 4};
  const Options wanted{.fanout = {3}, .batch_size = 32};
  OutOfCoreTrainer trainer{stores.sparse, model, smallest_budgets(stores.sparse, model, wanted)};
  const PlanSummary plan = trainer.plan();
  REQUIRE(plan.capsules > 1);
  CHECK(plan.bytes_per_epoch < plan.capsules * plan.capsule_nodes * 520 * sizeof(float) / 4);
  trainer.fit(1);
  OutOfCoreTrainer reference{stores.dense, model, {.memory = 64_MiB}};
  trainer.save(stores.folder / "checkpoint");
  reference.load(stores.folder / "checkpoint");
  CHECK(mismatch(predicted(trainer), predicted(reference)) < 1e-4);
}

TEST_CASE("the disk that a refusal names is enough for a job on sparse rows" * doctest::test_suite("sweep")) {
  const BothLayouts stores;
  const Stack<SageConv> model{2, 64, 4};
  Options options{.memory = 64_MiB, .disk = 1, .fanout = {3}, .capsules = 4};
  options.disk = size_named_in(error_of([&] { return OutOfCoreTrainer{stores.sparse, model, options}.plan(); }));
  OutOfCoreTrainer trainer{stores.sparse, model, options};
  trainer.fit(1);
  CHECK(predicted(trainer).size() == 4 * stores.data.nodes);
}

TEST_CASE("a stage sees the features of a sparse store, even if it comes after the plan") {
  const BothLayouts stores;
  OutOfCoreTrainer trainer{stores.sparse, Linear{520, 4}, unscaled({.memory = 64_MiB})};
  trainer.plan();
  std::size_t seen = 0;
  trainer.add_stage([&](Batch batch) {
    if (batch.features.columns != 520) return batch;
    const std::span<const float> row{batch.features.row(batch.slots[0]), 520};
    if (std::ranges::equal(row, stores.data.row(batch.rows[0].nodes[0]))) ++seen;
    return batch;
  });
  trainer.fit(1);
  CHECK(seen != 0);
}

TEST_CASE("a reordered store and a subgraph keep their features, and keep them sparse") {
  const BothLayouts stores;
  Partition halves{.parts = 2};
  for (NodeId node = 0; node < stores.data.nodes; ++node) halves.part_of.push_back(node % 2);
  Context context{{16_MiB, false}, 1};
  NodeSet some{context.arena, stores.data.nodes};
  for (NodeId node = 0; node < stores.data.nodes; node += 3) some.insert(node);
  some.count();
  const auto made_from = [&](const Graph& graph) {
    const std::string path = graph.path().string();
    reorder(graph, halves, path + "-reordered", {.memory = 16_MiB});
    std::vector<std::vector<float>> features;
    for (const Graph& made : {open(path + "-reordered"), Subgraph::write(graph, some, path + "-part", context)}) {
      CHECK(made.has_sparse_features() == graph.has_sparse_features());
      features.push_back(expanded_features(made));
    }
    return features;
  };
  CHECK(made_from(stores.sparse) == made_from(stores.dense));
}

TEST_CASE("sparse columns that have checksums but make no rows are refused") {
  const BothLayouts stores;
  const auto refusal = [&]<class T>(Column column, std::size_t index, T value) {
    std::vector<T> values = read_column<T>(stores.sparse, column);
    values[std::min(index, values.size() - 1)] = value;
    const Bundle& sound = store_of(stores.sparse).bundle;
    Context context{{16_MiB, false}, 1};
    BundleWriter store{stores.folder / "damaged", store_kind, context};
    store.keep_attributes(sound);
    store.write(column, std::span{values});
    for (const auto& [name, info] : sound.columns()) {
      if (!store.has(name)) store.keep(sound, name);
    }
    store.publish();
    const Options options = unscaled({.memory = 64_MiB});
    return error_of(
        [&] { return OutOfCoreTrainer{open(stores.folder / "damaged"), GcnConv{520, 4}, options}.evaluate(); });
  };
  CHECK(contains(refusal(stored::feature_columns, unlimited, std::uint32_t{520}), "features of node 299"));
  CHECK(contains(refusal(stored::feature_columns, 0, std::uint32_t{519}), "features of node 0"));
  CHECK(contains(refusal(stored::feature_offsets, 5, std::uint64_t{0}), "features of node 4"));
  CHECK(contains(refusal(stored::feature_offsets, 300, column_of(stores.sparse, stored::feature_values).rows + 1),
                 "import the graph again"));
}

}  // namespace
}  // namespace capsule::test
