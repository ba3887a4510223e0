// Trains a model on a graph of any size, inside a budget.
//
//   OutOfCoreTrainer trainer{graph, model, {.memory = 512_MiB, .fanout = {25, 10}}};
//   trainer.fit();
//   trainer.predict("scores.npy");
//
// Here its parts are checked and composed. Its members are in any_trainer.hpp.
#pragma once

#include <type_traits>
#include <utility>

#include <capsule/device/cpu.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/train/any_trainer.hpp>

// The CMake target capsule::compiled defines this, and holds the engine for Cpu.
#if !defined(CAPSULE_COMPILED) || defined(__CUDACC__)
#include <capsule/train/engine.hpp>
#endif
#ifndef CAPSULE_COMPILED
#include <capsule/train/fitting.hpp>
#include <capsule/train/saving.hpp>
#endif

namespace capsule {

template <class Model, class Method = Capsules<>, class D = Cpu, class O = Adam, class K = AnyTask>
class OutOfCoreTrainer : public AnyTrainer {
 public:
  /// Records the model and checks it against the graph. Nothing large is read or allocated yet.
  OutOfCoreTrainer(const Graph& graph, const Model& model, const Options& options = {}, const Method& method = {},
                   O optimizer = {}, K task = {})
      : AnyTrainer{options.communicator, [&] { return compose(graph, model, options, method, optimizer, task); }} {}

 private:
  // Nothing is compiled with a wrong part, so its error is the only one.
  static constexpr bool has_sound_parts() {
    constexpr bool is_method = requires(const Method& method) { detail::erase(method); };
    static_assert(Layer<Model>, "Layer: give the model a const member forward(Value) that returns a Value");
    static_assert(is_method, "Method: use Capsules<...>, Clusters<...>, Exact<...>, Delayed<...> or AnyMethod");
    static_assert(Device<D>, "Device: use Cpu, CpuDouble or Cuda");
    if constexpr (Device<D>) {
      constexpr bool is_task = Task<K> && Task<K, typename D::Scalar>;
      static_assert(Optimizer<O, D>,
                    "Optimizer: give it state_per_parameter and a const member step(device, const Step<T>&)");
      static_assert(is_task, "Task: give it a TaskKind kind and a const member loss(const Example<T>&)");
      return Layer<Model> && is_method && Optimizer<O, D> && is_task;
    }
    return false;
  }

  static detail::RunPointer compose(const Graph& graph, const Model& model, const Options& options,
                                    const Method& method, const O& optimizer, K task) {
    if constexpr (has_sound_parts()) {
      if constexpr (std::is_same_v<K, AnyTask>) task.kind = detail::kind_for(graph, options);
      const auto types = detail::model_types(graph, options.time.past_labels);
      detail::Program recording =
          detail::record_model(model, detail::input_width(graph, options),
                               types ? types->widest_relation() : graph.edge_feature_width(), types);
      if constexpr (requires(Value row) { model.query(row, row); })
        detail::add_decoder(recording, detail::relation_count(graph), "decoder",
                            [&](Value source, Value relation) { return model.query(source, relation); });
      detail::UpdateRule<D> update{[optimizer](D& device, const auto& step) { optimizer.step(device, step); },
                                   O::state_per_parameter};
      if constexpr (requires { optimizer.scratch_size(update.scratch_size); })
        update.scratch_size = optimizer.scratch_size(recording.parameter_count(true));
      detail::Recipe<D> recipe{std::move(recording), detail::rule_for<D>(detail::erase(method)), std::move(update),
                               detail::LossRule<D>{task}};
      if constexpr (requires { recipe.route = K::template route<D>; }) recipe.route = K::template route<D>;
      return detail::make_engine<D>(graph, std::move(recipe), options);
    }
    return {nullptr, nullptr};
  }
};

}  // namespace capsule
