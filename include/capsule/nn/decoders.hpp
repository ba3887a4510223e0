// How a link is scored from the rows of its ends. A decoder turns the source's row and its relation's into a query, and
// the score is the query's dot product with the target's row. So any number of targets are scored by one product.
//
// A decoder is recorded like a model, as a program of its own whose two inputs are lent to it.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/recorder.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule::detail {

/// Which of a decoder's ops::Given is which.
namespace decoder_input {
inline constexpr std::size_t source = 0;
inline constexpr std::size_t relation = 1;
}  // namespace decoder_input

/// Left to choose, one that tells the relations apart if there are several.
inline LinkDecoder decoder_for(const Graph& graph, const LinkOptions& options) {
  return options.decoder.value_or(given_relations(graph).size() > 1 ? LinkDecoder::complex : LinkDecoder::dot);
}

/// To a model of learned rows, which has no other parameters. The first of the decoder's is a row for each relation.
inline void add_decoder(Program& recording, std::size_t relations, std::string_view name,
                        FunctionRef<Value(Value, Value)> query) {
  require(recording.rows.are_output, "the model has a member query(), and is not made of learned rows alone",
          "have forward() return what Embedding or LightGcn gives");
  const std::size_t width = recording.output_width();
  Recorder recorder;
  const InScope scope{recorder, name};
  recorder.add_parameter({.name = "relations", .rows = relations, .columns = width, .initial_bound = 1});
  const auto input = [&](std::size_t which) {
    return Value{recorder, {.kind = ops::Given{which}, .width = width, .lent = Lent::both}};
  };
  const Value source = input(decoder_input::source);
  const Value relation = input(decoder_input::relation);
  const Value asked = query(source, relation);
  require(asked.width() == width, fmt::format("a query has {} columns, and the rows have {}", asked.width(), width),
          "end query() with a layer as wide as the rows");
  Program& decoder = recorder.program;
  decoder.output = index_of(index_of(asked) > index_of(relation) ? asked : 1 * asked);
  lay_out_parameters(decoder);
  recording.parameters = decoder.parameters;
  recording.decoder = std::make_shared<const Program>(compile(decoder));
  require(recording.decoder->hops() == 0 && recording.decoder->inputs.empty() && space_of(asked) == spaces::nodes,
          "query() reads the graph", "let it use only the two rows that it is given");
}

/// Under the dot product a query is its source's row, and the model gets no decoder.
inline void add_decoder(Program& recording, std::size_t relations, LinkDecoder how) {
  if (how == LinkDecoder::dot) return;
  add_decoder(recording, relations, name_of(how), [how](Value source, Value relation) {
    const std::size_t width = source.width();
    if (how == LinkDecoder::distmult) return source * relation;
    if (how == LinkDecoder::mlp) {
      const Value product = source * relation;
      return product + linear(relu(linear(concat(source, product), width, {"0", false})), width, {"2", false});
    }
    require(width % 2 == 0, fmt::format("ComplEx pairs the columns, and the rows have {}", width),
            "give `Embedding::width` an even number");
    return record(source, {.kind = ops::MultiplyComplex{}, .operands = {index_of(relation)}});
  });
}

}  // namespace capsule::detail
