// Waves that travel round a ring of sensors, with gaps, and their store.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>

#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "support/dense.hpp"
#include "support/numpy_files.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {

struct StoredSeries {
  static constexpr std::size_t nodes = 7;
  static constexpr std::size_t steps = 60;  // 36 to train, 12 to validate and 12 to test.

  ScratchFolder folder;
  Dense weights{nodes, nodes};  ///< From a row to a column. The last node has no edge.
  Dense values{steps, nodes};
  Graph graph = import();

 private:
  static std::string csv_of(const Dense& table) {
    std::string text;
    for (std::size_t i = 0; i < table.values.size(); ++i)
      text += fmt::format("{:.4f}{}", table.values[i], (i + 1) % table.columns == 0 ? '\n' : ',');
    return text;
  }

  Graph import() {
    Dice dice{3};
    for (std::size_t node = 0; node + 1 < nodes; ++node) {
      for (const std::size_t to : {(node + 1) % (nodes - 1), dice.below(nodes - 1)})
        weights(node, to) = static_cast<double>(1 + dice.below(8)) / 4;
    }
    for (std::size_t step = 0; step < steps; ++step) {
      for (std::size_t node = 0; node < nodes; ++node) {
        const double wave = std::sin(static_cast<double>(step) - static_cast<double>(node));
        values(step, node) = dice.chance(0.05) ? NAN : std::round(16 * (50 + 10 * wave + dice.uniform())) / 16;
      }
    }
    import_graph(GraphFiles{.adjacency = {save(folder / "adj.csv", csv_of(weights))},
                            .series = {save(folder / "speed.csv", csv_of(values))}},
                 folder / "store", {.memory = 16_MiB, .threads = 1, .split = {0.6, 0.2, 0.2}});
    return open(folder / "store");
  }
};

}  // namespace capsule::test
