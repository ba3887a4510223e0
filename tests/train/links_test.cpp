// Link prediction between two kinds of node, and in small budgets.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <vector>

#include <doctest/doctest.h>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

bool is_item(std::size_t node) { return node % 5 == 3; }

/// Users buy items, of their own community with this chance. The last feature tells the two kinds apart.
TestGraph shop(double loyalty, bool both_ways) {
  TestGraph data{{.nodes = 1000, .degree = 0, .width = 5, .signal = 3}};
  Dice dice{1};
  for (NodeId user = 0; user < data.nodes; ++user) {
    data.features[5 * user + 4] = is_item(user) ? 2 : -2;
    for (int bought = 0; bought < 5 && !is_item(user);) {
      const bool loyal = dice.chance(loyalty);
      auto item = static_cast<NodeId>(dice.below(200) * 5 + 3);
      while (loyal && data.community[item] != data.community[user]) item = static_cast<NodeId>(dice.below(200) * 5 + 3);
      if (data.has_edge(user, item)) continue;
      data.neighbours[item].push_back(user);
      if (both_ways) data.neighbours[user].push_back(item);
      ++bought;
    }
  }
  for (std::vector<NodeId>& list : data.neighbours) std::ranges::sort(list);
  return data;
}

Options link_options() {
  return {.memory = 16_MiB,
          .batch_size = 64,
          .capsules = 2,
          .validate = false,
          .learning_rate = 0.02F,
          .task = TaskKind::link};
}

TEST_CASE("a graph has sides if a search can colour it, and every edge joins them") {
  Dice dice{2};
  int bipartite_graphs = 0;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    TestGraph data{{.nodes = 60, .degree = 1, .width = 1, .homophily = 0, .seed = seed}};
    for (NodeId node = 0; node < data.nodes; ++node)
      std::erase_if(data.neighbours[node],
                    [&](NodeId other) { return data.labels[other] % 2 == data.labels[node] % 2 && dice.chance(0.8); });
    std::vector<std::int32_t> colours(data.nodes);
    bool is_odd = false;
    const auto colour = [&](const auto& self, NodeId node, std::int32_t side) -> void {
      for (NodeId other = 0; other < data.nodes; ++other) {
        if (!data.has_edge(node, other) && !data.has_edge(other, node)) continue;
        colours[node] = side;
        is_odd = is_odd || colours[other] == side;
        if (colours[other] == 0) self(self, other, 3 - side);
      }
    };
    for (NodeId node = 0; node < data.nodes; ++node) {
      if (colours[node] == 0) colour(colour, node, 1);
    }
    bipartite_graphs += is_odd ? 0 : 1;

    const Stored stored{data};
    detail::Context context{{1_MiB, false}, 1};
    detail::Sides sides{stored.graph, context, [](NodeId, NodeId) { return true; }};
    for (NodeId node = 0; node < data.nodes; ++node) {
      CHECK((sides.of(node) == detail::no_side) == (is_odd || colours[node] == 0));
      for (const NodeId other : data.neighbours[node]) CHECK(sides.of(node) + sides.of(other) == (is_odd ? 0 : 3));
    }
  }
  CHECK(bipartite_graphs > 0);
  CHECK(bipartite_graphs < 12);
}

TEST_CASE("between users and items, tastes are learnt, and telling the two apart earns nothing" *
          doctest::test_suite("slow")) {
  for (const bool both_ways : {false, true}) {
    CAPTURE(both_ways);
    const auto auc_of = [&](double loyalty) {
      const Stored stored{shop(loyalty, both_ways)};
      OutOfCoreTrainer trainer{stored.graph, AnyModel{Stack<SageConv>{2, 8, 8, 0}}, link_options()};
      std::size_t on_one_side = 0;
      trainer.add_stage([&](Batch batch) {
        const auto nodes = batch.rows.front().nodes;
        for (std::size_t i = 0; i < batch.examples.size(); i += 3)
          on_one_side += is_item(nodes[batch.examples[i]]) == is_item(nodes[batch.examples[i + 2]]) ? 1U : 0U;
        return batch;
      });
      trainer.fit(both_ways ? 4 : 15);
      CHECK(on_one_side == 0);
      return trainer.evaluate().auc;
    };
    CHECK(std::abs(auc_of(0) - 0.5) < 0.06);
    CHECK(auc_of(1) > 0.82);  // A quarter of the negatives are of the right community, so the best is 0.875.
  }
}

TEST_CASE("links train in the smallest budgets that are named, with labels or none" * doctest::test_suite("sweep")) {
  for (const double train : {0.0, 0.01}) {
    TestGraph data{{.nodes = 2000, .degree = 2, .train = train, .val = 0}};
    const Stored stored{data};
    const AnyModel model{Stack<GcnConv>{1, 4, 4, 0}};
    Options options = link_options();
    for (std::size_t* const budget : {&options.memory, &options.device_memory}) {
      std::filesystem::remove_all(stored.folder / "store.cache");
      *budget = 1;
      *budget = size_named_in(error_of([&] { return OutOfCoreTrainer{stored.graph, model, options}.plan(); }));
    }
    OutOfCoreTrainer trainer{stored.graph, model, options};
    trainer.fit(1);
    CHECK(std::isfinite(trainer.evaluate().mrr));
    CHECK(trainer.usage().peak_bytes <= options.memory);
  }
}

}  // namespace
}  // namespace capsule::test
