// A graph whose parts are in files of any name, each an array or a table. This opens them, decides which file says
// what the nodes are, and matches the others to it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/csr_parts.hpp>
#include <capsule/io/edge_arrays.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/importer.hpp>
#include <capsule/io/layout.hpp>
#include <capsule/io/matrix_market.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/npy_header.hpp>
#include <capsule/io/split_arrays.hpp>
#include <capsule/io/table/edge_table.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/io/table/grid_parts.hpp>
#include <capsule/io/table/id_column.hpp>
#include <capsule/io/table/json_features.hpp>
#include <capsule/io/table/label_columns.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/io/table/split_column.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/table/table_head.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule {

namespace detail {

/// Its layout points into it.
class FileSet {
 public:
  /// The nodes alone must have features.
  enum class Parts : std::uint8_t { all, nodes };

  FileSet(const GraphFiles& files, Importer& importer, Parts parts = Parts::all)
      : options_{&importer.options()},
        table_options_{&options_->table},
        like_{&importer.like()},
        context_{&importer.context()},
        layout_{*context_} {
    check_parts(files, parts);
    weigh(files);
    if (parts == Parts::all && files.adjacency.empty()) open_edges(files.edges);
    if (!files.adjacency.empty())
      DenseEdges::require_square(open_grid(adjacency_, files.adjacency, NumberGrid::Rows::nodes));
    if (!files.series.empty()) open_series(files.series);
    const bool labels_apart = !files.labels.empty() && files.labels != files.features;
    if (is_table(files.features)) {
      open_feature_table(files.features, labels_apart, labels_apart || !files.splits.empty());
    } else if (!files.features.empty()) {
      read_other_features(only(files.features));
    }
    if (labels_apart) open_labels(files.labels);
    if (is_table(files.splits)) open_split_table(files.splits);
    check_columns_were_found();
    if (nodes_) settle_headers();
    if (feature_table_) read_feature_table(labels_apart, !files.labels.empty() && !labels_apart, !files.splits.empty());
    if (!labels_ && !table_options_->label_columns.empty() && table_options_->label_columns.front() != "none")
      throw Error{"--label-column is given, but no table has labels", "name one with --labels"};
    if (!nodes_) gather_nodes();

    if (label_array_) layout_.set_labels(Labels{label_array_, nodes_->ids.nodes()});
    if (labels_) layout_.set_labels(TableLabels{*labels_, *nodes_, *options_, *like_});
    read_splits(files.splits);
    if (!files.coordinates.empty()) read_coordinates(files.coordinates);
    if (parts == Parts::all) read_edges();
    layout_.set_ids(nodes_->ids);
  }
  FileSet(const FileSet&) = delete;
  FileSet& operator=(const FileSet&) = delete;
  ~FileSet() = default;

  [[nodiscard]] const Layout& layout() const { return layout_; }

 private:
  static bool is_table(std::span<const fs::path> paths) {
    if (paths.empty() || JsonFeatures::is_named(paths.front()) || MatrixMarketEdges::is_named(paths.front()))
      return false;
    std::error_code ignored;
    if (paths.size() > 1 && fs::is_empty(paths.front(), ignored)) return true;  // Only a table has parts.
    const FileKind kind = kind_of(paths.front());
    return kind == FileKind::text || (kind == FileKind::folder && !ArraySet::is_in(paths.front()));
  }

  static const fs::path& only(std::span<const fs::path> paths) {
    if (paths.size() == 1) return paths.front();
    throw Error{fmt::format("{} comes with more files, which only a table may", paths.front().string()),
                "join them into one"};
  }

  static void check_parts(const GraphFiles& files, Parts parts) {
    if (parts == Parts::all && files.edges.empty() == files.adjacency.empty()) {
      throw Error{files.edges.empty() ? "no file of edges was named" : "both edges and an adjacency were named",
                  "give one, with --edges or --adjacency"};
    }
    if (files.series.empty() || (files.features.empty() && files.labels.empty() && files.splits.empty())) return;
    throw Error{"a series is its own features and labels, and is split by time",
                "leave out --features, --labels and --splits"};
  }

