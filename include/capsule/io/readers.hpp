// Makes a store from files, in the layouts of docs/import.md. Needs the libraries of capsule::readers.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <capsule/io/archive/unpack.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/datasets/graphsaint.hpp>
#include <capsule/io/datasets/igb.hpp>
#include <capsule/io/datasets/interactions.hpp>
#include <capsule/io/datasets/named_arrays.hpp>
#include <capsule/io/datasets/ogb.hpp>
#include <capsule/io/datasets/ogb_graphs.hpp>
#include <capsule/io/datasets/ogb_typed.hpp>
#include <capsule/io/datasets/table_folder.hpp>
#include <capsule/io/datasets/triples.hpp>
#include <capsule/io/datasets/tu.hpp>
#include <capsule/io/held_out_links.hpp>
#include <capsule/io/import.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/lowering.hpp>
#include <capsule/io/schema/schema_import.hpp>
#include <capsule/io/sqlite/draft.hpp>

namespace capsule {
namespace detail {

/// A draft that fails leaves no store to print it from, and the remedy may be to edit it.
inline ImportReport import_draft(const GraphSchema& draft, Importer& importer) {
  try {
    return TypedImport{draft, importer}.run();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    importer.context().notice(
        "this schema was drafted from the database's keys; it may be saved as a .toml, edited and imported:\n\n" +
        importer.record_of({.schema = draft}));
    throw;
  }
}

/// `unpacked` is the archive that `source` came from, if any.
inline ImportReport import_source(const fs::path& source, const fs::path& store, ImportOptions options,
                                  const Unpacked* unpacked = nullptr) {
  const bool adds_reverses = !options.undirected && options.like.empty() && ogb::lists_edges_once(source);
  options.undirected = options.undirected || adds_reverses;
  FileImporter importer{store, options};
  if (adds_reverses)
    importer.context().notice("OGB's loader adds this graph's reverse edges, so `ImportOptions::undirected` is on");

  importer.done().dataset = source;
  if (unpacked != nullptr) importer.note_archive(unpacked->archive(), unpacked->path());
  if (!importer.like() || importer.like()->is_typed()) {
    if (const auto draft = find_database(source, options, importer.context())) return import_draft(*draft, importer);
    auto schema = find_typed_ogb(source, options, importer.context());
    if (!schema) schema = find_triples(source, importer);
    if (schema) return TypedImport{*schema, importer}.run();
  }
  if (is_folder(source) && importer.like() && importer.like()->is_typed())
    return TypedImport{schema_in_folder(source, *importer.like()), importer}.run();

  const DatasetQuery query{source, options.split_index, importer.context(), importer.takes_edge_features()};
  for (const auto find : {find_tu, find_ogb_graphs, find_graphsaint}) {
    if (const auto dataset = find(query, importer)) return importer.run(*dataset, dataset->outline);
  }
  for (const auto find : {find_ogb, find_reddit, find_igb}) {
    if (const auto dataset = find(query)) return importer.run(*dataset, dataset->outline);
  }
  auto files = !is_there(source) || kind_of(source) == FileKind::text ? GraphFiles{.edges = {source}}
                                                                      : find_interactions(source, importer);
  if (!files) files = find_tables(source, query.context);
  if (files && unpacked == nullptr) importer.done().dataset.clear();
  if (files) return import_files(*files, importer);
  const Dataset dataset = ArrayDataset{query}.find();
  return importer.run(dataset, dataset.outline);
}

/// With a `schema`, whose paths lead through the archive, its layout is not looked for.
inline ImportReport import_archive(const fs::path& archive, const fs::path& store, ImportOptions options,
                                   SchemaFile* schema = nullptr) {
  const Stopwatch watch;
  std::optional<Importer> unpacker{std::in_place, store, options};  // It refuses a wrong option or store at once.
  const Unpacked folder{archive, store, unpacker->context()};
  for (auto* const hear : {&options.monitor.log, &options.monitor.info}) {
    if (*hear) *hear = [&folder, given = *hear](std::string_view line) { given(folder.renamed(line)); };
  }
  try {
    const fs::path source = folder.fill(unpacker->context());
    const Traffic unpacking = unpacker->context().traffic();
    unpacker.reset();
    if (schema != nullptr) move_paths(schema->schema, options, archive, folder.path());
    ImportReport report = schema != nullptr ? import_schema(schema->schema, store, options, schema->places, &folder)
                                            : import_source(source, store, options, &folder);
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

inline ImportReport import_path(const fs::path& source, const fs::path& store, const ImportOptions& options) {
  return Unpacked::is_needed_for(source) ? import_archive(source, store, options)
                                         : import_source(source, store, options);
}

/// What the caller gives overrules the top of the file.
inline ImportReport import_schema_file(const fs::path& path, const fs::path& store, ImportOptions options) {
  SchemaFile file = read_schema_file(path);
  forget_filler_if_given(file.options, options);
  fill_in(options, file.options);
  if (!file.dataset.empty()) {
    if (file.schema.nodes.empty() && file.schema.edges.empty()) return import_path(file.dataset, store, options);
    require(file.typed && Unpacked::is_needed_for(file.dataset), path.string() + " has both a data set and tables",
            "keep one of the two, unless the data set is an archive that holds the tables");
    return import_archive(file.dataset, store, options, &file);
  }
  if (!file.typed) return import_untyped(file, store, options);
  require(file.files.adjacency.size() + file.files.series.size() + file.files.coordinates.size() == 0,
          path.string() + ": a store with types has no adjacency, series or coordinates", "remove that key");
  return import_schema(file.schema, store, options, file.places);
}

}  // namespace detail

/// Recognises the layout of `source`, a folder, an .npz, an archive or a database, by what is in it. A table is
/// taken for edges, and a .toml for a schema.
inline ImportReport import_graph(const std::filesystem::path& source, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  return detail::has_ending(source, ".toml") ? detail::import_schema_file(source, store, options)
                                             : detail::import_path(source, store, options);
}

inline ImportReport import_graph(const GraphFiles& files, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  detail::FileImporter importer{store, options};
  return detail::import_files(files, importer);
}

/// Makes a typed store from the tables of `schema`.
inline ImportReport import_graph(const GraphSchema& schema, const std::filesystem::path& store,
                                 const ImportOptions& options = {}) {
  return detail::import_schema(schema, store, options);
}

/// As TOML: the schema of the import that made the store. It throws if the store is older than schemas.
inline std::string schema_text(const Graph& graph) {
  std::string text = detail::ImportSettings::of(graph).schema;
  detail::require(!text.empty(), graph.path().string() + " has no schema, since an earlier release made it",
                  "import it again");
  return text;
}

}  // namespace capsule
