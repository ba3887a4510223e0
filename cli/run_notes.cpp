#include "run_notes.hpp"

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/schema/schema_reader.hpp>
#include <capsule/methods/cluster/cluster_set.hpp>
#include <capsule/report/safetensors.hpp>

#include "commands.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;
using capsule::detail::json_string;

constexpr std::string_view setting_prefix = "flag.";
constexpr std::array model_flags{"model",
                                 "layers",
                                 "hidden",
                                 "heads",
                                 "aggregator",
                                 "norm",
                                 "residual",
                                 "weighted",
                                 "pool",
                                 "dropout",
                                 "attention-dropout",
                                 "task",
                                 "optimizer",
                                 "method",
                                 "step",
                                 "hops",
                                 "bases",
                                 "row-width",
                                 "window",
                                 "horizon",
                                 "subdomains",
                                 "coarsening",
                                 "past-labels",
                                 "history",
                                 "neighbours",
                                 "subsample",
                                 "decoder",
                                 "loss",
                                 "no-scale",
                                 "no-calibrate"};

capsule::Notes settings_in(const capsule::Notes& notes) {
  capsule::Notes settings;
  for (const auto& [key, value] : notes) {
    if (key.starts_with(setting_prefix)) settings[key.substr(setting_prefix.size())] = value;
  }
  return settings;
}

std::string toml_of(const capsule::Notes& settings) {
  std::string text;
  for (const auto& [key, value] : settings) text += fmt::format("{} = {}\n", key, value);
  return text;
}

/// Equal for two stores whose features were made in the same way.
std::string feature_recipe(const capsule::Graph& graph) {
  const capsule::detail::Bundle& bundle = store_of(graph).bundle;
  const auto digest = [&](std::string_view column) { return bundle.has(column) ? bundle.column(column).digest : 0; };
  if (graph.is_typed()) {  // Each table is normalised in its own way, and a labelled edge shows its own features.
    namespace stored = capsule::detail::stored;
    return fmt::format("{:x} {:x} {:x} {:x}{}", digest(stored::encoding), digest(stored::feature_moments),
                       digest(stored::edge_encoding), digest(stored::edge_means),
                       capsule::detail::tables_normalized_by_rows(graph));
  }
  const std::string& normalize = bundle.text("normalize");
  return fmt::format("{} {} {:x} {:x}", graph.feature_width(), normalize, digest(capsule::detail::stored::encoding),
                     normalize == "standard" ? digest(capsule::detail::stored::feature_moments) : 0);
}

/// Likewise, of the edges.
std::string edge_feature_recipe(const capsule::Graph& graph) {
  const capsule::detail::Bundle& bundle = store_of(graph).bundle;
  constexpr auto encoding = capsule::detail::stored::edge_encoding;
  return fmt::format("{} {:x}", graph.edge_feature_width(), bundle.has(encoding) ? bundle.column(encoding).digest : 0);
}

std::string kind_of_times(const capsule::Graph& graph) {
  if (!graph.has_times()) return "no times";
  return capsule::detail::events_of(graph)->clock.has_dates ? "dates for times" : "numbers for times";
}

std::string origin_text(const capsule::Graph& graph) {
  return fmt::format("{:016x}", capsule::detail::origin_of(graph));
}

}  // namespace

std::string fingerprint_of(const capsule::Graph& graph) { return fmt::format("{:016x}", graph.fingerprint()); }

