// Tells a run that has failed from one that has not, where no error was thrown.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/report/history.hpp>

namespace capsule::detail {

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
    const double worst = std::ranges::max_element(lowest, history.epochs.end(), {}, &EpochReport::loss)->loss;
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
      text.empty() ? "" : ". And ", name_of(metric), scores.score, baseline_name(kind), scores.baseline);
}

}  // namespace capsule::detail
