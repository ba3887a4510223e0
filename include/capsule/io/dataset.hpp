// A graph in files, as parts that each stream themselves. A reader only finds its files and picks the parts, so that
// all readers share how arrays, matrices and text are read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <class Sink>
using ReadPart = std::function<void(const Sink&, Context&)>;

struct EdgePart {
  std::string name;
  std::uint64_t size;  // An estimate will do.
  bool weighted;
  ReadPart<EdgeSink> read;
};

/// Features, a series or coordinates.
struct FeaturePart {
  std::string name{};
  std::size_t rows = 0;
  std::size_t width = 0;
  ReadPart<FeatureSink> read{};
  std::string encoding{};
};

struct LabelPart {
  std::string name;
  std::size_t width;
  ReadPart<FeatureSink> read;
  std::optional<LabelKind> kind{};
  std::vector<std::string> names{};
};

struct SplitPart {
  std::string name;
  ReadPart<SplitSink> read;
};

inline FeaturePart no_features(std::size_t nodes) {
  return {"the nodes", nodes, 0, [](const FeatureSink&, Context&) {}};
}

/// For floats that wait in scratch.
inline ReadPart<FeatureSink> read_back(const Extent& values) {
  return [values](const FeatureSink& sink, Context&) {
    for (Scanner in{values}; !in.done();) sink(in.next<float>(chunk_values));
  };
}

/// How many nodes, or edges, each graph has. They are read before the import, whose outline needs their sum.
struct GraphCounts {
  using Push = FunctionRef<void(std::int64_t count)>;

  /// `produce` pushes each graph's count, which is not negative.
  GraphCounts(std::string file, Context& context, FunctionRef<void(Push)> produce) : name{std::move(file)} {
    Appender out{PagedFile::scratch(context)};
    produce([&](std::int64_t count) {
      total += static_cast<std::uint64_t>(count);
      if (!std::in_range<std::int64_t>(total))
        throw RowFault{"the counts add up to more than 64 bits hold", "check that it is the right file"};
      out.push(count);
      ++graphs;
    });
    counts = out.finish();
  }

  std::string name;
  Extent counts;  // An int64 for each graph.
  std::size_t graphs = 0;
  std::uint64_t total = 0;
};

class Dataset : public SourceParts {
 public:
  explicit Dataset(Context& context) : context_{&context} {}

  Dataset(const EdgePart& edges, const FeaturePart& features, const LabelPart& labels, const SplitPart& splits,
          Context& context)
      : context_{&context} {
    set_edges(edges);
    set_features(features);
    set_labels(labels);
    set_splits(splits);
  }

  void set_edges(const EdgePart& edges) {
    read_edges = bound(edges.read);
    outline.edges_name = edges.name;
    outline.edges = edges.size;
    outline.weighted = edges.weighted;
  }

  void set_features(const FeaturePart& features) {
    read_features = bound(features.read);
    outline.features_name = features.name;
    outline.nodes = features.rows;
    outline.feature_width = features.width;
    outline.encoding = features.encoding;
  }

  /// A row for each edge, in their order. Of no width, it is absent.
  void set_edge_features(const FeaturePart& features) {
    read_edge_features = bound(features.read);
    outline.edge_features_name = features.name;
    outline.edge_feature_width = features.width;
    outline.edge_encoding = features.encoding;
  }

  void set_labels(const LabelPart& labels) {
    read_labels = [read = bound(labels.read)](const LabelSink& sink) { read(sink.take); };
    outline.labels_name = labels.name;
    outline.label_width = labels.width;
    outline.label_kind = labels.kind;
    outline.label_names = labels.names;
  }

  void set_splits(const SplitPart& splits) {
    read_splits = bound(splits.read);
    outline.splits_name = splits.name;
  }

  /// Makes it a set of many graphs, of which the user calls the first `first_id`.
  void set_graphs(const GraphCounts& sizes, std::uint64_t first_id) {
    read_graph_sizes = [counts = sizes.counts](const GraphSizeSink& sink) {
      for (Scanner in{counts}; !in.done();) sink(in.next<std::int64_t>());
    };
    outline.graphs_name = sizes.name;
    outline.graphs = sizes.graphs;
    outline.first_id = first_id;
  }

  void set_series(const FeaturePart& series) {
    read_series = bound(series.read);
    outline.series_name = series.name;
    outline.steps = series.rows;
  }

  void set_coordinates(const FeaturePart& coordinates) {
    read_coordinates = bound(coordinates.read);
    outline.coordinates_name = coordinates.name;
    outline.axes = coordinates.width;
  }

  GraphOutline outline;

 protected:
  Context* context_;

 private:
  template <class Sink>
  [[nodiscard]] Read<Sink> bound(const ReadPart<Sink>& read) const {
    return [read, context = context_](const Sink& sink) { read(sink, *context); };
  }
};

/// Gathers edges that are read one by one into the chunks that a sink takes.
class EdgeChunker {
 public:
  EdgeChunker(const EdgeSink& sink, const Arena& arena, bool weighted = false)
      : sink_{&sink},
        sources_{arena.allocate<std::int64_t>(chunk_values)},
        targets_{arena.allocate<std::int64_t>(chunk_values)},
        weights_{arena.allocate<float>(weighted ? chunk_values : 0)} {}

  void push(std::int64_t source, std::int64_t target, float weight = 1) {
    if (weights_.size() != 0) weights_[size_] = weight;
    sources_[size_] = source;
    targets_[size_++] = target;
    if (size_ == chunk_values) flush();
  }

  /// Call it at the end.
  void flush() {
    const std::size_t size = std::exchange(size_, 0);
    (*sink_)(sources_.first(size), targets_.first(size), weights_.first(std::min(size, weights_.size())));
  }

 private:
  const EdgeSink* sink_;
  Buffer<std::int64_t> sources_;
  Buffer<std::int64_t> targets_;
  Buffer<float> weights_;
  std::size_t size_ = 0;
};

/// What a reader is asked. It answers with nothing if the path is not of its kind.
struct DatasetQuery {
  fs::path source;
  std::size_t split_index;
  Context& context;
  bool takes_edge_features = true;
};

}  // namespace capsule::detail
