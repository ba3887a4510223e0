// What a model reads of a stored edge, as one row of floats: its scaled features, and then its weight. Either may be
// left out. Edges are best asked for in the store's order; the pages of those that are passed over are not read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct EdgeColumns {
  bool weighted = false;
  std::size_t features = 0;  // See open_edge_features().

  [[nodiscard]] std::size_t weights() const { return weighted ? 1 : 0; }
  [[nodiscard]] std::size_t width() const { return features + weights(); }

  /// That it takes to read them.
  [[nodiscard]] std::size_t streams() const { return weights() + (features != 0 ? 1 : 0); }
};

class EdgeValues {
 public:
  EdgeValues(const Graph& graph, EdgeColumns columns, Context& context) {
    if (columns.weighted) weights_.emplace(open_column(graph, stored::weights, context), context.stream_bytes());
    if (columns.features == 0) return;
    table_ = open_edge_features(graph, columns.features, context);
    features_.emplace(table_.extent, context.stream_bytes());
  }

  /// `edge` counts in the order of the store's sources.
  void read(std::uint64_t edge, float* row) {
    if (weights_) row[table_.width] = weights_->at<float>(edge);
    if (!features_) return;
    features_->read(edge * table_.width, std::span{row, table_.width});
    table_.scale({row, 1, table_.width});
  }

 private:
  std::optional<ColumnWindow> weights_;
  std::optional<ColumnWindow> features_;
  RowTable table_;
};

}  // namespace capsule::detail
