// Every buffer that running a Program needs, sized once for the largest batch, so that a step allocates nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/diffusion.hpp>
#include <capsule/nn/ops/edge_list.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

enum class Passes : std::uint8_t { forward, both };

template <class T>
struct Workspace {
  struct OpBuffers {
    Buffer<T> value;
    Buffer<T> gradient;
    Buffer<T> reals;
    Buffer<std::uint32_t> indices;
  };

  std::vector<OpBuffers> ops;
  std::map<std::pair<Space, std::size_t>, EdgeList<T>> edges;  // For each level that has values on edges.
  std::optional<TypeTable> types;
  std::map<std::pair<Space, std::size_t>, RowKeys> keys;
  std::size_t most_keys = 0;  // That are sorted at once, for any of the last three.
  std::optional<Walks<T>> walks;
  Buffer<T> scratch;  // A sparse matrix's values; or partial sums, which a device with streams keeps elsewhere.
  Buffer<T> spare;
  Buffer<std::uint32_t> transposed_offsets;
  Buffer<std::uint32_t> transposed_columns;
  Buffer<T> passing_reals;
  Buffer<std::uint32_t> passing_indices;

  template <class Allocator>
  Workspace(Allocator& device, const Program& program, const BatchLimits& limits, Passes passes)
      : ops(program.ops.size()) {
    const auto reals = [&](std::size_t count) { return device.template allocate<T>(count); };
    const auto words = [&](std::size_t count) { return device.template allocate<std::uint32_t>(count); };
    const bool backward = passes == Passes::both;
    if (program.types) types.emplace(device, *program.types);
    const bool has_ports = std::ranges::any_of(program.ops, [&](const Op& op) { return program.joins_ports(op); });
    ops::Needs most;
    std::size_t most_offsets = 0;
    for (std::size_t index = 0; index < ops.size(); ++index) {
      const Op& op = program.ops[index];
      if (op.level == Op::unused) continue;
      const auto level = static_cast<std::size_t>(op.level);
      const auto rows_of = [&](Space space) {
        if (space.is_cells()) return limits.cells[space.index].cells;
        return space.is_edges() ? limits.edges[level] + (space.self_loops ? limits.rows[level] : 0)
                                : limits.rows[level] * space.ports();
      };
      const Space listed = program.edges_of(op);
      const ops::Sizes sizes{rows_of(op.space), op.columns(),
                             op.operands.empty() ? 0 : program.ops[op.operands[0]].columns(),
                             op.traits().hops ? rows_of(listed.is_edges() ? listed : spaces::edges) : 0};
      ops::Needs needs;
      op.kind.visit([&](const auto& kind) {
        if constexpr (requires { kind.needs(sizes); }) needs = kind.needs(sizes);
      });

      if (op.lent != Lent::both) ops[index].value = reals(sizes.rows * sizes.width);
      ops[index].reals = reals(needs.reals);
      ops[index].indices = words(needs.indices);
      if (listed.is_edges())
        edges.try_emplace({listed, level}, device, rows_of(listed), limits.rows[level], limits.rows[level + 1],
                          backward, has_ports && !listed.self_loops ? types->view().ports : 0);
      if (listed.is_edges() && has_ports) most_keys = std::max(most_keys, rows_of(listed));
      if (const Space keyed = program.keyed_by(op);
          op.traits().is_typed || (keyed.is_ports() && op.activation.dropout != 0)) {
        const std::size_t count = keyed == spaces::nodes ? types->view().types : types->view().relations;
        keys.try_emplace({keyed, level}, device, rows_of(keyed), count, keyed.is_ports());
        most_keys = std::max(most_keys, rows_of(keyed));
      }
      if (op.propagates(RelationType::Kind::walk) && !walks) walks.emplace(device, level, limits);
      most.entries = std::max(most.entries, needs.entries);
      most.passing_reals = std::max(most.passing_reals, needs.passing_reals);
      most.passing_indices = std::max(most.passing_indices, needs.passing_indices);
      if (!backward) continue;

      // Batch statistics are summed even where no gradient is wanted.
      std::size_t summed = std::max(needs.summed, op.bias ? sizes.width : 0);
      for (const std::size_t weight : op.weights)
        summed = std::max(summed, needs.sums_in_parts ? program.parameters[weight].size() : 0);
      most.summed = std::max(most.summed, (partial_sums(sizes.rows) - 1) * summed);
      if (!op.has_gradient) continue;
      if (op.lent == Lent::nothing)
        ops[index].gradient = reals((op.gradient_in_place ? limits.rows[level - 1] : sizes.rows) * sizes.width);
      most.spare = std::max(most.spare, needs.spare);
      if (!needs.transposes) continue;
      most_offsets = std::max(most_offsets, limits.rows[level + 1] + 1);
      most.entries = std::max(most.entries, sizes.edges);
    }
    scratch = reals(std::max(most.summed, most.entries));
    spare = reals(most.spare);
    transposed_offsets = words(most_offsets);
    transposed_columns = words(most.entries);
    passing_reals = reals(most.passing_reals);
    passing_indices = words(most.passing_indices);
  }
};

/// All that running a program takes of a device.
template <Device D>
std::size_t workspace_bytes(const Program& program, const BatchLimits& limits, Passes passes) {
  Tally tally;
  const Workspace<typename D::Scalar> work{tally, program, limits, passes};
  return tally.bytes + work.most_keys * D::costs.bytes_per_index;
}

}  // namespace capsule::detail
