// The real data sets are not in the repository. Tests find them under the folder that CAPSULE_DATA names.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>

#include <doctest/doctest.h>

namespace capsule::test {

/// Without CAPSULE_DATA it says that the test is skipped and gives nothing. With it, a missing file fails the test.
inline std::optional<std::filesystem::path> real_data(const std::filesystem::path& name) {
  const char* const folder = std::getenv("CAPSULE_DATA");
  if (folder == nullptr || *folder == '\0') {
    MESSAGE("SKIPPED: set CAPSULE_DATA to a folder that holds ", name.string());
    return std::nullopt;
  }
  std::filesystem::path path = folder / name;
  if (!std::filesystem::exists(path)) FAIL("CAPSULE_DATA is set, but there is no ", path.string());
  return path;
}

}  // namespace capsule::test
