// The schedule of a hop whose tables and edges are on disk: for the first hop, and for exact inference.
//
// A block of results stays on the device, and the source rows that its edges need stream past in windows. A hub's list
// may span blocks; its partial result is carried over. The source rows come by the cheaper of two routes:
//
//   block scans        each block reads the pages that it needs: up to the whole table, once a block
//   spilled messages   one scan deals every block its rows, into scratch; each block then reads only its own
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/background.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/tile_runner.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

enum class SourceRoute : std::uint8_t { cheaper, block_scans, spilled_messages };

/// A hop with no self loops and no scales of its own, and those that it had. A block lists each loop among the edges,
/// and a row is scaled once, not for each of its edges. So the tiles need no ids and no degrees. Whatever it reads of
/// an edge itself becomes some columns of one row, which the tile gives as the edge's features.
struct PlainHop : Hop {
  explicit PlainHop(Hop hop, bool graph_has_weights = true)
      : Hop{std::move(hop)},
        edges{.stored = {graph_has_weights && program.reads_edge_weights(), program.edge_feature_width()}} {
    for (Op& op : program.ops) {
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
};

/// How a hop divides `memory` between two windows and a block, and what each route then costs in bytes moved.
struct HopSizes {
  std::size_t window_rows;
  BlockSize block;
  double scan_bytes;
  double spill_bytes;
  double scratch_bytes;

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
};

/// What a hop runs on. All of it outlives the hop.
struct HopInputs {
  const Graph* graph;
  std::span<const RowTable> tables;  // By the operation that made each.
  const NodeSet* targets;
  std::span<const std::uint32_t> degrees;
  SourceRoute route = SourceRoute::cheaper;
};

/// For each source table, a parcel of rows for each block; or nothing, if the blocks are to scan the tables.
inline std::vector<std::vector<Extent>> spill_messages(const PlainHop& hop, const HopInputs& in, const HopSizes& sizes,
                                                       Context& context) {
  const bool pays =
      sizes.spill_bytes < sizes.scan_bytes && sizes.scratch_bytes < static_cast<double>(free_disk(context.scratch)) / 2;
  if (in.route == SourceRoute::cheaper ? !pays : in.route == SourceRoute::block_scans) return {};
  std::vector<Extent> lists;
  {
    EdgeBlock block{*in.graph, *in.targets, hop.edges.bare(), sizes.block, context};
    const PagedFile list_file = PagedFile::scratch(context);
    Appender out{list_file};
    while (block.load_next()) {
      lists.push_back({list_file, out.position(), block.sources.size() * sizeof(NodeId)});
      block.sources.for_each([&](NodeId source) { out.push(source); });
    }
    out.finish();
  }
  std::vector<std::vector<Extent>> spilled;
  for (const Link source : hop.sources) {
    const RowTable& table = in.tables[source.whole];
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

template <Device D>
class StreamedHop {
  using T = typename D::Scalar;
  using Rows = Mirror<D, float, T>;

 public:
  /// The least room that will do: with blocks of a few dozen rows, if the device allows.
  static Footprint least(const PlainHop& hop, std::size_t nodes, std::size_t stream_bytes) {
    const std::size_t row_bytes =
        hop.row_bytes(hop.sources) + hop.row_bytes(hop.targets) + hop.edges.stored.features * sizeof(float);
    return footprint(hop, {hop, {}, 0}, 1, nodes, stream_bytes) + Footprint{32 * (row_bytes + 64)};
  }

  StreamedHop(D& device, Context& context, Hop hop, const HopInputs& in, const T* parameters, Footprint room)
      : device_{&device},
        hop_{std::move(hop), in.graph->weighted()},
        in_{in},
        parameters_{parameters},
        cpu_{context},
        tile_size_{choose_tile_size(room, context.stream_bytes())},
        sizes_{choose_sizes(room, context.stream_bytes())},
        spilled_{spill_messages(hop_, in, sizes_, context)},
        block_{*in.graph, *in.targets, hop_.edges, sizes_.block, context},
        buffers_{context.arena, device, hop_, sizes_, tile_size_},
        runner_{device, hop_, {tile_size_, sizes_.window_rows, tile_size_}, Passes::forward} {}

  /// The results for the next `out.rows` targets, in ascending order.
  void read(Matrix<float> out) {
    for (std::size_t done = 0; done < out.rows;) {
      while (handed_ == block_.finished_rows()) run_next_block();
      const std::size_t count = std::min(out.rows - done, block_.finished_rows() - handed_);
      cpu_.for_each(count, out.columns,
                    [how = hop_.how, degrees = in_.degrees.data(), nodes = block_.nodes() + handed_,
                     sums = Matrix<float>{buffers_.results.here() + handed_ * out.columns, count, out.columns},
                     part = out.row_range(done, count)](std::size_t row, std::size_t column) {
                      part(row, column) = sums(row, column) * target_scale<float>(how, degrees[nodes[row]]);
                    });
      handed_ += count;
      done += count;
    }
  }

 private:
  static constexpr std::size_t most_tile_bytes = 8_MiB;  // Of values on edges, which should stay in a cache.

  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, const HopSizes& sizes, std::size_t tile)
        : results{host, device, sizes.block.rows * hop.reduction().width},
          window_nodes{host.template allocate<NodeId>(2 * sizes.window_rows)},
          offsets{host, device, tile + 1},
          sources{host, device, tile},
          values{host, device, tile * hop.edges.width()},
          zeros{device.template allocate<std::uint32_t>(std::max(tile, sizes.window_rows))} {
      for (const Link table : hop.targets) targets.emplace_back(host, device, sizes.block.rows * hop.width_of(table));
      for (const Link table : hop.sources) {
        for (int side = 0; side < 2; ++side)
          windows.emplace_back(host, device, sizes.window_rows * hop.width_of(table));
      }
    }

    Rows results;
    std::vector<Rows> targets;
    std::vector<Rows> windows;  // Two for each table.
    Buffer<NodeId> window_nodes;
    Mirror<D, std::uint32_t> offsets;  // These three are a tile's.
    Mirror<D, std::uint32_t> sources;
    Mirror<D, float> values;
    Buffer<std::uint32_t> zeros;  // For its ids and degrees.
  };

  // The targets' tables are read one after another, and then the sources' side by side.
  static Footprint footprint(const PlainHop& hop, const HopSizes& sizes, std::size_t tile, std::size_t nodes,
                             std::size_t stream_bytes) {
    std::size_t reading = 0;
    for (const Link table : hop.sources) reading += RowGatherer::bytes_for(hop.width_of(table), stream_bytes);
    reading = std::max(reading, RowGatherer::bytes_for(hop.row_bytes(hop.targets) / sizeof(float), stream_bytes));
    return Footprint{reading + EdgeBlock::bytes_for(nodes, hop.edges, sizes.block, stream_bytes)} +
           footprint_of<D, Buffers>(hop, sizes, tile) +
           Footprint::on<D>(TileRunner<D>::bytes_for(hop, {tile, sizes.window_rows, tile}, Passes::forward));
  }

  [[nodiscard]] std::size_t choose_tile_size(Footprint room, std::size_t stream_bytes) const {
    const auto with = [&](std::size_t tile) {
      return footprint(hop_, {hop_, {}, 0}, tile, in_.graph->nodes(), stream_bytes);
    };
    const Footprint spare = room - with(1);
    const Footprint share =
        with(1) + Footprint{std::min(spare.host / 32, most_tile_bytes), std::min(spare.device / 4, most_tile_bytes)};
    return last_where(1, most_tile_bytes - 1, [&](std::size_t tile) { return with(tile).fits(share); });
  }

  [[nodiscard]] HopSizes choose_sizes(Footprint room, std::size_t stream_bytes) const {
    const std::size_t nodes = in_.graph->nodes();
    HopCounts counts{in_.targets->size(), 0, hop_.sources.empty() ? nodes : table(hop_.sources.front()).rows()};
    in_.targets->for_each([&](NodeId node) { counts.edges += in_.degrees[node]; });
    const std::size_t too_much = first_where(1, room.host, [&](std::size_t memory) {
      return !footprint(hop_, {hop_, counts, memory}, tile_size_, nodes, stream_bytes).fits(room);
    });
    return {hop_, counts, too_much - 1};
  }

  [[nodiscard]] const RowTable& table(Link link) const { return in_.tables[link.whole]; }
  [[nodiscard]] Matrix<T> results() const { return {buffers_.results.there(), block_.rows, hop_.reduction().width}; }

  void run_next_block() {
    D& device = *device_;
    const Matrix<const T> before = results();
    if (!block_.load_next()) throw Error{"rows were asked of a hop past its end", "report this as a bug"};
    const std::size_t carried = block_.continues ? 1 : 0;
    if (block_.continues && before.rows > 1)
      device.gather(before.row_range(before.rows - 1, 1), nullptr, results().row_range(0, 1));
    TileRunner<D>::begin(device, hop_, results().row_range(carried, block_.rows - carried));
    for (std::size_t i = 0; i < hop_.targets.size(); ++i) {
      const Matrix<float> rows{buffers_.targets[i].here(), block_.rows, hop_.width_of(hop_.targets[i])};
      RowGatherer{table(hop_.targets[i])}.gather({block_.nodes(), block_.rows}, rows);
      buffers_.targets[i].send(device, rows.rows * rows.columns);
    }
    stream_sources();
    TileRunner<D>::finish(device, hop_, results().row_range(0, block_.finished_rows()));
    buffers_.results.fetch(device, block_.finished_rows() * before.columns);
    handed_ = 0;
    ++blocks_done_;
  }

  // Reads one window of the block's sources while the one before is being run.
  void stream_sources() {
    std::vector<RowGatherer> tables;
    std::vector<Scanner> parcels;
    parcels.reserve(spilled_.size());
    for (const std::vector<Extent>& of_table : spilled_) parcels.emplace_back(of_table[blocks_done_]);
    for (std::size_t i = parcels.size(); i < hop_.sources.size(); ++i) tables.emplace_back(table(hop_.sources[i]));
    const std::size_t size = sizes_.window_rows;
    NodeCursor cursor{block_.sources};
    const auto fill = [&](std::size_t side) {
      const auto nodes = cursor.take(buffers_.window_nodes.span().subspan(side * size, size));
      for (std::size_t i = 0; i < hop_.sources.size(); ++i) {
        const Matrix<float> rows{buffers_.windows[2 * i + side].here(), nodes.size(), hop_.width_of(hop_.sources[i])};
        parcels.empty() ? tables[i].gather(nodes, rows) : table(hop_.sources[i]).read(parcels[i], rows);
        if (hop_.how != Aggregation::gcn) continue;
        cpu_.for_each(rows.rows, rows.columns, [=, degrees = in_.degrees.data()](std::size_t row, std::size_t column) {
          rows(row, column) *= source_scale<float>(Aggregation::gcn, degrees[nodes[row]]);
        });
      }
    };
    const bool overlaps = size * hop_.row_bytes(hop_.sources) >= 256_KiB;
    Background ahead;
    for (std::size_t first = 0, side = 0; first < block_.sources.size(); first += size, side ^= 1U) {
      overlaps&& first != 0 ? ahead.wait() : fill(side);
      if (overlaps && first + size < block_.sources.size()) ahead = Background{[&fill, side] { fill(side ^ 1U); }};
      run_window(side, first, std::min(size, block_.sources.size() - first));
    }
  }

  void run_window(std::size_t side, std::size_t first, std::size_t count) {
    D& device = *device_;
    for (std::size_t i = 0; i < hop_.sources.size(); ++i) {
      const Link source = hop_.sources[i];
      runner_.loan(source.local).value =
          buffers_.windows[2 * i + side].send(device, count * hop_.width_of(source)).data();
    }
    const auto blank = [&](std::size_t rows) { return RowSet{buffers_.zeros.first(rows), buffers_.zeros.first(rows)}; };
    const auto run_tile = [&](std::size_t top, std::size_t rows, std::size_t edges) {
      runner_.loan(hop_.program.output).value = results().row(top);
      for (std::size_t i = 0; i < hop_.targets.size(); ++i)
        runner_.loan(hop_.targets[i].local).value = buffers_.targets[i].there() + top * hop_.width_of(hop_.targets[i]);
      Relation relation{buffers_.offsets.send(device, rows + 1), buffers_.sources.send(device, edges), {}};
      if (const std::size_t width = hop_.edges.width(); width != 0)
        relation.features = {buffers_.values.send(device, edges * width).data(), edges, width};
      runner_.run({blank(rows), blank(count), relation}, parameters_);
    };
    block_.for_each_tile(static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(first + count),
                         {tile_size_, buffers_.offsets.here(), buffers_.sources.here(), buffers_.values.here()},
                         run_tile);
  }

  D* device_;
  PlainHop hop_;
  HopInputs in_;
  const T* parameters_;
  CpuWithoutBlas cpu_;
  std::size_t tile_size_;
  HopSizes sizes_;
  std::vector<std::vector<Extent>> spilled_;
  EdgeBlock block_;
  Buffers buffers_;
  TileRunner<D> runner_;
  std::size_t blocks_done_ = 0;
  std::size_t handed_ = 0;
};

}  // namespace capsule::detail
