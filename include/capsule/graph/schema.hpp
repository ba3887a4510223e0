// What a store holds: types of node, relations between them, and columns, each over nodes, edges, graphs, time steps,
// examples or the whole store. Whatever makes one store from another carries a column by what it is over, so a new
// column is declared here and nowhere else. docs/formats.md gives their elements.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/graph/events.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {

enum class Split : std::uint8_t { train, val, test };

namespace detail {

/// Examples are what the splits divide: the nodes, unless the store has many graphs, a series or times.
enum class Over : std::uint8_t { nodes, edges, graphs, steps, moments, examples, store };

enum class Form : std::uint8_t {
  rows,       // One for each, which stays as it is wherever that goes.
  node_rows,  // Likewise, with a value for each node.
  members,    // The numbers of some, ascending.
  texts,      // See names.hpp.
  structure,  // It holds places or sums, so it is made again when anything moves.
};

struct Column {
  std::string_view name;
  Over over;
  Form form = Form::rows;

  constexpr operator std::string_view() const { return name; }  // NOLINT(google-explicit-constructor)
  constexpr bool operator==(const Column& other) const { return name == other.name; }
};

namespace stored {

inline constexpr Column offsets{"offsets", Over::nodes, Form::structure};
inline constexpr Column sources{"sources", Over::edges, Form::structure};
inline constexpr Column weights{"weights", Over::edges, Form::structure};
inline constexpr Column edge_ids{"edge_ids", Over::edges};
inline constexpr Column edge_features{"edge_features", Over::edges};
inline constexpr Column edge_relations{"edge_relations", Over::edges};
inline constexpr Column relation_degrees{"relation_degrees", Over::edges, Form::structure};
inline constexpr Column strengths{"strengths", Over::nodes, Form::structure};
inline constexpr Column graph_offsets{"graph_offsets", Over::graphs, Form::structure};
inline constexpr Column features{"features", Over::nodes};
inline constexpr Column feature_offsets{"feature_offsets", Over::nodes, Form::structure};  // See sparse_features.hpp.
inline constexpr Column feature_columns{"feature_columns", Over::nodes, Form::structure};
inline constexpr Column feature_values{"feature_values", Over::nodes, Form::structure};
inline constexpr Column typed_features{"typed_features", Over::nodes, Form::structure};  // See typed_rows.hpp.
inline constexpr Column coordinates{"coordinates", Over::nodes};
inline constexpr Column origins{"origins", Over::nodes};
inline constexpr Column series{"series", Over::steps, Form::node_rows};
inline constexpr Column labels{"labels", Over::examples};
inline constexpr Column targets{"targets", Over::examples};
inline constexpr Column example_nodes{"example_nodes", Over::examples};  // These two: see events.hpp.
inline constexpr Column example_times{"example_times", Over::examples};
inline constexpr Column ids{"ids", Over::examples, Form::texts};
inline constexpr Column ids_ends{"ids_ends", Over::examples, Form::texts};
inline constexpr Column train{"train", Over::examples, Form::members};
inline constexpr Column val{"val", Over::examples, Form::members};
inline constexpr Column test{"test", Over::examples, Form::members};
inline constexpr Column feature_grid{"feature_grid", Over::store};
inline constexpr Column feature_moments{"feature_moments", Over::store};
inline constexpr Column encoding{"encoding", Over::store};
inline constexpr Column edge_encoding{"edge_encoding", Over::store};
inline constexpr Column edge_means{"edge_means", Over::store};
inline constexpr Column val_links{"val_links", Over::store, Form::structure};  // These two: see links.hpp.
inline constexpr Column test_links{"test_links", Over::store, Form::structure};
inline constexpr Column label_names{"label_names", Over::store, Form::texts};
inline constexpr Column label_names_ends{"label_names_ends", Over::store, Form::texts};

inline constexpr std::array all{offsets,
                                sources,
                                weights,
                                edge_ids,
                                edge_features,
                                strengths,
                                graph_offsets,
                                features,
                                coordinates,
                                origins,
                                series,
                                labels,
                                targets,
                                ids,
                                ids_ends,
                                train,
                                val,
                                test,
                                feature_grid,
                                feature_moments,
                                encoding,
                                edge_encoding,
                                edge_means,
                                label_names,
                                label_names_ends,
                                feature_offsets,
                                feature_columns,
                                feature_values,
                                edge_relations,
                                relation_degrees,
                                typed_features,
                                example_nodes,
                                example_times,
                                val_links,
                                test_links};

constexpr Column split(Split which) { return which == Split::train ? train : which == Split::val ? val : test; }

/// The links that the user has held out. They are no edges of the store.
constexpr Column given_links(Split which) { return which == Split::val ? val_links : test_links; }

/// Only an overlay has these: a Link for each direction of a split's held-out edges, drawn or given.
constexpr Column pairs(Split which) { return {which == Split::val ? "val_pairs" : "test_pairs", Over::store}; }

}  // namespace stored

struct Schema {
  /// Edges from the nodes of one type to those of another, or of the same.
  struct Relation {
    std::size_t source_type;
    std::size_t target_type;
    bool undirected;  // Every edge has its reverse.
  };

  /// What the splits divide.
  struct Units {
    Over over;
    std::size_t count;
    std::string_view name;     // Of one, for messages,
    std::string_view whole{};  // and of them all, unless they are the nodes.
  };

  static Units examples_in(const Bundle& store) {
    if (const auto timed = Events::read(store)) return {Over::moments, timed->example_count, "example", "times"};
    if (store.has(stored::graph_offsets))
      return {Over::graphs, store.column(stored::graph_offsets).rows - 1, "graph", "many graphs"};
    if (store.has(stored::series)) return {Over::steps, store.column(stored::series).rows, "time step", "a series"};
    return {Over::nodes, store.column(stored::offsets).rows - 1, "node"};
  }

  explicit Schema(const Bundle& store)
      : types{Types::read(store)}, events{Events::read(store)}, examples{examples_in(store)} {
    if (store.has("source_type")) node_types = {store.text("source_type"), store.text("target_type")};
    relations.push_back({0, node_types.size() - 1, store.has("undirected")});
    for (Column column : stored::all) {
      // A series is its own label, and leaves the names to the nodes.
      if (column.over == Over::examples)
        column.over = examples.over == Over::steps && column.form != Form::members ? Over::nodes : examples.over;
      if (column.over == Over::moments && column.form == Form::texts) column.over = Over::nodes;
      if (store.has(column) || (column == stored::features && (types || store.has(stored::feature_offsets))))
        columns.push_back(column);
    }
  }

  [[nodiscard]] bool has(Column column) const { return std::ranges::count(columns, column) != 0; }

  std::vector<std::string> node_types{""};  // An only type has no name.
  std::vector<Relation> relations;
  std::shared_ptr<const Types> types;    // Null, unless the store is typed.
  std::shared_ptr<const Events> events;  // Null, unless it has times.
  Units examples;
  std::vector<Column> columns;  // Those that open_rows() gives. None is over "examples", but over what those are.
};

}  // namespace detail
}  // namespace capsule
