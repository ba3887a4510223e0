// Operations on each element by itself.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail::ops {

/// The sum of each operand times its factor.
struct Combine {
  std::vector<double> factors;

  static constexpr Traits traits{.factors = Factors::on_result, .is_columnwise = true};
  [[nodiscard]] Signature signature() const { return {4, factors}; }

  void forward(const auto& pass) const {
    for (std::size_t i = 0; i < factors.size(); ++i)
      pass.store(pass.out, i == 0 ? 0 : pass.out.rows, Scaled{pass.in(i), pass.real(factors[i])});
  }
  void backward(const auto& pass) const {
    for (std::size_t i = 0; i < factors.size(); ++i) pass.back(i, Scaled{pass.incoming, pass.real(factors[i])});
  }
};

struct Multiply {
  static constexpr Traits traits{.factors = Factors::on_result_from_one_operand, .is_columnwise = true};
  static Signature signature() { return {5}; }

  static void forward(const auto& pass) { pass.write(Times{pass.in(0), pass.in(1)}); }
  static void backward(const auto& pass) {
    pass.back(0, Times{pass.incoming, pass.in(1)});
    pass.back(1, Times{pass.incoming, pass.in(0)});
  }
};

/// A row's real parts come first. With a `sign` of -1, the right factor is conjugated.
template <class T>
struct ComplexTimes {
  Matrix<const T> left;
  Matrix<const T> right;
  T sign;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const std::size_t half = left.columns / 2;
    if (column < half)
      return left(row, column) * right(row, column) - sign * left(row, half + column) * right(row, half + column);
    return left(row, column) * right(row, column - half) + sign * left(row, column - half) * right(row, column);
  }
};

struct MultiplyComplex {
  static constexpr Traits traits{};
  static Signature signature() { return {40}; }

  static void forward(const auto& pass) { pass.write(ComplexTimes{pass.in(0), pass.in(1), pass.real(1)}); }
  static void backward(const auto& pass) {
    pass.back(0, ComplexTimes{pass.incoming, pass.in(1), pass.real(-1)});
    pass.back(1, ComplexTimes{pass.incoming, pass.in(0), pass.real(-1)});
  }
};

/// Each column times its weight. A stride of 0 puts the weights in every row.
struct Scale {
  static constexpr Traits traits{};
  static Signature signature() { return {7}; }

  static void forward(const auto& pass) {
    pass.write(Times{pass.in(0), {pass.weight(0).data, 0, pass.out.columns, 0}});
  }
  static void backward(const auto& pass) {
    pass.back(0, Times{pass.incoming, {pass.weight(0).data, 0, pass.out.columns, 0}});
    pass.store(pass.gradient, 0, Times{pass.incoming, pass.in(0)});
    pass.add_rows(pass.incoming, pass.weight_gradient(0).data);
  }
};

/// Checkpoints hold their numbers.
enum class Function : std::uint8_t {
  sigmoid,
  tanh,
  exp,
  capped_exp,
  log,
  leaky_relu,
  elu,
  power,
  shift,
  inverse,
  is_zero
};

template <class T>
struct Mapped {
  Matrix<const T> in;
  Function function;
  T constant;

  void each_matrix(const auto& use) { use(in); }
  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T x = in(row, column);
    switch (function) {
      case Function::sigmoid: return 1 / (1 + std::exp(-x));
      case Function::tanh: return std::tanh(x);
      case Function::exp: return std::exp(x);
      // In a softmax only a hidden edge can lie above the highest, and zero times infinity would be NaN.
      case Function::capped_exp: return std::exp(smaller(x, T{0}));
      case Function::log: return std::log(x);
      case Function::leaky_relu: return larger(x, T{0}) + constant * smaller(x, T{0});
      case Function::elu: return x > 0 ? x : std::expm1(x);
      case Function::power: return std::pow(x, constant);
      case Function::shift: return x + constant;
      case Function::is_zero: return x == 0 ? 1 : 0;
      case Function::inverse: break;
    }
    return x == 0 ? 0 : 1 / x;
  }
};

template <class T>
struct MapSlope {
  Mapped<T> map;
  Matrix<const T> out;
  Matrix<const T> gradient;

  void each_matrix(const auto& use) { use(map.in), use(out), use(gradient); }
  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return gradient(row, column) * slope(map.in(row, column), out(row, column));
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE T slope(T x, T y) const {
    switch (map.function) {
      case Function::sigmoid: return y * (1 - y);
      case Function::tanh: return 1 - y * y;
      case Function::exp:
      case Function::capped_exp: return y;
      case Function::log: return 1 / x;
      case Function::leaky_relu: return map.constant + static_cast<T>(x > 0) * (1 - map.constant);
      case Function::elu: return x > 0 ? 1 : y + 1;
      case Function::power: return map.constant * std::pow(x, map.constant - 1);
      case Function::shift: return 1;
      case Function::is_zero: return 0;
      case Function::inverse: break;
    }
    return -y * y;
  }
};

struct Map {
  Function function;
  double constant = 0;

  static constexpr Traits traits{.is_columnwise = true};
  [[nodiscard]] Signature signature() const { return {6, {constant}, {}, static_cast<int>(function)}; }

  void forward(const auto& pass) const { pass.write(Mapped{pass.in(0), function, pass.real(constant)}); }
  void backward(const auto& pass) const {
    pass.back(0, MapSlope{Mapped{pass.in(0), function, pass.real(constant)}, pass.result, pass.incoming});
  }
};

}  // namespace capsule::detail::ops
