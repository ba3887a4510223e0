// What a trainer does when it is told nothing: scales, rare classes, the best epoch, how long, and the baseline.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/report/history.hpp>

#include "support/numpy_files.hpp"
#include "support/series.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

TestGraph with_column(TestGraph data, std::size_t column, float factor, float offset) {
  for (std::size_t i = column; i < data.features.size(); i += data.width)
    data.features[i] = data.features[i] * factor + offset;
  return data;
}

detail::FeatureScales scales_of(const TestGraph& data) {
  detail::Context context{{1_MiB, false}, 1};
  return detail::fit_scales(Stored{data}.graph, context);
}

/// One node in ten is of class 1, which its first feature tells, but not for sure.
TestGraph with_rare_class() {
  TestGraph data{
      {.nodes = 3000, .degree = 1, .width = 2, .classes = 2, .communities = 10, .homophily = 0, .signal = 0}};
  for (NodeId node = 0; node < data.nodes; ++node) {
    data.labels[node] = data.community[node] == 0 ? 1 : 0;
    data.features[2 * std::size_t{node}] += 0.6F * static_cast<float>(data.labels[node]);
  }
  return data;
}

double share_of_class(const TestGraph& data, Split split, std::int64_t label) {
  const auto& nodes = data.nodes_of(split);
  return static_cast<double>(std::ranges::count(nodes, label, [&](NodeId node) { return data.labels[node]; })) /
         static_cast<double>(nodes.size());
}

TEST_CASE("scales follow their formula, from the nodes that are not held out") {
  TestGraph data = with_column(with_column(TestGraph{{.width = 5}}, 0, 1e6F, 0), 1, 5, 2000);
  for (NodeId node = 0; node < data.nodes; ++node) {
    float* const row = &data.features[5 * std::size_t{node}];
    row[2] = node % 50 == 0 ? 0 : 1;  // A flag, however far from zero its mean is.
    row[3] = 0;
    row[4] = std::ranges::binary_search(data.train, node) ? 0 : 8;
  }
  for (const NodeId node : data.test) data.features[5 * std::size_t{node}] = 1e30F;
  const auto mean_of = [&](auto term) {
    double sum = 0;
    for (const NodeId node : data.train) sum += term(data.row(node));
    return sum / static_cast<double>(data.train.size());
  };
  const double amount = std::sqrt(mean_of([](auto row) { return std::pow(row[0], 2); }));
  const double year = mean_of([](auto row) { return row[1]; });
  const double years = std::sqrt(mean_of([&](auto row) { return std::pow(row[1] - year, 2); }));
  const detail::FeatureScales scales = scales_of(data);
  CHECK(mismatch(scales.offsets(), std::vector{0., year, 0., 0., 0.}) < 1e-6);
  CHECK(scales.factors()[0] * amount == doctest::Approx(1));
  CHECK(mismatch(scales.factors().subspan(1), std::vector{1 / years, 1., 1., 0.125}) < 1e-6);

  for (float& value : data.features) value = value > 0.5F ? 1 : 0;
  CHECK(scales_of(data).values.empty());
}

