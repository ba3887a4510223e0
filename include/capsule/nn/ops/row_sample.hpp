// The outermost rows of a first layer are most of a batch, and each has a tiny share of the gradient. So the backward
// pass may take one in four of them, from a random start, at four times the weight. The estimate is unbiased. Rows lie
// in the order of the targets that drew them, so each of those keeps its share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

struct RowSample {
  static constexpr std::uint32_t one_in = 4;

  struct Run {
    std::size_t first;
    std::size_t count;
    std::size_t step;

    template <class T>
    [[nodiscard]] Matrix<T> of(Matrix<T> all) const {
      return {all.row(first), count, all.columns, step * all.stride};
    }
  };

  std::size_t rows = 0;
  std::size_t inner = rows;  // These are all taken.
  std::size_t start = 0;     // Of the others.

  /// Whether it would save time. A small batch is left exact.
  static constexpr bool pays(std::size_t rows, std::size_t inner) { return rows >= 3 * inner && rows >= inner + 4096; }

  [[nodiscard]] bool leaves_some() const { return inner < rows; }
  [[nodiscard]] std::array<Run, 2> runs() const {
    return {{{0, inner, 1}, {inner + start, divide_up(rows - inner - start, one_in), one_in}}};
  }
};

/// Numbers the rows that are taken from 0 on. The others all get the number after those.
struct NumberTaken {
  const std::uint32_t* rows;
  std::uint32_t inner;
  std::uint32_t start;
  std::uint32_t taken;
  std::uint32_t* numbers;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::uint32_t outer = rows[i] - inner;
    numbers[i] = rows[i] < inner                      ? rows[i]
                 : outer % RowSample::one_in == start ? inner + outer / RowSample::one_in
                                                      : taken;
  }
};

}  // namespace capsule::detail
