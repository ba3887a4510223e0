#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

#include "storage/fixtures.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

using detail::Appender;
using detail::Extent;
using detail::page_bytes;
using detail::PagedFile;
using detail::Scanner;

// One page, a few, and two halves with a transfer in the background.
constexpr std::array buffer_sizes{std::size_t{1}, 12_KiB + 5, 512_KiB};

Extent written(const PagedFile& file, const Bytes& bytes) {
  Appender appender{file};
  appender.append(std::span{bytes});
  return appender.finish();
}

TEST_CASE_FIXTURE(Workspace, "a file's errors give the path, the cause and a remedy") {
  CHECK(error_of([&] { return detail::File::open(folder / "absent"); }) ==
        "cannot open " + (folder / "absent").string() + ": No such file or directory; check the path");
  CHECK(contains(error_of([&] { return detail::File::anonymous(folder / "absent"); }), "check the path"));
  write_file(folder / "file", random_bytes(10));
  CHECK(contains(error_of([&] { detail::make_folders(folder / "file" / "inner"); }), "cannot create the folder"));
  Bytes more(11);
  CHECK(contains(error_of([&] { detail::File::open(folder / "file").read(0, more); }), "has 10 bytes and needs 11"));
  CHECK(contains(detail::system_error("write", "x", ENOSPC).what(), "free some disk space"));
}

TEST_CASE_FIXTURE(Workspace, "files close themselves, and scratch files have no name") {
  const std::ptrdiff_t before = entries_in("/proc/self/fd");
  {
    detail::File file = detail::File::anonymous(folder.path());
    file = detail::File::anonymous(folder.path());
    const PagedFile scratch = PagedFile::scratch(context);
    CHECK(entries_in(folder.path()) == 0);
    CHECK(entries_in("/proc/self/fd") == before + 2);
  }
  CHECK(entries_in("/proc/self/fd") == before);
}

TEST_CASE_FIXTURE(Workspace, "a context tells each notice once, and reports until it is stopped") {
  for (const char* message : {"one", "two", "one"}) context.notice(message);
  CHECK(notices == std::vector<std::string>{"one", "two"});

  std::uint64_t done = 0;
  detail::Context watched{
      context.budget, 1, {.progress = [&](const Progress& now) { done = now.done; }, .stop = stop.get_token()}};
  watched.report({.task = "sorting", .unit = "edges", .done = 3});
  CHECK(done == 3);
  stop.request_stop();
  CHECK_THROWS_AS(watched.report({}), Cancelled);
}

TEST_CASE_FIXTURE(Workspace, "a paged file's digest depends on what is where, not on the order of writing") {
  const Bytes bytes = random_bytes(2 * page_bytes);
  const auto digest = [&](std::array<std::size_t, 2> pages, std::array<std::size_t, 2> places) {
    const PagedFile file = PagedFile::create(folder / "file", context);
    for (std::size_t i = 0; i < 2; ++i) {
      file.write(places[i] * page_bytes, std::span{bytes}.subspan(pages[i] * page_bytes, page_bytes));
    }
    return file.digest();
  };
  CHECK(digest({0, 1}, {0, 1}) == digest({1, 0}, {1, 0}));
  CHECK(digest({0, 1}, {0, 1}) != digest({0, 1}, {1, 0}));
}

TEST_CASE_FIXTURE(Workspace, "damage is found by the read that meets it, and only by that one") {
  written(PagedFile::create(folder / "file", context), random_bytes(600 * page_bytes));
  flip_byte(folder / "file", 555 * page_bytes + 17);
  const PagedFile file = PagedFile::open(folder / "file", "fetch it again", context);
  const auto memory = context.arena.allocate<std::byte>(600 * page_bytes);
  file.read(0, memory.first(555 * page_bytes));
  file.read(556 * page_bytes, memory.first(44 * page_bytes));
  CHECK(context.traffic().bytes_written == 600 * page_bytes);
  CHECK(context.traffic().bytes_read == 599 * page_bytes);
  CHECK(error_of([&] { file.read(0, memory.span()); }) ==
        (folder / "file").string() +
            " is damaged: the page at byte 2273280 does not match its checksum; fetch it again");
}