TEST_CASE("outliers do not set a scale, and rounding is not taken for a spread") {
  TestGraph data = with_column(TestGraph{{.nodes = 2000, .width = 4, .signal = 0}}, 1, 5, 2000);
  for (NodeId node = 0; node < data.nodes; ++node) {
    float* const row = &data.features[4 * std::size_t{node}];
    row[2] = node % 3 == 0 ? std::nextafter(1.0F, 0.0F) : 1;
    row[3] = node % 3 == 0 ? 0 : 1;
    if (node % 97 == 0) row[0] = row[1] = row[3] = 999'999;
  }
  // Uniform noise has a deviation of 0.58 of its reach, and less a tenth at each end, 0.46.
  const detail::FeatureScales scales = scales_of(data);
  CHECK((0.3 < 1 / scales.factors()[0] && 1 / scales.factors()[0] < 0.6));
  CHECK((1.5 < 1 / scales.factors()[1] && 1 / scales.factors()[1] < 3));
  CHECK(std::abs(scales.offsets()[1] - 2000) < 2);
  CHECK(mismatch(scales.factors().subspan(2), std::vector{1., 1.}) < 1e-6);
  CHECK(std::ranges::equal(scales.tails(), std::array{1.F, 1.F, 0.F, 1.F}));

  const Stored stored{data};
  const AnyModel model{Stack<SageConv>{2, 4, 4, 0}};
  OutOfCoreTrainer trainer{stored.graph, model, {.memory = 16_MiB, .fanout = {-1}, .capsules = 2}};
  trainer.fit(1);
  const Dense logits = dense_stack(graph_for_weights(stored, model), weights_of(trainer), Aggregation::mean, 2);
  CHECK(mismatch(predicted(trainer), softmax(logits).values) < 1e-5);
  // Validation reads the capsules, and evaluation the store.
  CHECK(trainer.history().back().val == trainer.evaluate(Split::val).score);
}

TEST_CASE("wild values in one column hide neither it nor the others") {
  const TestGraph clean{{.nodes = 1000, .width = 5, .homophily = 0, .signal = 2}};
  const auto accuracy_on = [](const TestGraph& data) {
    const Stored stored{data};
    OutOfCoreTrainer trainer{
        stored.graph, AnyModel{Stack<SageConv>{2, 16, 4, 0}}, {.memory = 16_MiB, .learning_rate = 0.03F}};
    trainer.fit(60);
    return trainer.evaluate().score;
  };
  TestGraph wild = with_column(clean, 0, 3, 2000);
  for (std::size_t node = 0; node < wild.nodes; ++node) {
    if (node % 25 == 0) wild.features[5 * node] = 0;
    if (node % 100 == 1) wild.features[5 * node + 1] = 9999;
    if (node % 25 == 2) wild.features[5 * node + 4] = 1e6;
  }
  CHECK(accuracy_on(wild) > accuracy_on(clean) - 0.05);  // The share of the nodes that have lost a telling value.
}

TEST_CASE("a column's unit changes no prediction, under any method or type of feature" * doctest::test_suite("sweep")) {
  const TestGraph data = with_column(TestGraph{{.nodes = 120}}, 1, 10, 100);
  const TestGraph in_other_units = with_column(with_column(data, 0, 8192, 0), 1, 1.0F / 64, 0);
  const auto predictions = [](const TestGraph& source, const AnyMethod& method, FeatureType type, bool scales) {
    const ScratchFolder folder;
    OutOfCoreTrainer trainer{source.import_to(folder / "store", type),
                             AnyModel{Stack<SageConv>{2, 4, 4}},
                             {.memory = 16_MiB, .capsules = 2, .scale_features = scales},
                             method};
    trainer.fit(3);
    return predicted(trainer);
  };
  const auto change = [&](const AnyMethod& method, FeatureType type, bool scales = true) {
    return mismatch(predictions(data, method, type, scales), predictions(in_other_units, method, type, scales));
  };
  CHECK(change(Clusters<AnyPartitioner>{}, FeatureType::float32) < 1e-5);
  CHECK(change(Exact<AnyPartitioner>{}, FeatureType::float32) < 1e-5);
  CHECK(change(Delayed<AnyPartitioner, AnyLoadOrder>{}, FeatureType::float32) < 1e-5);
  for (const FeatureType type : {FeatureType::float32, FeatureType::float16, FeatureType::int8})
    CHECK(change(AnyCapsules{}, type) < 1e-5);
  CHECK(change(AnyCapsules{}, FeatureType::float32, false) > 0.1);

  const auto decomposed = [](const TestGraph& source) {
    const Stored stored{source};
    OutOfCoreTrainer<AnyModel, Capsules<>, Cpu, Ag2m> trainer{
        stored.graph,
        Stack<SageConv>{2, 4, 4},
        {.memory = 64_MiB, .decomposition = {.subdomains = 2, .coarsening = 2}}};
    trainer.fit(2);
    return predicted(trainer);
  };
  CHECK(mismatch(decomposed(data), decomposed(in_other_units)) < 1e-5);
}

