// The commands and their flags as one object, which main() and the Python package both parse words with and run.
#pragma once

#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "commands.hpp"

namespace cli {

/// The flags point into it. A caller may add to the arguments what no flag can say, such as its own tables.
class Program {
 public:
  Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() = default;

  /// The words after the program's name. It throws CLI::ParseError for wrong usage, and for --help.
  void parse(std::vector<std::string> words);
  Report run(Console& console) const;

  CLI::App app{"Trains graph neural networks on graphs larger than memory.", "capsule"};
  ImportArguments import;
  TrainArguments train;
  PredictArguments predict;
  bool wants_schema = false;

 private:
  CheckArguments check_;
  PartitionArguments partition_;
  PretrainArguments pretrain_;
  AdaptArguments adapt_;
  std::filesystem::path assignment_;
};

/// What to tell the user. If it is about memory or threads, it names the limit that the process runs under.
std::string message_of(const std::exception& error);

}  // namespace cli
