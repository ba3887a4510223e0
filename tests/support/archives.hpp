// Writes compressed files, zips and tars.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

#include <archive.h>
#include <archive_entry.h>

#include "support/numpy_files.hpp"

namespace capsule::test {

/// Contents by path. Contents that start with "->" make a symbolic link.
using PackedFiles = std::map<std::string, std::string>;

/// `format` and `filter` are libarchive's names, such as "zip" or "pax", and "xz".
inline std::string packed(const PackedFiles& files, const char* format, const char* filter = nullptr,
                          const char* settings = "") {
  std::string bytes;
  archive* const out = archive_write_new();
  const auto check = [&](la_ssize_t status) {
    if (status < ARCHIVE_WARN) throw std::runtime_error{archive_error_string(out)};
  };
  check(archive_write_set_format_by_name(out, format));
  if (filter != nullptr) check(archive_write_add_filter_by_name(out, filter));
  check(archive_write_set_options(out, settings));
  archive_write_set_bytes_in_last_block(out, 1);
  const auto append = [](archive* /*out*/, void* to, const void* data, std::size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  check(archive_write_open(out, &bytes, nullptr, append, nullptr));
  for (const auto& [name, contents] : files) {
    const bool is_link = contents.starts_with("->");
    archive_entry* const entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, (is_link ? AE_IFLNK : AE_IFREG) | 0644U);
    is_link ? archive_entry_set_symlink(entry, contents.c_str() + 2)
            : archive_entry_set_size(entry, std::ssize(contents));
    check(archive_write_header(out, entry));
    if (!is_link) check(archive_write_data(out, contents.data(), contents.size()));
    archive_entry_free(entry);
  }
  archive_write_free(out);
  return bytes;
}

inline std::string compressed(const std::string& bytes, const char* filter, const char* settings = "") {
  return packed({{"data", bytes}}, "raw", filter, settings);
}

inline PackedFiles files_under(const std::filesystem::path& folder, const std::string& top) {
  PackedFiles files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{folder}) {
    if (entry.is_regular_file())
      files[top + entry.path().lexically_relative(folder).string()] = contents_of(entry.path());
  }
  return files;
}

}  // namespace capsule::test
