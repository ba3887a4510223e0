// What the steps of one import share, and how they divide its memory. The steps run one after another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// Steps and readers work on this many values at a time, which stay in a core's cache.
inline constexpr std::size_t chunk_values = 8192;

inline constexpr std::string_view weights_not_kept =
    "the adjacency has weights, which are not kept: each of its entries is one edge";

/// A sorter leaves room for four streams and for some chunks. A reader of features may also hold a row.
constexpr std::size_t least_import_bytes(std::size_t feature_width) {
  return 2_MiB + round_up(2 * feature_width * sizeof(float), page_bytes);
}

struct ImportJob {
  const ImportOptions& options;
  const GraphOutline& outline;
  Context& context;
  BundleWriter& store;
  ImportReport& report;

  [[nodiscard]] std::size_t sorter_bytes() const {
    return context.arena.available() - 4 * context.stream_bytes() - 16 * chunk_values * sizeof(std::int64_t);
  }

  /// For a node id that is out of range. `who` names it: "edge 17".
  [[nodiscard]] Error no_such_node(std::string_view part, std::string_view who, std::int64_t id) const {
    return {fmt::format("{}: {} names node {}, but the features have rows only for nodes 0 to {}", part, who, id,
                        outline.nodes - 1),
            "count nodes from 0, and give every node a row of features"};
  }
};

}  // namespace capsule::detail
