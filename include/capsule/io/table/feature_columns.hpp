// Features in a table. One pass finds what each column holds, another its categories if it has any, and the last
// encodes. A column that is mostly of one kind must be wholly so: a stray word among numbers is an error. Kinds,
// origins and categories are learnt from the fitted rows alone.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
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
#include <capsule/io/import/fitted_rows.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/training_labels.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// An entry of --feature-columns.
struct WantedColumn {
  std::string name;
  std::optional<ColumnEncoding::Kind> kind;
  bool skipped = false;

  explicit WantedColumn(const std::string& entry) : name{entry} {
    const std::size_t colon = entry.rfind(':');
    const std::string suffix = colon == std::string::npos ? "" : entry.substr(colon + 1);
    kind = ColumnEncoding::kind_named(suffix);
    skipped = suffix == "skip";
    if (kind || skipped) name.resize(colon);
  }
};

/// What finds that column again: its heading, unless another has it too.
inline std::string key_for(const Table& table, std::size_t column) {
  const std::vector<std::string>& names = table.head().names;
  if (table.has_header() && !is_among(names[column], {"", "none", "*"}) &&
      std::ranges::count(names, names[column]) == 1)
    return names[column];
  std::string number = std::to_string(column + 1);
  while (std::ranges::count(names, number) != 0) number.insert(0, "0");  // It is another's heading.
  return number;
}

/// How a table proved to be saved. Several parts may each be saved in their own way.
inline void note_format(const Table& table, TableOptions& format) {
  if (table.parts().size() != 1 || table.head().arrow || table.head().file.dialect.whole_lines) return;
  format.separator = table.head().file.dialect.separator;
  format.header = table.has_header();
  if (table.head().numbers.sure) format.decimal = table.head().numbers.mark;
}

class TableFeatures {
  using Kind = ColumnEncoding::Kind;

 public:
  /// `free` are the columns that have no other use. Where there is a store to be `like`, the columns are the `earlier`
  /// ones, if those are known. The table's rows are nodes or edges.
  TableFeatures(const Table& table, const std::vector<std::size_t>& free, const ImportOptions& options,
                const std::optional<Graph>& like, std::optional<std::vector<ColumnEncoding>> earlier,
                Over rows = Over::nodes, FittedRows fitted = {})
      : table_{&table},
        fitted_{std::move(fitted)},
        of_edges_{rows == Over::edges},
        missing_{options.missing},
        fills_gaps_{options.missing || options.missing_as_mean} {
    columns_.reserve(table.width());
    if (!earlier) select(free, of_edges_ ? options.table.edge_feature_columns : options.table.feature_columns);
    for (ColumnEncoding& known : std::move(earlier).value_or(std::vector<ColumnEncoding>{})) {
      const auto place = table.find(known.name);
      if (!place) {
        throw Error{fmt::format("{} has no column {}, which {} has", table.name(), shown(known.name),
                                like ? like->path().string() : ""),
                    "add it, or import afresh, with no update and no `ImportOptions::like`"};
      }
      columns_.push_back(
          {.place = *place, .encoding = std::move(known), .named = true, .chosen = true, .inherited = true});
    }
    survey();
    for (Column& column : columns_) column.has_faults = !decide(column, options.table.dates);
    measure(!like && (of_edges_ || options.normalize != Normalize::rows));
    find_categories();
    std::erase_if(columns_, [](const Column& column) { return column.encoding.width() == 0 && !column.inherited; });
  }

  [[nodiscard]] std::string name() const { return table_->name(); }
  [[nodiscard]] std::size_t rows() const { return rows_; }

  [[nodiscard]] std::size_t width() const {
    std::size_t width = 0;
    for (const Column& column : columns_) width += column.encoding.width();
    return width;
  }

  /// About what its categories take.
  [[nodiscard]] std::size_t heap_bytes() const {
    std::size_t bytes = 0;
    for (const Column& column : columns_) {
      for (const std::string& category : column.encoding.categories) bytes += sizeof(std::string) + 2 * category.size();
    }
    return bytes;
  }

  void describe(std::string& json, const std::string& type) const {
    for (const Column& column : columns_) {
      ColumnEncoding encoding = column.encoding;
      encoding.type = type;
      append_json(encoding, json);
    }
  }

