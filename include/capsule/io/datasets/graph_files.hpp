// A graph whose parts are in files of any name, each an array or a table. This opens them, decides which file says
// what the nodes are, and matches the others to it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/matched_arrays.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/table/grid_parts.hpp>
#include <capsule/io/table/json_features.hpp>
#include <capsule/io/table/node_features.hpp>
#include <capsule/io/table/node_table.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// What a schema says in place of the import's options: of all tables, or of how one was saved, and of its ids and
/// split.
struct TableOverrides {
  std::optional<TableSettings> all{};
  TableOptions edges{};
  TableOptions features{};
  TableOptions labels{};
};

/// Its parts point into it.
class FileSet : public Dataset {
 public:
  enum class Parts : std::uint8_t {
    all,
    new_nodes,  ///< Those that have features. Tables of labels and splits may be about others too.
    labels,     ///< And splits, of nodes that are known.
    labels_by_id,
  };

  FileSet(const GraphFiles& files, Importer& importer, Parts parts = Parts::all, std::optional<Nodes> known = {},
          TableOverrides overrides = {})
      : Dataset{importer.context()},
        importer_{&importer},
        parts_{parts},
        files_{files},
        overrides_{std::move(overrides)},
        clues_{.settings = overrides_.all.value_or(importer.table_settings()), .nodes = std::move(known)} {
    check_parts(files);
    weigh(files);
    if (parts == Parts::all) open_edges(files);
    find_types();
    if (importer.like()) count_from(first_id_of(*importer.like()));
    if (!files.series.empty()) open_series(files.series);
    const bool labels_apart = !files.labels.empty() && files.labels != files.features;
    if (!files.features.empty()) open_features(files.features, labels_apart);
    if (labels_apart) open_labels(files.labels);
    if (is_table(files.splits)) split_tables_ = open_tables(files.splits, NodeTable::of_splits);
    if (parts != Parts::labels_by_id) check_columns_were_found();
    find_nodes();

    if (!feature_tables_.empty())
      read_feature_tables(labels_apart, files.labels == files.features, files.splits.empty());
    take_labels();
    take_splits(files.splits);
    if (!files.coordinates.empty()) take_coordinates(files.coordinates);
    if (parts == Parts::all) take_edges();
    take_ids(nodes().ids);
  }
  FileSet(const FileSet&) = delete;
  FileSet& operator=(const FileSet&) = delete;

  ImportReport run() {
    GraphOutline whole = outline;
    whole.node_types = clues_.types.names();
    if (features_) features_->describe(whole);
    if (const EdgeTable* const edges = edge_table()) {
      edges->describe(whole);
      read_edge_features = [edges](const FeatureSink& sink) { edges->read_features(sink); };
    }
    return importer_->run(*this, whole,
                          [this](const StoredLabels& labels, GraphOutline& settled, ImportReport& report) {
                            if (features_) features_->settle(labels, uses_), features_->describe(settled);
                            report.columns = std::move(uses_);
                            if (importer_->done().dataset.empty()) record(importer_->done());
                          });
  }

 private:
  [[nodiscard]] const TableSettings& settings() const { return clues_.settings; }
  [[nodiscard]] const Nodes& nodes() const { return clues_.nodes.value(); }
  [[nodiscard]] bool has_matrix() const { return edges_ && edges_->matrix; }
  [[nodiscard]] EdgeTable* edge_table() { return edges_ && edges_->table ? &*edges_->table : nullptr; }
  void tell(const std::string& file, std::string_view use) const { context_->inform(fmt::format("{}: {}", file, use)); }

  [[nodiscard]] GraphClues clues_with(const TableOptions& own) const {
    GraphClues clues = clues_;
    const auto overrule = [](auto /*key*/, auto& value, auto& given, const auto& other) {
      if (other != std::remove_cvref_t<decltype(other)>{}) value = given = other;
    };
    walk_format(overrule, clues.settings, clues.settings.given, own);
    walk_columns(overrule, clues.settings, clues.settings.given, own);
    return clues;
  }

