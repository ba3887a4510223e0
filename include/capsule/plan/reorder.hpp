// Rewrites a store with the nodes of each part side by side, so that a node's neighbours lie near it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/permute_rows.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {
namespace detail {

struct Reordering {
  const Graph& graph;
  std::span<const std::uint32_t> places;
  const ImportJob& job;

  void run() const {
    const Bundle& old = store_of(graph).bundle;
    job.store.keep_attributes(old);
    ImportSettings::of(graph).write(job.store);
    job.store.set("reordered", 1);
    job.store.unset("first_id");
    for (const Column column : schema_of(graph).columns) {
      if (column.over == Over::store) job.store.keep(old, column);
      if (column.over == Over::nodes && column.form == Form::rows) write_rows(column);
      if (column.over == Over::nodes && column.form == Form::members) write_members(column);
    }
    write_ids();
    write_origins();
    write_edges();
  }

 private:
  [[nodiscard]] Context& context() const { return job.context; }

  void write_edges() const {
    const auto scan = [&](const auto& visit) {
      for_each_edge(graph, context(), "reordering", [&](NodeId source, NodeId target, float weight, EdgeRow row) {
        visit(places[source], places[target], weight, row);
      });
    };
    const EdgeShape shape = EdgeShape::of(graph);
    if (!shape.carried.empty()) return static_cast<void>(write_edges_with_rows(job, shape, nullptr, scan));
    with_edge_sorter(job, shape.weighted, [&](auto&& sorter) {
      scan([&](NodeId source, NodeId target, float weight, EdgeRow /*row*/) { sorter.add(source, target, weight); });
      return sorter.write(nullptr);
    });
  }

  /// `read` fills each node's row in turn, and `take` gets the rows in the new order.
  void permute(std::size_t row_bytes, const std::function<void(NodeId, std::span<std::byte>)>& read,
               const std::function<void(std::span<const std::byte>)>& take) const {
    std::vector<std::byte> row(row_bytes);
    const auto scan = [&](const RowSink& sink) {
      for (NodeId node = 0; node < places.size(); ++node) read(node, row), sink(places[node], row);
    };
    RowShuffle{places.size(), row_bytes}.run(context(), scan, take);
  }

  void write_rows(Column name) const {
    const Extent column = open_rows(graph, name, context());
    Scanner in{column};
    RowsWriter out{job.store, name, graph, context()};
    std::uint64_t done = 0;
    const auto take = [&](auto rows) {
      out.append(rows);
      context().report({"reordering " + std::string{name}, "bytes", done += rows.size(), column.bytes});
    };
    permute(column.bytes / graph.nodes(), [&](NodeId /*node*/, auto row) { in.read(row); }, take);
    out.finish();
  }

  // Link prediction holds out edges by their nodes' numbers, and must hold out the same ones here.
  void write_origins() const {
    job.store.set("origin", origin_of(graph));
    if (has_origin(graph)) return;
    Appender out{job.store.create(stored::origins)};
    const auto read = [](NodeId node, auto row) { std::memcpy(row.data(), &node, sizeof node); };
    permute(sizeof(NodeId), read, [&](auto rows) { out.append(rows); });
    job.store.add<NodeId>(stored::origins, out.finish());
  }

  void write_members(Column name) const {
    NodeSet members{context().arena, places.size()};
    for (Scanner in{open_column(graph, name, context())}; !in.done();) members.insert(places[in.read<NodeId>()]);
    Appender out{job.store.create(name)};
    members.for_each([&](NodeId node) { out.push(node); });
    job.store.add<NodeId>(name, out.finish());
  }

