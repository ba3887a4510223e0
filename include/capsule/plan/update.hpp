// Adds nodes, edges and labels to a store. The new store takes the old one's place at once, or not at all, and shares
// the files of the columns that did not change. A typed store grows by its importer; see io/schema/typed_import.hpp.
// One with times is appended to. Needs capsule::readers.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/io/arrow/parquet.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/label_update.hpp>
#include <capsule/io/import/stored_runs.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/schema/lowering.hpp>
#include <capsule/io/schema/schema_import.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule {

struct UpdateReport {
  std::size_t added_nodes = 0;
  std::uint64_t added_edges = 0;  ///< Directed, as stored.
  double seconds = 0;
  std::size_t added_labels = 0;  ///< Of nodes that were there, and had none.
};

namespace detail {

/// Writes the ids, and the rows that nodes have: the old graph's, and then the newcomers'.
inline void append_nodes(const Graph& old, const Graph& added, const IdMap& ids, const ImportJob& job) {
  require(axes_of(old) == axes_of(added),
          fmt::format("a node of {} has {} coordinates, and a new one has {}", old.path().string(), axes_of(old),
                      axes_of(added)),
          "give the new nodes as many, with `GraphFiles::coordinates`");
  for (const Column column : schema_of(added).columns) {
    if (column.over != Over::nodes || column.form != Form::rows || job.store.has(column)) continue;
    RowsWriter out{job.store, column, old, job.context};
    for (const Graph* const graph : {&old, &added}) {
      for (Scanner in{open_rows(*graph, column, job.context)}; !in.done();) out.append(in.next<std::byte>());
    }
    out.finish();
  }
  if (!ids.list()) return job.store.set("first_id", ids.first_id());
  job.store.unset("first_id");
  TextColumnWriter column{job.store, stored::ids};
  for_each_id(*ids.list(), [&](Id id) { column.push(id.spelled()); });
  column.finish();
}

/// One past the largest id that is a number.
inline std::uint64_t next_id(const Graph& graph, const ImportOptions& options) {
  if (!schema_of(graph).has(stored::ids)) return first_id_of(graph) + graph.nodes();
  Context context{{1_MiB, false}, 1, options.monitor};
  NodeNames names{graph, context, 256_KiB};
  std::uint64_t next = 0;
  for (NodeId node = 0; node < graph.nodes(); ++node) {
    if (const auto id = Id::if_any(names.of(node)); id && id->is_number()) next = std::max(next, id->word + 1);
  }
  return next;
}

/// A store of the new nodes alone, encoded as the old graph's are.
inline Graph import_newcomers(const Graph& old, const GraphFiles& files, const fs::path& path, ImportOptions options) {
  if (!options.table.first_id) options.table.first_id = next_id(old, options);
  options.monitor.log = [log = options.monitor.log](std::string_view line) {
    if (log) log(fmt::format("among the new nodes, {}", line));
  };
  Importer importer{path, options, Importer::Role::additions};
  FileSet{files, importer, FileSet::Parts::new_nodes}.run();
  return open(path);
}

inline IdMap joined_ids(const Graph& old, const Graph& added, const fs::path& file, Context& context) {
  IdMap ids = id_map_of(std::array{old, added}, context);
  if (const auto repeat = ids.first_repeat(context)) {
    NodeNames names{added, context, context.stream_bytes()};
    throw Error{fmt::format("{}: the store has a node {} already", file.string(),
                            shown(names.of(static_cast<NodeId>(*repeat - old.nodes())))),
                "give only new nodes; if their rows have no ids, number them with `TableOptions::first_id`"};
  }
  if (ids.nodes() > most_nodes) throw too_many_nodes(file.string(), ids.nodes());
  return ids;
}

/// Moves the parts to their nodes' new places, from the back, and gives the new nodes `no_part`.
inline void make_room(std::vector<std::uint32_t>& part_of, std::span<const StoredRun> runs, std::size_t nodes) {
  const std::size_t before = part_of.size();
  part_of.reserve(nodes);
  part_of.resize(nodes, no_part);
  for (auto node = static_cast<NodeId>(before); node-- > 0;) std::swap(part_of[node], part_of[new_place(node, runs)]);
}

/// The new nodes, and those of which an eighth or more of the edges are new. `degrees` are of the others, as they were.
inline NodeSet changed_nodes(const Partition& partition, const Degrees& degrees, const Graph& after, Context& context) {
  NodeSet changed{context.arena, after.nodes()};
  Scanner offsets{open_column(after, stored::offsets, context)};
  auto end = offsets.read<std::uint64_t>();
  for (NodeId node = 0, before = 0; node < after.nodes(); ++node) {
    const std::uint64_t begin = std::exchange(end, offsets.read<std::uint64_t>());
    if (partition.part_of[node] == no_part || 7 * (end - begin) > 8 * std::uint64_t{degrees[before++]})
      changed.insert(node);
  }
  return changed;
}

/// The store's own settings take the place of those that shaped it.
inline ImportOptions options_for_update(const Graph& old, ImportOptions options) {
  options.like = old.path();
  options.force = true;
  options.undirected = options.edge_ids = false;
  options.normalize = Normalize::none;
  options.feature_type = old.feature_type();
  options.feature_layout = old.has_sparse_features() ? FeatureLayout::sparse : FeatureLayout::dense;
  options.table.source_type = options.table.target_type = "";
  if (old.outputs() != 0) options.label_kind.reset();
  return options;
}

/// Writes the store anew, and returns how many labels it has gained. `graphs` are it and any new nodes.
inline std::size_t write_update(const std::vector<Graph>& graphs, const GraphFiles& files, Importer& importer) {
  Context& context = importer.context();
  const Graph& old = graphs.front();
  const Graph* const added = graphs.size() > 1 ? &graphs.back() : nullptr;
  Nodes known = nodes_of(
      old, added != nullptr ? joined_ids(old, *added, files.features.front(), context) : id_map_of(old, context));
  known.first_row_id = importer.given().table.first_id;

  // Files with no ids are about the new nodes, if there are any.
  const GraphFiles late_files{.labels = files.labels != files.features ? files.labels : std::vector<fs::path>{},
                              .splits = files.splits};
  const FileSet late{late_files, importer, added != nullptr ? FileSet::Parts::labels_by_id : FileSet::Parts::labels,
                     known};
  const bool relabels = added != nullptr || !files.labels.empty() || !files.splits.empty();

  std::optional<EdgeFile> file;
  std::optional<EdgePart> edges;
  GraphOutline outline{.nodes = known.ids.nodes(), .edges = 1, .edge_feature_width = old.edge_feature_width()};
  SourceParts new_edges;
  if (!files.edges.empty()) {
    file.emplace(files.edges, importer.table_settings(), context);
    if (file->table) {
      file->table->settle_header(known);
      file->table->require_no_numbering(true);
      if (importer.takes_edge_features()) file->table->find_features(importer.options(), importer.like());
    }
    std::vector<ColumnUse> uses;
    file->tell(uses);
    edges = matched_edges(with_types(file->ids(), known.types, context), known, context);
    outline = {.nodes = outline.nodes, .edges = edges->size, .weighted = edges->weighted, .edges_name = edges->name};
    if (file->table) file->table->describe(outline);
    importer.check_edge_features(outline);
    new_edges.read_edges = [&](const EdgeSink& sink) { edges->read(sink, context); };
    new_edges.read_edge_features = [&](const FeatureSink& sink) { file->table->read_features(sink); };
    if (outline.weighted != old.weighted())
      context.notice(fmt::format("the {} edges have no weights, so each weighs 1", old.weighted() ? "new" : "stored"));
  }

  std::size_t labels = 0;
  importer.write(outline, [&](const ImportJob& job) {
    const Bundle& bundle = store_of(old).bundle;
    job.store.keep_attributes(bundle);
    job.store.unset("origin");
    ImportSettings::after_update_of(old).write(job.store);
    std::vector<StoredRun> runs = runs_of(old, nullptr);
    if (added != nullptr) runs.push_back({*added, 0, added->nodes(), static_cast<NodeId>(old.nodes())});
    if (relabels) labels = LabelUpdate{runs, late, context}.write(job);
    if (added != nullptr) append_nodes(old, *added, known.ids, job);
    if (added != nullptr || edges) add_edges(job, &old, new_edges);
    for (const Column column : schema_of(old).columns) {
      const bool is_outdated = column == stored::origins || (added != nullptr && column.over == Over::nodes);
      if (!is_outdated && !job.store.has(column)) job.store.keep(bundle, column);
    }
  });
  return labels;
}

/// How many nodes of `runs` have a label in a graph that has them at their places.
inline std::size_t count_labels(const Graph& graph, std::span<const StoredRun> runs, Context& context) {
  std::size_t count = 0;
  for (const StoredRun& run : runs) {
    const Extent labels = open_column(graph, stored::labels, context);
    for (Scanner in{labels.part(run.place * sizeof unlabelled, run.count * sizeof unlabelled)}; !in.done();)
      count += in.read<std::int32_t>() != unlabelled ? 1U : 0U;
  }
  return count;
}

/// One update, from the lock to the partition.
class Update {
 public:
  Update(const fs::path& store, Partition* partition)
      : lock_{lock_folder(open(store).path())}, old_{open(store)}, partition_{partition} {
    if (!old_.has_times()) require_nodes_as_examples(old_, "updated", "import all of it again");
    require_no_given_links(old_, "updated");
    if (partition != nullptr) require_no_times(old_, "partitioned, since its capsules are cut by time");
    if (partition != nullptr && (partition->part_of.size() != own_nodes(old_) || partition->parts > most_parts ||
                                 std::ranges::max(partition->part_of) >= partition->parts)) {
      throw Error{"the partition is not one of " + old_.path().string(), "partition the store again"};
    }
  }

