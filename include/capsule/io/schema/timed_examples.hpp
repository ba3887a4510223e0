// The examples of a store with times: which rows they are, their labels, and their splits. In an update, edges and
// moments are appended. Nodes' labels are written again, since they may come late.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/label_update.hpp>
#include <capsule/io/import/labels.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/import/time_splits.hpp>
#include <capsule/io/schema/typed_tables.hpp>
#include <capsule/io/schema/typed_times.hpp>

namespace capsule::detail {

class TimedExamplesWriter {
  using Kind = Events::Examples;
  using By = SplitPeriods::By;

 public:
  TimedExamplesWriter(TypedTables& tables, const TypedTimes& times)
      : tables_{&tables},
        times_{&times},
        old_{tables.stored()},
        events_{times.events()},
        parts_{tables.importer().context()} {
    const std::size_t rows = find_rows();
    events_.example_count = rows + (appends() ? old_->examples() : 0);
    require(events_.example_count <= most_nodes,
            fmt::format("there are {} examples, and a store holds at most {}", events_.example_count, most_nodes),
            "import a part of the history");
    require(!time_column_.empty() || !times.split_ends(),
            "`ImportOptions::split_at` is given, and no example has a time",
            "give the table with the labels a time, or leave it out");
    parts_.outline.nodes = rows;
    tables.place_labels(parts_, 0, rows);
  }

  /// Its nodes are the examples whose labels it reads.
  [[nodiscard]] const GraphOutline& outline() const { return parts_.outline; }
  /// With all but the tables.
  [[nodiscard]] const Events& events() const { return events_; }

  /// Writes the nodes' and the examples' times, the labels and the splits. Returns the end of the training period.
  Time write(const ImportJob& whole) {
    ImportJob job = whole;
    if (appends()) job.extended = old_;
    const Extent times = write_times(job);
    write_labels(job);
    if (time_column_.empty()) return draw(job), old_ != nullptr ? never : events_.end_of_fitting(never);

    ExampleTimes examples{times};
    if (events_.examples != Kind::links) examples.labels = labels_.labels;
    const SplitPeriods periods = split(job, examples);
    periods.write(job.store);
    comment_on(periods, job);
    return old_ != nullptr || periods.training_to == always ? never : events_.end_of_fitting(periods.training_to);
  }

  /// For the search for giveaways. Moments are no rows of a table that has features.
  [[nodiscard]] StoredLabels labels_of_rows() const {
    return events_.examples == Kind::nodes || events_.examples == Kind::edges ? labels_ : StoredLabels{};
  }

 private:
  [[nodiscard]] bool appends() const { return old_ != nullptr && events_.examples != Kind::nodes; }

  /// Settles the kind, and the column that has the examples' times, if any does.
  std::size_t find_rows() {
    const std::optional<std::size_t> type = tables_->types().labelled;
    if (type && tables_->labelled_edges() == nullptr) {
      const ExampleTable* const table = tables_->examples();
      const EarlierStore* const earlier = tables_->earlier();
      if (earlier != nullptr ? events_of(earlier->graph())->examples == Kind::moments
                             : table != nullptr && table->are_moments()) {
        events_.examples = Kind::moments;
        time_column_ = stored::example_times;
        return table != nullptr ? table->nodes().bytes / sizeof(NodeId) : 0;
      }
      events_.examples = Kind::nodes;
      if (!tables_->nodes()[*type].schema().time.empty()) time_column_ = node_times_column(*type);
      return tables_->nodes()[*type].count();
    }
    const auto& groups = tables_->groups();
    const auto group = std::ranges::find_if(groups, &EdgeGroup::has_examples);
    events_.examples = type ? Kind::edges : Kind::links;
    if (group == groups.end()) return 0;
    events_.example_table = static_cast<std::size_t>(group - groups.begin());
    time_column_ = event_column(events_.example_table, event::times);
    return group->size();
  }

