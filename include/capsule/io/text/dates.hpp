// Dates as people write them: 2020-03-14, 14.03.2020, 3/14/20, 14 Mar 2020 or March 14, 2020, with or without a time.
// A cell's shape picks the formats that it may be in, and the C library's strptime reads it. What programs write by the
// million, 2020-03-14T12:30:05.25Z, is read in place.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <clocale>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include <capsule/io/entry.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {

/// In days since 2000-01-01 UTC, if the day is taken to come first, and if the month is. Often they are the same.
struct DateReadings {
  std::optional<double> day_first;
  std::optional<double> month_first;
  bool dotted = false;  // Then the day comes first, unless something says otherwise.

  [[nodiscard]] bool is_date() const { return day_first || month_first; }
};

/// The same, with nothing rounded.
struct DateParts {
  struct TimeOfDay {
    std::int64_t seconds = 0;     // Since midnight UTC, so below zero or past a day in some zones.
    std::string_view fraction{};  // In the cell, from its point on.
    bool ends_day = false;        // 24:00, as hourly readings have it, is 00:00 and a day.
  };

  std::optional<std::chrono::sys_days> day_first;
  std::optional<std::chrono::sys_days> month_first;
  bool dotted = false;
  TimeOfDay time;
  bool may_begin_with_year = false;  // As 24/01/04 may.
};

class DateParser {
 public:
  static DateReadings read(std::string_view cell) {
    const auto [day_first, month_first, dotted, time, may_begin_with_year] = parts(cell);
    double seconds = 0;
    std::from_chars(time.fraction.begin(), time.fraction.end(), seconds, std::chars_format::fixed);
    seconds = static_cast<double>(time.seconds) + seconds + (time.ends_day ? seconds_a_day : 0);
    const auto days = [&](std::optional<Day> day) -> std::optional<double> {
      if (!day) return std::nullopt;
      return static_cast<double>((*day - Day{std::chrono::year{2000} / 1 / 1}).count()) + seconds / seconds_a_day;
    };
    return {days(day_first), days(month_first), dotted};
  }

  static DateParts parts(std::string_view cell) {
    if (cell.size() < 6 || cell.size() > 40) return {};
    if (const std::optional<DateParts> plain = iso_parts(cell)) return *plain;
    const std::string_view first = take_word(cell);
    const std::string_view joint = take(cell, is_joint);
    const std::string_view second = take_word(cell);
    const std::string_view second_joint = take(cell, is_joint);
    const std::string_view third = take(cell, is_digit);
    if (first.empty() || second.empty() || third.empty()) return {};
    const bool named = !is_digit(first.front()) || !is_digit(second.front());
    if (!named && (joint.front() != second_joint.front() || joint.front() == ' ' || joint.front() == ',')) return {};
    const std::optional<TimeOfDay> time = time_in(cell);
    if (!time) return {};

    const auto days = [&](std::string_view year, std::string_view month, std::string_view day) {
      // Two digits serve for a year only between slashes or beside a name: 1.2.10 is a version.
      const bool may_be_short = named || joint.front() == '/' || first.size() + second.size() == 4;
      return year.size() == 4 || (year.size() == 2 && may_be_short) ? day_of(year, month, day) : std::nullopt;
    };
    const auto either_way = [&](std::optional<Day> day) { return DateParts{day, day, false, *time}; };
    if (!is_digit(first.front())) return either_way(days(third, first, second));
    if (first.size() == 4) return either_way(days(first, second, third));
    if (named) return either_way(days(third, second, first));
    return {days(third, second, first), days(third, first, second), joint.front() == '.', *time,
            third.size() == 2 && days(first, second, third)};
  }

 private:
  using Day = std::chrono::sys_days;
  using TimeOfDay = DateParts::TimeOfDay;

  static constexpr double seconds_a_day = 86'400;

