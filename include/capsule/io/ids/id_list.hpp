// Users' ids in sequence, in scratch. Each is a word: the id itself if it is a number, or else a hash and the length
// of the text that follows. So a list of numbers is a plain array, and texts seldom need to be compared.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/io/block_scan.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/hash.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Id {
  static constexpr std::uint64_t text_flag = std::uint64_t{1} << 63U;
  static constexpr std::size_t longest = 4095;

  std::uint64_t word = 0;
  std::string_view text{};

  /// 7, 7.0 and 7e+00 are one id. 007 and 7e3 are texts, as in codes and hashes.
  static Id in(std::string_view cell) {
    const auto number = digits_in(cell);
    if (number && (cell.front() != '0' || cell.size() == 1)) return {*number};
    return in_other(cell);
  }

  /// For a cell that need not be an id.
  static std::optional<Id> if_any(std::string_view cell) {
    try {
      return cell.empty() ? std::nullopt : std::optional{in(cell)};
    } catch (const RowFault&) {
      return std::nullopt;
    }
  }

  static Id of_text(std::string_view text) {
    if (text.size() > longest)
      throw RowFault{fmt::format("{} is longer than {} bytes", shown(text), longest),
                     "check that it is in the right column"};
    return {text_flag | (hash(text) & ~std::uint64_t{longest}) | text.size(), text};
  }

  [[nodiscard]] bool is_number() const { return word < text_flag; }
  [[nodiscard]] std::size_t text_bytes() const { return is_number() ? 0 : word & longest; }
  [[nodiscard]] std::string spelled() const { return is_number() ? std::to_string(word) : std::string{text}; }

  /// To a ByteList or an Appender.
  void append_to(auto& out) const {
    out.push(word);
    if (!is_number()) out.append(std::span{text});
  }

 private:
  [[gnu::noinline]] static Id in_other(std::string_view cell) {
    if (cell.empty()) throw RowFault{"an id is empty", "fill it in, or remove the row"};
    if (!is_digit(cell.front())) return of_text(cell);
    if (std::uint64_t number = 0; cell.size() == 19 && cell.front() != '0') {
      const auto [end, status] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
      if (end == cell.data() + cell.size() && number < text_flag) return {number};
    }
    const std::size_t point = cell.find_first_of(".,");
    const std::size_t exponent = std::min(cell.find("e+"), cell.find("E+"));
    if (exponent != std::string_view::npos) {
      const auto value = number_with_mark(cell, point < exponent ? cell[point] : '.');
      if (!value || std::signbit(*value) || std::trunc(*value) != *value) return of_text(cell);
      // A spreadsheet writes 12 digits or more like this, and drops all but the first six.
      if (*value > 0x1p53 || (*value >= 1e11 && static_cast<double>(exponent) < std::log10(*value) + 1)) {
        throw RowFault{fmt::format("the id {} has lost its last digits", shown(cell)),
                       "save the ids as text or as integers"};
      }
      return {static_cast<std::uint64_t>(*value)};
    }
    // Exactly three zeros may be a thousand.
    const bool only_zeros_follow = point != std::string_view::npos && point + 1 != cell.size() &&
                                   point + 4 != cell.size() &&
                                   cell.find_first_not_of('0', point + 1) == std::string_view::npos;
    const auto whole = only_zeros_follow ? digits_in(cell.substr(0, point)) : std::nullopt;
    return whole ? Id{*whole} : of_text(cell);
  }
};

/// Calls `visit` for each id that a parser wrote.
template <std::invocable<Id> Visit>
void for_each_id(const ByteList& ids, const Visit& visit) {
  for (std::string_view rest = ids.text(); !rest.empty();) {
    Id id;
    std::memcpy(&id.word, rest.data(), sizeof id.word);
    id.text = {rest.data() + sizeof id.word, id.text_bytes()};
    rest.remove_prefix(sizeof id.word + id.text.size());
    visit(id);
  }
}

struct IdList {
  Extent extent;
  std::uint64_t size = 0;

  [[nodiscard]] std::uint64_t text_bytes() const { return extent.bytes - size * sizeof(Id::word); }
};

class IdListWriter {
 public:
  explicit IdListWriter(Context& context) : out_{PagedFile::scratch(context)} {}

  void push(Id id) {
    id.append_to(out_);
    ++size_;
  }

  void append(const ByteList& ids, std::size_t count) {
    out_.append(ids.view());
    size_ += count;
  }

  IdList finish() { return {out_.finish(), size_}; }

 private:
  Appender out_;
  std::uint64_t size_ = 0;
};

/// Calls `visit` with a few ids at a time, so that it can fetch their places in a table together.
template <std::invocable<std::span<const Id>> Visit>
void for_each_batch(const IdList& list, const Visit& visit) {
  if (list.size == 0) return;
  std::array<Id, 32> batch;
  std::string texts(list.text_bytes() == 0 ? 0 : batch.size() * Id::longest, '\0');
  for (Scanner in{list.extent}; !in.done();) {
    std::size_t count = 0;
    for (char* text = texts.data(); count < batch.size() && !in.done(); ++count) {
      Id& id = batch[count] = {in.read<std::uint64_t>()};
      if (id.is_number()) continue;
      in.read(std::span{text, id.text_bytes()});
      id.text = {std::exchange(text, text + id.text_bytes()), id.text_bytes()};
    }
    visit(std::span<const Id>{batch}.first(count));
  }
}

template <std::invocable<Id> Visit>
void for_each_id(const IdList& list, const Visit& visit) {
  for_each_batch(list, [&](std::span<const Id> batch) {
    for (const Id& id : batch) visit(id);
  });
}

}  // namespace capsule::detail
