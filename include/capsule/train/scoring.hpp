// The members of AnyTrainer that score and predict.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/load/options.hpp>
#include <capsule/report/verdict.hpp>
#include <capsule/train/any_trainer.hpp>
#include <capsule/train/run.hpp>

namespace capsule {

CAPSULE_LINKED std::vector<Evaluation> AnyTrainer::evaluate(std::span<const Split> splits) {
  return ranks_.together([&] { return run_->evaluate(splits); });
}

CAPSULE_LINKED std::size_t AnyTrainer::predict(const std::filesystem::path& file, const PredictOptions& options) {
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

CAPSULE_LINKED std::string AnyTrainer::warning(const Evaluation& scores) const {
  return warning_about(run_->history, scores, run_->task.kind, run_->task.metric);
}

CAPSULE_LINKED Metric AnyTrainer::metric() const {
  if (!run_->options().metric) run_->fit_task();
  return run_->task.metric;
}

CAPSULE_LINKED std::size_t AnyTrainer::outputs() const { return run_->task.width; }

}  // namespace capsule
