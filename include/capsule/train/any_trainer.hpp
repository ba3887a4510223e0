// What every OutOfCoreTrainer can do, whatever it is made of.
//
// With the same store, options and seed, a run gives the same bits on any number of threads and storage backend.
// With several ranks, all make the same calls and get the same results, and the first writes the files.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/core/communicator.hpp>
#include <capsule/train/any_engine.hpp>

namespace capsule {

/// Any OutOfCoreTrainer may be moved into one, or passed as one.
class AnyTrainer {
 public:
  /// Makes the plan or finds it cached, as fit() would. The epochs decide whether pre-aggregation pays.
  PlanSummary plan(std::size_t epochs = 20) {
    return ranks_.together([&] { return engine_->plan(epochs); });
  }

  /// Plans, and times a few steps and reads. The weights stay as they are.
  EpochEstimate estimate(std::size_t epochs = 20) {
    return ranks_.together([&] { return engine_->estimate(epochs); });
  }

  /// The most epochs that fit() takes when it is left to choose: 20, or for a small graph as many as make 2,000 steps.
  /// It plans.
  std::size_t suited_epochs() {
    return ranks_.together([&] { return engine_->suited_epochs(); });
  }

  /// Goes on from where the last call ended, for this many more epochs or until `Options::patience` runs out. With no
  /// number, it trains until the validation score has stopped improving, or up to epoch suited_epochs().
  /// An epoch that was cut short keeps the steps that it took, and is begun again.
  std::vector<EpochReport> fit(std::optional<std::size_t> epochs = {}) {
    return fit(epochs, [](const EpochReport&) {});
  }

  /// `on_epoch` may call save(). If it returns false, training ends.
  template <std::invocable<const EpochReport&> OnEpoch>
  std::vector<EpochReport> fit(std::optional<std::size_t> epochs, OnEpoch on_epoch) {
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
    return ranks_.together([&] { return engine_->evaluate(splits); });
  }

  /// Exact, into an .npy or a .csv file as docs/formats.md describes. Returns the number of rows.
  std::size_t predict(const std::filesystem::path& file, const PredictOptions& options = {}) {
    return ranks_.together([&] { return engine_->predict(file, options); });
  }

  /// Exact: a row of outputs() probabilities or amounts for each of a few nodes. It reads only their neighbourhoods,
  /// where the budget holds those.
  void predict(std::span<const NodeId> nodes, std::span<float> out) {
    ranks_.together([&] { engine_->predict(nodes, out); });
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

  /// A BatchStage, from the next fit() on.
  template <class S>
  void add_stage(S stage) {
    engine_->add_stage(detail::as_stage(std::move(stage)));
  }

  /// Where each named parameter lies in weights().
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return engine_->parameters(); }
  /// For the features as the store has them. Where scaling cannot be folded into them, for the scaled features.
  [[nodiscard]] std::vector<float> weights() const { return engine_->weights(); }
  /// Laid out as weights() gives them.
  void set_weights(std::span<const float> values) { engine_->set_weights(values); }

  /// Every epoch so far, those before a resume() too.
  [[nodiscard]] const std::vector<EpochReport>& history() const { return engine_->history(); }
  /// The epoch whose weights are the model, from 1: the best, or else the last.
  [[nodiscard]] std::size_t kept_epoch() const { return engine_->kept_epoch(); }
  /// Says so if training diverged, or if these scores are no better than their baseline. Else it is empty.
  [[nodiscard]] std::string warning(const Evaluation& scores) const { return engine_->warning(scores); }
  /// Left to choose, it follows from the training labels.
  [[nodiscard]] Metric metric() const { return engine_->metric(); }
  [[nodiscard]] std::size_t outputs() const { return engine_->outputs(); }
  [[nodiscard]] Usage usage() const { return engine_->usage(); }

 protected:
  template <std::invocable MakeEngine>
  AnyTrainer(detail::AnyCommunicator ranks, MakeEngine make_engine)
      : ranks_{std::move(ranks)}, engine_{ranks_.together(make_engine)} {}

 private:
  detail::AnyCommunicator ranks_;
  std::unique_ptr<detail::AnyEngine> engine_;
};

}  // namespace capsule
