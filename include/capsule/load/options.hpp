// The options of a Loader and of an OutOfCoreTrainer. docs/training.md says how to choose them.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/communicator.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule {

/// Where a store holds many graphs, the first three are of graphs; else of nodes. A forecast is of a series.
enum class TaskKind : std::uint8_t { classification, multilabel, regression, link, forecast };

/// Evaluation says what each means.
enum class Metric : std::uint8_t { loss, accuracy, f1, auc, pr_auc, mae, rmse, r2, mrr, hits, recall, ndcg };

/// How a full-graph method encodes its edges; docs/layouts.md describes them. No result depends on it.
enum class EdgeLayout : std::uint8_t { csr, coo, delta, tiled, adaptive };

/// Under any, each node's neighbours are a uniform sample without replacement.
enum class Sampling : std::uint8_t {
  automatic,  ///< `labor` for a trainer with a large job, and else `uniform`; docs/capsules.md has the rule.
  labor,      ///< All nodes of a hop rank their neighbours by the same draws, so a batch has fewer rows.
  uniform,    ///< Each node draws on its own, as in PyG and DGL.
};

/// Of the factors in a training step's matrix products. Sums, weights, scores and predictions are always float32.
enum class Precision : std::uint8_t {
  automatic,  ///< bfloat16 where the device has a unit for it and the job gains; docs/training.md has the rule.
  float32,
  bfloat16,
};

/// How learned rows score a link. All but the first have a learned row for each relation.
enum class LinkDecoder : std::uint8_t { dot, distmult, complex, mlp };

/// Of a link against its negatives.
enum class LinkLoss : std::uint8_t { softmax, bpr };

struct LinkOptions {
  double val = 0.05;  ///< The shares of the edges that are held out.
  double test = 0.1;
  /// Random nodes that each held-out edge is ranked among; or for learned rows, that the links of a step share.
  std::size_t negatives = 100;
  std::size_t hits = 10;  ///< The k of Hits@k.
  std::size_t top = 20;   ///< The k of Recall@k and NDCG@k.
  // These two are for learned rows.
  std::optional<LinkDecoder> decoder{};  ///< Nothing: `complex` if there are several relations, and else `dot`.
  LinkLoss loss = LinkLoss::softmax;
};

/// For learned rows, which are trained by Adagrad; see docs/recommend.md.
struct RowOptions {
  float learning_rate = 0.1F;
  float penalty = 0.1F;  ///< Each link adds this much of half the squares of its query and of its target's row.
};

/// Which of a node's earlier edges an example sees, where they are more than the fanout.
enum class NeighbourRule : std::uint8_t {
  newest,
  uniform,  ///< Evenly spread over all the earlier ones: from a random start in training, and from the middle after.
};

/// For a store with times; docs/time.md has the rules.
struct TimeOptions {
  NeighbourRule neighbours = NeighbourRule::newest;
  std::string history{};     ///< How far back an example sees, such as "90d". Empty: all the way.
  bool past_labels = false;  ///< The labels of earlier edges are inputs.
  /// Of two classes, train and score on one in so many of the commoner. Zero: as suits their numbers.
  std::size_t subsample = 0;
};

/// Trains by domain decomposition, with any optimiser; with Ag2m that is DD-AG2m, or with `coarsening` 2DD-AG2m.
/// An epoch is then an outer iteration: so many steps on the whole graph, on a coarse graph, and on each subdomain.
/// Zero steps mean one pass over that graph's examples.
struct Decomposition {
  std::size_t subdomains = 0;  ///< Zero: no decomposition.
  std::size_t coarsening = 0;  ///< The coarse graph has one in so many nodes, drawn anew each time. Zero: none.
  std::size_t global_steps = 0;
  std::size_t coarse_steps = 0;
  std::size_t local_steps = 0;
  std::optional<AnyPartitioner> partitioner{};  ///< Nothing: LabelPropagation, or for many graphs Spectral.
};

struct Options {
  std::size_t memory = 0;         ///< Bytes of RAM. Zero: a share of what is free.
  std::size_t device_memory = 0;  ///< Bytes that the device holds; on the CPU, a part of `memory`. Zero: what fits.
  std::size_t disk = 0;           ///< Bytes of cache and scratch. Zero: 4 times the store; see docs/scale.md.
  bool whole_process = false;     ///< `memory` bounds the resident size of a program that does nothing else.
  std::size_t threads = 0;        ///< Zero: one a core.
  std::filesystem::path cache{};  ///< Where plans are kept. Empty: beside the store.

