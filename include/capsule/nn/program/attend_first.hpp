// Attention is linear in its messages, so a head may weigh its sources' inputs first and apply its map after:
//
//   sum over u of a(u) W x(u)  =  W (sum over u of a(u) x(u))            and a score  att . W x  =  (W^T att) . x
//
// The map then runs on the targets alone. In a sample, where sources far outnumber targets, that saves most of the
// arithmetic and the widest buffers. Over whole neighbourhoods it would only widen the edges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// From a compiled program, to one that is to be compiled again. `fans_out` is asked of a level of targets.
inline Program attend_first(const Program& compiled, const std::function<bool(std::size_t level)>& fans_out) {
  const auto is_movable = [&](std::size_t index) {
    const Op& map = compiled.ops[index];
    const bool is_plain = map.is<ops::Dense>() && map.operands.size() == 1 && !map.bias &&
                          map.activation.is_identity() && compiled.ops[map.operands.front()].width <= 2 * map.width;
    const bool has_many_rows =
        map.space.is_edges() || (map.level > 0 && fans_out(static_cast<std::size_t>(map.level) - 1));
    return is_plain && index != compiled.output && has_many_rows &&
           std::ranges::all_of(compiled.ops, [&](const Op& reader) {
             const bool scores = reader.is<ops::ScoreHeads>() && !reader.bias && reader.activation.is_identity();
             return std::ranges::count(reader.operands, index) == 0 || scores ||
                    (reader.is<ops::WeightedSum>() && reader.operands.front() == index);
           });
  };
  return rewritten(compiled, [&](const Op& old, Op& op, Program& made) {
    op.level = Op::unused;
    if (old.operands.empty() || !is_movable(old.operands.front())) return;
    const Op map = made.ops[op.operands.front()];
    op.operands.front() = map.operands.front();
    if (op.is<ops::ScoreHeads>()) {
      op = {.kind = ops::MappedScores{},
            .width = op.width,
            .space = op.space,
            .operands = op.operands,
            .weights = {op.weights[0], map.weights[0]}};
    } else {  // The weighted sum now takes whole rows for each head.
      op.width = made.ops[op.operands.back()].width * made.ops[op.operands.front()].width;
      op = {.kind = ops::MapHeads{}, .width = map.width, .operands = {made.add(op)}, .weights = map.weights};
    }
  });
}

}  // namespace capsule::detail
