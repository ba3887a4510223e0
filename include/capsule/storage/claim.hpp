// A claim is a hidden folder that belongs to a living process. Others leave it alone, and remove it once its owner has
// died. It holds a record of the owner, from which they learn that in the first of three ways that applies:
//
//   1. The owner holds an flock on the record, which ends with the process.
//   2. Some network file systems have no flock. On the owner's machine, the table of processes tells instead.
//   3. For other machines, an owner with no flock touches the record every few seconds.
#pragma once

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <sstream>
#include <stop_token>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// A process, told apart from a later one with its number, and from those of other machines and containers.
struct ProcessId {
  static constexpr const char* unknown = "?";

  std::string machine;
  pid_t number = 0;
  std::string start;

  /// Of this machine. Its start is unknown where /proc does not show it, and empty if it has ended.
  static ProcessId of(pid_t number) {
    std::string boot;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
    std::error_code failure;
    const fs::path container = fs::read_symlink("/proc/self/ns/pid", failure);
    return {boot.empty() || failure ? unknown : boot + container.string(), number, start_of(number)};
  }

  /// Nothing, if that cannot be seen from here.
  [[nodiscard]] std::optional<bool> is_running() const {
    const ProcessId now = of(number);
    if (machine == unknown || machine != now.machine || start == unknown || now.start == unknown) return std::nullopt;
    return start == now.start;
  }

 private:
  static std::string start_of(pid_t number) {
    if (::kill(number, 0) != 0 && errno == ESRCH) return {};
    std::string line;
    std::getline(std::ifstream{fmt::format("/proc/{}/stat", number)}, line);
    std::istringstream after_name{line.substr(line.rfind(')') + 1)};
    const std::vector<std::string> fields{std::istream_iterator<std::string>{after_name}, {}};
    if (fields.size() < 20) return unknown;
    return fields[0] == "Z" ? "" : fields[19];
  }
};

class Claim {
 public:
  /// Its name is `stem` and a random ending. Abandoned claims of the same stem go first; one that can be judged only by
  /// its silence is given `patience`. An error speaks of `subject`.
  Claim(const fs::path& stem, std::chrono::seconds patience, const fs::path& subject) : stem_{stem} {
    for (const fs::path& other : others()) {
      std::error_code ignored;
      // One with no record may be in the making. It goes only if it still has none, and its maker then starts again.
      fs::remove(unsigned_in(other), ignored);
      if (!fs::remove(other, ignored) && is_abandoned(other, patience)) fs::remove_all(other, ignored);
    }
    try {
      while (!record_.is_open()) make(subject);
    } catch (...) {
      release();
      throw;
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { release(); }

  [[nodiscard]] const fs::path& folder() const { return folder_; }

  /// The other claims of the same stem.
  [[nodiscard]] std::vector<fs::path> others() const {
    std::vector<fs::path> found;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{stem_.parent_path(), ignored}) {
      const std::string& name = entry.path().native();
      const bool is_claim = name.starts_with(stem_.native()) && name.size() == stem_.native().size() + ending_digits;
      if (is_claim && entry.is_directory(ignored) && name != folder_) found.push_back(name);
    }
    return found;
  }

  static bool is_abandoned(const fs::path& claim, std::chrono::seconds patience) {
    if (std::error_code ignored; fs::exists(unsigned_in(claim), ignored)) return false;
    const fs::path record = record_of(claim);
    bool locked = false;
    ProcessId owner;
    if (std::ifstream{record} >> locked >> owner.machine >> owner.number >> owner.start) {
      if (const auto held = locked ? is_locked(record) : std::nullopt) return !*held;
      if (const auto running = owner.is_running()) return !*running;
      if (locked) return false;  // It does not touch its record. A machine that has flock will judge it.
    }
    std::error_code failure;
    const auto touched = fs::last_write_time(record, failure);
    if (failure) return failure == std::errc::no_such_file_or_directory;
    return fs::file_time_type::clock::now() - touched > patience;
  }

  /// It has the claim's own name, which nothing that the owner puts there can have.
  static fs::path record_of(const fs::path& claim) { return claim / claim.filename(); }

 private:
  static constexpr std::size_t ending_digits = 8;
  static constexpr std::chrono::seconds heartbeat{5};

  /// A record until it is signed, so that a kill never leaves one that names no owner.
  static fs::path unsigned_in(const fs::path& claim) {
    std::string path = record_of(claim);
    path.back() = '~';
    return path;
  }

  static std::optional<bool> is_locked(const fs::path& record) {
    try {
      const File file = File::open(record);
      if (::flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0) return false;
      return errno == EWOULDBLOCK ? std::optional{true} : std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  void make(const fs::path& subject) {
    const fs::path name = fmt::format("{}{:0{}x}", stem_.string(), std::random_device{}(), ending_digits);
    if (::mkdir(name.c_str(), 0777) != 0) throw system_error("create", subject);
    folder_ = name;
    try {
      record_ = File::create(unsigned_in(folder_));
    } catch (const Error&) {
      if (fs::exists(folder_)) throw;
      return;
    }
    sign();
    if (std::rename(unsigned_in(folder_).c_str(), record_of(folder_).c_str()) == 0) return;
    if (errno != ENOENT) throw system_error("create", subject);
    release();
  }

  void sign() {
    const bool locked = ::flock(record_.descriptor(), LOCK_EX | LOCK_NB) == 0;
    const ProcessId self = ProcessId::of(::getpid());
    const std::string text = fmt::format("{:d} {} {} {}\n", locked, self.machine, self.number, self.start);
    record_.write(0, std::as_bytes(std::span{text}));
    if (locked) return;
    toucher_ = std::jthread{[this](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock{mutex};
      for (std::condition_variable_any timer;
           !timer.wait_for(lock, stop, heartbeat, [&] { return stop.stop_requested(); });)
        ::futimens(record_.descriptor(), nullptr);
    }};
  }

  [[gnu::noinline]] void release() {
    toucher_ = {};
    record_ = {};  // NFS cannot remove a folder that holds an open file.
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  fs::path stem_;
  fs::path folder_;
  File record_;
  std::jthread toucher_;
};

}  // namespace capsule::detail
