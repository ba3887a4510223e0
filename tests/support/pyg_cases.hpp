// Trains one step from the weights of a case that PyG has made, and compares all that comes out.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <capsule/capsule.hpp>

#include "support/dense.hpp"
#include "support/gradients.hpp"
#include "support/trainers.hpp"

namespace capsule::test {

inline std::vector<float> laid_out(const nlohmann::json& by_name, const std::vector<Parameter>& parameters) {
  std::vector<float> flat;
  for (const auto& [name, values] : by_name.items()) {
    const auto parameter = std::ranges::find(parameters, name, &Parameter::name);
    REQUIRE_MESSAGE(parameter != parameters.end(), name);
    REQUIRE(parameter->size() == values.size());
    flat.resize(std::max(flat.size(), parameter->offset + parameter->size()));
    std::ranges::copy(values.get<std::vector<float>>(), &flat[parameter->offset]);
  }
  return flat;
}

/// With `scales`, the gradient is by other weights, and is not compared.
inline void check_as_in_pyg(const Graph& graph, const AnyModel& model, const nlohmann::json& expected,
                            bool preaggregate, bool scales) {
  std::vector<std::vector<float>> gradients;
  OutOfCoreTrainer trainer{graph,
                           model,
                           {.memory = 16_MiB, .fanout = {-1}, .preaggregate = preaggregate, .scale_features = scales},
                           AnyMethod{},
                           GradientLog{&gradients}};
  CHECK(trainer.parameters().size() == expected["weights"].size());
  trainer.set_weights(laid_out(expected["weights"], trainer.parameters()));
  CHECK(std::abs(trainer.fit(1).front().loss - expected["loss"].get<double>()) < 1e-5);
  std::vector<float> slopes = laid_out(expected["gradients"], trainer.parameters());
  slopes.resize(std::max(slopes.size(), gradients.front().size()));  // PyG has none for what no label depends on.
  if (!scales) CHECK(mismatch(gradients.front(), slopes) < 1e-5);
  CHECK(mismatch(predicted(trainer), expected["out"].get<std::vector<double>>()) < 1e-5);
}

}  // namespace capsule::test
