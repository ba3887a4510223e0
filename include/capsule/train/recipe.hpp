// All that a trainer knows of its engine. Nearly all the library's code lies behind this header, so a program that
// links capsule::compiled does not read that code.
#pragma once

#include <memory>

#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

class Run;
struct HostSession;
struct TaskSetup;
template <Device D>
class ExampleRoute;

using RunPointer = std::unique_ptr<Run, void (*)(Run*)>;

/// What a model, an optimiser and a task come to, once their types are taken off.
template <Device D>
struct Recipe {
  Program recording;
  UpdateRule<D> update;
  LossRule<D> loss;
  std::unique_ptr<ExampleRoute<D>> (*route)(const TaskSetup&, const HostSession&) = nullptr;  // Null: choose_route().
};

/// Defined in engine.hpp. The method is one that erase() gives.
template <Device D, class Method>
RunPointer make_engine(Graph graph, Recipe<D> recipe, const Options& options, const Method& method);

}  // namespace capsule::detail
