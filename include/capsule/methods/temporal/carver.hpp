// Carves temporal capsules: a run of examples, with the edges that they hear and the
// nodes at the ends of those. Nothing is pruned, so an example's trees are the same in any budget.
//
// Each hop is one pass over the index, in order of node, which asks every list that the hop reaches what its examples
// hear of it. The last pass asks again for all hops, and writes. A run that proves too long is tried again, shorter.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/methods/capsule/resident.hpp>
#include <capsule/methods/temporal/event_index.hpp>
#include <capsule/methods/temporal/query.hpp>
#include <capsule/methods/temporal/rule.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A capsule in scratch, with the ids of the store.
struct CarvedCapsule {
  struct List {
    NodeId node;
    std::uint32_t relation;
    std::uint32_t end;  // Of its edges.
  };

  using WordSink = FunctionRef<void(std::span<const std::uint32_t>)>;

  /// Shows `take` its topology, with local ids, a piece at a time.
  void write(const SeedLayout& layout, WordSink take) const {
    std::vector<std::uint32_t> piece;
    std::size_t words = 0;
    const auto push = [&](std::uint32_t word) {
      piece.push_back(word);
      if (++words % 16384 == 0) take(piece), piece.clear();
    };
    const auto fill_to = [&](std::size_t end, std::uint32_t word) {
      for (std::size_t place = words; place < end; ++place) push(word);
    };
    const TopologyLayout starts = record.layout();
    fill_to(starts.offsets + 1, 0);
    for (Scanner all{lists}; !all.done();) push(all.read<List>().end);
    std::uint32_t count = 0;
    for (Scanner all{lists}; !all.done(); ++count)
      fill_to(starts.first_lists + members.position(all.read<List>().node) + 1, count);
    fill_to(starts.kinds, count);
    for (Scanner all{lists}; !all.done();) {
      const ListKind kind{0, static_cast<std::uint16_t>(all.read<List>().relation), 0};
      for (const std::uint32_t word : std::bit_cast<std::array<std::uint32_t, 2>>(kind)) push(word);
    }
    fill_to(starts.labels, 0);
    std::vector<std::uint32_t> seed(layout.words());
    for (Scanner all{seeds}; !all.done(); std::ranges::for_each(seed, push)) {
      all.read(std::span{seed});
      for (std::size_t end = 0; end < layout.ends; ++end) {
        if (seed[SeedLayout::local(end)] != SeedLayout::unseen)
          seed[SeedLayout::local(end)] = members.position(seed[SeedLayout::node(end)]);
      }
    }
    for (Scanner all{sources}; !all.done();) {
      for (const NodeId source : all.next<NodeId>()) push(members.position(source));
    }
    fill_to(starts.edge_rows, 0);
    take(piece);
    for (Scanner all{rows}; !all.done();) take(all.next<std::uint32_t>());
  }

  NodeSet members;
  CapsuleRecord record{};  // Its seeds count as the validation's.
  TreeSizes trees{};
  Extent seeds{};
  Extent lists{};
  Extent sources{};
  Extent rows{};
};

/// Neither depends on the store, so no later row moves a training example to another capsule.
struct CarvingBudget {
  std::size_t capsule_bytes;  // For the most nodes that any capsule has, and the largest block.
  std::size_t node_bytes;
  std::size_t host_bytes;  // Of which it takes up to two thirds.
};

class TemporalCarver {
 public:
  TemporalCarver(const Graph& graph, const EventIndex& index, const TreeSpec& spec, CarvingBudget budget,
                 Context& context)
      : graph_{&graph},
        index_{&index},
        spec_{&spec},
        budget_{budget},
        context_{&context},
        columns_{spec.types->edge_columns()} {}

