#include "process.hpp"

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <capsule/core/machine.hpp>
#include <capsule/core/sizes.hpp>

namespace cli {
namespace {

// It takes no memory, and needs no library to have started.
[[noreturn]] void exit_for_lack_of_memory() {
  rlimit space{};
  rlimit data{};
  ::getrlimit(RLIMIT_AS, &space);
  ::getrlimit(RLIMIT_DATA, &data);
  const bool is_data = data.rlim_cur < space.rlim_cur;
  ::dprintf(STDERR_FILENO, "capsule: out of memory; raise the limit on memory (ulimit -%c %lu)\n", is_data ? 'd' : 'v',
            (is_data ? data : space).rlim_cur / 1024);
  std::_Exit(1);
}

std::array<cpu_set_t, 8> granted_cores;  // Room for 8,192.

// As it is loaded, OpenBLAS starts a thread for each core that it sees, and each waits without end for 128 MiB of
// address space. The command has no use for them, so until main() the process keeps to one core. A variable of the
// environment cannot be set this early.
void before_libraries_start(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  constexpr std::size_t bytes_to_start = std::size_t{8} << 20U;
  void* const room = ::mmap(nullptr, bytes_to_start, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) exit_for_lack_of_memory();
  ::munmap(room, bytes_to_start);

  if (::sched_getaffinity(0, sizeof granted_cores, granted_cores.data()) != 0) return;
  decltype(granted_cores) one{};
  CPU_SET_S(static_cast<std::size_t>(::sched_getcpu()), sizeof one, one.data());
  ::sched_setaffinity(0, sizeof one, one.data());
}

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto* run_before_libraries = before_libraries_start;

// The next file that is opened would take a closed one's number, and receive what is printed. Writes still fail.
void hold_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

// Each thread would map 8 MiB for its stack and 64 MiB for a heap of its own, and touch little of either.
void spare_address_space() {
  using capsule::literals::operator""_MiB;
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t threads;
  ::pthread_attr_init(&threads);
  ::pthread_attr_setstacksize(&threads, 1_MiB);
  ::pthread_setattr_default_np(&threads);
  ::pthread_attr_destroy(&threads);
  // Unwinding and reporting need memory too, so there may be no other way out.
  static const std::terminate_handler usual = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::bad_alloc&) {
      exit_for_lack_of_memory();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the usual handler reports it.
    }
    usual();
  });
}

}  // namespace

void settle_process() {
  ::sched_setaffinity(0, sizeof granted_cores, granted_cores.data());
  hold_standard_streams();
  // A pipe with no reader, or a file that is too large, is then an error like any other.
  for (const int number : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(number, SIG_IGN));
  if (capsule::detail::address_limit()) spare_address_space();
}

}  // namespace cli
