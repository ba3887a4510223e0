// Runs a Program on a Batch, forward and backward, from a device's primitives.
//
// The backward pass of an aggregate is an aggregate over the transposed relation, not a scatter with atomics, so
// gradients are the same bits from run to run.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/layers/row_operation.hpp>
#include <capsule/nn/ops/edge_passes.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/norm_passes.hpp>
#include <capsule/nn/program/attend_first.hpp>
#include <capsule/nn/program/frame.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

template <Device D>
class Executor {
  using T = typename D::Scalar;

 public:
  Executor(D& device, const Program& program, const BatchLimits& limits, Passes passes)
      : frame_{&device, &program, {device, program, limits, passes}}, reach_before_{program.parameter_reach()} {}

  /// It trains if there are `masks` for dropout to draw from. With `statistics`, which are the parameters again,
  /// running statistics follow the batch. With no slots, the batch's features are in row order.
  void forward(const Batch& batch, const T* parameters, std::optional<Random> masks, T* statistics = nullptr) {
    frame_.batch = &batch;
    frame_.parameters = parameters;
    frame_.masks = masks;
    frame_.statistics = statistics;
    EdgePasses<D>::list_edges(frame_);
    if (const Op* const op = frame_.program->diffusion())
      frame_.work.walks.prepare(device(), batch.relations[level(*op)]);
    for (std::size_t index = 0; index < frame_.written.size(); ++index) {
      if (frame_.op_at(index).level != Op::unused) forward(frame_.op_at(index), index);
    }
  }

  /// These two hold until they are changed.
  [[nodiscard]] Loan<T>& loan(std::size_t index) { return frame_.loans[index]; }
  void take_share(Share share) { frame_.share = share; }

  /// Follows forward(), once gradient(output) is filled. Adds to `parameter_gradients`, and on the way tells `settled`
  /// from which place on it will add no more.
  void backward(T* parameter_gradients, const std::function<void(std::size_t)>& settled = {}) {
    frame_.parameter_gradients = parameter_gradients;
    for (std::size_t index = 0; index < frame_.written.size(); ++index) {
      const bool is_filled = index == frame_.program->output || frame_.op_at(index).lent != Lent::nothing;
      frame_.written[index] = is_filled ? value(index).rows : 0;
    }
    for (std::size_t index = frame_.written.size(); index-- > 0;) {
      if (frame_.op_at(index).has_gradient) backward(frame_.op_at(index), index);
      if (settled) settled(reach_before_[index]);
    }
  }

  [[nodiscard]] Matrix<T> value(std::size_t index) const { return frame_.value(index); }
  [[nodiscard]] Matrix<T> gradient(std::size_t index) const { return frame_.gradient(index); }

 private:
  void forward(const Op& op, std::size_t index) {
    const Matrix<T> out = value(index);
    switch (op.kind) {
      case OpKind::given: return;
      case OpKind::input: return device().gather(table(op), frame_.batch->slots.data(), out);
      case OpKind::dense: return dense_forward(op, index);
      case OpKind::activate:
        return with_activation(op, operand(op, 0), out,
                               [&](const auto& activate) { device().for_each(out.rows, out.columns, activate); });
      case OpKind::aggregate:
        if (const Op& source = frame_.op_at(op.operands[0]); source.kind == OpKind::input) {
          return aggregate(op, index, table(source), frame_.batch->slots.data());
        }
        return aggregate(op, index, operand(op, 0), nullptr);
      case OpKind::combine:
        for (std::size_t i = 0; i < op.operands.size(); ++i)
          frame_.store(out, i == 0 ? 0 : out.rows, Scaled<T>{operand(op, i), factor(op, i)});
        return;
      case OpKind::multiply: return frame_.store(out, 0, Times<T>{operand(op, 0), operand(op, 1)});
      case OpKind::map: return frame_.store(out, 0, Mapped<T>{operand(op, 0), op.function, factor(op, 0)});
      case OpKind::scale: return frame_.store(out, 0, Times<T>{operand(op, 0), in_every_row(op)});
      case OpKind::repeat:
        return frame_.store(out, 0, Spread<T>{operand(op, 0), narrow(out.columns / operand(op, 0).columns)});
      case OpKind::fold:
        return frame_.store(out, 0,
                            SumOfColumns<T>{operand(op, 0), operand(op, 0).columns / out.columns, 1, out.columns});
      case OpKind::concat:
        for (std::size_t i = 0; i < op.operands.size(); ++i)
          device().gather(operand(op, i), nullptr, part_of(op, out, i));
        return;
      case OpKind::columns: return device().gather(columns_of(op, operand(op, 0)), nullptr, out);
      case OpKind::diffuse:
        return device().aggregate(frame_.work.walks.matrix(factor(op, 0) != 0, false), operand(op, 0),
                                  AggregateTarget<T>{out});
      case OpKind::incidence: return device().aggregate(incidence(op, false), operand(op, 0), AggregateTarget<T>{out});
      case OpKind::layer_norm:
      case OpKind::custom: return on_rows(op, {operand(op, 0), out});
      case OpKind::batch_norm: return batch_norm_forward(frame_, index);
      case OpKind::mapped_scores:
      case OpKind::map_heads: return HeadPasses<D>{frame_, index}.forward();
      default: return EdgePasses<D>{frame_, index}.forward();
    }
  }

