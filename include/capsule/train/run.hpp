// The state of one training run: its graph, model, task, weights and history. None of it depends on the device, so
// it is compiled once. engine.hpp adds what does; fitting.hpp and saving.hpp act on it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/event_scales.hpp>
#include <capsule/graph/feature_scales.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/history.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/first_rows.hpp>
#include <capsule/train/kept_outputs.hpp>

namespace capsule::detail {

/// The weights of the best epoch. They stand in for the latest when fit() ends, and step aside when it goes on, so that
/// two calls train as one would. Learned rows go with them.
class BestWeights {
 public:
  explicit BestWeights(LearnedRows& rows) : rows_{&rows} {}

  [[nodiscard]] bool is_held() const { return is_held_; }

  void take(Weights& latest, const Arena& arena) {
    if (!is_held_) other_ = arena.allocate<float>(latest.size());
    is_held_ = true;
    latest.read(other_.span(), 0);
    rows_->other = rows_->rows;
  }

  void stand_in(Weights& weights) {
    if (is_held() && !std::exchange(stands_in_, true)) swap(weights);
  }

  void step_aside(Weights& weights) {
    if (std::exchange(stands_in_, false)) swap(weights);
  }

  /// Whichever stand there now, stay.
  void forget() {
    rows_->other.reset();
    *this = BestWeights{*rows_};
  }

  /// The best, or with none the latest, from number `offset` on.
  void copy_model(Weights& weights, std::span<float> piece, std::size_t offset) const {
    if (!is_held() || stands_in_) return weights.read(piece, offset);
    std::copy_n(&other_[offset], piece.size(), piece.begin());
  }

  /// Likewise.
  [[nodiscard]] Extent model_rows() const {
    return (is_held() && !stands_in_ ? rows_->other : rows_->rows).value().values;
  }

  void save(BundleWriter& checkpoint, Weights& weights) const {
    weights.save(checkpoint, is_held() && !stands_in_ ? "latest" : "weights");
    if (is_held()) checkpoint.write(stands_in_ ? "latest" : "weights", other_.span());
    rows_->save(checkpoint, !stands_in_);
  }

  void restore(const Bundle& checkpoint, Weights& weights, Context& context) {
    other_ = load<float>(checkpoint.open("weights", context));
    weights.assign_later(checkpoint.open("latest", context));
    is_held_ = true;
    rows_->other = rows_->rows;
    if (checkpoint.has("latest_rows")) rows_->rows.emplace(checkpoint.open("latest_rows", context));
  }

 private:
  void swap(Weights& weights) {
    weights.swap(other_.span());
    rows_->rows.swap(rows_->other);
  }

  LearnedRows* rows_;
  bool is_held_ = false;
  Buffer<float> other_;  // The best; or, while those stand in, the latest.
  bool stands_in_ = false;
};

/// Then no step needs a node's neighbours, and buckets train it.
inline bool is_model_of_rows(const Program& recording, TaskKind task, const Graph& graph) {
  return recording.rows.are_output && task == TaskKind::link && !graph.has_times();
}

/// Gets each epoch as it ends, and says whether to go on.
using EpochSink = std::function<bool(const EpochReport&)>;

class Run {
 public:
  Run(std::shared_ptr<HostSession> opened, Program recorded, TaskKind kind, TaskSetup::Loss loss)
      : session{std::move(opened)},
        recording{std::move(recorded)},
        program{compile(recording)},
        task{kind, TaskSetup::choose_metric(kind, options().metric), program.output_width(), std::move(loss),
             label_names(graph())} {
    if (recording.rows.width == 0) return;
    session->learned = {recording.rows.width, is_model_of_rows(recording, kind, graph()),
                        owners_of_rows(recording.rows, types_of(graph()), graph().nodes())};
  }

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  virtual ~Run() = default;

  [[nodiscard]] virtual const ScoredExamples& examples() const = 0;
  /// `folding` is whether the first hop is aggregated once, if that has been decided.
  virtual std::shared_ptr<MethodState> make_method(std::size_t epochs, std::optional<bool> folding) = 0;
  virtual void forget_method() = 0;
  virtual std::optional<JobPreview> preview_method(std::size_t epochs) = 0;
  /// As far as it is known before planning.
  virtual std::uint64_t least_disk_bytes(std::size_t epochs) = 0;
  // These two follow plan().
  virtual EpochEstimate estimate() = 0;
  virtual void train(Duration until, const EpochSink& goes_on) = 0;
  /// What is held when no batch is in flight, and what exact inference adds to it.
  [[nodiscard]] virtual Demand resting_demand() const = 0;
  virtual Infer exact_inference(const Demand& resting) = 0;
  [[nodiscard]] virtual std::size_t peak_device_bytes() const = 0;

