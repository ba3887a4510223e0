// The slices, blocks and route with which a GridHop moves the fewest bytes, inside its memory and its disk.
//
// With slices of w columns out of d, the sources are read about 4 w nodes / memory times, and the tiles d / w times.
// A device with memory of its own has one more choice: a SlicedHop, which reads the sources once and makes no tiles.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/infer/grid_hop.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/sliced_hop.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/storage/disk_budget.hpp>

namespace capsule::detail {

/// With that, a block may have as many bytes of edges as the memory has, twice: as runs, and merged.
inline std::uint64_t least_hop_scratch(std::size_t edges, std::size_t edge_values, std::size_t memory) {
  return 3 * DiskBudget::on_disk(std::min(edges * (1 + edge_values) * sizeof(float), memory));
}

struct GridChoice {
  Grid grid;
  bool reslices = false;  // The source tables are first copied into its slices.
  double bytes = std::numeric_limits<double>::infinity();
  std::optional<HeldSlices>
      held{};  // If each slice of the sources is held whole. Of the grid, only the widths then count.
};

template <Device D>
class GridChooser {
 public:
  /// `tables` may lack the sources. Those are then taken to be written in the slices that are chosen.
  GridChooser(const PlainHop& hop, const HopCounts& counts, std::span<const SlicedTable> tables,
              std::size_t stream_bytes, Footprint room, std::uint64_t disk)
      : hop_{&hop}, counts_{counts}, tables_{tables}, stream_bytes_{stream_bytes}, room_{room}, disk_{real(disk)} {}

  [[nodiscard]] GridChoice choose() const {
    GridChoice best;
    const auto keep_better = [&](GridChoice other) {
      if (other.bytes < best.bytes) best = std::move(other);
    };
    for (const std::vector<std::size_t>& widths : slicings()) {
      for (const SourceRoute route : {SourceRoute::scanned, SourceRoute::picked, SourceRoute::spilled}) {
        for (const bool reslices : {false, true}) keep_better(weigh(widths, route, reslices));
      }
      if constexpr (!D::costs.shares_host_memory) {
        for (const bool reslices : {false, true}) keep_better(weigh_held(widths, reslices));
      }
    }
    return best;
  }

  /// Its bytes are infinite if it cannot be done.
  [[nodiscard]] GridChoice weigh(const std::vector<std::size_t>& widths, SourceRoute route, bool reslices) const {
    GridChoice choice{Grid::least(widths, counts_.nodes), reslices};
    Grid& grid = choice.grid;
    grid.route = route;
    const PlainHop widest = hop_->narrowed(widths.front());
    const double row_bytes = real(hop_->row_bytes(hop_->sources));
    const double table_bytes = real(counts_.table_rows) * row_bytes;
    const double disk = disk_ - (reslices ? table_bytes : 0);
    const bool spills = route == SourceRoute::spilled;
    if (!footprint(widest, grid).fits(room_) || (reslices && (widths.size() == 1 || disk < disk_ / 8)) ||
        (spills && (widths.size() > 1 || !are_whole())))
      return choice;
    grow(widest, grid);

    // In scratch, a row has the slices that wait, and its edges twice.
    const double rows = real(std::max<std::size_t>(counts_.rows, 1));
    const double edges = real(counts_.edges) + rows;
    const double edge_bytes = real(hop_->edges.bytes_an_edge());
    const double waiting = real((hop_->reduction().width - widths.back()) * sizeof(float));
    const double copies =
        route == SourceRoute::scanned ? 2.5 : 3.5;  // With their headers, and the list of their sources.
    const double for_block = spills ? disk / 8 : disk;
    const double most_rows =
        std::min(real(grid.block.rows), for_block / (waiting + (copies + 0.5) * edge_bytes * edges / rows));
    const double blocks = std::ceil(rows / std::max(std::floor(most_rows), 1.0));
    grid.block.rows = static_cast<std::size_t>(std::ceil(rows / blocks));
    grid.block.edges =
        static_cast<std::size_t>(std::max(for_block - real(grid.block.rows) * waiting, 0.0) / (copies * edge_bytes));
    grid.spill_bytes = static_cast<std::uint64_t>(disk - for_block);

    const double sources = real(counts_.sources);
    const double needed = route == SourceRoute::scanned ? sources : -sources * std::expm1(-edges / blocks / sources);
    const double slices = real(widths.size());
    const double scan = reslices ? table_bytes : bytes_of_scan(widths, table_bytes);
    if (spills && needed * row_bytes > real(grid.spill_bytes) / 2) return choice;
    const double spilled = blocks * needed * row_bytes;
    choice.bytes = spills ? std::ceil(spilled / (disk - for_block)) * scan + (1 + write_cost) * spilled
                          : blocks * std::min(scan, needed * (row_bytes + slices * request_cost));
    choice.bytes += (reslices ? 1 + write_cost : 0) * table_bytes + (1 + write_cost) * rows * waiting +
                    edges * (slices * (edge_bytes + edge_cost) + 2 * (1 + write_cost) * edge_bytes) +
                    (route == SourceRoute::scanned ? 0 : edges * 2 * edge_cost + blocks * real(counts_.nodes));
    return choice;
  }

