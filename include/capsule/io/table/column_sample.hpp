// What a column's first cells say of it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/core/function_ref.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

using SampleRows = std::span<const std::vector<std::string>>;

/// Empty beyond the end of a short row.
inline std::string_view cell_of(const std::vector<std::string>& row, std::size_t column) {
  return column < row.size() ? std::string_view{row[column]} : "";
}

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
      const std::string_view cell = cell_of(row, column);
      if (is_gap(cell)) continue;
      ++filled;
      ++counts[cell];
      const auto number = any_number(cell);
      numbers += number ? 1U : 0U;
      typed += is_typed(cell) ? 1U : 0U;
      fractions += number && std::trunc(*number) != *number ? 1U : 0U;
      highest = std::max(highest, number.value_or(-1));
    }
  }

  static bool is_typed(std::string_view cell) {
    return any_number(cell) || boolean_in(cell) || DateParser::read(cell).is_date();
  }

  [[nodiscard]] bool all_differ() const { return counts.size() == filled; }
  [[nodiscard]] bool any(FunctionRef<bool(std::string_view)> holds) const {
    return std::ranges::any_of(counts, [&](const auto& count) { return holds(count.first); });
  }
  [[nodiscard]] bool all(FunctionRef<bool(std::string_view)> holds) const {
    return !any([&](std::string_view cell) { return !holds(cell); });
  }
  /// As {'weight': 2}, which NetworkX writes after an edge.
  [[nodiscard]] bool holds_attributes() const {
    return filled != 0 && all([](std::string_view cell) { return cell.starts_with('{') && cell.ends_with('}'); });
  }
  /// Nearly every value comes more than once, as classes do.
  [[nodiscard]] bool repeats() const {
    const auto lone = std::ranges::count_if(counts, [](const auto& count) { return count.second == 1; });
    return filled > 1 && static_cast<std::size_t>(lone) * 5 <= filled;
  }
};

}  // namespace capsule::detail
