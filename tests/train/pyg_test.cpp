// Each layer against PyTorch Geometric's, from the same weights. fixtures/make_pyg.py writes what it gives.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <capsule/presets.hpp>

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

/// Keeps the gradient, and changes nothing.
struct KeepGradient {
  static constexpr std::size_t state_per_parameter = 0;
  std::vector<float>* kept;

  void step(Cpu& /*device*/, const Step<float>& step) const {
    const float* const gradient = step.gradient();
    kept->assign(gradient, gradient + step.size);
  }
};

std::vector<float> laid_out(const nlohmann::json& by_name, const std::vector<Parameter>& parameters) {
  std::vector<float> flat;
  for (const auto& [name, values] : by_name.items()) {
    const auto parameter = std::ranges::find(parameters, name, &Parameter::name);
    REQUIRE_MESSAGE(parameter != parameters.end(), name);
    REQUIRE(parameter->size() == values.size());
    flat.resize(std::max(flat.size(), parameter->offset + parameter->size()));
    std::ranges::copy(values.get<std::vector<float>>(), &flat[parameter->offset]);
  }
  return flat;
}

TEST_CASE("each layer has PyG's parameters, loss, gradients and outputs") {
  const auto fixture = nlohmann::json::parse(std::ifstream{CAPSULE_FIXTURES "/pyg.json"});
  const ScratchFolder folder;
  const Graph one = import_fixture(fixture, false, folder / "one");
  const Graph many = import_fixture(fixture, true, folder / "many");
  for (const auto& named : models_as_in_pyg()) {
    for (const int variant : {0, 1, 2}) {
      const bool preaggregate = variant != 0;
      const bool scales = variant == 2;                                       // The gradient is then by other weights.
      if (scales && named.first.find("gine") != std::string::npos) continue;  // Its nodes' scales cannot be folded.
      CAPTURE(named.first);
      CAPTURE(variant);
      const nlohmann::json& expected = fixture.at(named.first);
      const Graph& graph = named.first.starts_with("pool") ? many : one;
      std::vector<float> gradient;
      OutOfCoreTrainer trainer{
          graph,
          named.second,
          {.memory = 16_MiB, .fanout = {-1}, .preaggregate = preaggregate, .scale_features = scales},
          Capsules<>{},
          KeepGradient{&gradient}};
      CHECK(trainer.parameters().size() == expected["weights"].size());
      trainer.set_weights(laid_out(expected["weights"], trainer.parameters()));
      CHECK(std::abs(trainer.fit(1).front().loss - expected["loss"].get<double>()) < 1e-5);
      if (!scales) CHECK(mismatch(gradient, laid_out(expected["gradients"], trainer.parameters())) < 1e-5);
      CHECK(mismatch(predicted(trainer), expected["out"].get<std::vector<double>>()) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace capsule::test
