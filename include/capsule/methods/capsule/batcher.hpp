// The stage that owns the resident capsule: it puts arriving parcels in place, and cuts a whole capsule into batches.
//
// Steps are cut from the epoch's seeds regardless of capsules, so training takes the same steps, of the same size,
// whatever the budget. A step that spans capsules, or is too large, comes as several batches.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include <capsule/core/channel.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/capsule/reader.hpp>
#include <capsule/methods/capsule/resident.hpp>
#include <capsule/methods/capsule/resident_table.hpp>
#include <capsule/methods/capsule/sampler.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

template <Device D>
class Batcher {
 public:
  Batcher(Session<D>& session, const Plan& plan, const PlanSpec& spec, const Capacity& capacity, const Demand& demand,
          const MakeSampler<D>& make_sampler)
      : timeline_{&session.context.timeline},
        plan_{&plan},
        spec_{&spec},
        device_{session.device.fork()},
        table_{device_, plan.summary.capsule_nodes + batches_in_flight * capacity.own_slots,
               width_of(spec.inputs, session.graph), session.graph.feature_width()},
        block_{device_.template allocate<std::uint32_t>(most_block_words(plan))},
        sampler_{make_sampler(device_, demand)},
        most_seeds_(capacity.cuts_steps ? plan.capsules.size() : 0) {
    for (std::size_t i = 0; i < batches_in_flight; ++i) {
      BatchBuffers arrays{device_, capacity.batch, demand};
      arrays.first_own_slot = static_cast<std::uint32_t>(plan.summary.capsule_nodes + i * capacity.own_slots);
      buffers_.add({{std::move(arrays)}});
    }
    table_.hold(device_, plan.tables);
  }

  /// How many loads were finished.
  [[nodiscard]] std::size_t loads() const { return loads_; }
  void forget() { loads_ = 0; }

  void receive(const Parcel<D>& parcel, std::size_t first_step, Emit<Delivery<D>>& emit) {
    if (const auto* visit = std::get_if<Visit>(&parcel.what)) {
      if (visit->bytes_uploaded != 0) ++loads_;
      make_visit(parcel.capsule, *visit, first_step, emit);
      return;
    }
    device_.wait(parcel.buffer->done);
    if (const ParcelPart part = std::get<ParcelPart>(parcel.what); part.table) {
      scatter(parcel, *part.table, part, emit);
    } else {
      if (spec_->sparse_words != 0) wait_for_batches(emit);
      device_.copy(parcel.bytes.data(), parcel.bytes.size(), reinterpret_cast<std::byte*>(block_.data() + part.first));
    }
    device_.record(parcel.buffer->done);
  }

 private:
  struct BatchMemory {
    BatchBuffers arrays;
    typename D::Event features_read{};
  };

  /// Batches point into the slots and the sparse features, so neither is overwritten before those have read them.
  void wait_for_batches(Emit<Delivery<D>>& emit) {
    if (!slots_in_use_) return;
    emit.wait([&](const std::stop_token& stop) {
      buffers_.when_all_returned(stop, [&](auto& buffers) { device_.wait(buffers.memory.features_read); });
    });
    slots_in_use_ = false;
  }

  void scatter(const Parcel<D>& parcel, std::size_t table, ParcelPart part, Emit<Delivery<D>>& emit) {
    wait_for_batches(emit);
    const Timeline::Mark mark{*timeline_, Timeline::Work::place};
    const BlockOffsets offsets{plan_->capsules[parcel.capsule]};
    table_.place(device_, table, plan_->forms[table], part.type, parcel.bytes,
                 block_.data() + offsets.arrival_slots + part.first);
  }

  /// A sample that overflows is thrown away, so a capsule keeps to the size that fitted in the first epoch. A run that
  /// begins later samples that epoch's visit again, and so cuts its steps as an unbroken run does.
  void make_visit(std::size_t capsule, const Visit& visit, std::size_t first_step, Emit<Delivery<D>>& emit) {
    std::size_t most = spec_->batch_size;
    if (visit.split == Split::train && !most_seeds_.empty()) {
      if (visit.epoch == 0) {
        most_seeds_[capsule] = cut_batches(capsule, visit, most, first_step, emit);
        return;
      }
      if (most_seeds_[capsule] == 0)
        most_seeds_[capsule] =
            cut_batches(capsule, {visit.split, 0, visit.shard, visit.seeds_before}, most, unlimited, emit);
      most = most_seeds_[capsule];
    }
    cut_batches(capsule, visit, most, first_step, emit);
  }

