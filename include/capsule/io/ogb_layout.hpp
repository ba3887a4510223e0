// A node-level data set of the Open Graph Benchmark, as its download unpacks: raw/ holds gzipped CSV files with no
// header, or two .npz files; each folder of split/ holds one split.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/array_set.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/edge_arrays.hpp>
#include <capsule/io/import_splits.hpp>
#include <capsule/io/layout.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/text/number_file.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {
namespace ogb {

struct CsvFile : NumberFile {
  /// STEM.csv.gz, which has a checksum; or else STEM.csv.
  CsvFile(const fs::path& folder, std::string_view stem) : NumberFile{folder / fmt::format("{}.csv.gz", stem)} {
    if (const fs::path plain = folder / path.stem(); !is_there(path) && is_there(plain)) path = plain;
  }
};

inline fs::path raw_folder(const fs::path& source) {
  const fs::path given = plain_path(source);
  return given.filename() == "raw" ? given : given / "raw";
}

inline Error several_graphs(std::string_view name) {
  return {fmt::format("{} lists several graphs", name),
          "give one graph, as in an ogbn data set; or many as text, with graph-label and no node-label"};
}

inline std::uint64_t count_in(const CsvFile& file) {
  Context probe{{2 * longest_line, false}, 1};  // Its own, because the counts say what budget the import needs.
  std::int64_t count = -1;
  file.scan<std::int64_t>(1, probe, [&](std::span<const std::int64_t> counts) {
    if (std::exchange(count, counts.front()) != -1 || counts.size() > 1) throw several_graphs(file.name());
  });
  if (count < 0) throw damaged_input(file.name(), "it holds no count");
  return static_cast<std::uint64_t>(count);
}

struct Edges : CsvFile {
  std::uint64_t count;

  [[nodiscard]] std::uint64_t size() const { return count; }

  void read(const EdgeSink& sink, Context& context) const {
    EdgeChunker out{sink, context.arena};
    const std::uint64_t found = scan<std::int64_t>(2, context, [&](std::span<const std::int64_t> ends) {
      for (std::size_t i = 0; i < ends.size(); i += 2) out.push(ends[i], ends[i + 1]);
    });
    out.flush();
    if (found != count)
      throw damaged_input(name(), fmt::format("it has {} edges, and num-edge-list says {}", found, count));
  }
};

struct Features : CsvFile {
  std::size_t nodes;
  std::size_t columns = is_there(path) ? count_columns() : 0;

  [[nodiscard]] std::size_t rows() const { return nodes; }
  [[nodiscard]] std::size_t width() const { return columns; }
  void read(const FeatureSink& sink, Context& context) const { scan<float>(columns, context, sink); }
};

struct Classes : CsvFile {
  std::size_t columns = is_there(path) ? count_columns() : 0;

  void describe(GraphOutline& outline) const { outline.label_width = std::max<std::size_t>(columns, 1); }

  void read(const LabelSink& sink, Context& context) const {
    if (is_there(path) && scan<float>(columns, context, sink.take) == 0) throw damaged_input(name(), "it has 0 labels");
  }
};

class Splits {
 public:
  /// Several are counted in the order of their names.
  Splits(const fs::path& root, const LayoutQuery& query) {
    std::vector<fs::path> folders;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{root / "split", ignored}) {
      if (entry.is_directory(ignored) && !entry.path().filename().string().starts_with('.'))
        folders.push_back(entry.path());
    }
    std::ranges::sort(folders);
    if (query.split_index != 0 && query.split_index >= folders.size()) {
      throw Error{
          fmt::format("--split-index is {}, but {} holds {} splits", query.split_index, root.string(), folders.size()),
          "count them from 0"};
    }
    if (!folders.empty()) folder_ = folders[query.split_index];
    if (folders.size() > 1)
      query.context.notice(fmt::format("taking the split {}; --split-index picks another", name()));
  }

  [[nodiscard]] std::string name() const { return folder_.string(); }

  void read(const SplitSink& sink, Context& context) const {
    if (folder_.empty()) return;
    for (const Split split : every_split) {
      sink(split, {});  // A split that is given empty is still given.
      const CsvFile file{folder_, split == Split::val ? "valid" : name_of(split)};
      file.scan<std::int64_t>(1, context, [&](std::span<const std::int64_t> ids) { sink(split, ids); });
    }
  }

 private:
  fs::path folder_;
};

inline Layout binary_layout(const fs::path& raw, const ArraySet& data, const LayoutQuery& query) {
  if (const Array counts = data.get("num_nodes_list"); counts.size != 1) throw several_graphs(counts.name());
  const DenseFeatures features{data.get("node_feat")};
  const EdgeArrays edges{data.get("edge_index")};
  for (const auto& [name, found] : {std::pair{"num_nodes_list", features.rows()}, {"num_edges_list", edges.size()}}) {
    const std::uint64_t said = sizes_in(data.get(name), 1, "the count of one graph").front();
    if (said != found)
      throw damaged_input(data.path().string(), fmt::format("its {} says {}, not {}", name, said, found));
  }
  std::optional<Array> labels;
  if (is_there(raw / "node-label.npz")) labels = ArraySet{raw / "node-label.npz"}.get("node_label");
  return {edges, features, Labels{labels, features.rows()}, Splits{raw.parent_path(), query}, query.context};
}

}  // namespace ogb

inline std::optional<Layout> find_ogb(const LayoutQuery& query) {
  const fs::path raw = ogb::raw_folder(query.source);
  if (is_there(raw / "data.npz")) {
    const ArraySet data{raw / "data.npz"};
    if (data.find({"num_nodes_list"})) return ogb::binary_layout(raw, data, query);
  }
  if (!is_there(ogb::CsvFile{raw, "num-node-list"}.path)) return std::nullopt;
  const ogb::CsvFile edges{raw, "edge"};
  const ogb::Features features{{raw, "node-feat"}, ogb::count_in({raw, "num-node-list"})};
  if (features.width() == 0 && is_there(features.path)) throw damaged_input(features.name(), "it is empty");
  return Layout{ogb::Edges{edges, ogb::count_in({raw, "num-edge-list"})}, features, ogb::Classes{{raw, "node-label"}},
                ogb::Splits{raw.parent_path(), query}, query.context};
}

}  // namespace capsule::detail
