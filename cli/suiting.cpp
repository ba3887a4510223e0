#include "suiting.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>
#include <capsule/graph/reach.hpp>
#include <capsule/nn/decoders.hpp>

#include "commands.hpp"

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

/// The library's preset, for whatever no flag has set.
void take_preset(const capsule::Graph& graph, TrainArguments& arguments) {
  capsule::StockModel& model = arguments.model;
  capsule::Options& options = arguments.machine.options;
  const auto kind = arguments.given.contains("--model") ? std::optional{model.kind} : std::nullopt;
  const capsule::Preset preset = capsule::preset_for(graph, kind, options.task);
  const auto unless = [&](std::string_view flag, auto& setting, const auto& value) {
    if (!arguments.given.contains(flag)) setting = value;
  };
  model.kind = preset.model.kind;
  model.edge_features = preset.model.edge_features;
  options.task = preset.options.task;
  unless("--layers", model.layers, preset.model.layers);
  unless("--hidden", model.hidden, preset.model.hidden);
  unless("--dropout", model.dropout, preset.model.dropout);
  unless("--bases", model.bases, preset.model.bases);
  unless("--norm", model.norm, preset.model.norm);
  unless("--batch-size", options.batch_size, preset.options.batch_size);
  unless("--lr", options.learning_rate, preset.options.learning_rate);
  unless("--negatives", options.link.negatives, preset.options.link.negatives);
  unless("--row-lr", options.rows.learning_rate, preset.options.rows.learning_rate);
  unless("--mix", options.mix, preset.options.mix);
  unless("--method", arguments.method, method_names.at(preset.method.index()));
  const bool can_learn_rows = arguments.method == "capsule" && !arguments.optimizer.ends_with("ag2m");
  unless("--row-width", model.row_width, can_learn_rows ? preset.model.row_width : 0);
  model.outputs = arguments.given.contains("--horizon") ? arguments.horizon : preset.model.outputs;
  if (preset.model.pool) model.pool = arguments.pool;
}

void check_model_flags(const capsule::Graph& graph, const TrainArguments& arguments) {
  using enum capsule::ModelKind;
  const capsule::StockModel& model = arguments.model;
  const capsule::StockModel plain;
  const auto refuse = [&](bool holds, std::string_view cause, std::string_view remedy) {
    if (holds) throw capsule::Error{fmt::format("--model {} {}", name_of(model.kind), cause), remedy};
  };
  if (graph.steps() == 0 &&
      (model.kind == dcrnn || arguments.given.contains("--window") || arguments.given.contains("--horizon"))) {
    throw capsule::Error{graph.path().string() + " has no series, which --model dcrnn, --window and --horizon are for",
                         "import it with --series, or leave them out"};
  }
  const bool is_of_nodes =
      graph.graphs() == 0 && graph.steps() == 0 && arguments.machine.options.task != capsule::TaskKind::link;
  const bool has_norms = model.norm != plain.norm || model.residual;
  refuse(model.kind == dcrnn && (model.dropout != 0 || has_norms), "takes no --dropout, --norm or --residual",
         "leave them out");
  refuse(model.kind == pna && has_norms, "has norms of its own, and takes no --norm or --residual", "leave them out");
  refuse((model.kind == rgcn || model.kind == rgat) && !graph.is_typed(),
         "needs relations, and " + graph.path().string() + " has none",
         "import it from a schema or with --relation-column, or give --model sage");
  refuse(model.kind == gine && !model.edge_features, "reads edge features, and " + graph.path().string() + " has none",
         "import it with --edge-feature-columns, or give --model gin");
  refuse(is_on_cells(model) && !is_of_nodes, "is for the nodes of one graph", "choose another --model");
  refuse(is_on_cells(model) && arguments.method != "cluster",
         "needs its batches lifted, which only the cluster method does", "give --method cluster, or leave it out");
  refuse((is_on_cells(model) || model.kind == mdgmix) && has_norms,
         "has norms of its own, and takes no --norm or --residual", "leave them out");
  refuse(model.kind == mdgmix && (model.layers != plain.layers || model.dropout != plain.dropout),
         "takes no --layers or --dropout", "leave them out");
  const capsule::Options& options = arguments.machine.options;
  refuse(model.is_of_rows() && options.task != capsule::TaskKind::link, "is a model of links",
         "give --task link, or choose another --model");
  refuse(model.is_of_rows() && (model.dropout != 0 || has_norms || arguments.optimizer.ends_with("ag2m")),
         "takes no --dropout, --norm, --residual or AG2m", "leave them out");
  refuse(model.is_of_rows() && (arguments.partitioner.name != PartitionerArguments{}.name ||
                                arguments.pruner != TrainArguments{}.pruner ||
                                std::ranges::count(options.fanout, 10) != std::ssize(options.fanout)),
         "uses every edge, and takes no --partitioner, --pruner or --fanout", "leave them out, or give --model sage");
  refuse(model.is_of_rows() && model.row_width != 0, "takes no --row-width", "give its rows' width as --hidden");
  refuse(!model.is_of_rows() && model.row_width == 0 && arguments.given.contains("--row-lr"),
         "has no learned rows, which --row-lr is for", "give --row-width, or leave it out");
  refuse(!model.is_of_rows() && arguments.given.contains("--row-penalty"), "takes no --row-penalty",
         "give --model lightgcn, or leave it out");
  refuse(options.task != capsule::TaskKind::link &&
             (options.link.decoder || options.link.loss != capsule::LinkOptions{}.loss),
         "takes no --decoder or --loss, which are for links", "leave them out");
  const auto only_for = [&](std::string_view name, std::string_view flag, bool given) {
    refuse(given && !name_of(model.kind).starts_with(name) && (model.kind != rgat || name != "gat"),
           fmt::format("takes no {}", flag), fmt::format("give --model {}, or leave it out", name));
  };
  only_for("gcn", "--weighted", model.weighted);
  only_for("sage", "--aggregator", model.aggregator != plain.aggregator);
  only_for("rgcn", "--bases", model.bases != plain.bases);
  only_for("dcrnn", "--hops", model.hops != plain.hops);
  only_for("gat", "--attention-dropout", model.attention_dropout != 0);
}

