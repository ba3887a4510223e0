// The cluster, exact and delayed methods, and subdomains, on typed stores. The oracle of a gradient is one batch of the
// capsule method that has every training node and every neighbour.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"
#include "support/thread_ranks.hpp"
#include "support/typed_trainers.hpp"

namespace capsule::test {
namespace {

std::vector<AnyModel> models_of_types() {
  return {typed_model(ModelKind::sage, 0),
          typed_model(ModelKind::pna, 0),
          Stack<SageConv>{2, 8, 3, 0, Norm::none, false, {.reduce = Reduce::max}},
          typed_model(ModelKind::gat, 0),
          typed_model(ModelKind::gcn, 0),
          typed_model(ModelKind::rgcn, 0),
          typed_model(ModelKind::rgcn, 0, 2),
          typed_model(ModelKind::rgat, 0)};
}

Options one_typed_batch() {
  return {.memory = 64_MiB, .threads = 1, .fanout = {-1}, .validate = false, .preaggregate = false};
}

TEST_CASE("on a typed store, each method gives the loss and gradient of one whole batch" *
          doctest::test_suite("sweep")) {
  const AnyMethod exact = Exact<AnyPartitioner>{{}, Placement::recompute};
  const AnyMethod delayed = Delayed<AnyPartitioner, AnyLoadOrder>{.options = {.step_each_part = false}};
  for (const TypedRecipe& recipe : {TypedRecipe{}, TypedRecipe{.labels_edges = true, .sparse = true}}) {
    const StoreOfTypes stored{recipe};
    for (std::size_t number = 0; const AnyModel& model : models_of_types()) {
      CAPTURE(recipe.labels_edges);
      ++number;
      CAPTURE(number);
      Frozen batch{stored.graph, model, one_typed_batch(), AnyCapsules{}};
      const double loss = batch.trainer.fit(1).front().loss;
      const auto check = [&](const AnyMethod& method, const Options& options, std::size_t epochs) {
        CAPTURE(method.index());
        CAPTURE(options.memory);
        Frozen run{stored.graph, model, options, method};
        const EpochReport last = run.trainer.fit(epochs).back();
        CHECK(std::abs(last.loss - loss) < 1e-5);
        CHECK(gradient_gap(run.gradients.back(), batch.gradients.front()) < 1e-4);
        CHECK(last.val.value() == doctest::Approx(batch.trainer.evaluate(Split::val).loss));
        CHECK(run.trainer.plan().capsules >= options.capsules);
        CHECK(run.trainer.usage().peak_bytes <= options.memory);
      };
      Options options{.memory = 64_MiB, .threads = 1, .metric = Metric::loss};
      check(Clusters<AnyPartitioner>{}, options, 1);
      options.capsules = 3;
      check(exact, options, 1);
      if (number <= 2 && !recipe.labels_edges) check(exact, smallest_budgets(stored.graph, model, options, exact), 1);
      check(delayed, options, 4);
    }
  }
}

TEST_CASE("on a typed store, exact drops what one whole batch drops") {
  const StoreOfTypes stored;
  const AnyModel model = typed_model(ModelKind::sage, 0.3F);
  Frozen batch{stored.graph, model, one_typed_batch(), AnyCapsules{}};
  Frozen parts{stored.graph, model, {.memory = 64_MiB, .capsules = 4}, Exact<AnyPartitioner>{}};
  Frozen whole{stored.graph, model, {.memory = 64_MiB}, Exact<AnyPartitioner>{}};
  for (Frozen* const run : {&batch, &parts, &whole}) run->trainer.fit(1);
  CHECK(gradient_gap(parts.gradients.front(), whole.gradients.front()) < 1e-5);
  CHECK(gradient_gap(parts.gradients.front(), batch.gradients.front()) < 1e-5);
}

TEST_CASE("in a batch of clusters, the edges of each relation stand for all of that relation's") {
  const StoreOfTypes stored;
  using Port = std::pair<NodeId, std::size_t>;
  std::map<Port, std::vector<const TypedGraph::Edge*>> heard;
  for (const TypedGraph::Edge& edge : stored.data.edges) heard[{edge.target, edge.relation}].push_back(&edge);
  const Options options{.memory = 64_MiB, .capsules = 3, .mix = 2, .validate = false};
  Frozen run{stored.graph, typed_model(ModelKind::gat, 0), options, Clusters<AnyPartitioner>{}};
  std::size_t wrong = 0;
  std::size_t thinned = 0;
  run.trainer.add_stage([&](Batch batch) {
    const auto nodes = batch.rows.back().nodes;
    const Relation& edges = batch.relations.back();
    using Found = std::tuple<NodeId, float, std::vector<float>>;
    std::map<Port, std::multiset<Found>> found;
    for (std::size_t row = 0; row < nodes.size(); ++row) {
      for (std::size_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
        const float* const carried = edges.features.row(edge);
        found[{nodes[row], static_cast<std::size_t>(carried[0])}].emplace(
            nodes[edges.sources[edge]], edges.weights[edge],
            std::vector(carried + 2, carried + edges.features.columns));
      }
    }
    for (const auto& [port, all] : heard) {
      if (std::ranges::count(nodes, port.first) == 0) continue;
      auto kept = all;
      std::erase_if(kept, [&](const auto* edge) { return std::ranges::count(nodes, edge->source) == 0; });
      std::multiset<Found> expected;
      for (const TypedGraph::Edge* const edge : kept) {
        std::vector<float> padded = edge->features;
        padded.resize(stored.graph.edge_feature_width());
        expected.emplace(edge->source, static_cast<float>(all.size()) / static_cast<float>(kept.size()), padded);
      }
      wrong += found[port] != expected ? 1 : 0;
      thinned += !kept.empty() && kept.size() < all.size() ? 1 : 0;
    }
    return batch;
  });
  run.trainer.fit(2);
  CHECK(wrong == 0);
  CHECK(thinned > 20);
}

TEST_CASE("on a typed store, each method resumes to the bits of an unbroken run" * doctest::test_suite("sweep")) {
  const StoreOfTypes stored{{.labels_edges = true}};
  const AnyModel model = typed_model(ModelKind::pna, 0.2F);
  for (const AnyMethod& method :
       std::vector<AnyMethod>{Clusters<AnyPartitioner>{}, Exact<AnyPartitioner>{{}, Placement::disk},
                              Delayed<AnyPartitioner, AnyLoadOrder>{}}) {
    CAPTURE(method.index());
    Options options{.memory = 64_MiB, .threads = 2, .capsules = 3, .keep_best = false, .learning_rate = 0.02F};
    OutOfCoreTrainer unbroken{stored.graph, model, options, method};
    const auto epochs = unbroken.fit(4);
    CHECK(epochs.back().loss < epochs.front().loss);

    options.threads = 1;
    OutOfCoreTrainer first{stored.graph, model, options, method};
    first.fit(2);
    first.save(stored.folder / "run");
    OutOfCoreTrainer second{stored.graph, model, options, method};
    second.resume(stored.folder / "run");
    second.fit(2);
    CHECK(second.weights() == unbroken.weights());
  }
}

TEST_CASE("two ranks' step on typed clusters is the mean of the two steps that one rank takes") {
  const StoreOfTypes stored;
  const AnyModel model = typed_model(ModelKind::sage, 0);
  Options options{.memory = 64_MiB, .threads = 1, .capsules = 2, .validate = false};
  Frozen alone{stored.graph, model, options, Clusters<AnyPartitioner>{}};
  std::vector<float> shares;
  alone.trainer.add_stage([&](Batch batch) {
    shares.push_back(static_cast<float>(batch.size()) / static_cast<float>(stored.data.train.size()));
    return batch;
  });
  alone.trainer.fit(1);
  REQUIRE(shares.size() == 2);
  std::vector<float> expected = alone.gradients[0];
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = shares[0] * expected[i] + shares[1] * alone.gradients[1][i];

  std::array<std::vector<std::vector<float>>, 2> found;
  const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
    Options own = options;
    own.communicator = ranks;
    Frozen run{stored.graph, model, own, Clusters<AnyPartitioner>{}};
    run.trainer.fit(1);
    found.at(ranks.rank()) = run.gradients;
  });
  REQUIRE(errors == std::vector<std::string>(2));
  CHECK(found[0] == found[1]);
  CHECK(gradient_gap(found[0].at(0), expected) < 1e-5);
}

