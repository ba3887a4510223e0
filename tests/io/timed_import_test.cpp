// Stores with times from tables: against the store that is written with no importer, against one import of all the rows
// after an update, and against changes to the future.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <fmt/format.h>

#include <capsule/graph/verify.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/plan/update.hpp>

#include "io/table_fixture.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/timed_graphs.hpp"

namespace capsule::test {
namespace {

using StoreParts = std::map<std::string, std::string>;

struct TimedTablesFixture : TrapFixture {
  using Kind = TimedGraph::Kind;
  using Times = std::vector<detail::Time>;

  static constexpr std::array every_kind{Kind::moments, Kind::nodes, Kind::edges, Kind::links};
  static constexpr const char* pays = R"(
[nodes.account]
[edges.pays]
files = "pays.csv"
source = { column = "from", type = "account" }
target = { column = "to", type = "account" }
time = "at"
)";

  void put(const std::string& name, const std::string& text) const { save(inputs / name, lines(text)); }
  [[nodiscard]] std::filesystem::path toml(const std::string& text) const { return save(inputs / "schema.toml", text); }
  [[nodiscard]] detail::Events events() const { return *detail::events_of(open(store)); }
  [[nodiscard]] Times times(const std::string& name = "events.0.times") const { return column<detail::Time>(name); }

  /// A payment at each time.
  [[nodiscard]] std::filesystem::path payments(const Texts& at, const std::string& keys = "") const {
    std::string text = "from,to,at\n";
    for (const std::string& time : at) text += fmt::format("a,b,\"{}\"\n", time);
    save(inputs / "pays.csv", text);
    return toml(pays + keys);
  }

  /// The rows that `graph` has beyond those `before`. A table with none is left out.
  [[nodiscard]] std::filesystem::path schema_of(const TimedGraph& graph, const TimedGraph* before = nullptr) const {
    const auto spelled = [this](detail::Time time) { return detail::spell_time(time, {false, digits}); };
    const auto label = [&, this](std::int32_t value, detail::Time time) {
      const char* const split = std::array{"train", "val", "test"}.at(static_cast<std::size_t>(time % 3));
      return fmt::format("{}{}", time % 7 == 3 && has_gaps ? "" : std::to_string(value),
                         has_splits ? std::string{","} + split : "");
    };
    const std::string labels = has_splits ? "y,split" : "y";
    std::string schema;
    const auto add = [&, this](const std::string& title, const std::string& header, std::size_t width,
                               const std::string& rows, const std::string& keys) {
      if (rows.empty()) return;
      Texts features;
      for (std::size_t i = 0; i < width; ++i) features.push_back(fmt::format("f{}", i));
      save(inputs / (title + ".csv"),
           fmt::format("{}{}{}\n{}", header, width != 0 ? "," : "", fmt::join(features, ","), rows));
      schema += fmt::format("[{0}]\nfiles = '{0}.csv'\n{1}", title, before != nullptr ? "" : keys);
      if (before == nullptr && title != "examples")
        schema += width != 0 ? fmt::format("features = ['{}']\n", fmt::join(features, "', '")) : "features = []\n";
    };
    const detail::Types types = graph.types();
    for (std::size_t type = 0; type < graph.nodes.size(); ++type) {
      std::string rows;
      for (std::size_t id = before != nullptr ? before->nodes.at(type).size() : 0; id < graph.nodes.at(type).size();
           ++id) {
        const TimedGraph::Node& node = graph.nodes.at(type)[id];
        const detail::Time time = type == 2 ? 0 : node.time;
        rows += fmt::format("{},{},{},{}\n", id, spelled(time), label(node.label, time), fmt::join(node.features, ","));
      }
      add("nodes." + types.nodes[type].name, "id,at," + labels, types.nodes[type].width, rows,
          fmt::format("{}{}", type != 2 ? "time = 'at'\n" : "",
                      type == 0 && graph.kind == Kind::nodes ? "label = 'y'\n" : ""));
    }
    for (std::size_t number = 0; number < graph.tables.size(); ++number) {
      const TimedGraph::Table& table = graph.tables.at(number);
      std::string rows;
      for (const auto& edge :
           std::span{table.rows}.subspan(before != nullptr ? before->tables.at(number).rows.size() : 0)) {
        const detail::Time time = table.has_times ? edge.time : 0;
        rows += fmt::format("{},{},{},{}{}{}\n", edge.source, edge.target, spelled(time), label(edge.label, time),
                            table.width != 0 ? "," : "", fmt::join(edge.features, ","));
      }
      add("edges." + table.name, "from,to,at," + labels, table.width, rows,
          fmt::format("source = {{ column = 'from', type = '{}' }}\ntarget = {{ column = 'to', type = '{}' }}\n{}{}",
                      types.nodes[table.source].name, types.nodes[table.target].name,
                      table.has_times ? "time = 'at'\n" : "",
                      number == 0 && graph.kind == Kind::edges ? "label = 'y'\n" : ""));
    }
    std::string rows;
    for (const auto& moment : std::span{graph.moments}.subspan(before != nullptr ? before->moments.size() : 0))
      rows += fmt::format("{},{},{}\n", moment.account, spelled(moment.time), label(moment.label, moment.time));
    if (graph.kind == Kind::moments)
      add("examples", "who,at," + labels, 0, rows,
          "node = { column = 'who', type = 'account' }\ntime = 'at'\nlabel = 'y'\n");
    return toml(schema);
  }

