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
#include <capsule/nn/program/program.hpp>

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
struct Mapped {
  Matrix<const T> in;
  Function function;
  T constant;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T x = in(row, column);
    switch (function) {
      case Function::sigmoid: return 1 / (1 + std::exp(-x));
      case Function::tanh: return std::tanh(x);
      case Function::exp: return std::exp(x);
      // In a softmax only a hidden edge can lie above the highest, and zero times infinity would be NaN.
      case Function::capped_exp: return std::exp(smaller(x, T{0}));
      case Function::log: return std::log(x);
      case Function::leaky_relu: return larger(x, T{0}) + constant * smaller(x, T{0});
      case Function::elu: return x > 0 ? x : std::expm1(x);
      case Function::power: return std::pow(x, constant);
      case Function::shift: return x + constant;
      case Function::is_zero: return x == 0 ? 1 : 0;
      default: return x == 0 ? 0 : 1 / x;
    }
  }
};

template <class T>
struct MapSlope {
  Mapped<T> map;
  Matrix<const T> out;
  Matrix<const T> gradient;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return gradient(row, column) * slope(map.in(row, column), out(row, column));
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE T slope(T x, T y) const {
    switch (map.function) {
      case Function::sigmoid: return y * (1 - y);
      case Function::tanh: return 1 - y * y;
      case Function::exp:
      case Function::capped_exp: return y;
      case Function::log: return 1 / x;
      case Function::leaky_relu: return map.constant + static_cast<T>(x > 0) * (1 - map.constant);
      case Function::elu: return x > 0 ? 1 : y + 1;
      case Function::power: return map.constant * std::pow(x, map.constant - 1);
      case Function::shift: return 1;
      default: return -y * y;
    }
  }
};

/// Each column `times` in a row, and then all of that again until the result is full.
template <class T>
struct Spread {
  Matrix<const T> in;
  std::uint32_t times;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    return in(row, static_cast<std::uint32_t>(column) / times % static_cast<std::uint32_t>(in.columns));
  }
};

/// Column c is the sum of `terms` columns that start at c * `spacing` and lie `step` apart.
template <class T>
struct SumOfColumns {
  Matrix<const T> in;
  std::size_t terms;
  std::size_t spacing;
  std::size_t step;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    T sum = 0;
    for (std::size_t term = 0; term < terms; ++term) sum += in(row, column * spacing + term * step);
    return sum;
  }
};

/// What a node of a GCN sends to itself, forward or backward. With `slots`, `in` is the feature table.
template <class T, class In>
struct SelfLoop {
  Matrix<const In> in;
  const std::uint32_t* slots;
  const std::uint32_t* degrees;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const T scale =
        1 / (static_cast<T>(degrees[row]) + 1);  // Its two scales, with no root to keep it from vectorising.
    return scale * in(slots == nullptr ? row : slots[row], column);
  }
};

/// Each edge's coefficient, and an index that goes with it: its source's slot if there are slots, else its target.
template <class T>
struct WeighEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const float* weights;
  const std::uint32_t* target_degrees;
  const std::uint32_t* source_degrees;
  const std::uint32_t* slots;
  Aggregation how;
  T* coefficients;
  std::uint32_t* indices;

  CAPSULE_HOST_DEVICE void operator()(std::size_t target) const {
    if (offsets[target] == offsets[target + 1]) return;  // As most are, in a tile.
    const T scale = target_scale<T>(how, target_degrees[target]);
    for (std::uint32_t edge = offsets[target]; edge < offsets[target + 1]; ++edge) {
      coefficients[edge] = scale * weights[edge] * source_scale<T>(how, source_degrees[sources[edge]]);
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
  float centre;
  float bound;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    values[i] = centre + bound * (2 * random[i].uniform() - 1);
  }
};

}  // namespace capsule::detail
