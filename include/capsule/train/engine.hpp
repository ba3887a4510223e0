// The part of a run that takes a device: its weights there, its method and its epochs. Models, policies, optimisers and
// tasks reach it as plain data and functions, so it is compiled once for a device, not once for each combination.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/device/device.hpp>
#include <capsule/examples/route.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/cluster/lifted_inference.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/history.hpp>
#include <capsule/train/budgeting.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/decomposer.hpp>
#include <capsule/train/epochs.hpp>
#include <capsule/train/methods.hpp>
#include <capsule/train/recipe.hpp>
#include <capsule/train/run.hpp>
#include <capsule/train/shortcuts.hpp>

namespace capsule::detail {

/// These two refuse a model, task, method and store that do not go together, before any work.
inline void check_model_suits(const Program& program, const ScoredExamples& examples, const Graph& graph,
                              const Options& options) {
  const TaskSetup& task = *examples.task;
  const std::string store = graph.path().string();
  require(program.learns() || program.reads_learned_rows(), "the model's output depends on no parameter",
          "give it a layer with weights");
  require(!program.diffuses() || !examples.traits.is_sampled,
          "the model diffuses over every edge, and the batches of " + store + " are samples",
          "give it a series or many graphs, or choose another model");
  require(!program.reads_learned_rows() || examples.traits.is_sampled,
          "learned rows are for the nodes of one graph, and " + store + " has a series or many graphs",
          "leave out `StockModel::row_width`");
  examples.check(program, graph, options);
  const TimeOptions& time = options.time;
  require(graph.has_times() || (time.neighbours == NeighbourRule::newest && time.history.empty() && !time.past_labels &&
                                time.subsample == 0),
          store + " has no times", "import it with some, or leave out `Options::time`");
  require(!options.balanced || task.kind == TaskKind::classification, "only classes can be balanced",
          "leave out `Options::balanced`");
  require(!options.positive || (task.has_two_classes() && *options.positive < 2), "a positive class must be one of two",
          "leave out `Options::positive`");
  require(options.class_weights != true || task.kind == TaskKind::classification || task.kind == TaskKind::multilabel,
          "this task has no classes to weigh", "leave out `Options::class_weights`");
  if (std::ranges::count(program.inputs, InputTable::strengths) != 0 || (program.diffuses() && graph.weighted())) {
    require(graph.weighted(), "the model needs weighted edges, and " + store + " has none",
            "import it with weights, or leave out `GcnConv::weighted`");
    require(store_of(graph).bundle.number<double>("lowest_weight") >= 0,
            store + " has negative weights, and the model divides by their sums",
            "import it with weights of 0 or more");
  }
}

inline void check_method_suits(std::string_view method, bool lifts, const Program& program,
                               const ScoredExamples& examples, const Options& options) {
  const auto refuse_if = [&](bool holds, std::string_view cause, std::string_view remedy) {
    if (holds && method != "capsule") throw Error{fmt::format("the {} method {}", method, cause), remedy};
  };
  refuse_if(program.reads_learned_rows(), "cannot train learned rows", "use `Capsules`, or a model with none");
  if (const auto& refusal = examples.traits.needs_capsules) refuse_if(true, refusal->cause, refusal->remedy);
  refuse_if(options.communicator.size > 1 && method != "cluster", "runs on one rank only",
            "start it without mpirun, or use `Capsules` or `Clusters`");
  refuse_if(options.decomposition.subdomains != 0 && method != "cluster", "is not decomposed into subdomains",
            "use `Capsules` or `Clusters`, or leave out `Options::decomposition`");
  const bool has_cells = program.cell_dimension() != 0;
  require(has_cells || !lifts, "the batches are lifted, and the model has no value on cells", "leave out the lifting");
  require(lifts || !has_cells, "the model has values on cells, and the batches are not lifted",
          "train it with Clusters and a Lifting");
}

/// Gives a model of learned rows its decoder, and the metric that suits that.
inline void complete_model_of_rows(Program& recording, const Graph& graph, Options& options) {
  const auto reverses = reverse_relations(graph);
  const auto has_reverse = [&](std::uint32_t relation) { return reverses[relation].has_value(); };
  require(
      !graph.is_typed() || std::ranges::all_of(given_relations(graph), has_reverse) || compile(recording).hops() == 0,
      "a LightGCN passes rows both ways, and a relation of " + graph.path().string() + " has no reverse",
      "import it with `ImportOptions::undirected`, or choose another model");
  require(!recording.decoder || !options.link.decoder, "the model has a decoder of its own",
          "leave out `LinkOptions::decoder`");
  if (!recording.decoder) add_decoder(recording, relation_count(graph), decoder_for(graph, options.link));
  if (!options.metric)
    options.metric = given_relations(graph).size() > 1 && recording.decoder ? Metric::mrr : Metric::recall;
}

template <Device D>
class Engine final : public Run {
 public:
  Engine(Graph opened, Recipe<D> recipe, const Options& given)
      : Run{std::make_shared<Session<D>>(std::move(opened), given, Ranks{given.communicator}),
            std::move(recipe.recording), recipe.loss.kind, recipe.loss.on_host},
        rule_{std::move(recipe.method)},
        update_{std::move(recipe.update)},
        loss_{std::move(recipe.loss)},
        route_{(recipe.route != nullptr ? recipe.route : choose_route<D>)(task, *session)} {
    method_name = rule_.name;
    lifts = rule_.lifts;
    loss_takes_weights = loss_.takes_weights;
    state_per_parameter = update_.state_per_parameter;
    fanout = examples().traits.is_sampled ? fanout_for(options(), program.hops())
                                          : std::vector(program.hops(), all_neighbours);
    weights = &weights_;
    optimizer_state = &state_;
    check_model_suits(program, examples(), graph(), options());
    require(loss_takes_weights || options().time.subsample <= 1,
            "subsampling weighs the classes, which this task may not", "leave out `TimeOptions::subsample`");
    if (!loss_takes_weights && graph().has_times()) session->options.time.subsample = 1;
    check_method_suits(method_name, lifts, program, examples(), options());
    require(!program.reads_learned_rows() || (update_.scratch_size == 0 && options().decomposition.subdomains == 0),
            "AG2m compares gradients, and learned rows move between them",
            "choose another optimiser, or give `StockModel::row_width` 0");
    check_ranks_agree(session->ranks, settings(task, keeps_best));
    session->options.sampler = choose_sampler(*session, program);
    session->options.precision = choose_precision(own_session(), recording, update_.scratch_size != 0);
  }

