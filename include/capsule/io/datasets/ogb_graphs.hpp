// A graph-property data set of the Open Graph Benchmark, as text. It has the files of a node-level one, but
// num-node-list and num-edge-list have a row for each graph, and edges count nodes from 0 within their graph.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/coded_features.hpp>
#include <capsule/io/datasets/ogb.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {
namespace ogb {

/// How many values each of the nine features of an atom may take, and each of the three of a bond.
inline constexpr std::array<std::size_t, 9> atom_code_sizes{119, 5, 12, 12, 10, 6, 6, 2, 2};
inline constexpr std::array<std::size_t, 3> bond_code_sizes{5, 6, 2};

inline bool has_many_graphs(const fs::path& raw, Context& context) {
  const CsvFile sizes{raw, "num-node-list", context};
  if (!is_there(sizes.path)) return false;
  if (is_there(CsvFile::path_of(raw, "graph-label"))) return true;
  if (is_there(CsvFile::path_of(raw, "node-label"))) return false;
  return trimmed(text_head(sizes.path, context)).find_first_of("\r\n") != std::string_view::npos;
}

inline GraphCounts counts_in(const CsvFile& file, std::string_view things, std::int64_t least, Context& context) {
  const auto copy = [&](GraphCounts::Push push) {
    const std::uint64_t rows = file.for_each_row<std::int64_t>(1, context, [&](std::span<const std::int64_t> row) {
      if (row[0] < least)
        throw RowFault{fmt::format("a graph has {} {}", row[0], things), fmt::format("give each {} or more", least)};
      push(row[0]);
    });
    if (rows == 0) throw damaged_input(file.name(), "it holds no count");
  };
  return {file.name(), context, copy};
}

inline EdgePart graph_edges(const CsvFile& file, const GraphCounts& nodes, const GraphCounts& edges) {
  const auto read = [=](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena};
    Scanner node_counts{nodes.counts};
    Scanner edge_counts{edges.counts};
    std::size_t begun = 0;
    std::int64_t first_node = 0;
    std::int64_t graph_nodes = 0;
    std::int64_t edges_left = 0;
    const std::uint64_t found = file.for_each_row<std::int64_t>(2, context, [&](std::span<const std::int64_t> ends) {
      for (; edges_left == 0; ++begun) {
        if (edge_counts.done()) return;  // Too many, which is told when all are counted.
        first_node += graph_nodes;
        graph_nodes = node_counts.read<std::int64_t>();
        edges_left = edge_counts.read<std::int64_t>();
      }
      --edges_left;
      for (const std::int64_t node : ends) {
        if (node >= 0 && node < graph_nodes) continue;
        throw RowFault{
            fmt::format("it names node {}, but graph {} has only the nodes 0 to {}", node, begun - 1, graph_nodes - 1),
            "count nodes from 0 within each graph, and check num-edge-list"};
      }
      out.push(first_node + ends[0], first_node + ends[1]);
    });
    out.flush();
    require_edges(file, found, edges.total);
  };
  return {file.name(), edges.total, false, read};
}

/// None, unless every row is codes of these sizes.
inline std::vector<CodeRange> ranges_in(const NumberFile& file, std::size_t columns, std::span<const std::size_t> sizes,
                                        Context& context) {
  if (columns != sizes.size()) return {};
  std::vector<CodeRange> ranges;
  ranges.reserve(columns);
  for (const std::size_t size : sizes) ranges.push_back({0, size});
  bool fit = true;
  file.for_each_row<double>(columns, context, [&](std::span<const double> row) {
    for (std::size_t column = 0; column < columns; ++column)
      fit = fit && ranges[column].place_of(whole_number(row[column]).value_or(-1));
  });
  return fit ? ranges : std::vector<CodeRange>{};
}

/// As amounts, codes would put carbon halfway between boron and nitrogen.
inline CodedFeatures graph_features(const NumberFile& file, Over over, std::size_t count, Importer& importer) {
  const bool are_bonds = over == Over::edges;
  const std::size_t columns = file.columns_if_there(importer.context());
  CodedFeatures features{over, count, file, columns, file, {}};
  if (const std::optional<Graph>& like = importer.like(); !like) {
    features.ranges = ranges_in(
        file, columns, are_bonds ? std::span<const std::size_t>{bond_code_sizes} : atom_code_sizes, importer.context());
  } else if (!code_ranges_of(*like, over).empty()) {
    features.ranges = follow_code_ranges(*like, over, file, columns);
  }
  if (features.ranges.empty()) return features;
  features.number_columns = 0;
  importer.context().notice(fmt::format("{}: its {} columns are taken for {} codes, and stored one-hot as {} features",
                                        file.name(), columns, are_bonds ? "bond" : "atom", features.width()));
  return features;
}

/// Several columns are as many tasks, even if no graph happens to have two ones.
inline LabelKind kind_of_tasks(const CsvFile& file, Context& context) {
  LabelKind kind = LabelKind::flags;
  file.scan<float>(file.columns, context, [&](std::span<const float> values) {
    const auto is_flag = [](float value) { return std::isnan(value) || value == 0 || value == 1; };
    if (!std::ranges::all_of(values, is_flag)) kind = LabelKind::numbers;
  });
  return kind;
}

}  // namespace ogb

inline std::optional<Dataset> find_ogb_graphs(const DatasetQuery& query, Importer& importer) {
  Context& context = query.context;
  if (!ogb::has_many_graphs(ogb::raw_folder(query.source), context)) return std::nullopt;
  context.budget.require(least_import_bytes(1), "to import these graphs");

  ogb::Files files{query};
  const GraphCounts nodes = ogb::counts_in(files.csv("sizes", "num-node-list"), "nodes", 1, context);
  const GraphCounts edges = ogb::counts_in(files.csv("sizes", "num-edge-list"), "edges", 0, context);
  if (edges.graphs != nodes.graphs)
    throw damaged_input(edges.name,
                        fmt::format("it lists {} graphs, and num-node-list {}", edges.graphs, nodes.graphs));
  const EdgePart ends = ogb::graph_edges(files.csv("edges", "edge"), nodes, edges);
  const CodedFeatures features =
      ogb::graph_features(files.csv("features", "node-feat"), Over::nodes, nodes.total, importer);
  const ogb::CsvFile label_file = files.csv("labels", "graph-label");
  LabelPart labels = ogb::labels_in(label_file);
  if (labels.width > 1 && (!importer.like() || importer.like()->outputs() == 0))
    labels.kind = ogb::kind_of_tasks(label_file, context);
  Dataset dataset{ends, features.part(), labels, files.splits(true), context};
  dataset.set_graphs(nodes, 0);
  if (query.takes_edge_features && edges.total != 0)
    dataset.set_edge_features(
        ogb::graph_features(files.csv("edge features", "edge-feat"), Over::edges, edges.total, importer).part());
  files.inventory().tell(context);
  return dataset;
}

}  // namespace capsule::detail
