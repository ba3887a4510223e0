// Work on a thread of its own, as with std::async, which is compiled anew for each lambda.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

namespace capsule::detail {

/// Destroying it, or assigning to it, waits for the work.
class Background {
 public:
  Background() = default;
  explicit Background(std::function<void()> work)
      : failure_{std::make_shared<std::exception_ptr>()}, thread_{[work = std::move(work), failure = failure_] {
          try {
            work();
          } catch (...) {
            *failure = std::current_exception();
          }
        }} {}

  /// Throws what the work threw, once.
  void wait() {
    if (!thread_.joinable()) return;
    thread_.join();
    if (*failure_) std::rethrow_exception(*failure_);
  }

 private:
  std::shared_ptr<std::exception_ptr> failure_;
  std::jthread thread_;
};

}  // namespace capsule::detail
