// Training on a store with times: against one snapshot for each example, in any budget, and what it learns and refuses.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "support/errors.hpp"
#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"
#include "support/typed_trainers.hpp"

namespace capsule::test {
namespace {

using TimedKind = TimedGraph::Kind;

/// What one example may see, as a store with no times, whose edges have their ages and marks as plain features.
class Snapshot {
 public:
  Snapshot(const TimedGraph& data, std::size_t example, const TimeOptions& options, int fanout)
      : data_{&data},
        options_{&options},
        own_time_{data.time_of(example)},
        time_{std::min(own_time_, data.frozen_at.value_or(1000) + 1)} {
    graph.types = data.types();
    graph.classes = 2;
    const bool is_edge = data.kind == TimedKind::edges;
    ends_ = is_edge ? std::vector{data.tables[0].rows[example].source, data.tables[0].rows[example].target}
                    : std::vector{data.kind == TimedKind::nodes ? static_cast<NodeId>(example)
                                                                : data.moments[example].account};
    for (const auto& nodes : data.nodes) {
      for (const TimedGraph::Node& node : nodes) {
        is_seen_.push_back(node.time < time_ || (data.kind == TimedKind::nodes && is_seen_.size() == example));
        graph.features.push_back(is_seen_.back() ? node.features : std::vector<float>(node.features.size()));
      }
    }
    for (std::size_t relation = 0; relation < 2 * data.tables.size(); ++relation) add_edges(relation, fanout);
    root = is_edge ? static_cast<NodeId>(graph.features.size()) : ends_[0];
    if (is_edge) {
      graph.types.nodes.back().count = 1;
      graph.features.push_back(data.tables[0].rows[example].features);
      for (std::size_t end = 0; end < 2; ++end)
        graph.edges.push_back({ends_[end], root, static_cast<std::uint16_t>(6 + end), 0, {}});
    }
    graph.labels.assign(graph.features.size(), 0);
    graph.train = {root};
    std::ranges::sort(graph.edges, {}, [](const auto& edge) { return std::pair{edge.target, edge.source}; });
  }

  TypedGraph graph;
  NodeId root = 0;

 private:
  void add_edges(std::size_t number, int fanout) {
    detail::Types::Relation& relation = graph.types.relations[number];
    const TimedGraph::Table& table = data_->tables.at(number / 2);
    const bool shows_labels = options_->past_labels && number < 2;
    relation.width += 11 + (shows_labels ? 2 : 0);
    const bool ages = !options_->history.empty() && (table.has_times || number % 2 == 0);
    std::multimap<detail::Time, TypedGraph::Edge> seen;
    for (const TimedGraph::Edge& row : table.rows) {
      const auto [from, to] = number % 2 == 0 ? std::pair{row.source, row.target} : std::pair{row.target, row.source};
      const NodeId source = graph.types.first(relation.source) + from;
      const NodeId target = graph.types.first(relation.target) + to;
      const detail::Time time = std::max(row.time, data_->nodes.at(relation.source)[from].time);
      if (time >= time_ || !is_seen_[target] || (ages && time_ - time > std::stoi(options_->history))) continue;
      const double octaves = std::log2(static_cast<double>(own_time_ - time));
      std::vector features{static_cast<float>(octaves / 8)};
      for (int step = 0; step < 8; ++step)
        features.push_back(static_cast<float>(std::clamp((8 - octaves) / 2 - step, 0.0, 1.0)));
      features.push_back(source == ends_[0] ? 1 : 0);
      features.push_back(ends_.size() == 2 && source == ends_[1] ? 1 : 0);
      features.insert(features.end(), row.features.begin(), row.features.end());
      if (shows_labels) features.insert(features.end(), {row.label == 0 ? 1.0F : 0.0F, row.label == 1 ? 1.0F : 0.0F});
      seen.emplace(time, TypedGraph::Edge{source, target, static_cast<std::uint16_t>(number), 0, features});
    }
    std::vector<int> taken(is_seen_.size());
    for (const auto& [time, edge] : std::views::reverse(seen)) {
      if (fanout == -1 || taken[edge.target]++ < fanout) graph.edges.push_back(edge);
    }
  }

