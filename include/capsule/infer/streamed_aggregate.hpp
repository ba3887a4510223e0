// One exact hop over a table that does not fit in memory. It serves pre-aggregation and layer-wise inference.
//
// A block of result rows stays in memory with its edges, and the source rows that it needs stream past in windows.
// Neighbour lists ascend, so each result row meets its sources in order and keeps only a cursor. A hub's list may
// span blocks; its partial sum is carried over. The source rows come by the cheaper of two routes:
//
//   block scans        each block reads the pages that it needs: up to the whole table, once a block
//   spilled messages   one scan deals every block its rows, into scratch; each block then reads only its own
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>

namespace capsule::detail {

enum class SourceRoute : std::uint8_t { cheaper, block_scans, spilled_messages };

struct HopShape {
  std::size_t rows = 0;   // Of the result.
  std::size_t edges = 0;  // Into those rows.
  std::size_t table_rows = 0;
  std::size_t width = 0;            // Of a source's row.
  std::size_t block_width = width;  // Of what is held for a row of the result.
  std::size_t edge_bytes = sizeof(NodeId);
};

/// The edges from one window of sources into one block of results.
struct WindowEdges {
  SparseRows<float> edges;      // Their values are their weights.
  Matrix<const float> sources;  // The rows of all the source tables, side by side,
  Matrix<const float> targets;  // and those of the target tables.
  Matrix<float> results;
};

/// For a hop that is more than a scaled sum.
struct MessageRule {
  std::size_t width = 0;  // Of the result.
  EdgeChoice edges{};
  std::vector<RowTable> target_tables{};
  bool maximum = false;  // Results start at minus infinity, and are zero if they stay there.
  std::function<void(const WindowEdges&)> add{};
};

/// How a hop divides its memory, and what each route then costs in bytes moved.
struct HopLayout {
  std::size_t window_rows;
  BlockSize block;
  double scan_bytes;
  double spill_bytes;
  double scratch_bytes;

  HopLayout(const HopShape& hop, std::size_t memory) {
    const std::size_t row_bytes = hop.width * sizeof(float);
    window_rows = std::clamp<std::size_t>(memory / 16 / (row_bytes + 4), 1, std::max<std::size_t>(hop.table_rows, 1));
    const std::size_t left = minus_or_zero(memory, 2 * window_rows * (row_bytes + 4) + rounding);
    const auto real = [](std::size_t count) { return static_cast<double>(count); };
    const std::size_t held_bytes = hop.block_width * sizeof(float) + row_overhead;
    const double degree = real(hop.edges) / real(hop.rows + 1) + 1;
    const auto rows = static_cast<std::size_t>(real(left) / (real(held_bytes) + real(hop.edge_bytes) * degree));
    block.rows = std::clamp<std::size_t>(rows, 1, hop.rows + 1);
    block.edges = std::clamp<std::size_t>(minus_or_zero(left, block.rows * held_bytes) / hop.edge_bytes, 2,
                                          std::min<std::size_t>(hop.edges + hop.rows + 2, 1U << 31U));

    const double blocks = std::ceil(real(hop.rows) / real(block.rows));
    const double table_bytes = real(hop.table_rows * row_bytes);
    const double distinct = -real(hop.table_rows) * std::expm1(-real(block.rows) * degree / real(hop.table_rows + 1));
    scratch_bytes = blocks * distinct * real(row_bytes + 4);
    scan_bytes = blocks * std::min(table_bytes, distinct * real(row_bytes + 16_KiB));
    spill_bytes = table_bytes + 2.5 * scratch_bytes + 4 * real(hop.edges);  // A write costs more than a read.
  }

  static constexpr std::size_t row_overhead = 5 * sizeof(std::uint32_t);
  static constexpr std::size_t rounding = 14 * page_bytes;
};

class StreamedAggregate {
 public:
  struct Hop {
    Aggregation how;
    std::vector<RowTable> sources;  // One, unless there is a rule.
    const NodeSet* targets;
    std::span<const std::uint32_t> degrees;
    MessageRule rule{};
  };

  /// The least `memory` that will do. Under a rule, `width` is that of all its tables and its result together.
  static constexpr std::size_t smallest_bytes(std::size_t nodes, std::size_t width, std::size_t stream_bytes,
                                              std::size_t more_streams = 0) {
    return fixed_bytes(nodes, width, stream_bytes, more_streams) + HopLayout::rounding +
           32 * (width * sizeof(float) + 64);
  }

  static HopLayout layout_for(const Graph& graph, const HopShape& shape, std::size_t memory, const Context& context,
                              std::size_t more_streams = 0) {
    return {shape, minus_or_zero(memory, fixed_bytes(graph.nodes(), std::max(shape.width, shape.block_width),
                                                     context.stream_bytes(), more_streams))};
  }

