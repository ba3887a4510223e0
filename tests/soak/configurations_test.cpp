// Seeded random graphs, models, methods, policies and budgets, against one batch of the whole graph in double.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <variant>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "soak/soak.hpp"
#include "support/gradients.hpp"

namespace capsule::test {
namespace {

class Configuration {
 public:
  explicit Configuration(std::uint64_t seed) : dice_{seed} {
    options_ = smallest_budgets(graph_, model_, options_, method_);
    const double room = dice_.chance(0.3) ? 1 : std::exp2(5 * dice_.uniform());
    const auto more = static_cast<std::size_t>((room - 1) * static_cast<double>(options_.device_memory));
    options_.memory += 2 * more;
    options_.device_memory = dice_.chance(0.5) ? 0 : options_.device_memory + more;
  }

  [[nodiscard]] std::string describe() const {
    return fmt::format("{} nodes, {} edges, {} layers, method {}, {} and {} bytes, {} capsules or more", graph_.nodes(),
                       graph_.edges(), layers_, method_.index(), options_.memory, options_.device_memory,
                       options_.capsules);
  }

  /// Whatever the method has dropped in training, its predictions are exact.
  void check_predictions() {
    OutOfCoreTrainer trainer{graph_, model_, options_, method_};
    CHECK(std::isfinite(trainer.fit(2).back().loss));
    std::vector<NodeId> all(graph_.nodes());
    std::iota(all.begin(), all.end(), 0U);
    Bench whole{graph_for_weights(stored_, model_), detail::record_model(model_, graph_.feature_width()), all};
    whole.weights = weights_of(trainer);
    const Dense odds = softmax({graph_.nodes(), 4, whole.output()});
    CHECK(mismatch(predicted(trainer), odds.values) < 1e-3);
    all.resize(3);
    for (NodeId& node : all) node = static_cast<NodeId>(dice_.below(graph_.nodes()));
    std::vector<float> few(4 * all.size());
    trainer.predict(all, few);
    CHECK(mismatch(few, rows_of(odds, all)) < 1e-3);
    check_budgets(trainer);
  }

  /// False where the method is not meant to give the whole graph's gradient.
  bool check_gradient() {
    const bool in_batches = method_.index() < 2;
    if ((in_batches && (options_.fanout.front() != -1 || norm_ == Norm::batch)) ||
        (method_.index() != 2 && dropout_ != 0))
      return false;
    Frozen run{graph_, model_, options_, method_};
    if (in_batches && run.trainer.plan().kept_mass < 1) return false;
    const InMemory expected{stored_.data, model_, weights_of(run.trainer)};
    std::vector<double> seeds;  // Of each step.
    if (in_batches) {
      run.trainer.add_stage([&](Batch batch) {
        if (batch.split == Split::train && batch.ends_step) seeds.push_back(static_cast<double>(batch.step_seeds));
        return batch;
      });
    }
    const EpochReport last = run.trainer.fit(method_.index() == 3 ? 2 * layers_ + 2 : 1).back();
    if (!in_batches) seeds.assign(last.steps, 1);
    const double total = std::accumulate(seeds.begin(), seeds.end(), 0.0);
    std::vector<float> mean(expected.gradient.size());
    for (std::size_t step = 0; step < seeds.size(); ++step) {
      const std::vector<float>& gradient = run.gradients.at(run.gradients.size() - seeds.size() + step);
      for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += static_cast<float>(seeds[step] / total) * gradient[i];
    }
    CHECK(last.loss == doctest::Approx(expected.loss).epsilon(1e-4));
    CHECK(gradient_gap(mean, expected.gradient) < 1e-3);
    check_budgets(run.trainer);
    return true;
  }

 private:
  void check_budgets(const AnyTrainer& trainer) const {
    CHECK(trainer.usage().peak_bytes <= options_.memory);
    CHECK(trainer.usage().peak_device_bytes <=
          (options_.device_memory != 0 ? options_.device_memory : options_.memory));
  }

