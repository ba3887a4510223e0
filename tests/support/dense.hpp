// The models as formulas on whole matrices, in double: the oracle for everything that is sampled, fused or streamed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <capsule/nn/program/program.hpp>

#include "support/graphs.hpp"

namespace capsule::test {

struct Dense {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<double> values = std::vector<double>(rows * columns);

  double& operator()(std::size_t row, std::size_t column) { return values[row * columns + column]; }
  double operator()(std::size_t row, std::size_t column) const { return values[row * columns + column]; }
};

inline Dense features_of(const TestGraph& graph) {
  return {graph.nodes, graph.width, {graph.features.begin(), graph.features.end()}};
}

template <class Function>
Dense zip(Dense left, const Dense& right, Function function) {
  std::ranges::transform(left.values, right.values, left.values.begin(), function);
  return left;
}

inline Dense operator+(const Dense& left, const Dense& right) { return zip(left, right, std::plus{}); }
inline Dense operator-(const Dense& left, const Dense& right) { return zip(left, right, std::minus{}); }
inline Dense operator*(const Dense& left, const Dense& right) { return zip(left, right, std::multiplies{}); }
inline Dense operator*(double factor, const Dense& x) {
  return zip(x, x, [=](double value, double) { return factor * value; });
}
inline Dense relu(const Dense& x) {
  return zip(x, x, [](double value, double) { return std::max(value, 0.0); });
}
inline Dense sigmoid(const Dense& x) {
  return zip(x, x, [](double value, double) { return 1 / (1 + std::exp(-value)); });
}

inline Dense propagate(const TestGraph& graph, const Dense& x, Aggregation how) {
  Dense out{x.rows, x.columns};
  const auto degree = [&](NodeId node) { return static_cast<double>(graph.degree(node)); };
  for (NodeId target = 0; target < graph.nodes; ++target) {
    std::vector<NodeId> sources = graph.neighbours[target];
    if (how == Aggregation::gcn) sources.push_back(target);
    for (const NodeId source : sources) {
      const double weight = how == Aggregation::sum    ? 1
                            : how == Aggregation::mean ? 1 / degree(target)
                                                       : 1 / std::sqrt((degree(target) + 1) * (degree(source) + 1));
      for (std::size_t column = 0; column < x.columns; ++column) out(target, column) += weight * x(source, column);
    }
  }
  return out;
}

inline Dense softmax(Dense logits) {
  for (std::size_t row = 0; row < logits.rows; ++row) {
    double total = 0;
    for (std::size_t c = 0; c < logits.columns; ++c) total += logits(row, c) = std::exp(logits(row, c));
    for (std::size_t c = 0; c < logits.columns; ++c) logits(row, c) /= total;
  }
  return logits;
}

/// A model's parameters, found by name.
struct NamedWeights {
  std::vector<Parameter> parameters;
  std::vector<double> values;

  /// x NAME.weight^T, plus the bias, by default NAME.bias, if there is one.
  [[nodiscard]] Dense linear(const Dense& x, const std::string& name, const std::string& bias_name = "") const {
    const auto weight = std::ranges::find(parameters, name + ".weight", &Parameter::name);
    const auto bias = std::ranges::find(parameters, bias_name.empty() ? name + ".bias" : bias_name, &Parameter::name);
    if (weight == parameters.end()) throw std::out_of_range{name};
    Dense out{x.rows, weight->rows};
    for (std::size_t row = 0; row < out.rows; ++row) {
      for (std::size_t column = 0; column < out.columns; ++column) {
        double sum = bias == parameters.end() ? 0 : values[bias->offset + column];
        for (std::size_t k = 0; k < x.columns; ++k) sum += x(row, k) * values[weight->offset + column * x.columns + k];
        out(row, column) = sum;
      }
    }
    return out;
  }
};

/// The first `layers` of a Stack of SageConv (`how` is mean) or GcnConv (gcn), before the last activation.
inline Dense dense_stack(const TestGraph& graph, const NamedWeights& weights, Aggregation how, std::size_t layers) {
  Dense x = features_of(graph);
  for (std::size_t depth = 0; depth < layers; ++depth) {
    if (depth != 0) x = relu(x);
    const std::string name = "convs." + std::to_string(depth);
    const Dense heard = propagate(graph, x, how);
    x = how == Aggregation::gcn ? weights.linear(heard, name + ".lin", name + ".bias")
                                : weights.linear(heard, name + ".lin_l") + weights.linear(x, name + ".lin_r");
  }
  return x;
}

/// The largest difference, as a share of the largest expected value or of 1. Infinite if sizes differ or one is NaN.
template <class Found, class Expected>
double mismatch(const Found& found, const Expected& expected) {
  if (found.size() != expected.size()) return INFINITY;
  double scale = 1;
  double worst = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double difference = std::abs(static_cast<double>(found[i]) - static_cast<double>(expected[i]));
    worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
    scale = std::max(scale, std::abs(static_cast<double>(expected[i])));
  }
  return worst / scale;
}

/// These rows, end to end.
inline std::vector<double> rows_of(const Dense& x, std::span<const NodeId> nodes) {
  std::vector<double> picked;
  for (const NodeId node : nodes) {
    for (std::size_t column = 0; column < x.columns; ++column) picked.push_back(x(node, column));
  }
  return picked;
}

}  // namespace capsule::test
