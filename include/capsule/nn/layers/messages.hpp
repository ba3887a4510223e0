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
#include <capsule/nn/program/value.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule {

enum class Reduce : std::uint8_t { sum, mean, max };

enum class SelfLoops : std::uint8_t {
  as_stored,
  one_each,  ///< Every node gets exactly one edge to itself, of weight 1.
};

namespace detail {

constexpr Space edges_with(SelfLoops loops) {
  return loops == SelfLoops::one_each ? spaces::looped_edges : spaces::edges;
}

inline Space expect_edges(Value x, std::string_view user) {
  if (space_of(x).is_edges()) return space_of(x);
  throw Error{fmt::format("{} takes a value on edges, and is given one on {}", user, name_of(space_of(x))),
              "make one with at_sources() or at_targets()"};
}

}  // namespace detail

/// For each edge, its source's row. This is one hop.
inline Value at_sources(Value x, SelfLoops loops = SelfLoops::as_stored) {
  detail::expect_nodes(x, "at_sources");
  return detail::record(x, {.kind = detail::ops::AtSources{}}, detail::edges_with(loops));
}

/// For each edge, its target's row.
inline Value at_targets(Value x, SelfLoops loops = SelfLoops::as_stored) {
  detail::expect_nodes(x, "at_targets");
  return detail::record(x, {.kind = detail::ops::AtTargets{}}, detail::edges_with(loops));
}

/// Each edge's weight, or 1 if the graph has none. `any` is any value of the model.
inline Value edge_weights(Value any, SelfLoops loops = SelfLoops::as_stored) {
  return {recorder_of(any), {.kind = detail::ops::EdgeWeights{}, .width = 1, .space = detail::edges_with(loops)}};
}

/// Each edge's row of features, which is zeros for an added self loop. `any` is any value of the model.
inline Value edge_features(Value any, SelfLoops loops = SelfLoops::as_stored) {
  detail::Recorder& recorder = recorder_of(any);
  if (recorder.edge_feature_width == 0) {
    throw Error{"the model reads edge features, and the store has none",
                "import the graph with its edge features, or choose a model that does not read them"};
  }
  return {recorder,
          {.kind = detail::ops::EdgeFeatures{recorder.program.types ? detail::typed_edge::features : 0},
           .width = recorder.edge_feature_width,
           .space = detail::edges_with(loops)}};
}

/// For each node of a weighted graph, the sum of its incoming weights. It is read from the store, and costs no hop.
inline Value weighted_degrees(Value any) {
  return {recorder_of(any), {.kind = detail::ops::Input{detail::InputTable::strengths}, .width = 1}};
}

/// Over each node's incoming edges; zero if it has none.
inline Value to_nodes(Value messages, Reduce how) {
  using namespace detail;
  const Space edges = expect_edges(messages, "to_nodes");
  if (how == Reduce::max) return record(messages, {.kind = ops::MaxEdges{}}, spaces::nodes);
  const Value sums = record(messages, {.kind = ops::SumEdges{}}, spaces::nodes);
  if (how == Reduce::sum) return sums;
  const Value ones{recorder_of(messages), {.kind = ops::EdgeWeights{.ones = true}, .width = 1, .space = edges}};
  return sums * inverse(to_nodes(ones, Reduce::sum));
}

inline Value aggregate(Value x, Reduce how) {
  if (how == Reduce::max) return to_nodes(at_sources(x), how);
  return aggregate(x, how == Reduce::sum ? Aggregation::sum : Aggregation::mean);
}

/// Column by column, over the edges into each node.
inline Value edge_softmax(Value scores) {
  const SelfLoops loops =
      detail::expect_edges(scores, "edge_softmax").self_loops ? SelfLoops::one_each : SelfLoops::as_stored;
  // The highest score only keeps exp() in range: the result does not depend on it.
  const Value highest =
      detail::record(scores, {.kind = detail::ops::MaxEdges{}, .detached = true}, detail::spaces::nodes);
  const Value odds = detail::map(scores - at_targets(highest, loops), detail::ops::Function::capped_exp);
  return odds * at_targets(inverse(to_nodes(odds, Reduce::sum)), loops);
}

/// A row for each graph, from those of its nodes.
inline Value pool(Value x, Reduce how) {
  using namespace detail;
  expect_nodes(x, "pool");
  const ops::Aggregate over_members{how == Reduce::sum ? Aggregation::sum : Aggregation::mean, spaces::members};
  const Value pooled = how == Reduce::max ? record(at_sources(x), {.kind = ops::MaxEdges{}}, spaces::graphs)
                                          : record_hop(x, over_members);
  recorder_of(x).program.embedding = index_of(pooled);
  return pooled;
}

}  // namespace capsule