TEST_CASE("a lifting takes a typed store's nodes as one graph, and refuses labelled edges") {
  const AnyModel model = StockModel{.kind = ModelKind::scn, .layers = 1, .hidden = 8, .outputs = 3, .dropout = 0};
  const Options options{.memory = 64_MiB, .validate = false};
  const AnyMethod lifted = Clusters<AnyPartitioner>{.lifting = CliqueLifting{}};
  const StoreOfTypes stored;
  Frozen run{stored.graph, model, options, lifted};
  const double loss = run.trainer.fit(1).front().loss;
  const std::vector<float> odds = predicted(run.trainer);
  REQUIRE(odds.size() == 3 * stored.data.types.nodes.front().count);
  double surprise = 0;
  for (const NodeId node : stored.data.train) surprise -= std::log(odds[3 * node + stored.data.labels[node]]);
  CHECK(surprise / static_cast<double>(stored.data.train.size()) == doctest::Approx(loss));

  const StoreOfTypes labelled{{.labels_edges = true}};
  CHECK(contains(error_of([&] { return Frozen{labelled.graph, model, options, lifted}.trainer.fit(1); }),
                 "labels are on edges"));
}

/// The shops are all in the first.
struct ShopsApart {
  static std::uint32_t part_of(std::size_t node) { return node % 3 == 0 || (node >= 90 && node < 97) ? 0 : 1; }
  static void partition(const PartitionJob& /*job*/, std::span<std::uint32_t> parts) {
    for (std::size_t node = 0; node < parts.size(); ++node) parts[node] = part_of(node);
  }
};

