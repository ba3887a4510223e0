// Typed stores from schemas and from flags, against what plain loops make of the same rows.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/graph/stored_rows.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/io/schema/type_counts.hpp>
#include <capsule/plan/update.hpp>

#include "io/table_fixture.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

/// Relation, source, target, features and weight.
using NamedEdge = std::tuple<std::string, std::string, std::string, Floats, float>;
using RowsById = std::map<std::string, Floats>;

struct SchemaFixture : TrapFixture {
  static constexpr const char* bank = R"(
[nodes.account]
files = "accounts.csv"
keys = { branch = "branch" }
[nodes.branch]
[edges.pays]
files = "pays.csv"
source = { column = "from", type = "account" }
target = { column = "to", type = "account" }
)";

  SchemaFixture() {
    put("accounts.csv", "id,balance,region,branch/ann,5,north,7/bob,6,south,/cy,7,north,9");
    put("pays.csv", "from,to,amount,fraud/ann,bob,10,1/bob,cy,20,0/cy,cy,30,");
  }

  void put(const std::string& name, const std::string& text) const { save(inputs / name, lines(text)); }
  [[nodiscard]] std::filesystem::path toml(const std::string& text) const { return save(inputs / "schema.toml", text); }
  [[nodiscard]] detail::Types types() const { return *detail::types_of(open(store)); }

  [[nodiscard]] std::vector<NamedEdge> named_edges() const {
    const Graph graph = open(store);
    const detail::Types all = types();
    const Texts names = stored_names();
    const EdgePairs pairs = stored_edges();
    CHECK(std::ranges::is_sorted(pairs));
    const auto relations = column<std::uint16_t>("edge_relations");
    const std::size_t width = graph.edge_feature_width();
    const Floats values = width != 0 ? column<float>("edge_features") : Floats{};
    const Floats weights = graph.weighted() ? column<float>("weights") : Floats(pairs.size(), 1);
    std::vector<NamedEdge> edges;
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const detail::Types::Relation& relation = all.relations.at(relations[i]);
      Floats row(values.data() + i * width, values.data() + (i + 1) * width);
      for (; row.size() > relation.width; row.pop_back()) REQUIRE(row.back() == 0);
      edges.emplace_back(relation.name, names.at(pairs[i].second), names.at(pairs[i].first), row, weights[i]);
    }
    std::ranges::sort(edges);
    return edges;
  }

  static Floats of_degree(std::uint64_t degree) {
    const detail::DegreeFeatures row = detail::degree_features(degree);
    return {row.begin(), row.end()};
  }

  [[nodiscard]] RowsById rows_by_id() const {
    const Graph graph = open(store);
    const detail::Types all = types();
    detail::Context context{{16_MiB, false}, 1};
    detail::Scanner in{open_rows(graph, detail::stored::features, context)};
    RowsById rows;
    for (std::size_t node = 0; const std::string& name : stored_names()) {
      Floats& row = rows[name] = Floats(graph.feature_width());
      in.read(std::span{row});
      row.resize(all.nodes[all.type_of(node++)].width);
    }
    return rows;
  }

  /// The store's own schema makes it again, wherever that is saved, and with no guess.
  void check_replay() {
    const ScratchFolder elsewhere;
    std::string notes;
    import_graph(save(elsewhere / "again.toml", schema_text(open(store))), elsewhere / "again",
                 {.memory = 8_MiB, .monitor = {.log = [&](std::string_view line) { notes += line; }}});
    CHECK(open(elsewhere / "again").fingerprint() == open(store).fingerprint());
    CHECK(!contains(notes, "taken for"));
  }
};

/// Three types, with ids that count, are scattered, and are texts; and tables of every direction among them.
struct RandomDatabase {
  RandomDatabase(const SchemaFixture& place, std::uint64_t seed, std::size_t rows) : dice{seed} {
    for (std::size_t type = 0; type < ids.size(); ++type) {
      for (std::size_t i = 0, count = 3 + dice.below(rows / 4); i < count; ++i)
        ids.at(type).push_back(type == 0   ? std::to_string(i)
                               : type == 1 ? std::to_string((i * 7919 + 5) % 1000003)
                                           : fmt::format("k{}", count - i));
    }
    for (std::size_t type = 0; type < ids.size(); ++type) add_nodes(place, type);
    for (std::size_t table = 0; table < 4; ++table) add_edges(place, table, 1 + dice.below(rows));
    std::ranges::sort(edges);
  }

  Floats draw_cells(std::size_t width, std::string& text) {
    Floats row(width);
    for (float& value : row) text += fmt::format(",{}", value = static_cast<float>(dice.below(64)) / 4 - 8);
    return row;
  }

  const std::string& draw_id(std::size_t type) { return ids.at(type)[dice.below(ids.at(type).size())]; }
  static std::string name_of(std::size_t type, const std::string& id) { return fmt::format("t{}:{}", type, id); }

