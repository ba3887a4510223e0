// The steps of neighbour sampling, each a functor for a device to run. sampler.hpp says how they fit together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

/// A resident capsule, in local ids. TopologyLayout describes the arrays.
struct CapsuleView {
  const NodeId* nodes;
  const std::uint32_t* slots;
  const std::uint32_t* degrees;
  const float* scales;
  const std::uint32_t* offsets;
  const std::uint32_t* first_lists;  // Null: each node has one list, of its own number.
  const ListKind* kinds;
  const std::uint32_t* seeds;
  const std::int32_t* labels;
  const std::uint32_t* sources;
  const float* weights;  // Null: all ones.
  const float* values;   // Null: none are wanted.
  const std::uint32_t* ranks;
  Matrix<const float> edge_rows;

  /// A node's lists end where the next one's begin, and so do its edges.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t first_list(std::uint32_t local) const {
    return first_lists != nullptr ? first_lists[local] : local;
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t first_edge(std::uint32_t local) const {
    return offsets[first_list(local)];
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t kept_degree(std::uint32_t local) const {
    return first_edge(local + 1) - first_edge(local);
  }
  /// The node's list that has this one of its edges.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t list_with(std::uint32_t local, std::uint32_t edge) const {
    return first_where<std::uint32_t>(first_list(local), first_list(local + 1) - 1,
                                      [&, this](std::uint32_t list) { return edge < offsets[list + 1]; });
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t length(std::uint32_t list) const {
    return offsets[list + 1] - offsets[list];
  }
  /// How many edges those stand for.
  [[nodiscard]] CAPSULE_HOST_DEVICE float whole_length(std::uint32_t list) const {
    return scales[list] * static_cast<float>(length(list));
  }
};

namespace sampling {

// row_of[local] is the node's row in the batch, or `claimed` plus the edge that claims it, or `absent`.
inline constexpr std::uint32_t claimed = 1U << 31U;
inline constexpr std::uint32_t absent = ~0U;

struct Rows {
  std::uint32_t* local_of;
  std::uint32_t* row_of;

  CAPSULE_HOST_DEVICE void add(std::size_t row, std::uint32_t local) const {
    local_of[row] = local;
    row_of[local] = static_cast<std::uint32_t>(row);
  }
};

/// The edges that a batch is to predict, which no message may use in either direction.
struct HiddenEdges {
  const std::uint32_t* partner_of;  // Null: none.

  [[nodiscard]] CAPSULE_HOST_DEVICE bool has(std::uint32_t target, std::uint32_t source) const {
    return partner_of != nullptr && (partner_of[target] == source || partner_of[source] == target);
  }

  /// Among the target's edges [first, last).
  template <class Team>
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t into(const CapsuleView& capsule, std::uint32_t target,
                                                       std::uint32_t first, std::uint32_t last, Team team) const {
    std::uint32_t count = 0;
    for (std::uint32_t edge = first + team.lane(); edge < last; edge += Team::size)
      count += has(target, capsule.sources[edge]) ? 1U : 0U;
    return team.sum(count);
  }
};

struct CountEdges {
  CapsuleView capsule;
  const std::uint32_t* frontier;
  std::size_t size;
  std::uint32_t fanout;
  std::uint32_t* counts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    std::uint32_t count = 0;
    if (i < size) {
      CAPSULE_KEEP_LOOP
      for (std::uint32_t list = capsule.first_list(frontier[i]), end = capsule.first_list(frontier[i] + 1); list < end;
           ++list)
        count += smaller(capsule.length(list), fanout);
    }
    counts[i] = count;
  }
};

/// What happens at an edge that joins the batch. The functors after it say which edges do, and on which thread.
struct TakeEdges {
  CapsuleView capsule;
  const std::uint32_t* frontier;
  const std::uint32_t* starts;  // Of each target's edges, among this hop's.
  std::uint32_t first_edge;
  std::uint32_t fanout;  // For each list.
  std::uint32_t* sources;
  float* weights;
  float* values;
  std::uint32_t* ranks;
  std::uint32_t* picks;  // Each edge's place in the capsule, from which its row is then gathered.
  Matrix<float> kinds;   // Where its list's relation and degree go. No columns: they are not wanted.
  std::uint32_t* row_of;
  HiddenEdges hidden;

  /// With it, so many of a list's edges stand for all of them. Where some are hidden, ScaleShown does that later.
  [[nodiscard]] CAPSULE_HOST_DEVICE float scale_for(std::uint32_t list, std::uint32_t taken) const {
    return hidden.partner_of != nullptr ? 1 : capsule.whole_length(list) / static_cast<float>(taken);
  }

