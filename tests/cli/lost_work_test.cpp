// No command replaces a file that it did not write, or loses a finished model.
#include <cstdlib>
#include <filesystem>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/xattr.h>

#include <capsule/storage/draft.hpp>

#include "cli/shell.hpp"

namespace capsule::test {
namespace {

/// Starts a run that would not end, and sends it the signal once it has saved a checkpoint in `folder`.
void interrupt_run(const Shell& shell, const std::string& flags, const std::string& folder, const char* signal) {
  const std::string line = fmt::format(
      "cd '{}' && {{ '{}' train store --out run --device cpu --epochs 1000000 {} >/dev/null 2>&1 & "
      "while [ ! -e {}/metrics.jsonl ] && kill -0 $!; do sleep 0.02; done; kill -{} $!; wait; }}",
      shell.folder.path().string(), CAPSULE_COMMAND, flags, folder, signal);
  REQUIRE(std::system(line.c_str()) == 0);
}

std::string predictions_of(const Shell& shell, const std::string& run) {
  shell.succeed(fmt::format("predict {} --out found.csv", run));
  return shell.text_of("found.csv");
}

TEST_CASE("train leaves a user's files alone, whatever they are called") {
  const Shell shell;
  const std::string train = "train store --out run --hidden 4 --epochs 1";
  std::filesystem::create_directory(shell.folder / "run");
  for (const std::string name : {"config.toml", "report.html", "model.safetensors", "metrics.jsonl"}) {
    save(shell.folder / "run" / name, "hidden = 4\n");
    shell.check_refused(train, 1, name + " is there already");
    shell.check_refused(train + " --resume", 1, name + " is there already");
    CHECK(shell.text_of("run/" + name) == "hidden = 4\n");
    std::filesystem::remove(shell.folder / "run" / name);
  }
  CHECK(std::filesystem::is_empty(shell.folder / "run"));
  save(shell.folder / "run/report.html", "mine");
  save(shell.folder / "run/notes.txt", "mine");
  shell.succeed(train + " --force");
  shell.succeed(train);
  CHECK(shell.text_of("run/notes.txt") == "mine");
  save(shell.folder / "run/previous/notes.txt", "mine");
  shell.check_refused(train + " --force", 1, "previous/notes.txt is in the way");
}

TEST_CASE("train knows its own report, however long the curves in it are") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 4 --epochs 1");
  std::string page = shell.text_of("run/report.html");
  save(shell.folder / "run/report.html", page.insert(page.find("<svg"), 100'000, ' '));
  shell.succeed("train store --out run --hidden 4 --epochs 1");
  CHECK((shell.text_of("run/previous/report.html") == page));
}

TEST_CASE("a finished model serves until a later run ends, and is then kept") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 8 --epochs 5");
  const std::string first = predictions_of(shell, "run");
  const std::string weights = shell.text_of("run/model.safetensors");
  for (const char* const flags : {"--hidden 8 --resume", "--hidden 4"}) {
    std::filesystem::remove_all(shell.folder / "run/next");
    interrupt_run(shell, flags, "run/next", "KILL");
    REQUIRE(std::filesystem::exists(shell.folder / "run/next/checkpoint"));
    CHECK((predictions_of(shell, "run") == first));
    CHECK(contains(shell.text_of("stderr"), "a later run there is unfinished"));
    CHECK((shell.text_of("run/model.safetensors") == weights));
  }

  const std::string finish = "train store --out run --hidden 4 --resume --epochs 3";
  CHECK(contains(shell.succeed(finish).said, "resuming after epoch 1"));
  CHECK_FALSE(std::filesystem::exists(shell.folder / "run/next"));
  shell.succeed("train store --out unbroken --hidden 4 --epochs 3");
  CHECK((predictions_of(shell, "run") == predictions_of(shell, "unbroken")));
  shell.succeed(finish);  // With nothing left to do, it displaces nothing.
  CHECK((predictions_of(shell, "run/previous") == first));
  CHECK((shell.text_of("run/previous/model.safetensors") == weights));
}

TEST_CASE("what the user puts beside a run while it trains is still there afterwards") {
  const Shell shell;
  for (int run = 0; run < 2; ++run) shell.succeed("train store --out run --hidden 4 --epochs 1");
  const std::string line = fmt::format(
      "cd '{}' && {{ '{}' train store --out run --device cpu --hidden 4 --epochs 300 >/dev/null 2>&1 & "
      "while [ ! -e run/next ] && kill -0 $!; do :; done; kill -STOP $!; "
      "echo mine | tee run/next/a.txt >run/previous/b.txt; kill -CONT $!; wait $!; }}",
      shell.folder.path().string(), CAPSULE_COMMAND);
  REQUIRE(std::system(line.c_str()) == 0);
  CHECK(shell.text_of("run/next/a.txt") + shell.text_of("run/previous/b.txt") == "mine\nmine\n");
}

TEST_CASE("a resumed run goes on to its own --epochs, and one with nothing to do keeps its record") {
  const Shell shell;
  interrupt_run(shell, "--hidden 4", "run", "KILL");
  const std::string said = shell.run("train store --out run --hidden 4 --resume --patience 1").said;
  CHECK(contains(said, "/1000000 "));
  shell.succeed("train store --out done --hidden 4 --epochs 2");
  const std::string config = shell.text_of("done/config.toml");
  shell.succeed("train store --out done --hidden 4 --epochs 2 --resume --lr 0.5");
  CHECK(shell.text_of("done/config.toml") == config);
}

TEST_CASE("predictions of flags replace their own file, and not the labels that are headed alike") {
  const Shell shell;
  std::string labels = "id,spam,bot\n";
  for (int id = 0; id < 20; ++id) labels += fmt::format("{},{},{}\n", id, id % 2, id / 10);
  save(shell.folder / "labels.csv", labels);
  save(shell.folder / "edges.csv", "from,to\n0,1\n");
  shell.succeed("import --edges edges.csv --labels labels.csv flags");
  shell.succeed("train flags --out run --hidden 4 --epochs 1");
  CHECK((predictions_of(shell, "run") == predictions_of(shell, "run")));
  if (::getxattr((shell.folder / "found.csv").c_str(), "user.capsule.heading", nullptr, 0) < 0) return;
  shell.check_refused("predict run --out labels.csv", 1, "did not write it");
}

TEST_CASE("a run that was killed while it took the old one's place is finished by the next") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 8 --epochs 2");
  shell.succeed("train store --out later --hidden 4 --epochs 2");
  const std::string later = predictions_of(shell, "later");
  std::filesystem::rename(shell.folder / "later", shell.folder / "run/.incoming");
  shell.succeed("train store --out run --hidden 4 --epochs 2 --resume");
  CHECK((predictions_of(shell, "run") == later));
  CHECK_FALSE(std::filesystem::exists(shell.folder / "run/.incoming"));
}

TEST_CASE("predict says that a run is unfinished, and a second run into a folder is refused") {
  const Shell shell;
  interrupt_run(shell, "--hidden 4", "run", "TERM");
  CHECK(contains(shell.succeed("predict run --out found.csv").said, "run is unfinished"));
  const auto first = detail::lock_folder(shell.folder / "run");
  shell.check_refused("train store --out run --hidden 4 --epochs 1", 1, "another process is changing run");
}

TEST_CASE("an output replaces the command's own, and without --force nothing else") {
  const Shell shell;
  shell.succeed("train store --out run --hidden 4 --epochs 1");
  const std::string numpy = npy({1, 2, 3, 4}, {.type = "<f4", .shape = {2, 2}});
  for (const auto& [command, file] :
       {std::pair{"predict run --out", "out.csv"},
        {"predict run --out", "out.npy"},
        {"predict run --embeddings --out", "out.csv"},
        {"partition store --parts 2 --out", "out.csv"},
        {"partition store --parts 2 --out", "out.npy"},
        {"train store --out exact --hidden 4 --epochs 1 --method exact --layout-log", "log.txt"}}) {
    const std::string line = fmt::format("{} {}", command, file);
    CAPTURE(line);
    const std::string mine = line.ends_with(".npy") ? numpy : "id,label\n1,a\n";
    save(shell.folder / file, mine);
    shell.check_refused(line, 1, "--force");
    CHECK((shell.text_of(file) == mine));
    shell.succeed(line + " --force");
    shell.succeed(line);
  }
  shell.succeed("predict run --out ask.csv --split val");
  shell.check_refused("predict run --nodes ask.csv --out ./ask.csv", 1, "is an input of this command");
  shell.check_refused("partition store --parts 2 --out ask.csv", 1, "did not write it");
}

}  // namespace
}  // namespace capsule::test
