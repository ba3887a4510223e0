// A store's columns as dense rows of one width, however it keeps them. Work that reads through open_rows() and writes
// through a RowsWriter gives the same results on a dense store, a sparse one and a typed one.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <capsule/graph/computed_rows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/sparse_features.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// As open_column(), but sparse and typed features come as dense rows of float32. None is scaled.
inline Extent open_rows(const Graph& graph, Column column, Context& context) {
  if (column == stored::features && graph.is_typed())
    return ComputedRows<TypedNodeRows>::open(with_scales(graph, {}), graph.nodes(), graph.feature_width(), context);
  if (column == stored::features && graph.has_sparse_features())
    return ComputedRows<ExpandedRows>::open(graph, graph.nodes(), graph.feature_width(), context);
  return open_column(graph, column, context);
}

/// Takes rows as open_rows() gives them, and writes a new store's column in the form that `like` has it.
class RowsWriter {
 public:
  /// `types` are those of the new store, if they count other nodes than those of `like`.
  RowsWriter(BundleWriter& store, Column column, const Graph& like, const Context& context,
             const Types* types = nullptr)
      : store_{&store}, column_{column} {
    if (column == stored::features && like.is_typed()) {
      typed_.emplace(store, types != nullptr ? *types : *types_of(like), like.has_sparse_features(), context);
    } else if (column == stored::features && like.has_sparse_features()) {
      sparse_.emplace(store, like.feature_width(), context);
    } else {
      like_ = column_of(like, column);
      dense_.emplace(store.create(column));
    }
  }

  void append(std::span<const std::byte> rows) {
    if (typed_) typed_->append(view_as<const float>(rows));
    if (sparse_) sparse_->append(view_as<const float>(rows));
    if (dense_) dense_->append(rows);
  }

  void finish() {
    if (typed_) typed_->finish();
    if (sparse_) sparse_->finish().add_to(*store_);
    if (dense_) store_->add_like(column_, dense_->finish(), like_);
  }

 private:
  BundleWriter* store_;
  Column column_;
  ColumnInfo like_;
  std::optional<Appender> dense_;
  std::optional<SparseFeatureWriter> sparse_;
  std::optional<TypedRowsWriter> typed_;
};

}  // namespace capsule::detail
