// A graph whose parts are in files of any name, each an array or a table. This opens them, decides which file says
// what the nodes are, and matches the others to it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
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
#include <capsule/io/lower_case.hpp>
#include <capsule/io/matrix_market.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/npy_header.hpp>
#include <capsule/io/split_arrays.hpp>
#include <capsule/io/table/edge_table.hpp>
#include <capsule/io/table/feature_columns.hpp>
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

/// Several files, or a folder of them, may stand for one table. docs/import.md has the forms.
struct GraphFiles {
  std::vector<std::filesystem::path> edges{};     ///< A table, an .npy or an .mtx.
  std::vector<std::filesystem::path> features{};  ///< A table, which may hold labels and splits too; an .npy; or JSON.
  std::vector<std::filesystem::path> labels{};    ///< A table or an .npy.
  std::vector<std::filesystem::path> splits{};    ///< A table, an .npy, or an .npz or folder of *_idx or *_mask.
};

namespace detail {

/// Its layout points into it.
class FileSet {
 public:
  FileSet(const GraphFiles& files, Importer& importer)
      : options_{&importer.options()},
        table_options_{&options_->table},
        like_{&importer.like()},
        context_{&importer.context()},
        layout_{*context_} {
    if (files.edges.empty()) throw Error{"no file of edges was named", "give one with --edges"};
    weigh(files);
    open_edges(files.edges);
    if (is_table(files.features)) feature_table_.emplace(files.features, *table_options_, *context_);
    const bool labels_apart = !files.labels.empty() && files.labels != files.features;
    if (labels_apart) open_labels(files.labels);
    if (is_table(files.splits)) open_split_table(files.splits);
    if (feature_table_) {
      read_feature_table(labels_apart, !files.labels.empty() && !labels_apart, !files.splits.empty());
    } else if (!files.features.empty()) {
      read_other_features(only(files.features));
    }
    check_columns_were_found();
    nodes_ ? settle_headers() : gather_nodes();

    if (label_array_) layout_.set_labels(Labels{label_array_, nodes_->ids.nodes()});
    if (labels_) layout_.set_labels(TableLabels{*labels_, *nodes_, *options_, *like_});
    read_splits(files.splits);
    read_edges();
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
    const FileKind kind = kind_of(paths.front());
    return kind == FileKind::text || (kind == FileKind::folder && !ArraySet::is_in(paths.front()));
  }

  static const fs::path& only(std::span<const fs::path> paths) {
    if (paths.size() == 1) return paths.front();
    throw Error{fmt::format("{} comes with more files, which only a table may", paths.front().string()),
                "join them into one"};
  }

