// Every __global__ function of the library but the products of group_gemm.cuh. Two only deal indices to a functor; the
// third sums columns, for which threads and blocks must work together.
#pragma once

#include <cstddef>

#include <cuda_runtime.h>

#include <capsule/core/portable.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

inline constexpr unsigned warp_threads = 32;
inline constexpr unsigned block_threads = 256;
inline constexpr unsigned block_warps = block_threads / warp_threads;

/// A team, as Solo is. Its reductions are butterflies, so every lane gets the same bits.
struct Warp {
  static constexpr unsigned size = warp_threads;
  static constexpr unsigned all_lanes = ~0U;

  __device__ static unsigned lane() { return threadIdx.x % size; }
  __device__ static void sync() { __syncwarp(); }

  template <class T>
  __device__ static T sum(T value, unsigned apart = 1) {
    for (unsigned step = size / 2; step >= apart; step /= 2) value += __shfl_xor_sync(all_lanes, value, step);
    return value;
  }

  template <class T>
  __device__ static T max(T value, unsigned apart = 1) {
    for (unsigned step = size / 2; step >= apart; step /= 2)
      value = larger(value, __shfl_xor_sync(all_lanes, value, step));
    return value;
  }
};

template <class Function>
__global__ void __launch_bounds__(block_threads) for_each_kernel(std::size_t count, const Function function) {
  const std::size_t index = std::size_t{blockIdx.x} * block_threads + threadIdx.x;
  if (index < count) function(index);
}

template <class Function>
__global__ void __launch_bounds__(block_threads) for_each_row_kernel(std::size_t rows, const Function function) {
  const std::size_t row = std::size_t{blockIdx.x} * block_warps + threadIdx.x / warp_threads;
  if (row < rows) function(Warp{}, row);
}

/// A block's sum of one column for each lane, over its `part` of the rows. It loads past the first cache, which other
/// blocks' stores do not reach.
__device__ inline float block_column_sum(Matrix<const float> in, unsigned part, unsigned parts, std::size_t column) {
  __shared__ float of_warp[block_warps][warp_threads];
  const unsigned warp = threadIdx.x / warp_threads;
  const std::size_t rows = column < in.columns ? in.rows : 0;
  float sum = 0;
  CAPSULE_OVERLAP_LOADS
  for (std::size_t row = part * block_warps + warp; row < rows; row += parts * block_warps)
    sum += __ldcg(&in(row, column));
  of_warp[warp][Warp::lane()] = sum;
  __syncthreads();
  sum = 0;
  for (const auto& sums : of_warp) sum += sums[Warp::lane()];
  return sum;
}

/// A block for each part of the rows of each tile of 32 columns. A tile's last block to finish adds up its parts, in
/// their order, so that one launch gives the same bits every time. It is a template only to be defined in a header.
template <class Call = ColumnSumCall>
__global__ void __launch_bounds__(block_threads) sum_columns_kernel(const Call call) {
  const auto parts = static_cast<unsigned>(call.parts.rows);
  const unsigned tile = blockIdx.x / parts;
  const unsigned part = blockIdx.x % parts;
  const std::size_t column = std::size_t{tile} * warp_threads + Warp::lane();
  const bool writes = threadIdx.x < warp_threads && column < call.in.columns;

  float sum = block_column_sum(call.in, part, parts, column);
  if (parts > 1) {
    if (writes) call.parts(part, column) = sum;
    __threadfence();
    __syncthreads();
    const bool is_last = threadIdx.x == 0 && atomicInc(call.arrivals + tile, parts - 1) == parts - 1;  // It wraps to 0.
    if (__syncthreads_or(is_last) == 0) return;
    __threadfence();
    sum = block_column_sum(call.parts, 0, 1, column);
  }
  if (writes) call.sums[column] += sum;
}

}  // namespace capsule::detail
