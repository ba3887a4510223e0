// From ids as the user has them to the nodes of a store, alone or in pairs; or to its graphs, if it holds many.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/id_column.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/named_ids.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule {
namespace detail {

/// Of the graphs' examples, or with times their nodes, one graph after another.
inline IdMap id_map_of(std::span<const Graph> graphs, Context& context) {
  IdListWriter list{context};
  for (const Graph& graph : graphs) {
    NodeNames names{graph, context, context.stream_bytes()};
    list_names(names, {0, graph.has_times() ? graph.nodes() : graph.examples()}, list);
  }
  return {list.finish(), context};
}

inline IdMap id_map_of(const Graph& graph, Context& context) {
  return schema_of(graph).has(stored::ids) ? id_map_of({&graph, 1}, context)
                                           : IdMap{first_id_of(graph), graph.examples()};
}

/// For a typed store: the ids of the nodes in `bare` with no type in front, and then those of all the user's nodes.
inline IdMap typed_id_map(const Graph& graph, NodeRange bare, Context& context) {
  IdListWriter list{context};
  for (const auto& [nodes, by] : {std::pair{bare, RowNames::By::bare_id}, {{0, own_nodes(graph)}, RowNames::By::id}}) {
    RowNames names{graph, context, context.stream_bytes(), by};
    for (auto node = static_cast<NodeId>(nodes.first); node < nodes.end; ++node)
      list.push(Id::in(names.of({&node, 1}).front()));
  }
  return {list.finish(), context};
}

/// The type that a column is headed with, as account is by account_id.
inline std::optional<std::size_t> type_headed(const Types& types, std::string_view heading) {
  const std::string plain = plain_heading(heading);
  for (const std::string_view ending : {"", "id"}) {
    for (std::size_t type = 0; const Types::Node& node : own_types(types)) {
      if (plain == plain_heading(node.name).append(ending)) return type;
      ++type;
    }
  }
  return std::nullopt;
}

/// The type of a listed id that names none: that with the labels, or else the only one.
inline std::optional<std::size_t> usual_type(const Graph& graph, bool for_links) {
  const Types* const types = types_of(graph);
  if (types == nullptr) return std::nullopt;
  if (types->labelled && !for_links) return types->labelled;
  return own_types(*types).size() == 1 ? std::optional<std::size_t>{0} : std::nullopt;
}

/// For a list of a store's nodes or pairs, whose columns may be headed as the imported tables' were.
inline TableSettings settings_for_lists(const Graph& graph, const TableOptions& given) {
  ImportOptions earlier;
  ImportSettings::of(graph).fill_in(earlier);
  TableSettings settings{given};
  for (const auto column : {&TableOptions::source_column, &TableOptions::target_column, &TableOptions::id_column}) {
    if ((given.*column).empty() && !digits_in(earlier.table.*column)) settings.*column = earlier.table.*column;
  }
  if (const auto types = node_types(graph); !types.empty() && !graph.is_typed())
    std::tie(settings.source_type, settings.target_type) = std::tie(types[0], types[1]);
  return settings;
}

inline Nodes nodes_of(const Graph& graph, IdMap ids) {
  return {.ids = std::move(ids),
          .origin = "the graph",
          .are_listed = !store_of(graph).bundle.has("reordered"),
          .are_stored = true,
          .types = NodeTypes{settings_for_lists(graph, {})}};
}

/// Predictions put an apostrophe before a formula, and one more before any that a formula has already.
inline bool has_guard(std::string_view cell) {
  const std::size_t apostrophes = std::min(cell.find_first_not_of('\''), cell.size());
  return apostrophes != 0 && (would_run_as_formula(cell.substr(1)) || would_run_as_formula(cell.substr(apostrophes)));
}

inline bool lacks_guard(std::string_view cell) { return !cell.starts_with('\'') && would_run_as_formula(cell); }
inline std::string_view unguarded(std::string_view cell) { return cell.substr(has_guard(cell) ? 1 : 0); }

/// Whether a list's apostrophes are guards, or part of ids as the user typed them. The reading that finds all its
/// nodes wins. If both do, a formula with no guard shows that predictions did not write it.
inline bool guards_are_meant(bool one_lacks_guard, bool found_as_typed, bool found_unguarded) {
  return found_as_typed == found_unguarded ? !one_lacks_guard : found_unguarded;
}

/// The ids in one file, and what they stand for.
class NodeList {
 public:
  /// In a typed store, ids of the type `bare` need not name it. Those of labelled edges are their rows.
  NodeList(const Graph& graph, Context& context, std::optional<std::size_t> bare = {})
      : graph_{&graph},
        context_{&context},
        bare_type_{bare},
        lists_rows_{bare && *bare == own_types(*types_of(graph)).size()},
        bare_{lists_rows_ ? NodeRange{own_nodes(graph), own_nodes(graph) + labelled_rows(graph)}
              : bare      ? NodeRange{types_of(graph)->first(*bare), types_of(graph)->first(*bare + 1)}
                          : NodeRange{}},
        nodes_{nodes_of(graph, lists_rows_        ? IdMap{0, labelled_rows(graph)}
                               : graph.is_typed() ? typed_id_map(graph, bare_, context)
                                                  : id_map_of(graph, context))} {}