  StreamedAggregate(const Graph& graph, Hop hop, std::size_t memory, Context& context,
                    SourceRoute route = SourceRoute::cheaper)
      : hop_{with_rule(std::move(hop))},
        source_width_{width_of(hop_.sources)},
        context_{&context},
        cpu_{*context_},
        layout_{layout_for(graph, shape(), memory, context, hop_.rule.add ? hop_.sources.size() + 1 : 0)},
        spilled_{should_spill(route) ? spill_messages(graph) : std::vector<std::vector<Extent>>{}},
        block_{graph, *hop_.targets, hop_.rule.edges, layout_.block, *context_},
        sums_{context_->arena.allocate<float>(layout_.block.rows * hop_.rule.width)},
        target_rows_{context_->arena.allocate<float>(layout_.block.rows * width_of(hop_.rule.target_tables))},
        cursors_{context_->arena.allocate<std::uint32_t>(3 * layout_.block.rows)},
        window_rows_{context_->arena.allocate<float>(2 * layout_.window_rows * source_width_)},
        window_nodes_{context_->arena.allocate<NodeId>(2 * layout_.window_rows)} {}

  /// The results for the next `out.rows` targets, in ascending order.
  void read(Matrix<float> out) {
    for (std::size_t done = 0; done < out.rows;) {
      while (handed_ == block_.rows - (block_.unfinished ? 1 : 0)) sum_next_block();
      const std::size_t count = std::min(out.rows - done, block_.rows - (block_.unfinished ? 1 : 0) - handed_);
      cpu_.for_each(count, out.columns,
                    [this, how = hop_.how, sums = sums().row_range(handed_, count), nodes = &block_.nodes[handed_],
                     part = out.row_range(done, count)](std::size_t row, std::size_t column) {
                      const float sum = sums(row, column);
                      part(row, column) =
                          sum == untouched ? 0 : sum * target_scale<float>(how, hop_.degrees[nodes[row]]);
                    });
      handed_ += count;
      done += count;
    }
  }

 private:
  static constexpr float untouched = -std::numeric_limits<float>::max();

  // A block's set of sources, its scan of the edges, and the buffers through which rows arrive.
  static constexpr std::size_t fixed_bytes(std::size_t nodes, std::size_t width, std::size_t stream_bytes,
                                           std::size_t more_streams) {
    return NodeSet::bytes_for(nodes) + 2 * stream_bytes +
           (1 + more_streams) * RowGatherer::bytes_for(width, stream_bytes);
  }

  static std::size_t width_of(std::span<const RowTable> tables) {
    std::size_t width = 0;
    for (const RowTable& table : tables) width += table.width;
    return width;
  }

  static Hop with_rule(Hop hop) {
    if (!hop.rule.add)
      hop.rule = {.width = width_of(hop.sources), .edges = {.adds_self_loops = adds_self_loop(hop.how)}};
    return hop;
  }

  [[nodiscard]] HopShape shape() const {
    HopShape shape{hop_.targets->size(),
                   0,
                   hop_.sources.empty() ? hop_.degrees.size() : hop_.sources.front().rows(),
                   source_width_,
                   hop_.rule.width + width_of(hop_.rule.target_tables),
                   hop_.rule.edges.weighted ? 8U : 4U};
    hop_.targets->for_each([&](NodeId node) { shape.edges += hop_.degrees[node]; });
    return shape;
  }

  [[nodiscard]] bool should_spill(SourceRoute route) const {
    if (route != SourceRoute::cheaper) return route == SourceRoute::spilled_messages;
    return layout_.spill_bytes < layout_.scan_bytes &&
           layout_.scratch_bytes < static_cast<double>(free_disk(context_->scratch)) / 2;
  }

  /// For each source table, a parcel of rows for each block.
  std::vector<std::vector<Extent>> spill_messages(const Graph& graph) {
    std::vector<Extent> lists;
    {
      EdgeBlock block{graph, *hop_.targets, hop_.rule.edges, layout_.block, *context_};
      const PagedFile list_file = PagedFile::scratch(*context_);
      Appender out{list_file};
      while (block.load_next()) {
        lists.push_back({list_file, out.position(), block.sources.size() * sizeof(NodeId)});
        block.sources.for_each([&](NodeId source) { out.push(source); });
      }
      out.finish();
    }
    std::vector<std::vector<Extent>> spilled;
    for (const RowTable& table : hop_.sources) {
      const PagedFile messages = PagedFile::scratch(*context_);
      std::vector<Order> orders;
      std::vector<Extent>& parcels = spilled.emplace_back();
      std::uint64_t offset = 0;
      for (const Extent& list : lists) {
        parcels.push_back({messages, offset, list.bytes / sizeof(NodeId) * table.row_bytes()});
        orders.push_back({list, messages, offset, parcels.back().bytes});
        offset += round_up(parcels.back().bytes, page_bytes);
      }
      deliver_rows(table, orders, graph.nodes(), "spilling messages");
    }
    return spilled;
  }

  [[nodiscard]] Matrix<float> sums() const { return {sums_.data(), block_.rows, hop_.rule.width}; }
  [[nodiscard]] Matrix<float> target_rows() const {
    return {target_rows_.data(), block_.rows, width_of(hop_.rule.target_tables)};
  }

  /// Calls `fill(index, columns)` with each table's columns of `rows`.
  template <class Fill>
  static void side_by_side(std::span<const RowTable> tables, Matrix<float> rows, const Fill& fill) {
    for (std::size_t i = 0; i < tables.size(); ++i)
      fill(i, rows.column_range(width_of(tables.first(i)), tables[i].width));
  }

