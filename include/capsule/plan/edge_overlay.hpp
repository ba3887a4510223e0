// The same graph with other edges, kept in the cache, so that nothing that plans, samples or predicts on it sees the
// rest: without those that link prediction holds out, or without the self loops that a GCN brings itself.
// All that is made from the edges is made again from those that stay.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/degree_features.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/sides.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr BundleKind overlay_kind{"edges", 2, "delete that folder, and it will be made again"};

/// A pair's split is a hash of its two nodes: both directions and every repeat go together. Self loops stay.
class EdgeSplit {
 public:
  EdgeSplit(double val, double test, std::uint64_t seed) : val_{val}, test_{test}, random_{seed, Purpose::split} {}

  [[nodiscard]] Split of(NodeId source, NodeId target) const {
    const double lot = source == target ? 1 : random_[std::min(source, target)][std::max(source, target)].uniform();
    return lot < val_ ? Split::val : lot < val_ + test_ ? Split::test : Split::train;
  }

  [[nodiscard]] std::string key() const { return fmt::format("{} {} {}", val_, test_, random_.bits()); }

 private:
  double val_;
  double test_;
  Random random_;
};

/// A GCN adds a loop of weight 1 to every node. As in PyG, that replaces the node's own, whose weight it takes.
enum class StoredLoops : std::uint8_t { kept, dropped, less_one };

inline bool has_self_loops(const Graph& graph) { return store_of(graph).bundle.attributes().contains("self_loops"); }

struct EdgeOverlay {
  std::optional<EdgeSplit> links;  // The training nodes are then those that still hear from another; labels are sides.
  StoredLoops loops = StoredLoops::kept;

  /// The least memory in which it can be made.
  [[nodiscard]] std::size_t bytes_for(const Graph& whole) const {
    return 1_MiB + (links ? Sides::bytes_for(whole.nodes()) + Arena::charge(whole.nodes() * sizeof(NodeId)) : 0);
  }

  /// From here on `cache` serves that graph.
  [[nodiscard]] Graph apply(const Graph& whole, Cache& cache, Context& context) const {
    const fs::path entry =
        cache.entry(overlay_kind, fmt::format("{} {}", links ? links->key() : "", static_cast<int>(loops)));
    cache.prepare();
    if (!Cache::find(entry, overlay_kind)) write(whole, entry, context);
    cache.build_on(entry);
    return Graph{
        {store_of(whole).bundle, store_of(whole).storage, Bundle{entry, overlay_kind}, store_of(whole).scales}};
  }

 private:
  /// Types are sides. Without them, the training edges tell.
  static void write_sides(const Graph& whole, const auto& split_of, BundleWriter& bundle, Context& context) {
    Appender labels{bundle.create(stored::labels)};
    if (node_types(whole).empty()) {
      Sides sides{whole, context,
                  [&](NodeId source, NodeId target) { return split_of(source, target) == Split::train; }};
      for (NodeId node = 0; node < whole.nodes(); ++node) labels.push(sides.of(node));
      if (sides.is_bipartite()) bundle.set("bipartite", 1);
    } else {
      NodeNames names{whole, context, 128_KiB};
      for (NodeId node = 0; node < whole.nodes(); ++node)
        labels.push(static_cast<std::int32_t>(1 + names.type_of(node)));
      bundle.set("bipartite", 1);
    }
    bundle.add<std::int32_t>(stored::labels, labels.finish());
  }

  void write(const Graph& whole, const fs::path& entry, Context& context) const {
    // A reordered store holds out the same edges as its origin.
    Buffer<NodeId> origins;
    if (links && has_origin(whole)) origins = load<NodeId>(open_column(whole, stored::origins, context));
    const auto split_of = [&](NodeId source, NodeId target) {
      if (!links) return Split::train;
      return origins.size() == 0 ? links->of(source, target) : links->of(origins[source], origins[target]);
    };
    BundleWriter bundle{entry, overlay_kind, context};
    if (links) write_sides(whole, split_of, bundle, context);
    std::optional<Appender> features;
    if (links && has_degree_features(whole, context)) features.emplace(bundle.create(stored::features));
    std::map<std::string, Appender, std::less<>> columns;
    const auto column = [&](bool wanted, Column name) {
      return wanted ? &columns.emplace(name.name, bundle.create(name)).first->second : nullptr;
    };
    Appender offsets{bundle.create(stored::offsets)};
    Appender* const sources = column(true, stored::sources);
    Appender* const seeds = column(links.has_value(), stored::train);
    const std::array held_out{column(links.has_value(), stored::pairs(Split::val)),
                              column(links.has_value(), stored::pairs(Split::test))};
    Appender* const weights = column(whole.weighted(), stored::weights);
    Appender* const strengths = column(whole.weighted(), stored::strengths);
    std::optional<Scanner> given_weights;
    if (whole.weighted()) given_weights.emplace(open_column(whole, stored::weights, context));

    offsets.push(std::uint64_t{0});
    struct {
      std::uint64_t degree = 0;
      double strength = 0;
      bool hears = false;
      bool has_loop = false;
    } node;
    for (EdgeScan edges{whole, context, "choosing edges"}; const auto piece = edges.next();) {
      for (const NodeId source : piece->sources) {
        float weight = given_weights ? given_weights->read<float>() : 1;
        if (const Split split = split_of(source, piece->node); split != Split::train) {
          held_out.at(split == Split::val ? 0 : 1)->push(std::array{piece->node, source});
          continue;
        }
        ++node.degree;
        if (source == piece->node && loops != StoredLoops::kept) {
          weight -= 1;
          if (std::exchange(node.has_loop, true) || loops == StoredLoops::dropped || weight == 0) continue;
        }
        sources->push(source);
        if (weights != nullptr) weights->push(weight);
        node.strength += weight;
        node.hears = node.hears || source != piece->node;
      }
      if (!piece->last) continue;
      offsets.push(sources->position() / sizeof(NodeId));
      if (strengths != nullptr) strengths->push(static_cast<float>(node.strength));
      if (seeds != nullptr && node.hears) seeds->push(piece->node);
      if (features) features->push(degree_features(node.degree));
      node = {};
    }

    bundle.add<std::uint64_t>(stored::offsets, offsets.finish());
    if (features) bundle.add<float>(stored::features, features->finish(), DegreeFeatures{}.size());
    for (auto& [name, out] : columns) {
      &out == weights || &out == strengths ? bundle.add<float>(name, out.finish())
                                           : bundle.add<NodeId>(name, out.finish(), name.ends_with("pairs") ? 2 : 1);
    }
    if (links) {
      for (const Column split : {stored::val, stored::test}) bundle.write(split, std::span<const NodeId>{});
    }
    bundle.publish();
  }
};

}  // namespace capsule::detail
