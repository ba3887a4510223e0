// The part of a typed store that a run of examples needs, in one block of memory: the edges that they hear, by relation
// and target, and then a row for each node at the ends of those.
//
// A list has only the edges that some example hears, and the last one before each example's horizon. Their ranks in the
// whole list then tell how many that example may see.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/methods/temporal/rule.hpp>

namespace capsule::detail {

/// The words of an edge. After its features comes its weight, if the store has any.
namespace listed_edge {
inline constexpr std::size_t rank = 0;
inline constexpr std::size_t time = 1;  // From here on, it is as in the index.
inline constexpr std::size_t source = 3;
inline constexpr std::size_t features = 4;
inline constexpr std::size_t number_words = 2;  // Its number among its relation's comes last.

inline std::size_t words(const Graph& graph, const Types::Relation& relation) {
  return features + relation.width + (graph.weighted() ? 1 : 0) + number_words;
}
}  // namespace listed_edge

/// How many words a node's row has of each, in this order.
struct NodeWords {
  std::size_t features = 0;
  std::size_t time = 0;
  std::size_t label = 0;

  static NodeWords of(const Graph& graph, std::size_t type) {
    const Types& types = *types_of(graph);
    const bool has_labels = types.labelled == type && graph.outputs() != 0 &&
                            (!graph.has_times() || events_of(graph)->examples == Events::Examples::nodes);
    return {types.nodes[type].is_featureless ? 0 : types.nodes[type].width,
            store_of(graph).bundle.has(node_times_column(type)) ? 2U : 0U,
            !has_labels            ? 0
            : graph.classes() != 0 ? 1
                                   : graph.outputs()};
  }

  [[nodiscard]] std::size_t size() const { return features + time + label; }
};

struct ListCapsule {
  static constexpr std::size_t most_bytes = 64_GiB;  // So that its edges count in 32 bits.

  /// Records of one width, for some of a set's nodes.
  struct Block {
    std::uint32_t* words = nullptr;
    std::size_t width = 0;
    std::uint32_t first = 0;  // The position in the set of the first node of their type.

    [[nodiscard]] std::uint32_t* operator[](std::size_t record) const { return words + record * width; }
  };

  struct Lists {
    Block offsets;  // By the target's position in `asked`.
    Block edges;
  };

  /// One node's edges of one relation.
  struct List {
    Block edges;
    std::uint32_t begin;
    std::uint32_t end;

    [[nodiscard]] std::uint32_t count_before(Time horizon) const {
      const auto edge = first_where<std::uint32_t>(
          begin, end, [&, this](std::uint32_t at) { return time_in(edges[at] + listed_edge::time) >= horizon; });
      return edge == begin ? 0 : edges[edge - 1][listed_edge::rank] + 1;
    }

    /// The edge of that rank. It is found at once if none is missing between it and `near`, which then moves there.
    [[nodiscard]] std::uint32_t find(std::uint32_t rank, std::uint32_t& near) const {
      const std::uint32_t guess = near + rank - edges[near][listed_edge::rank];
      if (guess - begin < end - begin && edges[guess][listed_edge::rank] == rank) return near = guess;
      return near = first_where<std::uint32_t>(
                 begin, end, [&, this](std::uint32_t at) { return edges[at][listed_edge::rank] >= rank; });
    }
  };

  ListCapsule(const Graph& graph, std::size_t bytes, const Arena& arena)
      : asked{arena, graph.nodes()},
        members{arena, graph.nodes()},
        words{arena.allocate<std::uint32_t>(bytes / 4)},
        lists(types_of(graph)->relations.size()),
        rows(types_of(graph)->nodes.size()) {}

  [[nodiscard]] List list_of(std::uint32_t asked_position, std::size_t relation) const {
    const auto& [offsets, edges] = lists[relation];
    const std::uint32_t* const ends = offsets[asked_position - offsets.first];
    return {edges, ends[0], ends[1]};
  }

  [[nodiscard]] const std::uint32_t* row_of(std::uint32_t member, std::size_t type) const {
    return rows[type][member - rows[type].first];
  }

  NodeSet asked;  // The nodes whose lists are here.
  NodeSet members;
  Buffer<std::uint32_t> words;
  std::vector<Lists> lists;
  std::vector<Block> rows;
  std::uint32_t* scratch = nullptr;  // A word for each member, which the sampler has to itself.
};

}  // namespace capsule::detail
