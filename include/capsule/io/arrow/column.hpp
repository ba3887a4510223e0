// The type of one Arrow column, which knows how the column's values lie in a batch's buffers.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/float16.hpp>
#include <capsule/io/arrow/abi.hpp>
#include <capsule/io/arrow/spelling.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/io/text/unicode.hpp>

namespace capsule::detail {

/// One value of an array.
struct ArrowValue {
  ArrowValue(const ArrowArray& whole, std::int64_t index) : array{&whole}, at{whole.offset + index} {}

  const ArrowArray* array;
  std::int64_t at;  // In its buffers.

  [[nodiscard]] const char* buffer(std::int64_t index) const { return static_cast<const char*>(array->buffers[index]); }
  [[nodiscard]] bool bit(std::int64_t index) const { return (buffer(index)[at / 8] >> (at % 8) & 1) != 0; }
  [[nodiscard]] bool is_null() const { return array->null_count != 0 && buffer(0) != nullptr && !bit(0); }

  /// Buffers need not be aligned.
  template <class T>
  [[nodiscard]] T load(std::int64_t ahead = 0) const {
    T value;
    std::memcpy(&value, buffer(1) + (at + ahead) * std::int64_t{sizeof value}, sizeof value);
    return value;
  }
};

class ArrowColumn {
 public:
  explicit ArrowColumn(const ArrowSchema& schema) {  // NOLINT(misc-no-recursion)
    parse(schema.format);
    const ArrowSchema* const inner = kind_ == Kind::list ? schema.children[0] : schema.dictionary;
    if (inner == nullptr) return;
    inner_ = std::make_shared<ArrowColumn>(*inner);
    is_coded_ = kind_ != Kind::list;
    if (is_coded_) unread_ = inner_->unread_;
    const bool are_nulls = inner_->kind_ == Kind::null && inner_->unread_.empty();
    if (!is_coded_ && !inner_->is_number() && !are_nulls) unread_ = "lists of other than numbers";
  }

  /// What it holds, if that is nothing that a cell can. Else empty.
  [[nodiscard]] const std::string& unread() const { return unread_; }

  /// Nothing for a null, or if the column is not of integers or floats.
  [[nodiscard]] std::optional<double> number(ArrowValue value) const {  // NOLINT(misc-no-recursion)
    if (!is_number() || value.is_null()) return std::nullopt;
    if (is_coded_) return inner_->number(decoded(value));
    return with_number<double>(value, [](auto held) { return static_cast<double>(held); });
  }

  /// Nothing for a null, or if the column is not of integers.
  [[nodiscard]] std::optional<std::int64_t> integer(ArrowValue value) const {
    if (kind_ != Kind::integer || is_coded_ || value.is_null()) return std::nullopt;
    return whole(value);
  }

