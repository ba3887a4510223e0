// Reads a range of a user's file from front to back, one buffer ahead. When the data does not fit the budget it goes
// around the page cache, so that an import does not evict the user's other work.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <capsule/core/sizes.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class InputStream {
 public:
  InputStream(const fs::path& path, std::uint64_t offset, std::uint64_t bytes, Context& context)
      : context_{&context},
        pages_{open_as_requested(
            {path, context.bypass_cache, [&context](std::string_view message) { context.notice(message); }})},
        tail_{File::open(path)},
        position_{offset},
        end_{offset + bytes},
        fetched_{round_down(offset, page_bytes)},
        buffer_{context.arena, std::min(context.stream_bytes(), round_up(end_, page_bytes) - fetched_)} {
    fetch_ahead();
  }
  InputStream(const InputStream&) = delete;  // A transfer points at it.
  InputStream& operator=(const InputStream&) = delete;
  ~InputStream() = default;

  /// At most `limit` bytes, in place and valid until the next call. Empty at the end.
  std::span<const std::byte> next(std::size_t limit) {
    if (ready_.empty() && position_ < end_) advance();
    const auto taken = ready_.first(std::min(limit, ready_.size()));
    ready_ = ready_.subspan(taken.size());
    position_ += taken.size();
    return taken;
  }

 private:
  void fetch_ahead() {
    if (fetched_ >= end_) return;
    const auto into = buffer_.back().first(std::min(buffer_.back().size(), end_ - fetched_));
    buffer_.start([this, offset = fetched_, into] {
      const std::size_t whole = round_down(into.size(), page_bytes);
      pages_.read(offset, into.first(whole));
      tail_.read(offset + whole, into.subspan(whole));
      context_->bytes_read += into.size();
    });
  }

  void advance() {
    context_->check_stop();
    buffer_.wait();
    buffer_.flip();
    const std::uint64_t begin = std::exchange(fetched_, fetched_ + buffer_.front().size());
    ready_ = buffer_.front().subspan(position_ - begin, std::min(fetched_, end_) - position_);
    fetch_ahead();
  }

  Context* context_;
  File pages_;
  File tail_;  // Direct I/O cannot read part of a page.
  std::uint64_t position_;
  std::uint64_t end_;
  std::uint64_t fetched_;
  std::span<const std::byte> ready_;
  DoubleBuffer buffer_;  // Last, so that its transfer ends before the files close.
};

}  // namespace capsule::detail
