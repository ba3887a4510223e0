// The models that read edge features, under each method, against one batch of the whole graph.
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"

namespace capsule::test {
namespace {

std::vector<AnyModel> edge_models() {
  return {Stack<GineConv>{2, 8, 4, 0, Norm::layer},
          Stack<GatConv>{2, 8, 4, 0, Norm::none, false, {.heads = 2, .edge_features = true}},
          Stack<Gatv2Conv>{2, 8, 4, 0, Norm::none, false, {.heads = 2, .edge_features = true}}};
}

TEST_CASE("GINE and attention over edge features have the whole graph's gradient and predictions") {
  const Stored stored{GraphRecipe{.nodes = 300, .degree = 3, .hub_degree = 200, .edge_width = 2}};
  std::vector<NodeId> all(stored.data.nodes);
  std::iota(all.begin(), all.end(), 0U);
  const std::vector<std::pair<AnyMethod, Options>> ways{
      {AnyCapsules{}, {.memory = 64_MiB, .fanout = {-1}, .batch_size = 1000}},
      {Clusters<AnyPartitioner>{}, {.memory = 64_MiB, .batch_size = 1000, .capsules = 1}},
      {Exact<AnyPartitioner>{}, {.memory = 64_MiB, .capsules = 3}},
      {Delayed<AnyPartitioner, AnyLoadOrder>{}, {.memory = 64_MiB, .capsules = 1}}};
  for (const AnyModel& model : edge_models()) {
    for (const auto& [method, options] : ways) {
      const std::size_t way = method.index();
      CAPTURE(way);
      Frozen run{stored.graph, model, options, method};
      const NamedWeights weights = weights_of(run.trainer);
      run.trainer.fit(1);
      CHECK(gradient_gap(run.gradients.at(0), InMemory{stored.data, model, weights, 2}.gradient) < 1e-5);

      Bench bench{stored.data, detail::record_model(model, stored.data.width, 2), all};
      bench.weights = weights;
      const Dense expected = softmax({stored.data.nodes, 4, bench.output()});
      CHECK(mismatch(predicted(run.trainer), expected.values) < 1e-5);
      const std::vector<NodeId> few{9, stored.data.hub(), 2};
      std::vector<float> found(4 * few.size());
      run.trainer.predict(few, found);
      CHECK(mismatch(found, rows_of(expected, few)) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace capsule::test
