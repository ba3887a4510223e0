// Cuts text into rows of cells: quotes, brackets, padding, any line end, comments and empty rows.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline constexpr std::size_t longest_line = 4_MiB;
inline constexpr std::size_t most_columns = std::size_t{1} << 17U;

/// What is wrong with a row. Whoever reads the file adds its name and the line.
struct RowFault {
  std::string cause;
  std::string remedy;

  [[nodiscard]] Error at(std::string_view place) const { return {fmt::format("{}: {}", place, cause), remedy}; }
  [[nodiscard]] Error at(const fs::path& path, std::uint64_t line) const {
    return at(fmt::format("{}, line {}", path.string(), line));
  }
};

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// With no control character for a terminal to obey.
inline std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return text;
}

/// A user's text as a message may quote it: short, and printable.
inline std::string shown(std::string_view text) {
  std::size_t cut = std::min<std::size_t>(text.size(), 40);
  while (cut != 0 && cut < text.size() && (text[cut] & 0xC0) == 0x80) --cut;  // Not inside a character.
  return fmt::format("'{}{}'", printable(std::string{text.substr(0, cut)}), cut < text.size() ? "..." : "");
}

/// Without blanks round it, nor what looks like one or like nothing.
inline std::string_view trimmed(std::string_view text) {
  const auto unseen = [&](bool front) -> std::size_t {
    if (text.empty()) return 0;
    const auto code = static_cast<unsigned char>(front ? text.front() : text.back());
    if (code < 0x80) return code <= ' ' ? 1 : 0;
    for (const std::string_view mark : {"\u00A0", "\u200B", "\u202F", "\u2060", "\uFEFF"}) {
      if (front ? text.starts_with(mark) : text.ends_with(mark)) return mark.size();
    }
    return 0;
  };
  while (const std::size_t bytes = unseen(true)) text.remove_prefix(bytes);
  while (const std::size_t bytes = unseen(false)) text.remove_suffix(bytes);
  return text;
}

inline std::string_view first_line(std::string_view text) { return text.substr(0, text.find_first_of("\r\n")); }

inline std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
  std::string result{text};
  for (std::size_t at = 0; (at = result.find(old, at)) != std::string::npos; at += with.size())
    result.replace(at, old.size(), with);
  return result;
}

/// With a blank for each no-break space.
inline std::string with_plain_blanks(std::string_view text) { return replaced(text, "\u00A0", " "); }

/// Zero unless `letter` opens a bracket.
constexpr char closer_of(char letter) { return letter == '{' ? '}' : letter == '[' ? ']' : letter == '(' ? ')' : '\0'; }

struct Dialect {
  char separator = ',';         // A blank stands for any run of blanks and tabs.
  bool marks_are_text = false;  // A row may start with # or %, so a comment needs a blank after its mark.
  bool quoted_gaps = false;     // A line of "" or of separators alone is a row, as pandas writes missing values.
  std::size_t width = 0;        // Of a table's rows. Zero in other files, whose comments are not worth telling.
  bool whole_lines = false;     // Each line is one cell, in a format that has its own parser.
};

/// How often something was met, and on which line first.
struct Sightings {
  std::uint64_t count = 0;
  std::uint64_t first_line = 0;

  void add(std::uint64_t line, std::uint64_t times = 1) {
    if (count == 0) first_line = line;
    count += times;
  }
};

using Row = std::span<const std::string_view>;

/// For a cell of a RowCursor's row, which a line end always follows. Programs quote a text, and not a missing value.
inline bool is_quoted(std::string_view cell) { return *(cell.data() + cell.size()) == '"'; }

class RowCursor {
 public:
  /// `text` ends with a line end.
  RowCursor(std::string_view text, Dialect dialect) : dialect_{dialect}, at_{text.data()}, end_{at_ + text.size()} {
    for (const char stop : {'\n', '\r', dialect.separator, dialect.separator == ' ' ? '\t' : '\n'}) {
      stops_[static_cast<unsigned char>(stop)] = true;
    }
  }

  /// Goes to the next row that has something in it. False at the end, or at a quote that the text does not close.
  bool next() {
    while (at_ != end_) {
      if (*at_ == '\xEF' && rest().starts_with("\uFEFF")) at_ += 3;  // Files that were joined each bring their mark.
      begin_ = at_;
      line_ = lines_ + 1;
      if ((*at_ == '#' || *at_ == '%' || *at_ == '`' || *at_ == ' ') && skip_comment()) continue;
      if (!split()) {
        at_ = begin_;
        lines_ = line_ - 1;
        return false;
      }
      if (!cells_.front().empty() || is_filled()) return true;
    }
    return false;
  }

