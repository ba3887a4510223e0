// Forecasts, against DCRNN written out on dense matrices, and its gradient against finite differences of that.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "support/gradients.hpp"
#include "support/series.hpp"

namespace capsule::test {
namespace {

Dense side_by_side(const Dense& left, const Dense& right) {
  Dense both{left.rows, left.columns + right.columns};
  for (std::size_t row = 0; row < both.rows; ++row) {
    for (std::size_t c = 0; c < both.columns; ++c)
      both(row, c) = c < left.columns ? left(row, c) : right(row, c - left.columns);
  }
  return both;
}

struct DenseDcrnn {
  static constexpr std::size_t nodes = StoredSeries::nodes;
  static constexpr std::size_t window = 3;

  const StoredSeries* series;
  Dcrnn shape;
  NamedWeights weights;
  double mean = 0;
  double deviation = 0;

  DenseDcrnn(const StoredSeries& stored, Dcrnn model, NamedWeights named)
      : series{&stored}, shape{model}, weights{std::move(named)} {
    std::vector<double> seen{stored.values.values.begin(), stored.values.values.begin() + 36 * nodes};
    std::erase_if(seen, [](double value) { return std::isnan(value); });
    for (const double value : seen) mean += value / static_cast<double>(seen.size());
    for (const double value : seen) deviation += (value - mean) * (value - mean) / static_cast<double>(seen.size());
    deviation = std::sqrt(deviation);
  }

  [[nodiscard]] Dense walk(const Dense& x, bool along) const {
    Dense out{x.rows, x.columns};
    for (std::size_t to = 0; to < nodes; ++to) {
      const auto weight = [&](std::size_t from) {
        return along ? series->weights(from, to) : series->weights(to, from);
      };
      double sum = 1e-300;
      for (std::size_t from = 0; from < nodes; ++from) sum += weight(from);
      for (std::size_t i = 0; i < x.values.size(); ++i)
        out(to, i % x.columns) += weight(i / x.columns) / sum * x.values[i];
    }
    return out;
  }

  [[nodiscard]] Dense convolve(const Dense& x, const std::string& name) const {
    Dense sum = weights.linear(x, name + ".own");
    for (const std::string way : {"along", "against"}) {
      Dense reached = x;
      for (std::size_t hop = 1; hop <= shape.hops; ++hop)
        sum = sum + weights.linear(reached = walk(reached, way == "along"), fmt::format("{}.{}{}", name, way, hop));
    }
    return sum;
  }

  void advance(const char* coder, Dense x, std::vector<Dense>& states) const {
    for (std::size_t layer = 0; layer < shape.layers; ++layer) {
      Dense& state = states[layer];
      const Dense gates = convolve(side_by_side(x, state), fmt::format("{}.{}.gates", coder, layer));
      const auto gate = [&](std::size_t i, std::size_t which) {
        return 1 / (1 + std::exp(-1 - gates(i / shape.hidden, which * shape.hidden + i % shape.hidden)));
      };
      Dense recalled = state;
      for (std::size_t i = 0; i < state.values.size(); ++i) recalled.values[i] *= gate(i, 0);
      const Dense candidate = convolve(side_by_side(x, recalled), fmt::format("{}.{}.candidate", coder, layer));
      for (std::size_t i = 0; i < state.values.size(); ++i)
        state.values[i] = gate(i, 1) * state.values[i] + (1 - gate(i, 1)) * std::tanh(candidate.values[i]);
      x = state;
    }
  }

  /// A row for each node, from step `now` on.
  [[nodiscard]] Dense forecast(std::size_t now) const {
    std::vector states(shape.layers, Dense{nodes, shape.hidden});
    Dense latest{nodes, 1};
    for (std::size_t back = window; back > 0; --back) {
      for (std::size_t node = 0; node < nodes && back <= now; ++node) {
        if (const double value = series->values(now - back, node); !std::isnan(value))
          latest.values[node] = (value - mean) / deviation;
      }
      advance("encoder", latest, states);
    }
    Dense out{nodes, shape.horizon};
    for (std::size_t ahead = 0; ahead < shape.horizon; ++ahead) {
      advance("decoder", latest, states);
      latest = latest + weights.linear(states.back(), "head");
      for (std::size_t node = 0; node < nodes; ++node) out(node, ahead) = mean + deviation * latest.values[node];
    }
    return out;
  }

