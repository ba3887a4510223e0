// One table of a schema, opened: its files, the use of each of its columns, and its features with their own encoding.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/import/features.hpp>
#include <capsule/io/import/fitted_rows.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/import/training_labels.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/schema/schema_text.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/io/table/node_features.hpp>
#include <capsule/io/table/split_column.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/table/time_column.hpp>

namespace capsule::detail {

/// Where a table's times are: in a column, or in the rows that a column of keys names.
struct TimePlace {
  std::size_t column;
  std::optional<std::size_t> key{};  // Its place among the table's keys.
  std::string beyond{};              // What the key's table calls those times.

  bool operator==(const TimePlace&) const = default;
};

class SchemaTable {
 public:
  using Columns = std::vector<std::size_t>;

  /// `title` is what messages call it.
  SchemaTable(std::string title, TableInput input, Over rows, Importer& importer)
      : title_{std::move(title)},
        input_{std::move(input)},
        rows_{rows},
        importer_{&importer},
        options_{importer.options()} {
    const TableOptions unset;
    options_.table = input_.options;
    walk_columns([](auto /*key*/, auto& value) { value = {}; }, options_.table);
    options_.table.streams.insert(importer.options().table.streams.begin(), importer.options().table.streams.end());
    given_ = options_.table;
    walk_format(take_if_unset, options_.table, unset, importer.options().table);
    walk_format(take_if_unset, given_, unset, importer.given().table);
    if (input_.missing || input_.missing_as_mean)
      options_.missing = input_.missing, options_.missing_as_mean = input_.missing_as_mean;
    if (input_.normalize || rows == Over::edges || like())
      options_.normalize = input_.normalize.value_or(Normalize::none);
    for (const fs::path& file : input_.files) files_.push_back(input_.table.empty() ? file : file / input_.table);
  }
  SchemaTable(const SchemaTable&) = delete;
  SchemaTable& operator=(const SchemaTable&) = delete;

  [[nodiscard]] const std::string& title() const { return title_; }
  [[nodiscard]] const std::vector<fs::path>& files() const { return files_; }
  [[nodiscard]] const ImportOptions& options() const { return options_; }
  [[nodiscard]] const std::optional<Graph>& like() const { return importer_->like(); }
  [[nodiscard]] bool holds_table() const { return is_table(files_); }

  /// All tables share one context, which decodes text as the last of them told it to.
  void set_text_encoding() const { importer_->context().encoding = options_.table.encoding; }

  [[nodiscard]] Context& context() const {
    set_text_encoding();
    return importer_->context();
  }

  /// With the columns that `named` has, which also help to tell a header.
  [[nodiscard]] TableSettings settings(const TableOptions& named = {}) const {
    TableSettings settings{options_.table};
    settings.given = given_;
    walk_columns([](auto /*key*/, auto& one, auto& other, const auto& value) { one = other = value; }, settings,
                 settings.given, named);
    return settings;
  }

  [[nodiscard]] Table open(TableUse use, const TableSettings& settings) const {
    return {files_, use, settings, context()};
  }

  /// From here on it is about this table, which must stay where it is.
  void adopt(Table& table) {
    table_ = &table;

    std::size_t bytes = 0;
    for (const auto& row : table.head().sample) {
      for (const std::string& cell : row) bytes += sizeof(std::string) + (cell.size() < 16 ? 0 : cell.size());
    }
    shares_[0] = importer_->reserve_for_table(bytes);
  }

  [[nodiscard]] Table& table() const {
    set_text_encoding();
    return *table_;
  }
  [[nodiscard]] bool is_open() const { return table_ != nullptr; }

  /// Notes what a column is for, and returns it.
  std::size_t use(std::size_t column, std::string_view as) {
    uses_.emplace_back(column, as);
    return column;
  }

  std::size_t use(const std::string& name, std::string_view as) { return use(find(name, as), as); }

