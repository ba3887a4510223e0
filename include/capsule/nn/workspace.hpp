// Every buffer that running a Program needs, sized once for the largest batch, so that a step allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/program.hpp>

namespace capsule::detail {

enum class Passes : std::uint8_t { forward, both };

template <class T>
struct Workspace {
  struct OpBuffers {
    Buffer<T> value;
    Buffer<T> gradient;
    Buffer<T> coefficients;  // An aggregate's, for each edge; see WeighEdges.
    Buffer<std::uint32_t> indices;
  };

  std::vector<OpBuffers> ops;
  Buffer<T> scratch;  // Partial sums, or a transposed matrix's values.
  Buffer<std::uint32_t> transposed_offsets;
  Buffer<std::uint32_t> transposed_columns;

  template <class Allocator>
  Workspace(Allocator& device, const Program& program, const BatchLimits& limits, Passes passes)
      : ops(program.ops.size()) {
    std::size_t most_scratch = 0;
    std::size_t most_offsets = 0;
    std::size_t most_edges = 0;
    for (std::size_t index = 0; index < ops.size(); ++index) {
      const Op& op = program.ops[index];
      if (op.level == Op::unused) continue;
      const auto level = static_cast<std::size_t>(op.level);
      const std::size_t rows = limits.rows[level];
      ops[index].value = device.template allocate<T>(rows * op.width);
      if (op.kind == OpKind::aggregate) {
        ops[index].coefficients = device.template allocate<T>(limits.edges[level]);
        ops[index].indices = device.template allocate<std::uint32_t>(limits.edges[level]);
      }
      if (passes == Passes::forward || !op.has_gradient) continue;
      ops[index].gradient =
          device.template allocate<T>((op.gradient_in_place ? limits.rows[level - 1] : rows) * op.width);
      for (const std::size_t weight : op.weights) {
        most_scratch = std::max(most_scratch, (partial_sums(rows) - 1) * program.parameters[weight].size());
      }
      if (op.kind == OpKind::aggregate) {
        most_offsets = std::max(most_offsets, limits.rows[level + 1] + 1);
        most_edges = std::max(most_edges, limits.edges[level]);
      }
    }
    scratch = device.template allocate<T>(std::max(most_scratch, most_edges));
    transposed_offsets = device.template allocate<std::uint32_t>(most_offsets);
    transposed_columns = device.template allocate<std::uint32_t>(most_edges);
  }
};

}  // namespace capsule::detail
