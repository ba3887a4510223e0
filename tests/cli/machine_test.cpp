#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/shell.hpp"
#include "support/child_process.hpp"

namespace capsule::test {
namespace {

/// For lines of the shell whose streams and limits are the point. `capsule` is the command, which is killed if it
/// hangs.
struct BareShell : Shell {
  BareShell() {
    std::ofstream edges{folder / "ring.csv"};
    edges << "source,target\n";
    for (int node = 0; node < 500; ++node) edges << node << ',' << (node + 1) % 500 << '\n';
  }

  [[nodiscard]] int status_of(const std::string& script) const {
    const std::string line =
        fmt::format("cd '{}' && capsule() {{ CUDA_VISIBLE_DEVICES= timeout -s KILL 120 '{}' \"$@\"; }} && {{ {}; }}",
                    folder.path().string(), CAPSULE_COMMAND, script);
    return WEXITSTATUS(std::system(line.c_str()));
  }
};

TEST_CASE_FIXTURE(BareShell, "the command goes on when standard error is closed, full, or a pipe with no reader") {
  const std::string train = "capsule train store --epochs 2 --hidden 8 --out ";
  REQUIRE(status_of(train + "heard >stdout 2>stderr") == 0);
  REQUIRE_FALSE(text_of("stderr").empty());
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  ::close(ends[0]);
  const std::string broken_pipe = fmt::format("2>/dev/fd/{}", ends[1]);
  for (int run = 0; const std::string streams : {"2>&-", "<&- 2>&-", "2>/dev/full", broken_pipe.c_str()}) {
    CAPTURE(streams);
    const std::string name = fmt::format("run{}", ++run);
    CHECK(status_of(fmt::format("{}{} >stdout {}", train, name, streams)) == 0);
    CHECK(text_of(name + "/model.safetensors") == text_of("heard/model.safetensors"));
    CHECK(status_of("capsule info absent " + streams) == 1);
    CHECK(status_of("capsule info --absent " + streams) == 2);
  }
  ::close(ends[1]);
}

TEST_CASE_FIXTURE(BareShell, "with no standard output the work is kept whole, and the lost report is a failure") {
  for (const std::string streams : {"<&- >&- 2>&-", ">/dev/full 2>stderr"}) {
    CAPTURE(streams);
    CHECK(status_of("capsule import ring.csv ring --force --json " + streams) == 1);
    CHECK(succeed("info ring")["edges"] == 500);
    succeed("verify ring");
    CHECK(status_of("capsule info absent --json " + streams) == 1);
  }
}

TEST_CASE_FIXTURE(BareShell, "two runs on one cache both finish where there is no flock") {
  CHECK(status_of_child([&] {
          forbid_system_call(SYS_flock, ENOSYS);
          return status_of(
                     "train() { capsule train store --epochs 2 --hidden 8 --capsules 4 --out $1 >$1.log 2>&1; }; "
                     "train one & train two && wait $!") == 0;
        }) == 0);
  CHECK(text_of("one/model.safetensors") == text_of("two/model.safetensors"));
}

TEST_CASE_FIXTURE(BareShell, "under ulimit a command runs, or names the limit" * doctest::test_suite("slow")) {
  succeed("train store --out model --epochs 1 --hidden 8");
  for (const std::string command : {"import ring.csv ring --force", "train store --out run --epochs 1 --threads 2",
                                    "predict model --out scores.npy", "partition store --parts 2"}) {
    for (const char flag : {'v', 'd'}) {
      for (const int kib : {20'000, 100'000, 160'000, 220'000, 300'000, 500'000}) {
        const std::string limit = fmt::format("ulimit -{} {}", flag, kib);
        const int status = status_of(fmt::format("{} && capsule {} >stdout 2>stderr", limit, command));
        const std::string said = text_of("stderr");
        INFO(limit, ": ", command, ": ", status, ": ", said);
        const bool is_not_loaded = kib < 100'000 && status == 127;  // The system could not map its libraries.
        CHECK((status == 0 || is_not_loaded || (kib < 500'000 && status == 1 && contains(said, limit))));
      }
    }
  }
}

}  // namespace
}  // namespace capsule::test
