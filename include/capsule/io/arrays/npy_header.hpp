// What a NumPy .npy says about itself. Only arrays of numbers are accepted, so nothing is ever unpickled.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Streams an array's file, or its member of an .npz, from front to back.
class EntryReader {
 public:
  /// Starts `skipped` bytes in. A member of a zip is read up to there, since its checksum covers all of it.
  EntryReader(Entry entry, std::uint64_t skipped, Context& context) : entry_{std::move(entry)} {
    if (entry_.member.empty()) {
      position_ = skipped;
      file_.emplace(scan_file(entry_.file, skipped, entry_.bytes - skipped, context));
      return;
    }
    for (zip_.emplace(entry_.file, context); zip_->entry().member != entry_.member;) {
      if (!zip_->next_file()) throw damaged_input(entry_.name, "it went while it was read");
    }
    discard_until(skipped);
  }

  /// Reads exactly this many bytes.
  void read(std::span<std::byte> into) {
    if (into.size() > entry_.bytes - position_)
      throw truncated_error(entry_.name, entry_.bytes, position_ + into.size());
    position_ += into.size();
    if (zip_ && zip_->read(into) != into.size()) throw wrong_length();
    if (file_) file_->read(into);
  }

  std::string read_text(std::size_t bytes) {
    std::string text(bytes, '\0');
    read(std::as_writable_bytes(std::span{text}));
    return text;
  }

  /// Checks the checksum, if there is one. That reads what is left.
  void finish() {
    if (!zip_) return;
    discard_until(entry_.bytes);
    if (std::array<std::byte, 1> beyond{}; zip_->read(beyond) != 0) throw wrong_length();
  }

 private:
  [[nodiscard]] Error wrong_length() const { return damaged_input(entry_.name, "it is not as long as its zip says"); }

  void discard_until(std::uint64_t position) {
    std::array<std::byte, 32_KiB> unwanted;  // Never looked at.
    while (position_ < position) read(std::span{unwanted}.first(std::min(unwanted.size(), position - position_)));
  }

  Entry entry_;
  std::uint64_t position_ = 0;
  std::optional<Scanner> file_;
  std::optional<Archive> zip_;
};

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct Array {
  Entry entry;
  std::uint64_t header_bytes = 0;
  char kind = 0;  // As in NumPy: b, i, u or f.
  std::size_t element_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::uint64_t> shape{};
  std::uint64_t size = 1;

  [[nodiscard]] const std::string& name() const { return entry.name; }

  /// (n), (n, 1) or (1, n).
  [[nodiscard]] bool is_vector() const { return shape.size() <= 2 && std::ranges::count(shape, size) != 0; }

  [[nodiscard]] Error wrong_shape(std::string_view needed) const {
    std::string sizes;
    for (const std::uint64_t length : shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", length);
    return {fmt::format("{} has the shape ({})", name(), sizes), fmt::format("it must be {}", needed)};
  }
};

/// A header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(Entry entry) : array_{.entry = std::move(entry)} {}

  /// Also checks that the entry is as long as the header claims.
  Array parse() && {
    read_dictionary();
    parse_type(value_of("descr"));
    const std::string_view order = value_of("fortran_order");
    array_.fortran_order = order.starts_with("True");
    if (!array_.fortran_order && !order.starts_with("False")) throw damaged();
    parse_shape(value_of("shape"));
    const std::uint64_t needed = array_.header_bytes + array_.size * array_.element_bytes;
    if (needed > array_.entry.bytes) throw truncated_error(array_.name(), array_.entry.bytes, needed);
    return std::move(array_);
  }

 private:
  static constexpr std::size_t longest_header = 64_KiB;
  static constexpr std::uint64_t most_elements = std::uint64_t{1} << 56U;

  [[nodiscard]] Error damaged() const { return damaged_input(array_.name(), "its .npy header is not valid"); }

  void read_dictionary() {
    Context probe{Budget{1_MiB, false}, 1};  // Its own, because the headers say what budget the import needs.
    EntryReader reader{array_.entry, 0, probe};
    const std::string start = reader.read_text(npy_magic.size() + 2);
    require(start.starts_with(npy_magic), fmt::format("{} is not a NumPy array", array_.name()),
            "write it with numpy.save");
    const char version = start[npy_magic.size()];
    if (version < 1 || version > 3) throw damaged();
    std::uint32_t length = 0;
    const std::size_t length_bytes = version == 1 ? 2 : 4;
    reader.read(std::as_writable_bytes(std::span{&length, 1}).first(length_bytes));
    array_.header_bytes = start.size() + length_bytes + length;
    if (length > longest_header) throw damaged();
    dictionary_ = reader.read_text(length);
    std::erase(dictionary_, ' ');
    std::ranges::replace(dictionary_, '"', '\'');
  }

  /// All that follows the key.
  [[nodiscard]] std::string_view value_of(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const std::size_t at = dictionary_.find(label);
    if (at == std::string::npos) throw damaged();
    return std::string_view{dictionary_}.substr(at + label.size());
  }

  void parse_type(std::string_view text) {
    constexpr std::array<std::string_view, 12> known{"b1'", "i1'", "i2'", "i4'", "i8'", "u1'",
                                                     "u2'", "u4'", "u8'", "f2'", "f4'", "f8'"};
    require(text.size() >= 5 && text.front() == '\'' && std::ranges::count(known, text.substr(2, 3)) != 0,
            fmt::format("{} holds something other than plain numbers, such as text or objects", array_.name()),
            "save it as booleans, integers, float16, float32 or float64");
    array_.big_endian = text[1] == '>';
    array_.kind = text[2];
    array_.element_bytes = static_cast<std::size_t>(text[3] - '0');
  }

  void parse_shape(std::string_view text) {
    if (!text.starts_with('(')) throw damaged();
    text.remove_prefix(1);
    while (!text.starts_with(')')) {
      std::uint64_t length = 0;
      const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), length);
      if (status != std::errc{} || length > most_elements / std::max<std::uint64_t>(array_.size, 1)) throw damaged();
      array_.shape.push_back(length);
      array_.size *= length;
      text.remove_prefix(static_cast<std::size_t>(end - text.data()));
      if (text.starts_with('L')) text.remove_prefix(1);  // Python 2 wrote long integers so.
      if (text.starts_with(',')) text.remove_prefix(1);
    }
  }

  Array array_;
  std::string dictionary_;
};

inline Array open_array(Entry entry) { return NpyHeaderParser{std::move(entry)}.parse(); }

}  // namespace capsule::detail
