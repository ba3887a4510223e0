// The edges of a store with times: a log for each key and each table, in the source's order; see graph/events.hpp.
// Nothing is sorted, and an update only appends.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/schema/typed_encodings.hpp>
#include <capsule/io/schema/typed_tables.hpp>

namespace capsule::detail {

class EventLogs {
 public:
  EventLogs(TypedTables& tables, const TypedEncodings& encodings) : tables_{&tables}, encodings_{&encodings} {}

  /// All their columns but the times; and `events`, with the tables.
  void write(ImportJob job, Events events) const {
    job.extended = tables_->stored();
    for (std::size_t table = 0; table < tables_->groups().size(); ++table) {
      const EarlierStore* const earlier = tables_->earlier();
      events.tables.push_back(earlier != nullptr ? events_of(earlier->graph())->tables.at(table)
                                                 : Events::Table{encodings_->relations_of(table)});
      write_log(job, table, events.tables.back().relations);
      job.store.close_files();
      job.report.self_loops += tables_->groups()[table].self_loops();
    }
    events.write(job.store);
    job.report.edges = tables_->types().directed_edges();
  }

 private:
  using Edge = EdgeGroup::Edge;

  template <class T>
  static void append(const ImportJob& job, const std::string& column, std::size_t width,
                     FunctionRef<void(Appender&)> add) {
    Appender out = job.column(column);
    add(out);
    job.store.add<T>(column, out.finish(), width);
  }

  void write_log(const ImportJob& job, std::size_t table, const std::vector<std::uint16_t>& relations) const {
    EdgeGroup& group = tables_->groups()[table];
    const Types& types = tables_->types();
    const Bundle* const old = job.extended != nullptr ? &store_of(*job.extended).bundle : nullptr;
    const auto column = [table](std::string_view name) { return event_column(table, name); };
    if (old != nullptr && group.size() == 0) {
      for (const std::string_view name : {event::ends, event::relations, event::features, event::weights})
        job.store.keep(*old, column(name));
      return;
    }
    const std::size_t width = relations.empty() ? 0 : types.relations[relations.front()].width;
    require_disk(job.store.draft_path(), group.size() * (2 * sizeof(NodeId) + width * sizeof(float)), "the edges");

    const std::array ends = tables_->ends_of(group);
    const std::array firsts{types.first(ends[0]), types.first(ends[1])};
    append<NodeId>(job, column(event::ends), 2, [&](Appender& out) {
      group.scan([&](const Edge& edge) { out.push(std::array{edge.source - firsts[0], edge.target - firsts[1]}); });
    });
    const std::vector<std::uint16_t> places = places_among(relations, table);
    if (relations.size() > 1) {
      append<std::uint16_t>(job, column(event::relations), 1, [&](Appender& out) {
        group.scan([&](const Edge& edge) { out.push(places[edge.relation]); });
      });
    }
    const bool had_weights = old != nullptr && old->has(column(event::weights));
    if (group.has_weights() || had_weights) {
      append<float>(job, column(event::weights), 1, [&](Appender& out) {
        const std::uint64_t unweighted = old != nullptr && !had_weights ? old->column(column(event::ends)).rows : 0;
        for (std::uint64_t row = 0; row < unweighted; ++row) out.push(1.0F);
        group.scan([&](const Edge& edge) { out.push(edge.weight); });
      });
    }
    if (width == 0) return;
    append<float>(job, column(event::features), width, [&](Appender& out) {
      if (group.size() == 0) return;
      job.report.filled_features += group.source()->features()->read(
          "copying edge features", [&](Matrix<float> rows, std::size_t /*first*/) { out.append(all_of(rows)); });
    });
  }

  /// For each relation that the table's new rows have.
  [[nodiscard]] std::vector<std::uint16_t> places_among(const std::vector<std::uint16_t>& relations,
                                                        std::size_t table) const {
    std::vector<std::uint16_t> places;
    for (const std::uint16_t relation : encodings_->relations_of(table)) {
      const auto found = std::ranges::find(relations, relation);
      require(found != relations.end(),
              fmt::format("{} has the relation {}, which is another table's in the earlier store",
                          tables_->groups()[table].title(), shown(tables_->types().relations[relation].name)),
              "give those rows to that table");
      places.push_back(static_cast<std::uint16_t>(found - relations.begin()));
    }
    return places;
  }

  TypedTables* tables_;
  const TypedEncodings* encodings_;
};

}  // namespace capsule::detail