  ~Engine() override { forget_method(); }  // It points at the members.

  [[nodiscard]] const ScoredExamples& examples() const override { return route_->examples(); }

  std::shared_ptr<MethodState> make_method(std::size_t epochs, std::optional<bool> folding) override {
    return rule_.make_method(job(epochs, folding));
  }

  std::optional<JobPreview> preview_method(std::size_t epochs) override {
    if (!rule_.preview || graph().has_times() || session->learned.are_model) return std::nullopt;
    const TrainingPrecision<D> precision{own_session()};
    return rule_.preview(job(epochs, folds));
  }

  std::uint64_t least_disk_bytes(std::size_t epochs) override {
    if (const std::optional<JobPreview> job = preview(epochs)) return job->least_disk_bytes;
    const LearnedRows& learned = session->learned;
    const std::uint64_t of_rows = learned.are_model ? buckets::disk_bytes(*session, program.hops() != 0)
                                                    : learned.disk_bytes() + learned.disk_to_relay(0);
    return unwritten_overlay_bytes() + (learned.width != 0 ? of_rows + resting_demand().other_disk_bytes : 0);
  }

  void forget_method() override {
    decomposer_.reset();
    method.reset();
  }

  EpochEstimate estimate() override {
    const TrainingPrecision<D> precision{own_session()};
    return on_device(*method).estimate(weights_.data());
  }

