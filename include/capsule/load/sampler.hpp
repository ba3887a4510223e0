// Neighbour sampling inside a resident capsule, on the device, by PyG's rule: each node draws its neighbours once,
// uniformly without replacement, at the hop after it is first reached. A hop is
//
//   count, scan    how many edges each new row gets, and where they go
//   draw           the edges; each claims its source, and the lowest edge number wins
//   mark, scan     the winning edges, which number the new rows in order of appearance
//   add, relabel   the new rows, and every edge's source as a row
//
// so the result does not depend on the order in which a device runs the indices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// A resident capsule, in local ids. TopologyLayout describes the arrays.
struct CapsuleView {
  const NodeId* nodes;
  const std::uint32_t* slots;
  const std::uint32_t* degrees;
  const float* scales;
  const std::uint32_t* offsets;
  const std::uint32_t* seeds;
  const std::int32_t* labels;
  const std::uint32_t* sources;
  const float* weights;  // Null: all ones.

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t kept_degree(std::uint32_t local) const {
    return offsets[local + 1] - offsets[local];
  }
};

/// The arrays behind one Batch.
struct BatchBuffers {
  Buffer<NodeId> nodes;
  Buffer<std::uint32_t> degrees;
  Buffer<std::uint32_t> slots;
  Buffer<std::int32_t> labels;
  Buffer<std::uint32_t> offsets;
  Buffer<std::uint32_t> sources;
  Buffer<float> weights;

  template <class Allocator>
  BatchBuffers(Allocator& device, const BatchLimits& limits)
      : nodes{device.template allocate<NodeId>(limits.rows.back())},
        degrees{device.template allocate<std::uint32_t>(limits.rows.back())},
        slots{device.template allocate<std::uint32_t>(limits.rows.back())},
        labels{device.template allocate<std::int32_t>(limits.rows.front())} {
    if (limits.edges.empty()) return;
    offsets = device.template allocate<std::uint32_t>(limits.rows[limits.edges.size() - 1] + 1);
    sources = device.template allocate<std::uint32_t>(limits.edges.back());
    weights = device.template allocate<float>(limits.edges.back());
  }
};

namespace sampling {

// row_of[local] is the node's row in the batch, or `claimed` plus the edge that claims it, or `absent`.
inline constexpr std::uint32_t claimed = 1U << 31U;
inline constexpr std::uint32_t absent = ~0U;

struct Rows {
  std::uint32_t* local_of;
  std::uint32_t* row_of;

  CAPSULE_HOST_DEVICE void add(std::size_t row, std::uint32_t local) const {
    local_of[row] = local;
    row_of[local] = static_cast<std::uint32_t>(row);
  }
};

struct TakeSeeds {
  CapsuleView capsule;
  Rows rows;
  Permutation shuffle;
  std::size_t split_begin;
  std::size_t first;
  std::int32_t* labels;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::size_t seed = split_begin + shuffle(first + row);
    rows.add(row, capsule.seeds[seed]);
    labels[row] = capsule.labels[seed];
  }
};

struct CountEdges {
  CapsuleView capsule;
  const std::uint32_t* frontier;
  std::size_t size;
  std::uint32_t fanout;
  std::uint32_t* counts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    counts[i] = i < size ? smaller(capsule.kept_degree(frontier[i]), fanout) : 0;
  }
};

struct DrawEdges {
  CapsuleView capsule;
  const std::uint32_t* frontier;
  const std::uint32_t* starts;
  std::uint32_t first_edge;
  Random random;
  std::uint32_t* ends;
  std::uint32_t* sources;
  float* weights;
  std::uint32_t* row_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::uint32_t target = frontier[i];
    const std::uint32_t degree = capsule.kept_degree(target);
    const std::uint32_t begin = first_edge + starts[i];
    const std::uint32_t count = starts[i + 1] - starts[i];
    ends[i] = begin + count;
    if (count == 0) return;
    choose(random[capsule.nodes[target]], degree, count, sources + begin);
    const float scale = capsule.scales[target] * static_cast<float>(degree) / static_cast<float>(count);
    for (std::uint32_t edge = begin; edge < begin + count; ++edge) {
      const std::uint32_t kept = capsule.offsets[target] + sources[edge];
      sources[edge] = capsule.sources[kept];
      weights[edge] = capsule.weights == nullptr ? scale : scale * capsule.weights[kept];
      atomic_min(row_of + sources[edge], claimed + edge);
    }
  }

  /// `count` different numbers below `bound`, by Floyd's algorithm while its quadratic search is the cheaper.
  CAPSULE_HOST_DEVICE static void choose(Random draws, std::uint32_t bound, std::uint32_t count, std::uint32_t* out) {
    if (count < bound && std::uint64_t{count} * count <= 16 * std::uint64_t{bound}) {
      for (std::uint32_t taken = 0, top = bound - count; taken < count; ++taken, ++top) {
        const std::uint32_t drawn = draws[taken].below(top + 1);
        bool repeated = false;
        for (std::uint32_t i = 0; i < taken; ++i) repeated |= out[i] == drawn;
        out[taken] = repeated ? top : drawn;
      }
    } else {
      for (std::uint32_t next = 0, taken = 0; taken < count; ++next) {
        if (bound - next == count - taken || draws[next].below(bound - next) < count - taken) out[taken++] = next;
      }
    }
  }
};

struct MarkWinners {
  const std::uint32_t* sources;
  const std::uint32_t* row_of;
  std::size_t first_edge;
  std::size_t size;
  std::uint32_t* marks;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    marks[i] = i < size && row_of[sources[first_edge + i]] == claimed + first_edge + i ? 1 : 0;
  }
};

