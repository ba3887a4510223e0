// Reads a store with times, and says what a model is given of each of its edges.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/graph/column_window.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The columns of an edge's features, as a model has them. An edge with no time has zeros for the first two kinds.
namespace timed_edge {
inline constexpr std::size_t age = 0;      // Its logarithm, to the base 256.
inline constexpr std::size_t younger = 1;  // How far it is below each of some ages, which fall by factors of four.
inline constexpr std::size_t marks = 9;    // Whether its source is the example's first end, and whether its second.
inline constexpr std::size_t own = 11;     // Its table's features, and then any past label.
}  // namespace timed_edge

/// The table whose rows are the edges of a relation, or whose rows they reverse.
inline std::size_t table_of(const Graph& graph, std::size_t relation) {
  if (types_of(graph)->relations[relation].role == Types::Role::reverse) --relation;
  const auto has_it = [&](const Events::Table& table) { return std::ranges::count(table.relations, relation) != 0; };
  const std::vector<Events::Table>& tables = events_of(graph)->tables;
  return static_cast<std::size_t>(std::ranges::find_if(tables, has_it) - tables.begin());
}

/// Its first, whose ends and width are those of all. An empty table may have none.
inline const Types::Relation& relation_of(const Graph& graph, std::size_t table) {
  static const Types::Relation none;
  const std::vector<std::uint16_t>& relations = events_of(graph)->tables[table].relations;
  return relations.empty() ? none : types_of(graph)->relations[relations.front()];
}

/// A 1 for an edge's class; or its amounts or flags, and a 1 if it has them.
inline std::size_t past_label_width(const Graph& graph, std::size_t table) {
  const Events& events = *events_of(graph);
  if (events.examples != Events::Examples::edges || table != events.example_table) return 0;
  return graph.outputs() + (graph.classes() == 0 ? 1 : 0);
}

/// The store's types, at the widths at which a model reads them.
inline std::shared_ptr<const Types> model_types(const Graph& graph, bool past_labels) {
  if (!graph.has_times()) return schema_of(graph).types;
  Types types = *types_of(graph);
  for (std::size_t number = 0; Types::Relation & relation : types.relations) {
    if (!relation.is_end())
      relation.width += timed_edge::own + (past_labels ? past_label_width(graph, table_of(graph, number)) : 0);
    ++number;
  }
  return std::make_shared<const Types>(std::move(types));
}

inline std::optional<Extent> column_if_any(const Graph& graph, std::string_view name, Context& context) {
  const Bundle& store = store_of(graph).bundle;
  if (!store.has(name)) return std::nullopt;
  return store.open(name, context);
}

/// A column of times that may be absent. It is soonest read in order, unless `memory` holds all of it.
class TimeColumn {
 public:
  TimeColumn(const Graph& graph, std::string_view name, Context& context, std::size_t memory, Time otherwise = always)
      : otherwise_{otherwise} {
    if (const auto times = column_if_any(graph, name, context)) times_.emplace(*times, memory);
  }

  Time operator[](std::uint64_t row) { return times_ ? times_->at<Time>(row) : otherwise_; }

 private:
  std::optional<ColumnWindow> times_;
  Time otherwise_;
};

/// The column with a time for each example. Nothing, if they have none of their own.
inline std::optional<std::string> column_of_example_times(const Graph& graph) {
  const Events* const events = events_of(graph);
  if (events == nullptr) return std::nullopt;
  if (events->examples_are_edges()) return event_column(events->example_table, event::times);
  if (events->examples == Events::Examples::moments) return std::string{stored::example_times};
  const std::string column = node_times_column(types_of(graph)->labelled.value());
  return store_of(graph).bundle.has(column) ? std::optional{column} : std::nullopt;
}

/// An example with no time of its own is of now.
inline TimeColumn example_times(const Graph& graph, Context& context) {
  return {graph, column_of_example_times(graph).value_or(""), context, context.stream_bytes() / 2,
          events_of(graph)->now()};
}

