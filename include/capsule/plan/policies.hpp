// The methods and their policies: composed and checked at compile time, then handed to one engine as plain
// functions. So the planner is compiled once, and a command line can pick policies at run time.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <variant>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/plan/lifting.hpp>
#include <capsule/plan/load_order.hpp>
#include <capsule/plan/partition/label_propagation.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/plan/pruner.hpp>

namespace capsule {
namespace detail {

/// What a policy adds to a plan's key. Without a version() nothing says when it changes, so its plans are not cached.
template <class P>
std::optional<std::string> cache_key_of(const P& policy) {
  static_assert(
      requires { policy.version(); } || !requires(P changing) { changing.version(); },
      "a policy's version() must be const or static");
  if constexpr (requires { policy.version(); }) {
    return fmt::format("{} {}", typeid(P).name(), policy.version());
  } else {
    return std::nullopt;
  }
}

}  // namespace detail

/// Any Partitioner, chosen at run time. AnyPruner and AnyLoadOrder are its like.
struct AnyPartitioner {
  template <class P = LabelPropagation>
    requires(!std::same_as<P, AnyPartitioner>)
  AnyPartitioner(P policy = {}) : cache_key{detail::cache_key_of(policy)} {  // NOLINT(google-explicit-constructor)
    static_assert(Partitioner<P>,
                  "Partitioner: give it a const member partition(const PartitionJob&, std::span<std::uint32_t>)");
    if constexpr (Partitioner<P>) partition = [=](const auto& job, auto part_of) { policy.partition(job, part_of); };
    if constexpr (std::same_as<P, LabelPropagation>)
      partition_among = [=](const auto& job, const auto& nodes, auto part_of) { policy.cluster(job, &nodes, part_of); };
  }

  std::function<void(const PartitionJob&, std::span<std::uint32_t>)> partition;
  /// For the library's own use: of some nodes only, if it can.
  std::function<void(const PartitionJob&, const detail::NodeSet&, std::span<std::uint32_t>)> partition_among;
  std::optional<std::string> cache_key;
};

struct AnyPruner {
  template <class P = ImportancePruner>
    requires(!std::same_as<P, AnyPruner>)
  AnyPruner(P policy = {}) : cache_key{detail::cache_key_of(policy)} {  // NOLINT(google-explicit-constructor)
    static_assert(Pruner<P>, "Pruner: give it a const member score(const Candidate&) that returns a float");
    if constexpr (Pruner<P>) score = [=](const Candidate& candidate) { return policy.score(candidate); };
    static_assert(
        !requires { policy.keep(); }, "Pruner: keep is a value, as in `Keep keep = Keep::all;`, not a function");
    if constexpr (requires { keep = policy.keep; }) keep = policy.keep;
    has_state = !std::is_empty_v<P>;
    scores_importance = std::same_as<P, ImportancePruner>;
  }

  std::function<float(const Candidate&)> score;
  Keep keep = Keep::highest;
  bool has_state = true;           ///< Then only one thread calls it.
  bool scores_importance = false;  ///< Then most candidates are turned away without a call.
  std::optional<std::string> cache_key;
};

struct AnyLoadOrder {
  template <class P = HamiltonianCycle>
    requires(!std::same_as<P, AnyLoadOrder>)
  AnyLoadOrder(P policy = {}) : cache_key{detail::cache_key_of(policy)} {  // NOLINT(google-explicit-constructor)
    static_assert(LoadOrderPolicy<P>,
                  "LoadOrderPolicy: give it a const member order(const TransferCosts&) that returns "
                  "std::vector<std::size_t>");
    if constexpr (LoadOrderPolicy<P>) order = [=](const TransferCosts& costs) { return policy.order(costs); };
  }

  std::function<std::vector<std::size_t>(const TransferCosts&)> order;
  std::optional<std::string> cache_key;
};

namespace detail {

/// `noun` is what the policy puts in order.
inline std::vector<std::size_t> checked_order(const AnyLoadOrder& policy, const TransferCosts& costs,
                                              std::string_view noun) {
  std::vector<std::size_t> order = policy.order(costs);
  require(std::ranges::is_permutation(order, counting_order(costs.size())),
          fmt::format("the load order does not name each of the {} {} once", costs.size(), noun),
          "return a permutation of 0 to costs.size() - 1");
  return order;
}

}  // namespace detail

/// Any Lifting, or none.
struct AnyLifting {
  AnyLifting() = default;

