// The instructions that multiply bfloat16, each as a product of one packed block by another, and which of them this
// processor has. They are in assembly because GCC 12's intrinsics for AMX do not say what memory they touch.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <capsule/device/cpu/simd.hpp>

// NOLINTBEGIN(*-avoid-c-arrays, *-no-assembler)
namespace capsule::detail {

/// The portable one gives the others' results, but for the order of the sums, and is slower than float32.
enum class Bfloat16Unit : std::uint8_t { portable, avx512, amx };

namespace bfloat16 {

inline constexpr std::size_t side = 32;
inline constexpr std::size_t pairs_in_tile = 16;
inline constexpr std::size_t most_pairs = 128;

struct alignas(64) Left {
  std::uint32_t words[side][most_pairs];
};
struct alignas(64) Right {
  std::uint32_t words[most_pairs][side];
};
struct alignas(64) Sums {
  float values[side][side];
};

CAPSULE_BEGIN_KERNELS

/// Lines of the cache that will be wanted after a block. A processor drops most of a burst of prefetches, so the unit
/// asks for a few at each of its turns.
class LinesAhead {
 public:
  LinesAhead() {}  // NOLINT(*-member-init, *-use-equals-default): only what is added is read.

  void add(const float* values, std::size_t count) {
    for (std::size_t i = 0; i < count && size_ < most; i += 64 / sizeof(float)) lines_[size_++] = values + i;
  }

  [[gnu::always_inline]] void fetch(std::size_t turn) const {
    if (in_turn * (turn + 1) > size_) return;
#pragma GCC unroll 2
    for (std::size_t i = 0; i < in_turn; ++i) __builtin_prefetch(lines_[in_turn * turn + i], 0, 2);
  }

 private:
  static constexpr std::size_t most = 512;
  static constexpr std::size_t in_turn = 2;

  const float* lines_[most];
  std::size_t size_ = 0;
};

/// To each lane's sum, the products of the two halves of its word with those of one word on the left.
template <std::size_t Bytes>
struct PortableDot {
  using Vector = typename VectorOf<float, Bytes>::Type;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;

  static void add(Vector (&sums)[2], std::uint32_t left, const Words (&right)[2]) {
#pragma GCC unroll 2
    for (std::size_t v = 0; v < 2; ++v) {
      const Words high = right[v] & 0xFFFF0000U;
      const Words low = right[v] << 16U;
      Vector factors;
      std::memcpy(&factors, &high, Bytes);
      sums[v] += std::bit_cast<float>(left & 0xFFFF0000U) * factors;
      std::memcpy(&factors, &low, Bytes);
      sums[v] += std::bit_cast<float>(left << 16U) * factors;
    }
  }
};

template <std::size_t Bytes, class Dot>
void multiply_in_vectors(const Left& left, const Right& right, std::size_t pairs, const LinesAhead& ahead, Sums& out) {
  constexpr std::size_t lanes = Bytes / sizeof(float);
  constexpr std::size_t height = Bytes == 64 ? 8 : 4;
  for (std::size_t top = 0, turn = 0; top < side; top += height) {
    for (std::size_t first = 0; first < side; first += 2 * lanes) {
      typename Dot::Vector sums[height][2] = {};
      for (std::size_t pair = 0; pair < pairs; ++pair) {
        ahead.fetch(turn++);
        typename Dot::Words columns[2];
        std::memcpy(&columns[0], &right.words[pair][first], Bytes);
        std::memcpy(&columns[1], &right.words[pair][first + lanes], Bytes);
#pragma GCC unroll 8
        for (std::size_t i = 0; i < height; ++i) Dot::add(sums[i], left.words[top + i][pair], columns);
      }
#pragma GCC unroll 16
      for (std::size_t v = 0; v < 2 * height; ++v)
        std::memcpy(&out.values[top + v / 2][first + v % 2 * lanes], &sums[v / 2][v % 2], Bytes);
    }
  }
}

CAPSULE_END_KERNELS

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)

struct Avx512Dot : PortableDot<64> {
  // The word is spread here, since GCC does that lane by lane in a function that is not marked for AVX-512.
  [[gnu::target("avx512f")]] static void add(Vector (&sums)[2], std::uint32_t left, const Words (&right)[2]) {
    const Words spread = Words{} + left;
    sums[0] = dot(sums[0], spread, right[0]);
    sums[1] = dot(sums[1], spread, right[1]);
  }

