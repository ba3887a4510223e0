// Tables as people save them.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "io/table_fixture.hpp"
#include "support/dense.hpp"
#include "support/errors.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {
namespace {

std::string utf16(std::string_view latin1, bool big_endian) {
  std::string wide = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : latin1) wide += big_endian ? std::string{0, letter} : std::string{letter, 0};
  return wide;
}

TEST_CASE_FIXTURE(TableFixture, "an edge list gives one store however it was saved") {
  const std::uint64_t expected = fingerprint_of(tables("10,20\n20,30\n5,10\n"));
  CHECK((stored_names() == Texts{"5", "10", "20", "30"}));
  CHECK((stored_edges() == EdgePairs{{1, 0}, {2, 1}, {3, 2}}));
  for (const std::string& text :
       Texts{"\xEF\xBB\xBFSource ;TARGET\r\n10;20\r\n;\r\n20;30\r\n\r\n5;10", "to,from\r20,10\r30,20\r10,5\r",
             "a|b\n10|20\n20|30\n5|10\n", "# A graph, by us\n# FromNodeId\tToNodeId\n10\t20\n20\t30\n% 1\t2\n5\t10\n",
             "  10   20\n20\t30\n5 10 \n", "# dst src\n20 10\n30 20\n10 5\n",
             "My graph,\n,\nwho,whom\n\"10\", 20\n20 ,30\n5,10\n", "sep=;\n10;20\n20;30\n5;10\n",
             "Citations of 2020\nx y\n10 20\n20 30\n5 10\n", ",0,1\n0,10.0,20.0\n1,20.0,30.0\n2,5.0,10.0\n",
             "1.0e+01 2.0e+01\n2.0e+01 3.0e+01\n5.0e+00 1.0e+01\n", "10,20,\n20,30,\n5,10,\n",
             "src,dst\n10,20\nsrc,dst\n20,30\n5,10\n\x1A", "id,user,friend,when\n0,10,20,x\n1,20,30,y\n2,5,10\n",
             "\"a\" \"b\"\n\"1\" 10 20\n\"2\" 20 30\n\"3\" 5 10\n",
             utf16("u\tv\r\n10\t20\r\n20\t30\r\n5\t10\r\n", false), gzipped(utf16("10,20\n20,30\n5,10", true))}) {
    CAPTURE(text);
    CHECK(fingerprint_of(tables(text)) == expected);
  }
  options.table = {.source_column = "3", .target_column = "pay ee"};
  CHECK(fingerprint_of(tables("Payee,source,Payer\n20,a,10\n30,b,20\n10,c,5\n")) == expected);
  CHECK(said("not used: 'source'"));
}

