#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/budget.hpp>
#include <capsule/core/sizes.hpp>

#include "support/errors.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {
namespace {

using detail::Arena;
using detail::Budget;

TEST_CASE("sizes are read as people write them") {
  CHECK(parse_size("512MiB") == 512_MiB);
  CHECK(parse_size("2G") == 2_GiB);
  CHECK(parse_size("1.5GB") == 1'500'000'000);
  CHECK(parse_size("0.5 kib") == 512);
  CHECK(parse_size("1T") == 1024_GiB);
  CHECK(parse_size("100") == 100);
  CHECK(parse_size("100B") == 100);
  CHECK(parse_size("0") == 0);
  CHECK(parse_size("1.1KB") == 1100);
  CHECK(parse_size("8.3MB") == 8'300'000);
}

TEST_CASE("what is not a size is quoted back") {
  for (const std::string text : {"", "MiB", "-1G", "1X", "1GiBs", "1e3", "1,5G", "nan", "inf", "99999999T"}) {
    CHECK(contains(error_of([&] { return parse_size(text); }), "'" + text + "' is not a size"));
  }
}

TEST_CASE("a written size reads back as enough, and at most a tenth more") {
  CHECK(format_size(0) == "0B");
  CHECK(format_size(1023) == "1023B");
  CHECK(format_size(1536) == "1.5KiB");
  CHECK(format_size(512_MiB) == "512MiB");
  CHECK(format_size(512_MiB + 1) == "512.1MiB");
  for (std::size_t bytes = 1; bytes < 100'000_GiB; bytes += bytes / 7 + 1) {
    const std::size_t read = parse_size(format_size(bytes));
    CHECK((read >= bytes && read <= bytes + bytes / 10 + 1));
  }
}

TEST_CASE("rounding and searching are right at their edges") {
  CHECK(detail::divide_up(0, 4) == 0);
  CHECK(detail::round_up(8, 4) == 8);
  CHECK(detail::round_up(9, 4) == 12);
  CHECK(detail::round_down(11, 4) == 8);
  CHECK(detail::minus_or_zero(3, 5) == 0);
  for (std::size_t first = 0; first < 12; ++first) {
    CHECK(detail::first_where(2, 9, [&](std::size_t i) { return i >= first; }) == std::clamp<std::size_t>(first, 2, 9));
  }
}

TEST_CASE("an arena's buffers are zeroed, aligned and charged by the page") {
  const Arena arena{16_KiB};
  for (int turn = 0; turn < 2; ++turn) {
    const auto numbers = arena.allocate<std::uint32_t>(1025);
    CHECK(std::ranges::count(numbers, 0U) == 1025);
    CHECK(reinterpret_cast<std::uintptr_t>(numbers.data()) % detail::page_bytes == 0);
    CHECK(arena.available() == 8_KiB);
    std::ranges::fill(numbers, 7U);
  }
  CHECK(arena.allocate<float>(0).span().empty());
  CHECK(arena.available() == 16_KiB);
  CHECK(arena.peak() == 8_KiB);
}

TEST_CASE("an arena gives its whole limit and not a byte more") {
  const Arena arena{1_MiB};
  CHECK(contains(error_of([&] { return arena.allocate<char>(1_MiB + 1); }), "memory budget of 1MiB"));
  const auto all = arena.allocate<char>(1_MiB);
  CHECK(contains(error_of([&] { return arena.allocate<char>(1); }), "raise `Options::memory`"));
  CHECK(arena.peak() == 1_MiB);
}

TEST_CASE("a count whose size in bytes overflows is refused") {
  const Arena arena{1_MiB};
  constexpr std::size_t most = std::numeric_limits<std::size_t>::max();
  CHECK(contains(error_of([&] { return arena.allocate<std::uint64_t>(most / 8 + 2); }), "memory budget"));
  CHECK(contains(error_of([&] { return arena.allocate<char>(most); }), "memory budget"));
  CHECK(arena.available() == 1_MiB);
}

TEST_CASE("a part of an arena counts against both limits") {
  const Arena whole{16_KiB};
  const Arena part = whole.part(12_KiB);
  CHECK_THROWS_AS(static_cast<void>(part.allocate<char>(16_KiB)), Error);
  const auto inside = part.allocate<char>(4_KiB);
  const auto outside = whole.allocate<char>(8_KiB);
  CHECK(part.available() == 4_KiB);
  CHECK_THROWS_AS(static_cast<void>(part.allocate<char>(8_KiB)), Error);
  CHECK(part.peak() == 4_KiB);
  CHECK(whole.available() == 4_KiB);
}

TEST_CASE("a buffer may be moved, replaced and outlive its arena") {
  auto kept = Arena{4_KiB}.allocate<int>(3);
  kept[2] = 5;
  CHECK(kept.first(3).back() == 5);

  const Arena arena{8_KiB};
  kept = arena.allocate<int>(1);
  auto other = arena.allocate<int>(2);
  kept = std::move(other);
  CHECK(kept.size() == 2);
  CHECK(arena.available() == 4_KiB);
}

TEST_CASE("threads may share an arena") {
  const Arena whole{4 * 8_KiB};
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[part = whole.part(8_KiB)] {
      for (int turn = 0; turn < 200; ++turn) part.allocate<char>(8_KiB)[0] = 1;
    }};
  }
  threads.clear();
  CHECK(whole.available() == whole.limit());
}

