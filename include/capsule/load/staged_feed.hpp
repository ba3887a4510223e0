// A source of batches that the host puts together. One is read while another is trained on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/channel.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

template <Device D>
class StagedFeed : public BatchSource<D> {
 public:
  explicit StagedFeed(Session<D>& session) : BatchSource<D>{session}, device_{session.device.fork()} {}

  void start(const Schedule& schedule, const std::vector<BatchStage>& stages) final {
    this->stop();
    if (!buffers_) {
      const std::size_t words = open();
      buffers_.emplace();
      for (std::size_t i = 0; i < batches_in_flight; ++i) buffers_->add({staging_for(device_, words)});
    }
    this->run({1}, stages, std::function{[=, this](Emit<Delivery<D>>& emit) {
                for (std::size_t epoch = schedule.first_epoch; epoch < schedule.first_epoch + schedule.epochs;
                     ++epoch) {
                  if (schedule.train) walk(Split::train, epoch, schedule.first_step, emit);
                  if (schedule.validate) walk(Split::val, epoch, 0, emit);
                  if (schedule.covers) walk(Split::test, epoch, 0, emit);
                }
              }});
  }

  void unload() final {
    this->stop();
    buffers_.reset();
    close();
  }

 protected:
  /// Returns the words of the largest batch.
  virtual std::size_t open() = 0;
  virtual void close() = 0;
  /// Emits an epoch's batches, but for the steps before `first_step`, which counts over all epochs.
  virtual void walk(Split split, std::size_t epoch, std::size_t first_step, Emit<Delivery<D>>& emit) = 0;

  /// Waits for a buffer, and has `gather` fill it.
  Delivery<D> pack(Split split, std::size_t epoch, Emit<Delivery<D>>& emit,
                   const std::function<void(BatchBuilder&)>& gather) {
    Context& context = this->session().context;
    const auto buffer = borrow_idle(*buffers_, device_, emit);
    const Timeline::Mark mark{context.timeline, Timeline::Work::read};
    const std::uint64_t read_before = context.bytes_read;
    BatchBuilder builder{buffer->memory};
    gather(builder);
    Delivery<D> delivery{std::move(builder.batch), {buffer, &buffer->done}};
    delivery.batch.split = split;
    delivery.batch.epoch = epoch;
    delivery.bytes_uploaded = builder.upload(device_);
    delivery.bytes_read = context.bytes_read - read_before;
    device_.record(buffer->done);
    return delivery;
  }

 private:
  D device_;
  std::optional<Pool<Shared<D, StagingBuffer>>> buffers_;
};

}  // namespace capsule::detail
