// The training loop of every method: for each step, take the gradient from the course, and update.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optimizers.hpp>
#include <capsule/train/course.hpp>
#include <capsule/train/scoreboard.hpp>

namespace capsule {

/// All but `val` are of the training steps alone.
struct EpochReport {
  std::size_t epoch = 0;  ///< From 1.
  double loss = 0;        ///< The mean over the examples.
  double seconds = 0;
  LoaderCounters loading{};
  /// The metric. Taken on sampled capsules or on clusters, it estimates evaluate(Split::val); else it is exact.
  std::optional<double> val{};
  double learning_rate = 0;        ///< Of its last step.
  std::size_t resident_bytes = 0;  ///< Of the whole process, at its end.
  bool is_last = false;            ///< fit() has done its epochs, or run out of patience.
};

namespace detail {

template <Device D>
using Update = std::function<void(D&, const Step<typename D::Scalar>&)>;

template <Device D>
class EpochRunner {
  using T = typename D::Scalar;

 public:
  /// Starts the course on `schedule`, whose epochs are then to be run in turn. `step` lacks its number and gradient.
  EpochRunner(Session<D>& session, Course<D>& course, Step<T> step, Schedule schedule)
      : session_{&session},
        course_{&course},
        step_{std::move(step)},
        schedule_{schedule},
        gradient_{device().template allocate<T>(step_.size + (session.options.clip != 0 ? clipping_scratch : 0))} {
    step_.gradient = [this] { return gradient(); };
    course.start(schedule, step_.parameters);
  }
  EpochRunner(const EpochRunner&) = delete;
  EpochRunner& operator=(const EpochRunner&) = delete;
  ~EpochRunner() { course_->stop(); }

  /// Fills `validation`, if the schedule has any.
  EpochReport run_epoch(const Update<D>& update, std::optional<Evaluation>& validation) {
    const EpochReport report = train(update, schedule_.first_epoch++);
    if (schedule_.validate) validation = course_->validate(step_.parameters);
    return report;
  }

 private:
  static constexpr std::size_t steps_between_checks = 16;  // Each check makes the host wait for the device.

  [[nodiscard]] D& device() const { return session_->device; }

  EpochReport train(const Update<D>& update, std::size_t epoch) {
    const Options& options = session_->options;
    const Stopwatch watch;
    const LoaderCounters before = course_->counters();
    const std::size_t steps = course_->steps_per_epoch();
    const std::string name = fmt::format("epoch {}", epoch + 1);
    LossTotals totals;
    for (std::size_t done = 1; done <= steps; ++done) {
      step_.number = epoch * steps + done;
      const double epochs_done = static_cast<double>(step_.number - 1) / static_cast<double>(steps);
      step_.learning_rate = static_cast<T>(options.learning_rate * course_->rate_factor() *
                                           (options.schedule ? options.schedule(epochs_done) : 1));
      gradients_taken_ = 0;
      update(device(), step_);
      if (gradients_taken_ == 0) gradient();  // The step's batches must pass all the same.
      if (done % steps_between_checks == 0 || done == steps) collect(totals);
      session_->context.report({name, "steps", done, steps});
    }
    return {epoch + 1,
            totals.loss / static_cast<double>(session_->graph.size(Split::train)),
            watch.seconds(),
            course_->counters() - before,
            {},
            step_.learning_rate,
            resident_bytes()};
  }

  const T* gradient() {
    device().for_each(step_.size, Fill<T>{gradient_.data(), 0});
    const Random masks = Random{session_->options.seed, Purpose::dropout}[step_.number];
    course_->add_gradient({step_.number - 1, step_.parameters, gradient_.data(), masks, gradients_taken_++ != 0});
    if (const T most = session_->options.clip; most != 0)
      clip_norm(device(), gradient_.first(step_.size), most, gradient_.data() + step_.size);
    return gradient_.data();
  }

  void collect(LossTotals& totals) {
    course_->collect(totals);
    if (!totals.first_bad_step) return;
    const std::size_t steps = course_->steps_per_epoch();
    throw Error{fmt::format("the loss is not a finite number at step {} of epoch {}",
                            *totals.first_bad_step % steps + 1, *totals.first_bad_step / steps + 1),
                "lower --lr, or scale the features down"};
  }

  Session<D>* session_;
  Course<D>* course_;
  Step<T> step_;
  Schedule schedule_;
  Buffer<T> gradient_;
  std::size_t gradients_taken_ = 0;
};

}  // namespace detail
}  // namespace capsule
