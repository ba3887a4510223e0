// From bytes to rows, and from cells to numbers, dates and ids.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/readers.hpp>

#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/numpy_files.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {
namespace {

TEST_CASE("random cells survive quoting, any line end, and the cuts between blocks and threads") {
  const ScratchFolder folder;
  Dice dice{1};
  constexpr std::array<std::string_view, 9> pieces{"a", "17", ",", "\"", "\n", " ", "\u00E9", "\U0001F600", "#"};
  for (const std::string_view line_end : {"\n", "\r\n", "\r"}) {
    std::string text;
    std::string expected;
    std::size_t lines = 0;
    for (int row = 0; row < 20'000; ++row, ++lines) {
      for (int column = 0; column < 3; ++column) {
        std::string cell = "<";
        for (std::size_t left = dice.below(4); left != 0; --left) cell += pieces.at(dice.below(pieces.size()));
        expected += (cell += ">") + "|";
        lines += static_cast<std::size_t>(std::ranges::count(cell, '\n'));
        const bool quoted = cell.find_first_of(",\n") != std::string::npos || dice.chance(0.1);
        text += quoted ? "\"" : "";
        for (const char letter : cell) text.append(quoted && letter == '"' ? 2 : 1, letter);
        text += fmt::format("{}{}", quoted ? "\"" : "", column == 2 ? line_end : ",");
      }
      if (!dice.chance(0.01)) continue;
      text += fmt::format("# a, \"note{0} , ,{0}", line_end);
      lines += 2;
    }
    for (const std::size_t threads : {1U, 3U}) {
      detail::Context context{{16_MiB, false}, threads};
      std::string found;
      const auto scan = [&](const std::string& bytes) {
        const auto parse = [](const detail::RowCursor& cursor, detail::Parsed& out) {
          for (const std::string_view cell : cursor.row()) out.values.append(fmt::format("{}|", cell));
          out.ids.append(std::string(200, ' '));  // More than a block's output holds.
          return true;
        };
        detail::scan_text({save(folder / "text", bytes)}, context, threads, parse,
                          [&](const detail::Parsed& parsed) { found += parsed.values.text(); });
      };
      scan(threads == 1 ? text : gzipped(text));
      CHECK((found == expected));
      CHECK(contains(error_of([&] { scan(text + "1,\"open\n2,3\n"); }),
                     fmt::format("line {}: a quote is never closed", lines + 1)));
    }
  }
}

TEST_CASE("pairs of integers are read alike with the shortcut and without") {
  Dice dice{3};
  std::string text;
  for (int row = 0; row < 20'000; ++row) {
    const auto number = [&] {
      return fmt::format("{}{}", dice.chance(0.02) ? "0" : "", dice.below(~0UL) >> dice.below(64));
    };
    text +=
        fmt::format("{},{}{}{}", number(), number(), dice.chance(0.02) ? ".5" : "", dice.chance(0.5) ? "\r\n" : "\n");
  }
  const ScratchFolder folder;
  detail::Context context{{16_MiB, false}, 1};
  std::array<std::string, 2> ids;
  std::array<std::size_t, 2> parsed_rows{};
  for (const bool pairs : {false, true}) {
    const auto parse = [&](const detail::RowCursor& cursor, detail::Parsed& out) {
      for (const std::string_view cell : cursor.row()) detail::Id::in(cell).append_to(out.ids);
      return ++parsed_rows.at(pairs) != 0;
    };
    detail::scan_text({.path = save(folder / "pairs", text), .pairs = pairs}, context, 1, parse,
                      [&](const detail::Parsed& parsed) { ids.at(pairs) += parsed.ids.text(); });
  }
  CHECK((ids[0] == ids[1]));
  CHECK(parsed_rows[1] < parsed_rows[0] / 2);
}

TEST_CASE("numbers are read as people write them, and never guessed") {
  const detail::NumberStyle points{'.', true};
  const detail::NumberStyle commas{',', true};
  for (const auto& [text, value] : std::map<std::string, double>{{"1,234.5", 1234.5},
                                                                 {"+.5", 0.5},
                                                                 {"(3.5)", -3.5},
                                                                 {"3.5-", -3.5},
                                                                 {"\u22122", -2},
                                                                 {"-$1,000", -1000},
                                                                 {"12%", 0.12},
                                                                 {"1.5E+03", 1500},
                                                                 {"1e-400", 0},
                                                                 {"1'234", 1234},
                                                                 {"1.234", 1.234}}) {
    CHECK_MESSAGE(points.read(text) == value, text);
  }
  for (const auto& [text, value] : std::map<std::string, double>{
           {"1.234,5", 1234.5}, {"1\u00A0234,5 \u20AC", 1234.5}, {"-0,25", -0.25}, {"1.234", 1234}, {"2,5E-1", 0.25}}) {
    CHECK_MESSAGE(commas.read(text) == value, text);
  }
  for (const char* text : {"", "1,5", "12,34,567", "0,123", "1234,567", "1.2.3", "5 kg", "--1", "+-1", "0x10", "$"})
    CHECK_MESSAGE(!points.read(text), text);
  CHECK(detail::NumberStyle{}.read("1,5") == 1.5);
  CHECK_THROWS_AS(static_cast<void>(detail::NumberStyle{}.read("1,234")), detail::RowFault);
  CHECK_THROWS_AS(static_cast<void>(detail::NumberStyle{.semicolons = true}.read("1.234")), detail::RowFault);
}

TEST_CASE("dates are read as people write them") {
  constexpr double day = 7378;  // Python: (date(2020, 3, 14) - date(2000, 1, 1)).days
  for (const auto& [text, value] : std::map<std::string, double>{{"2020-03-14", day},
                                                                 {"2020/3/14", day},
                                                                 {"14.03.2020", day},
                                                                 {"14/3/20", day},
                                                                 {"14-Mar-20", day},
                                                                 {"March 14, 2020", day},
                                                                 {"2020-03-14T12:00:00.5Z", day + 0.5 + 0.5 / 86'400},
                                                                 {"2020-03-14 24:00", day + 1},
                                                                 {"14 Sept. 2020, 12:00 am", day + 184},
                                                                 {"2020-03-14 07:30-04:30", day + 0.5},
                                                                 {"14 Mar 2020 6:00 PM", day + 0.75},
                                                                 {"1999-12-31", -1}}) {
    CHECK_MESSAGE(detail::DateParser::read(text).day_first.value_or(0) == doctest::Approx(value).epsilon(1e-13), text);
  }
  const auto at = [](const char* text) { return detail::DateParser::read(text).day_first.value() * 86'400; };
  CHECK(std::abs(at("2020-03-14 12:00:00.001250") - at("2020-03-14 12:00:00") - 0.00125) < 1e-6);
  CHECK(detail::DateParser::read("3/14/2020").month_first == day);
  CHECK(detail::DateParser::read("01/02/2000").month_first == 1);
  CHECK(detail::DateParser::read("01/02/2000").day_first == 31);
  for (const char* text : {"3/14/2020", "2021-02-29", "1.2.10", "2020-03", "555-12-3456", "2020-03-14 late",
                           "10 20 2020", "45/3/2020", "2020-03-14 12:61", "14 Marx 2020"}) {
    CHECK_MESSAGE(!detail::DateParser::read(text).day_first, text);
  }
}

TEST_CASE("an id is a number however a program wrote it, and else is kept letter for letter") {
  for (const char* text : {"70", "70.0", "70,00", "7.000000000000000000e+01", "7E+01"})
    CHECK_MESSAGE(detail::Id::in(text).word == 70, text);
  for (const char* text : {"070", "7e1", "70.5", "70.000", "-70", "9223372036854775808", "70.", "7,e+7-"})
    CHECK(detail::Id::in(text).text == text);
  CHECK(detail::Id::in("9223372036854775807").word == 9223372036854775807U);
  CHECK_THROWS_AS(detail::Id::in("1.45647E+14"), detail::RowFault);
}

TEST_CASE("the id join agrees with a std::map, in one table or dealt twice over") {
  const ScratchFolder folder;
  Dice dice{2};
  for (const std::size_t memory : {400_KiB, 64_MiB}) {
    detail::Context context{{memory, false}, 1};
    context.scratch = folder.path();
    std::map<std::string, NodeId> places;
    const auto list_of = [&](std::size_t count, const auto& note) {
      detail::IdListWriter list{context};
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t number = dice.below(40'000);
        const std::string id = fmt::format("{}{}", std::string(number % 4 * 300, 'x'), number << 30U);
        list.push(detail::Id::in(id));
        note(id);
      }
      return list.finish();
    };
    std::vector<NodeId> firsts;
    const auto known = list_of(memory < 1_MiB ? 30'000 : 3'000, [&](const std::string& id) {
      firsts.push_back(places.emplace(id, firsts.size()).second ? detail::no_node : 0);
    });
    std::vector<NodeId> expected;
    const auto asked = list_of(
        10'000, [&](const std::string& id) { expected.push_back(places.contains(id) ? places[id] : detail::no_node); });
    CHECK(std::ranges::equal(detail::load<NodeId>(detail::IdJoin::find(known, asked, context)), expected));
    CHECK(std::ranges::equal(detail::load<NodeId>(detail::IdJoin::mark_first(known, context)), firsts));
  }
}

}  // namespace
}  // namespace capsule::test
