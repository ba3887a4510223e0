// A task's loss over a batch, with its gradient. Totals stay on the device until asked for.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/tasks.hpp>

namespace capsule::detail {

template <class T>
struct LossRows {
  Matrix<const T> outputs;
  Matrix<const std::int32_t> labels;  // A class, or the bits of the targets.
  std::span<const float> constants;
  Matrix<T> gradient;
  T gradient_scale;
  std::uint32_t step;
  T* losses;
  std::uint32_t* first_bad_step;
  const std::uint32_t* splits;  // Null: every row is a training example.
  std::size_t ends = 3;
};

template <class K, class T>
struct LossOfRow {
  // A user's task is written for one thread.
  static constexpr bool takes_team = requires(const K& task, const Example<T>& example) { task.loss(example, Solo{}); };

  K task;
  bool has_targets;
  LossRows<T> on;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const { (*this)(Solo{}, row); }

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::span<T> gradient{on.gradient.row(row), on.gradient.columns};
    const bool counts = on.splits == nullptr || on.splits[row] == static_cast<std::uint32_t>(Split::train);
    const T loss = counts ? loss_of(row, gradient, team) : 0;
    team.sync();
    for (std::size_t c = team.lane(); c < gradient.size(); c += Team::size)
      gradient[c] = counts ? gradient[c] * on.gradient_scale : 0;
    if (team.lane() != 0) return;
    on.losses[row] = loss;
    if (!std::isfinite(loss)) atomic_min(on.first_bad_step, on.step);
  }

  CAPSULE_HOST_DEVICE T loss_of(std::size_t row, std::span<T> gradient, [[maybe_unused]] auto team) const {
    const Example<T> example{{on.outputs.row(row), on.outputs.columns},
                             has_targets ? 0 : on.labels(row, 0),
                             {reinterpret_cast<const float*>(on.labels.row(row)), has_targets ? on.labels.columns : 0},
                             on.constants,
                             gradient,
                             on.ends};
    if constexpr (takes_team) {
      return task.loss(example, team);
    } else {
      return task.loss(example);
    }
  }
};

/// A task with its type taken off.
template <Device D>
struct LossRule {
  template <class K>
  explicit LossRule(const K& task)
      : kind{task.kind},
        takes_weights{std::same_as<K, AnyTask> || std::same_as<K, Classification> || std::same_as<K, MultiLabel>},
        on_device{[task](D& device, const LossRows<typename D::Scalar>& rows) {
          const LossOfRow<K, typename D::Scalar> loss{task, has_targets(task.kind), rows};
          if constexpr (decltype(loss)::takes_team) {
            device.for_each_row(rows.outputs.rows, loss);
          } else {
            device.for_each(rows.outputs.rows, loss);
          }
        }},
        on_host{[task](const Example<float>& example) { return task.loss(example); }} {}

  TaskKind kind;
  bool takes_weights;  // A user's loss may pass over the weights of the classes.
  std::function<void(D&, const LossRows<typename D::Scalar>&)> on_device;
  std::function<float(const Example<float>&)> on_host;
};

struct LossTotals {
  double loss = 0;           // The sum over the examples.
  std::size_t examples = 0;  // Zero: all that there are for training.
  std::optional<std::size_t> first_bad_step;
};

/// LossTotals, as the device keeps them.
struct LossLedger {
  static constexpr std::uint32_t none = ~0U;

  double loss = 0;
  std::uint32_t first_bad_step = none;
};

/// A few steps' losses are summed in the device's own type, and then move to the ledger.
template <class T>
struct BookLoss {
  T* sum;
  LossLedger* ledger;

  CAPSULE_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    ledger->loss += *sum;
    *sum = 0;
  }
};

/// For a kernel that finds its own losses.
template <class T>
struct LossSlots {
  T* losses;
  std::uint32_t* first_bad_step;
};

