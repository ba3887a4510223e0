// What the files of a folder are for, by the words in their names.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/graph_files.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class FileName {
 public:
  /// A word ends at anything but a letter, and before a capital, as in myEdges.
  explicit FileName(const fs::path& path) : path_{path} {
    unsigned char before = 0;
    for (const char letter : path.filename().string()) {
      const auto code = static_cast<unsigned char>(letter);
      if (std::isalpha(code) != 0) {
        if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(code) != 0)) words_.emplace_back();
        words_.back() += static_cast<char>(std::tolower(code));
      }
      before = code;
    }
  }

  [[nodiscard]] bool ends_in(std::initializer_list<std::string_view> endings) const {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return has_ending(path_, ending); });
  }

  /// As a whole word, in the plural, or in a usual compound: 'edge' is in edgelist, but not in knowledge.
  [[nodiscard]] bool has(std::initializer_list<std::string_view> wanted) const {
    return std::ranges::any_of(words_, [&](std::string_view word) {
      return std::ranges::any_of(wanted, [&](std::string_view one) {
        const std::size_t at = word.find(one);
        if (at == std::string_view::npos) return false;
        return is_among(word.substr(0, at), {"", "node", "edge", "graph", "class", "my", "all"}) &&
               is_among(word.substr(at + one.size()),
                        {"", "s", "es", "list", "slist", "index", "data", "set", "table", "feat", "feats", "features",
                         "attr", "attrs", "label", "labels"});
      });
    });
  }

  [[nodiscard]] bool is_array(std::initializer_list<std::string_view> stems) const {
    return path_.extension() == ".npy" && is_among(path_.stem().string(), stems);
  }

 private:
  fs::path path_;
  std::vector<std::string> words_;
};

/// Null, for a file of no use.
inline std::vector<fs::path>* part_named(const FileName& name, GraphFiles& files) {
  const bool is_array = name.ends_in({".npy", ".npz"});
  if (name.has({"edge", "cites", "link", "mtx"}) && !name.has({"feat", "feature", "attr", "attribute", "label"}))
    return is_array ? nullptr : &files.edges;
  if (name.has({"edge"})) return nullptr;
  if (name.has({"split"})) return &files.splits;
  if (name.has({"label", "target", "class"}) || name.is_array({"y"})) return &files.labels;
  const bool is_features = name.has({"feat", "feature"}) || name.is_array({"x"}) ||
                           (!is_array && (name.has({"node", "vertices"}) || name.ends_in({".content"}))) ||
                           (name.ends_in({".json"}) && !name.has({"meta", "config", "configuration", "info"}));
  return is_features ? &files.features : nullptr;
}

/// Takes a dense adjacency out of `paths`, with the series and coordinates beside it. False if there is none.
inline bool find_grids(std::vector<fs::path>& paths, GraphFiles& files) {
  std::erase_if(paths, [&](const fs::path& path) {
    const FileName name{path};
    if (name.ends_in({".npy", ".npz", ".json"})) return false;
    std::vector<fs::path>* const part = name.has({"adj", "adjacency"})                              ? &files.adjacency
                                        : name.has({"series", "timeseries", "speed", "signal"})     ? &files.series
                                        : name.has({"coordinate", "coord", "location", "position"}) ? &files.coordinates
                                                                                                    : nullptr;
    if (part != nullptr) part->push_back(path);
    return part != nullptr;
  });
  return !files.adjacency.empty();
}

/// The tables of a folder, and the arrays beside them. Nothing, if no table has edges or an array may have them.
inline std::optional<GraphFiles> find_tables(const fs::path& folder, Context& context) {
  GraphFiles files;
  std::vector<fs::path> entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{folder, ignored}) entries.push_back(entry.path());
  std::ranges::sort(entries, {}, Table::file_order);
  std::vector<fs::path> unused;
  bool has_split_arrays = false;
  for (const fs::path& path : entries) {
    const FileName name{path};
    if (path.filename().string().starts_with('.') || name.has({"readme", "license", "licence"})) continue;
    if (name.is_array({"edge_index", "edges", "adj_indptr", "adj_matrix.indptr"}) ||
        (name.ends_in({".npz"}) && !name.has({"split"})))
      return std::nullopt;
    if (name.ends_in({".npy"}) && name.has({"train", "val", "valid", "test"}) && name.has({"idx", "mask"})) {
      has_split_arrays = true;
    } else if (name.ends_in({".csv", ".tsv", ".txt", ".tab", ".json", ".mtx", ".cites", ".content", ".edges",
                             ".edgelist", ".labels", ".npy", ".npz"})) {
      std::vector<fs::path>* const part = part_named(name, files);
      (part != nullptr ? *part : unused).push_back(path);
    }
  }
  if (files.edges.empty() && !find_grids(unused, files)) return std::nullopt;
  if (has_split_arrays) files.splits.push_back(folder);
  for (const auto* const part : {&files.features, &files.labels, &files.splits}) {
    const auto is_array = [&](const fs::path& path) {
      return path == folder || FileName{path}.ends_in({".npy", ".npz"});
    };
    if (part->size() < 2 || std::ranges::none_of(*part, is_array)) continue;
    throw Error{fmt::format("{} and {} seem to hold the same part of the graph", part->front().string(),
                            part->back() == folder ? "the arrays beside it" : part->back().string()),
                "name the files with --edges, --features, --labels and --splits"};
  }
  for (const fs::path& path : unused)
    context.notice(fmt::format("{} is not used; to choose, name the files with --edges and so on", path.string()));
  return files;
}

}  // namespace capsule::detail
