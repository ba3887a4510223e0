// One import from start to end. All that can be refused early is refused before a byte is written; then the small
// parts go first, so that their faults show before the long work on edges and features.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/feature_layout.hpp>
#include <capsule/io/import/features.hpp>
#include <capsule/io/import/graphs.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/labels.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/series.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/schema/schema_text.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule::detail {

/// Each of these flags makes a typed store of a table of edges.
inline bool calls_for_types(const TableOptions& flags) {
  return !flags.relation_column.empty() || !flags.edge_label_columns.empty() || !flags.time_column.empty();
}

inline Error needs_table_of_edges() {
  return {
      "`TableOptions::time_column`, `TableOptions::relation_column` and `TableOptions::edge_label_columns` are only "
      "for a table of edges",
      "name one with `GraphFiles::edges`, or leave them out"};
}

inline void require_no_time_options(const ImportOptions& options) {
  require(options.split_at.empty() && options.frozen_at.empty(),
          fmt::format("`ImportOptions::{}` is given, and nothing has a time",
                      options.split_at.empty() ? "frozen_at" : "split_at"),
          "name a column of times with `TableOptions::time_column`, or leave it out");
}

class Importer {
 public:
  /// Additions will join the store of `options.like`, and come in files of their own, saved in their own way.
  enum class Role : std::uint8_t { whole_graph, additions };

  Importer(const fs::path& store, const ImportOptions& options, Role role = Role::whole_graph)
      : path_{plain_path(store)},
        role_{role},
        given_{options},
        options_{options},
        done_{.options = options, .typed = false},
        context_{Budget{options.memory, options.whole_process, 0, "`ImportOptions::memory`"}, options.threads,
                 options.monitor} {
    check_destination();
    if (!options_.like.empty()) follow(like_.emplace(open(options_.like)));
    check_options();
    context_.encoding = options_.table.encoding;
    context_.scratch = options_.scratch.empty() ? nearest_existing(path_.parent_path()) : options_.scratch;
    make_folders(context_.scratch);
  }

  /// For readers, which share the import's memory and counters.
  [[nodiscard]] Context& context() { return context_; }
  /// With what `like` adds to those that were given.
  [[nodiscard]] const ImportOptions& options() const { return options_; }
  [[nodiscard]] const ImportOptions& given() const { return given_; }
  [[nodiscard]] const std::optional<Graph>& like() const { return like_; }
  [[nodiscard]] bool adds() const { return role_ == Role::additions; }

  /// What the store will say of this import. A reader adds its files, and what it has guessed.
  [[nodiscard]] SchemaFile& done() { return done_; }

  /// As TOML. A table that was unpacked from an archive is named by a path that leads through the archive.
  [[nodiscard]] std::string record_of(SchemaFile done) const {
    if (unpacked_.empty()) return text_of(done);
    done.dataset = done_.dataset;
    move_paths(done.schema, done.options, unpacked_, done.dataset);
    return text_of(done);
  }

  void note_archive(const fs::path& archive, const fs::path& unpacked) {
    done_.dataset = archive;
    unpacked_ = unpacked;
  }

  /// For what a table keeps on the heap. The program's own share covers that of a few.
  [[nodiscard]] std::shared_ptr<void> reserve_for_table(std::size_t bytes) {
    constexpr std::size_t covered = 1_MiB;
    const std::size_t excess = std::min(bytes, minus_or_zero(table_bytes_ += bytes, covered));
    if (excess == 0) return nullptr;
    const std::size_t in_use = context_.arena.limit() - context_.arena.available();
    context_.budget.require((in_use + excess) / 3 * 4 + least_import_bytes(1), "for so many tables");
    return context_.arena.reserve(excess, 1);
  }

  [[nodiscard]] TableSettings table_settings() const {
    TableSettings settings{options_.table};
    settings.given = given_.table;
    settings.has_lists = has_lists;
    return settings;
  }

  /// Not if the user declines them, or follows a store that has none.
  [[nodiscard]] bool takes_edge_features() const {
    const std::vector<std::string>& given = given_.table.edge_feature_columns;
    return given.empty() ? !like_ || like_->edge_feature_width() != 0 : given.size() > 1 || given.front() != "none";
  }

