// Loops over a row that a team shares: a warp's lanes on a GPU, and a vector unit's on the CPU.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <capsule/core/portable.hpp>
#include <capsule/device/cpu/simd.hpp>

namespace capsule::detail {

/// A team's sum of `term(i)` over i below `count`. Alone, it keeps a sum for each lane of a vector unit.
template <class T, class Team, class Term>
CAPSULE_HOST_DEVICE T sum_over(Team team, std::size_t count, const Term& term) {
  T sum = 0;
  std::size_t i = team.lane();
  if constexpr (Team::size == 1) {
    constexpr std::size_t lanes = 16;
    T sums[lanes] = {};  // NOLINT(*-avoid-c-arrays)
    for (; i + lanes <= count; i += lanes) {
      for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += term(i + lane);
    }
    for (std::size_t lane = 0; lane < 8; ++lane) sums[lane] += sums[8 + lane];
    for (std::size_t lane = 0; lane < 4; ++lane) sums[lane] += sums[4 + lane];
    sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
  }
  CAPSULE_KEEP_LOOP
  for (; i < count; i += Team::size) sum += term(i);
  return team.sum(sum);
}

/// Calls `use(i)` for each i below `count`, on some lane. The calls are independent.
template <class Team, class Use>
CAPSULE_HOST_DEVICE void share_out(Team team, std::size_t count, const Use& use) {
#ifndef __CUDA_ARCH__
  if constexpr (Team::size == 1) return independent_loop(0, count, use);
#endif
  CAPSULE_KEEP_LOOP
  for (std::size_t i = team.lane(); i < count; i += Team::size) use(i);
}

/// e to a power that is first brought within 40 of zero, so that a sum of many stays finite and none is denormal.
/// In float32 it is good to 2e-7, and unlike std::exp it vectorises.
template <class T>
CAPSULE_HOST_DEVICE T bounded_exp(T power) {
  if constexpr (std::is_same_v<T, float>) {
    // In integers, since a compiler keeps a branch for a comparison of floats that may trap.
    constexpr std::uint32_t sign = 0x80000000U;
    const auto bits = std::bit_cast<std::uint32_t>(power);
    power = std::bit_cast<float>((bits & sign) | smaller(bits & ~sign, std::bit_cast<std::uint32_t>(40.0F)));
    const auto biased = static_cast<std::int32_t>(power * 1.44269504F + 127.5F);
    const auto twos = static_cast<float>(biased - 127);
    const float x = power - twos * 0.693359375F + twos * 2.12194440e-4F;
    const float rest =
        1 + x * (1 + x * (0.5F + x * (1 / 6.0F + x * (1 / 24.0F + x * (1 / 120.0F + x * (1 / 720.0F))))));
    return rest * std::bit_cast<float>(biased << 23);
  } else {
    return std::exp(smaller<T>(larger<T>(power, -40), 40));
  }
}

}  // namespace capsule::detail
