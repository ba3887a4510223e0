// A column that says which split each node is in.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/table/table_head.hpp>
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

/// In a table that is there for something else, only a column of words is taken unasked.
inline std::optional<std::size_t> named_split_column(const Table& table, const TableOptions& options) {
  if (!options.split_column.empty()) return table.find(options.split_column);
  const auto column = table.find(headings::split);
  if (!column || column == table.find({"split"})) return column;
  const ColumnSample sample = table.sample(*column);
  const bool fits = sample.numbers == 0 && std::ranges::all_of(sample.counts, [](const auto& count) {
                      return split_in(count.first).has_value();
                    });
  return fits ? column : std::nullopt;
}

/// The part of a Layout.
class TableSplits {
 public:
  TableSplits(const NodeColumns& column, const Nodes& nodes)
      : name_{column.table->name()}, codes_{column.by_node(nodes, "split", [](TableRow row, std::size_t at) {
          if (const auto code = split_in(row[at])) return *code;
          throw RowFault{fmt::format("{} is not a split", shown(row[at])),
                         "write train, val or test, or name another --split-column"};
        })} {}

  [[nodiscard]] std::string name() const { return name_; }

  void read(const SplitSink& sink, Context& /*context*/) const {
    sink(Split::train, {});  // A split that is given empty is still given.
    std::int64_t node = 0;
    for (Scanner codes{codes_}; !codes.done(); ++node) {
      if (const auto code = codes.read<float>(); !std::isnan(code))
        sink(static_cast<Split>(static_cast<int>(code)), {&node, 1});
    }
  }

 private:
  std::string name_;
  Extent codes_;
};

}  // namespace capsule::detail
