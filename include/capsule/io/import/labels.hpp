// Copies the labels into the store. They wait in scratch until all are seen, since only then is their kind known.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/training_labels.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A model has an output for each class up to the highest, so a label above this is surely something else.
inline constexpr std::size_t highest_class = std::size_t{1} << 20U;

inline Error several_negatives(const std::string& file) {
  return {file + " has several negative labels, which may be amounts or may mean none",
          "say `LabelKind::numbers` or `LabelKind::classes`"};
}

/// Tells classes from amounts, by the values alone.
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
    has_zero_row_ = (std::exchange(values_before_row_, values_) != values_ && ones == 0) || has_zero_row_;
  }

  [[nodiscard]] LabelKind guess() const {
    if (width_ > 1) return !binary_ ? LabelKind::numbers : one_hot_ ? LabelKind::classes : LabelKind::flags;
    // Classes are few, or numbered closely, or have several nodes each.
    const std::size_t distinct = small_count_ + large_.size();  // Of the whole values that are not negative.
    const bool scattered = distinct > 50 && highest_ > 2 * static_cast<double>(distinct) && 4 * distinct > values_;
    return whole_ && !scattered && large_.size() < most_large ? LabelKind::classes : LabelKind::numbers;
  }

  [[nodiscard]] bool has_several_negatives() const { return several_negatives_; }
  [[nodiscard]] bool has_zero_row() const { return has_zero_row_; }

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
  std::uint64_t values_before_row_ = 0;
  std::vector<bool> small_ = std::vector<bool>(highest_class + 1);
  std::size_t small_count_ = 0;
  std::set<double> large_;
  double highest_ = -1;
  double negative_ = 0;
  bool several_negatives_ = false;
  bool whole_ = true;
  bool binary_ = true;
  bool one_hot_ = true;
  bool has_zero_row_ = false;
};

class LabelImport {
 public:
  explicit LabelImport(const ImportJob& job, bool is_typed = false)
      : job_{&job},
        outline_{&job.outline},
        survey_{outline_->label_width},
        is_typed_{is_typed || (job.like && job.like->is_typed())} {}

  /// From the result the splits learn who is labelled.
  StoredLabels run(const SourceParts& source) {
    const Extent values = spill(source);
    const bool are_given = values.bytes != 0 || outline_->examples() == 0;
    const LabelKind kind = are_given ? choose_kind() : LabelKind::classes;
    const std::size_t known = job_->like && job_->like->label_kind() == kind ? job_->like->classes() : 0;
    StoredLabels labels = write(values, kind, known);

    ImportReport& report = job_->report;
    if (kind == LabelKind::classes && are_given) {
      const std::size_t width = outline_->label_width;
      report.class_sizes.resize(
          std::max({report.class_sizes.size(), outline_->label_names.size(), known, width == 1 ? 0 : width}));
    }
    report.classes = report.class_sizes.size();
    job_->store.set("classes", report.classes);
    job_->store.set("label_kind", name_of(report.label_kind = kind));
    write_names(kind == LabelKind::classes ? report.classes : outline_->label_width);
    return labels;
  }

 private:
  [[nodiscard]] std::string_view noun() const { return outline_->example_name(); }

  Extent spill(const SourceParts& source) {
    Appender out{PagedFile::scratch(job_->context)};
    const std::size_t width = outline_->label_width;
    const std::string unit = fmt::format("{}s", noun());
    source.read_labels(LabelSink{[&](std::span<const float> values) {
      for (const float value : values) survey_.add(value);
      out.append(values);
      job_->context.report({"reading labels", unit, out.position() / sizeof(float) / width, outline_->examples()});
    }});
    if (const std::size_t given = out.position() / sizeof(float); given != 0 && given != outline_->examples() * width) {
      throw Error{fmt::format("{}: {} labels came for {} {}s", outline_->labels_name, given / width,
                              outline_->examples(), noun()),
                  fmt::format("give one label for each {}, with -1 for those that have none", noun())};
    }
    return out.finish();
  }

  [[nodiscard]] LabelKind choose_kind() const {
    if (job_->options.label_kind) return *job_->options.label_kind;
    if (outline_->label_kind) return *outline_->label_kind;
    const LabelKind kind = survey_.guess();
    // As a class, a row of zeros would be no label.
    if (is_typed_ && kind == LabelKind::classes && outline_->label_width > 1 && survey_.has_zero_row())
      return LabelKind::flags;
    if (kind == LabelKind::numbers) {
      job_->context.notice(
          "the labels are taken for amounts to regress on; if they are classes, say `LabelKind::classes`");
    } else if (kind == LabelKind::classes && survey_.has_several_negatives()) {
      throw several_negatives(outline_->labels_name);
    } else if (kind == LabelKind::classes && outline_->label_width > 1) {
      job_->context.notice(fmt::format(
          "no {} has two of the labels, so they are taken for classes; or else say `LabelKind::flags`", noun()));
    }
    return kind;
  }

