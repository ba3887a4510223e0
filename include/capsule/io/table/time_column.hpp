// Reads columns of times. All those of a store are dates, or all are numbers, and no cell may be left unread: a row
// whose time is unknown could be from the future. The clock is known only after the last, so they wait as Instants.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/spool.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/times.hpp>

namespace capsule::detail {

class TimeReader {
 public:
  /// With no `earlier` clock, the first time that it reads says of which kind they are.
  explicit TimeReader(std::optional<Clock> earlier)
      : clock_{earlier.value_or(Clock{})}, knows_kind_{earlier.has_value()} {}

  /// The coarsest that loses nothing of the times so far.
  [[nodiscard]] Clock clock() const { return clock_; }

  /// An Instant for each row. If there is no `order`, and the dates show one, that is put there.
  Extent read(const Table& table, std::size_t column, std::optional<DateOrder>& order, Spool& spool) {
    if (!table.sure_rows().empty() && !std::exchange(knows_kind_, true))
      clock_.has_dates = DateParser::read(cell_of(table.sure_rows().front(), column)).is_date();
    Pass pass{column, table.shown_name(column), order};
    const auto parse = [&, this](TableRow row, Parsed& out) {
      const Instant time = instant_in(row, pass);
      if (clock_.has_dates && (time < year_0 || time >= year_9999)) {
        throw RowFault{fmt::format("the date in column {} is not of the years 0 to 9998", pass.heading),
                       "check its unit; if it stands for no date, fill in the time, or remove the row"};
      }
      out.values.push(time);
    };
    Extent times = spool.add([&, this](Appender& out) {
      const auto take = [&, this](const Parsed& parsed) {
        for (const Instant& time : parsed.values.view<Instant>()) clock_.digits = time.digits(clock_.digits);
        out.append(parsed.values.view());
      };
      table.scan(parse, take, "reading times");
    });
    if (order || !(pass.day_first || pass.month_first || pass.either)) return times;
    require(pass.day_first || pass.month_first,
            fmt::format("{}: the dates in column {} may have the day first or the month", table.name(), pass.heading),
            "say `DateOrder::day_first` or `DateOrder::month_first`");
    require(pass.year_last,
            fmt::format("{}: the dates in column {} may have the day first or the year", table.name(), pass.heading),
            "say `DateOrder::day_first`, or write the years in four digits");
    order = pass.day_first ? DateOrder::day_first : DateOrder::month_first;
    return pass.month_first ? read(table, column, order, spool) : times;
  }

  /// One that the user gave as an option.
  Instant read(std::string_view text, std::string_view option) {
    if (!std::exchange(knows_kind_, true)) clock_.has_dates = DateParser::read(text).is_date();
    const Instant time = parse_instant(text, clock_.has_dates, option);
    clock_.digits = time.digits(clock_.digits);
    return time;
  }

 private:
  static constexpr Instant year_0{-62'167'219'200};
  static constexpr Instant year_9999{253'370'764'800};  // Databases write it for "never".

  /// With no order, it takes the day first where it can, and notes which orders the dates allow.
  struct Pass {
    std::size_t column;
    std::string heading;
    std::optional<DateOrder> order;
    std::atomic<bool> day_first = false;
    std::atomic<bool> month_first = false;
    std::atomic<bool> either = false;
    std::atomic<bool> year_last = false;
  };

  [[nodiscard]] Instant instant_in(const TableRow& row, Pass& pass) const {
    if (const std::optional<Instant> held = clock_.has_dates ? row.held_date(pass.column) : std::nullopt) return *held;
    const std::string_view cell = row[pass.column];
    const std::optional<Instant> time = clock_.has_dates           ? date_in(cell, pass)
                                        : row.numbers->mark == ',' ? Instant::of_number(replaced(cell, ",", "."))
                                                                   : Instant::of_number(cell);
    if (!time) throw fault(cell, pass.heading);
    return *time;
  }

  static std::optional<Instant> date_in(std::string_view cell, Pass& pass) {
    const auto [day_first, month_first, dotted, time, may_begin_with_year] = DateParser::parts(cell);
    if (day_first == month_first) return day_first ? Instant::of_date(*day_first, time) : std::nullopt;
    std::atomic<bool>& seen = !day_first ? pass.month_first : !month_first ? pass.day_first : pass.either;
    if (!seen) seen = true;
    if (!may_begin_with_year && !pass.year_last) pass.year_last = true;
    const bool takes_day_first = pass.order ? pass.order == DateOrder::day_first : day_first.has_value();
    if (const auto day = takes_day_first ? day_first : month_first) return Instant::of_date(*day, time);
    throw RowFault{fmt::format("{} in column {} does not have the {} first", shown(cell), pass.heading,
                               takes_day_first ? "day" : "month"),
                   "write all its dates in one order, which `TableOptions::dates` names"};
  }

  [[nodiscard]] RowFault fault(std::string_view cell, const std::string& heading) const {
    if (is_gap(cell)) {
      return {fmt::format("column {} {}, so the row could be from the future", heading,
                          cell.empty() ? "is empty" : "has " + shown(cell)),
              "fill in its time, or remove the row"};
    }
    const std::string subject = fmt::format("the time {} in column {}", shown(cell), heading);
    const bool is_date = DateParser::read(cell).is_date();
    if (!is_date && !plain_number(cell))
      return {subject + " is no date and no number",
              "write a day that exists, with any zone as an offset: as 2020-03-14, 2020-03-14T12:30:00Z or "
              "1584189000"};
    if (is_date == clock_.has_dates)
      return {subject + " is out of range", "give at most 18 digits on each side of the point"};
    return {fmt::format("{} is a {}, and the store's times are {}", subject, is_date ? "date" : "number",
                        is_date ? "numbers" : "dates"),
            "write all the times of all tables in one way"};
  }

  Clock clock_;
  bool knows_kind_;
};

}  // namespace capsule::detail
