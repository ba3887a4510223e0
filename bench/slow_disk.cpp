// Preloaded, it makes pread and pwrite past the page cache take turns on a disk of SLOW_DISK bytes a second.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <thread>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace slow_disk {
namespace {

using Clock = std::chrono::steady_clock;

Clock::time_point take_turn(std::size_t bytes) {
  static const char* const rate = std::getenv("SLOW_DISK");  // NOLINT(concurrency-mt-unsafe)
  static std::mutex mutex;
  static Clock::time_point idle_from;
  if (rate == nullptr) return {};
  const std::chrono::duration<double> turn{static_cast<double>(bytes) / std::strtod(rate, nullptr)};
  const std::scoped_lock lock{mutex};
  return idle_from = std::max(idle_from, Clock::now()) + std::chrono::duration_cast<Clock::duration>(turn);
}

ssize_t transfer(int call, int file, const void* data, std::size_t bytes, off_t offset) {
  const auto done = (::fcntl(file, F_GETFL) & O_DIRECT) != 0 ? take_turn(bytes) : Clock::time_point{};
  const ssize_t moved = ::syscall(call, file, data, bytes, offset);
  if (moved > 0) std::this_thread::sleep_until(done);
  return moved;
}

}  // namespace
}  // namespace slow_disk

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pread(int file, void* data, std::size_t bytes, off_t offset) {
  return slow_disk::transfer(SYS_pread64, file, data, bytes, offset);
}

extern "C" ssize_t pwrite(int file, const void* data, std::size_t bytes, off_t offset) {
  return slow_disk::transfer(SYS_pwrite64, file, data, bytes, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
