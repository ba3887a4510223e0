// The batches of typed stores, against the graph in memory.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>
#include <capsule/methods/capsule/feed.hpp>

#include "support/errors.hpp"
#include "support/stores.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

struct TypedStore {
  explicit TypedStore(TypedGraph made) : data{std::move(made)}, graph{data.write_to(folder / "store")} {}

  [[nodiscard]] auto edges_into(NodeId node) const {
    return std::ranges::equal_range(data.edges, node, {}, &TypedGraph::Edge::target);
  }
  [[nodiscard]] std::map<std::size_t, std::size_t> relation_degrees(NodeId node) const {
    std::map<std::size_t, std::size_t> degrees;
    for (const TypedGraph::Edge& edge : edges_into(node)) ++degrees[edge.relation];
    return degrees;
  }

  /// Each column of each relation gets an offset of its own.
  void scale_edges() {
    const std::vector<std::size_t> columns = data.types.edge_columns();
    detail::FeatureScales scales{std::vector<float>(detail::FeatureScales::rows * columns.back())};
    for (std::size_t column = 0; column < columns.back(); ++column) {
      scales.values[column] = static_cast<float>(column);
      scales.values[columns.back() + column] = 2;
    }
    graph = detail::with_scales(graph, {}, scales);
    for (TypedGraph::Edge& edge : data.edges) {
      for (std::size_t column = columns[edge.relation]; float& value : edge.features)
        value = 2 * (value - static_cast<float>(column++));
    }
  }

  ScratchFolder folder;
  TypedGraph data;
  Graph graph;
};

/// Its edges' rows end in their ids, unless `edge_width` is given.
struct TypedFeed {
  TypedFeed(const Graph& graph, const Options& options, const AnyCapsules& method = {},
            std::optional<std::size_t> edge_width = {})
      : session{graph, options},
        feed{session,
             {.examples = &examples,
              .fanout = options.fanout,
              .edge_values = graph.weighted(),
              .edge_ids = !edge_width,
              .edge_width = edge_width.value_or(detail::edge_row_width(graph)),
              .takes_narrow_rows = options.precision == Precision::bfloat16},
             method} {}

  template <class Visit>
  void for_each_batch(std::size_t epochs, Visit visit) {
    feed.start({.epochs = epochs}, {});
    while (const Batch* const batch = feed.next()) visit(*batch);
  }

  detail::Examples examples;
  detail::Session<Cpu> session;
  detail::Feed<Cpu> feed;
};

/// The edges that one row has drawn, by relation.
std::map<std::size_t, std::vector<std::uint32_t>> drawn_by(const Relation& hop, std::size_t row) {
  std::map<std::size_t, std::vector<std::uint32_t>> lists;
  for (std::uint32_t edge = hop.offsets[row]; edge < hop.offsets[row + 1]; ++edge)
    lists[static_cast<std::size_t>(hop.features(edge, detail::typed_edge::relation))].push_back(edge);
  return lists;
}

bool is_padded(const float* row, std::size_t width, std::vector<float> own) {
  own.resize(width);
  return std::equal(own.begin(), own.end(), row);
}

struct TypedPromise {
  bool is_unpruned;
  bool weights_add_up;
};

/// Empty, or the first way in which a batch is not a sample of the graph.
std::string typed_fault_in(const Batch& batch, const TypedStore& store, const std::vector<int>& fanout,
                           TypedPromise promise) {
  const auto nodes = batch.rows.back().nodes;
  for (std::size_t row = 0; row < nodes.size(); ++row) {
    if (!is_padded(batch.features.row(batch.slots[row]), store.graph.feature_width(), store.data.features[nodes[row]]))
      return "features";
  }
  const std::size_t width = store.graph.edge_feature_width();
  for (std::size_t hop = 0; hop < fanout.size(); ++hop) {
    const Relation& edges = batch.relations[hop];
    for (std::size_t row = hop == 0 ? 0 : batch.rows[hop - 1].size(); row < batch.rows[hop].size(); ++row) {
      const auto stored = store.edges_into(nodes[row]);
      const auto degrees = store.relation_degrees(nodes[row]);
      const auto lists = drawn_by(edges, row);
      if (promise.is_unpruned && lists.size() != degrees.size()) return "a relation is missing";
      for (const auto& [relation, drawn] : lists) {
        std::set<std::uint64_t> ids;
        double weight = 0;
        for (const std::uint32_t edge : drawn) {
          const float* const features = &edges.features(edge, detail::typed_edge::features);
          std::uint64_t id = 0;
          std::memcpy(&id, features + width, sizeof id);
          const auto found = std::ranges::find(
              stored, std::tuple{id, relation, nodes[edges.sources[edge]]},
              [](const auto& own) { return std::tuple{own.id, std::size_t{own.relation}, own.source}; });
          if (found == stored.end()) return "an edge that the graph lacks";
          if (!ids.insert(id).second) return "an edge drawn twice";
          if (store.data.weighted && edges.values[edge] != static_cast<float>(id)) return "an edge's own weight";
          if (!is_padded(features, width, found->features)) return "an edge's features";
          if (edges.features(edge, detail::typed_edge::degree) != static_cast<float>(degrees.at(relation)))
            return "a relation's degree";
          weight += edges.weights[edge];
        }
        const std::size_t most = std::min(degrees.at(relation), static_cast<std::size_t>(fanout[hop]));
        if (drawn.size() > most || (promise.is_unpruned && drawn.size() < most)) return "the number of neighbours";
        if (promise.weights_add_up && weight != doctest::Approx(static_cast<double>(degrees.at(relation))))
          return "the weights";
      }
    }
  }
  return {};
}

