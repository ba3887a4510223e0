// Users and items, whose ids are kept apart from import to predict.
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/plan/reorder.hpp>
#include <capsule/plan/update.hpp>

#include "io/table_fixture.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

struct TypesFixture : TrapFixture {
  static constexpr const char* ratings = "user_id,item_id,rating/1,1,5/1,2,4/2,1,3";

  TypesFixture() { options.table = {.source_type = "user", .target_type = "item"}; }

  [[nodiscard]] std::filesystem::path file(const std::string& name, const std::string& text) const {
    return save(inputs / name, lines(text));
  }

  [[nodiscard]] std::multiset<std::string> named_edges() const {
    const Texts names = stored_names();
    std::multiset<std::string> edges;
    for (const auto& [target, source] : stored_edges())
      edges.insert(names.at(std::size_t(source)) + " " + names.at(std::size_t(target)));
    return edges;
  }
};

TEST_CASE_FIXTURE(TypesFixture, "headings that count different things are never merged unasked") {
  const ImportReport report = run(files(ratings));
  CHECK(report.nodes == 4);
  CHECK(report.edges == 3);
  CHECK((node_types(open(store)) == Texts{"user", "item"}));

  options.table = {};
  for (const std::string header :
       {"user_id,item_id", "userId,movieId", "customer,product", "USERID,ITEMID", "uid,iid", "student,course",
        "source_user,target_item", "user_uuid,page_uuid", "card_number,terminal_number", "buyer,product", "u,i",
        "client_id,post_id", "user_id,link_id", "customer_id,partner_id", "user_id,destination_id",
        "student_id,subject_id"}) {
    CAPTURE(header);
    check_refused(files(header + "/1,1/1,2/2,1"), {"TableOptions::source_type", "both have the id '1'"});
    check_refused(files(header + "/1,1/1,2/2,1", four), {"TableOptions::source_type"});
    CHECK(run(files(header + "/1,11/1,12/2,11")).nodes == 4);
  }
  check_refused(files("customer,product/A,B/B,B"),
                {"`TableOptions::source_type = \"customer\"` `TableOptions::target_type = \"product\"`"});
  for (const std::string header : {"from,to",
                                   "id_1,id_2",
                                   "sender,receiver",
                                   "nameOrig,nameDest",
                                   "sourceNodeId,targetNodeId",
                                   "a,b",
                                   "V1,V2",
                                   "caller,callee",
                                   "user_id,friend_id",
                                   "employee,manager",
                                   "protein1,protein2",
                                   "buyer_id,seller_id",
                                   "from_account,to_account",
                                   "fromuser,touser",
                                   "home_team,away_team",
                                   "paper,cited_paper",
                                   "_c0,_c1",
                                   "u,v",
                                   "i,j",
                                   "page,link",
                                   "paper,reference",
                                   "origin,destination",
                                   "user,target",
                                   "pre,post",
                                   "citing,cited",
                                   "node1,node2"}) {
    CAPTURE(header);
    CHECK(run(files(header + "/1,2/2,3/3,1")).nodes == 3);
  }
  CHECK(run(files("tf,gene,weight/fos,jun,1/jun,myc,2")).nodes == 3);
  options.table = {.source_type = "person", .target_type = "person"};
  CHECK(run(files(ratings)).nodes == 2);
  CHECK(node_types(open(store)).empty());
}