  /// Neighbours drawn at each hop, the seeds' first; -1 takes all. One figure serves every hop; none means 10.
  std::vector<int> fanout{};
  Sampling sampler = Sampling::automatic;
  std::size_t batch_size = 1024;
  std::size_t capsules = 1;  ///< At least this many.
  std::size_t mix = 0;  ///< Clusters in a capsule. Zero: 32, or more so that a step sees 256. With times, periods: 8.
  std::uint64_t seed = 0;
  bool validate = true;  ///< Plan for the validation nodes too; a trainer then scores them after each epoch.
  bool allow_heavy_pruning = false;  ///< Accept a budget whose capsules are too small to train well.

  // Those from here to the communicator concern only a trainer.
  bool preaggregate = true;    ///< Compute the first hop once, where the model allows and the epochs repay it.
  bool scale_features = true;  ///< Bring each column to a scale that trains, unless import has normalised it.
  /// End with the weights of the epoch with the best validation score. Nothing: wherever epochs are validated.
  std::optional<bool> keep_best{};
  Precision precision = Precision::automatic;
  bool tf32 = false;  ///< Let a GPU multiply with 10-bit mantissas, on its tensor cores.
  float learning_rate = 0.003F;
  float weight_decay = 0;
  std::function<double(double epochs_done)>
      schedule{};            ///< A factor for the learning rate; see nn/optim/schedules.hpp.
  float clip = 0;            ///< The largest norm of a step's gradient. Zero: any.
  std::size_t patience = 0;  ///< Stop after this many epochs with no better validation score. Zero: never.

  std::optional<TaskKind> task{};  ///< Nothing: the one that suits the labels.
  std::optional<Metric> metric{};  ///< Nothing: accuracy, f1, mae or auc, by the task; pr_auc if a class is rare.
  std::optional<bool>
      class_weights{};    ///< Weigh each class, or each flag's positives, by its rarity. Nothing: if one is rare.
  bool balanced = false;  ///< Draw the seeds so that all classes are as frequent.
  bool calibrate = true;  ///< After either, correct the probabilities back to the true share of each class.
  /// Of two classes, the one that f1 and pr-auc are about. Nothing: class 1, unless it is over twice as frequent.
  std::optional<std::size_t> positive{};
  LinkOptions link{};
  RowOptions rows{};
  TimeOptions time{};
  std::size_t window = 12;  ///< The time steps that a forecast sees, which are the model's input columns.
  Decomposition decomposition = Decomposition();  // With braces, GCC 12 destroys it twice if a later member throws.

  /// Any Communicator, such as Mpi. Every rank then makes the same calls, with a budget and a batch size of its own.
  detail::AnyCommunicator communicator{};

  Monitor monitor{};

  // For measuring what each is worth. No result depends on them.
  bool differences = true;  ///< Load only the rows that the capsule before lacks.
  bool overlap = true;      ///< Read, sample and compute at the same time.
  EdgeLayout layout = EdgeLayout::adaptive;
  std::filesystem::path layout_log{};     ///< Where the choices of layout are written. Empty: nowhere.
  std::filesystem::path layout_replay{};  ///< Such a log, whose choices are then made again.
};

