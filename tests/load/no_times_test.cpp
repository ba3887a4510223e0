// What would show an example its future refuses a store with times, and says why.
#include <array>
#include <functional>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/plan/partition.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/train/exporter.hpp>
#include <capsule/train/loader.hpp>

#include "support/errors.hpp"
#include "support/scratch_folder.hpp"
#include "support/timed_graphs.hpp"

namespace capsule::test {
namespace {

TEST_CASE("loaders, partitions and reordering refuse a store with times") {
  using enum TimedGraph::Kind;
  for (const TimedGraph::Kind kind : {moments, nodes, edges, links}) {
    const ScratchFolder folder;
    const Graph graph = TimedGraph{kind, 1}.write_to(folder / "store");
    const Options options{.memory = 64_MiB, .fanout = {2}};
    const std::array<NodeId, 1> seeds{0};
    const std::vector<std::function<void()>> attempts{
        [&] { const Loader loader{graph, options}; },
        [&] { const detail::Exporter<Cpu> sampled{graph, {.options = options, .examples = {.nodes = seeds}}}; },
        [&] { const detail::Exporter<Cpu> clusters{graph, {.options = options, .clusters = 2}}; },
        [&] { partition(graph, 2); }, [&] { reorder(graph, {}, folder / "ordered"); }};
    for (const auto& attempt : attempts) CHECK(contains(error_of(attempt), "has times, and cannot be"));
    CHECK(entries_in(folder.path()) == 1);
  }
}

}  // namespace
}  // namespace capsule::test
