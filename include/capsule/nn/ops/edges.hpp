// The operations between nodes and edges. Every sum is a product with a sparse matrix or its transpose, so none needs
// an atomic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/edge_list.hpp>
#include <capsule/nn/ops/operation.hpp>

namespace capsule::detail::ops {

struct AtSources {
  static constexpr Traits traits{.factors = Factors::on_result, .hops = true, .is_columnwise = true};
  static Signature signature() { return {17}; }

  static void forward(const auto& pass) { pass.device.gather(pass.in(0), pass.edges().sources, pass.out); }
  static void backward(const auto& pass) {
    pass.device.aggregate(pass.edge_list().by_source(pass.device, pass.in(0).rows), pass.incoming, pass.claim(0));
  }
};

struct AtTargets {
  static constexpr Traits traits{.factors = Factors::on_result, .is_columnwise = true};
  static Signature signature() { return {18}; }

  static void forward(const auto& pass) { pass.device.gather(pass.in(0), pass.edges().targets, pass.out); }
  static void backward(const auto& pass) {
    pass.device.aggregate(pass.edges().by_target(pass.edges().numbers, nullptr), pass.incoming, pass.claim(0));
  }
};

struct EdgeWeights {
  bool ones = false;  // In place of the store's.

  static constexpr Traits traits{};
  [[nodiscard]] Signature signature() const { return ones ? Signature{19, {1}} : Signature{19}; }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    if (ones) return pass.device.for_each(pass.out.rows, Fill<T>{pass.out.data, 1});
    pass.device.gather(Matrix<const T>{pass.edges().weights, pass.out.rows, 1}, nullptr, pass.out);
  }
  static void backward(const auto& /*pass*/) {}
};

/// Where loops are added.
template <class T>
struct FeatureOfEdge {
  Matrix<const float> stored;
  EdgeRows<T> edges;

  CAPSULE_HOST_DEVICE T operator()(std::size_t edge, std::size_t column) const {
    return edges.is_last(edge) ? 0 : stored(edge - edges.targets[edge], column);
  }
};

/// Zeros for an added self loop.
struct EdgeFeatures {
  std::size_t first_column = 0;  // Of Relation::features, where a streamed hop puts all that its edges carry.

  static constexpr Traits traits{};
  [[nodiscard]] Signature signature() const {
    return first_column == 0 ? Signature{26} : Signature{26, {static_cast<double>(first_column)}};
  }

  void forward(const auto& pass) const {
    const Relation& relation = pass.batch.relations[pass.level];
    if (relation.features.rows != relation.sources.size())
      throw Error{"the model reads edge features, and a batch has none",
                  "fill Relation::features, with a row for each edge"};
    const Matrix<const float> stored = relation.features.column_range(first_column, pass.out.columns);
    if (pass.adds_loops()) return pass.write(FeatureOfEdge{stored, pass.edges()});
    pass.device.gather(stored, pass.edges().origins, pass.out);
  }
  static void backward(const auto& /*pass*/) {}
};

template <class T>
struct IsAddedLoop {
  EdgeRows<T> edges;
  bool adds_loops;

  CAPSULE_HOST_DEVICE T operator()(std::size_t edge, std::size_t /*column*/) const {
    return adds_loops && edges.is_last(edge) ? 1 : 0;
  }
};

/// One for an added self loop, and zero for any other edge.
struct AddedLoops {
  static constexpr Traits traits{};
  static Signature signature() { return {27}; }

  static void forward(const auto& pass) { pass.write(IsAddedLoop{pass.edges(), pass.adds_loops()}); }
  static void backward(const auto& /*pass*/) {}
};

/// For each edge, its target's row times its count.
template <class T>
struct AtTarget {
  Matrix<const T> in;
  EdgeRows<T> edges;

  CAPSULE_HOST_DEVICE T operator()(std::size_t edge, std::size_t column) const {
    return edges.counts[edge] * in(edges.targets[edge], column);
  }
};

struct SumEdges {
  static constexpr Traits traits{.factors = Factors::on_result, .reduces_edges = true, .is_columnwise = true};
  static Signature signature() { return {20}; }

