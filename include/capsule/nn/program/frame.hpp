// What the passes of every operation work with: one batch, the buffers, the parameters, and which gradients have
// been begun.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

/// Dense rows in the caller's memory. Null: the workspace's own.
template <class T>
struct Loan {
  T* value = nullptr;
  T* gradient = nullptr;
};

/// What is done with a batch that holds only some of its targets' edges.
struct Share {
  bool self_loops =
      true;          // This is the one batch that adds them. In the others, targets need not be among the sources.
  bool sums = true;  // Else forward() only prepares for backward().
};

template <Device D>
struct Frame {
  using T = typename D::Scalar;

  D* device;
  const Program* program;
  Workspace<T> work;
  std::vector<std::size_t> written = std::vector<std::size_t>(program->ops.size());
  std::vector<Loan<T>> loans = std::vector<Loan<T>>(program->ops.size());
  Share share{};
  const Batch* batch = nullptr;
  const T* parameters = nullptr;
  T* parameter_gradients = nullptr;
  std::optional<Random> masks{};  // Nothing: it is not training.
  T* statistics = nullptr;        // The parameters again, if running statistics are to follow this batch.

  static std::size_t level(const Op& op) { return static_cast<std::size_t>(op.level); }
  [[nodiscard]] const Op& op_at(std::size_t index) const { return program->ops[index]; }

  [[nodiscard]] bool adds_loops(Domain domain) const { return domain == Domain::looped_edges && share.self_loops; }
  [[nodiscard]] bool adds_loops(Aggregation how) const { return adds_self_loop(how) && share.self_loops; }

  [[nodiscard]] std::size_t rows(Domain domain, std::size_t level) const {
    if (rank_of(domain) != 0) return batch->cells[rank_of(domain) - 1].size();
    const std::size_t nodes = batch->rows[level].size();
    return !is_on_edges(domain) ? nodes : batch->relations[level].sources.size() + (adds_loops(domain) ? nodes : 0);
  }

  [[nodiscard]] Matrix<T> shaped(T* lent, const Buffer<T>& own, const Op& op) const {
    return {lent != nullptr ? lent : own.data(), rows(op.domain, level(op)), op.width};
  }
  [[nodiscard]] Matrix<T> value(std::size_t index) const {
    return shaped(loans[index].value, work.ops[index].value, op_at(index));
  }
  [[nodiscard]] Matrix<T> gradient(std::size_t index) const {
    return shaped(loans[index].gradient, work.ops[index].gradient, op_at(index));
  }

  /// Where a reduction over edges goes.
  [[nodiscard]] AggregateTarget<T> sums(std::size_t index) const {
    const Matrix<T> out = value(index);
    return {out, out.row_range(0, op_at(index).lent == Lent::both ? out.rows : 0)};
  }

  /// The rows of it that `op` reads.
  [[nodiscard]] std::size_t operand_rows(const Op& op, std::size_t which) const {
    return rows(op_at(op.operands[which]).domain, static_cast<std::size_t>(op.level_of(which)));
  }
  [[nodiscard]] Matrix<const T> operand(const Op& op, std::size_t which) const {
    return value(op.operands[which]).row_range(0, operand_rows(op, which));
  }
  [[nodiscard]] bool wants_gradient(const Op& op, std::size_t which) const {
    return op_at(op.operands[which]).has_gradient;
  }

  template <class U>
  [[nodiscard]] Matrix<U> parameter(U* flat, std::size_t index) const {
    const Parameter& shape = program->parameters[index];
    return {flat + shape.offset, shape.rows, shape.columns};
  }

  /// An operand's gradient, with the rows that already hold something as the start. They then count as written, so no
  /// gradient is ever zeroed first.
  AggregateTarget<T> claim(const Op& op, std::size_t which) {
    const std::size_t index = op.operands[which];
    const Matrix<T> out = gradient(index).row_range(0, operand_rows(op, which));
    const std::size_t kept = std::exchange(written[index], std::max(written[index], out.rows));
    return {out, out.row_range(0, std::min(kept, out.rows))};
  }

  template <class Term>
  void store(Matrix<T> out, std::size_t rows_to_keep, const Term& term) {
    device->for_each(out.rows, out.columns, StoreTerm<T, Term>{out, rows_to_keep, term});
  }

  /// Adds an elementwise term to an operand's gradient.
  template <class Term>
  void pass_back(const Op& op, std::size_t which, const Term& term) {
    if (!wants_gradient(op, which)) return;
    const AggregateTarget<T> target = claim(op, which);
    store(target.out, target.start.rows, term);
  }

  void zero_after(Matrix<T> dense, std::size_t kept) {
    if (kept < dense.rows) device->for_each((dense.rows - kept) * dense.columns, Fill<T>{dense.row(kept), 0});
  }

  void add_rows(Matrix<const T> matrix, T* sums) { device->add_rows(matrix, sums, work.scratch.data()); }
};

}  // namespace capsule::detail
