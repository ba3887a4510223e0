// Carves all capsules out of the graph at once. A pass over the edges for each capsule would take hours on a large
// graph, so there is one pass a hop: it deals every capsule the neighbour lists of its members, into scratch. Then
// each capsule grows on its own, from its own lists, on as many threads as memory has room for. Bytes moved are linear
// in the size of the plan. If the disk has no room for all lists, the capsules take turns, with a pass for each group.
// With a GPU, the capsules grow one after another, and it makes the passes over their lists.
//
// A typed capsule keeps few of the edges that it is dealt, so one last pass brings the features of only those.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/methods/capsule/growth.hpp>
#include <capsule/methods/capsule/member_lists.hpp>
#include <capsule/methods/capsule/seeds.hpp>
#include <capsule/methods/capsule/topology.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Carving {
  std::vector<CapsuleRecord> capsules;
  Extent members;
  Extent topology;
  std::vector<Losses> losses;
};

class Carver {
 public:
  /// The least scratch that will do for so many members in all: their states between two hops, and one capsule's lists.
  static std::uint64_t least_scratch_bytes(const Graph& graph, const PlanSpec& spec, Keep keep, std::uint64_t members) {
    const std::uint64_t lists = TopologyWriter::most_rows(spec.limits);
    const std::uint64_t entries = std::min<std::uint64_t>(graph.edges(), lists * longest_list(graph, spec, keep));
    const std::uint64_t typed = DiskBudget::on_disk(spec.limits.lists * sizeof(RelationList)) +
                                DiskBudget::on_disk(members / spec.limits.nodes * position_bytes(spec));
    return 2 * (DiskBudget::on_disk(members * sizeof(Member)) + DiskBudget::on_disk(members * sizeof(NodeId))) +
           words_an_entry(spec) * DiskBudget::on_disk(entries * sizeof(NodeId)) + (spec.is_typed() ? typed : 0);
  }

  Carver(const Graph& graph, const PlanSpec& spec, const AnyPruner& pruner, const PassMaker& make_passes,
         Context& context)
      : graph_{&graph},
        spec_{&spec},
        pruner_{&pruner},
        make_passes_{&make_passes},
        context_{&context},
        degrees_{graph, context} {}

  /// Of the capsules from number `first` on. Fills the two files as a plan's `members` and `topology`.
  Carving carve(std::span<const CapsuleSeeds> seeds, std::size_t first, const PagedFile& members_file,
                const PagedFile& topology_file) {
    losses_.assign(seeds.size(), {});
    first_ = first;
    std::vector<State> states = plant(seeds);
    for (std::uint32_t hop = 1; hop < spec_->fanout.size(); ++hop) {
      StateWriter next{*this};
      grow_all(states, hop,
               [&](const Workshop& workshop, std::size_t capsule) { states[capsule] = next.write(workshop.grown); });
      next.finish();
    }
    return finish(states, seeds, members_file, topology_file);
  }

 private:
  /// A hub is in most capsules, and its whole list would be dealt to each. So a capsule that is pruned anyway gets a
  /// sample of its own.
  static std::uint32_t longest_list(const Graph& graph, const PlanSpec& spec, Keep keep) {
    constexpr std::uint32_t fanouts = 32;
    if (spec.fanout.empty() || keep != Keep::highest || spec.limits.nodes >= graph.nodes() ||
        std::ranges::count(spec.fanout, all_neighbours) != 0)
      return ListSample{}.most;
    return fanouts * static_cast<std::uint32_t>(std::clamp(std::ranges::max(spec.fanout), 10, 1 << 26));
  }

  /// At the last hop.
  static std::size_t words_an_entry(const PlanSpec& spec) {
    return spec.is_typed() ? 1 : 1 + spec.payload.edge_values + spec.payload.edge_row_words();
  }

