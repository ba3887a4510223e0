// Reads a column at any offset, through one buffer. If that holds the whole column, it is read once.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

class ColumnWindow {
 public:
  ColumnWindow(Extent column, std::size_t buffer_bytes)
      : column_{std::move(column)},
        end_{round_up(column_.bytes, page_bytes)},
        buffer_{column_.file.context().arena.allocate<std::byte>(
            std::min(std::max(round_down(buffer_bytes, page_bytes), page_bytes), end_))} {}

  /// From element `first` on.
  template <class T>
  void read(std::uint64_t first, std::span<T> elements) {
    std::uint64_t offset = first * sizeof(T);
    if (offset + elements.size_bytes() > column_.bytes)
      throw Error{"the store's columns do not fit each other", store_kind.remedy};
    for (auto into = std::as_writable_bytes(elements); !into.empty();) {
      if (offset - first_ >= held_) fetch(round_down(offset, page_bytes), round_up(offset + into.size(), page_bytes));
      const std::size_t count = std::min(into.size(), first_ + held_ - offset);
      std::memcpy(into.data(), &buffer_[offset - first_], count);
      offset += count;
      into = into.subspan(count);
    }
  }

  template <class T>
  T at(std::uint64_t index) {
    T value{};
    read(index, std::span{&value, 1});
    return value;
  }

  /// In a column of offsets: where entry `index` begins, and its length.
  std::pair<std::uint64_t, std::size_t> range(std::uint64_t index) {
    std::array<std::uint64_t, 2> ends{};
    read(index, std::span<std::uint64_t>{ends});
    return {ends[0], ends[1] - ends[0]};
  }

 private:
  // A jump reads only what is asked for. Reads in order, or nearly, take twice as much each time.
  [[gnu::noinline]] void fetch(std::uint64_t begin, std::uint64_t end) {
    const bool holds_all = buffer_.size() == end_;
    const std::size_t wanted = std::max(end - begin, begin - first_ < 2 * held_ + 4 * page_bytes ? 2 * held_ : 0);
    held_ = 0;  // In case the read fails.
    first_ = holds_all ? 0 : begin;
    const std::size_t bytes = holds_all ? end_ : std::min({wanted, buffer_.size(), end_ - begin});
    column_.file.read(first_, buffer_.first(bytes));
    held_ = bytes;
  }

  Extent column_;
  std::uint64_t end_;
  Buffer<std::byte> buffer_;
  std::uint64_t first_ = 0;
  std::size_t held_ = 0;
};

}  // namespace capsule::detail