  void add_nodes(const SchemaFixture& place, std::size_t type) {
    const std::size_t other = dice.below(ids.size());
    std::string text = std::string{"id,a,b,c"}.substr(0, 4 + 2 * type) + ",parent/";
    for (const std::string& id : ids.at(type)) {
      text += id;
      features[name_of(type, id)] = draw_cells(type + 1, text);
      const std::string key = dice.chance(0.3) ? "" : draw_id(other);
      text += ',' + (key.empty() && dice.chance(0.5) ? "NULL" : key) + '/';
      if (key.empty()) continue;
      edges.emplace_back(fmt::format("t{}_parent", type), name_of(type, id), name_of(other, key), Floats{}, 1);
      edges.emplace_back(fmt::format("rev_t{}_parent", type), name_of(other, key), name_of(type, id), Floats{}, 1);
    }
    place.put(fmt::format("t{}.csv", type), text);
    schema += fmt::format("[nodes.t{0}]\nfiles = 't{0}.csv'\nkeys.parent = 't{1}'\n", type, other);
  }

  void add_edges(const SchemaFixture& place, std::size_t table, std::size_t rows) {
    const std::string direction = std::array{"both", "forward", "undirected"}.at(dice.below(3));
    const std::size_t source = dice.below(ids.size());
    const std::size_t target = direction == "undirected" ? source : dice.below(ids.size());
    const bool has_kinds = table % 2 == 1;
    std::string text = "to,from,kind,strength" + std::string{",a,b,c"}.substr(0, 2 * table) + '/';
    for (std::size_t row = 0; row < rows; ++row) {
      const std::array ends{draw_id(source), draw_id(target)};
      const std::string relation = has_kinds ? fmt::format("r{}.{}", table, dice.below(40)) : fmt::format("e{}", table);
      const auto weight = static_cast<float>(1 + dice.below(3));
      text += fmt::format("{},{},{},{}", ends[1], ends[0], relation, weight);
      const Floats values = draw_cells(table, text);
      text += '/';
      const std::array names{name_of(source, ends[0]), name_of(target, ends[1])};
      edges.emplace_back(relation, names[0], names[1], values, weight);
      if (direction == "both") edges.emplace_back("rev_" + relation, names[1], names[0], values, weight);
      if (direction == "undirected" && names[0] != names[1])
        edges.emplace_back(relation, names[1], names[0], values, weight);
    }
    place.put(fmt::format("e{}.csv", table), text);
    schema += fmt::format(
        "[edges.e{0}]\nfiles = 'e{0}.csv'\nsource = {{ column = 'from', type = 't{1}' }}\n"
        "target = {{ column = 1, type = 't{2}' }}\nweight = 'strength'\ndirection = '{3}'\n{4}\n",
        table, source, target, direction, has_kinds ? "relation = 'kind'" : "features = ['kind:skip']");
  }

  Dice dice;
  std::array<Texts, 3> ids;
  std::string schema;
  RowsById features;
  std::vector<NamedEdge> edges;
};

TEST_CASE_FIXTURE(SchemaFixture, "a random database is stored row for row, in any budget") {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    CAPTURE(seed);
    const RandomDatabase data{*this, seed, seed == 8 ? 12'000U : 120U};
    options.memory = seed % 2 == 0 ? 3_MiB : 32_MiB;
    options.threads = 1 + seed % 3;
    const ImportReport report = run(toml(data.schema));
    CHECK((named_edges() == data.edges));
    CHECK((rows_by_id() == data.features));
    CHECK(report.edges == data.edges.size());
    std::map<std::string, std::uint64_t> given;
    for (const NamedEdge& edge : data.edges) ++given[std::get<0>(edge)];
    for (const detail::Types::Relation& relation : types().relations) {
      if (relation.role != detail::Types::Role::undirected) CHECK(relation.count == given[relation.name]);
    }
    verify(open(store));
    check_replay();
  }
}

TEST_CASE_FIXTURE(SchemaFixture, "a schema in C++ makes the store that its file does") {
  const std::uint64_t of_file = fingerprint_of(toml(std::string{bank} + "features = ['amount']"));
  CHECK((stored_names() == Texts{"account:ann", "account:bob", "account:cy", "branch:7", "branch:9"}));
  CHECK((rows_by_id() == RowsById{{"account:ann", {5, 1, 0}},
                                  {"account:bob", {6, 0, 1}},
                                  {"account:cy", {7, 1, 0}},
                                  {"branch:7", of_degree(1)},
                                  {"branch:9", of_degree(1)}}));
  CHECK((detail::count_relations(open(store)) == detail::NamedCounts{{"account_branch", 2}, {"pays", 3}}));
  CHECK(detail::is_undirected(open(store)));
  const GraphSchema schema{
      .nodes = {{.name = "account", .input = {{inputs / "accounts.csv"}}, .keys = {{"branch", "branch"}}},
                {.name = "branch"}},
      .edges = {{.name = "pays",
                 .input = {{inputs / "p*.csv"}},
                 .source = {"from", "account"},
                 .target = {"to", "account"},
                 .features = Texts{"amount"}}}};
  CHECK(fingerprint_of(schema) == of_file);
}

