// Products with weights, and the bias and activation that may follow one.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/nn/ops/row_sample.hpp>

namespace capsule::detail::ops {

/// Calls `use` with the functor for the operation's bias and activation. The executor takes the gradient back through
/// both.
template <class D, class T, class Use>
void with_activation(const Pass<D, T>& pass, Matrix<const T> in, const Use& use) {
  const T* const bias = pass.op.bias ? pass.parameter(pass.frame.parameters, *pass.op.bias).data : nullptr;
  const T floor = pass.op.activation.relu ? 0 : -std::numeric_limits<T>::infinity();
  const DropoutMask<T> drop = pass.mask();
  if (bias != nullptr && drop.drop_below != 0) return use(Activated<T, true, true>{in, pass.out, bias, floor, drop});
  if (bias != nullptr) return use(Activated<T, true, false>{in, pass.out, bias, floor, drop});
  if (drop.drop_below != 0) return use(Activated<T, false, true>{in, pass.out, bias, floor, drop});
  use(Activated<T, false, false>{in, pass.out, bias, floor, drop});
}

/// For a product that has no epilogue of its own.
template <class D, class T>
void activate_in_place(const Pass<D, T>& pass) {
  if (!pass.op.bias && pass.op.activation.is_identity()) return;
  with_activation<D, T>(pass, pass.out,
                        [&](const auto& each) { pass.device.for_each(pass.out.rows, pass.out.columns, each); });
}

/// Writes the sum of each operand times the transpose of `weight_of` it.
template <class D, class T, class WeightOf>
void product_forward(const Pass<D, T>& pass, const WeightOf& weight_of) {
  auto& terms = pass.frame.terms;
  terms.clear();
  for (std::size_t i = 0; i < pass.op.operands.size(); ++i) terms.push_back({pass.in(i), weight_of(i), true});
  const auto multiply = [&](const auto& epilogue) { pass.device.multiply(terms, pass.out, false, epilogue); };
  if (!pass.op.bias && pass.op.activation.is_identity()) return multiply(NoEpilogue{});
  with_activation<D, T>(pass, pass.out, multiply);
}

template <class U>
Matrix<U> head_columns(Matrix<U> all, std::size_t head, std::size_t heads) {
  return all.column_range(head * all.columns / heads, all.columns / heads);
}

/// For one operand of such a product, or of a product for each head. The weight's gradient is added to `slopes`.
template <class D, class T>
void product_backward(const Pass<D, T>& pass, std::size_t which, Matrix<const T> weight, Matrix<T> slopes) {
  const std::size_t heads = pass.in(which).columns / weight.columns;
  const std::size_t each = weight.rows / heads;
  const AggregateTarget<T> target = pass.wants_gradient(which) ? pass.claim_whole(which) : AggregateTarget<T>{};
  for (std::size_t head = 0; head < heads; ++head) {
    const Matrix<const T> incoming = head_columns(pass.incoming, head, heads);
    pass.device.add_outer_products(incoming, head_columns(pass.in(which), head, heads),
                                   slopes.row_range(head * each, each), pass.work.scratch.data());
    if (!pass.wants_gradient(which)) continue;
    pass.device.multiply(std::array{Product<T>{incoming, weight.row_range(head * each, each)}},
                         head_columns(target.out, head, heads), target.start.rows != 0, NoEpilogue{});
  }
}

/// A bias and the activation alone.
struct Activate {
  static constexpr Traits traits{.factors = Factors::on_result, .is_columnwise = true};
  static Signature signature() { return {2}; }

  static void forward(const auto& pass) {
    with_activation(pass, pass.in(0),
                    [&](const auto& each) { pass.device.for_each(pass.out.rows, pass.out.columns, each); });
  }
  static void backward(const auto& pass) { pass.back(0, Scaled{pass.incoming}); }
};

/// The sum of each operand times its weight.
struct Dense {
  static constexpr Traits traits{.factors = Factors::in_weights, .is_linear_map = true};
  static Signature signature() { return {1}; }

  static void forward(const auto& pass) {
    product_forward(pass, [&](std::size_t i) { return pass.weight(i); });
  }
  static void backward(const auto& pass) {
    const RowSample sample = pass.row_sample();
    for (std::size_t i = 0; i < pass.op.operands.size(); ++i) {
      if (!sample.leaves_some()) {
        product_backward(pass, i, pass.weight(i), pass.weight_gradient(i));
        continue;
      }
      for (const RowSample::Run run : sample.runs())
        pass.device.add_outer_products(run.of(pass.incoming), run.of(pass.in(i)), pass.weight_gradient(i),
                                       pass.work.scratch.data());
    }
  }
};

/// x W, where the weight has a row for each input, as PyG's relational layers keep theirs.
struct DenseByInput {
  static constexpr Traits traits{.is_linear_map = true};
  static Signature signature() { return {35}; }

