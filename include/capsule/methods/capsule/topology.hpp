// Writes what the device needs of one grown capsule: the edges among its members, in local ids.
//
// The outermost hop has features but no edges. An edge is kept only if its source joined no later than one hop after
// its target, so that the sampler never has to go on from a node whose list is absent.
//
// A row is a member; or in a typed capsule, one of their lists. Too many edges are thinned row by row, so a rare
// relation loses none to a common one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/methods/capsule/growth.hpp>
#include <capsule/methods/capsule/member_lists.hpp>
#include <capsule/methods/capsule/seeds.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Of a table that has a row for each entry in a file of lists.
inline Extent rows_beside(const Extent& lists, const RowTable& table) {
  return {table.extent.file, lists.offset * table.width, lists.bytes * table.width};
}

class TopologyWriter {
 public:
  static constexpr std::size_t bytes_per_row = 2 * sizeof(std::uint32_t);

  static std::size_t most_rows(CapsuleLimits limits) { return limits.lists != 0 ? limits.lists : limits.nodes; }

  static bool keeps_ranks(Payload payload) {
    return payload.edge_values != 0 || payload.edge_ranks != 0 || payload.edge_row_words() != 0;
  }

  /// What it takes for a capsule's edges.
  static std::size_t edge_bytes(std::size_t edges, Payload payload, std::size_t stream_bytes) {
    const std::size_t scans = payload.edge_width != 0 && payload.edge_ids != 0 ? 2 : 1;
    return 4 * edges + (keeps_ranks(payload) ? 4 * edges + scans * stream_bytes + page_bytes : 0);
  }

  /// The tables lie beside the members' lists, unless those are typed.
  TopologyWriter(const PlanSpec& spec, const Types* types, Keep keep, const Arena& arena,
                 std::span<const RowTable> values, std::span<const RowTable> rows)
      : spec_{&spec},
        types_{types},
        keep_{keep},
        found_{arena.allocate<std::uint32_t>(most_rows(spec.limits))},
        stored_{arena.allocate<std::uint32_t>(most_rows(spec.limits))},
        sources_{arena.allocate<std::uint32_t>(spec.limits.edges + 1)},
        ranks_{arena.allocate<std::uint32_t>(keeps_ranks(spec.payload) ? spec.limits.edges + 1 : 0)},
        values_{values},
        rows_{rows} {}

  /// Finds the edges among `members`, which are also given as a `set`. `inner` has the lists of the members before the
  /// last hop, some of which that hop has pruned. All three must last until write() is done.
  void choose_edges(std::span<const Member> members, const NodeSet& set, const MemberLists& inner) {
    members_ = members;
    set_ = &set;
    inner_ = inner;
    const auto found = found_.first(row_count());
    inner.gpu != nullptr ? inner.gpu->count_edges(members, set, found) : collect_edges();
    const std::uint32_t longest = longest_that_fits();
    if (longest != any_length && keep_ == Keep::all) throw DoesNotFit{};
    edges_ = 0;
    for (std::size_t row = 0; row < found.size(); ++row) edges_ += stored_[row] = std::min(found[row], longest);
    if (inner.gpu != nullptr)
      return inner.gpu->keep_edges(longest, sources_.first(edges_), ranks_.first(std::min(edges_, ranks_.size())));
    if (longest != any_length) thin();
    for (std::uint32_t& source : sources_.first(edges_)) source = set.position(source);
    inner.count_on_host(edges_);
  }

