// Tables from Arrow streams, Parquet, SQLite and N-Triples.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "io/sources_fixture.hpp"
#include "support/errors.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

/// A program's own table of two int64 columns, in batches that are slices of one array.
struct PairStream {
  std::array<Ids, 2> columns;
  std::int64_t batch_rows = 1000;
  std::int64_t fails_at = -1;
  bool rewinds = true;
  int streams = 0;               // That are not released yet,
  std::atomic<int> batches = 0;  // and likewise.

  void open(ArrowArrayStream* stream) {
    ++streams;
    if (rewinds) next_ = 0;
    for (std::size_t i = 0; i < 2; ++i) {
      fields_.at(i).format = "l";
      fields_.at(i).name = i == 0 ? "source" : "target";
      buffers_.at(i) = {nullptr, columns.at(i).data()};
      arrays_.at(i).buffers = buffers_.at(i).data();
    }
    *stream = {describe, fill, [](ArrowArrayStream*) { return "the server has gone"; },
               [](ArrowArrayStream* self) { --of(self).streams, self->release = nullptr; }, this};
  }

 private:
  static PairStream& of(auto* self) { return *static_cast<PairStream*>(self->private_data); }

  static int describe(ArrowArrayStream* self, ArrowSchema* out) {
    *out = {"+s", "", nullptr, 0, 2, of(self).field_list_.data(), nullptr, nullptr, nullptr};
    return 0;
  }

  static int fill(ArrowArrayStream* self, ArrowArray* out) {
    PairStream& own = of(self);
    if (own.next_ == own.fails_at) return EIO;
    const std::int64_t rows = std::min(own.batch_rows, std::ssize(own.columns[0]) - own.next_);
    const auto release = [](ArrowArray* batch) { --of(batch).batches, batch->release = nullptr; };
    *out = {rows, 0, own.next_, 0, 2, nullptr, own.array_list_.data(), nullptr, rows == 0 ? nullptr : +release, &own};
    own.batches += rows == 0 ? 0 : 1;
    own.next_ += rows;
    return 0;
  }

  std::int64_t next_ = 0;
  std::array<ArrowSchema, 2> fields_{};
  std::array<ArrowSchema*, 2> field_list_{fields_.data(), &fields_[1]};
  std::array<std::array<const void*, 2>, 2> buffers_{};
  std::array<ArrowArray, 2> arrays_{};
  std::array<ArrowArray*, 2> array_list_{arrays_.data(), &arrays_[1]};
};

struct SourcesFixture : TrapFixture {
  SourcesFixture() { options.memory = 32_MiB; }
};