void check_time_flags(const capsule::Graph& graph, const TrainArguments& arguments) {
  for (const char* const flag : {"--past-labels", "--history", "--neighbours", "--subsample"}) {
    if (graph.has_times() || !arguments.given.contains(flag)) continue;
    throw capsule::Error{fmt::format("{} has no times, which {} is for", graph.path().string(), flag),
                         "import it with --time-column or with a time in its schema, or leave the flag out"};
  }
  if (!graph.has_times()) return;
  const auto refuse = [&](bool holds, std::string_view flag, std::string_view reason) {
    if (holds)
      throw capsule::Error{fmt::format("{} has times, so {}", graph.path().string(), reason),
                           fmt::format("leave out {}", flag)};
  };
  const capsule::Options& options = arguments.machine.options;
  const TrainArguments plain;
  const capsule::LinkOptions link;
  constexpr std::string_view by_time = "its capsules are cut by time";
  constexpr std::string_view own_past = "each example sees its own past, as --neighbours says";
  refuse(arguments.model.is_of_rows(), "--model, and give --row-width", "learned rows cannot be its whole model");
  refuse(is_on_cells(arguments.model), "--model", "it has no clusters to lift");
  refuse(arguments.partitioner.name != plain.partitioner.name, "--partitioner", by_time);
  refuse(arguments.pruner != plain.pruner, "--pruner", own_past);
  refuse(options.sampler == capsule::Sampling::labor, "--sampler", own_past);
  refuse(options.link.val != link.val || options.link.test != link.test, "--held-out", "import has split it by them");
  refuse(options.link.negatives != link.negatives || options.link.hits != link.hits, "--negatives and --hits",
         "a link is scored against one negative");
}

void tell_of_rows(const capsule::Graph& graph, const TrainArguments& arguments, Console& console) {
  const capsule::StockModel& model = arguments.model;
  const capsule::Options& options = arguments.machine.options;
  const capsule::LinkDecoder decoder = capsule::detail::decoder_for(graph, options.link);
  console.say(fmt::format("the model is {}: a learned row of width {} for each node, scored by {}", name_of(model.kind),
                          model.hidden, name_of(decoder)));
  if (graph.weighted() || graph.edge_feature_width() != 0)
    console.note("every edge counts alike, whatever its weight or features");
  using capsule::detail::Types;
  if (graph.is_typed() ? !std::ranges::all_of(capsule::detail::types_of(graph)->nodes, &Types::Node::is_featureless)
                       : !store_of(graph).bundle.has("made_features"))
    console.note("the nodes' features are not used; --model sage uses them");
  if (decoder == capsule::LinkDecoder::dot &&
      options.learning_rate != capsule::preset_for(graph, model.kind).options.learning_rate)
    console.note("this model has no weights for --lr; its rows learn at --row-lr");
}

