// Adds nodes, edges and labels to a store. The new store takes the old one's place at once, or not at all, and shares
// the files of the columns that did not change. Needs capsule::readers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/label_update.hpp>
#include <capsule/io/node_list.hpp>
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

/// The new nodes, and those of which an eighth or more of the edges are new.
inline NodeSet changed_nodes(const Graph& before, const Degrees& degrees, const Graph& after, Context& context) {
  NodeSet changed{context.arena, after.nodes()};
  Scanner offsets{open_column(after, stored::offsets, context)};
  auto end = offsets.read<std::uint64_t>();
  for (NodeId node = 0; node < after.nodes(); ++node) {
    const std::uint64_t begin = std::exchange(end, offsets.read<std::uint64_t>());
    if (node >= before.nodes() || 7 * (end - begin) > 8 * std::uint64_t{degrees[node]}) changed.insert(node);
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
    ImportSettings::of(old).write(job.store);
    if (relabels) labels = LabelUpdate{graphs, late, context}.write(job);
    if (added != nullptr) append_nodes(old, *added, known.ids, job);
    if (added != nullptr || edges) add_edges(job, &old, new_edges);
    for (const Column column : schema_of(old).columns) {
      const bool is_outdated = column == stored::origins || (added != nullptr && column.over == Over::nodes);
      if (!is_outdated && !job.store.has(column)) job.store.keep(bundle, column);
    }
  });
  return labels;
}

}  // namespace detail

/// `additions.features` are those of new nodes. Edges, and labels and splits that have ids, may be about any nodes, old
/// or new. The store's own settings hold in place of `undirected`, `edge_ids`, `normalize`, `feature_type`,
/// `feature_layout` and `like`. A `partition` of the old graph is brought up to date, by moving only nodes whose edges
/// have changed.
inline UpdateReport update(const std::filesystem::path& store, const GraphFiles& additions, ImportOptions options = {},
                           Partition* partition = nullptr) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const Stopwatch watch;
  const auto lock = lock_folder(open(store).path());
  const Graph old = open(store);
  require_nodes_as_examples(old, "updated", "import all of it again");
  const bool adds_something = !additions.edges.empty() || !additions.labels.empty() || !additions.splits.empty();
  require((!additions.features.empty() || (adds_something && additions.coordinates.empty())) &&
              additions.adjacency.empty() && additions.series.empty(),
          "an update adds edges, labels, and new nodes with their features and coordinates",
          "give `GraphFiles::edges`, `GraphFiles::labels` or `GraphFiles::features`");
  if (partition != nullptr && (partition->part_of.size() != old.nodes() || partition->parts > most_parts ||
                               std::ranges::max(partition->part_of) >= partition->parts)) {
    throw Error{"the partition is not one of " + old.path().string(), "partition the store again"};
  }
  options = options_for_update(old, std::move(options));
  const Draft scratch{old.path()};
  std::vector<Graph> graphs{old};
  const bool added = !additions.features.empty();
  if (added) graphs.push_back(import_newcomers(old, additions, scratch.path(), options));
  const std::size_t nodes = old.nodes() + (added ? graphs.back().nodes() : 0);

  Importer importer{store, options, Importer::Role::additions};
  Context& context = importer.context();
  const std::size_t partitioning = partition != nullptr ? 11 * nodes : 0;
  context.budget.require(least_import_bytes(1 + old.edge_feature_width()) + partitioning / 4 * 5,
                         "to update this graph");
  require_disk(old.path(), added ? old.bytes() : old.edges() * (sizeof(NodeId) + EdgeShape::of(old).row_bytes()),
               old.path().string());
  const auto share = context.arena.reserve(partition != nullptr ? nodes : 0, sizeof(std::uint32_t));
  std::optional<Degrees> degrees;
  if (partition != nullptr) degrees.emplace(old, context);
  const std::size_t labels = write_update(graphs, additions, importer);
  const Graph grown = open(store);
  if (partition != nullptr) {
    partition->part_of.reserve(nodes);
    repartition(*partition, grown, changed_nodes(old, degrees.value(), grown, context), options.seed, context);
  }
  return {nodes - old.nodes(), grown.edges() - old.edges(), watch.seconds(), labels};
}

}  // namespace capsule
