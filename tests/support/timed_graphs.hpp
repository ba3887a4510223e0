// A seeded graph with times in plain vectors, and its store, written with no importer in between.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>

#include "support/graphs.hpp"

namespace capsule::test {

/// Accounts, which have times, pay each other. Cards, which have times too, belong to accounts by a key, and buy at
/// shops, which have none. Times are few, so that many are tied.
struct TimedGraph {
  using Time = detail::Time;
  using Kind = detail::Events::Examples;
  using Role = detail::Types::Role;

  static constexpr Time span = 40;
  static constexpr std::array<std::size_t, 3> node_widths{3, 2, 1};

  struct Node {
    Time time;
    std::vector<float> features;
    std::int32_t label = 0;
    std::size_t tag = 0;  // By which a test finds a row again. So with the next two.
  };

  struct Edge {
    std::uint32_t source;  // These two count in their types.
    std::uint32_t target;
    Time time;
    std::vector<float> features;
    std::int32_t label = 0;
    std::size_t tag = 0;
  };

  struct Table {
    std::string name;
    std::size_t source;
    std::size_t target;
    std::size_t width;
    bool has_times;
    std::vector<Edge> rows{};
  };

  struct Moment {
    std::uint32_t account;
    Time time;
    std::int32_t label;
    std::size_t tag = 0;
  };

  TimedGraph(Kind of, std::uint64_t seed, std::size_t scale = 1) : kind{of} {
    Dice dice{seed};
    for (std::size_t type = 0; type < nodes.size(); ++type) {
      for (std::size_t i = std::array{16 * scale, 8 * scale, 3 * scale}.at(type); i != 0; --i)
        nodes.at(type).push_back(draw_node(dice, type, 0, kind == Kind::nodes || dice.chance(0.3) ? span : 2));
    }
    for (std::size_t table = 0; table < tables.size(); ++table) {
      for (std::size_t i = std::array{90 * scale, 8 * scale, 30 * scale}.at(table); i != 0; --i)
        tables.at(table).rows.push_back(draw_edge(dice, table, 0));
    }
    for (std::size_t i = 0; i < 60 * scale; ++i) moments.push_back(draw_moment(dice, 0));
  }

  static std::vector<float> draw_row(Dice& dice, std::size_t width) {
    std::vector<float> row(width);
    for (float& value : row) value = static_cast<float>(4 * dice.uniform() - 1);
    return row;
  }
  static Time draw_time(Dice& dice, Time from, Time end = span) {
    return from + static_cast<Time>(dice.below(static_cast<std::size_t>(std::max<Time>(end - from, 1))));
  }
  static std::int32_t draw_label(Dice& dice) { return dice.chance(0.4) ? 1 : 0; }

  static Node draw_node(Dice& dice, std::size_t type, Time from, Time end = span) {
    return {type == 2 ? detail::always : draw_time(dice, from, end), draw_row(dice, node_widths.at(type)),
            draw_label(dice)};
  }

  /// Low ids are hubs.
  std::uint32_t draw_id(Dice& dice, std::size_t type) const {
    return static_cast<std::uint32_t>(dice.below(1 + dice.below(nodes.at(type).size())));
  }

  Edge draw_edge(Dice& dice, std::size_t table, Time from) const {
    const Table& of = tables.at(table);
    return {draw_id(dice, of.source), draw_id(dice, of.target), of.has_times ? draw_time(dice, from) : detail::always,
            draw_row(dice, of.width), draw_label(dice)};
  }

  Moment draw_moment(Dice& dice, Time from) const {
    return {draw_id(dice, 0), draw_time(dice, from), draw_label(dice)};
  }

  [[nodiscard]] std::size_t examples() const {
    return kind == Kind::moments ? moments.size() : kind == Kind::nodes ? nodes[0].size() : tables[0].rows.size();
  }
  [[nodiscard]] Time time_of(std::size_t example) const {
    return kind == Kind::moments ? moments[example].time
           : kind == Kind::nodes ? nodes[0][example].time
                                 : tables[0].rows[example].time;
  }
  [[nodiscard]] std::int32_t label_of(std::size_t example) const {
    return kind == Kind::moments ? moments[example].label
           : kind == Kind::nodes ? nodes[0][example].label
           : kind == Kind::edges ? tables[0].rows[example].label
                                 : 0;
  }

  std::size_t& tag_of(std::size_t example) {
    return kind == Kind::moments ? moments[example].tag
           : kind == Kind::nodes ? nodes[0][example].tag
                                 : tables[0].rows[example].tag;
  }
  [[nodiscard]] Split split_of(std::size_t example) const {
    return time_of(example) < split_at[0] ? Split::train : time_of(example) < split_at[1] ? Split::val : Split::test;
  }

