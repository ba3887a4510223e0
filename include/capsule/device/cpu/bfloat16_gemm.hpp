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

/// Packs 32 columns of a right side, or of a left side's transpose, to some depth, with zeros past its edges. Any two
/// factors may share a word, if both sides agree. These lie a vector apart, so nothing is shuffled.
template <std::size_t Bytes>
struct Bfloat16Packer {
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t side = bfloat16::side;

  Operand from;
  PanelPlace place;
  float* column_sums;  // Null, or it adds to those. Only if `from` is not transposed.

  [[nodiscard]] std::size_t pairs() const { return round_up(place.depth, 2 * bfloat16::pairs_in_tile) / 2; }

  void pack(bfloat16::Right& to) const {
    if (!from.is_transposed) return pack_rows(to);
    bfloat16::Left across;
    pack_columns(across);
    transpose(across.words[0], side, pairs(), bfloat16::most_pairs, to.words[0], side);
  }

  void pack(bfloat16::Left& to) const {
    if (from.is_transposed) return pack_columns(to);
    bfloat16::Right across;
    pack_rows(across);
    transpose(across.words[0], pairs(), side, side, to.words[0], bfloat16::most_pairs);
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;

  // These two read each stored row from start to end.
  void pack_rows(bfloat16::Right& to) const {
    constexpr std::size_t vectors = side / lanes;
    Vector sums[vectors] = {};
    for (std::size_t pair = 0, end = pairs(); pair < end; ++pair) {
      Vector halves[vectors][2];
#pragma GCC unroll 2
      for (std::size_t half = 0; half < 2; ++half) {
        const std::size_t k = pair + pair / lanes * lanes + half * lanes;
        const float* const row = from.stored_row(place.inner + std::min(k, place.depth - 1)) + place.first;
#pragma GCC unroll 8
        for (std::size_t v = 0; v < vectors; ++v)
          load(row, v * lanes, k < place.depth ? place.width : 0, halves[v][half]);
      }
#pragma GCC unroll 8
      for (std::size_t v = 0; v < vectors; ++v) {
        sums[v] += halves[v][0] + halves[v][1];
        store(halves[v], &to.words[pair][v * lanes]);
      }
    }
    if (column_sums == nullptr) return;
    float found[side];
#pragma GCC unroll 8
    for (std::size_t v = 0; v < vectors; ++v) std::memcpy(found + v * lanes, &sums[v], Bytes);
    for (std::size_t column = 0; column < place.width; ++column) column_sums[place.first + column] += found[column];
  }

  void pack_columns(bfloat16::Left& to) const {
    for (std::size_t column = 0; column < side; ++column) {
      const float* const row = from.stored_row(place.first + std::min(column, place.width - 1)) + place.inner;
      const std::size_t depth = column < place.width ? place.depth : 0;
      for (std::size_t pair = 0, end = pairs(); pair < end; pair += lanes) {
        Vector halves[2];
        load(row, 2 * pair, depth, halves[0]);
        load(row, 2 * pair + lanes, depth, halves[1]);
        store(halves, &to.words[column][pair]);
      }
    }
  }

  /// From `first` on, in a row of so many.
  static void load(const float* row, std::size_t first, std::size_t size, Vector& to) {
    if (first + lanes <= size) [[likely]]
      return void(std::memcpy(&to, row + first, Bytes));
    to = Vector{};
    if (first >= size) return;
    if (size >= lanes) return load_last(row + size, size - first, to);
    float padded[lanes] = {};
    std::copy_n(row + first, std::min(size - first, lanes), padded);
    std::memcpy(&to, padded, Bytes);
  }

  /// A whole vector, with its lanes moved down, spares a narrow matrix a call for each row.
  static void load_last(const float* end, std::size_t count, Vector& to) {
    float padded[2 * lanes] = {};
    std::memcpy(padded, end - lanes, Bytes);
    std::memcpy(&to, padded + lanes - count, Bytes);
  }

  static void store(const Vector (&factors)[2], std::uint32_t* to) {
    Words halves[2];
    std::memcpy(&halves[0], &factors[0], Bytes);
    std::memcpy(&halves[1], &factors[1], Bytes);
    for (Words& bits : halves) bits += 0x7FFFU + (bits >> 16U & 1U);  // To the nearest, and a tie to the even.
    const Words both = halves[0] >> 16U | (halves[1] & 0xFFFF0000U);
    std::memcpy(to, &both, Bytes);
  }

  static void transpose(const std::uint32_t* words, std::size_t rows, std::size_t columns, std::size_t stride,
                        std::uint32_t* to, std::size_t to_stride) {
    for (std::size_t row = 0; row < rows; row += lanes) {
      for (std::size_t column = 0; column < columns; column += lanes) {
        const auto* const corner = reinterpret_cast<const float*>(words + row * stride + column);
        const Square<Bytes> square{{{corner, lanes, lanes, stride}, true}, 0, 0};
#pragma GCC unroll 16
        for (std::size_t i = 0; i < lanes; ++i)
          std::memcpy(to + (column + i) * to_stride + row, &square.rows[i], Bytes);
      }
    }
  }
};

template <std::size_t Bytes>
struct Bfloat16Gemm : Gemm {
  Bfloat16Unit unit;
  float* left_sums = nullptr;  // If not null, it gains the sum of the stored rows of a transposed left side.

