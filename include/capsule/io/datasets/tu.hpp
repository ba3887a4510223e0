// A data set of many graphs from the TUDataset collection (Morris et al., 2020): DS_A.txt has the edges, and
// DS_graph_indicator.txt each node's graph, both counted from 1. The other files have a row for each node, edge
// or graph.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/coded_features.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/text/number_file.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {
namespace tu {

struct Files {
  std::string prefix;  // The folder, and "DS_".

  [[nodiscard]] NumberFile operator[](std::string_view part) const {
    return NumberFile{fmt::format("{}{}.txt", prefix, part)};
  }

  static std::optional<Files> in(const fs::path& folder) {
    constexpr std::string_view ending = "graph_indicator.txt";
    std::optional<Files> found;
    for (const fs::path& file : paths_in(folder)) {
      const std::string path = file.string();
      if (!path.ends_with(ending) || file.filename().string().starts_with('.')) continue;
      if (found) throw Error{fmt::format("{} holds several TU data sets", folder.string()), "give each its own folder"};
      found = Files{path.substr(0, path.size() - ending.size())};
    }
    return found;
  }
};

inline GraphCounts sizes_in(const NumberFile& indicator, Context& context) {
  const auto count_runs = [&](GraphCounts::Push push) {
    std::int64_t graph = 0;
    std::int64_t size = 0;
    indicator.for_each_row<std::int64_t>(1, context, [&](std::span<const std::int64_t> row) {
      if (row[0] < std::max<std::int64_t>(graph, 1)) {
        throw RowFault{
            fmt::format("it names graph {}, where graph {} or later is due", row[0], std::max<std::int64_t>(graph, 1)),
            "count graphs from 1, and list the nodes graph by graph"};
      }
      if (row[0] > graph + 1) {
        throw RowFault{fmt::format("it names graph {}, so graph {} has no node", row[0], graph + 1),
                       "number the graphs with no gaps, and list the nodes graph by graph"};
      }
      if (row[0] != graph && graph != 0) push(std::exchange(size, 0));
      graph = row[0];
      ++size;
    });
    if (size == 0) throw damaged_input(indicator.name(), "it is empty");
    push(size);
  };
  return {indicator.name(), context, count_runs};
}

inline EdgePart edges_in(const NumberFile& file, std::size_t nodes) {
  const auto read = [=](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena};
    file.for_each_row<std::int64_t>(2, context, [&](std::span<const std::int64_t> ends) {
      for (const std::int64_t node : ends) {
        if (node >= 1 && std::cmp_less_equal(node, nodes)) continue;
        throw RowFault{fmt::format("it names node {}, but there are only the nodes 1 to {}", node, nodes),
                       "count nodes from 1, and give each a line in the graph indicator"};
      }
      out.push(ends[0] - 1, ends[1] - 1);
    });
    out.flush();
  };
  const std::size_t longest_row = 2 * std::to_string(nodes).size() + 3;
  return {file.name(), Entry::whole_file(file.path).bytes / longest_row, false, read};
}

/// From each column's lowest label to its highest.
inline std::vector<CodeRange> ranges_in(const NumberFile& labels, std::size_t columns, Context& context) {
  std::vector<CodeRange> ranges(columns);
  if (columns == 0) return ranges;
  labels.for_each_row<double>(columns, context, [&](std::span<const double> row) {
    for (std::size_t column = 0; column < columns; ++column) {
      const std::int64_t code = code_in(row[column]);
      auto& [lowest, count] = ranges[column];
      const std::int64_t highest = count == 0 ? code : std::max(code, lowest + static_cast<std::int64_t>(count) - 1);
      lowest = count == 0 ? code : std::min(lowest, code);
      count = static_cast<std::size_t>(highest - lowest) + 1;
      if (count > widest_features) {
        throw RowFault{fmt::format("the labels run from {} to {}, too many to give each a feature", lowest, highest),
                       "number them closely, or give them as attributes"};
      }
    }
  });
  return ranges;
}

/// Of the nodes, or of the edges.
inline CodedFeatures features_in(const Files& files, Over over, std::size_t count, Importer& importer) {
  const NumberFile attributes = files[over == Over::edges ? "edge_attributes" : "node_attributes"];
  const NumberFile labels = files[over == Over::edges ? "edge_labels" : "node_labels"];
  const std::size_t columns = labels.columns_if_there(importer.context());
  const std::optional<Graph>& like = importer.like();
  return {over,
          count,
          attributes,
          attributes.columns_if_there(importer.context()),
          labels,
          like ? follow_code_ranges(*like, over, labels, columns) : ranges_in(labels, columns, importer.context())};
}

inline std::int64_t class_in(double label) {
  if (const auto whole = whole_number(label)) return *whole;
  throw RowFault{fmt::format("the class {} is not an integer", label), "mend it, or say `LabelKind::numbers`"};
}

