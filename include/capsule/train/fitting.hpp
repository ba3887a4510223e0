// The members of AnyTrainer that plan, train, score and predict.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/history.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/train/any_trainer.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/run.hpp>

namespace capsule {
namespace detail {

inline Duration suited_duration(Run& run) {
  run.plan(std::max(run.history.epochs.size(), Duration::usual_epochs));
  return Duration::suited_to(run.method->steps_per_epoch(), run.options(), run.validates());
}

/// What the ranks must share beside their settings, if they are to take the same steps.
inline Notes progress_of(const Run& run, std::size_t end) {
  const Options& options = run.options();
  const PlanSummary& plan = run.method->summary();
  const Decomposition& cut = options.decomposition;
  return {{"epochs", fmt::format("{} to {}", run.history.epochs.size(), end)},
          {"scaling", fmt::format("{:016x}, with{} weights", store_of(run.graph()).scales_fingerprint(),
                                  run.task.weighted ? "" : "out")},
          {"rates", fmt::format("{},{},{}", options.learning_rate, options.weight_decay, options.clip)},
          {"shortcuts", fmt::format("{}, {}", name_of(options.sampler), name_of(options.precision))},
          {"validation", fmt::format("{}, patience {}", run.validates(), options.patience)},
          {"steps", fmt::format("{},{},{}", cut.global_steps, cut.coarse_steps, cut.local_steps)},
          {"a plan of", fmt::format("{} capsules of {} nodes, {} bytes an epoch{}", plan.capsules, plan.capsule_nodes,
                                    plan.bytes_per_epoch, plan.preaggregated ? ", pre-aggregated" : "")}};
}

inline void train_until(Run& run, Duration until, const EpochSink& goes_on) {
  run.plan(until.epochs);
  check_ranks_agree(run.session->ranks, progress_of(run, until.epochs));
  if (run.history.epochs.empty() && run.task.weighted && !run.options().class_weights) {
    run.context().notice(
        "a class is rare, so each is weighed by its rarity; `Options::class_weights = false` turns that off");
  }
  run.task.expect_shifts(run.options());
  run.best.step_aside(*run.weights);
  try {
    run.train(until, [&](const EpochReport& epoch) {
      run.is_in_callback = true;
      const bool more = goes_on(epoch);
      run.is_in_callback = false;
      return more;
    });
  } catch (...) {
    run.is_in_callback = false;
    run.drop_spoilt_method();  // At once, since its files may be what fills the disk.
    throw;
  }
}

}  // namespace detail

CAPSULE_LINKED std::optional<JobPreview> AnyTrainer::preview(std::size_t epochs) {
  detail::require(!run_->is_in_callback, "a preview was asked for during fit(), which holds the memory",
                  "ask before fit()");
  return ranks_.together([&] { return run_->preview(epochs); });
}

CAPSULE_LINKED PlanSummary AnyTrainer::plan(std::size_t epochs) {
  return ranks_.together([&] { return run_->plan(epochs); });
}

CAPSULE_LINKED EpochEstimate AnyTrainer::estimate(std::size_t epochs) {
  plan(epochs);
  return ranks_.together([&] { return run_->estimate(); });
}

CAPSULE_LINKED std::size_t AnyTrainer::suited_epochs() {
  return ranks_.together([&] { return suited_duration(*run_).epochs; });
}

CAPSULE_LINKED std::vector<EpochReport> AnyTrainer::fit_while(std::optional<std::size_t> epochs,
                                                              const std::function<bool(const EpochReport&)>& goes_on) {
  detail::Run& run = *run_;
  std::vector<EpochReport> reports;
  ranks_.together([&] {
    const std::size_t done = run.history.epochs.size();
    const auto until = epochs ? detail::Duration{done + *epochs, run.options().patience} : suited_duration(run);
    if (until.epochs > done)
      train_until(run, until, [&](const EpochReport& epoch) { return goes_on(reports.emplace_back(epoch)); });
    if (run.history.best != run.history.epochs.size()) run.best.stand_in(*run.weights);
  });
  return reports;
}

CAPSULE_LINKED void AnyTrainer::add_any_stage(BatchStage stage) {
  // A plan for sparse rows would show the stage no features.
  if (run_->graph().has_sparse_features() && run_->stages.empty() && run_->method_name == "capsule") {
    detail::require(!run_->is_in_callback, "a stage was added during fit(), whose batches have only sparse features",
                    "add it before fit(), or between two calls");
    run_->forget_method();
  }
  run_->stages.emplace_back([stage = std::move(stage)](Batch batch) {
    const std::vector<std::size_t> shape = detail::shape_of(batch);
    batch = stage(std::move(batch));
    detail::require(detail::shape_of(batch) == shape, "a stage changed the sizes or the step of a batch",
                    "return the batch that it was given; it may point at other arrays of the same sizes");
    return batch;
  });
}

CAPSULE_LINKED std::vector<Evaluation> AnyTrainer::evaluate(std::span<const Split> splits) {
  return ranks_.together([&] { return run_->evaluate(splits); });
}

CAPSULE_LINKED std::size_t AnyTrainer::predict(const std::filesystem::path& file, const PredictOptions& options) {
  detail::require(options.at.empty() || run_->graph().has_times(),
                  run_->graph().path().string() + " has no times, so it is the same at any",
                  "leave out `PredictOptions::at`");
  const bool ranks_links = run_->task.kind == TaskKind::link && !run_->graph().has_times();
  detail::require(
      options.top == 0 || ranks_links || (run_->task.kind == TaskKind::classification && !options.embeddings),
      "there is a top only of classes, and of links with no times", "leave out `PredictOptions::top`");
  detail::require(options.relation.empty() || (ranks_links && !options.embeddings),
                  "only links with no times are predicted for a relation", "leave out `PredictOptions::relation`");
  return ranks_.together([&] {
    const std::size_t listed = options.nodes.size() + options.pairs.size();
    const detail::Scorer scorer = run_->scorer(listed);
    const auto lists = run_->context().arena.reserve(listed, sizeof(NodeId));  // They can rival the budget.
    return run_->examples().predict(scorer, file, options);
  });
}

CAPSULE_LINKED void AnyTrainer::predict(std::span<const NodeId> nodes, std::span<float> out) {
  ranks_.together([&] { run_->examples().predict_into(run_->scorer(), nodes, out); });
}

CAPSULE_LINKED void AnyTrainer::infer(std::span<const NodeId> examples,
                                      const std::function<void(NodeId, std::span<const float>)>& sink) {
  if (examples.empty()) return;
  ranks_.together([&] {
    const detail::Scorer scorer = run_->scorer();
    scorer.infer(run_->recording, scorer.set_of(examples, run_->graph().examples()),
                 [&](std::span<const NodeId> done, Matrix<float> outputs) {
                   for (std::size_t row = 0; row < done.size(); ++row)
                     sink(done[row], {outputs.row(row), outputs.columns});
                 });
  });
}

CAPSULE_LINKED std::string AnyTrainer::warning(const Evaluation& scores) const {
  return warning_about(run_->history, scores, run_->task.kind, run_->task.metric);
}

CAPSULE_LINKED Metric AnyTrainer::metric() const {
  if (!run_->options().metric) run_->fit_task();
  return run_->task.metric;
}

CAPSULE_LINKED std::size_t AnyTrainer::outputs() const { return run_->task.width; }

CAPSULE_LINKED const std::vector<EpochReport>& AnyTrainer::history() const { return run_->history.epochs; }

CAPSULE_LINKED std::size_t AnyTrainer::kept_epoch() const {
  return run_->best.is_held() ? run_->history.best : history().size();
}

CAPSULE_LINKED Usage AnyTrainer::usage() const {
  const detail::Context& context = run_->context();
  const std::size_t device_limit = run_->session->device_limit;
  return {context.arena.peak(),
          run_->peak_device_bytes(),
          context.traffic(),
          context.budget.bytes(),
          device_limit == detail::unlimited ? 0 : device_limit,
          run_->options().sampler,
          run_->options().precision,
          context.host_work.total(),
          context.gpu_work.total(),
          run_->examples().thinning(run_->graph(), Split::train).one_in};
}

}  // namespace capsule
