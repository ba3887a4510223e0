// OutOfCoreTrainer from end to end, against dense formulas and against itself under other budgets.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <stop_token>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "support/child_process.hpp"
#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/stores.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

namespace fs = std::filesystem;

constexpr GraphRecipe middling{.nodes = 1500, .width = 32};
constexpr Stack<SageConv> sage{3, 16, 4};
constexpr Stack<GcnConv> gcn{2, 16, 4};

Options tight_budgets() {
  return {.memory = 4_MiB, .device_memory = 400_KiB, .fanout = {4}, .batch_size = 200, .learning_rate = 0.02F};
}

Evaluation score_of(const Dense& logits, const TestGraph& graph, Split split) {
  const Dense chances = softmax(logits);
  const auto count = static_cast<double>(graph.nodes_of(split).size());
  Evaluation score{.loss = 0, .accuracy = 0};
  for (const NodeId node : graph.nodes_of(split)) {
    const double right = chances(node, static_cast<std::size_t>(graph.labels[node]));
    score.accuracy += right == std::ranges::max(rows_of(chances, {&node, 1})) ? 1 / count : 0;
    score.loss -= std::log(right) / count;
  }
  return score;
}

TEST_CASE("evaluation and prediction equal the formula, down to the smallest budgets, with a hub" *
          doctest::test_suite("sweep")) {
  const Stored stored{GraphRecipe{.nodes = 1500, .width = 32, .hub_degree = 1400, .train = 0.2}};
  const auto check = [&](const auto& model, Aggregation how, const Options& options) {
    CAPTURE(options.memory);
    OutOfCoreTrainer trainer{stored.graph, model, options};
    trainer.fit(1);
    const NamedWeights weights = weights_of(trainer);
    const Dense logits = dense_stack(stored.data, weights, how, model.layers);
    for (const Split split : {Split::train, Split::val, Split::test}) {
      const Evaluation found = trainer.evaluate(split);
      CHECK(found.accuracy == doctest::Approx(score_of(logits, stored.data, split).accuracy));
      CHECK(found.loss == doctest::Approx(score_of(logits, stored.data, split).loss));
    }
    CHECK(mismatch(predicted(trainer), softmax(logits).values) < 1e-5);
    CHECK(mismatch(predicted(trainer, {.split = Split::val}), rows_of(softmax(logits), stored.data.val)) < 1e-5);
    const std::vector<NodeId> nodes{900, 3, stored.data.hub(), 3};
    const Dense embeddings = relu(dense_stack(stored.data, weights, how, model.layers - 1));
    CHECK(mismatch(predicted(trainer, {.nodes = nodes, .embeddings = true}), rows_of(embeddings, nodes)) < 1e-5);
    CHECK(trainer.usage().peak_bytes <= options.memory);
    if (options.device_memory != 0) CHECK(trainer.usage().peak_device_bytes <= options.device_memory);
  };
  for (const bool preaggregate : {true, false}) {
    const Options roomy{.memory = 64_MiB, .fanout = {3}, .preaggregate = preaggregate};
    check(sage, Aggregation::mean, roomy);
    check(sage, Aggregation::mean, smallest_budgets(stored.graph, sage, roomy));
    check(gcn, Aggregation::gcn, smallest_budgets(stored.graph, gcn, roomy));
  }
}

TEST_CASE("a user's layer, with a connection that skips a hop, is predicted exactly") {
  struct Skipping {
    static Value forward(Value x) {
      const Value first = relu(linear(x, 8, {"first"}));
      const Value second = sigmoid(linear(aggregate(first, Aggregation::sum), 8, {"second"}));
      return linear(aggregate(second * first, Aggregation::gcn) + first, 4, {"out"}) + linear(x, 4, {"direct"});
    }
  };
  const Stored stored{middling};
  OutOfCoreTrainer trainer{stored.graph, Skipping{}, tight_budgets()};
  trainer.fit(1);
  const NamedWeights weights = weights_of(trainer);
  const Dense x = features_of(stored.data);
  const Dense first = relu(weights.linear(x, "first"));
  const Dense second = sigmoid(weights.linear(propagate(stored.data, first, Aggregation::sum), "second"));
  const Dense heard = propagate(stored.data, second * first, Aggregation::gcn);
  CHECK(mismatch(predicted(trainer),
                 softmax(weights.linear(heard + first, "out") + weights.linear(x, "direct")).values) < 1e-5);
}

