// A hop whose source rows all fit on the device. They are read once, and the edges stream past them in the store's
// order, a tile at a time. A hub's list may span tiles; its partial result is carried over.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/tile_runner.hpp>

namespace capsule::detail {

template <Device D>
class HeldHop {
  using T = typename D::Scalar;
  using Rows = Mirror<D, float, T>;

 public:
  /// Its tiles, if the sources fit beside some that are long enough to keep every thread busy.
  static std::optional<BlockSize> tiles_for(const PlainHop& hop, const HopCounts& counts, std::size_t stream_bytes,
                                            Footprint room) {
    const auto tiles_of = [&](std::size_t edges) {
      return BlockSize{std::min(divide_up(edges * counts.rows, counts.edges + counts.rows + 1), counts.rows) + 1,
                       edges};
    };
    const auto with = [&](std::size_t edges) { return footprint(hop, counts.sources, tiles_of(edges), stream_bytes); };
    const std::size_t most = counts.edges + counts.rows + 2;
    const std::size_t fewest = std::min<std::size_t>(most, 1024);
    if (!with(fewest).fits(room)) return std::nullopt;
    const Footprint share = with(fewest) + Footprint{most_tile_bytes, most_tile_bytes};
    return tiles_of(last_where(fewest, std::min(most, most_tile_bytes),
                               [&](std::size_t edges) { return with(edges).fits(room) && with(edges).fits(share); }));
  }

  HeldHop(D& device, Context& context, PlainHop hop, const HopInputs& in, const T* parameters, BlockSize tiles)
      : device_{&device},
        hop_{std::move(hop)},
        in_{in},
        parameters_{parameters},
        pool_{&context.pool},
        cpu_{context},
        block_{*in.graph, *in.targets, {in.targets->next(0), in.targets->end()}, hop_.edges, tiles, context},
        buffers_{context.arena, device, hop_, in.sources->size(), tiles},
        runner_{device, hop_, {tiles.rows, in.sources->size(), tiles.edges}, Passes::forward} {
    for (const Link target : hop_.targets)
      targets_.emplace_back(in.tables[target.whole], in.targets->size(), targets_stream(context.stream_bytes()));
    for (std::size_t i = 0; i < hop_.sources.size(); ++i) load_sources(i);
    is_loaded_ = block_.load_next();
  }

  /// The reductions of the next `out.rows` targets.
  void read(Matrix<float> out) {
    for (std::size_t done = 0; done < out.rows;) {
      while (handed_ == finished_) run_next_tile();
      const std::size_t count = std::min(out.rows - done, finished_ - handed_);
      const Matrix<const float> results{buffers_.results.here(), finished_, out.columns};
      cpu_.gather(results.row_range(handed_, count), nullptr, out.row_range(done, count));
      handed_ += count;
      done += count;
    }
  }

 private:
  static constexpr std::size_t most_tile_bytes = 12_MiB;  // What is on its edges should stay in a cache.
  static constexpr std::size_t nodes_at_once = 8192;

  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, std::size_t held, BlockSize tiles)
        : results{host, device, tiles.rows * hop.reduction().width},
          nodes{host.template allocate<NodeId>(std::min(held, nodes_at_once))},
          edges{host, device, hop.edges, tiles},
          zeros{device.template allocate<std::uint32_t>(std::max(tiles.rows, held))} {
      for (const Link table : hop.targets) targets.emplace_back(host, device, tiles.rows * hop.width_of(table));
      for (const Link table : hop.sources) sources.emplace_back(host, device, held * hop.width_of(table));
    }

