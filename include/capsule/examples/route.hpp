// How a kind of example gets through a device: where its batches come from in training, and its outputs in exact
// inference. Those whose ends are nodes go through capsules, and then layer by layer. Whole graphs need neither.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/examples/balanced.hpp>
#include <capsule/examples/edges.hpp>
#include <capsule/examples/graphs.hpp>
#include <capsule/examples/links.hpp>
#include <capsule/examples/timed.hpp>
#include <capsule/examples/windows.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/inputs.hpp>
#include <capsule/infer/neighbourhood.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/sparse_products.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/feed.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/methods/small_graphs/graph_batches.hpp>
#include <capsule/methods/small_graphs/graph_feed.hpp>
#include <capsule/methods/temporal/inference.hpp>
#include <capsule/methods/temporal/planner.hpp>
#include <capsule/methods/temporal/seeds.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/nn/program/summarise_in_maps.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

template <Device D>
class ExampleRoute {
 public:
  using T = typename D::Scalar;

  explicit ExampleRoute(std::unique_ptr<ScoredExamples> examples, MakeDrawer<D> make_drawer = {})
      : examples_{std::move(examples)}, make_drawer_{std::move(make_drawer)} {}
  virtual ~ExampleRoute() = default;

  [[nodiscard]] const ScoredExamples& examples() const { return *examples_; }

  [[nodiscard]] virtual std::unique_ptr<BatchSource<D>> make_feed(Session<D>& session, const Demand& demand,
                                                                  const AnyCapsules& method) const {
    const FirstHopMaker make_hop = [&](auto&&... wanted) {
      make_first_hop(session.device, minus_or_zero(session.device_room(), demand.device_bytes), wanted...);
    };
    return std::make_unique<Feed<D>>(session, demand, method, make_hop, make_drawer_);
  }

  /// The least that inference takes for this recording or its embeddings, beside the weights.
  virtual void add_needs(const Program& recording, const HostSession& session, Demand& demand) const {
    const Graph& graph = session.graph;
    std::vector<Program> programs;
    for (const Program& variant : {recording, up_to_embedding(recording)}) {
      programs.push_back(compile(narrow_first(variant)));
      programs.push_back(compile(narrow_first(fold_first_hop(variant))));
    }
    const auto disk_for = [&](const Program& program) {
      return Inference<D>::least_disk_bytes(program, graph, session.ranks, session.context.arena.limit());
    };
    demand.other_disk_bytes = disk_for(programs.front());
    if (const auto split = SparseSplit::of(recording, graph)) {
      programs.push_back(compile(narrow_first(split->rest)));
      const std::uint64_t products = graph.nodes() * split->products.output_width() * sizeof(float);
      demand.other_disk_bytes =
          std::max(demand.other_disk_bytes, DiskBudget::on_disk(products) + disk_for(programs.back()));
    }
    for (const Program& program : programs)
      demand.other_device_bytes =
          std::max(demand.other_device_bytes, Inference<D>::smallest_device_bytes(program, graph.nodes()));
    demand.other_host_bytes = [programs, graph, ranks = &session.ranks,
                               besides = demand.other_host_bytes](std::size_t stream_bytes) {
      std::size_t bytes = 0;
      for (const Program& program : programs)
        bytes = std::max(bytes, Inference<D>::smallest_host_bytes(program, graph, *ranks, stream_bytes));
      return bytes + besides(stream_bytes);
    };
  }

  /// Each rank gets a share of the targets. `resting` is what is held besides.
  virtual void infer(Session<D>& session, const Demand& resting, const Program& recording, const T* parameters,
                     const Targets& targets, const ResultSink& sink) const {
    const std::size_t device_bytes = session.device_room() - resting.device_bytes;
    for (const Program& variant : {fold_first_hop(recording), recording}) {
      const Program program = compile(variant);
      if (!session.ranks.all(has_first_hops(program, session))) continue;
      const std::vector<RowTable> inputs = open_inputs(program, session);
      const bool few = targets->size() <= std::max<std::size_t>(session.graph.nodes() / 1000, 16);
      if (few && session.ranks.all(!session.ranks.is_first() || Neighbourhood<D>{session, program}.infer(
                                                                    *targets, inputs, parameters, device_bytes, sink)))
        return;
      session.cache.prepare();
      if (infer_from_sparse(session, recording, parameters, device_bytes, targets, sink)) return;
      const Program narrowed = compile(narrow_first(variant));
      return Inference<D>{session, narrowed, inputs, parameters, device_bytes}.run(targets, sink);
    }
  }

