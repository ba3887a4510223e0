// What only a trainer asks of typed capsules: links, the first hop, and sparse rows.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "support/trainers.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

/// Shops are few, and no edge goes into a bank.
TypedGraph typed_bank(bool sparse = false) {
  TypedGraph data{TypedRecipe{
      .given = {{{"account", 300, 9}, {"card", 200, 2}, {"shop", 6, 4}, {"bank", 4, 3}},
                {{"pays", 0, 0, 700, 0}, {"owns", 0, 1, 400, 0}, {"buys_at", 1, 2, 300, 0}, {"serves", 3, 0, 200, 0}}},
      .sparse = sparse}};
  std::erase_if(data.edges, [](const TypedGraph::Edge& edge) { return edge.relation == 7; });
  data.types.relations.pop_back();
  return data;
}

Options typed_link_options(std::vector<int> fanout) {
  return {.memory = 32_MiB, .fanout = std::move(fanout), .batch_size = 50, .validate = false, .task = TaskKind::link};
}

TEST_CASE("held-out and hidden typed links show in no weight and no degree, and a negative has the partner's type") {
  const ScratchFolder folder;
  const TypedGraph data = typed_bank();
  const Graph graph = data.write_to(folder / "store");
  for (const int fanout : {-1, 2}) {
    CAPTURE(fanout);
    const Options options = typed_link_options({fanout});
    const detail::EdgeSplit split{options.link.val, options.link.test, options.seed};
    OutOfCoreTrainer trainer{graph, AnyModel{Stack<SageConv>{1, 8, 8, 0}}, options};
    std::size_t hidden_edges = 0;
    trainer.add_stage([&](Batch batch) {
      const auto nodes = batch.rows.back().nodes;
      std::set<std::pair<NodeId, NodeId>> hidden;
      for (std::size_t i = 0; i < batch.examples.size(); i += 3) {
        const auto end = [&](std::size_t which) { return nodes[batch.examples[i + which]]; };
        if (end(0) == end(1)) continue;
        hidden.insert({{end(0), end(1)}, {end(1), end(0)}});
        CHECK(data.types.type_of(end(2)) == data.types.type_of(end(1)));
      }
      const Relation& hop = batch.relations[0];
      for (std::size_t row = 0; row < batch.rows[0].size(); ++row) {
        const auto is_shown = [&](NodeId source) {
          return split.of(source, nodes[row]) == Split::train && !hidden.contains({source, nodes[row]});
        };
        std::map<float, float> degrees;
        for (const auto& edge : std::ranges::equal_range(data.edges, nodes[row], {}, &TypedGraph::Edge::target))
          degrees[edge.relation] += is_shown(edge.source) ? 1.0F : 0.0F;
        std::map<float, float> weights;
        for (std::uint32_t edge = hop.offsets[row]; edge < hop.offsets[row + 1]; ++edge) {
          const float relation = hop.features(edge, detail::typed_edge::relation);
          CHECK(hop.features(edge, detail::typed_edge::degree) == std::max(degrees.at(relation), 1.0F));
          hidden_edges += hop.weights[edge] == 0 ? 1U : 0U;
          if (hop.weights[edge] == 0) continue;
          CHECK(is_shown(nodes[hop.sources[edge]]));
          weights[relation] += hop.weights[edge];
        }
        for (const auto& [relation, degree] : degrees) {
          if (fanout == -1 || weights.contains(relation)) CHECK(weights[relation] == doctest::Approx(degree));
        }
      }
      return batch;
    });
    CHECK(std::isfinite(trainer.fit(1).front().loss));
    CHECK(hidden_edges > 300);
    CHECK(std::isfinite(trainer.evaluate().mrr));
  }
}

