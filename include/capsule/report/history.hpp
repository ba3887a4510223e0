// The epochs of a run so far, from which the best one and the moment to stop follow.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/load/options.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// When fit() ends: after the epoch with this number, or after so many with no better validation score.
struct Duration {
  static constexpr std::size_t usual_epochs = 20;
  static constexpr std::size_t least_steps = 2000;
  static constexpr std::size_t least_patience = 10;
  static constexpr std::size_t patient_steps = 150;

  std::size_t epochs;
  std::size_t patience;

  /// Learning is counted in steps, of which an epoch of a small graph has few. A schedule is left to run its course.
  static Duration suited_to(std::size_t steps_per_epoch, const Options& options, bool validates) {
    const bool waits = options.patience == 0 && validates && !options.schedule;
    return {std::max(usual_epochs, divide_up(least_steps, steps_per_epoch)),
            waits ? std::max(least_patience, divide_up(patient_steps, steps_per_epoch)) : options.patience};
  }
};

struct History {
  static constexpr std::size_t figures = 14;

  std::vector<EpochReport> epochs;
  std::size_t rivals_from = 0;  // Earlier epochs were of weights that have since been replaced.
  std::size_t best = 0;         // From 1. Zero: none has a score.
  double best_loss = 0;         // Of that epoch, on the validation examples.

  /// Whether it is the best so far. The loss settles what the metric cannot: a tie, or a metric that these examples
  /// leave undefined, as an area is when they are all of one class.
  bool add(const EpochReport& epoch, Metric metric, double validation_loss) {
    epochs.push_back(epoch);
    if (!epoch.val || !std::isfinite(validation_loss)) return false;
    if (best != 0) {
      const double to_beat = epochs[best - 1].val.value_or(Evaluation::none);
      if (is_better(metric, to_beat, *epoch.val)) return false;
      if (!is_better(metric, *epoch.val, to_beat) && validation_loss >= best_loss) return false;
    }
    best = epochs.size();
    best_loss = validation_loss;
    return true;
  }

  [[nodiscard]] std::size_t steps() const {
    std::size_t count = 0;
    for (const EpochReport& epoch : epochs) count += epoch.steps;
    return count;
  }

  void forget_best() {
    best = 0;
    rivals_from = epochs.size();
  }

  [[nodiscard]] bool has_run_out_of(std::size_t patience) const {
    return patience != 0 && epochs.size() >= std::max(best, rivals_from) + patience;
  }

  void save(BundleWriter& bundle) const {
    std::vector<double> rows;
    const auto real = [](std::uint64_t count) { return static_cast<double>(count); };
    for (const EpochReport& epoch : epochs) {
      rows.insert(
          rows.end(),
          {epoch.loss, epoch.val.value_or(Evaluation::none), epoch.learning_rate, epoch.seconds,
           epoch.loading.stall_seconds, real(epoch.loading.bytes_read), real(epoch.loading.bytes_uploaded),
           real(epoch.resident_bytes), real(epoch.loading.spills.bytes_read), real(epoch.loading.spills.bytes_written),
           real(epoch.steps), real(epoch.bytes_communicated), epoch.serial_cost, epoch.concurrent_cost});
    }
    bundle.write("history", std::span{rows}, figures);
    bundle.set("best_epoch", best);
    bundle.set("best_loss", best_loss);
    bundle.set("rivals_from", rivals_from);
  }

  static History in(const Bundle& bundle, Context& context) {
    History history{{}, bundle.number<std::size_t>("rivals_from"), bundle.number<std::size_t>("best_epoch")};
    if (bundle.has("best_loss")) history.best_loss = bundle.number<double>("best_loss");
    const auto whole = [](double count) { return static_cast<std::uint64_t>(count); };
    for (Scanner rows{bundle.open("history", context), page_bytes}; !rows.done();) {
      const auto [loss, val, rate, seconds, stall, read, uploaded, resident, fetched, spilled, steps, communicated,
                  serial, concurrent] = rows.read<std::array<double, figures>>();
      history.epochs.push_back({history.epochs.size() + 1,
                                loss,
                                seconds,
                                {whole(read), whole(uploaded), stall, {whole(fetched), whole(spilled)}},
                                std::isnan(val) ? std::nullopt : std::optional{val},
                                rate,
                                whole(resident),
                                false,
                                whole(steps),
                                whole(communicated),
                                serial,
                                concurrent});
    }
    return history;
  }
};

}  // namespace capsule::detail
