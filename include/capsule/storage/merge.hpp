// Merges a few ascending lists of keys on all threads: the keys are cut into ranges, and in each range the lists are
// merged two by two. A round costs a key far less than a pass of a radix sort, but their number grows with the lists'.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/core/thread_pool.hpp>
#include <capsule/storage/radix_sort.hpp>

namespace capsule::detail {

/// From both ends at once and with no branch, since each step waits for the one before it and would be mispredicted.
template <class Key>
void merge_two(std::span<const Key> left, std::span<const Key> right, Key* out) {
  Key* out_end = out + left.size() + right.size();
  const Key* a = left.data();
  const Key* b = right.data();
  const Key* a_end = a + left.size();
  const Key* b_end = b + right.size();
  for (std::ptrdiff_t steps = 0; (steps = std::min(a_end - a, b_end - b) / 2) != 0;) {
    while (steps-- != 0) {
      const std::ptrdiff_t first_is_b = *b < *a ? 1 : 0;
      *out++ = std::min(*a, *b);
      a += 1 - first_is_b;
      b += first_is_b;
      const std::ptrdiff_t last_is_a = b_end[-1] < a_end[-1] ? 1 : 0;
      *--out_end = std::max(a_end[-1], b_end[-1]);
      a_end -= last_is_a;
      b_end -= 1 - last_is_a;
    }
  }
  std::merge(a, a_end, b, b_end, out);
}

/// `out` and `spare` have room for all the keys.
template <class Key>
void merge_in_rounds(std::vector<std::span<const Key>> lists, Key* out, Key* spare) {
  const std::size_t rounds = std::max<std::size_t>(bits_of(lists.size() - 1), 1);
  if (rounds % 2 == 0) std::swap(out, spare);
  for (std::size_t round = 0; round < rounds; ++round, std::swap(out, spare)) {
    lists.resize(round_up(lists.size(), 2));
    Key* to = out;
    for (std::size_t pair = 0; pair < lists.size() / 2; ++pair) {
      const std::size_t size = lists[2 * pair].size() + lists[2 * pair + 1].size();
      merge_two(lists[2 * pair], lists[2 * pair + 1], to);
      lists[pair] = {std::exchange(to, to + size), size};
    }
    lists.resize(lists.size() / 2);
  }
}

template <class Key>
void merge_lists(std::span<const std::span<const Key>> lists, std::span<Key> out, std::span<Key> spare,
                 ThreadPool& pool) {
  constexpr std::size_t range_keys = 32'768;  // With their copy, they stay in a core's cache.
  const std::span<const Key> longest = *std::ranges::max_element(lists, {}, &std::span<const Key>::size);
  const std::size_t ranges = divide_up(out.size(), range_keys);
  pool.run(ranges, [&](std::size_t range) {
    std::vector<std::span<const Key>> parts;
    std::size_t before = 0;
    for (const std::span<const Key> list : lists) {
      const auto cut = [&](std::size_t at) {
        return at == 0        ? list.begin()
               : at == ranges ? list.end()
                              : std::ranges::lower_bound(list, longest[longest.size() * at / ranges]);
      };
      before += static_cast<std::size_t>(parts.emplace_back(cut(range), cut(range + 1)).data() - list.data());
    }
    merge_in_rounds(std::move(parts), out.data() + before, spare.data() + before);
  });
}

}  // namespace capsule::detail