  template <class L>
    requires(!std::same_as<L, AnyLifting>)
  AnyLifting(L policy) {  // NOLINT(google-explicit-constructor)
    static_assert(Lifting<L>, "Lifting: give it a const member lift(const Skeleton&, Cells&)");
    if constexpr (Lifting<L>) lift = [=](const Skeleton& graph, Cells& cells) { policy.lift(graph, cells); };
  }

  std::function<void(const Skeleton&, Cells&)> lift;
};

/// The capsule method: partition the seeds, prune each part's neighbourhood to fit, visit the parts in order.
template <class P = LabelPropagation, class R = ImportancePruner, class O = HamiltonianCycle>
struct Capsules {
  P partitioner{};
  R pruner{};
  O order{};
};

using AnyCapsules = Capsules<AnyPartitioner, AnyPruner, AnyLoadOrder>;

/// The cluster method: each step trains on the subgraph that several random clusters induce.
template <class P = LabelPropagation>
struct Clusters {
  P partitioner{};
  AnyLifting lifting{};  ///< For a model on cells; see nn/layers/topological.hpp.
};

/// Where a full-graph method keeps its tables. What has no room there goes to disk.
enum class Placement : std::uint8_t {
  automatic,  ///< The most used on the device, the next in RAM; and a hop is made again where that beats the disk.
  device,
  ram,
  disk,
  recompute,  ///< As `disk`, but no hop is kept for the backward pass.
};

/// The exact method: one step an epoch, with the gradient of the whole graph.
template <class P = LabelPropagation>
struct Exact {
  P partitioner{};
  Placement placement = Placement::automatic;
};

struct DelayOptions {
  bool step_each_part = true;      ///< Else one step for each sweep over the parts.
  bool separate_labelled = false;  ///< The training nodes fill parts of their own.
  bool pay_gradients = true;       ///< Else what is owed to other parts is dropped, as in GNNAutoScale.
};

/// The delayed method: a part at a time through all layers, with the others' latest embeddings, and the gradients that
/// they owe it.
template <class P = LabelPropagation, class O = HamiltonianCycle>
struct Delayed {
  P partitioner{};
  O order{};
  Placement placement = Placement::automatic;
  DelayOptions options{};
};

using AnyMethod =
    std::variant<AnyCapsules, Clusters<AnyPartitioner>, Exact<AnyPartitioner>, Delayed<AnyPartitioner, AnyLoadOrder>>;

namespace detail {

inline void run_partitioner(const AnyPartitioner& partitioner, const PartitionJob& job,
                            std::span<std::uint32_t> part_of) {
  partitioner.partition(job, part_of);
  const auto stray = std::ranges::find_if(part_of, [&](std::uint32_t part) { return part >= job.parts(); });
  if (stray == part_of.end()) return;
  throw Error{fmt::format("the partitioner put node {} in part {}", stray - part_of.begin(), *stray),
              fmt::format("give every node a part below job.parts(), which is {}", job.parts())};
}

/// The method, with its policies' types taken off.
template <class P, class R, class O>
AnyCapsules erase(const Capsules<P, R, O>& method) {
  return {method.partitioner, method.pruner, method.order};
}

template <class P>
Clusters<AnyPartitioner> erase(const Clusters<P>& method) {
  return {method.partitioner, method.lifting};
}

template <class P>
Exact<AnyPartitioner> erase(const Exact<P>& method) {
  return {method.partitioner, method.placement};
}

template <class P, class O>
Delayed<AnyPartitioner, AnyLoadOrder> erase(const Delayed<P, O>& method) {
  return {method.partitioner, method.order, method.placement, method.options};
}

inline AnyMethod erase(const AnyMethod& method) { return method; }

}  // namespace detail
}  // namespace capsule
