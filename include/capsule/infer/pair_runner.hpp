// Runs a hop over the tiles of one window. Most rows of a block have no edge from it, so the edges come as pairs, and
// only the rows that they name are touched: gathered, run as a dense tile, and put back. A device that can add a source
// row straight to a result does so instead, where the hop is only a sum.
//
// A device with memory of its own decodes the pairs itself. Its dense tile has a row for each pair, of which all but
// the last of each target are empty, so the host never has to learn how many targets there are.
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
#include <capsule/core/sizes.hpp>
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

template <class T>
struct PutBackUnlessEmpty {
  PutBack<T> put_back;
  const std::uint32_t* offsets;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    if (offsets[row] != offsets[row + 1]) put_back(row, column);
  }
};

struct DecodePairs {
  Matrix<const std::uint32_t> entries;  // A word, and its values.
  std::uint32_t top;
  unsigned window_bits;
  std::uint32_t* rows;
  std::uint32_t* offsets;
  std::uint32_t* sources;
  float* values;

  CAPSULE_HOST_DEVICE void operator()(std::size_t pair) const {
    const std::uint32_t row = entries(pair, 0) >> window_bits;
    rows[pair] = top + row;
    sources[pair] = entries(pair, 0) & ((1U << window_bits) - 1);
    const std::size_t width = entries.columns - 1;
    for (std::size_t i = 0; i < width; ++i) values[pair * width + i] = __builtin_bit_cast(float, entries(pair, 1 + i));

    const auto is_of_row = [this, row](std::uint32_t other) { return entries(other, 0) >> window_bits == row; };
    offsets[pair] = first_where<std::uint32_t>(0, static_cast<std::uint32_t>(pair), is_of_row);
    if (pair + 1 == entries.rows) offsets[pair + 1] = static_cast<std::uint32_t>(entries.rows);
  }
};

template <Device D>
class PairRunner {
  using T = typename D::Scalar;
  static constexpr bool is_shared = D::costs.shares_host_memory;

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
        const std::size_t wanted = std::min(left, most_ - count_);
        if constexpr (is_shared) {
          left -= take(tiles, wanted);
          if (count_ == most_) flush(tables);
        } else {
          send_and_run(tiles, wanted, tables);
          left -= wanted;
        }
      }
    }
    if constexpr (is_shared) {
      if (count_ != 0) flush(tables);
    }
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
        : entries{host, device, is_shared ? 0 : pairs * (1 + hop.edges.width())},
          rows{allocate_there<D, std::uint32_t>(host, device, pairs)},
          offsets{allocate_there<D, std::uint32_t>(host, device, (adds_directly(hop) ? 0 : pairs) + 1)},
          sources{allocate_there<D, std::uint32_t>(host, device, pairs)},
          values{allocate_there<D, float>(host, device, pairs * hop.edges.width())} {
      if (adds_directly(hop)) return;
      zeros = device.template allocate<std::uint32_t>(std::max(pairs, window_rows));
      results = device.template allocate<T>(pairs * hop.reduction().width);
      for (const Joint table : hop.targets) targets.push_back(device.template allocate<T>(pairs * hop.width_of(table)));
    }

    Turns<D, Mirror<D, std::uint32_t>> entries;
    Buffer<std::uint32_t> rows;
    Buffer<std::uint32_t> offsets;
    Buffer<std::uint32_t> sources;
    Buffer<float> values;
    Buffer<std::uint32_t> zeros;  // For a tile's ids and degrees.
    Buffer<T> results;
    std::vector<Buffer<T>> targets;
  };

  std::size_t take(TileScan& tiles, std::size_t wanted) {
    const std::size_t width = hop_->edges.width();
    const auto words = tiles.words.next<std::uint32_t>(width == 0 ? wanted : 1);
    independent_loop(0, words.size(),
                     [from = words.data(), top = tiles.header.top, bits = window_bits_,
                      rows = buffers_.rows.data() + count_, sources = buffers_.sources.data() + count_](std::size_t i) {
                       rows[i] = top + (from[i] >> bits);
                       sources[i] = from[i] & ((1U << bits) - 1);
                     });
    if (width != 0) tiles.words.read(std::span{buffers_.values.data() + count_ * width, width});
    count_ += words.size();
    return words.size();
  }

  void flush(const Tables& tables) {
    const std::size_t pairs = std::exchange(count_, 0);
    device_->count({.edge_visits = pairs});
    if constexpr (can_add) {
      if (!runner_)
        return device_->add_pairs(buffers_.rows.first(pairs), buffers_.sources.first(pairs), tables.window.front(),
                                  tables.results);
    }
    std::uint32_t* const rows = buffers_.rows.data();
    std::uint32_t* const ends = buffers_.offsets.data();
    std::size_t count = 0;
    for (std::uint32_t pair = 0, before = ~0U; pair < pairs; ++pair) {
      count += std::exchange(before, rows[pair]) != rows[pair] ? 1U : 0U;
      rows[count - 1] = before;
      ends[count] = pair + 1;
    }
    device_->for_each(count, tables.results.columns, run_as_tile(count, pairs, tables));
  }

  void send_and_run(TileScan& tiles, std::size_t pairs, const Tables& tables) {
    D& device = *device_;
    const std::size_t words = 1 + hop_->edges.width();
    const Mirror<D, std::uint32_t>& entries = buffers_.entries.next(device);
    tiles.words.read(std::span{entries.here(), pairs * words});
    device.count({.edge_visits = pairs});
    device.for_each(pairs, DecodePairs{{entries.send(device, pairs * words).data(), pairs, words},
                                       tiles.header.top,
                                       window_bits_,
                                       buffers_.rows.data(),
                                       buffers_.offsets.data(),
                                       buffers_.sources.data(),
                                       buffers_.values.data()});
    device.for_each(pairs, tables.results.columns,
                    PutBackUnlessEmpty<T>{run_as_tile(pairs, pairs, tables), buffers_.offsets.data()});
  }

  /// Of so many rows. It is left to put their results back.
  [[nodiscard]] PutBack<T> run_as_tile(std::size_t count, std::size_t pairs, const Tables& tables) {
    D& device = *device_;
    TileRunner<D>& runner = runner_.value();
    const std::uint32_t* const places = buffers_.rows.data();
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
    Relation edges{buffers_.offsets.first(count + 1), buffers_.sources.first(pairs), {}};
    if (const std::size_t width = hop_->edges.width(); width != 0)
      edges.features = {buffers_.values.data(), pairs, width};
    runner.run({blank(count), blank(std::size_t{1} << window_bits_), edges}, parameters_);
    return {{buffers_.results.data(), count, tables.results.columns}, places, tables.results};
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
