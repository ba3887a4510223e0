// The driver of a real GPU. It holds launches and library calls and no logic, because only a GPU can run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string_view>
#include <type_traits>

#include <cuda_runtime.h>
#include <fmt/core.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/cuda/cublas.hpp>
#include <capsule/device/cuda/driver.hpp>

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

inline constexpr unsigned block_threads = 256;

template <class Function>
__global__ void __launch_bounds__(block_threads) for_each_kernel(std::size_t count, const Function function) {
  const std::size_t index = std::size_t{blockIdx.x} * block_threads + threadIdx.x;
  if (index < count) function(index);
}

/// Takes the GPU that is current on the thread that makes it, and keeps to that one on every thread.
class CudaDriver {
  template <class Handle, cudaError_t (*Destroy)(Handle)>
  struct Destroyer {
    void operator()(Handle handle) const { Destroy(handle); }
  };
  template <class Handle, cudaError_t (*Destroy)(Handle)>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

 public:
  static constexpr std::size_t runtime_bytes = 768_MiB;
  static constexpr std::size_t blas_workspace_bytes = 8_MiB;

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
    pool_.reset(pool);
    // Scratch memory is freed at every step. The pool keeps it, and gives memory back only in drain().
    std::uint64_t keep_all = std::numeric_limits<std::uint64_t>::max();
    CAPSULE_CUDA(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &keep_all);
  }

  [[nodiscard]] std::size_t free_bytes() const {
    std::size_t free = 0;
    std::size_t total = 0;
    CAPSULE_CUDA(cudaMemGetInfo, &free, &total);
    return free;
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
  void unpin(void* memory) const noexcept { cudaHostUnregister(memory); }

  void drain() const noexcept {
    cudaSetDevice(ordinal_);
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_.get(), 0);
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
    if (event_) CAPSULE_CUDA(cudaEventSynchronize, event_.get());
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
    stream_.reset(stream);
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
  void release(void* memory) const noexcept { cudaFreeAsync(memory, stream_.get()); }
  void zero(void* memory, std::size_t bytes) const { CAPSULE_CUDA(cudaMemsetAsync, memory, 0, bytes, handle()); }

  void copy(const void* from, std::size_t bytes, void* to, Direction /*direction*/) const {
    CAPSULE_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, handle());
  }

  template <class Function>
  void launch(std::size_t count, const Function& function) const {
    const auto blocks = static_cast<unsigned>(divide_up(count, block_threads));
    for_each_kernel<<<blocks, block_threads, 0, handle()>>>(count, function);
    check_cuda(cudaGetLastError(), "cudaLaunchKernel");
  }

  template <class Allocator, class Algorithm>
  void thrust(const char* name, Allocator scratch, const Algorithm& algorithm) const {
    try {
      algorithm(::thrust::cuda::par_nosync(scratch).on(handle()));
    } catch (const ::thrust::system_error& error) {
      fail_cuda(name, error.what());
    }
  }

  void record(Event& event) const {
    const cudaStream_t stream = handle();
    if (!event.event_) {
      cudaEvent_t made = nullptr;
      CAPSULE_CUDA(cudaEventCreateWithFlags, &made, cudaEventDisableTiming | cudaEventBlockingSync);
      event.event_.reset(made);
    }
    CAPSULE_CUDA(cudaEventRecord, event.event_.get(), stream);
  }
  void wait(const Event& event) const {
    if (event.event_) CAPSULE_CUDA(cudaStreamWaitEvent, handle(), event.event_.get(), 0);
  }
  void synchronize() const { CAPSULE_CUDA(cudaStreamSynchronize, handle()); }

 private:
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
