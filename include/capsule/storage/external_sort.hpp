// Sorts any number of 64-bit or 128-bit keys in a fixed amount of memory.
//
// Keys are gathered into runs, which are radix-sorted and spilled. The merge works in batches: all keys up to the
// lowest end of the runs' windows are in memory, so they can be put in order together. A few runs are merged
// in rounds; many by a radix sort again, which unlike a heap uses every thread and costs the same for any number.
//
// Each key is written and read once, up to (memory / 16) * (memory / 64 KiB) keys: 250 billion in 512 MiB. Beyond
// that, runs are first merged into longer ones.
#pragma once

#include <algorithm>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/thread_pool.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/sorted_run.hpp>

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

/// On all threads: the keys are cut into ranges, and in each range the lists are merged two by two. A round costs a key
/// far less than a pass of a radix sort, but their number grows with the lists'.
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

template <class Key = SortKey>
class ExternalSorter {
 public:
  /// The least `memory`, beside one of the context's streams.
  static constexpr std::size_t least_bytes = 128_KiB;

  /// Takes at most `memory` from the arena, and less if few keys are `expected` (zero: unknown).
  ExternalSorter(Context& context, std::size_t memory, std::uint64_t expected)
      : context_{&context},
        memory_{memory - context.stream_bytes()},
        writer_{std::make_unique<RunWriter<Key>>(context)} {
    assert(memory >= least_bytes + context.stream_bytes());
    std::size_t run_keys = std::min(round_down(memory_ / 2, page_bytes) / sizeof(Key), longest_run_keys);
    if (expected != 0) run_keys = std::min(run_keys, std::max(expected, shortest_run_keys));
    keys_ = context.arena.allocate<Key>(run_keys);
    spare_ = context.arena.allocate<Key>(run_keys);
  }

  void push(Key key) {
    if (filled_ == keys_.size()) spill();
    keys_[filled_++] = key;
  }

  [[nodiscard]] std::uint64_t size() const { return spilled_ + filled_; }

  /// Shows `consume` every key, repeats included, in ascending batches. Call it once.
  template <std::invocable<std::span<const Key>> Consume>
  void drain(Consume consume) {
    spill();
    keys_ = {};
    spare_ = {};
    writer_->finish();
    writer_.reset();
    while (runs_.size() > most_runs()) lengthen_runs();
    merge(runs_, [&](std::span<const Key> keys) { consume(keys); });
    runs_.clear();
  }

 private:
  static constexpr std::size_t shortest_run_keys = std::size_t{1} << 16U;
  static constexpr std::size_t longest_run_keys = std::size_t{1} << 25U;  // Longer runs only sort more slowly.
  static constexpr std::size_t batch_keys = std::size_t{1} << 20U;        // About a last-level cache.
  static constexpr std::size_t most_runs_in_rounds = 64;
  static constexpr std::size_t page_keys = page_bytes / sizeof(Key);
  static constexpr std::size_t least_bytes_a_run = least_bytes / 2;

  [[nodiscard]] std::size_t most_runs() const { return memory_ / least_bytes_a_run; }

  void spill() {
    if (filled_ == 0) return;
    radix_sort(keys_.first(filled_), spare_.span(), context_->pool);
    writer_->append(keys_.first(filled_));
    runs_.push_back(writer_->end_run());
    spilled_ += std::exchange(filled_, 0);
  }

  // Merges no more runs than it takes for the rest to be merged at once.
  void lengthen_runs() {
    RunWriter<Key> writer{*context_};
    std::vector<Extent> longer;
    std::span<const Extent> rest = runs_;
    while (rest.size() > 1 && longer.size() + rest.size() > most_runs()) {
      const std::size_t count = std::min({rest.size(), most_runs(), longer.size() + rest.size() - most_runs() + 1});
      merge(rest.first(count), [&](std::span<const Key> keys) { writer.append(keys); });
      longer.push_back(writer.end_run());
      rest = rest.subspan(count);
    }
    writer.finish();
    longer.insert(longer.begin(), rest.begin(), rest.end());
    runs_ = std::move(longer);
  }

  void merge(std::span<const Extent> runs, FunctionRef<void(std::span<const Key>)> consume) const {
    if (runs.empty()) return;
    // Half of a run's share buffers its file. The other half is its window, and as much again in `batch` and `spare`.
    const std::size_t half_share = memory_ / runs.size() / 2;
    const std::size_t wanted_keys = std::min(batch_keys, spilled_) / runs.size() + 2 * page_keys;
    const std::size_t window_keys = round_down(std::min(half_share / 3 / sizeof(Key), wanted_keys), page_keys);
    const auto batch = context_->arena.allocate<Key>(window_keys * runs.size());
    const auto spare = context_->arena.allocate<Key>(batch.size());
    std::vector<RunReader<Key>> readers;
    readers.reserve(runs.size());
    for (const Extent& run : runs) {
      readers.emplace_back(run, std::min(half_share, context_->stream_bytes()), window_keys);
    }

    while (true) {
      context_->pool.run(readers.size(), [&](std::size_t i) { readers[i].refill(); });
      const std::vector<std::span<const Key>> lists = take_batch(readers);
      std::size_t size = 0;
      for (const auto list : lists) size += list.size();
      if (size == 0) return;
      const std::span<Key> keys = batch.first(size);
      if (lists.size() <= most_runs_in_rounds) {
        merge_lists<Key>(lists, keys, spare.span(), context_->pool);
      } else {
        auto next = keys.begin();
        for (const auto list : lists) next = std::ranges::copy(list, next).out;
        radix_sort(keys, spare.span(), context_->pool);
      }
      consume(keys);
    }
  }

  // Takes from each window the keys that no key still on disk comes before. They stay until it is refilled.
  static std::vector<std::span<const Key>> take_batch(std::span<RunReader<Key>> readers) {
    Key bound = ~Key{0};
    for (const RunReader<Key>& reader : readers) {
      if (reader.has_more_beyond_window()) bound = std::min(bound, reader.window().back());
    }
    std::vector<std::span<const Key>> lists;
    for (RunReader<Key>& reader : readers) {
      const auto window = reader.window();
      const std::span taken{window.begin(), std::ranges::upper_bound(window, bound)};
      if (!taken.empty()) lists.push_back(taken);
      reader.drop(taken.size());
    }
    return lists;
  }

  Context* context_;
  std::size_t memory_;
  std::unique_ptr<RunWriter<Key>> writer_;
  Buffer<Key> keys_;
  Buffer<Key> spare_;
  std::size_t filled_ = 0;
  std::uint64_t spilled_ = 0;
  std::vector<Extent> runs_;
};

}  // namespace capsule::detail
