// Dense products through OpenBLAS, one tile to a call. The threads are ours, so that an epilogue finds its tile in
// cache and results do not depend on the thread count.
#pragma once

#include <cstddef>
#include <mutex>
#include <type_traits>

#include <cblas.h>

#include <capsule/device/views.hpp>

namespace capsule::detail {

/// OpenBLAS has one thread count for the whole process. It is 1 while any of these lives, and then as it was.
class SerialBlas {
 public:
  SerialBlas() {
    const std::scoped_lock lock{mutex_};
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
    routine(CblasRowMajor, flag(mode.transpose_left), flag(mode.transpose_right), size(out.rows), size(out.columns),
            size(mode.transpose_left ? left.rows : left.columns), T{1}, left.data, size(left.stride), right.data,
            size(right.stride), mode.accumulate ? T{1} : T{0}, out.data, size(out.stride));
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

}  // namespace capsule::detail