  /// The most that it takes to say which edges a capsule has kept, where that is needed.
  static std::uint64_t position_bytes(const PlanSpec& spec) {
    return spec.is_typed() && TopologyWriter::keeps_ranks(spec.payload) ? spec.limits.edges * sizeof(std::uint64_t) : 0;
  }

  [[nodiscard]] ListSample sample_for(std::size_t capsule) const {
    return {longest_list(*graph_, *spec_, pruner_->keep), Random{spec_->seed, Purpose::cut}[first_ + capsule]};
  }

  /// A capsule between hops, all in scratch.
  struct State {
    Extent members;
    Extent nodes;
    Extent lists{};        // They have a place only while it is the capsule's turn.
    Extent typed_lists{};  // Until then, the sizes of typed lists are bounds.
  };

  class StateWriter {
   public:
    explicit StateWriter(const Carver& carver)
        : degrees_{&carver.degrees_},
          longest_{carver.sample_for(0).most},
          most_lists_{carver.spec_->limits.lists},
          lists_each_{carver.spec_->is_typed() ? types_of(*carver.graph_)->most_incoming() : 1},
          members_file_{PagedFile::scratch(*carver.context_)},
          nodes_file_{PagedFile::scratch(*carver.context_)},
          members_{members_file_},
          nodes_{nodes_file_} {}

    State write(std::span<const Member> members) {
      State state{{members_file_, members_.position(), members.size_bytes()},
                  {nodes_file_, nodes_.position(), members.size() * sizeof(NodeId)}};
      members_.append(members);
      std::size_t lists = 0;
      std::size_t entries = 0;
      for (const Member& member : members) {
        nodes_.push(member.node);
        const std::size_t degree = (*degrees_)[member.node];
        entries += std::min(degree, longest_ * lists_each_);
        lists += std::min(degree, lists_each_);
      }
      lists = std::min(lists, most_lists_);
      state.typed_lists.bytes = lists * sizeof(RelationList);
      state.lists.bytes = (lists != 0 ? std::min(entries, lists * longest_) : entries) * sizeof(NodeId);
      return state;
    }

    void finish() {
      members_.finish();
      nodes_.finish();
    }

   private:
    const Degrees* degrees_;
    std::size_t longest_;
    std::size_t most_lists_;
    std::size_t lists_each_;
    PagedFile members_file_;
    PagedFile nodes_file_;
    Appender members_;
    Appender nodes_;
  };

  /// One thread's memory for growing one capsule after another. It is given up while lists are dealt.
  struct Workshop {
    Workshop(const Carver& carver, std::size_t cells, bool is_last_hop)
        : members{carver.context_->arena.allocate<Member>(carver.spec_->limits.nodes)},
          typed_lists{carver.context_->arena.allocate<RelationList>(carver.spec_->limits.lists)},
          growth{*carver.spec_, *carver.pruner_, carver.graph_->nodes(), cells, carver.context_->arena} {
      if (is_last_hop)
        topology.emplace(*carver.spec_, types_of(*carver.graph_), carver.pruner_->keep, carver.context_->arena,
                         carver.values_, carver.rows_);
    }

    Buffer<Member> members;
    Buffer<RelationList> typed_lists;
    Growth growth;
    std::optional<TopologyWriter> topology;
    Buffer<NodeId> held;  // The lists are passed over up to three times, so they are read into this if they fit.
    std::span<const Member> grown;
    std::unique_ptr<ListPasses> gpu;  // Last, since it may still be copying to and from the others.
  };

  /// `commit` gets the capsules in their order.
  void grow_all(std::span<State> states, std::uint32_t hop, FunctionRef<void(const Workshop&, std::size_t)> commit) {
    for (std::size_t first = 0, count = 0; first < states.size(); first += count) {
      count = hop == 0 ? states.size() : fetch_turn(states, first, hop == spec_->fanout.size());
      const std::span<State> turn = states.subspan(first, count);
      std::deque<Workshop> workshops = open_workshops(turn, hop);
      context_->pool.run_in_order(
          count, workshops.size(),
          [&, this](std::size_t worker, std::size_t i) { grow(workshops[worker], turn[i], hop, first + i); },
          [&](std::size_t worker, std::size_t i) {
            commit(workshops[worker], first + i);
            turn[i].lists.file = turn[i].typed_lists.file = {};
            context_->report({"pruning", "capsules", first + i + 1, states.size()});
          });
      values_.clear();
      rows_.clear();
    }
  }

