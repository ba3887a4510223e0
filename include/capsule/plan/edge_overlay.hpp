// The same graph with other edges, kept in the cache, so that nothing that plans, samples or predicts on it sees the
// rest: without those that link prediction holds out, or without the self loops that a GCN brings itself.
// All that is made from the edges is made again from those that stay.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/degree_features.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/edge_writer.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/sides.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr BundleKind overlay_kind{"edges", 3, "delete that folder, and it will be made again"};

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
  bool adds_reverses = false;  // To a store with no types. Its edges then carry nothing, and none repeats.

  /// The least memory in which it can be made.
  [[nodiscard]] std::size_t bytes_for(const Graph& whole) const {
    return 1_MiB + EdgeShape::of(whole).row_bytes() + (whole.is_typed() ? 1_MiB : 0) +
           (links ? Sides::bytes_for(whole.nodes()) + Arena::charge(whole.nodes() * sizeof(NodeId)) : 0);
  }

  /// At most: every edge again, and for links each as a pair too, and a few words for each node.
  [[nodiscard]] std::uint64_t disk_bytes(const Graph& whole) const {
    const std::size_t most_files = whole.is_typed() ? 17 : 12;
    const std::size_t an_edge = EdgeShape::of(whole).row_bytes() + (links ? 20 : 8) * (adds_reverses ? 2 : 1) +
                                (whole.is_typed() ? sizeof(float) : 0);
    std::uint64_t features = 0;  // Of a typed store, all are written again if any are.
    for (const Column column :
         {stored::typed_features, stored::feature_offsets, stored::feature_columns, stored::feature_values})
      features += links && whole.is_typed() && schema_of(whole).has(column) ? column_of(whole, column).bytes : 0;
    return DiskBudget::on_disk(whole.edges() * an_edge + whole.nodes() * (20 + sizeof(DegreeFeatures)) + features) +
           most_files * DiskBudget::on_disk(1);
  }

  /// From here on `cache` serves that graph.
  [[nodiscard]] Graph apply(const Graph& whole, Cache& cache, Context& context) const {
    const fs::path entry = cache.entry(
        overlay_kind, fmt::format("{} {} {}", links ? links->key() : "", static_cast<int>(loops), adds_reverses));
    cache.prepare();
    if (!Cache::find(entry, overlay_kind)) write(whole, entry, context);
    cache.build_on(Bundle{entry, overlay_kind}, context);
    Store store = store_of(whole);
    store.overlay.emplace(entry, overlay_kind);
    return Graph{std::move(store)};
  }

 private:
  /// Types are sides. Without them, the training edges tell.
  static void write_sides(const Graph& whole, const auto& split_of, BundleWriter& bundle, Context& context) {
    Appender labels{bundle.create(stored::labels)};
    if (const Types* const types = types_of(whole)) {
      for (std::int32_t side = 1; const Types::Node& type : types->nodes) {
        for (std::size_t node = 0; node < type.count; ++node) labels.push(side);
        ++side;
      }
    } else if (node_types(whole).empty()) {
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

  /// The held-out pairs, the nodes that still hear from another, and any features that were made from the degrees.
  void write_examples(const Graph& whole, const auto& split_of, BundleWriter& bundle, Context& context) const {
    std::optional<Appender> features;
    if (!whole.is_typed() && has_degree_features(whole, context)) features.emplace(bundle.create(stored::features));
    Appender seeds{bundle.create(stored::train)};
    Appender val{bundle.create(stored::pairs(Split::val))};
    Appender test{bundle.create(stored::pairs(Split::test))};
    std::vector<std::optional<std::uint32_t>> reverses = reverse_relations(whole);
    if (adds_reverses) reverses.front() = 0;
    const auto hold_out = [&](Split split, const Link& link, bool with_reverse) {
      Appender& out = split == Split::val ? val : test;
      out.push(link);
      if (const auto reverse = reverses[link.relation]; reverse && with_reverse)
        out.push(Link{link.target, link.source, *reverse});
    };
    for (const Split split : {Split::val, Split::test}) {
      if (!has_given_links(whole, split)) continue;
      for (Scanner given{open_column(whole, stored::given_links(split), context)}; !given.done();)
        hold_out(split, given.read<Link>(), true);
    }
    std::optional<Scanner> relations;
    if (whole.is_typed()) relations.emplace(open_column(whole, stored::edge_relations, context));
    std::uint64_t degree = 0;
    bool hears = false;
    for (EdgeScan edges{whole, context, "holding out edges"}; const auto piece = edges.next();) {
      for (const NodeId source : piece->sources) {
        const Split split = split_of(source, piece->node);
        const Link link{source, piece->node, relations ? relations->read<std::uint16_t>() : 0U};
        if (split != Split::train) hold_out(split, link, adds_reverses);
        if (split == Split::train) ++degree, hears = hears || source != piece->node;
      }
      if (!piece->last) continue;
      if (std::exchange(hears, false)) seeds.push(piece->node);
      if (features) features->push(degree_features(std::exchange(degree, 0)));
    }
    context.host_work.add({.edge_visits = whole.edges()});
    if (features) bundle.add<float>(stored::features, features->finish(), DegreeFeatures{}.size());
    bundle.add<NodeId>(stored::train, seeds.finish());
    bundle.add<NodeId>(stored::pairs(Split::val), val.finish(), Link::words);
    bundle.add<NodeId>(stored::pairs(Split::test), test.finish(), Link::words);
    for (const Column split : {stored::val, stored::test}) bundle.write(split, std::span<const NodeId>{});
  }

  /// A type with no features gets those of the degrees of the edges that stay, which have these `offsets`.
  static void write_typed_features(const Graph& whole, const Extent& offsets, BundleWriter& bundle, Context& context) {
    const Types& types = *types_of(whole);
    if (std::ranges::none_of(types.nodes, &Types::Node::is_featureless)) return;
    TypedNodeRows rows{with_scales(whole, {}), context};
    std::vector<float> row;
    ColumnWindow after{offsets, 64_KiB};
    TypedRowsWriter out{bundle, types, whole.has_sparse_features(), context};
    for (NodeId node = 0; node < whole.nodes(); ++node) {
      if (const Types::Node& type = types.nodes[types.type_of(node)]; type.is_featureless) {
        out.push(degree_features(after.range(node).second));
      } else {
        row.assign(type.width, 0);
        rows.fill(node, {row.data(), 1, row.size()});
        out.push(row);
      }
    }
    out.finish();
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
    if (links) write_examples(whole, split_of, bundle, context);
    adds_reverses ? write_both_ways(whole, split_of, bundle, context) : write_edges(whole, split_of, bundle, context);
    bundle.publish();
  }

  static void write_both_ways(const Graph& whole, const auto& split_of, BundleWriter& bundle, Context& context) {
    ExternalSorter sorter{context, minus_or_zero(context.arena.available(), 5 * context.stream_bytes()),
                          2 * whole.edges()};
    for_each_link(whole, context, "choosing edges", [&](const Link& link) {
      if (link.source == link.target || split_of(link.source, link.target) != Split::train) return;
      sorter.push(SortKey{link.target} << 32U | link.source);
      sorter.push(SortKey{link.source} << 32U | link.target);
    });
    EdgeWriter out{bundle, whole.nodes(), {whole.weighted()}};
    sorter.drain([&, last = SortKey{0}](std::span<const SortKey> keys) mutable {
      for (const SortKey key : keys) {
        if (std::exchange(last, key) != key) out.push(static_cast<NodeId>(key), static_cast<NodeId>(key >> 32U), 1, {});
      }
    });
    out.finish();
  }

  void write_edges(const Graph& whole, const auto& split_of, BundleWriter& bundle, Context& context) const {
    EdgeWriter out{bundle, whole.nodes(), EdgeShape::of(whole)};
    std::optional<NodeId> looped;
    for_each_edge(whole, context, "choosing edges", [&](NodeId source, NodeId target, float weight, EdgeRow row) {
      if (split_of(source, target) != Split::train) return;
      if (source == target && loops != StoredLoops::kept) {
        weight -= 1;
        if (std::exchange(looped, target) == target || loops == StoredLoops::dropped || weight == 0) return;
      }
      out.push(source, target, weight, row);
    });
    context.host_work.add({.edge_visits = whole.edges()});
    const Extent offsets = out.finish().offsets;
    if (links && whole.is_typed()) write_typed_features(whole, offsets, bundle, context);
  }
};

}  // namespace capsule::detail
