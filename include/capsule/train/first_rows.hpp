// Where learned rows start: at random, or from those of a checkpoint of another store. Those are matched by id, and a
// node that the checkpoint has never seen starts as the mean of its neighbours that it has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline void draw_rows(HostSession& session) {
  constexpr float bound = 0.003F;  // Small, since what a rare node starts with stays as noise.
  LearnedRows& learned = session.learned;
  LearnedColumn::Writer rows{session.cache, session.context};
  LearnedColumn::Writer state{session.cache, session.context};
  const Random random{session.options.seed, Purpose::rows};
  std::vector<float> row(learned.width);
  for (std::size_t node = 0; node < session.graph.nodes(); ++node) {
    const Random own = random[node];
    for (std::uint32_t c = 0; c < row.size(); ++c) row[c] = bound * (static_cast<float>(own.lane(c)) * 0x1p-31F - 1);
    rows.out.append(std::span{row});
    state.out.push(0.0F);
  }
  learned.latest = rows.finish(learned.width);
  learned.state = state.finish(1);
}

/// So that its rows can be matched to another store's nodes, even when its own is gone.
inline void save_ids(const Graph& graph, BundleWriter& checkpoint) {
  for (const Column column : {stored::ids, stored::ids_ends}) checkpoint.keep(store_of(graph).bundle, column);
  checkpoint.set("first_id", first_id_of(graph));
}

/// Of a store's nodes, or of a checkpoint's rows.
inline IdList ids_in(const Bundle& bundle, std::size_t count, Context& context) {
  IdListWriter list{context};
  NodeNames names{bundle, context, context.stream_bytes()};
  for (NodeId node = 0; node < count; ++node) {
    const std::string& name = names.of(node);
    list.push(name.empty() ? Id{Id::text_flag} : Id::in(name));
  }
  return list.finish();
}

inline constexpr std::size_t matching_bytes = 2 * least_import_bytes(1);

/// The session has the checkpoint's rows, which have these `ids`. Its graph has no held-out edge.
inline void match_rows(HostSession& session, const IdList& ids) {
  Context& context = session.context;
  const Graph& graph = session.graph;
  LearnedRows& learned = session.learned;
  const Extent places = IdMap{ids, context}.find(ids_in(store_of(graph).bundle, graph.nodes(), context), context);

  LearnedColumn::Writer rows{session.cache, context};
  LearnedColumn::Writer state{session.cache, context};
  EdgeScan edges{graph, context, "matching rows"};
  ColumnWindow place_of{places, context.arena.available() / 4};
  ColumnWindow old_state{learned.state.value().values, context.arena.available() / 4};
  ColumnWindow old_rows{learned.table().extent, context.arena.available() / 2};
  std::vector<float> row(learned.width);
  std::vector<float> mean(learned.width);
  float heard = 0;
  std::size_t new_nodes = 0;
  while (const auto piece = edges.next()) {
    const auto own = place_of.at<NodeId>(piece->node);
    for (const NodeId source : own == no_node ? piece->sources : std::span<const NodeId>{}) {
      const auto place = place_of.at<NodeId>(source);
      if (place == no_node) continue;
      old_rows.read(place * row.size(), std::span{row});
      ++heard;
      for (std::size_t c = 0; c < row.size(); ++c) mean[c] += (row[c] - mean[c]) / heard;
    }
    if (!piece->last) continue;
    if (own != no_node) old_rows.read(own * mean.size(), std::span{mean});
    rows.out.append(std::span{mean});
    state.out.push(own != no_node ? old_state.at<float>(own) : 0.0F);
    new_nodes += own == no_node ? 1 : 0;
    std::ranges::fill(mean, heard = 0);
  }
  require(new_nodes < graph.nodes(), fmt::format("no node of {} has an id that the model knows", graph.path().string()),
          "import it with the same ids and types, or train a new model");
  if (new_nodes != 0)
    context.notice(
        fmt::format("{} of the {} nodes are new, and start from their neighbours", new_nodes, graph.nodes()));
  learned.latest = rows.finish(learned.width);
  learned.state = state.finish(1);
}

}  // namespace capsule::detail
