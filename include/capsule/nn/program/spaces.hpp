// Row spaces. Every value is a matrix whose rows stand for something: its Space. A hop takes a value from one space to
// another, along a RelationType. Both are plain values, whose `kind` says only where a Batch keeps them.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace capsule::detail {

struct Space {
  enum class Kind : std::uint8_t { nodes = 0, edges = 1, graphs = 3, cells = 4, ports = 6 };

  Kind kind = Kind::nodes;
  std::size_t index = 0;    // Which of its kind; of ports, how many a node has. See nn/ops/type_table.hpp.
  bool self_loops = false;  // Of edges: every node has exactly one to itself.

  auto operator<=>(const Space&) const = default;
  [[nodiscard]] constexpr bool is_edges() const { return kind == Kind::edges; }
  [[nodiscard]] constexpr bool is_cells() const { return kind == Kind::cells; }
  [[nodiscard]] constexpr bool is_ports() const { return kind == Kind::ports; }

  /// How many of its rows lie side by side in one row of a table.
  [[nodiscard]] constexpr std::size_t ports() const { return is_ports() ? index : 1; }

  /// Checkpoints hold it.
  [[nodiscard]] constexpr std::size_t number() const { return static_cast<std::size_t>(kind) + index + self_loops; }
};

struct RelationType {
  enum class Kind : std::uint8_t { sampled, incidence, walk };  // Batch::relations, Batch::cells, or ops/diffusion.hpp.

  Kind kind = Kind::sampled;
  Space sources{};
  Space targets{};
  bool reversed = false;

  [[nodiscard]] constexpr RelationType reverse() const { return {kind, targets, sources, !reversed}; }
};

namespace spaces {

inline constexpr Space nodes{};
inline constexpr Space graphs{Space::Kind::graphs};
inline constexpr Space edges{Space::Kind::edges};
inline constexpr Space looped_edges{Space::Kind::edges, 0, true};
constexpr Space ports(std::size_t each) { return {Space::Kind::ports, each}; }

constexpr Space cells(std::size_t dimension) {
  return dimension == 0 ? nodes : Space{Space::Kind::cells, dimension - 1};
}

inline constexpr RelationType neighbours{};
inline constexpr RelationType members{RelationType::Kind::sampled, nodes, graphs};
inline constexpr RelationType walk{RelationType::Kind::walk};
constexpr RelationType faces(std::size_t of) { return {RelationType::Kind::incidence, cells(of - 1), cells(of)}; }

}  // namespace spaces

constexpr std::size_t dimension_of(Space space) { return space.is_cells() ? space.index + 1 : 0; }

constexpr std::string_view name_of(Space space) {
  return std::array{"nodes", "edges", "edges with self loops", "graphs", "cells of rank 1", "cells of rank 2"}.at(
      space.number());
}

}  // namespace capsule::detail
