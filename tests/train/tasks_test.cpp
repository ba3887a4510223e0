// Each task from end to end, with its metrics worked out again from the predictions by brute force.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

using doctest::Approx;

struct Scored {
  std::vector<float> positives;
  std::vector<float> negatives;

  void add(float score, bool positive) { (positive ? positives : negatives).push_back(score); }

  [[nodiscard]] static double from(const std::vector<float>& scores, float least) {
    return static_cast<double>(std::ranges::count_if(scores, [&](float score) { return score >= least; }));
  }

  [[nodiscard]] double auc() const {
    double wins = 0;
    for (const float positive : positives) {
      for (const float negative : negatives) wins += positive > negative ? 1 : positive == negative ? 0.5 : 0;
    }
    return wins / static_cast<double>(positives.size() * negatives.size());
  }

  [[nodiscard]] double average_precision() const {
    double sum = 0;
    for (const float score : positives)
      sum += from(positives, score) / (from(positives, score) + from(negatives, score));
    return sum / static_cast<double>(positives.size());
  }

  [[nodiscard]] double f1() const {
    return 2 * from(positives, 0.5F) / (from(positives, 0) + from(positives, 0.5F) + from(negatives, 0.5F));
  }
};

Options task_options() { return {.memory = 16_MiB, .batch_size = 128, .capsules = 2, .learning_rate = 0.02F}; }
AnyModel sage_of(std::size_t outputs) { return Stack<SageConv>{2, 16, outputs, 0}; }

/// The graph with rows of numbers in place of its classes.
Graph with_values(const Stored& stored, const std::vector<float>& values) {
  const TestGraph& data = stored.data;
  const auto [sources, targets] = data.edge_ends();
  const std::vector<std::int64_t> train{data.train.begin(), data.train.end()};
  const std::vector<std::int64_t> test{data.test.begin(), data.test.end()};
  import_graph(GraphSpans{data.nodes, sources, targets, data.features, data.width, {}, train, {}, test, {}, values},
               stored.folder / "values", {.memory = 16_MiB});
  return open(stored.folder / "values");
}

TEST_CASE("the metrics of two classes are those of the predictions, ties included") {
  TestGraph data{{.nodes = 900, .degree = 0, .width = 2, .classes = 2}};
  for (float& value : data.features) value = std::round(value);
  const Stored stored{data};
  Options options = task_options();
  options.metric = Metric::pr_auc;
  OutOfCoreTrainer trainer{stored.graph, AnyModel{Linear{2, 2}}, options};
  const double estimate = trainer.fit(5).back().val.value_or(0);
  const std::vector<float> chances = predicted(trainer);
  Scored scored;
  for (const NodeId node : data.val) scored.add(chances[2 * node + 1], data.labels[node] == 1);
  const Evaluation found = trainer.evaluate(Split::val);
  CHECK(found.auc == Approx(scored.auc()));
  CHECK(found.pr_auc == Approx(scored.average_precision()));
  CHECK(found.f1 == Approx(scored.f1()));
  CHECK(found.score == found.pr_auc);
  CHECK(estimate == Approx(found.pr_auc));
  CHECK(found.by_class.at(1).examples == scored.positives.size());
  CHECK(found.by_class.at(1).score * Scored::from(scored.positives, 0) == Approx(Scored::from(scored.positives, 0.5F)));
  CHECK(found.by_degree.at(0).score == Approx(found.accuracy));
}

TEST_CASE("of two classes the second is the positive, unless it is over twice as frequent or another is named") {
  TestGraph data{{.nodes = 600, .degree = 0, .classes = 5}};
  for (std::int64_t& label : data.labels) label = label == 0 ? 0 : 1;
  const Stored stored{data};
  for (const auto named : {std::optional<std::size_t>{}, std::optional<std::size_t>{1}}) {
    const std::size_t positive = named.value_or(0);
    Options options = task_options();
    options.positive = named;
    options.class_weights = false;  // So that the class named is the likelier one.
    OutOfCoreTrainer trained{stored.graph, sage_of(2), options};
    trained.fit(5);
    trained.save(stored.folder / "run");
    OutOfCoreTrainer trainer{stored.graph, sage_of(2), task_options()};
    trainer.load(stored.folder / "run");
    const std::vector<float> chances = predicted(trainer);
    Scored scored;
    for (const NodeId node : data.test)
      scored.add(chances[2UL * node + positive], std::cmp_equal(data.labels[node], positive));
    const Evaluation found = trainer.evaluate();
    CHECK(found.positive == positive);
    CHECK(found.pr_auc == Approx(scored.average_precision()));
    CHECK(found.f1 == Approx(scored.f1()));
  }
}

