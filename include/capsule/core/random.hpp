// Counter-based random numbers. A draw is a pure function of what it is for (seed, step, hop, node, column), so it
// is the same on every device and thread count, and however the graph is cut.
#pragma once

#include <cstdint>

#include <capsule/core/portable.hpp>

namespace capsule::detail {

/// Keeps apart the streams that share a seed.
enum class Purpose : std::uint8_t {
  split,
  partition,
  prune,
  thin,
  order,
  shuffle,
  sample,
  dropout,
  weights,
  negatives,
  coarsen,
  mix,
  shots,
  cut,
  rows
};

class Random {
 public:
  Random() = default;
  CAPSULE_HOST_DEVICE constexpr Random(std::uint64_t seed, Purpose purpose)
      : key_{Random{scramble(seed)}[static_cast<std::uint64_t>(purpose)].key_} {}

  /// An independent stream for each index: `random[step][node]`.
  CAPSULE_HOST_DEVICE constexpr Random operator[](std::uint64_t index) const {
    return Random{scramble(key_ + (index + 1) * 0x9E3779B97F4A7C15U)};
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE constexpr std::uint64_t bits() const { return key_; }

  /// Uniform in [0, 1).
  [[nodiscard]] CAPSULE_HOST_DEVICE constexpr float uniform() const {
    return static_cast<float>(key_ >> 40U) * 0x1p-24F;
  }

  /// Uniform in [0, bound).
  [[nodiscard]] CAPSULE_HOST_DEVICE constexpr std::uint32_t below(std::uint32_t bound) const {
    const std::uint64_t low = (key_ & 0xFFFFFFFFU) * bound;
    return static_cast<std::uint32_t>(((key_ >> 32U) * bound + (low >> 32U)) >> 32U);
  }

  /// 32 bits for one column of a row, in 32-bit arithmetic, which fills a vector unit's lanes.
  [[nodiscard]] CAPSULE_HOST_DEVICE constexpr std::uint32_t lane(std::uint32_t column) const {
    std::uint32_t bits = static_cast<std::uint32_t>(key_) + column * 0x9E3779B9U;
    bits = (bits ^ (bits >> 16U)) * 0x85EBCA6BU;
    bits ^= static_cast<std::uint32_t>(key_ >> 32U);
    bits = (bits ^ (bits >> 13U)) * 0xC2B2AE35U;
    return bits ^ (bits >> 16U);
  }

 private:
  CAPSULE_HOST_DEVICE constexpr explicit Random(std::uint64_t key) : key_{key} {}

  // SplitMix64's finaliser (Steele, Lea and Flood, 2014).
  CAPSULE_HOST_DEVICE static constexpr std::uint64_t scramble(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31U);
  }

  std::uint64_t key_ = 0;
};

/// A shuffle of [0, size) that takes no memory: a Feistel network, applied again until it lands in range.
class Permutation {
 public:
  CAPSULE_HOST_DEVICE constexpr Permutation(std::uint64_t size, Random random) : size_{size}, random_{random} {
    while ((std::uint64_t{1} << (2 * half_bits_)) < size) ++half_bits_;
  }

  CAPSULE_HOST_DEVICE constexpr std::uint64_t operator()(std::uint64_t index) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    while (true) {
      for (std::uint64_t round = 0; round < rounds; ++round) {
        const std::uint64_t right = index & mask;
        const std::uint64_t left = (index >> half_bits_) ^ (random_[right * rounds + round].bits() & mask);
        index = right << half_bits_ | left;
      }
      if (index < size_) return index;
    }
  }

 private:
  static constexpr std::uint64_t rounds = 6;

  std::uint64_t size_;
  Random random_;
  unsigned half_bits_ = 3;  // Narrower halves shuffle visibly unevenly.
};

}  // namespace capsule::detail