  /// The batch's `edge` is the capsule's edge `kept`, of this list of the target's.
  CAPSULE_HOST_DEVICE void take(std::uint32_t edge, std::uint32_t target, std::uint32_t list, std::uint32_t kept,
                                float scale) const {
    const bool is_hidden =
        hidden.has(target, capsule.sources[kept]);  // It becomes a self loop that counts for nothing.
    const std::uint32_t source = is_hidden ? target : capsule.sources[kept];
    sources[edge] = source;
    weights[edge] = is_hidden ? 0 : capsule.weights == nullptr ? scale : scale * capsule.weights[kept];
    if (values != nullptr) values[edge] = capsule.values[kept];
    if (ranks != nullptr) ranks[edge] = capsule.ranks[kept];
    if (picks != nullptr) picks[edge] = kept;
    if (kinds.columns != 0) {
      kinds(edge, typed_edge::relation) = capsule.kinds[list].relation;
      kinds(edge, typed_edge::degree) = capsule.kinds[list].degree;
    }
    atomic_min(row_of + source, claimed + edge);
  }
};

/// Whole lists, in runs of any length.
struct TakeAllEdges : TakeEdges {
  CAPSULE_HOST_DEVICE void operator()(std::size_t i, std::uint32_t first, std::uint32_t last) const {
    const std::uint32_t target = frontier[i];
    std::uint32_t kept = capsule.first_edge(target) + (first - starts[i]);
    CAPSULE_KEEP_LOOP
    for (std::uint32_t entry = first, list = capsule.list_with(target, kept); entry < last; ++list) {
      const float scale = scale_for(list, capsule.length(list));
      for (const std::uint32_t end = smaller(last, entry + (capsule.offsets[list + 1] - kept)); entry < end; ++entry)
        take(first_edge + entry, target, list, kept++, scale);
    }
  }
};

struct EndLists {
  const std::uint32_t* starts;
  std::uint32_t first_edge;
  std::uint32_t* ends;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { ends[i] = first_edge + starts[i + 1]; }
};

/// A sample of each list, on a thread for each target. Its work follows the fanout, not the degree.
struct DrawEdges : TakeEdges {
  // Shared draws visit a whole list. In one that is longer than so many samples, they would seldom meet another's.
  static constexpr std::uint32_t longest_shared = 32;
  static constexpr std::uint32_t most_shared = 32;  // Of the fanout.

  Random random;
  bool shares_draws;
  std::uint32_t* ends;

  [[nodiscard]] std::span<const std::uint32_t> scattered(std::size_t i) const {
    return {capsule.sources + capsule.first_edge(frontier[i]), capsule.kept_degree(frontier[i])};
  }

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::uint32_t target = frontier[i];
    std::uint32_t edge = first_edge + starts[i];
    ends[i] = first_edge + starts[i + 1];
    CAPSULE_KEEP_LOOP
    for (std::uint32_t list = capsule.first_list(target); edge < first_edge + starts[i + 1]; ++list)
      edge += draw(target, list, edge);
  }

  /// To the batch's edges from `begin` on. Returns how many.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t draw(std::uint32_t target, std::uint32_t list,
                                                       std::uint32_t begin) const {
    const std::uint32_t first = capsule.offsets[list];
    const std::uint32_t degree = capsule.length(list);
    const std::uint32_t count = smaller(degree, fanout);
    std::uint32_t* const places = sources + begin;  // Until each is taken.
    if (count == degree) {
      for (std::uint32_t k = 0; k < count; ++k) places[k] = k;
    } else if (shares_draws && count <= most_shared && degree <= longest_shared * count) {
      choose_by_keys(capsule.sources + first, degree, count, places);
    } else {
      const std::uint64_t relation = capsule.first_lists != nullptr ? capsule.kinds[list].relation : 0;
      choose(random[relation << 48U | capsule.nodes[target]], degree, count, places);
    }
    const float scale = scale_for(list, count);
    for (std::uint32_t k = 0; k < count; ++k) take(begin + k, target, list, first + places[k], scale);
    return count;
  }

  /// The places of the `count` lowest keys. A key belongs to a source, so all targets favour the same ones: the idea of
  /// LABOR (Balin and Çatalyürek, NeurIPS 2023), here with a fixed count. Nothing branches on a key.
  CAPSULE_HOST_DEVICE void choose_by_keys(const std::uint32_t* list, std::uint32_t degree, std::uint32_t count,
                                          std::uint32_t* out) const {
    constexpr std::uint32_t room = 2 * most_shared;
    constexpr std::uint64_t places = std::uint64_t{longest_shared} * most_shared;  // A key ends in its edge's.
    std::uint64_t low[room + 1];  // NOLINT(*-avoid-c-arrays, *-member-init): std::array has no device code.
    std::uint32_t found = 0;
    // The first bound lets a few more through than are wanted. It is seldom wrong, and then halves its way.
    std::uint64_t too_low = 0;
    std::uint64_t too_high = ~std::uint64_t{0};
    for (std::uint64_t bound = too_high / degree * smaller(count + count / 4 + 4, degree);;
         bound = too_low + (too_high - too_low) / 2) {
      found = 0;
      for (std::uint32_t edge = 0, repeat = 0; edge < degree; ++edge) {
        repeat = edge != 0 && list[edge] == list[edge - 1] ? repeat + 1 : 0;  // Each repeat has a key of its own.
        const std::uint64_t key =
            random[(std::uint64_t{repeat} + 1) << 32U | capsule.nodes[list[edge]]].bits() / places * places + edge;
        low[smaller(found, room)] = key;
        found += key <= bound ? 1U : 0U;
      }
      if (found >= count && found <= room) break;
      (found < count ? too_low : too_high) = bound;
    }
    for (std::uint32_t i = 0, taken = 0; taken < count; ++i) {
      std::uint32_t lower = 0;
      for (std::uint32_t j = 0; j < found; ++j) lower += low[j] < low[i] ? 1U : 0U;
      out[taken] = static_cast<std::uint32_t>(low[i] % places);
      taken += lower < count ? 1U : 0U;
    }
  }

  /// `count` different numbers below `bound`, by Floyd's algorithm while its quadratic search is the cheaper.
  CAPSULE_HOST_DEVICE static void choose(Random draws, std::uint32_t bound, std::uint32_t count, std::uint32_t* out) {
    if (std::uint64_t{count} * count <= 16 * std::uint64_t{bound}) {
      for (std::uint32_t taken = 0, top = bound - count; taken < count; ++taken, ++top) {
        const std::uint32_t drawn = draws[taken].below(top + 1);
        bool repeated = false;
        for (std::uint32_t i = 0; i < taken; ++i) repeated |= out[i] == drawn;
        out[taken] = repeated ? top : drawn;
      }
    } else {
      for (std::uint32_t next = 0, taken = 0; taken < count; ++next) {
        if (bound - next == count - taken || draws[next].below(bound - next) < count - taken) out[taken++] = next;
      }
    }
  }
};

