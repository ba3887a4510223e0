// A parallel radix sort of unsigned keys. One pass on the leading digit cuts the keys into buckets that fit a core's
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
/// For a key that carries a value with it.
__extension__ using WideKey = unsigned __int128;

constexpr std::size_t bits_of(SortKey number) { return 64 - static_cast<std::size_t>(std::countl_zero(number)); }

constexpr std::size_t bits_of(WideKey number) {
  const auto high = static_cast<SortKey>(number >> 64U);
  return high != 0 ? 64 + bits_of(high) : bits_of(static_cast<SortKey>(number));
}

inline constexpr std::size_t most_digit_bits = 11;
using DigitCounts = std::array<std::uint32_t, std::size_t{1} << most_digit_bits>;

/// Some bits of a key's distance from the lowest key.
template <class Key>
struct Digit {
  Key lowest = 0;
  std::size_t shift = 0;
  std::size_t bits = 0;

  [[nodiscard]] std::size_t values() const { return std::size_t{1} << bits; }
  std::size_t operator()(Key key) const { return static_cast<std::size_t>((key - lowest) >> shift) & (values() - 1); }
};

template <class Key>
void count_digits(std::span<Key> keys, Digit<Key> digit, DigitCounts& counts) {
  std::fill_n(counts.begin(), digit.values(), 0);
  for (const Key key : keys) ++counts[digit(key)];
}

template <class Key>
void scatter_by_digit(std::span<Key> keys, Digit<Key> digit, DigitCounts& places, std::span<Key> to) {
  for (const Key key : keys) to[places[digit(key)]++] = key;
}

/// Sorts `from` into `to` by the last `bits` bits of each key's distance from `lowest`.
template <class Key>
void sort_bucket(std::span<Key> from, std::span<Key> to, Key lowest, std::size_t bits) {
  constexpr std::size_t worth_counting = 128;
  const std::span<Key> result = to;
  if (from.size() < worth_counting) {
    std::ranges::sort(from);
  } else if (bits != 0) {
    const std::size_t digit_bits = divide_up(bits, divide_up(bits, most_digit_bits));
    DigitCounts places{};
    for (Digit<Key> digit{lowest, 0, digit_bits}; digit.shift < bits; digit.shift += digit_bits) {
      count_digits(from, digit, places);
      std::exclusive_scan(places.begin(), places.begin() + digit.values(), places.begin(), 0U);
      scatter_by_digit(from, digit, places, to);
      std::swap(from, to);
    }
  }
  if (from.data() != result.data()) std::ranges::copy(from, result.begin());
}

/// Sorts fewer than 2^32 `keys` in place, and overwrites as many of `spare`.
template <class Key>
void radix_sort(std::span<Key> keys, std::span<Key> spare, ThreadPool& pool) {
  assert(keys.size() <= std::numeric_limits<std::uint32_t>::max() && spare.size() >= keys.size());
  constexpr std::size_t bucket_keys = 8192;
  if (keys.empty()) return;
  const std::size_t share_keys = std::max(divide_up(keys.size(), pool.threads()), 8 * bucket_keys);
  const std::size_t shares = divide_up(keys.size(), share_keys);
  const auto share = [&](std::size_t i) {
    return keys.subspan(i * share_keys, std::min(share_keys, keys.size() - i * share_keys));
  };

  std::vector<Key> lows(shares);
  std::vector<Key> highs(shares);
  pool.run(shares, [&](std::size_t i) {
    Key low = keys.front();
    Key high = low;
    for (const Key key : share(i)) {
      low = std::min(low, key);
      high = std::max(high, key);
    }
    lows[i] = low;
    highs[i] = high;
  });
  const Key lowest = std::ranges::min(lows);
  const std::size_t bits = bits_of(std::ranges::max(highs) - lowest);
  const std::size_t leading_bits = std::min({bits, most_digit_bits, bits_of(divide_up(keys.size(), bucket_keys))});
  const Digit<Key> leading{lowest, bits - leading_bits, leading_bits};

  std::vector<DigitCounts> places(shares);
  pool.run(shares, [&](std::size_t i) { count_digits(share(i), leading, places[i]); });
  std::uint32_t place = 0;
  for (std::size_t value = 0; value < leading.values(); ++value) {
    for (DigitCounts& counts : places) place += std::exchange(counts[value], place);
  }
  pool.run(shares, [&](std::size_t i) { scatter_by_digit(share(i), leading, places[i], spare); });

  const DigitCounts& ends = places.back();
  pool.run(leading.values(), [&](std::size_t value) {
    const std::size_t begin = value == 0 ? 0 : ends[value - 1];
    const std::size_t size = ends[value] - begin;
    sort_bucket(spare.subspan(begin, size), keys.subspan(begin, size), lowest, leading.shift);
  });
}

}  // namespace capsule::detail
