#include "terminal.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <fmt/core.h>
#include <fmt/format.h>
#include <semaphore.h>
#include <unistd.h>

#include <capsule/core/sizes.hpp>

namespace cli {
namespace {

// A handler may do next to nothing, so it only wakes a thread.
sem_t signalled;

void on_signal(int /*number*/) { ::sem_post(&signalled); }

// A failure is no reason to stop the work. That of standard output is found at the end, by its flag of error.
void put(std::FILE* stream, std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stream));
}

std::string format_rate(double rate, std::string_view unit) {
  if (unit == "bytes") return capsule::format_size(static_cast<std::size_t>(rate)) + "/s";
  if (rate >= 1e6) return fmt::format("{:.1f}M {}/s", rate / 1e6, unit);
  return rate >= 1e3 ? fmt::format("{:.1f}k {}/s", rate / 1e3, unit) : fmt::format("{:.1f} {}/s", rate, unit);
}

struct ForPeople {
  std::string_view key;

  std::string operator()(std::monostate /*none*/) const { return "none"; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(double value) const { return std::isnan(value) ? "none" : fmt::format("{:.4g}", value); }
  std::string operator()(std::string text) const {  // A user's names must not steer the terminal.
    std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, '?');
    return text;
  }
  std::string operator()(const std::vector<double>& values) const {
    return values.empty() ? "none" : fmt::format("{:.4g} at first, {:.4g} at last", values.front(), values.back());
  }
  std::string operator()(const Lines& lines) const {
    std::string text;
    for (const std::string& line : lines.each) text += "\n  " + (*this)(line);
    return text;
  }
  std::string operator()(const Periods& periods) const {
    std::string text;
    for (const auto& [from, examples, score, baseline] : periods)
      text +=
          fmt::format("\n  from {}: {}, baseline {}, {} examples", from, (*this)(score), (*this)(baseline), examples);
    return periods.empty() ? "none" : text;
  }
  std::string operator()(const Counts::value_type& named) const {
    return fmt::format("{} {}", (*this)(named.first), named.second);
  }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    constexpr std::size_t most_shown = 12;
    std::string list = values.empty() ? "none" : "";
    for (std::size_t i = 0; i < std::min(values.size(), most_shown); ++i)
      list += (i == 0 ? "" : ", ") + (*this)(values[i]);
    return values.size() > most_shown ? fmt::format("{} and {} more", list, values.size() - most_shown) : list;
  }

  std::string operator()(std::uint64_t value) const {
    return key.find("bytes") == std::string_view::npos ? std::to_string(value) : capsule::format_size(value);
  }
};

}  // namespace

Terminal::Terminal(bool json) : Console{Caller::command}, json_{json}, terminal_{::isatty(STDERR_FILENO) != 0} {
  ::sem_init(&signalled, 0, 0);
  signal_watcher_ = std::jthread{[this] {
    while (::sem_wait(&signalled) != 0) {
    }
    interrupted_.request_stop();
  }};
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
}

Terminal::~Terminal() { ::sem_post(&signalled); }

void Terminal::write(Level level, const std::string& line) {
  if (rank_ != 0) return;
  const std::scoped_lock lock{mutex_};
  clear_bar();
  put(stderr, fmt::format("{}{}\n",
                          level == Level::routine   ? ""
                          : level == Level::warning ? "warning: "
                                                    : "note: ",
                          line));
}

void Terminal::print(const Report& report) {
  if (rank_ != 0) return;
  clear_bar();
  if (json_) {
    put(stdout, json_of(report) + '\n');
  } else {
    for (const auto& [key, figure] : report)
      put(stdout, fmt::format("{:<30}{}\n", key, std::visit(ForPeople{key}, figure)));
  }
}

void Terminal::print(const std::string& key, const std::string& text) {
  json_ ? print({{key, text}}) : put(stdout, text);
}

void Terminal::fail(std::string_view message) {
  if (rank_ != 0) return put(stderr, fmt::format("capsule, rank {}: {}\n", rank_, reworded(message)));
  say(fmt::format("capsule: {}", message));
  if (json_) print({{"error", reworded(message)}});
}

// A terminal gets a bar that is redrawn; a log gets a line now and then.
void Terminal::show(const capsule::Progress& progress) {
  if (rank_ != 0) return;
  const std::scoped_lock lock{mutex_};
  if (progress.task != task_ || progress.done < done_) {
    task_ = progress.task;
    task_watch_ = {};
    done_at_start_ = progress.done;
    shown_at_ = 0;
  }
  done_ = progress.done;
  const double elapsed = task_watch_.seconds();
  if (elapsed - shown_at_ < (terminal_ ? 0.1 : 10) || done_ == done_at_start_ || done_ > progress.total) return;
  shown_at_ = elapsed;

  constexpr std::size_t bar_width = 20;
  const double rate = static_cast<double>(done_ - done_at_start_) / elapsed;
  const std::string line =
      fmt::format("{:<20} [{:<{}}] {:3}%  {}  {} left", task_, std::string(done_ * bar_width / progress.total, '#'),
                  bar_width, done_ * 100 / progress.total, format_rate(rate, progress.unit),
                  format_duration(static_cast<double>(progress.total - done_) / rate));
  if (terminal_) {
    put(stderr, fmt::format("\r{}\x1b[K", line));
    bar_shown_ = true;
  } else {
    put(stderr, line + '\n');
  }
}

void Terminal::clear_bar() {
  if (std::exchange(bar_shown_, false)) put(stderr, "\r\x1b[K");
}

}  // namespace cli
