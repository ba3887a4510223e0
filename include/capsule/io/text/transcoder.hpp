// Text in another encoding as UTF-8, through iconv.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>
#include <iconv.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/io/archive/archive.hpp>

namespace capsule::detail {

class Transcoder {
 public:
  /// The file's first `count` bytes are in `raw` already.
  Transcoder(const std::string& encoding, Buffer<char> raw, std::size_t count)
      : raw_{std::move(raw)}, unread_{raw_.first(count)}, state_{::iconv_open("UTF-8", encoding.c_str())} {
    if (reinterpret_cast<std::intptr_t>(state_) != -1) return;
    throw Error{fmt::format("there is no encoding called '{}'", encoding),
                "give `TableOptions::encoding` a name that iconv -l shows, such as cp1252, latin1 or utf-16le"};
  }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;
  ~Transcoder() { ::iconv_close(state_); }

  /// Returns how many bytes it wrote: none only at the end. Where the text does not decode, it writes a byte that is
  /// not UTF-8, so that one check finds both faults.
  std::size_t read(std::span<char> into, Archive& file) {
    if (stuck_) return 0;
    char* out = into.data();
    std::size_t room = into.size() - 1;
    for (bool ended = false;; ended = !refill(file)) {
      char* in = unread_.data();
      std::size_t left = unread_.size();
      // With no input, iconv gives up a letter that it held back for an accent.
      const bool stopped = ::iconv(state_, ended && left == 0 ? nullptr : &in, &left, &out, &room) == std::size_t(-1);
      const int why = stopped ? errno : 0;
      unread_ = unread_.last(left);
      stuck_ = why == EILSEQ || (why == EINVAL && ended);
      if (stuck_) *out++ = '\xFF';
      if (stuck_ || why == E2BIG || ended) return static_cast<std::size_t>(out - into.data());
    }
  }

 private:
  bool refill(Archive& file) {
    const std::size_t kept = unread_.size();
    std::memmove(raw_.data(), unread_.data(), kept);
    unread_ = raw_.first(kept + file.read(std::as_writable_bytes(raw_.span().subspan(kept))));
    return unread_.size() != kept;
  }

  Buffer<char> raw_;
  std::span<char> unread_;
  iconv_t state_;
  bool stuck_ = false;
};

}  // namespace capsule::detail
