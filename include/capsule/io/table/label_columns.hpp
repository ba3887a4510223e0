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
#include <capsule/io/dataset.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/labels.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

/// The columns that were named, if the table has any of them; or else the one with a known heading.
inline std::vector<std::size_t> named_label_columns(const Table& table, const TableOptions& options) {
  std::vector<std::size_t> columns;
  const auto& names = options.label_columns;
  if (std::ranges::any_of(names, [&](const std::string& name) { return table.find(name).has_value(); })) {
    for (const std::string& name : names) {
      if (const auto column = table.choose(name, "`TableOptions::label_columns`")) columns.push_back(*column);
    }
  }
  if (!names.empty()) return columns;
  auto column = table.find(headings::label);
  if (!column && !table.find({"x"})) column = table.find({"y"});
  return column ? std::vector{*column} : columns;
}

/// In a table that is there for its labels, among the `candidates`.
inline std::vector<std::size_t> guess_label_columns(const Table& table, std::vector<std::size_t> candidates) {
  const auto is_flag = [&](std::size_t column) {
    return table.sample(column).all(
        [](std::string_view cell) { return is_among(cell, {"0", "1"}) || boolean_in(cell); });
  };
  if (candidates.size() == 1 || (!candidates.empty() && std::ranges::all_of(candidates, is_flag))) return candidates;
  std::erase_if(candidates, [&](std::size_t column) { return !table.sample(column).repeats(); });
  if (candidates.size() == 1) return candidates;
  throw table.unclear("which column has the labels", "name it with `TableOptions::label_columns`");
}

/// What a negative class is, where no label is said to mean none.
enum class NegativeLabels : std::uint8_t { mean_none, are_classes };

class TableLabels {
 public:
  TableLabels(std::vector<NodeColumns> tables, const ImportOptions& options, const std::optional<Graph>& like,
              NegativeLabels negatives)
      : tables_{std::move(tables)},
        name_{tables_.front().table->name()},
        none_{options.table.unlabelled},
        none_number_{plain_number(none_)},
        kind_{options.label_kind},
        negatives_{negatives} {
    if (width() > 1 && like) names_ = label_names(*like);
    for (NodeColumns& columns : tables_) put_in_line(columns);
    if (width() == 1 && kind_.value_or(LabelKind::classes) == LabelKind::classes)
      like && like->classes() != 0 ? number_classes(label_names(*like)) : find_classes();
    if (like && kind_ == LabelKind::classes && width() == 1) known_classes_ = like->classes();
  }

  [[nodiscard]] LabelPart part(const Nodes& nodes) const {
    const Extent values = of_all_tables(tables_, [&, this](const NodeColumns& columns) {
      return columns.by_node(nodes, "label", [this](TableRow row, std::size_t at) { return value_of(row, at); });
    });
    return {name_, width(), read_back(values), kind_, names_};
  }

 private:
  /// Either a number or a text; neither, for none.
  struct Label {
    std::optional<double> number{};
    std::string_view text{};
    std::string_view digits{};  // Of a whole number that a double cannot hold.

    [[nodiscard]] std::string name() const {
      return number && digits.empty() ? fmt::format("{}", *number + 0.0) : std::string{number ? digits : text};
    }
  };

  [[nodiscard]] std::size_t width() const { return tables_.front().columns.size(); }

  /// Several columns are matched to those of an earlier store or table by their headings.
  void put_in_line(NodeColumns& columns) {
    const Table& table = *columns.table;
    if (width() > 1 && names_.empty()) {
      for (const std::size_t column : columns.columns) names_.push_back(table.name_of(column));
      return;
    }
    if (width() == 1 && columns.columns.size() == 1) return;
    std::vector<std::size_t> in_line;
    for (const std::string& name : names_) {
      if (const auto column = table.find(name)) in_line.push_back(*column);
    }
    if (!in_line.empty() && in_line.size() == names_.size()) return static_cast<void>(columns.columns = in_line);
    if (!table.has_header() && columns.columns.size() == names_.size()) return;
    throw Error{fmt::format("{}: the labels {} are not those of the earlier store or table", table.name(),
                            table.names_of(columns.columns)),
                "give the same columns, under the same headings"};
  }

