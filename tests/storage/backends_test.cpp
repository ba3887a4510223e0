#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <capsule/storage/backends.hpp>
#include <capsule/storage/paged_file.hpp>
#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "storage/fixtures.hpp"
#include "support/child_process.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

using detail::page_bytes;

struct NamedBackend {
  std::string name;
  AnyStorage storage;
};

std::vector<NamedBackend> all_backends() {
  return {
      {"pread", PreadStorage{}},
      {"mmap", MmapStorage{}},
      {"memory", MemoryStorage{}},
#ifdef CAPSULE_HAS_URING
      {"io_uring", UringStorage{}},
#endif
  };
}

struct SampleFile : Workspace {
  static constexpr std::uint32_t pages = 700;
  const Bytes contents = random_bytes(pages * page_bytes);
  const std::filesystem::path path = folder / "sample";

  SampleFile() { write_file(path, contents); }

  [[nodiscard]] OpenRequest request(bool bypass_cache = true) {
    return {path, bypass_cache, [this](std::string_view message) { context.notice(message); }};
  }

  // One batch: the whole file, an empty request, and more scattered ones than any queue holds.
  [[nodiscard]] bool is_read_by(const AnyStorage::Reader& reader, std::uint64_t seed = 0) const {
    const detail::Random random{seed, detail::Purpose::sample};
    const auto memory = context.arena.allocate<std::byte>(2 * contents.size());
    std::vector<ReadRequest> requests{{0, memory.first(contents.size())}, {page_bytes, memory.first(0)}};
    for (std::size_t i = 0, used = contents.size(); i < 200; ++i, used += requests.back().into.size()) {
      const std::uint32_t count = 1 + random[i][0].below(3);
      requests.push_back(
          {random[i][1].below(pages - count + 1) * page_bytes, memory.span().subspan(used, count * page_bytes)});
    }
    reader(requests);
    return std::ranges::all_of(requests, [&](const ReadRequest& read) {
      return read.into.empty() || std::memcmp(read.into.data(), &contents[read.offset], read.into.size()) == 0;
    });
  }
};

TEST_CASE_FIXTURE(SampleFile, "every backend reads the same bytes, from several threads at once") {
  for (const NamedBackend& backend : all_backends()) {
    for (const bool bypass_cache : {false, true}) {
      CAPTURE(backend.name);
      const AnyStorage::Reader reader = backend.storage.reader(request(bypass_cache));
      reader({});
      std::atomic<int> right = 0;
      std::vector<std::jthread> threads(4);
      for (std::size_t seed = 0; seed < threads.size(); ++seed) {
        threads[seed] = std::jthread{[&, seed] { right += is_read_by(reader, seed) ? 1 : 0; }};
      }
      threads.clear();
      CHECK(right == 4);
    }
  }
}

TEST_CASE_FIXTURE(SampleFile, "every backend names a file that is missing or cut short, and goes on working") {
  const auto memory = context.arena.allocate<std::byte>(contents.size() + 2 * page_bytes);
  write_file(folder / "empty", {});
  for (const NamedBackend& backend : all_backends()) {
    CAPTURE(backend.name);
    CHECK(contains(error_of([&] { return backend.storage.reader({folder / "absent"}); }), "absent: No such file"));
    const std::array past_the_end{ReadRequest{(pages - 1) * page_bytes, memory.first(2 * page_bytes)},
                                  ReadRequest{0, memory.span().last(contents.size())}};
    CHECK(contains(error_of([&] { backend.storage.reader({folder / "empty"})(past_the_end); }), "empty is cut short"));
    const AnyStorage::Reader reader = backend.storage.reader(request());
    CHECK(contains(error_of([&] { reader(past_the_end); }), "sample is cut short: it has 2867200 bytes"));
    CHECK(is_read_by(reader));
  }
}

TEST_CASE_FIXTURE(Workspace, "offsets past 4 GiB are read where they are") {
  const Bytes page = random_bytes(page_bytes);
  detail::File::create(folder / "sparse").write(5_GiB, page);
  for (const NamedBackend& backend : all_backends()) {
    if (backend.name == "memory") continue;
    CAPTURE(backend.name);
    const auto memory = context.arena.allocate<std::byte>(2 * page_bytes);
    const std::array requests{ReadRequest{5_GiB, memory.first(page_bytes)},
                              ReadRequest{1_GiB, memory.span().last(page_bytes)}};
    backend.storage.reader({folder / "sparse", true})(requests);
    CHECK(std::ranges::equal(requests[0].into, page));
  }
}

TEST_CASE_FIXTURE(SampleFile, "direct I/O is used when it is asked for, or its absence is told") {
  const auto is_direct = [&](bool bypass_cache) {
    const detail::File file = detail::open_as_requested(request(bypass_cache));
    return (::fcntl(file.descriptor(), F_GETFL) & O_DIRECT) != 0;
  };
  CHECK_FALSE(is_direct(false));
  CHECK(notices.empty());
  const bool direct = is_direct(true);
  CHECK(direct == notices.empty());

  CHECK(status_of_child([&] {
          forbid_system_call(SYS_fcntl, EINVAL);
          const AnyStorage storage = PreadStorage{};
          return is_read_by(storage.reader(request())) && is_read_by(storage.reader(request())) &&
                 notices == std::vector{std::string{detail::no_direct_io}};
        }) == 0);
}

