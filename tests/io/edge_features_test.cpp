#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/sort_rows.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/subgraph.hpp>
#include <capsule/plan/update.hpp>

#include "io/files_fixture.hpp"
#include "io/table_fixture.hpp"
#include "support/graphs.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

/// An edge with all that it carries. Its ends are the user's ids.
struct WholeEdge {
  std::string source;
  std::string target;
  std::uint64_t id;
  Floats features;
  float weight = 1;

  bool operator==(const WholeEdge&) const = default;
};

using WholeEdges = std::vector<WholeEdge>;

WholeEdges in_order_of_id(WholeEdges edges) {
  std::ranges::sort(edges, [](const WholeEdge& one, const WholeEdge& other) {
    return one.id != other.id ? one.id < other.id : one.source < other.source;
  });
  return edges;
}

WholeEdges with_their_reverses(const WholeEdges& given) {
  WholeEdges all = given;
  for (const WholeEdge& edge : given) {
    if (edge.source != edge.target) all.push_back({edge.target, edge.source, edge.id, edge.features, edge.weight});
  }
  return in_order_of_id(all);
}

/// It also checks that each node's edges lie in order of source and then of id, and add up to its strength.
WholeEdges whole_edges_of(const Graph& graph) {
  namespace stored = detail::stored;
  detail::Context context{{256_MiB, false}, 1};
  const auto open_if = [&](bool has, detail::Column column) {
    return has ? detail::load<float>(detail::open_column(graph, column, context)) : detail::Buffer<float>{};
  };
  const auto offsets = detail::load<std::uint64_t>(detail::open_column(graph, stored::offsets, context));
  const auto sources = detail::load<NodeId>(detail::open_column(graph, stored::sources, context));
  const auto ids = detail::load<std::uint64_t>(detail::open_column(graph, stored::edge_ids, context));
  const std::size_t width = graph.edge_feature_width();
  const auto features = open_if(width != 0, stored::edge_features);
  const auto weights = open_if(graph.weighted(), stored::weights);
  const auto strengths = open_if(graph.weighted(), stored::strengths);
  REQUIRE((ids.size() == graph.edges() && features.size() == graph.edges() * width));
  detail::NodeNames names{graph, context, 1_MiB};
  WholeEdges edges;
  bool is_sound = true;
  for (NodeId node = 0; node < graph.nodes(); ++node) {
    const std::string target = names.of(node);
    double strength = 0;
    for (std::size_t i = offsets[node]; i < offsets[node + 1]; ++i) {
      const auto row = features.span().subspan(i * width, width);
      edges.push_back(
          {names.of(sources[i]), target, ids[i], {row.begin(), row.end()}, graph.weighted() ? weights[i] : 1});
      strength += edges.back().weight;
      if (i != offsets[node])
        is_sound = is_sound && (sources[i - 1] != sources[i] ? sources[i - 1] < sources[i] : ids[i - 1] < ids[i]);
    }
    is_sound = is_sound && (!graph.weighted() || strengths[node] == static_cast<float>(strength));
  }
  CHECK(is_sound);
  return in_order_of_id(edges);
}

struct EdgeFeaturesFixture : TrapFixture {
  static constexpr const char* payments = "payer,payee,amount/ann,bob,10/bob,ann,10/ann,bob,7.5";

  [[nodiscard]] WholeEdges kept() const { return whole_edges_of(open(store)); }

  [[nodiscard]] std::string format() const {
    std::string line;
    std::getline(std::ifstream{store / "manifest"}, line);
    return line;
  }

  UpdateReport add(const GraphFiles& additions, const TableOptions& table = {}) const {
    return update(store, additions, {.memory = options.memory, .table = table, .monitor = options.monitor});
  }

