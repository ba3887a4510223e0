// Deals the seeds out to capsules.
//
// The partition with the best locality trains worst: steps on one community after another make the model forget. So
// a capsule gets many small clusters from all over the graph, dealt class by class to whichever has the least load.
// A labelled edge goes with the cluster of one of its ends.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

struct CapsuleSeeds {
  std::span<const Seed> train;  // Ascending, as is `val`, unless they come in whole batches or in order.
  std::span<const Seed> val;
};

/// Of one split. Each costs a little memory, and fewer would have to be larger, which costs too. The sum is least here.
inline std::size_t most_capsules(std::size_t seeds, std::size_t asked) {
  return std::min(seeds,
                  std::max({asked, 4096UL, static_cast<std::size_t>(8 * std::sqrt(static_cast<double>(seeds)))}));
}

class SeedDealer {
  struct Cluster {
    std::uint32_t first;
    std::uint32_t seeds;
    std::int32_t label;
  };
  using Load = std::uint16_t;

 public:
  /// Beside the seeds, while it deals.
  static std::size_t bytes_for(const Graph& graph, std::size_t seeds, std::size_t partitioned_nodes) {
    if (!graph.is_typed()) return std::max({Degrees::bytes_for(graph), 8 * partitioned_nodes, sizeof(Cluster) * seeds});
    return std::max({Degrees::bytes_for(graph), 8 * partitioned_nodes,
                     sizeof(Cluster) * std::min(seeds, partitioned_nodes), sizeof(Load) * own_nodes(graph)});
  }

  /// A bound, for seeds that are all the nodes, or most.
  static std::size_t most_capsules_for(const Graph& graph, const PlanSpec& spec, std::size_t seeds) {
    if (spec.limits.nodes >= graph.nodes()) return spec.least_capsules;
    const std::size_t lists = graph.is_typed() ? types_of(graph)->most_incoming() : 1;
    const std::size_t load = seeds * spec.examples->shape.listed_ends *
                             (2 + std::min(lists * most_neighbours(spec), 2 * divide_up(graph.edges(), graph.nodes())));
    return std::clamp<std::size_t>(std::max(spec.least_capsules, divide_up(load, spec.limits.nodes)), 1,
                                   std::min(most_capsules(seeds, spec.least_capsules), divide_up(seeds, spec.unit)));
  }

  SeedDealer(const Graph& graph, const PlanSpec& spec, Context& context)
      : graph_{&graph}, spec_{&spec}, context_{&context} {
    const auto read_all = [&, this](FunctionRef<std::uint32_t(NodeId)> load_at) {
      train_ = read_seeds(Split::train, load_at);
      if (spec.validation) val_ = read_seeds(Split::val, load_at);
    };
    if (!spec.is_typed()) {
      const Degrees degrees{graph, context};
      read_all([&, this](NodeId node) { return 1 + load_of(degrees[node]); });
      return;
    }
    const Buffer<Load> loads = typed_loads();
    ColumnWindow sources{open_column(graph, stored::sources, context), context.stream_bytes()};
    read_all([&, this](NodeId node) -> std::uint32_t {
      if (node < own_nodes_) return 1U + loads[node];
      const auto [one, other] = ends_of(node, sources);
      return 2U + (loads[one] + loads[other]) / 2U;  // It shares one end with the edges of its cluster.
    });
  }

  /// Of training and of validation: `boost` times as many capsules as the seeds' first hop needs.
  [[nodiscard]] std::pair<std::size_t, std::size_t> count(std::size_t boost) const {
    return {capsules_for(train_.span(), spec_->least_capsules, boost), capsules_for(val_.span(), 1, boost)};
  }

  /// The result is valid until the next call.
  std::vector<CapsuleSeeds> deal(const AnyPartitioner& partitioner, const Propagator& gpu, std::size_t boost) {
    const auto [train_count, val_count] = count(boost);
    if (!in_order() && (train_count > 1 || val_count > 1)) cluster(partitioner, gpu, train_count);
    auto train = deal_split(train_.first(in_order() ? 0 : train_.size()), train_count);
    if (in_order() || spec_->unit > 1) train = cut_between_units(train_count);
    const auto val = deal_split(val_.span(), val_count);
    if (train_count == 1 && val_count == 1 && everything_fits()) return {{train.front(), val.front()}};

    std::vector<CapsuleSeeds> capsules;
    capsules.reserve(train.size() + val.size());
    for (const auto seeds : train) capsules.push_back({seeds, {}});
    for (const auto seeds : val) capsules.push_back({{}, seeds});
    return capsules;
  }

