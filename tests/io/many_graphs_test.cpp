// Data sets of many graphs: from memory, and in the TU and OGB layouts.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "io/import_fixture.hpp"
#include "support/numpy_files.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

struct ManyGraphsFixture : ImportFixture {
  using Values = std::vector<float>;
  using Texts = std::vector<std::string>;
  using Files = std::map<std::string, std::string>;

  // Each is a path of three nodes, a lone node, and a pair.
  Files tu{{"graph_indicator", "1\n1\n1\n2\n3\n3\n"},
           {"A", "5, 6\n1, 2\n2, 3\n"},
           {"graph_labels", "1\n-1\n1\n"},
           {"node_labels", "2\n4\n2\n2\n4\n4\n"},
           {"node_attributes", " 0.5\n1\n2\n3\n4\n5\n"}};
  Files ogb{{"num-node-list", "3\n1\n2\n"},
            {"num-edge-list", "2\n0\n1\n"},
            {"edge", "0,1\n1,2\n0,1\n"},
            {"graph-label", "1,0\n,\nnan,1\n"},
            {"node-feat", "1\n2\n3\n4\n5\n6\n"}};
  EdgePairs edges{{1, 0}, {2, 1}, {5, 4}};

  std::filesystem::path write(const Files& files, std::string_view front, std::string_view back) const {
    std::filesystem::remove_all(inputs / "set");
    std::filesystem::create_directories(inputs / "set/raw");
    for (const auto& [part, text] : files) save(inputs / "set/raw" / fmt::format("{}{}{}", front, part, back), text);
    return inputs / "set";
  }
  std::filesystem::path tu_folder() const { return write(tu, "DS_", ".txt"); }
  std::filesystem::path ogb_folder() const { return write(ogb, "", ".csv"); }

  void check_fault(Files& files, const std::string& part, const std::string& text,
                   std::initializer_list<std::string_view> words) {
    const Files whole = files;
    files[part] = text;
    check_refused(&files == &tu ? tu_folder() : ogb_folder(), words);
    files = whole;
  }

  void follow_store() {
    options.like = inputs / "like";
    std::filesystem::rename(store, options.like);
  }

  [[nodiscard]] std::size_t attribute(std::string_view name) const {
    return store_of(open(store)).bundle.number<std::size_t>(name);
  }

  void check_three_graphs() const {
    CHECK((column<std::uint64_t, std::int64_t>("graph_offsets") == Ids{0, 3, 4, 6}));
    CHECK((stored_edges() == edges));
    CHECK(open(store).graphs() == 3);
    CHECK(open(store).examples() == 3);
    CHECK(attribute("largest_graph_nodes") == 3);
    CHECK(attribute("largest_graph_edges") == 2);
  }
};

TEST_CASE_FIXTURE(ManyGraphsFixture, "many graphs from memory") {
  Ids sources{0, 1, 4};
  const Ids targets{1, 2, 5};
  const Ids labels{1, 0, 1};
  Ids train{2, 0};
  Ids sizes{3, 1, 2};
  GraphSpans spans{.nodes = 6, .sources = sources, .targets = targets};
  run(spans);
  CHECK(open(store).graphs() == 0);
  CHECK(open(store).examples() == 6);

  spans = {.nodes = 6, .sources = sources, .targets = targets, .labels = labels, .train = train, .graph_sizes = sizes};
  CHECK(run(spans).graphs == 3);
  check_three_graphs();
  CHECK((stored_labels() == labels));
  CHECK((stored_ids("train") == Ids{0, 2}));
  options.undirected = true;
  run(spans);
  CHECK(attribute("largest_graph_edges") == 4);

  const auto check = [&](std::int64_t& value, std::int64_t wrong, std::string_view words) {
    std::swap(value, wrong);
    check_refused(spans, {words});
    value = wrong;
  };
  check(sizes[1], 0, "graph 1 has 0 nodes");
  check(sizes[2], 1, "5 nodes in all");
  check(sizes[2], 3, "2 of the 6 are left");
  check(sources[2], 3, "graph 1 has only the nodes 3 to 3");
  check(train[0], 3, "only the graphs 0 to 2");
}

