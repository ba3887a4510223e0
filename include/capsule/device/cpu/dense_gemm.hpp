// A tall matrix times a layer's weights. A BLAS would first copy the left side and zero the result, and a layer is too
// narrow to repay either. Here the left side is read where it lies, six rows at a time, into sums in registers.
//
// Each sum takes its terms in order. So, unlike a BLAS's, a row's bits do not depend on its place or on the other rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <capsule/device/cpu/gemm.hpp>

// NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
namespace capsule::detail {

enum class LeftSide : std::uint8_t {
  rows,
  picked_rows,
  transposed,  // It is read across, and so should be in cache.
};

CAPSULE_BEGIN_KERNELS

template <std::size_t Bytes, LeftSide Side>
struct RegisterGemm : Gemm {
  void run() const {
    constexpr std::size_t most = Bytes == 64 ? 4 : 2;  // With their sums, they fill the registers.
    for_each_panel(*this, depth_of_panel, most, lanes, [&](PanelPlace place) {
      if (place.width <= lanes) return add_panel<1>(place);
      if constexpr (most == 4) {
        if (place.width <= 2 * lanes) return add_panel<2>(place);
        if (place.width <= 3 * lanes) return add_panel<3>(place);
      }
      add_panel<most>(place);
    });
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t depth_of_panel = 8192 / Bytes;
  static constexpr std::size_t height = 6;
  static constexpr bool picks = Side == LeftSide::picked_rows;
  static constexpr bool transposes = Side == LeftSide::transposed;

  template <std::size_t Vectors>
  void add_panel(PanelPlace place) const {
    const Panel<Bytes, depth_of_panel, Vectors> panel{right, place};
    const bool adds = accumulate || place.inner != 0;
    const bool adds_bias = picks && bias != nullptr && place.inner == 0;
    const Matrix<const float> factors = left.stored;
    [[maybe_unused]] const std::uint32_t* const picked = left.picked;
    const std::size_t step = transposes ? factors.stride : 1;
    const Matrix<float> results = out;
    const std::size_t filled = Vectors == 1 ? place.width : lanes;
    Vector biases[Vectors] = {};
    for (std::size_t v = 0; v < Vectors && adds_bias; ++v) load(bias + panel.column(v), filled, biases[v]);
    for (std::size_t top = 0; top < results.rows; top += height) {
      // Rows past the end repeat the last.
      const auto row = [&](std::size_t i) -> std::size_t {
        const std::size_t index = std::min(top + i, results.rows - 1);
        return picks ? picked[index] : index;
      };
      const float* of_row[height];
      Vector sums[height][Vectors];
#pragma GCC unroll 6
      for (std::size_t i = 0; i < height; ++i) {
        of_row[i] = transposes ? &factors(place.inner, row(i)) : &factors(row(i), place.inner);
        if constexpr (picks) prefetch(&factors(row(i + 2 * height), place.inner), place.depth);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
          sums[i][v] = Vector{};
          if (adds) load(&results(row(i), panel.column(v)), filled, sums[i][v]);
          if (adds_bias) sums[i][v] += biases[v];
          __builtin_prefetch(&results(row(i + height), panel.column(v)));
        }
      }
      [[maybe_unused]] const std::size_t later = top + 2 * height <= results.rows ? top + height : top;
      for (std::size_t k = 0; k < place.depth; ++k) {
        // A line at each turn, so that the next rows have come when these are done. Narrow vectors give them time.
        if constexpr (Bytes == 64 && Side == LeftSide::rows)
          __builtin_prefetch(&factors(later, place.inner) + k % 8 * factors.stride + k / 8 * 16);
#pragma GCC unroll 6
        for (std::size_t i = 0; i < height; ++i) {
#pragma GCC unroll 4
          for (std::size_t v = 0; v < Vectors; ++v) sums[i][v] += of_row[i][k * step] * panel.rows[k][v];
        }
      }
#pragma GCC unroll 6
      for (std::size_t i = 0; i < height; ++i) {
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) store(sums[i][v], filled, &results(row(i), panel.column(v)));
      }
    }
  }

  // A part of a vector goes through a copy, so that the sums stay in registers.
  static void load(const float* from, std::size_t count, Vector& to) {
    if (count == lanes) return void(std::memcpy(&to, from, Bytes));
    Vector part{};
    std::memcpy(&part, from, count * sizeof(float));
    to = part;
  }

  static void store(const Vector& from, std::size_t count, float* to) {
    if (count == lanes) return void(std::memcpy(to, &from, Bytes));
    const Vector part = from;
    std::memcpy(to, &part, count * sizeof(float));
  }
};

CAPSULE_END_KERNELS

template <std::size_t Bytes>
using DenseGemm = RegisterGemm<Bytes, LeftSide::rows>;
template <std::size_t Bytes>
using PickedGemm = RegisterGemm<Bytes, LeftSide::picked_rows>;
template <std::size_t Bytes>
using TransposedGemm = RegisterGemm<Bytes, LeftSide::transposed>;

}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
