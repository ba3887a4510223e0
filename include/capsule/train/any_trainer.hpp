// What every OutOfCoreTrainer can do, whatever it is made of.
//
// With the same store, options and seed, a run gives the same bits on any number of threads and storage backend.
// With several ranks, all make the same calls and get the same results, and the first writes the files.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/core/communicator.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/train/recipe.hpp>

// The members are defined in fitting.hpp and saving.hpp: in capsule::compiled, or else inline, so that a
// program compiles only those that it calls.
#ifdef CAPSULE_COMPILED
#define CAPSULE_LINKED
#else
#define CAPSULE_LINKED inline
#endif

namespace capsule {

/// Any OutOfCoreTrainer may be moved into one, or passed as one.
class AnyTrainer {
 public:
  /// The time and disk of a whole job of so many epochs. It writes nothing. Only `Capsules` can tell.
  std::optional<JobPreview> preview(std::size_t epochs = 20);

  /// Makes the plan or finds it cached, as fit() would. The epochs decide whether pre-aggregation pays.
  PlanSummary plan(std::size_t epochs = 20);

  /// Plans, and times a few steps and reads. The weights stay as they are.
  EpochEstimate estimate(std::size_t epochs = 20);

  /// The most epochs that fit() takes when it is left to choose: 20, or for a small graph as many as make 2,000 steps.
  /// It plans.
  std::size_t suited_epochs();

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
    return fit_while(epochs, goes_on);
  }

  /// Exact: every edge, no sampling.
  Evaluation evaluate(Split split = Split::test) { return evaluate(std::array{split}).front(); }

  /// Several splits for little more than the price of one.
  std::vector<Evaluation> evaluate(std::span<const Split> splits);

  /// Exact, into an .npy or a .csv file as docs/formats.md describes. Returns the number of rows.
  std::size_t predict(const std::filesystem::path& file, const PredictOptions& options = {});

  /// Exact: a row of outputs() probabilities or amounts for each of a few nodes. It reads only their neighbourhoods,
  /// where the budget holds those.
  void predict(std::span<const NodeId> nodes, std::span<float> out);

  /// Exact: the model's output, before any softmax, for some examples by their numbers. They come in any order.
  void infer(std::span<const NodeId> examples, const std::function<void(NodeId, std::span<const float>)>& sink);

  /// Writes the run as a folder, atomically.
  void save(const std::filesystem::path& checkpoint, const Notes& notes = {});
  /// Takes a checkpoint's weights: under keep_best, the best. The graph may be another, with the same features.
  void load(const std::filesystem::path& checkpoint);
  /// Takes all of a checkpoint. With the same options and budgets, fit() then goes on to the bits of an unbroken run.
  void resume(const std::filesystem::path& checkpoint);

  /// As safetensors, under the parameters' names.
  void export_weights(const std::filesystem::path& file);

  /// One HTML file. `val` is evaluate(Split::val), and the notes are listed in it. Of `test`, it shows the periods.
  void write_report(const std::filesystem::path& file, const Evaluation& val, const Notes& notes = {},
                    const Evaluation& test = {}) const;

  /// A BatchStage, from the next fit() on.
  template <class S>
  void add_stage(S stage) {
    add_any_stage(detail::as_stage(std::move(stage)));
  }

  /// Where each named parameter lies in weights().
  [[nodiscard]] const std::vector<Parameter>& parameters() const;
  /// For the features as the store has them. Where scaling cannot be folded into them, for the scaled features.
  [[nodiscard]] std::vector<float> weights() const;
  /// Laid out as weights() gives them.
  void set_weights(std::span<const float> values);

  /// Every epoch so far, those before a resume() too.
  [[nodiscard]] const std::vector<EpochReport>& history() const;
  /// The epoch whose weights are the model, from 1: the best, or else the last.
  [[nodiscard]] std::size_t kept_epoch() const;
  /// Says so if training diverged, or if these scores are no better than their baseline. Else it is empty.
  [[nodiscard]] std::string warning(const Evaluation& scores) const;
  /// Left to choose, it follows from the training labels.
  [[nodiscard]] Metric metric() const;
  [[nodiscard]] std::size_t outputs() const;
  [[nodiscard]] Usage usage() const;

 protected:
  template <std::invocable MakeEngine>
  AnyTrainer(detail::AnyCommunicator ranks, MakeEngine make_engine)
      : ranks_{std::move(ranks)}, run_{ranks_.together(make_engine)} {}

 private:
  std::vector<EpochReport> fit_while(std::optional<std::size_t> epochs,
                                     const std::function<bool(const EpochReport&)>& goes_on);
  void add_any_stage(BatchStage stage);

  detail::AnyCommunicator ranks_;
  detail::RunPointer run_;
};

}  // namespace capsule