// No file system at hand takes the flag and refuses every transfer. Any refuses a buffer at an odd address in that way.
TEST_CASE_FIXTURE(SampleFile, "direct I/O is given up when a read or a write refuses it") {
  const auto memory = context.arena.allocate<std::byte>(contents.size() + 1);
  const std::span<std::byte> odd = memory.span().subspan(1);
  detail::File probe = detail::File::open(path);
  probe.bypass_cache({});
  if (::pread(probe.descriptor(), odd.data(), page_bytes, 0) >= 0) {
    MESSAGE("SKIPPED: this file system refuses no transfer");
    return;
  }
  for (const NamedBackend& backend : all_backends()) {
    CAPTURE(backend.name);
    std::ranges::fill(odd, std::byte{0});
    backend.storage.reader(request())(std::array{ReadRequest{0, odd}});
    CHECK(std::ranges::equal(odd, contents));
  }
  CHECK(notices == std::vector{std::string{detail::no_direct_io}});

  context.bypass_cache = true;
  detail::PagedFile::create(folder / "copy", context).write(0, odd);
  CHECK(read_file(folder / "copy") == contents);

  CHECK(status_of_child([&] {
          forbid_system_call(SYS_pread64, EINVAL);
          return contains(error_of([&] { probe.read(0, odd); }), "Invalid argument");
        }) == 0);
}

TEST_CASE_FIXTURE(SampleFile, "a file never takes the place of a standard stream that is closed") {
  CHECK(status_of_child([&] {
          for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(standard);
          const detail::File file = detail::File::create(folder / "data");
          file.write(0, contents);
          return file.descriptor() > STDERR_FILENO && ::fcntl(STDIN_FILENO, F_GETFD) < 0 &&
                 file.size() == contents.size();
        }) == 0);
}

TEST_CASE_FIXTURE(SampleFile, "a mapped file does not stay resident" * doctest::test_suite("slow")) {
  const auto mapped = [] { return detail::system_figure("/proc/self/status", "RssFile:").value() * 1_KiB; };
  const AnyStorage::Reader reader = AnyStorage{MmapStorage{}}.reader(request());
  const std::size_t before = mapped();
  CHECK(is_read_by(reader));
  CHECK(mapped() < before + contents.size() / 2);
}

#ifdef CAPSULE_HAS_URING

bool has_io_uring() {
  const bool works = detail::Uring{}.works();
  if (!works) MESSAGE("SKIPPED: io_uring is not available here");
  return works;
}

TEST_CASE_FIXTURE(SampleFile, "io_uring needs no pread, and one ring for any number of files") {
  if (!has_io_uring()) return;
  const AnyStorage storage = UringStorage{};
  const std::ptrdiff_t before = entries_in("/proc/self/fd");
  std::vector<AnyStorage::Reader> readers(50);
  for (AnyStorage::Reader& reader : readers) reader = storage.reader(request());
  CHECK(entries_in("/proc/self/fd") == before + 50 + 1);

  CHECK(status_of_child([&] {
          forbid_system_call(SYS_pread64, EIO);
          return is_read_by(readers.front());
        }) == 0);
  CHECK(is_read_by(readers.back()));  // The child has left this process's ring as it was.
}

TEST_CASE_FIXTURE(SampleFile, "where io_uring is forbidden, reads fall back to pread and the user is told once") {
  for (const std::uint32_t call : std::array<std::uint32_t, 2>{SYS_io_uring_setup, SYS_io_uring_enter}) {
    CHECK(status_of_child([&] {
            forbid_system_call(call, EPERM);
            const AnyStorage storage = UringStorage{};
            return is_read_by(storage.reader(request(false))) && is_read_by(storage.reader(request(false))) &&
                   notices == std::vector{std::string{detail::no_io_uring}};
          }) == 0);
  }
}

TEST_CASE_FIXTURE(SampleFile, "a ring that breaks after a file was opened loses no read") {
  CHECK(status_of_child([&] {
          const AnyStorage::Reader reader = AnyStorage{UringStorage{}}.reader(request());
          forbid_system_call(SYS_io_uring_enter, EPERM);
          return is_read_by(reader) && is_read_by(reader, 1);
        }) == 0);
}

TEST_CASE_FIXTURE(SampleFile, "signals do not disturb io_uring") {
  CHECK(status_of_child([&] {
          const AnyStorage::Reader reader = AnyStorage{UringStorage{}}.reader(request());
          struct sigaction interrupt{};
          interrupt.sa_handler = [](int) {};
          const itimerval often{{0, 200}, {0, 200}};
          return ::sigaction(SIGALRM, &interrupt, nullptr) == 0 && ::setitimer(ITIMER_REAL, &often, nullptr) == 0 &&
                 is_read_by(reader, 1) && is_read_by(reader, 2) && is_read_by(reader, 3);
        }) == 0);
}

TEST_CASE_FIXTURE(SampleFile, "when a read through io_uring fails, the kernel is done with the other buffers") {
  const auto memory = context.arena.allocate<std::byte>(contents.size() + page_bytes);
  const std::array requests{ReadRequest{contents.size(), memory.first(page_bytes)},
                            ReadRequest{0, memory.span().last(contents.size())}};
  CHECK_THROWS_AS(UringStorage{}.open(request()).read(requests), Error);
  std::ranges::fill(memory, std::byte{0});
  std::this_thread::sleep_for(std::chrono::milliseconds{50});
  CHECK(std::ranges::all_of(memory, [](std::byte byte) { return byte == std::byte{0}; }));
}

#endif

}  // namespace
}  // namespace capsule::test
