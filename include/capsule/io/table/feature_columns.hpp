// Features in a table. One pass finds what each column holds, another its categories if it has any, and the last
// encodes. A column that is mostly of one kind must be wholly so: a stray word among numbers is an error.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The part of a Layout.
class TableFeatures {
  using Kind = ColumnEncoding::Kind;

 public:
  /// `free` are the columns that have no other use.
  TableFeatures(const Table& table, const std::vector<std::size_t>& free, const ImportOptions& options,
                const std::optional<Graph>& like)
      : table_{&table}, fills_gaps_{options.missing || options.missing_as_mean} {
    columns_.reserve(table.width());
    for (ColumnEncoding& known : like ? encodings_of(*like) : std::vector<ColumnEncoding>{}) {
      const auto place = table.find(known.name);
      if (!place) {
        throw Error{
            fmt::format("{} has no column {}, which {} has", table.name(), shown(known.name), like->path().string()),
            "add it, or import afresh, without --like"};
      }
      columns_.push_back({*place, std::move(known), true, true});
    }
    if (columns_.empty()) select(free, options.table.feature_columns);
    survey();
    bool has_faults = false;
    for (Column& column : columns_) has_faults = !decide(column, options.table.dates) || has_faults;
    if (has_faults) table.scan([this](TableRow row, Parsed& out) { encode(row, out); }, [](const Parsed&) {});
    find_categories();
    tell(free);
    std::erase_if(columns_, [](const Column& column) { return column.encoding.width() == 0 && !column.inherited; });
    for (const Column& column : columns_) width_ += column.encoding.width();
  }

  [[nodiscard]] std::string name() const { return table_->name(); }
  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t width() const { return width_; }

  void describe(GraphOutline& outline) const {
    if (!columns_.empty()) outline.encoding = to_text(std::views::transform(columns_, &Column::encoding));
  }

  void read(const FeatureSink& sink, Context& /*context*/) const {
    table_->scan([this](TableRow row, Parsed& out) { encode(row, out); },
                 [&](const Parsed& parsed) { sink(parsed.values.view<float>()); });
  }

 private:
  static constexpr std::size_t most_categories = 1024;
  static constexpr std::size_t category_bytes = 2_MiB;  // Of all columns together, since they live outside the budget.

  enum class Cell : std::uint8_t { gap, number, boolean, date, day_first, month_first, either_date, text };

  struct Column {
    std::size_t place;
    ColumnEncoding encoding;
    bool chosen = false;     // Its kind is not to be guessed,
    bool inherited = false;  // nor are its categories.
    bool day_first = true;
    std::array<std::uint64_t, 8> cells{};

    [[nodiscard]] std::uint64_t count(Cell kind) const { return cells.at(static_cast<std::size_t>(kind)); }
  };

  void select(std::vector<std::size_t> free, const std::vector<std::string>& wanted) {
    bool all = wanted.empty();
    for (const std::string& entry : wanted) {
      const std::size_t colon = entry.rfind(':');
      const std::string suffix = colon == std::string::npos ? "" : entry.substr(colon + 1);
      const auto kind = ColumnEncoding::kind_named(suffix);
      const std::string name = kind || suffix == "skip" ? entry.substr(0, colon) : entry;
      all = all || name == "*" || suffix == "skip";
      const auto place = name == "*" ? std::nullopt : table_->choose(name, "--feature-columns");
      if (!place) continue;
      std::erase(free, *place);
      if (suffix != "skip")
        columns_.push_back({*place, {table_->name_of(*place), kind.value_or(Kind::number)}, kind.has_value()});
    }
    if (!all) return;
    for (const std::size_t place : free) columns_.push_back({place, {table_->name_of(place)}});
    std::ranges::sort(columns_, {}, &Column::place);
  }

  static Cell classify(std::string_view cell, const NumberStyle& numbers) {
    if (is_gap(cell)) return Cell::gap;
    if (const auto number = numbers.read(cell))
      return std::abs(*number) <= std::numeric_limits<float>::max() ? Cell::number : Cell::gap;
    if (boolean_in(cell)) return Cell::boolean;
    const auto [day_first, month_first, dotted] = DateParser::read(cell);
    if (day_first && month_first) return dotted || *day_first == *month_first ? Cell::date : Cell::either_date;
    return day_first ? Cell::day_first : month_first ? Cell::month_first : Cell::text;
  }

