// Typed values as the cells that a text table would have for them, so that a table means the same in every format.
// No two values of a type are spelled alike. Each function appends to `cell`.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/unicode.hpp>

namespace capsule::detail {

template <std::integral T>
void spell_number(T value, std::string& cell) {
  std::array<char, 24> digits;  // NOLINT(*-member-init): filled before use.
  cell.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

/// With the fewest digits that give it back. A whole number may be an id, as pandas makes of a column with gaps; one
/// too large to be exact gets an exponent, by which an id is refused.
template <std::floating_point T>
void spell_number(T value, std::string& cell) {
  if (std::isnan(value)) return void(cell += "nan");
  std::array<char, 32> digits;  // NOLINT(*-member-init): filled before use.
  const auto format = std::abs(value) > T{0x1p53}  ? std::chars_format::scientific
                      : std::trunc(value) == value ? std::chars_format::fixed
                                                   : std::chars_format::general;
  cell.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value, format).ptr);
}

/// `bytes` are an integer of up to 256 bits in two's complement, which is divided by ten to the power of `scale`.
inline void spell_decimal(std::string_view bytes, int scale, std::string& cell) {
  std::array<std::uint32_t, 8> limbs{};
  const bool negative = (bytes.back() & 0x80) != 0;
  if (negative) limbs.fill(~0U);
  std::memcpy(limbs.data(), bytes.data(), bytes.size());
  if (negative) {
    for (std::uint32_t& limb : limbs) limb = ~limb;
    for (std::size_t i = 0; i < limbs.size() && ++limbs[i] == 0;) ++i;
    cell += '-';
  }
  std::string digits;  // The last one first.
  for (std::size_t used = limbs.size();;) {
    while (used != 0 && limbs[used - 1] == 0) --used;
    if (used == 0) break;
    std::uint64_t rest = 0;
    for (std::size_t i = used; i-- > 0; rest %= 10) {
      rest = rest << 32U | limbs[i];
      limbs[i] = static_cast<std::uint32_t>(rest / 10);
    }
    digits += static_cast<char>('0' + rest);
  }
  if (scale < 0 && !digits.empty()) digits.insert(0, static_cast<std::size_t>(-scale), '0');
  const auto places = static_cast<std::size_t>(std::max(scale, 0));
  digits.resize(std::max(digits.size(), places + 1), '0');
  digits.insert(places, 1, '.');
  const std::size_t zeros = digits.find_first_not_of('0');
  cell.append(digits.rbegin(), digits.rend() - static_cast<std::ptrdiff_t>(zeros == places ? zeros + 1 : zeros));
}

enum class TimeParts : std::uint8_t { date, clock, both };

/// As ISO 8601, in UTC. `ticks` count from 1970, or from midnight.
inline void spell_time(std::int64_t ticks, std::int64_t ticks_a_second, TimeParts parts, std::string& cell) {
  const bool borrows = ticks % ticks_a_second < 0;
  const std::time_t seconds = ticks / ticks_a_second - (borrows ? 1 : 0);
  const std::int64_t fraction = ticks % ticks_a_second + (borrows ? ticks_a_second : 0);
  std::tm time{};
  if (::gmtime_r(&seconds, &time) == nullptr) throw RowFault{"the time is beyond any calendar", "check its unit"};
  if (parts != TimeParts::clock)
    cell += fmt::format("{:04}-{:02}-{:02}", 1900L + time.tm_year, time.tm_mon + 1, time.tm_mday);
  if (parts == TimeParts::date) return;
  if (parts == TimeParts::both) cell += ' ';
  cell += fmt::format("{:02}:{:02}:{:02}", time.tm_hour, time.tm_min, time.tm_sec);
  if (fraction == 0) return;
  cell += fmt::format(".{:09}", fraction * (1'000'000'000 / ticks_a_second));
  cell.resize(cell.find_last_not_of('0') + 1);
}

/// Trimmed and composed, as the text of a file is.
inline void spell_text(std::string_view text, std::string& cell, Composer& composer) {
  text = trimmed(text);
  if (ascii_prefix(text) == text.size()) return void(cell += text);
  cell += composer.take(text);
  if (!text.empty()) throw RowFault{"it is not text in UTF-8", "store it as UTF-8, or as bytes"};
}

/// As PostgreSQL writes them: \x00ff. Sixteen may be a UUID.
inline void spell_hex(std::string_view bytes, std::string& cell, bool as_uuid = false) {
  constexpr std::string_view digits = "0123456789abcdef";
  if (!as_uuid) cell += "\\x";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (as_uuid && i >= 4 && i <= 10 && i % 2 == 0) cell += '-';
    const auto byte = static_cast<unsigned char>(bytes[i]);
    cell += {digits[byte / 16U], digits[byte % 16U]};
  }
}

/// Hive and Impala store texts as bytes. Those that a text's cell would keep as they are stay so.
inline void spell_bytes(std::string_view bytes, std::string& cell, Composer& composer) {
  std::string_view rest = bytes;
  const bool is_text = std::ranges::none_of(bytes, [](unsigned char byte) { return byte < ' '; }) &&
                       trimmed(bytes) == bytes && !bytes.starts_with("\\x") && composer.take(rest) == bytes;
  is_text ? void(cell += bytes) : spell_hex(bytes, cell);
}

}  // namespace capsule::detail
