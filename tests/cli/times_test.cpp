// Every command on a store with times, from the user's tables.
#include <cstddef>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// Ten payments a day, from March. One is fraud if it is large and goes to a risky shop. Shops have no time.
struct DiaryShell : Shell {
  static constexpr std::string_view small = "--hidden 16 --dropout 0 --batch-size 64 --memory 128MiB";

  DiaryShell() {
    Dice dice{6};
    std::ofstream shops{folder / "shops.csv"};
    shops << "id,risky,floor\n";
    for (int i = 0; i < 12; ++i) shops << fmt::format("s{},{},{}\n", i, i % 3 != 0 ? 1 : 0, dice.uniform());
    std::ofstream accounts{folder / "accounts.csv"};
    accounts << "id,age,opened\n";
    for (int i = 0; i < 30; ++i) accounts << fmt::format("a{},{},2024-02-{:02}\n", i, dice.below(70), 1 + i % 28);
    std::ofstream pays{folder / "pays.csv"};
    std::ofstream later{folder / "later.csv"};
    std::ofstream churn{folder / "churn.csv"};
    for (std::ofstream* const file : {&pays, &later}) *file << "payer,shop,amount,at,verdict\n";
    churn << "account,at,left\n";
    for (int row = 0; row < 700; ++row) {
      const std::size_t shop = dice.below(12);
      const bool is_large = dice.chance(0.6);
      const std::string day = fmt::format("2024-{:02}-{:02}", 3 + row / 300, 1 + row / 10 % 30);
      ends.push_back(fmt::format("a{},s{}", dice.below(30), shop));
      (row < 600 ? pays : later) << fmt::format("{},{},{},{}\n", ends.back(), dice.uniform() + (is_large ? 3 : 0), day,
                                                is_large && shop % 3 != 0 ? "fraud" : "fine");
      if (row < 600 && row % 5 == 0) churn << fmt::format("a{},{},{}\n", 7 * row / 5 % 30, day, dice.below(2));
    }
  }

  void import_with(std::string_view ending, std::string_view store) const {
    std::ofstream{folder / "schema.toml"} << fmt::format(
        "[nodes.shop]\nfiles = 'shops.csv'\n[nodes.account]\nfiles = 'accounts.csv'\ntime = 'opened'\n"
        "[edges.pays]\nfiles = 'pays.csv'\nsource = {{ column = 'payer', type = 'account' }}\n"
        "target = {{ column = 'shop', type = 'shop' }}\nfeatures = ['amount']\ntime = 'at'\n{}\n",
        ending);
    succeed(fmt::format("import schema.toml {}", store));
  }

  [[nodiscard]] std::vector<std::string> predicted(const std::string& arguments) const {
    succeed(fmt::format("predict {} --out out.csv --force", arguments));
    std::vector<std::string> lines;
    std::istringstream text{text_of("out.csv")};
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }

  void check_passes(const std::string& arguments) const {
    const Outcome checked = succeed(fmt::format("check {} --times 2 --examples 24", arguments));
    CHECK(checked.report.at("result") == "passed");
    CHECK(checked.report.at("changed_predictions") == nlohmann::json{0, 0});
    CHECK(checked["control_changed_predictions"] > 0);
    CHECK(checked.report.at("timeless_tables") == nlohmann::json{"nodes.shop: risky, floor"});
    CHECK(contains(checked.said, "filled in after its row's time"));
  }

  std::vector<std::string> ends;
};

TEST_CASE("labelled edges with times are trained on, predicted, checked, added to and trained on again") {
  const DiaryShell shell;
  shell.import_with("label = 'verdict'", "bank");
  const Outcome trained =
      shell.succeed(fmt::format("train bank --out run --epochs 12 --lr 0.01 {}", DiaryShell::small));
  CHECK(trained["test_accuracy"] > 0.95);
  double tested = 0;
  for (const auto& period : trained.report.at("by_period")) {
    CHECK(period.at("from").get<std::string>().starts_with("2024-04-"));
    tested += period.at("examples").get<double>();
  }
  CHECK(tested == shell.succeed("info bank")["test"]);
  const std::string last_period = trained.report.at("by_period").back().at("from");
  CHECK(contains(shell.text_of("run/report.html"), "<title>" + last_period));

  const auto lines = shell.predicted("run");
  REQUIRE(lines.size() == 601);
  for (std::size_t row = 0; row < 600; ++row)
    CHECK(lines[1 + row].starts_with(fmt::format("{},{},", row, shell.ends[row])));
  std::ofstream{shell.folder / "rows.txt"} << "599\n3\n";
  const auto listed = shell.predicted("run --nodes rows.txt");
  CHECK((listed.at(1).starts_with("599," + shell.ends[599]) && listed.at(2).starts_with("3," + shell.ends[3])));
  std::ofstream{shell.folder / "rows.txt"} << "600\n";
  shell.check_refused("predict run --nodes rows.txt --out out.csv", 1, "from 0 to 599");
  shell.check_passes("run");

  std::ofstream{shell.folder / "new.toml"} << "[edges.pays]\nfiles = 'later.csv'\n";
  shell.succeed("update bank new.toml");
  shell.check_refused("update bank new.toml", 1, "--allow-repeats");
  const auto grown = shell.predicted("run --store bank");
  REQUIRE(grown.size() == 701);
  CHECK(grown.back().starts_with("699," + shell.ends.back()));
  const Outcome again = shell.succeed("train bank --out run --from run --epochs 1");
  CHECK((again["test_accuracy"] > 0.95 && !again.report.contains("warning")));
  shell.check_passes("run");

  shell.succeed("import schema.toml early --like bank --split 0.2,0.4,0.4");
  const Outcome seen = shell.succeed("train early --out other --from run --epochs 1");
  CHECK(contains(seen.report.at("warning").get<std::string>(), "was trained on examples up to 2024-04-"));
}

