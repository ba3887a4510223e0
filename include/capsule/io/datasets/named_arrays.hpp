// A graph that is one set of arrays, whose names tell their parts: as PyG users save a graph, as SciPy saves a matrix,
// or as in Shchur et al.'s gnn-benchmark, which has a sparse adjacency and sparse or dense attributes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/inventory.hpp>

namespace capsule::detail {

class ArrayDataset {
 public:
  explicit ArrayDataset(const DatasetQuery& query)
      : query_{&query}, arrays_{query.source}, inventory_{query.source}, dataset_{query.context} {}

  Dataset find() && {
    find_edges();
    const bool has_features = find_features();
    const auto labels = inventory_.use(
        "labels", arrays_.find({"y", "node_labels", "labels", "label", "node_label", "Y", "target", "targets"}));
    if (!has_features) dataset_.set_features(no_features(find_node_count(labels)));
    const std::size_t nodes = dataset_.outline.nodes;
    if (adjacency_) adjacency_->require_nodes(nodes);
    if (labels) dataset_.set_labels(array_labels(*labels, nodes));

    const auto is_by_node = [&](const Array& array) { return !array.shape.empty() && array.shape.front() >= nodes; };
    if (!has_features) refuse_lookalike({"feat", "feats", "feature", "features"}, is_by_node, "features", "x");
    if (!labels) refuse_lookalike({"y", "label", "labels"}, is_by_node, "labels", "y");
    find_splits(nodes);
    inventory_.tell(query_->context);
    if (!has_features) query_->context.notice(fmt::format("{} has no features; they would be called x", name()));
    return std::move(dataset_);
  }

 private:
  using Names = std::initializer_list<std::string_view>;

  [[nodiscard]] std::string name() const { return arrays_.path().string(); }

  /// As arrays whose names begin so, or as an .npz beside them.
  [[nodiscard]] std::optional<SparseMatrix> find_sparse(Names names) const {
    for (const std::string_view prefix : names) {
      if (auto matrix = ScipyMatrix::find(arrays_, prefix)) return matrix;
    }
    const auto file = arrays_.find_npz(names);
    return file ? std::optional{ScipyMatrix::open(*file)} : std::nullopt;
  }

  void find_edges() {
    auto matrix = ScipyMatrix::find(arrays_, "adj");
    const auto ends = matrix ? std::nullopt : arrays_.find({"edge_index", "edges", "edge_list", "edgelist"});
    if (ends) {
      inventory_.use("edges", *ends);
      const auto weights = arrays_.find({"edge_weight", "edge_weights", "weights", "weight"});
      dataset_.set_edges(with_weights(ends_.emplace(array_edges(*ends)), inventory_.use("weights", weights)));
      if (!query_->takes_edge_features) return;
      if (const auto values = arrays_.find({"edge_attr", "edge_features", "edge_feat", "edge_feats"}))
        dataset_.set_edge_features(array_edge_features(inventory_.use("edge features", *values), ends_->size));
      return;
    }
    if (!matrix) matrix = find_sparse({"", "adj", "adjacency", "adj_matrix"});
    if (!matrix) throw arrays_.lacks("edges", "give NumPy arrays edge_index, x and y, or name one .npz that has them");
    dataset_.set_edges(matrix_edges(adjacency_.emplace(inventory_.use("edges", *matrix))));
  }

  bool find_features() {
    const Names dense_names{"x",    "node_features", "attr_matrix", "features",  "feature", "feats",
                            "feat", "node_feat",     "node_feats",  "node_attr", "X"};
    auto sparse = ScipyMatrix::find(arrays_, "attr");
    const auto dense = sparse ? std::nullopt : arrays_.find(dense_names);
    if (dense) dataset_.set_features(array_features(inventory_.use("features", *dense)));
    if (!dense && !sparse) sparse = find_sparse(dense_names);
    if (sparse) dataset_.set_features(matrix_features(inventory_.use("features", *sparse)));
    return dense || sparse;
  }

  std::size_t find_node_count(const std::optional<Array>& labels) {
    if (!ends_) return adjacency_ ? adjacency_->nodes() : 0;
    if (labels) return label_rows_in(*labels);
    const auto count = inventory_.use("sizes", arrays_.find({"num_nodes"}));
    return count ? sizes_in(*count, 1, "the number of nodes").front() : count_nodes(*ends_, query_->context);
  }

  void find_splits(std::size_t nodes) {
    SplitArrays splits{arrays_, nodes, query_->split_index};
    if (const auto file = splits.empty() ? arrays_.find_npz({"splits", "split"}) : std::nullopt) {
      const ArraySet beside{*file};
      splits = {beside, nodes, query_->split_index};
      if (splits.empty()) throw beside.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
    }
    if (const auto codes = splits.empty() ? arrays_.find({"splits", "split"}) : std::nullopt) splits = {*codes, nodes};
    if (splits.empty())
      refuse_lookalike(
          {"train", "training"}, [](const Array& array) { return array.kind != 'f'; }, "splits", "train_idx");
    splits.check_index_used(query_->split_index);
    inventory_.use("splits", splits.places());
    dataset_.set_splits(splits.by_number());
  }

  /// A part is missing, so it stops at an array that has one of these words in its name, and that `fits` the part.
  void refuse_lookalike(Names words, const std::function<bool(const Array&)>& fits, std::string_view part,
                        std::string_view usual_name) const {
    const auto fits_if_numbers = [&](const Entry& entry) {
      try {
        return fits(open_array(entry));
      } catch (const Error&) {
        return false;
      }
    };
    for (const auto& [array, entry] : arrays_.entries()) {
      const std::string spaced = fmt::format("_{}_", lower_case(array));
      const auto has = [&](std::string_view word) {
        return spaced.find(fmt::format("_{}_", word)) != std::string::npos;
      };
      if (has("edge") || has("edges") || !std::ranges::any_of(words, has) || !fits_if_numbers(entry)) continue;
      throw Error{fmt::format("{} seems to hold {}, under a name that is not known", entry.name, part),
                  fmt::format("call it {}, or name the files with `GraphFiles::edges`, `GraphFiles::features`, "
                              "`GraphFiles::labels` and `GraphFiles::splits`",
                              usual_name)};
    }
  }

  const DatasetQuery* query_;
  ArraySet arrays_;
  Inventory inventory_;
  Dataset dataset_;
  std::optional<EdgePart> ends_;
  std::optional<SparseMatrix> adjacency_;
};

/// Reddit as DGL and PyG download it: reddit_data.npz, and reddit_graph.npz, a SciPy COO matrix.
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
