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
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include <capsule/core/function_ref.hpp>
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

  /// From here on, entries are those made from this one, which is held.
  void build_on(const Bundle& entry, Context& context) {
    base_ = entry.path();
    base_files_.clear();
    for (const auto& [name, column] : entry.columns()) base_files_.push_back(entry.open(name, context));
  }

  /// The context's disk budget becomes that of this folder. Zero `bytes` takes the default.
  void bound(std::uint64_t bytes, const Graph& graph, Context& context) const {
    context.scratch = folder_;
    context.disk.set(
        folder_, bytes != 0 ? bytes : std::max<std::uint64_t>(4 * graph.bytes(), 2_GiB), bytes != 0,
        [folder = folder_, prefix = prefix_](std::uint64_t most, FunctionRef<bool(const fs::path&)> is_held) {
          return trim(folder, prefix, std::min(most, free_disk(folder) / 2), is_held);
        });
  }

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

 private:
  static constexpr std::size_t most_entries = 8;  // Beside packs, of which each rank has its own.

  /// Of the entries with no file held, removes those of earlier imports; and then packs, and the least recently used,
  /// until the rest take at most `bytes`. Another process that is using one has its files open, and goes on.
  static std::uint64_t trim(const fs::path& folder, std::string_view prefix, std::uint64_t bytes,
                            FunctionRef<bool(const fs::path&)> is_held) {
    std::error_code ignored;
    std::vector<std::tuple<bool, fs::file_time_type, std::uint64_t, fs::path>> idle;
    for (const auto& entry : fs::directory_iterator{folder, ignored}) {
      if (!is_entry(entry.path())) continue;
      std::uint64_t size = page_bytes;
      bool is_idle = true;
      for (const auto& file : fs::directory_iterator{entry, ignored}) {
        std::error_code gone;
        if (const std::uint64_t more = file.file_size(gone); !gone) size += round_up(more, page_bytes);
        is_idle = is_idle && !is_held(file.path());
      }
      const bool is_dear = !entry.path().filename().string().substr(prefix.size()).starts_with("packs");
      if (is_idle) idle.emplace_back(is_dear, entry.last_write_time(ignored), size, entry.path());
    }
    std::ranges::sort(idle, std::greater{});
    std::uint64_t total = 0;
    for (std::size_t count = 0; const auto& [is_dear, time, size, path] : idle) {
      if (path.filename().string().starts_with(prefix) && total + size <= bytes &&
          (!is_dear || ++count <= most_entries)) {
        total += size;
      } else {
        fs::remove_all(path, ignored);
      }
    }
    return total;
  }

  static bool is_entry(const fs::path& path) {
    const std::string name = path.filename().string();
    return name.find_first_not_of("0123456789abcdef") == 16 && name[16] == '-';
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
  std::vector<Extent> base_files_;
};

}  // namespace capsule::detail