TEST_CASE_FIXTURE(ManyGraphsFixture, "OGB's bond codes become one-hot features of the edges") {
  ogb["edge-feat"] = "0,0,1\n4,5,0\n1,2,1\n";
  run(ogb_folder());
  const Values hot = column<float>("edge_features");
  Ids places;
  for (std::size_t i = 0; i < hot.size(); ++i) {
    if (hot[i] != 0) places.push_back(static_cast<std::int64_t>(i % 13));
  }
  CHECK((places == Ids{0, 5, 12, 4, 10, 11, 1, 7, 12}));
  check_fault(ogb, "edge-feat", "0,0,1\n", {"edge-feat.csv has 1 rows", "3 edges"});
}

TEST_CASE_FIXTURE(ManyGraphsFixture, "TU") {
  options.memory = detail::least_import_bytes(16);
  tu["edge_labels"] = "0\n1\n0\n";
  tu["edge_attributes"] = "7\n8\n9\n";
  run(tu_folder());
  check_three_graphs();
  CHECK(
      (column<float>("features") == Values{0.5, 1, 0, 0, 1, 0, 0, 1, 2, 1, 0, 0, 3, 1, 0, 0, 4, 0, 0, 1, 5, 0, 0, 1}));
  CHECK((stored_labels() == Ids{1, 0, 1}));
  CHECK((label_names(open(store)) == Texts{"-1", "1"}));
  CHECK(attribute("first_id") == 1);
  CHECK((column<float>("edge_features") == Values{8, 0, 1, 9, 1, 0, 7, 1, 0}));
  check_fault(tu, "edge_attributes", "7\n8\n9\n1\n", {"DS_edge_attributes.txt has 4 rows", "3 edges"});
  CHECK((find_nodes(open(store), Texts{"3"}) == std::vector<NodeId>{2}));
  CHECK_THROWS_AS(find_nodes(open(store), Texts{"4"}), Error);

  SUBCASE("amounts, and no features") {
    tu["graph_attributes"] = "1\n-2\n3\n";
    CHECK(run(tu_folder()).classes == 2);
    for (const char* const part : {"graph_labels", "node_labels", "node_attributes"}) tu.erase(part);
    CHECK(run(tu_folder() / "raw").feature_width == 16);
    CHECK((column<float>("targets") == Values{1, -2, 3}));
  }
  SUBCASE("like another store") {
    follow_store();
    tu["graph_labels"] = "1\n1\nnan\n";
    tu["node_labels"] = "3\n3\n3\n3\n3\n9\n";
    run(tu_folder());
    CHECK((column<float>("features") ==
           Values{0.5, 0, 1, 0, 1, 0, 1, 0, 2, 0, 1, 0, 3, 0, 1, 0, 4, 0, 1, 0, 5, 0, 0, 0}));
    CHECK((stored_labels() == Ids{1, 1, -1}));
    CHECK(said("no column for 1 of"));
    check_fault(tu, "graph_labels", "1\n2\n1\n", {"line 2", "no class 2"});
    check_refused(GraphSpans{.nodes = 2}, {"belong to graphs", "ImportOptions::like"});
    tu.erase("node_labels");
    check_refused(tu_folder(), {"0 columns of categories", "ImportOptions::like"});
  }
  SUBCASE("faults") {
    tu.erase("edge_labels");
    tu.erase("edge_attributes");
    check_fault(tu, "graph_indicator", "1\n1\n\n3\n", {"DS_graph_indicator.txt, line 4", "graph 2 has no node"});
    check_fault(tu, "graph_indicator", "1\n2\n1\n", {"line 3", "graph by graph"});
    check_fault(tu, "graph_indicator", "0\n", {"line 1", "from 1"});
    check_fault(tu, "graph_indicator", "", {"it is empty"});
    check_fault(tu, "A", "1, 2\n0, 1\n", {"DS_A.txt, line 2", "nodes 1 to 6"});
    check_fault(tu, "A", "4, 3\n", {"DS_A.txt", "nodes 4 and 3", "graph 1 has only the nodes 1 to 3"});
    check_fault(tu, "graph_labels", "1\n2\n", {"2 labels came for 3 graphs"});
    check_fault(tu, "graph_labels", "1\n2\n0.5\n", {"line 3", "`LabelKind::numbers`"});
    check_fault(tu, "node_labels", "1\n2\n", {"DS_node_labels.txt has 2 rows"});
    check_fault(tu, "node_labels", "0\n99999999999\n", {"line 2", "too many"});
    check_fault(tu, "node_attributes", "1\n2\n3\n4\n5\n6\n7\n", {"DS_node_attributes.txt has 7 rows"});
  }
}

