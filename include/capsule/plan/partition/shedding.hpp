// Balances each of several groups of nodes over the parts, without reading an edge.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

/// No part keeps more than floor(slack x the mean) + 1 of a group. It sheds those of lowest degree, and each of them
/// takes a random free place.
template <class GroupOf>
void shed_least_connected(std::span<std::uint32_t> part_of, std::size_t parts, std::span<const std::uint32_t> degrees,
                          const GroupOf& group_of, std::span<const double> slacks, Random random) {
  struct Cell {
    std::size_t count = 0;
    std::size_t excess = 0;
    std::uint32_t degree = 0;  // Those below it leave, and the first few that have it.
    std::uint64_t room_through = 0;
  };
  std::vector<Cell> cells(slacks.size() * parts);
  const auto cell_of = [&](NodeId node) -> Cell& { return cells[group_of(node) * parts + part_of[node]]; };
  const auto count_below = [&](std::uint64_t added) {
    for (Cell& cell : cells) cell.count = 0;
    for (NodeId node = 0; node < part_of.size(); ++node) {
      Cell& cell = cell_of(node);
      cell.count += degrees[node] < cell.degree + added ? 1U : 0U;
    }
  };

  count_below(std::uint64_t{1} << 32U);
  std::vector<Permutation> free_places;
  for (std::size_t group = 0; group < slacks.size(); ++group) {
    const std::span<Cell> row = std::span{cells}.subspan(group * parts, parts);
    double size = 0;
    for (const Cell& cell : row) size += static_cast<double>(cell.count);
    const std::size_t cap = static_cast<std::size_t>(slacks[group] * size / static_cast<double>(parts)) + 1;
    std::uint64_t room = 0;
    for (Cell& cell : row) {
      cell.excess = minus_or_zero(cell.count, cap);
      cell.room_through = room += minus_or_zero(cap, cell.count);
    }
    free_places.emplace_back(room, random[group]);
  }

  // Every cell's threshold is found at once, a bit in each pass.
  for (std::uint32_t bit = std::bit_floor(std::ranges::max(degrees)); bit != 0; bit /= 2) {
    count_below(bit);
    for (Cell& cell : cells) cell.degree += cell.count <= cell.excess ? bit : 0;
  }
  count_below(0);
  std::vector<std::uint64_t> moved(slacks.size());
  for (NodeId node = 0; node < part_of.size(); ++node) {
    Cell& cell = cell_of(node);
    if (degrees[node] > cell.degree || (degrees[node] == cell.degree && cell.count == cell.excess)) continue;
    cell.count += degrees[node] == cell.degree ? 1U : 0U;
    const std::size_t group = group_of(node);
    const std::span<Cell> row = std::span{cells}.subspan(group * parts, parts);
    const auto taker = std::ranges::upper_bound(row, free_places[group](moved[group]++), {}, &Cell::room_through);
    part_of[node] = static_cast<std::uint32_t>(taker - row.begin());
  }
}

}  // namespace capsule::detail
