#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/budget.hpp>
#include <capsule/core/machine.hpp>

#include "support/child_process.hpp"
#include "support/errors.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {
namespace {

/// The /proc and /sys of a machine with 64 GiB free.
struct MockSystem {
  ScratchFolder root;

  MockSystem() { add("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 67108864 kB"); }

  void add(const std::filesystem::path& file, const std::string& line) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream{root / file, std::ios::app} << line << '\n';
  }

  void mount(const std::string& top, const std::string& point, const std::string& type_and_options) const {
    add("proc/self/mountinfo", fmt::format("40 36 0:36 {} {} rw,relatime shared:9 - {}", top, point, type_and_options));
  }

  void limit(const std::filesystem::path& group, std::size_t bytes, std::size_t used = 0) const {
    add(group / "memory.limit_in_bytes", std::to_string(bytes));
    add(group / "memory.stat", fmt::format("rss 1\ntotal_rss {}", used));
  }

  [[nodiscard]] std::size_t free() const { return detail::free_memory(root.path()); }
};

TEST_CASE_FIXTURE(MockSystem, "a limit of cgroup v1 holds on the process's own group, and on any above it") {
  add("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_7/job_9/step_0\n1:name=systemd:/other\n0::/");
  mount("/", "/sys/fs/cgroup/cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct");
  mount("/", "/sys/fs/cgroup/memory", "cgroup cgroup rw,memory");
  mount("/", "/sys/fs/cgroup/unified", "cgroup2 cgroup2 rw");
  limit("sys/fs/cgroup/memory", 9223372036854771712U);
  limit("sys/fs/cgroup/memory/other", 1_MiB);
  limit("sys/fs/cgroup/memory/slurm/uid_7/job_8", 1_MiB);
  CHECK(free() == 64_GiB);
  limit("sys/fs/cgroup/memory/slurm/uid_7/job_9/step_0", 512_MiB, 12_MiB);
  CHECK(free() == 500_MiB);
  limit("sys/fs/cgroup/memory/slurm/uid_7", 1_GiB, 768_MiB);
  CHECK(free() == 256_MiB);
}

TEST_CASE_FIXTURE(MockSystem, "a hierarchy is found wherever it is mounted, with whichever controllers") {
  add("proc/self/cgroup", "3:cpuset,memory,pids:/jobs/a:b");
  mount("/", "/", "ext4 /dev/vda rw,memory");
  mount("/", "/dev/all\\040groups", "cgroup  rw,cpuset,memory,pids");
  limit("jobs", 1_MiB);
  limit("dev/all groups/jobs/a:b", 256_MiB);
  CHECK(free() == 256_MiB);
}

TEST_CASE_FIXTURE(MockSystem, "a container that is shown only its own group keeps to the limits above it too") {
  add("proc/self/cgroup", "4:memory:/docker/abc/worker");
  mount("/docker/abc", "/sys/fs/cgroup/memory", "cgroup cgroup ro,memory");
  mount("/docker/xyz", "/mnt/neighbour", "cgroup cgroup ro,memory");
  limit("mnt/neighbour", 1_MiB);
  limit("sys/fs/cgroup/memory/worker", 2_GiB);
  CHECK(free() == 2_GiB);
  add("sys/fs/cgroup/memory/worker/memory.stat", "hierarchical_memory_limit 1073741824");
  CHECK(free() == 1_GiB);
}

TEST_CASE_FIXTURE(MockSystem, "the limits of cgroup v2 hold likewise") {
  CHECK(free() == 64_GiB);
  add("proc/self/cgroup", "0::/user.slice/job");
  mount("/", "/cgroups", "cgroup2 none rw,nsdelegate");
  add("cgroups/user.slice/job/memory.max", "max");
  add("cgroups/user.slice/memory.max", "1073741824");
  add("cgroups/user.slice/memory.stat", "anon 536870912");
  CHECK(free() == 512_MiB);
  add("cgroups/user.slice/job/memory.high", "268435456");
  CHECK(free() == 256_MiB);
}

TEST_CASE("under ulimit the default budget fits, and a refusal names the limit" * doctest::test_suite("slow")) {
  const auto holds_under = [](auto resource, const char* used, const char* name) {
    return status_of_child([&] {
      const rlim_t bytes = detail::system_figure("/proc/self/status", used).value() * 1_KiB + 300_MiB;
      const rlimit limit{bytes, bytes};
      if (::setrlimit(resource, &limit) != 0) return false;
      const std::string named = fmt::format("{} {}", name, bytes / 1_KiB);
      const detail::Budget budget{0, false};
      return budget.bytes() == 64_MiB && budget.threads(1000) * detail::thread_stack_bytes() < 100_MiB &&
             contains(error_of([] { return detail::Arena{1_GiB}.allocate<char>(1_GiB); }), named);
    });
  };
  CHECK(holds_under(RLIMIT_AS, "VmSize:", "ulimit -v") == 0);
  CHECK(holds_under(RLIMIT_DATA, "VmData:", "ulimit -d") == 0);
}

}  // namespace
}  // namespace capsule::test
