// A multilevel normalised cut, after Graclus (Dhillon, Guan and Kulis, 2007). It holds a graph in memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/plan/partition/coarse_graph.hpp>
#include <capsule/plan/partition/spectral.hpp>
#include <capsule/plan/partition/whole_graphs.hpp>
#include <capsule/plan/partitioner.hpp>

namespace capsule {

/// It lowers the sum of each part's cut over its volume, and so follows communities: parts are not even.
/// In a store of many graphs, it cuts each into all the parts.
struct Graclus {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    detail::partition_each(job, "Graclus", part_of, [&](CoarseGraph graph) {
      // From here on a node's weight is its volume.
      for (std::uint32_t node = 0; node < graph.size(); ++node) graph.weights[node] = std::max(graph.degree(node), 1U);
      return solve(graph, job);
    });
  }

  [[nodiscard]] static std::string version() { return "graclus 1"; }

 private:
  using CoarseGraph = detail::CoarseGraph;
  using Labels = std::vector<std::uint32_t>;

  static constexpr std::size_t nodes_a_part = 20;  // In the coarsest graph.
  static constexpr int most_passes = 8;

  // NOLINTNEXTLINE(misc-no-recursion): each level has at most three quarters of the nodes of the one before.
  static Labels solve(const CoarseGraph& graph, const PartitionJob& job) {
    const auto parts = static_cast<std::uint32_t>(job.parts());
    auto [labels, groups] = match(graph, {job.seed(), detail::Purpose::partition});
    if (graph.size() <= nodes_a_part * parts || groups > graph.size() / 4 * 3) {
      labels = detail::spectral_parts(graph, parts, Spectral{}.iterations, context_of(job));
    } else {
      const Labels of_group = solve(graph.contracted(labels, groups), job);
      for (std::uint32_t& label : labels) label = of_group[label];
    }
    refine(graph, parts, labels);
    return labels;
  }

  /// In random order, each node pairs with the free neighbour that has the most w (1 / volume + 1 / its volume).
  static std::pair<Labels, std::uint32_t> match(const CoarseGraph& graph, detail::Random random) {
    const std::uint32_t free = graph.size();
    Labels group_of(graph.size(), free);
    std::uint32_t groups = 0;
    const detail::Permutation shuffle{graph.size(), random};
    for (std::uint32_t i = 0; i < graph.size(); ++i) {
      const auto node = static_cast<std::uint32_t>(shuffle(i));
      if (group_of[node] != free) continue;
      std::pair best{0.0, node};
      for (const auto [other, weight] : graph.around(node)) {
        if (group_of[other] == free)
          best = std::max(best, {weight * (1.0 / graph.weights[node] + 1.0 / graph.weights[other]), other});
      }
      group_of[node] = group_of[best.second] = groups++;
    }
    return {std::move(group_of), groups};
  }

  struct Part {
    double cut = 0;
    double volume = 0;

    /// With a node that has `links` of its `degree` into this part; or, with all three negative, without it.
    [[nodiscard]] Part with(double degree, double links, double more) const {
      return {cut + degree - 2 * links, volume + more};
    }
    [[nodiscard]] double cost() const { return cut / volume; }
  };

  /// Moves each node to the neighbouring part that lowers the normalised cut most. No part is emptied.
  static void refine(const CoarseGraph& graph, std::uint32_t count, Labels& part_of) {
    std::vector<Part> parts(count);
    for (std::uint32_t node = 0; node < graph.size(); ++node) {
      parts[part_of[node]].volume += graph.weights[node];
      for (const auto [other, weight] : graph.around(node))
        parts[part_of[node]].cut += part_of[other] != part_of[node] ? weight : 0;
    }
    detail::SparseSums links{count};
    bool moved = true;
    for (int pass = 0; pass < most_passes && std::exchange(moved, false); ++pass) {
      for (std::uint32_t node = 0; node < graph.size(); ++node) {
        const std::uint32_t own = part_of[node];
        const double degree = graph.degree(node);
        const double volume = graph.weights[node];
        for (const auto [other, weight] : graph.around(node)) links.add(part_of[other], weight);
        const Part left = parts[own].with(-degree, -static_cast<double>(links.of(own)), -volume);
        double most_gain = 1e-12;
        Part joined;
        links.drain([&](std::uint32_t part, std::uint32_t weight) {
          if (part == own || left.volume == 0) return;
          const Part grown = parts[part].with(degree, weight, volume);
          const double gain = parts[own].cost() + parts[part].cost() - left.cost() - grown.cost();
          if (gain <= most_gain) return;
          most_gain = gain;
          joined = grown;
          part_of[node] = part;
        });
        if (part_of[node] == own) continue;
        parts[own] = left;
        parts[part_of[node]] = joined;
        moved = true;
      }
    }
  }
};

}  // namespace capsule
