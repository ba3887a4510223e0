// The times before the rows of a series. They are not stored, so they are checked: rows are to be equal steps forward.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include <fmt/core.h>

#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>

namespace capsule::detail {

/// The steps between the times, under one way to read them.
struct TimeSteps {
  double last = std::numeric_limits<double>::quiet_NaN();
  double shortest = std::numeric_limits<double>::infinity();
  double longest = 0;
  bool is_readable = true;
  std::optional<std::uint64_t> first_back{};

  void add(double time, std::uint64_t row, double slack) {
    is_readable = is_readable && !std::isnan(time);
    if (const double step = time - last; !std::isnan(step)) {
      shortest = std::min(shortest, step);
      longest = std::max(longest, step);
      if (step < -slack && !first_back) first_back = row;
    }
    last = time;
  }

  [[nodiscard]] bool is_even() const { return longest <= 1.2 * shortest; }  // Months differ by less.
  [[nodiscard]] int merit() const { return !is_readable ? 0 : first_back ? 1 : is_even() ? 3 : 2; }
};

/// Of the first column, as numbers or as dates in either order. Other labels are taken on trust.
inline void check_times(const Table& table) {
  using Readings = std::array<double, 3>;
  static constexpr double none = std::numeric_limits<double>::quiet_NaN();
  static constexpr double clock_change = 1.001 / 24;  // In days: local time repeats an hour each autumn.
  const auto is_header = [&](TableRow row) {
    return table.has_header() && std::ranges::equal(row.cells, table.head().names);
  };
  const auto parse = [&](TableRow row, Parsed& out) {
    const DateReadings date = DateParser::read(row[0]);
    out.values.push(
        Readings{plain_number(row[0]).value_or(none), date.day_first.value_or(none), date.month_first.value_or(none)});
    out.ids.push(is_header(row));
  };
  std::array<TimeSteps, 3> ways;
  std::uint64_t row = 0;
  table.scan(parse, [&](const Parsed& parsed) {
    for (std::size_t i = 0; i < parsed.rows; ++i, ++row) {
      for (std::size_t way = 0; way < ways.size() && !parsed.ids.view<bool>()[i]; ++way)
        ways.at(way).add(parsed.values.view<Readings>()[i].at(way), row, way == 0 ? 0 : clock_change);
    }
  });
  const TimeSteps best = std::ranges::max(ways, {}, &TimeSteps::merit);
  if (best.is_readable && best.first_back) {
    table.refuse(*best.first_back, [](TableRow found) {
      return RowFault{fmt::format("the time {} is earlier than the one above it", shown(found[0])),
                      "sort the rows by time, the oldest first"};
    });
  }
  table.context().notice(fmt::format("{}: the first column is taken for times, and is no node", table.name()));
  if (best.is_readable && !best.is_even()) {
    table.context().notice(
        fmt::format("{}: the times are not evenly spaced, but each row is taken for one step; give a missing time a "
                    "row of empty cells",
                    table.name()));
  }
}

}  // namespace capsule::detail
