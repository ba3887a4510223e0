// Adds nodes and edges to a store. The new store takes the old one's place at once, or not at all, and shares the
// files of the columns that did not change. Needs capsule::readers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/io/graph_files.hpp>
#include <capsule/io/import_edges.hpp>
#include <capsule/io/import_features.hpp>
#include <capsule/io/importer.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/pair_list.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule {

struct UpdateReport {
  std::size_t added_nodes = 0;
  std::uint64_t added_edges = 0;  ///< Directed, as stored.
  double seconds = 0;
};

namespace detail {

/// Writes the columns that have a row for each node: the old graph's rows, and then the newcomers'.
class NodeAppender {
 public:
  NodeAppender(const Graph& old, const Graph& added, const ImportJob& job) : old_{&old}, added_{&added}, job_{&job} {}

  void run(const IdMap& ids) const {
    const bool labelled = added_->outputs() != 0;
    if (labelled && (added_->label_kind() != old_->label_kind() || added_->outputs() != old_->outputs())) {
      throw Error{
          fmt::format("the new nodes' labels are not of the kind and number that {} has", old_->path().string()),
          "give them the same labels, or none"};
    }
    const auto copy = [&](const std::string& name) {
      return [this, name](Appender& out) { append(*added_, name, out); };
    };
    extend("features", copy("features"));
    extend("labels", copy("labels"));
    if (axes_of(*old_) != axes_of(*added_)) {
      throw Error{fmt::format("a node of {} has {} coordinates, and a new one has {}", old_->path().string(),
                              axes_of(*old_), axes_of(*added_)),
                  "give the new nodes as many, with --coordinates"};
    }
    if (axes_of(*old_) != 0) extend("coordinates", copy("coordinates"));
    if (old_->label_kind() != LabelKind::classes) {
      extend("targets", [&](Appender& out) {
        if (labelled) return copy("targets")(out);
        for (std::size_t i = 0; i < added_->nodes() * old_->outputs(); ++i)
          out.push(std::numeric_limits<float>::quiet_NaN());
      });
    }
    for (const char* const name : {"train", "val", "test"}) {
      extend(name, [&](Appender& out) {
        for (Scanner in{open_column(*added_, name, job_->context)}; !in.done();)
          out.push(static_cast<NodeId>(old_->nodes() + in.read<NodeId>()));
      });
    }
    if (!ids.list()) return job_->store.set("first_id", ids.first_id());
    job_->store.unset("first_id");
    TextColumnWriter column{job_->store, "ids"};
    for_each_id(*ids.list(), [&](Id id) { column.push(id.spelled()); });
    column.finish();
  }

 private:
  void append(const Graph& graph, const std::string& name, Appender& out) const {
    for (Scanner in{open_column(graph, name, job_->context)}; !in.done();) out.append(in.next<std::byte>());
  }

  template <class AddRows>
  void extend(const std::string& name, const AddRows& add_rows) const {
    Appender out{job_->store.create(name)};
    append(*old_, name, out);
    add_rows(out);
    job_->store.add_like(name, out.finish(), column_of(*old_, name));
  }

  const Graph* old_;
  const Graph* added_;
  const ImportJob* job_;
};

/// One past the largest id that is a number.
inline std::uint64_t next_id(const Graph& graph, const ImportOptions& options) {
  const Bundle& bundle = store_of(graph).bundle;
  if (!bundle.has("ids"))
    return (bundle.has("first_id") ? bundle.number<std::uint64_t>("first_id") : 0) + graph.nodes();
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
  options.like = old.path();
  options.normalize = Normalize::none;
  options.feature_type = old.feature_type();
  const bool numbered_by_user = options.table.first_id.has_value();
  if (!numbered_by_user) options.table.first_id = next_id(old, options);
  options.monitor.log = [log = options.monitor.log, numbered_by_user](std::string_view line) {
    if (log && (numbered_by_user || line.find("--first-id is not used") == std::string_view::npos))
      log(fmt::format("among the new nodes, {}", line));
  };
  Importer importer{path, options};
  importer.keep_grid();
  importer.run(FileSet{files, importer, FileSet::Parts::nodes}.layout());
  return open(path);
}

inline IdMap joined_ids(const Graph& old, const Graph& added, const fs::path& file, Context& context) {
  IdMap ids = id_map_of(std::array{old, added}, context);
  if (const auto repeat = ids.first_repeat(context)) {
    NodeNames names{added, context, context.stream_bytes()};
    throw Error{fmt::format("{}: the store has a node {} already", file.string(),
                            shown(names.of(static_cast<NodeId>(*repeat - old.nodes())))),
                "give only new nodes; if their rows have no ids, number them with --first-id"};
  }
  if (ids.nodes() > most_nodes) throw too_many_nodes(file.string(), ids.nodes());
  return ids;
}

/// The new nodes, and those of which an eighth or more of the edges are new.
inline NodeSet changed_nodes(const Graph& before, const Buffer<std::uint32_t>& degrees, const Graph& after,
                             Context& context) {
  NodeSet changed{context.arena, after.nodes()};
  Scanner offsets{open_column(after, "offsets", context)};
  auto end = offsets.read<std::uint64_t>();
  for (NodeId node = 0; node < after.nodes(); ++node) {
    const std::uint64_t begin = std::exchange(end, offsets.read<std::uint64_t>());
    if (node >= before.nodes() || 7 * (end - begin) > 8 * std::uint64_t{degrees[node]}) changed.insert(node);
  }
  return changed;
}

}  // namespace detail

