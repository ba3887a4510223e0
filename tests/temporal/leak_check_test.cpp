// The check for leaks, tried on predictors whose leaks are known.
#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/graph/verify.hpp>
#include <capsule/presets.hpp>
#include <capsule/train/leak_check.hpp>
#include <capsule/train/trainer.hpp>

#include "support/errors.hpp"
#include "support/scratch_folder.hpp"
#include "support/timed_graphs.hpp"

namespace capsule::test {
namespace {

using ExampleKind = TimedGraph::Kind;
constexpr std::array example_kinds{ExampleKind::moments, ExampleKind::nodes, ExampleKind::edges, ExampleKind::links};

/// The way back from TimedGraph::write_to().
TimedGraph timed_graph_in(const Graph& graph) {
  using namespace detail;
  verify(graph);
  const Bundle& store = store_of(graph).bundle;
  const auto column = [&]<class T>(T /*element*/, std::string_view name) {
    return store.has(name) ? read_column<T>(store, PreadStorage{}, name) : std::vector<T>{};
  };
  TimedGraph data{events_of(graph)->examples, 0};
  data.frozen_at = events_of(graph)->frozen_at;
  const auto labels = column(std::int32_t{}, stored::labels);
  const auto label = [&](ExampleKind kind, std::size_t row) { return data.kind == kind ? labels.at(row) : 0; };
  const auto row_of = [](const std::vector<float>& all, std::size_t first, std::size_t width) {
    return std::vector<float>{all.data() + first, all.data() + first + width};
  };
  const auto features = column(float{}, stored::typed_features);
  for (std::size_t type = 0, place = 0; type < data.nodes.size(); ++type) {
    const auto times = column(Time{}, node_times_column(type));
    const std::size_t width = TimedGraph::node_widths.at(type);
    data.nodes.at(type).clear();
    for (std::size_t node = 0; node < types_of(graph)->nodes[type].count; ++node, place += width) {
      data.nodes.at(type).push_back({times.empty() ? always : times.at(node), row_of(features, place, width),
                                     type == 0 ? label(ExampleKind::nodes, node) : 0});
    }
  }
  for (std::size_t number = 0; TimedGraph::Table & table : data.tables) {
    const auto ends = column(std::uint32_t{}, event_column(number, event::ends));
    const auto times = column(Time{}, event_column(number, event::times));
    const auto values = column(float{}, event_column(number, event::features));
    table.rows.clear();
    for (std::size_t row = 0; row < ends.size() / 2; ++row) {
      table.rows.push_back({ends[2 * row], ends[2 * row + 1],
                            table.has_times ? times.at(row) : data.nodes.at(table.source).at(ends[2 * row]).time,
                            row_of(values, row * table.width, table.width),
                            number == 0 ? label(ExampleKind::edges, row) : 0});
      REQUIRE((ends[2 * row] < data.nodes.at(table.source).size() &&
               ends[2 * row + 1] < data.nodes.at(table.target).size()));
    }
    ++number;
  }
  const auto times = column(Time{}, stored::example_times);
  data.moments.clear();
  for (std::size_t row = 0; const std::uint32_t account : column(std::uint32_t{}, stored::example_nodes)) {
    data.moments.push_back({account, times.at(row), label(ExampleKind::moments, row)});
    ++row;
  }
  REQUIRE((data.types() == *types_of(graph) && data.examples() == graph.examples()));
  return data;
}

/// It takes in whatever it is shown, in order.
struct Witness {
  void see(std::integral auto value) { state = state[static_cast<std::uint64_t>(value)]; }
  void see(const std::vector<float>& row) { see(detail::hash(std::as_bytes(std::span{row}))); }

  detail::Random state;
};

using Peek = std::function<void(const TimedGraph&, NodeId example, Witness&)>;

std::uint32_t account_of(const TimedGraph& data, NodeId example) {
  return data.kind == ExampleKind::moments ? data.moments[example].account
         : data.kind == ExampleKind::nodes ? example
                                           : data.tables[0].rows[example].source;
}

/// All that the rule allows: the example's own row, every earlier row, and for a link its rank in time.
void see_the_past(const TimedGraph& data, NodeId example, Witness& witness) {
  const auto see_all = [&](const auto&... values) { (witness.see(values), ...); };
  const TimedGraph::Time now = data.time_of(example);
  const TimedGraph::Time horizon = data.frozen_at ? std::min(now, *data.frozen_at + 1) : now;
  see_all(now, account_of(data, example));
  for (std::size_t type = 0; type < data.nodes.size(); ++type) {
    for (std::size_t id = 0; const auto& [time, features, label, tag] : data.nodes.at(type)) {
      if (time < horizon) see_all(id, time, features, label);
      if (data.kind == ExampleKind::nodes && type == 0 && id == example) see_all(features);
      ++id;
    }
  }
  for (const TimedGraph::Table& table : data.tables) {
    for (const auto& [source, target, time, features, label, tag] : table.rows) {
      if (time < horizon) see_all(source, target, time, features, label);
    }
  }
  for (const auto& [account, time, label, tag] : data.moments) {
    if (time < horizon) see_all(account, time, label);
  }
  if (data.kind == ExampleKind::moments || data.kind == ExampleKind::nodes) return;
  see_all(data.tables[0].rows[example].target, data.tables[0].rows[example].features);
  for (NodeId row = 0; row < data.examples() && data.kind == ExampleKind::links; ++row) {
    if (std::pair{data.time_of(row), row} < std::pair{now, example}) see_all(1);
  }
}

LeakReport check_with(const Graph& graph, const std::vector<Peek>& peeks, const LeakOptions& options = {}) {
  const auto predict = [&](const Graph& store, std::span<const NodeId> examples) {
    const TimedGraph data = timed_graph_in(store);
    std::vector<std::uint64_t> outputs;
    for (const NodeId example : examples) {
      Witness witness;
      for (const Peek& peek : peeks) peek(data, example, witness);
      outputs.push_back(witness.state.bits());
    }
    return outputs;
  };
  return detail::run_leak_trials(graph, predict, options);
}

TEST_CASE("the check for leaks passes a predictor that sees all of the past, and leaves nothing behind") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const ScratchFolder folder;
    TimedGraph data{example_kinds.at(seed % 4), seed, 2};
    if (seed >= 8) data.frozen_at = 20;
    const bool has_key = seed < 4;  // Else a card has any number of owners.
    for (std::uint32_t card = 0; has_key && card < data.nodes[1].size(); ++card)
      data.tables[1].rows[card].source = card;
    const Graph graph = data.write_to(folder / "store");
    const LeakReport report = check_with(graph, {see_the_past}, {.times = 3, .examples = 12, .seed = seed});
    CHECK(report.passed());
    CHECK(report.trials.size() >= 2);
    for (const LeakReport::Trial& trial : report.trials) {
      CHECK((std::stoi(trial.time) >= 26 && trial.examples == 12));
      CHECK((trial.changed_rows != 0 && trial.added_rows != 0));
    }
    CHECK(report.trials.front().removed_rows != 0);
    REQUIRE(report.timeless_tables.size() == (has_key ? 1 : 2));
    CHECK(report.timeless_tables.front().name == "shop");
    CHECK(entries_in(folder / "store.cache") == 0);
    verify(open(folder / "store"));
  }
}

