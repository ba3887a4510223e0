// The nodes of a graph in tables, and how other files' rows are matched to them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_types.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// What an id with no type finds, if each type has a node of that id.
inline constexpr NodeId two_nodes = no_node - 1;

inline std::string first_row_of(const Table& table) {
  return fmt::format("{}: the row that starts with {}", table.name(), shown(table.head().sample.front().front()));
}

inline Error header_or_data(const Table& table, std::string_view which = "a header or data") {
  return {fmt::format("{} may be {}", first_row_of(table), which),
          "say `TableOptions::header = true` or `TableOptions::header = false`"};
}

/// Whether the first row's ids are made as those below: as U10 beside U11, or as long as hashes are.
inline bool first_row_is_like_the_rest(const Table& table, std::span<const std::size_t> columns) {
  const SampleRows rows = table.head().sample;
  const auto is_alike = [&](std::size_t column) {
    const std::string id{cell_of(rows.front(), column)};
    const std::string letters = without_digits(id);
    const ColumnSample below{rows.subspan(1), column};
    return letters != id && (below.any([&](auto other) { return without_digits(std::string{other}) == letters; }) ||
                             (id.size() >= 8 && below.all([&](auto other) { return other.size() == id.size(); })));
  };
  return rows.size() < 2 || std::ranges::all_of(columns, is_alike);
}

struct Nodes {
  IdMap ids;
  std::string origin;            // The file that says which nodes there are.
  bool are_rows = false;         // That file has no ids.
  bool ids_are_guessed = false;  // Nothing but their values chose their column.
  bool are_listed = true;        // The user put them in this order.
  bool are_some = false;         // Other files may be about more nodes than these.
  bool are_stored = false;       // No file lists them, but a store.
  NodeTypes types{};
  std::optional<std::uint64_t> first_row_id{};  // Of files that have no ids, if the user gave it.

  /// A NodeId for each. Where there are types, an id may leave out its own if the other has no such node.
  [[nodiscard]] Extent find(const IdList& asked, Context& context) const {
    Extent found = ids.find(asked, context);
    if (!types || !first_answer(found, [](NodeId node) { return node == no_node; })) return found;
    const auto find_as = [&](std::size_t type) {
      IdListWriter typed{context};
      for_each_id(asked, [&](Id id) { typed.push(Id::if_any(types.id_of(type, id)).value_or(Id::of_text(""))); });
      return ids.find(typed.finish(), context);
    };
    const std::array as_type{find_as(0), find_as(1)};
    Scanner sources{as_type[0]};
    Scanner targets{as_type[1]};
    Appender out{PagedFile::scratch(context)};
    for (Scanner whole{found}; !whole.done();) {
      const auto node = whole.read<NodeId>();
      const auto source = sources.read<NodeId>();
      const auto target = targets.read<NodeId>();
      out.push(node != no_node ? node : std::max(source, target) == no_node ? std::min(source, target) : two_nodes);
    }
    return out.finish();
  }

  /// The place of the first answer that is a fault.
  [[nodiscard]] std::optional<std::uint64_t> first_unknown(const Extent& answers) const {
    return first_answer(answers, [&](NodeId node) { return node == two_nodes || (node == no_node && !are_some); });
  }

  [[nodiscard]] RowFault unknown(Id id) const {
    if (types && !types.of_id(id.text)) {
      return {fmt::format("{} is not the id of one {} or one {} alone", shown(id.spelled()), types.names()[0],
                          types.names()[1]),
              fmt::format("head the ids with their type, or write each as in {}", shown(types.id_of(0, id)))};
    }
    const std::string cause = fmt::format("{} has no node {}", origin, shown(id.spelled()));
    if (are_stored)
      return {cause, "give ids as they were imported; update adds a new node with `GraphFiles::features`"};
    if (!are_rows)
      return {cause, "give every node a row there, with its id spelled the same" +
                         std::string{ids_are_guessed ? ", or name another `TableOptions::id_column`" : ""}};
    return {fmt::format("{}: it has no ids, so its rows are the nodes {} to {}", cause, ids.first_id(),
                        ids.first_id() + ids.nodes() - 1),
            "name its ids with `TableOptions::id_column`, or its first row's id with `TableOptions::first_id`"};
  }

