// Message passing of your own: from nodes to edges, any operations there, and back.
//
//   const Value attention = edge_softmax(at_sources(key) * at_targets(query));
//   return to_nodes(at_sources(x) * attention, Reduce::sum);
//
// Where edges are sampled, each counts for as many as it stands for. A sum of sources times a narrower value, as
// above, is fused, so that the messages are never written out.
#pragma once

#include <cstdint>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/value.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule {

enum class Reduce : std::uint8_t { sum, mean, max };

enum class SelfLoops : std::uint8_t {
  as_stored,
  one_each,  ///< Every node gets exactly one edge to itself, of weight 1.
};

namespace detail {

constexpr Domain edges_with(SelfLoops loops) {
  return loops == SelfLoops::one_each ? Domain::looped_edges : Domain::edges;
}

inline Domain expect_edges(Value x, std::string_view user) {
  if (is_on_edges(domain_of(x))) return domain_of(x);
  throw Error{fmt::format("{} takes a value on edges, and is given one on {}", user, name_of(domain_of(x))),
              "make one with at_sources() or at_targets()"};
}

}  // namespace detail

/// For each edge, its source's row. This is one hop.
inline Value at_sources(Value x, SelfLoops loops = SelfLoops::as_stored) {
  detail::expect_nodes(x, "at_sources");
  return detail::record(x, {.kind = detail::OpKind::at_sources}, detail::edges_with(loops));
}

/// For each edge, its target's row.
inline Value at_targets(Value x, SelfLoops loops = SelfLoops::as_stored) {
  detail::expect_nodes(x, "at_targets");
  return detail::record(x, {.kind = detail::OpKind::at_targets}, detail::edges_with(loops));
}

/// Each edge's weight, or 1 if the graph has none. `any` is any value of the model.
inline Value edge_weights(Value any, SelfLoops loops = SelfLoops::as_stored) {
  return {recorder_of(any), {.kind = detail::OpKind::edge_weights, .width = 1, .domain = detail::edges_with(loops)}};
}

/// For each node of a weighted graph, the sum of its incoming weights. It is read from the store, and costs no hop.
inline Value weighted_degrees(Value any) {
  return {recorder_of(any), {.kind = detail::OpKind::input, .width = 1, .table = detail::InputTable::strengths}};
}

/// Over each node's incoming edges; zero if it has none.
inline Value to_nodes(Value messages, Reduce how) {
  using detail::Domain, detail::OpKind;
  const Domain edges = detail::expect_edges(messages, "to_nodes");
  const Value reduced =
      detail::record(messages, {.kind = how == Reduce::max ? OpKind::max_edges : OpKind::sum_edges}, Domain::nodes);
  if (how != Reduce::mean) return reduced;
  const Value ones{recorder_of(messages), {.kind = OpKind::edge_weights, .width = 1, .domain = edges, .factors = {1}}};
  return reduced * inverse(detail::record(ones, {.kind = OpKind::sum_edges}, Domain::nodes));
}

inline Value aggregate(Value x, Reduce how) {
  if (how == Reduce::max) return to_nodes(at_sources(x), how);
  return aggregate(x, how == Reduce::sum ? Aggregation::sum : Aggregation::mean);
}

/// Column by column, over the edges into each node.
inline Value edge_softmax(Value scores) {
  using detail::Domain;
  const SelfLoops loops =
      detail::expect_edges(scores, "edge_softmax") == Domain::edges ? SelfLoops::as_stored : SelfLoops::one_each;
  // The highest score only keeps exp() in range: the result does not depend on it.
  const Value highest = detail::record(scores, {.kind = detail::OpKind::max_edges, .detached = true}, Domain::nodes);
  const Value odds = detail::map(scores - at_targets(highest, loops), detail::Function::capped_exp);
  return odds * at_targets(inverse(to_nodes(odds, Reduce::sum)), loops);
}

/// A row for each graph, from those of its nodes.
inline Value pool(Value x, Reduce how) {
  using detail::Domain, detail::OpKind;
  detail::expect_nodes(x, "pool");
  const Value pooled =
      how == Reduce::max
          ? detail::record(at_sources(x), {.kind = OpKind::max_edges}, Domain::graphs)
          : detail::record(
                x, {.kind = OpKind::aggregate, .how = how == Reduce::sum ? Aggregation::sum : Aggregation::mean},
                Domain::graphs);
  recorder_of(x).program.embedding = index_of(pooled);
  return pooled;
}

}  // namespace capsule
