// A hop whose source rows do not fit on the device, though any slice of their columns does. It is a HeldHop for each
// slice, so no edge is sorted or written, and each source goes up once: the price is a pass over the store's edges for
// each slice. The results of all but the last wait in memory, or else in scratch, until their rows are asked for.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/held_hop.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/disk_budget.hpp>

namespace capsule::detail {

struct HeldSlices {
  BlockSize tiles;
  std::size_t run_rows = 1;  // On their way down.
  bool wait_in_memory = false;
};

template <Device D>
class SlicedHop {
  using T = typename D::Scalar;

 public:
  /// Nothing if a slice does not fit, or the results have nowhere to wait. None is wider than the first.
  static std::optional<HeldSlices> plan(const PlainHop& hop, std::span<const std::size_t> widths,
                                        const HopCounts& counts, std::size_t stream_bytes, HopRoom room) {
    const PlainHop widest = hop.narrowed(widths.front());
    const std::size_t run_rows = std::min(stream_bytes / 4, room.memory.device / 64) / sizeof(T) / widths.front() + 1;
    const Footprint left =
        room.memory - footprint_of<D, RowRuns<D>>(run_rows, std::vector{widths.front()}) - Footprint{stream_bytes};
    const std::optional<BlockSize> tiles = HeldHop<D>::tiles_for(widest, counts, stream_bytes, left);
    if (!tiles) return std::nullopt;
    std::uint64_t in_memory = HeldHop<D>::footprint(widest, counts, *tiles, stream_bytes).host;
    std::uint64_t on_disk = 0;
    for (const std::size_t width : widths.first(widths.size() - 1)) {
      in_memory += counts.rows * width * sizeof(float) + 2 * page_bytes;
      on_disk += DiskBudget::on_disk(counts.rows * width * sizeof(float));
    }
    if (in_memory > left.host && on_disk > room.disk) return std::nullopt;
    return HeldSlices{*tiles, run_rows, in_memory <= left.host};
  }

  /// It runs all slices but the last.
  SlicedHop(D& device, Context& context, const PlainHop& hop, HopInputs in, const T* parameters,
            std::span<const std::size_t> widths, HeldSlices plan)
      : device_{&device}, tables_{in.tables.begin(), in.tables.end()} {
    const std::span<const SlicedTable> whole = std::exchange(in.tables, tables_);
    SlicedTable waiting;
    for (const std::size_t& width : widths) {
      for (const auto* const links : {&hop.sources, &hop.targets}) {
        for (const Joint link : *links) tables_[link.whole] = hop.slice_of(whole[link.whole], waiting.width, width);
      }
      slice_.emplace(device, context, hop.narrowed(width), in, parameters, plan.tiles);
      if (&width == &widths.back()) break;
      waiting.slices.push_back(run_slice(context, *in.targets, width, plan));
      waiting.width += width;
      context.report({"aggregating", "columns", waiting.width, hop.reduction().width});
    }
    waiting_.emplace(waiting, in.targets->size());
    waiting_width_ = waiting.width;
  }
  SlicedHop(const SlicedHop&) = delete;
  SlicedHop& operator=(const SlicedHop&) = delete;
  ~SlicedHop() = default;

  /// The reductions of the run's nodes, which are the next targets, into that table of it on the device.
  void read(const RowRun<D>& run, std::size_t table) {
    waiting_.value().gather(run.nodes(), run.here(table));
    run.send(*device_, table);
    const Matrix<T> out = run.there(table);
    slice_.value().read(out.column_range(waiting_width_, out.columns - waiting_width_));
  }

 private:
  RowTable run_slice(Context& context, const NodeSet& targets, std::size_t width, HeldSlices plan) {
    const std::vector widths{width};
    TableWriter writer{
        widths, {std::shared_ptr<void>{}, &targets}, plan.wait_in_memory, context, context.stream_bytes()};
    RowRuns<D> runs{context.arena, *device_, plan.run_rows, widths};
    const auto compute = [&](const RowRun<D>& run) {
      slice_.value().read(run.there(0));
      run.fetch(*device_, 0);
    };
    stream_runs(*device_, runs, targets, plan.run_rows, compute,
                [&](const RowRun<D>& run) { writer.append(run.here(0)); });
    return writer.finish().slices.front();
  }

  D* device_;
  std::vector<SlicedTable> tables_;  // Cut to the latest slice.
  std::optional<HeldHop<D>> slice_;
  std::optional<TableReader> waiting_;
  std::size_t waiting_width_ = 0;
};

}  // namespace capsule::detail
