// A text file as composed UTF-8, however it is compressed. It is UTF-8 unless a byte-order mark, or else the user, says
// otherwise: nothing is guessed, and bytes that do not decode are an error.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <iconv.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/text/unicode.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// Text in another encoding as UTF-8, through iconv.
class Transcoder {
 public:
  /// The file's first `count` bytes are in `raw` already.
  Transcoder(const std::string& encoding, Buffer<char> raw, std::size_t count)
      : raw_{std::move(raw)}, unread_{raw_.first(count)}, state_{::iconv_open("UTF-8", encoding.c_str())} {
    require(reinterpret_cast<std::intptr_t>(state_) != -1, fmt::format("there is no encoding called '{}'", encoding),
            "give `TableOptions::encoding` a name that iconv -l shows, such as cp1252, latin1 or utf-16le");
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

class TextInput {
 public:
  TextInput(fs::path path, Context& context) : path_{std::move(path)}, context_{&context} { start(); }

  /// Whether it would be noticed if the file were cut short.
  [[nodiscard]] bool is_checked() const { return file_->is_checked(); }
  /// The memory that decompressing it takes, which make_room_for() sets aside.
  [[nodiscard]] std::size_t window() const { return window_; }

  /// Returns how many bytes it wrote: none only at the end.
  std::size_t read(std::span<char> into) {
    while (ready_.empty() && !broken_ && advance()) {
    }
    if (ready_.empty() && broken_) throw undecodable(line_reached());
    const std::size_t count = ready_.copy(into.data(), into.size());
    ready_.remove_prefix(count);
    return count;
  }

 private:
  static constexpr std::size_t piece_bytes = 64_KiB;
  static constexpr std::size_t longest_word = 4_KiB;
  static constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

  void start() {
    transcoder_.reset();
    file_.emplace(path_, *context_);
    const bool has_text = file_->next_file();
    if (!file_->is_checked() && !has_text && path_.extension() == ".gz")
      throw damaged_input(path_.string(), "it is empty");
    window_ = file_->entry().window;
    piece_ = {};
    piece_ = context_->arena.allocate<char>(piece_bytes);
    unread_ = {piece_.data(), has_text ? file_->read(std::as_writable_bytes(piece_.span())) : 0};
    ended_ = !has_text;
    refuse_other_formats();

    encoding_ = declared_encoding();
    if (!encoding_.empty()) {
      transcoder_.emplace(encoding_, std::exchange(piece_, context_->arena.allocate<char>(piece_bytes)),
                          unread_.size());
      unread_ = {};
      refill();
    }
    while (unread_.starts_with(utf8_mark)) unread_.remove_prefix(utf8_mark.size());
    // UTF-16 with no mark would pass for UTF-8, with a zero beside each letter.
    if (unread_.substr(0, unread_.find_first_of("\r\n")).find('\0') != std::string_view::npos) throw undecodable(1);
  }

  [[nodiscard]] std::string declared_encoding() const {
    using namespace std::string_view_literals;
    if (unread_.starts_with(utf8_mark)) return {};
    if (unread_.starts_with("\xFF\xFE\0\0"sv) || unread_.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
    if (unread_.starts_with("\xFF\xFE") || unread_.starts_with("\xFE\xFF")) return "UTF-16";
    return context_->encoding;
  }

  void refuse_other_formats() const {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 7> formats{
        {{"PK\3\4", "a zip, an .npz or a workbook"},
         {"\xD0\xCF\x11\xE0", "a workbook"},
         {"PAR1\x15", "Parquet"},
         {"SQLite format 3", "an SQLite database"},
         {"\x89HDF", "HDF5"},
         {"\x93NUMPY", "a NumPy array"},
         {"\x1F\x8B", "compressed twice"}}};
    for (const auto& [magic, what] : formats) {
      if (unread_.starts_with(magic))
        throw Error{fmt::format("{} is {}, where text is needed", path_.string(), what),
                    "save it as CSV; or, for a table in Parquet or SQLite, unpack it"};
    }
  }

  void refill() {
    if (ended_) return;
    const std::size_t kept = unread_.size();
    if (kept != 0) std::memmove(piece_.data(), unread_.data(), kept);
    const std::span<char> room = piece_.span().subspan(kept);
    const std::size_t added = transcoder_ ? transcoder_->read(room, *file_) : file_->read(std::as_writable_bytes(room));
    unread_ = {piece_.data(), kept + added};
    ended_ = added == 0;
    if (ended_ && file_->next_file()) {
      throw Error{fmt::format("{} holds several files, where one table is needed", path_.string()),
                  "import it whole as the SOURCE, or unpack it"};
    }
  }

  /// Composes the next piece. False at the end.
  bool advance() {
    if (unread_.size() <= longest_word) refill();
    std::string_view text = unread_.substr(0, ended_ ? unread_.size() : last_word());
    unread_.remove_prefix(text.size());
    ready_ = composer_.take(text);
    broken_ = !text.empty();
    return !ended_ || !ready_.empty();
  }

  /// Where it begins. It waits for the next piece, which may hold its accents.
  [[nodiscard]] std::size_t last_word() const {
    const std::size_t earliest = minus_or_zero(unread_.size(), longest_word);
    for (std::size_t end = unread_.size(); end != earliest; --end) {
      if (static_cast<unsigned char>(unread_[end - 1]) < 0x80) return end - 1;
    }
    std::size_t at = earliest;
    while (at < std::min(earliest + 3, unread_.size()) && is_inside_character(unread_[at])) ++at;
    return at;
  }

  /// It is found by reading again, so that no line has to be counted in a file that is right.
  std::uint64_t line_reached() {
    std::uint64_t line = 1;
    char before = 0;
    start();
    for (broken_ = false; !broken_ && advance();) {
      for (const char letter : ready_) {
        line += letter == '\r' || (letter == '\n' && before != '\r') ? 1U : 0U;
        before = letter;
      }
    }
    ready_ = {};
    return line;
  }

  [[nodiscard]] Error undecodable(std::uint64_t line) const {
    return {
        fmt::format("{}, line {}: it is not text in {}", path_.string(), line, encoding_.empty() ? "UTF-8" : encoding_),
        "say how it was saved, as with `TableOptions::encoding = \"cp1252\"` for Windows in the West, or save it as "
        "UTF-8"};
  }

  fs::path path_;
  Context* context_;
  std::optional<Archive> file_;
  std::size_t window_ = 0;
  std::string encoding_;  // Empty: UTF-8.
  std::optional<Transcoder> transcoder_;
  Composer composer_;
  Buffer<char> piece_;
  std::string_view unread_;  // Of the piece.
  std::string_view ready_;
  bool ended_ = false;
  bool broken_ = false;  // What follows `ready_` does not decode.
};

}  // namespace capsule::detail
