// What the machine grants this process: cores, free memory under its control groups, and address space under ulimit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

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

inline std::size_t usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores)) : 1;
}

/// The address space that a new thread takes.
inline std::size_t thread_stack_bytes() {
  pthread_attr_t defaults;
  std::size_t bytes = 0;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_getstacksize(&defaults, &bytes);
  ::pthread_attr_destroy(&defaults);
  return bytes;
}

/// A line of /proc/self/mountinfo: the folder `top` of a file system is seen at `point`.
struct Mount {
  std::filesystem::path top;
  std::filesystem::path point;
  std::string type;
  std::string options;
};

inline std::vector<Mount> read_mounts(const std::filesystem::path& table) {
  const auto unescaped = [](std::string path) {  // A space is written \040.
    for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
      path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
    return path;
  };
  std::vector<Mount> mounts;
  std::ifstream file{table};
  for (std::string line; std::getline(file, line);) {
    std::istringstream text{line};
    const std::vector<std::string> words{std::istream_iterator<std::string>{text}, {}};
    if (const auto dash = std::ranges::find(words, "-"); dash - words.begin() >= 6 && words.end() - dash >= 3)
      mounts.push_back({unescaped(words[3]), unescaped(words[4]), dash[1], words.back()});
  }
  return mounts;
}

/// The folders of the control groups that limit this process's memory: its own and those above, in either version.
inline std::vector<std::filesystem::path> memory_groups(const std::filesystem::path& root) {
  const auto has_memory = [](const std::string& list) { return ("," + list + ",").find(",memory,") != list.npos; };
  const std::vector<Mount> mounts = read_mounts(root / "proc/self/mountinfo");
  std::vector<std::filesystem::path> groups;
  std::ifstream memberships{root / "proc/self/cgroup"};
  for (std::string number, controllers, own; std::getline(memberships, number, ':') &&
                                             std::getline(memberships, controllers, ':') &&
                                             std::getline(memberships, own);) {
    for (const Mount& mount : mounts) {
      const bool matches = mount.type == "cgroup" ? has_memory(mount.options) && has_memory(controllers)
                                                  : mount.type == "cgroup2" && controllers.empty();
      const std::filesystem::path below = std::filesystem::path{own}.lexically_relative(mount.top);
      if (!matches || below.empty() || *below.begin() == "..") continue;
      groups.push_back(root / mount.point.relative_path());
      for (const auto& name : below) groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

/// What this process could still use: the machine's free memory, or less under the limit of a container or a job.
inline std::size_t free_memory(const std::filesystem::path& root = "/") {
  std::size_t free = system_figure(root / "proc/meminfo", "MemAvailable:").value_or(1_MiB) * 1_KiB;
  for (const std::filesystem::path& group : memory_groups(root)) {
    const auto respect = [&](std::optional<std::size_t> limit, const char* used) {
      if (limit) free = std::min(free, minus_or_zero(*limit, system_figure(group / "memory.stat", used).value_or(0)));
    };
    respect(system_figure(group / "memory.max"), "anon");
    respect(system_figure(group / "memory.high"), "anon");
    respect(system_figure(group / "memory.limit_in_bytes"), "total_rss");
    respect(system_figure(group / "memory.stat", "hierarchical_memory_limit"), "total_rss");  // Of groups out of sight.
  }
  return free;
}

/// `ulimit -v` or `ulimit -d`. They count what is mapped, touched or not, such as the whole of each thread's stack.
struct AddressLimit {
  char flag;
  std::size_t bytes;
  std::size_t room;  ///< What can still be mapped.

  [[nodiscard]] std::string name() const { return fmt::format("ulimit -{} {}", flag, bytes / 1_KiB); }
};

/// The one that leaves less room, if either is set.
inline std::optional<AddressLimit> address_limit() {
  std::optional<AddressLimit> tightest;
  const auto respect = [&](auto resource, char flag, std::string_view used) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    const std::size_t room =
        minus_or_zero(limit.rlim_cur, system_figure("/proc/self/status", used).value_or(0) * 1_KiB);
    if (!tightest || room < tightest->room) tightest = {flag, limit.rlim_cur, room};
  };
  respect(RLIMIT_AS, 'v', "VmSize:");
  respect(RLIMIT_DATA, 'd', "VmData:");
  return tightest;
}

/// What to do when the system refuses memory.
inline std::string memory_remedy() {
  const std::optional<AddressLimit> limit = address_limit();
  return limit ? fmt::format("raise the limit on memory ({}), or lower `Options::memory`", limit->name())
               : "lower `Options::memory`";
}

}  // namespace capsule::detail
