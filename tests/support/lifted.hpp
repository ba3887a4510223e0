// A whole graph, lifted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <capsule/device/cpu.hpp>
#include <capsule/methods/cluster/lifter.hpp>

#include "support/graphs.hpp"

namespace capsule::test {

class Lifted {
 public:
  Lifted(const TestGraph& graph, const AnyLifting& lifting) {
    std::vector<std::uint32_t> offsets{0};
    std::vector<std::uint32_t> sources;
    for (const std::vector<NodeId>& list : graph.neighbours) {
      sources.insert(sources.end(), list.begin(), list.end());
      offsets.push_back(static_cast<std::uint32_t>(sources.size()));
    }
    detail::Lifter lifter{context_.arena, graph.nodes, sources.size(), room, true};
    if (!lifter.lift(lifting, offsets, sources.data())) throw Error{"the test graph is too dense", "thin it"};
    std::vector<std::uint32_t> rows(graph.nodes);
    std::iota(rows.begin(), rows.end(), 0U);
    detail::BatchBuilder builder{buffer_};
    lifter.add_cells(rows, builder);
    cells = builder.batch.cells;
  }

  [[nodiscard]] std::span<const std::uint32_t> faces(std::size_t rank, std::size_t cell) const {
    const Incidence& all = cells[rank - 1];
    return all.faces.subspan(all.offsets[cell], all.offsets[cell + 1] - all.offsets[cell]);
  }

  /// The edges of a cell of rank 2 must make a closed walk. Gives 1 for each that it takes upwards, else -1; or
  /// nothing.
  [[nodiscard]] std::vector<int> orientations(std::size_t cell) const {
    for (const std::uint32_t start : faces(1, faces(2, cell).front())) {
      std::vector<int> signs;
      std::uint32_t at = start;
      for (const std::uint32_t edge : faces(2, cell)) {
        const auto ends = faces(1, edge);
        if (at != ends[0] && at != ends[1]) break;
        signs.push_back(at == ends[0] ? 1 : -1);
        at = ends[0] + ends[1] - at;
      }
      if (at == start && signs.size() == faces(2, cell).size()) return signs;
    }
    return {};
  }

  detail::CellCounts room{{2000, 8000}, {2000, 12000}};
  std::vector<Incidence> cells;

 private:
  detail::Context context_{{8_MiB, false}, 1};
  detail::StagingBuffer buffer_{context_.arena.allocate<std::byte>(256_KiB), {}};
};

}  // namespace capsule::test
