// The steps of a GPU's passes over a capsule's lists, each a functor. device_passes.hpp says how they fit together.
// The only atomics add integers, so no result depends on the order of the threads.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include <capsule/core/exact_sum.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/methods/capsule/member_lists.hpp>

namespace capsule::detail::carving {

/// Whose the lists are.
struct Owners {
  const Member* members;
  const RelationList* typed;  // Null: each has one.

  CAPSULE_HOST_DEVICE const Member& operator[](std::size_t list) const {
    return members[typed != nullptr ? typed[list].owner : list];
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint16_t relation(std::size_t list) const {
    return typed != nullptr ? typed[list].relation() : 0;
  }
};

/// Some of the entries of the lists, as a CSR matrix with a row for every list. A list may go on in the next chunk.
struct Chunk {
  Owners targets;
  const std::uint64_t* starts;  // Of the whole lists.
  std::uint32_t* offsets;
  const NodeId* sources;
  std::uint64_t first;
  std::uint32_t entries;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t length(std::size_t list) const {
    return static_cast<std::uint32_t>(starts[list + 1] - starts[list]);
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t rank(std::size_t list, std::uint32_t entry) const {
    return static_cast<std::uint32_t>(first + entry - starts[list]);
  }
};

struct ClipLists {
  Chunk chunk;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list) const {
    const std::uint64_t start = larger(chunk.starts[list], chunk.first) - chunk.first;
    chunk.offsets[list] = static_cast<std::uint32_t>(smaller<std::uint64_t>(start, chunk.entries));
  }
};

/// Makes a functor of a row and one entry fit for_each_entry().
template <class Function>
struct EachEntry {
  Function function;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::uint32_t first, std::uint32_t last) const {
    CAPSULE_KEEP_LOOP
    for (std::uint32_t entry = first; entry < last; ++entry) function(row, entry);
  }
};

/// Flags of 0 or 1, after an exclusive scan.
struct Marks {
  const std::uint32_t* before;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t between(std::size_t first, std::size_t last) const {
    return before[last] - before[first];
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE bool has(std::size_t index) const { return between(index, index + 1) != 0; }
};

// Importance.

struct ListShares {
  Chunk chunk;
  int fanout;
  float* shares;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list, std::uint32_t entry) const {
    shares[entry] = chunk.targets[list].share(chunk.length(list), fanout);
  }
};

/// In the host's order, since floats round. A node's shares lie side by side, one from each list that it is in.
struct AddShares {
  const std::uint32_t* offsets;
  const float* shares;
  float* cells;

  CAPSULE_HOST_DEVICE void operator()(std::size_t node) const {
    const std::uint32_t last = offsets[node + 1];
    if (offsets[node] == last) return;
    float sum = cells[node];
    CAPSULE_OVERLAP_LOADS
    for (std::uint32_t entry = offsets[node]; entry < last; ++entry) sum += shares[entry];
    cells[node] = sum;
  }
};

struct AddVariance {
  Chunk chunk;
  std::uint32_t hop;
  const float* odds;
  std::uint64_t* bins;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list, std::uint32_t entry) const {
    const Member& target = chunk.targets[list];
    if (target.hop + 1 != hop) return;
    const ExactSum::Term term{target.variance(chunk.length(list), odds[chunk.sources[entry]])};
    if (term.significand != 0) atomic_add(bins + term.exponent, std::uint64_t{term.significand});
  }
};

// Pruning, by a radix select. A node's key is the bits of its importance, which order as the numbers do.

/// The keys of other nodes are their cells.
struct KeyMembers {
  static constexpr std::uint32_t highest = ~0U >> 1U;

  const Member* members;
  std::uint32_t safe_hops;
  const float* cells;
  std::uint32_t* keys;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const Member& member = members[i];
    keys[member.node] =
        member.hop < safe_hops ? highest : std::bit_cast<std::uint32_t>(member.importance + cells[member.node]);
  }
};

/// The first digits of the last key that is wanted, and how many of the keys that begin so are wanted. It is all zeros
/// if every key is.
struct Cut {
  static constexpr std::uint32_t digit_bits = 11;
  static constexpr std::uint32_t digits = 1U << digit_bits;
  static constexpr std::uint32_t rounds = 2;  // The host tells apart the keys that agree so far.

  std::uint32_t prefix;
  std::uint32_t wanted;

  /// A key's first digits, after its sign.
  CAPSULE_HOST_DEVICE static std::uint32_t prefix_of(std::uint32_t key, std::uint32_t length) {
    return key >> (31 - length * digit_bits);
  }
};

/// The highest digit is counted first.
struct CountDigits {
  const std::uint32_t* keys;
  const Cut* cuts;  // One before each round.
  std::uint32_t round;
  std::uint32_t* counts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t node) const {
    const std::uint32_t key = keys[node];
    if (key != 0 && Cut::prefix_of(key, round) == cuts[round].prefix)
      atomic_add(counts + ~Cut::prefix_of(key, round + 1) % Cut::digits, 1U);
  }
};

struct PickDigit {
  const std::uint32_t* higher;  // The counts, scanned.
  Cut* cuts;
  std::uint32_t round;

  CAPSULE_HOST_DEVICE void operator()(std::size_t place) const {
    const Cut cut = cuts[round];
    const std::uint32_t digit = ~static_cast<std::uint32_t>(place) % Cut::digits;
    if (higher[place] < cut.wanted && cut.wanted <= higher[place + 1])
      cuts[round + 1] = {cut.prefix * Cut::digits + digit, cut.wanted - higher[place]};
  }
};

