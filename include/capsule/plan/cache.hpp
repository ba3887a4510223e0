// Where plans and pre-aggregated tables are kept between runs: STORE.cache, beside the store, which is never written.
// An entry's name starts with the store's fingerprint, so nothing made from other data is ever found.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include <capsule/graph/graph.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline void refuse_inside_store(const Graph& graph, const fs::path& path, std::string_view option) {
  std::error_code ignored;
  fs::path folder = fs::canonical(nearest_existing(path), ignored);
  if (!fs::is_directory(folder, ignored)) folder = folder.parent_path();
  if (!fs::equivalent(folder, graph.path(), ignored)) return;
  throw Error{fmt::format("{} is in the store, which holds nothing else", path.string()),
              fmt::format("give {} another folder", option)};
}

class Cache {
 public:
  /// An empty `chosen` folder means the default. Nothing is created before prepare().
  Cache(const Graph& graph, const fs::path& chosen, Context& context)
      : prefix_{fmt::format("{:016x}-", graph.fingerprint())}, folder_{locate(graph, chosen, context)} {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  void prepare() const { make_folders(folder_); }

  [[nodiscard]] fs::path entry(BundleKind kind, std::string_view key) const {
    return folder_ / fmt::format("{}{}{}-{:016x}", prefix_, kind.name, kind.version,
                                 hash(base_.filename().string() + std::string{key}));
  }

  /// From here on, entries are those made from this one, and it is never removed.
  void build_on(fs::path entry) { base_ = std::move(entry); }

  /// Nothing if it is absent, or if one of its files is.
  static std::optional<Bundle> find(const fs::path& entry, BundleKind kind) {
    try {
      Bundle bundle{entry, kind};
      std::error_code ignored;
      fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
      return bundle;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Removes the entries of earlier imports, and the least recently used until the rest take at most `bytes`.
  /// A run that is using one has its files open, and goes on.
  void trim(std::uint64_t bytes, const std::vector<fs::path>& spared) const {
    std::error_code ignored;
    std::vector<std::pair<fs::file_time_type, fs::path>> entries;
    for (const auto& entry : fs::directory_iterator{folder_, ignored}) {
      if (is_entry(entry.path()) && entry.path() != base_ && std::ranges::find(spared, entry.path()) == spared.end()) {
        entries.emplace_back(entry.last_write_time(ignored), entry.path());
      }
    }
    std::ranges::sort(entries, std::greater{});
    std::uint64_t total = 0;
    std::size_t count = 0;
    for (const auto& [time, path] : entries) {
      const bool current = path.filename().string().starts_with(prefix_);
      if (current) total += size_of(path);
      if (!current || total > bytes || ++count > most_entries) fs::remove_all(path, ignored);
    }
  }

 private:
  static constexpr std::size_t most_entries = 8;

  static bool is_entry(const fs::path& path) {
    const std::string name = path.filename().string();
    return name.find_first_not_of("0123456789abcdef") == 16 && name[16] == '-';
  }

  static std::uint64_t size_of(const fs::path& entry) {
    std::error_code gone;
    std::uint64_t bytes = 0;
    for (const auto& file : fs::directory_iterator{entry, gone}) {
      if (const std::uint64_t size = file.file_size(gone); !gone) bytes += size;
    }
    return bytes;
  }

  static bool can_write(const fs::path& folder) { return ::access(nearest_existing(folder).c_str(), W_OK) == 0; }

  static fs::path locate(const Graph& graph, const fs::path& chosen, Context& context) {
    // Elsewhere than beside the store, each store gets a folder of its own.
    const std::string own = fmt::format("{}-{:016x}", graph.path().filename().string(), hash(graph.path().string()));
    if (!chosen.empty()) {
      refuse_inside_store(graph, chosen, "`Options::cache`");
      return plain_path(chosen) / own;
    }
    fs::path beside = fs::path{graph.path()} += ".cache";
    std::error_code ignored;
    if (can_write(beside)) return beside;

    const char* const caches = std::getenv("XDG_CACHE_HOME");  // NOLINT(concurrency-mt-unsafe): only read.
    const char* const home = std::getenv("HOME");              // NOLINT(concurrency-mt-unsafe)
    fs::path root;
    if (home != nullptr && *home != 0) root = fs::path{home} / ".cache/capsule";
    if (caches != nullptr && *caches != 0) root = fs::path{caches} / "capsule";
    if (root.empty() || !can_write(root))
      root = fs::temp_directory_path(ignored) / fmt::format("capsule-{}", ::getuid());
    fs::path elsewhere = root / own;
    context.notice(fmt::format("{} cannot be written, so plans are kept in {} (`Options::cache` chooses another place)",
                               beside.string(), elsewhere.string()));
    return elsewhere;
  }

  std::string prefix_;
  fs::path folder_;
  fs::path base_;
};

}  // namespace capsule::detail
