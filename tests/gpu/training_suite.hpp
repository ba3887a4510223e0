// What a device with memory of its own must do as a loader and a trainer, against the CPU and the graph in memory.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "load/export_suite.hpp"
#include "support/errors.hpp"
#include "support/series.hpp"
#include "support/stores.hpp"
#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"

namespace capsule::test {

/// A graph that is cut into several capsules under budgets(), with rows that change slots.
inline constexpr GraphRecipe outsize{.nodes = 3000, .width = 64};

template <class D>
Options budgets(std::size_t device_bytes = 900_KiB) {
  return {.memory = 32_MiB,
          .device_memory = D::costs.fixed_bytes + device_bytes,
          .fanout = {4, 3},
          .batch_size = 100,
          .learning_rate = 0.01F};
}

template <class D, class T>
std::vector<T> fetched(D& device, std::span<const T> there) {
  std::vector<T> here(there.size());
  device.download(there.data(), std::span{here});
  return here;
}

/// Its features are their own places in the table, so that a device can check them.
struct Numbered : Stored {
  Numbered() : Stored{numbered()} {}

  static TestGraph numbered() {
    TestGraph data{outsize};
    std::iota(data.features.begin(), data.features.end(), 0.0F);
    return data;
  }
};

struct AuditRows {
  Matrix<const float> features;
  const std::uint32_t* slots;
  const NodeId* nodes;
  std::size_t seeds;
  std::uint32_t* times_seeded;  // For each node; a wrong feature spoils the count.

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const NodeId node = nodes[row];
    times_seeded[node] += row < seeds ? 1 : 0;
    for (std::size_t column = 0; column < features.columns; ++column) {
      if (features(slots[row], column) != static_cast<float>(node * features.columns + column)) times_seeded[node] += 9;
    }
  }
};

/// Queues work on every batch of an epoch, as a trainer does, and waits only at the end. Returns what was loaded.
template <class D>
LoaderCounters audited_epoch(Loader<D>& loader, const TestGraph& graph) {
  const LoaderCounters before = loader.counters();
  const auto counts = loader.device().template allocate<std::uint32_t>(graph.nodes);
  for (const Batch& batch : loader) {
    loader.device().for_each(batch.slots.size(),
                             AuditRows{batch.features, batch.slots.data(), batch.rows.back().nodes.data(),
                                       batch.rows[0].size(), counts.data()});
  }
  std::vector<std::uint32_t> expected(graph.nodes);
  for (const NodeId seed : graph.train) expected[seed] = 1;
  CHECK(fetched(loader.device(), std::span<const std::uint32_t>{counts.span()}) == expected);
  return loader.counters() - before;
}

template <class D>
std::vector<std::uint32_t> sampled_by(const Graph& graph, const Options& options) {
  Loader<D> loader{graph, options};
  std::vector<std::uint32_t> trace;
  for (std::size_t epoch = 0; epoch < 2; ++epoch) {
    for (const Batch& batch : loader) {
      const Relation& edges = batch.relations.back();
      for (const auto part : {batch.rows.back().nodes, edges.offsets, edges.sources}) {
        std::ranges::copy(fetched(loader.device(), part), std::back_inserter(trace));
      }
    }
  }
  return trace;
}

/// In roomy budgets both devices make the same plan.
template <class D, class Model>
void check_against_cpu(const Graph& graph, const Model& model, const Options& options) {
  CHECK(sampled_by<D>(graph, options) == sampled_by<Cpu>(graph, options));
  OutOfCoreTrainer<Model, Capsules<>, D> trainer{graph, model, options};
  OutOfCoreTrainer<Model> reference{graph, model, options};
  const auto expected = reference.fit(5);
  for (const EpochReport& epoch : trainer.fit(5)) {
    CHECK(std::abs(epoch.loss - expected[epoch.epoch - 1].loss) < 1e-4);
    CHECK(std::abs(epoch.val.value() - expected[epoch.epoch - 1].val.value()) < 0.005);
  }
  CHECK(trainer.plan().capsules >= options.capsules);
  CHECK(std::abs(trainer.evaluate().loss - reference.evaluate().loss) < 1e-4);
}