TEST_CASE_FIXTURE(SourcesFixture, "a program's Arrow stream is a table, in batches of any size") {
  const SampleGraph graph = SampleGraph::random(500, 30'000, 1);
  std::string text = "source,target\n";
  for (std::size_t i = 0; i < graph.sources.size(); ++i)
    text += fmt::format("{},{}\n", graph.sources[i], graph.targets[i]);
  const std::uint64_t expected = fingerprint_of(tables(text));
  PairStream pairs;
  pairs.columns = {graph.sources, graph.targets};
  options.table.streams["pairs"] = [&](ArrowArrayStream* stream) { pairs.open(stream); };
  const GraphFiles named{.edges = {"pairs"}};
  for (const std::int64_t rows : {1, 777, 1'000'000}) {
    pairs.batch_rows = rows;
    CHECK(fingerprint_of(named) == expected);
  }
  pairs.batch_rows = 1000;
  pairs.fails_at = 7000;
  check_refused(named, {"pairs cannot be read past row 7000", "the server has gone"});
  pairs.fails_at = -1;
  pairs.rewinds = false;
  check_refused(named, {"pairs", "a new stream"});
  CHECK(pairs.streams == 0);
  CHECK(pairs.batches == 0);
}

bool is_same_real(double found, double wanted) {
  return std::isnan(wanted) ? std::isnan(found)
                            : std::bit_cast<std::uint64_t>(found) == std::bit_cast<std::uint64_t>(wanted);
}

/// As a text, and as numbers where it is held so.
bool is_cell_of_pyarrow(detail::TableRow row, std::size_t column, const nlohmann::json& wanted) {
  const std::string_view cell = row[column];
  const auto real = [](const nlohmann::json& text) { return std::strtod(text.get<std::string>().c_str(), nullptr); };
  if (wanted.is_string()) {
    const auto held = row.held_number(column);
    return cell == wanted.get<std::string>() && (!held || *held == real(wanted));
  }
  if (wanted.contains("list")) {
    std::vector<double> listed;
    detail::for_each_listed(cell, [&](double item) { listed.push_back(item); });
    const auto are_same_floats = [](double found, double item) {
      return is_same_real(static_cast<float>(found), static_cast<float>(item));
    };
    return std::ranges::equal(row.held_list(column), wanted["list"], is_same_real, {}, real) &&
           std::ranges::equal(listed, wanted["list"], are_same_floats, {}, real);
  }
  const double read = wanted["bits"] == 64 ? real(cell) : std::strtof(std::string{cell}.c_str(), nullptr);
  return is_same_real(read, real(wanted["real"])) &&
         is_same_real(row.held_number(column).value(), real(wanted["real"]));
}

void check_against_pyarrow(const std::vector<std::filesystem::path>& files) {
  const ScratchFolder folder;
  std::string arguments = fmt::format("read '{}'", (folder / "cells.json").string());
  for (const auto& file : files) arguments += fmt::format(" '{}'", file.string());
  if (!ask_pyarrow(arguments)) return;
  const auto all = nlohmann::json::parse(contents_of(folder / "cells.json"));
  for (const auto& file : files) {
    INFO(file.string());
    const nlohmann::json& columns = all.at(file.string());
    detail::Context context{{64_MiB, false}, 1};
    const detail::Table table{std::array{file}, detail::TableUse::features, {}, context};
    REQUIRE(table.width() == columns.size());
    for (std::size_t column = 0; column < table.width(); ++column) {
      INFO(table.name_of(column));
      CHECK(table.name_of(column) == columns[column]["name"].get<std::string>());
      const nlohmann::json& cells = columns[column]["cells"];
      CHECK(table.head().unread.contains(column) == cells.is_null());
    }
    std::size_t index = 0;
    std::string wrong;
    const auto compare = [&](detail::TableRow row, detail::Parsed& /*out*/) {
      for (const std::size_t column : table.columns_but({})) {
        const nlohmann::json& wanted = columns[column]["cells"].at(index);
        if (wrong.empty() && !is_cell_of_pyarrow(row, column, wanted))
          wrong = fmt::format("{}: {} for {}", table.name_of(column), row[column], wanted.dump());
      }
      ++index;
    };
    table.scan(compare, [](const detail::Parsed&) {});
    CHECK(wrong == "");
    for (const std::size_t column : table.columns_but({})) CHECK(index == columns[column]["cells"].size());
  }
}

TEST_CASE("every flat column and list of numbers in Parquet is what pyarrow reads") {
  if (const auto folder = tables_of_pyarrow()) check_against_pyarrow({*folder / "types.parquet"});
  const auto corpus = real_data("parquet");
  if (!corpus) return;
  std::vector<std::filesystem::path> files = detail::paths_in(*corpus);
  std::erase_if(files, [](const auto& file) { return file.extension() != ".parquet"; });
  CHECK(files.size() >= 42);
  check_against_pyarrow(files);
}

TEST_CASE_FIXTURE(SourcesFixture, "the same tables as CSV, Parquet and SQLite give the same store") {
  const auto folder = tables_of_pyarrow();
  if (!folder) return;
  options.missing_as_mean = true;
  options.table.edge_feature_columns = {"*"};
  const auto stored = [&](const char* edges, const char* nodes) {
    return fingerprint_of(GraphFiles{{*folder / edges}, {*folder / nodes}});
  };
  const std::uint64_t expected = stored("payments.csv", "accounts.csv");
  CHECK(open(store).feature_width() == 11);
  CHECK(open(store).edge_feature_width() == 2);
  CHECK(stored_names().front() == "007");
  CHECK(stored("payments.parquet", "accounts.parquet") == expected);
  CHECK(stored("bank.db/payments", "bank.db/accounts") == expected);
  CHECK(stored("parts", "accounts.csv") == expected);
  CHECK(stored("parts/part-*.parquet", "acc*.parquet") == expected);
  check_refused(GraphFiles{{*folder / "none*.parquet"}}, {"no file matches", "none*.parquet"});

  detail::Context context{{16_MiB, false}, 1};
  context.scratch = inputs.path();
  std::vector<NodeId> all(open(store).nodes());
  std::iota(all.begin(), all.end(), 0);
  for (const char* const list : {"accounts.parquet", "bank.db/accounts"})
    CHECK((detail::NodeList{open(store), context}.read(*folder / list, all.size()) == all));
}

TEST_CASE_FIXTURE(SourcesFixture, "what is wrong in Parquet is named by its file, row and column") {
  const auto folder = tables_of_pyarrow();
  if (!folder) return;
  const GraphFiles bank{{*folder / "payments.parquet"}, {*folder / "accounts.parquet"}};
  check_refused(bank, {"accounts.parquet, row ", "is empty"});
  const GraphFiles nested{tables("source,target\n007,7\n").edges, {*folder / "nested.parquet"}};
  CHECK(run(nested).feature_width == 1);
  CHECK(said("not used (structs): 'tags'"));
  check_refused(GraphFiles{bank.edges, nested.features}, {"payments.parquet, row 1, column 'source'"});
  options.table.feature_columns = {"tags"};
  check_refused(nested, {"nested.parquet, row 1, column 'tags'", "structs"});

  options.table.feature_columns = {};
  const std::string whole = contents_of(bank.edges.front());
  check_refused(GraphFiles{{save(inputs / "cut.parquet", whole.substr(0, whole.size() / 2))}},
                {"cut.parquet cannot be read"});
  const GraphFiles long_text{nested.edges, {*folder / "long.parquet"}};
  options.memory = 12_MiB;
  check_refused(long_text, {"too small to decode", "long.parquet"});
  options.memory = 1_GiB;
  CHECK(run(long_text).nodes == 2);
}

TEST_CASE_FIXTURE(SourcesFixture, "a series may be Parquet") {
  const auto folder = tables_of_pyarrow();
  if (!folder) return;
  run(GraphFiles{.edges = tables("source,target\na,b\n").edges, .series = {*folder / "series.parquet"}});
  Floats series = column<float>("series");
  std::ranges::replace_if(series, [](float value) { return std::isnan(value); }, -1.0F);
  CHECK((series == Floats{1.5, 4, -1, 5, 3, 6}));
}

TEST_CASE_FIXTURE(SourcesFixture, "each value of an SQLite table keeps its own type") {
  const auto file = save_database(inputs / "a?.db", R"(
      CREATE TABLE "my ""odd""/table" (v, flag BOOLEAN);
      INSERT INTO "my ""odd""/table" VALUES (9223372036854775807, 1), (0.1 + 0.2, 0), ('007', NULL), (x'00ff', 2),
                                            (' a text of more than twelve bytes ', 1e300), (3.0, 'yes');
      CREATE VIEW few AS SELECT v FROM "my ""odd""/table" LIMIT 2;
      CREATE TABLE edges (source, target);
      INSERT INTO edges VALUES (1, 2), (2, NULL);)");
  const std::string before = contents_of(file);
  CHECK((scanned_cells(file / "my \"odd\"/table") == Texts{"9223372036854775807", "true", "0.30000000000000004",
                                                           "false", "007", "", "\\x00ff", "2",
                                                           "a text of more than twelve bytes", "1e+300", "3", "yes"}));
  CHECK((scanned_cells(file / "FEW", {.decimal = ','}) == Texts{"9223372036854775807", "0,30000000000000004"}));
  check_refused(GraphFiles{{file / "edges"}}, {"a?.db/edges, row 2", "'target' is empty"});
  check_refused(GraphFiles{{file / "edge"}}, {"has no table 'edge'", "'few', 'edges'"});
  check_refused(GraphFiles{{file}}, {"is a database", "'few', 'edges'"});
  CHECK(contents_of(file) == before);
  CHECK(detail::paths_in(inputs.path()).size() == 1);
  check_refused(GraphFiles{{save(inputs / "cut.db", before.substr(0, 5000)) / "edges"}}, {"cut.db", "SQLite says"});
}

TEST_CASE_FIXTURE(SourcesFixture, "equal terms of N-Triples are equal cells, and no others are") {
  const auto object = [&](const std::string& term) {
    return scanned_cells(save(inputs / "a.nt", "# A comment\r\n\r\n_:b.1\t<p>" + term + ". # \"\r\n")).at(2);
  };
  CHECK((scanned_cells(save(inputs / "a.nt.gz", gzipped("<a#1> <b> _:c.\n_:c <b> \"#, .\"@EN-gb ."))) ==
         Texts{"a#1", "b", "_:c", "_:c", "b", "\"#, .\"@en-gb"}));
  CHECK(object(R"(<caf\u00E9>)") == "caf\u00E9");
  CHECK(object(R"("\uD83D\uDE00 \U0001F600")") == "\"\U0001F600 \U0001F600\"");
  CHECK(object("\"\\u0022\\u000A\t\\'\\\\\"") == R"("\"\n\t'\\")");
  CHECK(object(R"(""^^<http://www.w3.org/2001/XMLSchema#string>)") == "\"\"");
  CHECK(object(R"("1"^^<int>)") == "\"1\"^^<int>");
  const std::string abstract = '"' + std::string(5000, 'a');
  CHECK(object(abstract + "x\"") != object(abstract + "y\""));
  for (const char* const line : {"<a> <b> <c>", "<a> <b> <c> <graph> .", "\"a\" <b> <c> .", "<a> _:b <c> .",
                                 "<a> <b> \"c .", "@prefix a: <b> .", "<a b> <b> <c> .", "<a> <b> \"\\uD83D\" .",
                                 "<a> <b> \"\\q\" .", "<a> <b> <c> . <d>", "<a> <b> _: .", "<a> <b> \"\\"}) {
    std::string text;
    for (int row = 0; row < 9000; ++row) text += "<a> <b> \"c\" .\n";
    CHECK(
        contains(error_of([&] { return scanned_cells(save(inputs / "a.nt", text + line)); }), "a.nt, line 9001: it "));
  }
}

}  // namespace
}  // namespace capsule::test