  /// Table T is relation 2T, and its reverse is the next.
  [[nodiscard]] detail::Types types() const {
    detail::Types made;
    for (std::size_t type = 0; type < nodes.size(); ++type)
      made.nodes.push_back(
          {std::array{"account", "card", "shop"}.at(type), nodes.at(type).size(), node_widths.at(type)});
    for (const Table& table : tables) {
      made.relations.push_back({table.name, table.source, table.target, table.rows.size(), table.width});
      made.relations.push_back(
          {"rev_" + table.name, table.target, table.source, table.rows.size(), table.width, Role::reverse});
    }
    if (kind != Kind::links) made.labelled = kind == Kind::edges ? nodes.size() : 0;
    if (kind != Kind::edges) return made;
    made.nodes.push_back({"pays", 0, tables[0].width});
    made.relations.push_back({"pays_source", 0, nodes.size(), examples(), 0, Role::source_end});
    made.relations.push_back({"pays_target", 0, nodes.size(), examples(), 0, Role::target_end});
    return made;
  }

  [[nodiscard]] Graph write_to(const std::filesystem::path& path) const {
    using namespace detail;
    Context context{{64_MiB, false}, 1};
    BundleWriter store{path, store_kind, context};
    Events events{.first = span, .frozen_at = frozen_at, .examples = kind, .example_count = examples()};
    const auto write_times = [&](const std::string& column, const auto& rows) {
      std::vector<Time> times;
      for (const auto& row : rows) {
        times.push_back(row.time);
        events.first = std::min(events.first, row.time);
        events.last = std::max(events.last, row.time);
      }
      store.write(column, std::span{times});
    };
    const Types all = types();
    all.write(store);
    TypedRowsWriter rows{store, all, false, context};
    TextColumnWriter ids{store, stored::ids};
    for (std::size_t type = 0; type < nodes.size(); ++type) {
      if (type != 2) write_times(node_times_column(type), nodes.at(type));
      for (std::size_t id = 0; const Node& node : nodes.at(type)) {
        rows.push(node.features);
        ids.push(typed_id(all.nodes[type].name, std::to_string(id++)));
      }
    }
    rows.finish();
    ids.finish();
    for (std::size_t number = 0; const Table& table : tables) {
      std::vector<std::uint32_t> ends;
      std::vector<float> features;
      for (const Edge& edge : table.rows) {
        ends.insert(ends.end(), {edge.source, edge.target});
        features.insert(features.end(), edge.features.begin(), edge.features.end());
      }
      store.write(event_column(number, event::ends), std::span{ends}, 2);
      if (table.width != 0) store.write(event_column(number, event::features), std::span{features}, table.width);
      if (table.has_times) write_times(event_column(number, event::times), table.rows);
      events.tables.push_back({{static_cast<std::uint16_t>(2 * number++)}});
    }
    events.write(store);
    write_examples(store);
    store.set("normalize", "none");
    store.publish();
    return open(path);
  }

  Kind kind;
  std::array<std::vector<Node>, 3> nodes;
  std::array<Table, 3> tables{{{"pays", 0, 0, 2, true}, {"card_owner", 1, 0, 0, false}, {"buys_at", 1, 2, 1, true}}};
  std::vector<Moment> moments;
  std::optional<Time> frozen_at{};
  std::array<Time, 2> split_at{26, 33};  // Where validation begins, and the test.

 private:
  void write_examples(detail::BundleWriter& store) const {
    using namespace detail;
    std::vector<std::int32_t> labels;
    std::array<std::vector<NodeId>, 3> splits;
    for (NodeId example = 0; example < examples(); ++example) {
      labels.push_back(label_of(example));
      splits.at(static_cast<std::size_t>(split_of(example))).push_back(example);
    }
    if (kind != Kind::links) store.write(stored::labels, std::span{labels});
    for (const Split split : {Split::train, Split::val, Split::test})
      store.write(stored::split(split), std::span{splits.at(static_cast<std::size_t>(split))});
    store.set("classes", kind == Kind::links ? 0 : 2);
    store.set("label_kind", "classes");
    if (kind != Kind::moments) return;
    std::vector<std::uint32_t> accounts;
    std::vector<Time> times;
    for (const Moment& moment : moments) {
      accounts.push_back(moment.account);
      times.push_back(moment.time);
    }
    store.write(stored::example_nodes, std::span{accounts});
    store.write(stored::example_times, std::span{times});
  }
};

}  // namespace capsule::test
