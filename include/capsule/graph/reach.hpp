// How far each of a typed store's tables lies from its labels. A model with fewer hops never sees that table.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

struct TableReach {
  std::string name;
  std::size_t hops;  // `unlimited`, if no edges lead from it to the labels.
};

/// Of each type of node, and then of each relation that the user gave. Empty if nothing has labels.
inline std::vector<TableReach> reach_of_tables(const Types& types) {
  if (!types.labelled) return {};
  std::vector<TableReach> tables;
  tables.reserve(types.nodes.size() + types.relations.size());
  for (const Types::Node& type : types.nodes) tables.push_back({type.name, unlimited});
  tables[*types.labelled].hops = 0;
  const auto through = [&](std::size_t type) { return tables[type].hops + (tables[type].hops != unlimited ? 1 : 0); };
  for (std::size_t round = 1; round < types.nodes.size(); ++round) {
    for (const Types::Relation& edges : types.relations)
      tables[edges.source].hops = std::min(tables[edges.source].hops, through(edges.target));
  }
  std::set<std::string> reverses;
  for (const Types::Relation& edges : types.relations) {
    if (edges.role == Types::Role::reverse) reverses.insert(edges.name);
  }
  for (const Types::Relation& edges : types.relations) {
    if (edges.role == Types::Role::reverse || edges.is_end()) continue;
    const std::size_t back = reverses.contains("rev_" + edges.name) ? through(edges.source) : unlimited;
    tables.push_back({edges.name, std::min(through(edges.target), back)});
  }
  return tables;
}

}  // namespace capsule::detail
