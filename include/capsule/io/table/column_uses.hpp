// Tells the user what each column of a table is used for, so that none is taken or left out unnamed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/import/options.hpp>
#include <capsule/io/table/table.hpp>

namespace capsule::detail {

class ColumnUses {
 public:
  explicit ColumnUses(const Table& table) : table_{&table}, used_(table.width()) {}

  void add(std::string_view use, std::span<const std::size_t> columns) {
    for (const std::size_t column : columns) add(use, column);
  }

  void add(std::string_view use, std::optional<std::size_t> column) {
    if (!column) return;
    used_.at(*column) = true;
    auto group = std::ranges::find(groups_, use, &Group::first);
    if (group == groups_.end()) group = groups_.emplace(group, use, std::vector<std::size_t>{});
    group->second.push_back(*column);
  }

  /// The other columns are not used. `remark` goes first.
  void tell(std::vector<ColumnUse>& report, std::string remark = {}) && {
    for (const std::size_t column : table_->columns_but({})) {
      if (!used_[column]) add("not used", column);
    }
    std::string line = std::move(remark);
    for (const auto& [use, columns] : groups_) {
      line += fmt::format("{}{}: {}", line.empty() ? "" : "; ", use, listed(columns));
      report.push_back({table_->name(), use, {}});
      for (const std::size_t column : columns) report.back().columns.push_back(table_->name_of(column));
    }
    if (table_->parts().size() > 1) line += "; its parts: " + file_names(table_->parts());
    table_->context().notice(fmt::format("{}: {}", table_->name(), line));
  }

 private:
  using Group = std::pair<std::string, std::vector<std::size_t>>;

  /// Many neighbours go by their first and their last.
  [[nodiscard]] std::string listed(std::span<const std::size_t> columns) const {
    constexpr std::size_t most_items = 64;
    const auto name = [&](std::size_t i) { return table_->shown_name(columns[i]); };
    const bool abridges = columns.size() > most_items || !table_->has_header();
    std::string list = table_->has_header() ? "" : columns.size() == 1 ? "column " : "columns ";
    for (std::size_t first = 0, items = 0; first < columns.size(); ++items) {
      if (items == most_items) return fmt::format("{} and {} more", list, columns.size() - first);
      std::size_t end = first + 1;
      while (abridges && end < columns.size() && columns[end] == columns[end - 1] + 1) ++end;
      if (end - first < 4) end = first + 1;
      list += (first == 0 ? "" : ", ") + name(first);
      if (end - first > 1) list += fmt::format(" to {} ({} in all)", name(end - 1), end - first);
      first = end;
    }
    return list;
  }

  const Table* table_;
  std::vector<bool> used_;
  std::vector<Group> groups_;
};

}  // namespace capsule::detail