TEST_CASE_TEMPLATE_DEFINE("the batches and losses are the CPU's", D, parity_case) {
  const Stored stored{GraphRecipe{.nodes = 1200, .width = 20, .hub_degree = 600}};
  Options options{.memory = 64_MiB, .fanout = {5, 3}, .batch_size = 128, .capsules = 4};
  check_against_cpu<D>(stored.graph, Stack<SageConv>{2, 32, 4}, options);
  options.preaggregate = false;
  options.sampler = Sampling::labor;
  check_against_cpu<D>(stored.graph, Stack<GcnConv>{2, 15, 4}, options);
  for (const FeatureType type : {FeatureType::float16, FeatureType::int8}) {
    check_against_cpu<D>(stored.data.import_to(stored.folder / "narrow", type), Stack<GcnConv>{2, 15, 4}, options);
  }
  const Stored sparse{with_sparse_features(TestGraph{{.width = 520}})};
  check_against_cpu<D>(sparse.graph, Sequential{Dropout{0.2F}, SageConv{520, 8}, Relu{}, GcnConv{8, 4}}, options);
}

TEST_CASE_TEMPLATE_DEFINE("attention, norms, pooling, cells and every way to draw examples are the CPU's" *
                              doctest::test_suite("sweep"),
                          D, task_case) {
  const auto check = [](const Graph& graph, const AnyModel& model, const Options& options,
                        const AnyMethod& method = {}) {
    OutOfCoreTrainer<AnyModel, AnyMethod, D> trainer{graph, model, options, method};
    OutOfCoreTrainer<AnyModel, AnyMethod> reference{graph, model, options, method};
    CHECK(std::abs(trainer.fit(2).back().loss - reference.fit(2).back().loss) < 1e-4);
    CHECK(std::abs(trainer.evaluate().loss - reference.evaluate().loss) < 1e-4);
    std::vector<float> found(trainer.outputs());
    std::vector<float> expected(trainer.outputs());
    trainer.predict({{3}}, found);
    reference.predict({{3}}, expected);
    CHECK(mismatch(found, expected) < 1e-4);
  };
  const Stored stored;
  Options options{.memory = 64_MiB, .fanout = {3}, .batch_size = 64, .capsules = 2, .clip = 0.5F, .balanced = true};
  check(stored.graph, Stack<GatConv>{2, 8, 4, 0.2F, Norm::layer, false, {.heads = 2, .dropout = 0.2F}}, options);
  options.balanced = false;
  check(stored.graph, Scn{1, 8, 4}, options, Clusters<AnyPartitioner>{.lifting = CliqueLifting{}});
  options.task = TaskKind::link;
  check(stored.graph, Stack<SageConv>{2, 8, 4, 0, Norm::none, false, {.reduce = Reduce::max}}, options);
  const Sequential normed{Linear{8, 4}, Relu{}, BatchNorm{}, PooledGin{8, 1, Reduce::max}};
  check(import_small_graphs(stored.folder / "graphs", 60, 8), normed, {.memory = 64_MiB, .batch_size = 16});
  check(StoredSeries{}.graph, Dcrnn{2, 1, 4, 1}, {.memory = 64_MiB, .batch_size = 16, .window = 3});
}

TEST_CASE_TEMPLATE_DEFINE("beside a rank on the CPU, it sums in buckets and decomposes as the CPU does" *
                              doctest::test_suite("sweep"),
                          D, ranks_case) {
  const Stored stored{GraphRecipe{.nodes = 60, .degree = 2}};
  const AnyModel wide = Sequential{GcnConv{8, 190}, Tanh{}, Linear{190, 190}, Linear{190, 4}};
  const auto weights_on = [&]<class First>(std::type_identity<First>) {
    std::array<std::vector<float>, 2> weights;
    const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
      const Options options{.memory = 64_MiB,
                            .threads = 1,
                            .preaggregate = false,
                            .decomposition = {.subdomains = 2, .coarsening = 2},
                            .communicator = ranks};
      const auto train = [&](auto trainer) {
        trainer.fit(1);
        weights.at(ranks.rank()) = trainer.weights();
      };
      if (ranks.rank() == 0)
        return train(OutOfCoreTrainer<AnyModel, Capsules<>, First, Ag2m>{stored.graph, wide, options});
      train(OutOfCoreTrainer<AnyModel, Capsules<>, Cpu, Ag2m>{stored.graph, wide, options});
    });
    CHECK(errors == std::vector<std::string>(2));
    CHECK(mismatch(weights[0], weights[1]) < 1e-6);
    return weights[0];
  };
  CHECK(mismatch(weights_on(std::type_identity<D>{}), weights_on(std::type_identity<Cpu>{})) < 1e-3);
}

