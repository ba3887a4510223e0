// A seeded typed graph in plain vectors, and its store, written with no importer in between.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>

#include "support/graphs.hpp"

namespace capsule::test {

struct TypedRecipe {
  /// Each given relation gets its reverse. The first type has the labels, unless a relation does.
  detail::Types given{{{"account", 60, 5}, {"card", 30, 2}, {"shop", 7, 3}},
                      {{"pays", 0, 0, 200, 3}, {"owns", 0, 1, 40, 0}, {"buys_at", 1, 2, 90, 2}}};
  bool labels_edges = false;  // Those of the first relation, which must have features.
  bool sparse = false;
  std::size_t classes = 3;
  std::uint64_t seed = 1;
};

struct TypedGraph {
  using Role = detail::Types::Role;

  struct Edge {
    NodeId source;
    NodeId target;
    std::uint16_t relation;
    std::uint64_t id;
    std::vector<float> features;  // At its relation's width.
  };

  TypedGraph() = default;

  explicit TypedGraph(const TypedRecipe& recipe) : types{recipe.given}, sparse{recipe.sparse}, classes{recipe.classes} {
    Dice dice{recipe.seed};
    const auto draw_row = [&](std::size_t width, double filled) {
      std::vector<float> row(width);
      for (float& value : row) value = dice.chance(filled) ? static_cast<float>(2 * dice.uniform() - 1) : 0;
      return row;
    };
    for (const auto& type : types.nodes) {
      for (std::size_t i = 0; i < type.count; ++i) features.push_back(draw_row(type.width, sparse ? 0.5 : 1));
    }
    const auto draw_node = [&](std::size_t type) {  // Low ids are hubs.
      return types.first(type) + static_cast<NodeId>(dice.below(1 + dice.below(types.nodes[type].count)));
    };
    types.relations.clear();
    for (std::uint64_t id = 0; const auto& given : recipe.given.relations) {
      const auto relation = static_cast<std::uint16_t>(types.relations.size());
      types.relations.push_back(given);
      types.relations.push_back(
          {"rev_" + given.name, given.target, given.source, given.count, given.width, Role::reverse});
      for (std::size_t i = 0; i < given.count; ++i) {
        const Edge edge{draw_node(given.source), draw_node(given.target), relation, id++, draw_row(given.width, 1)};
        edges.push_back(edge);
        edges.push_back({edge.target, edge.source, static_cast<std::uint16_t>(relation + 1), edge.id, edge.features});
      }
    }
    types.labelled = 0;
    if (recipe.labels_edges) add_examples();
    labels.assign(features.size(), detail::unlabelled);
    for (NodeId node = types.first(*types.labelled); node < types.first(*types.labelled + 1); ++node) {
      labels[node] = static_cast<std::int32_t>(dice.below(classes));
      (node % 5 < 3 ? train : node % 5 == 3 ? val : test).push_back(node);
    }
    std::ranges::sort(edges, {},
                      [](const Edge& edge) { return std::tuple{edge.target, edge.source, edge.id, edge.relation}; });
  }

  /// `edges` are in order of target, and then of source.
  [[nodiscard]] Graph write_to(const std::filesystem::path& path) const {
    using namespace detail;
    Context context{{64_MiB, false}, 1};
    BundleWriter store{path, store_kind, context};
    types.write(store);
    store.set("classes", classes);
    store.set("label_kind", "classes");
    store.set("normalize", "none");
    store.set("undirected", 1);
    store.write(stored::labels, std::span{labels});
    store.write(stored::train, std::span{train});
    store.write(stored::val, std::span{val});
    store.write(stored::test, std::span{test});
    TypedRowsWriter rows{store, types, sparse, context};
    TextColumnWriter ids{store, stored::ids};
    for (NodeId node = 0; node < features.size(); ++node) {
      const std::size_t type = types.type_of(node);
      rows.push(features[node]);
      ids.push(typed_id(types.nodes[type].name, std::to_string(node - types.first(type))));
    }
    rows.finish();
    ids.finish();
    write_edges(store);
    store.publish();
    return open(path);
  }

  detail::Types types;
  bool sparse = false;
  bool weighted = false;  // By each edge's id.
  std::size_t classes = 0;
  std::vector<std::vector<float>> features;  // Each at its type's width.
  std::vector<Edge> edges;
  std::vector<std::int32_t> labels;
  std::vector<NodeId> train;
  std::vector<NodeId> val;
  std::vector<NodeId> test;

 private:
  void add_examples() {
    const detail::Types::Relation labelled = types.relations.front();
    const auto first_end = static_cast<std::uint16_t>(types.relations.size());
    types.labelled = types.nodes.size();
    types.nodes.push_back({labelled.name, labelled.count, labelled.width});
    types.relations.push_back({"source", labelled.source, *types.labelled, labelled.count, 0, Role::source_end});
    types.relations.push_back({"target", labelled.target, *types.labelled, labelled.count, 0, Role::target_end});
    for (std::size_t row = 0; row < labelled.count; ++row) {
      const Edge edge = edges[2 * row];
      const auto example = static_cast<NodeId>(features.size());
      features.push_back(edge.features);
      edges.push_back({edge.source, example, first_end, edge.id, {}});
      edges.push_back({edge.target, example, static_cast<std::uint16_t>(first_end + 1), edge.id, {}});
    }
  }

  void write_edges(detail::BundleWriter& store) const {
    using namespace detail;
    std::size_t width = 0;
    for (const auto& relation : types.relations) width = std::max(width, relation.width);
    EdgeShape shape{weighted, {{stored::edge_ids, {"u8"}}, {stored::edge_relations, {"u2"}}}};
    if (width != 0) shape.carried.emplace_back(stored::edge_features, ColumnInfo{"f4", 0, width});
    EdgeWriter writer{store, features.size(), shape};
    std::uint64_t ids = 0;
    for (const Edge& edge : edges) {
      std::vector<std::byte> row(shape.row_bytes());
      const auto out = std::ranges::copy(std::as_bytes(std::span{&edge.id, 1}), row.begin()).out;
      std::ranges::copy(std::as_bytes(std::span{edge.features}),
                        std::ranges::copy(std::as_bytes(std::span{&edge.relation, 1}), out).out);
      writer.push(edge.source, edge.target, static_cast<float>(edge.id), row);
      ids = std::max(ids, edge.id + 1);
    }
    writer.finish();
    store.set("given_edges", ids);
  }
};

}  // namespace capsule::test
