// Grows one capsule by one hop, and prunes it back to its limit.
//
// Each member pushes its mass, times the chance min(1, fanout / degree) that the sampler takes an edge, to its
// neighbours; in a typed store, with the degree of the edge's relation. A node's importance is the sum of what it gets
// over the hops. The planner has already dealt each capsule its members' neighbour lists, so this reads only that
// capsule's file. The sums take 4 bytes a node; with less room, they are made for one window of the nodes after
// another. A GPU makes the sums, and drops the nodes that are too unimportant to be kept, so the contest here is among
// few more than win it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/exact_sum.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/methods/capsule/member_lists.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

/// What pruning has cost one capsule, or the sum of several.
struct Losses {
  double frontier = 0;    // The mass that the latest hop would have had with no pruning.
  double importance = 0;  // Likewise, over all hops.
  double kept = 0;
  double rows = 0;  // The mass of the aggregates over which the next two are summed.
  double dropped = 0;
  double variance = 0;
  HopDraws drawers{};  // The mass that joined at each hop,
  HopDraws drawn{};    // and that times the edges which it draws.

  void operator+=(const Losses& other) {
    importance += other.importance;
    kept += other.kept;
    rows += other.rows;
    dropped += other.dropped;
    variance += other.variance;
    for (std::size_t hop = 0; hop < drawn.size(); ++hop)
      drawers[hop] += other.drawers[hop], drawn[hop] += other.drawn[hop];
  }
};

/// Thrown under Keep::all, to make the planner try again with more capsules.
struct DoesNotFit {};

class Growth {
  struct Entrant {
    Member member;
    float score;
    float draw;
  };

 public:
  static constexpr std::size_t bytes_per_member = 2 * sizeof(Entrant) + sizeof(Member);

  /// So that the lists are passed over at most eight times.
  static std::size_t fewest_cells(std::size_t nodes) { return std::min(nodes, std::max(divide_up(nodes, 8), 4096UL)); }

  Growth(const PlanSpec& spec, const AnyPruner& pruner, std::size_t nodes, std::size_t cells, const Arena& arena)
      : spec_{&spec},
        pruner_{&pruner},
        cells_{arena.allocate<float>(cells)},
        reached_{arena, nodes},
        entrants_{arena.allocate<Entrant>(2 * spec.limits.nodes + 1)},
        grown_{arena.allocate<Member>(spec.limits.nodes)} {}

  /// The members after hop number `hop` (from 1), ascending, valid until the next call.
  std::span<const Member> grow(const MemberLists& before, std::uint32_t hop, std::size_t capsule, Losses& losses) {
    before_ = before;
    hop_ = hop;
    random_ = Random{spec_->seed, Purpose::prune}[capsule][hop];
    size_ = 0;
    const std::uint32_t safe_hops = count_safe_hops();
    if (before.gpu != nullptr) {
      before.gpu->push(before_, spec_->fanout[hop - 1]);
      before.gpu->shortlist(pruner_->scores_importance ? spec_->limits.nodes : reached_.universe(), safe_hops);
    }
    add_frontier(losses);
    pruner_->keep == Keep::proportional&& hop >= safe_hops ? keep_in_proportion(losses) : keep_highest(safe_hops);
    sort_members();
    return grown_.first(size_);
  }

  /// As grow(), for a model with no hop.
  std::span<const Member> keep(std::span<const Member> seeds) {
    std::ranges::copy(seeds, grown_.begin());
    size_ = seeds.size();
    sort_members();
    return grown_.first(size_);
  }

  /// The members that the latest call gave.
  [[nodiscard]] const NodeSet& members() const { return reached_; }

 private:
  void sort_members() {
    reached_.clear();
    for (const Member& member : grown_.first(size_)) reached_.insert(member.node);
    reached_.count();
    for (std::size_t i = 0; i < size_; ++i) entrants_[reached_.position(grown_[i].node)].member = grown_[i];
    std::ranges::transform(entrants_.first(size_), grown_.begin(), &Entrant::member);
  }

  /// No pruner may drop a seed, nor the two ends of a labelled edge.
  [[nodiscard]] std::uint32_t count_safe_hops() const {
    const auto first_seed = std::ranges::find(before_.members, 0U, &Member::hop);
    if (first_seed == before_.members.end() || first_seed->node < spec_->first_edge_example) return 1;
    const auto seeds = static_cast<std::size_t>(std::ranges::count(before_.members, 0U, &Member::hop));
    return std::min(3 * seeds, seeds + spec_->first_edge_example) <= spec_->limits.nodes ? 2 : 1;
  }