capsule::Notes settings_of(const TrainArguments& arguments) {
  const capsule::StockModel& model = arguments.model;
  const capsule::Options& options = arguments.machine.options;
  capsule::Notes settings;
  const auto set = [&]<class T>(const char* flag, const T& value) {
    if constexpr (std::convertible_to<T, std::string_view>) {
      settings[flag] = json_string(value);
    } else if constexpr (std::same_as<T, std::uint64_t>) {  // TOML's integers are signed.
      settings[flag] = std::in_range<std::int64_t>(value) ? std::to_string(value) : json_string(std::to_string(value));
    } else {
      settings[flag] = fmt::format("{}", value);
    }
  };
  const auto set_all = [&]<class T>(std::initializer_list<std::pair<const char*, T>> values) {
    for (const auto& [flag, value] : values) set(flag, value);
  };
  set_all.operator()<std::string_view>({{"model", name_of(model.kind)},
                                        {"aggregator", name_of(model.aggregator)},
                                        {"norm", name_of(model.norm)},
                                        {"pool", name_of(arguments.pool)},
                                        {"method", arguments.method},
                                        {"partitioner", arguments.partitioner.name},
                                        {"pruner", arguments.pruner},
                                        {"sampler", name_of(options.sampler)},
                                        {"precision", name_of(options.precision)},
                                        {"order", arguments.order},
                                        {"placement", arguments.placement},
                                        {"step", arguments.step},
                                        {"optimizer", arguments.optimizer},
                                        {"schedule", arguments.schedule},
                                        {"device", arguments.machine.device},
                                        {"storage", arguments.machine.storage}});
  set_all.operator()<std::size_t>({{"layers", model.layers},
                                   {"hidden", model.hidden},
                                   {"heads", model.heads},
                                   {"batch-size", options.batch_size},
                                   {"capsules", options.capsules},
                                   {"seed", options.seed},
                                   {"negatives", options.link.negatives},
                                   {"hits", options.link.hits}});
  set_all.operator()<float>({{"dropout", model.dropout},
                             {"attention-dropout", model.attention_dropout},
                             {"lr", options.learning_rate},
                             {"weight-decay", options.weight_decay},
                             {"clip", options.clip},
                             {"warmup", arguments.warmup}});
  set_all.operator()<bool>({{"residual", model.residual},
                            {"weighted", model.weighted},
                            {"separate-labelled", arguments.separate_labelled},
                            {"no-scale", !options.scale_features},
                            {"no-validate", !options.validate},
                            {"no-preaggregate", !options.preaggregate},
                            {"no-calibrate", !options.calibrate},
                            {"balanced", options.balanced},
                            {"tf32", options.tf32}});
  // Zero is not a value of these flags: it stands for leaving them out.
  for (const auto& [flag, count] : {std::pair{"memory", options.memory},
                                    {"device-memory", options.device_memory},
                                    {"disk", options.disk},
                                    {"mix", options.mix},
                                    {"threads", options.threads},
                                    {"patience", options.patience},
                                    {"subsample", options.time.subsample},
                                    {"subdomains", options.decomposition.subdomains},
                                    {"coarsening", options.decomposition.coarsening},
                                    {"global-steps", options.decomposition.global_steps},
                                    {"coarse-steps", options.decomposition.coarse_steps},
                                    {"local-steps", options.decomposition.local_steps}}) {
    if (count != 0) set(flag, count);
  }
  if (arguments.given.contains("--epochs")) set("epochs", arguments.epochs);
  if (options.keep_best) set("keep-best", *options.keep_best);
  if (options.class_weights) set("class-weights", *options.class_weights);
  if (options.allow_heavy_pruning) set("allow-heavy-pruning", true);
  if (model.kind == capsule::ModelKind::dcrnn) set("hops", model.hops);
  if (model.kind == capsule::ModelKind::rgcn) set("bases", model.bases);
  if (options.link.top != capsule::LinkOptions{}.top) set("top", options.link.top);
  if (options.link.decoder) set("decoder", name_of(*options.link.decoder));
  if (model.row_width != 0 || arguments.given.contains("--row-width")) set("row-width", model.row_width);
  if (model.row_width != 0) set("row-lr", options.rows.learning_rate);
  if (model.is_of_rows()) {
    set("loss", name_of(options.link.loss));
    set_all.operator()<float>({{"row-lr", options.rows.learning_rate}, {"row-penalty", options.rows.penalty}});
  }
  if (options.task == capsule::TaskKind::forecast)
    set_all.operator()<std::size_t>({{"window", options.window}, {"horizon", arguments.horizon}});
  if (options.time.past_labels) set("past-labels", true);
  if (!options.time.history.empty()) set("history", options.time.history);
  if (options.time.neighbours != capsule::TimeOptions{}.neighbours) set("neighbours", name_of(options.time.neighbours));
  if (!arguments.machine.nccl) set("no-nccl", true);
  if (!arguments.positive.empty()) set("positive", arguments.positive);
  if (!arguments.partitioner.embeddings.empty())
    set("embeddings", fs::absolute(arguments.partitioner.embeddings).string());
  if (options.layout != capsule::EdgeLayout::adaptive)
    set("layout", capsule::detail::layout_names.at(static_cast<std::size_t>(options.layout)));
  if (!options.differences) set("no-differences", true);
  if (!options.overlap) set("no-overlap", true);
  if (options.task) set("task", capsule::detail::name_of(*options.task));
  if (options.metric) set("metric", capsule::detail::name_of(*options.metric));
  if (!options.cache.empty()) set("cache", fs::absolute(options.cache).string());
  settings["fanout"] = options.fanout.empty() ? "[10]" : capsule::detail::json_list<int>(options.fanout);
  settings["held-out"] = fmt::format("[{},{}]", options.link.val, options.link.test);
  return settings;
}

