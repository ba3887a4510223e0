// Divides the budgets, before any work: how large a capsule and a batch may be, and how much is read ahead.
// Sizes come from the constructors that will allocate, run against a Tally, so they cannot drift apart.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/planner.hpp>
#include <capsule/methods/capsule/resident.hpp>
#include <capsule/methods/capsule/resident_table.hpp>
#include <capsule/methods/capsule/sampler.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/nn/ops/sparse_dense.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/pruner.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct Capacity {
  CapsuleLimits capsule;
  BatchLimits batch;
  std::size_t parcel_bytes = 0;
  std::size_t parcels = 0;  // The reserve into which the next capsule is read.
  std::size_t device_bytes = 0;
  std::size_t ram_tier_bytes = 0;
  std::size_t partitioned_nodes = 0;
  std::size_t sparse_words = 0;
  bool cuts_steps = false;    // The largest sample that a step may draw does not fit a batch.
  std::size_t own_slots = 0;  // That each batch in flight has, after the capsule's.
};

/// What a capsule carries for each edge. A typed one has the relation and its degree once for each list.
inline Payload capsule_payload(const Demand& demand, const Graph& graph) {
  Payload payload = demand.payload();
  if (!graph.is_typed()) return payload;
  const std::size_t width = payload.edge_width;
  require(payload.edge_ranks == 0 && (width == 0 || width == typed_edge::features || width == edge_row_width(graph)),
          "the edges of a typed store come with their relations, and these batches have no room for them",
          "train on it with an OutOfCoreTrainer");
  payload.edge_width = static_cast<std::uint32_t>(minus_or_zero(width, typed_edge::features));
  return payload;
}

inline PlanSpec spec_of(const HostSession& session, const Demand& demand, const Capacity& capacity) {
  const Options& options = session.options;
  return {.limits = capacity.capsule,
          .fanout = demand.plan_fanout(),
          .inputs = demand.inputs,
          .least_capsules = options.capsules,
          .mix = options.mix,
          .batch_size = std::max(session.batch_size(), demand.unit(session)),
          .unit = demand.unit(session),
          .seed = options.seed,
          .validation = options.validate && demand.examples->count(session.graph, Split::val) != 0,
          .payload = capsule_payload(demand, session.graph),
          .differences = options.differences && !demand.sparse_rows,  // So that slots are local ids.
          .examples = demand.examples,
          .partitioned_nodes = capacity.partitioned_nodes,
          .has_narrow_rows = demand.takes_narrow_rows,
          .other_disk_bytes = demand.other_disk_bytes,
          .sparse_words = capacity.sparse_words,
          .first_edge_example = static_cast<NodeId>(own_nodes(session.graph))};
}

class CapacitySolver {
 public:
  CapacitySolver(const HostSession& session, const Demand& demand, const AnyCapsules& method)
      : session_{&session},
        graph_{&session.graph},
        options_{&session.options},
        demand_{&demand},
        keep_{method.pruner.keep},
        partitions_some_{method.partitioner.partition_among != nullptr} {
    if (graph_->is_typed() && !demand.plan_fanout().empty()) census_.emplace(*graph_, demand.fanout);
  }

