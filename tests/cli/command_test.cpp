// The capsule command as a user runs it.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "support/errors.hpp"
#include "support/numpy_files.hpp"
#include "support/real_data.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("info, plan, train and predict give their keys, and agree with each other") {
  const Shell shell{GraphRecipe{.nodes = 2000, .width = 32}};
  const Outcome info = shell.succeed("info store");
  CHECK(info["nodes"] == 2000);
  CHECK(info["edges"] == shell.data.edge_ends().first.size());
  CHECK(info["test"] == shell.data.test.size());

  const std::string flags = "store --hidden 16 --fanout 5 --device-memory 500KiB --epochs 6 --batch-size 100 --lr 0.01";
  const Outcome plan = shell.succeed("plan " + flags);
  for (const char* key :
       {"capsules", "kept_mass", "bytes_per_epoch", "device_bytes", "disk_bytes", "expected_epoch_seconds"}) {
    CHECK(plan[key] > 0);
  }
  const Outcome train = shell.succeed("train --out run " + flags);
  for (const char* key : {"val", "kept_mass", "prepare_seconds", "epoch_seconds", "stall_seconds", "peak_rss_bytes"}) {
    CHECK(train[key] > 0);
  }
  CHECK(train.report.at("plan_cached") == true);
  CHECK(train.report.at("loss").size() == 6);
  CHECK(train["capsules"] == plan["capsules"]);
  CHECK(train["peak_device_bytes"] <= plan["device_bytes"]);
  CHECK(train["test"] > 0.9);

  shell.succeed("predict run --out test.csv --split test");
  std::ifstream rows{shell.folder / "test.csv"};
  std::string line;
  std::getline(rows, line);
  CHECK(line == "id,prediction,probability");
  double right = 0;
  for (const NodeId node : shell.data.test) {
    std::getline(rows, line);
    right += line.starts_with(fmt::format("{},{},", node, shell.data.labels[node])) ? 1 : 0;
  }
  CHECK(right / info["test"] == doctest::Approx(train["test"]));
}

TEST_CASE("a list of nodes is read as people save it") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 8 --epochs 1");
  const auto with = [&](const std::string& text) {
    std::ofstream{shell.folder / "nodes.txt", std::ios::binary} << text;
    return "predict run --out some.csv --nodes nodes.txt";
  };
  shell.succeed(with("17\n4\n"));
  const std::string expected = shell.text_of("some.csv");
  CHECK(contains(expected, "probability\n17,"));
  for (const char* text : {"\xEF\xBB\xBFid\r\n17\r\n\r\n4", "Wanted\n\"node\"\n\"17\"\n 4.0\n", "# mine\r17\r4\r",
                           "1.7e+1\n4", "name;ID\n\"a;b\";17\n1,5;4\n", expected.c_str()}) {
    shell.succeed(with(text));
    CHECK(shell.text_of("some.csv") == expected);
  }
  shell.check_refused(with("17\n300\n"), 1, "nodes.txt, line 2: the store has no node '300'");
  for (const char* text : {"17,4\n", "\u221217\n4\n", "1.000\n", "N/A\n17\n"})
    shell.check_refused(with(text), 1, "line 1");
  shell.check_refused(with("tensor(17)\ntensor(4)\n4\n"), 1, "line 1");
  CHECK(shell.text_of("some.csv") == expected);
  CHECK(contains(shell.succeed(with("Wanted\n17\n")).said, "'Wanted' is taken for a heading"));
}

TEST_CASE("tables go to predictions in the user's ids, names and order, with no formula left to run") {
  const Shell shell;
  const std::vector<std::string> ids{"zoe", "=1+2", "Ann \"A\", Jr", "-5", "@x", "007"};
  const std::vector<std::string> written{"zoe", "\"'=1+2\"", R"("Ann ""A"", Jr")", "-5", "\"'@x\"", "007"};
  std::string nodes = "Name;Size;Kind\n";
  for (std::size_t i = 0; i < ids.size(); ++i)
    nodes += fmt::format("{};{},5;{}\n", ids[i], i % 2, i % 2 == 0 ? "small" : "+big");
  save(shell.folder / "nodes.csv", nodes);
  save(shell.folder / "a.csv", "from,to\nzoe,@x\n");
  save(shell.folder / "b.csv", "to\tfrom\n-5\t007\n");
  const Outcome imported = shell.succeed(
      "import --edges a.csv b.csv --features nodes.csv named --label-column kind --id-column NAME "
      "--split 1,0,0 --normalize standard --feature-type float16");
  CHECK(imported.report.at("label_names") == nlohmann::json{"+big", "small"});
  CHECK(imported.report.at("class_sizes") == nlohmann::json{3, 3});
  CHECK(imported["isolated_nodes"] == 2);
  shell.succeed("train named --out run --hidden 16 --epochs 50 --lr 0.05 --dropout 0");

  const auto check_rows = [&](const std::vector<std::size_t>& order) {
    std::ifstream rows{shell.folder / "out.csv"};
    std::string line;
    std::getline(rows, line);
    for (const std::size_t i : order) {
      std::getline(rows, line);
      CHECK(line.starts_with(written[i] + (i % 2 == 0 ? ",small," : ",\"'+big\",")));
    }
    CHECK_FALSE(std::getline(rows, line));
  };
  shell.succeed("predict run --out out.csv");
  check_rows({0, 1, 2, 3, 4, 5});
  fs::rename(shell.folder / "out.csv", shell.folder / "wanted.csv");
  shell.succeed("predict run --out out.csv --nodes wanted.csv");
  check_rows({0, 1, 2, 3, 4, 5});
  save(shell.folder / "wanted.csv", "007\n=1+2\nzoe\n");
  shell.succeed("predict run --out out.csv --nodes wanted.csv");
  check_rows({5, 1, 0});
}

