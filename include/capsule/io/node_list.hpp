// From ids as the user has them to the nodes of a store; or to its graphs, if it holds many.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/npy_header.hpp>
#include <capsule/io/npy_reader.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule {
namespace detail {

/// Of the graphs' examples, one graph after another.
inline IdMap id_map_of(std::span<const Graph> graphs, Context& context) {
  IdListWriter list{context};
  for (const Graph& graph : graphs) {
    NodeNames names{graph, context, context.stream_bytes()};
    for (NodeId node = 0; node < graph.examples(); ++node) {
      const std::string& name = names.of(node);
      list.push(name.empty() ? Id{Id::text_flag} : Id::in(name));
    }
  }
  return {list.finish(), context};
}

inline IdMap id_map_of(const Graph& graph, Context& context) {
  const Bundle& bundle = store_of(graph).bundle;
  if (bundle.has("ids")) return id_map_of({&graph, 1}, context);
  return {bundle.has("first_id") ? bundle.number<std::uint64_t>("first_id") : 0, graph.examples()};
}

/// The ids in one file, and what they stand for.
class NodeList {
 public:
  NodeList(const Graph& graph, Context& context)
      : graph_{&graph}, context_{&context}, nodes_{id_map_of(graph, context), "the graph"} {}

  /// An .npy vector, an id on each line, or a table with a column of ids.
  [[nodiscard]] std::vector<NodeId> read(const fs::path& path, std::size_t most) const {
    if (kind_of(path) == FileKind::npy) return read_array(open_npy(path), most);
    const TableOptions options{.header = starts_with_node(path) ? std::optional{false} : std::nullopt};
    Table table{std::array{path}, TableUse::node_list, options, *context_};
    const auto named = table.find(headings::id);
    if (!named && table.columns_but({}).size() != 1) {
      table.refuse(0, [](TableRow) {
        return RowFault{"it is not one node id", "put a single id on each line, or head the ids' column 'id'"};
      });
    }
    const std::size_t column = named.value_or(0);
    nodes_.settle_header(table, {column});
    if (table.has_header() && !named)
      context_->notice(fmt::format("{}: {} is taken for a heading", table.name(), shown(table.name_of(0))));

    const auto id_in = [&](TableRow row) { return Id::in(unguarded(row[column])); };
    IdListWriter ids{*context_};
    table.scan([&](TableRow row, Parsed& out) { id_in(row).append_to(out.ids); },
               [&](const Parsed& parsed) { ids.append(parsed.ids, parsed.rows); });
    return match(ids.finish(), path.string(), most,
                 [&](std::uint64_t place) { table.refuse(place, [&](TableRow row) { return unknown(id_in(row)); }); });
  }

  [[nodiscard]] std::vector<NodeId> find(std::span<const std::string> ids) const {
    IdListWriter list{*context_};
    try {
      for (const std::string& id : ids) list.push(Id::in(id));
    } catch (const RowFault& fault) {
      throw Error{fault.cause, fault.remedy};
    }
    if (ids.empty()) return {};
    return match(list.finish(), "the list", ids.size(), [&](std::uint64_t place) {
      const RowFault fault = unknown(Id::in(ids[place]));
      throw Error{fault.cause, fault.remedy};
    });
  }

 private:
  /// Predictions guard a formula with an apostrophe.
  static std::string_view unguarded(std::string_view cell) {
    return cell.starts_with('\'') && would_run_as_formula(cell.substr(1)) ? cell.substr(1) : cell;
  }

  /// Then a file of one column has no header, even if that node's id looks like a heading.
  [[nodiscard]] bool starts_with_node(const fs::path& path) const {
    Context quiet{context_->budget, 1};
    quiet.encoding = context_->encoding;
    const TableHead head{path, TableUse::node_list, {.header = false}, quiet};
    const auto id = Id::if_any(unguarded(head.sample.front().front()));
    if (head.width != 1 || !id) return false;
    IdListWriter asked{*context_};
    asked.push(*id);
    return Scanner{nodes_.ids.find(asked.finish(), *context_)}.read<NodeId>() != no_node;
  }

  [[nodiscard]] RowFault unknown(Id id) const {
    const std::uint64_t first = nodes_.ids.first_id();
    return {fmt::format("{} {}", graph_->graphs() != 0 ? "the store has no graph" : "the graph has no node",
                        shown(id.spelled())),
            nodes_.ids.list() ? "give ids as they were imported"
                              : fmt::format("give whole numbers from {} to {}", first, first + graph_->examples() - 1)};
  }

  [[nodiscard]] std::vector<NodeId> read_array(const Array& array, std::size_t most) const {
    if (!array.is_vector()) throw array.wrong_shape("a vector of node ids");
    if (array.kind == 'b') throw Error{fmt::format("{} is a mask", array.name()), "save np.flatnonzero(mask)"};
    IdListWriter ids{*context_};
    ArrayReader<std::int64_t>{array, *context_}.for_each_chunk([&](std::span<const std::int64_t> chunk) {
      for (const std::int64_t id : chunk) ids.push(Id::in(std::to_string(id)));
    });
    return match(ids.finish(), array.name(), most, [&](std::uint64_t place) {
      const RowFault fault =
          unknown(Id::in(std::to_string(ArrayReader<std::int64_t>{array, *context_, place, 1}.next().front())));
      throw Error{fmt::format("{}, element {}: {}", array.name(), place, fault.cause), fault.remedy};
    });
  }

  [[nodiscard]] std::vector<NodeId> match(const IdList& ids, std::string_view name, std::size_t most,
                                          const std::function<void(std::uint64_t)>& refuse) const {
    if (ids.size == 0) throw Error{fmt::format("{} names no node", name), "put an id on each line"};
    if (ids.size > most) {
      throw Error{fmt::format("{} names more than {} nodes, which is all that the memory budget holds", name, most),
                  "raise --memory to 32 bytes for each, or leave out --nodes"};
    }
    const Extent matched = nodes_.ids.find(ids, *context_);
    if (const auto stranger = first_answer(matched, [](NodeId node) { return node == no_node; })) refuse(*stranger);
    std::vector<NodeId> found(ids.size);
    Scanner{matched}.read(std::span{found});
    return found;
  }

  const Graph* graph_;
  Context* context_;
  Nodes nodes_;
};

}  // namespace detail

/// The node of each id, as the ids were imported. It reads all the store's ids, so ask for many at once. Temporary
/// files go to `scratch`, or to the system's folder for them.
inline std::vector<NodeId> find_nodes(const Graph& graph, std::span<const std::string> ids,
                                      const std::filesystem::path& scratch = {}) {
  detail::Context context{{64_MiB, false}, 1};
  context.scratch = scratch.empty() ? std::filesystem::temp_directory_path() : scratch;
  return detail::NodeList{graph, context}.find(ids);
}

}  // namespace capsule
