// Neighbour sampling inside a resident capsule, on the device, by PyG's rule: each node draws its neighbours once,
// uniformly without replacement, at the hop after it is first reached. Or by DGL's: every row draws again at
// each hop. In a typed capsule, it draws so from each relation. A hop is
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
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/nn/ops/sparse_dense.hpp>

namespace capsule::detail {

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
  Buffer<float> edge_rows;
  Buffer<std::uint32_t> examples;
  Buffer<std::uint32_t> names;
  std::uint32_t first_own_slot = 0;  // Of those that the resident table keeps for it alone.

  template <class Allocator>
  BatchBuffers(Allocator& device, const BatchLimits& limits, const Demand& demand)
      : nodes{device.template allocate<NodeId>(limits.rows.back())},
        degrees{device.template allocate<std::uint32_t>(limits.rows.back())},
        slots{device.template allocate<std::uint32_t>(limits.rows.back())},
        labels{device.template allocate<std::int32_t>(limits.rows.front() * demand.examples->shape.label_words)} {
    if (demand.examples->shape.shares_nodes) examples = device.template allocate<std::uint32_t>(limits.rows.front());
    if (demand.examples->shape.grows_trees) names = device.template allocate<std::uint32_t>(limits.rows.back());
    if (limits.edges.empty()) return;
    const auto targets = std::span{limits.rows}.first(limits.edges.size());
    offsets = device.template allocate<std::uint32_t>(
        (demand.redraws ? std::reduce(targets.begin(), targets.end()) : targets.back()) + 1);
    sources = device.template allocate<std::uint32_t>(limits.edges.back());
    weights = device.template allocate<float>(limits.edges.back());
    if (demand.edge_values) values = device.template allocate<float>(limits.edges.back());
    if (demand.edge_ranks) ranks = device.template allocate<std::uint32_t>(limits.edges.back());
    edge_rows = device.template allocate<float>(limits.edges.back() * demand.payload().edge_row_words());
  }
};

/// The capsule that is on the device.
struct Resident {
  CapsuleView capsule;
  Matrix<float> rows;
  SparseFeatures sparse_rows{};  // In their place, if it has any.
};

template <Device D>
class BatchSampler {
 public:
  virtual ~BatchSampler() = default;

  /// Fills all of the batch but its place in the epoch. Returns how full it is: above 1 it did not fit, and is void.
  virtual double sample(D& device, const Resident& resident, const SeedRange& seeds, Random draws, BatchBuffers& out,
                        Batch& batch) = 0;
};

template <Device D>
using MakeSampler = std::function<std::unique_ptr<BatchSampler<D>>(D&, const Demand&)>;

inline double fullness(std::size_t needed, std::size_t limit) {
  return needed <= limit ? 1 : static_cast<double>(needed) / static_cast<double>(limit);
}

/// Scans `count` values and a zero after them, and reads back their sum.
template <Device D>
std::size_t scanned_total(D& device, std::uint32_t* sums, std::size_t count) {
  device.exclusive_scan(sums, count + 1);
  std::uint32_t total = 0;
  device.download(sums + count, std::span{&total, 1});
  return total;
}

class Sampler {
 public:
  template <class Allocator>
  Sampler(Allocator& device, const Demand& demand, BatchLimits limits, std::size_t capsule_nodes)
      : demand_{&demand},
        limits_{std::move(limits)},
        local_of_{device.template allocate<std::uint32_t>(limits_.rows.back())},
        row_of_{device.template allocate<std::uint32_t>(capsule_nodes)},
        sums_{device.template allocate<std::uint32_t>(std::max(most_edges(), std::ranges::max(limits_.rows)) + 1)} {
    if (demand.payload().edge_row_words() != 0) picks_ = device.template allocate<std::uint32_t>(most_edges());
  }