    Rows results;
    std::vector<Rows> targets;
    std::vector<Rows> sources;
    Buffer<NodeId> nodes;
    TileEdges<D> edges;
    Buffer<std::uint32_t> zeros;  // For a tile's ids and degrees.
  };

  // A target's row is read once, and a source's many times. So the targets' tables get by with short streams.
  static std::size_t targets_stream(std::size_t stream_bytes) { return round_down(stream_bytes / 2, page_bytes); }

  static Footprint footprint(const PlainHop& hop, std::size_t held, BlockSize tiles, std::size_t stream_bytes) {
    const std::size_t reading =
        hop.reading_bytes(hop.sources, stream_bytes) + hop.reading_bytes(hop.targets, targets_stream(stream_bytes));
    return Footprint{reading + EdgeBlock::bytes_for(hop.edges, tiles, stream_bytes)} +
           footprint_of<D, Buffers>(hop, held, tiles) +
           Footprint::on<D>(TileRunner<D>::bytes_for(hop, {tiles.rows, held, tiles.edges}, Passes::forward));
  }

  void load_sources(std::size_t which) {
    const Link table = hop_.sources[which];
    const Matrix<float> rows{buffers_.sources[which].here(), in_.sources->size(), hop_.width_of(table)};
    TableReader reader{in_.tables[table.whole], rows.rows};
    NodeCursor cursor{*in_.sources};
    for (std::size_t done = 0; done < rows.rows;) {
      const auto nodes = cursor.take(buffers_.nodes.span());
      reader.gather(nodes, rows.row_range(done, nodes.size()));
      hop_.scale_sources(cpu_, *in_.degrees, nodes, rows.row_range(done, nodes.size()));
      done += nodes.size();
    }
    runner_.loan(table.local).value = buffers_.sources[which].send(*device_, rows.rows * rows.columns).data();
  }

  void run_next_tile() {
    if (!is_loaded_) throw Error{"rows were asked of a hop past its end", "report this as a bug"};
    D& device = *device_;
    const std::size_t before = std::exchange(rows_, block_.rows);
    const std::size_t carried = block_.continues ? 1 : 0;
    const bool moves_row = block_.continues && before > 1;
    const Matrix<T> results{buffers_.results.there(), rows_, hop_.reduction().width};
    if (moves_row)
      device.gather(Matrix<const T>{results.row(before - 1), 1, results.columns}, nullptr, results.row_range(0, 1));
    TileRunner<D>::begin(device, hop_, results.row_range(carried, rows_ - carried));
    runner_.loan(hop_.program.output).value = results.data;
    for (std::size_t i = 0; i < hop_.targets.size(); ++i) {
      const Matrix<float> rows{buffers_.targets[i].here(), rows_, hop_.width_of(hop_.targets[i])};
      if (moves_row) std::copy_n(rows.row(before - 1), rows.columns, rows.data);
      targets_[i].gather(block_.nodes().subspan(carried), rows.row_range(carried, rows_ - carried));
      runner_.loan(hop_.targets[i].local).value = buffers_.targets[i].send(device, rows_ * rows.columns).data();
    }
    finished_ = block_.finished_rows();
    handed_ = 0;

    // It runs from a copy, while one thread loads the next.
    block_.number_sources(*in_.sources);
    std::ranges::copy(block_.offsets(), buffers_.edges.offsets.here());
    std::ranges::copy(block_.sources(), buffers_.edges.sources.here());
    std::ranges::copy(block_.values(), buffers_.edges.values.here());
    const auto blank = [&](std::size_t count) {
      return RowSet{buffers_.zeros.first(count), buffers_.zeros.first(count)};
    };
    const Tile tile{blank(rows_), blank(in_.sources->size()), buffers_.edges.send(device, rows_)};
    pool_->run_beside(
        1, [&](std::size_t /*only*/) { is_loaded_ = block_.load_next(); }, [&] { runner_.run(tile, parameters_); });
    TileRunner<D>::finish(device, hop_, results.row_range(0, finished_));
    buffers_.results.fetch(device, finished_ * results.columns);
  }

  D* device_;
  PlainHop hop_;
  HopInputs in_;
  const T* parameters_;
  ThreadPool* pool_;
  CpuWithoutBlas cpu_;
  EdgeBlock block_;
  Buffers buffers_;
  TileRunner<D> runner_;
  std::vector<TableReader> targets_;
  bool is_loaded_ = false;    // The tile that runs next.
  std::size_t rows_ = 0;      // Of the one that ran last;
  std::size_t finished_ = 0;  // those whose results are whole,
  std::size_t handed_ = 0;    // and have been read.
};

}  // namespace capsule::detail