  /// `name` is a column, or KEY.REST where KEY is one of the `keys`.
  [[nodiscard]] TimePlace find_time(const std::string& name, std::span<const std::size_t> keys) const {
    const bool is_heading = std::ranges::count(table_->head().names, name) != 0;
    for (std::size_t dot = 0; !is_heading && (dot = name.find('.', dot + 1)) != std::string::npos;) {
      const auto key = std::ranges::find(keys, table_->find(name.substr(0, dot)));
      if (key != keys.end()) return {*key, key - keys.begin(), name.substr(dot + 1)};
    }
    if (const auto column = table_->find(name)) return {*column};
    throw Error{
        fmt::format("{} has no column {} (its columns: {})", table_->name(), shown(name), table_->all_names()),
        fmt::format("name one of those as the time of {}; or a key and a column of its table, as in \"race_id.date\"",
                    title_)};
  }

  void use_time(const std::string& name, std::span<const std::size_t> keys) {
    if (name.empty()) return;
    time_ = find_time(name, keys);
    if (!time_->key) use(time_->column, "time");
  }

  /// Nothing if it has no time, or no table.
  [[nodiscard]] const std::optional<TimePlace>& time() const { return time_; }

  /// An Instant for each row. An order of day and month that they show is kept for later rows.
  Extent read_times(std::size_t column, TimeReader& reader, Spool& spool) {
    return reader.read(table(), column, options_.table.dates, spool);
  }

  /// For a store with times, where a table with none may have been meant to have one.
  void note_dates_without_time() const {
    if (!is_open() || time_) return;
    for (const std::size_t column : table_->columns_but({})) {
      const ColumnSample sample = table_->sample(column);
      if (is_used(column) || sample.filled == 0 ||
          !sample.all([](auto cell) { return DateParser::read(cell).is_date(); }))
        continue;
      return context().notice(fmt::format(
          "{} has no time, so all its rows are seen at all times; if column {} says when they came, add time = {}",
          title_, table_->shown_name(column), toml_string(key_for(*table_, column))));
    }
  }

  /// Call it after the other uses. New data for an earlier store's model need not have them.
  Columns use_labels(const std::vector<std::string>& names) {
    Columns columns;
    if (like() &&
        std::ranges::none_of(names, [&](const std::string& name) { return table_->find(name).has_value(); })) {
      if (!names.empty())
        context().notice(
            fmt::format("{} has no column {}, so its rows have no labels", table_->name(), shown(names[0])));
      return columns;
    }
    for (const std::string& name : names) {
      const std::size_t column = columns.emplace_back(find(name, "label"));
      if (const auto other = std::ranges::find(uses_, column, &Use::first); other != uses_.end())
        throw gives_label_away(column, other->second);
      use(column, "label");
    }
    return columns;
  }

  /// With no name: those that are headed as splits are.
  Columns use_splits(const std::string& name, std::string_view as = "split") {
    if (!name.empty() && name != "none" && !like()) static_cast<void>(find(name, "split"));
    TableSettings named;
    named.split_column = name;
    Columns columns = split_columns(*table_, named, false);
    if (!table_->find(name)) std::erase_if(columns, [&, this](std::size_t column) { return is_used(column); });
    for (const std::size_t column : columns) use(column, as);
    return columns;
  }

  /// The column that tells the rows of the table `name` apart, by its heading: id or NAME_id.
  [[nodiscard]] std::optional<std::size_t> headed_ids(const std::string& name) const {
    const std::string plain = plain_heading(name);
    const auto column = table_->find(headings::id);
    return column ? column : table_->find({plain + "id", singular(plain) + "id"});
  }

  /// Likewise by its place: a first column such as acct_id, which may follow pandas's index.
  [[nodiscard]] std::optional<std::size_t> leading_ids() const {
    const std::size_t first = table_->width() > 1 && is_row_index(*table_, 0) ? 1 : 0;
    const std::vector<std::string> words = words_in(table_->name_of(first));
    return !words.empty() && words.back() == "id" ? std::optional{first} : std::nullopt;
  }