  UpdateReport add_files(const GraphFiles& files, const ImportOptions& given) const {
    const ImportOptions options = options_for_update(old_, given);
    if (!old_.has_times()) require_no_time_options(options);
    if (old_.is_typed()) return add_tables(options, [&](Importer& importer) { import_files(files, importer); });
    const Draft scratch{old_.path()};
    std::vector<Graph> graphs{old_};
    if (!files.features.empty()) graphs.push_back(import_newcomers(old_, files, scratch.path(), options));
    return run(options, graphs.size() > 1 ? graphs.back().nodes() : 0,
               [&](Importer& importer) { return write_update(graphs, files, importer); });
  }

  UpdateReport add_schema(const GraphSchema& schema, const ImportOptions& given,
                          const SchemaPlaces& places = {}) const {
    require(old_.is_typed(), old_.path().string() + " has no types, and a schema's tables have",
            "give the new rows with `GraphFiles::edges`, `GraphFiles::features` or `GraphFiles::labels`");
    const auto of_nodes = [](const NodeSchema& nodes) {
      return nodes.input.files.size() + nodes.labels.size() + nodes.splits.size() + nodes.train.size() +
                 nodes.val.size() + nodes.test.size() !=
             0;
    };
    const auto of_edges = [](const EdgeSchema& edges) { return !edges.input.empty(); };
    require(
        std::ranges::any_of(schema.nodes, of_nodes) || std::ranges::any_of(schema.edges, of_edges) || schema.examples,
        "the schema names no file, so there is nothing to add", "give each table that has new rows its 'files'");
    return add_tables(options_for_schema(options_for_update(old_, given)),
                      [&](Importer& importer) { import_tables(schema, importer, places); });
  }

