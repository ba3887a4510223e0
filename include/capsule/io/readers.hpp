// Makes a store from files, in the layouts of docs/import.md. Needs the libraries of capsule::readers.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include <capsule/io/archive/unpack.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/datasets/graphsaint.hpp>
#include <capsule/io/datasets/igb.hpp>
#include <capsule/io/datasets/named_arrays.hpp>
#include <capsule/io/datasets/ogb.hpp>
#include <capsule/io/datasets/ogb_graphs.hpp>
#include <capsule/io/datasets/table_folder.hpp>
#include <capsule/io/datasets/tu.hpp>
#include <capsule/io/import.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/schema/graph_schema.hpp>

namespace capsule {
namespace detail {

inline ImportReport import_source(const fs::path& source, const fs::path& store, ImportOptions options) {
  const bool adds_reverses = !options.undirected && options.like.empty() && ogb::lists_edges_once(source);
  options.undirected = options.undirected || adds_reverses;
  Importer importer{store, options};
  if (adds_reverses)
    importer.context().notice("OGB's loader adds this graph's reverse edges, so `ImportOptions::undirected` is on");

  const DatasetQuery query{source, options.split_index, importer.context(), importer.takes_edge_features()};
  for (const auto find : {find_tu, find_ogb_graphs, find_graphsaint}) {
    if (const auto dataset = find(query, importer)) return importer.run(*dataset, dataset->outline);
  }
  for (const auto find : {find_ogb, find_reddit, find_igb}) {
    if (const auto dataset = find(query)) return importer.run(*dataset, dataset->outline);
  }
  const auto files = !is_there(source) || kind_of(source) == FileKind::text ? GraphFiles{.edges = {source}}
                                                                            : find_tables(source, query.context);
  if (files) return FileSet{*files, importer}.run();
  const Dataset dataset = ArrayDataset{query}.find();
  return importer.run(dataset, dataset.outline);
}

inline ImportReport import_archive(const fs::path& archive, const fs::path& store, ImportOptions options) {
  const Stopwatch watch;
  std::optional<Importer> unpacker{std::in_place, store, options};  // It refuses a wrong option or store at once.
  const Unpacked folder{archive, store, unpacker->context()};
  if (options.monitor.log)
    options.monitor.log = [&folder, log = options.monitor.log](std::string_view line) { log(folder.renamed(line)); };
  try {
    const fs::path source = folder.fill(unpacker->context());
    const Traffic unpacking = unpacker->context().traffic();
    unpacker.reset();
    ImportReport report = import_source(source, store, options);
    report.traffic.bytes_read += unpacking.bytes_read;
    report.traffic.bytes_written += unpacking.bytes_written;
    report.seconds = watch.seconds();
    return report;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    throw folder.renamed(error);
  }
}

}  // namespace detail

/// Recognises the layout of `source`, a folder, an .npz or an archive, by the files or arrays in it. A text file is
/// taken for edges.
inline ImportReport import_graph(const std::filesystem::path& source, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  return detail::Unpacked::is_needed_for(source) ? detail::import_archive(source, store, options)
                                                 : detail::import_source(source, store, options);
}

inline ImportReport import_graph(const GraphFiles& files, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::Importer importer{store, options};
  return detail::FileSet{files, importer}.run();
}

/// Makes a typed store from the tables of `schema`.
ImportReport import_graph(const GraphSchema& schema, const std::filesystem::path& store,
                          const ImportOptions& options = {});

}  // namespace capsule
