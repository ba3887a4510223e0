// A compressed file or an archive must give the store that its contents give.
#include "support/archives.hpp"

#include <cstddef>
#include <filesystem>
#include <iterator>
#include <stop_token>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "io/files_fixture.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

struct ArchiveFixture : ImportFixture {
  std::string edges = "source,target\n";
  std::string labels = "id,label\n0,a\n1,b\n2,a\n";

  explicit ArchiveFixture(int rows = 15'000) {
    Dice dice{5};
    for (int row = 0; row < rows; ++row) edges += fmt::format("{},{}\n", dice.below(900), dice.below(900));
    options.memory = 32_MiB;
  }

  [[nodiscard]] GraphFiles as_edges(const std::string& bytes) const { return {{save(inputs / "edges", bytes)}}; }
};

TEST_CASE_FIXTURE(ArchiveFixture, "a table gives one store in any compression") {
  const std::uint64_t expected = fingerprint_of(as_edges(edges));
  const std::string front = edges.substr(0, 1001);
  const std::string back = edges.substr(1001);
  std::vector<std::string> forms{
      gzipped(edges) + std::string(70'000, '\0'), gzipped(front) + std::string(5, '\0') + gzipped(back),
      packed({{"e.csv", edges}, {"__MACOSX/._e.csv", "x"}}, "zip"),
      packed({{"e.csv", edges}}, "zip", nullptr, "compression=store"), packed({{"e.csv", edges}}, "pax", "gzip")};
  for (const char* const filter : {"bzip2", "xz", "zstd"})
    forms.push_back(compressed(front, filter) + compressed(back, filter));
  for (const std::string& bytes : forms) {
    CAPTURE(&bytes - forms.data());
    CHECK(fingerprint_of(as_edges(bytes)) == expected);
    CHECK(fingerprint_of(inputs / "edges") == expected);
  }
  CHECK(run(save(inputs / "padded.csv.gz", gzipped("0,1\n1,2\n2,3\n") + std::string(512, '\0'))).edges == 3);
  check_refused(as_edges(packed({{"a.csv", edges}, {"b.csv", edges}}, "pax")), {"holds several files", "SOURCE"});
  check_refused(as_edges(packed({{"[Content_Types].xml", "<"}, {"xl/a.xml", "<"}}, "zip")), {"workbook", "CSV"});
}

TEST_CASE("a compressed table that is cut short or has a flipped bit never gives another store" *
          doctest::test_suite("sweep")) {
  ArchiveFixture test{60};
  test.options.threads = 1;
  const std::uint64_t expected = test.fingerprint_of(test.as_edges(test.edges));
  for (const std::string& whole :
       {gzipped(test.edges), compressed(test.edges, "bzip2"), compressed(test.edges, "xz"),
        packed({{"e.csv", test.edges}}, "zip"), packed({{"e.csv", test.edges}}, "pax", "gzip")}) {
    for (std::size_t at = 12; at < whole.size(); at += 17) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
      for (const std::string& bytes : {flipped, whole.substr(0, at)}) {
        const std::string message = error_of([&] { return test.run(test.as_edges(bytes)); });
        INFO(whole.substr(0, 2), ", byte ", at, ": ", message);
        CHECK((message.empty() ? open(test.store).fingerprint() == expected : contains(message, "edges")));
      }
    }
  }
  const std::string zstd = compressed(test.edges, "zstd");
  test.check_refused(test.as_edges(zstd.substr(0, zstd.size() - 9)), {"edges is damaged"});
  test.check_refused(test.as_edges(gzipped(test.edges) + "more"), {"edges is damaged"});
}

