// Grows the trees of a batch's examples inside a resident capsule, on the device, by the rule of rule.hpp. Each edge
// brings a row of its own, so nothing is claimed or relabelled, and edge e comes from the e-th row after level 0. A hop
// is
//
//   count, scan    how many edges each row of the last hop hears, and where they go
//   draw           which of the capsule's edges those are
//   name, describe on a thread for each edge: its source's row, and then its own
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/sampler.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/methods/temporal/rule.hpp>

namespace capsule::detail {
namespace trees {

/// What all the rows that grow from one end share.
struct Tree {
  Time time;
  Time horizon;
  std::uint32_t salt;
  std::uint32_t first_end;  // These two are marked wherever they come again.
  std::uint32_t second_end;
};

/// A batch, as it grows.
struct Forest {
  Tree* trees;
  std::uint32_t* tree_of;  // These six are by row.
  std::uint32_t* local_of;
  NodeId* nodes;
  std::uint32_t* slots;
  std::uint32_t* degrees;
  std::uint32_t* names;
  std::uint32_t* offsets;
  std::uint32_t* sources;  // These five are by edge. The last two may be empty.
  std::uint32_t* picks;
  float* weights;
  float* values;
  Matrix<float> edge_rows;
  std::uint32_t roots;  // The rows of level 0.
  std::uint32_t first_name;

  CAPSULE_HOST_DEVICE void set_row(std::uint32_t row, std::uint32_t local, NodeId node, std::uint32_t slot) const {
    local_of[row] = local;
    nodes[row] = node;
    slots[row] = slot;
    degrees[row] = 0;
    names[row] = first_name + row;
  }

  /// It stands for `weight` of its target's `degree` edges of that relation.
  CAPSULE_HOST_DEVICE void set_edge(std::uint32_t edge, std::uint32_t tree, std::uint32_t relation, float degree,
                                    float weight) const {
    sources[edge] = roots + edge;
    tree_of[roots + edge] = tree;
    weights[edge] = weight;
    if (edge_rows.columns == 0) return;
    edge_rows(edge, typed_edge::relation) = static_cast<float>(relation);
    edge_rows(edge, typed_edge::degree) = degree;
  }
};

struct PlantTrees {
  Forest forest;
  const std::uint32_t* records;
  const std::uint32_t* capsule_slots;
  SeedLayout layout;
  SeedRange seeds;
  std::int32_t* labels;
  std::uint32_t* examples;  // Null, unless an example has several rows of level 0.
  Matrix<float> own_rows;   // One of zeros, and then one for each labelled edge.
  std::uint32_t first_own_slot;
  NodeId example_node;  // Of the type of the labelled edges.
  std::uint32_t first_end_relation;
  bool has_hops;

  CAPSULE_HOST_DEVICE void operator()(std::size_t index) const {
    const auto example = static_cast<std::uint32_t>(index);
    const std::size_t place = seeds.trained != 0 ? seeds.shuffle(seeds.first + index) : seeds.first + index;
    const std::uint32_t* const record = records + (seeds.split_begin + place) * layout.words();
    for (std::size_t word = 0; word < layout.label_words; ++word)
      labels[index * layout.label_words + word] = static_cast<std::int32_t>(record[layout.labels() + word]);
    const bool joins_ends = layout.own_width != 0;
    if (joins_ends) add_own_row(example, record);
    if (joins_ends && !has_hops) return;
    for (std::uint32_t end = 0; end < layout.ends; ++end) {
      const std::uint32_t tree = example * layout.ends + end;
      const std::uint32_t row = (joins_ends ? forest.roots : 0) + tree;
      const std::uint32_t local = record[SeedLayout::local(end)];
      const std::uint32_t source = record[SeedLayout::local(0)];
      const std::uint32_t target = layout.ends > 1 ? record[SeedLayout::local(end < 2 ? 1 : 2)] : SeedLayout::unseen;
      forest.trees[tree] = {time_in(record + SeedLayout::time), time_in(record + SeedLayout::horizon),
                            record[SeedLayout::salt], source, target};
      forest.tree_of[row] = tree;
      forest.set_row(row, local, record[SeedLayout::node(end)],
                     local != SeedLayout::unseen ? capsule_slots[local] : first_own_slot);
      if (examples != nullptr) examples[tree] = tree;
      if (joins_ends) join(tree, end);
    }
  }

  CAPSULE_HOST_DEVICE void add_own_row(std::uint32_t example, const std::uint32_t* record) const {
    const auto* const own = reinterpret_cast<const float*>(record + layout.own());
    for (std::size_t column = 0; column < layout.own_width; ++column) own_rows(1 + example, column) = own[column];
    forest.set_row(example, SeedLayout::unseen, example_node, first_own_slot + 1 + example);
    if (has_hops) forest.offsets[example + 1] = 2 * example + 2;
  }

