// What one import, loader or trainer works with: its memory, threads, files and callbacks. Nothing is global.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/thread_pool.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/core/work.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/disk_budget.hpp>
#include <capsule/storage/transfers.hpp>

namespace capsule::detail {

class Context {
 public:
  [[gnu::noinline]] Context(Budget granted, std::size_t threads, Monitor monitor = {})
      : budget{granted}, arena{budget.usable()}, pool{budget.threads(threads)}, monitor_{std::move(monitor)} {}

  /// Tells the user something, once.
  void notice(std::string_view message) { say(monitor_.log, message); }
  /// Likewise, of something that is as it should be.
  void inform(std::string_view message) { say(monitor_.info ? monitor_.info : monitor_.log, message); }

  /// Long loops call this often: it is also where they notice a request to stop.
  [[gnu::noinline]] void report(const Progress& progress) {
    check_stop();
    const std::scoped_lock lock{mutex_};
    if (monitor_.progress) monitor_.progress(progress);
  }

  void check_stop() const {
    if (monitor_.stop.stop_requested()) throw Cancelled{};
  }

  [[nodiscard]] std::uint64_t disk_room(std::uint64_t promised = 0) const { return disk.room(scratch, promised); }
  [[nodiscard]] const std::stop_token& stop_token() const { return monitor_.stop; }
  [[nodiscard]] Traffic traffic() const { return {bytes_read, bytes_written}; }

  /// The buffer of one sequential stream: large enough for a disk's full rate, small beside the budget.
  [[nodiscard]] std::size_t stream_bytes() const {
    const std::size_t most = most_stream_bytes(arena.limit());
    return round_down(most, most >= huge_page_bytes ? huge_page_bytes : 2 * page_bytes);
  }

  /// A bound on it with no steps, so that a budget which is enough stays enough when it grows.
  static constexpr std::size_t most_stream_bytes(std::size_t memory) {
    return std::clamp(memory / 64, smallest_stream_bytes, 8_MiB);
  }
  static constexpr std::size_t smallest_stream_bytes = 16_KiB;

  Budget budget;
  Arena arena;
  DiskBudget disk;
  ThreadPool pool;
  Transfers transfers;
  Timeline timeline;
  AnyStorage storage = PreadStorage{};
  fs::path scratch;               // An existing folder for nameless files.
  std::string encoding;           // Of the user's text files, as iconv names it. Empty: UTF-8.
  bool bypass_cache = false;      // Set when the data does not fit the budget.
  std::size_t library_bytes = 0;  // What a reader's library, once loaded, takes of the budget.
  std::atomic<std::uint64_t> bytes_read = 0;
  std::atomic<std::uint64_t> bytes_written = 0;
  WorkCount host_work;
  WorkCount gpu_work;

 private:
  [[gnu::noinline]] void say(const std::function<void(std::string_view)>& hear, std::string_view message) {
    const std::scoped_lock lock{mutex_};
    if (hear && said_.emplace(message).second) hear(message);
  }

  Monitor monitor_;
  std::mutex mutex_;
  std::set<std::string, std::less<>> said_;
};

}  // namespace capsule::detail
