// What a trainer takes its batches from: capsules of one graph, or a set of small graphs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include <capsule/core/channel.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/pipeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// Memory that passes between streams. Whoever used it last recorded `done`; the next user waits for that.
template <class D, class Memory>
struct Shared {
  Memory memory;
  typename D::Event done{};
};

/// Waits for one of the pool that the device has done with, so that the host may write to it.
template <class D, class Memory>
std::shared_ptr<Shared<D, Memory>> borrow_idle(Pool<Shared<D, Memory>>& pool, D& device, auto& emit) {
  return emit.wait([&](const std::stop_token& stop) {
    auto borrowed = pool.borrow(stop);
    device.synchronize(borrowed->done);
    return borrowed;
  });
}

/// A batch, with what keeps its arrays and the capsule's rows in place.
template <class D>
struct Delivery {
  Batch batch;
  std::shared_ptr<typename D::Event> done;     // It owns the batch's buffers, whose event it is.
  typename D::Event* features_read = nullptr;  // If there is one, the capsule's rows stay until then, and no longer.
  std::uint64_t bytes_read = 0;                // For its capsule, if it is the capsule's first batch.
  std::uint64_t bytes_uploaded = 0;
  std::size_t capsule = 0;
};

struct VisitedCapsule {
  std::size_t number;  // In the plan.
  Extent members;
};

template <Device D>
class BatchSource {
 public:
  explicit BatchSource(Session<D>& session) : session_{&session} {}
  BatchSource(const BatchSource&) = delete;
  BatchSource& operator=(const BatchSource&) = delete;
  virtual ~BatchSource() = default;

  [[nodiscard]] virtual const PlanSummary& summary() const = 0;
  [[nodiscard]] virtual const BatchLimits& batch_limits() const = 0;
  /// At every hop, so that a gradient is an estimate in any case.
  [[nodiscard]] virtual bool draws_neighbours() const { return false; }
  [[nodiscard]] virtual std::size_t steps_per_epoch() const { return shard(Split::train).steps(); }
  /// Whether this rank has one in that step of an epoch.
  [[nodiscard]] virtual bool has_batch(std::size_t step) const {
    return shard(Split::train).begin_of(step) != shard(Split::train).end();
  }
  /// This rank's.
  [[nodiscard]] virtual std::size_t validation_examples() const { return shard(Split::val).size(); }
  /// What an epoch's reads from the disk would take.
  [[nodiscard]] virtual double time_reading() const = 0;
  /// In the order of their visits.
  [[nodiscard]] virtual std::span<const CapsuleRecord> capsules() const { return {}; }
  /// Those from which this rank's batches of a split come.
  [[nodiscard]] virtual std::vector<VisitedCapsule> visited(Split /*split*/) const { return {}; }
  [[nodiscard]] std::size_t latest_capsule() const { return held_.value().capsule; }
  [[nodiscard]] const LoaderCounters& counters() const { return counters_; }

  virtual void start(const Schedule& schedule, const std::vector<BatchStage>& stages) = 0;

  /// Ends the life of the batch before it. Null at the end of the schedule.
  const Batch* next() {
    give_back();
    const Stopwatch waited;
    if (pull_) held_ = pull_();
    if (!held_) return nullptr;
    session().device.wait(*held_->done);
    has_released_ = false;
    counters_.stall_seconds += waited.seconds();
    counters_.bytes_read += held_->bytes_read;
    counters_.bytes_uploaded += held_->bytes_uploaded;
    return &held_->batch;
  }

  /// No work that is queued from now on reads the latest batch's `features`. So the next capsule's rows may take their
  /// places, and its first batch be sampled, while the device is still busy with this one.
  void release_features() {
    if (held_ && held_->features_read != nullptr) session().device.record(*held_->features_read);
    has_released_ = true;
  }

  /// A derived class calls it before its members go, since its stages use them.
  void stop() {
    pull_ = nullptr;
    give_back();
  }

  /// Frees all but the plan.
  virtual void unload() = 0;

 protected:
  [[nodiscard]] Session<D>& session() const { return *session_; }
  [[nodiscard]] virtual Shard shard(Split split) const { return session_->shard(split); }

  /// Starts a Pipeline of these stages, and then the user's.
  template <class... First>
  void run(std::vector<std::size_t> capacities, const std::vector<BatchStage>& stages, First... first) {
    const std::function<Delivery<D>(Delivery<D>)> last = [stages, this](Delivery<D> delivery) {
      if (!stages.empty()) session().device.synchronize(*delivery.done);
      for (const BatchStage& stage : stages) delivery.batch = stage(std::move(delivery.batch));
      return delivery;
    };
    auto pipeline = std::make_shared<Pipeline<First..., std::function<Delivery<D>(Delivery<D>)>>>(
        PipelineOptions{std::move(capacities), session().context.stop_token()}, std::move(first)..., last);
    pull_ = [pipeline] { return pipeline->next(); };
  }

 private:
  void give_back() {
    if (!has_released_) release_features();
    if (held_) session().device.record(*held_->done);
    held_.reset();
  }

  Session<D>* session_;
  std::function<std::optional<Delivery<D>>()> pull_;
  std::optional<Delivery<D>> held_;
  bool has_released_ = false;
  LoaderCounters counters_;
};

}  // namespace capsule::detail
