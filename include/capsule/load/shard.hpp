// One rank's part of a walk through `total` examples. The parts lie end to end, so each rank loads capsules of its own.
// All take the same number of steps: a full batch in each but the last, whose examples they share evenly.
#pragma once

#include <algorithm>
#include <cstddef>

#include <capsule/core/sizes.hpp>

namespace capsule::detail {

class Shard {
 public:
  Shard(std::size_t total, std::size_t batch_size, std::size_t rank, std::size_t ranks)
      : total_{total}, batch_size_{batch_size}, step_size_{batch_size * ranks} {
    const std::size_t full_steps = minus_or_zero(steps(), 1);
    const std::size_t rest = total - full_steps * step_size_;
    const auto start_of = [&](std::size_t of) {
      return of * (full_steps * batch_size + rest / ranks) + std::min(of, rest % ranks);
    };
    begin_ = start_of(rank);
    end_ = start_of(rank + 1);
  }

  [[nodiscard]] std::size_t begin() const { return begin_; }
  [[nodiscard]] std::size_t end() const { return end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] std::size_t steps() const { return divide_up(total_, step_size_); }

  [[nodiscard]] std::size_t step_at(std::size_t position) const { return (position - begin_) / batch_size_; }
  [[nodiscard]] std::size_t begin_of(std::size_t step) const { return std::min(begin_ + step * batch_size_, end_); }
  [[nodiscard]] std::size_t end_of(std::size_t step) const { return begin_of(step + 1); }

  [[nodiscard]] bool meets(std::size_t first, std::size_t count) const {
    return std::max(first, begin_) < std::min(first + count, end_);
  }

  /// Of all ranks together.
  [[nodiscard]] std::size_t examples_in(std::size_t step) const {
    return std::min(step_size_, total_ - step * step_size_);
  }

 private:
  std::size_t total_;
  std::size_t batch_size_;
  std::size_t step_size_;
  std::size_t begin_;
  std::size_t end_;
};

struct Shards {
  Shard train;
  Shard val;
};

}  // namespace capsule::detail
