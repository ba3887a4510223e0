// A parallel radix sort of 64-bit keys. One pass on the leading digit cuts the keys into buckets that fit a core's
// cache; each bucket is then finished there, from its last digit up. Only the bits in which keys differ cost time.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/core/thread_pool.hpp>

namespace capsule::detail {

using SortKey = std::uint64_t;

/// Some bits of a key's distance from the lowest key.
struct Digit {
  static constexpr std::size_t most_bits = 11;
  using Counts = std::array<std::uint32_t, std::size_t{1} << most_bits>;

  SortKey lowest = 0;
  std::size_t shift = 0;
  std::size_t bits = 0;

  [[nodiscard]] std::size_t values() const { return std::size_t{1} << bits; }
  std::size_t operator()(SortKey key) const { return ((key - lowest) >> shift) & (values() - 1); }
};

inline void count_digits(std::span<const SortKey> keys, Digit digit, Digit::Counts& counts) {
  std::fill_n(counts.begin(), digit.values(), 0);
  for (const SortKey key : keys) ++counts[digit(key)];
}

inline void scatter_by_digit(std::span<const SortKey> keys, Digit digit, Digit::Counts& places, std::span<SortKey> to) {
  for (const SortKey key : keys) to[places[digit(key)]++] = key;
}

/// Sorts `from` into `to` by the last `bits` bits of each key's distance from `lowest`.
inline void sort_bucket(std::span<SortKey> from, std::span<SortKey> to, SortKey lowest, std::size_t bits) {
  constexpr std::size_t worth_counting = 128;
  const std::span<SortKey> result = to;
  if (from.size() < worth_counting) {
    std::ranges::sort(from);
  } else if (bits != 0) {
    const std::size_t digit_bits = divide_up(bits, divide_up(bits, Digit::most_bits));
    Digit::Counts places{};
    for (Digit digit{lowest, 0, digit_bits}; digit.shift < bits; digit.shift += digit_bits) {
      count_digits(from, digit, places);
      std::exclusive_scan(places.begin(), places.begin() + digit.values(), places.begin(), 0U);
      scatter_by_digit(from, digit, places, to);
      std::swap(from, to);
    }
  }
  if (from.data() != result.data()) std::ranges::copy(from, result.begin());
}

/// Sorts fewer than 2^32 `keys` in place, and overwrites as many of `spare`.
inline void radix_sort(std::span<SortKey> keys, std::span<SortKey> spare, ThreadPool& pool) {
  assert(keys.size() <= std::numeric_limits<std::uint32_t>::max() && spare.size() >= keys.size());
  constexpr std::size_t bucket_keys = 8192;
  if (keys.empty()) return;
  const std::size_t share_keys = std::max(divide_up(keys.size(), pool.threads()), 8 * bucket_keys);
  const std::size_t shares = divide_up(keys.size(), share_keys);
  const auto share = [&](std::size_t i) {
    return keys.subspan(i * share_keys, std::min(share_keys, keys.size() - i * share_keys));
  };

  std::vector<SortKey> lows(shares);
  std::vector<SortKey> highs(shares);
  pool.run(shares, [&](std::size_t i) {
    SortKey low = keys.front();
    SortKey high = low;
    for (const SortKey key : share(i)) {
      low = std::min(low, key);
      high = std::max(high, key);
    }
    lows[i] = low;
    highs[i] = high;
  });
  const SortKey lowest = std::ranges::min(lows);
  const auto bits_of = [](std::uint64_t number) { return 64 - static_cast<std::size_t>(std::countl_zero(number)); };
  const std::size_t bits = bits_of(std::ranges::max(highs) - lowest);
  const std::size_t leading_bits = std::min({bits, Digit::most_bits, bits_of(divide_up(keys.size(), bucket_keys))});
  const Digit leading{lowest, bits - leading_bits, leading_bits};

  std::vector<Digit::Counts> places(shares);
  pool.run(shares, [&](std::size_t i) { count_digits(share(i), leading, places[i]); });
  std::uint32_t place = 0;
  for (std::size_t value = 0; value < leading.values(); ++value) {
    for (Digit::Counts& counts : places) place += std::exchange(counts[value], place);
  }
  pool.run(shares, [&](std::size_t i) { scatter_by_digit(share(i), leading, places[i], spare); });

  const Digit::Counts& ends = places.back();
  pool.run(leading.values(), [&](std::size_t value) {
    const std::size_t begin = value == 0 ? 0 : ends[value - 1];
    const std::size_t size = ends[value] - begin;
    sort_bucket(spare.subspan(begin, size), keys.subspan(begin, size), lowest, leading.shift);
  });
}

}  // namespace capsule::detail
