// Raw tables through import, train and predict, with no tuning flag.
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// Without the header. No cell may hold a comma.
std::vector<std::vector<std::string>> cells_under_header(const std::string& text) {
  std::vector<std::vector<std::string>> rows;
  std::istringstream lines{text.substr(text.find('\n') + 1)};
  for (std::string line; std::getline(lines, line);) {
    std::istringstream cells{line};
    rows.emplace_back();
    for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(cell);
  }
  return rows;
}

/// One account in ten is a fraud, and tends to have a higher balance.
void import_accounts(const Shell& shell, double unit) {
  constexpr std::size_t accounts = 1500;
  Dice dice{5};
  std::string nodes = "id,balance,verified,label\n";
  std::string edges = "from,to\n";
  for (std::size_t id = 0; id < accounts; ++id) {
    const auto balance = static_cast<double>(dice.below(1000) + (id % 10 == 0 ? 700 : 0));
    nodes += fmt::format("{},{},{},{}\n", id, balance * unit, dice.below(2), id % 10 == 0 ? "fraud" : "legit");
    edges += fmt::format("{},{}\n", id, dice.below(accounts));
  }
  save(shell.folder / "nodes.csv", nodes);
  save(shell.folder / "edges.csv", edges);
  shell.succeed("import --edges edges.csv --features nodes.csv bank --undirected --force");
}

TEST_CASE("fraud is found, scored beside its baseline, and ranked by the column score, in any unit") {
  const Shell shell;
  const std::string train = "train bank --out run --hidden 16 --epochs 60";
  import_accounts(shell, 1e6);
  const double in_millions = shell.succeed(train)["test"];
  import_accounts(shell, 1);
  const Outcome trained = shell.succeed(train);
  CHECK(trained["test"] == doctest::Approx(in_millions).epsilon(0.0025));
  CHECK(trained.report.at("metric") == "pr-auc");
  CHECK(trained.report.at("positive") == "fraud");
  CHECK(trained["test"] > 0.7);  // Seven frauds in ten have more than any other account.
  CHECK_FALSE(trained.report.contains("warning"));

  shell.succeed("predict run --out found.csv --split test");
  CHECK(shell.text_of("found.csv").starts_with("id,prediction,probability,score\n"));
  std::vector<double> frauds;
  std::vector<double> others;
  std::size_t caught = 0;
  for (const auto& row : cells_under_header(shell.text_of("found.csv"))) {
    const bool is_fraud = std::stoul(row[0]) % 10 == 0;
    (is_fraud ? frauds : others).push_back(std::stod(row[3]));
    caught += is_fraud && row[1] == "fraud" ? 1U : 0U;
  }
  double in_order = 0;
  for (const double fraud : frauds)
    in_order += static_cast<double>(std::ranges::count_if(others, [&](double other) { return other < fraud; }));
  CHECK(in_order / static_cast<double>(frauds.size() * others.size()) == doctest::Approx(trained["test_auc"]));
  CHECK(trained["test_baseline"] ==
        doctest::Approx(static_cast<double>(frauds.size()) / static_cast<double>(frauds.size() + others.size())));
  CHECK(2 * caught > frauds.size());
}

TEST_CASE("many graphs with a rare class train before there is any cache") {
  const Shell shell;
  std::string edges;
  std::string graphs;
  std::string labels;
  for (int graph = 1; graph <= 100; ++graph) {
    edges += fmt::format("{}, {}\n", 2 * graph - 1, 2 * graph);
    graphs += fmt::format("{0}\n{0}\n", graph);
    labels += graph % 7 == 0 ? "1\n" : "0\n";
  }
  std::filesystem::create_directory(shell.folder / "tu");
  save(shell.folder / "tu/T_A.txt", edges);
  save(shell.folder / "tu/T_graph_indicator.txt", graphs);
  save(shell.folder / "tu/T_graph_labels.txt", labels);
  shell.succeed("import tu many");
  CHECK(shell.succeed("train many --out run --hidden 4 --epochs 2").report.at("metric") == "pr-auc");
}

TEST_CASE("a run that has learnt nothing says so last") {
  const Shell shell{GraphRecipe{.nodes = 2000, .homophily = 0, .signal = 0}};
  const Outcome trained = shell.succeed("train store --out run --hidden 4 --epochs 2");
  CHECK(contains(trained.report.at("warning").get<std::string>(), "learnt nothing"));
  CHECK(trained.said.ends_with("warning: " + trained.report.at("warning").get<std::string>() + "\n"));
}

TEST_CASE("ids that differ by an apostrophe stay apart in predictions, and when those are read back") {
  const Shell shell;
  save(shell.folder / "nodes.csv", "id,size,label,split\n=1+1,1,a,train\n'=1+1,5,b,train\nplain,9,a,test\n");
  save(shell.folder / "edges.csv", "from,to\n=1+1,plain\n'=1+1,plain\n");
  shell.succeed("import --edges edges.csv --features nodes.csv odd");
  shell.succeed("train odd --out run --hidden 4 --epochs 1");
  shell.succeed("predict run --out all.csv");
  std::set<std::string> ids;
  for (const auto& row : cells_under_header(shell.text_of("all.csv"))) ids.insert(row.front());
  CHECK((ids == std::set<std::string>{"\"'=1+1\"", "\"''=1+1\"", "plain"}));
  shell.succeed("predict run --nodes all.csv --out again.csv");
  CHECK(shell.text_of("again.csv") == shell.text_of("all.csv"));
}

TEST_CASE("a rating is ranked among nodes of its own type, so that random ratings cannot be predicted") {
  const Shell shell;
  Dice dice{7};
  std::string ratings = "user,item\n";
  std::string nodes = "id,label\n";
  // Most users have no rating, so that a side could not be told from the edges.
  for (int rating = 0; rating < 6000; ++rating) ratings += fmt::format("{},{}\n", dice.below(8000), dice.below(500));
  for (int id = 0; id < 8500; ++id) nodes += fmt::format("{}:{},{}\n", id < 8000 ? "user" : "item", id % 8000, id % 2);
  save(shell.folder / "ratings.csv", ratings);
  save(shell.folder / "nodes.csv", nodes);
  shell.succeed(
      "import --edges ratings.csv --labels nodes.csv --source-type user --target-type item typed --undirected");
  const Outcome trained = shell.succeed("train typed --out run --task link --hidden 8 --epochs 3 --held-out 0.05,0.3");
  CHECK(trained["test"] == doctest::Approx(0.5).epsilon(0.02));  // Of 1 + 0.5: three standard errors of 1,800 edges.
}

}  // namespace
}  // namespace capsule::test
