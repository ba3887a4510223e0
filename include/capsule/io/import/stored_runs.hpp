// Where the nodes of a store go when it grows. New nodes follow the stored ones of their type, so in a typed store all
// later types move up. Their order stays, and so the stored edges stay sorted.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

struct StoredRun {
  Graph graph;
  NodeId first;  // In that graph.
  std::size_t count;
  NodeId place;  // Of the first, in the new store.
};

/// One for each type. `grown` is null for a plain store, whose nodes stay where they are.
inline std::vector<StoredRun> runs_of(const Graph& old, const Types* grown) {
  if (grown == nullptr) return {{old, 0, old.nodes(), 0}};
  std::vector<StoredRun> runs;
  const Types& types = *types_of(old);
  runs.reserve(types.nodes.size());
  for (const Types::Node& type : types.nodes)
    runs.push_back({old, types.first(runs.size()), type.count, grown->first(runs.size())});
  return runs;
}

/// With no runs, nothing moves.
inline NodeId new_place(NodeId node, std::span<const StoredRun> runs) {
  if (runs.empty()) return node;
  const StoredRun& run = std::ranges::upper_bound(runs, node, {}, &StoredRun::first)[-1];
  return node - run.first + run.place;
}

}  // namespace capsule::detail
