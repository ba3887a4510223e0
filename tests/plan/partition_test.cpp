// Even partitions, against planted ones and brute force; and rewritten stores, against a fresh import of the same
// graph.
#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstdint>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/io/import.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/plan/embed_part.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/update.hpp>

#ifdef CAPSULE_HAS_METIS
#include <capsule/plan/metis.hpp>
#endif

#include "support/errors.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

double cut_by(const TestGraph& graph, const auto& part_of) {
  const auto [sources, targets] = graph.edge_ends();
  double cut = 0;
  for (std::size_t i = 0; i < sources.size(); ++i)
    cut += part_of[static_cast<std::size_t>(sources[i])] != part_of[static_cast<std::size_t>(targets[i])] ? 1 : 0;
  return cut / std::max(static_cast<double>(sources.size()), 1.0);
}

std::size_t fullest_of(const std::vector<std::uint32_t>& part_of, std::size_t parts) {
  std::vector<std::size_t> sizes(parts);
  for (const std::uint32_t part : part_of) ++sizes.at(part);
  return std::ranges::max(sizes);
}

TEST_CASE("the default partitioner finds planted parts, in memory and streamed, on any number of threads") {
  const Stored stored{{.nodes = 6000, .degree = 8, .width = 1, .communities = 40, .homophily = 0.9}};
  const double planted = cut_by(stored.data, stored.data.community);
  for (const std::size_t memory : {1400_KiB, 32_MiB}) {
    const Partition found = partition(stored.graph, 4, {}, {.memory = memory, .threads = 1});
    CHECK(found.edge_cut == doctest::Approx(cut_by(stored.data, found.part_of)));
    CHECK(found.edge_cut < planted);
    CHECK(found.balance == doctest::Approx(static_cast<double>(fullest_of(found.part_of, 4)) / 1500));
    CHECK(found.balance <= 1.03);
    if (memory < 2_MiB)
      CHECK(partition(stored.graph, 4, {}, {.memory = memory, .threads = 3}).part_of == found.part_of);
  }
#ifdef CAPSULE_HAS_METIS
  CHECK(partition(stored.graph, 4, Metis{}, {.memory = 32_MiB}).edge_cut < planted);
  CHECK(contains(error_of([&] { return partition(stored.graph, 4, Metis{}, {.memory = 2_MiB}); }), "METIS would take"));
#endif
  CHECK(contains(error_of([&] { return partition(stored.graph, 6001); }), "`parts` from 1 to 6000"));
  CHECK(contains(error_of([&] { return partition(stored.graph, 4, {}, {.memory = 1_KiB}); }),
                 "raise `PartitionOptions::memory`"));
}

TEST_CASE("parts are even for any graph and count, and a tiny graph's halves are the best there are") {
  for (const GraphRecipe& recipe :
       {GraphRecipe{.nodes = 90, .degree = 0}, GraphRecipe{.nodes = 300, .degree = 1, .hub_degree = 299}}) {
    const Stored stored{recipe};
    for (const std::size_t parts : {1UL, 2UL, 7UL, 89UL}) {
      const Partition found = partition(stored.graph, parts, {}, {.memory = 4_MiB});
      CHECK(fullest_of(found.part_of, parts) <=
            std::max(detail::divide_up(recipe.nodes, parts), recipe.nodes * 103 / 100 / parts));
    }
  }
  const Stored tiny{{.nodes = 12, .degree = 2, .classes = 2}};
  double best = 1;
  for (unsigned set = 0; set < 1U << 12U; ++set) {
    if (std::popcount(set) == 6) best = std::min(best, cut_by(tiny.data, std::bitset<12>{set}));
  }
  CHECK(partition(tiny.graph, 2, {}, {.memory = 4_MiB}).edge_cut == doctest::Approx(best));
}

TEST_CASE("EmbedPart finds orthogonal clusters, and keeps its caps by moving the fewest and least connected nodes") {
  const Stored stored{{.nodes = 400, .degree = 5}};
  const auto embed = [&](std::size_t rows, const auto& column_of) {
    detail::PredictionFile file{stored.folder / "z.npy", detail::PredictionFile::Form::values, {}, rows, 4};
    detail::Context context{{1_MiB, false}, 1};
    detail::RowNames names{stored.graph, context, 8_KiB};
    for (NodeId node = 0; node < rows; ++node) {
      std::array<float, 4> row{};
      row.at(column_of(node)) = static_cast<float>(1 + node % 3);
      file.add(names, {}, row);
    }
    file.publish();
    return partition(stored.graph, 4, EmbedPart{stored.folder / "z.npy"}, {.memory = 4_MiB}).part_of;
  };
  const std::array groups{stored.data.train, stored.data.val, stored.data.test};
  std::vector<std::size_t> cluster(400);
  for (const auto& group : groups) {
    for (std::size_t i = 0; i < group.size(); ++i) cluster[group[i]] = i % 4;
  }
  const auto found = embed(400, [&](NodeId node) { return cluster[node]; });
  for (NodeId node = 0; node < 400; ++node) CHECK((found[node] == found[0]) == (cluster[node] == cluster[0]));

  const auto alike = embed(400, [](NodeId /*node*/) { return 0UL; });
  for (const auto& group : groups) {
    std::array<std::vector<std::size_t>, 4> degrees;
    for (const NodeId node : group) degrees.at(alike[node]).push_back(stored.data.degree(node));
    const auto cap =
        static_cast<std::size_t>((&group == &groups[2] ? 1.1 : 1.05) * static_cast<double>(group.size()) / 4) + 1;
    CHECK(degrees[0].size() == cap);
    for (const auto& moved : std::span{degrees}.subspan(1)) {
      CHECK(moved.size() <= cap);
      CHECK(std::ranges::max(moved) <= std::ranges::min(degrees[0]));
    }
  }
  CHECK(contains(error_of([&] { return embed(399, [](NodeId /*node*/) { return 0UL; }); }), "(400, width)"));
}

