// What the tests of training on typed stores share.
#pragma once

#include <cstddef>

#include <capsule/presets.hpp>

#include "support/scratch_folder.hpp"
#include "support/timed_graphs.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {

struct StoreOfTypes {
  explicit StoreOfTypes(const TypedRecipe& recipe = {}) : data{recipe} {}

  ScratchFolder folder;
  TypedGraph data;
  Graph graph = data.write_to(folder / "store");
};

/// A small one of two layers, which reads the edges' features if its kind can.
inline StockModel typed_model(ModelKind kind, float dropout, std::size_t bases = 0) {
  return {.kind = kind,
          .layers = 2,
          .hidden = 8,
          .outputs = 3,
          .dropout = dropout,
          .norm = Norm::layer,
          .residual = true,
          .heads = 2,
          .edge_features = true,
          .bases = bases};
}

/// Two hops from an example's ends.
inline StockModel timed_model(const Graph& graph, float dropout, ModelKind kind = ModelKind::pna) {
  StockModel model = typed_model(kind, dropout);
  model.layers += detail::labels_edges(graph) ? 1 : 0;
  model.outputs = graph.classes() != 0 ? 2 : 4;
  return model;
}

}  // namespace capsule::test
