// What pruning keeps, and the bounds of docs/capsules.md.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/train/loader.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

using namespace detail;

/// One capsule of all the training nodes, grown by one hop as often as one likes.
struct OneHop : Stored {
  OneHop(std::size_t room, int fanout) : Stored{GraphRecipe{.nodes = 600, .degree = 30, .width = 1, .train = 0.05}} {
    context.scratch = folder.path();
    spec = {.limits = {data.train.size() + room, 0}, .fanout = {fanout}, .inputs = {}};
    Appender out{PagedFile::scratch(context)};
    for (const NodeId node : data.train) {
      seeds.push_back({node, 0, 1, 1, 1, 1});
      out.append(std::span{data.neighbours[node]});
    }
    lists = out.finish();
  }

  std::map<NodeId, Member> grow(const AnyPruner& pruner, std::uint64_t seed, Losses& losses) {
    spec.seed = seed;
    losses = {.frontier = static_cast<double>(seeds.size()), .importance = static_cast<double>(seeds.size())};
    Growth growth{spec, pruner, data.nodes, cells, context.arena};
    std::map<NodeId, Member> kept;
    for (const Member& member : growth.grow({seeds, lists, &degrees}, 1, 0, losses)) kept[member.node] = member;
    return kept;
  }

  Context context{{8_MiB, false}, 1};
  PlanSpec spec;
  std::vector<Member> seeds;
  Extent lists;
  Degrees degrees{graph, context};
  std::size_t cells = data.nodes;
};

TEST_CASE("growth in windows of the nodes keeps the same members, with the same weights") {
  for (const AnyPruner& pruner : {AnyPruner{}, AnyPruner{UnbiasedPruner{}}}) {
    OneHop hop{100, 10};
    Losses whole;
    const auto expected = hop.grow(pruner, 1, whole);
    hop.cells = 77;
    Losses windowed;
    const auto found = hop.grow(pruner, 1, windowed);
    CHECK(std::ranges::equal(found, expected, [](const auto& a, const auto& b) {
      return a.first == b.first && a.second.importance == b.second.importance && a.second.weight == b.second.weight;
    }));
    CHECK(windowed.variance == doctest::Approx(whole.variance));
  }
}

TEST_CASE("a pruner keeps the seeds and the highest scores, and importance is the chance of being drawn") {
  OneHop hop{100, 10};
  std::map<NodeId, double> importance;
  for (const NodeId seed : hop.data.train) {
    for (const NodeId source : hop.data.neighbours[seed]) {
      importance[source] += std::min(1.0, 10 / static_cast<double>(hop.data.degree(seed)));
    }
  }
  for (const bool by_degree : {false, true}) {
    Losses losses;
    const auto kept = hop.grow(by_degree ? AnyPruner{DegreePruner{}} : AnyPruner{}, 0, losses);
    CHECK(kept.size() == hop.data.train.size() + 100);
    for (const NodeId seed : hop.data.train) CHECK(kept.contains(seed));
    double worst_kept = INFINITY;
    double best_dropped = 0;
    for (const auto& [node, mass] : importance) {
      if (std::ranges::binary_search(hop.data.train, node)) continue;
      const double score = by_degree ? static_cast<double>(hop.data.degree(node)) : mass;
      if (kept.contains(node)) CHECK(kept.at(node).importance == doctest::Approx(mass));
      kept.contains(node) ? worst_kept = std::min(worst_kept, score) : best_dropped = std::max(best_dropped, score);
    }
    CHECK(worst_kept >= best_dropped - 1e-6);
  }
}

TEST_CASE("under unbiased pruning an aggregate keeps its mean, and its variance equals the formula") {
  OneHop hop{200, all_neighbours};
  constexpr int draws = 3000;
  const NodeId target =
      *std::ranges::max_element(hop.data.train, {}, [&](NodeId node) { return hop.data.degree(node); });
  const auto share = 1 / static_cast<double>(hop.data.degree(target));
  std::map<NodeId, double> chance;
  double sum = 0;
  double squares = 0;
  Losses losses;
  for (int draw = 0; draw < draws; ++draw) {
    const auto kept = hop.grow(UnbiasedPruner{}, static_cast<std::uint64_t>(draw), losses);
    for (const auto& [node, member] : kept) chance[node] = 1 / member.weight;
    double estimate = 0;
    for (const NodeId source : hop.data.neighbours[target]) {
      if (kept.contains(source)) estimate += share * kept.at(source).weight * hop.data.features[source];
    }
    sum += estimate;
    squares += estimate * estimate;
  }

  double variance = 0;
  for (const NodeId source : hop.data.neighbours[target]) {
    variance += std::pow(share * hop.data.features[source], 2) * (1 - chance.at(source)) / chance.at(source);
  }
  const double mean = propagate(hop.data, features_of(hop.data), Aggregation::mean)(target, 0);
  REQUIRE(variance > 1e-3);
  CHECK(std::abs(sum / draws - mean) < 4 * std::sqrt(variance / draws));
  CHECK(std::abs((squares / draws - std::pow(sum / draws, 2)) / variance - 1) < 0.1);

  double coefficients = 0;
  for (const NodeId seed : hop.data.train) {
    for (const NodeId source : hop.data.neighbours[seed]) {
      coefficients += (1 / chance.at(source) - 1) / std::pow(hop.data.degree(seed), 2);
    }
  }
  CHECK(losses.variance == doctest::Approx(coefficients).epsilon(1e-4));
}

