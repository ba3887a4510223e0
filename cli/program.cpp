#include "program.hpp"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <new>
#include <optional>
#include <span>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/machine.hpp>
#include <capsule/storage/file.hpp>

#include "config.hpp"
#include "flags.hpp"
#include "help.hpp"

namespace cli {

Program::Program() {
  app.require_subcommand(1)->footer(examples_of(""));
  const auto add_command = [this](const std::string& name, const std::string& help) -> CLI::App& {
    CLI::App* const command = app.add_subcommand(name, help)->footer(examples_of(name));
    command->add_flag("--json")->description("Print the result as one JSON object");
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
  info_command.add_flag("--schema", wants_schema, "Print the schema of its import, which makes the same store again");
  add_command("verify", "Read a whole store, and check every checksum").add_option("store", train.store)->required();
  add_update_flags(add_command("update", "Add edges, nodes and labels to a store"), import, assignment_);
  CLI::App& partition_command = add_command("partition", "Cut a graph into even parts");
  add_partition_flags(partition_command, partition_, "How many");
  partition_command.get_option("--parts")->required();
  partition_command.add_option("--out", partition_.out, "A .csv or .npy file; default: STORE.parts.npy")
      ->type_name("FILE");
  add_force_flag(partition_command, partition_.force);
  CLI::App& reorder_command = add_command("reorder", "Copy a store, with neighbours side by side");
  add_partition_flags(reorder_command, partition_, "Default: one for 16,384 nodes");
  reorder_command.add_option("new-store", partition_.out, "Where the copy goes")->required();
  reorder_command.add_flag("--force", partition_.force, "Replace the store that is there");
  CLI::App& plan_command = add_command("plan", "Plan a training run, and train nothing");
  add_training_flags(plan_command, train);
  plan_command.add_option("--out", train.run)->group("");  // So that `plan` can stand in for `train` in any command.
  CLI::App& train_command = add_command("train", "Train a model and score it");
  train_command.add_option("--out", train.run, "The folder for the model")->required()->type_name("RUN");
  add_training_flags(train_command, train);
  add_predict_flags(add_command("predict", "Write a trained model's predictions"), predict);
  add_check_flags(add_command("check", "Test that a model's predictions do not depend on the future"), check_);
  add_pretrain_flags(add_command("pretrain", "Train one encoder on several graphs, with no labels"), pretrain_);
  add_adapt_flags(add_command("adapt", "Fit that encoder to a graph, from a few labels"), adapt_);
}

void Program::parse(std::vector<std::string> words) {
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
  std::ranges::reverse(words);  // As CLI11 takes them.
  app.parse(words);
}

Report Program::run(Console& console) const {
  const std::string name = app.get_subcommands().front()->get_name();
  if (name == "import") return run_import(import, console);
  if (name == "info") return run_info(train.store);
  if (name == "verify") return run_verify(train.store, console);
  if (name == "update") return run_update(import, assignment_, console);
  if (name == "partition") return run_partition(partition_, console);
  if (name == "reorder") return run_reorder(partition_, console);
  if (name == "plan") return run_plan(train, console);
  if (name == "train") return run_train(train, console);
  if (name == "predict") return run_predict(predict, console);
  if (name == "check") return run_check(check_, console);
  if (name == "pretrain") return run_pretrain(pretrain_, console);
  return run_adapt(adapt_, console);
}

std::string message_of(const std::exception& error) {
  using capsule::detail::memory_remedy;
  const std::optional<capsule::detail::AddressLimit> limit = capsule::detail::address_limit();
  const auto* const refusal = dynamic_cast<const std::system_error*>(&error);
  const std::error_code code = refusal != nullptr ? refusal->code() : std::error_code{};
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr || code == std::errc::not_enough_memory)
    return "out of memory; " + memory_remedy();
  if (code == std::errc::resource_unavailable_try_again) {
    return "the system refused a thread; " +
           (limit ? memory_remedy() : "lower --threads, or raise the limit on processes (ulimit -u)");
  }
  // The default budget follows the limit, and a larger one may not fit under it.
  const std::string message = error.what();
  const bool lacks_limit = limit && message.find("::memory`") != message.npos && message.find("ulimit") == message.npos;
  return lacks_limit ? fmt::format("under {}, {}", limit->name(), message) : message;
}

}  // namespace cli
