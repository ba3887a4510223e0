// All that Gpu asks of a GPU: a stream, on which it queues launches and library calls. CudaDriver supplies it from
// CUDA. The tests supply it from the host, so that every line above this concept runs without a GPU.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <capsule/device/views.hpp>

namespace capsule::detail {

enum class Direction : std::uint8_t { up, down, within };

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

/// Calls return at once, and take effect in order. A stream also has `thrust(name, allocator, algorithm)`, which
/// calls `algorithm(policy)` with a Thrust policy that takes its scratch memory from the allocator.
template <class Stream, class Event>
concept DriverStream = requires(Stream& stream, Event& event, void* memory, std::size_t count) {
  { stream.allocate(count) } -> std::same_as<void*>;
  { stream.release(memory) } noexcept;
  stream.zero(memory, count);
  stream.copy(memory, count, memory, Direction::up);
  stream.launch(count, Fill<float>{});
  stream.record(event);
  stream.wait(event);
  stream.synchronize();  // These two hold back the host.
  event.synchronize();
};

template <class Driver>
concept GpuDriver =
    DriverStream<typename Driver::Stream, typename Driver::Event> &&
    requires(Driver& driver, typename Driver::Stream& stream, void* memory, std::size_t bytes, bool tf32) {
      { Driver::runtime_bytes } -> std::convertible_to<std::size_t>;  // Of host memory.
      { Driver::blas_workspace_bytes } -> std::convertible_to<std::size_t>;
      { driver.free_bytes() } -> std::same_as<std::size_t>;
      { driver.has_bfloat16() } -> std::same_as<bool>;
      { driver.pin(memory, bytes) } -> std::same_as<bool>;
      { driver.unpin(memory) } noexcept;
      { driver.drain() } noexcept;  // Waits for all its streams.
      { typename Driver::Stream{driver, Priority::high} };
      { typename Driver::Blas{stream, memory, tf32}.gemm(GemmCall{}) };
    };

}  // namespace capsule::detail