/// Replaces each key by a flag.
struct MarkNodes {
  std::uint32_t* keys;
  const Cut* cuts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t node) const {
    keys[node] = keys[node] != 0 && Cut::prefix_of(keys[node], Cut::rounds) >= cuts[Cut::rounds].prefix ? 1 : 0;
  }
};

/// So many of the marked nodes, from number `first` on.
struct ListReached {
  Marks marks;
  const float* cells;
  std::uint32_t first;
  std::uint32_t count;
  Reached* batch;

  CAPSULE_HOST_DEVICE void operator()(std::size_t node) const {
    const std::uint32_t place = marks.before[node] - first;
    if (place < count && marks.has(node)) batch[place] = {static_cast<NodeId>(node), cells[node]};
  }
};

struct StoreCells {
  const Reached* batch;
  float* cells;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { cells[batch[i].node] = batch[i].cell; }
};

// Sifting. A row is a member of the grown capsule, or a typed list.

struct Topology {
  NodeSet::View set;
  const Member* members;
  std::uint32_t* found;    // For each row: the edges that it may keep,
  std::uint32_t* seen;     // how many of those lay in earlier chunks,
  std::uint32_t* taken;    // and how many of these it has kept, if it is thinned.
  std::uint32_t* offsets;  // Of the edges that are kept.
  std::uint32_t* sources;
  std::uint32_t* ranks;  // Null: none are wanted.
  std::uint32_t longest;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t row_of(const Chunk& chunk, std::size_t list) const {
    return chunk.targets.typed != nullptr ? static_cast<std::uint32_t>(list) : set.position(chunk.targets[list].node);
  }

  CAPSULE_HOST_DEVICE void keep(std::uint32_t edge, const Chunk& chunk, std::size_t list, std::uint32_t entry) const {
    sources[edge] = set.position(chunk.sources[entry]);
    if (ranks != nullptr) ranks[edge] = chunk.rank(list, entry);
  }
};

struct MarkEdges {
  Chunk chunk;
  Topology topology;
  std::uint32_t* flags;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list, std::uint32_t entry) const {
    const Member& target = chunk.targets[list];
    const NodeId source = chunk.sources[entry];
    const NodeSet::View& set = topology.set;
    const bool joins_members = set.contains(target.node) && set.contains(source);
    flags[entry] = joins_members && target.may_hear(topology.members[set.position(source)]) ? 1 : 0;
  }
};

struct CountEdges {
  Chunk chunk;
  Topology topology;
  Marks edges;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list) const {
    if (const std::uint32_t count = edges.between(chunk.offsets[list], chunk.offsets[list + 1]); count != 0)
      topology.found[topology.row_of(chunk, list)] += count;
  }
};

/// The offsets are still to be scanned.
struct SizeRows {
  Topology topology;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    topology.offsets[row] = smaller(topology.found[row], topology.longest);
    topology.seen[row] = topology.taken[row] = 0;
  }
};

/// Keeps the edges of the rows that are not thinned. In the others it draws lots, and flags those that could be low
/// enough: of n edges, about longest x (1 + ln(n / longest)).
struct PlaceEdges {
  Chunk chunk;
  Topology topology;
  Marks edges;
  Random random;
  std::uint32_t* lots;
  std::uint32_t* flags;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list, std::uint32_t entry) const {
    flags[entry] = 0;
    if (!edges.has(entry)) return;
    const std::uint32_t row = topology.row_of(chunk, list);
    const std::uint32_t index = topology.seen[row] + edges.between(chunk.offsets[list], entry);
    if (topology.found[row] <= topology.longest)
      return topology.keep(topology.offsets[row] + index, chunk, list, entry);
    const Random draws = draws_of(random, chunk.targets[list].node, chunk.targets.relation(list));
    lots[entry] = lot_of(draws, chunk.rank(list, entry), topology.found[row] - index);
    flags[entry] = lots[entry] < topology.longest ? 1 : 0;
  }
};

struct ListMarked {
  Marks marks;
  std::uint32_t* marked;

  CAPSULE_HOST_DEVICE void operator()(std::size_t index) const {
    if (marks.has(index)) marked[marks.before[index]] = static_cast<std::uint32_t>(index);
  }
};

/// Goes through a list's low lots in order, since each that is kept raises the bar for the next.
struct ThinRows {
  Chunk chunk;
  Topology topology;
  Marks edges;
  Marks low;
  const std::uint32_t* low_entries;
  const std::uint32_t* lots;

  CAPSULE_HOST_DEVICE void operator()(std::size_t list) const {
    const std::uint32_t first = chunk.offsets[list];
    const std::uint32_t last = chunk.offsets[list + 1];
    if (edges.between(first, last) == 0) return;
    const std::uint32_t row = topology.row_of(chunk, list);
    topology.seen[row] += edges.between(first, last);
    std::uint32_t taken = topology.taken[row];
    for (std::uint32_t i = low.before[first], end = low.before[last]; i < end; ++i) {
      const std::uint32_t entry = low_entries[i];
      if (lots[entry] < topology.longest - taken) topology.keep(topology.offsets[row] + taken++, chunk, list, entry);
    }
    topology.taken[row] = taken;
  }
};

/// Replaces each source by the bits of its edge's weight.
struct WeighEdges {
  Topology topology;
  Owners targets;  // Of the rows.

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::uint32_t edge) const {
    topology.sources[edge] =
        std::bit_cast<std::uint32_t>(targets[row].weight_of(topology.members[topology.sources[edge]]));
  }
};

}  // namespace capsule::detail::carving
