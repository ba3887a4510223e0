// The cluster, exact and delayed methods. The oracle is one batch of the whole graph in double, whose gradients
// nn/program_test.cpp checks by finite differences.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <set>
#include <sstream>
#include <vector>

#include <doctest/doctest.h>
#include <sys/resource.h>

#include "support/child_process.hpp"
#include "support/gradients.hpp"
#include "support/trainers.hpp"
#include "support/whole_batch.hpp"

namespace capsule::test {
namespace {

using AnyExact = Exact<AnyPartitioner>;
using AnyDelayed = Delayed<AnyPartitioner, AnyLoadOrder>;
using AnyClusters = Clusters<AnyPartitioner>;

std::vector<AnyModel> three_models(float dropout, std::size_t layers = 3) {
  return {Stack<GcnConv>{layers, 8, 4, dropout}, Stack<SageConv>{layers, 8, 4, dropout},
          Stack<GatConv>{layers, 8, 4, dropout, Norm::none, false, {.heads = 2, .dropout = dropout}}};
}

std::vector<AnyModel> other_models(float dropout) {
  return {Stack<SageConv>{3, 8, 4, dropout, Norm::batch, true, {.reduce = Reduce::max}},
          Stack<Gatv2Conv>{2, 8, 4, dropout, Norm::layer, false, {.heads = 2}},
          Stack<GinConv>{2, 8, 4, dropout, Norm::batch},
          Sequential{Dropout{dropout}, GcnConv{8, 6}, BatchNorm{}, SageConv{6, 6}, BatchNorm{}, Linear{6, 4}},
          Contrast{}};
}

void check_exact(const Stored& stored, const AnyModel& model, const Options& options, Placement placement) {
  CAPTURE(options.capsules);
  CAPTURE(placement);
  Frozen run{stored.graph, model, options, AnyExact{{}, placement}};
  const InMemory expected{stored.data, model, weights_of(run.trainer)};
  const EpochReport epoch = run.trainer.fit(1).front();
  CHECK(std::abs(epoch.loss - expected.loss) < 1e-5);
  CHECK(gradient_gap(run.gradients.front(), expected.gradient) < 1e-5);
  CHECK(run.trainer.plan().capsules >= options.capsules);
  CHECK(epoch.val.value() == doctest::Approx(run.trainer.evaluate(Split::val).score));
  CHECK(run.trainer.usage().peak_bytes <= options.memory);
}

constexpr GraphRecipe with_hub{.nodes = 256, .degree = 3, .hub_degree = 200};

TEST_CASE("exact gives the loss and gradient of the graph in memory, under every placement" *
          doctest::test_suite("slow")) {
  const Stored stored{with_hub};
  for (const AnyModel& model : three_models(0.3F)) {
    for (std::size_t parts = 1; parts <= 16; ++parts) {
      for (const Placement placement : {Placement::device, Placement::ram, Placement::disk, Placement::recompute})
        check_exact(stored, model, {.memory = 32_MiB, .threads = 1, .capsules = parts, .metric = Metric::loss},
                    placement);
    }
  }
}

TEST_CASE("exact runs norms, maxima, residuals and a user's messages, down to the smallest budgets" *
          doctest::test_suite("sweep")) {
  TestGraph data{with_hub};
  // Equal rows tie in a maximum, from different parts.
  for (NodeId node = 100; node < 140; ++node) {
    std::ranges::copy(data.row(99), &data.features[node * data.width]);
    data.neighbours[node == data.hub() ? 99 : node].clear();
  }
  const Stored stored{data};
  for (const AnyModel& model : other_models(0.2F)) {
    const Options roomy{.memory = 32_MiB, .metric = Metric::loss};
    check_exact(stored, model, roomy, Placement::automatic);
    check_exact(stored, model, smallest_budgets(stored.graph, model, roomy, AnyMethod{AnyExact{}}),
                Placement::automatic);
    check_exact(stored, model, {.memory = 32_MiB, .capsules = 5, .metric = Metric::loss}, Placement::recompute);
  }
  check_exact(stored, other_models(0).front(), {.memory = 32_MiB, .capsules = 7, .metric = Metric::loss},
              Placement::ram);
}

TEST_CASE("each placement puts the tables where it says, and only those on disk move") {
  const Stored stored{GraphRecipe{.nodes = 2000, .width = 32}};
  const AnyModel model{Stack<SageConv>{3, 32, 4}};
  std::map<Placement, std::uint64_t> written;
  std::map<Placement, std::vector<float>> gradients;
  for (const Placement placement : {Placement::device, Placement::ram, Placement::disk, Placement::recompute}) {
    CAPTURE(placement);
    Frozen run{stored.graph, model, {.memory = 32_MiB, .capsules = 4}, AnyExact{{}, placement}, 2};
    std::size_t recomputed = 0;
    for (const TablePlace& table : run.trainer.plan().tables) {
      CHECK(table.device_bytes == (placement == Placement::device ? table.bytes : 0));
      CHECK(table.ram_bytes == (placement == Placement::ram ? table.bytes : 0));
      recomputed += table.recomputed ? 1 : 0;
    }
    CHECK(recomputed == (placement == Placement::recompute ? 1 : 0));
    written[placement] = run.trainer.fit(1).front().loading.spills.bytes_written;
    CHECK(run.gradients.at(1) == (gradients[placement] = run.gradients.front()));
  }
  CHECK(written[Placement::device] + written[Placement::ram] == 0);
  CHECK(written[Placement::recompute] < written[Placement::disk]);
  CHECK(written[Placement::recompute] != 0);
  CHECK(gradients[Placement::recompute] == gradients[Placement::disk]);  // Measured rates choose between these.
}

TEST_CASE("no layout changes a bit of the gradient, and a log of layouts is replayed" * doctest::test_suite("sweep")) {
  const Stored stored{{.nodes = 1500, .degree = 24, .width = 1}};
  const auto text_of = [](const std::filesystem::path& path) {
    std::string text;
    std::ifstream file{path};
    for (std::string line; std::getline(file, line);) text += line.starts_with('#') ? "" : line + "\n";
    return text;
  };
  Options options{.memory = 16_MiB, .capsules = 2, .validate = false, .layout_log = stored.folder / "log"};
  const auto run = [&](Placement placement) {
    Frozen frozen{stored.graph, Stack<GcnConv>{2, 4, 4, 0.5F}, options, AnyExact{{}, placement}};
    frozen.trainer.fit(3);
    return frozen.gradients;
  };
  const auto bytes_of_edges = [&] {
    std::istringstream log{text_of(options.layout_log)};
    std::string field;
    std::getline(log, field);
    std::map<std::size_t, std::size_t> latest;
    for (std::size_t slab = 0; log >> field >> slab >> field >> field >> field;) log >> latest[slab];
    std::size_t bytes = 0;
    for (const auto& slab : latest) bytes += slab.second;
    return bytes;
  };
  const auto gradients = run(Placement::disk);
  std::map<EdgeLayout, std::size_t> bytes;
  for (const EdgeLayout layout : {EdgeLayout::coo, EdgeLayout::csr, EdgeLayout::tiled, EdgeLayout::delta}) {
    options.layout = layout;
    CHECK(run(Placement::disk) == gradients);
    bytes[layout] = bytes_of_edges();
  }
  CHECK(bytes[EdgeLayout::csr] < bytes[EdgeLayout::coo]);
  CHECK(bytes[EdgeLayout::delta] < bytes[EdgeLayout::csr]);

  // The replayed run turns every block of the first slab into COO in its second epoch.
  std::string script = text_of(options.layout_log);
  const std::size_t first = script.find("\n0 0 ") + 5;
  script += "1 0 " + std::string(script.find_first_of(" \n", first) - first, 'c') + "\n";
  options.layout_replay = stored.folder / "script";
  std::ofstream{options.layout_replay} << script;
  CHECK(run(Placement::disk) == gradients);
  CHECK(bytes_of_edges() > bytes[EdgeLayout::delta]);
  CHECK(contains(text_of(options.layout_log), "\n1 0 c"));
  options.capsules = 3;
  CHECK(contains(error_of([&] { return run(Placement::disk); }), "script, line 1"));

  options = {.memory = 16_MiB, .capsules = 2, .layout_log = options.layout_log};
  run(Placement::device);
  CHECK(contains(text_of(options.layout_log), "\n0 0 r"));  // In memory, CSR costs nothing; and nothing then changes.
  CHECK(!contains(text_of(options.layout_log), "\n1 "));
}

TEST_CASE("weights on edges, self loops, repeats and missing targets are as in one whole batch, under every method" *
          doctest::test_suite("sweep")) {
  const TestGraph data{GraphRecipe{.nodes = 120}};
  auto [sources, targets] = data.edge_ends();
  for (std::int64_t node = 0; node < 120; node += 3) {
    sources.insert(sources.end(), {node, sources[node]});
    targets.insert(targets.end(), {node, targets[node]});
  }
  Dice dice{3};
  std::vector<float> weights(sources.size());
  for (float& weight : weights) weight = static_cast<float>(0.1 + dice.uniform());
  std::vector<float> amounts(2 * data.nodes);
  for (std::size_t i = 0; i < amounts.size(); ++i) amounts[i] = i % 14 == 0 ? std::nanf("") : data.features[i];
  const ScratchFolder folder;
  import_graph(GraphSpans{.nodes = data.nodes,
                          .sources = sources,
                          .targets = targets,
                          .features = data.features,
                          .feature_width = data.width,
                          .weights = weights,
                          .values = amounts},
               folder / "store", {.memory = 16_MiB, .feature_type = FeatureType::int8});
  const Graph graph = open(folder / "store");
  for (const AnyModel& model : {AnyModel{Stack<GcnConv>{2, 6, 2, 0, Norm::none, false, {.weighted = true}}},
                                AnyModel{Stack<GcnConv>{2, 6, 2, 0}}, AnyModel{Stack<GatConv>{2, 6, 2, 0}}}) {
    Frozen batch{graph, model, {.memory = 32_MiB, .fanout = {-1}}, AnyCapsules{}};
    const double loss = batch.trainer.fit(1).front().loss;
    for (const AnyMethod& method :
         std::vector<AnyMethod>{AnyExact{}, AnyDelayed{.options = {.step_each_part = false}}, AnyClusters{}}) {
      CAPTURE(method.index());
      Frozen run{
          graph, model, {.memory = 32_MiB, .capsules = std::holds_alternative<AnyClusters>(method) ? 1U : 4U}, method};
      CHECK(std::abs(run.trainer.fit(3).back().loss - loss) < 1e-5);
      CHECK(gradient_gap(run.gradients.back(), batch.gradients.front()) < 1e-5);
    }
  }
}

TEST_CASE("with frozen weights, a delayed sweep's gradient is the whole graph's from sweep 2L - 1" *
          doctest::test_suite("sweep")) {
  const Stored stored{with_hub};
  for (const std::size_t layers : {2U, 3U}) {
    for (const AnyModel& model : three_models(0, layers)) {
      const auto gaps = [&](DelayOptions delay, Placement placement) {
        Frozen run{stored.graph, model, {.memory = 32_MiB, .capsules = 8}, AnyDelayed{{}, {}, placement, delay}};
        const InMemory expected{stored.data, model, weights_of(run.trainer)};
        run.trainer.fit(2 * layers);
        // A step on one part is scaled to stand for all of them.
        const std::size_t steps = run.gradients.size() / (2 * layers);
        std::vector<double> found;
        for (std::size_t sweep = 0; sweep < 2 * layers; ++sweep) {
          std::vector<float> mean(expected.gradient.size());
          for (std::size_t i = 0; i < steps * mean.size(); ++i)
            mean[i % mean.size()] +=
                run.gradients[sweep * steps + i / mean.size()][i % mean.size()] / static_cast<float>(steps);
          found.push_back(gradient_gap(mean, expected.gradient));
        }
        return found;
      };
      for (const std::vector<double>& paid : {gaps({}, Placement::automatic), gaps({false, true}, Placement::disk)}) {
        CHECK(paid.front() > 1e-3);
        CHECK(std::max(paid[2 * layers - 2], paid.back()) < 1e-5);
      }
      CHECK(gaps({.pay_gradients = false}, Placement::automatic).back() > 0.03);
    }
  }
}

TEST_CASE("delayed reaches the whole gradient through norms and maxima too, in the smallest budgets" *
          doctest::test_suite("sweep")) {
  const Stored stored{with_hub};
  const AnyMethod method = AnyDelayed{.options = {.step_each_part = false}};
  for (const AnyModel& model : other_models(0)) {
    const Options options = smallest_budgets(stored.graph, model, {.memory = 32_MiB, .validate = false}, method);
    Frozen run{stored.graph, model, options, method};
    const InMemory expected{stored.data, model, weights_of(run.trainer)};
    run.trainer.fit(6);
    CHECK(run.trainer.plan().capsules > 1);
    CHECK(gradient_gap(run.gradients.back(), expected.gradient) < 1e-5);
    CHECK(run.trainer.usage().peak_device_bytes <= options.device_memory);
  }
}

TEST_CASE("a delayed epoch reads each byte of features and edges at most once, and counts its history apart" *
          doctest::test_suite("sweep")) {
  const Stored stored{GraphRecipe{.nodes = 4096, .degree = 8, .width = 32}};
  for (const AnyModel& model : {three_models(0.5F).front(), three_models(0.5F).back()}) {
    Frozen run{stored.graph,
               model,
               {.memory = 32_MiB, .capsules = 8, .validate = false},
               AnyDelayed{.placement = Placement::disk}};
    run.trainer.fit(1);
    const Traffic before = run.trainer.usage().traffic;
    const LoaderCounters epoch = run.trainer.fit(1).front().loading;
    const Traffic moved = run.trainer.usage().traffic - before;
    CHECK(moved.bytes_read == epoch.bytes_read + epoch.spills.bytes_read);
    CHECK(moved.bytes_written == epoch.spills.bytes_written);
    CHECK(epoch.spills.bytes_read != 0);
    // An edge is two words, and a label has its split beside it. Each part's edges end within a page.
    const std::size_t data = 4096 * 4 * (32 + 2) + 8 * stored.graph.edges();
    CHECK(epoch.bytes_read <= data + 8 * 4096);
    CHECK(epoch.bytes_read > data / 2);
  }
}

TEST_CASE("a delayed epoch reads the edges once though one part has most of them") {
  TestGraph data{GraphRecipe{.nodes = 2048, .degree = 1}};
  for (NodeId hub = 0; hub < 8; ++hub) {
    data.neighbours[hub].resize(2040);
    std::iota(data.neighbours[hub].begin(), data.neighbours[hub].end(), 8U);
  }
  struct InOrder {
    static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
      for (std::size_t node = 0; node < part_of.size(); ++node)
        part_of[node] = static_cast<std::uint32_t>(node * job.parts() / part_of.size());
    }
  };
  const Stored stored{data};
  Frozen run{stored.graph,
             three_models(0, 5).front(),
             {.memory = 32_MiB, .capsules = 8, .validate = false},
             AnyDelayed{InOrder{}, {}, Placement::disk}};
  CHECK(run.trainer.fit(2).back().loading.bytes_read <= 2048 * 4 * (8 + 2) + 8 * stored.graph.edges() + 16 * 4096);
}

TEST_CASE("however many its parts, a delayed sweep moves the weights no further than 12 steps would") {
  const Stored stored{GraphRecipe{.nodes = 96}};
  const auto rate = [&](std::size_t parts, const AnyMethod& method) {
    const Options options{.memory = 32_MiB, .capsules = parts, .validate = false, .learning_rate = 0.01F};
    return Frozen{stored.graph, three_models(0, 2).front(), options, method}.trainer.fit(1).front().learning_rate;
  };
  CHECK(rate(8, AnyDelayed{}) == doctest::Approx(0.01));
  CHECK(rate(24, AnyDelayed{}) == doctest::Approx(0.005));
  CHECK(rate(24, AnyDelayed{.options = {.step_each_part = false}}) == doctest::Approx(0.01));
}

TEST_CASE("the order of parts lets owed gradients arrive at the next visit") {
  const std::vector<std::size_t> ring{3, 0, 4, 2, 5, 1};
  detail::TileIndex tiles{ring.size()};
  for (std::size_t i = 0; i < ring.size(); ++i) tiles.count(ring[i], ring[(i + 1) % ring.size()]);
  tiles.close(64);
  CHECK(detail::paying_order(tiles, std::vector<std::size_t>{9, 9, 9, 10, 9, 9}, {}) == ring);
}

TEST_CASE("a cluster batch has every edge between its nodes, and an epoch has each training node once") {
  const Stored stored{GraphRecipe{.nodes = 1500, .communities = 60, .hub_degree = 1400, .train = 0.3}};
  const TestGraph& data = stored.data;
  const AnyModel model{Stack<SageConv>{2, 8, 4}};
  Frozen run{stored.graph, model, {.memory = 32_MiB, .batch_size = 100, .mix = 6, .validate = false}, AnyClusters{}};
  std::map<std::size_t, std::vector<NodeId>> seeds;
  std::size_t wrong = 0;
  std::size_t edges = 0;
  run.trainer.add_stage([&](Batch batch) {
    const auto nodes = batch.rows.back().nodes;
    const std::set<NodeId> members{nodes.begin(), nodes.end()};
    const Relation& relation = batch.relations.back();
    for (std::size_t row = 0; row < nodes.size(); ++row) {
      std::vector<NodeId> expected;
      std::ranges::set_intersection(data.neighbours[nodes[row]], members, std::back_inserter(expected));
      std::vector<NodeId> found;
      float mass = 0;
      for (std::uint32_t edge = relation.offsets[row]; edge < relation.offsets[row + 1]; ++edge) {
        found.push_back(nodes[relation.sources[edge]]);
        mass += relation.weights[edge];
      }
      std::ranges::sort(found);
      const bool is_scaled = found.empty() || std::abs(mass / static_cast<float>(data.degree(nodes[row])) - 1) < 1e-4;
      const bool is_labelled = row >= batch.size() || batch.labels[row] == data.labels[nodes[row]];
      wrong += found != expected || !is_scaled || !is_labelled ||
               !std::ranges::equal(data.row(nodes[row]), std::span{batch.features.row(row), data.width});
      edges += found.size();
    }
    std::ranges::copy(batch.rows.front().nodes, std::back_inserter(seeds[batch.epoch]));
    return batch;
  });
  run.trainer.fit(2);
  CHECK(wrong == 0);
  CHECK(run.gradients.size() == 2 * detail::divide_up(data.train.size(), 100));
  CHECK(edges > 2 * stored.graph.edges() / 3);  // Random sets of nodes would keep a fifth.
  CHECK(static_cast<double>(edges) / 2 ==
        doctest::Approx(run.trainer.plan().kept_mass * static_cast<double>(stored.graph.edges())).epsilon(0.1));
  CHECK(seeds[0] != seeds[1]);
  for (auto& [epoch, seen] : seeds) {
    std::ranges::sort(seen);
    CHECK(seen == data.train);
  }
}

std::vector<AnyMethod> newer_methods() {
  return {AnyClusters{}, AnyExact{{}, Placement::disk}, AnyDelayed{.placement = Placement::disk}};
}

TEST_CASE("each method learns, and resumes to the bits of an unbroken run") {
  const Stored stored{GraphRecipe{.nodes = 400}};
  const AnyModel model{Stack<SageConv>{2, 8, 4, 0.2F, Norm::batch}};
  for (const AnyMethod& method : newer_methods()) {
    CAPTURE(method.index());
    Options options{
        .memory = 32_MiB, .threads = 2, .batch_size = 64, .capsules = 4, .keep_best = false, .learning_rate = 0.05F};
    OutOfCoreTrainer unbroken{stored.graph, model, options, method};
    unbroken.fit(12);
    CHECK(unbroken.evaluate().accuracy > 0.85);

    options.threads = 1;
    OutOfCoreTrainer first{stored.graph, model, options, method};
    first.fit(3);
    first.evaluate();  // It takes the memory, so the tables go to disk and come back.
    first.fit(2);
    first.evaluate();
    first.save(stored.folder / "run");
    options.validate = false;
    OutOfCoreTrainer second{stored.graph, model, options, method};
    second.resume(stored.folder / "run");
    second.fit(7);
    CHECK(second.weights() == unbroken.weights());

    OutOfCoreTrainer other{stored.graph, model, options};
    CHECK(contains(error_of([&] { other.resume(stored.folder / "run"); }), "and this run has capsule"));
  }
}

TEST_CASE("each method runs in the smallest budgets that it names, and on graphs with no edge" *
          doctest::test_suite("sweep")) {
  for (const GraphRecipe& recipe :
       {GraphRecipe{.nodes = 700, .width = 40, .hub_degree = 650}, GraphRecipe{.nodes = 5, .degree = 0}}) {
    const Stored stored{recipe};
    const AnyModel model{Stack<GcnConv>{2, 8, 4}};
    for (const AnyMethod& method : newer_methods()) {
      CAPTURE(method.index());
      const Options options = smallest_budgets(stored.graph, model, {.memory = 32_MiB, .learning_rate = 0.02F}, method);
      OutOfCoreTrainer trainer{stored.graph, model, options, method};
      CHECK(trainer.estimate().compute_seconds > 0);
      CHECK(std::isfinite(trainer.fit(1).back().loss));
      CHECK(std::isfinite(trainer.evaluate(Split::train).loss));
      CHECK(trainer.usage().peak_bytes <= options.memory);
    }
  }
}

TEST_CASE("what a method cannot do is refused with the reason") {
  const Stored stored;
  const AnyModel model{Stack<SageConv>{2, 8, 4}};
  const auto refusal = [&](const Options& options, const AnyMethod& method, int calls = 1) {
    return error_of([&] { return Frozen{stored.graph, model, options, method, calls}.trainer.fit(1); });
  };
  for (const AnyMethod& method : newer_methods()) {
    CHECK(contains(refusal({.task = TaskKind::link}, method), "cannot hide a step's target edges"));
    CHECK(contains(refusal({.balanced = true}, method), "Options::class_weights"));
    const std::size_t disk = size_named_in(refusal({.memory = 32_MiB, .disk = 1, .capsules = 3}, method));
    CHECK(Frozen{stored.graph, model, {.memory = 32_MiB, .disk = disk, .capsules = 3}, method}.trainer.fit(1).size() ==
          1);
  }
  CHECK(contains(refusal({.memory = 32_MiB}, AnyDelayed{}, 2), "asked twice"));
}

TEST_CASE("a disk that fills during a spill gives a clear error, and leaves the checkpoint and no file" *
          doctest::test_suite("slow")) {
  const Stored stored{GraphRecipe{.nodes = 2000}};
  const AnyModel model{Stack<SageConv>{3, 64, 4}};
  const auto open_files = [] { return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"}); };
  for (const AnyMethod& method : {newer_methods()[1], newer_methods()[2]}) {
    const Options options{.memory = 32_MiB, .threads = 1, .capsules = 4};
    CHECK(status_of_child([&] {
            std::signal(SIGXFSZ, SIG_IGN);
            OutOfCoreTrainer trainer{stored.graph, model, options, method};
            const auto files = open_files();
            trainer.fit(1);
            trainer.save(stored.folder / "run");
            const rlimit limit{64_KiB, RLIM_INFINITY};
            ::setrlimit(RLIMIT_FSIZE, &limit);
            const std::string error = error_of([&] { trainer.fit(1); });
            return contains(error, "cannot write") && contains(error, "free some disk space") && open_files() == files;
          }) == 0);
    CHECK(std::filesystem::is_empty(stored.graph.path().string() + ".cache"));
    OutOfCoreTrainer resumed{stored.graph, model, options, method};
    resumed.resume(stored.folder / "run");
    CHECK(resumed.fit(1).front().epoch == 2);
  }
}

}  // namespace
}  // namespace capsule::test