  /// Nothing for a null, or if the column is not of dates or timestamps.
  [[nodiscard]] std::optional<Instant> date(ArrowValue value) const {
    const bool has_dates = kind_ == Kind::days || (kind_ == Kind::time && parts_ != TimeParts::clock);
    if (!has_dates || is_coded_ || value.is_null()) return std::nullopt;
    return Instant::of(whole(value) * (kind_ == Kind::days ? 86'400 : 1), digits_);
  }

  /// Appends a list's numbers, with NaN for a null.
  void list(ArrowValue value, std::vector<double>& numbers) const {
    if (kind_ != Kind::list || !unread_.empty() || value.is_null()) return;
    const auto [begin, end] = range(value);
    for (std::int64_t item = begin; item < end; ++item) {
      numbers.push_back(
          inner_->number({*value.array->children[0], item}).value_or(std::numeric_limits<double>::quiet_NaN()));
    }
  }

  /// Appends the value's cell, which for a null is empty. Says whether it is a text.
  bool spell(ArrowValue value, char decimal_mark, std::string& cell, Composer& composer) const {  // NOLINT(*recursion)
    if (!unread_.empty())
      throw RowFault{fmt::format("it holds {}, which cannot be read", unread_), "flatten it, or use another column"};
    if (kind_ == Kind::null || value.is_null()) return false;
    if (is_coded_) return inner_->spell(decoded(value), decimal_mark, cell, composer);
    switch (kind_) {
      case Kind::text: spell_text(bytes(value), cell, composer); return true;
      case Kind::bytes: spell_bytes(bytes(value), cell, composer); return true;
      case Kind::fixed_bytes: spell_hex(bytes(value), cell, size_ == 16); return true;
      case Kind::boolean: cell += value.bit(1) ? "true" : "false"; return false;
      case Kind::days: spell_time(whole(value) * 86'400, 1, TimeParts::date, cell); return false;
      case Kind::time: spell_time(whole(value), Instant::power(digits_), parts_, cell); return false;
      case Kind::list: spell_list(value, cell, composer); return false;
      case Kind::decimal: spell_decimal(bytes(value), scale_, cell); break;
      default: with_number<void>(value, [&](auto held) { spell_number(held, cell); });
    }
    if (decimal_mark != '.') std::ranges::replace(cell, '.', decimal_mark);
    return false;
  }

 private:
  enum class Kind : std::uint8_t { null, boolean, integer, real, decimal, days, time, text, bytes, fixed_bytes, list };

  [[nodiscard]] bool is_number() const {  // NOLINT(misc-no-recursion)
    return is_coded_ ? inner_->is_number() : kind_ == Kind::integer || kind_ == Kind::real;
  }

  /// The numbers after the colon of d:19,10 or w:16.
  static std::array<int, 3> parameters_of(std::string_view format) {
    std::array<int, 3> numbers{0, 0, 128};
    std::size_t at = format.find(':');
    for (std::size_t i = 0; i < numbers.size() && at != std::string_view::npos; ++i, at = format.find(',', at + 1))
      std::from_chars(format.data() + at + 1, format.data() + format.size(), numbers[i]);
    return numbers;
  }

  void set(Kind kind, char word) { std::tie(kind_, word_) = std::pair{kind, word}; }

  void parse(std::string_view format) {
    const auto is_one_of = [&](std::string_view codes) {
      return format.size() == 1 && codes.find(format) < codes.size();
    };
    const auto [first, second, bits] = parameters_of(format);
    if (format == "n") return;
    if (format == "b") return set(Kind::boolean, 0);
    if (is_one_of("cCsSiIlL")) return set(Kind::integer, format[0]);
    if (is_one_of("efg")) return set(Kind::real, format[0]);
    if (is_one_of("uU") || format == "vu") return set(Kind::text, format == "u" ? 'i' : format == "U" ? 'l' : 'v');
    if (is_one_of("zZ") || format == "vz") return set(Kind::bytes, format == "z" ? 'i' : format == "Z" ? 'l' : 'v');
    if (format == "+l" || format == "+L") return set(Kind::list, format == "+l" ? 'i' : 'l');
    if (format == "tdD") return set(Kind::days, 'i');
    if (format.starts_with("tD")) return set(Kind::integer, 'l');  // A duration, in its own unit.
    if (format == "tdm" || format.starts_with("tt") || format.starts_with("ts")) return parse_time(format);
    size_ = format.starts_with("d:") ? bits / 8 : first;
    scale_ = second;
    if (format.starts_with("w:")) return set(Kind::fixed_bytes, 0);
    if (format.starts_with("+w:")) return set(Kind::list, 0);
    if (format.starts_with("d:") && size_ >= 4 && size_ <= 32 && std::abs(scale_) < 100) return set(Kind::decimal, 0);
    unread_ = format == "+s" ? "structs" : format == "+m" ? "maps" : "values of the Arrow format " + shown(format);
  }

  /// A timestamp with a zone counts in UTC, and one with none is taken to.
  void parse_time(std::string_view format) {
    const char unit = format.at(2);
    digits_ = unit == 's' ? 0 : unit == 'm' ? 3 : unit == 'u' ? 6 : 9;
    parts_ = format[1] == 'd' ? TimeParts::date : format[1] == 't' ? TimeParts::clock : TimeParts::both;
    set(Kind::time, parts_ == TimeParts::clock && digits_ <= 3 ? 'i' : 'l');
  }

  template <class Result, class Visit>
  Result with_number(ArrowValue value, const Visit& visit) const {
    switch (word_) {
      case 'c': return visit(value.load<std::int8_t>());
      case 'C': return visit(value.load<std::uint8_t>());
      case 's': return visit(value.load<std::int16_t>());
      case 'S': return visit(value.load<std::uint16_t>());
      case 'i': return visit(value.load<std::int32_t>());
      case 'I': return visit(value.load<std::uint32_t>());
      case 'l': return visit(value.load<std::int64_t>());
      case 'L': return visit(value.load<std::uint64_t>());
      case 'e': return visit(value.load<Float16>().value());
      case 'f': return visit(value.load<float>());
      default: return visit(value.load<double>());
    }
  }

  [[nodiscard]] std::int64_t whole(ArrowValue value) const {
    return with_number<std::int64_t>(value, [](auto held) { return static_cast<std::int64_t>(held); });
  }

  [[nodiscard]] ArrowValue decoded(ArrowValue value) const {
    const std::int64_t code = whole(value);
    if (code < 0 || code >= value.array->dictionary->length)
      throw RowFault{"its code is not in the column's dictionary", "write the table again"};
    return {*value.array->dictionary, code};
  }

  /// Of its bytes, or of its items.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> range(ArrowValue value) const {
    if (word_ == 'i') return {value.load<std::int32_t>(), value.load<std::int32_t>(1)};
    if (word_ == 'l') return {value.load<std::int64_t>(), value.load<std::int64_t>(1)};
    return {value.at * size_, (value.at + 1) * size_};
  }

  [[nodiscard]] std::string_view bytes(ArrowValue value) const {
    if (word_ != 'v') {
      const auto [begin, end] = range(value);
      return {value.buffer(word_ == 0 ? 1 : 2) + begin, static_cast<std::size_t>(end - begin)};
    }
    // A view holds up to 12 bytes itself, and says where more are.
    const auto [size, prefix, buffer, begin] = value.load<std::array<std::int32_t, 4>>();
    return {size <= 12 ? value.buffer(1) + 16 * value.at + 4 : value.buffer(2 + buffer) + begin,
            static_cast<std::size_t>(size)};
  }

  void spell_list(ArrowValue value, std::string& cell, Composer& composer) const {  // NOLINT(misc-no-recursion)
    const auto [begin, end] = range(value);
    cell += '[';
    for (std::int64_t item = begin; item < end; ++item) {
      if (item != begin) cell += ", ";
      const std::size_t before = cell.size();
      inner_->spell({*value.array->children[0], item}, '.', cell, composer);
      if (cell.size() == before) cell += "nan";
    }
    cell += ']';
  }

  Kind kind_ = Kind::null;
  char word_ = 0;  // Arrow's code for the numbers in buffer 1, be they values, codes or offsets. 'v': views.
  int size_ = 0;   // Of each value, where there are no such numbers.
  int scale_ = 0;
  int digits_ = 0;  // Of a second, in a time.
  TimeParts parts_ = TimeParts::both;
  bool is_coded_ = false;
  std::shared_ptr<const ArrowColumn> inner_;  // Of a list's items, or of a dictionary's values.
  std::string unread_;
};

}  // namespace capsule::detail