  [[nodiscard]] const Graph& graph() const { return session->graph; }
  [[nodiscard]] const Options& options() const { return session->options; }
  [[nodiscard]] Context& context() const { return session->context; }
  [[nodiscard]] const FeatureScales& scales() const { return store_of(graph()).scales; }
  [[nodiscard]] const FeatureScales& edge_scales() const { return store_of(graph()).edge_scales; }
  /// Where each relation's scales begin. With times, a model reads more of an edge than the store has.
  [[nodiscard]] std::vector<std::size_t> edge_runs() const {
    return recording.types ? recording.types->edge_columns() : edge_scale_runs(graph());
  }
  [[nodiscard]] bool validates() const { return options().validate && examples().has_validation(graph()); }

  std::optional<JobPreview> preview(std::size_t epochs) {
    fit_task();
    if (method) method->unload();
    std::optional<JobPreview> job = preview_method(epochs);
    if (job) {
      job->disk_bytes += unwritten_overlay_bytes();
      job->least_disk_bytes += unwritten_overlay_bytes();
    }
    return job;
  }

  const PlanSummary& plan(std::size_t epochs) {
    drop_spoilt_method();
    if (method) return method->summary();
    survey_labels();
    fit_task();
    if (lifts) examples().require_some(graph());
    // The method refuses so small a budget too, and names all that is needed.
    if (context().budget.usable() < preparation_bytes()) make_method(epochs, folds);
    // These two are written before a method can name all the disk that it needs.
    if (DiskBudget& disk = context().disk;
        disk.is_firm() && (unwritten_overlay_bytes() > disk.limit() || session->learned.width != 0))
      disk.require(least_disk_bytes(epochs), "for this job");
    prepare_graph();
    require(validates() || (!options().keep_best.value_or(false) && options().patience == 0),
            "keeping the best epoch, or stopping early, needs validation examples",
            "import a split that has some, or leave out `Options::keep_best` and `Options::patience`");

    method = make_method(epochs, folds);
    carried.reset();
    folds = method->summary().preaggregated;
    if (const std::size_t capsules = method->summary().capsules;
        options().balanced && task.rarest_count() < 4 * static_cast<double>(capsules)) {
      context().notice(
          fmt::format("the rarest class has {} training {}s for {} capsules, and a capsule with none cannot balance "
                      "its batches; `Options::class_weights` does not depend on capsules",
                      task.rarest_count(), examples().noun, capsules));
    }
    return method->summary();
  }

  /// The scorer gets the memory that the loader held. `listed` is how many nodes the caller names. After
  /// the `last` evaluation of a model, predictions are likely to follow.
  Scorer scorer(std::size_t listed = 0, bool last = false) {
    require(!is_in_callback, "exact inference was asked for during fit(), which holds the memory",
            "call fit() for fewer epochs at a time, and evaluate between the calls");
    fit_task();
    Demand demand = resting_demand();
    demand.host_bytes += Arena::charge(listed * sizeof(NodeId));
    demand.require(*session, 0, [least = preparation_bytes()](std::size_t /*memory*/) { return least; });
    drop_spoilt_method();
    if (method) method->unload();
    prepare_graph();
    Infer infer = on_all_ranks(*session, examples().rows_each(graph()), exact_inference(demand));
    if (const ExampleTraits& traits = examples().traits;
        traits.is_sampled && traits.has_fixed_edges && !lifts && session->learned.width == 0) {
      infer =
          KeptOutputs{session.get(),
                      &recording,
                      weights,
                      std::move(infer),
                      last,
                      session->on_host(demand.other_device_bytes) + demand.other_host_bytes(context().stream_bytes()),
                      demand.other_disk_bytes};
    }
    return {*session, recording, *weights, examples(), std::move(infer)};
  }

  std::vector<Evaluation> evaluate(std::span<const Split> splits) {
    survey_labels();
    const Scorer exact = scorer(0, std::ranges::count(splits, Split::test) != 0);
    session->cache.prepare();
    return examples().evaluate(exact, splits);
  }

  /// It takes nothing from the budget, so a refusal of that can name all that the task needs.
  void fit_task() {
    if (task.is_fitted()) return;
    survey_labels();
    task.fit(options(), loss_takes_weights);
  }

  [[nodiscard]] std::size_t preparation_bytes() const {
    const auto edges = overlay();
    const std::size_t width = std::max(feature_columns_of(graph()), scales_edges() ? edge_runs().back() : 0);
    return std::max({edges ? edges->bytes_for(graph()) : 0, bytes_to_fit_scales(graph(), width),
                     foreign_rows ? matching_bytes : 0});
  }

  [[nodiscard]] std::uint64_t unwritten_overlay_bytes() const {
    const auto edges = overlay();
    return edges && !store_of(graph()).overlay ? edges->disk_bytes(graph()) : 0;
  }

