// Between files with flags and schemas. Flags that call for types are lowered to a schema, after the same guesses as in
// any import; and the schema that an untyped store keeps is turned back into files and flags.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/held_out_links.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/schema/schema_reader.hpp>
#include <capsule/io/schema/typed_import.hpp>

namespace capsule::detail {

/// One table of edges, among nodes of one type or of two.
class FlagsAsSchema {
 public:
  FlagsAsSchema(const GraphFiles& files, Importer& importer)
      : context_{&importer.context()}, clues_{importer.table_settings()} {
    if (!is_table(files.edges)) throw needs_table_of_edges();
    context_->budget.require(least_import_bytes(1), "to import this graph");
    add_edges(files.edges);
    if (!files.features.empty()) add_features(files.features, files.labels.empty() || files.labels == files.features);
    if (!files.labels.empty() && files.labels != files.features) add_labels(files.labels);
    const auto labelled = std::ranges::find_if(schema.nodes, has_labels);
    require(labelled != schema.nodes.end() || names_none(settings().label_columns),
            "`TableOptions::label_columns` is given, but no table of nodes has labels",
            "name one with `GraphFiles::labels`, or say `TableOptions::edge_label_columns`");
    if (table_of_links(schema) != nullptr) schema.edges.front().split = settings().split_column;
    if (files.splits.empty()) return;
    require(labelled != schema.nodes.end(), "`GraphFiles::splits` is for nodes, and none has a label",
            "for edges, name a column of their table with `TableOptions::split_column`");
    labelled->splits = files.splits;
    labelled->split = settings().split_column;
  }

  GraphSchema schema;

 private:
  static bool names_none(const std::vector<std::string>& names) {
    return names.empty() || (names.size() == 1 && names.front() == "none");
  }

  [[nodiscard]] const TableSettings& settings() const { return clues_.settings; }

  void add_edges(const std::vector<fs::path>& files) {
    TableSettings& flags = clues_.settings;
    const EdgeTable table{files, flags, *context_};
    if (flags.source_type.empty()) {
      table.require_one_type();
      flags.source_type = flags.target_type = "node";
    }
    EdgeSchema& edges = schema.edges.emplace_back(table.as_read());
    edges.name = "edge";
    edges.input.files = files;
    edges.source.type = flags.source_type;
    edges.target.type = flags.target_type;
    if (!names_none(flags.edge_feature_columns)) edges.features = flags.edge_feature_columns;
    edges.relation = flags.relation_column;
    edges.time = flags.time_column;
    edges.label = flags.edge_label_columns;
    if (!edges.label.empty()) edges.split = flags.split_column;
    if (edges.label.empty() && edges.time.empty() && flags.source_type == flags.target_type)
      edges.direction = Direction::forward;

    flags.source_column = table.heading(0);
    flags.target_column = table.heading(1);
    clues_.types = NodeTypes{flags};
    clues_.ends = table.first_ends();
    schema.nodes.push_back({.name = flags.source_type});
    if (clues_.types) schema.nodes.push_back({.name = flags.target_type});
  }

  NodeSchema& type_of(const NodeTable* one, const fs::path& file) {
    if (!clues_.types) return schema.nodes.front();
    const auto type = one != nullptr && one->id ? one->id->type() : clues_.types.of_file(file);
    const std::vector<std::string>& names = clues_.types.names();
    require(
        type.has_value(),
        fmt::format("{}: it is not clear whether its rows are of the type {} or {}", file.string(), names[0], names[1]),
        fmt::format("give each type a table, and head its ids '{}_id' or '{}_id'; or write a schema", names[0],
                    names[1]));
    return schema.nodes.at(*type);
  }

  void add_features(const std::vector<fs::path>& paths, bool may_have_labels) {
    if (!is_table(paths)) {
      for (const fs::path& path : paths) type_of(nullptr, path).input.files.push_back(path);
      return;
    }
    const auto open = [&, this](std::span<const fs::path> files) {
      return NodeTable::of_features(files, clues_, !may_have_labels, *context_);
    };
    std::vector<std::string> unfound = settings().feature_columns;
    const std::vector<NodeTable> tables = open_by_type(paths, clues_.types, open);
    for (const NodeTable& one : tables) {
      NodeSchema& nodes = type_of(&one, one.table.parts().front());
      nodes.input.files =
          tables.size() == 1 ? paths : std::vector<fs::path>{one.table.parts().begin(), one.table.parts().end()};
      nodes.id = one.id ? key_for(one.table, one.id->place()) : "none";
      std::vector<std::string> own;
      for (const std::string& entry : settings().feature_columns) {
        const WantedColumn wanted{entry};
        const bool is_here = wanted.name == "*" || one.table.find(wanted.name);
        if (is_here || wanted.skipped) own.push_back(is_here ? entry : "*");
        if (is_here || entry == "none") std::erase(unfound, entry);
      }
      if (!settings().feature_columns.empty()) nodes.features = own;
      if (may_have_labels && (schema.edges.front().label.empty() || !settings().label_columns.empty()))
        nodes.label = one.keys_of(named_label_columns(one.table, settings()));
      if (!nodes.label.empty()) nodes.split = one.splits.empty() ? settings().split_column : one.split_key();
    }
    for (const std::string& entry : unfound)
      static_cast<void>(tables.front().table.choose(WantedColumn{entry}.name, "`TableOptions::feature_columns`"));
  }

