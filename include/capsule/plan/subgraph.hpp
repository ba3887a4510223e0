// The graph that some nodes induce, as a store to train on. It is written in one pass over the whole.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/graphs.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Subgraph {
 public:
  static std::size_t bytes_for(const Graph& whole, std::size_t stream_bytes) {
    const EdgeShape edges = EdgeShape::of(whole);
    return NodeSet::bytes_for(whole.examples()) + (8 + 2 * edges.carried.size()) * stream_bytes +
           Arena::charge(edges.row_bytes());
  }

  /// `nodes` is counted and not empty. Of many graphs, those stay that keep a node, and of labelled edges those that
  /// keep both ends. Only the training split is kept.
  static Graph write(const Graph& whole, const NodeSet& nodes, const fs::path& path, Context& context) {
    if (labels_edges(whole)) {
      const NodeSet complete = without_cut_edges(whole, nodes, context);
      Subgraph{whole, complete, path, context}.write();
    } else {
      Subgraph{whole, nodes, path, context}.write();
    }
    const Store& old = store_of(whole);
    return Graph{{Bundle{path, store_kind}, old.storage, std::nullopt, old.scales, old.edge_scales}};
  }

 private:
  Subgraph(const Graph& whole, const NodeSet& nodes, const fs::path& path, Context& context)
      : whole_{&whole}, nodes_{&nodes}, context_{&context}, store_{path, store_kind, context} {}

  /// The node of a labelled edge hears its two ends, and nothing else.
  static NodeSet without_cut_edges(const Graph& whole, const NodeSet& nodes, Context& context) {
    const Types& types = *types_of(whole);
    const NodeId first = types.first(types.nodes.size() - 1);
    NodeSet kept{context.arena, whole.nodes()};
    nodes.for_each([&](NodeId node) {
      if (node < first) kept.insert(node);
    });
    const Extent sources = open_column(whole, stored::sources, context);
    const std::uint64_t bytes = 2 * sizeof(NodeId) * (whole.nodes() - first);
    Scanner ends{sources.part(sources.bytes - bytes, bytes)};
    for (NodeId edge = first; !ends.done(); ++edge) {
      const auto [one, other] = ends.read<std::array<NodeId, 2>>();
      if (nodes.contains(edge) && nodes.contains(one) && nodes.contains(other)) kept.insert(edge);
    }
    kept.count();
    return kept;
  }

  void write() {
    const Bundle& old = store_of(*whole_).bundle;
    store_.keep_attributes(old);
    if (whole_->is_typed()) write_types(*types_of(*whole_));
    const Adjacency adjacency = write_edges();
    if (old.has(stored::graph_offsets)) measure_graphs(store_, write_graph_offsets(), adjacency);
    for (const Column column : schema_of(*whole_).columns) {
      if (column == stored::val || column == stored::test) {
        store_.write(column, std::span<const NodeId>{});
      } else if (column.form == Form::node_rows) {
        Appender out{store_.create(column)};
        filter(open_column(*whole_, column, *context_), *nodes_, sizeof(float), out);
        store_.add<float>(column, out.finish(), nodes_->size());
      } else if (column.over == Over::store || column.over == Over::steps) {
        store_.keep(old, column);
      } else if (column.over != Over::edges) {
        write_kept(column, column.over == Over::graphs ? graphs_.value() : *nodes_);
      }
    }
    store_.publish();
  }

  void write_types(const Types& all) {
    Types& kept = types_.emplace(all);
    for (std::size_t type = 0; type < all.nodes.size(); ++type)
      kept.nodes[type].count = nodes_->position(all.first(type + 1)) - nodes_->position(all.first(type));
    kept.write(store_);
  }

  Extent write_graph_offsets() {
    NodeSet& graphs = graphs_.emplace(context_->arena, whole_->graphs());
    Appender out{store_.create(stored::graph_offsets)};
    out.push(std::uint64_t{0});
    NodeId graph = 0;
    for_each_graph(*whole_, *context_, [&](NodeId first, NodeId end) {
      if (nodes_->position(first) != nodes_->position(end)) {
        graphs.insert(graph);
        out.push(std::uint64_t{nodes_->position(end)});
      }
      ++graph;
    });
    graphs.count();
    Extent written = out.finish();
    store_.add<std::uint64_t>(stored::graph_offsets, written);
    return written;
  }

  Adjacency write_edges() {
    EdgeWriter out{store_, nodes_->size(), EdgeShape::of(*whole_)};
    for_each_edge(*whole_, *context_, "cutting a subgraph",
                  [&](NodeId source, NodeId target, float weight, EdgeRow row) {
                    if (nodes_->contains(target) && nodes_->contains(source))
                      out.push(nodes_->position(source), nodes_->position(target), weight, row);
                  });
    context_->host_work.add({.edge_visits = whole_->edges()});
    return out.finish();
  }

  /// The column is taken as rows, of which row r belongs to member r modulo the universe of `kept`.
  static void filter(const Extent& column, const NodeSet& kept, std::size_t row_bytes, auto& out) {
    std::vector<std::byte> row(row_bytes);
    Scanner in{column};
    for (std::size_t index = 0; !in.done(); ++index) {
      in.read(std::span{row});
      if (kept.contains(static_cast<NodeId>(index % kept.universe()))) out.append(std::span{row});
    }
  }

  /// Training needs no names, and the structure is made with the edges.
  void write_kept(Column column, const NodeSet& kept) {
    if (column.form == Form::rows) {
      const Extent rows = open_rows(*whole_, column, *context_);
      RowsWriter out{store_, column, *whole_, *context_, types_ ? &*types_ : nullptr};
      filter(rows, kept, rows.bytes / kept.universe(), out);
      out.finish();
    }
    if (column.form != Form::members) return;
    Appender out{store_.create(column)};
    for (Scanner in{open_column(*whole_, column, *context_)}; !in.done();) {
      if (const auto member = in.read<NodeId>(); kept.contains(member)) out.push(kept.position(member));
    }
    store_.add<NodeId>(column, out.finish());
  }

  const Graph* whole_;
  const NodeSet* nodes_;
  std::optional<NodeSet> graphs_;
  std::optional<Types> types_;
  Context* context_;
  BundleWriter store_;
};

}  // namespace capsule::detail
