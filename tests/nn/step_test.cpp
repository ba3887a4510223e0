// The loss and the optimisers with a learning rate, against their formulas.
#include <cmath>
#include <cstdint>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>

#include "support/dense.hpp"

namespace capsule::test {
namespace {

struct StepFixture {
  detail::Context context{{8_MiB, false}, 1};
  CpuDouble device{context};

  detail::LossTotals score(std::vector<double> logits, double* gradient) {
    const std::vector<std::int32_t> labels{2, 0};
    const std::vector<NodeId> nodes{0, 1};
    const std::vector<float> weights(3, 1);
    Batch batch;
    batch.rows = {{nodes, {}}};
    batch.labels = labels;
    batch.step = 9;
    batch.step_seeds = 5;
    detail::Objective<double> loss{device, 2, 0, 3};
    loss.begin(device, weights);
    loss.add(device, detail::LossRule<CpuDouble>{Classification{}}, batch, {logits.data(), 2, 3}, {gradient, 2, 3});
    detail::LossTotals scores;
    loss.collect(device, scores);
    return scores;
  }

  /// Three steps down x^2 / 2, from 1 and -2.
  template <class O>
  std::vector<double> descend(const O& optimizer) {
    std::vector<double> x{1, -2};
    std::vector<double> state(2 * O::state_per_parameter);
    for (std::size_t number = 1; number <= 3; ++number) {
      const std::vector<double> slope = x;
      optimizer.step(device, Step<double>{number, 2, x.data(), state.data(), 0.1, 0.5, [&] { return slope.data(); }});
    }
    return x;
  }
};

TEST_CASE_FIXTURE(StepFixture, "cross-entropy and its gradient over the whole step") {
  const std::vector<double> logits{0.5, -1, 2, 0, 1, -3};
  const Dense chances = softmax({2, 3, logits});
  std::vector<double> found(6);
  const detail::LossTotals scores = score(logits, found.data());
  CHECK(scores.loss == doctest::Approx(-std::log(chances(0, 2) * chances(1, 0))).epsilon(1e-12));

  CHECK(!scores.first_bad_step);

  std::vector<double> expected;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    std::vector<double> nudged = logits;
    nudged[i] += 1e-7;
    expected.push_back((score(nudged, std::vector<double>(6).data()).loss - scores.loss) / 1e-7 / 5);
  }
  CHECK(mismatch(found, expected) < 1e-6);
}

TEST_CASE("every task's gradient is the slope of its loss") {
  const std::vector<float> constants{2, 0.5F, 3, 1, 4, 2};
  const std::vector<float> targets{1, NAN, 0};
  for (const TaskKind kind :
       {TaskKind::classification, TaskKind::multilabel, TaskKind::regression, TaskKind::link, TaskKind::forecast}) {
    std::vector<double> output{0.5, -1, 2};
    std::vector<double> gradient(3);
    const auto loss = [&] { return AnyTask{kind}.loss(Example<double>{output, 1, targets, constants, gradient}); };
    const double before = loss();
    const std::vector<double> found = gradient;
    std::vector<double> expected;
    for (double& value : output) {
      value += 1e-7;
      expected.push_back((loss() - before) / 1e-7);
      value -= 1e-7;
    }
    CHECK(before > 0);
    CHECK(mismatch(found, expected) < 1e-6);
  }
}

TEST_CASE_FIXTURE(StepFixture, "huge logits give a finite loss, and NaN names its step") {
  std::vector<double> gradient(6);
  CHECK(score({5000, 0, 0, 9000, 0, 0}, gradient.data()).loss == doctest::Approx(5000));
  CHECK(score({0, NAN, 0, 0, 0, 0}, gradient.data()).first_bad_step == 9);
}

TEST_CASE_FIXTURE(StepFixture, "the optimisers take torch's steps") {
  // From torch.optim in float64, with lr=0.1 and weight_decay=0.5.
  CHECK(mismatch(descend(Sgd{.momentum = 0.9}), std::vector{0.26312499999999983, -0.5262499999999997}) < 1e-12);
  CHECK(mismatch(descend(Adam{}), std::vector{0.7015862734654917, -1.7006233923016814}) < 1e-12);
  CHECK(mismatch(descend(AdamW{}), std::vector{0.574973932253246, -1.431025244410647}) < 1e-12);
}

}  // namespace
}  // namespace capsule::test
