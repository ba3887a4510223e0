// A device with memory of its own must make the CPU's partitions and plans, byte for byte, and do the work itself.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/device_passes.hpp>
#include <capsule/methods/capsule/feed.hpp>
#include <capsule/methods/capsule/planner.hpp>
#include <capsule/plan/partition/device_propagation.hpp>

#include "support/errors.hpp"
#include "support/stores.hpp"
#include "support/typed_graphs.hpp"

namespace capsule::test {

/// Its edges have weights and features. One node hears from half of the others, and another sends to a third.
struct WithHubs {
  explicit WithHubs(std::uint64_t seed, std::size_t nodes = 2500) {
    TestGraph data{{.nodes = nodes, .width = 2, .hub_degree = nodes / 2, .train = 0.04, .val = 0.01, .seed = seed}};
    for (std::size_t node = 1; node < nodes; node += 3) {
      if (!data.has_edge(0, static_cast<NodeId>(node))) data.neighbours[node].insert(data.neighbours[node].begin(), 0);
    }
    const auto [sources, targets] = data.edge_ends();
    const auto wide = [](const std::vector<NodeId>& ids) { return std::vector<std::int64_t>{ids.begin(), ids.end()}; };
    std::vector<float> weights(sources.size());
    std::iota(weights.begin(), weights.end(), 1.0F);
    import_graph(GraphSpans{.nodes = nodes,
                            .sources = sources,
                            .targets = targets,
                            .features = data.features,
                            .feature_width = data.width,
                            .labels = data.labels,
                            .train = wide(data.train),
                            .val = wide(data.val),
                            .test = wide(data.test),
                            .weights = weights,
                            .edge_features = edge_rows_of(sources, targets, 2),
                            .edge_feature_width = 2},
                 folder / "store", {.memory = 16_MiB, .threads = 1});
  }

  [[nodiscard]] Graph graph() const { return open(folder / "store"); }

  ScratchFolder folder;
};

/// A session that has a cache of its own, and so much of the device beside its workspaces.
template <class D>
struct PlanningOn {
  PlanningOn(const Graph& graph, std::size_t device_bytes, std::size_t memory = 8_MiB)
      : session{graph,
                {.memory = memory,
                 .device_memory = D::costs.fixed_bytes + device_bytes,
                 .threads = 2,
                 .cache = cache.path(),
                 .monitor = {.log = [this](std::string_view message) { said.emplace_back(message); }}}} {}

  /// The checksum of the manifest, which has the summary and the hashes of all pages of all files.
  std::uint64_t plan(const detail::PlanSpec& spec, const AnyCapsules& method) {
    const detail::Plan made =
        detail::Planner{session, spec, method, detail::passes_on(session.device)}.find_or_make({});
    summary = made.summary;
    for (const detail::CapsuleRecord& capsule : made.capsules) most_edges = std::max(most_edges, capsule.edges);
    return detail::Bundle{session.cache.folder() / made.name, detail::plan_kind}.fingerprint();
  }

  [[nodiscard]] std::uint64_t host_visits() const { return session.context.host_work.total().edge_visits; }
  [[nodiscard]] std::uint64_t gpu_visits() const { return session.context.gpu_work.total().edge_visits; }
  [[nodiscard]] auto times_left_to_host() const { return std::ranges::count(said, detail::no_room_to_plan_on_gpu); }

