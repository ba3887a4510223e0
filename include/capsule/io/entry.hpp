// An entry is a whole file, or one member of a zip.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline Error damaged_input(std::string_view name, std::string_view how) {
  return {fmt::format("{} is damaged: {}", name, how), "copy or make it again"};
}

struct Entry {
  fs::path file;
  std::string name;  // For messages.
  std::uint64_t bytes = 0;
  std::string member{};    // Its path inside the file. Empty: it is the file.
  std::size_t window = 0;  // The memory that decompressing it takes.

  static Entry whole_file(const fs::path& path) {
    std::error_code failure;
    const std::uint64_t size = fs::file_size(path, failure);
    if (failure == std::errc::not_supported) {
      throw Error{fmt::format("{} is not a regular file", path.string()), "save its contents to one"};
    }
    if (failure) throw system_error("open", path, failure.value());
    return {.file = path, .name = path.string(), .bytes = size};
  }

  /// Its path, if a zip is taken for a folder.
  [[nodiscard]] fs::path place() const { return member.empty() ? file : file / member; }
};

inline bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Fewer if the file is shorter.
inline std::string first_bytes_of(const fs::path& path, std::size_t count) {
  std::string start(std::min(Entry::whole_file(path).bytes, count), '\0');
  File::open(path).read(0, std::as_writable_bytes(std::span{start}));
  return start;
}

}  // namespace capsule::detail
