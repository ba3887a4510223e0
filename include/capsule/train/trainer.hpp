// Trains a model on a graph of any size, inside a budget.
//
//   OutOfCoreTrainer trainer{graph, model, {.memory = 512_MiB, .fanout = {25, 10}}};
//   trainer.fit(20);
//   trainer.predict("scores.npy");
//
// With the same store, options and seed, a run gives the same bits on any number of threads and storage backend.
// With several ranks, all make the same calls and get the same results, and the first writes the files.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/communicator.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/nn/layers.hpp>
#include <capsule/nn/optimizers.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/train/engine.hpp>
#include <capsule/train/methods.hpp>

namespace capsule {

template <class Model, class Method = Capsules<>, class D = Cpu, class O = Adam, class K = AnyTask>
class OutOfCoreTrainer {
  static_assert(Layer<Model>, "Layer: give the model a const member forward(Value) that returns a Value");
  static_assert(Device<D>, "Device: it lacks one of the primitives in device/device.hpp");
  static_assert(Optimizer<O, D>,
                "Optimizer: give it state_per_parameter and a const member step(device, const Step<T>&)");

  static_assert(Task<K> && Task<K, typename D::Scalar>,
                "Task: give it a TaskKind kind and a const member loss(const Example<T>&)");

 public:
  /// Records the model and checks it against the graph. Nothing large is read or allocated yet.
  OutOfCoreTrainer(Graph graph, const Model& model, const Options& options = {}, const Method& method = {},
                   O optimizer = {}, K task = {})
      : ranks_{options.communicator} {
    ranks_.together([&] {
      if constexpr (std::is_same_v<K, AnyTask>) task.kind = detail::kind_for(graph, options);
      detail::Program recording = detail::record_model(model, detail::input_width(graph, options));
      detail::UpdateRule<D> rule{[optimizer](D& device, const auto& step) { optimizer.step(device, step); },
                                 O::state_per_parameter,
                                 detail::scratch_size_of(optimizer, recording.parameter_count(true))};
      engine_ =
          std::make_unique<detail::Engine<D>>(std::move(graph), std::move(recording), options,
                                              detail::rule_for<D>(method), std::move(rule), detail::LossRule<D>{task});
    });
  }

  /// Makes the plan or finds it cached, as fit() would. The epochs decide whether pre-aggregation pays.
  const PlanSummary& plan(std::size_t epochs = 20) {
    return *ranks_.together([&] { return &engine_->plan(epochs); });
  }

  /// Plans, and times a few steps and reads. The weights stay as they are.
  Forecast forecast(std::size_t epochs = 20) {
    return ranks_.together([&] { return engine_->forecast(epochs); });
  }

  /// Goes on from where the last call ended, for this many more epochs or until `Options::patience` runs out.
  std::vector<EpochReport> fit(std::size_t epochs) {
    return fit(epochs, [](const EpochReport&) {});
  }

  /// `on_epoch` may call save(). If it returns false, training ends.
  template <std::invocable<const EpochReport&> OnEpoch>
  std::vector<EpochReport> fit(std::size_t epochs, OnEpoch on_epoch) {
    const auto goes_on = [&](const EpochReport& epoch) {
      if constexpr (std::is_void_v<decltype(on_epoch(epoch))>) {
        on_epoch(epoch);
        return true;
      } else {
        return static_cast<bool>(on_epoch(epoch));
      }
    };
    return ranks_.together([&] { return engine_->fit(epochs, goes_on); });
  }

  /// Exact: every edge, no sampling.
  Evaluation evaluate(Split split = Split::test) { return evaluate(std::array{split}).front(); }

  /// Several splits for little more than the price of one.
  std::vector<Evaluation> evaluate(std::span<const Split> splits) {
    return ranks_.together([&] { return engine_->scorer().evaluate(splits); });
  }

  /// Exact, into an .npy or a .csv file as docs/formats.md describes. Returns the number of rows.
  std::size_t predict(const std::filesystem::path& file, const PredictOptions& options = {}) {
    return ranks_.together(
        [&] { return engine_->scorer(options.nodes.size() + options.pairs.size()).predict(file, options); });
  }

  /// Exact: a row of outputs() probabilities or amounts for each of a few nodes. It reads only their neighbourhoods,
  /// where the budget holds those.
  void predict(std::span<const NodeId> nodes, std::span<float> out) {
    ranks_.together([&] { engine_->scorer().predict(nodes, out); });
  }

  /// Writes the run as a folder, atomically.
  void save(const std::filesystem::path& checkpoint, const Notes& notes = {}) {
    ranks_.together([&] { engine_->save(checkpoint, notes); });
  }
  /// Takes a checkpoint's weights: under keep_best, the best. The graph may be another, with the same features.
  void load(const std::filesystem::path& checkpoint) {
    ranks_.together([&] { engine_->load(checkpoint); });
  }
  /// Takes all of a checkpoint. With the same options and budgets, fit() then goes on to the bits of an unbroken run.
  void resume(const std::filesystem::path& checkpoint) {
    ranks_.together([&] { engine_->resume(checkpoint); });
  }

  /// As safetensors, under the parameters' names.
  void export_weights(const std::filesystem::path& file) {
    ranks_.together([&] { engine_->export_weights(file); });
  }

  /// One HTML file. `val` is evaluate(Split::val), and the notes are listed in it.
  void write_report(const std::filesystem::path& file, const Evaluation& val, const Notes& notes = {}) const {
    ranks_.together([&] { engine_->write_report(file, val, notes); });
  }

  /// From the next fit() on.
  void add_stage(BatchStage stage) { engine_->add_stage(std::move(stage)); }

  /// Where each named parameter lies in weights().
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return engine_->parameters(); }

  [[nodiscard]] std::vector<float> weights() const {
    std::vector<float> values(engine_->weights().size());
    engine_->weights().copy_to(values);
    return values;
  }

  /// Laid out as weights() gives them.
  void set_weights(std::span<const float> values) {
    if (values.size() != engine_->weights().size()) {
      throw Error{fmt::format("{} values came for {} weights", values.size(), engine_->weights().size()),
                  "lay them out as parameters() says"};
    }
    engine_->weights().assign(values);
  }

  /// Every epoch so far, those before a resume() too.
  [[nodiscard]] const std::vector<EpochReport>& history() const { return engine_->history().epochs; }
  [[nodiscard]] Metric metric() const { return engine_->task().metric; }
  [[nodiscard]] std::size_t outputs() const { return engine_->task().width; }
  [[nodiscard]] Usage usage() const { return engine_->usage(); }

 private:
  detail::AnyCommunicator ranks_;
  std::unique_ptr<detail::Engine<D>> engine_;
};

}  // namespace capsule
