// Functions of whole rows, and the normalisation of rows (Ba, Kiros and Hinton, 2016) and of columns (Ioffe and
// Szegedy, 2015), with torch's constants.
#pragma once

#include <any>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail {

template <class T>
struct RowMatrices {
  Matrix<const T> in;
  Matrix<T> out;
  Matrix<const T> out_gradient{};  // No data: the pass is forward.
  Matrix<T> in_gradient{};
};

template <class F, class T>
struct OnRow {
  F function;
  RowMatrices<T> on;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::span<const T> in{on.in.row(row), on.in.columns};
    if (on.out_gradient.data == nullptr) return function.forward(in, std::span<T>{on.out.row(row), on.out.columns});
    function.backward(in, std::span<const T>{on.out.row(row), on.out.columns},
                      std::span<const T>{on.out_gradient.row(row), on.out.columns},
                      std::span<T>{on.in_gradient.row(row), on.in.columns});
  }
};

template <class D>
using RowKernel = std::function<void(D&, const RowMatrices<typename D::Scalar>&)>;

inline constexpr double norm_epsilon = 1e-5;

/// Either pass, by a team.
template <class T>
struct StandardiseRow {
  RowMatrices<T> on;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::size_t width = on.in.columns;
    const auto sum_of = [&](const auto& term) {
      T sum = 0;
      std::size_t c = team.lane();
      if constexpr (Team::size == 1) {
        constexpr std::size_t lanes = 16;  // Separate sums, which a vector unit keeps side by side.
        T sums[lanes] = {};                // NOLINT(*-avoid-c-arrays): std::array has no device code.
        for (; c + lanes <= width; c += lanes) {
          for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += term(c + lane);
        }
        for (std::size_t step = lanes / 2; step != 0; step /= 2) {
          for (std::size_t lane = 0; lane < step; ++lane) sums[lane] += sums[lane + step];
        }
        sum = sums[0];
      }
      for (; c < width; c += Team::size) sum += term(c);
      return team.sum(sum);
    };
    const auto count = static_cast<T>(width);
    const T* const in = on.in.row(row);
    T* const out = on.out.row(row);
    const T mean = sum_of([&](std::size_t c) { return in[c]; }) / count;
    const T squares = sum_of([&](std::size_t c) { return (in[c] - mean) * (in[c] - mean); });
    const T scale = 1 / std::sqrt(squares / count + static_cast<T>(norm_epsilon));
    if (on.out_gradient.data == nullptr) {
      for (std::size_t c = team.lane(); c < width; c += Team::size) out[c] = scale * (in[c] - mean);
      return;
    }
    const T* const gradient = on.out_gradient.row(row);
    const T shift = sum_of([&](std::size_t c) { return gradient[c]; }) / count;
    const T along = sum_of([&](std::size_t c) { return gradient[c] * out[c]; }) / count;
    for (std::size_t c = team.lane(); c < width; c += Team::size)
      on.in_gradient(row, c) = scale * (gradient[c] - shift - along * out[c]);
  }
};

/// `share` times the sums are each column's mean and variance.
template <class T>
struct Standardised {
  Matrix<const T> in;
  const T* sums;
  const T* squares;  // Null: the squared distance from the mean is wanted.
  T share;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T distance = in(row, column) - share * sums[column];
    return squares == nullptr ? distance * distance
                              : distance / std::sqrt(share * squares[column] + static_cast<T>(norm_epsilon));
  }
};

template <class T>
struct FollowMoments {
  Matrix<const T> sums;
  T rows;
  T* means;
  T* variances;

  CAPSULE_HOST_DEVICE void operator()(std::size_t column) const {
    constexpr T momentum = static_cast<T>(0.1);
    means[column] += momentum * (sums(0, column) / rows - means[column]);
    variances[column] += momentum * (sums(1, column) / (rows - 1) - variances[column]);
  }
};

template <class T, class Out = Matrix<const T>>
struct BatchNormSlope {
  Out out;
  Matrix<const T> gradient;
  Matrix<const T> sums;  // Of the input, its squared distances, the gradient, and the gradient times the output.
  T share;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T centred = gradient(row, column) - share * (sums(2, column) + out(row, column) * sums(3, column));
    return centred / std::sqrt(share * sums(1, column) + static_cast<T>(norm_epsilon));
  }
};

namespace ops {

/// `kernel.run()` makes either pass, a row at a time.
template <class Kernel>
struct OnRows {
  Kernel kernel;

  static constexpr Traits traits{};
  static Signature signature() { return {Kernel::number}; }
  static Needs needs(const Sizes& sizes) { return {.spare = sizes.rows * sizes.in_width}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    kernel.run(pass.device, RowMatrices<T>{pass.in(0), pass.out});
  }
  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    const Matrix<T> found = pass.spare(pass.out.rows);
    kernel.run(pass.device, RowMatrices<T>{pass.in(0), pass.out, pass.incoming, found});
    pass.back(0, Scaled<T>{found, 1});
  }
};

struct StandardiseRows {
  static constexpr int number = 14;

  template <class D, class T>
  static void run(D& device, const RowMatrices<T>& on) {
    device.for_each_row(on.out.rows, StandardiseRow<T>{on});
  }
};

struct UserKernels {
  static constexpr int number = 16;
  std::vector<std::any> compiled;  // A RowKernel for each device that it was compiled for.

  template <class D, class T>
  void run(D& device, const RowMatrices<T>& on) const {
    for (const std::any& kernel : compiled) {
      if (const auto* const found = std::any_cast<RowKernel<D>>(&kernel)) return (*found)(device, on);
    }
    throw Error{"an operation of the model was not compiled for the trainer's device",
                "name the device, as in map_rows<Cuda>(...)"};
  }
};

using LayerNorm = OnRows<StandardiseRows>;
using Custom = OnRows<UserKernels>;

/// Its two weights are the running means and variances.
struct BatchNorm {
  static constexpr Traits traits{};
  static Signature signature() { return {15}; }
  static Needs needs(const Sizes& sizes) { return {.reals = 4 * sizes.width, .spare = sizes.rows * sizes.width}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    const Matrix<const T> in = pass.in(0);
    if (!pass.frame.masks) return pass.write(Standardised<T>{in, pass.weight(0).data, pass.weight(1).data, 1});

    const Matrix<T> sums = pass.own(4);
    const auto rows = static_cast<T>(in.rows);
    pass.zero_after(sums, 0);
    pass.add_rows(in, sums.row(0));
    pass.write(Standardised<T>{in, sums.row(0), nullptr, 1 / rows});
    pass.add_rows(pass.out, sums.row(1));
    pass.write(Standardised<T>{in, sums.row(0), sums.row(1), 1 / rows});
    if (pass.frame.statistics == nullptr || in.rows < 2) return;  // One row has no variance to learn from.
    const auto running = [&](std::size_t i) { return pass.parameter(pass.frame.statistics, pass.op.weights[i]).data; };
    pass.device.for_each(in.columns, FollowMoments<T>{sums, rows, running(0), running(1)});
  }
  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    const Matrix<T> sums = pass.own(4);
    const Matrix<T> products = pass.spare(pass.out.rows);
    pass.store(products, 0, Times<T>{pass.incoming, pass.out});
    pass.add_rows(pass.incoming, sums.row(2));
    pass.add_rows(products, sums.row(3));
    pass.back(0, BatchNormSlope<T>{pass.out, pass.incoming, sums, 1 / static_cast<T>(pass.out.rows)});
  }
};

}  // namespace ops
}  // namespace capsule::detail
