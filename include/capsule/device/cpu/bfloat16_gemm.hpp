// A product of float32 matrices whose elements are first rounded to bfloat16. The sums are float32.
//
// Both sides are packed as the hardware wants them: a word holds two factors that meet in one sum. A unit then gives
// a block of 32 by 32 sums. Only that last step differs between AMX, AVX512-BF16 and their portable twin.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <capsule/core/sizes.hpp>
#include <capsule/device/cpu/bfloat16_units.hpp>
#include <capsule/device/cpu/gemm.hpp>
#include <capsule/device/cpu/simd.hpp>

// NOLINTBEGIN(*-avoid-c-arrays): a template argument would drop the vector attribute.
namespace capsule::detail {
CAPSULE_BEGIN_KERNELS

template <std::size_t Bytes>
struct Bfloat16Gemm : Gemm {
  Bfloat16Unit unit;

  void run() const {
    const bfloat16::TileState tiles{unit};
    for_each_panel(*this, 2 * bfloat16::most_pairs, blocks_in_panel, side, [&](PanelPlace place) { add_panel(place); });
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t side = bfloat16::side;
  static constexpr std::size_t blocks_in_panel = 8;

  void add_panel(PanelPlace place) const {
    const std::size_t pairs = round_up(place.depth, 2 * bfloat16::pairs_in_tile) / 2;
    const std::size_t filled = place.depth / (2 * lanes) * lanes + std::min(place.depth % (2 * lanes), lanes);
    const std::size_t blocks = divide_up(place.width, side);
    bfloat16::Right panel[blocks_in_panel];
    for (std::size_t pair = 0; pair < pairs; pair += lanes) {
      for (std::size_t column = 0; column < blocks * side; column += lanes) {
        pack({right, place.inner + 2 * pair, place.first + column},
             {right, place.inner + 2 * pair + lanes, place.first + column},
             &panel[column / side].words[pair][column % side], side);
      }
    }
    bfloat16::Left factors;
    bfloat16::Sums sums;
    for (std::size_t top = 0; top < out.rows; top += side) {
      for (std::size_t row = 0; row < side; row += lanes) {
        for (std::size_t pair = 0; pair < pairs; pair += lanes) {
          pack({left, top + row, place.inner + 2 * pair}, {left, top + row, place.inner + 2 * pair + lanes},
               &factors.words[row][pair], bfloat16::most_pairs);
        }
      }
      for (std::size_t block = 0; block < blocks; ++block) {
        bfloat16::multiply<Bytes>(unit, factors, panel[block], filled, sums);
        const Matrix<float> corner =
            out.row_range(top, std::min(side, out.rows - top))
                .column_range(place.first + block * side, std::min(side, place.width - block * side));
        write(sums, corner, accumulate || place.inner != 0);
      }
    }
  }

  // Any two factors may share a word, if both sides agree. These lie a vector apart, so nothing is shuffled.
  static void pack(const Square<Bytes>& low, const Square<Bytes>& high, std::uint32_t* to, std::size_t stride) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes; ++i) {
      Words halves[2];
      std::memcpy(&halves[0], &low.rows[i], Bytes);
      std::memcpy(&halves[1], &high.rows[i], Bytes);
      for (Words& bits : halves) bits += 0x7FFFU + (bits >> 16U & 1U);  // To the nearest, and a tie to the even.
      const Words both = halves[0] >> 16U | (halves[1] & 0xFFFF0000U);
      std::memcpy(to + i * stride, &both, Bytes);
    }
  }

  static void write(const bfloat16::Sums& sums, Matrix<float> to, bool adds) {
    for (std::size_t row = 0; row < to.rows; ++row) {
      std::size_t column = 0;
      for (; column + lanes <= to.columns; column += lanes)
        write<Vector>(&sums.values[row][column], &to(row, column), adds);
      for (; column < to.columns; ++column) write<float>(&sums.values[row][column], &to(row, column), adds);
    }
  }

  template <class Values>
  static void write(const float* from, float* to, bool adds) {
    Values before{};
    Values sum{};
    if (adds) std::memcpy(&before, to, sizeof before);
    std::memcpy(&sum, from, sizeof sum);
    sum += before;
    std::memcpy(to, &sum, sizeof sum);
  }
};

CAPSULE_END_KERNELS
}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
