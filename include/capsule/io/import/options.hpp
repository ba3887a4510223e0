// What an import is told, and what it tells.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrow/abi.hpp>
#include <capsule/storage/backend.hpp>

namespace capsule {

enum class Normalize : std::uint8_t {
  none,
  standard,  ///< Each column to a mean of 0 and a deviation of 1.
  rows,      ///< Each row to absolute values that add up to 1.
};

enum class FeatureLayout : std::uint8_t {
  automatic,  ///< Sparse, if a node has at least 512 features of float32, and at most a twentieth of all are not zero.
  dense,
  sparse,  ///< Only the values that are not zero are stored.
};

enum class DateOrder : std::uint8_t { day_first, month_first };

/// Fills `stream` with a new stream of a table's record batches, from the first row. An import reads a table several
/// times, one stream after another, and releases each. It calls a stream from any thread, but from one at a time.
using OpenArrowStream = std::function<void(ArrowArrayStream* stream)>;

/// How tables are read. What is left empty is told from the files. A column is named by its heading, in any
/// letter case, or by its number from 1.
struct TableOptions {
  std::string source_column{};
  std::string target_column{};
  std::string weight_column{};  ///< "none" leaves the weights out.
  std::string id_column{};      ///< "none": the rows are the nodes, in order.
  std::vector<std::string> label_columns{};
  std::string split_column{};
  /// NAME or NAME:KIND, where KIND is number, boolean, date, text, hash or list. "*" stands for all the other columns,
  /// and NAME:skip leaves one out of those.
  std::vector<std::string> feature_columns{};
  std::optional<char> separator{};  ///< A blank stands for any run of blanks and tabs.
  std::optional<bool> header{};
  std::optional<char> decimal{};  ///< '.' or ','.
  std::optional<DateOrder> dates{};
  std::optional<std::uint64_t> first_id{};  ///< The id of the first row of features that have no ids.
  std::string unlabelled{};                 ///< A label that means none, such as "unknown".
  std::string encoding{};                   ///< Of text with no byte-order mark, such as "cp1252". Empty: UTF-8.
  /// What the edges' sources count, and their targets. If they differ, user 1 and item 1 are two nodes, whose ids are
  /// "user:1" and "item:1".
  std::string source_type{};
  std::string target_type{};
  /// Of the table of edges, written as `feature_columns` are. "none" leaves out those that any other source has.
  std::vector<std::string> edge_feature_columns{};
  /// Either of these two columns of the table of edges makes a typed store, as a schema does.
  std::string relation_column{};
  std::vector<std::string> edge_label_columns{};
  /// Tables of your program's own. Each one's name stands for it wherever the path of a table would.
  std::map<std::string, OpenArrowStream> streams{};
  std::string time_column{};  ///< Of the table of edges: dates or numbers. It makes a typed store with times.
};

/// Several files, or a folder of them, may stand for one table. docs/import.md has the forms.
struct GraphFiles {
  std::vector<std::filesystem::path> edges{};      ///< A table, an .npy or an .mtx.
  std::vector<std::filesystem::path> features{};   ///< A table, which may hold labels and splits too; an .npy; or JSON.
  std::vector<std::filesystem::path> labels{};     ///< A table or an .npy.
  std::vector<std::filesystem::path> splits{};     ///< A table, an .npy, or an .npz or folder of *_idx or *_mask.
  std::vector<std::filesystem::path> adjacency{};  ///< In place of `edges`: a dense matrix, as a table or an .npy.
  std::vector<std::filesystem::path> series{};     ///< A row for each time step and a column for each node, likewise.
  std::vector<std::filesystem::path> coordinates{};  ///< A row for each node, likewise.
};

struct ImportOptions {
  std::size_t memory = 0;           ///< In bytes. Zero takes a share of what is free.
  bool whole_process = false;       ///< `memory` bounds the process's resident size, not only what the import takes.
  std::size_t threads = 0;          ///< Zero: one a core.
  std::filesystem::path scratch{};  ///< The folder for temporary files. Empty: the one that holds the store.
  bool undirected = false;          ///< Add reverse edges; drop repeats and self loops, unless edges have ids.
  std::array<double, 3> split{0.6, 0.2, 0.2};  ///< Shares of the labelled nodes, where the source has no split.
  std::size_t split_index = 0;                 ///< Which split to take, where the source has several.
  std::uint64_t seed = 0;                      ///< Of the drawn split.
  std::optional<float> missing{};              ///< Replaces NaN and infinite features, which are otherwise an error.
  bool missing_as_mean = false;                ///< Replaces them by their column's mean.
  std::optional<float> gap{};  ///< In a series, a value that means none, such as the 0 of a broken sensor.
  Normalize normalize = Normalize::none;
  FeatureType feature_type = FeatureType::float32;
  std::optional<LabelKind> label_kind{};  ///< Nothing: it is told from the labels.
  std::filesystem::path like{};           ///< A store whose settings and encoding hold for what is not given here.
  TableOptions table{};
  bool force = false;  ///< Replace the store, or the empty folder, that is at the path.
  Monitor monitor{};
  bool edge_ids = false;  ///< Keep every edge, with its row in the source, even if edges have no features.
  FeatureLayout feature_layout = FeatureLayout::automatic;
  /// These two are for a store with times, and are written as its times are: as dates, or as numbers.
  std::vector<std::string> split_at{};  ///< Where validation begins, and where the test does, in place of `split`.
  std::string frozen_at{};              ///< No example sees anything later.
  bool allow_repeats = false;  ///< In an update, add events even if many have the ends and the times of stored ones.
  /// Links to validate and to test on, in files like those of the edges. No model hears them.
  std::vector<std::filesystem::path> val_edges{};
  std::vector<std::filesystem::path> test_edges{};
};

/// What some columns of a table were used for, such as "id", "label", "feature (number)" or "not used".
struct ColumnUse {
  std::string file;
  std::string use;
  std::vector<std::string> columns;  ///< Their headings, or else their numbers from 1.
};

struct ImportReport {
  std::size_t nodes = 0;
  std::uint64_t edges = 0;  ///< Directed, as stored.
  std::size_t graphs = 0;   ///< Zero unless the store is one of many graphs.
  std::size_t steps = 0;    ///< Of a series. The splits are then of these.
  std::size_t feature_width = 0;
  std::size_t classes = 0;
  std::size_t train = 0;
  std::size_t val = 0;
  std::size_t test = 0;
  std::size_t unlabelled = 0;
  LabelKind label_kind = LabelKind::classes;
  std::vector<std::uint64_t> class_sizes{};
  /// This, `repeated_edges` and `one_directional` are not counted in a store with times.
  std::size_t isolated_nodes = 0;    ///< With no stored edge, in or out.
  std::uint64_t repeated_edges = 0;  ///< Given edges equal to an earlier one; if undirected, in either direction.
  std::uint64_t self_loops = 0;      ///< Among the given edges.
  std::uint64_t repeated_split_ids = 0;
  std::size_t unlabelled_split_ids = 0;  ///< Left out of their splits.
  std::uint64_t filled_features = 0;     ///< Values replaced by `missing`.
  bool split_drawn = false;              ///< By the shares of `split`.
  bool one_directional = false;          ///< Most stored edges lack their reverse.
  Traffic traffic{};
  double seconds = 0;
  std::vector<ColumnUse> columns{};  ///< All those of the tables of edges and nodes.
};

}  // namespace capsule
