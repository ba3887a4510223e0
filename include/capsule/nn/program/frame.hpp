// What the operations work with. A Frame is the state of a run on one batch, and a Pass is one operation's view of it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/row_sample.hpp>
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
  bool self_loops = true;  // This one batch adds them. In the others, targets need not be among the sources.
  bool sums = true;        // Else forward() only prepares for backward().
};

template <Device D>
struct Frame {
  using T = typename D::Scalar;

  D* device;
  const Program* program;
  Workspace<T> work;
  std::vector<std::size_t> written = std::vector<std::size_t>(program->ops.size());  // Rows of each gradient.
  std::vector<Loan<T>> loans = std::vector<Loan<T>>(program->ops.size());
  std::vector<Product<T>> terms{};
  Share share{};
  bool samples_rows = false;  // See RowSample.
  const Batch* batch = nullptr;
  const T* parameters = nullptr;
  T* parameter_gradients = nullptr;
  std::optional<Random> masks{};     // Nothing: it is not training.
  T* statistics = nullptr;           // The parameters again, if running statistics are to follow this batch.
  typename D::Event entries_free{};  // These two pass the workspace's sparse matrix to the stream beside, and back.
  typename D::Event entries_made{};

  [[nodiscard]] std::size_t rows(Space space, int at) const {
    if (space.is_cells()) return batch->cells[space.index].size();
    const auto level = static_cast<std::size_t>(at);
    const std::size_t nodes = batch->rows[level].size();
    if (!space.is_edges()) return nodes * space.ports();
    return batch->relations[level].sources.size() + (space.self_loops && share.self_loops ? nodes : 0);
  }

  [[nodiscard]] Matrix<T> shaped(T* lent, const Buffer<T>& own, const Op& op) const {
    return {lent != nullptr ? lent : own.data(), rows(op.space, op.level), op.columns()};
  }
  [[nodiscard]] Matrix<T> value(std::size_t index) const {
    return shaped(loans[index].value, work.ops[index].value, program->ops[index]);
  }
  [[nodiscard]] Matrix<T> gradient(std::size_t index) const {
    return shaped(loans[index].gradient, work.ops[index].gradient, program->ops[index]);
  }

  /// Of a relation that is not sampled.
  [[nodiscard]] SparseRows<T> matrix(const RelationType& relation, bool transposed) const {
    if (relation.kind == RelationType::Kind::walk) return work.walks->matrix(relation.reversed, transposed);
    const Incidence& cells = batch->cells[(relation.reversed ? relation.sources : relation.targets).index];
    const bool by_cell = relation.reversed == transposed;
    const std::uint32_t* const offsets = (by_cell ? cells.offsets : cells.face_offsets).data();
    return {offsets, offsets + 1, (by_cell ? cells.faces : cells.cofaces).data(), nullptr, cells.faces.size()};
  }
};

template <class D, class T>
struct ops::Pass {
  Frame<D>& frame;
  std::size_t index;

  D& device = *frame.device;
  const Batch& batch = *frame.batch;
  Workspace<T>& work = frame.work;
  const typename Workspace<T>::OpBuffers& buffers = work.ops[index];
  const Op& op = frame.program->ops[index];
  std::size_t level = static_cast<std::size_t>(op.level);
  Matrix<T> out = frame.value(index);
  Matrix<T> gradient = op.gradient_in_place ? out : frame.gradient(index);  // Of `out`. A backward pass may spoil it.
  Matrix<const T> result = out;                                             // These two are the same, for reading.
  Matrix<const T> incoming = gradient;

  [[nodiscard]] const Op& operand(std::size_t which) const { return frame.program->ops[op.operands[which]]; }
  [[nodiscard]] bool wants_gradient(std::size_t which) const { return operand(which).has_gradient; }

  /// The rows of an operand that it reads.
  [[nodiscard]] Matrix<const T> in(std::size_t which) const {
    return frame.value(op.operands[which]).row_range(0, frame.rows(operand(which).space, op.level_of(which)));
  }

  /// If the operand is an input, its columns of the batch's feature table.
  [[nodiscard]] std::optional<Matrix<const float>> in_slots(std::size_t which) const {
    const Op& source = operand(which);
    if (!source.is<Input>()) return std::nullopt;
    return batch.features.column_range(source.as<Input>()->first_column, source.width);
  }

  template <class U>
  [[nodiscard]] Matrix<U> parameter(U* flat, std::size_t number) const {
    const Parameter& shape = frame.program->parameters[number];
    return {flat + shape.offset, shape.rows, shape.columns};
  }
  [[nodiscard]] Matrix<const T> weight(std::size_t which) const {
    return parameter(frame.parameters, op.weights[which]);
  }
  [[nodiscard]] Matrix<T> weight_gradient(std::size_t which) const {
    return parameter(frame.parameter_gradients, op.weights[which]);
  }

  /// A constant, in the device's type.
  [[nodiscard]] static T real(double constant) { return static_cast<T>(constant); }