TEST_CASE("weights outside a trainer are for the stored features, and say so where they cannot be") {
  const AnyModel model{Stack<SageConv>{2, 4, 4}};
  const Options options{.memory = 16_MiB};
  {
    const Stored stored{with_column(TestGraph{}, 0, 1e6F, 0)};
    OutOfCoreTrainer trainer{stored.graph, model, options};
    trainer.fit(2);
    const Dense expected = softmax(dense_stack(stored.data, weights_of(trainer), Aggregation::mean, 2));
    CHECK(mismatch(predicted(trainer), expected.values) < 1e-5);
    const std::vector<float> weights = trainer.weights();
    trainer.export_weights(stored.folder / "model.safetensors");
    CHECK(contents_of(stored.folder / "model.safetensors")
              .ends_with(std::string{reinterpret_cast<const char*>(weights.data()), 4 * weights.size()}));
    OutOfCoreTrainer other{stored.graph, model, options};
    other.set_weights(weights);
    CHECK(mismatch(predicted(other), expected.values) < 1e-5);
  }
  const Stored stored{with_column(TestGraph{}, 0, 1, 2000)};
  OutOfCoreTrainer trainer{stored.graph, model, options};
  trainer.fit(2);
  const Dense expected =
      softmax(dense_stack(graph_for_weights(stored, model), weights_of(trainer), Aggregation::mean, 2));
  CHECK(mismatch(predicted(trainer), expected.values) < 1e-5);
  trainer.export_weights(stored.folder / "model.safetensors");
  CHECK(contains(contents_of(stored.folder / "model.safetensors"), "feature_offsets"));
  OutOfCoreTrainer other{stored.graph, model, options};
  CHECK(contains(error_of([&] { other.set_weights(trainer.weights()); }), "scale_features"));

  // A checkpoint brings its scales to another graph, even to one that has been planned for with its own.
  trainer.save(stored.folder / "model");
  TestGraph resplit = stored.data;
  std::swap(resplit.train, resplit.test);
  const Stored elsewhere{resplit};
  OutOfCoreTrainer loader{elsewhere.graph, model, options};
  loader.plan();
  loader.load(stored.folder / "model");
  CHECK(mismatch(predicted(loader), expected.values) < 1e-5);
}

TEST_CASE("a rare class is weighed and scored by PR-AUC, and its probabilities add up to its share") {
  const Stored stored{with_rare_class()};
  struct Found {
    double recall;
    double mean_probability;
  };
  const auto found_with = [&](Options options) {
    options.memory = 16_MiB;
    options.batch_size = 256;
    options.keep_best = false;
    options.learning_rate = 0.05F;
    options.schedule = cosine_decay(40);
    OutOfCoreTrainer trainer{stored.graph, AnyModel{Linear{2, 2}}, options};
    trainer.fit(40);
    CHECK(trainer.metric() == Metric::pr_auc);
    const Evaluation test = trainer.evaluate();
    CHECK(test.baseline == doctest::Approx(share_of_class(stored.data, Split::test, 1)));
    CHECK(trainer.warning(test).empty());
    const std::vector<float> rows = predicted(trainer, {.split = Split::train});
    double sum = 0;
    for (std::size_t i = 1; i < rows.size(); i += 2) sum += rows[i];
    return Found{test.by_class[1].score, sum / static_cast<double>(stored.data.train.size())};
  };
  const double share = share_of_class(stored.data, Split::train, 1);
  const std::array found{found_with({.class_weights = false}), found_with({}), found_with({.class_weights = true}),
                         found_with({.balanced = true})};
  for (const Found& one : found) CHECK(one.mean_probability == doctest::Approx(share).epsilon(0.015));
  CHECK(found[0].recall + 0.1 < found[1].recall);
  CHECK(found[1].recall + 0.1 < found[2].recall);
  // Odds of 1 to 9 become 1 to 3. A model that knows something lies between the two shares.
  const double shifted = found_with({.calibrate = false}).mean_probability;
  CHECK((1.5 * share < shifted && shifted < 0.25));
}

