// A plan of temporal capsules, which the Feed then plays like any other. Or finds the plan in the cache.
//
// Nothing that shapes the training capsules or their order depends on a row after the training period. So validation
// has capsules of its own, though its largest example must fit a batch too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/capsule/feed.hpp>
#include <capsule/methods/capsule/plan_files.hpp>
#include <capsule/methods/capsule/ring.hpp>
#include <capsule/methods/temporal/budget.hpp>
#include <capsule/methods/temporal/carver.hpp>
#include <capsule/methods/temporal/event_index.hpp>
#include <capsule/methods/temporal/rule.hpp>
#include <capsule/methods/temporal/seeds.hpp>
#include <capsule/methods/temporal/tree_sampler.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

class TemporalPlanner {
 public:
  /// Gives a split's examples, as SeedWriter does.
  using ListSeeds = FunctionRef<Extent(Split, const SeedLayout&)>;

  TemporalPlanner(HostSession& session, const Demand& demand, const AnyLoadOrder& order)
      : session_{&session},
        graph_{&session.graph},
        context_{&session.context},
        demand_{&demand},
        order_{&order},
        trees_{session, demand},
        budget_{divide_budgets()} {
    demand.examples->require_some(*graph_);
    const Options& options = session.options;
    spec_ = {.limits = {.lists = 1},  // It is typed.
             .fanout = demand.fanout,
             .inputs = {InputTable::features},
             .batch_size = std::min(options.batch_size, demand.examples->count(*graph_, Split::train)),
             .seed = options.seed,
             .validation = options.validate && demand.examples->count(*graph_, Split::val) != 0,
             .payload = trees_.payload(),
             .differences = options.differences,
             .examples = demand.examples,
             .has_narrow_rows = demand.takes_narrow_rows};
  }

  TemporalPlanner(const TemporalPlanner&) = delete;
  TemporalPlanner& operator=(const TemporalPlanner&) = delete;
  ~TemporalPlanner() = default;

  /// All ranks call it.
  template <Device D>
  Planned<D> find_or_make(FunctionRef<EventIndex()> open_index, ListSeeds list_seeds) const {
    const Stopwatch watch;
    const Traffic before = context_->traffic();
    const EventIndex index = open_index();
    const fs::path entry =
        session_->cache.entry(plan_kind, order_->cache_key ? cache_key() : std::to_string(std::random_device{}()));
    const bool cached = session_->ranks.all(Cache::find(entry, plan_kind).has_value());
    if (!cached) {
      session_->ranks.in_turn([&, this] {
        if (!Cache::find(entry, plan_kind)) make(entry, index, list_seeds);
      });
    }
    const Bundle bundle{entry, plan_kind};
    Plan plan = open_plan(bundle, spec_, *graph_, session_->cache, *context_);
    const std::vector<double> sizes = read_column<double>(bundle, context_->storage, "trees");
    plan.is_cached = order_->cache_key.has_value();
    if (std::error_code ignored; !plan.is_cached) fs::remove_all(entry, ignored);
    session_->ranks.meet();
    plan.summary.cached = cached;
    plan.summary.prepare_seconds = watch.seconds();
    plan.summary.planning_traffic = context_->traffic() - before;

    TreeSizes trees{{sizes.begin(), sizes.begin() + trees_.levels}, std::vector<std::size_t>(trees_.levels)};
    std::ranges::transform(std::span{sizes}.last(trees_.levels), trees.most.begin(),
                           [](double rows) { return static_cast<std::size_t>(rows); });
    Capacity capacity = capacity_for(plan, trees);
    return {capacity, spec_, std::move(plan),
            [graph = *graph_, spec = trees_, limits = capacity.batch](D& device, const Demand& /*demand*/) {
              return std::make_unique<TreeSampler<D>>(device, graph, spec, limits);
            }};
  }

 private:
  [[nodiscard]] std::size_t periods() const { return session_->options.mix != 0 ? session_->options.mix : 8; }
  [[nodiscard]] std::size_t row_bytes() const { return graph_->feature_width() * sizeof(float); }
  [[nodiscard]] std::size_t smallest_parcel() const { return round_up(row_bytes(), page_bytes) + 8 * page_bytes; }

  /// Of the host's memory, beside capsules and batches.
  [[nodiscard]] std::size_t held_bytes(std::size_t memory) const {
    const std::size_t stream = Context::most_stream_bytes(memory);
    return demand_->host_bytes + session_->on_host(demand_->device_bytes) + demand_->validation_bytes(memory) + stream +
           RowGatherer::bytes_for(graph_->feature_width(), stream);
  }

  [[nodiscard]] std::size_t batch_bytes(const BatchLimits& limits) const {
    return 2 * limits.rows.back() * session_->costs.bytes_per_index + demand_->workspace_bytes(limits) +
           bytes_of<TreeBuffers>(trees_, limits) +
           batches_in_flight * (bytes_of<BatchBuffers>(limits, *demand_) + own_slots(trees_, limits) * row_bytes());
  }

  /// Throws if either is too small for any example. Only carving finds how large they are.
  [[nodiscard]] TemporalBudget divide_budgets() const {
    const std::size_t hops = demand_->fanout.size();
    const std::size_t spare = std::max(TemporalBudget::least_bytes, 32 * smallest_parcel());
    const std::size_t fixed = batch_bytes(TemporalBudget::smallest_batch(hops));
    demand_->require(*session_, demand_->device_bytes + fixed + spare,
                     [&, this](std::size_t memory) { return held_bytes(memory) + session_->on_host(fixed) + spare; });
    const std::size_t memory = context_->budget.usable();
    return {session_->device_room() - demand_->device_bytes, memory - held_bytes(memory),
            session_->costs.shares_host_memory, hops,
            [this](const BatchLimits& limits) { return batch_bytes(limits); }};
  }

