// Where learned rows start: at random, or from those of a checkpoint of another store. Those are matched by id.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/partial_rows.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/named_ids.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline NodeRanges owners_of_rows(const RowUse& use, const Types* types, std::size_t nodes) {
  return types != nullptr ? NodeRanges::featureless(*types, use.all_types) : NodeRanges::all(nodes);
}

/// They are small, since what a rare node starts with stays as noise. With times they are zeros, since a node's number
/// depends on those that come later.
inline void draw_rows(HostSession& session) {
  const float bound = session.graph.has_times() ? 0 : 0.003F;
  LearnedRows& learned = session.learned;
  session.cache.prepare();
  LearnedRows::Writer out{learned, session.cache, session.context, session.context.stream_bytes()};
  const Random random{session.options.seed, Purpose::rows};
  std::vector<float> row(learned.width);
  for (std::size_t number = 0, count = learned.owners.size(); number < count; ++number) {
    const Random own = random[number];
    for (std::uint32_t c = 0; c < row.size(); ++c) row[c] = bound * static_cast<float>(own.lane(c)) * 0x1p-31F - bound;
    out.push(row, 0);
  }
  out.commit();
}

/// So that its rows can be matched to another store's nodes, even when its own is gone.
inline void save_ids(const Graph& graph, BundleWriter& checkpoint) {
  for (const Column column : {stored::ids, stored::ids_ends}) checkpoint.keep(store_of(graph).bundle, column);
  checkpoint.set("first_id", first_id_of(graph));
}

/// Of these nodes of a store, or of a checkpoint's.
inline IdList ids_in(const Bundle& bundle, const NodeRanges& nodes, Context& context) {
  IdListWriter list{context};
  NodeNames names{bundle, context, context.stream_bytes()};
  for (const NodeRange range : nodes.ranges) list_names(names, range, list);
  return list.finish();
}

inline constexpr std::size_t matching_bytes = 2 * least_import_bytes(1);

/// The session has a checkpoint's rows, which have these `ids`, and its graph has no held-out edge. In a model of rows,
/// a new node gets the mean of its known neighbours. Under layers, which hear those anyway, it gets zeros.
inline void match_rows(HostSession& session, const IdList& ids) {
  Context& context = session.context;
  const Graph& graph = session.graph;
  LearnedRows& learned = session.learned;
  const std::size_t count = learned.owners.size();
  const Extent places = IdMap{ids, context}.find(ids_in(store_of(graph).bundle, learned.owners, context), context);

  LearnedRows::Writer out{learned, session.cache, context, context.stream_bytes()};
  std::optional<EdgeScan> edges;
  if (learned.are_model) edges.emplace(graph, context, "matching rows");
  ColumnWindow place_of{places, context.arena.available() / 4};
  ColumnWindow old_states{learned.states.value().values, context.arena.available() / 4};
  ColumnWindow old_rows{learned.rows.value().values, context.arena.available() / 2};
  std::vector<float> heard_row(learned.width);
  std::vector<float> row(learned.width);
  std::size_t new_nodes = 0;
  for (std::size_t number = 0; number < count; ++number) {
    const auto own = place_of.at<NodeId>(number);
    float heard = 0;
    std::ranges::fill(row, 0.0F);
    for (bool more = edges.has_value(); more;) {
      const auto piece = edges.value().next().value();
      for (const NodeId source : own == no_node ? piece.sources : std::span<const NodeId>{}) {
        const auto place = place_of.at<NodeId>(source);
        if (place == no_node) continue;
        old_rows.read(place * row.size(), std::span{heard_row});
        ++heard;
        for (std::size_t c = 0; c < row.size(); ++c) row[c] += (heard_row[c] - row[c]) / heard;
      }
      more = !piece.last;
    }
    if (own != no_node) old_rows.read(own * row.size(), std::span{row});
    out.push(row, own != no_node ? old_states.at<float>(own) : 0);
    new_nodes += own == no_node ? 1 : 0;
  }
  require(
      new_nodes < own_nodes(graph), fmt::format("no node of {} has an id that the model knows", graph.path().string()),
      learned.are_model ? "import it with the same ids and types, or train a new model"
                        : "import it with the same ids, or train a model for any graph with `StockModel::row_width` 0");
  if (new_nodes != 0) {
    context.notice(fmt::format("{} of the {} nodes with learned rows are new, and {}", new_nodes, count,
                               learned.are_model ? "start from their neighbours" : "get rows of zeros"));
  }
  out.commit();
}

}  // namespace capsule::detail
