// What a run needs of the budgets beside its batches: at rest, and while it trains.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/device/device.hpp>
#include <capsule/examples/route.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/query_maker.hpp>
#include <capsule/infer/shared_records.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/methods/cluster/lifted_inference.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/train/decomposer.hpp>
#include <capsule/train/rank_sum.hpp>
#include <capsule/train/run.hpp>

namespace capsule::detail {

/// `is_trained`: the optimiser's state is held too.
template <Device D>
Demand demand_at_rest(const Run& run, const ExampleRoute<D>& route, bool is_trained) {
  const Ranks& ranks = run.session->ranks;
  const std::size_t shared =
      ranks.is_alone() ? 0 : SharedRecords::host_bytes(ranks) + NodeSet::bytes_for(run.graph().examples());
  const std::size_t decoding = run.recording.decoder ? QueryMaker::bytes_for(*run.recording.decoder) : 0;
  Demand demand{.examples = &run.examples(),
                .fanout = run.fanout,
                .device_bytes = run.weights->bytes() + (is_trained ? run.optimizer_state->bytes() : 0),
                .host_bytes = run.weights->bytes() + saved_piece_bytes,  // The best weights, and a checkpoint's stream.
                .other_host_bytes = [&run, besides = shared + decoding](std::size_t stream) {
                  return run.examples().scoring_bytes(run.graph(), stream) + besides;
                }};
  run.lifts ? add_lifted_needs(run.recording, run.graph(), demand)
            : route.add_needs(run.recording, *run.session, demand);
  const LearnedRows& learned = run.session->learned;
  run.context().disk.raise_to(demand.other_disk_bytes / 2 * 3 + (learned.width != 0 ? 8 * learned.disk_bytes() : 0));
  return demand;
}

/// All but the workspace, which depends on the method.
template <Device D>
Demand demand_in_training(const Run& run, const ExampleRoute<D>& route, const UpdateRule<D>& update) {
  Demand demand = demand_at_rest(run, route, true);
  const bool is_decomposed = run.options().decomposition.subdomains != 0;
  const std::size_t values = run.weights->size() + run.optimizer_state->size();
  demand.device_bytes += Arena::charge(update.scratch_size * sizeof(typename D::Scalar)) +
                         (is_decomposed ? Decomposer<D>::device_bytes(values) : 0);
  demand.host_bytes += 2 * RankSum<D>::host_bytes(run.session->ranks, values);

  const auto scoring = demand.other_host_bytes;
  demand.other_host_bytes = [=, least = run.preparation_bytes(), graph = run.graph()](std::size_t stream) {
    return std::max({scoring(stream), least, is_decomposed ? Decomposer<D>::host_bytes(graph, stream) : 0});
  };
  // A model on cells is scored on the batches that it is trained on.
  demand.validation_bytes = [&run, scoring](std::size_t memory) {
    const std::size_t stream = Context::most_stream_bytes(memory);
    return Validation::bytes_for(run.task, stream) + SharedRecords::host_bytes(run.session->ranks) +
           (run.lifts ? scoring(stream) : 0);
  };
  demand.takes_narrow_rows = run.options().precision == Precision::bfloat16;
  return demand_of(run.program, run.graph(), std::move(demand));
}

}  // namespace capsule::detail
