// A row that is learned for each node. The table of those rows need not fit in memory. docs/recommend.md says how they
// are trained.
#pragma once

#include <cstddef>

#include <capsule/core/error.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule {

/// Each node's learned row, whatever it is given. Under other layers it is an input, which may stand beside the
/// features. Alone it is matrix factorisation, or with a `LinkDecoder` a model of a knowledge graph.
struct Embedding {
  std::size_t width = 64;
  bool all_types = false;  ///< Else, under other layers, types with features get zeros if some type has none.

  [[nodiscard]] Value forward(Value x) const {
    detail::Recorder& recorder = recorder_of(x);
    detail::require(width != 0, "a learned row has a width of 0", "give it at least one column");
    detail::require(recorder.program.rows.width == 0, "the model has two tables of learned rows",
                    "call Embedding once, and use its value twice");
    recorder.program.rows = {width, all_types};
    const Value rows{recorder, {.kind = detail::ops::Input{detail::InputTable::learned}, .width = width}};
    recorder.smoothed_rows = index_of(rows);
    return rows;
  }
};

/// He et al., SIGIR 2020: the mean of a node's learned row and of `layers` rounds of normalised sums of them. It reads
/// no features.
struct LightGcn {
  std::size_t layers = 2;
  std::size_t width = 64;

  [[nodiscard]] Value forward(Value x) const {
    detail::Recorder& recorder = recorder_of(x);
    const detail::InScope scope{recorder};
    scope->merges = true;
    Value rows = Embedding{width, true}.forward(x);
    Value sum = rows;
    const Value degrees{recorder, {.kind = detail::ops::Input{detail::InputTable::degrees}, .width = 1}};
    const Value scale = inverse(pow(degrees, 0.5));
    for (std::size_t layer = 0; layer < layers; ++layer) {
      rows = scale * aggregate(scale * rows, Aggregation::sum);
      sum = sum + rows;
    }
    const Value mean = sum / static_cast<double>(layers + 1);
    recorder.smoothed_rows = index_of(mean);
    return mean;
  }
};

}  // namespace capsule