 private:
  /// False if the features are dense, the model reads them so, or there is no room for its first weights again.
  static bool infer_from_sparse(Session<D>& session, const Program& recording, const T* parameters,
                                std::size_t device_bytes, const Targets& targets, const ResultSink& sink) {
    const auto split = SparseSplit::of(recording, session.graph);
    if (!split) return false;
    const SparseProducts<D> products{session, split->products, device_bytes};
    if (!session.ranks.all(products.fits())) return false;
    const Program rest = compile(narrow_first(split->rest));
    const std::vector<RowTable> inputs =
        open_inputs(rest, session, InputTable::features, products.multiply(parameters));
    Inference<D>{session, rest, inputs, parameters, device_bytes}.run(targets, sink);
    return true;
  }

  /// Whether the cache has the program's inputs that are aggregates, for every node.
  static bool has_first_hops(const Program& program, const HostSession& session) {
    return std::ranges::all_of(program.inputs, [&](InputTable input) {
      const std::optional<FirstHop> how = aggregation_of(input);
      return !how || Cache::find(first_hop_entry(session.graph, session.cache, *how), first_hop_kind);
    });
  }

  std::unique_ptr<ScoredExamples> examples_;
  MakeDrawer<D> make_drawer_;
};

template <Device D>
class WholeGraphRoute final : public ExampleRoute<D> {
  using T = typename D::Scalar;

 public:
  explicit WholeGraphRoute(std::unique_ptr<WholeGraphs> examples) : ExampleRoute<D>{std::move(examples)} {}

  [[nodiscard]] std::unique_ptr<BatchSource<D>> make_feed(Session<D>& session, const Demand& demand,
                                                          const AnyCapsules& /*method*/) const override {
    return std::make_unique<GraphFeed<D>>(session, graphs(), demand);
  }

  /// It takes no more than training.
  void add_needs(const Program& /*recording*/, const HostSession& /*session*/, Demand& /*demand*/) const override {}

  void infer(Session<D>& session, const Demand& resting, const Program& recording, const T* parameters,
             const Targets& all, const ResultSink& sink) const override {
    const Targets targets = own_share(session, all);
    const Program program = compile(recording);
    const std::size_t width = program.output_width();
    Demand demand = demand_of(program, session.graph, resting);
    demand.labelled = false;
    demand.workspace_bytes = [&](const BatchLimits& limits) {
      return workspace_bytes<D>(program, limits, Passes::forward) +
             Arena::charge(limits.rows.front() * width * sizeof(float));
    };
    GraphBatches batches{session, graphs(), demand, 1};
    batches.open(session.context);

    D& device = session.device;
    const std::size_t most = batches.limits().rows.front();
    const StagingBuffer buffer = staging_for(device, batches.staging_words());
    const Buffer<float> results = session.context.arena.template allocate<float>(most * width);
    Executor<D> executor{device, program, batches.limits(), Passes::forward};
    std::vector<NodeId> run(batches.most_examples());
    NodeCursor cursor{*targets};
    for (std::size_t done = 0; done < targets->size();) {
      for (std::span<const NodeId> wanted = cursor.take(run); !wanted.empty();) {
        BatchBuilder builder{buffer};
        const std::size_t count = batches.gather(wanted, builder);
        builder.upload(device);
        executor.forward(builder.batch, parameters, std::nullopt);
        const Matrix<T> rows = executor.value(program.output);
        download_floats(device, rows.data, results.first(rows.rows * width));
        sink(wanted.first(count), {results.data(), count, rows.rows / count * width});
        wanted = wanted.subspan(count);
        session.context.report({"predicting", "examples", done += count, targets->size()});
      }
    }
  }

 private:
  [[nodiscard]] const WholeGraphs& graphs() const { return static_cast<const WholeGraphs&>(this->examples()); }
};

/// Examples with times go through capsules of their own, in inference too.
template <Device D>
class TimedRoute final : public ExampleRoute<D> {
  using T = typename D::Scalar;

 public:
  explicit TimedRoute(std::unique_ptr<TimedExamples> examples) : ExampleRoute<D>{std::move(examples)} {}