TEST_CASE("a freed buffer leaves the resident size at once" * doctest::test_suite("slow")) {
  const auto resident = [] { return detail::system_figure("/proc/self/status", "VmRSS:").value() * 1_KiB; };
  auto buffer = Arena{16_MiB}.allocate<char>(16_MiB);
  std::ranges::fill(buffer, 1);
  const std::size_t before = resident();
  buffer = {};
  CHECK(resident() + 15_MiB <= before);
  CHECK(detail::peak_resident_bytes() >= 16_MiB);
}

TEST_CASE("a refused budget quotes the smallest that works") {
  for (const bool whole_process : {false, true}) {
    for (const std::size_t needed : {std::size_t{1000}, 1_MiB, 77_MiB + 123, 5_GiB}) {
      const auto refusal = [&](std::size_t bytes) {
        return error_of([&] { Budget{bytes, whole_process}.require(needed, "to sort"); });
      };
      const std::string message = refusal(10);
      REQUIRE(contains(message, "10B is too small to sort; raise `Options::memory` to at least "));
      const std::size_t quoted = parse_size(message.substr(message.rfind(' ') + 1));
      CHECK(refusal(quoted).empty());

      const std::size_t smallest =
          detail::first_where(1, quoted, [&](std::size_t bytes) { return refusal(bytes).empty(); });
      CHECK(Budget{smallest, whole_process}.usable() == needed);
      CHECK(message.ends_with(" " + format_size(smallest)));
      CHECK_FALSE(refusal(smallest - 1).empty());
    }
  }
}

TEST_CASE("a budget for the whole process sets room aside, and limits the threads") {
  CHECK(Budget{64_MiB, false}.usable() == 64_MiB);
  CHECK(Budget{64_MiB, false}.threads(100) == 100);
  CHECK(Budget{64_MiB, false}.threads(0) == detail::usable_cores());
  CHECK(Budget{64_MiB, true}.usable() < 50_MiB);
  CHECK(Budget{64_MiB, true}.threads(100) == 3);
  CHECK(Budget{1_MiB, true}.usable() == 0);
  CHECK(Budget{1_MiB, true}.threads(1) == 1);
}

TEST_CASE("with no budget given, it is a power of two that the machine has") {
  const std::size_t bytes = Budget{0, true}.bytes();
  CHECK(std::has_single_bit(bytes));
  CHECK(bytes < detail::system_figure("/proc/meminfo", "MemTotal:").value() * 1_KiB);
}

TEST_CASE("figures are read from files like those of /proc and /sys") {
  const ScratchFolder folder;
  std::ofstream{folder / "stat"} << "anon_thp 1\nanon 42\n";
  std::ofstream{folder / "limit"} << "1000\n";
  std::ofstream{folder / "unlimited"} << "max\n";
  CHECK(detail::system_figure(folder / "stat", "anon") == 42U);
  CHECK(detail::system_figure(folder / "limit") == 1000U);
  CHECK_FALSE(detail::system_figure(folder / "stat", "file"));
  CHECK_FALSE(detail::system_figure(folder / "unlimited"));
  CHECK_FALSE(detail::system_figure(folder / "absent"));
}

}  // namespace
}  // namespace capsule::test