  void check_edge_features(const GraphOutline& outline) const {
    const std::size_t width = outline.edge_feature_width;
    if (like_ && like_->edge_feature_width() != width && (takes_edge_features() || role_ == Role::additions)) {
      throw Error{fmt::format("{}: an edge has {} features, and in {} it has {}", outline.edges_name, width,
                              like_->path().string(), like_->edge_feature_width()),
                  "give the same, in a table with `TableOptions::edge_feature_columns`; or import all the data afresh"};
    }
    if (width == 0 && takes_edge_features() && !given_.table.edge_feature_columns.empty()) {
      throw Error{fmt::format("{}: `TableOptions::edge_feature_columns` finds no features here", outline.edges_name),
                  "name columns that have values in a table of edges, or leave it out"};
    }
    if (width > widest_features) {
      throw Error{fmt::format("{}: an edge has {} features, and a store holds at most {}", outline.edge_features_name,
                              width, widest_features),
                  "check that edges are the rows, or reduce the features"};
    }
  }

  /// For what a table says of itself, and later imports should know.
  void learn(const TableOptions& table) { options_.table = table; }

  /// For files that a data set holds out, unless the user names others.
  void hold_out(const std::vector<fs::path>& val, const std::vector<fs::path>& test) {
    if (options_.val_edges.empty()) options_.val_edges = val;
    if (options_.test_edges.empty()) options_.test_edges = test;
  }

  /// For a source whose features depend on the training labels, as a table's do.
  using Settle = std::function<void(const StoredLabels&, GraphOutline&, ImportReport&)>;

  ImportReport run(const SourceParts& source, GraphOutline outline, const Settle& settle_features = {}) {
    if (!takes_edge_features()) outline.edge_feature_width = 0, outline.edge_encoding.clear();
    check(outline);
    if (role_ == Role::whole_graph) check_edge_features(outline);
    context_.budget.require(
        least_import_bytes(std::max({width_of(outline), outline.label_width, outline.edge_feature_width})),
        "to import this graph");
    context_.bypass_cache = context_.bypass_cache || !fits(outline);

    return write(outline, [&, this](const ImportJob& job) {
      check_disk(outline);
      const std::optional<Extent> graph_offsets = import_graph_sizes(job, source);
      {
        StoredLabels labels = LabelImport{job}.run(source);
        if (outline.steps != 0) {
          import_series(job, source);
        } else {
          comment_on_labels(job);
          labels.train = import_splits(job, source, labels.labels);
        }
        if (settle_features) settle_features(labels, outline, job.report);
        job.report.feature_width = width_of(outline);
      }

      import_coordinates(job, source);
      import_ids(job, source);
      const Adjacency adjacency = import_edges(job, source);
      write_settings(job);
      if (graph_offsets) measure_graphs(job.store, *graph_offsets, adjacency, outline);
      if (outline.feature_width == 0) job.store.set("made_features", "degrees");
      if (outline.feature_width + outline.steps == 0)
        context_.notice("the graph has no features, so they are made from its degrees");
      const FeatureImport::Read from_degrees = [&](auto& sink) { read_degree_features(adjacency.offsets, sink); };
      FeatureImport{job, outline.feature_width == 0 ? from_degrees : source.read_features}.run(role_ ==
                                                                                               Role::additions);
    });
  }