  // Each id travels as a row of one size: its length, and room for the longest.
  void write_ids() const {
    NodeNames names{graph, context(), context().stream_bytes()};
    std::uint32_t length = 0;
    for (NodeId node = 0; node < places.size(); ++node)
      length = std::max(length, static_cast<std::uint32_t>(names.of(node).size()));
    const std::size_t row_bytes = sizeof length + length;
    context().budget.require(context().arena.limit() - context().arena.available() +
                                 RowShuffle{places.size(), row_bytes}.least_bytes() + 5 * context().stream_bytes() +
                                 128_KiB,
                             "to reorder these ids");
    TextColumnWriter out{job.store, stored::ids};
    const auto read = [&](NodeId node, std::span<std::byte> row) {
      const std::string& id = names.of(node);
      std::memcpy(row.data(), &(length = static_cast<std::uint32_t>(id.size())), sizeof length);
      std::memcpy(row.data() + sizeof length, id.data(), id.size());
    };
    permute(row_bytes, read, [&](std::span<const std::byte> rows) {
      for (; !rows.empty(); rows = rows.subspan(row_bytes)) {
        std::memcpy(&length, rows.data(), sizeof length);
        out.push({reinterpret_cast<const char*>(rows.data() + sizeof length), length});
      }
    });
    out.finish();
  }
};

/// Gives each node of a run its place in that run, for its part.
inline void sort_by_part(std::span<std::uint32_t> part_of, NodeId first, std::size_t parts) {
  std::vector<std::uint32_t> starts(parts);
  for (const std::uint32_t part : part_of) ++starts[part];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), first);
  for (std::uint32_t& place : part_of) place = starts[place]++;
}

/// A type stays a range, and labelled edges stay in the source's order.
inline std::vector<std::uint32_t> places_by_part(const Graph& graph, Partition partition) {
  std::vector<std::uint32_t>& places = partition.part_of;
  if (places.size() != own_nodes(graph) || std::ranges::max(places) >= partition.parts)
    throw Error{"the partition is not one of " + graph.path().string(), "give each node a part below `parts`"};
  const Types* const types = types_of(graph);
  for (std::size_t first = 0, type = 0; first < places.size(); ++type) {
    const std::size_t count = types != nullptr ? types->nodes[type].count : places.size();
    sort_by_part(std::span{places}.subspan(first, count), static_cast<NodeId>(first), partition.parts);
    first += count;
  }
  places.reserve(graph.nodes());
  while (places.size() < graph.nodes()) places.push_back(static_cast<NodeId>(places.size()));
  return std::move(places);
}

}  // namespace detail

/// Writes the same graph to `store`, with its nodes sorted by part and otherwise in their order. They keep their ids,
/// and each type is sorted by itself. Of the options it takes the budget, `threads`, `scratch`, `force` and `monitor`.
inline void reorder(const Graph& graph, Partition partition, const std::filesystem::path& store,
                    ImportOptions options = {}) {
  detail::require_no_times(graph, "reordered, since its rows are read in the order of time");
  detail::require_no_given_links(graph, "reordered");
  detail::require_nodes_as_examples(graph, "reordered",
                                    "use it as it is: each graph lies together, and is taken whole");
  const std::vector<std::uint32_t> places = detail::places_by_part(graph, std::move(partition));

  options.undirected = false;  // Every stored edge is copied as it is.
  options.like.clear();
  detail::Importer importer{store, options};
  detail::Context& context = importer.context();
  const std::size_t row_bytes = 4 * std::max(graph.feature_width(), graph.outputs());
  const std::size_t shuffling = detail::RowShuffle{graph.nodes(), row_bytes}.least_bytes();
  context.budget.require(
      (5 * graph.nodes() + shuffling + detail::least_import_bytes(1 + graph.edge_feature_width())) / 4 * 5,
      "to reorder this graph");
  detail::require_disk(detail::nearest_existing(store), graph.bytes(), store.string());
  const auto share = context.arena.reserve(graph.nodes(), sizeof(std::uint32_t));
  context.bypass_cache = graph.bytes() > context.budget.bytes();
  importer.write({.nodes = graph.nodes(), .edges = graph.edges(), .weighted = graph.weighted()},
                 [&](const detail::ImportJob& job) { detail::Reordering{graph, places, job}.run(); });
}

}  // namespace capsule
