// From a model that knows no types to one with weights for each, as PyG's to_hetero makes it, and with its names.
//
// A layer that hears neighbours runs once for each relation, and a node gets the sum. Here its work on the targets
// moves to their ports, and its work on the sources to the edges, where a row has one relation. Outside such layers,
// nodes have weights for each type and edges for each relation. The program keeps its length.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/typed_weights.hpp>

namespace capsule::detail {

/// For the sum of each port's sources to be their sum or their mean.
inline std::size_t add_relation_weights(Program& program, Aggregation how) {
  if (how == Aggregation::gcn) {
    throw Error{"a GCN's norm is that of one graph, and the store has several relations",
                "wrap the layer in Merged, which takes them as one, or use SageConv"};
  }
  const auto on_edges = [&](AnyOperation kind, std::vector<std::size_t> operands = {}) {
    return program.add({.kind = std::move(kind), .width = 1, .space = spaces::edges, .operands = std::move(operands)});
  };
  if (how == Aggregation::sum) return on_edges(ops::EdgeWeights{.ones = true});
  return on_edges(ops::Map{ops::Function::inverse}, {on_edges(ops::EdgeFeatures{typed_edge::degree})});
}

class ByType {
 public:
  static Program of(const Recorder& recorded) {
    ByType pass{recorded};
    Program& made = pass.made_.program;
    made.output = pass.as_recorded(recorded.program.output);
    if (recorded.program.embedding) made.embedding = pass.as_recorded(*recorded.program.embedding);
    made.gcn_layers = recorded.program.gcn_layers;
    pass.weights_.add_unused();
    return std::move(made);
  }

 private:
  enum class Place : std::uint8_t { as_recorded, ports, sources };

  explicit ByType(const Recorder& recorded) : recorded_{&recorded}, weights_{recorded, made_} {
    made_.program.types = recorded.program.types;
    for (const Op& op : recorded.program.ops) {
      const std::size_t index = layers_.size();
      const std::optional<std::size_t> layer = recorded.layer_of(recorded.op_scopes[index]);
      const auto any_operand = [&](const auto& holds) {
        return std::ranges::any_of(op.operands,
                                   [&](std::size_t from) { return layers_[from] == layer && holds(from); });
      };
      const bool is_own = op.hears() || !op.weights.empty() || op.bias || any_operand([](std::size_t) { return true; });
      hears_.push_back(op.hears() || any_operand([this](std::size_t from) { return hears_[from]; }));
      layers_.push_back(is_own ? layer : std::nullopt);
    }
  }

  [[nodiscard]] const Op& old(std::size_t index) const { return recorded_->program.ops[index]; }
  [[nodiscard]] const Types& types() const { return *made_.program.types; }
  [[nodiscard]] Space ports() const { return spaces::ports(types().most_incoming()); }
  [[nodiscard]] const Scope& scope_of(std::size_t index) const {
    return recorded_->scopes[recorded_->op_scopes[index]];
  }

  /// Whether an operand has a value for each relation in the layer of its reader.
  [[nodiscard]] bool is_inside(std::size_t operand, std::size_t reader) const {
    return layers_[operand] && layers_[operand] == recorded_->layer_of(recorded_->op_scopes[reader]);
  }

  // NOLINTBEGIN(misc-no-recursion): as deep as the model is long.
  std::size_t as_recorded(std::size_t index) { return at(index, Place::as_recorded); }

  std::size_t at(std::size_t index, Place place) {
    if (const auto found = done_.find({index, place}); found != done_.end()) return found->second;
    const std::size_t made = place == Place::ports     ? make_on_ports(index)
                             : place == Place::sources ? make_at_sources(index)
                                                       : make_as_recorded(index);
    return done_[{index, place}] = made;
  }

  std::size_t make_as_recorded(std::size_t index) {
    Op op = old(index);
    const bool is_merged = scope_of(index).merges;
    if (op.space == spaces::nodes && layers_[index]) {
      const std::size_t sent = at(index, Place::ports);
      return add({.kind = ops::FromPorts{scope_of(index).relation}, .width = op.width, .operands = {sent}});
    }
    require(is_merged || (!op.space.is_cells() && !op.is<ops::Propagate>()),
            "cells and walks are those of one graph, and the store has several relations",
            "wrap the layer in Merged, which takes them as one");
    if (op.space.is_edges() && !is_merged) op.space = spaces::edges;  // A loop would belong to no relation.
    if (op.is<ops::AtSources>()) return sources_of(op.operands.front(), index, op.space);
    for (std::size_t& operand : op.operands)
      operand = at(operand, op.is<ops::AtTargets>() && is_inside(operand, index) ? Place::ports : Place::as_recorded);
    return add_like(std::move(op), index);
  }

  std::size_t make_on_ports(std::size_t index) {
    Op op = old(index);
    op.space = ports();
    if (const auto* const aggregate = op.as<ops::Aggregate>()) return aggregate_to_ports(index, aggregate->how);
    for (std::size_t& operand : op.operands) {
      const bool stays = old(operand).space.is_edges();
      operand = stays ? as_recorded(operand) : is_inside(operand, index) ? at(operand, Place::ports) : spread(operand);
    }
    return add_like(std::move(op), index);
  }

  /// Row-wise work commutes with fetching rows.
  std::size_t make_at_sources(std::size_t index) {
    Op op = old(index);
    op.space = spaces::edges;
    for (std::size_t& operand : op.operands) operand = sources_of(operand, index, spaces::edges);
    return add_like(std::move(op), index);
  }

  [[nodiscard]] bool moves_to_edges(std::size_t operand, std::size_t reader) const {
    return is_inside(operand, reader) && !hears_[operand];
  }

