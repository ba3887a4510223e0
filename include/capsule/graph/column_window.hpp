// Reads a column at any offset, through one buffer. If that holds the whole column, it is read once.
// A reader that knows which parts it will jump among can have them read beforehand, into memory of its own.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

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
      if (offset - first_ >= view_.size())
        fetch(round_down(offset, page_bytes), round_up(offset + into.size(), page_bytes));
      const std::size_t count = std::min(into.size(), first_ + view_.size() - offset);
      std::memcpy(into.data(), &view_[offset - first_], count);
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

  /// Reads these ascending intervals of rows into `room`, as many as fit, and returns what is left of it. They serve
  /// reads until let_go(), which must come before the next call.
  std::span<std::byte> hold(std::span<const Interval> rows, std::size_t row_bytes, std::span<std::byte> room) {
    if (holds_all()) return room;
    std::vector<ReadRequest> parts;
    for (const Interval interval : rows) {
      const std::uint64_t begin = round_down(interval.begin * row_bytes, page_bytes);
      const std::uint64_t end = std::min(round_up(interval.end * row_bytes, page_bytes), end_);
      if (end <= begin || end - begin > room.size()) continue;
      parts.push_back({begin, room.first(end - begin)});
      room = room.subspan(end - begin);
    }
    column_.file.read(parts);
    parts_ = std::move(parts);
    return room;
  }

  void let_go() {
    if (view_.data() != buffer_.data()) view_ = {};
    parts_.clear();
  }

 private:
  [[nodiscard]] bool holds_all() const { return buffer_.size() == end_; }

  // A jump reads only what is asked for. Reads in order, or nearly, take twice as much each time.
  [[gnu::noinline]] void fetch(std::uint64_t begin, std::uint64_t end) {
    if (const auto after = std::ranges::upper_bound(parts_, begin, {}, &ReadRequest::offset); after != parts_.begin()) {
      if (const ReadRequest& part = after[-1]; begin - part.offset < part.into.size()) {
        first_ = part.offset;
        view_ = part.into;
        return;
      }
    }
    const std::size_t last = view_.data() == buffer_.data() ? view_.size() : 0;
    const std::size_t wanted = std::max(end - begin, begin - first_ < 2 * last + 4 * page_bytes ? 2 * last : 0);
    view_ = {};  // In case the read fails.
    first_ = holds_all() ? 0 : begin;
    const std::size_t bytes = holds_all() ? end_ : std::min({wanted, buffer_.size(), end_ - begin});
    column_.file.read(first_, buffer_.first(bytes));
    view_ = buffer_.first(bytes);
  }

  Extent column_;
  std::uint64_t end_;
  Buffer<std::byte> buffer_;
  std::vector<ReadRequest> parts_;
  std::uint64_t first_ = 0;
  std::span<const std::byte> view_;  // The bytes from `first_` on: in the buffer, or one of the parts.
};

}  // namespace capsule::detail
