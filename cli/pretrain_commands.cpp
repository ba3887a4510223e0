// capsule pretrain, capsule adapt.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/moments.hpp>
#include <capsule/pretrain/adapt.hpp>

#include "commands.hpp"
#include "run_folder.hpp"

namespace cli {
namespace {

void add_spread(Report& report, const std::string& name, const std::vector<capsule::Evaluation>& draws,
                double capsule::Evaluation::* score) {
  capsule::detail::Moments all;
  for (const capsule::Evaluation& draw : draws) all.add(draw.*score);
  report.insert(report.end(), {{name, all.mean}, {name + "_deviation", std::sqrt(all.squares / all.count)}});
}

}  // namespace

Report run_pretrain(PretrainArguments arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  capsule::detail::Ranks alone;
  RunFolder run{arguments.run, alone};
  std::vector<capsule::Graph> sources;
  sources.reserve(arguments.stores.size());
  for (const std::string& store : arguments.stores)
    sources.push_back(capsule::open(store, storage_named(arguments.machine.storage)));
  run.claim(sources, RunFolder::Writes::nothing, false);
  arguments.machine.options.monitor = console.monitor();
  const capsule::Encoder encoder =
      capsule::pretrain(sources, capsule::detail::with_shared_options(arguments.mixing, arguments.machine.options));
  run.save_encoder([&](const std::filesystem::path& path) { encoder.save(path); });
  if (std::filesystem::exists(run / "checkpoint"))
    console.note(
        fmt::format("{} still predicts with its earlier model, until capsule adapt replaces that", arguments.run));
  return {{"sources", sources.size()},
          {"epochs", encoder.losses.size()},
          {"lowest_loss", encoder.losses.empty() ? Figure{} : std::ranges::min(encoder.losses)},
          {"loss", encoder.losses},
          {"seconds", watch.seconds()},
          {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}};
}

Report run_adapt(const AdaptArguments& arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  const std::filesystem::path saved = std::filesystem::path{arguments.run} / "encoder";
  if (!std::filesystem::exists(saved))
    throw capsule::Error{arguments.run + " holds no encoder", "give a folder that capsule pretrain has made"};
  const capsule::Encoder encoder = capsule::Encoder::load(saved);
  const capsule::Graph graph = capsule::open(arguments.store, storage_named(arguments.machine.storage));
  TrainArguments model{
      .run = arguments.out.empty() ? arguments.run : arguments.out,
      .model = {.kind = capsule::ModelKind::mdgmix, .hidden = encoder.hidden, .outputs = graph.classes()},
      .machine = arguments.machine};
  capsule::detail::Ranks alone;
  RunFolder run{model.run, alone};
  run.claim({&graph, 1}, RunFolder::Writes::weights, arguments.force);
  model.machine.options.monitor = console.monitor();
  const capsule::Adaptation found =
      capsule::adapt(encoder, graph, capsule::detail::with_shared_options(arguments.prompting, model.machine.options));
  save_as_run(graph, model, found.weights, run);
  run.finish(console);

  Report report{{"shots", arguments.prompting.shots}, {"draws", found.scores.size()}};
  add_spread(report, "accuracy", found.scores, &capsule::Evaluation::accuracy);
  add_spread(report, "f1", found.scores, &capsule::Evaluation::f1);
  report.insert(report.end(),
                {{"source_weights", std::vector<double>{found.source_weights.begin(), found.source_weights.end()}},
                 {"out", model.run},
                 {"seconds", watch.seconds()},
                 {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

}  // namespace cli
