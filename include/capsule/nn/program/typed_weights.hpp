// A recorded parameter, once for each type or for each relation, under the name that PyG's to_hetero gives it:
//
//   norms.0.account.weight                         for a type, before the last part of the name
//   convs.0.account__pays__account.lin_l.weight    for a relation, after the name of the layer
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/graph/types.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/recorder.hpp>

namespace capsule::detail {

/// The columns that one type or relation has of a value; the rest are padding.
struct ColumnRun {
  std::size_t width;
  std::optional<std::size_t> first_scale;  // Nothing, if it mixes the features of two.
};

/// One for each type or relation. Empty: all have every column.
using Runs = std::vector<ColumnRun>;

inline Runs runs_between(const std::vector<std::size_t>& starts) {
  Runs runs;
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) runs.push_back({starts[i + 1] - starts[i], starts[i]});
  return runs;
}

inline Runs joined(Runs runs, const Runs& others) {
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i].width = std::max(runs[i].width, others[i].width);
    if (runs[i].first_scale != others[i].first_scale) runs[i].first_scale.reset();
  }
  return runs;
}

/// Each member takes a recorded operation, and gives it the new program's parameters.
class TypedWeights {
 public:
  TypedWeights(const Recorder& recorded, Recorder& made) : recorded_{&recorded}, made_{&made} {}

  /// One set for all types, or that of the one relation which its layer names.
  Op shared(Op op) {
    const bool narrows = op.is<ops::Dense>() && scope_of(op.weights.front()).relation;
    for (std::size_t& weight : op.weights) {
      const Runs inputs{{narrows ? made_->program.ops[op.operands.front()].columns() : 0, {}}};
      weight = copies(weight, Each::once, narrows ? inputs : Runs{}).front();
    }
    if (op.bias) op.bias = copies(*op.bias, Each::once).front();
    return op;
  }

  /// Of a linear map, whose operand has these runs.
  Op maps(Op op, const Runs& inputs) {
    ops::TypedDense typed{.starts = {0}, .by_input = op.is<ops::DenseByInput>()};
    op.weights = copies(op.weights.front(), each_of(op.space), typed.by_input ? Runs{} : inputs);
    for (const std::size_t weight : op.weights) ops::add_map(typed.starts, made_->program.parameters[weight].size());
    if (const auto bias = std::exchange(op.bias, std::nullopt)) {
      typed.biases = op.weights.size();
      std::ranges::copy(copies(*bias, each_of(op.space)), std::back_inserter(op.weights));
    }
    if (!typed.by_input &&
        std::ranges::all_of(inputs, [](const ColumnRun& run) { return run.first_scale.has_value(); })) {
      for (const ColumnRun& run : inputs) typed.first_scales.push_back(run.first_scale.value_or(0));
    }
    op.kind = std::move(typed);
    return op;
  }

  /// Of a bias alone, or a factor for each column.
  Op rows(Op op) {
    op.kind = ops::TypedAffine{.multiplies = !op.bias};
    op.weights = copies(op.bias ? *op.bias : op.weights.front(), each_of(op.space));
    op.bias.reset();
    return op;
  }

  /// PyG's layers have some that nothing reads, and expect to load them.
  void add_unused() {
    for (std::size_t parameter = 0; parameter < recorded_->program.parameters.size(); ++parameter) {
      if (copies_.contains(parameter)) continue;
      const Scope& scope = scope_of(parameter);
      copies(parameter, scope.merges || scope.relation ? Each::once
                        : layer_of(parameter)          ? Each::relation
                                                       : Each::type);
    }
  }

 private:
  enum class Each : std::uint8_t { once, type, relation };

  static Each each_of(Space space) { return space == spaces::nodes ? Each::type : Each::relation; }

  [[nodiscard]] const Scope& scope_of(std::size_t parameter) const {
    return recorded_->scopes[recorded_->parameter_scopes[parameter]];
  }
  [[nodiscard]] std::optional<std::size_t> layer_of(std::size_t parameter) const {
    return recorded_->layer_of(recorded_->parameter_scopes[parameter]);
  }

  [[nodiscard]] std::vector<std::string> keys_of(std::size_t parameter, Each each) const {
    const Types& types = *recorded_->program.types;
    const std::optional<std::uint32_t> named = layer_of(parameter) ? scope_of(parameter).relation : std::nullopt;
    if (each == Each::once) return {named ? full_name(types, *named) : ""};
    std::vector<std::string> keys(each == Each::type ? types.nodes.size() : types.relations.size());
    for (std::size_t i = 0; i < keys.size(); ++i)
      keys[i] = each == Each::type ? types.nodes[i].name : full_name(types, i);
    return keys;
  }

  /// They are made together, and so lie end to end. A map that serves both ends of the edges has two sets if their
  /// widths differ.
  const std::vector<std::size_t>& copies(std::size_t parameter, Each each, const Runs& inputs = {}) {
    std::vector<std::size_t> widths;
    for (const ColumnRun& run : inputs) widths.push_back(run.width);
    std::vector<std::size_t>& made = copies_[parameter][{each, widths}];
    if (!made.empty()) return made;
    const Parameter& like = recorded_->program.parameters[parameter];
    const std::optional<std::size_t> layer = layer_of(parameter);
    const std::size_t place = layer ? recorded_->scopes[*layer].prefix.size() : like.name.rfind('.') + 1;
    std::set<std::string> taken;
    for (std::string key : keys_of(parameter, each)) {
      std::ranges::replace_if(
          key, [](char letter) { return std::ranges::count(std::string_view{" -:."}, letter) != 0; }, '_');
      while (!taken.insert(key).second) key += '_';
      Parameter copy = like;
      if (!key.empty()) copy.name.insert(place, key + ".");
      if (!inputs.empty()) narrow(copy, inputs[made.size()].width);
      made.push_back(made_->add_parameter(std::move(copy)));
    }
    return made;
  }

  static void narrow(Parameter& weight, std::size_t inputs) {
    const bool is_glorot = weight.initial_bound == initial_bound(Init::glorot, weight.columns, weight.rows);
    weight.initial_bound = initial_bound(is_glorot ? Init::glorot : Init::kaiming, std::max(inputs, 1UL), weight.rows);
    weight.shape.back() = weight.columns = inputs;
  }

  const Recorder* recorded_;
  Recorder* made_;
  std::map<std::size_t, std::map<std::pair<Each, std::vector<std::size_t>>, std::vector<std::size_t>>> copies_;
};

}  // namespace capsule::detail