  [[nodiscard]] Label label_in(TableRow row, std::size_t column) const {
    const std::string_view cell = row[column];
    if (cell == none_ || (is_gap(cell) && lower_case(cell) != "none")) return {};  // That one may be a class.
    if (const auto truth = boolean_in(cell); truth && cell.size() > 3) return {.text = *truth ? "true" : "false"};
    const bool is_code = cell.size() > 1 && cell.front() == '0' && digits_in(cell) && kind_ != LabelKind::numbers;
    const auto number = is_code ? std::nullopt : row.numbers->read(cell);
    if (number && row.numbers->commas && !row.numbers->sure && kind_ != LabelKind::numbers &&
        cell.find(',') != std::string_view::npos && !number_with_mark(cell, '.')) {
      throw RowFault{fmt::format("the label {} may be {} or a list of classes", shown(cell), *number),
                     "say `TableOptions::decimal = ','`, or give each class a column of 0 and 1"};
    }
    if (number && std::isinf(*number))
      throw RowFault{fmt::format("the label {} is not finite", shown(cell)), "mend it, or leave it empty"};
    if (!number) return {.text = cell};
    if (*number < 0 && number == none_number_) return {};
    const std::string_view digits = cell.substr(0, cell.find_first_not_of("0123456789"));
    const bool is_long = *number >= 0x1p53 && cell.find_first_not_of(".0", digits.size()) == std::string_view::npos;
    return {.number = number, .digits = is_long ? digits : ""};
  }

  /// The labels of one column.
  struct Found {
    LabelSurvey survey{1};
    std::set<std::pair<double, std::string>> numbers;  // That may be classes, with their digits if they are long.
    std::set<std::string, std::less<>> texts;
    std::int64_t lead = 0;  // Of numbers over texts.
    std::uint64_t labelled = 0;
    std::uint64_t negatives = 0;  // That mean none, since no other label was said to.
    bool has_minus_one = false;
  };

  void gather(const NodeColumns& columns, Found& found) const {
    const auto parse = [&, this](TableRow row, Parsed& out) {
      const Label label = label_in(row, columns.columns.front());
      out.values.push(label.number.value_or(std::numeric_limits<double>::quiet_NaN()));
      Id::of_text(label.number ? label.digits : label.text).append_to(out.ids);
    };
    const auto tally = [&](const Parsed& parsed) {
      const double* next = parsed.values.view<double>().data();
      for_each_id(parsed.ids, [&](Id id) {
        if (const double number = *next++; !std::isnan(number)) {
          found.survey.add(number);
          found.has_minus_one = found.has_minus_one || number == -1;
          const bool is_none = number < 0 && none_.empty() && negatives_ == NegativeLabels::mean_none;
          ++(is_none ? found.negatives : found.labelled);
          if (!is_none && found.numbers.size() <= most_class_names)
            found.numbers.insert({number, std::string{id.text}});
          ++found.lead;
        } else if (!id.text.empty()) {
          if (found.texts.size() <= most_class_names && !found.texts.contains(id.text)) found.texts.emplace(id.text);
          ++found.labelled;
          --found.lead;
        }
      });
    };
    columns.table->scan(parse, tally, "reading labels");
  }

