// Tells a run that has failed from one that has not, where no error was thrown.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/load/options.hpp>
#include <capsule/train/history.hpp>
#include <capsule/train/results.hpp>
#include <capsule/train/scoreboard.hpp>

namespace capsule::detail {

constexpr std::string_view baseline_name(TaskKind kind) {
  return kind == TaskKind::forecast     ? "last value"
         : kind == TaskKind::link       ? "chance"
         : kind == TaskKind::regression ? "mean"
                                        : "majority class";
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
    const EpochReport& lowest = *std::ranges::min_element(history.epochs, {}, &EpochReport::loss);
    const double last = history.epochs.back().loss;
    // It has lost half of all that it had gained, which the noise of a converged run does not.
    if (last - lowest.loss > std::max((history.epochs.front().loss - lowest.loss) / 2, std::abs(lowest.loss) / 4)) {
      text = fmt::format("training diverged: the loss was {:.4g} in epoch {}, and {:.4g} at the end; lower --lr",
                         lowest.loss, lowest.epoch, last);
    }
  }
  if (!is_trivial(scores, metric)) return text;
  return fmt::format(
      "{}{}the model has learnt nothing of use: its {} is {:.4g}, and that of the trivial baseline ({}) {:.4g}", text,
      text.empty() ? "" : ". And ", name_of(metric), scores.score, baseline_name(kind), scores.baseline);
}

}  // namespace capsule::detail
