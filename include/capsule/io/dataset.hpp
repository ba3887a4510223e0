// A graph in files, as parts that each stream themselves. A reader only finds its files and picks the parts, so that
// all readers share how arrays, matrices and text are read.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

template <class P, class Sink>
concept Part = requires(const P& part, const Sink& sink, Context& context) {
  { part.name() } -> std::convertible_to<std::string>;
  part.read(sink, context);
};

template <class P>
concept EdgePart = Part<P, EdgeSink> && requires(const P& part) {
  { part.size() } -> std::convertible_to<std::uint64_t>;
};

template <class P>
concept FeaturePart = Part<P, FeatureSink> && requires(const P& part) {
  { part.rows() } -> std::convertible_to<std::size_t>;
  { part.width() } -> std::convertible_to<std::size_t>;
};

/// Edges may also have `weighted()`, and any part
/// `describe(GraphOutline&)`.
class Dataset : public SourceParts {
 public:
  explicit Dataset(Context& context) : context_{&context} {}

  template <EdgePart Edges, FeaturePart Features, Part<LabelSink> Classes, Part<SplitSink> Splits>
  Dataset(const Edges& edges, const Features& features, const Classes& labels, const Splits& splits, Context& context)
      : context_{&context} {
    set_edges(edges);
    set_features(features);
    set_labels(labels);
    set_splits(splits);
  }

  void set_edges(const EdgePart auto& edges) {
    take(edges, read_edges, outline_.edges_name);
    outline_.edges = edges.size();
    if constexpr (requires { edges.weighted(); }) outline_.weighted = edges.weighted();
  }

  void set_features(FeaturePart auto features) {
    outline_.nodes = features.rows();
    outline_.feature_width = features.width();
    take(std::move(features), read_features, outline_.features_name);
  }

  /// A row for each edge, in their order. Of no width, it is absent.
  void set_edge_features(FeaturePart auto features) {
    GraphOutline own;
    if constexpr (requires { features.describe(own); }) features.describe(own);
    outline_.edge_feature_width = features.width();
    outline_.edge_encoding = own.encoding;
    outline_.edge_features_name = features.name();
    read_edge_features = [part = std::move(features), context = context_](const FeatureSink& sink) {
      part.read(sink, *context);
    };
  }

  void set_labels(const Part<LabelSink> auto& labels) { take(labels, read_labels, outline_.labels_name); }
  void set_splits(const Part<SplitSink> auto& splits) { take(splits, read_splits, outline_.splits_name); }

  /// Makes it a set of many graphs, of which the user calls the first `first_id`.
  void set_graphs(const Part<GraphSizeSink> auto& sizes, std::uint64_t first_id) {
    take(sizes, read_graph_sizes, outline_.graphs_name);
    outline_.graphs = sizes.graphs();
    outline_.first_id = first_id;
  }

  void set_series(const Part<FeatureSink> auto& series) {
    take(series, read_series, outline_.series_name);
    outline_.steps = series.rows();
  }

  void set_coordinates(const Part<FeatureSink> auto& coordinates) {
    take(coordinates, read_coordinates, outline_.coordinates_name);
    outline_.axes = coordinates.width();
  }

  void set_ids(const IdMap& ids) {
    outline_.nodes = ids.nodes();
    outline_.first_id = ids.first_id();
    if (!ids.list()) return;
    read_ids = [list = *ids.list()](const IdSink& sink) { for_each_id(list, [&](Id id) { sink(id.spelled()); }); };
  }

  [[nodiscard]] GraphOutline outline() const { return outline_; }

 private:
  template <class P, class Sink>
  void take(P part, Read<Sink>& read, std::string& name) {
    name = part.name();
    if constexpr (requires { part.describe(outline_); }) part.describe(outline_);
    read = [part = std::move(part), context = context_](const Sink& sink) { part.read(sink, *context); };
  }

  Context* context_;
  GraphOutline outline_;
};

/// For a graph that has none.
struct NoFeatures {
  std::size_t nodes;

  [[nodiscard]] static std::string name() { return "the nodes"; }
  [[nodiscard]] std::size_t rows() const { return nodes; }
  [[nodiscard]] static std::size_t width() { return 0; }
  static void read(const FeatureSink& /*sink*/, Context& /*context*/) {}
};

/// What a reader is asked. It answers with nothing if the path is not of its kind.
struct DatasetQuery {
  fs::path source;
  std::size_t split_index;
  Context& context;
  bool takes_edge_features = true;
};

}  // namespace capsule::detail