  void train(Duration until, const EpochSink& goes_on) override {
    const auto [end, patience] = until;
    if (task.sorts_scores(true)) session->cache.prepare();  // In scratch.
    if (options().decomposition.subdomains != 0 && !decomposer_) decompose(end);
    Learner<D> learner{&update_,
                       {weights_.data(), weights_.size()},
                       {state_.data(), state_.size()},
                       recording.parameter_count(true),
                       history.steps()};
    const bool pauses = validates() && examples().traits.validates_exactly;
    std::optional<EpochRunner<D>> runner;
    for (bool more = true; more && history.epochs.size() < end && !history.has_run_out_of(patience);) {
      TrainingMethod<D>& whole = on_device(*method);
      const std::size_t done = history.epochs.size();
      EpochReport report;
      if (decomposer_) {
        runner.reset();
        report = decomposer_->iterate(whole, learner, done);
        if (validates()) runner.emplace(own_session(), whole, learner, Schedule{done, 1, false, true});
      } else {
        const Schedule rest{done, pauses ? 1 : end - done, true, validates() && !pauses};
        if (!runner) runner.emplace(own_session(), whole, learner, rest);
        report = runner->take_steps(whole.steps_per_epoch(), done, fmt::format("epoch {}", done + 1));
      }
      if (pauses) runner.reset();

      std::optional<Evaluation> scores;
      if (validates()) scores = pauses ? evaluate(std::array{Split::val}).front() : whole.validate(weights_.data());
      note(report, std::move(scores));
      report.is_last = report.epoch == end || history.has_run_out_of(patience);
      more = session->ranks.all(goes_on(report));
    }
  }

  [[nodiscard]] Demand resting_demand() const override { return demand_at_rest(*this, *route_, state_.is_held()); }

  Infer exact_inference(const Demand& resting) override {
    if (!lifts) {
      return [this, resting](const Program& part, const Targets& targets, const ResultSink& sink) {
        route_->infer(own_session(), resting, part, weights_.data(), targets, sink);
      };
    }
    return [this, lifter = method ? method : make_method(0, false)](const Program& part, const Targets& targets,
                                                                    const ResultSink& sink) {
      infer_lifted(own_session(), on_device(*lifter), compile(part), weights_.data(), *own_share(*session, targets),
                   sink);
    };
  }

  [[nodiscard]] std::size_t peak_device_bytes() const override { return own_session().device.peak_bytes(); }

 private:
  [[nodiscard]] Session<D>& own_session() const { return static_cast<Session<D>&>(*session); }
  static TrainingMethod<D>& on_device(MethodState& made) { return static_cast<TrainingMethod<D>&>(made); }

  [[nodiscard]] Job<D> job(std::size_t epochs, std::optional<bool> folding) const {
    return {
        &own_session(), &recording, route_.get(), &task, &loss_, &stages, demand_in_training(*this, *route_, update_),
        epochs,         folding,    carried};
  }

  void decompose(std::size_t epochs) {
    method->unload();
    session->cache.prepare();
    decomposer_.emplace(own_session(), examples(), [this, epochs](bool lasts) {
      return rule_.make_method(job(epochs, lasts && folds.value_or(false)));
    });
  }

  MethodRule<D> rule_;
  UpdateRule<D> update_;
  LossRule<D> loss_;
  std::unique_ptr<ExampleRoute<D>> route_;
  DeviceWeights<D> weights_{own_session(), recording.parameter_count(), recording.parameters};
  DeviceWeights<D> state_{own_session(), update_.state_per_parameter* recording.parameter_count(true)};
  std::optional<Decomposer<D>> decomposer_;
};

template <Device D>
RunPointer make_engine(Graph graph, Recipe<D> recipe, const Options& options) {
  Options suited = options;
  const bool is_of_rows = is_model_of_rows(recipe.recording, recipe.loss.kind, graph);
  require(is_of_rows || !recipe.recording.decoder, "a model's query() is for links with no times", "leave it out");
  if (is_of_rows) complete_model_of_rows(recipe.recording, graph, suited);
  return {new Engine<D>{std::move(graph), std::move(recipe), suited}, [](Run* run) { delete run; }};
}

}  // namespace capsule::detail
