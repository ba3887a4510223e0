// A data set of one graph from the Open Graph Benchmark: gzipped CSV files with no header, or two .npz files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/ogb_files.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {
namespace ogb {

inline Error several_graphs(std::string_view name) {
  return {fmt::format("{} lists several graphs", name),
          "give one graph, as in an ogbn data set; or many as text, with graph-label and no node-label"};
}

inline std::uint64_t count_in(const CsvFile& file, const Context& context) {
  Context probe{{2 * longest_line, false}, 1};  // Its own, because the counts say what budget the import needs.
  probe.encoding = context.encoding;
  std::int64_t count = -1;
  file.scan<std::int64_t>(1, probe, [&](std::span<const std::int64_t> counts) {
    if (std::exchange(count, counts.front()) != -1 || counts.size() > 1) throw several_graphs(file.name());
  });
  if (count < 0) throw damaged_input(file.name(), "it holds no count");
  return static_cast<std::uint64_t>(count);
}

/// Two texts cannot be scanned in step, so the weights wait in scratch.
inline std::optional<Extent> weights_in(const CsvFile& file, std::uint64_t edges, Context& context) {
  if (!is_there(file.path)) return std::nullopt;
  context.budget.require(least_import_bytes(1), "to import this graph");
  Appender out{PagedFile::scratch(context)};
  const std::uint64_t found = file.scan<float>(1, context, [&](std::span<const float> values) { out.append(values); });
  if (found == edges) return out.finish();
  throw damaged_input(file.name(), fmt::format("it has {} weights, and num-edge-list says {}", found, edges));
}

inline void require_edges(const CsvFile& file, std::uint64_t found, std::uint64_t count) {
  if (found != count)
    throw damaged_input(file.name(), fmt::format("it has {} edges, and num-edge-list says {}", found, count));
}

inline EdgePart edges_in(const CsvFile& file, std::uint64_t count, const std::optional<Extent>& weights) {
  const auto read = [=](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena, weights.has_value()};
    std::optional<Scanner> waiting{weights};
    const std::uint64_t found = file.scan<std::int64_t>(2, context, [&](std::span<const std::int64_t> ends) {
      for (std::size_t i = 0; i < ends.size(); i += 2)
        out.push(ends[i], ends[i + 1], waiting && !waiting->done() ? waiting->read<float>() : 1);
    });
    out.flush();
    require_edges(file, found, count);
  };
  return {file.name(), count, weights.has_value(), read};
}

inline FeaturePart features_in(const CsvFile& file, std::size_t rows) {
  if (file.columns == 0 && rows != 0 && is_there(file.path)) throw damaged_input(file.name(), "it is empty");
  const auto read = [file](const FeatureSink& sink, Context& context) {
    file.scan<float>(file.columns, context, sink);
  };
  return {file.name(), rows, file.columns, read};
}

inline LabelPart labels_in(const CsvFile& file) {
  const auto read = [file](const FeatureSink& sink, Context& context) {
    if (is_there(file.path) && file.scan<float>(file.columns, context, sink) == 0)
      throw damaged_input(file.name(), "it has 0 labels");
  };
  return {file.name(), std::max<std::size_t>(file.columns, 1), read};
}

inline Dataset text_dataset(Files& files, const DatasetQuery& query) {
  Context& context = query.context;
  const std::size_t nodes = count_in(files.csv("sizes", "num-node-list"), context);
  const std::uint64_t count = count_in(files.csv("sizes", "num-edge-list"), context);
  const CsvFile ends = files.csv("edges", "edge");
  const EdgePart edges = edges_in(ends, count, weights_in(files.csv("weights", "edge_weight"), count, context));
  const FeaturePart features = features_in(files.csv("features", "node-feat"), nodes);
  const LabelPart labels = labels_in(files.csv("labels", "node-label"));
  Dataset dataset{edges, features, labels, files.splits(is_there(labels.name)), context};
  if (query.takes_edge_features) dataset.set_edge_features(features_in(files.csv("edge features", "edge-feat"), count));
  return dataset;
}

inline Dataset binary_dataset(Files& files, const ArraySet& data, const DatasetQuery& query) {
  Inventory& inventory = files.inventory();
  const auto count = [&](std::string_view name) {
    const Array counts = inventory.use("sizes", data.get(name));
    if (counts.size != 1) throw several_graphs(counts.name());
    return sizes_in(counts, 1, "the count of one graph").front();
  };
  const auto check = [&](std::string_view name, std::uint64_t found) {
    if (const std::uint64_t said = count(name); said != found)
      throw damaged_input(data.path().string(), fmt::format("its {} says {}, not {}", name, said, found));
  };
  const std::size_t nodes = count("num_nodes_list");
  Dataset dataset{query.context};
  const EdgePart edges = array_edges(inventory.use("edges", data.get("edge_index")));
  dataset.set_edges(with_weights(edges, inventory.use("weights", data.find({"edge_weight"}))));
  check("num_edges_list", edges.size);
  if (const auto values = query.takes_edge_features ? data.find({"edge_feat"}) : std::nullopt)
    dataset.set_edge_features(array_edge_features(inventory.use("edge features", *values), edges.size));
  const auto features = inventory.use("features", data.find({"node_feat"}));
  dataset.set_features(features ? array_features(*features) : no_features(nodes));
  check("num_nodes_list", dataset.outline.nodes);
  const fs::path label_file = data.path().parent_path() / "node-label.npz";
  if (is_there(label_file))
    dataset.set_labels(array_labels(inventory.use("labels", ArraySet{label_file}.get("node_label")), nodes));
  dataset.set_splits(files.splits(is_there(label_file)));
  return dataset;
}

}  // namespace ogb

inline std::optional<Dataset> find_ogb(const DatasetQuery& query) {
  const fs::path raw = ogb::raw_folder(query.source);
  require(!is_there(raw / "num_nodes_dict.npz"),
          fmt::format("{} has nodes of several types, in OGB's binary form", query.source.string()),
          "save each array as an .npy, and name those in a schema");
  std::optional<ArraySet> data;
  if (is_there(raw / "data.npz")) data.emplace(raw / "data.npz");
  const bool is_binary = data && data->entries().contains("num_nodes_list");
  if (!is_binary && !is_there(ogb::CsvFile::path_of(raw, "num-node-list"))) return std::nullopt;
  ogb::Files files{query};
  Dataset dataset = is_binary ? ogb::binary_dataset(files, *data, query) : ogb::text_dataset(files, query);
  files.inventory().tell(query.context);
  return dataset;
}

}  // namespace capsule::detail