  /// Passes over rows that are just two plain integers, as most rows of most large files are, and puts the numbers
  /// into `ends`. Returns how many rows that was.
  std::size_t take_pairs(std::span<std::uint64_t> ends) {
    constexpr std::ptrdiff_t longest_pair = 40;
    const char* at = at_;
    std::size_t count = 0;
    for (; 2 * count + 1 < ends.size() && end_ - at >= longest_pair; ++count) {
      const char* next = at;
      if (!take_integer(next, ends[2 * count]) || !stops(*next) || ends_line(*next)) break;
      ++next;
      if (!take_integer(next, ends[2 * count + 1])) break;
      if (*next == '\r') ++next;
      if (*next != '\n') break;
      at = next + 1;
    }
    at_ = at;
    lines_ += count;
    return count;
  }

  /// A stray quote swallows the rows up to the next one. Lines of an address can look like rows too, so where the
  /// signs are weak they are only counted.
  void check_quotes() {
    if (!spans_lines_) return;
    std::size_t lines = 0;
    std::size_t whole = 0;
    bool numbered = true;
    for (const char* at = begin_; at < at_;) {
      const char* const end = std::find_if(at, at_, ends_line);
      const std::string_view line{at, end};
      at = end + 1;
      if (line.empty()) continue;
      ++lines;
      if (cells_in(line) != dialect_.width) continue;
      ++whole;
      const std::size_t digits = line.find_first_not_of("0123456789");
      numbered = numbered && digits != 0 && digits < line.size() && stops(line[digits]);
    }
    if (whole < 2 || 2 * whole <= lines) return;
    if (dialect_.separator != '\t' && !numbered) return doubtful_quotes_.add(line_);
    throw RowFault{fmt::format("a quote joins {} lines that look like rows of their own", lines),
                   "remove the quote, or put quotes round its cell and write \"\" for it"};
  }

  /// Valid until the next row.
  [[nodiscard]] Row row() const { return cells_; }
  /// Makes the row this wide, with empty cells.
  void resize(std::size_t width) { cells_.resize(width); }

  /// Cell i becomes what cell order[i] was.
  void reorder(std::span<const std::size_t> order) {
    const auto width = std::ssize(cells_);
    for (const std::size_t from : order) cells_.push_back(std::string_view{cells_[from]});
    cells_.erase(cells_.begin(), cells_.begin() + width);
  }

  [[nodiscard]] const char* row_begin() const { return begin_; }
  [[nodiscard]] std::string_view rest() const { return {at_, end_}; }
  [[nodiscard]] std::string_view last_comment() const { return comment_; }
  /// On which the row starts, from 1.
  [[nodiscard]] std::uint64_t line() const { return line_; }
  [[nodiscard]] std::uint64_t lines_passed() const { return lines_; }
  [[nodiscard]] Sightings comments() const { return comments_; }
  [[nodiscard]] Sightings doubtful_quotes() const { return doubtful_quotes_; }

 private:
  static bool ends_line(char letter) { return letter == '\n' || letter == '\r'; }
  [[nodiscard]] bool stops(char letter) const { return stops_[static_cast<unsigned char>(letter)]; }

  /// Up to 8 digits at once, by arithmetic on the word that holds them. Returns how many there were.
  static unsigned take_digits(const char*& at, std::uint64_t& number) {
    constexpr std::uint64_t bytes = 0x0101010101010101U;
    std::uint64_t word = 0;
    std::memcpy(&word, at, sizeof word);
    word ^= '0' * bytes;
    const auto count = static_cast<unsigned>(std::countr_zero(((word + 0x76 * bytes) | word) & 0x80 * bytes)) / 8;
    word = count == 0 ? 0 : word << (64 - 8 * count);
    word = (word * 10 + (word >> 8U)) & 0x00FF00FF00FF00FFU;
    word = (word * 100 + (word >> 16U)) & 0x0000FFFF0000FFFFU;
    number = (word * 10000 + (word >> 32U)) & 0xFFFFFFFFU;
    at += count;
    return count;
  }

