// A lower bound on the cost of any cycle through all capsules (Held and Karp, 1971).
//
// A cycle is a 1-tree: a spanning tree of all capsules but one, and two edges to that one. So the lightest 1-tree
// bounds it. A toll on each capsule's edges changes all cycles alike but not all 1-trees; subgradient ascent seeks the
// tolls under which the lightest 1-tree is most like a cycle. A step takes time n^2 and memory n.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <capsule/plan/order/hamiltonian.hpp>
#include <capsule/plan/order/transfer_costs.hpp>

namespace capsule::detail {

struct OneTree {
  double bound = 0;
  std::vector<double> surplus;  // Each capsule's degree, less the 2 that it has in a cycle.
};

/// An edge weighs its two tolls less the bytes shared across it. Needs three capsules.
inline OneTree lightest_one_tree(const TransferCosts& costs, std::span<const double> tolls) {
  struct Edge {
    double weight;
    std::size_t from, to;
  };
  const auto edge = [&](std::size_t from, std::size_t to) {
    return Edge{tolls[from] + tolls[to] - static_cast<double>(costs.shared(from, to)), from, to};
  };
  OneTree tree{0, std::vector<double>(costs.size(), -2)};
  // Takes the lightest edge out of `edges` and into the tree.
  const auto take_lightest = [&](std::vector<Edge>& edges) {
    Edge& lightest = *std::ranges::min_element(edges, {}, &Edge::weight);
    const Edge taken = lightest;
    lightest = edges.back();
    edges.pop_back();
    tree.bound += taken.weight;
    ++tree.surplus[taken.from];
    ++tree.surplus[taken.to];
    return taken.to;
  };

  std::vector<Edge> edges;  // Prim's algorithm: the lightest edge from the tree to each capsule outside it.
  for (std::size_t to = 2; to < costs.size(); ++to) edges.push_back(edge(1, to));
  while (!edges.empty()) {
    const std::size_t joined = take_lightest(edges);
    for (Edge& known : edges) {
      if (const Edge other = edge(joined, known.to); other.weight < known.weight) known = other;
    }
  }
  for (std::size_t to = 1; to < costs.size(); ++to) edges.push_back(edge(0, to));
  take_lightest(edges);
  take_lightest(edges);
  for (std::size_t i = 0; i < costs.size(); ++i) tree.bound += static_cast<double>(costs.bytes(i)) - 2 * tolls[i];
  return tree;
}

/// `known` is the cost of some good cycle; the steps are scaled by the distance to it.
inline std::uint64_t one_tree_bound(const TransferCosts& costs, std::uint64_t known) {
  const std::size_t size = costs.size();
  const std::size_t steps = std::clamp<std::size_t>(300'000'000 / (size * size), 50, 1000);
  const double decay = std::pow(1e-3, 1 / static_cast<double>(steps));

  std::vector<double> tolls(size);
  double all_bytes = 0;
  for (std::size_t i = 0; i < size; ++i) {
    tolls[i] = static_cast<double>(costs.bytes(i)) / 2;  // An edge starts as half the bytes that its ends differ by.
    all_bytes += static_cast<double>(costs.bytes(i));
  }
  const double rounding = 16 * all_bytes * static_cast<double>(size) * std::numeric_limits<double>::epsilon();

  std::uint64_t best = 0;
  std::vector<double> direction(size);
  double pace = 2;
  for (std::size_t step = 0; step < steps; ++step, pace *= decay) {
    const OneTree tree = lightest_one_tree(costs, tolls);
    best = std::max(best, static_cast<std::uint64_t>(std::max(0.0, std::ceil(tree.bound - rounding))));
    double squares = 0;
    for (const double surplus : tree.surplus) squares += surplus * surplus;
    if (squares == 0 || best >= known) break;  // The tree is a cycle, or one is known that meets the bound.
    const double stride = pace * (static_cast<double>(known) - tree.bound) / squares;
    for (std::size_t i = 0; i < size; ++i) {
      direction[i] = (direction[i] + tree.surplus[i]) / 2;  // Momentum damps the zigzag.
      tolls[i] += stride * direction[i];
    }
  }
  return best;
}

/// No order's cycle_bytes is less. Up to 16 capsules, the best order's is equal.
inline std::uint64_t cycle_lower_bound(const TransferCosts& costs) {
  if (costs.size() <= most_solved_exactly) return costs.cycle_bytes(short_cycle(costs));
  return one_tree_bound(costs, costs.cycle_bytes(CycleSearch{costs}.order()));
}

}  // namespace capsule::detail
