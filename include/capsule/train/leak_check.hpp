// The test that a model does not see the future, on the user's own store. For a few times, it predicts some examples up
// to that time, and predicts them again on a copy of the store with another future. No bit may differ. A copy with
// another past is the control: if no prediction differs there either, the test has shown nothing.
//
//   const LeakReport report = check_leaks(graph, [&](const Graph& store) {
//     OutOfCoreTrainer trainer{store, model, options};
//     trainer.load("checkpoint");
//     return trainer;
//   });
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/altered_store.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/hash.hpp>
#include <capsule/train/any_trainer.hpp>

namespace capsule {

struct LeakOptions {
  std::size_t times = 4;       ///< At most so many, of validation and test examples in turn. Each costs a copy.
  std::size_t examples = 256;  ///< For each time.
  std::uint64_t seed = 0;
  std::filesystem::path cache{};  ///< As `Options::cache`. One copy at a time is kept there.
  Monitor monitor{};
};

struct LeakReport {
  struct Trial {
    std::string time;
    std::size_t examples = 0;
    std::uint64_t removed_rows = 0;
    std::uint64_t changed_rows = 0;
    std::uint64_t added_rows = 0;
    std::size_t changed_predictions = 0;
  };

  /// Every example sees all of it, so no test can tell whether it knows of the future.
  struct TimelessTable {
    std::string name;
    bool is_of_edges = false;
  };

  std::vector<Trial> trials{};  ///< With another future, the earliest first.
  Trial control{};              ///< With another past.
  std::vector<TimelessTable> timeless_tables{};

