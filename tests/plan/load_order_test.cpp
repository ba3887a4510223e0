#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/random.hpp>
#include <capsule/plan/load_order.hpp>

#include "../../bench/one_tree.hpp"

namespace capsule {
namespace {

using Order = std::vector<std::size_t>;

static_assert(LoadOrderPolicy<HamiltonianCycle> && LoadOrderPolicy<GreedyOrder> && LoadOrderPolicy<SequentialOrder> &&
              LoadOrderPolicy<RandomOrder> && !LoadOrderPolicy<int>);

template <class Bytes, class Shared>
TransferCosts costs_from(std::size_t size, Bytes bytes, Shared shared) {
  TransferCosts costs{size};
  for (std::size_t a = 0; a < size; ++a) {
    costs.set_bytes(a, bytes(a));
    for (std::size_t b = 0; b < a; ++b) costs.set_shared(a, b, shared(a, b));
  }
  return costs;
}

// Capsules of uneven size, each a random set of rows.
TransferCosts overlapping_capsules(std::size_t size, std::uint64_t seed, std::uint64_t row_bytes = 400) {
  const detail::Random random{seed, detail::Purpose::partition};
  std::vector<std::bitset<256>> rows(size);
  for (std::size_t i = 0; i < size; ++i) {
    const float share = 0.1F + 0.4F * random[i].uniform();
    for (std::size_t row = 0; row < rows[i].size(); ++row) rows[i][row] = random[i][row].uniform() < share;
  }
  return costs_from(
      size, [&](std::size_t a) { return rows[a].count() * row_bytes; },
      [&](std::size_t a, std::size_t b) { return (rows[a] & rows[b]).count() * row_bytes; });
}

struct Point {
  double x, y;
};

// A step costs the distance between two points.
TransferCosts capsules_at(const std::vector<Point>& points) {
  constexpr std::uint64_t bytes = 1'000'000'000'000;
  return costs_from(
      points.size(), [](std::size_t) { return bytes; },
      [&](std::size_t a, std::size_t b) {
        const double distance = std::hypot(points[a].x - points[b].x, points[a].y - points[b].y);
        return bytes - static_cast<std::uint64_t>(std::llround(distance));
      });
}

std::uint64_t brute_force_bytes(const TransferCosts& costs) {
  Order order = detail::counting_order(costs.size());
  std::uint64_t best = costs.cycle_bytes(order);
  while (std::next_permutation(order.begin() + 1, order.end())) best = std::min(best, costs.cycle_bytes(order));
  return best;
}

template <LoadOrderPolicy Policy>
std::uint64_t bytes_moved(const Policy& policy, const TransferCosts& costs) {
  const Order order = policy.order(costs);
  Order sorted = order;
  std::ranges::sort(sorted);
  REQUIRE(sorted == detail::counting_order(costs.size()));
  return costs.cycle_bytes(order);
}

TEST_CASE("a step costs the bytes that the capsule before lacks") {
  TransferCosts costs{3};
  costs.set_bytes(0, 100);
  costs.set_bytes(1, 50);
  costs.set_bytes(2, 70);
  costs.set_shared(1, 0, 30);
  CHECK(costs.shared(0, 1) == 30);
  CHECK(costs(0, 1) == 20);
  CHECK(costs(1, 0) == 70);
  CHECK(costs(1, 1) == 0);
  CHECK(costs.cycle_bytes(Order{0, 1, 2}) == 190);
  CHECK(costs.cycle_bytes(Order{2, 1, 0}) == 190);
  CHECK(costs.cycle_bytes(Order{0, 1}) == 90);
  CHECK(costs.cycle_bytes(Order{1}) == 0);
  CHECK(costs.cycle_bytes(Order{}) == 0);
}

TEST_CASE("every load order visits each capsule once, and none beats the Hamiltonian one or the bound") {
  for (const std::size_t size : Order{0, 1, 2, 3, 16, 17, 18, 40, 100}) {
    CAPTURE(size);
    const TransferCosts costs = overlapping_capsules(size, size);
    const std::uint64_t shortest = bytes_moved(HamiltonianCycle{}, costs);
    CHECK(shortest <= bytes_moved(GreedyOrder{}, costs));
    CHECK(shortest <= bytes_moved(SequentialOrder{}, costs));
    CHECK(shortest <= bytes_moved(RandomOrder{}, costs));
    CHECK(detail::cycle_lower_bound(costs) <= shortest);
    CHECK(detail::cycle_lower_bound(costs) >= shortest - shortest / 100);
  }
}

TEST_CASE("the Hamiltonian order equals brute force up to 9 capsules") {
  for (std::size_t size = 1; size <= 9; ++size) {
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      const TransferCosts costs = overlapping_capsules(size, seed);
      const std::uint64_t best = brute_force_bytes(costs);
      CHECK(bytes_moved(HamiltonianCycle{}, costs) == best);
      CHECK(detail::cycle_lower_bound(costs) == best);
    }
  }
}

TEST_CASE("the search finds the exact optimum of 17 capsules, and the 1-tree bound stays just under it") {
  for (const std::uint64_t row_bytes : {1ULL, 400ULL, (1ULL << 48U) + 1}) {
    const TransferCosts costs = overlapping_capsules(17, row_bytes, row_bytes);
    const std::uint64_t best = costs.cycle_bytes(detail::held_karp_cycle(costs));
    CHECK(bytes_moved(HamiltonianCycle{}, costs) == best);
    CHECK(detail::cycle_lower_bound(costs) <= best);
    CHECK(detail::cycle_lower_bound(costs) >= best - best / 100);
  }
}

TEST_CASE("the 1-tree bound never passes the optimum, however poor the cycle that it is told of") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const TransferCosts costs = overlapping_capsules(3 + seed % 8, seed, 1 + seed % 3);
    CHECK(detail::one_tree_bound(costs, bytes_moved(RandomOrder{seed}, costs)) <=
          bytes_moved(HamiltonianCycle{}, costs));
  }
}

