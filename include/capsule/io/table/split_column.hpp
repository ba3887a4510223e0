// Which split each node is in: a column of words or codes, or a mask for each split.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The Split's number, NaN for none, or nothing if the cell says neither.
inline std::optional<float> split_in(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 16));
  if (is_among(word, {"train", "training", "tr", "0", "0.0"})) return 0;
  if (is_among(word, {"val", "valid", "validation", "dev", "va", "1", "1.0"})) return 1;
  if (is_among(word, {"test", "testing", "te", "2", "2.0"})) return 2;
  if (is_gap(cell) || is_among(word, {"-1", "-1.0", "unused"})) return std::numeric_limits<float>::quiet_NaN();
  return std::nullopt;
}

/// In a table that is there for something else, only a column of words is taken unasked. So it is too
/// where the table lacks the column that an earlier store had.
inline std::optional<std::size_t> named_split_column(const Table& table, const TableSettings& options) {
  const std::string& name = options.split_column;
  if (const auto named = table.find(name); named || name == "none" || !options.given.split_column.empty()) return named;
  const auto column = table.find(headings::split);
  if (!column || (name.empty() && column == table.find({"split"}))) return column;
  const ColumnSample sample = table.sample(*column);
  return sample.numbers == 0 && sample.all([](auto cell) { return split_in(cell).has_value(); }) ? column
                                                                                                 : std::nullopt;
}

/// In a mask, an empty cell is a no.
inline std::optional<bool> flag_in(std::string_view cell) {
  if (is_gap(cell)) return false;
  const auto number = plain_number(cell);
  return number == 0 || number == 1 ? std::optional{number == 1} : boolean_in(cell);
}

/// What a heading such as train, is_val or test_mask_0 says.
struct MaskHeading {
  std::optional<float> split;
  bool is_plain = false;  // Only the split's name, which a feature may have too.

  MaskHeading(const Table& table, std::size_t column) {
    const std::string plain = plain_heading(table.name_of(column));
    std::string_view word = std::string_view{plain}.substr(0, plain.find_last_not_of("0123456789") + 1);
    const std::size_t length = word.size();
    for (const std::string_view extra : {"is", "in", "masks", "mask", "set", "split"}) {
      if (word.starts_with(extra)) word.remove_prefix(extra.size());
      if (extra.size() > 2 && word.ends_with(extra)) word.remove_suffix(extra.size());
    }
    if (is_among(word, {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}))
      split = split_in(word);
    is_plain = word.size() == length;
  }
};

inline bool holds_flags(const Table& table, std::size_t column) {
  return table.sample(column).all([](std::string_view cell) { return flag_in(cell).has_value(); });
}

/// The one column of words or codes, or else the masks; or none. A table that is `for_splits` needs less proof.
inline std::vector<std::size_t> split_columns(const Table& table, const TableSettings& options, bool for_splits) {
  if (const auto named = named_split_column(table, options)) return {*named};
  std::vector<std::size_t> masks;
  bool has_train = false;
  bool says_mask = false;
  for (std::size_t column = 0; column < table.width() && options.split_column != "none"; ++column) {
    const MaskHeading heading{table, column};
    if (!heading.split || !(for_splits || holds_flags(table, column))) continue;
    masks.push_back(column);
    has_train = has_train || heading.split == 0;
    says_mask =
        says_mask || (!heading.is_plain &&
                      (heading.split == 0 || lower_case(table.name_of(column)).find("mask") != std::string::npos));
  }
  // Alone, 'is_valid' or 'test' is as likely a feature.
  if (!for_splits) return says_mask || (has_train && masks.size() > 1) ? masks : std::vector<std::size_t>{};
  if (!masks.empty()) return masks;

  const std::vector<std::size_t> all = table.columns_but({});
  if (all.size() > 2 && holds_flags(table, all.back()) && holds_flags(table, all[all.size() - 2])) {
    throw Error{
        fmt::format("{} has several columns of 0 and 1, and it is not clear which split each is (its columns: {})",
                    table.name(), table.names_of(all)),
        "head the masks train, val and test, or name a column of codes with `TableOptions::split_column`"};
  }
  return {all.back()};
}

inline Extent read_split_masks(const NodeColumns& columns, const Nodes& nodes) {
  const Table& table = *columns.table;
  std::array<std::optional<std::size_t>, 3> masks;
  for (const std::size_t column : columns.columns) {
    auto& mask = masks.at(static_cast<std::size_t>(MaskHeading{table, column}.split.value_or(0)));
    if (mask) {
      throw Error{fmt::format("{}: the columns {} are masks of one split", table.name(),
                              table.names_of(std::array{*mask, column})),
                  "keep one for each split, or say `TableOptions::split_column = \"none\"`"};
    }
    mask = column;
  }
  const auto read = [&](TableRow row, std::size_t /*column*/) {
    float code = std::numeric_limits<float>::quiet_NaN();
    for (std::size_t split = 0; split < masks.size(); ++split) {
      const std::optional<std::size_t> column = masks.at(split);
      if (!column) continue;
      const auto flag = flag_in(row[*column]);
      if (!flag) {
        throw RowFault{
            fmt::format("{} in the mask {} is not 0 or 1", shown(row[*column]), shown(table.name_of(*column))),
            "give each node a row, with a 1 under its split"};
      }
      if (*flag && !std::isnan(code)) throw RowFault{"the node is in two splits", "leave a 1 in only one mask"};
      if (*flag) code = static_cast<float>(split);
    }
    return code;
  };
  return NodeColumns{&table, columns.id, {columns.columns.front()}, columns.lists_nodes}.by_node(nodes, "split", read);
}

inline Extent read_split_codes(const NodeColumns& columns, const Nodes& nodes) {
  const Table& table = *columns.table;
  const std::size_t first = columns.columns.front();
  if (MaskHeading{table, first}.split && (columns.columns.size() > 1 || holds_flags(table, first)))
    return read_split_masks(columns, nodes);
  if (table.sample(first).numbers != 0) {
    table.context().notice(fmt::format("{}: in column {}, 0 is taken for train, 1 for val and 2 for test", table.name(),
                                       shown(table.name_of(first))));
  }
  return columns.by_node(nodes, "split", [](TableRow row, std::size_t at) {
    if (const auto code = split_in(row[at])) return *code;
    throw RowFault{fmt::format("{} is not a split", shown(row[at])),
                   "write train, val or test, or name another `TableOptions::split_column`"};
  });
}

/// From a float for each node: its Split's number, or NaN.
inline SplitPart coded_splits(std::string name, const Extent& all) {
  const auto read = [all](const SplitSink& sink, Context&) {
    sink(Split::train, {});  // A split that is given empty is still given.
    std::int64_t node = 0;
    for (Scanner codes{all}; !codes.done(); ++node) {
      if (const auto code = codes.read<float>(); !std::isnan(code))
        sink(static_cast<Split>(static_cast<int>(code)), {&node, 1});
    }
  };
  return {std::move(name), read};
}

inline SplitPart table_splits(std::span<const NodeColumns> tables, const Nodes& nodes) {
  return coded_splits(tables.front().table->name(), of_all_tables(tables, [&](const NodeColumns& columns) {
                        return read_split_codes(columns, nodes);
                      }));
}

}  // namespace capsule::detail
