// Databases, triples and OGB's typed layout, each against the schema that one would write by hand.
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/io/schema/type_counts.hpp>

#include "io/sources_fixture.hpp"
#include "support/archives.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

struct TypedSourcesFixture : TableFixture {
  using Counts = detail::NamedCounts;

  TypedSourcesFixture() { options.memory = 32_MiB; }

  [[nodiscard]] Counts types() const { return detail::count_node_types(open(store)); }
  [[nodiscard]] Counts relations() const { return detail::count_relations(open(store)); }
  [[nodiscard]] std::uint64_t triples() const {
    std::uint64_t sum = 0;
    for (const auto& [name, count] : relations()) sum += count;
    return sum;
  }

  /// The store's own schema makes it again, with no flag.
  void check_replays() {
    const std::uint64_t first = open(store).fingerprint();
    options.table = {};
    const ScratchFolder elsewhere;
    CHECK(fingerprint_of(save(elsewhere / "again.toml", schema_text(open(store)))) == first);
  }

  std::filesystem::path put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((inputs / name).parent_path());
    return save(inputs / name, name.ends_with(".gz") ? gzipped(text) : text);
  }
};

constexpr const char* bank_in_sql = R"(
    CREATE TABLE branch (number INTEGER PRIMARY KEY, code TEXT UNIQUE, size REAL, logo BLOB);
    CREATE TABLE account (id TEXT PRIMARY KEY, home REFERENCES Branch (CODE), balance REAL, closed BOOLEAN);
    CREATE TABLE pays (number INTEGER PRIMARY KEY, sender TEXT, receiver TEXT, amount REAL, closed BOOLEAN,
                       FOREIGN KEY (receiver) REFERENCES account, FOREIGN KEY (sender) REFERENCES account);
    CREATE TABLE settings (name, value);
    INSERT INTO branch VALUES (1, 'N', 2.5, x'00'), (2, 'S', 4, NULL);
    INSERT INTO account VALUES ('007', 'N', 10, 1), ('7', NULL, NULL, 0), ('8', 'S', 30, 0), ('9', 'S', 5, 1);
    INSERT INTO pays VALUES (1, '007', '7', 1.5, 0), (2, '8', '007', 2.5, 1), (3, '8', '9', 0.5, 0);)";