TEST_CASE("capsules that share all or nothing are ordered too") {
  for (const std::uint64_t shared : {0U, 64U}) {
    const TransferCosts costs =
        costs_from(30, [](std::size_t) { return 64U; }, [&](std::size_t, std::size_t) { return shared; });
    CHECK(bytes_moved(HamiltonianCycle{}, costs) == 30 * (64 - shared));
    CHECK(detail::cycle_lower_bound(costs) == 30 * (64 - shared));
  }
}

TEST_CASE("the planted optimum of 1,000 capsules is found" * doctest::test_suite("slow")) {
  // No cycle through points in convex position is shorter than their outline. A flat ellipse lures greedy across.
  const Order planted = RandomOrder{.seed = 5}.order(TransferCosts{1000});
  const detail::Random random{1, detail::Purpose::partition};
  std::vector<Point> points(planted.size());
  for (std::size_t i = 0; i < planted.size(); ++i) {
    const double angle = 2 * std::numbers::pi * (static_cast<double>(i) + 0.9 * random[i].uniform()) / 1000;
    points[planted[i]] = {1e11 * std::cos(angle), 1e9 * std::sin(angle)};
  }
  const TransferCosts costs = capsules_at(points);
  const std::uint64_t best = costs.cycle_bytes(planted);
  REQUIRE(bytes_moved(GreedyOrder{}, costs) > best);
  CHECK(bytes_moved(HamiltonianCycle{}, costs) == best);
  CHECK(detail::cycle_lower_bound(costs) <= best);
}

TEST_CASE("1,000 scattered capsules are ordered within 2% of the bound" * doctest::test_suite("slow")) {
  const detail::Random random{2, detail::Purpose::partition};
  std::vector<Point> points(1000);
  for (std::size_t i = 0; i < points.size(); ++i) {
    points[i] = {1e9 * random[i][0].uniform(), 1e9 * random[i][1].uniform()};
  }
  const TransferCosts costs = capsules_at(points);
  const std::uint64_t bound = detail::cycle_lower_bound(costs);
  const std::uint64_t found = bytes_moved(HamiltonianCycle{}, costs);
  CHECK(found >= bound);
  CHECK(found <= bound + bound / 50);
}

TEST_CASE("the greedy order takes the cheapest step each time") {
  CHECK(GreedyOrder::order(capsules_at({{0, 0}, {100, 0}, {-15, 0}, {10, 0}})) == Order{0, 3, 2, 1});
}

TEST_CASE("a load order depends only on the costs and on what its version names") {
  const TransferCosts costs = overlapping_capsules(40, 1);
  CHECK(HamiltonianCycle::order(costs) == HamiltonianCycle::order(costs));
  CHECK(RandomOrder{.seed = 1}.order(costs) == RandomOrder{.seed = 1}.order(costs));
  CHECK(RandomOrder{.seed = 1}.order(costs) != RandomOrder{.seed = 2}.order(costs));
  const std::set versions{HamiltonianCycle::version(), GreedyOrder::version(), SequentialOrder::version(),
                          RandomOrder{.seed = 1}.version(), RandomOrder{.seed = 2}.version()};
  CHECK(versions.size() == 5);
}

}  // namespace
}  // namespace capsule
