// A step's negatives are of one type for each way, so its edges are of one kind: between the same two types, and all
// with reverses or all without.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>

namespace capsule::detail::buckets {

struct EdgeKind {
  std::size_t source;  // These two are types of node.
  std::size_t target;
  std::size_t ways;

  bool operator==(const EdgeKind&) const = default;
};

class EdgeKinds {
 public:
  /// One that is not typed has every edge both ways.
  explicit EdgeKinds(const Graph& graph) : reverses_{reverse_relations(graph)}, of_relation_(reverses_.size()) {
    if (!graph.is_typed()) reverses_.front() = 0;
    for (const std::uint32_t relation : given_relations(graph)) {
      EdgeKind kind{0, TypeOfNode::count(graph) - 1, reverses_[relation] ? 2U : 1U};
      if (const Types* const types = types_of(graph))
        kind = {types->relations[relation].source, types->relations[relation].target, kind.ways};
      of_relation_[relation] = std::ranges::find(all, kind) - all.begin();
      if (of_relation_[relation] == all.size()) all.push_back(kind);
    }
  }

  /// Nothing, if it is the reverse of an edge that has one.
  [[nodiscard]] std::optional<std::size_t> of(const Link& link, const TypeOfNode& type_of) const {
    const auto order = [&](NodeId node) { return std::pair{type_of(node), node}; };
    if (reverses_[link.relation] == link.relation && order(link.target) < order(link.source)) return std::nullopt;
    return of_relation_[link.relation];
  }

  [[nodiscard]] std::uint32_t reverse_of(std::uint32_t relation) const { return reverses_[relation].value_or(0); }

  std::vector<EdgeKind> all;

 private:
  std::vector<std::optional<std::uint32_t>> reverses_;
  std::vector<std::optional<std::size_t>> of_relation_;
};

}  // namespace capsule::detail::buckets
