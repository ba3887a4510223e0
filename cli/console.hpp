// The terminal: progress and notices on standard error, the result on standard output, and Ctrl-C.
#pragma once

#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/infer/results.hpp>

#include "option_names.hpp"

namespace cli {

/// A list that people are shown whole, a line each.
struct Lines {
  std::vector<std::string> each;
};

/// An object from names to numbers, in their order.
using Counts = std::vector<std::pair<std::string, std::uint64_t>>;

/// A list of objects.
using Periods = std::vector<capsule::Evaluation::Period>;

using Figure = std::variant<std::monostate, bool, std::uint64_t, double, std::string, std::vector<double>,
                            std::vector<std::uint64_t>, std::vector<std::string>, Lines, Counts, Periods>;

/// A command's result. The keys are those of --json; one with "bytes" in it is shown to people as a size.
using Report = std::vector<std::pair<std::string, Figure>>;

/// As 1:05, or 2:01:05.
std::string format_duration(double seconds);

class Console {
 public:
  /// From here on, the first Ctrl-C or SIGTERM stops the work cleanly, and the second ends the process.
  Console(bool json, Caller caller);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  /// Any rank but the first says nothing except its failure.
  void set_rank(std::size_t rank) { rank_ = rank; }

  [[nodiscard]] capsule::Monitor monitor();
  /// `message` with the options that the library names in it as the caller writes them. say() and fail() do that.
  [[nodiscard]] std::string reworded(std::string_view message) const { return in_words_of(caller_, message); }
  void say(std::string_view line);
  void print(const Report& report);
  /// As it is; or for programs, as the one value of an object.
  void print(const std::string& key, const std::string& text);
  void fail(std::string_view message);

 private:
  void show(const capsule::Progress& progress);
  void clear_bar();

  std::mutex mutex_;
  std::size_t rank_ = 0;
  bool json_;
  Caller caller_;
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
