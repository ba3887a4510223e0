// A hop whose source rows do not fit. A block of results stays on the device, and the sources stream past in windows,
// each with its tiles of the block's edges.
//
// A hop that treats each column alike runs on a slice of the columns at a time. Its blocks are then as many times
// taller and fewer, at the price of a pass over the tiles for each slice. All of a block's slices but the last wait in
// scratch until its rows are asked for.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/edge_tiles.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/pair_runner.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/target_blocks.hpp>
#include <capsule/infer/tile_runner.hpp>

namespace capsule::detail {

struct Grid {
  std::vector<std::size_t> widths;  // Of the slices. None is wider than the first.
  SourceRoute route = SourceRoute::picked;
  unsigned window_bits = 1;
  std::size_t pairs = 1;
  BlockSize block{1, unlimited};
  std::uint64_t spill_bytes = 0;

  [[nodiscard]] std::size_t window_rows() const { return std::size_t{1} << window_bits; }

  /// With the least of everything.
  static Grid least(std::vector<std::size_t> widths, std::size_t sources) {
    const std::size_t rows = std::max<std::size_t>(divide_up(sources, most_windows), 2);
    return {.widths = std::move(widths), .window_bits = static_cast<unsigned>(std::bit_width(rows - 1))};
  }
};

template <Device D>
class GridHop {
  using T = typename D::Scalar;
  using Rows = Mirror<D, float, T>;

 public:
  /// `widest` is the hop on its first slice. Sorting a block's edges and running it use the same memory in turn.
  static Footprint footprint(const PlainHop& widest, const Grid& grid, std::size_t nodes, std::size_t stream_bytes) {
    const Footprint running = footprint_of<D, Buffers>(widest, grid) +
                              PairRunner<D>::footprint(widest, grid.pairs, grid.window_rows()) +
                              Footprint{stream_bytes + std::max(widest.reading_bytes(widest.sources, stream_bytes),
                                                                widest.reading_bytes(widest.targets, stream_bytes))};
    const Footprint held = footprint_of<D, Rows>(result_count(grid)) + Footprint{0, running.device};
    const Footprint sorting =
        EdgeTiler<D>::least(widest.edges, divide_up(nodes, grid.window_rows()), nodes, stream_bytes) +
        Footprint{2 * widest.row_bytes(widest.sources)};
    return {std::max(held.host + std::max(running.host, grid.widths.size() * page_bytes), sorting.host) +
                (grid.route == SourceRoute::scanned ? 0 : NodeSet::bytes_for(nodes)),
            std::max(held.device, sorting.device)};
  }

  GridHop(D& device, Context& context, PlainHop hop, const HopInputs& in, const T* parameters, Grid grid,
          Footprint memory)
      : device_{&device},
        context_{&context},
        hop_{std::move(hop)},
        in_{in},
        parameters_{parameters},
        grid_{std::move(grid)},
        memory_{memory - Footprint{grid_.route == SourceRoute::scanned ? 0 : NodeSet::bytes_for(in.graph->nodes())}},
        blocks_{device, hop_, in_, grid_.block, grid_.route, grid_.spill_bytes, context} {}
  GridHop(const GridHop&) = delete;
  GridHop& operator=(const GridHop&) = delete;
  ~GridHop() = default;

  /// The reductions of the run's nodes, which are the next targets, into that table of it on the device.
  void read(const RowRun<D>& run, std::size_t table) {
    for (std::size_t done = 0; done < run.size();) {
      if (handed_ == rows_) run_next_block();
      const Matrix<T> part = run.there(table).row_range(done, std::min(run.size() - done, rows_ - handed_));
      const Matrix<float> staged = run.here(table).row_range(done, part.rows);
      context_->pool.run(waiting_.size(), [&](std::size_t i) {
        Waiting& slice = waiting_[i];
        RowTable{{}, slice.width}.read(slice.rows, staged.column_range(slice.first, slice.width));
      });
      if (!waiting_.empty()) run.send(*device_, table, done, part);
      const std::size_t width = grid_.widths.back();
      const Matrix<const T> last{results_.value().there() + handed_ * width, part.rows, width};
      device_->gather(last, nullptr, part.column_range(part.columns - width, width));
      handed_ += part.rows;
      done += part.rows;
    }
  }

 private:
  struct Buffers {
    template <class HostAllocator, class DeviceAllocator>
    Buffers(HostAllocator& host, DeviceAllocator& device, const PlainHop& hop, const Grid& grid)
        : nodes{host.template allocate<NodeId>(grid.window_rows())},
          degrees{{{host, device, grid.window_rows()}, {host, device, grid.window_rows()}}} {
      for (const Joint table : hop.targets) targets.emplace_back(host, device, grid.block.rows * hop.width_of(table));
      for (const Joint table : hop.sources) {
        windows.emplace_back(host, device, grid.window_rows() * hop.width_of(table));
        windows.emplace_back(host, device, grid.window_rows() * hop.width_of(table));
      }
    }

    Buffer<NodeId> nodes;
    std::array<RowDegrees<D>, 2> degrees;
    std::vector<Rows> targets;
    std::vector<Rows> windows;  // Two for each table.
  };

  struct Waiting {
    Scanner rows;
    std::size_t first;
    std::size_t width;
  };

  /// In whole pages, so that they can be written as they lie.
  static std::size_t result_count(const Grid& grid) {
    return round_up(grid.block.rows * grid.widths.front(), page_bytes / sizeof(float));
  }

