// The batches of typed stores, against the graph in memory.
#include <algorithm>
#include <cstdint>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/train/loader.hpp>

#include "support/scratch_folder.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

TEST_CASE("with a fanout of -1, a typed batch has the true neighbourhoods") {
  const ScratchFolder folder;
  const TypedGraph data{TypedRecipe{}};
  for (const Batch& batch : Loader{data.write_to(folder / "store"), {.memory = 16_MiB, .fanout = {-1, -1}}}) {
    const Relation& edges = batch.relations.back();
    const auto nodes = batch.rows.back().nodes;
    for (std::size_t row = 0; row + 1 < edges.offsets.size(); ++row) {
      const auto list = std::ranges::equal_range(data.edges, nodes[row], {}, &TypedGraph::Edge::target);
      std::vector<std::vector<float>> expected;
      for (const TypedGraph::Edge& edge : list) {
        const auto degree = std::ranges::count(list, edge.relation, &TypedGraph::Edge::relation);
        auto& own = expected.emplace_back(edge.features);
        own.resize(3);
        own.insert(own.begin(), {static_cast<float>(edge.relation), static_cast<float>(degree)});
        own.push_back(static_cast<float>(edge.source));
      }
      std::vector<std::vector<float>> found;
      for (std::uint32_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
        found.emplace_back(edges.features.row(edge), edges.features.row(edge) + edges.features.columns)
            .push_back(static_cast<float>(nodes[edges.sources[edge]]));
      }
      CHECK(std::ranges::is_permutation(found, expected));
    }
  }
}

}  // namespace
}  // namespace capsule::test