struct AddWinners {
  const std::uint32_t* sources;
  const std::uint32_t* ranks;
  Rows rows;
  std::size_t first_row;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    if (ranks[i + 1] != ranks[i]) rows.add(first_row + ranks[i], sources[i]);
  }
};

struct Relabel {
  const std::uint32_t* row_of;
  std::uint32_t* sources;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { sources[i] = row_of[sources[i]]; }
};

/// Also leaves `row_of` clean for the next batch.
struct DescribeRows {
  CapsuleView capsule;
  Rows rows;
  NodeId* nodes;
  std::uint32_t* degrees;
  std::uint32_t* slots;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::uint32_t local = rows.local_of[row];
    nodes[row] = capsule.nodes[local];
    degrees[row] = capsule.degrees[local];
    slots[row] = capsule.slots[local];
    rows.row_of[local] = absent;
  }
};

}  // namespace sampling

/// The seeds at places [first, first + count) of a shuffle of a capsule's seeds [split_begin, split_begin + its size).
struct SeedRange {
  Permutation shuffle;
  std::size_t split_begin = 0;
  std::size_t first = 0;
  std::size_t count = 0;
};

class Sampler {
 public:
  template <class Allocator>
  Sampler(Allocator& device, std::vector<int> fanout, BatchLimits limits, std::size_t capsule_nodes)
      : fanout_{std::move(fanout)},
        limits_{std::move(limits)},
        local_of_{device.template allocate<std::uint32_t>(limits_.rows.back())},
        row_of_{device.template allocate<std::uint32_t>(capsule_nodes)},
        sums_{device.template allocate<std::uint32_t>(
            limits_.edges.empty() ? 0 : std::max(limits_.edges.back(), limits_.rows.back()) + 1)} {}

  /// Fills the batch's rows, relations, slots and labels. Returns how full it is: above 1 it did not fit, and is void.
  template <Device D>
  double sample(D& device, const CapsuleView& capsule, const SeedRange& seeds, Random random, BatchBuffers& out,
                Batch& batch) {
    using namespace sampling;  // NOLINT(google-build-using-namespace)
    if (const double full = fullness(seeds.count, limits_.rows.front()); full > 1) return full;
    if (!std::exchange(clean_, false)) device.for_each(row_of_.size(), Fill<std::uint32_t>{row_of_.data(), absent});
    const Rows rows{local_of_.data(), row_of_.data()};
    device.for_each(seeds.count,
                    TakeSeeds{capsule, rows, seeds.shuffle, seeds.split_begin, seeds.first, out.labels.data()});

    batch.rows = {{out.nodes.first(seeds.count), out.degrees.first(seeds.count)}};
    batch.relations.clear();
    std::size_t expanded = 0;
    std::size_t edges = 0;
    for (std::size_t hop = 0; hop < fanout_.size(); ++hop) {
      const std::size_t targets = batch.rows.back().size();
      const std::size_t size = targets - expanded;
      const std::uint32_t* const frontier = local_of_.data() + expanded;
      device.for_each(size + 1,
                      CountEdges{capsule, frontier, size, static_cast<std::uint32_t>(fanout_[hop]), sums_.data()});
      const std::size_t drawn = scan(device, size);
      if (const double full = fullness(edges + drawn, limits_.edges[hop]); full > 1) return full;
      device.for_each(size, DrawEdges{capsule, frontier, sums_.data(), static_cast<std::uint32_t>(edges), random[hop],
                                      &out.offsets[expanded + 1], out.sources.data(), out.weights.data(), rows.row_of});

      device.for_each(drawn + 1, MarkWinners{out.sources.data(), rows.row_of, edges, drawn, sums_.data()});
      const std::size_t reached = targets + scan(device, drawn);
      if (const double full = fullness(reached, limits_.rows[hop + 1]); full > 1) return full;
      device.for_each(drawn, AddWinners{out.sources.data() + edges, sums_.data(), rows, targets});
      device.for_each(drawn, Relabel{rows.row_of, out.sources.data() + edges});

      expanded = targets;
      edges += drawn;
      batch.rows.push_back({out.nodes.first(reached), out.degrees.first(reached)});
      batch.relations.push_back({out.offsets.first(targets + 1), out.sources.first(edges), out.weights.first(edges)});
    }
    const std::size_t total = batch.rows.back().size();
    device.for_each(total, DescribeRows{capsule, rows, out.nodes.data(), out.degrees.data(), out.slots.data()});
    batch.slots = out.slots.first(total);
    batch.labels = out.labels.first(seeds.count);
    clean_ = true;
    return 1;
  }

 private:
  static double fullness(std::size_t needed, std::size_t limit) {
    return needed <= limit ? 1 : static_cast<double>(needed) / static_cast<double>(limit);
  }

  /// Scans `count` values and a zero after them, and reads back their sum.
  template <Device D>
  std::size_t scan(D& device, std::size_t count) {
    device.exclusive_scan(sums_.data(), count + 1);
    std::uint32_t total = 0;
    device.download(sums_.data() + count, std::span{&total, 1});
    return total;
  }

  std::vector<int> fanout_;
  BatchLimits limits_;
  Buffer<std::uint32_t> local_of_;
  Buffer<std::uint32_t> row_of_;
  Buffer<std::uint32_t> sums_;
  bool clean_ = false;
};

}  // namespace capsule::detail
