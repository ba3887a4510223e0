// The capsule that is on the device: a table of feature rows in slots, and one block of words with all the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/methods/capsule/sampler.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// The block holds the plan's topology and then three arrays from the SlotMap. Offsets are in words.
struct ResidentLayout {
  TopologyLayout topology;
  std::size_t nodes;
  std::size_t slots;
  std::size_t missing_slots;
  std::size_t words;

  ResidentLayout(TopologyLayout planned, std::size_t count)
      : topology{planned},
        nodes{planned.words},
        slots{nodes + count},
        missing_slots{slots + count},
        words{missing_slots + count} {}
  explicit ResidentLayout(const CapsuleRecord& capsule) : ResidentLayout{capsule.layout(), capsule.nodes} {}
};

template <class Decode>
struct ScatterRows {
  Matrix<const std::byte> rows;
  Decode decode;
  const std::uint32_t* slots;
  Matrix<float> table;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    table(slots[row], column) = decode(rows.row(row), column);
  }
};

class Resident {
 public:
  template <class Allocator>
  Resident(Allocator& device, std::size_t slots, std::size_t width, std::size_t words, std::size_t grid_width)
      : rows_{device.template allocate<float>(slots * width)},
        block_{device.template allocate<std::byte>(words * 4)},
        grid_{device.template allocate<float>(FeatureScales::rows * grid_width)},
        table_{rows_.data(), slots, width} {}

  [[nodiscard]] Matrix<float> table() const { return table_; }
  /// Room for the grid of the one table that may have one.
  [[nodiscard]] Matrix<float> grid_of(const RowTable& table) const {
    return {grid_.data(), table.grid_rows(), table.width};
  }
  [[nodiscard]] std::byte* block() const { return block_.data(); }

  [[nodiscard]] const std::uint32_t* missing_slots(const CapsuleRecord& capsule) const {
    return at<std::uint32_t>(ResidentLayout{capsule}.missing_slots);
  }

  [[nodiscard]] CapsuleView view(const CapsuleRecord& capsule) const {
    const ResidentLayout layout{capsule};
    return {.nodes = at<NodeId>(layout.nodes),
            .slots = at<std::uint32_t>(layout.slots),
            .degrees = at<std::uint32_t>(layout.topology.degrees),
            .scales = at<float>(layout.topology.scales),
            .offsets = at<std::uint32_t>(layout.topology.offsets),
            .seeds = at<std::uint32_t>(layout.topology.seeds),
            .labels = at<std::int32_t>(layout.topology.labels),
            .sources = at<std::uint32_t>(layout.topology.sources),
            .weights = capsule.weighted != 0 ? at<float>(layout.topology.weights) : nullptr,
            .values = capsule.payload.edge_values != 0 ? at<float>(layout.topology.values) : nullptr,
            .ranks = at<std::uint32_t>(layout.topology.ranks)};
  }

 private:
  template <class T>
  [[nodiscard]] const T* at(std::size_t word) const {
    return reinterpret_cast<const T*>(block_.data()) + word;
  }

  Buffer<float> rows_;
  Buffer<std::byte> block_;
  Buffer<float> grid_;
  Matrix<float> table_;
};

}  // namespace capsule::detail
