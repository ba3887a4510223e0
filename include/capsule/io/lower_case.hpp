// For file endings and keywords, which are matched in any letter case.
#pragma once

#include <cctype>
#include <string>
#include <string_view>

namespace capsule::detail {

inline std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

}  // namespace capsule::detail
