// Spherical k-means (Dhillon and Modha, 2001): a row belongs to the unit vector on which it projects furthest.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/cpu/blas.hpp>
#include <capsule/device/views.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class SphericalMeans {
 public:
  SphericalMeans(std::size_t count, std::size_t width, Context& context)
      : context_{&context},
        values_{context.arena.allocate<float>(count * width)},
        centres_{values_.data(), count, width},
        tile_rows_{std::clamp<std::size_t>(context.stream_bytes() / 4 / lanes / count, 1, 256)},
        scores_{context.arena.allocate<float>(lanes * tile_rows_ * count)} {}

  /// The best of so many random starts.
  void fit(Matrix<const float> rows, int starts, Random random) {
    const Buffer<float> best = context_->arena.allocate<float>(values_.size());
    const Buffer<std::uint32_t> nearest = context_->arena.allocate<std::uint32_t>(rows.rows);
    double highest = -1;
    for (std::uint64_t start = 0; std::cmp_less(start, starts); ++start) {
      std::ranges::fill(values_, 0);
      double projected = settle(rows, random[start][0]);
      for (std::uint64_t round = 1; round <= rounds; ++round) {
        context_->check_stop();
        assign(rows, nearest.span());
        std::ranges::fill(values_, 0);
        for (std::size_t row = 0; row < rows.rows; ++row) {
          float* const sum = centres_.row(nearest[row]);
          std::transform(sum, sum + rows.columns, rows.row(row), sum, std::plus{});
        }
        projected = settle(rows, random[start][round]);
      }
      if (projected > std::exchange(highest, std::max(highest, projected))) std::ranges::copy(values_, best.begin());
    }
    std::ranges::copy(best, values_.begin());
  }

  void assign(Matrix<const float> rows, std::span<std::uint32_t> nearest) const {
    const std::size_t count = centres_.rows;
    context_->pool.run(lanes, [&](std::size_t lane) {
      for (std::size_t first = lane * tile_rows_; first < rows.rows; first += lanes * tile_rows_) {
        const Matrix<float> scores{&scores_[lane * tile_rows_ * count], std::min(tile_rows_, rows.rows - first), count};
        gemm<float>(rows.row_range(first, scores.rows), centres_, scores, {.transpose_right = true});
        for (std::size_t row = 0; row < scores.rows; ++row) {
          const std::span<const float> each{scores.row(row), count};
          nearest[first + row] = static_cast<std::uint32_t>(std::ranges::max_element(each) - each.begin());
        }
      }
    });
  }

 private:
  static constexpr std::size_t lanes = 8;
  static constexpr std::uint64_t rounds = 8;

  /// Turns sums into unit vectors, and an empty one into a random row's. Returns the sum of their lengths.
  double settle(Matrix<const float> rows, Random random) {
    const Permutation shuffle{rows.rows, random};
    double total = 0;
    for (std::size_t index = 0; index < centres_.rows; ++index) {
      const std::span centre{centres_.row(index), centres_.columns};
      const auto length = [&] {
        return std::sqrt(std::inner_product(centre.begin(), centre.end(), centre.begin(), 0.0, std::plus{},
                                            std::multiplies<double>{}));
      };
      total += length();
      if (length() == 0) std::copy_n(rows.row(shuffle(index % rows.rows)), centre.size(), centre.begin());
      const double divisor = std::max(length(), std::numeric_limits<double>::min());
      for (float& value : centre) value = static_cast<float>(value / divisor);
    }
    return total;
  }

  Context* context_;
  Buffer<float> values_;
  Matrix<float> centres_;
  std::size_t tile_rows_;
  Buffer<float> scores_;
  SerialBlas serial_blas_;
};

}  // namespace capsule::detail