  /// Publishes the store whose columns `fill` writes.
  ImportReport write(const GraphOutline& outline, const std::function<void(const ImportJob&)>& fill) {
    BundleWriter store{path_, store_kind, context_};
    ImportReport report{.nodes = outline.nodes, .graphs = outline.graphs, .feature_width = width_of(outline)};
    const ImportJob job{options_, outline, context_, store, report, like_};
    const bool holds_out = !options_.val_edges.empty() || !options_.test_edges.empty();
    require(!holds_out || add_links_ != nullptr, "held-out links are read only by an import from files",
            "leave out `ImportOptions::val_edges` and `ImportOptions::test_edges`");
    fill(job);
    if (holds_out) add_links_(job, Graph{{store.so_far(), PreadStorage{}}}, *this);
    check_destination();  // Again: something may have been put there meanwhile.
    // An earlier release would drop the edges' columns, or miss the features.
    const bool is_recent = store.has(stored::edge_ids) || store.has(stored::feature_offsets);
    store.publish_as(!store.has(stored::offsets)         ? store_kind.version
                     : store.has(stored::edge_relations) ? 3
                     : is_recent                         ? 2
                                                         : 1);

    report.traffic = context_.traffic();
    report.seconds = watch_.seconds();
    return report;
  }

  bool has_lists = false;  // Its edges came as AdjacencyLists, and so may its held-out links.

 protected:
  void (*add_links_)(const ImportJob&, const Graph&, const Importer&) = nullptr;

 private:
  static std::size_t width_of(const GraphOutline& outline) {
    return outline.feature_width != 0 ? outline.feature_width : DegreeFeatures{}.size();
  }

  void write_settings(const ImportJob& job) {
    const ImportReport& report = job.report;
    if (report.steps == 0 && report.unlabelled != job.outline.examples()) done_.options.label_kind = report.label_kind;
    ImportSettings settings{options_};
    settings.schema = text_of(done_);
    if (options_.undirected && !job.store.has(stored::edge_ids))
      settings.set_dropped_edges(report.repeated_edges + report.self_loops);
    settings.write(job.store);
  }

  static void import_ids(const ImportJob& job, const SourceParts& source) {
    std::optional<TextColumnWriter> column;
    std::size_t given = 0;
    source.read_ids([&](std::string_view id) {
      if (given++ == 0) column.emplace(job.store, stored::ids);
      column->push(id);
    });
    if (!column) return job.store.set("first_id", job.outline.first_id);
    require(given == job.outline.examples(),
            fmt::format("{} ids came for {} {}s", given, job.outline.examples(), job.outline.example_name()),
            fmt::format("give one for each {}, or none", job.outline.example_name()));
    column->finish();
    if (job.outline.node_types.empty()) return;
    job.store.set("source_type", job.outline.node_types.front());
    job.store.set("target_type", job.outline.node_types.back());
  }

  /// Takes over all that shaped that store, and was not given again.
  void follow(const Graph& like) {
    TableOptions& table = options_.table;
    ImportSettings settings = ImportSettings::of(like);
    if (role_ == Role::additions) {
      for (const char* const flag : {"header", "first-id", "split-index"}) settings.forget(flag);
    } else if (!like.weighted() && table.weight_column.empty() && !like.is_typed()) {
      table.weight_column = "none";
    }
    std::vector<std::string> flags = settings.fill_in(options_);
    if (!options_.label_kind && like.outputs() != 0) options_.label_kind = like.label_kind();
    if (like.is_typed()) return;  // Its schema has the rest.
    if (const auto types = node_types(like); !types.empty()) {
      require(table.source_type.empty() || (table.source_type == types[0] && table.target_type == types[1]),
              fmt::format("{} has the types {} and {}", like.path().string(), types[0], types[1]),
              "leave out `TableOptions::source_type` and `TableOptions::target_type`");
      std::tie(table.source_type, table.target_type) = std::tie(types[0], types[1]);
    }
    if (is_undirected(like) && !std::exchange(options_.undirected, true)) flags.emplace_back("undirected");
    if (like.has_edge_ids() && like.edge_feature_width() == 0) options_.edge_ids = true;
    if (options_.feature_type == FeatureType::float32) options_.feature_type = like.feature_type();
    follow_features(like);
    if (flags.empty() || role_ == Role::additions) return;
    std::string list;
    for (const std::string& flag : flags) list += (list.empty() ? "--" : ", --") + flag;
    context_.inform(fmt::format("taken over from {}: {}", like.path().string(), list));
  }

