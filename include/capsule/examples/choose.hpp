// Which kind of example a task has on a store. A task with a member `route<D>(task, session)` brings its own instead.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <capsule/device/device.hpp>
#include <capsule/examples/balanced.hpp>
#include <capsule/examples/graphs.hpp>
#include <capsule/examples/link_drawer.hpp>
#include <capsule/examples/links.hpp>
#include <capsule/examples/route.hpp>
#include <capsule/examples/windows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>

namespace capsule::detail {

template <Device D, template <class> class OwnDrawer>
std::unique_ptr<ExampleRoute<D>> drawn_route(std::unique_ptr<ScoredExamples> examples) {
  const TaskSetup* const task = examples->task;
  return std::make_unique<ExampleRoute<D>>(std::move(examples), [task](D& device, std::size_t capsule_nodes) {
    return std::make_unique<OwnDrawer<D>>(device, *task, capsule_nodes);
  });
}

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
  if (task.kind == TaskKind::link) return drawn_route<D, LinkDrawer>(std::make_unique<Links>(task, options));
  if (options.balanced) return drawn_route<D, BalancedDrawer>(std::make_unique<BalancedNodes>(task));
  return std::make_unique<ExampleRoute<D>>(std::make_unique<ScoredExamples>(task));
}

}  // namespace capsule::detail