  // The schema of what was done. The flags stay at its top for whatever its tables do not settle.

  void record(SchemaFile& done) {
    TableOptions& flags = done.options.table;
    const std::string only_type = settings().source_type.empty() ? "node" : settings().source_type;
    const std::vector<std::string> types = clues_.types ? clues_.types.names() : std::vector{only_type};
    done.options.val_edges = importer_->options().val_edges;
    done.options.test_edges = importer_->options().test_edges;
    done.files = {.adjacency = files_.adjacency, .series = files_.series, .coordinates = files_.coordinates};
    for (const std::string& type : types) done.schema.nodes.push_back({.name = type});
    NodeSchema& first = done.schema.nodes.front();
    first.splits = files_.splits;
    if (clues_.types) {
      for (const NodeTable& one : feature_tables_) {
        std::vector<fs::path>& files = done.schema.nodes.at(one.id.value().type().value_or(0)).input.files;
        files.assign(one.table.parts().begin(), one.table.parts().end());
      }
      first.labels = files_.labels;
    } else {
      record_nodes(first, done);
    }
    if (files_.edges.empty()) return;
    EdgeSchema& edges =
        done.schema.edges.emplace_back(edge_table() != nullptr ? edge_table()->as_read() : EdgeSchema{});
    edges.name = "edge";
    edges.input.files = files_.edges;
    edges.source.type = types.front();
    edges.target.type = types.back();
    edges.direction = std::exchange(done.options.undirected, false) ? Direction::undirected : Direction::forward;
    flags.source_column = flags.target_column = flags.source_type = flags.target_type = "";
    if (edge_table() == nullptr) return;
    note_format(edge_table()->table(), edges.input.options);
    flags.weight_column.clear();
    if (edges.features && !edges.features->empty()) flags.edge_feature_columns.clear();
  }

  void record_nodes(NodeSchema& nodes, SchemaFile& done) const {
    nodes.input.files = files_.features;
    if (label_array_) nodes.labels = files_.labels;
    done.options.table.label_columns.clear();
    if (!feature_tables_.empty()) {
      const NodeTable& one = feature_tables_.front();
      note_format(one.table, nodes.input.options);
      nodes.id = one.id ? key_for(one.table, one.id->place()) : "none";
      nodes.features = features_.value().entries();
      if (nodes.features) done.options.table.feature_columns.clear();
      nodes.label = one.keys_of(one.labels);
      nodes.split = one.split_key();
    }
    if (label_tables_.empty()) return;
    const NodeTable& one = label_tables_.front();
    ExampleSchema& examples =
        done.schema.examples.emplace(ExampleSchema{{files_.labels},
                                                   {one.id ? key_for(one.table, one.id->place()) : "", nodes.name},
                                                   one.keys_of(one.labels),
                                                   one.split_key()});
    note_format(one.table, examples.input.options);
  }

  void check_parts(const GraphFiles& files) const {
    require(parts_ != Parts::all || files.edges.empty() != files.adjacency.empty(),
            files.edges.empty() ? "no file of edges was named" : "both edges and an adjacency were named",
            "give one, with `GraphFiles::edges` or `GraphFiles::adjacency`");
    require(files.series.empty() || (files.features.empty() && files.labels.empty() && files.splits.empty()),
            "a series is its own features and labels, and is split by time",
            "leave out `GraphFiles::features`, `GraphFiles::labels` and `GraphFiles::splits`");
  }

  // Tables are read before the importer knows the graph's size, so what it decides from that is decided here too.
  void weigh(const GraphFiles& files) const {
    std::uint64_t bytes = 0;
    for (const auto* paths : {&files.edges, &files.features, &files.adjacency, &files.series}) {
      for (const fs::path& path : *paths)
        bytes += is_folder(path) || !is_there(path) ? 0 : Entry::whole_file(path).bytes;
    }
    context_->bypass_cache = bytes > context_->arena.limit();
    context_->budget.require(least_import_bytes(1), "to import this graph");
  }

  // Opening the files.