TEST_CASE("a run finds its store after both have moved, or is told where it is") {
  const Shell shell;
  fs::create_directory(shell.folder / "a");
  fs::rename(shell.folder / "store", shell.folder / "a/store");
  shell.succeed("train a/store --out a/run --hidden 8 --epochs 1");
  fs::rename(shell.folder / "a", shell.folder / "b");
  CHECK(shell.succeed("predict b/run --out all.csv")["rows"] == 300);
  fs::rename(shell.folder / "b/store", shell.folder / "store");
  shell.check_refused("predict b/run --out all.csv", 1, "--store");
  CHECK(shell.succeed("predict b/run --out all.csv --store store")["rows"] == 300);
}

TEST_CASE("failures exit 1 and wrong usage 2, with a cause and a remedy, and nothing is written") {
  const Shell shell;
  shell.check_refused("train store --out run --memory 1MiB", 1, "raise --memory to at least");
  shell.check_refused("train store --out run --device-memory 1KiB", 1, "raise --device-memory to at least");
  shell.check_refused("train store --out run --fanout 5,5", 1, "3 hops");
  shell.check_refused("train absent --out run", 1, "nothing is there");
  shell.check_refused("import absent.npz new", 1, "absent.npz");
  shell.check_refused("predict run --out a.csv", 1, "not a capsule checkpoint");
  shell.check_refused("train store --out run --memory lots", 2, "not a size");
  shell.check_refused("train store", 2, "--out");
  shell.check_refused("trian store", 2, "no command trian; did you mean train?");
  shell.check_refused("train store --ot run", 2, "no flag --ot; did you mean --out?");
  shell.check_refused("plan store --batch=8", 2, "no flag --batch; did you mean --batch-size?");
  shell.check_refused("import a b --seperator tab", 2, "did you mean --separator?");
  shell.check_refused("info store --verbose", 2, "no flag --verbose; see --help");
  shell.check_refused("train store --out store/run", 1, "is in the store");
  shell.check_refused("train store --out run --cache store", 1, "is in the store");
  fs::resize_file(shell.folder / "store/features", 100);
  shell.check_refused("train store --out run", 1, "features has 100 bytes");
  CHECK(entries_in(shell.folder.path()) == 3);  // The store, stdout and stderr.
}

TEST_CASE("with no GPU, auto takes the CPU and says why, and cuda is refused") {
  const Shell shell;
  shell.check_refused("train store --out run --device cuda", 1, "no GPU can be used: ");
  const Outcome fallen = shell.succeed("train store --out run --hidden 8 --epochs 1");
  CHECK(fallen.report.at("device") == "cpu");
  CHECK(contains(fallen.said, "computing on the CPU: "));
  CHECK_FALSE(contains(shell.succeed("predict run --out a.csv --device cpu").said, "computing on the CPU"));
}

TEST_CASE("verify names each file of a store in which a byte is flipped") {
  const Shell shell;
  CHECK(shell.succeed("verify store")["verified_bytes"] == shell.graph.bytes());
  Dice dice{1};
  for (const auto& entry : fs::directory_iterator{shell.graph.path()}) {
    const std::string name = entry.path().filename().string();
    const std::string whole = contents_of(entry.path());
    for (const std::size_t place : {std::size_t{0}, dice.below(whole.size()), whole.size() - 1}) {
      std::string flipped = whole;
      flipped[place] ^= 0x10;
      save(entry.path(), flipped);
      shell.check_refused("verify store", 1, name == "manifest" ? name : "store/" + name + " ");
    }
    save(entry.path(), whole);
  }
  shell.succeed("verify store");
}

