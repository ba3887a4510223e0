// Cuts a text file into blocks of whole rows, for a BlockScan to parse on all threads.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/block_scan.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_input.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct TextFile {
  fs::path path;
  Dialect dialect{};
  std::uint64_t skipped_bytes = 0;  // Of titles and a header, in UTF-8.
  std::uint64_t skipped_lines = 0;
  bool pairs = false;  // A row of two plain integers goes to Parsed::ids as two words, and is not shown to the parser.
  bool written_by_program = false;  // So a last line with no end may have been cut short.

  [[nodiscard]] std::string name() const { return path.string(); }
};

inline RowFault unclosed_quote() { return {"a quote is never closed", "close it, or write \"\" for a quote"}; }

inline RowFault line_too_long() {
  return {fmt::format("it is longer than {}, or has a quote that is never closed", format_size(longest_line)),
          "close the quote, or give wider features as an .npy"};
}

class BlockReader {
 public:
  struct Block {
    ByteList text;
    std::optional<RowCursor> cursor{};
  };

  BlockReader(const TextFile& file, Context& context)
      : file_{&file},
        context_{&context},
        input_{file.path, context},
        to_skip_{file.skipped_bytes},
        lines_{file.skipped_lines} {}

  [[nodiscard]] Block make_block(std::size_t bytes) const { return {{context_->arena, bytes}}; }

  bool read(Block& block, std::size_t bytes) {
    block.cursor.reset();
    if (read_rows(block.text, bytes)) block.cursor.emplace(block.text.text(), file_->dialect);
    return block.cursor.has_value();
  }

  void finish(const Block& block) {
    const RowCursor& cursor = *block.cursor;
    comments_.add(lines_ + cursor.comments().first_line, cursor.comments().count);
    quotes_.add(lines_ + cursor.doubtful_quotes().first_line, cursor.doubtful_quotes().count);
    lines_ += cursor.lines_passed();
  }

  [[nodiscard]] Error locate(const RowFault& fault, const Block& block) const {
    return fault.at(file_->path, lines_ + (block.cursor ? block.cursor->line() : 1));
  }

  /// What was passed over, or is in doubt.
  void tell() const {
    if (comments_.count != 0) {
      context_->notice(
          fmt::format("{}: {} passed over, from line {}; if such a line is a row, quote its first cell", file_->name(),
                      comments_.count == 1 ? "1 comment is" : fmt::format("{} comments are", comments_.count),
                      comments_.first_line));
    }
    if (quotes_.count != 0) {
      context_->notice(
          fmt::format("{}, line {}: a quote joins lines that look like rows of their own ({} in all); "
                      "if they are, remove it",
                      file_->name(), quotes_.first_line, quotes_.count));
    }
  }

  /// Unless the text is `complete`, a CR at its very end may yet be followed by its LF.
  static std::string_view whole_lines(std::string_view text, bool complete = false) {
    if (!complete && text.ends_with('\r')) text.remove_suffix(1);
    return text.substr(0, text.find_last_of("\r\n") + 1);
  }

 private:
  /// Puts about `bytes` of whole rows into `block`, or more if one row is longer. False at the end.
  bool read_rows(ByteList& block, std::size_t bytes) {
    block.shrink(0);
    block.append(carried_);
    carried_.clear();
    for (;; bytes = std::min(2 * bytes, longest_line + 8)) {
      if (!fill(block, bytes)) {
        if (block.size() != 0 && whole_lines(block.text(), true).size() != block.size()) end_last_line(block);
        return block.size() != 0;
      }
      if (const std::size_t cut = whole_rows(block.text()); cut != 0) {
        carried_ = block.text().substr(cut);
        block.shrink(cut);
        return true;
      }
      if (block.size() > longest_line) throw line_too_long();
    }
  }

  bool fill(ByteList& block, std::size_t bytes) {
    while (block.size() < bytes) {
      const std::size_t before = block.size();
      const std::span<char> room{reinterpret_cast<char*>(block.extend(bytes - before)), bytes - before};
      const std::size_t added = input_.read(room);
      const std::size_t skipped = std::min(added, to_skip_);
      if (skipped != 0) std::memmove(room.data(), room.data() + skipped, added - skipped);
      to_skip_ -= skipped;
      block.shrink(before + added - skipped);
      if (added == 0) return false;
    }
    return true;
  }