/// `hops` mean aggregates of the first feature, with `activate` after each, as the batches give them; by seed node.
template <class Activate>
std::map<NodeId, double> sampled_means(Loader<>& loader, Activate activate) {
  std::map<NodeId, double> means;
  for (const Batch& batch : loader) {
    std::vector<double> values;
    for (const std::uint32_t slot : batch.slots) values.push_back(batch.features(slot, 0));
    for (std::size_t hop = batch.relations.size(); hop-- > 0;) {
      const Relation& edges = batch.relations[hop];
      std::vector<double> heard(batch.rows[hop].size());
      for (std::size_t row = 0; row < heard.size(); ++row) {
        for (std::uint32_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
          heard[row] += edges.weights[edge] * values[edges.sources[edge]] / batch.rows[hop].degrees[row];
        }
        heard[row] = activate(heard[row]);
      }
      values = heard;
    }
    for (std::size_t row = 0; row < values.size(); ++row) means[batch.rows[0].nodes[row]] = values[row];
  }
  return means;
}

constexpr GraphRecipe crowded{.nodes = 1500, .degree = 20, .width = 128, .signal = 0, .train = 0.02, .val = 0};

TEST_CASE("under top-k pruning the error of an aggregate is within the dropped weight times the inputs' spread") {
  GraphRecipe recipe = crowded;
  recipe.degree = 300;  // Or the planner would add capsules until no seed lost a neighbour.
  const Stored stored{recipe};
  Loader loader{stored.graph, {.memory = 16_MiB, .device_memory = 640_KiB, .fanout = {-1}}};
  const Dense exact = propagate(stored.data, features_of(stored.data), Aggregation::mean);
  double dropped = 0;
  double rows = 0;
  std::map<NodeId, double> lost;
  for (const Batch& batch : loader) {
    for (std::size_t row = 0; row < batch.rows[0].size(); ++row) {
      if (batch.rows[0].degrees[row] == 0) continue;
      const double kept = batch.relations[0].offsets[row + 1] - batch.relations[0].offsets[row];
      dropped += lost[batch.rows[0].nodes[row]] = 1 - kept / batch.rows[0].degrees[row];
      ++rows;
    }
  }
  REQUIRE(dropped > 1);
  CHECK(loader.plan().dropped_weight == doctest::Approx(dropped / rows));
  for (const auto& [node, mean] : sampled_means(loader, std::identity{})) {
    CHECK(std::abs(mean - exact(node, 0)) <= 2 * lost[node] + 1e-6);  // The features lie in [-1, 1).
  }
}

TEST_CASE("unbiased plans average to the exact aggregate, within the variance bound" * doctest::test_suite("slow")) {
  TestGraph data{crowded};
  for (float& feature : data.features) feature = 1 - std::abs(feature) / 4;  // Near the bound, so that it bites.
  const Stored stored{data};
  const Dense exact = propagate(data, features_of(data), Aggregation::mean);
  double bias = 0;
  double squared_error = 0;
  double bound = 0;
  double count = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Loader loader{stored.graph,
                  {.memory = 8_MiB, .device_memory = 220_KiB, .fanout = {-1}, .seed = seed},
                  Capsules<HashPartitioner, UnbiasedPruner>{}};
    for (const auto& [node, mean] : sampled_means(loader, std::identity{})) {
      if (data.degree(node) == 0) continue;
      bias += mean - exact(node, 0);
      squared_error += std::pow(mean - exact(node, 0), 2);
      bound += loader.plan().variance_coefficient;
      ++count;
    }
  }
  CHECK(std::abs(bias / count) < 0.03);
  CHECK(squared_error < bound);
  CHECK(squared_error > bound / 2);
}

TEST_CASE("through two layers the error stays within the recursive bound" * doctest::test_suite("slow")) {
  const Stored stored{crowded};
  const Dense first = relu(propagate(stored.data, features_of(stored.data), Aggregation::mean));
  const Dense exact = relu(propagate(stored.data, first, Aggregation::mean));
  double squared_error = 0;
  double bound = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Loader loader{stored.graph,
                  {.memory = 8_MiB, .device_memory = 900_KiB, .fanout = {-1, -1}, .seed = seed},
                  Capsules<HashPartitioner, UnbiasedPruner>{}};
    const double c = loader.plan().variance_coefficient;
    for (const auto& [node, mean] : sampled_means(loader, [](double x) { return std::max(x, 0.0); })) {
      squared_error += std::pow(mean - exact(node, 0), 2);
      bound += std::pow(std::sqrt(1 + c) * std::sqrt(c) + std::sqrt(c), 2);
    }
  }
  CHECK(squared_error > 0);
  CHECK(squared_error < bound);
}

TEST_CASE("with no pruner, capsules are added until each fits whole, or the remedy is named") {
  const Stored stored{GraphRecipe{.nodes = 3000, .degree = 2, .width = 64, .train = 0.1}};
  const Capsules<LabelPropagation, NoPruner> method;
  const Loader whole{stored.graph, {.memory = 8_MiB, .device_memory = 300_KiB, .fanout = {5, 5}}, method};
  CHECK(whole.plan().capsules > 1);
  CHECK(whole.plan().kept_mass == 1);

  const Stored hub{GraphRecipe{.nodes = 3000, .width = 64, .hub_degree = 2500, .train = 0.01}};
  CHECK(contains(error_of([&] { return Loader{hub.graph, {.memory = 8_MiB, .device_memory = 300_KiB}, method}; }),
                 "choose another `Pruner`"));
}

}  // namespace
}  // namespace capsule::test
