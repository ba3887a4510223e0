// Learning rate schedules, for `Options::schedule`. Each gives a factor for the epochs done, step by step.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace capsule {

using RateSchedule = std::function<double(double epochs_done)>;

/// Half a cosine, from 1 down to 0 at `epochs`.
inline RateSchedule cosine_decay(double epochs) {
  return [=](double done) { return (1 + std::cos(std::numbers::pi * std::min(done / epochs, 1.0))) / 2; };
}

inline RateSchedule linear_decay(double epochs) {
  return [=](double done) { return std::max(1 - done / epochs, 0.0); };
}

/// Times `factor` after every `epochs`.
inline RateSchedule step_decay(double epochs, double factor = 0.5) {
  return [=](double done) { return std::pow(factor, std::floor(done / epochs)); };
}

/// Rises from a hundredth over the first `epochs`, and then begins the other schedule, if there is one.
inline RateSchedule warm_up(double epochs, RateSchedule then = {}) {
  return [=](double done) {
    return done < epochs ? std::lerp(0.01, 1.0, done / epochs) : then ? then(done - epochs) : 1;
  };
}

}  // namespace capsule