  void survey() {
    const auto parse = [&](TableRow row, Parsed& out) {
      std::byte* kinds = out.values.extend(columns_.size());
      for (const Column& column : columns_) {
        *kinds++ = static_cast<std::byte>(column.encoding.is_one_hot() ? Cell::text
                                                                       : classify(row[column.place], *row.numbers));
      }
    };
    const auto tally = [&](const Parsed& parsed) {
      const std::uint8_t* kind = parsed.values.view<std::uint8_t>().data();
      for (std::size_t row = 0; row < parsed.rows; ++row) {
        for (Column& column : columns_) ++column.cells[*kind++];
      }
    };
    rows_ = table_->scan(parse, tally, "surveying features");
  }

  /// Whether all its cells can then be encoded.
  bool decide(Column& column, std::optional<DateOrder> order) const {
    const std::uint64_t day_first = column.count(Cell::day_first);
    const std::uint64_t month_first = column.count(Cell::month_first);
    const std::array<std::uint64_t, 3> typed{
        column.count(Cell::number), column.count(Cell::boolean),
        column.count(Cell::date) + column.count(Cell::either_date) + day_first + month_first};
    const std::uint64_t filled = rows_ - column.count(Cell::gap);
    Kind& kind = column.encoding.kind;
    if (!column.chosen) {
      const auto* const most = std::ranges::max_element(typed);
      // Yes and no are often two answers of several.
      const bool is_typed = *most != 0 && (most == &typed[1] ? *most == filled : 2 * *most >= filled);
      kind = is_typed ? static_cast<Kind>(most - typed.begin()) : Kind::text;
    }
    if (column.encoding.is_one_hot()) return true;
    if (kind == Kind::date && !order && column.count(Cell::either_date) != 0 && day_first + month_first == 0) {
      throw Error{fmt::format("{}: the dates in column {} may have the day first or the month", name(),
                              shown(column.encoding.name)),
                  "say --dates dmy or --dates mdy"};
    }
    column.day_first = order ? order == DateOrder::day_first : day_first >= month_first;
    const std::uint64_t backwards = kind != Kind::date ? 0 : column.day_first ? month_first : day_first;
    return typed.at(static_cast<std::size_t>(kind)) - backwards == (fills_gaps_ ? filled : rows_);
  }

  void find_categories() {
    std::vector<Column*> open;
    for (Column& column : columns_) {
      if (column.encoding.kind == Kind::text && (column.chosen || column.count(Cell::gap) != rows_))
        open.push_back(&column);
    }
    if (open.empty()) return;
    std::vector<std::set<std::string, std::less<>>> found(open.size());
    const auto most_in = [&](std::size_t i) { return open[i]->chosen ? most_categories : ColumnEncoding::buckets; };
    std::size_t bytes = 0;
    table_->scan(
        [&](TableRow row, Parsed& out) {
          for (const Column* const column : open)
            Id::of_text(row[column->place].substr(0, Id::longest)).append_to(out.ids);
        },
        [&](const Parsed& parsed) {
          std::size_t cell = 0;
          for_each_id(parsed.ids, [&](Id id) {
            const std::size_t i = cell++ % open.size();
            if (open[i]->encoding.kind == Kind::hash || id.text.empty() || found[i].contains(id.text)) return;
            if (open[i]->inherited && open[i]->encoding.place_of(id.text)) return;
            if (found[i].size() < most_in(i) && id.text.size() < Id::longest &&
                bytes + 64 + id.text.size() <= category_bytes) {
              bytes += 64 + id.text.size();
              found[i].emplace(id.text);
            } else if (!open[i]->inherited) {
              too_many_categories(*open[i]);
            }
          });
        },
        "finding categories");

    for (std::size_t i = 0; i < open.size(); ++i) {
      ColumnEncoding& encoding = open[i]->encoding;
      const std::string where = fmt::format("{}, column {}", name(), shown(encoding.name));
      if (open[i]->inherited && !found[i].empty()) {
        table_->context().notice(fmt::format("{}: categories that the earlier store lacks, such as {}, become zeros",
                                             where, shown(*found[i].begin())));
      } else if (!open[i]->inherited && encoding.kind == Kind::text) {
        note_near_twins(found[i], where, table_->context());
        encoding.categories.assign(found[i].begin(), found[i].end());
      }
    }
  }