  [[nodiscard]] bool could_be_ids(std::size_t column) const {
    return !is_used(column) && table_->sample(column).all_differ();
  }

  /// 250, 250.0 and 250.00 are one id, as programs that write numbers mean them. As codes they may be three.
  void note_spellings_of_ids(std::size_t column) const {
    const auto is_decimal = [](std::string_view cell) { return !digits_in(cell) && any_number(cell); };
    if (!table_->sample(column).any(is_decimal)) return;
    const auto parse = [column](TableRow row, Parsed& out) {
      if (const auto id = Id::if_any(row[column]); id && id->is_number()) Id::of_text(row[column]).append_to(out.ids);
    };
    const auto ending = [](std::string_view cell) { return cell.substr(std::min(cell.find('.'), cell.size())); };
    std::string first;
    std::string other;
    const auto compare = [&](Id cell) {
      if (first.empty()) first = cell.text;
      if (other.empty() && ending(cell.text) != ending(first) && cell.text.find('+') == std::string_view::npos)
        other = cell.text;
    };
    table().scan(parse, [&](const Parsed& parsed) { for_each_id(parsed.ids, compare); }, "checking ids");
    if (other.empty()) return;
    context().notice(
        fmt::format("{}: column {} writes whole numbers in several ways, as {} and {}, and 7, 7.0 and 7.00 are one "
                    "node; if they are different codes, put a letter before each",
                    table_->name(), table_->shown_name(column), shown(first), shown(other)));
  }

  /// Among the columns that have no use, unless it names others. `earlier` are those of the store to be like. Nothing
  /// is read before fit_features().
  void find_features(const FeatureColumns& wanted, std::optional<std::vector<ColumnEncoding>> earlier, bool has_ids) {
    if (earlier ? earlier->empty() : wanted && wanted->empty()) return;
    std::vector<std::string>& entries =
        rows_ == Over::edges ? options_.table.edge_feature_columns : options_.table.feature_columns;
    if (earlier) {
      for (const ColumnEncoding& column : *earlier) require_no_label(table_->find(column.name));
    } else if (wanted) {
      entries = *wanted;
    }
    for (const std::string& entry : entries) {
      const WantedColumn column{entry};
      if (column.name == "*") continue;
      if (const std::size_t place = find(column.name, "feature"); !column.skipped) require_no_label(place);
    }
    Columns free = table_->columns_but({});
    std::erase_if(free,
                  [&, this](std::size_t column) { return is_used(column) || is_no_feature(*table_, column, has_ids); });
    unfitted_ = {std::move(free), std::move(earlier)};
  }

  void fit_features(FittedRows fitted = {}) {
    fitted_ = std::move(fitted);
    if (!unfitted_) return;
    columns_.emplace(table(), unfitted_->free, options_, like(), std::move(unfitted_->earlier), rows_, fitted_);
    shares_[1] = importer_->reserve_for_table(columns_->heap_bytes());
  }

  void take_features(FeaturePart array) { array_ = std::move(array); }

  /// The rows are the examples from `first` on.
  void leave_out_giveaways(const TrainingLabels& labels, std::size_t first) {
    set_text_encoding();
    if (columns_) columns_->leave_out_giveaways(labels, first);
  }

  /// Tells the user the use of each column, and refuses a cell that cannot be encoded.
  void tell(std::vector<ColumnUse>& report, std::string remark = {}) const {
    if (!is_open()) return;
    ColumnUses uses{table()};
    for (const auto& [column, as] : uses_) uses.add(as, column);
    if (columns_) columns_->tell(uses);
    std::move(uses).tell(report, std::move(remark));
    if (columns_) columns_->check();
  }

  [[nodiscard]] std::size_t width() const { return columns_ ? columns_->width() : array_ ? array_->width : 0; }
  void describe(std::string& json, const std::string& name) const {
    if (columns_) columns_->describe(json, name);
  }

