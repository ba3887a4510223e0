// The driver of a real GPU. It holds launches and library calls, and no logic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cuda_runtime.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/cuda/cublas.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/cuda/group_gemm.cuh>
#include <capsule/device/cuda/launches.cuh>

namespace capsule::detail {

[[noreturn]] inline void fail_cuda(std::string_view call, std::string_view reason, bool out_of_memory = false) {
  cudaGetLastError();  // Or the next launch would report this failure as its own.
  throw Error{fmt::format("{} failed: {}", call, reason),
              out_of_memory ? "lower `Options::device_memory`" : "check the GPU with nvidia-smi, or use `Cpu`"};
}

inline void check_cuda(cudaError_t status, std::string_view call) {
  if (status != cudaSuccess) fail_cuda(call, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

#define CAPSULE_CUDA(call, ...) ::capsule::detail::check_cuda(call(__VA_ARGS__), #call)

/// Takes the GPU that is current on the thread that makes it, and keeps to that one on every thread. Each call selects
/// it first, since on a new thread any call would make a context on GPU 0.
class CudaDriver {
  template <class Handle, cudaError_t (*Destroy)(Handle)>
  struct Destroyer {
    int ordinal;

    void operator()(Handle handle) const {
      cudaSetDevice(ordinal);
      Destroy(handle);
    }
  };
  template <class Handle, cudaError_t (*Destroy)(Handle)>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

 public:
  static constexpr std::size_t runtime_bytes = 768_MiB;
  static constexpr std::size_t blas_workspace_bytes = 32_MiB;  // As cuBLAS advises from Hopper on.
  static constexpr std::size_t partial_sum_bytes = 4_MiB;
  // An estimate. cuBLAS's handle and the kernels are outside the budget, and are loaded only when they are first used.
  static constexpr std::size_t unbudgeted_bytes = 256_MiB;

  class Event;
  class Stream;
  class Blas;

  CudaDriver() {
    CAPSULE_CUDA(cudaGetDevice, &ordinal_);
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, ordinal_};
    cudaMemPool_t pool = nullptr;
    CAPSULE_CUDA(cudaMemPoolCreate, &pool, &properties);
    pool_ = {pool, {ordinal_}};
  }

  /// At each wait, the pool gives back to the system what it has beyond this, if that is free.
  void keep(std::uint64_t bytes) const noexcept {
    cudaSetDevice(ordinal_);
    cudaMemPoolSetAttribute(pool_.get(), cudaMemPoolAttrReleaseThreshold, &bytes);
  }

  /// For a budget, on the GPU that is current.
  [[nodiscard]] static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    CAPSULE_CUDA(cudaMemGetInfo, &free, &total);
    return minus_or_zero(free, unbudgeted_bytes);
  }

  /// Tensor cores have it from Ampere on.
  [[nodiscard]] bool has_bfloat16() const {
    int major = 0;
    CAPSULE_CUDA(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, ordinal_);
    return major >= 8;
  }

  [[nodiscard]] bool pin(void* memory, std::size_t bytes) const {
    select();
    const cudaError_t status = cudaHostRegister(memory, bytes, cudaHostRegisterDefault);
    cudaGetLastError();
    return status == cudaSuccess;
  }
  void unpin(void* memory) const noexcept {
    cudaSetDevice(ordinal_);
    cudaHostUnregister(memory);
  }

  void drain() const noexcept {
    cudaSetDevice(ordinal_);
    cudaDeviceSynchronize();
  }

 private:
  void select() const { CAPSULE_CUDA(cudaSetDevice, ordinal_); }

  int ordinal_ = 0;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

/// Made by its first record(). Until then it holds nothing back.
class CudaDriver::Event {
 public:
  void synchronize() const {
    if (!event_) return;
    CAPSULE_CUDA(cudaSetDevice, event_.get_deleter().ordinal);
    CAPSULE_CUDA(cudaEventSynchronize, event_.get());
  }

 private:
  friend Stream;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaDriver::Stream {
 public:
  Stream(const CudaDriver& driver, Priority priority) : driver_{&driver} {
    driver.select();
    cudaStream_t stream = nullptr;
    CAPSULE_CUDA(cudaStreamCreateWithPriority, &stream, cudaStreamNonBlocking, priority == Priority::high ? -1 : 0);
    stream_ = {stream, {driver.ordinal_}};
  }

  [[nodiscard]] cudaStream_t handle() const {
    driver_->select();
    return stream_.get();
  }

  [[nodiscard]] void* allocate(std::size_t bytes) const {
    void* memory = nullptr;
    CAPSULE_CUDA(cudaMallocFromPoolAsync, &memory, bytes, driver_->pool_.get(), handle());
    return memory;
  }
  void release(void* memory) const noexcept {
    cudaSetDevice(driver_->ordinal_);
    cudaFreeAsync(memory, stream_.get());
  }
  void zero(void* memory, std::size_t bytes) const { CAPSULE_CUDA(cudaMemsetAsync, memory, 0, bytes, handle()); }

  void copy(const void* from, std::size_t bytes, void* to, CopyDirection /*direction*/) const {
    CAPSULE_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, handle());
  }

  template <class Function>
  void launch(std::size_t count, const Function& function) const {
    start(for_each_kernel<Function>, divide_up(count, block_threads), count, function);
  }

  template <class Function>
  void launch_teams(std::size_t rows, const Function& function) const {
    start(for_each_row_kernel<Function>, divide_up(rows, block_warps), rows, function);
  }

  void sum_columns(const ColumnSumCall& call) const {
    static_assert(ColumnSumCall::tile_columns == warp_threads);
    start(sum_columns_kernel<>, ColumnSumCall::tiles(call.in) * call.parts.rows, call);
  }

  void multiply_groups(const GroupGemmCall& call) const {
    start(tiled::multiply_groups_kernel<>, call.chunks.count() * call.tiles(), call);
  }

  void sum_outer_products(const GroupOuterCall& call) const {
    start(tiled::group_outer_products_kernel<>, call.sums.chunks.count() * call.tiles(), call);
  }

  void exclusive_scan(std::uint32_t* values, std::size_t count, TakeScratch take) const {
    with_scratch("cub::DeviceScan::ExclusiveSum", take, [&](void* scratch, std::size_t& bytes) {
      return cub::DeviceScan::ExclusiveSum(scratch, bytes, values, static_cast<std::uint32_t>(count), handle());
    });
  }

  void sort(SortCall& call, TakeScratch take) const {
    cub::DoubleBuffer keys{call.keys, call.spare_keys};
    cub::DoubleBuffer values{call.values, call.spare_values};
    with_scratch("cub::DeviceRadixSort::SortPairs", take, [&](void* scratch, std::size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, static_cast<std::uint32_t>(call.count), 0,
                                             call.bits, handle());
    });
    if (keys.Current() != call.keys) std::swap(call.keys, call.spare_keys);
    if (values.Current() != call.values) std::swap(call.values, call.spare_values);
  }

  void record(Event& event) const {
    const cudaStream_t stream = handle();
    if (!event.event_) {
      cudaEvent_t made = nullptr;
      CAPSULE_CUDA(cudaEventCreateWithFlags, &made, cudaEventDisableTiming | cudaEventBlockingSync);
      event.event_ = {made, {driver_->ordinal_}};
    }
    CAPSULE_CUDA(cudaEventRecord, event.event_.get(), stream);
  }
  void wait(const Event& event) const {
    if (event.event_) CAPSULE_CUDA(cudaStreamWaitEvent, handle(), event.event_.get(), 0);
  }
  void synchronize() const { CAPSULE_CUDA(cudaStreamSynchronize, handle()); }

 private:
  template <class... Parameters, class... Arguments>
  void start(void (*kernel)(Parameters...), std::size_t blocks, const Arguments&... arguments) const {
    kernel<<<static_cast<unsigned>(blocks), block_threads, 0, handle()>>>(arguments...);
    check_cuda(cudaGetLastError(), "cudaLaunchKernel");
  }

  /// CUB is called twice: with no scratch memory it says how much it needs.
  template <class Algorithm>
  static void with_scratch(std::string_view name, TakeScratch take, const Algorithm& algorithm) {
    std::size_t bytes = 0;
    check_cuda(algorithm(nullptr, bytes), name);
    check_cuda(algorithm(take(bytes).data(), bytes), name);
  }

  const CudaDriver* driver_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

class CudaDriver::Blas {
 public:
  Blas(const Stream& stream, void* workspace, bool tf32)
      : stream_{&stream}, cublas_{stream.handle(), workspace, blas_workspace_bytes, tf32} {}

  void gemm(const GemmCall& call) const {
    static_cast<void>(stream_->handle());  // cuBLAS works on the current GPU.
    cublas_.gemm(call);
  }

 private:
  const Stream* stream_;
  Cublas cublas_;
};

}  // namespace capsule::detail
