// Pairs of a store's nodes to be scored, from a file like one of edges.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline bool are_all_nodes(const EdgeIds& pairs, const Nodes& nodes, Context& context) {
  IdListWriter ends{context};
  pairs.scan([&](const Parsed& parsed) { ends.append(parsed.ids, 2 * parsed.rows); });
  return !nodes.first_unknown(nodes.ids.find(ends.finish(), context));
}

/// As the store spells them. An end has the type of its column, which it need not say.
inline EdgeIds spelled_as_stored(const EdgeIds& pairs, const Nodes& nodes, Context& context) {
  const auto lacks_type = [&](Id id, std::uint64_t end) { return nodes.types.of_id(id.text) != end % 2; };
  if (nodes.types && !pairs.any_end(lacks_type) && are_all_nodes(pairs, nodes, context)) return pairs;
  EdgeIds literal = with_types(pairs, nodes.types, context);
  if (!pairs.any_end([](Id id, std::uint64_t /*end*/) { return has_guard(id.text); })) return literal;
  const auto unguard = [](Id id, std::size_t /*side*/) { return std::string{unguarded(id.spelled())}; };
  EdgeIds bare = with_types(respelled(pairs, unguard, context), nodes.types, context);
  const bool guards = guards_are_meant(pairs.any_end([](Id id, std::uint64_t /*end*/) { return lacks_guard(id.text); }),
                                       are_all_nodes(literal, nodes, context), are_all_nodes(bare, nodes, context));
  return guards ? bare : literal;
}

/// Source, target, source, target: at most `most` in all.
inline std::vector<NodeId> read_pairs(const Graph& graph, const fs::path& path, const TableOptions& options,
                                      std::size_t most, Context& context) {
  const Nodes nodes = nodes_of(graph, id_map_of(graph, context));
  TableSettings settings = settings_for_lists(graph, options);
  settings.weight_column = "none";
  EdgeFile file{std::array{path}, settings, context};
  if (file.table) {
    file.table->settle_header(nodes);
    std::vector<ColumnUse> uses;
    if (file.table->table().columns_but({}).size() > 2) file.tell(uses);
  }
  std::vector<NodeId> ends;
  const auto take = [&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
    if (ends.size() + 2 * sources.size() > most) {
      throw Error{
          fmt::format("{} has more than {} pairs, which is all that the memory budget holds", path.string(), most / 2),
          "raise `Options::memory` to 64 bytes for each"};
    }
    for (std::size_t i = 0; i < sources.size(); ++i)
      ends.insert(ends.end(), {static_cast<NodeId>(sources[i]), static_cast<NodeId>(targets[i])});
  };
  matched_edges(spelled_as_stored(file.ids(), nodes, context), nodes, context).read({take}, context);
  if (ends.empty()) throw Error{fmt::format("{} names no pair", path.string()), "put two ids on each line"};
  return ends;
}

}  // namespace capsule::detail
