// Finds the edges that each capsule needs in the index. Nothing is pruned, so any budget gives the same neighbours.
//
// Examples drawn at random touch most of the index's pages, however few they are. So it carves a round of many capsules
// at once. Each hop but the last is one pass over the lists that it reaches, in order of node, to learn which nodes the
// next asks. One more pass asks again for all hops, and deals the edges onto a pile for each capsule.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/methods/subgraphs/capsule.hpp>
#include <capsule/methods/subgraphs/deal.hpp>
#include <capsule/methods/subgraphs/pile.hpp>
#include <capsule/methods/subgraphs/rule.hpp>
#include <capsule/methods/temporal/event_index.hpp>
#include <capsule/methods/temporal/query.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct CarvedRound {
  std::vector<Pile> piles;
  double fullness = 0;  // Of the carver's own memory. Above 1 there are no piles.
};

class ListCarver {
 public:
  /// It takes `memory` while it carves, beside two bits for each edge of the longest list.
  ListCarver(const Graph& graph, const EventIndex& index, const SubgraphRule& rule, std::size_t memory,
             std::size_t capsule_bytes, Context& context)
      : graph_{&graph},
        types_{types_of(graph)},
        index_{&index},
        rule_{&rule},
        memory_{memory},
        capsule_words_{capsule_bytes / 4},
        context_{&context},
        picker_{graph, rule, index.longest_list(), context.arena},
        wanted_{context.arena.allocate<std::uint64_t>(index.longest_list() / 64 + 1)} {}

  /// Each is an open file, with a buffer that is large enough to be written in the background.
  [[nodiscard]] std::size_t most_piles() const { return std::clamp<std::size_t>(memory_ / 4 / 256_KiB, 1, 96); }

  Pile take_all() {
    std::vector<Pile> piles(1);
    deal_onto(piles, [this](ListReader& list, std::size_t relation, std::span<OpenPile> open) {
      const std::size_t type = types_->relations[relation].target;
      for (std::uint32_t node = 0; node < types_->nodes[type].count; ++node) {
        const std::uint32_t size = list.open(node);
        for (std::uint32_t rank = 0; rank < size; ++rank) want(rank);
        put_wanted(list, types_->first(type) + node, relation, size, open.front());
      }
    });
    return std::move(piles).front();
  }

  /// Cuts the round into runs of `run_size` examples, which are whole batches.
  CarvedRound carve(const Deal& deal, const ExampleRun& round, std::size_t run_size, std::stop_token stop) {
    stop_ = std::move(stop);
    const std::size_t most_askers = std::min(memory_ / 16 / sizeof(ListAsker), ListQuery::most_askers);
    const std::size_t count = deal.asker_number(round.count - 1) + 1;
    CarvedRound carved{{}, static_cast<double>(count) / static_cast<double>(most_askers)};
    if (carved.fullness > 1) return carved;

    const Buffer<ListAsker> askers = context_->arena.allocate<ListAsker>(count);
    ListQueries queries{context_->arena, minus_or_zero(memory_ / 8 * 5, list_bytes()) / sizeof(ListQuery) + 1};
    queries.take_all_room();
    std::vector<Pile> piles(divide_up(round.count, run_size));
    for (std::size_t first = 0; Pile & pile : piles) {
      pile.run = {round.epoch, round.first + first, std::min(run_size, round.count - first)};
      for (std::size_t place = 0; place < pile.run.count; ++place, ++first) {
        const std::size_t example = deal.example_at(pile.run, place);
        askers[deal.asker_number(first)] = deal.asker_of(pile.run, place, example);
        for (const NodeId end : deal.ends_of(example).first(rule_->hops() == 0 ? 0 : deal.arity()))
          queries.push(ListQuery::of(end, 0, deal.asker_number(first)));
      }
    }
    carved.fullness = std::max(carved.fullness, queries.fullness());
    for (std::size_t hop = 0, first = 0; hop + 1 < rule_->hops() && carved.fullness <= 1; ++hop) {
      queries.sort_from(first);
      queries.drop_repeats_from(first);
      const std::size_t end = queries.size();
      ask(queries, std::exchange(first, end), end, askers.span());
      carved.fullness = std::max(carved.fullness, queries.fullness());
    }
    if (carved.fullness > 1) return carved;

    queries.sort_from(0);
    queries.drop_repeats_from(0);
    deal_onto(piles, [&, this](ListReader& list, std::size_t relation, std::span<OpenPile> open) {
      answer(queries, askers.span(), deal.asker_number(run_size), list, relation, open);
    });
    carved.piles = std::move(piles);
    return carved;
  }

 private:
  struct OpenPile {
    Pile* pile;
    Appender file;
  };

  void want(std::uint32_t rank) {
    wanted_count_ += static_cast<std::uint32_t>(~wanted_[rank / 64] >> (rank % 64) & 1U);
    wanted_[rank / 64] |= std::uint64_t{1} << (rank % 64);
  }

