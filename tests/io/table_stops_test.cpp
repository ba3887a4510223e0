// Tables in which something could pass for an end, a node, a category or a class, and is none.
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/plan/update.hpp>

#include "io/table_fixture.hpp"
#include "support/errors.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {
namespace {

struct StopsFixture : TrapFixture {
  /// A row for each of 200 ids.
  static std::string numbered(std::string header, const std::function<std::string(int)>& cells) {
    for (int row = 0; row < 200; ++row) header += fmt::format("/{},{}", row, cells(row));
    return header;
  }

  [[nodiscard]] std::filesystem::path folder_of(const Texts& names) const {
    const auto folder = inputs / "folder";
    std::filesystem::remove_all(folder);
    std::filesystem::create_directory(folder);
    for (const std::string& name : names)
      save(folder / name, name.ends_with(".gz") ? gzipped(lines(chain)) : lines(chain));
    return folder;
  }
};

TEST_CASE_FIXTURE(StopsFixture, "an edge's own key is not its source") {
  for (const std::string header :
       {"call_id,caller,callee", "rating_id,user,item", "No,Person1,Person2", "tx_id,a,b", "No,a,b", "zeile,kunde,ware",
        "rating_id,rater,rated", "link_id,node_a,node_b", "msg_id,parent,child", "order,customer,product"}) {
    CAPTURE(header);
    check_refused(files(header + "/1,10,11/2,10,12/3,11,12/4,12,10"), {"TableOptions::source_column"});
    check_refused(files(header + "/1,u1,i1/2,u1,i2/3,u2,i1"), {"TableOptions::source_column"});
  }
  for (const char* table :
       {"call_id,caller,callee/70,1,2/95,2,3", "minutes,caller,callee/5,1,2/5,2,3", "id,parent,depth/2,1,1/3,1,1"})
    check_refused(files(table), {"TableOptions::source_column"});
  for (const std::string header :
       {"child,parent,depth", "user,friend,strength", "employee_id,manager_id,since", "user1,user2,n",
        "caller,callee,calls", "user_id,item_id,clicks", "user,item,plays", "a,b,c"}) {
    CAPTURE(header);
    CHECK(run(files(header + "/1,7,20/2,7,21/3,8,20")).nodes == 5);
  }
  CHECK(contains(error_of([&] { return asked("pair_id,a,b/1,7,8/2,7,3", true); }), "TableOptions::source_column"));
  options.table.source_column = "caller";
  check_refused(files("call_id,caller,callee/1,10,11/2,10,12"), {"the other end", "TableOptions::target_column"});
}

TEST_CASE_FIXTURE(StopsFixture, "the relation of a triple is not its target") {
  std::string triples;
  for (int row = 0; row < 60; ++row) triples += fmt::format("/{},{},{}", 5 + row * 7 % 20, row % 3, 5 + row * 3 % 20);
  for (const std::string header : {"h,r,t", "S,P,O", "entity1,rel,entity2"})
    CHECK(run(files(header + triples)).nodes == 20);
  for (const std::string header : {"e1,r,e2", "entity1,kind,entity2"})
    check_refused(files(header + triples), {"TableOptions::source_column"});
}

TEST_CASE_FIXTURE(StopsFixture, "a small adjacency matrix is no list of edges") {
  for (const char* table : {",a,b,c/a,0,1,0/b,1,0,2/c,0,2,0", "a,b,c/0,1,0/1,0,1/0,1,0", "0 1 0/1 0 1/0 1 0"})
    check_refused(files(table), {"GraphFiles::adjacency"});
}

TEST_CASE_FIXTURE(StopsFixture, "a folder's files of edges are joined only if they are numbered parts") {
  for (const Texts& names : {Texts{"pos_edges.csv", "neg_edges.csv"},
                             {"train_edges.csv", "test_edges.csv"},
                             {"edges.csv", "edges_old.csv"},
                             {"edges.csv", "edges.csv.gz"},
                             {"edges_1.csv", "edges_1.csv.gz"},
                             {"edges.csv", "edges (1).csv"},
                             {"edges_v1.csv", "edges_v2.csv"},
                             {"calls.csv", "mails.csv"}})
    check_refused(folder_of(names), {names[0], names[1], "GraphFiles::edges"});
  CHECK(run(folder_of({"edges_1.csv", "edges_2.csv.gz"})).edges == 6);
  CHECK(said("its parts: edges_1.csv, edges_2.csv.gz"));

  const auto folder = folder_of({"links.csv"});
  save(folder / "ratings.csv", lines("userId,movieId,rating/1,1,4/1,2,3"));
  CHECK(run(folder).edges == 3);
  save(folder / "links.csv", lines("movieId,imdbId,tmdbId/1,0114709,862/2,0113497,8844"));
  check_refused(folder, {"links.csv", "ratings.csv", "GraphFiles::edges"});
}

TEST_CASE_FIXTURE(StopsFixture, "a missing end or a list is no node, unless a table lists it") {
  for (const std::string cell : {"NULL", "nan", "\\N", "None", ""})
    check_refused(files("from,to/ann,bob/bob," + cell), {"line 3", "column 'to'", "no edge", "GraphFiles::features"});
  check_refused(tables("from,to\nann,bob\n#N/A,bob\n"), {"line 3", "'#N/A'"});
  for (const std::string cell : {"\"[2, 3]\"", "[2]", "[]", "\"['a']\"", "2;3"})
    check_refused(files(fmt::format("id,neighbors/1,{0}/2,{0}", cell)), {"line 2", "is a list"});
  CHECK(run(files("from,to/US,NA/Nan,[deleted]/US,\"null\"")).nodes == 5);
  CHECK(run(files("from,to/ann,null", "id,x/ann,1/null,2")).nodes == 2);
  CHECK(run(files("from,to/ann,null", "", "id,label/null,a")).nodes == 2);
}

TEST_CASE_FIXTURE(StopsFixture, "rules, marks and unseen blanks are part of no id") {
  const std::uint64_t expected = fingerprint_of(files("src,dst/ann,bob/bob,cy"));
  for (const char* table :
       {"source,target/------,------/ann,bob/bob,cy", "| who | whose |/|---|:-:|/| ann | bob |/| bob | cy |",
        " p   | q/-----+----/ ann | bob/ bob | cy", "from,to/ann,bob\u200B/\u00A0bob,cy",
        "\uFEFFfrom,to/ann,bob/\uFEFFfrom,to/bob,cy", "\uFEFF\"from\",\"to\"/ann,bob/\uFEFF\"from\",\"to\"/bob,cy"}) {
    CAPTURE(std::string{table});
    CHECK(fingerprint_of(files(table)) == expected);
  }
  CHECK((features("id,x/--,---/0,5/1,6", "0,1") == Floats{5, 6}));
}

TEST_CASE_FIXTURE(StopsFixture, "a text below numbered nodes is a node only if an edge names it") {
  for (const std::string footer : {"/Average,2", "/Summe,26/Mittel,6", "/,/Source: Office of Statistics,"}) {
    check_refused(files(chain, four + footer), {"f.csv", "no edge names"});
    check_refused(files(chain, "", "id,label/0,1.5/1,2.5/2,1/3,2" + footer), {"l.csv", "no edge names"});
  }
  CHECK(run(files("src,dst/0,hub", std::string{four} + "/hub,2")).nodes == 5);
  options.table = {.source_type = "user", .target_type = "item"};
  check_refused(files(chain, "user,x/0,5/1,6/2,7/Average,6"), {"'Average'"});
}

TEST_CASE_FIXTURE(StopsFixture, "numbers in a wrapping are not taken for categories") {
  const auto filled = [](const std::string& form) {
    return numbered("id,x", [&](int row) { return '"' + fmt::format(fmt::runtime(form), row) + '"'; });
  };
  for (const std::string& form : Texts{"[np.float64(0.{}), np.float64(0.2)]", "tensor([-0.{}, 0.2])", "[[0.{}, 0.2]]",
                                       "(3,[0,2],[1.{},2.0])", "[0.1 0.{} ... 0.3]", "{}.50 USD", "CHF {}.50", "{} kg",
                                       "{}kg", "array([0.{}" + std::string(5'000, '1') + "])"}) {
    CAPTURE(form.substr(0, 40));
    check_refused(files(chain, filled(form)), {"column 'x'", "`TableOptions::feature_columns = {\"x:skip\"}`"});
  }
  check_refused(
      files(chain, numbered("id,x", [](int row) { return row % 4 == 0 ? fmt::format("{}.5", row) : "unknown"; })),
      {"TableOptions::feature_columns"});
  check_refused(files("0,1", "id,x/0,12 kg/1,7 kg/2,9 kg"), {"TableOptions::feature_columns"});
  for (const char* form :
       {"User {}", "{} Main St", "u{}@example.org", "Heat ({})", "(555) 123-{}", "10.0.0.{}", "A-{}"}) {
    CAPTURE(std::string{form});
    CHECK(run(files(chain, filled(form))).feature_width == 64);
  }
  CHECK(run(files(chain, numbered("id,term", [](int row) { return fmt::format("{} months", 12 + row % 3 * 12); })))
            .feature_width == 3);
  options.table.feature_columns = {"x:hash"};
  CHECK(run(files(chain, filled("{} kg"))).feature_width == 64);
  options.table = {};
  CHECK((features("id,x/0, $-   /1,\" $1,200.00 \"/2,- \u20AC/3,$-5") == Floats{0, 1200, 0, -5}));
}

TEST_CASE_FIXTURE(StopsFixture, "a negative label is a class once another is said to mean none") {
  const std::string moods = "id,label/0,-1/1,0/2,1/3,-1.0";
  CHECK((labels(moods) == Ids{-1, 0, 1, -1}));
  CHECK(said("2 of the labels are negative; to make it a class, say `TableOptions::unlabelled = \"NA\"`"));
  options.table.unlabelled = "-1";
  CHECK((labels(moods) == Ids{-1, 0, 1, -1}));
  options.table.unlabelled = "NA";
  CHECK((labels(moods) == Ids{0, 1, 2, 0}));
  CHECK((label_names(open(store)) == Texts{"-1", "0", "1"}));
  follow_store();
  CHECK((labels("id,label/0,1/1,-1") == Ids{2, 0, -1, -1}));
}

TEST_CASE_FIXTURE(StopsFixture, "names under the heading Label are no classes") {
  const std::string gephi = numbered("Id,Label,age", [](int row) { return fmt::format("Name {0}x,{0}", row); });
  check_refused(files(chain, gephi), {"'Label'", "TableOptions::label_columns"});
  options.table.label_columns = {"none"};
  CHECK(run(files(chain, gephi)).classes == 0);
}

TEST_CASE_FIXTURE(StopsFixture, "a refusal names the true cause, and a remedy that fits the command") {
  check_refused(files("1::1193::5::978300760/1::661::3::978302109"), {"'::'", "a tab"});
  check_refused(files(chain, R"(id,t,x/0,"a \"b\", c",1/1,b,2/2,c,3/3,d,4)"), {"line 2", R"(a quote as \")"});
  run(files(",src,dst/0,0,1/1,1,2", four, "id,label/0,a/1,b"));
  CHECK(said("not used: 1 (no heading)"));
  for (const char* list : {",0/0,3/1,2", ",who/0,3/1,2"}) CHECK((asked(list) == Texts{"3", "2"}));
  CHECK(contains(error_of([&] { return asked("2,9", true); }), "as they were imported"));
  const std::string refusal =
      error_of([&] { return update(store, files("", "", "id,label/2,c"), {.memory = 16_MiB}); });
  CHECK(contains(refusal, "no class 'c'"));
  CHECK_FALSE(contains(refusal, "ImportOptions::like"));
}

}  // namespace
}  // namespace capsule::test
