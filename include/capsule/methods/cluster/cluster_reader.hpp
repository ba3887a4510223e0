// The subgraph that a set of clusters induces, lifted if the model wants cells. A cluster is two sequential reads.
//
// As in a pruned capsule, degrees are the whole graph's, and a node's edges within the batch stand for all its edges.
// In a typed store, those of each relation stand for all of that relation.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/work.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/methods/cluster/lifter.hpp>
#include <capsule/plan/arrangement.hpp>
#include <capsule/plan/lifting.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct Cluster {
  std::uint32_t first = 0;  // Among the places.
  std::uint32_t nodes = 0;
  std::uint32_t train = 0;
  std::uint32_t val = 0;
  std::uint64_t first_edge = 0;
  std::uint64_t edges = 0;

  /// Split::test stands for every node.
  [[nodiscard]] std::size_t seeds(Split split) const {
    return split == Split::train ? train : split == Split::val ? val : nodes;
  }
};

/// The most that a batch holds. Its edges count those from other clusters too.
struct ClusterRoom {
  std::size_t nodes = 0;
  std::size_t edges = 0;
  CellCounts cells{};
};

class ClusterReader {
 public:
  /// Beside its two windows.
  static std::size_t bytes_for(const ClusterRoom& room, const RecordShape& shape) {
    return bytes_of<Lists>(room, shape) + bytes_of<Lifter>(room.nodes, room.edges, room.cells, true);
  }

  static std::size_t words_for(const ClusterRoom& room, const RecordShape& shape) {
    return room.nodes * shape.words + room.edges * RelationArrays::edge_words(shape.payload) + 1 +
           Lifter::words_for(room.nodes, room.cells);
  }

  /// Of the files that an Arrangement has written. `types` is null for a plain store.
  ClusterReader(ColumnWindow nodes, ColumnWindow edges, const RecordShape& shape, const Types* types,
                const ClusterRoom& room, Context& context, bool keeps_cells)
      : shape_{&shape},
        nodes_{std::move(nodes)},
        edges_{std::move(edges)},
        work_{&context.host_work},
        lists_{context.arena, room, shape},
        lifter_{context.arena, room.nodes, room.edges, room.cells, keeps_cells},
        kept_of_relation_(types != nullptr && shape.payload.edge_width != 0 ? types->relations.size() : 0) {}

  /// Reads the edges among the `chosen`, which it sorts, and lifts them. False if some cells have no room.
  bool select(std::span<const Cluster> clusters, std::span<std::uint32_t> chosen, const AnyLifting& lifting) {
    std::ranges::sort(chosen);
    members_.clear();
    rows_ = 0;
    for (const std::uint32_t cluster : chosen) {
      members_.push_back({&clusters[cluster], rows_});
      rows_ += clusters[cluster].nodes;
    }
    read_edges();
    const bool fits = lifter_.lift(lifting, lists_.offsets.first(rows_ + 1), lists_.sources.data());
    work_->add({.edge_visits = lifter_.edge_visits(lists_.offsets[rows_])});
    return fits;
  }

  [[nodiscard]] const Lifter& lifter() const { return lifter_; }

  /// Of what was selected last.
  void gather(Split split, std::size_t hops, BatchBuilder& builder) {
    std::size_t seeds = 0;
    for (const Member member : members_) seeds += member.cluster->seeds(split);
    const auto nodes = builder.take<NodeId>(rows_);
    const auto degrees = builder.take<std::uint32_t>(rows_);
    read_nodes(split, seeds, builder.take_features(rows_, shape_->words - shape_->first_input), nodes, degrees,
               builder.take_labels(seeds * shape_->payload.label_words));

    const RelationArrays edges = builder.take_edges(rows_, lists_.offsets[rows_], shape_->payload);
    const std::span<std::uint32_t> offsets = edges.offsets;
    const std::span<const std::uint32_t> row_of = lists_.row_of.first(rows_);
    for (std::size_t i = 0; i < rows_; ++i) offsets[row_of[i] + 1] = lists_.offsets[i + 1] - lists_.offsets[i];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    for (std::size_t i = 0; i < rows_; ++i) {
      const std::uint32_t row = row_of[i];
      const std::uint32_t kept = offsets[row + 1] - offsets[row];
      for (std::uint32_t from = lists_.offsets[i], to = offsets[row]; to < offsets[row + 1]; ++from, ++to) {
        edges.sources[to] = row_of[lists_.sources[from]];
        edges.weights[to] = static_cast<float>(degrees[row]) / static_cast<float>(kept);
        const float* const carried = lists_.carried.row(from);
        std::copy_n(carried, edges.features.columns, edges.features.row(to));
        if (!edges.values.empty()) edges.values[to] = carried[edges.features.columns];
      }
      if (!kept_of_relation_.empty())
        weigh_by_relation(edges.features.row_range(offsets[row], kept), edges.weights.data() + offsets[row]);
    }
    work_->add({.flops = edges.sources.size(), .edge_visits = edges.sources.size()});

    builder.add_rows({nodes, degrees}, seeds);
    for (std::size_t hop = 0; hop < hops; ++hop) {
      builder.add_relation(edges.view(), offsets[hop == 0 ? seeds : rows_]);
      builder.add_rows({nodes, degrees});
    }
    lifter_.add_cells(row_of, builder);
  }

