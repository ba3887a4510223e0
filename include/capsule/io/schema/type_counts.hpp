// How many nodes of each type, and how many rows of each relation, the user gave. It serves every kind of store.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

using NamedCounts = std::vector<std::pair<std::string, std::uint64_t>>;

/// In an untyped store with two kinds of node only the ids tell them apart, so it reads those.
inline NamedCounts count_node_types(const Graph& graph) {
  NamedCounts counts;
  if (graph.is_typed()) {
    for (const Types::Node& type : own_types(*types_of(graph))) counts.emplace_back(type.name, type.count);
    return counts;
  }
  for (const std::string& type : node_types(graph)) counts.emplace_back(type, 0);
  if (counts.empty()) return {{"node", graph.nodes()}};
  Context context{{1_MiB, false}, 1};
  NodeNames names{graph, context, 512_KiB};
  for (NodeId node = 0; node < graph.nodes(); ++node) ++counts[names.type_of(node)].second;
  return counts;
}

inline NamedCounts count_relations(const Graph& graph) {
  NamedCounts counts;
  if (graph.is_typed()) {
    for (const Types::Relation& edges : types_of(graph)->relations) {
      if (edges.role != Types::Role::reverse && !edges.is_end()) counts.emplace_back(edges.name, edges.count);
    }
    return counts;
  }
  if (graph.has_edge_ids()) return {{"edge", store_of(graph).bundle.number<std::uint64_t>("given_edges")}};
  return {
      {"edge", is_undirected(graph) ? graph.edges() / 2 + ImportSettings::of(graph).dropped_edges() : graph.edges()}};
}

}  // namespace capsule::detail
