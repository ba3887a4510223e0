// The product of sparse features with a weight. A row's entries pick rows of the transposed weight, as a node's edges
// pick its neighbours' rows, so it is an aggregate. The weight's gradient is the aggregate with the entries grouped
// by column, which adds them in one order.
//
// Entries are copied and grouped a chunk at a time. So its memory does not depend on how full a batch's rows are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/dense.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/nn/ops/sparse.hpp>

namespace capsule::detail::ops {

/// Where each row of a batch has its entries.
struct PickedRows {
  const std::uint32_t* offsets;
  const std::uint32_t* slots;  // Null: they are in row order.

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t begin(std::size_t row) const {
    return offsets[slots == nullptr ? row : slots[row]];
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t end(std::size_t row) const {
    return offsets[(slots == nullptr ? row : slots[row]) + 1];
  }
};

struct FindEntries {
  PickedRows picked;
  std::uint32_t* begins;
  std::uint32_t* ends;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    begins[row] = picked.begin(row);
    ends[row] = picked.end(row);
  }
};

/// With a zero after the last row, for a scan.
struct CountEntries {
  PickedRows picked;
  std::size_t rows;
  std::uint32_t* counts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    counts[row] = row < rows ? picked.end(row) - picked.begin(row) : 0;
  }
};

/// Some of a batch's entries, as a matrix with all its rows.
template <class T>
struct EntryChunk {
  std::uint32_t* offsets;
  std::uint32_t* columns;
  std::uint32_t* rows;
  T* values;
};

/// Of the batch's entries in row order, copies those in [first, last), after dropout.
template <class T>
struct CopyEntries {
  PickedRows picked;
  const std::uint32_t* columns;
  const float* values;
  const std::uint32_t* starts;  // Of each row, among them all.
  std::uint32_t first;
  std::uint32_t last;
  DropoutMask<T> mask;
  EntryChunk<T> out;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::uint32_t begin = smaller(larger(starts[row], first), last);
    const std::uint32_t end = smaller(larger(starts[row + 1], first), last);
    if (team.lane() == 0 && row == 0) out.offsets[0] = 0;
    if (team.lane() == 0) out.offsets[row + 1] = end - first;
    if (begin == end) return;
    std::uint32_t from = picked.begin(row) + (begin - starts[row]) + team.lane();
    for (std::uint32_t to = begin - first + team.lane(); to < end - first; to += Team::size, from += Team::size) {
      const bool is_kept = mask.drop_below == 0 || mask.keeps(row, columns[from]);
      out.columns[to] = columns[from];
      out.rows[to] = static_cast<std::uint32_t>(row);
      out.values[to] = is_kept ? mask.scale * values[from] : T{0};
    }
  }
};

/// Writes or adds one square tile of the transpose. A whole column at a time would touch a page for each element.
template <class T, bool Adds>
struct TransposeTile {
  static constexpr std::size_t side = 16;

  Matrix<const T> in;
  Matrix<T> out;

  [[nodiscard]] std::size_t tiles() const { return divide_up(out.rows, side) * divide_up(out.columns, side); }

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()([[maybe_unused]] Team team, std::size_t tile) const {
    const std::size_t across = (out.columns + side - 1) / side;
    const std::size_t top = tile / across * side;
    const std::size_t left = tile % across * side;
    const std::size_t rows = smaller(out.rows - top, std::size_t{side});
    const std::size_t columns = smaller(out.columns - left, std::size_t{side});
    if constexpr (Team::size > 1) {
      for (unsigned k = team.lane(); k < side * side; k += Team::size) {
        if (k / side < rows && k % side < columns)
          put(out(top + k / side, left + k % side), in(left + k % side, top + k / side));
      }
    } else if (rows == side && columns == side) {
      move(top, left, side, side);  // Which unrolls.
    } else {
      move(top, left, rows, columns);
    }
  }

  CAPSULE_HOST_DEVICE static void put(T& place, T value) { place = Adds ? place + value : value; }

  /// One thread reads whole lines, and writes whole lines.
  CAPSULE_HOST_DEVICE void move(std::size_t top, std::size_t left, std::size_t rows, std::size_t columns) const {
    T held[side][side];  // NOLINT(*-avoid-c-arrays, *-member-init): device code has no std::array.
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) held[j][i] = in(left + j, top + i);
    }
    for (std::size_t i = 0; i < rows; ++i) {
      T* const row = out.row(top + i) + left;
      for (std::size_t j = 0; j < columns; ++j) put(row[j], held[j][i]);
    }
  }
};

/// The batch's sparse features, after any dropout, times the weight; plus its operand, if it has one.
struct SparseDense {
  std::size_t inputs;
  float dropout = 0;
  std::uint32_t stream = 0;  // Of the dropout that it stands for, whose masks it draws.

  static constexpr Traits traits{.is_linear_map = true};
  static Signature signature() { return {28}; }

  /// Each chunk costs a look at every row, so it has a few entries for each.
  static constexpr std::size_t chunk_entries(std::size_t rows) { return std::max<std::size_t>(65536, 4 * rows); }

