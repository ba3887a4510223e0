// Runs a Program on a Batch, forward and backward, from a device's primitives.
//
// The backward pass of an aggregate is an aggregate over the transposed relation, not a scatter with atomics, so
// gradients are the same bits from run to run.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/functors.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/nn/workspace.hpp>

namespace capsule::detail {

template <Device D>
class Executor {
  using T = typename D::Scalar;

 public:
  Executor(D& device, const Program& program, const BatchLimits& limits, Passes passes)
      : device_{&device}, program_{&program}, work_{device, program, limits, passes}, written_(program.ops.size()) {}

  /// Dropout draws from `masks`, and is off without them. With no slots, the batch's features are in row order.
  void forward(const Batch& batch, const T* parameters, std::optional<Random> masks) {
    batch_ = &batch;
    parameters_ = parameters;
    masks_ = masks;
    for (std::size_t index = 0; index < program_->ops.size(); ++index) {
      if (program_->ops[index].level != Op::unused) forward(program_->ops[index], index);
    }
  }

  /// Follows forward(), once gradient(output) is filled. Adds to `parameter_gradients`.
  void backward(T* parameter_gradients) {
    std::ranges::fill(written_, 0);
    for (std::size_t index = program_->ops.size(); index-- > 0;) {
      if (program_->ops[index].has_gradient) backward(program_->ops[index], index, parameter_gradients);
    }
  }

  [[nodiscard]] Matrix<T> value(std::size_t index) const { return shaped(work_.ops[index].value, index); }
  [[nodiscard]] Matrix<T> gradient(std::size_t index) const { return shaped(work_.ops[index].gradient, index); }

 private:
  void forward(const Op& op, std::size_t index) {
    const Matrix<T> out = value(index);
    switch (op.kind) {
      case OpKind::input: return device_->gather(table(op), batch_->slots.data(), out);
      case OpKind::dense:
        terms_.clear();
        for (std::size_t i = 0; i < op.operands.size(); ++i) {
          terms_.push_back({operand(op, i), parameter(parameters_, op.weights[i]), true});
        }
        return with_activation(op, out, out,
                               [&](const auto& epilogue) { device_->multiply(terms_, out, false, epilogue); });
      case OpKind::activate:
        return with_activation(op, operand(op, 0), out,
                               [&](const auto& activate) { device_->for_each(out.rows, out.columns, activate); });
      case OpKind::aggregate:
        if (const Op& source = program_->ops[op.operands[0]]; source.kind == OpKind::input) {
          return aggregate(op, index, table(source), batch_->slots.data());
        }
        return aggregate(op, index, static_cast<Matrix<const T>>(value(op.operands[0])), nullptr);
      case OpKind::combine:
        for (std::size_t i = 0; i < op.operands.size(); ++i) {
          store(out, i == 0 ? 0 : out.rows, Scaled<T>{operand(op, i), static_cast<T>(op.factors[i])});
        }
        return;
      case OpKind::multiply: return store(out, 0, Times<T>{operand(op, 0), operand(op, 1)});
      case OpKind::sigmoid: return store(out, 0, Sigmoid<T>{operand(op, 0)});
    }
  }

  void backward(const Op& op, std::size_t index, T* parameter_gradients) {
    const Matrix<const T> incoming = op.gradient_in_place ? value(index) : gradient(index);
    if (!op.gradient_in_place) undo_activation(op, index);
    switch (op.kind) {
      case OpKind::input: return;
      case OpKind::dense: return dense_backward(op, incoming, parameter_gradients);
      case OpKind::activate: return pass_back(op, 0, Scaled<T>{incoming, 1});
      case OpKind::aggregate: return aggregate_backward(op, index);
      case OpKind::combine:
        for (std::size_t i = 0; i < op.operands.size(); ++i) {
          pass_back(op, i, Scaled<T>{incoming, static_cast<T>(op.factors[i])});
        }
        return;
      case OpKind::multiply:
        pass_back(op, 0, Times<T>{incoming, operand(op, 1)});
        return pass_back(op, 1, Times<T>{incoming, operand(op, 0)});
      case OpKind::sigmoid: return pass_back(op, 0, SigmoidSlope<T>{value(index), incoming});
    }
  }

  void dense_backward(const Op& op, Matrix<const T> incoming, T* parameter_gradients) {
    if (op.bias) device_->add_rows(incoming, parameter(parameter_gradients, *op.bias).data, work_.scratch.data());
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      device_->add_outer_products(incoming, operand(op, i), parameter(parameter_gradients, op.weights[i]),
                                  work_.scratch.data());
      if (!program_->ops[op.operands[i]].has_gradient) continue;
      const Matrix<T> out = gradient(op.operands[i]).row_range(0, incoming.rows);
      const std::size_t kept = claim(op.operands[i], out.rows);
      if (kept != 0 && kept < out.rows) store(out.row_range(kept, out.rows - kept), 0, Zero<T>{});
      device_->multiply(std::array{Product<T>{incoming, parameter(parameters_, op.weights[i])}}, out, kept != 0,
                        NoEpilogue{});
    }
  }

  // An aggregate of the features reads them in their slots, so the outermost hop is never gathered.
  template <class In>
  void aggregate(const Op& op, std::size_t index, Matrix<const In> source, const std::uint32_t* slots) {
    const Relation& edges = batch_->relations[level(op)];
    const std::uint32_t* const degrees = batch_->rows[level(op) + 1].degrees.data();
    const auto& buffers = work_.ops[index];
    const Matrix<T> out = value(index);
    device_->for_each(out.rows, WeighEdges<T>{edges.offsets.data(), edges.sources.data(), edges.weights.data(), degrees,
                                              slots, op.how, buffers.coefficients.data(), buffers.indices.data()});
    if (adds_self_loop(op.how)) store(out, 0, SelfLoop<T, In>{source, slots, degrees, op.how});
    const SparseRows<T> matrix{edges.offsets.data(), edges.offsets.data() + 1,
                               slots == nullptr ? edges.sources.data() : buffers.indices.data(),
                               buffers.coefficients.data()};
    device_->aggregate(matrix, source, {out, out.row_range(0, adds_self_loop(op.how) ? out.rows : 0)});
  }

