// The edges that one table gives, or one foreign key. Their ids are set aside first, since they may be all that says
// which nodes a type has; then they are matched to the nodes, and wait in scratch beside their features.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/schema/earlier_store.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/node_type.hpp>
#include <capsule/io/schema/schema_rules.hpp>
#include <capsule/io/schema/schema_table.hpp>
#include <capsule/io/spool.hpp>
#include <capsule/io/table/edge_table.hpp>

namespace capsule::detail {

class EdgeGroup {
 public:
  struct Edge {
    NodeId source;
    NodeId target;
    float weight;
    std::uint32_t relation;  // Its place in relation_names().
  };

  using Ends = std::array<NodeType*, 2>;
  using Spools = std::array<Spool, 3>;

  /// A table of edges. One with no files is empty. Its rows may be examples with no labels, as `links`.
  EdgeGroup(EdgeSchema schema, Ends types, Importer& importer, const EarlierStore* earlier, bool links)
      : schema_{std::move(schema)}, types_{types}, relations_{schema_.name}, are_links_{links} {
    source_ = &own_.emplace(fmt::format("[{}]", title_of(schema_)), schema_.input, Over::edges, importer);
    if (!schema_.relation.empty()) relations_.clear();
    if (source_->holds_table()) {
      open_table(earlier);
    } else if (!schema_.input.empty()) {
      open_array();
    }
  }

  /// The key of that number, in the table of the first type.
  EdgeGroup(Ends types, std::size_t key)
      : schema_{.name = relation_of_key(types[0]->schema(), types[0]->schema().keys.at(key))},
        types_{types},
        relations_{schema_.name},
        source_{&types[0]->source()},
        is_key_{true} {
    if (source_->is_open()) key_ = types[0]->key_columns()[key];
  }

  EdgeGroup(const EdgeGroup&) = delete;
  EdgeGroup& operator=(const EdgeGroup&) = delete;

  [[nodiscard]] const EdgeSchema& schema() const { return schema_; }
  [[nodiscard]] const Ends& types() const { return types_; }
  [[nodiscard]] bool is_key() const { return is_key_; }
  [[nodiscard]] bool has_examples() const { return are_links_ || !schema_.label.empty(); }
  /// Null for a key, which has no features and no labels.
  [[nodiscard]] SchemaTable* source() { return own_ ? &*own_ : nullptr; }
  [[nodiscard]] const std::string& title() const { return source_->title(); }
  [[nodiscard]] std::size_t width() const { return own_ ? own_->width() : 0; }
  [[nodiscard]] std::uint64_t size() const { return edges_.bytes / sizeof(Edge); }
  [[nodiscard]] bool is_weighted() const { return is_weighted_; }
  /// Even if all are 1.
  [[nodiscard]] bool has_weights() const { return has_weights_; }
  [[nodiscard]] std::uint64_t self_loops() const { return self_loops_; }
  /// Ascending. Each has as many rows as counts() says.
  [[nodiscard]] const std::vector<std::string>& relation_names() const { return relations_; }
  [[nodiscard]] const std::vector<std::uint64_t>& counts() const { return counts_; }

  [[nodiscard]] NodeColumns label_columns(std::size_t first) const {
    return {table_ ? &table_->table() : nullptr, {}, labels_, true, first};
  }
  [[nodiscard]] NodeColumns split_columns(std::size_t first) const {
    return {table_ ? &table_->table() : nullptr, {}, splits_, true, first};
  }

  /// Reads the ids and the weights, and finds the relations, of which there is `room` for so many.
  void set_aside(Spools& spools, std::size_t room) {
    if (key_) set_keys_aside(spools);
    if (table_ || array_) set_ends_aside(spools);
    if (relation_) find_relations(spools[2], room);
    if (key_ && !types_[1]->is_listed()) source_->note_spellings_of_ids(*key_);
    for (std::size_t side = 0; table_ && side < types_.size(); ++side) {
      if (!types_.at(side)->is_listed()) source_->note_spellings_of_ids(table_->ends().at(side));
    }
  }

  /// Those that one end names.
  void for_each_named(std::size_t side, FunctionRef<void(Id)> visit) const {
    for_each_id(ids_.at(side), [&, this](Id id) {
      if (!is_no_key(id)) visit(id);
    });
  }

  /// `firsts` are the first nodes of its two types.
  void match(std::array<NodeId, 2> firsts, Spool& spool) {
    counts_.resize(relations_.size());
    if (ids_[1].size == 0) return;
    std::optional<std::uint64_t> unknown_end;
    {
      const Extent sources = key_ ? Extent{} : find_nodes(0);  // Inside the braces, this crashes nvcc 13.0.
      const std::array found{sources, find_nodes(1)};
      edges_ = spool.add([&, this](Appender& out) { unknown_end = write_edges(found, firsts, out); });
    }
    if (unknown_end) refuse(*unknown_end);
    has_weights_ = weights_.bytes != 0;
    ids_ = {};
    weights_ = codes_ = {};
  }

