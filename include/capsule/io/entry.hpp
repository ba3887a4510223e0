// An entry is a whole file, or one member of a zip, stored or deflated. All are read alike: front to back, streamed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fmt/core.h>
#include <zlib.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/input_stream.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline Error damaged_input(std::string_view name, std::string_view how) {
  return {fmt::format("{} is damaged: {}", name, how), "copy or make it again"};
}

struct Entry {
  fs::path file;
  std::string name;  // For messages.
  std::uint64_t offset = 0;
  std::uint64_t stored_bytes = 0;
  std::uint64_t bytes = 0;
  bool deflated = false;
  std::optional<std::uint32_t> crc{};  // Members of a zip have one.

  static Entry whole_file(const fs::path& path) {
    std::error_code failure;
    const std::uint64_t size = fs::file_size(path, failure);
    if (failure == std::errc::not_supported) {
      throw Error{fmt::format("{} is not a regular file", path.string()), "save its contents to one"};
    }
    if (failure) throw system_error("open", path, failure.value());
    return {.file = path, .name = path.string(), .stored_bytes = size, .bytes = size};
  }
};

inline bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Fewer if the file is shorter.
inline std::string first_bytes_of(const fs::path& path, std::size_t count) {
  std::string start(std::min(Entry::whole_file(path).bytes, count), '\0');
  File::open(path).read(0, std::as_writable_bytes(std::span{start}));
  return start;
}

class Inflater {
 public:
  enum class Framing : std::uint8_t { none, gzip };

  explicit Inflater(Framing framing) {
    if (inflateInit2(&stream_, framing == Framing::gzip ? 16 + MAX_WBITS : -MAX_WBITS) != Z_OK) throw std::bad_alloc{};
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// How many bytes it wrote: all, unless the data ends. Nothing if that is damaged or cut short. `into` has fewer than
  /// 2^32 bytes.
  [[nodiscard]] std::optional<std::size_t> fill(std::span<std::byte> into, InputStream& deflated) {
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = static_cast<uInt>(into.size());
    while (stream_.avail_out != 0) {
      if (stream_.avail_in == 0) {
        const auto input = deflated.next(1_MiB);
        // zlib only reads it.
        stream_.next_in = const_cast<Bytef*>(reinterpret_cast<const Bytef*>(input.data()));
        stream_.avail_in = static_cast<uInt>(input.size());
      }
      if (ended_ && stream_.avail_in == 0) break;
      if (ended_) inflateReset(&stream_);  // A gzip file may be several, end to end.
      const int status = inflate(&stream_, Z_NO_FLUSH);
      ended_ = status == Z_STREAM_END;
      if (status != Z_OK && !ended_) return std::nullopt;
    }
    return into.size() - stream_.avail_out;
  }

 private:
  z_stream stream_{};
  bool ended_ = false;
};

class EntryReader {
 public:
  /// Starts `skipped` bytes in. A member of a zip is read up to there, since its checksum covers all of it.
  EntryReader(Entry entry, std::uint64_t skipped, Context& context)
      : entry_{std::move(entry)},
        position_{entry_.crc ? 0 : skipped},
        stored_{entry_.file, entry_.offset + position_, entry_.stored_bytes - position_, context} {
    if (entry_.deflated) inflater_.emplace(Inflater::Framing::none);
    discard_until(skipped);
  }

  /// Reads exactly this many bytes, which are fewer than 2^32.
  void read(std::span<std::byte> into) {
    if (into.size() > entry_.bytes - position_) {
      throw truncated_error(entry_.name, entry_.bytes, position_ + into.size());
    }
    if (into.empty()) return;
    if (inflater_) {
      if (inflater_->fill(into, stored_) != into.size()) throw damaged_input(entry_.name, "it cannot be decompressed");
    } else {
      for (auto rest = into; !rest.empty();) {
        const auto piece = stored_.next(rest.size());
        std::memcpy(rest.data(), piece.data(), piece.size());
        rest = rest.subspan(piece.size());
      }
    }
    position_ += into.size();
    if (entry_.crc) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(into.data()), into.size());
  }

  /// Checks the checksum, if there is one. That reads what is left.
  void finish() {
    if (!entry_.crc) return;
    discard_until(entry_.bytes);
    if (crc_ != *entry_.crc) throw damaged_input(entry_.name, "it does not match its checksum");
  }

 private:
  void discard_until(std::uint64_t position) {
    std::array<std::byte, 32_KiB> unwanted;  // Never looked at.
    while (position_ < position) read(std::span{unwanted}.first(std::min(unwanted.size(), position - position_)));
  }

  Entry entry_;
  std::uint64_t position_;
  InputStream stored_;
  std::optional<Inflater> inflater_;
  uLong crc_ = 0;
};

}  // namespace capsule::detail
