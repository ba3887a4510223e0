// Normalisation of rows (Ba, Kiros and Hinton, 2016) and of columns (Ioffe and Szegedy, 2015), with torch's constants.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/program/frame.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

inline constexpr double norm_epsilon = 1e-5;

/// A RowOperation.
struct StandardiseRow {
  template <class T>
  CAPSULE_HOST_DEVICE static T inverse_deviation(std::span<const T> in, T mean) {
    T squares = 0;
    for (const T value : in) squares += (value - mean) * (value - mean);
    return 1 / std::sqrt(squares / static_cast<T>(in.size()) + static_cast<T>(norm_epsilon));
  }

  template <class T>
  CAPSULE_HOST_DEVICE static T mean_of(std::span<const T> values) {
    T sum = 0;
    for (const T value : values) sum += value;
    return sum / static_cast<T>(values.size());
  }

  template <class T>
  CAPSULE_HOST_DEVICE void forward(std::span<const T> in, std::span<T> out) const {
    const T mean = mean_of(in);
    const T scale = inverse_deviation(in, mean);
    for (std::size_t c = 0; c < in.size(); ++c) out[c] = scale * (in[c] - mean);
  }

  template <class T>
  CAPSULE_HOST_DEVICE void backward(std::span<const T> in, std::span<const T> out, std::span<const T> gradient,
                                    std::span<T> in_gradient) const {
    const T scale = inverse_deviation(in, mean_of(in));
    const T mean = mean_of(gradient);
    T along = 0;
    for (std::size_t c = 0; c < in.size(); ++c) along += gradient[c] * out[c] / static_cast<T>(in.size());
    for (std::size_t c = 0; c < in.size(); ++c) in_gradient[c] = scale * (gradient[c] - mean - along * out[c]);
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

template <Device D, class T = typename D::Scalar>
void batch_norm_forward(Frame<D>& frame, std::size_t index) {
  const Op& op = frame.op_at(index);
  const Matrix<const T> in = frame.operand(op, 0);
  const Matrix<T> out = frame.value(index);
  const auto running = [&](auto* flat, std::size_t which) { return frame.parameter(flat, op.weights[which]).data; };
  if (!frame.masks)
    return frame.store(out, 0, Standardised<T>{in, running(frame.parameters, 0), running(frame.parameters, 1), 1});

  const Matrix<T> sums{frame.work.ops[index].coefficients.data(), 4, op.width};
  const auto rows = static_cast<T>(in.rows);
  frame.device->for_each(sums.rows * sums.columns, Fill<T>{sums.data, 0});
  frame.add_rows(in, sums.row(0));
  frame.store(out, 0, Standardised<T>{in, sums.row(0), nullptr, 1 / rows});
  frame.add_rows(out, sums.row(1));
  frame.store(out, 0, Standardised<T>{in, sums.row(0), sums.row(1), 1 / rows});
  if (frame.statistics == nullptr || in.rows < 2) return;  // One row has no variance to learn from.
  frame.device->for_each(op.width,
                         FollowMoments<T>{sums, rows, running(frame.statistics, 0), running(frame.statistics, 1)});
}

template <Device D, class T = typename D::Scalar>
void batch_norm_backward(Frame<D>& frame, std::size_t index) {
  const Op& op = frame.op_at(index);
  const Matrix<const T> out = frame.value(index);
  const Matrix<const T> gradient = frame.gradient(index);
  const Matrix<T> sums{frame.work.ops[index].coefficients.data(), 4, op.width};
  const Matrix<T> products{frame.work.spare.data(), out.rows, out.columns};
  frame.store(products, 0, Times<T>{gradient, out});
  frame.add_rows(gradient, sums.row(2));
  frame.add_rows(products, sums.row(3));
  frame.pass_back(op, 0, BatchNormSlope<T>{out, gradient, sums, 1 / static_cast<T>(out.rows)});
}

}  // namespace capsule::detail
