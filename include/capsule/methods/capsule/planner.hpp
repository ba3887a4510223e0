// From a store to a plan: partition, prune, pre-aggregate, order. Or finds the plan in the cache.
// Ranks share the pruning and the first hop.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/carver.hpp>
#include <capsule/methods/capsule/member_lists.hpp>
#include <capsule/methods/capsule/packs.hpp>
#include <capsule/methods/capsule/plan_files.hpp>
#include <capsule/methods/capsule/ring.hpp>
#include <capsule/methods/capsule/seeds.hpp>
#include <capsule/methods/capsule/sparse_rows.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/pooled.hpp>

namespace capsule::detail {

/// Upper bounds, from before any of it is made.
struct PlanSize {
  std::size_t capsules = 0;
  std::size_t validation_capsules = 0;
  std::uint64_t bytes = 0;  // Of the plan,
  std::uint64_t first_hop_bytes = 0;
  std::uint64_t pack_bytes = 0;
  std::uint64_t least_bytes = 0;  // and of all that must be on disk at once, in the whole job.
};

class Planner {
 public:
  /// The least memory in which a plan with these limits can be made, beside its bookkeeping.
  static std::size_t smallest_bytes(const Graph& graph, SeedCounts counts, CapsuleLimits limits,
                                    std::size_t partitioned_nodes, Payload payload, std::span<const InputTable> inputs,
                                    std::size_t stream_bytes) {
    const bool hops_by_relation = std::ranges::any_of(
        inputs, [](InputTable table) { return aggregation_of(table).value_or(Aggregation::sum).by_relation; });
    const std::size_t seeds = counts.train + counts.val;
    const std::size_t per_member = Growth::bytes_per_member + sizeof(Member);
    const std::size_t typed =
        limits.lists == 0 ? 0 : sizeof(RelationList) * limits.lists + RelationScan::bytes_for(graph) + 2 * stream_bytes;
    const std::size_t carving =
        Degrees::bytes_for(graph) + 4 * Growth::fewest_cells(graph.nodes()) + per_member * limits.nodes + typed +
        TopologyWriter::bytes_per_row * TopologyWriter::most_rows(limits) +
        TopologyWriter::edge_bytes(limits.edges, payload, stream_bytes) +
        (payload.has_targets != 0 ? RowGatherer::bytes_for(payload.label_words, stream_bytes) : 0);
    const std::size_t with_seeds = std::max(carving, SeedDealer::bytes_for(graph, seeds, partitioned_nodes)) +
                                   sizeof(Seed) * seeds + 5 * stream_bytes + 16 * page_bytes;
    return std::max(with_seeds, first_hop_bytes(graph, hops_by_relation, stream_bytes)) +
           2 * NodeSet::bytes_for(graph.nodes());
  }

  /// The lists with an entry for each capsule, which live outside the arena.
  static std::size_t bookkeeping_bytes(SeedCounts seeds, std::size_t asked) {
    const std::size_t most = most_capsules(seeds.train + seeds.val, asked);
    return 384 * (std::min(seeds.train, most) + std::min(seeds.val, most));
  }

  Planner(HostSession& session, const PlanSpec& spec, const AnyCapsules& method, PassMaker make_passes = {})
      : graph_{&session.graph},
        spec_{&spec},
        method_{&method},
        propagator_{&session.propagator},
        make_passes_{std::move(make_passes)},
        cache_{&session.cache},
        context_{&session.context},
        ranks_{cache_key() ? &session.ranks : &alone_} {}  // Other policies may answer each rank differently.
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;
  ~Planner() = default;

  /// It reads the seeds, and writes nothing.
  [[nodiscard]] PlanSize measure() const {
    const SeedCounts seeds = spec_->examples->most(*graph_);
    if (seeds.train == spec_->examples->count(*graph_, Split::train))
      return size_of(SeedDealer{*graph_, *spec_, *context_}.count(1));
    // Those of links are known only once the held-out edges have been written.
    return size_of({SeedDealer::most_capsules_for(*graph_, *spec_, seeds.train), 0});
  }

