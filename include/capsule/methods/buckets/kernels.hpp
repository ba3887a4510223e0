// The kernels of one step on learned rows. A step uses rows in three parts: its links' targets, their sources, and the
// negatives that all its links share.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/buckets/plan.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/ops/team.hpp>

namespace capsule::detail::buckets {

inline constexpr std::uint32_t unclaimed = ~0U;

/// A node's record is its row, and then these.
namespace after_row {
inline constexpr std::size_t state = 0;
inline constexpr std::size_t degree = 1;
inline constexpr std::size_t floats = 2;
}  // namespace after_row

/// The records of a capsule's two partitions. A place counts through both.
struct ResidentRows {
  Partitions partitions;
  std::uint32_t first;  // The partition in `low`.
  float* low;
  float* high;
  std::size_t width;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t place_of(NodeId node) const {
    return partitions.row_of(node) + (partitions.of(node) == first ? 0 : partitions.rows);
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE float* at(std::uint32_t place) const {
    const std::size_t stride = width + after_row::floats;
    return place < partitions.rows ? low + place * stride : high + (place - partitions.rows) * stride;
  }
};

/// A walk with one random stride, which meets each index below `size` once. Links are in order of target, so a batch of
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

/// Some of a bucket's links into one type, and the capsule's nodes of that type.
struct Draw {
  std::span<const Link> links;
  std::size_t first;  // In the order of `shuffle`.
  std::size_t count;
  Stride shuffle;
  std::span<const NodeId> low_nodes;
  std::span<const NodeId> high_nodes;
  Random negatives;
  float mean_degree;  // Of the type.

  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t candidates() const { return low_nodes.size() + high_nodes.size(); }
};

/// The first `popular` negatives are targets of random links, and the rest are random nodes. Uniform ones alone would
/// seldom be the nodes that compete (Yang et al., "Mixed Negative Sampling", WWW 2020).
template <class T>
struct DrawUses {
  Draw draw;
  ResidentRows resident;
  std::uint32_t popular;
  std::uint32_t uniform;
  bool weighs;
  std::uint32_t* places;
  std::uint32_t* relations;
  T* stands_for;  // If it `weighs`: one over the times that a negative's node is expected among them.

  [[nodiscard]] std::span<const Link> scattered(std::size_t i) const {
    return draw.links.subspan(draw.shuffle(draw.first + i), 1);
  }

  /// For each link, and then for each negative.
  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    if (i < draw.count) {
      const Link link = draw.links[draw.shuffle(draw.first + i)];
      relations[i] = link.relation;
      places[i] = resident.place_of(link.target);
      places[draw.count + i] = resident.place_of(link.source);
      return;
    }
    const std::uint32_t place = places[draw.count + i] = resident.place_of(negative(i - draw.count));
    const T popularity = resident.at(place)[resident.width + after_row::degree] / draw.mean_degree;
    const T draws = static_cast<T>(uniform) + static_cast<T>(popular) * popularity;
    stands_for[i - draw.count] = weighs ? static_cast<T>(draw.candidates()) / draws : 1;
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE NodeId negative(std::size_t j) const {
    if (j < popular) return draw.links[draw.negatives[j].below(static_cast<std::uint32_t>(draw.links.size()))].target;
    const std::size_t drawn = draw.negatives[j].below(static_cast<std::uint32_t>(draw.candidates()));
    return drawn < draw.low_nodes.size() ? draw.low_nodes[drawn] : draw.high_nodes[drawn - draw.low_nodes.size()];
  }
};

/// It also leaves the first use of each place in `claims`.
template <class T>
struct GatherUses {
  ResidentRows resident;
  const std::uint32_t* places;
  std::uint32_t* claims;
  Matrix<T> rows;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t use) const {
    if constexpr (Team::size == 1) {
      const std::uint32_t later = places[smaller(use + 8, rows.rows - 1)];
      for (std::size_t c = 0; c <= rows.columns; c += 16) ask_for_line(resident.at(later) + c);
      ask_for_line(claims + later);
    }
    if (team.lane() == 0) atomic_min(claims + places[use], static_cast<std::uint32_t>(use));
    const float* const row = resident.at(places[use]);
    T* const out = rows.row(use);
    share_out(team, rows.columns, [=](std::size_t c) { out[c] = row[c]; });
  }
};

/// A row of each for each link. Under the dot product, a query is its source's row.
template <class T>
struct LinkRows {
  LinkDecoder decoder;
  Matrix<const T> targets;
  Matrix<const T> sources;
  Matrix<T> queries;
  const T* relation_rows;
  const std::uint32_t* relations;