/// The times of the first training example and of the last. With none, the first is the later.
inline std::pair<Time, Time> training_period(const Graph& graph, Context& context) {
  std::pair period{never, always};
  TimeColumn times = example_times(graph, context);
  for (Scanner examples{open_column(graph, stored::train, context)}; !examples.done();) {
    const Time time = times[examples.read<NodeId>()];
    period = {std::min(period.first, time), std::max(period.second, time)};
  }
  return period;
}

struct Event {
  std::uint32_t source;  // These two count in their types.
  std::uint32_t target;
  Time time = always;
  std::uint16_t kind = 0;  // Its place among its table's relations.
  float weight = 1;
  std::span<float> row{};  // Its features, and then any past label. None is scaled.
};

/// Any rows of one table, and soonest ascending ones. It takes three streams.
class EventReader {
 public:
  EventReader(const Graph& graph, std::size_t table, bool past_labels, Context& context)
      : width_{relation_of(graph, table).width},
        has_classes_{graph.classes() != 0},
        row_(width_ + (past_labels ? past_label_width(graph, table) : 0)),
        size_{store_of(graph).bundle.column(event_column(table, event::ends)).rows} {
    const auto open = [&](std::optional<ColumnWindow>& window, std::string_view name) {
      if (const auto column = column_if_any(graph, name, context)) window.emplace(*column, context.stream_bytes() / 2);
    };
    open(ends_, event_column(table, event::ends));
    open(times_, event_column(table, event::times));
    open(kinds_, event_column(table, event::relations));
    open(features_, event_column(table, event::features));
    open(weights_, event_column(table, event::weights));
    if (row_.size() != width_) open(labels_, has_classes_ ? stored::labels : stored::targets);
  }

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::size_t width() const { return row_.size(); }

  /// Its row is valid until the next call.
  Event operator[](std::uint64_t number) {
    const auto [source, target] = ends_.value().at<std::array<std::uint32_t, 2>>(number);
    Event event{.source = source, .target = target, .row = row_};
    if (times_) event.time = times_->at<Time>(number);
    if (kinds_) event.kind = kinds_->at<std::uint16_t>(number);
    if (weights_) event.weight = weights_->at<float>(number);
    if (features_) features_->read(number * width_, event.row.first(width_));
    if (labels_) read_label(*labels_, number, event.row.subspan(width_));
    return event;
  }

 private:
  void read_label(ColumnWindow& labels, std::uint64_t number, std::span<float> columns) const {
    std::ranges::fill(columns, 0.0F);
    if (has_classes_) {
      if (const auto label = labels.at<std::int32_t>(number); label != unlabelled) columns[label] = 1;
      return;
    }
    const std::span<float> targets = columns.first(columns.size() - 1);
    labels.read(number * targets.size(), targets);
    columns.back() = std::ranges::all_of(targets, [](float target) { return std::isnan(target); }) ? 0 : 1;
    std::ranges::replace_if(targets, [](float target) { return std::isnan(target); }, 0.0F);
  }

  std::size_t width_;
  bool has_classes_;
  std::vector<float> row_;
  std::uint64_t size_;
  std::optional<ColumnWindow> ends_;
  std::optional<ColumnWindow> times_;
  std::optional<ColumnWindow> kinds_;
  std::optional<ColumnWindow> features_;
  std::optional<ColumnWindow> weights_;
  std::optional<ColumnWindow> labels_;
};

/// What a labelled edge shows of itself: its features, and a 1 for its relation if `row` has room for that.
inline void write_own_row(const Event& example, std::size_t table_width, std::span<float> row) {
  std::fill(std::ranges::copy(example.row.first(table_width), row.begin()).out, row.end(), 0.0F);
  if (row.size() > table_width) row[table_width + example.kind] = 1;
}

}  // namespace capsule::detail
