// What stands behind every OutOfCoreTrainer. Models, policies and optimisers reach it as plain data and functions,
// so it is compiled once for a device, not once for each combination.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <capsule/load/capacity.hpp>
#include <capsule/load/feed.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/passes.hpp>
#include <capsule/train/checkpoint.hpp>
#include <capsule/train/epochs.hpp>
#include <capsule/train/scorer.hpp>
#include <capsule/train/weights.hpp>

namespace capsule {

struct Usage {
  std::size_t peak_bytes = 0;  ///< Of what the library has allocated in RAM.
  std::size_t peak_device_bytes = 0;
  Traffic traffic{};
};

namespace detail {

/// An optimiser with its type taken off.
template <Device D>
struct UpdateRule {
  Update<D> update;
  std::size_t state_per_parameter = 0;
};

template <Device D>
class Engine {
  using T = typename D::Scalar;

 public:
  Engine(Graph graph, Program recording, Options options, AnyCapsules method, UpdateRule<D> rule)
      : session_{std::move(graph), std::move(options)},
        recording_{std::move(recording)},
        method_{std::move(method)},
        rule_{std::move(rule)},
        program_{compile(recording_)},
        fanout_{fanout_for(session_.options, program_.hops())} {
    const Op& output = program_.ops[program_.output];
    if (!output.has_gradient) throw Error{"the model's output depends on no parameter", "give it a layer with weights"};
    if (output.width < session_.graph.classes()) {
      throw Error{
          fmt::format("the model has {} outputs and the graph has {} classes", output.width, session_.graph.classes()),
          "give its last layer graph.classes() outputs"};
    }
  }

  const PlanSummary& plan(std::size_t epochs) {
    if (!feed_) {
      if (session_.options.keep_best && session_.graph.size(Split::val) == 0) {
        throw Error{"keeping the best epoch needs validation nodes",
                    "import a split that has some, or leave out --keep-best"};
      }
      if (should_fold(epochs)) {
        try {
          make_feed(fold_first_hop(recording_));
        } catch (const DiskTooSmall&) {
          session_.context.notice("the first hop is sampled: --disk has no room for its table");
        }
      }
      if (!feed_) make_feed(recording_);
    }
    return feed_->summary();
  }

  std::vector<EpochReport> fit(std::size_t epochs, const std::function<void(const EpochReport&)>& on_epoch) {
    plan(epochs);
    if (state_.size() == 0) state_ = session_.device.template allocate<T>(rule_.state_per_parameter * weights_.size());

    EpochRunner<D> runner{session_, *feed_,      program_, {epochs_done_, epochs, true, feed_->spec().validation},
                          stages_,  blank_step()};
    const Fitting fitting{fitting_};
    std::vector<EpochReport> reports;
    while (reports.size() < epochs) {
      const EpochReport& report = reports.emplace_back(runner.run_epoch(rule_.update));
      ++epochs_done_;
      if (session_.options.keep_best && report.val_accuracy > best_accuracy_) {
        best_accuracy_ = report.val_accuracy.value_or(0);
        if (best_.size() == 0) best_ = session_.context.arena.template allocate<float>(weights_.size());
        weights_.copy_to(best_.span());
      }
      if (on_epoch) on_epoch(report);
    }
    if (best_.size() != 0) weights_.assign(best_.span());
    return reports;
  }

  Forecast forecast(std::size_t epochs) {
    plan(epochs);
    const double read_seconds = feed_->time_reading();
    return {EpochRunner<D>{session_, *feed_, program_, {}, stages_, blank_step()}.rehearse(), read_seconds};
  }

  /// The scorer gets the memory that the loader held. `listed` is how many nodes the caller names.
  Scorer<D> scorer(std::size_t listed = 0) {
    if (fitting_) {
      throw Error{"exact inference was asked for during fit(), which holds the memory",
                  "call fit() for fewer epochs at a time, and evaluate between the calls"};
    }
    Demand demand = resting_demand(state_.size() != 0);
    demand.host_bytes += Arena::charge(listed * sizeof(NodeId));
    require_budgets(session_, demand.device_bytes + demand.other_device_bytes,
                    [&](std::size_t memory) { return demand.other_bytes(session_, memory); });
    if (feed_) feed_->unload();
    return {session_, recording_, weights_, demand.device_bytes};
  }

