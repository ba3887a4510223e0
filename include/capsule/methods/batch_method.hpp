// The methods that train on batches: a step's gradient is the sum over its batches, each run through the whole model.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/methods/rows/row_input.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/summarise_in_maps.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

template <Device D>
class BatchMethod final : public TrainingMethod<D> {
  using T = typename D::Scalar;

 public:
  using MakeFeed = std::function<std::unique_ptr<BatchSource<D>>(const Demand&)>;

  /// `variant` is the job's recording, or one made from it.
  BatchMethod(Job<D> job, const Program& variant, const MakeFeed& make_feed)
      : job_{std::move(job)},
        program_{compile_for(job_.session->graph, variant)},
        feed_{make_feed(demand_for(job_, program_))} {
    if (const auto level = level_of_rows(program_)) rows_.emplace(session(), *feed_, *level);
  }

  /// A subdomain numbers its nodes afresh, so its types end elsewhere than those of the store that was recorded for.
  static Program compile_for(const Graph& graph, const Program& variant) {
    Program program = summarise_in_maps(compile(with_lent_rows(variant)));
    if (program.types && !graph.has_times()) program.types = schema_of(graph).types;
    return program;
  }

  /// Both outlive the result.
  static Demand demand_for(const Job<D>& job, const Program& program) {
    Demand demand = demand_of(program, job.session->graph, job.demand);
    demand.workspace_bytes = [&job, &program](const BatchLimits& limits) {
      return workspace_bytes<D>(program, limits, Passes::both) +
             bytes_of<Objective<T>>(limits.rows.front(), copied_width(job), job.task->constant_count()) +
             Arena::charge(gradient_size(program, job.session->options) * sizeof(T));
    };
    if (const auto level = level_of_rows(program))
      rows::RowInput<D>::add_needs(job.session->learned.width, *level, demand);
    return demand;
  }

  [[nodiscard]] const PlanSummary& summary() const override { return feed_->summary(); }
  [[nodiscard]] std::span<const CapsuleRecord> capsules() const override { return feed_->capsules(); }
  [[nodiscard]] std::size_t steps_per_epoch() const override { return feed_->steps_per_epoch(); }
  [[nodiscard]] LoaderCounters counters() const override {
    LoaderCounters all = feed_->counters();
    if (rows_) all += rows_->counters();
    return all;
  }

  EpochEstimate estimate(T* parameters) override {
    const double read_seconds = feed_->time_reading();
    const Buffer<T> gradient = device().template allocate<T>(program_.parameter_count(true));
    start({}, parameters);
    double fastest = feed_->has_batch(0) ? std::numeric_limits<double>::infinity() : 0;
    for (std::size_t step = 0; step < std::min<std::size_t>(steps_per_epoch(), 4) && feed_->has_batch(step); ++step) {
      const Stopwatch watch;
      const double stalled = counters().stall_seconds;
      do {
        next_batch();
        run({step, parameters, gradient.data(), {}, true});
      } while (!batch_->ends_step);
      device().synchronize();
      const double seconds = watch.seconds() - (counters().stall_seconds - stalled);
      fastest = std::min(fastest, seconds / static_cast<double>(batch_->step_seeds));
    }
    stop();
    const Examples& examples = *job_.demand.examples;
    const std::size_t seeds = examples.count(session().graph, Split::train) * examples.rows_each(session().graph);
    return {fastest * static_cast<double>(seeds), read_seconds};
  }

  void start(const Schedule& schedule, T* /*parameters*/) override {
    stop();
    schedule_ = schedule;
    stepper_ = std::make_unique<Stepper>(job_, program_, feed_->batch_limits());
    stepper_->executor.sample_rows(session().options.sampler == Sampling::labor && feed_->draws_neighbours());
    stepper_->objective.begin(device(), stepper_->constants);
    device().record(stepper_->checked);
    if (rows_) rows_->start();
    feed_->start(schedule, *job_.stages);
  }

  void add_gradient(const Turn<T>& turn) override {
    if (!feed_->has_batch(turn.step % steps_per_epoch())) return;
    if (turn.again && batches_in_step_ == 1) return run(turn);
    if (turn.again) {
      Schedule rest = schedule_;
      rest.first_epoch = turn.step / steps_per_epoch();
      rest.epochs -= rest.first_epoch - schedule_.first_epoch;
      rest.first_step = turn.step;
      feed_->start(rest, *job_.stages);
    }
    batches_in_step_ = 0;
    do {
      next_batch();
      run(turn);
      ++batches_in_step_;
      if (!turn.again) stepper_->examples += batch_->size();
    } while (!batch_->ends_step);
  }

  void collect(LossTotals& totals) override {
    stepper_->objective.collect(device(), totals);
    totals.examples += std::exchange(stepper_->examples, 0);
    if (rows_ && !totals.first_bad_step) rows_->end_walk(Split::train);
  }

