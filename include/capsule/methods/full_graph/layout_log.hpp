// The record of which layout each block of edges was given, and why; and its replay. docs/layouts.md has the format.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/load/options.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// In the order of EdgeLayout.
inline constexpr std::string_view layout_letters = "rcdt";

class LayoutLog {
 public:
  /// `signature` tells apart runs whose blocks differ.
  LayoutLog(const Options& options, const std::string& signature)
      : path_{options.layout_log}, replayed_{options.layout_replay}, heading_{std::string{title} + signature} {
    if (is_replay()) read();
    note(heading_);
  }

  static bool starts_as_one(std::string_view start) { return start.starts_with(title); }

  [[nodiscard]] bool is_replay() const { return !replayed_.empty(); }

  /// Null if the replayed run left the slab as it was.
  [[nodiscard]] const std::string* decision(std::size_t round, std::size_t slab) const {
    const auto found = decisions_.find({round, slab});
    return found != decisions_.end() ? &found->second : nullptr;
  }

  [[nodiscard]] Error misfit(std::size_t slab) const {
    return {fmt::format("{}: the layouts of slab {} do not fit its blocks", replayed_.string(), slab), remedy};
  }

  void note(std::string_view line) {
    if (!path_.empty()) (text_ += line) += '\n';
  }

  void save() {
    if (std::exchange(saved_, text_.size()) != text_.size()) write_whole_file(path_, text_);
  }

 private:
  static constexpr std::string_view title = "capsule layouts 1 ";
  static constexpr std::string_view remedy =
      "replay the `Options::layout_log` of a run with the same store, model and budgets";

  static bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r") == std::string_view::npos; }

  void read() {
    static_cast<void>(File::open(replayed_));  // For its error.
    std::ifstream file{replayed_};
    std::string line(heading_.size(), '\0');
    file.read(line.data(), std::ssize(line));
    if (std::string rest; line != heading_ || (std::getline(file, rest) && !is_blank(rest)))
      throw Error{fmt::format("{}, line 1: it is not '{}'", replayed_.string(), heading_), remedy};
    for (std::size_t number = 2; std::getline(file, line); ++number) {
      if (line.starts_with('#') || is_blank(line)) continue;
      std::istringstream words{line};
      std::pair<std::size_t, std::size_t> key;
      std::string letters;
      if (!(words >> key.first >> key.second >> letters) ||
          letters.find_first_not_of(layout_letters) != std::string::npos)
        throw Error{fmt::format("{}, line {}: it is not an epoch, a slab and layouts", replayed_.string(), number),
                    remedy};
      decisions_[key] = letters;
    }
  }

  fs::path path_;
  fs::path replayed_;
  std::string heading_;
  std::string text_;
  std::size_t saved_ = 0;
  std::map<std::pair<std::size_t, std::size_t>, std::string> decisions_;
};

}  // namespace capsule::detail
