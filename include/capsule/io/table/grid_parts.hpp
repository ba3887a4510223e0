// The parts of a Dataset that a NumberGrid or a table of coordinates becomes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/ids/id_column.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/number_grid.hpp>
#include <capsule/io/table/table.hpp>

namespace capsule::detail {

inline void require_square(const NumberGrid& grid) {
  require(grid.rows == grid.width,
          fmt::format("{} has {} rows and {} columns of weights", grid.name, grid.rows, grid.width),
          "give `GraphFiles::adjacency` a row and a column for each node; a list of edges goes to `GraphFiles::edges`");
}

/// Of an adjacency's columns; failing that, of its rows.
inline const std::optional<IdList>& ids_of(const NumberGrid& grid) {
  return grid.column_ids ? grid.column_ids : grid.row_ids;
}

/// The nodes along one side of an adjacency: by order if it has no ids, if they only count its places, or if the nodes
/// have none.
inline std::vector<NodeId> match_side(const NumberGrid& grid, const std::optional<IdList>& ids, const Nodes& nodes,
                                      Context& context) {
  std::vector<NodeId> found(grid.width, no_node);
  if (ids) Scanner{nodes.ids.find(*ids, context)}.read(std::span{found});
  if (ids && IdMap{*ids, context}.first_repeat(context))
    throw Error{fmt::format("{} has two rows with one id", grid.name), "give each node one row"};
  const auto unknown_at = std::ranges::find(found, no_node);
  if (unknown_at == found.end() && found.size() == nodes.ids.nodes()) return found;
  if (ids && unknown_at != found.end()) {
    const IdMap own{*ids, context};
    const bool counts_places = !own.list() && own.first_id() <= 1;
    if (!counts_places && !(nodes.are_rows && std::cmp_equal(std::ranges::count(found, no_node), found.size()))) {
      std::string spelled;
      auto place = found.begin();
      for_each_id(*ids, [&](Id id) { spelled = place++ == unknown_at ? id.spelled() : spelled; });
      throw Error{fmt::format("{} names the node {}, which {} lacks", grid.name, shown(spelled), nodes.origin),
                  "spell the ids the same in both"};
    }
  }
  require(found.size() == nodes.ids.nodes(),
          fmt::format("{} is for {} nodes, and {} has {}", grid.name, found.size(), nodes.origin, nodes.ids.nodes()),
          "give both the same nodes; if a column holds times, head it 'time'");
  if (ids)
    context.notice(fmt::format("{}: its ids are not those of {}, so it is matched by order", grid.name, nodes.origin));
  std::iota(found.begin(), found.end(), 0);
  if (const auto owners = nodes.owners_of_rows(grid.name, context)) Scanner{*owners}.read(std::span{found});
  return found;
}

/// Entry (u, v) is the weight of an edge from u to v. A zero or a gap is no edge.
inline EdgePart grid_edges(const NumberGrid& grid, const Nodes& nodes, Context& matching) {
  const std::vector<NodeId> targets = match_side(grid, ids_of(grid), nodes, matching);
  const std::vector<NodeId> sources = grid.row_ids ? match_side(grid, grid.row_ids, nodes, matching) : targets;
  const auto for_each_edge = [=](Context& context, const auto& visit) {
    std::uint64_t cell = 0;
    const auto take = [&](std::span<const float> weights) {
      for (const float weight : weights) {
        if (weight != 0 && !std::isnan(weight)) visit(sources[cell / grid.width], targets[cell % grid.width], weight);
        ++cell;
      }
    };
    grid.read(take, context);
  };
  std::uint64_t size = 0;
  bool weighted = false;
  for_each_edge(matching, [&](NodeId /*source*/, NodeId /*target*/, float weight) {
    ++size;
    weighted = weighted || weight != 1;
  });
  const auto read = [=](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena, weighted};
    for_each_edge(context, [&](NodeId source, NodeId target, float weight) { out.push(source, target, weight); });
    out.flush();
  };
  return {grid.name, size, weighted, read};
}

/// The columns with the headings of axes; or else all but one of ids.
inline FeaturePart table_coordinates(Table& table, const Nodes& nodes, const TableOptions& options,
                                     std::vector<ColumnUse>& report) {
  std::vector<std::size_t> axes;
  for (const headings::List axis : {headings::List{"x", "longitude", "lon", "lng", "long", "easting"},
                                    headings::List{"y", "latitude", "lat", "northing"}, headings::List{"z"}}) {
    if (const auto column = table.find(axis)) axes.push_back(*column);
  }
  std::optional<std::size_t> id = named_id_column(table, options);
  const bool by_order = options.id_column == "none";
  if (axes.empty()) {
    const ColumnSample first = table.sample(0);
    const bool counts = first.fractions == 0 && first.all_differ() && table.columns_but({}).size() > 2;
    if (!id && !by_order && (first.numbers == 0 || counts || is_row_index(table, 0))) id = 0;
    axes = table.columns_but(std::array{id});
  } else if (!id && !by_order) {
    const std::vector<std::optional<std::size_t>> taken{axes.begin(), axes.end()};
    id = IdColumnSearch{table, table.columns_but(taken), {}}.among_values(&nodes, true);
  }
  const bool lacks_partner = axes.size() == 1 && table.find(headings::List{"y", "latitude", "lat", "northing",
                                                                           "longitude", "lon", "lng", "easting"});
  if (axes.empty() || axes.size() > most_axes || lacks_partner)
    throw table.unclear("which columns are coordinates", "head them x, y and z, or longitude and latitude");
  id ? nodes.settle_header(table, std::array{*id}) : nodes.settle_header_by_count(table);
  ColumnUses uses{table};
  uses.add("id", id);
  uses.add("coordinates", axes);
  std::move(uses).tell(report, id ? "" : "its rows are the nodes, in order");
  const auto ids = id ? std::optional{IdColumn{table, *id, nodes.types}} : std::nullopt;
  const Extent values = NodeColumns{&table, ids, axes}.by_node(nodes, "coordinate", finite_or_gap);
  return {table.name(), nodes.ids.nodes(), axes.size(), read_back(values)};
}

}  // namespace capsule::detail