  /// The sum of the absolute errors inside the steps [begin, end), and how many there are.
  [[nodiscard]] std::pair<double, double> errors(std::size_t begin, std::size_t end) const {
    std::pair<double, double> total;
    for (std::size_t now = begin; now < end; ++now) {
      const Dense out = forecast(now);
      for (std::size_t i = 0; i < out.values.size(); ++i) {
        const std::size_t step = now + i % shape.horizon;
        const double error = step < end ? std::abs(out.values[i] - series->values(step, i / shape.horizon)) : NAN;
        if (!std::isnan(error)) total = {total.first + error, total.second + 1};
      }
    }
    return total;
  }
};

TEST_CASE("DCRNN's forecasts, masked error and gradient are those of its dense formula" *
          doctest::test_suite("sweep")) {
  const StoredSeries series;
  const Dcrnn model{.horizon = 2, .layers = 2, .hidden = 3, .hops = 2};
  Frozen run{series.graph, model, {.memory = 32_MiB, .window = DenseDcrnn::window}, AnyMethod{}};
  DenseDcrnn dense{series, model, weights_of(run.trainer)};

  CHECK(mismatch(predicted(run.trainer), dense.forecast(StoredSeries::steps).values) < 1e-6);
  const auto [sum, count] = dense.errors(48, 60);
  CHECK(run.trainer.evaluate().score == doctest::Approx(sum / count));

  const auto loss = [&] { return dense.errors(0, 36).first / dense.deviation / (36 * 7 * 2); };
  const double before = loss();
  CHECK(run.trainer.fit(1).front().loss == doctest::Approx(before));
  // Along random directions, each of which has a part of every parameter.
  Dice dice{1};
  const std::vector<double> kept = dense.weights.values;
  for (int trial = 0; trial < 4; ++trial) {
    double slope = 0;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      const double along = dice.uniform() - 0.5;
      dense.weights.values[i] = kept[i] + 1e-8 * along;
      slope += along * run.gradients.at(0).at(i);
    }
    CHECK(std::abs(slope - (loss() - before) / 1e-8) < 1e-6);
    CHECK(std::abs(slope) > 1e-4);
  }
}

TEST_CASE("DCRNN learns travelling waves, and takes the same steps in the smallest budgets" *
          doctest::test_suite("sweep")) {
  const StoredSeries series;
  const AnyModel model = Dcrnn{.horizon = 2, .layers = 1, .hidden = 6, .hops = 1};
  const Options roomy{.memory = 32_MiB, .batch_size = 12, .learning_rate = 0.05F, .window = 3};
  const Options least = smallest_budgets(series.graph, model, roomy);
  OutOfCoreTrainer<AnyModel> small{series.graph, model, least};
  OutOfCoreTrainer<AnyModel> large{series.graph, model, roomy};
  const double untrained = large.evaluate().score;
  CHECK(small.fit(2).back().loss == doctest::Approx(large.fit(12).at(1).loss).epsilon(1e-4));
  CHECK(small.usage().peak_bytes <= least.memory);
  CHECK(large.evaluate().score < untrained / 3);
}

TEST_CASE("a series is only forecast, and only a series is") {
  const StoredSeries series;
  const Stored stored{GraphRecipe{.nodes = 20}};
  const auto refusal = [](const Graph& graph, const Options& options) {
    return error_of([&] { return OutOfCoreTrainer<AnyModel>{graph, Dcrnn{2, 1, 4, 1}, options}; });
  };
  CHECK(contains(refusal(series.graph, {.task = TaskKind::regression}), "holds a series"));
  CHECK(contains(refusal(series.graph, {.window = 0}), "`Options::window` from 1"));
  CHECK(contains(refusal(stored.graph, {.task = TaskKind::forecast}), "GraphFiles::series"));
  CHECK(contains(refusal(stored.graph, {}), "diffuses over every edge"));
}

}  // namespace
}  // namespace capsule::test
