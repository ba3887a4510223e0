// The command's models read edge features where a store has them.
#include <fstream>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "cli/shell.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

TEST_CASE("gine learns a label that only the edges' features hold, and a run keeps to what it was trained on") {
  const Shell shell;
  {
    // Each account gets one payment, whose size is its label.
    std::ofstream nodes{shell.folder / "accounts.csv"};
    std::ofstream edges{shell.folder / "payments.csv"};
    nodes << "id,age,label\n";
    edges << "source,target,amount,fee\n";
    Dice dice{1};
    for (int node = 0; node < 400; ++node) {
      const bool is_large = dice.chance(0.5);
      nodes << fmt::format("{},{},{}\n", node, dice.uniform(), is_large ? "large" : "small");
      edges << fmt::format("{},{},{},{}\n", (node + 1) % 400, node, dice.uniform() + (is_large ? 2 : 0),
                           dice.uniform());
    }
  }
  const std::string import =
      "import --edges payments.csv --features accounts.csv --label-column label --edge-feature-columns ";
  shell.succeed(import + "amount,fee paid");
  shell.succeed(import + "fee fees");
  shell.succeed(import + "none bare");
  const std::string shape = " --layers 1 --hidden 8 --heads 2 --lr 0.03 --epochs 300 --memory 256MiB";

  CHECK(shell.succeed("train paid --out gine --model gine" + shape)["test"] > 0.95);
  const Outcome blind = shell.succeed("train paid --out gin --model gin" + shape);
  CHECK(blind["test"] < 0.7);
  CHECK(contains(blind.said, "the edges' features are not used"));
  shell.check_refused("train bare --out refused --model gine", 1, "--model gine reads edge features");

  for (const std::string model : {"gat", "gatv2"}) {
    shell.succeed(fmt::format("train paid --out with --model {}{}", model, shape));
    CHECK(contains(shell.text_of("with/model.safetensors"), "lin_edge.weight"));
    shell.succeed("predict with --out with.npy");
    for (const std::string other : {"bare", "fees"})
      shell.check_refused("predict with --out with.npy --store " + other, 1, "the edge features of");

    shell.succeed(fmt::format("train bare --out without --model {}{}", model, shape));
    shell.succeed("predict without --out bare.npy");
    shell.succeed("predict without --out paid.npy --store paid");
    CHECK(mismatch(floats_in(shell.folder / "bare.npy"), floats_in(shell.folder / "paid.npy")) == 0);
  }
}

TEST_CASE("gine learns from accounts of many payments with no other flag") {
  const Shell shell;
  {
    // A suspect's payments are large three times as often.
    std::ofstream nodes{shell.folder / "accounts.csv"};
    std::ofstream edges{shell.folder / "payments.csv"};
    nodes << "id,age,label\n";
    edges << "source,target,amount\n";
    Dice dice{1};
    for (int node = 0; node < 300; ++node) {
      const bool is_suspect = dice.chance(0.5);
      nodes << fmt::format("{},{},{}\n", node, dice.uniform(), is_suspect ? "suspect" : "ok");
      for (int payment = 0; payment < 60; ++payment)
        edges << fmt::format("{},{},{}\n", dice.below(300), node, dice.chance(is_suspect ? 0.75 : 0.25) ? 900 : 10);
    }
  }
  shell.succeed("import --edges payments.csv --features accounts.csv --edge-feature-columns amount paid");
  CHECK(shell.succeed("train paid --out run --model gine --memory 256MiB")["test"] > 0.8);
}

}  // namespace
}  // namespace capsule::test
