// Streams the elements of an array, of any type and byte order, as int64 or as float, in the order of the file.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/float16.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <class T>
  requires std::same_as<T, std::int64_t> || std::same_as<T, float>
class ArrayReader {
 public:
  /// Reads `count` elements from element `first` on.
  ArrayReader(const Array& array, Context& context, std::uint64_t first, std::uint64_t count)
      : array_{&array},
        window_{context.arena.reserve(array.entry.window, 1)},
        bytes_{array.entry, array.header_bytes + first * array.element_bytes, context},
        raw_{context.arena.allocate<std::byte>(chunk_values * array.element_bytes)},
        converted_{context.arena.allocate<T>(chunk_values)},
        position_{first},
        end_{first + count} {}

  ArrayReader(const Array& array, Context& context) : ArrayReader{array, context, 0, array.size} {}

  /// Otherwise NaN is refused where an integer is wanted, like any fraction.
  void read_nan_as(std::int64_t value) { nan_ = value; }

  /// The next chunk_values elements, or as many as are left, or `limit`; valid until the next call.
  std::span<const T> next(std::uint64_t limit = chunk_values) {
    if (ready_.empty() && position_ < end_) advance();
    const auto taken = ready_.first(std::min(limit, ready_.size()));
    ready_ = ready_.subspan(taken.size());
    return taken;
  }

  /// Shows `consume` what is left, a chunk at a time.
  template <std::invocable<std::span<const T>> Consume>
  void for_each_chunk(const Consume& consume) {
    for (auto chunk = next(); !chunk.empty(); chunk = next()) consume(chunk);
    finish();
  }

  /// Checks the checksum, if there is one.
  void finish() { bytes_.finish(); }

 private:
  void advance() {
    const std::size_t count = std::min(chunk_values, end_ - position_);
    const std::size_t width = array_->element_bytes;
    const std::span<std::byte> raw = raw_.first(count * width);
    bytes_.read(raw);
    if (array_->big_endian) {
      for (std::size_t i = 0; i < count; ++i) std::ranges::reverse(raw.subspan(i * width, width));
    }
    switch (array_->kind) {
      case 'f': convert_one_of<Float16, float, double>(raw); break;
      case 'i': convert_one_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(raw); break;
      default: convert_one_of<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(raw);
    }
    position_ += count;
  }

  template <class... Stored>
  void convert_one_of(std::span<std::byte> raw) {
    ((sizeof(Stored) == array_->element_bytes ? convert(view_as<const Stored>(raw)) : void()), ...);
  }

  template <class Stored>
  void convert(std::span<const Stored> stored) {
    if constexpr (std::same_as<Stored, T>) {
      ready_ = stored;
    } else {
      const std::span<T> values = converted_.first(stored.size());
      for (std::size_t i = 0; i < stored.size(); ++i) values[i] = value_of(stored[i], position_ + i);
      ready_ = values;
    }
  }

  template <class Stored>
  [[nodiscard]] T value_of(Stored stored, [[maybe_unused]] std::uint64_t index) const {
    if constexpr (std::same_as<Stored, Float16>) {
      return value_of(stored.value(), index);
    } else if constexpr (std::integral<T> && std::floating_point<Stored>) {
      return integer_of(static_cast<double>(stored), index);
    } else if constexpr (std::integral<T> && std::same_as<Stored, std::uint64_t>) {
      return static_cast<T>(std::min<Stored>(stored, std::numeric_limits<T>::max()));  // Too large, never negative.
    } else {
      return static_cast<T>(stored);  // NOLINT(*-signed-char-misuse): an int8 is a number here.
    }
  }

  [[nodiscard]] std::int64_t integer_of(double value, std::uint64_t index) const {
    if (std::isnan(value) && nan_) return *nan_;
    if (const auto whole = whole_number(value)) return *whole;
    throw Error{fmt::format("{}: element {} is {}, which is not an integer", array_->name(), index, value),
                "node ids must be whole numbers"};
  }

  const Array* array_;
  std::shared_ptr<void> window_;
  EntryReader bytes_;
  Buffer<std::byte> raw_;
  Buffer<T> converted_;
  std::span<const T> ready_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::optional<std::int64_t> nan_;
};

/// An array of exactly `count` sizes. It is read in memory of its own, because it says what budget the import needs.
inline std::vector<std::uint64_t> sizes_in(const Array& array, std::size_t count, std::string_view meaning) {
  if (array.size != count) throw array.wrong_shape(fmt::format("({}): {}", count, meaning));
  Context probe{Budget{1_MiB, false}, 1};
  std::vector<std::uint64_t> sizes;
  ArrayReader<std::int64_t>{array, probe}.for_each_chunk([&](std::span<const std::int64_t> values) {
    if (std::ranges::min(values) < 0) throw damaged_input(array.name(), "it holds a negative size");
    sizes.assign(values.begin(), values.end());
  });
  return sizes;
}

}  // namespace capsule::detail