  /// Throws, naming the smallest budget that would do, if either is too small.
  [[nodiscard]] Capacity solve() const {
    const std::size_t memory = session_->context.budget.usable();
    const std::size_t device_room = session_->device_room();
    refuse_if_too_small();
    if (seed_counts().train == 0) examples().require_some(*graph_);

    const auto fits = [&, this](std::size_t nodes, std::size_t rows, std::size_t reserve) {
      return device_bytes(nodes, rows, reserve) <= device_room && host_bytes(nodes, rows, reserve, memory) <= memory;
    };
    // A graph that fits whole is never pruned, even if its batches must then come in several pieces.
    std::size_t nodes = last_where(1, std::min(graph_->nodes(), most_indices),
                                   [&](std::size_t size) { return longest_.entries(size) <= most_indices; });
    std::size_t reserve = smallest_reserve();
    if (options_->capsules > 1 || !fits(nodes, std::max(fewest_rows(nodes), most_rows(nodes) / 8), reserve)) {
      const std::size_t least_rows = fewest_rows(fewest_nodes());
      std::size_t spare = memory - host_bytes(fewest_nodes(), least_rows, reserve, memory);
      if (!shared()) spare = std::min(spare, device_room - device_bytes(fewest_nodes(), least_rows, reserve));
      reserve += std::min(spare / (demand_->sparse_rows ? 16 : 4),
                          graph_->nodes() * row_bytes() + 4 * (graph_->edges() + sparse_words(graph_->nodes())));
      const std::size_t room =
          (shared() ? std::min(device_room, memory - reserve) : device_room - reserve) - demand_->device_bytes;
      const auto rows_for = [&, this](std::size_t size) {
        // With sparse rows, each piece of a batch would pay for a pass over the wide first weights.
        if (demand_->sparse_rows) return most_rows(size);
        return last_where(fewest_rows(size), most_rows(size), [&, this](std::size_t rows) {
          return batch_bytes(size, batch_limits(size, rows)) <= room * 9 / 20;
        });
      };
      nodes = last_where(fewest_nodes(), nodes, [&](std::size_t size) { return fits(size, rows_for(size), reserve); });
    }
    const std::size_t rows = last_where(fewest_rows(nodes), most_rows(nodes),
                                        [&](std::size_t count) { return fits(nodes, count, reserve); });
    reserve = last_where(reserve, std::max(reserve, std::min(nodes * row_bytes() + 4 * resident_words(nodes), 32_MiB)),
                         [&](std::size_t bytes) { return fits(nodes, rows, bytes); });

    const std::size_t parcel = std::max(smallest_parcel(), std::min(round_down(reserve / 8, page_bytes), 4_MiB));
    return {capsule_limits(nodes),
            batch_limits(nodes, rows),
            parcel,
            reserve / parcel,
            device_bytes(nodes, rows, reserve) + session_->costs.fixed_bytes,
            memory - demand_->host_bytes - training_bytes(nodes, rows, reserve, memory),
            last_where(fewest_partitioned(), partitions_some_ ? own_nodes_ : graph_->nodes(),
                       [&, this](std::size_t count) {
                         return demand_->host_bytes + planning_bytes(nodes, count, memory) <= memory;
                       }),
            sparse_words(nodes),
            rows < most_rows(nodes) && !census_};
  }

  /// The memory that solve() gave to batches, and what the capsules leave of theirs, divided among the hops by what a
  /// node of this typed plan draws. Under pruning, that is a small part of what it would in the whole graph.
  [[nodiscard]] BatchLimits refit_batches(const Capacity& capacity, const Plan& plan) const {
    const std::size_t nodes = capacity.capsule.nodes;
    const std::size_t room = batch_bytes(nodes, capacity.batch) + Arena::charge(4 * resident_words(nodes)) -
                             Arena::charge(4 * most_block_words(plan));
    const auto of_plan = [&](std::size_t hop) { return plan.draws[std::min(hop, plan.draws.size() - 1)]; };
    const auto usual = [&, this](std::size_t hop) {
      return std::max(of_plan(hop), of_plan(hop + examples().shape.hops_to_ends));
    };
    const auto fits = [&, this](std::size_t seed_count) {
      return batch_bytes(nodes, usual_reach(nodes, seed_count, usual)) <= room;
    };
    return usual_reach(nodes, last_where(fewest_rows(nodes), most_rows(nodes), fits), usual);
  }

  /// How many edges a node is expected to draw at a hop, with nothing pruned.
  [[nodiscard]] double usual_draws(std::size_t hop) const {
    const int fanout = demand_->fanout[hop];
    if (census_) return hop == 0 ? (*census_)[fanout].of_seed : (*census_)[fanout].of_neighbour;
    const double degree = real(graph_->edges()) / real(graph_->nodes());
    return fanout == all_neighbours ? degree : std::min<double>(fanout, degree);
  }

 private:
  static constexpr std::size_t most_indices = sampling::claimed - 2;

  void refuse_if_too_small() const {
    const std::size_t nodes = fewest_nodes();
    const std::size_t rows = fewest_rows(nodes);
    Demand demand = *demand_;
    if (nodes == nodes_to_train_well())
      demand.purpose = "for this model and graph to train well (`Options::allow_heavy_pruning` accepts less)";
    demand.require(*session_, device_bytes(nodes, rows, smallest_reserve()),
                   [&, this](std::size_t memory) { return host_bytes(nodes, rows, smallest_reserve(), memory); });
  }