  [[nodiscard]] float share_of(const MemberList& list) const {
    return list.target->share(list.length, spec_->fanout[hop_ - 1]);
  }

  /// Those that lie in the window from node `first` on.
  [[nodiscard]] std::span<const NodeId> within(std::span<const NodeId> sources, NodeId first) const {
    if (cells_.size() == reached_.universe()) return sources;
    return {std::ranges::lower_bound(sources, first), std::ranges::lower_bound(sources, first + cells_.size())};
  }

  // While it works on a window, the set counts from the window's first node.
  void push(NodeId first) {
    const bool reaches_most = before_.entries() > reached_.universe() / 2;
    constexpr std::ptrdiff_t ahead = 64;
    float* const cells = cells_.data();
    const std::size_t last = cells_.size() - 1;
    std::uint64_t visits = 0;
    reached_.clear();
    before_.scan([&, this](const MemberList& list, std::span<const NodeId> all) {
      if (list.target->mass == 0) return;
      const float share = share_of(list);
      const auto sources = within(all, first);
      visits += sources.size();
      // Held lists lie end to end, so the cells of later ones can be sent for.
      const bool looks_ahead = !before_.held.empty() && &before_.held.back() - &all.back() >= ahead;
      for (const NodeId& source : sources) {
        if (looks_ahead) __builtin_prefetch(cells + std::min<std::size_t>((&source)[ahead] - first, last), 1, 2);
        cells[source - first] += share;
      }
      for (const NodeId source : sources.first(reaches_most ? 0 : sources.size())) reached_.insert(source - first);
    });
    before_.count_on_host(visits);
    if (reaches_most) reached_.insert_nonzero(cells_.span());
    for (const Member& member : before_.members) {
      if (member.node - std::size_t{first} <= last) reached_.insert(member.node - first);
    }
  }

  void add_frontier(Losses& losses) const {
    double held = 0;
    double pushed = 0;
    for (const Member& member : before_.members) held += member.mass;
    before_.for_each(
        [&, this](const MemberList& list) { pushed += static_cast<double>(share_of(list)) * list.length; });
    // The mass that earlier pruning cut off is taken to have grown as the rest did.
    losses.frontier = held == 0 ? losses.frontier : pushed * (losses.frontier / held);
    losses.importance += losses.frontier;
  }

  /// Calls `visit(member, cell)` for the old members and the nodes just reached, with the latest mass added in. If a
  /// `variance` is wanted, `visit` leaves in each cell the odds against its node's being kept.
  template <class Visit>
  void for_each_reached(Visit visit, ExactSum* variance = nullptr) {
    auto old = before_.members.begin();
    const auto meet = [&](NodeId node, float& cell) {
      Member member = old != before_.members.end() && old->node == node ? *old++ : Member{node, hop_, 0, cell, 0, 1};
      member.mass = cell;
      member.importance += member.mass;
      visit(member, cell);
    };
    if (before_.gpu != nullptr) {
      const auto meet_all = [&](std::span<Reached> batch) {
        for (Reached& reached : batch) {
          while (old != before_.members.end() && old->node < reached.node) ++old;  // The GPU has dropped these.
          meet(reached.node, reached.cell);
        }
      };
      before_.gpu->visit_shortlist(meet_all, variance != nullptr);
      if (variance != nullptr) *variance = before_.gpu->variance(hop_);
      return;
    }
    for (std::size_t start = 0; start < reached_.universe(); start += cells_.size()) {
      const auto first = static_cast<NodeId>(start);
      push(first);
      reached_.for_each([&](NodeId place) { meet(first + place, cells_[place]); });
      if (variance != nullptr) add_variance(first, *variance);
      reached_.for_each([&](NodeId place) { cells_[place] = 0; });
    }
  }

  [[nodiscard]] Entrant enter(const Member& member) const {
    const float draw = random_[member.node].uniform();
    const float score = pruner_->score({member.node, member.importance, before_.degree(member), member.hop, draw});
    if (std::isnan(score) || (pruner_->keep == Keep::proportional && (score <= 0 || std::isinf(score)))) {
      throw Error{fmt::format("the pruner gave node {} the score {}", member.node, score),
                  "return a number, and under Keep::proportional a finite one above zero"};
    }
    return {member, score, draw};
  }

  static constexpr auto better = [](const Entrant& a, const Entrant& b) {
    if (a.score != b.score) return a.score > b.score;
    return a.draw != b.draw ? a.draw > b.draw : a.member.node > b.member.node;
  };

  struct Contest {
    std::span<Entrant> best;
    std::size_t entrants = 0;
    double total_score = 0;
  };

