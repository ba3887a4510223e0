// A hop whose tables and edges are on disk: for the first hop, and for exact inference. It holds the source rows if
// they fit, and else goes by a grid. Each target adds up its edges in the same order either way.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/infer/grid_choice.hpp>
#include <capsule/infer/grid_hop.hpp>
#include <capsule/infer/held_hop.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

/// What a hop may take.
struct HopRoom {
  Footprint memory;
  std::uint64_t disk = 0;
};

template <Device D>
class StreamedHop {
  using T = typename D::Scalar;

 public:
  /// The least memory that will do: with blocks of a few dozen rows, if the device allows.
  static Footprint least(const PlainHop& hop, std::size_t nodes, std::size_t stream_bytes) {
    const std::size_t row_bytes =
        hop.row_bytes(hop.sources) + hop.row_bytes(hop.targets) + hop.edges.stored.features * sizeof(float);
    return GridHop<D>::footprint(hop, Grid::least({hop.reduction().width}, nodes), nodes, stream_bytes) +
           Footprint{32 * (row_bytes + 64)};
  }

  /// How it would go by a grid; nothing if it would hold the sources.
  static std::optional<GridChoice> choose(const PlainHop& hop, const HopCounts& counts,
                                          std::span<const SlicedTable> tables, std::size_t stream_bytes, HopRoom room) {
    if (HeldHop<D>::tiles_for(hop, counts, stream_bytes, room.memory)) return std::nullopt;
    return GridChooser<D>{hop, counts, tables, stream_bytes, room.memory, room.disk}.choose();
  }

  StreamedHop(D& device, Context& context, const Hop& hop, HopInputs in, const T* parameters, HopRoom room)
      : cpu_{context}, degrees_{in.degrees} {
    PlainHop plain{hop, in.graph->weighted()};
    how_ = plain.how;
    const HopCounts counts = in.counts(hop);
    if (const auto tiles = HeldHop<D>::tiles_for(plain, counts, context.stream_bytes(), room.memory)) {
      held_.emplace(device, context, std::move(plain), in, parameters, *tiles);
      return;
    }
    GridChoice choice =
        GridChooser<D>{plain, counts, in.tables, context.stream_bytes(), room.memory, room.disk}.choose();
    if (choice.reslices) {
      tables_.assign(in.tables.begin(), in.tables.end());
      for (const Link source : hop.sources) {
        SlicedTable& table = tables_[source.whole];
        if (table.width == hop.reduction().width)
          table = resliced(table, choice.grid.widths, *in.sources, room.memory.host);
      }
      in.tables = tables_;
    }
    grid_.emplace(device, context, std::move(plain), in, parameters, std::move(choice.grid), room.memory.host);
  }

  /// The results for the next targets, which are these.
  void read(std::span<const NodeId> nodes, Matrix<float> out) {
    held_ ? held_->read(out) : grid_.value().read(out);
    if (how_ == Aggregation::sum) return;
    scale_rows(cpu_, out, [&](std::size_t row) { return target_scale<float>(how_, (*degrees_)[nodes[row]]); });
  }

 private:
  CpuWithoutBlas cpu_;
  const Degrees* degrees_;
  Aggregation how_;
  std::vector<SlicedTable> tables_;
  std::optional<HeldHop<D>> held_;
  std::optional<GridHop<D>> grid_;
};

}  // namespace capsule::detail
