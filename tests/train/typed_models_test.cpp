// Typed models in any budget, against one batch of the whole graph in double, and that against finite differences.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "support/errors.hpp"
#include "support/gradients.hpp"
#include "support/scratch_folder.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

detail::Program record_typed(const AnyModel& model, const TypedGraph& data) {
  const std::size_t edge_width = std::ranges::max(data.types.relations, {}, &detail::Types::Relation::width).width;
  return detail::record_model(model, data.types.widest(), edge_width, std::make_shared<detail::Types>(data.types));
}

/// Every level is all the nodes, and every relation all the edges.
class WholeTypedGraph {
 public:
  WholeTypedGraph(const TypedGraph& data, const AnyModel& model)
      : WholeTypedGraph{data, detail::compile(record_typed(model, data))} {}

  WholeTypedGraph(const TypedGraph& data, detail::Program compiled)
      : program_{std::move(compiled)},
        nodes_(data.features.size()),
        degrees_(nodes_.size()),
        offsets_(nodes_.size() + 1),
        counts_(data.edges.size(), 1) {
    std::iota(nodes_.begin(), nodes_.end(), 0U);
    for (std::vector<float> row : data.features) {
      row.resize(data.types.widest());
      features_.insert(features_.end(), row.begin(), row.end());
    }
    const std::size_t width = program_.edge_feature_width();
    for (const TypedGraph::Edge& edge : data.edges) {
      const auto is_alike = [&](const auto& other) { return other.relation == edge.relation; };
      const auto alike = std::ranges::count_if(
          std::ranges::equal_range(data.edges, edge.target, {}, &TypedGraph::Edge::target), is_alike);
      std::vector row{static_cast<float>(edge.relation), static_cast<float>(alike)};
      row.insert(row.end(), edge.features.begin(), edge.features.end());
      row.resize(width);
      edge_rows_.insert(edge_rows_.end(), row.begin(), row.end());
      sources_.push_back(edge.source);
      ++degrees_[edge.target];
    }
    std::inclusive_scan(degrees_.begin(), degrees_.end(), offsets_.begin() + 1);
    batch_.rows.assign(program_.hops() + 1, {nodes_, degrees_});
    batch_.relations.assign(program_.hops(),
                            {offsets_, sources_, counts_, {}, {}, {edge_rows_.data(), counts_.size(), width}});
    batch_.features = {features_.data(), nodes_.size(), data.types.widest()};
    batch_.slots = nodes_;
  }

  [[nodiscard]] const detail::Program& program() const { return program_; }

  /// How many edges each stands for. One that stands for none is hidden.
  std::span<float> counts() { return counts_; }

  Dense output(const std::vector<double>& weights, std::optional<detail::Random> masks = {}) {
    executor_.forward(batch_, weights.data(), masks);
    const Matrix<double> out = executor_.value(program_.output);
    return {out.rows, out.columns, {out.data, out.row(out.rows)}};
  }

  /// Follows output().
  std::vector<double> gradient(const std::vector<double>& of_output) {
    std::ranges::copy(of_output, executor_.gradient(program_.output).data);
    std::vector<double> slopes(program_.parameter_count(true));
    executor_.backward(slopes.data());
    return slopes;
  }

 private:
  detail::Program program_;
  std::vector<NodeId> nodes_;
  std::vector<std::uint32_t> degrees_;
  std::vector<std::uint32_t> offsets_;
  std::vector<float> counts_;
  std::vector<std::uint32_t> sources_;
  std::vector<float> features_;
  std::vector<float> edge_rows_;
  Batch batch_;
  detail::Context context_{{256_MiB, false}, 1};
  CpuDouble device_{context_};
  detail::Executor<CpuDouble> executor_{
      device_,
      program_,
      {std::vector(program_.hops() + 1, nodes_.size()), std::vector(program_.hops(), counts_.size())},
      detail::Passes::both};
};

std::vector<AnyModel> models_for_types(float dropout) {
  std::vector<AnyModel> models;
  for (const ModelKind kind : {ModelKind::sage, ModelKind::gcn, ModelKind::gatv2, ModelKind::gine, ModelKind::rgcn,
                               ModelKind::rgat, ModelKind::pna}) {
    models.emplace_back(StockModel{.kind = kind,
                                   .layers = 2,
                                   .hidden = 4,
                                   .outputs = 3,
                                   .dropout = dropout,
                                   .norm = Norm::layer,
                                   .residual = true,
                                   .heads = 2,
                                   .attention_dropout = dropout,
                                   .edge_features = true,
                                   .bases = 3});
  }
  models.emplace_back(Pna{.hidden = 18, .outputs = 3, .dropout = dropout, .edge_features = true, .merged = true});
  models.emplace_back(Stack<PnaConv>{2, 4, 3, dropout, Norm::none, false, {.edge_features = true}});
  models.emplace_back(Sequential{Dropout{dropout}, Contrast{}, Linear{4, 3}});
  models.emplace_back(Sequential{OnRelation{"rev_owns", GatConv{5, 4, 2}}, Merged{GatConv{4, 3}}});
  return models;
}

