// Fork-join on a fixed set of threads. The caller always works on its own loop, and idle workers join any loop that
// has tasks left, so several pipeline stages can share one pool and none waits for another.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>

namespace capsule::detail {

class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(std::size_t threads) {
    for (std::size_t i = 1; i < threads; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
    }
  }

  [[nodiscard]] std::size_t threads() const { return workers_.size() + 1; }

  /// Calls `task(i)` for each i in [0, count). The first exception reaches the caller.
  [[gnu::noinline]] void run(std::size_t count, FunctionRef<void(std::size_t)> task) {
    if (count > 1 && !workers_.empty()) return run_beside(count, task, [] {});
    for (std::size_t i = 0; i < count; ++i) task(i);
  }

  /// As run(), but the caller first does `own`, while the workers begin on the tasks.
  void run_beside(std::size_t count, FunctionRef<void(std::size_t)> task, FunctionRef<void()> own) {
    Loop loop{.task = task, .count = count};
    {
      const std::scoped_lock lock{mutex_};
      open_.push_back(&loop);
      has_open_ = true;
    }
    opened_.notify_all();
    work_on(loop, own);
    linger_until([&] { return loop.helpers == 0; });
    std::unique_lock lock{mutex_};
    left_.wait(lock, [&] { return loop.helpers == 0; });
    if (loop.failure) std::rethrow_exception(loop.failure);
  }

  /// Calls `body(begin, end)` on consecutive ranges of `grain` indices. The cuts do not depend on the thread count.
  [[gnu::noinline]] void run_ranges(std::size_t count, std::size_t grain,
                                    FunctionRef<void(std::size_t, std::size_t)> body) {
    run(divide_up(count, grain), [&](std::size_t i) { body(i * grain, std::min(count, (i + 1) * grain)); });
  }

  /// For each i in [0, count): `prepare(worker, i)` on one of so many `workers`, and then on the same `commit(worker,
  /// i)`, alone and in the order of i. So neither what is committed nor the first exception depends on the workers.
  void run_in_order(std::size_t count, std::size_t workers, FunctionRef<void(std::size_t, std::size_t)> prepare,
                    FunctionRef<void(std::size_t, std::size_t)> commit) {
    std::atomic<std::size_t> next = 0;
    std::size_t committed = 0;
    std::exception_ptr failure;
    std::mutex mutex;
    std::condition_variable moved;
    run(workers, [&](std::size_t worker) {
      for (std::size_t i = next++; i < count; i = next++) {
        const std::exception_ptr own = failure_of([&] { prepare(worker, i); });
        std::unique_lock lock{mutex};
        moved.wait(lock, [&] { return committed == i; });
        if (!failure) failure = own ? own : failure_of([&] { commit(worker, i); });
        if (failure) next = count;
        ++committed;
        moved.notify_all();
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

 private:
  static std::exception_ptr failure_of(FunctionRef<void()> work) {
    try {
      work();
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  struct Loop {
    FunctionRef<void(std::size_t)> task;
    std::size_t count = 0;
    std::atomic<std::size_t> next = 0;
    std::atomic<std::size_t> helpers = 0;
    std::exception_ptr failure{};
  };

  // Loops follow each other within microseconds, and waking a sleeping thread takes longer than that.
  template <class Condition>
  static void linger_until(Condition met) {
    for (int turn = 0; turn < 200 && !met(); ++turn) std::this_thread::yield();
  }

  void work_on(Loop& loop, FunctionRef<void()> first) {
    std::exception_ptr failure = failure_of([&] {
      first();
      for (std::size_t i = loop.next++; i < loop.count; i = loop.next++) loop.task(i);
    });
    if (failure) loop.next = loop.count;
    const std::scoped_lock lock{mutex_};
    if (!loop.failure) loop.failure = std::move(failure);
    std::erase(open_, &loop);
    has_open_ = !open_.empty();
  }

  void serve(const std::stop_token& stop) {
    while (true) {
      linger_until([&] { return has_open_.load(); });
      std::unique_lock lock{mutex_};
      if (!opened_.wait(lock, stop, [&] { return !open_.empty(); })) return;
      Loop& loop = *open_.front();
      ++loop.helpers;
      lock.unlock();
      work_on(loop, [] {});
      lock.lock();
      if (--loop.helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any opened_;
  std::condition_variable left_;
  std::vector<Loop*> open_;
  std::atomic<bool> has_open_ = false;
  std::vector<std::jthread> workers_;  // Last, so that they stop before the rest is destroyed.
};

}  // namespace capsule::detail
