// partition, update and reorder through the command; and its meter of energy.
#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>

#include <doctest/doctest.h>

#include "../../cli/energy.hpp"
#include "cli/shell.hpp"

namespace capsule::test {
namespace {

TEST_CASE("a store is partitioned, updated and reordered, and a model then predicts the same for each id") {
  const Shell shell;
  const Outcome cut = shell.succeed("partition store --parts 4");
  CHECK(cut["edge_cut"] < 0.3);
  CHECK(cut["balance"] <= 1.03);
  CHECK(shell.succeed("partition store --parts 4 --partitioner hash --out parts.csv")["edge_cut"] > 0.6);
  CHECK(shell.text_of("parts.csv").starts_with("id,part\n0,"));
  shell.succeed("train store --out run --hidden 8 --layers 2 --epochs 20 --lr 0.03");
  shell.succeed("predict run --out z.npy");
  CHECK(shell.succeed("partition store --parts 4 --partitioner embedpart --embeddings z.npy --out z.csv")["edge_cut"] <
        0.5);
  shell.check_refused("partition store --parts 4 --partitioner embedpart", 1, "--embeddings");
  shell.check_refused("partition store --parts 4 --partitioner embedpart --embeddings z.npy --out z.npy", 1, "--out");
  shell.check_refused("train store --out other --method exact --layout-log store/manifest", 1, "--layout-log");
  shell.check_refused("predict run --out store/z.npy", 1, "--out");

  std::ofstream{shell.folder / "new.csv"} << "source,target\n1,300\n300,2\n";
  std::ofstream{shell.folder / "rows.csv"} << "id,a,b,c,d,e,f,g,h\n300,1,0,0,0,0,0,0,0.5\n";
  shell.check_refused("update store --edges new.csv", 1, "new.csv, line 2");
  const Outcome grown = shell.succeed("update store --edges new.csv --features rows.csv");
  CHECK(grown["nodes"] == 301);
  CHECK(grown["added_edges"] == 2);
  CHECK(grown["edge_cut"] < 0.3);
  CHECK(std::filesystem::file_size(shell.folder / "store.parts.npy") == 128 + 4 * 301);

  shell.succeed("reorder store ordered --parts 4");
  shell.check_refused("reorder store ordered", 1, "--force");
  shell.succeed("verify ordered");
  std::ofstream{shell.folder / "ids"} << "300\n2\n150\n";
  for (const std::string store : {"store", "ordered"})
    shell.succeed(fmt::format("predict run --store {0} --nodes ids --out {0}.csv", store));
  const auto rounded = [&](const char* name) {
    std::string text;
    std::ifstream rows{shell.folder / name};
    for (std::string line; std::getline(rows, line);) text += line.substr(0, line.find('.') + 4);
    return text;
  };
  CHECK(rounded("ordered.csv") == rounded("store.csv"));

  // Rows with no ids follow the largest id, and an assignment of a store that was since replaced is not used.
  std::ofstream{shell.folder / "far.csv"} << "id,a,b,c,d,e,f,g,h\n900,1,0,0,0,0,0,0,0.5\n";
  std::ofstream{shell.folder / "bare.csv"} << "a,b,c,d,e,f,g,h\n0.5,0,0,0,0,0,0,0.5\n";
  shell.succeed("partition ordered --parts 4");
  std::filesystem::last_write_time(shell.folder / "ordered.parts.npy",
                                   std::filesystem::file_time_type::clock::now() - std::chrono::hours{1});
  shell.succeed("update ordered --features far.csv");
  shell.succeed("update ordered --features bare.csv");
  CHECK(std::filesystem::file_size(shell.folder / "ordered.parts.npy") == 128 + 4 * 301);
  shell.succeed("partition ordered --parts 4 --out last.csv");
  CHECK(contains(shell.text_of("last.csv"), "\n901,"));
}

TEST_CASE("energy is that of packages and memory, across a counter's wrap; or nothing") {
  const ScratchFolder folder;
  const auto set = [&](const std::string& zone, const char* name, int microjoules) {
    std::filesystem::create_directories(folder / zone);
    std::ofstream{folder / zone / "name"} << name << '\n';
    std::ofstream{folder / zone / "energy_uj"} << microjoules << '\n';
    std::ofstream{folder / zone / "max_energy_range_uj"} << "9000000\n";
  };
  const auto set_all = [&](int package, int others) {
    set("intel-rapl:0", "package-0", package);
    set("intel-rapl-mmio:0", "package-0", package);
    set("intel-rapl:0:0", "core", others);
    set("intel-rapl:0:1", "dram", others);
  };
  CHECK(!cli::EnergyMeter{false, folder / "absent"}.joules());
  set_all(8000000, 0);
  cli::EnergyMeter meter{false, folder / "."};
  set_all(1000000, 500000);
  CHECK(meter.joules().value_or(0) == doctest::Approx(2.5));
}

}  // namespace
}  // namespace capsule::test
