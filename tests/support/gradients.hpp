// A trainer's gradients, and those of one batch of the whole graph in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <vector>

#include "support/trainers.hpp"
#include "support/whole_batch.hpp"

namespace capsule::test {

/// Leaves the weights as they are, and keeps each step's gradient.
struct GradientLog {
  static constexpr std::size_t state_per_parameter = 0;
  std::vector<std::vector<float>>* steps;
  int calls = 1;

  void step(Cpu& /*device*/, const Step<float>& step) const {
    for (int call = 0; call < calls; ++call) {
      const float* const gradient = step.gradient();
      steps->emplace_back(gradient, gradient + step.size);
    }
  }
};

struct Frozen {
  Frozen(const Graph& graph, const AnyModel& model, const Options& options, const AnyMethod& method, int calls = 1)
      : trainer{graph, model, unscaled(options), method, {&gradients, calls}} {}

  std::vector<std::vector<float>> gradients;
  OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, GradientLog> trainer;
};

struct InMemory {
  double loss = 0;
  std::vector<double> gradient;
  Dense odds{0, 0};

  /// Of the first step. `edit` may change what the edges carry, which are in order of target.
  InMemory(
      const TestGraph& graph, const AnyModel& model, const NamedWeights& weights, std::size_t edge_width = 0,
      const std::function<void(Relation&)>& edit = [](Relation&) {}) {
    std::vector<NodeId> all(graph.nodes);
    std::iota(all.begin(), all.end(), 0U);
    Bench bench{graph, detail::record_model(model, graph.width, edge_width), all};
    bench.weights = weights;
    for (Relation& edges : bench.whole.batch.relations) edit(edges);
    odds = softmax({graph.nodes, 4, bench.output(detail::Random{0, detail::Purpose::dropout}[1])});
    const Matrix<double> slopes = bench.executor.gradient(bench.program.output);
    const double share = 1 / static_cast<double>(graph.train.size());
    for (const NodeId node : graph.train) {
      const auto label = static_cast<std::size_t>(graph.labels[node]);
      loss -= share * std::log(odds.values[4 * node + label]);
      for (std::size_t c = 0; c < 4; ++c) slopes(node, c) = share * (odds.values[4 * node + c] - (c == label ? 1 : 0));
    }
    gradient.resize(bench.program.parameter_count(true));
    bench.executor.backward(gradient.data());
  }
};

/// As a share of the largest element.
double gradient_gap(const std::vector<float>& found, const auto& expected) {
  double widest = 0;
  double largest = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    widest = std::max(widest, std::abs(static_cast<double>(found.at(i)) - expected[i]));
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return widest / largest;
}

}  // namespace capsule::test
