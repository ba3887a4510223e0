// The capsule method's three policies: composed and checked at compile time, then handed to one engine as plain
// functions. So the planner is compiled once, and a command line can pick policies at run time.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <capsule/plan/load_order.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/plan/pruner.hpp>

namespace capsule {
namespace detail {

/// What a policy adds to a plan's key. Without a version() nothing says when it changes, so its plans are not cached.
template <class P>
std::optional<std::string> cache_key_of(const P& policy) {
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
  }

  std::function<void(const PartitionJob&, std::span<std::uint32_t>)> partition;
  std::optional<std::string> cache_key;
};

struct AnyPruner {
  template <class P = ImportancePruner>
    requires(!std::same_as<P, AnyPruner>)
  AnyPruner(P policy = {}) : cache_key{detail::cache_key_of(policy)} {  // NOLINT(google-explicit-constructor)
    static_assert(Pruner<P>, "Pruner: give it a const member score(const Candidate&) that returns a float");
    if constexpr (Pruner<P>) score = [=](const Candidate& candidate) { return policy.score(candidate); };
    if constexpr (requires { policy.keep; }) keep = policy.keep;
  }

  std::function<float(const Candidate&)> score;
  Keep keep = Keep::highest;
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

/// The capsule method: partition the seeds, prune each part's neighbourhood to fit, visit the parts in order.
template <class P = LabelPropagation, class R = ImportancePruner, class O = HamiltonianCycle>
struct Capsules {
  P partitioner{};
  R pruner{};
  O order{};
};

using AnyCapsules = Capsules<AnyPartitioner, AnyPruner, AnyLoadOrder>;

namespace detail {

template <class P, class R, class O>
AnyCapsules erase(const Capsules<P, R, O>& method) {
  return {method.partitioner, method.pruner, method.order};
}

}  // namespace detail
}  // namespace capsule
