// Dates as people write them: 2020-03-14, 14.03.2020, 3/14/20, 14 Mar 2020 or March 14, 2020, with or without a time.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <capsule/io/lower_case.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

/// In days since 2000-01-01 UTC, if the day is taken to come first, and if the month is. Often they are the same.
struct DateReadings {
  std::optional<double> day_first;
  std::optional<double> month_first;
  bool dotted = false;  // Then the day comes first, unless something says otherwise.
};

class DateParser {
 public:
  static DateReadings read(std::string_view cell) {
    return cell.size() < 6 || cell.size() > 40 ? DateReadings{} : DateParser{cell}.date();
  }

 private:
  struct Field {
    unsigned value = 0;
    std::size_t digits = 0;
    bool is_month_name = false;
  };

  explicit DateParser(std::string_view cell) : lower_{lower_case(cell)}, rest_{lower_} {}

  DateReadings date() {
    const Field first = field();
    const char joint = rest_.empty() ? '\0' : rest_.front();
    const Field second = skip("-/., ") ? field() : Field{};
    const bool same_joint = rest_.starts_with(joint);
    const Field third = skip("-/., ") ? field() : Field{};
    const std::optional<double> fraction = time();
    const bool named = first.is_month_name || second.is_month_name;
    if (!fraction || (!named && (!same_joint || joint == ' ' || joint == ','))) return {};

    const auto days = [&](Field year, Field month, Field day) -> std::optional<double> {
      namespace chrono = std::chrono;
      // Two digits serve for a year only between slashes or beside a name: 1.2.10 is a version.
      if (year.digits == 2 && (named || joint == '/' || first.digits + second.digits == 4)) {
        year = {year.value + (year.value < 69 ? 2000 : 1900), 4};
      }
      if (year.digits != 4 || day.is_month_name || day.digits > 2 || month.digits > 2) return std::nullopt;
      const chrono::year_month_day date{chrono::year{static_cast<int>(year.value)}, chrono::month{month.value},
                                        chrono::day{day.value}};
      if (!date.ok()) return std::nullopt;
      return static_cast<double>((chrono::sys_days{date} - chrono::sys_days{chrono::year{2000} / 1 / 1}).count()) +
             *fraction;
    };
    const auto either_way = [](std::optional<double> value) { return DateReadings{value, value}; };
    if (first.digits == 4) return either_way(days(first, second, third));
    if (first.is_month_name) return either_way(days(third, first, second));
    if (named) return either_way(days(third, second, first));
    return {days(third, second, first), days(third, first, second), joint == '.'};
  }

  /// As a share of a day. Nothing if the rest is neither a time nor empty.
  std::optional<double> time() {
    if (rest_.empty()) return 0;
    if (!skip("t, ")) return std::nullopt;
    const Field hour = field();
    const Field minute = skip(":") ? field() : Field{};
    const Field second = skip(":") ? field() : Field{};
    if (skip(".")) skip("0123456789");
    if (hour.digits == 0 || hour.value > 24 || minute.digits != 2 || minute.value > 59 || second.value > 60)
      return std::nullopt;
    double hours = hour.value + minute.value / 60.0 + second.value / 3600.0;
    skip(" ");
    if (rest_ == "am" || rest_ == "pm") return (hours - (hour.value == 12 ? 12 : 0) + (rest_ == "pm" ? 12 : 0)) / 24;
    if (is_among(rest_, {"", "z", "utc", "gmt"})) return hours / 24;

    const double sign = rest_.starts_with('-') ? -1 : 1;
    const Field zone = skip("+-") ? field() : Field{};
    const unsigned zone_minutes = zone.digits == 4 ? zone.value % 100 : skip(":") ? field().value : 0;
    hours -= sign * ((zone.digits == 4 ? zone.value / 100 : zone.value) + zone_minutes / 60.0);
    return zone.digits != 0 && rest_.empty() ? std::optional{hours / 24} : std::nullopt;
  }

  Field field() {
    constexpr std::array<std::string_view, 12> months{"january",   "february", "march",    "april",
                                                      "may",       "june",     "july",     "august",
                                                      "september", "october",  "november", "december"};
    std::string_view before = rest_;
    if (skip("0123456789")) {
      before.remove_suffix(rest_.size());
      return {static_cast<unsigned>(digits_in(before.substr(0, 5)).value_or(0)), before.size()};
    }
    skip("abcdefghijklmnopqrstuvwxyz");
    before.remove_suffix(rest_.size());
    for (unsigned month = 0; month < months.size() && before.size() >= 3; ++month) {
      if (months.at(month).starts_with(before)) return {month + 1, 0, true};
    }
    return {};
  }

  bool skip(std::string_view letters) {
    const std::size_t count = std::min(rest_.find_first_not_of(letters), rest_.size());
    rest_.remove_prefix(count);
    return count != 0;
  }

  std::string lower_;
  std::string_view rest_;
};

}  // namespace capsule::detail