TEST_CASE_FIXTURE(SchemaFixture, "a labelled edge is a node that hears its ends, and never shows its label") {
  const ImportReport report =
      run(toml(std::string{bank} + "label = 'fraud'\ndirection = 'forward'\nsplit = [1, 0, 0]"));
  CHECK((std::tuple{report.nodes, report.edges, report.unlabelled, report.train, report.self_loops} ==
         std::tuple{5, 7, 1, 2, 1}));
  CHECK((stored_labels() == Ids{-1, -1, -1, -1, -1, 1, 0, -1}));
  CHECK((rows_by_id().at("pays:1") == Floats{20}));
  const std::vector<NamedEdge> edges = named_edges();
  for (const NamedEdge& edge : {NamedEdge{"pays", "account:bob", "account:cy", {20}, 1},
                                {"pays_source", "account:bob", "pays:1", {}, 1},
                                {"pays_target", "account:cy", "pays:1", {}, 1}})
    CHECK(std::ranges::count(edges, edge) == 1);
  CHECK(edges.size() == 7 + 2 * 3);
  CHECK((detail::count_node_types(open(store)) == detail::NamedCounts{{"account", 3}, {"branch", 2}}));
  CHECK(!detail::is_undirected(open(store)));
  check_replay();

  for (const char* const use :
       {"features = ['fraud']", "features = [4]", "weight = 'amount'\nlabel = 3", "relation = 'amount'\nlabel = 3"})
    check_refused(toml(fmt::format("{}{}\n{}", bank, use, contains(use, "label") ? "" : "label = 'fraud'")),
                  {"both its label and its"});

  put("pays.csv", "from,to,kind,a,b/ann,bob,y,1,1/bob,cy,x,0,1");
  run(toml(std::string{bank} + "label = ['a', 'b']\nrelation = 'kind'"));
  CHECK(open(store).label_kind() == LabelKind::flags);
  CHECK((rows_by_id().at("pays:0") == Floats{0, 1}));
  run(toml(std::string{bank} + "label = 'a'\nfeatures = []\ntask = 'regression'"));
  CHECK(open(store).label_kind() == LabelKind::numbers);
  CHECK((rows_by_id().at("pays:0") == Floats{1}));
}

TEST_CASE_FIXTURE(SchemaFixture, "only the training labels decide whether a column gives them away") {
  std::string rows = "from,to,fraud,in_train,in_test,split/";
  for (int row = 0; row < 200; ++row) {
    const int label = row % 2;
    const int noise = row / 4 % 2;
    const bool trains = row < 120;
    rows += fmt::format("ann,bob,{},{},{},{}/", label, trains ? label : noise, trains ? noise : label,
                        trains ? "train" : "test");
  }
  put("pays.csv", rows);
  const ImportReport report = run(toml(std::string{bank} + "label = 'fraud'"));
  CHECK((std::pair{report.train, report.test} == std::pair<std::size_t, std::size_t>{120, 80}));
  CHECK(said(R"(edges' labels: 'in_train'; to keep such a column, say features = ["*", "in_train"])"));
  CHECK(contains(schema_text(open(store)), R"(features = ["in_test:number"])"));
  check_replay();
}

TEST_CASE_FIXTURE(SchemaFixture, "labels and splits may be in files of their own") {
  const std::string edges =
      "[edges.e]\nfiles = 'e.txt'\nsource = { column = 2, type = 'a' }\ntarget = { column = 1, type = 'p' }\n";
  put("e.txt", "0 5/1 5/2 8/3 8");
  save(inputs / "x.npy", npy({1, 2, 3, 4}));
  save(inputs / "y.npy", npy({1, 0, 1, 0}));
  save(inputs / "train.npy", npy({3, 0}));
  put("test.txt", "2");
  run(toml("[nodes.a]\n[nodes.p]\nfiles = 'x.npy'\nlabels = 'y.npy'\ntrain = 'train.npy'\ntest = 'test.txt'\n" +
           edges));
  CHECK((stored_labels() == Ids{-1, -1, 1, 0, 1, 0}));
  CHECK((splits() == std::vector<Ids>{{2, 5}, {}, {4}}));
  CHECK((rows_by_id().at("p:2") == Floats{3}));
  check_replay();

  put("one.tsv", "who\tn\tclass/3\t0\tred/1\t1\tblue");
  put("two.tsv", "who\tn\tclass/0\t2\tred");
  run(
      toml("[nodes.a]\n[nodes.p]\nlabels = ['one.tsv', 'two.tsv']\nid = 'who'\nlabel = 'class'\ntrain = 'one.tsv'\nval "
           "= 'two.tsv'\n" +
           edges));
  CHECK((stored_labels() == Ids{-1, -1, 1, 0, -1, 1}));
  CHECK((splits() == std::vector<Ids>{{3, 5}, {2}, {}}));
  check_replay();

  const std::string examples =
      "[examples]\nfiles = 'l.csv'\nnode = { column = 'who', type = 'account' }\nlabel = 'region'\n";
  put("l.csv", "who,region,split/cy,b,test/ann,a,train");
  run(toml(bank + ("missing = 0\n" + examples)));
  CHECK((stored_labels() == Ids{0, -1, 1, -1, -1}));
  CHECK((splits() == std::vector<Ids>{{0}, {}, {2}}));
  CHECK((rows_by_id().at("account:cy") == Floats{7}));
  check_replay();

  put("l.csv", "who,region/cy,b/dee,a");
  check_refused(toml(bank + ("missing = 0\n" + examples)), {"l.csv, line 3", "'dee'"});
  save(inputs / "train.npy", npy({4}));
  check_refused(toml("[nodes.p]\nlabels = 'y.npy'\ntrain = 'train.npy'\n[nodes.a]\n" + edges),
                {"train.npy", "no node '4'"});
}