  /// The graph as the model sees it. Held-out edges go first, so that no scale depends on them.
  void prepare_graph() {
    context().budget.require(preparation_bytes(), "to prepare the task");
    if (const auto edges = overlay(); edges && !store_of(graph()).overlay)
      session->ranks.in_turn([&] { session->graph = edges->apply(graph(), session->cache, context()); });
    if (!has_scales && options().scale_features) {
      const Graph stored = with_scales(graph(), {});
      const auto timed = stored.has_times() ? std::optional{EventScales{stored, context()}} : std::nullopt;
      FeatureScales of_nodes;
      FeatureScales of_edges;
      if (scales_nodes()) of_nodes = timed ? timed->of_nodes() : fit_scales(stored, context());
      if (scales_edges())
        of_edges = timed ? timed->of_edges(options().time.past_labels) : fit_edge_scales(stored, context());
      session->graph = with_scales(stored, std::move(of_nodes), std::move(of_edges));
    }
    has_scales = true;
    if (foreign_rows) match_rows(*session, *foreign_rows);
    foreign_rows.reset();
    if (session->learned.width != 0 && !session->learned.rows) draw_rows(*session);
  }

  void drop_spoilt_method() {
    if (method && !is_in_callback && method->is_spoilt()) method.reset();
  }

  /// Adds an epoch to the history, and keeps its weights if they are the best.
  void note(EpochReport& report, std::optional<Evaluation> scores) {
    if (scores) report.val = scores->score;
    if (scores && std::isnan(scores->score)) {
      context().notice(
          fmt::format("the validation examples leave the {} undefined, so epochs are compared by their loss",
                      name_of(task.metric)));
    }
    const bool is_best = history.add(report, task.metric, scores ? scores->loss : Evaluation::none);
    if (scores && (is_best || !keeps_best)) validation = std::move(*scores);
    if (is_best && keeps_best) best.take(*weights, context().arena);
  }

  /// What a resumed run must share with its checkpoint, and a rank with the others.
  [[nodiscard]] Notes settings(const TaskSetup& with_task, bool keeping_best) const {
    std::string figures;
    for (const int figure : fanout) figures += (figures.empty() ? "" : ",") + std::to_string(figure);
    const Options& given = options();
    Notes notes{{"store", fmt::format("{:016x}", graph().fingerprint())},
                {"method", std::string{method_name}},
                {"operations", describe_operations(recording)},
                {"optimizer-state", std::to_string(state_per_parameter)},
                {"metric", std::string{name_of(with_task.metric)}},
                {"positive", given.positive ? std::to_string(*given.positive) : "left out"},
                {"keep-best", keeping_best ? "on" : "off"},
                {"seed", std::to_string(given.seed)},
                {"batch-size", std::to_string(given.batch_size)},
                {"fanout", figures},
                {"subdomains", std::to_string(given.decomposition.subdomains)},
                {"coarsening", std::to_string(given.decomposition.coarsening)},
                {"balancing", with_task.weighted ? "weights" : "none"},
                {"window", "none"},
                {"held-out-edges", "none"}};
    examples().describe(notes);
    return notes;
  }

  std::shared_ptr<HostSession> session;
  Program recording;
  Program program;  // The recording, compiled.
  TaskSetup task;

  // The engine sets these once.
  std::string_view method_name;
  bool lifts = false;
  bool loss_takes_weights = false;
  std::size_t state_per_parameter = 0;
  std::vector<int> fanout;
  Weights* weights = nullptr;
  Weights* optimizer_state = nullptr;

  BestWeights best{session->learned};
  std::optional<IdList> foreign_rows;  // The ids of those of another store, until they are matched to this one.
  bool keeps_best = options().keep_best.value_or(options().validate);
  bool has_scales = false;  // Fitted or loaded, even if there are none.
  History history;
  Evaluation validation;      // Of the epoch whose weights the run ends with.
  std::optional<bool> folds;  // See make_method().
  bool is_in_callback = false;
  std::vector<BatchStage> stages;
  std::optional<CarriedState> carried;  // From a checkpoint, until there is a method to take it.
  std::shared_ptr<MethodState> method;

 private:
  void survey_labels() {
    if (!task.labels.empty()) return;
    Context small{{2_MiB, false}, 1};  // Of which it takes two short streams.
    small.storage = store_of(graph()).storage;
    task.labels = examples().survey(graph(), small);
  }

  [[nodiscard]] std::optional<EdgeOverlay> overlay() const {
    EdgeOverlay chosen{examples().traits.held_out};
    chosen.adds_reverses = session->learned.are_model && !graph().is_typed() && !is_undirected(graph());
    if (has_self_loops(graph()) && recording.hops_only_by_gcn())
      chosen.loops = recording.reads_edge_weights() ? StoredLoops::less_one : StoredLoops::dropped;
    return chosen.links || chosen.loops != StoredLoops::kept ? std::optional{chosen} : std::nullopt;
  }

  [[nodiscard]] bool scales_edges() const {
    return recording.edge_feature_width() > (graph().is_typed() ? typed_edge::features : 0);
  }

  /// Features that import made or normalised are left as they are.
  [[nodiscard]] bool scales_nodes() const {
    const Bundle& store = store_of(graph()).bundle;
    return !recording.aligns_features && examples().traits.scales_features && !store.has("made_features") &&
           store.text("normalize") == "none";
  }
};

}  // namespace capsule::detail