inline std::vector<std::string> classes_in(const NumberFile& file, Context& context) {
  std::set<std::int64_t> values;
  file.for_each_row<double>(1, context, [&](std::span<const double> row) {
    if (!std::isnan(row[0])) values.insert(class_in(row[0]));
    if (values.size() > most_class_names)
      throw RowFault{fmt::format("there are more than {} different labels", most_class_names),
                     "say `LabelKind::numbers`"};
  });
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), [](std::int64_t value) { return std::to_string(value); });
  return names;
}

/// Each label as its place among the `names`.
inline void read_classes(const NumberFile& file, std::span<const std::string> names, const FeatureSink& sink,
                         Context& context) {
  std::map<std::string_view, float> classes;
  for (const std::string& name : names) classes.emplace(name, static_cast<float>(classes.size()));
  file.for_each_row<double>(1, context, [&](std::span<const double> row) {
    if (std::isnan(row[0])) return sink(std::array{std::numeric_limits<float>::quiet_NaN()});
    const auto found = classes.find(std::to_string(class_in(row[0])));
    if (found != classes.end()) return sink({&found->second, 1});
    throw RowFault{fmt::format("the earlier store has no class {}", row[0]),
                   "write nan for no label, or import afresh, without `ImportOptions::like`"};
  });
}

/// One column of classes is renumbered, since data sets write them as -1 and 1, or from 1.
inline LabelPart labels_in(const Files& files, Importer& importer) {
  const std::optional<Graph>& like = importer.like();
  NumberFile file = files["graph_labels"];
  std::optional<LabelKind> kind = importer.options().label_kind;  // With that of `like`.
  if (const NumberFile amounts = files["graph_attributes"]; is_there(amounts.path)) {
    if (!kind && !is_there(file.path)) kind = LabelKind::numbers;
    if (kind == LabelKind::numbers || !is_there(file.path)) {
      file = amounts;
    } else {
      importer.context().notice(
          fmt::format("{} is not used; `LabelKind::numbers` takes it for the labels", amounts.name()));
    }
  }
  const std::size_t columns = file.columns_if_there(importer.context());
  if (columns == 1 && !kind) kind = LabelKind::classes;
  std::vector<std::string> names;  // Empty: the labels are numbers as they stand.
  if (kind == LabelKind::classes && columns <= 1 && like && like->classes() != 0) {
    names = label_names(*like);
    while (names.size() < like->classes()) names.push_back(std::to_string(names.size()));
  } else if (kind == LabelKind::classes && columns == 1) {
    names = classes_in(file, importer.context());
  }
  const auto read = [=](const FeatureSink& sink, Context& context) {
    if (columns == 0) return;
    if (!names.empty()) return read_classes(file, names, sink, context);
    file.scan<float>(columns, context, sink);
  };
  return {file.name(), std::max<std::size_t>(columns, 1), read, kind, names};
}

}  // namespace tu

inline std::optional<Dataset> find_tu(const DatasetQuery& query, Importer& importer) {
  auto found = tu::Files::in(query.source);
  if (!found) found = tu::Files::in(query.source / "raw");
  if (!found) return std::nullopt;
  const tu::Files& files = *found;
  require(query.split_index == 0,
          fmt::format("`ImportOptions::split_index` is {}, but {} holds no splits", query.split_index,
                      query.source.string()),
          "draw another split with `ImportOptions::seed`");
  query.context.budget.require(least_import_bytes(1), "to import these graphs");

  const GraphCounts sizes = tu::sizes_in(files["graph_indicator"], query.context);
  Dataset dataset{query.context};
  dataset.set_graphs(sizes, 1);
  dataset.set_edges(tu::edges_in(files["A"], sizes.total));
  const CodedFeatures features = tu::features_in(files, Over::nodes, sizes.total, importer);
  dataset.set_features(features.width() == 0 ? no_features(sizes.total) : features.part());
  dataset.set_labels(tu::labels_in(files, importer));

  Inventory inventory{query.source};
  inventory.use("graphs", files["graph_indicator"].path);
  inventory.use("edges", files["A"].path);
  if (query.takes_edge_features && (is_there(files["edge_attributes"].path) || is_there(files["edge_labels"].path))) {
    const std::uint64_t edges = files["A"].scan<std::int64_t>(2, query.context, [](auto /*ends*/) {});
    const CodedFeatures of_edges = tu::features_in(files, Over::edges, edges, importer);
    dataset.set_edge_features(of_edges.part());
    inventory.use("edge features", of_edges.numbers.path);
    inventory.use("edge features", of_edges.codes.path);
  }
  inventory.use("features", features.numbers.path);
  inventory.use("features", features.codes.path);
  inventory.use("labels", fs::path{dataset.outline.labels_name});
  inventory.tell(query.context);
  return dataset;
}

}  // namespace capsule::detail