  /// `make_hop` may be null, unless an input is an aggregate.
  Plan find_or_make(FirstHopMaker make_hop) {
    spec_->examples->require_some(*graph_);
    make_hop_ = make_hop;
    const Stopwatch watch;
    const Traffic before = context_->traffic();
    cache_->prepare();
    const std::optional<std::string> key = cache_key();
    const fs::path entry = cache_->entry(plan_kind, key.value_or(std::to_string(std::random_device{}())));
    const bool cached = ranks_->all(is_whole(entry));
    if (!cached) make(entry);
    Plan plan = open(entry);
    plan.is_cached = key.has_value();
    if (std::error_code ignored; !key) fs::remove_all(entry, ignored);
    ranks_->meet();  // None trims the cache before all hold the plan.
    require_disk(context_->disk.held() + spec_->other_disk_bytes);
    plan.summary.cached = cached;
    plan.summary.prepare_seconds = watch.seconds();
    plan.summary.preaggregation_traffic = first_hop_traffic_;
    plan.summary.planning_traffic = context_->traffic() - before - first_hop_traffic_;
    return plan;
  }

 private:
  /// All ranks refuse together, since they may go on with another plan.
  void require_disk(std::uint64_t bytes) const {
    context_->disk.require(std::ranges::max(ranks_->gather(bytes)), "for this job, even with no packs");
  }

  [[nodiscard]] std::size_t row_bytes(InputTable input) const {
    return width_of(input, *graph_) * element_bytes(input, *graph_);
  }

  /// Of all the tables, for a node of each type.
  [[nodiscard]] std::vector<RowCost> row_costs() const {
    std::vector<RowCost> costs;
    for (const OwnColumns& type : own_columns(InputTable::features, *graph_)) costs.push_back({type.end_node, 0});
    for (const InputTable input : spec_->inputs) {
      for (std::size_t type = 0; const OwnColumns& own : own_columns(input, *graph_))
        costs[type++].bytes += own.count * element_bytes(input, *graph_);
    }
    return costs;
  }

  [[nodiscard]] std::optional<std::string> cache_key() const {
    const auto& [partitioner, pruner, order] = *method_;
    if (!partitioner.cache_key || !pruner.cache_key || !order.cache_key) return std::nullopt;
    std::string key =
        fmt::format("{}|{}|{}|{} {} {} {} {} {} {} {}|", *partitioner.cache_key, *pruner.cache_key, *order.cache_key,
                    spec_->limits.nodes, spec_->limits.edges, spec_->least_capsules, spec_->mix, spec_->batch_size,
                    spec_->partitioned_nodes, spec_->seed, spec_->validation);
    const Payload& payload = spec_->payload;
    const Examples& examples = *spec_->examples;
    key += fmt::format("{} {} {} {} {} {}|{} {} {}|", payload.has_targets, payload.edge_values, payload.edge_ranks,
                       payload.edge_ids, payload.edge_width, spec_->differences, examples.fingerprint(), spec_->unit,
                       examples.shape.in_order);
    if (spec_->sparse_words != 0) key += "sparse|";
    for (const int fanout : spec_->fanout) key += fmt::format("{},", fanout);
    for (const InputTable& input : spec_->inputs) key += fmt::format("t{}", static_cast<int>(input));
    return fmt::format("{}|{}", key, store_of(*graph_).scales_fingerprint());
  }

  /// With the pre-aggregated tables that it names.
  [[nodiscard]] bool is_whole(const fs::path& entry) const {
    const auto found = Cache::find(entry, plan_kind);
    return found && std::ranges::all_of(found->attributes(), [&](const auto& named) {
             return !named.first.starts_with("table") || Cache::find(cache_->folder() / named.second, first_hop_kind);
           });
  }

  [[nodiscard]] Plan open(const fs::path& entry) const {
    const Bundle bundle{entry, plan_kind};
    Plan plan = open_plan(bundle, *spec_, *graph_, *cache_, *context_);
    PlanSummary& summary = plan.summary;
    for (std::size_t hop = 0; hop < plan.draws.size(); ++hop)
      plan.draws[hop] = bundle.number<double>(fmt::format("draws{}", hop));
    summary.kept_mass = bundle.number<double>("kept_mass");
    summary.dropped_weight = bundle.number<double>("dropped_weight");
    summary.variance_coefficient = bundle.number<double>("variance_coefficient");
    return plan;
  }

