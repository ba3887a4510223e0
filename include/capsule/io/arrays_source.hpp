// The "arrays" layout, as PyG users save it: an edge list, dense features, labels and splits, each a NumPy array.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <capsule/io/import_job.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/npy_header.hpp>
#include <capsule/io/npy_reader.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/split_arrays.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class ArraysSource {
 public:
  ArraysSource(Array edges, DenseFeatures features, std::optional<Array> labels, SplitArrays splits, Context& context)
      : edges_{std::move(edges)},
        features_{std::move(features)},
        labels_{std::move(labels), features_.rows()},
        splits_{std::move(splits)},
        context_{&context} {
    const bool has_pairs = edges_.shape.size() == 2 && (edges_.shape.front() == 2 || edges_.shape.back() == 2);
    if (!has_pairs && edges_.size != 0) throw edges_.wrong_shape("(2, edges) or (edges, 2)");
  }

  [[nodiscard]] GraphOutline outline() const {
    return {features_.rows(), features_.width(), edges_.size / 2, edges_.name(),
            features_.name(), labels_.name(),    splits_.name()};
  }

  void read_edges(const EdgeSink& sink) const {
    const bool sources_are_a_row = edges_.shape.front() == 2;  // So (2, 2) is read as (2, edges).
    if (sources_are_a_row != edges_.fortran_order) {
      read_halves(sink);
    } else {
      read_pairs(sink);
    }
  }

  void read_features(const FeatureSink& sink) const { features_.read(sink, *context_); }
  void read_labels(const LabelSink& sink) const { labels_.read(sink, *context_); }
  void read_splits(const SplitSink& sink) const { splits_.read(sink, *context_); }

 private:
  // All sources, then all targets.
  void read_halves(const EdgeSink& sink) const {
    const std::uint64_t count = edges_.size / 2;
    ArrayReader<std::int64_t> sources{edges_, *context_, 0, count};
    ArrayReader<std::int64_t> targets{edges_, *context_, count, count};
    targets.for_each_chunk([&](std::span<const std::int64_t> chunk) { sink(sources.next(), chunk); });
  }

  // Source, target, source, target.
  void read_pairs(const EdgeSink& sink) const {
    const auto sources = context_->arena.allocate<std::int64_t>(chunk_values / 2);
    const auto targets = context_->arena.allocate<std::int64_t>(chunk_values / 2);
    ArrayReader<std::int64_t>{edges_, *context_}.for_each_chunk([&](std::span<const std::int64_t> pairs) {
      const std::size_t count = pairs.size() / 2;
      for (std::size_t i = 0; i < count; ++i) {
        sources[i] = pairs[2 * i];
        targets[i] = pairs[2 * i + 1];
      }
      sink(sources.first(count), targets.first(count));
    });
  }

  Array edges_;
  DenseFeatures features_;
  Labels labels_;
  SplitArrays splits_;
  Context* context_;
};

}  // namespace capsule::detail
