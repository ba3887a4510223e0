// Every command on a typed store, from the user's tables to the user's ids.
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// A purchase is fraud if it is large and its shop is risky. Customers and shops share their ids.
struct ShopShell : Shell {
  static constexpr std::string_view small = "--hidden 16 --layers 2 --dropout 0 --batch-size 64 --memory 128MiB";

  ShopShell() {
    Dice dice{4};
    std::ofstream customers{folder / "customers.csv"};
    std::ofstream shops{folder / "shops.csv"};
    customers << "id,age,tier\n";
    shops << "id,risky\n";
    for (int i = 0; i < 60; ++i)
      customers << fmt::format("{},{},{}\n", id_of(i), dice.below(70), dice.chance(0.5) ? "gold" : "basic");
    for (int i = 0; i < 12; ++i) shops << fmt::format("{},{}\n", id_of(i), i % 3 != 0 ? 1 : 0);
    for (const auto& [name, rows] : {std::pair{"buys.csv", 600}, {"buys_later.csv", 20}}) {
      std::ofstream buys{folder / name};
      buys << "customer,shop,amount,tip,wait,verdict\n";
      for (int row = 0; row < rows; ++row) {
        const auto shop = static_cast<int>(dice.below(12));
        const bool is_large = dice.chance(0.6);
        ends.push_back(fmt::format("{},{}", id_of(static_cast<int>(dice.below(60))), id_of(shop)));
        buys << fmt::format("{},{},{},{},{}\n", ends.back(), dice.uniform() + (is_large ? 3 : 0), dice.uniform(),
                            dice.uniform(),
                            row % 10 == 9               ? ""
                            : is_large && shop % 3 != 0 ? "fraud"
                                                        : "fine");
      }
    }
  }

  static std::string id_of(int number) { return fmt::format("k:{:03}", 500 - number); }

  void import_with(std::string_view of_customers, std::string_view of_buys, std::string_view store) const {
    std::ofstream{folder / "schema.toml"} << fmt::format(
        "[nodes.shop]\nfiles = 'shops.csv'\n[nodes.customer]\nfiles = 'customers.csv'\nfeatures = ['age']\n{}\n"
        "[edges.buys]\nfiles = 'buys.csv'\nsource = {{ column = 'customer', type = 'customer' }}\n"
        "target = {{ column = 'shop', type = 'shop' }}\n{}\n",
        of_customers, of_buys);
    succeed(fmt::format("import schema.toml {}", store));
  }

  [[nodiscard]] std::vector<std::string> lines_after(const std::string& arguments) const {
    succeed(arguments + " --out out.csv");
    std::vector<std::string> lines;
    std::istringstream text{text_of("out.csv")};
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }

  std::vector<std::string> ends;
};

TEST_CASE("labels on edges are learnt from an edge's own features and its ends', and predicted row by row") {
  const ShopShell shell;
  shell.import_with("", "features = ['amount']\nlabel = 'verdict'", "bank");
  const Outcome trained = shell.succeed(fmt::format("train bank --out run --epochs 12 --lr 0.01 {}", ShopShell::small));
  CHECK(trained["test_accuracy"] > 0.95);
  CHECK(trained.report.at("labels_on") == "edges");
  CHECK(trained.report.at("labelled") == "buys");
  CHECK(trained.report.at("node_types") == nlohmann::json{{"shop", 12}, {"customer", 60}});
  CHECK(trained.report.at("relations") == nlohmann::json{{"buys", 600}});

  const auto check_rows = [&](const std::vector<std::string>& lines, std::size_t rows) {
    REQUIRE(lines.size() == 1 + rows);
    for (std::size_t row = 0; row < rows; ++row)
      CHECK(lines[1 + row].starts_with(fmt::format("{},{},", row, shell.ends[row])));
  };
  const auto lines = shell.lines_after("predict run");
  CHECK(lines.front() == "row,source,target,prediction,probability,score");
  check_rows(lines, 600);
  CHECK(shell.lines_after("predict run --split test").size() == 1 + 108);
  std::filesystem::rename(shell.folder / "out.csv", shell.folder / "held_out.csv");
  CHECK(shell.succeed("predict run --nodes held_out.csv --out out.npy")["rows"] == 108);

  CHECK(shell.lines_after("partition bank --parts 3 --force").size() == 1 + 72);
  shell.succeed("partition bank --parts 3");
  const Outcome updated = shell.succeed("update bank --edges buys_later.csv");
  CHECK(updated["added_nodes"] == 0);
  CHECK(updated["added_edges"] == 40);
  shell.succeed("reorder bank ordered --parts 4");
  shell.succeed("verify ordered");
  std::filesystem::remove(shell.folder / "out.csv");
  check_rows(shell.lines_after("predict run --store ordered"), 620);

  shell.import_with("", "features = ['amount']\nlabel = ['tip', 'wait']", "amounts");
  shell.succeed(fmt::format("train amounts --out second --epochs 1 {}", ShopShell::small));
  shell.succeed("predict second --out out.csv");
  const auto amounts = shell.lines_after("predict second");
  CHECK(amounts.front() == "row,source,target,tip,wait");
  check_rows(amounts, 600);
}

