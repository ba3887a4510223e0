// The nodes of a graph in tables, and how other tables' rows are matched to them.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/table/table_head.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline std::string first_row_of(const Table& table) {
  return fmt::format("{}: the row that starts with {}", table.name(), shown(table.head().sample.front().front()));
}

inline void say_first_row_is_data(const Table& table) {
  table.context().notice(first_row_of(table) + " is read as data; if it is a header, say --header");
}

struct Nodes {
  IdMap ids;
  std::string origin;            // The file that says which nodes there are.
  bool are_rows = false;         // That file has no ids.
  bool ids_are_guessed = false;  // Nothing but their values chose their column.

  [[nodiscard]] RowFault unknown(Id id) const {
    const std::string cause = fmt::format("{} has no node {}", origin, shown(id.spelled()));
    if (!are_rows)
      return {cause, "give every node a row there, with its id spelled the same" +
                         std::string{ids_are_guessed ? ", or name another --id-column" : ""}};
    return {fmt::format("{}: it has no ids, so its rows are the nodes {} to {}", cause, ids.first_id(),
                        ids.first_id() + ids.nodes() - 1),
            "name its ids with --id-column, or its first row's id with --first-id"};
  }

  /// Settles a first row that may be a header: it is one if none of these cells is a node.
  void settle_header(Table& table, std::initializer_list<std::size_t> columns) const {
    if (table.head().first_row == FirstRow::data) return;
    IdListWriter asked{table.context()};
    for (const std::size_t column : columns) {
      const auto& cells = table.head().sample.front();
      const auto id = column < cells.size() ? Id::if_any(cells[column]) : std::nullopt;
      if (!id) return;
      asked.push(*id);
    }
    if (!first_answer(ids.find(asked.finish(), table.context()), [](NodeId node) { return node != no_node; })) {
      table.promote_first_row();
    } else if (table.head().first_row == FirstRow::maybe_numbering) {
      say_first_row_is_data(table);
    }
  }

  /// Likewise in a table with no ids: it is one if there is a row too many.
  void settle_header_by_count(Table& table) const {
    if (table.head().first_row == FirstRow::data) return;
    if (table.count_rows() == ids.nodes() + 1) {
      table.promote_first_row();
    } else if (table.head().first_row == FirstRow::likely_header) {
      say_first_row_is_data(table);
    }
  }
};

/// For a table that adds nodes of its own, so that no other can settle whether its first row is a header.
inline void require_known_header(const Table& table) {
  if (table.head().first_row == FirstRow::likely_header)
    throw Error{first_row_of(table) + " may be a header or data", "say --header or --no-header"};
  if (table.head().first_row != FirstRow::data) say_first_row_is_data(table);
}

inline IdList ids_in(const Table& table, std::size_t column) {
  IdListWriter ids{table.context()};
  table.scan([&](TableRow row, Parsed& out) { Id::in(row[column]).append_to(out.ids); },
             [&](const Parsed& parsed) { ids.append(parsed.ids, parsed.rows); }, "reading ids");
  return ids.finish();
}

/// Some columns of a table that has a row for some or all of the nodes.
struct NodeColumns {
  using Read = std::function<float(TableRow, std::size_t column)>;

  const Table* table;
  std::optional<std::size_t> id;  // Nothing: row i is node i.
  std::vector<std::size_t> columns;

  /// A row of floats for each node, in scratch. A node that the table lacks gets NaN.
  [[nodiscard]] Extent by_node(const Nodes& nodes, std::string_view what, const Read& read) const {
    Appender values{PagedFile::scratch(table->context())};
    const auto parse = [&](TableRow row, Parsed& out) {
      for (const std::size_t column : columns) out.values.push(read(row, column));
    };
    const std::uint64_t rows = table->scan(
        parse, [&](const Parsed& parsed) { values.append(parsed.values.view()); }, fmt::format("reading {}s", what));
    if (id) return put_in_order(values.finish(), nodes, what);
    if (rows == nodes.ids.nodes()) return values.finish();
    throw Error{
        fmt::format("{} has {} rows and no ids, and there are {} nodes", table->name(), rows, nodes.ids.nodes()),
        "name its ids with --id-column, or give every node a row; write NA for none"};
  }

 private:
  // A key is a cell of the result, the row that gave it, and its value: 52, 44 and 32 bits.
  [[nodiscard]] Extent put_in_order(const Extent& values, const Nodes& nodes, std::string_view what) const {
    Context& context = table->context();
    const Extent matched = nodes.ids.find(ids_in(*table, *id), context);
    if (const auto stranger = first_answer(matched, [](NodeId node) { return node == no_node; })) {
      table->refuse(*stranger, [&](TableRow row) { return nodes.unknown(Id::in(row[*id])); });
    }
    ExternalSorter<WideKey> sorter{context, sorter_bytes(context), values.bytes / sizeof(float) + 1};
    Scanner cells{values};
    Scanner owners{matched};
    for (std::uint64_t row = 0; !owners.done(); ++row) {
      const std::uint64_t first = owners.read<NodeId>() * columns.size();
      for (std::uint64_t cell = first; cell < first + columns.size(); ++cell) {
        if (const auto value = cells.read<float>(); !std::isnan(value)) {
          sorter.push(WideKey{cell} << 76U | WideKey{row} << 32U | std::bit_cast<std::uint32_t>(value));
        }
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
    if (conflict) {
      table->refuse(*conflict, [&](TableRow row) {
        return RowFault{fmt::format("an earlier row gives node {} another {}", shown(row[*id]), what),
                        "keep one of them"};
      });
    }
    skip_to(nodes.ids.nodes() * columns.size());
    return out.finish();
  }
};

}  // namespace capsule::detail