capsule::Notes notes_for(const fs::path& run, const capsule::Graph& graph, const TrainArguments& arguments,
                         std::size_t memory, std::size_t device_memory) {
  capsule::Notes notes{{"version", CAPSULE_VERSION},
                       {"compiler", __VERSION__},
                       {"store", graph.path().string()},
                       {"store_from_run", fs::proximate(graph.path(), capsule::detail::plain_path(run)).string()},
                       {"fingerprint", fingerprint_of(graph)},
                       {"origin", origin_text(graph)},
                       {"features", feature_recipe(graph)},
                       {"outputs", std::to_string(arguments.model.outputs.value_or(arguments.model.hidden))},
                       {"examples", arguments.model.pool ? "graphs" : "nodes"},
                       {"ranks", std::to_string(arguments.machine.options.communicator.size)},
                       {"chosen_memory", std::to_string(memory)},
                       {"chosen_device_memory", std::to_string(device_memory)}};
  if (graph.has_times()) notes["times"] = kind_of_times(graph);
  if (arguments.model.edge_features) notes["edge_features"] = edge_feature_recipe(graph);
  if (is_on_cells(arguments.model))
    notes["step_nodes"] =
        std::to_string(capsule::detail::ClusterSet::wanted_step_nodes(graph, arguments.machine.options));
  for (const auto& [flag, value] : settings_of(arguments)) notes[std::string{setting_prefix} + flag] = value;
  return notes;
}

std::vector<std::string> continue_from(const fs::path& run, const capsule::Notes& notes, std::size_t epochs_done,
                                       const capsule::Graph& graph, TrainArguments& arguments) {
  constexpr std::string_view remedy = "resume with the same, or train into another folder";
  if (!notes.contains("flag.task"))
    throw capsule::Error{fmt::format("{} was not made by capsule train", run.string()), "train into another folder"};
  if (notes.at("fingerprint") != fingerprint_of(graph)) {
    throw capsule::Error{
        fmt::format("{} was trained on the store {} with the fingerprint {}, and {} has {}", run.string(),
                    notes.at("store"), notes.at("fingerprint"), graph.path().string(), fingerprint_of(graph)),
        remedy};
  }
  // A budget decides the capsules, so one that is left out is the run's.
  capsule::Notes before = settings_in(notes);
  capsule::Options& options = arguments.machine.options;
  for (const auto& [flag, bytes] :
       {std::pair{"memory", &options.memory}, {"device-memory", &options.device_memory}, {"disk", &options.disk}}) {
    if (*bytes == 0 && before.contains(flag)) *bytes = std::stoul(before[flag]);
  }
  if (std::size_t& count = options.decomposition.subdomains;
      count != 0 && !arguments.given.contains("--subdomains") && before.contains("subdomains"))
    count = std::stoul(before["subdomains"]);
  // So is what the library would otherwise choose.
  before.insert(
      {{"sampler", json_string("uniform")}, {"precision", json_string("float32")}});  // Format 1 had no others.
  const TrainArguments earlier = parse_settings(toml_of(before), run.string());
  const capsule::Options& trained = earlier.machine.options;
  if (before.contains("epochs") && epochs_done < earlier.epochs && arguments.given.insert("--epochs").second)
    arguments.epochs = earlier.epochs;
  if (!options.keep_best && options.validate) options.keep_best = trained.keep_best;
  if (!options.class_weights) options.class_weights = trained.class_weights;
  if (!arguments.given.contains("--sampler")) options.sampler = trained.sampler;
  if (!arguments.given.contains("--precision")) options.precision = trained.precision;
  if (!options.metric) options.metric = trained.metric;
  if (!arguments.given.contains("--past-labels")) options.time.past_labels = trained.time.past_labels;
  if (!arguments.given.contains("--history")) options.time.history = trained.time.history;
  if (!arguments.given.contains("--neighbours")) options.time.neighbours = trained.time.neighbours;
  if (!arguments.given.contains("--subsample")) options.time.subsample = trained.time.subsample;
  options.allow_heavy_pruning = options.allow_heavy_pruning || trained.allow_heavy_pruning;
  capsule::Notes now = settings_of(arguments);
  for (const char* const flag : {"no-scale", "no-calibrate"})
    before.try_emplace(flag, now[flag]);  // Format 1 has neither.
  for (capsule::Notes* const settings : {&before, &now}) settings->try_emplace("row-width", "0");
  for (const auto& setting : before) now.try_emplace(setting.first);

  std::vector<std::string> differences;
  for (const auto& [flag, value] : now) {
    if (before[flag] == value || flag == "threads" || flag == "storage") continue;
    if (flag == "sampler" || flag == "precision") continue;  // The library tells, once `auto` is settled.
    differences.push_back(fmt::format("{} was trained with --{} {}, and this run has {}", run.string(), flag,
                                      before[flag].empty() ? "left out" : before[flag],
                                      value.empty() ? "none" : value));
    if (std::ranges::count(model_flags, flag) != 0) throw capsule::Error{differences.back(), remedy};
  }
  return differences;
}