  [[nodiscard]] PlanSize size_of(std::pair<std::size_t, std::size_t> counts) const {
    const bool is_one = counts.first <= 1 && counts.second <= 1 && spec_->limits.nodes >= graph_->nodes();
    PlanSize size{counts.first, is_one ? 0 : counts.second};
    const std::size_t capsules = counts.first + counts.second;
    const std::uint64_t members = capsules * spec_->limits.nodes;
    const Keep keep = method_->pruner.keep;
    const std::uint64_t each = spec_->most_capsule_bytes(keep == Keep::proportional) + sizeof(CapsuleRecord);
    size.bytes = DiskBudget::on_disk(capsules * each) + (spec_->sparse_words != 0 ? 3 : 2) * DiskBudget::on_disk(1);
    std::uint64_t hop_scratch = 0;
    for (const InputTable input : spec_->inputs) {
      const std::uint64_t rows = first_hop_rows(members, graph_->nodes());
      if (aggregation_of(input)) {
        size.first_hop_bytes +=
            DiskBudget::on_disk(rows * row_bytes(input)) + DiskBudget::on_disk(rows * sizeof(NodeId));
        hop_scratch = least_hop_scratch(graph_->edges() + graph_->nodes(), 0, context_->arena.limit());
      }
      size.pack_bytes += is_one ? 0 : members * row_bytes(input) / (spec_->has_narrow_rows ? 2 : 1);
    }
    const std::uint64_t parts = ranks_->is_alone() ? 0 : std::max(size.bytes, size.first_hop_bytes);
    size.least_bytes = base_bytes_ + size.bytes + parts +
                       std::max(Carver::least_scratch_bytes(*graph_, *spec_, keep, members),
                                size.first_hop_bytes + std::max(hop_scratch, spec_->other_disk_bytes));
    return size;
  }

  // Of the ranks that see one cache, only its keeper writes there.
  void make(const fs::path& entry) {
    std::optional<BundleWriter> bundle;
    if (keeps_folder(*ranks_, cache_->folder())) bundle.emplace(entry, plan_kind, *context_);
    Carving carving = carve(bundle ? &*bundle : nullptr);
    const std::vector<fs::path> first_hops = preaggregate(carving.members, bundle.has_value());
    if (bundle) {
      for (std::size_t input = 0; input < first_hops.size(); ++input) {
        if (!first_hops[input].empty())
          bundle->set(fmt::format("table{}", input), first_hops[input].filename().string());
      }
      write(carving, *bundle);
    }
    ranks_->meet();
  }

  void write(Carving& carving, BundleWriter& bundle) const {
    bundle.add<NodeId>("members", carving.members);
    bundle.add<std::uint32_t>("topology", carving.topology);
    Losses losses;
    for (std::size_t capsule = 0; capsule < carving.capsules.size(); ++capsule) {
      if (carving.capsules[capsule].train_seeds != 0) losses += carving.losses[capsule];
    }
    const double kept_mass = losses.kept / losses.importance;
    bundle.set("kept_mass", losses.dropped == 0 ? 1.0 : std::min(kept_mass, 1.0));  // Exactly 1, not a rounded sum.
    bundle.set("dropped_weight", losses.rows == 0 ? 0 : losses.dropped / losses.rows);
    bundle.set("variance_coefficient", losses.rows == 0 ? 0 : losses.variance / losses.rows);
    for (std::size_t hop = 0; hop < losses.drawn.size(); ++hop)
      bundle.set(fmt::format("draws{}", hop), losses.drawers[hop] == 0 ? 0 : losses.drawn[hop] / losses.drawers[hop]);

    if (!spec_->examples->shape.in_order) arrange(carving);
    if (spec_->sparse_words != 0) write_sparse_rows(*graph_, carving.capsules, carving.members, bundle);
    write_capsules(carving.capsules, carving.members, spec_->differences, *graph_, bundle);
    bundle.publish();
  }

  void arrange(Carving& carving) const {
    std::vector<CapsuleRecord>& capsules = carving.capsules;
    const auto first_val = std::ranges::find(capsules, 0U, &CapsuleRecord::train_seeds);
    for (const std::span ring : {std::span{capsules.begin(), first_val}, std::span{first_val, capsules.end()}})
      arrange_ring(ring, method_->order, carving.members, row_costs());
    // A ring may start anywhere, so the one short unit can come last.
    const auto ends_short = [&](const CapsuleRecord& capsule) { return capsule.train_seeds % spec_->unit != 0; };
    if (const auto last = std::ranges::find_if(capsules, ends_short); last != capsules.end())
      std::ranges::rotate(capsules, last + 1);
  }

