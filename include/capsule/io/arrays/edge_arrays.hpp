// An edge list in NumPy arrays: one of shape (2, edges) or (edges, 2), or a vector for each end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/io/arrays/node_arrays.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class EdgeArrays {
 public:
  explicit EdgeArrays(Array edges) : edges_{std::move(edges)} {
    const bool has_pairs = edges_.shape.size() == 2 && (edges_.shape.front() == 2 || edges_.shape.back() == 2);
    if (!has_pairs && edges_.size != 0) throw edges_.wrong_shape("(2, edges) or (edges, 2)");
  }

  EdgeArrays(Array sources, Array targets) : edges_{std::move(sources)}, targets_{std::move(targets)} {
    if (!edges_.is_vector()) throw edges_.wrong_shape("a vector of sources");
    if (targets_->size != edges_.size)
      throw targets_->wrong_shape(fmt::format("({}): a target for each source", edges_.size));
  }

  [[nodiscard]] std::uint64_t size() const { return targets_ ? edges_.size : edges_.size / 2; }
  [[nodiscard]] const std::string& name() const { return edges_.name(); }
  [[nodiscard]] bool weighted() const { return weights_.has_value(); }

  [[nodiscard]] EdgeArrays with(std::optional<Array> weights) && {
    if (weights && (!weights->is_vector() || weights->size != size()))
      throw weights->wrong_shape(fmt::format("({}): a weight for each edge", size()));
    weights_ = std::move(weights);
    return std::move(*this);
  }

  [[nodiscard]] DenseFeatures features_in(Array values) const {
    if (values.shape.empty() || values.shape.size() > 2 || values.shape.front() != size()) {
      throw values.wrong_shape(fmt::format(
          "({}, width): a row for each edge; or say `TableOptions::edge_feature_columns = {{\"none\"}}`", size()));
    }
    return DenseFeatures{std::move(values)};
  }

  /// One more than the highest id, where nothing else tells. It reads all the edges.
  [[nodiscard]] std::size_t count_nodes(Context& context) const {
    std::int64_t highest = -1;
    read_ends({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
                for (std::size_t i = 0; i < sources.size(); ++i) highest = std::max({highest, sources[i], targets[i]});
              }},
              context);
    return static_cast<std::size_t>(highest) + 1;
  }

  void read(const EdgeSink& sink, Context& context) const {
    if (!weights_) return read_ends(sink, context);
    ArrayReader<float> weights{*weights_, context};
    read_ends({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*none*/) {
                sink(sources, targets, weights.next(sources.size()));
              }},
              context);
    weights.finish();
  }

 private:
  // In whole chunks, as the weights come.
  void read_ends(const EdgeSink& sink, Context& context) const {
    const bool sources_are_a_row = edges_.shape.front() == 2;  // So (2, 2) is read as (2, edges).
    if (!targets_ && sources_are_a_row == edges_.fortran_order) return read_pairs(sink, context);
    ArrayReader<std::int64_t> sources{edges_, context, 0, size()};
    ArrayReader<std::int64_t> targets{targets_ ? *targets_ : edges_, context, targets_ ? 0 : size(), size()};
    targets.for_each_chunk([&](std::span<const std::int64_t> chunk) { sink(sources.next(), chunk); });
    if (targets_) sources.finish();  // In one array, the targets' checksum has covered them.
  }

  // Source, target, source, target.
  void read_pairs(const EdgeSink& sink, Context& context) const {
    EdgeChunker out{sink, context.arena};
    ArrayReader<std::int64_t>{edges_, context}.for_each_chunk([&](std::span<const std::int64_t> pairs) {
      for (std::size_t i = 0; i < pairs.size(); i += 2) out.push(pairs[i], pairs[i + 1]);
    });
    out.flush();
  }

  Array edges_;
  std::optional<Array> targets_;
  std::optional<Array> weights_;
};

}  // namespace capsule::detail
