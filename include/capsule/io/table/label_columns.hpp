// Labels in a table: classes by name or by number, amounts, or a column of flags for each class.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/label_survey.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The columns that the user named; or else the one with a known heading.
inline std::vector<std::size_t> named_label_columns(const Table& table, const TableOptions& options) {
  std::vector<std::size_t> columns;
  for (const std::string& name : options.label_columns) {
    if (const auto column = table.choose(name, "--label-column")) columns.push_back(*column);
  }
  if (!options.label_columns.empty()) return columns;
  auto column = table.find(headings::label);
  if (!column && !table.find({"x"})) column = table.find({"y"});
  return column ? std::vector{*column} : columns;
}

/// In a table that is there for its labels, among the `candidates`.
inline std::vector<std::size_t> guess_label_columns(const Table& table, std::vector<std::size_t> candidates) {
  const auto is_flag = [&](std::size_t column) {
    return std::ranges::all_of(table.sample(column).counts, [](const auto& count) {
      return is_among(count.first, {"0", "1"}) || boolean_in(count.first);
    });
  };
  if (candidates.size() == 1 || (!candidates.empty() && std::ranges::all_of(candidates, is_flag))) return candidates;
  std::erase_if(candidates, [&](std::size_t column) { return !table.sample(column).repeats(); });
  if (candidates.size() != 1) {
    throw Error{fmt::format("{}: it is not clear which column has the labels (its columns: {})", table.name(),
                            table.names_of(table.columns_but({}))),
                "name it with --label-column"};
  }
  table.context().notice(
      fmt::format("{}: the labels are taken from {}, the one column whose values repeat; --label-column chooses",
                  table.name(), table.names_of(candidates)));
  return candidates;
}

/// The part of a Layout.
class TableLabels {
 public:
  TableLabels(NodeColumns columns, const Nodes& nodes, const ImportOptions& options, const std::optional<Graph>& like)
      : columns_{std::move(columns)},
        name_{columns_.table->name()},
        none_{options.table.unlabelled},
        kind_{options.label_kind} {
    if (!kind_ && like && like->outputs() != 0) kind_ = like->label_kind();
    if (width() > 1) {
      for (const std::size_t column : columns_.columns) names_.push_back(columns_.table->name_of(column));
    } else if (kind_.value_or(LabelKind::classes) == LabelKind::classes) {
      like && like->classes() != 0 ? number_classes(label_names(*like)) : find_classes();
    }
    if (like && kind_ == LabelKind::classes && width() == 1) known_classes_ = like->classes();
    values_ =
        columns_.by_node(nodes, "label", [this](TableRow row, std::size_t column) { return value_of(row, column); });
  }

  [[nodiscard]] std::string name() const { return name_; }
  [[nodiscard]] std::size_t width() const { return columns_.columns.size(); }

  void describe(GraphOutline& outline) const {
    outline.label_width = width();
    outline.label_kind = kind_;
    outline.label_names = names_;
  }

  void read(const LabelSink& sink, Context& /*context*/) const {
    for (Scanner values{values_}; !values.done();) sink(values.next<float>());
  }

 private:
  static constexpr std::size_t most_names = std::size_t{1} << 14U;

  /// Either a number or a text; neither, for none.
  struct Label {
    std::optional<double> number{};
    std::string_view text{};
  };

  [[nodiscard]] Label label_in(TableRow row, std::size_t column) const {
    const std::string_view cell = row[column];
    if (cell == none_ || (is_gap(cell) && lower_case(cell) != "none")) return {};  // That one may be a class.
    if (const auto truth = boolean_in(cell); truth && cell.size() > 3) return {.text = *truth ? "true" : "false"};
    const bool is_code = cell.size() > 1 && cell.front() == '0' && digits_in(cell) && kind_ != LabelKind::numbers;
    const auto number = is_code ? std::nullopt : row.numbers->read(cell);
    if (number && row.numbers->commas && !row.numbers->sure && kind_ != LabelKind::numbers &&
        cell.find(',') != std::string_view::npos && !number_with_mark(cell, '.')) {
      throw RowFault{fmt::format("the label {} may be {} or a list of classes", shown(cell), *number),
                     "say --decimal comma, or give each class a column of 0 and 1"};
    }
    if (number && std::isinf(*number))
      throw RowFault{fmt::format("the label {} is not finite", shown(cell)), "mend it, or leave it empty"};
    return number ? Label{.number = number} : Label{.text = cell};
  }

