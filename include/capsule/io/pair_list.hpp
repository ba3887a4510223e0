// Pairs of a store's nodes, to be scored or joined, from a file like one of edges.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/edge_arrays.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/edge_table.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// A table or an .npy of edges among known nodes.
class EdgeFile {
 public:
  EdgeFile(std::span<const fs::path> paths, const TableOptions& options, const Nodes& nodes, Context& context)
      : matched_{find_ids(paths, options, nodes, context), nodes, context} {}
  EdgeFile(const EdgeFile&) = delete;
  EdgeFile& operator=(const EdgeFile&) = delete;
  ~EdgeFile() = default;

  [[nodiscard]] const MatchedEdges& matched() const { return matched_; }

 private:
  EdgeIds find_ids(std::span<const fs::path> paths, const TableOptions& options, const Nodes& nodes, Context& context) {
    if (paths.size() == 1 && kind_of(paths.front()) == FileKind::npy)
      return ids_of(EdgeArrays{open_npy(paths.front())}, context);
    table_.emplace(paths, options, context).settle_header(nodes);
    return table_->ids(false);
  }

  std::optional<EdgeTable> table_;
  MatchedEdges matched_;
};

/// Source, target, source, target: at most `most` in all.
inline std::vector<NodeId> read_pairs(const Graph& graph, const fs::path& path, TableOptions options, std::size_t most,
                                      Context& context) {
  const Nodes nodes{id_map_of(graph, context), "the graph"};
  options.weight_column = "none";
  std::vector<NodeId> ends;
  const auto take = [&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
    if (ends.size() + 2 * sources.size() > most) {
      throw Error{
          fmt::format("{} has more than {} pairs, which is all that the memory budget holds", path.string(), most / 2),
          "raise --memory to 64 bytes for each"};
    }
    for (std::size_t i = 0; i < sources.size(); ++i)
      ends.insert(ends.end(), {static_cast<NodeId>(sources[i]), static_cast<NodeId>(targets[i])});
  };
  EdgeFile{std::array{path}, options, nodes, context}.matched().read({take}, context);
  if (ends.empty()) throw Error{fmt::format("{} names no pair", path.string()), "put two ids on each line"};
  return ends;
}

}  // namespace capsule::detail
