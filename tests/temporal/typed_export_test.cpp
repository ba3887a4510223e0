// The subgraphs that other frameworks get from a store with times, against a search of the tables.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <span>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>
#include <capsule/train/typed_exporter.hpp>

#include "support/scratch_folder.hpp"
#include "support/timed_graphs.hpp"

namespace capsule::test {
namespace {

std::uint64_t mark_of_edge(std::size_t relation, std::int64_t row) {
  return detail::Random{relation, detail::Purpose::sample}[static_cast<std::uint64_t>(row)].bits();
}

/// For each example, the sum of the marks of the edges within two hops.
std::vector<std::uint64_t> marks_by_search(const TimedGraph& data, const std::vector<NodeId>& seeds,
                                           const std::vector<detail::Time>& times) {
  struct Incoming {
    NodeId source;
    detail::Time time;
    std::uint64_t mark;
  };
  const detail::Types types = data.types();
  std::vector<std::vector<Incoming>> into(types.first(data.nodes.size()));
  for (std::size_t number = 0; number < 2 * data.tables.size(); ++number) {
    const detail::Types::Relation& relation = types.relations[number];
    for (std::int64_t row = 0; const TimedGraph::Edge& edge : data.tables.at(number / 2).rows) {
      const std::uint32_t from = number % 2 == 0 ? edge.source : edge.target;
      const std::uint32_t to = number % 2 == 0 ? edge.target : edge.source;
      into[types.first(relation.target) + to].push_back({types.first(relation.source) + from,
                                                         std::max(edge.time, data.nodes.at(relation.source)[from].time),
                                                         mark_of_edge(number, row++)});
    }
  }
  std::vector<std::uint64_t> marks(seeds.size());
  for (std::size_t example = 0; example < seeds.size(); ++example) {
    std::set near{seeds[example]};
    for (const Incoming& edge : into[seeds[example]]) {
      if (edge.time <= times[example]) near.insert(edge.source);
    }
    for (const NodeId node : near) {
      for (const Incoming& edge : into[node]) marks[example] += edge.time <= times[example] ? edge.mark : 0;
    }
  }
  return marks;
}

std::vector<std::uint64_t> marks_of_an_epoch(detail::TypedExporter& exporter, const detail::Types& types,
                                             std::size_t examples) {
  const auto sum = [](const std::vector<std::size_t>& counts) { return std::reduce(counts.begin(), counts.end()); };
  std::vector<std::uint64_t> marks(examples);
  exporter.start(1);
  while (const auto sizes = exporter.next()) {
    std::vector<std::int64_t> ids(sizes->examples);
    std::vector<std::int64_t> rows(sizes->examples);
    std::vector<std::vector<std::int64_t>> nodes;  // Their ids, and then their examples.
    std::vector<std::vector<std::int64_t>> edges;  // Their ids, their sources and their targets.
    detail::TypedExportArrays out{{}, {}, ids.data(), rows.data()};
    for (const auto& counts : sizes->nodes) {
      std::int64_t* const own = nodes.emplace_back(2 * sum(counts)).data();
      out.types.push_back({.ids = own, .examples = own + sum(counts)});
    }
    for (const auto& counts : sizes->edges) {
      std::int64_t* const own = edges.emplace_back(3 * sum(counts)).data();
      out.relations.push_back({.ends = own + sum(counts), .ids = own});
    }
    exporter.fill(out);
    for (std::size_t relation = 0; relation < edges.size(); ++relation) {
      const std::size_t count = edges[relation].size() / 3;
      for (std::size_t edge = 0; edge < count; ++edge) {
        const std::int64_t example =
            out.types[types.relations[relation].target].examples[edges[relation][2 * count + edge]];
        marks[static_cast<std::size_t>(ids[static_cast<std::size_t>(example)])] +=
            mark_of_edge(relation, edges[relation][edge]);
      }
    }
  }
  return marks;
}

TEST_CASE("a typed export has each example's past, even where runs outgrow the one that was tried") {
  const TimedGraph data{TimedGraph::Kind::moments, 3, 500};
  const ScratchFolder folder;
  const Graph graph = data.write_to(folder / "store");
  // The last examples, which are the trial, have next to no past.
  std::vector<NodeId> seeds(4000);
  std::vector<detail::Time> times(seeds.size(), 0);
  Dice dice{4};
  std::ranges::generate(seeds, [&] { return data.draw_id(dice, 0); });
  std::ranges::generate(std::span{times}.first(2000), [&] { return TimedGraph::draw_time(dice, 30); });
  const std::vector<std::uint64_t> expected = marks_by_search(data, seeds, times);
  REQUIRE(std::ranges::count(std::span{expected}.first(2000), 0U) < 100);

  // A third hop that draws nothing fills the carver with queries, where else the capsule is full first.
  const std::vector all(data.types().relations.size(), -1);
  const std::vector<std::vector<int>> fanouts{all, all, std::vector(all.size(), 0)};
  struct Case {
    std::size_t memory;
    std::size_t capsules;
    bool in_order;
    std::ptrdiff_t hops = 2;
  };
  for (const Case& each :
       {Case{64_MiB, 1, true}, Case{16_MiB, 4, true}, Case{16_MiB, 9, false}, Case{16_MiB, 2, true, 3}}) {
    CAPTURE(each.capsules);
    const detail::SubgraphRule rule{.fanouts = {fanouts.begin(), fanouts.begin() + each.hops}, .disjoint = true};
    const Options options{.memory = each.memory, .batch_size = 25, .capsules = each.capsules};
    detail::TypedExporter exporter{graph, {options, rule, {.nodes = seeds, .in_order = each.in_order}, times}};
    CHECK(exporter.summary().capsules >= each.capsules);
    exporter.start(0);  // An epoch may be left early.
    CHECK(exporter.next());
    CHECK(marks_of_an_epoch(exporter, data.types(), seeds.size()) == expected);
  }
}

}  // namespace
}  // namespace capsule::test
