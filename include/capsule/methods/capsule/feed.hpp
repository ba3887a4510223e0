// The engine of the Loader and the trainer: a plan, the buffers that play it, and at most one running Pipeline, which
// reads the next capsule's difference, puts it in place and samples, and runs the user's stages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/methods/capsule/batcher.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/capsule/device_passes.hpp>
#include <capsule/methods/capsule/packs.hpp>
#include <capsule/methods/capsule/planner.hpp>
#include <capsule/methods/capsule/ram_tier.hpp>
#include <capsule/methods/capsule/reader.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
struct Planned {
  Capacity capacity;
  PlanSpec spec;
  Plan plan;
  MakeSampler<D> make_sampler;
};

/// For a store with no times.
template <Device D>
Planned<D> plan_capsules(Session<D>& session, const Demand& demand, const AnyCapsules& method, FirstHopMaker make_hop,
                         MakeDrawer<D> make_drawer) {
  const CapacitySolver solver{session, demand, method};
  Capacity capacity = solver.solve();
  const PlanSpec spec = spec_of(session, demand, capacity);
  Plan plan = Planner{session, spec, method, passes_on(session.device)}.find_or_make(make_hop);
  if (spec.is_typed()) capacity.batch = solver.refit_batches(capacity, plan);
  MakeSampler<D> make_sampler = [limits = capacity.batch, nodes = plan.summary.capsule_nodes,
                                 options = &session.options,
                                 make_drawer = std::move(make_drawer)](D& device, const Demand& kept) {
    return std::make_unique<NeighbourSampler<D>>(device, kept, limits, nodes, options->sampler, make_drawer);
  };
  return {capacity, spec, std::move(plan), std::move(make_sampler)};
}

template <Device D>
class Feed final : public BatchSource<D> {
 public:
  Feed(Session<D>& session, const Demand& demand, const AnyCapsules& method, FirstHopMaker make_hop = nullptr,
       MakeDrawer<D> make_drawer = {})
      : Feed{session, demand, plan_capsules(session, demand, method, make_hop, std::move(make_drawer))} {}

  Feed(Session<D>& session, Demand demand, Planned<D> planned)
      : BatchSource<D>{session},
        demand_{std::move(demand)},
        capacity_{std::move(planned.capacity)},
        spec_{std::move(planned.spec)},
        plan_{std::move(planned.plan)},
        make_sampler_{std::move(planned.make_sampler)} {
    const Stopwatch watch;
    const Traffic before = session.context.traffic();
    plan_.summary.disk_bytes += packs().bytes();
    plan_.summary.prepare_seconds += watch.seconds();
    plan_.summary.planning_traffic = plan_.summary.planning_traffic + (session.context.traffic() - before);
    plan_.summary.device_bytes = capacity_.device_bytes;
    session.context.timeline.takes_turns = !session.options.overlap;
  }
  ~Feed() override { this->stop(); }

  [[nodiscard]] const PlanSummary& summary() const override { return plan_.summary; }
  [[nodiscard]] const BatchLimits& batch_limits() const override { return capacity_.batch; }
  [[nodiscard]] std::span<const CapsuleRecord> capsules() const override { return plan_.capsules; }

  [[nodiscard]] std::vector<VisitedCapsule> visited(Split split) const override {
    std::vector<VisitedCapsule> own;
    for (const std::size_t capsule : capsules_met(plan_.capsules, split, shard(split)))
      own.push_back({capsule, plan_.capsules[capsule].members_in(plan_.members)});
    return own;
  }

  [[nodiscard]] bool draws_neighbours() const override {
    return std::ranges::count(demand_.fanout, all_neighbours) == 0;
  }

  /// At the rate of the first few of the packs.
  [[nodiscard]] double time_reading() const override {
    const Extent file = packs().bytes() != 0 ? packs().of(0, 0, plan_.capsules.size()) : plan_.topology;
    const std::uint64_t bytes = std::min<std::uint64_t>(file.bytes, 128_MiB);
    const Stopwatch watch;
    for (Scanner scanner{file.part(0, bytes)}; !scanner.done();) scanner.next<std::byte>();
    const auto from_disk = RamTier{plan_, packs(), capacity_.ram_tier_bytes}.left_on_disk(
        plan_.summary.bytes_per_epoch / this->session().ranks.size());
    return watch.seconds() * static_cast<double>(from_disk) / static_cast<double>(bytes);
  }

  void start(const Schedule& schedule, const std::vector<BatchStage>& stages) override {
    this->stop();
    Session<D>& session = this->session();
    if (!batcher_) {
      reader_ =
          std::make_unique<CapsuleReader<D>>(plan_, packs(), shards(), capacity_, session.device, session.context);
      batcher_ = std::make_unique<Batcher<D>>(session, plan_, spec_, capacity_, demand_, make_sampler_);
    } else if (reader_->loads() != batcher_->loads()) {
      reader_->forget();
      batcher_->forget();
    }
    this->run({capacity_.parcels + 2, 1}, stages,
              std::function{[=, this](Emit<Parcel<D>>& emit) { reader_->read(schedule, emit); }},
              std::function{[=, this](const Parcel<D>& parcel, Emit<Delivery<D>>& emit) {
                batcher_->receive(parcel, schedule.first_step, emit);
              }});
  }

  void unload() override {
    this->stop();
    batcher_.reset();
    reader_.reset();
    // A subdomain has a cache of its own, which is never trimmed.
    if (this->session().cache.folder() == this->session().context.scratch) packs_.reset();
  }

 private:
  [[nodiscard]] Shard shard(Split split) const override {
    return this->session().shard(demand_.examples->count(this->session().graph, split), spec_.batch_size);
  }
  [[nodiscard]] Shards shards() const { return {shard(Split::train), shard(Split::val)}; }

  const Packs& packs() const {
    if (!packs_) packs_.emplace(plan_, shards(), capacity_.ram_tier_bytes, this->session());
    return *packs_;
  }

  Demand demand_;
  Capacity capacity_;
  PlanSpec spec_;
  Plan plan_;
  MakeSampler<D> make_sampler_;
  mutable std::optional<Packs> packs_;  // Closed while the loader holds nothing, so that the cache may give them up.
  std::unique_ptr<CapsuleReader<D>> reader_;
  std::unique_ptr<Batcher<D>> batcher_;
};

}  // namespace capsule::detail
