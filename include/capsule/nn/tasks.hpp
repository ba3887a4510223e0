// What a model is trained to do. A task names its kind, which says what an example and its label are, which metrics
// apply and what a prediction holds; and it gives the loss of one example, on any device. Ours can also share an
// example among a team of threads.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include <capsule/core/portable.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/options.hpp>

namespace capsule {

template <class T>
struct Example {
  std::span<const T> output;       ///< For a link: the rows of a node, of a neighbour and of a negative, end to end.
  std::int32_t label = 0;          ///< A class.
  std::span<const float> targets;  ///< Amounts or flags; NaN for none.
  /// From the training set. For classes, a weight each; for flags, the weight of each one's positives; for amounts,
  /// their means and then their deviations.
  std::span<const float> constants;
  std::span<T> gradient;  ///< Of the loss by the output: to be filled.
  std::size_t ends = 3;   ///< A link's rows. A future link has a fourth: the node's again, as it sees the negative.
};

/// For a GPU, `loss` is CAPSULE_HOST_DEVICE. It must also take floats, since evaluation calls it on the host.
template <class K, class T = float>
concept Task = std::is_trivially_copyable_v<K> && requires(const K& task, const Example<T>& example) {
  { task.kind } -> std::convertible_to<TaskKind>;
  { task.loss(example) } -> std::convertible_to<T>;
};

namespace detail {

/// Of a softmax: a class's probability is exp(logit - this).
template <class T, class Team = Solo>
CAPSULE_HOST_DEVICE T log_total(std::span<const T> logits, Team team = {}) {
  T highest = logits[0];
  for (std::size_t c = team.lane(); c < logits.size(); c += Team::size) highest = larger(highest, logits[c]);
  highest = team.max(highest);
  T total = 0;
  for (std::size_t c = team.lane(); c < logits.size(); c += Team::size) total += std::exp(logits[c] - highest);
  return highest + std::log(team.sum(total));
}

template <class T>
CAPSULE_HOST_DEVICE T logistic(T logit) {
  return 1 / (1 + std::exp(-logit));
}

/// Minus the logarithm of logistic(logit), for any logit.
template <class T>
CAPSULE_HOST_DEVICE T surprise(T logit) {
  return larger(-logit, T{0}) + std::log1p(std::exp(-std::abs(logit)));
}

/// The mean squared or absolute error against the standardised targets. A missing one adds nothing.
template <bool Squared, class T, class Team>
CAPSULE_HOST_DEVICE T mean_error(const Example<T>& example, Team team) {
  const std::size_t width = example.output.size();
  T sum = 0;
  for (std::size_t c = team.lane(); c < width; c += Team::size) {
    const T wanted = (example.targets[c] - example.constants[c]) / example.constants[width + c];
    const T error = std::isnan(wanted) ? 0 : example.output[c] - wanted;
    const T sign = error > 0 ? 1 : error < 0 ? -1 : 0;
    sum += error * (Squared ? error : sign) / static_cast<T>(width);
    example.gradient[c] = (Squared ? 2 * error : sign) / static_cast<T>(width);
  }
  return team.sum(sum);
}

}  // namespace detail

/// Cross-entropy.
struct Classification {
  static constexpr TaskKind kind = TaskKind::classification;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE static T loss(const Example<T>& example, Team team = {}) {
    const T log_total = detail::log_total(example.output, team);
    const auto label = static_cast<std::size_t>(example.label);
    const T weight = example.constants[label];
    for (std::size_t c = team.lane(); c < example.output.size(); c += Team::size) {
      example.gradient[c] = weight * (std::exp(example.output[c] - log_total) - (c == label ? 1 : 0));
    }
    return weight * (log_total - example.output[label]);
  }
};

/// Binary cross-entropy, averaged over the flags.
struct MultiLabel {
  static constexpr TaskKind kind = TaskKind::multilabel;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE static T loss(const Example<T>& example, Team team = {}) {
    T sum = 0;
    for (std::size_t c = team.lane(); c < example.output.size(); c += Team::size) {
      const float flag = example.targets[c];
      const T weight = (std::isnan(flag) ? 0
                        : flag == 1      ? example.constants[c]
                                         : 1) /
                       static_cast<T>(example.output.size());
      const T sign = flag == 1 ? 1 : -1;
      sum += weight * detail::surprise(sign * example.output[c]);
      example.gradient[c] = -sign * weight * detail::logistic(-sign * example.output[c]);
    }
    return team.sum(sum);
  }
};

/// The mean squared error. The model gives standardised amounts, so their unit does not matter to the learning rate.
struct Regression {
  static constexpr TaskKind kind = TaskKind::regression;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE static T loss(const Example<T>& example, Team team = {}) {
    return detail::mean_error<true>(example, team);
  }
};

/// The masked mean absolute error of one node's next steps: a gap adds nothing. Amounts are standardised likewise.
struct Forecasting {
  static constexpr TaskKind kind = TaskKind::forecast;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE static T loss(const Example<T>& example, Team team = {}) {
    return detail::mean_error<false>(example, team);
  }
};

/// Binary cross-entropy of the dot products with a neighbour and with a negative.
struct LinkPrediction {
  static constexpr TaskKind kind = TaskKind::link;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE static T loss(const Example<T>& example, Team team = {}) {
    const std::size_t width = example.output.size() / example.ends;
    const std::size_t again = example.ends == 4 ? 3 * width : 0;
    const T* const own = example.output.data();
    T near = 0;
    T far = 0;
    for (std::size_t c = team.lane(); c < width; c += Team::size) {
      near += own[c] * own[width + c];
      far += own[again + c] * own[2 * width + c];
    }
    near = team.sum(near);
    far = team.sum(far);
    const T weight = static_cast<T>(example.label) / 2;
    const T pull = -weight * detail::logistic(-near);
    const T push = weight * detail::logistic(far);
    for (std::size_t c = team.lane(); c < width; c += Team::size) {
      example.gradient[again + c] = 0;
      example.gradient[c] = pull * own[width + c];
      example.gradient[again + c] += push * own[2 * width + c];
      example.gradient[width + c] = pull * own[c];
      example.gradient[2 * width + c] = push * own[again + c];
    }
    return weight * (detail::surprise(near) + detail::surprise(-far));
  }
};

/// One of the above: that of `Options::task`, or else the one that suits the store's labels.
struct AnyTask {
  TaskKind kind = TaskKind::classification;