  [[nodiscard]] std::string cache_key() const {
    const Options& options = session_->options;
    return fmt::format("time 1|{}|{} {} {} {} {} {} {} {}|{} {} {} {} {} {} {}|{}|{}|{}",
                       order_->cache_key.value_or(""), budget_.device_bytes(), budget_.host_bytes(),
                       demand_->learned_row_bytes, options.capsules, periods(), spec_.seed, spec_.validation,
                       spec_.differences, name_of(trees_.rule), options.time.past_labels,
                       demand_->examples->fingerprint(), trees_.seeds.words(), trees_.row_width, trees_.weighted,
                       trees_.levels, hash(std::as_bytes(std::span{trees_.fanout})),
                       hash(std::as_bytes(std::span{trees_.reaches})), store_of(*graph_).scales_fingerprint());
  }

  void make(const fs::path& entry, const EventIndex& index, ListSeeds list_seeds) const {
    BundleWriter bundle{entry, plan_kind, *context_};
    std::vector<CapsuleRecord> capsules;
    TreeSizes trees;
    Extent all_members;
    {
      const std::size_t slot_map_bytes = bytes_of<SlotMap>(page_bytes) / page_bytes;
      TemporalCarver carver{*graph_, index, trees_,
                            budget_.for_carving(row_bytes() + slot_map_bytes + demand_->learned_row_bytes), *context_};
      Appender members{bundle.create("members"), 0, context_->stream_bytes() / 2};
      Appender topology{bundle.create("topology")};
      for (const Split split : {Split::train, Split::val}) {
        if (split == Split::val && !spec_.validation) break;
        const std::size_t parts = split == Split::train ? std::max<std::size_t>(session_->options.capsules, 1) : 1;
        const std::size_t most = divide_up(demand_->examples->count(*graph_, split), parts);
        Extent seeds = list_seeds(split, trees_.seeds);
        if (split == Split::train) seeds = interleave_periods(seeds, trees_.seeds, periods());
        carver.carve(seeds, most, [&, this](const CarvedCapsule& capsule) {
          CapsuleRecord& record = capsules.emplace_back(capsule.record);
          if (split == Split::train) std::swap(record.train_seeds, record.val_seeds);
          record.members_offset = members.position();
          record.topology_offset = topology.position();
          capsule.members.for_each([&](NodeId node) { members.push(node); });
          capsule.write(trees_.seeds, [&](auto words) { topology.append(words); });
          topology.align();
          trees.widen(capsule.trees);
        });
      }
      bundle.add<NodeId>("members", all_members = members.finish());
      bundle.add<std::uint32_t>("topology", topology.finish());
    }
    const auto first_val = std::ranges::find(capsules, 0U, &CapsuleRecord::train_seeds);
    arrange({capsules.begin(), first_val}, all_members);
    write_capsules(capsules, all_members, spec_.differences, *graph_, bundle);
    trees.mean.insert(trees.mean.end(), trees.most.begin(), trees.most.end());
    bundle.write("trees", std::span{trees.mean});
    bundle.publish();
  }

  /// The costs of a large plan are estimated from a sample of the nodes' numbers, which later nodes would shift. So the
  /// nodes that these capsules have are numbered afresh.
  void arrange(std::span<CapsuleRecord> capsules, const Extent& members) const {
    if (capsules.size() < 2) return;
    const Extent own = members.part(0, capsules.back().members_offset + capsules.back().nodes * sizeof(NodeId));
    if (own.bytes == 0) return;
    std::vector<RowCost> costs;
    const Extent renumbered = [&, this] {
      const NodeSet all = read_node_set(own, graph_->nodes());
      for (const OwnColumns& type : own_columns(InputTable::features, *graph_))
        costs.push_back({all.position(static_cast<NodeId>(type.end_node)), type.count * sizeof(float)});
      Appender out{PagedFile::scratch(*context_)};
      for (Scanner nodes{own}; !nodes.done();) out.push(all.position(nodes.read<NodeId>()));
      return out.finish();
    }();
    arrange_ring(capsules, *order_, renumbered, costs);
  }

  [[nodiscard]] Capacity capacity_for(const Plan& plan, const TreeSizes& trees) const {
    Capacity capacity{.capsule = {plan.summary.capsule_nodes}, .batch = budget_.batch_limits(trees, spec_.batch_size)};
    capacity.own_slots = own_slots(trees_, capacity.batch);
    const std::size_t reserve = std::min(budget_.common_bytes() / 16, 32_MiB);
    capacity.parcel_bytes = std::max(smallest_parcel(), round_down(reserve / 8, page_bytes));
    capacity.parcels = reserve / capacity.parcel_bytes;

    const std::size_t own =
        bytes_of<ResidentTable>(capacity.capsule.nodes, graph_->feature_width(), graph_->feature_width()) +
        Arena::charge(4 * most_block_words(plan)) + batch_bytes(capacity.batch) + page_bytes +
        capacity.capsule.nodes * demand_->learned_row_bytes;
    capacity.device_bytes =
        demand_->device_bytes + own + session_->costs.fixed_bytes + reserve - session_->on_host(reserve);
    capacity.ram_tier_bytes = minus_or_zero(
        budget_.host_bytes(), session_->on_host(own) + reserve + bytes_of<SlotMap>(capacity.capsule.nodes));
    return capacity;
  }

  HostSession* session_;
  const Graph* graph_;
  Context* context_;
  const Demand* demand_;
  const AnyLoadOrder* order_;
  TreeSpec trees_;
  TemporalBudget budget_;
  PlanSpec spec_;
};

}  // namespace capsule::detail