  static void forward(const auto& pass) {
    const auto edges = pass.edges();
    pass.device.aggregate(edges.by_target(edges.numbers, edges.counts), pass.in(0), pass.sums());
  }
  static void backward(const auto& pass) { pass.back(0, AtTarget{pass.incoming, pass.edges()}); }
};

/// One lane's share of one column of a target's edges.
struct EdgeLane {
  std::size_t column;
  std::uint32_t first;  // Its edges. It has none past the last column.
  std::uint32_t last;
  std::uint32_t step;
  unsigned apart;  // The lanes on the same column are a multiple of this apart.
  bool writes;     // One of those does.
};

/// Calls `use(lane)` on all of a team, until each column has had its turn. Lanes take neighbouring columns; and where
/// those are few, as a softmax's are, the other lanes take the next edges.
template <class Team, class Use>
CAPSULE_HOST_DEVICE void for_each_column(Team team, const std::uint32_t* offsets, std::size_t target,
                                         std::size_t columns, const Use& use) {
  unsigned across = 1;
  while (across < Team::size && across < columns) across *= 2;
  const std::uint32_t first = offsets[target] + team.lane() / across;
  const std::uint32_t last = offsets[target + 1];
  for (std::size_t left = 0; left < columns; left += across) {
    const std::size_t column = left + team.lane() % across;
    const bool is_inside = column < columns;
    use(EdgeLane{column, first, is_inside ? last : first, Team::size / across, across,
                 is_inside && team.lane() < across});
  }
}

template <class T>
struct MaxOfEdges {
  static constexpr T lowest = std::numeric_limits<T>::lowest();

  Matrix<const T> in;
  EdgeRows<T> edges;
  AggregateTarget<T> target;  // Its start is the maximum of other edges.

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    for_each_column(team, edges.offsets, row, in.columns, [&, this](const EdgeLane& lane) {
      bool any = lane.writes && row < target.start.rows;
      T highest = any ? target.start(row, lane.column) : lowest;
      for (std::uint32_t edge = lane.first; edge < lane.last; edge += lane.step) {
        if (edges.counts[edge] == 0) continue;
        highest = any ? larger(highest, in(edge, lane.column)) : in(edge, lane.column);
        any = true;
      }
      highest = team.max(highest, lane.apart);
      any = team.max(any ? 1 : 0, lane.apart) != 0;
      if (lane.writes) target.out(row, lane.column) = any ? highest : 0;
    });
  }
};

/// Edges that tie for the maximum share its gradient, as in torch.
template <class T>
struct ShareAmongTies {
  Matrix<const T> in;
  Matrix<const T> highest;
  EdgeRows<T> edges;
  Matrix<T> gradient;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    for_each_column(team, edges.offsets, row, in.columns, [&, this](const EdgeLane& lane) {
      T ties = 0;
      for (std::uint32_t edge = lane.first; edge < lane.last; edge += lane.step)
        ties += edges.counts[edge] != 0 && in(edge, lane.column) == highest(row, lane.column) ? T{1} : T{0};
      ties = team.sum(ties, lane.apart);
      if (lane.writes) gradient(row, lane.column) /= larger(ties, T{1});
    });
  }
};

template <class T>
struct IfHighest {
  Matrix<const T> in;
  Matrix<const T> highest;
  EdgeRows<T> edges;
  Matrix<const T> gradient;

  CAPSULE_HOST_DEVICE T operator()(std::size_t edge, std::size_t column) const {
    const std::uint32_t row = edges.targets[edge];
    const T share = gradient(row, column);
    return edges.counts[edge] != 0 && in(edge, column) == highest(row, column) ? share : 0;
  }
};

struct MaxEdges {
  static constexpr Traits traits{.factors = Factors::on_result, .reduces_edges = true, .is_columnwise = true};
  static Signature signature() { return {21}; }

  static void forward(const auto& pass) {
    pass.device.count({pass.in(0).rows * pass.out.columns, pass.in(0).rows});
    pass.device.for_each_row(pass.out.rows, MaxOfEdges{pass.in(0), pass.edges(), pass.sums()});
  }
  static void backward(const auto& pass) {
    pass.device.for_each_row(pass.out.rows, ShareAmongTies{pass.in(0), pass.result, pass.edges(), pass.gradient});
    pass.back(0, IfHighest{pass.in(0), pass.result, pass.edges(), pass.incoming});
  }
};

