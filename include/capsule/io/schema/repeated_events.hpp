// Refuses an update that brings events a second time, as a job that is run twice does, or two exports that overlap.
// They would count twice, and no event can be taken out again. Events have no ids, so their ends and times must tell.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/schema/typed_tables.hpp>
#include <capsule/io/schema/typed_times.hpp>

namespace capsule::detail {

class RepeatedEvents {
 public:
  RepeatedEvents(TypedTables& tables, const TypedTimes& times) : tables_{&tables}, times_{&times} {}

  void refuse() const {
    if (tables_->stored() == nullptr || tables_->importer().options().allow_repeats) return;
    for (std::size_t table = 0; table < tables_->groups().size(); ++table) refuse_edges(table);
    if (events_of(*tables_->stored())->examples == Events::Examples::moments) refuse_moments();
  }

 private:
  using Ends = std::array<NodeId, 2>;  // Each counts in its type. A moment has only the first.
  using Key = std::pair<Time, Ends>;
  using Sample = std::vector<Key>;

  static constexpr std::uint64_t most_sampled = 1024;

  /// A few may be alike by chance, where times are coarse.
  static bool are_many(std::ptrdiff_t some, const Sample& of) { return some != 0 && 4 * some >= std::ssize(of); }

  void refuse_edges(std::size_t table) const {
    EdgeGroup& group = tables_->groups()[table];
    if (group.is_key() || group.schema().time.empty() || group.size() == 0) return;
    const std::array types = tables_->ends_of(group);
    const Ends firsts{tables_->types().first(types[0]), tables_->types().first(types[1])};
    const Sample sample = sample_of(*group.source(), [&](FunctionRef<void(Ends)> offer) {
      group.scan([&](const EdgeGroup::Edge& edge) { offer({edge.source - firsts[0], edge.target - firsts[1]}); });
    });
    // So a new day takes no pass over the history.
    const Time last = events_of(*tables_->stored())->last * times_->factor();
    if (!are_many(std::ranges::count_if(sample, [&](const Key& key) { return key.first <= last; }), sample)) return;
    refuse_stored(*group.source(), sample, event_column(table, event::times), event_column(table, event::ends), 2);
  }

  void refuse_moments() const {
    ExampleTable* const table = tables_->examples();
    if (table == nullptr || table->nodes().bytes == 0) return;
    const Sample sample = sample_of(table->source(), [&](FunctionRef<void(Ends)> offer) {
      for (Scanner nodes{table->nodes()}; !nodes.done();) offer({nodes.read<NodeId>(), 0});
    });
    refuse_stored(table->source(), sample, stored::example_times, stored::example_nodes, 1);
  }

  /// Of a table's new rows, in ascending order. `scan` offers the ends of each.
  [[nodiscard]] Sample sample_of(const SchemaTable& table, FunctionRef<void(FunctionRef<void(Ends)>)> scan) const {
    const Extent added = times_->of(table);
    const std::uint64_t stride = divide_up(added.bytes / sizeof(Time), most_sampled);
    Scanner times{added};
    std::uint64_t row = 0;
    Sample sample;
    scan([&](Ends ends) {
      const auto time = times.read<Time>();
      if (row++ % stride == 0) sample.emplace_back(time, ends);
    });
    std::ranges::sort(sample);
    return sample;
  }

  void refuse_stored(const SchemaTable& table, const Sample& sample, std::string_view times_column,
                     std::string_view ends_column, std::size_t width) const {
    const Bundle& store = store_of(*tables_->stored()).bundle;
    Context& context = tables_->importer().context();
    ColumnWindow ends{store.open(ends_column, context), context.stream_bytes()};
    std::vector<std::uint8_t> is_stored(sample.size());
    std::uint64_t row = 0;
    for (Scanner times{store.open(times_column, context)}; !times.done(); ++row) {
      Key key{times.read<Time>() * times_->factor(), {}};
      if (key.first < sample.front().first || key.first > sample.back().first) continue;
      ends.read(row * width, std::span{key.second}.first(width));
      const auto alike = std::ranges::equal_range(sample, key);
      std::fill_n(is_stored.begin() + (alike.begin() - sample.begin()), alike.size(), 1);
    }
    const std::ptrdiff_t repeats = std::ranges::count(is_stored, 1);
    if (!are_many(repeats, sample)) return;
    throw Error{fmt::format("about {}% of the new rows of {} are in the store already, with the same {} and time, "
                            "and would count twice",
                            100 * repeats / std::ssize(sample), table.title(), width == 1 ? "node" : "ends"),
                "give only the new rows, or import all the data again to change stored ones; "
                "`ImportOptions::allow_repeats` adds them as other events"};
  }

  TypedTables* tables_;
  const TypedTimes* times_;
};

}  // namespace capsule::detail
