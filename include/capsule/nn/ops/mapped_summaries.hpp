// TypedDense, EdgeStatistics and Summaries in one, for a first layer. Its edges' rows are far narrower than their
// messages, and it has most of a sample's edges. So a message is made in registers, once for each pass, and never
// written. Apart, the three mostly wait for memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/group_chunks.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/ops/edge_list.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/nn/ops/summaries.hpp>

namespace capsule::detail::ops {

/// Their gradients for one column fit a thread's registers.
inline constexpr std::size_t most_mapped_inputs = 32;

template <class T>
struct TransposeMaps {
  GroupMaps<const T> maps;
  T* out;

  CAPSULE_HOST_DEVICE void operator()(std::size_t group, std::size_t output) const {
    const Matrix<const T> map = maps.matrix(group);
    CAPSULE_KEEP_LOOP
    for (std::size_t k = 0; k < map.columns; ++k) out[maps.starts[group] + k * maps.outputs + output] = map(output, k);
  }
};

// NOLINTBEGIN(*-avoid-c-arrays, *-member-init): std::array has no device code.

template <class T>
inline constexpr std::size_t line = 64 / sizeof(T);

/// So many edges share each load of the weights. Fanouts are mostly multiples of it.
inline constexpr std::uint32_t edges_in_step = 5;

template <class Use>
CAPSULE_HOST_DEVICE void for_each_in_step(const Use& use) {
  use(0U), use(1U), use(2U), use(3U), use(4U);
}

/// The edges into one port.
template <class T>
struct PortEdges {
  /// An edge that is hidden, or past the end, has a count of zero and the row of one that is shown.
  struct Step {
    const T* inputs[edges_in_step];
    T counts[edges_in_step];

    template <std::size_t Lanes>
    CAPSULE_HOST_DEVICE void map(Matrix<const T> weights, const T* bias, T (&messages)[edges_in_step][Lanes]) const {
      for (std::size_t c = 0; c < Lanes; ++c) for_each_in_step([&](std::uint32_t e) { messages[e][c] = bias[c]; });
      for (std::size_t k = 0; k < weights.rows; ++k) {
        // This also stops GCC from jamming two turns into one, after which it keeps the messages in memory.
        ask_for_line(inputs[edges_in_step - 1] + k * line<T>);
        T factors[edges_in_step];
        for_each_in_step([&, this](std::uint32_t e) { factors[e] = inputs[e][k]; });
        for (std::size_t c = 0; c < Lanes; ++c) {
          const T weight = weights(k, c);
          for_each_in_step([&](std::uint32_t e) { messages[e][c] += factors[e] * weight; });
        }
      }
    }
  };

  Matrix<const T> in;
  const T* counts;
  std::uint32_t begin;
  std::uint32_t end;
  std::uint32_t shown = begin;
  T share = 0;  // One over the number that they stand for.