  [[gnu::target("avx512f")]] static Vector dot(Vector sum, Words left, Words right) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
  }
};

/// Tiles 0 to 3 are the quarters of the sums, 4 and 5 the halves of the left side, 6 and 7 those of the right.
inline void multiply_in_tiles(const Left& left, const Right& right, std::size_t pairs, Sums& out) {
  constexpr std::size_t half = side / 2;
  asm volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" : :);
  for (std::size_t pair = 0; pair < pairs; pair += pairs_in_tile) {
    asm volatile(
        "tileloadd (%0,%4), %%tmm4; tileloadd (%2,%5), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0\n"
        "tileloadd (%3,%5), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1\n"
        "tileloadd (%1,%4), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3"
        :
        : "r"(&left.words[0][pair]), "r"(&left.words[half][pair]), "r"(&right.words[pair][0]),
          "r"(&right.words[pair][half]), "r"(sizeof left.words[0]), "r"(sizeof right.words[0])
        : "memory");
  }
  asm volatile(
      "tilestored %%tmm0, (%0,%2); tilestored %%tmm1, 64(%0,%2)\n"
      "tilestored %%tmm2, (%1,%2); tilestored %%tmm3, 64(%1,%2)"
      :
      : "r"(&out.values[0][0]), "r"(&out.values[half][0]), "r"(sizeof out.values[0])
      : "memory");
}

/// Gives this thread eight tiles of 16 rows by 64 bytes, for as long as it lives, if the unit is AMX.
class TileState {
 public:
  explicit TileState(Bfloat16Unit unit) : is_held_{unit == Bfloat16Unit::amx} {
    static constexpr struct alignas(64) {
      std::uint8_t palette[16];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    } shapes{{1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    if (is_held_) asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  TileState(const TileState&) = delete;
  TileState& operator=(const TileState&) = delete;
  ~TileState() {
    if (is_held_) asm volatile("tilerelease");
  }

 private:
  bool is_held_;
};

/// Linux lets a process use tiles only once it has asked, since they make every signal's frame larger.
inline bool has_unit(Bfloat16Unit unit) {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;
  const auto has = [](unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4] = {};
    __get_cpuid_count(7, subleaf, &words[0], &words[1], &words[2], &words[3]);
    return (words[word] >> bit & 1U) != 0;
  };
  if (unit == Bfloat16Unit::portable) return true;
  if (best_vector_unit() != VectorUnit::avx512) return false;
  if (unit == Bfloat16Unit::avx512) return has(1, 0, 5);
  return has(0, 3, 22) && has(0, 3, 24) && ::syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

/// Intel splits the AVX-512 instruction into several, which together are no faster than those for float32.
inline bool is_fast(Bfloat16Unit unit) {
  return unit == Bfloat16Unit::amx || (unit == Bfloat16Unit::avx512 && __builtin_cpu_is("amd"));
}

#else

struct TileState {
  Bfloat16Unit unit;
};

inline bool has_unit(Bfloat16Unit unit) { return unit == Bfloat16Unit::portable; }
inline bool is_fast(Bfloat16Unit /*unit*/) { return false; }

#endif

/// After the `pairs`, zeros fill the last tile.
template <std::size_t Bytes>
[[gnu::always_inline]] inline void multiply([[maybe_unused]] Bfloat16Unit unit, const Left& left, const Right& right,
                                            std::size_t pairs, const LinesAhead& ahead, Sums& out) {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  if constexpr (Bytes == 64) {
    if (unit == Bfloat16Unit::amx) return multiply_in_tiles(left, right, pairs, out);
    if (unit == Bfloat16Unit::avx512) return multiply_in_vectors<Bytes, Avx512Dot>(left, right, pairs, ahead, out);
  }
#endif
  multiply_in_vectors<Bytes, PortableDot<Bytes>>(left, right, pairs, ahead, out);
}

}  // namespace bfloat16

inline Bfloat16Unit best_bfloat16_unit() {
  static const Bfloat16Unit unit = bfloat16::has_unit(Bfloat16Unit::amx)      ? Bfloat16Unit::amx
                                   : bfloat16::has_unit(Bfloat16Unit::avx512) ? Bfloat16Unit::avx512
                                                                              : Bfloat16Unit::portable;
  return unit;
}

}  // namespace capsule::detail
// NOLINTEND(*-avoid-c-arrays, *-no-assembler)
