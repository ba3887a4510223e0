// A sample of the training nodes' labels, and the test of whether a column gives them away. Held-out labels are never
// looked at.
//
// A column is sorted by value. It gives a class away if that class's values are its own and are few, as those of a
// copy of the label are; or if it has a default, and leaves that for one class only, as the date of a fraud does. A
// measurement whose range merely parts a class from the others may be honest.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The columns of a store that is being written.
struct StoredLabels {
  LabelKind kind = LabelKind::classes;
  std::size_t width = 1;  // Of `targets`.
  Extent labels;
  std::optional<Extent> targets{};
  Extent train{};
};

enum class Telling : std::uint8_t { nothing, parts_a_class, gives_away };

class TrainingLabels {
 public:
  /// Evenly spaced within each class, so that a rare one is there in full.
  explicit TrainingLabels(const StoredLabels& stored)
      : are_amounts_{stored.kind == LabelKind::numbers}, width_{stored.targets ? stored.width : 1} {
    std::map<std::int32_t, std::uint64_t> sizes;
    for_each_node(stored, [&](NodeId /*node*/, std::int32_t label, auto /*row*/) { ++sizes[label]; });
    const std::size_t wanted = std::clamp<std::size_t>(128_KiB / width_, 32, 4096);
    const std::size_t of_a_class = std::max<std::size_t>(wanted / std::max<std::size_t>(sizes.size(), 1), 16);
    std::map<std::int32_t, std::uint64_t> seen;
    for_each_node(stored, [&](NodeId node, std::int32_t label, std::span<const float> row) {
      const std::uint64_t stride = divide_up(sizes[label], of_a_class);
      if (seen[label]++ % stride != 0 || nodes_.size() == 4 * wanted) return;
      nodes_.push_back(node);
      weights_.push_back(static_cast<float>(stride));
      labels_.insert(labels_.end(), row.begin(), row.end());
    });
  }

  /// Ascending.
  [[nodiscard]] std::span<const NodeId> nodes() const { return nodes_; }
  [[nodiscard]] bool are_enough() const { return nodes_.size() >= 2 * least_rows; }

  /// `values` are those of the nodes from `nodes()[first]` on. None is NaN.
  [[nodiscard]] Telling told_by(std::span<const double> values, std::size_t first) const {
    Telling most = Telling::nothing;
    std::vector<Row> rows;
    for (std::size_t output = 0; output < width_ && most != Telling::gives_away; ++output) {
      rows.clear();
      for (std::size_t i = 0; i < values.size(); ++i) {
        const float label = labels_[(first + i) * width_ + output];
        if (!std::isnan(label)) rows.push_back({values[i], label, weights_[first + i]});
      }
      std::ranges::sort(rows, {}, [](const Row& row) { return std::pair{row.value, row.label}; });
      most = std::max(most, are_amounts_ ? judge_amounts(rows) : judge_classes(rows));
    }
    return most;
  }

 private:
  static constexpr std::size_t least_rows = 10;  // Of a class, and of the others.
  static constexpr double slack = 0.01;          // The share of exceptions.

  struct Row {
    double value;
    float label;
    float weight;  // For how many nodes it stands.
  };

  struct Class {
    double weight = 0;
    std::size_t rows = 0;
    std::size_t values = 0;  // Whose rows are mostly of this class.
    std::size_t ranges = 0;  // Runs of such values.
    double errors = 0;       // The weight that those values wrongly take or leave.
  };

  static void for_each_node(const StoredLabels& stored, const auto& visit) {
    Scanner labels{stored.labels};
    std::optional<Scanner> targets;
    if (stored.targets) targets.emplace(*stored.targets);
    std::vector<float> row(targets ? stored.width : 1);
    std::int32_t label = 0;
    NodeId next = 0;
    for (Scanner train{stored.train}; !train.done();) {
      const auto node = train.read<NodeId>();
      for (; next <= node; ++next) {
        row.front() = static_cast<float>(label = labels.read<std::int32_t>());
        if (targets) targets->read(std::span{row});
      }
      visit(node, label, std::span<const float>{row});
    }
  }

  /// Takes off the leading rows that have the same `member`.
  template <class T>
  static std::span<const Row> take_run(std::span<const Row>& rows, T Row::* member) {
    std::size_t count = 1;
    while (count < rows.size() && rows[count].*member == rows.front().*member) ++count;
    return std::exchange(rows, rows.subspan(count)).first(count);
  }

