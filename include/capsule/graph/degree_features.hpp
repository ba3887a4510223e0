// The features that a graph with none is given. They tell of its edges, so they are made again where some are held out.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

using DegreeFeatures = std::array<float, 16>;

/// The logarithm of a node's number of incoming edges, and a 1 in the column of its order of magnitude.
inline DegreeFeatures degree_features(std::uint64_t degree) {
  DegreeFeatures row{std::log1p(static_cast<float>(degree))};
  row.at(std::min(1 + bits_of(degree), row.size() - 1)) = 1;
  return row;
}

/// A store of format 1 need not say so. There the rows tell: they differ, and only with the degree.
inline bool has_degree_features(const Graph& graph, Context& context) {
  const Bundle& bundle = store_of(graph).bundle;
  if (bundle.has("made_features")) return true;
  if (graph.feature_width() != DegreeFeatures{}.size() || bundle.has(stored::encoding)) return false;
  const RowTable table = open_features(graph, context);
  Scanner rows{table.extent};
  Scanner ends{bundle.open(stored::offsets, context)};
  std::map<std::uint64_t, DegreeFeatures> by_degree;
  for (auto begin = ends.read<std::uint64_t>(); !ends.done();) {
    const auto end = ends.read<std::uint64_t>();
    DegreeFeatures row{};
    table.read(rows, {row.data(), 1, row.size()});
    if (by_degree.try_emplace(end - std::exchange(begin, end), row).first->second != row) return false;
  }
  return by_degree.begin()->second != by_degree.rbegin()->second;
}

}  // namespace capsule::detail