TEST_CASE("weights from elsewhere are not corrected, and accuracy is not traded for a rare class") {
  const Stored stored{with_rare_class()};
  OutOfCoreTrainer given{stored.graph, AnyModel{Linear{2, 2}}, {.memory = 16_MiB}};
  given.set_weights(std::vector<float>(given.weights().size()));
  CHECK(predicted(given).front() == doctest::Approx(0.5));
  const auto loss_with = [&](std::optional<bool> weights) {
    const Options options{.memory = 16_MiB, .metric = Metric::accuracy, .class_weights = weights};
    return OutOfCoreTrainer{stored.graph, AnyModel{Linear{2, 2}}, options}.fit(1).front().loss;
  };
  CHECK(loss_with({}) == loss_with(false));
}

TEST_CASE("a class is rare where accuracy would hide it") {
  const auto metric_for = [](const std::vector<std::size_t>& sizes) {
    TestGraph data{{.nodes = std::reduce(sizes.begin(), sizes.end()), .degree = 1, .train = 1}};
    data.labels.clear();
    for (std::size_t c = 0; c < sizes.size(); ++c)
      data.labels.insert(data.labels.end(), sizes[c], static_cast<std::int64_t>(c));
    const Stored stored{data};
    return OutOfCoreTrainer{stored.graph, AnyModel{Linear{8, sizes.size()}}, {.memory = 16_MiB}}.metric();
  };
  CHECK(metric_for({70, 30}) == Metric::accuracy);
  CHECK(metric_for({20, 80}) == Metric::pr_auc);
  CHECK(metric_for({60, 30, 10}) == Metric::accuracy);
  CHECK(metric_for({80, 10, 10}) == Metric::pr_auc);
  CHECK(metric_for({50, 48, 2}) == Metric::pr_auc);
  CHECK(metric_for({40, 20, 10, 8, 6, 5, 4, 3, 2, 1, 1}) == Metric::accuracy);
}

TEST_CASE("the best epoch is the model, and calls of fit() train as one would") {
  const Stored stored;
  const AnyModel model{Stack<SageConv>{2, 4, 4}};
  const Options options{
      .memory = 16_MiB, .learning_rate = 0.05F, .schedule = [](double done) { return done < 8 ? 1 : 50; }};
  OutOfCoreTrainer whole{stored.graph, model, options};
  std::vector<std::vector<float>> weights;
  const auto epochs = whole.fit(12, [&](const EpochReport&) { weights.push_back(whole.weights()); });
  REQUIRE(whole.kept_epoch() < 12);
  CHECK(epochs[whole.kept_epoch() - 1].val == std::ranges::max(epochs, {}, &EpochReport::val).val);
  CHECK((whole.weights() == weights[whole.kept_epoch() - 1]));

  OutOfCoreTrainer in_turns{stored.graph, model, options};
  for (const EpochReport& epoch : epochs) CHECK(in_turns.fit(1).front().loss == epoch.loss);
  CHECK((in_turns.weights() == whole.weights()));

  whole.save(stored.folder / "saved");
  OutOfCoreTrainer resumed{stored.graph, model, options};
  resumed.resume(stored.folder / "saved");
  CHECK(resumed.fit(1).front().loss == whole.fit(1).front().loss);
}

