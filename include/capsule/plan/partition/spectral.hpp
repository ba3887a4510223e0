// Recursive spectral bisection (Pothen, Simon and Liou, 1990). It holds a graph in memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/plan/partition/coarse_graph.hpp>
#include <capsule/plan/partition/whole_graphs.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/storage/context.hpp>

namespace capsule {
namespace detail {

/// All nodes, a component at a time, beginning at `start`.
inline std::vector<std::uint32_t> breadth_first(const CoarseGraph& graph, std::uint32_t start) {
  std::vector<std::uint32_t> order;
  std::vector<bool> seen(graph.size());
  const auto reach = [&](std::uint32_t node) {
    if (!seen[node]) order.push_back(node);
    seen[node] = true;
  };
  reach(start);
  for (std::uint32_t done = 0, unseen = 0; done < graph.size(); ++done) {
    while (done == order.size()) reach(unseen++);
    for (const CoarseGraph::Arc arc : graph.around(order[done])) reach(arc.node);
  }
  return order;
}

/// The normalised Laplacian's second eigenvector over the roots of the degrees, by power iteration on the lazy walk.
/// That is slow to straighten a long graph, so it starts from the order of a search that begins at one end.
inline std::vector<double> fiedler_vector(const CoarseGraph& graph, int iterations, const Context& context) {
  std::vector<double> degrees(graph.size());
  for (std::uint32_t node = 0; node < graph.size(); ++node) degrees[node] = graph.degree(node);
  const double volume = std::accumulate(degrees.begin(), degrees.end(), 0.0);
  std::vector<double> values(graph.size());
  double place = 0;
  for (const std::uint32_t node : breadth_first(graph, breadth_first(graph, 0).back())) values[node] = place++;

  std::vector<double> next(graph.size());
  for (int iteration = 0; iteration < iterations && volume != 0; ++iteration) {
    context.check_stop();
    const double mean = std::inner_product(degrees.begin(), degrees.end(), values.begin(), 0.0) / volume;
    double largest = 0;
    for (std::uint32_t node = 0; node < graph.size(); ++node) {
      double heard = 0;
      for (const CoarseGraph::Arc arc : graph.around(node)) heard += arc.weight * values[arc.node];
      next[node] = (degrees[node] == 0 ? values[node] : (values[node] + heard / degrees[node]) / 2) - mean;
      if (degrees[node] != 0) largest = std::max(largest, std::abs(next[node]));
    }
    if (largest < 1e-9) break;  // Nothing is left but rounding, as in a graph of two nodes.
    // Nodes with no edge are held at either end, where they cut nothing.
    std::ranges::transform(next, values.begin(), [&](double value) { return std::clamp(value / largest, -2.0, 2.0); });
  }
  return values;
}

/// Parts of even weight.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of `parts`.
inline std::vector<std::uint32_t> spectral_parts(const CoarseGraph& graph, std::uint32_t parts, int iterations,
                                                 const Context& context) {
  std::vector<std::uint32_t> part_of(graph.size());
  if (parts == 1 || graph.size() <= 1) return part_of;
  std::vector<std::uint32_t> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  const std::vector<double> values = fiedler_vector(graph, iterations, context);
  std::ranges::sort(order, {}, [&](std::uint32_t node) { return std::pair{values[node], node}; });

  const std::uint32_t left_parts = parts / 2;
  const std::int64_t wanted = 2 * graph.total_weight() * left_parts / parts;  // Doubled, to compare nodes' middles.
  std::size_t left = 0;
  for (std::int64_t before = 0; left < order.size() && 2 * before + graph.weights[order[left]] <= wanted;)
    before += graph.weights[order[left++]];

  for (const bool is_left : {true, false}) {
    const auto side = is_left ? std::span{order}.first(left) : std::span{order}.subspan(left);
    std::vector<std::uint32_t> place_of(graph.size(), static_cast<std::uint32_t>(side.size()));
    for (std::uint32_t place = 0; place < side.size(); ++place) place_of[side[place]] = place;
    const std::vector<std::uint32_t> found = spectral_parts(
        graph.contracted(place_of, side.size()), is_left ? left_parts : parts - left_parts, iterations, context);
    for (const std::uint32_t node : side) part_of[node] = found[place_of[node]] + (is_left ? 0 : left_parts);
  }
  return part_of;
}

}  // namespace detail

/// Even parts, by the edges' weights where there are any. In a store of many graphs, it cuts each into all the parts.
struct Spectral {
  int iterations = 200;  ///< Passes over the edges for each bisection.

  void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) const {
    detail::partition_each(job, "spectral bisection", part_of, [&](const detail::CoarseGraph& graph) {
      return detail::spectral_parts(graph, static_cast<std::uint32_t>(job.parts()), iterations, context_of(job));
    });
  }

  [[nodiscard]] std::string version() const { return fmt::format("spectral 1 {}", iterations); }
};

}  // namespace capsule