  /// `targets` is null unless the labels are those. Of a typed capsule, it stops before the edges' values and rows.
  CapsuleRecord write(const CapsuleSeeds& seeds, RowGatherer* targets, Appender& out, Losses& losses) const {
    const bool weighted = keep_ == Keep::proportional;
    CapsuleRecord record{.nodes = static_cast<std::uint32_t>(members_.size()),
                         .edges = static_cast<std::uint32_t>(edges_),
                         .train_seeds = static_cast<std::uint32_t>(seeds.train.size()),
                         .val_seeds = static_cast<std::uint32_t>(seeds.val.size()),
                         .weighted = weighted,
                         .typed = spec_->is_typed(),
                         .payload = spec_->payload};
    for (const Member& member : members_) out.push(inner_.degree(member));
    if (spec_->is_typed()) {
      record.lists = write_typed_lists(out);
    } else {
      write_lists(out);
    }
    for (const auto split : {seeds.train, seeds.val}) {
      for (const Seed& seed : split) out.push(set_->position(seed.node));
    }
    for (const auto split : {seeds.train, seeds.val}) write_labels(split, targets, out);
    out.append(sources_.first(edges_));
    if (weighted) write_weights(out);
    write_rows(values_, out);
    if (spec_->payload.edge_ranks != 0)
      for_each_rank([&](const MemberList& /*list*/, std::uint32_t rank) { out.push(rank); });
    write_rows(rows_, out);
    out.align();

    add_losses(losses);
    return record;
  }

  /// Of a typed capsule's edges, ascending; see relation_lists.hpp.
  void write_positions(Appender& out) const {
    for_each_rank([&, this](const MemberList& list, std::uint32_t rank) {
      out.push((*inner_.typed)[list.number].first() + rank);
    });
  }

 private:
  static constexpr std::uint32_t any_length = std::numeric_limits<std::uint32_t>::max();

  /// Of one run of a member's list, the edges that may be kept.
  struct Sifted {
    const MemberList* list;
    std::uint32_t row;
    std::uint32_t first_rank;
    const NodeId* sources;
    std::span<const std::uint32_t> places;
  };

  [[nodiscard]] std::size_t row_count() const { return inner_.typed ? inner_.size() : members_.size(); }
  [[nodiscard]] std::uint32_t row_of(const MemberList& list) const {
    return inner_.typed ? list.number : set_->position(list.target->node);
  }
  [[nodiscard]] std::uint32_t kept_of(const MemberList& list) const {
    return set_->contains(list.target->node) ? stored_[row_of(list)] : 0;
  }

  /// Calls `visit(list, how many)` for each list that keeps any edge.
  template <class Visit>
  void for_each_kept(Visit visit) const {
    inner_.for_each([&, this](const MemberList& list) {
      if (const std::uint32_t kept = kept_of(list); kept != 0) visit(list, kept);
    });
  }

  /// Calls `visit(list, rank)` for each kept edge, with its place in the whole list.
  template <class Visit>
  void for_each_rank(Visit visit) const {
    const std::uint32_t* rank = ranks_.data();
    for_each_kept([&, this](const MemberList& list, std::uint32_t kept) {
      for (; kept != 0; --kept) visit(list, inner_.sample.rank(list.target->node, list.degree, *rank++));
    });
  }

  [[nodiscard]] float scale_of(std::size_t row, std::uint32_t degree) const {
    const std::uint32_t whole = keep_ == Keep::proportional ? found_[row] : degree;
    return static_cast<float>(whole) / static_cast<float>(std::max(stored_[row], 1U));
  }

  void write_lists(Appender& out) const {
    for (std::size_t row = 0; row < members_.size(); ++row) out.push(scale_of(row, inner_.degree(members_[row])));
    std::uint32_t offset = 0;
    out.push(offset);
    for (const std::uint32_t count : stored_.first(members_.size())) out.push(offset += count);
  }

