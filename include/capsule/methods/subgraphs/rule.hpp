// How PyG and DGL grow a subgraph of a typed store. The carver follows this rule to find what a run of examples hears,
// and the sampler follows it again inside the capsule, with the same draws.
//
// It differs from the trainer's own (temporal/rule.hpp) as those frameworks do: each relation has its fanouts, a node
// that is met twice has one row, and an example sees what is at its very time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

struct SubgraphRule {
  /// For each hop, a count for each relation. -1 takes all.
  std::vector<std::vector<int>> fanouts{};
  bool takes_newest = false;  // Of a relation with times. Any other is drawn from uniformly.
  bool disjoint = false;      // Each end of each example grows a subgraph of its own.
  bool redraws = false;       // At each hop all nodes so far draw, as for DGL's blocks, and not only the newest.

  [[nodiscard]] std::size_t hops() const { return fanouts.size(); }
};

/// Whoever shares their draws: an example if they are disjoint, and else a batch.
struct ListAsker {
  Time horizon;  // It sees what is before this.
  Random draws;
};

/// Whether the edges of a relation have times: their own, or their sources'.
inline bool has_timed_edges(const Graph& graph, std::size_t relation) {
  const Bundle& store = store_of(graph).bundle;
  return graph.has_times() && (store.has(event_column(table_of(graph, relation), event::times)) ||
                               store.has(node_times_column(types_of(graph)->relations[relation].source)));
}

/// For one thread.
class NeighbourPicker {
 public:
  NeighbourPicker(const Graph& graph, const SubgraphRule& rule, std::uint64_t longest_list, const Arena& arena)
      : rule_{&rule}, taken_{arena.allocate<std::uint64_t>(longest_list / 64 + 1)} {
    for (std::size_t relation = 0; relation < types_of(graph)->relations.size(); ++relation)
      takes_newest_.push_back(rule.takes_newest && has_timed_edges(graph, relation) ? 1 : 0);
  }

  /// Calls `visit(rank)` for each edge that a node hears, of the `count` first of its list.
  template <class Visit>
  void pick(const ListAsker& asker, NodeId node, std::size_t hop, std::size_t relation, std::uint32_t count,
            const Visit& visit) {
    const std::uint32_t heard = std::min(static_cast<std::uint32_t>(rule_->fanouts[hop][relation]), count);
    if (heard == count || takes_newest_[relation] != 0) {
      for (std::uint32_t rank = count - heard; rank < count; ++rank) visit(rank);
      return;
    }
    // Floyd's sample, under which every subset is as likely as any other.
    const Random draws = asker.draws[node][relation * rule_->hops() + hop];
    ranks_.clear();
    for (std::uint32_t last = count - heard; last < count; ++last) {
      const std::uint32_t drawn = draws[last].below(last + 1);
      const std::uint32_t rank = (taken_[drawn / 64] >> (drawn % 64) & 1U) != 0 ? last : drawn;
      taken_[rank / 64] |= std::uint64_t{1} << (rank % 64);
      ranks_.push_back(rank);
    }
    for (const std::uint32_t rank : ranks_) taken_[rank / 64] = 0;  // First, since a visit may throw.
    for (const std::uint32_t rank : ranks_) visit(rank);
  }

 private:
  const SubgraphRule* rule_;
  Buffer<std::uint64_t> taken_;
  std::vector<std::uint8_t> takes_newest_;
  std::vector<std::uint32_t> ranks_;
};

}  // namespace capsule::detail
