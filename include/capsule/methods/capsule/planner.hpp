// From a store to a plan: partition, prune, order, pre-aggregate, pack. Or finds the plan in the cache.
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
#include <capsule/graph/delivery.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/methods/capsule/carver.hpp>
#include <capsule/methods/capsule/ring.hpp>
#include <capsule/methods/capsule/seeds.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

struct DiskTooSmall : Error {
  using Error::Error;
};

class Planner {
 public:
  /// The least memory in which a plan with these limits can be made.
  static std::size_t smallest_bytes(const Graph& graph, SeedCounts seeds, CapsuleLimits limits, Payload payload,
                                    std::size_t stream_bytes) {
    const std::size_t per_member = Growth::bytes_per_member + TopologyWriter::bytes_per_member + sizeof(Member);
    const std::size_t carving =
        8 * graph.nodes() + SeedDealer::bytes_per_seed * (seeds.train + seeds.val) + per_member * limits.nodes +
        TopologyWriter::edge_bytes(limits.edges, payload, stream_bytes) + 4 * stream_bytes + 16 * page_bytes +
        (payload.has_targets != 0 ? RowGatherer::bytes_for(payload.label_words, stream_bytes) : 0);
    return std::max(carving, first_hop_bytes(graph, stream_bytes)) + 4 * NodeSet::bytes_for(graph.nodes()) +
           bookkeeping_bytes(seeds);
  }

  /// The lists with an entry for each capsule, which live outside the arena.
  static std::size_t bookkeeping_bytes(SeedCounts seeds) {
    return 384 * (std::min(seeds.train, most_capsules) + std::min(seeds.val, most_capsules));
  }

  Planner(const Graph& graph, const PlanSpec& spec, const AnyCapsules& method, const Cache& cache, Context& context)
      : graph_{&graph}, spec_{&spec}, method_{&method}, cache_{&cache}, context_{&context} {}

  /// `make_hop` may be null, unless an input is an aggregate.
  Plan find_or_make(FirstHopMaker make_hop) {
    make_hop_ = make_hop;
    const Stopwatch watch;
    const Traffic before = context_->traffic();
    cache_->prepare();
    const std::optional<std::string> key = cache_key();
    const fs::path entry = cache_->entry(plan_kind, key.value_or(std::to_string(std::random_device{}())));
    const bool cached = is_whole(entry);
    if (!cached) make(entry);
    Plan plan = open(entry);
    if (std::error_code ignored; !key) fs::remove_all(entry, ignored);
    plan.summary.cached = cached;
    plan.summary.prepare_seconds = watch.seconds();
    plan.summary.preaggregation_traffic = first_hop_traffic_;
    plan.summary.planning_traffic = context_->traffic() - before - first_hop_traffic_;
    return plan;
  }

 private:
  [[nodiscard]] std::size_t row_bytes(InputTable input) const {
    return width_of(input, *graph_) *
           bytes_in(input == InputTable::features ? graph_->feature_type() : FeatureType::float32);
  }

  /// Of all the tables, for one node.
  [[nodiscard]] std::size_t row_bytes() const {
    std::size_t bytes = 0;
    for (const InputTable& input : spec_->inputs) bytes += row_bytes(input);
    return bytes;
  }

  [[nodiscard]] std::optional<std::string> cache_key() const {
    const auto& [partitioner, pruner, order] = *method_;
    if (!partitioner.cache_key || !pruner.cache_key || !order.cache_key) return std::nullopt;
    std::string key = fmt::format("{}|{}|{}|{} {} {} {} {} {} {} {}|", *partitioner.cache_key, *pruner.cache_key,
                                  *order.cache_key, spec_->limits.nodes, spec_->limits.edges, spec_->least_capsules,
                                  spec_->mix, spec_->batch_size, spec_->disk, spec_->seed, spec_->validation);
    const Payload& payload = spec_->payload;
    const Examples& examples = *spec_->examples;
    key += fmt::format("{} {} {} {} {} {}|{} {} {}|", payload.has_targets, payload.edge_values, payload.edge_ranks,
                       payload.edge_ids, payload.edge_width, spec_->differences, examples.fingerprint(), spec_->unit,
                       examples.shape.in_order);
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
    Plan plan;
    plan.differences = spec_->differences;
    PlanSummary& summary = plan.summary;
    summary.disk_bytes = bundle.bytes();
    for (std::size_t input = 0; input < spec_->inputs.size(); ++input) {
      const bool aggregated = aggregation_of(spec_->inputs[input]).has_value();
      RowTable table = open_table(input, aggregated ? bundle.text(fmt::format("table{}", input)) : "");
      if (aggregated) {
        summary.preaggregated = true;
        summary.disk_bytes += table.extent.bytes;
      }
      plan.tables.push_back(std::move(table));
      plan.packs.push_back(bundle.open(fmt::format("pack{}", input), *context_));
    }
    plan.members = bundle.open("members", *context_);
    plan.topology = bundle.open("topology", *context_);
    plan.capsules.resize(bundle.column("capsules").rows);
    Scanner{bundle.open("capsules", *context_)}.read(std::span{plan.capsules});
    for (const RowTable& table : plan.tables)
      plan.pack_offsets.push_back(pack_offsets(plan.capsules, table.row_bytes()));

    summary.kept_mass = bundle.number<double>("kept_mass");
    summary.dropped_weight = bundle.number<double>("dropped_weight");
    summary.variance_coefficient = bundle.number<double>("variance_coefficient");
    for (const CapsuleRecord& capsule : plan.capsules) {
      ++(capsule.train_seeds == 0 ? summary.validation_capsules : summary.capsules);
      summary.capsule_nodes = std::max<std::size_t>(summary.capsule_nodes, capsule.nodes);
      if (capsule.train_seeds == 0 || plan.capsules.size() == 1) continue;
      summary.bytes_per_epoch += capsule.fixed_bytes() + capsule.new_rows * row_bytes();
    }
    return plan;
  }

