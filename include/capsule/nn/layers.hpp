// The layers that ship, and the two ways to stack them. A layer is any type with `Value forward(Value) const`.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/nn/value.hpp>

namespace capsule {

template <class L>
concept Layer = requires(const L& layer, Value x) {
  { layer.forward(x) } -> std::same_as<Value>;
};

/// Runs a layer, with "NAME." before the names of its parameters.
template <class L>
Value apply_named(std::string_view name, const L& layer, Value x) {
  static_assert(Layer<L>, "Layer: give it a const member forward(Value) that returns a Value");
  std::string& scope = recorder_of(x).scope;
  const std::string outer = std::exchange(scope, fmt::format("{}{}.", scope, name));
  const Value y = layer.forward(x);
  scope = outer;
  return y;
}

namespace detail {

inline void expect_width(Value x, std::size_t inputs, std::string_view layer) {
  if (x.width() == inputs) return;
  throw Error{fmt::format("a {} takes {} columns and is given {}", layer, inputs, x.width()),
              "match it to the layer before, or to graph.feature_width()"};
}

}  // namespace detail

struct Linear {
  std::size_t inputs = 0;
  std::size_t outputs = 0;

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "Linear");
    return linear(x, outputs, {.name = ""});
  }
};

/// Kipf and Welling, ICLR 2017.
struct GcnConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "GcnConv");
    return linear(aggregate(x, Aggregation::gcn), outputs, {.init = Init::glorot});
  }
};

/// GraphSAGE with the mean aggregator (Hamilton, Ying and Leskovec, NeurIPS 2017).
struct SageConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "SageConv");
    const Value neighbours = linear(aggregate(x, Aggregation::mean), outputs, {.name = "lin_l"});
    return neighbours + linear(x, outputs, {.name = "lin_r", .bias = false});
  }
};

struct Relu {
  [[nodiscard]] static Value forward(Value x) { return relu(x); }
};

struct Dropout {
  float probability = 0.5F;

  [[nodiscard]] Value forward(Value x) const { return dropout(x, probability); }
};

template <class... Layers>
class Sequential {
  static_assert((Layer<Layers> && ...), "Layer: give it a const member forward(Value) that returns a Value");

 public:
  explicit Sequential(Layers... layers) : layers_{std::move(layers)...} {}

  [[nodiscard]] Value forward(Value x) const {
    std::size_t index = 0;
    std::apply([&](const auto&... layer) { ((x = apply_named(std::to_string(index++), layer, x)), ...); }, layers_);
    return x;
  }

 private:
  std::tuple<Layers...> layers_;
};

/// `layers` of `Conv{inputs, outputs}`, with ReLU and dropout between them. Its depth is chosen at run time.
template <Layer Conv>
struct Stack {
  std::size_t layers = 3;
  std::size_t hidden = 256;
  std::size_t outputs = 0;
  float dropout = 0.5F;

  [[nodiscard]] Value forward(Value x) const {
    for (std::size_t depth = 0; depth < layers; ++depth) {
      const bool last = depth + 1 == layers;
      x = apply_named(fmt::format("convs.{}", depth), Conv{x.width(), last ? outputs : hidden}, x);
      if (!last) x = capsule::dropout(relu(x), dropout);
    }
    return x;
  }
};

}  // namespace capsule
