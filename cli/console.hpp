// Whom a command speaks to: a terminal, or a Python program.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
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

/// As one JSON object.
std::string json_of(const Report& report);

/// Its members may be called from any thread.
class Console {
 public:
  /// The first two need no action. An account is the library's, of what it has made of the input.
  enum class Level : std::uint8_t { routine, account, note, warning };

  explicit Console(Caller caller) : caller_{caller} {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  virtual ~Console() = default;

  [[nodiscard]] capsule::Monitor monitor();
  /// `message` with the options that the library names in it as the caller writes them. The next three do that.
  [[nodiscard]] std::string reworded(std::string_view message) const { return in_words_of(caller_, message); }
  void say(std::string_view line) { write(Level::routine, reworded(line)); }
  void note(std::string_view line) { write(Level::note, reworded(line)); }
  void warn(std::string_view line) { write(Level::warning, reworded(line)); }

  /// After it is saved, if it is.
  virtual void end_epoch(const capsule::EpochReport& /*epoch*/, std::size_t /*last*/, std::string_view /*metric*/) {}

 private:
  virtual void write(Level level, const std::string& line) = 0;
  virtual void show(const capsule::Progress& progress) = 0;
  [[nodiscard]] virtual std::stop_token stop_token() const = 0;

  Caller caller_;
};

}  // namespace cli
