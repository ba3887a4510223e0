// Tells classes from amounts, by the values alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

/// A model has an output for each class up to the highest, so a label above this is surely something else.
inline constexpr std::size_t highest_class = std::size_t{1} << 20U;

inline Error several_negatives(const std::string& file) {
  return {file + " has several negative labels, which may be amounts or may mean none",
          "say `LabelKind::numbers` or `LabelKind::classes`"};
}

class LabelSurvey {
 public:
  explicit LabelSurvey(std::size_t width) : width_{width} {}

  /// The next value, row after row. NaN is none.
  void add(double value) {
    if (!std::isnan(value)) count(value);
    if (++column_ < width_) return;
    column_ = 0;
    const std::size_t ones = std::exchange(ones_in_row_, 0);
    one_hot_ = one_hot_ && ones <= 1;
  }

  [[nodiscard]] LabelKind guess() const {
    if (width_ > 1) return !binary_ ? LabelKind::numbers : one_hot_ ? LabelKind::classes : LabelKind::flags;
    // Classes are few, or numbered closely, or have several nodes each.
    const bool scattered =
        distinct() > 50 && highest_ > 2 * static_cast<double>(distinct()) && 4 * distinct() > values_;
    return whole_ && !scattered && large_.size() < most_large ? LabelKind::classes : LabelKind::numbers;
  }

  /// Of the whole values that are not negative.
  [[nodiscard]] std::size_t distinct() const { return small_count_ + large_.size(); }
  [[nodiscard]] double highest() const { return highest_; }
  [[nodiscard]] bool has_several_negatives() const { return several_negatives_; }

 private:
  static constexpr std::size_t most_large = 4096;

  void count(double value) {
    ++values_;
    binary_ = binary_ && (value == 0 || value == 1);
    ones_in_row_ += value == 1 ? 1 : 0;
    highest_ = std::max(highest_, value);
    if (std::trunc(value) != value) {
      whole_ = false;
    } else if (value < 0) {
      several_negatives_ = several_negatives_ || (negative_ != 0 && negative_ != value);
      negative_ = value;
    } else if (value > highest_class) {
      if (large_.size() < most_large) large_.insert(value);
    } else if (const auto index = static_cast<std::size_t>(value); !small_[index]) {
      small_[index] = true;
      ++small_count_;
    }
  }

  std::size_t width_;
  std::size_t column_ = 0;
  std::size_t ones_in_row_ = 0;
  std::uint64_t values_ = 0;
  std::vector<bool> small_ = std::vector<bool>(highest_class + 1);
  std::size_t small_count_ = 0;
  std::set<double> large_;
  double highest_ = -1;
  double negative_ = 0;
  bool several_negatives_ = false;
  bool whole_ = true;
  bool binary_ = true;
  bool one_hot_ = true;
};

}  // namespace capsule::detail
