// A graph on disk. Opening one reads only its manifest.
//
// The store keeps each node's incoming edges together, so that a message flows along (u, v) from u to v.
// docs/formats.md describes its columns.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule {

enum class LabelKind : std::uint8_t {
  classes,  ///< One class for a node.
  numbers,  ///< One or more amounts, for regression.
  flags,    ///< Any number of classes for a node, as a 0 or 1 for each.
};

/// How features are stored. They are always float32 by the time that a model sees them.
enum class FeatureType : std::uint8_t { float32, float16, int8 };

namespace detail {

inline constexpr BundleKind store_kind{"store", 3, "import the graph again"};
inline constexpr std::int32_t unlabelled = -1;

constexpr std::string_view name_of(Split split) { return stored::split(split); }

constexpr std::string_view name_of(LabelKind kind) {
  return kind == LabelKind::classes ? "classes" : kind == LabelKind::numbers ? "numbers" : "flags";
}

constexpr std::string_view name_of(FeatureType type) {
  return type == FeatureType::float32 ? "float32" : type == FeatureType::float16 ? "float16" : "int8";
}

constexpr std::size_t bytes_in(FeatureType type) {
  return type == FeatureType::float32 ? 4 : type == FeatureType::float16 ? 2 : 1;
}

/// A model sees (stored - offset) * factor; in a column with long tails, the asinh of that.
struct FeatureScales {
  static constexpr std::size_t rows = 3;

  std::vector<float> values{};  // Offsets, factors, and 1 for long tails. Empty: it sees what is stored.

  [[nodiscard]] std::span<const float> row(std::size_t index) const {
    return std::span{values}.subspan(index * values.size() / rows, values.size() / rows);
  }
  [[nodiscard]] std::span<const float> offsets() const { return row(0); }
  [[nodiscard]] std::span<const float> factors() const { return row(1); }
  [[nodiscard]] std::span<const float> tails() const { return row(2); }
  [[nodiscard]] bool has_tails() const { return std::ranges::count(tails(), 1.0F) != 0; }
  [[nodiscard]] bool is_linear() const {
    return !has_tails() && std::ranges::count(offsets(), 0.0F) == std::ssize(offsets());
  }
  [[nodiscard]] std::uint64_t fingerprint() const { return hash(std::as_bytes(std::span{values}), 0); }

  /// To stored values, which are of the columns from `first` on.
  void apply(std::span<float> stored, std::size_t first) const {
    const std::size_t width = values.size() / rows;
    for (std::size_t c = 0; c < stored.size() && width != 0; ++c) {
      const float* const scale = &values[first + c];
      stored[c] = (stored[c] - scale[0]) * scale[width];
      if (scale[2 * width] != 0) stored[c] = std::asinh(stored[c]);
    }
  }
};

struct Store {
  Bundle bundle;
  AnyStorage storage;
  std::optional<Bundle> overlay{};  // Its columns stand in for the store's own.
  FeatureScales scales{};
  FeatureScales edge_scales{};
  Schema schema{bundle};

  [[nodiscard]] std::uint64_t scales_fingerprint() const {
    return hash(std::as_bytes(std::span{edge_scales.values}), scales.fingerprint());
  }

  [[nodiscard]] const Bundle& holder_of(std::string_view column) const {
    return overlay && overlay->has(column) ? *overlay : bundle;
  }
};

}  // namespace detail

/// Cheap to copy.
class Graph {
 public:
  explicit Graph(detail::Store store)
      : store_{std::make_shared<const detail::Store>(std::move(store))},
        nodes_{has_times() ? types().first(types().nodes.size()) : bundle().column(detail::stored::offsets).rows - 1} {}

