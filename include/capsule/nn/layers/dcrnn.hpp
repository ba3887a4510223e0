// DCRNN (Li, Yu, Shahabi and Liu, ICLR 2018): an encoder and a decoder of GRUs whose linear maps are diffusions.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {

/// It reads one column for each time step, and gives `horizon` more. The decoder feeds on its own forecasts, in
/// training too, and each of those is a change to the one before.
struct Dcrnn {
  std::size_t horizon = 12;
  std::size_t layers = 2;
  std::size_t hidden = 32;
  std::size_t hops = 2;  ///< Of each diffusion, in each direction.

  [[nodiscard]] Value forward(Value series) const {
    if (horizon == 0 || layers == 0)
      throw Error{"a DCRNN has no step or no layer", "give `Dcrnn::horizon` and `Dcrnn::layers` 1 or more"};
    Value latest = columns(series, 0, 1);
    std::vector states(layers, zeros(latest));
    for (std::size_t step = 0; step < series.width(); ++step)
      advance("encoder", latest = columns(series, step, 1), states);
    recorder_of(series).program.embedding = index_of(states.back());

    std::optional<Value> forecasts;
    for (std::size_t step = 0; step < horizon; ++step) {
      advance("decoder", latest, states);
      latest = latest + linear(states.back(), 1, {.name = "head", .shared = true});
      forecasts = forecasts ? concat(*forecasts, latest) : latest;
    }
    return forecasts.value_or(latest);
  }

 private:
  [[nodiscard]] Value zeros(Value column) const {
    return detail::record(0 * column, {.kind = detail::ops::Repeat{}, .width = hidden});
  }

  void advance(const char* name, Value x, std::vector<Value>& states) const {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const Value state = states[layer];
      const Value gates = sigmoid(convolve(concat(x, state), 2 * hidden, fmt::format("{}.{}.gates", name, layer)) + 1);
      const Value recalled = columns(gates, 0, hidden) * state;
      const Value candidate = tanh(convolve(concat(x, recalled), hidden, fmt::format("{}.{}.candidate", name, layer)));
      x = states[layer] = candidate + columns(gates, hidden, hidden) * (state - candidate);
    }
  }

  [[nodiscard]] Value convolve(Value x, std::size_t width, const std::string& name) const {
    Value sum = linear(x, width, {.name = name + ".own", .shared = true});
    for (const Walk walk : {Walk::along, Walk::against}) {
      Value reached = x;
      for (std::size_t hop = 1; hop <= hops; ++hop) {
        reached = diffuse(reached, walk);
        const std::string term = fmt::format("{}.{}{}", name, walk == Walk::along ? "along" : "against", hop);
        sum = sum + linear(reached, width, {.name = term, .bias = false, .shared = true});
      }
    }
    return sum;
  }
};

}  // namespace capsule
