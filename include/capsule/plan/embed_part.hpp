// EmbedPart (Merkel, Mayer, Markl and Jacobsen, 2026): nodes whose embeddings point the same way share a part. It
// reads no edge. Needs capsule::readers.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/plan/partition/spherical_means.hpp>
#include <capsule/plan/partitioner.hpp>

namespace capsule {
namespace detail {

/// Balances each of several groups of nodes over the parts. No part keeps more than floor(slack x the mean) + 1 of a
/// group. It sheds those of lowest degree, and each of them takes a random free place.
template <class GroupOf>
void shed_least_connected(std::span<std::uint32_t> part_of, std::size_t parts, const Degrees& degrees,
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
  for (std::uint32_t bit = std::bit_floor(degrees.largest()); bit != 0; bit /= 2) {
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

/// The `most` training nodes of highest degree; of all nodes, if none trains.
inline NodeSet best_connected(const NodeSet& train, const Degrees& degrees, std::size_t most, Context& context) {
  NodeSet candidates{context.arena, degrees.size()};
  train.size() != 0 ? candidates.insert(train) : candidates.insert_all();
  const auto above = [&](std::size_t degree) {
    std::size_t count = 0;
    candidates.for_each([&](NodeId node) { count += degrees[node] > degree ? 1U : 0U; });
    return count;
  };
  const std::size_t lowest =
      first_where(0, degrees.largest(), [&](std::size_t degree) { return above(degree) <= most; });
  std::size_t ties = most - above(lowest);
  NodeSet chosen{context.arena, degrees.size()};
  candidates.for_each([&](NodeId node) {
    if (degrees[node] < lowest || (degrees[node] == lowest && ties == 0)) return;
    ties -= degrees[node] == lowest ? 1U : 0U;
    chosen.insert(node);
  });
  chosen.count();
  return chosen;
}

template <class Use>
void for_each_block(const Array& array, Context& context, const Use& use) {
  const std::size_t nodes = array.shape[0];
  const std::size_t width = array.shape[1];
  const std::size_t rows = divide_up(std::min<std::size_t>(context.stream_bytes() / 4, 1U << 18U), width);
  const auto block = context.arena.allocate<float>(rows * width);
  ArrayReader<float> reader{array, context};
  for (std::size_t first = 0; first < nodes; first += rows) {
    const std::span<float> values = block.first(std::min(rows, nodes - first) * width);
    for (auto out = values.begin(); out != values.end();)
      out = std::ranges::copy(reader.next(static_cast<std::size_t>(values.end() - out)), out).out;
    std::uint32_t faults = 0;  // With no early exit, so that it vectorises.
    for (const float value : values) faults |= is_finite(value) ? 0U : 1U;
    if (faults != 0) {
      const auto place = static_cast<std::size_t>(std::ranges::find_if_not(values, is_finite) - values.begin());
      throw Error{fmt::format("{}: row {} holds {}", array.name(), first + place / width, values[place]),
                  "give finite embeddings"};
    }
    use(first, Matrix<const float>{values.data(), values.size() / width, width});
    context.report({"partitioning", "nodes", first + values.size() / width, nodes});
  }
}

}  // namespace detail

/// Costs two passes over the embeddings, and 4 bytes a node beside the result and a sample of the rows.
struct EmbedPart {
  std::filesystem::path embeddings;  ///< An .npy with a row for each node, as predict() writes.

  void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) const {
    using namespace detail;  // NOLINT(google-build-using-namespace)
    Context& context = context_of(job);
    const Graph& graph = job.graph();
    const Array array = open_npy(embeddings);
    if (array.shape.size() != 2 || array.shape[0] != graph.nodes() || array.shape[1] == 0)
      throw array.wrong_shape(fmt::format("({}, width): a row for each node", graph.nodes()));
    if (array.fortran_order)
      throw Error{array.name() + " is stored column by column", "save it through numpy.ascontiguousarray"};
    const std::size_t width = array.shape[1];
    const Degrees degrees{graph, context};
    const NodeSet train = read_node_set(open_column(graph, stored::train, context), graph.nodes());
    const Random random{job.seed(), Purpose::partition};

    SphericalMeans means{job.parts(), width, context};
    {
      const std::size_t most = std::min(512 * job.parts(), context.arena.available() / 2 / (4 * width + 4));
      const NodeSet chosen = best_connected(train, degrees, std::max<std::size_t>(most, 1), context);
      const Buffer<float> sample = context.arena.allocate<float>(chosen.size() * width);
      for_each_block(array, context, [&](std::size_t first, Matrix<const float> rows) {
        for (std::size_t node = chosen.next(first); node < first + rows.rows; node = chosen.next(node + 1))
          std::copy_n(rows.row(node - first), width, &sample[chosen.position(static_cast<NodeId>(node)) * width]);
      });
      means.fit({sample.data(), chosen.size(), width}, job.wants_even_parts() ? 5 : 1, random);
    }
    for_each_block(array, context, [&](std::size_t first, Matrix<const float> rows) {
      means.assign(rows, part_of.subspan(first, rows.rows));
    });
    if (!job.wants_even_parts()) return;

    const NodeSet val = read_node_set(open_column(graph, stored::val, context), graph.nodes());
    const auto group_of = [&](NodeId node) { return train.contains(node) ? 0U : val.contains(node) ? 1U : 2U; };
    shed_least_connected(part_of, job.parts(), degrees, group_of, std::array{1.05, 1.05, 1.1}, random);
  }
};

}  // namespace capsule
