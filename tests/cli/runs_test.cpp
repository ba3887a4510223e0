// The run folder, resuming and the other tasks, through the command.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/shell.hpp"
#include "support/dense.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("resuming refuses another model or store, and passes over a damaged checkpoint") {
  const Shell shell;
  const std::string train = "train store --out run --checkpoint-seconds 0 --resume --epochs 4 ";
  shell.succeed(train + "--hidden 8");
  const std::string weights = shell.text_of("run/model.safetensors");
  shell.check_refused(train + "--hidden 9", 1, "was trained with --hidden 8, and this run has 9");
  static_cast<void>(TestGraph{{.seed = 2}}.import_to(shell.folder / "other"));
  shell.check_refused("train other --out run --resume --hidden 8", 1, "was trained on the store");

  shell.check_refused(train + "--hidden 8 --no-keep-best", 1, "keep-best on, and this run has off");
  shell.check_refused("train store --out run --resume --hidden 8 --epochs 2", 1, "has done 4 epochs already");

  const auto damage = [&](const std::string& file) {
    std::string bytes = shell.text_of(file);
    bytes[40] ^= 1;
    save(shell.folder / file, bytes);
  };
  for (const std::string file : {"weights", "optimizer", "manifest"}) {
    damage("run/checkpoint/" + file);
    const Outcome outcome = shell.succeed(train + "--hidden 8");
    CHECK(contains(outcome.said, file));
    CHECK(contains(outcome.said, "resuming after epoch 3"));
    CHECK((shell.text_of("run/model.safetensors") == weights));
  }
  damage("run/checkpoint/weights");
  damage("run/checkpoint.previous/weights");
  shell.check_refused(train + "--hidden 8", 1, "checkpoint/weights");
}

TEST_CASE("a resumed run keeps its budget, and says what else was left out") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 8 --epochs 1 --memory 64MiB --patience 5");
  CHECK(contains(shell.succeed("train store --out run --hidden 8 --epochs 2 --resume").said,
                 "with --patience 5, and this run has none"));
  CHECK(contains(shell.text_of("run/config.toml"), "\nmemory = 67108864\n"));
}

TEST_CASE("a run's config.toml makes the same run, and the command line overrules a file") {
  const Shell shell;
  const Outcome first = shell.succeed(
      "train store --out run --model gat --hidden 8 --heads 2 --layers 2 --fanout 4,-1 --epochs 3 --optimizer adamw "
      "--weight-decay 0.1 --clip 0.5 --warmup 1 --schedule linear --metric f1 --class-weights --seed "
      "18446744073709551615");
  CHECK(contains(shell.text_of("run/config.toml"),
                 shell.succeed("info store").report.at("fingerprint").get<std::string>()));
  CHECK(shell.succeed("train store --out again --config run/config.toml").report.at("loss") == first.report.at("loss"));
  CHECK(shell.succeed("train store --out again --config run/config.toml --epochs 1").report.at("loss").size() == 1);

  const auto with = [&](const std::string& text) {
    save(shell.folder / "mine.toml", text);
    return "train store --out again --config mine.toml";
  };
  CHECK(shell.succeed(with("\xEF\xBB\xBF# Mine\r\nhidden = 8\r\nkeep_best = true\r\nepochs = 2"))
            .report.at("loss")
            .size() == 2);
  shell.check_refused(with("hidden = 8\nhiden = 8\n"), 1, "mine.toml, line 2: train takes no setting hiden");
  shell.check_refused(with("\nmodel = gat\n"), 1, "mine.toml, line 2");
  shell.check_refused(with("\n\nmodel = \"gnn\"\n"), 1, "mine.toml, line 3");
  shell.check_refused(with("residual = \"yes\"\n"), 1, "must be true or false");
}

