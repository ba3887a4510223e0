// Feeds a trainer with small graphs, shuffled anew each epoch. One batch is read while another is trained on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/channel.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/capacity.hpp>
#include <capsule/load/graph_batches.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_batch.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

template <Device D>
class GraphFeed final : public BatchSource<D> {
 public:
  GraphFeed(Session<D>& session, const Demand& demand)
      : BatchSource<D>{session},
        batches_{session, demand, Capacity::batches_in_flight},
        device_{session.device.fork()} {
    require_training_examples(session.graph);
    summary_.device_bytes = batches_.device_bytes();
    summary_.bytes_per_epoch =
        batches_.holds_store() ? 0 : session.graph.bytes() / session.graph.graphs() * session.graph.size(Split::train);
  }
  ~GraphFeed() override { this->stop(); }

  [[nodiscard]] const PlanSummary& summary() const override { return summary_; }
  [[nodiscard]] const BatchLimits& batch_limits() const override { return batches_.limits(); }

  [[nodiscard]] double time_reading() const override {
    if (batches_.holds_store()) return 0;
    Session<D>& session = this->session();
    ColumnWindow features{open_column(session.graph, "features", session.context), page_bytes};
    constexpr std::size_t trials = 64;
    constexpr double reads_a_graph = 5;
    const std::size_t bytes = store_of(session.graph).bundle.column("features").bytes;
    const Stopwatch watch;
    for (std::size_t trial = 0; trial < trials; ++trial) features.at<std::byte>(Random{}[trial].bits() % bytes);
    return watch.seconds() / trials * reads_a_graph * static_cast<double>(session.graph.size(Split::train));
  }

  void start(const Schedule& schedule, const std::vector<BatchStage>& stages) override {
    this->stop();
    if (!crates_) {
      batches_.open(this->session().context);
      crates_.emplace();
      for (std::size_t i = 0; i < Capacity::batches_in_flight; ++i)
        crates_->add({StagedBatch<D>::crate_for(device_, batches_.crate_words())});
    }
    this->run({1}, stages, std::function{[=, this](Emit<Delivery<D>>& emit) {
                for (std::size_t epoch = schedule.first_epoch; epoch < schedule.first_epoch + schedule.epochs;
                     ++epoch) {
                  if (schedule.train) walk(Split::train, epoch, schedule.first_step, emit);
                  if (schedule.validate) walk(Split::val, epoch, 0, emit);
                }
              }});
  }

  void unload() override {
    this->stop();
    crates_.reset();
    batches_.close();
  }

 private:
  void walk(Split split, std::size_t epoch, std::size_t first_step, Emit<Delivery<D>>& emit) {
    Session<D>& session = this->session();
    const std::size_t count = session.graph.size(split);
    const std::size_t step_size = session.batch_size();
    const std::size_t steps = divide_up(count, step_size);
    const Permutation shuffle{count, Random{session.options.seed, Purpose::shuffle}[epoch]};
    std::vector<NodeId> wanted;
    for (std::size_t done = minus_or_zero(first_step, epoch * steps) * step_size; done < count;) {
      const std::size_t step_begin = round_down(done, step_size);
      const std::size_t step_end = std::min(step_begin + step_size, count);
      const auto crate = emit.wait([&](const std::stop_token& stop) {
        auto borrowed = crates_->borrow(stop);
        device_.synchronize(borrowed->done);
        return borrowed;
      });
      Delivery<D> delivery{{}, {crate, &crate->done}};
      {
        const Timeline::Mark mark{session.context.timeline, Timeline::Work::read};
        const std::uint64_t read_before = session.context.bytes_read;
        wanted.resize(std::min(step_end - done, batch_limits().rows.front()));
        for (std::size_t i = 0; i < wanted.size(); ++i)
          wanted[i] = batches_.graph_at(split, split == Split::train ? shuffle(done + i) : done + i);
        StagedBatch<D> staged{crate->memory};
        delivery.batch = batches_.gather(wanted, staged);
        delivery.bytes_uploaded = staged.upload(device_);
        delivery.bytes_read = session.context.bytes_read - read_before;
        device_.record(crate->done);
      }
      Batch& batch = delivery.batch;
      done += batch.size();
      batch.split = split;
      batch.epoch = epoch;
      batch.step = epoch * steps + step_begin / step_size;
      batch.step_seeds = step_end - step_begin;
      batch.ends_step = done == step_end;
      emit(std::move(delivery));
    }
  }

  GraphBatches<D> batches_;
  D device_;
  PlanSummary summary_;
  std::optional<Pool<Crate<D>>> crates_;
};

}  // namespace capsule::detail
