// A command replaces only what it wrote itself, and knows such a file by how it starts.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>
#include <sys/xattr.h>

#include <capsule/core/error.hpp>

namespace cli {

using IsOwn = std::function<bool(std::string_view start)>;

/// Empty for anything but a file.
inline std::string start_of(const std::filesystem::path& path) {
  constexpr std::size_t enough = 1 << 16;
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return {};
  std::string start(enough, '\0');
  start.resize(static_cast<std::size_t>(std::ifstream{path, std::ios::binary}.read(start.data(), enough).gcount()));
  return start;
}

inline constexpr const char* heading_attribute = "user.capsule.heading";
inline constexpr std::size_t heading_bytes = 512;

/// Predictions that are headed by the labels' names start as the user's own table of labels does. So the file keeps
/// the heading that was written to it, where its file system can.
inline void remember_heading(const std::filesystem::path& path) {
  const std::string start = start_of(path).substr(0, heading_bytes);
  const std::size_t length = std::min(start.find('\n'), start.size() - 1) + 1;
  ::setxattr(path.c_str(), heading_attribute, start.data(), length, 0);
}

/// Nothing where the file system cannot say.
inline std::optional<bool> has_remembered_heading(const std::filesystem::path& path, std::string_view start) {
  std::array<char, heading_bytes> heading{};
  const auto length = ::getxattr(path.c_str(), heading_attribute, heading.data(), heading.size());
  if (length < 0 && errno == ENOTSUP) return std::nullopt;
  return length > 0 && start.starts_with({heading.data(), static_cast<std::size_t>(length)});
}

/// Refuses a path at which writing would lose something. A folder is left for the writer to refuse.
inline void check_replaceable(const std::filesystem::path& path, std::string_view flag, const IsOwn& is_own,
                              std::initializer_list<std::filesystem::path> inputs = {}) {
  namespace fs = std::filesystem;
  const std::string remedy = fmt::format("choose another {}, move the file away, or replace it with --force", flag);
  std::error_code absent;
  if (!fs::exists(path, absent) || fs::is_directory(path, absent)) return;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(path, input, absent))
      throw capsule::Error{fmt::format("{} is an input of this command", path.string()), remedy};
  }
  if (fs::is_empty(path, absent) || is_own(start_of(path))) return;
  throw capsule::Error{fmt::format("{} is there already, and this command did not write it", path.string()), remedy};
}

}  // namespace cli
