// Operations that bring columns in, or move them about.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail::ops {

/// Columns of the batch's feature table.
struct Input {
  InputTable table = InputTable::features;
  std::size_t first_column = 0;

  static constexpr Traits traits{};
  static Signature signature() { return {0}; }

  void forward(const auto& pass) const {
    const Matrix whole{pass.out.data, pass.batch.rows[pass.level].size(),
                       pass.op.width};  // With all of a node's ports.
    pass.device.gather(pass.batch.features.column_range(first_column, whole.columns), pass.batch.slots.data(), whole);
  }
  static void backward(const auto& /*pass*/) {}
};

/// Rows that another program has made, and the caller lends.
struct Given {
  std::size_t which = 0;

  static constexpr Traits traits{.is_columnwise = true};
  static Signature signature() { return {25}; }

  static void forward(const auto& /*pass*/) {}
  static void backward(const auto& /*pass*/) {}
};

/// Each column `times` in a row, and then all of that again until the result is full.
template <class T>
struct Spread {
  Matrix<const T> in;
  std::uint32_t times;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return in(row, static_cast<std::uint32_t>(column) / times % static_cast<std::uint32_t>(in.columns));
  }
};

/// Column c is the sum of `terms` columns that start at c * `spacing` and lie `step` apart.
template <class T>
struct SumOfColumns {
  Matrix<const T> in;
  std::size_t terms;
  std::size_t spacing;
  std::size_t step;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    T sum = 0;
    for (std::size_t term = 0; term < terms; ++term) sum += in(row, column * spacing + term * step);
    return sum;
  }
};

/// Each column several times over.
struct Repeat {
  static constexpr Traits traits{};
  static Signature signature() { return {8}; }

  static void forward(const auto& pass) {
    pass.write(Spread{pass.in(0), static_cast<std::uint32_t>(pass.out.columns / pass.in(0).columns)});
  }
  static void backward(const auto& pass) {
    const std::size_t times = pass.out.columns / pass.in(0).columns;
    pass.back(0, SumOfColumns{pass.incoming, times, times, 1});
  }
};

/// The sum of each head's columns.
struct SumWithinHeads {
  static constexpr Traits traits{};
  static Signature signature() { return {36}; }

  static void forward(const auto& pass) {
    const std::size_t each = pass.in(0).columns / pass.out.columns;
    pass.write(SumOfColumns{pass.in(0), each, each, 1});
  }

  static void backward(const auto& pass) {
    pass.back(0, Spread{pass.incoming, static_cast<std::uint32_t>(pass.in(0).columns / pass.out.columns)});
  }
};

/// The sum of equal groups of columns.
struct Fold {
  static constexpr Traits traits{};
  static Signature signature() { return {9}; }

  static void forward(const auto& pass) {
    pass.write(SumOfColumns{pass.in(0), pass.in(0).columns / pass.out.columns, 1, pass.out.columns});
  }
  static void backward(const auto& pass) { pass.back(0, Spread{pass.incoming, 1}); }
};

/// Its operands side by side.
struct Concat {
  static constexpr Traits traits{};
  static Signature signature() { return {10}; }

  static void forward(const auto& pass) {
    for (std::size_t i = 0, first = 0; i < pass.op.operands.size(); first += pass.in(i++).columns)
      pass.device.gather(pass.in(i), nullptr, pass.out.column_range(first, pass.in(i).columns));
  }

  static void backward(const auto& pass) {
    for (std::size_t i = 0, first = 0; i < pass.op.operands.size(); first += pass.in(i++).columns)
      pass.back(i, Scaled{pass.incoming.column_range(first, pass.in(i).columns)});
  }
};

struct Columns {
  std::size_t first;

  static constexpr Traits traits{};
  [[nodiscard]] Signature signature() const { return {11, {static_cast<double>(first)}}; }

  void forward(const auto& pass) const {
    pass.device.gather(pass.in(0).column_range(first, pass.out.columns), nullptr, pass.out);
  }
  void backward(const auto& pass) const {
    const auto target = pass.claim(0);
    pass.zero_after(target.out, target.start.rows);
    pass.store(target.out.column_range(first, pass.out.columns), pass.out.rows, Scaled{pass.incoming});
  }
};

}  // namespace capsule::detail::ops
