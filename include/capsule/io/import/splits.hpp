// The train, val and test columns: the source's own ids, sorted and checked, or else a split drawn by the seed.
// Either way they are written in one walk along the labels, so nothing is held for each node. In a store of many
// graphs, read "graph" for "node".
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr std::array every_split{Split::train, Split::val, Split::test};

/// The members of each, ascending.
using SplitLists = std::array<Extent, every_split.size()>;

class SplitWriter {
 public:
  explicit SplitWriter(const ImportJob& job)
      : job_{&job},
        first_{job.extended != nullptr ? job.extended->examples() : 0},
        columns_{job.column(stored::train), job.column(stored::val), job.column(stored::test)} {}

  void add(Split split, std::size_t node) {
    columns_.at(static_cast<std::size_t>(split)).push(static_cast<NodeId>(first_ + node));
  }

  SplitLists finish() {
    const std::array sizes{&job_->report.train, &job_->report.val, &job_->report.test};
    SplitLists written{columns_[0].finish(), columns_[1].finish(), columns_[2].finish()};
    for (std::size_t i = 0; i < written.size(); ++i) {
      job_->store.add<NodeId>(stored::split(every_split.at(i)), written.at(i));
      *sizes.at(i) = written.at(i).bytes / sizeof(NodeId);
    }
    return written;
  }

 private:
  const ImportJob* job_;
  std::size_t first_;
  std::array<Appender, every_split.size()> columns_;
};

/// The labelled nodes of one class, which are shuffled and cut.
struct Stratum {
  std::uint32_t size;
  std::uint32_t seen;
  std::array<std::uint32_t, every_split.size()> cuts;
};

/// Gives each class its share of each split. What rounding leaves over is carried to the next class, so the splits'
/// sizes are exact.
inline void cut_strata(std::span<Stratum> strata, std::uint64_t labelled, const std::array<double, 3>& shares) {
  double share = 0;
  for (std::uint64_t part = 0, taken = 0; part < shares.size(); ++part) {
    share += shares.at(part);
    const auto end =
        std::min(static_cast<std::uint64_t>(std::llround(share * static_cast<double>(labelled))), labelled);
    const std::uint64_t left = std::max<std::uint64_t>(labelled - taken, 1);
    std::uint64_t carried = left / 2;
    for (Stratum& stratum : strata) {
      const std::uint32_t begin = part == 0 ? 0 : stratum.cuts.at(part - 1);
      carried += (stratum.size - begin) * (end - taken);
      stratum.cuts.at(part) = begin + static_cast<std::uint32_t>(carried / left);
      carried %= left;
    }
    taken = end;
  }
}

/// Among the nodes that have a label in `labels`. `sizes` counts them by class, or all as one.
inline void draw_splits(const ImportJob& job, const Extent& labels, std::span<const std::uint64_t> sizes,
                        const std::function<void(Split, std::size_t node)>& add) {
  const std::uint64_t labelled = std::reduce(sizes.begin(), sizes.end());
  if (labelled == 0) return;
  const auto strata = job.context.arena.allocate<Stratum>(sizes.size());
  for (std::size_t i = 0; i < strata.size(); ++i) strata[i].size = static_cast<std::uint32_t>(sizes[i]);
  cut_strata(strata.span(), labelled, job.options.split);

  const std::string unit = fmt::format("{}s", job.outline.example_name());
  const Random random{job.options.seed, Purpose::split};
  Scanner classes{labels};
  for (std::size_t node = 0; node < job.outline.examples(); ++node) {
    if (node % chunk_values == 0) job.context.report({"drawing a split", unit, node, job.outline.examples()});
    const auto stored = classes.read<std::int32_t>();
    if (stored == unlabelled) continue;
    const auto label = static_cast<std::size_t>(stored);
    Stratum& stratum = strata[label];
    const std::uint64_t place = Permutation{stratum.size, random[label]}(stratum.seen++);
    const auto part = static_cast<std::size_t>(std::ranges::upper_bound(stratum.cuts, place) - stratum.cuts.begin());
    if (part < every_split.size()) add(every_split.at(part), node);
  }
  job.context.report({"drawing a split", unit, job.outline.examples(), job.outline.examples()});
  job.report.split_drawn = true;
  const auto& [train, val, test] = job.options.split;
  job.context.notice(fmt::format("the source has no split; drew {:g},{:g},{:g} of the labelled {} with seed {}", train,
                                 val, test, unit, job.options.seed));
}

