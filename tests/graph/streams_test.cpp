// The streamed passes over a store, against the same graph in memory.
#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <memory>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/infer/sliced_table.hpp>

#include "support/dense.hpp"
#include "support/streaming.hpp"

namespace capsule::test {
namespace {

using namespace detail;

TEST_CASE("a node set ranks and walks its members") {
  for (const std::size_t nodes : {1U, 63U, 64U, 65U, 1000U}) {
    const Streaming fixture{{.nodes = nodes}, 1_MiB};
    const std::vector<NodeId> members = fixture.some_nodes(0.3, nodes);
    NodeSet set = fixture.set_of(members);
    for (std::size_t i = 0; i < members.size(); ++i) CHECK(set.position(members[i]) == i);
    std::vector<NodeId> walked(nodes);
    CHECK(std::ranges::equal(NodeCursor{set}.take(walked), members));
    set.insert_all();
    set.count();
    CHECK(set.size() == nodes);
  }
}

TEST_CASE("degrees take a byte a node, and are right where every node is a hub or few are") {
  for (const std::size_t degree : {3U, 190U, 400U}) {
    Streaming fixture{{.nodes = 700, .degree = degree, .width = 1, .hub_degree = 650}, 1_MiB};
    const std::size_t free = fixture.context.arena.available();
    const Degrees degrees{fixture.graph, fixture.context};
    CHECK(free - fixture.context.arena.available() <= Degrees::bytes_for(fixture.graph));
    for (NodeId node = 0; node < 700; ++node) REQUIRE(degrees[node] == fixture.data.degree(node));
  }
}

TEST_CASE("any columns of a sliced table are read back, for few rows or many") {
  Streaming fixture{{.nodes = 3000, .degree = 0, .width = 23}, 16_MiB};
  const auto held = std::make_shared<NodeSet>(fixture.set_of(fixture.some_nodes(1, 1)));
  for (const bool in_memory : {false, true}) {
    TableWriter writer{std::array{8UL, 3UL, 12UL}, held, in_memory, fixture.context, 64_KiB};
    writer.append({fixture.data.features.data(), 3000, 23});
    const SlicedTable table = writer.finish();
    for (const auto& [first, count] : {std::pair{0UL, 23UL}, {8UL, 3UL}, {5UL, 9UL}, {22UL, 1UL}}) {
      for (const double share : {0.01, 0.7}) {
        const std::vector<NodeId> nodes = fixture.some_nodes(share, 2);
        std::vector<float> expected;
        for (const NodeId node : nodes)
          std::copy_n(&fixture.data.features[node * 23UL + first], count, std::back_inserter(expected));
        std::vector<float> found(expected.size());
        TableReader{table.columns(first, count), nodes.size()}.gather(nodes, {found.data(), nodes.size(), count});
        CHECK(found == expected);
      }
    }
  }
}

TEST_CASE("gathering reads the pages of the wanted rows, and few others") {
  for (const std::size_t width : {3U, 1500U}) {
    Streaming fixture{{.nodes = 300000 / width, .degree = 0, .width = width}, 1_MiB};
    const std::vector<NodeId> nodes = fixture.some_nodes(10.0 / static_cast<double>(fixture.data.nodes), 2);
    std::vector<float> found(nodes.size() * width);
    RowGatherer{open_features(fixture.graph, fixture.context)}.gather(nodes, {found.data(), nodes.size(), width});
    CHECK(mismatch(found, rows_of(features_of(fixture.data), nodes)) == 0);
    CHECK(fixture.context.bytes_read < 300_KiB);  // A quarter of the table.
  }
}

TEST_CASE("one scan delivers each order its rows or its neighbour lists, in any memory") {
  for (const std::size_t memory : {160_KiB, 8_MiB}) {
    Streaming fixture{{.nodes = 9000, .degree = 2, .width = 3, .hub_degree = 9000}, memory};
    std::vector<std::vector<NodeId>> wanted{{}};
    for (const double share : {0.0, 0.001, 0.1, 0.5, 1.0}) wanted.push_back(fixture.some_nodes(share, wanted.size()));
    std::vector<Order> rows;
    std::vector<Order> lists;
    for (const auto& nodes : wanted) {
      rows.push_back(fixture.order_for(nodes));
      lists.push_back(fixture.order_for(nodes));
    }
    deliver_rows(open_features(fixture.graph, fixture.context), rows, "");
    deliver_neighbours(fixture.graph, Degrees{fixture.graph, fixture.context}, lists, fixture.context);

    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const std::vector<double> features = rows_of(features_of(fixture.data), wanted[i]);
      CHECK(mismatch(load<float>({rows[i].file, 0, 4 * features.size()}), features) == 0);
      std::vector<NodeId> sources;
      for (const NodeId node : wanted[i]) std::ranges::copy(fixture.data.neighbours[node], std::back_inserter(sources));
      CHECK(std::ranges::equal(load<NodeId>({lists[i].file, 0, 4 * sources.size()}), sources));
    }
  }
}

TEST_CASE("a sample of a long list has the entries that its ranks name, and each place equally often") {
  Streaming fixture{{.nodes = 9000, .degree = 2, .width = 1, .hub_degree = 8000}, 1_MiB};
  const NodeId hub = fixture.data.hub();
  const std::vector<NodeId>& whole = fixture.data.neighbours[hub];
  const auto degree = static_cast<std::uint32_t>(whole.size());
  constexpr std::uint32_t most = 2000;
  constexpr std::size_t readers = 200;
  std::vector<Order> orders;
  for (std::size_t i = 0; i < readers; ++i) {
    orders.push_back(i == 0 ? fixture.order_for(std::array{hub}) : orders.front());
    orders.back().offset = i * round_up(4UL * most, page_bytes);
    orders.back().sample = {most, Random{}[i]};
  }
  deliver_neighbours(fixture.graph, Degrees{fixture.graph, fixture.context}, orders, fixture.context);
  std::vector<double> times(degree);
  for (const Order& order : orders) {
    std::vector<NodeId> expected;
    for (std::size_t index = 0; index < most; ++index) {
      const std::uint32_t rank = order.sample.rank(hub, degree, index);
      expected.push_back(whole.at(rank));
      ++times[rank];
    }
    REQUIRE(std::ranges::equal(load<NodeId>({order.file, order.offset, 4UL * most}), expected));
  }
  const double mean = static_cast<double>(readers * most) / degree;
  CHECK(std::ranges::min(times) > mean / 2);
  CHECK(std::ranges::max(times) < mean * 3 / 2);
}

}  // namespace
}  // namespace capsule::test