TypedRecipe some_typed_recipe(Dice& dice, std::uint64_t seed) {
  TypedRecipe recipe{.given = {}, .labels_edges = seed % 4 == 3, .sparse = seed % 5 == 4, .seed = seed};
  for (std::size_t type = 0, count = 1 + dice.below(4); type < count; ++type)
    recipe.given.nodes.push_back(
        {fmt::format("t{}", type), (dice.chance(0.3) ? 2 : 5 + dice.below(900)), 1 + dice.below(20)});
  recipe.given.nodes.front().count += 5;
  const std::size_t relations = seed % 3 == 0 ? 150 : 1 + dice.below(5);
  for (std::size_t relation = 0; relation < relations; ++relation) {
    recipe.given.relations.push_back({fmt::format("r{}", relation), dice.below(recipe.given.nodes.size()),
                                      dice.below(recipe.given.nodes.size()), 5 + dice.below(8000 / relations),
                                      relation == 0 ? 1 + dice.below(70) : dice.below(4)});
  }
  return recipe;
}

TEST_CASE("any typed graph, budget and policy gives true samples of each relation" * doctest::test_suite("sweep")) {
  std::size_t pruned = 0;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Dice dice{seed};
    TypedGraph data{some_typed_recipe(dice, seed)};
    data.weighted = seed % 7 < 2;
    TypedStore store{std::move(data)};
    if (seed % 2 != 0) store.scale_edges();
    Options options{.memory = 64_MiB,
                    .device_memory = 1,
                    .sampler = seed % 2 == 0 ? Sampling::labor : Sampling::uniform,
                    .batch_size = 20 + dice.below(300),
                    .capsules = 1 + dice.below(3),
                    .seed = seed};
    for (std::size_t hops = 1 + dice.below(3); hops != 0; --hops)
      options.fanout.push_back(seed < 6 || dice.chance(0.1) ? -1 : static_cast<int>(1 + dice.below(6)));
    AnyCapsules method;
    method.pruner = std::vector<AnyPruner>{ImportancePruner{}, UnbiasedPruner{}, RandomPruner{}}[dice.below(3)];
    if (dice.chance(0.3)) method.partitioner = HashPartitioner{};
    const auto refusal = [&] { return error_of([&] { TypedFeed{store.graph, options, method}; }); };
    options.device_memory = seed < 3 ? 32_MiB : size_named_in(refusal()) + dice.below(2) * dice.below(300_KiB);
    if (options.memory = seed < 3 ? 64_MiB : 1_MiB; !refusal().empty()) options.memory = size_named_in(refusal());

    TypedFeed batches{store.graph, options, method};
    const bool is_unpruned = batches.feed.summary().dropped_weight == 0;
    CHECK((is_unpruned || seed >= 3));
    pruned += is_unpruned ? 0 : 1;
    std::vector<NodeId> seeds;
    batches.for_each_batch(1, [&](const Batch& batch) {
      CHECK(typed_fault_in(batch, store, options.fanout, {is_unpruned, method.pruner.keep == Keep::highest}) == "");
      seeds.insert(seeds.end(), batch.rows[0].nodes.begin(), batch.rows[0].nodes.end());
    });
    std::ranges::sort(seeds);
    CHECK(seeds == store.data.train);
    CHECK(batches.session.device.peak_bytes() <= options.device_memory);
  }
  CHECK(pruned >= 10);
}