/// What the user calls a node. It reads all the ids.
inline std::string id_of(std::uint64_t node, const GraphOutline& outline, const SourceParts& source) {
  std::string found = std::to_string(outline.first_id + node);
  source.read_ids([&](std::string_view id) {
    if (node-- == 0) found = id;
  });
  return found;
}

/// A membership is 4 x its node + its split, so that it sorts by node.
inline SplitLists write_given_splits(const ImportJob& job, const SourceParts& source, ExternalSorter<>& memberships,
                                     const Extent& all_labels) {
  SplitWriter splits{job};
  Scanner labels{all_labels};
  std::uint64_t labels_read = 0;
  std::int32_t label = unlabelled;
  SortKey previous = std::numeric_limits<SortKey>::max();
  const auto split_of = [](SortKey key) { return static_cast<Split>(key % 4); };
  memberships.drain([&](std::span<const SortKey> keys) {
    for (const SortKey key : keys) {
      const std::uint64_t node = key / 4;
      for (; labels_read <= node; ++labels_read) label = labels.read<std::int32_t>();
      if (key == previous) {
        ++job.report.repeated_split_ids;
      } else if (node == previous / 4) {
        throw Error{fmt::format("{}: {} {} is in both {} and {}", job.outline.splits_name, job.outline.example_name(),
                                id_of(node, job.outline, source), name_of(split_of(previous)), name_of(split_of(key))),
                    fmt::format("put each {} in one split at most", job.outline.example_name())};
      } else if (label != unlabelled) {
        splits.add(split_of(key), node);
      } else {
        ++job.report.unlabelled_split_ids;
      }
      previous = key;
    }
  });
  if (job.report.repeated_split_ids != 0) {
    job.context.notice(fmt::format("dropped {} repeated ids from the splits", job.report.repeated_split_ids));
  }
  if (job.report.unlabelled_split_ids != 0) {
    job.context.notice(fmt::format("dropped {} {}s with no label from the splits", job.report.unlabelled_split_ids,
                                   job.outline.example_name()));
  }
  return splits.finish();
}

/// Nothing if the source has no splits.
inline std::optional<SplitLists> copy_splits(const ImportJob& job, const SourceParts& source, const Extent& labels) {
  ExternalSorter memberships{job.context, sorter_bytes(job.context), job.outline.examples()};
  bool given = false;
  source.read_splits([&](Split split, std::span<const std::int64_t> nodes) {
    given = true;
    job.context.check_stop();
    for (const std::int64_t id : nodes) {
      const auto node = static_cast<std::uint64_t>(id);
      if (node >= job.outline.examples()) {
        const std::string_view noun = job.outline.example_name();
        throw Error{fmt::format("{0}: the {1} split names {2} {3}, but there are only the {2}s 0 to {4}",
                                job.outline.splits_name, name_of(split), noun, id, job.outline.examples() - 1),
                    fmt::format("list {}s, and count them from 0", noun)};
      }
      memberships.push(4 * node + static_cast<SortKey>(split));
    }
  });
  if (!given) return std::nullopt;
  return write_given_splits(job, source, memberships, labels);
}

/// Returns the training nodes.
inline Extent import_splits(const ImportJob& job, const SourceParts& source, const Extent& labels) {
  if (const auto lists = copy_splits(job, source, labels)) return lists->front();
  SplitWriter splits{job};
  const std::vector<std::uint64_t> all{job.outline.examples() - job.report.unlabelled};
  draw_splits(job, labels, job.report.class_sizes.empty() ? all : job.report.class_sizes,
              [&](Split split, std::size_t node) { splits.add(split, node); });
  return splits.finish().front();
}

}  // namespace capsule::detail