  /// What makes the same features with no guess, as entries of `feature_columns`. Nothing if they are too many to list.
  [[nodiscard]] std::optional<std::vector<std::string>> entries() const {
    if (columns_.size() > 4096) return std::nullopt;
    std::vector<std::string> entries;
    entries.reserve(columns_.size());
    for (const Column& column : columns_)
      entries.push_back(fmt::format("{}:{}", key_for(*table_, column.place), column.encoding.kind_name()));
    return entries;
  }

  /// Of the columns that the user did not name. The table's rows are the nodes from `first` on.
  void leave_out_giveaways(const TrainingLabels& labels, std::size_t first) {
    const std::span<const NodeId> all = labels.nodes();
    const std::span<const NodeId> nodes{std::ranges::lower_bound(all, first),
                                        std::ranges::lower_bound(all, first + rows_)};
    std::vector<Column*> open;
    for (Column& column : columns_) {
      if (!column.named && column.encoding.kind != Kind::list) open.push_back(&column);
    }
    if (open.empty() || nodes.empty()) return;
    for_each_column(sample(open, nodes, first), open.size(), nodes.size(), [&](std::size_t i, auto values) {
      open[i]->telling = labels.told_by(values, static_cast<std::size_t>(nodes.data() - all.data()));
    });
    const auto gives_away = [](const Column& column) { return column.telling == Telling::gives_away; };
    // With nothing else in the table, the user can only have meant them.
    const bool are_all = std::ranges::all_of(columns_, gives_away);
    std::vector<std::size_t> parting;
    for (const Column& column : columns_) {
      if (column.telling != Telling::nothing)
        (gives_away(column) && !are_all ? giveaways_ : parting).push_back(column.place);
    }
    if (!are_all) std::erase_if(columns_, gives_away);
    if (!giveaways_.empty()) {
      const std::string example = table_->name_of(giveaways_.front());
      table_->context().notice(fmt::format(
          "{}: left out, since its value alone gives away the training {}' labels: {}; to keep such a column, say {}",
          name(), of_edges_ ? "edges" : "nodes", table_->names_of(giveaways_),
          saying(fmt::format(R"("*", "{}")", example))));
    }
    if (!parting.empty()) {
      table_->context().notice(
          fmt::format("{}: kept, though its value alone parts a class of the training {} from the others: {}; if it "
                      "was made from the label, say {}",
                      name(), of_edges_ ? "edges" : "nodes", table_->names_of(parting),
                      saying(fmt::format(R"("{}:skip")", table_->name_of(parting.front())))));
    }
  }

  /// Refuses the first cell that cannot be encoded, before the long work.
  void check() const {
    if (std::ranges::any_of(columns_, &Column::has_faults)) read([](auto /*values*/) {});
  }

  void tell(ColumnUses& uses) const {
    for (const Column& column : columns_) uses.add((of_edges_ ? "edge " : "") + use_of(column.encoding), column.place);
    uses.add("not used (gives the label away)", giveaways_);
  }

  /// Whole rows at a time.
  void read(const FeatureSink& sink) const {
    table_->scan([this](TableRow row, Parsed& out) { encode(row, out); },
                 [&](const Parsed& parsed) { sink(parsed.values.view<float>()); });
  }

 private:
  static constexpr std::size_t most_categories = 1024;
  static constexpr std::size_t category_bytes = 2_MiB;  // Of all columns together, since they live outside the budget.

  enum class Cell : std::uint8_t { gap, number, boolean, date, day_first, month_first, either_date, list, text };

  struct Column {
    std::size_t place;
    ColumnEncoding encoding;
    bool named = false;      // It is wanted, whatever it tells.
    bool chosen = false;     // Its kind is not to be guessed,
    bool inherited = false;  // nor are its categories.
    bool day_first = true;
    bool has_faults = false;
    Telling telling = Telling::nothing;
    std::array<std::uint64_t, 9> cells{};  // Of the fitted rows,
    std::array<std::uint64_t, 9> later{};  // and of the others.
    std::size_t texts = 0;                 // Distinct ones, as far as they were gathered,
    std::size_t numeric = 0;               // and those of them that are mainly numbers.

