// What stands behind every OutOfCoreTrainer. Models, policies, optimisers and tasks reach it as plain data and
// functions, so it is compiled once for a device, not once for each combination.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/shared_records.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/program/fold_scales.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/signature.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/history.hpp>
#include <capsule/report/report.hpp>
#include <capsule/report/safetensors.hpp>
#include <capsule/report/verdict.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/train/any_engine.hpp>
#include <capsule/train/best_weights.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/decomposer.hpp>
#include <capsule/train/epochs.hpp>
#include <capsule/train/methods.hpp>
#include <capsule/train/predictor.hpp>
#include <capsule/train/rank_sum.hpp>
#include <capsule/train/scorer.hpp>
#include <capsule/train/suitability.hpp>

namespace capsule::detail {

template <Device D>
class Engine final : public AnyEngine {
  using T = typename D::Scalar;

 public:
  Engine(Graph graph, Recipe<D> recipe, const Options& options, MethodRule<D> method)
      : session_{std::move(graph), options, Ranks{options.communicator}},
        recording_{std::move(recipe.recording)},
        method_rule_{std::move(method)},
        update_{std::move(recipe.update)},
        loss_{std::move(recipe.loss)},
        program_{compile(recording_)},
        task_{loss_.kind, TaskSetup::choose_metric(loss_.kind, session_.options.metric), program_.output_width(),
              loss_.on_host, label_names(session_.graph)},
        fanout_{is_taken_whole(session_.graph) ? std::vector(program_.hops(), all_neighbours)
                                               : fanout_for(session_.options, program_.hops())} {
    check_model_suits(program_, task_, session_.graph, session_.options);
    check_method_suits(method_rule_.name, task_, session_.graph, session_.options);
    check_lifting_suits(program_, method_rule_.lifts);
    check_ranks_agree(session_.ranks, settings(task_, keeps_best_));
  }

  const PlanSummary& plan(std::size_t epochs) override {
    drop_spoilt_method();
    if (method_) return method_->summary();
    task_.survey(session_.graph);
    fit_task();
    if (method_rule_.lifts) require_training_examples(session_.graph);
    // The method refuses so small a budget too, and names all that is needed.
    if (session_.context.budget.usable() < preparation_bytes()) method_rule_.make_method(job(epochs, folds_));
    prepare_graph();
    if (!validates() && (options().keep_best.value_or(false) || options().patience != 0)) {
      throw Error{"keeping the best epoch, or stopping early, needs validation examples",
                  "import a split that has some, or leave out `Options::keep_best` and `Options::patience`"};
    }

    method_ = method_rule_.make_method(job(epochs, folds_));
    carried_.reset();
    folds_ = method_->summary().preaggregated;
    if (options().balanced && task_.rarest_count() < 4 * static_cast<double>(method_->summary().capsules)) {
      session_.context.notice(
          fmt::format("the rarest class has {} training nodes for {} capsules, and a capsule with none cannot balance "
                      "its batches; `Options::class_weights` does not depend on capsules",
                      task_.rarest_count(), method_->summary().capsules));
    }
    return method_->summary();
  }

  std::size_t suited_epochs() override { return duration().epochs; }

  std::vector<EpochReport> fit(std::optional<std::size_t> epochs,
                               const std::function<bool(const EpochReport&)>& goes_on) override {
    const std::size_t done = history_.epochs.size();
    const Duration until = epochs ? Duration{done + *epochs, options().patience} : duration();
    std::vector<EpochReport> reports;
    if (until.epochs > done) {
      plan(until.epochs);
      check_ranks_agree(session_.ranks, progress(until.epochs));
      if (done == 0 && task_.weighted && !options().class_weights)
        session_.context.notice(
            "a class is rare, so each is weighed by its rarity; `Options::class_weights = false` turns that off");
      task_.expect_shifts(options());
      best_.step_aside(weights_);
      try {
        run_epochs(until, [&](const EpochReport& epoch) { return goes_on(reports.emplace_back(epoch)); });
      } catch (...) {
        drop_spoilt_method();  // At once, since its files may be what fills the disk.
        throw;
      }
    }
    if (history_.best != history_.epochs.size()) best_.stand_in(weights_);
    return reports;
  }

