// For a message about a name that is not known: which of the known ones was meant.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace capsule::detail {

/// Levenshtein's.
inline std::size_t edits_between(std::string_view one, std::string_view other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0UL);
  for (const char letter : one) {
    std::size_t diagonal = row.front()++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == other[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

/// There must be one. The first letter is seldom the wrong one.
template <class Names>
std::string_view nearest_to(std::string_view wrong, const Names& names) {
  return *std::ranges::min_element(names, {}, [&](std::string_view name) {
    return 2 * edits_between(wrong.substr(0, 64), name.substr(0, 64)) + (name.starts_with(wrong.substr(0, 1)) ? 0 : 3);
  });
}

}  // namespace capsule::detail
