// Each layer against PyTorch Geometric's, from the same weights. fixtures/make_pyg.py writes what it gives.
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <capsule/presets.hpp>

#include "support/pyg_cases.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

std::map<std::string, AnyModel> models_as_in_pyg() {
  const auto stack = []<class Conv>(Conv conv, Norm norm = Norm::none) {
    return Stack<Conv>{2, 4, 2, 0, norm, false, conv};
  };
  return {
      {"gcn", stack(GcnConv{})},
      {"weighted gcn", stack(GcnConv{.weighted = true})},
      {"sage", stack(SageConv{})},
      {"sage max", stack(SageConv{.reduce = Reduce::max})},
      {"sage sum", stack(SageConv{.reduce = Reduce::sum})},
      {"gin", stack(GinConv{})},
      {"gin batch norm", stack(GinConv{}, Norm::batch)},
      {"gat", stack(GatConv{.heads = 2})},
      {"gatv2", stack(Gatv2Conv{.heads = 2})},
      {"layer norm", stack(SageConv{}, Norm::layer)},
      {"batch norm", stack(SageConv{}, Norm::batch)},
      {"residual", Stack<SageConv>{3, 4, 2, 0, Norm::none, true}},
      {"pool sum", PooledGin{4, 2, Reduce::sum}},
      {"pool mean", PooledGin{4, 2, Reduce::mean}},
      {"pool max", PooledGin{4, 2, Reduce::max}},
      {"gine", stack(GineConv{})},
      {"gine batch norm", stack(GineConv{}, Norm::batch)},
      {"gat of edges", stack(GatConv{.heads = 2, .edge_features = true})},
      {"gatv2 of edges", stack(Gatv2Conv{.heads = 2, .edge_features = true})},
      {"pna", stack(PnaConv{.edge_features = true})},
      {"pool gine",
       StockModel{.kind = ModelKind::gine, .layers = 2, .hidden = 4, .outputs = 2, .dropout = 0, .pool = Reduce::sum}}};
}

Graph import_fixture(const nlohmann::json& fixture, bool as_many, const std::filesystem::path& path) {
  using Numbers = std::vector<std::int64_t>;
  const Numbers sizes = as_many ? fixture["sizes"].get<Numbers>() : Numbers{};
  const auto x = fixture["x"].get<std::vector<float>>();
  auto labels = fixture["labels"].get<Numbers>();
  if (as_many) labels.resize(sizes.size());
  import_graph(GraphSpans{.nodes = x.size() / 3,
                          .sources = fixture["sources"].get<Numbers>(),
                          .targets = fixture["targets"].get<Numbers>(),
                          .features = x,
                          .feature_width = 3,
                          .labels = labels,
                          .weights = fixture["weights"].get<std::vector<float>>(),
                          .graph_sizes = sizes,
                          .edge_features = fixture["edge_features"].get<std::vector<float>>(),
                          .edge_feature_width = 2},
               path, {.memory = 16_MiB, .split = {1, 0, 0}});
  return open(path);
}

TEST_CASE("each layer has PyG's parameters, loss, gradients and outputs") {
  const auto fixture = nlohmann::json::parse(std::ifstream{CAPSULE_FIXTURES "/pyg.json"});
  const ScratchFolder folder;
  const Graph one = import_fixture(fixture, false, folder / "one");
  const Graph many = import_fixture(fixture, true, folder / "many");
  for (const auto& named : models_as_in_pyg()) {
    for (const int variant : {0, 1, 2}) {
      if (variant == 2 && (named.first.find("gine") != std::string::npos || named.first == "pna"))
        continue;  // Its nodes' scales cannot be folded.
      CAPTURE(named.first);
      CAPTURE(variant);
      check_as_in_pyg(named.first.starts_with("pool") ? many : one, named.second, fixture.at(named.first), variant != 0,
                      variant == 2);
    }
  }
}

}  // namespace
}  // namespace capsule::test
