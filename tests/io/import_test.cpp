// The importer's rules, limits and safety, on graphs that come from memory.
#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <limits>
#include <random>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <capsule/io/import.hpp>

#include "io/import_fixture.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

/// A source that holds only one chunk, whatever its size. Its features are ones, and it has no labels.
struct GeneratedGraph {
  std::size_t nodes = 0;
  std::size_t width = 1;
  std::uint64_t edges = 0;
  bool only_self_loops = false;

  static constexpr std::size_t chunk = 4096;

  [[nodiscard]] GraphOutline outline() const { return {.nodes = nodes, .feature_width = width, .edges = edges}; }

  void read_edges(const EdgeSink& sink) const {
    Ids ends(2 * chunk);
    std::mt19937_64 random{1};
    for (std::uint64_t done = 0; done < edges; done += chunk) {
      if (!only_self_loops) std::ranges::generate(ends, [&] { return static_cast<std::int64_t>(random() % nodes); });
      const std::size_t count = std::min(chunk, edges - done);
      sink(std::span{ends}.first(count), std::span{ends}.last(count));
    }
  }

  void read_features(const FeatureSink& sink) const {
    const std::vector<float> ones(chunk, 1);
    for (std::size_t done = 0; done < nodes * width; done += chunk) {
      sink(std::span{ones}.first(std::min(chunk, nodes * width - done)));
    }
  }

  static void read_labels(const LabelSink& /*sink*/) {}
  static void read_splits(const SplitSink& /*sink*/) {}
};

static_assert(GraphSource<GeneratedGraph>);
static_assert(!GraphSource<GraphSpans>);

