// Matrix products in which each group of rows has a matrix of its own: one launch, however many groups there are.
// A block takes one chunk of one group, and gathers its rows as it loads them, so nothing is permuted in memory.
//
// Both kernels are the same tiled product in float32. The factors pass through shared memory in slices 16 deep. There
// are two buffers, so a slice costs one barrier, and the next slice is in flight while this one is multiplied.
#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_runtime.h>

#include <capsule/core/portable.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/cuda/kernels.hpp>
#include <capsule/device/cuda/launches.cuh>
#include <capsule/device/group_chunks.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail::tiled {

/// The threads of a block form a square of this side, and a slice is as deep. Along either side of a tile, thread t has
/// the lines t, t + 16, t + 32 and so on, so that neighbouring threads write neighbouring addresses.
inline constexpr unsigned side = 16;
static_assert(side * side == block_threads);

__device__ inline unsigned thread_down() { return threadIdx.x / side; }
__device__ inline unsigned thread_across() { return threadIdx.x % side; }

/// One factor of a block's product, as a function of a line of the tile (a row or a column) and of the depth. It is
/// zero past its edges.
struct Factor {
  const float* data;
  std::size_t stride;
  const std::uint32_t* picked;  // Its stored rows. Null: those from `data` on.
  unsigned lines;
  unsigned depth;
  bool lines_are_rows;  // As it is stored.

  __device__ float operator()(unsigned line, unsigned k) const {
    if (line >= lines || k >= depth) return 0;
    const unsigned row = lines_are_rows ? line : k;
    return __ldg(data + (picked == nullptr ? row : __ldg(picked + row)) * stride + (lines_are_rows ? k : line));
  }
};

/// One thread's lines at one depth. They move to and from shared memory four at a time.
template <unsigned Lines>
struct Strip {
  kernels::Pack<4> packs[Lines / side / 4];

  __device__ float& operator[](unsigned i) { return packs[i / 4].lane[i % 4]; }
};

/// In shared memory. With one pack of padding, neither a write down the depth nor one across it meets a bank twice.
template <unsigned Lines>
struct Slice {
  static constexpr unsigned bands = Lines / side / 4;

  kernels::Pack<4> packs[side][bands * side + 1];

  __device__ Strip<Lines> read(unsigned k, unsigned thread) const {
    Strip<Lines> strip;
    for (unsigned band = 0; band < bands; ++band) strip.packs[band] = packs[k][band * side + thread];
    return strip;
  }
  __device__ void write(unsigned k, unsigned thread, const Strip<Lines>& strip) {
    for (unsigned band = 0; band < bands; ++band) packs[k][band * side + thread] = strip.packs[band];
  }
};

/// Each thread brings one strip of each slice. Neighbours load neighbouring addresses, whichever way it is stored.
template <unsigned Lines>
struct Fetch {
  const Factor& factor;
  unsigned k = factor.lines_are_rows ? thread_across() : thread_down();
  unsigned thread = factor.lines_are_rows ? thread_down() : thread_across();
  Strip<Lines> strip{};

  __device__ void load(unsigned first) {
#pragma unroll
    for (unsigned i = 0; i < Lines / side; ++i) strip[i] = factor(thread + i * side, first + k);
  }
  __device__ void store(Slice<Lines>& slice) const { slice.write(k, thread, strip); }
};

/// A block's tile of left x right, in its threads' registers.
template <unsigned Rows, unsigned Columns>
struct Tile {
  float sums[Rows / side][Columns / side] = {};

  /// `see` is shown the strip of the left side that this thread brings to each slice.
  template <class See>
  __device__ void multiply(const Factor& left, const Factor& right, See see) {
    __shared__ Slice<Rows> lefts[2];
    __shared__ Slice<Columns> rights[2];
    Fetch<Rows> next_left{left};
    Fetch<Columns> next_right{right};
    next_left.load(0);
    next_right.load(0);
    for (unsigned first = 0, turn = 0; first < left.depth; first += side, turn ^= 1) {
      see(next_left.strip);
      next_left.store(lefts[turn]);
      next_right.store(rights[turn]);
      __syncthreads();
      next_left.load(first + side);
      next_right.load(first + side);
      add(lefts[turn], rights[turn]);
    }
  }

  /// Calls `use(row, column, sum)` for this thread's elements within these bounds.
  template <class Use>
  __device__ void for_each(unsigned rows, unsigned columns, Use use) const {
#pragma unroll
    for (unsigned i = 0; i < Rows / side; ++i) {
#pragma unroll
      for (unsigned j = 0; j < Columns / side; ++j) {
        const unsigned row = thread_down() + i * side;
        const unsigned column = thread_across() + j * side;
        if (row < rows && column < columns) use(row, column, sums[i][j]);
      }
    }
  }

