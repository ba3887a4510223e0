// Which nodes there are, where they are of two types. A type with a table of features has that table's rows. Any
// other has the ids at its end of the edges, and then those that only its labels name.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/ids/node_types.hpp>
#include <capsule/io/table/node_table.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// With no `edges`, just the rows of the features.
inline Nodes gather_typed_nodes(const NodeTypes& types, std::span<const NodeTable> features,
                                std::span<const NodeTable> labels, const std::optional<EdgeIds>& edges,
                                Context& context) {
  IdListWriter all{context};
  std::array<bool, 2> is_listed{};
  for (const NodeTable& one : features) {
    const std::optional<std::size_t> type = one.id ? one.id->type() : std::nullopt;
    if (!one.id || !one.id->tells_types() || (!type && features.size() > 1)) {
      throw Error{fmt::format("{}: it is not clear whether its rows are of the type {} or {}", one.table.name(),
                              types.names()[0], types.names()[1]),
                  fmt::format("head its ids '{}_id' or '{}_id'; or give one table, with a column 'type'",
                              types.names()[0], types.names()[1])};
    }
    for_each_id(distinct_rows_of(one).list().value_or(IdList{}), [&](Id id) { all.push(id); });
    is_listed = {is_listed[0] || type != 1, is_listed[1] || type != 0};
  }
  for (std::size_t type = 0; type < is_listed.size() && edges; ++type) {
    if (is_listed.at(type)) continue;
    for_each_id(edges->distinct(type, context), [&](Id id) {
      if (const std::string typed = types.id_of(type, id); typed.size() <= Id::longest) all.push(Id::in(typed));
    });
    for (const NodeTable& one : labels) {
      if (!one.id || !one.id->tells_types()) continue;
      for_each_id(ids_in(one.table, *one.id), [&](Id id) {
        if (types.of_id(id.text) == type) all.push(id);
      });
    }
  }
  std::string origin = features.empty() && edges ? edges->name : "";
  for (const NodeTable& one : features) origin += (origin.empty() ? "" : " or ") + one.table.name();
  const IdList listed = IdListWriter{std::move(all)}.finish();
  return {.ids = {without_repeats(listed, context), context}, .origin = origin, .are_listed = false, .types = types};
}

}  // namespace capsule::detail