TEST_CASE_TEMPLATE_DEFINE("rows stay while work needs them, and what fits RAM is read once", D, tiers_case) {
  const Numbered stored;
  std::vector<std::uint64_t> read;
  // Room for no table; for the table and no pack; for everything.
  for (const std::size_t memory : {1200_KiB, 2800_KiB, 32_MiB}) {
    Options options = budgets<D>();
    options.memory = memory;
    Loader<D> loader{stored.graph, options};
    REQUIRE(loader.plan().capsules >= 4);
    CHECK(audited_epoch(loader, stored.data).bytes_read > 0);
    audited_epoch(loader, stored.data);
    const LoaderCounters later = audited_epoch(loader, stored.data);
    CHECK(later.bytes_uploaded > loader.plan().bytes_per_epoch / 2);
    CHECK(loader.device().peak_bytes() <= options.device_memory);
    read.push_back(later.bytes_read);
  }
  CHECK(read[0] > 0);
  CHECK(read[1] == 0);
  CHECK(read[2] == 0);
}

TEST_CASE_TEMPLATE_DEFINE("a pass may be left halfway, and a stage gets a finished batch", D, stage_case) {
  const Numbered stored;
  Loader<D> loader{stored.graph, budgets<D>()};
  for (const std::ptrdiff_t taken : {0, 2, 7}) {
    auto batch = loader.begin();
    std::ranges::advance(batch, taken, loader.end());
    audited_epoch(loader, stored.data);
  }
  std::vector<NodeId> seeds;
  loader.add_stage([&seeds, stream = loader.device().fork()](Batch batch) {
    std::ranges::copy(fetched(stream, batch.rows[0].nodes), std::back_inserter(seeds));
    return batch;
  });
  audited_epoch(loader, stored.data);
  std::ranges::sort(seeds);
  CHECK(seeds == stored.data.train);
}

/// Adam, and a count of the bytes that cross the bus on its stream from a step's forward pass to its update.
struct Metered {
  static constexpr std::size_t state_per_parameter = Adam::state_per_parameter;
  std::vector<std::uint64_t>* crossed;

  template <class D>
  void step(D& device, const Step<float>& step) const {
    const std::uint64_t before = device.bus_bytes();
    Adam{}.step(device, step);
    crossed->push_back(device.bus_bytes() - before);
  }
};

TEST_CASE_TEMPLATE_DEFINE("a step moves no byte over the bus, and training keeps its budgets" *
                              doctest::test_suite("sweep"),
                          D, budget_case) {
  const Stored stored{outsize};
  const Stack<SageConv> model{2, 32, 4};
  using Trainer = OutOfCoreTrainer<Stack<SageConv>, Capsules<>, D, Metered>;
  std::vector<std::uint64_t> crossed;
  Options smallest = budgets<D>();
  for (std::size_t* const budget : {&smallest.device_memory, &smallest.memory}) {
    *budget = 1;
    *budget = size_named_in(error_of([&] { return Trainer{stored.graph, model, smallest, {}, {&crossed}}.plan(); }));
  }
  for (const Options& options : {smallest, budgets<D>()}) {
    crossed.clear();
    Trainer trainer{stored.graph, model, options, {}, {&crossed}};
    trainer.fit(2);
    CHECK(trainer.plan().capsules >= 4);
    CHECK(crossed == std::vector<std::uint64_t>(2 * detail::divide_up(stored.data.train.size(), options.batch_size)));
    CHECK(trainer.evaluate().accuracy > 0.7);
    CHECK(trainer.usage().peak_device_bytes <= options.device_memory);
    CHECK(trainer.usage().peak_bytes <= options.memory);
  }
}

