#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <capsule/storage/claim.hpp>
#include <capsule/storage/draft.hpp>

#include "storage/fixtures.hpp"
#include "support/child_process.hpp"
#include "support/errors.hpp"

namespace capsule::test {
namespace {

namespace fs = std::filesystem;
using detail::Claim;
using detail::Draft;
using detail::lock_folder;

constexpr std::array<std::uint32_t, 4> flock_answers{0, ENOSYS, ENOLCK, EOPNOTSUPP};

void let_flock_give(std::uint32_t code) {
  if (code != 0) forbid_system_call(SYS_flock, code);
}

/// Another process, which stands still when it calls `pause`, until it is killed.
class PausedProcess {
 public:
  PausedProcess(std::uint32_t flock_answer, const std::function<void(void (*)())>& work) : number_{::fork()} {
    if (number_ == 0) {
      let_flock_give(flock_answer);
      work([] { static_cast<void>(std::raise(SIGSTOP)); });
      ::_exit(1);
    }
    int status = 0;
    ::waitpid(number_, &status, WUNTRACED);
    REQUIRE(WIFSTOPPED(status));
  }
  PausedProcess(const PausedProcess&) = delete;
  PausedProcess& operator=(const PausedProcess&) = delete;
  ~PausedProcess() {
    kill();
    ::waitpid(number_, nullptr, 0);
  }

  /// It stays in the table of processes, as it does until a parent asks after it.
  void kill() const {
    ::kill(number_, SIGKILL);
    siginfo_t ended{};
    ::waitid(P_PID, static_cast<id_t>(number_), &ended, WEXITED | WNOWAIT);
  }

 private:
  pid_t number_;
};

bool holds_where_flock_gives(std::uint32_t code, const std::function<bool()>& holds) {
  return status_of_child([&] {
           let_flock_give(code);
           return holds();
         }) == 0;
}

TEST_CASE("with or without flock, a living writer's draft is left alone, and a killed one's is removed") {
  for (const std::uint32_t first : flock_answers) {
    for (const std::uint32_t second : flock_answers) {
      CAPTURE(first);
      CAPTURE(second);
      const ScratchFolder folder;
      const auto write = [&] {
        detail::write_whole_file(folder / "plan", {});
        return true;
      };
      const PausedProcess writer{first, [&](auto pause) {
                                   const Draft draft{folder / "plan"};
                                   pause();
                                 }};
      CHECK(holds_where_flock_gives(second, write));
      CHECK(entries_in(folder.path()) == 2);
      writer.kill();
      CHECK(holds_where_flock_gives(second, write));
      CHECK(entries_in(folder.path()) == 1);
    }
  }
}

TEST_CASE("with or without flock, a folder has one holder, is free after a kill, and keeps no trace") {
  for (const std::uint32_t first : {0, ENOSYS}) {
    for (const std::uint32_t second : {0, ENOLCK}) {
      const ScratchFolder folder;
      const auto refusal = [&] { return error_of([&] { return lock_folder(folder.path()); }); };
      const PausedProcess holder{first, [&](auto pause) {
                                   const auto lock = lock_folder(folder.path());
                                   pause();
                                 }};
      CHECK(holds_where_flock_gives(second, [&] { return contains(refusal(), "another process is changing"); }));
      holder.kill();
      CHECK(holds_where_flock_gives(second, [&] { return refusal().empty(); }));
      CHECK(entries_in(folder.path()) == 0);
    }
  }
}

TEST_CASE("a claim is free after a kill at any moment of its making") {
  const ScratchFolder folder;
  for (int round = 0; round < 60; ++round) {
    const auto churn = [&](auto pause) {
      const std::jthread timer{[&] {
        std::this_thread::sleep_for(std::chrono::microseconds{1000 + 17 * round});
        pause();
      }};
      while (lock_folder(folder.path())) {
      }
    };
    const PausedProcess holder{0, churn};
    holder.kill();
    REQUIRE_NOTHROW(lock_folder(folder.path()));
    REQUIRE(entries_in(folder.path()) == 0);
  }
}

TEST_CASE("the lock of a store is not in it, and outlasts its replacement") {
  const ScratchFolder folder;
  const auto make_store = [&] {
    const Draft draft{folder / "store"};
    fs::create_directory(draft.path());
    write_file(draft.path() / "manifest", {});
    draft.publish();
  };
  make_store();
  {
    const auto lock = lock_folder(folder / "store");
    CHECK(entries_in(folder / "store") == 1);
    make_store();
    CHECK_THROWS_AS(lock_folder(folder / "store/"), Error);
  }
  CHECK(entries_in(folder.path()) == 1);
}

TEST_CASE("of those who ask for a folder at the same moment, one gets it") {
  const ScratchFolder folder;
  for (int round = 0; round < 5; ++round) {
    std::atomic<int> holders = 0;
    std::latch ready{2};
    std::latch answered{2};
    const auto ask = [&] {
      ready.arrive_and_wait();
      try {
        const auto lock = lock_folder(folder.path());
        ++holders;
        answered.arrive_and_wait();
      } catch (const Error&) {
        answered.count_down();
      }
    };
    std::jthread rival{ask};
    ask();
    rival.join();
    CHECK(holders == 1);
  }
}

TEST_CASE("a claim from another machine with no flock lasts while it is touched") {
  using namespace std::chrono_literals;
  const ScratchFolder folder;
  const auto plant = [&](const std::string& name, const std::string& owner, std::chrono::seconds silence) {
    fs::create_directory(folder / name);
    std::ofstream{Claim::record_of(folder / name)} << "0 " << owner << '\n';
    fs::last_write_time(Claim::record_of(folder / name), fs::file_time_type::clock::now() - silence);
  };
  const detail::ProcessId self = detail::ProcessId::of(::getpid());
  plant(".plan.draft-00000001", "elsewhere 7 100", 2h);
  plant(".plan.draft-00000002", "elsewhere 7 100", 25h);
  plant(".plan.draft-00000003", fmt::format("{} {} {}", self.machine, self.number, self.start), 25h);
  plant(".plan.draft-00000004", fmt::format("{} {} 1", self.machine, self.number),
        0s);  // The number has been used again.
  detail::write_whole_file(folder / "plan", {});
  CHECK(fs::exists(folder / ".plan.draft-00000001"));
  CHECK_FALSE(fs::exists(folder / ".plan.draft-00000002"));
  CHECK(fs::exists(folder / ".plan.draft-00000003"));
  CHECK_FALSE(fs::exists(folder / ".plan.draft-00000004"));

  plant(".capsule-lock-00000001", "elsewhere 7 100", 1min);
  CHECK(contains(error_of([&] { return lock_folder(folder.path()); }),
                 "remove " + (folder / ".capsule-lock-00000001").string()));
  plant(".capsule-lock-00000001", "elsewhere 7 100", 3min);
  CHECK_NOTHROW(lock_folder(folder.path()));
}

TEST_CASE("an owner with no flock touches its claim" * doctest::test_suite("slow")) {
  using namespace std::chrono_literals;
  const ScratchFolder folder;
  CHECK(holds_where_flock_gives(ENOSYS, [&] {
    const Claim claim{folder / ".claim-", 1min, folder.path()};
    const auto touched = [&] { return fs::last_write_time(Claim::record_of(claim.folder())); };
    const auto made = touched();
    for (int wait = 0; wait < 300 && touched() == made; ++wait) std::this_thread::sleep_for(100ms);
    return touched() > made;
  }));
}

}  // namespace
}  // namespace capsule::test
