// Reddit as DGL and PyG download it: reddit_data.npz, and reddit_graph.npz, a SciPy COO matrix.
#pragma once

#include <optional>

#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/node_arrays.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/inventory.hpp>

namespace capsule::detail {

inline std::optional<Dataset> find_reddit(const DatasetQuery& query) {
  for (const fs::path& folder :
       {query.source.filename() == "reddit_data.npz" ? query.source.parent_path() : query.source,
        query.source / "raw"}) {
    if (!is_there(folder / "reddit_data.npz")) continue;
    Inventory inventory{folder == query.source / "raw" ? query.source : folder};
    const ArraySet data{folder / "reddit_data.npz"};
    const SparseMatrix adjacency = inventory.use("edges", ScipyMatrix::open(folder / "reddit_graph.npz"));
    const FeaturePart features = array_features(inventory.use("features", data.get("feature")));
    adjacency.require_nodes(features.rows);
    const LabelPart labels = array_labels(inventory.use("labels", data.get("label")), features.rows);
    const SplitArrays splits{inventory.use("splits", data.get("node_types")), features.rows, 1};
    splits.check_index_used(query.split_index);
    inventory.tell(query.context);
    return Dataset{matrix_edges(adjacency), features, labels, splits.by_number(), query.context};
  }
  return std::nullopt;
}

}  // namespace capsule::detail
