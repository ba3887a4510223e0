// Refuses a model, task, method and store that do not go together, before any work.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

inline void check_model_suits(const Program& program, const ScoredExamples& examples, const Graph& graph,
                              const Options& options) {
  const TaskSetup& task = *examples.task;
  const std::string store = graph.path().string();
  require(program.learns(), "the model's output depends on no parameter", "give it a layer with weights");
  require(!program.diffuses() || !examples.traits.is_sampled,
          "the model diffuses over every edge, and the batches of " + store + " are samples",
          "give it a series or many graphs, or choose another model");
  examples.check(program, graph, options);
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

inline void check_method_suits(std::string_view method, bool lifts, const Program& program,
                               const ScoredExamples& examples, const Options& options) {
  const auto refuse_if = [&](bool holds, std::string_view cause, std::string_view remedy) {
    if (holds && method != "capsule") throw Error{fmt::format("the {} method {}", method, cause), remedy};
  };
  if (const auto& refusal = examples.traits.needs_capsules) refuse_if(true, refusal->cause, refusal->remedy);
  refuse_if(options.communicator.size > 1 && method != "cluster", "runs on one rank only",
            "start it without mpirun, or use `Capsules` or `Clusters`");
  refuse_if(options.decomposition.subdomains != 0 && method != "cluster", "is not decomposed into subdomains",
            "use `Capsules` or `Clusters`, or leave out `Options::decomposition`");
  const bool has_cells = program.cell_dimension() != 0;
  require(has_cells || !lifts, "the batches are lifted, and the model has no value on cells", "leave out the lifting");
  require(lifts || !has_cells, "the model has values on cells, and the batches are not lifted",
          "train it with Clusters and a Lifting");
}

}  // namespace capsule::detail
