// Sparse times dense, the one kernel behind every hop, forward and backward.
//
// It is bound by memory: each entry reads one scattered row. So a result row is summed in vector registers and
// written once, and the rows of later entries are prefetched. Entries are added in order, in the result's type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {
CAPSULE_BEGIN_KERNELS

template <class In, class T>
struct AggregateKernel {
  SparseRows<T> sparse;
  Matrix<const In> source;
  Matrix<T> out;
  Matrix<const T> start;  // See AggregateTarget.
  T gate;

  template <std::size_t VectorBytes>
  void rows(std::size_t begin, std::size_t end) const {
    for (std::size_t row = begin; row < end; ++row) {
      if (sparse.begins[row] == sparse.ends[row] && row < start.rows && start.data == out.data && gate == 0) continue;
      if constexpr (std::is_same_v<In, T>) {
        vector_row<VectorBytes, most_vectors>(row, end);
      } else {
        scalar_row(row);
      }
    }
  }

 private:
  static constexpr std::size_t most_vectors = 8;
  static constexpr std::uint32_t bytes_ahead = 3072;

  [[nodiscard]] T value(std::uint32_t entry) const { return sparse.values == nullptr ? T{1} : sparse.values[entry]; }

  void scalar_row(std::size_t row) const {
    for (std::size_t column = 0; column < out.columns; ++column) {
      T sum = row < start.rows ? start(row, column) : 0;
      for (std::uint32_t entry = sparse.begins[row]; entry < sparse.ends[row]; ++entry) {
        sum += value(entry) * source(sparse.columns[entry], column);
      }
      if (gate != 0) sum *= out(row, column) > 0 ? gate : 0;
      out(row, column) = sum;
    }
  }

  // A row narrower than a vector, as of a few classes, takes one or two vectors of half the size.
  template <std::size_t VectorBytes, std::size_t Vectors>
  void vector_row(std::size_t row, std::size_t last_row) const {
    constexpr std::size_t lanes = VectorBytes / sizeof(T);
    if (out.columns < lanes) {
      if constexpr (VectorBytes > 16) return vector_row<VectorBytes / 2, 2>(row, last_row);
      return scalar_row(row);
    }
    // In a whole CSR matrix the entries after this row's are the next rows', and worth fetching too.
    const std::uint32_t horizon = sparse.ends[sparse.ends == sparse.begins + 1 ? last_row - 1 : row];
    for (std::size_t first = 0; first < out.columns;) {
      std::size_t count = std::min(out.columns - first, Vectors * lanes);
      if (const std::size_t left = out.columns - first - count; left != 0 && left < lanes) count -= lanes;
      tile<VectorBytes, Vectors>(row, first, count, horizon);
      first += count;
    }
  }

  // A ragged tile's last vector steps back to overlap the one before; both compute the same sums there.
  template <std::size_t VectorBytes, std::size_t Vectors>
  void tile(std::size_t row, std::size_t first, std::size_t count, std::uint32_t horizon) const {
    constexpr std::size_t lanes = VectorBytes / sizeof(T);
    if constexpr (Vectors > 1) {
      if (count <= (Vectors - 1) * lanes) return tile<VectorBytes, Vectors - 1>(row, first, count, horizon);
    }
    using Vector [[gnu::vector_size(VectorBytes)]] = T;
    constexpr std::uint32_t distance = bytes_ahead / std::max<std::size_t>(Vectors * VectorBytes, 64);
    const auto at = [&](std::size_t vector) { return first + (vector + 1 < Vectors ? vector * lanes : count - lanes); };

    Vector sums[Vectors] = {};  // NOLINT(*-avoid-c-arrays): a template argument would drop the vector attribute.
    if (row < start.rows) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(&sums[v], start.row(row) + at(v), VectorBytes);
    }
    for (std::uint32_t entry = sparse.begins[row], end = sparse.ends[row]; entry < end; ++entry) {
      const T* const term = source.row(sparse.columns[entry]);
      const T* const later = source.row(sparse.columns[std::min(entry + distance, horizon - 1)]);
      __builtin_prefetch(later + first + count - 1, 0, 2);  // A row need not start on a line.
      const T weight = value(entry);
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) {
        if (v * VectorBytes % 64 == 0) __builtin_prefetch(later + at(v), 0, 2);
        Vector loaded;
        std::memcpy(&loaded, term + at(v), VectorBytes);
        sums[v] += weight * loaded;
      }
    }
    if (gate != 0) {
#pragma GCC unroll 8
      for (std::size_t v = 0; v < Vectors; ++v) {
        Vector activated;
        std::memcpy(&activated, out.row(row) + at(v), VectorBytes);
        sums[v] = activated > 0 ? gate * sums[v] : Vector{};
      }
    }
#pragma GCC unroll 8
    for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(out.row(row) + at(v), &sums[v], VectorBytes);
  }
};

/// out[targets[i]] += source[sources[i]], for edges so sparse that a loop over each row's would mostly be mispredicted.
template <class T>
struct PairKernel {
  const std::uint32_t* targets;
  const std::uint32_t* sources;
  Matrix<const T> source;
  Matrix<T> out;

  template <std::size_t VectorBytes>
  void pairs(std::size_t begin, std::size_t end) const {
    const std::size_t distance = std::clamp<std::size_t>(2048 / sizeof(T) / out.columns, 4, 32);
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t later = std::min(i + distance, end - 1);
      prefetch(out.row(targets[later]), out.columns);
      prefetch(source.row(sources[later]), out.columns);
      add<VectorBytes>(source.row(sources[i]), out.row(targets[i]), out.columns);
    }
  }

 private:
  template <std::size_t Bytes>
  static void add(const T* term, T* sum, std::size_t count) {
    constexpr std::size_t lanes = Bytes / sizeof(T);
    for (; count >= lanes; count -= lanes, term += lanes, sum += lanes) {
      typename VectorOf<T, Bytes>::Type left;
      typename VectorOf<T, Bytes>::Type right;
      std::memcpy(&left, sum, Bytes);
      std::memcpy(&right, term, Bytes);
      left += right;
      std::memcpy(sum, &left, Bytes);
    }
    if constexpr (lanes > 1) {
      if (count != 0) add<Bytes / 2>(term, sum, count);
    }
  }
};

CAPSULE_END_KERNELS
}  // namespace capsule::detail
