// Carves all capsules out of the graph at once. A pass over the edges for each capsule would take hours on a large
// graph, so there is one pass a hop: it deals every capsule the neighbour lists of its members, into scratch. Then
// each capsule grows on its own, from its own lists, on as many threads as memory has room for. Bytes moved are linear
// in the size of the plan.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/methods/capsule/growth.hpp>
#include <capsule/methods/capsule/seeds.hpp>
#include <capsule/methods/capsule/topology.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Carving {
  std::vector<CapsuleRecord> capsules;
  Extent members;
  Extent topology;
  Losses losses;  // Of the training capsules.
};

class Carver {
 public:
  Carver(const Graph& graph, const PlanSpec& spec, const AnyPruner& pruner, Context& context)
      : graph_{&graph}, spec_{&spec}, pruner_{&pruner}, context_{&context}, degrees_{load_degrees(graph, context)} {}

  /// Fills the two files as a plan's `members` and `topology`.
  Carving carve(std::span<const CapsuleSeeds> seeds, const PagedFile& members_file, const PagedFile& topology_file) {
    losses_.assign(seeds.size(), {});
    std::vector<State> states = plant(seeds);
    for (std::uint32_t hop = 1; hop < spec_->fanout.size(); ++hop) {
      fetch_lists(states);
      StateWriter next{*this};
      grow_all(states, hop,
               [&](const Workshop& workshop, std::size_t capsule) { states[capsule] = next.write(workshop.grown); });
      next.finish();
    }
    if (!spec_->fanout.empty()) fetch_lists(states);
    const Payload& payload = spec_->payload;
    if (payload.edge_values != 0) values_.push_back(fetch_beside(states, stored::weights));
    if (payload.edge_width != 0) rows_.push_back(fetch_beside(states, stored::edge_features));
    if (payload.edge_width != 0) rows_.back().grid = open_edge_features(*graph_, *context_).grid;
    if (payload.edge_ids != 0) rows_.push_back(fetch_beside(states, stored::edge_ids));
    return finish(states, seeds, members_file, topology_file);
  }

 private:
  /// A capsule between hops, all in scratch.
  struct State {
    Extent members;
    Extent nodes;
    Extent lists;
  };

  class StateWriter {
   public:
    explicit StateWriter(const Carver& carver)
        : degrees_{carver.degrees_.span()},
          members_file_{PagedFile::scratch(*carver.context_)},
          nodes_file_{PagedFile::scratch(*carver.context_)},
          lists_file_{PagedFile::scratch(*carver.context_)},
          members_{members_file_},
          nodes_{nodes_file_} {}

    State write(std::span<const Member> members) {
      State state{{members_file_, members_.position(), members.size_bytes()},
                  {nodes_file_, nodes_.position(), members.size() * sizeof(NodeId)},
                  {lists_file_, lists_end_, 0}};
      members_.append(members);
      for (const Member& member : members) {
        nodes_.push(member.node);
        state.lists.bytes += degrees_[member.node] * sizeof(NodeId);
      }
      lists_end_ += round_up(state.lists.bytes, page_bytes);
      return state;
    }

    void finish() {
      members_.finish();
      nodes_.finish();
    }

   private:
    std::span<const std::uint32_t> degrees_;
    PagedFile members_file_;
    PagedFile nodes_file_;
    PagedFile lists_file_;
    Appender members_;
    Appender nodes_;
    std::uint64_t lists_end_ = 0;
  };

  /// One thread's memory for growing one capsule after another. It is given up while lists are dealt.
  struct Workshop {
    Workshop(const Carver& carver, bool is_last_hop)
        : cells{carver.context_->arena.allocate<float>(carver.graph_->nodes())},
          members{carver.context_->arena.allocate<Member>(carver.spec_->limits.nodes)},
          growth{*carver.spec_, *carver.pruner_, cells.span(), carver.context_->arena} {
      if (is_last_hop)
        topology.emplace(*carver.spec_, carver.pruner_->keep, carver.context_->arena, carver.values_, carver.rows_);
    }

    Buffer<float> cells;
    Buffer<Member> members;
    Growth growth;
    std::optional<TopologyWriter> topology;
    Buffer<NodeId> held;  // The lists are passed over up to three times, so they are read into this if they fit.
    std::span<const Member> grown;
  };

