// The layers that ship, and the two ways to stack them. A layer is any type with `Value forward(Value) const`.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/nn/layers/messages.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {

template <class L>
concept Layer = requires(const L& layer, Value x) {
  { layer.forward(x) } -> std::same_as<Value>;
};

/// Runs a layer, with "NAME." before the names of its parameters.
template <class L>
Value apply_named(std::string_view name, const L& layer, Value x) {
  static_assert(Layer<L>, "Layer: give it a const member forward(Value) that returns a Value");
  const detail::InScope scope{recorder_of(x), name};
  if constexpr (Layer<L>) x = layer.forward(x);
  return x;
}

namespace detail {

inline void expect_width(Value x, std::size_t inputs, std::string_view layer) {
  require(x.width() == inputs, fmt::format("a {} takes {} columns and is given {}", layer, inputs, x.width()),
          "match it to the layer before, or to graph.feature_width()");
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

/// Over each row.
struct LayerNorm {
  [[nodiscard]] static Value forward(Value x) {
    return add_bias(scale_columns(detail::record(x, {.kind = detail::ops::LayerNorm{}})));
  }
};

/// While training, over the rows of each batch; afterwards, by running statistics.
struct BatchNorm {
  [[nodiscard]] static Value forward(Value x) {
    const auto running = [&](const char* name, float value) {
      return recorder_of(x).add_vector(name, x.width(), value, false);
    };
    const detail::Op op{.kind = detail::ops::BatchNorm{},
                        .weights = {running("running_mean", 0), running("running_var", 1)}};
    return add_bias(scale_columns(detail::record(x, op)));
  }
};

enum class Norm : std::uint8_t { none, layer, batch };

namespace detail {

inline Value apply_norm(std::string_view name, Norm norm, Value x) {
  if (norm == Norm::none) return x;
  return norm == Norm::layer ? apply_named(name, LayerNorm{}, x) : apply_named(within(name, "module"), BatchNorm{}, x);
}

}  // namespace detail

/// Kipf and Welling, ICLR 2017.
struct GcnConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  bool weighted = false;  ///< Use the edges' weights, in the sums and in the degrees.

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "GcnConv");
    const detail::InScope scope{recorder_of(x)};
    ++recorder_of(x).program.gcn_layers;
    return add_bias(linear(propagate(x), outputs, {.bias = false, .init = Init::glorot}));
  }

 private:
  [[nodiscard]] Value propagate(Value x) const {
    if (!weighted) return aggregate(x, Aggregation::gcn);
    const Value scale = pow(weighted_degrees(x) + 1, -0.5);
    return scale * (scale * x + to_nodes(at_sources(x) * (edge_weights(x) * at_sources(scale)), Reduce::sum));
  }
};

/// GraphSAGE (Hamilton, Ying and Leskovec, NeurIPS 2017).
struct SageConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  Reduce reduce = Reduce::mean;

  [[nodiscard]] Value forward(Value x) const {
    detail::expect_width(x, inputs, "SageConv");
    const detail::InScope scope{recorder_of(x)};
    const Value neighbours = linear(aggregate(x, reduce), outputs, {.name = "lin_l"});
    return neighbours + linear(x, outputs, {.name = "lin_r", .bias = false});
  }
};

namespace detail {

/// Xu, Hu, Leskovec and Jegelka, ICLR 2019: GIN-0, with two linear maps. `OfEdges`, it is Hu et al.'s GINE, ICLR 2020,
/// whose message is the ReLU of the source's row plus a linear map of the edge's features.
template <bool OfEdges>
struct BasicGinConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  Norm norm = Norm::none;  ///< Between the two maps.

  [[nodiscard]] Value forward(Value x) const {
    expect_width(x, inputs, OfEdges ? "GineConv" : "GinConv");
    const InScope scope{recorder_of(x)};
    recorder_of(x).add_vector("eps", 1, 0, false);  // Always zero, but PyG's layer expects to load it.
    const Value inner = linear(x + heard(x), outputs, {"nn.lins.0"});
    return linear(relu(apply_norm("nn.norms.0", norm, inner)), outputs, {"nn.lins.1"});
  }

 private:
  static Value heard(Value x) {
    if (!OfEdges) return aggregate(x, Aggregation::sum);
    const Value sent = at_sources(x);
    return to_nodes(relu(sent + linear(edge_features(x), x.width())), Reduce::sum);
  }
};

/// As in PyG, a node's self loop has the mean of the features of its other incoming edges.
inline Value edge_features_with_loops(Value any) {
  const Value stored = edge_features(any, SelfLoops::one_each);
  const Value is_loop{recorder_of(any), {.kind = ops::AddedLoops{}, .width = 1, .space = spaces::looped_edges}};
  const Value sums = to_nodes(stored, Reduce::sum);
  const Value means = sums * inverse(to_nodes(1 - is_loop, Reduce::sum));
  return stored + at_targets(means, SelfLoops::one_each) * is_loop;
}

