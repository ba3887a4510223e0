// A dense product that skips the zeros of its left side. After ReLU and dropout three quarters of a layer's values are
// zero, and so are their gradients.
//
// A panel of 64 rows of the right side stays in the first cache. Each row of the result keeps its sums in registers,
// and takes the panel's rows that a bit mask names.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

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

/// The result must be a vector wide.
template <std::size_t VectorBytes>
struct SparseGemm {
  Matrix<const float> left;
  Matrix<const float> right;
  Matrix<float> out;
  GemmMode mode;

  void run() const {
    // With wider vectors, the wide panel would not fit the cache.
    constexpr std::size_t most = VectorBytes == 32 ? 13 : 8;
    constexpr std::size_t fewer = VectorBytes == 32 ? 8 : 7;
    for (std::size_t inner = 0; inner < depth(); inner += panel_rows) {
      for (std::size_t first = 0; first < out.columns;) {
        std::size_t count = std::min(out.columns - first, most * lanes);
        if (const std::size_t rest = out.columns - first - count; rest != 0 && rest < lanes) count -= lanes;
        count > fewer* lanes ? add_panel<most>(inner, first, count) : add_panel<fewer>(inner, first, count);
        first += count;
      }
    }
  }

 private:
  using Vector = typename VectorOf<float, VectorBytes>::Type;
  using Words = typename VectorOf<std::uint32_t, VectorBytes>::Type;
  static constexpr std::size_t lanes = VectorBytes / sizeof(float);
  static constexpr std::size_t panel_rows = 64;
  using Masks = std::array<std::uint64_t, lanes>;

  [[nodiscard]] std::size_t depth() const { return mode.transpose_left ? left.rows : left.columns; }

  // Vectors past the panel's width step back to overlap the last; all of them compute the same sums there.
  // NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
  template <std::size_t Vectors>
  void add_panel(std::size_t inner, std::size_t first, std::size_t count) const {
    const auto at = [&](std::size_t vector) { return first + std::min(vector * lanes, count - lanes); };
    const std::size_t rows = std::min(panel_rows, depth() - inner);
    Vector panel[panel_rows][Vectors];
    for (std::size_t v = 0; v < Vectors && mode.transpose_right; ++v) {
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        for (std::size_t k = 0; k < rows; ++k) panel[k][v][lane] = right(at(v) + lane, inner + k);
      }
    }
    for (std::size_t k = 0; k < rows && !mode.transpose_right; ++k) {
      for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(&panel[k][v], right.row(inner + k) + at(v), VectorBytes);
    }

    const std::size_t step = mode.transpose_left ? left.stride : 1;
    Masks masks{};
    for (std::size_t row = 0; row < out.rows; ++row) {
      if (row % lanes == 0) find_masks(row, inner, rows, masks);
      if (mode.transpose_left && first == 0) look_ahead(inner + panel_rows, row);
      const float* const factors = mode.transpose_left ? &left(inner, row) : &left(row, inner);
      float* const result = out.row(row);
      Vector sums[Vectors] = {};
      if (mode.accumulate || inner != 0) {
#pragma GCC unroll 16
        for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(&sums[v], result + at(v), VectorBytes);
      }
      for (std::uint64_t mask = masks[row % lanes]; mask != 0; mask &= mask - 1) {
        const auto k = static_cast<std::size_t>(std::countr_zero(mask));
        const float factor = factors[k * step];
#pragma GCC unroll 16
        for (std::size_t v = 0; v < Vectors; ++v) sums[v] += factor * panel[k][v];
      }
#pragma GCC unroll 16
      for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(result + at(v), &sums[v], VectorBytes);
    }
  }

  /// The hardware does not foresee a walk down columns. So each row of the result asks for a quarter of a row of the
  /// next panel, on both sides.
  void look_ahead(std::size_t next_panel, std::size_t row) const {
    const std::size_t next = next_panel + row / 4;
    if (row >= 4 * panel_rows || next >= depth()) return;
    constexpr std::size_t line = 16;
    for (const Matrix<const float>& side : {left, right}) {
      for (std::size_t i = row % 4 * line; i < side.columns; i += 4 * line) __builtin_prefetch(&side(next, i), 0, 2);
    }
  }

  /// For `lanes` rows of the result: which of their factors are not zero.
  void find_masks(std::size_t row, std::size_t inner, std::size_t rows, Masks& masks) const {
    const auto filled = [](const float* values, Words& bits, const Words& if_so) {
      Vector loaded;
      std::memcpy(&loaded, values, VectorBytes);
      bits |= loaded != 0 ? if_so : Words{};
    };
    if (rows == panel_rows && row + lanes <= out.rows && mode.transpose_left) {
      Words halves[2] = {};
      Words bit = Words{} + 1;
      for (std::size_t k = 0; k < 32; ++k, bit += bit) {
        filled(&left(inner + k, row), halves[0], bit);
        filled(&left(inner + k + 32, row), halves[1], bit);
      }
      for (std::size_t i = 0; i < lanes; ++i) masks[i] = std::uint64_t{halves[1][i]} << 32U | halves[0][i];
    } else if (rows == panel_rows && row + lanes <= out.rows) {
      Words lowest;
      for (std::size_t lane = 0; lane < lanes; ++lane) lowest[lane] = 1U << lane;
      for (std::size_t i = 0; i < lanes; ++i) {
        Words halves[2] = {};
#pragma GCC unroll 16
        for (std::size_t k = 0; k < panel_rows; k += lanes)
          filled(&left(row + i, inner + k), halves[k / 32], lowest << k % 32);
        std::uint32_t low = 0;
        std::uint32_t high = 0;
        for (std::size_t lane = 0; lane < lanes; ++lane) {
          low |= halves[0][lane];
          high |= halves[1][lane];
        }
        masks[i] = std::uint64_t{high} << 32U | low;
      }
    } else {
      masks = {};
      for (std::size_t i = 0; i < std::min(lanes, out.rows - row); ++i) {
        for (std::size_t k = 0; k < rows; ++k)
          masks[i] |= std::uint64_t{(mode.transpose_left ? left(inner + k, row + i) : left(row + i, inner + k)) != 0}
                      << k;
      }
    }
  }
  // NOLINTEND(*-avoid-c-arrays)
};

}  // namespace capsule::detail
