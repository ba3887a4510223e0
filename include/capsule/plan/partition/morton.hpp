// Cuts the Z-order curve through the nodes' coordinates into even runs. It reads no edge, and holds 32 bytes a node.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/plan/partition/whole_graphs.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule {

/// In a store of many graphs, it cuts each into all the parts.
struct Morton {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    const Graph& graph = job.graph();
    const std::size_t axes = detail::axes_of(graph);
    detail::require(axes != 0, graph.path().string() + " has no coordinates, which the Morton order needs",
                    "import it with `GraphFiles::coordinates`, or choose another `Partitioner`");
    const auto share = detail::reserve_for(job, 32 * graph.nodes(), "the Morton order");
    detail::Scanner column{detail::open_column(graph, detail::stored::coordinates, context_of(job))};
    detail::for_each_graph(graph, context_of(job), [&](NodeId first, NodeId end) {
      std::vector<float> points((end - first) * axes);
      column.read(std::span{points});
      const std::vector<Key> order = sorted_keys(points, axes);
      for (std::size_t place = 0; place < order.size(); ++place)
        part_of[first + order[place].second] = static_cast<std::uint32_t>(place * job.parts() / order.size());
    });
  }

  [[nodiscard]] static std::string version() { return "morton 1"; }

 private:
  using Key = std::pair<std::uint64_t, NodeId>;

  static constexpr unsigned bits = 21;  // For each of at most three axes, over the range that it spans.

  static std::vector<Key> sorted_keys(std::span<const float> points, std::size_t axes) {
    std::vector<Key> keys(points.size() / axes);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      double low = std::numeric_limits<double>::infinity();
      double high = -low;
      for (std::size_t i = axis; i < points.size(); i += axes) {
        low = std::min<double>(low, points[i]);
        high = std::max<double>(high, points[i]);
      }
      for (NodeId node = 0; node < keys.size(); ++node) {
        const double share = high == low ? 0 : (points[node * axes + axis] - low) / (high - low);
        const std::uint64_t cell =
            std::min<std::uint64_t>(static_cast<std::uint64_t>(share * (1U << bits)), (1U << bits) - 1);
        for (unsigned bit = 0; bit < bits; ++bit) keys[node].first |= (cell >> bit & 1U) << (bit * axes + axis);
        keys[node].second = node;
      }
    }
    std::ranges::sort(keys);
    return keys;
  }
};

}  // namespace capsule
