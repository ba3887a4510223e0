// The kinds of flag, and each command's set of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include <capsule/core/sizes.hpp>

#include "commands.hpp"

namespace cli {

inline constexpr const char* memory_help = "The most that the command keeps resident, as 512MiB or 2G";

inline void add_size(CLI::App& command, const std::string& flag, std::size_t& bytes, const std::string& help) {
  const auto parse = [&bytes, flag](const std::string& text) {
    try {
      bytes = std::max<std::size_t>(capsule::parse_size(text), 1);  // To the library, zero means "choose".
    } catch (const capsule::Error& error) {
      throw CLI::ValidationError{flag, error.what()};
    }
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("SIZE");
}

inline void add_count(CLI::App& command, const std::string& flag, std::size_t& count, const std::string& help,
                      int most = 1 << 30, int least = 1) {
  auto* option = command.add_option(flag, count, help)->check(CLI::Range(least, most).description(""))->type_name("N");
  if (count != 0) option->capture_default_str();
}

inline void add_choice(CLI::App& command, const std::string& flag, std::string& choice,
                       const std::vector<std::string>& names, const std::string& help) {
  command.add_option(flag, choice, help)->check(CLI::IsMember(names))->capture_default_str()->type_name("NAME");
}

template <class T>
using Names = std::map<std::string, T>;

template <class Target, class T>
void add_named(CLI::App& command, const std::string& flag, Target& target, const Names<T>& names,
               const std::string& help) {
  const auto set = [&target, names](const std::string& name) { target = names.at(name); };
  command.add_option_function<std::string>(flag, set, help)->check(CLI::IsMember(names))->type_name("NAME");
}

// In import_flags.cpp.
/// Those that any table of pairs may need.
void add_pair_flags(CLI::App& group, capsule::TableOptions& table);
void add_import_flags(CLI::App& command, ImportArguments& import);
void add_update_flags(CLI::App& command, ImportArguments& update, std::filesystem::path& assignment);

// In model_flags.cpp.
void add_force_flag(CLI::App& command, bool& force);
void add_partition_flags(CLI::App& command, PartitionArguments& partition, const std::string& about_parts);
void add_training_flags(CLI::App& command, TrainArguments& train);
void add_predict_flags(CLI::App& command, PredictArguments& predict);
void add_check_flags(CLI::App& command, CheckArguments& check);
void add_pretrain_flags(CLI::App& command, PretrainArguments& pretrain);
void add_adapt_flags(CLI::App& command, AdaptArguments& adapt);

}  // namespace cli
