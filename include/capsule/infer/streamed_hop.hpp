// A hop whose tables and edges are on disk: for the first hop, and for exact inference. It holds the source rows if
// they fit, and else goes by slices or by a grid. On the CPU, each target adds up its edges in the same order either
// way.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/infer/grid_choice.hpp>
#include <capsule/infer/grid_hop.hpp>
#include <capsule/infer/held_hop.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/sliced_hop.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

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

  /// How it would go; nothing if it would hold the sources whole.
  static std::optional<GridChoice> choose(const PlainHop& hop, const HopCounts& counts,
                                          std::span<const SlicedTable> tables, std::size_t stream_bytes, HopRoom room) {
    if (HeldHop<D>::tiles_for(hop, counts, stream_bytes, room.memory)) return std::nullopt;
    return GridChooser<D>{hop, counts, tables, stream_bytes, room.memory, room.disk}.choose();
  }

  StreamedHop(D& device, Context& context, const Hop& hop, HopInputs in, const T* parameters, HopRoom room)
      : device_{&device} {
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
      for (const Joint source : hop.sources) {
        SlicedTable& table = tables_[source.whole];
        if (table.width == hop.reduction().width)
          table = resliced(table, choice.grid.widths, *in.sources, room.memory.host);
      }
      in.tables = tables_;
    }
    if (choice.held) {
      sliced_.emplace(device, context, plain, in, parameters, choice.grid.widths, *choice.held);
    } else {
      grid_.emplace(device, context, std::move(plain), in, parameters, std::move(choice.grid), room.memory);
    }
  }

  /// The results for the run's nodes, which are the next targets, into that table of it on the device. The run's
  /// degrees have been sent.
  void read(const RowRun<D>& run, std::size_t table) {
    if (held_) held_->read(run.there(table));
    if (sliced_) sliced_->read(run, table);
    if (grid_) grid_->read(run, table);
    if (how_ != Aggregation::sum) run.degrees.scale(*device_, how_, run.there(table));
  }

 private:
  D* device_;
  Aggregation how_;
  std::vector<SlicedTable> tables_;
  std::optional<HeldHop<D>> held_;
  std::optional<SlicedHop<D>> sliced_;
  std::optional<GridHop<D>> grid_;
};

}  // namespace capsule::detail
