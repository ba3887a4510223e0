// A graph in files, as four parts that each stream themselves. A layout's reader only finds its files and picks the
// parts, so that layouts share how arrays, matrices and text are read.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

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

/// It is a GraphSource.
class Layout {
 public:
  template <EdgePart Edges, FeaturePart Features, Part<LabelSink> Classes, Part<SplitSink> Splits>
  Layout(const Edges& edges, const Features& features, const Classes& labels, const Splits& splits, Context& context)
      : read_edges{bound<EdgeSink>(edges, context)},
        read_features{bound<FeatureSink>(features, context)},
        read_labels{bound<LabelSink>(labels, context)},
        read_splits{bound<SplitSink>(splits, context)},
        outline_{features.rows(), features.width(), edges.size(), edges.name(),
                 features.name(), labels.name(),    splits.name()} {}

  [[nodiscard]] GraphOutline outline() const { return outline_; }

  std::function<void(const EdgeSink&)> read_edges;
  std::function<void(const FeatureSink&)> read_features;
  std::function<void(const LabelSink&)> read_labels;
  std::function<void(const SplitSink&)> read_splits;

 private:
  template <class Sink, class P>
  static std::function<void(const Sink&)> bound(const P& part, Context& context) {
    return [part, &context](const Sink& sink) { part.read(sink, context); };
  }

  GraphOutline outline_;
};

/// What a layout's reader is asked. It answers with nothing if the path is not of its layout.
struct LayoutQuery {
  fs::path source;
  std::size_t split_index;
  Context& context;
};

}  // namespace capsule::detail
