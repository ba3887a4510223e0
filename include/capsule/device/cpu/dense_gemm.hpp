// A tall matrix times a layer's weights. A BLAS would first copy the left side and zero the result, and a layer is too
// narrow to repay either. Here the left side is read where it lies, six rows at a time, into sums in registers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include <capsule/device/cpu/gemm.hpp>

// NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
namespace capsule::detail {
CAPSULE_BEGIN_KERNELS

/// The left side must not be transposed.
template <std::size_t Bytes>
struct DenseGemm : Gemm {
  void run() const {
    constexpr std::size_t most = Bytes == 64 ? 4 : 2;  // With their sums, they fill the registers.
    constexpr std::size_t fewer = most - 1;
    for_each_panel(*this, depth_of_panel, most, lanes, [&](PanelPlace place) {
      (place.width > fewer * lanes) ? add_panel<most>(place) : add_panel<fewer>(place);
    });
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t depth_of_panel = 8192 / Bytes;
  static constexpr std::size_t height = 6;

  template <std::size_t Vectors>
  void add_panel(PanelPlace place) const {
    const Panel<Bytes, depth_of_panel, Vectors> panel{right, place};
    const bool adds = accumulate || place.inner != 0;
    const Matrix<const float> factors = left.stored;
    const Matrix<float> results = out;
    for (std::size_t top = 0; top < results.rows; top += height) {
      // Rows past the end repeat the last.
      const auto row = [&](std::size_t i) { return std::min(top + i, results.rows - 1); };
      const float* of_row[height];
      Vector sums[height][Vectors];
#pragma GCC unroll 6
      for (std::size_t i = 0; i < height; ++i) {
        of_row[i] = &factors(row(i), place.inner);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
          sums[i][v] = Vector{};
          if (adds) std::memcpy(&sums[i][v], &results(row(i), panel.column(v)), Bytes);
          __builtin_prefetch(&results(row(i + height), panel.column(v)));
        }
      }
      [[maybe_unused]] const float* const later =
          &factors(top + 2 * height <= results.rows ? top + height : top, place.inner);
      for (std::size_t k = 0; k < place.depth; ++k) {
        // A line at each turn, so that the next rows have come when these are done. Narrow vectors give them time.
        if constexpr (Bytes == 64) __builtin_prefetch(later + k % 8 * factors.stride + k / 8 * 16);
#pragma GCC unroll 6
        for (std::size_t i = 0; i < height; ++i) {
#pragma GCC unroll 4
          for (std::size_t v = 0; v < Vectors; ++v) sums[i][v] += of_row[i][k] * panel.rows[k][v];
        }
      }
#pragma GCC unroll 6
      for (std::size_t i = 0; i < height; ++i) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) std::memcpy(&results(row(i), panel.column(v)), &sums[i][v], Bytes);
      }
    }
  }
};

CAPSULE_END_KERNELS
}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