  [[nodiscard]] std::size_t nodes() const { return nodes_; }
  /// Directed.
  [[nodiscard]] std::size_t edges() const {
    if (has_times()) return types().directed_edges();
    return store_->holder_of(detail::stored::sources).column(detail::stored::sources).rows;
  }
  /// How many graphs a store of many holds, whose labels and splits then belong to graphs. Zero for any other store.
  [[nodiscard]] std::size_t graphs() const {
    return bundle().has(detail::stored::graph_offsets) ? bundle().column(detail::stored::graph_offsets).rows - 1 : 0;
  }
  /// How many time steps its series has, to which the splits then belong. Zero for a store with none.
  [[nodiscard]] std::size_t steps() const {
    return bundle().has(detail::stored::series) ? bundle().column(detail::stored::series).rows : 0;
  }
  /// How many there are of what labels and splits belong to.
  [[nodiscard]] std::size_t examples() const { return store_->schema.examples.count; }
  /// Its nodes have types, and its edges relations.
  [[nodiscard]] bool is_typed() const { return store_->schema.types != nullptr; }
  /// Its examples have times, and see only what came before them. Such a store is typed.
  [[nodiscard]] bool has_times() const { return store_->schema.events != nullptr; }

  /// In a typed store, that of the widest type; and likewise for edges.
  [[nodiscard]] std::size_t feature_width() const {
    if (is_typed()) return types().widest();
    return has_sparse_features() ? bundle().number<std::size_t>("feature_width")
                                 : bundle().column(detail::stored::features).width;
  }
  /// The store holds only the features that are not zero.
  [[nodiscard]] bool has_sparse_features() const { return bundle().has(detail::stored::feature_offsets); }
  /// Zero if the edges have none.
  [[nodiscard]] std::size_t edge_feature_width() const {
    if (is_typed()) return types().widest_relation();
    return bundle().has(detail::stored::edge_features) ? bundle().column(detail::stored::edge_features).width : 0;
  }
  /// Each edge knows its row in the source, and none was merged with another. Edges that have features do.
  [[nodiscard]] bool has_edge_ids() const { return bundle().has(detail::stored::edge_ids); }
  /// Zero unless the labels are classes.
  [[nodiscard]] std::size_t classes() const { return bundle().number<std::size_t>("classes"); }
  /// What a model should give for each example: a score for each class or flag, or each of the numbers.
  [[nodiscard]] std::size_t outputs() const {
    return bundle().has(detail::stored::targets) ? bundle().column(detail::stored::targets).width : classes();
  }
  [[nodiscard]] bool weighted() const {
    return has_times() ? store_->schema.events->weighted : bundle().has(detail::stored::weights);
  }
  [[nodiscard]] std::size_t size(Split split) const {
    return store_->holder_of(detail::name_of(split)).column(detail::name_of(split)).rows;
  }
  [[nodiscard]] std::size_t bytes() const { return bundle().bytes(); }
  [[nodiscard]] const std::filesystem::path& path() const { return bundle().path(); }

  [[nodiscard]] LabelKind label_kind() const {
    if (!bundle().has(detail::stored::targets)) return LabelKind::classes;
    return bundle().text("label_kind") == detail::name_of(LabelKind::flags) ? LabelKind::flags : LabelKind::numbers;
  }

  [[nodiscard]] FeatureType feature_type() const {
    if (has_sparse_features() || is_typed()) return FeatureType::float32;
    const std::string& element = store_->holder_of(detail::stored::features).column(detail::stored::features).element;
    return element == "f4" ? FeatureType::float32 : element == "f2" ? FeatureType::float16 : FeatureType::int8;
  }

  /// A hash of the contents: two imports of the same data have the same one.
  [[nodiscard]] std::uint64_t fingerprint() const { return bundle().fingerprint(); }

  /// For the library's own use.
  friend const detail::Store& store_of(const Graph& graph) { return *graph.store_; }

 private:
  [[nodiscard]] const detail::Bundle& bundle() const { return store_->bundle; }
  [[nodiscard]] const detail::Types& types() const { return *store_->schema.types; }

  std::shared_ptr<const detail::Store> store_;
  std::size_t nodes_;  // Loops ask for it at every node.
};

inline Graph open(const std::filesystem::path& path, AnyStorage storage = PreadStorage{}) {
  return Graph{{detail::Bundle{detail::plain_path(path), detail::store_kind}, std::move(storage)}};
}

