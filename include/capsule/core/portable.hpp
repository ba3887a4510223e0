// What a functor needs to compile for the host and for a GPU from one source.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define CAPSULE_HOST_DEVICE __host__ __device__
#else
#define CAPSULE_HOST_DEVICE
#endif

// For a GPU. The first goes before a loop whose loads do not depend on each other, so that a thread has several in
// flight; the second before one that mostly turns once, where unrolling would only take registers; the third
// before one that indexes an array in registers.
#ifdef __CUDA_ARCH__
#define CAPSULE_OVERLAP_LOADS _Pragma("unroll 8")
#define CAPSULE_KEEP_LOOP _Pragma("unroll 1")
#define CAPSULE_UNROLL _Pragma("unroll")
#else
#define CAPSULE_OVERLAP_LOADS
#define CAPSULE_KEEP_LOOP
#define CAPSULE_UNROLL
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

/// For a line of the cache that will soon be read. A GPU runs another warp meanwhile, and needs no warning.
[[gnu::always_inline]] CAPSULE_HOST_DEVICE inline void ask_for_line([[maybe_unused]] const void* address) {
#ifndef __CUDA_ARCH__
  __builtin_prefetch(address);
#endif
}

/// A team is the threads that share a row: a warp on a GPU, and elsewhere this one thread. Every lane must make each
/// call, and each gets the result. With `apart`, a power of two, only lanes a multiple of it apart are combined.
struct Solo {
  static constexpr unsigned size = 1;
  static constexpr unsigned longest_run = 16;  // Of columns, if several rows of them are to stay in registers.

  CAPSULE_HOST_DEVICE static unsigned lane() { return 0; }
  /// What a lane wrote before it, the others may read after it.
  CAPSULE_HOST_DEVICE static void sync() {}

  template <class T>
  CAPSULE_HOST_DEVICE static T sum(T value, unsigned /*apart*/ = 1) {
    return value;
  }
  template <class T>
  CAPSULE_HOST_DEVICE static T max(T value, unsigned /*apart*/ = 1) {
    return value;
  }
};

/// With AVX-512, which has twice the registers of AVX2, each twice as wide.
struct WideSolo : Solo {
  static constexpr unsigned longest_run = 64;
};

/// Returns what was there. Integers give the same sum in any order.
template <std::unsigned_integral T>
CAPSULE_HOST_DEVICE T atomic_add(T* target, T value) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, T>;
  return atomicAdd(reinterpret_cast<Word*>(target), value);
#else
  return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
#endif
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

// NOLINTNEXTLINE(readability-non-const-parameter): likewise.
CAPSULE_HOST_DEVICE inline void atomic_or(std::uint64_t* target, std::uint64_t bits) {
#ifdef __CUDA_ARCH__
  atomicOr(reinterpret_cast<unsigned long long*>(target), bits);
#else
  __atomic_fetch_or(target, bits, __ATOMIC_RELAXED);
#endif
}

}  // namespace capsule::detail