  /// `commit` gets the capsules in their order.
  void grow_all(std::span<const State> states, std::uint32_t hop,
                FunctionRef<void(const Workshop&, std::size_t)> commit) {
    const Arena& arena = context_->arena;
    const bool is_last_hop = hop == spec_->fanout.size();
    std::size_t longest = 0;
    for (const State& state : states) longest = std::max<std::size_t>(longest, hop == 0 ? 0 : state.lists.bytes);

    // Each takes one stream, and whichever commits may take two more.
    const std::size_t stream = context_->stream_bytes();
    const std::size_t room = minus_or_zero(arena.available(), 2 * stream + 2 * page_bytes);
    const std::size_t free_before = arena.available();
    std::deque<Workshop> workshops;
    workshops.emplace_back(*this, is_last_hop);
    const std::size_t bare = free_before - arena.available() + stream;
    const std::size_t most = pruner_->has_state ? 1 : std::min(context_->pool.threads(), states.size());
    const std::size_t holding = room / (bare + Arena::charge(longest));
    const std::size_t count = std::clamp<std::size_t>(holding > 1 ? holding : room / bare, 1, most);
    while (workshops.size() < count) workshops.emplace_back(*this, is_last_hop);
    const std::size_t held = std::min(longest, round_down(minus_or_zero(room / count, bare), page_bytes));
    for (Workshop& workshop : workshops) workshop.held = arena.allocate<NodeId>(held / sizeof(NodeId));

    context_->pool.run_in_order(
        states.size(), count,
        [&](std::size_t worker, std::size_t capsule) { grow(workshops[worker], states[capsule], hop, capsule); },
        [&](std::size_t worker, std::size_t capsule) {
          commit(workshops[worker], capsule);
          context_->report({"pruning", "capsules", capsule + 1, states.size()});
        });
  }

  /// Hop 0 adds nothing.
  void grow(Workshop& workshop, const State& state, std::uint32_t hop, std::size_t capsule) {
    const auto before = workshop.members.first(state.members.bytes / sizeof(Member));
    Scanner{state.members}.read(before);
    MemberLists inner{before.first(hop == 0 ? 0 : before.size()), state.lists, degrees_.span()};
    if (const std::size_t count = state.lists.bytes / sizeof(NodeId); count <= workshop.held.size()) {
      Scanner{state.lists}.read(workshop.held.first(count));
      inner.held = workshop.held.first(count);
    }
    workshop.grown =
        hop == 0 ? workshop.growth.keep(before) : workshop.growth.grow(inner, hop, capsule, losses_[capsule]);
    if (workshop.topology) workshop.topology->choose_edges(workshop.grown, workshop.growth.members(), inner);
  }

  std::vector<State> plant(std::span<const CapsuleSeeds> capsules) {
    const Buffer<Member> members = context_->arena.allocate<Member>(spec_->limits.nodes);
    NodeSet planted{context_->arena, graph_->nodes()};
    StateWriter writer{*this};
    std::vector<State> states;
    for (const CapsuleSeeds& seeds : capsules) {
      std::size_t count = 0;
      for (const auto split : {seeds.train, seeds.val}) {
        for (const Seed& seed : split) {
          for (const NodeId node : spec_->examples->ends_of(seed)) planted.insert(node);
        }
      }
      planted.for_each([&](NodeId node) { members[count++] = {node, 0, 1, 1, 1, 1}; });
      planted.clear();
      losses_[states.size()] = {.frontier = static_cast<double>(count), .importance = static_cast<double>(count)};
      states.push_back(writer.write(members.first(count)));
    }
    writer.finish();
    return states;
  }

  /// Or the rows of another `column` of the edges, to the same places, counted in rows, of a table `beside` the lists.
  void fetch_lists(std::span<const State> states, Column column = stored::sources,
                   const RowTable* beside = nullptr) const {
    std::vector<Order> orders;
    orders.reserve(states.size());
    for (const State& state : states) {
      const Extent place = beside != nullptr ? rows_beside(state.lists, *beside) : state.lists;
      orders.push_back({state.nodes, place.file, place.offset, place.bytes});
    }
    deliver_neighbours(*graph_, degrees_.span(), orders, *context_, column);
  }

  [[nodiscard]] RowTable fetch_beside(std::span<const State> states, Column column) const {
    RowTable table{{PagedFile::scratch(*context_), 0, 0}, column_of(*graph_, column).row_bytes() / 4};
    fetch_lists(states, column, &table);
    return table;
  }

  Carving finish(std::span<const State> states, std::span<const CapsuleSeeds> seeds, const PagedFile& members_file,
                 const PagedFile& topology_file) {
    std::optional<RowGatherer> targets;
    if (spec_->payload.has_targets != 0)
      targets.emplace(RowTable{open_column(*graph_, stored::targets, *context_), spec_->payload.label_words});
    Appender nodes{members_file};
    Appender topology{topology_file};
    Carving carving;
    const auto last_hop = static_cast<std::uint32_t>(spec_->fanout.size());
    grow_all(states, last_hop, [&](const Workshop& workshop, std::size_t capsule) {
      Losses& losses = losses_[capsule];
      carving.capsules.push_back(
          workshop.topology->write(seeds[capsule], targets ? &*targets : nullptr, topology, losses));
      carving.capsules.back().members_offset = nodes.position();
      for (const Member& member : workshop.grown) nodes.push(member.node);
      if (!seeds[capsule].train.empty()) carving.losses += losses;
    });
    carving.members = nodes.finish();
    carving.topology = topology.finish();
    return carving;
  }

  const Graph* graph_;
  const PlanSpec* spec_;
  const AnyPruner* pruner_;
  Context* context_;
  Buffer<std::uint32_t> degrees_;
  std::vector<Losses> losses_;
  std::vector<RowTable> values_;  // The lists' weights, if they are wanted,
  std::vector<RowTable> rows_;    // and their features and ids.
};

}  // namespace capsule::detail
