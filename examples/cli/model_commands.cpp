// capsule plan, capsule train, capsule predict.
#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "any_trainer.hpp"
#include "choices.hpp"
#include "commands.hpp"

namespace cli {
namespace {

using namespace capsule::literals;

constexpr double seconds_between_checkpoints = 10;

std::filesystem::path checkpoint_in(const std::filesystem::path& run) { return run / "checkpoint"; }

#ifndef CAPSULE_COMMAND_HAS_CUDA
std::optional<std::string> why_not_cuda(const MachineArguments& /*machine*/) {
  return "this capsule was built without CUDA";
}
#endif

/// Says why, if it was left to choose and takes the CPU.
bool wants_cuda(MachineArguments& machine, Console& console) {
  if (machine.device == "cpu") return false;
  const std::size_t resident_before = capsule::detail::peak_resident_bytes();
  const std::optional<std::string> obstacle = why_not_cuda(machine);
  if (!obstacle) return true;
  if (machine.device == "cuda") {
    throw capsule::Error{fmt::format("no GPU can be used: {}", *obstacle), "use --device cpu"};
  }
  console.say(fmt::format("computing on the CPU: {}", *obstacle));
  // A driver that was asked stays in memory. It is charged in coarse steps, so that cached plans keep matching.
  const std::size_t taken = capsule::detail::peak_resident_bytes() - resident_before;
  if (machine.options.memory != 0 && taken > 8_MiB) machine.options.memory -= capsule::detail::round_up(taken, 256_MiB);
  return false;
}

std::unique_ptr<AnyTrainer> make_trainer(const capsule::Graph& graph, TrainArguments arguments, Console& console) {
  if (graph.classes() == 0)
    throw capsule::Error{fmt::format("{} has no labels", arguments.store), "import it with some"};
  arguments.machine.options.monitor = console.monitor();
  if (wants_cuda(arguments.machine, console)) {
#ifdef CAPSULE_COMMAND_HAS_CUDA
    return make_cuda_trainer(graph, arguments);
#endif
  }
  return std::make_unique<TrainerOn<capsule::Cpu>>(graph, arguments);
}

/// What `predict` needs to build the trainer again.
capsule::Notes notes_for(const capsule::Graph& graph, const TrainArguments& arguments) {
  const capsule::Options& options = arguments.machine.options;
  return {
      {"store", graph.path().string()},
      {"store_from_run", std::filesystem::proximate(graph.path(), capsule::detail::plain_path(arguments.run)).string()},
      {"fingerprint", std::to_string(graph.fingerprint())},
      {"model", arguments.model.name},
      {"layers", std::to_string(arguments.model.layers)},
      {"hidden", std::to_string(arguments.model.hidden)},
      {"memory", std::to_string(options.memory)},
      {"device_memory", std::to_string(options.device_memory)},
      {"cache", options.cache.empty() ? "" : std::filesystem::absolute(options.cache).string()}};
}

/// Where it was, or where it is if it has been moved along with the run.
std::string find_store(const capsule::Notes& notes, const PredictArguments& given) {
  if (!given.store.empty()) return given.store;
  for (const auto& path :
       {std::filesystem::path{notes.at("store")}, std::filesystem::path{given.run} / notes.at("store_from_run")}) {
    if (std::filesystem::exists(path)) return path.string();
  }
  throw capsule::Error{fmt::format("{} was trained on {}, which is gone", given.run, notes.at("store")),
                       "say where it is now with --store"};
}

/// Budgets that the command does not give are those of the run.
TrainArguments arguments_from(const capsule::Notes& notes, const PredictArguments& given) {
  if (!notes.contains("store_from_run")) {
    throw capsule::Error{fmt::format("{} was not made by capsule train", given.run),
                         "load it from the program that saved it"};
  }
  TrainArguments arguments;
  arguments.store = find_store(notes, given);
  arguments.model = {notes.at("model"), std::stoul(notes.at("layers")), std::stoul(notes.at("hidden"))};
  arguments.machine = given.machine;
  capsule::Options& options = arguments.machine.options;
  if (options.memory == 0) options.memory = std::stoul(notes.at("memory"));
  if (options.device_memory == 0) options.device_memory = std::stoul(notes.at("device_memory"));
  if (options.cache.empty()) options.cache = notes.at("cache");
  return arguments;
}

/// Refuses a folder that cannot take a checkpoint before hours are spent on making one.
void check_run_folder(const std::filesystem::path& run, const capsule::Graph& graph) {
  capsule::detail::refuse_inside_store(graph, run, "--out");
  capsule::detail::check_checkpoint_place(checkpoint_in(run));
  const std::filesystem::path existing = capsule::detail::nearest_existing(run);
  if (!std::filesystem::is_directory(existing)) throw capsule::detail::system_error("write into", existing, ENOTDIR);
  if (::access(existing.c_str(), W_OK) != 0) throw capsule::detail::system_error("write into", existing);
}

/// The lower of the middle two, so that it is a figure that was measured.
template <class Pick>
auto median(const std::vector<capsule::EpochReport>& epochs, Pick pick) {
  std::vector<std::decay_t<decltype(pick(epochs.front()))>> values(epochs.size());
  std::ranges::transform(epochs, values.begin(), pick);
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

Report describe(const AnyTrainer& trainer, const capsule::PlanSummary& plan) {
  return {{"device", trainer.device()},
          {"capsules", plan.capsules},
          {"capsule_nodes", plan.capsule_nodes},
          {"kept_mass", plan.kept_mass},
          {"dropped_weight", plan.dropped_weight},
          {"preaggregated", plan.preaggregated},
          {"plan_cached", plan.cached},
          {"prepare_seconds", plan.prepare_seconds}};
}

}  // namespace

Report run_plan(const TrainArguments& arguments, Console& console) {
  const capsule::Graph graph = capsule::open(arguments.store, storage_named(arguments.machine.storage));
  const auto trainer = make_trainer(graph, arguments, console);
  const capsule::PlanSummary plan = trainer->plan(arguments.epochs);
  const capsule::Forecast forecast = trainer->forecast(arguments.epochs);
  const auto moved = [](const capsule::Traffic& traffic) { return traffic.bytes_read + traffic.bytes_written; };
  Report report = describe(*trainer, plan);
  report.insert(report.end(),
                {{"validation_capsules", plan.validation_capsules},

                 {"variance_coefficient", arguments.pruner == "unbiased" ? plan.variance_coefficient : Figure{}},
                 {"bytes_per_epoch", plan.bytes_per_epoch},
                 {"device_bytes", plan.device_bytes},
                 {"disk_bytes", plan.disk_bytes},
                 {"expected_epoch_seconds", std::max(forecast.compute_seconds, forecast.read_seconds)},
                 {"expected_compute_seconds", forecast.compute_seconds},
                 {"expected_read_seconds", forecast.read_seconds},
                 {"planning_bytes_moved", moved(plan.planning_traffic)},
                 {"preaggregation_bytes_moved", moved(plan.preaggregation_traffic)},
                 {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

Report run_train(const TrainArguments& arguments, Console& console) {
  const capsule::Graph graph = capsule::open(arguments.store, storage_named(arguments.machine.storage));
  check_run_folder(arguments.run, graph);
  const auto trainer = make_trainer(graph, arguments, console);
  const capsule::PlanSummary plan = trainer->plan(arguments.epochs);
  console.say(fmt::format("{} capsule{} of up to {} nodes, kept_mass {:.3f}, {} to load an epoch", plan.capsules,
                          plan.capsules == 1 ? "" : "s", plan.capsule_nodes, plan.kept_mass,
                          capsule::format_size(plan.bytes_per_epoch)));

  std::vector<double> losses;
  capsule::detail::Stopwatch since_checkpoint;
  std::size_t saved = 0;
  const auto on_epoch = [&](const capsule::EpochReport& epoch) {
    losses.push_back(epoch.loss);
    const std::string val = epoch.val_accuracy ? fmt::format("  val {:.4f}", *epoch.val_accuracy) : "";
    console.say(fmt::format("epoch {}/{}  loss {:.4f}{}  {:.3g} s", epoch.epoch, arguments.epochs, epoch.loss, val,
                            epoch.seconds));
    if (epoch.epoch < arguments.epochs && since_checkpoint.seconds() < seconds_between_checkpoints) return;
    trainer->save(checkpoint_in(arguments.run), notes_for(graph, arguments));
    saved = epoch.epoch;
    since_checkpoint = {};
  };
  std::vector<capsule::EpochReport> epochs;
  try {
    epochs = trainer->fit(arguments.epochs, on_epoch);
  } catch (const capsule::Error&) {
    console.say(saved == 0 ? "no epoch was saved"
                           : fmt::format("{} was last saved after epoch {}", arguments.run, saved));
    throw;
  }

  const capsule::detail::Stopwatch evaluating;
  const auto scores = trainer->evaluate(std::array{capsule::Split::val, capsule::Split::test});
  Report report{{"val", scores[0].accuracy}, {"test", scores[1].accuracy}, {"loss", losses}};
  std::ranges::copy(describe(*trainer, plan), std::back_inserter(report));
  report.insert(report.end(),
                {{"epoch_seconds", median(epochs, [](const auto& epoch) { return epoch.seconds; })},
                 {"stall_seconds", median(epochs, [](const auto& epoch) { return epoch.loading.stall_seconds; })},
                 {"evaluate_seconds", evaluating.seconds()},
                 {"bytes_read_per_epoch", median(epochs, [](const auto& epoch) { return epoch.loading.bytes_read; })},
                 {"peak_device_bytes", trainer->usage().peak_device_bytes},
                 {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

Report run_predict(const PredictArguments& arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  const capsule::Notes notes = capsule::read_notes(checkpoint_in(arguments.run));
  TrainArguments trained = arguments_from(notes, arguments);
  const capsule::Graph graph = capsule::open(trained.store, storage_named(arguments.machine.storage));
  if (std::to_string(graph.fingerprint()) != notes.at("fingerprint")) {
    throw capsule::Error{fmt::format("{} has changed since {} was trained on it", trained.store, arguments.run),
                         "train again, or import the earlier data"};
  }
  capsule::PredictOptions options{.embeddings = arguments.embeddings};
  for (const auto split : {capsule::Split::train, capsule::Split::val, capsule::Split::test}) {
    if (arguments.split == capsule::detail::name_of(split)) options.split = split;
  }
  trained.machine.options.monitor = console.monitor();
  std::vector<capsule::NodeId> nodes;
  if (!arguments.nodes.empty()) options.nodes = nodes = read_nodes(graph, arguments.nodes, trained.machine.options);

  const auto trainer = make_trainer(graph, trained, console);
  trainer->load(checkpoint_in(arguments.run));
  const std::size_t rows = trainer->predict(arguments.out, options);
  return {{"device", trainer->device()},
          {"rows", rows},
          {"out", arguments.out},
          {"seconds", watch.seconds()},
          {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}};
}

}  // namespace cli
