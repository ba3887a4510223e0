// The user's files and folders. An entry is a whole file, or one member of a zip.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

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

/// For file endings and keywords, which are matched in any letter case.
inline std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

/// Such as ".csv", before that of a compression.
inline bool has_ending(const fs::path& path, std::string_view ending) {
  std::string name = lower_case(path.filename().string());
  for (const std::string_view packed : {".gz", ".bz2", ".xz", ".zst", ".zip"}) {
    if (name.ends_with(packed)) name.resize(name.size() - packed.size());
  }
  return name.ends_with(ending);
}

inline bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

inline bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// In no order. None if it is no folder.
inline std::vector<fs::path> paths_in(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator{folder, ignored}, fs::directory_iterator{}};
}

/// Fewer if the file is shorter.
inline std::string first_bytes_of(const fs::path& path, std::size_t count) {
  std::string start(std::min(Entry::whole_file(path).bytes, count), '\0');
  File::open(path).read(0, std::as_writable_bytes(std::span{start}));
  return start;
}

/// Streams a range of a user's file. When the data does not fit the budget it goes around the page cache, so that an
/// import does not evict the user's other work.
inline Scanner scan_file(const fs::path& path, std::uint64_t offset, std::uint64_t bytes, Context& context) {
  const auto notice = [&context](std::string_view message) { context.notice(message); };
  const auto pages = std::make_shared<File>(open_as_requested({path, context.bypass_cache, notice}));
  const auto tail = std::make_shared<File>(File::open(path));  // Direct I/O cannot read part of a page.
  const auto read = [pages, tail, end = offset + bytes](std::span<const ReadRequest> requests) {
    for (const ReadRequest& request : requests) {
      const auto into = request.into.first(std::min(request.into.size(), end - request.offset));
      const std::size_t whole = round_down(into.size(), page_bytes);
      pages->read(request.offset, into.first(whole));
      tail->read(request.offset + whole, into.subspan(whole));
    }
  };
  return Scanner{{PagedFile::foreign(path, read, context), offset, bytes}};
}

/// For a message: the `most` first of `count` items, and how many more there are.
inline std::string listing(std::size_t count, std::size_t most, FunctionRef<std::string(std::size_t)> item) {
  std::string list;
  for (std::size_t i = 0; i < std::min(count, most); ++i) list += (i == 0 ? "" : ", ") + item(i);
  return count > most ? fmt::format("{} and {} more", list, count - most) : list;
}

}  // namespace capsule::detail