  void run_next_block() {
    waiting_.clear();
    results_.reset();
    const TargetBlock block = blocks_.next(memory_);
    const Extent tiles =
        EdgeTiler<D>{*device_, hop_.edges, blocks_.sources(), grid_.window_bits, memory_, *context_}.write(
            *in_.graph, *in_.targets, block.range, block.size);
    const bool is_first = std::exchange(rows_, block.size.rows) == 0;
    handed_ = 0;

    const Rows& results = results_.emplace(context_->arena, *device_, result_count(grid_));
    const PagedFile file = grid_.widths.size() > 1 ? PagedFile::scratch(*context_) : PagedFile{};
    std::vector<Extent> written;
    for (std::size_t first = 0, offset = 0; const std::size_t& width : grid_.widths) {
      run_slice(block, tiles, first, {results.there(), rows_, width});
      if (&width == &grid_.widths.back()) break;
      results.fetch(*device_, rows_ * width);
      await_fetches(*device_);
      written.push_back({file, offset, rows_ * width * sizeof(float)});
      const std::size_t bytes = round_up(written.back().bytes, page_bytes);
      file.write(offset, std::as_bytes(std::span{results.here(), bytes / sizeof(float)}));
      offset += bytes;
      first += width;
      // From the second block on, the rows that are read show the progress.
      if (is_first) context_->report({"aggregating", "columns", first, hop_.reduction().width});
    }
    const std::size_t room = memory_.host - footprint_of<D, Rows>(result_count(grid_)).host;
    waiting_.reserve(written.size());
    for (std::size_t i = 0, first = 0; i < written.size(); first += grid_.widths[i++])
      waiting_.push_back({{written[i], std::min<std::size_t>(room / written.size(), 4_MiB)}, first, grid_.widths[i]});
  }

  void run_slice(const TargetBlock& block, const Extent& tiles, std::size_t first_column, Matrix<T> results) {
    const PlainHop hop = hop_.narrowed(results.columns);
    const auto table_of = [&](Joint link) {
      return hop_.slice_of(in_.tables[link.whole], first_column, results.columns);
    };
    Buffers buffers{context_->arena, *device_, hop, grid_};
    typename PairRunner<D>::Tables tables{results, {}, {}};
    for (std::size_t i = 0; i < hop.targets.size(); ++i)
      tables.targets.push_back(load_targets(table_of(hop.targets[i]), block, buffers.targets[i], buffers.nodes.span()));

    const NodeSet& sources = blocks_.sources();
    std::vector<TableReader> readers;
    std::vector<Scanner> parcels(block.parcels.begin(), block.parcels.end());
    while (parcels.empty() && readers.size() < hop.sources.size())
      readers.emplace_back(table_of(hop.sources[readers.size()]), sources.size());
    NodeCursor cursor{sources};
    const auto fill = [&](std::size_t side) {
      const auto nodes = cursor.take(buffers.nodes.span());
      for (std::size_t i = 0; i < hop.sources.size(); ++i) {
        const Matrix<float> rows{buffers.windows[2 * i + side].here(), nodes.size(), hop.width_of(hop.sources[i])};
        parcels.empty() ? readers[i].gather(nodes, rows)
                        : in_.tables[hop.sources[i].whole].slices.front().read(parcels[i], rows);
      }
    };

    // One window is read while the one before is being run.
    TileRunner<D>::begin(*device_, hop, results);
    PairRunner<D> runner{*device_, context_->arena, hop, grid_.pairs, grid_.window_bits, parameters_};
    TileScan scan{tiles, context_->stream_bytes()};
    const std::size_t size = grid_.window_rows();
    const bool overlaps = size * hop.row_bytes(hop.sources) >= 256_KiB;
    typename D::Event ran;
    Transfers::Ticket ahead;
    for (std::uint32_t window = 0; window * size < sources.size(); ++window) {
      const std::size_t side = window % 2;
      const std::size_t count = std::min(size, sources.size() - window * size);
      (overlaps && window != 0) ? ahead.wait() : fill(side);
      if (hop.scales_sources()) buffers.degrees[side].send(*device_, *in_.degrees, buffers.nodes.first(count));
      tables.window.clear();
      for (std::size_t i = 0; i < hop.sources.size(); ++i) {
        const std::size_t width = hop.width_of(hop.sources[i]);
        tables.window.push_back({buffers.windows[2 * i + side].send(*device_, count * width).data(), count, width});
        if (hop.scales_sources()) buffers.degrees[side].scale(*device_, hop.how, tables.window.back());
      }
      device_->synchronize(ran);  // The other side is then free.
      if (overlaps && (window + 1) * size < sources.size())
        ahead = context_->transfers.start([&fill, side] { fill(side ^ 1U); });
      runner.run(scan, window, tables);
      device_->record(ran);
    }
    TileRunner<D>::finish(*device_, hop, results);
  }

  Matrix<const T> load_targets(const SlicedTable& table, const TargetBlock& block, const Rows& into,
                               std::span<NodeId> run) const {
    TableReader reader{table, in_.targets->size()};
    NodeCursor cursor{*in_.targets, block.range.first};
    for (std::size_t done = 0; done < rows_;) {
      const auto nodes = cursor.take(run.first(std::min(run.size(), rows_ - done)));
      reader.gather(nodes, {into.here() + done * table.width, nodes.size(), table.width});
      done += nodes.size();
    }
    return {into.send(*device_, rows_ * table.width).data(), rows_, table.width};
  }

  D* device_;
  Context* context_;
  PlainHop hop_;
  HopInputs in_;
  const T* parameters_;
  Grid grid_;
  Footprint memory_;
  TargetBlocks<D> blocks_;
  std::optional<Rows> results_;  // Of the latest block's last slice.
  std::vector<Waiting> waiting_;
  std::size_t rows_ = 0;
  std::size_t handed_ = 0;
};

}  // namespace capsule::detail
