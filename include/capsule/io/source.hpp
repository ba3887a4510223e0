// What the importer needs of a graph: its outline, and its four parts as streams of chunks. A source hands each part
// to a sink, in chunks of any size, so it never has to hold more than one. The importer checks every value.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include <capsule/graph/graph.hpp>

namespace capsule {

struct GraphOutline {
  std::size_t nodes = 0;
  std::size_t feature_width = 0;
  std::uint64_t edges = 0;  ///< An estimate will do: it sizes buffers and progress bars. Zero: unknown.

  /// What error messages call each part, such as the name of its file.
  std::string edges_name = "the edges";
  std::string features_name = "the features";
  std::string labels_name = "the labels";
  std::string splits_name = "the splits";
};

/// Edge i leads from sources[i] to targets[i]. Nodes count from zero; edges may come in any order.
using EdgeSink = std::function<void(std::span<const std::int64_t> sources, std::span<const std::int64_t> targets)>;

/// The next values of the nodes x width matrix, row after row. A chunk may end inside a row.
using FeatureSink = std::function<void(std::span<const float> values)>;

/// The classes of the next nodes; a negative one means none. If none come, no node is labelled.
using LabelSink = std::function<void(std::span<const std::int64_t> classes)>;

/// Some nodes of a split, in any order. If the sink is never called, a split is drawn.
using SplitSink = std::function<void(Split split, std::span<const std::int64_t> nodes)>;

/// Each member is called once, on the thread that called import_graph. A sink may throw: let that pass.
template <class S>
concept GraphSource = requires(S& source, const EdgeSink& edges, const FeatureSink& features, const LabelSink& labels,
                               const SplitSink& splits) {
  { source.outline() } -> std::convertible_to<GraphOutline>;
  source.read_edges(edges);
  source.read_features(features);
  source.read_labels(labels);
  source.read_splits(splits);
};

}  // namespace capsule
