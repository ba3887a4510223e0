// A kind of example that the library does not have, in this one file: three nodes, and whether they are of one class.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/examples/listed.hpp>
#include <capsule/examples/route.hpp>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

struct TripleSet {
  std::vector<NodeId> nodes;
  std::vector<std::int32_t> alike;

  /// In every other one, the last node is of another class.
  TripleSet(const TestGraph& graph, Split split, std::size_t count) {
    Dice dice{count};
    const std::vector<NodeId>& pool = graph.nodes_of(split);
    while (alike.size() < count) {
      const auto any = [&] { return pool[dice.below(pool.size())]; };
      const std::vector<NodeId> ends{any(), any(), any()};
      const auto is_like_first = [&](std::size_t end) { return graph.labels[ends[end]] == graph.labels[ends[0]]; };
      if (!is_like_first(1) || is_like_first(2) != (alike.size() % 2 == 0)) continue;
      nodes.insert(nodes.end(), ends.begin(), ends.end());
      alike.push_back(is_like_first(2) ? 1 : 0);
    }
  }
};

const TestGraph& graph_of_triples() {
  static const TestGraph graph{{.nodes = 600, .signal = 2}};
  return graph;
}

const TripleSet& triples_in(Split split) {
  static const TripleSet train{graph_of_triples(), Split::train, 1000};
  static const TripleSet val{graph_of_triples(), Split::val, 200};
  return split == Split::train ? train : val;
}

/// Of three rows that lie end to end.
template <class T>
T triple_product(std::span<const T> rows) {
  const std::size_t width = rows.size() / 3;
  T sum = 0;
  for (std::size_t c = 0; c < width; ++c) sum += rows[c] * rows[width + c] * rows[2 * width + c];
  return sum;
}

class Triples final : public detail::Listed<detail::ScoredExamples> {
 public:
  explicit Triples(const detail::TaskSetup& setup) : Listed{{triples_in(Split::train).nodes, 3}, setup} {
    traits.validates_exactly = true;
    traits.needs_capsules = {"has no triples"};
  }

  [[nodiscard]] std::int32_t label_of(const detail::Seed& seed) const override {
    return triples_in(Split::train).alike[seed.example];
  }

  [[nodiscard]] std::vector<detail::Moments> survey(const Graph& /*graph*/,
                                                    detail::Context& /*context*/) const override {
    return {};
  }

  [[nodiscard]] std::vector<Evaluation> evaluate(const detail::Scorer& scorer,
                                                 std::span<const Split> splits) const override {
    detail::RowLookup table = scorer.tabulate(scorer.set_of({}, scorer.graph().nodes()));
    std::vector<float> rows(3 * task->width);
    std::vector<float> slopes(rows.size());
    std::vector<Evaluation> results(splits.size());
    for (std::size_t i = 0; i < splits.size(); ++i) {
      const TripleSet& set = triples_in(splits[i]);
      detail::Ranking ranking{scorer.context()};
      detail::Moments losses;
      for (std::size_t example = 0; example < set.alike.size(); ++example) {
        for (std::size_t end = 0; end < 3; ++end)
          table.read(set.nodes[3 * example + end], std::span{rows}.subspan(end * task->width, task->width));
        ranking.add(0, triple_product<float>(rows), set.alike[example] == 1);
        losses.add(task->loss({rows, set.alike[example], {}, {}, slopes}));
      }
      ranking.finish(results[i]);
      results[i].loss = losses.mean;
      results[i].score = results[i].auc;
    }
    return results;
  }
};

struct TripleTask {
  static constexpr TaskKind kind = TaskKind::link;  // It takes no labels from the store, and its metric is the AUC.

  template <Device D>
  static std::unique_ptr<detail::ExampleRoute<D>> route(const detail::TaskSetup& task,
                                                        const detail::HostSession& /*session*/) {
    return std::make_unique<detail::ExampleRoute<D>>(std::make_unique<Triples>(task));
  }

  template <class T>
  static T loss(const Example<T>& example) {
    const std::span<const T> rows = example.output;
    const T sign = example.label == 1 ? 1 : -1;
    const T margin = sign * triple_product(rows);
    for (std::size_t i = 0, width = rows.size() / 3; i < rows.size(); ++i) {
      example.gradient[i] =
          -sign * detail::logistic(-margin) * rows[(i + width) % rows.size()] * rows[(i + 2 * width) % rows.size()];
    }
    return detail::surprise(margin);
  }
};

TEST_CASE("a new kind of example is planned, sampled, trained and scored") {
  const Stored stored{graph_of_triples()};
  const Stack<SageConv> model{2, 16, 8, 0};
  Options options{.memory = 64_MiB, .fanout = {-1}, .batch_size = 50, .capsules = 3, .learning_rate = 0.01F};
  OutOfCoreTrainer trainer{stored.graph, model, options, Capsules<>{}, Adam{}, TripleTask{}};
  CHECK(trainer.plan().capsules == 3);
  CHECK(trainer.evaluate(Split::val).auc < 0.7);
  CHECK(trainer.fit(6).back().val.value_or(0) > 0.95);

  // With every neighbour and weights that stand still, the batches give the loss of the dense formula.
  options.learning_rate = 0;
  OutOfCoreTrainer still{stored.graph, model, options, Capsules<>{}, Adam{}, TripleTask{}};
  still.set_weights(trainer.weights());
  const Dense rows = dense_stack(graph_for_weights(stored, model), weights_of(trainer), Aggregation::mean, 2);
  const TripleSet& set = triples_in(Split::train);
  double loss = 0;
  for (std::size_t example = 0; example < set.alike.size(); ++example) {
    const NodeId* const ends = &set.nodes[3 * example];
    double product = 0;
    for (std::size_t c = 0; c < model.outputs; ++c) product += rows(ends[0], c) * rows(ends[1], c) * rows(ends[2], c);
    loss += std::log1p(std::exp(set.alike[example] == 1 ? -product : product));
  }
  CHECK(still.fit(1).front().loss == doctest::Approx(loss / static_cast<double>(set.alike.size())).epsilon(1e-4));
}

}  // namespace
}  // namespace capsule::test