  [[nodiscard]] bool leaks() const {
    return std::ranges::any_of(trials, [](const Trial& trial) { return trial.changed_predictions != 0; });
  }
  [[nodiscard]] bool passed() const { return !leaks() && control.changed_predictions != 0; }
};

namespace detail {

inline constexpr std::size_t most_leak_times = 64;
inline constexpr std::size_t most_leak_examples = 4096;

/// A hash of the model's output for each of some ascending examples of a store.
using HashOutputs = std::function<std::vector<std::uint64_t>(const Graph&, std::span<const NodeId> examples)>;

inline std::vector<std::uint64_t> hash_outputs(AnyTrainer& trainer, std::span<const NodeId> examples) {
  std::vector<std::uint64_t> hashes(examples.size());
  trainer.infer(examples, [&](NodeId example, std::span<const float> output) {
    hashes.at(static_cast<std::size_t>(std::ranges::lower_bound(examples, example) - examples.begin())) =
        hash(std::as_bytes(output));
  });
  return hashes;
}

/// Those of random examples, so that one lies exactly at each.
inline std::set<Time> draw_cuts(const Graph& graph, const Extent& times, std::size_t count, Random random) {
  std::vector<Split> splits{Split::test, Split::val};
  std::erase_if(splits, [&](Split split) { return graph.size(split) == 0; });
  ColumnWindow time_of{times, page_bytes};
  std::set<Time> cuts;
  for (std::size_t draw = 0; draw < 16 * count && cuts.size() < count; ++draw) {
    NodeId example = random[draw].below(static_cast<std::uint32_t>(graph.examples()));
    if (!splits.empty()) {
      const Split split = splits[draw % splits.size()];
      ColumnWindow members{open_column(graph, stored::split(split), times.file.context()), page_bytes};
      example = members.at<NodeId>(random[draw].below(static_cast<std::uint32_t>(graph.size(split))));
    }
    cuts.insert(time_of.at<Time>(example));
  }
  return cuts;
}

/// Ascending. Those at the cut come first, since they have most to see; but only half of them, so that the others can
/// be altered. Then come the latest before it, and any.
inline std::vector<NodeId> draw_examples(const Extent& times, Time cut, std::size_t count, Random random) {
  using Highest = std::set<std::pair<Time, NodeId>, std::greater<>>;
  const auto offer = [count](Highest& kept, Time key, NodeId example) {
    if (kept.size() == count && key <= kept.rbegin()->first) return;
    if (kept.emplace(key, example); kept.size() > count) kept.erase(--kept.end());
  };
  Highest tied;
  Highest latest;
  Highest any;
  Scanner all{times};
  for (NodeId example = 0; !all.done(); ++example) {
    const auto time = all.read<Time>();
    if (time <= cut) offer(time == cut ? tied : any, static_cast<Time>(random[example].bits()), example);
    if (time < cut) offer(latest, time, example);
  }
  std::set<NodeId> sample;
  const auto fill = [&](const Highest& from, std::size_t size) {
    for (auto next = from.begin(); next != from.end() && sample.size() < size; ++next) sample.insert(next->second);
  };
  fill(tied, divide_up(tied.size(), 2));
  fill(latest, (sample.size() + count) / 2);
  fill(any, count);
  return {sample.begin(), sample.end()};
}

/// At most one row for each source, in their order, and nothing more.
inline bool is_key(const Bundle& store, std::size_t table, Context& context) {
  if (store.has(event_column(table, event::features))) return false;
  std::int64_t last = -1;
  for (Scanner ends{store.open(event_column(table, event::ends), context)}; !ends.done();) {
    const std::int64_t source = ends.read<std::array<std::uint32_t, 2>>().front();
    if (source <= std::exchange(last, source)) return false;
  }
  return true;
}

/// A key has the time of its row.
inline std::vector<LeakReport::TimelessTable> timeless_tables(const Graph& graph, Context& context) {
  const Bundle& store = store_of(graph).bundle;
  const Types& types = *types_of(graph);
  std::vector<LeakReport::TimelessTable> tables;
  for (std::size_t type = 0; const Types::Node& nodes : own_types(types)) {
    if (!store.has(node_times_column(type++))) tables.push_back({nodes.name});
  }
  for (std::size_t table = 0; table < events_of(graph)->tables.size(); ++table) {
    const std::vector<std::uint16_t>& relations = events_of(graph)->tables[table].relations;
    if (store.has(event_column(table, event::times))) continue;
    if (store.has(node_times_column(relation_of(graph, table).source)) && is_key(store, table, context)) continue;
    for (const std::uint16_t relation : relations) tables.push_back({types.relations[relation].name, true});
  }
  return tables;
}

inline void require_checkable(const Graph& graph) {
  require(graph.has_times(), graph.path().string() + " has no times, so it has no future to keep from a model",
          "import it with its times, and train again");
  require(column_of_example_times(graph).has_value() && graph.examples() != 0,
          fmt::format("no example of {} has a time, so each may see all of the store", graph.path().string()),
          "import it with a time for the table that has the labels, and train again");
}

inline LeakReport run_leak_trials(const Graph& graph, const HashOutputs& predict, const LeakOptions& options) {
  require_checkable(graph);
  require(options.times - 1 < most_leak_times && options.examples - 1 < most_leak_examples,
          fmt::format("a check cannot try {} examples at {} times", options.examples, options.times),
          fmt::format("give `LeakOptions::examples` from 1 to {}, and `LeakOptions::times` from 1 to {}",
                      most_leak_examples, most_leak_times));
  // It holds nothing while a trainer is at work, and less than any trainer needs in between.
  Context context{{2_MiB + 8 * graph.feature_width(), false}, 1, options.monitor};
  const Cache cache{graph, options.cache, context};
  cache.prepare();
  require_disk(cache.folder(), 3 * graph.bytes(), "a copy of " + graph.path().string() + " and its index");
  const Extent times = store_of(graph).bundle.open(column_of_example_times(graph).value(), context);
  const Random random{options.seed, Purpose::cut};

  LeakReport report{.timeless_tables = timeless_tables(graph, context)};
  const std::set<Time> cuts = draw_cuts(graph, times, options.times, random[0]);
  for (const Time cut : cuts) {
    const Random own = random[1][static_cast<std::uint64_t>(cut)];
    const std::vector<NodeId> sample = draw_examples(times, cut, options.examples, own[0]);
    const std::vector<std::uint64_t> before = predict(graph, sample);
    const auto try_other = [&](bool is_of_past) {
      const Draft scratch{cache.folder() / "altered"};  // It is never published, and takes the copy's cache with it.
      const AlteredStore copy{graph, {cut, is_of_past, sample, own[1]}, scratch.path(), context};
      const std::vector<std::uint64_t> after = predict(capsule::open(scratch.path(), store_of(graph).storage), sample);
      LeakReport::Trial trial{spell_time(cut, events_of(graph)->clock), sample.size(), copy.removed, copy.changed,
                              copy.added};
      for (std::size_t i = 0; i < sample.size(); ++i)
        trial.changed_predictions += before.at(i) != after.at(i) ? 1U : 0U;
      return trial;
    };
    report.trials.push_back(try_other(false));
    if (cut == *cuts.rbegin()) report.control = try_other(true);
  }
  return report;
}

}  // namespace detail

/// `trainer_for` gives a trainer on that store with the model's weights, and the same options and budgets each time.
/// Only one is alive at a time.
inline LeakReport check_leaks(const Graph& graph, const std::function<AnyTrainer(const Graph&)>& trainer_for,
                              const LeakOptions& options = {}) {
  const auto predict = [&](const Graph& store, std::span<const NodeId> examples) {
    AnyTrainer trainer = trainer_for(store);
    return detail::hash_outputs(trainer, examples);
  };
  return detail::run_leak_trials(graph, predict, options);
}

}  // namespace capsule
