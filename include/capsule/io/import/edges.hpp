// From edges in any order to the store's columns. Bare and merely weighted edges take one external sort of
// (target, source) keys. Those that have an identity are never merged, and are sorted with their rows.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include <capsule/core/random.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/sort_rows.hpp>
#include <capsule/io/import/given_edges.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/stored_runs.hpp>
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

/// Writes edges that come in ascending order, and reports on them. An undirected graph loses its repeats here,
/// unless its edges have an identity.
class EdgeMerger {
 public:
  EdgeMerger(const ImportJob& job, const EdgeShape& shape)
      : job_{&job}, keys_{job.outline.nodes}, out_{job.store, job.outline.nodes, shape, job.outline.edges_name} {}

  void append(SortKey key, float weight, EdgeRow row = {}) {
    const bool undirected = job_->options.undirected;
    const NodeId source = keys_.source(key);
    const NodeId target = keys_.target(key);
    if (key == previous_) {
      repeats_ += undirected && source > target ? 0 : 1;
      if (undirected && row.empty()) {
        weights_differ_ = weights_differ_ || weight != previous_weight_;
        return;
      }
    } else if (!undirected && source != target) {
      directions_.add(source, target);
    }
    previous_ = key;
    previous_weight_ = weight;
    out_.push(source, target, weight, row);
  }

  /// Edges of a store without weights, which need no checks.
  void copy(NodeId target, std::span<const NodeId> sources) {
    previous_ = keys_.key(sources.back(), target);
    out_.append(target, sources);
  }