  /// Emits those from `first_step` on. Returns `most_seeds`, lowered if a batch of so many did not fit.
  std::size_t cut_batches(std::size_t capsule, Visit visit, std::size_t most_seeds, std::size_t first_step,
                          Emit<Delivery<D>>& emit) {
    const CapsuleRecord& record = plan_->capsules[capsule];
    const std::size_t count = record.seeds(visit.split);
    const bool training = visit.split == Split::train;
    // Validation draws the same neighbours every epoch, so that its scores differ only by the weights.
    const Random shuffles = Random{spec_->seed, Purpose::shuffle}[training ? visit.epoch + 1 : 0];
    SeedRange seeds{Permutation{count, shuffles[capsule]},
                    training ? 0 : record.train_seeds,
                    minus_or_zero(visit.shard.begin(), visit.seeds_before),
                    0,
                    training ? record.train_seeds : 0,
                    Permutation{count, shuffles[~capsule]}};

    Resident resident{view_of(block_.data(), record), table_.rows()};
    if (spec_->sparse_words != 0) {
      resident.sparse_rows = SparseFeatures::in(
          block_.span().subspan(BlockOffsets{record}.sparse_rows, record.sparse_words), record.nodes);
    }

    const Shard& shard = visit.shard;
    const std::size_t end = std::min(count, shard.end() - visit.seeds_before);
    for (slots_in_use_ = true; seeds.first < end; seeds.first += seeds.count, seeds.opens_visit = false) {
      const std::size_t position = visit.seeds_before + seeds.first;
      const std::size_t step = shard.step_at(position);
      const std::size_t left = std::min(shard.end_of(step) - position, count - seeds.first);

      const auto buffers = borrow_idle(buffers_, device_, emit);  // Asleep, where the sampler's own waits would spin.
      Delivery<D> delivery{{}, {buffers, &buffers->done}, &buffers->memory.features_read};
      Batch& batch = delivery.batch;
      const std::size_t overall = visit.epoch * shard.steps() + step;
      const Random draws = Random{spec_->seed, Purpose::sample}[training ? 0 : 1][training ? overall : step];
      while (true) {
        const Timeline::Mark mark{*timeline_, Timeline::Work::sample};
        seeds.count = divide_up(left, divide_up(left, most_seeds));
        const double full = sampler_->sample(device_, resident, seeds, draws, buffers->memory.arrays, batch);
        if (full <= 1) break;
        if (seeds.count <= spec_->unit)
          throw Error{"the smallest batch does not fit its buffers", "report this as a bug"};
        most_seeds = std::max<std::size_t>(1, static_cast<std::size_t>(static_cast<double>(seeds.count) / full));
      }
      device_.record(buffers->done);

      batch.split = visit.split;
      batch.epoch = visit.epoch;
      batch.step = overall;
      batch.step_seeds = shard.examples_in(step);
      batch.ends_step = position + seeds.count == shard.end_of(step);
      if (batch.ends_step && spec_->is_typed()) most_seeds = spec_->batch_size;  // There, one hub may overflow a batch.
      if (training && batch.step < first_step) continue;
      delivery.capsule = capsule;
      delivery.bytes_read = std::exchange(visit.bytes_read, 0);
      delivery.bytes_uploaded = std::exchange(visit.bytes_uploaded, 0);
      emit(std::move(delivery));
    }
    return most_seeds;
  }

  Timeline* timeline_;
  const Plan* plan_;
  const PlanSpec* spec_;
  D device_;
  ResidentTable table_;
  Buffer<std::uint32_t> block_;
  std::unique_ptr<BatchSampler<D>> sampler_;
  std::vector<std::size_t> most_seeds_;  // For each capsule; zero until it is known.
  Pool<Shared<D, BatchMemory>> buffers_;
  bool slots_in_use_ = false;
  std::size_t loads_ = 0;
};

}  // namespace capsule::detail