TEST_CASE_FIXTURE(TableFixture, "rows in any order, with ids of any kind, give the graph in the features' order" *
                                    doctest::test_suite("sweep")) {
  const auto graph = SampleGraph::random(30'000, 30'000, 2);
  const auto check = [&](const auto& id_of) {
    const auto id = [&](std::int64_t node) { return fmt::format("{}", id_of(node)); };
    std::string edges = "source,target\n";
    std::string features = "x,id,y\n";
    std::string labels = "id,label\n";
    std::string splits = "node,split\n";
    Texts names;
    for (std::size_t i = 0; i < graph.sources.size(); ++i)
      edges += fmt::format("{},{}\n", id(graph.sources[i]), id(graph.targets[i]));
    for (std::size_t node = 0; node < graph.nodes; ++node) {
      features += fmt::format("{},{},{}\n", graph.features[2 * node], names.emplace_back(id(std::int64_t(node))),
                              graph.features[2 * node + 1]);
      const std::size_t other = node * 7 % graph.nodes;
      labels += fmt::format("{},{}\n", id(std::int64_t(other)), graph.labels[other]);
    }
    for (const auto& [nodes, word] : {std::pair{graph.test, "TEST"}, {graph.train, "train"}, {graph.val, "valid"}}) {
      for (const std::int64_t node : nodes) splits += fmt::format("{},{}\n", id(node), word);
    }
    options.memory = detail::least_import_bytes(graph.width);
    run(tables(edges, features, labels, splits));
    check_store_holds(graph);
    CHECK((stored_names() == names));
    CHECK((find_nodes(open(store), Texts{id(29'999), id(3)}) == std::vector<NodeId>{29'999, 3}));
    check_refused(tables(edges + id(1) + ",123456789\n", features),
                  {"e.csv, line 30002", "f.csv has no node '123456789'"});
  };
  check([](std::int64_t node) { return node + 1; });
  check([](std::int64_t node) { return 3 * node + 35; });
  check([](std::int64_t node) { return node * 7919 % 30'011 << 32; });
  check([](std::int64_t node) { return fmt::format("https://example.org/people/{:0>60x}", node * 31); });
}

TEST_CASE_FIXTURE(TableFixture, "with no features, the nodes are the labelled ones and then all that edges name") {
  run(tables("bob,9\n#tag,4000000000000\nann,2\nbob,ann\n", "", "id,class\nzed,x\nann,y\n"));
  CHECK((stored_names() == Texts{"zed", "ann", "2", "9", "4000000000000", "bob", "#tag"}));
  CHECK((stored_labels() == Ids{0, 1, -1, -1, -1, -1, -1}));
  CHECK((stored_edges() == EdgePairs{{1, 5}, {2, 1}, {3, 5}, {4, 6}}));
  check_refused(tables("1,2\n2,3\n3,NaN\n"), {"line 3", "'NaN' stands among ids"});
}

TEST_CASE_FIXTURE(TableFixture, "a first row of words is settled by the nodes, or else by the user") {
  const std::string people = "id,age\nann,1\nbob,2\ncy,3\n";
  const std::string rows = "ann,bob\nbob,cy\ncy,ann\n";
  CHECK(run(tables("caller,callee\n" + rows, people)).edges == 3);
  CHECK(run(tables("ann,bob\ncy,cy\n", people)).edges == 2);
  CHECK(run(tables(rows)).edges == 3);
  check_refused(tables("caller,callee\n" + rows + rows), {"'caller' may be a header", "TableOptions::header = false"});
  options.table.header = true;
  CHECK(run(tables("caller,callee\n" + rows)).nodes == 3);
  options.table.header = false;
  CHECK(run(tables("source,target\n" + rows)).nodes == 5);
}

TEST_CASE_FIXTURE(TableFixture, "features with no ids are the nodes from 0, or from `TableOptions::first_id`") {
  check_refused(tables("1,2\n2,3\n", "0.5\n1.5\n2.5\n"), {"line 2", "no node '3'", "0 to 2", "TableOptions::first_id"});
  options.table.first_id = 1;
  run(tables("1,2\n2,3\n", "0.5\n1.5\n2.5\n", "label\ncat\nNA\ndog\n"));
  CHECK((stored_edges() == EdgePairs{{1, 0}, {2, 1}}));
  CHECK((stored_names() == Texts{"1", "2", "3"}));
  CHECK((stored_labels() == Ids{0, -1, 1}));
  options.table = {};
  CHECK((features_from("age,rooms\n31,2\n45,3\n") == Floats{31, 2, 45, 3}));
  CHECK((features_from(",0,1\n0,5,6\n1,7,8\n") == Floats{5, 6, 7, 8}));

  GraphFiles mixed = tables("", "35\t0\t1\tAI\n900\t1\t1\tDB\n");
  mixed.edges = {save(inputs / "e.npy", npy({900, 35}, {"<i8", {2, 1}}))};
  options.table.id_column = "1";
  run(mixed);
  CHECK((stored_edges() == EdgePairs{{0, 1}}));
  CHECK((label_names(open(store)) == Texts{"AI", "DB"}));
}

TEST_CASE_FIXTURE(TableFixture, "columns of text, booleans and dates are encoded, and another table can follow") {
  const std::string table =
      "id;City;vip;joined;spent;note\n0;Z\xFCrich;TRUE;01.01.2004;1.234,5;\n1;Oslo;no;01.01.2000;0,5;\n2;;yes;01.01."
      "1996;;\n";
  check_refused(tables("0,1\n", table), {"f.csv, line 2", "TableOptions::encoding"});
  options.table.encoding = "cp1252";
  check_refused(tables("0,1\n", table), {"f.csv, line 4", "'spent' is empty", "ImportOptions::missing"});
  options.missing = -1;
  CHECK((features_from(table) == Floats{0, 1, 1, 4, 1234.5, 1, 0, 0, 0, 0.5, 0, 0, 1, -4, -1}));
  CHECK(said("not used: 'note'"));

  std::filesystem::rename(store, options.like = inputs / "first");
  options.missing.reset();
  options.table = {};
  CHECK((features_from("spent,joined,VIP,city,id\n2,2004-01-01,0,Z\u00FCrich,0\n,2000-01-01,1,Bern,1\n") ==
         Floats{0, 1, 0, 4, 2, 0, 0, 1, 0, -1}));
  CHECK(said("'Bern'"));
  check_refused(tables("0,1\n", "id,city\n0,a\n1,b\n"), {"no column 'vip'"});

  options.like.clear();
  options.table.feature_columns = {"zip:text", "a"};
  CHECK((features_from("id,a,b,zip\n0,1,2,90210\n1,3,4,10001\n") == Floats{0, 1, 1, 1, 0, 3}));
  options.table.feature_columns = {"b:skip"};
  CHECK((features_from("id,a,b\n0,1,2\n1,3,4\n") == Floats{1, 3}));
  options.table.feature_columns = {};
  std::string many = "id,word\n";
  for (int node = 0; node < 200; ++node) many += fmt::format("{},w{}\n", node, node % 100);
  const Floats hashed = features_from(many);
  CHECK(hashed.size() == 200 * 64);
  CHECK(std::ranges::count(hashed, 1.0F) == 200);
  CHECK(std::equal(hashed.begin(), hashed.begin() + 6400, hashed.begin() + 6400));
}

TEST_CASE_FIXTURE(TableFixture, "what could be read two ways is refused with its flag, which settles it") {
  check_refused(tables("0,1\n", "id;x\n0;1.234\n1;2\n"), {"line 2", "may be 1.234 or 1234", "TableOptions::decimal"});
  options.table.decimal = ',';
  CHECK((features_from("id;x\n0;1.234\n1;2\n") == Floats{1234, 2}));
  const std::string dates = "id,day\n0,01/02/2000\n1,01/01/2000\n";
  check_refused(tables("0,1\n", dates), {"'day'", "`DateOrder::day_first`"});
  options.table = {.dates = DateOrder::month_first};
  CHECK(mismatch(features_from(dates), std::vector{1 / 365.25, 0.0}) < 1e-7);
  check_refused(tables("0,1\n", "", "id,a,b\n0,x,p\n1,y,q\n"), {"TableOptions::label_columns"});
  check_refused(tables("0,1\n", "", "id,y\n0,-2\n1,-1\n2,1\n"), {"`LabelKind::numbers`"});
}

TEST_CASE_FIXTURE(TableFixture, "labels may be names, numbers with gaps, amounts or flags") {
  const auto labels_from = [&](const std::string& table) {
    run(tables("0,1\n2,3\n", "1.5\n1.5\n1.5\n1.5\n", table));
    return stored_labels();
  };
  CHECK((labels_from("3,2021\n0,9\n1,-1\n3,2021.0\n") == Ids{0, -1, -1, 1}));
  CHECK((label_names(open(store)) == Texts{"9", "2021"}));
  CHECK((labels_from("id,fraud\n0,TRUE\n1,false\n2,\n3,True\n") == Ids{1, 0, -1, 1}));
  CHECK((labels_from("id,label\n0,mild\n1,none\n2,n/a\n3,bad\n") == Ids{1, 2, -1, 0}));
  options.table.unlabelled = "unknown";
  CHECK((labels_from("id,class\n0,2\n1,unknown\n2,1\n") == Ids{1, -1, 0, -1}));
  CHECK((labels_from("id;price;set\n0;1,5;test\n1;-2;train\n") == Ids{0, 0, -1, -1}));
  CHECK(column<float>("targets")[0] == 1.5F);
  CHECK((stored_ids("test") == Ids{0}));
  labels_from("id,jazz,rock\n1,1,1\n0,0,1\n");
  CHECK(open(store).label_kind() == LabelKind::flags);
  CHECK((label_names(open(store)) == Texts{"jazz", "rock"}));

  labels_from("0,b\n1,c\n2,a\n");
  std::filesystem::rename(store, options.like = inputs / "first");
  CHECK((labels_from("0,c\n1,b\n") == Ids{2, 1, -1, -1}));
  CHECK(open(store).classes() == 3);
  check_refused(tables("0,1\n", "1.5\n1.5\n", "0,c\n1,d\n"), {"line 2", "no class 'd'"});

  options.like.clear();
  run(tables("0,1\n", "id,x,Fraud\n0,5,1\n1,6,0\n", "id,fraud\n0,1\n1,0\n"));
  CHECK((column<float>("features") == Floats{5, 6}));
}

TEST_CASE_FIXTURE(TableFixture, "a table may be several files, and a folder is known by its files' names") {
  const auto folder = inputs / "graph";
  std::filesystem::create_directory(folder);
  save(folder / "edges_10.tsv.gz", gzipped("dst\tsrc\tweight\n7\t9\t0,5\n"));
  save(folder / "edges_9.csv", "src,dst,weight\n7,8,2\n");
  save(folder / "edges_11.csv", "8,9,3\n");
  save(folder / "graph.json", R"({"9": [2], "7": [0, 2], "8": []})");
  save(folder / "my_target.csv", "id,name,kind\n7,A,x\n8,B,x\n");
  save(folder / "other.csv", "1\n");
  run(folder);
  CHECK((stored_edges() == EdgePairs{{0, 2}, {1, 0}, {2, 1}}));
  CHECK((column<float>("weights") == Floats{0.5, 2, 3}));
  CHECK((column<float>("features") == Floats{1, 0, 1, 0, 0, 0, 0, 0, 1}));
  CHECK((stored_labels() == Ids{0, 0, -1}));
  CHECK(said("other.csv is not used"));

  save(folder / "edges_11.csv", "src,dst,cost\n8,9,3\n");
  check_refused(folder, {"edges_11.csv", "no column 'weight'"});
  std::filesystem::remove(folder / "edges_11.csv");
  save(folder / "graph.json", R"({"9": [0, 1, 1], "7": [1, 0, 0], "8": [0, 0, 1]})");
  check_refused(folder, {"graph.json", "look like values"});
  save(folder / "graph.json", R"({"9": [], "9": [1]})");
  check_refused(folder, {"a key twice"});
}

TEST_CASE_FIXTURE(TableFixture, "a fault in a table is named with its file, line and remedy") {
  const std::string nodes = "id,x\na,1\nb,2\nc,3\n";
  check_refused(tables("a,b\nb,a\nc\n", nodes), {"e.csv, line 3", "1 cell", "2 columns"});
  check_refused(tables("a,b\nb,a\nb,c,a\n", nodes), {"e.csv, line 3", "3 cells"});
  check_refused(tables("src,dst,w\na,b,heavy\n", nodes),
                {"line 2", "'heavy'", "`TableOptions::weight_column = \"none\"`"});
  check_refused(tables("a,b\n", nodes + "\nb,4\n"), {"f.csv, line 6", "earlier row has the id 'b'"});
  check_refused(tables("a,b\n", nodes + "d,f\x1B[1mour\n"), {"f.csv, line 5", "'f?[1mour'", "not a number", "x:text"});
  check_refused(tables("a,b\n", nodes, "id,y\na,1\nz,0\n"), {"l.csv, line 3", "no node 'z'"});
  check_refused(tables("a,b\n", nodes, "id,y\na,1\na,0\n"), {"l.csv, line 3", "another label"});
  check_refused(tables("a,b\n", nodes, "id,y\na,1\nb,2.5\nc,oops\n"), {"l.csv, line 4", "'oops' is not a number"});
  check_refused(tables("a,b\n", nodes, "y\n1\n0\n"), {"2 rows and no ids", "3 nodes"});
  check_refused(tables("a,b\n", nodes, "", "id,split\na,train\na,test\n"), {"s.csv, line 3", "node 'a' another split"});
  check_refused(tables("a,b\n", nodes, "", "id,split\na,holdout\n"), {"s.csv, line 2", "'holdout' is not a split"});
  check_refused(tables("0.5,0.25\n0.25,1\n"), {"does not look like a list of edges"});
  check_refused(tables("a,b\n", gzipped("PK\3\4 sheet")), {"f.csv", "workbook", "CSV"});
  options.table.id_column = "key";
  check_refused(tables("a,b\n", nodes), {"no column 'key'", "'id', 'x'", "TableOptions::id_column"});
}

TEST_CASE_FIXTURE(TableFixture, "a table past the limits is refused") {
  check_refused(tables("1,2\n" + std::string(5_MiB, '7')), {"line 2", "longer than 4MiB"});
  check_refused(tables("1" + std::string(200'000, ',')), {"more than 131072 cells"});
  check_refused(tables("a,b\nb," + std::string(5'000, 'c')), {"line 2", "longer than 4095 bytes"});
  std::string names = "id,label\n";
  for (int node = 0; node < 17'000; ++node) names += fmt::format("{0},n{0}\n", node);
  check_refused(tables("0,1\n", "", names), {"more than 16384 different labels"});
}

}  // namespace
}  // namespace capsule::test