  [[nodiscard]] std::string refusal_to_add(const GraphFiles& additions, const TableOptions& table = {}) const {
    try {
      add(additions, table);
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }

  /// In place.
  void shuffle_nodes(std::uint64_t seed) const {
    Dice dice{seed};
    Partition partition{.parts = 5};
    for (std::size_t node = 0; node < open(store).nodes(); ++node)
      partition.part_of.push_back(static_cast<std::uint32_t>(seed == 0 ? 4 - node : dice.below(5)));
    reorder(open(store), partition, inputs / "reordered", {.memory = options.memory});
    std::filesystem::remove_all(store);
    std::filesystem::rename(inputs / "reordered", store);
  }
};

TEST_CASE_FIXTURE(EdgeFeaturesFixture, "three payments stay three edges each way, with their own amounts") {
  options.undirected = true;
  CHECK(run(files(payments)).edges == 2);
  CHECK((format() == "capsule store 1" && !open(store).has_edge_ids()));

  options.table.edge_feature_columns = {"amount"};
  CHECK(run(files(payments)).repeated_edges == 2);
  CHECK(said("edge feature (number): 'amount'"));
  const WholeEdges expected{{"ann", "bob", 0, {10}}, {"bob", "ann", 0, {10}},   {"ann", "bob", 1, {10}},
                            {"bob", "ann", 1, {10}}, {"ann", "bob", 2, {7.5F}}, {"bob", "ann", 2, {7.5F}}};
  CHECK((kept() == expected));
  shuffle_nodes(0);
  CHECK((stored_names() == Texts{"bob", "ann"}));
  CHECK((kept() == expected));
  CHECK(format() == "capsule store 2");

  std::fstream{store / "edge_features", std::ios::in | std::ios::out}.put('x');
  CHECK_THROWS_WITH_AS(verify(open(store)), doctest::Contains("edge_features"), Error);
}

TEST_CASE_FIXTURE(EdgeFeaturesFixture,
                  "edges that are all listed both ways count once, unless they are a table's rows") {
  options.undirected = true;
  const Ids from{0, 1, 2, 1, 2};
  const Ids to{1, 2, 1, 0, 2};
  Floats bonds{5, 6, 6, 5, 9};
  const GraphSpans spans{.nodes = 3, .sources = from, .targets = to, .edge_features = bonds, .edge_feature_width = 1};
  run(spans);
  CHECK(said("the two count as one"));
  CHECK((kept() == with_their_reverses({{"0", "1", 0, {5}}, {"1", "2", 1, {6}}, {"2", "2", 4, {9}}})));
  CHECK(detail::has_self_loops(open(store)));
  bonds[3] = 4;
  CHECK(run(spans).edges == 9);

  options.table.edge_feature_columns = {"amount"};
  CHECK(run(files("payer,payee,amount/ann,bob,10/bob,ann,10")).edges == 4);
  CHECK(said("each row gets a reverse all the same"));
}

TEST_CASE_FIXTURE(EdgeFeaturesFixture, "an edge's columns are encoded as a node's, and later tables follow") {
  options.table.edge_feature_columns = {"amount", "channel", "at"};
  const GraphFiles first =
      files("amount,a,b,channel,at,fraud/$2,x,y,web,2000-01-01,1/,y,z,atm,2004-01-01,0/$4,x,z,,2000-01-01,0");
  check_refused(first, {"e.csv, line 3", "'amount' is empty"});
  options.missing_as_mean = true;
  CHECK(run(first).filled_features == 1);
  CHECK(said("not used: 'fraud'"));
  WholeEdges expected{{"x", "y", 0, {2, 0, 1, 0}}, {"y", "z", 1, {3, 1, 0, 4}}, {"x", "z", 2, {4, 0, 0, 0}}};
  CHECK((kept() == expected));

  const GraphFiles later = files("a,b,at,channel,amount/x,y,2008-01-01,web,/z,x,2000-01-01,post,100");
  CHECK(add(later).added_edges == 2);
  CHECK(said("such as 'post', become zeros"));
  expected.insert(expected.end(), {{"x", "y", 3, {3, 0, 1, 8}}, {"z", "x", 4, {100, 0, 0, 0}}});
  CHECK((kept() == expected));

  follow_store();
  run(later);
  CHECK((kept() == WholeEdges{{"x", "y", 0, {3, 0, 1, 8}}, {"z", "x", 1, {100, 0, 0, 0}}}));
  check_refused(files("a,b,amount,at/x,y,1,2000-01-01"), {"has no column 'channel'"});
}

TEST_CASE_FIXTURE(EdgeFeaturesFixture, "edge features that cannot be had are refused") {
  options.table.edge_feature_columns = {"sum"};
  check_refused(files(payments), {"no column 'sum'", "edge_feature_columns"});
  options.table.edge_feature_columns = {"amount"};
  check_refused(files("payer,payee,amount/a,b,1/b,c,2/c,a,many"),
                {"line 4", "amount:text in `TableOptions::edge_feature_columns`"});
  const Ids ends{0, 1};
  GraphSpans spans{.nodes = 2, .sources = ends, .targets = ends};
  check_refused(spans, {"finds no features"});

  options.table.edge_feature_columns = {};
  const Floats values{1, 2, std::numeric_limits<float>::infinity()};
  spans.edge_feature_width = 2;
  spans.edge_features = std::span{values}.first(2);
  check_refused(spans, {"2 values came, and 2 edges of width 2 need 4"});
  spans.edge_features = values;
  check_refused(spans, {"row 1, column 0 is inf"});

  spans.edge_feature_width = 1;
  spans.edge_features = std::span{values}.first(2);
  run(spans);
  CHECK(refusal_to_add(files("src,dst/0,1")).find("an edge has 0 features") != std::string::npos);
  CHECK(add(files("src,dst,v/0,1,8"), {.edge_feature_columns = {"v"}}).added_edges == 1);
  run(files(payments));
  CHECK(refusal_to_add(files(payments), {.edge_feature_columns = {"amount"}}).find("it has 0") != std::string::npos);
}

TEST_CASE_FIXTURE(FilesFixture, "edge_attr is kept, unless it is declined or the earlier store has none") {
  std::filesystem::rename(store, inputs / "bare");
  const Floats rows = edge_rows_of(graph.sources, graph.targets, 3);
  GraphSpans spans = graph.spans();
  spans.edge_features = rows;
  spans.edge_feature_width = 3;
  const std::uint64_t bare = std::exchange(expected, fingerprint_of(spans));
  CHECK(open(store).edge_feature_width() == 3);
  arrays["edge_attr"] = npy(rows, {"<f4", {graph.sources.size(), 3}});
  check_every_container();

  arrays["edge_attr"] = npy(rows, {"<f4", {3, graph.sources.size()}});
  check_refused(npz(), {"edge_attr", "a row for each edge"});
  options.table.edge_feature_columns = {"none"};
  CHECK(fingerprint_of(npz()) == bare);
  CHECK(said("not used: edge_attr"));
  options.table.edge_feature_columns = {};
  options.like = inputs / "bare";
  CHECK(fingerprint_of(npz()) == bare);
}

TEST_CASE_FIXTURE(EdgeFeaturesFixture, "import, update and reorder keep every edge, in a budget that holds few") {
  options.memory = 3_MiB;
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    CAPTURE(seed);
    Dice dice{seed};
    const std::size_t width = std::array<std::size_t, 4>{0, 1, 7, 300}.at(seed % 4);
    const std::size_t count = seed == 1 ? 40'000 : width == 300 ? 1'200 : dice.below(3'000) + 1;
    std::size_t nodes = 0;
    WholeEdges given;
    const auto tables_with = [&](std::size_t more_nodes, std::size_t more_edges, bool weighted) {
      std::string of_nodes = more_nodes == 0 ? "" : "id,x\n";
      for (; more_nodes != 0; --more_nodes, ++nodes) of_nodes += fmt::format("n{},{}\n", nodes, nodes % 3);
      std::string text = more_edges == 0 ? "" : weighted ? "src,dst,weight" : "src,dst";
      for (std::size_t c = 0; c < width && more_edges != 0; ++c) text += fmt::format(",f{}", c);
      for (; more_edges != 0; --more_edges) {
        const auto end = [&] { return fmt::format("n{}", dice.chance(0.3) ? 0 : dice.below(nodes)); };
        WholeEdge edge{end(), end(), given.size(), {}, weighted ? static_cast<float>(dice.below(9)) : 1};
        text += fmt::format("\n{},{}", edge.source, edge.target) + (weighted ? fmt::format(",{}", edge.weight) : "");
        for (std::size_t c = 0; c < width; ++c)
          text += fmt::format(",{}", edge.features.emplace_back(static_cast<float>(dice.below(100))));
        given.push_back(edge);
      }
      return tables(text, of_nodes);
    };
    const auto holds_all = [&] { return kept() == (options.undirected ? with_their_reverses(given) : given); };

    options.undirected = seed <= 4;
    options.edge_ids = width == 0;
    options.table.edge_feature_columns = width == 0 ? Texts{} : Texts{"*"};
    run(tables_with(2 + dice.below(200), count, seed % 3 == 0));
    CHECK(holds_all());
    add(tables_with(dice.below(3), count / 3 + 1, dice.chance(0.5)));
    CHECK(holds_all());
    shuffle_nodes(seed);
    CHECK(holds_all());
    add(tables_with(1, 0, false));
    add(tables_with(0, 5, false));
    CHECK(holds_all());
  }
}

TEST_CASE("rows are sorted stably, even where they must be dealt twice") {
  const ScratchFolder folder;
  detail::Context context{{512_KiB, false}, 1};
  context.scratch = folder.path();
  using Row = std::array<std::uint64_t, 1024>;  // Its key, its number, and ballast.
  constexpr std::size_t rows = 4'000;
  REQUIRE(detail::RowShuffle{rows, sizeof(Row)}.least_bytes() > context.arena.limit());
  const auto row_at = [](std::uint64_t number) {
    Row row{number * 7919 % 101, number};
    row.back() = ~number;
    return row;
  };
  std::vector<Row> expected(rows);
  for (std::size_t i = 0; i < rows; ++i) expected[i] = row_at(i);
  std::vector<Row> found;
  const auto scan = [&](const detail::KeyedRowSink& sink) {
    for (const Row& row : expected) sink(row[0], std::as_bytes(std::span{row}));
  };
  detail::RowSort{rows, sizeof(Row), 0}.run(context, scan, [&](std::span<const std::byte> some) {
    for (const Row& row : detail::view_as<const Row>(some)) found.push_back(row);
  });
  std::ranges::sort(expected);
  CHECK((found == expected));
}

TEST_CASE("overlays and subgraphs carry the edges' ids and features") {
  const Stored whole{GraphRecipe{.edge_width = 3}};
  const WholeEdges all = whole_edges_of(whole.graph);
  const auto number = [](const std::string& id) { return static_cast<NodeId>(std::stoul(id)); };
  for (const WholeEdge& edge : all)
    REQUIRE((edge.features == whole.data.edge_row(number(edge.source), number(edge.target))));
  detail::Context context{{8_MiB, false}, 1};

  const detail::EdgeSplit split{0.2, 0.2, 1};
  detail::Cache cache{whole.graph, {}, context};
  WholeEdges expected = all;
  std::erase_if(expected, [&](const WholeEdge& edge) {
    return split.of(number(edge.source), number(edge.target)) != Split::train;
  });
  REQUIRE(expected.size() < all.size());
  CHECK((whole_edges_of(detail::EdgeOverlay{split}.apply(whole.graph, cache, context)) == expected));

  detail::NodeSet first_half{context.arena, whole.graph.nodes()};
  for (NodeId node = 0; node < 150; ++node) first_half.insert(node);
  first_half.count();
  expected = all;
  std::erase_if(expected,
                [&](const WholeEdge& edge) { return std::max(number(edge.source), number(edge.target)) >= 150; });
  const Graph scaled = detail::with_scales(whole.graph, {}, detail::fit_edge_scales(whole.graph, context));
  const Graph part = detail::Subgraph::write(scaled, first_half, whole.folder / "part", context);
  CHECK((whole_edges_of(part) == expected));
  CHECK((!store_of(part).edge_scales.values.empty() &&
         store_of(part).edge_scales.values == store_of(scaled).edge_scales.values));
}

TEST_CASE_FIXTURE(EdgeFeaturesFixture,
                  "edge features are scaled as they are read, by the edges into nodes that are not held out") {
  const Ids from{0, 0, 1, 1};
  const Ids to{0, 1, 1, 2};
  const Floats rows{300, 1, -300, 0, 300, 1, 6000, 1};
  const Ids labels{0, 1, 0};
  run(GraphSpans{.nodes = 3,
                 .sources = from,
                 .targets = to,
                 .labels = labels,
                 .train = Ids{0, 1},
                 .test = Ids{2},
                 .edge_features = rows,
                 .edge_feature_width = 2});
  detail::Context context{{8_MiB, false}, 1};
  const Graph graph = detail::with_scales(open(store), {}, detail::fit_edge_scales(open(store), context));
  const detail::RowTable table = detail::open_edge_features(graph, graph.edge_feature_width(), context);
  detail::Scanner in{table.extent};
  Floats seen(8);
  table.read(in, {seen.data(), 4, 2});
  for (std::size_t i = 0; const float wanted : {1.0F, 1.0F, -1.0F, 0.0F, 1.0F, 1.0F, 20.0F, 1.0F})
    CHECK(seen[i++] == doctest::Approx(wanted));
}

}  // namespace
}  // namespace capsule::test