  static double real(std::size_t count) { return static_cast<double>(count); }
  [[nodiscard]] bool shared() const { return session_->costs.shares_host_memory; }

  [[nodiscard]] std::size_t row_bytes() const { return width_of(demand_->inputs, *graph_) * sizeof(float); }
  [[nodiscard]] std::size_t widest_row() const {
    std::size_t widest = graph_->feature_width();
    for (const InputTable table : demand_->inputs) widest = std::max(widest, width_of(table, *graph_));
    return widest;
  }
  [[nodiscard]] std::size_t smallest_parcel() const {
    return round_up(widest_row() * sizeof(float), page_bytes) + 8 * page_bytes;
  }
  [[nodiscard]] std::size_t smallest_reserve() const { return 2 * smallest_parcel(); }
  [[nodiscard]] const Examples& examples() const { return *demand_->examples; }
  [[nodiscard]] SeedCounts seed_counts() const { return examples().most(*graph_); }
  [[nodiscard]] std::size_t seeds() const { return seed_counts().train + seed_counts().val; }

  [[nodiscard]] bool seeds_are_edges() const { return own_nodes_ < graph_->nodes() && examples().shape.ends == 1; }
  [[nodiscard]] std::size_t unit() const { return demand_->unit(*session_); }

  [[nodiscard]] std::size_t fewest_nodes() const {
    const std::size_t listed = round_up(divide_up(seeds(), most_capsules(seeds(), options_->capsules)), unit());
    const std::size_t each = own_nodes_ < graph_->nodes() ? 3 : 2;  // A labelled edge keeps both of its ends.
    return std::min(graph_->nodes(),
                    std::max({64UL, each * listed * examples().shape.listed_ends, nodes_to_train_well()}));
  }

  /// Accuracy falls once a capsule cannot hold the two-hop samples of a few seeds, whatever share of a larger
  /// neighbourhood it keeps; docs/capsules.md has the figures. Zero where any size is accepted.
  [[nodiscard]] std::size_t nodes_to_train_well() const {
    if (options_->allow_heavy_pruning) return 0;
    constexpr std::size_t few = 4;
    constexpr int usual_fanout = 10;
    const std::size_t degree = divide_up(graph_->edges(), graph_->nodes());
    std::size_t sample = 1;
    std::size_t frontier = 1;
    const std::vector<int> hops = demand_->plan_fanout();
    for (const int fanout : std::span{hops}.first(std::min<std::size_t>(hops.size(), 2))) {
      frontier *= std::min(
          degree, static_cast<std::size_t>(fanout == all_neighbours ? usual_fanout : std::min(fanout, usual_fanout)));
      sample += frontier;
    }
    return std::min(few * sample, graph_->nodes());
  }

  // How many edges a capsule will have is known only once it is pruned. This much room is enough for most, and the
  // longest lists of the others are thinned, which costs a sampler little.
  [[nodiscard]] CapsuleLimits capsule_limits(std::size_t nodes) const {
    const std::vector<int> fanout = demand_->plan_fanout();
    if (fanout.empty()) return {nodes, 0};
    const std::size_t lists = census_ ? (*census_)[1].most(nodes) : 0;
    if (nodes == graph_->nodes()) return {nodes, std::min(graph_->edges(), most_indices), lists};
    const double share = static_cast<double>(nodes) / static_cast<double>(graph_->nodes());
    const auto expected = static_cast<std::size_t>(static_cast<double>(graph_->edges()) * share * (1 + share) / 2);
    const std::size_t sampled =
        std::ranges::count(fanout, all_neighbours) != 0 || keep_ == Keep::all
            ? 2 * expected
            : std::min(expected, 8 * std::max(nodes, lists) * static_cast<std::size_t>(std::ranges::max(fanout)));
    // Thinning leaves every list an edge.
    return {nodes, std::min({std::max({sampled, 8 * nodes, 2 * lists}), graph_->edges(), most_indices}), lists};
  }