/// The status of a child process that exits with 0 if `work` returns true.
int status_in_child(const std::function<bool()>& work) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    try {
      ::_exit(work() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return status;
}

TEST_CASE_FIXTURE(ImportFixture, "a graph larger than memory gives the same store in any budget, on any threads") {
  const auto graph = SampleGraph::random(120'000, 400'000, 5);
  for (const bool undirected : {false, true}) {
    options.undirected = undirected;
    options.memory = detail::least_import_bytes(graph.width);
    options.threads = 1;
    const std::uint64_t tight = fingerprint_of(graph.spans());
    check_store_holds(graph);
    options.memory = 64_MiB;
    options.threads = 3;
    CHECK(fingerprint_of(graph.spans()) == tight);
  }
}

TEST_CASE_FIXTURE(ImportFixture, "repeated edges and self loops are counted, and dropped only if undirected") {
  auto graph = SampleGraph::random(4, 0, 1);
  graph.sources = {0, 1, 0, 2, 2, 3, 0};
  graph.targets = {1, 0, 1, 2, 2, 0, 1};
  ImportReport report = run(graph.spans());
  CHECK((stored_edges() == EdgePairs{{0, 1}, {0, 3}, {1, 0}, {1, 0}, {1, 0}, {2, 2}, {2, 2}}));
  CHECK(report.edges == 7);
  CHECK(report.repeated_edges == 3);
  CHECK(report.self_loops == 2);

  options.undirected = true;
  report = run(graph.spans());
  CHECK((stored_edges() == EdgePairs{{0, 1}, {0, 3}, {1, 0}, {3, 0}}));
  CHECK(report.edges == 4);
  CHECK(report.repeated_edges == 3);
  CHECK(report.self_loops == 2);
}

TEST_CASE_FIXTURE(ImportFixture, "a graph is called one-directional only if most edges lack a reverse") {
  const auto reverse_some = [&](std::size_t count) {
    auto graph = SampleGraph::random(50'000, 10'000, 1);
    for (std::size_t i = 0; i < count; ++i) {
      graph.sources.push_back(graph.targets[i]);
      graph.targets.push_back(graph.sources[i]);
    }
    const bool reported = run(graph.spans()).one_directional;
    CHECK(said("ImportOptions::undirected") == reported);
    return reported;
  };
  CHECK(reverse_some(0));
  CHECK(reverse_some(2'500));        // 60% lack one.
  CHECK_FALSE(reverse_some(4'300));  // 40% do.
  CHECK_FALSE(reverse_some(10'000));
  options.undirected = true;
  CHECK_FALSE(reverse_some(0));
}

TEST_CASE_FIXTURE(ImportFixture, "a graph may have no edges, one node, or no labels") {
  for (const std::size_t nodes : {1U, 9U}) {
    const auto graph = SampleGraph::random(nodes, 0, 2);
    CHECK_FALSE(run(graph.spans()).one_directional);
    if (nodes > 1) check_store_holds(graph);
    CHECK(open(store).nodes() == nodes);
  }
  const ImportReport report = run(GeneratedGraph{.nodes = 5, .edges = 3});
  CHECK(report.unlabelled == 5);
  CHECK(report.train + report.val + report.test == 0);
  CHECK(open(store).classes() == 0);
  CHECK((stored_labels() == Ids(5, -1)));
  CHECK(said("no node has a label"));
}

TEST_CASE_FIXTURE(ImportFixture, "splits hold each labelled node once, and say what they dropped") {
  auto graph = SampleGraph::random(6, 4, 1);
  graph.labels = {3, -1, 0, 0, -100, 1};
  graph.train = {5, 1, 0, 5, 5};
  graph.val = {4, 3};
  graph.test = {};
  const ImportReport report = run(graph.spans());
  CHECK((stored_labels() == Ids{3, -1, 0, 0, -1, 1}));
  CHECK((stored_ids("train") == Ids{0, 5}));
  CHECK((stored_ids("val") == Ids{3}));
  CHECK(stored_ids("test").empty());
  CHECK(open(store).classes() == 4);
  CHECK(report.unlabelled == 2);
  CHECK(report.repeated_split_ids == 2);
  CHECK(report.unlabelled_split_ids == 2);
  CHECK(said("2 repeated ids"));
  CHECK(said("2 nodes with no label"));

  graph.test = {2, 3};
  check_refused(graph.spans(), {"node 3 is in both val and test"});
  graph.test = {6};
  check_refused(graph.spans(), {"the test split names node 6"});
}

TEST_CASE_FIXTURE(ImportFixture, "a drawn split is exact in size, holds only labelled nodes, and follows the seed") {
  auto graph = SampleGraph::random(2'000, 10, 1);
  graph.train = graph.val = graph.test = {};
  for (std::size_t node = 0; node < graph.nodes; node += 2) graph.labels[node] = -1;
  options.split = {0.5, 0.1, 0.25};
  const ImportReport report = run(graph.spans());
  CHECK(report.split_drawn);
  CHECK(report.train == 500);
  CHECK(report.val == 100);
  CHECK(report.test == 250);
  std::set<std::int64_t> drawn;
  for (const char* const split : {"train", "val", "test"}) {
    const Ids ids = stored_ids(split);
    CHECK(std::ranges::is_sorted(ids));
    drawn.insert(ids.begin(), ids.end());
  }
  CHECK(drawn.size() == 850);
  CHECK(std::ranges::all_of(drawn, [](std::int64_t node) { return node % 2 == 1; }));
  CHECK(std::abs(stored_ids("train")[250] - 1'000) < 150);  // Spread over all ids.

  const std::uint64_t first = open(store).fingerprint();
  CHECK(fingerprint_of(graph.spans()) == first);
  options.seed = 1;
  CHECK(fingerprint_of(graph.spans()) != first);
  options.split = {0.8, 0.2, 0.2};
  check_refused(graph.spans(), {"`ImportOptions::split` 0.8,0.2,0.2", "add up to 1"});
}

TEST_CASE_FIXTURE(ImportFixture, "NaN and infinite features are refused with their place, or filled") {
  auto graph = SampleGraph::random(5'000, 10, 3);
  graph.features[4'000 * 3 + 2] = std::numeric_limits<float>::quiet_NaN();
  graph.features.back() = -std::numeric_limits<float>::infinity();
  check_refused(graph.spans(), {"row 4000, column 2", "nan", "ImportOptions::missing"});
  options.missing = std::numeric_limits<float>::infinity();
  check_refused(graph.spans(), {"`ImportOptions::missing = inf`"});

  options.missing = 0.5F;
  CHECK(run(graph.spans()).filled_features == 2);
  graph.features[4'000 * 3 + 2] = graph.features.back() = 0.5F;
  check_store_holds(graph);
}

TEST_CASE_FIXTURE(ImportFixture, "parts that do not fit each other are refused") {
  auto graph = SampleGraph::random(10, 9'000, 2);
  SUBCASE("an edge to a node with no features") {
    graph.targets[8'500] = 10;
    check_refused(graph.spans(), {"edge 8500 names node 10", "0 to 9"});
    graph.sources[3] = -1;
    check_refused(graph.spans(), {"edge 3 names node -1"});
  }
  SUBCASE("too few targets") {
    graph.targets.pop_back();
    check_refused(graph.spans(), {"9000 sources", "8999 targets"});
  }
  SUBCASE("too few features") {
    graph.features.pop_back();
    check_refused(graph.spans(), {"19 values", "need 20"});
  }
  SUBCASE("too few labels") {
    graph.labels.pop_back();
    check_refused(graph.spans(), {"9 labels", "10 nodes"});
  }
  SUBCASE("an absurd class") {
    graph.labels[7] = 5'000'000'000;
    check_refused(graph.spans(), {"node 7 has class 5000000000"});
  }
}

TEST_CASE_FIXTURE(ImportFixture, "a graph past the limits is refused before any work") {
  options.monitor.progress = [](const Progress&) { FAIL("it began"); };
  check_refused(GeneratedGraph{.nodes = 0}, {"0 nodes"});
  check_refused(GeneratedGraph{.nodes = 3, .edges = 1ULL << 50U}, {"needs more than", "free some disk"});
  check_refused(GeneratedGraph{.nodes = 4'294'967'295}, {"at most 4294967294"});
  check_refused(GeneratedGraph{.nodes = 3, .width = 20'000'000}, {"at most 16777216"});
  options.feature_layout = FeatureLayout::dense;  // Else these might prove sparse, and fit.
  check_refused(GeneratedGraph{.nodes = 4'000'000'000, .width = 100'000}, {"needs more than", "free some disk"});
}

TEST_CASE_FIXTURE(ImportFixture, "a budget too small is refused, and the one that it names runs") {
  const auto graph = SampleGraph::random(100, 100, 2);
  for (const bool whole_process : {false, true}) {
    options.whole_process = whole_process;
    options.memory = 1_KiB;
    check_refused(graph.spans(), {"too small", "raise `ImportOptions::memory` to at least"});
    const std::string message = error_of([&] { return run(graph.spans()); });
    options.memory = parse_size(message.substr(message.rfind(' ') + 1));
    run(graph.spans());
    check_store_holds(graph);
  }
}

TEST_CASE_FIXTURE(ImportFixture, "only a store or an empty folder is replaced, and only by force") {
  const auto graph = SampleGraph::random(10, 20, 2);
  std::ofstream{store} << "a file";
  check_refused(graph.spans(), {"is not a capsule store"});
  std::filesystem::remove(store);
  std::filesystem::create_directory(store);
  run(GeneratedGraph{.nodes = 3});

  std::ofstream{store / "notes.txt"} << "mine";
  check_refused(graph.spans(), {"notes.txt", "would be lost"});
  std::filesystem::rename(store / "manifest", inputs / "manifest");
  check_refused(graph.spans(), {"is not a capsule store"});
  std::filesystem::rename(inputs / "manifest", store / "manifest");
  std::filesystem::remove(store / "notes.txt");

  options.force = false;
  check_refused(graph.spans(), {"ImportOptions::force"});
  options.force = true;
  std::filesystem::remove(store / "labels.sum");  // A damaged store is replaced too.
  run(graph.spans());
  check_store_holds(graph);
}

TEST_CASE_FIXTURE(ImportFixture, "an import that is stopped, killed or out of disk leaves the old store") {
  const auto old = SampleGraph::random(10, 20, 2);
  run(old.spans());
  const GeneratedGraph larger{.nodes = 10'000, .width = 64, .edges = 50'000};

  for (const std::string_view task : {"sorting edges", "merging edges", "copying features"}) {
    std::stop_source stop;
    options.monitor.stop = stop.get_token();
    options.monitor.progress = [&](const Progress& progress) {
      if (progress.task == task) stop.request_stop();
    };
    check_refused(larger, {"stopped on request"});

    options.monitor.stop = {};
    options.monitor.progress = [&](const Progress& progress) {
      if (progress.task == task) static_cast<void>(std::raise(SIGKILL));
    };
    const int status = status_in_child([&] { return run(larger).nodes != 0; });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    check_store_holds(old);

    options.monitor.progress = {};
    run(old.spans());
    CHECK(std::distance(std::filesystem::directory_iterator{outputs.path()}, {}) == 1);  // The draft is cleared away.
  }

  const auto before = files_written();
  for (const rlim_t room : {20_KiB, 1_MiB}) {  // It runs out in the sort, or in the features.
    CHECK(status_in_child([&] {
            static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
            const rlimit limit{room, room};
            ::setrlimit(RLIMIT_FSIZE, &limit);
            return contains(error_of([&] { return run(larger); }), "free some disk space");
          }) == 0);
    CHECK((files_written() == before));
  }
  check_store_holds(old);
}

TEST_CASE_FIXTURE(ImportFixture,
                  "a graph four times larger moves about four times the bytes" * doctest::test_suite("sweep")) {
  options.memory = 4_MiB;
  const auto bytes_moved = [&](std::size_t scale) {
    const Traffic traffic = run(GeneratedGraph{10'000 * scale, 4, 300'000 * scale}).traffic;
    return static_cast<double>(traffic.bytes_read + traffic.bytes_written);
  };
  const double ratio = bytes_moved(4) / bytes_moved(1);
  CHECK(ratio > 3.5);
  CHECK(ratio < 5);
}

TEST_CASE_FIXTURE(ImportFixture, "the resident size stays within the budget" * doctest::test_suite("slow")) {
  options.memory = 32_MiB;
  options.whole_process = options.undirected = true;
  CHECK(status_in_child([&] {
          std::ofstream{"/proc/self/clear_refs"} << 5;  // Forgets the peak of earlier tests.
          const std::size_t before = detail::peak_resident_bytes();
          run(GeneratedGraph{.nodes = 3'000'000, .width = 4, .edges = 4'000'000});
          return detail::peak_resident_bytes() - before < options.memory - 12_MiB;  // The rest is for a program.
        }) == 0);
}

TEST_CASE_FIXTURE(ImportFixture, "more than 2^31 edges are counted" * doctest::test_suite("slow")) {
  options.undirected = true;  // So that they are dropped, and the test takes no disk.
  const std::uint64_t edges = (std::uint64_t{1} << 31U) + 5;
  CHECK(run(GeneratedGraph{.nodes = 2, .edges = edges, .only_self_loops = true}).self_loops == edges);
}

TEST_CASE("edge keys keep the highest ids apart") {
  const detail::EdgeKeys keys{detail::most_nodes};
  const NodeId last = detail::most_nodes - 1;
  CHECK(keys.source(keys.key(last, 1)) == last);
  CHECK(keys.target(keys.key(1, last)) == last);
  CHECK(keys.key(last, last - 1) < keys.key(0, last));
}

}  // namespace
}  // namespace capsule::test