  /// Up to 16 digits, with no zero in front.
  static bool take_integer(const char*& at, std::uint64_t& number) {
    constexpr std::array<std::uint64_t, 9> tens{1, 10, 100, 1'000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
    const bool zero_first = *at == '0';
    const unsigned count = take_digits(at, number);
    if (std::uint64_t rest = 0; count == 8) {
      number *= tens[take_digits(at, rest)];
      number += rest;
    }
    return count > 1 ? !zero_first : count == 1;
  }

  [[nodiscard]] bool is_filled() const {
    return std::ranges::any_of(cells_, [](std::string_view cell) { return !cell.empty(); }) ||
           (dialect_.quoted_gaps && (*begin_ == '"' || cells_.size() > 1));
  }

  void end_line() {
    at_ += at_[0] == '\r' && at_ + 1 != end_ && at_[1] == '\n' ? 2 : 1;
    ++lines_;
  }

  /// With no regard for quotes.
  [[nodiscard]] std::size_t cells_in(std::string_view line) const {
    if (dialect_.separator != ' ') return 1 + static_cast<std::size_t>(std::ranges::count(line, dialect_.separator));
    std::size_t words = 0;
    for (std::size_t i = 0; i < line.size(); ++i) words += !stops(line[i]) && (i == 0 || stops(line[i - 1])) ? 1U : 0U;
    return words;
  }

  /// #tag is an id. So are ##ing and a lone #, in a line that is as wide as the table.
  [[nodiscard]] bool starts_with_id(std::string_view line) const {
    const std::size_t marks = line.find_first_not_of(line.front());
    if (!dialect_.marks_are_text || marks == std::string_view::npos || line[marks] == ' ') return false;
    return (marks == 1 && line[1] != '\t') || (line.front() != '`' && cells_in(line) == dialect_.width);
  }

  bool skip_comment() {
    const char* const end = std::find_if(at_, end_, ends_line);
    const std::string_view line = trimmed({at_, end});
    if (!line.starts_with('#') && !line.starts_with('%') && !line.starts_with("```")) return false;
    if (starts_with_id(line)) return false;
    for (const std::string_view spreadsheet_error :
         {"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NUM!", "#NAME?", "#NULL!"}) {
      if (line.starts_with(spreadsheet_error)) return false;
    }
    comment_ = line;
    comments_.add(line_);
    at_ = end;
    end_line();
    return true;
  }

  bool take_line() {
    at_ = std::find_if(at_, end_, ends_line);
    cells_.push_back(trimmed({begin_, at_}));
    end_line();
    return true;
  }

  bool split() {
    cells_.clear();
    spans_lines_ = false;
    if (!unescaped_.empty()) unescaped_.clear();
    if (dialect_.whole_lines) return take_line();
    const bool blanks = dialect_.separator == ' ';
    bool brackets_close = true;  // Each that does not costs a walk to the line's end.
    for (const char* at = at_;; ++at) {
      while (*at == ' ' || (blanks && *at == '\t')) ++at;
      const char* const begin = at;
      if (*at != '"' || !take_quoted(at)) {
        if (at == end_) return false;
        if (closer_of(*at) != '\0' && brackets_close) brackets_close = pass_brackets(at);
        while (!stops(*at)) ++at;
        const bool is_bare = at != begin && *begin > ' ' && at[-1] > ' ';
        if (is_bare) {
          cells_.emplace_back(begin, at);
        } else if (at != begin || !blanks || cells_.empty()) {
          cells_.push_back(trimmed({begin, at}));
        }
      }
      if (ends_line(*at)) {
        at_ = at;
        end_line();
        return true;
      }
      if (cells_.size() == most_columns) {
        throw RowFault{fmt::format("it has more than {} cells", most_columns), "give wider features as an .npy"};
      }
    }
  }

  /// Python writes a list, a tuple or a dict with no quotes round it. If that is the whole cell, goes to its end.
  bool pass_brackets(const char*& at) const {
    std::size_t depth = 0;
    for (const char* next = at; !ends_line(*next); ++next) {
      if (*next == *at) ++depth;
      if (*next != closer_of(*at) || --depth != 0) continue;
      if (!stops(next[1])) return false;
      at = next + 1;
      return true;
    }
    return false;
  }

  /// False if the quote is only a letter of its cell, as in: "Best" song. Then `at` stays, or is the text's end.
  bool take_quoted(const char*& at) {
    const char* close = at + 1;
    bool escaped = false;
    for (; (close = std::find(close, end_, '"')) != end_ && close[1] == '"'; close += 2) escaped = true;
    if (close == end_) {
      at = end_;
      return false;
    }
    const char* after = close + 1;
    while (*after == ' ' && !stops(*after)) ++after;
    if (!stops(*after)) return false;

    std::string_view cell{at + 1, close};
    if (std::ranges::any_of(cell, ends_line)) {
      spans_lines_ = true;
      lines_ += static_cast<std::uint64_t>(std::ranges::count(cell, '\n'));
    }
    if (escaped) {
      std::string& plain = unescaped_.emplace_back();
      for (std::size_t i = 0; i < cell.size(); i += cell[i] == '"' ? 2U : 1U) plain += cell[i];
      cell = plain;
    }
    cells_.push_back(trimmed(cell));
    at = after;
    return true;
  }

  Dialect dialect_;
  std::array<bool, 256> stops_{};
  const char* at_;
  const char* end_;
  const char* begin_ = nullptr;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
  std::string_view comment_;
  Sightings comments_;
  Sightings doubtful_quotes_;
  bool spans_lines_ = false;
  std::uint64_t line_ = 0;
  std::uint64_t lines_ = 0;
};

}  // namespace capsule::detail