  Adjacency finish() {
    ImportReport& report = job_->report;
    report.edges = out_.edges();
    report.repeated_edges = repeats_;
    report.one_directional = directions_.most_lack_a_reverse();
    report.isolated_nodes = job_->outline.nodes - out_.hearing();
    if (weights_differ_) job_->context.notice("some edges are given again with another weight; each keeps its largest");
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

/// For edges with no identity. A WideKey has the weight in its last 32 bits, so that the heaviest repeat comes first.
template <class Key>
class EdgeSorter {
 public:
  explicit EdgeSorter(const ImportJob& job)
      : job_{&job},
        keys_{job.outline.nodes},
        sorter_{job.context, sorter_bytes(job.context), job.outline.edges * (job.options.undirected ? 2 : 1)} {}

  void add(std::uint64_t source, std::uint64_t target, float weight) {
    weighted_ = weighted_ || weight != 1;
    sorter_.push(pack(keys_.key(source, target), weight));
  }

  /// Merges them with those of `earlier`, unless that is null. Weights that are all 1 are not stored.
  Adjacency write(const Graph* earlier) {
    EdgeMerger adjacency{*job_, {weighted_ || (earlier != nullptr && earlier->weighted())}};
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

  const ImportJob* job_;
  EdgeKeys keys_;
  ExternalSorter<Key> sorter_;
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

/// Writes the edges that `scan` gives, which is called twice, among those of `earlier` unless that is null. Repeats
/// keep their order, and follow the earlier ones. Any `observe` is shown the new ones as they are written. `moved` says
/// where the nodes of `earlier` now are.
inline Adjacency write_edges_with_rows(const ImportJob& job, const EdgeShape& shape, const Graph* earlier,
                                       const std::function<void(const EdgeVisitor&)>& scan,
                                       const EdgeVisitor& observe = {}, std::span<const StoredRun> moved = {}) {
  Context& context = job.context;
  const EdgeKeys keys{job.outline.nodes};
  constexpr std::size_t head_bytes = sizeof(SortKey) + sizeof(float);  // A record is a key, a weight and a row.
  const Buffer<std::byte> record = context.arena.allocate<std::byte>(head_bytes + shape.row_bytes());
  const auto scan_records = [&](const KeyedRowSink& sink) {
    scan([&](NodeId source, NodeId target, float weight, EdgeRow row) {
      const SortKey key = keys.key(source, target);
      std::memcpy(record.data(), &key, sizeof key);
      std::memcpy(&record[sizeof key], &weight, sizeof weight);
      std::ranges::copy(row, &record[head_bytes]);
      sink(key, record.span());
    });
  };

  EdgeMerger out{job, shape};
  std::optional<EdgeCursor> stored;
  std::optional<EdgeRowScan> stored_rows;
  if (earlier != nullptr)
    stored.emplace(*earlier, context, earlier->weighted(), ""), stored_rows.emplace(*earlier, shape, context);
  const auto take_stored_through = [&](SortKey last) {
    stored->take_while([&](NodeId source, NodeId target, float weight) {
      const SortKey key = keys.key(new_place(source, moved), new_place(target, moved));
      return key <= last && (out.append(key, weight, stored_rows->next()), true);
    });
  };
  const std::uint64_t expected = job.outline.edges * (job.options.undirected ? 2 : 1);
  const std::size_t scan_bytes = (3 + shape.carried.size()) * context.stream_bytes() + Arena::charge(record.size());
  std::uint64_t merged = 0;
  RowSort{expected, record.size(), scan_bytes}.run(context, scan_records, [&](std::span<const std::byte> records) {
    for (; !records.empty(); records = records.subspan(record.size()), ++merged) {
      SortKey key = 0;
      float weight = 0;
      std::memcpy(&key, records.data(), sizeof key);
      std::memcpy(&weight, &records[sizeof key], sizeof weight);
      if (stored) take_stored_through(key);
      const EdgeRow row = records.first(record.size()).subspan(head_bytes);
      out.append(key, weight, row);
      if (observe) observe(keys.source(key), keys.target(key), weight, row);
    }
    context.report({"merging edges", "edges", merged, std::max(merged, expected)});
  });
  if (stored) take_stored_through(~SortKey{0});
  return out.finish();
}

inline Adjacency add_identified_edges(const ImportJob& job, const Graph* earlier, const SourceParts& source) {
  const std::uint64_t first_id =
      earlier != nullptr ? store_of(*earlier).bundle.number<std::uint64_t>("given_edges") : 0;
  const IdentifiedEdges given{job, source, first_id};
  job.store.set("given_edges", first_id + given.size());
  if (const std::string& encoding = job.outline.edge_encoding; earlier == nullptr && !encoding.empty())
    job.store.write(stored::edge_encoding, view_as<const std::uint8_t>(std::span{encoding}));
  EdgeShape shape = given.shape();
  shape.weighted = shape.weighted || (earlier != nullptr && earlier->weighted());
  return write_edges_with_rows(job, shape, earlier, [&](const EdgeVisitor& visit) { given.scan(visit); });
}

inline Adjacency add_bare_edges(const ImportJob& job, const Graph* earlier, const SourceParts& source) {
  const bool weighted = job.outline.weighted || (earlier != nullptr && earlier->weighted());
  return with_edge_sorter(job, weighted, [&](auto&& sorter) {
    read_checked_edges(job, source, [&, undirected = job.options.undirected](NodeId from, NodeId to, float weight) {
      if (undirected && from == to) return;
      sorter.add(from, to, weight);
      if (undirected) sorter.add(to, from, weight);
    });
    return sorter.write(earlier);
  });
}

/// Writes the source's edges, with those of `earlier` unless that is null.
inline Adjacency add_edges(const ImportJob& job, const Graph* earlier, const SourceParts& source) {
  const bool have_ids = job.options.edge_ids || job.outline.edge_feature_width != 0;
  Adjacency adjacency = have_ids ? add_identified_edges(job, earlier, source) : add_bare_edges(job, earlier, source);
  std::uint64_t loops = job.options.undirected && !have_ids ? 0 : job.report.self_loops;
  if (earlier != nullptr && store_of(*earlier).bundle.has("self_loops"))
    loops += store_of(*earlier).bundle.number<std::uint64_t>("self_loops");
  if (loops != 0) job.store.set("self_loops", loops);
  return adjacency;
}

inline Adjacency import_edges(const ImportJob& job, const SourceParts& source) {
  Adjacency adjacency = add_edges(job, nullptr, source);
  if (!job.options.undirected && job.report.isolated_nodes != 0) {
    job.report.isolated_nodes = count_isolated(adjacency, job.outline.nodes, job.context);
  }
  if (job.options.undirected) job.store.set("undirected", 1);
  // A store of two types and no labels is for learned rows, which take every edge both ways.
  if (job.report.one_directional && (job.outline.node_types.empty() || job.report.unlabelled != job.outline.nodes)) {
    job.context.notice(
        "most edges have no reverse, so messages will flow one way only; if the graph is undirected, import it with "
        "`ImportOptions::undirected`");
  }
  return adjacency;
}

}  // namespace capsule::detail
