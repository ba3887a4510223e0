// Refuses a model, task, method and store that do not go together, before any work.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

inline void check_model_suits(const Program& program, const TaskSetup& task, const Graph& graph,
                              const Options& options) {
  const std::string store = graph.path().string();
  const auto require = [](bool holds, std::string_view cause, std::string_view remedy) {
    if (!holds) throw Error{cause, remedy};
  };
  require(program.learns(), "the model's output depends on no parameter", "give it a layer with weights");
  require(task.kind == TaskKind::forecast || graph.steps() == 0, store + " holds a series, which is for forecasts",
          "leave out `Options::task`");
  require(task.kind != TaskKind::forecast || graph.steps() != 0, store + " has no series to forecast",
          "import it with `GraphFiles::series`");
  require(!program.diffuses() || is_taken_whole(graph),
          "the model diffuses over every edge, and the batches of " + store + " are samples",
          "give it a series or many graphs, or choose another model");
  if (graph.graphs() != 0) {
    require(task.kind != TaskKind::link, store + " holds many graphs, whose links are not predicted",
            "import it as one graph");
    require(program.pools(), store + " holds many graphs, and the model's output is on nodes",
            "end it with pool() or GlobalPool");
    require(!options.balanced, "batches of graphs are not balanced", "use `Options::class_weights`");
  } else {
    require(!program.pools(), store + " is one graph, and the model pools", "leave out the pooling");
  }
  require(task.kind != TaskKind::link || graph.nodes() >= 3, store + " has too few nodes to predict links",
          "give it three or more");
  require(task.kind != TaskKind::link || options.decomposition.subdomains == 0,
          "subdomains drop the edges between them, which a model of links must learn",
          "leave out `Options::decomposition`");
  require(!options.balanced || task.kind == TaskKind::classification, "only classes can be balanced",
          "leave out `Options::balanced`");
  require(!options.positive || (task.has_two_classes() && *options.positive < 2), "a positive class must be one of two",
          "leave out `Options::positive`");
  require(options.class_weights != true || task.kind == TaskKind::classification || task.kind == TaskKind::multilabel,
          "this task has no classes to weigh", "leave out `Options::class_weights`");
  if (std::ranges::count(program.inputs, InputTable::strengths) != 0 || (program.diffuses() && graph.weighted())) {
    require(graph.weighted(), "the model needs weighted edges, and " + store + " has none",
            "import it with weights, or leave out `GcnConv::weighted`");
    require(store_of(graph).bundle.number<double>("lowest_weight") >= 0,
            store + " has negative weights, and the model divides by their sums",
            "import it with weights of 0 or more");
  }
}

inline void check_lifting_suits(const Program& program, bool lifts) {
  if (lifts == (program.cell_dimension() != 0)) return;
  if (lifts) throw Error{"the batches are lifted, and the model has no value on cells", "leave out the lifting"};
  throw Error{"the model has values on cells, and the batches are not lifted", "train it with Clusters and a Lifting"};
}

inline void check_method_suits(std::string_view method, const TaskSetup& task, const Graph& graph,
                               const Options& options) {
  const auto refuse_if = [&](bool holds, std::string_view cause, std::string_view remedy) {
    if (holds && method != "capsule") throw Error{fmt::format("the {} method {}", method, cause), remedy};
  };
  refuse_if(graph.graphs() != 0, "cuts up one large graph, and batches of small graphs have every edge as it is",
            "use `Capsules`");
  refuse_if(graph.steps() != 0, "cuts up one large graph, and a forecast takes the graph whole", "use `Capsules`");
  refuse_if(task.kind == TaskKind::link, "cannot hide a step's target edges from its messages",
            "predict links with `Capsules`");
  refuse_if(options.communicator.size > 1 && method != "cluster", "runs on one rank only",
            "start it without mpirun, or use `Capsules` or `Clusters`");
  refuse_if(options.decomposition.subdomains != 0 && method != "cluster", "is not decomposed into subdomains",
            "use `Capsules` or `Clusters`, or leave out `Options::decomposition`");
  refuse_if(options.balanced, "takes every training node, and so cannot draw classes evenly",
            "use `Options::class_weights`");
}

}  // namespace capsule::detail
