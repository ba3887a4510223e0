// What a column's first cells say of it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

using SampleRows = std::span<const std::vector<std::string>>;

/// What the first rows hold in one column.
struct ColumnSample {
  std::size_t filled = 0;
  std::size_t numbers = 0;
  std::size_t typed = 0;  // Numbers, dates and booleans.
  std::size_t fractions = 0;
  double highest = -1;
  std::map<std::string_view, std::size_t> counts;

  ColumnSample(SampleRows rows, std::size_t column) {
    for (const auto& row : rows) {
      if (column >= row.size() || is_gap(row[column])) continue;
      const std::string& cell = row[column];
      ++filled;
      ++counts[cell];
      const auto number = any_number(cell);
      numbers += number ? 1U : 0U;
      typed += is_typed(cell) ? 1U : 0U;
      fractions += number && std::trunc(*number) != *number ? 1U : 0U;
      highest = std::max(highest, number.value_or(-1));
    }
  }

  static std::optional<double> any_number(std::string_view cell) {
    const auto number = number_with_mark(cell, '.');
    return number ? number : number_with_mark(cell, ',');
  }

  static bool is_typed(std::string_view cell) {
    const DateReadings date = DateParser::read(cell);
    return any_number(cell) || boolean_in(cell) || date.day_first || date.month_first;
  }

  [[nodiscard]] bool all_differ() const { return counts.size() == filled; }
  /// As {'weight': 2}, which NetworkX writes after an edge.
  [[nodiscard]] bool holds_attributes() const {
    return filled != 0 && std::ranges::all_of(counts, [](const auto& count) {
             return count.first.starts_with('{') && count.first.ends_with('}');
           });
  }
  /// Nearly every value comes more than once, as classes do.
  [[nodiscard]] bool repeats() const {
    const auto lone = std::ranges::count_if(counts, [](const auto& count) { return count.second == 1; });
    return filled > 1 && static_cast<std::size_t>(lone) * 5 <= filled;
  }
};

}  // namespace capsule::detail