  /// Seeds that are near in time share their edges. Each capsule gets at most so many, and `take` has the memory to
  /// itself.
  void carve(const Extent& seeds, std::size_t most, FunctionRef<void(const CarvedCapsule&)> take) {
    const std::size_t seed_bytes = 4 * spec_->seeds.words();
    const std::size_t total = seeds.bytes / seed_bytes;
    most = std::clamp<std::size_t>(budget_.host_bytes / 16 / sizeof(Asker), 1, std::min(most, ListQuery::most_askers));
    auto guess = static_cast<double>(most);
    for (std::size_t done = 0, failures = 0; done < total;) {
      context_->report({"carving capsules", "examples", done, total});
      const std::size_t count =
          std::min(std::clamp<std::size_t>(static_cast<std::size_t>(guess), 1, most), total - done);
      CarvedCapsule capsule{.members = {context_->arena, graph_->nodes()},
                            .seeds = seeds.part(done * seed_bytes, count * seed_bytes)};
      const double full = try_run(capsule, count);
      if (full > 1 && count == 1) throw too_large_for(budget_.capsule_bytes / 3 * 5, full);
      // Examples share more as a run grows, so a second failure calls for a deeper cut.
      failures = full > 1 ? failures + 1 : 0;
      guess = static_cast<double>(count) * std::min(std::pow(0.93 / full, failures > 1 ? 2 : 1), 4.0);
      if (full > 1) continue;
      most_nodes_ = std::max<std::size_t>(most_nodes_, capsule.record.nodes);
      most_words_ = std::max(most_words_, BlockOffsets{capsule.record}.words);
      take(capsule);
      done += count;
    }
  }

 private:
  static constexpr std::size_t most_edges = std::size_t{1} << 31U;

  /// An example, and how many rows it has so far.
  struct Asker {
    Time horizon;
    std::uint32_t salt;
    std::uint32_t rows;
  };

  /// Returns how full the capsule is. Above 1 it is void.
  double try_run(CarvedCapsule& capsule, std::size_t count) {
    const Buffer<Asker> askers = context_->arena.allocate<Asker>(count);
    ListQueries queries{context_->arena, budget_.host_bytes / 6 / sizeof(ListQuery)};
    plant(capsule, askers.span(), queries);
    std::size_t first = 0;
    for (std::size_t hop = 0; hop + 1 < spec_->fanout.size() && queries.fullness() <= 1; ++hop) {
      queries.sort_from(first);
      const std::size_t end = queries.size();
      for_each_list(queries, std::exchange(first, end), end,
                    [&, this](ListReader& list, std::size_t relation, std::size_t begin, std::size_t stop) {
                      for (; begin < stop; ++begin) {
                        const ListQuery query = queries[begin];
                        const Heard heard =
                            hear(query, askers[query.asker()], earlier(list, relation, askers[query.asker()]));
                        askers[query.asker()].rows += heard.size();
                        for (std::uint32_t k = 0; k < heard.size(); ++k)
                          queries.push(ListQuery::of(read_at<NodeId>(&list[heard[k]][index_entry::source]), hop + 1,
                                                     query.asker()));
                      }
                    });
      add_level(capsule.trees, askers.span());
    }
    if (queries.fullness() > 1) return queries.fullness();
    queries.sort_from(0);
    const std::uint64_t edges = keep_edges(capsule, askers.span(), queries);
    if (!spec_->fanout.empty()) add_level(capsule.trees, askers.span());
    if (edges > most_edges) return static_cast<double>(edges) / most_edges;

    capsule.members.count();
    capsule.record = {.nodes = static_cast<std::uint32_t>(capsule.members.size()),
                      .edges = static_cast<std::uint32_t>(edges),
                      .val_seeds = static_cast<std::uint32_t>(count),
                      .typed = 1,
                      .payload = spec_->payload(),
                      .lists = static_cast<std::uint32_t>(capsule.lists.bytes / sizeof(CarvedCapsule::List))};
    const std::size_t nodes = capsule.record.nodes;
    const std::size_t words = BlockOffsets{capsule.record}.words;
    const auto share = [this](std::size_t of_nodes, std::size_t of_words) {
      return static_cast<double>(of_nodes * budget_.node_bytes + 4 * of_words) /
             static_cast<double>(budget_.capsule_bytes);
    };
    const double with_others = share(std::max(nodes, most_nodes_), std::max(words, most_words_));
    return std::max(with_others > 1 ? with_others : share(nodes, words), queries.fullness());
  }

