// The arithmetic of the operations on edges.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

/// The edges into one level, a row each, in order of target.
template <class T>
struct EdgeRows {
  std::uint32_t* offsets;
  std::uint32_t* sources;
  std::uint32_t* targets;
  std::uint32_t* numbers;  // 0, 1, 2, ..., as the columns of a sparse matrix over the edges.
  std::uint32_t* keys;     // For dropout: they depend on the two nodes alone.
  T* counts;               // How many edges each stands for. Zero hides one.
  T* weights;
};

template <class T>
struct ListEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const float* counts;
  const float* weights;  // Null: all ones.
  const NodeId* target_nodes;
  const NodeId* source_nodes;
  bool hides_loops;
  bool adds_loops;
  EdgeRows<T> out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const auto target = static_cast<std::uint32_t>(row);
    std::uint32_t next = offsets[row] + (adds_loops ? target : 0);
    const auto add = [&](std::uint32_t source, T count, T weight) {
      out.sources[next] = source;
      out.targets[next] = target;
      out.numbers[next] = next;
      out.keys[next] = Random{}[target_nodes[row]].lane(source_nodes[source]);
      out.counts[next] = count;
      out.weights[next++] = weight;
    };
    for (std::uint32_t edge = offsets[row]; edge < offsets[row + 1]; ++edge) {
      const bool is_hidden = hides_loops && source_nodes[sources[edge]] == target_nodes[row];
      add(sources[edge], is_hidden ? 0 : counts[edge], weights == nullptr ? 1 : weights[edge]);
    }
    if (adds_loops) add(target, 1, 1);
    out.offsets[row + 1] = next;
  }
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

template <class T>
struct MaxOfEdges {
  Matrix<const T> in;
  EdgeRows<T> edges;
  Matrix<const T> so_far;  // Of other edges. It may have no rows.

  CAPSULE_HOST_DEVICE T operator()(std::size_t row, std::size_t column) const {
    bool any = row < so_far.rows;
    T highest = any ? so_far(row, column) : 0;
    for (std::uint32_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
      if (edges.counts[edge] == 0) continue;
      highest = any ? larger(highest, in(edge, column)) : in(edge, column);
      any = true;
    }
    return highest;
  }
};

/// Edges that tie for the maximum share its gradient, as in torch.
template <class T>
struct ShareAmongTies {
  Matrix<const T> in;
  Matrix<const T> highest;
  EdgeRows<T> edges;
  Matrix<T> gradient;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    T ties = 0;
    for (std::uint32_t edge = edges.offsets[row]; edge < edges.offsets[row + 1]; ++edge) {
      ties += edges.counts[edge] != 0 && in(edge, column) == highest(row, column) ? T{1} : T{0};
    }
    gradient(row, column) /= larger(ties, T{1});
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

}  // namespace capsule::detail
