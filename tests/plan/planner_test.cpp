// Partitioning, the cache of plans, and what planning costs.
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/train/loader.hpp>

#include "support/errors.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

namespace fs = std::filesystem;

const Options small_budgets{.memory = 8_MiB, .device_memory = 200_KiB, .fanout = {4, 4}};
constexpr GraphRecipe planned_graph{.nodes = 2000, .width = 64};

template <class Method = Capsules<>>
PlanSummary plan_of(const Graph& graph, const Options& options = small_budgets, const Method& method = {}) {
  return Loader{graph, options, method}.plan();
}

TEST_CASE("label propagation finds communities in even parts, where hashing cuts nearly every edge") {
  const Stored stored{GraphRecipe{.nodes = 4000, .degree = 10, .communities = 40, .homophily = 0.9}};
  detail::Context context{{8_MiB, false}, 1};
  const auto cut_by = [&](const auto& partitioner) {
    std::vector<std::uint32_t> part_of(stored.data.nodes);
    partitioner.partition(PartitionJob{stored.graph, 10, 0, context}, part_of);
    for (std::uint32_t part = 0; part < 10; ++part) CHECK(std::ranges::count(part_of, part) <= 800);
    CHECK(std::ranges::max(part_of) < 10);
    double cut = 0;
    for (NodeId node = 0; node < stored.data.nodes; ++node) {
      for (const NodeId source : stored.data.neighbours[node]) cut += part_of[source] != part_of[node] ? 1 : 0;
    }
    return cut / static_cast<double>(stored.graph.edges());
  };
  CHECK(cut_by(HashPartitioner{}) > 0.85);
  CHECK(cut_by(LabelPropagation{}) < 0.4);
}

TEST_CASE("a graph that fits is one capsule with nothing pruned") {
  const Stored stored{planned_graph};
  const PlanSummary plan = plan_of(stored.graph, {.memory = 32_MiB});
  CHECK(plan.capsules == 1);
  CHECK(plan.validation_capsules == 0);
  CHECK(plan.kept_mass == 1);
  CHECK(plan.bytes_per_epoch == 0);
  CHECK(plan_of(stored.graph, {.memory = 32_MiB, .capsules = 7}).capsules == 7);
}

TEST_CASE("a plan is found again only with the same options and policies") {
  const Stored stored{planned_graph};
  CHECK(!plan_of(stored.graph).cached);
  CHECK(plan_of(stored.graph).cached);
  const auto is_new_after = [&](auto change) {
    Options options = small_budgets;
    change(options);
    return !plan_of(stored.graph, options).cached;
  };
  CHECK(!is_new_after([](Options& options) { options.threads = 1; }));
  CHECK(is_new_after([](Options& options) { options.seed = 1; }));
  CHECK(is_new_after([](Options& options) { options.fanout = {4, 3}; }));
  CHECK(is_new_after([](Options& options) { options.mix = 2; }));
  CHECK(is_new_after([](Options& options) { options.device_memory = 300_KiB; }));
  CHECK(!plan_of(stored.graph, small_budgets, Capsules<LabelPropagation, DegreePruner>{}).cached);
  CHECK(!plan_of(stored.graph, small_budgets, Capsules<>{.partitioner = {.passes = 1}}).cached);
}

TEST_CASE("a plan is the same bytes on any number of threads") {
  const Stored stored{GraphRecipe{.nodes = 3000, .degree = 20, .width = 16}};
  for (const auto& [pruner, memory] : {std::pair<AnyPruner, std::size_t>{{}, 8_MiB}, {UnbiasedPruner{}, 1500_KiB}}) {
    std::set<std::uint64_t> plans;
    for (const std::size_t threads : {1U, 2U, 7U}) {
      const ScratchFolder cache;
      const Options options{
          .memory = memory, .device_memory = 300_KiB, .threads = threads, .cache = cache.path(), .fanout = {4, 4}};
      CHECK(plan_of(stored.graph, options, AnyCapsules{.pruner = pruner}).capsules > 7);
      for (const fs::directory_entry& entry : fs::directory_iterator{*fs::directory_iterator{cache.path()}}) {
        if (const auto plan = detail::Cache::find(entry, detail::plan_kind)) plans.insert(plan->fingerprint());
      }
    }
    CHECK(plans.size() == 1);
  }
}