/// One head's entries of the sparse matrix of a weighted sum; with an `order`, of its transpose.
template <class T>
struct WeighHead {
  Matrix<const T> weights;
  std::size_t head;
  EdgeRows<T> edges;
  const std::uint32_t* order;
  T* values;
  std::uint32_t* columns;

  CAPSULE_HOST_DEVICE void operator()(std::size_t entry) const {
    const std::size_t edge = order == nullptr ? entry : order[entry];
    values[entry] = edges.counts[edge] * weights(edge, head);
    if (order != nullptr) columns[entry] = edges.targets[edge];
  }
};

/// For each edge and head, the dot product of that head of its source's row and of its target's.
template <class T>
struct HeadProducts {
  static constexpr std::size_t lanes = 16;  // Separate sums, which a vector unit keeps side by side.

  Matrix<const T> of_sources;
  Matrix<const T> of_targets;
  std::size_t head_width;
  EdgeRows<T> edges;

  [[nodiscard]] std::span<const T> scattered(std::size_t edge) const {
    return {of_sources.row(edges.sources[edge]), of_sources.columns};
  }

  CAPSULE_HOST_DEVICE T operator()(std::size_t edge, std::size_t head) const {
    const T* const source =
        of_sources.row(edges.sources[edge]) + (of_sources.columns == head_width ? 0 : head * head_width);
    const T* const target = of_targets.row(edges.targets[edge]) + head * head_width;
    T sums[lanes] = {};  // NOLINT(*-avoid-c-arrays): std::array has no device code.
    std::size_t column = 0;
    for (; column + lanes <= head_width; column += lanes) {
      for (std::size_t lane = 0; lane < lanes; ++lane) sums[lane] += source[column + lane] * target[column + lane];
    }
    for (std::size_t lane = 0; lane < lanes / 2; ++lane) sums[lane] += sums[lane + lanes / 2];
    T sum = ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
    for (; column < head_width; ++column) sum += source[column] * target[column];
    return edges.counts[edge] * sum;
  }
};

/// Of the sources' rows, each head times a column of the edges' row. The messages are never written out.
struct WeightedSum {
  static constexpr Traits traits{
      .factors = Factors::on_result_from_one_operand, .hops = true, .reduces_edges = true, .is_columnwise = true};
  static Signature signature() { return {22}; }
  static Needs needs(const Sizes& sizes) { return {.entries = sizes.edges}; }

  static void forward(const auto& pass) {
    sum_heads(pass, nullptr, pass.edges().by_target(pass.edges().sources, nullptr), pass.in(0), pass.sums());
  }
  static void backward(const auto& pass) {
    pass.back(1, HeadProducts{pass.in(0), pass.incoming, pass.out.columns / pass.in(1).columns, pass.edges()});
    if (!pass.wants_gradient(0)) return;
    const auto grouped = pass.edge_list().by_source(pass.device, pass.in(0).rows);
    auto transposed = grouped;
    transposed.columns = pass.work.transposed_columns.data();
    sum_heads(pass, grouped.columns, transposed, pass.incoming, pass.claim(0));
  }

  template <class D, class T>
  static void sum_heads(const Pass<D, T>& pass, const std::uint32_t* order, SparseRows<T> matrix, Matrix<const T> from,
                        AggregateTarget<T> to) {
    const Matrix<const T> weights = pass.in(1);
    const std::size_t width = pass.out.columns / weights.columns;
    // A matrix of one head's width serves every head.
    const auto part = [&](auto all, std::size_t head) { return all.column_range(head * width % all.columns, width); };
    matrix.values = pass.work.scratch.data();
    for (std::size_t head = 0; head < weights.columns; ++head) {
      pass.device.for_each(weights.rows, WeighHead<T>{weights, head, pass.edges(), order, pass.work.scratch.data(),
                                                      pass.work.transposed_columns.data()});
      const Matrix<T> out = part(to.out, head);
      pass.device.aggregate(matrix, part(from, head),
                            {out, out.row_range(0, head * width < to.out.columns ? to.start.rows : out.rows)});
    }
    pass.release_entries();
  }
};

}  // namespace capsule::detail::ops