  CAPSULE_HOST_DEVICE void join(std::uint32_t edge, std::uint32_t end) const {
    for (std::size_t column = 0; column < forest.edge_rows.columns; ++column) forest.edge_rows(edge, column) = 0;
    forest.set_edge(edge, edge, first_end_relation + end, 1, 1);
    if (forest.values != nullptr) forest.values[edge] = 1;
  }
};

/// The rows of the last hop, and what each may see.
struct Frontier {
  Forest forest;
  CapsuleView capsule;
  const Time* reaches;
  NeighbourRule rule;
  std::uint32_t fanout;
  std::uint32_t first_row;
  std::uint32_t end_row;

  [[nodiscard]] CAPSULE_HOST_DEVICE const std::uint32_t* kept(std::uint32_t edge) const {
    return reinterpret_cast<const std::uint32_t*>(capsule.edge_rows.row(edge));
  }

  /// The first of a list's edges in the capsule that is not before `time`.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t first_from(std::uint32_t list, Time time) const {
    return first_where<std::uint32_t>(capsule.offsets[list], capsule.offsets[list + 1], [&, this](std::uint32_t edge) {
      return time_in(kept(edge) + kept_edge::time) >= time;
    });
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE Earlier earlier(std::uint32_t list, Time time) const {
    const auto count_before = [&, this](Time bound) {
      const std::uint32_t edge = first_from(list, bound);
      return edge == capsule.offsets[list] ? 0 : kept(edge - 1)[kept_edge::rank] + 1;
    };
    return Earlier::in(count_before, time, reaches[capsule.kinds[list].relation]);
  }

  /// Of an index, if its row has a node in the capsule.
  [[nodiscard]] std::optional<std::uint32_t> local_at(std::size_t i) const {
    if (first_row + i >= end_row || forest.local_of[first_row + i] == SeedLayout::unseen) return {};
    return forest.local_of[first_row + i];
  }

  /// A node leads to its lists, and those to its edges. So the first two links are asked for earlier still.
  [[nodiscard, gnu::always_inline]] std::span<const float> scattered(std::size_t i) const {
    if (const auto local = local_at(i + 16)) ask_for_line(&capsule.first_lists[*local]);
    if (const auto local = local_at(i + 8)) {
      ask_for_line(&capsule.offsets[capsule.first_lists[*local]]);
      ask_for_line(&capsule.kinds[capsule.first_lists[*local]]);
    }
    const auto local = local_at(i);
    if (!local) return {};
    ask_for_line(&capsule.sources[capsule.first_edge(*local)]);
    ask_for_line(&capsule.sources[capsule.first_edge(*local + 1)]);
    return {capsule.edge_rows.row(capsule.first_edge(*local)), capsule.kept_degree(*local) * capsule.edge_rows.columns};
  }

  /// Calls `visit(list, tree)` for each list of a row's node.
  template <class Visit>
  CAPSULE_HOST_DEVICE void for_each_list(std::size_t row, const Visit& visit) const {
    const std::uint32_t local = forest.local_of[row];
    if (local == SeedLayout::unseen) return;
    const Tree tree = forest.trees[forest.tree_of[row]];
    CAPSULE_KEEP_LOOP
    for (std::uint32_t list = capsule.first_lists[local]; list < capsule.first_lists[local + 1]; ++list)
      visit(list, tree);
  }
};

struct CountEarlier : Frontier {
  std::uint32_t* counts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    std::uint32_t count = 0;
    if (first_row + i < end_row) {
      for_each_list(first_row + i, [&, this](std::uint32_t list, const Tree& tree) {
        count += smaller(earlier(list, tree.horizon).count, fanout);
      });
    }
    counts[i] = count;
  }
};

struct DrawEarlier : Frontier {
  const std::uint32_t* starts;
  std::uint32_t first_edge;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::size_t row = first_row + i;
    std::uint32_t edge = first_edge + starts[i];
    for_each_list(row, [&, this](std::uint32_t list, const Tree& tree) {
      const Earlier seen = earlier(list, tree.horizon);
      const Heard heard{seen, fanout, rule, tree.salt};
      const auto degree = static_cast<float>(seen.count);
      forest.degrees[row] += seen.count;
      for (std::uint32_t k = 0, pick = capsule.offsets[list]; k < heard.size(); ++k, ++edge, ++pick) {
        forest.picks[edge] = pick = find(heard[k], pick, capsule.offsets[list + 1]);
        forest.local_of[forest.roots + edge] = capsule.sources[pick];
        forest.set_edge(edge, forest.tree_of[row], capsule.kinds[list].relation, degree,
                        degree / static_cast<float>(heard.size()));
      }
    });
    forest.offsets[row + 1] = edge;
  }