  EpochEstimate estimate(std::size_t epochs) override {
    plan(epochs);
    return method_->estimate(weights_.data());
  }

  std::vector<Evaluation> evaluate(std::span<const Split> splits) override {
    task_.survey(session_.graph);
    return scorer().evaluate(splits);
  }

  std::size_t predict(const fs::path& file, const PredictOptions& which) override {
    return scorer(which.nodes.size() + which.pairs.size()).predict(file, which);
  }

  void predict(std::span<const NodeId> nodes, std::span<float> out) override { scorer().predict(nodes, out); }

  void save(const fs::path& path, const Notes& notes) override {
    drop_spoilt_method();
    fit_task();
    prepare_graph();
    if (carried_) plan(history_.epochs.size());
    session_.ranks.on_first([&] { write_checkpoint(path, notes); });
  }

  void load(const fs::path& path) override { load(open_checkpoint(path, recording_, task_.kind)); }

  void resume(const fs::path& path) override {
    if (method_ || !history_.epochs.empty())
      throw Error{"resume() comes after this trainer has planned or trained", "call it first"};
    const Bundle bundle = open_checkpoint(path, recording_, task_.kind);
    // What the options leave open is as the run had it.
    const bool keeps_best = options().keep_best.value_or(bundle.text("setting.keep-best") == "on");
    check_same_settings(bundle, settings(task_in(bundle, task_, options()), keeps_best));
    // The history is kept last, so that a failed attempt can be made again.
    History history = History::in(bundle, session_.context);
    load(bundle);
    keeps_best_ = keeps_best;
    if (bundle.has("latest")) best_.restore(bundle, weights_, session_.context);
    if (bundle.has("optimizer")) state_.assign_later(bundle.open("optimizer", session_.context));
    carried_ = CarriedState::in(bundle, session_.context);
    if (bundle.has("preaggregated")) folds_ = bundle.number<int>("preaggregated") != 0;
    history_ = std::move(history);
  }

  void export_weights(const fs::path& path) override {
    fit_task();
    prepare_graph();
    if (!session_.ranks.is_first()) return;
    Notes metadata{{"task", std::string{name_of(task_.kind)}}};
    if (const std::span<const float> constants = task_.constants; has_amounts(task_.kind)) {
      metadata.insert({{"target_means", json_list(constants.first(task_.width))},
                       {"target_deviations", json_list(constants.last(task_.width))}});
    }
    if (!task_.shifts.empty()) metadata.emplace("training_shifts", json_list<float>(task_.shifts));
    const ScaleFold scaling{recording_, scales()};
    const auto read = [&](std::span<float> piece, std::size_t offset) {
      best_.copy_model(weights_, piece, offset);
      scaling.fold(piece, offset);
    };
    write_safetensors(path, recording_, read, scaling.is_possible() ? FeatureScales{} : scales(), metadata);
  }

  void write_report(const fs::path& path, const Evaluation& exact, const Notes& notes) const override {
    if (!session_.ranks.is_first()) return;
    const bool is_sampled = task_.kind != TaskKind::link && !is_taken_whole(session_.graph);
    detail::write_report(
        path, {&task_, &notes, &history_, session_.context.timeline.spans(),
               method_ ? method_->capsules() : std::span<const CapsuleRecord>{}, session_.context.budget.bytes(),
               session_.graph.graphs() != 0, exact, is_sampled ? validation_ : Evaluation{}});
  }

  void add_stage(BatchStage stage) override {
    stages_.emplace_back([stage = std::move(stage)](Batch batch) {
      const std::vector<std::size_t> shape = shape_of(batch);
      batch = stage(std::move(batch));
      if (shape_of(batch) == shape) return batch;
      throw Error{"a stage changed the sizes or the step of a batch",
                  "return the batch that it was given; it may point at other arrays of the same sizes"};
    });
  }

