// Moves the features' scales into a model's first weights, so that outside a trainer the weights are for the user's
// own values. A positive factor on a column passes through aggregates, so most models allow it. Nothing else does.
// The scales of nodes and of edges are folded each by themselves, so neither can be where the two are added.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <capsule/graph/graph.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

enum class FeaturesOf : std::uint8_t { nodes, edges };

/// A weight that multiplies features, and where the scales of those begin.
using FirstWeights = std::map<std::size_t, std::size_t>;

/// False if a weight has no run of scales of its own.
inline bool add_first_weights(const Program& recording, const Op& op, FirstWeights& first) {
  const auto* const typed = op.as<ops::TypedDense>();
  const std::vector<std::size_t> starts =
      typed != nullptr ? typed->first_scales : std::vector<std::size_t>(recording.types ? 0 : 1);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (first.emplace(op.weights[i], starts[i]).first->second != starts[i]) return false;
  }
  return !starts.empty();
}

/// Nothing, if the features reach the output in any other way.
inline std::optional<FirstWeights> first_weights(const Program& recording, FeaturesOf of) {
  std::vector<bool> is_scaled;
  FirstWeights first;
  std::set<std::size_t> others;
  for (const Op& op : recording.ops) {
    const auto scaled =
        static_cast<std::size_t>(std::ranges::count_if(op.operands, [&](std::size_t from) { return is_scaled[from]; }));
    const ops::Factors factors = op.traits().factors;
    const bool absorbs = scaled != 0 && factors == ops::Factors::in_weights;
    const bool passes = (factors == ops::Factors::on_result && scaled == op.operands.size() && !op.bias) ||
                        (factors == ops::Factors::on_result_from_one_operand && scaled == 1);
    if (scaled != 0 && !absorbs && !passes) return std::nullopt;
    if (absorbs && !add_first_weights(recording, op, first)) return std::nullopt;
    if (!absorbs) others.insert(op.weights.begin(), op.weights.end());
    const auto* const of_edges = op.as<ops::EdgeFeatures>();
    const bool are_features = of == FeaturesOf::nodes
                                  ? op.reads(InputTable::features)
                                  : of_edges != nullptr && of_edges->first_column != typed_edge::degree;
    is_scaled.push_back(are_features || (scaled != 0 && !absorbs));
  }
  const bool is_shared = std::ranges::any_of(others, [&](std::size_t weight) { return first.contains(weight); });
  return is_shared || is_scaled[recording.output] ? std::nullopt : std::optional{first};
}

/// Converts between weights for the scaled features and for the stored ones. Where it cannot, it changes nothing.
class ScaleFold {
 public:
  ScaleFold(const Program& recording, const FeatureScales& of_nodes, const FeatureScales& of_edges) {
    add(recording, of_nodes, FeaturesOf::nodes);
    add(recording, of_edges, FeaturesOf::edges);
  }

  [[nodiscard]] bool is_possible() const { return left_.empty(); }
  [[nodiscard]] bool leaves(const FeatureScales& scales) const { return std::ranges::count(left_, &scales) != 0; }

  /// `piece` holds the weights from number `offset` on.
  void fold(std::span<float> piece, std::size_t offset = 0) const { apply(piece, offset, std::multiplies{}); }
  void unfold(std::span<float> weights) const { apply(weights, 0, std::divides{}); }

 private:
  void add(const Program& recording, const FeatureScales& scales, FeaturesOf of) {
    if (scales.values.empty()) return;
    const auto first = first_weights(recording, of);
    if (!first || !scales.is_linear()) return left_.push_back(&scales);
    for (const auto& [index, start] : *first)
      matrices_.emplace_back(&recording.parameters[index], scales.factors().subspan(start));
  }

  void apply(std::span<float> piece, std::size_t offset, std::invocable<float, float> auto with_factor) const {
    for (const auto& [matrix, factors] : matrices_) {
      const std::size_t end = std::min(matrix->offset + matrix->size(), offset + piece.size());
      for (std::size_t i = std::max(matrix->offset, offset); i < end; ++i)
        piece[i - offset] = with_factor(piece[i - offset], factors[(i - matrix->offset) % matrix->columns]);
    }
  }

  std::vector<std::pair<const Parameter*, std::span<const float>>> matrices_;  // Each with its columns' factors.
  std::vector<const FeatureScales*> left_;
};

}  // namespace capsule::detail
