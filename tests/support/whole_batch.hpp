// A program on one batch that holds every neighbour, with no planner, sampler or stream in between.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/device/cpu.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/passes.hpp>

#include "support/dense.hpp"
#include "support/lifted.hpp"

namespace capsule::test {

/// Every neighbour of some seeds, found by a plain breadth-first search.
struct WholeBatch {
  std::vector<NodeId> nodes;
  std::vector<std::uint32_t> degrees;
  std::vector<std::uint32_t> offsets{0};
  std::vector<std::uint32_t> sources;
  std::vector<float> weights;
  std::vector<float> table;
  std::vector<float> edge_table;
  detail::BatchLimits limits;
  Batch batch;

  /// If the graph is `lifted`, the seeds are its first nodes.
  WholeBatch(const TestGraph& graph, std::vector<NodeId> seeds, const detail::Program& program,
             const Lifted* lifted = nullptr)
      : nodes{std::move(seeds)} {
    limits.rows = {nodes.size()};
    const std::size_t edge_width = program.edge_feature_width();
    if (lifted != nullptr) {
      while (nodes.size() < graph.nodes) nodes.push_back(static_cast<NodeId>(nodes.size()));
      limits.cells = lifted->room;
      batch.cells = lifted->cells;
    }
    for (std::size_t hop = 0; hop < program.hops(); ++hop) {
      for (std::size_t row = offsets.size() - 1; row < limits.rows.back(); ++row) {
        for (const NodeId source : graph.neighbours[nodes[row]]) {
          sources.push_back(static_cast<std::uint32_t>(std::ranges::find(nodes, source) - nodes.begin()));
          if (sources.back() == nodes.size()) nodes.push_back(source);
          std::ranges::copy(edge_row_of(source, nodes[row], edge_width), std::back_inserter(edge_table));
        }
        offsets.push_back(static_cast<std::uint32_t>(sources.size()));
      }
      limits.rows.push_back(nodes.size());
      limits.edges.push_back(sources.size());
    }
    weights.assign(sources.size(), 1);
    for (const NodeId node : nodes) degrees.push_back(static_cast<std::uint32_t>(graph.degree(node)));
    fill_table(graph, program);
    for (const std::size_t rows : limits.rows) batch.rows.push_back({{nodes.data(), rows}, {degrees.data(), rows}});
    for (std::size_t hop = 0; hop < program.hops(); ++hop) {
      const std::size_t edges = limits.edges[hop];
      batch.relations.push_back(
          {{offsets.data(), limits.rows[hop] + 1}, {sources.data(), edges}, {weights.data(), edges}});
      batch.relations.back().features = {edge_table.data(), edges, edge_width};
    }
    batch.slots = nodes;
  }

  void fill_table(const TestGraph& graph, const detail::Program& program) {
    const std::size_t width = graph.width * program.inputs.size();
    table.resize(graph.nodes * width);
    for (std::size_t input = 0; input < program.inputs.size(); ++input) {
      const auto how = detail::aggregation_of(program.inputs[input]);
      const Dense x = how ? propagate(graph, features_of(graph), how->how) : features_of(graph);
      for (std::size_t i = 0; i < x.values.size(); ++i) {
        table[i / x.columns * width + input * x.columns + i % x.columns] = static_cast<float>(x.values[i]);
      }
    }
    batch.features = {table.data(), graph.nodes, width};
  }
};

/// A compiled program with random parameters, on one batch, in double.
struct Bench {
  Bench(const TestGraph& graph, const detail::Program& recording, std::vector<NodeId> seeds = {7, 3, 20, 11},
        const Lifted* lifted = nullptr)
      : program{detail::compile(recording)}, whole{graph, std::move(seeds), program, lifted} {
    Dice dice{5};
    for (double& value : weights.values) value = dice.uniform() - 0.5;
  }

  std::vector<double> output(std::optional<detail::Random> masks = {}) {
    executor.forward(whole.batch, weights.values.data(), masks);
    const Matrix<double> out = executor.value(program.output);
    return {out.data, out.row(out.rows)};
  }

  /// Of a fixed random mix of the outputs, with dropout on and the edges weighted.
  double gradient_error() {
    Dice dice{6};
    for (float& weight : whole.weights) weight = static_cast<float>(0.5 + dice.uniform());
    const detail::Random masks{1, detail::Purpose::dropout};
    std::vector<double> mix = output(masks);
    for (double& factor : mix) factor = dice.uniform() - 0.5;

    std::vector<double> found(weights.values.size());
    for (int turn = 0; turn < 2; ++turn) {  // The second finds what the first left in the buffers.
      output(masks);
      std::ranges::copy(mix, executor.gradient(program.output).data);
      std::ranges::fill(found, 0);
      executor.backward(found.data());
    }

    constexpr double nudge = 1e-6;
    std::vector<double> expected;
    for (double& value : weights.values) {
      const auto loss_at = [&, kept = value](double change) {
        value = kept + change;
        const std::vector<double> out = output(masks);
        value = kept;
        return std::inner_product(out.begin(), out.end(), mix.begin(), 0.0);
      };
      expected.push_back((loss_at(nudge) - loss_at(-nudge)) / (2 * nudge));
    }
    return mismatch(found, expected);
  }

  detail::Program program;
  WholeBatch whole;
  NamedWeights weights{program.parameters, std::vector<double>(program.parameter_count())};
  detail::Context context{{64_MiB, false}, 1};
  CpuDouble device{context};
  detail::Executor<CpuDouble> executor{device, program, whole.limits, detail::Passes::both};
};

}  // namespace capsule::test