  /// Nothing for any other shape, which may still be a date.
  static std::optional<DateParts> iso_parts(std::string_view cell) {
    constexpr std::string_view shape = "0000-00-00T00:00:00";
    if (cell.size() != 10 && cell.size() < shape.size()) return std::nullopt;
    for (std::size_t i = 0; i < std::min(cell.size(), shape.size()); ++i) {
      if (shape[i] == '0' ? !is_digit(cell[i]) : cell[i] != shape[i] && (i != 10 || cell[i] != ' '))
        return std::nullopt;
    }
    const auto two = [&](std::size_t at) { return at < cell.size() ? 10 * (cell[at] - '0') + cell[at + 1] - '0' : 0; };
    const auto date = std::chrono::year{100 * two(0) + two(2)} / two(5) / two(8);
    std::string_view rest = cell.substr(std::min(cell.size(), shape.size()));
    const TimeOfDay time{3600L * two(11) + 60L * two(14) + two(17), take_fraction(rest)};
    if (!date.ok() || two(11) > 23 || two(14) > 59 || two(17) > 59 || !is_among(rest, {"", "Z", "+00:00"}))
      return std::nullopt;
    return DateParts{date, date, false, time};
  }

  static std::string_view take_fraction(std::string_view& text) {
    if (text.size() < 2 || text[0] != '.' || !is_digit(text[1])) return {};
    const std::string_view fraction{text.begin(), std::find_if_not(text.begin() + 1, text.end(), is_digit)};
    text.remove_prefix(fraction.size());
    return fraction;
  }

  static bool is_joint(char letter) {
    return letter == '-' || letter == '/' || letter == '.' || letter == ',' || letter == ' ';
  }

  static std::string_view take(std::string_view& text, bool (*wanted)(char)) {
    const std::string_view run{text.begin(), std::ranges::find_if_not(text, wanted)};
    text.remove_prefix(run.size());
    return run;
  }

  static std::string_view take_word(std::string_view& text) {
    return take(text, [](char letter) { return !is_joint(letter); });
  }

  /// Where `text` goes on after the format, or null. Months are English, whatever the program's locale.
  static const char* parse(const char* text, const char* format, std::tm& time) {
    static const locale_t plain = ::newlocale(LC_ALL_MASK, "C", nullptr);
    return ::strptime_l(text, format, &time, plain);
  }

  static bool parse_whole(std::string_view word, const char* format, std::tm& time) {
    const std::string text{word};
    const char* const rest = parse(text.c_str(), format, time);
    return rest == text.c_str() + text.size();
  }

  static std::optional<Day> day_of(std::string_view year, std::string_view month, std::string_view day) {
    namespace chrono = std::chrono;
    if (month.size() == 4 && lower_case(month) == "sept") month.remove_suffix(1);
    constexpr std::array<const char*, 4> formats{"%Y|%m|%d", "%Y|%b|%d", "%y|%m|%d", "%y|%b|%d"};
    std::tm time{};
    if (!parse_whole(std::string{year}.append(1, '|').append(month).append(1, '|').append(day),
                     formats.at((year.size() == 2 ? 2U : 0U) + (is_digit(month.front()) ? 0U : 1U)), time))
      return std::nullopt;
    const auto date = chrono::year{1900 + time.tm_year} / (time.tm_mon + 1) / time.tm_mday;
    return date.ok() ? std::optional<Day>{date} : std::nullopt;
  }

  /// Nothing if the text is neither a time nor empty.
  static std::optional<TimeOfDay> time_in(std::string_view text) {
    if (text.empty()) return TimeOfDay{};
    if (take(text, [](char letter) {
          return letter == 'T' || letter == 't' || letter == ',' || letter == ' ';
        }).empty())
      return std::nullopt;
    std::string clock{text};
    const bool ends_day = clock.starts_with("24:");
    if (ends_day) clock.replace(0, 2, "00");
    std::tm time{};
    const char* at = parse(clock.c_str(), "%H:%M", time);
    if (at == nullptr || at[-2] == ':') return std::nullopt;  // 3:5 is a score.
    if (*at == ':') at = parse(at, ":%S", time);
    if (at == nullptr) return std::nullopt;
    text.remove_prefix(static_cast<std::size_t>(at - clock.c_str()));
    const std::string_view fraction = take_fraction(text);

    const std::string rest = lower_case(trimmed(text));
    if (rest == "am" || rest == "pm") {
      time.tm_hour = time.tm_hour % 12 + (rest == "pm" || time.tm_hour > 12 ? 12 : 0);
    } else if (!is_among(rest, {"", "z", "utc", "gmt"}) && !parse_whole(rest, "%z", time)) {
      return std::nullopt;
    }
    return TimeOfDay{3600L * time.tm_hour + 60L * time.tm_min + time.tm_sec - time.tm_gmtoff, fraction, ends_day};
  }
};

}  // namespace capsule::detail