TEST_CASE("with 0.1% positives, class weights and balanced batches each find them" * doctest::test_suite("slow")) {
  TestGraph data{{.nodes = 40000, .degree = 1, .width = 4, .classes = 2, .signal = 0, .val = 0}};
  for (std::size_t node = 0; node < data.nodes; ++node) {
    data.labels[node] = node % 1000 == 7 ? 1 : 0;
    data.features[4 * node] += 1.8F * static_cast<float>(data.labels[node]);
  }
  const Stored stored{data};
  const auto recall = [&](bool weights, bool balanced) {
    const Options options{
        .memory = 32_MiB, .capsules = 2, .learning_rate = 0.1F, .class_weights = weights, .balanced = balanced};
    OutOfCoreTrainer trainer{stored.graph, AnyModel{SageConv{4, 2}}, options};
    std::size_t drawn = 0;
    trainer.add_stage([&](Batch batch) {
      drawn += static_cast<std::size_t>(std::ranges::count(batch.labels, 1));
      return batch;
    });
    trainer.fit(4);
    if (balanced) CHECK(static_cast<double>(drawn) == Approx(2 * static_cast<double>(data.train.size())).epsilon(0.03));
    const Evaluation found = trainer.evaluate();
    CHECK(found.by_class.at(0).score > 0.85);
    return found.by_class.at(1).score;
  };
  CHECK(recall(false, false) < 0.3);
  CHECK(recall(true, false) > 0.8);
  CHECK(recall(false, true) > 0.8);
}

TEST_CASE("a class too rare for every capsule is said to be, and so is a metric with no value") {
  TestGraph data{{.classes = 2}};
  std::ranges::fill(data.labels, 0);
  data.labels[0] = 1;
  const Stored stored{data};
  Options options = task_options();
  options.balanced = true;
  options.metric = Metric::pr_auc;
  options.patience = 3;
  std::string said;
  options.monitor.log = [&](std::string_view line) { said += line; };
  OutOfCoreTrainer{stored.graph, sage_of(2), options}.fit(2);
  CHECK(contains(said, "leave the pr-auc undefined, so epochs are compared by their loss"));
  CHECK(contains(said, "the rarest class has 1 training nodes for 2 capsules"));
}

TEST_CASE("amounts of any unit are learnt, and scored where they are known") {
  const Stored stored{GraphRecipe{.nodes = 900}};
  std::vector<float> amounts;
  for (NodeId node = 0; node < 900; ++node)
    amounts.insert(amounts.end(),
                   {5e6F + 1e5F * stored.data.row(node)[0], node % 5 == 0 ? NAN : stored.data.row(node)[1] / 100});
  OutOfCoreTrainer trainer{with_values(stored, amounts), sage_of(2), task_options()};
  trainer.fit(10);
  const std::vector<float> found = predicted(trainer);
  double known = 0;
  double absolute = 0;
  double squared = 0;
  double r2 = 0;
  for (const std::size_t column : {0U, 1U}) {
    std::vector<double> truth;
    double errors = 0;
    for (const NodeId node : stored.data.test) {
      const double error = double{found[2 * node + column]} - amounts[2 * node + column];
      if (std::isnan(error)) continue;
      truth.push_back(amounts[2 * node + column]);
      absolute += std::abs(error);
      errors += error * error;
    }
    const auto count = static_cast<double>(truth.size());
    const double mean = std::reduce(truth.begin(), truth.end()) / count;
    double spread = 0;
    for (const double value : truth) spread += (value - mean) * (value - mean);
    known += count;
    squared += errors;
    r2 += (1 - errors / spread) / 2;
  }
  const Evaluation scores = trainer.evaluate();
  CHECK(scores.mae == Approx(absolute / known).epsilon(1e-4));
  CHECK(scores.rmse == Approx(std::sqrt(squared / known)).epsilon(1e-4));
  CHECK(scores.r2 == Approx(r2));
  CHECK(r2 > 0.9);
}

