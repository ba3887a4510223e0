// Dense products through OpenBLAS, one tile to a call. The threads are ours, so that an epilogue finds its tile in
// cache and results do not depend on the thread count.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <optional>
#include <type_traits>
#include <vector>

#include <cblas.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>

// OpenBLAS's pool of buffers, which it exports and does not declare.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace capsule::detail {

/// OpenBLAS maps a large buffer for each call in progress, and keeps it for later calls. If the system refuses one, it
/// asks again for ever. So under ulimit the buffers are mapped beforehand, and calls take turns at those.
class BlasBuffers {
 public:
  static void prepare() {
    const std::scoped_lock lock{mutex_};
    const std::optional<AddressLimit> limit = are_counted_ ? std::nullopt : address_limit();
    if (!limit) return;
    if (limit->room < buffer_bytes) {
      throw Error{fmt::format("OpenBLAS needs {} of address space, and {} is left", format_size(buffer_bytes),
                              format_size(limit->room)),
                  fmt::format("raise the limit on memory ({})", limit->name())};
    }
    std::vector<void*> buffers(std::clamp<std::size_t>(limit->room / 4 / buffer_bytes, 1, usable_cores()));
    for (void*& buffer : buffers) buffer = blas_memory_alloc(0);
    for (void* const buffer : buffers) blas_memory_free(buffer);
    idle_ = buffers.size();
    are_counted_ = true;
  }

  template <std::invocable Call>
  static void lend(Call call) {
    if (!are_counted_) return call();
    std::unique_lock lock{mutex_};
    returned_.wait(lock, [] { return idle_ != 0; });
    --idle_;
    lock.unlock();
    call();
    lock.lock();
    ++idle_;
    returned_.notify_one();
  }

 private:
  static constexpr std::size_t buffer_bytes = 132_MiB;  // 128 MiB on x86-64, and a margin.

  static inline std::mutex mutex_;
  static inline std::condition_variable returned_;
  static inline std::atomic<bool> are_counted_ = false;
  static inline std::size_t idle_ = 0;
};

/// OpenBLAS has one thread count for the whole process. It is 1 while any of these lives, and then as it was.
class SerialBlas {
 public:
  SerialBlas() {
    const std::scoped_lock lock{mutex_};
    if (holders_ == 0) BlasBuffers::prepare();
    if (holders_++ != 0) return;
    threads_before_ = openblas_get_num_threads();
    openblas_set_num_threads(1);
  }
  SerialBlas(const SerialBlas& /*other*/) : SerialBlas{} {}
  SerialBlas& operator=(const SerialBlas&) = default;
  ~SerialBlas() {
    const std::scoped_lock lock{mutex_};
    if (--holders_ == 0) openblas_set_num_threads(threads_before_);
  }

 private:
  static inline std::mutex mutex_;
  static inline int holders_ = 0;
  static inline int threads_before_ = 1;
};

template <class T>
void gemm(Matrix<const T> left, Matrix<const T> right, Matrix<T> out, GemmMode mode) {
  const auto call = [&](auto routine) {
    const auto size = [](std::size_t count) { return static_cast<blasint>(count); };
    const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
    BlasBuffers::lend([&] {
      routine(CblasRowMajor, flag(mode.transpose_left), flag(mode.transpose_right), size(out.rows), size(out.columns),
              size(mode.transpose_left ? left.rows : left.columns), T{1}, left.data, size(left.stride), right.data,
              size(right.stride), mode.accumulate ? T{1} : T{0}, out.data, size(out.stride));
    });
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

}  // namespace capsule::detail
