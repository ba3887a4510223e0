// What a model reads of a typed store, against the vectors that it was written from.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/row_table.hpp>

#include "support/scratch_folder.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

std::vector<float> all_rows_of(const detail::RowTable& table) {
  std::vector<float> values(table.rows() * table.width);
  detail::Scanner scan{table.extent, detail::page_bytes};
  table.read(scan, {values.data(), table.rows(), table.width});
  return values;
}

TEST_CASE("a typed store gives padded rows, and each edge its relation and its degree in that") {
  for (const bool sparse : {false, true}) {
    TypedRecipe recipe{.labels_edges = true, .sparse = sparse};
    recipe.given.nodes[1] = {"card's \"name\"", 700, 2};
    const TypedGraph data{recipe};
    const ScratchFolder folder;
    const Graph graph = data.write_to(folder / "store");
    CHECK(*detail::types_of(graph) == data.types);
    detail::Context context{{16_MiB, false}, 1};

    std::vector<float> expected;
    for (std::vector<float> row : data.features) {
      row.resize(5);
      expected.insert(expected.end(), row.begin(), row.end());
    }
    CHECK(all_rows_of(detail::open_features(graph, context)) == expected);

    for (const std::size_t width : {2UL, 5UL}) {
      expected.clear();
      for (const TypedGraph::Edge& edge : data.edges) {
        const auto alike = [&](const auto& other) {
          return other.target == edge.target && other.relation == edge.relation;
        };
        std::vector row{static_cast<float>(edge.relation),
                        static_cast<float>(std::ranges::count_if(data.edges, alike))};
        row.insert(row.end(), edge.features.begin(), edge.features.end());
        row.resize(width);
        expected.insert(expected.end(), row.begin(), row.end());
      }
      CHECK(all_rows_of(detail::open_edge_features(graph, width, context)) == expected);
    }
  }
}

TEST_CASE("each type and each relation has scales of its own, so no unit matters") {
  const auto seen = [](const TypedGraph& data) {
    const ScratchFolder folder;
    const Graph stored = data.write_to(folder / "store");
    detail::Context context{{16_MiB, false}, 1};
    const Graph graph =
        detail::with_scales(stored, detail::fit_scales(stored, context), detail::fit_edge_scales(stored, context));
    std::vector<float> values = all_rows_of(detail::open_features(graph, context));
    std::ranges::copy(all_rows_of(detail::open_edge_features(graph, 5, context)), std::back_inserter(values));
    return values;
  };
  for (const bool sparse : {false, true}) {
    TypedGraph data{{.sparse = sparse}};
    const std::vector<float> before = seen(data);
    for (NodeId node = data.types.first(1); node < data.types.first(2); ++node) data.features[node][0] *= 1024;
    for (TypedGraph::Edge& edge : data.edges) {
      if (edge.relation == 4) edge.features[1] /= 4096;
    }
    CHECK(seen(data) == before);
  }
}

}  // namespace
}  // namespace capsule::test
