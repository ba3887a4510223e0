// Where each learned row goes on a walk through some capsules. A capsule's rows lie all over the table, so reading and
// writing them in place would move most of its pages each time. Instead a row goes straight from one capsule that has
// it to the next, and the plan says beforehand which that is.
//
// A walk has stops: the table, a range of rows at a time; then the capsules; and then, if the rows return, the ranges
// again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/partial_rows.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::rows {

struct Handover {
  NodeId node;
  std::uint32_t stop;  // That gets its row.
};

class Route {
 public:
  static std::size_t least_bytes(std::size_t stream_bytes) {
    return 2 * ExternalSorter<WideKey>::least_bytes + 4 * stream_bytes;
  }

  Route(std::vector<VisitedCapsule> visited, const NodeRanges& owners, std::size_t rows_in_range, bool rows_return,
        Context& context)
      : capsules{std::move(visited)},
        range_rows{rows_in_range},
        ranges{divide_up(owners.size(), range_rows)},
        stops{(rows_return ? 2 : 1) * ranges + capsules.size()},
        firsts_(stops + 1) {
    const std::size_t memory = minus_or_zero(context.arena.available(), 2 * context.stream_bytes()) / 2;
    std::uint64_t most = 0;
    for (const VisitedCapsule& capsule : capsules) most += capsule.members.bytes / sizeof(NodeId);
    ExternalSorter<WideKey> by_stop{context, memory, 2 * most + 1};
    const auto hand_over = [&, this](NodeId node, std::size_t from, std::size_t to) {
      if (to >= stops) return;
      ++firsts_[from + 1];
      by_stop.push(WideKey{from} << 64U | to << 32U | node);
    };
    const auto range_of = [&, this](NodeId node) { return owners.position(node).value() / range_rows; };

    std::optional<Handover> latest;
    const auto send_home = [&, this] {
      if (latest) hand_over(latest->node, latest->stop, ranges + capsules.size() + range_of(latest->node));
    };
    for_each_visit(owners, memory, most, context, [&](Handover visit) {
      const bool is_first = !latest || latest->node != visit.node;
      if (is_first) send_home();
      hand_over(visit.node, is_first ? range_of(visit.node) : latest->stop, visit.stop);
      latest = visit;
    });
    send_home();

    Appender out{PagedFile::scratch(context)};
    by_stop.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys)
        out.push(Handover{static_cast<NodeId>(key), static_cast<std::uint32_t>(key >> 32U)});
    });
    handovers_ = out.finish();
    std::partial_sum(firsts_.begin(), firsts_.end(), firsts_.begin());
  }

  /// By the stops that get them, and then by node.
  [[nodiscard]] Extent leaving(std::size_t stop) const {
    return handovers_.part(firsts_[stop] * sizeof(Handover), (firsts_[stop + 1] - firsts_[stop]) * sizeof(Handover));
  }

  [[nodiscard]] std::size_t stop_of(std::size_t capsule) const {
    const auto found = std::ranges::lower_bound(capsules, capsule, {}, &VisitedCapsule::number);
    return ranges + static_cast<std::size_t>(found - capsules.begin());
  }

  std::vector<VisitedCapsule> capsules;
  std::size_t range_rows;
  std::size_t ranges;
  std::size_t stops;

 private:
  /// By node, and then by stop.
  void for_each_visit(const NodeRanges& owners, std::size_t memory, std::uint64_t most, Context& context,
                      const auto& use) const {
    ExternalSorter by_node{context, memory, most + 1};
    for (std::size_t stop = ranges; const VisitedCapsule& capsule : capsules) {
      for (Scanner members{capsule.members}; !members.done();) {
        if (const auto node = members.read<NodeId>(); owners.position(node)) by_node.push(SortKey{node} << 32U | stop);
      }
      context.report({"routing learned rows", "capsules", ++stop - ranges, capsules.size()});
    }
    by_node.drain([&](std::span<const SortKey> keys) {
      for (const SortKey key : keys) use(Handover{static_cast<NodeId>(key >> 32U), static_cast<std::uint32_t>(key)});
    });
  }

  Extent handovers_;
  std::vector<std::uint64_t> firsts_;  // Of each stop's, and past the last.
};

}  // namespace capsule::detail::rows
