// What an edge carries beside its ends and its weight: a row of each column that the schema has over edges, such as
// its id and its features. They travel end to end, as one row of bytes that nothing on the way looks into.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

using EdgeRow = std::span<const std::byte>;
using EdgeVisitor = std::function<void(NodeId source, NodeId target, float weight, EdgeRow row)>;

struct EdgeShape {
  bool weighted = false;
  std::vector<std::pair<Column, ColumnInfo>> carried{};  // Each with its element and its width.

  static EdgeShape of(const Graph& graph) {
    EdgeShape shape{graph.weighted()};
    for (const Column column : schema_of(graph).columns) {
      if (column.over == Over::edges && column.form == Form::rows)
        shape.carried.emplace_back(column, column_of(graph, column));
    }
    return shape;
  }

  [[nodiscard]] std::size_t row_bytes() const {
    std::size_t bytes = 0;
    for (const auto& [column, like] : carried) bytes += like.row_bytes();
    return bytes;
  }
};

/// The stored edges' rows, in order. It takes a stream for each column.
class EdgeRowScan {
 public:
  EdgeRowScan(const Graph& graph, Context& context) : EdgeRowScan{graph, EdgeShape::of(graph), context} {}

  /// With the columns in the order of `shape`.
  EdgeRowScan(const Graph& graph, EdgeShape shape, Context& context)
      : shape_{std::move(shape)}, row_{context.arena.allocate<std::byte>(shape_.row_bytes())} {
    for (const auto& [column, like] : shape_.carried) columns_.emplace_back(open_column(graph, column, context));
  }

  /// Valid until the next call.
  EdgeRow next() {
    for (std::size_t i = 0, done = 0; i < columns_.size(); ++i) {
      const std::size_t bytes = shape_.carried[i].second.row_bytes();
      columns_[i].read(row_.span().subspan(std::exchange(done, done + bytes), bytes));
    }
    return row_.span();
  }

 private:
  EdgeShape shape_;
  Buffer<std::byte> row_;
  std::deque<Scanner> columns_;
};

/// Calls `visit(source, target, weight, row)` for each stored edge.
template <class Visit>
void for_each_edge(const Graph& graph, Context& context, std::string_view task, const Visit& visit) {
  EdgeRowScan rows{graph, context};
  EdgeCursor{graph, context, graph.weighted(), task}.take_all(
      [&](NodeId source, NodeId target, float weight) { visit(source, target, weight, rows.next()); });
}

}  // namespace capsule::detail
