// The tables that exact inference reads: the store's columns, the cache's first hops, and the run's learned rows.
#pragma once

#include <optional>
#include <vector>

#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

inline RowTable open_input(InputTable input, HostSession& session) {
  if (const std::optional<FirstHop> how = aggregation_of(input))
    return open_first_hop(session.graph, first_hop_entry(session.graph, session.cache, *how), session.context);
  return input == InputTable::learned ? session.learned.table() : open_stored(session.graph, input, session.context);
}

/// Of a compiled program. The caller may have its `own` in place of one.
inline std::vector<RowTable> open_inputs(const Program& program, HostSession& session,
                                         std::optional<InputTable> replaced = {}, const RowTable& own = {}) {
  std::vector<RowTable> tables;
  tables.reserve(program.inputs.size());
  for (const InputTable input : program.inputs) tables.push_back(input == replaced ? own : open_input(input, session));
  return tables;
}

}  // namespace capsule::detail