TEST_CASE_TEMPLATE_DEFINE("a run repeats bit for bit, and its checkpoint serves either device", D, checkpoint_case) {
  const Stored stored{outsize};
  const Stack<SageConv> model{2, 32, 4};
  using Trainer = OutOfCoreTrainer<Stack<SageConv>, Capsules<>, D>;
  Trainer first{stored.graph, model, budgets<D>()};
  Trainer second{stored.graph, model, budgets<D>()};
  first.fit(1);
  second.fit(1);
  CHECK(first.weights() == second.weights());

  first.fit(1);
  first.save(stored.folder / "model");
  OutOfCoreTrainer on_cpu{stored.graph, model, budgets<Cpu>()};
  on_cpu.load(stored.folder / "model");
  second.load(stored.folder / "model");
  CHECK(second.weights() == on_cpu.weights());
  CHECK(std::abs(second.evaluate().loss - on_cpu.evaluate().loss) < 1e-5);
}

TEST_CASE_TEMPLATE_DEFINE("the cluster, exact and delayed methods are the CPU's, wherever the tables are" *
                              doctest::test_suite("sweep"),
                          D, method_case) {
  const Stored stored{GraphRecipe{.nodes = 200, .degree = 3}};
  const AnyModel model{Sequential{GcnConv{8, 8}, BatchNorm{}, Relu{}, Dropout{}, GatConv{8, 4, 2}}};
  const Options options{.memory = 32_MiB, .capsules = 3, .metric = Metric::loss};
  using Late = Delayed<AnyPartitioner, AnyLoadOrder>;
  for (const AnyMethod& method : std::vector<AnyMethod>{
           Clusters<AnyPartitioner>{}, Exact<AnyPartitioner>{}, Exact<AnyPartitioner>{{}, Placement::recompute}, Late{},
           Late{.placement = Placement::ram}, Late{.placement = Placement::disk}}) {
    CAPTURE(method.index());
    OutOfCoreTrainer<AnyModel, AnyMethod, D, Sgd> trainer{stored.graph, model, options, method};
    OutOfCoreTrainer<AnyModel, AnyMethod, Cpu, Sgd> reference{stored.graph, model, options, method};
    for (int turn = 0; turn < 2; ++turn) {
      const EpochReport epoch = trainer.fit(1).front();
      const EpochReport expected = reference.fit(1).front();
      CHECK(std::abs(epoch.loss - expected.loss) < 1e-4);
      CHECK(std::abs(epoch.val.value() - expected.val.value()) < 1e-4);
      CHECK(std::abs(trainer.evaluate().loss - reference.evaluate().loss) < 1e-4);
    }
    CHECK(mismatch(trainer.weights(), weights_of(reference).values) < 1e-5);
  }
}

TEST_CASE_TEMPLATE_DEFINE("a device memory budget that the GPU lacks is refused", D, refusal_case) {
  const Stored stored;
  CHECK(contains(error_of([&] { return Loader<D>{stored.graph, {.device_memory = 4096_GiB}}; }),
                 "lower `Options::device_memory`"));
}

}  // namespace capsule::test

/// Use it inside capsule::test.
#define CAPSULE_TEST_TRAINING(D)                 \
  TEST_CASE_TEMPLATE_INVOKE(parity_case, D);     \
  TEST_CASE_TEMPLATE_INVOKE(task_case, D);       \
  TEST_CASE_TEMPLATE_INVOKE(ranks_case, D);      \
  TEST_CASE_TEMPLATE_INVOKE(method_case, D);     \
  TEST_CASE_TEMPLATE_INVOKE(tiers_case, D);      \
  TEST_CASE_TEMPLATE_INVOKE(stage_case, D);      \
  TEST_CASE_TEMPLATE_INVOKE(budget_case, D);     \
  TEST_CASE_TEMPLATE_INVOKE(checkpoint_case, D); \
  TEST_CASE_TEMPLATE_INVOKE(export_case, D);     \
  TEST_CASE_TEMPLATE_INVOKE(refusal_case, D)
