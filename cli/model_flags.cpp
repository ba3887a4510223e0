// The flags of the commands that work on a store.
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "config.hpp"
#include "flags.hpp"

namespace cli {
namespace {

void add_host_flags(CLI::App& command, MachineArguments& machine) {
  add_size(command, "--memory", machine.options.memory, memory_help);
  add_count(command, "--threads", machine.options.threads, "Default: one a core", 4096);
  add_choice(command, "--storage", machine.storage, {"auto", "uring", "pread", "mmap"}, "How files are read");
  command.add_option("--cache", machine.options.cache, "Where plans and scratch files go; default: STORE.cache")
      ->type_name("DIR");
}

void add_machine_flags(CLI::App& command, MachineArguments& machine) {
  add_host_flags(command, machine);
  add_size(command, "--device-memory", machine.options.device_memory, "The most that the device holds");
  add_choice(command, "--device", machine.device, {"auto", "cpu", "cuda"}, "Where to compute");
  command.add_flag("--tf32", machine.options.tf32, "Let a GPU multiply with 10-bit mantissas, on its tensor cores");
  command.add_flag_callback(
      "--no-nccl", [&machine] { machine.nccl = false; }, "Under mpirun, sum the GPUs' gradients through the host");
}

template <class T, std::size_t N>
Names<T> numbered(const std::array<std::string_view, N>& names) {
  Names<T> map;
  for (const std::string_view name : names) map.emplace(name, static_cast<T>(map.size()));
  return map;
}

/// Each of `names` is the name_of() one of the enum's values.
template <class Enum>
void add_enum(CLI::App& command, const std::string& flag, Enum& choice, const std::vector<std::string>& names,
              const std::string& help) {
  const auto set = [&choice](const std::string& name) {
    for (int value = 0; name_of(choice) != name; ++value) choice = static_cast<Enum>(value);
  };
  command.add_option_function<std::string>(flag, set, help)
      ->check(CLI::IsMember(names))
      ->default_str(std::string{name_of(choice)})
      ->type_name("NAME");
}

void add_partitioner_flags(CLI::App& command, PartitionerArguments& partitioner) {
  add_choice(command, "--partitioner", partitioner.name,
             {"label-propagation", "embedpart", "metis", "spectral", "graclus", "morton", "hash"},
             "Which nodes belong together");
  command.add_option("--embeddings", partitioner.embeddings, "For embedpart: an .npy from capsule predict")
      ->type_name("FILE");
}

/// --NAME and --no-NAME. With neither, the library chooses.
CLI::Option* add_switch(CLI::App& command, const std::string& name, std::optional<bool>& choice, const std::string& on,
                        const std::string& off) {
  CLI::Option* const flag = command.add_flag_callback("--" + name, [&choice] { choice = true; }, on);
  command.add_flag_callback("--no-" + name, [&choice] { choice = false; }, off)->excludes(flag);
  return flag;
}

void add_task_flags(CLI::App& command, capsule::Options& options) {
  add_named(command, "--task", options.task, numbered<capsule::TaskKind>(capsule::detail::task_names),
            "Default: the one that suits the labels");
  add_named(command, "--metric", options.metric, numbered<capsule::Metric>(capsule::detail::metric_names),
            "Default: accuracy, f1, mae, auc, recall or mrr, by the task; pr-auc if a class is rare");
  add_switch(command, "class-weights", options.class_weights, "Weigh each class by its rarity; default: if one is rare",
             "Do not, even then");
  command.add_flag("--balanced", options.balanced, "Draw the seeds so that all classes are as frequent");
  command.add_flag_callback(
      "--no-calibrate", [&options] { options.calibrate = false; },
      "After weights or balancing, leave the probabilities shifted toward the rare class");
  const auto hold_out = [&options](const std::array<double, 2>& shares) {
    std::tie(options.link.val, options.link.test) = std::tuple_cat(shares);
  };
  command
      .add_option_function<std::array<double, 2>>(
          "--held-out", hold_out, "For links, the shares of edges to validate and test on; default: 0.05,0.1")
      ->delimiter(',')
      ->type_name("VAL,TEST");
  add_count(command, "--negatives", options.link.negatives,
            "For links, the random nodes that an edge is ranked among; for learned rows, that a step shares", 1 << 16);
  add_count(command, "--hits", options.link.hits, "For links, the k of Hits@k");
  add_count(command, "--top", options.link.top, "For links, the k of Recall@k and NDCG@k", capsule::detail::most_top);
}

void add_row_flags(CLI::App& command, capsule::StockModel& model, capsule::Options& options) {
  command
      .add_option("--row-width", model.row_width,
                  "Of a learned row for each node, beside its features; default: up to 64 where a type has none, and "
                  "else 0")
      ->check(CLI::Range(0, 1 << 16));
  add_named(command, "--decoder", options.link.decoder, numbered<capsule::LinkDecoder>(capsule::detail::decoder_names),
            "How learned rows score a link; default: dot, or complex for several relations");
  add_enum(command, "--loss", options.link.loss,
           {capsule::detail::link_loss_names.begin(), capsule::detail::link_loss_names.end()},
           "Of a link against its negatives, for learned rows");
  command.add_option("--row-lr", options.rows.learning_rate,
                     "Adagrad's rate for learned rows; default: 0.1, or for lightgcn 0.3");
  command.add_option("--row-penalty", options.rows.penalty, "On the squares of the rows that a link uses")
      ->capture_default_str();
}

void add_time_flags(CLI::App& command, capsule::TimeOptions& time) {
  command.add_flag("--past-labels", time.past_labels, "In a store with times, the labels of earlier edges are inputs");
  command.add_option("--history", time.history, "How far back an example sees, as 90d; default: all the way")
      ->type_name("DURATION");
  add_enum(command, "--neighbours", time.neighbours,
           {capsule::detail::neighbour_rule_names.begin(), capsule::detail::neighbour_rule_names.end()},
           "Which earlier edges an example sees, where they are more than the fanout");
  add_count(command, "--subsample", time.subsample,
            "With times and two classes, use one in so many of the commoner; default: as suits their numbers");
}

void add_decomposition_flags(CLI::App& command, capsule::Decomposition& cut) {
  add_count(command, "--subdomains", cut.subdomains, "For dd-ag2m and 2dd-ag2m; default: one a rank, or alone 5",
            capsule::detail::most_subdomains);
  add_count(command, "--coarsening", cut.coarsening,
            "For 2dd-ag2m, one in so many nodes; default: 4, or of many graphs 2");
  add_count(command, "--global-steps", cut.global_steps,
            "On the whole graph in each epoch; default: a pass, or for 2dd-ag2m 10");
  add_count(command, "--coarse-steps", cut.coarse_steps, "On the coarse graph; default: a pass");
  add_count(command, "--local-steps", cut.local_steps, "On each subdomain; default: a pass");
}

}  // namespace

void add_force_flag(CLI::App& command, bool& force) {
  command.add_flag("--force", force, "Replace a file that this command did not write");
}

void add_partition_flags(CLI::App& command, PartitionArguments& partition, const std::string& about_parts) {
  command.add_option("store", partition.store, "Made by capsule import")->required();
  add_count(command, "--parts", partition.parts, about_parts, capsule::detail::most_parts);
  add_partitioner_flags(command, partition.partitioner);
  command.add_option("--seed", partition.options.seed, "Of every random choice")->capture_default_str();
  add_size(command, "--memory", partition.options.memory, memory_help);
  add_count(command, "--threads", partition.options.threads, "Default: one a core", 4096);
}

void add_training_flags(CLI::App& command, TrainArguments& train) {
  capsule::Options& options = train.machine.options;
  command.add_option("store", train.store, "Made by capsule import")->required();
  add_enum(command, "--model", train.model.kind, {model_names.begin(), model_names.end()},
           "The kind of layer. Left out, it suits the store: dcrnn for a series, pna for edge features, rgcn for many "
           "relations, lightgcn or embedding for links with no labels; unignn, scn and cwn lift batches of clusters");
  add_count(command, "--layers", train.model.layers, "Each is one hop", 64);
  add_count(command, "--hidden", train.model.hidden, "The width between layers", 1 << 16);
  command.add_option("--dropout", train.model.dropout, "Between layers")->capture_default_str();
  add_count(command, "--heads", train.model.heads, "Of attention; they share --hidden", 1 << 10);
  command.add_option("--attention-dropout", train.model.attention_dropout, "On the edges of a GAT")
      ->capture_default_str();
  add_enum(command, "--aggregator", train.model.aggregator, {"mean", "max", "sum"}, "Of a SAGE");
  command.add_flag("--weighted", train.model.weighted, "Let a GCN use the edges' weights");
  add_enum(command, "--norm", train.model.norm, {"none", "layer", "batch"}, "Between layers");
  command.add_flag("--residual", train.model.residual,
                   "Add each layer's input to its output, where their widths agree");
  add_enum(command, "--pool", train.pool, {"sum", "mean", "max"}, "From nodes to graphs, in a store of many");
  command.add_option("--bases", train.model.bases, "That an R-GCN's relations share; 0 for none")
      ->check(CLI::Range(0, 1024));
  add_count(command, "--hops", train.model.hops, "Of each diffusion of a DCRNN", 8);
  add_count(command, "--window", options.window, "The time steps that a forecast sees", capsule::detail::most_window);
  add_count(command, "--horizon", train.horizon, "The time steps that it gives", capsule::detail::most_window);
  add_task_flags(command, options);
  add_row_flags(command, train.model, options);
  add_time_flags(command, options.time);
  command
      .add_option("--positive", train.positive,
                  "Of two classes, the one that f1 and pr-auc are about; default: the second, unless it is over twice "
                  "as frequent")
      ->type_name("CLASS");
  add_choice(command, "--method", train.method, {method_names.begin(), method_names.end()},
             "How to train; the last two use every edge");
  add_choice(command, "--placement", train.placement, {placement_names.begin(), placement_names.end()},
             "Where exact and delayed keep their tables");
  add_choice(command, "--step", train.step, {"part", "sweep"}, "After what a delayed run updates its weights");
  command.add_flag("--separate-labelled", train.separate_labelled,
                   "Give a delayed run's training nodes parts of their own");
  command.add_option("--fanout", options.fanout, "Neighbours drawn at each hop, as 25,10; -1 takes all; default: 10")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_enum(command, "--sampler", options.sampler,
           {capsule::detail::sampler_names.begin(), capsule::detail::sampler_names.end()},
           "Nodes share their draws, or each draws alone, as in PyG; auto shares them in a large job");
  add_enum(command, "--precision", options.precision,
           {capsule::detail::precision_names.begin(), capsule::detail::precision_names.end()},
           "Of the products in training; auto takes bfloat16 for a large job, if the hardware has it");
  add_count(command, "--batch-size", options.batch_size, "Seeds in a step, on each rank; for a series, 64 time steps");
  add_partitioner_flags(command, train.partitioner);
  add_choice(command, "--pruner", train.pruner, {"importance", "unbiased", "degree", "random", "none"},
             "Which neighbours are kept");
  add_choice(command, "--order", train.order, {"hamiltonian", "greedy", "sequential", "random"}, "The order of visits");
  add_count(command, "--capsules", options.capsules,
            "At least this many capsules; about as many parts or cluster steps");
  add_count(command, "--mix", options.mix,
            "Clusters in each; default: 32, or enough that a step sees 256. With times, periods: 8");
  command.add_flag_callback(
      "--no-preaggregate", [&options] { options.preaggregate = false; }, "Sample the first hop too");
  command.add_flag_callback(
      "--no-differences", [&options] { options.differences = false; }, "Load every capsule whole, to compare");
  command.add_flag_callback(
      "--no-overlap", [&options] { options.overlap = false; }, "Read, sample and compute in turn, to compare");
  add_named(command, "--layout", options.layout, numbered<capsule::EdgeLayout>(capsule::detail::layout_names),
            "How exact and delayed encode edges; default: adaptive");
  command.add_option("--layout-log", options.layout_log, "Write down each choice of layout")->type_name("FILE");
  command.add_option("--layout-replay", options.layout_replay, "Make the choices of such a log again")
      ->excludes("--layout")
      ->type_name("FILE");
  add_count(command, "--epochs", train.epochs,
            "Passes over the training nodes; left out, a small graph gets more, and a run ends once validation stops "
            "improving");
  add_choice(command, "--optimizer", train.optimizer, {"adam", "adamw", "sgd", "ag2m", "dd-ag2m", "2dd-ag2m"},
             "How weights are updated");
  add_decomposition_flags(command, options.decomposition);
  command.add_option("--lr", options.learning_rate, "The learning rate")->capture_default_str();
  command
      .add_option("--weight-decay", options.weight_decay, "Added to the gradient; under adamw, taken off the weights")
      ->capture_default_str();
  add_choice(command, "--schedule", train.schedule, {"constant", "cosine", "linear", "step"},
             "How the rate falls over --epochs");
  command.add_option("--warmup", train.warmup, "Epochs over which the rate first rises")
      ->check(CLI::NonNegativeNumber.description(""));
  command.add_option("--clip", options.clip, "The largest norm of a step's gradient");
  add_count(command, "--patience", options.patience, "Stop after this many epochs with no better validation score");
  command.add_flag_callback(
      "--no-scale", [&options] { options.scale_features = false; }, "Give the model the features as they are stored");
  command.add_flag("--allow-heavy-pruning", options.allow_heavy_pruning,
                   "Run in a budget that is too small to train well");
  add_force_flag(command, train.force);
  command.add_flag("--dry-run", train.dry_run, "Tell the time and disk of the whole job, and write nothing");
  command.add_flag("--resume", train.resume, "Go on from RUN's checkpoint, or start if it has none");
  command.add_option("--from", train.from, "Start from this run's model, with a fresh optimiser")->type_name("RUN");
  command.add_option("--checkpoint-seconds", train.checkpoint_seconds, "The least time between checkpoints")
      ->capture_default_str();
  command.add_option("--seed", options.seed, "Of every random choice")->capture_default_str();
  auto* keep_best = add_switch(command, "keep-best", options.keep_best,
                               "Keep the epoch with the best validation score; the default", "Keep the last epoch");
  command
      .add_flag_callback(
          "--no-validate", [&options] { options.validate = false; }, "Skip validation between epochs")
      ->excludes(keep_best);
  add_machine_flags(command, train.machine);
  add_size(command, "--disk", options.disk,
           "The most that the cache and scratch files take; default: 4 times the store, and at least 2GiB");
  command.callback([&command, &train] {
    for (const CLI::Option* const option : command.get_options()) {
      if (option->count() != 0) train.given.insert(option->get_name());
    }
  });
}

void add_predict_flags(CLI::App& command, PredictArguments& predict) {
  command.add_option("run", predict.run, "Made by capsule train or adapt")->required();
  command.add_option("--out", predict.out, "A .csv or .npy file")->required()->type_name("FILE");
  add_force_flag(command, predict.force);
  command.add_flag("--embeddings", predict.embeddings, "Write the last layer's input instead of predictions");
  add_choice(command, "--split", predict.split, {"train", "val", "test"}, "Only these nodes");
  command.add_option("--nodes", predict.nodes, "Only these: an .npy, or an id on each line")
      ->excludes("--split")
      ->type_name("FILE");
  command.add_option("--pairs", predict.pairs, "For a model of links: a table or an .npy of pairs to score")
      ->excludes("--split", "--nodes", "--embeddings")
      ->type_name("FILE");
  add_count(command, "--top", predict.top,
            "For links, each source's best targets; for classes, the rows with the highest scores");
  command.add_option("--relation", predict.relation, "Of those links or pairs, in a store with several")
      ->type_name("NAME");
  command.add_option("--at", predict.at, "In a store with times, predict as of this time; default: now")
      ->type_name("TIME");
  command
      .add_option("--store", predict.store, "Another graph with the same features, or the run's own if it has moved")
      ->type_name("STORE");
  add_machine_flags(command, predict.machine);
  add_pair_flags(*command.add_option_group("Pairs", "What is left out is told from the file"), predict.table);
}

void add_check_flags(CLI::App& command, CheckArguments& check) {
  command.add_option("run", check.model.run, "Made by capsule train, on a store with times")->required();
  add_count(command, "--times", check.trials.times, "To try; each takes a copy of the store",
            capsule::detail::most_leak_times);
  add_count(command, "--examples", check.trials.examples, "To predict for each of those",
            capsule::detail::most_leak_examples);
  command.add_option("--seed", check.trials.seed, "Of the times, the examples and the changes")->capture_default_str();
  command.add_option("--store", check.model.store, "Another store like the run's, or its own if it has grown or moved")
      ->type_name("STORE");
  add_machine_flags(command, check.model.machine);
}

void add_pretrain_flags(CLI::App& command, PretrainArguments& pretrain) {
  capsule::PretrainOptions& mixing = pretrain.mixing;
  command.add_option("stores", pretrain.stores, "Two or more, of different domains; their labels are not used")
      ->required();
  command.add_option("--out", pretrain.run, "The folder for the encoder")->required()->type_name("RUN");
  add_count(command, "--hidden", mixing.hidden, "The encoder's width", 1 << 14);
  add_count(command, "--pairs", mixing.pairs, "Mixed subgraphs across domains, and as many within them", 1 << 14);
  add_count(command, "--epochs", mixing.epochs, "Steps on all of those; 0 leaves the encoder untrained", 1 << 20, 0);
  add_count(command, "--patience", mixing.patience, "Stop after this many epochs with no lower loss");
  command.add_option("--lr", mixing.learning_rate, "The learning rate")->capture_default_str();
  command.add_option("--weight-decay", mixing.weight_decay, "Added to the gradient")->capture_default_str();
  command.add_option("--seed", pretrain.machine.options.seed, "Of every random choice")->capture_default_str();
  add_host_flags(command, pretrain.machine);
}

void add_adapt_flags(CLI::App& command, AdaptArguments& adapt) {
  capsule::AdaptOptions& prompting = adapt.prompting;
  command.add_option("run", adapt.run, "Made by capsule pretrain")->required();
  command.add_option("store", adapt.store, "A graph with some labelled nodes of each class")->required();
  command.add_option("--out", adapt.out, "The folder for the model; default: RUN itself")->type_name("RUN");
  add_force_flag(command, adapt.force);
  add_count(command, "--shots", prompting.shots, "Labelled nodes of each class to learn from; the others are scored");
  add_count(command, "--draws", prompting.draws, "Score so many draws of them; the model is that of the first",
            1 << 14);
  add_count(command, "--steps", prompting.steps, "On the sources' weights", 1 << 20, 0);
  add_count(command, "--patience", prompting.patience, "Stop after this many steps with no lower loss");
  command.add_option("--lr", prompting.learning_rate, "The learning rate")->capture_default_str();
  command.add_option("--seed", adapt.machine.options.seed, "Of every random choice")->capture_default_str();
  add_host_flags(command, adapt.machine);
}

TrainArguments parse_settings(std::string_view toml, const std::string& name) {
  TrainArguments arguments;
  CLI::App command{"", "train"};
  add_training_flags(command, arguments);
  std::vector<std::string> words = words_from_config(toml, name, command, {});
  words.push_back(name);  // In place of the store.
  command.parse(words);
  return arguments;
}

}  // namespace cli