  std::vector<float> weights() override {
    prepare_graph();
    std::vector<float> values(weights_.size());
    weights_.copy_to(values);
    ScaleFold{recording_, scales()}.fold(values);
    return values;
  }

  void set_weights(std::span<const float> values) override {
    if (values.size() != weights_.size()) {
      throw Error{fmt::format("{} values came for {} weights", values.size(), weights_.size()),
                  "lay them out as parameters() says"};
    }
    const bool are_foreign = !has_scales_;
    prepare_graph();
    const ScaleFold scaling{recording_, scales()};
    if (are_foreign && !scaling.is_possible()) {
      has_scales_ = false;
      throw Error{"the features are scaled in a way that weights from elsewhere cannot know of",
                  "set Options::scale_features to false, or load() a checkpoint"};
    }
    std::vector<float> own{values.begin(), values.end()};
    scaling.unfold(own);
    weights_.assign(own);
    forget_best();
  }

  Metric metric() override {
    if (!options().metric) fit_task();
    return task_.metric;
  }

  [[nodiscard]] std::size_t kept_epoch() const override {
    return best_.is_held() ? history_.best : history_.epochs.size();
  }

  [[nodiscard]] std::string warning(const Evaluation& scores) const override {
    return warning_about(history_, scores, task_.kind, task_.metric);
  }

  [[nodiscard]] const std::vector<Parameter>& parameters() const override { return recording_.parameters; }
  [[nodiscard]] const std::vector<EpochReport>& history() const override { return history_.epochs; }
  [[nodiscard]] std::size_t outputs() const override { return task_.width; }

  [[nodiscard]] Usage usage() const override {
    return {session_.context.arena.peak(), session_.device.peak_bytes(), session_.context.traffic(),
            session_.context.budget.bytes(), session_.device_limit == unlimited ? 0 : session_.device_limit};
  }

 private:
  struct Fitting {
    explicit Fitting(bool& flag) : active{&flag} { flag = true; }
    Fitting(const Fitting&) = delete;
    Fitting& operator=(const Fitting&) = delete;
    ~Fitting() { *active = false; }

    bool* active;
  };

  [[nodiscard]] const Options& options() const { return session_.options; }
  [[nodiscard]] const FeatureScales& scales() const { return store_of(session_.graph).scales; }
  [[nodiscard]] bool is_decomposed() const { return options().decomposition.subdomains != 0; }

  [[nodiscard]] bool validates() const {
    const bool links = task_.kind == TaskKind::link;
    return options().validate && column_of(session_.graph, links ? stored::pairs(Split::val) : stored::val).rows != 0;
  }

  Duration duration() {
    plan(std::max(history_.epochs.size(), Duration::usual_epochs));
    return Duration::suited_to(method_->steps_per_epoch(), options(), validates());
  }

  void drop_spoilt_method() {
    if (method_ && !fitting_ && method_->is_spoilt()) method_.reset();
  }

  /// The scorer gets the memory that the loader held. `listed` is how many nodes the caller names.
  Scorer<D> scorer(std::size_t listed = 0) {
    if (fitting_) {
      throw Error{"exact inference was asked for during fit(), which holds the memory",
                  "call fit() for fewer epochs at a time, and evaluate between the calls"};
    }
    fit_task();
    Demand demand = resting_demand(state_.is_held());
    demand.host_bytes += Arena::charge(listed * sizeof(NodeId));
    demand.require(session_);
    drop_spoilt_method();
    if (method_) method_->unload();
    prepare_graph();
    demand.windows = task_.windows(options());
    std::shared_ptr<TrainingMethod<D>> lifts;
    if (method_rule_.lifts) lifts = method_ ? method_ : method_rule_.make_method(job(0, false));
    return {session_, recording_, task_, {session_, weights_, demand, std::move(lifts)}};
  }

