// A data set of many graphs from the TUDataset collection (Morris et al., 2020): DS_A.txt has the edges, and
// DS_graph_indicator.txt each node's graph, both counted from 1. The other files have a row for each node, edge
// or graph.
#pragma once

#include <algorithm>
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
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/coded_features.hpp>
#include <capsule/io/datasets/graph_counts.hpp>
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
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{folder, ignored}) {
      const std::string path = entry.path().string();
      if (!path.ends_with(ending) || entry.path().filename().string().starts_with('.')) continue;
      if (found) throw Error{fmt::format("{} holds several TU data sets", folder.string()), "give each its own folder"};
      found = Files{path.substr(0, path.size() - ending.size())};
    }
    return found;
  }
};

inline GraphCounts sizes_in(const NumberFile& indicator, Context& context) {
  const auto count_runs = [&](const GraphCounts::Push& push) {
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

struct Edges : NumberFile {
  std::size_t nodes;

  /// As if every line were of the longest kind.
  [[nodiscard]] std::uint64_t size() const {
    return Entry::whole_file(path).bytes / (2 * std::to_string(nodes).size() + 3);
  }

  void read(const EdgeSink& sink, Context& context) const {
    EdgeChunker out{sink, context.arena};
    for_each_row<std::int64_t>(2, context, [&](std::span<const std::int64_t> ends) {
      for (const std::int64_t node : ends) {
        if (node >= 1 && std::cmp_less_equal(node, nodes)) continue;
        throw RowFault{fmt::format("it names node {}, but there are only the nodes 1 to {}", node, nodes),
                       "count nodes from 1, and give each a line in the graph indicator"};
      }
      out.push(ends[0] - 1, ends[1] - 1);
    });
    out.flush();
  }
};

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

/// One column of classes is renumbered, since data sets write them as -1 and 1, or from 1.
class GraphLabels {
 public:
  GraphLabels(const Files& files, Importer& importer)
      : file_{files["graph_labels"]}, kind_{importer.options().label_kind} {
    const std::optional<Graph>& like = importer.like();
    if (!kind_ && like && like->outputs() != 0) kind_ = like->label_kind();
    if (const NumberFile amounts = files["graph_attributes"]; is_there(amounts.path)) {
      if (!kind_ && !is_there(file_.path)) kind_ = LabelKind::numbers;
      if (kind_ == LabelKind::numbers || !is_there(file_.path)) {
        file_ = amounts;
      } else {
        importer.context().notice(
            fmt::format("{} is not used; `LabelKind::numbers` takes it for the labels", amounts.name()));
      }
    }
    columns_ = file_.columns_if_there(importer.context());
    if (columns_ == 1 && !kind_) kind_ = LabelKind::classes;
    if (kind_ != LabelKind::classes || columns_ > 1) return;
    if (like && like->classes() != 0) {
      names_ = label_names(*like);
      while (names_.size() < like->classes()) names_.push_back(std::to_string(names_.size()));
    } else if (columns_ != 0) {
      find_classes(importer.context());
    }
  }

  [[nodiscard]] std::string name() const { return file_.name(); }

  void describe(GraphOutline& outline) const {
    outline.label_width = std::max<std::size_t>(columns_, 1);
    outline.label_kind = kind_;
    outline.label_names = names_;
  }

  void read(const LabelSink& sink, Context& context) const {
    if (columns_ == 0) return;
    if (names_.empty()) return static_cast<void>(file_.scan<float>(columns_, context, sink.take));
    std::map<std::string_view, float> classes;
    for (const std::string& name : names_) classes.emplace(name, static_cast<float>(classes.size()));
    Chunker<float> out{sink.take, context.arena};
    file_.for_each_row<double>(1, context, [&](std::span<const double> row) {
      if (std::isnan(row[0])) return out.push(std::numeric_limits<float>::quiet_NaN());
      const auto found = classes.find(std::to_string(class_in(row[0])));
      if (found != classes.end()) return out.push(found->second);
      throw RowFault{fmt::format("the earlier store has no class {}", row[0]),
                     "write nan for no label, or import afresh, without `ImportOptions::like`"};
    });
    out.flush();
  }

 private:
  static constexpr std::size_t most_classes = std::size_t{1} << 14U;

  static std::int64_t class_in(double label) {
    if (const auto whole = whole_number(label)) return *whole;
    throw RowFault{fmt::format("the class {} is not an integer", label), "mend it, or say `LabelKind::numbers`"};
  }

  void find_classes(Context& context) {
    std::set<std::int64_t> values;
    file_.for_each_row<double>(1, context, [&](std::span<const double> row) {
      if (!std::isnan(row[0])) values.insert(class_in(row[0]));
      if (values.size() > most_classes)
        throw RowFault{fmt::format("there are more than {} different labels", most_classes),
                       "say `LabelKind::numbers`"};
    });
    for (const std::int64_t value : values) names_.push_back(std::to_string(value));
  }

  NumberFile file_;
  std::optional<LabelKind> kind_;
  std::size_t columns_ = 0;
  std::vector<std::string> names_;  // Empty: the labels are numbers as they stand.
};

}  // namespace tu

inline std::optional<Dataset> find_tu(const DatasetQuery& query, Importer& importer) {
  auto found = tu::Files::in(query.source);
  if (!found) found = tu::Files::in(query.source / "raw");
  if (!found) return std::nullopt;
  const tu::Files& files = *found;
  if (query.split_index != 0) {
    throw Error{fmt::format("`ImportOptions::split_index` is {}, but {} holds no splits", query.split_index,
                            query.source.string()),
                "draw another split with `ImportOptions::seed`"};
  }
  query.context.budget.require(least_import_bytes(1), "to import these graphs");

  const GraphCounts sizes = tu::sizes_in(files["graph_indicator"], query.context);
  Dataset dataset{query.context};
  dataset.set_graphs(sizes, 1);
  dataset.set_edges(tu::Edges{files["A"], sizes.total()});
  const CodedFeatures features = tu::features_in(files, Over::nodes, sizes.total(), importer);
  features.width() == 0 ? dataset.set_features(NoFeatures{sizes.total()}) : dataset.set_features(features);
  const tu::GraphLabels labels{files, importer};
  dataset.set_labels(labels);

  Inventory inventory{query.source};
  inventory.use("graphs", files["graph_indicator"].path);
  inventory.use("edges", files["A"].path);
  if (query.takes_edge_features && (is_there(files["edge_attributes"].path) || is_there(files["edge_labels"].path))) {
    const std::uint64_t edges = files["A"].scan<std::int64_t>(2, query.context, [](auto /*ends*/) {});
    const CodedFeatures of_edges = tu::features_in(files, Over::edges, edges, importer);
    dataset.set_edge_features(of_edges);
    inventory.use("edge features", of_edges.numbers.path);
    inventory.use("edge features", of_edges.codes.path);
  }
  inventory.use("features", features.numbers.path);
  inventory.use("features", features.codes.path);
  inventory.use("labels", fs::path{labels.name()});
  inventory.tell(query.context);
  return dataset;
}

}  // namespace capsule::detail