  CAPSULE_HOST_DEVICE PortEdges(Matrix<const T> rows, const EdgeRows<T>& edges, std::size_t port)
      : in{rows}, counts{edges.counts}, begin{edges.offsets[port]}, end{edges.offsets[port + 1]} {
    for (std::uint32_t edge = begin; edge < end; ++edge) {
      share += counts[edge];
      shown = counts[edge] != 0 ? edge : shown;
    }
    share = reciprocal(share);
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE Step step(std::uint32_t first) const {
    Step step;
    for_each_in_step([&, this](std::uint32_t e) {
      step.counts[e] = static_cast<T>(first + e < end) * counts[smaller(first + e, end - 1)];
      step.inputs[e] = in.row(step.counts[e] != 0 ? first + e : shown);
    });
    return step;
  }
};

template <class T>
struct MappedMessages {
  Matrix<const T> in;
  EdgeRows<T> edges;
  GroupMaps<const T> maps;         // By input, so that a team reads a row of one.
  Matrix<std::uint32_t> extremes;  // For each port and column, the edge with the least message; and then the most.
};

template <class T>
struct SummariseMapped {
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  MappedMessages<T> of;
  const std::uint32_t* relations;
  Matrix<T> out;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t port) const {
    const PortEdges<T> edges{of.in, of.edges, port};
    if (edges.share == 0) {
      for (std::size_t c = team.lane(); c < out.columns; c += Team::size) out(port, c) = 0;
      return;
    }
    const std::size_t width = of.maps.outputs;
    const Matrix<const T> map = of.maps.matrix(relations[port]);
    const T* const bias = of.maps.bias(relations[port]);
    for_each_run(team, width, [&, this](std::size_t first, auto size) {
      constexpr std::size_t lanes = decltype(size)::value;
      T sums[lanes], squares[lanes], least[lanes], most[lanes];
      std::uint32_t at_least[lanes], at_most[lanes];
      for (std::size_t c = 0; c < lanes; ++c) {
        sums[c] = squares[c] = 0;
        least[c] = infinity;
        most[c] = -infinity;
        at_least[c] = at_most[c] = edges.shown;
      }
      for (std::uint32_t edge = edges.begin; edge < edges.end; edge += edges_in_step) {
        const typename PortEdges<T>::Step step = edges.step(edge);
        T messages[edges_in_step][lanes];
        step.map(map.column_range(first, lanes), bias + first, messages);
        for (std::size_t c = 0; c < lanes; ++c) {
          for_each_in_step([&](std::uint32_t e) {
            const T value = messages[e][c];
            sums[c] += step.counts[e] * value;
            squares[c] += step.counts[e] * value * value;
            at_least[c] = value < least[c] ? edge + e : at_least[c];
            at_most[c] = value > most[c] ? edge + e : at_most[c];
            least[c] = smaller(least[c], value);
            most[c] = larger(most[c], value);
          });
        }
      }
      for (std::size_t c = 0; c < lanes; ++c) {
        sums[c] *= edges.share;
        squares[c] = deviation_of(sums[c], edges.share * squares[c]);
      }
      const auto put = [&](auto* row, std::size_t block, const auto& values) {
        for (std::size_t c = 0; c < lanes; ++c) row[block * width + first + c] = values[c];
      };
      put(out.row(port), summary::mean, sums);
      put(out.row(port), summary::least, least);
      put(out.row(port), summary::most, most);
      put(out.row(port), summary::deviation, squares);
      put(of.extremes.row(port), 0, at_least);
      put(of.extremes.row(port), 1, at_most);
    });
  }
};

/// The maps' gradients over one chunk of a relation's ports. The first edge that reaches an extreme takes all of its
/// gradient. Edges tie where their rows are equal, and then the maps get what they would if those shared it.
template <class T>
struct MappedSummarySlopes {
  static constexpr std::size_t rows_per_task = 1;

  MappedMessages<T> of;
  ChunkSums<T> sums;
  Matrix<const T> summaries;
  Matrix<const T> gradient;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t number) const {
    const GroupChunk chunk = sums.chunks[static_cast<std::uint32_t>(number)];
    if (chunk.size == 0 || sums.chunks.is_in_none(chunk)) return;
    const typename ChunkSums<T>::Sum sum = sums.of(chunk);
    const std::uint32_t* const ports = sums.chunks.rows(chunk);
    const Matrix<const T> map = of.maps.matrix(chunk.group);
    for_each_run(team, of.maps.outputs, [&, this](std::size_t first, auto size) {
      constexpr std::size_t lanes = decltype(size)::value;
      T found[1 + most_mapped_inputs][lanes] = {};  // The bias comes first.
      for (std::uint32_t i = 0; i < chunk.size; ++i) {
        for (std::size_t c = 0; c < lanes; c += line<T>) look_ahead(ports[smaller(i + 2, chunk.size - 1)], first + c);
        add(ports[i], first, map.column_range(first, lanes), of.maps.bias(chunk.group) + first, found);
      }
      const auto put = [&](T& total, T term) { total = (chunk.is_first ? total : 0) + term; };
      for (std::size_t c = 0; c < lanes; ++c) {
        put(sum.bias[first + c], found[0][c]);
        for_each_input(map.rows, [&](std::size_t k) { put(sum.matrix(first + c, k), found[1 + k][c]); });
      }
    });
  }

 private:
  /// Registers have no addresses, so on a GPU each input gets code of its own.
  template <class Use>
  CAPSULE_HOST_DEVICE static void for_each_input(std::size_t inputs, const Use& use) {
    CAPSULE_UNROLL
    for (std::size_t k = 0; k < most_mapped_inputs; ++k) {
      if (k >= inputs) break;
      use(k);
    }
  }

  [[gnu::always_inline]] CAPSULE_HOST_DEVICE void look_ahead(std::size_t port, std::size_t column) const {
    const std::size_t width = of.maps.outputs;
    for (std::size_t block = 0; block < summary::blocks; ++block) ask_for_line(&gradient(port, block * width + column));
    ask_for_line(&summaries(port, summary::mean * width + column));
    ask_for_line(&summaries(port, summary::deviation * width + column));
    ask_for_line(&of.extremes(port, column));
    ask_for_line(&of.extremes(port, width + column));
  }