TEST_CASE("a run keeps its flags for times, to resume and to predict") {
  const DiaryShell shell;
  shell.import_with("label = 'verdict'", "bank");
  const std::string train = fmt::format("train bank {} --metric loss --out ", DiaryShell::small);
  const std::string flags = " --past-labels --history 5d --neighbours uniform --subsample 2";
  const Outcome whole = shell.succeed(train + "whole --epochs 2" + flags);
  CHECK(whole["subsample"] == 2);
  shell.succeed(train + "run --epochs 1" + flags);
  shell.check_refused(train + "run --epochs 2 --resume --history 6d", 1, "was trained with --history \"5d\"");
  CHECK(shell.succeed(train + "run --epochs 2 --resume").report.at("loss") == whole.report.at("loss"));
  CHECK(shell.succeed("train bank --out again --config run/config.toml").report.at("loss") == whole.report.at("loss"));
  shell.check_passes("run");

  const auto lines = shell.predicted("run --split test");
  for (const char* const other : {"--history 30d", "--neighbours newest --fanout 2", ""}) {
    shell.succeed(fmt::format("train bank --out same --from run --lr 0 --epochs 1 {}", other));
    CHECK((shell.predicted("same --split test") == lines) == std::string_view{other}.empty());
  }
}

TEST_CASE("a table of examples, and future links, are predicted as of any time") {
  const DiaryShell shell;
  shell.import_with(
      "[examples]\nfiles = 'churn.csv'\nnode = { column = 'account', type = 'account' }\ntime = 'at'\nlabel = 'left'",
      "bank");
  shell.succeed(fmt::format("train bank --out run --epochs 1 {}", DiaryShell::small));
  const auto now = shell.predicted("run");
  CHECK(now.size() == 1 + 30);
  CHECK(shell.predicted("run --at 2024-02-03").size() == 1 + 4);
  const auto then = shell.predicted("run --at 2024-04-01");
  CHECK(then != now);
  CHECK(contains(shell.predicted("run --split test").front(), "time"));
  std::ofstream{shell.folder / "some.txt"} << "a29\naccount:a3\n";
  const auto listed = shell.predicted("run --nodes some.txt");
  CHECK((listed.at(1).starts_with("a29,") && listed.at(2).starts_with("a3,")));
  shell.check_refused("predict run --at soon --out out.csv", 1, "--at is 'soon'");
  shell.check_passes("run");
  std::ofstream{shell.folder / "new.toml"} << "[edges.pays]\nfiles = 'later.csv'\n";
  shell.succeed("update bank new.toml");
  CHECK(shell.predicted("run --store bank --at 2024-04-01") == then);
  CHECK(shell.predicted("run --store bank") != now);

  shell.import_with("", "visits");
  CHECK(shell.succeed(fmt::format("train visits --out links --epochs 1 {}", DiaryShell::small)).report.at("task") ==
        "link");
  std::ofstream{shell.folder / "pairs.csv"} << "a1,s2\na29,s0\n";
  const auto pairs = shell.predicted("links --pairs pairs.csv");
  CHECK(pairs.at(2).starts_with("account:a29,shop:s0,"));
  CHECK(shell.predicted("links --pairs pairs.csv --at 2024-03-15") != pairs);
  shell.check_passes("links");
}

TEST_CASE("what knows no time refuses a store with times, and what needs times refuses one with none") {
  const DiaryShell shell;
  shell.import_with("label = 'verdict'", "bank");
  shell.succeed("import --edges pays.csv --source-column payer --target-column shop --weight-column amount plain");
  shell.succeed("pretrain store plain --out encoder --hidden 4 --epochs 0");
  for (const char* const line :
       {"partition bank --parts 2", "reorder bank ordered", "pretrain store bank --out other", "adapt encoder bank"})
    shell.check_refused(line, 1, "has times, and cannot be");
  for (const char* const flags : {"--method exact", "--method cluster", "--method delayed", "--optimizer dd-ag2m"})
    shell.check_refused(fmt::format("train bank --out run {}", flags), 1, "its own past");
  for (const char* const flags : {"--model scn", "--partitioner hash", "--pruner degree", "--sampler labor",
                                  "--held-out 0.2,0.2", "--negatives 5"})
    shell.check_refused(fmt::format("train bank --out run {}", flags), 1, "has times, so");
  shell.check_refused("plan bank --dry-run", 1, "a job with times");

  for (const char* const flags : {"--past-labels", "--history 3d", "--neighbours newest", "--subsample 2"})
    shell.check_refused(fmt::format("plan store {}", flags), 1, "has no times");
  shell.succeed("train store --out run --epochs 1 --hidden 8");
  shell.check_refused("predict run --at 3 --out out.csv", 1, "has no times");
  shell.check_refused("check run", 1, "has no times");
}

}  // namespace
}  // namespace capsule::test
