// The loss and the optimisers, against their formulas.
#include <cmath>
#include <cstdint>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/nn/cross_entropy.hpp>
#include <capsule/nn/optimizers.hpp>

#include "support/dense.hpp"

namespace capsule::test {
namespace {

struct StepFixture {
  detail::Context context{{8_MiB, false}, 1};
  CpuDouble device{context};

  detail::Scores score(std::vector<double> logits, double* gradient) {
    const std::vector<std::int32_t> labels{2, 0};
    Batch batch;
    batch.labels = labels;
    batch.step = 9;
    batch.step_seeds = 5;
    detail::CrossEntropy<double> loss{device, 2};
    loss.reset(device);
    loss.add(device, batch, {logits.data(), 2, 3}, {gradient, 2, 3});
    detail::Scores scores;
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
  const detail::Scores scores = score(logits, found.data());
  CHECK(scores.loss == doctest::Approx(-std::log(chances(0, 2) * chances(1, 0))).epsilon(1e-12));
  CHECK(scores.correct == 1);
  CHECK(!scores.first_bad_step);

  std::vector<double> expected;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    std::vector<double> nudged = logits;
    nudged[i] += 1e-7;
    expected.push_back((score(nudged, nullptr).loss - scores.loss) / 1e-7 / 5);
  }
  CHECK(mismatch(found, expected) < 1e-6);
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
}

}  // namespace
}  // namespace capsule::test