TEST_CASE("a run's files hold its metrics and weights, and users' names stay text in its report") {
  const Shell shell;
  std::string nodes = "id,size,label\n";
  for (int i = 0; i < 40; ++i) nodes += fmt::format("{},{},{}\n", i, i % 2, i % 2 == 0 ? "<b>R&D</b>" : "other");
  save(shell.folder / "nodes.csv", nodes);
  save(shell.folder / "edges.csv", "from,to\n0,2\n");
  shell.succeed("import --edges edges.csv --features nodes.csv --label-column label '<i>'");
  const Outcome trained = shell.succeed("train '<i>' --out run --model gcn --layers 1 --epochs 2");
  CHECK(trained.report.at("positive") == "other");
  CHECK(shell.succeed("train '<i>' --out named --epochs 1 --positive '<b>R&D</b>'").report.at("positive") ==
        "<b>R&D</b>");
  shell.check_refused("train '<i>' --out named --positive rd", 1, "has no class rd");
  shell.check_refused("train '<i>' --out named --model gcn --aggregator max", 1, "takes no --aggregator");
  const std::string page = shell.text_of("run/report.html");
  CHECK(contains(page, "&#60;b&#62;R&#38;D"));
  for (const char* const markup : {"<b>R", "<i>", "<script", "src=", "href="}) CHECK_FALSE(contains(page, markup));

  const std::string lines = shell.text_of("run/metrics.jsonl");
  CHECK(nlohmann::json::parse(lines.substr(lines.find('\n'))).at("loss") == trained.report.at("loss").back());
  const std::string file = shell.text_of("run/model.safetensors");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const auto header = nlohmann::json::parse(file.substr(8, length));
  CHECK(header.at("convs.0.lin.weight").at("shape") == nlohmann::json{2, 1});
  CHECK(header.at("convs.0.bias").at("data_offsets").back() == file.size() - 8 - length);
}

TEST_CASE("a model predicts on another graph, and a model of links for pairs") {
  const Shell shell;
  static_cast<void>(TestGraph{{.nodes = 50, .seed = 2}}.import_to(shell.folder / "other"));
  static_cast<void>(TestGraph{{.width = 9}}.import_to(shell.folder / "wider"));
  shell.succeed("train store --out run --hidden 8 --epochs 1");
  CHECK(shell.succeed("predict run --out a.csv --store other")["rows"] == 50);
  shell.check_refused("predict run --out a.csv --store wider", 1, "--like");

  save(shell.folder / "pairs.csv", "target,source\n7,250\n250,7\n");
  shell.check_refused("predict run --out a.csv --pairs pairs.csv", 1, "--task link");
  CHECK(shell.succeed("train store --out run --task link --hidden 8 --epochs 2 --metric mrr")["test_hits"] > 0);
  CHECK(shell.succeed("predict run --out a.csv --pairs pairs.csv")["rows"] == 2);
  CHECK(shell.text_of("a.csv").starts_with("source,target,probability\n250,7,0."));
  save(shell.folder / "pairs.csv", "day,user,item\n1,7,250\n");
  shell.succeed("predict run --out a.csv --pairs pairs.csv --source-column user --target-column item");
  CHECK(contains(shell.text_of("a.csv"), "\n7,250,0."));
  shell.check_refused("predict run --out a.csv", 1, "give --pairs");
  shell.check_refused("predict run --out a.csv --embeddings --split test", 1, "leave out --split");
}

TEST_CASE("GIN follows PyG's loss curve on proteins and on molecules" * doctest::test_suite("slow")) {
  const auto check = [](const char* name, const std::vector<double>& from_pyg) {
    const auto source = real_data(name);
    if (!source) return;
    const Shell shell;
    shell.succeed(fmt::format("import '{}' graphs --undirected --normalize standard", source->string()));
    const Outcome outcome = shell.succeed(
        "train graphs --out run --model gin --dropout 0 --hidden 32 --batch-size 64 --lr 0.001 --epochs 3");
    CHECK(mismatch(outcome.report.at("loss").get<std::vector<double>>(), from_pyg) < 1e-3);
    CHECK(shell.succeed("predict run --out all.csv")["rows"] == shell.succeed("info graphs")["graphs"]);
  };
  // From bench/peer_gin.py.
  check("PROTEINS", {1.098068, 0.671533, 0.589122});
  check("ogbg_molbace", {0.733005, 0.662807, 0.619828});
}

TEST_CASE("a resumed run with no epoch left removes the draft that a kill left") {
  const Shell shell{GraphRecipe{}};
  const std::string train = "train store --out run --hidden 8 --epochs 2 --resume";
  shell.succeed(train);
  const std::filesystem::path draft = shell.folder / "run/.checkpoint.previous.draft-0123abcd";
  std::filesystem::create_directories(draft / "checkpoint.previous");
  shell.succeed(train);
  CHECK(!std::filesystem::exists(draft));
}

}  // namespace
}  // namespace capsule::test