  /// Returns how many there are.
  std::uint32_t write_typed_lists(Appender& out) const {
    for_each_kept(
        [&, this](const MemberList& list, std::uint32_t /*kept*/) { out.push(scale_of(list.number, list.degree)); });
    std::uint32_t offset = 0;
    out.push(offset);
    for_each_kept([&](const MemberList& /*list*/, std::uint32_t kept) { out.push(offset += kept); });
    std::uint32_t lists = 0;
    std::size_t begun = 0;
    const auto begin_through = [&](std::size_t member) {
      for (; begun <= member; ++begun) out.push(lists);
    };
    for_each_kept([&, this](const MemberList& list, std::uint32_t /*kept*/) {
      begin_through(set_->position(list.target->node));
      ++lists;
    });
    begin_through(members_.size());
    for_each_kept([&, this](const MemberList& list, std::uint32_t /*kept*/) {
      const std::uint16_t relation = inner_.relation(list);
      out.push(ListKind{static_cast<float>(list.degree), relation,
                        static_cast<std::uint16_t>(types_->relations[relation].source)});
    });
    return lists;
  }

  void write_labels(std::span<const Seed> seeds, RowGatherer* targets, Appender& out) const {
    if (targets == nullptr) {
      for (const Seed& seed : seeds) {
        out.push(spec_->examples->label_of(seed));
        for (const NodeId node : spec_->examples->ends_of(seed).subspan(1)) out.push(set_->position(node));
      }
      return;
    }
    std::array<NodeId, 1024> nodes{};
    for (std::size_t count = 0; !seeds.empty(); seeds = seeds.subspan(count)) {
      count = std::min(seeds.size(), nodes.size());
      std::ranges::transform(seeds.first(count), nodes.begin(), &Seed::node);
      targets->visit(std::span{nodes}.first(count), [&](std::size_t /*index*/, const std::byte* row) {
        out.append(std::span{row, spec_->payload.label_words * sizeof(float)});
      });
    }
  }

  void keep_edge(std::size_t edge, const Sifted& run, std::uint32_t place) const {
    sources_[edge] = run.sources[place];
    if (ranks_.size() != 0) ranks_[edge] = run.first_rank + place;
  }

  template <class Visit>
  void sift_lists(Visit visit) const {
    std::array<std::uint32_t, 256> places{};
    std::uint32_t rank = 0;
    std::uint64_t visits = 0;
    const NodeSet& set = *set_;
    inner_.scan([&, this](const MemberList& list, std::span<const NodeId> piece) {
      const Member& target = *list.target;
      if (!set.contains(target.node)) return;
      visits += piece.size();
      while (!piece.empty()) {
        const auto sources = piece.first(std::min(piece.size(), places.size()));
        piece = piece.subspan(sources.size());
        // Whether a source is a member is a coin toss, so there is no branch on it.
        std::uint32_t* end = places.data();
        for (std::uint32_t i = 0; i < sources.size(); ++i) end += set.contains(sources[*end = i]) ? 1 : 0;
        if (target.hop + 1 < spec_->fanout.size()) {
          end = std::remove_if(places.data(), end,
                               [&](std::uint32_t i) { return !target.may_hear(members_[set.position(sources[i])]); });
        }
        visit(Sifted{&list, row_of(list), rank, sources.data(), {places.data(), end}});
        rank += static_cast<std::uint32_t>(sources.size());
      }
      if (rank == list.length) rank = 0;
    });
    inner_.count_on_host(visits);
  }

  /// Counts each row's edges, and keeps them in the hope that all will fit.
  void collect_edges() {
    const auto found = found_.first(row_count());
    std::ranges::fill(found, 0);
    const std::size_t limit = spec_->limits.edges;
    std::size_t edges = 0;
    sift_lists([&, this](const Sifted& run) {
      found[run.row] += static_cast<std::uint32_t>(run.places.size());
      std::size_t edge = std::exchange(edges, edges + run.places.size());
      for (const std::uint32_t place : run.places.first(edges <= limit ? run.places.size() : 0))
        keep_edge(edge++, run, place);
    });
  }

  /// If there are too many edges, the longest lists are cut to one length.
  [[nodiscard]] std::uint32_t longest_that_fits() const {
    const auto found = found_.first(row_count());
    const auto is_too_long = [&](std::size_t length) {
      std::size_t edges = 0;
      for (const std::size_t count : found) edges += std::min(count, length);
      return edges > spec_->limits.edges;
    };
    if (!is_too_long(any_length)) return any_length;
    return static_cast<std::uint32_t>(first_where(1, std::ranges::max(found), is_too_long) - 1);
  }

