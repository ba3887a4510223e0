// gzip goes to zlib itself, because libarchive's filter ignores the checksum, and drops whatever follows padding.
#pragma once

#include <cstddef>
#include <new>
#include <optional>
#include <span>

#include <zlib.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive_input.hpp>

namespace capsule::detail {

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