 private:
  static constexpr std::size_t run_words = 4096;

  struct Member {
    const Cluster* cluster;
    std::uint32_t before;  // Nodes of the batch's earlier clusters.
  };

  /// A batch's edges. Nodes are numbered as they lie in the members, end to end.
  struct Lists {
    template <class Allocator>
    Lists(Allocator& memory, const ClusterRoom& room, const RecordShape& shape)
        : row_of{memory.template allocate<std::uint32_t>(room.nodes)},
          offsets{memory.template allocate<std::uint32_t>(room.nodes + 1)},
          sources{memory.template allocate<std::uint32_t>(room.edges)},
          values{memory.template allocate<float>(room.edges * (shape.edge_words - 2))},
          run{memory.template allocate<std::uint32_t>(
              std::max({run_words, shape.words, shape.edge_words, std::min(room.nodes * shape.words / 16, 1_MiB)}))},
          carried{values.data(), room.edges, shape.edge_words - 2} {}

    Buffer<std::uint32_t> row_of;
    Buffer<std::uint32_t> offsets;
    Buffer<std::uint32_t> sources;
    Buffer<float> values;
    Buffer<std::uint32_t> run;
    Matrix<float> carried;  // The values: what follows the ends in each edge's record.
  };

  /// Calls `use` with each of `count` records of so many words.
  template <class Use>
  void read_records(ColumnWindow& file, std::uint64_t first, std::uint64_t count, std::size_t words, const Use& use) {
    const Buffer<std::uint32_t>& run = lists_.run;
    for (std::uint64_t done = 0; done < count;) {
      const std::size_t records = std::min<std::uint64_t>(run.size() / words, count - done);
      file.read((first + done) * words, run.first(records * words));
      for (std::size_t i = 0; i < records; ++i) use(&run[i * words]);
      done += records;
    }
  }

  // The seeds take the first rows.
  void read_nodes(Split split, std::size_t seeds, Matrix<float> features, std::span<NodeId> nodes,
                  std::span<std::uint32_t> degrees, std::span<std::int32_t> labels) {
    const std::size_t label_words = shape_->payload.label_words;
    std::uint32_t* row_of = lists_.row_of.data();
    std::uint32_t next_seed = 0;
    auto next_other = static_cast<std::uint32_t>(seeds);
    for (const auto [cluster, before] : members_) {
      read_records(nodes_, cluster->first, cluster->nodes, shape_->words, [&](const std::uint32_t* record) {
        const bool is_seed = split == Split::test || record[RecordShape::split] == static_cast<std::uint32_t>(split);
        const std::uint32_t row = *row_of++ = is_seed ? next_seed++ : next_other++;
        nodes[row] = record[RecordShape::node];
        degrees[row] = record[RecordShape::degree];
        if (is_seed) std::memcpy(&labels[row * label_words], record + RecordShape::labels, 4 * label_words);
        std::memcpy(features.row(row), record + shape_->first_input, 4 * features.columns);
      });
    }
  }

  /// One target's edges.
  void weigh_by_relation(Matrix<const float> edges, float* weights) {
    const auto kept = [&, this](std::size_t edge) -> std::uint32_t& {
      return kept_of_relation_[static_cast<std::size_t>(edges(edge, typed_edge::relation))];
    };
    for (std::size_t edge = 0; edge < edges.rows; ++edge) kept(edge) = 0;
    for (std::size_t edge = 0; edge < edges.rows; ++edge) ++kept(edge);
    for (std::size_t edge = 0; edge < edges.rows; ++edge)
      weights[edge] = edges(edge, typed_edge::degree) / static_cast<float>(kept(edge));
  }

  /// Keeps those whose sources are in the batch.
  void read_edges() {
    const std::span<std::uint32_t> offsets = lists_.offsets.first(rows_ + 1);
    std::ranges::fill(offsets, 0);
    std::uint32_t kept = 0;
    for (const Member target : members_) {
      work_->add({.edge_visits = target.cluster->edges});
      read_records(edges_, target.cluster->first_edge, target.cluster->edges, shape_->edge_words,
                   [&](const std::uint32_t* edge) {
                     const auto after = std::ranges::upper_bound(members_, edge[1], {},
                                                                 [](Member member) { return member.cluster->first; });
                     if (after == members_.begin() || kept == lists_.sources.size()) return;
                     const Member source = after[-1];
                     if (edge[1] - source.cluster->first >= source.cluster->nodes) return;
                     ++offsets[target.before + edge[0] - target.cluster->first + 1];
                     for (std::size_t i = 0; i < lists_.carried.columns; ++i)
                       lists_.carried(kept, i) = std::bit_cast<float>(edge[2 + i]);
                     lists_.sources[kept++] = source.before + edge[1] - source.cluster->first;
                   });
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  }

  const RecordShape* shape_;
  ColumnWindow nodes_;
  ColumnWindow edges_;
  WorkCount* work_;
  Lists lists_;
  Lifter lifter_;
  std::vector<std::uint32_t> kept_of_relation_;  // Empty, unless the model tells relations apart.
  std::vector<Member> members_;
  std::uint32_t rows_ = 0;
};

}  // namespace capsule::detail
