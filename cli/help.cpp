#include "help.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/spelling.hpp>

namespace cli {
namespace {

constexpr std::array example_lines{"import --edges edges.csv --features nodes.csv my.capsule --undirected",
                                   "train my.capsule --out run --memory 512MiB",
                                   "predict run --out predictions.csv",
                                   "import ogbn_products products.capsule --undirected --memory 1GiB",
                                   "import --adjacency weights.csv --series speeds.csv traffic.capsule",
                                   "import schema.toml bank.capsule",
                                   "info my.capsule --json",
                                   "verify my.capsule",
                                   "update my.capsule --edges new_edges.csv",
                                   "update bank.capsule new_rows.toml",
                                   "partition my.capsule --parts 8 --out parts.csv",
                                   "reorder my.capsule ordered.capsule",
                                   "plan my.capsule --model gat --memory 512MiB",
                                   "train my.capsule --out run --model gcn --layers 2 --method exact --epochs 200",
                                   "train my.capsule --out run --config run/config.toml --epochs 40 --resume",
                                   "train bank.capsule --out today --from yesterday",
                                   "predict run --out embeddings.npy --embeddings --split test",
                                   "predict run --out june.csv --at 2024-06-01",
                                   "check run",
                                   "pretrain papers.capsule products.capsule --out run",
                                   "adapt run my.capsule --shots 5"};
constexpr std::size_t first_steps = 3;

std::string remedy_for(std::string_view wrong, const std::vector<std::string>& names) {
  const auto distance = [&](std::string_view name) {
    return wrong.size() > 4 && name.starts_with(wrong) ? 1 : capsule::detail::edits_between(wrong, name);
  };
  const std::string nearest = std::ranges::min(names, {}, distance);
  return distance(nearest) <= 2 ? fmt::format("did you mean {}?", nearest) : "see --help";
}

std::vector<std::string> flags_of(const CLI::App& command) {
  std::vector<const CLI::App*> groups = command.get_subcommands(nullptr);
  groups.push_back(&command);
  std::vector<std::string> flags;
  for (const CLI::App* const group : groups) {
    for (const CLI::Option* const option : group->get_options()) {
      for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
    }
  }
  return flags;
}

}  // namespace

std::string examples_of(std::string_view command) {
  std::string text = "Examples:";
  for (const std::string_view line :
       std::span{example_lines}.first(command.empty() ? first_steps : example_lines.size())) {
    if (line.starts_with(command)) text += fmt::format("\n  capsule {}", line);
  }
  return text;
}

std::string explain(const CLI::ParseError& error, const CLI::App& app, std::span<char*> words) {
  if (app.get_subcommands().empty() && !app.remaining().empty()) {
    std::vector<std::string> commands;
    for (const CLI::App* const command : app.get_subcommands(nullptr)) commands.push_back(command->get_name());
    const std::string wrong = app.remaining().front();
    return fmt::format("there is no command {}; {}", wrong, remedy_for(wrong, commands));
  }
  for (const CLI::App* const command : app.get_subcommands()) {
    const std::vector<std::string> flags = flags_of(*command);
    for (const std::string_view word : words) {
      const std::string_view flag = word.substr(0, word.find('='));
      if (flag.size() > 2 && flag.starts_with("--") && std::ranges::count(flags, flag) == 0)
        return fmt::format("{} has no flag {}; {}", command->get_name(), flag, remedy_for(flag, flags));
    }
  }
  return fmt::format("{}; see --help", error.what());
}

}  // namespace cli
