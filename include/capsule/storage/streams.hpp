// Sequential reading and writing of a paged file through one bounded buffer. A large buffer is used in two halves,
// so that the disk works on one while the caller works on the other.
// What happens once for a buffer is kept out of line, or each of the many loops over a stream would hold a copy.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/transfers.hpp>

namespace capsule::detail {

template <class T, class Byte>
std::span<T> view_as(std::span<Byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

/// The buffers of many short streams, cut from one allocation so that they lie in huge pages.
class StreamBuffers {
 public:
  StreamBuffers(const Arena& arena, std::size_t bytes) : memory_{arena.allocate<std::byte>(bytes)} {}

  /// Whole pages.
  Buffer<std::byte> take(std::size_t bytes) { return memory_.part(std::exchange(taken_, taken_ + bytes), bytes); }

 private:
  Buffer<std::byte> memory_;
  std::size_t taken_ = 0;
};

/// As many whole pages as `bytes` has room for, and at least one.
constexpr std::size_t whole_pages(std::size_t bytes) { return std::max(page_bytes, round_down(bytes, page_bytes)); }

/// One buffer, or its two halves, which take turns with a transfer in the background.
class DoubleBuffer {
 public:
  [[gnu::noinline]] explicit DoubleBuffer(Buffer<std::byte> memory) : memory_{std::move(memory)} {
    const std::size_t size = round_down(memory_.size() / (memory_.size() >= worth_a_thread ? 2 : 1), page_bytes);
    front_ = memory_.first(size);
    back_ = memory_.span().last(size);
  }
  DoubleBuffer(DoubleBuffer&&) = default;
  DoubleBuffer& operator=(DoubleBuffer&&) = delete;  // It would free memory that a transfer still uses.
  [[gnu::noinline]] ~DoubleBuffer() = default;

  [[nodiscard]] std::span<std::byte> front() const { return front_; }
  [[nodiscard]] std::span<std::byte> back() const { return back_; }

  /// With one buffer the transfer is put off until wait().
  [[gnu::noinline]] void start(Transfers& threads, std::function<void()> transfer) {
    if (is_double()) {
      transfer_ = threads.start(std::move(transfer));
    } else {
      put_off_ = std::move(transfer);
    }
  }

  [[gnu::noinline]] void wait() {
    transfer_.wait();
    if (put_off_) std::exchange(put_off_, nullptr)();
  }

  void flip() { std::swap(front_, back_); }
  [[nodiscard]] bool is_double() const { return front_.data() != back_.data(); }

 private:
  static constexpr std::size_t worth_a_thread = 256_KiB;

  Buffer<std::byte> memory_;
  std::span<std::byte> front_;
  std::span<std::byte> back_;
  std::function<void()> put_off_;
  Transfers::Ticket transfer_;  // After the memory: its destructor waits for the transfer.
};

class Scanner {
 public:
  explicit Scanner(const Extent& extent) : Scanner{extent, extent.file.context().stream_bytes()} {}

  [[gnu::noinline]] Scanner(const Extent& extent, std::size_t buffer_bytes)
      : Scanner{extent, extent.file.context().arena.allocate<std::byte>(whole_pages(std::min(
                            buffer_bytes, round_up(extent.offset % page_bytes + extent.bytes, page_bytes))))} {}

  [[gnu::noinline]] Scanner(const Extent& extent, Buffer<std::byte> buffer)
      : file_{extent.file},
        position_{extent.offset},
        end_{extent.offset + extent.bytes},
        fetched_{round_down(position_, page_bytes)},
        buffer_{std::move(buffer)} {
    fetch_ahead();
  }

  [[nodiscard]] bool done() const { return position_ == end_; }

  /// Whether the next call overwrites what earlier ones have returned.
  [[nodiscard]] bool will_refill() const { return ready_.empty(); }

  /// The next elements, in place and valid until the next call: at least one unless done(), at most `limit`.
  template <class T>
  std::span<const T> next(std::size_t limit = std::numeric_limits<std::size_t>::max()) {
    static_assert(page_bytes % sizeof(T) == 0, "Scanner: use read() for elements that may straddle pages");
    if (ready_.empty() && !done()) advance();
    const std::size_t bytes = std::min(ready_.size() / sizeof(T), limit) * sizeof(T);
    const auto taken = view_as<const T>(ready_.first(bytes));
    ready_ = ready_.subspan(bytes);
    position_ += bytes;
    return taken;
  }

  /// Copies out exactly this many elements.
  template <class T>
  void read(std::span<T> into) {
    read_bytes(std::as_writable_bytes(into));
  }

  template <class T>
  T read() {
    T value;
    if (ready_.size() < sizeof value) {
      read(std::span<T>{&value, 1});
    } else {
      std::memcpy(&value, ready_.data(), sizeof value);
      ready_ = ready_.subspan(sizeof value);
      position_ += sizeof value;
    }
    return value;
  }

  void skip(std::uint64_t bytes) {
    while (bytes != 0 && !done()) bytes -= next<std::byte>(bytes).size();
  }

 private:
  [[gnu::noinline]] void read_bytes(std::span<std::byte> rest) {
    if (rest.size() > end_ - position_) throw Error{"a file ends before its records do", "make it again"};
    while (!rest.empty()) {
      const auto piece = next<std::byte>(rest.size());
      std::memcpy(rest.data(), piece.data(), piece.size());
      rest = rest.subspan(piece.size());
    }
  }

  [[gnu::noinline]] void fetch_ahead() {
    if (fetched_ >= end_ || done()) return;
    const auto pages = buffer_.back().first(std::min(buffer_.back().size(), round_up(end_, page_bytes) - fetched_));
    buffer_.start(file_.context().transfers, [file = file_, offset = fetched_, pages] { file.read(offset, pages); });
  }

  [[gnu::noinline]] void advance() {
    file_.context().check_stop();
    buffer_.wait();
    buffer_.flip();
    const std::uint64_t begin = std::exchange(fetched_, fetched_ + buffer_.front().size());
    ready_ = buffer_.front().subspan(position_ - begin, std::min(fetched_, end_) - position_);
    fetch_ahead();
  }

  PagedFile file_;
  std::uint64_t position_;
  std::uint64_t end_;
  std::uint64_t fetched_;
  std::span<const std::byte> ready_;
  DoubleBuffer buffer_;
};

/// Writes from a page boundary on. Nothing is complete until finish().
class Appender {
 public:
  explicit Appender(const PagedFile& file, std::uint64_t offset = 0)
      : Appender{file, offset, file.context().stream_bytes()} {}

  [[gnu::noinline]] Appender(const PagedFile& file, std::uint64_t offset, std::size_t buffer_bytes)
      : Appender{file, offset, file.context().arena.allocate<std::byte>(whole_pages(buffer_bytes))} {}

  [[gnu::noinline]] Appender(PagedFile file, std::uint64_t offset, Buffer<std::byte> buffer)
      : file_{std::move(file)}, begin_{offset}, flushed_{offset}, buffer_{std::move(buffer)} {
    assert(offset % page_bytes == 0);
  }

  /// For a file that is filled up to `offset`, which finish() will count as written.
  static Appender resume(const PagedFile& file, std::uint64_t offset, std::size_t buffer_bytes) {
    Appender appender{file, offset, buffer_bytes};
    appender.begin_ = 0;
    return appender;
  }

  template <class T>
  void append(std::span<T> elements) {
    append_bytes(std::as_bytes(elements));
  }

  template <class T>
  void push(const T& value) {
    if (filled_ + sizeof value >= buffer_.front().size()) return append(std::span<const T>{&value, 1});
    std::memcpy(buffer_.front().data() + filled_, &value, sizeof value);
    filled_ += sizeof value;
  }

  /// Pads with zeros to a page boundary, where a record that is read alone should start.
  void align() {
    const std::size_t aligned = round_up(filled_, page_bytes);
    std::memset(buffer_.front().data() + filled_, 0, aligned - filled_);
    filled_ = aligned;
    if (filled_ == buffer_.front().size()) flush();
  }

  /// Where the next byte will go in the file.
  [[nodiscard]] std::uint64_t position() const { return flushed_ + filled_; }

  /// Returns what was written, without the padding of its last page.
  [[gnu::noinline]] Extent finish() {
    Extent written{file_, begin_, position() - begin_};
    align();
    if (filled_ != 0) flush();
    buffer_.wait();
    return written;
  }

 private:
  [[gnu::noinline]] void append_bytes(std::span<const std::byte> rest) {
    while (!rest.empty()) {
      const std::size_t bytes = std::min(rest.size(), buffer_.front().size() - filled_);
      std::memcpy(buffer_.front().data() + filled_, rest.data(), bytes);
      rest = rest.subspan(bytes);
      filled_ += bytes;
      if (filled_ == buffer_.front().size()) flush();
    }
  }

  [[gnu::noinline]] void flush() {
    file_.context().check_stop();
    buffer_.wait();
    buffer_.start(file_.context().transfers, [file = file_, offset = flushed_, pages = buffer_.front().first(filled_)] {
      file.write(offset, pages);
    });
    if (!buffer_.is_double()) buffer_.wait();
    buffer_.flip();
    flushed_ += std::exchange(filled_, 0);
  }

  PagedFile file_;
  std::uint64_t begin_;
  std::uint64_t flushed_;
  std::size_t filled_ = 0;
  DoubleBuffer buffer_;
};

/// A whole extent, in a buffer from the file's arena.
template <class T>
Buffer<T> load(const Extent& extent) {
  Buffer<T> elements = extent.file.context().arena.allocate<T>(extent.bytes / sizeof(T));
  Scanner{extent}.read(elements.span());
  return elements;
}

}  // namespace capsule::detail
