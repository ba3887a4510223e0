// The members of AnyTrainer that save and load: checkpoints, safetensors, plain values and the report.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/fold_scales.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/history.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/report/report.hpp>
#include <capsule/report/safetensors.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/train/any_trainer.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/run.hpp>

namespace capsule {
namespace detail {

struct NamedScales {
  std::string name;
  const FeatureScales* scales;
};

inline std::vector<NamedScales> scales_of(const Run& run) {
  return {{"feature", &run.scales()}, {"edge_feature", &run.edge_scales()}};
}

inline ScaleFold fold_of(const Run& run) { return {run.recording, run.scales(), run.edge_scales()}; }

/// A run may go on with others, but then not to the same bits. Each has what release 1.0.0 always did.
inline std::array<std::array<std::string_view, 3>, 2> shortcuts_of(const Run& run) {
  return {{{"sampler", name_of(run.options().sampler), name_of(Sampling::uniform)},
           {"precision", name_of(run.options().precision), name_of(Precision::float32)}}};
}

inline void write_checkpoint(Run& run, const fs::path& path, const Notes& notes) {
  check_checkpoint_place(path);
  BundleWriter bundle{path, checkpoint_kind, run.context()};
  describe_model(bundle, run.recording, run.task, notes);
  if (run.graph().is_typed()) types_of(run.graph())->write(bundle);
  for (const auto& [name, scales] : scales_of(run)) {
    if (!scales->values.empty()) bundle.write(name + "_scales", std::span{scales->values}, scales->factors().size());
  }
  run.best.save(bundle, *run.weights);
  if (run.optimizer_state->in_use()) run.optimizer_state->save(bundle, "optimizer");
  if (run.recording.rows.width != 0) save_ids(run.graph(), bundle);
  run.history.save(bundle);
  if (run.method) run.method->save(bundle);
  for (const auto& [name, value] : run.settings(run.task, run.keeps_best)) bundle.set("setting." + name, value);
  for (const auto& [name, value, at_first] : shortcuts_of(run)) bundle.set(std::string{name}, value);
  if (run.folds) bundle.set("preaggregated", *run.folds ? 1 : 0);
  bundle.publish();
}

inline void forget_best(Run& run) {
  run.best.forget();
  run.history.forget_best();
}

inline bool is_of_store(const Bundle& checkpoint, const Graph& graph) {
  return checkpoint.text("setting.store") == fmt::format("{:016x}", graph.fingerprint());
}

inline void load_rows(Run& run, const Bundle& bundle) {
  LearnedRows& learned = run.session->learned;
  const auto types = Types::read(bundle);
  const std::size_t count = bundle.column("rows").rows;
  const NodeRanges owners = owners_of_rows(run.recording.rows, types.get(), count);
  require(owners.size() == count, bundle.path().string() + " holds learned rows of other types than the model's",
          "build the model that it was trained with");
  learned.load(bundle, run.context());
  run.foreign_rows.reset();
  if (is_of_store(bundle, run.graph())) return;
  run.resting_demand().require(*run.session, 0, [](std::size_t /*memory*/) { return matching_bytes; });
  run.session->cache.prepare();
  run.foreign_rows = ids_in(bundle, owners, run.context());
}

inline void load_model(Run& run, const Bundle& bundle) {
  const Graph scaled = with_scales(typed_as_trained(run.graph(), bundle), {floats_if_any(bundle, "feature_scales")},
                                   {floats_if_any(bundle, "edge_feature_scales")});
  TaskSetup task = task_in(bundle, run.task, run.options());
  if (store_of(scaled).scales_fingerprint() != store_of(run.graph()).scales_fingerprint() ||
      types_of(scaled) != types_of(run.graph()) || task.metric != run.task.metric ||
      (run.recording.rows.width != 0 && !is_of_store(bundle, run.graph()))) {
    require(!run.is_in_callback, "a checkpoint of another run was loaded during fit()", "load it between two calls");
    run.forget_method();
    run.session->graph = scaled;
  }
  // Unlike exact inference, that of examples with times goes by the rule of training.
  for (const auto& [name, value] : run.graph().has_times() ? run.settings(task, run.keeps_best) : Notes{}) {
    if ((name == "fanout" || name == "neighbours" || name == "history") && bundle.text("setting." + name) != value) {
      run.context().notice(fmt::format("{} was trained with {} {}, and now has {}", bundle.path().string(), name,
                                       bundle.text("setting." + name), value));
    }
  }
  run.has_scales = true;
  run.task = std::move(task);
  run.weights->assign_later(bundle.open("weights", run.context()));
  forget_best(run);
  if (run.recording.rows.width != 0) load_rows(run, bundle);
}

inline void resume_run(Run& run, const fs::path& path) {
  require(!run.method && run.history.epochs.empty(), "resume() comes after this trainer has planned or trained",
          "call it first");
  run.resting_demand().require(*run.session);  // Reading a checkpoint takes memory too.
  const Bundle bundle = open_checkpoint(path, run.graph(), run.recording, run.task.kind);
  // What the options leave open is as the run had it.
  const bool keeps_best = run.options().keep_best.value_or(bundle.text("setting.keep-best") == "on");
  check_same_settings(bundle, run.settings(task_in(bundle, run.task, run.options()), keeps_best));
  for (const auto& [name, value, at_first] : shortcuts_of(run)) {
    const std::string_view trained = bundle.has(name) ? std::string_view{bundle.text(name)} : at_first;
    if (trained != value)
      run.context().notice(
          fmt::format("{} was trained with the {} {}, and goes on with {}", path.string(), name, trained, value));
  }
  // The history is kept last, so that a failed attempt can be made again.
  History history = History::in(bundle, run.context());
  load_model(run, bundle);
  run.keeps_best = keeps_best;
  if (bundle.has("latest")) run.best.restore(bundle, *run.weights, run.context());
  if (bundle.has("optimizer")) run.optimizer_state->assign_later(bundle.open("optimizer", run.context()));
  run.carried = CarriedState::in(bundle, run.context());
  if (bundle.has("preaggregated")) run.folds = bundle.number<int>("preaggregated") != 0;
  run.history = std::move(history);
}

/// Scales that the weights do not hold are three more tensors, so that a model which does not apply them refuses the
/// file. A typed store has three for each type and for each relation that has features.
inline std::vector<NamedVector> unfolded_scales(const Run& run, const ScaleFold& scaling) {
  constexpr std::array<std::string_view, FeatureScales::rows> rows{"offsets", "factors", "tails"};
  const Types* const types = types_of(run.graph());
  std::vector<NamedVector> tensors;
  for (const auto& [name, scales] : scales_of(run)) {
    if (!scaling.leaves(*scales)) continue;
    const bool of_nodes = scales == &run.scales();
    const std::vector<std::size_t> starts = of_nodes ? node_scale_runs(run.graph()) : run.edge_runs();
    for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
      const std::size_t width = starts[i + 1] - starts[i];
      const std::string owner = types == nullptr ? "" : '.' + (of_nodes ? types->nodes[i].name : full_name(*types, i));
      for (std::size_t row = 0; row < rows.size() && width != 0; ++row)
        tensors.push_back(
            {fmt::format("{}_{}{}", name, rows.at(row), owner), scales->row(row).subspan(starts[i], width)});
    }
  }
  return tensors;
}

inline void export_model(Run& run, const fs::path& path) {
  const TaskSetup& task = run.task;
  Notes metadata{{"task", std::string{name_of(task.kind)}}};
  if (const std::span<const float> constants = task.constants; has_amounts(task.kind)) {
    metadata.insert({{"target_means", json_list(constants.first(task.width))},
                     {"target_deviations", json_list(constants.last(task.width))}});
  }
  if (!task.shifts.empty()) metadata.emplace("training_shifts", json_list<float>(task.shifts));

  // Rows that are an input follow the weights. Those that are the whole model are its embeddings.
  Program exported = run.recording;
  const std::size_t weights = exported.parameter_count();
  std::optional<Scanner> rows;
  if (const LearnedRows& learned = run.session->learned; learned.width != 0 && !learned.are_model) {
    const std::size_t count = learned.owners.size();
    exported.parameters.push_back(
        {"embedding.weight", weights, count, learned.width, 0, 0, true, {count, learned.width}});
    rows.emplace(run.best.model_rows(), Context::smallest_stream_bytes);
  }
  const ScaleFold scaling = fold_of(run);
  const auto read = [&](std::span<float> piece, std::size_t offset) {
    const std::span<float> own = piece.first(std::min(piece.size(), minus_or_zero(weights, offset)));
    if (rows) rows->read(piece.subspan(own.size()));
    if (own.empty()) return;
    run.best.copy_model(*run.weights, own, offset);
    scaling.fold(own, offset);
  };
  write_safetensors(path, exported, read, unfolded_scales(run, scaling), metadata);
}

}  // namespace detail