 private:
  /// A seed's neighbours beyond this many times the fanout add little to what its samples can see.
  static constexpr std::uint32_t first_hop_depth = 4;
  static constexpr std::size_t clusters_per_step = 256;
  static constexpr std::size_t least_mix = 32;

  /// Of one list.
  static std::size_t most_neighbours(const PlanSpec& spec, std::size_t hop = 0) {
    const int fanout = hop < spec.fanout.size() ? spec.fanout[hop] : 0;
    return std::min(spec.limits.nodes,
                    fanout == all_neighbours ? ~0UL : first_hop_depth * static_cast<std::size_t>(fanout));
  }

  [[nodiscard]] bool everything_fits() const {
    return spec_->limits.nodes >= graph_->nodes() && (spec_->fanout.empty() || spec_->limits.edges >= edges_);
  }

  [[nodiscard]] const Examples& examples() const { return *spec_->examples; }
  [[nodiscard]] bool in_order() const { return examples().shape.in_order; }
  [[nodiscard]] std::size_t most_seeds() const {
    const bool has_room = everything_fits() || spec_->fanout.empty();
    const std::size_t nodes = spec_->limits.nodes;
    std::size_t most = examples().most_in_capsule(*graph_, nodes, has_room);
    if (labels_edges() && !has_room)
      most = std::min(most, std::max(nodes / 3, spec_->unit));  // Each has room for its ends.
    return round_down(most, spec_->unit);
  }

  [[nodiscard]] bool labels_edges() const { return own_nodes_ < graph_->nodes(); }

  /// Of a labelled edge. The lists of those come last, and each has two entries.
  [[nodiscard]] std::array<NodeId, 2> ends_of(NodeId example, ColumnWindow& sources) const {
    std::array<NodeId, 2> ends{};
    sources.read(edges_ - 2 * (graph_->nodes() - example), std::span<NodeId>{ends});
    return ends;
  }

  /// For each node, that of its lists. The ends of a labelled edge are a hop away already, and get room for one sample.
  [[nodiscard]] Buffer<Load> typed_loads() const {
    Buffer<Load> loads = context_->arena.allocate<Load>(own_nodes_);
    const std::size_t sample = most_neighbours(*spec_, 1) / first_hop_depth;
    ListScan scan{*graph_, *context_, context_->stream_bytes()};
    for (Load& load : loads) {
      std::size_t sum = 0;
      for (const RelationList& list : scan.next())
        sum += labels_edges() ? std::min<std::size_t>(list.degree, sample) : load_of(list.degree);
      load = static_cast<Load>(std::min<std::size_t>(sum, std::numeric_limits<Load>::max()));
    }
    return loads;
  }

  [[nodiscard]] Buffer<Seed> read_seeds(Split split, FunctionRef<std::uint32_t(NodeId)> load_at) const {
    Buffer<Seed> seeds = context_->arena.allocate<Seed>(examples().count(*graph_, split));
    examples().list(*graph_, split, seeds.span(), *context_);
    for (std::uint32_t example = 0; Seed & seed : seeds) {
      seed.example = example++;
      for (const NodeId node : examples().ends_of(seed)) seed.load += load_at(node);
    }
    if (in_order()) return seeds;  // Labels matter only to a deal by class.
    std::ranges::sort(seeds, {}, &Seed::node);
    ColumnWindow labels{open_column(*graph_, stored::labels, *context_), context_->stream_bytes()};
    for (Seed& seed : seeds) seed.label = labels.at<std::int32_t>(seed.node);
    return seeds;
  }

  /// The room that a list of an end's takes. In a small share of the graph, its neighbours would hear nobody but
  /// itself, which costs accuracy. So each that is drawn then gets room for a neighbour of its own.
  [[nodiscard]] std::uint32_t load_of(std::size_t degree) const {
    const std::size_t most = most_neighbours(*spec_);
    const auto nodes = static_cast<double>(graph_->nodes());
    const bool meet_by_chance = static_cast<double>(edges_) * static_cast<double>(spec_->limits.nodes) >= nodes * nodes;
    const std::size_t drawn = spec_->fanout.size() < 2 || meet_by_chance ? 0 : std::min(degree, most / first_hop_depth);
    return static_cast<std::uint32_t>(std::max(std::min(degree, most), 2 * drawn));
  }