  void sum_next_block() {
    const Matrix<float> before = sums();
    if (!block_.load_next()) throw Error{"rows were asked of an aggregate past its end", "report this as a bug"};
    if (block_.continues && before.rows > 1) std::copy_n(before.row(before.rows - 1), before.columns, before.row(0));
    std::fill(sums().row(block_.continues ? 1 : 0), sums().row(block_.rows), hop_.rule.maximum ? untouched : 0);
    handed_ = 0;
    side_by_side(hop_.rule.target_tables, target_rows(), [&](std::size_t i, Matrix<float> columns) {
      RowGatherer{hop_.rule.target_tables[i]}.gather(block_.nodes.first(block_.rows), columns);
    });

    cpu_.for_each(block_.offsets[block_.rows],
                  [this](std::size_t edge) { block_.columns[edge] = block_.sources.position(block_.columns[edge]); });
    cpu_.for_each(block_.rows, [this](std::size_t row) { move_cursor(row, block_.offsets[row]); });
    std::deque<RowGatherer> tables;
    std::deque<Scanner> parcels;
    for (std::size_t i = 0; i < hop_.sources.size(); ++i) {
      spilled_.empty() ? static_cast<void>(tables.emplace_back(hop_.sources[i]))
                       : static_cast<void>(parcels.emplace_back(spilled_[i][blocks_begun_]));
    }
    ++blocks_begun_;
    stream_sources([&](std::span<const NodeId> nodes, Matrix<float> rows) {
      side_by_side(hop_.sources, rows, [&](std::size_t i, Matrix<float> columns) {
        spilled_.empty() ? tables[i].gather(nodes, columns) : hop_.sources[i].read(parcels[i], columns);
      });
    });
  }

  // Fetches one window of the block's sources while the one before is being added.
  template <class Fetch>
  void stream_sources(const Fetch& fetch) {
    const std::size_t size = layout_.window_rows;
    NodeCursor sources{block_.sources};
    const auto fill = [&](std::size_t side) {
      const auto nodes = sources.take(window_nodes_.span().subspan(side * size, size));
      const Matrix<float> rows{window_rows_.data() + side * size * source_width_, nodes.size(), source_width_};
      fetch(nodes, rows);
      if (hop_.how == Aggregation::gcn) {
        cpu_.for_each(rows.rows, rows.columns, [=, this](std::size_t row, std::size_t column) {
          rows(row, column) *= source_scale<float>(Aggregation::gcn, hop_.degrees[nodes[row]]);
        });
      }
      return rows;
    };
    const auto launch = size * source_width_ * sizeof(float) >= 256_KiB ? std::launch::async : std::launch::deferred;
    std::future<Matrix<float>> ahead = std::async(std::launch::deferred, fill, 0);
    for (std::size_t first = 0, side = 1; first < block_.sources.size(); first += size, side ^= 1U) {
      const Matrix<float> window = ahead.get();
      if (first + size < block_.sources.size()) ahead = std::async(launch, fill, side);
      add_window(window, static_cast<std::uint32_t>(first));
    }
  }

  void add_window(Matrix<const float> window, std::uint32_t first) {
    cpu_.for_each(block_.rows, [&](std::size_t row) {
      std::uint32_t edge = begins()[row] = ends()[row];
      if (upcoming()[row] >= first + window.rows) return;
      for (; edge < block_.offsets[row + 1] && block_.columns[edge] < first + window.rows; ++edge) {
        block_.columns[edge] -= first;
      }
      move_cursor(row, edge);
    });
    const SparseRows<float> edges{begins(), ends(), block_.columns.data(), block_.weights.data()};
    hop_.rule.add ? hop_.rule.add({edges, window, target_rows(), sums()})
                  : cpu_.aggregate(edges, window, {sums(), sums()});
  }

  // Most rows have nothing in a given window. A copy of each one's next source lets them be passed without a cache
  // miss.
  void move_cursor(std::size_t row, std::uint32_t edge) {
    ends()[row] = edge;
    upcoming()[row] = edge < block_.offsets[row + 1] ? block_.columns[edge] : ~0U;
  }

  [[nodiscard]] std::uint32_t* ends() const { return cursors_.data(); }
  [[nodiscard]] std::uint32_t* begins() const { return cursors_.data() + layout_.block.rows; }
  [[nodiscard]] std::uint32_t* upcoming() const { return cursors_.data() + 2 * layout_.block.rows; }

  Hop hop_;
  std::size_t source_width_;
  Context* context_;
  CpuWithoutBlas cpu_;
  HopLayout layout_;
  std::vector<std::vector<Extent>> spilled_;  // Empty for block scans.
  EdgeBlock block_;
  Buffer<float> sums_;
  Buffer<float> target_rows_;
  Buffer<std::uint32_t> cursors_;
  Buffer<float> window_rows_;
  Buffer<NodeId> window_nodes_;
  std::size_t blocks_begun_ = 0;
  std::size_t handed_ = 0;
};

}  // namespace capsule::detail
