// Runs a hop over tables that do not fit, one tile at a time. A tile is some of the edges from a run of source rows
// into a run of target rows. Sums and maxima can be taken in any pieces, so a hub needs no more memory than any node.
//
// This is the rule. A schedule decides which tiles there are, brings their rows to the device and lends them to the
// runner: infer/streamed_hop.hpp cuts them from the store, and methods/full_graph/sweep.hpp keeps them in slabs.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

/// In device memory.
struct Tile {
  RowSet targets;
  RowSet sources;
  Relation edges;
  bool adds_loops = false;  // If the hop has self loops. Its first sources must then be its targets.
};

struct TileLimits {
  std::size_t targets;
  std::size_t sources;
  std::size_t edges;
};

template <class T>
struct Replace {
  Matrix<T> values;
  T old;
  T by;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    values(row, column) = values(row, column) == old ? by : values(row, column);
  }
};

template <Device D>
class TileRunner {
  using T = typename D::Scalar;

 public:
  static std::size_t bytes_for(const Hop& hop, TileLimits limits, Passes passes) {
    return workspace_bytes<D>(hop.program, batch_limits(limits), passes);
  }

  /// Of the hop's dense results: before the first tile into them, and after the last.
  static void begin(D& device, const Hop& hop, Matrix<T> results) {
    device.for_each(results.rows * results.columns, Fill<T>{results.data, takes_maxima(hop) ? lowest : 0});
  }
  static void finish(D& device, const Hop& hop, Matrix<T> results) {
    if (takes_maxima(hop)) device.for_each(results.rows, results.columns, Replace<T>{results, lowest, 0});
  }

  TileRunner(D& device, const Hop& hop, TileLimits limits, Passes passes)
      : TileRunner{device, device, hop, limits, passes} {}

  template <class Allocator>
  TileRunner(D& device, Allocator& memory, const Hop& hop, TileLimits limits, Passes passes)
      : executor_{device, hop.program, Workspace<T>{memory, hop.program, batch_limits(limits), passes}},
        passes_{passes} {}

  /// Where the next tiles' rows are, of one of the hop's tables or of its results.
  [[nodiscard]] Loan<T>& loan(std::size_t local) { return executor_.loan(local); }

  /// Forward, it adds the tile to the results. With both passes it leaves those alone, and adds to the gradients of the
  /// tables and the parameters.
  void run(const Tile& tile, const T* parameters, std::optional<Random> masks = {}, T* gradient = nullptr) {
    BatchBuilder builder;
    builder.add_rows(tile.targets);
    builder.add_relation(tile.edges);
    builder.add_rows(tile.sources);
    executor_.take_share({tile.adds_loops, passes_ == Passes::forward});
    executor_.forward(builder.batch, parameters, masks);
    if (passes_ == Passes::both) executor_.backward(gradient);
  }

 private:
  static constexpr T lowest = std::numeric_limits<T>::lowest();

  static bool takes_maxima(const Hop& hop) { return hop.reduction().is<ops::MaxEdges>(); }
  static BatchLimits batch_limits(TileLimits limits) { return {{limits.targets, limits.sources}, {limits.edges}}; }

  Executor<D> executor_;
  Passes passes_;
};

}  // namespace capsule::detail
