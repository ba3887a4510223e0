// Seeded random graphs in plain vectors: what the tests import, and what their oracles read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import.hpp>

namespace capsule::test {

/// The same numbers with every standard library, which the distributions of <random> do not give.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_{seed} {}

  std::size_t below(std::size_t bound) { return bits_() % bound; }
  double uniform() { return static_cast<double>(bits_() >> 11U) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }

 private:
  std::mt19937_64 bits_;
};

/// The features that generated graphs give an edge.
inline std::vector<float> edge_row_of(NodeId from, NodeId to, std::size_t width) {
  std::vector<float> row(width);
  for (std::size_t c = 0; c < width; ++c) row[c] = static_cast<float>(2 * detail::Random{}[from][to][c].uniform() - 1);
  return row;
}

/// Those of all these edges, row after row.
inline std::vector<float> edge_rows_of(std::span<const std::int64_t> sources, std::span<const std::int64_t> targets,
                                       std::size_t width) {
  std::vector<float> rows;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const std::vector<float> row = edge_row_of(static_cast<NodeId>(sources[i]), static_cast<NodeId>(targets[i]), width);
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return rows;
}

struct GraphRecipe {
  std::size_t nodes = 300;
  std::size_t degree = 6;  ///< A node draws 0 to twice this many incoming edges.
  std::size_t width = 8;
  std::size_t classes = 4;
  std::size_t communities = 0;  ///< Zero: one for each class. A community's nodes share a class.
  double homophily = 0.8;       ///< The chance that an edge comes from its target's own community.
  double signal = 1;            ///< Added to one feature for each class; the noise is uniform in [-1, 1).
  std::size_t hub_degree = 0;   ///< The middle node hears from this many more nodes, and is a training node.
  double train = 0.5;
  double val = 0.2;  ///< The rest are test nodes.
  std::uint64_t seed = 1;
  std::size_t edge_width = 0;  ///< Features of an edge, uniform in [-1, 1). They change nothing else.
};

/// Directed, with no repeated edge and no self loop. Communities are scattered over the ids.
struct TestGraph {
  std::size_t nodes;
  std::size_t width;
  std::vector<std::vector<NodeId>> neighbours;  ///< The sources of each node's incoming edges, ascending.
  std::vector<float> features;
  std::vector<std::size_t> community;
  std::vector<std::int64_t> labels;
  std::vector<NodeId> train;  ///< Ascending, as are the other splits.
  std::vector<NodeId> val;
  std::vector<NodeId> test;
  std::size_t edge_width;

  explicit TestGraph(const GraphRecipe& recipe = {})
      : nodes{recipe.nodes}, width{recipe.width}, neighbours(nodes), edge_width{recipe.edge_width} {
    Dice dice{recipe.seed};
    std::vector<std::vector<NodeId>> members(recipe.communities != 0 ? recipe.communities : recipe.classes);
    for (NodeId node = 0; node < nodes; ++node) {
      community.push_back(node < members.size() ? node : dice.below(members.size()));
      members[community.back()].push_back(node);
      const std::size_t label = community.back() % recipe.classes;
      labels.push_back(static_cast<std::int64_t>(label));
      for (std::size_t column = 0; column < width; ++column) {
        features.push_back(static_cast<float>(2 * dice.uniform() - 1 + (column == label % width ? recipe.signal : 0)));
      }
      const double lot = node == 0 || (recipe.hub_degree != 0 && node == hub()) ? 0 : dice.uniform();
      (lot < recipe.train ? train : lot < recipe.train + recipe.val ? val : test).push_back(node);
    }
    for (NodeId node = 0; node < nodes; ++node) {
      std::vector<NodeId>& list = neighbours[node];
      const std::vector<NodeId>& own = members[community[node]];
      for (std::size_t left = dice.below(2 * recipe.degree + 1); left != 0; --left) {
        list.push_back(dice.chance(recipe.homophily) ? own[dice.below(own.size())]
                                                     : static_cast<NodeId>(dice.below(nodes)));
      }
      for (std::size_t i = 0; node == hub() && i < recipe.hub_degree; ++i) {
        list.push_back(static_cast<NodeId>(i * nodes / recipe.hub_degree));
      }
      std::erase(list, node);
      std::ranges::sort(list);
      list.erase(std::unique(list.begin(), list.end()), list.end());
    }
  }