 private:
  // In the bytes that a disk reads meanwhile.
  static constexpr double write_cost = 1.5;
  static constexpr double request_cost = 16384;
  static constexpr double edge_cost = 3;

  static double real(std::uint64_t count) { return static_cast<double>(count); }

  [[nodiscard]] GridChoice weigh_held(const std::vector<std::size_t>& widths, bool reslices) const {
    GridChoice choice{{.widths = widths}, reslices};
    const double table_bytes = real(counts_.table_rows * hop_->row_bytes(hop_->sources));
    const double disk = disk_ - (reslices ? table_bytes : 0);
    if (widths.size() == 1 || disk < 0) return choice;
    choice.held = SlicedHop<D>::plan(*hop_, widths, counts_, stream_bytes_, {room_, static_cast<std::uint64_t>(disk)});
    if (!choice.held) return choice;
    // Each pass reads the edges of all nodes, be they targets or not.
    const double edges = real(counts_.edges) * real(counts_.nodes) / real(std::max<std::size_t>(counts_.rows, 1));
    const double waiting = real(counts_.rows * (hop_->reduction().width - widths.back()) * sizeof(float));
    choice.bytes = (reslices ? (2 + write_cost) * table_bytes : bytes_of_scan(widths, table_bytes)) +
                   (choice.held->wait_in_memory ? 0 : (1 + write_cost) * waiting) +
                   real(widths.size()) * edges * real(hop_->edges.bytes_an_edge());
    return choice;
  }

  /// Whole, or within each head in multiples of a cache line, or of half of one.
  [[nodiscard]] std::vector<std::vector<std::size_t>> slicings() const {
    const std::size_t width = hop_->reduction().width;
    const std::size_t head = hop_->head_width();
    std::vector<std::vector<std::size_t>> all{{width}};
    for (std::size_t most = 8, last = 0; last < head; most = round_up(most * 5 / 4, 16)) {
      std::vector<std::size_t> widths;
      for (std::size_t done = 0; done < width; done += widths.back())
        widths.push_back(std::min(most, head - done % head));
      last = most;
      if (widths.size() > 1 && widths.size() <= SlicedTable::most_slices(stream_bytes_))
        all.push_back(std::move(widths));
    }
    return all;
  }

  [[nodiscard]] Footprint footprint(const PlainHop& widest, const Grid& grid) const {
    return GridHop<D>::footprint(widest, grid, counts_.nodes, stream_bytes_);
  }

  // A little goes to the pairs and the windows, which are best in a cache, and the rest to the block.
  void grow(const PlainHop& widest, Grid& grid) const {
    const auto largest = [&, this](auto& size, std::size_t most, Footprint share) {
      const auto set = [&]<class Size>(Size& to, std::size_t value) { to = static_cast<Size>(value); };
      const Footprint limit = footprint(widest, grid) + share;
      set(size, last_where(size, std::max<std::size_t>(size, most), [&, this](std::size_t tried) {
            set(size, tried);
            return footprint(widest, grid).fits(limit) && footprint(widest, grid).fits(room_);
          }));
    };
    const Footprint spare = room_ - footprint(widest, grid);
    largest(grid.pairs, 65536, {std::min<std::size_t>(spare.host / 32, 4_MiB), spare.device / 8});
    largest(grid.window_bits, std::min<std::size_t>(std::bit_width(counts_.sources), 20),
            {std::min<std::size_t>(spare.host / 6, 32_MiB), spare.device / 4});
    largest(grid.block.rows, counts_.rows, spare);
  }

  [[nodiscard]] bool is_made(Joint table) const { return !tables_.empty() && !tables_[table.whole].slices.empty(); }

  [[nodiscard]] bool are_whole() const {
    return std::ranges::all_of(hop_->sources,
                               [&](Joint table) { return !is_made(table) || tables_[table.whole].is_whole(); });
  }

  /// To read every slice once.
  [[nodiscard]] double bytes_of_scan(std::span<const std::size_t> widths, double if_not_made) const {
    double bytes = 0;
    for (const Joint table : hop_->sources) {
      if (!is_made(table)) return if_not_made;
      for (std::size_t first = 0; const std::size_t width : widths)
        bytes += real(hop_->slice_of(tables_[table.whole], std::exchange(first, first + width), width).stored_bytes());
    }
    return bytes;
  }

  const PlainHop* hop_;
  HopCounts counts_;
  std::span<const SlicedTable> tables_;
  std::size_t stream_bytes_;
  Footprint room_;
  double disk_;
};

}  // namespace capsule::detail