TEST_CASE("flags are learnt, and scored where they are known") {
  const Stored stored{GraphRecipe{.nodes = 900}};
  std::vector<float> flags;
  for (NodeId node = 0; node < 900; ++node) {
    for (const float value : stored.data.row(node).first(3))
      flags.push_back(flags.size() % 7 == 0 ? NAN : value > 0.3F ? 1 : 0);
  }
  OutOfCoreTrainer trainer{with_values(stored, flags), sage_of(3), task_options()};
  trainer.fit(8);
  const std::vector<float> chances = predicted(trainer);
  Scored all;
  double auc = 0;
  for (std::size_t column = 0; column < 3; ++column) {
    Scored scored;
    for (const NodeId node : stored.data.test) {
      if (std::isnan(flags[3 * node + column])) continue;
      for (Scored* const list : {&scored, &all}) list->add(chances[3 * node + column], flags[3 * node + column] == 1);
    }
    auc += scored.auc() / 3;
  }
  CHECK(trainer.evaluate().f1 == Approx(all.f1()));
  CHECK(trainer.evaluate().auc == Approx(auc));
  CHECK(auc > 0.9);
}

TEST_CASE("no message passes over a held-out edge, nor over one that its step predicts, in either direction") {
  TestGraph data{{.nodes = 400, .degree = 3, .communities = 20, .homophily = 0.95}};
  for (NodeId node = 0; node < data.nodes; ++node) {
    for (const NodeId source : std::vector{data.neighbours[node]}) {
      std::vector<NodeId>& back = data.neighbours[source];
      if (!data.has_edge(node, source)) back.insert(std::ranges::lower_bound(back, node), node);
    }
  }
  const Stored stored{data};
  Options options = task_options();
  options.task = TaskKind::link;
  options.fanout = {-1};
  options.batch_size = 64;
  const detail::EdgeSplit split{options.link.val, options.link.test, options.seed};
  OutOfCoreTrainer trainer{stored.graph, AnyModel{Stack<GcnConv>{2, 16, 16, 0}}, options};
  std::size_t pairs = 0;
  std::size_t leaks = 0;
  trainer.add_stage([&](Batch batch) {
    const auto nodes = batch.rows.back().nodes;
    std::set<std::pair<NodeId, NodeId>> predicted_edges;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (batch.labels[i] == 0) continue;
      const auto ends = std::minmax(nodes[batch.examples[3 * i]], nodes[batch.examples[3 * i + 1]]);
      leaks += data.has_edge(ends.first, ends.second) && split.of(ends.first, ends.second) == Split::train ? 0U : 1U;
      predicted_edges.emplace(ends);
    }
    pairs += predicted_edges.size();
    for (const Relation& edges : batch.relations) {
      for (std::size_t row = 0; row + 1 < edges.offsets.size(); ++row) {
        for (std::size_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
          const auto ends = std::minmax(nodes[row], nodes[edges.sources[edge]]);
          const bool secret = predicted_edges.contains(ends) || split.of(ends.first, ends.second) != Split::train;
          leaks += secret && edges.weights[edge] != 0 ? 1U : 0U;
        }
      }
    }
    return batch;
  });
  trainer.fit(8);
  CHECK(pairs > 2000);
  CHECK(leaks == 0);

  TestGraph seen = data;
  std::vector<NodeId> held_out;
  for (NodeId node = 0; node < data.nodes; ++node) {
    std::erase_if(seen.neighbours[node], [&](NodeId source) { return split.of(source, node) != Split::train; });
    for (const NodeId source : data.neighbours[node]) {
      if (split.of(source, node) == Split::test) held_out.insert(held_out.end(), {source, node});
    }
  }
  const Dense rows = dense_stack(seen, weights_of(trainer), Aggregation::gcn, 2);
  const auto dot = [&](NodeId a, NodeId b) {
    return std::inner_product(&rows.values[16UL * a], &rows.values[16UL * a] + 16, &rows.values[16UL * b], 0.0);
  };
  // The metrics draw their negatives; these rank each edge among all.
  std::vector<double> chances;
  Scored scored;
  double hits = 0;
  for (std::size_t i = 0; i < held_out.size(); i += 2) {
    const double score = dot(held_out[i], held_out[i + 1]);
    chances.push_back(1 / (1 + std::exp(-score)));
    scored.add(static_cast<float>(score), true);
    std::size_t beaten_by = 0;
    for (NodeId other = 0; other < data.nodes; ++other) {
      if (other == held_out[i] || other == held_out[i + 1]) continue;
      beaten_by += dot(other, held_out[i + 1]) > score ? 1U : 0U;
      if (other % 20 == i % 20) scored.add(static_cast<float>(dot(other, held_out[i + 1])), false);
    }
    hits += beaten_by < 40 ? 2.0 / static_cast<double>(held_out.size()) : 0;
  }
  CHECK(mismatch(predicted(trainer, {.pairs = held_out}), chances) < 1e-5);
  const Evaluation found = trainer.evaluate();
  CHECK(std::abs(found.auc - scored.auc()) < 0.04);
  CHECK(std::abs(found.hits - hits) < 0.06);
  CHECK(found.auc > 0.7);
  CHECK(found.mrr < found.hits + 0.1 * (1 - found.hits));
  CHECK(found.mrr > 0.1 * found.hits);
}