TEST_CASE("the check for leaks catches each planted one" * doctest::test_suite("sweep")) {
  const auto payments_from = [](TimedGraph::Time least_age, TimedGraph::Time most_age) -> Peek {
    return [=](const TimedGraph& data, NodeId example, Witness& witness) {
      for (const TimedGraph::Edge& edge : data.tables[0].rows) {
        const TimedGraph::Time age = data.time_of(example) - edge.time;
        if (edge.target == account_of(data, example) && age >= least_age && age <= most_age) witness.see(1);
      }
    };
  };
  const std::vector<std::pair<std::string, Peek>> leaks{
      {"ties", payments_from(0, 0)},
      {"degrees", payments_from(-1000, -1)},
      {"its own label",
       [](const auto& data, NodeId example, Witness& witness) { witness.see(data.label_of(example)); }},
      {"the number of nodes", [](const auto& data, NodeId, Witness& witness) { witness.see(data.nodes[1].size()); }},
      {"a scaler",
       [](const auto& data, NodeId, Witness& witness) {
         for (const auto& account : std::span{data.nodes[0]}.first(64)) witness.see(account.features);
       }},
      {"a later card's key", [](const auto& data, NodeId example, Witness& witness) {
         for (const auto& key : data.tables[1].rows) {
           if (key.target == account_of(data, example)) witness.see(key.source);
         }
       }}};
  for (const ExampleKind kind : example_kinds) {
    const ScratchFolder folder;
    const Graph graph = TimedGraph{kind, 5, 4}.write_to(folder / "store");
    for (const auto& [name, leak] : leaks) {
      if (kind == ExampleKind::links && name == "its own label") continue;
      CAPTURE(name);
      const LeakReport report = check_with(graph, {see_the_past, leak}, {.times = 2, .examples = 16});
      CHECK((report.leaks() && !report.passed()));
    }
    TimedGraph frozen{kind, 5, 4};
    frozen.frozen_at = 20;
    CHECK(check_with(frozen.write_to(folder / "frozen"), {payments_from(1, 5)}, {.times = 1}).leaks());
  }
}

TEST_CASE("the check for leaks passes a trained model, and catches one whose payments are dated a day early") {
  const ScratchFolder folder;
  const Graph graph = TimedGraph{ExampleKind::moments, 2, 2}.write_to(folder / "store");
  const auto trainer_on = [preset = preset_for(graph)](const Graph& store) {
    return OutOfCoreTrainer{store, preset.model, {.memory = 64_MiB, .threads = 1, .fanout = {3}}};
  };
  auto trained = trainer_on(graph);
  trained.fit(1);
  trained.save(folder / "checkpoint");
  for (const TimedGraph::Time early : {0, 1}) {
    const auto loaded_on = [&](const Graph& store) {
      TimedGraph data = timed_graph_in(store);
      for (TimedGraph::Edge& payment : data.tables[0].rows) payment.time -= early;
      auto trainer = trainer_on(data.write_to(folder / "dated"));
      trainer.load(folder / "checkpoint");
      return trainer;
    };
    const LeakReport report = check_leaks(graph, loaded_on, {.times = 1, .examples = 8});
    CHECK((report.passed() == (early == 0) && report.leaks() == (early != 0)));
  }
}

TEST_CASE("the check for leaks passes nothing that it could not have failed") {
  const ScratchFolder folder;
  const Graph graph = TimedGraph{ExampleKind::edges, 1}.write_to(folder / "store");
  const Peek own_row = [](const auto& data, NodeId row, Witness& witness) {
    witness.see(data.tables[0].rows[row].features);
  };
  const LeakReport blind = check_with(graph, {own_row});
  CHECK((!blind.leaks() && !blind.passed() && blind.control.changed_rows != 0));
  CHECK(contains(error_of([&] { return check_with(graph, {}, {.examples = 0}); }), "cannot try 0 examples"));
}

}  // namespace
}  // namespace capsule::test