TEST_CASE("validation labels that are all alike leave the choice of epoch to the loss") {
  TestGraph data = with_rare_class();
  std::erase_if(data.val, [&](NodeId node) { return data.labels[node] == 1; });
  const Stored stored{data};
  OutOfCoreTrainer trainer{stored.graph, AnyModel{Linear{2, 2}}, {.memory = 16_MiB, .keep_best = false}};
  std::vector<double> losses;
  while (losses.size() < 4) {
    trainer.fit(1);
    losses.push_back(trainer.evaluate(Split::val).loss);
  }
  OutOfCoreTrainer keeper{stored.graph, AnyModel{Linear{2, 2}}, {.memory = 16_MiB}};
  keeper.fit(4);
  CHECK(keeper.evaluate(Split::val).loss == doctest::Approx(std::ranges::min(losses)).epsilon(1e-6));
}

TEST_CASE("left to choose, a small graph gets 2,000 steps, or stops once it no longer improves") {
  const Stored stored{{.nodes = 100, .width = 4}};
  const AnyModel model{Linear{4, 4}};
  OutOfCoreTrainer blind{stored.graph, model, {.memory = 16_MiB, .batch_size = 16, .validate = false}};
  const std::size_t steps = detail::divide_up(stored.data.train.size(), 16);
  CHECK(blind.fit().size() == detail::divide_up(2000, steps));
  CHECK(blind.fit().empty());
  const Stored larger{{.width = 4}};
  CHECK(OutOfCoreTrainer{larger.graph, model, {.memory = 16_MiB, .batch_size = 1}}.suited_epochs() == 20);

  OutOfCoreTrainer watchful{stored.graph, model, {.memory = 16_MiB, .learning_rate = 0.5F}};
  const std::size_t epochs = watchful.fit().size();
  CHECK(epochs == watchful.kept_epoch() + 150);
}

TEST_CASE("the baseline is the majority class, the training mean, or a series' last value") {
  const Stored classes{{.classes = 3, .communities = 4}};
  CHECK(OutOfCoreTrainer{classes.graph, AnyModel{Linear{8, 3}}, {.memory = 16_MiB}}.evaluate().baseline ==
        doctest::Approx(share_of_class(classes.data, Split::test, 0)));

  const std::vector<float> amounts{1, 2, 6, 10, 0};
  import_graph(GraphSpans{.nodes = 5,
                          .features = amounts,
                          .feature_width = 1,
                          .train = std::vector<std::int64_t>{0, 1, 2},
                          .test = std::vector<std::int64_t>{3, 4},
                          .values = amounts},
               classes.folder / "amounts", {.memory = 16_MiB, .label_kind = LabelKind::numbers});
  CHECK(OutOfCoreTrainer{open(classes.folder / "amounts"), AnyModel{Linear{1, 1}}, {.memory = 16_MiB}}
            .evaluate()
            .baseline == doctest::Approx((7.0 + 3.0) / 2));

  const StoredSeries series;
  detail::Moments errors;
  for (std::size_t step = 48; step < StoredSeries::steps; ++step) {
    for (std::size_t node = 0; node < StoredSeries::nodes; ++node) {
      std::size_t last = step - 1;
      while (std::isnan(series.values(last, node))) --last;
      for (std::size_t ahead = step; ahead < std::min(step + 2, StoredSeries::steps); ++ahead) {
        if (!std::isnan(series.values(ahead, node)))
          errors.add(std::abs(series.values(ahead, node) - series.values(last, node)));
      }
    }
  }
  CHECK(OutOfCoreTrainer{series.graph, AnyModel{Linear{12, 2}}, {.memory = 16_MiB}}.evaluate().baseline ==
        doctest::Approx(errors.mean));
}