/// Each of so many seeds hears the same `degrees[r]` nodes under relation r, and those of all relations lie mixed.
TypedGraph typed_stars(std::size_t seeds, const std::vector<std::size_t>& degrees) {
  const std::size_t others = std::ranges::max(degrees);
  TypedGraph data{TypedRecipe{.given = {{{"seed", seeds, 1}, {"other", others, 1}, {"idle", 20000, 1}}, {}}}};
  for (const std::size_t degree : degrees)
    data.types.relations.push_back({fmt::format("r{}", degree), 1, 0, degree * seeds, 0});
  for (NodeId seed = 0; seed < seeds; ++seed) {
    for (std::size_t other = 0; other < others; ++other) {
      for (std::size_t relation = 0; relation < degrees.size(); ++relation) {
        const std::size_t stride = others / degrees[relation];
        if (other % stride == stride / 2)
          data.edges.push_back(
              {static_cast<NodeId>(seeds + other), seed, static_cast<std::uint16_t>(relation), data.edges.size(), {}});
      }
    }
  }
  return data;
}

TEST_CASE("both samplers draw uniformly within each relation, and the weighted sums are unbiased") {
  const std::vector<std::size_t> degrees{30, 2, 10};
  const TypedStore store{typed_stars(1, degrees)};
  constexpr double steps = 3000;
  for (const Sampling sampler : {Sampling::uniform, Sampling::labor}) {
    std::map<std::pair<std::size_t, NodeId>, double> weights;
    TypedFeed{store.graph, {.memory = 16_MiB, .threads = 1, .fanout = {4}, .sampler = sampler}, {}, 2}.for_each_batch(
        3000, [&](const Batch& batch) {
          const Relation& hop = batch.relations[0];
          for (const auto& [relation, drawn] : drawn_by(hop, 0)) {
            for (const std::uint32_t edge : drawn)
              weights[{relation, batch.rows[1].nodes[hop.sources[edge]]}] += hop.weights[edge];
          }
        });
    CHECK(weights.size() == store.data.edges.size());
    for (const auto& [edge, weight] : weights) {
      const double chance = std::min(1.0, 4 / static_cast<double>(degrees[edge.first]));
      CHECK(std::abs(weight / steps - 1) <= 4 * std::sqrt((1 - chance) / chance / steps));
    }
  }
}

TEST_CASE("a hub's one owner is drawn beside its many payments, in the smallest capsule") {
  const TypedStore store{typed_stars(5, {30000, 1, 3})};
  for (const AnyPruner& pruner : {AnyPruner{}, AnyPruner{UnbiasedPruner{}}}) {
    const Options options{.memory = 4_MiB, .device_memory = 140_KiB, .fanout = {3}};
    TypedFeed batches{store.graph, options, {.pruner = pruner}};
    REQUIRE(batches.feed.summary().capsule_nodes < 1000);
    batches.for_each_batch(2, [&](const Batch& batch) {
      CHECK(typed_fault_in(batch, store, options.fanout, {true, pruner.keep == Keep::highest}) == "");
    });
  }
}

TEST_CASE("thinning takes only from the long lists") {
  const TypedStore store{typed_stars(400, {200, 1, 2})};
  const Options options{.memory = 8_MiB, .device_memory = 200_KiB, .fanout = {2}};
  TypedFeed batches{store.graph, options};
  REQUIRE(batches.feed.summary().kept_mass == doctest::Approx(1));
  REQUIRE(batches.feed.summary().dropped_weight > 0.2);
  batches.for_each_batch(
      1, [&](const Batch& batch) { CHECK(typed_fault_in(batch, store, options.fanout, {true, true}) == ""); });
}

TEST_CASE("a user's pruner sees importance flow along each relation") {
  struct Noting {
    std::map<NodeId, float>* importance;

    [[nodiscard]] float score(const Candidate& candidate) const {
      return (*importance)[candidate.node] = candidate.importance;
    }
  };
  const TypedStore store{TypedGraph{TypedRecipe{}}};
  const std::vector fanout{2, 3};
  std::map<NodeId, float> seen;
  const TypedFeed planned{
      store.graph, {.memory = 16_MiB, .fanout = fanout, .validate = false}, {.pruner = Noting{&seen}}};

  std::map<NodeId, double> mass;
  std::map<NodeId, double> expected;
  for (const NodeId seed : store.data.train) mass[seed] = 1;
  for (const int most : fanout) {
    for (const auto& [node, own] : std::exchange(mass, {})) {
      const auto degrees = store.relation_degrees(node);
      for (const TypedGraph::Edge& edge : store.edges_into(node))
        mass[edge.source] += own * std::min(1.0, most / static_cast<double>(degrees.at(edge.relation)));
    }
    for (const auto& [node, own] : mass) expected[node] += own;
  }
  for (const NodeId seed : store.data.train) expected.erase(seed);
  REQUIRE(seen.size() == expected.size());
  for (const auto& [node, importance] : expected) CHECK(seen.at(node) == doctest::Approx(importance));
}

