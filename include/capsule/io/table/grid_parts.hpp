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
#include <capsule/io/chunker.hpp>
#include <capsule/io/ids/id_column.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/column_uses.hpp>
#include <capsule/io/table/number_grid.hpp>

namespace capsule::detail {

/// Entry (u, v) is the weight of an edge from u to v. A zero or a gap is no edge.
class DenseEdges {
 public:
  static void require_square(const NumberGrid& grid) {
    if (grid.rows() == grid.columns()) return;
    throw Error{
        fmt::format("{} has {} rows and {} columns of weights", grid.name(), grid.rows(), grid.columns()),
        "give `GraphFiles::adjacency` a row and a column for each node; a list of edges goes to `GraphFiles::edges`"};
  }

  /// Of the columns; failing that, of the rows.
  static const std::optional<IdList>& ids_of(const NumberGrid& grid) {
    return grid.column_ids() ? grid.column_ids() : grid.row_ids();
  }

  DenseEdges(const NumberGrid& grid, const Nodes& nodes, Context& context)
      : grid_{&grid},
        targets_{match(ids_of(grid), nodes, context)},
        sources_{grid.row_ids() ? match(grid.row_ids(), nodes, context) : targets_} {
    grid.read(
        [&](std::span<const float> weights) {
          for (const float weight : weights) {
            if (!is_edge(weight)) continue;
            ++size_;
            weighted_ = weighted_ || weight != 1;
          }
        },
        context);
  }

  [[nodiscard]] const std::string& name() const { return grid_->name(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool weighted() const { return weighted_; }

  void read(const EdgeSink& sink, Context& context) const {
    EdgeChunker out{sink, context.arena, weighted_};
    std::uint64_t cell = 0;
    grid_->read(
        [&](std::span<const float> weights) {
          for (const float weight : weights) {
            if (is_edge(weight)) out.push(sources_[cell / targets_.size()], targets_[cell % targets_.size()], weight);
            ++cell;
          }
        },
        context);
    out.flush();
  }

 private:
  static bool is_edge(float weight) { return weight != 0 && !std::isnan(weight); }

  /// By order if it has no ids, if they only count its places, or if the nodes have none.
  [[nodiscard]] std::vector<NodeId> match(const std::optional<IdList>& ids, const Nodes& nodes,
                                          Context& context) const {
    std::vector<NodeId> found(grid_->columns(), no_node);
    if (ids) Scanner{nodes.ids.find(*ids, context)}.read(std::span{found});
    if (ids && IdMap{*ids, context}.first_repeat(context))
      throw Error{fmt::format("{} has two rows with one id", name()), "give each node one row"};
    const auto unknown_at = std::ranges::find(found, no_node);
    if (unknown_at == found.end() && found.size() == nodes.ids.nodes()) return found;
    if (ids && unknown_at != found.end()) {
      const IdMap own{*ids, context};
      const bool counts_places = !own.list() && own.first_id() <= 1;
      if (!counts_places && !(nodes.are_rows && std::cmp_equal(std::ranges::count(found, no_node), found.size()))) {
        std::string spelled;
        auto place = found.begin();
        for_each_id(*ids, [&](Id id) { spelled = place++ == unknown_at ? id.spelled() : spelled; });
        throw Error{fmt::format("{} names the node {}, which {} lacks", name(), shown(spelled), nodes.origin),
                    "spell the ids the same in both"};
      }
    }
    if (found.size() != nodes.ids.nodes()) {
      throw Error{
          fmt::format("{} is for {} nodes, and {} has {}", name(), found.size(), nodes.origin, nodes.ids.nodes()),
          "give both the same nodes; if a column holds times, head it 'time'"};
    }
    if (ids)
      context.notice(fmt::format("{}: its ids are not those of {}, so it is matched by order", name(), nodes.origin));
    std::iota(found.begin(), found.end(), 0);
    if (const auto owners = nodes.owners_of_rows(name(), context)) Scanner{*owners}.read(std::span{found});
    return found;
  }

  const NumberGrid* grid_;
  std::vector<NodeId> targets_;
  std::vector<NodeId> sources_;
  std::uint64_t size_ = 0;
  bool weighted_ = false;
};

/// The columns with the headings of axes; or else all but one of ids.
class TableCoordinates {
 public:
  TableCoordinates(Table& table, const Nodes& nodes, const TableOptions& options, std::vector<ColumnUse>& report)
      : name_{table.name()} {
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
      id = IdColumnSearch{
          table,
          table.columns_but(std::vector<std::optional<std::size_t>>{axes.begin(), axes.end()}),
          {}}.among_values(&nodes, true);
    }
    const bool lacks_partner = axes.size() == 1 && table.find(headings::List{"y", "latitude", "lat", "northing",
                                                                             "longitude", "lon", "lng", "easting"});
    if (axes.empty() || axes.size() > most_axes || lacks_partner) {
      throw Error{fmt::format("{}: it is not clear which columns are coordinates (its columns: {})", name_,
                              table.names_of(table.columns_but({}))),
                  "head them x, y and z, or longitude and latitude"};
    }
    id ? nodes.settle_header(table, std::array{*id}) : nodes.settle_header_by_count(table);
    width_ = axes.size();
    ColumnUses uses{table};
    uses.add("id", id);
    uses.add("coordinates", axes);
    std::move(uses).tell(report, id ? "" : "its rows are the nodes, in order");
    const auto ids = id ? std::optional{IdColumn{table, *id, nodes.types}} : std::nullopt;
    values_ = NodeColumns{&table, ids, axes}.by_node(nodes, "coordinate", finite_or_gap);
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t width() const { return width_; }

  void read(const FeatureSink& sink, Context& /*context*/) const {
    for (Scanner values{values_}; !values.done();) sink(values.next<float>(chunk_values));
  }

 private:
  std::string name_;
  std::size_t width_ = 0;
  Extent values_;
};

}  // namespace capsule::detail
