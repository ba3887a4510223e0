// The metrics, from one example after another. All are exact, and none holds anything for each example: the areas
// under curves go through an external sort.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <capsule/core/moments.hpp>
#include <capsule/core/work.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/radix_sort.hpp>

namespace capsule::detail {

constexpr bool is_better(Metric metric, double score, double than) {
  return metric == Metric::loss || metric == Metric::mae || metric == Metric::rmse ? score < than : score > than;
}

/// The areas under the ROC and the precision-recall curve. Tied scores count as scikit-learn counts them.
class Ranking {
 public:
  static constexpr std::size_t bytes_for(std::size_t stream_bytes) {
    return ExternalSorter<>::least_bytes + 2 * stream_bytes;
  }

  explicit Ranking(Context& context) : sorter_{context, bytes_for(context.stream_bytes()), 0} {}

  void add(std::size_t column, float score, bool positive) {
    const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);
    const std::uint32_t descending = bits >> 31U != 0 ? bits : bits ^ 0x7FFFFFFFU;
    sorter_.push(SortKey{column} << 33U | SortKey{descending} << 1U | (positive ? 1U : 0U));
  }

  void finish(Evaluation& result) {
    SortKey last = 0;
    sorter_.drain([&](std::span<const SortKey> keys) {
      for (const SortKey key : keys) {
        if (key >> 1U != last >> 1U) end_tie();
        if (key >> 33U != last >> 33U) end_column();
        ++tied_.at(key & 1U);
        last = key;
      }
    });
    end_tie();
    end_column();
    if (roc_.count == 0) return;
    result.auc = roc_.mean;
    result.pr_auc = precision_.mean;
  }

 private:
  void end_tie() {
    const auto [negatives, positives] = std::exchange(tied_, {});
    right_pairs_ += negatives * (seen_[1] + positives / 2);
    seen_ = {seen_[0] + negatives, seen_[1] + positives};
    if (positives != 0) precisions_ += positives * seen_[1] / (seen_[0] + seen_[1]);
  }

  void end_column() {
    if (seen_[0] != 0 && seen_[1] != 0) {
      roc_.add(right_pairs_ / (seen_[0] * seen_[1]));
      precision_.add(precisions_ / seen_[1]);
    }
    seen_ = {};
    right_pairs_ = precisions_ = 0;
  }

  ExternalSorter<> sorter_;
  std::array<double, 2> tied_{};  // Negatives, and positives.
  std::array<double, 2> seen_{};
  double right_pairs_ = 0;
  double precisions_ = 0;
  Moments roc_;
  Moments precision_;
};

class Scoreboard {
 public:
  Scoreboard(const TaskSetup& task, bool sorts, Context& context)
      : task_{&task}, work_{&context.host_work}, columns_(task.width) {
    if (sorts) ranking_.emplace(context);
  }

  /// `label` is a class, or the bits of the targets.
  void add(std::span<const float> output, std::span<const std::int32_t> label, std::size_t degree) {
    targets_.resize(has_targets(task_->kind) ? label.size() : 0);
    std::ranges::transform(label.first(targets_.size()), targets_.begin(),
                           [](std::int32_t bits) { return std::bit_cast<float>(bits); });
    add_loss({output, label.front(), targets_, task_->constants, {}});
    note(degree, task_->kind == TaskKind::classification ? add_class(output, static_cast<std::size_t>(label.front()))
                                                         : add_targets(output));
  }

  /// `rows` are as in Example. The example is ranked among `rivals`, and the first of them is its negative.
  void add_ranked(std::span<const float> rows, float score, std::span<const float> rivals, std::size_t hits_within,
                  std::size_t degree) {
    add_loss({rows, 1, {}, {}, {}, rows.size() / task_->width});
    if (ranking_) {
      ranking_->add(0, score, true);
      ranking_->add(0, rivals.front(), false);
    }
    double place = 1;
    for (const float rival : rivals) place += rival > score ? 1 : rival == score ? 0.5 : 0;
    hits_.add(place <= static_cast<double>(hits_within) ? 1 : 0);
    note(degree, 1 / place);
  }

  Evaluation finish() {
    Evaluation result;
    if (task_->has_two_classes()) result.positive = task_->positive;
    if (loss_.count == 0) return result;
    result.loss = loss_.mean;
    if (ranking_) ranking_->finish(result);
    for (const Moments& group : by_degree_)
      result.by_degree.push_back({static_cast<std::size_t>(group.count), group.mean});
    if (hits_.count != 0) {
      result.mrr = scores_.mean;
      result.hits = hits_.mean;
    } else {
      finish_columns(result);
    }
    result.score = result.of(task_->metric);
    return result;
  }