  /// Returns the examples'.
  [[nodiscard]] Extent write_times(const ImportJob& job) const {
    Extent own;
    const auto write_column = [&, this](const std::string& column, const Extent& added) {
      Extent whole = times_->write(job, column, added);
      if (column == time_column_) own = std::move(whole);
    };
    for (std::size_t type = 0; type < tables_->nodes().size(); ++type) {
      NodeType& nodes = tables_->nodes()[type];
      if (!nodes.schema().time.empty()) write_column(node_times_column(type), times_->of(nodes.source()));
    }
    for (std::size_t table = 0; table < tables_->groups().size(); ++table) {
      EdgeGroup& group = tables_->groups()[table];
      if (!group.schema().time.empty()) write_column(event_column(table, event::times), times_->of(*group.source()));
    }
    if (events_.examples != Kind::moments) return own;
    ExampleTable* const table = tables_->examples();
    write_column(time_column_, table != nullptr ? times_->of(table->source()) : Extent{});
    Appender nodes = job.column(stored::example_nodes);
    if (table != nullptr) {
      for (Scanner in{table->nodes()}; !in.done();) nodes.append(in.next<NodeId>());
    }
    job.store.add<NodeId>(stored::example_nodes, nodes.finish());
    return own;
  }

  void write_labels(const ImportJob& job) {
    if (events_.examples == Kind::links) {
      job.store.set("classes", 0);
      job.store.set("label_kind", name_of(LabelKind::classes));
    } else if (old_ != nullptr && !appends()) {
      late_.emplace(std::vector<StoredRun>{{*old_, 0, old_->examples(), 0}}, parts_, job.context);
      labels_.labels = late_->write_labels(job);
    } else {
      labels_ = LabelImport{job, true}.run(parts_);
      if (old_ == nullptr && events_.example_count != 0) comment_on_labels(job);
      require(old_ == nullptr ||
                  (labels_.kind == old_->label_kind() && (!labels_.targets || labels_.width == old_->outputs())),
              "the new labels are not of the kind and number that the store has", "give the same labels, or none");
    }
  }

  /// For examples with no time.
  void draw(const ImportJob& job) {
    if (events_.examples == Kind::links) {
      SplitWriter{job}.finish();
      return job.context.notice("nothing has a label, and no table of edges has a time, so there are no examples");
    }
    if (late_) {
      late_->write_splits(job, labels_.labels);
    } else {
      labels_.train = import_splits(job, parts_, labels_.labels);
    }
    if (job.report.split_drawn)
      job.context.notice(
          "the labelled nodes have no time, so they are split at random, and each sees the whole history");
  }

  [[nodiscard]] bool has_given_splits() const {
    struct Given {};
    try {
      parts_.read_splits([](Split /*split*/, std::span<const std::int64_t> /*examples*/) { throw Given{}; });
    } catch (const Given&) {
      return true;
    }
    return false;
  }

  SplitPeriods split(const ImportJob& job, const ExampleTimes& examples) {
    const bool is_given = has_given_splits();
    if (const std::optional<SplitEnds>& ends = times_->split_ends()) {
      if (is_given)
        job.context.notice(job.outline.splits_name +
                           ": its split is not used, since `ImportOptions::split_at` is given");
      return cut_all(job, examples, {.by = By::times, .val_from = (*ends)[0], .test_from = (*ends)[1]}, *ends);
    }
    const SplitPeriods before =
        old_ != nullptr ? SplitPeriods::read(store_of(*old_).bundle, times_->factor()).value_or(SplitPeriods{})
                        : SplitPeriods{};
    if (is_given || before.by != By::shares) return add_to_splits(job, examples, before, is_given);
    job.report.split_drawn = true;
    if (appends() && before.in_order &&
        examples.from(old_->examples()).count_in_order(last_stored_time(examples, job.context)))
      return cut_in_order(job, examples);
    SplitPeriods periods = cut_all(job, examples, {}, ends_by_shares(examples, job.options.split, job.context));
    periods.in_order = examples.count_in_order() == job.report.train + job.report.val + job.report.test;
    return periods;
  }

  /// Of a store whose examples are in order.
  [[nodiscard]] Time last_stored_time(const ExampleTimes& examples, Context& context) const {
    for (const Split split : {Split::test, Split::val, Split::train}) {
      if (old_->size(split) == 0) continue;
      ColumnWindow members{open_column(*old_, stored::split(split), context), page_bytes};
      return ColumnWindow{examples.times, page_bytes}.at<Time>(members.at<NodeId>(old_->size(split) - 1));
    }
    return always;
  }

