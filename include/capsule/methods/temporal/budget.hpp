// Divides the budgets between a temporal capsule and its batches. The shares are fixed, and do not follow the size of
// the store, or a later row could move a training example to another step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/methods/capsule/sampler.hpp>
#include <capsule/methods/temporal/carver.hpp>
#include <capsule/methods/temporal/rule.hpp>

namespace capsule::detail {

class TemporalBudget {
 public:
  using BatchBytes = std::function<std::size_t(const BatchLimits&)>;

  /// Beside what the model takes for a batch of any size.
  static constexpr std::size_t least_bytes = 1_MiB;

  static BatchLimits smallest_batch(std::size_t hops) {
    return {std::vector<std::size_t>(hops + 1, 4), std::vector<std::size_t>(hops, 4)};
  }

  /// The first two are free. Where the device shares the host's memory, they overlap.
  TemporalBudget(std::size_t device_bytes, std::size_t host_bytes, bool shares_memory, std::size_t hops,
                 BatchBytes batch_bytes)
      : batch_bytes_{std::move(batch_bytes)},
        fixed_bytes_{batch_bytes_(smallest_batch(hops))},
        host_bytes_{host_bytes},
        device_bytes_{minus_or_zero(shares_memory ? std::min(device_bytes, host_bytes) : device_bytes, fixed_bytes_)} {}

  [[nodiscard]] std::size_t host_bytes() const { return host_bytes_; }
  [[nodiscard]] std::size_t device_bytes() const { return device_bytes_; }
  /// A capsule passes through both.
  [[nodiscard]] std::size_t common_bytes() const { return std::min(device_bytes_, host_bytes_); }

  [[nodiscard]] CarvingBudget for_carving(std::size_t node_bytes) const {
    return {common_bytes() / 5 * 3, node_bytes, host_bytes_};
  }

  /// For as many examples as have room, up to `most`.
  [[nodiscard]] BatchLimits batch_limits(const TreeSizes& sizes, std::size_t most) const {
    const auto full = [&, this](std::size_t examples) {
      const BatchLimits limits = sizes.limits_for(examples);
      return std::max(fullness(limits.rows.back(), sampling::claimed),
                      fullness(minus_or_zero(batch_bytes_(limits), fixed_bytes_), device_bytes_ / 10 * 3));
    };
    if (full(1) > 1) throw too_large_for(device_bytes_, full(1));
    return sizes.limits_for(last_where(1, most, [&](std::size_t examples) { return full(examples) <= 1; }));
  }

 private:
  BatchBytes batch_bytes_;
  std::size_t fixed_bytes_;
  std::size_t host_bytes_;
  std::size_t device_bytes_;
};

}  // namespace capsule::detail
