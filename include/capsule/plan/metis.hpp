// METIS (Karypis and Kumar, 1998) as a Partitioner. Needs capsule::metis. It holds the whole graph, several times over.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <fmt/core.h>
#include <metis.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/plan/partitioner.hpp>

namespace capsule {

struct Metis {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    if (job.parts() == 1) return std::ranges::fill(part_of, 0), void();
    const Graph& graph = job.graph();
    const bool is_symmetric = detail::is_undirected(graph) && !graph.has_edge_ids();  // And it has no repeat.
    const std::size_t arcs = graph.edges() * (is_symmetric ? 1 : 2);
    const std::size_t bytes = sizeof(idx_t) * (20 * arcs + 40 * graph.nodes());
    const detail::Arena& arena = context_of(job).arena;
    if (std::max(arcs, graph.nodes()) > std::numeric_limits<idx_t>::max())
      throw Error{"the graph is too large for the indices of this METIS", "choose another `Partitioner`"};
    if (bytes > arena.available()) {
      throw Error{fmt::format("METIS would take about {} for this graph, and the budget has {} left",
                              format_size(bytes), format_size(arena.available())),
                  "raise `Options::memory`, or choose another `Partitioner`"};
    }
    const auto share = arena.reserve(bytes, 1);
    Adjacency lists = both_ways(job, is_symmetric);

    std::array<idx_t, METIS_NOPTIONS> options{};
    METIS_SetDefaultOptions(options.data());
    options[METIS_OPTION_SEED] = static_cast<idx_t>(job.seed() % std::numeric_limits<std::int32_t>::max());
    auto nodes = static_cast<idx_t>(graph.nodes());
    auto parts = static_cast<idx_t>(job.parts());
    idx_t constraints = 1;
    idx_t cut = 0;
    std::vector<idx_t> found(graph.nodes());
    if (METIS_PartGraphKway(&nodes, &constraints, lists.offsets.data(), lists.others.data(), nullptr, nullptr, nullptr,
                            &parts, nullptr, nullptr, options.data(), &cut, found.data()) != METIS_OK) {
      throw Error{"METIS failed, perhaps for lack of memory", "choose another `Partitioner`"};
    }
    std::ranges::copy(found, part_of.begin());
  }

  [[nodiscard]] static std::string version() { return "metis 1"; }

 private:
  struct Adjacency {
    std::vector<idx_t> offsets;
    std::vector<idx_t> others{};
  };

  /// With no loop and no repeat, as METIS demands.
  static Adjacency both_ways(const PartitionJob& job, bool is_symmetric) {
    const auto for_each_arc = [&](auto visit) {
      job.scan([&](const Neighbours& piece) {
        for (const NodeId source : piece.sources) {
          if (source != piece.node) visit(piece.node, source);
          if (source != piece.node && !is_symmetric) visit(source, piece.node);
        }
      });
    };
    Adjacency lists{std::vector<idx_t>(job.graph().nodes() + 2)};
    auto& [offsets, others] = lists;
    for_each_arc([&](std::size_t node, NodeId /*other*/) { ++lists.offsets[node + 2]; });
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    others.resize(static_cast<std::size_t>(offsets.back()) + 1);
    for_each_arc([&](std::size_t node, NodeId other) {
      lists.others[static_cast<std::size_t>(lists.offsets[node + 1]++)] = static_cast<idx_t>(other);
    });
    auto kept = others.begin();
    auto list = others.begin();
    for (idx_t& end : std::span{offsets}.subspan(1, is_symmetric ? 0 : job.graph().nodes())) {
      const auto next = others.begin() + end;
      std::sort(list, next);
      kept = std::move(list, std::unique(list, next), kept);
      list = next;
      end = static_cast<idx_t>(kept - others.begin());
    }
    return lists;
  }
};

}  // namespace capsule