  const NumberGrid& open_grid(std::optional<NumberGrid>& grid, std::span<const fs::path> paths,
                              NumberGrid::Rows rows) const {
    return is_table(paths) ? grid.emplace(paths, rows, *table_options_, *context_)
                           : grid.emplace(open_npy(only(paths)), rows);
  }

  /// Its columns are the nodes.
  void take_columns_of(const NumberGrid& grid, const std::optional<IdList>& ids) {
    if (!ids) return take_rows_of(grid.name(), grid.columns());
    nodes_ = {{*ids, *context_}, grid.name()};
  }

  void open_series(std::span<const fs::path> paths) {
    std::optional<NumberGrid> series;
    const NumberGrid& grid = open_grid(series, paths, NumberGrid::Rows::times);
    if (grid.rows() < 2 || grid.columns() == 0) {
      throw Error{fmt::format("{} has {} time steps of {} nodes", grid.name(), grid.rows(), grid.columns()),
                  "give each of two or more steps a row, and each node a column"};
    }
    const bool borrows_ids = !grid.column_ids() && adjacency_ && adjacency_->columns() == grid.columns();
    take_columns_of(grid, borrows_ids ? DenseEdges::ids_of(*adjacency_) : grid.column_ids());
    layout_.set_series(grid);
  }

  void read_coordinates(std::span<const fs::path> paths) {
    if (!is_table(paths)) return layout_.set_coordinates(DenseFeatures{open_npy(only(paths))});
    Table table{paths, TableUse::features, *table_options_, *context_};
    layout_.set_coordinates(TableCoordinates{table, *nodes_, *table_options_});
  }

  // Tables are read before the importer knows the graph's size, so what it decides from that is decided here too.
  void weigh(const GraphFiles& files) const {
    std::uint64_t bytes = 0;
    std::error_code ignored;
    for (const auto* paths : {&files.edges, &files.features, &files.adjacency, &files.series}) {
      for (const fs::path& path : *paths) bytes += fs::is_directory(path, ignored) ? 0 : Entry::whole_file(path).bytes;
    }
    context_->bypass_cache = bytes > context_->arena.limit();
    context_->budget.require(least_import_bytes(1), "to import this graph");
  }

  void open_edges(std::span<const fs::path> paths) {
    if (is_table(paths)) {
      edge_table_.emplace(paths, *table_options_, *context_);
    } else if (MatrixMarketEdges::is_named(paths.front())) {
      matrix_.emplace(only(paths));
    } else {
      edge_array_.emplace(open_npy(only(paths)));
    }
  }

  [[nodiscard]] IdColumnSearch search_ids(const Table& table, std::span<const std::size_t> taken) const {
    std::vector<std::uint64_t> ends;
    if (edge_table_) ends = edge_table_->first_ends();
    if (edge_array_) ends = first_ends_of(*edge_array_, *context_);
    return {table, table.columns_but(std::vector<std::optional<std::size_t>>{taken.begin(), taken.end()}),
            std::move(ends)};
  }

  /// In a table of labels or splits.
  [[nodiscard]] std::optional<std::size_t> id_column_of(const Table& table, std::span<const std::size_t> taken,
                                                        bool values_are_named) const {
    auto id = named_id_column(table, *table_options_);
    if (!id && feature_id_ && feature_table_->has_header() && !is_row_index(*feature_table_, *feature_id_)) {
      if (const std::string name = feature_table_->name_of(*feature_id_); !digits_in(name)) id = table.find(name);
    }
    if (!id) id = search_ids(table, taken).among_values(nodes_ ? &*nodes_ : nullptr, values_are_named);
    say_id_column(table, id);
    return id;
  }

