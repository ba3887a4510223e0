// The edges into a set of targets, cut into blocks of a bounded number of rows and edges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <capsule/core/arena.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>

namespace capsule::detail {

struct BlockSize {
  std::size_t rows = 1;
  std::size_t edges = 2;
};

/// Consecutive targets with their sources. Its last row may be only the start of a list that the next block goes on
/// with.
class EdgeBlock {
 public:
  EdgeBlock(const Graph& graph, const NodeSet& targets, bool self_loops, BlockSize size, Context& context)
      : sources{context.arena, graph.nodes()},
        nodes{context.arena.allocate<NodeId>(size.rows)},
        offsets{context.arena.allocate<std::uint32_t>(size.rows + 1)},
        columns{context.arena.allocate<NodeId>(size.edges)},
        scan_{graph, context},
        targets_{&targets},
        self_loops_{self_loops} {}

  /// False when no target is left.
  bool load_next() {
    continues = unfinished;
    if (continues) nodes[0] = nodes[rows - 1];
    rows = continues ? 1 : 0;
    std::size_t edges = 0;
    while (piece_ || (piece_ = scan_.next())) {
      if (targets_->contains(piece_->node) && !take(*piece_, edges)) break;
      piece_.reset();
    }
    offsets[rows] = static_cast<std::uint32_t>(edges);
    sources.clear();
    for (const NodeId source : columns.first(edges)) sources.insert(source);
    sources.count();
    return rows != 0;
  }

  std::size_t rows = 0;
  bool continues = false;   // The first row was the last of the block before.
  bool unfinished = false;  // The last row goes on in the next block.
  NodeSet sources;
  Buffer<NodeId> nodes;
  Buffer<std::uint32_t> offsets;
  Buffer<NodeId> columns;

 private:
  // Takes what fits of the piece, keeping room for the self loop; true if that was all of it.
  bool take(Neighbours& piece, std::size_t& edges) {
    if (!unfinished) {
      if (rows == nodes.size() || edges + 1 >= columns.size()) return false;
      nodes[rows] = piece.node;
      offsets[rows++] = static_cast<std::uint32_t>(edges);
      unfinished = true;
    }
    const std::size_t count = std::min(piece.sources.size(), columns.size() - 1 - edges);
    std::ranges::copy(piece.sources.first(count), columns.data() + edges);
    edges += count;
    piece.sources = piece.sources.subspan(count);
    if (!piece.sources.empty()) return false;
    unfinished = !piece.last;
    if (piece.last && self_loops_) {
      NodeId* const end = columns.data() + edges++;
      *end = piece.node;
      std::rotate(std::upper_bound(columns.data() + offsets[rows - 1], end, piece.node), end, end + 1);
    }
    return true;
  }

  EdgeScan scan_;
  std::optional<Neighbours> piece_;
  const NodeSet* targets_;
  bool self_loops_;
};

}  // namespace capsule::detail
