// From edges in any order to the store's `offsets` and `sources`, by one external sort of (target, source) keys.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import_job.hpp>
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

/// Writes the two columns from ascending keys.
class AdjacencyWriter {
 public:
  explicit AdjacencyWriter(const ImportJob& job)
      : job_{&job},
        keys_{job.outline.nodes},
        offsets_{job.store.create("offsets")},
        sources_{job.store.create("sources")} {}

  void append(std::span<const SortKey> keys) {
    const bool undirected = job_->options.undirected;
    for (const SortKey key : keys) {
      const NodeId source = keys_.source(key);
      const NodeId target = keys_.target(key);
      if (key == previous_) {
        ++repeats_;
        if (undirected) continue;
      } else if (!undirected && source != target) {
        directions_.add(source, target);
      }
      previous_ = key;
      begin_nodes_through(target);
      sources_.push(source);
      ++edges_;
    }
  }

  void finish() {
    begin_nodes_through(job_->outline.nodes);
    job_->store.add<std::uint64_t>("offsets", offsets_.finish());
    job_->store.add<NodeId>("sources", sources_.finish());
    job_->report.edges = edges_;
    job_->report.repeated_edges = job_->options.undirected ? repeats_ / 2 : repeats_;
    job_->report.one_directional = directions_.most_lack_a_reverse();
  }

 private:
  void begin_nodes_through(std::size_t node) {
    for (; begun_ <= node; ++begun_) offsets_.push(edges_);
  }

  const ImportJob* job_;
  EdgeKeys keys_;
  Appender offsets_;
  Appender sources_;
  DirectionSketch directions_;
  SortKey previous_ = std::numeric_limits<SortKey>::max();  // No edge has this key.
  std::size_t begun_ = 0;
  std::uint64_t edges_ = 0;
  std::uint64_t repeats_ = 0;
};

/// Checks edges and hands their keys to the sorter. `first` edges came before them.
inline void push_edges(const ImportJob& job, std::span<const std::int64_t> sources,
                       std::span<const std::int64_t> targets, std::uint64_t first, ExternalSorter& sorter) {
  const std::size_t nodes = job.outline.nodes;
  const bool undirected = job.options.undirected;
  const EdgeKeys keys{nodes};
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const auto from = static_cast<std::uint64_t>(sources[i]);
    const auto to = static_cast<std::uint64_t>(targets[i]);
    if (from >= nodes || to >= nodes) {
      throw job.no_such_node(job.outline.edges_name, fmt::format("edge {}", first + i),
                             from >= nodes ? sources[i] : targets[i]);
    }
    if (from == to) {
      ++job.report.self_loops;
      if (undirected) continue;
    }
    sorter.push(keys.key(from, to));
    if (undirected) sorter.push(keys.key(to, from));
  }
}

template <GraphSource Source>
void import_edges(const ImportJob& job, Source& source) {
  ExternalSorter sorter{job.context, job.sorter_bytes(), job.outline.edges * (job.options.undirected ? 2 : 1)};
  std::uint64_t given = 0;
  source.read_edges(EdgeSink{[&](std::span<const std::int64_t> sources, std::span<const std::int64_t> targets) {
    if (sources.size() != targets.size()) {
      throw Error{
          fmt::format("{}: {} sources came with {} targets", job.outline.edges_name, sources.size(), targets.size()),
          "give one of each for every edge"};
    }
    for (std::size_t done = 0; done < sources.size(); done += chunk_values) {
      const std::size_t count = std::min(chunk_values, sources.size() - done);
      push_edges(job, sources.subspan(done, count), targets.subspan(done, count), given, sorter);
      given += count;
      job.context.report({"sorting edges", "edges", given, std::max(given, job.outline.edges)});
    }
  }});

  AdjacencyWriter adjacency{job};
  std::uint64_t merged = 0;
  sorter.drain([&](std::span<const SortKey> keys) {
    adjacency.append(keys);
    job.context.report({"merging edges", "edges", merged += keys.size(), sorter.size()});
  });
  adjacency.finish();
  if (job.report.one_directional) {
    job.context.notice(
        "most edges have no reverse, so messages will flow one way only; if the graph is undirected, import it with "
        "--undirected");
  }
}

}  // namespace capsule::detail