  void open_labels(std::span<const fs::path> paths) {
    if (!is_table(paths)) return static_cast<void>(label_array_ = open_npy(only(paths)));
    const Table& table = label_table_.emplace(paths, TableUse::labels_or_splits, *table_options_, *context_);
    std::vector<std::size_t> columns = named_label_columns(table, *table_options_);
    const std::vector<std::size_t> split = split_columns(table, *table_options_, false);
    std::vector<std::size_t> taken = columns;
    taken.insert(taken.end(), split.begin(), split.end());
    const auto id = id_column_of(table, taken, !columns.empty());
    if (columns.empty()) {
      std::vector<std::optional<std::size_t>> others{id, table.find(headings::row_number)};
      others.insert(others.end(), split.begin(), split.end());
      columns = guess_label_columns(table, table.columns_but(others));
    }
    labels_ = {&table, id, columns};
    if (!split.empty()) splits_ = {&table, id, split};
  }

  void open_split_table(std::span<const fs::path> paths) {
    const Table& table = split_table_.emplace(paths, TableUse::labels_or_splits, *table_options_, *context_);
    const std::vector<std::size_t> columns = split_columns(table, *table_options_, true);
    splits_ = {&table, id_column_of(table, columns, true), columns};
  }

  /// Finds the nodes, which other tables are matched to. With no ids and no `others`, that waits for the survey.
  void open_feature_table(std::span<const fs::path> paths, bool labels_apart, bool others) {
    Table& table = feature_table_.emplace(paths, TableUse::features, *table_options_, *context_);
    if (table.head().first_row == FirstRow::likely_header) table.promote_first_row();
    require_known_header(table);
    if (table.head().sample.empty() && table.count_rows() == 0) {
      throw Error{fmt::format("{} has no rows below its header", table.name()),
                  "check that it is the right file, and whole"};
    }
    if (takes_all_columns()) table.keep_padding();

    const bool by_order = table_options_->id_column == "none";
    const auto named = by_order ? table.find("none") : named_id_column(table, *table_options_);
    feature_id_ = named;
    if (!named && !by_order) {
      std::vector<std::size_t> taken = split_columns(table, *table_options_, false);
      for (const std::size_t column : named_label_columns(table, labels_apart ? TableOptions{} : *table_options_))
        taken.push_back(column);
      feature_id_ = search_ids(table, taken).among_features(table_options_->first_id);
    }
    say_id_column(table, feature_id_);
    if (!feature_id_) return others ? take_rows_of(table.name(), table.count_rows()) : void();
    if (table_options_->first_id)
      context_->notice(
          fmt::format("{} has ids, so --first-id is not used; --id-column none ignores them", table.name()));
    const std::size_t id = *feature_id_;
    nodes_ = {{ids_in(table, id), *context_}, table.name(), false, !named};
    if (const auto repeat = nodes_->ids.first_repeat(*context_)) {
      table.refuse(*repeat, [&](TableRow row) {
        return RowFault{fmt::format("an earlier row has the id {} too", shown(row[id])),
                        "give each node one row, or name another --id-column"};
      });
    }
  }

  [[nodiscard]] bool takes_all_columns() const { return !*like_ && table_options_->feature_columns.empty(); }

  /// As in cora.content: no header, then numbers, and last a word.
  [[nodiscard]] bool ends_in_classes() const {
    const Table& table = *feature_table_;
    if (table.has_header() || table.width() < 3) return false;
    const ColumnSample before = table.sample(table.width() - 2);
    const ColumnSample last = table.sample(table.width() - 1);
    return before.numbers == before.filled && last.filled != 0 && last.typed == 0;
  }

