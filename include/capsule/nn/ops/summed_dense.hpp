// The sum over a node's relations of a linear map for each is one linear map for its type:
//
//   sum of W(r) a(r)  =  [W(1) W(2) ...] [a(1); a(2); ...]
//   sum of W(r) x     =  (sum of W(r)) x
//
// Each pass builds those maps from the relations' weights, which are few beside the rows. No result on ports is
// written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/nn/ops/dense.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/nn/ops/type_table.hpp>
#include <capsule/nn/ops/typed.hpp>
#include <capsule/nn/program/spaces.hpp>

namespace capsule::detail::ops {

/// One type's row of one output, column by column. The last column is its bias.
template <class T>
struct BuildTypeMaps {
  TypeView types;
  GroupMaps<const T> of_relations;
  GroupMaps<T> of_types;
  std::uint32_t width;   // Of one port.
  std::uint32_t stride;  // From one port's columns to the next one's: that width, or zero where they are added up.

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const std::size_t type = row / of_types.outputs;
    const std::size_t output = row % of_types.outputs;
    T bias = 0;
    T sum = 0;
    for (std::uint32_t port = 0; port < types.ports; ++port) {
      const std::uint32_t relation = types.relation_at[type * types.ports + port];
      if (relation == types.relations) break;
      if (column == width) {
        bias += of_relations.biases != nullptr ? of_relations.bias(relation)[output] : 0;
        continue;
      }
      const T weight = column < of_relations.inputs(relation) ? of_relations.matrix(relation)(output, column) : 0;
      of_types.matrix(type)(output, port * stride + column) = sum = (stride == 0 ? sum : 0) + weight;
    }
    if (column == width) of_types.bias(type)[output] = bias;
  }
};

/// The way back, for the same row and column.
template <class T>
struct SplitTypeSlopes {
  TypeView types;
  GroupMaps<T> of_relations;
  GroupMaps<const T> of_types;
  std::uint32_t width;
  std::uint32_t stride;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const std::size_t type = row / of_types.outputs;
    const std::size_t output = row % of_types.outputs;
    for (std::uint32_t port = 0; port < types.ports; ++port) {
      const std::uint32_t relation = types.relation_at[type * types.ports + port];
      if (relation == types.relations) break;
      if (column == width && of_relations.biases != nullptr)
        of_relations.bias(relation)[output] += of_types.bias(type)[output];
      if (column < of_relations.inputs(relation))
        of_relations.matrix(relation)(output, column) += of_types.matrix(type)(output, port * stride + column);
    }
  }
};

/// FromPorts of a TypedDense, whose operand is on ports, or is the same for all of a node's.
struct SummedDense {
  TypedDense of_relations;
  std::vector<std::uint32_t> starts;  // That one's, and then the like for the types.
  std::size_t types;
  std::size_t ports;  // Of the operand.

  static constexpr Traits traits{.is_linear_map = true, .is_typed = true};
  static Signature signature() { return {38}; }

  static SummedDense of(const TypedDense& maps, const Types& all, std::size_t inputs, std::size_t outputs, Space from) {
    SummedDense summed{maps, maps.starts, all.nodes.size(), from.ports()};
    summed.starts.push_back(0);
    for (const std::size_t heard : all.incoming()) {
      const std::size_t blocks = from.is_ports() ? heard : std::min<std::size_t>(heard, 1);
      add_map(summed.starts, blocks * inputs * outputs);
    }
    return summed;
  }

  [[nodiscard]] Needs needs(const Sizes& sizes) const {
    return {.reals = built_size(sizes.width),
            .indices = starts.size(),
            .spare = built_size(sizes.width) + group_scratch(sizes.rows, ports * sizes.in_width, sizes.width),
            .sums_in_parts = false};
  }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    const GroupMaps<T> maps = built(pass, pass.buffers.reals.data());
    over_weights<BuildTypeMaps<T>>(pass, pass.frame.parameters, maps);
    pass.device.multiply_groups(pass.keys().groups(), by_node(pass.in(0)), GroupMaps<const T>(maps), pass.out, {});
    activate_in_place(pass);
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    const RowGroups groups = pass.keys().groups();
    T* const spare = pass.work.spare.data();
    const std::size_t size = built_size(pass.out.columns);
    pass.device.for_each(size, Fill<T>{spare, 0});
    pass.device.add_group_outer_products(groups, pass.incoming, by_node(pass.in(0)), built(pass, spare), spare + size);
    over_weights<SplitTypeSlopes<T>>(pass, pass.frame.parameter_gradients, built(pass, spare));
    if (!pass.wants_gradient(0)) return;
    const AggregateTarget<T> target = pass.claim_whole(0);
    pass.device.multiply_groups(groups, pass.incoming, built<const T>(pass, pass.buffers.reals.data()),
                                by_node(target.out), {.backward = true, .accumulate = target.start.rows != 0});
  }

 private:
  [[nodiscard]] std::size_t built_size(std::size_t outputs) const { return starts.back() + types * outputs; }

  template <class U>
  [[nodiscard]] Matrix<U> by_node(Matrix<U> rows) const {
    return {rows.data, rows.rows / ports, rows.columns * ports};
  }

  template <class U>
  [[nodiscard]] GroupMaps<U> built(const auto& pass, U* room) const {
    return {room, pass.buffers.indices.data() + of_relations.starts.size(), pass.out.columns, false,
            room + starts.back()};
  }

  template <class Kernel>
  void over_weights(const auto& pass, auto* flat, auto of_types) const {
    const auto width = static_cast<std::uint32_t>(pass.in(0).columns);
    pass.device.for_each(
        types * pass.out.columns, width + 1,
        Kernel{pass.work.types->view(), of_relations.maps(pass, flat), of_types, width, ports != 1 ? width : 0});
  }
};

}  // namespace capsule::detail::ops
