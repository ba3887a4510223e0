// Which nodes each subdomain has, and which of them a coarse graph draws. The parts wait in scratch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Subdomains {
 public:
  /// With the default partitioner.
  static std::size_t least_bytes(const Graph& graph) { return (9 * graph.nodes() + 1_MiB) / 8 * 9; }

  Subdomains(const AnyPartitioner& partitioner, const PartitionJob& job) : graph_{job.graph()}, count_{job.parts()} {
    const auto part_of = job.allocate<std::uint32_t>(graph_.nodes());
    run_partitioner(partitioner, job, part_of.span());
    Appender out{PagedFile::scratch(context_of(job))};
    out.append(part_of.span());
    part_of_ = out.finish();
  }

  [[nodiscard]] NodeSet nodes_of(std::size_t part) const {
    NodeSet nodes{context().arena, graph_.nodes()};
    Scanner parts{part_of_};
    for (NodeId node = 0; !parts.done(); ++node) {
      if (parts.read<std::uint32_t>() == part) nodes.insert(node);
    }
    nodes.count();
    return nodes;
  }

  /// One in `factor` of the nodes of each part of each graph, rounded up; by selection sampling.
  [[nodiscard]] NodeSet draw(std::size_t factor, Random random) const {
    NodeSet nodes{context().arena, graph_.nodes()};
    ColumnWindow parts{part_of_, context().stream_bytes()};
    std::vector<std::uint32_t> left(count_);
    std::vector<std::size_t> wanted(count_);
    for_each_graph(graph_, context(), [&](NodeId first, NodeId end) {
      for (NodeId node = first; node < end; ++node) ++left[parts.at<std::uint32_t>(node)];
      std::ranges::transform(left, wanted.begin(), [&](std::size_t size) { return divide_up(size, factor); });
      for (NodeId node = first; node < end; ++node) {
        const auto part = parts.at<std::uint32_t>(node);
        if (random[node].below(left[part]--) >= wanted[part]) continue;
        --wanted[part];
        nodes.insert(node);
      }
    });
    nodes.count();
    return nodes;
  }

 private:
  [[nodiscard]] Context& context() const { return part_of_.file.context(); }

  Graph graph_;
  std::size_t count_;
  Extent part_of_;
};

}  // namespace capsule::detail