TEST_CASE("labels on a type are predicted under its own ids, and other stores are taken or refused by their types") {
  const ShopShell shell;
  shell.import_with("label = 'tier'", "features = ['amount']", "bank");
  const std::string train = fmt::format("train bank --out run {} --epochs ", ShopShell::small);
  const Outcome whole = shell.succeed(train + "2");
  CHECK(whole.report.at("labelled") == "customer");
  shell.succeed(train + "1");
  CHECK(shell.succeed(train + "2 --resume").report.at("loss") == whole.report.at("loss"));

  const auto lines = shell.lines_after("predict run");
  REQUIRE(lines.size() == 61);
  CHECK((lines[3].starts_with("k:498,gold,") || lines[3].starts_with("k:498,basic,")));
  std::ofstream{shell.folder / "some.txt"} << "k:498\ncustomer:k:500\n";
  const auto listed = shell.lines_after("predict run --nodes some.txt");
  CHECK(listed.at(1).substr(0, 12) == lines[3].substr(0, 12));
  CHECK(listed.at(2).starts_with("k:500,"));
  std::ofstream{shell.folder / "some.txt"} << "shop:k:498\n";
  shell.check_refused("predict run --nodes some.txt --out out.csv", 1, "shop:k:498 is none of them");
  CHECK(shell.lines_after("predict run --nodes some.txt --embeddings").at(1).starts_with("shop:k:498,"));

  std::ofstream{shell.folder / "joined.csv"} << "id,age\nnew,33\n";
  std::ofstream{shell.folder / "new.toml"} << "[nodes.customer]\nfiles = 'joined.csv'\n";
  CHECK(shell.succeed("update bank new.toml")["added_nodes"] == 1);
  shell.check_refused("predict run --out out.csv", 1, "has changed");
  CHECK(shell.lines_after("predict run --store bank").at(61).starts_with("new,"));
  shell.import_with("label = 'tier'", "features = ['amount', 'tip']", "wider");
  shell.check_refused("predict run --store wider --out out.csv", 1, "its relation buys has 2 features, not 1");
  shell.import_with("label = 'tier'\nnormalize = 'rows'", "features = ['amount']", "scaled");
  shell.check_refused("predict run --store scaled --out out.csv", 1, "are not made as those");
  shell.import_with("label = 'tier'", "features = ['tip']", "other");
  shell.check_refused("predict run --store other --out out.csv", 1, "are not made as those");
  shell.check_refused("predict run --store store --out out.csv", 1, "it has no types");
  shell.check_refused("update store new.toml", 1, "has no types");
  shell.check_refused("pretrain store bank --out encoder", 1, "has types of node and relations");

  shell.succeed(fmt::format("train other --task link --out links --epochs 1 {}", ShopShell::small));
  std::ofstream{shell.folder / "pairs.csv"} << "k:499,k:499\nk:450,k:500\n";
  const auto pairs = shell.lines_after("predict links --pairs pairs.csv");
  REQUIRE(pairs.size() == 3);
  CHECK(pairs[1].starts_with("customer:k:499,shop:k:499,"));
}

}  // namespace
}  // namespace capsule::test