  void save(const fs::path& path, const Notes& notes) {
    if (best_.size() != 0) return write_checkpoint(path, recording_, best_.span(), notes, session_.context);
    const Buffer<float> values = session_.context.arena.template allocate<float>(weights_.size());
    weights_.copy_to(values.span());
    write_checkpoint(path, recording_, values.span(), notes, session_.context);
  }

  void load(const fs::path& path) {
    weights_.assign_later(open_checkpoint(path, recording_).open("weights", session_.context));
    best_ = {};
    best_accuracy_ = -1;
  }

  void add_stage(BatchStage stage) { stages_.push_back(std::move(stage)); }
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return recording_.parameters; }
  [[nodiscard]] Weights<D>& weights() { return weights_; }

  [[nodiscard]] Usage usage() const {
    return {session_.context.arena.peak(), session_.device.peak_bytes(), session_.context.traffic()};
  }

 private:
  struct Fitting {
    explicit Fitting(bool& flag) : active{&flag} { flag = true; }
    Fitting(const Fitting&) = delete;
    Fitting& operator=(const Fitting&) = delete;
    ~Fitting() { *active = false; }

    bool* active;
  };

  Step<T> blank_step() {
    const Options& options = session_.options;
    return {0, weights_.size(), weights_.data(), state_.data(), options.learning_rate, options.weight_decay, {}};
  }

  void make_feed(const Program& variant) {
    program_ = compile(variant);
    feed_ = std::make_unique<Feed<D>>(session_, training_demand(), method_);
  }

  bool should_fold(std::size_t epochs) {
    if (!session_.options.preaggregate) return false;
    const std::size_t hops_left = compile(fold_first_hop(recording_)).hops();
    if (hops_left == fanout_.size()) return false;
    const bool pays = first_hop_pays(session_.graph, fanout_, epochs, session_.options.disk, session_.context);
    if (!pays)
      session_.context.notice(
          "the first hop is sampled: aggregating it once would cost more time or disk than there is to gain");
    return pays;
  }

  /// What is held when no batch is in flight, and what exact inference adds to it.
  [[nodiscard]] Demand resting_demand(bool trained) const {
    auto needs = Scorer<D>::needs(recording_, session_.graph.nodes());
    const std::size_t state = trained ? Arena::charge(rule_.state_per_parameter * weights_.size() * sizeof(T)) : 0;
    return {.device_bytes = weights_.bytes() + state,
            // The best weights, or a copy on its way to or from a checkpoint, and that checkpoint's stream.
            .host_bytes = weights_.bytes() + std::min(weights_.bytes(), 8_MiB),
            .other_device_bytes = needs.device_bytes,
            .other_host_bytes = std::move(needs.host_bytes)};
  }

  [[nodiscard]] Demand training_demand() const {
    Demand demand = resting_demand(true);
    demand.inputs = program_.inputs;
    demand.fanout.assign(fanout_.begin(), fanout_.begin() + static_cast<std::ptrdiff_t>(program_.hops()));
    demand.workspace_bytes = [this](const BatchLimits& limits) {
      return EpochRunner<D>::workspace_bytes(program_, limits);
    };
    return demand;
  }

  Session<D> session_;
  Program recording_;
  AnyCapsules method_;
  UpdateRule<D> rule_;
  Program program_;  // For training.
  std::vector<int> fanout_;
  Weights<D> weights_{session_, recording_};
  Buffer<T> state_;
  Buffer<float> best_;
  double best_accuracy_ = -1;
  std::size_t epochs_done_ = 0;
  bool fitting_ = false;
  std::vector<BatchStage> stages_;
  std::unique_ptr<Feed<D>> feed_;
};

}  // namespace detail
}  // namespace capsule
