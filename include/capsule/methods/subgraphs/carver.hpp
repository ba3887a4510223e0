// Fills a ListCapsule from the index. Nothing is pruned, so a batch is the same in any budget.
//
// Each hop but the last is one pass over the lists that it reaches, in order of node, to learn which nodes the next
// asks. One more pass asks again for all hops and keeps the edges, and the last reads the nodes' rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/methods/subgraphs/capsule.hpp>
#include <capsule/methods/subgraphs/deal.hpp>
#include <capsule/methods/subgraphs/rule.hpp>
#include <capsule/methods/temporal/event_index.hpp>
#include <capsule/methods/temporal/query.hpp>

namespace capsule::detail {

class ListCarver {
 public:
  /// It takes `memory` while it carves, beside two bits for each edge of the longest list.
  ListCarver(const Graph& graph, const EventIndex& index, const SubgraphRule& rule, std::size_t memory,
             Context& context)
      : graph_{&graph},
        types_{types_of(graph)},
        index_{&index},
        rule_{&rule},
        memory_{memory},
        context_{&context},
        picker_{graph, rule, index.longest_list(), context.arena},
        wanted_{context.arena.allocate<std::uint64_t>(index.longest_list() / 64 + 1)} {}

  static constexpr std::size_t least_bytes = 2_MiB;

  /// Of the capsule that take_all() fills.
  [[nodiscard]] static std::uint64_t bytes_of_all(const Graph& graph) {
    const Types& types = *types_of(graph);
    std::uint64_t words = graph.nodes();
    for (std::size_t type = 0; type < types.nodes.size(); ++type)
      words += types.nodes[type].count * NodeWords::of(graph, type).size();
    for (const Types::Relation& relation : types.relations) {
      if (relation.is_end()) continue;
      words += types.nodes[relation.target].count + 1 +
               relation.count * (relation.role == Types::Role::undirected ? 2 : 1) * edge_words(graph, relation);
    }
    return 4 * words;
  }

  void take_all(ListCapsule& capsule) {
    begin(capsule, {});
    capsule.asked.insert_all();
    capsule.members.insert_all();
    keep_all(capsule, [this](ListReader& /*list*/, NodeId /*node*/, std::size_t /*relation*/, std::uint32_t size) {
      for (std::uint32_t rank = 0; rank < size; ++rank) want(rank);
      return size;
    });
  }

  /// Returns how full the capsule is. Above 1 it is void.
  double carve(ListCapsule& capsule, const Deal& deal, const ExampleRun& run, const std::stop_token& stop) {
    begin(capsule, stop);
    const std::size_t most_askers = std::min(memory_ / 8 / sizeof(ListAsker), ListQuery::most_askers);
    const std::size_t count = deal.asker_number(run.count - 1) + 1;
    if (count > most_askers) return share(count, most_askers);
    const Buffer<ListAsker> askers = context_->arena.allocate<ListAsker>(count);
    ListQueries queries{context_->arena, memory_ / 4 / sizeof(ListQuery)};
    for (std::size_t place = 0; place < run.count; ++place) {
      const std::size_t example = deal.example_at(run, place);
      askers[deal.asker_number(place)] = deal.asker_of(run, place, example);
      for (const NodeId end : deal.ends_of(example)) {
        capsule.members.insert(end);
        if (rule_->hops() != 0) queries.push(ListQuery::of(end, 0, deal.asker_number(place)));
      }
    }
    double full = std::max(share(count, most_askers), queries.fullness());
    for (std::size_t hop = 0, first = 0; hop + 1 < rule_->hops() && full <= 1; ++hop) {
      queries.sort_from(first);
      queries.drop_repeats_from(first);
      const std::size_t end = queries.size();
      ask(queries, std::exchange(first, end), end, askers.span());
      full = std::max(full, queries.fullness());
    }
    if (full > 1) return full;

    queries.sort_from(0);
    queries.drop_repeats_from(0);
    for (std::size_t place = 0; place < queries.size(); ++place) capsule.asked.insert(queries[place].node());
    std::size_t next = 0;
    keep_all(capsule, [&, this](ListReader& list, NodeId node, std::size_t relation, std::uint32_t /*size*/) {
      if (next == queries.size() || queries[next].node() != node) next = queries.first_of(node, 0, queries.size());
      std::uint32_t most = 0;
      for (; next < queries.size() && queries[next].node() == node; ++next) {
        const ListQuery query = queries[next];
        const std::uint32_t seen = list.count_before(askers[query.asker()].horizon);
        picker_.pick(askers[query.asker()], node, query.hop(), relation, seen, [this](auto rank) { want(rank); });
        if (seen != 0) want(seen - 1);
        most = std::max(most, seen);
      }
      return most;
    });
    return std::max(full, share(used_, capsule.words.size()));
  }

