// Layers that know of relations. On a typed store, any other layer runs once for each relation, with weights for each.
// These say otherwise, and their work follows the edges, not the number of relations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/layers/messages.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {
namespace detail {

inline const Types& expect_types(Value any, std::string_view user) {
  const Types* const types = recorder_of(any).program.types.get();
  if (types != nullptr) return *types;
  throw Error{fmt::format("{} needs relations, and the store has none", user),
              "import it from a schema, or choose a model for one kind of edge"};
}

/// A matrix of this shape as torch has it, which starts as PyG's glorot() leaves it.
inline std::size_t add_glorot(Value any, std::string name, std::vector<std::size_t> shape) {
  const std::size_t rows = shape[shape.size() - 2];
  return recorder_of(any).add_parameter({.name = std::move(name),
                                         .rows = rows * (shape.size() == 3 ? shape.front() : 1),
                                         .columns = shape.back(),
                                         .initial_bound = initial_bound(Init::glorot, rows, shape.back()),
                                         .shape = shape});
}

/// x W, for a new weight with a row for each input.
inline Value times_weight(Value x, std::string name, const std::vector<std::size_t>& shape) {
  return record(
      x, {.kind = ops::DenseByInput{}, .width = shape.back(), .weights = {add_glorot(x, std::move(name), shape)}});
}

}  // namespace detail

/// For each edge, how many edges of its relation go into its target. `any` is any value of the model.
inline Value relation_degrees(Value any) {
  using namespace detail;
  expect_types(any, "relation_degrees");
  return {recorder_of(any), {.kind = ops::EdgeFeatures{typed_edge::degree}, .width = 1, .space = spaces::edges}};
}

/// Each edge's row times its relation's matrix, from a new parameter of the shape [relations, inputs, width].
inline Value relation_linear(Value x, std::size_t width, const std::string& name = "weight") {
  using namespace detail;
  expect_edges(x, "relation_linear");
  const std::size_t relations = expect_types(x, "relation_linear").relations.size();
  ops::TypedDense maps{.starts = {0}, .by_input = true};
  for (std::size_t i = 0; i < relations; ++i) ops::add_map(maps.starts, x.width() * width);
  return record(x, {.kind = maps, .width = width, .weights = {add_glorot(x, name, {relations, x.width(), width})}});
}

/// Each edge's row times its relation's factors, from a new parameter of the shape [relations, width].
inline Value relation_scale(Value x, const std::string& name) {
  using namespace detail;
  expect_edges(x, "relation_scale");
  const std::size_t relations = expect_types(x, "relation_scale").relations.size();
  return record(x, {.kind = ops::TypedAffine{true}, .weights = {add_glorot(x, name, {relations, x.width()})}});
}

/// Runs a layer on all types as one graph, with one set of weights.
template <class Inner>
struct Merged {
  static_assert(Layer<Inner>, "Layer: give it a const member forward(Value) that returns a Value");
  Inner inner;

  [[nodiscard]] Value forward(Value x) const {
    const detail::InScope scope{recorder_of(x)};
    scope->merges = true;
    return inner.forward(x);
  }
};

template <class Inner>
Merged(Inner) -> Merged<Inner>;

/// Runs a layer on one relation alone. The nodes of other types than its targets' get zeros.
template <class Inner>
struct OnRelation {
  static_assert(Layer<Inner>, "Layer: give it a const member forward(Value) that returns a Value");
  std::string relation;  ///< Such as "pays" or "rev_pays"; or in full, "account__pays__shop".
  Inner inner;

  [[nodiscard]] Value forward(Value x) const {
    const detail::Types& types = detail::expect_types(x, "OnRelation");
    std::vector<std::uint32_t> found;
    std::string known;
    for (std::uint32_t i = 0; i < types.relations.size(); ++i) {
      if (relation == types.relations[i].name || relation == full_name(types, i)) found.push_back(i);
      if (i < 8) known += fmt::format("{}{}", i == 0 ? "" : ", ", full_name(types, i));
    }
    detail::require(found.size() == 1, fmt::format("the store has {} relations called {}", found.size(), relation),
                    "name one, such as " + known);
    const detail::InScope scope{recorder_of(x)};
    scope->relation = found.front();
    return inner.forward(x);
  }
};

template <class Inner>
OnRelation(std::string, Inner) -> OnRelation<Inner>;

/// R-GCN (Schlichtkrull et al., ESWC 2018): the sum over relations of a linear map of each one's mean.
struct RgcnConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t bases = 0;  ///< Each relation's map is a mix of so many. Zero: each has its own.

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "RgcnConv");
    detail::expect_types(x, "RgcnConv");
    const detail::InScope scope{recorder_of(x)};
    scope->merges = true;
    const Value heard = hear(x, inverse(relation_degrees(x)));
    return add_bias(heard + detail::times_weight(x, "root", {inputs, outputs}));
  }

 private:
  /// With bases, each sums the sources by its own share of each edge, and then all are mapped in one product.
  [[nodiscard]] Value hear(Value x, Value share) const {
    using namespace detail;
    if (bases == 0) return to_nodes(relation_linear(at_sources(x), outputs) * share, Reduce::sum);
    const Value shares = relation_scale(record(share, {.kind = ops::Repeat{}, .width = bases}), "comp");
    const Value sums = record(x, {.kind = ops::WeightedSum{}, .width = bases * inputs, .operands = {index_of(shares)}});
    return times_weight(sums, "weight", {bases, inputs, outputs});
  }
};

/// Relational attention (Busbridge et al., 2019), additive, with one softmax across all of a node's relations.
struct RgatConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;  ///< Of all the heads side by side; or of each, if they are averaged.
  std::size_t heads = 1;
  bool average = false;
  float dropout = 0;           ///< Of the attention.
  bool edge_features = false;  ///< Let the attention see them.

  [[nodiscard]] Value forward(Value x) const {
    using namespace detail;
    expect_width(x, inputs, "RgatConv");
    expect_types(x, "RgatConv");
    const InScope scope{recorder_of(x)};
    scope->merges = true;
    const std::size_t width = average ? outputs * heads : outputs;
    const Value sent = relation_linear(at_sources(x), width);
    expect_heads(sent, heads);
    Op same_map = recorder_of(x).program.ops[index_of(sent)];
    same_map.operands.clear();
    const Value own = record(at_targets(x), same_map);
    Value scores = times_weight(own, "q", {width, heads}) + times_weight(sent, "k", {width, heads});
    if (edge_features) {
      const Value mapped = linear(capsule::edge_features(x), width, {"lin_edge", false, Init::glorot});
      scores = scores + times_weight(mapped, "e", {width, heads});
    }
    add_unused(recorder_of(x), width / heads);
    const Value heard = to_nodes(sent * capsule::dropout(edge_softmax(leaky_relu(scores, 0.2)), dropout), Reduce::sum);
    return add_bias(average ? 1 / static_cast<double>(heads) * sum_heads(heard, heads) : heard);
  }

 private:
  /// They are for modes that it lacks, but PyG's layer expects to load them.
  static void add_unused(detail::Recorder& recorder, std::size_t width) {
    recorder.add_vector("w", width, 1, false);
    for (const char* const name : {"l1", "b1", "b2"})
      recorder.add_parameter({.name = name, .rows = 1, .columns = width, .trained = false});
    recorder.add_parameter({.name = "l2", .rows = width, .columns = width, .trained = false});
  }
};

}  // namespace capsule
