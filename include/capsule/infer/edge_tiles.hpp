// The edges into a block of targets, in scratch, in the order in which windows of their sources will pass.
//
// A tile is a header and then, for each edge, one word with its row and its place in the window, and its values. The
// block is sorted a memory's worth at a time, and those runs are merged. Rows ascend within a window, and so do the
// sources of a row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct TileHeader {
  std::uint32_t window;
  std::uint32_t top;  // The row that its rows count from.
  std::uint32_t edges;
};

/// Shows each header before the caller reads its edges from `words`.
struct TileScan {
  TileScan(const Extent& tiles, std::size_t buffer_bytes) : words{tiles, buffer_bytes} { advance(); }

  void advance() { header = words.done() ? TileHeader{end, 0, 0} : words.read<TileHeader>(); }

  static constexpr std::uint32_t end = ~0U;
  Scanner words;
  TileHeader header{};
};

class EdgeTiler {
 public:
  static constexpr std::size_t most_windows = 16384;

  static std::size_t least_bytes(EdgeChoice choice, std::size_t windows, std::size_t stream_bytes) {
    return bytes_for(choice, {}, windows, stream_bytes);
  }

  /// A window has 2^`window_bits` of the `sources`.
  EdgeTiler(EdgeChoice choice, const NodeSet& sources, unsigned window_bits, std::size_t memory, Context& context)
      : choice_{choice},
        sources_{&sources},
        window_bits_{window_bits},
        windows_{divide_up(sources.size(), std::size_t{1} << window_bits)},
        memory_{memory},
        context_{&context} {}

  /// Of the `targets` in a range, which have so many rows and at most so many edges.
  [[nodiscard]] Extent write(const Graph& graph, const NodeSet& targets, NodeRange range, BlockSize whole) const {
    std::vector<Extent> runs = write_runs(graph, targets, range, whole);
    const std::size_t room = memory_ - context_->stream_bytes();
    const std::size_t at_once = std::max<std::size_t>(room / 64_KiB, 2);
    while (runs.size() > 1) {
      Appender out{PagedFile::scratch(*context_)};
      std::vector<std::uint64_t> starts;
      for (std::size_t first = 0; first < runs.size(); first += at_once) {
        const auto some = std::span{runs}.subspan(first, std::min(at_once, runs.size() - first));
        starts.push_back(out.position());
        merge(some, std::min<std::size_t>(room / some.size(), 2_MiB), out);
      }
      runs = cut_at(starts, out.finish());
    }
    return runs.front();
  }

 private:
  static std::size_t bytes_for(EdgeChoice choice, BlockSize run, std::size_t buckets, std::size_t stream_bytes) {
    return EdgeBlock::bytes_for(choice, run, stream_bytes) + Arena::charge(run.edges * choice.bytes_an_edge()) +
           Arena::charge(4 * (buckets + 1)) + stream_bytes;
  }

  static std::vector<Extent> cut_at(std::vector<std::uint64_t> starts, const Extent& all) {
    starts.push_back(all.bytes);
    std::vector<Extent> runs;
    for (std::size_t i = 1; i < starts.size(); ++i) runs.push_back(all.part(starts[i - 1], starts[i] - starts[i - 1]));
    return runs;
  }

  /// A word has room for so many rows, so a run's rows are cut into bands.
  [[nodiscard]] std::size_t band_rows() const { return std::size_t{1} << (32 - window_bits_); }
  [[nodiscard]] std::size_t buckets(std::size_t rows) const { return windows_ * divide_up(rows, band_rows()); }

