// What sets one method apart from another: how it takes the graph through the model, to the gradient of a step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/shared_records.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// What a method carries from one step to the next, as a checkpoint has it.
struct CarriedState {
  Extent values;
  std::string signature;  // They fit only the same parts in the same order.

  static std::optional<CarriedState> in(const Bundle& checkpoint, Context& context) {
    if (!checkpoint.has("carried")) return std::nullopt;
    return CarriedState{checkpoint.open("carried", context), checkpoint.text("carried_layout")};
  }
};

/// `demand`, with what the program reads of each batch.
inline Demand demand_of(const Program& program, const Graph& graph, Demand demand) {
  demand.inputs = program.inputs;
  demand.fanout.resize(program.hops());
  demand.edge_values = graph.weighted() && program.reads_edge_weights();
  demand.edge_width = program.edge_feature_width();
  demand.sparse_rows = program.reads_sparse_features();
  demand.cell_dimension = program.cell_dimension();
  demand.pools = program.pools();
  return demand;
}

template <Device D>
class ExampleRoute;

/// What is to be trained, and towards what.
template <Device D>
struct Job {
  Session<D>* session;
  const Program* recording;
  const ExampleRoute<D>* route;
  const TaskSetup* task;
  const LossRule<D>* loss;
  const std::vector<BatchStage>* stages;
  Demand demand;  // All but the workspace.
  std::size_t epochs;
  std::optional<bool> folds;  // Whether the first hop is aggregated once, if that has been decided.
  std::optional<CarriedState> carried;
};

/// One call for a step's gradient.
template <class T>
struct Turn {
  std::size_t step;  // From 0, over all epochs.
  T* parameters;
  T* gradient;  // To be added to.
  Random masks;
  bool again = false;  // An optimiser has asked once more, so nothing is counted and no statistic moves.
  std::function<void(std::size_t)> settled{};  // May be told from which place on the gradient is complete.
};

/// The gradient's buffer, which the loop holds beside a method.
inline std::size_t gradient_size(const Program& program, const Options& options) {
  return program.parameter_count(true) + (options.clip != 0 ? clipping_scratch : 0);
}

template <class T>
using BatchSink = std::function<void(const Batch&, Matrix<T> outputs)>;

/// The part of a method that is the same on any device.
class MethodState {
 public:
  MethodState() = default;
  MethodState(const MethodState&) = delete;
  MethodState& operator=(const MethodState&) = delete;
  virtual ~MethodState() = default;

  [[nodiscard]] virtual const PlanSummary& summary() const = 0;
  [[nodiscard]] virtual std::span<const CapsuleRecord> capsules() const { return {}; }
  [[nodiscard]] virtual std::size_t steps_per_epoch() const = 0;
  [[nodiscard]] virtual double rate_factor() const { return 1; }
  [[nodiscard]] virtual LoaderCounters counters() const = 0;

  /// Frees all the memory that it can.
  virtual void unload() = 0;
  virtual void save(BundleWriter& /*checkpoint*/) {}
  /// A failure has lost what it had on disk.
  [[nodiscard]] virtual bool is_spoilt() { return false; }
};

template <Device D>
class TrainingMethod : public MethodState {
 public:
  using T = typename D::Scalar;

  /// Changes no parameter.
  virtual EpochEstimate estimate(T* parameters) = 0;

  /// The schedule's epochs are then run in turn: every step, and then validate() if it says so.
  virtual void start(const Schedule& schedule, T* parameters) = 0;
  virtual void add_gradient(const Turn<T>& turn) = 0;
  /// Waits for the device.
  virtual void collect(LossTotals& totals) = 0;
  /// Comes every few steps, for a loss that is not finite. It may leave the rest of the totals to collect().
  virtual void check(LossTotals& totals) { collect(totals); }
  virtual Evaluation validate(const T* parameters) = 0;
  virtual void stop() = 0;

  /// Of clusters: runs a part of the job's model on batches in which every node is a seed once.
  virtual void cover(const Program& /*program*/, const T* /*parameters*/, const BatchSink<T>& /*sink*/) {}
};

/// Scores outputs that are on the device, a short run of rows at a time.
class Validation {
 public:
  static std::size_t bytes_for(const TaskSetup& task, std::size_t stream_bytes) {
    return 4 * run_rows * (task.width + task.label_words() + 2) +
           (task.sorts_scores(true) ? Ranking::bytes_for(stream_bytes) : 0);
  }

  Validation(const TaskSetup& task, HostSession& session, Thinning thinned = {})
      : width_{task.width},
        words_{task.label_words()},
        thinned_{thinned},
        board_{task, task.sorts_scores(true), session.context} {
    if (!session.ranks.is_alone()) shared_.emplace(session, 4 * record_words());
  }

  /// With `splits`, only the validation rows count.
  template <Device D>
  void add(D& device, const Batch& batch, Matrix<typename D::Scalar> outputs, const std::uint32_t* splits = nullptr) {
    for (std::size_t first = 0; first < batch.size(); first += run_rows) {
      const std::size_t count = std::min(run_rows, batch.size() - first);
      download_floats(device, outputs.row(first), std::span{outputs_}.first(count * width_));
      device.download(&batch.labels[first * words_], std::span{labels_}.first(count * words_));
      device.download(&batch.rows.front().degrees[first], std::span{degrees_}.first(count));
      if (splits != nullptr) device.download(splits + first, std::span{splits_}.first(count));
      for (std::size_t row = 0; row < count; ++row) {
        if (splits != nullptr && splits_[row] != static_cast<std::uint32_t>(Split::val)) continue;
        const auto output = std::span{outputs_}.subspan(row * width_, width_);
        const auto label = std::span{labels_}.subspan(row * words_, words_);
        shared_ ? shared_->add(output, label, std::span{&degrees_[row], 1}) : score(output, label, degrees_[row]);
      }
    }
  }

  /// Of all ranks' rows.
  Evaluation finish() {
    if (!shared_) return board_.finish();
    shared_->replay([&](std::span<std::byte> records) {
      for (; !records.empty(); records = records.subspan(4 * record_words())) {
        const auto rest = view_as<std::int32_t>(records).subspan(width_);
        score(view_as<float>(records).first(width_), rest.first(words_), static_cast<std::uint32_t>(rest[words_]));
      }
    });
    return board_.finish();
  }

 private:
  static constexpr std::size_t run_rows = 256;

  [[nodiscard]] std::size_t record_words() const { return width_ + words_ + 1; }

  void score(std::span<const float> output, std::span<const std::int32_t> label, std::size_t degree) {
    for (std::size_t copies = thinned_.stands_for(label); copies != 0; --copies) board_.add(output, label, degree);
  }

  std::size_t width_;
  std::size_t words_;
  Thinning thinned_;
  Scoreboard board_;
  std::optional<SharedRecords> shared_;
  std::vector<float> outputs_ = std::vector<float>(run_rows * width_);
  std::vector<std::int32_t> labels_ = std::vector<std::int32_t>(run_rows * words_);
  std::vector<std::uint32_t> degrees_ = std::vector<std::uint32_t>(run_rows);
  std::vector<std::uint32_t> splits_ = std::vector<std::uint32_t>(run_rows);
};

}  // namespace capsule::detail
