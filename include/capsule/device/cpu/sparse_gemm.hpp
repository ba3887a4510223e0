// A dense product that skips the zeros of its left side. After ReLU and dropout three quarters of a layer's values are
// zero, and so are their gradients.
//
// Each row of the result keeps its sums in registers, and takes those of a panel's 64 rows that a bit mask names.
// They are added in the dense kernel's order, so both give the same bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <capsule/device/cpu/gemm.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

// NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
namespace capsule::detail {
CAPSULE_BEGIN_KERNELS

/// Where skipping pays, judged by a few rows.
inline bool is_mostly_zero(Matrix<const float> matrix) {
  std::size_t filled = 0;
  constexpr std::size_t samples = 8;
  for (std::size_t i = 0; i < samples; ++i) {
    const float* const row = matrix.row(matrix.rows * i / samples);
    for (std::size_t column = 0; column < matrix.columns; ++column) filled += row[column] != 0 ? 1U : 0U;
  }
  return 3 * filled < samples * matrix.columns;
}

template <std::size_t Bytes>
struct SparseGemm : Gemm {
  void run() const {
    // With wider vectors, the wide panel would not fit the cache.
    constexpr std::size_t most = Bytes == 32 ? 13 : 8;
    constexpr std::size_t fewer = Bytes == 32 ? 8 : 7;
    for_each_panel(*this, depth_of_panel, most, lanes, [&](PanelPlace place) {
      (place.width > fewer * lanes) ? add_panel<most>(place) : add_panel<fewer>(place);
    });
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t depth_of_panel = 64;

  /// A panel's factors for some rows of the result, a lane for each. In place they would all fall into a few sets of
  /// the cache.
  struct Factors {
    Vector values[depth_of_panel];
    Words filled[2] = {};

    Factors(const Operand& side, std::size_t row, std::size_t inner) {  // NOLINT(*-member-init): all are filled.
      for (std::size_t k = 0; k < depth_of_panel; k += lanes) {
        const Square<Bytes> square{side.transposed(), inner + k, row};
        Words bits{};
#pragma GCC unroll 16
        for (std::size_t i = 0; i < lanes; ++i) {
          values[k + i] = square.rows[i];
          bits = square.rows[i] != 0 ? bits | (1U << i) : bits;
        }
        filled[k / 32] |= bits << k % 32;
      }
    }

    [[nodiscard]] std::uint64_t mask(std::size_t lane) const {
      return std::uint64_t{filled[1][lane]} << 32U | filled[0][lane];
    }
  };

  template <std::size_t Vectors>
  void add_panel(PanelPlace place) const {
    const Panel<Bytes, depth_of_panel, Vectors> panel{right, place};
    const bool adds = accumulate || place.inner != 0;
    const Matrix<float> results = out;
    for (std::size_t top = 0; top < results.rows; top += lanes) {
      const Factors factors{left, top, place.inner};
      for (std::size_t row = top; row < std::min(top + lanes, results.rows); ++row) {
        look_ahead(place, row);
#pragma GCC unroll 16
        for (std::size_t v = 0; v < Vectors; ++v) __builtin_prefetch(&results(row + 1, panel.column(v)));
        Vector sums[Vectors];
#pragma GCC unroll 16
        for (std::size_t v = 0; v < Vectors; ++v) {
          sums[v] = Vector{};
          if (adds) std::memcpy(&sums[v], &results(row, panel.column(v)), Bytes);
        }
        for (std::uint64_t mask = factors.mask(row - top); mask != 0; mask &= mask - 1) {
          const auto k = static_cast<std::size_t>(std::countr_zero(mask));
          const float factor = factors.values[k][row - top];
#pragma GCC unroll 16
          for (std::size_t v = 0; v < Vectors; ++v) sums[v] += factor * panel.rows[k][v];
        }
#pragma GCC unroll 16
        for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(&results(row, panel.column(v)), &sums[v], Bytes);
      }
    }
  }

  /// The hardware does not foresee a walk down columns. So each row of the result asks for its share of the next
  /// factors; and, where the depth is long, for a quarter of a row of the next panel, on both sides.
  void look_ahead(PanelPlace place, std::size_t row) const {
    constexpr std::size_t line = 16;
    for (std::size_t i = 0; i < depth_of_panel / line; ++i) {
      __builtin_prefetch(left.is_transposed ? &left.stored(place.inner + row % line * 4 + i, row + line)
                                            : &left.stored(row + lanes, place.inner + i * line));
    }
    const std::size_t next = place.inner + depth_of_panel + row / 4;
    if (!left.is_transposed || place.first != 0 || row >= 4 * depth_of_panel || next >= depth()) return;
    for (const Matrix<const float>& side : {left.stored, right.stored}) {
      for (std::size_t i = row % 4 * line; i < side.columns; i += 4 * line) __builtin_prefetch(&side(next, i), 0, 2);
    }
  }
};

CAPSULE_END_KERNELS
}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
