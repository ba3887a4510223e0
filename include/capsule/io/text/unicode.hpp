// Unicode can spell an accented letter as one character or as several. Text is brought to the composed spelling (NFC),
// so that equal words have equal bytes. utf8proc does that, and checks the UTF-8; ASCII never reaches it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include <utf8proc.h>

namespace capsule::detail {

inline std::size_t ascii_prefix(std::string_view text) {
  std::size_t at = 0;
  for (std::array<std::uint64_t, 4> words{}; at + sizeof words <= text.size(); at += sizeof words) {
    std::memcpy(words.data(), &text[at], sizeof words);
    if (((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080U) != 0) break;
  }
  while (at < text.size() && static_cast<unsigned char>(text[at]) < 0x80) ++at;
  return at;
}

constexpr bool is_inside_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

class Composer {
 public:
  /// The text composed, up to its first byte that is not UTF-8, where `text` is left. Valid until the next call.
  std::string_view take(std::string_view& text) {
    composed_.clear();
    for (;;) {
      const std::string_view settled = text.substr(0, prefix(text, false));
      const std::size_t loose = prefix(text.substr(settled.size(), longest_run), true);
      if (loose == 0) {
        text.remove_prefix(settled.size());
        return composed_.empty() ? settled : std::string_view{composed_ += settled};
      }
      std::size_t base = settled.empty() ? 0 : settled.size() - 1;  // The character before may join them.
      while (base != 0 && is_inside_character(text[base])) --base;
      composed_ += settled.substr(0, base);
      composed_ += normalised(text.substr(base, settled.size() - base + loose));
      text.remove_prefix(settled.size() + loose);
    }
  }

 private:
  static constexpr std::size_t longest_run = 4096;  // Sorting marks takes quadratic time, and no id is longer.

  /// Whether composing might change it, or join it to the character before. The Greek question mark is left alone,
  /// since it would become a semicolon and part a cell.
  bool is_loose(utf8proc_int32_t code, std::string_view bytes) {
    const auto place = static_cast<std::size_t>(code);
    if (code < 0x300 || code == 0x37E || (place < settled_.size() && settled_[place])) return false;
    const utf8proc_property_t& about = *utf8proc_get_property(code);
    const bool is_mark = about.category == UTF8PROC_CATEGORY_MN || about.category == UTF8PROC_CATEGORY_MC;
    const bool is_jamo = about.boundclass == UTF8PROC_BOUNDCLASS_V || about.boundclass == UTF8PROC_BOUNDCLASS_T;
    if (is_mark || is_jamo || normalised(bytes) != bytes) return true;
    if (place >= settled_.size()) settled_.resize(place + 1);
    settled_[place] = true;
    return false;
  }

  /// How many bytes at the start are characters that are loose, or that are not.
  std::size_t prefix(std::string_view text, bool loose) {
    std::size_t at = 0;
    while (at < text.size()) {
      if (!loose && static_cast<unsigned char>(text[at]) < 0x80) {
        at += ascii_prefix(text.substr(at));
        continue;
      }
      utf8proc_int32_t code = 0;
      const utf8proc_ssize_t length = utf8proc_iterate(bytes_of(text.substr(at)), std::ssize(text.substr(at)), &code);
      if (length < 0 || is_loose(code, text.substr(at, static_cast<std::size_t>(length))) != loose) break;
      at += static_cast<std::size_t>(length);
    }
    return at;
  }

  static std::string normalised(std::string_view valid) {
    utf8proc_uint8_t* made = nullptr;
    const utf8proc_ssize_t size = utf8proc_map(bytes_of(valid), std::ssize(valid), &made,
                                               static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner{made, std::free};
    if (size < 0) throw std::bad_alloc{};
    return {reinterpret_cast<const char*>(made), static_cast<std::size_t>(size)};
  }

  static const utf8proc_uint8_t* bytes_of(std::string_view text) {
    return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  }

  std::string composed_;
  std::vector<bool> settled_;  // The characters that were found not to be loose.
};

}  // namespace capsule::detail
