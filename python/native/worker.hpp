// Python handles signals only on its main thread, and a notebook shows only what that thread prints. So the library
// works on another, while the caller's watches for Ctrl-C and makes the calls into Python that the work asks for.
#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

#include <nanobind/nanobind.h>

namespace capsule::python {

namespace nb = nanobind;

/// Once it has been stopped, it stays so.
class Worker {
 public:
  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }
  void request_stop() { stop_.request_stop(); }

  /// Ctrl-C, or an exception in a call, stops the work, and is raised once that has ended.
  void run(const std::function<void()>& work) {
    std::exception_ptr of_python;
    std::exception_ptr of_work;
    const auto in_python = [&, this](const std::function<void()>& call) {
      try {
        call();
      } catch (...) {
        if (!of_python) of_python = std::current_exception();
        stop_.request_stop();
      }
    };
    is_done_ = false;
    const std::jthread thread{[&, this] {
      try {
        work();
      } catch (...) {
        of_work = std::current_exception();
      }
      change([this] { is_done_ = true; });
    }};
    for (const std::function<void()>* call = nullptr; wait(call);) {
      in_python([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error{};
      });
      if (call == nullptr) continue;
      in_python(*call);
      change([this] { asked_ = nullptr; });
    }
    if (of_python || of_work) std::rethrow_exception(of_python ? of_python : of_work);
  }

  /// From any thread of the work. It returns when the caller's thread has made the call.
  void ask(const std::function<void()>& call) {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return asked_ == nullptr; });
    asked_ = &call;
    changed_.notify_all();
    changed_.wait(lock, [&, this] { return asked_ != &call; });
  }

 private:
  void change(const std::function<void()>& how) {
    const std::scoped_lock lock{mutex_};
    how();
    changed_.notify_all();
  }

  /// For a moment, or until a call is asked for. False once the work has ended.
  bool wait(const std::function<void()>*& call) {
    const nb::gil_scoped_release released;
    std::unique_lock lock{mutex_};
    changed_.wait_for(lock, std::chrono::milliseconds{50}, [this] { return is_done_ || asked_ != nullptr; });
    call = asked_;
    return !is_done_;
  }

  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* asked_ = nullptr;
  bool is_done_ = false;
};

}  // namespace capsule::python