TEST_CASE("with every neighbour, a step follows the whole graph's gradient however it is cut") {
  const Stored stored{GraphRecipe{.nodes = 150, .degree = 3, .width = 3}};
  const Stack<GcnConv> model{2, 3, 4, 0};
  for (const std::size_t capsules : {1U, 5U}) {
    for (const bool preaggregate : {true, false}) {
      const Options options{.memory = 8_MiB,
                            .fanout = {-1},
                            .capsules = capsules,
                            .preaggregate = preaggregate,
                            .scale_features = false,
                            .learning_rate = 1};
      OutOfCoreTrainer trainer{stored.graph, model, options, Capsules<>{}, Sgd{}};
      NamedWeights weights = weights_of(trainer);
      const auto loss = [&] {
        return score_of(dense_stack(stored.data, weights, Aggregation::gcn, 2), stored.data, Split::train).loss;
      };
      const double before = loss();
      std::vector<double> expected;
      for (double& value : weights.values) {
        const double kept = std::exchange(value, value + 1e-8);
        expected.push_back(kept - (loss() - before) / 1e-8);
        value = kept;
      }
      CHECK(trainer.fit(1).front().loss == doctest::Approx(before));
      CHECK(mismatch(trainer.weights(), expected) < 1e-5);
    }
  }
}

TEST_CASE("a run is the same bits on other threads, and when it is made in two calls") {
  const Stored stored{middling};
  Options options = tight_budgets();
  options.sampler = Sampling::labor;
  options.threads = 1;
  OutOfCoreTrainer whole{stored.graph, sage, options};
  whole.fit(3);
  options.threads = 3;
  OutOfCoreTrainer broken{stored.graph, sage, options};
  broken.estimate();
  broken.fit(1);
  broken.evaluate();
  CHECK(broken.fit(2).back().epoch == 3);
  CHECK(broken.weights() == whole.weights());
}

struct Twice {
  static constexpr std::size_t state_per_parameter = Sgd::state_per_parameter;
  static void step(Cpu& device, const Step<float>& step) {
    step.gradient();
    Sgd{}.step(device, step);
  }
};

TEST_CASE("an optimiser that asks for the gradient again gets the same one") {
  const Stored stored{middling};
  for (const Options& options : {tight_budgets(), Options{.memory = 32_MiB, .batch_size = 200}}) {
    OutOfCoreTrainer once{stored.graph, sage, options, Capsules<>{}, Sgd{}};
    OutOfCoreTrainer twice{stored.graph, sage, options, Capsules<>{}, Twice{}};
    CHECK(twice.fit(2).back().loss == once.fit(2).back().loss);
    CHECK(twice.weights() == once.weights());
  }
}

TEST_CASE("parts that each hold one class still train" * doctest::test_suite("slow")) {
  struct ByClass {
    const TestGraph* graph;
    void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) const {
      for (std::size_t node = 0; node < part_of.size(); ++node) {
        part_of[node] = static_cast<std::uint32_t>((8 * node + graph->community[node] % 8) % (job.parts() / 8 * 8));
      }
    }
  };
  const Stored stored{GraphRecipe{.nodes = 12000, .width = 32, .classes = 8, .communities = 400, .signal = 0.5}};
  const auto accuracy = [&](const AnyPartitioner& partitioner, std::size_t mix) {
    const Options options{.memory = 128_MiB, .batch_size = 64, .capsules = 8, .mix = mix, .learning_rate = 0.01F};
    OutOfCoreTrainer trainer{stored.graph, Stack<SageConv>{3, 32, 8}, options, AnyCapsules{.partitioner = partitioner}};
    trainer.fit(3);

    return trainer.evaluate().accuracy;
  };
  const double at_random = accuracy(HashPartitioner{}, 0);
  CHECK(accuracy(ByClass{&stored.data}, 0) > at_random - 0.02);
  CHECK(accuracy(ByClass{&stored.data}, 1) < at_random - 0.2);  // Unmixed, the model forgets.
}

TEST_CASE("features that a narrow type holds exactly train to the same bits, from fewer bytes") {
  TestGraph data{{.nodes = 1500, .width = 33, .train = 0.2}};
  for (float& value : data.features) value = std::round(value * 32) / 32;
  std::fill_n(data.features.begin(), data.width, -4.0F);  // So int8 has steps of 1/32.
  std::fill_n(data.features.rbegin(), data.width, 127.0F / 32);
  const Stored stored{data};
  for (const bool preaggregate : {true, false}) {
    Options options = tight_budgets();
    options.preaggregate = preaggregate;
    OutOfCoreTrainer full{stored.graph, sage, options};
    full.fit(2);
    for (const FeatureType type : {FeatureType::float16, FeatureType::int8}) {
      OutOfCoreTrainer narrow{data.import_to(stored.folder / "narrow", type), sage, options};
      const double loss = narrow.fit(2).back().loss;
      CHECK(narrow.plan().bytes_per_epoch < full.plan().bytes_per_epoch);
      CHECK(loss < 2);
      if (type == FeatureType::float16) CHECK((narrow.weights() == full.weights()));  // int8's grid takes a page.
      CHECK(mismatch(predicted(narrow), softmax(dense_stack(data, weights_of(narrow), Aggregation::mean, 3)).values) <
            1e-5);
    }
  }
}

