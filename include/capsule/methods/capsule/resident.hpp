// The capsule that is on the device: its rows are in a ResidentTable, and all the rest is in one block of words.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// The block holds the plan's topology, three arrays from the SlotMap, and any sparse features. Offsets are in words.
struct BlockOffsets {
  TopologyLayout topology;
  std::size_t nodes;
  std::size_t slots;
  std::size_t arrival_slots;
  std::size_t sparse_rows;
  std::size_t words;

  BlockOffsets(TopologyLayout planned, std::size_t count, std::size_t sparse_words)
      : topology{planned},
        nodes{planned.words},
        slots{nodes + count},
        arrival_slots{slots + count},
        sparse_rows{arrival_slots + count},
        words{sparse_rows + sparse_words} {}
  explicit BlockOffsets(const CapsuleRecord& capsule)
      : BlockOffsets{capsule.layout(), capsule.nodes, capsule.sparse_words} {}
};

inline std::size_t most_block_words(const Plan& plan) {
  std::size_t words = 0;
  for (const CapsuleRecord& capsule : plan.capsules) words = std::max(words, BlockOffsets{capsule}.words);
  return words;
}

inline CapsuleView view_of(const std::uint32_t* block, const CapsuleRecord& capsule) {
  const BlockOffsets offsets{capsule};
  const auto* const reals = reinterpret_cast<const float*>(block);
  return {.nodes = block + offsets.nodes,
          .slots = block + offsets.slots,
          .degrees = block + offsets.topology.degrees,
          .scales = reals + offsets.topology.scales,
          .offsets = block + offsets.topology.offsets,
          .first_lists = capsule.typed != 0 ? block + offsets.topology.first_lists : nullptr,
          .kinds = reinterpret_cast<const ListKind*>(block + offsets.topology.kinds),
          .seeds = block + offsets.topology.seeds,
          .labels = reinterpret_cast<const std::int32_t*>(block) + offsets.topology.labels,
          .sources = block + offsets.topology.sources,
          .weights = capsule.weighted != 0 ? reals + offsets.topology.weights : nullptr,
          .values = capsule.payload.edge_values != 0 ? reals + offsets.topology.values : nullptr,
          .ranks = block + offsets.topology.ranks,
          .edge_rows = {reals + offsets.topology.edge_rows, capsule.edges, capsule.payload.edge_row_words()}};
}

}  // namespace capsule::detail
