// Neighbour sampling inside a resident capsule, on the device, by PyG's rule: each node draws its neighbours once,
// uniformly without replacement, at the hop after it is first reached. Or by DGL's: every row draws again at
// each hop. A hop is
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
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/methods/capsule/examples.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

struct SampleShape {
  std::vector<int> fanout;
  Payload payload{};
  bool pairs = false;
  std::size_t balanced_classes = 0;
  Chosen chosen{};
  bool redraws = false;

  [[nodiscard]] std::size_t arity() const { return pairs ? 3 : chosen.arity; }
  /// For each example of a batch. A chosen one has only its number.
  [[nodiscard]] std::size_t label_words() const { return chosen.empty() ? payload.label_words : 1; }
  [[nodiscard]] bool balances() const { return balanced_classes != 0; }
  [[nodiscard]] bool draws_examples() const { return pairs || balances() || !chosen.empty(); }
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
  Buffer<float> values;
  Buffer<std::uint32_t> ranks;
  Buffer<std::uint32_t> examples;

  template <class Allocator>
  BatchBuffers(Allocator& device, const BatchLimits& limits, const SampleShape& shape)
      : nodes{device.template allocate<NodeId>(limits.rows.back())},
        degrees{device.template allocate<std::uint32_t>(limits.rows.back())},
        slots{device.template allocate<std::uint32_t>(limits.rows.back())},
        labels{device.template allocate<std::int32_t>(limits.rows.front() * shape.label_words())} {
    if (shape.draws_examples()) examples = device.template allocate<std::uint32_t>(limits.rows.front());
    if (limits.edges.empty()) return;
    const auto targets = std::span{limits.rows}.first(limits.edges.size());
    offsets = device.template allocate<std::uint32_t>(
        (shape.redraws ? std::reduce(targets.begin(), targets.end()) : targets.back()) + 1);
    sources = device.template allocate<std::uint32_t>(limits.edges.back());
    weights = device.template allocate<float>(limits.edges.back());
    if (shape.payload.edge_values != 0) values = device.template allocate<float>(limits.edges.back());
    if (shape.payload.edge_ranks != 0) ranks = device.template allocate<std::uint32_t>(limits.edges.back());
  }
};

/// The seeds at places [first, first + count) of a shuffle of a capsule's seeds [split_begin, split_begin + its size).
struct SeedRange {
  Permutation shuffle;
  std::size_t split_begin = 0;
  std::size_t first = 0;
  std::size_t count = 0;
  std::uint32_t trained = 0;    // How many training seeds the capsule has, if these are of them.
  Permutation swaps = shuffle;  // Of the negatives in chosen examples.
  bool opens_visit = true;      // These are the first of the capsule that this rank takes.
};

class Sampler {
 public:
  template <class Allocator>
  Sampler(Allocator& device, SampleShape shape, BatchLimits limits, std::size_t capsule_nodes)
      : shape_{std::move(shape)},
        limits_{std::move(limits)},
        local_of_{device.template allocate<std::uint32_t>(limits_.rows.back())},
        row_of_{device.template allocate<std::uint32_t>(capsule_nodes)},
        sums_{device.template allocate<std::uint32_t>(
            std::max(limits_.edges.empty() ? 0 : limits_.edges.back(), std::ranges::max(limits_.rows)) + 1)},
        partner_of_{device.template allocate<std::uint32_t>(shape_.pairs ? capsule_nodes : 0)},
        class_offsets_{device.template allocate<std::uint32_t>(shape_.balances() ? shape_.balanced_classes + 1 : 0)},
        by_class_{device.template allocate<std::uint32_t>(shape_.balances() ? capsule_nodes : 0)} {}