TEST_CASE("a type's features that tell its degrees leave out the held-out links") {
  for (const bool sparse : {false, true}) {
    TypedGraph data = typed_bank(sparse);
    const auto degree_of = [&](NodeId node, const auto& counts) {
      const auto edges = std::ranges::equal_range(data.edges, node, {}, &TypedGraph::Edge::target);
      return static_cast<std::uint64_t>(std::ranges::count_if(edges, counts));
    };
    const auto make_cards = [&](const auto& counts) {
      for (NodeId card = data.types.first(1); card < data.types.first(2); ++card) {
        const detail::DegreeFeatures row = detail::degree_features(degree_of(card, counts));
        data.features[card].assign(row.begin(), row.end());
      }
    };
    data.types.nodes[1].width = detail::DegreeFeatures{}.size();
    data.types.nodes[1].is_featureless = true;
    make_cards([](const TypedGraph::Edge& /*edge*/) { return true; });
    const ScratchFolder folder;
    detail::Session<Cpu> session{data.write_to(folder / "store"), {.memory = 32_MiB}};
    const detail::EdgeSplit split{0.2, 0.2, 1};
    const Graph shown = detail::EdgeOverlay{split}.apply(session.graph, session.cache, session.context);

    make_cards([&](const TypedGraph::Edge& edge) { return split.of(edge.source, edge.target) == Split::train; });
    std::vector<float> expected;
    for (std::vector<float>& row : data.features) {
      row.resize(shown.feature_width());
      expected.insert(expected.end(), row.begin(), row.end());
    }
    CHECK(std::ranges::equal(detail::load<float>(detail::open_features(shown, session.context).extent), expected));
  }
}

TEST_CASE("links are refused where edges have labels") {
  const ScratchFolder folder;
  const Graph graph = TypedGraph{TypedRecipe{.labels_edges = true}}.write_to(folder / "store");
  const auto train = [&] {
    return OutOfCoreTrainer{graph, AnyModel{Stack<SageConv>{1, 8, 8, 0}}, typed_link_options({})}.fit(1);
  };
  CHECK(contains(error_of(train), "would give away a held-out link"));
}

TEST_CASE("the least disk that a preview names plans the same typed capsules") {
  const auto loss_within = [](bool is_tight) {
    const ScratchFolder folder;
    const TypedRecipe recipe{
        .given = {{{"account", 3000, 4}, {"shop", 5, 2}}, {{"pays", 0, 0, 20000, 6}, {"buys_at", 0, 1, 9000, 1}}}};
    const Graph graph = TypedGraph{recipe}.write_to(folder / "store");
    Options options{.memory = 16_MiB, .device_memory = 2_MiB, .fanout = {2, 2}, .capsules = 6, .validate = false};
    const AnyModel model{Stack<GineConv>{2, 4, 3, 0}};
    if (is_tight) options.disk = OutOfCoreTrainer{graph, model, options}.preview(1).value().least_disk_bytes;
    return OutOfCoreTrainer{graph, model, options}.fit(1).front().loss;
  };
  CHECK(loss_within(true) == loss_within(false));
}

TEST_CASE("typed capsules give the whole graph's loss, with the first hop or without, dense or sparse") {
  const auto loss_of = [](bool sparse, bool preaggregate, std::size_t capsules) {
    const ScratchFolder folder;
    TypedGraph data = typed_bank(true);
    data.sparse = sparse;
    Options options{.memory = 32_MiB, .fanout = {-1, -1}, .batch_size = 1000, .capsules = capsules, .validate = false};
    options.preaggregate = preaggregate;
    options.precision = Precision::float32;
    OutOfCoreTrainer trainer{data.write_to(folder / "store"), AnyModel{Stack<SageConv>{2, 8, 3, 0}}, options};
    CHECK(trainer.plan().preaggregated == (preaggregate && !sparse));
    CHECK(trainer.plan().capsules == capsules);
    return trainer.fit(3).back().loss;
  };
  const double expected = loss_of(false, false, 1);
  CHECK(loss_of(false, false, 30) == doctest::Approx(expected).epsilon(1e-4));
  CHECK(loss_of(false, true, 30) == doctest::Approx(expected).epsilon(1e-4));
  CHECK(loss_of(true, false, 30) == doctest::Approx(expected).epsilon(1e-4));
}

}  // namespace
}  // namespace capsule::test