  /// A pre-aggregated table by its name in the cache; with no name, the store's.
  [[nodiscard]] RowTable open_table(std::size_t input, const std::string& name) const {
    if (name.empty()) return open_stored(*graph_, spec_->inputs[input], *context_);
    return open_first_hop(*graph_, cache_->folder() / name, *context_);
  }

  void make(const fs::path& entry) {
    cache_->trim(free_disk(cache_->folder()) / 2, {});
    BundleWriter bundle{entry, plan_kind, *context_};
    Carving carving = carve(bundle);
    bundle.add<NodeId>("members", carving.members);
    bundle.add<std::uint32_t>("topology", carving.topology);
    const Losses& losses = carving.losses;
    const double kept_mass = losses.kept / losses.importance;
    bundle.set("kept_mass", losses.dropped == 0 ? 1.0 : std::min(kept_mass, 1.0));  // Exactly 1, not a rounded sum.
    bundle.set("dropped_weight", losses.rows == 0 ? 0 : losses.dropped / losses.rows);
    bundle.set("variance_coefficient", losses.rows == 0 ? 0 : losses.variance / losses.rows);

    if (!spec_->examples->shape.in_order) arrange(carving);

    std::uint64_t used = carving.members.bytes + carving.topology.bytes;
    const std::vector<fs::path> first_hops = preaggregate(carving, bundle, used);
    used += pack(carving, first_hops, bundle, used);
    bundle.write("capsules", std::span{carving.capsules});
    if (spec_->disk != 0) cache_->trim(minus_or_zero(spec_->disk, used), first_hops);
    bundle.publish();
  }

  void arrange(Carving& carving) const {
    std::vector<CapsuleRecord>& capsules = carving.capsules;
    const auto first_val = std::ranges::find(capsules, 0U, &CapsuleRecord::train_seeds);
    for (const std::span ring : {std::span{capsules.begin(), first_val}, std::span{first_val, capsules.end()}})
      arrange_ring(ring, method_->order, carving.members, graph_->nodes(), row_bytes());
    // A ring may start anywhere, so the one short unit can come last.
    const auto ends_short = [&](const CapsuleRecord& capsule) { return capsule.train_seeds % spec_->unit != 0; };
    if (const auto last = std::ranges::find_if(capsules, ends_short); last != capsules.end())
      std::ranges::rotate(capsules, last + 1);
  }

  Carving carve(const BundleWriter& bundle) const {
    SeedDealer dealer{*graph_, *spec_, *context_};
    for (std::size_t boost = 1, tried = 0;; boost *= 2) {
      const std::vector<CapsuleSeeds> seeds = dealer.deal(method_->partitioner, boost);
      require(std::exchange(tried, seeds.size()) != seeds.size(),
              fmt::format("unpruned, the neighbourhood of one {} does not fit a capsule of {} nodes and {} edges",
                          spec_->unit == 1 ? "group of seeds" : "batch", spec_->limits.nodes, spec_->limits.edges),
              fmt::format("{}choose another `Pruner`, or raise `Options::memory` (on a GPU, `Options::device_memory`)",
                          spec_->unit == 1 ? "" : "lower `Options::batch_size`, "));
      try {
        Carver carver{*graph_, *spec_, method_->pruner, *context_};
        return carver.carve(seeds, bundle.create("members"), bundle.create("topology"));
      } catch (const DoesNotFit&) {
        context_->notice("nothing may be pruned, so the seeds are spread over more capsules");
      }
    }
  }