  std::size_t sources_of(std::size_t operand, std::size_t reader, Space edges) {
    if (moves_to_edges(operand, reader)) return at(operand, Place::sources);
    return once({.kind = ops::AtSources{}, .width = old(operand).width, .space = edges}, as_recorded(operand));
  }

  std::size_t spread(std::size_t operand) {
    return once({.kind = ops::ToPorts{}, .width = old(operand).width, .space = ports()}, as_recorded(operand));
  }

  std::size_t aggregate_to_ports(std::size_t index, Aggregation how) {
    const std::size_t operand = old(index).operands.front();
    const std::size_t width = old(index).width;
    const bool has_messages = moves_to_edges(operand, index);
    const std::size_t sent = has_messages ? at(operand, Place::sources) : as_recorded(operand);
    const std::size_t weights = add_relation_weights(made_.program, how);
    if (!has_messages)
      return add({.kind = ops::WeightedSum{}, .width = width, .space = ports(), .operands = {sent, weights}});
    const auto on_edges = [&, this](AnyOperation kind, std::vector<std::size_t> operands) {
      return add({.kind = std::move(kind), .width = width, .space = spaces::edges, .operands = std::move(operands)});
    };
    const std::size_t weighed = on_edges(ops::Multiply{}, {sent, on_edges(ops::Repeat{}, {weights})});
    return add({.kind = ops::SumEdges{}, .width = width, .space = ports(), .operands = {weighed}});
  }
  // NOLINTEND(misc-no-recursion)

  std::size_t once(Op op, std::size_t operand) {
    const auto [found, is_new] = moved_.try_emplace({operand, op.space});
    op.operands = {operand};
    return is_new ? found->second = add(std::move(op)) : found->second;
  }

  /// The recorded operation `index`, with its operands and its space already changed.
  std::size_t add_like(Op op, std::size_t index) {
    const Scope& scope = scope_of(index);
    const auto with = [&](AnyOperation kind, std::size_t width, std::size_t operand) {
      return Op{.kind = std::move(kind), .width = width, .space = op.space, .operands = {operand}};
    };
    if (scope.merges || op.traits().is_typed) return add(weights_.shared(std::move(op)));
    require(!op.is<ops::BatchNorm>(), "a batch norm would mix the statistics of a typed store's types",
            "use `Norm::layer`");
    if (op.weights.empty() && !op.bias) return add(std::move(op));
    const std::size_t input = op.operands.front();
    const std::size_t input_width = made_.program.ops[input].columns();
    if (scope.relation) {
      const std::size_t own = runs_[input].empty() ? input_width : runs_[input][*scope.relation].width;
      if (op.is<ops::Dense>() && own != 0 && own != input_width) op.operands = {add(with(ops::Columns{0}, own, input))};
      return add(weights_.shared(std::move(op)));
    }
    if (op.is<ops::Dense>() || op.is<ops::DenseByInput>()) return add(weights_.maps(std::move(op), runs_[input]));
    if (!op.is<ops::ScoreHeads>()) return add(weights_.rows(std::move(op)));
    Op products = with(ops::Scale{}, input_width, input);
    products.weights = op.weights;
    return add(with(ops::SumWithinHeads{}, op.width, add(weights_.rows(std::move(products)))));
  }

  /// Its width is that of one row, or of one port.
  std::size_t add(Op op) {
    op.width *= op.space.ports();
    const std::size_t index = made_.program.add(std::move(op));
    runs_.resize(index + 1);
    runs_[index] = runs_of(made_.program.ops[index]);
    return index;
  }

  /// A value keeps the widths of the stored features for as long as their padding stays zero.
  [[nodiscard]] Runs runs_of(const Op& op) const {
    if (op.reads(InputTable::features)) return runs_between(types().node_columns());
    if (const auto* const stored = op.as<ops::EdgeFeatures>())
      return stored->first_column == typed_edge::features ? runs_between(types().edge_columns()) : Runs{};
    const bool keeps_zeros = op.is<ops::WeightedSum>() || (op.traits().factors != ops::Factors::lost && !op.bias &&
                                                           op.traits().factors != ops::Factors::in_weights);
    if (!keeps_zeros) return {};
    Runs runs;
    for (const std::size_t operand : op.operands) {
      Runs own = runs_[operand];
      if (own.empty() && op.traits().factors == ops::Factors::on_result) return {};
      const bool is_of_types = made_.program.ops[operand].space == spaces::nodes;
      if (op.space == spaces::nodes && (!is_of_types || op.traits().hops)) return {};  // It mixes the types.
      if (!own.empty() && is_of_types && op.space != spaces::nodes) own = by_relation(own, op.traits().hops);
      runs = runs.empty() ? own : own.empty() ? runs : joined(runs, own);
    }
    return runs;
  }

  [[nodiscard]] Runs by_relation(const Runs& of_types, bool of_sources) const {
    Runs runs;
    for (const Types::Relation& edges : types().relations)
      runs.push_back(of_types[of_sources ? edges.source : edges.target]);
    return runs;
  }

  const Recorder* recorded_;
  Recorder made_;
  TypedWeights weights_;
  std::vector<std::optional<std::size_t>> layers_;  // Of each recorded value that differs by relation.
  std::vector<bool> hears_;                         // It follows a hop of that layer.
  std::map<std::pair<std::size_t, Place>, std::size_t> done_;
  std::map<std::pair<std::size_t, Space>, std::size_t> moved_;
  std::vector<Runs> runs_;  // Of each made value.
};

}  // namespace capsule::detail