  void backward(const Op& op, std::size_t index) {
    const Matrix<T> incoming = op.gradient_in_place ? value(index) : gradient(index);
    if (!op.gradient_in_place) {
      frame_.zero_after(incoming, frame_.written[index]);  // Those rows were read only where no gradient passes.
      undo_activation(op, index);
    }
    if (op.bias) frame_.add_rows(incoming, frame_.parameter(frame_.parameter_gradients, *op.bias).data);
    switch (op.kind) {
      case OpKind::given:
      case OpKind::input: return;
      case OpKind::dense: return dense_backward(op, index, incoming);
      case OpKind::activate: return frame_.pass_back(op, 0, Scaled<T>{incoming, 1});
      case OpKind::aggregate: return aggregate_backward(op, index);
      case OpKind::combine:
        for (std::size_t i = 0; i < op.operands.size(); ++i)
          frame_.pass_back(op, i, Scaled<T>{incoming, factor(op, i)});
        return;
      case OpKind::multiply:
        frame_.pass_back(op, 0, Times<T>{incoming, operand(op, 1)});
        return frame_.pass_back(op, 1, Times<T>{incoming, operand(op, 0)});
      case OpKind::map:
        return frame_.pass_back(op, 0,
                                MapSlope<T>{{operand(op, 0), op.function, factor(op, 0)}, value(index), incoming});
      case OpKind::scale:
        frame_.pass_back(op, 0, Times<T>{incoming, in_every_row(op)});
        frame_.store(incoming, 0, Times<T>{incoming, operand(op, 0)});
        return frame_.add_rows(incoming, frame_.parameter(frame_.parameter_gradients, op.weights[0]).data);
      case OpKind::repeat: {
        const std::size_t times = op.width / operand(op, 0).columns;
        return frame_.pass_back(op, 0, SumOfColumns<T>{incoming, times, times, 1});
      }
      case OpKind::fold: return frame_.pass_back(op, 0, Spread<T>{incoming, 1});
      case OpKind::concat:
        for (std::size_t i = 0; i < op.operands.size(); ++i)
          frame_.pass_back(op, i, Scaled<T>{part_of(op, incoming, i), 1});
        return;
      case OpKind::columns: {
        const AggregateTarget<T> target = frame_.claim(op, 0);
        frame_.zero_after(target.out, target.start.rows);
        return frame_.store(columns_of(op, target.out), incoming.rows, Scaled<T>{incoming, 1});
      }
      case OpKind::diffuse:
        return device().aggregate(frame_.work.walks.matrix(factor(op, 0) != 0, true),
                                  static_cast<Matrix<const T>>(incoming), frame_.claim(op, 0));
      case OpKind::incidence:
        return device().aggregate(incidence(op, true), static_cast<Matrix<const T>>(incoming), frame_.claim(op, 0));
      case OpKind::layer_norm:
      case OpKind::custom: {
        const Matrix<T> found{frame_.work.spare.data(), incoming.rows, operand(op, 0).columns};
        on_rows(op, {operand(op, 0), value(index), incoming, found});
        return frame_.pass_back(op, 0, Scaled<T>{found, 1});
      }
      case OpKind::batch_norm: return batch_norm_backward(frame_, index);
      case OpKind::mapped_scores:
      case OpKind::map_heads: return HeadPasses<D>{frame_, index}.backward();
      default: return EdgePasses<D>{frame_, index}.backward();
    }
  }

  // The weights of heads are spread over a block diagonal, which makes theirs a product like any other.
  [[nodiscard]] Matrix<const T> weight(const Op& op, std::size_t index, std::size_t which) const {
    if (!op.by_heads) return frame_.parameter(frame_.parameters, op.weights[which]);
    return {frame_.work.ops[index].coefficients.data(), op.width, operand(op, 0).columns};
  }

