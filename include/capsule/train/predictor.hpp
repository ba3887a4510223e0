// A model's exact output for a set of nodes or graphs, by whichever route suits them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/neighbourhood.hpp>
#include <capsule/infer/shared_records.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_batch.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/cluster/lifted_inference.hpp>
#include <capsule/methods/small_graphs/graph_batches.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

template <Device D>
class Predictor {
  using T = typename D::Scalar;

 public:
  /// `resting` is what is held besides. A model on cells is run by the method that `lifts` its batches.
  Predictor(Session<D>& session, Weights<D>& weights, Demand resting, std::shared_ptr<TrainingMethod<D>> lifts)
      : session_{&session}, weights_{&weights}, resting_{std::move(resting)}, lifts_{std::move(lifts)} {}

  /// The least that it takes for this recording or its embeddings, beside the weights.
  static void add_needs(const Program& recording, const Graph& graph, Demand& demand) {
    if (is_taken_whole(graph)) return;  // Those take no more than training.
    if (recording.cell_dimension() != 0) {
      demand.other_host_bytes = [own = LiftedInference<D>::needs(recording, graph), besides = demand.other_host_bytes](
                                    std::size_t stream_bytes) { return own(stream_bytes) + besides(stream_bytes); };
      return;
    }
    std::vector<Program> programs;
    for (const Program& variant : {recording, up_to_embedding(recording)}) {
      programs.push_back(compile(variant));
      programs.push_back(compile(fold_first_hop(variant)));
    }
    for (const Program& program : programs)
      demand.other_device_bytes = std::max(demand.other_device_bytes, Inference<D>::smallest_device_bytes(program));
    demand.other_host_bytes = [programs, nodes = graph.nodes(),
                               besides = demand.other_host_bytes](std::size_t stream_bytes) {
      std::size_t bytes = 0;
      for (const Program& program : programs)
        bytes = std::max(bytes, Inference<D>::smallest_host_bytes(program, nodes, stream_bytes));
      return bytes + besides(stream_bytes);
    };
  }

  /// The ranks share the targets out, and the sink of each gets all results. A time step's row has every node's
  /// outputs.
  void infer(const Program& recording, std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    if (targets->size() == 0) return;
    if (session_->ranks.is_alone()) return infer_own(recording, std::move(targets), sink);
    const std::size_t width = recording.output_width() * rows_an_example(graph());
    SharedRecords results{*session_, sizeof(NodeId) + width * sizeof(float)};
    infer_own(recording, own_share(*targets), [&](std::span<const NodeId> examples, Matrix<float> values) {
      for (std::size_t row = 0; row < examples.size(); ++row)
        results.add(examples.subspan(row, 1), std::span{values.row(row), width});
    });
    results.replay([&](std::span<std::byte> records) {
      for (auto rest = view_as<float>(records); !rest.empty(); rest = rest.subspan(1 + width))
        sink(std::array{std::bit_cast<NodeId>(rest.front())}, {&rest[1], 1, width});
    });
  }

 private:
  [[nodiscard]] const Graph& graph() const { return session_->graph; }

  [[nodiscard]] std::shared_ptr<const NodeSet> own_share(const NodeSet& targets) const {
    auto own = std::make_shared<NodeSet>(session_->context.arena, targets.universe());
    const Shard shard = session_->shard(targets.size(), 1);
    targets.for_each([&](NodeId node) {
      if (shard.meets(targets.position(node), 1)) own->insert(node);
    });
    own->count();
    return own;
  }

  void infer_own(const Program& recording, std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    if (targets->size() == 0) return;
    const ResultSink checked = [&](std::span<const NodeId> examples, Matrix<float> values) {
      for (std::size_t row = 0; row < examples.size(); ++row) {
        if (std::all_of(values.row(row), values.row(row) + values.columns, [](float x) { return std::isfinite(x); }))
          continue;
        throw Error{
            fmt::format("the model's output for {} {} is not a finite number", example_name(graph()), examples[row]),
            "train again with a lower `Options::learning_rate`, and check the features for huge values"};
      }
      sink(examples, values);
    };
    if (is_taken_whole(graph())) return infer_graphs(compile(recording), *targets, checked);
    if (lifts_)
      return LiftedInference<D>::run(*session_, *lifts_, compile(recording), weights_->data(), *targets, checked);

    const std::size_t device_bytes = session_->device_room() - resting_.device_bytes;
    const T* const parameters = weights_->data();
    for (const Program& program : {compile(fold_first_hop(recording)), compile(recording)}) {
      const auto inputs = open_inputs(program);
      if (!inputs) continue;
      const bool few = targets->size() <= std::max<std::size_t>(graph().nodes() / 1000, 16);
      if (few && Neighbourhood<D>{*session_, program}.infer(*targets, *inputs, parameters, device_bytes, checked))
        return;
      session_->cache.prepare();
      return Inference<D>{*session_, program, *inputs, parameters, device_bytes}.run(std::move(targets), checked);
    }
  }

  /// The program's input tables, if the cache has those that are aggregates, for every node.
  [[nodiscard]] std::optional<std::vector<RowTable>> open_inputs(const Program& program) const {
    std::vector<RowTable> tables;
    for (const InputTable input : program.inputs) {
      const std::optional<Aggregation> how = aggregation_of(input);
      const fs::path entry = how ? first_hop_entry(graph(), session_->cache, *how) : fs::path{};
      if (how && !Cache::find(entry, first_hop_kind)) return std::nullopt;
      tables.push_back(how ? open_first_hop(graph(), entry, session_->context)
                           : open_stored(graph(), input, session_->context));
    }
    return tables;
  }

  void infer_graphs(const Program& program, const NodeSet& targets, const ResultSink& sink) {
    Context& context = session_->context;
    D& device = session_->device;
    const std::size_t width = program.output_width();
    Demand demand = resting_;
    demand.inputs = program.inputs;
    demand.fanout.resize(program.hops());
    demand.edge_values = graph().weighted() && program.reads_edge_weights();
    demand.label_words = 0;
    demand.workspace_bytes = [&](const BatchLimits& limits) {
      return bytes_of<Workspace<T>>(program, limits, Passes::forward) +
             2 * Arena::charge(limits.rows.front() * width * sizeof(float));
    };
    GraphBatches<D> batches{*session_, demand, 1};
    batches.open(context);
    const std::size_t most = batches.limits().rows.front();
    const StagingBuffer buffer = StagedBatch<D>::buffer_for(device, batches.staging_words());
    const Buffer<float> narrowed = device.template allocate<float>(most * width);
    const Buffer<float> results = context.arena.template allocate<float>(most * width);
    Executor<D> executor{device, program, batches.limits(), Passes::forward};

    std::vector<NodeId> run(batches.most_examples());
    NodeCursor cursor{targets};
    for (std::size_t done = 0; done < targets.size();) {
      for (std::span<const NodeId> wanted = cursor.take(run); !wanted.empty();) {
        StagedBatch<D> staged{buffer};
        const Batch batch = batches.gather(wanted, staged);
        staged.upload(device);
        executor.forward(batch, weights_->data(), std::nullopt);
        const Matrix<float> rows = download_rows(device, executor.value(program.output), narrowed, results);
        const std::size_t count = batch.size() / rows_an_example(graph());
        sink(wanted.first(count), {rows.data, count, rows.rows / count * width});
        wanted = wanted.subspan(count);
        context.report({"predicting", "examples", done += count, targets.size()});
      }
    }
  }

  Session<D>* session_;
  Weights<D>* weights_;
  Demand resting_;
  std::shared_ptr<TrainingMethod<D>> lifts_;
};

}  // namespace capsule::detail
