// The store's edges into a set of targets, cut into blocks of a bounded number of rows and edges, and those into tiles.
//
// Neighbour lists ascend, so as windows of sources pass, each row meets its own in order and keeps only a cursor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/device/cpu.hpp>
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

  [[nodiscard]] std::size_t width() const { return stored.width() + (marks_loops ? 1 : 0); }
  [[nodiscard]] std::size_t bytes_an_edge() const { return sizeof(NodeId) + width() * sizeof(float); }
  [[nodiscard]] EdgeChoice bare() const { return {adds_self_loops, drops_self_loops}; }
};

struct BlockSize {
  std::size_t rows = 1;
  std::size_t edges = 2;
};

/// On the host: room for a tile of at most `size` targets and as many edges.
struct TileRoom {
  std::size_t size;
  std::uint32_t* offsets;
  std::uint32_t* sources;
  float* values;
};

/// Consecutive targets with their sources. Its last row may be only the start of a list that the next block goes on
/// with.
class EdgeBlock {
 public:
  static constexpr std::size_t bytes_a_row = 5 * sizeof(std::uint32_t);

  static std::size_t bytes_for(std::size_t nodes, EdgeChoice choice, BlockSize size, std::size_t stream_bytes) {
    return NodeSet::bytes_for(nodes) + Arena::charge(bytes_a_row * (size.rows + 1)) + Arena::charge(4 * size.edges) +
           Arena::charge(4 * size.edges * choice.width()) + (2 + choice.stored.streams()) * stream_bytes;
  }

  EdgeBlock(const Graph& graph, const NodeSet& targets, EdgeChoice choice, BlockSize size, Context& context)
      : sources{context.arena, graph.nodes()},
        size_{size},
        words_{context.arena.allocate<std::uint32_t>(5 * (size.rows + 1))},
        columns_{context.arena.allocate<NodeId>(size.edges)},
        values_{context.arena.allocate<float>(size.edges * choice.width())},
        cpu_{context},
        scan_{graph, context},
        stored_{graph, choice.stored, context},
        targets_{&targets},
        choice_{choice} {}

  [[nodiscard]] NodeId* nodes() const { return words_.data(); }
  [[nodiscard]] std::size_t finished_rows() const { return rows - (unfinished_ ? 1 : 0); }

  /// False when no target is left.
  bool load_next() {
    continues = unfinished_;
    if (continues) nodes()[0] = nodes()[rows - 1];
    rows = continues ? 1 : 0;
    edges_ = 0;
    while (piece_ || (piece_ = scan_.next())) {
      if (targets_->contains(piece_->node) && !take(*piece_)) break;
      scanned_ += piece_->sources.size();
      piece_.reset();
    }
    offsets()[rows] = edges_;
    return rows != 0;
  }

  /// Fills `sources`.
  void list_sources() {
    sources.clear();
    for (const NodeId source : columns_.first(edges_)) sources.insert(source);
    sources.count();
  }

  /// As one tile, which must have room, with the sources numbered among those of a set. Returns its edges.
  [[nodiscard]] std::size_t copy_whole(const NodeSet& among, const TileRoom& room) const {
    std::copy_n(offsets(), rows + 1, room.offsets);
    std::copy_n(values_.data(), edges_ * choice_.width(), room.values);
    if (among.size() == among.universe()) {
      std::copy_n(columns_.data(), edges_, room.sources);
    } else {
      cpu_.for_each(edges_, [&](std::size_t edge) { room.sources[edge] = among.position(columns_[edge]); });
    }
    return edges_;
  }

  /// The edges from those of `sources` at positions [first, end), tile by tile. Windows follow each other from 0 on.
  /// `use` gets each tile's first row, and its numbers of rows and edges.
  void for_each_tile(std::uint32_t first, std::uint32_t end, const TileRoom& room,
                     FunctionRef<void(std::size_t, std::size_t, std::size_t)> use) {
    if (first == 0) rewind();
    count_edges_below(end);
    const std::uint32_t* const all = starts();
    for (std::uint32_t done = 0; done < all[rows];) {
      const auto top = static_cast<std::size_t>(std::upper_bound(all, all + rows, done) - all - 1);
      const auto last =
          static_cast<std::uint32_t>(std::min<std::size_t>(done + room.size, all[std::min(top + room.size, rows)]));
      const auto count = static_cast<std::size_t>(std::lower_bound(all + top, all + rows, last) - all) - top;
      cpu_.for_each(count, [=, starts = all + top, next = next() + top, columns = columns_.data(),
                            values = values_.data(), width = choice_.width()](std::size_t row) {
        std::uint32_t place = room.offsets[row] = std::max(starts[row], done) - done;
        for (const std::uint32_t stop = std::min(starts[row + 1], last) - done; place < stop; ++place) {
          const std::uint32_t edge = next[row]++;
          room.sources[place] = columns[edge] - first;
          for (std::size_t i = 0; i < width; ++i) room.values[place * width + i] = values[edge * width + i];
        }
      });
      room.offsets[count] = last - done;
      use(top, count, last - done);
      done = last;
    }
  }