TEST_CASE_FIXTURE(ManyGraphsFixture, "OGB's graph properties") {
  options.memory = detail::least_import_bytes(174);
  CHECK(run(ogb_folder()).label_kind == LabelKind::flags);
  check_three_graphs();
  CHECK((column<float>("features") == Values{1, 2, 3, 4, 5, 6}));
  CHECK((stored_labels() == Ids{0, -1, 0}));
  CHECK(std::isnan(column<float>("targets").at(4)));
  CHECK(column<float>("targets").at(5) == 1);
  CHECK(attribute("first_id") == 0);

  SUBCASE("atom codes") {
    const std::string five = fmt::format("{0}{0}{0}{0}{0}", "0,0,0,0,0,0,0,0,0\n");
    ogb["node-feat"] = "119,4,11,11,9,5,5,1,1\n" + five;
    const std::uint64_t plain = fingerprint_of(ogb_folder());
    CHECK(open(store).feature_width() == 9);
    ogb["node-feat"] = "118,4,11,11,9,5,5,1,1\n" + five;
    const std::uint64_t coded = fingerprint_of(ogb_folder());
    CHECK(coded != plain);
    CHECK(said("one-hot as 174"));
    Values first(174);
    for (const std::size_t place : {118U, 123U, 135U, 147U, 157U, 163U, 169U, 171U, 173U}) first[place] = 1;
    CHECK(std::equal(first.begin(), first.end(), column<float>("features").begin()));
    follow_store();
    CHECK(fingerprint_of(ogb_folder()) == coded);
  }
  SUBCASE("no labels") {
    ogb.erase("graph-label");
    CHECK(run(ogb_folder()).unlabelled == 3);
    check_fault(ogb, "node-label", "0\n", {"lists several graphs"});
  }
  SUBCASE("faults") {
    check_fault(ogb, "edge", "0,1\n1,2\n0,2\n", {"edge.csv, line 3", "graph 2 has only the nodes 0 to 1"});
    check_fault(ogb, "edge", "0,1\n1,2\n0,1\n0,1\n", {"4 edges", "says 3"});
    check_fault(ogb, "num-node-list", "3\n0\n3\n", {"num-node-list.csv, line 2", "0 nodes"});
    check_fault(ogb, "num-edge-list", "2\n1\n", {"lists 2 graphs"});
  }
}

TEST_CASE_FIXTURE(ManyGraphsFixture, "real sets of many graphs have their published counts") {
  struct Known {
    const char* name;
    std::size_t graphs, nodes, edges, width, largest_nodes, largest_edges, train;
    std::vector<std::uint64_t> class_sizes;
  };
  options.undirected = true;
  for (const Known& known : {Known{"MUTAG", 188, 3'371, 7'442, 7, 28, 66, 113, {63, 125}},
                             Known{"PROTEINS", 1'113, 43'471, 162'088, 4, 620, 2'098, 668, {663, 450}},
                             Known{"ogbg_molbace", 1'513, 51'577, 111'536, 174, 97, 202, 1'210, {822, 691}},
                             Known{"ogbg_molesol", 1'128, 14'991, 30'856, 174, 55, 124, 902, {}}}) {
    const auto source = real_data(known.name);
    if (!source) return;
    CAPTURE(source->string());
    const ImportReport report = run(*source);
    CHECK(open(store).graphs() == known.graphs);
    CHECK(report.nodes == known.nodes);
    CHECK(report.edges == known.edges);
    CHECK(report.feature_width == known.width);
    CHECK(attribute("largest_graph_nodes") == known.largest_nodes);
    CHECK(attribute("largest_graph_edges") == known.largest_edges);
    CHECK(report.train == known.train);
    CHECK(report.train + report.val + report.test == known.graphs);
    CHECK((report.class_sizes == known.class_sizes));
    CHECK(open(store).edge_feature_width() == (known.width == 174 ? 13 : known.width == 7 ? 4 : 0));
  }
}

}  // namespace
}  // namespace capsule::test
