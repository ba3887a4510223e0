// What a model of a typed store tells its user: predictions of one type of node or of a table of edges, scores, the
// report, and which other stores its checkpoint suits.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <capsule/plan/reorder.hpp>

#include "support/numpy_files.hpp"
#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {
namespace {

using CsvCells = std::vector<std::vector<std::string>>;

CsvCells predicted_cells(AnyTrainer& trainer, const PredictOptions& options = {}) {
  const ScratchFolder folder;
  const std::size_t rows = trainer.predict(folder / "out.csv", options);
  CHECK(detail::PredictionFile::starts_as_predictions(contents_of(folder / "out.csv"), {}));
  CsvCells table;
  std::ifstream file{folder / "out.csv"};
  for (std::string line, cell; std::getline(file, line);) {
    table.emplace_back();
    for (std::istringstream cells{line}; std::getline(cells, cell, ',');) table.back().push_back(cell);
  }
  REQUIRE(table.size() == rows + 1);
  return table;
}

AnyTrainer small_sage_on(const Graph& graph, Options options = {}, std::size_t outputs = 3) {
  options.memory = 32_MiB;
  options.batch_size = 32;
  return OutOfCoreTrainer{graph, AnyModel{Stack<SageConv>{2, 8, outputs, 0}}, options};
}

/// The table with the labels joins two types, neither of which is the first.
TypedRecipe purchases_recipe(std::size_t classes = 3) {
  TypedRecipe recipe{.labels_edges = true, .classes = classes};
  recipe.given.relations.front() = {"sells_to", 2, 1, 150, 3};
  return recipe;
}

/// The source and the target of each row of the first relation.
std::vector<std::array<NodeId, 2>> ends_by_row(const TypedGraph& data) {
  std::vector<std::array<NodeId, 2>> ends(data.types.relations.front().count);
  for (const TypedGraph::Edge& edge : data.edges) {
    if (edge.relation == 0) ends.at(edge.id) = {edge.source, edge.target};
  }
  return ends;
}

TEST_CASE("predictions of labelled edges name each row and its ends, in the source's order, reordered or not") {
  for (const TypedRecipe& recipe : {purchases_recipe(2), TypedRecipe{.labels_edges = true, .classes = 2}}) {
    const ScratchFolder folder;
    const TypedGraph data{recipe};
    const Graph graph = data.write_to(folder / "store");
    AnyTrainer trainer = small_sage_on(graph, {}, 2);
    trainer.fit(2);
    const CsvCells table = predicted_cells(trainer);
    const std::vector<float> values = predicted(trainer);
    const auto ends = ends_by_row(data);
    const auto own_id = [&](NodeId node) { return std::to_string(node - data.types.first(data.types.type_of(node))); };
    CHECK(table.front() == std::vector<std::string>{"row", "source", "target", "prediction", "probability", "score"});
    REQUIRE(table.size() == ends.size() + 1);
    REQUIRE(values.size() == 2 * ends.size());
    for (std::size_t row = 0; row < ends.size(); ++row) {
      const std::vector<std::string>& cells = table[row + 1];
      CHECK(std::ranges::equal(std::span{cells}.first(3),
                               std::array{std::to_string(row), own_id(ends[row][0]), own_id(ends[row][1])}));
      CHECK(std::stod(cells[4]) == doctest::Approx(values[2 * row + std::stoul(cells[3])]).epsilon(1e-4));
    }

    const NodeId first = data.types.first(3);
    const CsvCells held_out = predicted_cells(trainer, {.split = Split::test});
    REQUIRE(held_out.size() == data.test.size() + 1);
    for (std::size_t i = 0; i < data.test.size(); ++i)
      CHECK(
          std::ranges::equal(std::span{held_out[i + 1]}.first(4), std::span{table[data.test[i] - first + 1]}.first(4)));
    const CsvCells listed = predicted_cells(trainer, {.nodes = std::array<NodeId, 2>{first + 9, first + 2}});
    CHECK(std::ranges::equal(std::span{listed[1]}.first(4), std::span{table[10]}.first(4)));
    CHECK(listed[2][0] == "2");
    CHECK(predicted_cells(trainer, {.embeddings = true})[0][3] == "e0");
    CHECK(contains(error_of([&] { return predicted(trainer, {.nodes = std::array<NodeId, 1>{3}}); }),
                   "and account:3 is none of them"));
    CHECK(contains(error_of([&] { return predicted(trainer, {.pairs = std::array<NodeId, 2>{3, 4}}); }),
                   "not for pairs"));

    trainer.save(folder / "model");
    const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
      AnyTrainer rank = small_sage_on(graph, {.communicator = ranks}, 2);
      rank.load(folder / "model");
      rank.predict(folder / "shared.npy");
    });
    CHECK(errors == std::vector<std::string>(2));
    CHECK(std::ranges::equal(floats_in(folder / "shared.npy"), values,
                             [](float one, float other) { return std::abs(one - other) < 1e-5F; }));

