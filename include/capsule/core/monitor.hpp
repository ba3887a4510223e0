// How the library talks to its host. It never prints and installs no signal handler: it calls back.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string_view>

namespace capsule {

struct Progress {
  std::string_view task;  ///< Such as "sorting edges".
  std::string_view unit;  ///< What is counted: "bytes", "edges", "rows", ...
  std::uint64_t done = 0;
  std::uint64_t total = 0;
};

/// Callbacks may come from the library's threads, but never two at once for one trainer, loader or import.
struct Monitor {
  std::function<void(std::string_view)> log{};
  std::function<void(const Progress&)> progress{};
  std::stop_token stop{};  ///< Once triggered, the work in hand throws Cancelled.
  /// For the routine lines, such as what each column is used for. Without it, they go to `log`.
  std::function<void(std::string_view)> info{};
};

namespace detail {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace detail
}  // namespace capsule
