// The notes in a run's checkpoint, from which `predict` and `--resume` build its trainer again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include <capsule/report/notes.hpp>

#include "commands.hpp"

namespace cli {

/// As the notes have it.
std::string fingerprint_of(const capsule::Graph& graph);

/// Every flag that shapes a run, with its value as TOML writes it.
capsule::Notes settings_of(const TrainArguments& arguments);

capsule::Notes notes_for(const std::filesystem::path& run, const capsule::Graph& graph, const TrainArguments& arguments,
                         std::size_t memory, std::size_t device_memory);

/// The text of config.toml.
std::string config_of(const capsule::Notes& notes);

/// Refuses another model or store, fills in what the run was given and `arguments` leave open, and returns what else
/// differs.
std::vector<std::string> continue_from(const std::filesystem::path& run, const capsule::Notes& notes,
                                       std::size_t epochs_done, const capsule::Graph& graph, TrainArguments& arguments);

/// With the flags that make the model of the run with these notes, where they are left open. Refuses another model.
TrainArguments with_model_of(const std::filesystem::path& run, const capsule::Notes& notes, TrainArguments arguments);

/// Where no budget is given, the one that the checkpoint with these notes came to choose on as many ranks.
TrainArguments with_chosen_budgets(TrainArguments arguments, const capsule::Notes& notes);

/// The run's arguments, with the store and the budgets that `given` has in their place.
TrainArguments arguments_from(const std::filesystem::path& run, const capsule::Notes& notes,
                              const PredictArguments& given);

/// Refuses a store whose features do not mean what the run's did.
void check_store(const std::filesystem::path& run, const capsule::Notes& notes, const capsule::Graph& graph,
                 bool chosen);

/// Whether the run was trained on this graph, in whatever order of its nodes.
bool is_same_graph(const capsule::Notes& notes, const capsule::Graph& graph);

}  // namespace cli