  ScratchFolder cache;
  std::vector<std::string> said;
  detail::Session<D> session;
  PlanSummary summary;
  std::uint32_t most_edges = 0;
};

struct FarAndFaintPruner {
  static float score(const Candidate& node) {
    return std::floor(static_cast<float>(node.degree * node.hop) - std::log(node.importance));
  }
  static std::string version() { return "1"; }
};

TEST_CASE_TEMPLATE_DEFINE("a plan made on the device is the CPU's, for each pruner and budget", D, plan_case) {
  struct Recipe {
    AnyPruner pruner;
    detail::CapsuleLimits limits;
    std::vector<int> fanout;
    bool has_payload;
    bool is_thinned;
  };
  const std::vector<Recipe> recipes{{ImportancePruner{}, {500, 20000}, {4, 3, 2}, false, false},
                                    {ImportancePruner{}, {1100, 1300}, {-1, 3}, true, true},
                                    {UnbiasedPruner{}, {1100, 900}, {4, 3}, true, true},
                                    {FarAndFaintPruner{}, {700, 500}, {3, 3}, false, true},
                                    {NoPruner{}, {1500, 1800}, {3}, true, false}};
  const detail::Examples examples;
  for (std::uint64_t seed = 0; const Recipe& recipe : recipes) {
    ++seed;
    CAPTURE(seed);
    const WithHubs stored{seed};
    const Graph graph = stored.graph();
    const detail::PlanSpec spec{.limits = recipe.limits,
                                .fanout = recipe.fanout,
                                .inputs = {detail::InputTable::features},
                                .least_capsules = 2,
                                .seed = seed,
                                .validation = true,
                                .payload = recipe.has_payload ? detail::Payload{1, 0, 1, 1, 0, 2} : detail::Payload{},
                                .examples = &examples,
                                .partitioned_nodes = seed % 2 == 0 ? graph.nodes() / 2 : graph.nodes()};
    const AnyCapsules method{.pruner = recipe.pruner};
    PlanningOn<Cpu> cpu{graph, 4_MiB};
    const std::uint64_t expected = cpu.plan(spec, method);
    CHECK((cpu.summary.kept_mass < 1) == (recipe.pruner.keep != Keep::all));
    CHECK((cpu.summary.variance_coefficient > 0) == (recipe.pruner.keep == Keep::proportional));
    CHECK(cpu.host_visits() > graph.edges());
    PlanningOn<Cpu> unthinned{graph, 4_MiB};
    detail::PlanSpec roomy = spec;
    roomy.limits.edges = graph.edges();
    if (recipe.is_thinned) unthinned.plan(roomy, method);
    CHECK((unthinned.most_edges > spec.limits.edges) == recipe.is_thinned);

    // What it reads of the disk, or zero if it leaves any pass to the host.
    const auto plan_within = [&](std::size_t pages) {
      CAPTURE(pages);
      PlanningOn<D> on{graph, pages * detail::page_bytes};
      CHECK(on.plan(spec, method) == expected);
      CHECK(on.session.device.peak_bytes() <= on.session.options.device_memory);
      CHECK(on.times_left_to_host() == (on.host_visits() != 0 ? 1 : 0));
      if (on.host_visits() != 0) return std::uint64_t{0};
      CHECK(on.gpu_visits() > graph.edges());
      return on.summary.planning_traffic.bytes_read;
    };
    CHECK(plan_within(1) == 0);
    const std::size_t least = detail::first_where(32, 96, plan_within);
    const std::uint64_t all_held = plan_within(1024);
    CHECK(all_held != 0);
    // Chunks of one page do not stay. But the lists of the seeds alone are too short to show it.
    CHECK(plan_within(least) >= all_held + (spec.fanout.size() > 1 ? 1 : 0));
    CHECK(plan_within(least + 9) != 0);
  }
}

TEST_CASE_TEMPLATE_DEFINE("a typed plan made on the device is the CPU's", D, typed_plan_case) {
  const detail::Examples examples;
  for (std::uint64_t seed = 0;
       const AnyPruner& pruner : std::vector<AnyPruner>{{}, UnbiasedPruner{}, FarAndFaintPruner{}, {}}) {
    CAPTURE(++seed);
    const ScratchFolder folder;
    const TypedRecipe recipe{.given = {{{"account", 300, 2}, {"card", 900, 1}, {"shop", 3, 1}},
                                       {{"pays", 0, 0, 1500, 2}, {"owns", 0, 1, 2000, 0}, {"buys_at", 0, 2, 2000, 1}}},
                             .labels_edges = seed == 4,
                             .seed = seed};
    const Graph graph = TypedGraph{recipe}.write_to(folder / "store");
    const std::size_t lists = detail::DrawCensus{graph, {}}[1].most(500);
    const detail::PlanSpec spec{.limits = {500, lists, lists},
                                .fanout = {3, 2, 2},
                                .inputs = {detail::InputTable::features},
                                .seed = seed,
                                .payload = {.edge_width = 2},
                                .examples = &examples,
                                .partitioned_nodes = detail::own_nodes(graph),
                                .first_edge_example = static_cast<NodeId>(detail::own_nodes(graph))};
    const AnyCapsules method{.pruner = pruner};
    PlanningOn<Cpu> cpu{graph, 4_MiB};
    const std::uint64_t expected = cpu.plan(spec, method);
    CHECK(cpu.summary.kept_mass < 1);
    CHECK(cpu.most_edges > lists / 2);
    for (const std::size_t pages : {80U, 1024U}) {
      PlanningOn<D> on{graph, pages * detail::page_bytes};
      CHECK(on.plan(spec, method) == expected);
      CHECK(on.host_visits() == 0);
    }
  }
}

TEST_CASE_TEMPLATE_DEFINE("label propagation on the device gives the CPU's parts", D, propagation_case) {
  const WithHubs stored{7, 6000};
  const Graph graph = stored.graph();
  // Clusters of 3 nodes, whose room is always contested; larger ones; and even parts, which are full from the start.
  for (const auto& [parts, even] : {std::pair{2000U, false}, {30U, false}, {5U, true}}) {
    CAPTURE(parts);
    const auto partition_by = [&](detail::HostSession& session) {
      std::vector<std::uint32_t> part_of(graph.nodes());
      LabelPropagation{}.partition({graph, parts, 1, session.context, even, session.propagator}, part_of);
      return part_of;
    };
    PlanningOn<Cpu> cpu{graph, 1_MiB, 1_MiB};
    const std::vector<std::uint32_t> expected = partition_by(cpu.session);
    for (const std::size_t bytes : {104_KiB, 1_MiB}) {
      PlanningOn<D> on{graph, bytes, 1_MiB};
      CHECK(partition_by(on.session) == expected);
      CHECK(on.host_visits() == (even ? graph.edges() : 0));  // It samples the cut.
      CHECK(on.host_visits() + on.gpu_visits() == cpu.host_visits());
    }
  }
}

TEST_CASE_TEMPLATE_DEFINE("a feed plans on its device, in the least memory that it accepts", D, feed_planning_case) {
  const WithHubs stored{8, 20000};
  const detail::Examples examples;
  const detail::Demand demand{.examples = &examples, .fanout = {4, 3}};
  const auto plan_in = [&](std::size_t memory) {
    PlanningOn<D> on{stored.graph(), 8_MiB, memory};
    CHECK(detail::Feed<D>{on.session, demand, AnyCapsules{}}.summary().capsules > 1);
    CHECK(on.host_visits() == 0);
    CHECK(on.gpu_visits() > on.session.graph.edges());
  };
  plan_in(size_named_in(error_of([&] { plan_in(128_KiB); })));
}

}  // namespace capsule::test

/// Use it inside capsule::test.
#define CAPSULE_TEST_PLANNING(D)                  \
  TEST_CASE_TEMPLATE_INVOKE(plan_case, D);        \
  TEST_CASE_TEMPLATE_INVOKE(typed_plan_case, D);  \
  TEST_CASE_TEMPLATE_INVOKE(propagation_case, D); \
  TEST_CASE_TEMPLATE_INVOKE(feed_planning_case, D)
