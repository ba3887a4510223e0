// What a trainer tells its user.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/core/work.hpp>
#include <capsule/io/table_sink.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/options.hpp>
#include <capsule/storage/backend.hpp>

namespace capsule {

/// Of one epoch's training, from a short trial. The disk works while the device does, so the epoch takes about the
/// longer.
struct EpochEstimate {
  double compute_seconds = 0;
  double read_seconds = 0;  ///< With writing, where a method spills.
};

/// All but `val` are of the training steps alone, of all ranks. Under a Decomposition it is of an outer iteration,
/// whose loss is that of its global steps.
struct EpochReport {
  std::size_t epoch = 0;  ///< From 1.
  double loss = 0;        ///< The mean over the examples.
  double seconds = 0;
  LoaderCounters loading{};
  /// The metric. Taken on sampled capsules or on clusters, it estimates evaluate(Split::val); else it is exact.
  std::optional<double> val{};
  double learning_rate = 0;        ///< Of its last step.
  std::size_t resident_bytes = 0;  ///< Of the whole process, at its end.
  bool is_last = false;            ///< fit() has done its epochs, or run out of patience.
  std::size_t steps = 0;
  std::uint64_t bytes_communicated = 0;  ///< What one rank has had summed.
  /// In steps on the whole graph: with the subdomains one after another, and with all at once.
  double serial_cost = 0;
  double concurrent_cost = 0;
};

/// A figure is NaN where it does not apply, and over no examples.
struct Evaluation {
  /// The score is the share that is right; for amounts, the mean absolute error; for links, the reciprocal rank.
  struct Group {
    std::size_t examples = 0;
    double score = 0;
  };

  /// Some examples that are near in time, and their metric.
  struct Period {
    std::string from;  ///< The time of its first example.
    std::size_t examples = 0;
    double score = 0;
    double baseline = 0;
  };

  struct Ranks {
    double recall = 0;
    double ndcg = 0;
    double mrr = 0;
    double hits = 0;
  };

  static constexpr double none = std::numeric_limits<double>::quiet_NaN();

  double score = none;  ///< That of `Options::metric`.
  double loss = none;
  double accuracy = none;
  double f1 = none;      ///< Of the positive of two classes; the mean over more; over all flags together.
  double auc = none;     ///< With flags or more than two classes, the mean over each against the rest.
  double pr_auc = none;  ///< Average precision, likewise.
  double mae = none;
  double rmse = none;
  double r2 = none;
  double mrr = none;
  double hits = none;
  /// The score of a trivial answer: the majority class, the training mean, a series' last value, or for links chance.
  double baseline = none;
  std::optional<std::size_t> positive{};  ///< Of two classes, the one that f1 and pr_auc are about.
  std::vector<Group> by_class{};          ///< Or by target; for a forecast, by step ahead.
  std::vector<Group> by_degree{};   ///< Group g has the degrees of g bits: 0, 1, 2 to 3, ... A graph's is its size.
  std::vector<Period> by_period{};  ///< With times, the earliest first. All are then in one group by degree.
  // The rest are of links that were ranked among all candidates. The baseline is then popularity.
  double recall = none;
  double ndcg = none;
  std::optional<Ranks> popularity{};  ///< Of ranking the candidates by their training edges.
  std::size_t ranked_links = 0;       ///< Fewer than are held out, if all would take long.

  [[nodiscard]] double of(Metric metric) const {
    return std::array{loss, accuracy, f1, auc, pr_auc, mae, rmse, r2, mrr, hits, recall, ndcg}.at(
        static_cast<std::size_t>(metric));
  }
};

/// Where a store holds many graphs, `nodes` are graphs. A forecast is of the steps that follow the series.
/// In a typed store, predictions are of the type or the table of edges that has the labels; find_nodes() finds either.
struct PredictOptions {
  std::optional<Split> split{};     ///< Only these nodes, in the graph's order.
  std::span<const NodeId> nodes{};  ///< Only these, in this order. With neither: every node.
  bool embeddings = false;          ///< The last layer's input; for links, the rows whose dot products are the scores.
  std::span<const NodeId> pairs{};  ///< For links: source, target, source, target, ...
  /// In a store with times: predict for nodes or pairs as of this time, written as in its tables. Empty: now, unless
  /// the examples have times of their own; see docs/time.md.
  std::string at{};
  /// For links, so many best targets of each source, or of `nodes`. For classes, so many rows with the highest scores.
  std::size_t top = 0;
  std::string relation{};  ///< Of those links, or of the pairs, in a store with several.
  TableSink table{};       ///< If it is set, it gets what a .csv would hold, and no file is written.
};

/// What a whole job is expected to take: planning, its epochs, and exact scores and predictions. Times are rough.
struct JobPreview {
  std::size_t capsules = 0;
  std::size_t capsule_nodes = 0;
  bool preaggregated = false;
  double planning_seconds = 0;
  double epoch_seconds = 0;
  double scoring_seconds = 0;
  double seconds = 0;
  std::uint64_t disk_bytes = 0;        ///< Of cache and scratch at their peak.
  std::uint64_t least_disk_bytes = 0;  ///< An `Options::disk` that is enough.
  std::uint64_t disk_limit = 0;        ///< As given, or the default.
};

struct Usage {
  std::size_t peak_bytes = 0;  ///< Of what the library has allocated in RAM.
  std::size_t peak_device_bytes = 0;
  Traffic traffic{};
  std::size_t memory = 0;  ///< The budgets, as given or as chosen.
  std::size_t device_memory = 0;
  Sampling sampler = Sampling::uniform;  ///< These two are of training, as given or as chosen.
  Precision precision = Precision::float32;
  Work host_work{};  ///< So far. With `Cpu` as the device, all of it is the host's.
  Work gpu_work{};
  std::size_t subsample = 1;  ///< See `TimeOptions::subsample`.
};

}  // namespace capsule
