// An Open Graph Benchmark data set with several types of node, such as ogbn-mag, as a schema. In raw/, num-node-dict
// names the types and triplet-type-list the relations. Each type counts its nodes from 0.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/ogb.hpp>
#include <capsule/io/datasets/ogb_files.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>

namespace capsule::detail {
namespace ogb {

class TypedLayout {
 public:
  explicit TypedLayout(const DatasetQuery& query)
      : context_{&query.context}, files_{query}, raw_{raw_folder(query.source)} {}

  GraphSchema take() && {
    const Rows counts = rows_of("num-node-dict", 0);
    if (counts.size() > 2) throw several_graphs(CsvFile::path_of(raw_, "num-node-dict").string());
    GraphSchema schema;
    for (const std::string& type : counts.front()) schema.nodes.push_back(nodes_of(type));
    const Rows triplets = rows_of("triplet-type-list", 3);
    for (const auto& triplet : triplets) {
      const auto is_namesake = [&](const auto& other) { return other[1] == triplet[1]; };
      const std::string whole = fmt::format("{}___{}___{}", triplet[0], triplet[1], triplet[2]);
      schema.edges.push_back({.name = std::ranges::count_if(triplets, is_namesake) == 1 ? triplet[1] : whole,
                              .input = bare(edges_in(raw_ / "relations" / whole)),
                              .source = {"1", triplet[0]},
                              .target = {"2", triplet[2]}});
    }
    files_.inventory().tell(*context_);
    return schema;
  }

 private:
  using Rows = std::vector<std::vector<std::string>>;

  static TableInput bare(const fs::path& file) {
    return {.files = {file}, .options = {.separator = ',', .header = false}};
  }

  /// Of a short file of names, which become those of folders. Any `width` will do if it is 0.
  Rows rows_of(std::string_view stem, std::size_t width) {
    const fs::path path = files_.inventory().use("types", CsvFile::path_of(raw_, stem));
    Rows rows;
    const auto keep = [&](const RowCursor& cursor, Parsed& /*out*/) {
      const auto leads_elsewhere = [](std::string_view name) {
        return name == ".." || name.find('/') != std::string_view::npos;
      };
      if ((width != 0 && cursor.row().size() != width) || std::ranges::any_of(cursor.row(), leads_elsewhere))
        throw RowFault{"it does not name types as OGB does", "download the data set again"};
      if (rows.size() == Types::most_given_relations)
        throw RowFault{fmt::format("a store holds at most {} relations", Types::most_given_relations), "import a part"};
      rows.emplace_back(cursor.row().begin(), cursor.row().end());
      return true;
    };
    context_->budget.require(least_import_bytes(1), "to import this graph");
    scan_text({path}, *context_, 1, keep, [](const Parsed&) {});
    if (rows.empty()) throw damaged_input(path.string(), "it is empty");
    return rows;
  }

  /// Only a count tells that a file with no checksum is whole.
  fs::path edges_in(const fs::path& folder) {
    const CsvFile edges = files_.open("edges", folder, "edge");
    if (edges.path.extension() != ".csv") return edges.path;
    require_edges(edges, edges.scan<std::int64_t>(2, *context_, [](auto /*ends*/) {}),
                  count_in(files_.open("sizes", folder, "num-edge-list"), *context_));
    return edges.path;
  }

  NodeSchema nodes_of(const std::string& type) {
    NodeSchema nodes{.name = type};
    const fs::path features = files_.open("features", raw_ / "node-feat" / type, "node-feat").path;
    const CsvFile labels = files_.open("labels", raw_ / "node-label" / type, "node-label");
    for (std::size_t column = 1; column <= labels.columns; ++column) nodes.label.push_back(std::to_string(column));
    if (is_there(features)) {
      nodes.input = bare(features);
      nodes.id = "none";
      if (is_there(labels.path)) nodes.labels = {labels.path};
    } else if (is_there(labels.path)) {
      nodes.input = bare(labels.path);
      nodes.id = "none";
    }
    if (!is_there(labels.path)) return nodes;
    const fs::path split = files_.chosen_split() / type;
    if (!is_there(split)) return nodes;
    nodes.train = {files_.open("splits", split, "train").path};
    nodes.val = {files_.open("splits", split, "valid").path};
    nodes.test = {files_.open("splits", split, "test").path};
    return nodes;
  }

  Context* context_;
  Files files_;
  fs::path raw_;
};

}  // namespace ogb

inline std::optional<GraphSchema> find_typed_ogb(const fs::path& source, const ImportOptions& options,
                                                 Context& context) {
  if (!is_there(ogb::CsvFile::path_of(ogb::raw_folder(source), "triplet-type-list"))) return std::nullopt;
  refuse_columns_but({}, options.table, source);
  const DatasetQuery query{source, options.split_index, context};
  return ogb::TypedLayout{query}.take();
}

}  // namespace capsule::detail