  [[nodiscard]] std::optional<EdgeOverlay> overlay() const {
    EdgeOverlay chosen;
    if (task_.kind == TaskKind::link) chosen.links.emplace(options().link.val, options().link.test, options().seed);
    if (has_self_loops(session_.graph) && recording_.hops_only_by_gcn())
      chosen.loops = recording_.reads_edge_weights() ? StoredLoops::less_one : StoredLoops::dropped;
    return chosen.links || chosen.loops != StoredLoops::kept ? std::optional{chosen} : std::nullopt;
  }

  /// A series is scaled by its task. Features that import made or normalised are left as they are.
  [[nodiscard]] bool fits_scales() const {
    const Bundle& store = store_of(session_.graph).bundle;
    return !has_scales_ && options().scale_features && !recording_.aligns_features &&
           task_.kind != TaskKind::forecast && !store.has("made_features") && store.text("normalize") == "none";
  }

  [[nodiscard]] std::size_t preparation_bytes() const {
    const auto edges = overlay();
    return std::max(edges ? edges->bytes_for(session_.graph) : 0, bytes_to_fit_scales(session_.graph));
  }

  /// The graph as the model sees it. Held-out edges go first, so that no scale depends on them.
  void prepare_graph() {
    session_.context.budget.require(preparation_bytes(), "to prepare the task");
    if (const auto edges = overlay(); edges && !store_of(session_.graph).overlay)
      session_.ranks.in_turn([&] { session_.graph = edges->apply(session_.graph, session_.cache, session_.context); });
    if (fits_scales()) {
      session_.graph = with_scales(session_.graph, fit_scales(with_scales(session_.graph, {}), session_.context));
    }
    has_scales_ = true;
  }

  /// It takes nothing from the budget, so a refusal of that can name all that the task needs.
  void fit_task() {
    if (task_.is_fitted()) return;
    task_.survey(session_.graph);
    task_.fit(options(), loss_.takes_weights);
  }

  void write_checkpoint(const fs::path& path, const Notes& notes) {
    check_checkpoint_place(path);
    BundleWriter bundle{path, checkpoint_kind, session_.context};
    describe_model(bundle, recording_, task_, scales(), notes);
    best_.save(bundle, weights_);
    if (state_.in_use()) state_.save(bundle, "optimizer");
    history_.save(bundle);
    if (method_) method_->save(bundle);
    for (const auto& [name, value] : settings(task_, keeps_best_)) bundle.set("setting." + name, value);
    if (folds_) bundle.set("preaggregated", *folds_ ? 1 : 0);
    bundle.publish();
  }

  void load(const Bundle& bundle) {
    FeatureScales saved{floats_if_any(bundle, "feature_scales")};
    TaskSetup task = task_in(bundle, task_, options());
    if (saved.values != scales().values || task.metric != task_.metric) {
      if (fitting_) throw Error{"a checkpoint of another run was loaded during fit()", "load it between two calls"};
      decomposer_.reset();
      method_.reset();
      session_.graph = with_scales(session_.graph, std::move(saved));
    }
    has_scales_ = true;
    task_ = std::move(task);
    weights_.assign_later(bundle.open("weights", session_.context));
    forget_best();
  }

  void forget_best() {
    best_ = {};
    history_.forget_best();
  }

  void note(EpochReport& report, std::optional<Evaluation> validation) {
    if (validation) report.val = validation->score;
    if (validation && std::isnan(validation->score)) {
      session_.context.notice(
          fmt::format("the validation examples leave the {} undefined, so epochs are compared by their loss",
                      name_of(task_.metric)));
    }
    const bool is_best = history_.add(report, task_.metric, validation ? validation->loss : Evaluation::none);
    if (validation && (is_best || !keeps_best_)) validation_ = std::move(*validation);
    if (is_best && keeps_best_) best_.take(weights_, session_.context.arena);
  }