  void run() const {
    const bfloat16::TileState tiles{unit};
    for_each_panel(*this, 2 * bfloat16::most_pairs, blocks_in_panel, side, [&](PanelPlace place) { add_panel(place); });
  }

 private:
  using Vector = typename Square<Bytes>::Vector;
  static constexpr std::size_t lanes = Square<Bytes>::lanes;
  static constexpr std::size_t side = bfloat16::side;
  static constexpr std::size_t blocks_in_panel = 8;

  void add_panel(PanelPlace place) const {
    const std::size_t filled = place.depth / (2 * lanes) * lanes + std::min(place.depth % (2 * lanes), lanes);
    const std::size_t blocks = divide_up(place.width, side);
    const auto block_from = [&](std::size_t first, std::size_t end) {
      return PanelPlace{place.inner, place.depth, first, std::min(side, end - first)};
    };
    const auto columns_of = [&](std::size_t block) {
      return block_from(place.first + block * side, place.first + place.width);
    };
    bfloat16::Right panel[blocks_in_panel];
    for (std::size_t block = 0; block < blocks; ++block)
      Bfloat16Packer<Bytes>{right, columns_of(block), nullptr}.pack(panel[block]);
    bfloat16::Left factors;
    bfloat16::Sums sums;
    for (std::size_t top = 0; top < out.rows; top += side) {
      const PanelPlace rows = block_from(top, out.rows);
      Bfloat16Packer<Bytes>{left.transposed(), rows, place.first == 0 ? left_sums : nullptr}.pack(factors);
      for (std::size_t block = 0; block < blocks; ++block) {
        bfloat16::LinesAhead ahead;
        list_lines(place, top, block, blocks, ahead);
        bfloat16::multiply<Bytes>(unit, factors, panel[block], filled, ahead, sums);
        const PanelPlace columns = columns_of(block);
        for (std::size_t row = 0; row < rows.width; ++row) {
          write(sums.values[row], columns.width, out_row(top + row) + columns.first, accumulate || place.inner != 0,
                bias != nullptr && place.inner == 0 ? bias + columns.first : nullptr);
        }
      }
    }
  }

  /// Each block asks for its share of what is packed next, which so comes from memory while the unit works.
  void list_lines(PanelPlace place, std::size_t top, std::size_t block, std::size_t blocks,
                  bfloat16::LinesAhead& ahead) const {
    if (left.is_transposed) {
      const std::size_t share = divide_up(place.depth, divide_up(out.rows, side) * blocks);
      const std::size_t first = place.inner + place.depth + (top / side * blocks + block) * share;
      for (std::size_t k = first; k < std::min(first + share, depth()); ++k) {
        ahead.add(left.stored_row(k), out.rows);
        if (!right.is_transposed) ahead.add(right.stored_row(k) + place.first, place.width);
      }
      return;
    }
    for (std::size_t row = top + side + block; row < std::min(top + 2 * side, out.rows); row += blocks)
      ahead.add(left.stored_row(row) + place.inner, place.depth);
    for (std::size_t row = top; row < std::min(top + side, out.rows); ++row)
      ahead.add(out_row(row) + place.first + block * side, side);
  }

  static void write(const float* sums, std::size_t count, float* to, bool adds, const float* biases) {
    std::size_t column = 0;
    for (; column + lanes <= count; column += lanes) write_at<Vector>(column, sums, to, adds, biases);
    for (; column < count; ++column) write_at<float>(column, sums, to, adds, biases);
  }

  template <class Values>
  static void write_at(std::size_t column, const float* sums, float* to, bool adds, const float* biases) {
    Values sum;
    Values before{};
    Values shift{};
    std::memcpy(&sum, sums + column, sizeof sum);
    if (adds) std::memcpy(&before, to + column, sizeof sum);
    if (biases != nullptr) std::memcpy(&shift, biases + column, sizeof sum);
    sum += before + shift;
    std::memcpy(to + column, &sum, sizeof sum);
  }
};

CAPSULE_END_KERNELS
}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays)
