// Exported batches on any device, against the graph in memory. tests/python compares them with PyG's and DGL's.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/train/exporter.hpp>

#include "device/suite.hpp"
#include "support/stores.hpp"

namespace capsule::test {

struct Exported {
  detail::ExportSizes sizes;
  std::vector<std::int64_t> nodes;
  std::vector<std::int64_t> edge_ids;
  std::vector<std::int64_t> example_ids;
  std::vector<std::int64_t> example_rows;
};

/// An epoch, with every node's and edge's entries checked.
template <class D>
std::vector<Exported> checked_export(const Stored& stored, const detail::ExportRequest& request) {
  const TestGraph& graph = stored.data;
  const auto [sources, targets] = graph.edge_ends();
  const bool samples = request.clusters == 0;
  OnDevice<D> on;
  const auto integers = [&](std::size_t count) { return on.device.template allocate<std::int64_t>(count); };
  detail::Exporter<D> exporter{stored.graph, request};
  CHECK(exporter.summary().capsules > 2);
  std::vector<Exported> batches;
  exporter.start(1);
  while (const auto sizes = exporter.next()) {
    const std::size_t rows = sizes->nodes.back();
    const std::size_t edges = sizes->edges.back();
    const auto features = on.device.template allocate<float>(rows * graph.width);
    const auto edge_features = on.device.template allocate<float>(edges * graph.edge_width);
    const auto masks = on.device.template allocate<std::uint8_t>(3 * rows);
    const auto [nodes, classes, ends, edge_ids, example_ids, example_rows] =
        std::tuple{integers(rows),
                   integers(rows),
                   integers(2 * edges),
                   integers(samples ? edges : 0),
                   integers(sizes->examples),
                   integers(sizes->examples * request.examples.arity)};
    exporter.fill({nodes.data(), features.data(), classes.data(), nullptr, reinterpret_cast<bool*>(masks.data()),
                   ends.data(), edge_ids.data(), nullptr, edge_features.data(), example_ids.data(),
                   example_rows.data()});
    const Exported& batch = batches.emplace_back(
        Exported{*sizes, on.get(nodes), on.get(edge_ids), on.get(example_ids), on.get(example_rows)});

    const auto node_at = [&](std::int64_t row) {
      return static_cast<NodeId>(batch.nodes.at(static_cast<std::size_t>(row)));
    };
    std::size_t faults = 0;
    const auto x = on.get(features);
    const auto y = on.get(classes);
    const auto in_split = on.get(masks);
    for (std::size_t row = 0; row < rows; ++row) {
      const auto node = static_cast<NodeId>(batch.nodes[row]);
      const bool is_right = std::ranges::equal(std::span{&x[row * graph.width], graph.width}, graph.row(node)) &&
                            y[row] == graph.labels[node] &&
                            (in_split[rows + row] != 0) == std::ranges::binary_search(graph.val, node);
      faults += is_right ? 0 : 1;
    }
    const auto pairs = on.get(ends);
    const auto edge_rows = on.get(edge_features);
    for (std::size_t edge = 0; edge < edges; ++edge) {
      const NodeId from = node_at(pairs[edge]);
      const NodeId to = node_at(pairs[edges + edge]);
      const auto id = static_cast<std::size_t>(samples ? batch.edge_ids[edge] : 0);
      const bool is_right = samples ? sources.at(id) == from && targets.at(id) == to : graph.has_edge(from, to);
      const auto row = std::span{edge_rows}.subspan(edge * graph.edge_width, graph.edge_width);
      faults += is_right && std::ranges::equal(row, graph.edge_row(from, to)) ? 0 : 1;
    }
    CHECK(faults == 0);
  }
  CHECK(batches.size() == exporter.batches());
  return batches;
}

TEST_CASE_TEMPLATE_DEFINE("exported batches are whole, and are parts of the graph", D, export_case) {
  GraphRecipe recipe{.nodes = 1500, .degree = 3, .width = 64, .hub_degree = 600};
  SUBCASE("of bare edges") {}
  SUBCASE("of edges with features, and so with ids") { recipe.edge_width = 3; }
  const Stored stored{recipe};
  Options options{
      .memory = 32_MiB, .device_memory = D::costs.fixed_bytes + 500_KiB, .fanout = {3, 2}, .batch_size = 16};
  Dice dice{7};
  std::vector<NodeId> chosen(3 * 250);
  std::ranges::generate(chosen, [&] { return static_cast<NodeId>(dice.below(stored.data.nodes)); });
  chosen.front() = stored.data.hub();
  options.capsules = 3;

  for (const bool in_order : {false, true}) {
    const detail::ExampleList triples{chosen, 3, 1, in_order};
    std::vector<std::int64_t> met;
    std::multiset<std::int64_t> negatives;
    for (const Exported& batch : checked_export<D>(stored, {options, triples, 0, in_order})) {
      CHECK(batch.sizes.examples == std::min<std::size_t>(16, triples.size() - met.size()));
      for (std::size_t i = 0; i < batch.sizes.examples; ++i) {
        const auto node = [&](std::size_t place) {
          return batch.nodes.at(static_cast<std::size_t>(batch.example_rows[3 * i + place]));
        };
        const auto given = triples[static_cast<std::size_t>(met.emplace_back(batch.example_ids[i]))];
        CHECK((node(0) == given[0] && node(1) == given[1]));
        negatives.insert(node(2));
      }
    }
    CHECK(std::ranges::is_sorted(met) == in_order);
    CHECK(std::set(met.begin(), met.end()).size() == triples.size());
    for (std::size_t example = 0; example < triples.size(); ++example) negatives.extract(triples[example][2]);
    CHECK(negatives.empty());
  }

  options = {.memory = 32_MiB, .batch_size = 2};
  std::vector<std::int64_t> covered;
  for (const Exported& batch : checked_export<D>(stored, {.options = options, .clusters = 7}))
    covered.insert(covered.end(), batch.nodes.begin(), batch.nodes.end());
  CHECK(covered.size() == stored.data.nodes);
  CHECK(std::set(covered.begin(), covered.end()).size() == stored.data.nodes);
}

}  // namespace capsule::test