TEST_CASE_FIXTURE(ArchiveFixture, "a decompressor's window is paid for from the budget") {
  struct Form {
    const char* filter;
    const char* settings;
    std::size_t window;  // By the tools' manuals.
  };
  for (const Form& form : {Form{"bzip2", "", 3600_KiB}, {"xz", "compression-level=4", 4_MiB}, {"zstd", "", 2_MiB}}) {
    const GraphFiles files = as_edges(compressed(edges, form.filter, form.settings));
    options.memory = 3_MiB;
    const std::string message = error_of([&] { return run(files); });
    INFO(message);
    REQUIRE(contains(message, "to decompress"));
    options.memory = parse_size(message.substr(message.rfind(' ') + 1));
    CHECK(options.memory >= detail::least_import_bytes(1) + form.window);
    CHECK(options.memory <= detail::least_import_bytes(1) + form.window + 1_MiB);
    CHECK(run(files).edges == 15'000);

    detail::Context context{{options.memory, false}, 1};
    detail::text_head(files.edges.front(), context);
    CHECK(context.arena.available() + form.window <= options.memory);
  }
}

TEST_CASE_FIXTURE(ArchiveFixture, "an archive is read as if it were unpacked, and leaves nothing behind") {
  std::filesystem::create_directory(inputs / "plain");
  save(inputs / "plain/edges.csv", edges);
  save(inputs / "plain/labels.csv", labels);
  const std::uint64_t expected = fingerprint_of(inputs / "plain");
  for (const std::string& bytes :
       {packed(files_under(inputs / "plain", "caf\u00E9/"), "zip"),
        packed(files_under(inputs / "plain", "./"), "pax", "zstd"),
        packed({{"/g/edges.csv.gz", gzipped(edges)}, {"/g/labels.csv", "->old/1"}, {"/g/old/1", labels}}, "gnutar",
               "gzip")}) {
    CHECK(fingerprint_of(save(inputs / "download", bytes)) == expected);
    CHECK(std::distance(std::filesystem::directory_iterator{outputs.path()}, {}) == 1);
    CHECK_FALSE(said(outputs.path().string()));
  }

  const auto archive = [&](const PackedFiles& files) { return save(inputs / "a.tar", packed(files, "pax")); };
  check_refused(archive({{"g/edges.csv", "from,to\n1,2\n3\n"}}), {"a.tar/g/edges.csv, line 3"});
  check_refused(archive({{"edges.csv", edges}, {"g/../../../out.csv", "1"}}), {"out.csv in", "outside"});
  const std::string elsewhere = (inputs / "plain/labels.csv").string();
  check_refused(archive({{"edges.csv", edges}, {"labels.csv", "->" + elsewhere}}), {"labels.csv in", "is a link"});
  check_refused(archive({{"g", "->" + (inputs / "plain").string()}, {"g/labels.csv", "1"}}), {"is a link"});
  CHECK(contents_of(elsewhere) == labels);

  std::stop_source stop;
  options.monitor = {.progress = [&](const Progress&) { stop.request_stop(); }, .stop = stop.get_token()};
  CHECK_THROWS_AS(run(archive({{"edges.csv", edges}})), Cancelled);
  CHECK(std::distance(std::filesystem::directory_iterator{outputs.path()}, {}) == 1);
}

TEST_CASE_FIXTURE(FilesFixture, "a zip's member is opened only if it is used") {
  arrays["caf\u00E9"] = npy({1});
  std::string bytes = contents_of(npz());
  // In both of its headers, the member gets a method that nothing reads, and says that its name is UTF-8.
  for (const std::size_t flags : {bytes.find("caf\u00E9") - 24, bytes.rfind("caf\u00E9") - 38})
    bytes.replace(flags, 4, std::string{"\0\x08\x09\0", 4});
  CHECK(fingerprint_of(save(inputs / "graph.npz", bytes)) == expected);
  CHECK(said("not used: caf\u00E9"));

  PackedFiles many;
  for (int i = 0; i < 5'000; ++i) many[fmt::format("{}.npy", i)] = "";
  check_refused(save(inputs / "graph.npz", packed(many, "zip", nullptr, "compression=store")), {"thousands of files"});
}

}  // namespace
}  // namespace capsule::test
