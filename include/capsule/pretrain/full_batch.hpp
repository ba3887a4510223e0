// Training on one small batch, which is put together once, on the host, and then run many times.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/optim/optimizers.hpp>

namespace capsule::detail {

class HostLists {
 public:
  /// The next target's sources, which stand for `degree` edges.
  void add(std::span<const std::uint32_t> sources, std::size_t degree) {
    sources_.insert(sources_.end(), sources.begin(), sources.end());
    if (!sources.empty())
      weights_.resize(sources_.size(), static_cast<float>(degree) / static_cast<float>(sources.size()));
    offsets_.push_back(static_cast<std::uint32_t>(sources_.size()));
  }

  [[nodiscard]] Relation view() const { return {offsets_, sources_, weights_}; }

 private:
  std::vector<std::uint32_t> offsets_{0};
  std::vector<std::uint32_t> sources_;
  std::vector<float> weights_;
};

inline BatchLimits limits_of(const Batch& batch) {
  BatchLimits limits;
  for (const RowSet& rows : batch.rows) limits.rows.push_back(rows.size());
  for (const Relation& edges : batch.relations) limits.edges.push_back(edges.sources.size());
  return limits;
}

/// Full-batch Adam, which ends at the lowest loss that it has seen.
struct HostDescent {
  static constexpr std::size_t copies = 4;  // Of the parameters, which it holds besides.

  std::size_t steps;
  std::size_t patience;  // Zero: it never stops early.
  float learning_rate;
  float weight_decay = 0;

  /// `loss_at(step, gradient)` adds the gradient at the parameters as they are. Returns the loss before each step.
  std::vector<double> run(Cpu& device, std::span<float> parameters,
                          const std::function<double(std::size_t, std::span<float>)>& loss_at) const {
    if (!std::isfinite(learning_rate + weight_decay) || learning_rate < 0 || weight_decay < 0)
      throw Error{"a learning rate or weight decay is negative, or no number", "give each 0 or more"};
    std::vector<float> best{parameters.begin(), parameters.end()};
    std::vector<float> gradient(parameters.size());
    std::vector<float> state(Adam::state_per_parameter * parameters.size());
    std::vector<double> losses;
    for (std::size_t step = 0, lowest = 0; step < steps && (patience == 0 || step <= lowest + patience); ++step) {
      std::ranges::fill(gradient, 0.0F);
      losses.push_back(loss_at(step, gradient));
      if (!std::isfinite(losses.back())) throw Error{"the loss is not a finite number", "give a lower `learning_rate`"};
      if (losses.back() < losses[lowest]) {
        lowest = step;
        std::ranges::copy(parameters, best.begin());
      }
      Adam{}.step(device, Step<float>{step + 1, parameters.size(), parameters.data(), state.data(), learning_rate,
                                      weight_decay, [&] { return gradient.data(); }});
    }
    std::ranges::copy(best, parameters.begin());
    return losses;
  }
};

}  // namespace capsule::detail
