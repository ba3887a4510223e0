#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <latch>
#include <ranges>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/background.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/thread_pool.hpp>

namespace capsule::test {
namespace {

using detail::ThreadPool;

bool runs_each_task_once(ThreadPool& pool, std::size_t count) {
  std::vector<int> runs(count);
  pool.run(count, [&](std::size_t i) { ++runs.at(i); });
  return std::ranges::all_of(runs, [](int times) { return times == 1; });
}

TEST_CASE("a pool runs each task once, and cuts ranges alike, whatever its size") {
  for (const std::size_t threads : {1U, 2U, 5U}) {
    ThreadPool pool{threads};
    CHECK(pool.threads() == threads);
    for (const std::size_t count : {0U, 1U, 2U, 1000U}) CHECK(runs_each_task_once(pool, count));

    std::vector<std::pair<std::size_t, std::size_t>> ranges(3);
    pool.run_ranges(10, 4, [&](std::size_t begin, std::size_t end) { ranges.at(begin / 4) = {begin, end}; });
    CHECK(ranges == decltype(ranges){{0, 4}, {4, 8}, {8, 10}});
  }
}

TEST_CASE("all of a pool's threads join a loop") {
  ThreadPool pool{4};
  std::latch all_here{4};
  pool.run(4, [&](std::size_t) { all_here.arrive_and_wait(); });
  CHECK(all_here.try_wait());
}

TEST_CASE("several callers share a pool, and a task may start a loop of its own") {
  ThreadPool pool{3};
  std::atomic<int> right = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread{[&] { pool.run(25, [&](std::size_t i) { right += runs_each_task_once(pool, i) ? 1 : 0; }); }};
  }
  callers.clear();
  CHECK(right == 100);
}

TEST_CASE("a task's exception reaches the caller once the others have ended, and the pool goes on") {
  ThreadPool pool{3};
  const std::thread::id caller = std::this_thread::get_id();
  for (const bool on_caller : {true, false}) {
    std::latch all_here{3};
    std::atomic<int> ended = 0;
    const auto task = [&](std::size_t) {
      all_here.arrive_and_wait();
      ++ended;
      if ((std::this_thread::get_id() == caller) == on_caller) throw std::range_error{"a task failed"};
    };
    CHECK_THROWS_AS(pool.run(3, task), std::range_error);
    CHECK(ended == 3);
    CHECK(runs_each_task_once(pool, 100));
  }
}

TEST_CASE("atomic_min keeps the least of many threads' values") {
  ThreadPool pool{4};
  std::uint32_t least = 1'000'000;
  pool.run(10'000,
           [&](std::size_t i) { detail::atomic_min(&least, static_cast<std::uint32_t>(3 + (i + 1) * 37 % 10'000)); });
  CHECK(least == 3);
}

TEST_CASE("the caller's own work runs on its thread beside the tasks, and its failure reaches it") {
  for (const std::size_t threads : {1U, 3U}) {
    ThreadPool pool{threads};
    std::atomic<int> done = 0;
    std::thread::id worked_on;
    pool.run_beside(
        100, [&](std::size_t) { ++done; },
        [&] {
          worked_on = std::this_thread::get_id();
          pool.run(10, [&](std::size_t) { ++done; });
        });
    CHECK(done == 110);
    CHECK((worked_on == std::this_thread::get_id()));
    CHECK_THROWS_AS(pool.run_beside(100, [](std::size_t) {}, [] { throw std::bad_alloc{}; }), std::bad_alloc);
  }
}

TEST_CASE("work in the background is waited for, and its failure is thrown once") {
  int done = 0;
  detail::Background work{[&] { ++done; }};
  work = detail::Background{[] { throw std::out_of_range{"late"}; }};
  CHECK(done == 1);
  CHECK_THROWS_AS(work.wait(), std::out_of_range);
  CHECK_NOTHROW(work.wait());
}

TEST_CASE("work that is prepared side by side is committed in order, up to the first that fails") {
  for (const std::size_t threads : {1U, 2U, 5U}) {
    ThreadPool pool{threads};
    for (const std::size_t failing : {0U, 77U, 200U}) {
      std::vector<std::size_t> prepared(3);
      std::vector<std::size_t> committed;
      const auto prepare = [&](std::size_t worker, std::size_t i) {
        if (i >= failing) throw std::runtime_error{std::to_string(i)};
        prepared[worker] = i;
      };
      std::string failure = "200";
      try {
        pool.run_in_order(200, 3, prepare,
                          [&](std::size_t worker, std::size_t) { committed.push_back(prepared[worker]); });
      } catch (const std::runtime_error& error) {
        failure = error.what();
      }
      CHECK(failure == std::to_string(failing));
      CHECK(std::ranges::equal(committed, std::views::iota(std::size_t{0}, failing)));
    }
  }
}

}  // namespace
}  // namespace capsule::test