  /// How they were filled and normalised.
  void follow_features(const Graph& like) {
    const Bundle& bundle = store_of(like).bundle;
    const Normalize given = std::exchange(options_.normalize, Normalize::none);
    for (const Normalize how : {Normalize::standard, Normalize::rows}) {
      if (bundle.has("normalize") && bundle.text("normalize") == name_of(how)) options_.normalize = how;
    }
    require(given == Normalize::none || given == options_.normalize,
            fmt::format("{} was imported with `Normalize::{}`", like.path().string(), name_of(options_.normalize)),
            "leave out `ImportOptions::normalize` or `ImportOptions::like`");
    if (options_.missing || options_.missing_as_mean || !bundle.has("missing")) return;
    options_.missing_as_mean = bundle.text("missing") == "mean";
    if (!options_.missing_as_mean) options_.missing = bundle.number<float>("missing");
  }

  void check_options() const {
    const auto& [train, val, test] = options_.split;
    const bool are_shares = train >= 0 && val >= 0 && test >= 0 && train + val + test <= 1 + 1e-6;
    require(are_shares,
            fmt::format("`ImportOptions::split` {:g},{:g},{:g} does not divide the nodes", train, val, test),
            "give three shares that add up to 1 or less, such as 0.6,0.2,0.2");
    require(options_.split_at.empty() || options_.split_at.size() == 2,
            fmt::format("`ImportOptions::split_at` takes two times, and has {}", options_.split_at.size()),
            "give the time at which validation begins, and that at which the test does");
    const TableOptions& table = options_.table;
    if (table.source_type.empty() != table.target_type.empty())
      throw Error{"`TableOptions::source_type` and `TableOptions::target_type` go together", "give both, or neither"};
    if ((table.source_type + table.target_type).find(':') != std::string::npos)
      throw Error{"a type's name has a colon, which parts it from an id", "name it without one"};
    if (options_.missing && !is_finite(*options_.missing)) {
      throw Error{fmt::format("`ImportOptions::missing = {}` is not finite", *options_.missing),
                  "give a number, such as 0"};
    }
  }

  void check_destination() const {
    if (!is_there(path_)) return;
    const bool is_store = Bundle::is_at(path_, store_kind);
    if (std::error_code ignored; !is_store && !(is_folder(path_) && fs::is_empty(path_, ignored))) {
      throw Error{fmt::format("{} exists and is not a capsule store, so it is never replaced", path_.string()),
                  "choose another path"};
    }
    check_holds_nothing_else();
    require(options_.force,
            fmt::format("{} is already there, as {}", path_.string(), is_store ? "a store" : "an empty folder"),
            "replace it with `ImportOptions::force`, or choose another path");
  }

  // Replacing a store removes its whole folder, where a user may have put a run, or the source itself.
  void check_holds_nothing_else() const {
    for (const fs::path& file : paths_in(path_)) {
      const std::string name = Bundle::column_of(file);
      if (name == "manifest" || name == ImportSettings::file_name || name == ImportSettings::schema_name ||
          std::ranges::count(stored::all, name, &Column::name) != 0 || is_column_of_events(name))
        continue;
      throw Error{fmt::format("{} is not part of the store, and would be lost with it", file.string()),
                  "move it out, or choose another path"};
    }
  }