  /// It reads on a stream of its own, which waits only for the check before.
  void check(LossTotals& totals) override {
    stepper_->objective.book(device());
    stepper_->checker.wait(stepper_->checked);
    stepper_->objective.look_for_bad_step(stepper_->checker, totals);
    device().record(stepper_->checked);
  }

  Evaluation validate(const T* parameters) override {
    const std::size_t examples = feed_->validation_examples();
    Validation validation{*job_.task, session(), job_.demand.examples->thinning(session().graph, Split::val)};
    for (std::size_t done = 0; done < examples; done += batch_->size()) {
      next_batch();
      const Timeline::Mark mark{session().context.timeline, Timeline::Work::compute};
      if (rows_) stepper_->executor.lend(0, rows_->lend(*batch_));
      stepper_->executor.forward(*batch_, parameters, std::nullopt);
      validation.add(device(), *batch_, stepper_->executor.value(program_.output));
      session().context.report({"validating", "examples", done + batch_->size(), examples});
    }
    if (rows_) rows_->end_walk(Split::val);
    return validation.finish();
  }

  void cover(const Program& program, const T* parameters, const BatchSink<T>& sink) override {
    stop();
    try {
      Executor<D> executor{device(), program, feed_->batch_limits(), Passes::forward};
      feed_->start({.train = false, .covers = true}, {});
      while (const Batch* const batch = feed_->next()) {
        executor.forward(*batch, parameters, std::nullopt);
        sink(*batch, executor.value(program.output));
      }
    } catch (...) {
      unload();
      throw;
    }
    unload();
  }

  void stop() override {
    feed_->stop();
    if (rows_) rows_->stop();
    stepper_.reset();
  }

  void unload() override {
    stop();
    feed_->unload();
  }

 private:
  /// The level of a batch at which it reads learned rows, if it does.
  static std::optional<std::size_t> level_of_rows(const Program& program) {
    const std::optional<std::size_t> lent = program.given(0);
    return lent ? std::optional{static_cast<std::size_t>(program.ops[*lent].level)} : std::nullopt;
  }

  /// Where a class is thinned, its weight makes the loss an estimate of that over all the examples.
  static std::vector<float> constants_for(const Job<D>& job) {
    const Graph& graph = job.session->graph;
    std::vector<float> constants = job.task->constants;
    const Thinning thinned = job.demand.examples->thinning(graph, Split::train);
    if (thinned.one_in == 1) return constants;
    constants.at(thinned.label) *= static_cast<float>(thinned.one_in);
    const auto kept = static_cast<float>(job.demand.examples->count(graph, Split::train));
    for (float& weight : constants) weight *= kept / static_cast<float>(graph.size(Split::train));
    return constants;
  }

  struct Stepper {
    Stepper(const Job<D>& job, const Program& program, const BatchLimits& limits)
        : executor{job.session->device, program, limits, Passes::both},
          objective{job.session->device, limits.rows.front(), copied_width(job), job.task->constant_count()},
          checker{job.session->device.fork()},
          constants{constants_for(job)} {}

    Executor<D> executor;
    Objective<T> objective;
    D checker;
    std::vector<float> constants;
    typename D::Event checked{};
    std::size_t examples = 0;  // Since the last collect().
  };

  [[nodiscard]] Session<D>& session() const { return *job_.session; }
  [[nodiscard]] D& device() const { return session().device; }
  static std::size_t copied_width(const Job<D>& job) {
    return job.demand.examples->shape.shares_nodes ? job.task->width : 0;
  }

  void run(const Turn<T>& turn) {
    const Timeline::Mark mark{session().context.timeline, Timeline::Work::compute};
    Executor<D>& executor = stepper_->executor;
    if (rows_) executor.lend(0, rows_->lend(*batch_));
    executor.forward(*batch_, turn.parameters, turn.masks, turn.again ? nullptr : turn.parameters);
    if (!program_.reads_sparse_features()) feed_->release_features();
    stepper_->objective.add(device(), *job_.loss, *batch_, executor.value(program_.output),
                            executor.gradient(program_.output), !turn.again);
    executor.backward(turn.gradient, batch_->ends_step ? turn.settled : nullptr);
    if (!rows_ || turn.again) return;
    rows_->learn(
        rows::rate_at(session().options, static_cast<double>(turn.step) / static_cast<double>(steps_per_epoch())));
  }

  void next_batch() {
    batch_ = feed_->next();
    assert(batch_ != nullptr);
  }

  Job<D> job_;
  Program program_;
  std::unique_ptr<BatchSource<D>> feed_;
  std::optional<rows::RowInput<D>> rows_;
  std::unique_ptr<Stepper> stepper_;
  Schedule schedule_;
  const Batch* batch_ = nullptr;
  std::size_t batches_in_step_ = 0;
};

}  // namespace capsule::detail