  /// What its Needs asked for, as rows of the first operand's width.
  [[nodiscard]] Matrix<T> own(std::size_t rows) const { return {buffers.reals.data(), rows, operand(0).columns()}; }
  [[nodiscard]] Matrix<T> spare(std::size_t rows) const { return {work.spare.data(), rows, operand(0).columns()}; }

  /// Those that it is on, or reduces.
  [[nodiscard]] EdgeList<T>& edge_list() const { return work.edges.at({frame.program->edges_of(op), level}); }
  [[nodiscard]] EdgeRows<T> edges() const { return edge_list().rows(frame.program->joins_ports(op)); }
  [[nodiscard]] const RowKeys& keys() const { return work.keys.at({frame.program->keyed_by(op), level}); }
  [[nodiscard]] bool adds_loops() const { return op.space.self_loops && frame.share.self_loops; }

  /// Where a reduction over edges goes.
  [[nodiscard]] AggregateTarget<T> sums() const {
    return {out, out.row_range(0, op.lent == Lent::both ? out.rows : 0)};
  }

  [[nodiscard]] DropoutMask<T> mask() const { return mask_of(op.activation.dropout, op.activation.stream); }

  [[nodiscard]] DropoutMask<T> mask_of(float dropout, std::uint32_t stream) const {
    const double rate = frame.masks ? dropout : 0;
    if (rate == 0) return {nullptr, {}, 0, 1};
    // A cell has no id, but no two have the same offset.
    const NodeId* const names = op.space.is_cells()   ? batch.cells[op.space.index].offsets.data()
                                : op.space.is_edges() ? edges().keys
                                : op.space.is_ports() ? keys().names()
                                                      : names_of_rows(batch, level);
    return {names, frame.masks.value_or(Random{})[stream], static_cast<std::uint32_t>(rate * 0x1p32),
            static_cast<T>(1 / (1 - rate))};
  }

  /// Of its rows, those that the backward pass takes. Only a first layer under an aggregate ever leaves some.
  [[nodiscard]] RowSample row_sample() const {
    const bool is_first = op.is<Dense>() && std::ranges::none_of(op.operands, [&](std::size_t of) {
                            return frame.program->ops[of].has_gradient;
                          });
    if (!frame.samples_rows || !is_first || !op.gradient_in_place || level < 2) return {out.rows};
    const std::size_t inner = batch.rows[level - 1].size();
    if (!RowSample::pays(out.rows, inner)) return {out.rows};
    return {out.rows, inner, frame.masks.value_or(Random{})[~index].below(RowSample::one_in)};
  }

  /// An operand's gradient, with the rows that already hold something as the start. They then count as written, so no
  /// gradient is ever zeroed first.
  [[nodiscard]] AggregateTarget<T> claim(std::size_t which, std::optional<std::size_t> rows = {}) const {
    std::size_t& written = frame.written[op.operands[which]];
    const Matrix<T> whole = frame.gradient(op.operands[which]).row_range(0, rows.value_or(in(which).rows));
    const std::size_t kept = std::exchange(written, std::max(written, whole.rows));
    return {whole, whole.row_range(0, std::min(kept, whole.rows))};
  }

  /// The same, for one who adds to all of its rows or to none.
  [[nodiscard]] AggregateTarget<T> claim_whole(std::size_t which) const {
    const AggregateTarget<T> target = claim(which);
    if (target.start.rows != 0) zero_after(target.out, target.start.rows);
    return target;
  }

  /// As claim(); or, where the operand takes its gradient in place, its value, gated by its ReLU.
  [[nodiscard]] AggregateTarget<T> claim_through_relu(std::size_t which) const {
    const AggregateTarget<T> target = claim(which);
    const Pass source{frame, op.operands[which]};
    if (!source.op.gradient_in_place || source.level != level + 1) return target;
    return {source.out, target.start, source.mask().scale};
  }

  void store(Matrix<T> matrix, std::size_t kept, const auto& term) const { store_term(device, matrix, kept, term); }
  void write(const auto& term) const { store(out, 0, term); }

  /// Adds an elementwise term to an operand's gradient.
  void back(std::size_t which, const auto& term) const {
    if (!wants_gradient(which)) return;
    const AggregateTarget<T> target = claim(which);
    store(target.out, target.start.rows, term);
  }

  void zero_after(Matrix<T> dense, std::size_t kept) const {
    if (kept < dense.rows) device.for_each((dense.rows - kept) * dense.columns, Fill<T>{dense.row(kept), 0});
  }

  /// From here in the stream, the next sparse matrix may be built in the workspace.
  void release_entries() const { device.record(frame.entries_free); }

  /// Has `build(stream)` build it on the stream beside, which so overlaps all that was queued since the release.
  void build_entries(const auto& build) const {
    D& beside = device.beside();
    beside.wait(frame.entries_free);
    build(beside);
    beside.record(frame.entries_made);
    device.wait(frame.entries_made);
  }

  void add_rows(Matrix<const T> matrix, T* to) const { device.add_rows(matrix, to, work.scratch.data()); }
};

}  // namespace capsule::detail