  GraphRecipe draw_graph() {
    const auto nodes = static_cast<std::size_t>(std::exp2(4 + 7 * dice_.uniform()));
    return {.nodes = nodes,
            .degree = dice_.below(9),
            .width = one_of<std::size_t>(dice_, {1, 3, 8, 17, 70}),
            .communities = 4 + dice_.below(12),
            .homophily = dice_.uniform(),
            .hub_degree = dice_.chance(0.3) ? nodes - 1 : 0,
            .train = one_of(dice_, {0.05, 0.3, 0.7}),
            .val = one_of(dice_, {0.0, 0.1, 0.2}),
            .seed = dice_.below(1U << 30U)};
  }

  AnyStorage draw_storage() {
#ifdef CAPSULE_HAS_URING
    const AnyStorage uring = UringStorage{};
#else
    const AnyStorage uring = PreadStorage{};
#endif
    return one_of<AnyStorage>(dice_, {PreadStorage{}, MmapStorage{}, MemoryStorage{}, uring});
  }

  AnyModel draw_model() {
    const std::size_t hidden = 2 + 2 * dice_.below(20);
    const bool residual = dice_.chance(0.3);
    const auto stack = [&]<class Conv>(Conv conv) -> AnyModel {
      return Stack<Conv>{layers_, hidden, 4, dropout_, norm_, residual, conv};
    };
    return one_of(dice_, {stack(SageConv{}), stack(SageConv{.reduce = Reduce::max}), stack(GcnConv{}), stack(GinConv{}),
                          stack(GatConv{.heads = 2, .dropout = dropout_}), stack(Gatv2Conv{})});
  }

  AnyMethod draw_method() {
    const auto cut = one_of<AnyPartitioner>(dice_, {LabelPropagation{}, LabelPropagation{}, HashPartitioner{}});
    const auto pruner =
        one_of<AnyPruner>(dice_, {ImportancePruner{}, UnbiasedPruner{}, DegreePruner{}, RandomPruner{}});
    const auto order =
        one_of<AnyLoadOrder>(dice_, {HamiltonianCycle{}, GreedyOrder{}, SequentialOrder{}, RandomOrder{}});
    const auto placement = static_cast<Placement>(dice_.below(5));
    const AnyCapsules capsules{cut, pruner, order};
    return one_of<AnyMethod>(
        dice_, {capsules, capsules, Clusters<AnyPartitioner>{cut}, Exact<AnyPartitioner>{cut, placement},
                Delayed<AnyPartitioner, AnyLoadOrder>{cut, order, placement, {dice_.chance(0.5), dice_.chance(0.3)}}});
  }

  Options draw_options() {
    return {.memory = 256_MiB,
            .threads = 1 + dice_.below(3),
            .fanout = {one_of(dice_, {-1, -1, -1, 1, 5})},
            .sampler = one_of(dice_, {Sampling::labor, Sampling::uniform}),
            .batch_size = one_of<std::size_t>(dice_, {7, 64, 1024}),
            .capsules = one_of<std::size_t>(dice_, {1, 1, 2, 5, 19}),
            .validate = dice_.chance(0.7),
            .preaggregate = dice_.chance(0.7),
            .differences = dice_.chance(0.8),
            .overlap = dice_.chance(0.8),
            .layout = static_cast<EdgeLayout>(dice_.below(5))};
  }

  Dice dice_;
  Stored stored_{draw_graph()};
  Graph graph_ = open(stored_.graph.path(), draw_storage());
  std::size_t layers_ = 1 + dice_.below(3);
  float dropout_ = one_of(dice_, {0.0F, 0.0F, 0.3F});
  Norm norm_ = one_of(dice_, {Norm::none, Norm::none, Norm::layer, Norm::batch});
  AnyModel model_ = draw_model();
  AnyMethod method_ = draw_method();
  Options options_ = draw_options();
};

TEST_CASE("random configurations give the results of the graph in memory, inside their budgets" *
          doctest::test_suite("sweep")) {
  const std::size_t count = soak_size(1000, 10);
  std::size_t gradients = 0;
  for (std::size_t seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    const Watchdog watchdog;
    const std::string refusal = error_of([&] {
      Configuration drawn{seed};
      INFO(drawn.describe());
      drawn.check_predictions();
      gradients += drawn.check_gradient() ? 1U : 0U;
    });
    CHECK(refusal == "");
  }
  CHECK(gradients > count / 5);
  fmt::print("{} configurations, of which {} had their gradient checked too\n", count, gradients);
}

}  // namespace
}  // namespace capsule::test
