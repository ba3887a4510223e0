// All that Gpu asks of a GPU: a stream, on which it queues launches and library calls. CudaDriver supplies it from
// CUDA. The tests supply it from the host, so that every line above this concept runs without a GPU.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/group_chunks.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

enum class CopyDirection : std::uint8_t { up, down, within };

enum class Priority : std::uint8_t { normal, high };

/// The arguments of a column-major SGEMM: c = a x b + beta c.
struct GemmCall {
  bool transpose_a;
  bool transpose_b;
  int m, n, k;
  const float* a;
  int lda;
  const float* b;
  int ldb;
  float beta;
  float* c;
  int ldc;
  bool bfloat16 = false;  // It may round a and b to that.
};

/// Read in column-major order, a row-major matrix is its own transpose. So the two sides change places.
inline GemmCall column_major(Matrix<const float> left, Matrix<const float> right, Matrix<float> out, GemmMode mode) {
  const auto size = [](std::size_t count) { return static_cast<int>(count); };
  return {.transpose_a = mode.transpose_right,
          .transpose_b = mode.transpose_left,
          .m = size(out.columns),
          .n = size(out.rows),
          .k = size(mode.transpose_left ? left.rows : left.columns),
          .a = right.data,
          .lda = size(right.stride),
          .b = left.data,
          .ldb = size(left.stride),
          .beta = mode.accumulate ? 1.0F : 0.0F,
          .c = out.data,
          .ldc = size(out.stride)};
}

/// sums[c] += the sum of column c, with a block for each part of the rows of each tile of columns.
struct ColumnSumCall {
  static constexpr std::size_t tile_columns = 32;
  static constexpr std::size_t most_blocks = 1024;  // Where there are several parts. So many fill a large GPU.
  static constexpr std::size_t shortest_part = 64;

  Matrix<const float> in;
  float* sums;
  Matrix<float> parts;      // Scratch, with a row for each part.
  std::uint32_t* arrivals;  // A zero for each tile.

  static std::size_t tiles(Matrix<const float> matrix) { return divide_up(matrix.columns, tile_columns); }
  static std::size_t parts_of(Matrix<const float> matrix) {
    return std::max<std::size_t>(std::min(matrix.rows / shortest_part, most_blocks / tiles(matrix)), 1);
  }
};

/// multiply_groups(), with a block for each tile of columns of each chunk.
struct GroupGemmCall {
  static constexpr unsigned tile_rows = 128;  // The height of its chunks.
  static constexpr unsigned tile_columns = 64;

  GroupChunks chunks;
  Matrix<const float> in;
  GroupMaps<const float> maps;
  Matrix<float> out;
  GroupMode mode;

  [[nodiscard]] CAPSULE_HOST_DEVICE unsigned tiles() const {
    return static_cast<unsigned>(divide_up(out.columns, tile_columns));
  }
};

/// The first pass of add_group_outer_products(), with a block for each tile of the map of each chunk.
struct GroupOuterCall {
  static constexpr unsigned tile_side = 64;
  static constexpr std::size_t most_parts = 256;  // One thread adds up an element's spares.
  static constexpr std::size_t shortest_part = 128;

  ChunkSums<float> sums;
  Matrix<const float> slopes;
  Matrix<const float> in;

  /// With no inputs there is still the bias.
  [[nodiscard]] CAPSULE_HOST_DEVICE unsigned tiles_across() const {
    return larger(static_cast<unsigned>(divide_up(in.columns, tile_side)), 1U);
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE unsigned tiles() const {
    return static_cast<unsigned>(divide_up(slopes.columns, tile_side)) * tiles_across();
  }
};

/// A stable sort by the low `bits` of the keys. Each array has a spare, and the sort swaps the two pointers if that is
/// where it leaves the result.
struct SortCall {
  std::uint32_t* keys;
  std::uint32_t* spare_keys;
  std::uint32_t* values;
  std::uint32_t* spare_values;
  std::size_t count;
  int bits;
};

/// Gives so many bytes, in the order of the stream that asks.
using TakeScratch = FunctionRef<Buffer<std::byte>(std::size_t)>;

/// Calls return at once, and take effect in order. Several threads may make them.
template <class Stream, class Event>
concept DriverStream = requires(Stream& stream, Event& event, void* memory, std::size_t count, std::uint32_t* words,
                                SortCall& sort, const ColumnSumCall& sums, const GroupGemmCall& product,
                                const GroupOuterCall& outer, TakeScratch scratch) {
  { stream.allocate(count) } -> std::same_as<void*>;
  { stream.release(memory) } noexcept;
  stream.zero(memory, count);
  stream.copy(memory, count, memory, CopyDirection::up);
  stream.launch(count, SomeFunctor{});
  stream.launch_teams(count, SomeFunctor{});
  stream.sum_columns(sums);
  stream.multiply_groups(product);
  stream.sum_outer_products(outer);
  stream.exclusive_scan(words, count, scratch);
  stream.sort(sort, scratch);
  stream.record(event);
  stream.wait(event);
  stream.synchronize();  // The host spins, which suits a wait of microseconds.
  event.synchronize();   // The host sleeps.
};

template <class Driver>
concept GpuDriver =
    DriverStream<typename Driver::Stream, typename Driver::Event> &&
    requires(Driver& driver, typename Driver::Stream& stream, void* memory, std::size_t bytes, bool tf32) {
      { Driver::runtime_bytes } -> std::convertible_to<std::size_t>;  // Of host memory.
      { Driver::blas_workspace_bytes } -> std::convertible_to<std::size_t>;
      { Driver::partial_sum_bytes } -> std::convertible_to<std::size_t>;
      { driver.keep(bytes) } noexcept;  // Freed memory stays ready for use, while it holds no more than this in all.
      { driver.free_bytes() } -> std::same_as<std::size_t>;
      { driver.has_bfloat16() } -> std::same_as<bool>;
      { driver.pin(memory, bytes) } -> std::same_as<bool>;
      { driver.unpin(memory) } noexcept;
      { driver.drain() } noexcept;  // Waits for all its streams.
      { typename Driver::Stream{driver, Priority::high} };
      { typename Driver::Blas{stream, memory, tf32}.gemm(GemmCall{}) };
    };

}  // namespace capsule::detail