 private:
  void begin(ListCapsule& capsule, std::stop_token stop) {
    capsule.asked.clear();
    capsule.members.clear();
    std::ranges::fill(wanted_, 0);  // A filling that was stopped may have left some.
    used_ = 0;
    stop_ = std::move(stop);
  }

  static double share(std::size_t part, std::size_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  }

  static std::size_t edge_words(const Graph& graph, const Types::Relation& relation) {
    return listed_edge::features + relation.width + (graph.weighted() ? 1 : 0) + listed_edge::number_words;
  }

  void want(std::uint32_t rank) { wanted_[rank / 64] |= std::uint64_t{1} << (rank % 64); }

  void check_stop(std::size_t step) const {
    if (step % 1024 != 0) return;
    context_->check_stop();
    if (stop_.stop_requested()) throw Cancelled{};
  }

  /// Null once the capsule is full, from when on it only counts.
  std::uint32_t* take(ListCapsule& capsule, std::size_t words) {
    used_ += words;
    return used_ <= capsule.words.size() ? capsule.words.data() + (used_ - words) : nullptr;
  }

  [[nodiscard]] Buffer<std::byte> room_for_a_list() const {
    const std::size_t entry_bytes = 4 * (listed_edge::features + types_->widest_relation() + 3);
    return context_->arena.allocate<std::byte>(entry_bytes +
                                               std::min(index_->longest_list() * entry_bytes, memory_ / 16));
  }

  [[nodiscard]] ListReader lists_of(std::size_t relation, std::span<std::byte> room) const {
    return {*index_, relation, std::min(memory_ / 8, 8_MiB), room};
  }

  /// Adds the queries of the next hop, which the queries [first, end) lead to.
  void ask(ListQueries& queries, std::size_t first, std::size_t end, std::span<const ListAsker> askers) {
    const Buffer<std::byte> room = room_for_a_list();
    for (std::size_t relation = 0; relation < types_->relations.size(); ++relation) {
      if (types_->relations[relation].is_end()) continue;
      const std::size_t type = types_->relations[relation].target;
      const NodeId first_node = types_->first(type);
      const NodeId end_node = types_->first(type + 1);
      ListReader list = lists_of(relation, room.span());
      std::optional<NodeId> opened;
      for (std::size_t place = queries.first_of(first_node, first, end);
           place < end && queries[place].node() < end_node; ++place) {
        check_stop(place);
        const ListQuery query = queries[place];
        if (std::exchange(opened, query.node()) != query.node()) list.open(query.node() - first_node);
        const ListAsker& asker = askers[query.asker()];
        picker_.pick(asker, query.node(), query.hop(), relation, list.count_before(asker.horizon), [&](auto rank) {
          queries.push(
              ListQuery::of(read_at<NodeId>(&list[rank][index_entry::source]), query.hop() + 1, query.asker()));
        });
      }
    }
    for (std::size_t place = first; rule_->redraws && place < end; ++place)
      queries.push(ListQuery::of(queries[place].node(), queries[place].hop() + 1, queries[place].asker()));
  }