  /// The cache entry of each input table; empty for the features. Adds their sizes to `used`.
  std::vector<fs::path> preaggregate(const Carving& carving, BundleWriter& bundle, std::uint64_t& used) {
    std::vector<fs::path> entries(spec_->inputs.size());
    NodeSet needed = read_node_set(carving.members, graph_->nodes());
    for (std::size_t input = 0; input < entries.size(); ++input) {
      const std::optional<Aggregation> how = aggregation_of(spec_->inputs[input]);
      if (!how) continue;
      entries[input] = first_hop_for(*graph_, *cache_, *how, needed);
      bundle.set(fmt::format("table{}", input), entries[input].filename().string());
      used += needed.size() * row_bytes(spec_->inputs[input]);
      require_disk(used);
      if (Cache::find(entries[input], first_hop_kind)) continue;
      const Traffic before = context_->traffic() - first_hop_traffic_;
      make_hop_(*graph_, entries[input], *how, needed, *context_);
      first_hop_traffic_ = context_->traffic() - before;
    }
    require_disk(used);
    return entries;
  }

  void require_disk(std::uint64_t needed) const {
    if (spec_->disk == 0 || needed <= spec_->disk) return;
    throw DiskTooSmall{
        fmt::format("a disk budget of {} is too small for the plan, even with no packs", format_size(spec_->disk)),
        fmt::format("raise `Options::disk` to at least {}", format_size(needed))};
  }

  /// Scattered rows waste most of a disk page, so each capsule's new rows are copied end to end, while disk lasts.
  /// Returns the bytes written.
  std::uint64_t pack(Carving& carving, std::span<const fs::path> first_hops, BundleWriter& bundle,
                     std::uint64_t used) const {
    const std::uint64_t room =
        std::min(spec_->disk != 0 ? spec_->disk - used : ~0UL, free_disk(cache_->folder()) / 4 * 3);
    const std::vector<Extent> lists = list_new_rows(carving, room);
    std::uint64_t written = 0;
    for (std::size_t input = 0; input < first_hops.size(); ++input) {
      const std::string name = fmt::format("pack{}", input);
      const PagedFile file = bundle.create(name);
      const auto offsets = pack_offsets(carving.capsules, row_bytes(spec_->inputs[input]));
      std::vector<Order> orders;
      for (std::size_t i = 0; i < lists.size(); ++i) {
        if (offsets[i + 1] != offsets[i]) orders.push_back({lists[i], file, offsets[i], offsets[i + 1] - offsets[i]});
      }
      const RowTable table = open_table(input, first_hops[input].filename().string());
      deliver_rows(table, orders, graph_->nodes(), "packing");
      bundle.add<std::uint8_t>(name, {file, 0, offsets.back()});
      written += offsets.back();
    }
    return written;
  }

  /// Lists the rows that each capsule lacks of the one before, and marks it as packed if they fit `room`.
  std::vector<Extent> list_new_rows(Carving& carving, std::uint64_t room) const {
    const PagedFile lists_file = PagedFile::scratch(*context_);
    Appender lists{lists_file};
    std::vector<Extent> listed;
    Buffer<NodeId> before = load<NodeId>(carving.capsules.back().members_in(carving.members));
    for (CapsuleRecord& capsule : carving.capsules) {
      Buffer<NodeId> nodes = load<NodeId>(capsule.members_in(carving.members));
      const std::uint64_t start = lists.position();
      const NodeId* old = spec_->differences ? before.begin() : before.end();
      for (const NodeId node : nodes) {
        while (old != before.end() && *old < node) ++old;
        if (old == before.end() || *old != node) lists.push(node);
      }
      before = std::move(nodes);
      capsule.new_rows = static_cast<std::uint32_t>((lists.position() - start) / sizeof(NodeId));
      listed.push_back({lists_file, start, lists.position() - start});
      std::uint64_t bytes = 0;
      for (const InputTable& input : spec_->inputs) bytes += round_up(capsule.new_rows * row_bytes(input), page_bytes);
      if (bytes > room) {
        context_->notice(
            "the disk has no room for every pack, so some capsules are gathered row by row, which is slower");
      } else if (bytes != 0) {
        capsule.packed = 1;
        room -= bytes;
      }
    }
    lists.finish();
    return listed;
  }

  const Graph* graph_;
  const PlanSpec* spec_;
  const AnyCapsules* method_;
  const Cache* cache_;
  Context* context_;
  FirstHopMaker make_hop_ = nullptr;
  Traffic first_hop_traffic_;
};

}  // namespace capsule::detail
