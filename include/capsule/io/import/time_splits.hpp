// The split by time: training takes the earliest examples, validation the next and the test the last, and equal times
// stay together. Each split is one walk along the examples' times, after one sort of them if shares decide.
//
// A store that grows is cut again. If its examples have come in order of time, its splits end to end are that sort,
// so then no time is read but those of the new examples and of a few binary searches.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>

#include <capsule/core/function_ref.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Each split has the examples before its own time, and not before that of the split before.
using SplitEnds = std::array<Time, every_split.size()>;

/// What a store says of the times of its splits.
struct SplitPeriods {
  enum class By : std::uint8_t { shares, times, source };

  By by = By::shares;
  Time training_to = always;  // Its last example's.
  Time val_from = never;      // These two are as the user fixed them, or else their first examples'.
  Time test_from = never;
  bool in_order = false;  // The splits end to end are all the labelled examples, and ascend in time.

  /// Nothing if the examples have no times. A tick of the store becomes `factor` ticks.
  static std::optional<SplitPeriods> read(const Bundle& store, Time factor = 1) {
    if (!store.has("split_by")) return std::nullopt;
    const auto time = [&](std::string_view name, Time absent) {
      return store.has(name) ? store.number<Time>(name) * factor : absent;
    };
    return SplitPeriods{static_cast<By>(std::ranges::find(names, store.text("split_by")) - names.begin()),
                        time("training_to", always), time("val_from", never), time("test_from", never),
                        store.has("examples_in_order")};
  }

  void write(BundleWriter& store) const {
    store.set("split_by", names.at(static_cast<std::size_t>(by)));
    if (training_to != always) store.set("training_to", training_to);
    if (val_from != never) store.set("val_from", val_from);
    if (test_from != never) store.set("test_from", test_from);
    if (in_order) store.set("examples_in_order", 1);
  }

  [[nodiscard]] SplitEnds ends() const { return {std::min(val_from, test_from), test_from, never}; }

  /// Of an example in that split.
  void note(Split split, Time time) {
    if (split == Split::train) training_to = std::max(training_to, time);
    Time& from = split == Split::val ? val_from : test_from;
    if (split != Split::train && by != By::times) from = std::min(from, time);
  }

 private:
  static constexpr std::array<std::string_view, 3> names{"shares", "times", "source"};
};

struct ExampleTimes {
  Extent times;
  std::optional<Extent> labels{};  // Nothing: links, which need none.

  [[nodiscard]] std::size_t size() const { return times.bytes / sizeof(Time); }

  [[nodiscard]] ExampleTimes from(std::size_t first) const {
    const auto rest = [&](const Extent& all, std::size_t bytes) {
      return all.part(first * bytes, all.bytes - first * bytes);
    };
    ExampleTimes later{rest(times, sizeof(Time))};
    if (labels) later.labels = rest(*labels, sizeof unlabelled);
    return later;
  }

  /// Calls `visit(example, time)`.
  void for_each_labelled(const auto& visit) const {
    std::optional<Scanner> classes;
    if (labels) classes.emplace(*labels);
    NodeId example = 0;
    for (Scanner in{times}; !in.done(); ++example) {
      const auto time = in.read<Time>();
      if (!classes || classes->read<std::int32_t>() != unlabelled) visit(example, time);
    }
  }

  /// Calls `add(split, example)`.
  void divide(const SplitEnds& ends, const auto& add) const {
    for_each_labelled([&](NodeId example, Time time) {
      const auto part = static_cast<std::size_t>(std::ranges::upper_bound(ends, time) - ends.begin());
      if (part < ends.size()) add(every_split.at(part), example);
    });
  }

  /// How many have labels, if those ascend in time from `earliest`.
  [[nodiscard]] std::optional<std::size_t> count_in_order(Time earliest = always) const {
    std::size_t count = 0;
    bool ascend = true;
    for_each_labelled([&](NodeId /*example*/, Time time) { ++count, ascend &= std::exchange(earliest, time) <= time; });
    return ascend ? std::optional{count} : std::nullopt;
  }
};

