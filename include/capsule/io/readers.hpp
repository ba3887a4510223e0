// Makes a store from files: NumPy arrays in a folder or an .npz, or a gnn-benchmark .npz. Needs zlib.
// The layouts and rules are in docs/import.md.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/arrays_source.hpp>
#include <capsule/io/csr_matrix.hpp>
#include <capsule/io/gnn_benchmark_source.hpp>
#include <capsule/io/import.hpp>
#include <capsule/io/importer.hpp>

namespace capsule {

/// A graph whose parts are in files of any name.
struct GraphFiles {
  std::filesystem::path edges{};     ///< An .npy, (2, edges) or (edges, 2).
  std::filesystem::path features{};  ///< An .npy, (nodes, width).
  std::filesystem::path labels{};    ///< An .npy with a class for each node; or empty.
  /// An .npy with 0 (train), 1 (val), 2 (test) or -1 for each node; an .npz or folder of *_idx or *_mask; or empty.
  std::filesystem::path splits{};
};

namespace detail {

inline Array open_npy(const fs::path& path) {
  if (kind_of(path) != FileKind::npy) {
    throw Error{fmt::format("{} is a folder or an .npz, where one array is needed", path.string()),
                "name an .npy file, or import it whole as the SOURCE"};
  }
  return open_array(Entry::whole_file(path));
}

inline SplitArrays open_splits(const fs::path& path, std::size_t nodes, std::size_t index) {
  if (path.empty()) return {};
  if (kind_of(path) == FileKind::npy) return {open_npy(path), nodes};
  const ArraySet arrays{path};
  SplitArrays splits{arrays, nodes, index};
  if (splits.empty()) throw arrays.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
  return splits;
}

}  // namespace detail

/// Recognises the layout of `source`, a folder or an .npz, by the arrays in it.
inline ImportReport import_graph(const std::filesystem::path& source, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  const detail::ArraySet arrays{source};
  if (auto adjacency = detail::CsrMatrix::find(arrays, "adj")) {
    const detail::GnnBenchmarkSource graph{std::move(*adjacency), arrays, options.split_index, importer.context()};
    return importer.run(graph);
  }

  auto edges = arrays.find({"edge_index", "edges"});
  if (!edges) throw arrays.lacks("edges", "give NumPy arrays edge_index, x and y, or a gnn-benchmark .npz");
  auto matrix = arrays.find({"x", "node_features"});
  if (!matrix) throw arrays.lacks("features", "add an array x with a row for each node; a column of ones will do");
  const detail::DenseFeatures features{std::move(*matrix)};
  const detail::SplitArrays splits{arrays, features.rows(), options.split_index};
  splits.check_index_used(options.split_index);
  const detail::ArraysSource graph{std::move(*edges), features, arrays.find({"y", "node_labels"}), splits,
                                   importer.context()};
  return importer.run(graph);
}

inline ImportReport import_graph(const GraphFiles& files, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  if (files.edges.empty()) throw Error{"no file of edges was named", "give one with --edges"};
  detail::Array edges = detail::open_npy(files.edges);
  if (files.features.empty()) {
    throw Error{"no file of features was named", "give --features a row for each node; a column of ones will do"};
  }
  const detail::DenseFeatures features{detail::open_npy(files.features)};
  auto labels = files.labels.empty() ? std::nullopt : std::optional{detail::open_npy(files.labels)};
  const detail::SplitArrays splits = detail::open_splits(files.splits, features.rows(), options.split_index);
  splits.check_index_used(options.split_index);
  const detail::ArraysSource graph{std::move(edges), features, std::move(labels), splits, importer.context()};
  return importer.run(graph);
}

}  // namespace capsule
