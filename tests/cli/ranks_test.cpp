// The optimisers and forecasts through the command, alone and under mpirun.
#include <algorithm>
#include <filesystem>
#include <string>

#include <doctest/doctest.h>

#include "cli/shell.hpp"
#include "support/series.hpp"

namespace capsule::test {
namespace {

TEST_CASE("each form of AG2m trains with no rate, and its config.toml makes the same run") {
  const Shell shell;
  for (const std::string optimizer : {"ag2m", "dd-ag2m --partitioner graclus", "2dd-ag2m --subdomains 3"}) {
    CAPTURE(optimizer);
    const Outcome first = shell.succeed(
        "train store --out run --hidden 8 --layers 2 --epochs 6 --batch-size 16 --optimizer " + optimizer);
    CHECK(first["test"] > 0.85);
    CHECK(shell.succeed("train store --out again --config run/config.toml").report.at("loss") ==
          first.report.at("loss"));
  }
  shell.check_refused("plan store --optimizer ag2m --lr 0.1", 1, "finds its own steps");
  shell.check_refused("plan store --subdomains 2", 1, "--optimizer dd-ag2m");
  shell.check_refused("plan store --optimizer dd-ag2m --method exact", 1, "not decomposed");
}

TEST_CASE("a folder with a series is imported, trained on and forecast") {
  const Shell shell;
  const StoredSeries series;
  const std::string folder = series.folder.path();
  const Outcome imported =
      shell.succeed(fmt::format("import --adjacency {0}/adj.csv --series {0}/speed.csv waves", folder));
  CHECK(imported["steps"] == 60);
  CHECK(imported["unlabelled"] == 0);
  CHECK(!contains(imported.said, "label, so"));
  const Outcome trained = shell.succeed("train waves --out run --hidden 8 --window 4 --horizon 3 --batch-size 8");
  CHECK(trained["test"] < 2);  // The waves are 10 high.
  CHECK(shell.succeed("train waves --out again --config run/config.toml")["test"] == trained["test"]);
  CHECK(shell.succeed("predict run --out next.csv")["rows"] == 7);
  CHECK(shell.text_of("next.csv").starts_with("id,t+1,t+2,t+3\n"));
  shell.check_refused("plan store --model dcrnn", 1, "has no series");
}

#ifdef CAPSULE_MPIRUN
std::string mpirun(int ranks) {
  return fmt::format("timeout 100 {} --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader -n {}",
                     CAPSULE_MPIRUN, ranks);
}

TEST_CASE("under mpirun, ranks with copies of a store take one rank's steps, and the first writes") {
  const Shell shell;
  const std::string train = "train store --out run --hidden 8 --layers 2 --epochs 3 --capsules 3 --memory 128MiB";
  const Outcome one = shell.succeed(train);
  shell.succeed("predict run --out one.csv");
  std::filesystem::create_directories(shell.folder / "1");
  std::filesystem::copy(shell.folder / "store", shell.folder / "1/store");
  save(shell.folder / "apart.sh", "[ $OMPI_COMM_WORLD_RANK = 1 ] && cd 1\nexec \"$@\"\n");

  CHECK(shell.run("predict run --out two.csv", mpirun(2))["rows"] == 300);
  CHECK((shell.text_of("two.csv") == shell.text_of("one.csv")));
  const Outcome two = shell.run(train, mpirun(2) + " sh apart.sh");
  REQUIRE_MESSAGE(two.status == 0, two.said);
  CHECK(two["ranks"] == 2);
  CHECK(mismatch(two.report.at("loss").get<std::vector<double>>(), one.report.at("loss").get<std::vector<double>>()) <
        1e-5);
  CHECK(two["test"] == one["test"]);
  CHECK(!std::filesystem::exists(shell.folder / "1/run"));
}

TEST_CASE("when a rank fails or is killed, all end with the cause, and --resume goes on with other ranks") {
  const Shell shell;
  const std::string train =
      "train store --out run --hidden 8 --batch-size 16 --checkpoint-seconds 0 --resume --epochs ";
  save(shell.folder / "astray.sh", "[ $OMPI_COMM_WORLD_RANK = 1 ] && cd store\nexec \"$@\"\n");
  const Outcome failed = shell.run(train + "5", mpirun(2) + " sh astray.sh");
  CHECK(failed.status == 1);
  CHECK(contains(failed.report.at("error").get<std::string>(), "rank 1 failed: "));
  CHECK(contains(failed.said, "is not a capsule store"));

  save(shell.folder / "doomed.sh",
       "if [ $OMPI_COMM_WORLD_RANK = 1 ]; then\n"
       "  (while [ ! -d run/checkpoint ]; do kill -0 $$ || exit; sleep 0.02; done; kill -9 $$) &\n"
       "fi\nexec \"$@\"\n");
  const std::string line = fmt::format("cd '{}' && {} sh doomed.sh '{}' {}1000000 >stdout 2>stderr",
                                       shell.folder.path().string(), mpirun(2), CAPSULE_COMMAND, train);
  CHECK(WEXITSTATUS(std::system(line.c_str())) == 137);
  CHECK(contains(shell.text_of("stderr"), "signal 9"));

  const auto done = std::ranges::count(shell.text_of("run/metrics.jsonl"), '\n');
  const Outcome resumed = shell.run(train + std::to_string(done + 5), mpirun(3));
  REQUIRE_MESSAGE(resumed.status == 0, resumed.said);
  CHECK(contains(resumed.said, "resuming after epoch"));
  CHECK(std::ranges::count(shell.text_of("run/metrics.jsonl"), '\n') == done + 5);
}
#endif

}  // namespace
}  // namespace capsule::test
