// The graph that some nodes induce, as a store to train on. It is written in one pass over the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/graphs.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Subgraph {
 public:
  static std::size_t bytes_for(const Graph& whole, std::size_t stream_bytes) {
    return NodeSet::bytes_for(whole.examples()) + 8 * stream_bytes;
  }

  /// `nodes` is counted and not empty. Of many graphs, those stay that keep a node. Only the training split is kept.
  static Graph write(const Graph& whole, const NodeSet& nodes, const fs::path& path, Context& context) {
    Subgraph{whole, nodes, path, context}.write();
    return with_scales(open(path, store_of(whole).storage), store_of(whole).scales);
  }

 private:
  Subgraph(const Graph& whole, const NodeSet& nodes, const fs::path& path, Context& context)
      : whole_{&whole}, nodes_{&nodes}, context_{&context}, store_{path, store_kind, context} {}

  void write() {
    const Bundle& old = store_of(*whole_).bundle;
    store_.keep_attributes(old);
    for (const Column name : encoding_columns) store_.keep(old, name);
    std::optional<NodeSet> graphs;
    std::optional<Extent> graph_offsets;
    if (whole_->graphs() != 0) graph_offsets = write_graph_offsets(graphs.emplace(context_->arena, whole_->graphs()));

    const ImportOptions options;
    const GraphOutline outline{.nodes = nodes_->size(), .graphs = graphs ? graphs->size() : 0};
    ImportReport report;
    const ImportJob job{options, outline, *context_, store_, report, std::nullopt};
    const Adjacency adjacency = write_edges(job);
    if (graph_offsets) measure_graphs(job, *graph_offsets, adjacency);

    write_rows(stored::features, *nodes_);
    whole_->steps() != 0 ? write_series() : write_labels(graphs ? *graphs : *nodes_);
    for (const Column split : {stored::val, stored::test}) store_.write(split, std::span<const NodeId>{});
    store_.publish();
  }

  [[nodiscard]] Extent column(Column name) const { return open_column(*whole_, name, *context_); }

  Extent write_graph_offsets(NodeSet& graphs) {
    Appender out{store_.create(stored::graph_offsets)};
    Scanner in{column(stored::graph_offsets)};
    auto before = in.read<std::uint64_t>();
    out.push(before);
    for (NodeId graph = 0; !in.done(); ++graph) {
      const std::uint64_t end = nodes_->position(static_cast<NodeId>(in.read<std::uint64_t>()));
      if (end == before) continue;
      graphs.insert(graph);
      out.push(before = end);
    }
    graphs.count();
    Extent written = out.finish();
    store_.add<std::uint64_t>(stored::graph_offsets, written);
    return written;
  }

  [[nodiscard]] Adjacency write_edges(const ImportJob& job) const {
    AdjacencyWriter out{job, whole_->weighted()};
    const EdgeKeys keys{nodes_->size()};
    EdgeCursor{*whole_, *context_, whole_->weighted(), "cutting a subgraph"}.take_all(
        [&](NodeId source, NodeId target, float weight) {
          if (nodes_->contains(target) && nodes_->contains(source))
            out.append(keys.key(nodes_->position(source), nodes_->position(target)), weight);
        });
    return out.finish();
  }

  /// The column is taken as rows, of which row r belongs to member r modulo the universe of `kept`.
  Extent filter(Column name, const NodeSet& kept, std::size_t row_bytes) {
    Appender out{store_.create(name)};
    std::vector<std::byte> row(row_bytes);
    Scanner in{column(name)};
    for (std::size_t index = 0; !in.done(); ++index) {
      in.read(std::span{row});
      if (kept.contains(static_cast<NodeId>(index % kept.universe()))) out.append(std::span{row});
    }
    return out.finish();
  }

  void write_rows(Column name, const NodeSet& kept) {
    const ColumnInfo& like = column_of(*whole_, name);
    store_.add_like(name, filter(name, kept, like.bytes / kept.universe()), like);
  }

  void write_labels(const NodeSet& examples) {
    for (const Column name : {stored::labels, stored::targets}) {
      if (store_of(*whole_).bundle.has(name)) write_rows(name, examples);
    }
    Appender out{store_.create(stored::train)};
    for (Scanner in{column(stored::train)}; !in.done();) {
      if (const auto example = in.read<NodeId>(); examples.contains(example)) out.push(examples.position(example));
    }
    store_.add<NodeId>(stored::train, out.finish());
  }

  void write_series() {
    store_.add<float>(stored::series, filter(stored::series, *nodes_, sizeof(float)), nodes_->size());
    store_.keep(store_of(*whole_).bundle, stored::train);
  }

  const Graph* whole_;
  const NodeSet* nodes_;
  Context* context_;
  BundleWriter store_;
};

}  // namespace capsule::detail
