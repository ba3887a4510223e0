// Reads an entry from front to back, streamed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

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

}  // namespace capsule::detail
