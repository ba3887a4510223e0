// A typed store keeps each type's features at their own width. A model reads them as rows of one width, padded with
// zeros, each scaled by the scales of its own type. An edge's row likewise, after its relation and its degree.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/sparse_features.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Where a type's rows begin in the column `typed_features`, in floats.
inline std::uint64_t first_feature_of(const Types& types, std::size_t type) {
  std::uint64_t floats = 0;
  for (const Types::Node& before : std::span{types.nodes}.first(type)) floats += before.count * before.width;
  return floats;
}

/// For ComputedRows, as is the next. Both apply the graph's scales.
class TypedNodeRows {
 public:
  TypedNodeRows(const Graph& graph, Context& context) : graph_{graph} {
    if (graph.has_sparse_features()) {
      sparse_.emplace(SparseFiles::of(graph, context), 128_KiB);
    } else {
      dense_.emplace(open_column(graph, stored::typed_features, context), 256_KiB);
    }
  }

  void fill(std::uint64_t node, Matrix<float> rows) {
    const Types& types = *types_of(graph_);
    for (std::size_t done = 0; done < rows.rows;) {
      const std::size_t type = types.type_of(node);
      const std::size_t width = types.nodes[type].width;
      const std::size_t column = types.first_column(type);
      std::uint64_t place = first_feature_of(types, type) + (node - types.first(type)) * width;
      for (const NodeId end = types.first(type + 1); node < end && done < rows.rows; ++node, ++done, place += width) {
        const std::span row{rows.row(done), width};
        dense_ ? dense_->read(place, row) : sparse_->expand(node, column, row);
        store_of(graph_).scales.apply(row, column);
      }
    }
  }

 private:
  Graph graph_;
  std::optional<ColumnWindow> dense_;
  std::optional<SparseFeatureReader> sparse_;
};

/// Rows of only two columns leave the features unread.
class TypedEdgeRows {
 public:
  TypedEdgeRows(const Graph& graph, Context& context)
      : graph_{graph},
        columns_{types_of(graph)->edge_columns()},
        relations_{open_column(graph, stored::edge_relations, context), 64_KiB},
        degrees_{open_column(graph, stored::relation_degrees, context), 64_KiB} {
    if (graph.edge_feature_width() != 0) features_.emplace(open_column(graph, stored::edge_features, context), 512_KiB);
  }

  void fill(std::uint64_t first, Matrix<float> rows) {
    const FeatureScales& scales = store_of(graph_).edge_scales;
    const std::size_t width = rows.columns - typed_edge::features;
    for (std::size_t edge = 0; edge < rows.rows; ++edge) {
      const auto relation = relations_.at<std::uint16_t>(first + edge);
      rows(edge, typed_edge::relation) = relation;
      rows(edge, typed_edge::degree) = degrees_.at<float>(first + edge);
      if (width == 0) continue;
      const std::span own{&rows(edge, typed_edge::features), columns_.at(relation + 1U) - columns_[relation]};
      features_->read((first + edge) * width, own);
      scales.apply(own, columns_[relation]);
    }
  }

 private:
  Graph graph_;
  std::vector<std::size_t> columns_;
  ColumnWindow relations_;
  ColumnWindow degrees_;
  std::optional<ColumnWindow> features_;
};

/// Writes the features of a typed store, node after node. Takes one stream.
class TypedRowsWriter {
 public:
  TypedRowsWriter(BundleWriter& store, Types types, bool sparse, const Context& context)
      : store_{&store}, types_{std::move(types)}, columns_{types_.node_columns()} {
    if (sparse) {
      sparse_.emplace(store, types_.total_width(), context);
    } else {
      dense_.emplace(store.create(stored::typed_features));
    }
  }

  /// The next node's row: at its type's width, or padded.
  void push(std::span<const float> row) {
    for (; written_ == types_.nodes[type_].count; written_ = 0) ++type_;
    ++written_;
    row = row.first(types_.nodes[type_].width);
    dense_ ? dense_->append(row) : sparse_->push(row, columns_[type_]);
  }

  /// The next values of the padded matrix. They may end inside a row.
  void append(std::span<const float> padded) {
    for (const std::size_t width = types_.widest(); !padded.empty();) {
      const auto piece = padded.first(std::min(padded.size(), width - pending_.size()));
      pending_.insert(pending_.end(), piece.begin(), piece.end());
      padded = padded.subspan(piece.size());
      if (pending_.size() < width) continue;
      push(pending_);
      pending_.clear();
    }
  }

  void finish() {
    dense_ ? store_->add<float>(stored::typed_features, dense_->finish()) : sparse_->finish().add_to(*store_);
  }

 private:
  BundleWriter* store_;
  Types types_;
  std::vector<std::size_t> columns_;
  std::optional<Appender> dense_;
  std::optional<SparseFeatureWriter> sparse_;
  std::size_t type_ = 0;
  std::size_t written_ = 0;  // Of that type.
  std::vector<float> pending_;
};

}  // namespace capsule::detail