    [[nodiscard]] std::uint64_t count(Cell kind) const { return cells.at(static_cast<std::size_t>(kind)); }
    [[nodiscard]] std::uint64_t total(Cell kind) const {
      return count(kind) + later.at(static_cast<std::size_t>(kind));
    }
  };

  /// Of some numbers, less the gaps.
  struct Range {
    double lowest = std::numeric_limits<double>::infinity();
    double highest = -std::numeric_limits<double>::infinity();

    void add(double value) {
      lowest = std::fmin(lowest, value);
      highest = std::fmax(highest, value);
    }

    /// No further number could make them need an origin.
    [[nodiscard]] bool is_wide() const { return highest - lowest >= std::max(lowest, -highest); }

    /// They lie close together and far from zero, as Unix times do, where float32 takes coarse steps.
    [[nodiscard]] bool needs_origin() const {
      const double nearest = std::max(lowest, -highest);
      const double spread = highest - lowest;
      return spread >= 0 && spread < nearest && (nearest + spread > 0x1p24 || spread < nearest * 0x1p-13);
    }
  };

  void select(std::vector<std::size_t> free, const std::vector<std::string>& wanted) {
    bool all = wanted.empty();
    for (const std::string& entry : wanted) {
      const WantedColumn column{entry};
      all = all || column.name == "*" || column.skipped;
      const auto place = column.name == "*" ? std::nullopt : table_->find(column.name);
      if (!place) continue;
      std::erase(free, *place);
      if (!column.skipped)
        columns_.push_back(
            {*place, {table_->name_of(*place), column.kind.value_or(Kind::number)}, true, column.kind.has_value()});
    }
    if (!all) return;
    for (const std::size_t place : free) columns_.push_back({place, {table_->name_of(place)}});
    std::ranges::sort(columns_, {}, &Column::place);
  }

  static bool fits_float(double number) { return std::abs(number) <= std::numeric_limits<float>::max(); }

  static Cell classify(const TableRow& row, std::size_t column) {
    if (const auto number = row.held_number(column)) return fits_float(*number) ? Cell::number : Cell::gap;
    if (!row.held_list(column).empty()) return Cell::list;
    const std::string_view cell = row[column];
    if (is_gap(cell)) return Cell::gap;
    if (const auto number = row.numbers->read(cell)) return fits_float(*number) ? Cell::number : Cell::gap;
    if (boolean_in(cell)) return Cell::boolean;
    const auto [day_first, month_first, dotted] = DateParser::read(cell);
    if (day_first && month_first) return dotted || *day_first == *month_first ? Cell::date : Cell::either_date;
    return day_first ? Cell::day_first : month_first ? Cell::month_first : list_length(cell) ? Cell::list : Cell::text;
  }

  void survey() {
    const auto parse = [&](TableRow row, Parsed& out) {
      std::byte* kinds = out.values.extend(columns_.size());
      for (const Column& column : columns_) {
        const bool is_known = column.encoding.is_one_hot() || column.encoding.kind == Kind::list;
        *kinds++ = static_cast<std::byte>(is_known ? Cell::text : classify(row, column.place));
      }
    };
    FittedRows::Cursor fitted{fitted_};
    const auto tally = [&](const Parsed& parsed) {
      const std::uint8_t* kind = parsed.values.view<std::uint8_t>().data();
      for (std::size_t row = 0; row < parsed.rows; ++row) {
        const bool is_fitted = fitted.next();
        fitted_rows_ += is_fitted ? 1 : 0;
        for (Column& column : columns_) ++(is_fitted ? column.cells : column.later)[*kind++];
      }
    };
    rows_ = table_->scan(parse, tally, "surveying features");
  }

