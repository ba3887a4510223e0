// Recorded models against their formulas, and their gradients against finite differences.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>
#include <capsule/nn/layers/row_operation.hpp>
#include <capsule/nn/program/attend_first.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/fold_scales.hpp>
#include <capsule/nn/program/passes.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/whole_batch.hpp"

namespace capsule::test {
namespace {

using namespace detail;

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
  std::set<const ops::Traits*> differentiated;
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
        if (op.has_gradient) differentiated.insert(&op.traits());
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

struct Cube {
  static void forward(std::span<const double> in, std::span<double> out) { out[0] = in[0] * in[1] * in[1]; }
  static void backward(std::span<const double> in, std::span<const double> /*out*/, std::span<const double> gradient,
                       std::span<double> in_gradient) {
    std::ranges::fill(in_gradient, 0);
    in_gradient[0] = gradient[0] * in[1] * in[1];
    in_gradient[1] = gradient[0] * 2 * in[0] * in[1];
  }
};

struct EveryOperation {
  static Value forward(Value x) {
    const Value own = elu(linear(x, 4, {"own"}));
    const Value odd = concat(log(exp(own) + 1), pow(sigmoid(own), 1.5) * map_rows<CpuDouble>(own, 1, Cube{}));
    const Value message = dropout(tanh(linear(concat(at_sources(odd), at_targets(own)), 4, {"edge"})), 0.3F);
    const Value heard = to_nodes(message * edge_softmax(sum_heads(message, 2)), Reduce::mean);
    return to_nodes(leaky_relu(at_sources(heard), 0.1), Reduce::max) + inverse(sigmoid(own));
  }
};

TEST_CASE("operations on edges, norms and a user's own equal their finite differences, on sampled edges") {
  const auto error = [](const auto& model) { return Bench{little_graph(), record_model(model, 3)}.gradient_error(); };
  CHECK(error(EveryOperation{}) < 1e-6);
  CHECK(error(Stack<GatConv>{2, 36, 3, 0.3F, Norm::layer, false, {.heads = 2, .dropout = 0.3F}}) < 1e-6);
  CHECK(error(Stack<Gatv2Conv>{2, 6, 3, 0.3F, Norm::batch, false, {.heads = 3}}) < 1e-6);
  CHECK(error(Sequential{Residual{GinConv{3, 5}}, Relu{}, Residual{SageConv{5, 5, Reduce::max}}}) < 1e-6);
}

TEST_CASE("layers that read edge features equal their finite differences") {
  const auto recorded = []<class Conv>(Conv conv) {
    return record_model(Stack<Conv>{2, 6, 3, 0.3F, Norm::layer, false, conv}, 3, 2);
  };
  const Program gat = recorded(GatConv{.heads = 2, .dropout = 0.3F, .edge_features = true});
  for (const Program& recording : {recorded(GineConv{}), gat, recorded(Gatv2Conv{.heads = 3, .edge_features = true})}) {
    CHECK(compile(recording).hops() == 2);
    CHECK(Bench{little_graph(), recording}.gradient_error() < 1e-6);
  }

  Bench plain{little_graph(), gat};
  Bench moved{little_graph(), attend_first(plain.program, [](std::size_t /*level*/) { return false; })};
  CHECK(std::ranges::count_if(moved.program.ops, &Op::is<ops::MappedScores>) == 2);  // No edge has a wide row.
  CHECK(mismatch(moved.output(), plain.output()) < 1e-12);
  CHECK(moved.gradient_error() < 1e-6);
}

TEST_CASE("an edge's features are its own, an added self loop has zeros, and a store without any is refused") {
  struct Summed {
    SelfLoops loops;
    [[nodiscard]] Value forward(Value x) const { return to_nodes(edge_features(x, loops) + 1, Reduce::sum); }
  };
  const TestGraph& graph = little_graph();
  const std::vector<NodeId> seeds{7, 3, 20, 11};
  for (const SelfLoops loops : {SelfLoops::as_stored, SelfLoops::one_each}) {
    std::vector<double> expected;
    for (const NodeId target : seeds) {
      for (std::size_t column = 0; column < 2; ++column) {
        double& sum = expected.emplace_back(loops == SelfLoops::one_each ? 1 : 0);
        for (const NodeId source : graph.neighbours[target])
          sum += loops == SelfLoops::one_each && source == target
                     ? 0
                     : edge_row_of(source, target, column + 1).back() + 1.0;
      }
    }
    CHECK(Bench{graph, record_model(Summed{loops}, 3, 2), seeds}.output() == expected);
  }
  CHECK(record_model(GatConv{3, 4}, 3, 2).edge_feature_width() == 0);
  CHECK(contains(error_of([] { return record_model(GineConv{3, 4}, 3); }),
                 "reads edge features, and the store has none"));
}

TEST_CASE("scales are folded only into weights that see the features before nodes and edges are added") {
  const auto first = [](const auto& model, FeaturesOf of) {
    const Program recording = record_model(model, 3, 3);
    std::string names;
    for (const auto& [index, first_scale] : first_weights(recording, of).value_or(detail::FirstWeights{}))
      names += recording.parameters[index].name + ";";
    return names;
  };
  const Stack<GatConv> gat{.layers = 2, .hidden = 4, .outputs = 2, .conv = {.edge_features = true}};
  CHECK(first(gat, FeaturesOf::nodes) == "convs.0.lin.weight;");
  CHECK(first(gat, FeaturesOf::edges) == "convs.0.lin_edge.weight;convs.1.lin_edge.weight;");
  CHECK(first(GineConv{3, 4}, FeaturesOf::edges) == "lin.weight;");
  CHECK(!first_weights(record_model(GineConv{3, 4}, 3, 3), FeaturesOf::nodes));

  struct Added {
    static Value forward(Value x) { return linear(to_nodes(at_sources(x) + edge_features(x), Reduce::sum), 2); }
  };
  for (const FeaturesOf of : {FeaturesOf::nodes, FeaturesOf::edges})
    CHECK(!first_weights(record_model(Added{}, 3, 3), of));
}

TEST_CASE("values on the wrong rows are refused by name") {
  struct Mixed {
    static Value forward(Value x) { return x + at_sources(x); }
  };
  CHECK(contains(error_of([] { return record_model(Mixed{}, 3); }), "adds values on nodes and on edges"));
  CHECK(contains(error_of([] { return record_model(GatConv{3, 5, 2}, 3); }), "cannot be cut into 2 heads"));
}

TEST_CASE("Sequential names its parameters as torch does, and has the right gradient") {
  const Sequential model{Dropout{0.2F}, GcnConv{3, 5}, Relu{}, SageConv{5, 4}, Dropout{}, Linear{4, 2}};
  const Program recording = record_model(model, 3);
  CHECK(std::ranges::equal(recording.parameters,
                           std::vector<std::string>{"1.lin.weight", "1.bias", "3.lin_l.weight", "3.lin_l.bias",
                                                    "3.lin_r.weight", "5.weight", "5.bias"},
                           {}, &Parameter::name));
  CHECK(Bench{little_graph(), recording}.gradient_error() < 1e-6);
  CHECK(Bench{little_graph(), fold_first_hop(recording)}.gradient_error() < 1e-6);
}

TEST_CASE("a SAGE layer with its activation is one dense operation") {
  const Program program = compile(record_model(Stack<SageConv>{3, 8, 2}, 3));
  CHECK(std::ranges::count_if(program.ops, &Op::is<ops::Dense>) == 3);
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
