// The capsule that is on the device: a table of feature rows in slots, and one block of words with all the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/arena.hpp>
#include <capsule/methods/capsule/resident_table.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// The block holds the plan's topology and then three arrays from the SlotMap. Offsets are in words.
struct BlockOffsets {
  TopologyLayout topology;
  std::size_t nodes;
  std::size_t slots;
  std::size_t arrival_slots;
  std::size_t words;

  BlockOffsets(TopologyLayout planned, std::size_t count)
      : topology{planned},
        nodes{planned.words},
        slots{nodes + count},
        arrival_slots{slots + count},
        words{arrival_slots + count} {}
  explicit BlockOffsets(const CapsuleRecord& capsule) : BlockOffsets{capsule.layout(), capsule.nodes} {}
};

class Resident {
 public:
  template <class Allocator>
  Resident(Allocator& device, std::size_t slots, std::size_t width, std::size_t words, std::size_t grid_width)
      : table{device, slots, width, grid_width}, block_{device.template allocate<std::byte>(words * 4)} {}

  ResidentTable table;

  [[nodiscard]] std::byte* block() const { return block_.data(); }

  [[nodiscard]] const std::uint32_t* arrival_slots(const CapsuleRecord& capsule) const {
    return at<std::uint32_t>(BlockOffsets{capsule}.arrival_slots);
  }

  [[nodiscard]] CapsuleView view(const CapsuleRecord& capsule) const {
    const BlockOffsets offsets{capsule};
    return {.nodes = at<NodeId>(offsets.nodes),
            .slots = at<std::uint32_t>(offsets.slots),
            .degrees = at<std::uint32_t>(offsets.topology.degrees),
            .scales = at<float>(offsets.topology.scales),
            .offsets = at<std::uint32_t>(offsets.topology.offsets),
            .seeds = at<std::uint32_t>(offsets.topology.seeds),
            .labels = at<std::int32_t>(offsets.topology.labels),
            .sources = at<std::uint32_t>(offsets.topology.sources),
            .weights = capsule.weighted != 0 ? at<float>(offsets.topology.weights) : nullptr,
            .values = capsule.payload.edge_values != 0 ? at<float>(offsets.topology.values) : nullptr,
            .ranks = at<std::uint32_t>(offsets.topology.ranks),
            .edge_rows = {at<float>(offsets.topology.edge_rows), capsule.edges, capsule.payload.edge_row_words()}};
  }

 private:
  template <class T>
  [[nodiscard]] const T* at(std::size_t word) const {
    return reinterpret_cast<const T*>(block_.data()) + word;
  }

  Buffer<std::byte> block_;
};

}  // namespace capsule::detail
