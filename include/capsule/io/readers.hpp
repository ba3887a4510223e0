// Makes a store from files, in the layouts of docs/import.md. Needs zlib and nlohmann JSON.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/array_layouts.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/graphsaint_layout.hpp>
#include <capsule/io/igb_layout.hpp>
#include <capsule/io/import.hpp>
#include <capsule/io/importer.hpp>
#include <capsule/io/matrix_market.hpp>
#include <capsule/io/ogb_layout.hpp>
#include <capsule/io/reddit_layout.hpp>

namespace capsule {

/// A graph whose parts are in files of any name.
struct GraphFiles {
  std::filesystem::path edges{};     ///< An .npy, (2, edges) or (edges, 2); or an .mtx or .mtx.gz.
  std::filesystem::path features{};  ///< An .npy, (nodes, width).
  std::filesystem::path labels{};    ///< An .npy with a class for each node; or empty.
  /// An .npy with 0 (train), 1 (val), 2 (test) or -1 for each node; an .npz or folder of *_idx or *_mask; or empty.
  std::filesystem::path splits{};
};

namespace detail {

inline SplitArrays open_splits(const fs::path& path, std::size_t nodes, std::size_t index) {
  if (path.empty()) return {};
  if (kind_of(path) == FileKind::npy) return {open_npy(path), nodes};
  const ArraySet arrays{path};
  SplitArrays splits{arrays, nodes, index};
  if (splits.empty()) throw arrays.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
  return splits;
}

}  // namespace detail

/// Recognises the layout of `source`, a folder or an .npz, by the files or arrays in it.
inline ImportReport import_graph(const std::filesystem::path& source, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  if (detail::MatrixMarketEdges::is_named(source)) {
    throw Error{fmt::format("{} holds only edges", source.string()), "give it as --edges, with --features"};
  }
  const detail::LayoutQuery query{source, options.split_index, importer.context()};
  std::optional<detail::Layout> graph;
  for (const auto find : {detail::find_ogb, detail::find_reddit, detail::find_graphsaint, detail::find_igb}) {
    if (!graph) graph = find(query);
  }
  if (!graph) graph = detail::array_layout(query);
  return importer.run(*graph);
}

inline ImportReport import_graph(const GraphFiles& files, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  if (files.edges.empty()) throw Error{"no file of edges was named", "give one with --edges"};
  std::optional<detail::EdgeArrays> edge_arrays;
  if (!detail::MatrixMarketEdges::is_named(files.edges)) edge_arrays.emplace(detail::open_npy(files.edges));
  if (files.features.empty()) {
    throw Error{"no file of features was named", "give --features a row for each node; a column of ones will do"};
  }
  const detail::DenseFeatures features{detail::open_npy(files.features)};
  auto labels = files.labels.empty() ? std::nullopt : std::optional{detail::open_npy(files.labels)};
  const detail::SplitArrays splits = detail::open_splits(files.splits, features.rows(), options.split_index);
  splits.check_index_used(options.split_index);
  const auto import_with = [&](const auto& edges) {
    const detail::Layout graph{edges, features, detail::Labels{labels, features.rows()}, splits, importer.context()};
    return importer.run(graph);
  };
  return edge_arrays ? import_with(*edge_arrays) : import_with(detail::MatrixMarketEdges{files.edges, features.rows()});
}

}  // namespace capsule
