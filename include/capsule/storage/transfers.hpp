// Reads and writes that go on beside the work. Their threads mostly sleep, so they get a core at once when the disk is
// done; a thread made for each transfer waits its turn behind the workers, and the disk with it.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace capsule::detail {

class Transfers {
  struct Job {
    std::function<void()> work;
    bool is_done = false;
    std::exception_ptr failure{};
  };

 public:
  /// Dropping it, or assigning to it, waits for a transfer that has begun, and calls off one that has not.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(Transfers& owner, std::shared_ptr<Job> job) : owner_{&owner}, job_{std::move(job)} {}
    Ticket(Ticket&&) = default;
    Ticket& operator=(Ticket other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(job_, other.job_);
      return *this;
    }
    ~Ticket() {
      if (job_) owner_->withdraw_or_await(job_);
    }

    /// Throws what the transfer threw, once. If no thread has begun it, the caller does it.
    void wait() {
      const std::shared_ptr<Job> job = std::move(job_);
      if (job && owner_->withdraw_or_await(job)) job->work();
      if (job && job->failure) std::rethrow_exception(job->failure);
    }

   private:
    Transfers* owner_ = nullptr;
    std::shared_ptr<Job> job_;
  };

  [[nodiscard]] Ticket start(std::function<void()> work) {
    auto job = std::make_shared<Job>(Job{std::move(work)});
    {
      const std::scoped_lock lock{mutex_};
      if (waiting_.size() >= idle_ && threads_.size() < most_threads)
        threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
      waiting_.push_back(job);
    }
    added_.notify_one();
    return {*this, std::move(job)};
  }

 private:
  static constexpr std::size_t most_threads = 6;  // Enough requests at once for a disk's full rate.

  /// True if it had not begun.
  bool withdraw_or_await(const std::shared_ptr<Job>& job) {
    std::unique_lock lock{mutex_};
    if (std::erase(waiting_, job) != 0) return true;
    ended_.wait(lock, [&] { return job->is_done; });
    return false;
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    for (++idle_; added_.wait(lock, stop, [&] { return !waiting_.empty(); }); ++idle_) {
      --idle_;
      const std::shared_ptr<Job> job = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      try {
        std::exchange(job->work, nullptr)();
      } catch (...) {
        job->failure = std::current_exception();
      }
      lock.lock();
      job->is_done = true;
      ended_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::condition_variable ended_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::size_t idle_ = 0;
  std::vector<std::jthread> threads_;  // Last, so that they stop before the rest is destroyed.
};

}  // namespace capsule::detail
