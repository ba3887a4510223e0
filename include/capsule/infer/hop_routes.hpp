// How the rows that a streamed hop reads get to its edges, and what each way costs.
//
//   resident           they all fit, and are read once
//   block scans        each block of results reads the pages that it needs: up to the whole table, once a block
//   spilled messages   one scan deals every block its rows, into scratch; each block then reads only its own
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

enum class SourceRoute : std::uint8_t { cheapest, resident, block_scans, spilled_messages };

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
        op.kind = ops::EdgeFeatures{0};
      } else if (op.is<ops::EdgeFeatures>()) {
        op.kind = ops::EdgeFeatures{edges.stored.first_feature()};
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

  [[nodiscard]] std::size_t row_bytes(std::span<const Link> tables) const {
    std::size_t bytes = 0;
    for (const Link table : tables) bytes += width_of(table) * sizeof(float);
    return bytes;
  }

  EdgeChoice edges;
  Aggregation how = Aggregation::sum;
};

struct HopCounts {
  std::size_t rows = 0;   // Of the result.
  std::size_t edges = 0;  // Into those rows.
  std::size_t table_rows = 0;
  std::size_t sources = table_rows;  // Those of them that may be read.
};

/// How a hop divides `memory` between two windows and a block, and what each route then costs in bytes moved.
struct HopSizes {
  std::size_t window_rows;
  BlockSize block;
  double scan_bytes;
  double spill_bytes;
  double scratch_bytes;
  bool is_resident = false;

  HopSizes(const PlainHop& hop, const HopCounts& counts, std::size_t memory) {
    const auto real = [](std::size_t count) { return static_cast<double>(count); };
    const std::size_t row_bytes = hop.row_bytes(hop.sources);
    window_rows = std::clamp<std::size_t>(memory / 16 / (row_bytes + 4), 1, std::max(counts.table_rows, 1UL));
    const std::size_t held =
        hop.reduction().width * sizeof(float) + hop.row_bytes(hop.targets) + EdgeBlock::bytes_a_row;
    const double degree = real(counts.edges) / real(counts.rows + 1) + 1;
    const double rows = real(memory / 8 * 7) / (real(held) + real(hop.edges.bytes_an_edge()) * degree);
    block.rows = std::clamp<std::size_t>(static_cast<std::size_t>(rows), 1, counts.rows + 1);
    block.edges = std::clamp<std::size_t>(static_cast<std::size_t>(rows * degree), 2,
                                          std::min<std::size_t>(counts.edges + counts.rows + 2, 1U << 31U));

    const double blocks = std::ceil(real(counts.rows) / real(block.rows));
    const double table_bytes = real(counts.table_rows * row_bytes);
    const double distinct =
        -real(counts.table_rows) * std::expm1(-real(block.rows) * degree / real(counts.table_rows + 1));
    scratch_bytes = blocks * distinct * real(row_bytes + 4);
    scan_bytes = blocks * std::min(table_bytes, distinct * real(row_bytes + 16_KiB));
    spill_bytes = table_bytes + 2.5 * scratch_bytes + 4 * real(counts.edges);  // A write costs more than a read.
  }

  /// With one window for all the sources. A block is then one tile, and `memory` is for it alone.
  static HopSizes resident(const PlainHop& hop, const HopCounts& counts, std::size_t memory, std::size_t tile) {
    HopSizes sizes{hop, counts, memory};
    sizes.window_rows = counts.sources;
    sizes.block = {std::min(sizes.block.rows, tile), std::min(sizes.block.edges, tile)};
    sizes.is_resident = true;
    return sizes;
  }
};

/// What a hop runs on. All of it outlives the hop.
struct HopInputs {
  const Graph* graph;
  std::span<const SlicedTable> tables;  // By the operation that made each.
  const NodeSet* targets;
  const NodeSet* sources;  // The targets, all that they hear from, and maybe more.
  std::span<const std::uint32_t> degrees;
  SourceRoute route = SourceRoute::cheapest;

  [[nodiscard]] HopCounts counts(const Hop& hop) const {
    const bool is_made = !hop.sources.empty() && !tables[hop.sources.front().whole].slices.empty();
    const std::size_t stored = is_made ? tables[hop.sources.front().whole].slices.front().rows() : 0;
    HopCounts all{targets->size(), 0, std::max(stored, sources->size()), sources->size()};
    targets->for_each([&](NodeId node) { all.edges += degrees[node]; });
    return all;
  }
};

/// For each source table, a parcel of rows for each block; or nothing, if the blocks are to scan the tables.
inline std::vector<std::vector<Extent>> spill_messages(const PlainHop& hop, const HopInputs& in, const HopSizes& sizes,
                                                       Context& context) {
  const bool pays =
      sizes.spill_bytes < sizes.scan_bytes && sizes.scratch_bytes < static_cast<double>(free_disk(context.scratch)) / 2;
  if (sizes.is_resident || (in.route == SourceRoute::cheapest ? !pays : in.route != SourceRoute::spilled_messages) ||
      !std::ranges::all_of(hop.sources, [&](Link source) { return in.tables[source.whole].is_whole(); }))
    return {};
  std::vector<Extent> lists;
  {
    EdgeBlock block{*in.graph, *in.targets, hop.edges.bare(), sizes.block, context};
    const PagedFile list_file = PagedFile::scratch(context);
    Appender out{list_file};
    while (block.load_next()) {
      block.list_sources();
      lists.push_back({list_file, out.position(), block.sources.size() * sizeof(NodeId)});
      block.sources.for_each([&](NodeId source) { out.push(source); });
    }
    out.finish();
  }
  std::vector<std::vector<Extent>> spilled;
  for (const Link source : hop.sources) {
    const RowTable& table = in.tables[source.whole].slices.front();
    const PagedFile messages = PagedFile::scratch(context);
    std::vector<Order> orders;
    std::vector<Extent>& parcels = spilled.emplace_back();
    std::uint64_t offset = 0;
    for (const Extent& list : lists) {
      parcels.push_back({messages, offset, list.bytes / sizeof(NodeId) * table.row_bytes()});
      orders.push_back({list, messages, offset, parcels.back().bytes});
      offset += round_up(parcels.back().bytes, page_bytes);
    }
    deliver_rows(table, orders, in.graph->nodes(), "spilling messages");
  }
  return spilled;
}

}  // namespace capsule::detail
