// Layers on edges and norms, out of core: streamed and on-demand inference against one batch of the whole graph.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <doctest/doctest.h>

#include "support/trainers.hpp"
#include "support/whole_batch.hpp"

namespace capsule::test {
namespace {

std::vector<AnyModel> models_on_edges() {
  return {Stack<GatConv>{2, 8, 4, 0.2F, Norm::batch, false, {.heads = 2, .dropout = 0.1F}},
          Stack<Gatv2Conv>{2, 8, 4, 0, Norm::layer, false, {.heads = 2}},
          Stack<SageConv>{3, 8, 4, 0, Norm::none, true, {.reduce = Reduce::max}}, Contrast{}};
}

Dense in_one_batch(const TestGraph& graph, const AnyModel& model, const NamedWeights& weights) {
  std::vector<NodeId> all(graph.nodes);
  std::iota(all.begin(), all.end(), 0U);
  Bench bench{graph, detail::record_model(model, graph.width), all};
  bench.weights = weights;
  return softmax({graph.nodes, 4, bench.output()});
}

TEST_CASE("models on edges are predicted exactly, down to the smallest budgets, with a hub" *
          doctest::test_suite("sweep")) {
  const Stored stored{GraphRecipe{.nodes = 700, .degree = 3, .hub_degree = 650, .train = 0.1}};
  for (const AnyModel& model : models_on_edges()) {
    const Options roomy{.memory = 64_MiB, .fanout = {3}};
    for (const Options& options : {roomy, smallest_budgets(stored.graph, model, roomy)}) {
      CAPTURE(options.memory);
      OutOfCoreTrainer trainer{stored.graph, model, options};
      trainer.fit(1);
      const Dense expected = in_one_batch(graph_for_weights(stored, model), model, weights_of(trainer));
      CHECK(mismatch(predicted(trainer), expected.values) < 1e-5);
      const std::vector<NodeId> few{9, stored.data.hub(), 2, 9};
      std::vector<float> found(few.size() * trainer.outputs());
      trainer.predict(few, found);
      CHECK(mismatch(found, rows_of(expected, few)) < 1e-5);
      CHECK(trainer.usage().peak_bytes <= options.memory);
      if (options.device_memory != 0) CHECK(trainer.usage().peak_device_bytes <= options.device_memory);
    }
  }
}

TEST_CASE("attending before the map keeps a GAT's outputs, and its gradients are right") {
  const TestGraph graph{GraphRecipe{.nodes = 40, .degree = 2, .width = 5}};
  for (const std::size_t heads : {1U, 2U}) {
    const auto recording =
        detail::record_model(Stack<GatConv>{3, 6, 3, 0.2F, Norm::none, true, {.heads = heads, .dropout = 0.1F}}, 5);
    Bench plain{graph, recording};
    Bench moved{graph, detail::attend_first(plain.program, [](std::size_t /*level*/) { return true; })};
    CHECK(std::ranges::count_if(moved.program.ops, &detail::Op::is<detail::ops::MapHeads>) == 3);
    CHECK(mismatch(moved.output(), plain.output()) < 1e-12);
    CHECK(moved.gradient_error() < 1e-6);
  }
}

TEST_CASE("a service loads a model and scores a few nodes, reading a small part of the store") {
  const Stored stored{GraphRecipe{.nodes = 20000, .degree = 2, .width = 32, .train = 0.01, .val = 0}};
  const AnyModel model{Stack<SageConv>{2, 8, 4}};
  const Options options{.memory = 32_MiB, .preaggregate = false};
  OutOfCoreTrainer trained{stored.graph, model, options};
  trained.fit(1);
  trained.save(stored.folder / "model");

  OutOfCoreTrainer service{stored.graph, model, options};
  service.load(stored.folder / "model");
  const std::vector<NodeId> nodes{19999, 5};
  std::vector<float> found(8);
  service.predict(nodes, found);
  const Dense logits = dense_stack(stored.data, weights_of(trained), Aggregation::mean, 2);
  CHECK(mismatch(found, rows_of(softmax(logits), nodes)) < 1e-5);
  CHECK(service.usage().traffic.bytes_read < stored.graph.bytes() / 10);
  CHECK(service.usage().traffic.bytes_written == 0);
  CHECK(contains(error_of([&] { service.predict(nodes, std::span{found}.first(7)); }), "do not fit 7"));
}

TEST_CASE("batches of one row and no edge leave every model finite") {
  const Stored stored{GraphRecipe{.nodes = 12, .degree = 0}};
  for (const AnyModel& model : models_on_edges()) {
    OutOfCoreTrainer trainer{stored.graph, model, {.memory = 16_MiB, .batch_size = 1}};
    trainer.fit(2);
    CHECK(std::ranges::all_of(trainer.weights(), [](float weight) { return std::isfinite(weight); }));
    CHECK(std::isfinite(trainer.evaluate().loss));
  }
}

}  // namespace
}  // namespace capsule::test