  void check_stop(std::size_t step) const {
    if (step % 1024 != 0) return;
    context_->check_stop();
    if (stop_.stop_requested()) throw Cancelled{};
  }

  /// A hub's list that does not fit is searched on the disk, for each query.
  [[nodiscard]] std::size_t list_bytes() const {
    const std::size_t entry_bytes = 4 * (listed_edge::features + types_->widest_relation() + 2);
    return entry_bytes + std::min(index_->longest_list() * entry_bytes, memory_ / 4);
  }

  [[nodiscard]] ListReader lists_of(std::size_t relation, std::span<std::byte> room) const {
    return {*index_, relation, std::min(memory_ / 24, 8_MiB), room};
  }

  /// Adds the queries of the next hop, which the queries [first, end) lead to.
  void ask(ListQueries& queries, std::size_t first, std::size_t end, std::span<const ListAsker> askers) {
    const Buffer<std::byte> room = context_->arena.allocate<std::byte>(list_bytes());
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

  /// `put(list, relation, open)` calls put_wanted() for ascending nodes.
  template <class Put>
  void deal_onto(std::span<Pile> piles, const Put& put) {
    std::ranges::fill(wanted_, 0);  // A round that was stopped may have left some.
    wanted_count_ = 0;
    const std::size_t each = whole_pages(std::min(memory_ / 4 / piles.size(), 1_MiB));
    StreamBuffers buffers{context_->arena, each * piles.size()};
    std::vector<OpenPile> open;
    open.reserve(piles.size());
    for (Pile& pile : piles) {
      pile.lists.resize(types_->relations.size());
      open.push_back({&pile, Appender{PagedFile::scratch(*context_), 0, buffers.take(each)}});
    }
    const Buffer<std::byte> room = context_->arena.allocate<std::byte>(list_bytes());
    for (std::size_t relation = 0; relation < types_->relations.size(); ++relation) {
      if (types_->relations[relation].is_end()) continue;
      for (Pile& pile : piles) ++pile.words;  // The first offset.
      ListReader list = lists_of(relation, room.span());
      put(list, relation, std::span{open});
    }
    for (auto& [pile, file] : open) pile->written = file.finish();
  }

  /// A node's queries are in order of asker, and so those of one pile are together.
  void answer(const ListQueries& queries, std::span<const ListAsker> askers, std::size_t askers_of_a_pile,
              ListReader& list, std::size_t relation, std::span<OpenPile> open) {
    const NodeId first_node = types_->first(types_->relations[relation].target);
    const std::size_t end = queries.first_of(types_->first(types_->relations[relation].target + 1), 0, queries.size());
    std::optional<NodeId> opened;
    for (std::size_t place = queries.first_of(first_node, 0, end); place < end;) {
      const NodeId node = queries[place].node();
      if (std::exchange(opened, node) != node) list.open(node - first_node);
      const std::size_t pile = queries[place].asker() / askers_of_a_pile;
      const std::size_t end_asker = (pile + 1) * askers_of_a_pile;
      std::uint32_t most = 0;
      for (; place < end && queries[place].node() == node && queries[place].asker() < end_asker; ++place) {
        check_stop(place);
        ask_for_line(&askers[queries[std::min(place + 8, end - 1)].asker()]);
        const ListAsker& asker = askers[queries[place].asker()];
        const std::uint32_t seen = list.count_before(asker.horizon);
        picker_.pick(asker, node, queries[place].hop(), relation, seen, [this](auto rank) { want(rank); });
        if (seen != 0) want(seen - 1);
        most = std::max(most, seen);
      }
      put_wanted(list, node, relation, most, open[pile]);
    }
  }

  /// Their ranks are below `bound`.
  void put_wanted(ListReader& list, NodeId node, std::size_t relation, std::uint32_t bound, OpenPile& onto) {
    const Pile::Head head{node, std::exchange(wanted_count_, 0)};
    const std::span wanted = wanted_.first(divide_up(bound, 64));
    ++onto.pile->lists[relation];
    onto.pile->words += 1 + head.edges * listed_edge::words(*graph_, types_->relations[relation]);
    if (onto.pile->words > capsule_words_) return static_cast<void>(std::ranges::fill(wanted, 0));
    onto.file.push(head);
    for (std::size_t word = 0; word < wanted.size(); ++word) {
      for (std::uint64_t bits = std::exchange(wanted[word], 0); bits != 0; bits &= bits - 1) {
        const auto rank = static_cast<std::uint32_t>(64 * word + std::countr_zero(bits));
        onto.file.push(rank);
        onto.file.append(list[rank]);
      }
    }
  }

  const Graph* graph_;
  const Types* types_;
  const EventIndex* index_;
  const SubgraphRule* rule_;
  std::size_t memory_;
  std::size_t capsule_words_;
  Context* context_;
  NeighbourPicker picker_;
  Buffer<std::uint64_t> wanted_;  // Of the list in hand, by rank.
  std::uint32_t wanted_count_ = 0;
  std::stop_token stop_;
};

}  // namespace capsule::detail
