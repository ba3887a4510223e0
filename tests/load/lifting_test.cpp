// The liftings, against brute force and counting formulas.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <vector>

#include <doctest/doctest.h>

#include "support/errors.hpp"
#include "support/lifted.hpp"

namespace capsule::test {
namespace {

bool are_joined(const TestGraph& graph, NodeId one, NodeId other) {
  return one != other && (graph.has_edge(one, other) || graph.has_edge(other, one));
}

TEST_CASE("the complete graph on 4 nodes has 4 triangles and 3 cycles, whatever its loops and repeats") {
  TestGraph complete{{.nodes = 4}};
  complete.neighbours = {{0, 1, 1, 2}, {0, 3}, {1, 2}, {0, 2}};
  CHECK(Lifted{complete, CliqueLifting{}}.cells[0].size() == 6);
  CHECK(Lifted{complete, CliqueLifting{}}.cells[1].size() == 4);
  CHECK(Lifted{complete, CycleLifting{}}.cells[1].size() == 3);
}

TEST_CASE("hyperedges are neighbourhoods, triangles are all found once, and cycles are a basis of closed walks") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const TestGraph graph{{.nodes = 40, .degree = seed % 4, .hub_degree = seed % 3 * 15, .seed = seed}};
    const Lifted hyper{graph, NeighbourhoodLifting{}};
    std::size_t edges = 0;
    std::size_t triangles = 0;
    std::vector<NodeId> component(graph.nodes);
    std::iota(component.begin(), component.end(), 0U);
    for (NodeId u = 0; u < graph.nodes; ++u) {
      std::vector<NodeId> members{u};
      for (NodeId v = 0; v < graph.nodes; ++v) {
        if (!are_joined(graph, u, v)) continue;
        members.push_back(v);
        std::ranges::replace(component, NodeId{component[v]}, NodeId{component[u]});
        edges += u < v ? 1 : 0;
        for (NodeId w = v + 1; u < v && w < graph.nodes; ++w)
          triangles += are_joined(graph, u, w) && are_joined(graph, v, w) ? 1 : 0;
      }
      REQUIRE(std::ranges::equal(hyper.faces(1, u), members));
    }

    const Lifted cliques{graph, CliqueLifting{}};
    const Lifted basis{graph, CycleLifting{99}};
    CHECK(cliques.cells[0].size() == edges);
    CHECK(cliques.cells[1].size() == triangles);
    CHECK(basis.cells[1].size() + graph.nodes == edges + std::set(component.begin(), component.end()).size());
    std::size_t short_cycles = 0;
    for (const Lifted* const lifted : {&cliques, &basis}) {
      std::set<std::set<std::uint32_t>> distinct;
      for (std::size_t cell = 0; cell < lifted->cells[1].size(); ++cell) {
        const auto faces = lifted->faces(2, cell);
        REQUIRE(lifted->orientations(cell).size() == faces.size());  // So the boundary of its boundary is zero.
        REQUIRE(distinct.emplace(faces.begin(), faces.end()).first->size() == faces.size());
        short_cycles += lifted == &basis && faces.size() <= 4 ? 1 : 0;
      }
      CHECK(distinct.size() == lifted->cells[1].size());
    }
    CHECK(Lifted{graph, CycleLifting{4}}.cells[1].size() == short_cycles);
  }
}

struct OneCell {
  std::size_t dimension;
  std::uint32_t face;

  void lift(const Skeleton& /*graph*/, Cells& cells) const { cells.add(dimension, {face}); }
};

TEST_CASE("a cell of another dimension, or with a face that is not there, is refused") {
  const TestGraph graph{{.nodes = 5, .degree = 1}};
  CHECK(contains(error_of([&] { Lifted{graph, OneCell{3, 0}}; }), "give dimension 1 or 2"));
  CHECK(contains(error_of([&] { Lifted{graph, OneCell{1, 5}}; }), "each below 5"));
  CHECK(contains(error_of([&] { Lifted{graph, OneCell{2, 0}}; }), "faces are not there"));
}

}  // namespace
}  // namespace capsule::test
