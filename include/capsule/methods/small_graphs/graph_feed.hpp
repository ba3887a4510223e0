// Feeds a trainer with small graphs, or with the windows of a series, shuffled anew each epoch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/load/staged_feed.hpp>
#include <capsule/methods/small_graphs/graph_batches.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

template <Device D>
class GraphFeed final : public StagedFeed<D> {
 public:
  GraphFeed(Session<D>& session, const WholeGraphs& examples, const Demand& demand)
      : StagedFeed<D>{session}, examples_{&examples}, batches_{session, examples, demand, batches_in_flight} {
    examples.require_some(session.graph);
    summary_.device_bytes = batches_.device_bytes();
    const std::size_t each = session.graph.bytes() / session.graph.examples() * examples.reads_an_epoch();
    summary_.bytes_per_epoch = batches_.holds_store() ? 0 : each * session.graph.size(Split::train);
  }
  ~GraphFeed() override { this->stop(); }

  [[nodiscard]] const PlanSummary& summary() const override { return summary_; }
  [[nodiscard]] const BatchLimits& batch_limits() const override { return batches_.limits(); }

  [[nodiscard]] std::size_t validation_examples() const override {
    return StagedFeed<D>::validation_examples() * examples_->rows_each(this->session().graph);
  }

  [[nodiscard]] double time_reading() const override {
    if (batches_.holds_store()) return 0;
    Session<D>& session = this->session();
    ColumnWindow features{open_column(session.graph, examples_->inputs, session.context), page_bytes};
    constexpr std::size_t trials = 64;
    constexpr double reads_a_graph = 5;
    const std::size_t bytes = column_of(session.graph, examples_->inputs).bytes;
    const Stopwatch watch;
    for (std::size_t trial = 0; trial < trials; ++trial) features.at<std::byte>(Random{}[trial].bits() % bytes);
    return watch.seconds() / trials * reads_a_graph * static_cast<double>(session.graph.size(Split::train));
  }

 private:
  std::size_t open() override {
    batches_.open(this->session().context);
    return batches_.staging_words();
  }
  void close() override { batches_.close(); }

  void walk(Split split, std::size_t epoch, std::size_t first_step, Emit<Delivery<D>>& emit) override {
    Session<D>& session = this->session();
    const Shard shard = session.shard(split);
    const std::size_t steps = shard.steps();
    const Permutation shuffle{session.graph.size(split), Random{session.options.seed, Purpose::shuffle}[epoch]};
    std::vector<NodeId> wanted;
    for (std::size_t done = shard.begin_of(minus_or_zero(first_step, epoch * steps)); done < shard.end();) {
      const std::size_t step = shard.step_at(done);
      const std::size_t step_end = shard.end_of(step);
      Delivery<D> delivery = this->pack(split, epoch, emit, [&](BatchBuilder& builder) {
        wanted.resize(std::min(step_end - done, batches_.most_examples()));
        for (std::size_t i = 0; i < wanted.size(); ++i)
          wanted[i] = batches_.example_at(split, split == Split::train ? shuffle(done + i) : done + i);
        done += batches_.gather(wanted, builder);
      });
      Batch& batch = delivery.batch;
      batch.step = epoch * steps + step;
      batch.step_seeds = shard.examples_in(step) * examples_->rows_each(session.graph);
      batch.ends_step = done == step_end;
      emit(std::move(delivery));
    }
  }

  const WholeGraphs* examples_;
  GraphBatches batches_;
  PlanSummary summary_;
};

}  // namespace capsule::detail