  /// The edge of that rank, among [first, end). The newest lie side by side.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t find(std::uint32_t rank, std::uint32_t first,
                                                       std::uint32_t end) const {
    const auto is_reached = [&, this](std::uint32_t edge) { return kept(edge)[kept_edge::rank] >= rank; };
    return is_reached(first) ? first : first_where<std::uint32_t>(first + 1, end, is_reached);
  }
};

/// An age in ticks, as a model has it.
struct AgeScale {
  double ticks_a_unit;
  float offset;

  CAPSULE_HOST_DEVICE float operator()(std::uint64_t ticks) const {
    return std::log2(static_cast<float>(static_cast<double>(ticks) / ticks_a_unit)) / 8 - offset;
  }
};

/// It is short, so that many of its scattered reads are under way at once.
struct NameSources {
  Forest forest;
  CapsuleView capsule;
  std::uint32_t first_edge;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::uint32_t row = forest.roots + first_edge + static_cast<std::uint32_t>(i);
    const std::uint32_t local = forest.local_of[row];
    forest.set_row(row, local, capsule.nodes[local], capsule.slots[local]);
  }
};

struct DescribeEdges {
  Forest forest;
  Matrix<const float> kept_rows;
  AgeScale scale;
  std::uint32_t first_edge;

  [[nodiscard]] std::span<const float> scattered(std::size_t i) const {
    return {kept_rows.row(forest.picks[first_edge + i]), kept_rows.columns};
  }

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const auto edge = static_cast<std::uint32_t>(first_edge + i);
    const float* const kept = kept_rows.row(forest.picks[edge]);
    if (forest.values != nullptr) forest.values[edge] = kept[kept_rows.columns - 1];
    if (forest.edge_rows.columns <= typed_edge::features) return;

    const Tree tree = forest.trees[forest.tree_of[forest.roots + edge]];
    const Time time = time_in(reinterpret_cast<const std::uint32_t*>(kept) + kept_edge::time);
    const bool has_age = time != always;
    const float age = has_age ? scale(static_cast<std::uint64_t>(tree.time) - static_cast<std::uint64_t>(time)) : 0;
    float* const row = &forest.edge_rows(edge, typed_edge::features);
    row[timed_edge::age] = age;
    const float steps_below = has_age ? 4 - 4 * age : 0;
    // Clamped by absolute values, which no compiler turns into a branch on the age.
    for (int step = 0; step < static_cast<int>(timed_edge::marks - timed_edge::younger); ++step) {
      const float below = steps_below - static_cast<float>(step);
      row[timed_edge::younger + step] = (std::abs(below) - std::abs(below - 1) + 1) / 2;
    }
    const std::uint32_t source = forest.local_of[forest.roots + edge];
    row[timed_edge::marks] = source == tree.first_end ? 1 : 0;
    row[timed_edge::marks + 1] = source == tree.second_end ? 1 : 0;
    for (std::size_t own = 0; own < forest.edge_rows.columns - typed_edge::features - timed_edge::own; ++own)
      row[timed_edge::own + own] = kept[kept_edge::row + own];
  }
};

}  // namespace trees

/// What the sampler holds beside a batch.
struct TreeBuffers {
  Buffer<trees::Tree> trees;
  Buffer<std::uint32_t> tree_of;
  Buffer<std::uint32_t> local_of;
  Buffer<std::uint32_t> picks;
  Buffer<std::uint32_t> sums;
  Buffer<Time> reaches;

  template <class Allocator>
  TreeBuffers(Allocator& device, const TreeSpec& spec, const BatchLimits& limits)
      : trees{device.template allocate<trees::Tree>(limits.rows.front() / spec.roots() * spec.seeds.ends)},
        tree_of{device.template allocate<std::uint32_t>(limits.rows.back())},
        local_of{device.template allocate<std::uint32_t>(limits.rows.back())},
        picks{device.template allocate<std::uint32_t>(limits.rows.back())},
        sums{device.template allocate<std::uint32_t>(limits.rows.back() + 1)},
        reaches{device.template allocate<Time>(spec.reaches.size())} {}
};

/// The slots that a batch has to itself.
inline std::size_t own_slots(const TreeSpec& spec, const BatchLimits& limits) {
  return 1 + (spec.joins_ends ? limits.rows.front() : 0);
}