  [[nodiscard]] Needs needs(const Sizes& sizes) const {
    const std::size_t chunk = chunk_entries(sizes.rows);
    return {.passing_reals = inputs * sizes.width + 2 * chunk,
            .passing_indices = 2 * (sizes.rows + 1) + 3 * chunk + inputs + 1,
            .sums_in_parts = false};
  }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    const Scratch<T> scratch = scratch_of(pass);
    for_each_weight(pass, scratch.transposed, [&](std::size_t which, Matrix<T> rows) {
      const TransposeTile<T, false> transpose{pass.weight(which), rows};
      pass.device.for_each_row(transpose.tiles(), transpose);
    });
    AggregateTarget<T> target{pass.out};
    if (!pass.op.operands.empty()) target.start = pass.in(0);
    multiply(pass, scratch, target);
    activate_in_place(pass);
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    if (!pass.op.operands.empty()) pass.back(0, Scaled{pass.incoming});
    const Scratch<T> scratch = scratch_of(pass);
    AggregateTarget<T> slopes{scratch.transposed};
    for_each_chunk(pass, scratch, [&](const EntryChunk<T>& chunk, std::size_t entries) {
      if (entries == 0) return;
      pass.device.group(chunk.columns, entries, inputs, scratch.groups, scratch.order);
      pass.device.for_each(entries, TransposeEdges<T>{chunk.values, chunk.rows, scratch.order, scratch.grouped});
      pass.device.aggregate(SparseRows<T>{scratch.groups, scratch.groups + 1, scratch.order, scratch.grouped, entries},
                            pass.incoming, slopes);
      slopes.start = slopes.out;
    });
    for_each_weight(pass, slopes.out, [&](std::size_t which, Matrix<T> rows) {
      const TransposeTile<T, true> add{rows, pass.weight_gradient(which)};
      if (slopes.start.rows != 0) pass.device.for_each_row(add.tiles(), add);
    });
  }

 private:
  template <class T>
  struct Scratch {
    Matrix<T> transposed;  // The weight, or its gradient.
    std::uint32_t* starts;
    EntryChunk<T> chunk;
    std::uint32_t* groups;  // These three are the chunk by column.
    std::uint32_t* order;
    T* grouped;
  };

  template <class D, class T>
  [[nodiscard]] Scratch<T> scratch_of(const Pass<D, T>& pass) const {
    const std::size_t chunk = chunk_entries(pass.out.rows);
    const Matrix<T> transposed{pass.work.passing_reals.data(), inputs, pass.out.columns};
    T* const values = transposed.row(inputs);
    std::uint32_t* const starts = pass.work.passing_indices.data();
    std::uint32_t* const offsets = starts + pass.out.rows + 1;
    std::uint32_t* const columns = offsets + pass.out.rows + 1;
    return {transposed,          starts,        {offsets, columns, columns + chunk, values}, columns + 3 * chunk,
            columns + 2 * chunk, values + chunk};
  }

  /// Each type of a typed store has a weight, for its own run of the columns.
  static void for_each_weight(const auto& pass, auto transposed, const auto& use) {
    for (std::size_t which = 0, first = 0; which < pass.op.weights.size(); first += pass.weight(which++).columns)
      use(which, transposed.row_range(first, pass.weight(which).columns));
  }

  static PickedRows picked(const auto& pass) { return {pass.batch.sparse_features.offsets, pass.batch.slots.data()}; }

  template <class D, class T>
  void multiply(const Pass<D, T>& pass, const Scratch<T>& scratch, AggregateTarget<T> target) const {
    const Matrix<const T> weight = scratch.transposed;
    if constexpr (std::is_same_v<T, float>) {
      if (pass.mask_of(dropout, stream).drop_below == 0) {  // The entries serve where they lie.
        const SparseFeatures& features = pass.batch.sparse_features;
        pass.device.for_each(pass.out.rows, FindEntries{picked(pass), scratch.starts, scratch.chunk.offsets});
        pass.device.count({.flops = 2 * pass.out.columns * pass.batch.sparse_entries[pass.level]});
        return pass.device.aggregate(
            SparseRows<T>{scratch.starts, scratch.chunk.offsets, features.columns, features.values}, weight, target);
      }
    }
    for_each_chunk(pass, scratch, [&](const EntryChunk<T>& chunk, std::size_t entries) {
      pass.device.aggregate(SparseRows<T>{chunk.offsets, chunk.offsets + 1, chunk.columns, chunk.values, entries},
                            weight, target);
      target.start = target.out;
    });
  }

  /// There is at least one, which may be empty.
  template <class D, class T, class Use>
  void for_each_chunk(const Pass<D, T>& pass, const Scratch<T>& scratch, const Use& use) const {
    const SparseFeatures& features = pass.batch.sparse_features;
    const std::size_t rows = pass.out.rows;
    pass.device.for_each(rows + 1, CountEntries{picked(pass), rows, scratch.starts});
    pass.device.exclusive_scan(scratch.starts, rows + 1);
    const std::uint32_t total = pass.batch.sparse_entries[pass.level];
    std::uint32_t last = 0;
    do {
      const std::uint32_t first = last;
      last = static_cast<std::uint32_t>(std::min<std::size_t>(first + chunk_entries(rows), total));
      pass.device.for_each_row(rows, CopyEntries<T>{picked(pass), features.columns, features.values, scratch.starts,
                                                    first, last, pass.mask_of(dropout, stream), scratch.chunk});
      use(scratch.chunk, last - first);
    } while (last < total);
  }
};

}  // namespace capsule::detail::ops