namespace detail {

inline constexpr std::array<std::string_view, 5> task_names{"classification", "multilabel", "regression", "link",
                                                            "forecast"};
inline constexpr std::array<std::string_view, 5> layout_names{"csr", "coo", "delta", "tiled", "adaptive"};
inline constexpr std::array<std::string_view, 3> sampler_names{"auto", "labor", "uniform"};
inline constexpr std::array<std::string_view, 2> neighbour_rule_names{"newest", "uniform"};
inline constexpr std::array<std::string_view, 3> precision_names{"auto", "float32", "bfloat16"};
inline constexpr std::array<std::string_view, 4> decoder_names{"dot", "distmult", "complex", "mlp"};
inline constexpr std::array<std::string_view, 2> link_loss_names{"softmax", "bpr"};
inline constexpr std::array<std::string_view, 12> metric_names{"loss", "accuracy", "f1",  "auc",  "pr-auc", "mae",
                                                               "rmse", "r2",       "mrr", "hits", "recall", "ndcg"};

constexpr std::string_view name_of(TaskKind kind) { return task_names.at(static_cast<std::size_t>(kind)); }
constexpr std::string_view name_of(Sampling how) { return sampler_names.at(static_cast<std::size_t>(how)); }
constexpr std::string_view name_of(Precision kept) { return precision_names.at(static_cast<std::size_t>(kept)); }
constexpr std::string_view name_of(NeighbourRule rule) {
  return neighbour_rule_names.at(static_cast<std::size_t>(rule));
}
constexpr std::string_view name_of(LinkDecoder how) { return decoder_names.at(static_cast<std::size_t>(how)); }
constexpr std::string_view name_of(LinkLoss loss) { return link_loss_names.at(static_cast<std::size_t>(loss)); }
constexpr std::string_view name_of(Metric metric) { return metric_names.at(static_cast<std::size_t>(metric)); }

inline constexpr std::size_t most_top = 4096;
inline constexpr std::size_t most_window = 4096;
inline constexpr std::size_t most_subdomains = 64;  // Each keeps the files of its plan open.

inline Options checked(Options options) {
  for (const int fanout : options.fanout) {
    require(fanout > 0 || fanout == all_neighbours, fmt::format("a fanout of {} draws nothing", fanout),
            "give `Options::fanout` positive numbers, or -1 for all");
  }
  require(options.batch_size != 0, "the batch size is 0", "set `Options::batch_size` to 1 or more");
  require(options.window != 0 && options.window <= most_window,
          fmt::format("a forecast cannot be made from {} time steps", options.window),
          fmt::format("give `Options::window` from 1 to {}", most_window));
  for (const float rate : {options.learning_rate, options.weight_decay, options.clip}) {
    require(std::isfinite(rate) && rate >= 0, fmt::format("{} is no learning rate, weight decay or norm", rate),
            "give `Options::learning_rate`, `Options::weight_decay` and `Options::clip` 0 or more");
  }
  require(options.keep_best != true || options.validate, "keeping the best epoch needs validation",
          "leave out `Options::keep_best` or `Options::validate = false`");
  const LinkOptions& link = options.link;
  require(link.val >= 0 && link.test >= 0 && link.val + link.test < 1 && link.negatives != 0,
          fmt::format("links cannot be scored on {:g},{:g} of the edges against {} others", link.val, link.test,
                      link.negatives),
          "give `Options::link` two shares that add up to less than 1, and `LinkOptions::negatives` 1 or more");
  require(link.top != 0 && link.top <= most_top, fmt::format("the top {} cannot be scored", link.top),
          fmt::format("give `LinkOptions::top` from 1 to {}", most_top));
  for (const float rate : {options.rows.learning_rate, options.rows.penalty}) {
    require(std::isfinite(rate) && rate >= 0, fmt::format("{} is no learning rate or penalty", rate),
            "give `RowOptions::learning_rate` and `RowOptions::penalty` 0 or more");
  }
  const Decomposition& cut = options.decomposition;
  const bool has_steps = cut.coarsening + cut.global_steps + cut.coarse_steps + cut.local_steps != 0;
  require(cut.subdomains <= most_subdomains && (cut.subdomains != 0 || !has_steps),
          fmt::format("a graph cannot be decomposed into {} subdomains", cut.subdomains),
          fmt::format("give `Decomposition::subdomains` from 1 to {}", most_subdomains));
  require(!options.balanced || options.class_weights != true,
          "balanced batches and class weights would each make up for rare classes", "give one of them");
  return options;
}

/// One figure for each of a model's `hops`.
inline std::vector<int> fanout_for(const Options& options, std::size_t hops) {
  if (options.fanout.size() == hops) return options.fanout;
  require(options.fanout.size() <= 1,
          fmt::format("the fanout has {} figures and the model has {} hops", options.fanout.size(), hops),
          "give `Options::fanout` one figure for each layer, or one for all");
  std::vector<int> repeated(hops, options.fanout.empty() ? 10 : options.fanout.front());
  return repeated;
}

}  // namespace detail
}  // namespace capsule
