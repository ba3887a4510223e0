// Optimisers. All parameters are one flat buffer, so a step is one functor over it.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>

namespace capsule {

/// What an optimiser works with. The pointers are device memory.
template <class T>
struct Step {
  std::size_t number = 0;  ///< From 1.
  std::size_t size = 0;    ///< How many parameters are trained.
  T* parameters = nullptr;
  T* state = nullptr;  ///< `state_per_parameter` arrays of `size`, end to end, zero at first.
  T learning_rate = 0;
  T weight_decay = 0;

  /// The gradient of the step's loss at the parameters as they are now. It may be called again, and then has the same
  /// seeds, neighbours and dropout masks; where the step spans capsules, that loads them again.
  std::function<const T*()> gradient;

  T* scratch = nullptr;  ///< As many values as the optimiser's `scratch_size(size)` asks for, if it has one.
};

template <class O, class D = Cpu>
concept Optimizer = requires(const O& optimizer, D& device, const Step<typename D::Scalar>& step) {
  { O::state_per_parameter } -> std::convertible_to<std::size_t>;
  optimizer.step(device, step);
};

namespace detail {

/// Weights that no gradient reaches decay into subnormal numbers, on which a CPU is many times slower.
template <class T>
CAPSULE_HOST_DEVICE T flushed(T value) {
  return std::abs(value) < static_cast<T>(1e-30) ? 0 : value;
}

/// An optimiser with its type taken off.
template <Device D>
struct UpdateRule {
  std::function<void(D&, const Step<typename D::Scalar>&)> update;
  std::size_t state_per_parameter = 0;
  std::size_t scratch_size = 0;
};

template <class T>
struct SgdUpdate {
  T* parameters;
  T* velocity;
  const T* gradient;
  T rate, decay, momentum;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    velocity[i] = momentum * velocity[i] + gradient[i] + decay * parameters[i];
    parameters[i] -= rate * velocity[i];
  }
};

template <class T>
struct AdamUpdate {
  T* parameters;
  T* mean;
  T* square;
  const T* gradient;
  T rate, decay, beta1, beta2, epsilon, square_correction;
  T kept;  // Of each parameter, under decoupled decay.

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const T slope = gradient[i] + decay * parameters[i];
    mean[i] = flushed(beta1 * mean[i] + (1 - beta1) * slope);
    square[i] = flushed(beta2 * square[i] + (1 - beta2) * slope * slope);
    parameters[i] =
        flushed(kept * parameters[i] - rate * mean[i] / (std::sqrt(square[i] * square_correction) + epsilon));
  }
};

/// Sums of every `parts`-th value, or of their squares.
template <class T>
struct SumStrided {
  std::span<const T> values;
  std::size_t parts;
  bool squared;
  T* sums;

  CAPSULE_HOST_DEVICE void operator()(std::size_t part) const {
    T sum = 0;
    for (std::size_t i = part; i < values.size(); i += parts) sum += squared ? values[i] * values[i] : values[i];
    sums[part] = sum;
  }
};

template <class T>
struct ScaleDown {
  T* values;
  const T* squared_norm;
  T most;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    values[i] *= smaller(T{1}, most / (std::sqrt(*squared_norm) + static_cast<T>(1e-6)));
  }
};

inline constexpr std::size_t clipping_scratch = 1024;

/// As torch's clip_grad_norm_, with nothing brought to the host.
template <Device D, class T>
void clip_norm(D& device, std::span<T> values, T most, T* scratch) {
  constexpr std::size_t parts = clipping_scratch - 1;
  device.for_each(parts, SumStrided<T>{values, parts, true, scratch});
  device.for_each(1, SumStrided<T>{{scratch, parts}, 1, false, scratch + parts});
  device.for_each(values.size(), ScaleDown<T>{values.data(), scratch + parts, most});
}

/// Kingma and Ba, ICLR 2015. As in torch.optim.Adam, weight decay is added to the gradient; or, if it is `Decoupled`,
/// it shrinks the weights themselves, as in AdamW (Loshchilov and Hutter, ICLR 2019).
template <bool Decoupled>
struct BasicAdam {
  static constexpr std::size_t state_per_parameter = 2;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  template <Device D, class T>
  void step(D& device, const Step<T>& step) const {
    const auto correction = [&](double beta) { return static_cast<T>(1 / (1 - std::pow(beta, step.number))); };
    device.for_each(step.size,
                    AdamUpdate<T>{step.parameters, step.state, step.state + step.size, step.gradient(),
                                  step.learning_rate * correction(beta1), Decoupled ? 0 : step.weight_decay,
                                  static_cast<T>(beta1), static_cast<T>(beta2), static_cast<T>(epsilon),
                                  correction(beta2), Decoupled ? 1 - step.learning_rate * step.weight_decay : 1});
  }
};

}  // namespace detail

/// As torch.optim.SGD.
struct Sgd {
  static constexpr std::size_t state_per_parameter = 1;
  double momentum = 0;

  template <Device D, class T>
  void step(D& device, const Step<T>& step) const {
    device.for_each(step.size, detail::SgdUpdate<T>{step.parameters, step.state, step.gradient(), step.learning_rate,
                                                    step.weight_decay, static_cast<T>(momentum)});
  }
};

using Adam = detail::BasicAdam<false>;
using AdamW = detail::BasicAdam<true>;

}  // namespace capsule
