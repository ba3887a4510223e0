// Forward and backward, for the operations between nodes and edges. Every sum is an aggregate over a sparse matrix or
// its transpose, so none needs an atomic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/edge_functors.hpp>
#include <capsule/nn/program/frame.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/value.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

template <Device D>
class EdgePasses {
  using T = typename D::Scalar;

 public:
  EdgePasses(Frame<D>& frame, std::size_t index)
      : frame_{&frame},
        op_{&frame.op_at(index)},
        out_{frame.value(index)},
        sums_{frame.sums(index)},
        incoming_{frame.gradient(index)},
        buffers_{&frame.work.edges.at({frame.program->edges_of(*op_), Frame<D>::level(*op_)})},
        edges_{buffers_->rows()},
        count_{frame.rows(frame.program->edges_of(*op_), Frame<D>::level(*op_))} {}

  /// Before any operation on a new batch.
  static void list_edges(Frame<D>& frame) {
    for (auto& [key, buffers] : frame.work.edges) {
      const auto [domain, level] = key;
      const Relation& relation = frame.batch->relations[level];
      const auto targets = frame.batch->rows[level].nodes;
      frame.device->for_each(
          targets.size(),
          ListEdges<T>{relation.offsets.data(), relation.sources.data(), relation.weights.data(),
                       relation.values.data(), targets.data(), frame.batch->rows[level + 1].nodes.data(),
                       domain == Domain::looped_edges, frame.adds_loops(domain), buffers.rows()});
      buffers.grouped = false;
    }
  }

  void forward() {
    if (op_->reduces_edges() && !frame_->share.sums) return;
    switch (op_->kind) {
      case OpKind::at_sources: return device().gather(operand(0), edges_.sources, out_);
      case OpKind::at_targets: return device().gather(operand(0), edges_.targets, out_);
      case OpKind::edge_weights:
        if (op_->factors.empty()) return device().gather(Matrix<const T>{edges_.weights, count_, 1}, nullptr, out_);
        return device().for_each(count_, Fill<T>{out_.data, 1});
      case OpKind::sum_edges: return device().aggregate(by_target(edges_.numbers, edges_.counts), operand(0), sums_);
      case OpKind::max_edges: return frame_->store(out_, 0, MaxOfEdges<T>{operand(0), edges_, sums_.start});
      default: return sum_heads(nullptr, by_target(edges_.sources, values()), operand(0), sums_);
    }
  }

  void backward() {
    const Matrix<const T> incoming = incoming_;
    switch (op_->kind) {
      case OpKind::at_sources:
        return device().aggregate(by_source(grouped(), nullptr), incoming, frame_->claim(*op_, 0));
      case OpKind::at_targets:
        return device().aggregate(by_target(edges_.numbers, nullptr), incoming, frame_->claim(*op_, 0));
      case OpKind::sum_edges: return frame_->pass_back(*op_, 0, AtTarget<T>{incoming, edges_});
      case OpKind::max_edges:
        device().for_each(out_.rows, out_.columns, ShareAmongTies<T>{operand(0), out_, edges_, incoming_});
        return frame_->pass_back(*op_, 0, IfHighest<T>{operand(0), out_, edges_, incoming});
      default:
        frame_->pass_back(*op_, 1, HeadProducts<T>{operand(0), incoming, out_.columns / operand(1).columns, edges_});
        if (!frame_->wants_gradient(*op_, 0)) return;
        sum_heads(grouped(), by_source(frame_->work.transposed_columns.data(), values()), incoming,
                  frame_->claim(*op_, 0));
    }
  }

 private:
  [[nodiscard]] D& device() const { return *frame_->device; }
  [[nodiscard]] Matrix<const T> operand(std::size_t which) const { return frame_->operand(*op_, which); }
  [[nodiscard]] T* values() const { return frame_->work.scratch.data(); }

  [[nodiscard]] SparseRows<T> by_target(const std::uint32_t* columns, const T* entries) const {
    return {edges_.offsets, edges_.offsets + 1, columns, entries};
  }
  [[nodiscard]] SparseRows<T> by_source(const std::uint32_t* columns, const T* entries) const {
    return {buffers_->source_offsets.data(), buffers_->source_offsets.data() + 1, columns, entries};
  }

  /// The edges' numbers in order of source, which are sorted once for a batch.
  const std::uint32_t* grouped() {
    if (!std::exchange(buffers_->grouped, true)) {
      device().group(edges_.sources, count_, frame_->operand_rows(*op_, 0), buffers_->source_offsets.data(),
                     buffers_->by_source.data());
    }
    return buffers_->by_source.data();
  }

  void sum_heads(const std::uint32_t* order, SparseRows<T> matrix, Matrix<const T> from, AggregateTarget<T> to) {
    const Matrix<const T> weights = operand(1);
    const std::size_t width = op_->width / weights.columns;
    // A matrix of one head's width serves every head.
    const auto part = [&](auto all, std::size_t head) { return all.column_range(head * width % all.columns, width); };
    for (std::size_t head = 0; head < weights.columns; ++head) {
      device().for_each(count_,
                        WeighHead<T>{weights, head, edges_, order, values(), frame_->work.transposed_columns.data()});
      const Matrix<T> out = part(to.out, head);
      device().aggregate(matrix, part(from, head),
                         {out, out.row_range(0, head * width < to.out.columns ? to.start.rows : out.rows)});
    }
  }

  Frame<D>* frame_;
  const Op* op_;
  Matrix<T> out_;
  AggregateTarget<T> sums_;
  Matrix<T> incoming_;
  typename Workspace<T>::EdgeBuffers* buffers_;
  EdgeRows<T> edges_;
  std::size_t count_;
};

}  // namespace capsule::detail