TEST_CASE_FIXTURE(SchemaFixture, "each table has its own settings") {
  put("accounts.csv", "id;balance;branch/zo\xEB;1,5;7/bob;;7/cy;2,5;7");
  put("pays.csv", "from,to,amount/zo\u00EB,bob,/bob,cy,4");
  run(toml(detail::replaced(bank, "keys", "encoding = 'cp1252'\nmissing = 'mean'\nnormalize = 'standard'\nkeys") +
           "missing = -1"));
  CHECK((rows_by_id() ==
         RowsById{{"account:zo\u00EB", {-1}}, {"account:bob", {0}}, {"account:cy", {1}}, {"branch:7", of_degree(3)}}));
  CHECK(std::ranges::count(named_edges(), NamedEdge{"pays", "account:zo\u00EB", "account:bob", {-1}, 1}) == 1);
  check_replay();
  check_refused(toml(detail::replaced(bank, "keys", "encoding = 'cp1252'\nmissing = 0\nkeys")),
                {"pays.csv, line 2", "missing = 0 or missing = \"mean\""});
}

TEST_CASE_FIXTURE(SchemaFixture, "a type with no features gets them from its degrees") {
  put("pays.csv", "from,to/0,3/1,3/1,4/1,5");
  run(toml("[nodes.few]\n[nodes.many]\n[edges.e]\nfiles = 'pays.csv'\nsource.type = 'few'\ntarget.type = 'many'"));
  const RowsById all = rows_by_id();
  CHECK(std::ranges::equal(all.at("few:1"), detail::degree_features(3)));
  CHECK(std::ranges::equal(all.at("many:3"), detail::degree_features(2)));
  CHECK(std::ranges::equal(all.at("many:5"), detail::degree_features(1)));
}

TEST_CASE_FIXTURE(SchemaFixture, "a dangling or repeated key is refused with its file, line and key") {
  const std::string schema = std::string{bank} + "features = []";
  const std::string listed = detail::replaced(schema, "[nodes.branch]", "[nodes.branch]\nfiles = 'branches.csv'");
  put("branches.csv", "branch_id,size/7,1/8,2");
  check_refused(toml(listed), {"accounts.csv, line 4", "key 'branch'", "branches.csv has no node '9'"});
  put("branches.csv", "branch_id,size/7,1/9,2/7,3");
  check_refused(toml(listed), {"branches.csv, line 4", "the id '7' too"});
  put("branches.csv", "branch_id,size/7,1/9,2/NA,3");
  put("accounts.csv", "id,branch/ann,NA/bob,\\N/cy,9.0");
  run(toml(listed));
  CHECK(types().relations.front().count == 2);
  put("pays.csv", "from,to/ann,bob/bob,dee");
  check_refused(toml(schema), {"pays.csv, line 3", "its target is no account", "'dee'"});
}

TEST_CASE_FIXTURE(SchemaFixture, "a first column of ids is the table's own, unless it is a key") {
  put("accounts.csv", "acct_id,branch/1,7/0,9");
  put("pays.csv", "from,to/1,0");
  run(toml(bank));
  CHECK(stored_names().front() == "account:1");
  put("accounts.csv", "branch_id,size/1,7/0,9");
  check_refused(toml(detail::replaced(bank, "branch =", "branch_id =")), {R"(id = "none")"});
  const std::string by_rows = detail::replaced(bank, "keys = { branch =", "id = 'none'\nkeys = { branch_id =");
  run(toml(by_rows));
  CHECK(stored_names().front() == "account:0");
  put("accounts.csv", "branch_id,size/1,7/" + std::string(4090, 'x') + ",9");
  check_refused(toml(by_rows), {"longer than 4095 bytes, with its type"});
}

