// Attention is linear in its messages, so a head may weigh its sources' inputs first and apply its map after:
//
//   sum over u of a(u) W x(u)  =  W (sum over u of a(u) x(u))            and a score  att . W x  =  (W^T att) . x
//
// The map then runs on the targets alone. In a sample, where sources far outnumber targets, that saves most of the
// arithmetic and the widest buffers. Over whole neighbourhoods it would only widen the edges.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/program/frame.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// From a compiled program, to one that is to be compiled again. `fans_out` is asked of a level of targets.
inline Program attend_first(const Program& compiled, const std::function<bool(std::size_t level)>& fans_out) {
  const auto is_movable = [&](std::size_t index) {
    const Op& map = compiled.ops[index];
    const bool is_plain = map.kind == OpKind::dense && map.operands.size() == 1 && !map.by_heads && !map.bias &&
                          map.activation.is_identity() && compiled.ops[map.operands.front()].width <= 2 * map.width;
    return is_plain && index != compiled.output && map.level > 0 && fans_out(static_cast<std::size_t>(map.level) - 1) &&
           std::ranges::all_of(compiled.ops, [&](const Op& reader) {
             const bool scores = reader.by_heads && !reader.bias && reader.activation.is_identity();
             return std::ranges::count(reader.operands, index) == 0 || scores ||
                    (reader.kind == OpKind::weighted_sum && reader.operands.front() == index);
           });
  };
  Program program{.ops = {}, .parameters = compiled.parameters};
  std::vector<std::size_t> moved;
  for (Op op : compiled.ops) {
    const bool moves = !op.operands.empty() && is_movable(op.operands.front());
    for (std::size_t& operand : op.operands) operand = moved[operand];
    op.level = Op::unused;
    if (moves) {
      const Op map = program.ops[op.operands.front()];
      op.operands.front() = map.operands.front();
      if (op.by_heads) {
        op = {.kind = OpKind::mapped_scores,
              .width = op.width,
              .operands = op.operands,
              .weights = {op.weights[0], map.weights[0]}};
      } else {
        op.width = program.ops[op.operands.back()].width * program.ops[op.operands.front()].width;
        program.ops.push_back(std::move(op));
        op = {.kind = OpKind::map_heads,
              .width = map.width,
              .operands = {program.ops.size() - 1},
              .weights = map.weights};
      }
    }
    moved.push_back(program.ops.size());
    program.ops.push_back(std::move(op));
  }
  program.output = moved[compiled.output];
  return program;
}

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

/// Forward and backward, for the two operations that attend_first() brings in.
template <Device D>
class HeadPasses {
  using T = typename D::Scalar;

 public:
  HeadPasses(Frame<D>& frame, std::size_t index)
      : frame_{&frame},
        op_{&frame.op_at(index)},
        index_{index},
        in_{frame.operand(*op_, 0)},
        map_{frame.parameter(frame.parameters, op_->weights.back())} {}

  void forward() {
    if (scores()) frame_->store(folded(), 0, through_map());
    for (std::size_t head = 0; head < products(); ++head) {
      device().multiply(std::array{Product<T>{columns_of(in_, head), weight(head), true}},
                        columns_of(frame_->value(index_), head), false, NoEpilogue{});
    }
  }

  void backward() {
    const Matrix<const T> incoming = frame_->gradient(index_);
    const Matrix<T> of_map = frame_->parameter(frame_->parameter_gradients, op_->weights.back());
    const Matrix<T> slopes = scores() ? Matrix<T>{frame_->work.spare.data(), op_->width, in_.columns} : of_map;
    if (scores()) frame_->zero_after(slopes, 0);
    const AggregateTarget<T> target = frame_->wants_gradient(*op_, 0) ? frame_->claim(*op_, 0) : AggregateTarget<T>{};
    if (target.start.rows != 0) frame_->zero_after(target.out, target.start.rows);
    for (std::size_t head = 0; head < products(); ++head) {
      device().add_outer_products(columns_of(incoming, head), columns_of(in_, head), rows_of(slopes, head),
                                  frame_->work.scratch.data());
      if (!frame_->wants_gradient(*op_, 0)) continue;
      device().multiply(std::array{Product<T>{columns_of(incoming, head), weight(head)}}, columns_of(target.out, head),
                        target.start.rows != 0, NoEpilogue{});
    }
    if (!scores()) return;
    T* const of_attention = frame_->parameter(frame_->parameter_gradients, op_->weights.front()).data;
    device().for_each(map_.rows, SplitScoreGradient<T>{through_map(), slopes, of_attention, of_map});
  }

 private:
  [[nodiscard]] D& device() const { return *frame_->device; }
  [[nodiscard]] bool scores() const { return op_->kind == OpKind::mapped_scores; }
  [[nodiscard]] std::size_t products() const { return in_.columns / map_.columns; }
  [[nodiscard]] ScoreThroughMap<T> through_map() const {
    return {frame_->parameter(frame_->parameters, op_->weights.front()), map_};
  }
  [[nodiscard]] Matrix<T> folded() const {
    return {frame_->work.ops[index_].coefficients.data(), op_->width, in_.columns};
  }
  [[nodiscard]] Matrix<const T> weight(std::size_t head) const {
    if (scores()) return folded();
    return rows_of(map_, head);
  }

  template <class U>
  [[nodiscard]] Matrix<U> columns_of(Matrix<U> all, std::size_t head) const {
    return all.column_range(head * all.columns / products(), all.columns / products());
  }
  template <class U>
  [[nodiscard]] Matrix<U> rows_of(Matrix<U> all, std::size_t head) const {
    return all.row_range(head * all.rows / products(), all.rows / products());
  }

  Frame<D>* frame_;
  const Op* op_;
  std::size_t index_;
  Matrix<const T> in_;
  Matrix<const T> map_;
};

}  // namespace capsule::detail
