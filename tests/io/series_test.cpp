// Series, dense matrices of weights and coordinates, as people save them.
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "io/table_fixture.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

struct SeriesFixture : TableFixture {
  [[nodiscard]] GraphFiles grids(const std::string& adjacency, const std::string& series,
                                 const std::string& coordinates = "") const {
    GraphFiles files{.adjacency = {save(inputs / "adj.csv", adjacency)}};
    if (!series.empty()) files.series = {save(inputs / "speed.csv", series)};
    if (!coordinates.empty()) files.coordinates = {save(inputs / "locations.csv", coordinates)};
    return files;
  }

  const std::string triangle = "0,0.5,0\n0,0,2\n3,0,0\n";
  const std::string readings = "1.5,2.5,3.5\n4.5,5.5,6.5\n";
};

TEST_CASE_FIXTURE(SeriesFixture, "a matrix has a row for each source, with or without ids round it") {
  for (const std::string& matrix :
       {triangle, std::string{"a,b,c\n0,0.5,0\n0,0,2\n3,0,0\n"}, std::string{",a,b,c\na,0,0.5,0\nb,0,0,2\nc,3,0,0\n"},
        std::string{",0,1,2\n0,0,0.5,0\n1,0,0,2\n2,3,0,0\n"}, std::string{"a b c\nc 3 NA 0\na 0 0.5 0\nb 0 0 2\n"},
        std::string{"0;0,5;0\r\n0;0;2\r\n3;0;0\r\n"}}) {
    CAPTURE(matrix);
    CHECK(run(grids(matrix, "")).edges == 3);
    CHECK(column<NodeId>("sources") == std::vector<NodeId>{2, 0, 1});
    CHECK(column<float>("weights") == Floats{3, 0.5, 2});
  }
}

TEST_CASE_FIXTURE(SeriesFixture, "a series may have ids above it and times before it") {
  for (const std::string& series :
       {readings, "a,b,c\n" + readings, "773869,767541,767542\n" + readings,
        std::string{"time,a,b,c\n2012-03-01 00:00,1.5,2.5,3.5\n2012-03-01 00:05,4.5,5.5,6.5\n"},
        "101.0,205.0,309.0\n" + readings,
        std::string{"date,hour,a,b,c\n2012-03-01,23,1.5,2.5,3.5\n2012-03-02,0,4.5,5.5,6.5\n"},
        std::string{",timestamp,a,b,c\n0,2012-03-01,1.5,2.5,3.5\n1,2012-03-02,4.5,5.5,6.5\n"},
        std::string{",a,b,c\n0,1.5,2.5,3.5\n1,4.5,5.5,6.5\n"},
        std::string{"2012-03-01,1.5,2.5,3.5\n2012-03-02,4.5,5.5,6.5\n"}}) {
    CAPTURE(series);
    CHECK(run(grids(triangle, series)).steps == 2);
    CHECK(column<float>("series") == Floats{1.5, 2.5, 3.5, 4.5, 5.5, 6.5});
  }
}

TEST_CASE_FIXTURE(SeriesFixture, "a clock is no node whatever its heading, and may be put back an hour") {
  std::string series = "Elapsed (s),a,b,c\n";
  for (int step = 0; step < 9; ++step) series += fmt::format("{},1.5,2.5,3.5\n", 300 * step);
  CHECK(run(grids(triangle, series)).nodes == 3);
  series = "time,a,b,c\n";
  for (const char* const time : {"01:30", "02:00", "02:30", "02:00", "02:30", "03:00"})
    series += fmt::format("2012-10-28 {},1.5,2.5,3.5\n", time);
  CHECK(run(grids(triangle, series)).steps == 6);
}

TEST_CASE_FIXTURE(SeriesFixture, "a matrix whose first row and column may be ids is read as the user says") {
  const GraphFiles files = grids("0,7,8,9\n7,0,0.5,0\n8,0,0,2\n9,3,0,0\n", "");
  check_refused(files, {"`TableOptions::header = true` or `TableOptions::header = false`"});
  for (const bool header : {true, false}) {
    options.table.header = header;
    CHECK(run(files).nodes == (header ? 3 : 4));
  }
}

