// Numbers as programs write them, and as people and spreadsheets do.
#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include <capsule/io/entry.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {

/// Up to 18 digits, and nothing else.
inline std::optional<std::uint64_t> digits_in(std::string_view text) {
  if (text.empty() || text.size() > 18) return std::nullopt;
  std::uint64_t number = 0;
  for (const char letter : text) {
    if (!is_digit(letter)) return std::nullopt;
    number = 10 * number + static_cast<std::uint64_t>(letter - '0');
  }
  return number;
}

/// As a program writes it.
inline std::optional<double> plain_number(std::string_view text) {
  if (const auto whole = digits_in(text)) return static_cast<double>(*whole);
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  double value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  if (status == std::errc{}) return value;
  const bool tiny = text.find('-', 1) != std::string_view::npos;
  return tiny ? 0 : std::copysign(std::numeric_limits<double>::infinity(), text.front() == '-' ? -1 : 1);
}

inline RowFault not_a_number(std::string_view cell, std::string remedy = "give numbers alone, with no header") {
  return {fmt::format("{} is not a number", shown(cell)), std::move(remedy)};
}

/// An empty cell is NaN, as pandas writes it.
inline double real_in(std::string_view cell) {
  if (cell.empty()) return std::numeric_limits<double>::quiet_NaN();
  if (const auto value = plain_number(cell)) return *value;
  throw not_a_number(cell);
}

/// It may be written as a real.
inline std::int64_t integer_in(std::string_view cell) {
  if (const auto whole = digits_in(cell)) return static_cast<std::int64_t>(*whole);
  if (const auto whole = whole_number(real_in(cell))) return *whole;
  throw RowFault{fmt::format("{} is not an integer", shown(cell)), "node ids and counts must be whole numbers"};
}

inline void expect_numbers(Row row, std::size_t count, std::string_view remedy) {
  if (row.size() == count) return;
  throw RowFault{fmt::format("it has too {} numbers", row.size() < count ? "few" : "many"), std::string{remedy}};
}

/// A cell that says that there is no value.
inline bool is_gap(std::string_view cell) {
  if (cell.size() > 4 || (!cell.empty() && is_digit(cell.back()))) return false;
  return is_among(lower_case(cell), {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "?",
                                     "-", ".", "\u2013", "\u2014"});
}

inline std::optional<bool> boolean_in(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 6));
  if (is_among(word, {"true", "yes"})) return true;
  return is_among(word, {"false", "no"}) ? std::optional{false} : std::nullopt;
}

/// Reads 1,234.5 or 1.234,5 or 1 234,5, with a currency, a percent sign, or a minus as accountants write it.
inline std::optional<double> number_with_mark(std::string_view text, char mark) {
  const auto drop = [&](std::initializer_list<std::string_view> words, bool front, bool back) {
    for (const std::string_view word : words) {
      const bool at_front = front && text.starts_with(word);
      if (!at_front && !(back && text.ends_with(word))) continue;
      text = trimmed(text.substr(at_front ? word.size() : 0, text.size() - word.size()));
      return true;
    }
    return false;
  };
  const bool has_dash = text.starts_with('-') || text.ends_with('-');
  bool negative = text.starts_with('(') && drop({")"}, false, true) && drop({"("}, true, false);
  negative = negative || drop({"-", "\u2212"}, true, true);
  if (!negative) drop({"+"}, true, false);
  if (drop({"$", "\u20AC", "\u00A3", "\u00A5"}, true, true)) {
    if (text.empty() && has_dash) return 0;  // $- is an accountant's zero.
    negative = negative || drop({"-", "\u2212"}, true, false);
  }
  const double scale = (negative ? -1 : 1) * (drop({"%"}, false, true) ? 0.01 : 1);
  if (text.empty() || text.size() > 64 || (!is_digit(text.front()) && text.front() != mark)) return std::nullopt;

  std::string plain;
  for (std::size_t group = 0;; ++group) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    if (group != 0 && (digits != 3 || plain.starts_with('0') || (group == 1 && plain.size() > 3))) return std::nullopt;
    plain += text.substr(0, digits);
    text.remove_prefix(digits);
    if (!drop({mark == '.' ? "," : ".", " ", "'", "\u2019", "\u00A0", "\u202F"}, true, false)) break;
  }
  if (text.find(mark == '.' ? ',' : '.') != std::string_view::npos) return std::nullopt;
  std::ranges::replace_copy(text, std::back_inserter(plain), mark, '.');
  const auto value = plain_number(plain);
  return value ? std::optional{scale * *value} : std::nullopt;
}