  /// Whether all its cells can then be encoded.
  bool decide(Column& column, std::optional<DateOrder> order) const {
    const auto typed_by = [&](std::uint64_t (Column::*count)(Cell) const) {
      const auto of = std::bind_front(count, &column);
      return std::array{of(Cell::number), of(Cell::boolean),
                        of(Cell::date) + of(Cell::either_date) + of(Cell::day_first) + of(Cell::month_first)};
    };
    const std::uint64_t day_first = column.total(Cell::day_first);
    const std::uint64_t month_first = column.total(Cell::month_first);
    Kind& kind = column.encoding.kind;
    if (!column.chosen) {
      const std::array typed = typed_by(&Column::count);
      const std::uint64_t filled = fitted_rows_ - column.count(Cell::gap);
      const auto* const most = std::ranges::max_element(typed);
      // Yes and no are often two answers of several.
      const bool is_typed = *most != 0 && (most == &typed[1] ? *most == filled : 2 * *most >= filled);
      kind = is_typed ? static_cast<Kind>(most - typed.begin()) : Kind::text;
      if (2 * column.count(Cell::list) > filled) kind = Kind::list;
    }
    if (kind == Kind::list) return column.total(Cell::list) == rows_;
    if (column.encoding.is_one_hot()) return true;
    if (kind == Kind::date && !order && column.total(Cell::either_date) != 0 && day_first + month_first == 0) {
      throw Error{fmt::format("{}: the dates in column {} may have the day first or the month", name(),
                              shown(column.encoding.name)),
                  "say `DateOrder::day_first` or `DateOrder::month_first`"};
    }
    column.day_first = order ? order == DateOrder::day_first : day_first >= month_first;
    const std::uint64_t backwards = kind != Kind::date ? 0 : column.day_first ? month_first : day_first;
    return typed_by(&Column::total).at(static_cast<std::size_t>(kind)) - backwards ==
           rows_ - (fills_gaps_ ? column.total(Cell::gap) : 0);
  }

  /// The lengths of lists, and the origins of the numbers whose first rows may need one.
  void measure(bool may_shift) {
    std::vector<Column*> open;
    for (Column& column : columns_) {
      if (column.inherited || column.encoding.is_one_hot()) continue;
      if (column.encoding.kind == Kind::list || (may_shift && may_need_origin(column))) open.push_back(&column);
    }
    if (open.empty()) return;
    std::vector<Range> ranges(open.size());
    FittedRows::Cursor fitted{fitted_};
    scan_values(open, [&](std::span<const double> row) {
      if (!fitted.next()) return true;
      bool goes_on = false;
      for (std::size_t i = 0; i < row.size(); ++i) {
        ranges[i].add(row[i]);
        goes_on = goes_on || open[i]->encoding.kind == Kind::list || !ranges[i].is_wide();
      }
      return goes_on;
    });
    for (std::size_t i = 0; i < open.size(); ++i) {
      ColumnEncoding& encoding = open[i]->encoding;
      const auto [lowest, highest] = ranges[i];
      if (encoding.kind != Kind::list) {
        if (lowest < highest && ranges[i].needs_origin()) encoding.origin = lowest;
      } else if (lowest == highest) {
        encoding.length = static_cast<std::size_t>(lowest);
      } else if (highest <= 4 && !open[i]->chosen) {  // As a few codes or tags are.
        encoding.kind = Kind::text;
      } else if (lowest < highest) {
        throw Error{
            fmt::format("{}: column {} has lists of {} to {} numbers", name(), shown(encoding.name), lowest, highest),
            "make them equally long; give the numbers of the features that are 1 as JSON; or say " + without(encoding)};
      }
    }
  }

  [[nodiscard]] bool may_need_origin(const Column& column) const {
    if (missing_ && column.count(Cell::gap) != 0) return false;            // What fills them is as far off as ever.
    if (!fitted_.are_all()) return column.encoding.kind != Kind::boolean;  // The first rows may be later ones.
    Range first;
    try {
      for (const auto& row : table_->head().sample) {
        if (column.place < row.size()) first.add(measure_of(column, row[column.place], table_->head().numbers));
      }
    } catch (const RowFault&) {
      return false;  // The scan will meet the same, and knows the line.
    }
    return first.needs_origin() || first.lowest > first.highest;
  }

  /// Where the source holds just what the column needs.
  static std::optional<double> held_number(const Column& column, const TableRow& row) {
    const auto number = column.encoding.kind == Kind::number ? row.held_number(column.place) : std::nullopt;
    return number && fits_float(*number) ? number : std::nullopt;
  }
  static std::span<const double> held_list(const Column& column, const TableRow& row) {
    return column.encoding.kind == Kind::list ? row.held_list(column.place) : std::span<const double>{};
  }

