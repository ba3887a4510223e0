// Typed stores on a device with memory of its own, against the CPU: each model, the first hop, each method, exact
// inference by each route, labels on edges, and times.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "support/errors.hpp"
#include "support/trainers.hpp"
#include "support/typed_trainers.hpp"

namespace capsule::test {

/// Returns whether the first hop was aggregated once.
template <class D>
bool check_typed_training(const Graph& graph, const AnyModel& model, Options options, const AnyMethod& method = {},
                          const PredictOptions& asked = {}) {
  const ScratchFolder cache;  // Or one device would find what the other has made.
  OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, Sgd> reference{graph, model, options, method};
  options.cache = cache / "cache";
  OutOfCoreTrainer<AnyModel, AnyMethod, D, Sgd> trainer{graph, model, options, method};
  const std::vector<float> first = trainer.weights();
  CHECK(std::abs(trainer.fit(1).back().loss - reference.fit(1).back().loss) < 1e-4);
  CHECK(mismatch(trainer.weights(), reference.weights()) < 1e-5);
  CHECK(mismatch(trainer.weights(), first) > 1e-3);
  CHECK(mismatch(predicted(trainer, asked), predicted(reference, asked)) < 1e-5);
  return trainer.plan().preaggregated;
}

inline std::vector<AnyMethod> every_method() {
  return {AnyCapsules{}, Clusters<AnyPartitioner>{}, Exact<AnyPartitioner>{{}, Placement::disk},
          Delayed<AnyPartitioner, AnyLoadOrder>{}};
}

inline Options typed_steps() {
  return {.memory = 64_MiB, .fanout = {2}, .batch_size = 64, .capsules = 2, .validate = false, .learning_rate = 0.1F};
}

TEST_CASE_TEMPLATE_DEFINE("each model on a typed store is the CPU's" * doctest::test_suite("sweep"), D,
                          typed_models_case) {
  const StoreOfTypes stored;
  CHECK(check_typed_training<D>(stored.graph, typed_model(ModelKind::sage, 0.2F), typed_steps()));
  for (const ModelKind kind : {ModelKind::gat, ModelKind::rgcn, ModelKind::rgat, ModelKind::pna}) {
    CAPTURE(kind);
    check_typed_training<D>(stored.graph, typed_model(kind, 0.2F), typed_steps());
  }
  const StoreOfTypes sparse{{.sparse = true}};
  check_typed_training<D>(sparse.graph, typed_model(ModelKind::rgcn, 0.2F, 2), typed_steps());
}

TEST_CASE_TEMPLATE_DEFINE("each method on labelled edges is the CPU's" * doctest::test_suite("sweep"), D,
                          typed_methods_case) {
  const StoreOfTypes stored{{.labels_edges = true}};
  for (const AnyMethod& method : every_method()) {
    CAPTURE(method.index());
    check_typed_training<D>(stored.graph, typed_model(ModelKind::pna, 0.2F), typed_steps(), method);
  }
}

TEST_CASE_TEMPLATE_DEFINE("each kind of example with times is the CPU's" * doctest::test_suite("sweep"), D,
                          timed_case) {
  using enum TimedGraph::Kind;
  for (const TimedGraph::Kind kind : {moments, edges, links}) {
    CAPTURE(kind);
    const ScratchFolder folder;
    const Graph graph = TimedGraph{kind, 1}.write_to(folder / "store");
    Options options = typed_steps();
    options.time = {kind == edges ? NeighbourRule::uniform : NeighbourRule::newest, "20", kind == edges};
    const std::vector<NodeId> pairs{0, 1, 2, 0, 1, 5};
    check_typed_training<D>(graph, timed_model(graph, 0.2F), options, {},
                            {.pairs = kind == links ? pairs : std::span<const NodeId>{}});
  }
}

TEST_CASE_TEMPLATE_DEFINE("learned rows are the CPU's, as their partitions come and go" * doctest::test_suite("sweep"),
                          D, learned_rows_case) {
  const Stored stored{GraphRecipe{.nodes = 600, .degree = 1}};
  Options options = typed_steps();
  options.capsules = 10;
  options.task = TaskKind::link;
  options.link = {.negatives = 16, .decoder = LinkDecoder::complex};
  const Embedding model{64};
  OutOfCoreTrainer<Embedding, Capsules<>, Cpu, Sgd> reference{stored.graph, model, options};
  const std::uint64_t table = reference.fit(1).back().loading.spills.bytes_written;
  using Trainer = OutOfCoreTrainer<Embedding, Capsules<>, D, Sgd>;
  options.device_memory =
      D::costs.fixed_bytes + Trainer{stored.graph, model, options}.plan().device_bytes - table / 5 * 2;
  Trainer trainer{stored.graph, model, options};
  CHECK(trainer.fit(1).back().loading.spills.bytes_written > table);
  CHECK(mismatch(trainer.weights(), reference.weights()) < 1e-4);
  CHECK(mismatch(predicted(trainer, {.embeddings = true}), predicted(reference, {.embeddings = true})) < 1e-4);
}

TEST_CASE_TEMPLATE_DEFINE("learned rows under layers are the CPU's, from capsule to capsule" *
                              doctest::test_suite("sweep"),
                          D, row_input_case) {
  const StoreOfTypes stored;
  Options options = typed_steps();
  options.capsules = 3;
  StockModel model = typed_model(ModelKind::sage, 0);
  model.row_width = 6;
  check_typed_training<D>(stored.graph, model, options);
}

TEST_CASE_TEMPLATE_DEFINE("on a typed store, predictions and each method take no more than the least budgets named" *
                              doctest::test_suite("sweep"),
                          D, typed_least_case) {
  using Trainer = OutOfCoreTrainer<AnyModel, AnyMethod, D, Sgd>;
  const StoreOfTypes stored;
  const auto in_least_budgets = [&](const AnyModel& model, const AnyMethod& method, const auto& ask) {
    Options options{.memory = 64_MiB, .batch_size = 16, .validate = false};
    options.allow_heavy_pruning = true;
    for (std::size_t* const budget : {&options.device_memory, &options.memory}) {
      *budget = 1;
      *budget = size_named_in(error_of([&] { ask(Trainer{stored.graph, model, options, method}); }));
    }
    return Trainer{stored.graph, model, options, method};
  };
  for (const ModelKind kind : {ModelKind::sage, ModelKind::rgat}) {
    CAPTURE(kind);
    const AnyModel model = typed_model(kind, 0);
    Trainer trainer = in_least_budgets(model, {}, [](Trainer asked) { asked.evaluate(); });
    OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, Sgd> reference{stored.graph, model, {.memory = 64_MiB}};
    CHECK(mismatch(predicted(trainer, {.split = Split::val}), predicted(reference, {.split = Split::val})) < 1e-5);
  }
  for (const AnyMethod& method : every_method()) {
    CAPTURE(method.index());
    Trainer trainer = in_least_budgets(typed_model(ModelKind::sage, 0), method, [](Trainer asked) { asked.plan(); });
    CHECK(std::isfinite(trainer.fit(1).back().loss));
  }
}

}  // namespace capsule::test

/// Use it inside capsule::test.
#define CAPSULE_TEST_TYPES(D)                       \
  TEST_CASE_TEMPLATE_INVOKE(typed_models_case, D);  \
  TEST_CASE_TEMPLATE_INVOKE(typed_methods_case, D); \
  TEST_CASE_TEMPLATE_INVOKE(timed_case, D);         \
  TEST_CASE_TEMPLATE_INVOKE(learned_rows_case, D);  \
  TEST_CASE_TEMPLATE_INVOKE(row_input_case, D);     \
  TEST_CASE_TEMPLATE_INVOKE(typed_least_case, D)