  /// Each attribute, and the shape and the hash of each column.
  static StoreParts parts_of(const Graph& graph) {
    const detail::Bundle& bundle = store_of(graph).bundle;
    StoreParts parts{bundle.attributes().begin(), bundle.attributes().end()};
    for (const auto& [name, info] : bundle.columns())
      parts[name] = fmt::format("{} {} {} {}", info.element, info.rows, info.width, info.digest);
    return parts;
  }

  void check_has(const StoreParts& wanted) const {
    StoreParts found = parts_of(open(store));
    for (const auto& part : wanted) CHECK_MESSAGE(found[part.first] == part.second, part.first);
  }

  int digits = 0;  // Of the clock in which a TimedGraph counts.
  bool has_splits = false;
  bool has_gaps = false;
};

TEST_CASE_FIXTURE(TimedTablesFixture, "tables with times make the store that is written with no importer") {
  for (const Kind kind : every_kind) {
    CAPTURE(kind);
    TimedGraph graph{kind, 3};
    graph.frozen_at = 30;
    options.split_at = {"26", "33"};
    options.frozen_at = "30";
    const ImportReport report = run(schema_of(graph));
    const Graph oracle = graph.write_to(inputs / "oracle");
    check_has(parts_of(oracle));
    CHECK(report.nodes == oracle.nodes());
    CHECK(report.edges == oracle.edges());
    CHECK(report.val == oracle.size(Split::val));
    verify(open(store));

    const std::uint64_t fingerprint = open(store).fingerprint();
    const auto again = save(inputs / "again.toml", schema_text(open(store)));
    options.split_at = {};
    options.frozen_at = {};
    CHECK(fingerprint_of(again) == fingerprint);
  }
}

TEST_CASE_FIXTURE(TimedTablesFixture, "updates make the store that one import of all the rows does") {
  for (std::uint64_t seed = 0; seed < 32; ++seed) {
    CAPTURE(seed);
    Dice dice{seed};
    TimedGraph graph{every_kind.at(seed % 4), seed};
    const bool in_order = seed / 4 % 4 == 0;
    has_splits = seed / 4 % 4 == 1;
    has_gaps = true;
    options.allow_repeats = true;  // So few nodes and times make them by chance.
    options.memory = seed % 3 == 0 ? detail::least_import_bytes(3) : 8_MiB;
    options.split_at = seed / 4 % 4 == 2 ? Texts{"26", "45"} : Texts{};
    const auto sort_from = [&](auto& rows, std::size_t first) {
      if (in_order) std::ranges::sort(std::span{rows}.subspan(first), {}, [](const auto& row) { return row.time; });
    };
    sort_from(graph.moments, 0);
    sort_from(graph.tables[0].rows, 0);
    digits = 0;
    run(schema_of(graph));
    const Texts split_at = std::exchange(options.split_at, {});

    for (detail::Time now = TimedGraph::span - 1, day = 0; day < 3; ++day) {
      if (seed >= 16 && day == 1) {  // The new rows are finer than the clock.
        const auto refine = [](auto& rows) {
          for (auto& row : rows)
            row.time = row.time == detail::always ? row.time : row.time * 1'000'000;  // Likewise modulo 3 and 7.
        };
        std::ranges::for_each(graph.nodes, refine);
        for (TimedGraph::Table& table : graph.tables) refine(table.rows);
        refine(graph.moments);
        now *= 1'000'000;
        digits = 6;
      }
      const TimedGraph before = graph;
      const auto time = [&] { return TimedGraph::draw_time(dice, in_order ? now : 0, now + 6); };
      for (std::size_t type = 0; type < graph.nodes.size(); ++type) {
        if (!dice.chance(0.3)) continue;
        graph.nodes.at(type).push_back(TimedGraph::draw_node(dice, type, 0));
        if (type != 2) graph.nodes.at(type).back().time = time();
      }
      for (std::size_t table = 0; table < graph.tables.size(); ++table) {
        for (std::size_t i = dice.chance(0.7) || table == 2 ? 1 + dice.below(40) : 0; i != 0; --i) {
          graph.tables.at(table).rows.push_back(graph.draw_edge(dice, table, 0));
          if (graph.tables.at(table).has_times) graph.tables.at(table).rows.back().time = time();
        }
      }
      for (std::size_t i = dice.chance(0.7) ? dice.below(30) : 0; i != 0; --i)
        graph.moments.push_back({graph.draw_id(dice, 0), time(), TimedGraph::draw_label(dice)});
      sort_from(graph.moments, before.moments.size());
      sort_from(graph.tables[0].rows, before.tables[0].rows.size());
      now += 5;
      update(store, schema_of(graph, &before), options);
    }
    verify(open(store));
    const StoreParts updated = parts_of(open(store));
    if (in_order && graph.kind != Kind::nodes) CHECK(updated.contains("examples_in_order"));
    options.split_at = split_at;
    run(schema_of(graph));
    check_has(updated);
    CHECK(parts_of(open(store)).size() == updated.size());
  }
}

TEST_CASE_FIXTURE(TimedTablesFixture, "an update of a store with times reads and writes little of its history") {
  const auto rows = [](int first, int count) {
    std::string text = "from,to,at,amount,fraud\n";
    for (int row = first; row < first + count; ++row)
      text += fmt::format("{},{},{},{},{}\n", row % 50, row % 7, row / 3, row % 9, row % 11 / 10);
    return text;
  };
  save(inputs / "pays.csv", rows(0, 20'000));
  run(toml(pays + std::string{"label = 'fraud'"}));
  std::filesystem::copy(store, inputs / "old",
                        std::filesystem::copy_options::create_hard_links | std::filesystem::copy_options::recursive);
  const UpdateReport report = update(store, {.edges = {save(inputs / "day.csv", rows(20'000, 200))}}, options);
  CHECK(report.added_edges == 400);
  CHECK(open(store).size(Split::train) == 12'120);
  for (const char* name :
       {"events.0.ends", "events.0.times", "events.0.features", "labels", "train", "ids", "typed_features"})
    CHECK_MESSAGE(std::filesystem::equivalent(store / name, inputs / "old" / name), name);
  run(inputs / "schema.toml");  // It may be replaced, with all its parts.
}

TEST_CASE_FIXTURE(TimedTablesFixture, "an update that brings stored events again is refused, and changes nothing") {
  const auto days = [this](int first, int end, int shift = 0) {
    std::string text = "from,to,at\n";
    for (int row = end * 1000; row-- > first * 1000;)
      text += fmt::format("{},{},{}\n", row % 1000, (row + shift) % 7, row / 1000);
    return GraphFiles{.edges = {save(inputs / "pays.csv", text)}};
  };
  options.memory = detail::least_import_bytes(3);
  days(0, 5);
  run(toml(pays));
  CHECK(update(store, days(5, 6), options).added_edges == 2000);
  CHECK(update(store, days(5, 6, 1), options).added_edges == 2000);  // The same times, between other ends.
  put("fine.csv", "from,to,at/1,2,5.5");
  update(store, {.edges = {inputs / "fine.csv"}}, options);

  const StoreParts before = parts_of(open(store));
  const auto refusal = [&, this](int first, int end) {
    return error_of([&, this] { return update(store, days(first, end), options); });
  };
  CHECK(contains(refusal(5, 6), "about 100% of the new rows of [edges.pays] are in the store already"));
  CHECK(contains(refusal(0, 5), "about 100%"));
  CHECK(contains(refusal(5, 7), "about 50%"));
  CHECK(parts_of(open(store)) == before);
  options.allow_repeats = true;
  CHECK(update(store, days(5, 6), options).added_edges == 2000);
}

TEST_CASE_FIXTURE(TimedTablesFixture, "an update that brings stored examples again is refused") {
  const TimedGraph graph{Kind::moments, 3};
  run(schema_of(graph));
  CHECK(contains(error_of([&, this] { return update(store, toml("[examples]\nfiles = 'examples.csv'"), options); }),
                 "about 100% of the new rows of [examples] are in the store already, with the same node and time"));
}

TEST_CASE_FIXTURE(TimedTablesFixture, "no row after the training period changes a bit of an earlier row's features") {
  constexpr std::size_t future = 60;
  struct Line {
    std::size_t time;
    std::string cells;
  };
  const auto draw = [](Dice& dice, bool is_later, bool is_wild) {
    const std::size_t time = is_later ? future + dice.below(40) : dice.below(future);
    const std::size_t label = dice.below(2);
    const auto gap_or = [&](std::string cell) { return dice.chance(is_wild ? 0.5 : 0.1) ? "" : cell; };
    std::string list;
    for (int i = 0; i < 520; ++i)
      list += fmt::format("{}{}", i == 0 ? "" : " ", dice.chance(is_wild ? 0.9 : 0.01) ? 1 : 0);
    return Line{time, fmt::format("{},{},{},{},c{},w{},{},{},{},[{}]", label,
                                  gap_or(std::to_string(dice.below(is_wild ? 9000 : 90))),
                                  (is_wild ? 5 : 1'700'000'000) + dice.below(1000),
                                  gap_or(fmt::format("{}-01-1{}", is_wild ? 1950 : 2020, dice.below(9))),
                                  dice.below(is_wild ? 9 : 3), dice.below(is_wild ? 500 : 20),
                                  is_wild ? dice.below(2) : label, is_wild ? std::to_string(dice.below(5)) : "",
                                  is_wild            ? "7"
                                  : dice.chance(0.5) ? "x"
                                                     : "y",
                                  list)};
  };
  const std::string header = "at,y,amount,stamp,due,kind,word,copy,late,code,bag\n";
  const std::string settings = "time = 'at'\nmissing = 'mean'\n";
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    const bool of_nodes = seed % 2 == 0;
    const auto schema = toml(fmt::format(
        "split_at = [60, 80]\n[nodes.item]\nfiles = 'items.csv'\n{0}{1}[nodes.user]\n[edges.buys]\nfiles = 'buys.csv'\n"
        "source = {{ column = 'user', type = 'user' }}\ntarget = {{ column = 'item', type = 'item' }}\n{0}{2}",
        settings + (seed < 2 ? "normalize = 'standard'\n" : ""), of_nodes ? "label = 'y'\n" : "",
        of_nodes ? "" : "label = 'y'\n"));
    std::vector<std::pair<std::vector<Floats>, bool>> outcomes;
    for (const std::size_t later_rows : {0U, 15U, 200U}) {
      Dice past{seed};
      Dice later{100 + later_rows};
      std::array<std::vector<bool>, 2> is_early;
      for (std::size_t table = 0; table < 2; ++table) {
        std::string text = (table == 0 ? "id," : "user,item,") + header;
        for (std::size_t early = 0, added = 0; early < 60 || added < later_rows;) {
          const bool is_later = added < later_rows && (early == 60 || later.chance(0.7));
          Line line = draw(is_later ? later : past, is_later, is_later && later_rows == 200);
          if (!is_later && early == 0) line.time = future - 1;
          const std::size_t id = is_later ? 1000 + added++ : early++;
          text += fmt::format("{}{},{},{}\n", id, table == 0 ? "" : ",5", line.time, line.cells);
          is_early.at(table).push_back(!is_later);
        }
        save(inputs / (table == 0 ? "items.csv" : "buys.csv"), text);
      }
      run(schema);
      CHECK(said("gives away"));
      CHECK(said("the training period lacks") == (later_rows == 200));
      const Graph graph = open(store);
      detail::Context context{{16_MiB, false}, 1};
      detail::TypedNodeRows nodes{graph, context};
      const Floats edges = column<float>("events.0.features");
      auto& [rows, is_sparse] = outcomes.emplace_back();
      for (std::size_t row = 0, width = graph.edge_feature_width(); row < is_early[0].size(); ++row) {
        if (is_early[1][row]) rows.emplace_back(&edges[row * width], &edges[row * width] + width);
      }
      for (std::size_t node = 0, width = graph.feature_width(); node < is_early[0].size(); ++node) {
        if (is_early[0][node]) nodes.fill(node, {rows.emplace_back(width).data(), 1, width});
      }
      is_sparse = graph.has_sparse_features();
      CHECK(is_sparse == (seed >= 2));
      CHECK((outcomes.back() == outcomes.front()));
    }
  }
}

TEST_CASE_FIXTURE(TimedTablesFixture, "the split by shares is by time, as near as ties allow") {
  Dice dice{9};
  for (int round = 0; round < 12; ++round) {
    Texts at;
    std::multiset<std::int64_t> sorted;
    for (std::size_t row = 0, span = 30 + dice.below(300); row < 200; ++row)
      at.push_back(std::to_string(*sorted.insert(static_cast<std::int64_t>(dice.below(span)) - 20)));
    options.split = {0.7, 0.15, round % 2 == 0 ? 0.15 : 0.05};
    run(payments(at));
    const Times all = times();
    std::int64_t taken = 0;
    double share = 0;
    for (std::size_t part = 0; const Ids& members : splits()) {
      CHECK(std::ranges::is_sorted(members));
      std::multiset<std::int64_t> own;
      for (const std::int64_t row : members) own.insert(all.at(static_cast<std::size_t>(row)));
      CHECK(*own.begin() == *std::next(sorted.begin(), taken));
      taken += std::ssize(members);
      CHECK(std::distance(sorted.begin(), sorted.upper_bound(*own.rbegin())) == taken);
      const std::int64_t wanted = std::llround(200 * (share += options.split.at(part++)));
      for (const std::int64_t time : sorted)
        REQUIRE(std::abs(std::distance(sorted.begin(), sorted.upper_bound(time)) - wanted) >= std::abs(taken - wanted));
    }
  }
  options.split = {0.6, 0.2, 0.2};
  run(payments({"1", "1", "1", "1", "1", "1", "1", "1", "2", "3"}));
  CHECK(splits() == std::vector<Ids>{{0, 1, 2, 3, 4, 5, 6, 7}, {}, {8, 9}});
  run(payments({"1", "2", "2", "2", "2", "2"}));
  CHECK(splits().front() == Ids{0});
}

TEST_CASE_FIXTURE(TimedTablesFixture, "times are read as people write them, with nothing rounded") {
  run(payments({"1970-01-02", "2 Jan 1970 01:00+01:00", "1970-01-01T00:00:00.000000001Z", "1969-12-31 23:59:59"}));
  CHECK(events().clock == detail::Clock{true, 9});
  CHECK(times() == Times{86'400'000'000'000, 86'400'000'000'000, 1, -1'000'000'000});
  CHECK(open(store).feature_width() == 1);
  CHECK(open(store).edge_feature_width() == 0);
  run(payments({"1289241911.72836", "5", "1e3"}, "features = ['at']"));
  CHECK(times() == Times{128924191172836, 500000, 100000000});
  CHECK(open(store).edge_feature_width() == 1);
  run(payments({"1,5", "2"}, "decimal = 'comma'"));
  CHECK(times() == Times{15, 20});
  run(payments({"02.01.1970", "03.01.1970"},
               "dates = 'dmy'\nfrozen_at = 1970-01-02T00:00:00.5Z\nsplit_at = [1970-01-03, '1970-01-04']"));
  CHECK(times() == Times{864'000, 1'728'000});
  CHECK(events().frozen_at == 864'005);
  CHECK(splits() == std::vector<Ids>{{0}, {1}, {}});

  run(payments({"01/02/1970", "01/13/1970"}));
  CHECK(times() == Times{86'400, 12 * 86'400L});
  update(store, payments({"01/03/1970"}), options);  // The order is that of the first import.
  CHECK(times().back() == 2 * 86'400L);
}

TEST_CASE_FIXTURE(TimedTablesFixture, "a time that cannot be read is refused with its line") {
  check_refused(payments({"5", ""}), {"pays.csv, line 3", "'at' is empty", "from the future", "fill in"});
  check_refused(payments({"NULL", "5"}), {"line 2", "has 'NULL'"});
  check_refused(payments({"5", "soon"}), {"line 3", "'soon'", "no date and no number"});
  check_refused(payments({"2020-01-01", "2020-02-30"}), {"line 3", "'2020-02-30'"});
  check_refused(payments({"5", "2020-01-01"}), {"line 3", "is a date, and the store's times are numbers"});
  check_refused(payments({"2020-01-01", "5"}), {"line 3", "is a number, and the store's times are dates"});
  check_refused(payments({"5", "1e19"}), {"line 3", "out of range"});
  check_refused(payments({"2020-01-01 00:00:00.000000001", "2999-12-31"}),
                {"line 3", "2999-12-31 is out of range", "0.000000001"});
  check_refused(payments({"2020-01-01", "9999-12-31"}), {"line 3", "stands for no date"});
  check_refused(payments({"03.01.2024", "04.01.2024"}), {"the day first or the month"});
  check_refused(payments({"24/01/04", "24/11/30"}), {"the day first or the year", "four digits"});
  check_refused(payments({"1732921680", "1730419500000"}), {"like seconds since 1970", "like milliseconds"});
  check_refused(payments({"01/02/2020"}), {"the day first or the month", R"(dates = "dmy")"});
  check_refused(payments({"13/02/2020", "02/13/2020"}), {"line 3", "does not have the day first"});
  check_refused(payments({"5"}, "split_at = [9, 3]"), {"has '9' before '3'"});
  check_refused(payments({"5"}, "split_at = [9]"), {"two times"});
  check_refused(payments({"5"}, "frozen_at = 2020-01-01"), {"frozen_at", "the store's times are numbers"});
  options.frozen_at = "5";
  check_refused(files(chain), {"frozen_at", "nothing has a time"});
  options.frozen_at = {};

  run(payments({"4000000000000000000"}));
  const std::uint64_t fingerprint = open(store).fingerprint();
  CHECK(contains(error_of([&] { return update(store, payments({"0.5"}), options); }), "round the new times"));
  CHECK(contains(error_of([&] { return update(store, payments({"2020-01-01"}), options); }),
                 "the store's times are numbers"));
  CHECK(open(store).fingerprint() == fingerprint);
}

TEST_CASE_FIXTURE(TimedTablesFixture, "a table takes its times through a key") {
  const std::string schema = R"(
[nodes.lap]
files = "laps.csv"
keys = { result = "result" }
time = "result.race.date"
[nodes.result]
files = "results.csv"
keys = { driver = "driver", race = "race" }
time = "race.date"
[nodes.race]
files = "races.csv"
time = "date"
[nodes.driver]
files = "drivers.csv"
[edges.watches]
files = "watches.csv"
source = { column = "driver", type = "driver" }
target = { column = "race", type = "race" }
time = "race.date"
[examples]
files = "tasks.csv"
node = { column = "driver", type = "driver" }
time = "driver.born"
label = "won"
)";
  put("laps.csv", "id,result/1,c/2,a");
  put("results.csv", "id,race,driver/a,7,x/b,5,/c,5,y");
  put("races.csv", "id,date/5,1970-01-02/7,1970-01-03");
  put("drivers.csv", "id,born/x,1969-12-31/y,1969-12-30");
  put("watches.csv", "driver,race/x,7/y,5");
  put("tasks.csv", "driver,won/y,1/x,0/y,0");
  constexpr detail::Time day = 86'400;
  run(toml(schema));
  CHECK(times("node_times.0") == Times{day, 2 * day});
  CHECK(times("node_times.1") == Times{2 * day, day, day});
  CHECK(times("events.3.times") == Times{2 * day, day});
  CHECK(times("example_times") == Times{-2 * day, -day, -2 * day});
  CHECK(stored_ids("example_nodes") == Ids{1, 0, 1});
  CHECK(events().first == day);
  CHECK(said(R"([nodes.driver] has no time, so all its rows are seen at all times; if column 'born')"));
  CHECK(!said("[nodes.race] has no time"));

  put("laps.csv", "id,result/3,a/4,d");
  put("results.csv", "id,race,driver/d,5,x");
  update(store, toml("[nodes.lap]\nfiles = 'laps.csv'\n[nodes.result]\nfiles = 'results.csv'"), options);
  CHECK(times("node_times.0") == Times{day, 2 * day, 2 * day, day});
  CHECK(contains(error_of([&] { return update(store, {.labels = {inputs / "tasks.csv"}}, options); }),
                 "line 2: its key 'driver' names a stored driver, whose 'born' the store has not kept"));

  put("results.csv", "id,race,driver/a,7,x/d,,y");
  check_refused(toml(schema), {"results.csv, line 3", "its key 'race' names no row"});
  check_refused(toml(detail::replaced(schema, "result.race.date", "result.race.day")),
                {"races.csv has no column 'day'"});
}

TEST_CASE_FIXTURE(TimedTablesFixture, "times come through a key from more nodes than the memory holds") {
  constexpr int accounts = 150'000;
  std::string text = "id,opened\n";
  for (int id = 0; id < accounts; ++id) text += fmt::format("{},{}\n", id, 3 * id);
  save(inputs / "accounts.csv", text);
  put("pays.csv", "from,to/149999,0/0,1/75000,2/40000,3");
  options.memory = 3_MiB;
  run(toml(
      detail::replaced(detail::replaced(pays, "\"at\"", "'from.opened'"), "[edges", "files = 'accounts.csv'\n[edges")));
  CHECK(times() == Times{449'997, 0, 225'000, 120'000});
}

TEST_CASE_FIXTURE(TimedTablesFixture, "a column of splits is kept, and examples with no time are split at random") {
  put("pays.csv", "from,to,at,fraud,split/a,b,9,1,train/b,c,5,0,val/c,a,20,1,test");
  const std::string schema = pays + std::string{"label = 'fraud'\n"};
  run(toml(schema));
  CHECK(splits() == std::vector<Ids>{{0}, {1}, {2}});
  CHECK(said("the training examples go on until 9, and held-out ones begin at 5"));
  put("day.csv", "from,to,at,fraud/a,d,1,1/b,c,19,0/c,a,21,1/c,a,22,");
  update(store, {.edges = {inputs / "day.csv"}}, options);
  CHECK(splits() == std::vector<Ids>{{0, 3}, {1, 4}, {2, 5}});
  run(toml(schema + "split_at = [6, 10]"));
  CHECK(splits() == std::vector<Ids>{{1}, {0}, {2}});
  CHECK(said("its split is not used"));
  run(toml(pays));
  CHECK(splits() == std::vector<Ids>{{0}, {1}, {2}});
  CHECK(said("held-out ones begin at 5"));
  CHECK(open(store).edge_feature_width() == 1);

  put("labels.csv", "id,y/a,0/b,1");
  const std::string of_nodes =
      pays + std::string{"[examples]\nfiles = 'labels.csv'\nnode = { type = 'account' }\nlabel = 'y'\n"};
  CHECK(run(toml(of_nodes)).unlabelled == 1);
  CHECK(events().examples == Kind::nodes);
  CHECK(said("split at random"));
  put("labels.csv", "id,y/c,1");
  CHECK(update(store, {.labels = {inputs / "labels.csv"}}, options).added_labels == 1);
  CHECK(stored_labels() == Ids{0, 1, 1});
  check_refused(toml(of_nodes + "split_at = [1, 2]"), {"no example has a time"});
}

TEST_CASE_FIXTURE(TimedTablesFixture, "a time column makes a typed store of one table, and later data is like it") {
  options.table = {.weight_column = "w", .relation_column = "kind", .time_column = "5"};
  run(files("a,b,kind,w,when/1,2,pays,1,30/2,3,owes,2,10/3,3,pays,1,20"));
  const detail::Types types = *detail::types_of(open(store));
  CHECK(types.relations.size() == 4);
  CHECK(events().tables.front().relations == std::vector<std::uint16_t>{0, 2});
  CHECK(column<std::uint16_t>("events.0.relations") == std::vector<std::uint16_t>{1, 0, 1});
  CHECK(column<float>("events.0.weights") == Floats{1, 2, 1});
  CHECK(column<float>("typed_features") == Floats{1, 1, 1});
  const std::uint64_t fingerprint = open(store).fingerprint();
  options.table = {};
  CHECK(fingerprint_of(save(inputs / "again.toml", schema_text(open(store)))) == fingerprint);

  follow_store();
  run(files("a,b,kind,w,when/7,8,pays,1,40.5"));
  CHECK(events().clock == detail::Clock{false, 1});
  CHECK(column<std::uint16_t>("events.0.relations") == std::vector<std::uint16_t>{1});
  check_refused(files("a,b,kind,w,when/7,8,pays,1,2020-01-01"), {"the store's times are numbers"});
}

TEST_CASE_FIXTURE(TimedTablesFixture, "new data for a model of moments needs no examples") {
  put("tasks.csv", "who,on,spent/a,3,1.5/a,4,2.5");
  const std::string examples =
      "[examples]\nfiles = 'tasks.csv'\nnode = { column = 'who', type = 'account' }\nlabel = 'spent'\n";
  run(payments({"1", "2"}, examples + "time = 'on'"));
  follow_store();
  run(payments({"5"}));
  CHECK(events().examples == Kind::moments);
  CHECK(open(store).examples() == 0);
  CHECK(open(store).label_kind() == LabelKind::numbers);
  CHECK(open(store).outputs() == 1);
  verify(open(store));
}

}  // namespace
}  // namespace capsule::test
