// Which columns become features, what import says of each, and what they keep of their values.
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "io/table_fixture.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

struct GiveawayFixture : TrapFixture {
  using Cell = std::function<std::string(std::size_t node, bool is_fraud)>;

  /// Whether the column stays a feature beside one of noise. A tenth of the nodes are frauds; the last fifth, tests.
  bool keeps(const Cell& cell, std::size_t nodes = 2'000) {
    std::string table = "id,noise,suspect,label,split";
    for (std::size_t node = 0; node < nodes; ++node) {
      table += fmt::format("/{},{},{},{},{}", node, dice.below(1000), cell(node, node % 10 == 0),
                           node % 10 == 0 ? 1 : 0, 5 * node < 4 * nodes ? "train" : "test");
    }
    const bool kept = run(files(chain, table)).feature_width > 1;
    CHECK(said("gives away the training nodes' labels: 'suspect'") == !kept);
    return kept;
  }

  std::string below(std::size_t bound, std::size_t from = 0) { return std::to_string(from + dice.below(bound)); }

  Dice dice{7};
};

TEST_CASE_FIXTURE(GiveawayFixture, "a column that gives the label away is named and left out, unless it is asked for") {
  const Cell copy = [](std::size_t, bool is_fraud) { return is_fraud ? "1" : "0"; };
  CHECK_FALSE(keeps(copy));
  CHECK_FALSE(keeps([&](std::size_t, bool is_fraud) {
    return is_fraud ? "chargeback" : dice.chance(0.5) ? "open" : "paid";
  }));
  CHECK_FALSE(keeps([&](std::size_t, bool is_fraud) { return is_fraud ? below(1'000'000) : ""; }));
  // As AMLSim's fraudStep, which half of the frauds have.
  CHECK_FALSE(keeps([&](std::size_t node, bool) { return node % 20 == 0 ? below(150) : "-1"; }));
  CHECK(keeps(copy, 20));
  options.table.feature_columns = {"*", "suspect"};
  CHECK(keeps(copy));
  options.table.feature_columns = {"noise:skip"};
  std::string alone = "id,noise,suspect,label";
  for (int node = 0; node < 100; ++node) alone += fmt::format("/{0},1,{1},{1}", node, node % 2);
  CHECK(run(files(chain, alone)).feature_width == 1);
  CHECK(said("parts a class of the training nodes from the others: 'suspect'"));
}

TEST_CASE_FIXTURE(GiveawayFixture, "a strong feature is kept, and held-out labels have no say") {
  CHECK(keeps([&](std::size_t, bool is_fraud) { return is_fraud != dice.chance(0.02) ? "1" : "0"; }));
  CHECK(keeps([&](std::size_t, bool is_fraud) { return below(100, is_fraud ? 90 : 0); }));
  CHECK(keeps([&](std::size_t, bool is_fraud) { return !is_fraud && dice.chance(0.5) ? "1" : "0"; }));
  CHECK(keeps([&](std::size_t, bool is_fraud) { return below(1'000'000, is_fraud ? 1'000'000 : 0); }));
  CHECK(said("parts a class of the training nodes from the others: 'suspect'"));
  CHECK(keeps([&](std::size_t node, bool is_fraud) { return node < 1'600 ? below(2) : is_fraud ? "1" : "0"; }));
  CHECK_FALSE(keeps([&](std::size_t node, bool is_fraud) { return node >= 1'600 ? below(2) : is_fraud ? "1" : "0"; }));
}

TEST_CASE_FIXTURE(GiveawayFixture, "amounts, flags and many classes are given away too") {
  std::string table = "id,price,log_price,size,kind,code,jazz,rock,is_rock";
  for (std::size_t node = 0; node < 300; ++node) {
    const double price = 0.5 + static_cast<double>(dice.below(100'000));
    const std::size_t rock = dice.below(2);
    table += fmt::format("/{},{},{},{},k{},{},{},{},{}", node, price, std::log(price), price + 5'000 * dice.uniform(),
                         node % 30, node * 7 % 30, dice.below(2), rock, rock);
  }
  const auto left_out = [&](const Texts& labels) {
    options.table.label_columns = labels;
    const ImportReport report = run(files(chain, table));
    return report.columns.back().use == "not used (gives the label away)" ? report.columns.back().columns : Texts{};
  };
  CHECK((left_out({"price"}) == Texts{"log_price"}));
  CHECK((left_out({"kind"}) == Texts{"code"}));
  CHECK((left_out({"jazz", "rock"}) == Texts{"is_rock"}));
}

TEST_CASE_FIXTURE(TrapFixture, "every column is listed with its use, and thousands take one line") {
  options.table.feature_columns = {"note:skip"};
  run(files("src,dst,w,when/0,1,2,3", "id,age,city,note,label,split/0,30,Oslo,a,x,train/1,40,Rome,b,y,test"));
  CHECK(said("e.csv: source: 'src'; target: 'dst'; weight: 'w'; not used: 'when'"));
  CHECK(
      said("f.csv: id: 'id'; label: 'label'; split: 'split'; feature (number): 'age'; "
           "feature (text, one for each category): 'city'; not used: 'note'"));
  std::string header = "id,note";
  std::string row;
  for (int column = 0; column < 2'000; ++column) {
    header += fmt::format(",g{}", column);
    row += ",1";
  }
  const ImportReport report = run(files("0,1", header + "/0,a" + row + "/1,b" + row));
  CHECK(said("feature (number): 'g0' to 'g1999' (2000 in all); not used: 'note'"));
  CHECK(report.columns.at(3).columns.size() == 2'000);
}

TEST_CASE_FIXTURE(TrapFixture, "numbers far from zero keep their differences in float32") {
  CHECK((features("id,at,year/0,1700000003,2020/1,1700000001,2021/2,1700000002.5,2020/3,1700086401,2019") ==
         Floats{2, 2020, 0, 2021, 1.5, 2020, 86400, 2019}));
  follow_store();
  CHECK((features("id,at,year/0,1700000000,2020/1,1700000008,2020", "0,1") == Floats{-1, 2020, 7, 2020}));
  options.like.clear();
  CHECK(features("id,at/0,2024-05-01 10:00:00/1,2024-05-01 10:00:01", "0,1").back() * 365.25 * 86400 ==
        doctest::Approx(1).epsilon(1e-3));
  std::string falling = "id,amount";
  for (int node = 0; node < 600; ++node) falling += fmt::format("/{},{}", node, 2'000'000'000 - node);
  CHECK(features(falling + "/600,0.25").back() == 0.25F);
}

}  // namespace
}  // namespace capsule::test
