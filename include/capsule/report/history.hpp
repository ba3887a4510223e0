// The epochs of a run so far, from which follow the best one, the moment to stop, and whether the run has failed
// though no error was thrown.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/tasks.hpp>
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

/// What a checkpoint keeps of an epoch, in the order of its columns. A missing validation score is NaN.
template <class Visit>
void for_each_figure(EpochReport& epoch, Visit visit) {
  const auto each = [&](auto&... figures) { (visit(figures), ...); };
  LoaderCounters& loading = epoch.loading;
  double val = epoch.val.value_or(Evaluation::none);
  each(epoch.loss, val, epoch.learning_rate, epoch.seconds, loading.stall_seconds, loading.bytes_read,
       loading.bytes_uploaded, epoch.resident_bytes, loading.spills.bytes_read, loading.spills.bytes_written,
       epoch.steps, epoch.bytes_communicated, epoch.serial_cost, epoch.concurrent_cost);
  if (!std::isnan(val)) epoch.val = val;
}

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
    for (EpochReport epoch : epochs)
      for_each_figure(epoch, [&](auto figure) { rows.push_back(static_cast<double>(figure)); });
    bundle.write("history", std::span{rows}, figures);
    bundle.set("best_epoch", best);
    bundle.set("best_loss", best_loss);
    bundle.set("rivals_from", rivals_from);
  }

  static History in(const Bundle& bundle, Context& context) {
    History history{{}, bundle.number<std::size_t>("rivals_from"), bundle.number<std::size_t>("best_epoch")};
    if (bundle.has("best_loss")) history.best_loss = bundle.number<double>("best_loss");
    for (Scanner rows{bundle.open("history", context), page_bytes}; !rows.done();) {
      history.epochs.push_back({.epoch = history.epochs.size() + 1});
      for_each_figure(history.epochs.back(), [&]<class T>(T& figure) { figure = static_cast<T>(rows.read<double>()); });
    }
    return history;
  }
};

inline std::string_view baseline_name(TaskKind kind, const Evaluation& scores) {
  return scores.popularity ? "popularity" : traits_of(kind).baseline;
}

/// A score must close more of the gap from the baseline to a perfect one than luck would: about two standard errors.
inline bool is_trivial(const Evaluation& scores, Metric metric) {
  double examples = 0;
  for (const Evaluation::Group& group : scores.by_degree) examples += static_cast<double>(group.examples);
  const double perfect = is_better(metric, 0, 1) ? 0 : 1;
  return perfect != scores.baseline &&
         (scores.score - scores.baseline) / (perfect - scores.baseline) < std::min(2 / std::sqrt(examples), 0.1);
}

/// Empty if nothing is wrong.
inline std::string warning_about(const History& history, const Evaluation& scores, TaskKind kind, Metric metric) {
  std::string text;
  if (!history.epochs.empty()) {
    const auto lowest = std::ranges::min_element(history.epochs, {}, &EpochReport::loss);
    // A spike before the best epoch has done no harm.
    const auto best = history.epochs.begin() + static_cast<std::ptrdiff_t>(minus_or_zero(history.best, 1));
    const double worst =
        std::ranges::max_element(std::max(lowest, best), history.epochs.end(), {}, &EpochReport::loss)->loss;
    const double gained = history.epochs.front().loss - lowest->loss;
    // It ends without half of all that it had gained, or lost all of that for a time. Noise does neither.
    const double lost = std::max(2 * (history.epochs.back().loss - lowest->loss), worst - lowest->loss);
    if (lost > std::max(gained, std::abs(lowest->loss) / 2)) {
      text =
          fmt::format("training diverged: the loss was {:.4g} in epoch {}, and later {:.4g}; lower the learning rate",
                      lowest->loss, lowest->epoch, worst);
    }
  }
  if (!is_trivial(scores, metric)) return text;
  return fmt::format(
      "{}{}the model has learnt nothing of use: its {} is {:.4g}, and that of the trivial baseline ({}) {:.4g}", text,
      text.empty() ? "" : ". And ", name_of(metric), scores.score, baseline_name(kind, scores), scores.baseline);
}

}  // namespace capsule::detail
