// Every buffer that running a Program needs, sized once for the largest batch, so that a step allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/diffusion.hpp>
#include <capsule/nn/ops/edge_functors.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

enum class Passes : std::uint8_t { forward, both };

template <class T>
struct Workspace {
  struct OpBuffers {
    Buffer<T> value;
    Buffer<T> gradient;
    Buffer<T> coefficients;  // An aggregate's, for each edge; a batch norm's sums; or heads' weights, spread out.
    Buffer<std::uint32_t> indices;
  };

  struct EdgeBuffers {
    std::size_t most;
    Buffer<std::uint32_t> offsets;
    Buffer<std::uint32_t> indices;
    Buffer<T> factors;
    Buffer<std::uint32_t> source_offsets{};
    Buffer<std::uint32_t> by_source{};
    bool grouped = false;

    [[nodiscard]] EdgeRows<T> rows() const {
      std::uint32_t* const words = indices.data();
      return {offsets.data(),   words,          words + most,         words + 2 * most,
              words + 3 * most, factors.data(), factors.data() + most};
    }
  };

  std::vector<OpBuffers> ops;
  std::map<std::pair<Domain, std::size_t>, EdgeBuffers> edges;  // For each level that has values on edges.
  Buffer<T> scratch;                                            // Partial sums, or a sparse matrix's values.
  Buffer<T> spare;  // A matrix that one operation's backward pass needs for a moment.
  Buffer<std::uint32_t> transposed_offsets;
  Buffer<std::uint32_t> transposed_columns;
  Walks<T> walks;

  template <class Allocator>
  Workspace(Allocator& device, const Program& program, const BatchLimits& limits, Passes passes)
      : ops(program.ops.size()) {
    const auto rows_of = [&](Domain domain, std::size_t level) {
      if (rank_of(domain) != 0) return limits.cells[rank_of(domain) - 1].cells;
      return !is_on_edges(domain) ? limits.rows[level]
                                  : limits.edges[level] + (domain == Domain::looped_edges ? limits.rows[level] : 0);
    };
    const auto reals = [&](std::size_t count) { return device.template allocate<T>(count); };
    const auto words = [&](std::size_t count) { return device.template allocate<std::uint32_t>(count); };
    const bool backward = passes == Passes::both;
    std::size_t most_scratch = 0;
    std::size_t most_spare = 0;
    std::size_t most_offsets = 0;
    std::size_t most_edges = 0;
    for (std::size_t index = 0; index < ops.size(); ++index) {
      const Op& op = program.ops[index];
      if (op.level == Op::unused) continue;
      const auto level = static_cast<std::size_t>(op.level);
      const std::size_t rows = rows_of(op.domain, level);
      const std::size_t in_width = op.operands.empty() ? 0 : program.ops[op.operands.front()].width;
      if (op.lent != Lent::both) ops[index].value = reals(rows * op.width);
      const bool builds_weight = op.by_heads || op.kind == OpKind::mapped_scores;
      if (builds_weight) ops[index].coefficients = reals(op.width * in_width);
      if (op.kind == OpKind::batch_norm) ops[index].coefficients = reals(4 * op.width);
      if (op.kind == OpKind::aggregate) {
        ops[index].coefficients = reals(limits.edges[level]);
        ops[index].indices = words(limits.edges[level]);
      }
      if (const Domain domain = program.edges_of(op); is_on_edges(domain)) {
        const std::size_t most = rows_of(domain, level);
        if (!edges.contains({domain, level})) {
          edges.emplace(std::pair{domain, level},
                        EdgeBuffers{most, words(limits.rows[level] + 1), words(4 * most), reals(2 * most),
                                    words(backward ? limits.rows[level + 1] + 1 : 0), words(backward ? most : 0)});
        }
        if (op.kind == OpKind::weighted_sum) most_edges = std::max(most_edges, most);
      }
      if (!backward) continue;

      // Batch statistics are summed even where no gradient is wanted.
      std::size_t summed = op.bias || op.kind == OpKind::batch_norm ? op.width : 0;
      for (const std::size_t weight : op.weights)
        summed = std::max(summed, program.parameters[weight].size() * (op.by_heads ? op.width : 1));
      most_scratch = std::max(most_scratch, (partial_sums(rows) - 1) * summed);
      if (!op.has_gradient) continue;
      if (op.lent == Lent::nothing)
        ops[index].gradient = reals((op.gradient_in_place ? limits.rows[level - 1] : rows) * op.width);
      if (builds_weight) most_spare = std::max(most_spare, op.width * in_width);
      if (op.kind == OpKind::layer_norm || op.kind == OpKind::batch_norm || op.kind == OpKind::custom)
        most_spare = std::max(most_spare, rows * in_width);
      if (op.kind == OpKind::aggregate) {
        most_offsets = std::max(most_offsets, limits.rows[level + 1] + 1);
        most_edges = std::max(most_edges, limits.edges[level]);
      }
    }
    if (const Op* const op = program.diffusion())
      walks = {device, limits.rows.begin()[op->level], limits.edges.begin()[op->level]};
    scratch = reals(std::max(most_scratch, most_edges));
    spare = reals(most_spare);
    transposed_offsets = words(most_offsets);
    transposed_columns = words(most_edges);
  }
};

}  // namespace capsule::detail