TEST_CASE_FIXTURE(TypedSourcesFixture, "a database's keys draft its schema") {
  put("branch.csv", "code,size\nN,2.5\nS,4\n");
  put("account.csv", "id,home,balance,closed\n007,N,10,true\n7,,,false\n8,S,30,false\n9,S,5,true\n");
  put("pays.csv", "sender,receiver,amount,closed\n007,7,1.5,false\n8,007,2.5,true\n8,9,0.5,false\n");
  const std::uint64_t by_hand = fingerprint_of(put("bank.toml", R"(missing = "mean"
      [nodes.branch]
      files = "branch.csv"
      id = "code"
      [nodes.account]
      files = "account.csv"
      keys = { home = "branch" }
      label = "closed"
      [edges.pays]
      files = "pays.csv"
      source = { column = "sender", type = "account" }
      target = { column = "receiver", type = "account" })"));
  const auto bank = save_database(inputs / "bank.db", bank_in_sql);
  options.table.label_columns = {"closed"};
  check_refused(bank, {"both 'account' and 'pays'", "account.closed"});
  options.table.label_columns = {"account.closed"};
  CHECK(fingerprint_of(bank) == by_hand);
  CHECK(said("not used: the table 'settings'"));
  check_replays();

  options.table = {.label_columns = {"pays.closed"}, .feature_columns = {"amount:skip"}};
  run(put("bank.zip", packed({{"bank.db", contents_of(bank)}}, "zip")));
  CHECK(detail::types_of(open(store))->labels_edges());
  CHECK(open(store).edge_feature_width() == 0);
  check_replays();
  options.table = {.id_column = "id"};
  check_refused(bank, {"id_column", "edit the store's schema"});
}

TEST_CASE_FIXTURE(TypedSourcesFixture, "what a database's keys cannot give is named") {
  const auto with = [&](const char* more) {
    return save_database(inputs / "bank.db", std::string{bank_in_sql} + more);
  };
  run(with(R"(INSERT INTO pays VALUES (4, '8', NULL, 1, 0);
              CREATE TABLE card (id INTEGER PRIMARY KEY, owner REFERENCES account, a, b, issuer REFERENCES branch,
                                 lost REFERENCES gone, FOREIGN KEY (a, b) REFERENCES settings (name, value));
              INSERT INTO card VALUES (1, '9', 1, 2, 2, 3);)"));
  CHECK((types() == Counts{{"branch", 2}, {"account", 4}, {"pays", 4}}));
  CHECK((relations() == Counts{{"pays_sender", 4}, {"pays_receiver", 3}, {"card", 1}}));
  for (const char* const words : {"its rows are nodes, not edges", "'a' of 'card', which is part of a key of several",
                                  "'lost' of 'card', which refers to no column", "refers to another column than"})
    CHECK_MESSAGE(said(words), log);

  check_refused(with("INSERT INTO pays VALUES (4, '8', 'nobody', 1, 0);"),
                {"bank.db/pays, row 4", "'receiver'", "'nobody'"});
  CHECK(said("[edges.pays]\nfiles = "));
  check_refused(save_database(inputs / "two.db", "CREATE TABLE a (x); CREATE TABLE b (y);"),
                {"no foreign key", "write a schema"});
  CHECK(run(save_database(inputs / "one.db", "CREATE TABLE e (src, dst); INSERT INTO e VALUES (0, 1);")).edges == 1);
}

TEST_CASE_FIXTURE(TypedSourcesFixture, "the same schema over CSV, Parquet and SQLite gives the same typed store") {
  const auto folder = tables_of_pyarrow();
  if (!folder) return;
  const auto over = [&](const std::string& ending) {
    const auto input = [&](const std::string& name) {
      return ending.empty() ? TableInput{{*folder / "bank.db"}, name} : TableInput{{*folder / (name + ending)}};
    };
    return GraphSchema{{{.name = "accounts", .input = input("accounts"), .label = {"label"}}},
                       {{.name = "payments",
                         .input = input("payments"),
                         .source = {"source", "accounts"},
                         .target = {"target", "accounts"}}}};
  };
  options.missing_as_mean = true;
  const std::uint64_t expected = fingerprint_of(over(".csv"));
  CHECK(fingerprint_of(over("")) == expected);
  CHECK(fingerprint_of(over(".parquet")) == expected);
  check_replays();
  options.table.label_columns = {"label"};
  CHECK(fingerprint_of(*folder / "bank.db") == expected);
}

TEST_CASE_FIXTURE(TypedSourcesFixture, "times are the same from CSV, from SQLite, and from Parquet's own types") {
  const auto folder = tables_of_pyarrow();
  if (!folder) return;
  const auto over = [&](const std::string& ending) {
    const auto input = [&](const std::string& name) {
      return ending.empty() ? TableInput{{*folder / "bank.db"}, name} : TableInput{{*folder / (name + ending)}};
    };
    return GraphSchema{{{.name = "accounts", .input = input("accounts"), .features = Texts{}, .time = "seen"}},
                       {{.name = "payments",
                         .input = input("payments"),
                         .source = {"source", "accounts"},
                         .target = {"target", "accounts"},
                         .time = "day"}}};
  };
  const std::uint64_t expected = fingerprint_of(over(".csv"));
  CHECK(detail::events_of(open(store))->clock == detail::Clock{true, 6});
  CHECK(fingerprint_of(over("")) == expected);
  CHECK(fingerprint_of(over(".parquet")) == expected);
  check_replays();
  GraphSchema with_gaps = over(".parquet");
  with_gaps.nodes.front().time = "opened";
  check_refused(with_gaps, {"accounts.parquet, row ", "column 'opened' is empty"});
}

TEST_CASE_FIXTURE(TypedSourcesFixture, "triples give one typed store, as a table, in a folder, or as N-Triples") {
  const std::string table = "/m/01\t/r/born_in\t/m/02\n/m/02\t/r/part_of\t/m/03\n/m/04\t/r/born_in\t/m/02\n";
  const std::uint64_t expected = fingerprint_of(put("triples.tsv", table));
  CHECK((types() == Counts{{"entity", 4}}));
  CHECK((relations() == Counts{{"/r/born_in", 2}, {"/r/part_of", 1}}));
  CHECK(fingerprint_of(put("headed.tsv", "head\trelation\ttail\n" + table)) == expected);
  CHECK(fingerprint_of(
            put("a.nt.gz",
                "</m/01> </r/born_in> </m/02> .\n</m/02> </r/part_of> </m/03> .\n</m/04> </r/born_in> </m/02> .\n")) ==
        expected);
  check_replays();
  CHECK(fingerprint_of(put("alone.tar", packed({{"train.txt", table}}, "pax"))) == expected);
  const std::string held_out = "/m/09\t/r/part_of\t/m/01\n/m/02\t/r/x\t/m/01\n/m/04\t/r/part_of\t/m/03\n";
  run(put("kg.tar", packed({{"train.txt", table}, {"test.txt", held_out}}, "pax")));
  CHECK((relations() == Counts{{"/r/born_in", 2}, {"/r/part_of", 1}}));
  CHECK(detail::column_of(open(store), detail::stored::test_links).rows == 1);
  CHECK(said("2 more are left out"));
  check_replays();

  run(GraphFiles{{inputs / "triples.tsv"}});
  CHECK(!open(store).is_typed());
  run(put("kinds.csv", "ann,bob,friend\nbob,cy,friend\n"));
  CHECK(!open(store).is_typed());
}

TEST_CASE_FIXTURE(TypedSourcesFixture,
                  "the published knowledge graphs have their published sizes" * doctest::test_suite("slow")) {
  const auto aifb = real_data("aifb");
  if (!aifb) return;
  const ImportReport report = run(*aifb);
  CHECK((types() == Counts{{"entity", 8285}}));
  CHECK(relations().size() == 45);
  CHECK(triples() == 29'043);
  CHECK(
      (std::vector{report.train, report.val, report.test, report.classes} == std::vector<std::size_t>{140, 0, 36, 4}));
  check_replays();
  CHECK(run(real_data("umls/umls.tar.gz").value()).nodes == 135);
  CHECK(relations().size() == 46);
  CHECK(triples() == 5216);
  run(real_data("fb15k237/FB15k-237.tar.gz").value());
  CHECK(relations().size() == 237);
  CHECK(triples() == 272'115);
}

TEST_CASE_FIXTURE(TypedSourcesFixture, "OGB's typed layout is a typed store") {
  put("mag/raw/num-node-dict.csv.gz", "author,paper\n2,4\n");
  put("mag/raw/triplet-type-list.csv.gz", "author,writes,paper\npaper,cites,paper\n");
  put("mag/raw/relations/author___writes___paper/edge.csv.gz", "0,1\n1,3\n1,2\n");
  put("mag/raw/relations/paper___cites___paper/edge.csv", "0,1\n3,2\n");
  put("mag/raw/relations/paper___cites___paper/num-edge-list.csv", "2\n");
  put("mag/raw/node-feat/paper/node-feat.csv.gz", "0,1\n0.5,-1\n2,3\n4,5\n");
  put("mag/raw/node-feat/paper/node_year.csv.gz", "2015\n2016\n2018\n2019\n");
  put("mag/raw/node-label/paper/node-label.csv.gz", "0\n2\n1\n2\n");
  put("mag/split/time/paper/train.csv.gz", "0\n1\n");
  put("mag/split/time/paper/valid.csv.gz", "3\n");
  put("mag/split/time/paper/test.csv.gz", "2\n");
  run(inputs / "mag");
  CHECK((types() == Counts{{"author", 2}, {"paper", 4}}));
  CHECK((relations() == Counts{{"writes", 3}, {"cites", 2}}));
  CHECK((stored_edges() == EdgePairs{{0, 3}, {1, 4}, {1, 5}, {2, 3}, {3, 0}, {3, 2}, {4, 1}, {4, 5}, {5, 1}, {5, 4}}));
  Floats features{0, 1, 0.5, -1, 2, 3, 4, 5};
  for (const std::uint64_t papers : {2U, 1U}) {
    const detail::DegreeFeatures of_author = detail::degree_features(papers);
    features.insert(features.begin(), of_author.begin(), of_author.end());
  }
  CHECK((column<float>("typed_features") == features));
  CHECK((stored_labels() == Ids{-1, -1, 0, 2, 1, 2}));
  CHECK(
      (std::vector{stored_ids("train"), stored_ids("val"), stored_ids("test")} == std::vector<Ids>{{2, 3}, {5}, {4}}));
  CHECK(said("node_year.csv.gz"));
  const std::uint64_t expected = open(store).fingerprint();
  CHECK(fingerprint_of(put("mag.zip", packed(files_under(inputs / "mag", "mag/"), "zip"))) == expected);
  check_replays();

  std::filesystem::remove_all(inputs / "mag/raw/node-feat");
  CHECK(run(inputs / "mag").train == 2);
  CHECK((stored_labels() == Ids{-1, -1, 0, 2, 1, 2}));
  put("mag/raw/relations/paper___cites___paper/edge.csv", "0,1\n");
  check_refused(inputs / "mag", {"edge.csv is damaged", "num-edge-list says 2"});
  put("mag/raw/triplet-type-list.csv.gz", "../..,writes,paper\n");
  check_refused(inputs / "mag", {"triplet-type-list.csv.gz, line 1"});
}

}  // namespace
}  // namespace capsule::test
