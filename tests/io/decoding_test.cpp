// From bytes to composed UTF-8.
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <utf8proc.h>

#include <capsule/io/readers.hpp>

#include "io/table_fixture.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

std::string decoded(const std::string& bytes, const std::string& encoding = "") {
  const ScratchFolder folder;
  detail::Context context{{1_MiB, false}, 1};
  context.encoding = encoding;
  detail::TextInput input{save(folder / "t.csv", bytes), context};
  std::string text;
  std::array<char, 1000> piece{};
  while (const std::size_t count = input.read(piece)) text.append(piece.data(), count);
  return text;
}

std::string utf8_of(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<std::int32_t>(code), bytes.data())};
}

/// The whole text in one call, with no shortcut and no pieces.
std::string normalised(const std::string& text, decltype(&utf8proc_NFC) form = utf8proc_NFC) {
  utf8proc_uint8_t* const made = form(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str()));
  std::string result{reinterpret_cast<const char*>(made)};
  std::free(made);  // NOLINT(*-no-malloc)
  return result;
}

TEST_CASE("a byte-order mark or the user says what the encoding is") {
  Dice dice{6};
  constexpr std::array<char32_t, 7> letters{U'a', U',', U'\n', 0xE9, 0x4E2D, 0x1F600, 0x416};
  std::string expected = "a";
  std::string little{"a\0", 2};
  std::string big{"\0a", 2};
  std::string wide{"a\0\0\0", 4};
  while (expected.size() < 200_KiB) {
    const char32_t code = letters.at(dice.below(letters.size()));
    expected += utf8_of(code);
    wide += little_endian(code, 4);
    for (const char32_t unit : code < 0x10000 ? std::u32string{code} : std::u32string{0xD83D, 0xDE00}) {
      little += little_endian(unit, 2);
      big += {static_cast<char>(unit >> 8U), static_cast<char>(unit)};
    }
  }
  CHECK((decoded(expected) == expected));
  CHECK((decoded("\xEF\xBB\xBF" + expected, "cp1252") == expected));
  CHECK((decoded("\xFF\xFE" + little, "cp1252") == expected));
  CHECK((decoded(gzipped("\xFE\xFF" + big)) == expected));
  CHECK((decoded(std::string{"\xFF\xFE\0\0", 4} + wide) == expected));
  CHECK((decoded(big, "utf-16be") == expected));
  CHECK(decoded(std::string(70'000, '\x80'), "cp1252").size() == 3 * 70'000);
  CHECK(decoded("\xF9\xEC\xE5\xED", "cp1255") ==
        "\u05E9\u05DC\u05D5\u05DD");  // Its decoder holds the last letter back.

  CHECK(contains(error_of([&] { return decoded(little.substr(0, 2)); }), "line 1: it is not text in UTF-8"));
  CHECK(contains(error_of([&] { return decoded("\xFF\xFE" + little + 'a'); }), "it is not text in UTF-16"));
  CHECK(contains(error_of([&] { return decoded("a\nb\x81\n", "cp1252"); }), "line 2: it is not text in cp1252"));
  CHECK(contains(error_of([&] { return decoded("a\n", "klingon"); }), "no encoding called 'klingon'"));
}

TEST_CASE("bytes that are not UTF-8 are refused with their line") {
  for (const std::string_view line_end : {"\n", "\r\n", "\r"}) {
    std::string text;
    for (int line = 0; line < 30'000; ++line) text += fmt::format("\u00E9{}{}", line, line_end);
    for (const char* const wrong : {"\xE9,1\n", "\xC0\xAF\n", "\xED\xA0\x80\n", "\xF4\x90\x80\x80\n", "\xE2\x82"}) {
      const std::string message = error_of([&] { return decoded(text + wrong); });
      CHECK_MESSAGE((contains(message, "t.csv, line 30001") && contains(message, "TableOptions::encoding")), message);
    }
  }
}

TEST_CASE_FIXTURE(TableFixture, "a Windows-1252 table stops, and is read once the user says so") {
  // By chance, the bytes of line 2 are UTF-8 too.
  const GraphFiles files = tables("source,target\nCAF\xC9\x92S,Gru\xDF\x85\nplain,caf\xE9\n");
  check_refused(files, {"e.csv, line 3", "TableOptions::encoding"});
  options.table.encoding = "cp1252";
  run(files);
  CHECK((stored_names() == Texts{"CAF\u00C9\u2019S", "Gru\u00DF\u2026", "plain", "caf\u00E9"}));
}

TEST_CASE("text is composed as a whole would be, wherever its pieces are cut") {
  std::string all;
  std::vector<std::string> changing{"a", "\n", "\u4E2D", "\u0323", "\u0301"};
  for (char32_t code = ' '; code < 0x2FA20; code = code == 0xD7FF ? 0xE000 : code == 0x1E000 ? 0x2F800 : code + 1) {
    if (code == 0x37E) continue;
    const std::string letter = utf8_of(code);
    const std::string parts = normalised(letter, utf8proc_NFD);
    all += letter + parts + ' ';
    if (parts != letter && (code < 0xAC00 || code % 64 == 0)) changing.insert(changing.end(), {letter, parts});
  }
  CHECK((decoded(all) == normalised(all)));

  Dice dice{7};
  std::string mixed;
  while (mixed.size() < 300_KiB) mixed += changing[dice.below(dice.chance(0.5) ? 5 : changing.size())];
  CHECK((decoded(mixed) == normalised(mixed)));
  CHECK(decoded("a\u037E;b") == "a\u037E;b");
  std::string_view broken = "e\u0301\xFF";
  CHECK(detail::Composer{}.take(broken) == "\u00E9");
  CHECK(broken == "\xFF");
}

TEST_CASE_FIXTURE(TableFixture, "a word with composed or decomposed accents is one id, category or class") {
  const ImportReport report = run(tables(
      "source,target\nJose\u0301,Zo\u00EB\nAl,Jos\u00E9\n",
      "id,city,label\nJos\u00E9,Z\u00FCrich,th\u00E9\nZoe\u0308,Zu\u0308rich,the\u0301\nAl,Oslo,eau\nBo,Oslo,eau\n"));
  CHECK((stored_names() == Texts{"Jos\u00E9", "Zo\u00EB", "Al", "Bo"}));
  CHECK(report.classes == 2);
  CHECK(report.feature_width == 2);

  GraphFiles files = tables("source,target\nJos\u00E9,Al\n");
  files.features = {save(inputs / "f.json", "{\"Jose\\u0301\": [0], \"Al\": [1]}")};
  CHECK(run(files).edges == 1);
}

}  // namespace
}  // namespace capsule::test
