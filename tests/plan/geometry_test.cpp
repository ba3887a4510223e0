// The spectral, Graclus and Morton partitioners, on graphs whose best cuts are known.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/io/readers.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/plan/partition/graclus.hpp>
#include <capsule/plan/partition/morton.hpp>
#include <capsule/plan/partition/spectral.hpp>

#include "support/errors.hpp"
#include "support/numpy_files.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

/// A lattice whose nodes are numbered out of order.
struct Lattice {
  Lattice(std::size_t columns, std::size_t rows) : width{columns}, size{columns * rows} {
    std::string edges = "source,target\n";
    std::string places = "id,x,y\n";
    for (std::size_t cell = 0; cell < size; ++cell) {
      places += fmt::format("{},{},{}\n", node(cell), cell % width, cell / width);
      if (cell % width != 0) edges += fmt::format("{},{}\n", node(cell - 1), node(cell));
      if (cell >= width) edges += fmt::format("{},{}\n", node(cell - width), node(cell));
    }
    import_graph(GraphFiles{.edges = {save(folder / "e.csv", edges)}, .coordinates = {save(folder / "c.csv", places)}},
                 folder / "store", {.memory = 16_MiB, .undirected = true});
  }

  [[nodiscard]] std::size_t node(std::size_t cell) const { return cell * 37 % size; }
  [[nodiscard]] Partition cut(std::size_t parts, const AnyPartitioner& how) const {
    return partition(open(folder / "store"), parts, how, {.memory = 16_MiB});
  }

  std::size_t width;
  std::size_t size;
  ScratchFolder folder;
};

TEST_CASE("a path is cut into runs, a strip across, and a square into Morton's quadrants") {
  const Lattice path{300, 1};
  const Lattice strip{60, 4};
  for (const AnyPartitioner& how : {AnyPartitioner{Spectral{}}, AnyPartitioner{Graclus{}}}) {
    CHECK(path.cut(5, how).edge_cut == doctest::Approx(4.0 / 299));
    CHECK(path.cut(5, how).balance < 1.2);
    CHECK(strip.cut(3, how).edge_cut <= 10.0 / 416);  // The best is 8.
  }
  CHECK(path.cut(5, Spectral{}).balance == 1);

  const Lattice square{8, 8};
  const Partition found = square.cut(4, Morton{});
  for (std::size_t cell = 0; cell < 64; ++cell) CHECK(found.part_of[square.node(cell)] == cell % 8 / 4 + cell / 32 * 2);
}

/// The share of the edges that join two communities.
double planted_cut(const TestGraph& graph) {
  const auto [sources, targets] = graph.edge_ends();
  double cut = 0;
  for (std::size_t edge = 0; edge < sources.size(); ++edge)
    cut += graph.community[static_cast<std::size_t>(sources[edge])] !=
                   graph.community[static_cast<std::size_t>(targets[edge])]
               ? 1
               : 0;
  return cut / static_cast<double>(sources.size());
}

/// Four communities of one size, in two pairs. Bisection needs both: its parts are even, and among four communities
/// that are all alike, the second eigenvector may be any mix of three.
TestGraph paired_communities(std::uint64_t seed) {
  TestGraph graph{{.nodes = 400, .degree = 0, .width = 1}};
  Dice dice{seed};
  for (NodeId node = 0; node < graph.nodes; ++node) {
    graph.community[node] = node % 4;
    std::set<NodeId> sources;
    while (sources.size() < 10) {
      const std::size_t community = dice.chance(0.01) ? dice.below(4) : dice.chance(0.08) ? node % 4 ^ 1 : node % 4;
      if (const auto source = static_cast<NodeId>(4 * dice.below(100) + community); source != node)
        sources.insert(source);
    }
    graph.neighbours[node].assign(sources.begin(), sources.end());
  }
  return graph;
}

TEST_CASE("spectral bisection and Graclus cut no more than the planted communities do") {
  const auto check = [](const Stored& planted, const AnyPartitioner& how) {
    CHECK(partition(planted.graph, 4, how, {.memory = 16_MiB}).edge_cut <= planted_cut(planted.data) + 1e-9);
  };
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    CAPTURE(seed);
    const Stored paired{paired_communities(seed)};
    check(paired, Spectral{});
    check(paired, Graclus{});
    check(Stored{{.nodes = 400, .degree = 8, .width = 1, .homophily = 0.95, .seed = seed}}, Graclus{});  // Uneven ones.
  }
}

TEST_CASE("spectral bisection and Graclus bear any graph and count") {
  const Stored planted{{.nodes = 400, .degree = 8, .width = 1, .homophily = 0.95}};
  const Stored bare{{.nodes = 30, .degree = 0}};
  const Stored star{{.nodes = 200, .degree = 0, .hub_degree = 199}};
  for (const AnyPartitioner& how : {AnyPartitioner{Spectral{}}, AnyPartitioner{Graclus{}}}) {
    for (const Stored* const stored : {&bare, &star}) {
      for (const std::size_t parts : {1UL, 3UL, 30UL}) {
        const std::vector<std::uint32_t> part_of = partition(stored->graph, parts, how, {.memory = 16_MiB}).part_of;
        CHECK(std::set<std::uint32_t>{part_of.begin(), part_of.end()}.size() == parts);
      }
    }
    CHECK(contains(error_of([&] { return partition(planted.graph, 4, how, {.memory = 400_KiB}); }),
                   "raise `PartitionOptions::memory`"));
  }
  CHECK(contains(error_of([&] { return partition(bare.graph, 2, Morton{}); }),
                 "import it with `GraphFiles::coordinates`"));
}

TEST_CASE("of many graphs, each is cut into all the parts") {
  const ScratchFolder folder;
  const Graph graphs = import_small_graphs(folder / "graphs", 20, 1);
  const std::vector<std::uint32_t> part_of = partition(graphs, 3, Spectral{}, {.memory = 16_MiB}).part_of;
  detail::Context context{{4_MiB, false}, 1};
  detail::for_each_graph(graphs, context, [&](NodeId first, NodeId end) {
    std::vector<int> sizes(3);
    for (NodeId node = first; node < end; ++node) ++sizes.at(part_of[node]);
    CHECK(std::ranges::max(sizes) - std::ranges::min(sizes) <= 1);
  });
}

}  // namespace
}  // namespace capsule::test
