// The aggregators and scalers of principal neighbourhood aggregation (Corso et al., NeurIPS 2020). One pass over the
// messages gives all that the four aggregators need.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/edge_list.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail::ops {

/// A target's row of statistics has these blocks of columns, and then its count. Zeros stand for no edge.
namespace statistic {
inline constexpr std::size_t sum = 0;
inline constexpr std::size_t squares = 1;
inline constexpr std::size_t most = 2;
inline constexpr std::size_t least = 3;
inline constexpr std::size_t count = 4;
}  // namespace statistic

/// Calls `use(first, size)` for runs of the columns, whose running values then stay in registers while the edges pass:
/// one column for each lane of a warp, or a few vectors of them for a lone thread.
template <class Team, class Use>
CAPSULE_HOST_DEVICE void for_each_run(Team team, std::size_t columns, const Use& use) {
  std::size_t first = team.lane();
  if constexpr (Team::size == 1) {
    if constexpr (Team::longest_run == 64) {
      for (; first + 64 <= columns; first += 64) use(first, std::integral_constant<std::size_t, 64>{});
      for (; first + 32 <= columns; first += 32) use(first, std::integral_constant<std::size_t, 32>{});
    }
    for (; first + 16 <= columns; first += 16) use(first, std::integral_constant<std::size_t, 16>{});
  }
  for (; first < columns; first += Team::size) use(first, std::integral_constant<std::size_t, 1>{});
}

// NOLINTBEGIN(*-avoid-c-arrays, *-member-init): std::array has no device code.
template <class T>
struct AddStatistics {
  Matrix<const T> in;
  EdgeRows<T> edges;
  AggregateTarget<T> target;  // Its start is that of other edges.

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::size_t width = in.columns;
    T* const out = target.out.row(row);
    const T before = row < target.start.rows ? out[statistic::count * width] : 0;
    const std::uint32_t end = edges.offsets[row + 1];
    std::uint32_t begin = edges.offsets[row];
    while (begin < end && edges.counts[begin] == 0) ++begin;
    if (begin == end && row < target.start.rows) return;
    for_each_run(team, width, [&, this](std::size_t first, auto size) {
      constexpr std::size_t lanes = decltype(size)::value;
      T held[statistic::count][lanes];
      for (std::size_t block = 0; block < statistic::count; ++block) {
        const T* const start = before != 0                               ? out + block * width + first
                               : block >= statistic::most && begin < end ? &in(begin, first)
                                                                         : nullptr;
        for (std::size_t k = 0; k < lanes; ++k) held[block][k] = start != nullptr ? start[k] : 0;
      }
      for (std::uint32_t edge = begin; edge < end; ++edge) {
        const T count = edges.counts[edge];
        if (count == 0) continue;
        const T* const values = &in(edge, first);
        for (std::size_t k = 0; k < lanes; ++k) {
          held[statistic::sum][k] += count * values[k];
          held[statistic::squares][k] += count * values[k] * values[k];
          held[statistic::most][k] = larger(held[statistic::most][k], values[k]);
          held[statistic::least][k] = smaller(held[statistic::least][k], values[k]);
        }
      }
      for (std::size_t block = 0; block < statistic::count; ++block) {
        for (std::size_t k = 0; k < lanes; ++k) out[block * width + first + k] = held[block][k];
      }
    });
    T count = 0;
    for (std::uint32_t edge = begin + team.lane(); edge < end; edge += Team::size) count += edges.counts[edge];
    count = team.sum(count);  // By now every lane has read the count before.
    if (team.lane() == 0) out[statistic::count * width] = before + count;
  }
};

