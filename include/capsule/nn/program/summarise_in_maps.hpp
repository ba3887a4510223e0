// Finds where MappedSummaries can stand. It needs all of a target's edges at once, so this is only for batches.
#pragma once

#include <cstddef>

#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// From a compiled program, to another.
inline Program summarise_in_maps(const Program& compiled) {
  const auto maps_of = [&](const Op& statistics) -> const ops::TypedDense* {
    if (!statistics.is<ops::EdgeStatistics>() || !statistics.space.is_ports()) return nullptr;
    const Op& messages = compiled.ops[statistics.operands.front()];
    const auto* const maps = messages.as<ops::TypedDense>();
    if (maps == nullptr || maps->by_input || !maps->biases || !messages.activation.is_identity()) return nullptr;
    const Op& input = compiled.ops[messages.operands.front()];
    return !input.has_gradient && input.width <= ops::most_mapped_inputs ? maps : nullptr;
  };
  return compile(rewritten(compiled, [&](const Op& old, Op& op, Program& made) {
    op.level = Op::unused;
    const ops::TypedDense* const maps = old.operands.empty() ? nullptr : maps_of(compiled.ops[old.operands.front()]);
    if (maps == nullptr) return;
    const Op messages = made.ops[made.ops[op.operands.front()].operands.front()];
    if (op.is<ops::Summaries>()) {
      op.kind = ops::MappedSummaries{maps->starts, maps->biases.value_or(0)};
      op.operands = messages.operands;
      op.weights = messages.weights;
    } else {  // The only other reader takes their count.
      op.kind = ops::SumEdges{};
      op.operands = {made.add({.kind = ops::EdgeWeights{.ones = true}, .width = 1, .space = messages.space})};
    }
  }));
}

}  // namespace capsule::detail
