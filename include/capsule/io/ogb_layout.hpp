// A node-level data set of the Open Graph Benchmark, as its download unpacks: raw/ holds gzipped CSV files with no
// header, or two .npz files; each folder of split/ holds one split.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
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
#include <capsule/io/line_reader.hpp>
#include <capsule/io/node_arrays.hpp>

namespace capsule::detail {
namespace ogb {

struct CsvFile {
  /// STEM.csv.gz, which has a checksum; or else STEM.csv.
  CsvFile(const fs::path& folder, std::string_view stem) : path{folder / fmt::format("{}.csv.gz", stem)} {
    if (const fs::path plain = folder / path.stem(); !is_there(path) && is_there(plain)) path = plain;
  }
  [[nodiscard]] std::string name() const { return path.string(); }

  fs::path path;
};

inline Error several_graphs(std::string_view name) {
  return {fmt::format("{} lists several graphs", name), "import a data set of one graph, such as an ogbn one"};
}

inline std::uint64_t count_in(const CsvFile& file) {
  LineProbe probe{file.path, ','};
  const std::int64_t count = probe.lines.next_line() ? probe.lines.integer() : -1;
  if (count < 0) throw damaged_input(file.name(), "it holds no count");
  if (probe.lines.next_line()) throw several_graphs(file.name());
  return static_cast<std::uint64_t>(count);
}

struct Edges : CsvFile {
  std::uint64_t count;

  [[nodiscard]] std::uint64_t size() const { return count; }

  void read(const EdgeSink& sink, Context& context) const {
    EdgeChunker out{sink, context.arena};
    std::uint64_t found = 0;
    for (LineReader lines{path, ',', context}; lines.next_line(); ++found) {
      const std::int64_t source = lines.integer();
      out.push(source, lines.integer());
      lines.expect_end("give each edge a source and a target");
    }
    out.flush();
    if (found != count)
      throw damaged_input(name(), fmt::format("it has {} edges, and num-edge-list says {}", found, count));
  }
};

class Features : public CsvFile {
 public:
  Features(const fs::path& raw, std::size_t nodes) : CsvFile{raw, "node-feat"}, nodes_{nodes} {
    if (!is_there(path)) {
      throw Error{fmt::format("{} has no features of its nodes", raw.string()),
                  "add node-feat.csv, with a line for each node; a 1 on each will do"};
    }
    LineProbe probe{path, ','};
    if (probe.lines.next_line()) width_ = 1 + static_cast<std::size_t>(std::ranges::count(probe.lines.rest(), ','));
  }

  [[nodiscard]] std::size_t rows() const { return nodes_; }
  [[nodiscard]] std::size_t width() const { return width_; }

  void read(const FeatureSink& sink, Context& context) const {
    Chunker<float> out{sink, context.arena};
    for (LineReader lines{path, ',', context}; lines.next_line();) {
      for (std::size_t column = 0; column < width_; ++column) out.push(static_cast<float>(lines.real()));
      lines.expect_end("give every line as many as the first");
    }
    out.flush();
  }

 private:
  std::size_t nodes_;
  std::size_t width_ = 0;
};

struct Classes : CsvFile {
  void read(const LabelSink& sink, Context& context) const {
    if (!is_there(path)) return;
    Chunker<std::int64_t> out{sink, context.arena};
    LineReader lines{path, ',', context};
    if (!lines.next_line()) throw damaged_input(name(), "it has 0 labels");
    do {
      out.push(lines.integer(unlabelled));
      lines.expect_end("give each node one class");
    } while (lines.next_line());
    out.flush();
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
      Chunker<std::int64_t> out{[&](auto ids) { sink(split, ids); }, context.arena};
      const CsvFile file{folder_, split == Split::val ? "valid" : name_of(split)};
      for (LineReader lines{file.path, ',', context}; lines.next_line();) {
        out.push(lines.integer());
        lines.expect_end("give one node id on each line");
      }
      out.flush();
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
  const fs::path given = plain_path(query.source);
  const fs::path raw = given.filename() == "raw" ? given : given / "raw";
  if (is_there(raw / "data.npz")) {
    const ArraySet data{raw / "data.npz"};
    if (data.find({"num_nodes_list"})) return ogb::binary_layout(raw, data, query);
  }
  if (!is_there(ogb::CsvFile{raw, "num-node-list"}.path)) return std::nullopt;
  const ogb::CsvFile edges{raw, "edge"};
  const ogb::Features features{raw, ogb::count_in({raw, "num-node-list"})};
  return Layout{ogb::Edges{edges, ogb::count_in({raw, "num-edge-list"})}, features, ogb::Classes{{raw, "node-label"}},
                ogb::Splits{raw.parent_path(), query}, query.context};
}

}  // namespace capsule::detail