TEST_CASE("a graph with no edges trains") {
  const Stored stored{GraphRecipe{.degree = 0, .signal = 3}};
  OutOfCoreTrainer trainer{stored.graph, gcn, tight_budgets()};
  trainer.fit(30);
  CHECK(trainer.evaluate().accuracy > 0.95);
}

TEST_CASE("keep_best ends with the weights of the best epoch") {
  const Stored stored{GraphRecipe{.signal = 0.2}};
  Options options = tight_budgets();
  options.learning_rate = 0.1F;
  OutOfCoreTrainer plain{stored.graph, sage, options};
  std::vector<std::vector<float>> weights;
  const auto epochs = plain.fit(15, [&](const EpochReport&) { weights.push_back(plain.weights()); });
  const std::size_t best = std::ranges::max_element(epochs, {}, &EpochReport::val)->epoch;
  REQUIRE(best < 15);
  options.keep_best = true;
  OutOfCoreTrainer keeping{stored.graph, sage, options};
  keeping.fit(15);
  CHECK(keeping.weights() == weights[best - 1]);
}

TEST_CASE("a stop reaches the caller, and leaves the last checkpoint whole") {
  const Stored stored{middling};
  std::stop_source stop;
  Options options = tight_budgets();
  options.monitor.stop = stop.get_token();
  OutOfCoreTrainer trainer{stored.graph, sage, options};
  trainer.add_stage([&](Batch batch) {
    if (batch.epoch == 2 && batch.split == Split::val) stop.request_stop();
    return batch;
  });
  std::vector<float> saved;
  CHECK_THROWS_AS(trainer.fit(5,
                              [&](const EpochReport& epoch) {
                                trainer.save(stored.folder / "model", {{"epoch", std::to_string(epoch.epoch)}});
                                saved = trainer.weights();
                              }),
                  Cancelled);

  OutOfCoreTrainer other{stored.graph, sage, tight_budgets()};
  other.load(stored.folder / "model");
  CHECK(other.weights() == saved);
  CHECK(read_notes(stored.folder / "model").at("epoch") == "2");
  CHECK(contains(error_of([&] { OutOfCoreTrainer{stored.graph, gcn}.load(stored.folder / "model"); }),
                 "holds the parameters"));
  CHECK(contains(error_of([&] { other.save(stored.graph.path()); }), "is not a checkpoint"));
}

TEST_CASE("a loss that is not a number stops training at its step") {
  const Stored stored;
  OutOfCoreTrainer trainer{stored.graph, sage, {.memory = 8_MiB, .batch_size = 32, .learning_rate = 1e30F}};
  CHECK(contains(error_of([&] { return trainer.fit(3); }),
                 "not a finite number at step 2 of epoch 1; lower `Options::learning_rate`"));
}

TEST_CASE("a model that diverged at its last step is not scored") {
  const Stored stored;
  OutOfCoreTrainer trainer{stored.graph, sage, {.memory = 8_MiB, .learning_rate = 1e30F}};
  trainer.fit(1);
  CHECK(contains(error_of([&] { return trainer.evaluate(); }), "not a finite number"));
  CHECK(contains(error_of([&] { return trainer.predict(stored.folder / "a.csv"); }), "not a finite number"));
  CHECK_FALSE(fs::exists(stored.folder / "a.csv"));
}

TEST_CASE("every disk budget from the least that is named will do") {
  const Stored stored{GraphRecipe{.width = 16}};
  Options options{.memory = 8_MiB, .disk = 1, .capsules = 4};
  const std::size_t least =
      size_named_in(error_of([&] { return OutOfCoreTrainer{stored.graph, sage, options}.plan(); }));
  for (options.disk = least; options.disk < 2 * least; options.disk += least / 4) {
    CHECK(OutOfCoreTrainer{stored.graph, sage, options}.plan().disk_bytes <= options.disk + 4_KiB);
  }
}