/// A graph with text ids, repeated edges and loops, as tables.
struct Ledger {
  struct Edge {
    std::size_t source, target, weight;
  };

  explicit Ledger(bool has_weights) : weighted{has_weights} {
    Dice dice{5};
    for (std::size_t i = 0; i < 900; ++i)
      edges.push_back({dice.below(i < 800 ? 50 : 60), dice.below(i < 800 ? 50 : 60), 1 + dice.below(3)});
  }

  [[nodiscard]] GraphFiles files(const std::vector<std::size_t>& nodes, std::size_t first, std::size_t end) const {
    std::ofstream table{folder / "nodes.csv"};
    table << "id,amount,colour,label,split\n";
    for (const std::size_t node : nodes) {
      table << fmt::format("n{},{}.5,{},{},{}\n", node, node % 7, node % 2 == 0 ? "blue" : "red", node % 3,
                           node % 4 == 0 ? "val" : "train");
    }
    std::ofstream list{folder / "edges.csv"};
    list << (weighted ? "source,target,weight\n" : "source,target\n");
    for (const Edge& edge : std::span{edges}.subspan(first, end - first))
      list << fmt::format("n{},n{}{}\n", edge.source, edge.target, weighted ? fmt::format(",{}", edge.weight) : "");
    return {{folder / "edges.csv"}, {nodes.empty() ? 0U : 1U, folder / "nodes.csv"}};
  }

  static std::vector<std::size_t> range(std::size_t first, std::size_t end) {
    std::vector<std::size_t> nodes(end - first);
    std::iota(nodes.begin(), nodes.end(), first);
    return nodes;
  }

  ScratchFolder folder;
  bool weighted;
  std::vector<Edge> edges;
};

TEST_CASE("an updated store, and a reordered one, are what importing that graph gives") {
  for (const int kind : {0, 1, 2, 3, 4}) {
    CAPTURE(kind);
    const Ledger ledger{kind % 2 == 1};
    const auto store = ledger.folder / "store";
    const ImportOptions options{.memory = 16_MiB,
                                .undirected = kind >= 2,
                                .feature_type = kind == 3 ? FeatureType::int8 : FeatureType::float32,
                                .force = true,
                                .feature_layout = kind == 4 ? FeatureLayout::sparse : FeatureLayout::automatic};
    const auto fresh = [&](const std::vector<std::size_t>& nodes, std::size_t edges) {
      import_graph(ledger.files(nodes, 0, edges), ledger.folder / "fresh", options);
      return open(ledger.folder / "fresh");
    };
    import_graph(ledger.files(Ledger::range(0, 50), 0, 300), store, options);
    Partition parts = partition(open(store), 3, {}, {.memory = 4_MiB});
    update(store, ledger.files({}, 300, 800), {.memory = 16_MiB}, &parts);
    const std::uint64_t before = fresh(Ledger::range(0, 50), 800).fingerprint();
    CHECK(open(store).fingerprint() == before);

    CHECK(contains(error_of([&] { return update(store, ledger.files({}, 800, 900)); }), "edges.csv, line"));
    CHECK(contains(error_of([&] { return update(store, ledger.files(Ledger::range(49, 60), 800, 900)); }),
                   "has a node 'n49' already"));
    CHECK(open(store).fingerprint() == before);
    CHECK(update(store, ledger.files(Ledger::range(50, 60), 800, 900), {.memory = 16_MiB}, &parts).added_nodes == 10);
    CHECK(open(store).fingerprint() == fresh(Ledger::range(0, 60), 900).fingerprint());
    REQUIRE(parts.part_of.size() == 60);
    CHECK(fullest_of(parts.part_of, 3) == 20);

    std::vector<std::size_t> order = Ledger::range(0, 60);
    std::ranges::stable_sort(order, {}, [&](std::size_t node) { return parts.part_of[node]; });
    reorder(open(store), parts, ledger.folder / "ordered", {.memory = 16_MiB});
    const Graph ordered = open(ledger.folder / "ordered");
    const Graph expected = fresh(order, 900);
    CHECK(std::ranges::equal(detail::read_column<NodeId>(ordered, detail::stored::origins), order));
    CHECK(store_of(ordered).bundle.columns().size() == store_of(expected).bundle.columns().size() + 1);
    for (const auto& [name, column] : store_of(expected).bundle.columns())
      CHECK_MESSAGE(store_of(ordered).bundle.column(name).digest == column.digest, name);
  }
}

TEST_CASE("an update moves a node whose neighbours are now elsewhere, and no other") {
  const Stored stored{{.nodes = 400, .degree = 6, .classes = 2, .homophily = 1}};
  Partition parts{2, {stored.data.community.begin(), stored.data.community.end()}};
  const std::uint32_t smaller_part = 2 * std::ranges::count(parts.part_of, 0U) < 400 ? 0 : 1;
  std::vector<std::uint32_t> expected = parts.part_of;
  const auto mover = std::ranges::find(expected, 1 - smaller_part) - expected.begin();
  std::ofstream list{stored.folder / "more.csv"};
  for (std::size_t node = 0; node < 400; ++node)
    list << (expected[node] == smaller_part ? fmt::format("{},{}\n", node, mover) : "");
  list.close();
  expected[static_cast<std::size_t>(mover)] = smaller_part;
  update(stored.graph.path(), {{stored.folder / "more.csv"}}, {.memory = 16_MiB}, &parts);
  CHECK(parts.part_of == expected);
}

}  // namespace
}  // namespace capsule::test