  void find_classes() {
    Found found;
    for (const NodeColumns& columns : tables_) gather(columns, found);
    auto& [survey, numbers, texts, lead, labelled, negatives, has_minus_one] = found;
    const Table& table = *tables_.front().table;
    if (lead > 0) std::erase_if(texts, [](const std::string& text) { return is_gap(text); });
    if (!kind_ && lead > 0 && survey.guess() == LabelKind::numbers) return;  // The importer says so.
    if (!kind_ && survey.has_several_negatives()) throw several_negatives(name_);
    for (const std::string& text : texts) {
      if (kind_ || numbers.empty() || (lead <= 0 && texts.size() > 1) || std::ranges::any_of(text, is_digit)) continue;
      throw Error{
          fmt::format("{}: the label {} stands among numbers, and may be a class or mean none", name_, shown(text)),
          "name it with `TableOptions::unlabelled` if it means none, or else say `LabelKind::classes`"};
    }
    if (const auto twins = kind_ ? std::nullopt : near_twins_in(texts)) {
      throw Error{fmt::format("{}: the labels {}", name_, *twins),
                  "spell them the same; or, if they are two classes, say `LabelKind::classes`"};
    }
    if (!kind_) require_shared_classes(numbers.size() + texts.size(), labelled);
    kind_ = LabelKind::classes;
    if (has_minus_one && !survey.has_several_negatives() && texts.empty() && numbers.size() == 1 &&
        numbers.begin()->first == 1) {
      table.context().notice(
          name_ + ": its only labels, -1 and 1, are two classes; or else say `TableOptions::unlabelled = \"-1\"`");
      return number_classes({"-1", "1"});
    }
    if (negatives != 0) {
      table.context().notice(
          fmt::format("{}: a negative label means none, and {} of the labels are negative; to make it a class, say "
                      "`TableOptions::unlabelled = \"NA\"`",
                      name_, negatives));
    }
    if (has_minus_one && negatives == 0 && none_.empty() && !survey.has_several_negatives())
      table.context().notice(name_ + ": -1 is a class; if it means none, say `TableOptions::unlabelled = \"-1\"`");
    double next = 0;
    if (texts.empty() && std::ranges::all_of(numbers, [&](const auto& one) { return one.first == next++; })) return;
    require(numbers.size() + texts.size() <= most_class_names,
            fmt::format("{}: the column {} has more than {} different labels", name_,
                        table.names_of(tables_.front().columns), most_class_names),
            "name the right one with `TableOptions::label_columns`, or say `LabelKind::numbers`");
    std::vector<std::string> names;
    names.reserve(numbers.size() + texts.size());
    for (const auto& [number, digits] : numbers) names.push_back(Label{.number = number, .digits = digits}.name());
    names.insert(names.end(), texts.begin(), texts.end());
    number_classes(std::move(names));
  }

  /// Gephi heads the nodes' names Label.
  void require_shared_classes(std::size_t classes, std::uint64_t labelled) const {
    if (classes < 8 || classes > most_class_names || 10 * classes < 9 * labelled) return;
    const NodeColumns& first = tables_.front();
    throw Error{
        fmt::format("{}: column {} has {} different labels for {} nodes, so they seem to be names", name_,
                    first.table->names_of(first.columns), classes, labelled),
        "name another `TableOptions::label_columns`, or none; or say `LabelKind::classes` or `LabelKind::numbers`"};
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
      if (!number)
        throw not_a_number(row[column], "mend the label, or name it with `TableOptions::unlabelled` if it means none");
      if (std::abs(*number) > std::numeric_limits<float>::max())
        throw RowFault{"the label is too large for float32", "scale the labels down"};
      if (known_classes_ != 0 && *number >= static_cast<double>(known_classes_)) throw unknown_class(row[column]);
      return kind_ == LabelKind::classes && *number < 0 ? unlisted_negative(row[column]) : static_cast<float>(*number);
    }
    if (const auto found = classes_.find(label.name()); found != classes_.end()) return found->second;
    if (label.number.value_or(0) < 0) return unlisted_negative(row[column]);
    throw unknown_class(row[column]);
  }

  [[nodiscard]] float unlisted_negative(std::string_view cell) const {
    if (negatives_ == NegativeLabels::are_classes) throw unknown_class(cell);
    return std::numeric_limits<float>::quiet_NaN();
  }

  static RowFault unknown_class(std::string_view cell) {
    return {fmt::format("the earlier store has no class {}", shown(cell)),
            "leave the label empty; to add a class, import all the data afresh"};
  }

  std::vector<NodeColumns> tables_;
  std::string name_;
  std::string none_;
  std::optional<double> none_number_;
  std::optional<LabelKind> kind_;
  NegativeLabels negatives_;
  std::vector<std::string> names_;
  std::map<std::string, float, std::less<>> classes_;  // Empty: labels are numbers as they stand.
  std::size_t known_classes_ = 0;                      // Of --like.
};

}  // namespace capsule::detail