  /// `known` is the number of classes that --like allows, or zero.
  StoredLabels write(const Extent& values, LabelKind kind, std::size_t known) {
    Appender labels = job_->column(stored::labels);
    std::optional<Appender> targets;
    if (kind != LabelKind::classes) targets.emplace(job_->column(stored::targets));
    const Buffer<float> row = job_->context.arena.allocate<float>(outline_->label_width);
    std::ranges::fill(row, std::numeric_limits<float>::quiet_NaN());
    Scanner in{values};
    for (std::size_t node = 0; node < outline_->examples(); ++node) {
      if (!in.done()) in.read(row.span());
      const std::int32_t label = targets ? check_targets(node, row.span(), kind) : class_in(node, row.span());
      labels.push(label);
      if (targets) targets->append(row.span());
      if (label == unlabelled) {
        ++job_->report.unlabelled;
      } else if (!targets) {
        std::vector<std::uint64_t>& sizes = job_->report.class_sizes;
        const auto index = static_cast<std::size_t>(label);
        if (known != 0 && index >= known) {
          throw refusal(node, fmt::format("class {}, and the earlier store has only 0 to {}", index, known - 1),
                        "give it no label; to add a class, import all the data afresh");
        }
        if (index >= sizes.size()) sizes.resize(index + 1);
        ++sizes[index];
      }
    }
    StoredLabels stored{kind, row.size(), labels.finish()};
    job_->store.add<std::int32_t>(stored::labels, stored.labels);
    if (targets) job_->store.add<float>(stored::targets, stored.targets.emplace(targets->finish()), row.size());
    return stored;
  }

  [[nodiscard]] std::int32_t class_in(std::size_t node, std::span<const float> row) const {
    if (row.size() > 1) {
      static_cast<void>(check_targets(node, row, LabelKind::flags));
      const auto ones = std::ranges::count(row, 1.0F);
      if (ones > 1)
        throw refusal(node, "several classes", fmt::format("give each {} one, or say `LabelKind::flags`", noun()));
      return ones == 0 ? unlabelled : static_cast<std::int32_t>(std::ranges::find(row, 1.0F) - row.begin());
    }
    const float value = row.front();
    if (std::isnan(value) || value < 0) return unlabelled;
    if (value > highest_class) {
      throw refusal(node, fmt::format("class {:.0f}, and the highest allowed is {}", value, highest_class),
                    "number the classes from 0, or say `LabelKind::numbers`");
    }
    if (std::trunc(value) == value) return static_cast<std::int32_t>(value);
    throw refusal(node, fmt::format("the label {}, which is not an integer", value), "classes must be whole numbers");
  }

  [[nodiscard]] std::int32_t check_targets(std::size_t node, std::span<const float> row, LabelKind kind) const {
    for (const float value : row) {
      if (std::isnan(value) || (kind == LabelKind::flags ? value == 0 || value == 1 : !std::isinf(value))) continue;
      throw refusal(node, fmt::format("the label {}", value),
                    kind == LabelKind::flags ? "give 0 or 1 for each class" : "give a finite number, or NaN for none");
    }
    return std::ranges::all_of(row, [](float value) { return std::isnan(value); }) ? unlabelled : 0;
  }

  [[nodiscard]] Error refusal(std::size_t node, std::string_view what, std::string_view remedy) const {
    return {fmt::format("{}: {} {} has {}", outline_->labels_name, noun(), outline_->first_id + node, what), remedy};
  }

  void write_names(std::size_t outputs) const {
    const std::vector<std::string>& names = outline_->label_names;
    if (names.empty() || outputs == 0) return;
    require(names.size() == outputs,
            fmt::format("{}: there are {} names for {} labels", outline_->labels_name, names.size(), outputs),
            "give each one a name");
    TextColumnWriter column{job_->store, stored::label_names};
    for (const std::string& name : names) column.push(name);
    column.finish();
  }

  const ImportJob* job_;
  const GraphOutline* outline_;
  LabelSurvey survey_;
  bool is_typed_;
};

inline void comment_on_labels(const ImportJob& job) {
  const std::size_t labelled = job.outline.examples() - job.report.unlabelled;
  const std::string_view noun = job.outline.example_name();
  if (labelled == 0) return job.context.notice(fmt::format("no {} has a label, so the splits are empty", noun));
  if (std::ranges::count(job.report.class_sizes, labelled) == 0) return;
  job.context.notice(
      fmt::format("all labelled {}s are of one class; a negative label means none, so number classes from 0", noun));
}

}  // namespace capsule::detail
