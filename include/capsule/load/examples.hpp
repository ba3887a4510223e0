// What is predicted. An example has one or more end nodes, and a label. Planning, sampling and budgeting know no more
// of it than this header tells, so a new kind of example is one new class; those that ship are in examples/.
//
// As it stands, Examples is the simplest kind: the nodes of a store's splits. infer/scored_examples.hpp adds what a
// trainer needs beyond a loader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// An example as the planner holds it.
struct Seed {
  NodeId node;          // Its first end.
  std::int32_t label;   // That node's, by which the seeds are dealt.
  std::uint32_t load;   // The slots that it and its first hop should get.
  std::uint32_t group;  // First its cluster, then its capsule.
  std::uint32_t example;
};

struct SeedCounts {
  std::size_t train;
  std::size_t val;
};

struct ExampleShape {
  std::size_t label_words = 1;
  bool has_targets = false;      // Those words are a row of the store's targets.
  std::size_t listed_ends = 1;   // The ends that a plan knows of.
  std::size_t ends = 1;          // With those that are drawn for each batch.
  std::size_t hops_to_ends = 0;  // How far from the listed ends the drawn ones may lie.
  std::size_t swapped_ends = 0;  // So many of the last listed ends are swapped among the examples, anew in each epoch.
  bool shares_nodes = false;     // Two examples of a batch may. Else example i is the batch's seed i.
  bool whole_batches = false;    // No batch is cut up, or spans two capsules.
  bool in_order = false;         // They are never shuffled.
  bool grows_trees = false;      // Each has rows of its own, so a batch may have a node many times.

  /// What a capsule holds of each: its label, and then its listed ends after the first.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t record_words() const { return label_words + listed_ends - 1; }
};

/// Only one in so many examples of one class is taken, and each stands for that many.
struct Thinning {
  std::int32_t label = 0;
  std::size_t one_in = 1;

  [[nodiscard]] std::size_t stands_for(std::span<const std::int32_t> words) const {
    return one_in != 1 && words.front() == label ? one_in : 1;
  }
  /// At least `least` of `total`.
  [[nodiscard]] Thinning keeping(std::size_t least, std::size_t total) const {
    return {label, std::clamp<std::size_t>(total / least, 1, one_in)};
  }
};

/// The members take a graph, since the same kind of example is trained on a store, on its overlay and on subdomains.
class Examples {
 public:
  explicit Examples(ExampleShape of = {}) : shape{of} {}
  Examples(const Examples&) = delete;
  Examples& operator=(const Examples&) = delete;
  virtual ~Examples() = default;

  /// How many of a split are dealt to capsules.
  [[nodiscard]] virtual std::size_t count(const Graph& graph, Split split) const { return graph.size(split); }
  /// A bound on that, which holds before the graph is prepared.
  [[nodiscard]] virtual SeedCounts most(const Graph& graph) const {
    return {count(graph, Split::train), count(graph, Split::val)};
  }
  /// By which count() is less than the split has.
  [[nodiscard]] virtual Thinning thinning(const Graph& /*graph*/, Split /*split*/) const { return {}; }
  /// How many rows of the model's output each has.
  [[nodiscard]] virtual std::size_t rows_each(const Graph& /*graph*/) const { return 1; }

  /// Gives each of the count() seeds its node.
  virtual void list(const Graph& graph, Split split, std::span<Seed> seeds, Context& context) const {
    Scanner ids{open_column(graph, stored::split(split), context)};
    for (Seed& seed : seeds) seed.node = ids.read<NodeId>();
  }
  [[nodiscard]] virtual std::span<const NodeId> ends_of(const Seed& seed) const { return {&seed.node, 1}; }
  /// Unless it has targets.
  [[nodiscard]] virtual std::int32_t label_of(const Seed& seed) const { return seed.label; }
  /// Of whatever the store does not say of them, for the key of a plan.
  [[nodiscard]] virtual std::uint64_t fingerprint() const { return 0; }

  /// How many a capsule of so many nodes may get. Half of it is left to their neighbours, unless it `has_room`.
  [[nodiscard]] virtual std::size_t most_in_capsule(const Graph& /*graph*/, std::size_t nodes, bool has_room) const {
    return has_room ? nodes : divide_up(nodes, 2);
  }
  /// What their Drawer takes of the device.
  [[nodiscard]] virtual std::size_t drawing_bytes(std::size_t /*capsule_nodes*/, DeviceCosts /*costs*/) const {
    return 0;
  }

  void require_some(const Graph& graph) const {
    require(count(graph, Split::train) != 0, fmt::format("{} has no training {}s", graph.path().string(), noun),
            "import it with labels and a split; or, for links, with edges");
  }

  ExampleShape shape;
  std::string_view noun = "node";
};

}  // namespace capsule::detail