  void check(const GraphOutline& outline) const {
    if (like_ && like_->is_typed()) {
      throw Error{fmt::format("{} has types of node and relations, and this source has none", like_->path().string()),
                  "give a schema or tables, or import afresh, without `ImportOptions::like`"};
    }
    if (calls_for_types(options_.table)) throw needs_table_of_edges();
    require_no_time_options(options_);
    require(
        outline.nodes != 0,
        fmt::format("{}: there are 0 nodes", outline.feature_width == 0 ? outline.edges_name : outline.features_name),
        "check that it is the right file, and whole");
    require(outline.label_width != 0 && outline.label_width <= highest_class,
            fmt::format("{}: a label has {} values", outline.labels_name, outline.label_width),
            fmt::format("give each {} from 1 to {}", outline.example_name(), highest_class));
    if (like_ && (like_->graphs() == 0) != (outline.graphs == 0)) {
      throw Error{fmt::format("the labels of {} belong to {}s, and those of this source to {}s", like_->path().string(),
                              schema_of(*like_).examples.name, outline.example_name()),
                  "name a store of the same kind, or import afresh, without `ImportOptions::like`"};
    }
    if (like_ && like_->feature_width() != width_of(outline)) {
      throw Error{fmt::format("{}: a node has {} features, and in {} it has {}", outline.features_name,
                              width_of(outline), like_->path().string(), like_->feature_width()),
                  "give the same features, or import afresh, without `ImportOptions::like`"};
    }
    if (like_ && like_->weighted() && !outline.weighted && role_ == Role::whole_graph &&
        given_.table.weight_column != "none") {
      throw Error{fmt::format("{}: the edges have no weights, and those of {} have", outline.edges_name,
                              like_->path().string()),
                  "name them with `TableOptions::weight_column`, or say `TableOptions::weight_column = \"none\"`"};
    }
    require(options_.table.source_type == options_.table.target_type || !outline.node_types.empty(),
            fmt::format("{}: two types of node are only for a list of edges", outline.edges_name),
            "name one with `GraphFiles::edges`, or leave out `TableOptions::source_type` and "
            "`TableOptions::target_type`");
    require(outline.steps == 0 || (outline.graphs == 0 && outline.feature_width == 0 && outline.steps < most_nodes),
            fmt::format("{}: a series is of one graph with no features, and of fewer than {} steps",
                        outline.series_name, most_nodes),
            "import the rest as another store");
    require(options_.feature_layout != FeatureLayout::sparse ||
                (options_.feature_type == FeatureType::float32 && outline.graphs == 0 && outline.feature_width != 0),
            fmt::format("{}: only the given float32 features of one graph can be stored sparse", outline.features_name),
            "leave out `ImportOptions::feature_layout`");
    require(!options_.gap || outline.steps != 0, "`ImportOptions::gap` is about a series, and there is none",
            "leave it out, or give `GraphFiles::series`");
    if (outline.nodes > most_nodes) throw too_many_nodes(outline.features_name, outline.nodes);
    require(outline.feature_width <= widest_features,
            fmt::format("{}: a node has {} features, and a store holds at most {}", outline.features_name,
                        outline.feature_width, widest_features),
            "check that nodes are the rows, or reduce the features");
  }

  [[nodiscard]] std::size_t edge_row_bytes(const GraphOutline& outline) const {
    const bool have_ids = options_.edge_ids || outline.edge_feature_width != 0;
    return have_ids ? sizeof(std::uint64_t) + outline.edge_feature_width * sizeof(float) : 0;
  }

  // Counts each given edge once, since its reverse may turn out to be a repeat. Features that may be sparse are
  // counted once they prove dense.
  void check_disk(const GraphOutline& outline) const {
    const std::size_t width = may_be_sparse(options_, outline) ? 0 : width_of(outline);
    const std::uint64_t node_bytes = width * bytes_in(options_.feature_type) + sizeof(std::uint64_t) +
                                     sizeof unlabelled + (outline.steps + outline.axes) * sizeof(float);
    const std::size_t row_bytes = edge_row_bytes(outline);
    require_disk(path_.parent_path(), outline.nodes * node_bytes + outline.edges * (sizeof(NodeId) + row_bytes),
                 path_.string());
    require_disk(context_.scratch, outline.edges * (2 + row_bytes),
                 "sorting the edges in " + context_.scratch.string());
  }

  [[nodiscard]] bool fits(const GraphOutline& outline) const {
    const std::uint64_t edge_bytes =
        outline.edges * (options_.undirected ? 2 : 1) * (sizeof(SortKey) + edge_row_bytes(outline));
    return edge_bytes + outline.nodes * outline.feature_width * sizeof(float) <= context_.arena.limit();
  }

  Stopwatch watch_;
  fs::path path_;
  Role role_;
  ImportOptions given_;
  ImportOptions options_;
  SchemaFile done_;
  fs::path unpacked_;
  std::size_t table_bytes_ = 0;
  std::optional<Graph> like_;
  Context context_;
};

}  // namespace capsule::detail
