// The arithmetic of the operations, at one element or one row. A device decides where the indices run.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

/// An element is kept by a draw that depends on its node and column alone, not on its place in a batch.
template <class T>
struct DropoutMask {
  const NodeId* nodes;
  Random random;
  std::uint32_t drop_below;
  T scale;

  [[nodiscard]] CAPSULE_HOST_DEVICE bool keeps(std::size_t row, std::size_t column) const {
    return random[nodes[row]].lane(static_cast<std::uint32_t>(column)) >= drop_below;
  }
};

/// `out` may be `in`. What a layer lacks is compiled out, which leaves a loop with no branch to vectorise.
template <class T, bool Biased, bool Dropped>
struct Activate {
  Matrix<const T> in;
  Matrix<T> out;
  const T* bias;
  T floor;  // Zero for ReLU, else minus infinity.
  DropoutMask<T> mask;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    T value = in(row, column);
    if constexpr (Biased) value += bias[column];
    value = larger(value, floor);
    if constexpr (Dropped) value *= mask.keeps(row, column) ? mask.scale : T{0};
    out(row, column) = value;
  }
};

/// After ReLU, a positive output shows that the element was kept, so no mask is drawn again.
template <class T>
struct ReluBackward {
  Matrix<const T> out;
  Matrix<T> gradient;
  T scale;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    gradient(row, column) *= out(row, column) > 0 ? scale : T{0};
  }
};

/// Elementwise operations are a Term, written to or added to a matrix by StoreTerm.
template <class T, class Term>
struct StoreTerm {
  Matrix<T> out;
  std::size_t rows_to_keep;
  Term term;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const T old = out(row, column);
    out(row, column) = (row < rows_to_keep ? old : T{0}) + term(row, column);
  }
};

template <class T>
struct Zero {
  CAPSULE_HOST_DEVICE T operator()(std::size_t /*row*/, std::size_t /*column*/) const { return 0; }
};

template <class T>
struct Scaled {
  Matrix<const T> in;
  T factor;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const { return factor * in(row, column); }
};

template <class T>
struct Times {
  Matrix<const T> left;
  Matrix<const T> right;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return left(row, column) * right(row, column);
  }
};

template <class T>
struct Sigmoid {
  Matrix<const T> in;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return 1 / (1 + std::exp(-in(row, column)));
  }
};

template <class T>
struct SigmoidSlope {
  Matrix<const T> out;
  Matrix<const T> gradient;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return gradient(row, column) * out(row, column) * (1 - out(row, column));
  }
};

/// What a node sends to itself, forward or backward. With `slots`, `in` is the feature table.
template <class T, class In>
struct SelfLoop {
  Matrix<const In> in;
  const std::uint32_t* slots;
  const std::uint32_t* degrees;
  Aggregation how;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T scale = target_scale<T>(how, degrees[row]) * source_scale<T>(how, degrees[row]);
    return scale * in(slots == nullptr ? row : slots[row], column);
  }
};

/// Each edge's coefficient, and an index that goes with it: its source's slot if there are slots, else its target.
template <class T>
struct WeighEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const float* weights;
  const std::uint32_t* degrees;
  const std::uint32_t* slots;
  Aggregation how;
  T* coefficients;
  std::uint32_t* indices;

  CAPSULE_HOST_DEVICE void operator()(std::size_t target) const {
    const T scale = target_scale<T>(how, degrees[target]);
    for (std::uint32_t edge = offsets[target]; edge < offsets[target + 1]; ++edge) {
      coefficients[edge] = scale * weights[edge] * source_scale<T>(how, degrees[sources[edge]]);
      indices[edge] = slots == nullptr ? static_cast<std::uint32_t>(target) : slots[sources[edge]];
    }
  }
};

/// Turns edge numbers, grouped by source, into the entries of the transposed matrix.
template <class T>
struct TransposeEdges {
  const T* coefficients;
  const std::uint32_t* targets;
  std::uint32_t* order;
  T* transposed;

  CAPSULE_HOST_DEVICE void operator()(std::size_t entry) const {
    transposed[entry] = coefficients[order[entry]];
    order[entry] = targets[order[entry]];
  }
};

template <class T>
struct InitialiseUniform {
  T* values;
  Random random;
  float bound;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { values[i] = bound * (2 * random[i].uniform() - 1); }
};

}  // namespace capsule::detail