/// Where each split ends among `count` ascending times. A cut among equal ones moves to their nearer end, unless that
/// leaves a split empty.
inline std::array<NodeId, 3> cut_by_shares(NodeId count, const std::array<double, 3>& shares,
                                           FunctionRef<Time(NodeId)> time_at) {
  std::array<NodeId, 3> ends{};
  double share = 0;
  NodeId end = 0;
  for (std::size_t part = 0; part < ends.size(); ends.at(part++) = end) {
    share += shares.at(part);
    const NodeId begin = end;
    end = static_cast<NodeId>(std::clamp<double>(std::round(share * count), begin, count));
    if (end == begin || end == count) continue;
    const auto ranks = std::views::iota(begin, count);
    const auto equal = std::ranges::equal_range(ranks, time_at(end), {}, time_at);
    const auto low = static_cast<NodeId>(begin + (equal.begin() - ranks.begin()));
    const auto high = static_cast<NodeId>(low + equal.size());
    const bool starves_next = high == count && part + 1 < ends.size();
    end = low != begin && (end - low <= high - end || starves_next) ? low : high;
  }
  return ends;
}

inline SplitEnds ends_by_shares(const ExampleTimes& examples, const std::array<double, 3>& shares, Context& context) {
  const Extent sorted = in_scratch(context, [&](Appender& out) {
    ExternalSorter sorter{context, sorter_bytes(context), examples.size()};
    examples.for_each_labelled(
        [&](NodeId /*example*/, Time time) { sorter.push(static_cast<SortKey>(time + time_limit)); });
    sorter.drain([&](std::span<const SortKey> keys) { out.append(keys); });
  });
  ColumnWindow keys{sorted, page_bytes};
  const auto count = static_cast<NodeId>(sorted.bytes / sizeof(SortKey));
  const auto time_at = [&](NodeId rank) { return rank == count ? never : keys.at<Time>(rank) - time_limit; };
  SplitEnds ends{};
  std::ranges::transform(cut_by_shares(count, shares, time_at), ends.begin(), time_at);
  return ends;
}

/// Cuts a store whose SplitPeriods are in order, and whose new examples ascend from its last. `job` extends it.
inline SplitPeriods cut_in_order(const ImportJob& job, const ExampleTimes& examples) {
  const Graph& old = *job.extended;
  const Extent added = in_scratch(job.context, [&](Appender& out) {
    examples.from(old.examples()).for_each_labelled([&](NodeId example, Time /*time*/) {
      out.push(static_cast<NodeId>(old.examples() + example));
    });
  });
  const std::array lists{open_column(old, stored::train, job.context), open_column(old, stored::val, job.context),
                         open_column(old, stored::test, job.context), added};
  const auto for_ranks = [&](std::uint64_t begin, std::uint64_t end, const auto& visit) {
    begin *= sizeof(NodeId);
    end *= sizeof(NodeId);
    for (const Extent& list : lists) {
      if (begin < std::min(end, list.bytes)) visit(list.part(begin, std::min(end, list.bytes) - begin));
      begin = minus_or_zero(begin, list.bytes);
      end = minus_or_zero(end, list.bytes);
    }
  };
  ColumnWindow times{examples.times, page_bytes};
  const auto time_at = [&](NodeId rank) {
    NodeId example = 0;
    for_ranks(rank, rank + 1, [&](const Extent& one) { example = Scanner{one}.read<NodeId>(); });
    return times.at<Time>(example);
  };
  const auto count = static_cast<NodeId>(old.size(Split::train) + old.size(Split::val) + old.size(Split::test) +
                                         added.bytes / sizeof(NodeId));
  const std::array<NodeId, 3> ends = cut_by_shares(count, job.options.split, time_at);

  SplitPeriods periods{.in_order = ends.back() == count};
  const std::array sizes{&job.report.train, &job.report.val, &job.report.test};
  for (std::size_t part = 0; const Split split : every_split) {
    const NodeId begin = part == 0 ? 0 : ends.at(part - 1);
    const NodeId end = ends.at(part);
    const bool goes_on = split == Split::train && end >= old.size(split);
    Appender out = goes_on ? job.column(stored::train) : Appender{job.store.create(stored::split(split))};
    for_ranks(goes_on ? old.size(split) : begin, end, [&](const Extent& members) {
      for (Scanner in{members}; !in.done();) out.append(in.next<NodeId>());
    });
    job.store.add<NodeId>(stored::split(split), out.finish());
    *sizes.at(part++) = end - begin;
    if (begin != end) periods.note(split, time_at(split == Split::train ? end - 1 : begin));
  }
  return periods;
}

}  // namespace capsule::detail