  /// An .npy vector, an id on each line, or a table with a column of ids.
  [[nodiscard]] std::vector<NodeId> read(const fs::path& path, std::size_t most, TableOptions options = {}) const {
    if (is_there(path) && kind_of(path) == FileKind::npy) return read_array(open_npy(path), most);
    if (!options.header && is_text_file(path) && starts_with_node(path)) options.header = false;
    const TableSettings settings = settings_for_lists(*graph_, options);
    Table table{std::array{path}, TableUse::node_list, settings, *context_};
    auto named = lists_rows_ ? column_of_rows(table) : named_id_column(table, settings);
    if (!named) named = nodes_.types.column_of(table);
    if (!named) named = column_of_bare_type(table);
    if (!named) named = only_column_of_ids(table);
    if (!named && table.columns_but({}).size() == 2 && is_row_index(table, 0)) named = 1;
    if (!named && table.columns_but({}).size() != 1) {
      table.refuse(0, [](TableRow) {
        return RowFault{"it is not one node id", "put a single id on each line, or head the ids' column 'id'"};
      });
    }
    nodes_.settle_header(table, std::array{named.value_or(0)});
    if (lists_rows_) column_of_rows(table);  // Its first row may have turned out to be a heading.
    if (const auto type = type_in(table, named.value_or(0)); type && type != bare_type_)
      return NodeList{*graph_, *context_, type}.read_column(table, {table, named.value_or(0), {}}, most);
    if (table.has_header() && !named && !type_in(table, 0) && !lists_rows_)
      context_->notice(fmt::format("{}: {} is taken for a heading", table.name(), shown(table.name_of(0))));
    return read_column(table, {table, named.value_or(0), nodes_.types}, most);
  }

  [[nodiscard]] std::vector<NodeId> find(std::span<const std::string> ids) const {
    if (ids.empty()) return {};
    try {
      IdListWriter list{*context_};
      for (const std::string& id : ids) list.push(Id::in(id));
      return match(list.finish(), "the list", ids.size(),
                   [&, this](std::uint64_t at) { throw unknown(Id::in(ids[at])); });
    } catch (const RowFault& fault) {
      throw Error{fault.cause, fault.remedy};
    }
  }

 private:
  /// Any other heading would be of the user's own ids of the edges, which may look like rows and are not stored.
  static std::optional<std::size_t> column_of_rows(const Table& table) {
    const auto column = table.find("row");
    require(column || !table.has_header(), table.name() + " has no column 'row', and the labels are on edges",
            "list the rows of their table, counted from 0, under that heading");
    return column;
  }

  [[nodiscard]] std::optional<std::size_t> type_in(const Table& table, std::size_t column) const {
    if (!graph_->is_typed() || !table.has_header()) return std::nullopt;
    return type_headed(*types_of(*graph_), table.name_of(column));
  }

  [[nodiscard]] std::optional<std::size_t> column_of_bare_type(const Table& table) const {
    for (const std::size_t column : table.columns_but({})) {
      if (bare_type_ && type_in(table, column) == bare_type_) return column;
    }
    return std::nullopt;
  }

  /// As account_id is.
  static std::optional<std::size_t> only_column_of_ids(const Table& table) {
    std::vector<std::size_t> columns = table.columns_but({});
    std::erase_if(columns, [&](std::size_t column) { return !table.is_headed_as_ids(column); });
    return columns.size() == 1 ? std::optional{columns.front()} : std::nullopt;
  }

