// Products of rows that are scattered over a matrix, by a dense product that wants them together. They are gathered
// into a tile that stays in cache, some at a time, and the results are scattered back.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/sizes.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

using RowNumbers = std::span<const std::uint32_t>;

/// out[rows] = (out[rows], if accumulating) + in[rows] x map + bias
template <class T>
struct PickedProduct {
  RowNumbers rows;
  Matrix<const T> in;
  Matrix<const T> map;
  const T* bias;  // Or null.
  Matrix<T> out;
  GemmMode mode;
};

template <class T>
void zero_rows(RowNumbers rows, Matrix<T> matrix) {
  if (matrix.columns == 0) return;
  for (const std::uint32_t row : rows) std::fill_n(matrix.row(row), matrix.columns, T{0});
}

/// `Dense` is called as gemm() is.
template <class T, class Dense>
struct GatheredGemm {
  VectorUnit unit;
  Dense dense;

  void multiply(const PickedProduct<T>& product) const {
    const bool transposes = product.mode.transpose_right;
    Tile factors;
    Tile results;
    in_steps(product.rows.size(), [&, this](std::size_t top, std::size_t height) {
      const RowNumbers rows = product.rows.subspan(top, height);
      const auto add_to_rows = [&, this](Matrix<const T> terms, std::size_t first) {
        add(terms, [&](std::size_t i) { return &product.out(rows[i], first); });
      };
      if (!product.mode.accumulate) zero_rows(rows, product.out);
      if (product.bias != nullptr) add_to_rows({product.bias, height, product.out.columns, 0}, 0);
      in_steps(product.in.columns, [&, this](std::size_t inner, std::size_t depth) {
        const Matrix<const T> left = factors.gather(unit, product.in.column_range(inner, depth), rows);
        in_steps(product.out.columns, [&, this](std::size_t first, std::size_t width) {
          const Matrix<const T> right = transposes ? product.map.row_range(first, width).column_range(inner, depth)
                                                   : product.map.row_range(inner, depth).column_range(first, width);
          dense(left, right, results.corner(height, width), GemmMode{.transpose_right = transposes});
          add_to_rows(results.corner(height, width), first);
        });
      });
    });
  }

  /// map += transpose(slopes[rows]) x in[rows], or `by_input` the transpose of that; bias += the sum of slopes[rows].
  void add_outer_products(RowNumbers picked, Matrix<const T> slopes, Matrix<const T> in, Matrix<T> map, bool by_input,
                          T* bias) const {
    Tile of_slopes;
    Tile of_inputs;
    in_steps(picked.size(), [&, this](std::size_t top, std::size_t height) {
      const RowNumbers rows = picked.subspan(top, height);
      in_steps(slopes.columns, [&, this](std::size_t output, std::size_t outputs) {
        const Matrix<const T> dy = of_slopes.gather(unit, slopes.column_range(output, outputs), rows);
        if (bias != nullptr) add(dy, [&](std::size_t /*row*/) { return bias + output; });
        in_steps(by_input ? map.rows : map.columns, [&, this](std::size_t input, std::size_t inputs) {
          const Matrix<const T> x = of_inputs.gather(unit, in.column_range(input, inputs), rows);
          constexpr GemmMode mode{.transpose_left = true, .accumulate = true};
          if (by_input) return dense(x, dy, map.row_range(input, inputs).column_range(output, outputs), mode);
          const Matrix<T> part = map.row_range(output, outputs).column_range(input, inputs);
          if (inputs >= narrow || outputs < narrow) return dense(dy, x, part, mode);
          // The kernels want a wide result, which its transpose is.
          std::array<T, narrow * side> across;  // NOLINT(*-member-init)
          dense(x, dy, Matrix<T>{across.data(), inputs, outputs}, GemmMode{.transpose_left = true});
          for (std::size_t i = 0; i < outputs; ++i) {
            for (std::size_t j = 0; j < inputs; ++j) part(i, j) += across[j * outputs + i];
          }
        });
      });
    });
  }

 private:
  static constexpr std::size_t side = 128;
  static constexpr std::size_t narrow = 32;

  class Tile {
   public:
    /// Rows are an odd number of cache lines apart, so that a column does not crowd a few sets of the cache.
    Matrix<T> corner(std::size_t rows, std::size_t columns) {
      return {values_.data(), rows, columns, (divide_up(columns, line) | 1U) * line};
    }

    Matrix<const T> gather(VectorUnit vectors, Matrix<const T> from, RowNumbers rows) {
      const Matrix<T> tile = corner(rows.size(), from.columns);
      vectorised(vectors, [=](auto /*bytes*/) {
        for (std::size_t i = 0; i < rows.size(); ++i) {
          prefetch(from.row(rows[std::min(i + 16, rows.size() - 1)]), from.columns);
          copy_row(from.row(rows[i]), from.columns, tile.row(i));
        }
      });
      return tile;
    }

   private:
    static constexpr std::size_t line = 64 / sizeof(T);

    alignas(64) std::array<T, side*(side + line)> values_;
  };

  template <class Use>
  static void in_steps(std::size_t count, const Use& use) {
    for (std::size_t first = 0; first < count; first += side) use(first, std::min(side, count - first));
  }

  /// Adds row i to `target(i)`.
  template <class Target>
  void add(Matrix<const T> terms, const Target& target) const {
    vectorised(unit, [&](auto /*bytes*/) {
      for (std::size_t i = 0; i < terms.rows; ++i) {
        independent_loop(0, terms.columns,
                         [sums = target(i), row = terms.row(i)](std::size_t c) { sums[c] += row[c]; });
      }
    });
  }
};

}  // namespace capsule::detail