template <class T>
class Objective {
 public:
  /// Examples that share rows need a copy of them, of `copied_width`; else that is 0.
  template <class Allocator>
  Objective(Allocator& device, std::size_t rows, std::size_t copied_width, std::size_t constants)
      : losses_{device.template allocate<T>(rows)},
        sums_{device.template allocate<T>(partial_sums(rows))},
        ledger_{device.template allocate<LossLedger>(1)},
        constants_{device.template allocate<float>(constants)},
        copies_{device.template allocate<T>(2 * rows * copied_width)},
        groups_{device.template allocate<std::uint32_t>(copied_width == 0 ? 0 : 2 * rows + 1)} {}

  /// Call before the first add(). `constants` must stay as they are.
  template <Device D>
  void begin(D& device, std::span<const float> constants) {
    device.upload(constants, constants_.data());
    device.for_each(1, Fill<LossLedger>{ledger_.data(), {}});
  }

  /// The gradient is that of the mean over the batch's whole step. With `splits`, only the training rows count.
  template <Device D>
  void add(D& device, const LossRule<D>& rule, const Batch& batch, Matrix<const T> outputs, Matrix<T> gradient,
           bool counted = true, const std::uint32_t* splits = nullptr) {
    const std::size_t count = batch.size();
    const std::size_t ends = batch.examples.size();
    LossRows<T> rows{outputs,
                     {batch.labels.data(), count, batch.labels.size() / count},
                     constants_.span(),
                     gradient,
                     1 / static_cast<T>(batch.step_seeds),
                     static_cast<std::uint32_t>(batch.step),
                     losses_.data(),
                     &ledger_.data()->first_bad_step,
                     splits};
    if (ends != 0) {
      rows.ends = batch.arity;
      device.gather(outputs, batch.examples.data(), Matrix<T>{copies_.data(), ends, outputs.columns});
      rows.outputs = {copies_.data(), count, batch.arity * outputs.columns};
      rows.gradient = {copies_.data() + copies_.size() / 2, count, rows.outputs.columns};
    }
    rule.on_device(device, rows);
    if (counted) sum_losses(device, count);
    if (ends == 0) return;
    std::uint32_t* const offsets = groups_.data() + ends;
    device.group(batch.examples.data(), ends, outputs.rows, offsets, groups_.data());
    device.aggregate(SparseRows<T>{offsets, offsets + 1, groups_.data(), nullptr, ends},
                     Matrix<const T>{rows.gradient.data, ends, outputs.columns}, {gradient});
  }

  [[nodiscard]] LossSlots<T> slots() const { return {losses_.data(), &ledger_.data()->first_bad_step}; }

  template <Device D>
  void sum_losses(D& device, std::size_t count) {
    device.add_rows(Matrix<const T>{losses_.data(), count, 1}, sums_.data(), sums_.data() + 1);
  }

  /// Every few steps, so that rounding loses nothing of a long epoch.
  template <Device D>
  void book(D& device) {
    device.for_each(1, BookLoss<T>{sums_.data(), ledger_.data()});
  }

  /// As far as the steps have come. It waits only for this `stream`, which must have seen begin() done.
  template <Device D>
  void look_for_bad_step(D& stream, LossTotals& totals) const {
    std::uint32_t step = 0;
    stream.download(&ledger_.data()->first_bad_step, std::span{&step, 1});
    if (step != LossLedger::none) totals.first_bad_step = step;
  }

  /// Waits for the device, and moves its totals into `totals`.
  template <Device D>
  void collect(D& device, LossTotals& totals) {
    book(device);
    LossLedger ledger;
    device.download(ledger_.data(), std::span{&ledger, 1});
    totals.loss += ledger.loss;
    if (ledger.first_bad_step != LossLedger::none) totals.first_bad_step = ledger.first_bad_step;
    device.for_each(1, Fill<LossLedger>{ledger_.data(), {}});
  }

 private:
  Buffer<T> losses_;
  Buffer<T> sums_;  // Of the latest steps, then scratch.
  Buffer<LossLedger> ledger_;
  Buffer<float> constants_;
  Buffer<T> copies_;  // Of the outputs, and then their gradient.
  Buffer<std::uint32_t> groups_;
};

}  // namespace capsule::detail
