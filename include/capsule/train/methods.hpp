// From each method's policies to what trains by it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/batch_method.hpp>
#include <capsule/methods/buckets/bucket_method.hpp>
#include <capsule/methods/capsule/planner.hpp>
#include <capsule/methods/cluster/cluster_feed.hpp>
#include <capsule/methods/full_graph/full_graph_method.hpp>
#include <capsule/methods/full_graph/sweep_planner.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/attend_first.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/sparse_first.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/train/preview.hpp>
#include <capsule/train/recipe.hpp>

namespace capsule::detail {

template <Device D>
bool should_fold(const Job<D>& job) {
  HostSession& session = *job.session;
  const ExampleTraits& traits = job.route->examples().traits;
  if (!session.options.preaggregate || !traits.has_fixed_edges || !traits.is_sampled) return false;
  if (compile(fold_first_hop(*job.recording)).hops() == job.demand.fanout.size()) return false;
  std::size_t scored_width = 0;
  for (const Program scored = compile(narrow_first(*job.recording)); const Op& op : scored.ops)
    scored_width += op.is<ops::Aggregate>() || (op.hears() && op.space.is_ports()) ? op.width : 0;
  const bool pays = first_hop_pays(session.graph, job.demand.fanout, job.epochs, scored_width, session.context);
  if (!pays)
    session.context.notice(
        "the first hop is sampled: aggregating it once would cost more time or disk than there is to gain");
  return pays;
}

/// The recording, made to suit the samples that it will see.
template <Device D>
Program for_samples(const Program& recording, const Job<D>& job) {
  return attend_first(compile(recording), [&](std::size_t level) {
    const Graph& graph = job.session->graph;
    const double degree = static_cast<double>(graph.edges()) / static_cast<double>(graph.nodes());
    auto targets = static_cast<double>(job.session->batch_size());
    double growth = 1;
    for (const int fanout : std::span{job.demand.fanout}.first(std::min(level + 1, job.demand.fanout.size()))) {
      if (fanout == all_neighbours) return false;
      targets *= std::exchange(growth, 1 + std::min<double>(fanout, degree));
    }
    return growth >= 3 && 3 * targets <= static_cast<double>(graph.nodes());
  });
}

/// Nothing, if its batches are to be dense. A user's stage sees their features, so they are then.
template <Device D>
std::optional<Program> on_sparse_rows(const Job<D>& job) {
  if (!job.session->graph.has_sparse_features() || !job.stages->empty()) return std::nullopt;
  const std::optional<Program> sparse = sparse_first(*job.recording);
  return sparse ? std::optional{for_samples(*sparse, job)} : std::nullopt;
}

template <Device D>
std::unique_ptr<TrainingMethod<D>> make_capsule_method(const Job<D>& job, const AnyCapsules& method) {
  if (job.session->learned.are_model) return std::make_unique<buckets::BucketMethod<D>>(job, method.order);
  const auto make_feed = [&](const Demand& demand) { return job.route->make_feed(*job.session, demand, method); };
  // The shortcuts below are chosen by the size of the whole store, and so by its future.
  if (job.session->graph.has_times()) return std::make_unique<BatchMethod<D>>(job, *job.recording, make_feed);
  if (const auto sparse = on_sparse_rows(job)) return std::make_unique<BatchMethod<D>>(job, *sparse, make_feed);
  if (job.folds ? *job.folds : should_fold(job)) {
    try {
      return std::make_unique<BatchMethod<D>>(job, for_samples(fold_first_hop(*job.recording), job), make_feed);
    } catch (const DiskTooSmall&) {
      job.session->context.notice("the first hop is sampled: `Options::disk` has no room for its table");
    }
  }
  return std::make_unique<BatchMethod<D>>(job, for_samples(*job.recording, job), make_feed);
}

template <Device D>
MethodRule<D> rule_for(const AnyCapsules& method) {
  return {"capsule", [method](const Job<D>& job) { return make_capsule_method(job, method); }, false,
          [method](const Job<D>& job) {
            if (const auto sparse = on_sparse_rows(job)) return Previewer<D>{job, *sparse}.preview(method);
            const bool folds = job.folds ? *job.folds : should_fold(job);
            const Program variant = for_samples(folds ? fold_first_hop(*job.recording) : *job.recording, job);
            return Previewer<D>{job, variant}.preview(method);
          }};
}

template <Device D>
MethodRule<D> rule_for(const Clusters<AnyPartitioner>& method) {
  return {"cluster",
          [method](const Job<D>& job) {
            return std::make_unique<BatchMethod<D>>(job, *job.recording, [&](const Demand& demand) {
              return std::make_unique<ClusterFeed<D>>(*job.session, demand, method);
            });
          },
          method.lifting.lift != nullptr};
}

template <Device D>
MethodRule<D> rule_for(const Exact<AnyPartitioner>& method) {
  return {"exact", [sweeps = FullGraphSettings{method.partitioner, {}, method.placement, {}}](const Job<D>& job) {
            return std::make_unique<FullGraphMethod<D>>(job, sweeps);
          }};
}

template <Device D>
MethodRule<D> rule_for(const Delayed<AnyPartitioner, AnyLoadOrder>& method) {
  return {method.options.step_each_part ? "delayed" : "delayed-by-sweep",
          [sweeps = FullGraphSettings{method.partitioner, method.order, method.placement, method.options}](
              const Job<D>& job) { return std::make_unique<FullGraphMethod<D>>(job, sweeps); }};
}

}  // namespace capsule::detail
