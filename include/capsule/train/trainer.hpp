// Trains a model on a graph of any size, inside a budget.
//
//   OutOfCoreTrainer trainer{graph, model, {.memory = 512_MiB, .fanout = {25, 10}}};
//   trainer.fit(20);
//   trainer.predict("scores.npy");
//
// With the same store, options and seed, a run gives the same bits on any number of threads and storage backend.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <capsule/device/cpu.hpp>
#include <capsule/nn/layers.hpp>
#include <capsule/nn/optimizers.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/train/engine.hpp>

namespace capsule {

template <class Model, class Method = Capsules<>, class D = Cpu, class O = Adam>
class OutOfCoreTrainer {
  static_assert(Layer<Model>, "Layer: give the model a const member forward(Value) that returns a Value");
  static_assert(Device<D>, "Device: it lacks one of the primitives in device/device.hpp");
  static_assert(Optimizer<O, D>,
                "Optimizer: give it state_per_parameter and a const member step(device, const Step<T>&)");

 public:
  /// Records the model and checks it against the graph. Nothing large is read or allocated yet.
  OutOfCoreTrainer(Graph graph, const Model& model, Options options = {}, const Method& method = {}, O optimizer = {}) {
    detail::Program recording = detail::record_model(model, graph.feature_width());
    detail::UpdateRule<D> rule{[optimizer](D& device, const auto& step) { optimizer.step(device, step); },
                               O::state_per_parameter};
    engine_ = std::make_unique<detail::Engine<D>>(std::move(graph), std::move(recording), std::move(options),
                                                  detail::erase(method), std::move(rule));
  }

  /// Makes the plan or finds it cached, as fit() would. The epochs decide whether pre-aggregation pays.
  const PlanSummary& plan(std::size_t epochs = 20) { return engine_->plan(epochs); }

  /// Plans, and times a few steps and reads. The weights stay as they are.
  Forecast forecast(std::size_t epochs = 20) { return engine_->forecast(epochs); }

  /// Goes on from where the last call ended. `on_epoch` may call save().
  std::vector<EpochReport> fit(std::size_t epochs, const std::function<void(const EpochReport&)>& on_epoch = {}) {
    return engine_->fit(epochs, on_epoch);
  }

  /// Exact: every edge, no sampling.
  Evaluation evaluate(Split split = Split::test) { return evaluate(std::array{split}).front(); }

  /// Several splits for little more than the price of one.
  std::vector<Evaluation> evaluate(std::span<const Split> splits) { return engine_->scorer().evaluate(splits); }

  /// Exact. A .npy file gets a row of class probabilities for each node; a .csv file gets its id, the likeliest
  /// class, and that class's probability. Returns the number of rows.
  std::size_t predict(const std::filesystem::path& file, const PredictOptions& options = {}) {
    return engine_->scorer(options.nodes.size()).predict(file, options);
  }

  /// Writes the weights (under keep_best, the best so far) as a folder, atomically.
  void save(const std::filesystem::path& checkpoint, const Notes& notes = {}) { engine_->save(checkpoint, notes); }
  void load(const std::filesystem::path& checkpoint) { engine_->load(checkpoint); }

  /// From the next fit() on.
  void add_stage(BatchStage stage) { engine_->add_stage(std::move(stage)); }

  /// Where each named parameter lies in weights().
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return engine_->parameters(); }

  [[nodiscard]] std::vector<float> weights() const {
    std::vector<float> values(engine_->weights().size());
    engine_->weights().copy_to(values);
    return values;
  }

  [[nodiscard]] Usage usage() const { return engine_->usage(); }

 private:
  std::unique_ptr<detail::Engine<D>> engine_;
};

}  // namespace capsule
