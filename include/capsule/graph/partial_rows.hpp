// A table in which only some types of node have rows, and that table as one with a row for every node.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

/// Some of a graph's nodes, as ascending ranges.
struct NodeRanges {
  std::vector<NodeRange> ranges{};
  std::size_t universe = 0;

  static NodeRanges all(std::size_t nodes) { return {{{0, nodes}}, nodes}; }

  /// The types that have no features; or all the user's, if `all_types` or if none is so.
  static NodeRanges featureless(const Types& types, bool all_types) {
    NodeRanges chosen{{}, types.first(types.nodes.size())};
    const std::span<const Types::Node> own = own_types(types);
    all_types = all_types || std::ranges::none_of(own, &Types::Node::is_featureless);
    for (std::size_t type = 0; type < own.size(); ++type) {
      if (all_types || own[type].is_featureless) chosen.ranges.push_back({types.first(type), types.first(type + 1)});
    }
    return chosen;
  }

  [[nodiscard]] std::size_t size() const {
    std::size_t count = 0;
    for (const auto [first, end] : ranges) count += end - first;
    return count;
  }

  /// Among these, if it is one of them.
  [[nodiscard]] std::optional<std::size_t> position(NodeId node) const {
    for (std::size_t before = 0; const auto [first, end] : ranges) {
      if (node >= first && node < end) return before + node - first;
      before += end - first;
    }
    return std::nullopt;
  }

  [[nodiscard]] NodeId at(std::size_t position) const {
    const NodeRange* range = ranges.data();
    for (; position >= range->end - range->first; ++range) position -= range->end - range->first;
    return static_cast<NodeId>(range->first + position);
  }
};

/// `rows` has the floats of the `owners`, and the other nodes get zeros.
inline Extent with_zero_rows(const Extent& rows, std::size_t width, const NodeRanges& owners) {
  if (owners.size() == owners.universe) return rows;
  const std::size_t row_bytes = width * sizeof(float);
  const auto copy = [rows](std::uint64_t offset, std::span<std::byte> out) {
    alignas(page_bytes) std::array<std::byte, 16 * page_bytes> pages;  // NOLINT(*-member-init): filled before use.
    while (!out.empty()) {
      const std::size_t skipped = offset % page_bytes;
      const std::size_t count = std::min(out.size(), pages.size() - skipped);
      rows.file.read(offset - skipped, std::span{pages}.first(round_up(skipped + count, page_bytes)));
      std::copy_n(&pages.at(skipped), count, out.begin());
      offset += count;
      out = out.subspan(count);
    }
  };
  const auto read = [=](std::span<const ReadRequest> requests) {
    for (const auto& [offset, into] : requests) {
      std::ranges::fill(into, std::byte{0});
      for (std::uint64_t stored = rows.offset; const auto [first, end] : owners.ranges) {
        const std::uint64_t begin = std::max(offset, first * row_bytes);
        const std::uint64_t last = std::min(offset + into.size(), end * row_bytes);
        if (begin < last) copy(stored + begin - first * row_bytes, into.subspan(begin - offset, last - begin));
        stored += (end - first) * row_bytes;
      }
    }
  };
  return {PagedFile::computed(read, rows.file.context()), 0, owners.universe * row_bytes};
}

}  // namespace capsule::detail