  [[nodiscard]] NodeId hub() const { return static_cast<NodeId>(nodes / 2); }
  [[nodiscard]] std::size_t degree(NodeId node) const { return neighbours[node].size(); }
  [[nodiscard]] bool has_edge(NodeId from, NodeId to) const { return std::ranges::binary_search(neighbours[to], from); }
  [[nodiscard]] std::span<const float> row(NodeId node) const { return {&features[node * width], width}; }

  /// A function of the ends alone, so a test may edit the edges.
  [[nodiscard]] std::vector<float> edge_row(NodeId from, NodeId to) const { return edge_row_of(from, to, edge_width); }

  [[nodiscard]] const std::vector<NodeId>& nodes_of(Split split) const {
    return split == Split::train ? train : split == Split::val ? val : test;
  }

  /// Each edge's source, and its target.
  [[nodiscard]] std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>> edge_ends() const {
    std::vector<std::int64_t> sources;
    std::vector<std::int64_t> targets;
    for (NodeId node = 0; node < nodes; ++node) {
      sources.insert(sources.end(), neighbours[node].begin(), neighbours[node].end());
      targets.resize(sources.size(), node);
    }
    return {std::move(sources), std::move(targets)};
  }

  /// Imports the graph as it is now, so a test may edit it first. Replaces a store that is at `path`.
  [[nodiscard]] Graph import_to(const std::filesystem::path& path, FeatureType type = FeatureType::float32,
                                FeatureLayout layout = FeatureLayout::automatic) const {
    const auto [sources, targets] = edge_ends();
    const auto wide = [](const std::vector<NodeId>& ids) { return std::vector<std::int64_t>{ids.begin(), ids.end()}; };
    import_graph(GraphSpans{nodes,
                            sources,
                            targets,
                            features,
                            width,
                            labels,
                            wide(train),
                            wide(val),
                            wide(test),
                            {},
                            {},
                            {},
                            {},
                            {},
                            edge_rows_of(sources, targets, edge_width),
                            edge_width},
                 path, {.memory = 16_MiB, .threads = 1, .feature_type = type, .force = true, .feature_layout = layout});
    return open(path);
  }
};

/// Keeps the columns that tell the classes and a 32nd of the other values. Node 7 has none. The last column is a year,
/// which scaling centres, with a few gaps.
inline TestGraph with_sparse_features(TestGraph data) {
  Dice dice{2};
  for (std::size_t i = 0; i < data.features.size(); ++i) {
    const std::size_t node = i / data.width;
    const std::size_t column = i % data.width;
    if (column + 1 == data.width) data.features[i] = node % 64 == 7 ? 0 : 2000 + 10 * data.features[i];
    if (node == 7 || (column >= 4 && column + 1 != data.width && dice.below(32) != 0)) data.features[i] = 0;
  }
  return data;
}

/// Graphs of 1 to 30 nodes. Each is labelled with the sum of its nodes' last features.
inline Graph import_small_graphs(const std::filesystem::path& path, std::size_t count, std::size_t width,
                                 std::size_t edge_width = 0) {
  Dice dice{1};
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> sources;
  std::vector<std::int64_t> targets;
  std::vector<float> features;
  std::vector<float> sums;
  for (std::int64_t first = 0; sizes.size() < count; first += sizes.back()) {
    sizes.push_back(1 + static_cast<std::int64_t>(dice.below(30)));
    sums.push_back(0);
    for (std::int64_t node = first; node < first + sizes.back(); ++node) {
      for (std::size_t column = 0; column < width; ++column)
        features.push_back(static_cast<float>(dice.uniform() - 0.5));
      sums.back() += features.back();
      sources.push_back(first + static_cast<std::int64_t>(dice.below(static_cast<std::size_t>(sizes.back()))));
      targets.push_back(node);
    }
  }
  import_graph(GraphSpans{.nodes = targets.size(),
                          .sources = sources,
                          .targets = targets,
                          .features = features,
                          .feature_width = width,
                          .values = sums,
                          .graph_sizes = sizes,
                          .edge_features = edge_rows_of(sources, targets, edge_width),
                          .edge_feature_width = edge_width},
               path, {.memory = 16_MiB});
  return open(path);
}

}  // namespace capsule::test
