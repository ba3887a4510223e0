// The training loop: for each step, sum the gradients of its batches, and update.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/executor.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optimizers.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/nn/workspace.hpp>
#include <capsule/train/scoreboard.hpp>
#include <capsule/train/task_setup.hpp>
#include <capsule/train/weights.hpp>

namespace capsule {

/// All but `val` are of the training steps alone.
struct EpochReport {
  std::size_t epoch = 0;  ///< From 1.
  double loss = 0;        ///< The mean over the examples.
  double seconds = 0;
  LoaderCounters loading{};
  /// The metric. For nodes it is taken on sampled capsules, and so estimates evaluate(Split::val); else it is exact.
  std::optional<double> val{};
  double learning_rate = 0;        ///< Of its last step.
  std::size_t resident_bytes = 0;  ///< Of the whole process, at its end.
  bool is_last = false;            ///< fit() has done its epochs, or run out of patience.
};

/// Of one epoch's training, from a short trial. Reading overlaps computing, so the epoch takes about the longer.
struct Forecast {
  double compute_seconds = 0;
  double read_seconds = 0;
};

namespace detail {

template <Device D>
using Update = std::function<void(D&, const Step<typename D::Scalar>&)>;

/// What is trained, and towards what.
template <Device D>
struct Learner {
  const Program* program;
  const TaskSetup* task;
  const LossRule<D>* loss;
  const std::vector<BatchStage>* stages;
  Step<typename D::Scalar> step;  // All but its number and gradient.
};

template <Device D>
class EpochRunner {
  using T = typename D::Scalar;

 public:
  static std::size_t workspace_bytes(const Program& program, const TaskSetup& task, const Options& options,
                                     const BatchLimits& limits) {
    const std::size_t seeds = limits.rows.front();
    return bytes_of<Workspace<T>>(program, limits, Passes::both) +
           bytes_of<Objective<T>>(seeds, copied_width(task, options), task.constant_count()) +
           Arena::charge(gradient_size(program, options) * sizeof(T));
  }

  /// Validation brings its outputs to the host in runs of this many rows.
  static std::size_t validation_bytes(const TaskSetup& task, std::size_t stream_bytes) {
    return 4 * validation_rows * (task.width + task.label_words() + 1) +
           (task.ranks(true) ? Ranking::bytes_for(stream_bytes) : 0);
  }

  /// Starts the feed on `schedule`, whose epochs are then to be run in turn.
  EpochRunner(Session<D>& session, BatchSource<D>& feed, Learner<D> learner, Schedule schedule)
      : session_{&session},
        feed_{&feed},
        learner_{std::move(learner)},
        schedule_{schedule},
        executor_{device(), program(), feed.batch_limits(), Passes::both},
        objective_{device(), feed.batch_limits().rows.front(), copied_width(task(), session.options),
                   task().constant_count()},
        gradient_{device().template allocate<T>(gradient_size(program(), session.options))} {
    learner_.step.gradient = [this] { return gradient(); };
    objective_.begin(device(), task().constants);
    feed.start(schedule, *learner_.stages);
  }
  EpochRunner(const EpochRunner&) = delete;
  EpochRunner& operator=(const EpochRunner&) = delete;
  ~EpochRunner() { feed_->stop(); }

  /// Fills `validation`, if the schedule has any.
  EpochReport run_epoch(const Update<D>& update, std::optional<Evaluation>& validation) {
    const EpochReport report = train(update);
    if (schedule_.validate) validation = validate();
    ++schedule_.first_epoch;
    --schedule_.epochs;
    return report;
  }

