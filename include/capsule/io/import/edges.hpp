// From edges in any order to the store's `offsets`, `sources`, `weights` and `strengths`, by one external sort of
// (target, source) keys.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// An edge as a sort key of as few bits as the node count allows.
class EdgeKeys {
 public:
  explicit EdgeKeys(std::size_t nodes) : bits_{64U - static_cast<unsigned>(std::countl_zero(nodes - 1))} {}

  [[nodiscard]] SortKey key(std::uint64_t source, std::uint64_t target) const { return target << bits_ | source; }
  [[nodiscard]] NodeId source(SortKey key) const { return static_cast<NodeId>(key & ((SortKey{1} << bits_) - 1)); }
  [[nodiscard]] NodeId target(SortKey key) const { return static_cast<NodeId>(key >> bits_); }

 private:
  unsigned bits_;
};

/// Estimates how many edges lack their reverse, with the sketch of Alon, Matias and Szegedy (1996). An edge adds a
/// random sign to a random counter and its reverse takes it away, so the squares add up to about the number left.
class DirectionSketch {
 public:
  /// Each edge once, and no self loop.
  void add(NodeId source, NodeId target) {
    const std::uint64_t bits =
        Random{}[std::uint64_t{std::min(source, target)} << 32U | std::max(source, target)].bits();
    counters_[(bits >> 1U) % counters_.size()] += ((bits & 1U) != 0) == (source < target) ? 1 : -1;
    ++edges_;
  }

  [[nodiscard]] bool most_lack_a_reverse() const {
    double unpaired = 0;
    for (const std::int64_t counter : counters_)
      unpaired += static_cast<double>(counter) * static_cast<double>(counter);
    return 2 * unpaired > static_cast<double>(edges_);
  }

 private:
  std::array<std::int64_t, 2048> counters_{};
  std::uint64_t edges_ = 0;
};

/// Writes edges that come in ascending order, and reports on them. An undirected graph loses its repeats here.
class EdgeMerger {
 public:
  EdgeMerger(const ImportJob& job, bool weighted)
      : job_{&job}, keys_{job.outline.nodes}, out_{job.store, job.outline.nodes, weighted, job.outline.edges_name} {}

  void append(SortKey key, float weight) {
    const bool undirected = job_->options.undirected;
    const NodeId source = keys_.source(key);
    const NodeId target = keys_.target(key);
    if (key == previous_) {
      ++repeats_;
      weights_differ_ = weights_differ_ || weight != previous_weight_;
      if (undirected) return;
    } else if (!undirected && source != target) {
      directions_.add(source, target);
    }
    previous_ = key;
    previous_weight_ = weight;
    out_.push(source, target, weight);
  }

  /// Edges of a store without weights, which need no checks.
  void copy(NodeId target, std::span<const NodeId> sources) {
    previous_ = keys_.key(sources.back(), target);
    out_.append(target, sources);
  }

  Adjacency finish() {
    ImportReport& report = job_->report;
    report.edges = out_.edges();
    report.repeated_edges = job_->options.undirected ? repeats_ / 2 : repeats_;
    report.one_directional = directions_.most_lack_a_reverse();
    report.isolated_nodes = job_->outline.nodes - out_.hearing();
    if (weights_differ_ && job_->options.undirected)
      job_->context.notice("some edges are given again with another weight; each keeps its largest");
    return out_.finish();
  }

 private:
  const ImportJob* job_;
  EdgeKeys keys_;
  EdgeWriter out_;
  DirectionSketch directions_;
  SortKey previous_ = std::numeric_limits<SortKey>::max();  // No edge has this key.
  float previous_weight_ = 1;
  bool weights_differ_ = false;
  std::uint64_t repeats_ = 0;
};

/// Checks edges and sorts them. A WideKey has the weight in its last 32 bits, so that the heaviest repeat comes first.
template <class Key>
class EdgeSorter {
 public:
  explicit EdgeSorter(const ImportJob& job)
      : job_{&job},
        keys_{job.outline.nodes},
        sorter_{job.context, sorter_bytes(job.context), job.outline.edges * (job.options.undirected ? 2 : 1)} {}

