// A hop whose source rows all fit on the device. They are read once, and the edges stream past them in the store's
// order, a tile at a time. A hub's list may span tiles; its partial result is carried over.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/source_sets.hpp>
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
    const auto with = [&](std::size_t edges) { return footprint(hop, counts, tiles_of(edges), stream_bytes); };
    const std::size_t most = counts.edges + counts.rows + 2;
    const std::size_t fewest = std::min<std::size_t>(most, 1024);
    if (!with(fewest).fits(room)) return std::nullopt;
    const Footprint share = with(fewest) + Footprint{most_tile_bytes, most_tile_bytes};
    return tiles_of(last_where(fewest, std::min(most, most_tile_bytes),
                               [&](std::size_t edges) { return with(edges).fits(room) && with(edges).fits(share); }));
  }

  static Footprint footprint(const PlainHop& hop, const HopCounts& counts, BlockSize tiles, std::size_t stream_bytes) {
    const std::size_t held = counts.sources;
    const std::size_t reading =
        hop.reading_bytes(hop.sources, stream_bytes) + hop.reading_bytes(hop.targets, targets_stream(stream_bytes));
    return Footprint{reading + EdgeBlock::bytes_for(hop.edges, tiles, stream_bytes)} +
           footprint_of<D, Buffers>(hop, held, tiles) +
           (held < counts.nodes ? SourceNumbers<D>::footprint(counts.nodes) : Footprint{}) +
           Footprint::on<D>(TileRunner<D>::bytes_for(hop, {tiles.rows, held, tiles.edges}, Passes::forward));
  }

  HeldHop(D& device, Context& context, PlainHop hop, const HopInputs& in, const T* parameters, BlockSize tiles)
      : device_{&device},
        hop_{std::move(hop)},
        in_{in},
        parameters_{parameters},
        pool_{&context.pool},
        numbers_{device, *in.sources},
        block_{*in.graph, *in.targets, {in.targets->next(0), in.targets->end()}, hop_.edges.on<D>(), tiles, context},
        buffers_{context.arena, device, hop_, in.sources->size(), tiles},
        runner_{device, hop_, {tiles.rows, in.sources->size(), tiles.edges}, Passes::forward} {
    for (const Joint target : hop_.targets)
      targets_.emplace_back(in.tables[target.whole], in.targets->size(), targets_stream(context.stream_bytes()));
    for (std::size_t i = 0; i < hop_.sources.size(); ++i) load_sources(i, piece_rows(in.sources->size(), tiles));
    is_loaded_ = block_.load_next();
  }

  /// The reductions of the next `out.rows` targets, on the device.
  void read(Matrix<T> out) {
    for (std::size_t done = 0; done < out.rows;) {
      while (handed_ == finished_) run_next_tile();
      const std::size_t count = std::min(out.rows - done, finished_ - handed_);
      const Matrix<const T> results{buffers_.results.data(), finished_, out.columns};
      device_->gather(results.row_range(handed_, count), nullptr, out.row_range(done, count));
      handed_ += count;
      done += count;
    }
  }

 private:
  static constexpr std::size_t most_tile_bytes = 12_MiB;  // What is on its edges should stay in a cache.

  struct TileBuffers {
    template <class HostAllocator, class DeviceAllocator>
    TileBuffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, BlockSize tiles)
        : edges{host, device, hop.edges, tiles} {
      for (const Joint table : hop.targets) targets.emplace_back(host, device, tiles.rows * hop.width_of(table));
    }

    TileEdges<D> edges;
    std::vector<Rows> targets;
  };

  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, std::size_t held, BlockSize most)
        : results{allocate_there<D, T>(host, device, most.rows * hop.reduction().width)},
          pieces{host, device, piece_rows(held, most), staged_widths(hop)},
          tiles{host, device, hop, most},
          zeros{device.template allocate<std::uint32_t>(std::max(most.rows, held))} {
      for (const Joint table : hop.sources)
        sources.push_back(allocate_there<D, T>(host, device, held * hop.width_of(table)));
    }

    Buffer<T> results;
    std::vector<Buffer<T>> sources;
    RowRuns<D> pieces;  // Of the sources, on their way there.
    Turns<D, TileBuffers> tiles;
    Buffer<std::uint32_t> zeros;  // For a tile's ids and degrees.
  };

  // Rows that need no staging are read straight into their places.
  static std::size_t piece_rows(std::size_t held, BlockSize tiles) {
    return std::min(held, Rows::is_one ? 8192 : tiles.rows);
  }
  static std::vector<std::size_t> staged_widths(const PlainHop& hop) {
    std::vector<std::size_t> widths(hop.sources.size());
    for (std::size_t i = 0; i < widths.size() && !Rows::is_one; ++i) widths[i] = hop.width_of(hop.sources[i]);
    return widths;
  }

  // A target's row is read once, and a source's many times. So the targets' tables get by with short streams.
  static std::size_t targets_stream(std::size_t stream_bytes) { return round_down(stream_bytes / 2, page_bytes); }

  void load_sources(std::size_t which, std::size_t rows_at_once) {
    const Joint table = hop_.sources[which];
    const Matrix<T> held{buffers_.sources[which].data(), in_.sources->size(), hop_.width_of(table)};
    TableReader reader{in_.tables[table.whole], held.rows};
    std::size_t done = 0;
    const auto load = [&](RowRun<D>& piece) {
      const Matrix<T> rows = held.row_range(std::exchange(done, done + piece.size()), piece.size());
      if constexpr (Rows::is_one) {
        reader.gather(piece.nodes(), rows);
      } else {
        reader.gather(piece.nodes(), piece.here(which));
        piece.send(*device_, which, 0, rows);
      }
      if (!hop_.scales_sources()) return;
      piece.degrees.send(*device_, *in_.degrees, piece.nodes());
      piece.degrees.scale(*device_, hop_.how, rows);
    };
    stream_runs(*device_, buffers_.pieces, *in_.sources, rows_at_once, load, [](const RowRun<D>& /*piece*/) {});
    runner_.loan(table.local).value = held.data;
  }

  void run_next_tile() {
    if (!is_loaded_) throw Error{"rows were asked of a hop past its end", "report this as a bug"};
    D& device = *device_;
    const std::size_t before = std::exchange(rows_, block_.rows);
    const std::size_t carried = block_.continues ? 1 : 0;
    const TileBuffers& own = buffers_.tiles.next(device);
    const TileBuffers* const last = std::exchange(latest_, &own);
    const Matrix<T> results{buffers_.results.data(), rows_, hop_.reduction().width};
    if (block_.continues && before > 1)
      device.gather(Matrix<const T>{results.row(before - 1), 1, results.columns}, nullptr, results.row_range(0, 1));
    TileRunner<D>::begin(device, hop_, results.row_range(carried, rows_ - carried));
    runner_.loan(hop_.program.output).value = results.data;
    for (std::size_t i = 0; i < hop_.targets.size(); ++i) {
      const Matrix<float> rows{own.targets[i].here(), rows_, hop_.width_of(hop_.targets[i])};
      if (block_.continues)
        std::memmove(rows.data, last->targets[i].here() + (before - 1) * rows.columns, rows.columns * sizeof(float));
      targets_[i].gather(block_.nodes().subspan(carried), rows.row_range(carried, rows_ - carried));
      runner_.loan(hop_.targets[i].local).value = own.targets[i].send(device, rows_ * rows.columns).data();
    }
    finished_ = block_.finished_rows();
    handed_ = 0;

    // It runs from a copy, while one thread loads the next.
    own.edges.copy(block_);
    const auto blank = [&](std::size_t count) {
      return RowSet{buffers_.zeros.first(count), buffers_.zeros.first(count)};
    };
    const Tile tile{blank(rows_), blank(in_.sources->size()), own.edges.send(device, rows_, numbers_)};
    pool_->run_beside(
        1, [&](std::size_t /*only*/) { is_loaded_ = block_.load_next(); }, [&] { runner_.run(tile, parameters_); });
    TileRunner<D>::finish(device, hop_, results.row_range(0, finished_));
  }

  D* device_;
  PlainHop hop_;
  HopInputs in_;
  const T* parameters_;
  ThreadPool* pool_;
  SourceNumbers<D> numbers_;
  EdgeBlock block_;
  Buffers buffers_;
  TileRunner<D> runner_;
  std::vector<TableReader> targets_;
  const TileBuffers* latest_ = nullptr;
  bool is_loaded_ = false;    // The tile that runs next.
  std::size_t rows_ = 0;      // Of the one that ran last;
  std::size_t finished_ = 0;  // those whose results are whole,
  std::size_t handed_ = 0;    // and have been read.
};

}  // namespace capsule::detail
