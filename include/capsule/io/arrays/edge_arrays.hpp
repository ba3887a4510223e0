// An edge list in NumPy arrays: one of shape (2, edges) or (edges, 2), or a vector for each end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <fmt/core.h>

#include <capsule/io/arrays/node_arrays.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// The targets start at element `first_target`, since one array may hold both ends.
inline EdgePart array_edges(const Array& sources, const Array& targets, std::uint64_t first_target = 0) {
  const std::uint64_t size = targets.size - first_target;
  const auto read = [=](const EdgeSink& sink, Context& context) {
    ArrayReader<std::int64_t> from{sources, context, 0, size};
    ArrayReader<std::int64_t> to{targets, context, first_target, size};
    to.for_each_chunk([&](std::span<const std::int64_t> chunk) { sink(from.next(), chunk); });
    if (first_target == 0) from.finish();  // In one array, the targets' checksum has covered them.
  };
  return {sources.name(), size, false, read};
}

inline EdgePart array_edges(const Array& edges) {
  const bool has_pairs = edges.shape.size() == 2 && (edges.shape.front() == 2 || edges.shape.back() == 2);
  if (!has_pairs && edges.size != 0) throw edges.wrong_shape("(2, edges) or (edges, 2)");
  const bool sources_are_a_row = edges.shape.front() == 2;  // So (2, 2) is read as (2, edges).
  if (sources_are_a_row != edges.fortran_order) return array_edges(edges, edges, edges.size / 2);
  const auto read_pairs = [edges](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena};
    ArrayReader<std::int64_t>{edges, context}.for_each_chunk([&](std::span<const std::int64_t> pairs) {
      for (std::size_t i = 0; i < pairs.size(); i += 2) out.push(pairs[i], pairs[i + 1]);
    });
    out.flush();
  };
  return {edges.name(), edges.size / 2, false, read_pairs};
}

/// The edges come in whole chunks, as the weights do.
inline EdgePart with_weights(const EdgePart& edges, const std::optional<Array>& weights) {
  if (!weights) return edges;
  if (!weights->is_vector() || weights->size != edges.size)
    throw weights->wrong_shape(fmt::format("({}): a weight for each edge", edges.size));
  const auto read = [=](const EdgeSink& sink, Context& context) {
    ArrayReader<float> values{*weights, context};
    const auto take = [&](auto sources, auto targets, auto /*none*/) {
      sink(sources, targets, values.next(sources.size()));
    };
    edges.read({take}, context);
    values.finish();
  };
  return {edges.name, edges.size, true, read};
}

inline FeaturePart array_edge_features(const Array& values, std::uint64_t edges) {
  if (!values.shape.empty() && values.shape.size() <= 2 && values.shape.front() == edges) return array_features(values);
  throw values.wrong_shape(fmt::format(
      "({}, width): a row for each edge; or say `TableOptions::edge_feature_columns = {{\"none\"}}`", edges));
}

/// One more than the highest id, where nothing else tells. It reads all the edges.
inline std::size_t count_nodes(const EdgePart& edges, Context& context) {
  std::int64_t highest = -1;
  const auto take = [&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
    for (std::size_t i = 0; i < sources.size(); ++i) highest = std::max({highest, sources[i], targets[i]});
  };
  edges.read({take}, context);
  return static_cast<std::size_t>(highest) + 1;
}

}  // namespace capsule::detail
