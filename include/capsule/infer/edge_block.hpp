// The store's edges into a set of targets, read in blocks of a bounded number of rows and edges.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/work.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/edge_values.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>

namespace capsule::detail {

/// Which edges a hop runs over, and what it reads of them. Each has a row of values: the `stored`, and then any mark.
struct EdgeChoice {
  bool adds_self_loops = false;   // Of weight 1, with zeros for features.
  bool drops_self_loops = false;  // Those that are stored.
  EdgeColumns stored{};
  bool marks_loops = false;  // With 1 for an added one, and 0 for any other edge.
  bool keeps_order = true;   // An added loop goes where its source belongs. Else it may go last, which takes no search.

  /// Only the CPU adds a row's edges strictly in order, and so has the same sums by any route.
  template <Device D>
  [[nodiscard]] EdgeChoice on() const {
    EdgeChoice choice = *this;
    choice.keeps_order = D::costs.shares_host_memory;
    return choice;
  }

  [[nodiscard]] std::size_t width() const { return stored.width() + (marks_loops ? 1 : 0); }
  [[nodiscard]] std::size_t bytes_an_edge() const { return sizeof(NodeId) + width() * sizeof(float); }
};

struct BlockSize {
  std::size_t rows = 1;
  std::size_t edges = 2;
};

/// Consecutive targets with their sources. Its last row may be only the start of a list that the next block goes on
/// with.
class EdgeBlock {
 public:
  static std::size_t bytes_for(EdgeChoice choice, BlockSize size, std::size_t stream_bytes) {
    return 2 * Arena::charge(4 * (size.rows + 1)) + Arena::charge(4 * size.edges) +
           Arena::charge(4 * size.edges * choice.width()) + (2 + choice.stored.streams()) * stream_bytes;
  }

  /// Of the targets in a range.
  EdgeBlock(const Graph& graph, const NodeSet& targets, NodeRange range, EdgeChoice choice, BlockSize size,
            Context& context)
      : size_{size},
        nodes_{context.arena.allocate<NodeId>(size.rows)},
        offsets_{context.arena.allocate<std::uint32_t>(size.rows + 1)},
        columns_{context.arena.allocate<NodeId>(size.edges)},
        values_{context.arena.allocate<float>(size.edges * choice.width())},
        work_{&context.host_work},
        scan_{graph, range, context},
        stored_{graph, choice.stored, context},
        scanned_{scan_.edges_passed()},
        targets_{&targets},
        choice_{choice} {}

  [[nodiscard]] std::span<const NodeId> nodes() const { return nodes_.first(rows); }
  [[nodiscard]] std::span<const std::uint32_t> offsets() const { return offsets_.first(rows + 1); }
  [[nodiscard]] std::span<NodeId> sources() const { return columns_.first(edges_); }
  [[nodiscard]] std::span<const float> values() const { return values_.first(edges_ * choice_.width()); }
  [[nodiscard]] std::size_t finished_rows() const { return rows - (unfinished_ ? 1 : 0); }

  /// False when no target is left.
  bool load_next() {
    continues = unfinished_;
    if (continues) nodes_[0] = nodes_[rows - 1];
    rows = continues ? 1 : 0;
    edges_ = 0;
    while (piece_ || (piece_ = scan_.next())) {
      if (targets_->contains(piece_->node) && !take(*piece_)) break;
      scanned_ += piece_->sources.size();
      piece_.reset();
    }
    offsets_[rows] = edges_;
    work_->add({.flops = 2 * std::size_t{edges_} * choice_.stored.features, .edge_visits = std::exchange(probes_, 0)});
    return rows != 0;
  }

  std::size_t rows = 0;
  bool continues = false;  // The first row was the last of the block before.

 private:
  // Takes what fits of the piece, keeping room for the self loop; true if that was all of it.
  bool take(Neighbours& piece) {
    const auto is_full = [&] { return edges_ + std::size_t{1} >= size_.edges; };
    if (!unfinished_) {
      if (rows == size_.rows || is_full()) return false;
      nodes_[rows] = piece.node;
      offsets_[rows++] = edges_;
      unfinished_ = true;
      owes_loop_ = choice_.adds_self_loops;
    }
    while (!piece.sources.empty()) {
      if (is_full()) return false;
      const NodeId source = piece.sources.front();
      if (owes_loop_ && choice_.keeps_order && source > piece.node) {
        add_loop(piece.node);
        continue;
      }
      // Those on one side of the node itself go together.
      const bool is_dropped = choice_.drops_self_loops && source == piece.node;
      auto run = piece.sources.first(std::min(piece.sources.size(), size_.edges - 1 - edges_));
      if (((choice_.adds_self_loops && choice_.keeps_order) || choice_.drops_self_loops) && source <= piece.node) {
        probes_ += static_cast<std::size_t>(std::bit_width(run.size()));
        run = {run.begin(), source == piece.node ? run.begin() + 1 : std::ranges::lower_bound(run, piece.node)};
      }
      if (!is_dropped) add_stored(run);
      piece.sources = piece.sources.subspan(run.size());
      scanned_ += run.size();
    }
    if (owes_loop_ && piece.last) add_loop(piece.node);
    unfinished_ = !piece.last;
    return true;
  }

  void add_stored(std::span<const NodeId> run) {
    std::ranges::copy(run, &columns_[edges_]);
    const auto end = static_cast<std::uint32_t>(edges_ + run.size());
    for (std::uint64_t edge = scanned_; values_.size() != 0 && edges_ < end; ++edges_)
      stored_.read(edge++, next_row(false));
    edges_ = end;
  }

  void add_loop(NodeId node) {
    float* const row = next_row(true);
    std::fill_n(row, choice_.stored.width(), 0.0F);
    if (choice_.stored.weighted) row[choice_.stored.features] = 1;
    columns_[edges_++] = node;
    owes_loop_ = false;
  }

  // The next edge's values, with only its mark filled in.
  float* next_row(bool is_loop) {
    float* const row = values_.data() + edges_ * choice_.width();
    if (choice_.marks_loops) row[choice_.stored.width()] = is_loop ? 1 : 0;
    return row;
  }

  BlockSize size_;
  Buffer<NodeId> nodes_;
  Buffer<std::uint32_t> offsets_;
  Buffer<NodeId> columns_;
  Buffer<float> values_;
  std::uint32_t edges_ = 0;
  bool unfinished_ = false;  // The last row goes on in the next block,
  bool owes_loop_ = false;   // and has yet to reach its self loop.
  std::size_t probes_ = 0;   // Of sources, to find where a self loop goes.
  WorkCount* work_;
  EdgeScan scan_;
  EdgeValues stored_;
  std::optional<Neighbours> piece_;
  std::uint64_t scanned_;  // The store's edges before those of the piece.
  const NodeSet* targets_;
  EdgeChoice choice_;
};

}  // namespace capsule::detail
