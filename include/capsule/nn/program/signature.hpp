// What a checkpoint knows of its model's operations, so that it is resumed by no other model.
#pragma once

#include <cstddef>
#include <string>

#include <fmt/core.h>

#include <capsule/nn/program/program.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

/// A hash of all that a recording does, so that two models with the same parameters can still be told apart.
inline std::string describe_operations(const Program& program) {
  std::string text;
  for (const Op& op : program.ops) {
    ops::Signature is{0};
    op.kind.visit([&](const auto& kind) { is = kind.signature(); });
    text += fmt::format("{} {} {} {} {} {} {};", is.number, op.width, op.space.number(), static_cast<int>(is.how),
                        is.function, op.activation.relu, op.activation.dropout);
    for (const std::size_t operand : op.operands) text += fmt::format("{},", operand);
    for (const double constant : is.constants) text += fmt::format("{},", constant);
  }
  return fmt::format("{:016x}", hash(text));
}

}  // namespace capsule::detail