TEST_CASE_FIXTURE(SeriesFixture, "the matrix and the coordinates are matched to the series by id") {
  run(grids("c,a,b\n0,3,0\n0,0,0.5\n2,0,0\n", "a,b,c\n" + readings,
            "sensor,latitude,longitude\nb,3,4\nc,5,6\na,1,2\n"));
  CHECK(stored_names() == Texts{"a", "b", "c"});
  CHECK(column<NodeId>("sources") == std::vector<NodeId>{2, 0, 1});
  CHECK(column<float>("weights") == Floats{3, 0.5, 2});
  CHECK(column<float>("coordinates") == Floats{2, 1, 4, 3, 6, 5});
}

TEST_CASE_FIXTURE(SeriesFixture, "gaps are kept as gaps, and the splits follow each other in time") {
  options.gap = 0;
  options.split = {0.5, 0.25, 0.25};
  run(grids(triangle, "1.5,,3\n,,\n0,NA,2\n4,5,6\n"));
  std::string gaps;
  for (const float value : column<float>("series")) gaps += std::isnan(value) ? '-' : 'x';
  CHECK(gaps == "x-x-----xxxx");
  CHECK(said("6 gaps"));
  CHECK(column<NodeId>("train") == std::vector<NodeId>{0, 1});
  CHECK(column<NodeId>("test") == std::vector<NodeId>{3});
}

TEST_CASE_FIXTURE(SeriesFixture, "what does not fit together is refused, with the place") {
  check_refused(grids("0,1,0,1,1\n1,0,0,1,1\n", ""), {"adj.csv", "2 rows and 5 columns", "GraphFiles::edges"});
  check_refused(grids(triangle, "1.5,2.5\n3.5,4.5\n"), {"3 nodes", "speed.csv has 2"});
  check_refused(grids(triangle, readings + "7.5,fast,9.5\n"), {"speed.csv", "line 3", "'fast'"});
  check_refused(grids(triangle, "t,a,b,c\n2,1,1,1\n1,2,2,2\n"), {"line 3", "sort the rows"});
  check_refused(grids(triangle, "t,a,b,c\n2012-03-01 00:10,1,1,1\n2012-03-01 00:05,2,2,2\n"),
                {"line 3", "sort the rows"});
  check_refused(grids(triangle, "t,a,b,c\n2012-03-01,1,1,1\n2012-03-02,2,2,2\nTotal,3,3,3\n"), {"line 4", "'Total'"});
  check_refused(grids("a,b,c\n" + triangle, "when,a,b,c\n1,1,1,1\n5,2,2,2\n"), {"3 nodes", "speed.csv has 4"});
  check_refused(grids("0,#DIV/0!,0\n0,0,2\n3,0,0\n", ""), {"line 1", "'#DIV/0!'"});
  check_refused(grids(triangle, "a,b,c\n" + readings, "id,lat,lon_deg\na,1,2\nb,3,4\nc,5,6\n"),
                {"longitude and latitude"});
  check_refused(grids(triangle, "a,b,a\n" + readings), {"column 3", "an earlier column's"});
  check_refused(grids("a,b,d\n" + triangle, "a,b,c\n" + readings), {"'d'", "speed.csv lacks"});
  check_refused(grids(triangle, "3,1,2\n4,6,5\n7,8,9\n"),
                {"`TableOptions::header = true` or `TableOptions::header = false`"});
  check_refused(grids(triangle, "a,b,c\n" + readings, "id,x,y\na,1,2\nb,3,\nc,5,6\n"), {"locations.csv", "coordinate"});
}

TEST_CASE_FIXTURE(SeriesFixture, "the folder of los_loop is read whole") {
  const auto source = real_data("los_loop");
  if (!source) return;
  const ImportReport report = run(*source);
  CHECK(report.nodes == 207);
  CHECK(report.steps == 2016);
  CHECK(stored_names().front() == "773869");
  CHECK(column<float>("series").front() == 64.375F);
  CHECK(column<float>("coordinates").front() == -118.31829F);
}

}  // namespace
}  // namespace capsule::test
