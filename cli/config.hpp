// Flags in a TOML file: a key for each, without its dashes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

namespace cli {

/// The words that a file adds to `command`, for the flags that are not among those `given`. Its table [run] only
/// describes a run, and is passed over.
std::vector<std::string> words_from_config(std::string_view toml, const std::string& name, CLI::App& command,
                                           std::span<const std::string> given);

}  // namespace cli
