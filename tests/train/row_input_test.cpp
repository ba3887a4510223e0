// Learned rows under layers: against Adagrad on a dense table, in one capsule and in many, with types, times and ranks.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/methods/rows/rank_mean.hpp>

#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"
#include "support/typed_trainers.hpp"

namespace capsule::test {
namespace {

/// They end the file of a model that has no scales to export.
std::vector<float> exported_rows(AnyTrainer& trainer, std::size_t floats) {
  const ScratchFolder folder;
  trainer.export_weights(folder / "weights");
  std::vector<float> rows(floats);
  std::ifstream{folder / "weights", std::ios::binary}
      .seekg(-4 * std::ssize(rows), std::ios::end)
      .read(reinterpret_cast<char*>(rows.data()), 4 * std::ssize(rows));
  return rows;
}

/// A node's logits are its row and the mean of its neighbours'.
struct OwnAndHeard {
  static constexpr std::size_t width = 4;

  static Value forward(Value x) {
    const Value rows = Embedding{width}.forward(x);
    return rows + aggregate(rows, Aggregation::mean);
  }
};

struct DenseAdagrad {
  static constexpr std::size_t width = OwnAndHeard::width;

  const TestGraph* data;
  std::vector<double> rows;
  std::vector<double> states = std::vector<double>(data->nodes);

