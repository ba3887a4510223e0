// The edges into a set of targets, cut into blocks of a bounded number of rows and edges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>

namespace capsule::detail {

/// Which edges a hop runs over.
struct EdgeChoice {
  bool adds_self_loops = false;
  bool drops_self_loops = false;  // Those that are stored.
  bool weighted = false;
};

struct BlockSize {
  std::size_t rows = 1;
  std::size_t edges = 2;
};

/// Consecutive targets with their sources. Its last row may be only the start of a list that the next block goes on
/// with.
class EdgeBlock {
 public:
  EdgeBlock(const Graph& graph, const NodeSet& targets, EdgeChoice choice, BlockSize size, Context& context)
      : sources{context.arena, graph.nodes()},
        nodes{context.arena.allocate<NodeId>(size.rows)},
        offsets{context.arena.allocate<std::uint32_t>(size.rows + 1)},
        columns{context.arena.allocate<NodeId>(size.edges)},
        weights{context.arena.allocate<float>(choice.weighted ? size.edges : 0)},
        scan_{graph, context},
        targets_{&targets},
        choice_{choice} {
    if (choice.weighted) weight_scan_.emplace(open_column(graph, stored::weights, context));
  }

  /// False when no target is left.
  bool load_next() {
    continues = unfinished;
    if (continues) nodes[0] = nodes[rows - 1];
    rows = continues ? 1 : 0;
    std::size_t edges = 0;
    while (piece_ || (piece_ = scan_.next())) {
      if (targets_->contains(piece_->node) && !take(*piece_, edges)) break;
      for (std::size_t left = weight_scan_ ? piece_->sources.size() : 0; left != 0;)
        left -= weight_scan_->next<float>(left).size();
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
  Buffer<float> weights;  // Empty, unless they were chosen.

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
    if (!weight_scan_ && !choice_.drops_self_loops) {
      std::ranges::copy(piece.sources.first(count), columns.data() + std::exchange(edges, edges + count));
    } else {
      for (const NodeId source : piece.sources.first(count)) {
        columns[edges] = source;
        if (weight_scan_) weights[edges] = weight_scan_->read<float>();
        edges += choice_.drops_self_loops && source == piece.node ? 0 : 1;
      }
    }
    piece.sources = piece.sources.subspan(count);
    if (!piece.sources.empty()) return false;
    unfinished = !piece.last;
    if (piece.last && choice_.adds_self_loops) {
      const auto place = std::upper_bound(&columns[offsets[rows - 1]], &columns[edges], piece.node) - columns.data();
      const auto insert = [&](auto* list, auto value) {
        std::copy_backward(list + place, list + edges, list + edges + 1);
        list[place] = value;
      };
      insert(columns.data(), piece.node);
      if (weight_scan_) insert(weights.data(), 1.0F);
      ++edges;
    }
    return true;
  }

  EdgeScan scan_;
  std::optional<Neighbours> piece_;
  const NodeSet* targets_;
  EdgeChoice choice_;
  std::optional<Scanner> weight_scan_;
};

}  // namespace capsule::detail