  [[nodiscard]] std::vector<NodeId> read_column(const Table& table, const IdColumn& column, std::size_t most) const {
    std::atomic<bool> one_has_guard = false;
    std::atomic<bool> one_lacks_guard = false;
    bool guards = true;
    const auto id_in = [&](TableRow row, std::string& room) {
      const std::string_view cell = row[column.place()];
      if (has_guard(cell)) one_has_guard = true;
      if (lacks_guard(cell)) one_lacks_guard = true;
      return column.in(row, guards ? unguarded(cell) : cell, room);
    };
    IdList ids = ids_in(table, id_in);
    if (one_has_guard) {
      const auto are_found = [&](const IdList& list) { return !nodes_.first_unknown(nodes_.find(list, *context_)); };
      guards = false;
      const IdList typed = ids_in(table, id_in);
      guards = guards_are_meant(one_lacks_guard, are_found(typed), are_found(ids));
      if (!guards) ids = typed;
    }
    return match(ids, table.name(), most, [&, this](std::uint64_t place) {
      std::string room;
      table.refuse(place, [&, this](TableRow row) { return unknown(id_in(row, room)); });
    });
  }

  /// Then a file of one column has no header, even if that node's id looks like a heading.
  [[nodiscard]] bool starts_with_node(const fs::path& path) const {
    Context quiet{context_->budget, 1};
    quiet.encoding = context_->encoding;
    const TableHead head{path, TableUse::node_list, TableOptions{.header = false}, quiet};
    const auto id = Id::if_any(unguarded(head.sample.front().front()));
    if (!id || head.width > (ColumnSample{head.sample, 1}.filled == 0 ? 2 : 1)) return false;
    IdListWriter asked{*context_};
    asked.push(*id);
    return Scanner{nodes_.find(asked.finish(), *context_)}.read<NodeId>() != no_node;
  }

  [[nodiscard]] RowFault unknown(Id id) const {
    if (nodes_.types && !nodes_.types.of_id(id.text)) return nodes_.unknown(id);
    if (graph_->is_typed()) return unknown_among_types(id);
    const std::uint64_t first = nodes_.ids.first_id();
    return {fmt::format("the store has no {} {}", schema_of(*graph_).examples.name, shown(id.spelled())),
            nodes_.ids.list() ? "give ids as they were imported"
                              : fmt::format("give whole numbers from {} to {}", first, first + graph_->examples() - 1)};
  }

  [[nodiscard]] RowFault unknown_among_types(Id id) const {
    const std::string& name = types_of(*graph_)->nodes[bare_type_.value_or(0)].name;
    if (lists_rows_) {
      return {fmt::format("{} has no row {}", name, shown(id.spelled())),
              fmt::format("give whole numbers from 0 to {}", labelled_rows(*graph_) - 1)};
    }
    return {fmt::format("the store has no {} {}", bare_type_ ? name : "node", shown(id.spelled())),
            fmt::format("give ids as they were imported, {} their type, as in {}",
                        bare_type_ ? "alone or after" : "after", shown(typed_id(name, "7")))};
  }

  [[nodiscard]] std::vector<NodeId> read_array(const Array& array, std::size_t most) const {
    if (!array.is_vector()) throw array.wrong_shape("a vector of node ids");
    if (array.kind == 'b') throw Error{fmt::format("{} is a mask", array.name()), "save np.flatnonzero(mask)"};
    IdListWriter ids{*context_};
    ArrayReader<std::int64_t>{array, *context_}.for_each_chunk([&](std::span<const std::int64_t> chunk) {
      for (const std::int64_t id : chunk) ids.push(Id::in(std::to_string(id)));
    });
    return match(ids.finish(), array.name(), most, [&, this](std::uint64_t place) {
      const std::int64_t id = ArrayReader<std::int64_t>{array, *context_, place, 1}.next().front();
      throw unknown(Id::in(std::to_string(id))).at(fmt::format("{}, element {}", array.name(), place));
    });
  }

  [[nodiscard]] std::vector<NodeId> match(const IdList& ids, std::string_view name, std::size_t most,
                                          const std::function<void(std::uint64_t)>& refuse) const {
    if (ids.size == 0) throw Error{fmt::format("{} names no node", name), "put an id on each line"};
    require(ids.size <= most,
            fmt::format("{} names more than {} nodes, which is all that the memory budget holds", name, most),
            "raise `Options::memory` to 32 bytes for each, or leave out `PredictOptions::nodes`");
    const Extent matched = nodes_.find(ids, *context_);
    if (const auto unknown_at = nodes_.first_unknown(matched)) refuse(*unknown_at);
    std::vector<NodeId> found(ids.size);
    Scanner{matched}.read(std::span{found});
    const std::size_t bare = bare_.end - bare_.first;
    for (NodeId& place : found) place = static_cast<NodeId>(place < bare ? bare_.first + place : place - bare);
    return found;
  }

