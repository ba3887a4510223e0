// The capsule command. Its exit status is 0 for success, 1 for a failure and 2 for wrong usage.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>

#include <CLI/CLI.hpp>

#include "help.hpp"
#include "launch.hpp"
#include "process.hpp"
#include "program.hpp"
#include "terminal.hpp"

namespace cli {
namespace {

int run(int argc, char** argv) {
  Terminal terminal{std::find(argv, argv + argc, std::string_view{"--json"}) != argv + argc};
  Program program;
  CLI::App& app = program.app;
  capsule::detail::AnyCommunicator ranks;
  try {
    program.parse({argv + std::min(argc, 1), argv + argc});
    if (app.got_subcommand("plan") || app.got_subcommand("train") || app.got_subcommand("predict")) {
      ranks = launched_ranks();
      program.train.machine.options.communicator = program.predict.machine.options.communicator = ranks;
      terminal.set_rank(ranks.rank);
    }
    if (program.wants_schema) {
      terminal.print("schema", schema_of_store(program.train.store));
    } else {
      const Report report = program.run(terminal);
      terminal.print(report);
      if (report.back().first == "error") return 1;
    }
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return 0;
    terminal.say("capsule: cannot write to standard output; check where it leads");
    return 1;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    terminal.fail(explain(error, app, {argv, argv + argc}));
    return 2;
  } catch (const std::exception& error) {
    const std::string message = message_of(error);
    ranks.fail(terminal.reworded(message));
    terminal.fail(message);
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