  void add_labels(const std::vector<fs::path>& paths) {
    const std::optional<NodeTable> table =
        clues_.types && is_table(paths) ? std::optional{NodeTable::of_labels(paths, clues_, *context_)} : std::nullopt;
    NodeSchema& nodes = type_of(table ? &*table : nullptr, paths.front());
    nodes.labels = paths;
    nodes.label = settings().label_columns;
    nodes.split = settings().split_column;
    if (nodes.input.empty())
      nodes.id = table && table->id ? key_for(table->table, table->id->place()) : settings().id_column;
  }

  Context* context_;
  GraphClues clues_;
};

/// Whether a file is named as a table of a schema is, or as that table's first file was.
inline bool is_file_of(const fs::path& file, const auto& table) {
  const std::vector<std::string> words = words_in(file.filename().string());
  const auto names_it = [&](const std::string& word) { return singular(word) == singular(lower_case(table.name)); };
  return (!table.input.empty() && file.filename() == table.input.files.front().filename()) ||
         file.stem() == table.name || std::ranges::any_of(words, names_it);
}

/// The files that flags name, as tables of the store to be like. The rest follows from its schema.
inline GraphSchema schema_of_files(const GraphFiles& files, const TableOptions& flags, const Graph& like) {
  const GraphSchema earlier = recorded_schema(like).schema;
  const auto unclear = [&](const fs::path& file) {
    return Error{fmt::format("it is not clear which table of {} is {}", like.path().string(), file.string()),
                 "give a schema that has each table's files, or name each file after its table"};
  };
  GraphSchema schema;
  for (const fs::path& file : files.edges) {
    const auto is_its = [&](const EdgeSchema& old) { return earlier.edges.size() == 1 || is_file_of(file, old); };
    if (std::ranges::count_if(earlier.edges, is_its) != 1) throw unclear(file);
    const EdgeSchema& old = *std::ranges::find_if(earlier.edges, is_its);
    const auto end = [](const std::string& column, const KeyColumn& before) {
      return column.empty() ? KeyColumn{} : KeyColumn{column, before.type};
    };
    if (std::ranges::count(schema.edges, old.name, &EdgeSchema::name) == 0) {
      schema.edges.push_back({.name = old.name,
                              .source = end(flags.source_column, old.source),
                              .target = end(flags.target_column, old.target),
                              .weight = flags.weight_column,
                              .relation = flags.relation_column,
                              .label = flags.edge_label_columns,
                              .split = old.label.empty() && &old != table_of_links(earlier) ? "" : flags.split_column,
                              .time = flags.time_column});
    }
    std::ranges::find(schema.edges, old.name, &EdgeSchema::name)->input.files.push_back(file);
  }
  const auto with_files =
      std::ranges::count_if(earlier.nodes, [](const NodeSchema& nodes) { return !nodes.input.empty(); });
  std::vector<fs::path> left = files.features;
  for (std::size_t type = 0; const NodeSchema& old : earlier.nodes) {
    NodeSchema& nodes = schema.nodes.emplace_back(NodeSchema{.name = old.name, .id = flags.id_column});
    const auto is_its = [&](const fs::path& file) {
      return !old.input.empty() && (with_files == 1 || is_file_of(file, old));
    };
    std::ranges::copy_if(left, std::back_inserter(nodes.input.files), is_its);
    std::erase_if(left, is_its);
    if (types_of(like)->labelled != type++) continue;
    if (files.labels != files.features) nodes.labels = files.labels;
    nodes.splits = files.splits;
    nodes.label = flags.label_columns;
    nodes.split = flags.split_column;
    if (earlier.examples && !nodes.labels.empty())
      schema.examples = {.input = {std::exchange(nodes.labels, {})},
                         .label = std::exchange(nodes.label, {}),
                         .split = flags.split_column};
  }
  if (!left.empty()) throw unclear(left.front());
  require(!labels_edges(like) || (files.labels.empty() && files.splits.empty()),
          like.path().string() + " has its labels on edges", "give labels and splits as columns of their table");
  require(types_of(like)->labelled || (files.labels.empty() && files.splits.empty()),
          like.path().string() + " has no labels, so it is not clear of which type these are",
          "give a schema that has them under their type");
  return schema;
}

/// The tables of the store to be like, with the files of the same names in `folder`.
inline GraphSchema schema_in_folder(const fs::path& folder, const Graph& like) {
  GraphSchema schema = recorded_schema(like).schema;
  const auto move = [&](std::vector<fs::path>& files) {
    for (fs::path& file : files) file = folder / plain_path(file).filename();
  };
  const auto move_table = [&](auto& table) {
    TableInput input{table.input.files, table.input.table, {.encoding = table.input.options.encoding}};
    move(input.files);
    table.input = input;
  };
  for (NodeSchema& nodes : schema.nodes) {
    move_table(nodes);
    if (!nodes.labels.empty() && !is_there(folder / nodes.labels.front().filename())) nodes.label.clear();
    for (auto* const files : {&nodes.labels, &nodes.splits, &nodes.train, &nodes.val, &nodes.test}) {
      move(*files);
      std::erase_if(*files, [](const fs::path& file) { return !is_there(file); });  // New data need not have labels.
    }
  }
  std::ranges::for_each(schema.edges, move_table);
  if (schema.examples) move_table(*schema.examples);
  if (schema.examples && !is_there(schema.examples->input.files.front())) schema.examples.reset();
  return schema;
}

inline ImportReport import_files(const GraphFiles& files, Importer& importer) {
  const TableOptions& flags = importer.given().table;
  const bool follows_types = importer.like() && importer.like()->is_typed();
  if (!follows_types && !calls_for_types(flags)) return FileSet{files, importer}.run();
  require(files.adjacency.size() + files.series.size() + files.coordinates.size() == 0,
          "a store with types has no adjacency, series or coordinates",
          "give a table with `GraphFiles::edges`, and leave those out");
  const GraphSchema schema =
      follows_types ? schema_of_files(files, flags, *importer.like()) : FlagsAsSchema{files, importer}.schema;
  return TypedImport{schema, importer}.run();
}

/// For a schema that says typed = false, as FileSet records it.
inline ImportReport import_untyped(const SchemaFile& file, const fs::path& store, ImportOptions options) {
  const GraphSchema& schema = file.schema;
  const std::string& name = file.places.file;
  GraphFiles files = file.files;
  TableOptions& flags = options.table;
  TableOverrides own;
  const auto take = [&](const TableInput& input, std::vector<fs::path>& paths, TableOptions& format) {
    for (const fs::path& path : input.files) paths.push_back(input.table.empty() ? path : path / input.table);
    format = {.separator = input.options.separator, .header = input.options.header, .decimal = input.options.decimal};
    const TableInput rest{input.files, input.table, format};
    require(toml_lines(input) == toml_lines(rest),
            name + ": with typed = false, a table has no settings but separator, header and decimal",
            "move the others to the top");
  };
  const auto is_typed = [](const NodeSchema& nodes) {
    return nodes.keys.size() + nodes.train.size() + nodes.val.size() + nodes.test.size() + nodes.time.size() != 0;
  };
  require(schema.nodes.size() <= 2 && schema.edges.size() <= 1 && std::ranges::none_of(schema.nodes, is_typed) &&
              std::ranges::all_of(schema.edges,
                                  [](const EdgeSchema& edges) {
                                    return edges.relation.empty() && edges.label.empty() && edges.time.empty();
                                  }) &&
              (!schema.examples || schema.examples->time.empty()),
          name + " has more than a store with no types can hold", "remove typed = false");

  for (const NodeSchema& nodes : schema.nodes) {
    take(nodes.input, files.features, own.features);
    files.labels.insert(files.labels.end(), nodes.labels.begin(), nodes.labels.end());
    files.splits.insert(files.splits.end(), nodes.splits.begin(), nodes.splits.end());
    own.features.id_column = nodes.id;
    own.features.split_column = nodes.split;
    if (nodes.features)
      flags.feature_columns = nodes.features->empty() ? std::vector<std::string>{"none"} : *nodes.features;
    if (!nodes.label.empty()) flags.label_columns = nodes.label;
  }
  if (schema.examples) {
    take(schema.examples->input, files.labels, own.labels);
    own.labels.id_column = schema.examples->node.column;
    own.labels.split_column = schema.examples->split;
    flags.label_columns = schema.examples->label;
  }
  if (schema.nodes.size() == 1 && files.labels.empty() && flags.label_columns.empty()) flags.label_columns = {"none"};
  for (const EdgeSchema& edges : schema.edges) {
    take(edges.input, files.edges, own.edges);
    flags.source_column = edges.source.column;
    flags.target_column = edges.target.column;
    flags.source_type = edges.source.type;
    flags.target_type = edges.target.type;
    flags.weight_column = edges.weight.empty() && !edges.source.column.empty() ? "none" : edges.weight;
    if (edges.features && !edges.features->empty()) flags.edge_feature_columns = *edges.features;
    options.undirected = options.undirected || edges.direction != Direction::forward;
  }
  require(!files.edges.empty() || !files.adjacency.empty(), name + " names no file of edges",
          "add one; a graph that a program gave from memory can only be imported by that program");
  FileImporter importer{store, options};
  return FileSet{files, importer, FileSet::Parts::all, {}, own}.run();
}

}  // namespace capsule::detail
