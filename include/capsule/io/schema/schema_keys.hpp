// The keys of a schema's file. Each is listed once, beside its member, and reading, writing and filling in what was
// left out are all walks along these lists. A walk takes several objects of one type, and shows `visit(key,
// members...)` the same member of each.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/schema/graph_schema.hpp>

namespace capsule::detail {

/// Where a schema's tables and keys stand, for messages.
struct SchemaPlaces {
  std::string file{};                                       // Empty: it was made in code.
  std::map<std::string, std::size_t, std::less<>> lines{};  // Of "nodes.account", and of "nodes.account keys".

  [[nodiscard]] std::string of(const std::string& title, std::string_view key = {}) const {
    auto line = lines.find(fmt::format("{} {}", title, key));
    if (line == lines.end()) line = lines.find(title);
    return line == lines.end() ? fmt::format("[{}]", title)
                               : fmt::format("{}, line {}: [{}]", file, line->second, title);
  }
};

/// All that a file says. It also describes the import of a store with no types, from tables or from a data set.
struct SchemaFile {
  GraphSchema schema{};
  ImportOptions options{};
  bool typed = true;
  std::filesystem::path dataset{};
  GraphFiles files{};  // Those that are no type's and no relation's.
  SchemaPlaces places{};
};

inline std::string title_of(const NodeSchema& nodes) { return "nodes." + nodes.name; }
inline std::string title_of(const EdgeSchema& edges) { return "edges." + edges.name; }
inline std::string title_of(const ExampleSchema& /*examples*/) { return "examples"; }

/// How a table was saved.
void walk_format(const auto& visit, auto&... table) {
  visit("separator", table.separator...);
  visit("header", table.header...);
  visit("decimal", table.decimal...);
  visit("dates", table.dates...);
  visit("encoding", table.encoding...);
  visit("first_id", table.first_id...);
  visit("unlabelled", table.unlabelled...);
}

/// The flags that name columns. A typed schema's tables name their own.
void walk_columns(const auto& visit, auto&... table) {
  visit("source_column", table.source_column...);
  visit("target_column", table.target_column...);
  visit("source_type", table.source_type...);
  visit("target_type", table.target_type...);
  visit("weight_column", table.weight_column...);
  visit("relation_column", table.relation_column...);
  visit("time_column", table.time_column...);
  visit("id_column", table.id_column...);
  visit("label_column", table.label_columns...);
  visit("edge_label_column", table.edge_label_columns...);
  visit("split_column", table.split_column...);
  visit("feature_columns", table.feature_columns...);
  visit("edge_feature_columns", table.edge_feature_columns...);
}

/// The key of a flag that names a column, and is not among those that a source `takes`. Empty if there is none.
inline std::string_view named_columns_but(std::initializer_list<std::string_view> takes, const TableOptions& given) {
  std::string_view found;
  const auto note = [&](std::string_view key, const auto& value) {
    if (!value.empty() && std::ranges::count(takes, key) == 0) found = key;
  };
  walk_columns(note, given);
  return found;
}

inline void refuse_columns_but(std::initializer_list<std::string_view> takes, const TableOptions& given,
                               const std::filesystem::path& source) {
  const std::string_view key = named_columns_but(takes, given);
  require(key.empty(), fmt::format("{} is given, and {} says itself what its columns are", key, source.string()),
          "leave it out; to change that, edit the store's schema and import it");
}

/// What is done to features. The file spells the second key as missing = "mean".
void walk_preparation(const auto& visit, auto&... each) {
  visit("missing", each.missing...);
  visit("missing_as_mean", each.missing_as_mean...);
  visit("normalize", each.normalize...);
}

/// What holds for the whole store, wherever it stands.
void walk_store(const auto& visit, auto&... options) {
  visit("task", options.label_kind...);
  visit("split", options.split...);
  visit("split_at", options.split_at...);
  visit("frozen_at", options.frozen_at...);
  visit("val_edges", options.val_edges...);
  visit("test_edges", options.test_edges...);
  visit("split_index", options.split_index...);
  visit("seed", options.seed...);
  visit("feature_type", options.feature_type...);
  visit("feature_layout", options.feature_layout...);
}

template <class Table>
struct Keys;

template <>
struct Keys<ImportOptions> {
  static void walk(const auto& visit, auto&... options) {
    visit("like", options.like...);
    visit("undirected", options.undirected...);
    visit("edge_ids", options.edge_ids...);
    visit("gap", options.gap...);
    walk_store(visit, options...);
    walk_preparation(visit, options...);
    walk_format(visit, options.table...);
    walk_columns(visit, options.table...);
  }
};

template <>
struct Keys<SchemaFile> {
  static void walk(const auto& visit, auto&... file) {
    visit("typed", file.typed...);
    visit("dataset", file.dataset...);
    visit("adjacency", file.files.adjacency...);
    visit("series", file.files.series...);
    visit("coordinates", file.files.coordinates...);
    Keys<ImportOptions>::walk(visit, file.options...);
  }
};

template <>
struct Keys<TableInput> {
  static void walk(const auto& visit, auto&... input) {
    visit("files", input.files...);
    visit("table", input.table...);
    walk_format(visit, input.options...);
    walk_preparation(visit, input...);
  }
};

template <>
struct Keys<NodeSchema> {
  static void walk(const auto& visit, auto&... nodes) {
    Keys<TableInput>::walk(visit, nodes.input...);
    visit("id", nodes.id...);
    visit("time", nodes.time...);
    visit("features", nodes.features...);
    visit("keys", nodes.keys...);
    visit("weight", nodes.weight...);
    visit("label", nodes.label...);
    visit("split", nodes.split...);
    visit("labels", nodes.labels...);
    visit("splits", nodes.splits...);
    visit("train", nodes.train...);
    visit("val", nodes.val...);
    visit("test", nodes.test...);
  }
};

template <>
struct Keys<EdgeSchema> {
  static void walk(const auto& visit, auto&... edges) {
    Keys<TableInput>::walk(visit, edges.input...);
    visit("source", edges.source...);
    visit("target", edges.target...);
    visit("time", edges.time...);
    visit("relation", edges.relation...);
    visit("direction", edges.direction...);
    visit("features", edges.features...);
    visit("weight", edges.weight...);
    visit("label", edges.label...);
    visit("split", edges.split...);
  }
};

template <>
struct Keys<ExampleSchema> {
  static void walk(const auto& visit, auto&... examples) {
    Keys<TableInput>::walk(visit, examples.input...);
    visit("node", examples.node...);
    visit("time", examples.time...);
    visit("label", examples.label...);
    visit("split", examples.split...);
  }
};

/// Those that lie under `from` come to lie under `to`.
inline void move_paths(GraphSchema& schema, ImportOptions& options, const std::filesystem::path& from,
                       const std::filesystem::path& to) {
  const std::string start = (std::filesystem::absolute(from) / "").string();
  const auto move = [&]<class Value>(std::string_view /*key*/, Value& value) {
    if constexpr (std::same_as<Value, std::vector<std::filesystem::path>>) {
      for (std::filesystem::path& path : value) {
        const std::string whole = std::filesystem::absolute(path).string();
        if (whole.starts_with(start)) path = to / whole.substr(start.size());
      }
    }
  };
  walk_store(move, options);
  for (NodeSchema& nodes : schema.nodes) Keys<NodeSchema>::walk(move, nodes);
  for (EdgeSchema& edges : schema.edges) Keys<EdgeSchema>::walk(move, edges);
  if (schema.examples) Keys<ExampleSchema>::walk(move, *schema.examples);
}

/// A visitor of three: a value that is still the default takes another.
inline constexpr auto take_if_unset = [](std::string_view /*key*/, auto& value, const auto& unset, const auto& other) {
  if (value == unset) value = other;
};

/// Gives `own` what it leaves out and `other` has.
template <class Table>
void fill_in(Table& own, const Table& other) {
  const Table unset{};
  Keys<Table>::walk(take_if_unset, own, unset, other);
}

/// A number and the mean are two answers to one question, so one that is given hides both.
void forget_filler_if_given(auto& other, const auto& own) {
  if (!own.missing && !own.missing_as_mean) return;
  other.missing.reset();
  other.missing_as_mean = false;
}

/// What the file calls the values of a type, as the flags do.
template <class T>
using Word = std::pair<std::string_view, T>;

constexpr auto words_for(char /*tag*/) {
  return std::to_array<Word<char>>(
      {{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"bar", '|'}, {"blank", ' '}, {"point", '.'}});
}

constexpr auto words_for(DateOrder /*tag*/) {
  return std::to_array<Word<DateOrder>>({{"dmy", DateOrder::day_first}, {"mdy", DateOrder::month_first}});
}

constexpr auto words_for(Direction /*tag*/) {
  using enum Direction;
  return std::to_array<Word<Direction>>({{"both", both}, {"forward", forward}, {"undirected", undirected}});
}

constexpr auto words_for(LabelKind /*tag*/) {
  using enum LabelKind;
  return std::to_array<Word<LabelKind>>({{"classification", classes}, {"regression", numbers}, {"multilabel", flags}});
}

constexpr auto words_for(Normalize /*tag*/) {
  using enum Normalize;
  return std::to_array<Word<Normalize>>({{"none", none}, {"standard", standard}, {"rows", rows}});
}

constexpr auto words_for(FeatureType /*tag*/) {
  using enum FeatureType;
  return std::to_array<Word<FeatureType>>({{"float32", float32}, {"float16", float16}, {"int8", int8}});
}

constexpr auto words_for(FeatureLayout /*tag*/) {
  using enum FeatureLayout;
  return std::to_array<Word<FeatureLayout>>({{"auto", automatic}, {"dense", dense}, {"sparse", sparse}});
}

template <class T>
concept Worded = std::same_as<T, char> || std::is_enum_v<T>;

}  // namespace capsule::detail
