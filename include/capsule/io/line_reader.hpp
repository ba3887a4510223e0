// Lines of numbers that a program wrote, plain or gzipped, streamed through one buffer.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/input_stream.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class LineReader {
 public:
  static constexpr std::size_t longest_line = 4_MiB;

  /// A blank for a separator stands for any run of blanks and tabs.
  LineReader(const fs::path& path, char separator, Context& context)
      : entry_{Entry::whole_file(path)},
        separator_{separator},
        context_{&context},
        input_{path, 0, entry_.bytes, context},
        buffer_{context.arena.allocate<char>(128_KiB)} {
    if (first_bytes_of(path, 2) == "\x1F\x8B") gzip_.emplace(Inflater::Framing::gzip);
    if (entry_.bytes == 0 && path.extension() == ".gz") throw damaged_input(entry_.name, "it is empty");
    refill();
    if (unread_.starts_with("\xEF\xBB\xBF")) unread_.remove_prefix(3);
  }

  /// Goes to the next line that is not blank. False at the end.
  bool next_line() {
    while (!unread_.empty() || refill()) {
      std::size_t end = unread_.find('\n');
      while (end == std::string_view::npos) end = refill() ? unread_.find('\n') : unread_.size();
      if (end == unread_.size() && !gzip_) {
        context_->notice(fmt::format("{} does not end with a line end: check that it is not cut short", entry_.name));
      }
      rest_ = trimmed(unread_.substr(0, end));
      unread_.remove_prefix(std::min(end + 1, unread_.size()));
      ++line_;
      has_field_ = !rest_.empty();
      if (has_field_) return true;
    }
    return false;
  }

  /// What is left of the line.
  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool has_field() const { return has_field_; }

  std::string_view field() {
    if (!has_field_) throw error("it has too few numbers", "give every line as many as the format asks");
    std::size_t end = 0;
    while (end < rest_.size() && !separates(rest_[end])) ++end;
    const std::string_view text = trimmed(rest_.substr(0, end));
    has_field_ = end < rest_.size();
    rest_ = trimmed(rest_.substr(std::min(end + 1, rest_.size())));
    return text;
  }

  /// An empty field is NaN, as pandas writes it.
  double real() { return real_in(field()); }

  /// It may be written as a real. NaN is refused, unless it has a stand-in.
  std::int64_t integer(std::optional<std::int64_t> for_nan = std::nullopt) {
    const std::string_view text = field();
    std::int64_t whole = 0;
    const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), whole);
    if (status == std::errc{} && end == text.data() + text.size()) return whole;
    const double value = real_in(text);
    if (std::isnan(value) && for_nan) return *for_nan;
    if (std::abs(value) <= 0x1p53 && std::trunc(value) == value) return static_cast<std::int64_t>(value);
    throw error(fmt::format("'{:.40}' is not an integer", text), "node ids and classes must be whole numbers");
  }

  void expect_end(std::string_view remedy) const {
    if (has_field_) throw error("it has too many numbers", remedy);
  }

  [[nodiscard]] Error error(std::string_view cause, std::string_view remedy) const {
    return {fmt::format("{}, line {}: {}", entry_.name, std::max<std::uint64_t>(line_, 1), cause), remedy};
  }

 private:
  static bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; }
  [[nodiscard]] bool separates(char letter) const {
    return letter == separator_ || (letter == '\t' && separator_ == ' ');
  }

  static std::string_view trimmed(std::string_view text) {
    while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
    return text;
  }

  [[nodiscard]] double real_in(std::string_view text) const {
    if (text.empty() || text == "\"\"") return std::numeric_limits<double>::quiet_NaN();
    double value = 0;
    const auto [end, status] =
        std::from_chars(text.data() + (text.front() == '+' ? 1 : 0), text.data() + text.size(), value);
    if (status == std::errc{} && end == text.data() + text.size()) return value;
    std::string shown{text.substr(0, 40)};
    std::ranges::replace_if(shown, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    throw error(fmt::format("'{}' is not a number", shown),
                fmt::format("give numbers alone, with no header, between {}", separator_ == ',' ? "commas" : "blanks"));
  }

  /// Adds to what is unread. False if the file has no more.
  bool refill() {
    const std::size_t kept = unread_.size();
    if (kept == buffer_.size()) {
      if (kept >= longest_line) {
        throw Error{fmt::format("{}, line {}: it is longer than {}", entry_.name, line_ + 1, format_size(longest_line)),
                    "end lines with LF or CRLF, and give wider features as an .npy"};
      }
      Buffer<char> larger = context_->arena.allocate<char>(2 * kept);
      std::ranges::copy(unread_, larger.begin());
      buffer_ = std::move(larger);
    } else if (kept != 0) {
      std::memmove(buffer_.data(), unread_.data(), kept);
    }
    const std::size_t added = read_some(std::as_writable_bytes(buffer_.span().subspan(kept)));
    unread_ = {buffer_.data(), kept + added};
    return added != 0;
  }

  std::size_t read_some(std::span<std::byte> into) {
    if (!gzip_)
      return static_cast<std::size_t>(std::ranges::copy(input_.next(into.size()), into.begin()).out - into.begin());
    if (const auto added = gzip_->fill(into, input_)) return *added;
    throw damaged_input(entry_.name, "it cannot be decompressed to its end");
  }

  Entry entry_;
  char separator_;
  Context* context_;
  InputStream input_;
  std::optional<Inflater> gzip_;
  Buffer<char> buffer_;
  std::string_view unread_;
  std::string_view rest_;
  bool has_field_ = false;
  std::uint64_t line_ = 0;
};

/// For a look at a file's first lines. Its memory is its own, because they say what budget the import needs.
struct LineProbe {
  LineProbe(const fs::path& path, char separator) : lines{path, separator, context} {}

  Context context{{2 * LineReader::longest_line, false}, 1};
  LineReader lines;
};

}  // namespace capsule::detail
