// Times and durations, between a user's text and the ticks of a store's clock. All of it is arithmetic on integers: a
// double holds neither 1289241911.72836 nor a count of nanoseconds, and "before" must be exact.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {

/// No time is this many ticks from zero, so that the age between any two is a Time too.
inline constexpr Time time_limit = Time{1} << 62U;

/// A time as it was written, before a clock is chosen: a number, or seconds since 1970.
struct Instant {
  static constexpr int most_digits = 18;

  /// Of ten.
  static constexpr std::array<std::int64_t, most_digits + 1> powers = [] {
    std::array<std::int64_t, most_digits + 1> all{1};
    for (std::size_t i = 1; i < all.size(); ++i) all[i] = 10 * all[i - 1];
    return all;
  }();
  static constexpr std::int64_t power(int exponent) { return powers[static_cast<std::size_t>(exponent)]; }

  std::int64_t whole = 0;     // Rounded down.
  std::int64_t fraction = 0;  // In units of 10^-18.

  auto operator<=>(const Instant&) const = default;

  static Instant of(Time ticks, int digits) {
    const Time rest = ticks % power(digits);
    return {ticks / power(digits) - (rest < 0 ? 1 : 0),
            (rest < 0 ? rest + power(digits) : rest) * power(most_digits - digits)};
  }

  /// As in -12.5 or 1.7e18. Nothing for any other text, nor if it has more digits than an Instant.
  static std::optional<Instant> of_number(std::string_view text) {
    const bool negative = text.starts_with('-');
    if (negative || text.starts_with('+')) text.remove_prefix(1);
    const auto mark = std::ranges::find_if(text, [](char letter) { return letter == 'e' || letter == 'E'; });
    std::int16_t exponent = 0;
    if (mark != text.end()) {
      const std::string_view rest{mark + 1, text.end()};
      const auto [end, status] = std::from_chars(
          rest.begin() + (rest.starts_with('+') && !rest.starts_with("+-") ? 1 : 0), rest.end(), exponent);
      if (status != std::errc{} || end != rest.end()) return std::nullopt;
      text = {text.begin(), mark};
    }
    if (text.empty() || text == ".") return std::nullopt;
    const std::size_t point = std::min(text.find('.'), text.size());
    Instant instant;
    std::int64_t place = static_cast<std::int64_t>(point) + exponent;  // The power of ten of the digit before.
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (i == point) continue;
      if (--place; text[i] == '0') continue;
      if (!is_digit(text[i]) || place > most_digits || place < -most_digits) return std::nullopt;
      std::int64_t& part = place < 0 ? instant.fraction : instant.whole;
      const std::int64_t added = (text[i] - '0') * power(static_cast<int>(place < 0 ? place + most_digits : place));
      if (added >= time_limit - part) return std::nullopt;
      part += added;
    }
    if (!negative) return instant;
    return instant.fraction == 0 ? Instant{-instant.whole}
                                 : Instant{-instant.whole - 1, powers.back() - instant.fraction};
  }

  static std::optional<Instant> of_date(std::chrono::sys_days day, const DateParts::TimeOfDay& time) {
    std::optional<Instant> instant = time.fraction.empty() ? Instant{} : of_number(time.fraction);
    if (instant) instant->whole = 86'400L * (day.time_since_epoch().count() + (time.ends_day ? 1 : 0)) + time.seconds;
    return instant;
  }

  /// Of the coarsest clock that holds it and has at least those.
  [[nodiscard]] int digits(int least = 0) const {
    while (fraction != 0 && fraction % power(most_digits - least) != 0) ++least;
    return least;
  }

  /// Rounded up. Nothing past the limit.
  [[nodiscard]] std::optional<Time> ticks(int digits) const {
    const std::int64_t tick = power(most_digits - digits);
    Time ticks = 0;
    if (__builtin_mul_overflow(whole, power(digits), &ticks) || ticks >= time_limit) return std::nullopt;
    if (fraction != 0) ticks += (fraction + tick - 1) / tick;
    return ticks > -time_limit && ticks < time_limit ? std::optional{ticks} : std::nullopt;
  }
};

/// A time that is given as an option, which `option` names.
inline Instant parse_instant(std::string_view text, bool is_date, std::string_view option) {
  text = trimmed(text);
  const auto refusal = [&](std::string_view what, std::string_view remedy) {
    return Error{fmt::format("{} is {}, {}", option, shown(text), what), remedy};
  };
  if (!is_date) {
    if (const std::optional<Instant> number = Instant::of_number(text)) return *number;
    throw refusal("and the store's times are numbers", "give a number in their unit, of at most 18 digits");
  }
  constexpr std::string_view remedy = "write it as 2020-03-14 or 2020-03-14T12:30:00Z";
  const DateParts date = DateParser::parts(text);
  if (date.day_first && date.month_first && date.day_first != date.month_first && !date.dotted)
    throw refusal("in which the day or the month may come first", remedy);
  const auto day = date.day_first ? date.day_first : date.month_first;
  if (const std::optional<Instant> instant = day ? Instant::of_date(*day, date.time) : std::nullopt) return *instant;
  throw refusal("and the store's times are dates", remedy);
}

