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
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_feed.hpp>
#include <capsule/methods/cluster/cluster_set.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

template <Device D>
class ClusterFeed : public StagedFeed<D> {
 public:
  ClusterFeed(Session<D>& session, const Demand& demand, const Clusters<AnyPartitioner>& method, std::size_t count = 0)
      : StagedFeed<D>{session}, clusters_{session, demand, method, count} {}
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

 protected:
  [[nodiscard]] ClusterSet& clusters() { return clusters_; }

 private:
  std::size_t open() override { return clusters_.open(); }
  void close() override { clusters_.close(); }

  [[nodiscard]] const Ranks& ranks() const { return this->session().ranks; }

  /// What one rank alone would take as so many steps, the ranks take side by side.
  [[nodiscard]] std::size_t own_draw(std::size_t step) const { return step * ranks().size() + ranks().rank(); }

  void walk(Split split, std::size_t epoch, std::size_t first_step, Emit<Delivery<D>>& emit) override {
    const bool covers = split == Split::test;  // Any node may be among a rank's targets.
    const std::size_t steps = covers ? clusters_.steps() : steps_per_epoch();
    const std::vector<std::uint32_t> dealt = clusters_.deal(split, epoch);
    for (std::size_t step = minus_or_zero(first_step, epoch * steps); step < steps; ++step) {
      std::vector<std::uint32_t> chosen = clusters_.draw(dealt, covers ? step : own_draw(step));
      std::size_t step_seeds = 0;
      for (std::size_t rank = 0; rank < ranks().size(); ++rank)
        step_seeds += clusters_.seeds_in(clusters_.draw(dealt, step * ranks().size() + rank), split);
      for (std::span<std::uint32_t> rest = chosen; clusters_.seeds_in(rest, split) != 0;) {
        Delivery<D> delivery =
            this->pack(split, epoch, emit, [&](BatchBuilder& builder) { clusters_.gather(rest, split, builder); });
        delivery.batch.step = epoch * steps + step;
        delivery.batch.step_seeds = step_seeds;
        delivery.batch.ends_step = clusters_.seeds_in(rest, split) == 0;
        emit(std::move(delivery));
      }
    }
  }

  ClusterSet clusters_;
};

/// As PyG's ClusterLoader: the caller gives the number of clusters, and a step takes `batch_size` of them.
template <Device D>
class CountedClusterFeed final : public ClusterFeed<D> {
 public:
  CountedClusterFeed(Session<D>& session, const Demand& demand, std::size_t count, bool in_order)
      : ClusterFeed<D>{session, demand, {}, count}, in_order_{in_order} {}
  ~CountedClusterFeed() override { this->stop(); }

 private:
  void walk(Split /*split*/, std::size_t epoch, std::size_t /*first_step*/, Emit<Delivery<D>>& emit) override {
    const Options& options = this->session().options;
    ClusterSet& all = this->clusters();
    const Permutation shuffle{all.size(), Random{options.seed, Purpose::shuffle}[epoch]};
    std::vector<std::uint32_t> together;
    for (std::size_t i = 0; i < all.size(); ++i) {
      together.push_back(static_cast<std::uint32_t>(in_order_ ? i : shuffle(i)));
      if (together.size() < options.batch_size && i + 1 < all.size()) continue;
      emit(this->pack(Split::train, epoch, emit, [&](BatchBuilder& builder) { all.gather_all(together, builder); }));
      together.clear();
    }
  }

  bool in_order_;
};

}  // namespace capsule::detail
