// Multilevel partitioning in memory: contract clusters until the graph is small, halve that recursively, and refine
// at every level on the way back. Parts with near numbers lie near each other in the graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/plan/partition/coarse_graph.hpp>
#include <capsule/plan/partition/refiner.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class Multilevel {
 public:
  using Parts = std::vector<std::uint32_t>;

  /// Bounds on its memory, for each node and for each pair that the graph was made of.
  static constexpr std::size_t bytes_per_node = 256;
  static constexpr std::size_t bytes_per_pair = 128;

  Multilevel(Random random, const Context& context) : random_{random}, context_{&context} {}

  /// A part may pass its limit where the nodes' weights leave no other way.
  Parts solve(const CoarseGraph& graph, std::span<const std::int64_t> limits) {
    return solve(graph, limits, 2 * graph.arcs.size());
  }

 private:
  static constexpr std::size_t coarsest_per_part = 60;

  Random draw() { return random_[draws_++]; }

  // NOLINTNEXTLINE(misc-no-recursion): each call has a smaller graph, or half the parts.
  Parts solve(const CoarseGraph& graph, std::span<const std::int64_t> limits, std::size_t spare_arcs) {
    context_->check_stop();
    Parts parts(graph.size());
    if (limits.size() == 1 || graph.size() == 0) return parts;
    const std::size_t coarsest = coarsest_per_part * limits.size();
    const bool may_shrink = graph.size() > coarsest && graph.arcs.size() <= spare_arcs;
    const std::size_t groups =
        may_shrink ? cluster(graph, std::max<std::size_t>(coarsest / 2, graph.size() / 6), parts) : graph.size();
    if (groups < graph.size() - graph.size() / 16) {
      const CoarseGraph coarse = graph.contracted(parts, groups);
      const Parts of_group = solve(coarse, limits, spare_arcs - coarse.arcs.size());
      for (std::uint32_t& part : parts) part = of_group[part];
    } else if (limits.size() == 2) {
      return bisect(graph, limits);
    } else {
      parts = halve(graph, limits);
    }
    Refiner{graph, parts, limits, draw()}.run();
    return parts;
  }

  /// Label propagation, into groups no heavier than `fewest` equal ones. Returns their number.
  std::size_t cluster(const CoarseGraph& graph, std::size_t fewest, Parts& group_of) {
    const auto full = static_cast<std::uint64_t>(graph.total_weight()) / fewest;
    std::iota(group_of.begin(), group_of.end(), 0);
    std::vector<std::uint32_t> loads = graph.weights;
    std::vector<std::uint32_t> favourite(graph.size(), graph.size());
    std::vector<std::uint32_t> order = group_of;
    const Random ties = draw();
    std::ranges::sort(order, {},
                      [&](auto node) { return std::tuple{graph.around(node).size(), ties.lane(node), node}; });
    SparseSums sums{graph.size()};
    for (int pass = 0; pass < 3; ++pass) {
      for (const std::uint32_t node : order) {
        std::uint32_t& own = group_of[node];
        loads[own] -= graph.weights[node];
        for (const auto arc : graph.around(node)) sums.add(group_of[arc.node], arc.weight);
        std::uint32_t strongest = 0;
        std::pair<std::uint32_t, std::uint32_t> best{};
        sums.drain([&](std::uint32_t group, std::uint32_t weight) {
          if (weight > std::exchange(strongest, std::max(strongest, weight))) favourite[node] = group;
          const std::pair merit{weight, ties[node].lane(group)};
          if (merit <= best || loads[group] + graph.weights[node] > full) return;
          best = merit;
          own = group;
        });
        loads[own] += graph.weights[node];
      }
    }
    // Those left alone, such as a full hub's leaves, join others that wanted the same group.
    std::vector<std::optional<std::uint32_t>> waiting(graph.size() + 1);
    for (std::uint32_t node = 0; node < graph.size(); ++node) {
      if (loads[group_of[node]] != graph.weights[node]) continue;
      std::optional<std::uint32_t>& group = waiting[favourite[node]];
      if (!group || loads[*group] + graph.weights[node] > full) {
        group = group_of[node];
      } else {
        loads[group_of[node] = *group] += graph.weights[node];
      }
    }
    std::vector<std::uint32_t> numbers(graph.size() + 1);
    for (const std::uint32_t group : group_of) numbers[group] = 1;
    std::exclusive_scan(numbers.begin(), numbers.end(), numbers.begin(), 0U);
    for (std::uint32_t& group : group_of) group = numbers[group];
    return numbers.back();
  }

  /// The best of several tries, in each of which restoring the balance grows one side from a random node.
  Parts bisect(const CoarseGraph& graph, std::span<const std::int64_t> limits) {
    Parts best;
    std::pair<std::int64_t, std::int64_t> least{};
    for (std::uint32_t attempt = 0; attempt < (graph.arcs.size() < 100'000 ? 12 : 2); ++attempt) {
      Parts parts(graph.size(), attempt % 2);
      parts[draw().below(graph.size())] = 1 - attempt % 2;
      const auto cost = Refiner{graph, parts, limits, draw()}.run();
      if (attempt != 0 && cost >= least) continue;
      least = cost;
      best = std::move(parts);
    }
    return best;
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  Parts halve(const CoarseGraph& graph, std::span<const std::int64_t> limits) {
    const std::array sides{limits.first(limits.size() / 2), limits.subspan(limits.size() / 2)};
    const auto sum = [](auto range) { return static_cast<double>(std::reduce(range.begin(), range.end())); };
    // This cut takes only some of the slack, so that the later ones have theirs.
    const double filled = static_cast<double>(graph.total_weight()) / sum(limits);
    const auto limit_of = [&](auto side) {
      return static_cast<std::int64_t>(sum(side) * std::max(filled, (1 + filled) / 2)) + 1;
    };
    const Parts side_of = solve(graph, std::array{limit_of(sides[0]), limit_of(sides[1])});

    Parts parts(graph.size());
    for (const std::uint32_t side : {0U, 1U}) {
      const auto size = static_cast<std::uint32_t>(std::ranges::count(side_of, side));
      Parts place(graph.size(), size);
      for (std::uint32_t node = 0, next = 0; node < graph.size(); ++node) {
        if (side_of[node] == side) place[node] = next++;
      }
      const Parts within = solve(graph.contracted(place, size), sides.at(side), 0);
      for (std::uint32_t node = 0; node < graph.size(); ++node) {
        if (side_of[node] == side)
          parts[node] = within[place[node]] + side * static_cast<std::uint32_t>(sides[0].size());
      }
    }
    return parts;
  }

  Random random_;
  std::uint64_t draws_ = 0;
  const Context* context_;
};

}  // namespace capsule::detail
