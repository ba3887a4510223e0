// Principal neighbourhood aggregation (Corso et al., NeurIPS 2020), and a stack of it that also updates the edges, as
// in Multi-GNN (Egressy et al., AAAI 2024). It sees what an analyst would tabulate: counts, means, spreads and
// extremes.
#pragma once

#include <cstddef>
#include <optional>

#include <fmt/core.h>

#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/layers/messages.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {

/// PyG's, with one tower; the aggregators mean, min, max and std; and the scalers identity, amplification and
/// attenuation.
struct PnaConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  bool edge_features = false;  ///< Let the messages see them.
  float mean_log_degree = 2;   ///< The log(1 + degree) at which the scalers change nothing.

  [[nodiscard]] Value forward(Value x) const {
    return forward(x, edge_features ? std::optional{capsule::edge_features(x)} : std::nullopt);
  }

  /// With a value on the edges in place of their features.
  [[nodiscard]] Value forward(Value x, std::optional<Value> edges) const {
    detail::expect_width(x, inputs, "PnaConv");
    const detail::InScope scope{recorder_of(x)};
    return summarise(x, with_ends(x, edges ? std::optional{linear(*edges, inputs, {"edge_encoder"})} : std::nullopt));
  }

 private:
  friend struct Pna;

  static Value with_ends(Value x, std::optional<Value> edges) {
    const Value own = at_targets(x);
    const Value ends = concat(own, at_sources(x));
    return edges ? concat(ends, *edges) : ends;
  }

  /// A message is a linear map of what is `sent` on its edge.
  [[nodiscard]] Value summarise(Value x, Value sent) const {
    using namespace detail;
    const Value messages = linear(sent, inputs, {"pre_nns.0.0"});
    const std::size_t count = ops::statistic::count * inputs;
    const Value heard = record(messages, {.kind = ops::EdgeStatistics{}, .width = count + 1}, spaces::nodes);
    const Value degrees = record(heard, {.kind = ops::Columns{count}, .width = 1, .detached = true});
    const Value all = record(x, {.kind = ops::Summaries{},
                                 .width = ops::Summaries::blocks * inputs,
                                 .operands = {index_of(heard), index_of(amplification(degrees))}});
    return linear(linear(all, outputs, {"post_nns.0.0"}), outputs);
  }

  [[nodiscard]] Value amplification(Value degrees) const {
    detail::Recorder& recorder = recorder_of(degrees);
    recorder.add_vector("aggr_module.avg_deg_lin", 1, 1, false);  // For scalers that it lacks.
    const std::size_t usual = recorder.add_vector("aggr_module.avg_deg_log", 1, mean_log_degree, false);
    return inverse(detail::record(inverse(log(degrees + 1)), {.kind = detail::ops::Scale{}, .weights = {usual}}));
  }
};

/// Each layer moves the nodes halfway to what they hear, and then the edges by what their ends have become.
struct Pna {
  std::size_t layers = 2;
  std::size_t hidden = 32;
  std::size_t outputs = 0;
  float dropout = 0;
  bool edge_features = false;  ///< Without, the edges have no rows to update.
  bool merged = false;         ///< All relations share each layer, and differ only in how their edges are encoded.

  [[nodiscard]] Value forward(Value x) const {
    const Value features = x;
    const auto stored = edge_features ? std::optional{capsule::edge_features(x)} : std::nullopt;
    auto edges = stored ? std::optional{linear(*stored, hidden, {"edge_emb"})} : std::nullopt;
    x = linear(x, hidden, {"node_emb"});
    for (std::size_t depth = 0; depth < layers; ++depth) {
      const Value sum = depth == 0 && !merged ? hear_first(x, features, stored) : hear(depth, x, edges);
      const Value heard = apply_named(fmt::format("norms.{}", depth), LayerNorm{}, sum);
      x = (x + capsule::dropout(relu(heard), dropout)) / 2;
      if (edges && depth + 1 < layers) edges = *edges + update(depth, x, *edges) / 2;
    }
    recorder_of(x).program.embedding = index_of(x);
    return linear(relu(linear(x, hidden, {"mlp.0"})), outputs, {"mlp.2"});
  }

 private:
  /// The first layer has most of a sample's edges, and its messages are linear in the features. So it maps those at
  /// once, where they are narrower than their embeddings.
  [[nodiscard]] Value hear_first(Value x, Value features, std::optional<Value> stored) const {
    const detail::InScope scope{recorder_of(x), "convs.0"};
    return PnaConv{hidden, hidden}.summarise(x, PnaConv::with_ends(features.width() <= hidden ? features : x, stored));
  }

  [[nodiscard]] Value hear(std::size_t depth, Value x, std::optional<Value> edges) const {
    const detail::InScope scope{recorder_of(x), fmt::format("convs.{}", depth)};
    scope->merges |= merged;
    return PnaConv{hidden, hidden}.forward(x, edges);
  }

  [[nodiscard]] Value update(std::size_t depth, Value x, Value edges) const {
    const detail::InScope scope{recorder_of(x), fmt::format("emlps.{}", depth)};
    scope->merges |= merged;
    const Value sent = at_sources(x);
    return linear(relu(linear(concat(concat(sent, at_targets(x)), edges), hidden, {"0"})), hidden, {"2"});
  }
};

}  // namespace capsule
