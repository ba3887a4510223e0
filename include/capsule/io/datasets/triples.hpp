// A knowledge graph: triples of a head, a relation and a tail, as N-Triples or as a table of three columns. It has one
// type of node, and each relation has its reverse. In a folder, the triples may be parted into train, valid and test;
// or N-Triples may have tables of labelled nodes beside them, as the benchmarks of Ristoski et al. (ISWC 2016) have.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/datasets/table_folder.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/ntriples.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {
namespace triples {

inline constexpr const char* entity = "entity";

inline GraphSchema schema_of(std::vector<fs::path> files) {
  return {.nodes = {{.name = entity}},
          .edges = {{.name = "triples",
                     .input = {std::move(files)},
                     .source = {"1", entity},
                     .target = {"3", entity},
                     .relation = "2"}}};
}

/// The middle column is headed as relations are; or, with no header, it has words that neither end has, and the ends
/// have some in common.
inline bool are_in(const Table& table) {
  if (table.width() != 3) return false;
  if (table.has_header())
    return is_among(plain_heading(table.name_of(1)), {"relation", "rel", "predicate", "property", "r", "p"});
  const std::array columns{table.sample(0), table.sample(1), table.sample(2)};
  const auto share = [&](std::size_t one, std::size_t other) {
    return columns.at(one).any([&](std::string_view cell) { return columns.at(other).counts.contains(cell); });
  };
  return columns[1].filled != 0 && columns[1].typed == 0 && !share(1, 0) && !share(1, 2) && share(0, 2);
}

/// The tables of a folder that are named for each split.
inline std::array<std::vector<fs::path>, 3> files_of_splits(const fs::path& folder) {
  std::array<std::vector<fs::path>, 3> files;
  for (const fs::path& path : paths_in(folder)) {
    const FileName name{path};
    if (!name.ends_in({".txt", ".tsv", ".csv", ".parquet"}) || path.filename().string().starts_with('.')) continue;
    const std::array has{name.has({"train", "training"}), name.has({"val", "valid", "validation", "dev"}),
                         name.has({"test"})};
    if (std::ranges::count(has, true) == 1)
      files.at(static_cast<std::size_t>(std::ranges::find(has, true) - has.begin())).push_back(path);
  }
  for (auto& paths : files) std::ranges::sort(paths);
  return files;
}

/// The nodes are in the first column of IRIs that is not the label, whatever else is headed 'id'.
inline void add_labels(const std::array<std::vector<fs::path>, 3>& splits, const TableOptions& given,
                       GraphSchema& schema, Context& context) {
  const Table table{splits[0], TableUse::labels_or_splits, given, context};
  std::vector<std::string> label = given.label_columns;
  if (label.empty()) {
    std::vector<std::size_t> headed = table.columns_but({});
    std::erase_if(headed,
                  [&](std::size_t column) { return !plain_heading(table.name_of(column)).starts_with("label"); });
    if (headed.size() != 1 && table.width() != 2)
      throw table.unclear("which column has the labels", "name it with `TableOptions::label_columns`");
    label = {table.name_of(headed.size() == 1 ? headed.front() : 1)};
  }
  std::string id = given.id_column;
  for (const std::size_t column : table.columns_but(std::array{table.find(label.front())})) {
    const auto is_iri = [](std::string_view cell) { return cell.find(':') != std::string_view::npos; };
    if (id.empty() && table.sample(column).all(is_iri)) id = table.name_of(column);
  }
  if (id.empty()) throw table.unclear("which column has the nodes", "name it with `TableOptions::id_column`");
  schema.nodes.front() = {.name = entity, .id = id, .train = splits[0], .val = splits[1], .test = splits[2]};
  ExampleSchema& examples = schema.examples.emplace(ExampleSchema{.node = {id, entity}, .label = label});
  for (const auto& files : splits) examples.input.files.insert(examples.input.files.end(), files.begin(), files.end());
}

inline std::optional<GraphSchema> find_in_folder(const fs::path& folder, Importer& importer) {
  const TableOptions& given = importer.given().table;
  Context& context = importer.context();
  std::vector<fs::path> files = paths_in(folder);
  const auto has_other_edges = [](const fs::path& path) {
    return FileName{path}.has({"edge", "link", "cites"}) && !is_ntriples(path);
  };
  if (ArraySet::is_in(folder) || std::ranges::any_of(files, has_other_edges)) return std::nullopt;
  std::erase_if(files, [](const fs::path& path) { return !is_ntriples(path); });
  std::ranges::sort(files, {}, Table::file_order);
  const auto splits = files_of_splits(folder);
  const bool is_rdf = !files.empty();
  if (!is_rdf) files = splits[0];
  // The first rows of a large graph may have no entity twice.
  const auto has_triples = [](const Table& table) {
    return are_in(table) || (table.width() == 3 && !table.has_header() && table.sample(1).typed == 0 &&
                             table.sample(1).counts.size() < table.sample(2).counts.size());
  };
  if (!is_rdf && (files.size() != 1 || !is_table_that(files.front(), context, has_triples))) return std::nullopt;
  require_numbered_parts(folder, files, "`GraphFiles::edges`");

  const bool has_labels = is_rdf && !splits[0].empty();
  GraphSchema schema = schema_of(files);
  EdgeSchema& edges = schema.edges.front();
  if (!given.source_column.empty()) edges.source.column = given.source_column;
  if (!given.target_column.empty()) edges.target.column = given.target_column;
  if (!given.relation_column.empty()) edges.relation = given.relation_column;
  refuse_columns_but({"source_column", "target_column", "relation_column", has_labels ? "id_column" : "",
                      has_labels ? "label_column" : ""},
                     given, folder);
  Inventory inventory{folder};
  inventory.use("edges", files);
  if (has_labels) {
    add_labels(splits, given, schema, context);
    inventory.use("labels", schema.examples->input.files);
  }
  if (!is_rdf) {
    importer.hold_out(splits[1], splits[2]);
    for (const auto& held_out : {splits[1], splits[2]}) inventory.use("held-out links", held_out);
  }
  inventory.tell(context);
  return schema;
}

}  // namespace triples

/// A lone table whose columns the user names is read as any other.
inline std::optional<GraphSchema> find_triples(const fs::path& source, Importer& importer) {
  if (is_folder(source)) return triples::find_in_folder(source, importer);
  if (!is_there(source) || !named_columns_but({}, importer.given().table).empty()) return std::nullopt;
  if (!is_ntriples(source) && !is_table_that(source, importer.context(), &triples::are_in)) return std::nullopt;
  return triples::schema_of({source});
}

}  // namespace capsule::detail