  // A line end inside quotes ends no row, and only a parse can tell.
  [[nodiscard]] std::size_t whole_rows(std::string_view text) const {
    text = whole_lines(text);
    if (file_->dialect.whole_lines || text.find('"') == std::string_view::npos) return text.size();
    RowCursor cursor{text, file_->dialect};
    try {
      while (cursor.next()) {
      }
    } catch (const RowFault&) {
      return text.size();  // Its parser will meet the same, and knows the line.
    }
    return text.size() - cursor.rest().size();
  }

  void end_last_line(ByteList& block) const {
    block.push('\n');
    if (!file_->written_by_program || input_.is_checked()) return;
    context_->notice(fmt::format("{} does not end with a line end: check that it is not cut short", file_->name()));
  }

  const TextFile* file_;
  Context* context_;
  TextInput input_;
  std::uint64_t to_skip_;
  std::string carried_;
  std::uint64_t lines_;
  Sightings comments_;
  Sightings quotes_;
};

inline void take_pairs(RowCursor& cursor, Parsed& out, std::size_t limit) {
  std::array<std::uint64_t, 128> ends;  // NOLINT(*-member-init): filled before use.
  for (std::size_t count = ends.size() / 2; count == ends.size() / 2 && out.ids.size() < limit; out.rows += count) {
    count = cursor.take_pairs(ends);
    out.ids.append({reinterpret_cast<const char*>(ends.data()), 2 * count * sizeof ends[0]});
  }
}

/// `parse(cursor, out)` is called for each row, from several threads. It throws a RowFault, or says whether the row
/// counts. With one thread, it gets the rows in order.
template <std::predicate<RowCursor&, Parsed&> Parse>
void scan_text(const TextFile& file, Context& context, std::size_t threads, const Parse& parse,
               const ParsedSink& consume) {
  const auto parse_some = [&](BlockReader::Block& block, Parsed& out, std::size_t limit) {
    RowCursor& cursor = *block.cursor;
    while (out.ids.size() < limit && out.values.size() < limit) {
      if (file.pairs) take_pairs(cursor, out, limit);
      if (!cursor.next()) return cursor.rest().empty() ? true : throw unclosed_quote();
      out.rows += parse(cursor, out) ? 1U : 0U;
    }
    return false;
  };
  BlockReader reader{file, context};
  BlockScan{reader, file.dialect.width, context, threads}.run(parse_some, consume);
  if (file.dialect.width != 0) reader.tell();
}

/// A file's first whole lines. They are read in memory of their own, because they say what budget the import needs.
/// A compressed file is scanned only after its head is read, which sets its window aside.
inline std::string text_head(const fs::path& path, Context& context) {
  Context probe{{1_MiB, false}, 1};
  probe.encoding = context.encoding;
  TextInput input{path, probe};
  make_room_for(input.window(), path.string(), context);
  std::array<char, 16_KiB> piece{};
  std::string text;
  std::size_t line_begin = 0;
  bool complete = false;
  for (std::size_t lines = 0, rows = 0;
       (text.size() < 64_KiB || rows < 8) && (text.size() <= longest_line || rows == 0);) {
    const std::size_t added = input.read(piece);
    complete = added == 0;
    if (complete) break;
    for (const char letter : std::span{piece}.first(added)) {
      if (letter == '\n' || letter == '\r') {
        lines += letter == '\r' || !text.ends_with('\r') ? 1U : 0U;
        rows += line_begin != text.size() && text[line_begin] != '#' && text[line_begin] != '%' ? 1U : 0U;
        line_begin = text.size() + 1;
      }
      text += letter;
    }
    if (text.size() - line_begin > longest_line) throw line_too_long().at(path, lines + 1);
    if (line_begin > longest_line && rows == 0)
      throw RowFault{"no row has come yet", "shorten the comments"}.at(path, lines);
  }
  if (complete) text += '\n';
  return std::string{BlockReader::whole_lines(text, complete)};
}

}  // namespace capsule::detail
