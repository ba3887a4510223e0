// Divides the nodes into graphs, in a data set of many: writes `graph_offsets`, and then checks the stored edges
// against it. Both lie in the order of the nodes, so that is one walk with nothing held for each graph.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Returns the column; or nothing, for a source of one graph.
inline std::optional<Extent> import_graph_sizes(const ImportJob& job, const SourceParts& source) {
  const GraphOutline& outline = job.outline;
  if (outline.graphs == 0) return std::nullopt;
  Appender offsets{job.store.create(stored::graph_offsets)};
  std::size_t graphs = 0;
  std::uint64_t nodes = 0;
  offsets.push(nodes);
  source.read_graph_sizes([&](std::span<const std::int64_t> sizes) {
    for (const std::int64_t size : sizes) {
      if (size <= 0 || std::cmp_greater(size, outline.nodes - nodes)) {
        throw Error{fmt::format("{}: graph {} has {} nodes, and {} of the {} are left for it", outline.graphs_name,
                                outline.first_id + graphs, size, outline.nodes - nodes, outline.nodes),
                    "give each graph at least one node, and each node one graph"};
      }
      offsets.push(nodes += static_cast<std::uint64_t>(size));
      ++graphs;
    }
  });
  require(graphs == outline.graphs,
          fmt::format("{}: {} sizes came for {} graphs", outline.graphs_name, graphs, outline.graphs),
          "give read_graph_sizes one for each graph");
  require(
      nodes == outline.nodes,
      fmt::format("{}: the graphs have {} nodes in all, and there are {}", outline.graphs_name, nodes, outline.nodes),
      "put each node in a graph");
  Extent column = offsets.finish();
  job.store.add<std::uint64_t>(stored::graph_offsets, column);
  return column;
}

/// Refuses an edge between two graphs, and records the largest sizes, from which training sizes its batches.
inline void measure_graphs(BundleWriter& store, const Extent& graph_offsets, const Adjacency& adjacency,
                           const GraphOutline& outline = {}) {
  Scanner graphs{graph_offsets};
  Scanner offsets{adjacency.offsets};
  Scanner sources{adjacency.sources};
  std::uint64_t largest_nodes = 0;
  std::uint64_t largest_edges = 0;
  auto node = graphs.read<std::uint64_t>();
  auto edge = offsets.read<std::uint64_t>();
  for (std::size_t graph = 0; !graphs.done(); ++graph) {
    const std::uint64_t first_node = node;
    const std::uint64_t first_edge = edge;
    for (const auto end = graphs.read<std::uint64_t>(); node < end; ++node) {
      for (const auto heard = offsets.read<std::uint64_t>(); edge < heard; ++edge) {
        const auto source = sources.read<NodeId>();
        if (source >= first_node && source < end) continue;
        const std::uint64_t base = outline.first_id;  // A format counts its nodes as it does its graphs.
        throw Error{fmt::format("{}: an edge joins the nodes {} and {}, but graph {} has only the nodes {} to {}",
                                outline.edges_name, base + source, base + node, base + graph, base + first_node,
                                base + end - 1),
                    fmt::format("keep each edge inside one graph, or mend {}", outline.graphs_name)};
      }
    }
    largest_nodes = std::max(largest_nodes, node - first_node);
    largest_edges = std::max(largest_edges, edge - first_edge);
  }
  store.set("largest_graph_nodes", largest_nodes);
  store.set("largest_graph_edges", largest_edges);
}

}  // namespace capsule::detail
