// A batch in the arrays that PyG and DGL expect: 64-bit ids, edges as pairs, and a row of everything for each node.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail::exporting {

struct Widen {
  const std::uint32_t* narrow;
  std::int64_t* wide;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { wide[i] = narrow[i]; }
};

/// Columns of a batch's rows that hold integers.
struct RowWords {
  Matrix<const float> table;
  const std::uint32_t* slots;  // Null: the rows are in order.

  CAPSULE_HOST_DEVICE std::uint32_t operator()(std::size_t row, std::size_t column) const {
    return std::bit_cast<std::uint32_t>(table(slots == nullptr ? row : slots[row], column));
  }

  /// The first two columns, low word first.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::int64_t wide(std::size_t row) const {
    return std::int64_t{(*this)(row, 1)} << 32U | (*this)(row, 0);
  }
};

struct CopyIds {
  RowWords stored;
  std::int64_t* ids;

  CAPSULE_HOST_DEVICE void operator()(std::size_t edge) const { ids[edge] = stored.wide(edge); }
};

struct DescribeNodes {
  const std::uint32_t* nodes;
  const std::uint8_t* split_of;  // For every node of the graph.
  RowWords labels;
  std::int64_t* ids;
  std::int64_t* classes;  // Null: there are none.
  Matrix<bool> masks;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    ids[row] = nodes[row];
    if (classes != nullptr) classes[row] = static_cast<std::int32_t>(labels(row, 0));
    for (std::size_t split = 0; split < masks.rows; ++split) masks(split, row) = split_of[nodes[row]] == split;
  }
};

struct ListEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const std::uint32_t* ranks;
  const float* values;
  RowWords list_starts;  // In the store.
  Matrix<std::int64_t> ends;
  std::int64_t* ids;  // Null if not wanted, as is the next.
  float* weights;

  CAPSULE_HOST_DEVICE void operator()(std::size_t target) const {
    const std::uint32_t begin = offsets[target];
    const std::uint32_t end = offsets[target + 1];
    for (std::uint32_t edge = begin; edge < end; ++edge) {
      ends(0, edge) = sources[edge];
      ends(1, edge) = static_cast<std::int64_t>(target);
      if (weights != nullptr) weights[edge] = values[edge];
    }
    if (ids == nullptr) return;
    const std::int64_t start = list_starts.wide(target);
    for (std::uint32_t edge = begin; edge < end; ++edge) ids[edge] = start + ranks[edge];
  }
};

}  // namespace capsule::detail::exporting
