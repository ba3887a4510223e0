// One stream of a GPU, and the memory that is taken in its order. Buffers, Thrust's and CUB's scratch memory and
// cuBLAS's workspace all come from here, and all count against one budget.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/cuda/driver.hpp>

namespace capsule::detail {

/// What the streams of one device share.
template <GpuDriver Driver>
struct GpuShared {
  Driver driver;
  Arena ledger{0};
  bool tf32 = false;
};

template <GpuDriver Driver>
class GpuStream {
 public:
  GpuStream(std::shared_ptr<GpuShared<Driver>> gpu, Priority priority)
      : shared{std::move(gpu)},
        queue{shared->driver, priority},
        pinned_{shared->driver.pin(mailbox.data(), mailbox.size())} {}

  /// Not zeroed, and for this stream alone. It may be dropped as soon as its last use is queued: nothing waits.
  /// It must not outlive the stream.
  template <class T>
  [[nodiscard]] Buffer<T> take(std::size_t count) {
    if (count == 0) return {};
    const std::shared_ptr<void> share = shared->ledger.reserve(count, sizeof(T));
    return {{queue.allocate(count * sizeof(T)), [this, share](void* memory) { queue.release(memory); }}, count};
  }

  /// Calls `algorithm(policy)`, with a Thrust policy for this stream and its memory.
  template <class Algorithm>
  void thrust(const char* name, const Algorithm& algorithm) {
    queue.thrust(name, ScratchAllocator{this}, algorithm);
  }

  /// cuBLAS is loaded by the first product, so a stream that multiplies nothing does not pay for it.
  void gemm(GemmCall call) {
    call.bfloat16 = allows_bfloat16;
    if (!blas_) {
      blas_workspace_ = take<std::byte>(Driver::blas_workspace_bytes);
      blas_.emplace(queue, blas_workspace_.data(), shared->tf32);
    }
    blas_->gemm(call);
  }

  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() {
    shared->driver.drain();
    if (pinned_) shared->driver.unpin(mailbox.data());
  }

  /// Sizes and losses are read back through this pinned page: a copy to any other blocks inside the driver.
  alignas(page_bytes) std::array<std::byte, page_bytes> mailbox{};
  std::shared_ptr<GpuShared<Driver>> shared;
  typename Driver::Stream queue;
  std::uint64_t bus_bytes = 0;
  bool allows_bfloat16 = false;

 private:
  struct ScratchAllocator {
    using value_type = char;
    GpuStream* stream;

    [[nodiscard]] char* allocate(std::size_t bytes) const {
      Buffer<char> block = stream->template take<char>(bytes);
      char* const memory = block.data();
      stream->scratch_[memory] = std::move(block);
      return memory;
    }
    void deallocate(char* memory, std::size_t /*bytes*/) const { stream->scratch_.erase(memory); }
  };

  bool pinned_;
  std::map<char*, Buffer<char>> scratch_;
  Buffer<std::byte> blas_workspace_;
  std::optional<typename Driver::Blas> blas_;
};

}  // namespace capsule::detail