/// With either mark.
inline std::optional<double> any_number(std::string_view cell) {
  const auto number = number_with_mark(cell, '.');
  return number ? number : number_with_mark(cell, ',');
}

/// Shows `visit` the numbers of a list in one cell, such as 1,0,1 or [0.5 2], and says whether the cell is one. A few
/// whole numbers with only blanks between them are rather a telephone's.
template <std::invocable<double> Visit>
bool for_each_listed(std::string_view cell, const Visit& visit) {
  constexpr std::string_view marks = ",;| \t\r\n";
  const bool bracketed = cell.size() > 2 && closer_of(cell.front()) == cell.back();
  if (bracketed) cell = trimmed(cell.substr(1, cell.size() - 2));
  const bool is_marked = bracketed || cell.find_first_of(",;|.") != std::string_view::npos;
  std::size_t count = 0;
  for (; !cell.empty(); ++count) {
    const std::string_view item = cell.substr(0, cell.find_first_of(marks));
    const auto number = plain_number(item);
    if (!number) return false;
    visit(*number);
    cell.remove_prefix(std::min(cell.find_first_not_of(marks, item.size()), cell.size()));
  }
  return count >= (bracketed ? 1U : is_marked ? 2U : 6U);
}

inline std::optional<std::size_t> list_length(std::string_view cell) {
  std::size_t length = 0;
  return for_each_listed(cell, [&](double /*number*/) { ++length; }) ? std::optional{length} : std::nullopt;
}

/// As tensor([0.1, 0.2]) and (3,[0],[1.0]) are. A long cell may come without its end.
inline bool is_bracketed_numbers(std::string_view cell) {
  constexpr std::string_view openers = "([{";
  const bool is_whole = cell.ends_with(')') || cell.ends_with(']') || cell.ends_with('}');
  if (cell.find_first_of(openers) > cell.find(' ') || !(is_whole || cell.size() > 1024)) return false;
  for (std::size_t at = 0; (at = cell.find_first_of(openers, at)) != std::string_view::npos;) {
    at = cell.find_first_not_of("([{ -'", at);
    if (at != std::string_view::npos && is_digit(cell[at])) return true;
  }
  return false;
}

/// Whether a text is rather numbers than a name: one alone, one with a unit, or some in brackets.
inline bool is_mainly_numbers(std::string_view cell) {
  if (any_number(cell) || is_bracketed_numbers(cell)) return true;
  if (const std::size_t blank = cell.rfind(' '); blank != std::string_view::npos) {
    const std::string_view before = cell.substr(0, blank);
    const std::string_view after = cell.substr(blank + 1);
    const bool is_price =
        before.size() <= 3 && after.find_first_of(".,") != std::string_view::npos && any_number(after);
    return is_price || (any_number(before) && !after.empty() && !is_digit(after.front()));
  }
  const std::size_t unit = cell.find_last_of("0123456789") + 1;
  return cell.find_first_of("-_@.", unit) == std::string_view::npos && any_number(cell.substr(0, unit));
}

/// How one table writes its numbers.
struct NumberStyle {
  char mark = '.';
  bool sure = false;                        // The table or the user has said which mark is the decimal one.
  bool semicolons = false;                  // So 1.234 may well be a thousand and more.
  bool commas = false;                      // They part the cells, so "1,2" may well be a list.
  std::atomic<bool>* took_comma = nullptr;  // Set when a number is read with a comma for its mark.

  /// Nothing if the cell is not a number. It refuses one that could be two.
  [[nodiscard]] std::optional<double> read(std::string_view cell) const {
    if (const auto whole = digits_in(cell)) return static_cast<double>(*whole);
    if (mark == '.' && (sure || !semicolons)) {
      if (const auto plain = plain_number(cell)) return plain;
    }
    if (sure) return mark == ',' ? noted(cell, number_with_mark(cell, mark)) : number_with_mark(cell, mark);
    const auto with_point = number_with_mark(cell, '.');
    const auto with_comma = number_with_mark(cell, ',');
    if (!with_comma || with_point == with_comma) return with_point;
    if (!with_point && (mark == ',' || !commas)) return noted(cell, with_comma);
    throw RowFault{with_point ? fmt::format("{} may be {} or {}", shown(cell), *with_point, *with_comma)
                              : fmt::format("{} may be {} or a list", shown(cell), *with_comma),
                   "say `TableOptions::decimal = '.'` or `TableOptions::decimal = ','`"};
  }

 private:
  [[nodiscard]] std::optional<double> noted(std::string_view cell, std::optional<double> value) const {
    if (value && took_comma != nullptr && !*took_comma && cell.find_first_of(".,") != std::string_view::npos)
      *took_comma = true;
    return value;
  }
};

}  // namespace capsule::detail