TEST_CASE_FIXTURE(SchemaFixture, "a table that others point at is never joined by position unasked") {
  put("pays.csv", "from,to/1,2");
  const std::string schema = detail::replaced(bank, "keys = { branch = \"branch\" }\n[nodes.branch]", "");
  for (const char* const table : {"x,from/5,1/6,2/7,3", ",x,To/0,5,1/1,6,2/2,7,3", ",acct_id,x/0,1,5/1,2,6/2,3,7"}) {
    put("accounts.csv", table);
    run(toml(schema));
    CHECK((rows_by_id() == RowsById{{"account:1", {5}}, {"account:2", {6}}, {"account:3", {7}}}));
    check_replay();
  }
  for (const char* const table : {"number,x/1,5/2,6/3,7", ",number/0,1/1,2/2,3", "from,to/1,2/2,3/3,1"}) {
    put("accounts.csv", table);
    check_refused(toml(schema), {"[nodes.account]", "accounts.csv", R"(id = "...")", R"(id = "none")"});
  }
}

TEST_CASE_FIXTURE(SchemaFixture, "later rows keep their split, though the first had none") {
  const std::string of_nodes = detail::replaced(bank, "keys", "label = 'region'\nkeys") + "features = []\n";
  const std::string of_edges = std::string{bank} + "label = 'fraud'\n";
  put("more_accounts.csv", "id,balance,region,branch,split/dee,1,north,7,test/eve,2,north,7,test");
  put("more_pays.csv", "from,to,amount,fraud,split/ann,cy,1,1,test/bob,ann,2,1,test");
  const GraphFiles nodes{.features = {inputs / "more_accounts.csv"}};
  const GraphFiles edges{.edges = {inputs / "more_pays.csv"}};
  const auto tested_after = [&](const auto& first, const GraphFiles& more) {
    options.split = {1, 0, 0};
    run(first);
    check_replay();
    update(store, more, {.memory = 32_MiB});
    return open(store).size(Split::test);
  };
  CHECK(tested_after(toml(of_nodes), nodes) == 2);
  CHECK(tested_after(toml(of_edges), edges) == 2);
  CHECK(tested_after(toml(of_edges + "split = 'none'"), edges) == 0);
  put("l.csv", "id,class/ann,a/bob,b");
  put("late.csv", "id,class,split/cy,a,test");
  CHECK(tested_after(toml(of_edges.substr(0, of_edges.find("label")) +
                          "features = []\n[examples]\nfiles = 'l.csv'\nnode.type = 'account'\nlabel = 'class'"),
                     {.labels = {inputs / "late.csv"}}) == 1);
  options.table = {.label_columns = {"region"}, .feature_columns = {"balance"}, .relation_column = "amount"};
  CHECK(tested_after(GraphFiles{{inputs / "pays.csv"}, {inputs / "accounts.csv"}}, nodes) == 2);

  options.table = {};
  put("pays.csv", "from,to,amount,fraud,fold/ann,bob,10,1,train/bob,cy,20,0,train");
  CHECK(tested_after(toml(of_edges + "split = 'fold'"), edges) == 2);
  run(toml(of_nodes));
  follow_store();
  CHECK(run(nodes).test == 2);
}

TEST_CASE_FIXTURE(SchemaFixture, "a type's own table may have the split of labels that are elsewhere") {
  put("accounts.csv", "id,balance,branch,split/ann,5,7,test/bob,6,7,train/cy,7,7,val");
  put("l.csv", "id,class/cy,a/bob,b/ann,a");
  const auto with = [](const std::string& keys) {
    return detail::replaced(bank, "keys", keys + "\nkeys") + "features = []\n";
  };
  const std::string examples = "[examples]\nfiles = 'l.csv'\nnode.type = 'account'\nlabel = 'class'\n";
  const auto check = [&](const auto& source, const std::vector<Ids>& expected) {
    run(source);
    CHECK((splits() == expected));
    CHECK(types().nodes.front().width == 1);
    check_replay();
  };
  const std::vector<Ids> own{{1}, {2}, {0}};
  const std::array unnamed{with("") + examples, with("labels = 'l.csv'")};
  const std::array named{with("split = 'split'") + examples, with("labels = 'l.csv'\nsplit = 'split'")};
  for (const std::string& schema : {unnamed[0], unnamed[1], named[0], named[1]}) check(toml(schema), own);
  options.table = {.feature_columns = {"branch:skip"}, .relation_column = "amount"};
  check(GraphFiles{{inputs / "pays.csv"}, {inputs / "accounts.csv"}, {inputs / "l.csv"}}, own);

  options.table = {};
  put("l.csv", "id,class,split/cy,a,train/bob,b,train/ann,a,val");
  for (const std::string& schema : unnamed) check(toml(schema), {{1, 2}, {0}, {}});
  for (const std::string& schema : named) check(toml(schema), own);
  put("train.txt", "ann");
  check(toml(with("labels = 'l.csv'\ntrain = 'train.txt'")), {{0}, {}, {}});
}

