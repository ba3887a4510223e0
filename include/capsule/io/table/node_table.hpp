// A table with a row for each of some nodes, and which of its columns are their ids, labels and splits.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/id_column.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/ids/node_types.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/io/table/label_columns.hpp>
#include <capsule/io/table/split_column.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// What the other files have shown so far.
struct GraphClues {
  TableSettings settings;
  NodeTypes types{};
  std::vector<std::uint64_t> ends{};  // The words of the first edges' ids.
  std::optional<Nodes> nodes{};
  std::string id_heading{};  // In the table of features.
};

class NodeTable {
 public:
  using Columns = std::vector<std::size_t>;

  /// Its labels, if it has any, are found later.
  static NodeTable of_features(std::span<const fs::path> paths, const GraphClues& clues, bool labels_apart,
                               Context& context) {
    const TableSettings& settings = clues.settings;
    NodeTable opened{{paths, TableUse::features, settings, context}};
    Table& table = opened.table;
    if (table.head().first_row == FirstRow::likely_header) table.promote_first_row();
    require(!table.head().sample.empty() || table.count_rows() != 0,
            fmt::format("{} has no rows below its header", table.name()), "check that it is the right file, and whole");
    opened.splits = split_columns(table, settings, false);
    const bool by_order = settings.id_column == "none";
    auto id = by_order ? table.find("none") : opened.named_id(clues);
    if (!id && !by_order) {
      const Columns labels = labels_apart ? named_label_columns(table, {}) : named_label_columns(table, settings);
      id = IdColumnSearch{table, opened.columns_but(labels), clues.ends}.among_features(settings.first_id);
      opened.id_is_guessed = true;
    }
    if (id) opened.id.emplace(table, *id, clues.types);
    return opened;
  }

  static NodeTable of_labels(std::span<const fs::path> paths, const GraphClues& clues, Context& context) {
    NodeTable opened{{paths, TableUse::labels_or_splits, clues.settings, context}};
    const Table& table = opened.table;
    for (const std::string& name : clues.settings.given.label_columns)
      static_cast<void>(table.choose(name, "`TableOptions::label_columns`"));
    opened.labels = named_label_columns(table, clues.settings);
    opened.splits = split_columns(table, clues.settings, false);
    opened.find_ids(clues, !opened.labels.empty());
    if (!opened.labels.empty()) return opened;
    Columns rest = opened.columns_but({});
    std::erase(rest, table.find(headings::row_number));
    opened.labels = guess_label_columns(table, rest);
    return opened;
  }

  static NodeTable of_splits(std::span<const fs::path> paths, const GraphClues& clues, Context& context) {
    NodeTable opened{{paths, TableUse::labels_or_splits, clues.settings, context}};
    opened.splits = split_columns(opened.table, clues.settings, true);
    opened.find_ids(clues, true);
    return opened;
  }

  /// Those that have no use yet.
  [[nodiscard]] Columns columns_but(const Columns& more) const {
    std::vector<std::optional<std::size_t>> taken{more.begin(), more.end()};
    if (id) taken.insert(taken.end(), {id->place(), id->type_column()});
    for (const Columns* const used : {&labels, &splits}) taken.insert(taken.end(), used->begin(), used->end());
    return table.columns_but(taken);
  }

  [[nodiscard]] NodeColumns part(const Columns& columns) const { return {&table, id, columns, lists_nodes}; }

  void settle_header(const Nodes& nodes) {
    id ? nodes.settle_header(table, std::array{id->place()}) : nodes.settle_header_by_count(table);
  }

  /// For a table that adds nodes of its own: whether a first row in doubt is a node that the edges name. With no ids,
  /// that is asked of the last row, which is node `first_id` + rows - 1.
  [[nodiscard]] bool starts_with_node(const std::optional<EdgeIds>& edges, std::uint64_t first_id) const {
    if (table.head().first_row == FirstRow::data) return true;
    if (!id) return edges && edges->names({first_id + table.count_rows() - 1});
    const auto first = Id::if_any(cell_of(table.head().sample.front(), id->place()));
    return first && (first_row_is_like_the_rest(table, std::array{id->place()}) || (edges && edges->names(*first)));
  }

  /// What names them again in a schema.
  [[nodiscard]] std::vector<std::string> keys_of(const Columns& columns) const {
    std::vector<std::string> keys(columns.size());
    std::ranges::transform(columns, keys.begin(), [this](std::size_t column) { return key_for(table, column); });
    return keys;
  }

  /// Empty for masks, which their headings find again.
  [[nodiscard]] std::string split_key() const {
    return splits.empty() ? "none" : splits.size() == 1 ? keys_of(splits).front() : "";
  }