  const TimedGraph* data_;
  const TimeOptions* options_;
  detail::Time own_time_;
  detail::Time time_;  // It sees what is before this.
  std::vector<NodeId> ends_;
  std::vector<bool> is_seen_;
};

void check_against_snapshots(const TimedGraph& data, ModelKind kind, const TimeOptions& time, int fanout) {
  const ScratchFolder folder;
  const Graph graph = data.write_to(folder / "store");
  const AnyModel model = timed_model(graph, 0, kind);
  OutOfCoreTrainer trainer{graph, model, {.memory = 64_MiB, .fanout = {fanout}, .scale_features = false, .time = time}};
  for (const Split split : {Split::val, Split::test}) {
    const std::vector<float> found = predicted(trainer, {.split = split});
    std::vector<float> expected;
    for (std::size_t example = 0; example < data.examples(); ++example) {
      if (data.split_of(example) != split) continue;
      const Snapshot snapshot{data, example, time, fanout};
      OutOfCoreTrainer plain{
          snapshot.graph.write_to(folder / "snapshot"), model, {.memory = 64_MiB, .scale_features = false}};
      plain.set_weights(trainer.weights());
      expected.resize(expected.size() + 2);
      plain.predict(std::array{snapshot.root}, std::span{expected}.last(2));
    }
    CHECK(std::ranges::max(expected) - std::ranges::min(expected) > 0.01);
    CHECK(mismatch(found, expected) < 1e-5);
  }
}

TEST_CASE("with all earlier neighbours, an example gets what its own snapshot gives" * doctest::test_suite("sweep")) {
  for (const TimedKind kind : {TimedKind::moments, TimedKind::nodes, TimedKind::edges}) {
    CAPTURE(kind);
    TimedGraph data{kind, 5};
    check_against_snapshots(data, ModelKind::pna, {.past_labels = kind == TimedKind::edges}, -1);
    data.frozen_at = 30;
    check_against_snapshots(data, kind == TimedKind::edges ? ModelKind::gine : ModelKind::sage, {.history = "9"}, -1);
  }
}

TEST_CASE("the newest k are those of a snapshot that has no others" * doctest::test_suite("sweep")) {
  // Attention sees no degree, which the snapshot would have lost.
  for (const TimedKind kind : {TimedKind::moments, TimedKind::edges})
    check_against_snapshots({kind, 6}, ModelKind::gat, {.history = kind == TimedKind::edges ? "" : "15"}, 2);
}

TEST_CASE("a uniform draw takes different edges, and each as often as any other") {
  constexpr std::uint32_t draws = 20000;
  std::array<double, 20> taken{};
  for (std::uint32_t salt = 1; salt <= draws; ++salt) {
    const detail::Heard heard{{3, 13}, 5, NeighbourRule::uniform, salt};
    for (std::uint32_t k = 0; k < heard.size(); ++k) {
      REQUIRE((k == 0 || heard[k] > heard[k - 1]));
      taken.at(heard[k]) += 1.0 / draws;
    }
  }
  for (std::size_t rank = 0; rank < taken.size(); ++rank)
    CHECK(std::abs(taken.at(rank) - (rank >= 3 && rank < 16 ? 5.0 / 13 : 0)) < 0.015);
}

TEST_CASE("a stray date leaves the periods of a score as they were") {
  const ScratchFolder folder;
  TimedGraph data{TimedKind::moments, 6, 40};
  data.moments.push_back({0, 1'000'000, 0});
  const Graph graph = data.write_to(folder / "store");
  OutOfCoreTrainer trainer{graph, timed_model(graph, 0), Options{.memory = 64_MiB}};
  std::size_t examples = 0;
  const Evaluation scores = trainer.evaluate(Split::test);
  for (const Evaluation::Period& period : scores.by_period) {
    CHECK(period.examples < graph.size(Split::test) / 3);
    examples += period.examples;
  }
  CHECK(examples == graph.size(Split::test));
}

TEST_CASE("where the labels drift, each step has them in their overall shares, in any number of capsules") {
  const ScratchFolder folder;
  TimedGraph data{TimedKind::moments, 6, 40};
  for (TimedGraph::Moment& moment : data.moments) moment.label = moment.time < data.split_at[0] / 2 ? 0 : 1;
  const Graph graph = data.write_to(folder / "store");
  const auto most_lopsided = [&](std::size_t mix) {
    const Options options{.memory = 64_MiB, .batch_size = 128, .capsules = 8, .mix = mix, .validate = false};
    OutOfCoreTrainer trainer{graph, timed_model(graph, 0), options};
    std::map<std::size_t, double> surplus;
    trainer.add_stage([&](Batch batch) {
      for (const std::int32_t label : batch.labels) surplus[batch.step] += (label - 0.5) / 128;
      return batch;
    });
    trainer.fit(1);
    return std::ranges::max(surplus | std::views::values);
  };
  CHECK(most_lopsided(0) < 0.15);
  CHECK(most_lopsided(1) == 0.5);
}

TEST_CASE("a step and a prediction are the same in one capsule and in many, inside the budget" *
          doctest::test_suite("sweep")) {
  for (const TimedKind kind : {TimedKind::moments, TimedKind::edges, TimedKind::links}) {
    CAPTURE(kind);
    const ScratchFolder folder;
    const Graph graph = TimedGraph{kind, 2, 300}.write_to(folder / "store");
    const Options roomy{.memory = 256_MiB,
                        .fanout = {4},
                        .batch_size = graph.examples(),
                        .learning_rate = 0.5F,
                        .time = {.neighbours = NeighbourRule::uniform, .history = "20"}};
    Options smallest = smallest_budgets(graph, timed_model(graph, 0), roomy);
    smallest.capsules = kind == TimedKind::moments ? 5 : 1;
    using Trainer = OutOfCoreTrainer<AnyModel, Capsules<>, Cpu, Sgd>;
    Trainer whole{graph, timed_model(graph, 0), roomy};
    Trainer cut{graph, timed_model(graph, 0), smallest};
    CHECK(whole.plan().capsules == 1);
    CHECK(cut.plan().capsules > 1);
    const std::vector<float> first = whole.weights();
    const EpochReport expected = whole.fit(1).back();
    const EpochReport found = cut.fit(1).back();
    CHECK(std::abs(found.loss - expected.loss) < 1e-5);
    CHECK(std::abs(found.val.value_or(0) - whole.evaluate(Split::val).score) < 2e-3);
    CHECK(mismatch(whole.weights(), first) > 1e-3);
    CHECK(mismatch(cut.weights(), whole.weights()) < 1e-4);
    CHECK(std::abs(cut.evaluate(Split::test).loss - whole.evaluate(Split::test).loss) < 1e-5);
    CHECK(cut.usage().peak_bytes <= smallest.memory);
  }
}

/// A payment is a fraud if its sender was paid a large sum just before.
TimedGraph passed_on_payments(std::size_t scale) {
  TimedGraph data{TimedKind::edges, 3, scale};
  for (TimedGraph::Node& account : data.nodes[0]) account.time = -1;
  auto& payments = data.tables[0].rows;
  for (TimedGraph::Edge& payment : payments) {
    payment.label = std::ranges::any_of(payments, [&](const auto& other) {
      return other.target == payment.source && other.features[0] > 2 && other.time < payment.time &&
             other.time + 3 >= payment.time;
    });
  }
  return data;
}

TEST_CASE("the default model learns from the order of events, and a subsample keeps its probabilities and its scores" *
          doctest::test_suite("slow")) {
  const ScratchFolder folder;
  const TimedGraph data = passed_on_payments(60);
  const Graph graph = data.write_to(folder / "store");
  for (const std::size_t subsample : {0, 3}) {
    CAPTURE(subsample);
    auto [model, options, method] = preset_for(graph);
    model.layers = 2;
    model.hidden = 16;
    options.batch_size = 64;
    options.time.subsample = subsample;
    OutOfCoreTrainer trainer{graph, model, options, method};
    CHECK(trainer.fit(subsample == 0 ? 8 : 16).back().steps < (subsample == 0 ? 60 : 33));
    const Evaluation scores = trainer.evaluate(Split::test);
    CHECK(scores.auc > 0.95);
    CHECK(scores.by_period.front().from == "33");
    std::size_t examples = 0;
    for (const Evaluation::Period& period : scores.by_period) examples += period.examples;
    CHECK(examples == graph.size(Split::test));

    const std::vector<float> rows = predicted(trainer, {.split = Split::train});
    double expected_frauds = 0;
    for (std::size_t row = 1; row < rows.size(); row += 2) expected_frauds += rows[row];
    CHECK(expected_frauds ==
          doctest::Approx(static_cast<double>(trainer.evaluate(Split::train).by_class[1].examples)).epsilon(0.25));
  }
}

TEST_CASE("a link is known for a repeat, though its target is too busy to remember the source" *
          doctest::test_suite("slow")) {
  const ScratchFolder folder;
  TimedGraph data{TimedKind::links, 3, 10};
  Dice dice{3};
  constexpr std::uint32_t shops = 8;
  for (TimedGraph::Node& account : data.nodes[0]) account = {0, {0, 0, 0}};
  data.tables[0].rows.clear();
  for (std::size_t link = 0; link < 3000; ++link) {
    const auto source = static_cast<std::uint32_t>(shops + dice.below(data.nodes[0].size() - shops));
    data.tables[0].rows.push_back({source, source % shops, TimedGraph::draw_time(dice, 1), {0, 0}});
  }
  const Graph graph = data.write_to(folder / "store");
  OutOfCoreTrainer trainer{graph, timed_model(graph, 0), {.fanout = {2}, .batch_size = 64, .learning_rate = 0.01F}};
  trainer.fit(3);
  std::vector<NodeId> pairs;
  for (NodeId source = shops; source < 108; ++source)
    pairs.insert(pairs.end(), {source, source % shops, source, (source + 1) % shops});
  const std::vector<float> scores = predicted(trainer, {.pairs = pairs});
  std::size_t right = 0;
  for (std::size_t pair = 0; pair < scores.size(); pair += 2) right += scores[pair] > scores[pair + 1] ? 1U : 0U;
  CHECK(right > 90);
}

TEST_CASE("the loss of a future link has the gradient of its four rows") {
  std::array rows{0.3, -0.2, 0.5, 0.9, -0.7, 0.4, 0.1, 0.8};
  std::array<double, 8> gradient{};
  const auto loss = [&](std::span<double> into) { return LinkPrediction::loss<double>({rows, 1, {}, {}, into, 4}); };
  CHECK(loss(gradient) == doctest::Approx((std::log1p(std::exp(0.03)) + std::log1p(std::exp(0.25))) / 2));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::array<double, 8> ignored{};
    const double before = loss(ignored);
    rows.at(i) += 1e-7;
    CHECK(std::abs((loss(ignored) - before) / 1e-7 - gradient.at(i)) < 1e-6);
  }
}

TEST_CASE("nodes that are younger than their examples get a note, and a time before them all is refused") {
  const ScratchFolder folder;
  TimedGraph data{TimedKind::moments, 4};
  for (TimedGraph::Node& account : data.nodes[0]) account.time = 20;
  const Graph graph = data.write_to(folder / "store");
  std::string notes;
  Options options{.memory = 64_MiB};
  options.monitor.log = [&](std::string_view line) { notes += line; };
  OutOfCoreTrainer trainer{graph, timed_model(graph, 0), options};
  trainer.fit(1);
  CHECK(contains(notes, "see nothing of their node"));
  CHECK(trainer.predict(folder / "now.csv") == data.nodes[0].size());
  CHECK(contains(notes, "predicting as of 40"));
  CHECK(contains(error_of([&] { return trainer.predict(folder / "then.csv", {.at = "20"}); }), "exists before 20"));
}

TEST_CASE("predictions are of now or of a time that is named, and only of the nodes that exist by then") {
  const ScratchFolder folder;
  TimedGraph data{TimedKind::moments, 4};
  data.nodes[0][1].time = 30;
  data.moments = {{0, 3, 0}, {2, 28, 1}, {0, 28, 0}, {0, TimedGraph::span, 1}};
  const Graph graph = data.write_to(folder / "store");
  OutOfCoreTrainer trainer{graph, timed_model(graph, 0), {.memory = 64_MiB}};
  const std::vector<float> val = predicted(trainer, {.split = Split::val});
  CHECK(predicted(trainer, {.nodes = std::array<NodeId, 2>{2, 0}, .at = "28"}) == val);
  CHECK(predicted(trainer, {.nodes = std::array<NodeId, 1>{0}}) == predicted(trainer, {.split = Split::test}));
  CHECK(trainer.predict(folder / "now.csv") == data.nodes[0].size());
  const auto exists = [](const TimedGraph::Node& node) { return node.time < 30; };
  CHECK(
      std::cmp_equal(trainer.predict(folder / "then.csv", {.at = "30"}), std::ranges::count_if(data.nodes[0], exists)));

  trainer.predict(folder / "val.csv", {.split = Split::val});
  std::ifstream lines{folder / "val.csv"};
  for (const std::string start : {"id,time,prediction,probability,score", "2,28,", "0,28,"}) {
    std::string line;
    CHECK((std::getline(lines, line) && line.starts_with(start)));
  }
}

TEST_CASE("on a store with times, two ranks take the step that one takes, and a resumed run repeats an unbroken one") {
  const ScratchFolder folder;
  const Graph graph = TimedGraph{TimedKind::edges, 7, 3}.write_to(folder / "store");
  using Trainer = OutOfCoreTrainer<AnyModel, Capsules<>, Cpu, Sgd>;
  const Options options{.memory = 64_MiB, .batch_size = 1000, .capsules = 3, .learning_rate = 0.1F};
  Trainer alone{graph, timed_model(graph, 0), options};
  alone.fit(1);
  const std::vector<float> weights = alone.weights();
  const double loss = alone.evaluate(Split::test).loss;
  const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
    Options own = options;
    own.communicator = ranks;
    Trainer trainer{graph, timed_model(graph, 0), own};
    trainer.fit(1);
    CHECK(mismatch(trainer.weights(), weights) < 1e-5);
    CHECK(std::abs(trainer.evaluate(Split::test).loss - loss) < 1e-5);
  });
  CHECK(errors == decltype(errors)(2));

  const Options steps{.memory = 64_MiB, .batch_size = 16, .capsules = 3};
  Trainer unbroken{graph, timed_model(graph, 0.3F), steps};
  unbroken.fit(1);
  unbroken.save(folder / "checkpoint");
  unbroken.fit(2);
  Trainer resumed{graph, timed_model(graph, 0.3F), steps};
  resumed.resume(folder / "checkpoint");
  resumed.fit(2);
  CHECK(resumed.weights() == unbroken.weights());
}

