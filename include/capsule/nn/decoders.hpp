// How a link is scored from the rows of its ends. A decoder turns the source's row and its relation's into a query, and
// the score is the query's dot product with the target's row. So any number of targets are scored by one product.
#pragma once

#include <cstddef>
#include <cstdint>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/ops/team.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// The product of two rows: element by element, or as complex numbers whose real parts come first. The gradient by
/// either factor is the product of the result's gradient with the other's `conjugate`.
template <class Team, class T>
CAPSULE_HOST_DEVICE void decode(Team team, LinkDecoder how, const T* left, const T* right, T* out, std::size_t width,
                                bool conjugate = false) {
  if (how == LinkDecoder::distmult) return share_out(team, width, [=](std::size_t c) { out[c] = left[c] * right[c]; });
  const std::size_t half = width / 2;
  const T sign = conjugate ? -1 : 1;
  share_out(team, half, [=](std::size_t c) {
    out[c] = left[c] * right[c] - sign * left[half + c] * right[half + c];
    out[half + c] = left[half + c] * right[c] + sign * left[c] * right[half + c];
  });
}

/// Left to choose, one that tells the relations apart if there are several.
inline LinkDecoder decoder_for(const Graph& graph, const LinkOptions& options) {
  return options.decoder.value_or(given_relations(graph).size() > 1 ? LinkDecoder::complex : LinkDecoder::dot);
}

/// To a model of learned rows, which has no other parameters: a row for each relation.
inline void add_decoder(Program& recording, const Graph& graph, LinkDecoder how) {
  const std::size_t width = recording.output_width();
  require(how != LinkDecoder::complex || width % 2 == 0,
          fmt::format("ComplEx pairs the columns, and the rows have {}", width),
          "give `Embedding::width` an even number");
  if (how == LinkDecoder::dot) return;
  const std::size_t relations = relation_count(graph);
  recording.parameters.push_back({.name = fmt::format("{}.relations", name_of(how)),
                                  .rows = relations,
                                  .columns = width,
                                  .initial_bound = 1,
                                  .shape = {relations, width}});
}

}  // namespace capsule::detail