 private:
  __device__ void add(const Slice<Rows>& left, const Slice<Columns>& right) {
#pragma unroll
    for (unsigned k = 0; k < side; ++k) {
      Strip<Rows> down = left.read(k, thread_down());
      Strip<Columns> across = right.read(k, thread_across());
#pragma unroll
      for (unsigned i = 0; i < Rows / side; ++i) {
#pragma unroll
        for (unsigned j = 0; j < Columns / side; ++j) sums[i][j] += down[i] * across[j];
      }
    }
  }
};

/// Every thread has a strip, at the depth of its row in the square. Thread t gets the sum of line t, if there is one.
template <unsigned Lines>
__device__ float sum_of_depths(Strip<Lines> strip) {
  __shared__ float terms[side][Lines];
  for (unsigned i = 0; i < Lines / side; ++i) terms[thread_down()][thread_across() + i * side] = strip[i];
  __syncthreads();
  float sum = 0;
  for (const auto& at_depth : terms) sum += at_depth[threadIdx.x % Lines];
  return sum;
}

/// How many of so many lines there are from this one on.
__device__ inline unsigned past(std::size_t size, unsigned first) {
  return static_cast<unsigned>(larger<std::size_t>(size, first)) - first;
}

/// A block for each tile of columns of each chunk. A chunk's blocks are neighbours, and share its rows in the cache.
template <class Call = GroupGemmCall>
__global__ void __launch_bounds__(block_threads, 2) multiply_groups_kernel(const Call call) {
  const GroupChunk chunk = call.chunks[blockIdx.x / call.tiles()];
  if (chunk.size == 0) return;
  const unsigned first = blockIdx.x % call.tiles() * Call::tile_columns;
  const std::uint32_t* const rows = call.chunks.rows(chunk);

  Tile<Call::tile_rows, Call::tile_columns> tile;
  const float* bias = nullptr;
  if (!call.chunks.is_in_none(chunk)) {
    const Matrix<const float> map = call.maps.matrix(chunk.group);
    const bool transposes = call.maps.by_input == call.mode.backward;
    const unsigned columns = past(transposes ? map.rows : map.columns, first);
    const unsigned inner = columns == 0 ? 0 : static_cast<unsigned>(transposes ? map.columns : map.rows);
    tile.multiply(
        {call.in.data, call.in.stride, rows, chunk.size, inner, true},
        {map.data + (transposes ? first * map.stride : first), map.stride, nullptr, columns, inner, transposes},
        [](const auto& /*strip*/) {});
    if (!call.mode.backward) bias = call.maps.bias(chunk.group);
  }
  tile.for_each(chunk.size, past(call.out.columns, first), [&](unsigned row, unsigned column, float sum) {
    float& out = call.out(__ldg(rows + row), first + column);
    if (bias != nullptr) sum += __ldg(bias + first + column);
    out = call.mode.accumulate ? out + sum : sum;
  });
}

/// A block for each tile of the map of each chunk, whose rows are the depth. The blocks of the first inputs also sum
/// the slopes as they pass, for the bias.
template <class Call = GroupOuterCall>
__global__ void __launch_bounds__(block_threads, 3) group_outer_products_kernel(const Call call) {
  const GroupChunks& chunks = call.sums.chunks;
  const GroupMaps<float>& maps = call.sums.maps;
  const GroupChunk chunk = chunks[blockIdx.x / call.tiles()];
  if (chunk.size == 0 || chunks.is_in_none(chunk)) return;
  const unsigned first_output = blockIdx.x % call.tiles() / call.tiles_across() * Call::tile_side;
  const unsigned first_input = blockIdx.x % call.tiles_across() * Call::tile_side;
  const unsigned outputs = past(maps.outputs, first_output);
  const unsigned inputs = past(maps.inputs(chunk.group), first_input);
  const bool has_bias = maps.biases != nullptr && first_input == 0;
  if (inputs == 0 && !has_bias) return;

  Tile<Call::tile_side, Call::tile_side> tile;
  Strip<Call::tile_side> slopes{};
  tile.multiply({call.slopes.data + first_output, call.slopes.stride, chunks.rows(chunk), outputs, chunk.size, false},
                {call.in.data + first_input, call.in.stride, chunks.rows(chunk), inputs, chunk.size, false},
                [&](const auto& strip) { slopes.packs[0].add(1, strip.packs[0]); });

  const auto [matrix, bias] = call.sums.of(chunk);
  const auto put = [&](float& total, float sum) { total = chunk.is_first ? total + sum : sum; };
  const std::size_t output_step = maps.by_input ? 1 : matrix.stride;
  const std::size_t input_step = maps.by_input ? matrix.stride : 1;
  float* const corner = matrix.data + first_output * output_step + first_input * input_step;
  tile.for_each(outputs, inputs, [&](unsigned output, unsigned input, float sum) {
    put(corner[output * output_step + input * input_step], sum);
  });
  if (!has_bias) return;
  const float sum = sum_of_depths(slopes);
  if (threadIdx.x < smaller(outputs, Call::tile_side)) put(bias[first_output + threadIdx.x], sum);
}

}  // namespace capsule::detail::tiled
