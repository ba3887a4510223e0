// One type of node: which nodes it has, and their features. A type that is given none gets features from its degrees.
// Those would tell of the future, so in a store with times it gets one constant.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/degree_features.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/features.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/schema/earlier_store.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_table.hpp>
#include <capsule/io/table/node_table.hpp>

namespace capsule::detail {

/// A first row that may be a header is one if the schema names a column by a word.
inline void settle_header_by_names(Table& table, std::span<const std::string> names) {
  const auto is_word = [](const std::string& entry) {
    const std::string name = WantedColumn{entry}.name;
    return !digits_in(name) && !is_among(name, {"", "*", "none"});
  };
  if (table.head().first_row != FirstRow::data && std::ranges::any_of(names, is_word)) table.promote_first_row();
}

/// What the other tables of a schema say about a type.
struct Mentions {
  std::vector<std::string> labels{};    ///< The headings of its labels.
  std::vector<std::string> pointers{};  ///< The columns that name its nodes. An array's is empty.

  Mentions(const GraphSchema& schema, const NodeSchema& type) {
    const auto note = [&, this](const KeyColumn& key) {
      if (key.type == type.name) pointers.push_back(key.column);
    };
    for (const NodeSchema& nodes : schema.nodes) std::ranges::for_each(nodes.keys, note);
    for (const EdgeSchema& edges : schema.edges) note(edges.source), note(edges.target);
    if (!type.labels.empty()) labels = type.label;
    if (!schema.examples || schema.examples->node.type != type.name) return;
    note(schema.examples->node);
    labels = schema.examples->label;
  }
};

class NodeType {
 public:
  NodeType(NodeSchema schema, const Mentions& mentions, Importer& importer, const EarlierStore* earlier)
      : schema_{std::move(schema)},
        source_{fmt::format("[{}]", title_of(schema_)), schema_.input, Over::nodes, importer},
        earlier_{earlier},
        first_id_{source_.options().table.first_id.value_or(0)},
        origin_{"the edges"} {
    if (source_.holds_table()) {
      open_table(mentions);
    } else if (!schema_.input.empty()) {
      open_array();
    } else if (!schema_.labels.empty() && !is_table(schema_.labels) && !importer.adds()) {
      const Array labels = open_npy(only_file(schema_.labels));
      take_rows_of(labels.name(), label_rows_in(labels));
    }
  }

  /// In an update: puts the store's nodes before those of its own files. `recorded` is how they were imported.
  void follow_stored(const NodeSchema& recorded) {
    Context& context = source_.context();
    const IdList stored = earlier_->ids_of(earlier_->type_named(name()), context);
    std::uint64_t next = first_id_;  // Rows with no ids count on, unless they are told where to start.
    const bool counts_on = source_.options().table.first_id == recorded.input.options.first_id;
    IdListWriter all{context};
    for_each_id(stored, [&](Id id) {
      all.push(id);
      if (counts_on && id.is_number()) next = std::max(next, id.word + 1);
    });
    ids_ ? for_each_id(*ids_, [&](Id id) { all.push(id); }) : count_from(next, count_, [&](Id id) { all.push(id); });
    has_ids_ = ids_ || !is_among(recorded.id, {"", "none"});
    ids_ = all.finish();
    count_ += stored_ = stored.size;
    origin_ = is_listed_ ? fmt::format("the store with {}", origin_) : "the store";
    is_listed_ = is_listed_ || !recorded.input.empty() || earlier_->made_for(name()) == nullptr;
  }

  void require_new_ids() const {
    auto repeat = IdMap{ids_.value(), source_.context()}.first_repeat(source_.context());
    for_each_id(*ids_, [&, this](Id id) {
      if (!repeat || (*repeat)-- != 0) return;
      const RowFault fault{fmt::format("the store has the {} {} already", name(), shown(id.spelled())),
                           "give only new rows; to change one, import all the data again"};
      throw fault.at(source_.files().front().string());
    });
  }

