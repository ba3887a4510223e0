// The order in which an epoch visits the capsules. Only what a capsule lacks of the next is loaded, so the order
// decides how many bytes an epoch moves (Xiang et al., "Capsule", SIGMOD 2025).
//
// A policy's version() covers its options and keys the plan cache; change it whenever the order that it gives changes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/plan/order/hamiltonian.hpp>
#include <capsule/plan/order/transfer_costs.hpp>

namespace capsule {

/// `order` names every capsule once. The next epoch starts where this one did, so it is a closed cycle.
template <class P>
concept LoadOrderPolicy = requires(const P& policy, const TransferCosts& costs) {
  { policy.order(costs) } -> std::convertible_to<std::vector<std::size_t>>;
};

/// The cheapest cycle up to 16 capsules, and one close to it beyond. The default.
struct HamiltonianCycle {
  [[nodiscard]] static std::vector<std::size_t> order(const TransferCosts& costs) { return detail::short_cycle(costs); }
  [[nodiscard]] static std::string version() { return "hamiltonian 1"; }
};

/// From capsule 0, always on to the one that lacks least.
struct GreedyOrder {
  [[nodiscard]] static std::vector<std::size_t> order(const TransferCosts& costs) {
    return detail::greedy_cycle(costs);
  }
  [[nodiscard]] static std::string version() { return "greedy 1"; }
};

/// As the partitioner numbered them.
struct SequentialOrder {
  [[nodiscard]] static std::vector<std::size_t> order(const TransferCosts& costs) {
    return detail::counting_order(costs.size());
  }
  [[nodiscard]] static std::string version() { return "sequential 1"; }
};

/// One shuffle, kept for every epoch.
struct RandomOrder {
  std::uint64_t seed = 0;

  [[nodiscard]] std::vector<std::size_t> order(const TransferCosts& costs) const {
    const detail::Permutation shuffle{costs.size(), detail::Random{seed, detail::Purpose::order}};
    std::vector<std::size_t> shuffled(costs.size());
    for (std::size_t i = 0; i < shuffled.size(); ++i) shuffled[i] = shuffle(i);
    return shuffled;
  }
  [[nodiscard]] std::string version() const { return fmt::format("random 1 seed {}", seed); }
};

}  // namespace capsule
