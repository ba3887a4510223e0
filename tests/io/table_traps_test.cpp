// Ordinary tables that could be misread without a word.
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
#include "support/errors.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {
namespace {

TEST_CASE_FIXTURE(TrapFixture, "below a promised header, an edge between two headings is an edge") {
  options.table.header = true;
  CHECK(run(files("a,b/cat,dog/head,tail/dog,fox")).edges == 3);
  CHECK((stored_names() == Texts{"cat", "dog", "head", "tail", "fox"}));
  CHECK(run(files("My graph/source,target/cat,dog/dog,fox")).edges == 2);
}

TEST_CASE_FIXTURE(TrapFixture, "the real ids win over a row index and over the order of the rows") {
  for (const char* table : {",user_id,age,label/0,2,30,a/1,0,41,b/2,3,30,a/3,1,63,b",
                            "Unnamed: 0,userId,age,label/0,2,30,a/1,0,41,b/2,3,30,a/3,1,63,b",
                            "index,age,user_id,label/0,30,2,a/1,41,0,b/2,30,3,a/3,63,1,b",
                            R"("","user","age","label"/"1",2,30,a/"2",0,41,b/"3",3,30,a/"4",1,63,b)",
                            "age,user_id,label/30,2,a/41,0,b/30,3,a/63,1,b"}) {
    CAPTURE(std::string{table});
    CHECK((features(table) == Floats{30, 41, 30, 63}));
    CHECK((stored_names() == Texts{"2", "0", "3", "1"}));
    CHECK(said("id: 'user"));
  }
  const std::string people = ",name,age/0,bob,30/1,ann,41/2,cy,52";
  CHECK((features(people, "ann,bob/bob,cy") == Floats{30, 41, 52}));
  CHECK((stored_names() == Texts{"bob", "ann", "cy"}));
  CHECK((labels(",who,label/0,cy,a/1,bob,b", people, "ann,bob/bob,cy") == Ids{1, -1, 0}));
  CHECK((labels(",user_id,label/0,2,a/1,0,b/2,3,a/3,1,b") == Ids{1, 1, 0, 0}));
  CHECK((labels(",user_id,label/0,2,a/1,0,b/2,3,a/3,1,b", "") == Ids{0, 1, 0, 1}));
  CHECK((stored_names() == Texts{"2", "0", "3", "1"}));
  CHECK((features(",name,city/0,bob,x/1,ann,x", "ann,bob") == Floats{1, 1}));

  CHECK((features(",shop_id/0,70/1,71/2,72/3,73") == Floats{70, 71, 72, 73}));
  features("age,rooms/30,2/41,2/52,1/63,3");
  CHECK(said("matched to the nodes by order"));
  check_refused(files(chain, ",rank,age/0,2,30/1,0,41/2,3,52/3,1,63"), {"column 'rank'", "TableOptions::id_column"});
  check_refused(files(chain, "age,rank/30,2/41,0/52,3/63,1"), {"order of the rows", "TableOptions::id_column"});
  check_refused(files(chain, ",user_id,x/0,2,5/1,0,5/2,3,5/3,1,5/4,1,5"), {"line 6", "earlier row"});

  GraphFiles mixed = files("", "age,user/30,900/41,35");
  mixed.edges = {save(inputs / "e.npy", npy({35, 900}, {"<i8", {2, 1}}))};
  run(mixed);
  CHECK((stored_edges() == EdgePairs{{0, 1}}));

  options.table.first_id = 1;
  CHECK((features("id,a/3,30/1,10/4,40/2,20", "1,2/3,4") == Floats{30, 10, 40, 20}));
  CHECK((stored_names() == Texts{"3", "1", "4", "2"}));
  CHECK(said("`TableOptions::first_id` is not used"));
  check_refused(files("1,2/3,4", "user,a/3,30/1,10/4,40/2,20"), {"TableOptions::id_column"});
}

TEST_CASE_FIXTURE(TrapFixture, "numbered columns are a header, and the edge 0,1 is not") {
  for (const char* table :
       {"0,1/0.5,1.5/2.5,3.5", "0,1,label/0.5,1.5,a/2.5,3.5,b", "user_id,0,1/0,0.5,1.5/1,2.5,3.5"}) {
    CAPTURE(std::string{table});
    CHECK((features(table, "0,1") == Floats{0.5, 1.5, 2.5, 3.5}));
    CHECK(said("feature (number): '0', '1'"));
  }
  CHECK((features("user,0,1,2/ann,5,6,7/bob,8,9,4", "ann,bob") == Floats{5, 6, 7, 8, 9, 4}));
  CHECK((features("0,1/1,0.5", "0,1") == Floats{1, 0.5}));
  check_refused(files("0,1", "0,1/5,6/7,8"), {"TableOptions::header = true"});
  CHECK((labels("0/1/0/1/1") == Ids{1, 0, 1, 1}));
  CHECK(run(files("0,1,2/1,2,3/2,3,0.5")).edges == 3);
  CHECK(run(files("0,1/ann,bob/bob,cy")).nodes == 3);
}

TEST_CASE_FIXTURE(TrapFixture, "masks are splits, in any table") {
  const std::string nodes = "id,x,label/0,5,a/1,6,b/2,7,a/3,8,b";
  const std::vector<Ids> expected{{0, 3}, {1}, {2}};
  run(files(chain, nodes, "", "id,train,val,test/3,1,0,0/1,0,1,0/2,0,0,1/0,1,0,0"));
  CHECK((splits() == expected));
  run(files(chain, four, "y,is_test,is_train,is_val/a,no,yes,no/b,no,no,yes/a,yes,no,no/b,no,yes,no"));
  CHECK((splits() == expected));
  CHECK((features("x,label,train_mask,val_mask,test_mask/5,a,True,False,False/6,b,False,True,False/"
                  "7,a,False,False,True/8,b,True,False,False") == Floats{5, 6, 7, 8}));
  CHECK((splits() == expected));
  run(files(chain, nodes, "", "id,is_train/0,1/1,0/2,0/3,1"));
  CHECK((splits() == std::vector<Ids>{{0, 3}, {}, {}}));
  CHECK((features("id,is_valid/0,1/1,0/2,0/3,1") == Floats{1, 0, 0, 1}));
  check_refused(files(chain, nodes, "", "id,train,test/0,1,0/1,1,1"), {"s.csv, line 3", "two splits"});
  check_refused(files(chain, nodes, "", "train,test/0,1/2,3"), {"s.csv, line 3", "not 0 or 1"});
  check_refused(files(chain, nodes, "", "id,a,b/0,1,0/1,0,1"), {"head the masks"});
}

TEST_CASE_FIXTURE(TrapFixture, "a quoted list does not set the decimal mark") {
  const std::string table = R"(id,km,tags/0,12.345,"1,2"/1,7.125,"3,4"/2,48.137,5/3,2.352,"2,7")";
  check_refused(files(chain, table), {"line 2", "may be 12.345 or 12345", "TableOptions::decimal"});
  check_refused(files(chain, four, R"(id,labels/0,"1,2"/1,3/2,"2,5"/3,1)"),
                {"l.csv, line 2", "list", "TableOptions::decimal"});
  CHECK(features(R"(id,km,tags/0,1.5,"1,2"/1,2.125,"3,4")", "0,1").front() == 1.5F);
  for (const char* commas : {R"(id,x/0,"1,5"/1,2)", "id;x/0;1,5/1;2"}) {
    CHECK((features(commas, "0,1") == Floats{1.5, 2}));
    CHECK(said("comma is taken for the decimal mark"));
  }
  options.table.decimal = '.';
  CHECK(features(table).front() == 12.345F);
}

TEST_CASE_FIXTURE(TrapFixture, "a stray quote swallows no rows unnoticed") {
  std::string edges = "src\tdst\tnote/0\t1\tok/1\t2\t\"hi there/2\t3\tfine/3\t4\tscreen 24\"/4\t0\tok";
  check_refused(files(edges), {"e.csv, line 3", "joins 3 lines"});
  std::ranges::replace(edges, '\t', ',');
  check_refused(files(edges), {"e.csv, line 3", "joins 3 lines"});
  CHECK(run(files("0,1", "id,address/0,\"Main St/Boston, MA\"/1,none")).nodes == 2);
  CHECK(said("f.csv, line 2: a quote joins"));
  CHECK(run(files("src\tdst\tnote/0\t1\t\"two/lines\"/1\t2\tok")).edges == 2);
  CHECK_FALSE(said("quote"));
}

TEST_CASE_FIXTURE(TrapFixture, "rows that start with a mark are read, or counted as comments") {
  CHECK(run(files("src,dst/play,##ing/##ing,play/## A note, too/run,play")).edges == 3);
  CHECK(said("1 comment is passed over, from line 4"));
  CHECK(run(files("src\tdst/#\tplay/run\tplay")).edges == 2);
  CHECK(run(files("src,dst/#3,2/0,1/#4,2/1,2")).edges == 2);
  CHECK(said("2 comments are passed over, from line 2"));
  options.table.label_columns = {"fraud"};
  CHECK((features("#,age,fraud/0,30,1/1,41,0", "0,1") == Floats{30, 41}));
  options.table = {};
  CHECK((features("#,age,fraud/1,30,1/0,41,0", "0,1") == Floats{30, 1, 41, 0}));
  CHECK(said("is taken for a header"));
}

TEST_CASE_FIXTURE(TrapFixture, "a first row of texts is settled by the other rows and files, or by the user") {
  const std::string edges = "user1,user2/U10,U11/U11,U12/U12,U10";
  CHECK(run(files(edges, "id,x/U10,1/U11,2/U12,3")).edges == 3);
  CHECK(run(files(edges)).edges == 3);
  check_refused(files("peer1,hub2/U10,U11/U11,U12"), {"'peer1' may be a header", "TableOptions::header = true"});
  CHECK(run(files("user8,user9/user10,user11/user11,user12")).edges == 3);
  check_refused(files("peer1,hub2/U10,U11", "id,x/U10,1/U11,2/peer1,4"), {"line 1", "TableOptions::header = true"});
  check_refused(files("ann,bob", "who,city/ann,Oslo/bob,Rome"), {"f.csv", "TableOptions::header = true"});
  CHECK(run(files("ann,bob", "ann,Oslo/bob,Rome")).nodes == 2);
  run(files("u v/a b/b c"));
  CHECK(said("'u' is taken for a header; if it is data, say `TableOptions::header = false`"));
  CHECK(run(files("a b/b c/u v")).edges == 3);
}

TEST_CASE_FIXTURE(TrapFixture, "`ImportOptions::like` allows no new class, named or not") {
  labels("id,label/0,0/1,1");
  std::filesystem::rename(store, options.like = inputs / "first");
  CHECK((labels("id,label/0,1") == Ids{1, -1, -1, -1}));
  check_refused(files(chain, four, "id,label/0,1/1,7"), {"l.csv, line 3", "no class '7'"});
  GraphFiles arrays = files(chain, four);
  arrays.labels = {save(inputs / "y.npy", npy({0, 1, 7, 0}))};
  check_refused(arrays, {"y.npy", "node 2 has class 7", "afresh"});
}

TEST_CASE_FIXTURE(TrapFixture, "a lone 'source' among other columns is not taken for an end") {
  check_refused(files("user_a,user_b,source/1,2,web/2,3,app"), {"'source'", "TableOptions::source_column"});
  for (const char* table : {"user_id,source,item_id/1,web,7/2,app,7", "source,a,b/web,1,7/app,2,7",
                            "user_id,target,item_id/1,0,7/2,1,7", "tx,sender,beneficiary/1,5,7/2,5,8"})
    check_refused(files(table), {"is an end of the edges", "TableOptions::source_column"});
  CHECK(run(files("from,to_address,subject/ann,bob,hi/bob,cy,hello")).nodes == 3);
  CHECK(run(files("source,item,n/1,7,5/2,7,6")).nodes == 3);
  CHECK(run(files(",user,target/0,1,2/1,2,3")).nodes == 3);
}

TEST_CASE_FIXTURE(TrapFixture, "a last column that starts empty is not lost") {
  std::string nodes = "id,x,";
  std::string edges = "src,dst,";
  for (int row = 0; row < 600; ++row) {
    nodes += fmt::format("/{},1,", row);
    edges += fmt::format("/{},0,", row);
  }
  CHECK(run(files(edges, nodes)).feature_width == 1);
  CHECK_FALSE(said("column 3"));
  options.missing = 0;
  CHECK(features(nodes + "7", edges + "7").back() == 7);
  CHECK(said("e.csv: column 3 has no heading"));
}

TEST_CASE_FIXTURE(TrapFixture, "dotted dates have the day first, unless the column or the user says otherwise") {
  const auto first_day = [&](const std::string& second) {
    return features("id,day/0,01.02.2000/1," + second, "0,1").front() * 365.25;
  };
  CHECK(first_day("01.01.2000") == doctest::Approx(31));
  CHECK(first_day("03.14.2020") == doctest::Approx(1));
  options.table.dates = DateOrder::month_first;
  CHECK(first_day("01.01.2000") == doctest::Approx(1));
  check_refused(files("0,1", "id,day/0,14.03.2020/1,01.01.2000"), {"line 2", "month first", "TableOptions::dates"});
}

TEST_CASE_FIXTURE(TrapFixture, "a wide table is refused with the budget that does for it") {
  std::string table = "id";
  for (int column = 0; column < 20'000; ++column) table += fmt::format(",g{}", column);
  for (int row = 0; row < 4; ++row) {
    table += fmt::format("/{}", row);
    for (int column = 0; column < 20'000; ++column) table += ",1";
  }
  check_refused(files(chain, table), {"20001 columns", "raise `ImportOptions::memory` to at least 15."});
  options.memory = 16_MiB;
  const std::uint64_t expected = fingerprint_of(files(chain, table));
  std::filesystem::rename(store, options.like = inputs / "first");
  CHECK(fingerprint_of(files(chain, table)) == expected);
}

TEST_CASE_FIXTURE(TrapFixture, "a file of one column keeps its blanks and its first row") {
  for (const char* table : {"label/Neural Networks/Case Based/Neural Networks/Case Based", "species/dog/cat/dog/cat",
                            "topic/Neural Networks/Case Based/Neural Networks/Case Based",
                            "Neural Networks/Case Based/Neural Networks/Case Based"}) {
    CAPTURE(std::string{table});
    CHECK((labels(table) == Ids{1, 0, 1, 0}));
  }
  run(files("src,dst/w,Boston", "id,x/New York,1/Los Angeles,2/Boston,3/w,4/node,5/17,6"));
  const auto listed = [&](const std::string& text) {
    const Graph graph = open(store);
    detail::Context context{{16_MiB, false}, 1};
    context.scratch = inputs.path();
    const auto nodes = detail::NodeList{graph, context}.read(save(inputs / "nodes.txt", lines(text)), 10);
    return Ids{nodes.begin(), nodes.end()};
  };
  for (const char* text : {"New York/Los Angeles", "id/New York/Los Angeles", "Node ID/New York/Los Angeles"})
    CHECK((listed(text) == Ids{0, 1}));
  CHECK((listed("Boston/w") == Ids{2, 3}));
  CHECK((listed("w/Boston") == Ids{3, 2}));
  CHECK((listed("node/17") == Ids{4, 5}));
  CHECK((listed("Wanted/\"id\"/17") == Ids{5}));
  CHECK(contains(error_of([&] { return listed("tensor(17)/tensor(4)/17"); }), "line 1"));
  CHECK((listed("id note/17 a/w b") == Ids{5, 3}));
}

TEST_CASE_FIXTURE(TrapFixture, "a folder's names count by whole words, and arrays may lie beside tables") {
  const auto folder = inputs / "graph";
  std::filesystem::create_directory(folder);
  save(folder / "myEdgelist.csv", lines(chain));
  for (const char* name : {"knowledge_features.csv", "linkedin_nodes.csv", "classic_nodes.csv"}) {
    save(folder / name, lines(four));
    CHECK(run(folder).feature_width == 1);
    std::filesystem::remove(folder / name);
  }
  save(folder / "features.npy", npy({5, 6, 7, 8}));
  save(folder / "labels.npy", npy({0, 1, 1, 0}));
  save(folder / "train_idx.npy", npy({2}));
  run(folder);
  CHECK((column<float>("features") == Floats{5, 6, 7, 8}));
  CHECK((stored_labels() == Ids{0, 1, 1, 0}));
  CHECK((stored_ids("train") == Ids{2}));
  save(folder / "nodes.csv", lines(four));
  check_refused(folder, {"nodes.csv", "features.npy", "GraphFiles::features"});
}

TEST_CASE_FIXTURE(TrapFixture, "any part of a table may be empty") {
  const auto rows = save(inputs / "rows.csv", lines("a,b/0,1/1,2"));
  for (const std::string& text : Texts{"", "\n", gzipped(""), "a,b\n"}) {
    const auto empty = save(inputs / "empty.csv", text);
    CHECK(run(GraphFiles{.edges = {empty, rows, save(inputs / "last.csv", "")}}).edges == 2);
    CHECK(said("empty.csv is empty"));
  }
  check_refused(GraphFiles{.edges = {inputs / "last.csv", inputs / "last.csv"}}, {"last.csv has no rows"});
}

}  // namespace
}  // namespace capsule::test