  void read_feature_table(bool labels_apart, bool labels_promised, bool splits_apart) {
    const Table& table = *feature_table_;
    std::vector<std::optional<std::size_t>> taken{feature_id_};
    keep_indexes_out(taken);
    const std::vector<std::size_t> split = split_columns(table, *table_options_, false);
    taken.insert(taken.end(), split.begin(), split.end());

    if (labels_apart) {
      keep_labels_out(taken);
    } else if (auto columns = named_label_columns(table, *table_options_); !columns.empty()) {
      labels_ = {&table, {}, columns};
    } else if (labels_promised) {
      labels_ = {&table, {}, guess_label_columns(table, table.columns_but(taken))};
    } else if (table_options_->label_columns.empty() && ends_in_classes()) {
      labels_ = {&table, {}, {table.width() - 1}};
    }
    if (labels_ && labels_->table == &table) {
      taken.insert(taken.end(), labels_->columns.begin(), labels_->columns.end());
      context_->notice(
          fmt::format("{}: the labels are taken from column {}", table.name(), table.names_of(labels_->columns)));
    }
    if (!split.empty() && !splits_ && !splits_apart) {
      splits_ = {&table, {}, split};
    } else if (!split.empty()) {
      context_->notice(fmt::format("{}: the splits come from another file, so these are left out: {}", table.name(),
                                   table.names_of(split)));
    }

    std::vector<std::size_t> free = table.columns_but(taken);
    if (const auto last = table.padding(); last && takes_all_columns() && std::ranges::count(taken, last) == 0)
      free.push_back(*last);  // The survey will tell whether it stays empty.
    TableFeatures features{table, free, *options_, *like_};
    const std::size_t rows = features.rows();
    layout_.set_features(std::move(features));
    if (nodes_) return;
    take_rows_of(table.name(), rows);
    settle_headers();
  }

  /// A column headed 'index' may be a measure, unless its values are whole and all differ.
  void keep_indexes_out(std::vector<std::optional<std::size_t>>& taken) const {
    const Table& table = *feature_table_;
    for (std::size_t column = 0; column < table.width(); ++column) {
      if (column == feature_id_ || !is_row_index(table, column)) continue;
      const ColumnSample sample = table.sample(column);
      const bool is_word = is_among(plain_heading(table.name_of(column)), {"index", "idx"});
      if (is_word && !(feature_id_ && sample.all_differ() && sample.fractions == 0)) continue;
      taken.emplace_back(column);
      context_->notice(fmt::format("{}: column {} is taken for a row index, and is no feature", table.name(),
                                   shown(table.name_of(column))));
    }
  }

  /// A model that saw them would only learn to copy.
  void keep_labels_out(std::vector<std::optional<std::size_t>>& taken) const {
    const Table& table = *feature_table_;
    std::vector<std::optional<std::size_t>> copies{table.find(headings::label)};
    for (std::size_t i = 0; labels_ && labels_->table->has_header() && i < labels_->columns.size(); ++i) {
      if (const std::string name = labels_->table->name_of(labels_->columns[i]); !digits_in(name))
        copies.push_back(table.find(name));
    }
    for (const auto column : copies) {
      if (column)
        context_->notice(fmt::format("{}: column {} is taken for labels, and is no feature", table.name(),
                                     shown(table.name_of(*column))));
      taken.push_back(column);
    }
  }

  void read_other_features(const fs::path& path) {
    if (JsonFeatures::is_named(path)) {
      const JsonFeatures features{path, *like_ ? (*like_)->feature_width() : 0, *context_};
      nodes_ = features.nodes();
      return layout_.set_features(features);
    }
    const DenseFeatures features{open_npy(path)};
    layout_.set_features(features);
    take_rows_of(features.name(), features.rows());
  }

  void take_rows_of(std::string file, std::size_t rows) {
    nodes_ = {{table_options_->first_id.value_or(0), rows}, std::move(file), true};
  }

  void check_columns_were_found() const {
    for (const auto& [name, flag] :
         {std::pair{table_options_->id_column, "--id-column"}, {table_options_->split_column, "--split-column"}}) {
      const Table* asked = nullptr;
      for (const auto* table : {&split_table_, &label_table_, &feature_table_}) {
        if (*table && (asked == nullptr || !asked->find(name))) asked = &**table;
      }
      if (asked != nullptr) static_cast<void>(asked->choose(name, flag));
    }
  }