  /// Keeps the members whose hop is below `safe_hops`, and finds the best `room` of the others in bounded memory.
  Contest hold_contest(std::uint32_t safe_hops, std::size_t room) {
    Contest contest;
    std::size_t held = 0;
    float threshold = -std::numeric_limits<float>::infinity();
    const auto cut = [&] {
      if (held <= room) return;
      std::nth_element(entrants_.begin(), entrants_.begin() + room, entrants_.begin() + held, better);
      threshold = entrants_[room].score;
      held = room;
    };
    const auto compete = [&, this](const Member& member, float /*cell*/) {
      if (member.hop < safe_hops) {
        grown_[size_++] = member;
        return;
      }
      ++contest.entrants;
      if (pruner_->scores_importance && member.importance < threshold) return;
      const Entrant entrant = enter(member);
      contest.total_score += entrant.score;
      if (entrant.score < threshold) return;
      entrants_[held++] = entrant;
      if (held == entrants_.size()) cut();
    };
    for_each_reached(compete);
    cut();
    contest.best = entrants_.first(held);
    return contest;
  }

  void keep_highest(std::uint32_t safe_hops) {
    const auto safe =
        std::ranges::count_if(before_.members, [&](const Member& member) { return member.hop < safe_hops; });
    const Contest contest = hold_contest(safe_hops, spec_->limits.nodes - static_cast<std::size_t>(safe));
    if (pruner_->keep == Keep::all && contest.entrants > contest.best.size()) throw DoesNotFit{};
    for (const Entrant& winner : contest.best) grown_[size_++] = winner.member;
  }

  // A node's fate is drawn once and never revised, which is what keeps the estimate unbiased. So an inner hop must
  // leave room for the later ones.
  void keep_in_proportion(Losses& losses) {
    const std::size_t room = spec_->limits.nodes - before_.members.size();
    const std::size_t hops_left = spec_->fanout.size() - hop_ + 1;
    const bool all_would_fit = spec_->limits.nodes >= reached_.universe();
    const Contest contest = hold_contest(hop_, hops_left == 1 || all_would_fit ? room : room * 3 / (2 * hops_left));
    const double sure_from = score_kept_for_sure(contest);
    const auto draw = [&, this](Member member, float& odds) {
      odds = 0;
      if (member.hop < hop_) return;
      const Entrant entrant = enter(member);
      const float chance = entrant.score < sure_from ? static_cast<float>(entrant.score / sure_from) : 1;
      odds = (1 - chance) / chance;
      member.weight = 1 / chance;
      if (entrant.draw < chance && size_ < grown_.size()) grown_[size_++] = member;
    };
    ExactSum variance;
    for_each_reached(draw, &variance);
    losses.variance += variance.value();
  }

  /// The t for which the sum of min(1, score / t) falls five deviations short of the room, so that the draw fits.
  static double score_kept_for_sure(const Contest& contest) {
    if (contest.entrants == contest.best.size()) return 0;
    const auto room = static_cast<double>(contest.best.size());
    double expected = std::max({room - 5 * std::sqrt(room), room / 4, 0.25});
    double rest = contest.total_score;
    std::ranges::sort(contest.best, better);
    for (const Entrant& entrant : contest.best) {
      if (entrant.score * expected < rest || expected <= 1) break;
      rest -= entrant.score;
      expected -= 1;
    }
    return rest / expected;
  }

  void add_variance(NodeId first, ExactSum& variance) const {
    std::array<float, 256> terms{};
    std::uint64_t visits = 0;
    before_.scan([&, this](const MemberList& list, std::span<const NodeId> all) {
      const Member& member = *list.target;
      if (member.hop + 1 != hop_) return;
      const std::uint32_t degree = list.length;  // No list is sampled, under this pruner.
      for (auto sources = within(all, first); !sources.empty();) {
        // Apart from the adding, so that these cache misses overlap.
        const std::size_t count = std::min(sources.size(), terms.size());
        for (std::size_t i = 0; i < count; ++i) terms[i] = member.variance(degree, cells_[sources[i] - first]);
        for (const float term : std::span{terms}.first(count)) variance.add(term);
        sources = sources.subspan(count);
        visits += count;
      }
    });
    before_.count_on_host(visits);
  }

  const PlanSpec* spec_;
  const AnyPruner* pruner_;
  Buffer<float> cells_;  // Zeros, between calls.
  NodeSet reached_;
  Buffer<Entrant> entrants_;
  Buffer<Member> grown_;
  std::size_t size_ = 0;
  MemberLists before_;
  std::uint32_t hop_ = 0;
  Random random_;
};

}  // namespace capsule::detail
