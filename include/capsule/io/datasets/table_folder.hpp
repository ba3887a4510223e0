// What the files of a folder are for, by the words in their names or else by their headings.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class FileName {
 public:
  explicit FileName(const fs::path& path) : path_{path}, words_{words_in(path.filename().string())} {}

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
  if ((name.has({"edge", "cites", "link"}) || name.ends_in({".mtx", ".mm"})) &&
      !name.has({"feat", "feature", "attr", "attribute", "label"}))
    return is_array ? nullptr : &files.edges;
  if (name.has({"edge"})) return nullptr;
  if (name.has({"split"})) return &files.splits;
  const bool says_features = name.has({"feat", "feature"});  // They may have the labels beside them.
  if (!says_features && (name.has({"label", "target", "class"}) || name.is_array({"y"}))) return &files.labels;
  const bool is_features = says_features || name.is_array({"x"}) ||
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

/// Whether a file is a table that `fits`. Nothing is said of it, and one that cannot be read does not fit.
inline bool is_table_that(const fs::path& path, const Context& context, FunctionRef<bool(const Table&)> fits) {
  Context quiet{context.budget, 1};
  quiet.encoding = context.encoding;
  try {
    return is_table(std::array{path}) && fits({std::array{path}, TableUse::edges, {}, quiet});
  } catch (const Error&) {
    return false;
  }
}

/// Takes the tables whose headings say that they are edges, or Neo4j's nodes, out of `paths`.
inline void find_by_headings(std::vector<fs::path>& paths, GraphFiles& files, const Context& context) {
  const bool wants_edges = files.edges.empty() && files.adjacency.empty();
  const bool wants_nodes = files.features.empty();
  const auto take = [&](const Table& table, const fs::path& path) {
    const auto has_end = [&](std::size_t end, headings::List known) {
      return table.find(known) ||
             std::ranges::any_of(table.head().names, [&](const auto& name) { return end_named_by(name) == end; });
    };
    const bool has_nodes = table.find({":id"}).has_value();
    const bool fits =
        has_nodes ? wants_nodes : wants_edges && has_end(0, headings::source) && has_end(1, headings::target);
    if (fits) (has_nodes ? files.features : files.edges).push_back(path);
    return fits;
  };
  std::erase_if(paths, [&](const fs::path& path) {
    return is_table_that(path, context, [&](const Table& table) { return take(table, path); });
  });
}

/// MovieLens's links.csv leads to other catalogues, and its edges are in ratings.csv.
inline void require_no_rival(const fs::path& edges, std::span<const fs::path> unused, const Context& context) {
  const auto joins_two_things = [](const Table& table) {
    return table.head().names.size() > 1 && different_things(table.name_of(0), table.name_of(1));
  };
  const auto has_ends = [](const Table& table) {
    return table.head().names.size() > 1 && is_made_of_heading_words(table.name_of(0)) &&
           is_made_of_heading_words(table.name_of(1));
  };
  if (unused.empty() || !FileName{edges}.has({"link"}) || !is_table_that(edges, context, joins_two_things)) return;
  for (const fs::path& other : unused) {
    if (!is_table_that(other, context, has_ends)) continue;
    throw Error{fmt::format("either {} or {} may hold the edges", edges.string(), other.string()),
                "name the files with `GraphFiles::edges`, `GraphFiles::features` and `GraphFiles::labels`"};
  }
}

/// Files are joined only if their names differ in a number alone: not train and test, nor a file and its copy.
inline void require_numbered_parts(const fs::path& folder, std::span<const fs::path> paths, std::string_view option) {
  if (paths.size() < 2) return;
  std::set<std::string> stems;
  std::set<std::string> patterns;
  bool are_numbered = true;
  for (const fs::path& path : paths) {
    fs::path name = lower_case(path.filename().string());
    while (is_among(name.extension().string(), {".csv", ".tsv", ".txt", ".tab", ".nt", ".parquet", ".snappy", ".gz",
                                                ".bz2", ".xz", ".zst", ".zip"}))
      name = name.stem();
    const std::string stem = name.string();
    patterns.insert(without_digits(stem));
    are_numbered = are_numbered && stems.insert(stem).second && without_digits(stem) != stem &&
                   !FileName{path}.has({"v", "version"});
  }
  require(are_numbered && patterns.size() == 1,
          fmt::format("{}: {} may be parts of one table, or different tables", folder.string(), file_names(paths)),
          fmt::format("name the one that you want with {}, or all that belong together", option));
}

