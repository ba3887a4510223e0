// Networks on hypergraphs and complexes, for the cluster method with a Lifting.
//
// Each Laplacian and adjacency is applied as a product of incidences and never written out: between the edges of a hub
// there are as many entries as the square of its degree.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {

/// For each cell of the next rank, the sum of its faces' rows. Nodes have rank 0.
inline Value to_cofaces(Value x) {
  const detail::Space from = detail::space_of(x);
  if (from != detail::spaces::nodes && from != detail::spaces::cells(1))
    throw Error{fmt::format("to_cofaces is given a value on {}", name_of(from)), "give it nodes or cells of rank 1"};
  return detail::record_hop(x, detail::ops::Propagate{detail::spaces::faces(dimension_of(from) + 1)});
}

/// For each cell of the rank below, the sum of the rows of those whose face it is.
inline Value to_faces(Value x) {
  const detail::Space from = detail::space_of(x);
  if (!from.is_cells())
    throw Error{fmt::format("to_faces is given a value on {}", name_of(from)), "make one on cells with to_cofaces()"};
  return detail::record_hop(x, detail::ops::Propagate{detail::spaces::faces(dimension_of(from)).reverse()});
}

namespace detail {

inline Value weigh(Value x, const std::string& name) { return linear(x, x.width(), {name, false}); }

inline Value add_and_norm(Value x, Value change, const std::string& layer) {
  return apply_named(layer + ".norm", LayerNorm{}, x + change);
}

/// A value for each dimension. A cell's features are the sum of its faces'; the linear map comes before those sums,
/// where the rows are fewest.
inline std::vector<Value> encode_cells(Value features, std::size_t dimensions, std::size_t hidden, float rate) {
  std::vector<Value> encoded;
  for (std::size_t dimension = 0; dimension < dimensions; ++dimension) {
    Value x = linear(features, hidden, {fmt::format("encoders.{}", dimension), false});
    for (std::size_t step = 0; step < dimension; ++step) x = to_cofaces(x);
    encoded.push_back(dropout(relu(add_bias(x, fmt::format("encoders.{}.bias", dimension))), rate));
  }
  return encoded;
}

/// Each dimension is passed down to the one below, and the nodes are classified.
inline Value read_out(std::vector<Value> x, std::size_t outputs, float rate) {
  for (std::size_t dimension = x.size() - 1; dimension > 0; --dimension) {
    const std::string name = fmt::format("readouts.{}", dimension);
    const Value heard = apply_named(name + ".norm", LayerNorm{}, weigh(to_faces(x[dimension]), name + ".down"));
    x[dimension - 1] = linear(heard, heard.width(), {name + ".heard"}) + weigh(x[dimension - 1], name + ".own");
  }
  return linear(dropout(x.front(), rate), outputs, {"head"});
}

}  // namespace detail

/// After Huang and Yang, IJCAI 2021: the mean into each hyperedge, and the mean back. For NeighbourhoodLifting.
struct UniGnn {
  std::size_t layers = 2;
  std::size_t hidden = 128;
  std::size_t outputs = 0;
  float dropout = 0.5F;

  [[nodiscard]] Value forward(Value features) const {
    Value x = detail::encode_cells(features, 1, hidden, dropout).front();
    const Value sizes = to_cofaces(ones(x));
    const Value degrees = to_faces(ones(sizes));
    for (std::size_t depth = 0; depth < layers; ++depth) {
      const std::string name = fmt::format("layers.{}", depth);
      const Value heard = to_faces(to_cofaces(x) * inverse(sizes)) * inverse(degrees);
      x = detail::add_and_norm(x, relu(detail::weigh(heard, name)), name);
    }
    return detail::read_out({x}, outputs, dropout);
  }
};

/// After Yang, Sala and Bogdan, LoG 2022: each rank is convolved with the absolute value of its Hodge Laplacian.
/// For CliqueLifting.
struct Scn {
  std::size_t layers = 1;
  std::size_t hidden = 128;
  std::size_t outputs = 0;
  float dropout = 0.5F;

  [[nodiscard]] Value forward(Value features) const {
    std::vector<Value> x = detail::encode_cells(features, 3, hidden, dropout);
    const Value triangles = to_faces(ones(x[2]));
    for (std::size_t dimension = 0; dimension < x.size(); ++dimension) {
      const auto laplacian = [&](Value y) {
        if (dimension != 1) return dimension == 0 ? to_faces(to_cofaces(y)) : to_cofaces(to_faces(y));
        // The signs cancel between two sides of a triangle, and add up on the diagonal.
        return to_cofaces(to_faces(y)) - to_faces(to_cofaces(y)) + y * (2 * triangles);
      };
      const Value scale = pow(inverse(laplacian(ones(x[dimension]))), 0.5);
      for (std::size_t depth = 0; depth < layers; ++depth) {
        const std::string name = fmt::format("layers.{}.{}", depth, dimension);
        x[dimension] = detail::add_and_norm(x[dimension],
                                            relu(detail::weigh(laplacian(x[dimension] * scale) * scale, name)), name);
      }
    }
    return detail::read_out(x, outputs, dropout);
  }
};

/// After Bodnar et al., NeurIPS 2021: an edge hears its nodes, its cycles, and their other edges. For CycleLifting.
struct Cwn {
  std::size_t layers = 4;
  std::size_t hidden = 128;
  std::size_t outputs = 0;
  float dropout = 0.5F;

  [[nodiscard]] Value forward(Value features) const {
    using detail::weigh;
    std::vector<Value> x = detail::encode_cells(features, 3, hidden, dropout);
    const Value cycles = to_faces(ones(x[2]));
    const Value from_above = to_faces(x[2]);
    for (std::size_t depth = 0; depth < layers; ++depth) {
      const std::string name = fmt::format("layers.{}", depth);
      const Value beside = elu(weigh(to_faces(to_cofaces(x[1])) - x[1] * cycles, name + ".edges"));
      const Value above = elu(weigh(from_above, name + ".cycles"));
      const Value below = elu(to_cofaces(weigh(x[0], name + ".nodes")));
      x[1] = detail::add_and_norm(x[1], elu(linear(beside + above + below, hidden, {name + ".update"})), name);
    }
    return detail::read_out(x, outputs, dropout);
  }
};

}  // namespace capsule