  void push(EdgeSink::Ends sources, EdgeSink::Ends targets, std::span<const float> weights) {
    const GraphOutline& outline = job_->outline;
    if (sources.size() != targets.size() || weights.size() != (outline.weighted ? sources.size() : 0)) {
      throw Error{fmt::format("{}: {} sources came with {} targets and {} weights", outline.edges_name, sources.size(),
                              targets.size(), weights.size()),
                  "give every edge a source and a target, and a weight if the outline says so"};
    }
    const bool undirected = job_->options.undirected;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const auto from = static_cast<std::uint64_t>(sources[i]);
      const auto to = static_cast<std::uint64_t>(targets[i]);
      if (from >= outline.nodes || to >= outline.nodes) {
        throw job_->no_such_node(outline.edges_name, fmt::format("edge {}", given_),
                                 from >= outline.nodes ? sources[i] : targets[i]);
      }
      const float weight = outline.weighted ? checked(weights[i]) : 1;
      if (given_++ % chunk_values == 0)
        job_->context.report({"sorting edges", "edges", given_, std::max(given_, outline.edges)});
      if (from == to) {
        ++job_->report.self_loops;
        if (undirected) continue;
      }
      add(from, to, weight);
      if (undirected) add(to, from, weight);
    }
  }

  /// One that is known to be sound, as it is.
  void add(std::uint64_t source, std::uint64_t target, float weight) {
    weighted_ = weighted_ || weight != 1;
    sorter_.push(pack(keys_.key(source, target), weight));
  }

  /// Merges them with those of `earlier`, unless that is null. Weights that are all 1 are not stored.
  Adjacency write(const Graph* earlier) {
    EdgeMerger adjacency{*job_, weighted_ || (earlier != nullptr && earlier->weighted())};
    std::optional<EdgeCursor> stored;
    if (earlier != nullptr) stored.emplace(*earlier, job_->context, earlier->weighted(), "");
    const auto take_stored_through = [&](Key last) {
      if constexpr (has_weights) {
        stored->take_while([&](NodeId source, NodeId target, float weight) {
          const SortKey edge = keys_.key(source, target);
          return pack(edge, weight) <= last && (adjacency.append(edge, weight), true);
        });
      } else {
        stored->take_runs_through(keys_.source(last), keys_.target(last),
                                  [&](NodeId target, std::span<const NodeId> run) { adjacency.copy(target, run); });
      }
    };
    std::uint64_t merged = 0;
    sorter_.drain([&](std::span<const Key> keys) {
      for (const Key key : keys) {
        if (stored) take_stored_through(key);
        if constexpr (has_weights) {
          adjacency.append(static_cast<SortKey>(key >> 32U),
                           std::bit_cast<float>(descending(static_cast<std::uint32_t>(key))));
        } else {
          adjacency.append(key, 1);
        }
      }
      job_->context.report({"merging edges", "edges", merged += keys.size(), sorter_.size()});
    });
    if (stored) take_stored_through(~Key{0});
    return adjacency.finish();
  }

 private:
  static constexpr bool has_weights = std::is_same_v<Key, WideKey>;

  /// From a float's bits to a number that falls as the float rises, and back.
  static std::uint32_t descending(std::uint32_t bits) { return bits >> 31U != 0 ? bits : bits ^ 0x7FFFFFFFU; }

  static Key pack(SortKey edge, [[maybe_unused]] float weight) {
    if constexpr (has_weights) return Key{edge} << 32U | descending(std::bit_cast<std::uint32_t>(weight));
    return edge;
  }

  [[nodiscard]] float checked(float weight) const {
    if (is_finite(weight)) return weight;
    throw Error{fmt::format("{}: edge {} has the weight {}", job_->outline.edges_name, given_, weight),
                "give a finite number"};
  }

  const ImportJob* job_;
  EdgeKeys keys_;
  ExternalSorter<Key> sorter_;
  std::uint64_t given_ = 0;
  bool weighted_ = false;
};

/// Nodes that neither hear nor speak. It takes a bit for each node, or several scans if memory lacks that.
inline std::size_t count_isolated(const Adjacency& adjacency, std::size_t nodes, Context& context) {
  Scanner offsets{adjacency.offsets};
  const std::size_t words = std::min(nodes / 64 + 1, context.arena.available() / 2 / sizeof(std::uint64_t));
  std::size_t isolated = 0;
  auto begin = offsets.read<std::uint64_t>();
  for (std::size_t first = 0; first < nodes; first += 64 * words) {
    const auto speaks = context.arena.allocate<std::uint64_t>(words);
    for (Scanner sources{adjacency.sources}; !sources.done();) {
      for (const NodeId source : sources.next<NodeId>()) {
        if (const std::size_t at = source - first; at < 64 * words) speaks[at / 64] |= std::uint64_t{1} << at % 64;
      }
    }
    for (std::size_t at = 0; at < std::min(64 * words, nodes - first); ++at) {
      const auto end = offsets.read<std::uint64_t>();
      if (std::exchange(begin, end) == end && (speaks[at / 64] >> at % 64 & 1U) == 0) ++isolated;
    }
  }
  return isolated;
}

template <class Use>
Adjacency with_edge_sorter(const ImportJob& job, bool weighted, const Use& use) {
  return weighted ? use(EdgeSorter<WideKey>{job}) : use(EdgeSorter<SortKey>{job});
}

/// Writes the edges that `read` gives, with those of `earlier` unless that is null.
inline Adjacency add_edges(const ImportJob& job, const Graph* earlier,
                           const std::function<void(const EdgeSink&)>& read) {
  const bool weighted = job.outline.weighted || (earlier != nullptr && earlier->weighted());
  Adjacency adjacency = with_edge_sorter(job, weighted, [&](auto&& sorter) {
    read(EdgeSink{[&](auto sources, auto targets, auto weights) { sorter.push(sources, targets, weights); }});
    return sorter.write(earlier);
  });
  std::uint64_t loops = job.options.undirected ? 0 : job.report.self_loops;
  if (earlier != nullptr && store_of(*earlier).bundle.has("self_loops"))
    loops += store_of(*earlier).bundle.number<std::uint64_t>("self_loops");
  if (loops != 0) job.store.set("self_loops", loops);
  return adjacency;
}

inline Adjacency import_edges(const ImportJob& job, const SourceParts& source) {
  Adjacency adjacency = add_edges(job, nullptr, source.read_edges);
  if (!job.options.undirected && job.report.isolated_nodes != 0) {
    job.report.isolated_nodes = count_isolated(adjacency, job.outline.nodes, job.context);
  }
  if (job.options.undirected) job.store.set("undirected", 1);
  if (job.report.one_directional) {
    job.context.notice(
        "most edges have no reverse, so messages will flow one way only; if the graph is undirected, import it with "
        "`ImportOptions::undirected`");
  }
  return adjacency;
}

}  // namespace capsule::detail
