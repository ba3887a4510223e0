// A hop that treats each column alike can be run on a few columns at a time. Where the source rows do not fit, such a
// slice of all of them still may. Each edge is then one read of memory, at the price of a pass over the edges for each
// slice. Under attention, a slice lies within a head, and takes that head's column of the scores. The results of all
// but the last slice wait in scratch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/hop_routes.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// Any hop. One that gains nothing by slices has only one.
template <Device D>
class SlicedHop {
  using T = typename D::Scalar;

 public:
  /// The widths of its slices, if its source table is written in those.
  static std::vector<std::size_t> widths_for(const Hop& hop, const Graph& graph, const HopCounts& counts,
                                             std::size_t stream_bytes, Footprint room) {
    const std::size_t width = hop.reduction().width;
    const std::size_t heads = heads_of(hop);
    const auto fits = [&](const Hop& part, Footprint within) {
      return StreamedHop<D>::can_hold(PlainHop{part}, counts, graph.nodes(), stream_bytes, within);
    };
    if (heads == 0 || width <= fewest_columns || fits(hop, room)) return {width};
    const std::size_t most = last_where(1, width / heads, [&](std::size_t columns) {
      return fits(narrowed(hop, columns), room - own_room(stream_bytes));
    });
    if (most < fewest_columns) return {width};
    std::vector<std::size_t> widths;
    for (std::size_t done = 0; done < width; done += widths.back()) {
      const std::size_t left = width / heads - done % (width / heads);
      widths.push_back(left <= most ? left : round_down(most, most < line ? fewest_columns : line));
    }
    const bool pays = widths.size() <= SlicedTable::most_slices(stream_bytes) &&
                      is_cheaper(hop, graph, counts, widths.size(), counts.table_rows * width * sizeof(float), room);
    return pays ? widths : std::vector{width};
  }

  SlicedHop(D& device, Context& context, const Hop& hop, HopInputs in, const T* parameters, Footprint room) {
    const std::vector<std::size_t> widths = choose_widths(hop, in, context, room);
    if (widths.size() == 1) {
      last_.emplace(device, context, hop, in, parameters, room);
      return;
    }
    const std::size_t whole = hop.reduction().width;
    const std::span<const SlicedTable> wholes = in.tables;
    tables_.resize(wholes.size());
    in.tables = tables_;
    in.route = SourceRoute::resident;
    for (const std::size_t& width : widths) {
      for (const auto* const links : {&hop.sources, &hop.targets}) {
        for (const Link link : *links) {
          const SlicedTable& table = wholes[link.whole];
          tables_[link.whole] = table.columns(done_.width * table.width / whole, table.width == whole ? width : 1);
        }
      }
      last_.emplace(device, context, narrowed(hop, width), in, parameters, room - own_room(context.stream_bytes()));
      if (&width == &widths.back()) break;
      done_.slices.push_back(write_last(*in.targets, width, context));
      done_.width += width;
      context.report({"aggregating", "columns", done_.width, whole});
    }
    reader_.emplace(done_, in.targets->size());
  }

  /// The results for the next targets, which are these.
  void read(std::span<const NodeId> nodes, Matrix<float> out) {
    if (reader_) reader_->gather(nodes, out);
    last_->read(out.column_range(done_.width, out.columns - done_.width));
  }

 private:
  static constexpr std::size_t line = 16;  // Of a cache, in floats. Memory is read in those.
  static constexpr std::size_t fewest_columns = line / 2;

  /// A stream to or from scratch, and a run of rows.
  static Footprint own_room(std::size_t stream_bytes) { return {2 * stream_bytes}; }

  /// The width of the values that each stand for several columns; one if there are none, and zero if it mixes columns.
  static std::size_t heads_of(const Hop& hop) {
    const std::size_t width = hop.reduction().width;
    const std::size_t narrowest = std::ranges::min(hop.program.ops, {}, &Op::width).width;
    const bool is_columnwise = std::ranges::all_of(hop.program.ops, [&](const Op& op) {
      return op.traits().is_columnwise && !op.bias && (op.width == width || op.width == narrowest);
    });
    return !is_columnwise || hop.sources.empty() ? 0 : narrowest == width ? 1 : narrowest;
  }

  static Hop narrowed(Hop hop, std::size_t columns) {
    const std::size_t width = hop.reduction().width;
    for (Op& op : hop.program.ops) op.width = op.width == width ? columns : 1;
    return hop;
  }

  /// Than windows, in bytes from the disk. `read` is those of the source table.
  static bool is_cheaper(const Hop& hop, const Graph& graph, const HopCounts& counts, std::size_t slices,
                         std::size_t read, Footprint room) {
    constexpr std::size_t edge_in_window =
        32;  // The work of finding it there, in the bytes that a disk reads meanwhile.
    const HopSizes windows{PlainHop{hop}, counts, std::min(room.host, room.device)};
    const std::size_t passes = (slices - 1) * (sizeof(NodeId) * graph.edges() + sizeof(std::uint64_t) * graph.nodes());
    const std::size_t waiting = counts.rows * hop.reduction().width * sizeof(float) / slices * (slices - 1);
    return static_cast<double>(read + passes) + 2.5 * static_cast<double>(waiting) <
           std::min(windows.scan_bytes, windows.spill_bytes) + static_cast<double>(edge_in_window * counts.edges);
  }

  static std::vector<std::size_t> choose_widths(const Hop& hop, const HopInputs& in, const Context& context,
                                                Footprint room) {
    const HopCounts counts = in.counts(hop);
    std::vector<std::size_t> widths = widths_for(hop, *in.graph, counts, context.stream_bytes(), room);
    if (widths.size() == 1) return widths;
    const std::size_t whole = hop.reduction().width;
    std::size_t read = 0;
    for (const Link source : hop.sources) {
      for (std::size_t first = 0; const std::size_t width : widths) {
        if (hop.width_of(source) == whole) read += in.tables[source.whole].columns(first, width).stored_bytes();
        first += width;
      }
    }
    const bool has_disk = counts.rows * whole * sizeof(float) < free_disk(context.scratch) / 2;
    return has_disk && is_cheaper(hop, *in.graph, counts, widths.size(), read, room) ? widths : std::vector{whole};
  }

  RowTable write_last(const NodeSet& targets, std::size_t width, Context& context) {
    const std::size_t run_rows = std::clamp<std::size_t>(context.stream_bytes() / sizeof(float) / width, 1, 8192);
    const Buffer<float> run = context.arena.allocate<float>(run_rows * width);
    Appender out{PagedFile::scratch(context)};
    for (std::size_t left = targets.size(), count = 0; left != 0; left -= count) {
      count = std::min(left, run_rows);
      last_->read({run.data(), count, width});
      out.append(run.first(count * width));
    }
    return {out.finish(), width, {std::shared_ptr<void>{}, &targets}};  // The targets outlive the hop.
  }

  std::vector<SlicedTable> tables_;
  SlicedTable done_;
  std::optional<TableReader> reader_;
  std::optional<StreamedHop<D>> last_;
};

}  // namespace capsule::detail
