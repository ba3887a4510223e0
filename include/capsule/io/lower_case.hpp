// For file endings and keywords, which are matched in any letter case.
#pragma once

#include <cctype>
#include <filesystem>
#include <string>
#include <string_view>

namespace capsule::detail {

inline std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

/// Such as ".csv", before that of a compression.
inline bool has_ending(const std::filesystem::path& path, std::string_view ending) {
  std::string name = lower_case(path.filename().string());
  for (const std::string_view packed : {".gz", ".bz2", ".xz", ".zst", ".zip"}) {
    if (name.ends_with(packed)) name.resize(name.size() - packed.size());
  }
  return name.ends_with(ending);
}

}  // namespace capsule::detail