TEST_CASE("a pruner that has data is called from one thread") {
  struct Watched {
    std::set<std::thread::id>* callers;
    std::mutex* mutex;

    [[nodiscard]] float score(const Candidate& candidate) const {
      const std::scoped_lock lock{*mutex};
      callers->insert(std::this_thread::get_id());
      return candidate.importance;
    }
  };
  std::set<std::thread::id> callers;
  std::mutex mutex;
  Options options = small_budgets;
  options.threads = 4;
  plan_of(Stored{planned_graph}.graph, options, AnyCapsules{.pruner = Watched{&callers, &mutex}});
  CHECK(callers == std::set{std::this_thread::get_id()});
}

TEST_CASE("the plan of a policy with no version is never kept") {
  struct Unversioned {
    static float score(const Candidate& candidate) { return candidate.draw; }
  };
  const Stored stored{planned_graph};
  for (int turn = 0; turn < 2; ++turn)
    CHECK(!plan_of(stored.graph, small_budgets, Capsules<HashPartitioner, Unversioned>{}).cached);
  CHECK(entries_in(stored.folder / "store.cache") == 0);
}

TEST_CASE("a store that is imported again never meets its old plan") {
  Stored stored{planned_graph};
  plan_of(stored.graph);
  stored.data.features[100] += 1;
  CHECK(!plan_of(stored.data.import_to(stored.graph.path())).cached);
  CHECK(entries_in(stored.folder / "store.cache") == 1);
}

TEST_CASE("a plan with a missing or empty file is made again") {
  const Stored stored{planned_graph};
  plan_of(stored.graph);
  const fs::path entry = fs::directory_iterator{stored.folder / "store.cache"} -> path();
  bool remove = false;
  for (const fs::path& file : std::vector<fs::path>{fs::directory_iterator{entry}, {}}) {
    CAPTURE(file);
    (remove = !remove) ? static_cast<void>(fs::remove(file)) : fs::resize_file(file, 0);
    CHECK(!plan_of(stored.graph).cached);
  }
  CHECK(plan_of(stored.graph).cached);
}

TEST_CASE("a policy that breaks its contract is told how") {
  struct TooManyParts {
    static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
      std::ranges::fill(part_of, static_cast<std::uint32_t>(job.parts()));
    }
  };
  struct NotANumber {
    static float score(const Candidate& /*candidate*/) { return NAN; }
  };
  struct Stuck {
    static std::vector<std::size_t> order(const TransferCosts& costs) { return std::vector<std::size_t>(costs.size()); }
  };
  const Stored stored{planned_graph};
  const auto refusal = [&](const AnyCapsules& method) {
    return error_of([&] { return plan_of(stored.graph, small_budgets, method); });
  };
  CHECK(contains(refusal({.partitioner = TooManyParts{}}), "a part below job.parts()"));
  CHECK(contains(refusal({.pruner = NotANumber{}}), "the score nan"));
  CHECK(contains(refusal({.order = Stuck{}}), "return a permutation"));
  CHECK(entries_in(stored.folder / "store.cache") == 0);
}

TEST_CASE("the Hamiltonian cycle loads least of the orders, on the same capsules") {
  const Stored stored{GraphRecipe{.nodes = 4000, .width = 64, .communities = 12, .homophily = 0.99}};
  const Options options{.memory = 8_MiB, .device_memory = 400_KiB, .fanout = {4, 4}, .mix = 1, .validate = false};
  const PlanSummary best = plan_of(stored.graph, options);
  for (const AnyLoadOrder& order : {AnyLoadOrder{GreedyOrder{}}, {SequentialOrder{}}, {RandomOrder{}}}) {
    const PlanSummary other = plan_of(stored.graph, options, AnyCapsules{.order = order});
    CHECK(other.kept_mass == best.kept_mass);
    CHECK(other.bytes_per_epoch >= best.bytes_per_epoch);
  }
  CHECK(plan_of(stored.graph, options, AnyCapsules{.order = RandomOrder{}}).bytes_per_epoch > best.bytes_per_epoch);
}

TEST_CASE("planning a graph four times larger moves at most five times the bytes" * doctest::test_suite("slow")) {
  const auto moved = [](std::size_t nodes) {
    const Stored stored{GraphRecipe{.nodes = nodes, .width = 32, .train = 0.1, .val = 0.02}};
    const Traffic traffic =
        plan_of(stored.graph, {.memory = 7_MiB, .device_memory = 1_MiB, .fanout = {5, 5}}).planning_traffic;
    return traffic.bytes_read + traffic.bytes_written;
  };
  CHECK(moved(200000) <= 5 * moved(50000));
}

}  // namespace
}  // namespace capsule::test