  /// Returns how many gaps were filled.
  std::uint64_t set_features_aside(Spool& spool) {
    if (!own_ || own_->features() == nullptr) return 0;
    std::uint64_t filled = 0;
    features_ = spool.add([&, this](Appender& out) {
      filled = own_->features()->read("reading edge features", [&](Matrix<float> rows, std::size_t /*first*/) {
        const std::span<float> values = all_of(rows);
        entries_ += values.size() - static_cast<std::size_t>(std::ranges::count(values, 0.0F));
        out.append(values);
      });
    });
    return filled;
  }

  /// How many of those are not zero.
  [[nodiscard]] std::uint64_t entries() const { return entries_; }

  /// Calls `visit(edge)` for each in the source's order.
  void scan(const auto& visit) const {
    if (size() == 0) return;
    for (Scanner in{edges_}; !in.done();) visit(in.read<Edge>());
  }

  /// Likewise, with its features at the start of `features`.
  void scan(std::span<std::byte> features, const auto& visit) const {
    if (size() == 0) return;
    std::optional<Scanner> rows;
    if (width() != 0) rows.emplace(features_);
    features = features.first(width() * sizeof(float));
    scan([&](const Edge& edge) {
      if (rows) rows->read(features);
      visit(edge);
    });
  }

  /// With all that was guessed.
  [[nodiscard]] EdgeSchema as_read() const {
    EdgeSchema read = schema_;
    read.input = source_->input_as_read();
    if (!table_) return read;
    read.source.column = key_for(table_->table(), table_->ends()[0]);
    read.target.column = key_for(table_->table(), table_->ends()[1]);
    read.features = source_->features_as_read(schema_.features);
    if (!labels_.empty()) read.label = source_->keys_of("label");
    if (!labels_.empty() || are_links_) read.split = source_->split_as_read(schema_.split);
    return read;
  }

 private:
  static constexpr std::size_t longest_relation = 1024;

  [[nodiscard]] bool makes_nodes() const { return !types_[0]->is_listed() || !types_[1]->is_listed(); }

  void open_array() {
    const bool names_columns = !schema_.relation.empty() || !schema_.time.empty() || !schema_.label.empty() ||
                               (schema_.features && !schema_.features->empty()) ||
                               !is_among(schema_.weight, {"", "none"});
    require(!names_columns,
            fmt::format("{} names columns, and {} is an array", title(), source_->files().front().string()),
            "give a table with a row for each edge");
    require(
        schema_.source.column.empty() || (schema_.source.column == "1" && is_among(schema_.target.column, {"", "2"})),
        fmt::format("{} is an array, whose first ids are the sources", source_->files().front().string()),
        fmt::format("give {} the types alone, in that order", title()));
    array_.emplace(source_->files(), source_->settings(), source_->context());
    source_->context().notice(
        fmt::format("{}: edges from {} to {}", array_->ids().name, types_[0]->name(), types_[1]->name()));
  }

  void open_table(const EarlierStore* earlier) {
    std::vector<std::string> features = schema_.features.value_or(std::vector<std::string>{});
    features.resize(std::min<std::size_t>(features.size(), 8));  // They only help to tell a header and the ends.
    const TableSettings settings = source_->settings({.source_column = schema_.source.column,
                                                      .target_column = schema_.target.column,
                                                      .weight_column = schema_.weight.empty() ? "none" : schema_.weight,
                                                      .source_type = schema_.source.type,
                                                      .target_type = schema_.target.type,
                                                      .edge_feature_columns = features,
                                                      .relation_column = schema_.relation,
                                                      .edge_label_columns = schema_.label,
                                                      .time_column = schema_.time});
    Table opened = source_->open(TableUse::edges, settings);
    settle_header_by_names(opened,
                           std::array{schema_.source.column, schema_.target.column, schema_.relation, schema_.time});
    EdgeTable& edges = table_.emplace(std::move(opened), settings);
    settle_header(edges);
    source_->adopt(edges.table());

    source_->use(edges.ends()[0], fmt::format("source ({})", types_[0]->name()));
    source_->use(edges.ends()[1], fmt::format("target ({})", types_[1]->name()));
    source_->use_time(schema_.time, edges.ends());
    if (const auto weight = edges.weight_column()) source_->use(*weight, "weight");
    if (!schema_.relation.empty()) relation_ = source_->use(schema_.relation, "relation");
    labels_ = source_->use_labels(schema_.label);
    if (!schema_.label.empty() || are_links_) splits_ = source_->use_splits(schema_.split);
    for (const auto own : {source_->headed_ids(schema_.name), source_->leading_ids()}) {
      if (own && source_->could_be_ids(*own) && !has_feature(earlier, *own))
        source_->use(*own, "not used (the rows' ids)");
    }
    source_->find_features(
        schema_.features,
        earlier != nullptr ? std::optional{earlier->columns_of(Over::edges, schema_.name)} : std::nullopt, true);
  }