  std::size_t rows = 0;
  bool continues = false;  // The first row was the last of the block before.
  NodeSet sources;

 private:
  // For each row: where its list starts; its first edge that no tile has had; a copy of that edge's source, with which
  // the many rows that have nothing in a window are passed without a cache miss; and the window's edges before its own.
  [[nodiscard]] std::uint32_t* offsets() const { return nodes() + size_.rows + 1; }
  [[nodiscard]] std::uint32_t* next() const { return offsets() + size_.rows + 1; }
  [[nodiscard]] std::uint32_t* upcoming() const { return next() + size_.rows + 1; }
  [[nodiscard]] std::uint32_t* starts() const { return upcoming() + size_.rows + 1; }

  // Takes what fits of the piece, keeping room for the self loop; true if that was all of it.
  bool take(Neighbours& piece) {
    const auto is_full = [&] { return edges_ + std::size_t{1} >= size_.edges; };
    if (!unfinished_) {
      if (rows == size_.rows || is_full()) return false;
      nodes()[rows] = piece.node;
      offsets()[rows++] = edges_;
      unfinished_ = true;
      owes_loop_ = choice_.adds_self_loops;
    }
    while (!piece.sources.empty()) {
      if (is_full()) return false;
      const NodeId source = piece.sources.front();
      if (owes_loop_ && source > piece.node) {
        add_loop(piece.node);
        continue;
      }
      // Those on one side of the node itself go together.
      const bool is_dropped = choice_.drops_self_loops && source == piece.node;
      auto run = piece.sources.first(std::min(piece.sources.size(), size_.edges - 1 - edges_));
      if ((choice_.adds_self_loops || choice_.drops_self_loops) && source <= piece.node)
        run = {run.begin(), source == piece.node ? run.begin() + 1 : std::ranges::lower_bound(run, piece.node)};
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
    if (choice_.stored.weighted) *row = 1;
    columns_[edges_++] = node;
    owes_loop_ = false;
  }

  // The next edge's values, with only its mark filled in.
  float* next_row(bool is_loop) {
    float* const row = values_.data() + edges_ * choice_.width();
    if (choice_.marks_loops) row[choice_.stored.width()] = is_loop ? 1 : 0;
    return row;
  }

  // From here on a source goes by its position among the block's.
  void rewind() {
    cpu_.for_each(edges_, [this](std::size_t edge) { columns_[edge] = sources.position(columns_[edge]); });
    std::copy_n(offsets(), rows, next());
    std::fill_n(upcoming(), rows, 0U);
  }

  void count_edges_below(std::uint32_t end) {
    cpu_.for_each(rows, [end, stops = offsets() + 1, next = next(), upcoming = upcoming(), counts = starts(),
                         columns = columns_.data()](std::size_t row) {
      std::uint32_t edge = next[row];
      if (upcoming[row] < end) {
        while (edge < stops[row] && columns[edge] < end) ++edge;
        upcoming[row] = edge < stops[row] ? columns[edge] : ~0U;
      }
      counts[row] = edge - next[row];
    });
    cpu_.exclusive_scan(starts(), rows + 1);
  }

  BlockSize size_;
  Buffer<std::uint32_t> words_;
  Buffer<NodeId> columns_;
  Buffer<float> values_;
  std::uint32_t edges_ = 0;
  bool unfinished_ = false;  // The last row goes on in the next block,
  bool owes_loop_ = false;   // and has yet to reach its self loop.
  CpuWithoutBlas cpu_;
  EdgeScan scan_;
  EdgeValues stored_;
  std::optional<Neighbours> piece_;
  std::uint64_t scanned_ = 0;  // The store's edges before those of the piece.
  const NodeSet* targets_;
  EdgeChoice choice_;
};

}  // namespace capsule::detail
