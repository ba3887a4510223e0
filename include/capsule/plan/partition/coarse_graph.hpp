// An undirected graph in memory, with weights on its nodes and edges: what a multilevel partitioner works on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace capsule::detail {

/// Sums weights by key, and is cleared in time proportional to the keys used.
class SparseSums {
 public:
  explicit SparseSums(std::size_t keys) : sums_(keys) {}

  void add(std::uint32_t key, std::uint32_t weight) {
    if (sums_[key] == 0) used_.push_back(key);
    sums_[key] += weight;
  }
  [[nodiscard]] std::uint32_t of(std::uint32_t key) const { return sums_[key]; }

  template <class Visit>
  void drain(Visit visit) {
    for (const std::uint32_t key : used_) visit(key, std::exchange(sums_[key], 0));
    used_.clear();
  }

 private:
  std::vector<std::uint32_t> sums_;
  std::vector<std::uint32_t> used_;
};

struct CoarseGraph {
  struct Arc {
    std::uint32_t node;
    std::uint32_t weight;
  };
  using Pair = std::pair<std::uint32_t, std::uint32_t>;

  std::vector<std::uint32_t> weights;
  std::vector<std::size_t> offsets{0};
  std::vector<Arc> arcs{};

  /// Each pair adds its weight, or with none 1, to the edge between its nodes.
  static CoarseGraph of(std::vector<std::uint32_t> weights, std::span<const Pair> pairs,
                        std::span<const std::uint32_t> pair_weights = {}) {
    CoarseGraph graph{std::move(weights), {}, std::vector<Arc>(2 * pairs.size())};
    graph.offsets.resize(graph.size() + 1);
    for (const auto& [a, b] : pairs) {
      ++graph.offsets[a];
      ++graph.offsets[b];
    }
    std::partial_sum(graph.offsets.begin(), graph.offsets.end(), graph.offsets.begin());
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const auto [a, b] = pairs[i];
      const std::uint32_t weight = pair_weights.empty() ? 1 : pair_weights[i];
      graph.arcs[--graph.offsets[a]] = {b, weight};
      graph.arcs[--graph.offsets[b]] = {a, weight};
    }
    std::vector<std::uint32_t> alone(graph.size());
    std::iota(alone.begin(), alone.end(), 0);
    return graph.contracted(alone, alone.size());
  }

  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(weights.size()); }
  [[nodiscard]] std::int64_t total_weight() const {
    return std::accumulate(weights.begin(), weights.end(), std::int64_t{0});
  }
  [[nodiscard]] std::span<const Arc> around(std::uint32_t node) const {
    return std::span{arcs}.subspan(offsets[node], offsets[node + 1] - offsets[node]);
  }
  [[nodiscard]] std::uint32_t degree(std::uint32_t node) const {
    std::uint32_t weight = 0;
    for (const Arc arc : around(node)) weight += arc.weight;
    return weight;
  }

  /// A node for each group. A node whose group is `groups` is left out.
  [[nodiscard]] CoarseGraph contracted(std::span<const std::uint32_t> group_of, std::size_t groups) const {
    std::vector<std::uint32_t> order(size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::uint32_t node) { return Pair{group_of[node], node}; });
    CoarseGraph coarse{std::vector<std::uint32_t>(groups)};
    SparseSums sums{groups};
    auto member = order.begin();
    for (std::uint32_t group = 0; group < groups; ++group) {
      for (; member != order.end() && group_of[*member] == group; ++member) {
        coarse.weights[group] += weights[*member];
        for (const Arc arc : around(*member)) {
          if (group_of[arc.node] != group && group_of[arc.node] != groups) sums.add(group_of[arc.node], arc.weight);
        }
      }
      sums.drain([&](std::uint32_t other, std::uint32_t weight) { coarse.arcs.push_back({other, weight}); });
      coarse.offsets.push_back(coarse.arcs.size());
    }
    coarse.arcs.shrink_to_fit();
    return coarse;
  }
};

}  // namespace capsule::detail