  /// One number for a cell: itself, its category's place, or its list's length. NaN for none.
  static double measure_of(const Column& column, std::string_view cell, const NumberStyle& numbers) {
    constexpr double none = std::numeric_limits<double>::quiet_NaN();
    if (column.encoding.kind == Kind::list && !is_gap(cell) && plain_number(cell)) return 1;
    if (!column.encoding.is_one_hot() && column.encoding.kind != Kind::list) {
      const double value = number_in(column, cell, numbers).value_or(none);
      return std::isinf(value) ? none : value;
    }
    const auto whole = column.encoding.is_one_hot() ? column.encoding.place_of(cell) : list_length(cell);
    return whole ? static_cast<double>(*whole) : none;
  }

  /// For as long as `visit` says that it goes on.
  void scan_values(std::span<Column* const> columns, const std::function<bool(std::span<const double>)>& visit) const {
    struct Enough {};
    const auto parse = [&](TableRow row, Parsed& out) {
      for (const Column* const column : columns) {
        const std::optional<double> held = held_number(*column, row);
        const std::size_t length = held_list(*column, row).size();
        out.values.push(held          ? *held
                        : length != 0 ? static_cast<double>(length)
                                      : measure_of(*column, row[column->place], *row.numbers));
      }
    };
    const auto hand_over = [&](const Parsed& parsed) {
      for (std::size_t row = 0; row < parsed.rows; ++row) {
        if (!visit(parsed.values.view<double>().subspan(row * columns.size(), columns.size()))) throw Enough{};
      }
    };
    try {
      table_->scan(parse, hand_over, "measuring features");
    } catch (const Enough&) {  // NOLINT(bugprone-empty-catch): it is how a scan is left.
    }
  }

  /// A row for each of `nodes`, in scratch.
  [[nodiscard]] Extent sample(std::span<Column* const> columns, std::span<const NodeId> nodes, std::size_t node) const {
    Appender out{PagedFile::scratch(table_->context())};
    scan_values(columns, [&](std::span<const double> row) {
      if (nodes.front() != node++) return true;
      nodes = nodes.subspan(1);
      for (const double value : row) out.push(std::isnan(value) ? std::numeric_limits<double>::lowest() : value);
      return !nodes.empty();
    });
    return out.finish();
  }

  /// It reads the rows again for as many columns as memory holds.
  void for_each_column(const Extent& rows, std::size_t width, std::size_t height,
                       const std::function<void(std::size_t, std::span<const double>)>& visit) const {
    const Arena& arena = table_->context().arena;
    const std::size_t held = std::clamp<std::size_t>(arena.available() / 2 / sizeof(double) / height, 1, width);
    const auto columns = arena.allocate<double>(held * height);
    for (std::size_t first = 0; first < width; first += held) {
      Scanner in{rows};
      for (std::size_t row = 0; row < height; ++row) {
        for (std::size_t column = 0; column < width; ++column) {
          const auto value = in.read<double>();
          if (column - first < held) columns[(column - first) * height + row] = value;
        }
      }
      for (std::size_t i = 0; i < std::min(held, width - first); ++i)
        visit(first + i, columns.span().subspan(i * height, height));
    }
  }

