// IEEE half precision by its bits, so that it needs no support from the compiler or the processor.
#pragma once

#include <cmath>
#include <cstdint>

#include <capsule/core/portable.hpp>

namespace capsule::detail {

struct Float16 {
  static constexpr float largest = 65504;

  std::uint16_t bits;

  /// The nearest, with ties to even. `value` must be within `largest` of zero.
  static Float16 of(float value) {
    const std::uint32_t sign = __builtin_bit_cast(std::uint32_t, value) >> 16U & 0x8000U;
    const float size = std::abs(value);
    const std::uint32_t wide = __builtin_bit_cast(std::uint32_t, size);
    // Beside 0.5, a float's last place is that of a subnormal half, so the addition does the rounding.
    const std::uint32_t narrow = size < 0x1p-14F ? __builtin_bit_cast(std::uint32_t, size + 0.5F) & 0x7FFU
                                                 : (wide - bias_change + 0xFFFU + (wide >> 13U & 1U)) >> 13U;
    return {static_cast<std::uint16_t>(sign | narrow)};
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE float value() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t wide = (magnitude << 13U) + bias_change;
    if (magnitude >= 0x7C00U) wide += bias_change;  // Infinity or NaN.
    if (magnitude < 0x0400U) wide = __builtin_bit_cast(std::uint32_t, static_cast<float>(magnitude) * 0x1p-24F);
    return __builtin_bit_cast(float, (bits & 0x8000U) << 16U | wide);
  }

 private:
  static constexpr std::uint32_t bias_change = (127 - 15) << 23U;
};

}  // namespace capsule::detail
