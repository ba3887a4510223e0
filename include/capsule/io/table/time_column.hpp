// The times before the rows of a series. They are not stored, so they are checked: rows are to be equal steps forward.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <tuple>

#include <fmt/core.h>

#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>

namespace capsule::detail {

/// The steps between the times, under one way to read them.
struct TimeSteps {
  static constexpr double none = std::numeric_limits<double>::quiet_NaN();

  double first = none;
  double last = none;
  double latest = none;
  double shortest = std::numeric_limits<double>::infinity();
  double longest = 0;
  std::int64_t read_less_unread = 0;
  std::optional<std::uint64_t> first_unread{};
  std::optional<std::uint64_t> first_dip{};
  bool goes_back = false;  // By more than a change of the clocks.

  void add(double time, std::uint64_t row, double slack) {
    read_less_unread += std::isnan(time) ? -1 : 1;
    if (std::isnan(time)) {
      first_unread = first_unread.value_or(row);
      return;
    }
    if (std::isnan(first)) first = time;
    shortest = std::fmin(shortest, time - last);
    longest = std::fmax(longest, time - last);
    if (!goes_back && time < last && !(last < latest)) first_dip = row;
    goes_back = goes_back || time < latest - slack;
    latest = std::fmax(latest, last = time);
  }

  [[nodiscard]] bool is_in_order() const { return !goes_back && !(last < first); }
  [[nodiscard]] bool is_even() const { return longest <= 1.2 * shortest; }  // Months differ by less.
  [[nodiscard]] auto merit() const { return std::tuple{read_less_unread, is_in_order(), is_even()}; }
};

/// Of one of the first `columns`, as numbers or as dates in either order. Other labels are taken on trust.
inline void check_times(const Table& table, std::size_t column, std::size_t columns) {
  using Readings = std::array<double, 3>;
  static constexpr double none = TimeSteps::none;
  static constexpr double clock_change = 1.001 / 24;  // In days: local time repeats an hour each autumn.
  const auto is_header = [&](TableRow row) {
    return table.has_header() && std::ranges::equal(row.cells, table.head().names);
  };
  const auto parse = [&](TableRow row, Parsed& out) {
    const DateReadings date = DateParser::read(row[column]);
    out.values.push(Readings{plain_number(row[column]).value_or(none), date.day_first.value_or(none),
                             date.month_first.value_or(none)});
    out.ids.push(is_header(row) || row[column].empty());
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
  const bool are_times = best.read_less_unread > 0;
  if (are_times && best.first_unread) {
    table.refuse(*best.first_unread, [=](TableRow found) {
      return RowFault{fmt::format("{} is not a time, as the others in its column are", shown(found[column])),
                      "mend it, or remove the row if it is no time step"};
    });
  }
  if (are_times && best.first_dip && !best.is_in_order()) {
    table.refuse(*best.first_dip, [=](TableRow found) {
      return RowFault{
          fmt::format("the time {} is earlier than the one above it", shown(found[column])),
          "sort the rows by time, the oldest first; or, if these times only wrap round, remove their column"};
    });
  }
  table.context().notice(fmt::format("{}: the first {} taken for times, and no node", table.name(),
                                     columns == 1 ? "column is" : fmt::format("{} columns are", columns)));
  if (are_times && columns == 1 && !best.is_even()) {
    table.context().notice(
        fmt::format("{}: the times are not evenly spaced, but each row is taken for one step; give a missing time a "
                    "row of empty cells",
                    table.name()));
  }
}

}  // namespace capsule::detail
