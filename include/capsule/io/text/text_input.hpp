// A text file as UTF-8, however it was saved: plain or gzipped; in UTF-8, UTF-16 or Windows-1252.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <iconv.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/input_stream.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// How many bytes at the start are whole UTF-8 characters.
inline std::size_t utf8_prefix(std::string_view text) {
  const auto byte = [&](std::size_t at) -> unsigned {
    return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
  };
  std::size_t at = 0;
  while (at < text.size()) {
    if (std::array<std::uint64_t, 4> words{}; at + sizeof words <= text.size()) {
      std::memcpy(words.data(), &text[at], sizeof words);
      if (((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080U) == 0) {
        at += sizeof words;
        continue;
      }
    }
    const unsigned lead = byte(at);
    const std::size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (length > 1) {
      const unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
      const unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
      if (lead < 0xC2 || lead > 0xF4 || byte(at + 1) < low || byte(at + 1) > high) break;
      if ((length > 2 && byte(at + 2) >> 6U != 2) || (length > 3 && byte(at + 3) >> 6U != 2)) break;
    }
    at += length;
  }
  return at;
}

class Transcoder {
 public:
  explicit Transcoder(const char* encoding) : state_{::iconv_open("UTF-8", encoding)} {
    if (reinterpret_cast<std::intptr_t>(state_) == -1) {
      throw Error{fmt::format("this system cannot read {}", encoding), "save the file as UTF-8"};
    }
  }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;
  ~Transcoder() { ::iconv_close(state_); }

  /// Takes from `text` what is valid and fits, and returns how many bytes it wrote.
  std::size_t convert(std::string_view& text, std::span<char> into) {
    char* in = const_cast<char*>(text.data());  // iconv only reads it.
    char* out = into.data();
    std::size_t unread = text.size();
    std::size_t room = into.size();
    ::iconv(state_, &in, &unread, &out, &room);
    text.remove_prefix(text.size() - unread);
    return into.size() - room;
  }

 private:
  iconv_t state_;
};

class TextInput {
 public:
  static constexpr std::size_t longest_character = 4;

  TextInput(const fs::path& path, Context& context)
      : entry_{Entry::whole_file(path)},
        context_{&context},
        input_{path, 0, entry_.bytes, context},
        raw_{context.arena.allocate<char>(64_KiB)} {
    if (first_bytes_of(path, 2) == "\x1F\x8B") gzip_.emplace(Inflater::Framing::gzip);
    if (entry_.bytes == 0 && path.extension() == ".gz") throw damaged_input(entry_.name, "it is empty");
    while (unread_.size() < 8 && refill()) {
    }
    refuse_other_formats();
    const auto skip = [&](std::string_view mark) {
      const bool found = unread_.starts_with(mark);
      if (found) unread_.remove_prefix(mark.size());
      return found;
    };
    const auto is_zero = [&](std::size_t at) {
      return unread_.size() >= 4 && unread_[at] == 0 && unread_[at + 2] == 0;
    };
    if (skip("\xFF\xFE") || is_zero(1)) {
      utf16_.emplace("UTF-16LE");
    } else if (skip("\xFE\xFF") || is_zero(0)) {
      utf16_.emplace("UTF-16BE");
    }
    while (skip("\xEF\xBB\xBF")) {
    }
  }

  [[nodiscard]] bool is_compressed() const { return gzip_.has_value(); }

  /// Whole characters, and none only at the end. `into` has room for the longest.
  std::size_t read(std::span<char> into) {
    while (unread_.size() < longest_character && refill()) {
    }
    if (unread_.empty()) return 0;
    if (utf16_) return checked(utf16_->convert(unread_, into));
    if (const std::size_t valid = utf8_prefix(unread_.substr(0, into.size())); valid != 0) {
      std::memcpy(into.data(), unread_.data(), valid);
      unread_.remove_prefix(valid);
      return valid;
    }
    if (!windows_) {
      windows_.emplace("CP1252");
      context_->notice(fmt::format("{} is not UTF-8, so it is read as Windows-1252; if it is neither, save it as UTF-8",
                                   entry_.name));
    }
    std::string_view stray = unread_.substr(0, 1);
    unread_.remove_prefix(1);
    return checked(windows_->convert(stray, into));
  }

 private:
  void refuse_other_formats() const {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 8> formats{
        {{"PK\3\4", "a zip, an .npz or a workbook"},
         {"\xD0\xCF\x11\xE0", "a workbook"},
         {"PAR1\x15", "Parquet"},
         {"\x89HDF", "HDF5"},
         {"\x93NUMPY", "a NumPy array"},
         {"\x28\xB5\x2F\xFD", "compressed by zstd"},
         {"BZh91AY", "compressed by bzip2"},
         {"\xFD"
          "7zXZ",
          "compressed by xz"}}};
    for (const auto& [magic, what] : formats) {
      if (unread_.starts_with(magic))
        throw Error{fmt::format("{} is {}, where text is needed", entry_.name, what),
                    "save it as CSV, plain or gzipped"};
    }
  }

  [[nodiscard]] std::size_t checked(std::size_t converted) const {
    if (converted != 0) return converted;
    throw Error{fmt::format("{} is not text in UTF-8, UTF-16 or Windows-1252", entry_.name), "save it as CSV in UTF-8"};
  }

  bool refill() {
    const std::size_t kept = unread_.size();
    if (kept != 0) std::memmove(raw_.data(), unread_.data(), kept);
    const auto room = std::as_writable_bytes(raw_.span().subspan(kept));
    std::optional<std::size_t> added;
    if (gzip_) {
      added = gzip_->fill(room, input_);
    } else {
      added = std::ranges::copy(input_.next(room.size()), room.begin()).out - room.begin();
    }
    if (!added) throw damaged_input(entry_.name, "it cannot be decompressed to its end");
    unread_ = {raw_.data(), kept + *added};
    return *added != 0;
  }

  Entry entry_;
  Context* context_;
  InputStream input_;
  std::optional<Inflater> gzip_;
  std::optional<Transcoder> utf16_;
  std::optional<Transcoder> windows_;
  Buffer<char> raw_;
  std::string_view unread_;
};

}  // namespace capsule::detail