  SplitPeriods cut_all(ImportJob job, const ExampleTimes& examples, const SplitPeriods& periods,
                       const SplitEnds& ends) {
    job.extended = nullptr;
    return noted(periods, job, examples, divided(job, examples, ends));
  }

  static SplitLists divided(const ImportJob& job, const ExampleTimes& examples, const SplitEnds& ends) {
    SplitWriter splits{job};
    examples.divide(ends, [&](Split split, NodeId example) { splits.add(split, example); });
    return splits.finish();
  }

  /// Stored examples stay where they are. New ones go where the source says, or else by their times.
  SplitPeriods add_to_splits(const ImportJob& job, const ExampleTimes& examples, SplitPeriods periods, bool is_given) {
    const SplitEnds ends = periods.ends();
    if (is_given && periods.by == By::shares) periods.by = By::source;
    periods.in_order = false;
    const ExampleTimes added = examples.from(appends() ? old_->examples() : 0);
    const auto by_time = [&](const Extent& fresh, const auto& add) {
      ExampleTimes{examples.times, fresh}.divide(ends, add);
    };
    return noted(periods, job, examples,
                 late_      ? late_->write_splits(job, labels_.labels, by_time)
                 : is_given ? copy_splits(job, parts_, labels_of(added, job.context)).value()
                            : divided(job, added, ends));
  }

  /// Links all count as labelled.
  static Extent labels_of(const ExampleTimes& examples, Context& context) {
    if (examples.labels) return *examples.labels;
    return in_scratch(context, [&](Appender& out) {
      for (std::size_t link = 0; link < examples.size(); ++link) out.push(std::int32_t{0});
    });
  }

  /// With the times of those members that `job` has written.
  SplitPeriods noted(SplitPeriods periods, const ImportJob& job, const ExampleTimes& examples,
                     const SplitLists& lists) {
    labels_.train = lists.front();
    ColumnWindow times{examples.times, job.context.stream_bytes()};
    for (const Split split : every_split) {
      const Extent& all = lists.at(static_cast<std::size_t>(split));
      const std::uint64_t kept = job.extended != nullptr ? job.extended->size(split) * sizeof(NodeId) : 0;
      for (Scanner in{all.part(kept, all.bytes - kept)}; !in.done();)
        periods.note(split, times.at<Time>(in.read<NodeId>()));
    }
    return periods;
  }

  void comment_on(const SplitPeriods& periods, const ImportJob& job) const {
    const auto spelled = [this](Time time) { return spell_time(time, events_.clock); };
    const Time held_out = periods.ends().front();
    if (periods.training_to > held_out) {
      job.context.notice(
          fmt::format("{}: the training examples go on until {}, and held-out ones begin at {}, so their scores will "
                      "not show how well the future is predicted; `ImportOptions::split_at` splits by time",
                      job.outline.splits_name, spelled(periods.training_to), spelled(held_out)));
    }
    if (events_.frozen_at && old_ != nullptr && events_.last > *events_.frozen_at)
      job.context.notice(fmt::format(
          "the store is frozen at {}, so no example sees a later row; `ImportOptions::frozen_at` moves that",
          spelled(*events_.frozen_at)));
    const ImportReport& report = job.report;
    if (periods.by == By::source || report.train + report.val + report.test == 0) return;
    const auto from = [&](Time time) { return time == never ? "" : " from " + spelled(time); };
    job.context.notice(
        fmt::format("split by time: {} examples for training, {} for validation{}, and {} for the test{}", report.train,
                    report.val, from(periods.val_from), report.test, from(periods.test_from)));
  }

  TypedTables* tables_;
  const TypedTimes* times_;
  const Graph* old_;  // Null, unless it is updated.
  Events events_;
  std::string time_column_;  // Empty if the examples have no times.
  Dataset parts_;
  std::optional<LabelUpdate> late_;
  StoredLabels labels_;
};

}  // namespace capsule::detail
