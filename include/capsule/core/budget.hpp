// From the memory that a user grants to the memory that the library may allocate.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>
#include <sched.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>

namespace capsule::detail {

/// The number that follows `key` in a file of /proc or /sys; with no key, the file's first word.
inline std::optional<std::size_t> system_figure(const std::filesystem::path& path, std::string_view key = {}) {
  std::ifstream file{path};
  if (!key.empty()) {
    for (std::string word; file >> word && word != key;) {
    }
  }
  std::size_t figure = 0;
  return file >> figure ? std::optional{figure} : std::nullopt;
}

inline std::size_t resident_bytes() { return system_figure("/proc/self/status", "VmRSS:").value_or(0) * 1_KiB; }
inline std::size_t peak_resident_bytes() { return system_figure("/proc/self/status", "VmHWM:").value_or(0) * 1_KiB; }

/// What this process could still use: the machine's free memory, or less under a container's limit.
inline std::size_t free_memory() {
  std::size_t free = system_figure("/proc/meminfo", "MemAvailable:").value_or(1_MiB) * 1_KiB;
  const auto respect = [&](const std::filesystem::path& group, const char* limit_file, const char* used_key) {
    if (const auto limit = system_figure(group / limit_file)) {
      free = std::min(free, minus_or_zero(*limit, system_figure(group / "memory.stat", used_key).value_or(0)));
    }
  };
  respect("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss");
  std::ifstream groups{"/proc/self/cgroup"};
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    std::filesystem::path group = "/sys/fs/cgroup";
    respect(group, "memory.max", "anon");
    for (const auto& name : std::filesystem::path{line.substr(4)}) respect(group /= name, "memory.max", "anon");
  }
  return free;
}

inline std::size_t usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores)) : 1;
}

class Budget {
 public:
  /// Zero `bytes` takes a share of what is free, rounded down to a power of two so that cached plans keep matching.
  /// A budget for the `whole_process` sets aside room for code, stacks and BLAS buffers, and `runtime_bytes` for a
  /// GPU's driver.
  Budget(std::size_t bytes, bool whole_process, std::size_t runtime_bytes = 0)
      : bytes_{bytes != 0 ? bytes : std::bit_floor(free_memory() / 4 * 3)},
        whole_process_{whole_process},
        runtime_bytes_{runtime_bytes} {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// What the library may allocate. It does not depend on the number of threads, so neither does a plan.
  [[nodiscard]] std::size_t usable() const {
    return whole_process_ ? minus_or_zero(bytes_, program_bytes + runtime_bytes_ + thread_allowance()) : bytes_;
  }

  /// As many of the `wanted` threads (zero: one a core) as the budget has room for.
  [[nodiscard]] std::size_t threads(std::size_t wanted) const {
    if (wanted == 0) wanted = usable_cores();
    return whole_process_ ? std::min(wanted, thread_allowance() / thread_bytes) : wanted;
  }

  /// Refuses the budget unless `needed` bytes are usable, and names the smallest one that would do.
  void require(std::size_t needed, std::string_view purpose) const {
    if (usable() >= needed) return;
    const std::size_t smallest = first_where(1, std::numeric_limits<std::size_t>::max() / 2, [&](std::size_t bytes) {
      return Budget{bytes, whole_process_, runtime_bytes_}.usable() >= needed;
    });
    throw Error{fmt::format("a memory budget of {} is too small {}", format_size(bytes_), purpose),
                fmt::format("raise --memory to at least {}", format_size(smallest))};
  }

 private:
  static constexpr std::size_t program_bytes = 14_MiB;
  static constexpr std::size_t thread_bytes = 2_MiB;

  [[nodiscard]] std::size_t thread_allowance() const { return 2 * thread_bytes + bytes_ / 32; }

  std::size_t bytes_;
  bool whole_process_;
  std::size_t runtime_bytes_;
};

}  // namespace capsule::detail
