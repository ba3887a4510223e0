// Arrays by name: a folder of .npy files, or one .npz. Only the arrays that are asked for are ever opened.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

enum class FileKind : std::uint8_t { folder, npy, zip, text };

/// By the file's bytes, whatever its name. Text may be compressed, or be the one file of a zip.
inline FileKind kind_of(const fs::path& path) {
  if (is_folder(path)) return FileKind::folder;
  const std::string start = first_bytes_of(path, npy_magic.size());
  if (start.empty()) throw Error{fmt::format("{} is empty", path.string()), "copy or make it again"};
  if (npy_magic.starts_with(start)) return FileKind::npy;
  if (!starts_as_zip(start)) return FileKind::text;
  const std::vector<Entry> members = members_of_zip(path);
  for (const Entry& entry : members) {
    if (entry.member == "[Content_Types].xml" || entry.member == "META-INF/manifest.xml")
      throw Error{fmt::format("{} is a workbook", path.string()), "save each sheet as CSV"};
  }
  return members.size() == 1 && !members.front().member.ends_with(".npy") ? FileKind::text : FileKind::zip;
}

inline Array open_npy(const fs::path& path) {
  require(kind_of(path) == FileKind::npy,
          fmt::format("{} is not an .npy file, where one array is needed", path.string()),
          "name an .npy file, or import it whole as the SOURCE");
  return open_array(Entry::whole_file(path));
}

class ArraySet {
 public:
  /// A folder that holds one .npz and no .npy stands for that .npz.
  explicit ArraySet(fs::path path) : path_{std::move(path)} {
    const FileKind kind = kind_of(path_);
    require(kind == FileKind::folder || kind == FileKind::zip,
            fmt::format("{} is a single array or table", path_.string()),
            "name its folder, or name each file with `GraphFiles::edges`, `GraphFiles::features`, "
            "`GraphFiles::labels` and `GraphFiles::splits`");
    kind == FileKind::folder ? list_folder() : list_zip();
  }

  static bool is_in(const fs::path& folder) {
    const auto is_array = [](const fs::path& file) { return file.extension() == ".npy" || file.extension() == ".npz"; };
    return std::ranges::any_of(paths_in(folder), is_array);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

  /// The first of these .npz files that lies in the folder, beside its arrays.
  [[nodiscard]] std::optional<fs::path> find_npz(std::initializer_list<std::string_view> stems) const {
    for (const std::string_view stem : stems) {
      if (fs::path file = path_ / fmt::format("{}.npz", stem); is_there(file)) return file;
    }
    return std::nullopt;
  }

  /// The first of these that is there.
  [[nodiscard]] std::optional<Array> find(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      if (const auto found = entries_.find(name); found != entries_.end()) return open_array(found->second);
    }
    return std::nullopt;
  }

  /// Whether a short text array is there and ends in this word.
  [[nodiscard]] bool says(std::string_view name, std::string_view word) const {
    const auto found = entries_.find(name);
    if (found == entries_.end() || found->second.bytes > 4_KiB) return false;
    Context probe{Budget{1_MiB, false}, 1};
    std::string text = EntryReader{found->second, 0, probe}.read_text(found->second.bytes);
    std::erase(text, '\0');
    return text.ends_with(word);
  }

  /// An array that its kind of dataset always has.
  [[nodiscard]] Array get(std::string_view name) const {
    if (auto found = find({name})) return std::move(*found);
    throw lacks(fmt::format("array {}", name), "add it, or download the data set again");
  }

  [[nodiscard]] Error lacks(std::string_view what, std::string_view remedy) const {
    auto next = entries_.begin();
    const std::string names = listing(entries_.size(), 20, [&](std::size_t /*place*/) { return next++->first; });
    return {fmt::format("{} has no {} (its arrays: {})", path_.string(), what, names.empty() ? "none" : names), remedy};
  }

 private:
  void list_folder() {
    std::vector<fs::path> archives;
    std::error_code failure;
    for (const auto& file : fs::directory_iterator{path_, failure}) {
      if (file.path().extension() == ".npy") add(file.path(), Entry::whole_file(file.path()));
      if (file.path().extension() == ".npz") archives.push_back(file.path());
    }
    if (failure) throw system_error("list", path_, failure.value());
    if (!entries_.empty()) return;
    require(!archives.empty(),
            fmt::format("{} holds no .npy or .npz file, and no table with 'edges' in its name", path_.string()),
            "check the path, or name the files with `GraphFiles::edges`, `GraphFiles::features` and "
            "`GraphFiles::labels`; or, for several tables, write a schema (docs/schema.md)");
    if (archives.size() > 1) return;
    path_ = archives.front();
    list_zip();
  }

  void list_zip() {
    for (const Entry& entry : members_of_zip(path_)) {
      if (entry.member.ends_with(".npy")) add(entry.member, entry);
    }
  }

  void add(const fs::path& file, Entry entry) {
    const std::string name = file.stem().string();
    if (!entries_.emplace(name, std::move(entry)).second) {
      throw Error{fmt::format("{} holds two arrays called {}", path_.string(), name), "keep one of them"};
    }
  }

  fs::path path_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace capsule::detail