/// Edges that tie for an extreme share its gradient, as in torch.
template <class T>
struct StatisticSlopes {
  Matrix<const T> in;
  EdgeRows<T> edges;
  Matrix<const T> statistics;
  Matrix<const T> gradient;
  Matrix<T> out;
  bool adds;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    const std::size_t width = in.columns;
    const std::uint32_t begin = edges.offsets[row];
    const std::uint32_t end = edges.offsets[row + 1];
    if (begin == end) return;
    for_each_run(team, width, [&, this](std::size_t first, auto size) {
      constexpr std::size_t lanes = decltype(size)::value;
      T extremes[2][lanes];
      T ties[2][lanes] = {};
      T slopes[statistic::count][lanes];
      for (std::size_t side = 0; side < 2; ++side) {
        for (std::size_t k = 0; k < lanes; ++k)
          extremes[side][k] = statistics(row, (statistic::most + side) * width + first + k);
      }
      for (std::uint32_t edge = begin; edge < end; ++edge) {
        const T shown = edges.counts[edge] != 0 ? 1 : 0;
        const T* const values = &in(edge, first);
        for (std::size_t side = 0; side < 2; ++side) {
          for (std::size_t k = 0; k < lanes; ++k) ties[side][k] += values[k] == extremes[side][k] ? shown : 0;
        }
      }
      for (std::size_t block = 0; block < statistic::count; ++block) {
        for (std::size_t k = 0; k < lanes; ++k) slopes[block][k] = gradient(row, block * width + first + k);
      }
      for (std::size_t side = 0; side < 2; ++side) {
        for (std::size_t k = 0; k < lanes; ++k) slopes[statistic::most + side][k] /= larger(ties[side][k], T{1});
      }
      for (std::uint32_t edge = begin; edge < end; ++edge) {
        const T count = edges.counts[edge];
        const T shown = count != 0 ? 1 : 0;
        const T* const values = &in(edge, first);
        T found[lanes];
        for (std::size_t k = 0; k < lanes; ++k) {
          found[k] = count * (slopes[statistic::sum][k] + 2 * values[k] * slopes[statistic::squares][k]) +
                     (values[k] == extremes[0][k] ? shown : 0) * slopes[statistic::most][k] +
                     (values[k] == extremes[1][k] ? shown : 0) * slopes[statistic::least][k];
        }
        T* const to = &out(edge, first);
        for (std::size_t k = 0; k < lanes && adds; ++k) found[k] += to[k];
        for (std::size_t k = 0; k < lanes; ++k) to[k] = found[k];
      }
    });
  }
};
// NOLINTEND(*-avoid-c-arrays, *-member-init)

/// Its backward pass needs all of a target's edges at once; see as_plain_reductions().
struct EdgeStatistics {
  static constexpr Traits traits{.reduces_edges = true};
  static Signature signature() { return {33}; }

  static void forward(const auto& pass) {
    pass.device.count({pass.in(0).rows * pass.out.columns, pass.in(0).rows});
    pass.device.for_each_row(pass.out.rows, AddStatistics{pass.in(0), pass.edges(), pass.sums()});
  }

  static void backward(const auto& pass) {
    const auto target = pass.claim_whole(0);
    pass.device.for_each_row(pass.out.rows, StatisticSlopes{pass.in(0), pass.edges(), pass.result, pass.incoming,
                                                            target.out, target.start.rows != 0});
  }
};

/// Zero for zero.
template <class T>
CAPSULE_HOST_DEVICE T reciprocal(T value) {
  return static_cast<T>(value != 0) / (value + static_cast<T>(value == 0));
}

/// Of a positive number. GCC vectorises no loop that calls sqrt, which may set errno, so a CPU takes Newton's steps
/// towards the inverse root, from a guess that halves the exponent.
template <class T>
CAPSULE_HOST_DEVICE T root(T value) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    auto inverse = std::bit_cast<float>(0x5F375A86U - (std::bit_cast<std::uint32_t>(value) >> 1U));
    for (int step = 0; step < 3; ++step) inverse *= 1.5F - 0.5F * value * inverse * inverse;
    return value * inverse;
  }
#endif
  return std::sqrt(value);
}

template <class T>
CAPSULE_HOST_DEVICE T deviation_of(T mean, T mean_square) {
  constexpr T least_variance = static_cast<T>(1e-5);  // As in PyG. Below it, a deviation is zero.
  const T variance = mean_square - mean * mean;
  return static_cast<T>(variance > least_variance) * root(larger(variance, least_variance));
}

/// Of the targets' messages. Each call is about one column of one target.
template <class T>
struct Statistics {
  Matrix<const T> rows;
  std::size_t width;