    reorder(graph, partition(graph, 5, HashPartitioner{}, {.memory = 8_MiB}), folder / "ordered", {.memory = 16_MiB});
    AnyTrainer on_copy = small_sage_on(open(folder / "ordered"), {}, 2);
    on_copy.load(folder / "model");
    const CsvCells again = predicted_cells(on_copy);
    for (std::size_t row = 1; row < table.size(); ++row) {
      CHECK(std::ranges::equal(std::span{again.at(row)}.first(3), std::span{table[row]}.first(3)));
      CHECK(std::stod(again[row][5]) == doctest::Approx(std::stod(table[row][5])).epsilon(1e-4));
    }
  }
}

TEST_CASE("an edge's prediction depends on its own features, and on no label") {
  const ScratchFolder folder;
  const TypedGraph data{purchases_recipe()};
  AnyTrainer trainer = small_sage_on(data.write_to(folder / "store"), {.validate = false});
  trainer.fit(2);
  trainer.save(folder / "model");
  const std::vector<float> before = predicted(trainer);
  const auto predicted_on = [&](const TypedGraph& other, const char* name) {
    AnyTrainer loaded = small_sage_on(other.write_to(folder / name));
    loaded.load(folder / "model");
    return predicted(loaded);
  };

  TypedGraph relabelled = data;
  const auto change_labels = [&](const std::vector<NodeId>& examples) {
    for (const NodeId example : examples) relabelled.labels[example] = (data.labels[example] + 1) % 3;
  };
  change_labels(data.val);
  change_labels(data.test);
  AnyTrainer twin = small_sage_on(relabelled.write_to(folder / "held out"), {.validate = false});
  twin.fit(2);
  CHECK(twin.weights() == trainer.weights());
  change_labels(data.train);
  CHECK(predicted_on(relabelled, "all") == predicted_on(data, "same"));

  TypedGraph altered = data;
  constexpr std::size_t changed_row = 17;
  for (float& value : altered.features[data.types.first(3) + changed_row]) value += 1;
  const std::vector<float> after = predicted_on(altered, "altered");
  for (std::size_t i = 0; i < before.size(); ++i)
    CHECK((std::abs(after[i] - before[i]) > 1e-5F) == (i / 3 == changed_row));
}

TEST_CASE("scores of edges are grouped by the lower degree of their ends, and the report shows the user's tables") {
  const ScratchFolder folder;
  TypedRecipe recipe = purchases_recipe();
  recipe.given.nodes[1].name = "<card>";
  const TypedGraph data{recipe};
  AnyTrainer trainer = small_sage_on(data.write_to(folder / "store"), {.balanced = true});
  trainer.fit(1);
  const Evaluation scores = trainer.evaluate(Split::val);
  std::vector<std::size_t> sizes(scores.by_degree.size());
  const auto degree = [&](NodeId node) {
    return static_cast<std::size_t>(std::ranges::count(data.edges, node, &TypedGraph::Edge::target));
  };
  for (const NodeId example : data.val) {
    const auto [source, target] = ends_by_row(data)[example - data.types.first(3)];
    ++sizes.at(static_cast<std::size_t>(std::bit_width(std::min(degree(source), degree(target)))));
  }
  CHECK(std::ranges::count(sizes, 0UL) + 2 <= std::ssize(sizes));
  CHECK(std::ranges::equal(sizes, scores.by_degree, {}, {}, &Evaluation::Group::examples));

  trainer.write_report(folder / "report.html", scores);
  const std::string page = contents_of(folder / "report.html");
  CHECK(contains(page, "classification of the edges of sells_to"));
  CHECK(contains(page, "<td>&#60;card&#62;</td><td></td><td>30</td><td>2</td>"));
  CHECK(contains(page, "<td>sells_to</td><td>from shop to &#60;card&#62;</td><td>150</td><td>3</td>"));
  for (const char* const hidden : {"<card>", "rev_", "<td>sells_to</td><td></td>", "<td>source</td>"})
    CHECK_FALSE(contains(page, hidden));

  TypedGraph untrainable = data;
  untrainable.train.clear();
  CHECK(contains(error_of([&] { return small_sage_on(untrainable.write_to(folder / "empty")).fit(1); }),
                 "has no training edges"));
}

