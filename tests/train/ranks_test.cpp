// Several ranks, as threads, against one rank and against the graph in memory.
#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"
#include "support/series.hpp"
#include "support/thread_ranks.hpp"

namespace capsule::test {
namespace {

Options on_rank(Options options, const ThreadRanks& ranks) {
  options.memory = 64_MiB;
  options.threads = 1;
  options.communicator = ranks;
  return options;
}

void succeed_on_ranks(std::size_t count, const std::function<void(const ThreadRanks&)>& work) {
  for (const std::string& error : on_ranks(count, work)) REQUIRE(error == "");
}

TEST_CASE("the shards of all ranks cover a walk, in equally many steps") {
  for (std::size_t total = 0; total < 40; ++total) {
    for (std::size_t ranks = 1; ranks <= 5; ++ranks) {
      std::size_t end = 0;
      std::vector<std::size_t> in_step(detail::divide_up(total, 3 * ranks));
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        const detail::Shard own{total, 3, rank, ranks};
        for (std::size_t step = 0; step < own.steps(); ++step) {
          REQUIRE(own.begin_of(step) == end);
          in_step.at(step) += own.end_of(step) - end;
          end = own.end_of(step);
        }
      }
      REQUIRE(end == total);
      for (std::size_t step = 0; step < in_step.size(); ++step)
        REQUIRE(in_step[step] == detail::Shard{total, 3, 0, ranks}.examples_in(step));
    }
  }
}

TEST_CASE("each step of 2 and 4 ranks has the gradient of their seeds together, also where a rank has none") {
  const AnyModel model = Stack<SageConv>{2, 8, 4, 0};
  for (const std::size_t training_nodes : {29UL, 3UL}) {
    TestGraph data{{.nodes = 70, .degree = 2, .train = 0.6}};
    REQUIRE(data.train.size() > training_nodes);
    data.train.resize(training_nodes);
    const Stored stored{data};
    for (const std::size_t count : {2UL, 4UL}) {
      std::mutex mutex;
      std::map<std::size_t, std::vector<NodeId>> seeds;
      std::vector<std::vector<std::vector<float>>> gradients(count);
      NamedWeights weights;
      succeed_on_ranks(count, [&](const ThreadRanks& ranks) {
        Frozen run{stored.graph, model, on_rank({.fanout = {-1}, .batch_size = 4, .capsules = 3}, ranks), AnyMethod{}};
        run.trainer.add_stage([&](Batch batch) {
          const std::scoped_lock lock{mutex};
          if (batch.split == Split::train)
            std::ranges::copy(batch.rows[0].nodes, std::back_inserter(seeds[batch.step]));
          return batch;
        });
        run.trainer.fit(1);
        gradients[ranks.rank()] = run.gradients;
        if (ranks.rank() == 0) weights = weights_of(run.trainer);
      });
      REQUIRE(gradients[0].size() == detail::divide_up(stored.data.train.size(), 4 * count));
      CHECK(std::cmp_equal(std::ranges::count(gradients, gradients[0]), count));
      std::vector<NodeId> all;
      for (std::size_t step = 0; step < gradients[0].size(); ++step) {
        TestGraph batch = stored.data;
        batch.train = seeds[step];
        std::ranges::copy(batch.train, std::back_inserter(all));
        CHECK(gradient_gap(gradients[0][step], InMemory{batch, model, weights}.gradient) < 1e-5);
      }
      std::ranges::sort(all);
      CHECK(all == stored.data.train);
    }
  }
}

struct Findings {
  std::vector<float> gradient;
  EpochReport epoch;
  Evaluation test;
  std::vector<float> predictions;
};

/// A step takes `seeds` examples, over all ranks.
void check_as_one_rank(const Graph& graph, const AnyModel& model, Options options, const AnyMethod& method,
                       std::size_t seeds) {
  const ScratchFolder folder;
  std::optional<Findings> one;
  for (const std::size_t count : {1UL, 2UL, 4UL}) {
    CAPTURE(count);
    options.batch_size = detail::divide_up(seeds, count);
    std::vector<Findings> found(count);
    succeed_on_ranks(count, [&](const ThreadRanks& ranks) {
      Frozen run{graph, model, on_rank(options, ranks), method};
      const EpochReport epoch = run.trainer.fit(1).front();
      found[ranks.rank()] = {run.gradients.front(), epoch, run.trainer.evaluate(), {}};
      if (options.task != TaskKind::link) run.trainer.predict(folder / "out.npy");
    });
    if (options.task != TaskKind::link) found[0].predictions = floats_in(folder / "out.npy");
    if (!one) one = found[0];
    for (const Findings& rank : found) {
      CHECK(gradient_gap(rank.gradient, one->gradient) < 1e-5);
      CHECK(rank.epoch.loss == doctest::Approx(one->epoch.loss));
      CHECK(rank.epoch.val.value() == doctest::Approx(one->epoch.val.value()));
      CHECK(rank.test.score == doctest::Approx(one->test.score));
      CHECK(rank.test.loss == doctest::Approx(one->test.loss));
      CHECK((rank.epoch.bytes_communicated >= 4 * rank.gradient.size()) == (count > 1));
    }
    if (options.task != TaskKind::link) CHECK(mismatch(found[0].predictions, one->predictions) < 1e-5);
  }
}

TEST_CASE("given the same batch, ranks find one rank's gradient, scores and predictions, for every kind of example" *
          doctest::test_suite("sweep")) {
  const Stored stored{GraphRecipe{.nodes = 120, .degree = 3}};
  SUBCASE("with dropout, in several buckets") {
    check_as_one_rank(stored.graph, Stack<SageConv>{3, 140, 4, 0.3F}, {.fanout = {-1}}, AnyMethod{}, 120);
  }
  SUBCASE("balanced, where a rank begins in the middle of a capsule") {
    check_as_one_rank(stored.graph, Stack<SageConv>{1, 8, 4}, {.fanout = {-1}, .capsules = 3, .balanced = true},
                      AnyMethod{}, 120);
  }
  SUBCASE("clusters") {  // With no hop, so that the edges between the ranks' batches do not matter.
    check_as_one_rank(stored.graph, Linear{8, 4}, {.metric = Metric::loss}, Clusters<AnyPartitioner>{},
                      stored.data.train.size());
  }
  SUBCASE("links") {  // With no hop, since a rank hides only its own batch's pairs from the model.
    check_as_one_rank(stored.graph, Linear{8, 4}, {.task = TaskKind::link}, AnyMethod{}, 999);
  }
  SUBCASE("graphs") {
    check_as_one_rank(import_small_graphs(stored.folder / "graphs", 30, 4), PooledGin{8, 1}, {}, AnyMethod{}, 32);
  }
  SUBCASE("a series") {
    const StoredSeries series;
    check_as_one_rank(series.graph, Dcrnn{2, 1, 4, 1}, {.window = 3}, AnyMethod{}, 64);
  }
}

TEST_CASE("when a rank fails, all stop with its cause, and the run resumes on another number of ranks") {
  const Stored stored;
  const AnyModel model = Stack<SageConv>{2, 8, 4, 0, Norm::batch};
  const Options options{.batch_size = 16, .capsules = 2, .learning_rate = 0.02F};
  const auto errors = on_ranks(3, [&](const ThreadRanks& ranks) {
    OutOfCoreTrainer<AnyModel> trainer{stored.graph, model, on_rank(options, ranks)};
    trainer.add_stage([&](Batch batch) {
      if (ranks.rank() == 1 && batch.epoch == 2) throw Error{"the disk is gone", "put it back"};
      return batch;
    });
    trainer.fit(2);
    trainer.save(stored.folder / "checkpoint");
    trainer.fit(2);
  });
  CHECK(errors[1] == "the disk is gone; put it back");
  for (const std::string& other : {errors[0], errors[2]}) CHECK(contains(other, "rank 1 failed: the disk is gone"));

  std::vector<std::vector<float>> weights(2);
  std::vector<EpochReport> history;
  succeed_on_ranks(2, [&](const ThreadRanks& ranks) {
    OutOfCoreTrainer<AnyModel> trainer{stored.graph, model, on_rank(options, ranks)};
    trainer.resume(stored.folder / "checkpoint");
    trainer.fit(1);
    weights[ranks.rank()] = trainer.weights();
    if (ranks.rank() == 0) history = trainer.history();
  });
  CHECK(weights[0] == weights[1]);
  REQUIRE(history.size() == 3);
  CHECK(history[2].loss < history[1].loss);
}

TEST_CASE("ranks that differ in their settings, or take a method of one rank, are refused") {
  const Stored stored{GraphRecipe{.nodes = 40}};
  const AnyModel model = Stack<GcnConv>{2, 8, 4};
  for (const std::string& error : on_ranks(2, [&](const ThreadRanks& ranks) {
         Frozen{stored.graph, model, on_rank({.seed = ranks.rank()}, ranks), AnyMethod{}}.trainer.fit(1);
       }))
    CHECK(contains(error, "seed"));
  for (const std::string& error : on_ranks(2, [&](const ThreadRanks& ranks) {
         Frozen{stored.graph, model, on_rank({}, ranks), Exact<AnyPartitioner>{}}.trainer.fit(1);
       }))
    CHECK(contains(error, "runs on one rank only"));
}

}  // namespace
}  // namespace capsule::test