/// Makes the edges that a list has given, and that are not hidden, stand for all of its edges that are not.
struct ScaleShown : TakeEdges {
  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t i) const {
    const std::uint32_t target = frontier[i];
    CAPSULE_KEEP_LOOP
    for (std::uint32_t begin = first_edge + starts[i], list = capsule.first_list(target);
         begin < first_edge + starts[i + 1]; ++list) {
      const std::uint32_t end = begin + smaller(capsule.length(list), fanout);
      std::uint32_t shown = 0;
      for (std::uint32_t edge = begin + team.lane(); edge < end; edge += Team::size)
        shown += weights[edge] != 0 ? 1U : 0U;
      const auto gone =
          static_cast<float>(hidden.into(capsule, target, capsule.offsets[list], capsule.offsets[list + 1], team));
      const float scale = (capsule.whole_length(list) - gone) / static_cast<float>(larger(team.sum(shown), 1U));
      for (std::uint32_t edge = begin + team.lane(); edge < end; edge += Team::size) {
        weights[edge] *= scale;
        // A model divides by it, even where all are hidden.
        if (kinds.columns != 0) kinds(edge, typed_edge::degree) = larger(capsule.kinds[list].degree - gone, 1.0F);
      }
      begin = end;
    }
  }
};

struct MarkWinners {
  const std::uint32_t* sources;
  const std::uint32_t* row_of;
  std::size_t first_edge;
  std::size_t size;
  std::uint32_t* marks;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    marks[i] = i < size && row_of[sources[first_edge + i]] == claimed + first_edge + i ? 1 : 0;
  }
};

struct AddWinners {
  const std::uint32_t* sources;
  const std::uint32_t* before;  // How many winners come before each claim.
  Rows rows;
  std::size_t first_row;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    if (before[i + 1] != before[i]) rows.add(first_row + before[i], sources[i]);
  }
};

struct Relabel {
  const std::uint32_t* row_of;
  std::uint32_t* sources;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { sources[i] = row_of[sources[i]]; }
};

/// Also leaves `row_of` clean for the next batch.
struct DescribeRows {
  CapsuleView capsule;
  Rows rows;
  NodeId* nodes;
  std::uint32_t* degrees;
  std::uint32_t* slots;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::uint32_t local = rows.local_of[row];
    nodes[row] = capsule.nodes[local];
    degrees[row] = capsule.degrees[local];
    slots[row] = capsule.slots[local];
    rows.row_of[local] = absent;
  }
};

/// A hidden edge must not show in a degree either.
struct DiscountHidden {
  CapsuleView capsule;
  HiddenEdges hidden;
  const std::uint32_t* local_of;
  std::uint32_t* degrees;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::uint32_t local = local_of[row];
    const std::uint32_t count =
        hidden.into(capsule, local, capsule.first_edge(local), capsule.first_edge(local + 1), team);
    if (team.lane() == 0) degrees[row] -= count;
  }
};

}  // namespace sampling

}  // namespace capsule::detail