  void step(const std::vector<NodeId>& seeds, std::size_t step_seeds) {
    std::map<NodeId, std::array<double, width>> slopes;
    for (const NodeId seed : seeds) {
      std::map<NodeId, double> shares{{seed, 1}};
      for (const NodeId source : data->neighbours[seed])
        shares[source] += 1 / static_cast<double>(data->neighbours[seed].size());
      std::array<double, width> odds{};
      for (std::size_t c = 0; c < width; ++c) {
        for (const auto& [node, share] : shares) odds.at(c) += share * rows[node * width + c];
        odds.at(c) = std::exp(odds.at(c));
      }
      for (std::size_t c = 0; c < width; ++c) {
        const double error =
            odds.at(c) / std::reduce(odds.begin(), odds.end()) - (std::cmp_equal(c, data->labels[seed]) ? 1 : 0);
        for (const auto& [node, share] : shares) slopes[node].at(c) += share * error / static_cast<double>(step_seeds);
      }
    }
    for (const auto& [node, slope] : slopes) {
      states[node] += std::inner_product(slope.begin(), slope.end(), slope.begin(), 0.0) / width;
      for (std::size_t c = 0; c < width; ++c)
        rows[node * width + c] -= 0.1 * slope.at(c) / (std::sqrt(states[node]) + 1e-8);
    }
  }
};

TEST_CASE("rows that travel with the capsules end as Adagrad leaves a dense table, on the same batches") {
  const Stored stored{GraphRecipe{.nodes = 7000, .degree = 1, .train = 0.2, .val = 0.05}};
  for (const std::size_t capsules : {1U, 9U}) {
    CAPTURE(capsules);
    const Options options =
        unscaled({.memory = 64_MiB, .fanout = {-1}, .batch_size = 100, .capsules = capsules, .keep_best = false});
    OutOfCoreTrainer trainer{stored.graph, OwnAndHeard{}, options, Capsules<LabelPropagation, NoPruner>{}};
    const std::vector<float> first = exported_rows(trainer, 7000 * OwnAndHeard::width);
    DenseAdagrad dense{&stored.data, {first.begin(), first.end()}};
    trainer.add_stage([&](Batch batch) {
      const std::span<const NodeId> seeds = batch.rows.front().nodes;
      if (batch.split == Split::train) dense.step({seeds.begin(), seeds.end()}, batch.step_seeds);
      return batch;
    });
    REQUIRE(trainer.plan().capsules >= capsules);
    REQUIRE((capsules == 1 || trainer.plan().capsule_nodes < 7000 / 3));
    const EpochReport last = trainer.fit(3).back();
    CHECK(mismatch(exported_rows(trainer, first.size()), dense.rows) < 1e-5);
    CHECK(mismatch(first, dense.rows) > 0.1);
    CHECK(last.val == doctest::Approx(trainer.evaluate(Split::val).score));
  }
}

TEST_CASE("a table of some types' rows reads as one with zeros for the other nodes") {
  const ScratchFolder folder;
  detail::Context context{{4_MiB, false}, 1};
  context.scratch = folder.path();
  const detail::NodeRanges owners{{{3, 3}, {5, 9001}, {9001, 9002}, {12000, 12345}}, 12400};
  detail::Appender out{detail::PagedFile::scratch(context)};
  std::vector<float> expected(owners.universe * 3);
  for (std::size_t i = 0; i < owners.size() * 3; ++i) {
    REQUIRE(owners.position(owners.at(i / 3)) == i / 3);
    out.push(expected[3UL * owners.at(i / 3) + i % 3] = static_cast<float>(i + 1));
  }
  CHECK(!owners.position(9002));
  CHECK(std::ranges::equal(detail::load<float>(detail::with_zero_rows(out.finish(), 3, owners)), expected));
}

StockModel with_rows(StockModel model) {
  model.row_width = 6;
  return model;
}

/// Validation between epochs gets its rows by a relay, and exact scoring reads them in the table.
void check_validation_is_exact(const Graph& graph, const StockModel& model, Options options) {
  options.metric = Metric::loss;
  options.keep_best = false;
  options.rows.learning_rate = 0.5F;
  OutOfCoreTrainer trainer{graph, model, options, Capsules<LabelPropagation, NoPruner>{}};
  const double sampled = trainer.fit(2).back().val.value();
  CHECK(sampled == doctest::Approx(trainer.evaluate(Split::val).loss).epsilon(1e-5));
  options.rows.learning_rate = 0;
  OutOfCoreTrainer frozen{graph, model, options, Capsules<LabelPropagation, NoPruner>{}};
  CHECK(frozen.fit(2).back().loss > trainer.history().back().loss);
}

TEST_CASE("with types and with times, validation and exact scoring see the same learned rows") {
  const Options options{.memory = 64_MiB, .fanout = {-1}, .batch_size = 16, .capsules = 3};
  const StoreOfTypes typed;
  for (const ModelKind kind : {ModelKind::sage, ModelKind::rgcn, ModelKind::pna})
    check_validation_is_exact(typed.graph, with_rows(typed_model(kind, 0)), options);
  for (const auto kind : {TimedGraph::Kind::edges, TimedGraph::Kind::nodes}) {
    const ScratchFolder folder;
    const Graph timed = TimedGraph{kind, 1, 2}.write_to(folder / "store");
    check_validation_is_exact(timed, with_rows(timed_model(timed, 0)), options);
  }
}

StockModel small_sage() { return with_rows({.layers = 2, .hidden = 8, .outputs = 4, .dropout = 0.1F}); }

GraphRecipe useless_features() { return {.nodes = 600, .homophily = 0.9, .signal = 0}; }

TEST_CASE("rows under layers learn what the features lack, keep their best epoch, and resume to the same bits") {
  const Stored stored{useless_features()};
  Options options{.memory = 64_MiB, .batch_size = 32, .capsules = 4, .learning_rate = 0.01F};
  options.schedule = [](double epochs) { return epochs < 10 ? 1 : 100; };  // So that the last epochs are spoilt.
  OutOfCoreTrainer whole{stored.graph, small_sage(), options};
  whole.fit(12);
  CHECK(whole.kept_epoch() <= 10);
  CHECK(whole.evaluate(Split::test).score > 0.85);

  OutOfCoreTrainer begun{stored.graph, small_sage(), options};
  begun.fit(11);
  begun.save(stored.folder / "checkpoint");
  OutOfCoreTrainer resumed{stored.graph, small_sage(), options};
  resumed.resume(stored.folder / "checkpoint");
  CHECK(resumed.fit(1).back().loss == whole.history().back().loss);
  CHECK((predicted(resumed) == predicted(whole)));
}

TEST_CASE("rows of another store are matched to this one's nodes, even by a trainer that has planned") {
  const Stored fewer{GraphRecipe{.nodes = 100}};
  const Stored more{GraphRecipe{.nodes = 3000}};
  const Options options = unscaled({.memory = 64_MiB});
  OutOfCoreTrainer earlier{fewer.graph, small_sage(), options};
  earlier.fit(1);
  earlier.save(fewer.folder / "checkpoint");
  std::vector<double> losses;
  for (const bool plans_first : {false, true}) {
    OutOfCoreTrainer trainer{more.graph, small_sage(), options};
    if (plans_first) trainer.plan();
    trainer.load(fewer.folder / "checkpoint");
    losses.push_back(trainer.fit(1).back().loss);
  }
  CHECK(losses[0] == losses[1]);
}

TEST_CASE("rows under layers train in the least budgets named, and refuse what cannot train them") {
  const Stored stored{useless_features()};
  OutOfCoreTrainer least{stored.graph, small_sage(), smallest_budgets(stored.graph, small_sage(), {.batch_size = 32})};
  CHECK(least.fit(1).back().val.has_value());
  CHECK(least.evaluate(Split::test).score > 0);
  const Options options{.memory = 64_MiB};
  CHECK(contains(error_of([&] { return OutOfCoreTrainer{stored.graph, small_sage(), options, Exact<>{}}; }),
                 "cannot train learned rows"));
  CHECK(contains(
      error_of([&] { return OutOfCoreTrainer{stored.graph, Sequential{Embedding{4}, Embedding{4}}, options}; }),
      "two tables"));
}

TEST_CASE("over ranks, a row is the mean of the ranks' by what each has added to its state") {
  const Stored stored{GraphRecipe{.nodes = 3}};
  const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
    detail::HostSession session{stored.graph, {.memory = 64_MiB}, {}, detail::Ranks{ranks}};
    session.cache.prepare();
    session.learned = {1, false, detail::NodeRanges::all(3)};
    detail::LearnedRows::Writer before{session.learned, session.cache, session.context, detail::page_bytes};
    for (int node = 0; node < 3; ++node) before.push(std::array{7.0F}, 2);
    before.commit();
    std::vector<float> merged;
    detail::rows::RankMean mean{session, [&](auto row, float state) { merged.insert(merged.end(), {row[0], state}); }};
    std::array records = ranks.rank() == 0 ? std::array{7.0F, 2.0F, 7.0F, 2.0F, 4.0F, 3.0F}
                                           : std::array{7.0F, 2.0F, 9.0F, 5.0F, 8.0F, 5.0F};
    for (std::size_t node = 0; node < 3; ++node) mean.push(std::span{records}.subspan(2 * node, 2));
    CHECK(merged == std::vector<float>{7, 2, 9, 5, 7, 6});
  });
  CHECK(errors == std::vector<std::string>(2));
}

