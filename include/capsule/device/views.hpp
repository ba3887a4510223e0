// Trivially copyable views of device memory: what functors and primitives receive.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/work.hpp>

namespace capsule {

/// Row-major, with `stride` elements from one row to the next.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = columns;

  [[nodiscard]] CAPSULE_HOST_DEVICE T* row(std::size_t index) const { return data + index * stride; }
  CAPSULE_HOST_DEVICE T& operator()(std::size_t index, std::size_t column) const { return row(index)[column]; }

  [[nodiscard]] CAPSULE_HOST_DEVICE Matrix row_range(std::size_t first, std::size_t count) const {
    return {row(first), count, columns, stride};
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE Matrix column_range(std::size_t first, std::size_t count) const {
    return {data + first, rows, count, stride};
  }

  template <std::same_as<const T> Const>
  // NOLINTNEXTLINE(google-explicit-constructor): as T* converts to const T*.
  CAPSULE_HOST_DEVICE operator Matrix<Const>() const {
    return {data, rows, columns, stride};
  }
};

namespace detail {

/// Row r holds the entries [begins[r], ends[r]). For a whole CSR matrix, `ends` is `begins + 1`.
template <class T>
struct SparseRows {
  const std::uint32_t* begins = nullptr;
  const std::uint32_t* ends = nullptr;
  const std::uint32_t* columns = nullptr;
  const T* values = nullptr;  // Null: all ones.
  std::size_t entries = 0;    // If `begins` ascends, a bound on `ends`. With it, a GPU shares out the long rows.
};

/// Where an aggregate goes: out = start + sparse x source, in which `start` may have fewer rows and may be `out`.
/// With a gate, the result is then multiplied by it where `out` was positive, and is zero elsewhere: ReLU's backward
/// pass, written over ReLU's own output.
template <class T>
struct AggregateTarget {
  Matrix<T> out;
  Matrix<const T> start{};
  T gate = 0;  // Zero: none.
};

/// One term of a sum of matrix products: left x right, or left x transpose(right).
template <class T>
struct Product {
  Matrix<const T> left;
  Matrix<const T> right;
  bool transpose_right = false;
};

/// Of a product of this left side, transposed or not, that has so many columns.
template <class T>
Work work_of_product(Matrix<const T> left, std::size_t columns) {
  return {.flops = 2 * left.rows * left.columns * columns};
}

template <class T>
Work work_of_product(SparseRows<T> left, std::size_t columns) {
  return {.flops = 2 * left.entries * columns, .edge_visits = left.entries};
}

struct GemmMode {
  bool transpose_left = false;
  bool transpose_right = false;
  bool accumulate = false;
};

/// Sums over many rows are made in this many partial sums, added in order, so that the result does not depend on
/// how many threads ran. The caller's scratch holds the partial sums.
constexpr std::size_t partial_sums(std::size_t rows) { return smaller<std::size_t>(16, rows / 1024 + 1); }

/// Group g has the rows order[offsets[g] .. offsets[g + 1]), as from group() with count + 1 groups: the last holds the
/// rows that are in none.
struct RowGroups {
  const std::uint32_t* offsets = nullptr;
  const std::uint32_t* order = nullptr;
  std::size_t count = 0;
  std::size_t rows = 0;
};

/// A linear map for each group, end to end: group g has the elements [starts[g], starts[g + 1]) of `data`. They are a
/// matrix with a row for each output, or if `by_input` for each input. So each map has as many inputs as its size says,
/// which may be none.
template <class T>
struct GroupMaps {
  T* data = nullptr;
  const std::uint32_t* starts = nullptr;
  std::size_t outputs = 0;
  bool by_input = false;
  T* biases = nullptr;  // Null, or a row of `outputs` for each group.

  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t inputs(std::size_t group) const {
    return (starts[group + 1] - starts[group]) / static_cast<std::uint32_t>(outputs);
  }
  /// As it is stored.
  [[nodiscard]] CAPSULE_HOST_DEVICE Matrix<T> matrix(std::size_t group) const {
    const std::size_t width = inputs(group);
    return {data + starts[group], by_input ? width : outputs, by_input ? outputs : width};
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE T* bias(std::size_t group) const {
    return biases == nullptr ? nullptr : biases + group * outputs;
  }

  template <std::same_as<const T> Const>
  // NOLINTNEXTLINE(google-explicit-constructor): as T* converts to const T*.
  CAPSULE_HOST_DEVICE operator GroupMaps<Const>() const {
    return {data, starts, outputs, by_input, biases};
  }
};

struct GroupMode {
  bool backward = false;  // From a map's outputs to its inputs, with no bias.
  bool accumulate = false;
};

/// The elements of scratch that add_group_outer_products() needs: a map and a bias for each part but the first.
constexpr std::size_t group_scratch(std::size_t rows, std::size_t inputs, std::size_t outputs) {
  return (partial_sums(rows) - 1) * (inputs + 1) * outputs;
}

/// Stands for any functor, in a concept.
struct SomeFunctor {};

struct NoEpilogue {
  CAPSULE_HOST_DEVICE void operator()(std::size_t /*row*/, std::size_t /*column*/) const {}
};

template <class T>
struct Zero {
  Matrix<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const { out(row, column) = 0; }
};

template <class T>
struct Fill {
  T* out;
  T value;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { out[i] = value; }
};

}  // namespace detail
}  // namespace capsule
