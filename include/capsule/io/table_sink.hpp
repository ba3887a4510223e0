// Where a table of results goes, if not to a file.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <variant>

namespace capsule {

struct TableSink {
  using Cell = std::variant<std::string_view, std::uint64_t, float, double>;

  std::function<void(std::string_view heading)> add_column{};  ///< For each, before any cell.
  std::function<void(const Cell& cell)> add_cell{};            ///< Row after row. A column's are of one type.
};

}  // namespace capsule
