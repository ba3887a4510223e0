// Domain decomposition, against plain AG2m and against its outer iteration written out on graphs in memory.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"
#include "support/series.hpp"
#include "support/thread_ranks.hpp"

namespace capsule::test {
namespace {

template <class O>
using TrainerWith = OutOfCoreTrainer<AnyModel, Capsules<>, Cpu, O>;

AnyModel smooth_model() { return Sequential{GcnConv{8, 6}, Tanh{}, GcnConv{6, 4}}; }

/// Each step then has the same batch.
Options whole_steps(Decomposition decomposition) {
  return {.memory = 64_MiB,
          .threads = 1,
          .fanout = {-1},
          .scale_features = false,
          .keep_best = false,
          .learning_rate = 0.5F,
          .decomposition = std::move(decomposition)};
}

struct ByRemainder {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    for (std::size_t node = 0; node < part_of.size(); ++node)
      part_of[node] = static_cast<std::uint32_t>(node % job.parts());
  }
};

TEST_CASE("one subdomain and no coarsening take AG2m's steps") {
  const Stored stored{GraphRecipe{.nodes = 60, .degree = 2}};
  TrainerWith<Ag2m> plain{stored.graph, smooth_model(), whole_steps({})};
  TrainerWith<Ag2m> decomposed{stored.graph, smooth_model(), whole_steps({1, 1, 2, 1, 3})};
  const std::vector<float> first = plain.weights();
  const auto expected = plain.fit(12);
  const auto found = decomposed.fit(2);
  CHECK(mismatch(decomposed.weights(), plain.weights()) < 1e-3);
  CHECK(mismatch(first, plain.weights()) > 0.1);
  CHECK(std::abs(found[1].loss - (expected[6].loss + expected[7].loss) / 2) < 1e-4);
  CHECK(found[1].steps == 6);
  CHECK(found[1].concurrent_cost == 6);
}

/// Sgd with momentum, whose state is averaged as any is.
struct Heavyball {
  NamedWeights weights;
  std::vector<double> momentum = std::vector<double>(weights.values.size());

  void step(const TestGraph& graph) {
    const InMemory found{graph, smooth_model(), weights};
    for (std::size_t i = 0; i < momentum.size(); ++i) {
      momentum[i] = 0.5 * momentum[i] + found.gradient[i];
      weights.values[i] -= 0.5 * momentum[i];
    }
  }
};

TEST_CASE("subdomains drop the edges between them and count by their training nodes, on any number of ranks") {
  TestGraph data{{.nodes = 60, .degree = 5}};
  std::erase_if(data.train, [](NodeId node) { return node % 3 == 2; });  // That part is then passed over.
  const Stored stored{data};
  const Options options = whole_steps({.subdomains = 3, .local_steps = 2, .partitioner = ByRemainder{}});
  Heavyball expected{weights_of(TrainerWith<Sgd>{stored.graph, smooth_model(), options})};
  for (int epoch = 0; epoch < 2; ++epoch) {
    expected.step(data);
    Heavyball mean{{expected.weights.parameters, std::vector<double>(expected.momentum.size())}};
    for (const NodeId part : {0U, 1U}) {
      TestGraph own = data;
      const auto is_outside = [&](NodeId node) { return node % 3 != part; };
      std::erase_if(own.train, is_outside);
      for (std::vector<NodeId>& sources : own.neighbours) std::erase_if(sources, is_outside);
      Heavyball local = expected;
      local.step(own);
      local.step(own);
      const double share = static_cast<double>(own.train.size()) / static_cast<double>(data.train.size());
      for (std::size_t i = 0; i < mean.momentum.size(); ++i) {
        mean.weights.values[i] += share * local.weights.values[i];
        mean.momentum[i] += share * local.momentum[i];
      }
    }
    expected = mean;
  }

  for (const std::size_t count : {1UL, 4UL}) {
    std::vector<std::vector<float>> found(count);
    EpochReport last;
    const auto errors = on_ranks(count, [&](const ThreadRanks& ranks) {
      Options own = options;
      own.communicator = ranks;
      TrainerWith<Sgd> trainer{stored.graph, smooth_model(), own, {}, {.momentum = 0.5}};
      const EpochReport epoch = trainer.fit(2).back();
      found[ranks.rank()] = trainer.weights();
      if (ranks.rank() == 0) last = epoch;
    });
    REQUIRE(errors == std::vector<std::string>(count));
    for (const std::vector<float>& weights : found) CHECK(mismatch(weights, expected.weights.values) < 1e-5);
    CHECK(last.serial_cost == doctest::Approx(1 + 4.0 / 3));
    CHECK(last.concurrent_cost == doctest::Approx(1 + 4.0 / 9));
  }
}

TEST_CASE("a coarse graph draws its share of each subdomain, and every node as often") {
  const Stored stored{GraphRecipe{.nodes = 22}};
  detail::Context context{{8_MiB, false}, 1};
  const detail::Subdomains subdomains{ByRemainder{}, {stored.graph, 3, 0, context, true}};
  std::vector<double> times(22);
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const detail::NodeSet drawn = subdomains.draw(4, detail::Random{seed, detail::Purpose::coarsen});
    std::vector<int> in_part(3);
    for (NodeId node = 0; node < 22; ++node) {
      if (!drawn.contains(node)) continue;
      ++in_part[node % 3];
      ++times[node];
    }
    REQUIRE(in_part == std::vector{2, 2, 2});
  }
  CHECK(std::ranges::min(times) > 70);
  CHECK(std::ranges::max(times) < 145);
}

TEST_CASE("two levels learn from nodes, graphs and series, and resume to the bits of an unbroken run" *
          doctest::test_suite("sweep")) {
  const auto check = [](const Graph& graph, const AnyModel& model, std::size_t capsules) {
    const Options options{.memory = 64_MiB,
                          .threads = 1,
                          .batch_size = 12,
                          .capsules = capsules,
                          .scale_features = false,
                          .keep_best = false,
                          .metric = Metric::loss,
                          .window = 3,
                          .decomposition = {.subdomains = 2, .coarsening = 2, .global_steps = 2}};
    const ScratchFolder folder;
    TrainerWith<Ag2m> whole{graph, model, options};
    // The oracle takes at least the ten steps on the whole graph, and no others. The two levels must add to those.
    Options undivided = options;
    undivided.decomposition = {};
    TrainerWith<Ag2m> plain{graph, model, undivided};
    const double before = plain.evaluate(Split::train).loss;
    std::size_t steps = 0;
    while (steps < 10) steps += plain.fit(1).back().steps;
    whole.fit(5, [&](const EpochReport& epoch) {
      if (epoch.epoch == 4) whole.save(folder / "checkpoint");
    });
    CHECK(plain.evaluate(Split::train).loss < before);
    CHECK(whole.evaluate(Split::train).loss < plain.evaluate(Split::train).loss);
    CHECK(whole.usage().peak_bytes <= options.memory);
    TrainerWith<Ag2m> resumed{graph, model, options};
    resumed.resume(folder / "checkpoint");
    resumed.fit(1);
    CHECK(resumed.weights() == whole.weights());
  };
  const Stored stored{GraphRecipe{.nodes = 120, .degree = 3}};
  check(stored.graph, Stack<SageConv>{2, 8, 4, 0.1F}, 2);
  check(import_small_graphs(stored.folder / "graphs", 40, 4), PooledGin{8, 1}, 1);
  check(StoredSeries{}.graph, Dcrnn{2, 1, 4, 1}, 1);
}

}  // namespace
}  // namespace capsule::test
