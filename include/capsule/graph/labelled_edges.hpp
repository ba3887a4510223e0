// Where edges have labels, a store has a node for each row of their table, and two edges into it; see types.hpp. They
// come after all the user's own. Here is the way back: to the user's graph, and from such a node to its edge.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline bool labels_edges(const Graph& graph) { return graph.is_typed() && types_of(graph)->labels_edges(); }

/// How many nodes stand for edges. Zero if no edge has labels, and in a store with times, which only numbers them.
inline std::size_t edge_examples(const Graph& graph) {
  return labels_edges(graph) ? types_of(graph)->nodes.back().count : 0;
}

/// How many rows the table of edges with the labels has.
inline std::size_t labelled_rows(const Graph& graph) {
  return graph.has_times() && labels_edges(graph) ? graph.examples() : edge_examples(graph);
}

// What the user knows of.
inline std::size_t own_nodes(const Graph& graph) { return graph.nodes() - edge_examples(graph); }
inline std::uint64_t own_edges(const Graph& graph) { return graph.edges() - 2 * edge_examples(graph); }
inline std::span<const Types::Node> own_types(const Types& types) {
  return std::span{types.nodes}.first(types.nodes.size() - (types.labels_edges() ? 1 : 0));
}

/// The user's nodes and edges, for work that follows the edges and reads no features.
inline Graph without_edge_examples(const Graph& graph) {
  if (!labels_edges(graph)) return graph;
  Bundle bundle = store_of(graph).bundle;
  const std::uint64_t edges = bundle.column(stored::sources).rows - 2 * edge_examples(graph);
  bundle.shorten(stored::offsets, own_nodes(graph) + 1);
  for (const Column column : {stored::labels, stored::strengths}) bundle.shorten(column, own_nodes(graph));
  for (const Column column : {stored::sources, stored::weights}) bundle.shorten(column, edges);
  for (const Column column : {stored::train, stored::val, stored::test}) bundle.shorten(column, 0);
  return Graph{{std::move(bundle), store_of(graph).storage}};
}

/// Any example's source and target, and soonest those of ascending ones.
class EdgeEnds {
 public:
  EdgeEnds(const Graph& graph, Context& context, std::size_t memory)
      : types_{schema_of(graph).types}, first_node_{own_nodes(graph)} {
    if (const Events* const events = events_of(graph)) {
      const Types::Relation& edges = relation_of(graph, events->example_table);
      firsts_ = {types_->first(edges.source), types_->first(edges.target)};
      ends_.emplace(store_of(graph).bundle.open(event_column(events->example_table, event::ends), context), memory);
      return;
    }
    first_edge_ = own_edges(graph);
    ends_.emplace(open_column(graph, stored::sources, context), memory / 2);
    relations_.emplace(open_column(graph, stored::edge_relations, context), memory / 2);
  }

  [[nodiscard]] std::size_t row_of(NodeId example) const { return example - first_node_; }

  std::array<NodeId, 2> of(NodeId example) {
    const std::uint64_t edge = first_edge_ + 2 * row_of(example);
    const auto lower = ends_->at<NodeId>(edge);
    const auto higher = ends_->at<NodeId>(edge + 1);
    if (!relations_) return {firsts_[0] + lower, firsts_[1] + higher};
    const bool ascends = types_->relations.at(relations_->at<std::uint16_t>(edge)).role == Types::Role::source_end;
    return ascends ? std::array{lower, higher} : std::array{higher, lower};
  }

 private:
  std::shared_ptr<const Types> types_;
  std::size_t first_node_;
  std::uint64_t first_edge_ = 0;
  std::optional<ColumnWindow> ends_;
  std::optional<ColumnWindow> relations_;  // Of an adjacency, whose lists are sorted. A log has the source first,
  std::array<NodeId, 2> firsts_{};         // and counts each end from its type's first node.
};

}  // namespace capsule::detail