  /// As a BatchSampler does, but for the features.
  template <Device D>
  double sample(D& device, Drawer<D>& drawer, const CapsuleView& capsule, const SeedRange& seeds, Sampling how,
                Random random, BatchBuffers& out, Batch& batch) {
    using namespace sampling;  // NOLINT(google-build-using-namespace)
    const ExampleShape& shape = demand_->examples->shape;
    const std::vector<int>& fanout = demand_->fanout;
    const std::size_t ends = seeds.count * shape.ends;
    if (const double full = fullness(ends, limits_.rows.front()); full > 1) return full;
    if (!std::exchange(clean_, false)) device.for_each(row_of_.size(), Fill<std::uint32_t>{row_of_.data(), absent});
    const Rows rows{local_of_.data(), row_of_.data()};

    // Where each example is the row of its seed, the ends are not kept, and borrow the room of the slots.
    const bool keeps_ends = shape.shares_nodes && seeds.trained != 0;
    std::uint32_t* const claims = (keeps_ends ? out.examples : out.slots).data();
    const Draw draw{capsule, shape, seeds, random[fanout.size()], claims, out.labels.data(), rows.row_of};
    const HiddenEdges hidden = seeds.trained != 0 ? drawer.draw(device, draw) : Drawer<D>{}.draw(device, draw);
    BatchBuilder builder;
    const RowSet all{out.nodes.span(), out.degrees.span()};
    builder.add_rows(all, count_new(device, claims, 0, ends));
    add_new(device, claims, ends, 0);

    const Matrix<float> edge_rows{out.edge_rows.data(), most_edges(), demand_->payload().edge_row_words()};
    // A typed capsule holds the first two words of a row once for each list.
    const Matrix<float> kinds = edge_rows.column_range(0, edge_rows.columns - capsule.edge_rows.columns);
    std::size_t expanded = 0;
    std::size_t lists = 0;  // That have been drawn. They lie end to end.
    std::size_t edges = 0;
    for (std::size_t hop = 0; hop < fanout.size(); ++hop) {
      const std::size_t targets = builder.batch.rows.back().size();
      const std::size_t size = targets - expanded;
      const std::uint32_t* const frontier = local_of_.data() + expanded;
      const auto most = static_cast<std::uint32_t>(fanout[hop]);
      device.for_each(size + 1, CountEdges{capsule, frontier, size, most, sums_.data()});
      const std::size_t drawn = scanned_total(device, sums_.data(), size);
      if (const double full = fullness(edges + drawn, limits_.edges[hop]); full > 1) return full;
      const TakeEdges take{capsule,
                           frontier,
                           sums_.data(),
                           static_cast<std::uint32_t>(edges),
                           most,
                           out.sources.data(),
                           out.weights.data(),
                           out.values.data(),
                           out.ranks.data(),
                           capsule.edge_rows.columns != 0 ? picks_.data() : nullptr,
                           kinds,
                           rows.row_of,
                           hidden};
      if (fanout[hop] == all_neighbours) {
        device.for_each(size, EndLists{take.starts, take.first_edge, &out.offsets[lists + 1]});
        device.for_each_entry(sums_.data(), size, drawn, TakeAllEdges{take});
      } else {
        device.count({.edge_visits = drawn});
        device.for_each(size, DrawEdges{take, random[hop], how == Sampling::labor, &out.offsets[lists + 1]});
      }
      if (hidden.partner_of != nullptr) device.for_each_row(size, ScaleShown{take});

      const std::size_t reached = targets + count_new(device, out.sources.data(), edges, drawn);
      if (const double full = fullness(reached, limits_.rows[hop + 1]); full > 1) return full;
      add_new(device, out.sources.data() + edges, drawn, targets);

      if (!demand_->redraws) expanded = targets;
      lists += size;
      edges += drawn;
      builder.add_relation({out.offsets.span().subspan(lists - targets), out.sources.span(), out.weights.span(),
                            out.values.span(), out.ranks.span(), edge_rows},
                           edges);
      builder.add_rows(all, reached);
    }

    if (const std::size_t width = capsule.edge_rows.columns; edges != 0 && width != 0)
      device.gather(capsule.edge_rows, picks_.data(), edge_rows.row_range(0, edges).column_range(kinds.columns, width));
    batch = std::move(builder.batch);
    const std::size_t total = batch.rows.back().size();
    device.for_each(total, DescribeRows{capsule, rows, out.nodes.data(), out.degrees.data(), out.slots.data()});
    if (hidden.partner_of != nullptr)
      device.for_each_row(total, DiscountHidden{capsule, hidden, rows.local_of, out.degrees.data()});
    batch.slots = out.slots.first(total);
    batch.labels = out.labels.first(seeds.count * shape.label_words);
    batch.examples = out.examples.first(keeps_ends ? ends : 0);
    batch.arity = shape.ends;
    clean_ = true;
    return 1;
  }

  /// Here, so that the stream that computes need not stop to ask.
  template <Device D>
  void count_sparse_entries(D& device, Batch& batch) {
    const std::size_t rows = batch.rows.back().size();
    device.for_each(rows + 1,
                    ops::CountEntries{{batch.sparse_features.offsets, batch.slots.data()}, rows, sums_.data()});
    device.exclusive_scan(sums_.data(), rows + 1);
    for (const RowSet& set : batch.rows)
      device.download(sums_.data() + set.size(), std::span{&batch.sparse_entries.emplace_back(), 1});
  }

 private:
  [[nodiscard]] std::size_t most_edges() const { return limits_.edges.empty() ? 0 : limits_.edges.back(); }

  /// How many of the claims [first, first + count) have won a node that had no row.
  template <Device D>
  std::size_t count_new(D& device, const std::uint32_t* claims, std::size_t first, std::size_t count) {
    device.for_each(count + 1, sampling::MarkWinners{claims, row_of_.data(), first, count, sums_.data()});
    return scanned_total(device, sums_.data(), count);
  }

  /// Follows count_new(). Gives those nodes the rows from `first_row` on, and turns every claim into its row.
  template <Device D>
  void add_new(D& device, std::uint32_t* claims, std::size_t count, std::size_t first_row) {
    device.for_each(count, sampling::AddWinners{claims, sums_.data(), {local_of_.data(), row_of_.data()}, first_row});
    device.for_each(count, sampling::Relabel{row_of_.data(), claims});
  }

  const Demand* demand_;
  BatchLimits limits_;
  Buffer<std::uint32_t> local_of_;
  Buffer<std::uint32_t> row_of_;
  Buffer<std::uint32_t> sums_;
  Buffer<std::uint32_t> picks_;
  bool clean_ = false;
};

template <Device D>
class NeighbourSampler final : public BatchSampler<D> {
 public:
  NeighbourSampler(D& device, const Demand& demand, const BatchLimits& limits, std::size_t capsule_nodes, Sampling how,
                   const MakeDrawer<D>& make_drawer)
      : sampler_{device, demand, limits, capsule_nodes},
        drawer_{make_drawer ? make_drawer(device, capsule_nodes) : std::make_unique<Drawer<D>>()},
        how_{how} {}

  double sample(D& device, const Resident& resident, const SeedRange& seeds, Random draws, BatchBuffers& out,
                Batch& batch) override {
    if (const double full = sampler_.sample(device, *drawer_, resident.capsule, seeds, how_, draws, out, batch);
        full > 1)
      return full;
    batch.features = resident.rows;
    batch.sparse_features = resident.sparse_rows;
    if (resident.sparse_rows.offsets != nullptr) sampler_.count_sparse_entries(device, batch);
    return 1;
  }

 private:
  Sampler sampler_;
  std::unique_ptr<Drawer<D>> drawer_;
  Sampling how_;
};

}  // namespace capsule::detail