/// Nothing else would tell a user that a table plays no part.
void tell_unreached(const capsule::Graph& graph, const capsule::StockModel& model, Console& console) {
  constexpr std::size_t most_named = 5;
  std::size_t named = 0;
  for (const auto& [name, hops] : capsule::detail::reach_of_tables(*capsule::detail::types_of(graph))) {
    if (hops <= model.layers || named++ >= most_named) continue;
    console.note(hops == capsule::detail::unlimited
                     ? fmt::format("the model cannot use {}: no edges lead from it to the labels; check the "
                                   "schema's keys and directions",
                                   name)
                     : fmt::format("the model cannot use {}, which lies {} hops from the labels; --layers {} does",
                                   name, hops, hops));
  }
}

void suit_optimizer(const capsule::Graph& graph, TrainArguments& arguments) {
  capsule::Options& options = arguments.machine.options;
  capsule::Decomposition& cut = options.decomposition;
  const auto refuse = [&](bool given, std::string_view flags, std::string_view other) {
    if (!given) return;
    throw capsule::Error{fmt::format("--optimizer {} takes no {}", arguments.optimizer, flags),
                         fmt::format("give --optimizer {}, or leave that out", other)};
  };
  if (arguments.optimizer.ends_with("ag2m")) {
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

  const auto usual = capsule::decomposition_for(graph, has_two_levels ? 2 : 1, options.communicator.size);
  if (cut.subdomains == 0) cut.subdomains = usual.subdomains;
  if (cut.coarsening == 0) cut.coarsening = usual.coarsening;
  if (cut.global_steps == 0) cut.global_steps = usual.global_steps;
  if (graph.graphs() != 0 && !arguments.given.contains("--partitioner")) arguments.partitioner.name = "spectral";
  cut.partitioner = partitioner_named(arguments.partitioner);
}

void check_method_flags(const capsule::Graph& graph, const TrainArguments& arguments) {
  const capsule::Options& options = arguments.machine.options;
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
  const bool has_own_batches =
      graph.steps() != 0 || graph.has_times() || arguments.model.is_of_rows();  // Their presets set the size.
  needs_method("--batch-size", !has_own_batches && options.batch_size != capsule::Options{}.batch_size,
               {"capsule", "cluster"});
  // A run's config.toml spells out the default.
  needs_method("--fanout", std::ranges::any_of(options.fanout, [](int figure) { return figure != 10 && figure != -1; }),
               {"capsule"});
}

}  // namespace

TrainArguments suited_to(const capsule::Graph& graph, TrainArguments arguments, Console& console) {
  take_preset(graph, arguments);
  check_model_flags(graph, arguments);
  check_time_flags(graph, arguments);
  suit_optimizer(graph, arguments);
  check_method_flags(graph, arguments);
  if (!arguments.positive.empty()) arguments.machine.options.positive = class_named(graph, arguments.positive);
  if (arguments.given.contains("--held-out") && capsule::detail::has_given_links(graph)) {
    console.note("--held-out does not change the store's own held-out links; to train on those, import them as edges");
  }
  if (arguments.model.is_of_rows()) {
    tell_of_rows(graph, arguments, console);
    return arguments;
  }
  if (const capsule::StockModel& model = arguments.model;
      !arguments.given.contains("--model") && (graph.is_typed() || model.edge_features))
    console.say(
        fmt::format("the model is {}, with {} layers of width {}", name_of(model.kind), model.layers, model.hidden));
  if (capsule::detail::lacks_features(graph) && !arguments.given.contains("--row-width")) {
    if (arguments.model.row_width != 0) {
      console.say(fmt::format("nodes with no features get learned rows of width {}", arguments.model.row_width));
    } else {
      console.note(
          "nodes with no features are known only by their degrees, since learned rows need another "
          "model, method or optimiser");
    }
  }
  if (capsule::detail::lacks_features(graph) && arguments.machine.options.task == capsule::TaskKind::link &&
      !arguments.given.contains("--model"))
    console.note("--model lightgcn is made for links among nodes with no features, and trains on every edge");
  if (graph.is_typed() && arguments.machine.options.task != capsule::TaskKind::link)
    tell_unreached(graph, arguments.model, console);
  if (graph.weighted() && !arguments.model.weighted && arguments.model.kind != capsule::ModelKind::dcrnn)
    console.note("the edges' weights are not used; --model gcn --weighted uses them");
  if ((graph.edge_feature_width() != 0 || graph.has_times()) && !arguments.model.edge_features) {
    console.note(fmt::format("the edges' {}features are not used; --model pna, gine, gat or gatv2 uses them",
                             graph.has_times() ? "ages and " : ""));
  }
  return arguments;
}

}  // namespace cli
