// Learned rows as an input of a model that trains on capsules: it lends each batch its rows, and moves them by their
// gradient.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <capsule/core/arena.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/methods/rows/relay.hpp>
#include <capsule/methods/rows/route.hpp>
#include <capsule/nn/program/frame.hpp>

namespace capsule::detail::rows {

/// A batch's slots past the capsule's are of nodes that its example does not see.
struct FindPlaces {
  Held held;
  const NodeId* nodes;
  const std::uint32_t* slots;
  std::uint32_t capsule_slots;
  std::uint32_t* places;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    places[row] = slots[row] < capsule_slots ? held.place_of(nodes[row]) : none;
  }
};

template <class T>
struct InputBuffers {
  RelayBuffers relay;
  Adagrad adagrad;
  Buffer<std::uint32_t> places;
  Buffer<T> values;
  Buffer<T> slopes;

  template <class Allocator>
  InputBuffers(Allocator& device, std::size_t width, std::size_t rows, std::size_t uses)
      : relay{device, width, rows},
        adagrad{device, rows, uses},
        places{device.template allocate<std::uint32_t>(uses)},
        values{device.template allocate<T>(uses * width)},
        slopes{device.template allocate<T>(uses * width)} {}
};

template <Device D>
class RowInput {
  using T = typename D::Scalar;

 public:
  /// The model reads the rows of a batch's nodes at this `level`.
  static void add_needs(std::size_t width, std::size_t level, Demand& demand) {
    demand.learned_row_bytes = (record_floats(width) + 2) * sizeof(float);
    demand.workspace_bytes = [=, besides = demand.workspace_bytes](const BatchLimits& limits) {
      return besides(limits) + bytes_of<InputBuffers<T>>(width, piece_rows(width), limits.rows[level]) +
             3 * page_bytes + limits.rows[level] * D::costs.bytes_per_index;
    };
    demand.validation_bytes = [=, besides = demand.validation_bytes](std::size_t memory) {
      return besides(memory) + Relay<D>::host_bytes(width, Context::most_stream_bytes(memory));
    };
    demand.other_host_bytes = [besides = demand.other_host_bytes](std::size_t stream_bytes) {
      return std::max(besides(stream_bytes), Route::least_bytes(stream_bytes));
    };
  }

  RowInput(Session<D>& session, const BatchSource<D>& feed, std::size_t level)
      : session_{&session},
        feed_{&feed},
        level_{level},
        rows_{std::clamp<std::size_t>(std::max(feed.summary().capsule_nodes, piece_rows(width())), 1,
                                      std::max<std::size_t>(session.learned.owners.size(), 1))},
        routes_{route_of(Split::train), route_of(Split::val)} {}

  [[nodiscard]] LoaderCounters counters() const { return counters_; }

  void start() {
    held_.emplace(session_->device, width(), rows_, feed_->batch_limits().rows[level_]);
    held_->adagrad.begin(session_->device);
  }

  void stop() {
    relay_.reset();
    held_.reset();
  }

  /// The feed's latest batch. Its rows come with a gradient of zero.
  Loan<T> lend(const Batch& batch) {
    D& device = session_->device;
    InputBuffers<T>& held = held_.value();
    const Stopwatch watch;
    Relay<D>& relay = relay_for(batch.split);
    relay.go_to(feed_->latest_capsule());
    counters_.stall_seconds += watch.seconds();
    const RowSet& set = batch.rows[level_];
    slopes_ = {held.slopes.data(), set.size(), width()};
    device.for_each(set.size(),
                    FindPlaces{relay.held(), set.nodes.data(), batch.slots.data(),
                               static_cast<std::uint32_t>(feed_->summary().capsule_nodes), held.places.data()});
    device.for_each_row(set.size(),
                        Gather<T>{relay.held().records, held.places.data(), {held.values.data(), set.size(), width()}});
    if (batch.split == Split::train) device.for_each(set.size(), width(), Zero<T>{slopes_});
    return {held.values.data(), slopes_.data};
  }

  /// Follows the backward pass.
  void learn(double rate) {
    InputBuffers<T>& held = held_.value();
    held.adagrad.step(session_->device, relay_.value().held().records, held.places.data(), slopes_,
                      static_cast<T>(rate));
  }

  /// The rows of a training walk only now become the run's.
  void end_walk(Split split) {
    if (split == Split::train) relay_for(split).commit();
    relay_.reset();
  }

 private:
  [[nodiscard]] std::size_t width() const { return session_->learned.width; }

  [[nodiscard]] Route route_of(Split split) const {
    Context& context = session_->context;
    std::uint64_t members = 0;
    for (const CapsuleRecord& capsule : feed_->capsules()) members += capsule.nodes;
    if (split == Split::train)
      context.disk.require(context.disk.held() + session_->learned.disk_to_relay(members), "for the learned rows");
    return {feed_->visited(split), session_->learned.owners, rows_, split == Split::train, context};
  }

  Relay<D>& relay_for(Split split) {
    if (relay_) return *relay_;
    return relay_.emplace(*session_, routes_.at(static_cast<std::size_t>(split)), held_.value().relay,
                          counters_.spills);
  }

  Session<D>* session_;
  const BatchSource<D>* feed_;
  std::size_t level_;
  std::size_t rows_;  // That the device has room for.
  std::array<Route, 2> routes_;
  LoaderCounters counters_;
  std::optional<InputBuffers<T>> held_;
  std::optional<Relay<D>> relay_;
  Matrix<T> slopes_;  // Of the latest loan.
};

}  // namespace capsule::detail::rows