TEST_CASE_FIXTURE(SchemaFixture, "negative classes and rows of zeros are labels like any other") {
  put("pays.csv", "from,to,sign,stars,a,b/ann,bob,-1,-2,0,0/bob,cy,0,-1,1,0/cy,ann,1,3,0,1");
  const std::string schema = std::string{bank} + "features = []\n";
  CHECK(run(toml(schema + "label = 'stars'\ntask = 'classification'")).unlabelled == 0);
  CHECK((label_names(open(store)) == Texts{"-2", "-1", "3"}));
  CHECK(run(toml(schema + "label = 'sign'\nunlabelled = '-1'")).unlabelled == 1);
  CHECK(run(toml(schema + "label = ['a', 'b']")).unlabelled == 0);
  CHECK(open(store).label_kind() == LabelKind::flags);
  put("l.csv", "id,class/ann,-1/bob,0/cy,1");
  CHECK(run(toml(detail::replaced(schema, "keys", "labels = 'l.csv'\nkeys"))).unlabelled == 0);
  run(toml(schema + "label = 'sign'"));
  CHECK((stored_labels() == Ids{-1, -1, -1, -1, -1, 0, 1, 2}));
  CHECK(said(R"(-1 is a class; if it means none, say unlabelled = "-1")"));
  check_replay();
  follow_store();
  put("pays.csv", "from,to,sign/ann,bob,-2");
  check_refused(toml(schema), {"no class '-2'"});
}

TEST_CASE_FIXTURE(SchemaFixture, "an edge's own id is no feature, and ids that may be codes are noted") {
  const std::string schema =
      "[nodes.a]\n[nodes.b]\n[edges.rx]\nfiles = 'e.csv'\nsource = { column = 'a', type = 'a' }\n"
      "target = { column = 'code', type = 'b' }\n";
  put("e.csv", "line_id,a,code,dose/1,1.0,250,5/2,2.0,250.00,6/3,2.0,V01,7/4,2.0,V02,7/5,2.0,E11,8");
  run(toml(schema));
  CHECK(open(store).edge_feature_width() == 1);
  CHECK(said("column 'code' writes whole numbers in several ways, as '250' and '250.00'"));
  CHECK(!said("column 'a' writes"));
  check_replay();
  run(toml(schema + "features = ['*', 'line_id']"));
  CHECK(open(store).edge_feature_width() == 2);
  check_replay();
}

TEST_CASE_FIXTURE(SchemaFixture, "a store says which tables were normalised by rows, as does one that is like it") {
  run(toml(bank + std::string{"features = ['amount']"}));
  CHECK(detail::tables_normalized_by_rows(open(store)).empty());
  run(toml(std::string{"normalize = 'rows'"} + bank + "features = ['amount']\nnormalize = 'rows'"));
  CHECK(detail::tables_normalized_by_rows(open(store)) == "[nodes.account][edges.pays]");
  follow_store();
  run(toml(bank));
  CHECK(detail::tables_normalized_by_rows(open(store)) == "[nodes.account][edges.pays]");
}

TEST_CASE_FIXTURE(SchemaFixture, "what a schema or another flag would mend is said so") {
  std::filesystem::create_directory(inputs / "clinic");
  put("clinic/patients.csv", "patient_id,age/1,30");
  put("clinic/visits.csv", "visit_id,patient_id/1,1");
  check_refused(inputs / "clinic", {"a schema"});
  options.table.label_columns = {"fraud"};
  check_refused(GraphFiles{{inputs / "pays.csv"}}, {"edge_label_columns"});
}

TEST_CASE_FIXTURE(SchemaFixture, "edges may be arrays or matrices, and a key may have a weight") {
  put("accounts.csv", "id,boss,trust/0,,/1,0,3");
  save(inputs / "pairs.npy", npy({1, 7}, {"<i8", {1, 2}}));
  put("m.mtx", "%%MatrixMarket matrix coordinate real general/2 3 1/1 3 5");
  run(toml(
      "[nodes.a]\nfiles = 'accounts.csv'\nid = 'none'\nfeatures = []\nkeys.boss = 'a'\nweight = 'trust'\n[nodes.b]\n"
      "[edges.p]\nfiles = 'pairs.npy'\nsource.type = 'a'\ntarget.type = 'b'\ndirection = 'forward'\n"
      "[edges.m]\nfiles = 'm.mtx'\nsource.type = 'a'\ntarget.type = 'b'\ndirection = 'forward'"));
  CHECK((named_edges() == std::vector<NamedEdge>{{"a_boss", "a:1", "a:0", {}, 3},
                                                 {"m", "a:0", "b:3", {}, 5},
                                                 {"p", "a:1", "b:7", {}, 1},
                                                 {"rev_a_boss", "a:0", "a:1", {}, 3}}));
  check_replay();
}