  /// Each list that is cut keeps a uniform sample.
  void thin() {
    std::size_t edges = 0;
    std::uint64_t unseen = 0;
    std::size_t list_end = 0;
    sift_lists([&, this](const Sifted& run) {
      if (run.first_rank == 0) {
        unseen = found_[run.row];
        list_end += stored_[run.row];
      }
      const Random draws = draws_of({spec_->seed, Purpose::thin}, run.list->target->node, inner_.relation(*run.list));
      const bool takes_all = found_[run.row] == stored_[run.row];
      for (const std::uint32_t place : run.places) {
        keep_edge(edges, run, place);
        edges += takes_all || lot_of(draws, run.first_rank + place, unseen--) < list_end - edges ? 1U : 0U;
      }
    });
  }

  void write_weights(Appender& out) const {
    if (inner_.gpu != nullptr) return inner_.gpu->write_weights(out);
    inner_.count_on_host(edges_);
    const std::uint32_t* source = sources_.data();
    for_each_kept([&, this](const MemberList& list, std::uint32_t kept) {
      for (; kept != 0; --kept) out.push(list.target->weight_of(members_[*source++]));
    });
  }

  /// For each kept edge, its rows of these tables side by side.
  void write_rows(std::span<const RowTable> tables, Appender& out) const {
    if (tables.empty()) return;
    std::vector<Scanner> scans;
    for (const RowTable& table : tables) scans.emplace_back(rows_beside(inner_.lists, table));
    std::vector<float> row;
    const std::uint32_t* rank = ranks_.data();
    std::uint64_t first = 0;  // Where the list begins,
    std::uint64_t next = 0;   // and where the scans are.
    inner_.for_each([&, this](const MemberList& list) {
      for (std::uint32_t left = kept_of(list); left != 0; --left) {
        const std::uint64_t dropped = first + *rank++ - next;
        for (std::size_t i = 0; i < tables.size(); ++i) {
          row.resize(tables[i].width);
          scans[i].skip(dropped * tables[i].row_bytes());
          tables[i].read(scans[i], {row.data(), 1, row.size()});
          out.append(std::span{row});
        }
        next += dropped + 1;
      }
      first += list.length;
    });
  }

  void add_losses(Losses& losses) const {
    for (const Member& member : members_) losses.kept += member.importance;
    for (std::size_t list = 0; const Member& target : inner_.members) {
      std::size_t kept = 0;
      std::size_t drawn = 0;
      for (; list < inner_.size() && inner_[list].target == &target; ++list) {
        const std::uint32_t count = kept_of(inner_[list]);
        kept += count;
        drawn += std::min(count, static_cast<std::uint32_t>(spec_->fanout[target.hop]));
      }
      if (!set_->contains(target.node)) continue;
      const std::size_t hop = std::min<std::size_t>(target.hop, losses.drawn.size() - 1);
      losses.drawers[hop] += target.entry_mass;
      losses.drawn[hop] += target.entry_mass * static_cast<double>(drawn);
      const double degree = inner_.degree(target);
      if (degree == 0) continue;
      losses.rows += target.entry_mass;
      losses.dropped += target.entry_mass * (1 - static_cast<double>(kept) / degree);
    }
  }

  const PlanSpec* spec_;
  const Types* types_;
  Keep keep_;
  Buffer<std::uint32_t> found_;   // For each row, its edges among the members,
  Buffer<std::uint32_t> stored_;  // and how many of those fit.
  Buffer<std::uint32_t> sources_;
  Buffer<std::uint32_t> ranks_;
  std::span<const RowTable> values_;
  std::span<const RowTable> rows_;
  std::span<const Member> members_;
  const NodeSet* set_ = nullptr;
  MemberLists inner_;
  std::size_t edges_ = 0;
};

}  // namespace capsule::detail
