// Each layer on a typed graph against PyTorch Geometric's, from the same weights; see fixtures/make_typed_pyg.py.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <capsule/capsule.hpp>

#include "support/pyg_cases.hpp"
#include "support/scratch_folder.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

std::map<std::string, AnyModel> typed_models_as_in_pyg() {
  const auto stack = []<class Conv>(Conv conv, Norm norm = Norm::none) {
    return Stack<Conv>{2, 4, 2, 0, norm, false, conv};
  };
  const auto encoded = [&](auto conv) {
    AnyModel model = stack(conv);
    model.forward = [rest = model.forward](Value x) { return rest(linear(x, 4, {"encoder"})); };
    return model;
  };
  return {{"sage", stack(SageConv{})},
          {"sage sum", stack(SageConv{.reduce = Reduce::sum})},
          {"sage max", stack(SageConv{.reduce = Reduce::max})},
          {"layer norm", stack(SageConv{}, Norm::layer)},
          {"gin", encoded(GinConv{})},
          {"gat", encoded(GatConv{.heads = 2})},
          {"gatv2", encoded(Gatv2Conv{.heads = 2})},
          {"one relation", OnRelation{"rev_owns", SageConv{3, 2}}},
          {"gine", encoded(GineConv{})},
          {"gat of edges", encoded(GatConv{.heads = 2, .edge_features = true})},
          {"gatv2 of edges", encoded(Gatv2Conv{.heads = 2, .edge_features = true})},
          {"rgcn", encoded(RgcnConv{})},
          {"rgcn bases", encoded(RgcnConv{.bases = 3})},
          {"rgat", encoded(RgatConv{.heads = 2})},
          {"rgat of edges", encoded(RgatConv{.heads = 2, .edge_features = true})},
          {"pna", Pna{.layers = 2, .hidden = 3, .outputs = 2, .edge_features = true}}};
}

TypedGraph typed_graph_of(const nlohmann::json& fixture) {
  using Rows = std::vector<std::vector<float>>;
  TypedGraph data;
  for (const auto& type : fixture["types"]) {
    const auto rows = type["x"].get<Rows>();
    data.types.nodes.push_back({type["name"], rows.size(), rows.front().size()});
    data.features.insert(data.features.end(), rows.begin(), rows.end());
  }
  for (const auto& edges : fixture["relations"]) {
    const auto rows = edges["x"].get<Rows>();
    const auto relation = static_cast<std::uint16_t>(data.types.relations.size());
    data.types.relations.push_back({edges["name"], edges["types"][0], edges["types"][1], rows.size(), rows[0].size()});
    const auto node = [&](std::size_t edge, std::size_t end) {
      return data.types.first(edges["types"][end]) + edges["ends"][edge][end].get<NodeId>();
    };
    for (std::size_t edge = 0; edge < rows.size(); ++edge)
      data.edges.push_back({node(edge, 0), node(edge, 1), relation, data.edges.size(), rows[edge]});
  }
  std::ranges::sort(data.edges, {}, [](const auto& edge) { return std::tuple{edge.target, edge.source, edge.id}; });
  data.types.labelled = 0;
  data.classes = 2;
  data.labels = fixture["labels"].get<std::vector<std::int32_t>>();
  while (data.train.size() < data.labels.size()) data.train.push_back(static_cast<NodeId>(data.train.size()));
  data.labels.resize(data.features.size(), detail::unlabelled);
  return data;
}

TEST_CASE("on a typed graph each layer has PyG's parameters, loss, gradients and outputs") {
  const auto fixture = nlohmann::json::parse(std::ifstream{CAPSULE_FIXTURES "/typed_pyg.json"});
  const ScratchFolder folder;
  TypedGraph data = typed_graph_of(fixture);
  const Graph dense = data.write_to(folder / "dense");
  data.sparse = true;
  const Graph sparse = data.write_to(folder / "sparse");
  for (const auto& named : typed_models_as_in_pyg()) {
    CAPTURE(named.first);
    const bool folds_scales = named.first != "one relation" && named.first != "rgat of edges" && named.first != "pna";
    for (const int variant : {0, 1, 2, 3}) {
      CAPTURE(variant);
      check_as_in_pyg(variant == 3 ? sparse : dense, named.second, fixture.at(named.first), variant != 0,
                      variant == 2 && folds_scales);
    }
  }
}

}  // namespace
}  // namespace capsule::test