TEST_CASE("a stray old date hardly moves the scale of ages, and no row after a freeze moves any scale") {
  const ScratchFolder folder;
  detail::Context context{{16_MiB, false}, 1};
  const auto scales_of = [&](const TimedGraph& data) {
    const Graph graph = data.write_to(folder / "store");
    const detail::EventScales scales{graph, context};
    return std::pair{scales.of_edges(false).values, scales.of_nodes().values};
  };
  TimedGraph data{TimedKind::moments, 8, 10};
  const float usual = scales_of(data).first.front();
  CHECK(std::abs(std::exp2(8 * (usual + 1)) / 25 - 1) < 0.3);  // Training ends at 25.
  data.nodes[0].push_back({-1'000'000, {0, 0, 0}});
  const auto old = static_cast<std::uint32_t>(data.nodes[0].size() - 1);
  data.tables[0].rows.push_back({old, old, -1'000'000, {0, 0}});
  CHECK(std::abs(scales_of(data).first.front() - usual) < 0.01);

  data.frozen_at = 15;
  const auto frozen = scales_of(data);
  data.tables[0].rows.push_back({old, old, 16, {50, 50}});
  data.nodes[0].push_back({16, {50, 50, 50}});
  CHECK(scales_of(data) == frozen);
}

TEST_CASE("what cannot keep to the past is refused with the reason") {
  const ScratchFolder folder;
  const Graph graph = TimedGraph{TimedKind::moments, 1}.write_to(folder / "store");
  const auto refusal = [&](const Options& options, const AnyMethod& method = {}, ModelKind kind = ModelKind::pna) {
    return error_of([&] {
      return OutOfCoreTrainer<AnyModel, AnyMethod>{graph, timed_model(graph, 0, kind), options, method}.plan();
    });
  };
  CHECK(contains(refusal({}, Clusters<AnyPartitioner>{}), "only its own past"));
  CHECK(contains(refusal({}, Exact<AnyPartitioner>{}), "only its own past"));
  CHECK(contains(refusal({}, {}, ModelKind::gcn), "another model than a GCN"));
  CHECK(contains(refusal({.balanced = true}), "TimeOptions::subsample"));
  CHECK(contains(refusal({.task = TaskKind::link}), "without them to predict links"));
  CHECK(contains(refusal({.time = {.past_labels = true}}), "no labels on edges"));
  CHECK(contains(refusal({.time = {.history = "soon"}}), "TimeOptions::history"));
  CHECK(contains(refusal({.decomposition = {.subdomains = 2}}), "its own past"));
  CHECK(contains(refusal({.memory = 100_KiB}), "to at least"));

  const StoreOfTypes timeless;
  CHECK(contains(
      error_of([&] {
        return OutOfCoreTrainer{timeless.graph, typed_model(ModelKind::sage, 0), {.time = {.history = "1"}}}.plan();
      }),
      "has no times"));
}

}  // namespace
}  // namespace capsule::test
