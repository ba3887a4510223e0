// The links that a user holds out, from files like those of the edges. They are matched to the nodes once the store
// has those, and are kept beside its edges, so that no model hears them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/schema/schema_reader.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class HeldOutLinks {
 public:
  /// `graph` is the store so far.
  static void add(const ImportJob& job, const Graph& graph, const Importer& importer) {
    require(!graph.has_times() && schema_of(graph).examples.over == Over::nodes && !labels_edges(graph),
            "held-out links are for one graph with no times, no series and no labels on its edges",
            "leave out `ImportOptions::val_edges` and `ImportOptions::test_edges`");
    const HeldOutLinks links{job, graph, importer};
    if (!job.options.val_edges.empty()) links.write(Split::val, job.options.val_edges);
    if (!job.options.test_edges.empty()) links.write(Split::test, job.options.test_edges);
  }

 private:
  static constexpr std::uint32_t no_relation = ~0U;

  HeldOutLinks(const ImportJob& job, const Graph& graph, const Importer& importer)
      : job_{&job},
        graph_{&graph},
        settings_{settings_for_lists(graph, job.options.table)},
        nodes_{
            nodes_of(graph, graph.is_typed() ? typed_id_map(graph, {}, job.context) : id_map_of(graph, job.context))} {
    settings_.weight_column = "none";
    settings_.edge_feature_columns.clear();
    settings_.has_lists = importer.has_lists;
    if (!graph.is_typed()) return;
    const std::vector<EdgeSchema> tables = recorded_schema(graph).schema.edges;
    require(tables.size() == 1, "it is not clear of which table of edges the held-out links are",
            "give one table of edges, with a column of relations if there are several");
    settings_.source_column = tables.front().source.column;
    settings_.target_column = tables.front().target.column;
    settings_.relation_column = tables.front().relation;
    settings_.header = tables.front().input.options.header;
    for (const std::uint32_t relation : given_relations(graph)) {
      const std::string& name = types_of(graph)->relations[relation].name;
      if (!settings_.relation_column.empty() || name == tables.front().name) relations_.emplace(name, relation);
    }
  }

  void write(Split split, std::span<const fs::path> paths) const {
    Context& context = job_->context;
    EdgeFile file{paths, settings_, context};
    if (file.table && !graph_->is_typed()) file.table->settle_header(nodes_);
    const EdgeIds ids = graph_->is_typed() ? spelled_as_stored(file, *graph_, nodes_, context)
                                           : spelled_as_stored(file.ids(), nodes_, context);
    const Extent matched = join_ends(ids, nodes_.ids, context).first;
    std::optional<Scanner> relations;
    if (!settings_.relation_column.empty()) relations.emplace(relations_in(file, ids.name));

    Appender out{job_->store.create(stored::given_links(split))};
    std::uint64_t rows = 0;
    for (Scanner ends{matched}; !ends.done(); ++rows) {
      const auto [source, target] = ends.read<std::array<NodeId, 2>>();
      const std::uint32_t relation = relations            ? relations->read<std::uint32_t>()
                                     : relations_.empty() ? 0
                                                          : relations_.begin()->second;
      if (source != no_node && target != no_node && relation != no_relation) out.push(Link{source, target, relation});
    }
    const Extent links = out.finish();
    const std::uint64_t kept = links.bytes / sizeof(Link);
    require(kept != 0, fmt::format("{} has no link between two nodes of the graph", ids.name),
            "give it the columns and the ids of the edges");
    job_->store.add<NodeId>(stored::given_links(split), links, Link::words);
    context.inform(fmt::format("{}: {} links to {} on", ids.name, kept, split == Split::val ? "validate" : "test"));
    if (kept == rows) return;
    context.notice(fmt::format("{}: {} more are left out, since the graph lacks an end or the relation of each",
                               ids.name, rows - kept));
  }

  /// The number of each row's.
  [[nodiscard]] Extent relations_in(const EdgeFile& file, const std::string& name) const {
    require(file.table.has_value(), name + " is no table, so it names no relations",
            "give it the columns of the edges");
    const Table& table = file.table->table();
    const std::size_t column = table.choose(settings_.relation_column, "`TableOptions::relation_column`").value();
    const auto parse = [&, this](TableRow row, Parsed& out) {
      const auto found = relations_.find(row[column]);
      out.ids.push(found != relations_.end() ? found->second : no_relation);
    };
    return in_scratch(job_->context, [&](Appender& out) {
      table.scan(parse, [&](const Parsed& parsed) { out.append(parsed.ids.view()); });
    });
  }

  const ImportJob* job_;
  const Graph* graph_;
  TableSettings settings_;
  Nodes nodes_;
  std::map<std::string, std::uint32_t, std::less<>> relations_;  // Those that a link may be of.
};

/// An import from files, which may name held-out links too.
class FileImporter : public Importer {
 public:
  FileImporter(const fs::path& store, const ImportOptions& options) : Importer{store, options} {
    add_links_ = HeldOutLinks::add;
  }
};

}  // namespace capsule::detail