  [[nodiscard]] CAPSULE_HOST_DEVICE T at(std::size_t row, std::size_t block, std::size_t column) const {
    return rows(row, block * width + column);
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE T share(std::size_t row) const { return reciprocal(at(row, statistic::count, 0)); }
  [[nodiscard]] CAPSULE_HOST_DEVICE T mean(std::size_t row, std::size_t column) const {
    return share(row) * at(row, statistic::sum, column);
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE T deviation(std::size_t row, std::size_t column) const {
    return deviation_of(mean(row, column), share(row) * at(row, statistic::squares, column));
  }
};

/// The blocks of a summary.
namespace summary {
inline constexpr std::size_t mean = 0;
inline constexpr std::size_t least = 1;
inline constexpr std::size_t most = 2;
inline constexpr std::size_t deviation = 3;
inline constexpr std::size_t blocks = 4;
}  // namespace summary

template <class T>
struct Summarise {
  Statistics<T> statistics;
  Matrix<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const std::size_t width = statistics.width;
    out(row, summary::mean * width + column) = statistics.mean(row, column);
    out(row, summary::least * width + column) = statistics.at(row, statistic::least, column);
    out(row, summary::most * width + column) = statistics.at(row, statistic::most, column);
    out(row, summary::deviation * width + column) = statistics.deviation(row, column);
  }
};

template <class T>
struct SummarySlopes {
  Statistics<T> statistics;
  Matrix<const T> summaries;
  Matrix<const T> gradient;
  Matrix<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const auto at = [&, this](std::size_t block) { return block * statistics.width + column; };
    const T share = statistics.share(row);
    const T of_variance =
        gradient(row, at(summary::deviation)) * reciprocal(2 * summaries(row, at(summary::deviation)));
    out(row, at(statistic::sum)) =
        share * (gradient(row, at(summary::mean)) - 2 * summaries(row, at(summary::mean)) * of_variance);
    out(row, at(statistic::squares)) = share * of_variance;
    out(row, at(statistic::most)) = gradient(row, at(summary::most));
    out(row, at(statistic::least)) = gradient(row, at(summary::least));
  }
};

/// From the statistics of a target's messages to their summary.
struct Summaries {
  static constexpr Traits traits{};
  static Signature signature() { return {34}; }

  template <class D, class T>
  static void forward(const Pass<D, T>& pass) {
    const std::size_t width = pass.out.columns / summary::blocks;
    pass.device.for_each(pass.out.rows, width, Summarise<T>{{pass.in(0), width}, pass.out});
  }

  template <class D, class T>
  static void backward(const Pass<D, T>& pass) {
    const std::size_t width = pass.out.columns / summary::blocks;
    const Matrix<T> found = pass.claim(0).out;  // Nothing else passes a gradient to them.
    pass.device.for_each(pass.out.rows, width,
                         SummarySlopes<T>{{pass.in(0), width}, pass.result, pass.incoming, found});
  }
};

/// Of three blocks of columns: the first as it is, the second amplified and the third attenuated.
template <class T>
struct ScaledBlocks {
  Matrix<const T> in;
  const T* amplifications;

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    const std::size_t width = in.columns / 3;
    return in(row, column) + in(row, width + column) * amplifications[row] +
           in(row, 2 * width + column) * reciprocal(amplifications[row]);
  }
};

template <class T>
struct ScaledBlockSlopes {
  Matrix<const T> gradient;
  const T* amplifications;
  Matrix<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    const T slope = gradient(row, column);
    out(row, column) = slope;
    out(row, gradient.columns + column) = slope * amplifications[row];
    out(row, 2 * gradient.columns + column) = slope * reciprocal(amplifications[row]);
  }
};

/// A scaler is one number for a row, so it may come after a linear map, where the rows are narrower. This sums the
/// three maps that its first operand has, which it alone reads. The second is each row's amplification.
struct DegreeScalers {
  static constexpr Traits traits{};
  static Signature signature() { return {37}; }

  static void forward(const auto& pass) { pass.write(ScaledBlocks{pass.in(0), pass.in(1).data}); }

  static void backward(const auto& pass) {
    pass.device.for_each(pass.out.rows, pass.out.columns,
                         ScaledBlockSlopes{pass.incoming, pass.in(1).data, pass.claim(0).out});
  }
};

}  // namespace capsule::detail::ops
