// The times of a schema's rows, in the ticks of one clock. A table may take its times through a key, from the rows that
// the key names: a join that holds as many of their times as fit, and reads the keys again for the rest.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/import/fitted_rows.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/time_splits.hpp>
#include <capsule/io/schema/typed_tables.hpp>
#include <capsule/io/spool.hpp>
#include <capsule/io/table/time_column.hpp>
#include <capsule/io/text/times.hpp>

namespace capsule::detail {

/// Finds an Instant for each new row of a table.
class TimeSearch {
 public:
  TimeSearch(TypedTables& tables, TimeReader& reader)
      : tables_{&tables}, reader_{&reader}, context_{&tables.importer().context()}, spool_{*context_} {}

  Extent of(NodeType& type, const TimePlace& place) {  // NOLINT(misc-no-recursion)
    if (!place.key) return read(type.source(), place.column);
    const auto is_its = [&](const EdgeGroup& group) { return group.is_key() && group.types()[0] == &type; };
    const EdgeGroup& key = std::ranges::find_if(tables_->groups(), is_its)[static_cast<std::ptrdiff_t>(*place.key)];
    const std::array firsts = firsts_of(key);
    const Extent named = spool_.add([&](Appender& out) {
      std::size_t next = type.stored();
      const auto skip_to = [&](std::size_t node) {
        for (; next < node; ++next) out.push(no_node);
      };
      key.scan([&](const EdgeGroup::Edge& edge) {
        skip_to(edge.source - firsts[0]);
        out.push(edge.target - firsts[1]);
        ++next;
      });
      skip_to(type.count());
    });
    return through(type.source(), place, named, *key.types()[1]);
  }

  Extent of(EdgeGroup& group, const TimePlace& place) {
    if (!place.key) return read(*group.source(), place.column);
    const NodeId first = firsts_of(group).at(*place.key);
    const Extent named = spool_.add([&](Appender& out) {
      group.scan([&](const EdgeGroup::Edge& edge) { out.push((place.key == 0U ? edge.source : edge.target) - first); });
    });
    return through(*group.source(), place, named, *group.types().at(*place.key));
  }

  Extent of(ExampleTable& table, const TimePlace& place) {
    return place.key ? through(table.source(), place, table.nodes(), table.type()) : read(table.source(), place.column);
  }

 private:
  static constexpr Instant unknown{always};

  [[nodiscard]] std::array<NodeId, 2> firsts_of(const EdgeGroup& group) const {
    const auto [source, target] = tables_->ends_of(group);
    return {tables_->types().first(source), tables_->types().first(target)};
  }

  Extent read(SchemaTable& table, std::size_t column) {
    const auto [known, is_new] = read_.try_emplace({&table, column});
    if (is_new) known->second = table.read_times(column, *reader_, spool_);
    return known->second;
  }

  /// For all nodes of the type. Of those that it has already, a store knows only their own times.
  Extent of_all(NodeType& type, const std::string& name) {  // NOLINT(misc-no-recursion)
    SchemaTable& table = type.source();
    require(table.is_open() || type.count() == type.stored(),
            fmt::format("another table takes its time from the column {} of {}, which has no table", shown(name),
                        table.title()),
            "give it a table with that column");
    const auto place = table.is_open() ? std::optional{table.find_time(name, type.key_columns())} : std::nullopt;
    const std::optional<Extent> added = place ? std::optional{of(type, *place)} : std::nullopt;
    if (added && type.stored() == 0) return *added;
    const bool is_own = place ? place == table.time() : plain_heading(name) == plain_heading(type.schema().time);
    return spool_.add([&, this](Appender& out) {
      if (is_own && type.stored() != 0) {
        const Graph& old = *tables_->stored();
        const std::string column = node_times_column(tables_->type_named(type.name()));
        for (Scanner in{store_of(old).bundle.open(column, *context_)}; !in.done();)
          out.push(Instant::of(in.read<Time>(), events_of(old)->clock.digits));
      }
      for (std::size_t node = 0; !is_own && node < type.stored(); ++node) out.push(unknown);
      if (!added) return;
      for (Scanner in{*added}; !in.done();) out.append(in.next<std::byte>());
    });
  }