TEST_CASE("the baseline of a link's rank is that of a random one") {
  const Stored stored;
  const auto baseline_of = [&](Metric metric) {
    const Options options{
        .memory = 16_MiB, .task = TaskKind::link, .metric = metric, .link = {.negatives = 3, .hits = 1}};
    return OutOfCoreTrainer{stored.graph, AnyModel{Linear{8, 4}}, options}.evaluate().baseline;
  };
  CHECK(baseline_of(Metric::hits) == doctest::Approx(0.25));
  CHECK(baseline_of(Metric::mrr) == doctest::Approx(25.0 / 48));
}

TEST_CASE("a run that has learnt nothing, or has diverged, says so") {
  const auto warning_of = [](const GraphRecipe& recipe, double last_rate) {
    const Stored stored{recipe};
    OutOfCoreTrainer trainer{
        stored.graph,
        AnyModel{Stack<SageConv>{2, 8, 4, 0}},
        {.memory = 16_MiB, .learning_rate = 0.03F, .schedule = [=](double done) { return done < 20 ? 1 : last_rate; }}};
    trainer.fit(23);
    return trainer.warning(trainer.evaluate());
  };
  CHECK(warning_of({}, 1).empty());
  CHECK(contains(warning_of({.nodes = 2000, .homophily = 0, .signal = 0}, 1), "learnt nothing"));
  const std::string diverged = warning_of({}, 300);
  CHECK(contains(diverged, "diverged"));
  CHECK_FALSE(contains(diverged, "learnt nothing"));  // The best epoch is kept.

  const auto warns_after = [](const std::vector<double>& losses, std::size_t best = 0) {
    detail::History history{.epochs = {}, .best = best};
    for (const double loss : losses) history.epochs.emplace_back().loss = loss;
    return !detail::warning_about(history, {}, TaskKind::classification, Metric::accuracy).empty();
  };
  CHECK(warns_after({2, 0.9, 6, 1.3}));
  CHECK_FALSE(warns_after({2, 6, 0.9, 1.6, 1.3}));
  CHECK(warns_after({2, 0.9, 6, 1, 0.95}, 2));
  CHECK_FALSE(warns_after({2, 0.9, 6, 1, 0.95}, 4));
}

TEST_CASE("the budget that is named has capsules that train well, and a smaller one must be asked for") {
  const Stored stored{{.nodes = 3000, .degree = 12, .width = 64}};
  const AnyModel model{Stack<SageConv>{3, 8, 4}};
  const auto plan_in = [&](std::size_t bytes, bool allow) {
    return OutOfCoreTrainer{
        stored.graph, model, {.memory = 16_MiB, .device_memory = bytes, .allow_heavy_pruning = allow}}
        .plan();
  };
  const std::size_t named = size_named_in(error_of([&] { return plan_in(1, false); }));
  const std::size_t least = size_named_in(error_of([&] { return plan_in(1, true); }));
  CHECK(plan_in(named, false).capsule_nodes >= 4 * (1 + 10 + 100));
  CHECK(contains(error_of([&] { return plan_in(least, false); }), "Options::allow_heavy_pruning"));
  CHECK(plan_in(least, true).capsule_nodes < 111);
}

TEST_CASE("each step sees every class, however small the capsules" * doctest::test_suite("sweep")) {
  const Stored stored{{.nodes = 3000, .degree = 12, .width = 64, .communities = 40, .homophily = 0.95}};
  Options options{
      .memory = 16_MiB, .device_memory = 1, .batch_size = 256, .validate = false, .allow_heavy_pruning = true};
  options.device_memory = size_named_in(error_of([&] { return Loader{stored.graph, options}; }));
  std::vector<std::array<double, 4>> counts;
  for (const Batch& batch : Loader{stored.graph, options}) {
    counts.resize(batch.step + 1);
    for (const std::int32_t label : batch.labels) ++counts.back().at(static_cast<std::size_t>(label));
  }
  counts.pop_back();  // It is short.
  // An even share is 64, with a deviation of 7.
  for (const auto& step : counts) CHECK(std::ranges::min(step) > 32);
}

}  // namespace
}  // namespace capsule::test
