// One pass of size-constrained label propagation: each node takes the label of most of its neighbours, unless that is
// full. A run of nodes votes on all threads, and only then moves, so the result does not depend on their number.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// Counts labels in an open-addressed table that stays in the first cache.
class Ballot {
 public:
  static constexpr std::size_t most_votes = 256;

  /// Calls `consider(label, votes)` once for each label that some voter has. One in `stride` votes.
  template <class Consider>
  void count(std::span<const NodeId> voters, std::size_t stride, std::span<const std::uint32_t> label_of,
             Consider consider) {
    // Apart from the counting, so that these cache misses overlap.
    std::size_t votes = 0;
    for (std::size_t i = 0; i < voters.size(); i += stride) labels_[votes++] = label_of[voters[i]];
    std::size_t distinct = 0;
    for (const std::uint32_t label : std::span{labels_}.first(votes)) {
      std::size_t cell = label * 0x9E3779B1U >> (32 - table_bits);
      for (const auto* at = &table_[cell]; (at->votes != 0) & (at->label != label); at = &table_[cell])
        cell = (cell + 1) % table_.size();
      table_[cell].label = label;
      used_[distinct] = static_cast<std::uint16_t>(cell);
      distinct += table_[cell].votes++ == 0 ? 1U : 0U;
    }
    for (const std::uint16_t cell : std::span{used_}.first(distinct))
      consider(table_[cell].label, std::exchange(table_[cell].votes, 0));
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
};

struct Propagation {
  std::span<std::uint32_t> label_of;
  std::span<std::uint32_t> sizes;  // Of each label.
  std::size_t full;
  bool stays_on_tie = false;
  const NodeSet* movable = nullptr;  // Null: all are.
  std::size_t most_votes = Ballot::most_votes;
  const NodeSet* among = nullptr;  // If only these have labels, each at its position.

  void pass(const Graph& graph, Random random, Context& context) const {
    const std::size_t run = std::clamp<std::size_t>(graph.nodes() / 64, 1, 2048);
    std::vector<std::span<const NodeId>> voters(run);
    std::vector<std::uint32_t> chosen(run);
    std::vector<NodeId> joined;  // A list that came in pieces.
    std::size_t first = 0;
    std::size_t voted = 0;
    std::size_t listed = 0;
    const auto vote = [&] {
      context.pool.run_ranges(listed - voted, 128, [&](std::size_t begin, std::size_t end) {
        Ballot ballot;
        std::array<NodeId, Ballot::most_votes> room{};
        for (std::size_t i = voted + begin; i < voted + end; ++i) {
          const auto next = voters[std::min(i + 1, listed - 1)];
          for (std::size_t k = 0, stride = stride_in(next); among == nullptr && k < next.size(); k += stride)
            __builtin_prefetch(&label_of[next[k]], 0, 2);
          chosen[i] = choose(static_cast<NodeId>(first + i), positions_of(voters[i], room), random, ballot);
        }
      });
      voted = listed;
    };

    for (EdgeScan edges{graph, context, "partitioning"}; const auto piece = edges.next();) {
      if (among != nullptr && !among->contains(piece->node)) {
        if (edges.will_refill()) vote();
        continue;
      }
      auto list = piece->sources.first(std::min(piece->sources.size(), Ballot::most_votes - joined.size()));
      const bool is_whole = piece->last && joined.empty();
      if (!is_whole) list = (joined.insert(joined.end(), list.begin(), list.end()), joined);
      if (piece->last) voters[listed++] = movable == nullptr || movable->contains(piece->node) ? list : list.first(0);
      const bool ends_run = listed == run || first + listed == label_of.size();
      if (ends_run || !is_whole || edges.will_refill()) vote();
      if (piece->last) joined.clear();
      if (!ends_run) continue;
      for (std::size_t i = 0; i < listed; ++i) move(label_of[first + i], chosen[i]);
      first += std::exchange(listed, voted = 0);
    }
  }

  /// Moves nodes on from any label that is too full. The labels must have room for all.
  void shed() const {
    std::uint32_t roomy = 0;
    for (std::uint32_t& own : label_of) {
      if (sizes[own] <= full) continue;
      while (sizes[roomy] >= full) ++roomy;
      move(own, roomy);
    }
  }

 private:
  [[nodiscard]] std::span<const NodeId> positions_of(std::span<const NodeId> voters, std::span<NodeId> room) const {
    if (among == nullptr) return voters;
    std::size_t count = 0;
    for (std::size_t i = 0, stride = stride_in(voters); i < voters.size(); i += stride) {
      if (among->contains(voters[i])) room[count++] = among->position(voters[i]);
    }
    return room.first(count);
  }

  [[nodiscard]] std::size_t stride_in(std::span<const NodeId> voters) const {
    return divide_up(std::max<std::size_t>(voters.size(), 1), most_votes);
  }

  [[nodiscard]] std::uint32_t choose(NodeId node, std::span<const NodeId> voters, Random random, Ballot& ballot) const {
    const std::uint32_t own = label_of[node];
    const Random ties = random[node];
    std::uint32_t choice = own;
    std::uint64_t best = 0;
    ballot.count(voters, stride_in(voters), label_of, [&](std::uint32_t label, std::uint64_t votes) {
      const std::uint64_t merit = votes << 32U | (stays_on_tie && label == own ? ~0U : ties.lane(label));
      if (merit <= best || (label != own && sizes[label] >= full)) return;
      best = merit;
      choice = label;
    });
    return choice;
  }

  void move(std::uint32_t& own, std::uint32_t to) const {
    if (to == own || sizes[to] >= full) return;
    --sizes[own];
    ++sizes[own = to];
  }
};

}  // namespace capsule::detail
