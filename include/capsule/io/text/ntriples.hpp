// A line of N-Triples (https://www.w3.org/TR/n-triples/) as three cells. An IRI loses its angle brackets, since tables
// of labels write it so. A literal keeps its quotes, language and type, so it is never taken for an IRI or for another
// literal. Escapes are brought to one spelling, so that equal terms are equal ids.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/core.h>
#include <utf8proc.h>

#include <capsule/io/entry.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/unicode.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

inline bool is_ntriples(const fs::path& path) { return has_ending(path, ".nt") || has_ending(path, ".ntriples"); }

class Triple {
 public:
  static constexpr std::array<std::string_view, 3> headings{"subject", "predicate", "object"};

  explicit Triple(std::string_view line) : rest_{line} {
    for (std::size_t place = 0; place < terms_.size(); ++place) {
      std::string& term = terms_.at(place);
      skip_blanks();
      if (rest_.starts_with('<')) {
        take_iri(term);
      } else if (rest_.starts_with("_:") && place != 1) {
        take_word(term, " \t<\"#");
      } else if (rest_.starts_with('"') && place == 2) {
        take_literal(term);
      } else {
        throw unexpected(fmt::format("its {}", headings.at(place)));
      }
      if (term.size() > longest_term) shorten(term);
      cells_.at(place) = term;
    }
    skip_blanks();
    if (!take(".")) throw unexpected("a full stop");
    skip_blanks();
    if (!rest_.empty() && !rest_.starts_with('#')) throw unexpected("the line's end");
  }
  Triple(const Triple&) = delete;
  Triple& operator=(const Triple&) = delete;

  [[nodiscard]] Row cells() const { return cells_; }

 private:
  static constexpr std::size_t longest_term = 1024;
  static constexpr std::string_view escapes = "tbnrf\"\\'";
  static constexpr std::string_view escaped = "\t\b\n\r\f\"\\'";

  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

  bool take(std::string_view start) {
    const bool found = rest_.starts_with(start);
    if (found) rest_.remove_prefix(start.size());
    return found;
  }

  [[nodiscard]] RowFault unexpected(std::string_view wanted) const {
    return {rest_.empty() ? fmt::format("it ends where N-Triples has {}", wanted)
                          : fmt::format("it has {} where N-Triples has {}", shown(rest_), wanted),
            "write each line as <subject> <predicate> <object> and a full stop; convert Turtle or N-Quads first"};
  }

  /// A full stop at its end is the triple's.
  void take_word(std::string& term, std::string_view stops) {
    std::string_view word = rest_.substr(0, rest_.find_first_of(stops));
    word = word.substr(0, word.find_last_not_of('.') + 1);
    if (word == "_:" || word == "@") throw unexpected("a name");
    term += word;
    rest_.remove_prefix(word.size());
  }

  void take_iri(std::string& term) {
    if (rest_.starts_with("<>") || !take("<")) throw unexpected("an IRI");
    take_until(term, "> \t<\"\\");
    if (!take(">")) throw unexpected("the end of an IRI");
  }

  void take_literal(std::string& term) {
    take("\"");
    take_until(term += '"', "\"\t\\");
    while (take("\t")) take_until(term += "\\t", "\"\t\\");
    if (!take("\"")) throw unexpected("the end of a literal");
    term += '"';
    if (std::string more; rest_.starts_with('@')) {
      take_word(more, " \t.#");
      term += lower_case(more);
    } else if (take("^^")) {
      take_iri(more);
      if (more != "http://www.w3.org/2001/XMLSchema#string") term += "^^<" + more + '>';  // That is the default.
    }
  }

  /// `stops` end with the backslash, after which it goes on.
  void take_until(std::string& term, std::string_view stops) {
    for (;; take_escape(term)) {
      const std::string_view plain = rest_.substr(0, rest_.find_first_of(stops));
      term += plain;
      rest_.remove_prefix(plain.size());
      if (!rest_.starts_with('\\')) return;
    }
  }

  /// Only what would end a line or a literal stays escaped.
  void take_escape(std::string& term) {
    const std::uint32_t code = take_code();
    if (const std::size_t known = code < '\'' || code == '\\' ? escaped.find(static_cast<char>(code)) : escaped.size();
        known < escaped.size()) {
      term += {'\\', escapes[known]};
    } else if (code < ' ') {
      term += fmt::format("\\u{:04X}", code);
    } else {
      std::array<utf8proc_uint8_t, 4> bytes{};
      term.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<std::int32_t>(code), bytes.data()));
    }
  }

  std::uint32_t take_code() {
    if (const std::size_t known = rest_.size() > 1 ? escapes.find(rest_[1]) : escapes.size(); known < escapes.size()) {
      rest_.remove_prefix(2);
      return static_cast<std::uint32_t>(escaped[known]);
    }
    std::uint32_t code = peek_hex(0);
    // Java's writers part a character beyond 16 bits in two, as UTF-16 does.
    const bool is_pair = code >> 10U == 0x36 && rest_.starts_with("\\u") && peek_hex(6) >> 10U == 0x37;
    if (is_pair) code = 0x10000 + ((code & 0x3FFU) << 10U) + (peek_hex(6) & 0x3FFU);
    if (code > 0x10FFFF || code >> 11U == 0x1B) throw unexpected("the escape of a character");
    rest_.remove_prefix((rest_[1] == 'u' ? 6U : 10U) + (!is_pair ? 0U : rest_[7] == 'u' ? 6U : 10U));
    return code;
  }

  /// The number of \u1234 or \U12345678 at `at`; or one that is no character's.
  [[nodiscard]] std::uint32_t peek_hex(std::size_t at) const {
    const std::string_view text = rest_.substr(at);
    const std::size_t size = text.starts_with("\\u") ? 6 : text.starts_with("\\U") ? 10 : 0;
    std::uint32_t code = 0;
    if (size == 0 || text.size() < size) return ~0U;
    return std::from_chars(text.data() + 2, text.data() + size, code, 16).ptr == text.data() + size ? code : ~0U;
  }

  /// A whole abstract is one node too. Its start and its hash stand for it.
  static void shorten(std::string& term) {
    const std::uint64_t whole = hash(term);
    std::size_t cut = longest_term - 24;
    while (is_inside_character(term[cut])) --cut;
    term = fmt::format("{}...{:016x}", std::string_view{term}.substr(0, cut), whole);
  }

  std::string_view rest_;
  std::array<std::string, 3> terms_;
  std::array<std::string_view, 3> cells_;
};

}  // namespace capsule::detail
