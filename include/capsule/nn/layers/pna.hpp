// Principal neighbourhood aggregation (Corso et al., NeurIPS 2020), and a model of it that also updates the edges, as
// Multi-GNN does (Egressy et al., AAAI 2024). It sees what an analyst would tabulate: counts, means, spreads, extremes.
#pragma once

#include <cstddef>
#include <optional>

#include <fmt/core.h>

#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/layers/messages.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {
namespace detail {

/// For each edge: its target's row, its source's, and any of its own.
inline Value with_ends(Value x, std::optional<Value> edges) {
  const Value own = at_targets(x);
  const Value ends = concat(own, at_sources(x));
  return edges ? concat(ends, *edges) : ends;
}

/// Of the messages into each node.
struct Summary {
  Value aggregates;  // Their mean, least, most and deviation.
  Value log_degrees;

  static Summary of(Value messages) {
    const std::size_t count = ops::statistic::count * messages.width();
    const Value heard = record(messages, {.kind = ops::EdgeStatistics{}, .width = count + 1}, spaces::nodes);
    return {record(heard, {.kind = ops::Summaries{}, .width = ops::summary::blocks * messages.width()}),
            log(record(heard, {.kind = ops::Columns{count}, .width = 1, .detached = true}) + 1)};
  }
};

inline constexpr float usual_log_degree = 2;

}  // namespace detail

/// PyG's, with one tower. It aggregates by mean, min, max and std, and scales by identity, amplification and
/// attenuation.
struct PnaConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  bool edge_features = false;                        ///< Let the messages see them.
  float mean_log_degree = detail::usual_log_degree;  ///< The log(1 + degree) at which the scalers change nothing.

  [[nodiscard]] Value forward(Value x) const {
    using namespace detail;
    expect_width(x, inputs, "PnaConv");
    Recorder& recorder = recorder_of(x);
    const InScope scope{recorder};
    std::optional<Value> edges;
    if (edge_features) edges = linear(capsule::edge_features(x), inputs, {"edge_encoder"});
    const auto [heard, log_degrees] = Summary::of(linear(with_ends(x, edges), inputs, {"pre_nns.0.0"}));
    recorder.add_vector("aggr_module.avg_deg_lin", 1, 1, false);  // For scalers that it lacks.
    const std::size_t usual = recorder.add_vector("aggr_module.avg_deg_log", 1, mean_log_degree, false);
    const Value attenuation = record(inverse(log_degrees), {.kind = ops::Scale{}, .weights = {usual}});
    const Value amplified = concat(concat(x, heard), heard * inverse(attenuation));
    return linear(linear(concat(amplified, heard * attenuation), outputs, {"post_nns.0.0"}), outputs);
  }
};

/// Each layer moves the nodes halfway to what they hear, and then the edges by what their ends have become. A layer
/// can compute what a PnaConv can, but has no linear map straight after another, and scales last.
struct Pna {
  std::size_t layers = 2;
  std::size_t hidden = 32;
  std::size_t outputs = 0;
  float dropout = 0;
  bool edge_features = false;  ///< Without, the edges have no rows to update.
  bool merged = false;         ///< All relations share each layer, and differ only in how their edges are embedded.

  [[nodiscard]] Value forward(Value features) const {
    const auto stored = edge_features ? std::optional{capsule::edge_features(features)} : std::nullopt;
    auto edges = stored ? std::optional{linear(*stored, hidden, {"edge_emb"})} : std::nullopt;
    Value x = linear(features, hidden, {"node_emb"});
    for (std::size_t depth = 0; depth < layers; ++depth) {
      // The first layer has most of a sample's edges, and features are often narrower than their embeddings.
      const bool skips = depth == 0 && !merged;
      const Value heard = hear(depth, skips && features.width() <= hidden ? features : x, skips ? stored : edges);
      const Value sum = heard + linear(x, hidden, {fmt::format("roots.{}", depth)});
      x = (x + capsule::dropout(relu(apply_named(fmt::format("norms.{}", depth), LayerNorm{}, sum)), dropout)) / 2;
      if (edges && depth + 1 < layers) edges = *edges + update(depth, x, *edges) / 2;
    }
    recorder_of(x).program.embedding = index_of(x);
    return linear(relu(linear(x, hidden, {"mlp.0"})), outputs, {"mlp.2"});
  }

 private:
  [[nodiscard]] Value hear(std::size_t depth, Value x, std::optional<Value> edges) const {
    using namespace detail;
    const InScope scope{recorder_of(x), fmt::format("convs.{}", depth)};
    scope->merges |= merged;
    const auto [heard, log_degrees] = Summary::of(linear(with_ends(x, edges), hidden, {"pre"}));
    const Value amplification = log_degrees / usual_log_degree;
    return record(linear(heard, 3 * hidden, {"post"}),
                  {.kind = ops::DegreeScalers{}, .width = hidden, .operands = {index_of(amplification)}});
  }

  [[nodiscard]] Value update(std::size_t depth, Value x, Value edges) const {
    const detail::InScope scope{recorder_of(x), fmt::format("emlps.{}", depth)};
    scope->merges |= merged;
    return linear(relu(linear(detail::with_ends(x, edges), hidden, {"0"})), hidden, {"2"});
  }
};

}  // namespace capsule