TEST_CASE_FIXTURE(SchemaFixture, "a faulty schema is refused with its line and the remedy") {
  const auto check = [&](const std::string& more, std::initializer_list<std::string_view> words) {
    check_refused(toml(bank + more), words);
  };
  check("lable = 'fraud'", {"schema.toml, line 10", "[edges.pays] has no key 'lable'", "nearest is 'label'"});
  check("[node.x]", {"line 10", "nearest is 'nodes'"});
  check("time = 'at'", {"pays.csv has no column 'at'", "as the time of [edges.pays]"});
  check("direction = 'back'", {"line 10", "\"forward\""});
  check("header = 'no'", {"line 10", "true or false"});
  check("label = fraud", {"line 10", "texts in quotes"});
  check("label = 'fraud'\n[examples]\nfiles = 'x'\nnode.type = 'account'\nlabel = 'y'",
        {"line 14", "so has [edges.pays]"});
  check("features = ['amont']", {"pays.csv has no column 'amont'", "[edges.pays]"});
  check("split = 'amount'", {"line 10", "a split, and no labels"});
  check("[nodes.'a:b']", {"no colon"});
  check("[nodes.card]\nfeatures = []", {"[nodes.card] has no files, and no edge"});
  const std::string table =
      "features = []\n[edges.rev_pays]\nfiles = 'pays.csv'\nfeatures = []\nsource.type = 'account'\n";
  check(table + "target.type = 'acount'", {"line 15", "nearest is 'account'"});
  check(table + "target.type = 'branch'\ndirection = 'undirected'", {"line 16", "two types"});
  check(table + "target.type = 'account'", {"'rev_pays', and another relation"});
  options.table.id_column = "id";
  check("", {"id_column is given beside a schema"});
}