TEST_CASE_FIXTURE(TypesFixture, "ratings with no header are told from weighted edges by their stars and their ids") {
  options.table = {};
  const auto rated = [&](std::size_t items, std::size_t stars) {
    Dice dice{5};
    std::string table = "7 7 3 880000000";
    for (int row = 0; row < 2'000; ++row)
      table += fmt::format("/{} {} {} {}", dice.below(90), dice.below(items), 1 + dice.below(stars), 880'000'000 + row);
    return files(table);
  };
  check_refused(rated(160, 5), {"`TableOptions::source_type = \"user\"` `TableOptions::target_type = \"item\"`"});
  CHECK(run(rated(90, 5)).nodes == 90);
  CHECK(run(rated(160, 9)).nodes == 160);
}

TEST_CASE_FIXTURE(TypesFixture, "one pair with its types is no header") {
  run(files(ratings));
  CHECK((asked("user:1,item:2", true) == Texts{"user:1", "item:2"}));
}

TEST_CASE_FIXTURE(TypesFixture, "random ratings keep their ends and their weights, in a table or an array") {
  Dice dice{4};
  std::string table = "weight,item,user";
  std::multiset<std::string> expected;
  std::map<std::string, float> weights;
  Ids pairs;
  for (int row = 0; row < 5'000; ++row) {
    const std::size_t user = dice.below(300);
    const std::size_t item = dice.below(200);
    table += fmt::format("/{},{},{}", user + 2 * item, item, user);
    weights[*expected.insert(fmt::format("user:{} item:{}", user, item))] = static_cast<float>(user + 2 * item);
    pairs.insert(pairs.end(), {std::int64_t(user), std::int64_t(item)});
  }
  options.memory = detail::least_import_bytes(16);
  run(files(table));
  CHECK((named_edges() == expected));
  const Texts names = stored_names();
  Floats in_order;
  for (const auto& [target, source] : stored_edges())
    in_order.push_back(weights.at(names.at(std::size_t(source)) + " " + names.at(std::size_t(target))));
  CHECK((column<float>("weights") == in_order));
  run(GraphFiles{.edges = {save(inputs / "e.npy", npy(pairs, {"<i8", {5'000, 2}}))}});
  CHECK((named_edges() == expected));
}

TEST_CASE_FIXTURE(TypesFixture, "either type may have a table of features or labels, or both may") {
  const auto edges = file("ratings.csv", ratings);
  const auto users = file("a.csv", "user_id,age,label/2,30,x/1,40,y");
  const auto items = file("items.csv", "id,price,weight/1,5,6/2,7,8");
  run(GraphFiles{.edges = {edges}, .features = {users}});
  CHECK((stored_names() == Texts{"user:2", "user:1", "item:1", "item:2"}));
  CHECK((column<float>("features") == Floats{30, 1, 0, 40, 1, 0, 0, 0, 1, 0, 0, 1}));
  CHECK((stored_labels() == Ids{0, 1, -1, -1}));

  run(GraphFiles{.edges = {edges},
                 .labels = {file("l.csv", "item_id,label/2,b/3,a"), file("m.csv", "user,label/1,c")}});
  CHECK((stored_names() == Texts{"user:1", "user:2", "item:1", "item:2", "item:3"}));
  CHECK((stored_labels() == Ids{2, -1, -1, 1, 0}));
  run(files(ratings, "id,type,x/1,item,5/1,user,6/2,user,7/2,item,8", "id,label/user:2,a/item:2,b"));
  CHECK((column<float>("features") == Floats{5, 0, 1, 6, 1, 0, 7, 1, 0, 8, 0, 1}));
  CHECK((stored_labels() == Ids{-1, -1, 0, 1}));
  check_refused(files(ratings, "id,x/1,5/2,6"), {"f.csv", "'user_id'"});
  check_refused(files(ratings, "", "id,label/1,a/2,b"), {"l.csv, line 2", "'user:1'"});
  check_refused(files(ratings, "user,x/1,5"), {"e.csv, line 4", "no node 'user:2'"});

  const GraphFiles both{.edges = {edges}, .features = {items, users}};
  const std::uint64_t expected = fingerprint_of(both);
  CHECK((column<float>("features") == Floats{30, 0, 0, 1, 0, 40, 0, 0, 1, 0, 0, 5, 6, 0, 1, 0, 7, 8, 0, 1}));
  follow_store();
  CHECK(fingerprint_of(both) == expected);
  check_refused(GraphFiles{.edges = {edges}, .features = {users}}, {"features for each item"});
}

TEST_CASE_FIXTURE(TypesFixture, "lists, updates and reordering keep to the user's own ids") {
  options.table = {.source_type = "A", .target_type = "B"};
  run(GraphFiles{.edges = {file("e.csv", ratings)},
                 .features = {file("u.csv", "user_id,age/1,30/2,40"), file("i.csv", "item_id,price/1,5/2,7")}});
  update(store,
         {.edges = {file("e.csv", "item_id,user_id/2,3")},
          .features = {file("u.csv", "user_id,age/3,50")},
          .labels = {file("l.csv", "item_id,label/1,x/2,y")}},
         {.memory = 16_MiB});
  CHECK((column<float>("features") == Floats{30, 0, 1, 0, 40, 0, 1, 0, 0, 5, 0, 1, 0, 7, 0, 1, 50, 0, 1, 0}));
  CHECK((stored_labels() == Ids{-1, -1, 0, 1, -1}));
  std::filesystem::rename(store, inputs / "grown");
  reorder(open(inputs / "grown"), {2, {1, 0, 1, 0, 0}}, store, {.memory = 16_MiB});
  CHECK((stored_names() == Texts{"A:2", "B:2", "A:3", "A:1", "B:1"}));
  CHECK((named_edges() == std::multiset<std::string>{"A:1 B:1", "A:1 B:2", "A:2 B:1", "A:3 B:2"}));

  detail::Context context{{1_MiB, false}, 1};
  detail::NodeNames names{open(store), context, 16_KiB};
  CHECK((std::vector{names.type_of(0), names.type_of(1), names.type_of(2)} == std::vector<std::size_t>{0, 1, 0}));
  CHECK(names.of(2) == "A:3");

  for (const char* pairs : {"2,1/1,1", "source,target/2,1/1,1", "item_id,user_id/1,2/1,1", "A:2,B:1/A:1,B:1"})
    CHECK((asked(pairs, true) == Texts{"A:2", "B:1", "A:1", "B:1"}));
  CHECK(contains(error_of([&] { return asked("1,3", true); }), "no node 'B:3'"));
  for (const char* nodes : {"A:3/B:1", "3/B:1", "type,id/A,3/B,1"}) CHECK((asked(nodes) == Texts{"A:3", "B:1"}));
  CHECK((asked("item_id/2/1") == Texts{"B:2", "B:1"}));
  CHECK(contains(error_of([&] { return asked("3/1"); }), "line 2: '1' is not the id of one A or one B alone"));
  CHECK((find_nodes(open(store), Texts{"B:1"}) == std::vector<NodeId>{4}));
}

TEST_CASE_FIXTURE(TypesFixture, "Neo4j's headings name the ends, the ids and their types") {
  options.table = {};
  run(files(":START_ID(Person),since:int,:END_ID(Person),:TYPE/1,2010,2,KNOWS/2,2011,3,KNOWS/3,2012,1,KNOWS",
            "born:int,personId:ID(Person),note:IGNORE,:LABEL/1970,3,a,X/1980,1,b,Y/1990,2,c,X"));
  CHECK((named_edges() == std::multiset<std::string>{"1 2", "2 3", "3 1"}));
  CHECK((column<float>("features") == Floats{1970, 1980, 1990}));
  CHECK((stored_labels() == Ids{0, 1, 0}));

  std::filesystem::create_directory(inputs / "export");
  static_cast<void>(file("export/roles.csv", ":END_ID(Movie),weight:float,:START_ID(Actor)/1,2,1/2,3,1"));
  static_cast<void>(file("export/films.csv", ":ID(Movie),year:int/1,1999/2,2003"));
  run(inputs / "export");
  CHECK((named_edges() == std::multiset<std::string>{"Actor:1 Movie:1", "Actor:1 Movie:2"}));
  CHECK((column<float>("weights") == Floats{2, 3}));
  CHECK(open(store).feature_width() == 3);
}

}  // namespace
}  // namespace capsule::test