  // Memory goes to more threads, then to holding the lists if they can be, and then to cells.
  [[nodiscard]] std::deque<Workshop> open_workshops(std::span<const State> states, std::uint32_t hop) const {
    const Arena& arena = context_->arena;
    const bool is_last_hop = hop == spec_->fanout.size();
    const std::size_t nodes = graph_->nodes();
    const std::size_t fewest = Growth::fewest_cells(nodes);
    std::size_t longest = 0;
    for (const State& state : states) longest = std::max<std::size_t>(longest, hop == 0 ? 0 : state.lists.bytes);

    std::deque<Workshop> workshops;
    if (*make_passes_ && hop != 0) {
      Workshop& only = workshops.emplace_back(*this, 0, is_last_hop);
      only.gpu = (*make_passes_)(pass_sizes(longest, is_last_hop));
      if (only.gpu) return workshops;
      context_->notice(no_room_to_plan_on_gpu);
      workshops.clear();
    }

    // Each takes one stream, and whichever commits may take two more.
    const std::size_t stream = context_->stream_bytes();
    const std::size_t free = arena.available();
    const std::size_t room = minus_or_zero(free, 2 * stream + 2 * page_bytes);
    const std::size_t bare = [&] {
      const Workshop trial{*this, 0, is_last_hop};
      return free - arena.available() + stream + page_bytes;
    }();
    const std::size_t most = pruner_->has_state ? 1 : std::min(context_->pool.threads(), states.size());
    const std::size_t count = std::clamp<std::size_t>(room / (bare + 4 * std::max(fewest, nodes / 2)), 1, most);
    const std::size_t spare = minus_or_zero(room / count, bare);
    const std::size_t holding = Arena::charge(longest);
    const bool can_hold = holding + 4 * fewest <= spare;
    const std::size_t cells =
        divide_up(nodes, divide_up(nodes, std::clamp((spare - (can_hold ? holding : 0)) / 4, fewest, nodes)));
    const std::size_t held = std::min(longest, round_down(minus_or_zero(spare, 4 * cells), page_bytes));
    while (workshops.size() < count)
      workshops.emplace_back(*this, cells, is_last_hop).held = arena.allocate<NodeId>(held / sizeof(NodeId));
    return workshops;
  }

  [[nodiscard]] PassSizes pass_sizes(std::size_t list_bytes, bool is_last_hop) const {
    const std::size_t streams = 2 * context_->stream_bytes();  // As many are left for the commit.
    const std::size_t edges = is_last_hop ? spec_->limits.edges : 0;
    return {.nodes = graph_->nodes(),
            .members = spec_->limits.nodes,
            .typed_lists = spec_->limits.lists,
            .edges = edges,
            .ranks = TopologyWriter::keeps_ranks(spec_->payload) ? edges : 0,
            .list_bytes = list_bytes,
            .staging_bytes = std::min(streams, minus_or_zero(context_->arena.available(), streams + 2 * page_bytes)),
            .seed = spec_->seed};
  }

  static std::span<const RelationList> read_typed_lists(const Extent& dealt, std::span<const Member> members,
                                                        const Buffer<RelationList>& room) {
    const auto lists = room.first(dealt.bytes / sizeof(RelationList));
    Scanner{dealt}.read(lists);
    for (std::uint32_t member = 0; RelationList & list : lists) {
      while (members[member].node != list.owner) ++member;
      list.owner = member;
    }
    return lists;
  }

