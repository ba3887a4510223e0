// The ways to combine a node's neighbours. All have one form, in which degrees are those of the whole graph:
//
//   out[v] = target_scale(degree v) * sum over u of source_scale(degree u) * x[u]
//
// where u runs over v's incoming neighbours, and over v itself if the aggregation adds a self loop.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include <capsule/core/portable.hpp>

namespace capsule {

enum class Aggregation : std::uint8_t {
  sum,
  mean,  ///< Zero for a node with no neighbour.
  gcn,   ///< D^-1/2 (A + I) D^-1/2, with D the row sums of A + I (Kipf and Welling, 2017).
};

namespace detail {

constexpr std::string_view name_of(Aggregation how) {
  return how == Aggregation::sum ? "sum" : how == Aggregation::mean ? "mean" : "gcn";
}

/// An aggregate of the features that can be computed once.
struct FirstHop {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr FirstHop(Aggregation of_edges, bool apart = false) : how{of_edges}, by_relation{apart} {}

  Aggregation how;
  bool by_relation;  // Its row has a block for each of a node's ports.
};

CAPSULE_HOST_DEVICE constexpr bool adds_self_loop(Aggregation how) { return how == Aggregation::gcn; }

template <class T>
CAPSULE_HOST_DEVICE T source_scale(Aggregation how, std::uint32_t degree) {
  return how == Aggregation::gcn ? 1 / std::sqrt(static_cast<T>(degree) + 1) : 1;
}

template <class T>
CAPSULE_HOST_DEVICE T target_scale(Aggregation how, std::uint32_t degree) {
  return how == Aggregation::mean ? 1 / static_cast<T>(larger(degree, 1U)) : source_scale<T>(how, degree);
}

}  // namespace detail
}  // namespace capsule