TEST_CASE("an import that is killed at any moment leaves the old store or the new one" * doctest::test_suite("slow")) {
  const Shell shell;
  const TestGraph next{{.nodes = 20000, .width = 16}};
  auto [ends, targets] = next.edge_ends();
  ends.insert(ends.end(), targets.begin(), targets.end());
  save_folder(shell.folder / "arrays", {{"edge_index", npy(ends, {"<i8", {2, targets.size()}})},
                                        {"x", npy(next.features, {"<f4", {next.nodes, next.width}})},
                                        {"y", npy(next.labels)}});
  const detail::Stopwatch watch;
  const Outcome whole = shell.succeed("import arrays elsewhere");
  const double seconds = watch.seconds();
  const auto old = shell.succeed("info store").report.at("fingerprint");
  Dice dice{1};
  int interrupted = 0;
  for (int trial = 0; trial < 50; ++trial) {
    const std::string line =
        fmt::format("cd '{}' && timeout --foreground -s KILL {:.4f} '{}' import arrays store --force >/dev/null 2>&1",
                    shell.folder.path().string(), 1e-4 + 1.2 * seconds * dice.uniform(), CAPSULE_COMMAND);
    interrupted += std::system(line.c_str()) != 0 ? 1 : 0;
    shell.succeed("verify store");
    const auto found = shell.succeed("info store").report.at("fingerprint");
    CHECK((found == old || found == whole.report.at("fingerprint")));
    if (found != old) static_cast<void>(shell.data.import_to(shell.graph.path()));
  }
  CHECK(interrupted > 0);
}

TEST_CASE("a run is refused on a store that has changed") {
  Shell shell;
  shell.succeed("train store --out run --hidden 8 --epochs 1");
  shell.data.features[0] += 1;
  static_cast<void>(shell.data.import_to(shell.graph.path()));
  shell.check_refused("predict run --out a.csv", 1, "has changed");
}

TEST_CASE("Ctrl-C stops training with a message") {
  const Outcome outcome =
      Shell{}.run("train store --out run --epochs 1000000", "timeout --foreground --preserve-status -k 60 -s INT 1");
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.said, "stopped on request"));
  CHECK((contains(outcome.said, "no epoch was saved") || contains(outcome.said, "--resume goes on from there")));
}

TEST_CASE("every command stays inside a budget a third of the store" * doctest::test_suite("slow")) {
  const Shell shell{GraphRecipe{.nodes = 200000, .width = 128, .train = 0.05, .val = 0.01}};
  REQUIRE(shell.graph.bytes() > 3 * 32_MiB);
  std::ofstream ids{shell.folder / "ids"};
  for (int i = 0; i < 1000000; ++i) ids << i % 1000 * 7 << '\n';
  ids.close();
  for (const char* command : {"plan store --hidden 32", "train store --hidden 32 --epochs 2 --out run",
                              "predict run --out all.npy", "predict run --out some.npy --nodes ids"}) {
    CHECK(shell.succeed(fmt::format("{} --memory 32MiB", command))["peak_rss_bytes"] < 32_MiB);
  }
}

TEST_CASE("planning many small capsules takes little memory" * doctest::test_suite("slow")) {
  CHECK(Shell{}.succeed("plan store --hidden 8 --capsules 100 --memory 1GiB")["peak_rss_bytes"] < 64_MiB);
}

TEST_CASE("a GCN on Cora reaches PyG's accuracy, whole or in four capsules" * doctest::test_suite("slow")) {
  const auto source = real_data("cora/cora.npz");
  if (!source) return;
  const Shell shell;
  shell.succeed(fmt::format("import '{}' cora --undirected", source->string()));
  const std::string flags =
      "cora --model gcn --layers 2 --hidden 64 --fanout -1,-1 --lr 0.01 --weight-decay 5e-4 --epochs 200 --keep-best";
  const double whole = shell.mean_test_accuracy(flags, 2);
  CHECK(whole >= 0.795);
  CHECK(shell.mean_test_accuracy(flags + " --capsules 4", 2) >= whole - 0.01);
}

TEST_CASE("Cora as it was published, with sparse ids and named classes, trains" * doctest::test_suite("slow")) {
  const auto source = real_data("cora_raw");
  if (!source) return;
  const Shell shell;
  shell.succeed(fmt::format("import '{}' cora --undirected --feature-type int8", source->string()));
  CHECK(shell.succeed("train cora --out run --layers 2 --hidden 32 --epochs 10 --lr 0.01")["test"] > 0.83);
  shell.succeed("predict run --out all.csv");
  CHECK(shell.text_of("all.csv").starts_with("id,prediction,probability\n31336,Neural_Networks,"));
}

TEST_CASE("amazon_photo keeps its accuracy in capsules of a tenth of its nodes" * doctest::test_suite("slow")) {
  const auto source = real_data("amazon_photo/amazon_photo.npz");
  if (!source) return;
  const Shell shell;
  shell.succeed(fmt::format("import '{}' photo --undirected", source->string()));
  const Outcome cut = shell.succeed("train photo --out run --hidden 64 --epochs 20 --no-validate --device-memory 9MiB");
  CHECK(cut["capsule_nodes"] <= 765);
  CHECK(cut["test"] > 0.9);
}

}  // namespace
}  // namespace capsule::test