  [[nodiscard]] NumberGrid open_grid(std::span<const fs::path> paths, NumberGrid::Rows rows) const {
    return is_table(paths) ? NumberGrid{paths, rows, settings(), *context_}
                           : NumberGrid{open_npy(only_file(paths)), rows};
  }

  void open_edges(const GraphFiles& files) {
    if (files.edges.empty() && (is_table(files.adjacency) || !is_matrix(files.adjacency.front()))) {
      require_square(adjacency_.emplace(open_grid(files.adjacency, NumberGrid::Rows::nodes)));
      return tell(adjacency_->name, "adjacency, with a row and a column for each node");
    }
    edges_.emplace(files.edges.empty() ? files.adjacency : files.edges, clues_with(overrides_.edges).settings,
                   *context_);
    clues_.ends = edges_->first_ends();
  }

  /// Neo4j's headings name them. Tables of nodes may head their ids as the edges do, so those headings are kept.
  void find_types() {
    TableSettings& table = clues_.settings;
    if (const EdgeTable* const edges = edge_table()) {
      const std::array ends{edges->heading(0), edges->heading(1)};
      if (table.source_type.empty() && !id_space_of(ends[0]).empty() && !id_space_of(ends[1]).empty()) {
        table.source_type = id_space_of(ends[0]);
        table.target_type = id_space_of(ends[1]);
      }
      if (table.source_type.empty()) edges->require_one_type();
      if (table.source_type != table.target_type && !ends[0].empty()) {
        table.source_column = ends[0];
        table.target_column = ends[1];
      }
      importer_->learn(table);
    }
    if (edges_ && edges_->lists) find_types_of(*edges_->lists);
    if (!adjacency_) clues_.types = NodeTypes{table};
  }

  void find_types_of(const AdjacencyLists& lists) {
    TableSettings& table = clues_.settings;
    importer_->has_lists = true;
    if (!table.source_type.empty()) return;
    const std::string name = files_.edges.front().string();
    require(lists.names_itself,
            name + " has a list on each line, and it is not clear whether its first id counts what the others do",
            "say `TableOptions::source_type = \"user\"` `TableOptions::target_type = \"item\"`; or, if it does, give "
            "both the same type");
    context_->notice(name + ": each line is taken for a user and the user's items");
    table.source_type = "user";
    table.target_type = "item";
    importer_->learn(table);
  }

  void open_series(std::span<const fs::path> paths) {
    const NumberGrid grid = open_grid(paths, NumberGrid::Rows::times);
    require(grid.rows >= 2 && grid.width != 0,
            fmt::format("{} has {} time steps of {} nodes", grid.name, grid.rows, grid.width),
            "give each of two or more steps a row, and each node a column");
    tell(grid.name, "series, with a column for each node");
    const bool borrows_ids = !grid.column_ids && adjacency_ && adjacency_->width == grid.width;
    take_columns_of(grid, borrows_ids ? ids_of(*adjacency_) : grid.column_ids);
    set_series(grid);
  }

  void open_features(std::span<const fs::path> paths, bool labels_apart) {
    if (is_table(paths)) return open_feature_tables(paths, labels_apart);
    const fs::path& path = only_file(paths);
    tell(path.string(), "features");
    if (has_ending(path, ".json")) {
      const JsonFeatures features{path, importer_->like() ? importer_->like()->feature_width() : 0, *context_};
      take_nodes({.ids = features.ids, .origin = features.name, .are_listed = false});
      return set_features(features);
    }
    const auto matrix = find_matrix(path, *context_);
    if (matrix) count_from(matrix->first_id);
    set_features(matrix ? matrix_features(*matrix) : array_features(open_npy(path)));
    take_rows_of(outline.features_name, outline.nodes);
  }

