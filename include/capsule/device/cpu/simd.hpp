// One loop body, compiled for each vector unit and picked at run time, so that users need no -march flag.
// (target_clones would do the same, but it crashes under ThreadSanitizer and is refused on templates by Clang.)
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Around all that a vectorised body calls. Clang's `flatten` goes only one call deep, and what it leaves is compiled
// for the narrowest unit.
#ifdef __clang__
#define CAPSULE_BEGIN_KERNELS _Pragma("clang attribute push(__attribute__((always_inline)), apply_to = function)")
#define CAPSULE_END_KERNELS _Pragma("clang attribute pop")
#else
#define CAPSULE_BEGIN_KERNELS
#define CAPSULE_END_KERNELS
#endif

namespace capsule::detail {

enum class VectorUnit : std::uint8_t { portable, avx2, avx512 };

template <std::size_t Bytes>
using VectorBytes = std::integral_constant<std::size_t, Bytes>;

template <class T, std::size_t Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class Body>
[[gnu::flatten]] void on_portable(const Body& body) {
  body(VectorBytes<16>{});
}

#ifdef __x86_64__

template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void on_avx2(const Body& body) {
  body(VectorBytes<32>{});
}

template <class Body>
[[gnu::target("avx2,fma,avx512f,avx512dq,avx512vl"), gnu::flatten]] void on_avx512(const Body& body) {
  body(VectorBytes<64>{});
}

inline VectorUnit best_vector_unit() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return VectorUnit::portable;
  const bool wide = __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? VectorUnit::avx512 : VectorUnit::avx2;
}

#else

inline VectorUnit best_vector_unit() { return VectorUnit::portable; }

#endif

/// Calls `body(VectorBytes<N>)`, with all that it calls inlined and compiled for `unit`.
template <class Body>
void vectorised([[maybe_unused]] VectorUnit unit, const Body& body) {
#ifdef __x86_64__
  if (unit == VectorUnit::avx512) return on_avx512(body);
  if (unit == VectorUnit::avx2) return on_avx2(body);
#endif
  on_portable(body);
}

CAPSULE_BEGIN_KERNELS

/// The start of a row that will soon be read; the hardware follows a long one by itself. GCC drops a call that only
/// prefetches, as having no effect, unless it is inlined first.
template <class T>
[[gnu::always_inline]] inline void prefetch(const T* row, std::size_t count) {
  for (std::size_t i = 0; i < count && i * sizeof(T) < 512; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
}

/// A short row goes in moves of a known size, the last of which overlaps. A call of memmove would cost more than they
/// do.
template <class In, class Out>
[[gnu::always_inline]] inline void copy_row(const In* from, std::size_t count, Out* to) {
  constexpr std::size_t move = 8;
  if constexpr (std::is_same_v<In, Out>) {
    if (count >= move && count <= 16 * move) {
      std::memcpy(to, from, move * sizeof(In));
      for (std::size_t i = move; i < count; i += move) {
        const std::size_t first = std::min(i, count - move);
        std::memcpy(to + first, from + first, move * sizeof(In));
      }
      return;
    }
  }
  std::copy_n(from, count, to);
}

/// A functor whose reads are scattered may say where those of an index, or a row, lie: `scattered(i)` gives a span.
template <class Function>
[[gnu::always_inline]] inline void look_ahead(const Function& function, std::size_t now, std::size_t end) {
  constexpr std::size_t distance = 8;
  if constexpr (requires { function.scattered(now); }) {
    const auto later = function.scattered(std::min(now + distance, end - 1));
    prefetch(later.data(), later.size());
  }
}

/// Calls `function(i)` for each i in [begin, end); the calls must be independent. GCC at -O2 vectorises a loop only
/// if it needs no remainder and no check for aliasing, hence the whole blocks and the pragma.
template <class Function>
void independent_loop(std::size_t begin, std::size_t end, const Function& function) {
  constexpr std::size_t block = 16;
  const std::size_t whole = (end - begin) / block * block;
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC ivdep
#endif
  for (std::size_t i = 0; i < whole; ++i) function(begin + i);
  for (std::size_t i = begin + whole; i < end; ++i) function(i);
}

CAPSULE_END_KERNELS
}  // namespace capsule::detail
