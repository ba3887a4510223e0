// Two types of node, such as users and items, whose ids are kept apart: user 1 is the node 'user:1'.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/table.hpp>

namespace capsule::detail {

/// Type 0 is that of the edges' sources, and 1 that of their targets.
class NodeTypes {
 public:
  NodeTypes() = default;
  explicit NodeTypes(const TableOptions& options) {
    if (options.source_type == options.target_type) return;
    names_ = {options.source_type, options.target_type};
    headings_ = {plain_heading(options.source_column), plain_heading(options.target_column)};
  }

  /// False if the nodes are all of one type.
  explicit operator bool() const { return !names_.empty(); }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::string id_of(std::size_t type, Id own) const { return typed_id(names_.at(type), own.spelled()); }

  /// The one that an id starts with.
  [[nodiscard]] std::optional<std::size_t> of_id(std::string_view id) const {
    return the_one([&](std::size_t type) { return id.starts_with(typed_id(names_[type], "")); });
  }

  [[nodiscard]] std::optional<std::size_t> called(std::string_view word) const {
    return the_one([&](std::size_t type) { return word == names_[type] || same_word(word, names_[type]); });
  }

  /// Ids are of a type if they are headed as it is called, or as its end of the edges is.
  [[nodiscard]] std::optional<std::size_t> of_heading(std::string_view heading) const {
    const std::string plain = plain_heading(heading);
    const std::string noun = noun_of(heading);
    if (const auto type = called(heading)) return type;
    if (noun.empty()) return std::nullopt;
    const auto type = the_one([&](std::size_t end) { return plain == headings_.at(end); });
    return type ? type : the_one([&](std::size_t end) { return noun == noun_of(names_[end]); });
  }

  [[nodiscard]] std::optional<std::size_t> of_file(const fs::path& path) const {
    const std::vector<std::string> words = words_in(plain_path(path).filename().string());
    return the_one([&](std::size_t type) {
      return std::ranges::any_of(words, [&](const std::string& word) { return same_word(word, names_[type]); });
    });
  }

  /// The first column with ids of that type, or of either.
  [[nodiscard]] std::optional<std::size_t> column_of(const Table& table, std::optional<std::size_t> type = {}) const {
    std::optional<std::size_t> found;
    for (std::size_t column = 0; *this && table.has_header() && column < table.width(); ++column) {
      const auto its = of_heading(table.name_of(column));
      if (!its || its != type.value_or(*its)) continue;
      if (table.is_headed_as_ids(column)) return column;  // Before user_name.
      found = found.value_or(column);
    }
    return found;
  }

 private:
  static bool same_word(std::string_view one, std::string_view other) {
    return singular(lower_case(one)) == singular(lower_case(other));
  }

  template <class Predicate>
  [[nodiscard]] std::optional<std::size_t> the_one(const Predicate& holds) const {
    if (names_.empty() || holds(0) == holds(1)) return std::nullopt;
    return holds(0) ? 0 : 1;
  }

  std::vector<std::string> names_;
  std::array<std::string, 2> headings_;
};

/// A table's ids, and what tells their type: their heading, a column of types, or else the file's name.
class IdColumn {
 public:
  IdColumn(const Table& table, std::size_t column, const NodeTypes& types) : place_{column}, types_{types} {
    if (!types) return;
    const auto all_cells = [&](std::size_t at, const auto& holds) {
      const ColumnSample sample{table.sure_rows(), at};
      return sample.filled != 0 && sample.all(holds);
    };
    are_whole_ = all_cells(column, [&](std::string_view id) { return types.of_id(id).has_value(); });
    if (!are_whole_) type_ = types.of_heading(table.name_of(column));
    if (tells_types()) return;
    for (const std::string_view heading : headings::type) {
      const auto found = table.find({heading});
      if (found && all_cells(*found, [&](std::string_view word) { return types.called(word).has_value(); })) {
        type_column_ = found;
        return;
      }
    }
    type_ = types.of_file(table.head().file.path);
    if (!type_ && table.head().file.path.filename().string().starts_with("part"))
      type_ = types.of_file(table.head().file.path.parent_path());
  }

  [[nodiscard]] std::size_t place() const { return place_; }
  /// If it is that of all the rows.
  [[nodiscard]] std::optional<std::size_t> type() const { return type_; }
  [[nodiscard]] std::optional<std::size_t> type_column() const { return type_column_; }
  [[nodiscard]] bool tells_types() const { return type_ || type_column_ || are_whole_; }

  /// A text may be kept in `room`.
  [[nodiscard]] Id in(TableRow row, std::string& room) const { return in(row, row[place_], room); }

  /// With `cell` in place of the row's own.
  [[nodiscard]] Id in(TableRow row, std::string_view cell, std::string& room) const {
    std::optional<std::size_t> type = type_column_ ? types_.called(row[*type_column_]) : type_;
    if (type_column_ && !type) throw of_no_type(row[*type_column_]);
    if (are_whole_) {
      type = types_.of_id(cell);
      if (!type) throw of_no_type(cell);
      cell.remove_prefix(typed_id(types_.names()[*type], "").size());
    }
    return type ? Id::of_text(room = types_.id_of(*type, Id::in(cell))) : Id::in(cell);
  }

 private:
  [[nodiscard]] RowFault of_no_type(std::string_view cell) const {
    return {fmt::format("{} is neither {} nor {}", shown(cell), shown(types_.names()[0]), shown(types_.names()[1])),
            "give each row one of those types"};
  }

  std::size_t place_;
  NodeTypes types_;
  std::optional<std::size_t> type_;
  std::optional<std::size_t> type_column_;
  bool are_whole_ = false;  // They start with their type.
};

}  // namespace capsule::detail
