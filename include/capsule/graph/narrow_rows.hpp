// Rows in bfloat16, as the model sees them: scaled first, so that a column's offset costs no digits. Where a step's
// products round their factors to that anyway, rows may travel so, at half the bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/graph/row_table.hpp>

namespace capsule::detail {

struct NarrowDecoder {
  CAPSULE_HOST_DEVICE float operator()(const std::byte* row, std::size_t column) const {
    const std::uint32_t upper = reinterpret_cast<const std::uint16_t*>(row)[column];
    return __builtin_bit_cast(float, upper << 16U);
  }
};

/// Of a stored row of float32, to the nearest, with ties to even. `out` may be the row itself, or lie before it.
inline void narrow_columns(const RowTable& table, const std::byte* row, std::size_t first, std::size_t columns,
                           std::byte* out) {
  std::array<float, 128> wide;              // NOLINT(*-member-init): filled before use.
  std::array<std::uint16_t, 128> narrowed;  // NOLINT(*-member-init)
  for (std::size_t done = 0; done < columns; done += wide.size()) {
    const std::size_t count = std::min(wide.size(), columns - done);
    table.decode(row, std::span{wide}.first(count), first + done);
    independent_loop(0, count, [&](std::size_t i) {
      const auto bits = __builtin_bit_cast(std::uint32_t, wide[i]);
      narrowed[i] = static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
    });
    std::memcpy(out + 2 * done, narrowed.data(), 2 * count);
  }
}

}  // namespace capsule::detail