TEST_CASE("a typed model's gradient is that of finite differences, with dropout") {
  const TypedGraph data{TypedRecipe{}};
  for (std::size_t kind = 0; const AnyModel& model : models_for_types(0.25F)) {
    CAPTURE(kind);
    WholeTypedGraph whole{data, model};
    Dice dice{++kind};
    const auto draw = [&](std::size_t count) {
      std::vector<double> values(count);
      for (double& value : values) value = dice.uniform() - 0.5;
      return values;
    };
    std::vector<double> weights = draw(whole.program().parameter_count());
    const detail::Random masks{1, detail::Purpose::dropout};
    const std::vector<double> mix = draw(whole.output(weights, masks).values.size());
    whole.gradient(mix);  // The next finds what this leaves in the buffers.
    whole.output(weights, masks);
    const std::vector<double> slopes = whole.gradient(mix);
    std::vector<double> found;
    std::vector<double> expected;
    for (int turn = 0; turn < 8; ++turn) {
      const std::vector<double> direction = draw(slopes.size());
      const auto loss_at = [&](double step) {
        std::vector<double> moved = weights;
        for (std::size_t i = 0; i < direction.size(); ++i) moved[i] += step * direction[i];
        return std::inner_product(mix.begin(), mix.end(), whole.output(moved, masks).values.begin(), 0.0);
      };
      found.push_back(std::inner_product(slopes.begin(), slopes.end(), direction.begin(), 0.0));
      expected.push_back((loss_at(1e-8) - loss_at(-1e-8)) / 2e-8);
    }
    CHECK(mismatch(found, expected) < 1e-5);
  }
}

TEST_CASE("summaries made inside a first layer's maps are those of its messages, and so is their gradient") {
  TypedGraph data{TypedRecipe{}};
  for (std::size_t edge = data.edges.size(); edge > 7; edge -= 7) {  // Equal rows tie for the least and the most.
    const TypedGraph::Edge twin = data.edges[edge - 1];
    data.edges.insert(data.edges.begin() + static_cast<std::ptrdiff_t>(edge), twin);
  }
  for (const std::size_t hidden : {5UL, 16UL, 64UL + 32 + 16 + 3}) {
    CAPTURE(hidden);
    const Pna model{.hidden = hidden, .outputs = 3, .edge_features = true};
    const detail::Program apart = detail::compile(record_typed(model, data));
    const detail::Program joined = detail::summarise_in_maps(apart);
    CHECK(std::ranges::count_if(joined.ops, &detail::Op::is<detail::ops::MappedSummaries>) == 1);
    const auto results = [&](const detail::Program& program) {
      Dice dice{hidden};
      WholeTypedGraph whole{data, program};
      for (float& count : whole.counts()) count = dice.chance(0.3) ? 0 : static_cast<float>(1 + dice.below(3));
      std::vector<double> weights(program.parameter_count());
      for (double& weight : weights) weight = dice.uniform() - 0.5;
      const std::vector<double> outputs = whole.output(weights).values;
      whole.gradient(outputs);  // The next finds what this leaves in the buffers.
      whole.output(weights);
      return std::pair{outputs, whole.gradient(outputs)};
    };
    const auto [outputs, slopes] = results(joined);
    const auto [expected_outputs, expected_slopes] = results(apart);
    CHECK(mismatch(outputs, expected_outputs) < 1e-10);
    CHECK(mismatch(slopes, expected_slopes) < 1e-10);
  }
}

TEST_CASE("a typed model's predictions are exact in the smallest budget, and for a few nodes") {
  for (const bool labels_edges : {false, true}) {
    const TypedGraph data{{.given = {{{"account", 400, 5}, {"card", 200, 2}, {"shop", 7, 3}},
                                     {{"pays", 0, 0, 600, 3}, {"owns", 0, 1, 150, 0}, {"buys_at", 1, 2, 400, 2}}},
                           .labels_edges = labels_edges,
                           .sparse = labels_edges}};
    const ScratchFolder folder;
    const Graph graph = data.write_to(folder / "store");
    for (std::size_t kind = 0; const AnyModel& model : models_for_types(0)) {
      CAPTURE(labels_edges);
      CAPTURE(kind);
      const Options roomy{.memory = 64_MiB, .fanout = {2}, .preaggregate = kind++ % 2 == 0, .scale_features = false};
      for (const Options& options : {roomy, smallest_budgets(graph, model, roomy, AnyMethod{})}) {
        Frozen run{graph, model, options, AnyMethod{}};
        run.trainer.plan();
        const Dense odds = softmax(WholeTypedGraph{data, model}.output(weights_of(run.trainer).values));
        CHECK(mismatch(predicted(run.trainer, {.split = Split::train}), rows_of(odds, data.train)) < 1e-5);
        const std::vector<NodeId> few{data.test.back(), data.val.front()};
        std::vector<float> found(3 * few.size());
        run.trainer.predict(few, found);
        CHECK(mismatch(found, rows_of(odds, few)) < 1e-5);
      }
    }
  }
}