CAPSULE_LINKED void AnyTrainer::save(const std::filesystem::path& checkpoint, const Notes& notes) {
  ranks_.together([&] {
    run_->drop_spoilt_method();
    run_->fit_task();
    run_->prepare_graph();
    if (run_->carried) run_->plan(run_->history.epochs.size());
    run_->session->ranks.on_first([&] { write_checkpoint(*run_, checkpoint, notes); });
  });
}

CAPSULE_LINKED void AnyTrainer::load(const std::filesystem::path& checkpoint) {
  ranks_.together(
      [&] { load_model(*run_, open_checkpoint(checkpoint, run_->graph(), run_->recording, run_->task.kind)); });
}

CAPSULE_LINKED void AnyTrainer::resume(const std::filesystem::path& checkpoint) {
  ranks_.together([&] { resume_run(*run_, checkpoint); });
}

CAPSULE_LINKED void AnyTrainer::export_weights(const std::filesystem::path& file) {
  ranks_.together([&] {
    run_->fit_task();
    run_->prepare_graph();
    if (run_->session->ranks.is_first()) export_model(*run_, file);
  });
}

CAPSULE_LINKED void AnyTrainer::write_report(const std::filesystem::path& file, const Evaluation& val,
                                             const Notes& notes, const Evaluation& test) const {
  const detail::Run& run = *run_;
  if (!run.session->ranks.is_first()) return;
  const detail::ExampleTraits& traits = run.examples().traits;
  Evaluation sampled = traits.is_sampled && !traits.validates_exactly ? run.validation : Evaluation{};
  if (!traits.batches_know_sizes) sampled.by_degree.clear();
  ranks_.together([&] {
    detail::write_report(file, {&run.graph(), &run.task, &traits, &notes, &run.history, run.context().timeline.spans(),
                                run.method ? run.method->capsules() : std::span<const detail::CapsuleRecord>{},
                                run.context().budget.bytes(), val, sampled, test.by_period});
  });
}

CAPSULE_LINKED const std::vector<Parameter>& AnyTrainer::parameters() const { return run_->recording.parameters; }

CAPSULE_LINKED std::vector<float> AnyTrainer::weights() const {
  run_->prepare_graph();
  std::vector<float> values(run_->weights->size());
  run_->weights->read(values, 0);
  fold_of(*run_).fold(values);
  return values;
}

CAPSULE_LINKED void AnyTrainer::set_weights(std::span<const float> values) {
  detail::Run& run = *run_;
  detail::require(values.size() == run.weights->size(),
                  fmt::format("{} values came for {} weights", values.size(), run.weights->size()),
                  "lay them out as parameters() says");
  const bool are_foreign = !run.has_scales;
  run.prepare_graph();
  const detail::ScaleFold scaling = fold_of(run);
  if (are_foreign && !scaling.is_possible()) {
    run.has_scales = false;
    throw Error{"the features are scaled in a way that weights from elsewhere cannot know of",
                "set Options::scale_features to false, or load() a checkpoint"};
  }
  std::vector<float> own{values.begin(), values.end()};
  scaling.unfold(own);
  run.weights->assign(own);
  forget_best(run);
}

}  // namespace capsule