  /// Hop 0 adds nothing.
  void grow(Workshop& workshop, const State& state, std::uint32_t hop, std::size_t capsule) {
    const auto before = workshop.members.first(state.members.bytes / sizeof(Member));
    Scanner{state.members}.read(before);
    MemberLists inner{before.first(hop == 0 ? 0 : before.size()), state.lists, &degrees_, sample_for(capsule)};
    inner.gpu = workshop.gpu.get();
    if (spec_->is_typed()) inner.typed = read_typed_lists(state.typed_lists, before, workshop.typed_lists);
    if (const std::size_t count = inner.entries(); hop != 0 && count <= workshop.held.size()) {
      Scanner{state.lists}.read(workshop.held.first(count));
      inner.held = workshop.held.first(count);
    }
    workshop.grown =
        hop == 0 ? workshop.growth.keep(before) : workshop.growth.grow(inner, hop, first_ + capsule, losses_[capsule]);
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

  /// Deals their lists to as many capsules, from the `first` on, as the disk has room for. Returns how many.
  std::size_t fetch_turn(std::span<State> states, std::size_t first, bool is_last_hop) {
    const std::uint64_t room = context_->disk_room() / 8 * 7;
    const PagedFile file = PagedFile::scratch(*context_);
    std::size_t count = 0;
    for (std::uint64_t end = 0; first + count < states.size(); ++count) {
      State& state = states[first + count];
      const std::uint64_t sources = end + round_up(state.typed_lists.bytes, page_bytes);
      const std::uint64_t dealt =
          (is_last_hop ? words_an_entry(*spec_) : 1) * DiskBudget::on_disk(sources + state.lists.bytes);
      if (count != 0 && dealt + (count + 1) * kept_bytes(is_last_hop) + 2 * context_->stream_bytes() > room) break;
      state.typed_lists = {file, end, state.typed_lists.bytes};
      state.lists = {file, sources, state.lists.bytes};
      end = sources + round_up(state.lists.bytes, page_bytes);
    }
    const std::span<State> turn = states.subspan(first, count);
    spec_->is_typed() ? fetch_typed(turn, first) : fetch_plain(turn, first, is_last_hop ? spec_->payload : Payload{});
    return count;
  }

  void fetch_typed(std::span<State> turn, std::size_t capsule) const {
    std::vector<Order> orders;
    for (const State& state : turn) {
      const ListSample sample = sample_for(capsule++);
      for (const Extent& place : {state.typed_lists, state.lists})
        orders.push_back({state.nodes, place.file, place.offset, place.bytes, sample});
    }
    const std::vector<Extent> dealt = deliver_lists(*graph_, orders, *context_);
    for (std::size_t i = 0; i < turn.size(); ++i) turn[i].typed_lists = dealt[2 * i], turn[i].lists = dealt[2 * i + 1];
  }

  void fetch_plain(std::span<const State> turn, std::size_t first, Payload payload) {
    // Or the rows of a table of the edges, to the same places, counted in rows, of a table `beside` the lists.
    const auto fetch = [&, this](const RowTable* table, const RowTable* beside) {
      std::vector<Order> orders;
      orders.reserve(turn.size());
      for (std::size_t capsule = first; const State& state : turn) {
        const Extent place = beside != nullptr ? rows_beside(state.lists, *beside) : state.lists;
        orders.push_back({state.nodes, place.file, place.offset, place.bytes, sample_for(capsule++)});
      }
      deliver_neighbours(*graph_, degrees_, orders, *context_, table);
    };
    const auto fetch_beside = [&](const RowTable& table) {
      RowTable beside = table;
      beside.extent = {PagedFile::scratch(*context_), 0, 0};
      fetch(&table, &beside);
      return beside;
    };
    fetch(nullptr, nullptr);
    if (payload.edge_values != 0)
      values_.push_back(fetch_beside({open_column(*graph_, stored::weights, *context_), 1}));
    if (payload.edge_width != 0)
      rows_.push_back(fetch_beside(open_edge_features(*graph_, payload.edge_width, *context_)));
    if (payload.edge_ids != 0) rows_.push_back(fetch_beside({open_column(*graph_, stored::edge_ids, *context_), 2}));
  }

  /// The most that a hop leaves on disk of one capsule.
  [[nodiscard]] std::uint64_t kept_bytes(bool is_last_hop) const {
    return is_last_hop ? spec_->most_capsule_bytes(pruner_->keep == Keep::proportional) + position_bytes(*spec_)
                       : spec_->limits.nodes * (sizeof(Member) + sizeof(NodeId));
  }

  Carving finish(std::span<State> states, std::span<const CapsuleSeeds> seeds, const PagedFile& members_file,
                 const PagedFile& topology_file) {
    std::optional<RowGatherer> targets;
    if (spec_->payload.has_targets != 0)
      targets.emplace(RowTable{open_column(*graph_, stored::targets, *context_), spec_->payload.label_words});
    Appender nodes{members_file};
    std::optional<Appender> topology{topology_file};
    std::optional<Appender> positions;
    if (position_bytes(*spec_) != 0) positions.emplace(PagedFile::scratch(*context_), 0, context_->stream_bytes() / 2);
    Carving carving;
    const auto last_hop = static_cast<std::uint32_t>(spec_->fanout.size());
    grow_all(states, last_hop, [&](const Workshop& workshop, std::size_t capsule) {
      const std::uint64_t begin = topology->position();
      CapsuleRecord& record = carving.capsules.emplace_back(
          workshop.topology->write(seeds[capsule], targets ? &*targets : nullptr, *topology, losses_[capsule]));
      record.topology_offset = begin;
      for (const Member& member : workshop.grown) nodes.push(member.node);
      if (!positions) return;
      workshop.topology->write_positions(*positions);
      topology->finish();
      topology.emplace(topology_file, begin + round_up(4 * record.layout().words, page_bytes));
    });
    carving.members = nodes.finish();
    carving.topology = {topology_file, 0, topology->position()};
    topology->finish();
    topology.reset();
    if (positions) fill_in_edges(carving, positions->finish());
    carving.losses = std::move(losses_);
    return carving;
  }

  /// The values and rows for which the typed capsules have left room.
  void fill_in_edges(const Carving& carving, const Extent& positions) const {
    const auto fill_in = [&, this](std::span<const Column> columns, std::size_t TopologyLayout::* array,
                                   std::size_t words) {
      std::vector<Order> orders;
      for (std::uint64_t done = 0; const CapsuleRecord& capsule : carving.capsules) {
        const std::uint64_t bytes = capsule.edges * sizeof(std::uint64_t);
        if (bytes == 0) continue;
        orders.push_back({positions.part(std::exchange(done, done + bytes), bytes), carving.topology.file,
                          capsule.topology_offset + 4 * (capsule.layout().*array), 4 * words * capsule.edges});
      }
      deliver_edge_rows(*graph_, columns, orders, *context_);
    };
    const Payload& payload = spec_->payload;
    if (payload.edge_values != 0) fill_in(std::array{stored::weights}, &TopologyLayout::values, 1);
    std::vector<Column> columns;
    if (payload.edge_width != 0) columns.push_back(stored::edge_features);
    if (payload.edge_ids != 0) columns.push_back(stored::edge_ids);
    if (!columns.empty()) fill_in(columns, &TopologyLayout::edge_rows, payload.edge_row_words());
  }

  const Graph* graph_;
  const PlanSpec* spec_;
  const AnyPruner* pruner_;
  const PassMaker* make_passes_;
  Context* context_;
  Degrees degrees_;
  std::size_t first_ = 0;
  std::vector<Losses> losses_;
  std::vector<RowTable> values_;  // The lists' weights, if they are wanted,
  std::vector<RowTable> rows_;    // and their features and ids.
};

}  // namespace capsule::detail
