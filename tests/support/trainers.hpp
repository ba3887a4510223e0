// What the tests of trainers share.
#pragma once

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <vector>

#include <capsule/capsule.hpp>
#include <capsule/nn/program/fold_scales.hpp>
#include <capsule/train/engine.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/stores.hpp"

namespace capsule::test {

/// So that one trainer type serves a list of models.
struct AnyModel {
  template <Layer Model>
  AnyModel(Model model) : forward{[model](Value x) { return model.forward(x); }} {}  // NOLINT(*-explicit-*)

  std::function<Value(Value)> forward;
};

struct Tanh {
  static Value forward(Value x) { return tanh(x); }
};

/// A user's own message passing, with two reductions that wait for each other.
struct Contrast {
  static Value forward(Value x) {
    const Value own = tanh(linear(x, 6, {"own"}));
    const Value gap = at_sources(own) - at_targets(to_nodes(at_sources(own), Reduce::mean));
    const Value message = linear(concat(gap, at_targets(own)), 6, {"edge"});
    return linear(to_nodes(message * edge_softmax(sum_heads(gap, 6)), Reduce::max) + own, 4);
  }
};

/// Gives a row of `outputs` for each graph.
struct PooledGin {
  std::size_t hidden;
  std::size_t outputs;
  Reduce how = Reduce::sum;

  [[nodiscard]] Value forward(Value x) const {
    return linear(pool(relu(Stack<GinConv>{2, hidden, hidden, 0}.forward(x)), how), outputs, {"head"});
  }
};

inline NamedWeights weights_of(const auto& trainer) {
  const std::vector<float> values = trainer.weights();
  return {trainer.parameters(), {values.begin(), values.end()}};
}

inline std::vector<float> floats_in(const std::filesystem::path& npy) {
  std::vector<float> values((std::filesystem::file_size(npy) - 128) / 4);
  std::ifstream{npy, std::ios::binary}.seekg(128).read(reinterpret_cast<char*>(values.data()), 4 * std::ssize(values));
  return values;
}

inline std::vector<float> predicted(auto& trainer, const PredictOptions& options = {}) {
  const ScratchFolder folder;
  trainer.predict(folder / "out.npy", options);
  return floats_in(folder / "out.npy");
}

/// The graph that a trainer's weights() are for: the stored one, unless the scales cannot be folded into them.
inline TestGraph graph_for_weights(const Stored& stored, const AnyModel& model) {
  detail::Context context{{1_MiB, false}, 1};
  const detail::FeatureScales scales = detail::fit_scales(stored.graph, context);
  TestGraph data = stored.data;
  if (detail::ScaleFold{detail::record_model(model, data.width), scales, {}}.is_possible()) return data;
  for (std::size_t i = 0; i < data.features.size(); ++i) {
    const float scaled = (data.features[i] - scales.offsets()[i % data.width]) * scales.factors()[i % data.width];
    data.features[i] = scales.tails()[i % data.width] != 0 ? std::asinh(scaled) : scaled;
  }
  return data;
}

/// For oracles of a gradient, which is by the weights that see the scaled features.
inline Options unscaled(Options options) {
  options.scale_features = false;
  return options;
}

/// Raises the budgets to exactly what the refusals name, however heavily those prune.
template <class Model, class Method = Capsules<>>
Options smallest_budgets(const Graph& graph, const Model& model, Options options, const Method& method = {}) {
  options.allow_heavy_pruning = true;
  for (std::size_t* const budget : {&options.device_memory, &options.memory}) {
    *budget = 1;
    *budget = size_named_in(error_of([&] { return OutOfCoreTrainer{graph, model, options, method}.plan(); }));
  }
  return options;
}

}  // namespace capsule::test
