// Finds the two sides of a bipartite graph, such as users and items, so that a link is compared only with pairs that
// could be links. It is union-find in which a node also knows whether it is on its parent's side.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// In a bipartite graph a node with an edge is on side 1 or 2. In any other graph, no node has a side. In a typed store
/// each type is a side, from 1.
inline constexpr std::int32_t no_side = 0;

class Sides {
 public:
  static constexpr std::size_t bytes_for(std::size_t nodes) {
    return 2 * Arena::charge(nodes * sizeof(NodeId)) + Arena::charge(nodes * sizeof(Marks));
  }

  /// By the edges for which `counts(source, target)` holds. Self loops and directions do not count.
  Sides(const Graph& graph, Context& context, const std::predicate<NodeId, NodeId> auto& counts)
      : parents_{context.arena.allocate<NodeId>(graph.nodes())},
        marks_{context.arena.allocate<Marks>(graph.nodes())},
        votes_{context.arena.allocate<std::int32_t>(graph.nodes())} {
    std::iota(parents_.begin(), parents_.end(), NodeId{0});
    for (EdgeScan edges{graph, context, "looking for two sides"}; const auto piece = edges.next();) {
      context.host_work.add({.edge_visits = piece->sources.size()});
      for (const NodeId source : piece->sources) {
        if (source != piece->node && counts(source, piece->node) && !oppose(source, piece->node)) return;
      }
    }
    for (NodeId node = 0; node < graph.nodes(); ++node) {
      const auto [root, opposite] = root_of(node);
      if (marks_[node].hears) votes_[root] += opposite ? -1 : 1;
    }
    std::array<std::size_t, 3> sizes{};
    bipartite_ = true;
    for (NodeId node = 0; node < graph.nodes(); ++node) ++sizes.at(static_cast<std::size_t>(of(node)));
    bipartite_ = sizes[1] > 1 && sizes[2] > 1;  // The centre of a star has no rival.
  }

  [[nodiscard]] bool is_bipartite() const { return bipartite_; }

  /// So that connected parts agree, side 2 of each is the one in which more nodes hear: the targets of a directed
  /// graph, and else the more numerous. In a tie, its lowest node is on side 1.
  std::int32_t of(NodeId node) {
    if (!bipartite_ || !marks_[node].has_edge) return no_side;
    const auto [root, opposite] = root_of(node);
    return opposite == (votes_[root] > 0) ? 1 : 2;
  }

 private:
  struct Marks {
    bool opposes_parent : 1;
    bool has_edge : 1;
    bool hears : 1;
  };

  /// And whether the node is on the other side. It halves the path as it goes.
  std::pair<NodeId, bool> root_of(NodeId node) {
    bool opposite = false;
    for (; parents_[node] != node; node = parents_[node]) {
      const NodeId parent = std::exchange(parents_[node], parents_[parents_[node]]);
      marks_[node].opposes_parent = marks_[node].opposes_parent != marks_[parent].opposes_parent;
      opposite = opposite != marks_[node].opposes_parent;
    }
    return {node, opposite};
  }

  /// False if they are already on one side.
  bool oppose(NodeId source, NodeId target) {
    marks_[source].has_edge = marks_[target].has_edge = marks_[target].hears = true;
    const auto [source_root, source_opposes] = root_of(source);
    const auto [target_root, target_opposes] = root_of(target);
    if (source_root == target_root) return source_opposes != target_opposes;
    const NodeId child = std::max(source_root, target_root);
    parents_[child] = std::min(source_root, target_root);
    marks_[child].opposes_parent = source_opposes == target_opposes;
    return true;
  }

  Buffer<NodeId> parents_;
  Buffer<Marks> marks_;
  Buffer<std::int32_t> votes_;  // For each root: how many more hear on its side than on the other.
  bool bipartite_ = false;
};

}  // namespace capsule::detail
