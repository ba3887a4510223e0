// Models whose input is a row that is learned for each node. The table of those rows need not fit in memory.
// docs/recommend.md says how they are trained.
#pragma once

#include <cstddef>

#include <capsule/core/error.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule {

/// He et al., SIGIR 2020: the mean of a node's learned row and of `layers` rounds of normalised sums of them. It reads
/// no features, and is a whole model of links.
struct LightGcn {
  std::size_t layers = 2;
  std::size_t width = 64;

  [[nodiscard]] Value forward(Value x) const {
    detail::require(width != 0, "a learned row has a width of 0", "give it at least one column");
    detail::Recorder& recorder = recorder_of(x);
    const detail::InScope scope{recorder};
    scope->merges = true;
    const auto table = [&](detail::InputTable which, std::size_t columns) {
      return Value{recorder, {.kind = detail::ops::Input{which}, .width = columns}};
    };
    Value rows = table(detail::InputTable::learned, width);
    Value sum = rows;
    const Value scale = inverse(pow(table(detail::InputTable::degrees, 1), 0.5));
    for (std::size_t layer = 0; layer < layers; ++layer) {
      rows = scale * aggregate(scale * rows, Aggregation::sum);
      sum = sum + rows;
    }
    const Value mean = sum / static_cast<double>(layers + 1);
    recorder.smoothed_rows = index_of(mean);
    return mean;
  }
};

/// The learned rows as they are: matrix factorisation, or with a `LinkDecoder` a model of a knowledge graph.
struct Embedding {
  std::size_t width = 64;

  [[nodiscard]] Value forward(Value x) const { return LightGcn{0, width}.forward(x); }
};

}  // namespace capsule
