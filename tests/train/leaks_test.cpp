// Nothing that is held out reaches the model: change it, and no bit of the weights changes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/plan/reorder.hpp>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

using Links = std::set<std::pair<NodeId, NodeId>>;

/// With `has_sides`, each joins an even node to an odd one.
Links random_links(std::size_t nodes, std::size_t count, std::uint64_t seed, bool has_sides = false) {
  Dice dice{seed};
  Links links;
  while (links.size() < count) {
    const auto one = static_cast<NodeId>(dice.below(nodes));
    const auto other = static_cast<NodeId>(dice.below(nodes));
    if (one < other && (!has_sides || (one + other) % 2 == 1)) links.emplace(one, other);
  }
  return links;
}

Graph import_links(const Links& links, std::size_t nodes, const std::filesystem::path& path,
                   ImportOptions options = {}) {
  std::vector<std::int64_t> sources;
  std::vector<std::int64_t> targets;
  for (const auto& [source, target] : links) {
    sources.push_back(source);
    targets.push_back(target);
  }
  options.memory = 16_MiB;
  options.undirected = true;
  import_graph(GraphSpans{.nodes = nodes, .sources = sources, .targets = targets}, path, options);
  return open(path);
}

TEST_CASE("no weight of a model of links depends on a held-out edge") {
  constexpr std::size_t nodes = 200;
  const detail::EdgeSplit split{0.05, 0.1, 0};
  const auto is_held_out = [&](auto link) { return split.of(link.first, link.second) != Split::train; };
  for (const bool has_sides : {false, true}) {
    CAPTURE(has_sides);
    const Links links = random_links(nodes, 400, 1, has_sides);
    Links others = links;
    std::erase_if(others, is_held_out);
    for (const auto& link : random_links(nodes, 1000, 2)) {  // Some of these lie within a side.
      if (is_held_out(link)) others.insert(link);
    }
    const auto weights_on = [&](const Links& edges, Normalize normalize) {
      const ScratchFolder folder;
      OutOfCoreTrainer trainer{import_links(edges, nodes, folder / "store", {.normalize = normalize}),
                               AnyModel{Stack<SageConv>{2, 4, 4, 0}},
                               {.memory = 16_MiB, .batch_size = 64, .validate = false, .task = TaskKind::link}};
      trainer.fit(2);
      return trainer.weights();
    };
    for (const Normalize normalize : {Normalize::none, Normalize::standard})
      CHECK((weights_on(links, normalize) == weights_on(others, normalize)));
  }
}

TEST_CASE("a store that does not say that its features are degrees is known by them") {
  const auto is_known = [](float noise) {
    TestGraph data{{.nodes = 50, .width = 16}};
    for (NodeId node = 0; node < data.nodes; ++node)
      std::ranges::copy(detail::degree_features(data.degree(node)), &data.features[16 * std::size_t{node}]);
    data.features.back() += noise;
    detail::Context context{{1_MiB, false}, 1};
    return detail::has_degree_features(Stored{data}.graph, context);
  };
  CHECK(is_known(0));
  CHECK_FALSE(is_known(0.5F));
}

TEST_CASE("the links of a random graph cannot be predicted, however sparse it is" * doctest::test_suite("slow")) {
  constexpr std::size_t nodes = 20'000;
  // At a mean degree of a half the graph is a forest, and so has two sides by chance.
  for (const double degree : {0.5, 1.0, 2.0, 10.0}) {
    CAPTURE(degree);
    const ScratchFolder folder;
    const Links links = random_links(nodes, static_cast<std::size_t>(degree * nodes / 2), 3);
    OutOfCoreTrainer trainer{import_links(links, nodes, folder / "store"),
                             AnyModel{Stack<SageConv>{2, 16, 16, 0}},
                             {.memory = 64_MiB, .learning_rate = 0.01F, .task = TaskKind::link, .link = {.test = 0.3}}};
    trainer.fit(3);
    const Evaluation test = trainer.evaluate();
    CHECK(std::abs(test.auc - 0.5) < 0.03);  // Three standard errors of the 1,500 edges that the sparsest holds out.
    CHECK(test.baseline == 0.5);
  }
}

TEST_CASE("no weight depends on a held-out label, under any method" * doctest::test_suite("sweep")) {
  TestGraph data{{.nodes = 200, .classes = 2, .communities = 12}};
  for (NodeId node = 0; node < data.nodes; ++node) data.labels[node] = data.community[node] == 0 ? 1 : 0;  // Rare.
  TestGraph flipped = data;
  for (const Split split : {Split::val, Split::test}) {
    for (const NodeId node : data.nodes_of(split)) flipped.labels[node] = 1 - data.labels[node];
  }
  const Stored one{data};
  const Stored other{flipped};
  for (const AnyMethod& method :
       {AnyMethod{AnyCapsules{}}, AnyMethod{Clusters<AnyPartitioner>{}}, AnyMethod{Exact<AnyPartitioner>{}},
        AnyMethod{Delayed<AnyPartitioner, AnyLoadOrder>{}}}) {
    CAPTURE(method.index());
    const auto weights_on = [&](const Graph& graph) {
      OutOfCoreTrainer trainer{graph,
                               AnyModel{Stack<SageConv>{2, 4, 2}},
                               {.memory = 16_MiB, .batch_size = 32, .capsules = 3, .keep_best = false},
                               method};
      trainer.fit(2);
      CHECK(trainer.metric() == Metric::pr_auc);
      return trainer.weights();
    };
    CHECK((weights_on(one.graph) == weights_on(other.graph)));
  }
}

TEST_CASE("a reordered store holds out the same edges, and so does one reordered from that") {
  const Stored stored{{.nodes = 150}};
  const AnyModel model{Stack<SageConv>{2, 4, 4, 0}};
  const Options options{.memory = 16_MiB, .task = TaskKind::link};
  OutOfCoreTrainer trained{stored.graph, model, options};
  trained.fit(1);
  trained.save(stored.folder / "model");
  const std::vector<std::string> ids{"3", "70", "149", "0", "12", "13", "88", "41"};
  const auto scores_on = [&](const Graph& graph) {
    OutOfCoreTrainer trainer{graph, model, options};
    trainer.load(stored.folder / "model");
    return predicted(trainer, {.pairs = find_nodes(graph, ids)});
  };
  Graph graph = stored.graph;
  for (const char* const name : {"once", "twice"}) {
    reorder(graph, partition(graph, 7, HashPartitioner{}, {.memory = 16_MiB}), stored.folder / name,
            {.memory = 16_MiB});
    graph = open(stored.folder / name);
    CHECK(mismatch(scores_on(graph), scores_on(stored.graph)) < 1e-6);
  }
}

}  // namespace
}  // namespace capsule::test