  /// What `seeds` seeds reach at worst, if a batch may have at most `most` rows.
  [[nodiscard]] BatchLimits reach(std::size_t nodes, std::size_t seed_count, std::size_t most) const {
    const std::size_t capsule_edges = capsule_limits(nodes).edges;
    // Examples may share nodes, so the first row set may have more claims on it than the capsule has nodes.
    const std::size_t claims = seed_count * examples().shape.ends;
    BatchLimits limits{{examples().shape.whole_batches ? claims : std::min(claims, most)}, {}};
    std::size_t frontier = std::min(claims, most);
    std::size_t edges = 0;
    for (const int fanout : demand_->fanout) {
      std::size_t drawn = fanout == all_neighbours ? capsule_edges : frontier * static_cast<std::size_t>(fanout);
      if (census_) drawn = limits.edges.empty() && seeds_are_edges() ? 2 * frontier : (*census_)[fanout].most(frontier);
      const std::size_t most_edges = demand_->redraws ? std::min(edges + capsule_edges, most_indices) : capsule_edges;
      limits.edges.push_back(edges = std::min(edges + drawn, most_edges));
      limits.rows.push_back(std::min(limits.rows.back() + drawn, most));
      frontier = demand_->redraws ? limits.rows.back() : std::min(drawn, most);
    }
    return limits;
  }

  [[nodiscard]] std::size_t step_seeds() const { return std::max(std::min(options_->batch_size, seeds()), unit()); }

  /// A batch's size is one number to the search: its rows in all; or if it is typed, the seeds that it has room for.
  [[nodiscard]] BatchLimits batch_limits(std::size_t nodes, std::size_t rows) const {
    if (!census_) return reach(nodes, std::max(std::min(step_seeds(), seeds_to_fill(nodes, rows)), unit()), rows);
    return usual_reach(nodes, rows, [this](std::size_t hop) { return usual_draws(hop); });
  }

  /// The nodes with the most relations seldom come together. So a typed batch has room for what its seeds usually reach
  /// and some more, and is cut if it overflows. What cannot be cut always fits. `usual(hop)` is what a node draws.
  [[nodiscard]] BatchLimits usual_reach(std::size_t nodes, std::size_t seed_count,
                                        FunctionRef<double(std::size_t)> usual) const {
    const auto with_margin = [](double expected) { return static_cast<std::size_t>(1.3 * expected); };
    const BatchLimits most = reach(nodes, step_seeds(), nodes);
    BatchLimits limits = reach(nodes, unit(), nodes);
    limits.rows[0] = std::clamp(seed_count * examples().shape.ends, limits.rows[0], most.rows[0]);
    double rows = real(std::min(seed_count * examples().shape.ends, nodes));
    double frontier = rows;
    double edges = 0;
    for (std::size_t hop = 0; hop < limits.edges.size(); ++hop) {
      const double drawn = frontier * usual(hop);
      const double added = (rows - real(nodes)) * std::expm1(-drawn / real(nodes));  // Some land on the same node.
      limits.edges[hop] = std::clamp(with_margin(edges += drawn), limits.edges[hop], most.edges[hop]);
      limits.rows[hop + 1] = std::clamp(with_margin(rows += added), limits.rows[hop + 1], most.rows[hop + 1]);
      frontier = demand_->redraws ? rows : added;
    }
    return limits;
  }

  /// Twice as many as are expected to reach so many rows. Room for more would only take memory from those rows.
  [[nodiscard]] std::size_t seeds_to_fill(std::size_t nodes, std::size_t rows) const {
    if (rows >= nodes || std::ranges::count(demand_->fanout, all_neighbours) != 0) return unlimited;
    double draws = -real(nodes) * std::log1p(-real(rows) / real(nodes));  // Some land on the same node.
    for (std::size_t hop = 0; hop < demand_->fanout.size(); ++hop) draws /= std::max(usual_draws(hop), 1.0);
    return static_cast<std::size_t>(std::ceil(2 * draws));
  }

  [[nodiscard]] std::size_t fewest_rows(std::size_t nodes) const {
    return census_ ? 0 : reach(nodes, unit(), nodes).rows.back();
  }
  [[nodiscard]] std::size_t most_rows(std::size_t nodes) const {
    // Room for more seeds than a step has widens the margin.
    return census_ ? step_seeds() * 3 / 2 : batch_limits(nodes, nodes).rows.back();
  }