/// Velickovic et al., ICLR 2018; or, if `Dynamic`, Brody, Alon and Yahav's GATv2, ICLR 2022.
template <bool Dynamic>
struct BasicGatConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;  ///< Of all the heads side by side; or of each, if they are averaged.
  std::size_t heads = 1;
  bool average = false;
  float dropout = 0;           ///< Of the attention.
  bool edge_features = false;  ///< Let the attention see them, as PyG's does with `edge_dim`.

  [[nodiscard]] Value forward(Value x) const {
    expect_width(x, inputs, "GatConv");
    const InScope scope{recorder_of(x)};
    constexpr SelfLoops loops = SelfLoops::one_each;
    const std::size_t width = average ? outputs * heads : outputs;
    const Value sent = linear(x, width, {Dynamic ? "lin_l" : "lin", Dynamic, Init::glorot});
    const auto plus_edges = [&](Value of_ends) {
      if (!edge_features) return of_ends;
      const Value mapped = linear(edge_features_with_loops(x), width, {"lin_edge", false, Init::glorot});
      return of_ends + (Dynamic ? mapped : score_heads(mapped, heads, "att_edge"));
    };
    const Value scores = [&] {
      if constexpr (Dynamic) {
        const Value own = linear(x, width, {"lin_r", true, Init::glorot});
        return score_heads(leaky_relu(plus_edges(at_sources(sent, loops) + at_targets(own, loops)), 0.2), heads, "att");
      } else {
        const Value of_sources = at_sources(score_heads(sent, heads, "att_src"), loops);
        return leaky_relu(plus_edges(of_sources + at_targets(score_heads(sent, heads, "att_dst"), loops)), 0.2);
      }
    }();
    const Value attention = capsule::dropout(edge_softmax(scores), dropout);
    const Value heard = to_nodes(at_sources(sent, loops) * attention, Reduce::sum);
    return add_bias(average ? 1 / static_cast<double>(heads) * sum_heads(heard, heads) : heard);
  }
};

}  // namespace detail

using GinConv = detail::BasicGinConv<false>;
using GineConv = detail::BasicGinConv<true>;
using GatConv = detail::BasicGatConv<false>;
using Gatv2Conv = detail::BasicGatConv<true>;

/// Adds a layer's input to its output, through a linear map `res` if their widths differ.
template <class Inner>
struct Residual {
  static_assert(Layer<Inner>, "Layer: give it a const member forward(Value) that returns a Value");

  Inner inner;

  [[nodiscard]] Value forward(Value x) const {
    const Value y = inner.forward(x);
    return y + (y.width() == x.width() ? x : linear(x, y.width(), {"res", false}));
  }
};

template <class Inner>
Residual(Inner) -> Residual<Inner>;

/// From nodes to graphs.
struct GlobalPool {
  Reduce reduce = Reduce::sum;

  [[nodiscard]] Value forward(Value x) const { return pool(x, reduce); }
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

/// `layers` of `Conv`, with a norm, ReLU and dropout between them, as in PyG's GCN, GraphSAGE, GAT and GIN. Its depth
/// is chosen at run time.
template <class Conv>
struct Stack {
  std::size_t layers = 3;
  std::size_t hidden = 256;
  std::size_t outputs = 0;
  float dropout = 0.5F;
  Norm norm = Norm::none;
  bool residual = false;  ///< Round each layer that keeps its width.
  Conv conv{};            ///< Each layer is a copy, with its `inputs` and `outputs` set. The last averages its heads.

  [[nodiscard]] Value forward(Value x) const {
    for (std::size_t depth = 0; depth < layers; ++depth) {
      const bool last = depth + 1 == layers;
      Conv layer = conv;
      constexpr bool has_widths = requires { layer.inputs = layer.outputs = hidden; };
      static_assert(has_widths, "Stack: give the layer the members inputs and outputs");
      if constexpr (has_widths) {
        layer.inputs = x.width();
        layer.outputs = last ? outputs : hidden;
      }
      if constexpr (requires { layer.average; }) layer.average = last;
      if constexpr (std::same_as<Conv, GinConv> || std::same_as<Conv, GineConv>) layer.norm = norm;
      if (last && depth != 0) recorder_of(x).program.embedding = index_of(x);

      const Value y = apply_named(fmt::format("convs.{}", depth), layer, x);
      x = residual && y.width() == x.width() ? x + y : y;
      if (last) break;
      x = capsule::dropout(relu(detail::apply_norm(fmt::format("norms.{}", depth), norm, x)), dropout);
    }
    return x;
  }
};

}  // namespace capsule
