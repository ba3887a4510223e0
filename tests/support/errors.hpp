// For tests of what an error says.
#pragma once

#include <string>
#include <string_view>

#include <capsule/core/error.hpp>

namespace capsule::test {

/// The message of the Error that `work` throws, or "" if it throws none.
template <class Work>
std::string error_of(Work work) {
  try {
    static_cast<void>(work());
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace capsule::test
