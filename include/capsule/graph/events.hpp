// What a store with times holds in place of an adjacency: its tables of edges as they were given, row after row. A day
// of events is then a few more rows of each column. And nothing that knows no time can pass a message over them, since
// the columns that it would read are not there.
//
// An example at time t sees a node or an edge only if that is from before t. A row with no time is always seen.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <fmt/format.h>

#include <capsule/storage/bundle.hpp>

namespace capsule::detail {

/// In ticks of the store's Clock.
using Time = std::int64_t;

inline constexpr Time always = std::numeric_limits<Time>::min();  // The time of a row that has none.
inline constexpr Time never = std::numeric_limits<Time>::max();

/// A tick is 10^-digits of the source's unit. For dates that unit is the second, and zero is 1970-01-01 UTC.
struct Clock {
  bool has_dates = false;
  int digits = 0;

  bool operator==(const Clock&) const = default;
  [[nodiscard]] double ticks_a_unit() const { return std::pow(10.0, digits); }
};

struct Events {
  /// What the labels and the splits are over.
  enum class Examples : std::uint8_t {
    moments,  // A node of the labelled type at some time: the columns `example_nodes` and `example_times`.
    nodes,    // Each node of that type at its own time, where it shows its own row; or with none, now.
    edges,    // Each row of `example_table` at its own time, where it shows its own features.
    links,    // The same rows, with no labels: whether its ends will meet.
  };

  /// A table of edges, or a foreign key. Its columns are event_column().
  struct Table {
    std::vector<std::uint16_t> relations;  // That its rows have; with more than one, a column says which.

    bool operator==(const Table&) const = default;
  };

  Clock clock{};
  Time first = 0;  // These two are of the nodes and the edges.
  Time last = 0;
  std::optional<Time> frozen_at{};  // Nothing later is seen by any example.
  std::vector<Table> tables{};
  Examples examples = Examples::links;
  std::size_t example_table = 0;
  std::uint64_t example_count = 0;
  bool weighted = false;  // Some table has weights.

  /// Null for a store with no times.
  static std::shared_ptr<const Events> read(const Bundle& store) {
    if (!store.has("clock")) return nullptr;
    Events events{{store.text("clock") == "dates", store.number<int>("clock_digits")},
                  store.number<Time>("first_time"),
                  store.number<Time>("last_time")};
    if (store.has("frozen_at")) events.frozen_at = store.number<Time>("frozen_at");
    for (std::string key; store.has(key = fmt::format("events.{}", events.tables.size()));) {
      Table& table = events.tables.emplace_back();
      std::istringstream numbers{store.text(key)};
      for (std::uint16_t relation = 0; numbers >> relation;) table.relations.push_back(relation);
      events.weighted |= store.has(key + ".weights");
    }
    std::string kind;
    std::istringstream{store.text("examples")} >> kind >> events.example_count >> events.example_table;
    events.examples = static_cast<Examples>(std::ranges::find(example_names, kind) - example_names.begin());
    return std::make_shared<const Events>(std::move(events));
  }

  void write(BundleWriter& store) const {
    store.set("clock", clock.has_dates ? "dates" : "numbers");
    store.set("clock_digits", clock.digits);
    store.set("first_time", first);
    store.set("last_time", last);
    if (frozen_at) store.set("frozen_at", *frozen_at);
    for (std::size_t table = 0; table < tables.size(); ++table)
      store.set(fmt::format("events.{}", table), fmt::format("{}", fmt::join(tables[table].relations, " ")));
    store.set("examples", fmt::format("{} {} {}", example_names.at(static_cast<std::size_t>(examples)), example_count,
                                      example_table));
  }

  /// The first time from which all that may be seen is in the past.
  [[nodiscard]] Time now() const { return frozen_at.value_or(last) + 1; }

  /// Nothing is fitted on a row that is later than this.
  [[nodiscard]] Time end_of_fitting(Time last_example) const {
    return std::min(last_example, frozen_at.value_or(last_example));
  }

  /// An example at `time` sees what is before this.
  [[nodiscard]] Time horizon(Time time) const { return frozen_at ? std::min(time, *frozen_at + 1) : time; }

  [[nodiscard]] bool examples_are_edges() const { return examples == Examples::edges || examples == Examples::links; }

 private:
  static constexpr std::array<std::string_view, 4> example_names{"moments", "nodes", "edges", "links"};
};

namespace event {
inline constexpr std::string_view ends = "ends";            // u4, 2: a source and a target, each from 0 in its type.
inline constexpr std::string_view times = "times";          // i8. The rest may be absent too.
inline constexpr std::string_view relations = "relations";  // u2: a place in Table::relations.
inline constexpr std::string_view features = "features";    // f4
inline constexpr std::string_view weights = "weights";      // f4
}  // namespace event

inline std::string event_column(std::size_t table, std::string_view name) {
  return fmt::format("events.{}.{}", table, name);
}

/// i8. A type with no times has no such column.
inline std::string node_times_column(std::size_t type) { return fmt::format("node_times.{}", type); }

/// Whether one of the two functions above gives that name.
inline bool is_column_of_events(std::string_view name) {
  std::size_t number = 0;
  std::istringstream{std::string{name.substr(name.find('.') + 1)}} >> number;
  const auto is_it = [&](std::string_view part) { return name == event_column(number, part); };
  return name == node_times_column(number) ||
         std::ranges::any_of(std::array{event::ends, event::times, event::relations, event::features, event::weights},
                             is_it);
}

}  // namespace capsule::detail