  /// What a resumed run must share with its checkpoint.
  [[nodiscard]] Notes settings(const TaskSetup& task, bool keeps_best) const {
    std::string fanout;
    for (const int figure : fanout_) fanout += fmt::format("{}{}", fanout.empty() ? "" : ",", figure);
    return {{"store", fmt::format("{:016x}", session_.graph.fingerprint())},
            {"method", std::string{method_rule_.name}},
            {"operations", describe_operations(recording_)},
            {"optimizer-state", std::to_string(update_.state_per_parameter)},
            {"metric", std::string{name_of(task.metric)}},
            {"positive", options().positive ? std::to_string(*options().positive) : "left out"},
            {"keep-best", keeps_best ? "on" : "off"},
            {"seed", std::to_string(options().seed)},
            {"batch-size", std::to_string(options().batch_size)},
            {"fanout", fanout},
            {"subdomains", std::to_string(options().decomposition.subdomains)},
            {"window", task_.kind == TaskKind::forecast ? std::to_string(options().window) : "none"},
            {"coarsening", std::to_string(options().decomposition.coarsening)},
            {"balancing", options().balanced ? "batches"
                          : task.weighted    ? "weights"
                                             : "none"},
            {"held-out-edges",
             task_.kind == TaskKind::link ? fmt::format("{},{}", options().link.val, options().link.test) : "none"}};
  }

  /// What the ranks must share besides, if they are to take the same steps.
  [[nodiscard]] Notes progress(std::size_t end) const {
    const PlanSummary& plan = method_->summary();
    const Decomposition& cut = options().decomposition;
    return {{"epochs", fmt::format("{} to {}", history_.epochs.size(), end)},
            {"scaling", fmt::format("{:016x}, with{} weights", scales().fingerprint(), task_.weighted ? "" : "out")},
            {"rates", fmt::format("{},{},{}", options().learning_rate, options().weight_decay, options().clip)},
            {"validation", fmt::format("{}, patience {}", validates(), options().patience)},
            {"steps", fmt::format("{},{},{}", cut.global_steps, cut.coarse_steps, cut.local_steps)},
            {"a plan of", fmt::format("{} capsules of {} nodes, {} bytes an epoch{}", plan.capsules, plan.capsule_nodes,
                                      plan.bytes_per_epoch, plan.preaggregated ? ", pre-aggregated" : "")}};
  }

  void run_epochs(Duration until, const std::function<bool(const EpochReport&)>& goes_on) {
    const auto [end, patience] = until;
    if (task_.ranks(true)) session_.cache.prepare();  // Scores are sorted in scratch.
    if (is_decomposed() && !decomposer_) decompose(end);
    Learner<D> learner{&update_,
                       {weights_.data(), weights_.size()},
                       {state_.data(), state_.size()},
                       recording_.parameter_count(true),
                       history_.steps()};
    std::optional<EpochRunner<D>> runner;
    for (bool more = true; more && history_.epochs.size() < end && !history_.has_run_out_of(patience);) {
      // Links are validated exactly, which takes the memory that training holds.
      const bool pauses = task_.kind == TaskKind::link && validates();
      const std::size_t done = history_.epochs.size();
      EpochReport report;
      if (decomposer_) {
        runner.reset();
        report = decomposer_->iterate(*method_, learner, done);
        if (validates()) runner.emplace(session_, *method_, learner, Schedule{done, 1, false, true});
      } else {
        if (!runner)
          runner.emplace(session_, *method_, learner,
                         Schedule{done, pauses ? 1 : end - done, true, validates() && !pauses});
        report = runner->take_steps(method_->steps_per_epoch(), done, fmt::format("epoch {}", done + 1));
      }
      if (pauses) runner.reset();
      std::optional<Evaluation> validation;
      if (validates())
        validation = pauses ? scorer().evaluate(std::array{Split::val}).front() : method_->validate(weights_.data());
      note(report, std::move(validation));
      report.is_last = report.epoch == end || history_.has_run_out_of(patience);
      const Fitting fitting{fitting_};
      more = session_.ranks.all(goes_on(report));
    }
  }

  void decompose(std::size_t epochs) {
    method_->unload();
    session_.cache.prepare();
    decomposer_.emplace(session_, [this, epochs](bool lasts) {
      return method_rule_.make_method(job(epochs, lasts && folds_.value_or(false)));
    });
  }

