// A hop as it is streamed from disk, and what it runs on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <capsule/core/ranks.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/source_sets.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

/// The nodes whose rows a rank computes.
inline NodeRange own_range(const Ranks& ranks, std::size_t nodes) {
  return {nodes * ranks.rank() / ranks.size(), nodes * (ranks.rank() + 1) / ranks.size()};
}

/// A hop with no self loops and no scales of its own, and those that it had. A block lists each loop among the edges,
/// and a row is scaled once, not for each of its edges. So the tiles need no ids and no degrees. Whatever it reads of
/// an edge itself becomes some columns of one row, which the tile gives as the edge's features.
struct PlainHop : Hop {
  explicit PlainHop(Hop hop, bool graph_has_weights = true)
      : Hop{std::move(hop)},
        edges{.stored = {graph_has_weights && program.reads_edge_weights(), program.edge_feature_width()}} {
    for (Op& op : program.ops) {
      op.has_gradient = false;
      if (const auto* const weights = op.as<ops::EdgeWeights>();
          weights != nullptr && !weights->ones && edges.stored.weighted) {
        op.kind = ops::EdgeFeatures{edges.stored.features};
      } else if (op.is<ops::AddedLoops>()) {
        edges.marks_loops = true;
        op.kind = ops::EdgeFeatures{edges.stored.width()};
      }
      if (op.space == spaces::looped_edges) {
        edges.adds_self_loops = edges.drops_self_loops = true;
        op.space = spaces::edges;
      } else if (const auto* const aggregate = op.as<ops::Aggregate>()) {
        how = aggregate->how;
        edges.adds_self_loops = adds_self_loop(how);
        op.kind = ops::Aggregate{Aggregation::sum};
      }
    }
  }

  [[nodiscard]] std::size_t row_bytes(std::span<const Joint> tables) const {
    std::size_t bytes = 0;
    for (const Joint table : tables) bytes += width_of(table) * sizeof(float);
    return bytes;
  }

  [[nodiscard]] std::size_t reading_bytes(std::span<const Joint> tables, std::size_t stream_bytes) const {
    std::size_t bytes = 0;
    for (const Joint table : tables)
      bytes += RowGatherer::bytes_for(std::max(width_of(table), whole_width), stream_bytes);
    return bytes;
  }

  [[nodiscard]] bool is_sum() const { return program.ops.size() == 2 && reduction().is<ops::Aggregate>(); }

  /// A slice lies within so many columns, which share those of any narrower values, as a head shares its scores. Zero
  /// if it mixes columns.
  [[nodiscard]] std::size_t head_width() const {
    const std::size_t width = reduction().width;
    const std::size_t narrowest = std::ranges::min(program.ops, {}, &Op::width).width;
    const bool is_columnwise = std::ranges::all_of(program.ops, [&](const Op& op) {
      return op.traits().is_columnwise && !op.bias && !op.space.is_ports() &&
             (op.width == width || op.width == narrowest);
    });
    return !is_columnwise || sources.empty() ? 0 : narrowest == width ? width : width / narrowest;
  }

  /// On a slice of so many columns.
  [[nodiscard]] PlainHop narrowed(std::size_t columns) const {
    PlainHop part = *this;
    if (columns == reduction().width) return part;
    for (Op& op : part.program.ops) op.width = op.width == reduction().width ? columns : 1;
    return part;
  }

  /// What that reads of a table, if the slice begins at column `first`.
  [[nodiscard]] SlicedTable slice_of(const SlicedTable& table, std::size_t first, std::size_t columns) const {
    const std::size_t width = reduction().width;
    return columns == width ? table : table.columns(first * table.width / width, table.width == width ? columns : 1);
  }

  [[nodiscard]] bool scales_sources() const { return how == Aggregation::gcn; }

  std::size_t whole_width = reduction().width;  // Before any narrowing.
  EdgeChoice edges;
  Aggregation how = Aggregation::sum;
};

/// The edges of a tile, on their way to the device.
template <Device D>
struct TileEdges {
  template <class HostAllocator, class DeviceAllocator>
  TileEdges(HostAllocator& host, DeviceAllocator& device, EdgeChoice choice, BlockSize most)
      : width{choice.width()},
        offsets{host, device, most.rows + 1},
        sources{host, device, most.edges},
        values{host, device, most.edges * width} {}

  void copy(const EdgeBlock& block) const {
    std::ranges::copy(block.offsets(), offsets.here());
    std::ranges::copy(block.sources(), sources.here());
    std::ranges::copy(block.values(), values.here());
  }

  Relation send(D& device, std::size_t rows, const SourceNumbers<D>& numbers) const {
    const std::size_t edges = offsets.here()[rows];
    Relation relation{offsets.send(device, rows + 1), sources.send(device, edges), {}};
    numbers.number(device, {sources.there(), edges});
    if (width != 0) relation.features = {values.send(device, edges * width).data(), edges, width};
    return relation;
  }

  std::size_t width;
  Mirror<D, std::uint32_t> offsets;
  Mirror<D, std::uint32_t> sources;
  Mirror<D, float> values;
};

/// What a hop may take.
struct HopRoom {
  Footprint memory;
  std::uint64_t disk = 0;
};

struct HopCounts {
  std::size_t nodes = 0;
  std::size_t rows = 0;   // Of the result.
  std::size_t edges = 0;  // Into those rows.
  std::size_t table_rows = 0;
  std::size_t sources = table_rows;  // Those of them that may be read.
};

/// What a hop runs on. All of it outlives the hop.
struct HopInputs {
  const Graph* graph;
  std::span<const SlicedTable> tables;  // By the operation that made each.
  const NodeSet* targets;
  const NodeSet* sources;  // The targets, all that they hear from, and maybe more.
  const Degrees* degrees;

  [[nodiscard]] HopCounts counts(const Hop& hop) const {
    const bool is_made = !hop.sources.empty() && !tables[hop.sources.front().whole].slices.empty();
    const std::size_t stored = is_made ? tables[hop.sources.front().whole].slices.front().rows() : 0;
    HopCounts all{graph->nodes(), targets->size(), 0, std::max(stored, sources->size()), sources->size()};
    targets->for_each([&](NodeId node) { all.edges += (*degrees)[node]; });
    return all;
  }
};

}  // namespace capsule::detail