TEST_CASE("predictions are of the type with the labels under its own ids, and embeddings of all types") {
  const ScratchFolder folder;
  TypedGraph data{TypedRecipe{}};
  data.types.labelled = 1;
  std::ranges::rotate(data.labels, data.labels.end() - 60);  // The first 30 are now those of the cards.
  std::ranges::fill(std::span{data.labels}.first(60), detail::unlabelled);
  std::ranges::fill(std::span{data.labels}.last(7), detail::unlabelled);
  data.train = {60, 61, 62, 70, 71};
  data.val = data.test = {};
  for (const NodeId node : data.train) data.labels[node] = static_cast<std::int32_t>(node % 3);
  AnyTrainer trainer = small_sage_on(data.write_to(folder / "store"));
  trainer.fit(1);

  const CsvCells table = predicted_cells(trainer);
  const std::vector<float> all = predicted(trainer);
  REQUIRE(table.size() == 31);
  REQUIRE(all.size() == 90);
  for (std::size_t card = 0; card < 30; ++card) CHECK(table[card + 1][0] == std::to_string(card));
  std::array<float, 3> one{};
  trainer.predict(std::array<NodeId, 1>{64}, one);
  CHECK(one[1] == doctest::Approx(all[13]).epsilon(1e-4));
  CHECK(contains(error_of([&] { return trainer.predict(std::array<NodeId, 1>{90}, one), 0; }),
                 "the nodes of card, and shop:0 is none"));

  const CsvCells embedded = predicted_cells(trainer, {.embeddings = true});
  REQUIRE(embedded.size() == 98);
  CHECK(std::array{embedded[1][0], embedded[61][0], embedded[97][0]} ==
        std::array<std::string, 3>{"account:0", "card:0", "shop:6"});

  trainer.save(folder / "model");
  data.types.labelled.reset();
  data.train.clear();
  std::ranges::fill(data.labels, detail::unlabelled);
  AnyTrainer on_new_data = small_sage_on(data.write_to(folder / "unlabelled"));
  on_new_data.load(folder / "model");
  CHECK(predicted_cells(on_new_data) == table);
}

TEST_CASE("a checkpoint suits a store with the same types, relations and widths, and else says what differs") {
  const ScratchFolder folder;
  const Graph graph = TypedGraph{TypedRecipe{}}.write_to(folder / "store");
  AnyTrainer trainer = small_sage_on(graph);
  trainer.fit(1);
  trainer.save(folder / "model");
  const auto refusal_of = [&](const auto& change) {
    const ScratchFolder other;
    TypedRecipe recipe{.seed = 2};
    change(recipe);
    AnyTrainer loading = small_sage_on(TypedGraph{recipe}.write_to(other / "store"));
    return error_of([&] { return loading.load(folder / "model"), predicted(loading); });
  };
  CHECK(refusal_of([](TypedRecipe& recipe) {
          recipe.given.nodes[0].count = recipe.given.relations[1].count = 99;
        }).empty());
  CHECK(contains(refusal_of([](TypedRecipe& recipe) { recipe.given.nodes[2].name = "store"; }),
                 "it has no type of node shop"));
  CHECK(
      contains(refusal_of([](TypedRecipe& recipe) { recipe.given.nodes[1].width = 4; }), "card has 4 features, not 2"));
  CHECK(contains(refusal_of([](TypedRecipe& recipe) { recipe.given.relations[2].width = 1; }),
                 "buys_at has 1 features, not 2"));
  CHECK(contains(refusal_of([](TypedRecipe& recipe) { recipe.given.relations.push_back({"likes", 0, 2, 5, 0}); }),
                 "it has a relation likes, which that one lacks"));
  CHECK(contains(refusal_of([](TypedRecipe& recipe) { recipe.given.relations[1].target = 2; }),
                 "owns runs from account to shop, not from account to card"));
  CHECK(
      contains(refusal_of([](TypedRecipe& recipe) { std::swap(recipe.given.relations[1], recipe.given.relations[2]); }),
               "in another order"));
  CHECK(contains(refusal_of([](TypedRecipe& recipe) { recipe.labels_edges = true; }),
                 "labels are on the edges of pays, not on the nodes of account"));
  const Stored plain{{.nodes = 50, .width = 5}};
  CHECK(contains(error_of([&] { return small_sage_on(plain.graph).load(folder / "model"), 0; }), "it has no types"));

  AnyTrainer resumed = small_sage_on(graph);
  resumed.resume(folder / "model");
  resumed.fit(1);
  trainer.fit(1);
  CHECK(resumed.weights() == trainer.weights());
  CHECK(contains(error_of([&] { return Loader{graph}; }), "whose batches have none"));
}

