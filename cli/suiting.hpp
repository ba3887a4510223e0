// Makes a command line suit its store: fills in what that decides, and refuses flags that would do nothing.
#pragma once

#include <cstddef>
#include <string>

#include <capsule/graph/graph.hpp>

#include "commands.hpp"

namespace cli {

TrainArguments suited_to(const capsule::Graph& graph, TrainArguments arguments, Console& console);

}  // namespace cli
