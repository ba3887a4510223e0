// Which tables make a graph of several types, and what their columns are for. It is plain data, and mirrors the file
// that docs/schema.md describes. A column is named by its heading, in any letter case, or by its number from 1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <capsule/io/import/options.hpp>

namespace capsule {

/// Where a table's rows are, and how they were saved.
struct TableInput {
  std::vector<std::filesystem::path> files{};  ///< Each is a file, a folder of parts, or a pattern such as "day*.csv".
  std::string table{};                         ///< Its name, if the file is a database.
  /// Its separator, header, decimal mark, order of dates, first id, encoding, the label that means none, and any
  /// Arrow streams. The schema names the columns. What is left empty is as in the import's own options.
  TableOptions options{};
  std::optional<float> missing{};        ///< Replaces empty, NaN and infinite features, which are otherwise an error.
  bool missing_as_mean = false;          ///< Replaces them by their column's mean.
  std::optional<Normalize> normalize{};  ///< Nothing: nodes are normalised as the import says, and edges are not.

  [[nodiscard]] bool empty() const { return files.empty(); }
};

/// A column that holds the ids of one type of node.
struct KeyColumn {
  std::string column{};
  std::string type{};

  bool operator==(const KeyColumn&) const = default;
};

enum class Direction : std::uint8_t {
  both,        ///< The reverse is a relation of its own, named rev_NAME.
  forward,     ///< Messages flow from source to target only.
  undirected,  ///< One relation holds both directions. Its ends are of one type.
};

/// Entries as in `TableOptions::feature_columns`. Nothing: all the columns that have no other use.
using FeatureColumns = std::optional<std::vector<std::string>>;

/// A type of node, with a row for each. With no input, its nodes are the ids that other tables name.
struct NodeSchema {
  std::string name{};
  TableInput input{};  ///< A table, or an array or a sparse matrix of features.
  std::string id{};    ///< Empty: a column headed as ids are, or as keys to it. "none": the rows count from 0.
  FeatureColumns features{};
  /// Each is a relation named NAME_COLUMN from this type to the key's, with its reverse. An empty cell is no edge.
  std::vector<KeyColumn> keys{};
  std::string weight{};              ///< Of the edges of its keys.
  std::vector<std::string> label{};  ///< One column, or one for each amount or flag.
  std::string split{};
  std::vector<std::filesystem::path> labels{};  ///< An array, or a table of ids that has the columns of `label`.
  std::vector<std::filesystem::path> splits{};  ///< In place of `split`: a file as in `GraphFiles::splits`.
  /// In place of either: the nodes of each split, as an array of ids or a table with a column of them.
  std::vector<std::filesystem::path> train{};
  std::vector<std::filesystem::path> val{};
  std::vector<std::filesystem::path> test{};
  /// A column of dates or numbers: when each node came to be. Or KEY.COLUMN, a column of the row that a key names.
  std::string time{};
};

/// A table with a row for each edge. It is one relation, of its own name, unless a column names each row's.
struct EdgeSchema {
  std::string name{};
  TableInput input{};  ///< A table, an array of pairs, or a sparse matrix. Arrays need no columns to be named.
  KeyColumn source{};
  KeyColumn target{};
  FeatureColumns features{};
  std::string weight{};
  std::string relation{};
  Direction direction = Direction::both;
  std::vector<std::string> label{};
  std::string split{};
  std::string time{};  ///< As for nodes, where the columns of its ends serve as keys.
};

/// Labels, and perhaps a split, for some nodes of one type.
struct ExampleSchema {
  TableInput input{};
  KeyColumn node{};
  std::vector<std::string> label{};
  std::string split{};
  std::string time{};  ///< As for nodes. Each row is then an example, and a node may come many times.
};

/// Types and relations are numbered in the order in which they stand here. At most one table has labels.
struct GraphSchema {
  static constexpr std::size_t most_columns = 65'536;  ///< That it names, in all.

  std::vector<NodeSchema> nodes{};
  std::vector<EdgeSchema> edges{};
  std::optional<ExampleSchema> examples{};
};

}  // namespace capsule
