// A table with a row for each edge.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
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
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/id_column.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/table/end_columns.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The value of `key` in {'weight': 2, 'kind': 'road'}, as NetworkX writes an edge's attributes.
inline std::optional<std::string_view> attribute_in(std::string_view cell, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const std::string start = fmt::format("{0}{1}{0}:", quote, key);
    const std::size_t at = cell.find(start);
    if (at == std::string_view::npos) continue;
    std::string_view value = cell.substr(at + start.size());
    value = trimmed(value.substr(0, value.find_first_of(",})")));
    return value.substr(value.find('(') + 1);  // Of np.float64(2.0).
  }
  return std::nullopt;
}

/// `weight` is the number that the cell was read as.
inline float checked_weight(std::string_view cell, std::optional<double> weight) {
  if (weight && std::abs(*weight) <= std::numeric_limits<float>::max()) return static_cast<float>(*weight);
  throw RowFault{fmt::format("the weight {} is not a finite number", shown(cell)),
                 "mend it, or say `TableOptions::weight_column = \"none\"`"};
}

class EdgeTable {
 public:
  EdgeTable(std::span<const fs::path> paths, const TableSettings& settings, Context& context)
      : EdgeTable{{paths, TableUse::edges, settings, context}, settings} {}

  EdgeTable(Table table, const TableSettings& settings)
      : table_{std::move(table)}, header_is_given_{settings.header.has_value()} {
    std::vector taken{table_.find(settings.relation_column), table_.find(settings.time_column)};
    for (const std::string& name : settings.edge_label_columns) taken.push_back(table_.find(name));
    find_weights(settings);
    if (settings.given.weight_column.empty() && std::ranges::count(taken, weight_) != 0) weight_.reset();
    taken.push_back(weight_);
    for (const std::string& entry : settings.edge_feature_columns) {
      if (const WantedColumn wanted{entry}; !wanted.skipped) taken.push_back(table_.find(wanted.name));
    }
    ends_ = EndSearch{table_, settings, taken}.run();
  }

  /// Those that the options name, or that the earlier store has. Call it once the header is settled.
  void find_features(const ImportOptions& options, const std::optional<Graph>& like) {
    std::optional<std::vector<ColumnEncoding>> earlier;
    if (like && schema_of(*like).has(stored::edge_encoding)) earlier = encodings_of(*like, stored::edge_encoding);
    if (!earlier && options.table.edge_feature_columns.empty()) return;
    for (const std::string& entry : options.table.edge_feature_columns) {
      if (const std::string name = WantedColumn{entry}.name; !earlier && name != "*")
        static_cast<void>(table_.choose(name, "`TableOptions::edge_feature_columns`"));
    }
    std::vector<std::size_t> free =
        table_.columns_but(std::array<std::optional<std::size_t>, 3>{ends_[0], ends_[1], weight_});
    std::erase_if(free, [&](std::size_t column) { return is_row_index(table_, column); });
    features_.emplace(table_, free, options, like, std::move(earlier), Over::edges).check();
  }

  /// Its rows are records, and may have features.
  void describe(GraphOutline& outline) const {
    outline.edges_are_records = true;
    if (!features_) return;
    outline.edge_feature_width = features_->width();
    outline.edge_features_name = table_.name();
    features_->describe(outline.edge_encoding, "");
  }

  void read_features(const FeatureSink& sink) const { features_.value().read(sink); }

  [[nodiscard]] const Table& table() const { return table_; }
  [[nodiscard]] Table& table() { return table_; }
  [[nodiscard]] const std::array<std::size_t, 2>& ends() const { return ends_; }
  [[nodiscard]] std::optional<std::size_t> weight_column() const { return weight_; }

  /// Its columns, as a schema names them.
  [[nodiscard]] EdgeSchema as_read() const {
    EdgeSchema read{.source = {key_for(table_, ends_[0])}, .target = {key_for(table_, ends_[1])}};
    read.features = features_ ? features_->entries() : std::vector<std::string>{};
    if (weight_) read.weight = weight_key_.empty() ? key_for(table_, *weight_) : weight_key_;
    return read;
  }

  /// Of the sources, for side 0, or of the targets. Empty if there is no header.
  [[nodiscard]] std::string heading(std::size_t side) const {
    return table_.has_header() ? table_.name_of(ends_.at(side)) : "";
  }

  void tell(std::vector<ColumnUse>& report) const {
    ColumnUses uses{table_};
    uses.add("source", ends_[0]);
    uses.add("target", ends_[1]);
    uses.add(weight_key_.empty() ? "weight" : fmt::format("weight {}, and no other attribute", shown(weight_key_)),
             weight_);
    if (features_) features_->tell(uses);
    std::move(uses).tell(report);
  }

  void settle_header(const Nodes& nodes) { nodes.settle_header(table_, ends_); }

