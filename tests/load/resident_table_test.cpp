// The slots of a resident table, against a plain map.
#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/methods/capsule/resident_table.hpp>

#include "support/graphs.hpp"

namespace capsule::test {
namespace {

TEST_CASE("a row keeps its slot while it is wanted, and the arrivals and evictions are all that changes") {
  constexpr std::size_t capacity = 40;
  const detail::Arena arena{1_MiB};
  detail::SlotMap map{arena, capacity};
  const auto pairs_of = [](const detail::SlotList& list) {
    std::map<NodeId, std::uint32_t> pairs;
    for (std::size_t i = 0; i < list.nodes().size(); ++i) pairs[list.nodes()[i]] = list.slots()[i];
    CHECK(std::ranges::is_sorted(list.nodes()));
    return pairs;
  };
  Dice dice{1};
  std::map<NodeId, std::uint32_t> held;
  for (int round = 0; round < 50; ++round) {
    if (round == 20) {
      map.forget();
      held.clear();
    }
    std::vector<NodeId> wanted;
    for (NodeId node = 0; node < 60 && wanted.size() < capacity; ++node) {
      if (dice.chance(round % 5 / 4.0)) wanted.push_back(node);
    }
    map.advance(wanted.size(), [&](std::span<NodeId> nodes) { std::ranges::copy(wanted, nodes.begin()); });

    for (const auto& pair : pairs_of(map.evictions())) {
      CHECK((!std::ranges::binary_search(wanted, pair.first) && held.at(pair.first) == pair.second));
      held.erase(pair.first);
    }
    for (const auto& pair : pairs_of(map.arrivals())) CHECK(held.insert(pair).second);
    CHECK(pairs_of(map.residents()) == held);
    CHECK(std::ranges::equal(map.residents().nodes(), wanted));
    const std::set<std::uint32_t> slots{map.residents().slots().begin(), map.residents().slots().end()};
    CHECK((slots.size() == wanted.size() && slots.lower_bound(capacity) == slots.end()));
  }
}

}  // namespace
}  // namespace capsule::test
