// Recorded models against their formulas, and their gradients against finite differences.
#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>
#include <capsule/nn/executor.hpp>
#include <capsule/nn/passes.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

using namespace detail;

/// Every neighbour of some seeds, found by a plain breadth-first search.
struct WholeBatch {
  std::vector<NodeId> nodes;
  std::vector<std::uint32_t> degrees;
  std::vector<std::uint32_t> offsets{0};
  std::vector<std::uint32_t> sources;
  std::vector<float> weights;
  std::vector<float> table;
  BatchLimits limits;
  Batch batch;

  WholeBatch(const TestGraph& graph, std::vector<NodeId> seeds, const Program& program) : nodes{std::move(seeds)} {
    limits.rows = {nodes.size()};
    for (std::size_t hop = 0; hop < program.hops(); ++hop) {
      for (std::size_t row = offsets.size() - 1; row < limits.rows.back(); ++row) {
        for (const NodeId source : graph.neighbours[nodes[row]]) {
          sources.push_back(static_cast<std::uint32_t>(std::ranges::find(nodes, source) - nodes.begin()));
          if (sources.back() == nodes.size()) nodes.push_back(source);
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
    }
    batch.slots = nodes;
  }

  void fill_table(const TestGraph& graph, const Program& program) {
    const std::size_t width = graph.width * program.inputs.size();
    table.resize(graph.nodes * width);
    for (std::size_t input = 0; input < program.inputs.size(); ++input) {
      const InputTable how = program.inputs[input];
      const Dense x = how ? propagate(graph, features_of(graph), *how) : features_of(graph);
      for (std::size_t i = 0; i < x.values.size(); ++i) {
        table[i / x.columns * width + input * x.columns + i % x.columns] = static_cast<float>(x.values[i]);
      }
    }
    batch.features = {table.data(), graph.nodes, width};
  }
};

/// A compiled program with random parameters, on one batch, in double.
struct Bench {
  Bench(const TestGraph& graph, const Program& recording, std::vector<NodeId> seeds = {7, 3, 20, 11})
      : program{compile(recording)}, whole{graph, std::move(seeds), program} {
    Dice dice{5};
    for (double& value : weights.values) value = dice.uniform() - 0.5;
  }

  std::vector<double> output(std::optional<Random> masks = {}) {
    executor.forward(whole.batch, weights.values.data(), masks);
    const Matrix<double> out = executor.value(program.output);
    return {out.data, out.row(out.rows)};
  }

  /// Of a fixed random mix of the outputs, with dropout on and the edges weighted.
  double gradient_error() {
    Dice dice{6};
    for (float& weight : whole.weights) weight = static_cast<float>(0.5 + dice.uniform());
    const Random masks{1, Purpose::dropout};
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

  Program program;
  WholeBatch whole;
  NamedWeights weights{program.parameters, std::vector<double>(program.parameter_count())};
  Context context{{64_MiB, false}, 1};
  CpuDouble device{context};
  Executor<CpuDouble> executor{device, program, whole.limits, Passes::both};
};

const TestGraph& little_graph() {
  static const TestGraph graph{{.nodes = 40, .degree = 2, .width = 3}};
  return graph;
}

/// A model drawn at random from all the operations, which can be recorded or computed densely.
struct Tangle {
  std::uint64_t seed;

  template <class X, class Linear, class Aggregate, class Drop>
  X run(X input, Linear map, Aggregate hear, Drop drop) const {
    Dice dice{seed};
    std::vector<X> made{std::move(input)};
    const auto pick = [&] { return made[made.size() - 1 - dice.below(dice.chance(0.6) ? 1 : made.size())]; };
    for (std::size_t step = 0; step < 12; ++step) {
      const X a = pick();
      const X b = made[dice.below(made.size())];
      const std::string name = std::to_string(step);
      const auto how = static_cast<Aggregation>(dice.below(3));
      switch (dice.below(11)) {
        case 0: made.push_back(map(a, name, dice.chance(0.5))); break;
        case 1: made.push_back(map(a, name, true) + map(b, name + "b", dice.chance(0.2))); break;
        case 2: made.push_back(hear(a, how)); break;
        case 3: made.push_back(hear(relu(map(a, name, true)), how)); break;
        case 4: made.push_back(relu(a)); break;
        case 5: made.push_back(drop(a)); break;
        case 6: made.push_back(sigmoid(a)); break;
        case 7: made.push_back(a + b); break;
        case 8: made.push_back(a - 0.5 * b); break;
        case 9: made.push_back(sigmoid(a) * b); break;
        default: made.push_back(drop(relu(map(a, name, true))));
      }
    }
    return map(made.back(), "last", true) + pick();
  }

  [[nodiscard]] Value forward(Value x) const {
    return run(
        x, [](Value in, const std::string& name, bool bias) { return linear(in, in.width(), {name, bias}); },
        [](Value in, Aggregation how) { return aggregate(in, how); }, [](Value in) { return dropout(in, 0.3F); });
  }

  [[nodiscard]] Dense formula(const TestGraph& graph, const NamedWeights& weights) const {
    return run(
        features_of(graph), [&](const Dense& in, const std::string& name, bool) { return weights.linear(in, name); },
        [&](const Dense& in, Aggregation how) { return propagate(graph, in, how); }, [](Dense in) { return in; });
  }
};

TEST_CASE("any model of the operations equals its formula and its finite differences, folded or not") {
  const TestGraph& graph = little_graph();
  std::map<OpKind, int> differentiated;
  int in_place = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    const Tangle model{seed};
    const Program recording = record_model(model, graph.width);
    for (const Program& variant : {recording, fold_first_hop(recording)}) {
      Bench bench{graph, variant};
      CHECK(mismatch(bench.output(), rows_of(model.formula(graph, bench.weights), bench.whole.batch.rows[0].nodes)) <
            1e-6);
      CHECK(bench.gradient_error() < 1e-6);
      for (const Op& op : bench.program.ops) {
        if (op.has_gradient) ++differentiated[op.kind];
        in_place += op.gradient_in_place ? 1 : 0;
      }
    }
  }
  CHECK(differentiated.size() == 6);
  CHECK(in_place > 20);
}

TEST_CASE_TEMPLATE("a stack of layers equals its formula and its finite differences", Conv, SageConv, GcnConv) {
  const TestGraph& graph = little_graph();
  const Aggregation how = std::is_same_v<Conv, GcnConv> ? Aggregation::gcn : Aggregation::mean;
  for (const std::size_t layers : {1U, 2U, 3U}) {
    const Program recording = record_model(Stack<Conv>{layers, 9, 4}, graph.width);
    CHECK(compile(recording).hops() == layers);
    CHECK(compile(fold_first_hop(recording)).hops() == layers - 1);
    for (const Program& variant : {recording, fold_first_hop(recording)}) {
      Bench bench{graph, variant};
      const Dense expected = dense_stack(graph, bench.weights, how, layers);
      CHECK(mismatch(bench.output(), rows_of(expected, bench.whole.batch.rows[0].nodes)) < 1e-6);
      CHECK(bench.gradient_error() < 1e-6);
    }
  }
}

TEST_CASE("Sequential names its parameters as torch does, and has the right gradient") {
  const Sequential model{Dropout{0.2F}, GcnConv{3, 5}, Relu{}, SageConv{5, 4}, Dropout{}, Linear{4, 2}};
  const Program recording = record_model(model, 3);
  CHECK(std::ranges::equal(recording.parameters,
                           std::vector<std::string>{"1.lin.weight", "1.lin.bias", "3.lin_l.weight", "3.lin_l.bias",
                                                    "3.lin_r.weight", "5.weight", "5.bias"},
                           {}, &Parameter::name));
  CHECK(Bench{little_graph(), recording}.gradient_error() < 1e-6);
  CHECK(Bench{little_graph(), fold_first_hop(recording)}.gradient_error() < 1e-6);
}

TEST_CASE("a SAGE layer with its activation is one dense operation") {
  const Program program = compile(record_model(Stack<SageConv>{3, 8, 2}, 3));
  CHECK(std::ranges::count(program.ops, OpKind::dense, &Op::kind) == 3);
  CHECK(program.ops.size() == 7);  // The input, and an aggregate and a dense operation for each layer.
}

TEST_CASE("a batch with no edges aggregates to zero") {
  TestGraph graph = little_graph();
  for (auto& list : graph.neighbours) list.clear();
  Bench bench{graph, record_model(Stack<SageConv>{2, 4, 2}, graph.width), {5}};
  CHECK(mismatch(bench.output(), rows_of(dense_stack(graph, bench.weights, Aggregation::mean, 2), {{5}})) < 1e-12);
  CHECK(bench.gradient_error() < 1e-6);
}

TEST_CASE("dropout keeps its share, scales the rest, and follows the node and not its row") {
  TestGraph graph{{.nodes = 200, .width = 100}};
  std::ranges::fill(graph.features, 1.0F);
  std::vector<NodeId> seeds(graph.nodes);
  std::iota(seeds.begin(), seeds.end(), 0U);
  const Program recording = record_model(Dropout{0.25F}, graph.width);
  const Random masks{3, Purpose::dropout};
  Bench all{graph, recording, seeds};

  const std::vector<double> out = all.output(masks);
  const auto kept = std::ranges::count(out, 1 / 0.75);
  CHECK(kept + std::ranges::count(out, 0.0) == 20000);
  CHECK(std::abs(kept - 15000) < 250);  // Four deviations.
  CHECK(std::ranges::equal(Bench{graph, recording, {17}}.output(masks), std::span{out}.subspan(1700, 100)));
  CHECK(all.output(masks[1]) != out);
  CHECK(std::ranges::count(all.output(), 1.0) == 20000);
}

TEST_CASE("a model whose widths do not meet is refused with both") {
  CHECK(contains(error_of([] { return record_model(SageConv{5, 2}, 3); }), "takes 5 columns and is given 3"));
  struct Lopsided {
    static Value forward(Value x) { return x + linear(x, 7); }
  };
  CHECK(contains(error_of([] { return record_model(Lopsided{}, 3); }), "widths 3 and 7"));
  CHECK(contains(error_of([] { return record_model(Dropout{1}, 3); }), "not a dropout rate"));
}

}  // namespace
}  // namespace capsule::test