TEST_CASE("exported weights with their scales, type by type and relation by relation, are the model") {
  const ScratchFolder folder;
  TypedGraph data{TypedRecipe{}};
  for (NodeId card = 60; card < 90; ++card) data.features[card][1] += 2000;  // Such columns are centred.
  for (TypedGraph::Edge& edge : data.edges) {
    if (edge.relation >= 4) edge.features[0] = 50 * edge.features[0] - 900;
  }
  const AnyModel model{Pna{1, 4, 3, 0, true}};
  OutOfCoreTrainer trainer{data.write_to(folder / "store"), model, {.memory = 32_MiB}};
  trainer.fit(1);
  trainer.export_weights(folder / "model.safetensors");

  const std::string file = contents_of(folder / "model.safetensors");
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const auto header = nlohmann::json::parse(file.substr(8, header_bytes));
  const auto tensor = [&](const std::string& name) {
    const auto [begin, end] = header.at(name).at("data_offsets").get<std::array<std::size_t, 2>>();
    std::vector<float> values((end - begin) / sizeof(float));
    std::memcpy(values.data(), &file[8 + header_bytes + begin], end - begin);
    return values;
  };
  const auto scale = [&](std::vector<float>& row, const std::string& kind, const std::string& owner) {
    CHECK(header.contains(fmt::format("{}_offsets.{}", kind, owner)) == !row.empty());
    if (row.empty()) return;
    const auto offsets = tensor(fmt::format("{}_offsets.{}", kind, owner));
    REQUIRE(offsets.size() == row.size());
    for (std::size_t c = 0; c < row.size(); ++c) {
      row[c] = (row[c] - offsets[c]) * tensor(fmt::format("{}_factors.{}", kind, owner))[c];
      if (tensor(fmt::format("{}_tails.{}", kind, owner))[c] != 0) row[c] = std::asinh(row[c]);
    }
  };
  CHECK(tensor("feature_offsets.card")[1] == doctest::Approx(2000).epsilon(0.01));
  CHECK(tensor("edge_feature_offsets.shop__rev_buys_at__card")[0] == doctest::Approx(-900).epsilon(0.05));
  for (NodeId node = 0; node < data.features.size(); ++node)
    scale(data.features[node], "feature", data.types.nodes[data.types.type_of(node)].name);
  for (TypedGraph::Edge& edge : data.edges)
    scale(edge.features, "edge_feature", detail::full_name(data.types, edge.relation));

  OutOfCoreTrainer elsewhere{data.write_to(folder / "scaled"), model, unscaled({.memory = 32_MiB})};
  std::vector<float> weights(trainer.weights().size());
  for (const Parameter& parameter : elsewhere.parameters())
    std::ranges::copy(tensor(parameter.name), &weights[parameter.offset]);
  elsewhere.set_weights(weights);
  const std::vector<float> expected = predicted(trainer);
  const std::vector<float> found = predicted(elsewhere);
  REQUIRE(found.size() == expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) CHECK(found[i] == doctest::Approx(expected[i]).epsilon(1e-4));
}

}  // namespace
}  // namespace capsule::test