TEST_CASE("graphs are learnt alike from a store in memory and in the smallest budgets" * doctest::test_suite("sweep")) {
  const ScratchFolder folder;
  const Graph graphs = import_small_graphs(folder / "store", 300, 32);
  const AnyModel model{PooledGin{16, 1}};
  const Options roomy{.memory = 32_MiB, .batch_size = 32};
  const Options least = smallest_budgets(graphs, model, roomy);
  OutOfCoreTrainer whole{graphs, model, roomy};
  OutOfCoreTrainer streamed{graphs, model, least};
  const auto epochs = whole.fit(3);
  CHECK(epochs.back().loss < 0.9 * epochs.front().loss);
  const EpochReport last = streamed.fit(3).back();
  CHECK(last.loading.bytes_read > 0);
  CHECK(last.loss == Approx(epochs.back().loss).epsilon(1e-4));
  CHECK(last.val.value_or(0) == Approx(streamed.evaluate(Split::val).mae));
  CHECK(mismatch(predicted(streamed), predicted(whole)) < 1e-4);
  CHECK(predicted(streamed, {.embeddings = true}).size() == 300 * 16);
  CHECK(streamed.usage().peak_bytes <= least.memory);
  CHECK(contains(error_of([&] { return OutOfCoreTrainer{graphs, sage_of(1)}; }), "end it with pool()"));
}

/// The absolute error, of amounts as they are.
struct AbsoluteError {
  static constexpr TaskKind kind = TaskKind::regression;

  template <class T>
  static T loss(const Example<T>& example) {
    const T error = example.constants[0] + example.constants[1] * example.output[0] - example.targets[0];
    example.gradient[0] = std::copysign(example.constants[1], error);
    return std::abs(error);
  }
};

TEST_CASE("a user's task gives the loss, in training and in evaluation") {
  const Stored stored;
  std::vector<float> amounts(300);
  for (NodeId node = 0; node < 300; ++node) amounts[node] = 3 * stored.data.row(node)[0];
  OutOfCoreTrainer trainer{
      with_values(stored, amounts), sage_of(1), task_options(), Capsules<>{}, Adam{}, AbsoluteError{}};
  const auto epochs = trainer.fit(10);
  CHECK(epochs.back().loss < epochs.front().loss / 2);
  CHECK(trainer.evaluate().loss == Approx(trainer.evaluate().mae));
}

TEST_CASE("a task or a metric that does not suit the labels is refused") {
  const Stored stored;
  const auto refusal = [&](const Options& options) {
    return error_of([&] { return OutOfCoreTrainer{stored.graph, sage_of(4), options}.plan(); });
  };
  CHECK(contains(refusal({.task = TaskKind::regression}), "import it again with `LabelKind::numbers`"));
  CHECK(contains(refusal({.metric = Metric::mrr}), "mrr does not measure the task classification"));
  CHECK(contains(refusal({.task = TaskKind::link, .balanced = true}), "only classes can be balanced"));
}

}  // namespace
}  // namespace capsule::test