TEST_CASE("three ranks end with one table, which has learnt") {
  const Stored stored{GraphRecipe{.nodes = 600, .communities = 20, .homophily = 0.95, .signal = 0}};
  const auto check_on_ranks = [&](const AnyModel& model, Options options, const auto& has_learnt) {
    std::array<std::vector<float>, 3> outputs;
    const auto errors = on_ranks(3, [&, options](const ThreadRanks& ranks) {
      Options own = options;
      own.communicator = ranks;
      OutOfCoreTrainer trainer{stored.graph, model, own};
      trainer.fit(20);
      CHECK(has_learnt(trainer.evaluate(Split::test)));
      std::vector<float>& rows = outputs.at(ranks.rank());
      rows.resize(trainer.outputs());
      trainer.predict(std::array<NodeId, 1>{77}, rows);
    });
    CHECK(errors == std::vector<std::string>(3));
    CHECK(std::ranges::count(outputs, outputs[0]) == 3);
  };
  Options options{.memory = 64_MiB, .batch_size = 16, .capsules = 6, .learning_rate = 0.01F};
  check_on_ranks(small_sage(), options, [](const Evaluation& test) { return test.score > 0.8; });
  options.task = TaskKind::link;
  options.batch_size = 64;
  options.link = {.negatives = 32, .decoder = LinkDecoder::distmult};
  check_on_ranks(LightGcn{1, 16}, options,
                 [](const Evaluation& test) { return test.recall > 3 * test.popularity.value().recall; });
}

}  // namespace
}  // namespace capsule::test