TEST_CASE("a typed subdomain trains as the whole store does with no edge out of it" * doctest::test_suite("sweep")) {
  for (const TypedRecipe& recipe : {TypedRecipe{}, TypedRecipe{.labels_edges = true, .sparse = true}}) {
    const StoreOfTypes stored{recipe};
    for (const bool by_clusters : {false, true}) {
      CAPTURE(recipe.labels_edges);
      CAPTURE(by_clusters);
      const AnyModel model = typed_model(ModelKind::sage, 0);
      Options options{.memory = 64_MiB, .threads = 1, .fanout = {-1}, .validate = false};
      options.decomposition = {.subdomains = 2, .local_steps = 1, .partitioner = ShopsApart{}};
      Frozen run{stored.graph, model, options, by_clusters ? AnyMethod{Clusters<AnyPartitioner>{}} : AnyCapsules{}};
      run.trainer.fit(1);
      REQUIRE(run.gradients.size() == 3);
      for (const std::uint32_t part : {0U, 1U}) {
        TypedGraph own = stored.data;
        const auto is_outside = [&](NodeId node) { return ShopsApart::part_of(node) != part; };
        std::erase_if(own.train, is_outside);
        std::erase_if(own.edges, [&](const TypedGraph::Edge& edge) {
          if (own.types.relations[edge.relation].is_end()) {
            if (is_outside(edge.source)) std::erase(own.train, edge.target);
            return false;
          }
          return is_outside(edge.source) || is_outside(edge.target);
        });
        const ScratchFolder folder;
        Frozen batch{own.write_to(folder / "store"), model, one_typed_batch(), AnyCapsules{}};
        batch.trainer.fit(1);
        CHECK(gradient_gap(run.gradients[1 + part], batch.gradients.front()) < 1e-5);
      }
    }
  }
}

}  // namespace
}  // namespace capsule::test