  /// `named` has each row's node of the `type`, or no_node.
  Extent through(SchemaTable& table, const TimePlace& place, const Extent& named,
                 NodeType& type) {  // NOLINT(*recursion)
    const Extent known = of_all(type, place.beyond);
    const std::uint64_t piece = round_down(context_->arena.available() / 2, page_bytes);
    std::optional<Extent> joined;
    std::optional<std::uint64_t> first_unknown;
    for (std::uint64_t done = 0; !joined || done < known.bytes; done += piece) {
      const Buffer<Instant> held = load<Instant>(known.part(done, std::min(piece, known.bytes - done)));
      std::optional<Scanner> before;
      if (joined) before.emplace(*joined);
      first_unknown.reset();
      joined = spool_.add([&](Appender& out) {
        std::uint64_t row = 0;
        for (Scanner in{named}; !in.done(); ++row) {
          const std::uint64_t at = in.read<NodeId>() - done / sizeof(Instant);
          const Instant earlier = before ? before->read<Instant>() : unknown;
          const Instant time = at < held.size() ? held[at] : earlier;
          if (time == unknown && !first_unknown) first_unknown = row;
          out.push(time);
        }
      });
    }
    if (!first_unknown) return *joined;
    table.table().refuse(*first_unknown, [&](TableRow row) -> RowFault {
      const std::string key = table.table().shown_name(place.column);
      if (is_gap(row[place.column]))
        return {fmt::format("its key {} names no row, so it has no time and could be from the future", key),
                "fill in the key, or remove the row"};
      return {fmt::format("its key {} names a stored {}, whose {} the store has not kept", key, type.name(),
                          shown(place.beyond)),
              fmt::format("import all the data again, with that column as the time of {}", type.source().title())};
    });
  }

  TypedTables* tables_;
  TimeReader* reader_;
  Context* context_;
  Spool spool_;
  std::map<std::pair<const SchemaTable*, std::size_t>, Extent> read_;
};

class TypedTimes {
 public:
  /// Reads and checks them all.
  explicit TypedTimes(TypedTables& tables) : tables_{&tables} {
    const Events* const earlier = tables.earlier() != nullptr ? events_of(tables.earlier()->graph()) : nullptr;
    TimeReader reader{earlier != nullptr ? std::optional{earlier->clock} : std::nullopt};
    TimeSearch search{tables, reader};
    std::vector<std::pair<SchemaTable*, Extent>> found;
    const auto find = [&](auto& owner, SchemaTable& table) {
      if (table.time()) found.emplace_back(&table, search.of(owner, *table.time()));
    };
    for (NodeType& type : tables.nodes()) find(type, type.source());
    for (EdgeGroup& group : tables.groups()) {
      if (!group.is_key()) find(group, *group.source());
    }
    const std::size_t of_graph = found.size();
    if (ExampleTable* const examples = tables.examples()) find(*examples, examples->source());

    const ImportOptions& options = tables.importer().options();
    for (const std::string& text : options.split_at) reader.read(text, split_option);
    if (!options.frozen_at.empty()) reader.read(options.frozen_at, frozen_option);
    events_.clock = reader.clock();
    events_.first = never;
    events_.last = always;
    if (tables.stored() != nullptr) follow(*earlier);
    read_options(options);
    Spool spool{tables.importer().context()};
    for (std::size_t i = 0; i < found.size(); ++i)
      times_[found[i].first] = in_ticks(*found[i].first, found[i].second, i < of_graph || of_graph == 0, spool);
    if (events_.first == never) events_.first = events_.last = 0;
    require_one_unit();
  }

  /// With the clock, and with the first, last and frozen times.
  [[nodiscard]] const Events& events() const { return events_; }
  /// As the user fixed them.
  [[nodiscard]] const std::optional<SplitEnds>& split_ends() const { return split_ends_; }
  /// How many ticks one of the updated store's has become.
  [[nodiscard]] Time factor() const { return factor_; }

  /// Those of its new rows. Empty if it has none.
  [[nodiscard]] Extent of(const SchemaTable& table) const {
    return times_.contains(&table) ? times_.at(&table) : Extent{};
  }

  /// Writes the table's times after those that the store has, and returns the whole column.
  Extent write(const ImportJob& job, std::string_view column, const Extent& added) const {
    const Graph* const old = tables_->stored();
    Appender out = old != nullptr && factor_ == 1 ? job.store.extend(store_of(*old).bundle, column)
                                                  : Appender{job.store.create(column)};
    if (factor_ != 1) {
      for (Scanner in{store_of(*old).bundle.open(column, job.context)}; !in.done();) out.push(refined(in.read<Time>()));
    }
    if (added.bytes != 0) {
      for (Scanner in{added}; !in.done();) out.append(in.next<Time>());
    }
    Extent whole = out.finish();
    job.store.add<Time>(column, whole);
    job.store.close_files();
    return whole;
  }

  /// On the rows up to `last`, and on those with no time.
  void fit_features(Time last) const {
    const auto fit = [&, this](SchemaTable& table) {
      FittedRows rows{.last = last};
      if (last != never) rows.times = of(table);  // Inside the braces, this crashes nvcc 13.0.
      table.fit_features(rows);
      if (tables_->earlier() == nullptr) table.note_dates_without_time();
    };
    for (NodeType& type : tables_->nodes()) fit(type.source());
    for (EdgeGroup& group : tables_->groups()) {
      if (!group.is_key()) fit(*group.source());
    }
  }

