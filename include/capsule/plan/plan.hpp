// A plan: the capsules, in the order of their visits, as a bundle on disk.
//
//   capsules   a CapsuleRecord each: the training capsules, then the validation capsules. Together they form a ring
//   members    each capsule's nodes, ascending. A node's place in this list is its local id
//   topology   each capsule's edges, degrees, seeds and labels, as the device holds them (TopologyLayout)
//   sparse     each capsule's sparse features, if the model reads those
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_form.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {

/// Where a full-graph method keeps one table. What is neither on the device nor in RAM is on disk.
struct TablePlace {
  std::string name;
  std::uint64_t bytes = 0;
  std::uint64_t device_bytes = 0;
  std::uint64_t ram_bytes = 0;
  bool recomputed = false;  ///< It is not kept: the backward pass makes it again.
};

/// What a plan does with the training nodes. Under the other methods, a capsule is a part, or a step's clusters.
struct PlanSummary {
  std::size_t capsules = 0;
  std::size_t validation_capsules = 0;  ///< Those that hold validation nodes alone.
  std::size_t capsule_nodes = 0;        ///< Of the largest.
  double kept_mass = 1;                 ///< The share of the importance that pruning kept.
  double dropped_weight = 0;            ///< The share of its neighbours that an aggregate lost, on average.
  double variance_coefficient = 0;      ///< Of an aggregate under unbiased pruning, on average.
  bool preaggregated = false;
  bool cached = false;                ///< It was found on disk, not made.
  std::uint64_t bytes_per_epoch = 0;  ///< Loaded in one turn through the training capsules.
  std::uint64_t disk_bytes = 0;       ///< Of the plan and its pre-aggregated tables.
  std::size_t device_bytes = 0;       ///< Held while training.
  double prepare_seconds = 0;
  Traffic planning_traffic{};
  Traffic preaggregation_traffic{};
  std::vector<TablePlace> tables{};
};

namespace detail {

inline constexpr BundleKind plan_kind{"plan", 11, "delete that folder, and it will be made again"};

/// A table that a batch's rows are read from: the features aggregated once, or a column of the store. Those that hold
/// integers travel as the bits of floats.
enum class InputTable : std::uint8_t {
  sum,
  mean,
  gcn,
  relation_sums,
  relation_means,
  features,
  strengths,
  targets,
  labels,
  offsets,
  degrees,
  learned  // The run's, and not the store's.
};

constexpr InputTable table_of(FirstHop hop) {
  if (!hop.by_relation) return static_cast<InputTable>(hop.how);
  return hop.how == Aggregation::sum ? InputTable::relation_sums : InputTable::relation_means;
}

constexpr std::optional<FirstHop> aggregation_of(InputTable table) {
  if (table <= InputTable::gcn) return static_cast<Aggregation>(table);
  if (table >= InputTable::features) return std::nullopt;
  return FirstHop{table == InputTable::relation_sums ? Aggregation::sum : Aggregation::mean, true};
}

[[gnu::noinline]] inline std::size_t width_of(InputTable table, const Graph& graph) {
  if (table == InputTable::relation_sums || table == InputTable::relation_means)
    return graph.feature_width() * types_of(graph)->most_incoming();
  if (table <= InputTable::features) return graph.feature_width();
  return table == InputTable::targets ? graph.outputs() : table == InputTable::offsets ? 2 : 1;
}

inline std::size_t width_of(std::span<const InputTable> tables, const Graph& graph) {
  std::size_t width = 0;
  for (const InputTable table : tables) width += width_of(table, graph);
  return width;
}

/// For each type of node. An aggregate has the columns of the types that the node hears from.
inline std::vector<OwnColumns> own_columns(InputTable table, const Graph& graph) {
  const std::size_t width = width_of(table, graph);
  if (!graph.is_typed()) return {{graph.nodes(), {{0, width}}, width}};
  const Types& types = *types_of(graph);
  const std::optional<FirstHop> hop = aggregation_of(table);
  std::vector<OwnColumns> all;
  for (std::size_t type = 0; type < types.nodes.size(); ++type) {
    OwnColumns& own = all.emplace_back(OwnColumns{types.first(type + 1)});
    if (!hop || !hop->by_relation) {
      own.add(0, table == InputTable::features ? types.nodes[type].width : width);
      continue;
    }
    for (std::size_t port = 0; const Types::Relation& relation : types.relations) {
      if (relation.target == type) own.add(port++ * graph.feature_width(), types.nodes[relation.source].width);
    }
    if (own.count == 0) own.add(0, 1);  // No row is empty.
  }
  return all;
}

/// One that is not aggregated.
inline RowTable open_stored(const Graph& graph, InputTable table, Context& context) {
  if (table == InputTable::features) return open_features(graph, context);
  if (table == InputTable::degrees) {
    Appender degrees{PagedFile::scratch(context)};
    for_each_degree(graph, context,
                    [&](NodeId /*node*/, std::uint64_t edges) { degrees.push(static_cast<float>(edges)); });
    return {degrees.finish(), 1};
  }
  constexpr std::array columns{stored::strengths, stored::targets, stored::labels, stored::offsets};
  const std::size_t column = static_cast<std::size_t>(table) - static_cast<std::size_t>(InputTable::strengths);
  const std::size_t width = width_of(table, graph);
  return {open_column(graph, columns.at(column), context).part(0, graph.nodes() * width * sizeof(float)), width};
}

inline constexpr int all_neighbours = -1;

/// The other methods cut a graph into no more parts than this, unless they are asked to.
inline constexpr std::size_t most_chosen_parts = 4096;

struct CapsuleLimits {
  std::size_t nodes = 0;
  std::size_t edges = 0;
  std::size_t lists = 0;  // In a typed store, all that so many nodes can have. Zero: a node has one list.
};

/// What a capsule's topology carries beside its edges.
struct Payload {
  std::uint32_t label_words = 1;  // For each seed.
  std::uint8_t has_targets = 0;   // Those words are the store's targets, not its labels.
  std::uint8_t edge_values = 0;   // The store's weights.
  std::uint8_t edge_ranks = 0;    // Each edge's place in its target's whole list.
  std::uint8_t edge_ids = 0;      // The store's, as two more words after the features.
  std::uint32_t edge_width = 0;   // Of the edges' features.

  [[nodiscard]] constexpr std::size_t edge_row_words() const { return edge_width + (edge_ids != 0 ? 2 : 0); }
};

class Examples;

/// What a typed capsule knows of each of its lists, and so of each edge in it.
struct ListKind {
  float degree;  // In the whole graph.
  std::uint16_t relation;
  std::uint16_t source_type;
};

/// Where each array of a capsule's topology starts, in 4-byte words. Each node has one list of edges; or in a typed
/// capsule, one for each relation of which it has kept an edge.
struct TopologyLayout {
  std::size_t degrees = 0;  // Of the nodes, in the whole graph.
  std::size_t scales;       // What a sum over a list is multiplied by, to stand for all of its neighbours.
  std::size_t offsets;      // Of the lists.
  std::size_t first_lists;  // Only a typed capsule has these two.
  std::size_t kinds;
  std::size_t seeds;  // Local ids: the training seeds, then the validation seeds.
  std::size_t labels;
  std::size_t sources;
  std::size_t weights;  // One for each edge, under unbiased pruning only.
  std::size_t values;   // In a typed capsule, these and the rows are written last, so each begins at a page.
  std::size_t ranks;
  std::size_t edge_rows;
  std::size_t words;

  constexpr TopologyLayout(std::size_t nodes, std::size_t seed_count, std::size_t edges, bool weighted, Payload payload,
                           std::optional<std::size_t> typed_lists)
      : scales{nodes},
        offsets{scales + typed_lists.value_or(nodes)},
        first_lists{offsets + typed_lists.value_or(nodes) + 1},
        kinds{first_lists + (typed_lists ? nodes + 1 : 0)},
        seeds{kinds + typed_lists.value_or(0) * sizeof(ListKind) / 4},
        labels{seeds + seed_count},
        sources{labels + seed_count * payload.label_words},
        weights{sources + edges},
        values{start_at(weights + (weighted ? edges : 0), typed_lists && payload.edge_values != 0)},
        ranks{values + (payload.edge_values != 0 ? edges : 0)},
        edge_rows{
            start_at(ranks + (payload.edge_ranks != 0 ? edges : 0), typed_lists && payload.edge_row_words() != 0)},
        words{edge_rows + edges * payload.edge_row_words()} {}

  /// The largest within these limits.
  constexpr TopologyLayout(CapsuleLimits limits, std::size_t seed_count, bool weighted, Payload payload)
      : TopologyLayout{limits.nodes, seed_count, limits.edges,
                       weighted,     payload,    limits.lists != 0 ? std::optional{limits.lists} : std::nullopt} {}

 private:
  static constexpr std::size_t start_at(std::size_t word, bool page) {
    return page ? round_up(word, page_bytes / 4) : word;
  }
};

/// Everything that shapes a plan, beside the graph and the policies.
struct PlanSpec {
  CapsuleLimits limits;
  std::vector<int> fanout;
  std::vector<InputTable> inputs;
  std::size_t least_capsules = 1;
  std::size_t mix = 0;
  std::size_t batch_size = 1;
  std::size_t unit = 1;  // A capsule gets its seeds so many at a time.
  std::uint64_t seed = 0;
  bool validation = false;
  Payload payload{};
  bool differences = true;
  const Examples* examples = nullptr;
  std::size_t partitioned_nodes = 0;  // How many the partitioner has room for.
  bool has_narrow_rows = false;       // These two change no plan.
  std::uint64_t other_disk_bytes = 0;
  std::size_t sparse_words = 0;  // The most that a capsule's sparse features take. Zero: it has none.
  NodeId first_edge_example = std::numeric_limits<NodeId>::max();  // The nodes from here on stand for labelled edges.

  [[nodiscard]] bool is_typed() const { return limits.lists != 0; }

  /// On disk: its members, its topology and its sparse features.
  [[nodiscard]] std::uint64_t most_capsule_bytes(bool weighted) const {
    return 4 * (limits.nodes + TopologyLayout{limits, limits.nodes, weighted, payload}.words) + page_bytes +
           (sparse_words != 0 ? 4 * sparse_words + page_bytes : 0);
  }
};

struct CapsuleRecord {
  std::uint64_t members_offset = 0;
  std::uint64_t topology_offset = 0;
  std::uint64_t sparse_offset = 0;  // Of its block of sparse features, if it has one.
  std::uint64_t sparse_words = 0;

  std::uint32_t nodes = 0;
  std::uint32_t edges = 0;
  std::uint32_t train_seeds = 0;
  std::uint32_t val_seeds = 0;
  std::uint32_t new_rows = 0;  // That the capsule before it in the ring lacks.
  std::uint16_t weighted = 0;
  std::uint16_t typed = 0;
  Payload payload{};
  std::uint32_t lists = 0;  // If it is typed.

  [[nodiscard]] TopologyLayout layout() const {
    return {nodes,   train_seeds + val_seeds,
            edges,   weighted != 0,
            payload, typed != 0 ? std::optional<std::size_t>{lists} : std::nullopt};
  }
  [[nodiscard]] std::size_t seeds(Split split) const { return split == Split::train ? train_seeds : val_seeds; }
  [[nodiscard]] Extent members_in(const Extent& column) const { return column.part(members_offset, nodes * 4UL); }

  /// What is read on every visit, whatever came before.
  [[nodiscard]] std::uint64_t fixed_bytes() const { return (layout().words + nodes + sparse_words) * 4; }
};

/// How many edges a node is expected to draw, at the first hops. The last figure serves all later ones.
using HopDraws = std::array<double, 4>;

/// With its files open, so that it outlives its folder.
struct Plan {
  std::vector<CapsuleRecord> capsules;
  Extent members;
  Extent topology;
  Extent sparse_rows;
  std::vector<RowTable> tables;
  std::vector<RowForm> forms;  // For each table.
  PlanSummary summary;
  HopDraws draws{};         // Of the edges that the training capsules have kept.
  std::string name;         // Of its entry in the cache,
  bool is_cached = true;    // where it stays.
  bool differences = true;  // Else all of a capsule's rows are new.
  bool has_narrow_rows = false;
};

}  // namespace detail
}  // namespace capsule
