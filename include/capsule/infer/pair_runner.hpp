// Runs a hop over the tiles of one window. Most rows of a block have no edge from it, so the edges come as pairs, and
// only the rows that they name are touched: gathered, run as a dense tile, and put back. A device that can add a source
// row straight to a result does so instead, where the hop is only a sum.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>
#include <capsule/infer/edge_tiles.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/tile_runner.hpp>

namespace capsule::detail {

template <class T>
struct PutBack {
  Matrix<const T> rows;
  const std::uint32_t* places;
  Matrix<T> table;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    table(places[row], column) = rows(row, column);
  }
};

template <Device D>
class PairRunner {
  using T = typename D::Scalar;

 public:
  /// On the device, each in the order of the hop's lists.
  struct Tables {
    Matrix<T> results;
    std::vector<Matrix<const T>> targets;
    std::vector<Matrix<T>> window;
  };

  static Footprint footprint(const PlainHop& hop, std::size_t pairs, std::size_t window_rows) {
    return footprint_of<D, Buffers>(hop, pairs, window_rows) +
           Footprint::on<D>(
               adds_directly(hop) ? 0 : TileRunner<D>::bytes_for(hop, {pairs, window_rows, pairs}, Passes::forward));
  }

  /// It takes so many `pairs` at a time. The hop outlives it.
  PairRunner(D& device, const Arena& host, const PlainHop& hop, std::size_t pairs, unsigned window_bits,
             const T* parameters)
      : device_{&device},
        hop_{&hop},
        parameters_{parameters},
        most_{pairs},
        window_bits_{window_bits},
        buffers_{host, device, hop, pairs, std::size_t{1} << window_bits} {
    if (!adds_directly(hop))
      runner_.emplace(device, hop, TileLimits{pairs, std::size_t{1} << window_bits, pairs}, Passes::forward);
  }

  void run(TileScan& tiles, std::uint32_t window, const Tables& tables) {
    for (; tiles.header.window == window; tiles.advance()) {
      for (std::size_t left = tiles.header.edges; left != 0;) {
        left -= take(tiles, std::min(left, most_ - count_));
        if (count_ == most_) flush(tables);
      }
    }
    if (count_ != 0) flush(tables);
  }

 private:
  static constexpr bool can_add = requires(D& device, std::span<const std::uint32_t> rows, Matrix<T> table) {
    device.add_pairs(rows, rows, table, table);
  };

  static bool adds_directly(const PlainHop& hop) { return can_add && hop.is_sum(); }

  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, std::size_t pairs,
            std::size_t window_rows)
        : rows{host, device, pairs}, edges{host, device, hop.edges, {adds_directly(hop) ? 0 : pairs, pairs}} {
      if (adds_directly(hop)) return;
      zeros = device.template allocate<std::uint32_t>(std::max(pairs, window_rows));
      results = device.template allocate<T>(pairs * hop.reduction().width);
      for (const Link table : hop.targets) targets.push_back(device.template allocate<T>(pairs * hop.width_of(table)));
    }

    Mirror<D, std::uint32_t> rows;
    TileEdges<D> edges;
    Buffer<std::uint32_t> zeros;  // For a tile's ids and degrees.
    Buffer<T> results;
    std::vector<Buffer<T>> targets;
  };

  std::size_t take(TileScan& tiles, std::size_t wanted) {
    const std::size_t width = hop_->edges.width();
    const auto words = tiles.words.next<std::uint32_t>(width == 0 ? wanted : 1);
    independent_loop(
        0, words.size(),
        [from = words.data(), top = tiles.header.top, bits = window_bits_, rows = buffers_.rows.here() + count_,
         sources = buffers_.edges.sources.here() + count_](std::size_t i) {
          rows[i] = top + (from[i] >> bits);
          sources[i] = from[i] & ((1U << bits) - 1);
        });
    if (width != 0) tiles.words.read(std::span{buffers_.edges.values.here() + count_ * width, width});
    count_ += words.size();
    return words.size();
  }

  void flush(const Tables& tables) {
    const std::size_t pairs = std::exchange(count_, 0);
    if (runner_) return run_as_tile(pairs, tables);
    if constexpr (can_add) {
      device_->add_pairs(buffers_.rows.send(*device_, pairs), buffers_.edges.sources.send(*device_, pairs),
                         tables.window.front(), tables.results);
    }
  }

  void run_as_tile(std::size_t pairs, const Tables& tables) {
    D& device = *device_;
    TileRunner<D>& runner = runner_.value();
    std::uint32_t* const rows = buffers_.rows.here();
    std::uint32_t* const ends = buffers_.edges.offsets.here();
    std::size_t count = 0;
    for (std::uint32_t pair = 0, before = ~0U; pair < pairs; ++pair) {
      count += std::exchange(before, rows[pair]) != rows[pair] ? 1U : 0U;
      rows[count - 1] = before;
      ends[count] = pair + 1;
    }

    const std::uint32_t* const places = buffers_.rows.send(device, count).data();
    const auto lend = [&](std::size_t local, Matrix<const T> table, const Buffer<T>& room) {
      device.gather(table, places, Matrix<T>{room.data(), count, table.columns});
      runner.loan(local).value = room.data();
    };
    lend(hop_->program.output, tables.results, buffers_.results);
    for (std::size_t i = 0; i < tables.targets.size(); ++i)
      lend(hop_->targets[i].local, tables.targets[i], buffers_.targets[i]);
    for (std::size_t i = 0; i < tables.window.size(); ++i)
      runner.loan(hop_->sources[i].local).value = tables.window[i].data;
    const auto blank = [&](std::size_t size) { return RowSet{buffers_.zeros.first(size), buffers_.zeros.first(size)}; };
    runner.run({blank(count), blank(std::size_t{1} << window_bits_), buffers_.edges.send(device, count)}, parameters_);
    const std::size_t width = tables.results.columns;
    device.for_each(count, width, PutBack<T>{{buffers_.results.data(), count, width}, places, tables.results});
  }

  D* device_;
  const PlainHop* hop_;
  const T* parameters_;
  std::size_t most_;
  unsigned window_bits_;
  Buffers buffers_;
  std::optional<TileRunner<D>> runner_;
  std::size_t count_ = 0;
};

}  // namespace capsule::detail
