// The kernels of one step on a model of learned rows. A step takes some edges forward and, if they have reverses,
// backward too. It uses the rows of their sources, of their targets, and of the negatives that each way shares.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/buckets/plan.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/ops/team.hpp>

namespace capsule::detail::buckets {

/// A walk with one random stride, which meets each index below `size` once. Edges are in order of target, so a batch of
/// them is spread evenly over the targets; and it costs a tenth of a Permutation.
struct Stride {
  Stride() = default;
  Stride(std::uint64_t count, Random random)
      : size{count}, start{random[0].bits() % count}, step{count / 3 + random[1].bits() % (count / 3 + 1)} {
    while (std::gcd(step, size) != 1) ++step;
  }

  CAPSULE_HOST_DEVICE std::uint64_t operator()(std::uint64_t index) const { return (start + index * step) % size; }

  std::uint64_t size = 1;
  std::uint64_t start = 0;
  std::uint64_t step = 0;
};

/// A capsule's nodes of one type, as one list through its two partitions.
struct Candidates {
  std::span<const CandidateRow> low;
  std::span<const CandidateRow> high;
  std::uint32_t first_high_place = 0;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t size() const {
    return static_cast<std::uint32_t>(low.size() + high.size());
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t place(std::uint32_t i) const {
    return i < low.size() ? low[i].row : first_high_place + high[i - low.size()].row;
  }
  /// The sum of the degrees of the first so many.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t degrees(std::uint32_t count) const {
    const std::size_t of_low = smaller<std::size_t>(count, low.size());
    return (of_low != 0 ? low[of_low - 1].degrees : 0) + (count != of_low ? high[count - of_low - 1].degrees : 0);
  }
};

/// Some of a bucket's edges of one kind.
struct Draw {
  std::span<const Edge> edges;
  std::size_t ways = 1;
  Candidates targets;
  Candidates sources;
  std::size_t first = 0;  // In the order of `shuffle`.
  std::size_t count = 0;
  Stride shuffle{};
  Random negatives{};
};

/// The first `popular` negatives of a way are drawn by their degrees, and the rest are uniform. Those alone would
/// seldom be the nodes that compete (Yang et al., "Mixed Negative Sampling", WWW 2020).
template <class T>
struct DrawUses {
  Draw draw;
  std::uint32_t popular;
  std::uint32_t uniform;
  bool weighs;
  std::uint32_t* places;
  std::uint32_t* relations;  // For each way, of each edge.
  T* stands_for;             // If it `weighs`: one over the times that a negative's node is expected among them.

  [[nodiscard]] std::span<const Edge> scattered(std::size_t i) const {
    return draw.edges.subspan(draw.shuffle(draw.first + i), 1);
  }

  /// For each edge, and then for each negative.
  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    if (i >= draw.count) return add_negative(i - draw.count);
    const Edge edge = draw.edges[draw.shuffle(draw.first + i)];
    places[i] = edge.source;
    places[draw.count + i] = edge.target;
    relations[i] = edge.relation;
    relations[draw.count + i] = edge.reverse;
  }

  CAPSULE_HOST_DEVICE void add_negative(std::size_t j) const {
    const Candidates from = j < popular + uniform ? draw.targets : draw.sources;
    const std::uint32_t total = from.degrees(from.size());
    const auto passes_lot = [&, lot = draw.negatives[j].below(total)](std::uint32_t i) {
      return from.degrees(i + 1) > lot;
    };
    const std::uint32_t drawn = j % (popular + uniform) < popular
                                    ? first_where<std::uint32_t>(0, from.size(), passes_lot)
                                    : draw.negatives[j].below(from.size());
    places[2 * draw.count + j] = from.place(drawn);
    const T share = static_cast<T>(from.degrees(drawn + 1) - from.degrees(drawn)) / static_cast<T>(total);
    const T expected = static_cast<T>(uniform) / static_cast<T>(from.size()) + static_cast<T>(popular) * share;
    stands_for[j] = weighs ? 1 / expected : 1;
  }
};

/// Rows, with their gradient.
template <class T>
struct Traced {
  Matrix<T> rows;
  Matrix<T> slopes;

  [[nodiscard]] Traced range(std::size_t first, std::size_t count) const {
    return {rows.row_range(first, count), slopes.row_range(first, count)};
  }
};

/// Turns a link's scores of the negatives into the gradient by them, and adds to those by its query and its target.
template <class T>
struct LossOfLinks {
  Traced<T> queries;
  Traced<T> targets;
  Matrix<T> rivals;
  const std::uint32_t* target_places;
  const std::uint32_t* negative_places;
  const T* stands_for;
  LinkLoss kind;
  T penalty;
  LossSlots<T> out;
  std::uint32_t step;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t link) const {
    const std::size_t width = queries.rows.columns;
    const T* const query = queries.rows.row(link);
    const T* const target = targets.rows.row(link);
    const T score = sum_over<T>(team, width, [=](std::size_t c) { return query[c] * target[c]; });
    const std::size_t count = rivals.columns;
    T* const odds = rivals.row(link);  // Of each negative against the target, which is no rival of its own.
    share_out(
        team, count, [=, own = target_places[link], places = negative_places, weights = stands_for](std::size_t j) {
          const auto is_rival = static_cast<int>(smaller(places[j] ^ own, 1U));  // A comparison would not vectorise.
          odds[j] = bounded_exp(odds[j] - score) * weights[j] * static_cast<T>(is_rival);
        });
    const auto sum_of_row = [=] { return sum_over<T>(team, count, [=](std::size_t j) { return odds[j]; }); };
    T loss = 0;
    T pull = 0;  // The gradient by its own score.
    if (kind == LinkLoss::softmax) {
      const T rest = sum_of_row();
      loss = std::log(1 + rest);
      pull = -rest / (1 + rest);
      share_out(team, count, [=, scale = 1 / (1 + rest)](std::size_t j) { odds[j] *= scale; });
    } else {
      const T share = 1 / static_cast<T>(count);
      loss = share * sum_over<T>(team, count, [=](std::size_t j) { return std::log(1 + odds[j]); });
      share_out(team, count, [=](std::size_t j) { odds[j] *= share / (1 + odds[j]); });
      pull = -sum_of_row();
    }
    share_out(
        team, width,
        [=, decay = penalty, of_target = targets.slopes.row(link), of_query = queries.slopes.row(link)](std::size_t c) {
          of_target[c] += pull * query[c] + decay * target[c];
          of_query[c] += pull * target[c] + decay * query[c];
        });
    if (team.lane() != 0) return;
    out.losses[link] = loss;
    if (!std::isfinite(score)) atomic_min(out.first_bad_step, step);
  }
};

}  // namespace capsule::detail::buckets
