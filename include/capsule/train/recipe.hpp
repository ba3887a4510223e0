// All that a trainer knows of its engine. Nearly all the library's code lies behind this header, so a program that
// links capsule::compiled does not read that code.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <variant>

#include <capsule/device/cpu.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

class Run;
struct HostSession;
struct TaskSetup;
template <Device D>
class ExampleRoute;
template <Device D>
class TrainingMethod;
template <Device D>
struct Job;

using RunPointer = std::unique_ptr<Run, void (*)(Run*)>;

/// A method with its type taken off.
template <Device D>
struct MethodRule {
  std::string_view name;
  std::function<std::unique_ptr<TrainingMethod<D>>(const Job<D>&)> make_method;
  bool lifts = false;
  std::function<JobPreview(const Job<D>&)> preview{};
};

// Defined in methods.hpp, for what erase() gives. A program compiles, or links, only the methods that it names.
template <Device D>
MethodRule<D> rule_for(const AnyCapsules& method);
template <Device D>
MethodRule<D> rule_for(const Clusters<AnyPartitioner>& method);
template <Device D>
MethodRule<D> rule_for(const Exact<AnyPartitioner>& method);
template <Device D>
MethodRule<D> rule_for(const Delayed<AnyPartitioner, AnyLoadOrder>& method);

template <Device D>
MethodRule<D> rule_for(const AnyMethod& method) {
  return std::visit([](const auto& chosen) { return rule_for<D>(chosen); }, method);
}

/// What a model, a method, an optimiser and a task come to, once their types are taken off.
template <Device D>
struct Recipe {
  Program recording;
  MethodRule<D> method;
  UpdateRule<D> update;
  LossRule<D> loss;
  std::unique_ptr<ExampleRoute<D>> (*route)(const TaskSetup&, const HostSession&) = nullptr;  // Null: choose_route().
};

/// Defined in engine.hpp.
template <Device D>
RunPointer make_engine(Graph graph, Recipe<D> recipe, const Options& options);

#ifdef CAPSULE_COMPILED
extern template AnyCapsules erase(const Capsules<>&);
extern template MethodRule<Cpu> rule_for(const AnyCapsules&);
extern template MethodRule<Cpu> rule_for(const Clusters<AnyPartitioner>&);
extern template MethodRule<Cpu> rule_for(const Exact<AnyPartitioner>&);
extern template MethodRule<Cpu> rule_for(const Delayed<AnyPartitioner, AnyLoadOrder>&);
extern template RunPointer make_engine(Graph, Recipe<Cpu>, const Options&);
#endif

}  // namespace capsule::detail
