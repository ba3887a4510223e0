// What the steps of one import share, and how they divide its memory. The steps run one after another.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr std::size_t most_nodes = std::numeric_limits<NodeId>::max() - 1;
inline constexpr std::size_t most_axes = 3;
inline constexpr std::size_t most_class_names = std::size_t{1} << 14U;
inline constexpr std::size_t widest_features = std::size_t{1} << 24U;

inline Error too_many_nodes(std::string_view part, std::uint64_t nodes) {
  return {fmt::format("{}: there are {} nodes, and a store holds at most {}", part, nodes, most_nodes),
          "import a part of the graph"};
}

/// Steps and readers work on this many values at a time, which stay in a core's cache.
inline constexpr std::size_t chunk_values = 8192;

/// A row of features or labels is held by its reader and by its step, with the statistics of each column.
constexpr std::size_t least_import_bytes(std::size_t width) {
  return 2_MiB + round_up(12 * width * sizeof(float), page_bytes);
}

/// What a reader may take while a sorter is being filled, beside two streams.
inline std::size_t reader_bytes(const Context& context) { return std::min(1_MiB + context.arena.limit() / 16, 64_MiB); }

/// It leaves room for a reader, or for the streams that the sorted keys go to.
inline std::size_t sorter_bytes(const Context& context) {
  return context.arena.available() - 4 * context.stream_bytes() - reader_bytes(context);
}

/// What `write` appends to a nameless file. The stream's memory is free again afterwards.
inline Extent in_scratch(Context& context, FunctionRef<void(Appender&)> write) {
  Appender out{PagedFile::scratch(context)};
  write(out);
  return out.finish();
}

/// By its bits, so that it also works in a program built with -ffast-math.
constexpr bool is_finite(float value) { return (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) != 0x7F800000U; }

/// Nothing for a fraction, or for a real so large that it may have been one.
inline std::optional<std::int64_t> whole_number(double value) {
  return std::abs(value) <= 0x1p53 && std::trunc(value) == value ? std::optional{static_cast<std::int64_t>(value)}
                                                                 : std::nullopt;
}

struct ImportJob {
  const ImportOptions& options;
  const GraphOutline& outline;
  Context& context;
  BundleWriter& store;
  ImportReport& report;
  const std::optional<Graph>& like;
  const Graph* extended = nullptr;  // A store whose rows come before the outline's.

  [[nodiscard]] Appender column(std::string_view name) const {
    return extended != nullptr ? store.extend(store_of(*extended).bundle, name) : Appender{store.create(name)};
  }

  /// For a node id that is out of range. `who` names it: "edge 17".
  [[nodiscard]] Error no_such_node(std::string_view part, std::string_view who, std::int64_t id) const {
    return {fmt::format("{}: {} names node {}, but there are only the nodes 0 to {}", part, who, id, outline.nodes - 1),
            "count nodes from 0, and give every node a row of features"};
  }
};

}  // namespace capsule::detail
