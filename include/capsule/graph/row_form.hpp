// The form in which a table's rows travel, in packs and to the device. A typed table is padded with zeros to its widest
// type, and a row travels with only the columns that its own type can fill. Ascending nodes come type after type, so
// their rows are a few runs, each of one width.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/narrow_rows.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

/// The columns of a table that one type of node can fill. A plain store has one type.
struct OwnColumns {
  struct Run {
    std::size_t first;
    std::size_t count;
  };

  std::size_t end_node;
  std::vector<Run> runs{};
  std::size_t count = 0;

  void add(std::size_t first, std::size_t more) {
    if (runs.empty() || runs.back().first + runs.back().count != first) runs.push_back({first, 0});
    runs.back().count += more;
    count += more;
  }
};

inline std::size_t type_in(std::span<const OwnColumns> types, NodeId node) {
  return static_cast<std::size_t>(std::ranges::upper_bound(types, node, {}, &OwnColumns::end_node) - types.begin());
}

struct RowForm {
  std::vector<OwnColumns> types;
  std::size_t element_bytes;
  bool is_narrow;  // In bfloat16. Else as it is stored.

  [[nodiscard]] std::size_t row_bytes(std::size_t type) const { return types[type].count * element_bytes; }

  void write(const RowTable& table, std::size_t type, const std::byte* stored, std::byte* out) const {
    for (const auto [first, count] : types[type].runs) {
      if (is_narrow) {
        narrow_columns(table, stored, first, count, out);
      } else {
        std::memcpy(out, stored + first * element_bytes, count * element_bytes);
      }
      out += count * element_bytes;
    }
  }
};

}  // namespace capsule::detail
