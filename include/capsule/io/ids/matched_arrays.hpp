// Arrays beside nodes that have ids. A list of nodes is matched by id; an array with a row for each node, as
// Nodes::owners_of_rows says.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// For a part with a row for each node: gives them in the nodes' order.
template <class Rows>
Rows matched_rows(Rows rows, const Nodes& nodes, Context& context) {
  const std::optional<Extent> owners = nodes.owners_of_rows(rows.name, context);
  if (!owners) return rows;
  const Extent values = in_scratch(
      context, [&](Appender& out) { rows.read([&](std::span<const float> some) { out.append(some); }, context); });
  if (values.bytes == nodes.ids.nodes() * rows.width * sizeof(float))  // Otherwise the importer refuses them.
    rows.read = read_back(put_in_order(values, rows.width, *owners, nodes.ids.nodes(), context));
  return rows;
}

inline SplitPart matched_splits(const SplitArrays& arrays, const Nodes& nodes, Context& context) {
  struct Listing {
    std::int64_t place;
    Split split;
    bool is_place;  // Then it is that node, whatever its id.
  };
  IdList ids;
  const Extent all = in_scratch(context, [&](Appender& members) {
    IdListWriter asked{context};
    const auto add = [&](Split split, std::span<const std::int64_t> numbers, std::optional<std::int64_t> first_id) {
      for (const std::int64_t number : numbers) {
        asked.push(Id::in(std::to_string(first_id.value_or(0) + number)));
        members.push(Listing{number, split, !first_id});
      }
    };
    std::optional<bool> rows_are_ids;
    const SplitSink places = [&](Split split, std::span<const std::int64_t> rows) {
      if (!rows_are_ids) rows_are_ids = nodes.owners_of_rows(arrays.name(), context).has_value();
      add(split, rows,
          *rows_are_ids ? std::optional{static_cast<std::int64_t>(nodes.first_row_id.value_or(0))} : std::nullopt);
    };
    const SplitSink by_id = [&](Split split, std::span<const std::int64_t> numbers) { add(split, numbers, 0); };
    // Where all ids are texts, a number can only be a row's.
    arrays.read(nodes.ids.has_numbers() || nodes.types ? by_id : places, places, context);
    ids = asked.finish();
  });

  const Extent matched = in_scratch(context, [&, found = nodes.find(ids, context)](Appender& out) {
    Scanner owners{found};
    Scanner members{all};
    for_each_id(ids, [&](Id id) {
      const auto [place, split, is_place] = members.read<Listing>();
      const auto owner = owners.read<NodeId>();
      if (is_place || owner < two_nodes) return out.push(Listing{is_place ? place : owner, split, true});
      throw Error{fmt::format("{}, the {} split: {}", arrays.name(), name_of(split), nodes.unknown(id).cause),
                  "list the nodes by their ids, or give masks or a table"};
    });
  });
  const auto read = [matched](const SplitSink& sink, Context&) {
    sink(Split::train, {});  // A split that is given empty is still given.
    for (Scanner members{matched}; !members.done();) {
      const auto member = members.read<Listing>();
      sink(member.split, {&member.place, 1});
    }
  };
  return {arrays.name(), read};
}

}  // namespace capsule::detail
