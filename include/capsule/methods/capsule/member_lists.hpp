// The members of a growing capsule, their neighbour lists, and what a pass over those does at one edge. The host makes
// such passes in growth.hpp and topology.hpp, and a GPU in device_passes.hpp. Both follow the rules here, in which
// nothing rounds but +, -, x and /, and no product is added to. So both get the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include <capsule/core/exact_sum.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Member {
  NodeId node;
  std::uint32_t hop;  // At which it joined. Seeds have 0.
  float importance;
  float entry_mass;  // What it got at that hop: the weight of its aggregate in the plan's averages.
  float mass;        // What it got at the latest hop, and pushes at the next.
  float weight;      // 1 / the probability with which it was kept.

  /// Of its mass, for each neighbour in a list of this length. No share of any mass rounds to nothing.
  [[nodiscard]] CAPSULE_HOST_DEVICE float share(std::uint32_t length, int fanout) const {
    const float ratio = static_cast<float>(fanout) / static_cast<float>(larger(length, 1U));
    const float chance = fanout == all_neighbours ? 1 : smaller(1.0F, ratio);
    return mass == 0 ? 0 : smaller(larger(mass * chance, 1e-20F), 1e20F);
  }

  /// What its aggregate adds to the plan's variance, for a neighbour with these odds against being kept.
  [[nodiscard]] CAPSULE_HOST_DEVICE float variance(std::uint32_t degree, float odds) const {
    return entry_mass / (static_cast<float>(degree) * static_cast<float>(degree)) * odds;
  }

  /// The sampler must never have to go on from a node whose list is absent.
  [[nodiscard]] CAPSULE_HOST_DEVICE bool may_hear(const Member& source) const { return source.hop <= hop + 1; }

  /// Of an edge into it. A source that was already a member when its list was drawn was there for certain.
  [[nodiscard]] CAPSULE_HOST_DEVICE float weight_of(const Member& source) const {
    return source.hop > hop ? source.weight : 1;
  }
};

/// Knuth's algorithm S: a list keeps the edge of this rank if its lot is below the number of edges that it still wants.
/// `unseen` counts this edge and those after it.
CAPSULE_HOST_DEVICE inline std::uint32_t lot_of(Random draws, std::uint32_t rank, std::uint64_t unseen) {
  return static_cast<std::uint32_t>(draws.lane(rank) * unseen >> 32U);
}

/// Each list is thinned by draws of its own.
CAPSULE_HOST_DEVICE inline Random draws_of(Random thinning, NodeId target, std::uint64_t relation) {
  return thinning[relation << 32U | target];
}

class ListPasses;

struct MemberList {
  const Member* target;
  std::uint32_t number;  // Among all the members' lists.
  std::uint32_t degree;
  std::uint32_t length;  // Of the sample that the capsule has of it.
};

/// The neighbour lists of some members, end to end on disk. A member has one, or one for each of its relations.
struct MemberLists {
  std::span<const Member> members;
  Extent lists;
  const Degrees* degrees = nullptr;
  ListSample sample{};
  std::optional<std::span<const RelationList>> typed{};
  std::span<const NodeId> held{};  // The same lists, if memory has room for them.
  ListPasses* gpu = nullptr;       // It passes over them, in place of the host.

  [[nodiscard]] std::size_t size() const { return typed ? typed->size() : members.size(); }
  MemberList operator[](std::size_t number) const {
    const Member& target = members[typed ? (*typed)[number].owner : number];
    const std::uint32_t count = typed ? (*typed)[number].degree : degree(target);
    return {&target, static_cast<std::uint32_t>(number), count, sample.length(count)};
  }
  [[nodiscard]] std::uint16_t relation(const MemberList& list) const {
    return typed ? (*typed)[list.number].relation() : 0;
  }

  /// Of all its lists.
  [[nodiscard]] std::uint32_t degree(const Member& member) const { return (*degrees)[member.node]; }
  [[nodiscard]] std::uint64_t entries() const { return lists.bytes / sizeof(NodeId); }

  void count_on_host(std::uint64_t edge_visits) const {
    if (!members.empty()) lists.file.context().host_work.add({.edge_visits = edge_visits});
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t number = 0, count = size(); number < count; ++number) visit((*this)[number]);
  }

  /// Calls `visit(list, sources)` for each piece of each list.
  template <class Visit>
  void scan(Visit visit) const {
    if (!held.empty()) {
      std::size_t first = 0;
      return for_each([&, this](const MemberList& list) {
        if (list.length != 0) visit(list, held.subspan(first, list.length));
        first += list.length;
      });
    }
    if (members.empty()) return;
    Scanner scanner{lists};
    for_each([&](const MemberList& list) {
      for (std::size_t left = list.length; left != 0;) {
        const auto sources = scanner.next<NodeId>(left);
        left -= sources.size();
        visit(list, sources);
      }
    });
  }
};

/// A node and its cell, which holds the mass that it has got, or later the odds against its being kept.
struct Reached {
  NodeId node;
  float cell;
};

/// A GPU's passes over the lists of one capsule after another, in the order in which a hop calls them.
class ListPasses {
 public:
  virtual ~ListPasses() = default;

  /// Sums the members' shares in the cells. The calls that follow are about the same lists.
  virtual void push(const MemberLists& lists, int fanout) = 0;
  /// Shortlists the members and the nodes with any mass. Of more than `most`, it may drop those that are less
  /// important than that many. Members whose hop is below `safe_hops` come first.
  virtual void shortlist(std::size_t most, std::uint32_t safe_hops) = 0;
  /// In ascending batches. If it `stores`, the cells keep what `visit` leaves in them.
  virtual void visit_shortlist(FunctionRef<void(std::span<Reached>)> visit, bool stores) = 0;
  /// Of the members that joined at the hop before this one.
  virtual ExactSum variance(std::uint32_t hop) = 0;

  /// For each of the grown capsule's `members`, also given as a `set`, the edges that it may keep; or for each list,
  /// if they are typed.
  virtual void count_edges(std::span<const Member> members, const NodeSet& set, std::span<std::uint32_t> found) = 0;
  /// Those edges, in lists that are thinned to the `longest`: their sources' local ids, and their ranks if wanted.
  virtual void keep_edges(std::uint32_t longest, std::span<std::uint32_t> sources, std::span<std::uint32_t> ranks) = 0;
  virtual void write_weights(Appender& out) = 0;
};

/// What ListPasses are made for.
struct PassSizes {
  std::size_t nodes;    // Of the graph.
  std::size_t members;  // Of a capsule, at most, as are the next four.
  std::size_t typed_lists;
  std::size_t edges;
  std::size_t ranks;
  std::size_t list_bytes;
  std::size_t staging_bytes;  // What the host can spare.
  std::uint64_t seed;
};

/// It gives null if the budgets have no room. The CPU has none.
using PassMaker = std::function<std::unique_ptr<ListPasses>(const PassSizes&)>;

}  // namespace capsule::detail
