// The bytes of a file as libarchive asks for them: a page at a time where it looks around, and streamed where it reads
// on.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <new>
#include <optional>
#include <span>

#include <zlib.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class ArchiveInput {
 public:
  ArchiveInput(const fs::path& path, Context& context)
      : context_{&context}, file_{File::open(path)}, size_{file_.size()} {}

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Up to so many bytes from here are about to be read in order.
  void expect(std::uint64_t bytes) { expected_end_ = position_ + std::min(bytes, size_ - position_); }

  /// Valid until the next call, or a seek. Empty at the end.
  std::span<const std::byte> next() {
    std::span<const std::byte> block;
    if (stream_) block = stream_->next<std::byte>(1_MiB);
    if (block.empty()) block = fetch();
    position_ += block.size();
    return block;
  }

  /// As lseek, but it stays inside the file.
  std::int64_t seek(std::int64_t offset, int whence) {
    stream_.reset();
    expected_end_ = 0;
    const auto from = static_cast<std::int64_t>(whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : size_);
    const std::int64_t place = from + std::clamp(offset, -from, static_cast<std::int64_t>(size_) - from);
    position_ = static_cast<std::uint64_t>(place);
    return place;
  }

 private:
  std::span<const std::byte> fetch() {
    stream_.reset();
    if (expected_end_ > position_ + page_.size())
      return stream_.emplace(scan_file(file_.path(), position_, expected_end_ - position_, *context_))
          .next<std::byte>(1_MiB);
    const auto page = std::span{page_}.first(std::min(page_.size(), size_ - position_));
    file_.read(position_, page);
    context_->bytes_read += page.size();
    return page;
  }

  Context* context_;
  File file_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
  std::uint64_t expected_end_ = 0;
  std::array<std::byte, page_bytes> page_{};
  std::optional<Scanner> stream_;
};

/// gzip goes to zlib itself, because libarchive's filter ignores the checksum, and drops whatever follows padding.
class Gzip {
 public:
  explicit Gzip(const Arena& arena) : block_{arena.allocate<std::byte>(64_KiB)} {
    if (inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc{};
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { inflateEnd(&stream_); }

  /// Valid until the next call. Empty at the end; nothing if the file is damaged or cut short.
  [[nodiscard]] std::optional<std::span<const std::byte>> next(ArchiveInput& file) {
    stream_.next_out = reinterpret_cast<Bytef*>(block_.data());
    stream_.avail_out = static_cast<uInt>(block_.size());
    while (stream_.avail_out != 0) {
      if (stream_.avail_in == 0) {
        const auto input = file.next();
        if (input.empty() && ended_) break;
        // zlib only reads it.
        stream_.next_in = const_cast<Bytef*>(reinterpret_cast<const Bytef*>(input.data()));
        stream_.avail_in = static_cast<uInt>(input.size());
      }
      if (ended_) {  // Zeros may follow, and then another gzip file.
        for (; stream_.avail_in != 0 && *stream_.next_in == 0; --stream_.avail_in) ++stream_.next_in;
        if (stream_.avail_in == 0) continue;
        inflateReset(&stream_);
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      ended_ = status == Z_STREAM_END;
      if (status != Z_OK && !ended_) return std::nullopt;
    }
    return block_.first(block_.size() - stream_.avail_out);
  }

 private:
  Buffer<std::byte> block_;
  z_stream stream_{};
  bool ended_ = false;
};

}  // namespace capsule::detail