  /// Computes the gradients of a few steps, and updates nothing. Returns what an epoch's steps would take.
  double rehearse() {
    rehearsing_ = true;
    double fastest = std::numeric_limits<double>::infinity();
    for (std::size_t done = 1; done <= std::min<std::size_t>(steps_per_epoch(), 4); ++done) {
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
  static constexpr std::size_t validation_rows = 256;

  static std::size_t copied_width(const TaskSetup& task, const Options& options) {
    return task.kind == TaskKind::link || options.balanced ? task.width : 0;
  }
  static std::size_t gradient_size(const Program& program, const Options& options) {
    return program.parameter_count(true) + (options.clip != 0 ? clipping_scratch : 0);
  }

  [[nodiscard]] D& device() const { return session_->device; }
  [[nodiscard]] const Program& program() const { return *learner_.program; }
  [[nodiscard]] const TaskSetup& task() const { return *learner_.task; }
  [[nodiscard]] std::size_t steps_per_epoch() const {
    return divide_up(session_->graph.size(Split::train), session_->batch_size());
  }

  void begin_step(std::size_t in_epoch) {
    const Options& options = session_->options;
    Step<T>& step = learner_.step;
    step.number = schedule_.first_epoch * steps_per_epoch() + in_epoch;
    const double epochs_done = static_cast<double>(step.number - 1) / static_cast<double>(steps_per_epoch());
    step.learning_rate = static_cast<T>(options.learning_rate * (options.schedule ? options.schedule(epochs_done) : 1));
    gradients_taken_ = 0;
  }

  EpochReport train(const Update<D>& update) {
    const Stopwatch watch;
    const LoaderCounters before = feed_->counters();
    const std::size_t steps = steps_per_epoch();
    const std::size_t epoch = schedule_.first_epoch;
    const std::string name = fmt::format("epoch {}", epoch + 1);
    LossTotals totals;
    for (std::size_t done = 1; done <= steps; ++done) {
      begin_step(done);
      update(device(), learner_.step);
      if (gradients_taken_ == 0) gradient();  // The step's batches must pass all the same.
      if (done % steps_between_checks == 0 || done == steps) collect(totals);
      session_->context.report({name, "steps", done, steps});
    }
    return {epoch + 1,
            totals.loss / static_cast<double>(session_->graph.size(Split::train)),
            watch.seconds(),
            feed_->counters() - before,
            {},
            learner_.step.learning_rate,
            resident_bytes()};
  }

  const T* gradient() {
    const Step<T>& step = learner_.step;
    const bool first_time = gradients_taken_++ == 0;
    const bool still_held = !first_time && batch_->size() == batch_->step_seeds;
    if (!first_time && !still_held) {
      schedule_.first_step = step.number - 1;
      feed_->start(schedule_, *learner_.stages);
    }
    device().for_each(step.size, Fill<T>{gradient_.data(), 0});
    const Random masks = Random{session_->options.seed, Purpose::dropout}[step.number];
    for (bool more = true; more; more = !batch_->ends_step) {
      if (!still_held) next_batch();
      const Timeline::Mark mark{session_->context.timeline, Timeline::Work::compute};
      executor_.forward(*batch_, step.parameters, masks, first_time && !rehearsing_ ? step.parameters : nullptr);
      objective_.add(device(), *learner_.loss, *batch_, executor_.value(program().output),
                     executor_.gradient(program().output), first_time);
      executor_.backward(gradient_.data());
    }
    if (const T most = session_->options.clip; most != 0)
      clip_norm(device(), gradient_.first(step.size), most, gradient_.data() + step.size);
    return gradient_.data();
  }

  Evaluation validate() {
    const std::size_t examples = session_->graph.size(Split::val);
    const std::size_t words = task().label_words();
    Scoreboard board{task(), task().ranks(true), session_->context};
    std::vector<float> outputs(validation_rows * task().width);
    std::vector<std::int32_t> labels(validation_rows * words);
    std::vector<std::uint32_t> degrees(validation_rows);
    for (std::size_t done = 0; done < examples; done += batch_->size()) {
      next_batch();
      const Timeline::Mark mark{session_->context.timeline, Timeline::Work::compute};
      executor_.forward(*batch_, learner_.step.parameters, std::nullopt);
      for (std::size_t first = 0; first < batch_->size(); first += validation_rows) {
        const std::size_t count = std::min(validation_rows, batch_->size() - first);
        download_floats(device(), executor_.value(program().output).row(first),
                        std::span{outputs}.first(count * task().width));
        device().download(&batch_->labels[first * words], std::span{labels}.first(count * words));
        device().download(&batch_->rows.front().degrees[first], std::span{degrees}.first(count));
        for (std::size_t row = 0; row < count; ++row) {
          board.add(std::span{outputs}.subspan(row * task().width, task().width),
                    std::span{labels}.subspan(row * words, words), degrees[row]);
        }
      }
      session_->context.report({"validating", "examples", done + batch_->size(), examples});
    }
    return board.finish();
  }

  void next_batch() {
    batch_ = feed_->next();
    if (batch_ == nullptr)
      throw Error{"the batches ran out within a step", "let a stage change no batch's seeds or step"};
  }

  void collect(LossTotals& totals) {
    objective_.collect(device(), totals);
    if (!totals.first_bad_step) return;
    throw Error{
        fmt::format("the loss is not a finite number at step {} of epoch {}",
                    *totals.first_bad_step % steps_per_epoch() + 1, *totals.first_bad_step / steps_per_epoch() + 1),
        "lower --lr, or scale the features down"};
  }

  Session<D>* session_;
  BatchSource<D>* feed_;
  Learner<D> learner_;
  Schedule schedule_;  // What is left of it.
  Executor<D> executor_;
  Objective<T> objective_;
  Buffer<T> gradient_;
  const Batch* batch_ = nullptr;
  std::size_t gradients_taken_ = 0;
  bool rehearsing_ = false;
};

}  // namespace detail
}  // namespace capsule