  static std::uint64_t load_of(std::span<const Seed> seeds) {
    std::uint64_t load = 0;
    for (const Seed& seed : seeds) load += seed.load;
    return load;
  }

  /// So many nodes drawn at random, with repeats, would fill this room. Real neighbourhoods overlap more.
  [[nodiscard]] double draws_to_fill(std::size_t room) const {
    if (room > own_nodes_) return std::numeric_limits<double>::infinity();
    const auto nodes = static_cast<double>(own_nodes_);
    return -nodes * std::log1p(-static_cast<double>(room) / (nodes + 1));
  }

  [[nodiscard]] std::size_t capsules_for(std::span<const Seed> seeds, std::size_t least, std::size_t boost) const {
    std::size_t count = 1;
    if (!everything_fits() && !spec_->fanout.empty()) {
      const auto load = static_cast<double>(load_of(seeds));
      const auto needed_beside = [&, this](std::size_t taken) {
        return static_cast<std::size_t>(std::ceil(load / draws_to_fill(minus_or_zero(spec_->limits.nodes, taken))));
      };
      count = !labels_edges()
                  ? needed_beside(0)
                  : first_where(divide_up(seeds.size(), most_seeds()), seeds.size(), [&](std::size_t capsules) {
                      return needed_beside(divide_up(seeds.size(), capsules)) <=
                             capsules;  // No two edges share their own node.
                    });
    }
    count = std::max({count, least, divide_up(seeds.size(), most_seeds())});
    const SeedCounts most = examples().most(*graph_);
    return std::min({count * boost, most_capsules(most.train + most.val, spec_->least_capsules),
                     divide_up(seeds.size(), spec_->unit)});
  }

  void cluster(const AnyPartitioner& partitioner, const Propagator& gpu, std::size_t capsules) const {
    // A step that spans several capsules is mixed by them all, so each of those needs fewer clusters. But not too few:
    // the deal and the load order both put like beside like, so such capsules would make a step of one class.
    const std::size_t per_capsule = divide_up(train_.size(), capsules);
    const std::size_t needed = divide_up(clusters_per_step * per_capsule, std::max(per_capsule, spec_->batch_size));
    const std::size_t mix = spec_->mix != 0 ? spec_->mix : std::max(needed, least_mix);
    choose_anchors();
    std::optional<NodeSet> among;
    if (spec_->partitioned_nodes < graph_->nodes()) among.emplace(choose_partitioned());
    const std::size_t nodes = among ? among->size() : graph_->nodes();
    const PartitionJob job{*graph_, std::min(capsules * std::min(mix, nodes), nodes), spec_->seed, *context_, false,
                           gpu};
    const Buffer<std::uint32_t> part_of = context_->arena.allocate<std::uint32_t>(nodes);
    among ? partitioner.partition_among(job, *among, part_of.span())
          : run_partitioner(partitioner, job, part_of.span());
    for (const auto seeds : {train_.span(), val_.span()}) {
      for (Seed& seed : seeds) seed.group = part_of[among ? among->position(seed.group) : seed.group];
    }
  }

  /// Makes each seed's group the node whose cluster it will join: itself, or for a labelled edge its end of lower
  /// degree, since a hub is in most capsules anyway.
  void choose_anchors() const {
    for (const auto seeds : {train_.span(), val_.span()}) {
      for (Seed& seed : seeds) seed.group = seed.node;
      if (!labels_edges()) continue;
      std::ranges::sort(seeds, {}, &Seed::node);
      const Degrees degrees{*graph_, *context_};
      ColumnWindow sources{open_column(*graph_, stored::sources, *context_), context_->stream_bytes()};
      for (Seed& seed : seeds) {
        if (seed.node >= own_nodes_)
          seed.group = std::ranges::min(ends_of(seed.node, sources), {}, [&](NodeId end) { return degrees[end]; });
      }
    }
  }

  /// The seeds' anchors, and as many of the best connected nodes as there is room for: seeds meet at those.
  [[nodiscard]] NodeSet choose_partitioned() const {
    NodeSet chosen{context_->arena, graph_->nodes()};
    for (const auto seeds : {train_.span(), val_.span()}) {
      for (const Seed& seed : seeds) chosen.insert(seed.group);
    }
    chosen.count();
    const Degrees degrees{*graph_, *context_};
    std::array<std::size_t, 256> others{};  // By degree.
    const auto class_of = [&](std::size_t node) { return std::min<std::size_t>(degrees[node], others.size() - 1); };
    for (NodeId node = 0; node < own_nodes_; ++node) others[class_of(node)] += chosen.contains(node) ? 0U : 1U;
    std::size_t room = spec_->partitioned_nodes - chosen.size();
    for (std::size_t& taken : std::views::reverse(others)) room -= taken = std::min(taken, room);
    for (NodeId node = 0; node < own_nodes_; ++node) {
      if (chosen.contains(node) || others[class_of(node)] == 0) continue;
      --others[class_of(node)];
      chosen.insert(node);
    }
    chosen.count();
    return chosen;
  }

