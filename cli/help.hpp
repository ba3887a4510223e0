// What the command says to someone who is lost: examples for --help, and the name that a mistyped one is near.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include <CLI/CLI.hpp>

namespace cli {

/// For the end of a command's help; with no name, of the program's.
std::string examples_of(std::string_view command);

/// The cause and the remedy of a command line that `app` could not parse.
std::string explain(const CLI::ParseError& error, const CLI::App& app, std::span<char*> words);

}  // namespace cli
