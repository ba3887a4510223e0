// A store's edges as links: a source, a relation and a target. Those that are held out are kept in the same form.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Link {
  static constexpr std::size_t words = 3;

  NodeId source;
  NodeId target;
  std::uint32_t relation;  // In a store with no types, 0.
};

/// Calls `visit(link)` for each stored edge.
template <class Visit>
void for_each_link(const Graph& graph, Context& context, std::string_view task, const Visit& visit) {
  std::optional<Scanner> relations;
  if (graph.is_typed()) relations.emplace(open_column(graph, stored::edge_relations, context));
  for (EdgeScan edges{graph, context, task}; const auto piece = edges.next();) {
    for (const NodeId source : piece->sources)
      visit(Link{source, piece->node, relations ? relations->read<std::uint16_t>() : 0U});
  }
  context.host_work.add({.edge_visits = graph.edges()});
}

inline std::size_t relation_count(const Graph& graph) {
  return graph.is_typed() ? types_of(graph)->relations.size() : 1;
}

/// Those that the user gave, and not their reverses.
inline std::vector<std::uint32_t> given_relations(const Graph& graph) {
  std::vector<std::uint32_t> given;
  for (std::uint32_t relation = 0; relation < relation_count(graph); ++relation) {
    if (!graph.is_typed() || types_of(graph)->relations[relation].role != Types::Role::reverse)
      given.push_back(relation);
  }
  return given;
}

/// For each given relation, the one that holds its edges the other way round, if any does.
inline std::vector<std::optional<std::uint32_t>> reverse_relations(const Graph& graph) {
  std::vector<std::optional<std::uint32_t>> reverses(relation_count(graph));
  if (!graph.is_typed() && is_undirected(graph)) reverses.front() = 0;
  for (std::uint32_t own = 0; graph.is_typed() && own < reverses.size(); ++own) {
    const std::vector<Types::Relation>& all = types_of(graph)->relations;
    if (all[own].role == Types::Role::undirected) reverses[own] = own;
    const std::string name = "rev_" + all[own].name;
    const auto found = std::ranges::find_if(all, [&](const Types::Relation& other) {
      return other.role == Types::Role::reverse && other.name == name && other.source == all[own].target &&
             other.target == all[own].source;
    });
    if (found != all.end()) reverses[own] = static_cast<std::uint32_t>(found - all.begin());
  }
  return reverses;
}

inline bool has_given_links(const Graph& graph, Split split) {
  return store_of(graph).bundle.has(stored::given_links(split));
}

inline bool has_given_links(const Graph& graph) {
  return has_given_links(graph, Split::val) || has_given_links(graph, Split::test);
}

/// For what would give the nodes other numbers.
inline void require_no_given_links(const Graph& graph, std::string_view done) {
  require(!has_given_links(graph),
          fmt::format("{} has held-out links of its own, and cannot be {}", graph.path().string(), done),
          "import it again, without `ImportOptions::val_edges` and `ImportOptions::test_edges`");
}

/// The type of each node, in any store. A link's negatives and rivals are of its target's type.
class TypeOfNode {
 public:
  static std::size_t count(const Graph& graph) { return std::max<std::size_t>(node_types(graph).size(), 1); }
  static std::size_t bytes_for(const Graph& graph) {
    return has_two(graph) ? NodeSet::bytes_for(graph.nodes()) + name_bytes : 0;
  }

  TypeOfNode(const Graph& graph, Context& context) {
    for (std::size_t type = 1; graph.is_typed() && type < count(graph); ++type)
      starts_.push_back(types_of(graph)->first(type));
    if (!has_two(graph)) return;
    NodeSet& second = second_.emplace(context.arena, graph.nodes());
    NodeNames names{graph, context, name_bytes};
    for (NodeId node = 0; node < graph.nodes(); ++node) {
      if (names.type_of(node) == 1) second.insert(node);
    }
  }

  std::uint32_t operator()(NodeId node) const {
    if (second_) return second_->contains(node) ? 1 : 0;
    return static_cast<std::uint32_t>(std::ranges::upper_bound(starts_, node) - starts_.begin());
  }

 private:
  static constexpr std::size_t name_bytes = 64_KiB;

  /// Such a store is not typed, so its types need not be ranges.
  static bool has_two(const Graph& graph) { return !graph.is_typed() && count(graph) == 2; }

  std::vector<NodeId> starts_;
  std::optional<NodeSet> second_;
};

}  // namespace capsule::detail
