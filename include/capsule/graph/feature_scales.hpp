// Brings each column of the features to a scale that trains, as its rows are read. The store keeps the user's values.
//
// A column is divided by the root mean square of its values other than zero. So its unit does not matter, flags stay
// flags, and sparse rows stay sparse. Only a column that lies far from zero, such as a year, is centred.
// Fitting takes one pass over the features.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// One column's values other than zero. They are summed as distances from the first, which loses nothing where the
/// mean dwarfs the spread, and takes no division.
struct NonZeros {
  static constexpr double far_from_zero = 3;  // In deviations.

  double count, first, sum, squares;

  void add(double value) {
    if (count++ == 0) first = value;
    sum += value - first;
    squares += (value - first) * (value - first);
  }

  /// The offset and the factor, for a column of so many rows.
  [[nodiscard]] std::pair<double, double> scale(double rows) const {
    if (count == 0) return {0, 1};
    const double mean = first + sum / count;
    const double variance = std::max(squares / count - (sum / count) * (sum / count), 0.0);
    const double filled = count / rows;
    const double deviation = std::sqrt(filled * (variance + (1 - filled) * mean * mean));
    if (variance > 0 && filled * std::abs(mean) > far_from_zero * deviation) return {filled * mean, 1 / deviation};
    return {0, 1 / std::sqrt(variance + mean * mean)};
  }
};

inline std::size_t bytes_to_fit_scales(const Graph& graph) {
  return Arena::charge(2 * graph.feature_width() * sizeof(NonZeros)) +
         Arena::charge(graph.feature_width() * sizeof(float)) + NodeSet::bytes_for(graph.examples()) + 128_KiB;
}

/// From the nodes that are not held out: those of the training examples, and those with no label, which may be of
/// another kind and have other columns. Held-out nodes count only in a column that is zero in all the rest.
inline FeatureScales fit_scales(const Graph& graph, Context& context) {
  NodeSet held_out{context.arena, graph.examples()};
  for (const char* const split : {"val", "test"}) {
    for (Scanner examples{open_column(graph, split, context)}; !examples.done();)
      held_out.insert(examples.read<NodeId>());
  }
  const std::size_t width = graph.feature_width();
  const Buffer<NonZeros> columns = context.arena.allocate<NonZeros>(2 * width);
  const Buffer<float> row = context.arena.allocate<float>(width);
  std::ranges::fill(columns, NonZeros{});
  const RowTable table = open_features(graph, context);
  Scanner stored{table.extent};
  std::size_t held_out_rows = 0;
  NodeId example = 0;
  for_each_graph(graph, context, [&](NodeId first, NodeId end) {
    for (NodeId node = first; node < end; ++node) {
      const bool is_held_out = held_out.contains(graph.graphs() != 0 ? example : node);
      held_out_rows += is_held_out ? 1 : 0;
      table.read(stored, {row.data(), 1, width});
      NonZeros* const own = &columns[is_held_out ? width : 0];
      for (std::size_t c = 0; c < width; ++c) {
        if (row[c] != 0) own[c].add(row[c]);
      }
      if (node % 4096 == 0) context.report({"measuring features", "rows", node, graph.nodes()});
    }
    ++example;
  });

  FeatureScales scales{std::vector<float>(2 * width)};
  for (std::size_t c = 0; c < width; ++c) {
    const auto [offset, factor] = columns[c].count != 0
                                      ? columns[c].scale(static_cast<double>(graph.nodes() - held_out_rows))
                                      : columns[width + c].scale(std::numeric_limits<double>::infinity());
    scales.values[c] = static_cast<float>(offset);
    scales.values[width + c] = static_cast<float>(std::min<double>(factor, std::numeric_limits<float>::max()));
  }
  const bool are_ones = std::ranges::all_of(scales.factors(), [](float factor) { return factor == 1; });
  return are_ones && !scales.centres() ? FeatureScales{} : scales;
}

inline Graph with_scales(const Graph& graph, FeatureScales scales) {
  Store store = store_of(graph);
  store.scales = std::move(scales);
  return Graph{std::move(store)};
}

}  // namespace capsule::detail