TrainArguments with_model_of(const fs::path& run, const capsule::Notes& notes, TrainArguments arguments) {
  capsule::Notes before = settings_in(notes);
  const TrainArguments earlier = parse_settings(toml_of(before), run.string());
  // A flag that is not `fixed` leaves the weights' meaning as it is, and so may be given anew.
  const auto take = [&](const std::string& flag, bool fixed, auto& setting, const auto& trained) {
    if (!arguments.given.contains("--" + flag) && !arguments.given.contains("--no-" + flag)) {
      setting = trained;
      if (earlier.given.contains("--" + flag)) arguments.given.insert("--" + flag);
    } else if (fixed && setting != trained) {
      throw capsule::Error{fmt::format("{} was trained with --{} {}, which its weights depend on", run.string(), flag,
                                       before[flag].empty() ? "left out" : before[flag]),
                           "leave the flag out, or train without --from"};
    }
  };
  capsule::StockModel& model = arguments.model;
  capsule::Options& options = arguments.machine.options;
  const capsule::Options& trained = earlier.machine.options;
  take("model", true, model.kind, earlier.model.kind);
  take("task", true, options.task, trained.task);
  take("layers", true, model.layers, earlier.model.layers);
  take("hidden", true, model.hidden, earlier.model.hidden);
  take("heads", true, model.heads, earlier.model.heads);
  take("aggregator", true, model.aggregator, earlier.model.aggregator);
  take("norm", true, model.norm, earlier.model.norm);
  take("residual", true, model.residual, earlier.model.residual);
  take("weighted", true, model.weighted, earlier.model.weighted);
  take("bases", true, model.bases, earlier.model.bases);
  take("row-width", true, model.row_width, earlier.model.row_width);
  arguments.given.insert("--row-width");  // A model with none has no such setting.
  take("decoder", true, options.link.decoder, trained.link.decoder);
  take("loss", false, options.link.loss, trained.link.loss);
  take("hops", true, model.hops, earlier.model.hops);
  take("pool", true, arguments.pool, earlier.pool);
  take("horizon", true, arguments.horizon, earlier.horizon);
  take("window", true, options.window, trained.window);
  take("no-scale", true, options.scale_features, trained.scale_features);
  take("class-weights", true, options.class_weights, trained.class_weights);
  take("balanced", true, options.balanced, trained.balanced);
  take("past-labels", true, options.time.past_labels, trained.time.past_labels);
  take("history", false, options.time.history, trained.time.history);
  take("neighbours", false, options.time.neighbours, trained.time.neighbours);
  take("subsample", false, options.time.subsample, trained.time.subsample);
  take("dropout", false, model.dropout, earlier.model.dropout);
  take("attention-dropout", false, model.attention_dropout, earlier.model.attention_dropout);
  take("no-calibrate", false, options.calibrate, trained.calibrate);
  take("metric", false, options.metric, trained.metric);
  take("positive", false, arguments.positive, earlier.positive);
  if (notes.contains("times")) take("fanout", false, options.fanout, trained.fanout);
  if (trained.task == capsule::TaskKind::link && !notes.contains("times")) {  // The same edges stay held out.
    take("seed", true, options.seed, trained.seed);
    auto shares = std::tie(options.link.val, options.link.test);
    take("held-out", true, shares, std::tie(trained.link.val, trained.link.test));
  }
  return arguments;
}

