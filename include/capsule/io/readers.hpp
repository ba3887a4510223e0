// Makes a store from files, in the layouts of docs/import.md. Needs zlib and nlohmann JSON.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <utility>

#include <capsule/io/array_layouts.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/graph_files.hpp>
#include <capsule/io/graphsaint_layout.hpp>
#include <capsule/io/igb_layout.hpp>
#include <capsule/io/import.hpp>
#include <capsule/io/importer.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/ogb_graphs_layout.hpp>
#include <capsule/io/ogb_layout.hpp>
#include <capsule/io/reddit_layout.hpp>
#include <capsule/io/table_folder.hpp>
#include <capsule/io/tu_layout.hpp>

namespace capsule {

/// Recognises the layout of `source`, a folder or an .npz, by the files or arrays in it. A text file is taken for
/// edges.
inline ImportReport import_graph(const std::filesystem::path& source, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  const detail::LayoutQuery query{source, options.split_index, importer.context()};
  for (const auto find : {detail::find_tu, detail::find_ogb_graphs}) {
    if (const auto layout = find(query, importer)) return importer.run(*layout);
  }
  for (const auto find : {detail::find_ogb, detail::find_reddit, detail::find_graphsaint, detail::find_igb}) {
    if (const auto layout = find(query)) return importer.run(*layout);
  }
  std::optional<GraphFiles> files;
  if (detail::kind_of(source) == detail::FileKind::text) {
    files = {.edges = {source}};
  } else {
    files = detail::find_tables(source, importer.context());
  }
  if (files) return importer.run(detail::FileSet{*files, importer}.layout());
  const detail::Layout layout = detail::array_layout(query);
  return importer.run(layout);
}

inline ImportReport import_graph(const GraphFiles& files, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  return importer.run(detail::FileSet{files, importer}.layout());
}

}  // namespace capsule
