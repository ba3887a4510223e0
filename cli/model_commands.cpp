// capsule plan, capsule train, capsule predict, capsule check.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/io/schema/type_counts.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/methods/full_graph/layout_log.hpp>
#include <capsule/nn/optim/schedules.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/report/history.hpp>
#include <capsule/train/checkpoint.hpp>

#include "commands.hpp"
#include "energy.hpp"
#include "outputs.hpp"
#include "run_folder.hpp"
#include "run_notes.hpp"
#include "suiting.hpp"
#include "trained_on.hpp"
#include "trainer.hpp"

namespace cli {
namespace {

using capsule::detail::Ranks;

/// It spans `epochs`, which may be known only once the run is planned. Empty for a constant rate.
capsule::RateSchedule schedule_named(const TrainArguments& arguments, const std::size_t* epochs) {
  if (arguments.schedule == "constant" && arguments.warmup == 0) return {};
  return capsule::warm_up(arguments.warmup,
                          [name = arguments.schedule, warmup = arguments.warmup, epochs](double done) {
                            const double span = std::max(static_cast<double>(*epochs) - warmup, 1e-9);
                            return name == "cosine"   ? capsule::cosine_decay(span)(done)
                                   : name == "linear" ? capsule::linear_decay(span)(done)
                                   : name == "step"   ? capsule::step_decay(span / 3, 0.1)(done)
                                                      : 1;
                          });
}

void add_scores(Report& report, std::string_view split, const capsule::Evaluation& scores) {
  for (std::size_t i = 0; i < capsule::detail::metric_names.size(); ++i) {
    std::string key = fmt::format("{}_{}", split, capsule::detail::metric_names.at(i));
    std::ranges::replace(key, '-', '_');
    if (const double score = scores.of(static_cast<capsule::Metric>(i)); !std::isnan(score))
      report.emplace_back(key, score);
  }
  if (!scores.popularity) return;
  const auto [recall, ndcg, mrr, hits] = *scores.popularity;
  for (const auto& [name, score] : {std::pair{"recall", recall}, {"ndcg", ndcg}, {"mrr", mrr}, {"hits", hits}})
    report.emplace_back(fmt::format("{}_popularity_{}", split, name), score);
  report.emplace_back(fmt::format("{}_ranked_links", split), scores.ranked_links);
}

/// The lower of the middle two, so that it is a figure that was measured.
template <class Pick>
auto median(const std::vector<capsule::EpochReport>& epochs, Pick pick) {
  std::vector<std::decay_t<decltype(pick(epochs.front()))>> values(epochs.size());
  std::ranges::transform(epochs, values.begin(), pick);
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

std::string place_of(const capsule::TablePlace& table) {
  if (table.recomputed) return "computed again";
  std::string text;
  for (const auto& [bytes, where] : {std::pair{table.device_bytes, "on the device"},
                                     {table.ram_bytes, "in RAM"},
                                     {table.bytes - table.device_bytes - table.ram_bytes, "on disk"}}) {
    if (bytes != 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", capsule::format_size(bytes), where);
  }
  return text;
}

std::string outline_of(const capsule::Graph& graph, const capsule::PlanSummary& plan, std::string_view method) {
  const std::string_view unit = method == "capsule" ? "capsule" : method == "cluster" ? "step" : "part";
  const std::string kept = unit != "part" ? fmt::format(", kept_mass {:.3f}", plan.kept_mass) : "";
  return fmt::format("{} {}{} of up to {} {}{}, {} to move an epoch", plan.capsules, unit,
                     plan.capsules == 1 ? "" : "s", plan.capsule_nodes,
                     capsule::detail::labels_edges(graph) ? "nodes and examples" : "nodes", kept,
                     capsule::format_size(plan.bytes_per_epoch));
}

Report describe(const Trainer& trainer, const capsule::PlanSummary& plan, const Ranks& ranks) {
  return {{"device", trainer.device},
          {"sampler", std::string{name_of(trainer.usage().sampler)}},
          {"precision", std::string{name_of(trainer.usage().precision)}},
          {"ranks", ranks.size()},
          {"capsules", plan.capsules},
          {"capsule_nodes", plan.capsule_nodes},
          {"kept_mass", plan.kept_mass},
          {"dropped_weight", plan.dropped_weight},
          {"preaggregated", plan.preaggregated},
          {"plan_cached", plan.cached},
          {"prepare_seconds", plan.prepare_seconds}};
}

Report describe_types(const capsule::Graph& graph, capsule::TaskKind task) {
  const capsule::detail::Types& types = *capsule::detail::types_of(graph);
  Report report{{"node_types", capsule::detail::count_node_types(graph)},
                {"relations", capsule::detail::count_relations(graph)}};
  if (task == capsule::TaskKind::link) return report;
  report.insert(report.end(), {{"labels_on", std::string{types.labels_edges() ? "edges" : "nodes"}},
                               {"labelled", types.nodes.at(types.labelled.value()).name}});
  return report;
}

/// Says it at once, since planning takes a while.
Report tell(const capsule::JobPreview& job, std::size_t epochs, Console& console) {
  console.say(
      fmt::format("expect about {} for {} epoch{}, scores and predictions, and up to {} of disk; --disk {} would do",
                  format_duration(job.seconds), epochs, epochs == 1 ? "" : "s", capsule::format_size(job.disk_bytes),
                  capsule::format_size(job.least_disk_bytes)));
  if (job.disk_limit < job.least_disk_bytes)
    console.note("that is over the disk budget; with --disk given, the job may be refused");
  return {{"expected_planning_seconds", job.planning_seconds},
          {"expected_scoring_seconds", job.scoring_seconds},
          {"expected_job_seconds", job.seconds},
          {"expected_disk_bytes", job.disk_bytes},
          {"least_disk_bytes", job.least_disk_bytes},
          {"disk_limit_bytes", job.disk_limit}};
}

void check_layout_log(const TrainArguments& arguments, const Ranks& ranks) {
  const capsule::Options& options = arguments.machine.options;
  if (!arguments.force && ranks.is_first())
    check_replaceable(options.layout_log, "--layout-log", capsule::detail::LayoutLog::starts_as_one,
                      {options.layout_replay});
}

std::size_t epochs_in(const std::filesystem::path& checkpoint) {
  return capsule::detail::Bundle{checkpoint, capsule::detail::checkpoint_kind}.column("history").rows;
}

/// The headings of a model's amounts or flags.
std::vector<std::string> headings_of(const std::filesystem::path& checkpoint, const TrainArguments& trained) {
  if (trained.machine.options.task == capsule::TaskKind::classification) return {};
  std::vector<std::string> names =
      capsule::detail::label_names_in({checkpoint, capsule::detail::checkpoint_kind}, capsule::PreadStorage{});
  while (names.size() < trained.model.outputs.value_or(0)) names.push_back(std::to_string(names.size()));
  return names;
}

/// The checkpoint that holds a run's model.
std::filesystem::path model_in(RunFolder& run, Console& console) {
  const std::filesystem::path checkpoint = run.find_model(console).value_or(run / "checkpoint");
  if (!std::filesystem::exists(checkpoint) && std::filesystem::exists(run / "encoder"))
    throw capsule::Error{run.in_hand().string() + " holds an encoder that knows no classes yet",
                         "run capsule adapt on it first"};
  return checkpoint;
}

/// A run's model, and the store to use it on.
struct TrainedModel {
  TrainedModel(const PredictArguments& given, Ranks& ranks, Console& console)
      : folder{given.run, ranks},
        checkpoint{model_in(folder, console)},
        notes{capsule::read_notes(checkpoint)},
        arguments{arguments_from(given.run, notes, given)},
        graph{capsule::open(arguments.store, storage_named(given.machine.storage))} {
    const capsule::detail::Bundle model{checkpoint, capsule::detail::checkpoint_kind};
    graph = capsule::detail::typed_as_trained(graph, model);
    capsule::detail::check_same_types(graph, model);
    check_store(given.run, notes, graph, !given.store.empty());
  }

  RunFolder folder;
  std::filesystem::path checkpoint;
  capsule::Notes notes;
  TrainArguments arguments;
  capsule::Graph graph;
};

/// Where a run starts: from nothing, or from the model that --from names.
class StartingPoint {
 public:
  StartingPoint(const TrainArguments& given, Ranks& ranks, Console& console) {
    if (given.from.empty()) return;
    earlier_.emplace(PredictArguments{.run = given.from, .store = given.store, .machine = given.machine}, ranks,
                     console);
    check_classes(given.from);
  }

  [[nodiscard]] capsule::Notes notes() const { return earlier_ ? earlier_->notes : capsule::Notes{}; }

  [[nodiscard]] TrainArguments suit(const capsule::Graph& graph, const TrainArguments& given, Console& console) const {
    if (!earlier_) return suited_to(graph, given, console);
    TrainArguments arguments = suited_to(graph, with_model_of(given.from, earlier_->notes, given), console);
    arguments.model.outputs = earlier_->arguments.model.outputs;
    arguments.model.edge_features = earlier_->arguments.model.edge_features;
    return arguments;
  }

  void load_into(Trainer& trainer) const {
    if (earlier_) trainer.load(earlier_->checkpoint);
  }

 private:
  /// An output belongs to a class by its place.
  void check_classes(const std::string& run) const {
    const capsule::Graph& graph = earlier_->graph;
    const capsule::TaskKind task = earlier_->arguments.machine.options.task.value_or(capsule::TaskKind::classification);
    if (task == capsule::TaskKind::link || task == capsule::TaskKind::forecast) return;
    const std::vector<std::string> known = capsule::detail::label_names_in(
        {earlier_->checkpoint, capsule::detail::checkpoint_kind}, capsule::PreadStorage{});
    const std::vector<std::string> names = capsule::label_names(graph);
    const auto name = [](const auto& all, std::size_t i) { return i < all.size() ? all[i] : std::to_string(i); };
    for (std::size_t i = 0; i < graph.outputs(); ++i) {
      const bool is_new = i >= earlier_->arguments.model.outputs;
      if (!is_new && name(names, i) == name(known, i)) continue;
      throw capsule::Error{fmt::format("{} has the label {} where {} has {}", graph.path().string(), name(names, i),
                                       run, is_new ? "no output" : name(known, i)),
                           is_new ? "train without --from" : "import it with --like " + earlier_->notes.at("store")};
    }
  }

  std::optional<TrainedModel> earlier_;
};

/// Each with the columns that a model reads.
Lines timeless_tables_in(const capsule::Graph& graph, const capsule::LeakReport& found) {
  namespace stored = capsule::detail::stored;
  const std::array encodings{capsule::detail::encodings_of(graph, stored::encoding),
                             capsule::detail::encodings_of(graph, stored::edge_encoding)};
  Lines lines;
  for (const auto& [name, is_of_edges] : found.timeless_tables) {
    std::string columns;
    for (const capsule::detail::ColumnEncoding& column : encodings.at(is_of_edges ? 1 : 0)) {
      if (column.type == name && !column.is_made) columns += (columns.empty() ? ": " : ", ") + column.name;
    }
    lines.each.push_back(fmt::format("{}.{}{}", is_of_edges ? "edges" : "nodes", name, columns));
  }
  return lines;
}

Report describe(const capsule::LeakReport& found) {
  using Trial = capsule::LeakReport::Trial;
  const auto each = [&]<class Figure, class T>(Figure all, T Trial::* member) {
    for (const Trial& trial : found.trials) all.push_back(trial.*member);
    return all;
  };
  const std::vector<std::uint64_t> counts;
  return {{"result", std::string{found.passed()  ? "passed"
                                 : found.leaks() ? "leak"
                                                 : "inconclusive"}},
          {"times", each(std::vector<std::string>{}, &Trial::time)},
          {"examples", each(counts, &Trial::examples)},
          {"removed_rows", each(counts, &Trial::removed_rows)},
          {"changed_rows", each(counts, &Trial::changed_rows)},
          {"added_rows", each(counts, &Trial::added_rows)},
          {"changed_predictions", each(counts, &Trial::changed_predictions)},
          {"control_rows", found.control.removed_rows + found.control.changed_rows},
          {"control_changed_predictions", found.control.changed_predictions}};
}

}  // namespace

Report run_plan(const TrainArguments& arguments, Console& console) {
  Ranks ranks{arguments.machine.options.communicator};
  const capsule::Graph graph = capsule::open(arguments.store, storage_named(arguments.machine.storage));
  check_layout_log(arguments, ranks);
  std::optional<capsule::JobPreview> job;
  Report expected;
  const StartingPoint start{arguments, ranks, console};
  const TrainArguments suited = start.suit(graph, arguments, console);
  Trainer trainer = start_trainer(graph, suited, ranks, console, [&](Trainer& made) {
    start.load_into(made);
    job = made.preview(arguments.epochs);
    if (job) expected = tell(*job, arguments.epochs, console);
    if (!arguments.dry_run) made.plan(arguments.epochs);
  });
  if (arguments.dry_run) {
    if (!job)
      throw capsule::Error{graph.has_times() ? "the sizes of a job with times are known only once it is planned"
                           : suited.model.is_of_rows()
                               ? "the sizes of a model of learned rows are known only once it is planned"
                               : "only the capsule method knows its sizes before it has cut the graph",
                           "leave out --dry-run"};
    expected.insert(expected.begin(), {{"capsules", job->capsules},
                                       {"capsule_nodes", job->capsule_nodes},
                                       {"preaggregated", job->preaggregated},
                                       {"expected_epoch_seconds", job->epoch_seconds}});
    return expected;
  }
  const capsule::PlanSummary plan = trainer.plan(arguments.epochs);
  const capsule::EpochEstimate estimate = trainer.estimate(arguments.epochs);
  const auto moved = [](const capsule::Traffic& traffic) { return traffic.bytes_read + traffic.bytes_written; };
  ranks.meet();
  Report report = describe(trainer, plan, ranks);
  report.insert(report.end(),
                {{"validation_capsules", plan.validation_capsules},
                 {"variance_coefficient", arguments.pruner == "unbiased" ? plan.variance_coefficient : Figure{}},
                 {"bytes_per_epoch", plan.bytes_per_epoch},
                 {"device_bytes", plan.device_bytes},
                 {"disk_bytes", plan.disk_bytes},
                 {"expected_epoch_seconds", std::max(estimate.compute_seconds, estimate.read_seconds)},
                 {"expected_compute_seconds", estimate.compute_seconds},
                 {"expected_read_seconds", estimate.read_seconds},
                 {"planning_bytes_moved", moved(plan.planning_traffic)},
                 {"preaggregation_bytes_moved", moved(plan.preaggregation_traffic)},
                 {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  std::ranges::copy(expected, std::back_inserter(report));
  std::vector<std::string> tables;
  tables.reserve(plan.tables.size());
  for (const capsule::TablePlace& table : plan.tables) tables.push_back(table.name + ": " + place_of(table));
  if (!tables.empty()) report.emplace_back("tables", Lines{tables});
  return report;
}

Report run_train(const TrainArguments& given, Console& console) {
  if (given.dry_run) return run_plan(given, console);
  Ranks ranks{given.machine.options.communicator};
  const capsule::Graph graph = capsule::open(given.store, storage_named(given.machine.storage));
  const StartingPoint start{given, ranks, console};
  TrainArguments arguments = start.suit(graph, given, console);
  std::size_t last_epoch = 0;
  arguments.machine.options.schedule = schedule_named(arguments, &last_epoch);
  check_layout_log(arguments, ranks);
  RunFolder run{arguments.run, ranks};
  run.claim({&graph, 1}, RunFolder::Writes::everything, arguments.force);
  if (!arguments.from.empty()) run.check_spares(arguments.from);
  auto checkpoint = arguments.resume ? run.find_checkpoint(console) : std::nullopt;
  const capsule::Notes before = checkpoint ? capsule::read_notes(*checkpoint) : capsule::Notes{};
  // What is there may be the very model to start from, and not this command's own work.
  if (checkpoint && !arguments.from.empty() && !is_work_of(before, graph, arguments)) {
    checkpoint.reset();
    run.start_afresh();
  }
  capsule::Notes lineage = checkpoint ? lineage_in(before) : lineage_of(start.notes(), graph, arguments);
  const std::string doubt = lineage.contains("doubt") ? lineage.at("doubt") : "";
  if (!doubt.empty()) console.warn(doubt);
  const auto differences = checkpoint ? continue_from(run.in_hand(), before, epochs_in(*checkpoint), graph, arguments)
                                      : std::vector<std::string>{};
  last_epoch = arguments.epochs;
  const TrainArguments budgeted = checkpoint ? with_chosen_budgets(arguments, before) : arguments;
  const bool counts_epochs = arguments.given.contains("--epochs");
  capsule::PlanSummary plan;
  Trainer trainer = start_trainer(graph, budgeted, ranks, console, [&](Trainer& made) {
    checkpoint ? made.resume(*checkpoint) : start.load_into(made);
    const std::size_t done = made.history().size();
    if (counts_epochs && done > last_epoch) {
      throw capsule::Error{fmt::format("{} has done {} epochs already", arguments.run, done),
                           fmt::format("give --epochs {} or more", done)};
    }
    for (const std::string& difference : differences) console.note(difference);
    if (checkpoint) console.say(fmt::format("resuming after epoch {}", done));
    plan = made.plan(last_epoch);
  });
  const std::vector<capsule::EpochReport>& epochs = trainer.history();
  const std::size_t resumed = epochs.size();
  if (!counts_epochs) last_epoch = trainer.suited_epochs();
  if (plan.capsules != 0) console.say(outline_of(graph, plan, arguments.method));
  const std::size_t memory = budgeted.machine.options.memory;
  capsule::Notes notes = notes_for(arguments.run, graph, arguments, memory != 0 ? memory : trainer.usage().memory,
                                   trainer.usage().device_memory);
  notes.merge(lineage);

  const std::string_view metric = capsule::detail::name_of(trainer.metric());
  const RunFolder::Save save = [&](const std::filesystem::path& path) { trainer.save(path, notes); };
  const auto write_record = [&](const capsule::Notes& trained_with) {
    run.write_config(config_of(trained_with));
    run.write_metrics(epochs, trainer.metric(), false);
  };
  std::size_t saved = resumed;
  capsule::detail::Stopwatch since_checkpoint;
  const auto record = [&](const capsule::EpochReport& epoch) {
    if (saved == resumed) {
      run.begin(save);
      write_record(notes);
    } else {
      run.write_metrics({&epoch, 1}, trainer.metric(), true);
      if (!epoch.is_last && !ranks.all(since_checkpoint.seconds() >= arguments.checkpoint_seconds)) return;
      run.add_checkpoint(save);
    }
    saved = epoch.epoch;
    since_checkpoint = {};
  };
  EnergyMeter energy{trainer.device != "cpu"};
  std::optional<double> joules;
  const auto on_epoch = [&](const capsule::EpochReport& epoch) {
    joules = energy.joules();
    const std::string val = epoch.val ? fmt::format("  val {} {:.4f}", metric, *epoch.val) : "";
    console.say(
        fmt::format("epoch {}/{}  loss {:.4f}{}  {:.3g} s", epoch.epoch, last_epoch, epoch.loss, val, epoch.seconds));
    record(epoch);
    console.end_epoch(epoch, last_epoch, metric);
  };
  try {
    trainer.fit(counts_epochs ? std::optional{last_epoch - resumed} : std::nullopt, on_epoch);
  } catch (const capsule::Error&) {
    console.say(saved == 0 ? "no epoch was saved"
                           : fmt::format("{} was last saved after epoch {}; --resume goes on from there", arguments.run,
                                         saved));
    throw;
  }
  if (saved == resumed) write_record(before);
  if (epochs.size() < last_epoch)
    console.say(fmt::format("stopped early: the validation {} is no longer improving", metric));
  trainer.export_weights(run / "model.safetensors");

  const capsule::detail::Stopwatch evaluating;
  const auto scores = trainer.evaluate(std::array{capsule::Split::val, capsule::Split::test});
  capsule::Notes shown = settings_of(arguments);
  for (const char* const key : {"store", "from", "doubt"}) {
    if (notes.contains(key)) shown[key] = notes.at(key);
  }
  trainer.write_report(run / "report.html", scores[0], shown, scores[1]);
  run.finish(console);
  ranks.meet();  // No rank ends well before the first has written.
  std::vector<double> losses(epochs.size());
  std::ranges::transform(epochs, losses.begin(), &capsule::EpochReport::loss);
  const capsule::TaskKind task = capsule::detail::kind_for(graph, arguments.machine.options);
  Report report{{"task", std::string{capsule::detail::name_of(task)}},
                {"metric", std::string{metric}},
                {"val", scores[0].score},
                {"test", scores[1].score},
                {"baseline", std::string{capsule::detail::baseline_name(task, scores[scores[0].popularity ? 0 : 1])}},
                {"val_baseline", scores[0].baseline},
                {"test_baseline", scores[1].baseline},
                {"kept_epoch", trainer.kept_epoch()},
                {"loss", losses}};
  if (graph.is_typed()) std::ranges::copy(describe_types(graph, task), std::back_inserter(report));
  if (const auto positive = scores[0].positive)
    report.emplace_back("positive", capsule::detail::name_of_class(graph, *positive));
  add_scores(report, "val", scores[0]);
  add_scores(report, "test", scores[1]);
  if (graph.has_times()) report.emplace_back("by_period", scores[1].by_period);
  if (const std::size_t one_in = trainer.usage().subsample; one_in > 1) report.emplace_back("subsample", one_in);
  std::ranges::copy(describe(trainer, plan, ranks), std::back_inserter(report));
  report.insert(
      report.end(),
      {{"epoch_seconds", median(epochs, [](const auto& epoch) { return epoch.seconds; })},
       {"stall_seconds", median(epochs, [](const auto& epoch) { return epoch.loading.stall_seconds; })},
       {"evaluate_seconds", evaluating.seconds()},
       {"bytes_read_per_epoch", median(epochs, [](const auto& epoch) { return epoch.loading.bytes_read; })},
       {"spill_bytes_read_per_epoch",
        median(epochs, [](const auto& epoch) { return epoch.loading.spills.bytes_read; })},
       {"spill_bytes_written_per_epoch",
        median(epochs, [](const auto& epoch) { return epoch.loading.spills.bytes_written; })},
       {"bytes_communicated_per_epoch", median(epochs, [](const auto& epoch) { return epoch.bytes_communicated; })},
       {"energy_joules", joules ? *joules : Figure{}},
       {"host_flops", trainer.usage().host_work.flops},
       {"host_edge_visits", trainer.usage().host_work.edge_visits},
       {"gpu_flops", trainer.usage().gpu_work.flops},
       {"gpu_edge_visits", trainer.usage().gpu_work.edge_visits},
       {"peak_device_bytes", trainer.usage().peak_device_bytes},
       {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  // The validation examples have chosen the epoch, and so flatter it.
  std::string warning = trainer.warning(scores[std::isnan(scores[1].score) ? 0 : 1]);
  if (!warning.empty()) console.warn(warning);
  if (!doubt.empty()) warning = warning.empty() ? doubt : doubt + ". And " + warning;
  if (!warning.empty()) report.emplace_back("warning", console.reworded(warning));
  return report;
}

void save_as_run(const capsule::Graph& graph, const TrainArguments& arguments, std::span<const float> weights,
                 RunFolder& run) {
  Trainer trainer = make_cpu_trainer(graph, arguments);
  trainer.set_weights(weights);
  run.begin(
      [&](const std::filesystem::path& path) { trainer.save(path, notes_for(arguments.run, graph, arguments, 0, 0)); });
  trainer.export_weights(run / "model.safetensors");
}

std::string store_of_run(const std::string& run, Console& console) {
  Ranks alone;
  RunFolder folder{run, alone};
  return arguments_from(run, capsule::read_notes(model_in(folder, console)), {.run = run}).store;
}

Report run_predict(const PredictArguments& arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  Ranks ranks{arguments.machine.options.communicator};
  TrainedModel model{arguments, ranks, console};
  const std::filesystem::path& checkpoint = model.checkpoint;
  const capsule::Notes& notes = model.notes;
  const capsule::Graph& graph = model.graph;
  TrainArguments& trained = model.arguments;
  capsule::detail::refuse_inside_store(graph, arguments.out, "--out");
  if (!arguments.force && ranks.is_first()) {
    const auto is_own = [&](std::string_view start) {
      using capsule::detail::PredictionFile;
      const auto is_remembered = has_remembered_heading(arguments.out, start);
      if (!is_remembered) return PredictionFile::starts_as_predictions(start, headings_of(checkpoint, trained));
      return *is_remembered || PredictionFile::starts_as_predictions(start, {});
    };
    check_replaceable(arguments.out, "--out", is_own, {arguments.nodes, arguments.pairs});
  }
  capsule::Options& chosen = trained.machine.options;
  // Only the graph that it was trained on has edges to keep from the model.
  if (!is_same_graph(notes, graph)) chosen.link.val = chosen.link.test = 0;
  if (is_on_cells(trained.model) && fingerprint_of(graph) != notes.at("fingerprint")) {
    // Batches as large as the run's, however many training nodes there are.
    chosen.batch_size = graph.nodes();
    chosen.capsules = capsule::detail::divide_up(graph.nodes(), std::stoul(notes.at("step_nodes")));
  }

  capsule::PredictOptions options{.embeddings = arguments.embeddings,
                                  .at = arguments.at,
                                  .top = arguments.top,
                                  .relation = arguments.relation,
                                  .table = arguments.sink};
  for (const auto split : {capsule::Split::train, capsule::Split::val, capsule::Split::test}) {
    if (arguments.split == capsule::detail::name_of(split)) options.split = split;
  }
  trained.machine.options.monitor = console.monitor();
  std::vector<capsule::NodeId> nodes;
  if (!arguments.nodes.empty() || !arguments.pairs.empty())
    nodes = read_nodes(graph, arguments, trained.machine.options);
  (arguments.pairs.empty() ? options.nodes : options.pairs) = nodes;

  const bool is_of_edges = capsule::detail::labels_edges(graph);  // Those keep their order.
  if (store_of(graph).bundle.has("reordered") && !is_of_edges && nodes.empty() && arguments.out.ends_with(".npy"))
    console.note("the rows are in the reordered store's order, not the source's; a .csv has their ids");
  std::size_t rows = 0;
  const Trainer trainer = start_trainer(graph, trained, ranks, console, [&](Trainer& made) {
    made.load(checkpoint);
    rows = made.predict(arguments.out, options);
  });
  if (ranks.is_first() && !arguments.out.ends_with(".npy")) remember_heading(arguments.out);
  return {{"device", trainer.device},
          {"rows", rows},
          {"out", arguments.out},
          {"seconds", watch.seconds()},
          {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}};
}

Report run_check(const CheckArguments& arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  Ranks alone;
  TrainedModel model{arguments.model, alone, console};
  MachineArguments& machine = model.arguments.machine;
  capsule::LeakOptions trials = arguments.trials;
  trials.cache = machine.options.cache;
  trials.monitor = console.monitor();
  const auto predict = [&](const capsule::Graph& store, std::span<const capsule::NodeId> examples) {
    // A copy's cache is beside it, and goes with it.
    machine.options.cache = store.path() == model.graph.path() ? trials.cache : "";
    std::vector<std::uint64_t> outputs;
    const Trainer trainer = start_trainer(store, model.arguments, alone, console, [&](Trainer& made) {
      made.load(model.checkpoint);
      outputs = capsule::detail::hash_outputs(made, examples);
    });
    // Another device or budget might round otherwise.
    machine.device = trainer.device;
    machine.options.memory = trainer.usage().memory;
    machine.options.device_memory = trainer.usage().device_memory;
    return outputs;
  };
  const capsule::LeakReport found = capsule::detail::run_leak_trials(model.graph, predict, trials);

  Report report = describe(found);
  report.insert(report.end(), {{"timeless_tables", timeless_tables_in(model.graph, found)},
                               {"device", machine.device},
                               {"seconds", watch.seconds()},
                               {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  if (found.passed()) {
    console.say("no prediction changed with the future, and some did with the past");
    if (!found.timeless_tables.empty())
      console.say("it cannot find the future in a table with no time: every example sees all of the timeless_tables");
    console.say("it cannot find a column that was filled in after its row's time, such as a status or a total to date");
  } else {
    const std::string failure =
        found.leaks()
            ? "some predictions changed with their future; do not trust this model's scores, and report it as a bug"
            : "no prediction changed even with the past, so the check shows nothing; give more --examples, or "
              "train a model that uses its neighbours";
    console.say("capsule: " + failure);
    report.emplace_back("error", failure);
  }
  return report;
}

}  // namespace cli