 private:
  [[nodiscard]] std::size_t least_bytes(std::size_t partitioned) const {
    const std::size_t width = std::max(1 + old_.edge_feature_width(), old_.is_typed() ? old_.feature_width() : 0);
    return least_import_bytes(width) + 11 * partitioned / 4 * 5;
  }

  /// How many nodes they bring is known only once they are read.
  UpdateReport add_tables(const ImportOptions& options, FunctionRef<void(Importer&)> read_rows) const {
    return run(options, 0, [&, this](Importer& importer) {
      const std::size_t before = count_labels(old_, stored_examples(old_), importer.context());
      read_rows(importer);
      const Graph grown = open(old_.path());
      return count_labels(grown, stored_examples(grown), importer.context()) - before;
    });
  }

  /// Where those that may get a label late are in `graph`. In a store with times, only nodes may.
  [[nodiscard]] std::vector<StoredRun> stored_examples(const Graph& graph) const {
    if (!old_.has_times()) return runs_of(old_, types_of(graph));
    if (events_of(old_)->examples != Events::Examples::nodes) return {};
    return {{old_, 0, old_.examples(), 0}};
  }

  /// `write` replaces the store, and returns how many labels have come late.
  UpdateReport run(const ImportOptions& options, std::size_t added_nodes,
                   FunctionRef<std::size_t(Importer&)> write) const {
    Importer importer{old_.path(), options, Importer::Role::additions};
    Context& context = importer.context();
    make_room_for_arrow(0, "the new rows", context);  // The new nodes may have been Parquet.
    const std::size_t partitioned = partition_ != nullptr ? own_nodes(old_) + added_nodes : 0;
    context.budget.require(least_bytes(partitioned), "to update this graph");
    const bool copies_all = added_nodes != 0 || old_.is_typed();
    if (!old_.has_times())
      require_disk(old_.path(),
                   copies_all ? old_.bytes() : old_.edges() * (sizeof(NodeId) + EdgeShape::of(old_).row_bytes()),
                   old_.path().string());
    const auto share = context.arena.reserve(partitioned, sizeof(std::uint32_t));
    std::optional<Degrees> degrees;
    if (partition_ != nullptr) degrees.emplace(without_edge_examples(old_), context);
    const std::size_t labels = write(importer);

    const Graph grown = open(old_.path());
    if (partition_ != nullptr) {
      const Graph own = without_edge_examples(grown);
      require(least_bytes(own.nodes()) <= context.budget.usable(),
              old_.path().string() + " is updated, but the memory budget does not hold the parts of its new nodes",
              "do not repeat the update; partition the store again");
      const auto more = context.arena.reserve(own.nodes() - partitioned, sizeof(std::uint32_t));
      make_room(partition_->part_of, runs_of(old_, types_of(grown)), own.nodes());
      repartition(*partition_, own, changed_nodes(*partition_, degrees.value(), own, context), options.seed, context);
    }
    return {own_nodes(grown) - own_nodes(old_), own_edges(grown) - own_edges(old_), watch_.seconds(), labels};
  }

