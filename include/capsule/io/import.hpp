// Makes a store from a graph in memory, or from one that your code streams. To import files, see readers.hpp.
//
// Memory does not grow with the graph. The input is read once, and the edges go through one external sort. The
// store appears whole or not at all, and its bytes depend only on the graph and on the options that shape it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include <capsule/graph/graph.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/source.hpp>

namespace capsule {

struct GraphSpans {
  std::size_t nodes = 0;
  std::span<const std::int64_t> sources{};  ///< Edge i leads from sources[i] to targets[i].
  std::span<const std::int64_t> targets{};
  std::span<const float> features{};  ///< nodes x feature_width, row after row; or empty.
  std::size_t feature_width = 0;
  std::span<const std::int64_t> labels{};  ///< A class for each node, negative for none; or empty.
  std::span<const std::int64_t> train{};   ///< Node ids. If all three splits are empty, they are drawn.
  std::span<const std::int64_t> val{};
  std::span<const std::int64_t> test{};
  std::span<const float> weights{};    ///< One for each edge; or empty.
  std::span<const float> values{};     ///< In place of `labels`: as many numbers or flags for each node, NaN for none.
  std::span<const std::string> ids{};  ///< What the user calls each node; or empty.
  std::span<const std::string> label_names{};
  /// How many nodes each graph has, if there are many. Labels, values, splits and ids then belong to graphs.
  std::span<const std::int64_t> graph_sizes{};
  std::span<const float> edge_features{};  ///< edges x edge_feature_width, row after row; or empty.
  std::size_t edge_feature_width = 0;
};

namespace detail {

struct SpanSource {
  GraphSpans graph;

  [[nodiscard]] GraphOutline outline() const {
    const std::size_t examples = graph.graph_sizes.empty() ? graph.nodes : graph.graph_sizes.size();
    return {.nodes = graph.nodes,
            .feature_width = graph.feature_width,
            .edges = graph.sources.size(),
            .weighted = !graph.weights.empty(),
            .label_width = std::max<std::size_t>(graph.values.size() / std::max<std::size_t>(examples, 1), 1),
            .label_kind = graph.values.empty() ? std::optional{LabelKind::classes} : std::nullopt,
            .label_names = {graph.label_names.begin(), graph.label_names.end()},
            .graphs = graph.graph_sizes.size(),
            .edge_feature_width = graph.edge_feature_width};
  }
  void read_edges(const EdgeSink& sink) const { sink(graph.sources, graph.targets, graph.weights); }
  void read_edge_features(const FeatureSink& sink) const { sink(graph.edge_features); }
  void read_features(const FeatureSink& sink) const { sink(graph.features); }
  void read_labels(const LabelSink& sink) const { graph.values.empty() ? sink(graph.labels) : sink(graph.values); }
  void read_ids(const IdSink& sink) const { std::ranges::for_each(graph.ids, sink); }
  void read_graph_sizes(const GraphSizeSink& sink) const { sink(graph.graph_sizes); }
  void read_splits(const SplitSink& sink) const {
    if (!graph.train.empty()) sink(Split::train, graph.train);
    if (!graph.val.empty()) sink(Split::val, graph.val);
    if (!graph.test.empty()) sink(Split::test, graph.test);
  }
};

/// What the other overloads of import_graph take.
template <class T>
inline constexpr bool is_import_form =
    std::is_same_v<T, GraphSpans> || std::is_same_v<T, GraphFiles> || std::is_same_v<T, GraphSchema> ||
    std::is_convertible_v<T, std::filesystem::path>;

}  // namespace detail

template <class Source>
  requires(!detail::is_import_form<std::remove_cvref_t<Source>>)
ImportReport import_graph(Source&& source, const std::filesystem::path& store, const ImportOptions& options = {}) {
  constexpr bool is_source = GraphSource<std::remove_reference_t<Source>>;
  static_assert(is_source, "GraphSource: give it outline(), read_edges, read_features, read_labels and read_splits");
  if constexpr (is_source) return detail::Importer{store, options}.run(detail::parts_of(source), source.outline());
  return {};
}

inline ImportReport import_graph(const GraphSpans& graph, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  return import_graph(detail::SpanSource{graph}, store, options);
}

}  // namespace capsule