  [[nodiscard]] Job<D> job(std::size_t epochs, std::optional<bool> folds) {
    Demand demand = resting_demand(true);
    const auto scoring = demand.other_host_bytes;
    const std::size_t values = weights_.size() + state_.size();
    demand.device_bytes +=
        Arena::charge(update_.scratch_size * sizeof(T)) + (is_decomposed() ? Decomposer<D>::device_bytes(values) : 0);
    demand.host_bytes += 2 * RankSum<D>::host_bytes(session_.ranks, values);
    demand.other_host_bytes = [scoring, least = preparation_bytes(), cuts = is_decomposed(),
                               graph = session_.graph](std::size_t stream) {
      return std::max({scoring(stream), least, cuts ? Decomposer<D>::host_bytes(graph, stream) : 0});
    };
    // A model on cells is scored on the batches that it is trained on.
    demand.validation_bytes = [this, scoring](std::size_t memory) {
      const std::size_t stream = Context::most_stream_bytes(memory);
      return Validation::bytes_for(task_, stream) + SharedRecords::host_bytes(session_.ranks) +
             (method_rule_.lifts ? scoring(stream) : 0);
    };
    demand.fanout = fanout_;
    demand.windows = task_.windows(options());
    demand.edge_values = session_.graph.weighted() && program_.reads_edge_weights();
    demand.has_targets = has_targets(task_.kind);
    demand.label_words = task_.label_words();
    demand.pairs = task_.kind == TaskKind::link;
    demand.balanced_classes = options().balanced ? task_.width : 0;
    return {&session_, &recording_, &task_, &loss_, &stages_, std::move(demand), epochs, folds, carried_};
  }

  /// What is held when no batch is in flight, and what exact inference adds to it.
  [[nodiscard]] Demand resting_demand(bool trained) const {
    const std::size_t negatives =
        task_.kind == TaskKind::link ? 2 * Scorer<D>::negative_bytes(task_, session_.graph) : 0;
    const std::size_t shared = session_.ranks.is_alone() ? 0
                                                         : SharedRecords::host_bytes(session_.ranks) +
                                                               NodeSet::bytes_for(session_.graph.examples());
    Demand demand{.device_bytes = weights_.bytes() + (trained ? state_.bytes() : 0),
                  // The best weights, and a checkpoint's stream.
                  .host_bytes = weights_.bytes() + saved_piece_bytes,
                  .other_host_bytes = [=, this](std::size_t stream) {
                    return Scorer<D>::host_bytes(task_, session_.graph, stream) + negatives + shared;
                  }};
    Predictor<D>::add_needs(recording_, session_.graph, demand);
    return demand;
  }

  Session<D> session_;
  Program recording_;
  MethodRule<D> method_rule_;
  UpdateRule<D> update_;
  LossRule<D> loss_;
  Program program_;
  TaskSetup task_;
  std::vector<int> fanout_;
  Weights<D> weights_{session_, recording_.parameter_count(), recording_.parameters};
  Weights<D> state_{session_, update_.state_per_parameter* recording_.parameter_count(true)};
  BestWeights<D> best_;
  bool keeps_best_ = options().keep_best.value_or(options().validate);
  bool has_scales_ = false;  // Fitted or loaded, even if there are none.
  History history_;
  Evaluation validation_;      // Of the epoch whose weights the run ends with.
  std::optional<bool> folds_;  // Whether the first hop is aggregated once, when that has been decided.
  bool fitting_ = false;
  std::vector<BatchStage> stages_;
  std::optional<CarriedState> carried_;  // From a checkpoint, until there is a method to take it.
  std::shared_ptr<TrainingMethod<D>> method_;
  std::optional<Decomposer<D>> decomposer_;
};

template <Device D, class Method>
std::unique_ptr<AnyEngine> make_engine(Graph graph, Recipe<D> recipe, const Options& options, const Method& method) {
  return std::make_unique<Engine<D>>(std::move(graph), std::move(recipe), options, rule_for<D>(method));
}

}  // namespace capsule::detail
