// Times and durations, from text to ticks and back.
#include <array>
#include <cstdint>
#include <ctime>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/text/times.hpp>

#include "support/graphs.hpp"

namespace capsule::test {
namespace {

TEST_CASE("a time loses no digit, and one that is finer than the clock rounds up") {
  const auto number = [](const char* text, int digits) { return detail::parse_time(text, {false, digits}, "at"); };
  CHECK(number("1289241911.72836", 5) == 128924191172836);
  CHECK(number("1700000000123456789", 0) == 1700000000123456789);
  CHECK(number("1.700000000123456789e+18", 0) == 1700000000123456789);
  CHECK(number("25e-1", 3) == 2500);
  CHECK(number("2.001", 0) == 3);
  CHECK(number("-2.999", 0) == -2);
  CHECK(number("-.25", 2) == -25);
  CHECK(number("4611686018427387903", 0) == detail::time_limit - 1);
  for (const char* text : {"", ".", "-", "1e", "e5", "1.2.3", "1 2", "nan", "inf", "2020-03-14", "1e19", "1e-19",
                           "1e+-2", "4611686018427387904", "9999999999999999999"})
    CHECK_THROWS_AS_MESSAGE(number(text, 0), Error, text);
  CHECK_THROWS_AS(number("5", 18), Error);
  CHECK_THROWS_AS(number("-5", 18), Error);

  const auto date = [](const char* text, int digits) { return detail::parse_time(text, {true, digits}, "at"); };
  constexpr std::int64_t day = 1584144000;  // date -u -d 2020-03-14 +%s
  CHECK(date("14 Mar 2020", 0) == day);
  CHECK(date("3/14/2020", 0) == day);
  CHECK(date("2020-03-13 24:00", 0) == day);
  CHECK(date("2020-03-13T19:30:00-04:30", 0) == day);
  CHECK(date("2020-03-14T00:00:00.123456789Z", 9) == day * 1'000'000'000 + 123456789);
  CHECK(date("2020-03-14T05:30:00.123456789+05:30", 3) == day * 1000 + 124);
  CHECK(date("1969-12-31 23:59:59.75", 2) == -25);
  CHECK(date("02.01.1970", 0) == 86'400);
  for (const char* text : {"2020", "01/02/2020", "2021-02-29", "2020-03-14T25:00:00", "2020-03-14T12:60:00",
                           "2020-03-14T12:00:00.", "2020-03-14x12:00:00", "2300-01-01"})
    CHECK_THROWS_AS_MESSAGE(date(text, 9), Error, text);
}

TEST_CASE("a time is spelled as the C library spells it, and reads back") {
  Dice dice{5};
  for (int round = 0; round < 2000; ++round) {
    const auto seconds = static_cast<std::time_t>(dice.below(8'000'000'000)) - 4'000'000'000;
    std::tm parts{};
    std::array<char, 32> text{};
    REQUIRE(std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&seconds, &parts)) != 0);
    if (seconds % 86'400 != 0) CHECK(detail::spell_time(seconds * 1000, {true, 3}) == text.data());
    const detail::Clock clock{dice.chance(0.5), static_cast<int>(dice.below(10))};
    const std::int64_t unit = detail::Instant::power(clock.digits);
    const std::int64_t ticks = seconds * unit + static_cast<std::int64_t>(dice.below(static_cast<std::size_t>(unit)));
    CHECK(detail::parse_time(detail::spell_time(ticks, clock), clock, "at") == ticks);
  }
  CHECK(detail::spell_time(-86'400'000, {true, 3}) == "1969-12-31");
  CHECK(detail::spell_time(250, {true, 3}) == "1970-01-01T00:00:00.25Z");
  CHECK(detail::spell_time(-250, {false, 3}) == "-0.25");
  CHECK(detail::spell_time(10'000, {false, 3}) == "10");
}

TEST_CASE("a duration has a unit, unless the times are numbers") {
  const auto of_dates = [](const char* text) { return detail::parse_duration(text, {true, 3}, "history"); };
  CHECK(of_dates("90d") == 90 * 86'400'000L);
  CHECK(of_dates("1.5 Hours") == 5'400'000);
  CHECK(of_dates("30min") == 1'800'000);
  CHECK(of_dates("2w") == of_dates("14 days"));
  CHECK(of_dates("1y") == of_dates("365d"));
  CHECK(of_dates("1001us") == 2);
  for (const char* text : {"90", "d", "5m", "0d", "-1d", "1d2h", "", "1e18y"})
    CHECK_THROWS_AS_MESSAGE(of_dates(text), Error, text);
  CHECK(detail::parse_duration("2.5", {false, 1}, "history") == 25);
  CHECK(detail::parse_duration("2h", {false, 0}, "history") == 7200);
}

}  // namespace
}  // namespace capsule::test