  [[nodiscard]] const NodeSchema& schema() const { return schema_; }
  [[nodiscard]] const std::string& name() const { return schema_.name; }
  [[nodiscard]] SchemaTable& source() { return source_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  /// How many of those an update has found in the store. They come first.
  [[nodiscard]] std::size_t stored() const { return stored_; }
  /// A file says which nodes there are. Otherwise they are those that other tables name.
  [[nodiscard]] bool is_listed() const { return is_listed_; }
  /// Nothing if they count from first_id().
  [[nodiscard]] const std::optional<IdList>& ids() const { return ids_; }
  [[nodiscard]] bool counts_rows() const { return is_listed_ && (!ids_ || (stored_ != 0 && !has_ids_)); }
  [[nodiscard]] std::uint64_t first_id() const { return first_id_; }
  [[nodiscard]] std::span<const std::size_t> key_columns() const { return keys_; }
  [[nodiscard]] std::optional<std::size_t> weight_column() const { return weight_; }

  /// It is made anew each time, since all types' maps together would not fit the budget.
  [[nodiscard]] Nodes nodes() const {
    return {.ids = ids_ ? IdMap{*ids_, source_.context()} : IdMap{first_id_, count_},
            .origin = origin_,
            .are_rows = is_listed_ && !ids_,
            .are_listed = is_listed_ && (stored_ == 0 || !store_of(earlier_->graph()).bundle.has("reordered")),
            .are_stored = stored_ != 0,
            .first_row_id = source_.options().table.first_id};
  }

  /// For a type that is not listed.
  void take_ids(const IdList& ids) {
    ids_ = ids;
    count_ = ids.size;
    note_invisible_twins(nodes(), source_.context());
  }

  void for_each_own_id(FunctionRef<void(Id)> visit) const {
    if (ids_) return for_each_id(*ids_, visit);
    count_from(first_id_, count_, visit);
  }

  /// Of its own table. They may be none.
  [[nodiscard]] NodeColumns label_columns() const { return {table_ ? &*table_ : nullptr, {}, labels_, true, stored_}; }
  [[nodiscard]] NodeColumns split_columns() const { return {table_ ? &*table_ : nullptr, {}, splits_, true, stored_}; }

  /// The schema names a column of its own table as the split.
  [[nodiscard]] bool names_own_split() const { return !splits_.empty() && table_->find(schema_.split); }

  void tell(std::vector<ColumnUse>& report) const {
    source_.tell(report, ids_ ? "" : fmt::format("it has no ids, so its rows are the nodes from {}", first_id_));
  }

  /// Call it once the columns are settled. It adds to the store's encoding, and returns the type's width.
  std::size_t settle_features(std::size_t type, std::string& encoding, bool has_times) {
    if (earlier_ != nullptr) return follow_features(type);
    source_.prepare(count_, {});
    source_.describe(encoding, name());
    if (source_.width() != 0) return source_.width();
    if (has_times) {
      made_ = Made::constant;
      append_json({.name = "constant", .type = name(), .is_made = true}, encoding);
      return 1;
    }
    made_ = Made::degrees;
    const ColumnEncoding made{.name = "degrees",
                              .kind = ColumnEncoding::Kind::list,
                              .length = DegreeFeatures{}.size(),
                              .type = name(),
                              .is_made = true};
    append_json(made, encoding);
    source_.context().notice(fmt::format("{} has no features, so they are made from its degrees", source_.title()));
    return made.length;
  }

  /// Once its features are settled.
  [[nodiscard]] bool is_featureless() const { return made_ != Made::no; }

  /// Nodes with a constant do not count, since later edges may bring more of them.
  [[nodiscard]] PreparedRows::Density density() const {
    if (const PreparedRows* const rows = source_.features()) return rows->density();
    if (made_ == Made::constant) return {};
    return {count_, 2 * count_};
  }

  /// `offsets` are the store's. Returns how many gaps were filled.
  std::uint64_t write_features(const Types& types, std::size_t type, const Extent& offsets,
                               TypedRowsWriter& out) const {
    if (made_ == Made::degrees) {
      read_degree_features(
          offsets.part(types.first(type) * sizeof(std::uint64_t), (count_ + 1) * sizeof(std::uint64_t)),
          [&](std::span<const float> row) { out.push(row); });
    }
    for (std::size_t node = 0; made_ == Made::constant && node < count_; ++node) out.push(std::array{1.0F});
    if (made_ == Made::no && stored_ != 0) earlier_->copy_features(type, source_.context(), out);
    if (source_.features() == nullptr) return 0;
    return source_.features()->read("copying features", [&](Matrix<float> rows, std::size_t /*first*/) {
      for (std::size_t row = 0; row < rows.rows; ++row) out.push({rows.row(row), rows.columns});
    });
  }

  /// With all that was guessed.
  [[nodiscard]] NodeSchema as_read() const {
    NodeSchema read = schema_;
    read.input = source_.input_as_read();
    if (!table_) return read;
    if (ids_ || schema_.id.empty()) read.id = source_.id_as_read();
    read.features = source_.features_as_read(schema_.features);
    if (!labels_.empty()) read.label = source_.keys_of("label");
    if (!labels_.empty() && schema_.splits.empty()) read.split = source_.split_as_read(schema_.split);
    return read;
  }

 private:
  enum class Made : std::uint8_t { no, degrees, constant };

  static void count_from(std::uint64_t first, std::size_t count, FunctionRef<void(Id)> visit) {
    for (std::size_t row = 0; row < count; ++row) visit({first + row});
  }

  void take_rows_of(std::string file, std::size_t rows) {
    origin_ = std::move(file);
    count_ = rows;
    is_listed_ = true;
  }

  void open_array() {
    const fs::path& path = only_file(source_.files());
    const bool names_columns = !schema_.keys.empty() || !schema_.time.empty() ||
                               (schema_.labels.empty() && !schema_.label.empty()) ||
                               (schema_.features && !schema_.features->empty());
    require(!names_columns, fmt::format("{} names columns, and {} is an array", source_.title(), path.string()),
            "give a table; labels may be a file of their own, with labels = \"...\"");
    const auto matrix = find_matrix(path, source_.context());
    const FeaturePart array = matrix ? matrix_features(*matrix) : array_features(open_npy(path));
    if (matrix) first_id_ = source_.options().table.first_id.value_or(matrix->first_id);
    take_rows_of(array.name, array.rows);
    if (!schema_.features) source_.take_features(array);
    source_.context().inform(fmt::format("{}: a row for each {}, from {}", array.name, name(), first_id_));
  }

  void open_table(const Mentions& mentions) {
    const bool has_labels = schema_.labels.empty() && !schema_.label.empty();
    std::vector<std::string> names = schema_.features.value_or(std::vector<std::string>{});
    names.resize(std::min<std::size_t>(names.size(), 8));  // They only help to tell a header.
    for (const KeyColumn& key : schema_.keys) names.push_back(key.column);
    names.insert(names.end(), {schema_.id, schema_.time});
    if (has_labels) names.push_back(schema_.label.front());
    Table& table = table_.emplace(source_.open(TableUse::features, source_.settings({.feature_columns = names})));
    settle_header_by_names(table, names);
    if (table.head().first_row == FirstRow::likely_header) table.promote_first_row();
    source_.adopt(table);

    const std::optional<std::size_t> id = find_id(mentions.pointers);
    if (table.head().first_row != FirstRow::data && !(id && first_row_is_like_the_rest(table, std::array{*id})))
      throw header_or_data(table);
    if (!id && !mentions.pointers.empty()) require_rows_as_ids();
    for (const KeyColumn& key : schema_.keys)
      keys_.push_back(source_.use(key.column, fmt::format("key ({})", key.type)));
    source_.use_time(schema_.time, keys_);
    if (!schema_.weight.empty()) weight_ = source_.use(schema_.weight, "weight");
    if (has_labels) labels_ = source_.use_labels(schema_.label);
    if (has_labels || !schema_.labels.empty() || !mentions.labels.empty() || !schema_.split.empty()) find_splits();
    for (const std::string& heading : mentions.labels) {
      if (const auto copy = digits_in(heading) ? std::nullopt : table.find(heading))
        source_.use(*copy, "not used (headed as the label is)");
    }

    if (id) {
      ids_ = ids_in(table, IdColumn{table, *id, {}});
      require_distinct(table, *id, IdMap{*ids_, source_.context()});
    }
    take_rows_of(table.name(), id ? ids_->size : table.count_rows());
    source_.find_features(schema_.features,
                          earlier_ != nullptr ? std::optional{earlier_->columns_of(Over::nodes, name())} : std::nullopt,
                          id.has_value());
  }

  /// Wherever the labels are. A `split` that it lacks may be a column of their file.
  void find_splits() {
    if (schema_.splits.size() + schema_.train.size() + schema_.val.size() + schema_.test.size() != 0) {
      source_.use_splits("", "not used (the split is in another file)");
    } else if (schema_.labels.empty() || schema_.split == "none" ||
               (!digits_in(schema_.split) && table_->find(schema_.split))) {
      splits_ = source_.use_splits(schema_.split);
    } else {
      splits_ = source_.use_splits("");
    }
  }

  /// With no heading that says so, the ids may be headed as the `pointers` to them are.
  std::optional<std::size_t> find_id(std::span<const std::string> pointers) {
    if (schema_.id == "none") return std::nullopt;
    if (!schema_.id.empty()) return source_.use(schema_.id, "id");
    if (const auto headed = source_.headed_ids(name())) return source_.use(*headed, "id");
    const auto fits = [this](std::optional<std::size_t> column) {
      const auto is_it = [&, this](const KeyColumn& key) { return table_->find(key.column) == column; };
      return column && column != table_->find(schema_.time) && source_.could_be_ids(*column) &&
             std::ranges::none_of(schema_.keys, is_it);
    };
    std::optional<std::size_t> found;
    for (const std::string& heading : pointers) {
      const auto column = digits_in(heading) ? std::nullopt : table_->find(heading);
      if (fits(column) && std::exchange(found, column).value_or(*column) != column) return std::nullopt;
    }
    if (!found && fits(source_.leading_ids())) found = source_.leading_ids();
    return found ? std::optional{source_.use(*found, "id")} : std::nullopt;
  }

  /// Ids that count from 1 would mostly find a row too, and the wrong one.
  void require_rows_as_ids() const {
    require(!table_->has_header() || !schema_.id.empty() || source_.options().table.first_id.has_value(),
            fmt::format("other tables name the nodes of {}, and it is not clear which column of {} has their ids (its "
                        "columns: {})",
                        source_.title(), table_->name(), table_->all_names()),
            R"(name it with id = "...", or say id = "none" if its rows count from 0)");
  }

  std::size_t follow_features(std::size_t type) {
    const std::size_t width = earlier_->types().nodes.at(type).width;
    if (const ColumnEncoding* const made = earlier_->made_for(name())) {
      made_ = made->name == "degrees" ? Made::degrees : Made::constant;
      return width;
    }
    require(!schema_.input.empty() || count_ == stored_,
            fmt::format("{} has features in {}, and the schema gives no files for it", source_.title(),
                        earlier_->graph().path().string()),
            "give it its files, even if they have not changed");
    require(source_.width() == width || count_ == stored_,
            fmt::format("{} has {} features, and in {} it has {}", source_.title(), source_.width(),
                        earlier_->graph().path().string(), width),
            "give it the same files, or import afresh, without `ImportOptions::like`");
    source_.prepare(count_ - stored_, earlier_->moments_of_type(type, source_.context()));
    return width;
  }

  NodeSchema schema_;
  std::optional<Table> table_;
  SchemaTable source_;
  const EarlierStore* earlier_;
  std::uint64_t first_id_;
  std::string origin_;  // What says which nodes there are.
  bool is_listed_ = false;
  std::optional<IdList> ids_;
  std::size_t count_ = 0;
  std::size_t stored_ = 0;
  bool has_ids_ = false;  // In an update, where `ids_` has rows' numbers too.
  std::vector<std::size_t> keys_;
  std::optional<std::size_t> weight_;
  std::vector<std::size_t> labels_;
  std::vector<std::size_t> splits_;
  Made made_ = Made::no;
};

}  // namespace capsule::detail
