// A batch norm over the whole graph, taken a part at a time. Each part keeps its latest four sums, and the totals are
// made from all of them; so under the delayed method the other parts' sums are history, as their rows are.
#pragma once

#include <cstddef>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/norms.hpp>

namespace capsule::detail {

/// The sums are those of BatchNormSlope. A part's squares are about its own mean (Chan, Golub and LeVeque, 1979).
template <class T>
struct TotalOfParts {
  Matrix<const T> parts;  // Four rows each.
  std::size_t part_rows;
  std::size_t rows;
  Matrix<T> totals;

  CAPSULE_HOST_DEVICE void operator()(std::size_t column) const {
    for (std::size_t sum = 0; sum < 4; ++sum) {
      double total = 0;
      for (std::size_t part = 0; 4 * part < parts.rows; ++part) {
        total += parts(4 * part + sum, column);
        if (sum != 1) continue;
        const auto count = static_cast<double>(smaller(part_rows, rows - part * part_rows));
        const double gap = parts(4 * part, column) / count - totals(0, column) / static_cast<double>(rows);
        total += count * gap * gap;
      }
      totals(sum, column) = static_cast<T>(total);
    }
  }
};

template <Device D>
class PartNorm {
  using T = typename D::Scalar;

 public:
  template <class Allocator>
  PartNorm(Allocator& device, std::size_t width, std::size_t part_rows, std::size_t rows)
      : width_{width},
        part_rows_{part_rows},
        rows_{rows},
        sums_{device.template allocate<T>(4 * (divide_up(rows, part_rows) + 1) * width)},
        scratch_{device.template allocate<T>(partial_sums(part_rows) * width)} {}

  [[nodiscard]] std::span<T> sums() const { return sums_.span(); }

  /// `spare` has room for the part, here and below.
  void measure(D& device, std::size_t part, Matrix<const T> in, T* spare) const {
    const Matrix<T> squares{spare, in.rows, width_};
    sum_into(device, part, 0, in);
    store_term(device, squares, 0, Standardised<T>{in, of(part).row(0), nullptr, 1 / static_cast<T>(in.rows)});
    sum_into(device, part, 1, squares);
  }

  void measure_gradient(D& device, std::size_t part, Matrix<const T> out, Matrix<const T> gradient, T* spare) const {
    const Matrix<T> products{spare, out.rows, width_};
    store_term(device, products, 0, Times<T>{gradient, out});
    sum_into(device, part, 2, gradient);
    sum_into(device, part, 3, products);
  }

  /// After measuring, and before any of the rest.
  void total(D& device) const {
    device.for_each(width_, TotalOfParts<T>{{sums_.data(), 4 * parts(), width_}, part_rows_, rows_, of(parts())});
  }

  void follow(D& device, T* means, T* variances) const {
    if (rows_ > 1) device.for_each(width_, FollowMoments<T>{of(parts()), static_cast<T>(rows_), means, variances});
  }

  [[nodiscard]] Standardised<T> standardised(Matrix<const T> in) const {
    return {in, of(parts()).row(0), of(parts()).row(1), share()};
  }

  void add_slope(D& device, Matrix<const T> in, Matrix<const T> gradient, Matrix<T> in_gradient) const {
    store_term(device, in_gradient, in.rows,
               BatchNormSlope<T, Standardised<T>>{standardised(in), gradient, of(parts()), share()});
  }

 private:
  [[nodiscard]] std::size_t parts() const { return divide_up(rows_, part_rows_); }
  [[nodiscard]] T share() const { return 1 / static_cast<T>(rows_); }
  /// After the last part come the totals.
  [[nodiscard]] Matrix<T> of(std::size_t part) const { return {sums_.data() + 4 * part * width_, 4, width_}; }

  void sum_into(D& device, std::size_t part, std::size_t sum, Matrix<const T> rows) const {
    device.for_each(width_, Fill<T>{of(part).row(sum), 0});
    device.add_rows(rows, of(part).row(sum), scratch_.data());
  }

  std::size_t width_;
  std::size_t part_rows_;
  std::size_t rows_;
  Buffer<T> sums_;
  Buffer<T> scratch_;
};

}  // namespace capsule::detail
