// The layouts that are one set of arrays, told apart by the arrays' names: as PyG users save a graph, and Shchur et
// al.'s gnn-benchmark, which has a CSR adjacency and sparse or dense attributes.
#pragma once

#include <optional>
#include <utility>

#include <capsule/io/array_set.hpp>
#include <capsule/io/edge_arrays.hpp>
#include <capsule/io/layout.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/scipy_matrix.hpp>
#include <capsule/io/sparse_matrix.hpp>
#include <capsule/io/split_arrays.hpp>

namespace capsule::detail {

inline Layout array_layout(const LayoutQuery& query) {
  const ArraySet arrays{query.source};
  const auto with = [&](const auto& edges, const auto& features, std::optional<Array> labels) {
    const SplitArrays splits{arrays, features.rows(), query.split_index};
    splits.check_index_used(query.split_index);
    return Layout{edges, features, Labels{std::move(labels), features.rows()}, splits, query.context};
  };

  auto adjacency = ScipyMatrix::find(arrays, "adj");
  if (!adjacency) adjacency = ScipyMatrix::find(arrays);
  if (adjacency) {
    const MatrixEdges edges{*adjacency};
    const auto with_attributes = [&](const auto& features) {
      edges.require_nodes(features.rows());
      return with(edges, features, arrays.find({"labels"}));
    };
    if (auto sparse = ScipyMatrix::find(arrays, "attr")) return with_attributes(MatrixFeatures{std::move(*sparse)});
    if (auto dense = arrays.find({"attr_matrix"})) return with_attributes(DenseFeatures{std::move(*dense)});
    return with_attributes(NoFeatures{edges.nodes()});
  }
  auto ends = arrays.find({"edge_index", "edges"});
  if (!ends) throw arrays.lacks("edges", "give NumPy arrays edge_index, x and y, or a gnn-benchmark .npz");
  const EdgeArrays edges = EdgeArrays{std::move(*ends)}.with(arrays.find({"edge_weight", "edge_weights"}));
  const auto labels = arrays.find({"y", "node_labels"});
  if (auto features = arrays.find({"x", "node_features"}))
    return with(edges, DenseFeatures{std::move(*features)}, labels);
  query.context.notice(arrays.lacks("features", "they would be called x").what());
  return with(edges, NoFeatures{labels ? Labels::rows_in(*labels) : edges.count_nodes(query.context)}, labels);
}

}  // namespace capsule::detail
