// A store, and a context for the passes over it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>

#include "support/stores.hpp"

namespace capsule::test {

struct Streaming : Stored {
  Streaming(const GraphRecipe& recipe, std::size_t memory) : Stored{recipe}, context{{memory, false}, 2} {
    context.scratch = folder.path();
  }

  [[nodiscard]] std::vector<NodeId> some_nodes(double share, std::uint64_t seed) const {
    Dice dice{seed};
    std::vector<NodeId> nodes;
    for (NodeId node = 0; node < data.nodes; ++node) {
      if (dice.chance(share) || node == data.hub()) nodes.push_back(node);
    }
    return nodes;
  }

  [[nodiscard]] detail::NodeSet set_of(std::span<const NodeId> nodes) const {
    detail::NodeSet set{context.arena, data.nodes};
    for (const NodeId node : nodes) set.insert(node);
    set.count();
    return set;
  }

  detail::Order order_for(std::span<const NodeId> nodes) {
    detail::Appender list{detail::PagedFile::scratch(context)};
    list.append(nodes);
    return {list.finish(), detail::PagedFile::scratch(context)};
  }

  detail::Context context;
};

}  // namespace capsule::test
