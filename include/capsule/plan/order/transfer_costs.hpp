// What it costs to go from one capsule to another: the bytes of the second that the first lacks.
//
// A closed cycle costs sum(bytes) - sum(shared with the next), so it costs the same in both directions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace capsule {

/// Takes 8 bytes for each pair of capsules. Two capsules must share no more than the smaller one holds.
class TransferCosts {
 public:
  explicit TransferCosts(std::size_t capsules) : size_{capsules}, shared_(capsules * capsules) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::uint64_t bytes(std::size_t capsule) const { return shared(capsule, capsule); }
  [[nodiscard]] std::uint64_t shared(std::size_t a, std::size_t b) const { return shared_[a * size_ + b]; }

  void set_bytes(std::size_t capsule, std::uint64_t count) { set_shared(capsule, capsule, count); }
  void set_shared(std::size_t a, std::size_t b, std::uint64_t count) {
    shared_[a * size_ + b] = shared_[b * size_ + a] = count;
  }

  std::uint64_t operator()(std::size_t from, std::size_t to) const { return bytes(to) - shared(from, to); }

  /// The bytes loaded in one round of `order`, with the step from its last capsule back to its first.
  [[nodiscard]] std::uint64_t cycle_bytes(std::span<const std::size_t> order) const {
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < order.size(); ++i) total += (*this)(order[i], order[(i + 1) % order.size()]);
    return total;
  }

 private:
  std::size_t size_;
  std::vector<std::uint64_t> shared_;  // A capsule shares all of its bytes with itself.
};

}  // namespace capsule