  /// Fills the batch's rows, relations, slots and labels. Returns how full it is: above 1 it did not fit, and is void.
  template <Device D>
  double sample(D& device, const CapsuleView& capsule, const SeedRange& seeds, Random random, BatchBuffers& out,
                Batch& batch) {
    using namespace sampling;  // NOLINT(google-build-using-namespace)
    if (const double full = fullness(seeds.count * shape_.arity(), limits_.rows.front()); full > 1) return full;
    if (!std::exchange(clean_, false)) {
      for (const auto* marks : {&row_of_, &partner_of_})
        device.for_each(marks->size(), Fill<std::uint32_t>{marks->data(), absent});
    }
    const Rows rows{local_of_.data(), row_of_.data()};
    const HiddenEdges hidden{partner_of_.data()};
    const std::size_t seed_rows = take_examples(device, capsule, seeds, random[shape_.fanout.size()], out, batch);
    batch.rows = {{out.nodes.first(seed_rows), out.degrees.first(seed_rows)}};
    batch.relations.clear();
    std::size_t expanded = 0;
    std::size_t lists = 0;  // That have been drawn. They lie end to end.
    std::size_t edges = 0;
    for (std::size_t hop = 0; hop < shape_.fanout.size(); ++hop) {
      const std::size_t targets = batch.rows.back().size();
      const std::size_t size = targets - expanded;
      const std::uint32_t* const frontier = local_of_.data() + expanded;
      device.for_each(
          size + 1, CountEdges{capsule, frontier, size, static_cast<std::uint32_t>(shape_.fanout[hop]), sums_.data()});
      const std::size_t drawn = scan(device, size);
      if (const double full = fullness(edges + drawn, limits_.edges[hop]); full > 1) return full;
      device.for_each(size, DrawEdges{capsule, frontier, sums_.data(), static_cast<std::uint32_t>(edges), random[hop],
                                      &out.offsets[lists + 1], out.sources.data(), out.weights.data(),
                                      out.values.data(), out.ranks.data(), rows.row_of, hidden});

      const std::size_t reached = targets + count_new(device, out.sources.data(), edges, drawn);
      if (const double full = fullness(reached, limits_.rows[hop + 1]); full > 1) return full;
      add_new(device, out.sources.data() + edges, drawn, targets);

      if (!shape_.redraws) expanded = targets;
      lists += size;
      edges += drawn;
      batch.rows.push_back({out.nodes.first(reached), out.degrees.first(reached)});
      batch.relations.push_back({out.offsets.first(lists + 1).last(targets + 1), out.sources.first(edges),
                                 out.weights.first(edges), out.values.first(std::min(edges, out.values.size())),
                                 out.ranks.first(std::min(edges, out.ranks.size()))});
    }
    const std::size_t total = batch.rows.back().size();
    device.for_each(total, DescribeRows{capsule, rows, out.nodes.data(), out.degrees.data(), out.slots.data(), hidden});
    if (shape_.pairs) device.for_each(seed_rows, ForgetPartners{rows.local_of, partner_of_.data()});
    batch.slots = out.slots.first(total);
    batch.labels = out.labels.first(seeds.count * shape_.label_words());
    clean_ = true;
    return 1;
  }

 private:
  /// Returns how many rows they take.
  template <Device D>
  std::size_t take_examples(D& device, const CapsuleView& capsule, const SeedRange& seeds, Random random,
                            BatchBuffers& out, Batch& batch) {
    if (!shape_.draws_examples() || seeds.trained == 0) {
      device.for_each(seeds.count, sampling::TakeSeeds{capsule,
                                                       {local_of_.data(), row_of_.data()},
                                                       seeds.shuffle,
                                                       seeds.split_begin,
                                                       seeds.first,
                                                       {out.labels.data(), seeds.count, shape_.payload.label_words}});
      return seeds.count;
    }
    if (shape_.balances() && seeds.opens_visit) {
      device.group(reinterpret_cast<const std::uint32_t*>(capsule.labels), seeds.trained, shape_.balanced_classes,
                   class_offsets_.data(), by_class_.data());
    }
    const sampling::Claims claims{out.examples.data(), row_of_.data()};
    if (const Chosen& chosen = shape_.chosen; !chosen.empty()) {
      device.for_each(seeds.count,
                      sampling::TakeChosen{capsule, seeds.shuffle, seeds.swaps, seeds.first, seeds.trained,
                                           chosen.arity, chosen.negatives, chosen.in_order, claims, out.labels.data()});
    } else {
      const sampling::SeedsByClass by_class{static_cast<std::uint32_t>(shape_.balanced_classes), class_offsets_.data(),
                                            by_class_.data()};
      device.for_each(seeds.count, sampling::DrawExamples{capsule, seeds.shuffle, seeds.first, seeds.trained, random,
                                                          by_class, claims, out.labels.data(), partner_of_.data()});
    }
    batch.arity = shape_.arity();
    batch.examples = out.examples.first(seeds.count * batch.arity);
    const std::size_t rows = count_new(device, out.examples.data(), 0, batch.examples.size());
    add_new(device, out.examples.data(), batch.examples.size(), 0);
    return rows;
  }

  /// How many of the claims [first, first + count) have won a node that had no row.
  template <Device D>
  std::size_t count_new(D& device, const std::uint32_t* claims, std::size_t first, std::size_t count) {
    device.for_each(count + 1, sampling::MarkWinners{claims, row_of_.data(), first, count, sums_.data()});
    return scan(device, count);
  }

  /// Follows count_new(). Gives those nodes the rows from `first_row` on, and turns every claim into its row.
  template <Device D>
  void add_new(D& device, std::uint32_t* claims, std::size_t count, std::size_t first_row) {
    device.for_each(count, sampling::AddWinners{claims, sums_.data(), {local_of_.data(), row_of_.data()}, first_row});
    device.for_each(count, sampling::Relabel{row_of_.data(), claims});
  }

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

  SampleShape shape_;
  BatchLimits limits_;
  Buffer<std::uint32_t> local_of_;
  Buffer<std::uint32_t> row_of_;
  Buffer<std::uint32_t> sums_;
  Buffer<std::uint32_t> partner_of_;
  Buffer<std::uint32_t> class_offsets_;
  Buffer<std::uint32_t> by_class_;
  bool clean_ = false;
};

}  // namespace capsule::detail
