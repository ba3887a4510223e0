// Dates as people write them: 2020-03-14, 14.03.2020, 3/14/20, 14 Mar 2020 or March 14, 2020, with or without a time.
// A cell's shape picks the formats that it may be in, and the C library's strptime reads it.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <clocale>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include <capsule/io/entry.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

/// In days since 2000-01-01 UTC, if the day is taken to come first, and if the month is. Often they are the same.
struct DateReadings {
  std::optional<double> day_first;
  std::optional<double> month_first;
  bool dotted = false;  // Then the day comes first, unless something says otherwise.

  [[nodiscard]] bool is_date() const { return day_first || month_first; }
};

class DateParser {
 public:
  static DateReadings read(std::string_view cell) {
    if (cell.size() < 6 || cell.size() > 40) return {};
    const std::string_view first = take_word(cell);
    const std::string_view joint = take(cell, is_joint);
    const std::string_view second = take_word(cell);
    const std::string_view second_joint = take(cell, is_joint);
    const std::string_view third = take(cell, is_digit);
    if (first.empty() || second.empty() || third.empty()) return {};
    const bool named = !is_digit(first.front()) || !is_digit(second.front());
    if (!named && (joint.front() != second_joint.front() || joint.front() == ' ' || joint.front() == ',')) return {};
    const std::optional<double> seconds = seconds_in(cell);
    if (!seconds) return {};

    const auto days = [&](std::string_view year, std::string_view month, std::string_view day) {
      // Two digits serve for a year only between slashes or beside a name: 1.2.10 is a version.
      const bool may_be_short = named || joint.front() == '/' || first.size() + second.size() == 4;
      const auto whole =
          year.size() == 4 || (year.size() == 2 && may_be_short) ? day_of(year, month, day) : std::nullopt;
      return whole ? std::optional{*whole + *seconds / seconds_a_day} : std::nullopt;
    };
    const auto either_way = [](std::optional<double> value) { return DateReadings{value, value}; };
    if (!is_digit(first.front())) return either_way(days(third, first, second));
    if (first.size() == 4) return either_way(days(first, second, third));
    if (named) return either_way(days(third, second, first));
    return {days(third, second, first), days(third, first, second), joint.front() == '.'};
  }

 private:
  static constexpr double seconds_a_day = 86'400;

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

  static std::optional<double> day_of(std::string_view year, std::string_view month, std::string_view day) {
    namespace chrono = std::chrono;
    if (month.size() == 4 && lower_case(month) == "sept") month.remove_suffix(1);
    constexpr std::array<const char*, 4> formats{"%Y|%m|%d", "%Y|%b|%d", "%y|%m|%d", "%y|%b|%d"};
    std::tm time{};
    if (!parse_whole(std::string{year}.append(1, '|').append(month).append(1, '|').append(day),
                     formats.at((year.size() == 2 ? 2U : 0U) + (is_digit(month.front()) ? 0U : 1U)), time))
      return std::nullopt;
    const auto date = chrono::year{1900 + time.tm_year} / (time.tm_mon + 1) / time.tm_mday;
    if (!date.ok()) return std::nullopt;
    return static_cast<double>((chrono::sys_days{date} - chrono::sys_days{chrono::year{2000} / 1 / 1}).count());
  }

  /// Since midnight UTC. Nothing if the text is neither a time nor empty.
  static std::optional<double> seconds_in(std::string_view text) {
    if (text.empty()) return 0;
    if (take(text, [](char letter) {
          return letter == 'T' || letter == 't' || letter == ',' || letter == ' ';
        }).empty())
      return std::nullopt;
    std::string clock{text};
    const bool ends_day = clock.starts_with("24:");  // As hourly readings have it.
    if (ends_day) clock.replace(0, 2, "00");
    std::tm time{};
    const char* at = parse(clock.c_str(), "%H:%M", time);
    if (at == nullptr || at[-2] == ':') return std::nullopt;  // 3:5 is a score.
    if (*at == ':') at = parse(at, ":%S", time);
    if (at == nullptr) return std::nullopt;
    const char* const end = clock.c_str() + clock.size();
    double fraction = 0;
    if (*at == '.') at = std::from_chars(at, end, fraction, std::chars_format::fixed).ptr;

    const std::string rest = lower_case(trimmed({at, end}));
    if (rest == "am" || rest == "pm") {
      time.tm_hour = time.tm_hour % 12 + (rest == "pm" || time.tm_hour > 12 ? 12 : 0);
    } else if (!is_among(rest, {"", "z", "utc", "gmt"}) && !parse_whole(rest, "%z", time)) {
      return std::nullopt;
    }
    const long whole = 3600L * time.tm_hour + 60L * time.tm_min + time.tm_sec - time.tm_gmtoff;
    return static_cast<double>(whole) + fraction + (ends_day ? seconds_a_day : 0);
  }
};

}  // namespace capsule::detail