  // Tables are read before the importer knows the graph's size, so what it decides from that is decided here too.
  void weigh(const GraphFiles& files) const {
    std::uint64_t bytes = 0;
    for (const auto* paths : {&files.edges, &files.features}) {
      for (const fs::path& path : *paths)
        bytes += kind_of(path) == FileKind::folder ? 0 : Entry::whole_file(path).bytes;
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

  /// In a table of labels or splits, a first column is one of ids unless it cannot be.
  [[nodiscard]] std::optional<std::size_t> id_column_of(const Table& table, std::span<const std::size_t> taken) const {
    if (const auto column = named_id_column(table, *table_options_)) return column;
    std::vector<std::size_t> free = table.columns_but({});
    if (free.size() < 2) return std::nullopt;
    std::erase_if(free, [&](std::size_t column) { return std::ranges::count(taken, column) != 0; });
    if (free.empty()) return std::nullopt;
    const ColumnSample first = table.sample(free.front());
    return first.fractions == 0 && (first.all_differ() || first.counts.size() > 2) ? std::optional{free.front()}
                                                                                   : std::nullopt;
  }

  void open_labels(std::span<const fs::path> paths) {
    if (!is_table(paths)) return static_cast<void>(label_array_ = open_npy(only(paths)));
    const Table& table = label_table_.emplace(paths, *table_options_, *context_);
    std::vector<std::size_t> columns = named_label_columns(table, *table_options_);
    const auto id = id_column_of(table, columns);
    const auto split = named_split_column(table, *table_options_);
    if (columns.empty())
      columns = guess_label_columns(table, table.columns_but(std::array{id, split, table.find(headings::row_number)}));
    labels_ = {&table, id, columns};
    if (split) splits_ = {&table, id, {*split}};
  }

  void open_split_table(std::span<const fs::path> paths) {
    const Table& table = split_table_.emplace(paths, *table_options_, *context_);
    const std::size_t column = named_split_column(table, *table_options_).value_or(table.columns_but({}).back());
    splits_ = {&table, id_column_of(table, std::array{column}), {column}};
  }

  /// A first column of distinct values is one of ids if it numbers the rows, or if the edges do not.
  [[nodiscard]] std::optional<std::size_t> feature_id_column() const {
    const Table& table = *feature_table_;
    if (table_options_->id_column == "none" || table_options_->first_id) return table.find(table_options_->id_column);
    if (const auto column = named_id_column(table, *table_options_)) return column;
    const ColumnSample first = table.sample(0);
    const bool all_filled = first.filled == table.head().sample.size();
    const bool edges_have_texts = edge_table_ && !edge_table_->stays_below(~std::uint64_t{0});
    if (!edges_have_texts && (!all_filled || !first.all_differ() || first.fractions != 0)) return std::nullopt;
    const std::uint64_t rows = table.scan([](TableRow, Parsed&) {}, [](const Parsed&) {}, "counting rows");
    const bool numbers_rows =
        first.numbers == first.filled && first.highest <= static_cast<double>(rows) && table.width() > 1;
    if (!numbers_rows && (!edge_table_ || edge_table_->stays_below(rows))) return std::nullopt;
    context_->notice(fmt::format("{}: the ids are taken from column {}; --id-column names another, or none",
                                 table.name(), shown(table.name_of(0))));
    return 0;
  }

  /// As in cora.content: no header, then numbers, and last a word.
  [[nodiscard]] bool ends_in_classes() const {
    const Table& table = *feature_table_;
    if (table.has_header() || table.width() < 3) return false;
    const ColumnSample before = table.sample(table.width() - 2);
    const ColumnSample last = table.sample(table.width() - 1);
    return before.numbers == before.filled && last.filled != 0 && last.typed == 0;
  }

  void read_feature_table(bool labels_apart, bool labels_promised, bool splits_apart) {
    Table& table = *feature_table_;
    if (table.head().first_row == TableHead::FirstRow::likely_header) table.promote_first_row();
    require_known_header(table);
    const auto id = feature_id_column();
    std::vector<std::optional<std::size_t>> taken{id, table.find({"", "unnamed0"})};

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
    taken.push_back(named_split_column(table, *table_options_));
    if (taken.back() && !splits_ && !splits_apart) splits_ = {&table, {}, {taken.back().value_or(0)}};

    const TableFeatures features{table, table.columns_but(taken), *options_, *like_};
    if (features.rows() == 0)
      throw Error{fmt::format("{} has no rows below its header", table.name()),
                  "check that it is the right file, and whole"};
    layout_.set_features(features);
    if (!id) return take_rows_of(table.name(), features.rows());
    nodes_ = {{ids_in(table, *id), *context_}, table.name()};
    if (const auto repeat = nodes_->ids.first_repeat(*context_)) {
      table.refuse(*repeat, [&](TableRow row) {
        return RowFault{fmt::format("an earlier row has the id {} too", shown(row[*id])),
                        "give each node one row, or name another --id-column"};
      });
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
    if (!labels_ && !table_options_->label_columns.empty() && table_options_->label_columns.front() != "none") {
      throw Error{"--label-column is given, but no table has labels", "name one with --labels"};
    }
  }

  void settle_headers() {
    if (edge_table_) edge_table_->settle_header(*nodes_);
    if (label_table_ && labels_->id) nodes_->settle_header(*label_table_, {labels_->id.value_or(0)});
    if (split_table_ && splits_->id) nodes_->settle_header(*split_table_, {splits_->id.value_or(0)});
  }

  /// With no features, whatever has a row for each node counts them; or else they are all that any table names.
  void gather_nodes() {
    if (label_table_ && label_table_->head().first_row == TableHead::FirstRow::likely_header)
      label_table_->promote_first_row();
    if (matrix_) {
      nodes_ = {{table_options_->first_id.value_or(0), matrix_->nodes()}, matrix_->name(), true};
    } else if (label_array_) {
      take_rows_of(label_array_->name(), Labels::rows_in(*label_array_));
    } else if (labels_ && !labels_->id) {
      take_rows_of(label_table_->name(), label_table_->scan([](TableRow, Parsed&) {}, [](const Parsed&) {}));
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
      } else if (const ArraySet set{path}; (arrays = {set, nodes, options_->split_index}).empty()) {
        throw set.lacks("splits", "call them train_idx, val_idx and test_idx, or *_mask");
      }
    }
    arrays.check_index_used(options_->split_index);
    arrays.empty() && splits_ ? layout_.set_splits(TableSplits{*splits_, *nodes_}) : layout_.set_splits(arrays);
  }

  void read_edges() {
    if (matrix_) {
      check_adjacency(matrix_->name(), matrix_->nodes(), matrix_->nodes(), nodes_->ids.nodes());
      layout_.set_edges(*matrix_);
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
  std::optional<Table> feature_table_;
  std::optional<Table> label_table_;
  std::optional<Table> split_table_;
  std::optional<Array> label_array_;
  std::optional<NodeColumns> labels_;
  std::optional<NodeColumns> splits_;
  std::optional<Nodes> nodes_;
  Layout layout_;
};

/// The tables of a folder, by the words in their names. Nothing, if none has edges.
inline std::optional<GraphFiles> find_tables(const fs::path& folder, Context& context) {
  GraphFiles files;
  std::vector<fs::path> entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{folder, ignored}) entries.push_back(entry.path());
  std::ranges::sort(entries, {}, Table::file_order);
  std::vector<fs::path> unused;
  for (const fs::path& path : entries) {
    const auto ends_in = [&](std::initializer_list<std::string_view> endings) {
      return std::ranges::any_of(endings, [&](std::string_view ending) { return has_ending(path, ending); });
    };
    const std::string name = lower_case(path.filename().string());
    const auto mentions = [&](std::initializer_list<std::string_view> words) {
      return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
    };
    if (name.starts_with('.') || mentions({"readme", "licen"})) continue;
    if (!ends_in(
            {".csv", ".tsv", ".txt", ".tab", ".json", ".mtx", ".cites", ".content", ".edges", ".edgelist", ".labels"}))
      continue;
    (mentions({"edge", "cites", "link", ".mtx"}) && !mentions({"feat", "attr", "label"}) ? files.edges
     : mentions({"edge"})                                                                ? unused
     : mentions({"split"})                                                               ? files.splits
     : mentions({"label", "target", "class"})                                            ? files.labels
     : mentions({"feat", "node", ".content", "vertices"}) ||
             (ends_in({".json"}) && !mentions({"meta", "config", "info"}))
         ? files.features
         : unused)
        .push_back(path);
  }
  if (files.edges.empty()) return std::nullopt;
  for (const fs::path& path : unused)
    context.notice(fmt::format("{} is not used; to choose, name the files with --edges and so on", path.string()));
  return files;
}

}  // namespace detail
}  // namespace capsule
