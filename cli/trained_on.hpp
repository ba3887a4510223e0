// What a run has learnt from, in a line of its notes. A run that starts from it can then tell whether its own
// validation and test examples are still unseen.
#pragma once

#include <capsule/report/notes.hpp>

#include "commands.hpp"

namespace cli {

/// The notes of a run that starts from the one with the notes `earlier`, which are empty if there is none.
/// Unless it is ruled out that the earlier runs were trained on what this one is scored on, "doubt" says why not.
capsule::Notes lineage_of(const capsule::Notes& earlier, const capsule::Graph& graph, const TrainArguments& arguments);

/// Those among all of a run's notes.
capsule::Notes lineage_in(const capsule::Notes& notes);

/// Whether these are the notes of a run that started from the one that --from names, on this store.
bool is_work_of(const capsule::Notes& notes, const capsule::Graph& graph, const TrainArguments& arguments);

}  // namespace cli