TrainArguments with_chosen_budgets(TrainArguments arguments, const capsule::Notes& notes) {
  capsule::Options& options = arguments.machine.options;
  if (notes.at("ranks") != std::to_string(options.communicator.size)) return arguments;
  if (options.memory == 0) options.memory = std::stoul(notes.at("chosen_memory"));
  arguments.machine.has_earlier_device_memory = options.device_memory == 0;
  if (options.device_memory == 0) options.device_memory = std::stoul(notes.at("chosen_device_memory"));
  return arguments;
}

TrainArguments arguments_from(const fs::path& run, const capsule::Notes& notes, const PredictArguments& given) {
  if (!notes.contains("store_from_run")) {
    throw capsule::Error{fmt::format("{} was not made by capsule train", run.string()),
                         "load it from the program that saved it"};
  }
  const TrainArguments trained = parse_settings(toml_of(settings_in(notes)), run.string());
  const capsule::Options& before = trained.machine.options;
  TrainArguments arguments{.store = given.store, .model = trained.model, .machine = given.machine};
  arguments.model.outputs = std::stoul(notes.at("outputs"));
  arguments.model.edge_features = notes.contains("edge_features");
  if (notes.at("examples") == "graphs") arguments.model.pool = trained.pool;
  capsule::Options& options = arguments.machine.options;
  options.task = before.task;
  options.link = before.link;
  options.window = before.window;
  options.seed = before.seed;
  if (notes.contains("times")) {  // What an example sees is a part of the model.
    options.time = before.time;
    options.fanout = before.fanout;
  }
  if (is_on_cells(trained.model)) {  // Its output depends on the batches.
    arguments.method = trained.method;
    if (before.decomposition.subdomains == 0) arguments.partitioner = trained.partitioner;
    options.batch_size = before.batch_size;
    options.capsules = before.capsules;
    options.mix = before.mix;
  }
  if (options.memory == 0) options.memory = before.memory;
  if (options.device_memory == 0) options.device_memory = before.device_memory;
  if (options.cache.empty()) options.cache = before.cache;
  // Where it was, or where it is if it has been moved along with the run.
  for (const fs::path& store : {fs::path{notes.at("store")}, run / notes.at("store_from_run")}) {
    if (arguments.store.empty() && fs::exists(store)) arguments.store = store.string();
  }
  if (!arguments.store.empty()) return is_on_cells(arguments.model) ? with_chosen_budgets(arguments, notes) : arguments;
  throw capsule::Error{fmt::format("{} was trained on {}, which is gone", run.string(), notes.at("store")),
                       "say where it is now with --store"};
}

void check_store(const fs::path& run, const capsule::Notes& notes, const capsule::Graph& graph, bool chosen) {
  if (!chosen && fingerprint_of(graph) != notes.at("fingerprint")) {
    throw capsule::Error{fmt::format("{} has changed since {} was trained on it", graph.path().string(), run.string()),
                         "train again, or name it with --store to predict on it all the same"};
  }
  if (const std::string times = notes.contains("times") ? notes.at("times") : "no times";
      times != kind_of_times(graph)) {
    throw capsule::Error{fmt::format("{} has {}, and the store that {} was trained on had {}", graph.path().string(),
                                     kind_of_times(graph), run.string(), times),
                         fmt::format("import it with --like {}", notes.at("store"))};
  }
  const bool are_nodes_alike = feature_recipe(graph) == notes.at("features");
  if (are_nodes_alike && (!notes.contains("edge_features") || edge_feature_recipe(graph) == notes.at("edge_features")))
    return;
  throw capsule::Error{fmt::format("the {} of {} are not made as those that {} was trained on",
                                   are_nodes_alike ? "edge features" : "features", graph.path().string(), run.string()),
                       fmt::format("import it with --like {}", notes.at("store"))};
}

bool is_same_graph(const capsule::Notes& notes, const capsule::Graph& graph) {
  return origin_text(graph) == notes.at(notes.contains("origin") ? "origin" : "fingerprint");
}

std::string config_of(const capsule::Notes& notes) {
  std::string text = toml_of(settings_in(notes)) + "\n[run]\n";
  for (const char* const key : {"version", "compiler", "store", "fingerprint", "from"})
    if (notes.contains(key)) text += fmt::format("{} = {}\n", key, json_string(notes.at(key)));
  return text;
}

}  // namespace cli
