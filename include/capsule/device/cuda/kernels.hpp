// The kernels that only a GPU needs. Each is a functor of the thread's index, with no shared memory and no atomics:
// a thread owns its outputs and adds its terms in order, so results repeat bit for bit, and the host can test them.
// All are bound by memory. Neighbouring threads take neighbouring columns, 16 bytes each where the rows allow.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail::kernels {

/// Gives each row a power of two of threads, which stride through its columns. No index is divided.
template <class Function>
struct OverRows {
  static constexpr std::size_t most_lanes = 64;

  Function function;
  std::size_t columns;
  int lane_bits = std::countr_zero(std::min(std::bit_ceil(columns), most_lanes));

  [[nodiscard]] std::size_t threads(std::size_t rows) const { return columns == 0 ? 0 : rows << lane_bits; }

  CAPSULE_HOST_DEVICE void operator()(std::size_t thread) const {
    const std::size_t lanes = std::size_t{1} << lane_bits;
    for (std::size_t column = thread & (lanes - 1); column < columns; column += lanes) {
      function(thread >> lane_bits, column);
    }
  }
};

/// N floats that move in one instruction.
template <int N>
struct alignas(N * sizeof(float)) [[gnu::may_alias]] Pack {
  float lane[N];  // NOLINT(*-avoid-c-arrays): std::array has no device code.

  CAPSULE_HOST_DEVICE static Pack load(const float* row, std::size_t index) {
    return reinterpret_cast<const Pack*>(row)[index];
  }
  CAPSULE_HOST_DEVICE void store(float* row, std::size_t index) const { reinterpret_cast<Pack*>(row)[index] = *this; }

  CAPSULE_HOST_DEVICE void add(float weight, const Pack& term) {
    for (int i = 0; i < N; ++i) lane[i] += weight * term.lane[i];
  }
};

/// Whether every row is a whole number of aligned Pack<4>.
inline bool packs_by_four(Matrix<const float> matrix) {
  return (reinterpret_cast<std::uintptr_t>(matrix.data) / sizeof(float) | matrix.columns | matrix.stride) % 4 == 0;
}

template <int N>
struct Gather {
  Matrix<const float> table;
  const std::uint32_t* picked;
  Matrix<float> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t pack) const {
    Pack<N>::load(table.row(picked == nullptr ? row : picked[row]), pack).store(out.row(row), pack);
  }
};

/// Sums in registers and writes once. The threads of a row read the same entries, which a warp broadcasts.
template <int N>
struct Aggregate {
  SparseRows<float> sparse;
  Matrix<const float> source;
  AggregateTarget<float> target;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t pack) const {
    Pack<N> sum = row < target.start.rows ? Pack<N>::load(target.start.row(row), pack) : Pack<N>{};
    CAPSULE_OVERLAP_LOADS
    for (std::uint32_t entry = sparse.begins[row], end = sparse.ends[row]; entry < end; ++entry) {
      sum.add(sparse.values == nullptr ? 1 : sparse.values[entry],
              Pack<N>::load(source.row(sparse.columns[entry]), pack));
    }
    if (target.gate != 0) {
      const Pack<N> activated = Pack<N>::load(target.out.row(row), pack);
      for (int i = 0; i < N; ++i) sum.lane[i] = activated.lane[i] > 0 ? target.gate * sum.lane[i] : 0;
    }
    sum.store(target.out.row(row), pack);
  }
};

/// Row p of `sums` gets the sum of the rows p, p + sums.rows, ... of `in`.
template <int N>
struct FoldRows {
  Matrix<const float> in;
  Matrix<float> sums;
  bool accumulate;

  CAPSULE_HOST_DEVICE void operator()(std::size_t part, std::size_t pack) const {
    Pack<N> sum{};
    const auto terms = static_cast<std::uint32_t>((in.rows + sums.rows - 1 - part) / sums.rows);
    CAPSULE_OVERLAP_LOADS
    for (std::uint32_t term = 0; term < terms; ++term) sum.add(1, Pack<N>::load(in.row(part + term * sums.rows), pack));
    if (accumulate) sum.add(1, Pack<N>::load(sums.row(part), pack));
    sum.store(sums.row(part), pack);
  }
};

/// Readies keys and their places for a sort that permutes both.
struct NumberKeys {
  const std::uint32_t* keys;
  std::uint32_t* copies;
  std::uint32_t* places;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    copies[i] = keys[i];
    places[i] = static_cast<std::uint32_t>(i);
  }
};

}  // namespace capsule::detail::kernels