  const Graph* graph_;
  Context* context_;
  std::optional<std::size_t> bare_type_;
  bool lists_rows_;
  NodeRange bare_;  // They come first in `nodes_`, and then again among all.
  Nodes nodes_;
};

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

/// For a typed store: the type that a column of pairs is headed with, or else the one that all relations have there.
/// With times, the links are those of one table.
inline std::optional<std::size_t> type_of_side(const Graph& graph, const EdgeFile& file, std::size_t side) {
  const Types& types = *types_of(graph);
  if (const auto headed = file.table ? type_headed(types, file.table->heading(side)) : std::nullopt) return headed;
  if (const Events* const events = events_of(graph); events != nullptr && events->examples_are_edges()) {
    const Types::Relation& edges = relation_of(graph, events->example_table);
    return side == 0 ? edges.source : edges.target;
  }
  std::optional<std::size_t> shared;
  for (const Types::Relation& edges : types.relations) {
    if (edges.role == Types::Role::reverse || edges.is_end()) continue;
    const std::size_t type = side == 0 ? edges.source : edges.target;
    if (shared.value_or(type) != type) return std::nullopt;
    shared = type;
  }
  return shared;
}

/// Likewise. An id starts with its type, or has that of its column.
inline EdgeIds spelled_as_stored(const EdgeFile& file, const Graph& graph, const Nodes& nodes, Context& context) {
  const Types& types = *types_of(graph);
  const std::array sides{type_of_side(graph, file, 0), type_of_side(graph, file, 1)};
  const auto by_column = [sides, &types](Id id, std::size_t side) {
    if (sides.at(side)) return typed_id(types.nodes[*sides.at(side)].name, id.spelled());
    throw RowFault{fmt::format("{} does not say its type", shown(id.spelled())),
                   fmt::format("head each column with its type, or write ids as in {}",
                               shown(typed_id(types.nodes.front().name, id.spelled())))};
  };
  if (EdgeIds bare = respelled(file.ids(), by_column, context);
      sides[0] && sides[1] && are_all_nodes(bare, nodes, context))
    return bare;
  const auto by_start = [by_column, &types](Id id, std::size_t side) {
    const std::string text{unguarded(id.spelled())};
    const auto starts = [&](const Types::Node& type) { return text.starts_with(typed_id(type.name, "")); };
    return std::ranges::any_of(own_types(types), starts) ? text : by_column(Id::in(text), side);
  };
  return respelled(file.ids(), by_start, context);
}

/// Pairs to be scored, from a file like one of edges. Source, target, source, target: at most `most` in all.
inline std::vector<NodeId> read_pairs(const Graph& graph, const fs::path& path, const TableOptions& options,
                                      std::size_t most, Context& context) {
  const Types* const types = types_of(graph);
  const Nodes nodes = nodes_of(graph, types != nullptr ? typed_id_map(graph, {}, context) : id_map_of(graph, context));
  TableSettings settings = settings_for_lists(graph, options);
  settings.weight_column = "none";
  EdgeFile file{std::array{path}, settings, context};
  if (file.table) {
    file.table->settle_header(types != nullptr ? nodes_of(graph, typed_id_map(graph, {0, own_nodes(graph)}, context))
                                               : nodes);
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
  const EdgeIds pairs =
      types != nullptr ? spelled_as_stored(file, graph, nodes, context) : spelled_as_stored(file.ids(), nodes, context);
  matched_edges(pairs, nodes, context).read({take}, context);
  if (ends.empty()) throw Error{fmt::format("{} names no pair", path.string()), "put two ids on each line"};
  return ends;
}

}  // namespace detail

/// The node of each id, as the ids were imported; with types, as in "user:7". Ids of a typed store's type with the
/// labels need not name it, and if its labels are on edges, the ids are their rows from 0. It reads all the store's
/// ids, so ask for many at once. Temporary files go to `scratch`, or to the system's folder for them.
inline std::vector<NodeId> find_nodes(const Graph& graph, std::span<const std::string> ids,
                                      const std::filesystem::path& scratch = {}) {
  detail::Context context{{64_MiB, false}, 1};
  context.scratch = scratch.empty() ? std::filesystem::temp_directory_path() : scratch;
  const bool name_types =
      std::ranges::any_of(ids, [](const std::string& id) { return id.find(':') != std::string::npos; });
  return detail::NodeList{graph, context, detail::usual_type(graph, name_types && detail::labels_edges(graph))}.find(
      ids);
}

}  // namespace capsule
