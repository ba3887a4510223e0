// The two things that a pipeline stage waits on: a bounded queue, and a pool of reusable buffers.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>

namespace capsule::detail {

inline void wait_or_cancel(std::condition_variable_any& changed, std::unique_lock<std::mutex>& lock,
                           const std::stop_token& stop, FunctionRef<bool()> ready) {
  if (!changed.wait(lock, stop, ready)) throw Cancelled{};
}

/// Both ends throw Cancelled once `stop` is triggered.
template <class T>
class Channel {
 public:
  void push(T item, std::size_t capacity, const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    wait_or_cancel(changed_, lock, stop, [&] { return items_.size() < capacity; });
    if (stop.stop_requested()) throw Cancelled{};
    items_.push_back(std::move(item));
    changed_.notify_all();
  }

  /// Empty once the channel is closed and drained.
  std::optional<T> pop(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    wait_or_cancel(changed_, lock, stop, [&] { return !items_.empty() || closed_; });
    if (stop.stop_requested()) throw Cancelled{};
    if (items_.empty()) return std::nullopt;
    std::optional<T> item{std::move(items_.front())};
    items_.pop_front();
    changed_.notify_all();
    return item;
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<T> items_;
  bool closed_ = false;
};

/// Lends out a fixed set of objects. One comes back when the last copy of its pointer goes, even after the pool has.
/// The longest idle goes out first: a device is likeliest to have finished with it.
template <class T>
class Pool {
 public:
  void add(T item) { shelf_->idle.push_back(&shelf_->all.emplace_back(std::move(item))); }

  std::shared_ptr<T> borrow(const std::stop_token& stop) {
    T* item = nullptr;
    {
      std::unique_lock lock{shelf_->mutex};
      wait_or_cancel(shelf_->returned, lock, stop, [&] { return !shelf_->idle.empty(); });
      item = shelf_->idle.front();
      shelf_->idle.erase(shelf_->idle.begin());
    }
    return {item, [shelf = shelf_](T* used) {
              const std::scoped_lock lock{shelf->mutex};
              shelf->idle.push_back(used);
              shelf->returned.notify_all();
            }};
  }

  /// Waits until nothing is on loan, then shows every object to `visit`.
  template <class Visit>
  void when_all_returned(const std::stop_token& stop, Visit visit) {
    std::unique_lock lock{shelf_->mutex};
    wait_or_cancel(shelf_->returned, lock, stop, [&] { return shelf_->idle.size() == shelf_->all.size(); });
    for (T* item : shelf_->idle) visit(*item);
  }

 private:
  struct Shelf {
    std::mutex mutex;
    std::condition_variable_any returned;
    std::list<T> all;
    std::vector<T*> idle;
  };
  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace capsule::detail
