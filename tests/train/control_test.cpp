// Schedules, clipping, early stopping, callbacks and resuming.
#include <cmath>
#include <vector>

#include <doctest/doctest.h>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

AnyModel noisy_model() { return Stack<SageConv>{2, 8, 4, 0.3F, Norm::batch}; }

TEST_CASE("a step is as long as the schedule and the clipped norm allow") {
  const Stored stored;
  const Options options{.memory = 8_MiB,
                        .scale_features = false,
                        .keep_best = false,
                        .learning_rate = 2,
                        .schedule = warm_up(2, cosine_decay(3)),
                        .clip = 0.01F};
  OutOfCoreTrainer trainer{stored.graph, AnyModel{Stack<SageConv>{2, 8, 4}}, options, Capsules<>{}, Sgd{}};
  for (const double factor : {0.01, 0.505, 1.0, 0.75, 0.25}) {
    const std::vector<float> before = trainer.weights();
    CHECK(trainer.fit(1).front().learning_rate == doctest::Approx(2 * factor));
    const std::vector<float> after = trainer.weights();
    double squares = 0;
    for (std::size_t i = 0; i < after.size(); ++i) squares += std::pow(after[i] - before[i], 2);
    CHECK(std::sqrt(squares) / 0.02 == doctest::Approx(factor).epsilon(1e-3));
  }
  CHECK(linear_decay(4)(1) == 0.75);
  CHECK(step_decay(2, 0.5)(5) == 0.25);
}

TEST_CASE("training ends when patience runs out, or a callback says so") {
  const Stored stored{GraphRecipe{.signal = 0.2}};
  OutOfCoreTrainer patient{stored.graph, noisy_model(), {.memory = 8_MiB, .learning_rate = 0.1F, .patience = 3}};
  const auto epochs = patient.fit(200);
  CHECK(epochs.size() == std::ranges::max_element(epochs, {}, &EpochReport::val)->epoch + 3);
  CHECK(epochs.back().is_last);

  OutOfCoreTrainer told{stored.graph, noisy_model(), {.memory = 8_MiB}};
  CHECK(told.fit(200, [](const EpochReport& epoch) { return epoch.epoch < 2; }).size() == 2);
}

TEST_CASE("a resumed run ends with the bits of an unbroken one") {
  const Stored stored{GraphRecipe{.signal = 0.2}};
  const Options plain{.memory = 16_MiB,
                      .fanout = {3},
                      .sampler = Sampling::labor,
                      .batch_size = 64,
                      .capsules = 3,
                      .learning_rate = 0.1F,
                      .schedule = cosine_decay(6)};
  std::vector<Options> variants(4, plain);
  variants[1].keep_best = true;
  variants[2].balanced = true;
  variants[3].task = TaskKind::link;
  for (const Options& options : variants) {
    OutOfCoreTrainer whole{stored.graph, noisy_model(), options};
    whole.fit(6, [&](const EpochReport& epoch) {
      if (epoch.epoch == 4) whole.save(stored.folder / "run");
    });
    OutOfCoreTrainer resumed{stored.graph, noisy_model(), options};
    resumed.resume(stored.folder / "run");
    CHECK(resumed.fit(2).back().epoch == 6);
    CHECK(resumed.weights() == whole.weights());
    CHECK(std::ranges::equal(resumed.history(), whole.history(), {}, &EpochReport::loss, &EpochReport::loss));
  }
}

TEST_CASE("resuming with another model, store or seed is refused with the difference") {
  const Stored stored;
  const Stored other{GraphRecipe{.seed = 2}};
  OutOfCoreTrainer first{stored.graph, noisy_model(), {.memory = 8_MiB}};
  first.fit(1);
  first.save(stored.folder / "run");
  const auto refusal = [&](const Graph& graph, const AnyModel& model, std::uint64_t seed) {
    return error_of(
        [&] { OutOfCoreTrainer{graph, model, {.memory = 8_MiB, .seed = seed}}.resume(stored.folder / "run"); });
  };
  CHECK(contains(refusal(stored.graph, Stack<SageConv>{2, 9, 4}, 0), "convs.0.lin_l.weight 9x8"));
  CHECK(contains(refusal(stored.graph, Stack<SageConv>{2, 8, 4, 0.4F, Norm::batch}, 0), "other dropout rates"));
  CHECK(contains(refusal(other.graph, noisy_model(), 0), "with store"));
  CHECK(contains(refusal(stored.graph, noisy_model(), 5), "with seed 0, and this run has 5"));
}

}  // namespace
}  // namespace capsule::test
