// What a functor needs to compile for the host and for a GPU from one source.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CAPSULE_HOST_DEVICE __host__ __device__
#else
#define CAPSULE_HOST_DEVICE
#endif

// Before a loop whose loads do not depend on each other, so that a GPU's thread has several in flight.
#ifdef __CUDA_ARCH__
#define CAPSULE_OVERLAP_LOADS _Pragma("unroll 8")
#else
#define CAPSULE_OVERLAP_LOADS
#endif

namespace capsule::detail {

template <class T>
CAPSULE_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
CAPSULE_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it.
CAPSULE_HOST_DEVICE inline void atomic_min(std::uint32_t* target, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  atomicMin(target, value);
#else
  std::uint32_t seen = __atomic_load_n(target, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

}  // namespace capsule::detail
