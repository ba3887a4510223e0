// The engine of the Loader and the trainer: a plan, the buffers that play it, and at most one running Pipeline, which
// reads the next capsule's difference, puts it in place and samples, and runs the user's stages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/pipeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batcher.hpp>
#include <capsule/load/capacity.hpp>
#include <capsule/load/ram_tier.hpp>
#include <capsule/load/reader.hpp>
#include <capsule/load/session.hpp>
#include <capsule/plan/planner.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule {

/// Runs on a thread of its own, between sampling and whoever takes the batches. Its batch is ready, in device memory.
using BatchStage = std::function<Batch(Batch)>;

/// Running totals over the batches taken so far.
struct LoaderCounters {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_uploaded = 0;
  double stall_seconds = 0;  ///< Spent waiting for a batch.

  LoaderCounters operator-(const LoaderCounters& before) const {
    return {bytes_read - before.bytes_read, bytes_uploaded - before.bytes_uploaded,
            stall_seconds - before.stall_seconds};
  }
};

namespace detail {

template <Device D>
class Feed {
 public:
  Feed(Session<D>& session, const Demand& demand, const AnyCapsules& method)
      : session_{&session},
        capacity_{CapacitySolver{session, demand, method.pruner.keep}.solve()},
        spec_{spec_for(demand)},
        plan_{Planner{session.graph, spec_, method, session.cache, session.context}.find_or_make()} {
    plan_.summary.device_bytes = capacity_.device_bytes;
  }
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed() { stop(); }

  [[nodiscard]] const PlanSummary& summary() const { return plan_.summary; }
  [[nodiscard]] const PlanSpec& spec() const { return spec_; }
  [[nodiscard]] const BatchLimits& batch_limits() const { return capacity_.batch; }
  [[nodiscard]] const LoaderCounters& counters() const { return counters_; }

  /// What an epoch's reads from the disk would take, at the rate of the first few of the packs.
  [[nodiscard]] double time_reading() const {
    const Extent& file = plan_.packs.front().bytes != 0 ? plan_.packs.front() : plan_.topology;
    const std::uint64_t bytes = std::min<std::uint64_t>(file.bytes, 128_MiB);
    const Stopwatch watch;
    for (Scanner scanner{file.part(0, bytes)}; !scanner.done();) scanner.next<std::byte>();
    const auto from_disk = RamTier{plan_, capacity_.ram_tier_bytes}.left_on_disk(plan_.summary.bytes_per_epoch);
    return watch.seconds() * static_cast<double>(from_disk) / static_cast<double>(bytes);
  }

  void start(const Schedule& schedule, const std::vector<BatchStage>& stages) {
    stop();
    if (!batcher_) {
      reader_ = std::make_unique<CapsuleReader<D>>(plan_, capacity_, session_->device, session_->context);
      batcher_ = std::make_unique<Batcher<D>>(session_->graph, plan_, spec_, capacity_, session_->device);
    } else if (reader_->loads() != batcher_->loads()) {
      reader_->forget();
      batcher_->forget();
    }
    const std::size_t steps_before = schedule.first_epoch * batcher_->steps_per_epoch(Split::train);
    const std::size_t skipped = minus_or_zero(schedule.first_step, steps_before) * spec_.batch_size;
    pipeline_ = std::make_unique<Stages>(
        PipelineOptions{{capacity_.parcels + 2, 1}, session_->context.stop_token()},
        [=, this](Emit<Parcel<D>>& emit) { reader_->read(schedule, skipped, emit); },
        [=, this](const Parcel<D>& parcel, Emit<Delivery<D>>& emit) {
          batcher_->receive(parcel, schedule.first_step, emit);
        },
        [stages, this](Delivery<D> delivery) {
          if (!stages.empty()) session_->device.synchronize(delivery.buffers->done);
          for (const BatchStage& stage : stages) delivery.batch = stage(std::move(delivery.batch));
          return delivery;
        });
  }

  /// Ends the life of the batch before it. Null at the end of the schedule.
  const Batch* next() {
    give_back();
    const Stopwatch waited;
    if (pipeline_) held_ = pipeline_->next();
    if (!held_) return nullptr;
    session_->device.wait(held_->buffers->done);
    counters_.stall_seconds += waited.seconds();
    counters_.bytes_read += held_->bytes_read;
    counters_.bytes_uploaded += held_->bytes_uploaded;
    return &held_->batch;
  }

  void stop() {
    pipeline_.reset();
    give_back();
  }

  /// Frees all but the plan.
  void unload() {
    stop();
    batcher_.reset();
    reader_.reset();
  }

 private:
  using Stages =
      Pipeline<std::function<void(Emit<Parcel<D>>&)>, std::function<void(const Parcel<D>&, Emit<Delivery<D>>&)>,
               std::function<Delivery<D>(Delivery<D>)>>;

  [[nodiscard]] PlanSpec spec_for(const Demand& demand) const {
    const Options& options = session_->options;
    return {.limits = capacity_.capsule,
            .fanout = demand.fanout,
            .inputs = demand.inputs,
            .least_capsules = options.capsules,
            .mix = options.mix,
            .batch_size = std::min(options.batch_size, session_->graph.nodes()),
            .disk = options.disk,
            .seed = options.seed,
            .validation = options.validate && session_->graph.size(Split::val) != 0};
  }

  void give_back() {
    if (held_) session_->device.record(held_->buffers->done);
    held_.reset();
  }

  Session<D>* session_;
  Capacity capacity_;
  PlanSpec spec_;
  Plan plan_;
  std::unique_ptr<CapsuleReader<D>> reader_;
  std::unique_ptr<Batcher<D>> batcher_;
  std::unique_ptr<Stages> pipeline_;
  std::optional<Delivery<D>> held_;
  LoaderCounters counters_;
};

}  // namespace detail
}  // namespace capsule
