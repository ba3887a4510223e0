// Every layout must give back the very edges that went in.
#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>
#include <capsule/methods/full_graph/edge_layouts.hpp>

#include "support/graphs.hpp"

namespace capsule::test {
namespace {

TEST_CASE("every layout decodes to the same edges, with empty rows, repeats, far sources and full tiles") {
  struct Shape {
    std::uint32_t rows, columns, edges;
    bool distinct;
  };
  detail::Context context{{1_MiB, false}, 1};
  Cpu cpu{context};
  Dice dice{3};
  for (const Shape shape :
       {Shape{1, 1, 1, false}, Shape{5, 3, 70, false}, Shape{256, 700, 32, true}, Shape{257, 9000, 999, false},
        Shape{3000, 1U << 23U, 65, true}, Shape{300, 300, 12000, true}, Shape{100, 100, 6000, false}}) {
    std::vector<std::array<std::uint32_t, 3>> records;
    records.reserve(shape.edges);
    for (std::uint32_t i = 0; i < shape.edges; ++i)
      records.push_back({static_cast<std::uint32_t>(dice.below(shape.rows)),
                         static_cast<std::uint32_t>(dice.below(shape.columns)), shape.distinct ? 7 : i});
    std::ranges::sort(records);
    if (shape.distinct) records.erase(std::unique(records.begin(), records.end()), records.end());
    const auto edges = static_cast<std::uint32_t>(records.size());
    const detail::BlockEncoder encoder{{records.front().data(), edges, 3}, shape.rows};
    for (const EdgeLayout layout : {EdgeLayout::csr, EdgeLayout::coo, EdgeLayout::delta, EdgeLayout::tiled}) {
      CAPTURE(shape.rows);
      CAPTURE(layout);
      std::vector<std::uint32_t> words(encoder.words(layout), ~0U);
      REQUIRE(encoder.write(layout, words.data()) == words.size());
      std::vector<std::uint32_t> offsets(shape.rows + 1, ~0U);
      std::vector<std::uint32_t> sources(edges);
      const auto block = detail::decode(cpu, layout, {words.data(), edges, shape.rows, offsets.data(), sources.data()});
      std::vector<std::array<std::uint32_t, 3>> decoded;
      for (std::uint32_t row = 0; row < shape.rows; ++row) {
        for (std::uint32_t edge = block.offsets[row]; edge < std::min(block.offsets[row + 1], edges); ++edge)
          decoded.push_back({row, block.sources[edge], words[words.size() - edges + edge]});
      }
      CHECK(decoded == records);
      CHECK(block.offsets.back() == edges);
    }
    if (shape.edges != 12000) continue;
    CHECK(encoder.words(EdgeLayout::tiled) - edges < edges / 2);  // Only a bitmap takes under two bytes an edge.
    CHECK(encoder.words(EdgeLayout::delta) - edges < edges / 2);
  }
}

}  // namespace
}  // namespace capsule::test
