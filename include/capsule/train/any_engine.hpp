// All that a trainer knows of its engine. Nearly all the library's code lies behind it, so a program that links
// capsule::compiled does not read that code. any_trainer.hpp says what each member does.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/notes.hpp>

namespace capsule {

/// Where a store holds many graphs, `nodes` are graphs. A forecast is of the steps that follow the series.
struct PredictOptions {
  std::optional<Split> split{};     ///< Only these nodes, in the graph's order.
  std::span<const NodeId> nodes{};  ///< Only these, in this order. With neither: every node.
  bool embeddings = false;          ///< The last layer's input; for links, the rows whose dot products are the scores.
  std::span<const NodeId> pairs{};  ///< For links: source, target, source, target, ...
};

namespace detail {

class AnyEngine {
 public:
  AnyEngine() = default;
  AnyEngine(const AnyEngine&) = delete;
  AnyEngine& operator=(const AnyEngine&) = delete;
  virtual ~AnyEngine() = default;

  virtual const PlanSummary& plan(std::size_t epochs) = 0;
  virtual EpochEstimate estimate(std::size_t epochs) = 0;
  virtual std::size_t suited_epochs() = 0;
  virtual std::vector<EpochReport> fit(std::optional<std::size_t> epochs,
                                       const std::function<bool(const EpochReport&)>& goes_on) = 0;
  virtual std::vector<Evaluation> evaluate(std::span<const Split> splits) = 0;
  virtual std::size_t predict(const fs::path& file, const PredictOptions& which) = 0;
  virtual void predict(std::span<const NodeId> nodes, std::span<float> out) = 0;
  virtual void add_stage(BatchStage stage) = 0;

  virtual void save(const fs::path& path, const Notes& notes) = 0;
  virtual void load(const fs::path& path) = 0;
  virtual void resume(const fs::path& path) = 0;
  virtual void export_weights(const fs::path& path) = 0;
  virtual void write_report(const fs::path& path, const Evaluation& exact, const Notes& notes) const = 0;

  [[nodiscard]] virtual const std::vector<Parameter>& parameters() const = 0;
  virtual std::vector<float> weights() = 0;
  virtual void set_weights(std::span<const float> values) = 0;
  [[nodiscard]] virtual const std::vector<EpochReport>& history() const = 0;
  [[nodiscard]] virtual std::size_t kept_epoch() const = 0;
  [[nodiscard]] virtual std::string warning(const Evaluation& scores) const = 0;
  virtual Metric metric() = 0;
  [[nodiscard]] virtual std::size_t outputs() const = 0;
  [[nodiscard]] virtual Usage usage() const = 0;
};

/// What a model, an optimiser and a task come to, once their types are taken off.
template <Device D>
struct Recipe {
  Program recording;
  UpdateRule<D> update;
  LossRule<D> loss;
};

/// Defined in engine.hpp. The method is one that erase() gives.
template <Device D, class Method>
std::unique_ptr<AnyEngine> make_engine(Graph graph, Recipe<D> recipe, const Options& options, const Method& method);

}  // namespace detail
}  // namespace capsule