  static double weight_of(std::span<const Row> rows) {
    double sum = 0;
    for (const Row& row : rows) sum += row.weight;
    return sum;
  }

  /// An amount is given away by what only rises with it, or only falls.
  static Telling judge_amounts(std::span<const Row> rows) {
    double rises = 0;
    double falls = 0;
    double ties = 0;
    for (std::size_t i = 1; i < rows.size(); ++i) {
      if (rows[i].label == rows[i - 1].label) continue;
      ++(rows[i].value == rows[i - 1].value ? ties : rows[i].label > rows[i - 1].label ? rises : falls);
    }
    const double steps = std::max(rises, falls);
    const bool follows = steps >= 2 * least_rows && ties + std::min(rises, falls) <= slack * steps;
    return follows ? Telling::gives_away : Telling::nothing;
  }

  static Telling judge_classes(std::span<const Row> rows) {
    std::map<float, Class> classes;
    std::span<const Row> commonest;
    std::size_t values = 0;
    const Class* before = nullptr;
    for (std::span<const Row> rest = rows; !rest.empty(); ++values) {
      const std::span<const Row> equals = take_run(rest, &Row::value);
      if (equals.size() > commonest.size()) commonest = equals;
      Class* leader = nullptr;
      double lead = 0;
      for (std::span<const Row> left = equals; !left.empty();) {
        const std::span<const Row> alike = take_run(left, &Row::label);
        const double weight = weight_of(alike);
        Class& one = classes[alike.front().label];
        one.weight += weight;
        one.errors += weight;
        one.rows += alike.size();
        if (weight > lead) std::tie(leader, lead) = std::pair{&one, weight};
      }
      leader->errors += weight_of(equals) - 2 * lead;
      ++leader->values;
      leader->ranges += std::exchange(before, leader) != leader ? 1U : 0U;
    }
    if (leaves_default_for_one_class(rows, commonest, classes)) return Telling::gives_away;
    return judge_values(classes, rows.size(), values);
  }

  static Telling judge_values(const std::map<float, Class>& classes, std::size_t rows, std::size_t values) {
    double weight = 0;
    std::size_t largest = 0;
    bool is_copy = values == classes.size();
    for (const auto& [label, one] : classes) {
      weight += one.weight;
      largest = std::max(largest, one.rows);
      is_copy = is_copy && one.errors == 0;
    }
    if (is_copy && rows - largest >= least_rows && rows >= 3 * values) return Telling::gives_away;
    std::size_t judged = 0;
    std::size_t told = 0;
    bool parts = false;
    for (const auto& [label, one] : classes) {
      if (std::min(one.rows, rows - one.rows) < least_rows) continue;
      ++judged;
      if (one.errors > slack * std::min(one.weight, weight - one.weight)) continue;
      const std::size_t others = values - one.values;
      const bool are_few = one.rows >= 5 * one.values && rows - one.rows >= 5 * others;
      told += one.values == 1 || others == 1 || are_few ? 1U : 0U;
      parts = parts || one.ranges == 1;
    }
    if (told != 0 && (2 * told >= judged || values == 2)) return Telling::gives_away;
    return told != 0 || parts ? Telling::parts_a_class : Telling::nothing;
  }

  /// For a quarter or more of a class that is not the largest.
  static bool leaves_default_for_one_class(std::span<const Row> rows, std::span<const Row> usual,
                                           const std::map<float, Class>& classes) {
    if (rows.size() - usual.size() < 4 * least_rows) return false;
    std::map<float, double> unusual;
    double weight = 0;
    for (const Row& row : rows) {
      if (row.value == usual.front().value) continue;
      unusual[row.label] += row.weight;
      weight += row.weight;
    }
    const auto [label, its] = *std::ranges::max_element(unusual, {}, [](const auto& one) { return one.second; });
    const double whole = classes.at(label).weight;
    return weight - its <= slack * its && 4 * its >= whole &&
           std::ranges::any_of(classes, [&](const auto& other) { return other.second.weight > whole; });
  }

  bool are_amounts_;
  std::size_t width_;
  std::vector<NodeId> nodes_;
  std::vector<float> weights_;
  std::vector<float> labels_;  // A row for each node.
};

}  // namespace capsule::detail
