// A column that has been extended must read as the plain vector of all that was appended to it.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/uring.hpp>

#include "storage/fixtures.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

struct GrowingBundle : Workspace {
  static constexpr detail::BundleKind kind{"sample", 1, "write it again"};
  static constexpr std::size_t page = 4096;
  const std::filesystem::path path = folder / "grown";
  Bytes expected;

  GrowingBundle() { detail::BundleWriter{path, kind, context}.publish(); }

  [[nodiscard]] detail::Bundle bundle() const { return {path, kind}; }
  [[nodiscard]] std::size_t parts() const { return bundle().column("log").parts.size(); }

  [[nodiscard]] bool holds(const detail::Extent& column) const {
    return std::ranges::equal(detail::load<std::byte>(column), expected);
  }

  static void publish(detail::BundleWriter& writer, const detail::Extent& column) {
    writer.add<std::uint8_t>("log", column);
    writer.set("note", "a line like a manifest's:\npart log 0 1 2\n");
    writer.publish();
  }

  void append(const detail::Bundle& old, std::size_t bytes) {
    const Bytes more = random_bytes(bytes, expected.size());
    expected.insert(expected.end(), more.begin(), more.end());
    detail::BundleWriter writer{path, kind, context};
    detail::Appender rows = writer.extend(old, "log");
    rows.append(std::span{more});
    const detail::Extent column = rows.finish();
    REQUIRE(holds(column));
    publish(writer, column);
  }

  void append(std::size_t bytes) { append(bundle(), bytes); }

  void grow_to_four_parts() {
    for (const std::size_t bytes : {20 * page + 5, 8 * page - 5, 3 * page + 100, page}) append(bytes);
    REQUIRE(parts() == 4);
  }

  detail::Bundle written_at_once() {
    detail::BundleWriter writer{folder / "whole", kind, context};
    detail::Appender rows{writer.create("log")};
    rows.append(std::span{expected});
    publish(writer, rows.finish());
    return {folder / "whole", kind};
  }

  [[nodiscard]] std::string verifying_error() const {
    return error_of([&, this] { detail::verify(bundle(), PreadStorage{}, {}, 64_KiB); });
  }
};

TEST_CASE("an extended column is the column written at once") {
  std::size_t most_parts = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    GrowingBundle grown;
    const detail::Random random{seed, detail::Purpose::weights};
    for (std::uint32_t step = 0; step < 8; ++step) {
      CAPTURE(step);
      detail::Bundle old = grown.bundle();
      if (step != 0 && random[3 * step].below(8) == 0) {
        grown.expected.resize(grown.expected.size() * 3 / 4);
        old.shorten("log", grown.expected.size());
      }
      const std::size_t any = random[3 * step + 1].below(160'000 >> step);
      const std::size_t to_a_page = GrowingBundle::page - (grown.expected.size() + any) % GrowingBundle::page;
      grown.append(old, std::vector<std::size_t>{0, 1, any + to_a_page, any, any}[random[3 * step + 2].below(5)]);

      const detail::Bundle whole = grown.written_at_once();
      CHECK(grown.holds(grown.bundle().open("log", grown.context)));
      CHECK(grown.bundle().fingerprint() == whole.fingerprint());
      CHECK(grown.verifying_error().empty());
      CHECK((read_file(grown.path / "manifest") == read_file(whole.path() / "manifest")) == (grown.parts() == 1));
      most_parts = std::max(most_parts, grown.parts());
    }
  }
  CHECK(most_parts >= 4);
}

TEST_CASE_FIXTURE(GrowingBundle, "every backend reads any run of pages of a column in parts") {
  grow_to_four_parts();
  const std::size_t pages = expected.size() / page + 1;
  expected.resize(pages * page);
  const auto memory = context.arena.allocate<std::byte>(2 * pages * page);
  for (const AnyStorage& storage :
       std::vector<AnyStorage>{PreadStorage{}, MmapStorage{}, MemoryStorage{}, UringStorage{}}) {
    for (const bool is_direct : {false, true}) {
      context.storage = storage;
      context.bypass_cache = is_direct;
      const detail::PagedFile file = bundle().open("log", context).file;
      const detail::Random random{1, detail::Purpose::weights};
      for (std::uint32_t trial = 0; trial < 40; ++trial) {
        std::vector<ReadRequest> batch;
        for (std::uint32_t half = 0; half < 2; ++half) {
          const std::size_t first = random[4 * trial + 2 * half].below(static_cast<std::uint32_t>(pages));
          const std::size_t count =
              1 + random[4 * trial + 2 * half + 1].below(static_cast<std::uint32_t>(pages - first));
          batch.push_back({first * page, memory.span().subspan(half * pages * page, count * page)});
        }
        file.read(batch);
        for (const auto& [offset, into] : batch)
          REQUIRE(std::ranges::equal(into, std::span{expected}.subspan(offset, into.size())));
      }
    }
  }
}

TEST_CASE_FIXTURE(GrowingBundle, "damage to any part of a column is found, and its file is named") {
  grow_to_four_parts();
  const std::vector<std::filesystem::path> files{std::filesystem::directory_iterator{path}, {}};
  REQUIRE(files.size() == 9);
  for (const std::filesystem::path& file : files) {
    CAPTURE(file);
    if (file.filename() == "manifest") continue;
    CHECK(detail::Bundle::column_of(file) == "log");
    const Bytes intact = read_file(file);
    flip_byte(file, 3);
    CHECK(contains(verifying_error(), file.string() + " "));
    CHECK(contains(error_of([&] { return holds(bundle().open("log", context)); }), "does not match its checksum"));
    write_file(file, std::span{intact}.first(intact.size() - 1));
    CHECK(contains(error_of([&] { return bundle(); }), file.string() + " has "));
    std::filesystem::remove(file);
    CHECK(contains(error_of([&] { return bundle(); }), file.string() + " is missing"));
    write_file(file, intact);
  }
  CHECK(verifying_error().empty());
  for (const std::string other : {"log@", "log@home", "log2", "12"}) CHECK(detail::Bundle::column_of(other) == other);
}

TEST_CASE_FIXTURE(GrowingBundle, "a damaged page is not copied into a new part") {
  append(3 * page + 10);
  flip_byte(path / "log", 3 * page);
  CHECK(contains(error_of([&] { append(10); }), "does not match its checksum"));
}

TEST_CASE_FIXTURE(GrowingBundle,
                  "a kept column takes all its parts along, and extending it leaves the first bundle alone") {
  grow_to_four_parts();
  const Bytes before = expected;
  detail::BundleWriter writer{folder / "kept", kind, context};
  writer.keep(bundle(), "log");
  writer.publish();
  append(2 * page);
  const detail::Bundle kept{folder / "kept", kind};
  CHECK(std::ranges::equal(detail::load<std::byte>(kept.open("log", context)), before));
  CHECK(std::filesystem::equivalent(kept.path() / "log", path / "log"));
}

TEST_CASE_FIXTURE(GrowingBundle, "many small updates leave few parts, and never copy a large first one") {
  constexpr std::size_t days = 64;
  constexpr std::size_t day_bytes = page + 500;
  append(300 * page);
  const std::uint64_t before = context.bytes_written;
  for (std::size_t day = 0; day < days; ++day) {
    append(day_bytes);
    REQUIRE(parts() <= 2 + std::bit_width(days));
  }
  CHECK(context.bytes_written - before <= days * day_bytes * std::bit_width(days));
  CHECK(bundle().column("log").parts.front().pages == 300);
}

}  // namespace
}  // namespace capsule::test
