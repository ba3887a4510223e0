// The capsule command: its flags and exit status. 0 is success, 1 a failure, 2 wrong usage.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include <capsule/core/sizes.hpp>

#include "commands.hpp"

namespace cli {
namespace {

void add_size(CLI::App& command, const std::string& flag, std::size_t& bytes, const std::string& help) {
  const auto parse = [&bytes, flag](const std::string& text) {
    try {
      bytes = std::max<std::size_t>(capsule::parse_size(text), 1);  // To the library, zero means "choose".
    } catch (const capsule::Error& error) {
      throw CLI::ValidationError{flag, error.what()};
    }
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

void add_count(CLI::App& command, const std::string& flag, std::size_t& count, const std::string& help,
               int most = 1 << 30) {
  auto* option = command.add_option(flag, count, help)->check(CLI::Range(1, most).description(""))->type_name("N");
  if (count != 0) option->capture_default_str();
}

void add_choice(CLI::App& command, const std::string& flag, std::string& choice, const std::vector<std::string>& names,
                const std::string& help) {
  command.add_option(flag, choice, help)->check(CLI::IsMember(names))->capture_default_str()->type_name("NAME");
}

constexpr const char* memory_help = "The most that the command keeps resident, as 512MiB or 2G";

void add_machine_flags(CLI::App& command, MachineArguments& machine) {
  add_size(command, "--memory", machine.options.memory, memory_help);
  add_size(command, "--device-memory", machine.options.device_memory, "The most that the device holds");
  add_choice(command, "--device", machine.device, {"auto", "cpu", "cuda"}, "Where to compute");
  command.add_flag("--tf32", machine.options.tf32, "Let a GPU multiply with 10-bit mantissas, on its tensor cores");
  add_count(command, "--threads", machine.options.threads, "Default: one a core", 4096);
  add_choice(command, "--storage", machine.storage, {"auto", "uring", "pread", "mmap"}, "How files are read");
  command.add_option("--cache", machine.options.cache, "Where plans and scratch files go; default: STORE.cache")
      ->type_name("DIR");
}

void add_import_flags(CLI::App& command, ImportArguments& import) {
  capsule::ImportOptions& options = import.options;
  command.add_option("paths", import.paths, "SOURCE STORE; with --edges, STORE alone")->required()->expected(1, 2);
  auto* edges = command.add_option("--edges", import.edges, "An .npy of shape (2, E) or (E, 2), or an .mtx");
  command.add_option("--features", import.features, "An .npy with a row for each node")->needs(edges);
  command.add_option("--labels", import.labels, "An .npy with a class for each node")->needs(edges);
  command.add_option("--splits", import.splits, "An .npy with 0, 1, 2 or -1 for each node, or an .npz")->needs(edges);
  command.add_flag("--undirected", options.undirected, "Add reverse edges; drop repeats and self loops");
  command.add_option("--split", options.split, "Shares to draw where the source has no split; default: 0.6,0.2,0.2")
      ->delimiter(',');
  command.add_option("--split-index", options.split_index, "Which split to take, where the source has several");
  command.add_option("--seed", options.seed, "Of the drawn split");
  command.add_option("--missing", options.missing, "The value for features that are NaN or infinite");
  add_size(command, "--memory", options.memory, memory_help);
  add_count(command, "--threads", options.threads, "Default: one a core", 4096);
  command.add_option("--scratch", options.scratch, "Where temporary files go; default: beside STORE")->type_name("DIR");
  command.add_flag("--force", options.force, "Replace the store that is there");
  command.callback([&import] {
    if (import.paths.size() == (import.edges.empty() ? 2 : 1)) return;
    throw CLI::ValidationError{"import takes SOURCE STORE, or --edges FILE and STORE"};
  });
}

void add_training_flags(CLI::App& command, TrainArguments& train) {
  capsule::Options& options = train.machine.options;
  command.add_option("store", train.store, "Made by capsule import")->required();
  add_choice(command, "--model", train.model.name, {"sage", "gcn"}, "The kind of layer");
  add_count(command, "--layers", train.model.layers, "Each is one hop", 64);
  add_count(command, "--hidden", train.model.hidden, "The width between layers", 1 << 16);
  command.add_option("--dropout", train.model.dropout, "Between layers")->capture_default_str();
  add_choice(command, "--method", train.method, {"capsule"}, "How to train");
  command.add_option("--fanout", options.fanout, "Neighbours drawn at each hop, as 25,10; -1 takes all; default: 10")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_count(command, "--batch-size", options.batch_size, "Seeds in a step");
  add_choice(command, "--partitioner", train.partitioner, {"label-propagation", "hash"}, "Which seeds belong together");
  add_choice(command, "--pruner", train.pruner, {"importance", "unbiased", "degree", "random", "none"},
             "Which neighbours are kept");
  add_choice(command, "--order", train.order, {"hamiltonian", "greedy", "sequential", "random"}, "The order of visits");
  add_count(command, "--capsules", options.capsules, "At least this many", capsule::detail::most_capsules);
  add_count(command, "--mix", options.mix, "Clusters in a capsule; default: enough that a step sees 256");
  command.add_flag_callback(
      "--no-preaggregate", [&options] { options.preaggregate = false; }, "Sample the first hop too");
  add_count(command, "--epochs", train.epochs, "Passes over the training nodes");
  add_choice(command, "--optimizer", train.optimizer, {"adam", "sgd"}, "How weights are updated");
  command.add_option("--lr", options.learning_rate, "The learning rate")->capture_default_str();
  command.add_option("--weight-decay", options.weight_decay, "Added to the gradient")->capture_default_str();
  command.add_option("--seed", options.seed, "Of every random choice")->capture_default_str();
  auto* keep_best =
      command.add_flag("--keep-best", options.keep_best, "Keep the epoch with the best validation accuracy");
  command
      .add_flag_callback(
          "--no-validate", [&options] { options.validate = false; }, "Skip validation between epochs")
      ->excludes(keep_best);
  add_machine_flags(command, train.machine);
  add_size(command, "--disk", options.disk, "The most that plans and packs take");
}

void add_predict_flags(CLI::App& command, PredictArguments& predict) {
  command.add_option("run", predict.run, "Made by capsule train")->required();
  command.add_option("--out", predict.out, "A .csv or .npy file")->required()->type_name("FILE");
  command.add_flag("--embeddings", predict.embeddings, "Write the last layer's input instead of predictions");
  add_choice(command, "--split", predict.split, {"train", "val", "test"}, "Only these nodes");
  command.add_option("--nodes", predict.nodes, "Only these: an .npy, or an id on each line")
      ->excludes("--split")
      ->type_name("FILE");
  command.add_option("--store", predict.store, "The run's store, if it has moved")->type_name("STORE");
  add_machine_flags(command, predict.machine);
}

int run(int argc, char** argv) {
  Console console{
      std::ranges::any_of(std::span{argv, argv + argc}, [](std::string_view word) { return word == "--json"; })};
  ImportArguments import;
  TrainArguments train;
  PredictArguments predict;

  CLI::App app{"Trains graph neural networks on graphs larger than memory.", "capsule"};
  app.require_subcommand(1);
  const auto add_command = [&](const std::string& name, const std::string& help) -> CLI::App& {
    CLI::App* const command = app.add_subcommand(name, help);
    command->add_flag("--json")->description("Print the result as one JSON object");
    return *command;
  };
  app.add_flag("--json")->group("");
  add_import_flags(add_command("import", "Make a store from a graph's files"), import);
  add_command("info", "Describe a store").add_option("store", train.store)->required();
  add_command("verify", "Read a whole store, and check every checksum").add_option("store", train.store)->required();
  CLI::App& plan_command = add_command("plan", "Plan a training run, and train nothing");
  add_training_flags(plan_command, train);
  plan_command.add_option("--out", train.run)->group("");  // So that `plan` can stand in for `train` in any command.
  CLI::App& train_command = add_command("train", "Train a model and score it");
  train_command.add_option("--out", train.run, "The folder for the model")->required()->type_name("RUN");
  add_training_flags(train_command, train);
  add_predict_flags(add_command("predict", "Write a trained model's predictions"), predict);

  try {
    app.parse(argc, argv);
    if (app.got_subcommand("import")) console.print(run_import(import, console));
    if (app.got_subcommand("info")) console.print(run_info(train.store));
    if (app.got_subcommand("verify")) console.print(run_verify(train.store, console));
    if (app.got_subcommand("plan")) console.print(run_plan(train, console));
    if (app.got_subcommand("train")) console.print(run_train(train, console));
    if (app.got_subcommand("predict")) console.print(run_predict(predict, console));
    if (std::fflush(stdout) == 0) return 0;
    console.say("capsule: cannot write to standard output; check where it leads");
    return 1;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const bool unknown = app.get_subcommands().empty() && !app.remaining().empty();
    console.fail((unknown ? "there is no command " + app.remaining().front() : error.what()) + "; see --help");
    return 2;
  } catch (const std::exception& error) {
    console.fail(error.what());
    return 1;
  }
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) {
  return cli::run(argc, argv);
}  // NOLINT(bugprone-exception-escape): only out of memory.