  /// `more` adds the uses that are not known here.
  void tell(std::vector<ColumnUse>& report, const NodeTypes& types, const auto& more) const {
    ColumnUses uses{table};
    if (id) {
      const auto type = id->type();
      uses.add(type ? fmt::format("id ({})", types.names().at(*type)) : "id", id->place());
      uses.add("type", id->type_column());
    }
    uses.add("label", labels);
    uses.add("split", splits);
    more(uses);
    std::move(uses).tell(report, id ? "" : "its rows are matched to the nodes by order");
  }

  Table table;
  std::optional<IdColumn> id{};
  bool id_is_guessed = false;
  bool lists_nodes = false;  // Row i is node i.
  Columns labels{};
  Columns splits{};

 private:
  explicit NodeTable(Table opened) : table{std::move(opened)} {}

  [[nodiscard]] std::optional<std::size_t> named_id(const GraphClues& clues) const {
    const auto column = named_id_column(table, clues.settings);
    return column ? column : clues.types.column_of(table);
  }

  void find_ids(const GraphClues& clues, bool values_are_named) {
    auto column = named_id(clues);
    if (!column) column = table.find(clues.id_heading);
    if (!column) {
      column = IdColumnSearch{table, columns_but({}), clues.ends}.among_values(clues.nodes ? &*clues.nodes : nullptr,
                                                                               values_are_named);
    }
    if (column) id.emplace(table, *column, clues.types);
  }
};

/// `ids` are those in that column.
inline void require_distinct(const Table& table, std::size_t column, const IdMap& ids) {
  const auto repeat = ids.first_repeat(table.context());
  if (!repeat) return;
  table.refuse(*repeat, [&](TableRow row) {
    return RowFault{fmt::format("an earlier row has the id {} too", shown(row[column])),
                    "give each node one row, or name another `TableOptions::id_column`"};
  });
}

/// The ids of a table that says which nodes there are.
inline IdMap distinct_rows_of(const NodeTable& nodes) {
  const IdColumn& id = nodes.id.value();
  IdMap ids{ids_in(nodes.table, id), nodes.table.context()};
  require_distinct(nodes.table, id.place(), ids);
  return ids;
}

/// Only the edges can tell a node from a sum or a footnote below the table: texts that follow numbers, or a Total.
inline void require_no_footer(const Table& table, const IdList& ids, const EdgeIds& edges) {
  if (ids.text_bytes() == 0) return;
  std::uint64_t numbers = 0;
  std::uint64_t texts_at_end = 0;
  std::string last;
  for_each_id(ids, [&](Id id) {
    numbers += id.is_number() ? 1U : 0U;
    texts_at_end = id.is_number() ? 0 : texts_at_end + 1;
    last = id.text;
  });
  const bool follows_numbers = numbers + texts_at_end == ids.size && numbers > texts_at_end;
  if (!(follows_numbers || says_total(last)) || edges.names(Id::in(last))) return;
  table.refuse(ids.size - 1, [&](TableRow) {
    return RowFault{fmt::format("the last row is {}, which no edge names", shown(last)),
                    "remove it; or, if it is a node, move it up"};
  });
}

/// The files are parts of one table; or, where there are two types, of a table for each, in the types' order.
template <class Open>
std::vector<NodeTable> open_by_type(std::span<const fs::path> paths, const NodeTypes& types, const Open& open) {
  std::array<std::vector<fs::path>, 2> parts;
  std::size_t type = 0;
  for (const fs::path& path : paths) {
    if (types && paths.size() > 1) {
      const NodeTable alone = open(std::span{&path, 1});
      if (alone.id) type = alone.id->type().value_or(type);
    }
    parts.at(type).push_back(path);
  }
  std::vector<NodeTable> tables;
  for (const std::vector<fs::path>& files : parts) {
    if (!files.empty()) tables.push_back(open(std::span{files}));
  }
  return tables;
}

/// Which nodes there are, where they are of two types. A type with a table of features has that table's rows. Any
/// other has the ids at its end of the edges, and then those that only its labels name.
/// With no `edges`, just the rows of the features.
inline Nodes gather_typed_nodes(const NodeTypes& types, std::span<const NodeTable> features,
                                std::span<const NodeTable> labels, const std::optional<EdgeIds>& edges,
                                Context& context) {
  IdListWriter all{context};
  std::array<bool, 2> is_listed{};
  for (const NodeTable& one : features) {
    const std::optional<std::size_t> type = one.id ? one.id->type() : std::nullopt;
    require(one.id && one.id->tells_types() && (type || features.size() == 1),
            fmt::format("{}: it is not clear whether its rows are of the type {} or {}", one.table.name(),
                        types.names()[0], types.names()[1]),
            fmt::format("head its ids '{}_id' or '{}_id'; or give one table, with a column 'type'", types.names()[0],
                        types.names()[1]));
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
