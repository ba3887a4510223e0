// Cuts a Program between its layers. A segment is all the row-wise work of one level; what it reads from deeper
// levels, directly (a residual connection) or through an aggregate, becomes its input.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

#include <capsule/nn/program.hpp>

namespace capsule::detail {

struct Segment {
  struct Link {
    std::size_t whole;  // The operation's index in the whole program,
    std::size_t local;  // and in the segment's.
  };

  Program program;               // All at level 0, with no aggregate.
  std::vector<Link> aggregated;  // Inputs that are aggregates of this level.
  std::vector<Link> stored;      // Inputs that are read as they are.
  std::vector<Link> results;     // What lower levels read, or the output.
  std::size_t input_width = 0;
};

inline Segment cut_segment(const Program& whole, int level) {
  Segment segment;
  segment.program.parameters = whole.parameters;
  std::map<std::size_t, std::size_t> local;
  const auto add = [&](std::size_t index, Op op) {
    op.level = 0;
    segment.program.ops.push_back(std::move(op));
    return Segment::Link{index, local[index] = segment.program.ops.size() - 1};
  };
  const auto add_input = [&](std::size_t index) {
    const std::size_t width = whole.ops[index].width;
    return add(index, {.kind = OpKind::input, .width = width, .first_column = (segment.input_width += width) - width});
  };

  for (std::size_t index = 0; index < whole.ops.size(); ++index) {
    Op op = whole.ops[index];
    if (op.level != level || op.kind == OpKind::input) continue;
    if (op.kind == OpKind::aggregate) {
      segment.aggregated.push_back(add_input(index));
    } else {
      for (std::size_t& operand : op.operands) {
        if (!local.contains(operand)) segment.stored.push_back(add_input(operand));
        operand = local[operand];
      }
      add(index, std::move(op));
    }
    const bool read_later = std::ranges::any_of(whole.ops, [&](const Op& reader) {
      return reader.level < level && std::ranges::count(reader.operands, index) != 0;
    });
    if (read_later || index == whole.output) segment.results.push_back({index, local[index]});
  }
  return segment;
}

/// By level, as deep as there is anything to compute.
inline std::vector<Segment> cut_segments(const Program& whole) {
  int deepest = 0;
  for (const Op& op : whole.ops) {
    if (op.kind != OpKind::input) deepest = std::max(deepest, op.level);
  }
  std::vector<Segment> segments;
  for (int level = 0; level <= deepest; ++level) segments.push_back(cut_segment(whole, level));
  return segments;
}

}  // namespace capsule::detail