 private:
  static constexpr std::string_view split_option = "`ImportOptions::split_at`";
  static constexpr std::string_view frozen_option = "`ImportOptions::frozen_at`";

  [[nodiscard]] std::string tick() const { return spell_time(1, {false, events_.clock.digits}); }

  [[nodiscard]] Time refined(Time stored) const {
    if (stored > -time_limit / factor_ && stored < time_limit / factor_) return stored * factor_;
    throw Error{fmt::format("the new times need steps of {}, in which the store's own are out of range", tick()),
                "round the new times"};
  }

  void follow(const Events& stored) {
    factor_ = Instant::power(events_.clock.digits - stored.clock.digits);
    events_.first = refined(stored.first);
    events_.last = refined(stored.last);
    for (const Time time : {events_.first, events_.last}) note(time, "the store");
    if (stored.frozen_at) events_.frozen_at = refined(*stored.frozen_at);
    const SplitPeriods periods = SplitPeriods::read(store_of(*tables_->stored()).bundle).value_or(SplitPeriods{});
    for (const Time time : {periods.training_to, periods.val_from, periods.test_from}) {
      if (time != always && time != never) static_cast<void>(refined(time));
    }
  }

  void note(Time time, std::string_view where) {
    if (time < least_.first) least_ = {time, std::string{where}};
    if (time > most_.first) most_ = {time, std::string{where}};
  }

  /// With labels in milliseconds and events in seconds, every example would see the whole future.
  void require_one_unit() const {
    const auto unit_of = [this](Time time) -> std::string_view {
      Time count = time / Instant::power(events_.clock.digits);
      for (const std::string_view unit : {"seconds", "milliseconds", "microseconds", "nanoseconds"}) {
        if (count >= 600'000'000 && count < 2'500'000'000) return unit;  // From 1989 to 2049.
        count /= 1000;
      }
      return {};
    };
    const std::string_view coarse = unit_of(least_.first);
    const std::string_view fine = unit_of(most_.first);
    if (events_.clock.has_dates || coarse.empty() || fine.empty() || coarse == fine) return;
    throw Error{fmt::format("the time {} of {} looks like {} since 1970, and {} of {} like {}",
                            spell_time(least_.first, events_.clock), least_.second, coarse,
                            spell_time(most_.first, events_.clock), most_.second, fine),
                "write all the times in one unit; if they are, subtract the earliest from all"};
  }

  void read_options(const ImportOptions& options) {
    const Clock clock = events_.clock;
    if (!options.frozen_at.empty()) events_.frozen_at = parse_time(options.frozen_at, clock, frozen_option);
    if (options.split_at.empty()) return;
    split_ends_ = {parse_time(options.split_at[0], clock, split_option),
                   parse_time(options.split_at[1], clock, split_option), never};
    require(std::ranges::is_sorted(*split_ends_),
            fmt::format("{} has {} before {}", split_option, shown(options.split_at[0]), shown(options.split_at[1])),
            "give the earlier time first, at which validation begins");
  }

  /// The store's first and last times may come from these if they `span` it.
  Extent in_ticks(SchemaTable& table, const Extent& instants, bool span, Spool& spool) {
    std::optional<Instant> beyond;
    Extent ticks = spool.add([&, this](Appender& out) {
      for (Scanner in{instants}; !in.done();) {
        const auto instant = in.read<Instant>();
        const std::optional<Time> time = instant.ticks(events_.clock.digits);
        if (!time) return static_cast<void>(beyond = instant);
        if (span) events_.first = std::min(events_.first, *time), events_.last = std::max(events_.last, *time);
        note(*time, table.title());
        out.push(*time);
      }
    });
    if (!beyond) return ticks;
    table.table().refuse(ticks.bytes / sizeof(Time), [&, this](TableRow /*row*/) {
      return RowFault{
          fmt::format(
              "the time {} is out of range: 64 bits do not count that far in steps of {}, which the finest time needs",
              spell_instant(*beyond, events_.clock.has_dates), tick()),
          "mend it, or round all the times"};
    });
  }

  TypedTables* tables_;
  Events events_;
  Time factor_ = 1;
  std::pair<Time, std::string> least_{never, ""};  // These two are of all tables, and say of which.
  std::pair<Time, std::string> most_{always, ""};
  std::optional<SplitEnds> split_ends_;
  std::map<const SchemaTable*, Extent> times_;
};

}  // namespace capsule::detail
