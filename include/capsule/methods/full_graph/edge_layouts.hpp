// Four encodings of a block of edges that is sorted by target and then source. Each decodes, on any device, to the same
// offsets and sources, so no result depends on which is used. Any weights follow the block as they are, and then
// any rows of features.
//
//   csr     the offsets, and the sources. It is used where it lies.
//   coo     the targets, and the sources.
//   delta   where each run of 32 edges starts, and the runs: gaps in LEB128. Runs decode independently.
//   tiled   each strip of 256 rows' first edge and word; then its tiles of 256 columns, as byte pairs or as a bitmap.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/work.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>

namespace capsule::detail {

inline constexpr std::uint32_t delta_run = 32;
inline constexpr std::uint32_t tile_side = 256;
inline constexpr std::uint32_t bitmap_words = tile_side * tile_side / 32;
inline constexpr std::uint32_t bitmap_flag = 1U << 31U;

/// On the host. A record is a target, a source, so many `features`, and perhaps a weight.
class BlockEncoder {
 public:
  BlockEncoder(Matrix<const std::uint32_t> records, std::size_t rows, std::size_t features = 0,
               WorkCount* work = nullptr)
      : records_{records}, rows_{rows}, features_{features}, work_{work} {}

  [[nodiscard]] std::size_t words(EdgeLayout layout) const { return write(layout, nullptr); }

  /// Returns the words that it takes, weights and features included. With a null `out` it only counts them.
  std::size_t write(EdgeLayout layout, std::uint32_t* out) const {
    const bool looks_at_ends = layout != EdgeLayout::coo && (layout != EdgeLayout::csr || out != nullptr);
    if (work_ != nullptr && looks_at_ends) work_->add({.edge_visits = records_.rows});
    std::size_t used = 0;
    switch (layout) {
      case EdgeLayout::csr: used = copy_column(1, out, write_offsets(out)); break;
      case EdgeLayout::delta: used = write_runs(out); break;
      case EdgeLayout::tiled: used = write_strips(out); break;
      default: used = copy_column(1, out, copy_column(0, out, 0));
    }
    if (records_.columns > 2 + features_) used = copy_column(2 + features_, out, used);
    for (std::size_t edge = 0; out != nullptr && features_ != 0 && edge < records_.rows; ++edge)
      std::copy_n(records_.row(edge) + 2, features_, out + used + edge * features_);
    return used + records_.rows * features_;
  }

 private:
  [[nodiscard]] std::uint32_t target(std::size_t edge) const { return records_(edge, 0); }
  [[nodiscard]] std::uint32_t source(std::size_t edge) const { return records_(edge, 1); }

  std::size_t copy_column(std::size_t column, std::uint32_t* out, std::size_t at) const {
    for (std::size_t edge = 0; out != nullptr && edge < records_.rows; ++edge) out[at + edge] = records_(edge, column);
    return at + records_.rows;
  }

  std::size_t write_offsets(std::uint32_t* out) const {
    for (std::uint32_t row = 0, edge = 0; out != nullptr && row <= rows_; ++row) {
      while (edge < records_.rows && target(edge) < row) ++edge;
      out[row] = edge;
    }
    return rows_ + 1;
  }

  // A run opens with the number of rows begun before it. An odd number then skips rows, and is followed by a source;
  // an even one is the gap to the last source.
  std::size_t write_runs(std::uint32_t* out) const {
    std::size_t bytes = 4 * divide_up(records_.rows, delta_run);
    const auto put = [&](std::uint64_t number) {
      for (bool more = true; more; ++bytes, number >>= 7U) {
        more = number > 127;
        if (out != nullptr) reinterpret_cast<std::uint8_t*>(out)[bytes] = (number & 127U) | (more ? 128U : 0U);
      }
    };
    for (std::size_t edge = 0, begun = 0; edge < records_.rows; begun = target(edge++) + std::size_t{1}) {
      const bool opens = edge % delta_run == 0;
      if (opens && out != nullptr) out[edge / delta_run] = static_cast<std::uint32_t>(bytes);
      if (opens) put(begun);
      if (opens || target(edge) >= begun) {
        put((target(edge) + 1 - begun) * 2 + 1);
        put(source(edge));
      } else {
        put(std::uint64_t{source(edge) - source(edge - 1)} * 2);
      }
    }
    return divide_up(bytes, 4);
  }