  void too_many_categories(Column& column) const {
    if (column.chosen) {
      throw Error{fmt::format("{}: column {} has more than {} categories, or very long ones", name(),
                              shown(column.encoding.name), most_categories),
                  "give it as NAME:hash in --feature-columns"};
    }
    column.encoding.kind = Kind::hash;
  }

  void tell(std::vector<std::size_t> unused) const {
    const auto say = [&](const std::vector<std::size_t>& places, std::string_view what) {
      if (!places.empty()) table_->context().notice(fmt::format("{}: {}: {}", name(), what, table_->names_of(places)));
    };
    std::array<std::vector<std::size_t>, ColumnEncoding::kind_names.size()> of_kind;
    std::vector<std::size_t> empty;
    std::vector<bool> used(table_->width());
    for (const Column& column : columns_) {
      used[column.place] = true;
      (column.encoding.width() == 0 ? empty : of_kind.at(static_cast<std::size_t>(column.encoding.kind)))
          .push_back(column.place);
    }
    std::erase_if(unused, [&](std::size_t place) { return used[place]; });
    if (const auto padding = table_->padding()) std::erase(empty, *padding);
    say(of_kind.at(static_cast<std::size_t>(Kind::date)), "dates become years since 2000");
    say(of_kind.at(static_cast<std::size_t>(Kind::text)), "text becomes a feature for each category");
    say(of_kind.at(static_cast<std::size_t>(Kind::hash)), "text of many values is hashed into 64 features");
    say(empty, "columns with no value are left out");
    say(unused, "columns that are not asked for are left out");
  }

  void encode(TableRow row, Parsed& out) const {
    for (const Column& column : columns_) {
      if (!column.encoding.is_one_hot()) {
        out.values.push(value_of(column, row[column.place], *row.numbers));
        continue;
      }
      const std::size_t width = column.encoding.width();
      const std::span<float> features =
          view_as<float>(std::span{out.values.extend(width * sizeof(float)), width * sizeof(float)});
      std::ranges::fill(features, 0.0F);
      if (const auto place = column.encoding.place_of(row[column.place])) features[*place] = 1;
    }
  }

  [[nodiscard]] float value_of(const Column& column, std::string_view cell, const NumberStyle& numbers) const {
    std::optional<double> value;
    if (column.encoding.kind == Kind::number) {
      value = numbers.read(cell);
    } else if (column.encoding.kind == Kind::boolean) {
      value = cell == "0" || cell == "1" ? std::optional{cell == "1"} : boolean_in(cell);
    } else {
      const DateReadings date = DateParser::read(cell);
      if (const auto days = column.day_first ? date.day_first : date.month_first) value = *days / 365.25;
    }
    if (value && std::abs(*value) <= std::numeric_limits<float>::max()) return static_cast<float>(*value);

    const bool gap = value || is_gap(cell);
    if (gap && fills_gaps_) return std::numeric_limits<float>::quiet_NaN();
    const std::string heading = shown(column.encoding.name);
    if (gap)
      throw RowFault{fmt::format("column {} {}", heading, cell.empty() ? "is empty" : "has " + shown(cell)),
                     "fill such cells with --missing 0 or --missing mean"};
    if (const DateReadings date = DateParser::read(cell);
        column.encoding.kind == Kind::date && (date.day_first || date.month_first)) {
      throw RowFault{fmt::format("{} in column {} does not have the {} first", shown(cell), heading,
                                 column.day_first ? "day" : "month"),
                     "write all its dates in one order, which --dates names"};
    }
    throw RowFault{fmt::format("{} in column {} is not a {}", shown(cell), heading, column.encoding.kind_name()),
                   fmt::format("mend it, or read the column as categories with --feature-columns '*,{}:text'",
                               column.encoding.name)};
  }

  const Table* table_;
  bool fills_gaps_;
  std::vector<Column> columns_;
  std::size_t rows_ = 0;
  std::size_t width_ = 0;
};

}  // namespace capsule::detail
