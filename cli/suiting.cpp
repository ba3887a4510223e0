#include "suiting.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>

#include "choices.hpp"

namespace cli {
namespace {

std::size_t class_named(const capsule::Graph& graph, const std::string& name) {
  if (graph.classes() != 2)
    throw capsule::Error{graph.path().string() + " does not have two classes", "leave out --positive"};
  using capsule::detail::name_of_class;
  const std::array names{name_of_class(graph, 0), name_of_class(graph, 1)};
  if (name == names[0] || name == names[1]) return name == names[0] ? 0 : 1;
  throw capsule::Error{fmt::format("{} has no class {}", graph.path().string(), name),
                       fmt::format("give --positive {} or {}", names[0], names[1])};
}

template <class T>
void by_default(const TrainArguments& arguments, std::string_view flag, T& setting, std::type_identity_t<T> value) {
  if (!arguments.given.contains(flag)) setting = value;
}

void suit_cells(const capsule::Graph& graph, TrainArguments& arguments) {
  ModelArguments& model = arguments.model;
  if (!is_on_cells(model)) return;
  if (capsule::detail::is_taken_whole(graph) || arguments.machine.options.task == capsule::TaskKind::link) {
    throw capsule::Error{fmt::format("--model {} is for the nodes of one graph", model.name), "choose another --model"};
  }
  by_default(arguments, "--method", arguments.method, "cluster");
  if (arguments.method != "cluster") {
    throw capsule::Error{
        fmt::format("--model {} needs its batches lifted, which only the cluster method does", model.name),
        "give --method cluster, or leave it out"};
  }
  by_default(arguments, "--layers", model.layers,
             model.name == "scn"   ? capsule::Scn{}.layers
             : model.name == "cwn" ? capsule::Cwn{}.layers
                                   : capsule::UniGnn{}.layers);
  by_default(arguments, "--hidden", model.hidden, capsule::Scn{}.hidden);
  by_default(arguments, "--lr", arguments.machine.options.learning_rate, 0.001F);
  // Few, large clusters cut fewer cells.
  by_default(arguments, "--mix", arguments.machine.options.mix, 4);
}

void suit_series(const capsule::Graph& graph, TrainArguments& arguments) {
  capsule::Options& options = arguments.machine.options;
  ModelArguments& model = arguments.model;
  if (graph.steps() == 0) {
    if (model.name != "dcrnn" && !arguments.given.contains("--window") && !arguments.given.contains("--horizon"))
      return;
    throw capsule::Error{graph.path().string() + " has no series, which --model dcrnn, --window and --horizon are for",
                         "import it with --series, or leave them out"};
  }
  by_default(arguments, "--model", model.name, "dcrnn");
  by_default(arguments, "--batch-size", options.batch_size, 64U);
  model.outputs = model.horizon;
  if (model.name != "dcrnn") return;
  by_default(arguments, "--layers", model.layers, capsule::Dcrnn{}.layers);
  by_default(arguments, "--hidden", model.hidden, capsule::Dcrnn{}.hidden);
  by_default(arguments, "--dropout", model.dropout, 0.0F);
  by_default(arguments, "--lr", options.learning_rate, 0.01F);
  if (model.dropout == 0 && model.norm == "none" && !model.residual) return;
  throw capsule::Error{"--model dcrnn takes no --dropout, --norm or --residual", "leave them out"};
}

void suit_optimizer(const capsule::Graph& graph, TrainArguments& arguments) {
  capsule::Options& options = arguments.machine.options;
  capsule::Decomposition& cut = options.decomposition;
  const auto refuse = [&](bool given, std::string_view flags, std::string_view other) {
    if (!given) return;
    throw capsule::Error{fmt::format("--optimizer {} takes no {}", arguments.optimizer, flags),
                         fmt::format("give --optimizer {}, or leave that out", other)};
  };
  if (NamedOptimizer{arguments.optimizer}.is_ag2m()) {
    refuse(arguments.given.contains("--lr") && options.learning_rate != 0, "--lr, since it finds its own steps",
           "adam");
    refuse(options.clip != 0 || arguments.warmup != 0 || arguments.schedule != "constant",
           "--clip, --warmup or --schedule", "adam");
    options.learning_rate = 0;
  }
  const bool has_two_levels = arguments.optimizer == "2dd-ag2m";
  refuse(!has_two_levels && cut.coarsening + cut.coarse_steps != 0, "--coarsening or --coarse-steps", "2dd-ag2m");
  if (!arguments.optimizer.ends_with("dd-ag2m"))
    return refuse(cut.subdomains + cut.global_steps + cut.local_steps != 0,
                  "--subdomains, --global-steps or --local-steps", "dd-ag2m");

  const std::size_t ranks = options.communicator.size;
  if (cut.subdomains == 0) cut.subdomains = ranks == 1 ? 5 : std::min(ranks, capsule::detail::most_subdomains);
  if (has_two_levels && cut.coarsening == 0) cut.coarsening = graph.graphs() != 0 ? 2 : 4;
  if (has_two_levels && cut.global_steps == 0) cut.global_steps = 10;
  if (graph.graphs() != 0 && !arguments.given.contains("--partitioner")) arguments.partitioner.name = "spectral";
  cut.partitioner = partitioner_named(arguments.partitioner);
}

}  // namespace

TrainArguments suited_to(const capsule::Graph& graph, TrainArguments arguments, Console& console) {
  capsule::Options& options = arguments.machine.options;
  ModelArguments& model = arguments.model;
  options.task = capsule::detail::kind_for(graph, options);
  model.pools = graph.graphs() != 0;
  model.outputs = options.task == capsule::TaskKind::link ? model.hidden : std::max<std::size_t>(graph.outputs(), 1);
  suit_series(graph, arguments);
  suit_cells(graph, arguments);
  suit_optimizer(graph, arguments);
  if ((is_on_cells(model) || model.name == "mdgmix") && (model.norm != "none" || model.residual))
    throw capsule::Error{fmt::format("--model {} has norms of its own, and takes no --norm or --residual", model.name),
                         "leave them out"};
  if (model.name == "mdgmix" && (model.layers != ModelArguments{}.layers || model.dropout != ModelArguments{}.dropout))
    throw capsule::Error{"--model mdgmix takes no --layers or --dropout", "leave them out"};
  const auto only_for = [&](std::string_view name, std::string_view flag, bool given) {
    if (given && !model.name.starts_with(name))
      throw capsule::Error{fmt::format("--model {} takes no {}", model.name, flag),
                           fmt::format("give --model {}, or leave it out", name)};
  };
  only_for("gcn", "--weighted", model.weighted);
  only_for("sage", "--aggregator", model.aggregator != ModelArguments{}.aggregator);
  only_for("dcrnn", "--hops", model.hops != ModelArguments{}.hops);
  only_for("gat", "--attention-dropout", model.attention_dropout != 0);
  const auto needs_method = [&](std::string_view flag, bool given, std::initializer_list<std::string_view> methods) {
    if (given && std::ranges::count(methods, arguments.method) == 0)
      throw capsule::Error{fmt::format("--method {} takes no {}", arguments.method, flag),
                           fmt::format("give --method {}, or leave it out", *methods.begin())};
  };
  const TrainArguments plain;
  needs_method("--placement", arguments.placement != plain.placement, {"exact", "delayed"});
  needs_method("--step", arguments.step != plain.step, {"delayed"});
  needs_method("--separate-labelled", arguments.separate_labelled, {"delayed"});
  needs_method("--pruner", arguments.pruner != plain.pruner, {"capsule"});
  needs_method("--order", arguments.order != plain.order, {"capsule", "delayed"});
  needs_method("--no-preaggregate", !options.preaggregate, {"capsule"});
  needs_method("--no-differences", !options.differences, {"capsule"});
  needs_method("--no-overlap", !options.overlap, {"capsule"});
  needs_method("--layout", options.layout != capsule::EdgeLayout::adaptive, {"exact", "delayed"});
  needs_method("--layout-log", !options.layout_log.empty(), {"exact", "delayed"});
  needs_method("--layout-replay", !options.layout_replay.empty(), {"exact", "delayed"});
  needs_method("--mix", options.mix != 0, {"capsule", "cluster", "delayed"});
  needs_method("--batch-size", graph.steps() == 0 && options.batch_size != capsule::Options{}.batch_size,
               {"capsule", "cluster"});
  // A run's config.toml spells out the default.
  needs_method("--fanout", std::ranges::any_of(options.fanout, [](int figure) { return figure != 10 && figure != -1; }),
               {"capsule"});
  if (!arguments.positive.empty()) options.positive = class_named(graph, arguments.positive);
  if (graph.weighted() && !model.weighted && model.name != "dcrnn")
    console.say("note: the edges' weights are not used; --model gcn --weighted uses them");
  return arguments;
}

}  // namespace cli