  Stopwatch watch_;
  std::unique_ptr<const Claim> lock_;
  Graph old_;
  Partition* partition_;
};

}  // namespace detail

/// `additions.features` are those of new nodes. Edges, and labels and splits that have ids, may be about any nodes, old
/// or new. The store's own settings hold in place of `undirected`, `edge_ids`, `normalize`, `feature_type`,
/// `feature_layout` and `like`. A `partition` of the old graph is brought up to date, by moving only nodes whose edges
/// have changed. Where a typed store has several tables that a file could belong to, its name must tell.
inline UpdateReport update(const std::filesystem::path& store, const GraphFiles& additions,
                           const ImportOptions& options = {}, Partition* partition = nullptr) {
  const detail::Update change{store, partition};
  const bool adds_something = !additions.edges.empty() || !additions.labels.empty() || !additions.splits.empty();
  detail::require((!additions.features.empty() || (adds_something && additions.coordinates.empty())) &&
                      additions.adjacency.empty() && additions.series.empty(),
                  "an update adds edges, labels, and new nodes with their features and coordinates",
                  "give `GraphFiles::edges`, `GraphFiles::labels` or `GraphFiles::features`");
  return change.add_files(additions, options);
}

/// Adds rows to any tables of a typed store. Each of those needs only its name and its files; the rest is as it was
/// imported. A template, so that a braced list is still taken for GraphFiles.
template <std::same_as<GraphSchema> Schema>
UpdateReport update(const std::filesystem::path& store, const Schema& additions, const ImportOptions& options = {},
                    Partition* partition = nullptr) {
  return detail::Update{store, partition}.add_schema(additions, options);
}

/// Likewise, from a schema's file. The options overrule its top.
template <std::convertible_to<std::filesystem::path> Path>
UpdateReport update(const std::filesystem::path& store, const Path& schema, ImportOptions options = {},
                    Partition* partition = nullptr) {
  const detail::Update change{store, partition};
  detail::SchemaFile file = detail::read_schema_file(schema);
  const GraphFiles& others = file.files;
  detail::require(file.typed && file.dataset.empty() &&
                      others.adjacency.size() + others.series.size() + others.coordinates.size() == 0,
                  file.places.file + " is not the schema of a typed store",
                  "give the new rows with `GraphFiles::edges`, `GraphFiles::features` or `GraphFiles::labels`");
  detail::forget_filler_if_given(file.options, options);
  detail::fill_in(options, file.options);
  return change.add_schema(file.schema, options, file.places);
}

}  // namespace capsule