  [[nodiscard]] std::unique_ptr<BatchSource<D>> make_feed(Session<D>& session, const Demand& demand,
                                                          const AnyCapsules& method) const override {
    const auto list_seeds = [&, this](Split split, const SeedLayout& layout) {
      return timed().seeds_of(split, layout, session);
    };
    const auto index = [&, this] { return held_index(session); };
    return std::make_unique<Feed<D>>(session, demand,
                                     TemporalPlanner{session, demand, method.order}.find_or_make<D>(index, list_seeds));
  }

  void add_needs(const Program& recording, const HostSession& session, Demand& demand) const override {
    const Program program = summarise_in_maps(compile(recording));
    demand.other_device_bytes =
        TemporalBudget::least_bytes +
        workspace_bytes<D>(program, TemporalBudget::smallest_batch(program.hops()), Passes::forward);
    demand.other_host_bytes =
        [besides = demand.other_host_bytes,
         known = timed().shape.ends == 1 ? 0 : KnownNodes::bytes_for(session.graph)](std::size_t stream_bytes) {
          return besides(stream_bytes) + known + 8 * stream_bytes + TemporalBudget::least_bytes;
        };
  }

  void infer(Session<D>& session, const Demand& resting, const Program& recording, const T* parameters,
             const Targets& all, const ResultSink& sink) const override {
    const EventIndex index = held_index(session);
    const Targets targets = own_share(session, all);
    if (targets->size() == 0) return;
    const Program program = summarise_in_maps(compile(with_lent_rows(recording)));
    Demand demand = demand_of(program, session.graph, resting);
    demand.fanout.assign(resting.fanout.begin(), resting.fanout.begin() + program.hops());
    demand.labelled = false;
    const TemporalInference<D> inference{session, demand, program, parameters};
    const Extent seeds =
        SeedWriter::write(session, inference.layout(), timed().question(), stored::labels,
                          [&](auto add) { targets->for_each([&](NodeId number) { add(number, 0); }); });
    inference.run(index, seeds, *targets, sink);
  }

 private:
  [[nodiscard]] const TimedExamples& timed() const { return static_cast<const TimedExamples&>(this->examples()); }

  /// Scoring needs it again, and the cache would give its room to a large plan if it were not open.
  EventIndex held_index(HostSession& session) const { return index_.emplace(EventIndex::find_or_make(session)); }

  mutable std::optional<EventIndex> index_;
};

template <Device D, template <class> class OwnDrawer>
std::unique_ptr<ExampleRoute<D>> drawn_route(std::unique_ptr<ScoredExamples> examples) {
  const TaskSetup* const task = examples->task;
  return std::make_unique<ExampleRoute<D>>(std::move(examples), [task](D& device, std::size_t capsule_nodes) {
    return std::make_unique<OwnDrawer<D>>(device, *task, capsule_nodes);
  });
}

template <Device D, class Labelled>
std::unique_ptr<ExampleRoute<D>> labelled_route(const TaskSetup& task, const Options& options) {
  if (options.balanced) return drawn_route<D, BalancedDrawer>(std::make_unique<Balanced<Labelled>>(task));
  return std::make_unique<ExampleRoute<D>>(std::make_unique<Labelled>(task));
}

/// Which kind of example a task has on a store. A task with a member `route<D>(task, session)` brings its own instead.
template <Device D>
std::unique_ptr<ExampleRoute<D>> choose_route(const TaskSetup& task, const HostSession& session) {
  const Graph& graph = session.graph;
  const Options& options = session.options;
  const bool forecasts = task.kind == TaskKind::forecast;
  require(forecasts || graph.steps() == 0, graph.path().string() + " holds a series, which is for forecasts",
          "leave out `Options::task`");
  require(!forecasts || graph.steps() != 0, graph.path().string() + " has no series to forecast",
          "import it with `GraphFiles::series`");

  if (forecasts) return std::make_unique<WholeGraphRoute<D>>(std::make_unique<Windows>(task, options.window));
  if (graph.graphs() != 0) return std::make_unique<WholeGraphRoute<D>>(std::make_unique<Graphs>(task, graph));
  if (graph.has_times()) {
    return std::make_unique<TimedRoute<D>>(task.kind == TaskKind::link
                                               ? std::make_unique<TimedLinks>(task, graph, options)
                                               : std::make_unique<TimedExamples>(task, graph, options));
  }
  if (task.kind == TaskKind::link) return drawn_route<D, LinkDrawer>(std::make_unique<Links>(task, session));
  if (labels_edges(graph)) return labelled_route<D, LabelledEdges>(task, options);
  return labelled_route<D, ScoredExamples>(task, options);
}

}  // namespace capsule::detail