TEST_CASE("a step has as many operations with 600 relations as with 220") {
  const auto operations = [](const AnyModel& model, std::size_t given) {
    TypedRecipe recipe;
    for (auto& relations = recipe.given.relations; relations.size() < given;)
      relations.push_back({"link" + std::to_string(relations.size()), 0, 1, 2, 1});
    return detail::compile(record_typed(model, TypedGraph{recipe})).ops.size();
  };
  for (const AnyModel& model : models_for_types(0)) CHECK(operations(model, 300) == operations(model, 110));
}

TEST_CASE("the default model is deep enough to reach every table") {
  const auto layers = [](std::size_t chained, bool labels_edges = false) {
    TypedRecipe recipe{.given = {{{"t0", 5, 1}}, {}}, .labels_edges = labels_edges};
    for (std::size_t type = 1; type < chained; ++type) {
      recipe.given.nodes.push_back({"t" + std::to_string(type), 5, 1});
      recipe.given.relations.push_back({"key" + std::to_string(type), type - 1, type, 5, 1});
    }
    const ScratchFolder folder;
    return preset_for(TypedGraph{recipe}.write_to(folder / "store")).model.layers;
  };
  CHECK(std::vector{layers(2), layers(3), layers(4), layers(5), layers(7)} == std::vector<std::size_t>{2, 2, 3, 4, 4});
  CHECK(std::vector{layers(2, true), layers(5, true)} == std::vector<std::size_t>{3, 4});

  // Nothing flows back from a relation's targets, unless it has a reverse.
  const detail::Types forward{{{"a", 1, 1}, {"b", 1, 1}, {"c", 1, 1}}, {{"ab", 0, 1}, {"ca", 2, 0}, {"cc", 2, 2}}, 0};
  std::vector<std::size_t> hops;
  for (const detail::TableReach& table : detail::reach_of_tables(forward)) hops.push_back(table.hops);
  CHECK(hops == std::vector<std::size_t>{0, detail::unlimited, 1, detail::unlimited, 1, 2});
}

TEST_CASE("a model with no first hop to compute is not charged for one with a block for each relation") {
  TypedRecipe recipe{.given = {{{"entity", 50, 2000}}, {}}, .sparse = true};
  for (auto& relations = recipe.given.relations; relations.size() < 1000;)
    relations.push_back({"link" + std::to_string(relations.size()), 0, 0, 1, 0});
  const ScratchFolder folder;
  const Graph graph = TypedGraph{recipe}.write_to(folder / "store");
  const AnyModel model = preset_for(graph).model;
  CHECK(smallest_budgets(graph, model, {}, AnyMethod{}).memory < 32_MiB);
}

TEST_CASE("relations whose names differ only in what PyG cannot spell get weights of their own") {
  const TypedGraph data{{.given = {{{"n", 5, 1}}, {{"a.b", 0, 0, 1, 0}, {"a b", 0, 0, 1, 0}}}}};
  const std::vector<Parameter> parameters = record_typed(SageConv{1, 3}, data).parameters;
  for (const char* const name : {"n__a_b__n.lin_l.weight", "n__a_b__n_.lin_l.weight"})
    CHECK(std::ranges::count(parameters, name, &Parameter::name) == 1);
}

TEST_CASE("what has no meaning for each relation is refused with the way out") {
  const TypedGraph data{TypedRecipe{}};
  const auto refusal = [&](const AnyModel& model) { return error_of([&] { return record_typed(model, data); }); };
  CHECK(refusal(GcnConv{5, 3}).find("Merged") != std::string::npos);
  CHECK(refusal(Stack<SageConv>{2, 4, 3, 0, Norm::batch}).find("`Norm::layer`") != std::string::npos);
  CHECK(refusal(OnRelation{"pay", SageConv{5, 3}}).find("account__pays__account") != std::string::npos);
  CHECK(error_of([] { return detail::record_model(RgcnConv{5, 3}, 5); }).find("needs relations") != std::string::npos);
}

}  // namespace
}  // namespace capsule::test