  static Matrix<T> diagonal_of(T* blocks, Matrix<const T> heads) {
    return {blocks, heads.rows, heads.columns, (heads.rows + 1) * heads.columns};
  }

  void dense_forward(const Op& op, std::size_t index) {
    if (op.by_heads) {
      const Matrix<const T> heads = frame_.parameter(frame_.parameters, op.weights[0]);
      device().gather(heads, nullptr, diagonal_of(frame_.work.ops[index].coefficients.data(), heads));
    }
    terms_.clear();
    for (std::size_t i = 0; i < op.operands.size(); ++i) terms_.push_back({operand(op, i), weight(op, index, i), true});
    const Matrix<T> out = value(index);
    with_activation(op, out, out, [&](const auto& epilogue) { device().multiply(terms_, out, false, epilogue); });
  }

  void dense_backward(const Op& op, std::size_t index, Matrix<const T> incoming) {
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Matrix<T> slopes = frame_.parameter(frame_.parameter_gradients, op.weights[i]);
      const Matrix<T> sums =
          op.by_heads ? Matrix<T>{frame_.work.spare.data(), op.width, operand(op, i).columns} : slopes;
      if (op.by_heads) frame_.zero_after(sums, 0);
      device().add_outer_products(incoming, operand(op, i), sums, frame_.work.scratch.data());
      if (op.by_heads) frame_.store(slopes, slopes.rows, Scaled<T>{diagonal_of(sums.data, slopes), 1});

      if (!frame_.wants_gradient(op, i)) continue;
      const AggregateTarget<T> target = frame_.claim(op, i);
      if (target.start.rows != 0) frame_.zero_after(target.out, target.start.rows);
      device().multiply(std::array{Product<T>{incoming, weight(op, index, i)}}, target.out, target.start.rows != 0,
                        NoEpilogue{});
    }
  }

  // An aggregate of the features reads them in their slots, so the outermost hop is never gathered.
  template <class In>
  void aggregate(const Op& op, std::size_t index, Matrix<const In> source, const std::uint32_t* slots) {
    const Relation& edges = frame_.batch->relations[level(op)];
    const std::uint32_t* const degrees = frame_.batch->rows[level(op)].degrees.data();
    const auto& buffers = frame_.work.ops[index];
    const Matrix<T> out = value(index);
    device().for_each(out.rows, WeighEdges<T>{edges.offsets.data(), edges.sources.data(), edges.weights.data(), degrees,
                                              frame_.batch->rows[level(op) + 1].degrees.data(), slots, op.how,
                                              buffers.coefficients.data(), buffers.indices.data()});
    if (!frame_.share.sums) return;
    AggregateTarget<T> target = frame_.sums(index);
    if (frame_.adds_loops(op.how)) {
      frame_.store(out, target.start.rows, SelfLoop<T, In>{source, slots, degrees});
      target.start = out;
    }
    const SparseRows<T> matrix{edges.offsets.data(), edges.offsets.data() + 1,
                               slots == nullptr ? edges.sources.data() : buffers.indices.data(),
                               buffers.coefficients.data()};
    device().aggregate(matrix, source, target);
  }

  void aggregate_backward(const Op& op, std::size_t index) {
    const Matrix<const T> incoming = gradient(index);
    if (frame_.adds_loops(op.how)) {
      std::size_t& written = frame_.written[op.operands[0]];
      frame_.store(gradient(op.operands[0]).row_range(0, incoming.rows),
                   std::exchange(written, std::max(written, incoming.rows)),
                   SelfLoop<T, T>{incoming, nullptr, frame_.batch->rows[level(op)].degrees.data()});
    }
    Workspace<T>& work = frame_.work;
    const auto sources = frame_.batch->relations[level(op)].sources;
    AggregateTarget<T> target = frame_.claim(op, 0);
    std::uint32_t* const offsets = work.transposed_offsets.data();
    std::uint32_t* const columns = work.transposed_columns.data();
    device().group(sources.data(), sources.size(), target.out.rows, offsets, columns);
    device().for_each(sources.size(), TransposeEdges<T>{work.ops[index].coefficients.data(),
                                                        work.ops[index].indices.data(), columns, work.scratch.data()});
    if (const Op& source = frame_.op_at(op.operands[0]); source.gradient_in_place && level(source) == level(op) + 1) {
      target = {value(op.operands[0]), target.start, mask(source).scale};
    }
    device().aggregate(SparseRows<T>{offsets, offsets + 1, columns, work.scratch.data()}, incoming, target);
  }

  [[nodiscard]] SparseRows<T> incidence(const Op& op, bool transposed) const {
    const std::size_t from = rank_of(frame_.op_at(op.operands[0]).domain);
    const std::size_t to = rank_of(op.domain);
    const Incidence& cells = frame_.batch->cells[std::min(from, to)];
    if ((to > from) != transposed) return {cells.offsets.data(), cells.offsets.data() + 1, cells.faces.data()};
    return {cells.face_offsets.data(), cells.face_offsets.data() + 1, cells.cofaces.data()};
  }

  void on_rows(const Op& op, const RowMatrices<T>& on) {
    op.kind == OpKind::custom ? kernel_for<D>(op)(device(), on)
                              : device().for_each(on.out.rows, OnRow<StandardiseRow, T>{{}, on});
  }

  [[nodiscard]] DropoutMask<T> mask(const Op& op) const {
    const double rate = frame_.masks ? op.activation.dropout : 0;
    const std::size_t rank = rank_of(op.domain);  // A cell has no id, but no two have the same offset.
    const NodeId* const keys = rank != 0                ? frame_.batch->cells[rank - 1].offsets.data()
                               : is_on_edges(op.domain) ? frame_.work.edges.at({op.domain, level(op)}).rows().keys
                                                        : frame_.batch->rows[level(op)].nodes.data();
    return {keys, frame_.masks.value_or(Random{})[op.activation.stream], static_cast<std::uint32_t>(rate * 0x1p32),
            static_cast<T>(1 / (1 - rate))};
  }

  /// Calls `use` with the functor for the operation's bias and activation.
  template <class Use>
  void with_activation(const Op& op, Matrix<const T> in, Matrix<T> out, const Use& use) const {
    const T* const bias = op.bias ? frame_.parameter(frame_.parameters, *op.bias).data : nullptr;
    const T floor = op.activation.relu ? 0 : -std::numeric_limits<T>::infinity();
    const DropoutMask<T> drop = mask(op);
    if (op.kind == OpKind::dense && bias == nullptr && op.activation.is_identity()) return use(NoEpilogue{});
    if (bias != nullptr && drop.drop_below != 0) return use(Activate<T, true, true>{in, out, bias, floor, drop});
    if (bias != nullptr) return use(Activate<T, true, false>{in, out, bias, floor, drop});
    if (drop.drop_below != 0) return use(Activate<T, false, true>{in, out, bias, floor, drop});
    use(Activate<T, false, false>{in, out, bias, floor, drop});
  }

  /// In place, on the operation's own gradient.
  void undo_activation(const Op& op, std::size_t index) {
    const Matrix<T> incoming = gradient(index);
    if (op.activation.relu) {
      device().for_each(incoming.rows, incoming.columns, ReluBackward<T>{value(index), incoming, mask(op).scale});
    } else if (op.activation.dropout != 0) {
      const T no_floor = -std::numeric_limits<T>::infinity();
      device().for_each(incoming.rows, incoming.columns,
                        Activate<T, false, true>{incoming, incoming, nullptr, no_floor, mask(op)});
    }
  }

  [[nodiscard]] D& device() const { return *frame_.device; }
  static std::size_t level(const Op& op) { return Frame<D>::level(op); }
  static T factor(const Op& op, std::size_t which) { return static_cast<T>(op.factors[which]); }
  static std::uint32_t narrow(std::size_t count) { return static_cast<std::uint32_t>(count); }
  [[nodiscard]] Matrix<const T> operand(const Op& op, std::size_t which) const { return frame_.operand(op, which); }
  [[nodiscard]] Matrix<const float> table(const Op& input) const {
    return frame_.batch->features.column_range(input.first_column, input.width);
  }

  [[nodiscard]] Matrix<const T> in_every_row(const Op& op) const {
    return {frame_.parameter(frame_.parameters, op.weights[0]).data, 0, op.width, 0};
  }

  template <class U>
  static Matrix<U> columns_of(const Op& columns, Matrix<U> whole) {
    return whole.column_range(static_cast<std::size_t>(columns.factors[0]), columns.width);
  }

  [[nodiscard]] Matrix<T> part_of(const Op& concat, Matrix<T> whole, std::size_t which) const {
    return whole.column_range(which == 0 ? 0 : operand(concat, 0).columns, operand(concat, which).columns);
  }

  Frame<D> frame_;
  std::vector<std::size_t> reach_before_;
  std::vector<Product<T>> terms_;
};

}  // namespace capsule::detail