  /// For a file that has a row for each node and no ids: the node of each row; or nothing, if row i is node i. Where
  /// the nodes are the numbers from 0 in another order, such a row may be either node, so the user must say.
  [[nodiscard]] std::optional<Extent> owners_of_rows(std::string_view file, Context& context) const {
    if (!ids.list() || (are_listed && !ids.shuffled_from())) return std::nullopt;
    if (first_row_id && !types) {
      IdListWriter counted{context};
      for (std::uint64_t row = 0; row < ids.nodes(); ++row) counted.push({*first_row_id + row});
      Extent owners = ids.find(counted.finish(), context);
      const auto unknown_at = first_answer(owners, [](NodeId node) { return node == no_node; });
      if (!unknown_at) return owners;
      throw Error{fmt::format("{} has no ids, so a row of it is node {}, which {} lacks", file,
                              *first_row_id + *unknown_at, origin),
                  "give it as a table with ids, or give another `TableOptions::first_id`"};
    }
    std::string remedy = "give it as a table with ids";
    if (!types)
      remedy += fmt::format("; or, if its rows are in order of id, say `TableOptions::first_id = {}`",
                            ids.shuffled_from().value_or(0));
    throw Error{fmt::format("{} has no ids, and it is not clear which node of {} each of its rows is", file, origin),
                remedy};
  }

  /// Settles a first row that may be a header: it is one if none of these cells is a node.
  void settle_header(Table& table, std::span<const std::size_t> columns) const {
    if (table.head().first_row == FirstRow::data) return;
    IdListWriter asked{table.context()};
    for (const std::size_t column : columns) {
      const auto id = Id::if_any(cell_of(table.head().sample.front(), column));
      if (!id) return;
      asked.push(*id);
    }
    if (!first_answer(find(asked.finish(), table.context()), [](NodeId node) { return node != no_node; }))
      table.promote_first_row();
  }

  /// Likewise in a table with no ids: it is one if there is a row too many.
  void settle_header_by_count(Table& table) const {
    if (table.head().first_row != FirstRow::data && table.count_rows() == ids.nodes() + 1) table.promote_first_row();
  }
};

/// Where nothing lists the nodes, a no-break space that looks like a blank would make another one unnoticed.
inline void note_invisible_twins(const Nodes& nodes, Context& context) {
  if (!nodes.ids.list() || nodes.ids.list()->text_bytes() == 0) return;
  IdListWriter twins{context};
  for_each_id(*nodes.ids.list(), [&](Id id) {
    if (const std::string twin = with_plain_blanks(id.text); twin != id.text) twins.push(Id::of_text(twin));
  });
  const IdList asked = twins.finish();
  if (asked.size == 0) return;
  auto place = first_answer(nodes.ids.find(asked, context), [](NodeId node) { return node != no_node; });
  for_each_id(asked, [&](Id id) {
    if (!place || (*place)-- != 0) return;
    context.notice(fmt::format("{}: {} is two nodes, since it is also written with a no-break space", nodes.origin,
                               shown(id.text)));
  });
}

/// `id_in(row, room)` gives each row's, and may keep a text in `room`.
inline IdList ids_in(const Table& table, FunctionRef<Id(TableRow, std::string& room)> id_in) {
  IdListWriter ids{table.context()};
  const auto parse = [&](TableRow row, Parsed& out) {
    std::string room;
    id_in(row, room).append_to(out.ids);
  };
  table.scan(parse, [&](const Parsed& parsed) { ids.append(parsed.ids, parsed.rows); }, "reading ids");
  return ids.finish();
}

inline IdList ids_in(const Table& table, const IdColumn& column) {
  return ids_in(table, [&](TableRow row, std::string& room) { return column.in(row, room); });
}

