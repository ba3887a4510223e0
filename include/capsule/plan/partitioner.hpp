// Partitioners say which nodes belong together. The planner asks for many small parts and deals them out to
// capsules, so that seeds which share neighbours are loaded together and every capsule still sees the whole graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>

namespace capsule {

/// What a partitioner gets to work with.
class PartitionJob {
 public:
  PartitionJob(Graph graph, std::size_t parts, std::uint64_t seed, detail::Context& context)
      : graph_{std::move(graph)}, parts_{parts}, seed_{seed}, context_{&context} {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] std::size_t parts() const { return parts_; }
  [[nodiscard]] std::uint64_t seed() const { return seed_; }

  /// One sequential pass over the edges: `visit(const Neighbours&)`, in node order.
  template <class Visit>
  void scan(Visit visit) const {
    detail::EdgeScan edges{graph_, *context_, "partitioning"};
    while (const auto piece = edges.next()) visit(*piece);
  }

  /// A zeroed array inside the budget, which always has room for 4 bytes a node.
  template <class T>
  [[nodiscard]] detail::Buffer<T> allocate(std::size_t count) const {
    return context_->arena.allocate<T>(count);
  }

 private:
  Graph graph_;
  std::size_t parts_;
  std::uint64_t seed_;
  detail::Context* context_;
};

/// `partition` gives every node a part below `job.parts()`. Parts may be uneven or empty.
template <class P>
concept Partitioner = requires(const P& partitioner, const PartitionJob& job, std::span<std::uint32_t> part_of) {
  partitioner.partition(job, part_of);
};

/// Ignores the edges.
struct HashPartitioner {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    const detail::Random random{job.seed(), detail::Purpose::partition};
    for (std::size_t node = 0; node < part_of.size(); ++node) {
      part_of[node] = random[node].below(static_cast<std::uint32_t>(job.parts()));
    }
  }
  [[nodiscard]] static std::string version() { return "hash 1"; }
};

namespace detail {

/// Counts the labels of up to `most_votes` neighbours, in an open-addressed table that stays in the first cache.
class Ballot {
 public:
  static constexpr std::size_t most_votes = 256;

  void vote(std::uint32_t label) {
    if (cast_ < most_votes) labels_[cast_++] = label;
  }

  /// Calls `consider(label, votes)` once for each label, and starts afresh.
  template <class Consider>
  void close(Consider consider) {
    std::size_t distinct = 0;
    for (const std::uint32_t label : std::span{labels_}.first(std::exchange(cast_, 0))) {
      std::size_t cell = label * 0x9E3779B1U >> (32 - table_bits);
      while (table_[cell].votes != 0 && table_[cell].label != label) cell = (cell + 1) % table_.size();
      table_[cell].label = label;
      used_[distinct] = static_cast<std::uint16_t>(cell);
      distinct += table_[cell].votes++ == 0 ? 1U : 0U;
    }
    for (const std::uint16_t cell : std::span{used_}.first(distinct)) {
      consider(table_[cell].label, std::exchange(table_[cell].votes, 0));
    }
  }

 private:
  struct Cell {
    std::uint32_t label = 0;
    std::uint32_t votes = 0;
  };
  static constexpr unsigned table_bits = 11;

  std::array<std::uint32_t, most_votes> labels_{};
  std::array<std::uint16_t, most_votes> used_{};
  std::array<Cell, 1U << table_bits> table_{};
  std::size_t cast_ = 0;
};

}  // namespace detail

/// Size-constrained label propagation (Meyerhenke, Sanders and Schulz, 2014), streamed. Every node starts alone and
/// joins the community of most of its neighbours, unless that is full. The default.
/// Costs `passes` scans of the edges, and 4 bytes a node beside the result.
struct LabelPropagation {
  int passes = 3;

  void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) const {
    const std::size_t nodes = part_of.size();
    const std::size_t full = detail::divide_up(nodes, job.parts());
    const auto sizes = job.allocate<std::uint32_t>(nodes);
    for (std::uint32_t node = 0; node < nodes; ++node) part_of[node] = node;
    std::ranges::fill(sizes, 1);

    detail::Ballot ballot;
    const detail::Random random{job.seed(), detail::Purpose::partition};
    for (int pass = 0; pass < passes && full > 1; ++pass) {
      job.scan([&](const Neighbours& piece) {
        for (const NodeId source : piece.sources) ballot.vote(part_of[source]);
        if (!piece.last) return;
        std::uint32_t& own = part_of[piece.node];
        --sizes[own];
        const detail::Random ties = random[static_cast<std::uint64_t>(pass)][piece.node];
        std::uint64_t best = 0;
        ballot.close([&](std::uint32_t label, std::uint64_t votes) {
          const std::uint64_t merit = votes << 32U | ties.lane(label);
          if (merit <= best || sizes[label] >= full) return;
          best = merit;
          own = label;
        });
        ++sizes[own];
      });
    }

    // Communities are laid end to end, and each goes whole to the part in which it starts.
    std::uint64_t before = 0;
    for (std::uint32_t& size : sizes) {
      before += std::exchange(size, static_cast<std::uint32_t>(before * job.parts() / nodes));
    }
    for (std::uint32_t& label : part_of) label = sizes[label];
  }

  [[nodiscard]] std::string version() const { return fmt::format("label propagation 1 passes {}", passes); }
};

}  // namespace capsule