  [[nodiscard]] std::size_t sparse_words(std::size_t nodes) const {
    return demand_->sparse_rows ? SparseFeatures::words(nodes, longest_.entries(nodes)) : 0;
  }

  [[nodiscard]] std::size_t resident_words(std::size_t nodes) const {
    const std::size_t seed_room =
        nodes == graph_->nodes() ? seeds() : std::min(nodes / examples().shape.listed_ends, seeds());
    const TopologyLayout topology{capsule_limits(nodes), seed_room, keep_ == Keep::proportional, payload_};
    return BlockOffsets{topology, nodes, sparse_words(nodes)}.words;
  }

  [[nodiscard]] std::size_t batch_bytes(std::size_t nodes, const BatchLimits& limits) const {
    std::size_t indices = (limits.edges.empty() ? 0 : limits.edges.back()) + std::ranges::max(limits.rows);
    if (demand_->sparse_rows)
      indices += ops::SparseDense::chunk_entries(limits.rows.back()) + feature_columns_of(*graph_);
    return indices * session_->costs.bytes_per_index + batches_in_flight * bytes_of<BatchBuffers>(limits, *demand_) +
           bytes_of<Sampler>(*demand_, limits, nodes) + examples().drawing_bytes(nodes, session_->costs) +
           demand_->workspace_bytes(limits);
  }

  /// A device with memory of its own has a copy of the reserve, to be uploaded into.
  [[nodiscard]] std::size_t device_bytes(std::size_t nodes, std::size_t rows, std::size_t reserve) const {
    return demand_->device_bytes + std::min(nodes, session_->learned.owners.size()) * demand_->learned_row_bytes +
           bytes_of<ResidentTable>(nodes, row_bytes() / sizeof(float), graph_->feature_width()) +
           Arena::charge(4 * resident_words(nodes)) + batch_bytes(nodes, batch_limits(nodes, rows)) +
           (shared() ? 0 : reserve);
  }

  [[nodiscard]] std::size_t training_bytes(std::size_t nodes, std::size_t rows, std::size_t reserve,
                                           std::size_t memory) const {
    const std::size_t stream = Context::most_stream_bytes(memory);
    return session_->on_host(device_bytes(nodes, rows, reserve)) + bytes_of<SlotMap>(nodes) + reserve + stream +
           demand_->validation_bytes(memory) + RowGatherer::bytes_for(widest_row(), stream) +
           (demand_->inputs.size() * NodeSet::bytes_for(graph_->nodes())) +
           Planner::bookkeeping_bytes(seed_counts(), options_->capsules);
  }

  [[nodiscard]] std::size_t fewest_partitioned() const {
    return partitions_some_ ? std::min(own_nodes_, 2 * seeds()) : graph_->nodes();
  }

  [[nodiscard]] std::size_t planning_bytes(std::size_t nodes, std::size_t partitioned, std::size_t memory) const {
    return session_->on_host(demand_->device_bytes) + Planner::bookkeeping_bytes(seed_counts(), options_->capsules) +
           Planner::smallest_bytes(*graph_, seed_counts(), capsule_limits(nodes), partitioned, payload_,
                                   demand_->inputs, Context::most_stream_bytes(memory));
  }

  /// The larger of what planning and training take.
  [[nodiscard]] std::size_t host_bytes(std::size_t nodes, std::size_t rows, std::size_t reserve,
                                       std::size_t memory) const {
    return demand_->host_bytes +
           std::max(training_bytes(nodes, rows, reserve, memory), planning_bytes(nodes, fewest_partitioned(), memory));
  }

  const HostSession* session_;
  const Graph* graph_;
  const Options* options_;
  const Demand* demand_;
  LongestRows longest_ = demand_->sparse_rows ? LongestRows{*graph_} : LongestRows{};
  std::optional<DrawCensus> census_;
  std::size_t own_nodes_ = own_nodes(*graph_);
  Payload payload_ = capsule_payload(*demand_, *graph_);
  Keep keep_;
  bool partitions_some_;
};

}  // namespace capsule::detail
