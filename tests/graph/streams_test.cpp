// The streamed passes over a store, against the same graph in memory.
#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <memory>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/infer/first_hop.hpp>

#include "support/dense.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

using namespace detail;

struct Streaming : Stored {
  Streaming(const GraphRecipe& recipe, std::size_t memory) : Stored{recipe}, context{{memory, false}, 2} {
    context.scratch = folder.path();
  }

  [[nodiscard]] std::vector<NodeId> some_nodes(double share, std::uint64_t seed) const {
    Dice dice{seed};
    std::vector<NodeId> nodes;
    for (NodeId node = 0; node < data.nodes; ++node) {
      if (dice.chance(share) || node == data.hub()) nodes.push_back(node);
    }
    return nodes;
  }

  [[nodiscard]] NodeSet set_of(std::span<const NodeId> nodes) const {
    NodeSet set{context.arena, data.nodes};
    for (const NodeId node : nodes) set.insert(node);
    set.count();
    return set;
  }

  Order order_for(std::span<const NodeId> nodes) {
    Appender list{PagedFile::scratch(context)};
    list.append(nodes);
    return {list.finish(), PagedFile::scratch(context)};
  }

  Context context;
};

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

TEST_CASE_TEMPLATE("a streamed hop equals the formula by every route, with a hub that outgrows the memory", D, Cpu,
                   CpuDouble) {
  Streaming fixture{{.nodes = 6000, .degree = 3, .width = 5, .hub_degree = 5000}, 1_MiB};
  const Buffer<std::uint32_t> degrees = load_degrees(fixture.graph, fixture.context);
  const std::vector<SlicedTable> tables{open_features(fixture.graph, fixture.context)};
  const NodeSet all = fixture.set_of(fixture.some_nodes(1, 1));
  const std::size_t least =
      StreamedHop<D>::least(PlainHop{aggregate_hop(Aggregation::gcn, 5)}, 6000, fixture.context.stream_bytes()).host;
  D device{fixture.context};
  for (const Aggregation how : {Aggregation::sum, Aggregation::mean, Aggregation::gcn}) {
    const Dense expected = propagate(fixture.data, features_of(fixture.data), how);
    std::vector<float> first;
    for (const SourceRoute route : {SourceRoute::resident, SourceRoute::block_scans, SourceRoute::spilled_messages}) {
      for (const auto& [share, memory] : {std::pair{0.02, least}, {1.0, least + 40_KiB}, {1.0, 800_KiB}}) {
        CAPTURE(memory);
        const std::vector<NodeId> targets = fixture.some_nodes(share, 1);
        const NodeSet set = fixture.set_of(targets);
        const auto others =
            fixture.context.arena.reserve(round_down(fixture.context.arena.available() - memory, page_bytes), 1);
        StreamedHop<D> hop{device,
                           fixture.context,
                           aggregate_hop(how, 5),
                           {&fixture.graph, tables, &set, &all, degrees.span(), route},
                           nullptr,
                           {memory, unlimited}};
        std::vector<float> found(targets.size() * 5);
        const Matrix<float> out{found.data(), targets.size(), 5};
        for (std::size_t done = 0; done < out.rows; done += 37)
          hop.read(out.row_range(done, std::min(37UL, out.rows - done)));
        CHECK(mismatch(found, rows_of(expected, targets)) < 1e-5);
        if (share == 1) CHECK(found == (first.empty() ? first = found : first));  // No size or route changes a bit.
      }
    }
  }
}

TEST_CASE("a first hop whose table does not fit goes by slices, and equals the formula") {
  Streaming fixture{{.nodes = 16000, .degree = 40, .width = 100, .hub_degree = 9000}, 8_MiB};
  for (const auto& [how, share] : {std::pair{Aggregation::mean, 1.0}, {Aggregation::gcn, 0.6}}) {
    const std::vector<NodeId> targets = fixture.some_nodes(share, 1);
    bool sliced = false;
    Context context{{6_MiB, false}, 2, {.progress = [&](const Progress& now) { sliced |= now.task == "aggregating"; }}};
    context.scratch = fixture.folder.path();
    const Extent rows = write_hop(fixture.graph, how, open_features(fixture.graph, context), fixture.set_of(targets),
                                  PagedFile::scratch(context));
    std::vector<float> found(targets.size() * 100);
    Scanner{rows}.read(std::span{found});
    CHECK(sliced);
    CHECK(mismatch(found, rows_of(propagate(fixture.data, features_of(fixture.data), how), targets)) < 1e-5);
  }
}

TEST_CASE("any columns of a sliced table are read back, for few rows or many") {
  Streaming fixture{{.nodes = 3000, .degree = 0, .width = 23}, 16_MiB};
  const auto held = std::make_shared<NodeSet>(fixture.set_of(fixture.some_nodes(1, 1)));
  for (const bool in_memory : {false, true}) {
    TableWriter writer{std::array{8UL, 3UL, 12UL}, held, in_memory, fixture.context};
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
    deliver_rows(open_features(fixture.graph, fixture.context), rows, fixture.data.nodes, "");
    deliver_neighbours(fixture.graph, load_degrees(fixture.graph, fixture.context).span(), lists, fixture.context);

    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const std::vector<double> features = rows_of(features_of(fixture.data), wanted[i]);
      CHECK(mismatch(load<float>({rows[i].file, 0, 4 * features.size()}), features) == 0);
      std::vector<NodeId> sources;
      for (const NodeId node : wanted[i]) std::ranges::copy(fixture.data.neighbours[node], std::back_inserter(sources));
      CHECK(std::ranges::equal(load<NodeId>({lists[i].file, 0, 4 * sources.size()}), sources));
    }
  }
}

}  // namespace
}  // namespace capsule::test