  /// Where the edges make the nodes, a first row in doubt is an edge if one of its ids comes again.
  void require_known_header() const {
    if (table_.head().first_row == FirstRow::data) return require_no_numbering(false);
    if (!first_ends_come_again() && !first_row_is_like_the_rest(table_, ends_)) throw header_or_data(table_);
  }

  /// Likewise for 0,1, which is how pandas heads columns that have no names. If both are known to be nodes, it is in
  /// doubt only where other ids do come again.
  void require_no_numbering(bool are_nodes) const {
    const SampleRows rows = table_.head().sample;
    if (header_is_given_ || table_.has_header() || rows.size() < 2) return;
    for (std::size_t column = 0; column < rows.front().size(); ++column) {
      if (rows.front()[column] != std::to_string(column) && column != table_.padding()) return;
    }
    std::vector<std::uint64_t> ends = first_ends();
    std::ranges::sort(ends);
    if (are_nodes && std::ranges::adjacent_find(ends) == ends.end()) return;
    if (!first_ends_come_again()) throw header_or_data(table_);
  }

  /// Refuses to make one node of user 1 and item 1. A name in both columns is rather one node than chance.
  void require_one_type() const {
    if (!table_.has_header()) return require_no_ratings();
    const auto things = different_things(heading(0), heading(1));
    if (!things) return;
    const std::array<std::string, 2>& nouns = *things;
    const bool names_goods = is_among(nouns[0], heading_words::goods) || is_among(nouns[1], heading_words::goods);
    Context& context = table_.context();
    const IdList targets = ids(false).distinct(1, context);
    const IdList sources = ids(false).distinct(0, context);
    if (targets.size == 0) return;
    Scanner answers{IdJoin::find(sources, targets, context)};
    for_each_id(targets, [&, this](Id id) {
      if (answers.read<NodeId>() == no_node || !(id.is_number() || names_goods || digits_in(id.text))) return;
      throw two_types(
          fmt::format("the columns {} and {} seem to count different things", shown(heading(0)), shown(heading(1))), id,
          nouns);
    });
  }

  /// The words of the ids in its first rows.
  [[nodiscard]] std::vector<std::uint64_t> first_ends() const {
    std::vector<std::uint64_t> words;
    for (const auto& row : table_.sure_rows()) {
      for (const std::size_t column : ends_) {
        if (const auto id = Id::if_any(cell_of(row, column))) words.push_back(id->word);
      }
    }
    return words;
  }

  /// A table that lists NULL or [1] as a node shows that it is one.
  void confirm(const IdList& listed) {
    for_each_id(listed, [&](Id id) {
      if (is_null(id.text) || is_list(id.text)) confirmed_.emplace(id.text);
    });
  }

  /// Where edges `make_nodes`, nothing else would notice a NULL, a list, or a 1,234 among numbers.
  [[nodiscard]] EdgeIds ids(bool make_nodes) const {
    const auto is_numeric = [&](std::size_t column) {
      const ColumnSample sample = table_.sample(column);
      return make_nodes && 2 * sample.numbers > sample.filled;
    };
    const auto parse = [this, make_nodes, numeric = std::array{is_numeric(ends_[0]), is_numeric(ends_[1])}](
                           TableRow row, Parsed& out) {
      for (std::size_t end = 0; end < ends_.size(); ++end) {
        if (row[ends_[end]].empty() && make_nodes) throw no_end(end, "is empty");
        const Id id = Id::in(row[ends_[end]]);
        if (!id.is_number() && make_nodes && !confirmed_.contains(id.text)) {
          if (numeric[end]) check_among_numbers(id.text);
          check_text(id.text, end, numeric[1 - end]);
        }
        id.append_to(out.ids);
      }
      if (weight_) out.values.push(weight_in(row));
    };
    const bool pairs = table_.width() == 2 && ends_[0] == 0 && !weight_;
    const auto refuse = [this](std::uint64_t end, const EdgeIds::Describe& describe) {
      table_.refuse(end / 2, [&](TableRow row) {
        RowFault fault = describe(Id::in(row[ends_.at(end % 2)]));
        if (end < 2 && !table_.has_header())
          fault.remedy += "; if this row is a header, say `TableOptions::header = true`";
        return fault;
      });
    };
    return {table_.name(), table_.estimated_rows(), weight_.has_value(),
            [=, this](const ParsedSink& consume) { table_.scan(parse, consume, {}, pairs); }, refuse};
  }

