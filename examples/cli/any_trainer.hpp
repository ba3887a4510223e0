// A trainer on whichever device was chosen. Only nvcc can compile the GPU's, so the commands see it through this.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/train/trainer.hpp>

#include "choices.hpp"
#include "commands.hpp"

namespace cli {

using OnEpoch = std::function<void(const capsule::EpochReport&)>;

class AnyTrainer {
 public:
  virtual ~AnyTrainer() = default;
  [[nodiscard]] virtual std::string device() const = 0;
  virtual capsule::PlanSummary plan(std::size_t epochs) = 0;
  virtual capsule::Forecast forecast(std::size_t epochs) = 0;
  virtual std::vector<capsule::EpochReport> fit(std::size_t epochs, const OnEpoch& on_epoch) = 0;
  virtual std::vector<capsule::Evaluation> evaluate(std::span<const capsule::Split> splits) = 0;
  virtual std::size_t predict(const std::filesystem::path& file, const capsule::PredictOptions& options) = 0;
  virtual void save(const std::filesystem::path& checkpoint, const capsule::Notes& notes) = 0;
  virtual void load(const std::filesystem::path& checkpoint) = 0;
  virtual void resume(const std::filesystem::path& checkpoint) = 0;
  virtual void export_weights(const std::filesystem::path& file) = 0;
  virtual void write_report(const std::filesystem::path& file, const capsule::Evaluation& val,
                            const capsule::Notes& notes) const = 0;
  [[nodiscard]] virtual const std::vector<capsule::EpochReport>& history() const = 0;
  [[nodiscard]] virtual capsule::Metric metric() const = 0;
  [[nodiscard]] virtual capsule::Usage usage() const = 0;
};

template <capsule::Device D>
class TrainerOn final : public AnyTrainer {
 public:
  TrainerOn(const capsule::Graph& graph, const TrainArguments& arguments)
      : trainer_{graph, {arguments.model}, arguments.machine.options, method_named(arguments), {arguments.optimizer}} {}

  [[nodiscard]] std::string device() const override { return D::costs.shares_host_memory ? "cpu" : "cuda"; }
  capsule::PlanSummary plan(std::size_t epochs) override { return trainer_.plan(epochs); }
  capsule::Forecast forecast(std::size_t epochs) override { return trainer_.forecast(epochs); }
  std::vector<capsule::EpochReport> fit(std::size_t epochs, const OnEpoch& on_epoch) override {
    return trainer_.fit(epochs, on_epoch);
  }
  std::vector<capsule::Evaluation> evaluate(std::span<const capsule::Split> splits) override {
    return trainer_.evaluate(splits);
  }
  std::size_t predict(const std::filesystem::path& file, const capsule::PredictOptions& options) override {
    return trainer_.predict(file, options);
  }
  void save(const std::filesystem::path& checkpoint, const capsule::Notes& notes) override {
    trainer_.save(checkpoint, notes);
  }
  void load(const std::filesystem::path& checkpoint) override { trainer_.load(checkpoint); }
  void resume(const std::filesystem::path& checkpoint) override { trainer_.resume(checkpoint); }
  void export_weights(const std::filesystem::path& file) override { trainer_.export_weights(file); }
  void write_report(const std::filesystem::path& file, const capsule::Evaluation& val,
                    const capsule::Notes& notes) const override {
    trainer_.write_report(file, val, notes);
  }
  [[nodiscard]] const std::vector<capsule::EpochReport>& history() const override { return trainer_.history(); }
  [[nodiscard]] capsule::Metric metric() const override { return trainer_.metric(); }
  [[nodiscard]] capsule::Usage usage() const override { return trainer_.usage(); }
  void set_weights(std::span<const float> weights) { trainer_.set_weights(weights); }

 private:
  capsule::OutOfCoreTrainer<NamedModel, capsule::AnyMethod, D, NamedOptimizer> trainer_;
};

#ifdef CAPSULE_COMMAND_HAS_CUDA
/// Nothing if this rank's GPU is to be used.
std::optional<std::string> why_not_cuda(const MachineArguments& machine, const capsule::detail::Ranks& ranks);
std::unique_ptr<AnyTrainer> make_cuda_trainer(const capsule::Graph& graph, TrainArguments arguments,
                                              capsule::detail::Ranks& ranks, Console& console);
#endif

}  // namespace cli