template <Device D>
class TreeSampler final : public BatchSampler<D> {
 public:
  TreeSampler(D& device, const Graph& graph, TreeSpec spec, BatchLimits limits)
      : spec_{std::move(spec)}, limits_{std::move(limits)}, held_{device, spec_, limits_} {
    const std::span<const float> offsets = store_of(graph).edge_scales.offsets();
    age_ = {events_of(graph)->clock.ticks_a_unit(), offsets.empty() ? 0 : offsets[timed_edge::age]};
    device.upload(std::span<const Time>{spec_.reaches}, held_.reaches.data());
    device.synchronize();
  }

  double sample(D& device, const Resident& resident, const SeedRange& seeds, Random /*draws*/, BatchBuffers& out,
                Batch& batch) override {
    const CapsuleView& capsule = resident.capsule;
    const std::size_t roots = seeds.count * spec_.roots();
    const bool joins = spec_.joins_ends && spec_.levels > 1;
    std::size_t edges = joins ? 2 * roots : 0;
    if (const double full =
            std::max(fullness(roots, limits_.rows[0]), fullness(roots + edges, limits_.rows[joins ? 1 : 0]));
        full > 1)
      return full;
    const trees::Forest forest = forest_in(out, roots, seeds);
    const std::vector<Types::Relation>& relations = spec_.types->relations;
    device.for_each(
        seeds.count,
        trees::PlantTrees{
            forest, reinterpret_cast<const std::uint32_t*>(capsule.labels), capsule.slots, spec_.seeds, seeds,
            out.labels.data(), out.examples.data(),
            resident.rows.row_range(out.first_own_slot, own_slots(spec_, limits_)), out.first_own_slot,
            spec_.types->first(spec_.types->nodes.size() - 1),
            narrow(std::ranges::find(relations, Types::Role::source_end, &Types::Relation::role) - relations.begin()),
            joins});

    BatchBuilder builder;
    const auto add_level = [&](bool has_edges) {
      if (has_edges)
        builder.add_relation(
            {out.offsets.span(), out.sources.span(), out.weights.span(), out.values.span(), {}, forest.edge_rows},
            edges);
      builder.add_rows({out.nodes.span(), out.degrees.span()}, roots + (has_edges ? edges : 0));
    };
    add_level(false);
    if (joins) add_level(true);
    for (std::size_t expanded = joins ? roots : 0; const std::uint32_t fanout : spec_.fanout) {
      const std::size_t size = roots + edges - expanded;
      const trees::Frontier frontier{forest, capsule,          held_.reaches.data(),   spec_.rule,
                                     fanout, narrow(expanded), narrow(expanded + size)};
      device.for_each(size + 1, trees::CountEarlier{frontier, held_.sums.data()});
      const std::size_t drawn = scanned_total(device, held_.sums.data(), size);
      if (const double full = fullness(roots + edges + drawn, limits_.rows[builder.batch.rows.size()]); full > 1)
        return full;
      device.count({.edge_visits = drawn});
      device.for_each(size, trees::DrawEarlier{frontier, held_.sums.data(), narrow(edges)});
      device.for_each(drawn, trees::NameSources{forest, capsule, narrow(edges)});
      device.for_each(drawn, trees::DescribeEdges{forest, capsule.edge_rows, age_, narrow(edges)});
      expanded += size;
      edges += drawn;
      add_level(true);
    }

    batch = std::move(builder.batch);
    batch.features = resident.rows;
    batch.slots = out.slots.first(roots + edges);
    batch.row_names = out.names.first(roots + edges);
    batch.labels = out.labels.first(seeds.count * spec_.seeds.label_words);
    batch.examples = out.examples.first(spec_.roots() > 1 ? roots : 0);
    batch.arity = spec_.roots();
    return 1;
  }

 private:
  static std::uint32_t narrow(auto count) { return static_cast<std::uint32_t>(count); }

  [[nodiscard]] trees::Forest forest_in(const BatchBuffers& out, std::size_t roots, const SeedRange& seeds) const {
    const std::size_t most_edges = out.sources.size();
    return {held_.trees.data(),
            held_.tree_of.data(),
            held_.local_of.data(),
            out.nodes.data(),
            out.slots.data(),
            out.degrees.data(),
            out.names.data(),
            out.offsets.data(),
            out.sources.data(),
            held_.picks.data(),
            out.weights.data(),
            out.values.data(),
            {out.edge_rows.data(), most_edges, most_edges != 0 ? out.edge_rows.size() / most_edges : 0},
            narrow(roots),
            Random{}[seeds.first].lane(0)};
  }

  TreeSpec spec_;
  BatchLimits limits_;
  TreeBuffers held_;
  trees::AgeScale age_{};
};

}  // namespace capsule::detail
