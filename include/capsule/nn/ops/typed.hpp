// Operations whose weights depend on a row's type, or on the relation of an edge or a port; and those between nodes and
// their ports. Each has the weights of all types end to end. type_table.hpp has the idea.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/dense.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail::ops {

/// One more, of this size, to the `starts` of GroupMaps.
inline void add_map(std::vector<std::uint32_t>& starts, std::size_t size) {
  if (size > std::numeric_limits<std::uint32_t>::max() - starts.back()) {
    throw Error{"one layer has 2^32 or more weights for this store",
                "narrow it, or share weights among the relations, as `RgcnConv::bases` does"};
  }
  starts.push_back(starts.back() + static_cast<std::uint32_t>(size));
}

/// A linear map for each type. A type may have fewer inputs than the operand has columns.
struct TypedDense {
  std::vector<std::uint32_t> starts;        // As in GroupMaps.
  std::optional<std::size_t> biases{};      // Which of its weights is the first of those.
  bool by_input = false;                    // As in GroupMaps.
  std::vector<std::size_t> first_scales{};  // If it reads stored features: where each type's scales begin.

  static constexpr Traits traits{.factors = Factors::in_weights, .is_linear_map = true, .is_typed = true};
  [[nodiscard]] Signature signature() const { return {29, {starts.begin(), starts.end()}}; }

  [[nodiscard]] Needs needs(const Sizes& sizes) const {
    return {.indices = starts.size(),
            .spare = group_scratch(sizes.rows, sizes.in_width, sizes.width),
            .sums_in_parts = false};
  }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    pass.device.multiply_groups(pass.keys().groups(), pass.in(0), maps(pass, pass.frame.parameters), pass.out, {});
    activate_in_place(pass);
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    const RowGroups groups = pass.keys().groups();
    pass.device.add_group_outer_products(groups, pass.incoming, pass.in(0), maps(pass, pass.frame.parameter_gradients),
                                         pass.work.spare.data());
    if (!pass.wants_gradient(0)) return;
    const AggregateTarget<T> target = pass.claim_whole(0);
    pass.device.multiply_groups(groups, pass.incoming, maps(pass, pass.frame.parameters), target.out,
                                {.backward = true, .accumulate = target.start.rows != 0});
  }

  template <class U>
  [[nodiscard]] GroupMaps<U> maps(const auto& pass, U* flat) const {
    const auto from = [&](std::size_t which) { return pass.parameter(flat, pass.op.weights[which]).data; };
    return {from(0), pass.buffers.indices.data(), pass.out.columns, by_input, biases ? from(*biases) : nullptr};
  }
};

/// Zero in a row that has no type.
template <class T>
struct WithTypeRow {
  Matrix<const T> in;
  Matrix<const T> table;
  const std::uint32_t* keys;
  bool multiplies;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const bool has_type = keys[row] < table.rows;
    const T own = table(has_type ? keys[row] : 0, column);
    const T value = multiplies ? in(row, column) * own : in(row, column) + own;
    return has_type ? value : 0;
  }
};

/// Adds a row of weights for each type, or multiplies by one.
struct TypedAffine {
  bool multiplies;

  static constexpr Traits traits{.is_typed = true};
  [[nodiscard]] Signature signature() const { return {30, {multiplies ? 1.0 : 0.0}}; }
  static Needs needs(const Sizes& /*sizes*/) { return {.sums_in_parts = false}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    pass.write(WithTypeRow<T>{pass.in(0), table_of(pass, pass.frame.parameters), pass.keys().keys(), multiplies});
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    if (multiplies) {
      pass.back(0, WithTypeRow<T>{pass.incoming, table_of(pass, pass.frame.parameters), pass.keys().keys(), true});
      pass.store(pass.gradient, 0, Times{pass.incoming, pass.in(0)});
    } else {
      pass.back(0, Scaled{pass.incoming});
    }
    const RowGroups groups = pass.keys().groups();
    const Matrix<T> slopes = table_of(pass, pass.frame.parameter_gradients);
    pass.device.aggregate(SparseRows<T>{groups.offsets, groups.offsets + 1, groups.order, nullptr, groups.rows},
                          pass.incoming, {slopes, slopes});
  }

  template <class U>
  static Matrix<U> table_of(const auto& pass, U* flat) {
    return {pass.parameter(flat, pass.op.weights.front()).data, pass.keys().groups().count, pass.out.columns};
  }
};

/// The ports whose relation lies in [first, end).
struct OpenPorts {
  const std::uint32_t* relations;
  std::uint32_t each;
  std::uint32_t first;
  std::uint32_t end;

  [[nodiscard]] CAPSULE_HOST_DEVICE bool has(std::size_t port) const { return relations[port] - first < end - first; }
};

template <class T>
struct AtPort {
  Matrix<const T> in;
  OpenPorts ports;

  CAPSULE_HOST_DEVICE T operator()(std::size_t port, std::size_t column) const {
    const T value = in(static_cast<std::uint32_t>(port) / ports.each, column);
    return ports.has(port) ? value : 0;
  }
};

template <class T>
struct SumOfPorts {
  Matrix<const T> in;
  OpenPorts ports;
  AggregateTarget<T> target;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t node) const {
    T* const sum = target.out.row(node);
    const std::size_t width = in.columns;
    for (std::size_t c = team.lane(); c < width && node >= target.start.rows; c += Team::size) sum[c] = 0;
    for (std::size_t port = node * ports.each; port < (node + 1) * ports.each; ++port) {
      if (!ports.has(port)) continue;
      const T* const row = in.row(port);
      for (std::size_t c = team.lane(); c < width; c += Team::size) sum[c] += row[c];
    }
  }
};

/// Either each node's row to its ports, or the sum of those to the node: each is the other's backward pass.
template <bool Sums>
struct BetweenPorts {
  std::optional<std::uint32_t> only{};  // The other relations' ports stay shut.

  static constexpr Traits traits{.factors = Sums ? Factors::lost : Factors::on_result, .is_typed = true};
  [[nodiscard]] Signature signature() const { return {Sums ? 32 : 31, {only ? *only : -1.0}}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    move<Sums, T>(pass, pass.in(0), {pass.out});
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    move<!Sums, T>(pass, pass.incoming, pass.claim(0));
  }

  template <bool ToNodes, class T>
  void move(const auto& pass, Matrix<const T> from, AggregateTarget<T> to) const {
    const TypeView& types = pass.work.types->view();
    const OpenPorts ports{pass.keys().keys(), types.ports, only.value_or(0), only ? *only + 1 : types.relations};
    if constexpr (ToNodes) {
      pass.device.count({.flops = from.rows * from.columns});
      pass.device.for_each_row(to.out.rows, SumOfPorts<T>{from, ports, to});
    } else {
      pass.store(to.out, to.start.rows, AtPort<T>{from, ports});
    }
  }
};

using ToPorts = BetweenPorts<false>;
using FromPorts = BetweenPorts<true>;

}  // namespace capsule::detail::ops
