// Feeds a trainer with the subgraphs that random sets of clusters induce (Chiang et al., "Cluster-GCN", KDD 2019).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_feed.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/cluster/cluster_set.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

template <Device D>
class ClusterFeed final : public StagedFeed<D> {
 public:
  ClusterFeed(Session<D>& session, const Demand& demand, const Clusters<AnyPartitioner>& method,
              ChosenClusters chosen = {})
      : StagedFeed<D>{session}, chosen_{chosen}, clusters_{session, demand, method, chosen} {}
  ~ClusterFeed() override { this->stop(); }

  [[nodiscard]] const PlanSummary& summary() const override { return clusters_.summary(); }
  [[nodiscard]] const BatchLimits& batch_limits() const override { return clusters_.limits(); }
  [[nodiscard]] std::size_t steps_per_epoch() const override { return divide_up(clusters_.steps(), ranks().size()); }
  [[nodiscard]] bool has_batch(std::size_t step) const override { return own_draw(step) < clusters_.steps(); }

  [[nodiscard]] std::size_t validation_examples() const override {
    const std::vector<std::uint32_t> dealt = clusters_.deal(Split::val, 0);
    std::size_t examples = 0;
    for (std::size_t step = 0; has_batch(step); ++step)
      examples += clusters_.seeds_in(clusters_.draw(dealt, own_draw(step)), Split::val);
    return examples;
  }

  [[nodiscard]] double time_reading() const override {
    return clusters_.time_reading() / static_cast<double>(ranks().size());
  }

 private:
  std::size_t open() override { return clusters_.open(); }
  void close() override { clusters_.close(); }

  [[nodiscard]] const Ranks& ranks() const { return this->session().ranks; }

  /// What one rank alone would take as so many steps, the ranks take side by side.
  [[nodiscard]] std::size_t own_draw(std::size_t step) const { return step * ranks().size() + ranks().rank(); }

  void walk(Split split, std::size_t epoch, std::size_t first_step, Emit<Delivery<D>>& emit) override {
    if (chosen_.count != 0) return walk_chosen(epoch, emit);
    const bool covers = split == Split::test;  // Any node may be among a rank's targets.
    const std::size_t steps = covers ? clusters_.steps() : steps_per_epoch();
    const std::vector<std::uint32_t> dealt = clusters_.deal(split, epoch);
    for (std::size_t step = minus_or_zero(first_step, epoch * steps); step < steps; ++step) {
      std::vector<std::uint32_t> chosen = clusters_.draw(dealt, covers ? step : own_draw(step));
      std::size_t step_seeds = 0;
      for (std::size_t rank = 0; rank < ranks().size(); ++rank)
        step_seeds += clusters_.seeds_in(clusters_.draw(dealt, step * ranks().size() + rank), split);
      for (std::span<std::uint32_t> rest = chosen; clusters_.seeds_in(rest, split) != 0;) {
        Delivery<D> delivery = this->pack(
            split, epoch, emit, [&](StagedBatch<D>& staged) { return clusters_.gather(rest, split, staged); });
        delivery.batch.step = epoch * steps + step;
        delivery.batch.step_seeds = step_seeds;
        delivery.batch.ends_step = clusters_.seeds_in(rest, split) == 0;
        emit(std::move(delivery));
      }
    }
  }

  void walk_chosen(std::size_t epoch, Emit<Delivery<D>>& emit) {
    const Options& options = this->session().options;
    const Permutation shuffle{clusters_.size(), Random{options.seed, Purpose::shuffle}[epoch]};
    std::vector<std::uint32_t> together;
    for (std::size_t i = 0; i < clusters_.size(); ++i) {
      together.push_back(static_cast<std::uint32_t>(chosen_.in_order ? i : shuffle(i)));
      if (together.size() < options.batch_size && i + 1 < clusters_.size()) continue;
      emit(this->pack(Split::train, epoch, emit,
                      [&](StagedBatch<D>& staged) { return clusters_.gather_all(together, staged); }));
      together.clear();
    }
  }

  ChosenClusters chosen_;
  ClusterSet clusters_;
};

}  // namespace capsule::detail