/// Rows of floats in the order of their `owners`, with NaN for a node that has none. `refuse` is told of a row that
/// contradicts an earlier one.
inline Extent put_in_order(const Extent& values, std::size_t width, const Extent& owners, std::size_t nodes,
                           Context& context, const std::function<void(std::uint64_t row)>& refuse = {}) {
  // A key is a cell of the result, the row that gave it, and its value: 52, 44 and 32 bits.
  ExternalSorter<WideKey> sorter{context, sorter_bytes(context), values.bytes / sizeof(float) + 1};
  Scanner cells{values};
  Scanner matched{owners};
  for (std::uint64_t row = 0; !matched.done(); ++row) {
    const auto node = matched.read<NodeId>();
    for (std::uint64_t column = 0; column < width; ++column) {
      if (const auto value = cells.read<float>(); !std::isnan(value) && node != no_node)
        sorter.push(WideKey{node * width + column} << 76U | WideKey{row} << 32U | std::bit_cast<std::uint32_t>(value));
    }
  }

  Appender out{PagedFile::scratch(context)};
  const auto skip_to = [&](std::uint64_t cell) {
    while (out.position() < cell * sizeof(float)) out.push(std::numeric_limits<float>::quiet_NaN());
  };
  std::optional<std::uint64_t> conflict;
  sorter.drain([&, last = std::uint32_t{0}](std::span<const WideKey> keys) mutable {
    for (const WideKey key : keys) {
      const auto cell = static_cast<std::uint64_t>(key >> 76U);
      skip_to(cell);
      if (out.position() == cell * sizeof(float)) {
        out.push(last = static_cast<std::uint32_t>(key));
      } else if (last != static_cast<std::uint32_t>(key) && !conflict) {
        conflict = static_cast<std::uint64_t>(key >> 32U) % (std::uint64_t{1} << 44U);
      }
    }
  });
  if (conflict) refuse(*conflict);
  skip_to(nodes * width);
  return out.finish();
}

/// Some columns of a table that has a row for some or all of the nodes.
struct NodeColumns {
  using Read = std::function<float(TableRow, std::size_t column)>;

  const Table* table;
  std::optional<IdColumn> id;  // Nothing: it has a row for each node.
  std::vector<std::size_t> columns;
  bool lists_nodes = false;  // Row i is node `first` + i.
  std::size_t first = 0;

  /// A row of floats for each node, in scratch. A node that the table lacks gets NaN.
  [[nodiscard]] Extent by_node(const Nodes& nodes, std::string_view what, const Read& read) const {
    Context& context = table->context();
    std::uint64_t rows = 0;
    const auto parse = [&](TableRow row, Parsed& parsed) {
      for (const std::size_t column : columns) parsed.values.push(read(row, column));
    };
    Extent values = in_scratch(context, [&](Appender& out) {
      for (std::size_t i = 0; i < first * columns.size(); ++i) out.push(std::numeric_limits<float>::quiet_NaN());
      rows = table->scan(
          parse, [&](const Parsed& parsed) { out.append(parsed.values.view()); }, fmt::format("reading {}s", what));
    });
    if (lists_nodes) return values;
    require(id || rows == nodes.ids.nodes(),
            fmt::format("{} has {} rows and no ids, and there are {} nodes", table->name(), rows, nodes.ids.nodes()),
            "name its ids with `TableOptions::id_column`, or give every node a row; write NA for none");
    const std::optional<Extent> owners = id ? owners_by_id(*id, nodes) : nodes.owners_of_rows(table->name(), context);
    if (!owners) return values;
    return put_in_order(values, columns.size(), *owners, nodes.ids.nodes(), context, [&](std::uint64_t conflict) {
      table->refuse(conflict, [&](TableRow row) {
        return RowFault{fmt::format("an earlier row gives node {} another {}", shown(row[id ? id->place() : 0]), what),
                        "keep one of them"};
      });
    });
  }

  /// Each row's node.
  [[nodiscard]] Extent owners_by_id(const IdColumn& column, const Nodes& nodes) const {
    Extent owners = nodes.find(ids_in(*table, column), table->context());
    if (const auto unknown_at = nodes.first_unknown(owners)) {
      std::string room;
      table->refuse(*unknown_at, [&](TableRow row) { return nodes.unknown(column.in(row, room)); });
    }
    return owners;
  }
};

/// What `by_node` makes of several tables, which are about different nodes.
inline Extent of_all_tables(std::span<const NodeColumns> tables,
                            const std::function<Extent(const NodeColumns&)>& by_node) {
  Extent all = by_node(tables.front());
  for (const NodeColumns& more : tables.subspan(1)) {
    Scanner later{by_node(more)};
    Appender out{PagedFile::scratch(more.table->context())};
    for (Scanner earlier{all}; !earlier.done();) {
      const auto one = earlier.read<float>();
      const auto other = later.read<float>();
      if (one < other || one > other) {
        throw Error{fmt::format("{} and {} disagree about a node", tables.front().table->name(), more.table->name()),
                    "give each node a row in one of them"};
      }
      out.push(std::isnan(one) ? other : one);
    }
    all = out.finish();
  }
  return all;
}

}  // namespace capsule::detail
