// A generated graph with its store, and what tests of budgets share.
#pragma once

#include <cstddef>
#include <filesystem>
#include <iterator>
#include <string>
#include <utility>

#include <capsule/core/sizes.hpp>

#include "support/graphs.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {

struct Stored {
  explicit Stored(TestGraph made) : data{std::move(made)}, graph{data.import_to(folder / "store")} {}
  explicit Stored(const GraphRecipe& recipe = {}) : Stored{TestGraph{recipe}} {}

  ScratchFolder folder;
  TestGraph data;
  Graph graph;
};

/// The size at the end of "raise `Options::memory` to at least SIZE".
inline std::size_t size_named_in(const std::string& message) {
  return parse_size(message.substr(message.rfind(' ') + 1));
}

}  // namespace capsule::test