namespace detail {

inline const Schema& schema_of(const Graph& graph) { return store_of(graph).schema; }

/// Null for a plain store.
inline const Types* types_of(const Graph& graph) { return schema_of(graph).types.get(); }

/// Null for a store with no times.
inline const Events* events_of(const Graph& graph) { return schema_of(graph).events.get(); }

/// How many columns the nodes' scales have, and their sparse features.
inline std::size_t feature_columns_of(const Graph& graph) {
  return graph.is_typed() ? types_of(graph)->total_width() : graph.feature_width();
}

/// Of all that a model may read of an edge, beside its weight.
inline std::size_t edge_row_width(const Graph& graph) {
  return (graph.is_typed() ? typed_edge::features : 0) + graph.edge_feature_width();
}

inline Graph with_scales(const Graph& graph, FeatureScales of_nodes, FeatureScales of_edges = {}) {
  Store store = store_of(graph);
  store.scales = std::move(of_nodes);
  store.edge_scales = std::move(of_edges);
  return Graph{std::move(store)};
}

inline Extent open_column(const Graph& graph, Column name, Context& context) {
  return store_of(graph).holder_of(name).open(name, context);
}

inline const ColumnInfo& column_of(const Graph& graph, Column name) {
  return store_of(graph).holder_of(name).column(name);
}

/// How many coordinates a node has.
inline std::size_t axes_of(const Graph& graph) {
  return store_of(graph).bundle.has(stored::coordinates) ? column_of(graph, stored::coordinates).width : 0;
}

/// The most nodes and the most edges of any graph in the store.
inline std::pair<std::size_t, std::size_t> largest_graph(const Graph& graph) {
  if (graph.graphs() == 0) return {graph.nodes(), graph.edges()};
  const Bundle& bundle = store_of(graph).bundle;
  return {bundle.number<std::size_t>("largest_graph_nodes"), bundle.number<std::size_t>("largest_graph_edges")};
}

inline bool is_undirected(const Graph& graph) { return schema_of(graph).relations.front().undirected; }

/// What the user calls node 0, if the nodes have no other ids than their numbers.
inline std::uint64_t first_id_of(const Graph& graph) {
  return store_of(graph).bundle.has("first_id") ? store_of(graph).bundle.number<std::uint64_t>("first_id") : 0;
}

/// For what would break many graphs apart, or a series.
inline void require_nodes_as_examples(const Graph& graph, std::string_view done, std::string_view remedy) {
  const std::string_view held = schema_of(graph).examples.whole;
  if (!held.empty())
    throw Error{fmt::format("{} holds {}, and cannot be {}", graph.path().string(), held, done), remedy};
}

/// For what knows no time.
inline void require_no_times(const Graph& graph, std::string_view done) {
  if (graph.has_times())
    throw Error{fmt::format("{} has times, and cannot be {}", graph.path().string(), done),
                "train on it as it is, or import it again without its times"};
}

/// For what would drop the types.
inline void require_untyped(const Graph& graph, std::string_view done, std::string_view remedy) {
  if (graph.is_typed())
    throw Error{fmt::format("{} has types of node and relations, and cannot be {}", graph.path().string(), done),
                remedy};
}

/// A reordered store knows the number that each node had at first, and that store's fingerprint.
inline bool has_origin(const Graph& graph) { return store_of(graph).bundle.has(stored::origins); }

/// Equal for stores that differ only in the order of their nodes.
inline std::uint64_t origin_of(const Graph& graph) {
  return has_origin(graph) ? store_of(graph).bundle.number<std::uint64_t>("origin") : graph.fingerprint();
}

/// All of a small column, outside any budget.
template <class T>
std::vector<T> read_column(const Bundle& bundle, const AnyStorage& storage, std::string_view name) {
  Context context{{1_MiB, false}, 1};
  context.storage = storage;
  const Extent column = bundle.open(name, context);
  std::vector<T> values(column.bytes / sizeof(T));
  Scanner{column}.read(std::span{values});
  return values;
}

template <class T>
std::vector<T> read_column(const Graph& graph, Column name) {
  return read_column<T>(store_of(graph).bundle, store_of(graph).storage, name);
}

}  // namespace detail
}  // namespace capsule
