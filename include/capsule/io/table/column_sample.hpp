// What a column's heading and its first cells say of it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/lower_case.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

/// "Node ID", "node_id" and "#nodeId" are one heading.
inline std::string plain_heading(std::string_view heading) {
  std::string plain = lower_case(heading);
  std::erase_if(plain, [](char letter) { return std::string_view{" _-.:#%"}.find(letter) != std::string_view::npos; });
  return plain;
}

/// The headings that say what a column is for, the likeliest first.
namespace headings {
using List = std::initializer_list<std::string_view>;
inline const List source{"source",   "src",      "from",       "sourceid", "srcid", "fromid", "sourcenode",
                         "srcnode",  "fromnode", "fromnodeid", "startid",  "head",  "sender", "origin",
                         "follower", "citing",   "id1",        "node1",    "txid1", "row",    "u"};
inline const List target{"target",   "dst",        "to",       "dest",   "destination", "targetid", "dstid",
                         "toid",     "targetnode", "dstnode",  "tonode", "tonodeid",    "endid",    "tail",
                         "receiver", "recipient",  "followee", "cited",  "id2",         "node2",    "txid2",
                         "col",      "v"};
inline const List weight{"weight", "weights", "edgeweight", "w"};
inline const List id{"id", "nodeid", "node", "nid", "vertex", "nodeidx", "nodeindex"};
inline const List row_number{"", "unnamed0", "index", "idx"};
inline const List label{"label", "labels", "class", "target", "classlabel", "nodelabel"};
inline const List split{"split", "set", "subset", "partition"};
}  // namespace headings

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
  /// Nearly every value comes more than once, as classes do.
  [[nodiscard]] bool repeats() const {
    const auto lone = std::ranges::count_if(counts, [](const auto& count) { return count.second == 1; });
    return filled > 1 && static_cast<std::size_t>(lone) * 5 <= filled;
  }
};

}  // namespace capsule::detail
