// The schedule of a hop whose tables and edges are on disk: for the first hop, and for exact inference.
//
// A block of results stays on the device, and the source rows that its edges need stream past in windows, unless one
// window holds them all. A hub's list may span blocks; its partial result is carried over.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/background.hpp>
#include <capsule/core/thread_pool.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/hop_routes.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/tile_runner.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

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

  /// Whether all its sources fit at once, beside blocks that are long enough to keep every thread busy.
  static bool can_hold(const PlainHop& hop, const HopCounts& counts, std::size_t nodes, std::size_t stream_bytes,
                       Footprint room) {
    const std::size_t tile = choose_tile_size(hop, nodes, stream_bytes, room);
    return tile > 1 &&
           footprint(hop, HopSizes::resident(hop, counts, stream_bytes / 2, tile), tile, nodes, stream_bytes)
               .fits(room);
  }

  StreamedHop(D& device, Context& context, Hop hop, const HopInputs& in, const T* parameters, Footprint room)
      : device_{&device},
        hop_{std::move(hop), in.graph->weighted()},
        in_{in},
        parameters_{parameters},
        pool_{&context.pool},
        cpu_{context},
        tile_size_{choose_tile_size(hop_, in.graph->nodes(), context.stream_bytes(), room)},
        sizes_{choose_sizes(room, context.stream_bytes())},
        spilled_{spill_messages(hop_, in, sizes_, context)},
        block_{*in.graph, *in.targets, hop_.edges, sizes_.block, context},
        buffers_{context.arena, device, hop_, sizes_, tile_size_},
        runner_{device, hop_, {tile_size_, sizes_.window_rows, tile_size_}, Passes::forward} {
    for (const Link target : hop_.targets)
      targets_.emplace_back(table(target), in.targets->size(), targets_stream(context.stream_bytes()));
    if (sizes_.is_resident) load_sources();
  }

  /// The results for the next `out.rows` targets, in ascending order.
  void read(Matrix<float> out) {
    for (std::size_t done = 0; done < out.rows;) {
      while (handed_ == finished_.size()) run_next_block();
      const std::size_t count = std::min(out.rows - done, finished_.size() - handed_);
      cpu_.for_each(count, out.columns,
                    [how = hop_.how, degrees = in_.degrees.data(), nodes = finished_.data() + handed_,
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
  static constexpr std::size_t nodes_at_once = 8192;

  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, const HopSizes& sizes, std::size_t tile)
        : results{host, device, sizes.block.rows * hop.reduction().width},
          window_nodes{host.template allocate<NodeId>(sizes.is_resident ? std::max(nodes_at_once, sizes.block.rows)
                                                                        : 2 * sizes.window_rows)},
          offsets{host, device, tile + 1},
          sources{host, device, tile},
          values{host, device, tile * hop.edges.width()},
          zeros{device.template allocate<std::uint32_t>(std::max(tile, sizes.window_rows))} {
      for (const Link table : hop.targets) targets.emplace_back(host, device, sizes.block.rows * hop.width_of(table));
      for (const Link table : hop.sources) {
        windows.emplace_back(host, device, sizes.window_rows * hop.width_of(table));
        windows.emplace_back(host, device, sizes.is_resident ? 0 : sizes.window_rows * hop.width_of(table));
      }
    }

    Rows results;
    std::vector<Rows> targets;
    std::vector<Rows> windows;         // Two for each table.
    Buffer<NodeId> window_nodes;       // Once a resident window is full, a block's targets.
    Mirror<D, std::uint32_t> offsets;  // These three are a tile's.
    Mirror<D, std::uint32_t> sources;
    Mirror<D, float> values;
    Buffer<std::uint32_t> zeros;  // For its ids and degrees.
  };

  // A target's row is read once, and a source's many times. So the targets' tables get by with short streams.
  static std::size_t targets_stream(std::size_t stream_bytes) { return round_down(stream_bytes / 4, page_bytes); }

  static Footprint footprint(const PlainHop& hop, const HopSizes& sizes, std::size_t tile, std::size_t nodes,
                             std::size_t stream_bytes) {
    std::size_t reading = 0;
    for (const Link table : hop.sources) reading += RowGatherer::bytes_for(hop.width_of(table), stream_bytes);
    for (const Link table : hop.targets)
      reading += RowGatherer::bytes_for(hop.width_of(table), targets_stream(stream_bytes));
    return Footprint{reading + EdgeBlock::bytes_for(nodes, hop.edges, sizes.block, stream_bytes)} +
           footprint_of<D, Buffers>(hop, sizes, tile) +
           Footprint::on<D>(TileRunner<D>::bytes_for(hop, {tile, sizes.window_rows, tile}, Passes::forward));
  }

  static std::size_t choose_tile_size(const PlainHop& hop, std::size_t nodes, std::size_t stream_bytes,
                                      Footprint room) {
    const auto with = [&](std::size_t tile) { return footprint(hop, {hop, {}, 0}, tile, nodes, stream_bytes); };
    const Footprint spare = room - with(1);
    const Footprint share =
        with(1) + Footprint{std::min(spare.host / 32, most_tile_bytes), std::min(spare.device / 4, most_tile_bytes)};
    return last_where(1, most_tile_bytes - 1, [&](std::size_t tile) { return with(tile).fits(share); });
  }

  [[nodiscard]] HopSizes choose_sizes(Footprint room, std::size_t stream_bytes) const {
    const std::size_t nodes = in_.graph->nodes();
    const HopCounts counts = in_.counts(hop_);
    const bool reads_many = 4 * counts.edges >= counts.sources;
    const bool is_resident = (in_.route == SourceRoute::cheapest ? reads_many : in_.route == SourceRoute::resident) &&
                             can_hold(hop_, counts, nodes, stream_bytes, room);
    const auto sizes_in = [&](std::size_t memory) {
      return is_resident ? HopSizes::resident(hop_, counts, std::min(memory, most_tile_bytes), tile_size_)
                         : HopSizes{hop_, counts, memory};
    };
    const std::size_t too_much = first_where(1, room.host, [&](std::size_t memory) {
      return !footprint(hop_, sizes_in(memory), tile_size_, nodes, stream_bytes).fits(room);
    });
    return sizes_in(too_much - 1);
  }

  [[nodiscard]] const SlicedTable& table(Link link) const { return in_.tables[link.whole]; }
  [[nodiscard]] Matrix<T> results() const { return {buffers_.results.there(), block_rows_, hop_.reduction().width}; }

  void run_next_block() {
    D& device = *device_;
    const Matrix<const T> before = results();
    if (!std::exchange(is_loaded_, false) && !block_.load_next())
      throw Error{"rows were asked of a hop past its end", "report this as a bug"};
    block_rows_ = block_.rows;
    finished_ = {block_.nodes(), block_.finished_rows()};
    const std::size_t carried = block_.continues ? 1 : 0;
    if (block_.continues && before.rows > 1)
      device.gather(before.row_range(before.rows - 1, 1), nullptr, results().row_range(0, 1));
    TileRunner<D>::begin(device, hop_, results().row_range(carried, block_.rows - carried));
    for (std::size_t i = 0; i < hop_.targets.size(); ++i) {
      const Matrix<float> rows{buffers_.targets[i].here(), block_.rows, hop_.width_of(hop_.targets[i])};
      if (block_.continues && before.rows > 1) std::copy_n(rows.row(before.rows - 1), rows.columns, rows.data);
      targets_[i].gather({block_.nodes() + carried, block_.rows - carried},
                         rows.row_range(carried, block_.rows - carried));
      buffers_.targets[i].send(device, rows.rows * rows.columns);
    }
    sizes_.is_resident ? run_whole_block() : stream_sources();
    TileRunner<D>::finish(device, hop_, results().row_range(0, finished_.size()));
    buffers_.results.fetch(device, finished_.size() * before.columns);
    handed_ = 0;
    ++blocks_done_;
  }

  // It runs from a copy, while one thread loads the next.
  void run_whole_block() {
    const std::size_t edges = block_.copy_whole(*in_.sources, tile_room());
    std::ranges::copy(finished_, buffers_.window_nodes.begin());
    finished_ = buffers_.window_nodes.first(finished_.size());
    pool_->run_beside(
        1, [&](std::size_t /*only*/) { is_loaded_ = block_.load_next(); },
        [&] { run_tile(0, block_rows_, edges, sizes_.window_rows); });
  }

  [[nodiscard]] std::vector<TableReader> open_sources(std::size_t wanted) const {
    std::vector<TableReader> readers;
    readers.reserve(hop_.sources.size());
    for (const Link source : hop_.sources) readers.emplace_back(table(source), wanted);
    return readers;
  }

  [[nodiscard]] Matrix<float> window(std::size_t source, std::size_t side) const {
    return {buffers_.windows[2 * source + side].here(), sizes_.window_rows, hop_.width_of(hop_.sources[source])};
  }

  void scale_sources(std::span<const NodeId> nodes, Matrix<float> rows) const {
    if (hop_.how != Aggregation::gcn) return;
    cpu_.for_each(rows.rows, rows.columns, [=, degrees = in_.degrees.data()](std::size_t row, std::size_t column) {
      rows(row, column) *= source_scale<float>(Aggregation::gcn, degrees[nodes[row]]);
    });
  }

  void lend_window(std::size_t side, std::size_t rows) {
    for (std::size_t i = 0; i < hop_.sources.size(); ++i) {
      const Link source = hop_.sources[i];
      runner_.loan(source.local).value =
          buffers_.windows[2 * i + side].send(*device_, rows * hop_.width_of(source)).data();
    }
  }

  void load_sources() {
    std::vector<TableReader> readers = open_sources(sizes_.window_rows);
    NodeCursor cursor{*in_.sources};
    for (std::size_t done = 0; done < sizes_.window_rows;) {
      const auto nodes = cursor.take(buffers_.window_nodes.span());
      for (std::size_t i = 0; i < readers.size(); ++i) {
        readers[i].gather(nodes, window(i, 0).row_range(done, nodes.size()));
        scale_sources(nodes, window(i, 0).row_range(done, nodes.size()));
      }
      done += nodes.size();
    }
    lend_window(0, sizes_.window_rows);
  }

  // Reads one window of the block's sources while the one before is being run.
  void stream_sources() {
    block_.list_sources();
    std::vector<TableReader> readers =
        spilled_.empty() ? open_sources(block_.sources.size()) : std::vector<TableReader>{};
    std::vector<Scanner> parcels;
    parcels.reserve(spilled_.size());
    for (const std::vector<Extent>& of_table : spilled_) parcels.emplace_back(of_table[blocks_done_]);
    const std::size_t size = sizes_.window_rows;
    NodeCursor cursor{block_.sources};
    const auto fill = [&](std::size_t side) {
      const auto nodes = cursor.take(buffers_.window_nodes.span().subspan(side * size, size));
      for (std::size_t i = 0; i < hop_.sources.size(); ++i) {
        const Matrix<float> rows = window(i, side).row_range(0, nodes.size());
        parcels.empty() ? readers[i].gather(nodes, rows) : table(hop_.sources[i]).slices.front().read(parcels[i], rows);
        scale_sources(nodes, rows);
      }
    };
    const bool overlaps = size * hop_.row_bytes(hop_.sources) >= 256_KiB;
    Background ahead;
    for (std::size_t first = 0, side = 0; first < block_.sources.size(); first += size, side ^= 1U) {
      overlaps&& first != 0 ? ahead.wait() : fill(side);
      if (overlaps && first + size < block_.sources.size()) ahead = Background{[&fill, side] { fill(side ^ 1U); }};
      const std::size_t count = std::min(size, block_.sources.size() - first);
      lend_window(side, count);
      block_.for_each_tile(
          static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(first + count), tile_room(),
          [&](std::size_t top, std::size_t rows, std::size_t edges) { run_tile(top, rows, edges, count); });
    }
  }

  [[nodiscard]] TileRoom tile_room() const {
    return {tile_size_, buffers_.offsets.here(), buffers_.sources.here(), buffers_.values.here()};
  }

  void run_tile(std::size_t top, std::size_t rows, std::size_t edges, std::size_t sources) {
    D& device = *device_;
    const auto blank = [&](std::size_t count) {
      return RowSet{buffers_.zeros.first(count), buffers_.zeros.first(count)};
    };
    runner_.loan(hop_.program.output).value = results().row(top);
    for (std::size_t i = 0; i < hop_.targets.size(); ++i)
      runner_.loan(hop_.targets[i].local).value = buffers_.targets[i].there() + top * hop_.width_of(hop_.targets[i]);
    Relation relation{buffers_.offsets.send(device, rows + 1), buffers_.sources.send(device, edges), {}};
    if (const std::size_t width = hop_.edges.width(); width != 0)
      relation.features = {buffers_.values.send(device, edges * width).data(), edges, width};
    runner_.run({blank(rows), blank(sources), relation}, parameters_);
  }

  D* device_;
  PlainHop hop_;
  HopInputs in_;
  const T* parameters_;
  ThreadPool* pool_;
  CpuWithoutBlas cpu_;
  std::size_t tile_size_;
  HopSizes sizes_;
  std::vector<std::vector<Extent>> spilled_;
  EdgeBlock block_;
  Buffers buffers_;
  TileRunner<D> runner_;
  std::vector<TableReader> targets_;
  std::size_t blocks_done_ = 0;
  bool is_loaded_ = false;            // The block that runs next.
  std::size_t block_rows_ = 0;        // Of the one that ran last,
  std::span<const NodeId> finished_;  // whose results for these are whole.
  std::size_t handed_ = 0;
};

}  // namespace capsule::detail