  void aggregate_backward(const Op& op, std::size_t index) {
    const Matrix<const T> incoming = gradient(index);
    if (adds_self_loop(op.how)) {
      pass_back(op, 0, SelfLoop<T, T>{incoming, nullptr, batch_->rows[level(op)].degrees.data(), op.how});
    }
    const auto sources = batch_->relations[level(op)].sources;
    const Matrix<T> out = gradient(op.operands[0]).row_range(0, batch_->rows[level(op) + 1].size());
    std::uint32_t* const offsets = work_.transposed_offsets.data();
    std::uint32_t* const columns = work_.transposed_columns.data();
    device_->group(sources.data(), sources.size(), out.rows, offsets, columns);
    device_->for_each(sources.size(),
                      TransposeEdges<T>{work_.ops[index].coefficients.data(), work_.ops[index].indices.data(), columns,
                                        work_.scratch.data()});
    AggregateTarget<T> target{out, out.row_range(0, claim(op.operands[0], out.rows))};
    if (const Op& source = program_->ops[op.operands[0]]; source.gradient_in_place && level(source) == level(op) + 1) {
      target = {value(op.operands[0]), target.start, mask(source).scale};
    }
    device_->aggregate(SparseRows<T>{offsets, offsets + 1, columns, work_.scratch.data()}, incoming, target);
  }

  [[nodiscard]] DropoutMask<T> mask(const Op& op) const {
    const double rate = masks_ ? op.activation.dropout : 0;
    return {batch_->rows[level(op)].nodes.data(), masks_.value_or(Random{})[op.activation.stream],
            static_cast<std::uint32_t>(rate * 0x1p32), static_cast<T>(1 / (1 - rate))};
  }

  /// Calls `use` with the functor for the operation's bias and activation.
  template <class Use>
  void with_activation(const Op& op, Matrix<const T> in, Matrix<T> out, const Use& use) const {
    const T* const bias = op.bias ? parameter(parameters_, *op.bias).data : nullptr;
    const T floor = op.activation.relu ? 0 : -std::numeric_limits<T>::infinity();
    const DropoutMask<T> drop = mask(op);
    if (bias != nullptr && drop.drop_below != 0) return use(Activate<T, true, true>{in, out, bias, floor, drop});
    if (bias != nullptr) return use(Activate<T, true, false>{in, out, bias, floor, drop});
    if (drop.drop_below != 0) return use(Activate<T, false, true>{in, out, bias, floor, drop});
    use(Activate<T, false, false>{in, out, bias, floor, drop});
  }

  /// In place, on the operation's own gradient.
  void undo_activation(const Op& op, std::size_t index) {
    const Matrix<T> incoming = gradient(index);
    if (op.activation.relu) {
      device_->for_each(incoming.rows, incoming.columns, ReluBackward<T>{value(index), incoming, mask(op).scale});
    } else if (op.activation.dropout != 0) {
      const T no_floor = -std::numeric_limits<T>::infinity();
      device_->for_each(incoming.rows, incoming.columns,
                        Activate<T, false, true>{incoming, incoming, nullptr, no_floor, mask(op)});
    }
  }

  /// Adds an elementwise term to an operand's gradient.
  template <class Term>
  void pass_back(const Op& op, std::size_t which, const Term& term) {
    const std::size_t target = op.operands[which];
    if (!program_->ops[target].has_gradient) return;
    const std::size_t rows = batch_->rows[level(op)].size();
    store(gradient(target).row_range(0, rows), claim(target, rows), term);
  }

  /// Notes that the first `rows` of a gradient are being written, and returns how many already hold something.
  /// So no gradient is ever zeroed first.
  std::size_t claim(std::size_t index, std::size_t rows) {
    return std::exchange(written_[index], std::max(written_[index], rows));
  }

  template <class Term>
  void store(Matrix<T> out, std::size_t rows_to_keep, const Term& term) {
    device_->for_each(out.rows, out.columns, StoreTerm<T, Term>{out, rows_to_keep, term});
  }

  static std::size_t level(const Op& op) { return static_cast<std::size_t>(op.level); }

  [[nodiscard]] Matrix<T> shaped(const Buffer<T>& buffer, std::size_t index) const {
    const Op& op = program_->ops[index];
    return {buffer.data(), batch_->rows[level(op)].size(), op.width};
  }

  [[nodiscard]] Matrix<const T> operand(const Op& op, std::size_t which) const {
    return value(op.operands[which]).row_range(0, batch_->rows[level(op)].size());
  }

  [[nodiscard]] Matrix<const float> table(const Op& input) const {
    return batch_->features.column_range(input.first_column, input.width);
  }

  template <class U>
  [[nodiscard]] Matrix<U> parameter(U* flat, std::size_t index) const {
    const Parameter& shape = program_->parameters[index];
    return {flat + shape.offset, shape.rows, shape.columns};
  }

  D* device_;
  const Program* program_;
  Workspace<T> work_;
  std::vector<std::size_t> written_;
  std::vector<Product<T>> terms_;
  const Batch* batch_ = nullptr;
  const T* parameters_ = nullptr;
  std::optional<Random> masks_;
};

}  // namespace capsule::detail
