// Cuts a graph into even parts, says how well, and keeps them up to date as the graph grows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/plan/partition/propagation.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/context.hpp>

namespace capsule {

struct PartitionOptions {
  std::size_t memory = 0;      ///< In bytes, the result included. Zero takes a share of what is free.
  bool whole_process = false;  ///< `memory` bounds the process's resident size.
  std::size_t threads = 0;     ///< Zero: one a core.
  std::uint64_t seed = 0;
  Monitor monitor{};
};

struct Partition {
  std::size_t parts = 0;
  std::vector<std::uint32_t> part_of{};  ///< For each node.
  double edge_cut = 0;                   ///< The share of the edges that join two parts.
  double balance = 1;                    ///< The largest part's nodes, over the mean.
  double seconds = 0;                    ///< That it took to find, not to measure.
};

namespace detail {

inline constexpr std::size_t most_parts = 65536;
inline constexpr std::uint32_t no_part = ~std::uint32_t{0};

inline void measure(Partition& partition, const Graph& graph, Context& context) {
  // Half the size, so that more of the random reads hit the cache.
  const auto part_of = context.arena.allocate<std::uint16_t>(graph.nodes());
  std::ranges::transform(partition.part_of, part_of.begin(),
                         [](auto part) { return static_cast<std::uint16_t>(part); });
  std::vector<std::size_t> sizes(partition.parts);
  for (const std::uint16_t part : part_of) ++sizes[part];
  partition.balance =
      static_cast<double>(std::ranges::max(sizes) * partition.parts) / static_cast<double>(graph.nodes());
  std::uint64_t cut = 0;
  for (EdgeScan edges{graph, context, "measuring the cut"}; const auto piece = edges.next();) {
    const std::uint16_t own = part_of[piece->node];
    for (const NodeId source : piece->sources) cut += part_of[source] != own ? 1U : 0U;
  }
  context.host_work.add({.edge_visits = graph.edges()});
  partition.edge_cut = static_cast<double>(cut) / static_cast<double>(std::max<std::size_t>(graph.edges(), 1));
}

/// The nodes that have `no_part` get one; then they and the other `changed` nodes move to their neighbours' parts.
inline void repartition(Partition& partition, const Graph& graph, const NodeSet& changed, std::uint64_t seed,
                        Context& context) {
  const Stopwatch watch;
  std::vector<std::uint32_t> sizes(partition.parts);
  for (const std::uint32_t part : partition.part_of) {
    if (part != no_part) ++sizes[part];
  }
  const PartitionJob job{graph, partition.parts, seed, context};
  const std::size_t full = std::max<std::size_t>(job.largest_even_part(), std::ranges::max(sizes));
  bool grows = false;
  for (std::size_t turn = 0; std::uint32_t& part : partition.part_of) {
    if (part != no_part) continue;
    while (sizes[turn % sizes.size()] * sizes.size() >= graph.nodes()) ++turn;
    ++sizes[part = static_cast<std::uint32_t>(turn++ % sizes.size())];
    grows = true;
  }
  // New nodes' neighbours may be new too, and so misplaced in the first pass.
  for (std::uint64_t pass = 0; pass < (grows ? 3U : 1U); ++pass)
    Propagation{partition.part_of, sizes, full, true, &changed}.pass(job, Random{seed, Purpose::partition}[pass]);
  partition.seconds = watch.seconds();
  measure(partition, graph, context);
}

}  // namespace detail

inline Partition partition(const Graph& store, std::size_t parts, const AnyPartitioner& partitioner = {},
                           const PartitionOptions& options = {}) {
  detail::require_no_times(store, "partitioned, since its capsules are cut by time");
  const Graph graph = detail::without_edge_examples(store);
  if (const std::size_t most = std::min(graph.nodes(), detail::most_parts); parts == 0 || parts > most) {
    throw Error{fmt::format("{} nodes cannot be cut into {} parts", graph.nodes(), parts),
                fmt::format("give `parts` from 1 to {}", most)};
  }
  detail::Context context{
      {options.memory, options.whole_process, 0, "`PartitionOptions::memory`"}, options.threads, options.monitor};
  context.storage = store_of(graph).storage;
  const std::size_t own_bytes = 4 * graph.nodes() + 128 * parts;
  context.budget.require((own_bytes + 5 * graph.nodes() + 1_MiB) / 8 * 9, "to partition this graph");
  const auto share = context.arena.reserve(own_bytes, 1);

  const detail::Stopwatch watch;
  Partition result{parts, std::vector<std::uint32_t>(graph.nodes())};
  detail::run_partitioner(partitioner, {graph, parts, options.seed, context, true}, result.part_of);
  result.seconds = watch.seconds();
  detail::measure(result, graph, context);
  return result;
}

}  // namespace capsule
