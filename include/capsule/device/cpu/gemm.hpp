// What our own matrix products share: their arguments, and the reading of either side in squares of one vector by one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <capsule/core/sizes.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

// NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
namespace capsule::detail {

/// A matrix, or its transpose.
struct Operand {
  Matrix<const float> stored;
  bool is_transposed = false;
  const std::uint32_t* picked = nullptr;  // Which of the stored rows it has, if not the first so many.

  [[nodiscard]] std::size_t rows() const { return is_transposed ? stored.columns : stored.rows; }
  [[nodiscard]] std::size_t columns() const { return is_transposed ? stored.rows : stored.columns; }
  [[nodiscard]] Operand transposed() const { return {stored, !is_transposed, picked}; }
  [[nodiscard, gnu::always_inline]] const float* stored_row(std::size_t i) const {
    return stored.row(picked != nullptr ? picked[i] : i);
  }
};

/// out = (out, if accumulating) + left x right + bias
struct Gemm {
  Operand left;
  Operand right;
  Matrix<float> out;
  bool accumulate = false;
  const float* bias = nullptr;  // Only for picked rows, which an epilogue would have to find again.

  [[nodiscard]] std::size_t depth() const { return left.columns(); }

  /// Where the left side's rows are picked, the result's are the same ones.
  [[nodiscard, gnu::always_inline]] float* out_row(std::size_t i) const {
    return out.row(left.picked != nullptr && !left.is_transposed ? left.picked[i] : i);
  }
};

/// Of the stored rows, as much as both have.
[[gnu::noinline]] inline void copy_corner(const Operand& from, std::size_t row, std::size_t column, Matrix<float> to) {
  for (std::size_t i = 0; i < to.rows && row + i < from.stored.rows && column < from.stored.columns; ++i)
    std::copy_n(from.stored_row(row + i) + column, std::min(to.columns, from.stored.columns - column), to.row(i));
}

CAPSULE_BEGIN_KERNELS

template <std::size_t Bytes>
struct Square {
  using Vector = typename VectorOf<float, Bytes>::Type;
  static constexpr std::size_t lanes = Bytes / sizeof(float);

  Vector rows[lanes];

  /// From this corner on, with zeros past the matrix's edges.
  Square(const Operand& from, std::size_t row, std::size_t column) {  // NOLINT(*-member-init): all are filled.
    const Matrix<const float> stored = from.stored;
    if (from.is_transposed) std::swap(row, column);
    if (row + lanes <= stored.rows && column + lanes <= stored.columns) {
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes; ++i) std::memcpy(&rows[i], from.stored_row(row + i) + column, Bytes);
    } else {
      float padded[lanes][lanes] = {};
      copy_corner(from, row, column, {padded[0], lanes, lanes});
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes; ++i) std::memcpy(&rows[i], padded[i], Bytes);
    }
    if (from.is_transposed) transpose();
  }

 private:
  template <std::size_t First, std::size_t... Lane>
  static void zip(const Vector& a, const Vector& b, Vector& out, std::index_sequence<Lane...> /*lanes*/) {
#ifdef __clang__
    out = __builtin_shufflevector(a, b, (First + Lane % 2 * lanes + Lane / 2)...);
#else  // GCC has that too, but nvcc loses its pack.
    using Picks = typename VectorOf<int, Bytes>::Type;
    out = __builtin_shuffle(a, b, Picks{static_cast<int>(First + Lane % 2 * lanes + Lane / 2)...});
#endif
  }

  // A perfect shuffle moves an element's place one bit round. As many as a lane has bits swap its row and column.
  void transpose() {
    constexpr std::make_index_sequence<lanes> lanes_in_order{};
    constexpr std::size_t half = lanes / 2;
#pragma GCC unroll 4
    for (std::size_t round = 1; round < lanes; round *= 2) {
      Vector zipped[lanes];
#pragma GCC unroll 8
      for (std::size_t i = 0; i < half; ++i) {
        zip<0>(rows[i], rows[i + half], zipped[2 * i], lanes_in_order);
        zip<half>(rows[i], rows[i + half], zipped[2 * i + 1], lanes_in_order);
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < lanes; ++i) rows[i] = zipped[i];
    }
  }
};

/// Where a panel lies in the right side.
struct PanelPlace {
  std::size_t inner;
  std::size_t depth;
  std::size_t first;
  std::size_t width;
};

/// A part of the right side that stays in the first cache while the rows of the result take their turns.
template <std::size_t Bytes, std::size_t Depth, std::size_t Vectors>
struct Panel : PanelPlace {
  using Vector = typename Square<Bytes>::Vector;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;

  Vector rows[Depth][Vectors];

  Panel(const Operand& right, PanelPlace place) : PanelPlace{place} {  // NOLINT(*-member-init): filled to its depth.
    for (std::size_t k = 0; k < depth; k += lanes) {
      for (std::size_t v = 0; v < Vectors; ++v) {
        const Square<Bytes> square{right, inner + k, column(v)};
#pragma GCC unroll 16
        for (std::size_t i = 0; i < lanes; ++i) rows[k + i][v] = square.rows[i];
      }
    }
  }

  /// Vectors past its width step back to overlap the last; all of them compute the same sums there.
  [[nodiscard]] std::size_t column(std::size_t vector) const {
    return first + std::min(vector * lanes, std::max(width, lanes) - lanes);
  }
};

/// Cuts the right side into panels of at most this depth and so many vectors. Each is a vector wide, if the side is.
template <class Use>
void for_each_panel(const Gemm& gemm, std::size_t depth, std::size_t vectors, std::size_t lanes, const Use& use) {
  for (std::size_t inner = 0; inner < gemm.depth(); inner += depth) {
    for (std::size_t first = 0; first < gemm.out.columns;) {
      std::size_t width = std::min(gemm.out.columns - first, vectors * lanes);
      if (const std::size_t rest = gemm.out.columns - first - width; rest != 0 && rest < lanes) width -= lanes;
      use(PanelPlace{inner, std::min(depth, gemm.depth() - inner), first, width});
      first += width;
    }
  }
}

CAPSULE_END_KERNELS
}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