  void plant(CarvedCapsule& capsule, std::span<Asker> askers, ListQueries& queries) const {
    const SeedLayout& layout = spec_->seeds;
    std::vector<std::uint32_t> seed(layout.words());
    Scanner seeds{capsule.seeds};
    for (std::size_t asker = 0; asker < askers.size(); ++asker) {
      seeds.read(std::span{seed});
      askers[asker] = {time_in(&seed[SeedLayout::horizon]), seed[SeedLayout::salt],
                       static_cast<std::uint32_t>(spec_->roots())};
      for (std::size_t end = 0; end < layout.ends; ++end) {
        if (seed[SeedLayout::local(end)] == SeedLayout::unseen) continue;
        capsule.members.insert(seed[SeedLayout::node(end)]);
        if (!spec_->fanout.empty()) queries.push(ListQuery::of(seed[SeedLayout::node(end)], 0, asker));
      }
    }
    add_level(capsule.trees, askers);
    if (!spec_->joins_ends || spec_->levels == 1) return;
    for (Asker& asker : askers) asker.rows += layout.ends;
    add_level(capsule.trees, askers);
  }

  static void add_level(TreeSizes& sizes, std::span<const Asker> askers) {
    std::uint64_t rows = 0;
    for (const Asker& asker : askers) rows += asker.rows;
    sizes.mean.push_back(static_cast<double>(rows) / static_cast<double>(askers.size()));
    sizes.most.push_back(std::ranges::max(askers, {}, &Asker::rows).rows);
  }

  [[nodiscard]] Earlier earlier(ListReader& list, std::size_t relation, const Asker& asker) const {
    return Earlier::in([&](Time time) { return list.count_before(time); }, asker.horizon, spec_->reaches[relation]);
  }

  [[nodiscard]] Heard hear(ListQuery query, const Asker& asker, Earlier seen) const {
    return {seen, spec_->fanout[query.hop()], spec_->rule, asker.salt};
  }

  /// Calls `visit(list, relation, begin, stop)` for each list that some of the queries [first, end) ask.
  template <class Visit>
  void for_each_list(const ListQueries& queries, std::size_t first, std::size_t end, const Visit& visit) const {
    const Types& types = *spec_->types;
    const std::size_t entry_bytes = index_entry::row + 4 * (types.widest_relation() + 1);
    const Buffer<std::byte> room = context_->arena.allocate<std::byte>(
        entry_bytes + std::min(index_->longest_list() * entry_bytes, budget_.host_bytes / 16));
    while (first < end) {
      const std::size_t type = types.type_of(queries[first].node());
      const NodeId first_node = types.first(type);
      const std::size_t memory =
          std::min(budget_.host_bytes / 8 / std::max<std::size_t>(types.incoming()[type], 1), 4_MiB);
      std::deque<std::pair<std::size_t, ListReader>> readers;
      for (std::size_t relation = 0; relation < types.relations.size(); ++relation) {
        if (types.relations[relation].target == type)
          readers.emplace_back(relation, ListReader{*index_, relation, memory, room.span()});
      }
      while (first < end && queries[first].node() - first_node < types.nodes[type].count) {
        const NodeId node = queries[first].node();
        const std::size_t begin = first;
        while (first < end && queries[first].node() == node) ++first;
        for (auto& [relation, list] : readers) {
          if (list.open(node - first_node) != 0) visit(list, relation, begin, first);
        }
        if (node % 1024 == 0) context_->check_stop();
      }
    }
  }

