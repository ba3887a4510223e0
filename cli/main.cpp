// The capsule command: its subcommands and exit status. 0 is success, 1 a failure, 2 wrong usage.
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

#include <capsule/storage/file.hpp>

#include "commands.hpp"
#include "config.hpp"
#include "flags.hpp"
#include "help.hpp"
#include "launch.hpp"
#include "process.hpp"

namespace cli {
namespace {

/// The command line, with what a --config file adds, in the reverse order that CLI11 takes.
std::vector<std::string> words_of(std::span<char*> arguments, CLI::App& app) {
  std::vector<std::string> words{arguments.begin(), arguments.end()};
  std::string path;
  CLI::App* command = nullptr;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto named = app.get_subcommands([&](CLI::App* one) { return one->get_name() == words[i]; });
    if (command == nullptr && !named.empty()) command = named.front();
    if (words[i] == "--config" && i + 1 < words.size()) path = words[i + 1];
    if (words[i].starts_with("--config=")) path = words[i].substr(words[i].find('=') + 1);
  }
  if (command != nullptr && !path.empty()) {
    const auto file = capsule::detail::File::open(path);
    if (file.size() > 1 << 20) throw capsule::Error{path + " is larger than 1MiB", "check that it is the right file"};
    std::string text(file.size(), '\0');
    file.read(0, std::as_writable_bytes(std::span{text}));
    std::ranges::copy(words_from_config(text, path, *command, words), std::back_inserter(words));
  }
  return {words.rbegin(), words.rend()};
}

int run(int argc, char** argv) {
  const auto has = [&](std::string_view flag) { return std::find(argv, argv + argc, flag) != argv + argc; };
  Console console{has("--json"), has("--keywords") ? Caller::python : Caller::command};
  ImportArguments import;
  TrainArguments train;
  PredictArguments predict;
  CheckArguments check;
  PartitionArguments partition;
  PretrainArguments pretrain;
  AdaptArguments adapt;
  std::filesystem::path assignment;
  capsule::detail::AnyCommunicator ranks;

  CLI::App app{"Trains graph neural networks on graphs larger than memory.", "capsule"};
  app.require_subcommand(1)->footer(examples_of(""));
  const auto add_command = [&](const std::string& name, const std::string& help) -> CLI::App& {
    CLI::App* const command = app.add_subcommand(name, help)->footer(examples_of(name));
    command->add_flag("--json")->description("Print the result as one JSON object");
    command->add_flag("--keywords")->group("");  // The Python package's: messages name its keywords.
    if (name != "info" && name != "verify")
      command->add_option("--config")
          ->description("Flags from a TOML file; the command line overrules it")
          ->type_name("FILE");
    return *command;
  };
  app.set_version_flag("--version", "capsule " CAPSULE_VERSION);
  app.add_flag("--json")->group("");
  add_import_flags(add_command("import", "Make a store from a graph's files"), import);
  CLI::App& info_command = add_command("info", "Describe a store");
  info_command.add_option("store", train.store)->required();
  bool wants_schema = false;
  info_command.add_flag("--schema", wants_schema, "Print the schema of its import, which makes the same store again");
  add_command("verify", "Read a whole store, and check every checksum").add_option("store", train.store)->required();
  add_update_flags(add_command("update", "Add edges, nodes and labels to a store"), import, assignment);
  CLI::App& partition_command = add_command("partition", "Cut a graph into even parts");
  add_partition_flags(partition_command, partition, "How many");
  partition_command.get_option("--parts")->required();
  partition_command.add_option("--out", partition.out, "A .csv or .npy file; default: STORE.parts.npy")
      ->type_name("FILE");
  add_force_flag(partition_command, partition.force);
  CLI::App& reorder_command = add_command("reorder", "Copy a store, with neighbours side by side");
  add_partition_flags(reorder_command, partition, "Default: one for 16,384 nodes");
  reorder_command.add_option("new-store", partition.out, "Where the copy goes")->required();
  reorder_command.add_flag("--force", partition.force, "Replace the store that is there");
  CLI::App& plan_command = add_command("plan", "Plan a training run, and train nothing");
  add_training_flags(plan_command, train);
  plan_command.add_option("--out", train.run)->group("");  // So that `plan` can stand in for `train` in any command.
  CLI::App& train_command = add_command("train", "Train a model and score it");
  train_command.add_option("--out", train.run, "The folder for the model")->required()->type_name("RUN");
  add_training_flags(train_command, train);
  add_predict_flags(add_command("predict", "Write a trained model's predictions"), predict);
  add_check_flags(add_command("check", "Test that a model's predictions do not depend on the future"), check);
  add_pretrain_flags(add_command("pretrain", "Train one encoder on several graphs, with no labels"), pretrain);
  add_adapt_flags(add_command("adapt", "Fit that encoder to a graph, from a few labels"), adapt);

  try {
    app.parse(words_of({argv + std::min(argc, 1), argv + argc}, app));
    if (app.got_subcommand("plan") || app.got_subcommand("train") || app.got_subcommand("predict")) {
      train.machine.options.communicator = predict.machine.options.communicator = ranks = launched_ranks();
      console.set_rank(ranks.rank);
    }
    if (app.got_subcommand("import")) console.print(run_import(import, console));
    if (app.got_subcommand("info"))
      wants_schema ? console.print("schema", schema_of_store(train.store)) : console.print(run_info(train.store));
    if (app.got_subcommand("verify")) console.print(run_verify(train.store, console));
    if (app.got_subcommand("update")) console.print(run_update(import, assignment, console));
    if (app.got_subcommand("partition")) console.print(run_partition(partition, console));
    if (app.got_subcommand("reorder")) console.print(run_reorder(partition, console));
    if (app.got_subcommand("plan")) console.print(run_plan(train, console));
    if (app.got_subcommand("train")) console.print(run_train(train, console));
    if (app.got_subcommand("predict")) console.print(run_predict(predict, console));
    if (app.got_subcommand("check") && !run_check(check, console)) return 1;
    if (app.got_subcommand("pretrain")) console.print(run_pretrain(pretrain, console));
    if (app.got_subcommand("adapt")) console.print(run_adapt(adapt, console));
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return 0;
    console.say("capsule: cannot write to standard output; check where it leads");
    return 1;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    console.fail(explain(error, app, {argv, argv + argc}));
    return 2;
  } catch (const std::exception& error) {
    const std::string message = message_of(error);
    ranks.fail(console.reworded(message));
    console.fail(message);
    return 1;
  }
}

}  // namespace

}  // namespace cli

int main(int argc, char** argv) {
  cli::settle_process();
  try {
    return cli::run(argc, argv);
  } catch (const std::exception& error) {  // There is no console yet, or no memory for its report.
    const std::string message = cli::in_words_of(cli::Caller::command, cli::message_of(error));
    static_cast<void>(std::fprintf(stderr, "capsule: %s\n", message.c_str()));
    return 1;
  }
}