  void open_feature_tables(std::span<const fs::path> paths, bool labels_apart) {
    feature_tables_ = open_by_type(paths, clues_.types, [&, this](std::span<const fs::path> files) {
      return NodeTable::of_features(files, clues_with(overrides_.features), labels_apart, *context_);
    });
    for (const NodeTable& features : feature_tables_) require_node_first(features);
    if (clues_.types) return;  // Those nodes are not all known yet.
    NodeTable& features = feature_tables_.front();
    const Table& table = features.table;
    features.lists_nodes = true;
    if (!features.id) return take_rows_of(table.name(), table.count_rows());
    if (parts_ == Parts::all && settings().given.first_id)
      context_->notice(
          table.name() +
          ": it has ids, so `TableOptions::first_id` is not used for it; `TableOptions::id_column = \"none\"` ignores "
          "them");
    if (const std::size_t id = features.id->place();
        table.has_header() && !is_row_index(table, id) && !digits_in(table.name_of(id)))
      clues_.id_heading = table.name_of(id);
    take_nodes({distinct_rows_of(features), table.name(), false, features.id_is_guessed});
    if (edges_) require_no_footer(table, nodes().ids.list().value_or(IdList{}), edges_->ids());
  }

  std::vector<NodeTable> open_tables(std::span<const fs::path> paths, const auto& open,
                                     const TableOptions& own = {}) const {
    std::vector<NodeTable> tables = open_by_type(paths, clues_.types, [&, this](std::span<const fs::path> files) {
      return open(files, clues_with(own), *context_);
    });
    if (parts_ == Parts::labels_by_id && !tables.front().id) tables.clear();
    return tables;
  }

  void open_labels(std::span<const fs::path> paths) {
    if (is_table(paths)) {
      label_tables_ = open_tables(paths, NodeTable::of_labels, overrides_.labels);
    } else if (parts_ != Parts::labels_by_id) {
      label_array_ = open_npy(only_file(paths));
    }
  }

  /// An option serves every table that has such a column, and one must.
  void check_columns_were_found() const {
    const auto check = [](const std::string& name, std::string_view option,
                          std::initializer_list<const std::vector<NodeTable>*> lists) {
      const Table* asked = nullptr;
      for (const auto* const tables : lists) {
        for (const NodeTable& one : *tables) asked = asked != nullptr && asked->find(name) ? asked : &one.table;
      }
      if (asked != nullptr && name != "*") static_cast<void>(asked->choose(name, option));
      return asked != nullptr;
    };
    const TableOptions& given = settings().given;
    check(given.id_column, "`TableOptions::id_column`", {&split_tables_, &label_tables_, &feature_tables_});
    check(given.split_column, "`TableOptions::split_column`", {&split_tables_, &label_tables_, &feature_tables_});
    for (const std::string& entry : given.feature_columns)
      check(WantedColumn{entry}.name, "`TableOptions::feature_columns`", {&feature_tables_});
    for (const std::string& name : given.label_columns) {
      if (name != "none" &&
          (label_array_ || !check(name, "`TableOptions::label_columns`", {&label_tables_, &feature_tables_})))
        throw Error{"`TableOptions::label_columns` is given, but no table has labels",
                    "name one with `GraphFiles::labels`; or, for a column of the edges, say "
                    "`TableOptions::edge_label_columns`"};
    }
  }

  // Finding the nodes.

  [[nodiscard]] std::uint64_t first_id() const {
    return settings().first_id.value_or(usual_first_id_.value_or(has_matrix() ? edges_->matrix->first_id : 0));
  }

  /// For rows with no ids, unless the edges show that they count from 0.
  void count_from(std::uint64_t first) {
    if (first != 0 && edge_table() != nullptr && !edges_->ids().names({0})) usual_first_id_ = first;
  }

  void take_nodes(Nodes found) {
    require(!clues_.types || found.types, fmt::format("{} does not say of which type its nodes are", found.origin),
            "give a table whose ids are headed with their type");
    found.are_some = parts_ == Parts::new_nodes;
    found.first_row_id = settings().first_id;
    clues_.nodes = std::move(found);
  }

  void take_rows_of(std::string file, std::size_t rows) { take_nodes({{first_id(), rows}, std::move(file), true}); }

  /// Its columns are the nodes.
  void take_columns_of(const NumberGrid& grid, const std::optional<IdList>& ids) {
    ids ? take_nodes({{*ids, *context_}, grid.name}) : take_rows_of(grid.name, grid.width);
  }

