// Writes what the device needs of one grown capsule: the edges among its members, in local ids.
//
// The outermost hop has features but no edges. An edge is kept only if its source joined no later than one hop after
// its target, so that the sampler never has to go on from a node whose list is absent.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/methods/capsule/growth.hpp>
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
  static constexpr std::size_t bytes_per_member = 2 * sizeof(std::uint32_t);

  /// What it takes for a capsule's edges.
  static std::size_t edge_bytes(std::size_t edges, Payload payload, std::size_t stream_bytes) {
    const std::size_t scans = payload.edge_width != 0 && payload.edge_ids != 0 ? 2 : 1;
    return 4 * edges + (keeps_ranks(payload) ? 4 * edges + scans * stream_bytes + page_bytes : 0);
  }

  /// `cells` holds a zero for every node, and does again after each call. The tables lie beside the members' lists.
  TopologyWriter(const PlanSpec& spec, Keep keep, std::span<float> cells, const Arena& arena,
                 std::span<const RowTable> values, std::span<const RowTable> rows)
      : spec_{&spec},
        keep_{keep},
        cells_{cells},
        found_{arena.allocate<std::uint32_t>(spec.limits.nodes)},
        stored_{arena.allocate<std::uint32_t>(spec.limits.nodes)},
        sources_{arena.allocate<std::uint32_t>(spec.limits.edges + 1)},
        ranks_{arena.allocate<std::uint32_t>(keeps_ranks(spec.payload) ? spec.limits.edges + 1 : 0)},
        values_{values},
        rows_{rows} {}

  void label_with(const RowTable& targets) { targets_.emplace(targets); }

  /// `inner` has the lists of the members before the last hop, some of which that hop has pruned.
  CapsuleRecord write(std::span<const Member> members, const MemberLists& inner, const CapsuleSeeds& seeds,
                      Appender& out, Losses& losses) {
    members_ = members;
    for (std::uint32_t local = 0; local < members.size(); ++local) set_tag(members[local], local);
    const std::size_t edges = collect_edges(inner);
    const bool weighted = keep_ == Keep::proportional;

    const CapsuleRecord record{.topology_offset = out.position(),
                               .nodes = static_cast<std::uint32_t>(members.size()),
                               .edges = static_cast<std::uint32_t>(edges),
                               .train_seeds = static_cast<std::uint32_t>(seeds.train.size()),
                               .val_seeds = static_cast<std::uint32_t>(seeds.val.size()),
                               .weighted = weighted,
                               .payload = spec_->payload};
    for (const Member& member : members) out.push(inner.degrees[member.node]);
    for (std::size_t row = 0; row < members.size(); ++row) {
      const std::uint32_t whole = weighted ? found_[row] : inner.degrees[members[row].node];
      out.push(static_cast<float>(whole) / static_cast<float>(std::max(stored_[row], 1U)));
    }
    std::uint32_t offset = 0;
    out.push(offset);
    for (const std::uint32_t count : stored_.first(members.size())) out.push(offset += count);
    for (const auto split : {seeds.train, seeds.val}) {
      for (const Seed& seed : split) out.push(tag(seed.node) - 1);
    }
    for (const auto split : {seeds.train, seeds.val}) write_labels(split, out);
    out.append(sources_.first(edges));
    if (weighted) write_weights(out);
    write_rows(inner, values_, out);
    if (spec_->payload.edge_ranks != 0) out.append(ranks_.first(edges));
    write_rows(inner, rows_, out);
    out.align();

    add_losses(inner, losses);
    for (const Member& member : members) cells_[member.node] = 0;
    return record;
  }

 private:
  struct Edge {
    std::uint32_t source;
    std::uint32_t rank;
  };

  static bool keeps_ranks(Payload payload) {
    return payload.edge_values != 0 || payload.edge_ranks != 0 || payload.edge_row_words() != 0;
  }

  // While a capsule is written, a member's cell holds its local id plus one.
  void set_tag(const Member& member, std::uint32_t local) { cells_[member.node] = std::bit_cast<float>(local + 1); }
  [[nodiscard]] std::uint32_t tag(NodeId node) const { return std::bit_cast<std::uint32_t>(cells_[node]); }

  void write_labels(std::span<const Seed> seeds, Appender& out) {
    if (!targets_) {
      for (const Seed& seed : seeds) {
        out.push(spec_->examples->label_of(seed));
        for (const NodeId node : spec_->examples->ends_of(seed).subspan(1)) out.push(tag(node) - 1);
      }
      return;
    }
    std::array<NodeId, 1024> nodes{};
    for (std::size_t count = 0; !seeds.empty(); seeds = seeds.subspan(count)) {
      count = std::min(seeds.size(), nodes.size());
      std::ranges::transform(seeds.first(count), nodes.begin(), &Seed::node);
      targets_->visit(std::span{nodes}.first(count), [&](std::size_t /*index*/, const std::byte* row) {
        out.append(std::span{row, spec_->payload.label_words * sizeof(float)});
      });
    }
  }

  void keep_edge(std::size_t place, Edge edge) {
    sources_[place] = edge.source;
    if (ranks_.size() != 0) ranks_[place] = edge.rank;
  }

  /// Calls `visit(row, edge)` for each edge that may be kept.
  template <class Visit>
  void for_each_edge(const MemberLists& inner, Visit visit) const {
    constexpr std::size_t run = 256;
    std::array<std::uint32_t, run> present{};
    std::uint32_t rank = 0;
    inner.scan([&](const Member& target, std::span<const NodeId> piece) {
      const bool any_hop_will_do = target.hop + 1 >= spec_->fanout.size();
      while (!piece.empty()) {
        const auto sources = piece.first(std::min(piece.size(), run));
        piece = piece.subspan(sources.size());
        // Whether a source is a member is a coin toss, so they are first sifted without a branch.
        std::size_t count = 0;
        const std::size_t sifted = tag(target.node) != 0 ? sources.size() : 0;
        for (std::uint32_t i = 0; i < sifted; ++i) count += tag(sources[present[count] = i]) != 0 ? 1U : 0U;
        for (const std::uint32_t i : std::span{present}.first(count)) {
          const Edge edge{tag(sources[i]) - 1, rank + i};
          if (any_hop_will_do || members_[edge.source].hop <= target.hop + 1) visit(tag(target.node) - 1, edge);
        }
        rank += static_cast<std::uint32_t>(sources.size());
      }
      if (rank == inner.degrees[target.node]) rank = 0;
    });
  }

  std::size_t collect_edges(const MemberLists& inner) {
    const auto found = found_.first(members_.size());
    std::ranges::fill(found, 0);
    const std::size_t limit = spec_->limits.edges;
    std::size_t edges = 0;
    for_each_edge(inner, [&](std::uint32_t row, Edge edge) {
      ++found[row];
      keep_edge(std::min(edges++, limit), edge);
    });
    std::ranges::copy(found, stored_.begin());
    if (edges <= limit) return edges;
    if (keep_ == Keep::all) throw DoesNotFit{};
    return thin(inner);
  }

  // Too many edges: the longest lists are cut to one length, each to a uniform sample (Knuth's algorithm S).
  std::size_t thin(const MemberLists& inner) {
    const auto found = found_.first(members_.size());
    const std::size_t longest = first_where(0, std::ranges::max(found), [&](std::size_t length) {
      std::size_t edges = 0;
      for (const std::size_t count : found) edges += std::min(count, length + 1);
      return edges > spec_->limits.edges;
    });
    const Random random{spec_->seed, Purpose::thin};
    std::size_t edges = 0;
    std::uint32_t current = std::numeric_limits<std::uint32_t>::max();
    std::uint32_t unseen = 0;
    std::uint32_t wanted = 0;
    for_each_edge(inner, [&](std::uint32_t row, Edge edge) {
      if (row != std::exchange(current, row)) {
        unseen = found[row];
        wanted = stored_[row] = static_cast<std::uint32_t>(std::min<std::size_t>(unseen, longest));
      }
      // Repeats that have rows of their own differ, so each needs a draw of its own.
      const std::uint32_t lot = rows_.empty() ? edge.source : edge.rank;
      if (wanted == unseen || random[members_[row].node][lot].below(unseen) < wanted) {
        keep_edge(edges++, edge);
        --wanted;
      }
      --unseen;
    });
    return edges;
  }

  // A source that was already a member when its target's list was drawn was there for certain.
  void write_weights(Appender& out) const {
    const std::uint32_t* source = sources_.data();
    for (std::size_t row = 0; row < members_.size(); ++row) {
      for (const std::uint32_t* const end = source + stored_[row]; source != end; ++source) {
        out.push(members_[*source].hop > members_[row].hop ? members_[*source].weight : 1.0F);
      }
    }
  }

  /// For each kept edge, its rows of these tables side by side.
  void write_rows(const MemberLists& inner, std::span<const RowTable> tables, Appender& out) const {
    if (tables.empty()) return;
    std::vector<Scanner> scans;
    for (const RowTable& table : tables) scans.emplace_back(rows_beside(inner.lists, table));
    std::vector<float> row;
    const std::uint32_t* rank = ranks_.data();
    std::uint64_t list = 0;  // Where the target's begins,
    std::uint64_t next = 0;  // and where the scans are.
    for (const Member& target : inner.members) {
      for (std::uint32_t left = tag(target.node) != 0 ? stored_[tag(target.node) - 1] : 0; left != 0; --left) {
        const std::uint64_t dropped = list + *rank++ - next;
        for (std::size_t i = 0; i < tables.size(); ++i) {
          row.resize(tables[i].width);
          scans[i].skip(dropped * tables[i].row_bytes());
          tables[i].read(scans[i], {row.data(), 1, row.size()});
          out.append(std::span{row});
        }
        next += dropped + 1;
      }
      list += inner.degrees[target.node];
    }
  }

  void add_losses(const MemberLists& inner, Losses& losses) const {
    for (const Member& member : members_) losses.kept += member.importance;
    for (const Member& target : inner.members) {
      const double degree = inner.degrees[target.node];
      if (tag(target.node) == 0 || degree == 0) continue;
      losses.rows += target.entry_mass;
      losses.dropped += target.entry_mass * (1 - stored_[tag(target.node) - 1] / degree);
    }
  }

  const PlanSpec* spec_;
  Keep keep_;
  std::span<float> cells_;
  Buffer<std::uint32_t> found_;   // For each member, its edges among the members,
  Buffer<std::uint32_t> stored_;  // and how many of those fit.
  Buffer<std::uint32_t> sources_;
  Buffer<std::uint32_t> ranks_;
  std::span<const RowTable> values_;
  std::span<const RowTable> rows_;
  std::optional<RowGatherer> targets_;
  std::span<const Member> members_;
};

}  // namespace capsule::detail