TEST_CASE("a read-only store trains, with its plans elsewhere" * doctest::test_suite("slow")) {
  const Stored stored;
  const ScratchFolder temporary;
  fs::permissions(temporary.path(), fs::perms::all);
  fs::permissions(stored.folder.path(), fs::perms{0555});
  CHECK(status_of_child([&] {
          if (::geteuid() == 0 && ::setuid(65534) != 0) return false;  // Root may write anywhere.
          ::setenv("XDG_CACHE_HOME", stored.folder.path().c_str(), 1);
          ::setenv("TMPDIR", temporary.path().c_str(), 1);
          Options options = tight_budgets();
          int notices = 0;
          options.monitor.log = [&](std::string_view line) { notices += contains(line, "cannot be written") ? 1 : 0; };
          return OutOfCoreTrainer{stored.graph, sage, options}.fit(1).size() == 1 && notices == 1;
        }) == 0);
  fs::permissions(stored.folder.path(), fs::perms::owner_all);
  CHECK(entries_in(stored.folder.path()) == 1);
  CHECK(entries_in(temporary.path()) == 1);
}

TEST_CASE("a model or a request that does not suit the graph is refused, and nothing is written") {
  const Stored stored;
  const auto refusal = [&](const auto& model, const Options& options) {
    return error_of([&] { return OutOfCoreTrainer{stored.graph, model, options}.plan(); });
  };
  CHECK(contains(refusal(Linear{8, 3}, {}), "has 3 outputs and the graph has 4 classes"));
  CHECK(contains(refusal(Relu{}, {}), "depends on no parameter"));
  CHECK(contains(refusal(sage, {.fanout = {5, 5}}), "2 figures and the model has 3 hops"));

  const ScratchFolder out;
  OutOfCoreTrainer trainer{stored.graph, sage, tight_budgets()};
  CHECK(contains(error_of([&] { return trainer.predict(out / "scores.txt"); }), ".csv or .npy"));
  CHECK(contains(error_of([&] { return trainer.predict(out / "a.csv", {.nodes = {{300}}}); }), "no node 300"));
  CHECK(entries_in(out.path()) == 0);
}

TEST_CASE("200 epochs add no memory, open file or thread" * doctest::test_suite("slow")) {
  const Stored stored{middling};
  OutOfCoreTrainer trainer{stored.graph, gcn, tight_budgets()};
  const auto held = [&] {
    trainer.evaluate();
    return std::array{entries_in("/proc/self/fd"), entries_in("/proc/self/task"), trainer.usage().peak_bytes};
  };
  const auto resident = [] { return detail::system_figure("/proc/self/status", "RssAnon:").value() * 1_KiB; };
  trainer.fit(10);
  const auto early = held();
  const std::size_t early_resident = resident();
  for (int call = 0; call < 10; ++call) trainer.fit(20);
  CHECK(held() == early);
  CHECK(resident() < early_resident + 1_MiB);
}

TEST_CASE("a stage keeps its state, may be move-only, and may not change a batch's shape") {
  const Stored stored;
  const Stack<SageConv> model{2, 4, 4};
  const Options options{.memory = 16_MiB, .batch_size = 50, .validate = false};
  OutOfCoreTrainer trainer{stored.graph, model, options};
  std::size_t seen = 0;
  trainer.add_stage([&seen, calls = 0U, owned = std::make_unique<int>()](Batch batch) mutable {
    seen = ++calls;
    return batch;
  });
  const std::size_t steps = trainer.fit(1).front().steps;
  trainer.fit(1);
  CHECK(seen == 2 * steps);

  const std::vector<std::function<void(Batch&)>> changes{
      [](Batch& batch) { batch = {}; }, [](Batch& batch) { batch.labels = {}; },
      [](Batch& batch) { batch.features = {}; }, [](Batch& batch) { batch.relations.pop_back(); },
      [](Batch& batch) { batch.ends_step = false; }};
  for (const auto& change : changes) {
    OutOfCoreTrainer spoilt{stored.graph, model, options};
    spoilt.add_stage([&](Batch batch) {
      change(batch);
      return batch;
    });
    CHECK(contains(error_of([&] { return spoilt.fit(1); }), "a stage changed"));
  }
}

TEST_CASE("arithmetic with numbers is that of numbers") {
  struct Formula {
    static Value forward(Value x) { return columns(3 + (1 - x * 2) / 4 - (-x - 5) * x, 0, 4) + 0 * linear(x, 4); }
  };
  const Stored stored;
  OutOfCoreTrainer trainer{stored.graph, Formula{}, unscaled({.memory = 16_MiB})};
  Dense expected{stored.data.nodes, 4};
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    const double x = stored.data.features[i / 4 * stored.data.width + i % 4];
    expected.values[i] = 3 + (1 - x * 2) / 4 - (-x - 5) * x;
  }
  CHECK(mismatch(predicted(trainer), softmax(expected).values) < 1e-5);
}

}  // namespace
}  // namespace capsule::test