  /// For a table that adds nodes, so that it cannot be matched to them.
  void require_node_first(const NodeTable& one) const {
    if (one.table.head().first_row == FirstRow::data) return;
    const bool is_counted = !one.id && (adjacency_ || has_matrix());
    if (is_counted ? one.table.count_rows() == (adjacency_ ? adjacency_->width : edges_->matrix->nodes())
                   : one.starts_with_node(edges_ ? std::optional{edges_->ids()} : std::nullopt, first_id()))
      return;
    throw header_or_data(one.table);
  }

  void find_nodes() {
    if (!clues_.nodes) take_counted_nodes();
    if (!clues_.nodes) gather_nodes();
    // Matrix Market counts from 1, but a table beside it that has a node 0 does not.
    if (nodes().are_rows && !settings().first_id && first_id() != 0 &&
        (names_zero(label_tables_) || names_zero(split_tables_))) {
      usual_first_id_ = 0;
      take_rows_of(nodes().origin, nodes().ids.nodes());
    }
    if (EdgeTable* const edges = edge_table(); edges != nullptr && !edges_make_nodes_) {
      edges->settle_header(nodes());
      edges->require_no_numbering(true);
    }
    if (edge_table() != nullptr && importer_->takes_edge_features())
      edge_table()->find_features(importer_->options(), importer_->like());
    if (edges_) edges_->tell(uses_);
    for (auto* const tables : {&label_tables_, &split_tables_}) {
      for (NodeTable& one : *tables) {
        if (!one.lists_nodes) one.settle_header(nodes());
        one.tell(uses_, clues_.types, [](const ColumnUses&) {});
      }
    }
  }

  static bool names_zero(std::span<const NodeTable> tables) {
    bool found = false;
    for (const NodeTable& one : tables) {
      if (one.id) for_each_id(ids_in(one.table, *one.id), [&](Id id) { found = found || id.word == 0; });
    }
    return found;
  }

  /// With no features, whatever has a row for each node counts them.
  void take_counted_nodes() {
    if (has_matrix() && !clues_.types) {
      take_rows_of(edges_->matrix->name, edges_->matrix->nodes());
    } else if (adjacency_) {
      take_columns_of(*adjacency_, ids_of(*adjacency_));
    } else if (label_array_) {
      take_rows_of(label_array_->name(), label_rows_in(*label_array_));
    } else if (!label_tables_.empty() && !label_tables_.front().id) {
      NodeTable& labels = label_tables_.front();
      settle_first_row(labels);
      labels.lists_nodes = true;
      take_rows_of(labels.table.name(), labels.table.count_rows());
    } else if (edges_ && edges_->array && label_tables_.empty() && !clues_.types) {
      take_rows_of(edges_->array->name, count_nodes(*edges_->array, *context_));
    }
  }

  void settle_first_row(NodeTable& labels) const {
    if (labels.table.head().first_row == FirstRow::likely_header &&
        !(labels.id && edges_ && labels.starts_with_node(edges_->ids(), 0)))
      labels.table.promote_first_row();
    require_node_first(labels);
  }

  /// For a table that adds nodes to those of the edges.
  void compare_with_edges(const NodeTable& one) {
    if (!edges_ || !one.id) return;
    const IdList own = ids_in(one.table, {one.table, one.id->place(), {}});
    require_no_footer(one.table, own, edges_->ids());
    if (EdgeTable* const edges = edge_table()) edges->confirm(own);
  }