 private:
  void find_weights(const TableSettings& settings) {
    const std::string& name = settings.weight_column;
    weight_ = name.empty() ? table_.find(headings::weight) : table_.find(name);
    if (weight_ || name == "none") return;
    const std::size_t last = table_.width() - 1;
    const std::string key = name.empty() ? "weight" : name;
    const ColumnSample attributes = table_.sample(last);
    if (attributes.holds_attributes() &&
        attributes.any([&](auto cell) { return attribute_in(cell, key).has_value(); })) {
      weight_ = last;
      weight_key_ = key;
    } else {
      weight_ = table_.choose(settings.given.weight_column, "`TableOptions::weight_column`", headings::weight);
    }
  }

  [[nodiscard]] bool first_ends_come_again() const {
    std::array<std::uint64_t, 2> first{};
    return ids(false).any_end([&](Id id, std::uint64_t end) {
      if (end < 2) first.at(end) = id.word;
      return end >= 2 && (id.word == first[0] || id.word == first[1]);
    });
  }

  [[nodiscard]] Error two_types(std::string_view sign, Id shared, const std::array<std::string, 2>& nouns) const {
    return {fmt::format("{}: {}, and both have the id {}", table_.name(), sign, shown(shared.spelled())),
            fmt::format("keep them apart with `TableOptions::source_type = \"{}\"` `TableOptions::target_type = "
                        "\"{}\"`; or, if that is one node, give both "
                        "the same type",
                        nouns[0], nouns[1])};
  }

  /// With no header, it takes three signs together: one to five stars, a node that rates itself, and ends whose numbers
  /// stop far apart.
  void require_no_ratings() const {
    const ColumnSample stars = table_.sample(2);
    const auto are_stars = [](std::string_view cell) { return plain_number(cell).value_or(0) > 0; };
    if (ends_[1] != 1 || stars.filled < 100 || stars.highest != 5 || stars.counts.size() < 3 ||
        stars.counts.size() > 10 || !stars.all(are_stars))
      return;
    std::array<std::uint64_t, 2> highest{};
    std::uint64_t source = 0;
    std::optional<Id> loop;
    const bool has_text = ids(false).any_end([&](Id id, std::uint64_t end) {
      highest.at(end % 2) = std::max(highest.at(end % 2), id.word);
      if (std::exchange(source, id.word) == id.word && end % 2 == 1 && !loop) loop = Id{id.word};
      return !id.is_number();
    });
    if (!has_text && loop && std::ranges::min(highest) < std::ranges::max(highest) / 5 * 4)
      throw two_types("its first two columns seem to be users and what they rated", *loop, {"user", "item"});
  }

  /// As programs write it. NA, Nan and none may well be a country, a name and a word.
  static bool is_null(std::string_view id) {
    return is_among(id, {"NULL", "null", "None", "nan", "NaN", "N/A", "n/a", "#N/A", "#REF!", "<NA>", "\\N"});
  }

  /// A tuple may be one node, as in NetworkX's grids, and so may [deleted].
  static bool is_list(std::string_view id) {
    if (id.size() < 2 || id.front() == '(' || closer_of(id.front()) != id.back()) return false;
    return id.size() == 2 || id.find_first_of(",'\"") != std::string_view::npos || list_length(id);
  }

  void check_text(std::string_view id, std::size_t end, bool is_beside_numbers) const {
    if (is_null(id) && !is_quoted(id)) throw no_end(end, "has " + shown(id));
    if (!is_list(id) && !(is_beside_numbers && is_digit(id.front()) && list_length(id))) return;
    throw RowFault{fmt::format("{} is a list, where an edge has one id", shown(id)),
                   "give each edge a row; or, if that is one node, list the nodes with `GraphFiles::features`"};
  }

  [[nodiscard]] RowFault no_end(std::size_t end, std::string_view how) const {
    return {fmt::format("column {} {}, so the row is no edge", table_.shown_name(ends_.at(end)), how),
            "fill in the id, or remove the row. A node that has no edge, or such an id, needs a table of nodes, given "
            "with `GraphFiles::features`"};
  }

  static void check_among_numbers(std::string_view id) {
    const bool is_word = std::ranges::all_of(
        id, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; });
    if (is_word && !is_gap(id) && lower_case(id) != "inf") return;
    throw RowFault{fmt::format("{} stands among ids that are whole numbers", shown(id)),
                   "write plain digits, or list the nodes with `GraphFiles::features`"};
  }

  [[nodiscard]] float weight_in(TableRow row) const {
    std::string_view cell = row[weight_.value_or(0)];
    if (!weight_key_.empty()) cell = attribute_in(cell, weight_key_).value_or("1");
    return checked_weight(cell, weight_key_.empty() ? row.numbers->read(cell) : plain_number(cell));
  }

  Table table_;
  bool header_is_given_;
  std::optional<std::size_t> weight_;
  std::string weight_key_;  // Not empty: the weight is this attribute in its column.
  std::array<std::size_t, 2> ends_{};
  std::optional<TableFeatures> features_;
  std::set<std::string, std::less<>> confirmed_;
};

}  // namespace capsule::detail
