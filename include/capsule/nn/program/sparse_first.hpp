// Sums of rows commute with a linear map. So where a model only sums the features on their way to its first weights,
// the map can go first, and be a product with the sparse rows themselves:
//
//   (x + A x) W  =  x W + A (x W)
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// The features, or their dropout.
inline bool are_features(const Program& program, const Op& op) {
  const bool drops = op.is<ops::Activate>() && !op.activation.relu && !op.bias;
  return (drops ? program.ops[op.operands.front()] : op).reads(InputTable::features);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as a layer is long.
inline bool sums_features(const Program& program, std::size_t index) {
  const Op& op = program.ops[index];
  if (are_features(program, op)) return true;
  bool sums = op.is<ops::Aggregate>() || op.is<ops::Combine>();
  for (const std::size_t operand : op.operands) sums = sums && sums_features(program, operand);
  return sums;
}

/// Adds the operations that make `map` of such a sum. `done` has those that were added for this map before.
// NOLINTNEXTLINE(misc-no-recursion): likewise.
inline std::size_t map_sum(Program& program, std::size_t index, const Op& map,
                           std::map<std::size_t, std::size_t>& done) {
  if (done.contains(index)) return done[index];
  Op op = program.ops[index];
  if (are_features(program, op)) {
    op = {.kind = ops::SparseDense{op.width, op.activation.dropout, op.activation.stream}, .weights = map.weights};
  } else {
    for (std::size_t& operand : op.operands) operand = map_sum(program, operand, map, done);
  }
  op.width = map.width;
  return done[index] = program.add(std::move(op));
}

/// On a typed store, only a map for each type that reads the features themselves.
inline void map_typed_features(Op& op, Program& made) {
  const auto* const typed = op.as<ops::TypedDense>();
  if (typed == nullptr || typed->by_input || !are_features(made, made.ops[op.operands.front()])) return;
  const Activation drop = made.ops[op.operands.front()].activation;
  const auto biases = op.weights.begin() + static_cast<std::ptrdiff_t>(typed->biases.value_or(op.weights.size()));
  Op product{.kind = ops::SparseDense{made.types->total_width(), drop.dropout, drop.stream},
             .width = op.width,
             .weights = {op.weights.begin(), biases}};
  if (typed->biases) {
    product = {.kind = ops::TypedAffine{false},
               .width = op.width,
               .operands = {made.add(product)},
               .weights = {biases, op.weights.end()}};
  }
  op = std::move(product);
}

/// The recording with no dense features in it. Nothing, if the model reads them in any other way.
inline std::optional<Program> sparse_first(const Program& recorded) {
  Program program = rewritten(recorded, [](const Op& /*old*/, Op& op, Program& made) {
    if (made.types) return map_typed_features(op, made);
    if (!op.is<ops::Dense>() || !sums_features(made, op.operands.front())) return;
    std::map<std::size_t, std::size_t> done;
    const std::size_t mapped = map_sum(made, op.operands.front(), op, done);
    op = op.bias ? Op{.kind = ops::Activate{}, .width = op.width, .operands = {mapped}, .bias = op.bias}
                 : made.ops[mapped];
  });
  remove_dead(program);
  const bool reads_dense =
      std::ranges::any_of(program.ops, [](const Op& op) { return op.reads(InputTable::features); });
  if (reads_dense || !program.reads_sparse_features()) return std::nullopt;
  return program;
}

}  // namespace capsule::detail