  /// Failing that, they are all that any table names.
  void gather_nodes() {
    const bool has_all_features =
        feature_tables_.size() > 1 ||
        (!feature_tables_.empty() && feature_tables_.front().id && !feature_tables_.front().id->type());
    edges_make_nodes_ = edges_ && !has_all_features;
    if (edges_make_nodes_ && edge_table() != nullptr) edge_table()->require_known_header();
    for (NodeTable& labels : label_tables_) {
      if (!edges_make_nodes_) break;
      settle_first_row(labels);
      compare_with_edges(labels);
    }
    for (const NodeTable& features : feature_tables_) compare_with_edges(features);
    const std::optional<EdgeIds> edges = edges_make_nodes_ ? std::optional{edges_->ids(true)} : std::nullopt;
    if (clues_.types) {
      take_nodes(gather_typed_nodes(clues_.types, feature_tables_, label_tables_, edges, *context_));
    } else {
      const NodeTable* const labels = label_tables_.empty() ? nullptr : &label_tables_.front();
      const IdList labelled = labels != nullptr ? ids_in(labels->table, labels->id.value()) : IdList{};
      const IdList all = edges.value().distinct({}, *context_, labelled);
      const bool are_listed = labels != nullptr && all.size == labelled.size;
      take_nodes({.ids = {all, *context_},
                  .origin = are_listed ? labels->table.name() : edges->name,
                  .are_listed = are_listed});
    }
    note_invisible_twins(nodes(), *context_);
    if (nodes().ids.nodes() > most_nodes) throw too_many_nodes(nodes().origin, nodes().ids.nodes());
  }

  // Matching the parts to the nodes.

  /// As in cora.content: no header, then numbers, and last a word.
  static bool ends_in_classes(const Table& table) {
    if (table.has_header() || table.width() < 3) return false;
    const ColumnSample before = table.sample(table.width() - 2);
    const ColumnSample last = table.sample(table.width() - 1);
    return before.numbers == before.filled && last.filled != 0 && last.typed == 0 &&
           !list_length(last.counts.begin()->first);
  }

  /// A model that saw them would only learn to copy.
  [[nodiscard]] NodeTable::Columns labels_again_in(const Table& table) const {
    NodeTable::Columns columns;
    if (const auto found = table.find(headings::label)) columns.push_back(*found);
    for (const NodeTable& labels : label_tables_) {
      for (const std::size_t column : labels.labels) {
        const std::string name = labels.table.name_of(column);
        if (const auto found = digits_in(name) ? std::nullopt : table.find(name)) columns.push_back(*found);
      }
    }
    return columns;
  }

  void read_feature_tables(bool labels_apart, bool labels_promised, bool takes_splits) {
    features_.emplace(clues_.types, importer_->options(), importer_->like());
    takes_splits = takes_splits && columns_of(label_tables_, &NodeTable::splits).empty();
    for (NodeTable& one : feature_tables_) {
      NodeTable::Columns elsewhere = labels_apart ? labels_again_in(one.table) : NodeTable::Columns{};
      if (!labels_apart) one.labels = named_label_columns(one.table, settings());
      if (!labels_apart && one.labels.empty() && labels_promised) {
        one.labels = guess_label_columns(one.table, one.columns_but({}));
      } else if (!labels_apart && one.labels.empty() && settings().label_columns.empty() &&
                 ends_in_classes(one.table)) {
        one.labels = {one.table.width() - 1};
      }
      if (!takes_splits) std::ranges::copy(std::exchange(one.splits, {}), std::back_inserter(elsewhere));
      features_->add(one, elsewhere);
    }
    if (parts_ == Parts::all) features_->require_all_tables();
    read_features = [this](const FeatureSink& sink) { features_->read(sink, nodes().ids, *context_); };
  }

  static std::vector<NodeColumns> columns_of(std::span<const NodeTable> tables, NodeTable::Columns NodeTable::* use) {
    std::vector<NodeColumns> found;
    for (const NodeTable& one : tables) {
      if (!(one.*use).empty()) found.push_back(one.part(one.*use));
    }
    return found;
  }

  void take_labels() {
    if (label_array_) {
      tell(label_array_->name(), "labels");
      return set_labels(matched_rows(array_labels(*label_array_, nodes().ids.nodes()), nodes(), *context_));
    }
    const auto columns = columns_of(label_tables_.empty() ? feature_tables_ : label_tables_, &NodeTable::labels);
    const ImportOptions options{.label_kind = importer_->options().label_kind,
                                .table = {.unlabelled = settings().unlabelled}};
    const NegativeLabels negatives =
        overrides_.all ? NegativeLabels::are_classes : NegativeLabels::mean_none;  // As in any schema.
    if (!columns.empty()) set_labels(TableLabels{columns, options, importer_->like(), negatives}.part(nodes()));
  }