  template <class D, class T>
  static void forward(const Pass<D, T>& pass) {
    pass.device.multiply(std::array{Product<T>{pass.in(0), pass.weight(0)}}, pass.out, false, NoEpilogue{});
    activate_in_place(pass);
  }

  template <class D, class T>
  static void backward(const Pass<D, T>& pass) {
    pass.device.add_outer_products(pass.in(0), pass.incoming, pass.weight_gradient(0), pass.work.scratch.data());
    if (!pass.wants_gradient(0)) return;
    const AggregateTarget<T> target = pass.claim_whole(0);
    pass.device.multiply(std::array{Product<T>{pass.incoming, pass.weight(0), true}}, target.out,
                         target.start.rows != 0, NoEpilogue{});
  }
};

/// The gradient of a weight that the forward pass has built, with a row for each column of the result.
template <class D, class T>
Matrix<const T> built_weight_backward(const Pass<D, T>& pass) {
  const Matrix<T> slopes = pass.spare(pass.out.columns);
  pass.zero_after(slopes, 0);
  product_backward<D, T>(pass, 0, pass.own(pass.out.columns), slopes);
  return slopes;
}

/// Each head's columns times its row of the weight. Spread over a block diagonal, that is a product like any other.
struct ScoreHeads {
  static constexpr Traits traits{.is_linear_map = true};
  static Signature signature() { return {1}; }
  static Needs needs(const Sizes& sizes) {
    const std::size_t built = sizes.width * sizes.in_width;
    return {.reals = built, .spare = built, .summed = built};
  }

  static void forward(const auto& pass) {
    pass.device.gather(pass.weight(0), nullptr, diagonal_of(pass.own(pass.out.columns)));
    product_forward(pass, [&](std::size_t /*operand*/) { return pass.own(pass.out.columns); });
  }
  static void backward(const auto& pass) {
    pass.store(pass.weight_gradient(0), pass.out.columns, Scaled{diagonal_of(built_weight_backward(pass))});
  }

  template <class T>
  static Matrix<T> diagonal_of(Matrix<T> blocks) {
    return {blocks.data, blocks.rows, blocks.columns / blocks.rows, blocks.columns + blocks.columns / blocks.rows};
  }
};

/// Row h is W_h^T att_h.
template <class T>
struct ScoreThroughMap {
  Matrix<const T> attention;
  Matrix<const T> map;

  CAPSULE_HOST_DEVICE T operator()(std::size_t head, std::size_t input) const {
    T sum = 0;
    for (std::size_t c = 0; c < attention.columns; ++c)
      sum += attention(head, c) * map(head * attention.columns + c, input);
    return sum;
  }
};

/// From the gradient of those rows to that of both their factors, for one row of the map.
template <class T>
struct SplitScoreGradient {
  ScoreThroughMap<T> values;
  Matrix<const T> gradient;
  T* of_attention;
  Matrix<T> of_map;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::size_t head = row / values.attention.columns;
    T sum = 0;
    for (std::size_t input = 0; input < of_map.columns; ++input) {
      sum += gradient(head, input) * values.map(row, input);
      of_map(row, input) += gradient(head, input) * values.attention.data[row];
    }
    of_attention[row] += sum;
  }
};

/// ScoreHeads of a linear map that is never applied; see nn/program/attend_first.hpp. Its weights are those of the two.
struct MappedScores {
  static constexpr Traits traits{};
  static Signature signature() { return {23}; }
  static Needs needs(const Sizes& sizes) {
    return {.reals = sizes.width * sizes.in_width, .spare = sizes.width * sizes.in_width};
  }

  template <class D, class T>
  static void forward(const Pass<D, T>& pass) {
    const Matrix<T> built = pass.own(pass.out.columns);
    pass.store(built, 0, ScoreThroughMap{pass.weight(0), pass.weight(1)});
    pass.device.multiply(std::array{Product<T>{pass.in(0), built, true}}, pass.out, false, NoEpilogue{});
  }
  static void backward(const auto& pass) {
    const ScoreThroughMap values{pass.weight(0), pass.weight(1)};
    pass.device.for_each(values.map.rows, SplitScoreGradient{values, built_weight_backward(pass),
                                                             pass.weight_gradient(0).data, pass.weight_gradient(1)});
  }
};

/// Each head's columns times that head's rows of the weight.
struct MapHeads {
  static constexpr Traits traits{};
  static Signature signature() { return {24}; }

  static void forward(const auto& pass) {
    const std::size_t heads = pass.in(0).columns / pass.weight(0).columns;
    const std::size_t each = pass.out.columns / heads;
    for (std::size_t head = 0; head < heads; ++head) {
      const Product term{head_columns(pass.in(0), head, heads), pass.weight(0).row_range(head * each, each), true};
      pass.device.multiply(std::array{term}, head_columns(pass.out, head, heads), false, NoEpilogue{});
    }
  }
  static void backward(const auto& pass) { product_backward(pass, 0, pass.weight(0), pass.weight_gradient(0)); }
};

}  // namespace capsule::detail::ops