  Carving carve(const BundleWriter* bundle) const {
    SeedDealer dealer{*graph_, *spec_, *context_};
    for (std::size_t boost = 1, tried = 0;; boost *= 2) {
      require_disk(size_of(dealer.count(boost)).least_bytes);
      const std::vector<CapsuleSeeds> seeds = dealer.deal(method_->partitioner, *propagator_, boost);
      require(std::exchange(tried, seeds.size()) != seeds.size(),
              fmt::format("unpruned, the neighbourhood of one {} does not fit a capsule of {} nodes and {} edges",
                          spec_->unit == 1 ? "group of seeds" : "batch", spec_->limits.nodes, spec_->limits.edges),
              fmt::format("{}choose another `Pruner`, or raise `Options::memory` (on a GPU, `Options::device_memory`)",
                          spec_->unit == 1 ? "" : "lower `Options::batch_size`, "));
      if (std::optional<Carving> carving = carve_together(seeds, bundle)) return std::move(*carving);
      context_->notice("nothing may be pruned, so the seeds are spread over more capsules");
    }
  }

  /// Nothing, if a capsule does not fit. Every rank gets all the members, and the keeper the topology too.
  std::optional<Carving> carve_together(std::span<const CapsuleSeeds> seeds, const BundleWriter* bundle) const {
    const PagedFile members = bundle != nullptr ? bundle->create("members") : PagedFile::scratch(*context_);
    const auto topology = bundle != nullptr ? std::optional{bundle->create("topology")} : std::nullopt;
    const auto first_of = [&](std::size_t rank) { return seeds.size() * rank / ranks_->size(); };
    const std::size_t first = first_of(ranks_->rank());
    Carving own;
    bool fits = true;
    try {
      own = Carver{*graph_, *spec_, method_->pruner, make_passes_, *context_}.carve(
          seeds.subspan(first, first_of(ranks_->rank() + 1) - first), first, part_file(*ranks_, members, *context_),
          part_file(*ranks_, topology, *context_));
    } catch (const DoesNotFit&) {
      fits = false;
    }
    if (!ranks_->all(fits)) return std::nullopt;

    Carving all{std::vector<CapsuleRecord>(seeds.size()), pooled(*ranks_, own.members, members),
                pooled(*ranks_, own.topology, topology), std::vector<Losses>(seeds.size())};
    std::ranges::copy(own.capsules, all.capsules.data() + first);
    std::ranges::copy(own.losses, all.losses.data() + first);
    for (std::size_t rank = 0; rank < ranks_->size(); ++rank) {
      const std::size_t count = first_of(rank + 1) - first_of(rank);
      ranks_->broadcast(std::as_writable_bytes(std::span{all.capsules}.subspan(first_of(rank), count)), rank);
      ranks_->broadcast(std::as_writable_bytes(std::span{all.losses}.subspan(first_of(rank), count)), rank);
    }
    for (std::uint64_t nodes = 0, words = 0; CapsuleRecord & capsule : all.capsules) {
      capsule.members_offset = sizeof(NodeId) * std::exchange(nodes, nodes + capsule.nodes);
      capsule.topology_offset = 4 * std::exchange(words, round_up(words + capsule.layout().words, page_bytes / 4));
    }
    return all;
  }

  /// The cache entry of each input table; empty for the features.
  std::vector<fs::path> preaggregate(const Extent& members, bool keeps) {
    std::vector<fs::path> entries(spec_->inputs.size());
    NodeSet needed = read_node_set(members, graph_->nodes());
    for (std::size_t input = 0; input < entries.size(); ++input) {
      const std::optional<FirstHop> how = aggregation_of(spec_->inputs[input]);
      if (!how) continue;
      entries[input] = first_hop_for(*graph_, *cache_, *how, needed, *ranks_);
      if (!ranks_->all(Cache::find(entries[input], first_hop_kind).has_value())) {
        const Traffic before = context_->traffic() - first_hop_traffic_;
        make_hop_(*graph_, keeps ? entries[input] : fs::path{}, *how, needed, *ranks_, *context_);
        first_hop_traffic_ = context_->traffic() - before;
      }
      ranks_->meet();
      first_hops_.push_back(Bundle{entries[input], first_hop_kind}.open("rows", *context_));
    }
    return entries;
  }

  const Graph* graph_;
  const PlanSpec* spec_;
  const AnyCapsules* method_;
  const Propagator* propagator_;
  PassMaker make_passes_;
  const Cache* cache_;
  Context* context_;
  Ranks alone_;
  Ranks* ranks_;
  std::uint64_t base_bytes_ = context_->disk.held();
  std::vector<Extent> first_hops_;  // Held, so that the cache keeps them.
  FirstHopMaker make_hop_ = nullptr;
  Traffic first_hop_traffic_;
};

}  // namespace capsule::detail
