// A lifting makes a hypergraph or a complex of a batch's graph. The cluster method applies it to each batch, and never
// to the whole graph (Leko, Benić, Bernárdez et al., "Batch Before You Lift", arXiv:2610.12247).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>

namespace capsule {
namespace detail {

/// The cells of one dimension, and the faces of them all.
struct CellCount {
  std::size_t cells = 0;
  std::size_t faces = 0;
};

/// From dimension 1 up to the highest that a model uses.
using CellCounts = std::vector<CellCount>;

struct CellList {
  CellCount room;
  std::span<std::uint32_t> offsets{};  // Empty: the cells are only counted.
  std::span<std::uint32_t> faces{};
  CellCount held{};
  bool has_overflowed = false;
};

}  // namespace detail

/// A batch's graph, made undirected and simple. Its nodes count from 0, and its edges in the order of their lower and
/// then their higher ends.
class Skeleton {
 public:
  /// `edges_through` has, for each node, how many edges have their lower end there or before.
  Skeleton(std::span<const std::uint32_t> offsets, std::span<const std::uint32_t> neighbours,
           std::span<const std::uint32_t> edges_through, std::span<std::uint32_t> scratch)
      : offsets_{offsets}, neighbours_{neighbours}, edges_through_{edges_through}, scratch_{scratch} {}

  [[nodiscard]] std::uint32_t nodes() const { return static_cast<std::uint32_t>(edges_through_.size()); }

  /// Ascending.
  [[nodiscard]] std::span<const std::uint32_t> neighbours(std::uint32_t node) const {
    return neighbours_.subspan(offsets_[node], offsets_[node + 1] - offsets_[node]);
  }

  /// Those above `floor`.
  [[nodiscard]] std::span<const std::uint32_t> neighbours(std::uint32_t node, std::uint32_t floor) const {
    const auto all = neighbours(node);
    return {std::ranges::upper_bound(all, floor), all.end()};
  }

  [[nodiscard]] std::optional<std::uint32_t> edge(std::uint32_t one, std::uint32_t other) const {
    const auto [low, high] = std::minmax(one, other);
    const auto all = neighbours(low);
    const auto found = std::ranges::lower_bound(all, high);
    if (found == all.end() || *found != high) return std::nullopt;
    return edges_through_[low] - static_cast<std::uint32_t>(all.end() - found);
  }

  /// Calls `visit(number, low, high)` for each edge in turn, while that returns true.
  template <class Visit>
  void for_each_edge(Visit visit) const {
    for (std::uint32_t low = 0, number = 0; low < nodes(); ++low) {
      for (const std::uint32_t high : neighbours(low, low)) {
        if (!visit(number++, low, high)) return;
      }
    }
  }

  /// A word for each node, inside the budget. There are four such arrays.
  [[nodiscard]] std::span<std::uint32_t> scratch(std::size_t which) const {
    return scratch_.subspan(which * nodes(), nodes());
  }

 private:
  std::span<const std::uint32_t> offsets_;
  std::span<const std::uint32_t> neighbours_;
  std::span<const std::uint32_t> edges_through_;
  std::span<std::uint32_t> scratch_;
};

/// Takes what a lifting finds. The faces of a cell of dimension 1 are nodes; those of dimension 2 are cells of
/// dimension 1, by the order in which they were added.
class Cells {
 public:
  Cells(std::size_t nodes, std::span<detail::CellList> dimensions) : nodes_{nodes}, dimensions_{dimensions} {}

  /// False if no more of that dimension are wanted, since the model uses none or the batch is about to be made smaller.
  bool add(std::size_t dimension, std::span<const std::uint32_t> faces) {
    if (dimension != 1 && dimension != 2)
      throw Error{fmt::format("a lifting adds a cell of dimension {}", dimension), "give dimension 1 or 2"};
    if (dimension > dimensions_.size() || dimensions_.front().has_overflowed) return false;
    const std::size_t below = dimension == 1 ? nodes_ : dimensions_.front().held.cells;
    if (faces.empty() || std::ranges::max(faces) >= below) {
      throw Error{fmt::format("a lifting adds a cell of dimension {} whose faces are not there", dimension),
                  fmt::format("give it at least one face, each below {}", below)};
    }
    detail::CellList& list = dimensions_[dimension - 1];
    list.has_overflowed |= list.held.cells == list.room.cells || list.held.faces + faces.size() > list.room.faces;
    if (list.has_overflowed) return false;
    if (!list.offsets.empty()) {
      std::ranges::copy(faces, &list.faces[list.held.faces]);
      list.offsets[list.held.cells + 1] = static_cast<std::uint32_t>(list.held.faces + faces.size());
    }
    list.held = {list.held.cells + 1, list.held.faces + faces.size()};
    return true;
  }

