// The bytes of a file as libarchive asks for them: a page at a time where it looks around, and streamed where it reads
// on.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>

#include <capsule/core/sizes.hpp>
#include <capsule/io/input_stream.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class ArchiveInput {
 public:
  ArchiveInput(const fs::path& path, Context& context)
      : context_{&context}, file_{File::open(path)}, size_{file_.size()} {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::uint64_t position() const { return position_; }

  /// Up to so many bytes from here are about to be read in order.
  void expect(std::uint64_t bytes) { expected_end_ = position_ + std::min(bytes, size_ - position_); }

  /// Valid until the next call, or a seek. Empty at the end.
  std::span<const std::byte> next() {
    std::span<const std::byte> block;
    if (stream_) block = stream_->next(1_MiB);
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
      return stream_.emplace(file_.path(), position_, expected_end_ - position_, *context_).next(1_MiB);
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
  std::optional<InputStream> stream_;
};

}  // namespace capsule::detail