/// `additions.edges` may join any nodes, old or new; the other files describe new nodes alone. The store's own settings
/// hold in place of `undirected`, `normalize`, `feature_type` and `like`. A `partition` of the old graph is brought up
/// to date, by moving only nodes whose edges have changed.
inline UpdateReport update(const std::filesystem::path& store, const GraphFiles& additions, ImportOptions options = {},
                           Partition* partition = nullptr) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const Stopwatch watch;
  const File lock = lock_folder(open(store).path());
  const Graph old = open(store);
  if (is_taken_whole(old))
    throw Error{fmt::format("{} holds {}, and cannot be updated", old.path().string(), whole_name(old)),
                "import all of it again"};
  const bool describes_nodes = !additions.labels.empty() || !additions.splits.empty() || !additions.coordinates.empty();
  if ((additions.features.empty() && (additions.edges.empty() || describes_nodes)) || !additions.adjacency.empty() ||
      !additions.series.empty())
    throw Error{"an update adds edges, and new nodes with their features", "give --edges or --features"};
  if (partition != nullptr && (partition->part_of.size() != old.nodes() || partition->parts > most_parts ||
                               std::ranges::max(partition->part_of) >= partition->parts)) {
    throw Error{"the partition is not one of " + old.path().string(), "partition the store again"};
  }
  options.undirected = is_undirected(old);
  options.force = true;
  options.like.clear();
  const Draft scratch{old.path()};
  std::optional<Graph> added;
  if (!additions.features.empty()) added = import_newcomers(old, additions, scratch.path(), options);
  const std::size_t nodes = old.nodes() + (added ? added->nodes() : 0);

  Importer importer{store, options};
  Context& context = importer.context();
  const std::size_t partitioning = partition != nullptr ? 11 * nodes : 0;
  context.budget.require(least_import_bytes(1) + partitioning / 4 * 5, "to update this graph");
  require_disk(old.path(), added ? old.bytes() : column_of(old, "sources").bytes, old.path().string());
  const auto share = context.arena.reserve(partition != nullptr ? nodes : 0, sizeof(std::uint32_t));
  const Buffer<std::uint32_t> degrees = partition != nullptr ? load_degrees(old, context) : Buffer<std::uint32_t>{};
  {
    const Nodes known{added ? joined_ids(old, *added, additions.features.front(), context) : id_map_of(old, context),
                      "the graph"};
    std::optional<EdgeFile> edges;
    if (!additions.edges.empty()) edges.emplace(additions.edges, options.table, known, context);
    const GraphOutline outline{.nodes = nodes,
                               .edges = edges ? edges->matched().size() : 1,
                               .weighted = edges && edges->matched().weighted(),
                               .edges_name = edges ? edges->matched().name() : ""};
    if (edges && outline.weighted != old.weighted())
      context.notice(fmt::format("the {} edges have no weights, so each weighs 1", old.weighted() ? "new" : "stored"));
    importer.write(outline, [&](const ImportJob& job) {
      const Bundle& bundle = store_of(old).bundle;
      job.store.keep_attributes(bundle);
      for (const char* const name : encoding_columns) job.store.keep(bundle, name);
      if (added) NodeAppender{old, *added, job}.run(known.ids);
      for (const char* const name :
           {"features", "labels", "targets", "train", "val", "test", "ids", "ids_ends", "coordinates"}) {
        if (!added) job.store.keep(bundle, name);
      }
      add_edges(job, &old, [&](const EdgeSink& sink) {
        if (edges) edges->matched().read(sink, context);
      });
    });
  }
  const Graph grown = open(store);
  if (partition != nullptr) {
    partition->part_of.reserve(nodes);
    repartition(*partition, grown, changed_nodes(old, degrees, grown, context), options.seed, context);
  }
  return {nodes - old.nodes(), grown.edges() - old.edges(), watch.seconds()};
}

}  // namespace capsule