  /// The metric, where every example got the same output. All scores are then tied, so none need be sorted.
  double finish_trivial() {
    Evaluation result = finish();
    Moments positives;
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      const double share =
          task_->kind == TaskKind::multilabel ? columns_[c].targets.mean : columns_[c].examples / loss_.count;
      if (share > 0 && share < 1 && (!task_->has_two_classes() || c == task_->positive)) positives.add(share);
    }
    if (hits_.count != 0) positives.add(0.5);
    if (positives.count != 0) std::tie(result.auc, result.pr_auc) = std::pair{0.5, positives.mean};
    return result.of(task_->metric);
  }

 private:
  static constexpr std::size_t flops_an_output = 10;  // About: two softmaxes and a gradient.

  struct Column {
    double examples = 0;
    double right = 0;    // For amounts, the sum of the absolute errors.
    double found = 0;    // True positives,
    double claimed = 0;  // and all that were predicted so.
    double squared_error = 0;
    Moments targets;
  };

  void add_loss(Example<float> example) {
    gradient_.resize(example.output.size());
    example.gradient = gradient_;
    loss_.add(task_->loss(example));
    work_->add({.flops = flops_an_output * example.output.size()});
  }

  void note(std::size_t degree, double score) {
    scores_.add(score);
    by_degree_.resize(std::max(by_degree_.size(), bits_of(degree) + 1));
    by_degree_[bits_of(degree)].add(score);
  }

  double add_class(std::span<const float> logits, std::size_t label) {
    const auto best = static_cast<std::size_t>(std::ranges::max_element(logits) - logits.begin());
    const float total = log_total(logits);
    const double right = best == label ? 1 : 0;
    ++columns_[label].examples;
    columns_[label].right += right;
    columns_[label].found += right;
    ++columns_[best].claimed;
    if (ranking_ && logits.size() == 2)
      ranking_->add(0, logits[task_->positive] - logits[1 - task_->positive], label == task_->positive);
    for (std::size_t c = 0; ranking_ && logits.size() != 2 && c < logits.size(); ++c)
      ranking_->add(c, logits[c] - total, c == label);
    return right;
  }

  double add_targets(std::span<const float> output) {
    Moments own;
    for (std::size_t c = 0; c < output.size(); ++c) {
      if (std::isnan(targets_[c])) continue;
      Column& column = columns_[c];
      ++column.examples;
      column.targets.add(targets_[c]);
      double score = (output[c] > 0) == (targets_[c] == 1) ? 1 : 0;
      if (has_amounts(task_->kind)) {
        score = std::abs(task_->constants[c] + double{task_->constants[output.size() + c]} * output[c] - targets_[c]);
        column.squared_error += score * score;
      } else if (output[c] > 0) {
        ++column.claimed;
        column.found += targets_[c];
      }
      if (ranking_) ranking_->add(c, output[c], targets_[c] == 1);
      column.right += score;
      own.add(score);
    }
    return own.mean;
  }

  void finish_columns(Evaluation& result) const {
    Column all;
    double positives = 0;
    Moments f1;
    Moments r2;
    const auto f1_of = [](const Column& column, double wanted) {
      return column.found == 0 ? 0 : 2 * column.found / (wanted + column.claimed);
    };
    for (const Column& column : columns_) {
      result.by_class.push_back(
          {static_cast<std::size_t>(column.examples), column.right / std::max(column.examples, 1.0)});
      all.examples += column.examples;
      all.right += column.right;
      all.found += column.found;
      all.claimed += column.claimed;
      all.squared_error += column.squared_error;
      positives += column.targets.mean * column.targets.count;
      if (column.examples + column.claimed != 0) f1.add(f1_of(column, column.examples));
      if (column.targets.squares > 0) r2.add(1 - column.squared_error / column.targets.squares);
    }
    if (has_amounts(task_->kind)) {
      result.mae = all.right / all.examples;
      result.rmse = std::sqrt(all.squared_error / all.examples);
      if (r2.count != 0) result.r2 = r2.mean;
      return;
    }
    result.accuracy = all.right / all.examples;
    result.f1 = task_->kind == TaskKind::multilabel ? f1_of(all, positives)
                : columns_.size() == 2 ? f1_of(columns_[task_->positive], columns_[task_->positive].examples)
                                       : f1.mean;
  }

  const TaskSetup* task_;
  WorkCount* work_;
  std::vector<Column> columns_;
  std::vector<float> gradient_;
  std::vector<float> targets_;
  std::optional<Ranking> ranking_;
  std::vector<Moments> by_degree_;
  Moments loss_;
  Moments scores_;
  Moments hits_;
};

/// A split's scores, beside those of the trivial answer.
struct Scoreboards {
  Scoreboards(const TaskSetup& task, bool sorts, Context& context)
      : model{task, sorts, context}, trivial{task, false, context} {}

  Evaluation finish() {
    Evaluation result = model.finish();
    result.baseline = trivial.finish_trivial();
    return result;
  }

  Scoreboard model;
  Scoreboard trivial;
};

}  // namespace capsule::detail
