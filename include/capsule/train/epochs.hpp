// The training loop of the capsule method: for each step, sum the gradients of its batches, and update.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/feed.hpp>
#include <capsule/nn/cross_entropy.hpp>
#include <capsule/nn/executor.hpp>
#include <capsule/nn/optimizers.hpp>

namespace capsule {

/// All but `val_accuracy` are of the training steps alone.
struct EpochReport {
  std::size_t epoch = 0;  ///< From 1.
  double loss = 0;        ///< The mean over the seeds.
  double seconds = 0;
  LoaderCounters loading{};
  std::optional<double> val_accuracy{};  ///< On sampled capsules: an estimate of evaluate(Split::val).
};

/// Of one epoch's training, from a short trial. Reading overlaps computing, so the epoch takes about the longer.
struct Forecast {
  double compute_seconds = 0;
  double read_seconds = 0;
};

namespace detail {

template <Device D>
using Update = std::function<void(D&, const Step<typename D::Scalar>&)>;

template <Device D>
class EpochRunner {
  using T = typename D::Scalar;

 public:
  static std::size_t workspace_bytes(const Program& program, const BatchLimits& limits) {
    return bytes_of<Workspace<T>>(program, limits, Passes::both) + bytes_of<CrossEntropy<T>>(limits.rows.front()) +
           Arena::charge(program.parameter_count() * sizeof(T));
  }

  /// Starts the feed on `schedule`, whose epochs are then to be run in turn. `step` has all but its number and
  /// gradient.
  EpochRunner(Session<D>& session, Feed<D>& feed, const Program& program, Schedule schedule,
              const std::vector<BatchStage>& stages, Step<T> step)
      : session_{&session},
        feed_{&feed},
        program_{&program},
        stages_{&stages},
        schedule_{schedule},
        step_{std::move(step)},
        executor_{device(), program, feed.batch_limits(), Passes::both},
        loss_{device(), feed.batch_limits().rows.front()},
        gradient_{device().template allocate<T>(program.parameter_count())} {
    step_.gradient = [this] { return gradient(); };
    loss_.reset(device());
    feed.start(schedule, stages);
  }
  EpochRunner(const EpochRunner&) = delete;
  EpochRunner& operator=(const EpochRunner&) = delete;
  ~EpochRunner() { feed_->stop(); }

  EpochReport run_epoch(const Update<D>& update) {
    EpochReport report = train(update);
    if (schedule_.validate) report.val_accuracy = validate();
    ++schedule_.first_epoch;
    --schedule_.epochs;
    return report;
  }

  /// Computes the gradients of a few steps, and updates nothing. Returns what an epoch's steps would take.
  double rehearse() {
    const std::size_t steps = steps_per_epoch();
    double fastest = std::numeric_limits<double>::infinity();
    for (std::size_t done = 1; done <= std::min<std::size_t>(steps, 4); ++done) {
      const Stopwatch watch;
      const double stalled = feed_->counters().stall_seconds;
      begin_step(done);
      gradient();
      device().synchronize();
      const double seconds = watch.seconds() - (feed_->counters().stall_seconds - stalled);
      fastest = std::min(fastest, seconds / static_cast<double>(batch_->step_seeds));
    }
    return fastest * static_cast<double>(session_->graph.size(Split::train));
  }

 private:
  static constexpr std::size_t steps_between_checks = 16;  // Each check makes the host wait for the device.

  [[nodiscard]] D& device() const { return session_->device; }

  [[nodiscard]] std::size_t steps_per_epoch() const {
    return divide_up(session_->graph.size(Split::train), feed_->spec().batch_size);
  }

  void begin_step(std::size_t in_epoch) {
    step_.number = schedule_.first_epoch * steps_per_epoch() + in_epoch;
    gradients_taken_ = 0;
  }

  EpochReport train(const Update<D>& update) {
    const Stopwatch watch;
    const LoaderCounters before = feed_->counters();
    const std::size_t seeds = session_->graph.size(Split::train);
    const std::size_t steps = steps_per_epoch();
    const std::size_t epoch = schedule_.first_epoch;
    const std::string task = fmt::format("epoch {}", epoch + 1);
    Scores scores;
    for (std::size_t done = 1; done <= steps; ++done) {
      begin_step(done);
      update(device(), step_);
      if (gradients_taken_ == 0) gradient();  // The step's batches must pass all the same.
      if (done % steps_between_checks == 0 || done == steps) collect(scores);
      session_->context.report({task, "steps", done, steps});
    }
    return {epoch + 1, scores.loss / static_cast<double>(seeds), watch.seconds(), feed_->counters() - before};
  }

  const T* gradient() {
    const bool first_time = gradients_taken_++ == 0;
    const bool still_held = !first_time && batch_->rows.front().size() == batch_->step_seeds;
    if (!first_time && !still_held) {
      schedule_.first_step = step_.number - 1;
      feed_->start(schedule_, *stages_);
    }
    device().for_each(gradient_.size(), Fill<T>{gradient_.data(), 0});
    const Random masks = Random{session_->options.seed, Purpose::dropout}[step_.number];
    for (bool more = true; more; more = !batch_->ends_step) {
      if (!still_held) next_batch();
      executor_.forward(*batch_, step_.parameters, masks);
      loss_.add(device(), *batch_, executor_.value(program_->output), executor_.gradient(program_->output), first_time);
      executor_.backward(gradient_.data());
    }
    return gradient_.data();
  }

  double validate() {
    const std::size_t seeds = session_->graph.size(Split::val);
    Scores scores;
    for (std::size_t done = 0, batches = 1; done < seeds; ++batches) {
      next_batch();
      executor_.forward(*batch_, step_.parameters, std::nullopt);
      loss_.add(device(), *batch_, executor_.value(program_->output), {});
      done += batch_->rows.front().size();
      if (batches % steps_between_checks == 0 || done == seeds) loss_.collect(device(), scores);
      session_->context.report({"validating", "nodes", done, seeds});
    }
    return scores.correct / static_cast<double>(seeds);
  }

  void next_batch() {
    batch_ = feed_->next();
    if (batch_ == nullptr)
      throw Error{"the batches ran out within a step", "let a stage change no batch's seeds or step"};
  }

  void collect(Scores& scores) {
    loss_.collect(device(), scores);
    if (!scores.first_bad_step) return;
    throw Error{
        fmt::format("the loss is not a finite number at step {} of epoch {}",
                    *scores.first_bad_step % steps_per_epoch() + 1, *scores.first_bad_step / steps_per_epoch() + 1),
        "lower --lr, or scale the features down"};
  }

  Session<D>* session_;
  Feed<D>* feed_;
  const Program* program_;
  const std::vector<BatchStage>* stages_;
  Schedule schedule_;  // What is left of it.
  Step<T> step_;
  Executor<D> executor_;
  CrossEntropy<T> loss_;
  Buffer<T> gradient_;
  const Batch* batch_ = nullptr;
  std::size_t gradients_taken_ = 0;
};

}  // namespace detail
}  // namespace capsule
