// A file is read as its data confirm, and matched by id wherever there are ids; or else import names the flag.
#include <cstdint>
#include <filesystem>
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

TEST_CASE_FIXTURE(TrapFixture, "NetworkX's attributes are one cell, which may hold the weight") {
  for (const char separator : {' ', ',', '\t'}) {
    std::string ring;
    for (int node = 0; node < 6; ++node)
      ring += fmt::format("{1}{0}{2}{0}{{'weight': {3}, 'kind': 'road'}}/", separator, node, (node + 1) % 6, node + 2);
    run(files(ring));
    CHECK((stored_edges() == EdgePairs{{0, 5}, {1, 0}, {2, 1}, {3, 2}, {4, 3}, {5, 4}}));
    CHECK((column<float>("weights") == Floats{7, 2, 3, 4, 5, 6}));
  }
  run(files("ann bob {}/cy dan {'km': 2, 'weight': np.float64(0.5)}"));
  CHECK((column<float>("weights") == Floats{1, 0.5}));
  run(files("(0, 0) (0, 1) {}/(0, 1) (1, 1) {}"));
  CHECK((stored_names() == Texts{"(0, 0)", "(0, 1)", "(1, 1)"}));
}

TEST_CASE_FIXTURE(TrapFixture, "the first row 0,1 is an edge only if one of its ids comes again") {
  const std::string pandas = "0,1/3,4/4,5/5,6/6,3/3,5";
  check_refused(files(pandas), {"TableOptions::header = true"});
  check_refused(files(pandas, "id,x/0,1/1,1/3,1/4,1/5,1/6,1"), {"TableOptions::header = true"});
  check_refused(files("0,1,2/3,4,1/4,5,1"), {"TableOptions::header = true"});
  CHECK(run(files("0,1/1,2/2,3")).edges == 3);
  std::string long_way = "0,1";
  for (int row = 0; row < 20'000; ++row) long_way += "/7,8";
  CHECK(run(files(long_way + "/8,0")).nodes == 4);
  options.table.header = true;
  CHECK(run(files(pandas)).edges == 5);
}

TEST_CASE_FIXTURE(TrapFixture, "the ends are the columns that headings or values show") {
  run(tables("/m/01\t/r/born_in\t/m/02\n/m/02\t/r/part_of\t/m/03\n/m/04\t/r/born_in\t/m/02\n"));
  CHECK((stored_names() == Texts{"/m/01", "/m/02", "/m/03", "/m/04"}));
  for (const char* table :
       {"step,type,amount,nameOrig,balance,nameDest/1,PAY,5,ann,7,bob/1,PAY,6,bob,8,cy",
        "subject,predicate,object/ann,likes,bob/bob,likes,cy",
        "timestamp,caller,callee/1700000000,ann,bob/1700000001,bob,cy", "to_user,from_user,n/bob,ann,1/cy,bob,2",
        "2020-01-01,ann,bob/2020-01-02,bob,cy", "ann,bob,friend/bob,cy,friend"}) {
    CAPTURE(std::string{table});
    run(files(table));
    CHECK((stored_names() == Texts{"ann", "bob", "cy"}));
    CHECK((stored_edges() == EdgePairs{{1, 0}, {2, 1}}));
  }
  std::string numbered;
  std::string triples;
  std::string timed;
  for (int row = 0; row < 60; ++row) {
    numbered += fmt::format("{} {} {}/", row, 100 + row * 7 % 20, 100 + row * 3 % 20);
    triples += fmt::format("{} {} {}/", 5 + row * 7 % 20, row % 3, 5 + row * 3 % 20);
    timed += fmt::format("{} {} {}/", 5 + row * 7 % 20, 5 + row * 3 % 20, 1'000'000 + row);
  }
  for (const std::string& table : Texts{numbered, triples, "a1,likes,b1/a2,likes,b2/a3,hates,b3",
                                        "review_id,user_id,shop_id/1,7,20/2,7,21/3,8,20"})
    check_refused(files(table), {"TableOptions::source_column"});
  CHECK(run(files(timed)).nodes == 20);
}

TEST_CASE_FIXTURE(TrapFixture, "a list of numbers in a cell is as many features") {
  for (const char* table :
       {"node_id\tfeature\tlabel/0\t1,0,2\ta/1\t0,3,4\tb", "id,x/0,\"[1.0, 0.0, 2.0]\"/1,\"[0.0, 3.0, 4.0]\"",
        "id,x/0,[1. 0. 2.]/1,[0. 3. 4.]", "id,x/0,[1,0,2]/1,[0,3,4]", ":ID,x:float[]/0,1;0;2/1,0;3;4"}) {
    CAPTURE(std::string{table});
    CHECK((features(table, "0,1") == Floats{1, 0, 2, 0, 3, 4}));
  }
  follow_store();
  check_refused(files("0,1", ":ID,x/0,1;0;2/1,0;3"), {"line 3", "list of 3"});
  options.like.clear();
  check_refused(files("0,1", "id\twords/0\t1,5,9,12,40/1\t2,7,8"), {"3 to 5 numbers", "words:skip"});
  CHECK(run(files("0,1", "id,phone/0,555 123 4567/1,555 987 6543")).feature_width == 2);
}

TEST_CASE_FIXTURE(TrapFixture, "Spark's folders are tables, and every file of a folder is named") {
  const auto write = [&](const std::filesystem::path& name, const std::string& text) {
    std::filesystem::create_directories((inputs / name).parent_path());
    save(inputs / name, lines(text));
  };
  write("job/edges/part-00000.csv", "src,dst/1,2/2,3");
  write("job/edges/part-00001.csv", "src,dst/3,4");
  write("job/edges/_SUCCESS", "");
  write("job/notes.pdf", "x");
  write("job/old/more.csv", "1,2");
  CHECK(run(inputs / "job").edges == 3);
  CHECK(said("old, notes.pdf are not used"));
  CHECK(run(inputs / "job/edges").edges == 3);
  write("days/day=1/part-00000.csv", "src,dst/1,2");
  write("days/day=2/hour=0/part-00000.csv", "src,dst/2,3");
  CHECK(run(GraphFiles{.edges = {inputs / "days"}}).edges == 2);
  CHECK(said("not used: 'day'"));
  write("wiki/graph_edges.txt", "node_id\tnode_id/0\t1");
  write("wiki/node_feature_label.txt", "node_id\tfeature\tlabel/0\t1,1,0\t0/1\t0,1,1\t1");
  CHECK(run(inputs / "wiki").feature_width == 3);
  CHECK((stored_labels() == Ids{0, 1}));
}

TEST_CASE_FIXTURE(TrapFixture, "arrays are matched by id, or the user says how") {
  GraphFiles graph = files(chain, "", "node_id,label/3,1/2,0/1,1/0,0");
  graph.splits = {save_npz(inputs / "s.npz", {{"train_idx", npy({0, 1})}, {"test_idx", npy({3})}, {"seed", npy({7})}})};
  run(graph);
  CHECK(said("not used: seed"));
  CHECK((stored_names() == Texts{"3", "2", "1", "0"}));
  CHECK((splits() == std::vector<Ids>{{2, 3}, {}, {0}}));
  save_npz(inputs / "s.npz", {{"train_idx", npy({0, 4})}});
  check_refused(graph, {"s.npz", "no node '4'"});
  save_npz(inputs / "s.npz", {{"train_idx", npy({0})}, {"val_idx", npy({0})}});
  check_refused(graph, {"node 0 is in both"});

  const std::string shuffled = "id,x/2,5/0,6/3,7/1,8";
  GraphFiles arrays = files(chain, shuffled);
  arrays.labels = {save(inputs / "y.npy", npy({0, 1, 2, 3}))};
  arrays.splits = {save(inputs / "codes.npy", npy({0, 0, 1, 2}))};
  check_refused(arrays, {"y.npy", "`TableOptions::first_id = 0`"});
  check_refused(files(chain, shuffled, "label/a/b/a/b"), {"l.csv", "`TableOptions::first_id = 0`"});
  options.table.first_id = 0;
  run(arrays);
  CHECK((stored_labels() == Ids{2, 0, 3, 1}));
  CHECK((splits() == std::vector<Ids>{{1, 3}, {0}, {2}}));

  options.table = {};
  static_cast<void>(files("src,dst/ann,bob", "id,x/dan,5/ann,6/cy,7/bob,8"));
  arrays.splits = {save_npz(inputs / "s.npz", {{"train_idx", npy({0, 1})}})};
  run(arrays);
  CHECK((stored_labels() == Ids{0, 1, 2, 3}));
  CHECK((stored_ids("train") == Ids{0, 1}));
  check_refused(GraphFiles{.features = arrays.features, .adjacency = {save(inputs / "a.csv", lines("p,q/0,1/1,0"))}},
                {"names the node 'p'"});
}

TEST_CASE_FIXTURE(TrapFixture, "a Matrix Market file's nodes count from 1, and meet tables by id") {
  const auto matrix = save(inputs / "graph.mm", lines("%%MatrixMarket matrix coordinate real general/3 3 1/1 2 0.5"));
  const auto beside = [&](GraphFiles graph) {
    graph.edges = {matrix};
    run(graph);
  };
  beside(files("", "", "id,label/1,a/2,b"));
  CHECK((stored_names() == Texts{"1", "2", "3"}));
  CHECK((stored_labels() == Ids{0, 1, -1}));
  beside(files("", "", "id,label/0,a/2,b"));
  CHECK((stored_labels() == Ids{0, -1, 1}));
  beside(files("", "id,x/3,5/2,6/1,7"));
  CHECK((stored_edges() == EdgePairs{{1, 2}}));
  CHECK((column<float>("weights") == Floats{0.5}));
  run(GraphFiles{.features = {matrix}, .adjacency = {matrix}});
  CHECK((column<float>("features") == Floats{0, 0.5, 0, 0, 0, 0, 0, 0, 0}));
  CHECK(stored_names().front() == "1");
}

TEST_CASE_FIXTURE(TrapFixture, "classes stay apart however long they are, and a stray word is asked about") {
  CHECK((labels("id,label/0,1152921504606846978/1,1152921504606846977/2,1152921504606846978.0") == Ids{1, 0, 1, -1}));
  CHECK((label_names(open(store)) == Texts{"1152921504606846977", "1152921504606846978"}));
  CHECK((labels("id,label/0,1/1,-1/2,1") == Ids{1, 0, 1, -1}));
  check_refused(files(chain, four, "id,label/0,1/1,2/2,unknown"), {"'unknown'", "TableOptions::unlabelled"});
  for (const std::string twin : {"Bad guy", "bad guy.", "bad\u00A0guy"})
    check_refused(files(chain, four, "id,label/0,ok/1,bad guy/2," + twin), {"nearly alike", "`LabelKind::classes`"});
}

TEST_CASE_FIXTURE(TrapFixture, "a spreadsheet's row of totals is no node, and its empty column hides no header") {
  check_refused(files(chain, std::string{four} + "/Total,26"), {"f.csv, line 6", "'Total'"});
  check_refused(files("ann,bob", "id,x/ann,1/bob,2/Total,3"), {"f.csv, line 4", "'Total'"});
  check_refused(files("date,payer,payee/2020-03-14,1,2/2020-03-15,2,3/Total,3,5"), {"e.csv, line 4", "totals"});
  CHECK(run(files("Our club,,/customer,friend,note/ann b,bob,x/bob,ann\u00A0b,y")).edges == 2);
  CHECK(said("'ann b' is two nodes"));
  CHECK(run(files("src,dst/part,total", "id,x/part,1/total,2")).nodes == 2);
  CHECK(run(files("whose,what,/ann b,bob/bob,cy,", "id,x/ann b,1/bob,2/cy,3")).edges == 2);
  for (const char* list : {"id,/ann b,/cy,", "ann b,/cy,", "note,account_id/x,ann b/y,cy"})
    CHECK((asked(list) == Texts{"ann b", "cy"}));
}

TEST_CASE_FIXTURE(TrapFixture, "an id that looks like a formula is found with its guard or without") {
  run(files("src,dst/=1+1,'=1+1/@ann,'+44"));
  CHECK((asked("\"'=1+1\"/\"''=1+1\"/'@ann") == Texts{"=1+1", "'=1+1", "@ann"}));
  CHECK((asked("=1+1/'=1+1/@ann") == Texts{"=1+1", "'=1+1", "@ann"}));
  CHECK((asked("'+44") == Texts{"'+44"}));
  for (const char* pairs : {"source,target/'=1+1,''=1+1", "source,target/=1+1,'=1+1"})
    CHECK((asked(pairs, true) == Texts{"=1+1", "'=1+1"}));
}

TEST_CASE_FIXTURE(TrapFixture, "`ImportOptions::like` takes over all that shaped the other store") {
  const GraphFiles graph = files("a,b,c,amount/9,1,0,2/9,2,1,3/9,3,2,4",
                                 "key,x,y,z,part/3,5,1,0,test/2,6,?!,0,train/1,7,2,1,train/0,8,1,1,val");
  options.undirected = true;
  options.feature_type = FeatureType::float16;
  options.label_kind = LabelKind::numbers;
  options.table = {.source_column = "c",
                   .target_column = "2",
                   .weight_column = "amount",
                   .id_column = "key",
                   .label_columns = {"y"},
                   .split_column = "part",
                   .feature_columns = {"z:skip"},
                   .separator = ',',
                   .header = true,
                   .unlabelled = "?!"};
  const std::uint64_t expected = fingerprint_of(graph);
  follow_store();
  CHECK(fingerprint_of(graph) == expected);
  CHECK(run(files("source\ttarget\tweight/0\t1\t2", four)).edges == 2);
  check_refused(files(chain, four), {"no weights", "TableOptions::weight_column"});
  check_refused(files("5,6/6,7", four), {"TableOptions::header = false"});

  std::filesystem::remove(options.like / "settings");
  CHECK(run(files("src,dst,w/0,1,2", four)).edges == 2);
  CHECK(open(store).feature_type() == FeatureType::float16);

  options.like.clear();
  options.table.first_id = 1;
  const std::uint64_t from_one = fingerprint_of(files("1,2", "0.5/1.5"));
  follow_store();
  std::filesystem::remove(options.like / "settings");
  CHECK(fingerprint_of(files("1,2", "0.5/1.5")) == from_one);

  options.like.clear();
  options.gap = 0;
  options.split = {0.5, 0, 0.5};
  const GraphFiles series{.adjacency = {save(inputs / "a.csv", lines("0,0.5/0.5,0"))},
                          .series = {save(inputs / "t.csv", lines("a,b/0,1.5/2.5,3.5"))}};
  const std::uint64_t with_gaps = fingerprint_of(series);
  follow_store();
  CHECK(fingerprint_of(series) == with_gaps);
}

TEST_CASE_FIXTURE(TrapFixture, "labels and splits may arrive late, and none that is there changes") {
  const auto add = [&](const GraphFiles& more) { return update(store, more, {.memory = 16_MiB}); };
  const std::string all = "id,label,split/0,ok,train/1,bad,train/2,ok,test/3,bad,val/4,ok,test";
  const std::uint64_t expected =
      fingerprint_of(files(std::string{chain} + "/3,0/4,0", std::string{four} + "/4,9", all));
  run(files(chain, four));
  add(files("", "", "id,label,split/0,ok,train/1,bad,train"));
  CHECK(add(files("3,0", "", "id,label/2,ok/0,ok", "id,split/2,test")).added_labels == 1);
  add(files("4,0", "id,x/4,9", all));
  CHECK(open(store).fingerprint() == expected);
  CHECK(contains(error_of([&] { return add(files("", "", "id,label/1,ok")); }), "node 1 has another label"));
  CHECK(contains(error_of([&] { return add(files("", "", "", "id,split/2,train")); }), "node 2 is in both"));
  CHECK(contains(error_of([&] { return add(files("", "id,x/5,1", "id,label/6,ok")); }), "no node '6'"));
  CHECK(open(store).fingerprint() == expected);

  std::string edges = "src,dst";
  std::string amounts = "id,label";
  for (int node = 2; node < 102; ++node) {
    edges += fmt::format("/{},1", node);
    amounts += fmt::format("/{},{}.5", node, node);
  }
  run(files(edges, "", "id,label,split/1,0.5,test"));
  add(files("", "", amounts));
  CHECK(column<float>("targets").back() == 101.5F);
  CHECK((std::vector{stored_ids("train").size(), stored_ids("test").size()} == std::vector<std::size_t>{60, 21}));
  CHECK(store_of(open(store)).bundle.text("made_features") == "degrees");
}

}  // namespace
}  // namespace capsule::test