  /// A folder of them may hold the other parts too.
  void tell_splits(const fs::path& set, const SplitArrays& arrays) const {
    if (kind_of(set) == FileKind::folder) {
      for (const fs::path& file : arrays.places()) tell(file.string(), "splits");
      return;
    }
    Inventory inventory{set};
    inventory.use("splits", arrays.places());
    inventory.tell(*context_);
  }

  void take_splits(std::span<const fs::path> paths) {
    const std::size_t count = nodes().ids.nodes();
    SplitArrays arrays;
    if (!paths.empty() && !is_table(paths) && parts_ != Parts::labels_by_id) {
      const fs::path& path = only_file(paths);
      if (kind_of(path) == FileKind::npy) {
        tell(path.string(), "splits");
        arrays = {open_npy(path), count};
      } else {
        const ArraySet set{path};
        arrays = {set, count, importer_->options().split_index};
        if (arrays.empty()) throw set.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
        tell_splits(set.path(), arrays);
      }
    }
    arrays.check_index_used(importer_->given().split_index);
    if (!arrays.empty()) {
      const bool are_numbers = !nodes().ids.list() && nodes().ids.first_id() == 0;
      return set_splits(are_numbers ? arrays.by_number() : matched_splits(arrays, nodes(), *context_));
    }
    for (const auto* const tables : {&split_tables_, &label_tables_, &feature_tables_}) {
      if (const auto columns = columns_of(*tables, &NodeTable::splits); !columns.empty())
        return set_splits(table_splits(columns, nodes()));
    }
  }

  void take_coordinates(std::span<const fs::path> paths) {
    if (is_table(paths)) {
      Table table{paths, TableUse::features, settings(), *context_};
      return set_coordinates(table_coordinates(table, nodes(), settings(), uses_));
    }
    const FeaturePart array = array_features(open_npy(only_file(paths)));
    tell(array.name, "coordinates");
    set_coordinates(matched_rows(array, nodes(), *context_));
  }

  void take_edges() {
    const Nodes& all = nodes();
    if (adjacency_) return set_edges(grid_edges(*adjacency_, all, *context_));
    const EdgeFile& edges = edges_.value();
    if (edges.array && !all.ids.list() && all.ids.first_id() == 0) return set_edges(*edges.array);
    if (!edges.matrix || all.types)
      return set_edges(matched_edges(with_types(edges.ids(), all.types, *context_), all, *context_));
    // A matrix's numbers are ids, unless the nodes are called otherwise.
    edges.matrix->require_nodes(all.ids.nodes());
    std::optional<std::uint64_t> first = all.ids.shuffled_from();
    if (!first && all.owners_of_rows(edges.matrix->name, *context_)) first = all.first_row_id;
    const EdgePart entries = matrix_edges(*edges.matrix);
    set_edges(first ? matched_edges(ids_of(entries, *first, *context_), all, *context_) : entries);
  }

  void take_ids(const IdMap& ids) {
    outline.nodes = ids.nodes();
    outline.first_id = ids.first_id();
    if (!ids.list()) return;
    read_ids = [list = *ids.list()](const IdSink& sink) { for_each_id(list, [&](Id id) { sink(id.spelled()); }); };
  }

  Importer* importer_;
  Parts parts_;
  GraphFiles files_;
  TableOverrides overrides_;
  GraphClues clues_;
  std::optional<std::uint64_t> usual_first_id_;  // Where a file has shown it.
  bool edges_make_nodes_ = false;
  std::optional<EdgeFile> edges_;
  std::optional<NumberGrid> adjacency_;
  std::vector<NodeTable> feature_tables_;
  std::vector<NodeTable> label_tables_;
  std::vector<NodeTable> split_tables_;
  std::optional<Array> label_array_;
  std::optional<NodeFeatures> features_;
  std::vector<ColumnUse> uses_;
};

}  // namespace capsule::detail
