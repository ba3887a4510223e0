// The neighbour rule of a store with times, which the host follows to carve a capsule and a device to sample it.
//
// An example grows a tree from each of its ends. At every hop, a node hears some of its edges of each relation that are
// from before the example's time. So a row of a batch is a node as one example sees it, and no two examples share one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// Capsules are arrays of 4-byte words, in which a time takes two.
CAPSULE_HOST_DEVICE inline Time time_in(const std::uint32_t* words) {
  return static_cast<Time>(std::uint64_t{words[1]} << 32U | words[0]);
}

/// What an example may see of one list: so many edges, from the one of rank `first` on.
struct Earlier {
  std::uint32_t first;
  std::uint32_t count;

  /// `count_before(time)` searches the list. A `reach` of zero is all of the past.
  template <class Search>
  CAPSULE_HOST_DEVICE static Earlier in(const Search& count_before, Time time, Time reach) {
    const std::uint32_t first = reach == 0 || time < always + reach ? 0 : count_before(time - reach);
    return {first, count_before(time) - first};
  }
};

/// Those of them that it hears, the oldest first.
class Heard {
 public:
  /// `salt` is an example's own in training, and else zero.
  CAPSULE_HOST_DEVICE Heard(Earlier earlier, std::uint32_t fanout, NeighbourRule rule, std::uint32_t salt)
      : earlier_{earlier}, size_{smaller(earlier.count, fanout)} {
    if (rule == NeighbourRule::newest) {
      earlier_ = {earlier.first + earlier.count - size_, size_};
    } else if (size_ != earlier.count) {
      phase_ = salt == 0 ? earlier.count / 2 : Random{}[salt][earlier.count].below(earlier.count);
    }
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t size() const { return size_; }

  /// Its rank in the list. This is systematic sampling, under which every edge is as likely as any other.
  CAPSULE_HOST_DEVICE std::uint32_t operator[](std::uint32_t k) const {
    if (size_ == earlier_.count) return earlier_.first + k;
    return earlier_.first + static_cast<std::uint32_t>((std::uint64_t{k} * earlier_.count + phase_) / size_);
  }

 private:
  Earlier earlier_;
  std::uint32_t size_;
  std::uint32_t phase_ = 0;
};

/// The words of an example, in a capsule and on the way there.
struct SeedLayout {
  static constexpr std::size_t number = 0;
  static constexpr std::size_t salt = 1;
  static constexpr std::size_t time = 2;
  static constexpr std::size_t horizon =
      4;  // It sees what is before this. Only in a frozen store is that not its time.
  static constexpr std::uint32_t unseen = ~0U;

  std::uint32_t ends;
  std::uint32_t label_words;
  std::uint32_t own_width;  // Of a labelled edge's features, which are scaled.

  [[nodiscard]] CAPSULE_HOST_DEVICE static std::size_t node(std::size_t end) { return 6 + 2 * end; }
  /// That node's id in the capsule; or `unseen`, if it is not from before the example, and so shows only its type.
  [[nodiscard]] CAPSULE_HOST_DEVICE static std::size_t local(std::size_t end) { return node(end) + 1; }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t labels() const { return node(ends); }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t own() const { return labels() + label_words; }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t words() const { return own() + own_width; }
};

/// The words of an edge in a capsule. A list there has only the edges that some example hears, and the last one before
/// each example's time and before its window. Their ranks in the whole list then tell how many that example may see.
namespace kept_edge {
inline constexpr std::size_t time = 0;
inline constexpr std::size_t rank = 2;
inline constexpr std::size_t row = 3;  // Scaled, and padded. Last comes its weight, if the model reads those.
}  // namespace kept_edge

/// The rule, for one model on one store.
struct TreeSpec {
  TreeSpec(const HostSession& session, const Demand& demand)
      : types{model_types(session.graph, session.options.time.past_labels)},
        rule{session.options.time.neighbours},
        joins_ends{types->labels_edges()},
        levels{demand.fanout.size() + 1},
        fanout{demand.fanout.begin() + (joins_ends && levels > 1 ? 1 : 0), demand.fanout.end()},
        seeds{joins_ends ? 2 : static_cast<std::uint32_t>(demand.examples->shape.ends),
              static_cast<std::uint32_t>(demand.labelled ? demand.examples->shape.label_words : 0),
              static_cast<std::uint32_t>(joins_ends ? types->nodes.back().width : 0)},
        row_width{minus_or_zero(demand.edge_width, typed_edge::features + timed_edge::own)},
        weighted{demand.edge_values},
        reaches(types->relations.size()) {
    const Graph& graph = session.graph;
    const std::string& history = session.options.time.history;
    const Time reach = history.empty() ? 0 : parse_duration(history, events_of(graph)->clock, "`TimeOptions::history`");
    for (std::size_t number = 0; const Types::Relation& relation : types->relations) {
      // A row's keys stay, however old the rows that they name.
      const bool ages =
          store_of(graph).bundle.has(event_column(table_of(graph, number), event::times)) ||
          (relation.role == Types::Role::given && store_of(graph).bundle.has(node_times_column(relation.source)));
      reaches[number++] = ages ? reach : 0;
    }
  }

  /// An example's rows of level 0.
  [[nodiscard]] std::size_t roots() const { return joins_ends ? 1 : seeds.ends; }

  [[nodiscard]] Payload payload() const {
    return {.label_words = static_cast<std::uint32_t>(seeds.words()),
            .edge_width = static_cast<std::uint32_t>(kept_edge::row + row_width + (weighted ? 1 : 0))};
  }

  std::shared_ptr<const Types> types;  // As the model has them.
  NeighbourRule rule;
  bool joins_ends;  // An example is a row of its own, and its first hop is to its two ends.
  std::size_t levels;
  std::vector<std::uint32_t> fanout;  // From the ends on.
  SeedLayout seeds;
  std::size_t row_width;  // What the model reads of an edge's own.
  bool weighted;
  std::vector<Time> reaches;  // For each relation.
};

/// For what one example hears, which takes `full` times the share that it has of so many bytes.
inline Error too_large_for(std::size_t bytes, double full) {
  const auto more = static_cast<std::size_t>(1.2 * (full - 1) * static_cast<double>(bytes)) + 64_KiB;
  return {"the memory budget has no room for all that one example hears",
          fmt::format("lower `Options::fanout`, or raise `Options::memory` and any `Options::device_memory` by {}",
                      format_size(more))};
}

/// How many rows an example has, at each level of a batch.
struct TreeSizes {
  std::vector<double> mean;
  std::vector<std::size_t> most;

  void widen(const TreeSizes& other) {
    mean.resize(other.mean.size());
    most.resize(other.most.size());
    for (std::size_t level = 0; level < mean.size(); ++level) {
      mean[level] = std::max(mean[level], other.mean[level]);
      most[level] = std::max(most[level], other.most[level]);
    }
  }

  /// For so many examples, with a margin. Any one alone fits.
  [[nodiscard]] BatchLimits limits_for(std::size_t examples) const {
    BatchLimits limits{{examples * most.front()}, {}};
    for (std::size_t level = 1; level < mean.size(); ++level) {
      const auto usual = static_cast<std::size_t>(1.15 * mean[level] * static_cast<double>(examples));
      limits.rows.push_back(std::max(std::min(usual + most[level], examples * most[level]), limits.rows.back()));
      limits.edges.push_back(limits.rows.back());
    }
    return limits;
  }
};

}  // namespace capsule::detail
