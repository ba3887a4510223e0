// The negatives that a held-out edge is ranked among. They come from one random set of nodes, which stays in memory,
// and they are the same in any budget.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Negatives {
 public:
  static constexpr std::size_t most = 2048;

  /// `graph` has an EdgeOverlay. It draws by reservoir sampling, since one side may be a millionth of the nodes.
  Negatives(const Graph& graph, Random random, Context& context) {
    const std::size_t room = store_of(graph).holder_of(stored::labels).has("bipartite") ? most / sides : most;
    std::array<std::vector<NodeId>, sides> kept;
    std::array<std::uint32_t, sides> seen{};
    Scanner labels{open_column(graph, stored::labels, context)};
    for (NodeId node = 0; !labels.done(); ++node) {
      const auto side = static_cast<std::size_t>(labels.read<std::int32_t>());
      const std::uint32_t place = random[node].below(++seen.at(side));
      if (kept.at(side).size() < room) {
        kept.at(side).push_back(node);
      } else if (place < room) {
        kept.at(side)[place] = node;
      }
    }
    for (std::size_t side = 0; side < sides; ++side) {
      nodes_.insert(nodes_.end(), kept.at(side).begin(), kept.at(side).end());
      starts_.at(side + 1) = nodes_.size();
    }
  }

  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }

  /// The place of one that stands in for a node of `side`. It is of the same side, or like that node of none, so that
  /// nothing but the edge tells them apart.
  [[nodiscard]] std::size_t draw(std::int32_t side, Random random) const {
    const std::size_t first = starts_.at(static_cast<std::size_t>(side));
    const std::size_t count = starts_.at(static_cast<std::size_t>(side) + 1) - first;
    // The edge's own two ends may be all that a side has.
    return count > 2 ? first + random.below(static_cast<std::uint32_t>(count))
                     : random.below(static_cast<std::uint32_t>(nodes_.size()));
  }

 private:
  static constexpr std::size_t sides = 3;  // None, the first and the second.

  std::vector<NodeId> nodes_;
  std::array<std::size_t, sides + 1> starts_{};
};

}  // namespace capsule::detail
