// The two ends of principal neighbourhood aggregation (Corso et al., NeurIPS 2020). Its four aggregators need only one
// sum and one maximum over the edges, and the thirteen blocks that it makes of those are written once.
#pragma once

#include <cmath>
#include <cstddef>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail::ops {

template <class T>
struct One {
  CAPSULE_HOST_DEVICE T operator()(std::size_t /*row*/, std::size_t /*column*/) const { return 1; }
};

template <class T>
struct PairSlope {
  Matrix<const T> in;
  Matrix<const T> gradient;
  bool squares;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return gradient(row, column) + gradient(row, in.columns + column) * (squares ? 2 * in(row, column) : T{-1});
  }
};

/// [x, x^2, 1], whose sum gives the moments; or [x, -x], whose maximum gives the extremes.
struct Paired {
  bool squares;

  static constexpr Traits traits{};
  [[nodiscard]] Signature signature() const { return {33, {squares ? 1.0 : 0.0}}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    const Matrix<const T> in = pass.in(0);
    const Matrix<T> second = pass.out.column_range(in.columns, in.columns);
    pass.device.gather(in, nullptr, pass.out.column_range(0, in.columns));
    if (!squares) return pass.store(second, 0, Scaled<T>{in, -1});
    pass.store(second, 0, Times<T>{in, in});
    pass.store(pass.out.column_range(2 * in.columns, 1), 0, One<T>{});
  }

  void backward(const auto& pass) const { pass.back(0, PairSlope{pass.in(0), pass.incoming, squares}); }
};

/// Of one column of one target's messages.
template <class T>
struct Statistics {
  static constexpr T least_variance = static_cast<T>(1e-5);  // As in PyG. Below it, a deviation is zero.

  Matrix<const T> moments;
  const T* amplifications;
  std::size_t width;

  struct Of {
    T share;
    T mean;
    T deviation;
    T amplification;
    T attenuation;
  };

  [[nodiscard]] CAPSULE_HOST_DEVICE Of of(std::size_t row, std::size_t column) const {
    const T share = reciprocal(moments(row, 2 * width));
    const T mean = share * moments(row, column);
    const T variance = share * moments(row, width + column) - mean * mean;
    const T root = std::sqrt(larger(variance, least_variance));
    return {share, mean, variance > least_variance ? root : 0, amplifications[row], reciprocal(amplifications[row])};
  }

  CAPSULE_HOST_DEVICE static T reciprocal(T value) { return (value != 0 ? T{1} : T{0}) / (value != 0 ? value : T{1}); }
};

template <class T>
struct Summarise {
  Statistics<T> statistics;
  Matrix<const T> extremes;
  Matrix<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const std::size_t width = statistics.width;
    const auto of = statistics.of(row, column);
    const auto put = [&, this](std::size_t block, T value) {
      out(row, block * width + column) = value;
      out(row, (block + 4) * width + column) = value * of.amplification;
      out(row, (block + 8) * width + column) = value * of.attenuation;
    };
    put(0, of.mean);
    put(1, -extremes(row, width + column));
    put(2, extremes(row, column));
    put(3, of.deviation);
  }
};

template <class T>
struct SummarySlopes {
  Statistics<T> statistics;
  Matrix<const T> gradient;
  Matrix<T> of_moments;
  Matrix<T> of_extremes;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const std::size_t width = statistics.width;
    const auto of = statistics.of(row, column);
    const auto slope = [&, this](std::size_t block) {
      return gradient(row, block * width + column) + gradient(row, (block + 4) * width + column) * of.amplification +
             gradient(row, (block + 8) * width + column) * of.attenuation;
    };
    const T of_variance = slope(3) * Statistics<T>::reciprocal(2 * of.deviation);
    of_moments(row, column) += of.share * (slope(0) - 2 * of.mean * of_variance);
    of_moments(row, width + column) += of.share * of_variance;
    of_extremes(row, column) += slope(2);
    of_extremes(row, width + column) -= slope(1);
  }
};

/// From a node's own row, the moments and the extremes of its messages, and their amplification: that row, and then
/// their mean, least, most and deviation as they are, amplified, and attenuated.
struct Summaries {
  static constexpr std::size_t blocks = 13;

  static constexpr Traits traits{};
  static Signature signature() { return {34}; }

  template <class D, class T>
  static void forward(const Pass<D, T>& pass) {
    const std::size_t width = pass.in(0).columns;
    pass.device.gather(pass.in(0), nullptr, pass.out.column_range(0, width));
    pass.device.for_each(pass.out.rows, width,
                         Summarise<T>{statistics_of(pass), pass.in(2), pass.out.column_range(width, 12 * width)});
  }

  template <class D, class T>
  static void backward(const Pass<D, T>& pass) {
    const std::size_t width = pass.in(0).columns;
    pass.back(0, Scaled<T>{pass.incoming.column_range(0, width)});
    if (!pass.wants_gradient(1)) return;
    const auto zeroed = [&](std::size_t which) {
      const AggregateTarget<T> target = pass.claim(which);
      pass.zero_after(target.out, target.start.rows);
      return target.out;
    };
    pass.device.for_each(
        pass.out.rows, width,
        SummarySlopes<T>{statistics_of(pass), pass.incoming.column_range(width, 12 * width), zeroed(1), zeroed(2)});
  }

  template <class D, class T>
  static Statistics<T> statistics_of(const Pass<D, T>& pass) {
    return {pass.in(1), pass.in(3).data, pass.in(0).columns};
  }
};

}  // namespace capsule::detail::ops
