// Pruners decide which of a capsule's neighbourhood is kept when not all of it fits. A pruner only scores nodes; the
// planner keeps as many as the budget holds, and always the seeds. docs/capsules.md derives the error bounds.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include <capsule/graph/schema.hpp>

namespace capsule {

struct Candidate {
  NodeId node = 0;
  float importance = 0;      ///< How often an epoch's sampling is expected to reach it from the capsule's seeds.
  std::uint32_t degree = 0;  ///< Incoming edges, in the whole graph.
  std::uint32_t hop = 0;     ///< Its distance from the seeds, through the nodes kept so far.
  float draw = 0;            ///< Uniform in [0, 1), fixed by the seed, the capsule and the node.
};

enum class Keep : std::uint8_t {
  highest,       ///< The highest scores. Aggregates are scaled up for the neighbours left out.
  proportional,  ///< Each node on its own, with a probability p in proportion to its score, and weighed by 1 / p.
  all,           ///< Everything: the planner adds capsules until each fits whole.
};

/// A pruner may also have a member `keep`; without one it is Keep::highest.
template <class P>
concept Pruner = requires(const P& pruner, const Candidate& candidate) {
  { pruner.score(candidate) } -> std::convertible_to<float>;
};

/// The default (Xiang et al., "Capsule", SIGMOD 2025).
struct ImportancePruner {
  [[nodiscard]] static float score(const Candidate& candidate) { return candidate.importance; }
  [[nodiscard]] static std::string version() { return "importance 1"; }
};

/// Every aggregate keeps its expected value, at the price of variance.
struct UnbiasedPruner {
  static constexpr Keep keep = Keep::proportional;
  [[nodiscard]] static float score(const Candidate& candidate) { return candidate.importance; }
  [[nodiscard]] static std::string version() { return "unbiased 1"; }
};

struct DegreePruner {
  [[nodiscard]] static float score(const Candidate& candidate) { return static_cast<float>(candidate.degree); }
  [[nodiscard]] static std::string version() { return "degree 1"; }
};

struct RandomPruner {
  [[nodiscard]] static float score(const Candidate& candidate) { return candidate.draw; }
  [[nodiscard]] static std::string version() { return "random 1"; }
};

struct NoPruner {
  static constexpr Keep keep = Keep::all;
  [[nodiscard]] static float score(const Candidate& /*candidate*/) { return 1; }
  [[nodiscard]] static std::string version() { return "none 1"; }
};

}  // namespace capsule