  [[nodiscard]] std::vector<Extent> write_runs(const Graph& graph, const NodeSet& targets, NodeRange range,
                                               BlockSize whole) const {
    const auto run_of = [&](std::size_t edges) {
      return BlockSize{std::min(whole.rows, 1 + edges * whole.rows / (whole.edges + 3)), edges};
    };
    const BlockSize run =
        run_of(last_where(2, std::min<std::size_t>(whole.edges + 2, 1U << 30U), [&](std::size_t edges) {
          return bytes_for(choice_, run_of(edges), buckets(run_of(edges).rows), context_->stream_bytes()) <= memory_;
        }));
    EdgeBlock block{graph, targets, range, choice_, {std::min(whole.rows, run.rows), run.edges}, *context_};
    const Buffer<std::uint32_t> sorted = context_->arena.allocate<std::uint32_t>(run.edges * (1 + choice_.width()));
    const Buffer<std::uint32_t> ends = context_->arena.allocate<std::uint32_t>(buckets(run.rows) + 1);
    Appender out{PagedFile::scratch(*context_)};
    std::vector<std::uint64_t> starts;
    for (std::size_t top = 0; block.load_next(); top += block.finished_rows()) {
      block.number_sources(*sources_);
      starts.push_back(out.position());
      write_run(block, top, sorted.span(), ends.first(buckets(block.rows) + 1), out);
    }
    return cut_at(starts, out.finish());
  }

  // A counting sort, by window and then by band.
  void write_run(const EdgeBlock& block, std::size_t top, std::span<std::uint32_t> sorted,
                 std::span<std::uint32_t> ends, Appender& out) const {
    const std::size_t bands = divide_up(block.rows, band_rows());
    const std::size_t width = choice_.width();
    const unsigned bits = window_bits_;
    const auto for_each_edge = [&, offsets = block.offsets(), sources = block.sources()](auto visit) {
      for (std::size_t row = 0; row < block.rows; ++row) {
        std::uint32_t* const of_band = &ends[1 + (row >> (32 - bits))];
        for (std::uint32_t edge = offsets[row], end = offsets[row + 1]; edge < end; ++edge)
          visit(of_band[(sources[edge] >> bits) * bands], edge,
                static_cast<std::uint32_t>(row << bits) | (sources[edge] & ((1U << bits) - 1)));
      }
    };
    std::ranges::fill(ends, 0);
    for_each_edge([](std::uint32_t& count, std::uint32_t /*edge*/, std::uint32_t /*word*/) { ++count; });
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
    for_each_edge([&, values = block.values()](std::uint32_t& place, std::uint32_t edge, std::uint32_t word) {
      std::uint32_t* const entry = &sorted[place++ * (1 + width)];
      *entry = word;
      for (std::size_t i = 0; i < width; ++i)
        entry[1 + i] = __builtin_bit_cast(std::uint32_t, values[edge * width + i]);
    });
    for (std::size_t bucket = 0; bucket + 1 < ends.size(); ++bucket) {
      const std::uint32_t edges = ends[bucket + 1] - ends[bucket];
      if (edges == 0) continue;
      out.push(TileHeader{static_cast<std::uint32_t>(bucket / bands),
                          static_cast<std::uint32_t>(top + bucket % bands * band_rows()), edges});
      out.append(sorted.subspan(ends[bucket] * (1 + width), edges * (1 + width)));
    }
  }

  void merge(std::span<const Extent> runs, std::size_t buffer_bytes, Appender& out) const {
    std::vector<TileScan> scans;
    scans.reserve(runs.size());
    for (const Extent& run : runs) scans.emplace_back(run, buffer_bytes);
    for (std::uint32_t window = 0; window < windows_; ++window) {
      for (TileScan& scan : scans) {
        for (; scan.header.window == window; scan.advance()) {
          out.push(scan.header);
          for (std::size_t left = scan.header.edges * choice_.bytes_an_edge(); left != 0;) {
            const auto piece = scan.words.next<std::byte>(left);
            out.append(piece);
            left -= piece.size();
          }
        }
      }
    }
  }

  EdgeChoice choice_;
  const NodeSet* sources_;
  unsigned window_bits_;
  std::size_t windows_;
  std::size_t memory_;
  Context* context_;
};

}  // namespace capsule::detail
