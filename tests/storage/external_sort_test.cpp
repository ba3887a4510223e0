#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/storage/external_sort.hpp>

#include "support/scratch_folder.hpp"

namespace capsule::detail {
namespace {

using SortKeys = std::vector<SortKey>;

/// Keys that each take another path through the radix sort, the gap coding or the merge.
std::map<std::string, SortKeys> awkward_keys(std::size_t count) {
  std::mt19937_64 random{count};
  const auto keys_by = [&](const std::function<SortKey(std::size_t)>& key) {
    SortKeys keys(count);
    for (std::size_t i = 0; i < count; ++i) keys[i] = key(i);
    return keys;
  };
  return {{"all 64 bits", keys_by([&](auto) { return random(); })},
          {"gaps of every width", keys_by([&](auto i) { return random() >> (i % 64); })},
          {"a narrow band high up", keys_by([&](auto) { return (SortKey{1} << 50U) - 9'000 + random() % 20'000; })},
          {"the two extremes", keys_by([&](auto) { return SortKey{0} - random() % 2; })},
          {"all equal", keys_by([](auto) { return SortKey{7}; })},
          {"ascending", keys_by([](auto i) { return i; })},
          {"descending", keys_by([&](auto i) { return (count - i) * 1'000; })}};
}

/// Sorts within `memory`, checks the result, and gives the bytes written.
std::uint64_t check_external_sort(SortKeys keys, std::size_t memory, std::size_t threads) {
  const test::ScratchFolder folder;
  Context context{Budget{memory, false}, threads};
  context.scratch = folder.path();
  ExternalSorter sorter{context, memory, keys.size()};
  for (const SortKey key : keys) sorter.push(key);
  CHECK(sorter.size() == keys.size());
  SortKeys sorted;
  sorter.drain([&](std::span<const SortKey> batch) { sorted.insert(sorted.end(), batch.begin(), batch.end()); });
  std::ranges::sort(keys);
  CHECK((sorted == keys));
  CHECK(context.arena.available() == memory);
  CHECK(fs::is_empty(folder.path()));
  return context.bytes_written;
}

TEST_CASE("the radix sort agrees with std::sort") {
  ThreadPool pool{3};
  for (const std::size_t count : {0U, 1U, 127U, 128U, 5'000U, 150'001U}) {
    for (auto& named : awkward_keys(count)) {
      INFO(named.first, ", ", count, " keys");
      SortKeys expected = named.second;
      std::ranges::sort(expected);
      SortKeys spare(count);
      radix_sort<SortKey>(named.second, spare, pool);
      CHECK((named.second == expected));
    }
  }
}

TEST_CASE("the external sort agrees with std::sort, through one merge or many") {
  for (const std::size_t count : {0U, 1U, 100'003U}) {
    for (const auto& named : awkward_keys(count)) {
      INFO(named.first, ", ", count, " keys");
      check_external_sort(named.second, ExternalSorter<>::least_bytes + Context::smallest_stream_bytes, 1);
      check_external_sort(named.second, 300_KiB, 2);
      check_external_sort(named.second, 8_MiB, 3);
    }
  }
}

TEST_CASE("so many runs that they are merged by radix come out in order too" * doctest::test_suite("slow")) {
  const test::ScratchFolder folder;
  Context context{Budget{8_MiB, false}, 2};
  context.scratch = folder.path();
  ExternalSorter sorter{context, 8_MiB, 1};  // So its runs are as short as they may be.
  constexpr std::size_t count = 70 << 16;
  for (std::size_t i = 0; i < count; ++i) sorter.push(i * 1'000'003 % count);
  std::size_t next = 0;
  std::size_t wrong = 0;
  sorter.drain([&](std::span<const SortKey> batch) {
    for (const SortKey key : batch) wrong += key != next++ ? 1U : 0U;
  });
  CHECK(next == count);
  CHECK(wrong == 0);
}

TEST_CASE("wide keys are sorted by all their bits") {
  for (const auto& named : awkward_keys(30'001)) {
    INFO(named.first);
    const test::ScratchFolder folder;
    Context context{Budget{ExternalSorter<>::least_bytes + Context::smallest_stream_bytes, false}, 2};
    context.scratch = folder.path();
    ExternalSorter<WideKey> sorter{context, context.arena.limit(), 0};
    std::vector<WideKey> keys;
    for (const SortKey key : named.second)
      sorter.push(keys.emplace_back(WideKey{key} << 64U | keys.size() * 7919 % 1000));
    std::vector<WideKey> sorted;
    sorter.drain([&](std::span<const WideKey> batch) { sorted.insert(sorted.end(), batch.begin(), batch.end()); });
    std::ranges::sort(keys);
    CHECK((sorted == keys));
  }
}

TEST_CASE("the external sort writes a key once, in fewer bytes than it has") {
  std::mt19937_64 random{1};
  SortKeys keys(600'000);
  for (SortKey& key : keys) key = random() >> 30U;
  CHECK(check_external_sort(keys, 1_MiB, 2) < keys.size() * 4);
}

}  // namespace
}  // namespace capsule::detail
