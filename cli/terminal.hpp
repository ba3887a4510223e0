// The terminal: progress and notices on standard error, the result on standard output, and Ctrl-C.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include "console.hpp"

namespace cli {

class Terminal final : public Console {
 public:
  /// From here on, the first Ctrl-C or SIGTERM stops the work cleanly, and the second ends the process.
  explicit Terminal(bool json);
  ~Terminal() override;

  /// Any rank but the first says nothing except its failure.
  void set_rank(std::size_t rank) { rank_ = rank; }

  void print(const Report& report);
  /// As it is; or for programs, as the one value of an object.
  void print(const std::string& key, const std::string& text);
  void fail(std::string_view message);

 private:
  void write(Level level, const std::string& line) override;
  void show(const capsule::Progress& progress) override;
  [[nodiscard]] std::stop_token stop_token() const override { return interrupted_.get_token(); }
  void clear_bar();

  std::mutex mutex_;
  std::size_t rank_ = 0;
  bool json_;
  bool terminal_;
  bool bar_shown_ = false;
  std::string task_;
  std::uint64_t done_at_start_ = 0;
  std::uint64_t done_ = 0;
  double shown_at_ = 0;
  capsule::detail::Stopwatch task_watch_;
  std::stop_source interrupted_;
  std::jthread signal_watcher_;
};

}  // namespace cli