TEST_CASE_FIXTURE(SchemaFixture, "a schema may reach its limits, and not pass them") {
  const auto repeated = [](std::size_t count, const char* pattern) {
    std::string text;
    for (std::size_t i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i);
    return text;
  };
  check_refused(toml(bank + repeated(255, "[nodes.t{}]\n")), {"257 tables of nodes", "at most 256"});
  check_refused(toml(bank + ("features = [" + repeated(65'537, "{},") + "]")), {"65537 columns", "65536"});
  check_refused(toml(bank + repeated(100'000, "a{}.") + "a = 1"), {"too many dotted keys"});
  check_refused(toml(bank + std::string(2_MiB, '\n')), {"longer than 2"});
  put("pays.csv", "from,to,kind/" + repeated(1024, "ann,bob,r{}/"));
  check_refused(toml(std::string{bank} + "relation = 'kind'"), {"column 'kind'", "more than 1024 relations"});
  put("pays.csv", "from,to,kind/" + repeated(1023, "ann,bob,r{}/"));
  run(toml(std::string{bank} + "relation = 'kind'"));
  CHECK(types().relations.size() == 2048);

  put("e.csv", "from,to/1,2");
  run(toml(repeated(256, "[nodes.t{0}]\n[edges.e{0}]\nfiles = 'e.csv'\nsource.type = 't{0}'\ntarget.type = 't0'\n")));
  CHECK(open(store).nodes() == 257);
}

TEST_CASE_FIXTURE(SchemaFixture, "a store like another has its types, relations, encodings and classes") {
  put("pays.csv", "from,to,kind,amount,fraud/ann,bob,card,10,good/bob,cy,cash,,bad/cy,ann,wire,30,good");
  run(toml(std::string{bank} + "relation = 'kind'\nlabel = 'fraud'\nmissing = 'mean'"));
  detail::Types earlier = types();
  follow_store();
  std::filesystem::create_directory(inputs / "march");
  put("march/accounts.csv", "branch,region,id,balance/9,south,dee,1/4,west,eve,2");
  put("march/pays.csv", "to,from,amount,kind/dee,eve,,wire");
  const std::uint64_t of_folder = fingerprint_of(inputs / "march");
  CHECK((rows_by_id() == RowsById{{"account:dee", {1, 0, 1}},
                                  {"account:eve", {2, 0, 0}},
                                  {"branch:4", of_degree(1)},
                                  {"branch:9", of_degree(1)},
                                  {"pays:0", {20, 0, 0, 1}}}));
  CHECK((label_names(open(store)) == Texts{"bad", "good"}));
  CHECK(open(store).classes() == 2);
  detail::Types later = types();
  CHECK((detail::count_relations(open(store)) ==
         detail::NamedCounts{{"account_branch", 2}, {"card", 0}, {"cash", 0}, {"wire", 1}}));
  for (detail::Types* const each : {&earlier, &later}) {
    for (auto& type : each->nodes) type.count = 0;
    for (auto& relation : each->relations) relation.count = 0;
  }
  CHECK((later == earlier));
  check_replay();

  const std::string accounts = "[nodes.account]\nfiles = 'march/accounts.csv'\n";
  CHECK(fingerprint_of(toml("[edges.pays]\nfiles = 'march/pays.csv'\n" + accounts)) == of_folder);
  CHECK(fingerprint_of(GraphFiles{{inputs / "march/pays.csv"}, {inputs / "march/accounts.csv"}}) == of_folder);
  run(toml(accounts));
  CHECK(types().relations.size() == earlier.relations.size());
  check_refused(toml(accounts + "[nodes.card]"), {"[nodes.card] is not in the earlier store"});
  check_refused(toml(accounts + "[edges.pays]\ndirection = 'forward'"), {"another direction"});
  check_refused(toml("[edges.pays]\nfiles = 'march/pays.csv'"),
                {"[nodes.account] has features", "gives no files for it"});
  put("march/pays.csv", "to,from,amount,kind/dee,eve,1,cheque");
  check_refused(inputs / "march", {"'cheque', which the earlier store lacks"});
  put("march/pays.csv", "to,from,amount,kind,fraud/dee,eve,1,cash,odd");
  check_refused(inputs / "march", {"line 2", "no class 'odd'"});
}

TEST_CASE_FIXTURE(SchemaFixture, "flags for one table of edges are lowered to a schema") {
  options.table.relation_column = "2";
  run(files("a\tlikes\tb/b\tlikes\tc/c\thates\ta"));
  CHECK((named_edges() == std::vector<NamedEdge>{{"hates", "node:c", "node:a", {}, 1},
                                                 {"likes", "node:a", "node:b", {}, 1},
                                                 {"likes", "node:b", "node:c", {}, 1}}));
  check_replay();

  options.table = {.source_type = "user",
                   .target_type = "item",
                   .edge_feature_columns = {"price"},
                   .edge_label_columns = {"weight"}};
  GraphFiles shop = files("user_id,item_id,price,weight,note/1,1,2,0,x/2,1,3,1,y", "item_id,size/1,9");
  run(shop);
  CHECK(!open(store).weighted());
  CHECK((
      rows_by_id() ==
      RowsById{{"user:1", of_degree(1)}, {"user:2", of_degree(1)}, {"item:1", {9}}, {"edge:0", {2}}, {"edge:1", {3}}}));
  CHECK(std::ranges::count(named_edges(), NamedEdge{"rev_edge", "item:1", "user:2", {3}, 1}) == 1);
  check_replay();
  const std::uint64_t first = open(store).fingerprint();
  follow_store();
  CHECK(fingerprint_of(shop) == first);

  options = {.memory = 8_MiB, .table = {.edge_label_columns = {"weight"}}, .force = true};
  shop.features.clear();
  check_refused(shop, {"seem to count different things"});
}

TEST_CASE_FIXTURE(SchemaFixture, "a store with no types has a schema too") {
  options.undirected = true;
  options.seed = 5;
  options.missing_as_mean = true;
  options.normalize = Normalize::standard;
  run(files("0 1/1 0/1 2/2 2/3 0", ",0,1,colour/0,.5,,red/1,2,3.5,blue/2,1,1,red/3,0,2,red", "id;label/3;x/1;y/0;x"));
  CHECK(!open(store).is_typed());
  CHECK((detail::count_relations(open(store)) == detail::NamedCounts{{"edge", 5}}));
  check_replay();

  options = {.memory = 8_MiB, .table = {.source_type = "user", .target_type = "item"}, .force = true};
  run(files("user_id,item_id,weight/1,1,2/2,1,3", "item_id,size/1,9"));
  CHECK((detail::count_node_types(open(store)) == detail::NamedCounts{{"user", 2}, {"item", 1}}));
  check_replay();

  options = {.memory = 8_MiB, .feature_type = FeatureType::float16, .force = true};
  save_npz(inputs / "g.npz", {{"edges", npy({0, 1, 1, 0}, {"<i8", {2, 2}})}, {"x", npy({3, 4})}});
  run(inputs / "g.npz");
  check_replay();
  follow_store();
  check_refused(toml(bank), {"has no types"});
}

TEST_CASE_FIXTURE(SchemaFixture, "a schema's folder may have any name") {
  const std::filesystem::path folder = inputs / "q\"[1]\\ \xE9";
  std::filesystem::create_directory(folder);
  for (const char* const name : {"accounts.csv", "pays.csv"}) std::filesystem::copy(inputs / name, folder);
  const auto schema = save(folder / "s.toml", detail::replaced(bank, "pays.csv", "p*.csv") + "missing = 0");
  const std::uint64_t first = fingerprint_of(schema);
  follow_store();
  CHECK(fingerprint_of(schema) == first);
}

}  // namespace
}  // namespace capsule::test