TEST_CASE("a labelled edge keeps both ends under any pruner, and shares a capsule with the edges of one") {
  const TypedStore store{TypedGraph{
      TypedRecipe{.given = {{{"card", 2000, 2}, {"shop", 300, 2}}, {{"pays", 0, 1, 20000, 1}}}, .labels_edges = true}}};
  const Options options{.memory = 8_MiB, .device_memory = 600_KiB, .fanout = {2, 3}, .batch_size = 4000};
  for (const AnyCapsules& method : {AnyCapsules{}, AnyCapsules{.pruner = UnbiasedPruner{}},
                                    AnyCapsules{.partitioner = HashPartitioner{}, .pruner = RandomPruner{}}}) {
    TypedFeed batches{store.graph, options, method, 2};
    REQUIRE(batches.feed.summary().capsules > 5);
    std::map<NodeId, std::set<std::size_t>> capsules_of_card;
    std::size_t capsule = 0;
    std::size_t done = 0;
    batches.for_each_batch(1, [&](const Batch& batch) {
      const Relation& ends = batch.relations[0];
      CHECK(ends.offsets.back() == 2 * batch.size());
      CHECK(std::ranges::count(ends.weights, 1.0F) == std::ssize(ends.weights));
      for (const NodeId example : batch.rows[0].nodes)
        capsules_of_card[store.edges_into(example).front().source].insert(capsule);
      done += batch.size();
      if (done == batches.feed.capsules()[capsule].train_seeds) ++capsule, done = 0;
    });
    std::size_t visits = 0;
    for (const auto& [card, capsules] : capsules_of_card) visits += capsules.size();
    CHECK(batches.feed.batch_limits().edges[0] <= 3 * batches.feed.batch_limits().rows[0]);
    CHECK(visits < 3 * capsules_of_card.size() / 2);  // A card has 6 training edges.
  }
}

TEST_CASE("a million labelled edges are planned in 32 MiB" * doctest::test_suite("slow")) {
  const TypedStore store{TypedGraph{TypedRecipe{
      .given = {{{"card", 20000, 2}, {"shop", 3000, 2}}, {{"pays", 0, 1, 1000000, 1}}}, .labels_edges = true}}};
  TypedFeed batches{store.graph, {.memory = 32_MiB, .fanout = {2, 5}}, {}, 2};
  CHECK(batches.feed.summary().kept_mass > 0.99);
}

TEST_CASE("a narrow type beside a wide one costs only its own bytes, on disk and on the way") {
  const TypedStore store{TypedGraph{TypedRecipe{
      .given = {{{"author", 20000, 2}, {"paper", 200, 256}}, {{"knows", 0, 0, 30000, 0}, {"writes", 0, 1, 600, 0}}}}}};
  for (const Precision precision : {Precision::float32, Precision::bfloat16}) {
    Options options{.memory = 8_MiB, .device_memory = 2_MiB, .fanout = {3}, .validate = false};
    options.precision = precision;
    TypedFeed batches{store.graph, options, {}, 0};
    const PlanSummary& plan = batches.feed.summary();
    std::uint64_t padded = 0;
    for (const detail::CapsuleRecord& capsule : batches.feed.capsules())
      padded += capsule.new_rows * 256 * sizeof(float);
    CHECK(plan.disk_bytes < padded / 6);
    CHECK(plan.bytes_per_epoch < padded / 6);
    float error = 0;
    batches.for_each_batch(2, [&](const Batch& batch) {
      for (std::size_t row = 0; row < batch.slots.size(); ++row) {
        const std::vector<float>& own = store.data.features[batch.rows.back().nodes[row]];
        for (std::size_t column = 0; column < 256; ++column)
          error = std::max(
              error, std::abs(batch.features(batch.slots[row], column) - (column < own.size() ? own[column] : 0)));
      }
    });
    CHECK(error <= (precision == Precision::float32 ? 0 : 0x1p-9F));
    CHECK(batches.feed.counters().bytes_uploaded < 2 * padded / 6);
    CHECK(batches.feed.counters().bytes_read < 2 * padded / 6);
  }
}

TEST_CASE("a batch is sized for the relations that nodes have, not for all that there are") {
  TypedRecipe recipe{.given = {{{"thing", 20000, 1}}, {}}};
  for (std::size_t relation = 0; relation < 300; ++relation)
    recipe.given.relations.push_back({fmt::format("r{}", relation), 0, 0, 100, 0});
  const TypedStore store{TypedGraph{recipe}};
  TypedFeed batches{store.graph, {.memory = 64_MiB, .fanout = {10, 10}, .batch_size = 100}, {}, 0};
  std::size_t most = 0;
  batches.for_each_batch(1, [&](const Batch& batch) {
    CHECK(batch.ends_step);
    most = std::max(most, batch.relations.back().sources.size());
  });
  CHECK(batches.feed.batch_limits().edges.back() < 2 * most);
}

}  // namespace
}  // namespace capsule::test