  void find_categories() {
    std::vector<Column*> open;
    for (Column& column : columns_) {
      if (column.encoding.kind == Kind::text && (column.chosen || column.count(Cell::gap) != fitted_rows_))
        open.push_back(&column);
    }
    if (open.empty()) return;
    std::vector<std::set<std::string, std::less<>>> found(open.size());
    const auto most_in = [&](std::size_t i) { return open[i]->chosen ? most_categories : ColumnEncoding::buckets; };
    std::size_t bytes = 0;
    std::size_t cell = 0;
    const auto parse = [&](TableRow row, Parsed& out) {
      for (const Column* const column : open) Id::of_text(row[column->place].substr(0, Id::longest)).append_to(out.ids);
    };
    FittedRows::Cursor fitted{fitted_};
    bool is_fitted = true;
    std::vector<std::string> later(open.size());  // A category that no fitted row has, so far.
    const auto gather = [&, this](Id id) {
      const std::size_t i = cell++ % open.size();
      if (i == 0) is_fitted = fitted.next();
      if (open[i]->encoding.kind == Kind::hash || id.text.empty() || found[i].contains(id.text)) return;
      if (!is_fitted && !open[i]->inherited) return static_cast<void>(later[i] = id.text);
      if (open[i]->inherited && open[i]->encoding.place_of(id.text)) return;
      ++open[i]->texts;
      if (!open[i]->chosen && is_mainly_numbers(id.text)) ++open[i]->numeric;
      if (found[i].size() < most_in(i) && id.text.size() < Id::longest &&
          bytes + 64 + id.text.size() <= category_bytes) {
        bytes += 64 + id.text.size();
        found[i].emplace(id.text);
      } else if (!open[i]->inherited) {
        too_many_categories(*open[i]);
      }
    };
    table_->scan(parse, [&](const Parsed& parsed) { for_each_id(parsed.ids, gather); }, "finding categories");

    for (std::size_t i = 0; i < open.size(); ++i) {
      ColumnEncoding& encoding = open[i]->encoding;
      require_no_numbers(*open[i]);
      const std::string where = fmt::format("{}, column {}", name(), shown(encoding.name));
      if (open[i]->inherited && !found[i].empty()) {
        table_->context().notice(fmt::format("{}: categories that the earlier store lacks, such as {}, become zeros",
                                             where, shown(*found[i].begin())));
      } else if (!open[i]->inherited && encoding.kind == Kind::text) {
        if (const auto twins = near_twins_in(found[i]))
          table_->context().notice(fmt::format("{}: {}, and are kept apart", where, *twins));
        if (!later[i].empty() && !found[i].contains(later[i])) {
          table_->context().notice(fmt::format(
              "{}: categories that the training period lacks, such as {}, become zeros", where, shown(later[i])));
        }
        encoding.categories.assign(found[i].begin(), found[i].end());
      }
    }
  }

  /// As categories, numbers would lose their order and their size. A few that repeat, as 36 months does, lose little.
  void require_no_numbers(const Column& column) const {
    const bool are_many = column.encoding.kind == Kind::hash || column.numeric > 20 ||
                          (column.numeric > 2 && 4 * column.numeric > fitted_rows_ - column.count(Cell::gap));
    if (!are_many || 2 * column.numeric <= column.texts ||
        2 * column.count(Cell::list) > fitted_rows_ - column.count(Cell::gap))
      return;
    throw Error{
        fmt::format("{}: column {} has numbers mixed with text", name(), table_->shown_name(column.place)),
        fmt::format(
            "write plain numbers or lists of them, with an empty cell for none; or say {}, or for categories {}",
            without(column.encoding), with_kind(column.encoding, column.encoding.kind_name()))};
  }

  void too_many_categories(Column& column) const {
    if (column.chosen) {
      throw Error{fmt::format("{}: column {} has more than {} categories, or very long ones", name(),
                              shown(column.encoding.name), most_categories),
                  "say " + with_kind(column.encoding, "hash")};
    }
    column.encoding.kind = Kind::hash;
  }

  // For remedies.
  [[nodiscard]] std::string saying(std::string_view entries) const {
    return of_edges_ ? fmt::format("`TableOptions::edge_feature_columns = {{{}}}`", entries)
                     : fmt::format("`TableOptions::feature_columns = {{{}}}`", entries);
  }

  // With no schema, edges have only the features that the user names.
  [[nodiscard]] std::string without(const ColumnEncoding& column) const {
    return of_edges_ ? "`TableOptions::edge_feature_columns` without it"
                     : fmt::format("`TableOptions::feature_columns = {{\"{}:skip\"}}`", column.name);
  }

  [[nodiscard]] std::string with_kind(const ColumnEncoding& column, std::string_view kind) const {
    return of_edges_ ? fmt::format("{}:{} in `TableOptions::edge_feature_columns`", column.name, kind)
                     : fmt::format("`TableOptions::feature_columns = {{\"*\", \"{}:{}\"}}`", column.name, kind);
  }

  static std::string use_of(const ColumnEncoding& encoding) {
    const std::string less = encoding.origin != 0 ? ", less its lowest" : "";
    switch (encoding.kind) {
      case Kind::number: return fmt::format("feature (number{})", less);
      case Kind::boolean: return "feature (boolean)";
      case Kind::date: return fmt::format("feature (date, in years{})", less.empty() ? " since 2000" : less);
      case Kind::text: return "feature (text, one for each category)";
      case Kind::hash: return fmt::format("feature (text, hashed into {})", ColumnEncoding::buckets);
      case Kind::list: break;
    }
    return fmt::format("feature (list of {} numbers)", encoding.length);
  }