  void find_classes() {
    LabelSurvey survey{1};
    std::set<double> numbers;
    std::set<std::string, std::less<>> texts;
    std::int64_t lead = 0;  // Of numbers over texts.

    columns_.table->scan(
        [&](TableRow row, Parsed& out) {
          const Label label = label_in(row, columns_.columns.front());
          if (label.number) out.values.push(*label.number);
          if (!label.text.empty()) Id::of_text(label.text).append_to(out.ids);
        },
        [&](const Parsed& parsed) {
          for (const double number : parsed.values.view<double>()) {
            survey.add(number);
            if (number >= 0 && numbers.size() <= most_names) numbers.insert(number + 0.0);
            ++lead;
          }
          for_each_id(parsed.ids, [&](Id id) {
            if (texts.size() <= most_names && !texts.contains(id.text)) texts.emplace(id.text);
            --lead;
          });
        },
        "reading labels");
    const bool mostly_numbers = lead > 0;
    if (mostly_numbers) std::erase_if(texts, [](const std::string& text) { return is_gap(text); });
    if (!kind_ && mostly_numbers && survey.guess() == LabelKind::numbers) return;  // The importer says so.
    if (!kind_ && survey.has_several_negatives()) {
      throw Error{fmt::format("{} has several negative labels, which may be amounts or may mean none", name_),
                  "say --task regression or --task classification"};
    }
    kind_ = LabelKind::classes;
    double next = 0;
    const bool count_from_zero = std::ranges::all_of(numbers, [&](double number) { return number == next++; });
    if (texts.empty() && count_from_zero) return;
    if (numbers.size() + texts.size() > most_names) {
      throw Error{fmt::format("{}: the column {} has more than {} different labels", name_,
                              columns_.table->names_of(columns_.columns), most_names),
                  "name the right one with --label-column, or say --task regression"};
    }
    std::vector<std::string> names;
    names.reserve(numbers.size() + texts.size());
    for (const double number : numbers) names.push_back(fmt::format("{}", number));
    names.insert(names.end(), texts.begin(), texts.end());
    if (!numbers.empty() && !texts.empty()) {
      columns_.table->context().notice(
          fmt::format("{}: {} is taken for a class among numbers; if it means none, name it with --unlabelled", name_,
                      shown(*texts.begin())));
    }
    note_near_twins(texts, name_, columns_.table->context());
    number_classes(std::move(names));
  }

  void number_classes(std::vector<std::string> names) {
    names_ = std::move(names);
    for (const std::string& name : names_) classes_.emplace(name, static_cast<float>(classes_.size()));
  }

  [[nodiscard]] float value_of(TableRow row, std::size_t column) const {
    constexpr float none = std::numeric_limits<float>::quiet_NaN();
    const Label label = label_in(row, column);
    if (!label.number && is_gap(label.text) && !classes_.contains(label.text)) return none;
    if (classes_.empty()) {
      if (const auto truth = boolean_in(label.text)) return *truth ? 1 : 0;
      const auto number = label.number ? label.number : plain_number(label.text);
      if (!number) throw not_a_number(row[column], "mend the label, or name it with --unlabelled if it means none");
      if (std::abs(*number) > std::numeric_limits<float>::max())
        throw RowFault{"the label is too large for float32", "scale the labels down"};
      if (known_classes_ != 0 && *number >= static_cast<double>(known_classes_)) throw unknown_class(row[column]);
      return kind_ == LabelKind::classes && *number < 0 ? none : static_cast<float>(*number);
    }
    if (label.number.value_or(0) < 0) return none;
    const auto found = label.number ? classes_.find(fmt::format("{}", *label.number + 0.0)) : classes_.find(label.text);
    if (found != classes_.end()) return found->second;
    throw unknown_class(row[column]);
  }

  static RowFault unknown_class(std::string_view cell) {
    return {fmt::format("the earlier store has no class {}", shown(cell)),
            "leave the label empty, or import afresh, without --like"};
  }

  NodeColumns columns_;
  std::string name_;
  std::string none_;
  std::optional<LabelKind> kind_;
  std::vector<std::string> names_;
  std::map<std::string, float, std::less<>> classes_;  // Empty: labels are numbers as they stand.
  std::size_t known_classes_ = 0;                      // Of --like.

  Extent values_;
};

}  // namespace capsule::detail