  [[nodiscard]] CAPSULE_HOST_DEVICE const T* relation(std::size_t link) const {
    return relation_rows + relations[link] * queries.columns;
  }
};

template <class T>
struct ScoreLinks {
  LinkRows<T> links;
  T* scores;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t link) const {
    const std::size_t width = links.queries.columns;
    T* const query = links.queries.row(link);
    if (links.decoder != LinkDecoder::dot)
      decode(team, links.decoder, links.sources.row(link), links.relation(link), query, width);
    team.sync();
    const T* const target = links.targets.row(link);
    const T score = sum_over<T>(team, width, [=](std::size_t c) { return query[c] * target[c]; });
    if (team.lane() == 0) scores[link] = score;
  }
};

/// Turns a link's scores of the negatives into the gradient by them, and starts those by its query and its target.
template <class T>
struct LossOfLinks {
  LinkRows<T> links;
  LinkLoss kind;
  const T* stands_for;
  T penalty;
  const T* scores;
  const std::uint32_t* target_places;
  const std::uint32_t* negative_places;
  Matrix<T> rivals;
  Matrix<T> target_slopes;
  Matrix<T> query_slopes;
  LossSlots<T> out;
  std::uint32_t step;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t link) const {
    const std::size_t count = rivals.columns;
    T* const odds = rivals.row(link);  // Of each negative against the target, which is no rival of its own.
    share_out(team, count,
              [=, score = scores[link], own = target_places[link], places = negative_places,
               weights = stands_for](std::size_t j) {
                const auto is_rival =
                    static_cast<int>(smaller(places[j] ^ own, 1U));  // A comparison would not vectorise.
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
    const T* const query = links.queries.row(link);
    const T* const target = links.targets.row(link);
    share_out(
        team, links.queries.columns,
        [=, decay = penalty, of_target = target_slopes.row(link), of_query = query_slopes.row(link)](std::size_t c) {
          of_target[c] = pull * query[c] + decay * target[c];
          of_query[c] = pull * target[c] + decay * query[c];
        });
    if (team.lane() != 0) return;
    out.losses[link] = loss;
    if (!std::isfinite(scores[link])) atomic_min(out.first_bad_step, step);
  }
};

/// From the gradient by a query to those by its source and its relation. The last takes the place of the query.
template <class T>
struct DecodeBackward {
  LinkRows<T> links;
  Matrix<const T> query_slopes;
  Matrix<T> source_slopes;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t link) const {
    const std::size_t width = query_slopes.columns;
    const T* const slopes = query_slopes.row(link);
    decode(team, links.decoder, slopes, links.relation(link), source_slopes.row(link), width, true);
    decode(team, links.decoder, slopes, links.sources.row(link), links.queries.row(link), width, true);
  }
};

struct LookUp {
  const std::uint32_t* table;
  const std::uint32_t* places;
  std::uint32_t* out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { out[i] = table[places[i]]; }
};

/// Row-wise Adagrad. The first use of a place sums the gradients of all its uses, in their order, and takes one step.
template <class T>
struct UpdateRows {
  ResidentRows resident;
  const std::uint32_t* places;
  const std::uint32_t* offsets;  // These two group the uses by their claims.
  const std::uint32_t* order;
  std::uint32_t* claims;
  Matrix<T> slopes;
  T rate;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t use) const {
    if (offsets[use] == offsets[use + 1]) return;
    const std::size_t width = slopes.columns;
    T* const sum = slopes.row(use);
    CAPSULE_KEEP_LOOP
    for (std::uint32_t repeat = offsets[use] + 1; repeat < offsets[use + 1]; ++repeat)
      share_out(team, width, [=, more = slopes.row(order[repeat])](std::size_t c) { sum[c] += more[c]; });
    float* const row = resident.at(places[use]);
    const T before = row[width + after_row::state];
    const T state =
        before + sum_over<T>(team, width, [=](std::size_t c) { return sum[c] * sum[c]; }) / static_cast<T>(width);
    team.sync();
    if (team.lane() == 0) claims[places[use]] = unclaimed;
    if (rate == 0) return;
    const T length = rate / (std::sqrt(state) + static_cast<T>(1e-8));
    share_out(team, width, [=](std::size_t c) { row[c] = static_cast<float>(row[c] - length * sum[c]); });
    if (team.lane() == 0) row[width + after_row::state] = static_cast<float>(state);
  }
};

}  // namespace capsule::detail::buckets