  /// `mark(list, node, relation, size)` calls want(), and returns a bound on those ranks.
  template <class Mark>
  void keep_all(ListCapsule& capsule, const Mark& mark) {
    capsule.asked.count();
    for (std::size_t relation = 0; relation < types_->relations.size(); ++relation) {
      if (!types_->relations[relation].is_end()) keep_lists(capsule, relation, mark);
    }
    capsule.members.count();
    capsule.scratch = take(capsule, capsule.members.size());
    for (std::size_t type = 0; type < types_->nodes.size(); ++type) {
      const std::uint32_t first = capsule.members.position(types_->first(type));
      const std::size_t width = NodeWords::of(*graph_, type).size();
      capsule.rows[type] = {take(capsule, width * (capsule.members.position(types_->first(type + 1)) - first)), width,
                            first};
    }
    if (used_ > capsule.words.size()) return;
    TypedNodeRows features{*graph_, *context_};
    for (std::size_t type = 0; type < types_->nodes.size(); ++type) read_rows(capsule, type, features);
  }

  template <class Mark>
  void keep_lists(ListCapsule& capsule, std::size_t relation, const Mark& mark) {
    const NodeId first_node = types_->first(types_->relations[relation].target);
    const NodeId end_node = types_->first(types_->relations[relation].target + 1);
    const std::uint32_t first = capsule.asked.position(first_node);
    const std::size_t width = edge_words(*graph_, types_->relations[relation]);
    std::uint32_t* const offsets = take(capsule, capsule.asked.position(end_node) - first + 1);
    capsule.lists[relation] = {{offsets, 1, first}, {take(capsule, 0), width}};

    const Buffer<std::byte> room = room_for_a_list();
    ListReader list = lists_of(relation, room.span());
    std::uint32_t edges = 0;
    std::size_t done = 0;
    for (std::size_t node = capsule.asked.next(first_node); node < end_node; node = capsule.asked.next(node + 1)) {
      check_stop(done);
      if (offsets != nullptr) offsets[done] = edges;
      ++done;
      const std::uint32_t size = list.open(node - first_node);
      const std::size_t words = size == 0 ? 0 : divide_up(mark(list, static_cast<NodeId>(node), relation, size), 64);
      for (std::size_t word = 0; word < words; ++word) {
        for (std::uint64_t& bits = wanted_[word]; bits != 0; bits &= bits - 1, ++edges) {
          const auto rank = static_cast<std::uint32_t>(64 * word + std::countr_zero(bits));
          const std::span<const std::byte> entry = list[rank];
          capsule.members.insert(read_at<NodeId>(&entry[index_entry::source]));
          std::uint32_t* const edge = take(capsule, width);
          if (edge == nullptr) continue;
          edge[listed_edge::rank] = rank;
          std::memcpy(edge + listed_edge::time, entry.data(), entry.size());
        }
      }
    }
    if (offsets != nullptr) offsets[done] = edges;
  }

  void read_rows(const ListCapsule& capsule, std::size_t type, TypedNodeRows& features) const {
    const NodeWords own = NodeWords::of(*graph_, type);
    const NodeId first_node = types_->first(type);
    const NodeId end_node = own.size() == 0 ? first_node : types_->first(type + 1);
    TimeColumn times{*graph_, node_times_column(type), *context_, 64_KiB};
    std::optional<ColumnWindow> labels;
    if (own.label != 0)
      labels.emplace(open_column(*graph_, graph_->classes() != 0 ? stored::labels : stored::targets, *context_),
                     64_KiB);
    std::size_t done = 0;
    for (std::size_t node = capsule.members.next(first_node); node < end_node; node = capsule.members.next(node + 1)) {
      check_stop(done);
      std::uint32_t* const row = capsule.rows[type][done++];
      std::fill_n(row, own.features, 0);
      if (own.features != 0) features.fill(node, {reinterpret_cast<float*>(row), 1, own.features});
      const Time time = times[node - first_node];
      std::memcpy(row + own.features, &time, 4 * own.time);
      const std::size_t example = graph_->has_times() ? node - first_node : node;
      if (labels) labels->read(example * own.label, std::span{row + own.features + own.time, own.label});
    }
  }

  const Graph* graph_;
  const Types* types_;
  const EventIndex* index_;
  const SubgraphRule* rule_;
  std::size_t memory_;
  Context* context_;
  NeighbourPicker picker_;
  Buffer<std::uint64_t> wanted_;  // Of the list in hand, by rank.
  std::size_t used_ = 0;          // Of the capsule's words.
  std::stop_token stop_;
};

}  // namespace capsule::detail