/// As Spark writes them: part-00000.csv, or folders such as day=1.
inline bool is_part(const fs::path& path) {
  const std::string name = path.filename().string();
  return is_folder(path) ? name.find('=') != std::string::npos : name.starts_with("part-");
}

/// The tables of a folder, and the arrays beside them. Nothing, if no table has edges or an array may have them.
inline std::optional<GraphFiles> find_tables(const fs::path& folder, Context& context) {
  GraphFiles files;
  std::vector<fs::path> entries = paths_in(folder);
  std::erase_if(entries, [](const fs::path& path) {
    return path.filename().string().starts_with('.') || path.filename() == "_SUCCESS";
  });
  if (!entries.empty() && std::ranges::all_of(entries, is_part)) return GraphFiles{.edges = {folder}};
  std::ranges::sort(entries, {}, Table::file_order);
  std::vector<fs::path> unused;  // Of those that may be tables or arrays.
  std::vector<fs::path> others;
  bool has_split_arrays = false;
  for (const fs::path& path : entries) {
    const FileName name{path};
    if (name.is_array({"edge_index", "edges", "adj_indptr", "adj_matrix.indptr"}) ||
        (name.ends_in({".npz"}) && !name.has({"split", "feat", "feature"})))
      return std::nullopt;
    const bool may_be_data =
        is_folder(path) ? !is_there(path / "manifest") && !name.ends_in({".cache"})
                        : name.ends_in({".csv", ".tsv", ".txt", ".tab", ".json", ".mtx", ".mm", ".cites", ".content",
                                        ".parquet", ".edges", ".edgelist", ".labels", ".npy", ".npz"});
    if (name.ends_in({".npy"}) && name.has({"train", "val", "valid", "test"}) && name.has({"idx", "mask"})) {
      has_split_arrays = true;
    } else if (may_be_data && !name.has({"readme", "license", "licence"})) {
      std::vector<fs::path>* const part = part_named(name, files);
      (part != nullptr ? *part : unused).push_back(path);
    } else {
      others.push_back(path);
    }
  }
  if (std::vector<fs::path> rest = unused; files.edges.empty()) {
    if (GraphFiles grids = files; find_grids(rest, grids)) std::tie(files, unused) = std::tie(grids, rest);
  }
  find_by_headings(unused, files, context);
  if (files.edges.empty() && files.adjacency.empty()) return std::nullopt;
  require_numbered_parts(folder, files.edges, "`GraphFiles::edges`");
  require_numbered_parts(folder, files.series, "`GraphFiles::series`");
  if (!files.edges.empty()) require_no_rival(files.edges.front(), unused, context);
  if (has_split_arrays) files.splits.push_back(folder);
  for (const auto* const part : {&files.features, &files.labels, &files.splits}) {
    const auto is_array = [&](const fs::path& path) {
      return path == folder || FileName{path}.ends_in({".npy", ".npz"});
    };
    if (part->size() < 2 || std::ranges::none_of(*part, is_array)) continue;
    throw Error{fmt::format("{} and {} seem to hold the same part of the graph", part->front().string(),
                            part->back() == folder ? "the arrays beside it" : part->back().string()),
                "name the files with `GraphFiles::edges`, `GraphFiles::features`, `GraphFiles::labels` and "
                "`GraphFiles::splits`"};
  }
  unused.insert(unused.end(), others.begin(), others.end());
  if (unused.empty()) return files;
  context.notice(fmt::format("{}: {} {} not used; to choose, name the files with `GraphFiles::edges` and so on",
                             folder.string(), file_names(unused), unused.size() == 1 ? "is" : "are"));
  return files;
}

}  // namespace capsule::detail