  /// Returns how many. Once they are too many for any capsule, it only counts them.
  std::uint64_t keep_edges(CarvedCapsule& capsule, std::span<Asker> askers, const ListQueries& queries) const {
    Appender lists{PagedFile::scratch(*context_), 0, context_->stream_bytes() / 2};
    Appender sources{PagedFile::scratch(*context_), 0, context_->stream_bytes() / 2};
    Appender rows{PagedFile::scratch(*context_)};
    const Buffer<std::uint64_t> wanted = context_->arena.allocate<std::uint64_t>(index_->longest_list() / 64 + 1);
    std::vector<std::uint32_t> row(spec_->payload().edge_width);
    std::uint64_t edges = 0;
    for_each_list(queries, 0, queries.size(),
                  [&, this](ListReader& list, std::size_t relation, std::size_t begin, std::size_t stop) {
                    std::size_t words = 0;
                    const auto want = [&](std::uint32_t rank) { wanted[rank / 64] |= std::uint64_t{1} << (rank % 64); };
                    for (std::size_t place = begin; place < stop; ++place) {
                      const ListQuery query = queries[place];
                      const Earlier seen = earlier(list, relation, askers[query.asker()]);
                      const Heard heard = hear(query, askers[query.asker()], seen);
                      if (query.hop() + 1 == spec_->fanout.size()) askers[query.asker()].rows += heard.size();
                      for (std::uint32_t k = 0; k < heard.size(); ++k) want(heard[k]);
                      if (seen.first != 0) want(seen.first - 1);
                      if (seen.count != 0) want(seen.first + seen.count - 1);
                      words = std::max<std::size_t>(words, divide_up(seen.first + seen.count, 64));
                    }
                    for (std::size_t word = 0; word < words; ++word) {
                      for (std::uint64_t& bits = wanted[word]; bits != 0; bits &= bits - 1) {
                        const auto rank = static_cast<std::uint32_t>(64 * word + std::countr_zero(bits));
                        const std::span<const std::byte> entry = list[rank];
                        const auto source = read_at<NodeId>(&entry[index_entry::source]);
                        capsule.members.insert(source);
                        if (4 * ++edges * row.size() > budget_.capsule_bytes) continue;
                        sources.push(source);
                        write_edge(entry, rank, relation, row);
                        for (const std::uint32_t value : row) rows.push(value);
                      }
                    }
                    if (words != 0)
                      lists.push(CarvedCapsule::List{queries[begin].node(), static_cast<std::uint32_t>(relation),
                                                     static_cast<std::uint32_t>(edges)});
                  });
    context_->host_work.add({.edge_visits = edges});
    capsule.lists = lists.finish();
    capsule.sources = sources.finish();
    capsule.rows = rows.finish();
    return edges;
  }

  void write_edge(std::span<const std::byte> entry, std::uint32_t rank, std::size_t relation,
                  std::span<std::uint32_t> words) const {
    std::memcpy(&words[kept_edge::time], &entry[index_entry::time], sizeof(Time));
    words[kept_edge::rank] = rank;
    const std::size_t first_column = columns_[relation] + timed_edge::own;
    const std::size_t width = std::min(columns_[relation + 1] - first_column, spec_->row_width);
    for (std::size_t column = 0; column < spec_->row_width; ++column) {
      float value = 0;
      if (column < width) {
        value = read_at<float>(&entry[index_entry::row + 4 * column]);
        scales_->apply({&value, 1}, first_column + column);
      }
      words[kept_edge::row + column] = std::bit_cast<std::uint32_t>(value);
    }
    if (spec_->weighted) words.back() = read_at<std::uint32_t>(entry.last(4).data());
  }

  const Graph* graph_;
  const EventIndex* index_;
  const TreeSpec* spec_;
  CarvingBudget budget_;
  Context* context_;
  std::vector<std::size_t> columns_;
  const FeatureScales* scales_ = &store_of(*graph_).edge_scales;
  std::size_t most_nodes_ = 0;  // These two are of the capsules so far.
  std::size_t most_words_ = 0;
};

}  // namespace capsule::detail
