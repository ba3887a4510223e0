// When a run shares its draws, and when it multiplies in bfloat16.
#pragma once

#include <algorithm>
#include <utility>

#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// Else an epoch is short, and its time is worth less than accuracy, or results that agree between machines.
inline bool is_large_job(const Graph& graph, const Program& program) {
  const std::size_t rows = graph.has_times() ? graph.size(Split::train) : graph.nodes();
  return static_cast<double>(program.parameter_count(true)) * static_cast<double>(rows) >= 1e10;
}

/// Its outermost weights are on the edges, which shared draws make no fewer, and none is on the rows beyond them.
inline bool works_on_edges(const Program& program) {
  const auto has_weights = [&](bool on_edges) {
    return std::ranges::any_of(program.ops, [&](const Op& op) {
      return !op.weights.empty() && op.space.is_edges() == on_edges &&
             std::cmp_equal(op.level + (on_edges ? 1 : 0), program.hops());
    });
  };
  return has_weights(true) && !has_weights(false);
}

/// Never `automatic`.
inline Sampling choose_sampler(const HostSession& session, const Program& program) {
  if (session.graph.has_times()) return Sampling::uniform;  // No two examples share a row.
  if (session.options.sampler != Sampling::automatic) return session.options.sampler;
  return is_large_job(session.graph, program) && !works_on_edges(program) ? Sampling::labor : Sampling::uniform;
}

/// Never `automatic`. All ranks call it, and those that leave it open choose alike.
template <Device D>
Precision choose_precision(Session<D>& session, const Program& program, bool compares_gradients) {
  // Eight bits would lose a small difference of gradients, or that between two years in a column that is not scaled.
  const bool suits = is_large_job(session.graph, program) && !compares_gradients && session.options.scale_features;
  const bool gains = session.ranks.all(suits && session.device.has_bfloat16());
  if (session.options.precision != Precision::automatic) return session.options.precision;
  return gains ? Precision::bfloat16 : Precision::float32;
}

/// For as long as it lives, the session's products are those of training.
template <Device D>
class TrainingPrecision {
 public:
  explicit TrainingPrecision(Session<D>& session) : device_{&session.device} {
    device_->allow_bfloat16(session.options.precision == Precision::bfloat16);
  }
  TrainingPrecision(const TrainingPrecision&) = delete;
  TrainingPrecision& operator=(const TrainingPrecision&) = delete;
  ~TrainingPrecision() { device_->allow_bfloat16(false); }

 private:
  D* device_;
};

}  // namespace capsule::detail
