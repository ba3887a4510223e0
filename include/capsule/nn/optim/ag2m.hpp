// AG2m: AdaGrad with curvature and momentum (Varnas, Herrmann, Heinlein, Gratton and Kopaničáková, arXiv:2608.22575).
// AdaGrad's weights give each parameter a radius, and the curvature along the step says how much of it to take.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/nn/optim/optimizers.hpp>

namespace capsule {
namespace detail {

/// Of the parameters p, the gradient g, the step s, and the change d in the gradient at the probe.
struct StepProducts {
  double pp = 0;
  double ss = 0;
  double gs = 0;
  double sd = 0;
};

/// One step's arrays, and the passes over them. Nothing comes to the host.
template <class T>
struct Ag2mStep {
  static constexpr std::size_t parts = 1023;
  static constexpr std::size_t product_scalars = (parts + 1) * sizeof(StepProducts) / sizeof(T);
  static constexpr double epsilon = std::numeric_limits<T>::epsilon();

  std::size_t size;
  T* parameters;
  T* squares;  // Of all gradients so far.
  T* momentum;
  StepProducts* products;  // The total, and then one for each part.
  T* origin;               // The parameters before the probe.
  T* slope;                // The gradient there.
  T decay, beta, first_square;

  CAPSULE_HOST_DEVICE T weight(std::size_t i) const { return std::sqrt(first_square + squares[i]); }

  /// The negative gradient, clipped to its radius |g| / weight.
  CAPSULE_HOST_DEVICE T direction(std::size_t i) const { return -slope[i] / larger(weight(i), T{1}); }

  CAPSULE_HOST_DEVICE double probe_length() const {
    return products->ss == 0 ? 0 : std::sqrt(epsilon / products->ss) * (1 + std::sqrt(products->pp));
  }

  struct Begin {
    Ag2mStep step;
    const T* gradient;

    CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
      step.origin[i] = step.parameters[i];
      step.slope[i] = gradient[i] + step.decay * step.origin[i];
      step.squares[i] += step.slope[i] * step.slope[i];
    }
  };

  struct MultiplyPart {
    Ag2mStep step;
    const T* probed;  // The gradient at the probe. Null before that.

    CAPSULE_HOST_DEVICE void operator()(std::size_t part) const {
      StepProducts sum;
      for (std::size_t i = part; i < step.size; i += parts) {
        const double along = step.direction(i);
        sum.pp += double{step.origin[i]} * step.origin[i];
        sum.ss += along * along;
        sum.gs += along * step.slope[i];
        if (probed != nullptr) sum.sd += along * (probed[i] + step.decay * step.parameters[i] - step.slope[i]);
      }
      step.products[part + 1] = sum;
    }
  };

  struct AddParts {
    StepProducts* products;

    CAPSULE_HOST_DEVICE void operator()(std::size_t /*only*/) const {
      StepProducts sum;
      for (const StepProducts* part = products + 1; part <= products + parts; ++part)
        sum = {sum.pp + part->pp, sum.ss + part->ss, sum.gs + part->gs, sum.sd + part->sd};
      *products = sum;
    }
  };

  struct Probe {
    Ag2mStep step;

    CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
      step.parameters[i] += static_cast<T>(step.probe_length()) * step.direction(i);
    }
  };

  struct Finish {
    Ag2mStep step;

    CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
      const StepProducts& total = *step.products;
      const auto share = static_cast<T>(total.sd > 0 ? smaller(1.0, -total.gs * step.probe_length() / total.sd) : 1);
      const T radius = std::abs(step.slope[i]) / step.weight(i);
      const T blend = step.beta * step.momentum[i] + (1 - step.beta) * share * step.direction(i);
      step.momentum[i] = flushed(larger(-radius, smaller(blend, radius)));
      step.parameters[i] = flushed(step.origin[i] + step.momentum[i]);
    }
  };

  template <Device D>
  void multiply(D& device, const T* probed) const {
    device.for_each(parts, MultiplyPart{*this, probed});
    device.for_each(1, AddParts{products});
  }
};

}  // namespace detail

/// It has no learning rate. A step takes two gradients, whose difference gives the curvature.
/// Its state is the sum of the squared gradients, and then the momentum.
struct Ag2m {
  static constexpr std::size_t state_per_parameter = 2;
  double beta = 0.9;
  double first_weight = 0.01;

  static constexpr std::size_t scratch_size(std::size_t parameters) {
    return detail::Ag2mStep<float>::product_scalars + 2 * parameters;
  }

  template <Device D, class T>
  void step(D& device, const Step<T>& step) const {
    using Passes = detail::Ag2mStep<T>;
    T* const copies = step.scratch + Passes::product_scalars;
    const Passes passes{step.size,
                        step.parameters,
                        step.state,
                        step.state + step.size,
                        reinterpret_cast<detail::StepProducts*>(step.scratch),
                        copies,
                        copies + step.size,
                        step.weight_decay,
                        static_cast<T>(beta),
                        static_cast<T>(first_weight * first_weight)};
    device.for_each(step.size, typename Passes::Begin{passes, step.gradient()});
    passes.multiply(device, nullptr);
    device.for_each(step.size, typename Passes::Probe{passes});
    passes.multiply(device, step.gradient());
    device.for_each(step.size, typename Passes::Finish{passes});
  }
};

}  // namespace capsule
