// What the importer needs of a graph: its outline, and its parts as streams of chunks. A source hands each part to a
// sink, in chunks of any size, so it never has to hold more than one. The importer checks every value.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/graph/graph.hpp>

namespace capsule {

struct GraphOutline {
  std::size_t nodes = 0;
  std::size_t feature_width = 0;           ///< Zero: there are none, and features are made from the degrees.
  std::uint64_t edges = 0;                 ///< An estimate will do: it sizes buffers and progress bars. Zero: unknown.
  bool weighted = false;                   ///< Edges come with weights.
  std::size_t label_width = 1;             ///< How many values a node's label has.
  std::optional<LabelKind> label_kind{};   ///< Nothing: it is told from the values.
  std::vector<std::string> label_names{};  ///< Of the classes, or of a label's values; or none.
  std::uint64_t first_id = 0;              ///< What the user calls node 0, if the source gives no ids.
  std::string encoding{};                  ///< How the features were made. It is kept with the store.
  /// Not zero: the nodes form this many graphs, one after another. Labels, splits and ids then belong to graphs.
  std::size_t graphs = 0;
  /// Not zero: each node has a value at so many time steps, and neither features nor a label.
  std::size_t steps = 0;
  std::size_t axes = 0;  ///< How many coordinates a node has, from 0 to 3.

  /// What error messages call each part, such as the name of its file.
  std::string edges_name = "the edges";
  std::string features_name = "the features";
  std::string labels_name = "the labels";
  std::string splits_name = "the splits";
  std::string graphs_name = "the graphs' sizes";
  std::string series_name = "the series";
  std::string coordinates_name = "the coordinates";

  /// None; or the type of the edges' sources and that of their targets. Each id then starts with its type and a colon.
  std::vector<std::string> node_types{};

  std::size_t edge_feature_width =
      0;                        ///< Not zero: every edge has features, and an id, and none is merged with another.
  std::string edge_encoding{};  ///< How those were made.
  std::string edge_features_name = "the edges' features";
  /// Each edge is a record of its own, as a payment is, and never another's reverse. Otherwise edges that are all
  /// listed in both directions, with the same features, are taken for undirected ones.
  bool edges_are_records = false;
  bool labels_edges = false;  ///< For messages: the nodes with labels stand for edges.

  /// How many there are of what labels, splits and ids belong to; and what messages call one.
  [[nodiscard]] std::size_t examples() const { return graphs != 0 ? graphs : nodes; }
  [[nodiscard]] std::string_view example_name() const { return graphs != 0 ? "graph" : labels_edges ? "edge" : "node"; }
};

struct EdgeSink {
  using Ends = std::span<const std::int64_t>;

  /// Edge i leads from sources[i] to targets[i]. Nodes count from zero; edges may come in any order.
  void operator()(Ends sources, Ends targets, std::span<const float> weights = {}) const {
    take(sources, targets, weights);
  }

  std::function<void(Ends, Ends, std::span<const float>)> take;
};

/// The next values of the nodes x width matrix, row after row. A chunk may end inside a row.
using FeatureSink = std::function<void(std::span<const float> values)>;

/// The next values of the nodes x label_width matrix. NaN means none, and so does a negative class. If no value
/// comes, no node is labelled.
struct LabelSink {
  void operator()(std::span<const float> values) const { take(values); }

  void operator()(std::span<const std::int64_t> values) const {
    std::array<float, 1024> piece{};
    for (; !values.empty(); values = values.subspan(std::min(values.size(), piece.size()))) {
      const std::size_t count = std::min(values.size(), piece.size());
      std::ranges::transform(values.first(count), piece.begin(),
                             [](std::int64_t value) { return static_cast<float>(value); });
      take(std::span{piece}.first(count));
    }
  }

  std::function<void(std::span<const float>)> take;
};

/// Some nodes of a split, in any order. If the sink is never called, a split is drawn.
using SplitSink = std::function<void(Split split, std::span<const std::int64_t> nodes)>;

/// What the user calls the next node. If the sink is never called, nodes are called by their numbers.
using IdSink = std::function<void(std::string_view id)>;

/// How many nodes each of the next graphs has. Edges still count nodes across all the graphs.
using GraphSizeSink = std::function<void(std::span<const std::int64_t> sizes)>;

/// It may also have `read_ids(const IdSink&)`; and `read_graph_sizes(const GraphSizeSink&)`, which it needs if its
/// outline has graphs. Likewise, `read_series` shows a FeatureSink the steps x nodes values, with NaN for a gap, and
/// `read_coordinates` the nodes x axes; and `read_edge_features` a row for each edge, in the order of `read_edges`.
///
/// Members are called on the thread that called import_graph, each once; but `read_features` is called again for each
/// statistic that the options need. A sink may throw: let that pass.
template <class S>
concept GraphSource = requires(S& source, const EdgeSink& edges, const FeatureSink& features, const LabelSink& labels,
                               const SplitSink& splits) {
  { source.outline() } -> std::convertible_to<GraphOutline>;
  source.read_edges(edges);
  source.read_features(features);
  source.read_labels(labels);
  source.read_splits(splits);
};

namespace detail {

/// Any GraphSource's parts, so that the importer is compiled once. One that is not set gives nothing.
struct SourceParts {
  template <class Sink>
  using Read = std::function<void(const Sink&)>;
  static constexpr auto nothing = [](const auto& /*sink*/) {};

  Read<EdgeSink> read_edges = nothing;
  Read<FeatureSink> read_features = nothing;
  Read<LabelSink> read_labels = nothing;
  Read<SplitSink> read_splits = nothing;
  Read<IdSink> read_ids = nothing;
  Read<GraphSizeSink> read_graph_sizes = nothing;
  Read<FeatureSink> read_series = nothing;
  Read<FeatureSink> read_coordinates = nothing;
  Read<FeatureSink> read_edge_features = nothing;
};

template <GraphSource Source>
SourceParts parts_of(Source& source) {
  SourceParts parts{[&](const EdgeSink& sink) { source.read_edges(sink); },
                    [&](const FeatureSink& sink) { source.read_features(sink); },
                    [&](const LabelSink& sink) { source.read_labels(sink); },
                    [&](const SplitSink& sink) { source.read_splits(sink); }};
  if constexpr (requires { source.read_ids(IdSink{}); })
    parts.read_ids = [&](const IdSink& sink) { source.read_ids(sink); };
  if constexpr (requires { source.read_graph_sizes(GraphSizeSink{}); })
    parts.read_graph_sizes = [&](const GraphSizeSink& sink) { source.read_graph_sizes(sink); };
  if constexpr (requires { source.read_series(FeatureSink{}); })
    parts.read_series = [&](const FeatureSink& sink) { source.read_series(sink); };
  if constexpr (requires { source.read_coordinates(FeatureSink{}); })
    parts.read_coordinates = [&](const FeatureSink& sink) { source.read_coordinates(sink); };
  if constexpr (requires { source.read_edge_features(FeatureSink{}); })
    parts.read_edge_features = [&](const FeatureSink& sink) { source.read_edge_features(sink); };
  return parts;
}

}  // namespace detail
}  // namespace capsule
