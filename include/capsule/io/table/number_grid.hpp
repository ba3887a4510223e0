// A matrix whose columns are nodes, from a table or an .npy: a series, or a dense adjacency. A table may have the
// nodes' ids above its columns, and times or ids before its rows.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// NaN for a gap.
inline float finite_or_gap(TableRow row, std::size_t column) {
  if (const auto held = row.held_number(column); held && is_finite(static_cast<float>(*held)))
    return static_cast<float>(*held);
  if (is_gap(row[column])) return std::numeric_limits<float>::quiet_NaN();
  const std::optional<double> value = row.numbers->read(row[column]);
  if (value && is_finite(static_cast<float>(*value))) return static_cast<float>(*value);
  throw RowFault{
      fmt::format("{} in column {} is not a{} number", shown(row[column]), column + 1, value ? " finite float32" : ""),
      "give a number, or leave the cell empty"};
}

/// The times before the rows of a series. They are not stored, so they are checked: rows are to be equal steps forward.
/// These are the steps between the times, under one way to read them.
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
  const auto parse = [&](TableRow row, Parsed& out) {
    const DateReadings date = DateParser::read(row[column]);
    out.values.push(Readings{plain_number(row[column]).value_or(none), date.day_first.value_or(none),
                             date.month_first.value_or(none)});
    out.ids.push(table.repeats_header(row.line()) || row[column].empty());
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

/// It is read row after row, with NaN for a gap.
class NumberGrid : public FeaturePart {
 public:
  enum class Rows : std::uint8_t { times, nodes };

  NumberGrid(Array array, Rows kind) : FeaturePart{array_features(as_matrix(std::move(array), kind))} {}

  NumberGrid(std::span<const fs::path> paths, Rows kind, const TableSettings& settings, Context& context) {
    TableSettings options{{.separator = settings.given.separator, .header = false, .decimal = settings.given.decimal}};
    options.separator = settings.separator;
    options.decimal = settings.decimal;
    options.streams = settings.streams;
    const Frame frame = find_frame({paths, TableUse::features, options, context}, kind, settings.header);
    options.header = options.given.header = frame.header;
    Table table{paths, TableUse::features, options, context};
    if (!frame.labels) table.keep_empty_rows();
    name = table.name();
    std::size_t first = frame.labels ? 1 : 0;
    while (first != 0 && kind == Rows::times && frame.header && first + 1 < table.width() &&
           heads_times(table.head().names[first]))
      ++first;
    width =
        table.width() - first - (table.has_header() || kind == Rows::times ? (table.padding() ? 1 : 0) : frame.padding);
    if (frame.header) column_ids = headings_of(table, first);
    if (frame.labels && kind == Rows::nodes) row_ids = ids_in(table, {table, 0, {}});
    if (frame.labels && kind == Rows::times)
      check_times(table, first > 1 && table.sample(0).numbers != 0 && table.sample(1).numbers == 0 ? 1 : 0, first);
    read_cells(table, first);
  }

  std::optional<IdList> column_ids;
  std::optional<IdList> row_ids;

 private:
  /// What stands round the numbers.
  struct Frame {
    bool header = false;
    bool labels = false;
    std::size_t padding = 0;
  };

  static Array as_matrix(Array array, Rows kind) {
    if (array.shape.size() == 3 && array.shape.back() == 1) array.shape.pop_back();
    if (array.shape.size() != 2) throw array.wrong_shape(kind == Rows::times ? "(steps, nodes)" : "(nodes, nodes)");
    return array;
  }

  static bool is_word(std::string_view cell) { return !is_gap(cell) && !any_number(cell); }

  static bool heads_times(std::string_view heading) {
    return is_among(plain_heading(heading), {"t", "ts", "time", "times", "timestamp", "timestep", "date", "datetime",
                                             "step", "minute", "hour", "day", "weekday", "week", "month", "year"});
  }

  static bool heads_rows(std::string_view heading) {
    return heads_times(heading) ||
           is_among(plain_heading(heading), {"", "unnamed0", "index", "idx", "id", "node", "nodeid"});
  }

  /// Whole numbers that all differ, however they are written.
  static bool could_be_ids(std::span<const std::string> cells) {
    std::set<std::string_view> seen;
    return std::ranges::all_of(cells, [&](const auto& cell) {
      const double number = plain_number(cell).value_or(-1);
      return number >= 0 && number == std::floor(number) && seen.insert(cell).second;
    });
  }

  /// Whether the first column rises by equal steps, as no measurement does.
  static bool starts_with_clock(SampleRows sample) {
    const auto time = [&](std::size_t row) { return plain_number(cell_of(sample[row], 0)).value_or(NAN); };
    std::size_t even = 2;
    while (even < sample.size() && time(even) - time(even - 1) == time(1) - time(0)) ++even;
    return even >= 8 && time(1) > time(0);
  }

  /// A square of numbers may have ids along its top and its side, with a number in the corner too.
  static bool has_mirrored_ids(const Table& table, std::size_t cells, std::optional<bool> header) {
    const SampleRows sample = table.head().sample;
    const std::span<const std::string> top = sample.front();
    if (cells < 4 || top.size() < cells || !could_be_ids(top.subspan(1, cells - 1))) return false;
    for (std::size_t row = 1; row < std::min(sample.size(), cells); ++row) {
      if (sample[row].empty() || sample[row].front() != top[row]) return false;
    }
    if (header) return *header;
    throw header_or_data(table, "the nodes' ids or the first node's weights");
  }

  /// `table` is read with no header.
  static Frame find_frame(const Table& table, Rows kind, std::optional<bool> header) {
    if (table.has_header()) {  // Its format always names the columns.
      const ColumnSample first = table.sample(0);
      return {.header = true, .labels = first.numbers < first.filled || heads_rows(table.name_of(0))};
    }
    const SampleRows sample = table.head().sample;
    const std::span<const std::string> top = sample.front();
    const ColumnSample left{sample.subspan(1), 0};
    Frame frame{.labels = left.filled != 0 && left.numbers == 0, .padding = table.padding() ? 1U : 0U};
    // R leaves out the corner.
    const bool lacks_corner = top.size() + 1 == table.width() && frame.padding == 0;
    const auto headings = top.subspan(frame.labels && !lacks_corner ? 1 : 0);
    const auto words = static_cast<std::size_t>(std::ranges::count_if(headings, is_word));
    // One word among a matrix's numbers is rather a bad cell.
    const bool has_words = kind == Rows::nodes ? 2 * words > headings.size() : words != 0;
    const bool heads_labels = heads_rows(top.front()) || (is_word(top.front()) && starts_with_clock(sample.subspan(1)));
    if (kind == Rows::nodes && lacks_corner) return {.header = true, .labels = true};
    if (kind == Rows::nodes) {
      // It is square, so its shape says the rest.
      const std::uint64_t lines = table.count_rows();
      const std::size_t cells = table.width() - frame.padding;
      frame.header =
          has_words || lines == cells + 1 ||
          (lines == cells &&
           (frame.labels || (top.front().empty() && left.all_differ() && could_be_ids(top.subspan(1, cells - 1))) ||
            (is_word(top.front()) && heads_labels) || has_mirrored_ids(table, cells, header)));
      frame.labels = frame.labels || (frame.header ? lines == cells : lines + 1 == cells);
      return frame;
    }
    const std::size_t first = (frame.labels || heads_labels) && !lacks_corner ? 1 : 0;
    frame.header = header ? *header
                          : has_words || lacks_corner ||
                                (frame.labels && !ColumnSample::is_typed(top.front()) && heads_labels) ||
                                starts_with_ids(table, first, frame.padding);
    frame.labels = frame.labels || (frame.header && (heads_labels || lacks_corner));
    return frame;
  }

  /// Whole numbers that all differ are ids, unless the values are like that too.
  static bool starts_with_ids(const Table& table, std::size_t first, std::size_t padding) {
    const SampleRows sample = table.head().sample;
    const auto values_of = [&](std::span<const std::string> row) {
      return row.first(std::min(row.size(), table.width() - padding)).subspan(std::min(first, row.size()));
    };
    const auto top = values_of(sample.front());
    if (top.empty() || !could_be_ids(top)) return false;
    double highest = -1;
    for (std::size_t column = first; column < table.width(); ++column)
      highest = std::max(highest, ColumnSample{sample.subspan(1), column}.highest);
    const auto number = [](const std::string& cell) { return plain_number(cell).value_or(0); };
    const bool counts = top.size() > 3 && number(top.front()) <= 1 &&
                        std::ranges::adjacent_find(top, [&](const auto& one, const auto& next) {
                          return number(next) != number(one) + 1;
                        }) == top.end();
    const bool stands_out =
        std::ranges::none_of(sample.subspan(1), [&](const auto& row) { return could_be_ids(values_of(row)); });
    const bool are_plain =
        std::ranges::all_of(top, [](const std::string& cell) { return digits_in(cell).has_value(); });
    const bool is_clear =
        counts || (stands_out && are_plain) || number(std::ranges::min(top, {}, number)) > 2 * highest;
    if (!is_clear && !are_plain && !stands_out) return false;
    if (!is_clear) throw header_or_data(table, "the nodes' ids or the first time step");
    table.context().notice(first_row_of(table) +
                           " is taken for the nodes' ids; if it is data, say `TableOptions::header = false`");
    return true;
  }

  [[nodiscard]] IdList headings_of(const Table& table, std::size_t first) const {
    IdListWriter ids{table.context()};
    std::set<std::string> seen;
    for (std::size_t column = first; column < first + width; ++column) {
      const std::string& heading = table.head().names[column];
      const std::optional<Id> id = Id::if_any(heading);
      if (!id || !seen.insert(id->spelled()).second) {
        throw Error{fmt::format("{}: the heading {} of column {} is {}", name, shown(heading), column + 1,
                                id ? "an earlier column's too" : "no id"),
                    "head each column with the id of its node"};
      }
      ids.push(*id);
    }
    return ids.finish();
  }

  void read_cells(const Table& table, std::size_t first) {
    Appender cells{PagedFile::scratch(table.context())};
    std::uint64_t filled = 0;  // A spreadsheet leaves empty rows at the end.
    const auto parse = [&](TableRow row, Parsed& out) {
      if (table.repeats_header(row.line())) return;
      for (std::size_t column = first; column < first + width; ++column) out.values.push(finite_or_gap(row, column));
      out.ids.push(!row.line().empty() && std::ranges::all_of(row.line(), &std::string_view::empty));
    };
    const auto keep = [&](const Parsed& parsed) {
      cells.append(parsed.values.view());
      for (const bool is_empty : parsed.ids.view<bool>()) {
        ++rows;
        if (!is_empty) filled = rows;
      }
    };
    table.scan(parse, keep, "reading numbers");
    rows = filled;
    read = read_back(cells.finish().part(0, rows * width * sizeof(float)));
  }
};

}  // namespace capsule::detail
