// Weights and encodings belong to types and relations by their places. So a model, or new rows, suit only a store that
// has the same ones in the same order and at the same widths, however many nodes and edges it has of each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

inline std::string ends_of(const Types::Relation& edges, const Types& types) {
  return fmt::format(fmt::runtime(edges.role == Types::Role::undirected ? "between {} and {}" : "from {} to {}"),
                     types.nodes[edges.source].name, types.nodes[edges.target].name);
}

/// Of two lists of types, or of relations.
template <class Named>
std::string first_difference(std::string_view noun, std::span<const Named> own, std::span<const Named> other) {
  for (const Named& one : other) {
    if (std::ranges::count(own, one.name, &Named::name) == 0) return fmt::format("it has no {} {}", noun, one.name);
  }
  for (const Named& one : own) {
    if (std::ranges::count(other, one.name, &Named::name) == 0)
      return fmt::format("it has a {} {}, which that one lacks", noun, one.name);
  }
  if (!std::ranges::equal(own, other, {}, &Named::name, &Named::name))
    return fmt::format("each {} is there, but in another order", noun);
  const auto [one, its_like] = std::ranges::mismatch(own, other, {}, &Named::width, &Named::width);
  if (one == own.end()) return {};
  return fmt::format("its {} {} has {} features, not {}", noun, one->name, one->width, its_like->width);
}

/// What `own` has unlike `other`, in words; or nothing. Null is a plain store. Either may be without labels on nodes.
inline std::string first_difference(const Types* own, const Types* other) {
  if (own == nullptr || other == nullptr)
    return own == other ? "" : own == nullptr ? "it has no types" : "it has types, and that one had none";
  const auto labelled = [](const Types& types) {
    if (!types.labelled) return std::string{"nothing"};
    return fmt::format("the {} of {}", types.labels_edges() ? "edges" : "nodes", types.nodes[*types.labelled].name);
  };
  if (labelled(*own) != labelled(*other) &&
      ((own->labelled && other->labelled) || own->labels_edges() || other->labels_edges()))
    return fmt::format("its labels are on {}, not on {}", labelled(*own), labelled(*other));

  std::string text = first_difference("type of node", own_types(*own), own_types(*other));
  if (text.empty()) text = first_difference<Types::Relation>("relation", own->relations, other->relations);
  if (text.empty()) text = first_difference<Types::Node>("table", own->nodes, other->nodes);
  for (std::size_t i = 0; text.empty() && i < own->relations.size(); ++i) {
    const std::string ends = ends_of(own->relations[i], *own);
    if (const std::string others = ends_of(other->relations[i], *other); ends != others)
      text = fmt::format("its relation {} runs {}, not {}", own->relations[i].name, ends, others);
  }
  return text;
}

}  // namespace capsule::detail