  bool add(std::size_t dimension, std::initializer_list<std::uint32_t> faces) {
    return add(dimension, std::span{faces.begin(), faces.size()});
  }

  /// As the first cells of dimension 1, so that each has its number in the skeleton.
  void add_edges(const Skeleton& graph) {
    graph.for_each_edge([&](auto /*number*/, auto low, auto high) { return add(1, {low, high}); });
  }

 private:
  std::size_t nodes_;
  std::span<detail::CellList> dimensions_;
};

/// It is called to count cells too, and so must find the same ones in the same graph.
template <class L>
concept Lifting = requires(const L& lifting, const Skeleton& graph, Cells& cells) { lifting.lift(graph, cells); };

/// A hyperedge for each node, of itself and its neighbours.
struct NeighbourhoodLifting {
  static void lift(const Skeleton& graph, Cells& cells) {
    const std::span<std::uint32_t> members = graph.scratch(0);
    for (std::uint32_t node = 0; node < graph.nodes(); ++node) {
      members.front() = node;
      std::ranges::copy(graph.neighbours(node), members.begin() + 1);
      if (!cells.add(1, members.first(1 + graph.neighbours(node).size()))) return;
    }
  }
};

/// The simplicial complex of the edges and triangles.
struct CliqueLifting {
  static void lift(const Skeleton& graph, Cells& cells) {
    cells.add_edges(graph);
    graph.for_each_edge([&](std::uint32_t base, std::uint32_t one, std::uint32_t other) {
      const std::uint32_t floor = other;
      // Walking the shorter list keeps hubs cheap.
      if (graph.neighbours(one).size() > graph.neighbours(other).size()) std::swap(one, other);
      return std::ranges::all_of(graph.neighbours(one, floor), [&](std::uint32_t apex) {
        const auto side = graph.edge(other, apex);
        return !side || cells.add(2, {base, *side, graph.edge(apex, one).value_or(0)});
      });
    });
  }
};

/// The cell complex of the edges and of a cycle basis: each edge outside a breadth-first forest closes one cycle.
struct CycleLifting {
  std::size_t longest = 9;  ///< In edges. Longer cycles are left out.

  void lift(const Skeleton& graph, Cells& cells) const {
    cells.add_edges(graph);
    const Forest forest{graph};
    std::vector<std::uint32_t> up;
    std::vector<std::uint32_t> down;
    graph.for_each_edge([&](std::uint32_t closing, std::uint32_t one, std::uint32_t other) {
      if (forest.parents[one] == other || forest.parents[other] == one) return true;
      up = {closing};
      down.clear();
      while (one != other && up.size() + down.size() < longest) {
        std::uint32_t& deeper = forest.depths[one] >= forest.depths[other] ? one : other;
        (&deeper == &one ? up : down).push_back(forest.edges[deeper]);
        deeper = forest.parents[deeper];
      }
      up.insert(up.end(), down.rbegin(), down.rend());
      return one != other || cells.add(2, up);
    });
  }

 private:
  struct Forest {
    std::span<std::uint32_t> parents;  // A root is its own.
    std::span<std::uint32_t> edges;    // To the parents.
    std::span<std::uint32_t> depths;   // From 1.

    explicit Forest(const Skeleton& graph)
        : parents{graph.scratch(0)}, edges{graph.scratch(1)}, depths{graph.scratch(2)} {
      const std::span<std::uint32_t> queue = graph.scratch(3);
      std::ranges::fill(depths, 0);
      std::size_t found = 0;
      const auto reach = [&](std::uint32_t node, std::uint32_t parent) {
        if (depths[node] != 0) return;
        parents[node] = parent;
        edges[node] = graph.edge(node, parent).value_or(0);
        depths[node] = depths[parent] + 1;
        queue[found++] = node;
      };
      for (std::uint32_t root = 0, done = 0; root < graph.nodes(); ++root) {
        for (reach(root, root); done < found; ++done) {
          for (const std::uint32_t next : graph.neighbours(queue[done])) reach(next, queue[done]);
        }
      }
    }
  };
};

}  // namespace capsule