  void settle_headers() {
    if (edge_table_) edge_table_->settle_header(*nodes_);
    const auto settle = [&](Table& table, std::optional<std::size_t> id) {
      id ? nodes_->settle_header(table, {*id}) : nodes_->settle_header_by_count(table);
    };
    if (label_table_) settle(*label_table_, labels_->id);
    if (split_table_) settle(*split_table_, splits_->id);
  }

  /// With no features, whatever has a row for each node counts them; or else they are all that any table names.
  void gather_nodes() {
    if (label_table_ && label_table_->head().first_row == FirstRow::likely_header) label_table_->promote_first_row();
    if (matrix_) {
      nodes_ = {{table_options_->first_id.value_or(0), matrix_->nodes()}, matrix_->name(), true};
    } else if (adjacency_) {
      take_columns_of(*adjacency_, DenseEdges::ids_of(*adjacency_));
    } else if (label_array_) {
      take_rows_of(label_array_->name(), Labels::rows_in(*label_array_));
    } else if (labels_ && !labels_->id) {
      require_known_header(*label_table_);
      take_rows_of(label_table_->name(), label_table_->count_rows());
    } else if (edge_array_ && !labels_) {
      take_rows_of(edge_array_->name(), edge_array_->count_nodes(*context_));
    }
    if (nodes_) return settle_headers();

    if (edge_table_) require_known_header(edge_table_->table());
    if (label_table_) require_known_header(*label_table_);
    const IdList labelled = labels_ ? ids_in(*label_table_, labels_->id.value_or(0)) : IdList{};
    const EdgeIds edges = edge_ids(true);
    nodes_ = {{distinct_ids(labelled, edges.scan, *context_), *context_}, edges.name};
    if (nodes_->ids.nodes() > most_nodes) throw too_many_nodes(edges.name, nodes_->ids.nodes());
  }

  [[nodiscard]] EdgeIds edge_ids(bool make_nodes) const {
    return edge_table_ ? edge_table_->ids(make_nodes) : ids_of(*edge_array_, *context_);
  }

  void read_splits(std::span<const fs::path> paths) {
    const std::size_t nodes = nodes_->ids.nodes();
    SplitArrays arrays;
    if (!paths.empty() && !split_table_) {
      const fs::path& path = only(paths);
      if (kind_of(path) == FileKind::npy) {
        arrays = {open_npy(path), nodes};
      } else {
        const ArraySet set{path};
        arrays = {set, nodes, options_->split_index};
        if (arrays.empty()) throw set.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
      }
    }
    arrays.check_index_used(options_->split_index);
    arrays.empty() && splits_ ? layout_.set_splits(TableSplits{*splits_, *nodes_}) : layout_.set_splits(arrays);
  }

  void read_edges() {
    if (matrix_) {
      check_adjacency(matrix_->name(), matrix_->nodes(), matrix_->nodes(), nodes_->ids.nodes());
      layout_.set_edges(*matrix_);
    } else if (adjacency_) {
      layout_.set_edges(DenseEdges{*adjacency_, *nodes_, *context_});
    } else if (edge_array_ && !nodes_->ids.list() && nodes_->ids.first_id() == 0) {
      layout_.set_edges(*edge_array_);
    } else {
      layout_.set_edges(MatchedEdges{edge_ids(false), *nodes_, *context_});
    }
  }

  const ImportOptions* options_;
  const TableOptions* table_options_;
  const std::optional<Graph>* like_;
  Context* context_;
  std::optional<EdgeTable> edge_table_;
  std::optional<EdgeArrays> edge_array_;
  std::optional<MatrixMarketEdges> matrix_;
  std::optional<NumberGrid> adjacency_;
  std::optional<Table> feature_table_;
  std::optional<std::size_t> feature_id_;
  std::optional<Table> label_table_;
  std::optional<Table> split_table_;
  std::optional<Array> label_array_;
  std::optional<NodeColumns> labels_;
  std::optional<NodeColumns> splits_;
  std::optional<Nodes> nodes_;
  Layout layout_;
};

}  // namespace detail
}  // namespace capsule