  template <std::size_t Lanes>
  CAPSULE_HOST_DEVICE void add(std::size_t port, std::size_t first, Matrix<const T> map, const T* bias,
                               T (&found)[1 + most_mapped_inputs][Lanes]) const {
    const PortEdges<T> edges{of.in, of.edges, port};
    if (edges.share == 0) return;
    const std::size_t width = of.maps.outputs;
    const T* const slopes = &gradient(port, first);
    const T* const own = &summaries(port, first);
    const std::uint32_t* const places = &of.extremes(port, first);
    T of_spread[Lanes];
    for (std::size_t c = 0; c < Lanes; ++c)
      of_spread[c] = slopes[summary::deviation * width + c] * reciprocal(own[summary::deviation * width + c]);
    for (std::uint32_t edge = edges.begin; edge < edges.end; edge += edges_in_step) {
      const typename PortEdges<T>::Step step = edges.step(edge);
      T values[edges_in_step][Lanes];  // Messages, and then their slopes.
      step.map(map, bias, values);
      for (std::size_t c = 0; c < Lanes; ++c) {
        const T mean = own[summary::mean * width + c];
        const T of_mean = slopes[summary::mean * width + c];
        const T of_least = slopes[summary::least * width + c];
        const T of_most = slopes[summary::most * width + c];
        const std::uint32_t at_least = places[c] - edge;
        const std::uint32_t at_most = places[width + c] - edge;
        for_each_in_step([&](std::uint32_t e) {
          values[e][c] = edges.share * step.counts[e] * (of_mean + (values[e][c] - mean) * of_spread[c]) +
                         (at_least == e ? of_least : 0) + (at_most == e ? of_most : 0);
          found[0][c] += values[e][c];
        });
      }
      for_each_input(map.rows, [&](std::size_t k) {
        T factors[edges_in_step];
        for_each_in_step([&](std::uint32_t e) { factors[e] = step.inputs[e][k]; });
        for (std::size_t c = 0; c < Lanes; ++c)
          for_each_in_step([&](std::uint32_t e) { found[1 + k][c] += factors[e] * values[e][c]; });
      });
    }
  }
};
// NOLINTEND(*-avoid-c-arrays, *-member-init)

/// On ports, from rows on edges that want no gradient. Its weights are those of a TypedDense with biases.
struct MappedSummaries {
  std::vector<std::uint32_t> starts;
  std::size_t biases;

  static constexpr Traits traits{.reduces_edges = true, .is_typed = true};
  [[nodiscard]] Signature signature() const { return {39, {starts.begin(), starts.end()}}; }

  [[nodiscard]] Needs needs(const Sizes& sizes) const {
    const std::size_t width = sizes.width / summary::blocks;
    return {.reals = starts.back(),
            .indices = places_from() + sizes.rows * 2 * width,
            .spare = (parts(sizes.rows) - 1) * (sizes.in_width + 1) * width,
            .sums_in_parts = false};
  }

  template <class D, class T>
  void forward(const Pass<D, T>& pass) const {
    const GroupMaps<const T> stored = maps(pass, pass.frame.parameters);
    pass.device.count(work_of_product(pass.in(0), stored.outputs));
    pass.device.for_each(starts.size() - 1, stored.outputs, TransposeMaps<T>{stored, pass.buffers.reals.data()});
    pass.device.for_each_row(pass.out.rows, SummariseMapped<T>{messages(pass), pass.keys().keys(), pass.out});
  }

  template <class D, class T>
  void backward(const Pass<D, T>& pass) const {
    if (pass.out.rows == 0) return;
    const ChunkSums<T> sums{pass.keys().groups(), maps(pass, pass.frame.parameter_gradients), pass.in(0).columns,
                            parts(pass.out.rows), pass.work.spare.data()};
    pass.device.count(work_of_product(pass.in(0), 2 * sums.maps.outputs));
    pass.device.for_each_row(sums.chunks.count(),
                             MappedSummarySlopes<T>{messages(pass), sums, pass.result, pass.incoming});
    pass.device.for_each_row(sums.teams(), sums);
  }

 private:
  static std::size_t parts(std::size_t ports) { return ports / 64 + 1; }
  [[nodiscard]] std::size_t places_from() const { return round_up(starts.size(), 32); }

  template <class U>
  [[nodiscard]] GroupMaps<U> maps(const auto& pass, U* flat) const {
    const auto from = [&](std::size_t which) { return pass.parameter(flat, pass.op.weights[which]).data; };
    return {from(0), pass.buffers.indices.data(), pass.out.columns / summary::blocks, false, from(biases)};
  }

  template <class D, class T>
  [[nodiscard]] MappedMessages<T> messages(const Pass<D, T>& pass) const {
    GroupMaps<const T> by_input = maps(pass, pass.frame.parameters);
    by_input.data = pass.buffers.reals.data();
    by_input.by_input = true;
    return {pass.in(0),
            pass.edges(),
            by_input,
            {pass.buffers.indices.data() + places_from(), pass.out.rows, 2 * by_input.outputs}};
  }
};

}  // namespace capsule::detail::ops
