// The ids of a typed store in a user's lists, and in its partitions and reordered copies.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/graph/verify.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/plan/reorder.hpp>

#include "support/errors.hpp"
#include "support/scratch_folder.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

struct TypedLists {
  using Found = std::vector<NodeId>;

  explicit TypedLists(const TypedRecipe& recipe) : graph{TypedGraph{recipe}.write_to(folder / "store")} {
    context.scratch = folder.path();
  }

  Found nodes(const std::string& text, bool for_links = false) {
    std::ofstream{folder / "list.csv"} << text;
    return detail::NodeList{graph, context, detail::usual_type(graph, for_links)}.read(folder / "list.csv", 100);
  }

  Found pairs(const std::string& text) {
    std::ofstream{folder / "list.csv"} << text;
    return detail::read_pairs(graph, folder / "list.csv", {}, 100, context);
  }

  ScratchFolder folder;
  Graph graph;
  detail::Context context{{16_MiB, false}, 1};
};

TEST_CASE("a listed id is of the type with the labels, unless it or its heading names another") {
  using Found = TypedLists::Found;
  TypedLists lists{{}};
  CHECK(lists.nodes("5\ncard:5\naccount:59\n5\n") == Found{5, 65, 59, 5});
  CHECK(lists.nodes("id,prediction,probability\n7,1,0.5\n") == Found{7});
  CHECK(lists.nodes("card_id,account_id\n1,2\n3,4\n") == Found{2, 4});
  CHECK(lists.nodes("shop\n6\n0\n") == Found{96, 90});
  CHECK(contains(error_of([&] { return lists.nodes("1\n60\n"); }), "line 2: the store has no account '60'"));
  CHECK(contains(error_of([&] { return lists.nodes("card:1\n2\n", true); }), "after their type"));
  CHECK(find_nodes(lists.graph, std::array<std::string, 2>{"shop:1", "1"}) == Found{91, 1});
}

TEST_CASE("labelled edges are listed by their rows, and by no other column") {
  using Found = TypedLists::Found;
  TypedLists lists{{.labels_edges = true}};
  CHECK(node_types(lists.graph) == std::vector<std::string>{"account", "card", "shop"});
  CHECK(lists.nodes("199\n0\n") == Found{296, 97});
  CHECK(lists.nodes("source,row,target\n1,7,2\n") == Found{104});
  CHECK(contains(error_of([&] { return lists.nodes("id,amount\n1,7\n"); }), "has no column 'row'"));
  CHECK(contains(error_of([&] { return lists.nodes("1\n200\n"); }), "pays has no row '200'"));
  CHECK(contains(error_of([&] { return lists.nodes("card:1\npays:1\n", true); }), "no node 'pays:1'"));
  CHECK(find_nodes(lists.graph, std::array<std::string, 1>{"3"}) == Found{100});
  CHECK(find_nodes(lists.graph, std::array<std::string, 1>{"card:3"}) == Found{63});
}

TEST_CASE("the ends of a pair have their own type, their column's, or that of all relations") {
  using Found = TypedLists::Found;
  TypedLists lists{{}};
  CHECK(lists.pairs("account:1,card:1\nshop:2,card:0\n") == Found{1, 61, 92, 60});
  CHECK(lists.pairs("card_id,shop_id\n1,1\n2,3\n") == Found{61, 91, 62, 93});
  CHECK(contains(error_of([&] { return lists.pairs("source,target\naccount:1,card:1\n1,2\n"); }),
                 "line 3: '1' does not say its type"));
  CHECK(contains(error_of([&] { return lists.pairs("card,shop\n1,7\n"); }), "no node 'shop:7'"));
  TypedLists bipartite{{.given = {{{"item", 9, 1}, {"user", 5, 1}}, {{"buys", 1, 0, 20, 0}}}}};
  CHECK(bipartite.pairs("1,1\n4,8\n") == Found{10, 1, 13, 8});
}

TEST_CASE("a typed store is partitioned as its user knows it, and reordered within each type") {
  for (const TypedRecipe& recipe : {TypedRecipe{}, TypedRecipe{.labels_edges = true}, TypedRecipe{.sparse = true}}) {
    const ScratchFolder folder;
    const TypedGraph data{recipe};
    const Graph graph = data.write_to(folder / "store");
    const Partition parts = partition(graph, 4, {}, {.memory = 8_MiB});
    REQUIRE(parts.part_of.size() == 97);
    const auto is_cut = [&](const TypedGraph::Edge& edge) {
      return edge.target < 97 && parts.part_of[edge.source] != parts.part_of[edge.target];
    };
    CHECK(parts.edge_cut == doctest::Approx(static_cast<double>(std::ranges::count_if(data.edges, is_cut)) / 660));
    CHECK(parts.balance < 1.04);

    std::vector<NodeId> order(data.features.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(std::span{order}.first(97), {},
                      [&](NodeId node) { return std::tuple{data.types.type_of(node), parts.part_of[node], node}; });
    const auto place_of = [&](NodeId node) {
      return static_cast<NodeId>(std::ranges::find(order, node) - order.begin());
    };
    TypedGraph moved = data;
    for (NodeId node = 0; node < order.size(); ++node) {
      moved.features[node] = data.features[order[node]];
      moved.labels[node] = data.labels[order[node]];
    }
    for (std::vector<NodeId>* const split : {&moved.train, &moved.val, &moved.test}) {
      std::ranges::transform(*split, split->begin(), place_of);
      std::ranges::sort(*split);
    }
    for (TypedGraph::Edge& edge : moved.edges) {
      edge.source = place_of(edge.source);
      edge.target = place_of(edge.target);
    }
    std::ranges::sort(moved.edges, {},
                      [](const auto& edge) { return std::tuple{edge.target, edge.source, edge.id, edge.relation}; });

    reorder(graph, parts, folder / "ordered", {.memory = 16_MiB});
    const Graph ordered = open(folder / "ordered");
    verify(ordered);
    CHECK(*detail::types_of(ordered) == data.types);
    const Graph expected = moved.write_to(folder / "expected");
    for (const auto& [name, column] : store_of(expected).bundle.columns())
      CHECK_MESSAGE((name.starts_with("ids") || store_of(ordered).bundle.column(name).digest == column.digest), name);
    CHECK(find_nodes(ordered, std::array<std::string, 2>{"card:4", "shop:6"}) ==
          std::vector{place_of(64), place_of(96)});
  }
}

}  // namespace
}  // namespace capsule::test
