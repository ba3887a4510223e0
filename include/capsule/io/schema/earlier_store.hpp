// The typed store that an import is like: the encoding that was fitted for each of its tables.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class EarlierStore {
 public:
  explicit EarlierStore(const Graph& graph)
      : graph_{graph}, of_nodes_{encodings_of(graph)}, of_edges_{encodings_of(graph, stored::edge_encoding)} {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const Types& types() const { return *types_of(graph_); }

  [[nodiscard]] std::size_t type_named(const std::string& name) const {
    return static_cast<std::size_t>(std::ranges::find(types().nodes, name, &Types::Node::name) - types().nodes.begin());
  }

  /// With no type in front.
  [[nodiscard]] IdList ids_of(std::size_t type, Context& context) const {
    IdListWriter ids{context};
    RowNames names{graph_, context, context.stream_bytes(), RowNames::By::bare_id};
    for (NodeId node = types().first(type), end = types().first(type + 1); node < end; ++node)
      ids.push(Id::in(names.of({&node, 1}).front()));
    return ids.finish();
  }

  void copy_features(std::size_t type, Context& context, TypedRowsWriter& out) const {
    TypedNodeRows rows{graph_, context};
    const Buffer<float> row = context.arena.allocate<float>(types().nodes[type].width);
    for (NodeId node = types().first(type), end = types().first(type + 1); node < end; ++node) {
      std::ranges::fill(row, 0.0F);
      rows.fill(node, {row.data(), 1, row.size()});
      out.push(row.span());
      if (node % 65536 == 0) context.report({"copying features", "rows", node, graph_.nodes()});
    }
  }

  /// Those that came from a table's own columns.
  [[nodiscard]] std::vector<ColumnEncoding> columns_of(Over rows, const std::string& table) const {
    std::vector<ColumnEncoding> columns;
    for (const ColumnEncoding& column : rows == Over::edges ? of_edges_ : of_nodes_) {
      if (column.type == table && !column.is_made) columns.push_back(column);
    }
    return columns;
  }

  /// The features that the importer made for a type. Null if there are none.
  [[nodiscard]] const ColumnEncoding* made_for(const std::string& type) const {
    const auto is_it = [&](const ColumnEncoding& column) { return column.type == type && column.is_made; };
    const auto found = std::ranges::find_if(of_nodes_, is_it);
    return found != of_nodes_.end() ? &*found : nullptr;
  }

  [[nodiscard]] std::optional<Extent> moments_of_type(std::size_t type, Context& context) const {
    return moments(stored::feature_moments, types().first_column(type), types().nodes[type].width, context);
  }

  [[nodiscard]] std::optional<Extent> moments_of_edges(const std::string& table, Context& context) const {
    std::size_t first = 0;
    std::size_t width = 0;
    for (const ColumnEncoding& column : of_edges_) {
      if (column.type == table || width == 0) (column.type == table ? width : first) += column.width();
    }
    return moments(stored::edge_means, first, width, context);
  }

 private:
  /// Each table has its means and then its deviations, which are zero if none were needed.
  [[nodiscard]] std::optional<Extent> moments(Column column, std::size_t first, std::size_t width,
                                              Context& context) const {
    if (width == 0 || !schema_of(graph_).has(column)) return std::nullopt;
    const Extent own = open_column(graph_, column, context).part(2 * first * sizeof(float), 2 * width * sizeof(float));
    return Scanner{own.part(width * sizeof(float), sizeof(float))}.read<float>() != 0 ? std::optional{own}
                                                                                      : std::nullopt;
  }

  Graph graph_;
  std::vector<ColumnEncoding> of_nodes_;
  std::vector<ColumnEncoding> of_edges_;
};

}  // namespace capsule::detail
