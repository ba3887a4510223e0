// The networks of MDGMIX (Zheng, Yang, Guan, Zhao and Huang, ICML 2026): one encoder for graphs of any domain, and the
// classifier that is made of it for a new one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {
namespace detail {

/// Every domain's features are brought to so many columns.
inline constexpr std::size_t aligned_width = 50;
inline constexpr float least_square = 1e-20F;  // Added to a row's squared length, so that a row of zeros stays one.

inline Value unit_rows(Value x) { return x * pow(sum_heads(x * x, x.width()) + least_square, -0.5); }

struct MixEncoder {
  std::size_t hidden = 0;

  [[nodiscard]] Value forward(Value x) const {
    for (const int depth : {0, 1}) {
      x = apply_named(fmt::format("norms.{}", depth), BatchNorm{}, x);
      x = leaky_relu(apply_named(fmt::format("convs.{}", depth), GcnConv{x.width(), hidden}, x));
    }
    return x;
  }
};

/// A model's parameters on the host, found by name.
struct ParameterSet {
  std::vector<Parameter> parameters;
  std::vector<float> values;

  explicit ParameterSet(const Program& recording)
      : parameters{recording.parameters}, values(recording.parameter_count()) {}

  [[nodiscard]] const Parameter& find(std::string_view name) const {
    return *std::ranges::find(parameters, name, &Parameter::name);
  }
  std::span<float> operator[](std::string_view name) {
    return std::span{values}.subspan(find(name).offset, find(name).size());
  }
  std::span<const float> operator[](std::string_view name) const {
    return std::span{values}.subspan(find(name).offset, find(name).size());
  }

  /// Those that both have.
  void copy_from(const ParameterSet& other) {
    for (const Parameter& theirs : other.parameters) {
      if (std::ranges::count(parameters, theirs.name, &Parameter::name) != 0)
        std::ranges::copy(other[theirs.name], (*this)[theirs.name].begin());
    }
  }
};

}  // namespace detail

/// Aligns the features, scales them by a prompt, encodes, and gives the cosine to each class's prototype. It is an
/// ordinary model, whose weights adapt() finds.
struct PromptedClassifier {
  std::size_t hidden = 256;
  std::size_t outputs = 0;

  [[nodiscard]] Value forward(Value x) const {
    recorder_of(x).program.aligns_features = true;
    const Value aligned = detail::unit_rows(linear(x, detail::aligned_width, {"align"}));
    const Value encoded = detail::MixEncoder{hidden}.forward(scale_columns(aligned, "prompt"));
    return linear(detail::unit_rows(encoded), outputs, {"prototypes", false});
  }
};

}  // namespace capsule