  /// Whether the schema or the earlier store makes that column a feature.
  [[nodiscard]] bool has_feature(const EarlierStore* earlier, std::size_t column) const {
    const auto is_it = [&, this](const std::string& name) { return source_->table().find(name) == column; };
    if (earlier != nullptr)
      return std::ranges::any_of(earlier->columns_of(Over::edges, schema_.name), is_it, &ColumnEncoding::name);
    return schema_.features && std::ranges::any_of(*schema_.features, [&](const std::string& entry) {
             return is_it(WantedColumn{entry}.name);
           });
  }

  void settle_header(EdgeTable& edges) const {
    for (std::size_t side = 0; side < types_.size(); ++side) {
      if (!types_.at(side)->is_listed()) continue;
      if (edges.table().head().first_row != FirstRow::data)
        types_.at(side)->nodes().settle_header(edges.table(), std::array{edges.ends().at(side)});
      if (makes_nodes() && types_.at(side)->ids()) edges.confirm(*types_.at(side)->ids());
    }
    source_->set_text_encoding();
    types_[0]->is_listed() || types_[1]->is_listed() ? edges.require_no_numbering(true) : edges.require_known_header();
  }

  /// A matrix has rows and columns in place of ids, and they count as those of their types' files do.
  [[nodiscard]] EdgeIds given_ids() const {
    if (table_) return table_->ids(makes_nodes());
    if (!array_->matrix) return array_->ids();
    const std::uint64_t own = array_->matrix->first_id;
    const auto first_of = [own](const NodeType* type) { return type->counts_rows() ? type->first_id() : own; };
    const std::array firsts{first_of(types_[0]), first_of(types_[1])};
    return respelled(
        array_->ids(), [=](Id id, std::size_t side) { return std::to_string(id.word - own + firsts.at(side)); },
        source_->context());
  }

  void set_ends_aside(Spools& spools) {
    Context& context = source_->context();
    const EdgeIds given = given_ids();
    require_disk(context.scratch, given.estimate * (2 * sizeof(Id::word) + sizeof(Edge)),
                 "matching the ids of " + given.name);
    std::array out{spools[0].open(), spools[1].open(), spools[2].open()};
    std::uint64_t ends = 0;
    given.scan([&](const Parsed& parsed) {
      for_each_id(parsed.ids, [&](Id id) { id.append_to(out[ends++ % 2]); });
      if (schema_.weight != "none") out[2].append(parsed.values.view());
      context.report({"reading edges", "edges", ends / 2, std::max(ends / 2, given.estimate)});
    });
    ids_ = {IdList{spools[0].close(out[0]), ends / 2}, IdList{spools[1].close(out[1]), ends / 2}};
    weights_ = spools[2].close(out[2]);
  }

  /// NA may be a country, if a table lists it.
  [[nodiscard]] bool is_no_key(Id id) const { return is_key_ && !id.is_number() && is_gap(id.text); }

  void set_keys_aside(Spools& spools) {
    const std::optional<std::size_t> weight = types_[0]->weight_column();
    const auto parse = [&, this](TableRow row, Parsed& parsed) {
      const std::string_view cell = row[*key_];
      (cell.empty() ? Id::of_text(cell) : Id::in(cell)).append_to(parsed.ids);
      if (weight)
        parsed.values.push(
            is_gap(cell) && is_gap(row[*weight]) ? 1 : checked_weight(row[*weight], row.numbers->read(row[*weight])));
    };
    std::array out{spools[1].open(), spools[2].open()};
    const auto take = [&](const Parsed& parsed) {
      out[0].append(parsed.ids.view());
      out[1].append(parsed.values.view());
    };
    const std::uint64_t rows = source_->table().scan(parse, take, "reading keys");
    ids_[1] = {spools[1].close(out[0]), rows};
    weights_ = spools[2].close(out[1]);
  }