  // A tile opens with its first column, and its count or the flag of a bitmap.
  std::size_t write_strips(std::uint32_t* out) const {
    struct Square {
      std::uint32_t count = 0;
      std::size_t word = 0;
      bool is_bitmap = false;
    };
    std::vector<Square> tiles;
    std::vector<std::uint32_t> filled;
    const std::size_t strips = divide_up(rows_, tile_side);
    std::size_t used = 2 * (strips + 1);
    for (std::size_t strip = 0, first = 0, end = 0; strip <= strips; ++strip, first = end) {
      if (out != nullptr) {
        out[2 * strip] = static_cast<std::uint32_t>(first);
        out[2 * strip + 1] = static_cast<std::uint32_t>(used);
      }
      bool has_repeats = false;
      for (; end < records_.rows && target(end) / tile_side == strip; ++end) {
        const std::uint32_t index = source(end) / tile_side;
        if (index >= tiles.size()) tiles.resize(index + 1);
        if (tiles[index].count++ == 0) filled.push_back(index);
        has_repeats = has_repeats || (end != first && target(end) == target(end - 1) && source(end) == source(end - 1));
      }
      std::ranges::sort(filled);
      for (const std::uint32_t index : filled) {
        const std::uint32_t count = tiles[index].count;
        const Square tile = tiles[index] = {0, used + 2, count > 2 * bitmap_words && !has_repeats};
        used = tile.word + (tile.is_bitmap ? bitmap_words : divide_up(count, 2));
        if (out == nullptr) continue;
        out[tile.word - 2] = index * tile_side;
        out[tile.word - 1] = tile.is_bitmap ? bitmap_flag : count;
        std::fill(out + tile.word, out + used, 0U);
      }
      for (std::size_t edge = first; out != nullptr && edge < end; ++edge) {
        Square& tile = tiles[source(edge) / tile_side];
        const std::uint32_t cell = target(edge) % tile_side * tile_side + source(edge) % tile_side;
        const std::uint32_t place = tile.count++;
        out[tile.word + (tile.is_bitmap ? cell / 32 : place / 2)] |=
            tile.is_bitmap ? 1U << cell % 32 : cell << place % 2 * 16;
      }
      for (const std::uint32_t index : filled) tiles[index].count = 0;
      filled.clear();
    }
    return used;
  }

  Matrix<const std::uint32_t> records_;
  std::size_t rows_;
  std::size_t features_;
  WorkCount* work_;
};

/// On the device: an encoded block, and room for its offsets and sources.
struct EncodedBlock {
  const std::uint32_t* words;
  std::uint32_t edges;
  std::uint32_t rows;
  std::uint32_t* offsets;
  std::uint32_t* sources;
};

/// There is a call for each edge, and one more.
struct DecodeTargets {
  EncodedBlock block;

  CAPSULE_HOST_DEVICE void operator()(std::size_t edge) const {
    const std::size_t last = edge < block.edges ? block.words[edge] : block.rows;
    for (std::size_t row = edge == 0 ? 0 : block.words[edge - 1] + 1; row <= last; ++row)
      block.offsets[row] = static_cast<std::uint32_t>(edge);
  }
};

struct DecodeRun {
  EncodedBlock block;

  CAPSULE_HOST_DEVICE void operator()(std::size_t run) const {
    const std::uint8_t* in = reinterpret_cast<const std::uint8_t*>(block.words) + block.words[run];
    const auto first = static_cast<std::uint32_t>(run * delta_run);
    const std::uint32_t end = smaller(first + delta_run, block.edges);
    std::uint32_t begun = take(in);
    for (std::uint32_t edge = first, source = 0; edge < end; ++edge) {
      const std::uint32_t number = take(in);
      if (number % 2 == 0) {
        source += number / 2;
      } else {
        for (const std::uint32_t next = begun + number / 2; begun < next; ++begun) block.offsets[begun] = edge;
        source = take(in);
      }
      block.sources[edge] = source;
    }
    for (; end == block.edges && begun <= block.rows; ++begun) block.offsets[begun] = end;
  }

