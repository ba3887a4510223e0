// The training loop of every method: for each step, take the gradient from the method, and update.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/train/rank_sum.hpp>
#include <capsule/train/shortcuts.hpp>

namespace capsule::detail {

/// What steps act on.
template <Device D>
struct Learner {
  using T = typename D::Scalar;

  const UpdateRule<D>* rule;
  std::span<T> weights;  // The trained ones, and then the running statistics.
  std::span<T> state;
  std::size_t trained;
  std::size_t steps_taken;
};

/// out = kept out + added in
template <class T>
struct Blend {
  T* out;
  const T* in;
  T kept, added;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { out[i] = kept * out[i] + added * in[i]; }
};

/// The bytes of all ranks, and their mean stall.
inline LoaderCounters over_all(Ranks& ranks, LoaderCounters own) {
  std::array sums{static_cast<double>(own.bytes_read), static_cast<double>(own.bytes_uploaded), own.stall_seconds};
  ranks.sum(sums);
  return {static_cast<std::uint64_t>(sums[0]), static_cast<std::uint64_t>(sums[1]),
          sums[2] / static_cast<double>(ranks.size()), own.spills};
}

template <Device D>
class EpochRunner {
  using T = typename D::Scalar;

 public:
  /// Starts the method on `schedule`, whose steps are then to be taken in turn.
  EpochRunner(Session<D>& session, TrainingMethod<D>& method, Learner<D>& learner, const Schedule& schedule)
      : session_{&session},
        method_{&method},
        learner_{&learner},
        position_{std::max(schedule.first_step, schedule.first_epoch * method.steps_per_epoch())},
        gradient_{device().template allocate<T>(learner.trained + (session.options.clip != 0 ? clipping_scratch : 0))},
        scratch_{device().template allocate<T>(learner.rule->scratch_size)},
        gradient_sum_{session, gradient_.first(learner.trained)} {
    method.start(schedule, learner.weights.data());
  }
  EpochRunner(const EpochRunner&) = delete;
  EpochRunner& operator=(const EpochRunner&) = delete;
  ~EpochRunner() { method_->stop(); }

  /// `epoch` counts from 0, and the learning rate's schedule takes the steps to span it.
  EpochReport take_steps(std::size_t count, std::size_t epoch, std::string_view name) {
    const Options& options = session_->options;
    Ranks& ranks = session_->ranks;
    const Stopwatch watch;
    const LoaderCounters before = method_->counters();
    const std::uint64_t sent_before = ranks.bytes();
    const std::size_t first = position_;
    Step<T> step{0, learner_->trained,    learner_->weights.data(),      learner_->state.data(),
                 0, options.weight_decay, [this] { return gradient(); }, scratch_.data()};
    LossTotals totals;
    for (std::size_t done = 1; done <= count; ++done, ++position_) {
      step.number = ++learner_->steps_taken;
      const double epochs_done = static_cast<double>(epoch * count + done - 1) / static_cast<double>(count);
      step.learning_rate = static_cast<T>(options.learning_rate * method_->rate_factor() *
                                          (options.schedule ? options.schedule(epochs_done) : 1));
      gradients_taken_ = 0;
      learner_->rule->update(device(), step);
      if (gradients_taken_ == 0) gradient();  // The step's batches must pass all the same.
      if (done == count) {
        method_->collect(totals);
      } else if (done % steps_between_checks == 0) {
        method_->check(totals);
      }
      if (totals.first_bad_step) {
        throw Error{
            fmt::format("the loss is not a finite number at step {} of {}", *totals.first_bad_step - first + 1, name),
            session_->learned.are_model ? "lower `RowOptions::learning_rate`"
                                        : "lower `Options::learning_rate`, and check the features for huge values"};
      }
      session_->context.report({name, "steps", done, count});
    }
    average_statistics();
    const LoaderCounters loading = over_all(ranks, method_->counters() - before);
    return {.epoch = epoch + 1,
            .loss = mean_loss(totals),
            .seconds = watch.seconds(),
            .loading = loading,
            .learning_rate = step.learning_rate,
            .resident_bytes = resident_bytes(),
            .steps = count,
            .bytes_communicated = ranks.bytes() - sent_before,
            .serial_cost = static_cast<double>(count),
            .concurrent_cost = static_cast<double>(count)};
  }

 private:
  static constexpr std::size_t steps_between_checks = 16;

  [[nodiscard]] D& device() const { return session_->device; }

  const T* gradient() {
    const TrainingPrecision<D> precision{*session_};
    const std::size_t size = learner_->trained;
    device().for_each(size, Fill<T>{gradient_.data(), 0});
    const Random masks = Random{session_->options.seed, Purpose::dropout}[learner_->steps_taken];
    method_->add_gradient({position_, learner_->weights.data(), gradient_.data(), masks, gradients_taken_++ != 0,
                           [this](std::size_t first) { gradient_sum_.settled(first); }});
    gradient_sum_.finish();
    if (const T most = session_->options.clip; most != 0)
      clip_norm(device(), gradient_.first(size), most, gradient_.data() + size);
    return gradient_.data();
  }

  // Each rank's have followed its own batches.
  void average_statistics() {
    const std::span<T> statistics = learner_->weights.subspan(learner_->trained);
    if (session_->ranks.is_alone() || statistics.empty()) return;
    RankSum<D>{*session_, statistics}.finish();
    const T share = 1 / static_cast<T>(session_->ranks.size());
    device().for_each(statistics.size(), Blend<T>{statistics.data(), statistics.data(), share, 0});
  }

  double mean_loss(const LossTotals& totals) {
    std::array sums{totals.loss, static_cast<double>(totals.examples)};
    session_->ranks.sum(sums);
    return sums[0] / (sums[1] != 0 ? sums[1] : static_cast<double>(session_->graph.size(Split::train)));
  }

  Session<D>* session_;
  TrainingMethod<D>* method_;
  Learner<D>* learner_;
  std::size_t position_;  // The method's next step, counted over all its epochs.
  Buffer<T> gradient_;
  Buffer<T> scratch_;
  RankSum<D> gradient_sum_;
  std::size_t gradients_taken_ = 0;
};

}  // namespace capsule::detail
