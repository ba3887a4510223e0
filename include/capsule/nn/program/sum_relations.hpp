// Where a layer ends in linear maps, as a SAGE does, the sum over a node's relations moves into them.
#pragma once

#include <cstddef>

#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

// NOLINTBEGIN(misc-no-recursion): as deep as a layer's last sum is long.
inline bool is_sum_of_maps(const Program& program, std::size_t index) {
  const Op& op = program.ops[index];
  if (!op.activation.is_identity()) return false;
  if (const auto* const maps = op.as<ops::TypedDense>()) return !maps->by_input;
  bool holds = op.is<ops::Combine>();
  for (const std::size_t operand : op.operands) holds = holds && is_sum_of_maps(program, operand);
  return holds;
}

/// FromPorts of such a value. It adds the operations that this reads.
inline Op summed_over_ports(Program& program, std::size_t index) {
  Op op = program.ops[index];
  op.width = op.columns();
  op.space = spaces::nodes;
  if (const auto* const maps = op.as<ops::TypedDense>()) {
    if (const Op& spread = program.ops[op.operands.front()]; spread.is<ops::ToPorts>()) op.operands = spread.operands;
    const Op& input = program.ops[op.operands.front()];
    op.kind = ops::SummedDense::of(*maps, *program.types, input.columns(), op.width, input.space);
    return op;
  }
  for (std::size_t& operand : op.operands) operand = program.add(summed_over_ports(program, operand));
  return op;
}
// NOLINTEND(misc-no-recursion)

inline Program sum_relations_in_maps(const Program& recorded) {
  return rewritten(recorded, [](const Op& /*old*/, Op& op, Program& made) {
    const auto* const sum = op.as<ops::FromPorts>();
    if (sum != nullptr && !sum->only && is_sum_of_maps(made, op.operands.front()))
      op = summed_over_ports(made, op.operands.front());
  });
}

}  // namespace capsule::detail