  // Whether a number has one byte or two is a coin toss, so that takes no branch.
  CAPSULE_HOST_DEVICE static std::uint32_t take(const std::uint8_t*& in) {
    const std::uint32_t more = *in >> 7U;
    std::uint32_t number = (*in & 127U) | (in[more] & 127U * more) << 7U;
    in += more;
    for (std::uint32_t shift = 14; *in++ > 127; shift += 7) number |= (*in & 127U) << shift;
    return number;
  }
};

struct DecodeStrip {
  EncodedBlock block;

  CAPSULE_HOST_DEVICE void operator()(std::size_t strip) const {
    std::uint32_t* const next = block.offsets + strip * tile_side;  // For each row: its count, then its next place.
    const std::size_t rows = smaller<std::size_t>(tile_side, block.rows - strip * tile_side);
    for (std::size_t row = 0; row < rows; ++row) next[row] = 0;
    walk<false>(strip, next);
    std::uint32_t start = block.words[2 * strip];
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint32_t count = next[row];
      next[row] = start;
      start += count;
    }
    walk<true>(strip, next);
    for (std::size_t row = rows - 1; row != 0; --row) next[row] = next[row - 1];
    next[0] = block.words[2 * strip];
    if (strip * tile_side + rows == block.rows) next[rows] = block.edges;
  }

  template <bool Places>
  CAPSULE_HOST_DEVICE void walk(std::size_t strip, std::uint32_t* next) const {
    const std::uint32_t* const end = block.words + block.words[2 * strip + 3];
    for (const std::uint32_t* tile = block.words + block.words[2 * strip + 1]; tile != end;) {
      const std::uint32_t count = tile[1];
      const std::uint32_t* const cells = tile + 2;
      for (std::uint32_t word = 0; count == bitmap_flag && word < bitmap_words; ++word) {
        for (std::uint32_t bits = cells[word]; bits != 0; bits &= bits - 1)
          visit<Places>(word * 32 + lowest_bit(bits), tile[0], next);
      }
      for (std::uint32_t i = 0; count != bitmap_flag && i < count; ++i)
        visit<Places>(cells[i / 2] >> i % 2 * 16 & 0xFFFFU, tile[0], next);
      tile = cells + (count == bitmap_flag ? bitmap_words : (count + 1) / 2);
    }
  }

  template <bool Places>
  CAPSULE_HOST_DEVICE void visit(std::uint32_t cell, std::uint32_t first_column, std::uint32_t* next) const {
    [[maybe_unused]] const std::uint32_t place = next[cell / tile_side]++;
    if constexpr (Places) block.sources[place] = first_column + cell % tile_side;
  }

  CAPSULE_HOST_DEVICE static std::uint32_t lowest_bit(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return static_cast<std::uint32_t>(std::countr_zero(bits));
#endif
  }
};

/// What needs no decoding is left in the block. One with no edges must be `coo`.
template <Device D>
Relation decode(D& device, EdgeLayout layout, const EncodedBlock& block) {
  const std::uint32_t* offsets = block.offsets;
  const std::uint32_t* sources = block.sources;
  if (layout != EdgeLayout::csr) device.count({.edge_visits = (layout == EdgeLayout::tiled ? 2UL : 1UL) * block.edges});
  switch (layout) {
    case EdgeLayout::csr: sources = (offsets = block.words) + block.rows + 1; break;
    case EdgeLayout::delta: device.for_each(divide_up(block.edges, delta_run), DecodeRun{block}); break;
    case EdgeLayout::tiled: device.for_each(divide_up(block.rows, tile_side), DecodeStrip{block}); break;
    default: device.for_each(block.edges + std::size_t{1}, DecodeTargets{block}); sources = block.words + block.edges;
  }
  return {{offsets, block.rows + std::size_t{1}}, {sources, block.edges}, {}};
}

}  // namespace capsule::detail