  /// Each row gets a code, by the order in which the names were met.
  void find_relations(Spool& spool, std::size_t room) {
    const Table& table = source_->table();
    const auto parse = [&, this](TableRow row, Parsed& out) {
      const std::string_view cell = row[*relation_];
      if (cell.empty()) throw RowFault{"its relation is empty", "fill it in, or remove the row"};
      if (cell.size() > longest_relation)
        throw RowFault{fmt::format("the relation {} is longer than {} bytes", shown(cell), longest_relation),
                       "check that it is the right column"};
      Id::in(cell).append_to(out.ids);
    };
    std::map<std::string, std::uint16_t, std::less<>> codes;
    codes_ = spool.add([&, this](Appender& out) {
      const auto take = [&, this](Id id) {
        const std::string digits = id.is_number() ? id.spelled() : "";
        const std::string_view name = id.is_number() ? digits : id.text;
        auto known = codes.find(name);
        if (known == codes.end()) {
          if (codes.size() == room)
            throw too_many_relations(fmt::format("{}, column {}", table.name(), table.shown_name(*relation_)));
          known = codes.emplace(name, static_cast<std::uint16_t>(codes.size())).first;
        }
        out.push(known->second);
      };
      table.scan(parse, [&](const Parsed& parsed) { for_each_id(parsed.ids, take); }, "finding relations");
    });
    place_of_code_.resize(codes.size());
    for (const auto& [name, code] : codes) {
      place_of_code_[code] = static_cast<std::uint32_t>(relations_.size());
      relations_.push_back(name);
    }
  }

  [[nodiscard]] Extent find_nodes(std::size_t side) const {
    return types_.at(side)->nodes().find(ids_.at(side), source_->context());
  }

  /// Stops at the first end that is no node, and returns its number, where each row has two.
  std::optional<std::uint64_t> write_edges(const std::array<Extent, 2>& found, std::array<NodeId, 2> firsts,
                                           Appender& out) {
    const auto scanner_of = [](const Extent& list) {
      return list.bytes != 0 ? std::make_optional<Scanner>(list) : std::nullopt;
    };
    std::optional<Scanner> sources = scanner_of(found[0]);
    std::optional<Scanner> weights = scanner_of(weights_);
    std::optional<Scanner> codes = scanner_of(codes_);
    Scanner targets{found[1]};
    std::optional<std::uint64_t> unknown;
    std::uint64_t row = 0;
    const auto next = [&, this](bool may_be_none) {
      Edge edge{sources ? sources->read<NodeId>() : static_cast<NodeId>(types_[0]->stored() + row),
                targets.read<NodeId>(), weights ? weights->read<float>() : 1,
                codes ? place_of_code_[codes->read<std::uint16_t>()] : 0};
      ++row;
      if (edge.source == no_node || edge.target == no_node) {
        if (!unknown && !may_be_none) unknown = 2 * (row - 1) + (edge.source == no_node ? 0 : 1);
        return;
      }
      edge.source += firsts[0];
      edge.target += firsts[1];
      ++counts_[edge.relation];
      self_loops_ += edge.source == edge.target ? 1 : 0;
      is_weighted_ = is_weighted_ || edge.weight != 1;
      out.push(edge);
    };
    if (key_) for_each_id(ids_[1], [&, this](Id id) { next(is_no_key(id)); });
    while (!targets.done() && !unknown) next(false);
    return unknown;
  }

  void refuse(std::uint64_t end) const {
    const Nodes nodes = types_.at(end % 2)->nodes();
    const auto describe = [&, this](Id id) {
      RowFault fault = nodes.unknown(id);
      fault.cause = fmt::format("its {} is no {}: {}",
                                key_           ? "key " + source_->table().shown_name(*key_)
                                : end % 2 == 0 ? "source"
                                               : "target",
                                types_.at(end % 2)->name(), fault.cause);
      return fault;
    };
    source_->set_text_encoding();
    if (key_) source_->table().refuse(end / 2, [&, this](TableRow row) { return describe(Id::in(row[*key_])); });
    given_ids().refuse(end, describe);
  }

  EdgeSchema schema_;
  Ends types_;
  std::vector<std::string> relations_;
  std::optional<EdgeTable> table_;
  std::optional<EdgeFile> array_;
  std::optional<SchemaTable> own_;
  SchemaTable* source_ = nullptr;  // Its own, or that of the key's table.
  bool is_key_ = false;
  bool are_links_ = false;
  std::optional<std::size_t> key_;  // These four are columns.
  std::optional<std::size_t> relation_;
  std::vector<std::size_t> labels_;
  std::vector<std::size_t> splits_;

  std::array<IdList, 2> ids_;  // These four are set aside, until the ids are matched.
  Extent weights_;
  Extent codes_;
  std::vector<std::uint32_t> place_of_code_;

  Extent edges_;
  Extent features_;
  std::vector<std::uint64_t> counts_;
  std::uint64_t self_loops_ = 0;
  std::uint64_t entries_ = 0;
  bool is_weighted_ = false;
  bool has_weights_ = false;
};

}  // namespace capsule::detail