/// One that is finer than the clock rounds up, so that the same ticks are before it.
inline Time parse_time(std::string_view text, Clock clock, std::string_view option) {
  if (const std::optional<Time> ticks = parse_instant(text, clock.has_dates, option).ticks(clock.digits)) return *ticks;
  throw Error{fmt::format("{} is {}, which is beyond what the store's clock counts", option, shown(text)),
              "give a time nearer to the store's"};
}

/// Such as 90d or 1.5h, rounded up to a tick. Times that are numbers are taken for seconds if it has a unit.
inline Time parse_duration(std::string_view text, Clock clock, std::string_view option) {
  struct Unit {
    std::string_view symbol;
    std::string_view word;
    std::int64_t seconds;
    int digits = 0;  // Of a unit below the second.
  };
  static constexpr auto units = std::to_array<Unit>({{"ns", "nanosecond", 1, 9},
                                                     {"us", "microsecond", 1, 6},
                                                     {"ms", "millisecond", 1, 3},
                                                     {"s", "second", 1},
                                                     {"min", "minute", 60},
                                                     {"h", "hour", 3600},
                                                     {"d", "day", 86'400},
                                                     {"w", "week", 7 * 86'400},
                                                     {"mo", "month", 30 * 86'400},
                                                     {"y", "year", 365 * 86'400}});
  text = trimmed(text);
  const std::size_t end = text.find_last_of("0123456789.") + 1;
  const std::optional<Instant> count = Instant::of_number(text.substr(0, end));
  const std::string name = end == text.size() && !clock.has_dates ? "s" : lower_case(trimmed(text.substr(end)));
  const auto unit = std::ranges::find_if(units, [&](const Unit& known) {
    return is_among(name, {known.symbol, known.word, std::string{known.word} + 's'});
  });
  if (!count || unit == units.end() || *count <= Instant{}) {
    throw Error{fmt::format("{} is {}, which is no length of time", option, shown(text)),
                clock.has_dates
                    ? "give a number above 0 and a unit, as in 45s, 30min, 12h, 90d, 2w, 6mo or 1y"
                    : "give a number above 0 in the unit of the times, or if they are seconds, as in 12h or 90d"};
  }
  __extension__ using Wide = __int128;
  const Wide tick = Wide{Instant::power(Instant::most_digits - clock.digits)} * Instant::power(unit->digits);
  const Wide length =
      (Wide{std::min(count->whole, time_limit / unit->seconds + 1)} * Instant::powers.back() + count->fraction) *
      unit->seconds;
  if (length / tick >= time_limit - 1)
    throw Error{fmt::format("{} is {}, which is beyond what the store's clock counts", option, shown(text)),
                "give less"};
  return static_cast<Time>((length + tick - 1) / tick);
}

/// A date is in ISO 8601 and UTC, and has no time of day at midnight.
inline std::string spell_instant(Instant instant, bool is_date) {
  const auto decimals = [](std::int64_t fraction) {
    const std::string all = fmt::format(".{:018}", fraction);
    return all.substr(0, all.find_last_not_of(".0") + 1);
  };
  if (!is_date && instant.whole < 0 && instant.fraction != 0)
    return fmt::format("-{}{}", -(instant.whole + 1), decimals(Instant::powers.back() - instant.fraction));
  if (!is_date) return fmt::format("{}{}", instant.whole, decimals(instant.fraction));
  namespace chrono = std::chrono;
  const chrono::sys_seconds time{chrono::seconds{instant.whole}};
  const chrono::sys_days day = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date{day};
  std::string text = fmt::format("{:04}-{:02}-{:02}", int{date.year()}, unsigned{date.month()}, unsigned{date.day()});
  const std::int64_t seconds = (time - day).count();
  if (seconds == 0 && instant.fraction == 0) return text;
  return fmt::format("{}T{:02}:{:02}:{:02}{}Z", text, seconds / 3600, seconds / 60 % 60, seconds % 60,
                     decimals(instant.fraction));
}

/// parse_time() reads it back.
inline std::string spell_time(Time time, Clock clock) {
  return spell_instant(Instant::of(time, clock.digits), clock.has_dates);
}

}  // namespace capsule::detail