  /// Call it once the columns are settled. `earlier` are the means and deviations of the store to be like, if it has
  /// any.
  void prepare(std::size_t rows, const std::optional<Extent>& earlier) {
    if (width() == 0) return;
    const auto read = [this](const FeatureSink& sink) {
      Context& own = context();
      columns_ ? columns_->read(sink) : array_->read(sink, own);
    };
    prepared_.emplace(PreparedRows::Source{columns_ ? columns_->name() : array_->name, rows, width(), read, fitted_},
                      options_, context());
    prepared_->fit(earlier);
  }

  /// Null if there are no features.
  [[nodiscard]] const PreparedRows* features() const { return prepared_ ? &*prepared_ : nullptr; }

  // For the schema of what was done.

  [[nodiscard]] TableInput input_as_read() const {
    TableInput input = input_;
    if (input.empty())
      return {.options = input.options,
              .missing = input.missing,
              .missing_as_mean = input.missing_as_mean,
              .normalize = input.normalize};
    walk_format([](auto /*key*/, auto& value, const auto& used) { value = used; }, input.options, options_.table);
    if (is_open()) note_format(*table_, input.options);
    input.missing = options_.missing;
    input.missing_as_mean = options_.missing_as_mean;
    if (options_.normalize != Normalize::none) input.normalize = options_.normalize;
    return input;
  }

  /// The columns that have this use.
  [[nodiscard]] std::vector<std::string> keys_of(std::string_view as) const {
    std::vector<std::string> keys;
    for (const auto& [column, its] : uses_) {
      if (its == as) keys.push_back(key_for(*table_, column));
    }
    return keys;
  }

  [[nodiscard]] std::string id_as_read() const {
    const std::vector<std::string> keys = keys_of("id");
    return keys.empty() ? "none" : keys.front();
  }

  /// Only the user says "none", since later rows obey it. Masks are found again by their headings.
  [[nodiscard]] std::string split_as_read(const std::string& given) const {
    const std::vector<std::string> keys = keys_of("split");
    return keys.size() == 1 ? keys.front() : keys.empty() ? given : "";
  }

  [[nodiscard]] FeatureColumns features_as_read(const FeatureColumns& given) const {
    const FeatureColumns entries = columns_ ? columns_->entries() : std::vector<std::string>{};
    return entries ? entries : given;
  }

 private:
  using Use = std::pair<std::size_t, std::string>;

  struct Unfitted {
    Columns free;
    std::optional<std::vector<ColumnEncoding>> earlier;
  };

  [[nodiscard]] bool is_used(std::size_t column) const { return std::ranges::count(uses_, column, &Use::first) != 0; }

  [[nodiscard]] std::size_t find(const std::string& name, std::string_view as) const {
    if (const auto column = table_->find(name)) return *column;
    throw Error{fmt::format("{} has no column {} (its columns: {})", table_->name(), shown(name), table_->all_names()),
                fmt::format("name one of those as the {} of {}", as, title_)};
  }

  [[nodiscard]] Error gives_label_away(std::size_t column, std::string_view as) const {
    return {fmt::format("{}: column {} is both its label and its {}", title_, table_->shown_name(column), as),
            "keep one use, or a model would only learn to copy it"};
  }

  void require_no_label(std::optional<std::size_t> column) const {
    if (column && std::ranges::count(uses_, Use{*column, "label"}) != 0) throw gives_label_away(*column, "feature");
  }

  std::string title_;
  TableInput input_;
  Over rows_;
  Importer* importer_;
  ImportOptions options_;  // The import's, with this table's own settings.
  TableOptions given_;     // Less those that come from an earlier store.
  std::vector<fs::path> files_;
  Table* table_ = nullptr;
  std::array<std::shared_ptr<void>, 2> shares_;  // Of the budget: for its first rows, and for its categories.
  std::vector<Use> uses_;
  std::optional<TimePlace> time_;
  std::optional<Unfitted> unfitted_;
  FittedRows fitted_;
  std::optional<TableFeatures> columns_;
  std::optional<FeaturePart> array_;
  std::optional<PreparedRows> prepared_;
};

}  // namespace capsule::detail