TEST_CASE_FIXTURE(Workspace, "what is appended in pieces of any size is scanned back from any offset") {
  const Bytes bytes = random_bytes(1_MiB + 1234);
  const detail::Random random{1, detail::Purpose::sample};
  for (const bool bypass_cache : {false, true}) {
    context.bypass_cache = bypass_cache;
    for (const std::size_t buffer : buffer_sizes) {
      CAPTURE(buffer);
      Appender appender{PagedFile::create(folder / "file", context), 0, buffer};
      for (std::span rest{bytes}; !rest.empty();) {
        const std::size_t size = std::min<std::size_t>(rest.size(), 1 + random[rest.size()].below(20'000));
        appender.append(rest.first(size));
        rest = rest.subspan(size);
      }
      CHECK(appender.finish().bytes == bytes.size());

      const Extent whole{PagedFile::open(folder / "file", "", context), 0, bytes.size()};
      for (const std::size_t offset : {0U, 1U, 4095U, 4096U, 300'001U}) {
        for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 4_KiB, 256_KiB, bytes.size() - offset}) {
          Scanner scanner{whole.part(offset, size), buffer};
          Bytes found(size);
          scanner.read(std::span{found});
          CHECK(scanner.done());
          CHECK(std::ranges::equal(found, std::span{bytes}.subspan(offset, size)));
        }
      }
    }
  }
}

TEST_CASE_FIXTURE(Workspace, "records that straddle pages are pushed and read one by one") {
  using Triple = std::array<std::uint32_t, 3>;
  constexpr std::uint32_t count = 50'000;
  for (const std::size_t buffer : buffer_sizes) {
    Appender appender{PagedFile::scratch(context), 0, buffer};
    for (std::uint32_t i = 0; i < count; ++i) appender.push(Triple{i, ~i, 3 * i});
    Scanner scanner{appender.finish(), buffer};
    std::uint32_t right = 0;
    for (std::uint32_t i = 0; i < count; ++i) right += scanner.read<Triple>() == Triple{i, ~i, 3 * i} ? 1U : 0U;
    CHECK(right == count);
    CHECK(contains(error_of([&] { return scanner.read<char>(); }), "ends before its records do"));
  }
}

TEST_CASE_FIXTURE(Workspace, "next() lends elements in place, no more than asked, reading each page once") {
  const Bytes bytes = random_bytes(40'000);
  Scanner scanner{written(PagedFile::scratch(context), bytes).part(8, 39'000), 8_KiB};
  Bytes found;
  while (!scanner.done()) {
    const auto piece = scanner.next<std::uint64_t>(100);
    REQUIRE((!piece.empty() && piece.size() <= 100));
    found.insert(found.end(), std::as_bytes(piece).begin(), std::as_bytes(piece).end());
  }
  CHECK(scanner.next<std::uint64_t>().empty());
  CHECK(std::ranges::equal(found, std::span{bytes}.subspan(8, 39'000)));
  CHECK(context.traffic().bytes_read == 10 * page_bytes);
}

TEST_CASE_FIXTURE(Workspace, "an appender starts at any page, and pads with zeros") {
  const Bytes bytes = random_bytes(5000);
  Appender appender{PagedFile::create(folder / "file", context), 2 * page_bytes, page_bytes};
  appender.append(std::span{bytes});
  appender.align();
  appender.align();
  CHECK(appender.position() == 4 * page_bytes);
  appender.push(std::byte{9});
  const Extent extent = appender.finish();
  CHECK(extent.offset == 2 * page_bytes);

  Bytes expected = bytes;
  expected.resize(2 * page_bytes);
  expected.push_back(std::byte{9});
  CHECK(std::ranges::equal(detail::load<std::byte>(extent), expected));
  CHECK(std::filesystem::file_size(folder / "file") == 5 * page_bytes);
}

TEST_CASE_FIXTURE(Workspace, "a stream takes no more memory than it is given, and may be dropped half way") {
  const Extent extent = written(PagedFile::scratch(context), random_bytes(2_MiB));
  for (const std::size_t buffer : buffer_sizes) {
    Scanner scanner{extent, buffer};
    CHECK(context.arena.limit() - context.arena.available() <= std::max(buffer, page_bytes));
    scanner.read<int>();
  }
  CHECK(context.arena.available() == context.arena.limit());
}

TEST_CASE_FIXTURE(Workspace, "a failure in the background, and a request to stop, reach a stream's caller") {
  const Bytes bytes = random_bytes(2_MiB);
  const Extent extent = written(PagedFile::create(folder / "file", context), bytes);
  flip_byte(folder / "file", 1_MiB);
  CHECK(contains(error_of([&] { return detail::load<char>(extent); }), "the page at byte 1048576"));
  stop.request_stop();
  CHECK_THROWS_AS(detail::load<char>(extent), Cancelled);
  CHECK_THROWS_AS(written(PagedFile::scratch(context), bytes), Cancelled);
}

}  // namespace
}  // namespace capsule::test