  void encode(const TableRow& row, Parsed& out) const {
    for (const Column& column : columns_) {
      if (const auto number = held_number(column, row)) {
        out.values.push(static_cast<float>(*number - column.encoding.origin));
      } else if (const auto list = held_list(column, row); !list.empty() && list.size() == column.encoding.length) {
        for (const double item : list) out.values.push(static_cast<float>(item));
      } else if (const std::string_view cell = row[column.place]; column.encoding.kind == Kind::list) {
        encode_list(column.encoding, cell, out);
      } else if (column.encoding.is_one_hot()) {
        const std::size_t bytes = column.encoding.width() * sizeof(float);
        const std::span<float> features = view_as<float>(std::span{out.values.extend(bytes), bytes});
        std::ranges::fill(features, 0.0F);
        if (const auto place = column.encoding.place_of(cell)) features[*place] = 1;
      } else {
        out.values.push(value_of(column, cell, *row.numbers));
      }
    }
  }

  void encode_list(const ColumnEncoding& encoding, std::string_view cell, Parsed& out) const {
    std::size_t length = 0;
    if (is_gap(cell) && fills_gaps_) {
      for (; length < encoding.length; ++length) out.values.push(std::numeric_limits<float>::quiet_NaN());
      return;
    }
    const auto push = [&](double value) {
      if (length++ < encoding.length) out.values.push(static_cast<float>(value));
    };
    if (for_each_listed(cell, push) && length == encoding.length) return;
    throw RowFault{
        fmt::format("{} in column {} is not a list of {} numbers", shown(cell), shown(encoding.name), encoding.length),
        is_gap(cell) ? "fill such cells with `ImportOptions::missing = 0` or `ImportOptions::missing_as_mean`"
                     : "mend it"};
  }

  static std::optional<double> number_in(const Column& column, std::string_view cell, const NumberStyle& numbers) {
    if (column.encoding.kind == Kind::number) return numbers.read(cell);
    if (column.encoding.kind == Kind::boolean)
      return cell == "0" || cell == "1" ? std::optional{cell == "1"} : boolean_in(cell);
    const DateReadings date = DateParser::read(cell);
    const auto days = column.day_first ? date.day_first : date.month_first;
    return days ? std::optional{*days / 365.25} : std::nullopt;
  }

  [[nodiscard]] float value_of(const Column& column, std::string_view cell, const NumberStyle& numbers) const {
    const std::optional<double> value = number_in(column, cell, numbers);
    if (value && fits_float(*value)) return static_cast<float>(*value - column.encoding.origin);

    const bool gap = value || is_gap(cell);
    if (gap && missing_ && column.encoding.origin != 0) return static_cast<float>(*missing_ - column.encoding.origin);
    if (gap && fills_gaps_) return std::numeric_limits<float>::quiet_NaN();
    const std::string heading = shown(column.encoding.name);
    if (gap)
      throw RowFault{fmt::format("column {} {}", heading, cell.empty() ? "is empty" : "has " + shown(cell)),
                     "fill such cells with `ImportOptions::missing = 0` or `ImportOptions::missing_as_mean`"};
    if (column.encoding.kind == Kind::date && DateParser::read(cell).is_date()) {
      throw RowFault{fmt::format("{} in column {} does not have the {} first", shown(cell), heading,
                                 column.day_first ? "day" : "month"),
                     "write all its dates in one order, which `TableOptions::dates` names"};
    }
    throw RowFault{fmt::format("{} in column {} is not a {}", shown(cell), heading, column.encoding.kind_name()),
                   "mend it, or read the column as categories with " + with_kind(column.encoding, "text")};
  }

  const Table* table_;
  FittedRows fitted_;
  bool of_edges_;
  std::optional<float> missing_;
  bool fills_gaps_;
  std::vector<Column> columns_;
  std::size_t rows_ = 0;
  std::size_t fitted_rows_ = 0;
  std::vector<std::size_t> giveaways_;
};

}  // namespace capsule::detail