  template <class T, class Team = detail::Solo>
  CAPSULE_HOST_DEVICE T loss(const Example<T>& example, Team team = {}) const {
    switch (kind) {
      case TaskKind::classification: return Classification::loss(example, team);
      case TaskKind::multilabel: return MultiLabel::loss(example, team);
      case TaskKind::regression: return Regression::loss(example, team);
      case TaskKind::forecast: return Forecasting::loss(example, team);
      case TaskKind::link: break;
    }
    return LinkPrediction::loss(example, team);
  }
};

namespace detail {

/// What sets one kind of task apart from another.
struct TaskTraits {
  std::optional<LabelKind> labels;  // Nothing: an example is its own answer.
  std::array<Metric, 6> metrics;    // Beside the loss, which fills the rest. The first is the default.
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
      {std::nullopt, {auc, pr_auc, mrr, hits, recall, ndcg}, "chance", "reciprocal rank"},
      {LabelKind::numbers, {mae, rmse, r2}, "last value", "mean absolute error", "step ahead", 1},
  }};
  return table.at(static_cast<std::size_t>(kind));
}

inline bool has_amounts(TaskKind kind) { return traits_of(kind).labels == LabelKind::numbers; }
inline bool has_targets(TaskKind kind) { return has_amounts(kind) || traits_of(kind).labels == LabelKind::flags; }

/// It has no labels, and its links are plainly what it is about: they join two types, have several relations, or are
/// held out.
inline bool is_for_links(const Graph& graph) {
  if (graph.outputs() != 0 || graph.has_times() || schema_of(graph).examples.over != Over::nodes) return false;
  const std::size_t types = node_types(graph).size();
  return types == 2 || (types == 1 && given_relations(graph).size() > 1) || has_given_links(graph);
}

inline TaskKind kind_for(const Graph& graph, const Options& options) {
  constexpr std::array kinds{TaskKind::classification, TaskKind::regression, TaskKind::multilabel};
  if (is_for_links(graph) || (graph.has_times() && events_of(graph)->examples == Events::Examples::links))
    return options.task.value_or(TaskKind::link);
  return options.task.value_or(graph.steps() != 0 ? TaskKind::forecast
                                                  : kinds.at(static_cast<std::size_t>(graph.label_kind())));
}

inline std::size_t input_width(const Graph& graph, const Options& options) {
  return graph.steps() != 0 ? checked(options).window : graph.feature_width();
}

}  // namespace detail

}  // namespace capsule