  /// Sorts the seeds by cluster, and returns the clusters by class.
  [[nodiscard]] std::span<Cluster> list_clusters(std::span<Seed> seeds, const Buffer<Cluster>& room) const {
    std::ranges::sort(seeds, {}, [](const Seed& seed) { return std::tuple{seed.group, seed.label, seed.node}; });
    std::size_t count = 0;
    for (std::uint32_t first = 0, end = 0; first < seeds.size(); first = end) {
      while (end < seeds.size() && seeds[end].group == seeds[first].group) ++end;
      room[count++] = {first, end - first, seeds[first + (end - first) / 2].label};  // A majority holds the median.
    }
    const Random random = Random{spec_->seed, Purpose::shuffle};
    std::ranges::sort(room.first(count), {},
                      [&](const Cluster& cluster) { return std::pair{cluster.label, random[cluster.first].bits()}; });
    return room.first(count);
  }

  [[nodiscard]] std::vector<std::span<const Seed>> deal_split(std::span<Seed> seeds, std::size_t count) const {
    if (seeds.empty()) return {};
    using Hand = std::tuple<std::uint64_t, std::uint32_t, std::size_t>;  // Load, capsule, seeds.
    std::priority_queue<Hand, std::vector<Hand>, std::greater<>> hands;
    for (std::uint32_t capsule = 0; capsule < count; ++capsule) hands.emplace(0, capsule, 0);

    const std::uint64_t full = divide_up(load_of(seeds), count) * 9 / 8;
    std::size_t undealt = seeds.size();
    std::size_t empty = count;
    const std::size_t groups = std::ranges::max(seeds, {}, &Seed::group).group + 1UL;
    const Buffer<Cluster> room = context_->arena.allocate<Cluster>(std::min(seeds.size(), groups));
    for (const Cluster& cluster : list_clusters(seeds, room)) {
      // A cluster is cut only where it would overfill a capsule, or leave too few seeds for those still empty.
      for (auto rest = seeds.subspan(cluster.first, cluster.seeds); !rest.empty();) {
        auto [load, capsule, held] = hands.top();
        hands.pop();
        if (held == 0) --empty;
        for (bool more = true; more; more = !rest.empty() && load < full && held < most_seeds() && undealt > empty) {
          rest.front().group = capsule;
          load += rest.front().load;
          rest = rest.subspan(1);
          ++held;
          --undealt;
        }
        if (held < most_seeds()) hands.emplace(load, capsule, held);
      }
    }

    std::ranges::sort(seeds, {}, [](const Seed& seed) { return std::pair{seed.group, seed.node}; });
    std::vector<std::span<const Seed>> capsules;
    capsules.reserve(count);
    for (std::uint32_t capsule = 0; capsule < count; ++capsule) {
      capsules.emplace_back(std::ranges::equal_range(seeds, capsule, {}, &Seed::group));
    }
    return capsules;
  }

  /// The deal, or the given order, is cut so that no unit spans two capsules.
  [[nodiscard]] std::vector<std::span<const Seed>> cut_between_units(std::size_t count) const {
    const std::size_t unit = spec_->unit;
    const auto begin_of = [&](std::size_t capsule) {
      return train_.begin() + std::min(divide_up(train_.size(), unit) * capsule / count * unit, train_.size());
    };
    std::vector<std::span<const Seed>> capsules(count);
    for (std::size_t capsule = 0; capsule < count; ++capsule)
      capsules[capsule] = {begin_of(capsule), begin_of(capsule + 1)};
    return capsules;
  }

  const Graph* graph_;
  const PlanSpec* spec_;
  Context* context_;
  std::size_t edges_ = graph_->edges();  // Each call looks into the manifest.
  std::size_t own_nodes_ = own_nodes(*graph_);
  Buffer<Seed> train_;
  Buffer<Seed> val_;
};

}  // namespace capsule::detail
