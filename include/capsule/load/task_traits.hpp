// What sets one kind of task apart from another, as a table.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>

namespace capsule::detail {

struct TaskTraits {
  std::optional<LabelKind> labels;  // Nothing: an example is its own answer.
  std::array<Metric, 4> metrics;    // Beside the loss, which fills the rest. The first is the default.
  std::string_view baseline;
  std::string_view group_score;  // What an Evaluation::Group measures.
  std::string_view output = "label";
  std::size_t first_output = 0;  // Outputs with no names are numbered from this.
};

inline const TaskTraits& traits_of(TaskKind kind) {
  using enum Metric;
  static constexpr std::array<TaskTraits, task_names.size()> table{{
      {LabelKind::classes, {accuracy, f1, auc, pr_auc}, "majority class", "accuracy"},
      {LabelKind::flags, {f1, accuracy, auc, pr_auc}, "majority class", "accuracy"},
      {LabelKind::numbers, {mae, rmse, r2}, "mean", "mean absolute error"},
      {std::nullopt, {auc, pr_auc, mrr, hits}, "chance", "reciprocal rank"},
      {LabelKind::numbers, {mae, rmse, r2}, "last value", "mean absolute error", "step ahead", 1},
  }};
  return table.at(static_cast<std::size_t>(kind));
}

inline bool has_amounts(TaskKind kind) { return traits_of(kind).labels == LabelKind::numbers; }
inline bool has_targets(TaskKind kind) { return has_amounts(kind) || traits_of(kind).labels == LabelKind::flags; }
inline std::string_view baseline_name(TaskKind kind) { return traits_of(kind).baseline; }

}  // namespace capsule::detail
