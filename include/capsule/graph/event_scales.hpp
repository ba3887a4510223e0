// The scales of a store with times. They are fitted on the training period, which ends with the last training example,
// and on the rows that have no time. No later row counts, even in a column that is zero until then.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class EventScales {
 public:
  /// `graph` has no scales yet.
  EventScales(const Graph& graph, Context& context)
      : graph_{&graph},
        context_{&context},
        last_{events_of(graph)->end_of_fitting(training_period(graph, context).second)} {}

  [[nodiscard]] FeatureScales of_nodes() const {
    const Types& types = *types_of(*graph_);
    Tallies tallies{types.node_columns(), context_->arena};
    const RowTable table = open_features(*graph_, *context_);
    std::vector<float> row(table.width);
    Scanner rows{table.extent};
    for (std::size_t type = 0; type < own_types(types).size(); ++type) {
      TimeColumn times{*graph_, node_times_column(type), *context_, context_->stream_bytes()};
      for (std::size_t node = 0; node < types.nodes[type].count; ++node) {
        table.read(rows, {row.data(), 1, row.size()});
        if (times[node] <= last_) tallies.add(type, 0, std::span{row}.first(types.nodes[type].width));
      }
    }
    if (types.labels_edges()) {
      const std::span<float> own = std::span{row}.first(types.nodes.back().width);
      for_each_event(events_of(*graph_)->example_table, false, [&](const Event& example, Time /*time*/) {
        write_own_row(example, example.row.size(), own);
        tallies.add(types.nodes.size() - 1, 0, own);
      });
    }
    return scales_by(tallies.runs, [&](std::size_t run, std::size_t column) { return tallies.scale(run, column); });
  }

  /// An age as long as the history becomes 1. That length is taken from the edges' mean log age, as if they had come at
  /// an even rate, so that a stray date does not move it.
  [[nodiscard]] FeatureScales of_edges(bool past_labels) const {
    const auto types = model_types(*graph_, past_labels);
    const Events& events = *events_of(*graph_);
    Tallies tallies{types->edge_columns(), context_->arena};
    const double ticks = events.clock.ticks_a_unit();
    Moments log_ages;
    for (std::size_t table = 0; table < events.tables.size(); ++table) {
      for_each_event(table, past_labels, [&, this](const Event& event, Time time) {
        tallies.add(events.tables[table].relations[event.kind], timed_edge::own, event.row);
        if (time != always && time != last_) log_ages.add(std::log2(static_cast<double>(last_ - time) / ticks));
      });
    }
    return scales_by(tallies.runs, [&](std::size_t relation, std::size_t column) {
      const std::size_t place = column - tallies.runs[relation];
      if (place == timed_edge::age) return ColumnScale{(log_ages.mean + std::numbers::log2e) / 8 - 1};
      if (types->relations[relation].role == Types::Role::reverse) --relation;
      return tallies.scale(relation, tallies.runs[relation] + place);
    });
  }

 private:
  struct Tallies {
    Tallies(std::vector<std::size_t> starts, const Arena& arena)
        : runs{std::move(starts)}, rows(runs.size()), columns{arena.allocate<NonZeros>(runs.back())} {
      std::ranges::fill(columns, NonZeros{});
    }

    void add(std::size_t run, std::size_t first, std::span<const float> row) {
      ++rows[run];
      add_row(columns.span().subspan(runs[run] + first, row.size()), row.data());
    }
    [[nodiscard]] ColumnScale scale(std::size_t run, std::size_t column) const {
      return columns[column].scale(rows[run]);
    }

    std::vector<std::size_t> runs;
    std::vector<double> rows;
    Buffer<NonZeros> columns;
  };

  /// An edge is no older than its ends.
  void for_each_event(std::size_t table, bool past_labels, FunctionRef<void(const Event&, Time)> visit) const {
    EventReader events{*graph_, table, past_labels, *context_};
    const Types::Relation& ends = relation_of(*graph_, table);
    const std::size_t memory = context_->arena.available() / 4;
    TimeColumn sources{*graph_, node_times_column(ends.source), *context_, memory};
    TimeColumn targets{*graph_, node_times_column(ends.target), *context_, memory};
    for (std::uint64_t row = 0; row < events.size(); ++row) {
      const Event event = events[row];
      if (const Time time = std::max({event.time, sources[event.source], targets[event.target]}); time <= last_)
        visit(event, time);
      if (row % 65536 == 0) context_->report({"measuring features", "rows", row, events.size()});
    }
  }

  const Graph* graph_;
  Context* context_;
  Time last_;
};

}  // namespace capsule::detail
